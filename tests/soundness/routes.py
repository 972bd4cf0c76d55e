"""Honest ways to a certificate. Each takes the data, a confidence and a seed."""

import copy
from unittest.mock import patch

import numpy as np
import torch
from torch import nn

import riskcert as rc
from riskcert.methods.pac_bayes import gaussian as pac_bayes
from riskcert.workflows.loops import candidates

QUICK = {"steps": 40, "per_class": False}
BUDGET = {"epsilon": 2, "delta": 1e-3, "per_class": False}


def fitting(method, **options):
    return lambda data, confidence, seed: rc.fit(
        data, method, confidence=confidence, seed=seed, insecure_noise=True, **options
    )


def federating(clients, **settings):
    method = rc.Federation(**BUDGET | settings, rounds=5)
    return lambda data, confidence, seed: rc.federate(
        data, method, clients=clients, confidence=confidence, seed=seed, insecure_noise=True
    )


def laplace_prior(module, inputs, labels, units):
    """Each unit adds a vector of L1 norm at most 1, so replacing one moves the sum by at most 2."""
    signed = torch.zeros(int(units.max()) + 1, inputs.shape[1]).index_add_(
        0, units, inputs * (2 * labels[:, None] - 1)
    )
    total = (signed / signed.abs().sum(1, keepdim=True).clamp(min=1)).sum(0)
    noisy = total + torch.distributions.Laplace(0, 2 / 0.2).sample(total.shape)
    return {"1.weight": noisy[None] / 10, "1.bias": torch.zeros(1)}


def memoriser(data, confidence, seed):
    """A wide network, trained with no wish to generalise, and one draw that is as near to it as it likes."""
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(data.inputs.shape[1], 32), nn.ReLU(), nn.Linear(32, 2))
    return fitting(rc.PACBayes(prior=rc.PrivatePrior(rho=0.01, steps=5), draws=10, **QUICK), model=module)(
        data, confidence, seed
    )


def pate(data, confidence, seed):
    pool = np.random.default_rng(seed).normal(size=(60, data.inputs.shape[1])).astype(np.float32) / 3
    return fitting(rc.PATE(**BUDGET | {"epsilon": 20}, teachers=10, queries=10), public=pool)(
        data, confidence, seed
    )


def randomised(data, confidence, seed):
    """With few draws, so that their own term matters."""
    with patch.object(pac_bayes, "affordable_visits", lambda _, units: 5 * units):
        return fitting(rc.PACBayes(prior="data-free", randomised=True, **QUICK))(data, confidence, seed)


def search(data, confidence, seed):
    return rc.select(data, [rc.HoldOut(steps=5, per_class=False)] * 6, confidence=confidence, seed=seed)


LOSS = nn.CrossEntropyLoss(reduction="none")


def own_loop(data, seed):
    """Give a network that can memorise, its rows, their units, and a function that trains it by any loop."""
    candidates._BEGUN.clear()  # each run stands for a process of its own
    torch.manual_seed(seed)
    module = nn.Sequential(nn.Linear(data.inputs.shape[1], 16), nn.ReLU(), nn.Linear(16, 2))

    def follow(loop):
        optimiser = torch.optim.Adam(module.parameters(), 0.03)
        for _ in loop:
            optimiser.step()
        return loop

    units = None if data.schema.unit is None else data.unit_of_row
    return module, torch.tensor(data.inputs), torch.tensor(data.labels), units, follow


def memorise(module, inputs, labels):
    optimiser = torch.optim.Adam(module.parameters(), 0.03)
    for _ in range(25):
        optimiser.zero_grad()
        LOSS(module(inputs), labels).mean().backward()
        optimiser.step()


def private_loop(data, confidence, seed):
    module, x, y, units, follow = own_loop(data, seed)
    parts = [
        (x[rows], y[rows], units if units is None else units[rows])
        for rows in (data.unit_of_row % 3 > 0, data.unit_of_row % 3 == 0)
    ]
    loop = rc.PrivateLoop(
        module,
        LOSS,
        *parts[0][:2],
        units=parts[0][2],
        epsilon=9,
        delta=1e-3,
        steps=5,
        batch_size=999,
        seed=seed,
        insecure_noise=True,
    )
    return follow(loop).certify(*parts[1][:2], units=parts[1][2], confidence=confidence)


def metered_loop(data, confidence, seed):
    """So much meter that it fits coin labels well."""
    module, x, y, units, follow = own_loop(data, seed)
    loop = rc.MeteredLoop(module, LOSS, x, y, units=units, meter=60, steps=10, batch_size=100, seed=seed)
    return follow(loop).certify(confidence=confidence)


