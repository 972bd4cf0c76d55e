import shutil
import stat

import numpy as np
import pytest
import torch
from examples import bars, noisy_halfspace

import riskcert as rc
from riskcert.cli import main
from riskcert.engine.features import computing
from riskcert.methods.private import steps as private_steps
from riskcert.workflows.pipeline.checkpoints import open_checkpoint

METHOD = rc.DPSGD(epsilon=2, delta=1e-5, epochs=15, optimiser="adam")
STEPS = 150


@pytest.fixture
def steps(monkeypatch):
    """Every step's noise, or its key. `steps.before` runs ahead of each."""

    class Keys(list):
        def before(self):
            pass

    keys, noisy_mean = Keys(), private_steps.noisy_mean

    def spy(*arguments, processes, drawn):
        keys.before()
        keys.append(drawn.noise.numpy().tobytes() if drawn else arguments[-1].key)
        return noisy_mean(*arguments, drawn=drawn)

    monkeypatch.setattr(private_steps, "noisy_mean", spy)
    return keys


def stop_after(steps, count, last_act=lambda: None):
    def before():
        if len(steps) == count:
            steps.before = lambda: None
            last_act()
            raise KeyboardInterrupt

    steps.before = before


@pytest.mark.slow
def test_a_kill_repeats_no_noise_and_under_counts_no_step(halfspace, steps, tmp_path):
    path, at_the_kill = tmp_path / "checkpoint", tmp_path / "at the kill"
    stop_after(steps, 70, lambda: shutil.copy(path, at_the_kill))
    with pytest.raises(KeyboardInterrupt):
        rc.fit(halfspace, METHOD, checkpoint=path)
    certificate = rc.fit(halfspace, METHOD, checkpoint=at_the_kill).certificate
    assert STEPS - 3 <= len(set(steps)) == len(steps) <= STEPS
    assert (certificate.epsilon, certificate.evidence.privacy.training.mechanisms[0].steps) == (2, STEPS)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.slow
def test_a_resumed_run_has_the_split_weights_and_optimiser_of_a_whole_one(halfspace, tmp_path, monkeypatch):
    whole, take = (
        rc.fit(halfspace, METHOD, model="mlp", seed=3, insecure_noise=True),
        private_steps.PrivateSteps.take,
    )

    def stop_at_130(self):
        if self.charged == 130:
            raise KeyboardInterrupt
        take(self)

    with monkeypatch.context() as patch:
        patch.setattr(private_steps.PrivateSteps, "take", stop_at_130)
        with pytest.raises(KeyboardInterrupt):
            rc.fit(halfspace, METHOD, model="mlp", seed=3, insecure_noise=True, checkpoint=tmp_path / "c")
    assert (
        rc.fit(
            halfspace, METHOD, model="mlp", seed=3, insecure_noise=True, checkpoint=tmp_path / "c"
        ).certificate
        == whole.certificate
    )


def test_a_finished_checkpoint_gives_the_same_run_and_releases_nothing_new(patients, study, steps, tmp_path):
    data, method = (
        rc.read(patients, schema=study),
        rc.DPSGD(epsilon=1, delta=1e-5, epochs=1, standardise=True),
    )
    modules = [
        torch.nn.Sequential(torch.nn.Linear(8, 4).requires_grad_(False), torch.nn.Linear(4, 1)) for _ in "ab"
    ]
    first, again = (rc.fit(data, method, model=module, checkpoint=tmp_path / "c") for module in modules)
    assert first.certificate == again.certificate
    assert len(steps) == first.certificate.evidence.privacy.training.mechanisms[1].steps


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"method": rc.DPSGD(epsilon=3, delta=1e-5, epochs=1)}, "settings"),
        ({"data": rc.Dataset.from_arrays(*noisy_halfspace(600, seed=1), classes=[0, 1])}, "data"),
        ({"seed": None}, "seed"),
        ({"model": "mlp"}, "model"),
    ],
)
def test_another_run_cannot_take_over_a_checkpoint(halfspace, tmp_path, change, named):
    run = {"data": halfspace, "method": rc.DPSGD(epsilon=2, delta=1e-5, epochs=1), "seed": 0}
    rc.fit(**run, checkpoint=tmp_path / "c")
    with pytest.raises(rc.InputError, match=f"differs in its {named}"):
        rc.fit(**run | change, checkpoint=tmp_path / "c")


def test_a_damaged_or_busy_checkpoint_is_refused_and_kept(halfspace, tmp_path):
    path = tmp_path / "c"
    with open_checkpoint(path) as checkpoint:
        checkpoint.state.steps, checkpoint.tensors = 77, {"weights": torch.ones(3)}
        checkpoint.save()
        with pytest.raises(rc.InputError, match="Another run"):
            rc.fit(halfspace, METHOD, checkpoint=path)
    whole = path.read_bytes()
    for damaged in (whole.replace(b" 77", b" 11"), whole[:-1] + b"x", whole[:50], b""):
        path.write_bytes(damaged)
        with pytest.raises(rc.InputError, match="damaged"):
            rc.fit(halfspace, METHOD, checkpoint=path)
        assert path.read_bytes() == damaged


def test_a_checkpoint_may_not_be_in_the_run_folder(tmp_path, capsys):
    np.savez(tmp_path / "d.npz", **dict(zip("xy", noisy_halfspace(50), strict=True)))
    command = (
        f"fit dp-sgd {tmp_path}/d.npz --epsilon 1 --delta 1e-3 --out {tmp_path}/r --checkpoint {tmp_path}/r/c"
    )
    assert main(command.split()) == 2
    assert "secret" in capsys.readouterr().err


def test_kept_counts_never_certify_another_function(halfspace, tmp_path):
    def fit(activation):
        model = torch.nn.Sequential(torch.nn.Linear(5, 8), activation, torch.nn.Linear(8, 2))
        return rc.fit(halfspace, METHOD, model=model, checkpoint=tmp_path / "checkpoint").certificate

    assert fit(torch.nn.Tanh()) == fit(torch.nn.Tanh())
    with pytest.raises(rc.InputError, match="predicts otherwise"):
        fit(torch.nn.Sigmoid())


@pytest.mark.slow
def test_a_finished_run_needs_the_features_of_its_held_out_units_alone(tmp_path, monkeypatch):
    data, method = (
        rc.Dataset.from_arrays(*bars(200), classes=[0, 1, 2]),
        rc.DPSGD(epsilon=8, delta=1e-4, epochs=1),
    )
    first, seen, compute = rc.fit(data, method, checkpoint=tmp_path / "ck"), [], computing.apply_features
    monkeypatch.setattr(
        computing, "apply_features", lambda *given: seen.append(len(given[1])) or compute(*given)
    )
    assert rc.fit(data, method, checkpoint=tmp_path / "ck").certificate == first.certificate
    assert max(seen) == first.certificate.claims.units == 60
