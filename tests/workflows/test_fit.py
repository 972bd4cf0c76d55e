import copy

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch
from examples import bars, noisy_halfspace
from modules import ORDINARY, Custom, linear, stack
from torch import nn

import riskcert as rc

QUICK = rc.PACBayes(prior=rc.PrivatePrior(steps=2), steps=10, draws=2)


def three_classes(rows=60):
    x = noisy_halfspace(rows, width=6)[0]
    return x, x[:, :3].argmax(1)


@pytest.mark.parametrize("model", ["linear", "mlp", "cnn"])
@pytest.mark.parametrize(
    "method", [rc.HoldOut(steps=100), rc.PACBayes(prior="data-free", steps=150, draws=3)]
)
@pytest.mark.slow
def test_every_preset_learns_images_and_its_bound_holds_on_new_ones(model, method, tmp_path):
    """False-alarm rate: 1e-3 a case."""
    new_images, new_labels = bars(500, seed=1)
    test = rc.Dataset.from_arrays(new_images, new_labels)
    result = rc.fit(
        rc.Dataset.from_arrays(*bars(600)), method, model=model, test=test, confidence=0.999, seed=0
    )
    result.save(tmp_path)
    error = (rc.load(tmp_path).predict(new_images) != new_labels).mean()
    assert error == pytest.approx(result.certificate.test_error)
    assert error <= result.certificate.error_bound < 0.6


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::riskcert.DataWarning")
@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_modules_work_unchanged_and_keep_their_keys(name, tmp_path):
    torch.manual_seed(0)
    x, y = three_classes()
    data, module = rc.Dataset.from_arrays(x, y), ORDINARY[name]()
    before = copy.deepcopy(module.state_dict())
    for method in (QUICK, rc.HoldOut(steps=10)):
        result = rc.fit(data, method, model=module, seed=0)
        torch.testing.assert_close(module.state_dict(), before, rtol=0, atol=0)
        assert module.training
        result.save(tmp_path, force=True)
        assert rc.check(tmp_path, data, model=ORDINARY[name]())
        own = ORDINARY[name]().eval()
        own.load_state_dict(safetensors.torch.load_file(tmp_path / "weights.safetensors"))
        scores = own(torch.tensor(x, dtype=next(own.parameters()).dtype))
        assert scores.argmax(1).tolist() == rc.load(tmp_path, model=module).predict(x).tolist()


def test_a_custom_module_is_trained_to_a_useful_bound(halfspace):
    torch.manual_seed(0)
    module = Custom(lambda m, x: m.head(m.body(x).tanh())[:, 0], body=nn.Linear(5, 8), head=nn.Linear(8, 1))
    result = rc.fit(halfspace, rc.PACBayes(prior="data-free", steps=400), model=module, seed=0)
    assert result.certificate.error_bound < 0.3


def test_integers_reach_an_embedding_as_integers_and_a_dense_layer_as_floats():
    tokens = np.random.default_rng(0).integers(0, 4, (200, 2))
    data = rc.Dataset.from_arrays(tokens, tokens[:, 0] > 1)
    embedding = nn.Sequential(nn.Embedding(4, 3), nn.Flatten(), nn.Linear(6, 2))
    for module in (embedding, nn.Linear(2, 2)):
        nn.init.zeros_(list(module.parameters())[-2])
        result = rc.fit(data, rc.HoldOut(steps=200), model=module, seed=0)
        assert result.predict([[0, 3], [3, 0]]).tolist() == [False, True]
    with pytest.raises(rc.InputError, match="fails on this data"):
        rc.fit(rc.Dataset.from_arrays(tokens + 1, tokens[:, 0] > 1), QUICK, model=embedding)


def test_load_needs_the_very_module_that_was_certified(tmp_path):
    rc.fit(rc.Dataset.from_arrays(*three_classes()), QUICK, model=stack(nn.ReLU()), seed=0).save(tmp_path)
    for module, message in (
        (None, "a run holds no code"),
        (stack(), "no weights named"),
        (stack(nn.Tanh()), "other scores"),
        (stack(nn.ReLU()).double(), "another precision"),
    ):
        with pytest.raises(rc.InputError, match=message):
            rc.load(tmp_path, model=module)


def test_load_notices_a_module_that_differs_only_on_large_inputs(tmp_path):
    rc.fit(rc.Dataset.from_arrays(*three_classes()), QUICK, model=stack(nn.ReLU()), seed=0).save(tmp_path)
    with pytest.raises(rc.InputError, match="other scores"):
        rc.load(tmp_path, model=stack(nn.ReLU6()))


