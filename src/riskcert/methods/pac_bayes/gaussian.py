"""The PAC-Bayes route: a prior, a Gaussian posterior trained on the bound, and the evidence for it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.data.units import Units
from riskcert.engine.draws import normal, seeding_torch
from riskcert.engine.network.dense import is_linear
from riskcert.engine.network.network import Network
from riskcert.engine.training.axes import Axes, principal_axes
from riskcert.engine.training.posterior import Gaussian, fit_posterior
from riskcert.methods.base import Outcome, PlanInputs, PlannedRoute, RouteInputs
from riskcert.methods.hold_out import hold_out_routes
from riskcert.methods.measuring import measure
from riskcert.methods.pac_bayes.defaults import priors_that_can_pay
from riskcert.methods.pac_bayes.estimates import affordable_visits, calibrated, rough_error
from riskcert.methods.pac_bayes.priors import Prior, make_prior, prior_shares, priors_for
from riskcert.methods.settings.non_private import HoldOut, PACBayes
from riskcert.methods.settings.priors import PriorSettings
from riskcert.models.network import NetworkScorer
from riskcert.theory.bounds.pac_bayes import pac_bayes_bound
from riskcert.theory.certificate.budget import Shares, Statement
from riskcert.theory.certificate.origins import (
    NETWORK_RIVALS,
    POSTERIOR_RIVALS,
    MeteredOrigin,
    MeteredSGLDOrigin,
)
from riskcert.theory.certificate.routes.posterior import PACBayesEvidence, TranscriptEvidence
from riskcert.theory.certificate.workings import GaussianWorkings

# bound(error, complexity), at the route's own price and number of units.
Bound = Callable[[float, float], float]


def gaussian_routes(settings: PACBayes, sizes: PlanInputs) -> dict[str, PlannedRoute]:
    """Plan a route for each prior and, under "auto", a hold-out too unless the classifier is randomised."""
    if settings.prior == "auto" and sizes.risk is not None and not settings.randomised:
        # Only a hold-out supports every claim about risk, and a second route would halve its budget.
        return hold_out_routes(HoldOut(), sizes)
    routes = {
        prior.name: PlannedRoute(
            partial(run_pac_bayes, settings, prior),
            Shares(settings.per_class, bool(settings.randomised), prior_shares(prior)),
        )
        for prior in priors_for(settings.prior, auto=priors_that_can_pay(sizes.units, sizes.network.size))
    }
    # A hold-out's predictor is one network, which is not what a user of `randomised` asked for.
    if settings.prior == "auto" and not settings.randomised:
        routes |= hold_out_routes(HoldOut(per_class=settings.per_class), sizes)
    return routes


def run_pac_bayes(settings: PACBayes, prior_settings: PriorSettings, inputs: RouteInputs) -> Outcome:
    """Certify a Gaussian posterior around one prior or, if that is tighter, a private prior's own network."""
    has_own_network = prior_settings.name == "private" and not settings.randomised
    prior = make_prior(prior_settings, inputs, rivals=POSTERIOR_RIVALS if has_own_network else 1)
    outcome, bound = _certify_posterior(settings, prior, inputs)
    if not has_own_network:
        return outcome
    assert isinstance(prior.origin, MeteredOrigin)
    origin = prior.origin.model_copy(update={"rivals": NETWORK_RIVALS})
    mean = certify_own_network(prior.network, [prior.gaussian.mean], origin, prior.workings, inputs)
    assert isinstance(mean.evidence, TranscriptEvidence)
    tally, statement = mean.evidence.errors.overall, Statement.overall(inputs.budget, inputs.name)
    own_bound = mean.evidence.bound(tally.error, 0, tally.units, statement, tally.units)
    return mean if own_bound <= bound else outcome


def certify_own_network(
    network: Network,
    checkpoints: Sequence[torch.Tensor],
    origin: MeteredOrigin | MeteredSGLDOrigin,
    workings: Mapping[str, NDArray[Any]],
    inputs: RouteInputs,
) -> Outcome:
    """Certify the best of some weights that follow from a transcript alone. Each pays the whole meter."""
    units = inputs.units.cut(inputs.set_aside)[1]
    scorers = (NetworkScorer(network, weights) for weights in checkpoints)
    scorer = min(scorers, key=lambda scorer: rough_error(scorer, units))
    classifier = calibrated(scorer, units, inputs)
    evidence = TranscriptEvidence(
        name=inputs.name,
        origin=origin,
        scales=1,
        calibrations=inputs.calibrations,
        checkpoints=len(checkpoints),
        errors=measure(classifier, units, track=inputs.track),
    )
    return Outcome(classifier, evidence, dict(workings))


