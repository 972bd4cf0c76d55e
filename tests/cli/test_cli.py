import csv
import io
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
from examples import ROOT, bars, edit_certificate, forgive_one_mistake, write_idx

from riskcert.cli import main

PROMISED = {"error_bound", "confidence", "status", "units", "epsilon", "delta", "test_error"}


@pytest.fixture
def riskcert(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line):
        status = main(line.split())
        return status, *capsys.readouterr()

    return call


@pytest.fixture
def run(auto_result, patients, tmp_path):
    (tmp_path / "patients.csv").write_bytes(patients.read_bytes())
    auto_result.save(tmp_path / "run")
    return tmp_path / "run"


def test_the_demo_certifies_real_data(riskcert, tmp_path):
    status, out, _ = riskcert("demo --out demo --json")
    claims = json.loads(out)
    assert (status, claims["status"], claims["confidence"], claims["epsilon"]) == (0, "certified", 0.95, None)
    assert claims["test_error"] <= claims["error_bound"] < 0.15
    assert claims["risk"]["sensitivity"] >= 0.9
    assert all(claims["risk"][part] for part in ("groups", "calibration"))
    assert {"certificate.json", "weights.safetensors", "report.html"} <= {
        p.name for p in (tmp_path / "demo").iterdir()
    }
    checked = json.loads(riskcert("check demo --json")[1])
    assert {key: checked[key] for key in PROMISED} == {key: claims[key] for key in PROMISED}


def test_fit_predict_and_check_agree_on_a_table(riskcert, run, tmp_path):
    status, out, err = riskcert(
        "fit hold-out patients.csv --target outcome --test patients.csv --out new --json"
    )
    assert (status, "training" in err) == (0, True)
    assert riskcert("predict new patients.csv --out p.csv")[0] == 0
    assert (tmp_path / "p.csv").read_text() == riskcert("predict new patients.csv")[1]
    predicted, truth = (
        list(csv.DictReader(io.StringIO((tmp_path / n).read_text()))) for n in ("p.csv", "patients.csv")
    )
    assert list(predicted[0]) == ["prediction", "probability_ill", "probability_well"]
    wrong = [p["prediction"] != t["outcome"] for p, t in zip(predicted, truth, strict=True)]
    assert np.mean(wrong) == pytest.approx(json.loads(out)["test_error"])
    assert json.loads(riskcert("predict new patients.csv --json")[1])["predictions"] == [
        p["prediction"] for p in predicted
    ]
    assert "counted again" in riskcert("check new --data patients.csv")[1]


def test_predict_keeps_rows_carries_ids_and_writes_no_formula(riskcert, run, tmp_path):
    lines = [
        "Marker;note;ward;AGE;code",
        "0,5;a;east;80;007",
        ";;;;",
        "2,5;b;moon;;=1+1",
        "1;c;;31;-5",
        "1;;;31;@x",
    ]
    (tmp_path / "new.csv").write_text("\n".join(lines))
    rows = list(csv.DictReader(io.StringIO(riskcert("predict run new.csv --id code")[1])))
    assert [row["code"] for row in rows] == ["007", "", "'=1+1", "-5", "'@x"]
    assert (rows[0]["prediction"], rows[3]["prediction"]) == ("ill", "well")