def test_autocast_does_not_change_the_predictor(private_result):
    x = noisy_halfspace(50)[0]
    with torch.autocast("cpu"):
        inside = private_result.predict_proba(x)
    np.testing.assert_array_equal(inside, private_result.predict_proba(x))


def test_one_seed_does_not_give_every_call_the_same_draw(halfspace):
    """False-alarm rate: below 1e-8. The rows are so near each other that only the draw tells them apart."""
    result = rc.fit(halfspace, rc.PACBayes(prior="data-free", randomised=True, steps=1), seed=0)
    served = [result.predict([[0, 9 + row / 1e4, 0, 0, 0]], seed=0).item() for row in range(60)]
    assert set(served) == {0, 1}


def test_a_data_frame_keeps_its_label_type_and_its_column_order():
    x, y = noisy_halfspace(100, width=2)
    frame = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "y": y == 1})
    assert rc.fit(rc.read(frame, target="y"), rc.HoldOut(), seed=0).predict(frame).dtype == bool
    result = rc.fit(rc.Dataset.from_arrays(frame.select("a", "b"), y), rc.HoldOut(), seed=0)
    with pytest.raises(rc.InputError, match="in order"):
        result.predict(frame.select("b", "a"))


def test_predict_keeps_rows_of_empty_cells_and_warns_of_unexpected_values(auto_result, tmp_path):
    (tmp_path / "new.csv").write_text("age,ward,marker\n850,east,1\n,,\n\n350,west,1\n,,\n\n")
    with pytest.warns(rc.DataWarning, match="Check the unit of measurement"):
        assert len(auto_result.predict(tmp_path / "new.csv")) == 4


@pytest.mark.parametrize("method", [QUICK, rc.HoldOut(steps=10)])
def test_a_module_that_gives_nan_gets_no_certificate(method):
    with pytest.raises(rc.InputError, match="NaN"):
        rc.fit(rc.Dataset.from_arrays(*three_classes()), method, model=linear(lambda m, x: m.head(x.log())))


def test_a_seed_repeats_a_run_and_leaves_torchs_own_generator_alone(halfspace):
    state = torch.get_rng_state()
    first, again, *others = (
        rc.fit(halfspace, QUICK, model="mlp", seed=s).certificate for s in (1, 1, None, None)
    )
    assert first == again
    assert len({c.files for c in (first, *others)}) == 3
    assert torch.equal(state, torch.get_rng_state())


def test_test_data_changes_nothing_but_the_test_error(halfspace):
    plain, tested = (rc.fit(halfspace, QUICK, test=test, seed=0).certificate for test in (None, halfspace))
    assert (plain.files, plain.error_bound, plain.test_error) == (tested.files, tested.error_bound, None)
    assert tested.test_error == tested.claims.measured_error


def test_a_table_model_predicts_from_any_table_and_its_probabilities_match(auto_result):
    rows = [
        {"marker": 1.0, "ward": "east", "age": 85, "extra": "x"},
        {"marker": None, "ward": "west", "age": 35},
        {"marker": 1.0, "ward": "a new ward", "age": 200},
    ]
    assert auto_result.predict(rows).tolist() == ["ill", "well", "ill"]
    probabilities = auto_result.predict_proba(rows)
    np.testing.assert_allclose(probabilities.sum(1), 1)
    assert probabilities.argmax(1).tolist() == [0, 1, 0]
    with pytest.raises(rc.InputError, match="no column 'ward'"):
        auto_result.predict({"age": [50], "marker": [1]})
    with pytest.raises(rc.InputError, match="reads a table"):
        auto_result.predict(np.zeros((2, 3)))


def test_probabilities_are_about_as_confident_as_the_model_is_right(private_result):
    x, y = noisy_halfspace(5000, seed=9)
    accuracy = (private_result.predict(x) == y).mean()
    assert private_result.predict_proba(x).max(1).mean() == pytest.approx(accuracy, abs=0.1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "resnet"}, "linear, mlp, cnn"),
        ({"model": "cnn"}, "needs images"),
        ({"features": "sift"}, "no features named"),
        ({"method": "hold-out"}, r"riskcert.HoldOut\(\)"),
        ({"confidence": 1}, "below 1"),
        ({"seed": -1}, "seed is -1"),
        ({"device": "tpu"}, "Use cpu"),
        ({"test": rc.Dataset.from_arrays([[1, 2]], [0])}, "needs shape"),
        ({"test": rc.Dataset.from_arrays([[0] * 5], [7])}, "label 7 is not one of"),
    ],
)
def test_bad_arguments_name_the_fix(halfspace, options, message):
    with pytest.raises(rc.InputError, match=message):
        rc.fit(halfspace, **options)