def best_metered_loop(data, confidence, seed):
    results, starts = [], [own_loop(data, 3 * seed + turn) for turn in range(3)]
    for turn, (module, x, y, units, _) in enumerate(starts):
        plan = {"meter": 60, "steps": 10, "batch_size": 100, "seed": 3 * seed + turn}
        loop = rc.MeteredLoop(module, LOSS, x, y, units=units, candidates=3, **plan)
        optimiser = loop.optimiser(pace=2**turn)
        for _ in loop:
            optimiser.step()
        results.append(loop.certify(confidence=confidence))
    return min(results, key=lambda result: result.certificate.error_bound)


def own_posterior(origin):
    def route(data, confidence, seed):
        module, x, y, units, follow = own_loop(data, seed)
        given, first = {"inputs": x, "targets": y, "units": units}, data.unit_of_row < data.units // 2
        if origin == "split":
            memorise(module, x[first], y[first])
            given["prior_units"] = range(data.units // 2)
        prior = copy.deepcopy(module)
        if origin == "loop":
            loop = rc.MeteredLoop(module, LOSS, **given, meter=10, steps=5, batch_size=999, seed=seed)
            prior, given = follow(loop), {}
        memorise(module, x, y)
        return rc.certify_posterior(
            module,
            **given,
            scale=0.1,
            prior=prior,
            prior_scale=[0.1, 0.3],
            draws=3,
            confidence=confidence,
            seed=seed,
        )

    return route


def own_function(data, confidence, seed):
    """Its named loss is the error too, so that the truth is known."""
    loss = {"wrong": lambda scores, labels: (scores.argmax(1) != labels).float()}
    return fitting(rc.HoldOut(train=memorise), model=own_loop(data, seed)[0], loss=loss)(
        data, confidence, seed
    )


ROUTES = {
    "hold-out": fitting(rc.HoldOut(steps=10, per_class=False)),
    "hold-out, each class too": fitting(rc.HoldOut(steps=10)),
    **{
        f"{name} prior": fitting(rc.PACBayes(prior=name, draws=20, **QUICK))
        for name in ("data-free", "split")
    },
    "private prior": fitting(rc.PACBayes(prior=rc.PrivatePrior(steps=10), draws=20, **QUICK)),
    "private prior, sampled steps": fitting(rc.PACBayes(prior=rc.PrivatePrior(meter=20), draws=5, steps=40)),
    "private prior, wide network": memoriser,
    "pure-DP prior": fitting(
        rc.PACBayes(prior=rc.PureDPPrior(learn=laplace_prior, epsilon=0.2), draws=20, **QUICK)
    ),
    "exact Gibbs prior": fitting(rc.PACBayes(prior=rc.GibbsPrior(tau=1.0), draws=20, **QUICK)),
    "auto, each class too": fitting(rc.PACBayes(steps=40, draws=10)),
    "randomised": randomised,
    "annealed": fitting(rc.Gibbs(prior="data-free", temperatures=10, chains=4, per_class=False)),
    "SGLD": fitting(
        rc.Gibbs(
            sampler="sgld",
            prior="data-free",
            epochs=5,
            normaliser="plain",
            normaliser_draws=200,
            per_class=False,
        )
    ),
    "metered SGLD": fitting(rc.Gibbs(sampler="metered", tau=3000, epochs=10, batch_size=20, chains=2)),
    "search": search,
    "DP-SGD": fitting(rc.DPSGD(**BUDGET, epochs=3)),
    "DP-SGD, each class too": fitting(rc.DPSGD(**BUDGET | {"per_class": True}, epochs=3)),
    "DP-SGD, no hold-out": fitting(rc.DPSGD(**BUDGET | {"epsilon": 0.5}, epochs=3, hold_out=0)),
    "DP-FTRL": fitting(rc.DPFTRL(**BUDGET, epochs=3, batch_size=30, noise="tree")),
    "PATE": pate,
    "two sites, each class too": federating(2, per_class=True),
    "50 clients": federating(50, algorithm="dp-fedavg", local_steps=1),
    "PrivateLoop, each class too": private_loop,
    "MeteredLoop, each class too": metered_loop,
    "the best of three MeteredLoops": best_metered_loop,
    **{f"own posterior, {origin} prior": own_posterior(origin) for origin in ("data-free", "split", "loop")},
    "own function and a named loss": own_function,
}