def _certify_posterior(settings: PACBayes, prior: Prior, inputs: RouteInputs) -> tuple[Outcome, float]:
    """Train a posterior, and measure its best draw or its randomised classifier. Also give a draw's bound."""
    draws = None if settings.randomised else int(settings.draws or (100 if is_linear(inputs.network) else 30))
    units = prior.counted(inputs)
    bound = route_bound(inputs, prior, len(prior.multipliers) * (draws or 1))
    # A randomised classifier is saved as a mean and a scale for each weight, so its axes are theirs.
    axes = Axes(prior.network) if draws is None else posterior_axes(prior, units, inputs)
    posterior, multiplier = train_posterior(prior, axes, units, bound, settings.steps, inputs)
    workings = GaussianWorkings(
        mean=posterior.mean.numpy(),
        scale=posterior.scale.numpy(),
        prior_mean=axes.along(prior.gaussian.mean).numpy(),
        prior_scale=(prior.gaussian.scale * multiplier).numpy(),
        reflections=axes.reflections(),
    )
    scorer = NetworkScorer(prior.network, posterior.mean, posterior.scale)
    if draws is not None:
        workings = _best_draw(workings, axes, units, draws, bound, inputs)
        scorer = NetworkScorer(prior.network, torch.from_numpy(workings.weights()))
    classifier = calibrated(scorer, units, inputs)
    if draws is None:
        sampling = inputs.stream.child("sampling")
        errors = measure(classifier, units, sampling, affordable_visits(scorer, len(units)), inputs.track)
        arrays = workings.arrays() | {"sampling_key": np.frombuffer(sampling.key, np.uint8)}
    else:
        errors = measure(classifier, units, track=inputs.track)
        arrays = workings.arrays()
    evidence = PACBayesEvidence(
        name=inputs.name,
        origin=prior.origin,
        scales=len(prior.multipliers),
        calibrations=inputs.calibrations,
        draws=draws,
        complexity=workings.complexity(),
        least_prior_variance=float(workings.prior_scale.min() ** 2),
        errors=errors,
    )
    outcome = Outcome(classifier, evidence, {**prior.workings, **arrays})
    return outcome, bound(errors.overall.error, evidence.complexity)


def route_bound(inputs: RouteInputs, prior: Prior, choices: int) -> Bound:
    """Build the route's bound as a function of error and complexity, priced for `choices`."""
    units = len(prior.counted(inputs))
    statement = Statement.overall(inputs.budget, inputs.name)
    price = statement.price(prior.origin, units, choices * inputs.calibrations)
    return partial(pac_bayes_bound, units=units, price=price)


def posterior_axes(prior: Prior, units: Units, inputs: RouteInputs) -> Axes:
    with seeding_torch(inputs.stream.child("axes")):
        return principal_axes(prior.network, prior.gaussian.mean, units)


def train_posterior(
    prior: Prior, axes: Axes, units: Units, bound: Bound, steps: int | None, inputs: RouteInputs
) -> tuple[Gaussian, float]:
    """Train the Gaussian along `axes` with the least bound, and choose the prior's scale multiplier."""
    return fit_posterior(
        axes,
        units,
        Gaussian(axes.along(prior.gaussian.mean), prior.gaussian.scale),
        prior.multipliers,
        nats_per_error=lambda error, kl: len(units) * _exchange_rate(error, kl, bound, len(units)),
        steps=steps,
        stream=inputs.stream.child("posterior training"),
        track=inputs.track,
    )


def _exchange_rate(error: float, kl: float, bound: Bound, units: int) -> float:
    """Compute the slope at which the bound trades kl / units for error, limited to keep training stable."""
    q = min(max(error, 1 / units), 0.5)
    p = min(bound(q, kl), 0.95)
    return min(math.log(p * (1 - q) / (q * (1 - p))), 6.0)


def _best_draw(
    posterior: GaussianWorkings, axes: Axes, units: Units, draws: int, bound: Bound, inputs: RouteInputs
) -> GaussianWorkings:
    stream = inputs.stream.child("posterior draws")

    def bound_of(drawn: GaussianWorkings) -> float:
        weights = axes.along(torch.from_numpy(drawn.coordinates()), back=True)
        error = rough_error(NetworkScorer(axes.network, weights), units)
        return bound(error, drawn.complexity())

    noises = (normal(stream, axes.network.size).numpy() for _ in inputs.track("drawing networks", draws))
    return min((replace(posterior, noise=noise) for noise in noises), key=bound_of)
