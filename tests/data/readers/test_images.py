import json
import pickle
import struct
import sys
import zlib
from pathlib import PureWindowsPath

import numpy as np
import pytest
import torch
from examples import bars, write_idx
from PIL import Image

import riskcert as rc
from riskcert.cli import main
from riskcert.data.files import visible
from riskcert.data.images import ImageFiles
from riskcert.data.readers import image_sets
from riskcert.engine.features.backbone import Backbone

IMAGES, LABELS = bars(90, side=16)
CLASSES = np.array(["level", "upright", "both"])
QUICK = rc.HoldOut(steps=20)


def write_folders(folder, place=lambda row: ""):
    for row, (image, label) in enumerate(zip(IMAGES, CLASSES[LABELS], strict=True)):
        (path := folder / label / place(row) / f"{row:02}.png").parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    return write_folders(tmp_path_factory.mktemp("images"))


def test_every_way_to_store_an_image_gives_its_pixels(tmp_path):
    grey = Image.fromarray(IMAGES[LABELS == 0][0])
    turned = Image.Exif()
    turned[0x0112] = 6
    ink = Image.merge("LA", [Image.new("L", grey.size), grey.point(lambda level: 255 - level)])
    grey.convert("RGB").save(tmp_path / "colour.bmp")
    grey.convert("P").save(tmp_path / "palette.gif")
    grey.rotate(90).save(tmp_path / "turned.png", exif=turned)
    ink.save(tmp_path / "alpha.png")
    Image.fromarray(np.asarray(grey, np.uint16) * 257).save(tmp_path / "sixteen bits.png")
    grey.resize((48, 32), Image.Resampling.NEAREST).save(tmp_path / "larger.tiff")
    for path in tmp_path.iterdir():
        for channels in (1, 3):
            gap = np.abs(ImageFiles([path]).pixels((channels, 16, 16)) - np.asarray(grey) / 255)
            assert gap.max() < (0.3 if "larger" in path.name else 0.005), path.name


def test_class_folders_are_fitted_checked_and_predicted(folders, tmp_path, capsys):
    (folders / "level/.DS_Store").touch()
    run = str(tmp_path / "run")
    assert main(["fit", "hold-out", str(folders), "--image-size", "12", "--out", run, "--seed", "0"]) == 0
    assert main(["check", run, "--data", str(folders)]) == 0
    capsys.readouterr()
    assert main(["predict", run, str(folders / "upright")]) == 0
    header, *rows = capsys.readouterr().out.splitlines()
    assert (header.split(",")[-1], {row.split(",")[0] for row in rows}) == ("path", {"upright"})
    assert rc.load(run).schema.inputs.shape == (1, 12, 12)


def test_a_table_of_paths_labels_and_people(folders):
    lines = [f"{label}\\{row:02}.png,{label},{row // 3}" for row, label in enumerate(CLASSES[LABELS])]
    (table := folders / "list.csv").write_text("\n".join(["file,kind,who", *lines]))
    result = rc.fit(rc.read(table, target="kind", unit="who"), QUICK, seed=0)
    assert result.certificate.evidence.data.units == 30
    assert result.predict(table).tolist() == result.predict(IMAGES).tolist()
    with pytest.raises(rc.InputError, match="--images file"):
        rc.read(table, target="kind")
    table.write_text("file,kind\nabsent.png,both")
    with pytest.raises(rc.InputError, match=r"row 2: .* is no file"):
        rc.read(table, target="kind")


def test_folders_within_a_class_need_a_unit(tmp_path):
    write_folders(tmp_path, lambda row: f"person {row // 3}")
    with pytest.raises(rc.InputError, match="--unit folder"):
        rc.read(tmp_path)
    assert [rc.read(tmp_path, unit=unit).units for unit in ("folder", "file")] == [30, 90]


def test_a_private_run_never_takes_a_test_folder_for_public(tmp_path):
    write_folders(tmp_path / "train")
    write_folders(tmp_path / "test")
    data = rc.read(tmp_path, classes=rc.read(tmp_path).schema.classes)
    assert rc.fit(data, QUICK).certificate.test_error is not None
    assert rc.fit(data, rc.DPSGD(epsilon=1, delta=1e-4, epochs=1)).certificate.test_error is None


