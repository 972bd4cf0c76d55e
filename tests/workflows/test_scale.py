"""Beyond one process: torch.distributed and Dask on loopback, arrays on disk, and a GPU if there is one."""

import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch
import worker_process
from examples import bars, noisy_halfspace
from modules import ORDINARY

import riskcert as rc
from riskcert.cli import main
from riskcert.data import encoding
from riskcert.workflows.pipeline import prepare as preparing
from riskcert.workflows.pipeline.checkpoints import open_checkpoint


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


LOOPBACK = os.environ | {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "OMP_NUM_THREADS": "1",
}


def run_pair(job, folder):
    shared = LOOPBACK | {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    command = [sys.executable, worker_process.__file__, job, folder]
    pair = [subprocess.Popen(command, env=shared | {"RANK": rank}, stderr=subprocess.PIPE) for rank in "01"]
    return [process.communicate(timeout=120)[1].decode() for process in pair]


@pytest.mark.slow
def test_two_processes_equal_one_and_add_one_dose_of_noise(tmp_path):
    """False-alarm rate: below 1e-6."""
    errors = run_pair("gradients", tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second, errors
    exact, (noisy, multiplier), refusal = first
    np.testing.assert_allclose(exact, worker_process.without_noise(distributed=False), atol=1e-5)
    assert [0, 0, 0, 0] in exact  # an empty batch
    assert np.std(noisy) == pytest.approx(multiplier * 3 / 2, rel=0.02)
    assert "The processes differ" in refusal


@pytest.mark.slow
def test_two_processes_publish_the_statistics_and_the_clip_of_one(tmp_path):
    errors = run_pair("observed", tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second, errors
    np.testing.assert_allclose(
        first, worker_process.observed(tmp_path / "alone", distributed=False), atol=0.01
    )
    assert (len(first), first[-1][-1]) == (16, 2e-3)


@pytest.mark.slow
def test_processes_need_one_split_and_publish_one_count_of_one_model(tmp_path):
    errors = run_pair("splits", tmp_path)
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first == second, errors
    assert "differ in their data" in first[0]
    assert "differ in their held-out data" in first[1]
    assert 0 < first[2][0] <= 1


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.slow
def test_a_killed_process_loses_no_accounting(tmp_path, rank):
    assert "Another process has stopped" in run_pair(f"kill {rank}", tmp_path)[1 - rank]
    with open_checkpoint(tmp_path / "checkpoint") as checkpoint:
        assert 70 <= checkpoint.state.steps <= 73
    certificate = worker_process.fit(tmp_path / "checkpoint", distributed=False).certificate
    assert (certificate.epsilon, certificate.evidence.privacy.training.mechanisms[0].steps) == (3, 150)


@pytest.mark.slow
def test_torchrun_writes_one_run_which_is_that_of_one_process(patients, study, tmp_path):
    line = f"fit dp-sgd {patients} --schema {study} --epsilon 3 --delta 1e-4 --epochs 3"
    line += " --seed 0 --insecure-noise"
    line += " --model mlp --json --out"
    launch = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1"
    launch += f" --master-port {free_port()} -m riskcert"
    command = [sys.executable, *launch.split(), *line.split(), tmp_path / "two"]
    claims = json.loads(subprocess.run(command, env=LOOPBACK, stdout=subprocess.PIPE, check=True).stdout)
    assert main([*line.split(), str(tmp_path / "one")]) == 0
    one, two = (rc.load(tmp_path / name) for name in ("one", "two"))
    assert claims["error_bound"] == one.certificate.error_bound
    np.testing.assert_allclose(one.predict_proba(patients), two.predict_proba(patients), atol=1e-4)


@pytest.mark.slow
def test_a_sweep_runs_on_a_dask_cluster(patients, tmp_path):
    distributed = pytest.importorskip("distributed")

    line = f"sweep {patients} --target outcome --routes annealed --labels true"
    line += " --taus 5 50 --temperatures 5 --seed 0"
    settings = {
        "host": "127.0.0.1",
        "dashboard_address": None,
        "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        assert (
            main([*line.split(), "--out", str(tmp_path / "far"), "--cluster", cluster.scheduler_address]) == 0
        )
        assert cluster.scheduler.transition_counter > 0
    assert main([*line.split(), "--out", str(tmp_path / "near"), "--jobs", "1"]) == 0
    far, near = (
        np.genfromtxt(tmp_path / name / "sweep.csv", delimiter=",", names=True)["bound"]
        for name in ("far", "near")
    )
    np.testing.assert_allclose(far, near, atol=0.01)


@pytest.mark.parametrize(
    "method",
    [
        rc.DPSGD(epsilon=3, delta=1e-5, epochs=2),
        rc.PACBayes(prior="private", steps=20, draws=2),
        rc.HoldOut(steps=200),
    ],
)
@pytest.mark.slow
def test_mapped_arrays_stay_on_disk(tmp_path, monkeypatch, method):
    x, y = noisy_halfspace(30_000, width=200, flip=0)
    np.save(tmp_path / "x.npy", (20 * x).astype(np.int8))
    np.save(tmp_path / "y.npy", y)
    monkeypatch.setattr(encoding, "_NUMBERS_IN_A_PART", 2**16)
    made, on_disk = [], preparing._on_disk
    monkeypatch.setattr(preparing, "_on_disk", lambda *a: made.append(on_disk(*a)) or made[-1])
    result = rc.fit(data := rc.read(tmp_path, classes=[0, 1]), method, seed=0, insecure_noise=True)
    assert (type(data.inputs), [(type(a), a.dtype) for a in made]) == (np.memmap, [(np.memmap, np.float32)])
    assert result.certificate.error_bound < 0.45
    result.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", tmp_path)


def test_a_missing_gpu_is_refused(halfspace):
    with pytest.raises(rc.InputError, match="There is no device cuda:99"):
        rc.fit(halfspace, device="cuda:99")


ON_A_DEVICE = [
    rc.HoldOut(steps=150),
    rc.PACBayes(prior="split", steps=30, draws=2),
    rc.PACBayes(prior=rc.PrivatePrior(steps=3), steps=30, randomised=True),
    rc.Gibbs(prior="data-free", temperatures=3, chains=2, sampler="anneal"),
    rc.Gibbs(
        sampler="sgld", prior=rc.GibbsPrior(epochs=1), epochs=2, normaliser="guided", normaliser_draws=2
    ),
    rc.DPSGD(epsilon=8, delta=1e-4, epochs=2, class_weights={1: 2}),
]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", ON_A_DEVICE[:3])
def test_a_recurrent_module_trains_on_a_gpu_and_repeats_from_its_seed(method):
    data, model = (
        rc.Dataset.from_arrays(x := torch.randn(200, 6), x[:, :3].argmax(1), classes=[0, 1, 2]),
        ORDINARY["lstm"](),
    )
    first, second = (
        rc.fit(data, method, model=model, device="cuda", seed=0, insecure_noise=True) for _ in range(2)
    )
    assert first.certificate.error_bound == pytest.approx(second.certificate.error_bound, abs=1e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.filterwarnings("ignore::riskcert.MixingWarning")
@pytest.mark.parametrize("model", ["linear", "mlp", "cnn"])
@pytest.mark.parametrize("method", ON_A_DEVICE)
def test_a_run_from_a_gpu_checks_on_the_cpu(method, model, tmp_path):
    data = rc.Dataset.from_arrays(*bars(200), classes=[0, 1, 2])
    torch.cuda.reset_peak_memory_stats()
    rc.fit(data, method, model=model, device="cuda").save(tmp_path / "run")
    assert torch.cuda.max_memory_allocated() > 0
    assert rc.check(tmp_path / "run", data)
