"""Each export gives `predict`'s decisions on every row, in the program that it is for."""

import hashlib
import html
import json
import re
from dataclasses import replace
from pathlib import Path

import deployed
import numpy as np
import polars as pl
import pytest
import torch
from examples import ROOT, bars, noisy_halfspace, write_idx
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer
from torch import nn

import riskcert as rc
from riskcert.cli import main
from riskcert.data.encoding import encode
from riskcert.data.readers.sources import read_inputs
from riskcert.data.tables.layout import Layout
from riskcert.exports.formats import exported
from riskcert.models.classifier import Decision
from riskcert.models.graphs import Session
from riskcert.workflows.runs.result import certified_model

pytestmark = pytest.mark.filterwarnings("ignore::riskcert.DataWarning")

STORED = ROOT / "tests/runs/format-1"
ODD = 'it\'s "{0}" -- */ </script><b>'
WARDS = ["east", "O'Neil\\", "a\nb; --", "</script><b>{0}%s", "Étage"]
SCHEMA = f"""
target = "outcome"
classes = ["well", "ill"]
[columns]
age = {{ range = [35, 85], missing = ["888", "refused"] }}
marker = {{ range = [0.1, 10], log = true }}
seen = {{ range = [2019-06-01, 2024-06-01], missing = ["1800-01-01", "9999"] }}
smokes = {{ levels = ["0", "1"] }}
gene = {{ levels = ["AA", "Aa", "aa"] }}
{json.dumps(ODD)} = {{ levels = {json.dumps(WARDS)}, aliases = {{ east = ["E"] }} }}
"""
UNUSUAL = {
    "age": ["", "NA", "?", "-9", "999", "1e3", "+61.", "0"],
    "marker": ["", "0", "-1", "1e200", ".5", "1.5E-1"],
    "seen": ["", "1800-01-01", "1997-05-18", "1900-03-01", "2020-02-29", "2100-12-31"],
    "smokes": ["", "1.0", "0.00", "true", "Yes", "NO", "2", "N/A"],
    "gene": ["", "aA", "Bb", "?"],
    ODD: ["", "EAST", "E", "ÉTAGE", "étage", "south", "unknown"],
}


def patients(rows, seed=0):
    rng = np.random.default_rng(seed)
    age, marker, smokes = (
        rng.integers(30, 90, rows),
        rng.lognormal(size=rows).round(2),
        rng.integers(0, 2, rows),
    )
    days, ward, gap = rng.integers(18000, 20000, rows), rng.integers(0, 5, rows), rng.random(rows) < 0.2
    risk = (age - 60) / 15 + np.log(marker + 0.1) * ~gap + smokes - ward / 2 + (days - 19000) / 900
    risk += rng.normal(size=rows)
    columns = {
        "age": age,
        "marker": np.where(gap, "", marker.astype(str)),
        "seen": days.astype("datetime64[D]").astype(str),
        "smokes": smokes,
        "gene": rng.choice(["AA", "Aa", "aa"], rows),
        ODD: np.array(WARDS)[ward],
        "outcome": np.where(risk > 0, "ill", "well"),
        "grade": np.array(["low", "m'id\\", "high"])[np.digitize(risk, [-1, 1])],
    }
    return pl.DataFrame(columns).cast(pl.String)


TRAINING = patients(900)
ROWS = pl.concat(
    [TRAINING]
    + [
        patients(2, 1).with_columns(pl.lit(text).alias(name))
        for name, texts in UNUSUAL.items()
        for text in texts
    ]
)


