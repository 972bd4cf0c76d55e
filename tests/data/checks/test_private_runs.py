"""A private run takes nothing from its data's form."""

import numpy as np
import pytest
from examples import noisy_halfspace
from PIL import Image

import riskcert as rc
from riskcert.cli import main

BUDGET = {"epsilon": 1, "delta": 1e-5, "epochs": 1}
pytestmark = pytest.mark.filterwarnings("ignore::riskcert.DataWarning")


@pytest.fixture
def scans(tmp_path):
    for index, pixels in enumerate(np.random.default_rng(0).integers(0, 255, (40, 8, 8), dtype=np.uint8)):
        (folder := tmp_path / "scans" / ("ill", "well")[index % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).convert("L" if index else "RGB").save(folder / f"{index}.png")
    return tmp_path / "scans"


def test_images_need_their_classes_and_publish_a_fixed_form(scans):
    with pytest.raises(rc.InputError, match="--classes"):
        rc.fit(rc.read(scans), rc.DPSGD(**BUDGET))
    for _ in ("one colour file", "all grey"):
        result = rc.fit(rc.read(scans, classes=["ill", "well"]), rc.DPSGD(**BUDGET))
        assert result.schema.inputs.shape == (3, 64, 64)
        (scans / "ill/0.png").unlink(missing_ok=True)
    data = rc.read(scans, classes=["well", "ill", "rare"], channels=1)
    result = rc.fit(data, rc.DPSGD(**BUDGET), image_size=8)
    assert (result.certificate.claims.warnings, result.schema.inputs.shape) == ((), (1, 8, 8))
    assert (result.schema.classes, data.labels[0]) == (("well", "ill", "rare"), 1)


@pytest.mark.slow
def test_an_arrays_classes_are_declared_on_the_command_line(tmp_path):
    np.savez(path := tmp_path / "d.npz", **dict(zip("xy", noisy_halfspace(200), strict=True)))
    command = ["fit", "dp-sgd", str(path), "--epsilon=1", "--delta=1e-5", "--epochs=1", "--json", "--force"]
    for flags, status in (([], 2), (["--classes", "0", "1", "2"], 0)):
        assert main([*command, "--out", str(tmp_path / "run"), *flags]) == status
    assert rc.load(tmp_path / "run").schema.classes == (0, 1, 2)
    with pytest.raises(rc.InputError, match="label 1 is not one of the classes"):
        rc.read(path, classes=[0, 2])


def test_an_order_that_follows_the_labels_is_not_kept(scans):
    x, y = noisy_halfspace(200)
    order = np.roll(y.argsort(), 1)
    for data in (
        rc.read(scans),
        *(rc.Dataset.from_arrays(x[rows], y[rows]) for rows in (y.argsort(), order)),
    ):
        with pytest.raises(rc.InputError, match="order is not public"):
            rc.fit(data, rc.DPFTRL(**BUDGET, keep_order=True))
