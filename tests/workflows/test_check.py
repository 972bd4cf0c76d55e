import json

import numpy as np
import pytest
import safetensors.numpy
from examples import edit_certificate, forgive_one_mistake, noisy_halfspace, saved_route

import riskcert as rc


@pytest.fixture
def run(private_result, tmp_path):
    private_result.save(tmp_path / "run")
    return tmp_path / "run"


def nudge(path, key):
    arrays = safetensors.numpy.load_file(path)
    arrays[key].flat[0] = np.nextafter(arrays[key].flat[0], np.inf)
    safetensors.numpy.save_file(arrays, path)


def leaves(node, path=()):
    if isinstance(node, dict | list):
        for key, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves(child, (*path, key))
    else:
        yield path, node


def test_an_untouched_run_passes_with_and_without_its_data(run, halfspace):
    for data in (None, halfspace):
        found = rc.check(run, data)
        assert (found.ok, found.measured_again) == (True, data is not None)


def test_an_edit_to_any_claim_or_assumption_fails(run):
    original = (run / "certificate.json").read_text()
    other = {
        "certified": "conditional",
        "one-network": "randomised",
        "standard": "declared",
        "declared": "standard",
    }
    edits = [
        leaf
        for leaf in leaves(json.loads(original))
        if leaf[0][0] in ("claims", "assumptions", "files") and leaf[0][-1] not in ("risk", "retest")
    ]
    assert len(edits) > 50
    for (*parents, key), value in edits:
        node = content = json.loads(original)
        for parent in parents:
            node = node[parent]
        changes = {bool: not value, int: 1, float: 0.999 * value if isinstance(value, float) else 0, str: "x"}
        node[key] = "server" if key == "trusted" else other.get(value, changes.get(type(value), 0.5))
        (run / "certificate.json").write_text(json.dumps(content))
        assert not rc.check(run), (parents, key)


@pytest.mark.parametrize(
    "edit",
    [
        forgive_one_mistake,
        lambda c: saved_route(c).update(draws=1),
        lambda c: saved_route(c).update(origin={"kind": "data-free"}),
        lambda c: saved_route(c)["origin"].update(meter=0.0),
        lambda c: c["evidence"]["budget"]["shares"][0].update(failure=0.05),
        lambda c: c["evidence"]["data"].update(units=6000),
        lambda c: c["evidence"]["data"].update(target="death"),
        lambda c: c["evidence"].update(saved_route="other"),
        lambda c: c["assumptions"].pop(),
    ],
)
def test_edited_evidence_fails(run, edit):
    edit_certificate(run, edit)
    assert not rc.check(run)


def test_the_least_edit_to_a_weight_fails_even_if_the_hash_is_renewed(run):
    nudge(run / "weights.safetensors", "1.weight")
    assert "SHA-256" in rc.check(run).problems[0]
    with pytest.raises(rc.InputError, match="fails its check"):
        rc.load(run)
    edit_certificate(run, lambda content: None, rederive=True)
    assert "not the ones that the complexity was computed for" in rc.check(run).problems[0]


def test_an_edited_headline_in_the_report_fails(run):
    page = run / "report.html"
    page.write_text(page.read_text().replace("at most ", "at most 0.01% and not "))
    assert "report.html does not say" in rc.check(run).problems[0]


def test_edited_preprocessing_fails(auto_result, tmp_path):
    auto_result.save(tmp_path)
    (tmp_path / "model.json").write_text((tmp_path / "model.json").read_text().replace("east", "south"))
    assert "model.json is not the file that was certified" in rc.check(tmp_path).problems[0]


def test_a_lowered_complexity_fails_even_with_matching_claims(run):
    edit_certificate(
        run, lambda c: saved_route(c).update(complexity=saved_route(c)["complexity"] - 1), rederive=True
    )
    assert "complexity is stated as" in rc.check(run).problems[0]


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [rc.HoldOut(), rc.PACBayes(prior="split", steps=20), rc.PACBayes(randomised=True, steps=20)]
)
@pytest.mark.parametrize("units", [None, np.arange(150) % 70], ids=["rows", "people"])
def test_only_the_data_catches_an_edited_count_with_matching_claims(method, units, tmp_path):
    data = rc.Dataset.from_arrays(*noisy_halfspace(150, flip=0.25), units=units)
    rc.fit(data, method, seed=0, insecure_noise=True).save(tmp_path)
    assert rc.check(tmp_path, data)
    edit_certificate(tmp_path, forgive_one_mistake, rederive=True)
    assert rc.check(tmp_path)
    assert "but the predictor makes" in rc.check(tmp_path, data).problems[0]


def test_other_data_is_called_other_data(run):
    other = rc.Dataset.from_arrays(*noisy_halfspace(600, seed=1))
    assert "not the data that the run was fitted on" in rc.check(run, other).problems[0]


@pytest.mark.parametrize(
    "name", ["certificate.json", "model.json", "weights.safetensors", "workings.safetensors"]
)
def test_a_damaged_or_missing_file_is_named(run, name):
    for content in ((run / name).read_bytes()[:-20], b"", b"[]"):
        (run / name).write_bytes(content)
        with pytest.raises(rc.InputError, match=f"{name} is damaged"):
            rc.check(run)
    (run / name).unlink()
    with pytest.raises(rc.InputError, match=f"Cannot read .*{name}"):
        rc.load(run)


def test_a_key_that_appears_twice_is_refused(run):
    path = run / "certificate.json"
    path.write_text(path.read_text().replace('"error_bound"', '"error_bound": 0.01, "error_bound"', 1))
    with pytest.raises(rc.InputError, match="appears twice"):
        rc.check(run)


def test_a_newer_format_asks_for_an_upgrade(run):
    edit_certificate(run, lambda content: content.update(format_version=2))
    with pytest.raises(rc.InputError, match="Upgrade riskcert"):
        rc.check(run)
