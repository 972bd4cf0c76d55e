"""A linear model on a table is fitted, used and checked with no torch."""

import subprocess
import sys

import pytest
from examples import write_patients

SCRIPT = """
import sys
import riskcert as rc
from riskcert.cli import main

for line in sys.argv[1:]:
    assert main(line.split()) == 0, line
    assert "torch" not in sys.modules, line
result = rc.fit(rc.read("patients.csv", target="outcome"), rc.HoldOut(), sensitivity=0.5)
assert len(result.predict("later.csv")) == 300 and "torch" not in sys.modules
"""


@pytest.mark.slow
def test_the_usual_verbs_never_import_torch(tmp_path):
    write_patients(tmp_path / "patients.csv")
    write_patients(tmp_path / "later.csv", 300, seed=1)
    lines = [
        "fit hold-out patients.csv --target outcome --sensitivity 0.7 --by ward --test later.csv --out run",
        "predict run later.csv --out predictions.csv",
        "export run --table patients --out risk.sql",
        "export run --out risk.onnx",
        "validate run later.csv --out later",
        "validate run later.csv --epsilon 1",
        "check run --data patients.csv",
    ]
    subprocess.run([sys.executable, "-c", SCRIPT, *lines], cwd=tmp_path, check=True)