def test_idx_folders_and_npz_files(riskcert, tmp_path):
    write_idx(tmp_path / "idx", "train", *bars(200))
    write_idx(tmp_path / "idx", "t10k", *bars(50, seed=1))
    np.savez(tmp_path / "new.npz", x=bars(50, seed=1)[0])
    flags = "--prior private --steps 30 --draws 2 --no-per-class --confidence 0.9 --seed 1"
    claims = json.loads(riskcert(f"fit pac-bayes idx {flags} --out run --json")[1])
    assert (claims["units"], claims["confidence"], claims["classes"]) == (200, 0.9, [])
    assert claims["test_error"] < 0.2
    assert riskcert("predict run new.npz")[1] == riskcert("predict run idx/t10k-images-idx3-ubyte.gz")[1]
    assert riskcert("check run --data idx")[0] == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flags", "status"),
    [
        ("gibbs --temperatures 10", "certified"),
        (
            "gibbs --sampler sgld --epochs 5 --normaliser plain --normaliser-draws 20 --prior data-free",
            "conditional",
        ),
        ("pac-bayes --steps 20 --prior gibbs --gibbs-prior.tau 1", "certified"),
        ("pac-bayes --steps 20 --prior gibbs --gibbs-prior.no-exact --gibbs-prior.epochs 3", "conditional"),
    ],
)
def test_gibbs_posteriors_and_priors(riskcert, run, flags, status):
    out = riskcert(f"fit {flags} patients.csv --target outcome --out new --seed 0 --json")[1]
    assert json.loads(out)["status"] == status
    assert riskcert("check new --data patients.csv")[0] == 0
    assert riskcert("predict new patients.csv")[1].count("\n") == 401


def test_a_private_fit_checks_and_predicts(riskcert, run, study):
    flags = f"--schema {study} --epsilon 3 --delta 1e-4 --epochs 5 --json"
    claims = json.loads(riskcert(f"fit dp-sgd patients.csv {flags} --out new")[1])
    assert (claims["epsilon"], claims["delta"], claims["units"]) == (3, 1e-4, 120)
    assert riskcert("check new --data patients.csv")[0] == 0
    assert riskcert(f"fit dp-sgd patients.csv {flags} --class-weights ill=1000 --out weighted")[0] == 0
    assert riskcert("predict weighted patients.csv")[1].count("\nill,") > 300


def test_plan_dp_sgd_works_in_both_directions(riskcert):
    sizes = "--units 50000 --batch-size 500 --epochs 20 --delta 1e-5 --json"
    noise = json.loads(riskcert(f"plan dp-sgd --epsilon 2 {sizes}")[1])["noise_multiplier"]
    line = f"plan dp-sgd --noise-multiplier {noise} --sample-rate 0.01 --steps 2000 --delta 1e-5 --json"
    assert 1.99 < json.loads(riskcert(line)[1])["epsilon"] <= 2


