"""The routes to a Gibbs posterior: annealing, which certifies one network, and SGLD, which is conditional."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.data.units import Units
from riskcert.engine.draws import normal
from riskcert.engine.samplers.annealing import anneal_with_pilot, temperatures
from riskcert.engine.samplers.energy import Energy
from riskcert.engine.samplers.langevin import guiding_offset, run_langevin
from riskcert.engine.training.axes import Axes
from riskcert.engine.training.posterior import Gaussian
from riskcert.methods.base import Outcome, PlanInputs, PlannedRoute, RouteInputs
from riskcert.methods.measuring import measure
from riskcert.methods.pac_bayes.defaults import (
    annealing_chains,
    annealing_temperatures,
    can_anneal,
    langevin_schedule,
    pass_cost,
    priors_that_can_pay,
)
from riskcert.methods.pac_bayes.estimates import calibrated, rough_error
from riskcert.methods.pac_bayes.gaussian import route_bound, train_posterior
from riskcert.methods.pac_bayes.metered_sgld import run_metered_sgld
from riskcert.methods.pac_bayes.priors import Prior, data_free_base, make_prior, prior_shares, priors_for
from riskcert.methods.settings.non_private import Gibbs
from riskcert.methods.settings.priors import PriorSettings
from riskcert.models.network import NetworkScorer
from riskcert.theory.bounds.gibbs import annealed_complexity, log_mean_exp
from riskcert.theory.certificate.budget import Shares
from riskcert.theory.certificate.mixing import Mixing
from riskcert.theory.certificate.origins import DataFreeOrigin, GibbsOrigin
from riskcert.theory.certificate.routes.posterior import AnnealedEvidence, LangevinEvidence, Normaliser

_STOPS = 16
_WEIGHTS_AT_ONCE = 2**17


def gibbs_routes(settings: Gibbs, sizes: PlanInputs) -> dict[str, PlannedRoute]:
    """Plan a route for each prior: by annealing if that is asked for or affordable, and otherwise by SGLD."""
    if settings.sampler == "metered":
        return {"metered-sgld": PlannedRoute(partial(run_metered_sgld, settings), Shares(settings.per_class))}
    if settings.sampler == "anneal" or (settings.sampler is None and can_anneal(sizes.network, sizes.units)):
        auto = "private" if "private" in priors_that_can_pay(sizes.units, sizes.network.size) else "data-free"
        return {
            prior.name: PlannedRoute(partial(run_annealing, settings, prior), Shares(settings.per_class))
            for prior in priors_for(settings.prior, auto=[auto])
        }
    routes = {}
    for prior in priors_for(settings.prior, auto=["data-free", "gibbs"]):
        lever = ("lever", "lever-sampling") if prior.name == "data-free" else ()
        others = ("normaliser", *prior_shares(prior), *lever)
        shares = Shares(settings.per_class, "closeness" in others, others)
        routes[prior.name] = PlannedRoute(partial(run_sgld, settings, prior), shares)
    return routes


def run_annealing(settings: Gibbs, prior_settings: PriorSettings, inputs: RouteInputs) -> Outcome:
    """Anneal chains from the prior, and certify the network of the best chain at its best stop."""
    available = len(inputs.units) - inputs.set_aside
    chains = int(settings.chains or annealing_chains(inputs.network, available))
    count = annealing_temperatures(settings, inputs.network, available)
    # Without a given tau, the chains may stop at a list of them, each about 0.7 of the last.
    stops = {count} if settings.tau else {max(1, round(count * 2 ** (-step / 8))) for step in range(_STOPS)}
    prior = make_prior(prior_settings, inputs)
    units = prior.counted(inputs)
    gaussian, scales = _settle_scale(settings, prior, units, inputs)
    bound = route_bound(inputs, prior, scales * chains * len(stops))
    taus = temperatures(settings.tau or 1.5 * len(units), count)
    energy = Energy(prior.network, units, settings.lmax)
    losses = np.empty((chains, count + 1))

    def candidates() -> Iterator[tuple[int, int, float, NetworkScorer]]:
        states = anneal_with_pilot(energy, gaussian, taus, chains, inputs.stream, inputs.track)
        for index, state in enumerate(states):
            losses[:, index] = state.loss.numpy()
            for chain in range(chains) if index in stops else ():
                complexity = annealed_complexity(taus[: index + 1], losses[chain, : index + 1])
                weights = gaussian.mean + gaussian.scale * state.position[chain]
                yield chain, index, complexity, NetworkScorer(prior.network, weights)

    def bound_of(candidate: tuple[int, int, float, NetworkScorer]) -> float:
        *_, complexity, scorer = candidate
        return bound(rough_error(scorer, units), complexity)

    chain, stop, complexity, scorer = min(candidates(), key=bound_of)
    classifier = calibrated(scorer, units, inputs)
    evidence = AnnealedEvidence(
        name=inputs.name,
        origin=prior.origin,
        scales=scales,
        calibrations=inputs.calibrations,
        chains=chains,
        stops=len(stops),
        tau=float(taus[stop]),
        lmax=settings.lmax,
        complexity=complexity,
        errors=measure(classifier, units, track=inputs.track),
    )
    workings = {**prior.workings, "taus": taus[: stop + 1], "losses": losses[chain, : stop + 1].copy()}
    return Outcome(classifier, evidence, workings)


def run_sgld(settings: Gibbs, prior_settings: PriorSettings, inputs: RouteInputs) -> Outcome:
    """Run SGLD chains, and certify the mixture of their last networks, on condition that they mixed."""
    prior = make_prior(prior_settings, inputs)
    units = prior.counted(inputs)
    gaussian, scales = _settle_scale(settings, prior, units, inputs)
    tau = settings.tau or 5 * len(units) ** 0.5
    chains = max(int(settings.chains or (8 if inputs.network.size < 20_000 else 2)), 2)
    epochs, schedule = langevin_schedule(settings, len(units))
    taus = np.full(epochs, float(tau))
    if isinstance(prior.origin, GibbsOrigin):
        rising = (
            epochs // 4 if settings.transition_epochs is None else min(settings.transition_epochs, epochs)
        )
        taus[:rising] = np.linspace(prior.origin.tau, tau, rising + 1)[1:]
    energy = Energy(prior.network, units, settings.lmax)
    run = run_langevin(
        energy, gaussian, taus.tolist(), chains, schedule, inputs.stream.child("chains"), inputs.track
    )
    normaliser, weights = log_weights(settings, energy, gaussian, tau, len(units), inputs)
    scorer = NetworkScorer(prior.network, run.weights[0], members=run.weights)
    classifier = calibrated(scorer, units, inputs)
    evidence = LangevinEvidence(
        name=inputs.name,
        origin=prior.origin,
        scales=scales,
        calibrations=inputs.calibrations,
        chains=chains,
        tau=tau,
        lmax=settings.lmax,
        least_prior_variance=float(gaussian.scale.min() ** 2),
        normaliser=normaliser,
        log_normaliser=log_mean_exp(weights),
        mixing=Mixing.of(run.losses.numpy(), run.spreads.numpy()),
        errors=measure(classifier, units, track=inputs.track),
    )
    workings = {**prior.workings, "log_weights": weights, "prior_scale": gaussian.scale.numpy()}
    return Outcome(classifier, evidence, workings)


def _settle_scale(settings: Gibbs, prior: Prior, units: Units, inputs: RouteInputs) -> tuple[Gaussian, int]:
    """Choose one scale for the prior.

    Return that prior, and the length of the list that it was chosen from.
    """
    if settings.scale is not None:
        return Gaussian(prior.gaussian.mean, torch.full_like(prior.gaussian.scale, settings.scale)), 1
    if isinstance(prior.origin, DataFreeOrigin):
        return data_free_base(prior.network, None), 1
    # The scale that suits a Gaussian posterior suits this one too. The choice is charged.
    bound = route_bound(inputs, prior, len(prior.multipliers))
    _, multiplier = train_posterior(prior, Axes(prior.network), units, bound, 300, inputs)
    return Gaussian(prior.gaussian.mean, prior.gaussian.scale * multiplier), len(prior.multipliers)


def log_weights(
    settings: Gibbs, energy: Energy, prior: Gaussian, tau: float, units: int, inputs: RouteInputs
) -> tuple[Normaliser, NDArray[np.float64]]:
    """Draw log importance weights, whose exponentials estimate Z = E_P exp(-tau L~) without bias."""
    network, stream = energy.network, inputs.stream.child("normaliser")
    kind = settings.normaliser or ("annealed" if can_anneal(network, units) else "guided")
    if kind == "annealed":
        chains = settings.normaliser_draws or annealing_chains(network, units)
        taus = temperatures(tau, annealing_temperatures(settings, network, units))
        losses = [
            state.loss for state in anneal_with_pilot(energy, prior, taus, chains, stream, inputs.track)
        ]
        return kind, -np.diff(taus) @ torch.stack(losses[:-1]).numpy()
    shift = torch.zeros_like(prior.mean)
    if kind == "guided":
        epochs, schedule = langevin_schedule(settings, units)
        offset = guiding_offset(energy, prior, tau, epochs, schedule, stream.child("guide"), inputs.track)
        shift = offset / prior.scale
    draws = settings.normaliser_draws or int(min(max(1e11 // pass_cost(network, units), 6), 100_000))
    at_once = min(max(_WEIGHTS_AT_ONCE // network.size, 1), 64)
    parts = []
    for start in inputs.track("estimating the normaliser", -(-draws // at_once)):
        noise = normal(stream, min(at_once, draws - start * at_once), network.size)
        prior_to_proposal = -noise @ shift - shift.square().sum() / 2
        parts.append(prior_to_proposal - tau * energy.value(prior.mean + prior.scale * (shift + noise)))
    return kind, torch.cat(parts).numpy()
