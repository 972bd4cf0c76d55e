"""riskcert beside its peers and plain PyTorch. Run it on an idle machine, with ".[benchmarks]" installed.

    python benchmarks/speed.py [--only TEXT] [--rounds 9]

The contenders take turns at whole epochs, and the median round is reported. The peers use their own loaders,
and plain training indexes its tensors. Peak memory is that of a process of its own for each.
"""

import argparse
import json
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from processes import measured
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from workloads import WORKLOADS, Workload, dense

import riskcert as rc
from riskcert.data.units import Units
from riskcert.engine.draws import fill_normal
from riskcert.engine.network.network import Network
from riskcert.engine.network.stacks import train_stack
from riskcert.engine.products import uses_bfloat16
from riskcert.engine.samplers.energy import Energy
from riskcert.engine.samplers.langevin import Schedule, run_langevin
from riskcert.engine.training.posterior import Gaussian, natural_scale
from riskcert.methods.measuring import measure
from riskcert.models.classifier import Classifier
from riskcert.models.network import NetworkScorer
from riskcert.progress import untracked
from riskcert.randomness import Stream

Epoch = Callable[[], object]


def plain(work: Workload) -> Epoch:
    model, (inputs, labels) = work.build().train(), work.data()
    optimiser = torch.optim.SGD(model.parameters(), 0.01)

    def epoch() -> None:
        for rows in torch.randperm(work.rows).split(work.batch_size):
            optimiser.zero_grad()
            nn.functional.cross_entropy(model(inputs.index_select(0, rows)), labels[rows]).backward()
            optimiser.step()

    return epoch


def with_opacus(work: Workload, mode: str) -> Epoch:
    import opacus

    model, loss = work.build().train(), nn.CrossEntropyLoss()
    model, optimiser, *ghost_loss, loader = opacus.PrivacyEngine().make_private(
        module=model,
        optimizer=torch.optim.SGD(model.parameters(), 0.01),
        data_loader=DataLoader(TensorDataset(*work.data()), work.batch_size),
        criterion=loss,
        noise_multiplier=1,
        max_grad_norm=1,
        grad_sample_mode=mode,
    )
    loss = ghost_loss[0] if ghost_loss else loss

    def epoch() -> None:
        for inputs, labels in loader:
            optimiser.zero_grad()
            loss(model(inputs), labels).backward()
            optimiser.step()

    return epoch