def test_a_failed_check_exits_1_and_repeats_no_claim(riskcert, run):
    edit_certificate(run, forgive_one_mistake, rederive=True)
    assert riskcert("check run")[0] == 0
    assert riskcert("check run --data patients.csv")[0] == 1
    edit_certificate(run, lambda content: content["claims"].update(error_bound=0.001))
    status, out, _ = riskcert("check run --json")
    assert (status, json.loads(out)["ok"]) == (1, False)
    assert {json.loads(out)[key] for key in PROMISED} == {None}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit hold-out absent.csv --target outcome --out new", "absent.csv does not exist"),
        ("fit hold-out patients.csv --target outcom --out new", "Did you mean 'outcome'"),
        ("fit hold-out patients.csv --schema absent.toml --out new", "absent.toml does not exist"),
        (
            "fit hold-out patients.csv --target outcome --test absent.csv --out new",
            "absent.csv does not exist",
        ),
        ("fit hold-out patients.csv --target outcome --unit ward --out new", "too few units"),
        ("fit hold-out patients.csv --target outcome --hold-out 30 --out new", "below 1"),
        ("fit hold-out one.csv --target y --out new", "only one class"),
        ("fit pac-bayes patients.csv --target outcome --confidence 95 --out new", "Use 0.95"),
        ("fit pac-bayes patients.csv --target outcome --prior best --out new", "data-free"),
        ("fit pac-bayes patients.csv --target outcome --draws 0 --out new", "draws is 0"),
        ("fit pac-bayes patients.csv --target outcome --epochs 3 --out new", "--epochs"),
        ("fit pac-bayes patients.csv --target outcome --gibbs-prior.tau 1 --out new", "need --prior gibbs"),
        ("fit gibbs patients.csv --target outcome --tau -1 --out new", "tau is -1"),
        ("fit gibbs patients.csv --target outcome --lmax 0.69 --out new", "lmax is 0.69"),
        ("sweep patients.csv --target outcome --taus 0 --out new", "tau is 0"),
        ("fit pac-bayes patients.csv --target outcome --out run", "--force"),
        ("fit pac-bayes patients.csv --target outcome", "--out"),
        ("fit pac-bayes run --out new", "IDX"),
        ("fit dp-sgd patients.csv --target outcome --epsilon 1 --delta 1e-5 --out new", "--schema FILE"),
        ("fit dp-sgd patients.csv --epsilon 1 --delta 1e-5 --class-weights ill --out new", "LABEL=WEIGHT"),
        ("plan dp-sgd --epsilon 1 --delta 0.01 --units 500 --batch-size 50 --epochs 1", "one in 500"),
        ("plan dp-sgd --delta 1e-5 --sample-rate 0.1 --steps 10", "--epsilon or --noise-multiplier"),
        ("plan --units 500", "--error"),
        ("plan --units 500 --error 15", "Use 0.15"),
        ("plan pate --units 500 --error 0.1", "--epsilon and --delta"),
        ("fit hold-out patients.csv --target outcome --threshold 0.3 --out new", "--threshold ill=0.3"),
        ("fit hold-out patients.csv --target ward --threshold east=0.3 --out new", "for two classes"),
        ("fit forest patients.csv --out new", "forest"),
        ("predict run one.csv --out new", "no column 'age'"),
        ("predict run patients.csv --out one.csv", "--force"),
        ("predict run patients.csv --out patients.csv --force", "one of this command's inputs"),
        ("predict absent patients.csv", "absent does not exist"),
        ("check . --json", "Cannot read certificate.json"),
    ],
)
def test_bad_input_gets_one_message_exit_2_and_no_output(riskcert, run, tmp_path, line, message):
    (tmp_path / "one.csv").write_text("x,y\n" + "1,a\n2,a\n" * 20)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}
    status, out, err = riskcert(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")} == before


@pytest.mark.parametrize(
    "line",
    [
        "check run",
        "--help",
        "plan --units 1000 --error 0.1 --epsilon 1 --delta 1e-5",
        "report run",
        "fit pac-bayes --help",
        "plan dp-sgd --noise-multiplier 1 --sample-rate 0.1 --steps 10 --delta 1e-5",
    ],
)
@pytest.mark.slow
def test_check_plan_and_help_never_load_torch(run, line):
    code = f"import sys, riskcert.cli as cli; sys.exit(cli.main({line.split()}) or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=run.parent, capture_output=True).returncode == 0


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGKILL"])
@pytest.mark.slow
def test_an_interrupted_fit_leaves_the_earlier_run_untouched(run, name):
    before = {path: path.is_file() and path.read_bytes() for path in run.parent.rglob("*")}
    line = "fit pac-bayes patients.csv --target outcome --steps 100000 --out run --force"
    with subprocess.Popen(
        [sys.executable, "-m", "riskcert", *line.split()],
        cwd=run.parent,
        stderr=subprocess.PIPE,
        # A test run in the background inherits an ignored SIGINT.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert b"training" in process.stderr.readline()
        process.send_signal(getattr(signal, name))
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode != 0
    (run.parent / ".run.reserved").unlink(missing_ok=True)  # a kill leaves the lock's empty file
    assert {path: path.is_file() and path.read_bytes() for path in run.parent.rglob("*")} == before


@pytest.mark.slow
def test_training_and_predicting_do_not_import_the_compiler(tmp_path):
    data = str(ROOT / "tests/runs/format-1/bars.npz")
    private = "--classes 0 1 2 --epsilon 5 --delta 1e-4 --epochs 1 --out private"
    commands = [
        ["fit", "hold-out", data, "--out", "run"],
        ["fit", "dp-sgd", data, *private.split()],
        ["predict", "run", data],
    ]
    script = "import sys; from riskcert.cli import main; "
    script += f"sys.exit(any(map(main, {commands})) or 'torch._dynamo' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True, capture_output=True)
