"""Two spellings that are read as one class never turn a mistake into a success unseen."""

import numpy as np
import pytest

import riskcert as rc
from riskcert.cli import main

ALIKE = [("042", "0042"), ("250.1", "250.10"), ("AA", "Aa"), ("250", "250.0"), ("1", "01")]


def swapped(first, second):
    return {"truth": [first, second, "0"] * 100, "prediction": [second, first, "0"] * 100}


@pytest.mark.parametrize("pair", ALIKE)
def test_certify_refuses_joined_labels_and_declared_classes_keep_them_apart(pair):
    for classes in (None, [pair[0], "0"]):
        with pytest.raises(rc.InputError, match="200 predictions would count as right only because"):
            rc.certify(swapped(*pair), target="truth", classes=classes)
    apart = rc.certify(swapped(*pair), target="truth", classes=[*pair, "0"]).certificate
    assert (apart.claims.measured_error, apart.claims.warnings) == (pytest.approx(2 / 3), ())
    with pytest.raises(rc.InputError, match="count as right only because"):
        rc.certify(swapped(*pair), target="truth", classes=[pair[0], "0"], epsilon=1)


def test_the_command_keeps_declared_codes_apart(tmp_path, capsys):
    (path := tmp_path / "p.csv").write_text("truth,prediction\n" + "042,0042\n0042,042\n4019,4019\n" * 100)
    assert main(["certify", str(path), "--target", "truth", "--classes", "042", "0042", "4019"]) == 0
    assert "66.7%" in capsys.readouterr().out


def test_a_function_on_arrays_is_held_to_the_same_rule():
    data = rc.Dataset.from_arrays(np.zeros((100, 1)), ["042", "7"] * 50)
    with pytest.raises(rc.InputError, match="50 predictions would count as right"):
        rc.certify(data, lambda x: ["0042", "7"] * 50)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("epsilon", [None, 1])
@pytest.mark.parametrize(
    ("truth", "answers"),
    [([0, 1, 2], [0.0, 1.0, 2.0]), ([0, 1], [False, True]), (["no", "yes"], ["No", "1"])],
)
def test_types_and_answers_are_no_other_spelling(truth, answers, epsilon):
    rows = {"truth": truth * 200, "prediction": answers * 200}
    assert rc.certify(rows, target="truth", classes=truth, epsilon=epsilon).certificate.error_bound < 0.1


def test_a_label_that_could_be_two_classes_is_refused():
    with pytest.raises(rc.InputError, match=r"row 2.*any of the classes"):
        rc.certify(swapped("042", "42"), target="truth", classes=["042", "0042", "0"])
    with pytest.raises(rc.InputError, match="any of the classes"):
        rc.Dataset.from_arrays(np.zeros(2), ["42", "042"], classes=["042", "0042"])


def test_fit_refuses_a_join_to_a_declared_class_unless_it_is_an_alias(tmp_path):
    rows, schema = {"a": np.linspace(1, 0, 90), "y": ["042", "0042", "7"] * 30}, tmp_path / "s.toml"
    declared = 'target = "y"\nclasses = ["042", "7"]\n{}[columns]\na = {{ range = [0, 1] }}'
    schema.write_text(declared.format(""))
    with pytest.raises(rc.InputError, match="read as one class"):
        rc.fit(rc.read(rows, schema=schema), rc.HoldOut(steps=1))
    with pytest.raises(rc.InputError, match="read as one class"):
        rc.fit(rc.read(rows, schema=schema), rc.DPSGD(epsilon=1, delta=1e-5))
    with pytest.raises(rc.InputError, match="read as one class"):
        rc.Dataset.from_arrays(rows["a"], rows["y"], classes=["042", "7"])
    schema.write_text(declared.format('aliases = { "042" = ["0042"] }\n'))
    assert rc.fit(rc.read(rows, schema=schema), rc.HoldOut(steps=1)).certificate.claims.warnings == ()


def test_codes_that_differ_in_their_last_zeros_are_no_floats():
    rows = {"truth": ["250.0", "250.00", "401.0"] * 50, "prediction": ["250.00", "250.0", "401.0"] * 50}
    with pytest.raises(rc.InputError, match="100 predictions would count as right"):
        rc.certify(rows, target="truth")


def test_declared_classes_do_not_join_genotypes():
    with pytest.raises(rc.InputError, match="read as one class"):
        rc.Dataset.from_arrays(np.zeros(150), ["AA", "Aa", "b"] * 50, classes=["AA", "b"])


@pytest.mark.parametrize(
    ("truth", "answers"),
    [(["<=50K.", "Ill"], ["<=50K", "ill"]), (["+1", "-1"], [1, -1]), (["1", "1.5"], [1.0, 1.5])],
)
def test_a_private_release_takes_columns_that_each_keep_to_one_spelling(truth, answers):
    rows = {"truth": truth * 200, "prediction": answers * 200}
    assert rc.certify(rows, target="truth", classes=truth, epsilon=1).certificate.error_bound < 0.1