@pytest.mark.parametrize(
    ("name", "message"), [("scan.dcm", "Convert it"), ("cut.png", "not a readable image")]
)
def test_no_case_is_passed_over(tmp_path, name, message):
    (write_folders(tmp_path) / "both" / name).write_bytes(next(tmp_path.rglob("*.png")).read_bytes()[:90])
    with pytest.raises(rc.InputError, match=f"{name} .*{message}"):
        rc.fit(rc.read(tmp_path), QUICK)


def test_cifar_binary_files(tmp_path):
    records = np.random.default_rng(0).integers(0, 3, (30, 3073), dtype=np.uint8)
    for name, part in zip(("data_batch_1", "data_batch_2", "test_batch"), np.split(records, 3), strict=True):
        (tmp_path / f"{name}.bin").write_bytes(part.tobytes())
    (tmp_path / "batches.meta.txt").write_text("ant\nbee\ncat\n\n")
    data = rc.read(tmp_path)
    assert (data.schema.classes, len(data.default_test)) == (("ant", "bee", "cat"), 10)
    assert (data.labels.tolist(), data.inputs[12, 1, 0, 5]) == (records[:20, 0].tolist(), records[12, 1030])
    (tmp_path / "test_batch.bin").write_bytes(records.tobytes()[:-1])
    with pytest.raises(rc.InputError, match="not a whole CIFAR"):
        rc.read(tmp_path)


def save_backbone(folder, kind, seed=0):
    transformers = pytest.importorskip("transformers")
    torch.manual_seed(seed)
    if kind == "resnet":
        config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 24], depths=[1, 1])
    else:
        sizes = {"hidden_size": 24, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
        config = transformers.ViTConfig(image_size=32, patch_size=8, **sizes)
    if kind == "masked":
        transformers.ViTMAEModel(
            transformers.ViTMAEConfig(image_size=32, patch_size=8, **sizes)
        ).save_pretrained(folder)
        return str(folder)
    transformers.AutoModelForImageClassification.from_config(config).save_pretrained(folder)
    return str(folder)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["resnet", "vit"])
def test_a_backbone_is_declared_cached_and_bound_to_its_run(folders, tmp_path, monkeypatch, kind):
    backbone, data = save_backbone(tmp_path / "backbone", kind), rc.read(folders)
    result = rc.fit(data, QUICK, features=backbone, image_size=24, seed=0)
    assert "unseen-backbone" in {a.name for a in result.certificate.assumptions if a.basis == "declared"}
    assert str(tmp_path) not in result.certificate.model_dump_json()
    result.save(tmp_path / "run")
    moved = (tmp_path / "backbone").rename(tmp_path / "moved")
    assert (
        rc.load(tmp_path / "run", backbone=moved).predict(IMAGES).tolist() == result.predict(IMAGES).tolist()
    )
    with pytest.raises(rc.InputError, match="weights of the certified backbone"):
        rc.load(tmp_path / "run", backbone=save_backbone(tmp_path / "other", kind, seed=1))
    seen, call = [], Backbone.__call__
    monkeypatch.setattr(
        Backbone, "__call__", lambda self, rows, *_: seen.append(len(rows)) or call(self, rows)
    )
    assert rc.check(tmp_path / "run", data, backbone=moved)
    assert sum(seen) < 10  # only made-up images


