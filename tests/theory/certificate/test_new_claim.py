"""A new claim about risk needs four source files. This adds one to a copy of the package, and uses it."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.stats import beta

import riskcert as rc

INEQUALITY = """
def least_rate(most_of_the_rest):
    return complement_below(most_of_the_rest)
"""
CLAIM = """
from riskcert.theory.bounds.risk import least_rate
from riskcert.theory.certificate.risk_claims.base import Claim
from riskcert.theory.certificate.slices import Slice
from riskcert.theory.figures import Marked, lower_percent, percent
from riskcert.theory.record import Record

class AgreementCounts(Record):
    column: str
    differing: Slice

class Agreement(Claim):
    field, reads_column = "agreement", True

    def shares(self, asked):
        return {"agreement": 10}

    def releases(self, group_columns):
        return {"agreement": (10, 1)}

    def count(self, rows):
        return self.release(rows, lambda release: 0)

    def release(self, rows, noise):
        name, values = rows.column(self.field)
        differs = rows.flagged != (values > 0.5)
        events, others = (int(side.sum()) + noise("agreement") for side in (differs, ~differs))
        return AgreementCounts(column=name, differing=Slice(events=events, others=others))

    def is_consistent(self, counts, *, is_exact):
        return not is_exact or counts.agreement.differing.units == counts.answers.mistakes.units

    def recount(self, rows, counts):
        if self.count(rows) != counts.agreement:
            yield "The agreement is not what is stated."

    def derive(self, counts, limits, share):
        most = limits.rate("agreement")(counts.agreement.differing, share("agreement"))
        return {"agreement": least_rate(most)}

    def bounds(self, claims):
        return {} if claims.agreement is None else {"Agreement at least": lower_percent(claims.agreement)}

    def measures(self, stated):
        bound = Marked("agreement", lower_percent(stated.claims.agreement))
        return [("Agreement with the ward", bound, percent(stated.counts.agreement.differing.rate), "-")]
"""
REGISTRY = """
from riskcert.theory.certificate.risk_claims.agreement import Agreement, AgreementCounts

CLAIMS.append(Agreement())

class RiskCounts(RiskCounts):
    agreement: AgreementCounts | None = None

class RiskClaims(RiskClaims):
    agreement: float | None = None

class RiskEpsilons(RiskEpsilons):
    agreement: float | None = Field(default=None, gt=0)
"""
OPTION = """
class ClaimOptions(ClaimOptions, total=False):
    agrees_with: str

@dataclass(frozen=True, kw_only=True)
class RiskRequest(RiskRequest):
    agrees_with: str | None = None

    @property
    def claim_columns(self):
        return super().claim_columns | ({"agreement": self.agrees_with} if self.agrees_with else {})
"""
ADDITIONS = {
    "theory/bounds/risk.py": INEQUALITY,
    "theory/certificate/risk_claims/agreement.py": CLAIM,
    "theory/certificate/risk_claims/__init__.py": REGISTRY,
    "methods/settings/risk.py": OPTION,
}
PROGRAM = """
import json, pathlib, sys
import riskcert as rc

asked = {"target": "ill", "classes": [0, 1], "probability": "risk", "agrees_with": "ward", "seed": 0}
rc.certify("patients.csv", **asked).save("exact")
rc.certify("patients.csv", epsilon=1, insecure_noise=True, **asked).save("noisy")
rc.fit(rc.read("patients.csv", target="ill"), rc.HoldOut(), agrees_with="ward", seed=0).save("fitted")
problems = {
    "exact": rc.check("exact", "patients.csv"),
    "noisy": rc.check("noisy"),
    "fitted": rc.check("fitted", "patients.csv"),
    "stored": rc.check(sys.argv[1]),
    "other ward": rc.check("exact", "other-ward.csv"),
}
page = pathlib.Path("noisy/report.html")
page.write_text(page.read_text().replace('"agreement">', '"agreement">1'))
problems["edited page"] = rc.check("noisy")
print(json.dumps({name: result.problems for name, result in problems.items()}))
"""


def test_a_claim_in_four_files_is_counted_derived_checked_and_reported(tmp_path):
    package = shutil.copytree(Path(rc.__file__).parent, tmp_path / "source/riskcert")
    for name, text in ADDITIONS.items():
        with (package / name).open("a") as file:
            file.write(text)
    risk, ward, chance = np.random.default_rng(0).random((3, 600))
    patients = pl.DataFrame({"risk": risk, "ward": (risk + ward) / 2, "ill": (chance < risk).astype(int)})
    patients.write_csv(tmp_path / "patients.csv")
    patients.with_columns(ward=pl.Series(ward)).write_csv(tmp_path / "other-ward.csv")
    command = [sys.executable, "-c", PROGRAM, Path(__file__).parents[2] / "runs/format-1/risk-private"]
    environment = os.environ | {"PYTHONPATH": str(package.parent)}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr

    problems = json.loads(done.stdout)
    assert problems.pop("other ward") == ["The agreement is not what is stated."]
    assert "report.html does not say" in problems.pop("edited page")[0]
    assert not any(problems.values()), problems

    exact, noisy = (
        json.loads((tmp_path / run / "certificate.json").read_text()) for run in ("exact", "noisy")
    )
    shares = {share["name"]: share["failure"] for share in exact["evidence"]["budget"]["shares"]}
    differing = int(((risk > 0.5) != (risk + ward > 1)).sum())
    assert sum(shares.values()) == pytest.approx(0.05)
    assert exact["claims"]["risk"]["agreement"] == pytest.approx(
        beta.ppf(shares["hold-out/agreement"], 600 - differing, differing + 1)
    )
    epsilons = noisy["evidence"]["routes"][0]["epsilons"]
    assert epsilons["agreement"] == pytest.approx(10 / 110)
    assert 0 < noisy["claims"]["risk"]["agreement"] < exact["claims"]["risk"]["agreement"]
    assert "Agreement with the ward" in (tmp_path / "fitted/report.html").read_text()
