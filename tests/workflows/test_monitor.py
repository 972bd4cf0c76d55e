import datetime
import json
import re
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from examples import PATIENTS_SCHEMA, ROOT, blocks, documented

import riskcert as rc
from riskcert.cli import main
from riskcert.data.tables.periods import Periods
from riskcert.theory.certificate.monitoring import Counts, Period, alarms_of, spans_of
from riskcert.workflows.monitoring.counting import count_periods


def patients(rows, seed, *, months=1, drift_from=None):
    """From a month on, the ages are entered 25 years too low, so that the model misses cases."""
    rng = np.random.default_rng(seed)
    age, month = rng.integers(45, 90, rows), np.arange(rows) * months // rows
    ill = (age - 72) / 8 + rng.normal(size=rows) > 0
    days = rng.integers(1, 29, rows)
    return pl.DataFrame(
        {
            "patient_id": np.arange(rows) + 100_000 * (seed + 1),
            "seen": [datetime.date(2024 + m // 12, m % 12 + 1, d) for m, d in zip(month, days, strict=True)],
            "age": age - 25 * (month >= (months if drift_from is None else drift_from)),
            "ward": rng.choice(["east", "north", "west"], rows),
            "marker": rng.lognormal(size=rows).round(3),
            "outcome": np.where(ill, "ill", "well"),
        }
    )


def fitted(folder, method=None, **claims):
    (schema := folder.with_suffix(".toml")).write_text(PATIENTS_SCHEMA)
    rc.fit(rc.read(patients(2000, 0), schema=schema), method or rc.HoldOut(), seed=0, **claims).save(folder)
    return folder


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("monitored") / "run", sensitivity=0.8)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


STEADY, DRIFTING = patients(1200, 1, months=12), patients(1200, 1, months=12, drift_from=8)


def command(run, table, *flags):
    table.write_csv("since.csv")
    return main(["monitor", str(run), "since.csv", "--period", "seen", "--out", "watch", *flags])


def test_the_counts_are_those_of_predict(run):
    table = pl.concat([DRIFTING, DRIFTING.head(300).with_columns(seen=datetime.date(2024, 12, 31))])
    record = rc.monitor(run, table.sample(fraction=1, shuffle=True, seed=0), period="seen").record
    flagged, ill = np.array(rc.load(run).predict(DRIFTING)) == "ill", DRIFTING["outcome"].to_numpy() == "ill"
    for place, period in enumerate(record.evidence.periods):
        flags, cases = flagged[100 * place :][:100], ill[100 * place :][:100]
        assert period.flagged == flags.sum()
        assert period.counts == {
            "sensitivity": Counts(patients=cases.sum(), mistakes=(cases & ~flags).sum()),
            "specificity": Counts(patients=(~cases).sum(), mistakes=(~cases & flags).sum()),
        }
    assert [watch.alarm for watch in record.claims.watches] == ["2024-09", None]
    assert record.claims.alarm_level == 40
    assert {moved.column for moved in record.evidence.moved} == {"age"}


def test_a_scheduler_reruns_it_on_a_growing_file(run, capsys):
    assert command(run, DRIFTING.head(450)) == 0
    with Path("watch/log.txt").open("w") as log:
        assert [command(run, DRIFTING.head(rows)) for rows in (450, 800, 1200)] == [0, 0, 1]
        log.write("kept")
    assert Path("watch/log.txt").read_text() == "kept"
    assert Path("watch").stat().st_mode & 0o077 == 0
    said = capsys.readouterr().out + Path("watch/report.html").read_text().partition("<body>")[2]
    assert "ALARM" in said
    assert not re.search(r"\bunits?\b|\d\.\d\d%", said)
    assert command(run, DRIFTING, "--json") == 1
    assert json.loads(capsys.readouterr().out)["watches"][0]["alarm"] == "2024-09"
    assert main(["check", "watch", "--data", "since.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out).items() >= {"alarm": True, "measured_again": True}.items()
    assert [main(["check", "watch"]), main(["check", "watch", str(run)])] == [0, 2]


def test_a_fresh_start_needs_force(run, capsys):
    assert [command(run, STEADY), command(run, STEADY.tail(600))] == [0, 2]
    assert command(fitted(Path("other")), STEADY) == 2
    assert re.search(r"(?s)does not begin with those.*another certificate", capsys.readouterr().err)
    assert command("other", STEADY, "--force") == 0
    assert [watch.rate for watch in rc.check("watch").monitor.claims.watches] == ["error"]


def test_late_rows_are_counted_with_a_warning(run):
    rc.monitor(run, STEADY.tail(-5), period="seen").save("watch")
    with pytest.warns(rc.DataWarning, match="2024-01 has changed"):
        assert rc.monitor(run, STEADY, period="seen").save("watch").record.evidence.periods[0].patients == 100


def test_it_replaces_nothing_else(run):
    shutil.copytree(run, "copy")
    Path("notes").mkdir(), Path("notes/report.html").write_text("mine")
    for folder, message in {
        "copy": "not a monitor",
        "notes": "not a monitor",
        "copy/in": "not private",
    }.items():
        with pytest.raises(rc.InputError, match=message):
            rc.monitor(run, STEADY, period="seen").save(folder, force=True)


def test_an_alarm_on_an_incomplete_period_stays(run):
    early = patients(60, 2, drift_from=0).filter(outcome="ill").head(8)
    whole = pl.concat([early, patients(900, 3)])
    assert not rc.monitor(run, whole, period="seen").alarm
    assert [command(run, table) for table in (early, whole, whole)] == [1, 1, 1]
    assert rc.check("watch", whole).monitor.claims.alarm
    assert rc.check("watch", whole)
    assert command(run, whole, "--force") == 0


def hide_alarm(record):
    record["claims"]["alarm"] = False


def forgive(record):
    record["evidence"]["periods"][2]["counts"]["specificity"]["mistakes"] -= 1


def loosen(record):
    record["claims"]["watches"][0]["certified"] = 0.1


def drop_rate(record):
    del record["evidence"]["periods"][0]["counts"]["sensitivity"]


def rename_certificate(record):
    record["evidence"]["certificate_sha256"] = "0" * 64


@pytest.mark.parametrize("edit", [hide_alarm, forgive, loosen, drop_rate, rename_certificate])
def test_check_finds_an_edited_record(run, edit):
    rc.monitor(run, DRIFTING, period="seen").save("watch")
    edit(record := json.loads((path := Path("watch/monitor.json")).read_text()))
    path.write_text(json.dumps(record))
    assert main(["check", "watch"]) == 1


def test_check_finds_other_data_an_edited_page_and_damage(run):
    shutil.copytree(run, "run")
    rc.monitor("run", DRIFTING, period="seen").save("watch")
    assert "counts of 2024-09" in rc.check("watch", STEADY).problems[0]
    assert "record's periods" in rc.check("watch", DRIFTING.head(500)).problems[0]
    shutil.rmtree("run")
    with pytest.raises(rc.InputError, match="must still be in"):
        rc.check("watch", DRIFTING)
    (page := Path("watch/report.html")).write_text(page.read_text().replace(">ALARM<", ">No alarm<"))
    assert "does not say 'ALARM'" in rc.check("watch").problems[0]
    Path("watch/monitor.json").write_text("{")
    assert [main(["check", "watch"]), command(run, STEADY), command(run, STEADY, "--force")] == [2, 2, 0]


@pytest.mark.parametrize(
    ("table", "period", "message"),
    [
        (patients(2000, 0), "seen", "data that the run was made from"),
        (pl.concat([STEADY, patients(2000, 0).head(400)]), "seen", "run's own"),
        (pl.concat([STEADY, STEADY.head(300)]).drop("patient_id"), "seen", "exact copies"),
        (STEADY, "outcome", "holds the labels"),
        (STEADY, "ward", "order in time"),
        (STEADY, "sen", "Did you mean 'seen'"),
        (STEADY, None, "name of the column"),
    ],
)
def test_refusals(run, table, period, message):
    with pytest.raises(rc.InputError, match=message):
        rc.monitor(run, table, period=period)


def scored(table):
    return table.with_columns(risk=pl.col("age") / 100, prediction=np.where(table["age"] > 72, "ill", "well"))


@pytest.mark.parametrize(
    ("options", "rate"),
    [
        ({"probability": "risk", "sensitivity": 0.8}, "sensitivity"),
        ({"score": "age", "sensitivity": 0.8}, "sensitivity"),
        ({}, "error"),
    ],
)
def test_an_outside_model(options, rate):
    rc.certify(scored(patients(2000, 0)), target="outcome", **options).save("outside")
    weekly = scored(STEADY).with_columns(week_no=pl.int_range(1200) // 20)
    assert not rc.monitor("outside", weekly, period="week_no").alarm
    result = rc.monitor("outside", scored(DRIFTING), period="seen").save("watch")
    assert [watch.rate for watch in result.record.claims.watches if watch.alarm] == [rate]
    assert "age" in {moved.column for moved in result.record.evidence.moved}
    assert rc.check("watch", scored(DRIFTING))


@pytest.mark.slow
def test_a_private_run():
    run = fitted(Path("private"), rc.DPSGD(epsilon=4, delta=1e-5, epochs=3), positive="ill")
    assert command(run, DRIFTING) == 1
    assert Path("watch").stat().st_mode & 0o077 == 0
    with pytest.raises(rc.InputError, match="run's own people"):
        rc.monitor(run, patients(2000, 0), period="seen")


def test_three_classes():
    table = {"truth": [0, 1, 2] * 100, "prediction": [0, 1, 2] * 97 + [1] * 9}
    rc.certify(table, target="truth").save("outside")
    later = {"truth": [0, 1, 2] * 20, "prediction": [0, 1, 1] * 20, "year": [2024] * 60}
    assert rc.monitor("outside", later, period="year", vouch="equal-rows").save("watch").alarm
    assert "lagged" not in Path("watch/report.html").read_text()


def test_rows_of_one_day_are_not_picked_by_their_order(run):
    twice = pl.concat([STEADY.with_columns(outcome=pl.lit(label)) for label in ("ill", "well")])
    periods = rc.monitor(run, twice, period="seen").record.evidence.periods
    assert 530 < sum(period.counts["sensitivity"].patients for period in periods) < 670


def test_an_unfamiliar_input_is_compared_with_the_run(run):
    with pytest.warns(rc.DataWarning, match="does not know that level"):
        result = rc.monitor(run, STEADY.with_columns(pl.col("ward").replace("west", "W")), period="seen")
    (moved,) = result.record.evidence.moved
    assert (moved.column, moved.summary, moved.compared_with, moved.before) == (
        "ward",
        "unfamiliar",
        "run",
        0,
    )


def test_small_periods_are_joined_and_empty_ones_skipped():
    sizes = [12, 0, 4, 0, 7, 10, 3]
    periods = [Period(name="", counts={"error": Counts(patients=n, mistakes=0)}, flagged=None) for n in sizes]
    assert spans_of(periods) == [range(1), range(2, 5), range(5, 7)]
    assert spans_of(periods[2:4]) == [range(2)]
    counts = {"sensitivity": Counts(patients=5, mistakes=0), "specificity": Counts(patients=90, mistakes=0)}
    periods = [Period(name="", counts=counts, flagged=0)] * 4
    assert (len(spans_of(periods)), spans_of(periods, for_each_rate=True)) == (4, [range(2), range(2, 4)])


def test_a_page_of_few_patients_shows_no_figure(run):
    rc.monitor(run, STEADY.gather_every(150), period="seen").save("watch")
    page = Path("watch/report.html").read_text()
    assert "<circle" not in page
    assert re.findall("<td>(.*?)</td>", page)[-6:] == ["fewer than 10", *"-----"]


def test_an_unknown_class_can_only_lower_the_evidence():
    rng, bounds = np.random.default_rng(0), {"sensitivity": 0.8, "specificity": 0.6}
    periods = Periods(tuple("abcde"), month := np.arange(200) // 40, month * 1.0)
    for _ in range(20):
        is_wrong, is_case, is_known = rng.random((3, 200)) < [[0.4], [0.3], [0.9]]
        whole, part = (
            count_periods(periods, np.arange(200), bounds, is_wrong, is_case, known)
            for known in (None, is_known)
        )
        assert [one.flagged for one in whole] == [one.flagged for one in part]
        assert sum(one.unknown for one in part) == (~is_known).sum()
        high, low = ([w.evidence for w in alarms_of(bounds, 0.95, one).watches] for one in (whole, part))
        assert (np.array(low) <= np.array(high) * (1 + 1e-9)).all()


def test_the_guides_examples(run):
    shutil.copytree(run, "run")
    STEADY.rename({"seen": "admitted"}).write_csv("since.csv")
    lines = documented("docs/guides/monitoring.md", "monitor", "check")
    assert [main(line.split()[1:]) for line in lines] == [0, 0]
    exec(*blocks("docs/guides/monitoring.md", "python"), {})


def test_a_stored_monitor_is_derived_again():
    result = rc.check(ROOT / "tests/monitors/format-1")
    assert (result.problems, result.monitor.claims.alarm) == ((), True)
