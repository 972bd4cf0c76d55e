"""The examples in the manual run as written, its links and paths lead somewhere, and its API is complete."""

import re
import shlex
from pathlib import Path

import polars as pl
import pytest
from examples import ROOT, blocks, documented, write_cohort, write_patients, write_tutorial_files

import riskcert as rc
from riskcert.cli import main


def guides(*names):
    return [f"docs/guides/{name}.md" for name in names]


@pytest.fixture(autouse=True)
def _in_a_folder_with_patients(tmp_path, monkeypatch):
    monkeypatch.chdir(write_patients(tmp_path / "patients.csv").parent)
    Path("study.toml").write_text(*blocks("docs/guides/data.md", "toml"))


@pytest.mark.filterwarnings("ignore::riskcert.DataWarning", "ignore::riskcert.MixingWarning")
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        "docs/reference/python.md",
        "docs/tutorials/research.md",
        *guides("deploying", "choosing"),
        *guides(
            "own-loops", "from-opacus", "risk", "gibbs", "privacy", "outside-models", "searches", "federation"
        ),
    ],
)
@pytest.mark.slow
def test_python_examples(page):
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert 0 < names["result"].certificate.error_bound < 0.5


@pytest.mark.parametrize(
    "page", ["README.md", *guides("risk", "privacy", "planning", "outside-models", "searches", "audits")]
)
@pytest.mark.slow
def test_commands(page):
    Path("search.toml").write_text(*blocks("docs/guides/searches.md", "toml"))
    pl.read_csv("patients.csv").with_columns(prediction=pl.lit("ill"), risk=pl.col("age") / 100).write_csv(
        "held-out.csv"
    )
    write_patients(Path("later.csv"), 500, seed=1)
    run_commands(page)


@pytest.mark.slow
def test_the_commands_that_deploy_a_model():
    run_commands("docs/guides/deploying.md")


@pytest.mark.slow
def test_the_examples_that_try_models():
    run_commands("docs/guides/developing.md")
    exec(*blocks("docs/guides/developing.md", "python"), {})


@pytest.mark.slow
def test_the_commands_for_follow_up_and_the_score_in_use():
    write_cohort(Path("cohort.csv"))
    run_commands("docs/guides/follow-up.md")
    assert rc.check("compared").certificate.risk.auc_gain > 0


@pytest.mark.slow
def test_the_examples_that_need_no_files_of_their_own():
    exec(*blocks("docs/guides/audits.md", "python"), {})
    lines = documented("docs/guides/federation.md", "federate simulate", "federate credentials")
    assert [main(shlex.split(line)[1:]) for line in lines] == [0, 0]


@pytest.mark.slow
def test_the_tutorial_on_flchain(capsys):
    write_tutorial_files(Path())

    run_commands("docs/tutorials/tutorial.md")
    out = " ".join(capsys.readouterr().out.split())
    assert out.count("That meets the goal of 80% sensitivity.") == 2
    assert "It is shown to be better than 'age'" in out
    run, later = (rc.check(folder).certificate.risk for folder in ("run", "later"))
    assert (later.threshold, later.horizon) == (run.threshold, 1826)
    assert len(pl.read_csv("predictions.csv")) == 1727
    assert Path("calculator.html").is_file()
    assert Path("watch/report.html").is_file()


def run_commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    statuses = [main(shlex.split(line)[1:]) for line in lines if line.startswith("riskcert")]
    assert set(statuses) == {0}


def test_the_schema_example():
    result = rc.fit(rc.read("patients.csv", schema="study.toml"), rc.PACBayes(prior="data-free", steps=50))
    assert (result.schema.classes, result.certificate.units) == (("well", "ill"), 400)


def test_links_lead_somewhere():
    for page in (ROOT / "README.md", *ROOT.glob("docs/**/*.md")):
        for target, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", page.read_text()):
            assert (page.parent / target).exists(), (page.name, target)
            if anchor:
                text = (page.parent / target).read_text().lower().replace(" ", "-")
                assert f"#-{anchor}\n" in text, (page.name, target, anchor)


def test_the_api_reference_has_exactly_the_public_names():
    text = "".join(page.read_text() for page in ROOT.glob("docs/reference/api*.md"))
    public = [f"{module.__name__}.{name}" for module in (rc, rc.theory) for name in module.__all__]
    assert sorted(re.findall(r"^::: (\S+)$", text, re.MULTILINE)) == sorted(public)


def test_the_source_files_that_pages_name_exist():
    folders = (ROOT, ROOT / "src/riskcert", ROOT / "src/riskcert/theory")
    for page in ROOT.glob("docs/**/*.md"):
        for path in re.findall(r"`([\w/]+\.py)`", page.read_text()):
            assert any((folder / path).exists() for folder in folders), (page.name, path)
