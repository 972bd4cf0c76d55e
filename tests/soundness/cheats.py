"""The product with one rule broken. If the trials pass any of these, they have no power."""

from dataclasses import replace
from unittest.mock import patch

import numpy as np
import torch

import riskcert as rc
from riskcert.engine.training.axes import Axes
from riskcert.engine.training.posterior import Gaussian
from riskcert.methods.pac_bayes import gaussian as pac_bayes
from riskcert.methods.pac_bayes import transcript
from riskcert.randomness import Stream
from riskcert.theory.certificate.origins import DataFreeOrigin
from soundness.meter_cheats import METER_CHEATS
from soundness.routes import QUICK, ROUTES, fitting
from soundness.worlds import WORLDS, coin_labels


def unpaid_prior(data, confidence, seed):
    """A prior that was trained on nearly every unit, and is priced as if it had seen none."""
    make = pac_bayes.make_prior

    def unpaid(_, given, rivals):
        return replace(make(rc.SplitPrior(fraction=0.99), given), origin=DataFreeOrigin())

    with patch.object(pac_bayes, "make_prior", unpaid):
        return ROUTES["data-free prior"](data, confidence, seed)


def lazy_posterior(data, confidence, seed, *, reuses_noise=False):
    """The posterior is the prior, as wide as the prior's noise. Drawing that noise again cancels it."""
    noises, fill = [], Stream.fill_normal

    def recorded(stream, out, deviation):
        fill(stream, out, deviation)
        # The two numbers after the gradient are its statistics.
        noises.append(torch.tensor(out[:-2]).double())

    def posterior(prior, *_):
        centred = prior.gaussian.mean - prior.network.start
        # Nearly all of the prior's mean is noise, so this is that noise's size.
        size = -float(centred @ noises[0] / noises[0].square().sum())
        return Gaussian(prior.gaussian.mean, torch.full_like(centred, size)), size / float(
            prior.gaussian.scale[0]
        )

    normal = (lambda *_: noises[0]) if reuses_noise else pac_bayes.normal
    with (
        patch.object(Stream, "fill_normal", recorded),
        patch.object(pac_bayes, "posterior_axes", lambda prior, *_: Axes(prior.network)),
        patch.object(pac_bayes, "train_posterior", posterior),
        patch.object(pac_bayes, "normal", normal),
    ):
        method = rc.PACBayes(prior=rc.PrivatePrior(rho=1e-5, steps=1), draws=1, **QUICK)
        return fitting(method)(data, confidence, seed)


def reused_noise(data, confidence, seed):
    return lazy_posterior(data, confidence, seed, reuses_noise=True)


unit_clipping = fitting(rc.PACBayes(prior=rc.PrivatePrior(rho=0.004, steps=3), draws=5, **QUICK))


def row_clipping(data, confidence, seed):
    """Each row is clipped, so a unit moves the sum by many clips, and is metered for one."""
    start = transcript.Transcript.__init__

    def of_rows(self, inputs, planned_meter):
        rows = replace(inputs.units, starts=np.arange(len(inputs.units.labels) + 1))
        start(self, replace(inputs, units=rows), planned_meter)

    meter, rows_each = transcript.step_meter, len(data) / data.units
    with (
        patch.object(transcript.Transcript, "__init__", of_rows),
        patch.object(transcript, "step_meter", lambda ratios, *rest: meter(ratios / rows_each, *rest)),
    ):
        return unit_clipping(data, confidence, seed)


def uncharged_choice(data, confidence, seed):
    """The best of twelve runs, at the confidence of one."""
    runs = (ROUTES["hold-out"](data, confidence, 100 * seed + run) for run in range(12))
    return min(runs, key=lambda result: result.certificate.error_bound)


def split_by_row(data, confidence, seed):
    return ROUTES["hold-out"](rc.Dataset.from_arrays(data.inputs, data.labels), confidence, seed)


# Each cheat, the same learner without it, and a world in which it pays.
CHEATS = {
    "an unpaid prior": (unpaid_prior, ROUTES["split prior"], WORLDS["memorisable"]),
    "privacy noise reused for the draw": (reused_noise, lazy_posterior, WORLDS["memorisable"]),
    "clipping per row": (row_clipping, unit_clipping, coin_labels(150, 200, rows=40)),
    "an uncharged choice": (uncharged_choice, ROUTES["search"], coin_labels(200, 50)),
    "a split by row": (split_by_row, ROUTES["hold-out"], WORLDS["ten rows a unit"]),
    **METER_CHEATS,
}