class Residual(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.inner, self.last = nn.Sequential(nn.Linear(width, width), nn.GELU()), nn.Linear(width, 2)

    def forward(self, rows):
        return self.last(rows + self.inner(rows))


# Each run: whether it has a schema, its method, and the keywords of `fit`.
RUNS = {
    "learnt": (False, rc.HoldOut(), {"sensitivity": 0.8}),
    "declared": (True, rc.HoldOut(threshold={"well": 0.3}), {}),
    "weighted": (True, rc.HoldOut(class_weights={"ill": 3}), {}),
    "private": (True, rc.DPSGD(epsilon=8, delta=1e-5, epochs=2), {"sensitivity": 0.6}),
    "private-weighted": (True, rc.DPSGD(epsilon=8, delta=1e-5, epochs=2, class_weights={"ill": 2}), {}),
    "grades": (False, rc.HoldOut(), {}),
    "splines": (True, rc.HoldOut(), {"model": "splines", "specificity": 0.8}),
    "grades-splines": (False, rc.HoldOut(), {"model": "splines"}),
    "mlp": (True, rc.HoldOut(steps=30), {"model": "mlp"}),
    "trees": (True, rc.HoldOut(steps=90), {"model": "trees", "sensitivity": 0.8}),
    "grades-trees": (False, rc.HoldOut(steps=10), {"model": "trees"}),
    "forest": (True, rc.HoldOut(), {"model": RandomForestClassifier()}),  # half of its trees may tie
    "module": (True, rc.HoldOut(steps=30), {"model": Residual(19), "sensitivity": 0.8}),
}
FORMULAS, PAGES = list(RUNS)[:8], list(RUNS)[:11]
LINEAR = FORMULAS[:6]


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    schema, results = tmp_path_factory.mktemp("schema") / "study.toml", {}
    schema.write_text(SCHEMA)

    def fit(name):
        if name not in results:
            has_schema, method, keywords = RUNS[name]
            target, other = ("grade", "outcome") if name.startswith("grades") else ("outcome", "grade")
            data = rc.read(TRAINING.drop(other), **({"schema": schema} if has_schema else {"target": target}))
            results[name] = rc.fit(data, method, **keywords, **({} if method.is_private else {"seed": 0}))
        return results[name]

    return fit


@pytest.fixture(scope="module")
def server():
    with deployed.postgresql() as connection:
        yield connection


@pytest.fixture(scope="module")
def browser():
    with deployed.chromium() as browser:
        yield browser


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def written(result, name):
    result.export(name, table="patients" if name.endswith(".sql") else None, force=True)
    return Path(name).resolve()


def assert_as_predicted(answers, result, rows, tolerance=1e-12):
    labels, probabilities = result.predictor(rows)
    assert answers[0] == labels.astype(str).tolist()
    assert answers[1] == pytest.approx(probabilities, abs=tolerance)


@pytest.mark.parametrize("name", RUNS)
def test_a_graph_answers_as_predict_does(fitted, name):
    result = fitted(name)
    answers = deployed.in_onnx(written(result, "model.onnx"), ROWS, result.schema)
    assert_as_predicted(answers, result, ROWS, 1e-5 if name == "module" else 1e-12)


@pytest.mark.parametrize("name", FORMULAS)
def test_sqlite_answers_as_predict_does(fitted, name):
    assert_as_predicted(deployed.in_sqlite(written(fitted(name), "model.sql"), ROWS), fitted(name), ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("name", FORMULAS)
def test_postgresql_answers_as_predict_does(fitted, name, server):
    answers = deployed.in_postgresql(server, written(fitted(name), "model.sql"), ROWS)
    assert_as_predicted(answers, fitted(name), ROWS)


@pytest.mark.slow
@pytest.mark.parametrize("name", PAGES)
def test_a_calculator_answers_as_predict_does(fitted, name, browser):
    result = fitted(name)
    answers = deployed.in_browser(browser, written(result, "model.html"), ROWS, result.schema)
    assert_as_predicted(answers, result, ROWS, 2e-7 if "trees" in name else 1e-12)


@pytest.fixture(params=["sqlite", pytest.param("postgresql", marks=pytest.mark.slow)])
def query(request):
    if request.param == "sqlite":
        return deployed.in_sqlite
    return lambda *arguments: deployed.in_postgresql(request.getfixturevalue("server"), *arguments)


def test_a_query_reads_typed_columns_with_nulls(fitted, query):
    typed = TRAINING.with_columns(
        pl.col("age").cast(pl.Int64),
        pl.col("marker").cast(pl.Float64, strict=False) / 3,
        pl.col("seen").str.to_date(),
        pl.col("smokes") == "1",
        pl.when(pl.int_range(pl.len()) > 3).then("gene"),
    )
    assert_as_predicted(query(written(fitted("learnt"), "model.sql"), typed), fitted("learnt"), typed)


def test_a_query_reads_declared_gaps_padding_and_times(fitted, query):
    rows = TRAINING[:4].with_columns(
        age=pl.Series(["888", "888.0", "Refused", " 50 "]),
        seen=pl.Series(["2021-03-04 05:06", "2021-03-04T23:59:59Z", "2021-03-04 05:06:07.5+00", "NaT"]),
        gene=pl.lit(" Aa "),
    )
    assert_as_predicted(query(written(fitted("declared"), "model.sql"), rows), fitted("declared"), rows)


@pytest.mark.parametrize(
    ("column", "texts"),
    [
        ("age", ["old", "1,5", ">90", "1-2", "1.2.3", "e5", "inf"]),
        ("seen", ["03/04/2021", "2021-13-01", "2021"]),
    ],
)
def test_a_query_gives_no_answer_for_a_cell_that_it_cannot_read(fitted, query, column, texts):
    rows = TRAINING[: len(texts)].with_columns(pl.Series(column, texts))
    labels, probabilities = query(written(fitted("declared"), "model.sql"), rows)
    assert set(labels) == {None}
    assert np.isnan(probabilities).all()


def test_a_query_fails_on_a_table_that_lacks_a_column(fitted, query):
    with pytest.raises(Exception, match=r"source\.gene"):
        query(written(fitted("declared"), "model.sql"), TRAINING.drop("gene"))


def test_a_graph_gives_no_answer_for_an_infinite_number(fitted):
    result, rows = fitted("declared"), TRAINING[:2].with_columns(age=pl.Series(["inf", "50"]))
    labels, probabilities = deployed.in_onnx(written(result, "model.onnx"), rows, result.schema)
    assert (labels[0], np.isnan(probabilities).tolist()) == ("", [[True, True], [False, False]])


@pytest.mark.slow
def test_quoting_holds_where_backslashes_are_escapes_and_ids_are_carried(fitted, server):
    result, rows = fitted("grades"), ROWS.with_columns(prediction=pl.int_range(len(ROWS)))
    result.export("model.sql", table=ODD, ids=["prediction", ODD])
    with server.transaction(force_rollback=True):
        server.execute("SET LOCAL standard_conforming_strings = off")
        assert_as_predicted(deployed.in_postgresql(server, Path("model.sql"), rows, ODD), result, rows)
        server.execute(deployed.create(ODD, rows))
        names = [column.name for column in server.execute(Path("model.sql").read_text()).description]
    assert names == [
        "prediction",
        *(f"probability_{c}" for c in result.schema.classes),
        "input_prediction",
        ODD,
    ]


@pytest.mark.slow
def test_ties_and_extreme_thresholds_fall_as_in_predict(fitted, server, browser):
    result, rows = fitted("learnt"), ROWS[-80:]
    model, schema = certified_model(result), result.schema
    scores = model.classifier.scorer.scores(encode(read_inputs(rows, schema, Layout()), schema))
    chances, lead = Decision(temperature=0.7).probabilities(scores)[0], float(scores[0, 1])
    cutoffs = [
        (place, at) for place in (0, 1) for at in (0, 2, chances[place], np.nextafter(chances[place], 1))
    ]
    decisions = [Decision(temperature=0.7, cutoff=cutoff) for cutoff in cutoffs]
    decisions += [Decision(lead_needed=at) for at in (lead, np.nextafter(lead, -np.inf))]
    decisions.append(Decision(temperature=1e-4))  # its exp would underflow
    runners = {
        "onnx": [lambda path: deployed.in_onnx(path, rows, schema)],
        "sql": [
            lambda path: deployed.in_sqlite(path, rows),
            lambda path: deployed.in_postgresql(server, path, rows),
        ],
        "html": [lambda path: deployed.in_browser(browser, path, rows, schema)],
    }
    for decision in decisions:
        changed = replace(model, classifier=replace(model.classifier, decision=decision))
        wanted = [model.labels[place] for place in decision.classes(scores)]
        for name, runs in runners.items():
            path = Path(f"model.{name}").resolve()
            path.write_bytes(exported(changed, name, "patients" if name == "sql" else None, ()))
            assert [run(path)[0] for run in runs] == [wanted] * len(runs), (decision, name)


@pytest.mark.parametrize("name", ["hold-out", "auto", "threshold", "risk", "risk-private", "dp-sgd", "pate"])
def test_a_stored_run_exports(name):
    result, rows = rc.load(STORED / name), pl.read_csv(STORED / "patients.csv", infer_schema=False)
    assert_as_predicted(deployed.in_onnx(written(result, "model.onnx"), rows, result.schema), result, rows)
    assert_as_predicted(deployed.in_sqlite(written(result, "model.sql"), rows), result, rows)


@pytest.mark.parametrize(
    ("model", "features"),
    [("linear", "none"), ("linear", "upright"), ("mlp", "hog"), ("cnn", "none")],
)
@pytest.mark.parametrize("kind", ["pixels", "integers"])
def test_a_preset_on_images_is_a_graph(model, features, kind):
    x, y = bars(200)
    x[0], x[1] = 0, x[1] // 255 * 255  # flat ground has no gradient
    colours = np.stack([x, x // 2, x[:, ::-1]], -1).astype(np.int64)
    data = (
        rc.read(write_idx(Path("idx"), "train", x, y))
        if kind == "pixels"
        else rc.Dataset.from_arrays(colours, y)
    )
    result = rc.fit(data, rc.HoldOut(steps=20), model=model, features=features, seed=0)
    rows = x.reshape(-1, *result.schema.inputs.shape) if kind == "pixels" else colours
    assert_as_predicted(
        deployed.in_onnx(written(result, "model.onnx"), rows, result.schema), result, rows, 1e-4
    )


@pytest.mark.parametrize("model", ["linear", "mlp", "splines", "trees"])
def test_a_preset_on_arrays_is_a_graph(model):
    x, y = noisy_halfspace(200)
    result = rc.fit(rc.Dataset.from_arrays(x, y), rc.HoldOut(steps=20), model=model, seed=0)
    assert_as_predicted(deployed.in_onnx(written(result, "model.onnx"), x, result.schema), result, x)
    for name in ("model.sql", "model.html"):
        with pytest.raises(rc.InputError, match=r"on arrays\. Use the format onnx"):
            written(result, name)


class Branching(nn.Linear):
    def forward(self, rows):
        return super().forward(rows if rows.abs().max() < 100 else torch.zeros_like(rows))


def test_what_cannot_be_exported_is_refused_with_what_works(fitted, halfspace):
    kept = make_pipeline(SplineTransformer(), RandomForestClassifier(3))
    cases = [
        (fitted("mlp"), "sql", "Use the format onnx"),
        (fitted("trees"), "sql", "Use the format onnx"),
        (fitted("forest"), "html", "Use the format onnx"),
        (fitted("module"), "html", "Use the format onnx"),
        (rc.load(STORED / "randomised"), "onnx", "is randomised"),
        (rc.load(STORED / "bars-scattering"), "onnx", "--features hog"),
        (rc.load(STORED / "own-private-loop", model=nn.Linear(5, 2)), "onnx", "your own loop"),
        (rc.fit(halfspace, rc.HoldOut(), model=kept), "onnx", "no ONNX form"),
        (rc.fit(halfspace, rc.HoldOut(steps=2), model=Branching(5, 2)), "onnx", "depends on a row's values"),
    ]
    for result, name, message in cases:
        with pytest.raises(rc.InputError, match=message):
            written(result, f"model.{name}")
    assert not list(Path().iterdir())


def test_the_command_names_the_certificate_and_replaces_nothing_unasked(fitted, capsys):
    fitted("learnt").save("run")
    sha256 = hashlib.sha256(Path("run/certificate.json").read_bytes()).hexdigest()
    for line in ("--out a.onnx", "--out a.sql --table t --id age", "--out page --format html"):
        assert main(["export", "run", *line.split(), "--json"]) == 0
        printed = json.loads(capsys.readouterr().out)
        assert printed["certificate_sha256"] == sha256
        assert sha256.encode() in Path(printed["out"]).read_bytes()
    metadata = {one.key: one.value for one in Session(Path("a.onnx").read_bytes()).model.metadata_props}
    assert json.loads(metadata["classes"]) == list(fitted("learnt").schema.classes)
    assert Path("page").stat().st_mode & 0o077 == 0
    refused = {
        "--out a.onnx": "already exists",
        "--out b.txt": "shows no format",
        "--out b.sql": "--table",
        "--out b.html --table t": "for the format sql",
        "--out run/report.html --force": "inputs",
        "--out run/estimator.onnx": "belongs to a run",
    }
    for line, message in refused.items():
        assert main(["export", "run", *line.split()]) == 2
        assert message in capsys.readouterr().err
    assert main(["export", "run", "--out", "a.onnx", "--force"]) == 0


@pytest.mark.slow
@pytest.mark.parametrize("width", [320, 1100])
def test_a_person_uses_the_calculator(fitted, browser, width):
    result, page, events = fitted("splines"), browser.new_page(viewport={"width": width, "height": 640}), []
    path = written(result, "model.html")
    for event in ("request", "pageerror", "console"):
        page.on(event, events.append)
    page.goto(path.as_uri())
    answer = page.get_by_role("status")
    assert "%" not in answer.inner_text()
    row = {"age": "70", "marker": "2,5", "seen": "2022-01-01", "smokes": "1", "gene": "Aa", ODD: WARDS[3]}
    for place, (name, text) in enumerate(row.items()):
        field = page.get_by_label(name, exact=True)
        field.fill(text) if place < 3 else field.select_option(text)
    labels, chances = result.predictor({name: [text] for name, text in row.items()})
    shown = f"Risk that outcome is “ill”: {chances[0, 1]:.1%} The model predicts “{labels[0]}”."
    assert " ".join(answer.inner_text().split()) == shown
    for text, notice in {"120": "read as 85", "": "Missing", "888": "code", "old": "plain number"}.items():
        page.get_by_label("age").fill(text)
        assert notice in page.inner_text("form")
        assert "age" in answer.inner_text()
    assert "%" not in answer.inner_text()
    page.get_by_label("gene").select_option("(something else)")
    assert "does not know this level" in page.inner_text("form")
    assert "95% confidence" in page.inner_text("#certified")
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert [event.url for event in events] == [path.as_uri()]


def test_the_export_of_a_run_in_doubt_says_so():
    result = rc.load(STORED / "search")
    for name in ("model.sql", "model.html", "model.onnx"):
        assert b"This certificate may be void" in written(result, name).read_bytes()


@pytest.mark.parametrize("name", LINEAR)
def test_the_formula_in_the_report_gives_the_probabilities(fitted, name):
    result = fitted(name)
    result.save("run")
    assert main(["report", "run", "--out", "again.html"]) == 0
    page = Path("again.html").read_text()
    assert page == Path("run/report.html").read_text()
    assert ("shrunk" in page) == (name != "grades")
    logits, table = 0, page.partition('<table id="formula">')[2].partition("</table>")[0]
    rows = pl.concat([TRAINING, TRAINING[:2].with_columns(age=pl.Series(["", "150"]), gene=pl.lit("Bb"))])
    for line in table.split("<tr>")[2:]:
        column, term, *values = map(html.unescape, re.findall(r"<t[hd][^>]*>(.*?)</t", line, re.DOTALL))
        logits = logits + np.outer(term_values(rows, column, term), np.array(values, float))
    odds = np.exp(logits)
    chances = odds / odds.sum(1, keepdims=True) if name == "grades" else odds / (1 + odds)
    outcome = re.search("the probability of “(.*?)”", page)
    places = slice(None) if outcome is None else [result.schema.classes.index(outcome[1])]
    assert chances == pytest.approx(result.predict_proba(rows)[:, places], abs=1e-4)


def term_values(rows, column, term):
    """Work a term out as a reader of the report would."""
    if column == "Intercept":
        return np.ones(len(rows))
    text = rows[column]
    if term == "missing" or term.startswith("is "):
        level = "" if term == "missing" else term[3:]
        return text.is_in([level, {"no": "0", "yes": "1"}.get(level, level)]).to_numpy()
    numbers = (
        text.str.to_date().cast(pl.Int64) if "1970" in term.split(",")[0] else text.cast(float, strict=False)
    )
    values, (low, high) = numbers.to_numpy(), map(float, term.split()[-3::2])
    if "eased" in term:
        scaled = (values - (low + high) / 2) / (half := (high - low) / 2)
        return np.nan_to_num(values.clip(low, high) + np.sign(scaled) * half * np.log(np.abs(scaled).clip(1)))
    return np.nan_to_num(np.log(values.clip(low, high)) if term.startswith("ln") else values.clip(low, high))