def test_a_backbone_that_cannot_be_used_says_why(folders, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    with pytest.raises(rc.InputError, match="Cannot load the backbone"):
        rc.fit(rc.read(folders), features=str(tmp_path))
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(rc.InputError, match=r"\[pretrained\]"):
        rc.fit(rc.read(folders), features=str(tmp_path))


def test_a_stored_run_whose_backbone_proves_random_does_not_predict(folders, tmp_path, monkeypatch):
    backbone = save_backbone(tmp_path / "backbone", "resnet")
    rc.fit(rc.read(folders), QUICK, features=backbone, image_size=24).save(tmp_path / "run")
    monkeypatch.setattr(Backbone, "fault", lambda _: "is random")
    assert rc.check(tmp_path / "run")
    with pytest.raises(rc.InputError, match="backbone is random"):
        rc.load(tmp_path / "run")


def test_an_estimator_with_a_backbone_survives_a_pickle(tmp_path):
    backbone, images = save_backbone(tmp_path / "backbone", "resnet"), IMAGES / 255
    fitted = rc.CertifiedClassifier(method=QUICK, features=backbone).fit(images, LABELS)
    assert pickle.loads(pickle.dumps(fitted)).predict(images).tolist() == fitted.predict(images).tolist()


def test_a_backbone_that_is_random_is_refused(folders, tmp_path):
    with pytest.raises(rc.InputError, match="different features for the same image"):
        rc.fit(rc.read(folders), QUICK, features=save_backbone(tmp_path / "mae", "masked"), image_size=32)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::riskcert.DataWarning")
def test_a_private_run_holds_no_path_and_its_owner_needs_none(folders, tmp_path, monkeypatch):
    backbone, run = save_backbone(tmp_path / "backbone", "resnet"), tmp_path / "run"
    result = rc.fit(
        rc.read(folders, classes=rc.read(folders).schema.classes),
        rc.DPSGD(epsilon=1, delta=1e-5, epochs=1),
        features=backbone,
        image_size=24,
    )
    result.save(run)
    assert not any(tmp_path.name.encode() in file.read_bytes() for file in run.iterdir())
    assert rc.load(run).predict(folders).tolist() == result.predict(folders).tolist()
    monkeypatch.setenv("RISKCERT_CACHE", "")
    with pytest.raises(rc.InputError, match="--backbone"):
        rc.load(run)


def pixels_of(path):
    images = ImageFiles([path])
    return images.pixels(images.usual_shape())[0]


RAMP = np.linspace(0, 1, 8 * 12).reshape(8, 12)


@pytest.mark.parametrize("kind", [np.uint8, np.uint16])
@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
def test_a_tiff_is_read_upright_whichever_level_is_white(tmp_path, kind, orientation):
    levels = (RAMP * np.iinfo(kind).max).round().astype(kind)
    stored = np.rot90(levels, {1: 0, 3: 2, 6: 1, 8: 3}[orientation])
    Image.fromarray(stored).save(path := tmp_path / "a.tif", tiffinfo={274: orientation})
    np.testing.assert_allclose(pixels_of(path), RAMP[None], atol=0.003)
    black_is_zero = struct.pack("<HHIH", 262, 3, 1, 1)
    path.write_bytes(path.read_bytes().replace(black_is_zero, black_is_zero[:-2] + bytes(2)))
    np.testing.assert_allclose(pixels_of(path), 1 - RAMP[None], atol=0.003)


@pytest.mark.parametrize(("colour_type", "samples", "channels"), [(0, 1, 1), (4, 2, 1), (2, 3, 3), (6, 4, 3)])
def test_a_16_bit_png_of_any_colour_type(tmp_path, colour_type, samples, channels):
    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    planes = np.stack([RAMP] * channels + [np.ones_like(RAMP)] * (samples - channels), 2)
    rows = b"".join(b"\0" + (row * 65535).round().astype(">u2").tobytes() for row in planes)
    parts = [
        (b"IHDR", struct.pack(">IIBBBBB", 12, 8, 16, colour_type, 0, 0, 0)),
        (b"IDAT", zlib.compress(rows)),
    ]
    (path := tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + b"".join(chunk(*p) for p in [*parts, (b"IEND", b"")])
    )
    np.testing.assert_allclose(pixels_of(path), np.stack([RAMP] * channels), atol=0.005)


def test_a_transparent_level_of_16_bits_is_white(tmp_path):
    Image.fromarray((RAMP * 65535).astype(np.uint16)).save(tmp_path / "a.png", transparency=0)
    assert pixels_of(tmp_path / "a.png")[0, 0, :2] == pytest.approx([1, RAMP[0, 1]], abs=1e-4)


def test_macos_sidecars_are_no_images_and_no_arrays(tmp_path):
    write_idx(tmp_path, "train", IMAGES, LABELS)
    folder = write_folders(tmp_path / "folders")
    for place in (tmp_path / "._train-images-idx3-ubyte", folder / "._data.bin", folder / "level/._00.png"):
        place.write_bytes(b"\0\5\x16\7")
    assert len(rc.read(tmp_path)) == len(rc.read(folder)) == len(IMAGES)


def test_a_processors_image_settings_are_used_and_earlier_runs_keep_imagenets(folders, tmp_path):
    backbone = save_backbone(tmp_path / "backbone", "resnet")
    earlier = rc.fit(rc.read(folders), QUICK, features=backbone, image_size=24, seed=0)
    earlier.save(tmp_path / "run")
    settings = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": {"shortest_edge": 20}}
    (tmp_path / "backbone/processor_config.json").write_text(json.dumps({"image_processor": settings}))
    _, side, (_, read) = Backbone(backbone, None).parts()
    assert (side, read["image_std"]) == (20, [0.5] * 3)
    np.testing.assert_array_equal(
        rc.load(tmp_path / "run").predict_proba(IMAGES), earlier.predict_proba(IMAGES)
    )


@pytest.mark.parametrize("scaling", [{"image_mean": [0.5] * 3, "image_std": [0.25] * 3}, {}])
def test_a_backbone_may_want_no_normalising_and_earlier_runs_keep_theirs(folders, tmp_path, scaling):
    backbone, file = (
        save_backbone(tmp_path / "backbone", "resnet"),
        tmp_path / "backbone/preprocessor_config.json",
    )

    def used(settings):
        file.write_text(json.dumps(settings))
        read = Backbone(backbone, 24).parts()[2][1]
        return read["image_mean"], read["image_std"]

    assert used({"image_mean": None, "image_std": None, "do_normalize": None}) == used({})
    with pytest.raises(rc.InputError, match="deviations above 0"):
        used({"image_std": [0, 0, 0]})
    used(scaling)
    earlier = rc.fit(rc.read(folders), QUICK, features=backbone, image_size=24, seed=0)
    earlier.save(tmp_path / "run")
    assert used(scaling | {"do_normalize": False}) == ([0], [1])
    np.testing.assert_array_equal(
        rc.load(tmp_path / "run").predict_proba(IMAGES), earlier.predict_proba(IMAGES)
    )


def test_files_have_one_order_on_every_system_and_earlier_runs_on_windows_still_check(tmp_path, monkeypatch):
    assert [path.name for path in visible(map(PureWindowsPath, "aBc"))] == ["B", "a", "c"]
    folder = write_folders(tmp_path / "images", lambda row: f"{'aBc'[row % 3]}{row // 2}")
    with monkeypatch.context() as windows:
        windows.setattr(image_sets, "visible", lambda paths: sorted(paths, key=PureWindowsPath))
        rc.fit(rc.read(folder, unit="folder"), QUICK, model="linear", seed=0).save(tmp_path / "run")
    assert rc.check(tmp_path / "run", data=folder)
    Image.fromarray(255 - IMAGES[0]).save(next(folder.rglob("*.png")))
    assert not rc.check(tmp_path / "run", data=folder)


def test_a_hub_model_is_loaded_at_its_commit_and_is_never_converted(folders, tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    first, second, loads = "a" * 40, "b" * 40, []
    for seed, commit in enumerate((first, second)):
        save_backbone(tmp_path / commit, "resnet", seed)
    main, load = first, transformers.AutoModel.from_pretrained

    def cached_file(source, name, revision, **_):
        return str(path) if (path := tmp_path / (revision or main) / name).exists() else None

    def from_pretrained(source, revision, **options):
        loads.append(revision)
        return load(tmp_path / revision, **options)

    monkeypatch.setattr(transformers.utils, "cached_file", cached_file)
    monkeypatch.setattr(transformers.AutoModel, "from_pretrained", from_pretrained)
    rc.fit(rc.read(folders), QUICK, features="made/up", image_size=24).save(tmp_path / "run")
    main = second
    rc.load(tmp_path / "run")
    (tmp_path / second / "model.safetensors").unlink()
    with pytest.raises(rc.InputError, match="no safetensors"):
        Backbone("made/up", 24)
    assert loads == [first, first]


def test_validate_asks_whose_images_are_in_folders_of_their_own(folders, tmp_path):
    rc.fit(rc.read(folders), QUICK, seed=0).save(run := tmp_path / "run")
    for row, (image, label) in enumerate(zip(*bars(60, seed=1, side=16), strict=True)):
        (person := tmp_path / "new" / CLASSES[label] / f"person {row % 10}").mkdir(
            parents=True, exist_ok=True
        )
        Image.fromarray(image).save(person / f"{row}.png")
    with pytest.raises(rc.InputError, match="--unit folder"):
        rc.validate(run, tmp_path / "new")
    found = [rc.validate(run, tmp_path / "new", unit=unit).certificate for unit in ("folder", "file")]
    assert [own.evidence.data.units for own in found] == [10, 60]
