import os

import pytest
import torch
from examples import PATIENTS_SCHEMA, noisy_halfspace, write_patients
from hypothesis import settings

import riskcert as rc

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # some tests load ONNX Runtime before riskcert does
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")
torch.manual_seed(0)  # for the modules that tests take as parameters


@pytest.fixture(scope="session")
def halfspace():
    return rc.Dataset.from_arrays(*noisy_halfspace(600), classes=[0, 1])


@pytest.fixture(scope="session")
def patients(tmp_path_factory):
    return write_patients(tmp_path_factory.mktemp("data") / "patients.csv")


@pytest.fixture(scope="session")
def private_result(halfspace):
    """Its prior is so noisy that the posterior is kept."""
    return rc.fit(halfspace, rc.PACBayes(prior=rc.PrivatePrior(meter=0.01), steps=60, draws=5), seed=0)


@pytest.fixture(scope="session")
def auto_result(patients):
    return rc.fit(rc.read(patients, target="outcome"), rc.PACBayes(steps=60, draws=5), test=patients, seed=0)


@pytest.fixture(scope="session")
def study(patients):
    path = patients.with_name("study.toml")
    path.write_text(PATIENTS_SCHEMA)
    return path


@pytest.fixture
def no_grid(monkeypatch):
    """To measure a sensitivity, which the rounding of noisy values would blur."""
    monkeypatch.setattr("riskcert.engine.noise.gaussian.grid_for", lambda deviation: 2.0**-60)


@pytest.fixture(autouse=True)
def _seeded_modules():
    """So that a module's first weights do not depend on which tests ran before."""
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def _own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("RISKCERT_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


def pytest_make_parametrize_id(val, argname):
    # Gzip and zip files hold the time, and parallel workers must agree on every test's name.
    return argname if isinstance(val, bytes) else None


@pytest.fixture(autouse=True)
def _no_earlier_loops(monkeypatch):
    """So that a metered loop does not pay for a choice among those of earlier tests."""
    monkeypatch.setattr("riskcert.workflows.loops.candidates._BEGUN", [])
