"""The one split, and trial runs on its development units."""

import json

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from scipy import special

import riskcert as rc
from riskcert.cli import main


def study(units, seed=0, prevalence=-1.0, inputs=3):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(units, inputs))
    ill = 1 * (rng.random(units) < special.expit(1.5 * x[:, 0] + prevalence))
    return pl.DataFrame({f"x{place}": x[:, place].round(4) for place in range(inputs)} | {"ill": ill})


def read(table, **options):
    return rc.read(table, target="ill", **options)


def named(table):
    return table.with_columns(patient_id=pl.format("P{}", pl.int_range(len(table))))


def assumed(result):
    return [assumption.name for assumption in result.certificate.assumptions]


@pytest.mark.parametrize("method", [rc.HoldOut(), rc.PACBayes()], ids=["hold-out", "auto"])
def test_the_same_command_gives_the_same_certificate_and_a_seed_another(method):
    table = study(600).with_columns(person=pl.int_range(600) // 2)
    first, again, seeded = (
        rc.fit(read(table, unit="person"), method, sensitivity=0.7, seed=seed).certificate
        for seed in (None, None, 0)
    )
    assert first == again
    assert first.risk != seeded.risk


def test_a_network_and_an_outside_model_repeat_too():
    table = study(200).with_columns(person=pl.int_range(200) // 2, p=pl.col("x0").abs() / 9)
    fits = (rc.fit(read(table), rc.HoldOut(steps=20), model="mlp").certificate for _ in range(2))
    assert len(set(fits)) == 1
    options = {"target": "ill", "probability": "p", "unit": "person", "positive": 1}
    assert rc.certify(table, **options).certificate == rc.certify(table, **options).certificate


def test_the_development_rows_never_change_between_releases():
    assert rc.development_rows(read(study(30))).tolist() == [0, 4, 5, 8, 13, 18, 19, 23, 24, 26, 27]
    assert rc.development_rows(read(named(study(30)), unit="patient_id")).tolist() == [
        0,
        1,
        3,
        4,
        6,
        10,
        11,
        14,
        15,
        16,
        20,
        21,
        25,
        26,
    ]


@pytest.mark.parametrize("unit", [None, "patient_id"])
def test_development_rows_stay_when_columns_are_added_or_patients_appended(unit):
    table = named(study(1500))
    rows = rc.development_rows(read(table.head(1000), unit=unit))
    later = rc.development_rows(
        read(table.with_row_index("mrn").with_columns(extra=pl.col("x1") * 2), unit=unit)
    )
    assert 350 < len(rows) < 450
    assert rows.tolist() == later[later < 1000].tolist()


def test_ids_keep_their_places_when_rows_are_sorted_or_a_patient_returns():
    def developed(table):
        return set(table["patient_id"][rc.development_rows(read(table, unit="patient_id"))])

    table = named(study(300))
    assert (
        developed(table) == developed(table.sort("x0")) == developed(pl.concat([table, named(study(50, 1))]))
    )
    arrays = rc.Dataset.from_arrays(
        table[:, :3].to_numpy(), table["ill"], units=table["patient_id"].to_list()
    )
    assert set(table["patient_id"][rc.development_rows(arrays)]) == developed(table)


@pytest.mark.parametrize("seed", [None, 1, 2, 3])
@pytest.mark.parametrize(
    ("method", "claims"),
    [
        (rc.HoldOut(), {"positive": 1}),
        (rc.HoldOut(hold_out=0.6), {}),
        (rc.PACBayes(prior="split", steps=5, draws=1), {}),
    ],
)
def test_no_development_unit_is_counted(method, claims, seed, tmp_path):
    data = read(study(60))
    result = rc.fit(data, method, seed=seed, **claims)
    result.save(tmp_path / "run")
    rank = safetensors.numpy.load_file(tmp_path / "run" / "workings.safetensors")["unit_rank"]
    assert max(rank[rc.development_rows(data, seed=seed)].max(), 23) < 60 - result.certificate.units
    assert "development-units" in assumed(result)


@pytest.mark.parametrize("method", [rc.HoldOut(hold_out=0.8), rc.PACBayes(steps=5, draws=1)])
def test_a_run_that_counts_development_units_does_not_say_that_it_spares_them(method):
    assert "development-units" not in assumed(rc.fit(read(study(200)), method))


def test_a_private_run_keeps_a_random_order():
    x, y = study(200)[:, :3].to_numpy(), study(200)["ill"]
    result = rc.fit(rc.Dataset.from_arrays(x, y, classes=[0, 1]), rc.DPSGD(epsilon=1, delta=1e-4, epochs=1))
    assert result.certificate.evidence.data.development_units == 0


def test_a_small_study_is_certified_and_a_wide_one_keeps_more_for_training():
    for seed in range(5):
        small = rc.fit(read(study(400, seed, prevalence=-2.6)), rc.HoldOut(), sensitivity=0.8).certificate
        assert 220 < small.units <= 240
    wide = study(600, inputs=300)
    data = rc.Dataset.from_arrays(wide.drop("ill").to_numpy(), wide["ill"])
    assert 180 <= rc.fit(data, rc.HoldOut(), sensitivity=0.8).certificate.units < 250


def test_develop_and_schema_read_no_other_unit(tmp_path, capsys):
    def outputs(table):
        table.write_csv(path := tmp_path / "study.csv")
        assert main(["develop", str(path), "--target", "ill", "--sensitivity", "0.8", "--json"]) == 0
        assert main(["schema", str(path), "--target", "ill"]) == 0
        return capsys.readouterr().out

    table = study(500)
    is_seen = pl.int_range(500).is_in(rc.development_rows(read(table)).tolist())
    other = table.with_columns(pl.when(is_seen).then(pl.all()).otherwise(pl.all().reverse() * 1).name.keep())
    assert outputs(table) == outputs(
        other.with_columns(x1=pl.when(is_seen).then("x1").otherwise(pl.col("x1") * 9))
    )


def test_develop_forecasts_what_fit_certifies():
    data = read(study(4000))
    (trial,) = (found := rc.develop(data, sensitivity=0.8)).models
    certificate = rc.fit(data, rc.HoldOut(), sensitivity=0.8).certificate
    assert trial["held_out"] == certificate.units
    assert trial["auc"] == pytest.approx(certificate.evidence.risk_counts.ranking.auc, abs=0.04)
    assert trial["expected"]["specificity"] == pytest.approx(certificate.risk.specificity, abs=0.08)
    assert (trial["calibration_slope"], trial["observed_over_expected"]) == pytest.approx((1, 1), abs=0.1)
    assert "no certificate" in str(found)


def test_cross_validation_is_not_fooled_by_a_model_that_can_memorise_people():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(300, 200)).repeat(3, 0), rng.integers(2, size=300).repeat(3)
    data = rc.Dataset.from_arrays(x + rng.normal(size=x.shape) / 99, y, units=np.arange(900) // 3)
    assert rc.develop(data).models[0]["auc"] < 0.65


def test_the_command_compares_models_of_several_classes(tmp_path, capsys):
    table = study(300).with_columns(ill=(pl.col("x0") + pl.col("x1")).round().clip(-1, 1).cast(int))
    table.write_csv(path := tmp_path / "study.csv")
    flags = ["--target", "ill", "--model", "linear", "--model", "mlp", "--steps", "40", "--json"]
    assert main(["develop", str(path), *flags]) == 0
    models = json.loads(capsys.readouterr().out)["models"]
    assert [trial["model"] for trial in models] == ["linear", "mlp"]
    assert all(trial["auc"] > 0.7 and trial["error"] < trial["expected"]["error_bound"] for trial in models)
    assert [entry.name for entry in tmp_path.iterdir()] == ["study.csv"]


def test_a_goal_out_of_reach_is_forecast_as_such():
    found = rc.develop(read(study(200)), sensitivity=0.99)
    assert found.models[0]["expected"] is None
    assert "too few cases" in " ".join(str(found).split())


@pytest.mark.parametrize(
    ("units", "options", "cause"),
    [
        (30, {}, "cross-validation needs"),
        (200, {"method": rc.HoldOut(hold_out=0.8)}, "would count development units"),
        (200, {"method": rc.PACBayes()}, "forecasts a hold-out"),
        (200, {"model": []}, "no models"),
    ],
)
def test_develop_refuses_what_it_cannot_try(units, options, cause):
    with pytest.raises(rc.InputError, match=cause):
        rc.develop(read(study(units)), **options)


def test_an_id_that_is_no_unit_moves_nothing_and_the_certificate_says_what_did():
    table = study(100)
    arrays = rc.Dataset.from_arrays(table.drop("ill").to_numpy(), table["ill"])
    assert rc.development_rows(read(named(table))).tolist() == rc.development_rows(arrays).tolist()
    for unit, words in ((None, "their row numbers"), ("patient_id", "column 'patient_id'")):
        assumptions = rc.fit(read(named(table), unit=unit), rc.HoldOut()).certificate.assumptions
        assert any(words in assumption.text for assumption in assumptions)


def test_row_numbers_are_refused_where_tools_would_count_rows_differently(tmp_path):
    lines = study(100).write_csv().splitlines()
    (path := tmp_path / "gap.csv").write_text("\n".join([*lines[:5], "", *lines[5:]]))
    with pytest.raises(rc.InputError, match="empty row after row 5"):
        rc.development_rows(read(path))
    assert rc.develop(read(path)).models == rc.develop(read(study(100))).models
