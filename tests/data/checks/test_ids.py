"""A plain id becomes the unit, and a doubtful one is refused."""

import numpy as np
import pandas as pd
import pytest

import riskcert as rc
from riskcert.data.checks.screening import screen

ROWS = np.arange(200)
RNG = np.random.default_rng(0)
COLUMNS = {"age": RNG.normal(60, 9, 200).round(1), "y": RNG.integers(0, 2, 200)}
PRIVATE = rc.DPSGD(epsilon=4, delta=1e-5, epochs=1)


def table(options=None, **columns):
    return rc.read(COLUMNS | columns, target="y", **options or {})


@pytest.fixture
def declared(tmp_path):
    def read(top="", **columns):
        (path := tmp_path / "s.toml").write_text(f"classes = [0, 1]\n{top}\n[columns]\nage.range = [0, 100]")
        return table({"schema": path}, **columns)

    return read


@pytest.mark.parametrize(
    "name", ["id", "Patient ID", "USUBJID", "MRN", "subject", "patient_uuid", "id_patient"]
)
@pytest.mark.parametrize("visits", [2, 8])
def test_a_plain_id_that_repeats_is_the_unit(name, visits):
    data = screen(table(**{name: ROWS // visits}))
    assert (data.schema.unit, data.units) == (name, 200 // visits)
    assert [column.name for column in data.schema.inputs.columns] == ["age"]


def test_a_model_that_recalls_its_patients_is_not_certified_for_that():
    who = np.repeat(np.arange(60), 10)
    inputs, labels = RNG.normal(size=(60, 30))[who] + RNG.normal(size=(600, 30)) / 10, RNG.integers(0, 2, 60)
    columns = {f"v{place}": values for place, values in enumerate(inputs.T)}
    data = rc.read(columns | {"patient_id": who, "y": labels[who]}, target="y")
    certificate = rc.fit(data, rc.HoldOut(), seed=0).certificate
    assert certificate.error_bound > 0.5
    assert (certificate.evidence.data.unit, certificate.claims.warnings) == ("patient_id", ())


@pytest.mark.parametrize("name", ["nhs_number", "StudyID", "hospno", "FirstName", "pt"])
def test_a_doubtful_id_is_refused_until_it_is_declared(name):
    ids = {name: RNG.permutation(ROWS // 2)}
    with pytest.raises(rc.InputError, match=f"--unit {name} .*--vouch not-a-person:{name}"):
        screen(table(**ids))
    assert screen(table({"unit": name}, **ids)).units == 100
    result = rc.fit(table({"vouch": f"not-a-person:{name}"}, **ids), rc.HoldOut(steps=5))
    assert result.certificate.assumptions[-1].basis == "declared"
    assert repr(name) in result.certificate.assumptions[-1].text


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"id": [row if row % 2 else None for row in ROWS]}, {}, "missing in 100 of 200 rows"),
        ({"id": ROWS // 40}, {}, "only 5 values"),
        ({"id": ROWS // 2, "mrn": ROWS % 50}, {}, "--unit mrn"),
        (
            {"patient_id": ROWS // 2, "visit": ROWS},
            {"ignore": ["patient_id"], "unit": "visit"},
            "--unit patient_id",
        ),
        ({"id": ROWS // 2, "nhs_number": ROWS // 4}, {}, "--unit nhs_number"),
        ({"pid": ROWS, "nhs_number": ROWS // 4}, {}, "--unit nhs_number"),
    ],
)
def test_ids_that_leave_the_unit_open_are_refused(columns, options, message):
    with pytest.raises(rc.InputError, match=message):
        screen(table(options, **columns))


def test_columns_that_only_resemble_ids_pass():
    coarse = {
        "subject": ["maths", "art"] * 100,
        "ward_id": ROWS % 8,
        "visit_no": ROWS % 5,
        "index": ROWS % 100,
    }
    data = screen(table(**coarse, patient_id=ROWS, pt=RNG.normal(12, 1, 200).round(1)))
    assert (data.schema.unit, len(data.schema.inputs.columns)) == (None, 5)


@pytest.mark.parametrize("name", ["subject", "MRN", "patient_id"])
@pytest.mark.parametrize("ids", [ROWS, ROWS // 2], ids=["unique", "repeated"])
def test_a_private_run_takes_its_unit_from_the_name_alone(declared, name, ids):
    certificate = rc.fit(declared(**{name: ids}), PRIVATE).certificate
    assert (certificate.evidence.privacy.training.unit, certificate.claims.warnings) == (name, ())


def test_a_private_run_records_its_unique_ids_and_refuses_other_names(declared):
    evidence = rc.fit(declared('unique_ids = ["mrn"]', mrn=ROWS), PRIVATE).certificate.evidence
    assert (evidence.data.unit, evidence.vouched) == (None, ("one-row-each:mrn",))
    for columns in ({"nhs_number": ROWS}, {"mrn": ROWS, "patient_id": ROWS}, {"id": ROWS, "name": ROWS}):
        with pytest.raises(rc.InputError, match="named like an id"):
            rc.fit(declared(**columns), PRIVATE)


@pytest.mark.parametrize("options", [{}, {"epsilon": 1, "classes": [0, 1]}])
def test_certify_counts_people(options):
    rows = {"y": COLUMNS["y"], "prediction": COLUMNS["y"], "patient_id": ROWS // 4}
    assert rc.certify(rows, target="y", **options).certificate.units == 50


def visits(ids, seed):
    rng = np.random.default_rng(seed)
    return {"patient_id": ids, "p": rng.random(len(ids)), "y": rng.integers(0, 2, len(ids))}


@pytest.mark.parametrize("ids", [ROWS, ROWS // 2], ids=["unique", "repeated"])
@pytest.mark.parametrize("verb", ["fit", "certify"])
def test_validate_refuses_later_visits_by_the_runs_own_patients(tmp_path, ids, verb):
    first = visits(ids, 0)
    if verb == "fit":
        rc.fit(rc.read(first, target="y"), rc.HoldOut(steps=5)).save(tmp_path)
    else:
        rc.certify(first, target="y", probability="p").save(tmp_path)
    later = visits([f"0{one}" for one in range(90, 390)], 1)
    with pytest.raises(rc.InputError, match="ids are those of the run's own people"):
        rc.validate(tmp_path, later)
    assert rc.validate(tmp_path, later, vouch="other-people").certificate.evidence.vouched == (
        "other-people",
    )
    assert rc.validate(tmp_path, visits(ROWS + 500, 1)).certificate.units == 200


def test_ids_row_numbers_and_ignored_columns_are_not_inputs(tmp_path):
    (tmp_path / "t.csv").write_text(",Patient ID,ward_id,cause,age,y\n0,7,1,x,50,a\n")
    data = rc.read(tmp_path / "t.csv", target="y", ignore=["cause"])
    assert [column.name for column in data.schema.inputs.columns] == ["age", "ward_id"]


@pytest.mark.parametrize(("first", "later"), [("nhs_number",) * 2, ("id",) * 2, ("patient_id", "subject_id")])
def test_validate_knows_people_by_any_id(tmp_path, first, later):
    ids = ROWS if first == "id" else RNG.permutation(900)[:200]
    rc.fit(table({"ignore": first}, **{first: ids}), rc.HoldOut(steps=5)).save(tmp_path)
    with pytest.raises(rc.InputError, match="200 of these ids"):
        rc.validate(tmp_path, {later: ids, "age": RNG.normal(60, 9, 200), "y": COLUMNS["y"]})


def test_the_estimator_reads_an_id_in_the_index():
    x = pd.DataFrame({"age": COLUMNS["age"]}, index=pd.Index(ROWS // 2, name="patient_id"))
    estimator = rc.CertifiedClassifier(rc.HoldOut(steps=5))
    assert estimator.fit(x, COLUMNS["y"]).certificate_.evidence.data.units == 100
    assert len(estimator.predict(x.reset_index(drop=True))) == 200
    with pytest.raises(rc.InputError, match="give nhs_number to fit as groups="):
        estimator.fit(x.rename_axis("nhs_number"), COLUMNS["y"])