def private_loop(work: Workload, precision: str = "auto") -> Epoch:
    model, loss = work.build().train(), nn.CrossEntropyLoss(reduction="none")
    optimiser = torch.optim.SGD(model.parameters(), 0.01)
    budget = {"noise_multiplier": 1, "delta": 1e-7, "epochs": 100, "batch_size": work.batch_size}
    steps = iter(rc.PrivateLoop(model, loss, *work.data(), **budget, precision=precision))

    def epoch() -> None:
        for _ in range(work.rows // work.batch_size):
            next(steps)
            optimiser.step()

    return epoch


class WholeFit:
    """A whole `fit dp-sgd`, with its checks and its certificate. Its time is shared among its epochs."""

    epochs = 20

    def __init__(self, work: Workload) -> None:
        self._build, self._data = work.build, rc.Dataset.from_arrays(*work.data(), classes=list(range(10)))
        self._method = rc.DPSGD(
            epsilon=3, delta=1e-6, epochs=self.epochs, batch_size=work.batch_size, hold_out=0
        )

    def __call__(self) -> object:
        return rc.fit(self._data, self._method, model=self._build())


def prepared(work: Workload) -> tuple[Network, Units]:
    inputs, labels = (part.numpy() for part in work.data())
    network = Network(work.build().eval(), work.shape, torch.float32, 10)
    return network, Units.arrange(inputs, labels, np.arange(work.rows))


def own_sgld(work: Workload) -> Epoch:
    network, units = prepared(work)
    energy, prior = Energy(network, units, 4), Gaussian(network.start, natural_scale(network))
    schedule = Schedule(work.batch_size, 0.1)
    return lambda: run_langevin(energy, prior, [100], 1, schedule, Stream.from_seed(None), untracked)


def posteriors_sgld(work: Workload) -> Epoch:
    import posteriors

    model, loader = work.build(), DataLoader(TensorDataset(*work.data()), work.batch_size, shuffle=True)

    def log_posterior(
        weights: dict[str, torch.Tensor], batch: list[torch.Tensor]
    ) -> tuple[torch.Tensor, torch.Tensor]:
        loss = nn.functional.cross_entropy(torch.func.functional_call(model, weights, batch[0]), batch[1])
        return -loss + posteriors.diag_normal_log_prob(weights, normalize=False) / work.rows, loss

    sampler = posteriors.sgmcmc.sgld.build(log_posterior, lr=1e-3, temperature=1 / work.rows)
    state = sampler.init(dict(model.named_parameters()))
    return lambda: [sampler.update(state, batch, inplace=True) and None for batch in loader]


def stacked(work: Workload, models: int) -> Epoch:
    network, units = prepared(work)
    members, starts = np.arange(200 * models).reshape(models, 200), network.start.repeat(models, 1)
    settings = {"steps": 20, "batch_size": work.batch_size, "learning_rate": 0.01}
    return lambda: train_stack(network, units, members, starts, **settings, stream=Stream.from_seed(0))


def one_by_one(work: Workload, models: int) -> Epoch:
    inputs, labels = work.data()

    def epoch() -> None:
        for first in range(0, 200 * models, 200):
            model = work.build()
            optimiser = torch.optim.Adam(model.parameters(), 0.01, fused=True)
            for rows in first + torch.randint(200, (20, work.batch_size)):
                optimiser.zero_grad()
                nn.functional.cross_entropy(model(inputs[rows]), labels[rows]).backward()
                optimiser.step()

    return epoch


def randomised_error(work: Workload) -> Epoch:
    network, units = prepared(work)
    classifier = Classifier(NetworkScorer(network, network.start, natural_scale(network) / 3))
    return lambda: measure(classifier, units, Stream.from_seed(None), 150_000)


def normals(fill: Callable[[torch.Tensor], object]) -> Epoch:
    values = torch.empty(10**6)
    return lambda: [fill(values) for _ in range(20)]


def contests() -> dict[str, tuple[int, dict[str, Callable[[], Epoch]]]]:
    """For each work, what to divide an epoch's time by, and its contenders. The first is the one to beat."""
    found = {}
    for name, work in WORKLOADS.items():
        contenders = {f"Opacus, {mode}": partial(with_opacus, work, mode) for mode in work.opacus_modes}
        contenders |= {"plain": partial(plain, work), "riskcert": partial(private_loop, work)}
        if name == "dense" and uses_bfloat16("auto"):
            contenders["riskcert, float32"] = partial(private_loop, work, "float32")
        found[f"DP-SGD step, {name}"] = work.rows // work.batch_size, contenders
    for widths, rows in {(40, 48, 10): 25_600, (512, 768, 384, 10): 5120}.items():
        modes = ("ghost", "hooks") if len(widths) == 3 else ("ghost",)
        work = Workload(partial(dense, *widths), widths[:1], rows, 256)
        contenders = {f"Opacus, {mode}": partial(with_opacus, work, mode) for mode in modes}
        contenders |= {"plain": partial(plain, work), "riskcert": partial(WholeFit, work)}
        found[f"A step of fit dp-sgd, {'-'.join(map(str, widths))}"] = rows // 256, contenders
    wide, table = WORKLOADS["dense"], WORKLOADS["table"]
    sgld, small = wide._replace(batch_size=128), table._replace(batch_size=32)
    samplers = {"posteriors": posteriors_sgld, "plain": plain, "riskcert": own_sgld}
    found["SGLD step, dense"] = (
        sgld.rows // 128,
        {name: partial(make, sgld) for name, make in samplers.items()},
    )
    found["150,000 randomised predictions, dense"] = 1, {"riskcert": partial(randomised_error, wide)}
    fills = {"torch": torch.Tensor.normal_, "riskcert": partial(fill_normal, Stream.from_seed(None))}
    found["A million normals"] = 20, {name: partial(normals, fill) for name, fill in fills.items()}
    found["A step of 250 table models"] = (
        20,
        {"a loop": partial(one_by_one, small, 250), "riskcert": partial(stacked, small, 250)},
    )
    grown = {
        "as above": wide,
        "10 x the rows": wide._replace(rows=10 * wide.rows),
        "10 x the weights": wide._replace(build=lambda: dense(784, 2530, 2530, 10)),
    }
    found["Growth of a DP-SGD epoch, dense"] = (
        1,
        {name: partial(private_loop, work) for name, work in grown.items()},
    )
    cnn = WORKLOADS["cnn"]
    sizes = {
        f"batch {size:,}": partial(private_loop, cnn._replace(batch_size=size)) for size in (512, 15_360)
    }
    found["Growth of a DP-SGD epoch, cnn"] = 1, sizes
    return found


def median_seconds(epochs: dict[str, Epoch], rounds: int, clock: Callable[[], float]) -> dict[str, float]:
    times: dict[str, list[float]] = {name: [] for name in epochs}
    for _ in range(rounds + 1):
        for name, epoch in epochs.items():
            started = clock()
            epoch()
            times[name].append((clock() - started) / getattr(epoch, "epochs", 1))
    return {name: statistics.median(found[1:]) for name, found in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="run the works whose names contain this text")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--cpu-time", action="store_true", help="for a machine that is not idle")
    parser.add_argument("--no-memory", action="store_true")
    parser.add_argument("--alone", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.alone:
        contests()[options.alone[0]][1][options.alone[1]]()()
        print(json.dumps({}))
        return
    chosen = {work: contest for work, contest in contests().items() if options.only in work}
    # First, since a new process inherits this one's peak.
    pairs = [(work, name) for work, (_, makers) in chosen.items() for name in makers if not options.no_memory]
    peaks = {pair: f"{measured(__file__, '--alone', *pair)['gb']:.2f}" for pair in pairs}
    clock = time.process_time if options.cpu_time else time.perf_counter
    print("| Work | Contender | ms | Speed-up | GB |\n|---|---|---|---|---|")
    for work, (steps, makers) in chosen.items():
        seconds = median_seconds({name: make() for name, make in makers.items()}, options.rounds, clock)
        peer = min(
            (s for name, s in seconds.items() if "Opacus" in name), default=next(iter(seconds.values()))
        )
        for index, (name, taken) in enumerate(seconds.items()):
            figures = f"{1000 * taken / steps:,.2f} | {peer / taken:.2f} | {peaks.get((work, name), '-')}"
            print(f"| {'' if index else work} | {name} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
