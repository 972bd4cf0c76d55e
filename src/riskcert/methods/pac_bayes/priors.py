"""Make each prior together with the origin that fixes its price and the units that it leaves to count."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, assert_never

import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.learning import units_to_set_aside
from riskcert.data.units import Units
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.dense import is_linear
from riskcert.engine.network.network import Network, named_tensors
from riskcert.engine.samplers.energy import Energy
from riskcert.engine.samplers.langevin import run_langevin
from riskcert.engine.samplers.rejection import draw_exactly
from riskcert.engine.training.posterior import Gaussian, natural_scale
from riskcert.errors import InputError
from riskcert.methods.base import Cuts, RouteInputs
from riskcert.methods.hold_out import training_units
from riskcert.methods.pac_bayes.defaults import langevin_schedule, pass_cost
from riskcert.methods.pac_bayes.metered_descent import metered_descent
from riskcert.methods.settings.non_private import Gibbs, HoldOut, PACBayes
from riskcert.methods.settings.priors import (
    MULTIPLIERS,
    NAMED_PRIORS,
    DataFreePrior,
    GibbsPrior,
    PriorSettings,
    PrivatePrior,
    PureDPPrior,
    SplitPrior,
)
from riskcert.models.network import NetworkLearner
from riskcert.theory.certificate.mixing import Mixing
from riskcert.theory.certificate.origins import (
    MOST_EXACT_ENERGY,
    DataFreeOrigin,
    GibbsOrigin,
    MeteredOrigin,
    Origin,
    PureOrigin,
    SplitOrigin,
)
from riskcert.theory.privacy.guarantee import Guarantee, PureMechanism

# The bounded loss needs scores of some size, and has no way to rescale them.
_WIDENING = 3
_MOST_REJECTION_COST = 1e11
_MOST_TRIES = 10**7


@dataclass(frozen=True, eq=False)
class Prior:
    """A prior N(mean, (multiplier x scale)^2), for one of `multipliers` that the bound pays to choose."""

    network: Network
    gaussian: Gaussian
    multipliers: tuple[float, ...]
    origin: Origin
    workings: Mapping[str, NDArray[Any]] = field(default_factory=dict)  # what its price rests on

    def counted(self, inputs: RouteInputs) -> Units:
        """Select the units behind the bound."""
        return inputs.units.cut(self.origin.uncounted_units(inputs.set_aside))[1]


def priors_for(asked: str | PriorSettings, auto: list[str]) -> list[PriorSettings]:
    """Resolve a `prior` setting to the priors to try. `auto` lists the names that "auto" stands for."""
    if not isinstance(asked, str):
        return [asked]
    return [NAMED_PRIORS[name] for name in (auto if asked == "auto" else [asked])]


def prior_shares(prior: PriorSettings) -> tuple[str, ...]:
    """Name the shares of the failure budget that a prior needs for itself."""
    return ("closeness",) if isinstance(prior, GibbsPrior) and prior.wasserstein else ()


def units_before_prior(settings: PACBayes | Gibbs, cuts: Cuts) -> int:
    """Count the units that may teach the preprocessing: those that train a split prior, or else a few."""
    if cuts.claims_risk and settings.counts_unseen_units():
        return training_units(HoldOut(), cuts)
    prior = priors_for(settings.prior, auto=["data-free"])[0]
    return (
        cuts.before("fraction", prior.fraction)
        if isinstance(prior, SplitPrior)
        else units_to_set_aside(cuts.units)
    )


def make_prior(settings: PriorSettings, inputs: RouteInputs, rivals: int = 1) -> Prior:
    """Make a prior and its origin.

    A posterior around a private prior gets 1 / `rivals` of the budget, and the prior's own network the rest.
    """
    network = inputs.network
    scale = natural_scale(network)
    counted = inputs.units.cut(inputs.set_aside)[1]
    origin: Origin
    match settings:
        case DataFreePrior():
            mean, origin = network.start, DataFreeOrigin()
            if is_linear(network) and not mean.any():
                # Scaling all its weights changes no prediction, so there is no choice to pay for.
                return Prior(network, Gaussian(mean, scale), (1.0,), origin)
        case SplitPrior():
            before = Cuts(len(inputs.units), inputs.development).before("fraction", settings.fraction)
            training = inputs.units.cut(max(before, inputs.set_aside))[0]
            learner = NetworkLearner(inputs.network, **settings.learner_options())
            network = learner.fit(training, inputs.stream.child("prior training"), inputs.track).network
            mean, origin = network.start, SplitOrigin(prior_units=len(training))
        case PrivatePrior():
            network, mean, metered = metered_descent(settings, inputs)
            origin = MeteredOrigin(**metered.origin_fields(), rivals=rivals)
            return Prior(network, Gaussian(mean, scale), MULTIPLIERS, origin, metered.workings())
        case GibbsPrior():
            drawn, origin = draw_gibbs_prior(settings, inputs, counted)
            mean, scale = drawn.mean, drawn.scale
        case PureDPPrior():
            mean, origin = _learn_as_declared(settings, inputs, counted)
        case _:
            assert_never(settings)
    return Prior(network, Gaussian(mean, scale), MULTIPLIERS, origin)


def _learn_as_declared(
    settings: PureDPPrior, inputs: RouteInputs, units: Units
) -> tuple[torch.Tensor, Origin]:
    network = inputs.network
    module = network.copy_module()
    with seeding_torch(inputs.stream.child("user's prior")):
        rows = (
            network.parted(network.as_inputs(units.inputs)),
            torch.tensor(units.labels),
            torch.tensor(units.unit_of_row),
        )
        returned = settings.learn(module, *rows)
    learnt = module if returned is None else returned
    state = dict(named_tensors(learnt)) if isinstance(learnt, nn.Module) else learnt
    if not isinstance(state, Mapping):
        raise InputError(
            f"learn returned a {type(state).__name__}. Return None, a module or a dict of tensors."
        )
    state = {name: torch.as_tensor(value).detach().cpu() for name, value in state.items()}
    for name, start in named_tensors(network.template):
        if name in network.trained:
            if name not in state or state[name].shape != start.shape or not state[name].isfinite().all():
                raise InputError(
                    f"The prior's weights {name!r} are missing, NaN or of the wrong shape. "
                    f"Make learn give finite numbers of shape {tuple(start.shape)}."
                )
        elif name in state and not torch.equal(state[name].to(start.dtype), start):
            raise InputError(
                f"learn changed {name!r}, which is not a trained weight. Leave buffers and frozen weights as "
                "they are, by keeping the module in evaluation mode."
            )
    mechanism = PureMechanism(epsilon=settings.epsilon)
    guarantee = Guarantee(relation="replace-one", unit=inputs.unit, mechanisms=(mechanism,))
    return network.flatten(state), PureOrigin(guarantee=guarantee, choices_outside=True)


def data_free_base(network: Network, scale: float | None) -> Gaussian:
    """Build the data-free Gaussian base of a Gibbs law, around the network's starting weights."""
    natural = natural_scale(network)
    return Gaussian(network.start, _WIDENING * natural if scale is None else torch.full_like(natural, scale))


def draw_gibbs_prior(settings: GibbsPrior, inputs: RouteInputs, units: Units) -> tuple[Gaussian, GibbsOrigin]:
    """Draw a prior's mean from a Gibbs law, exactly or by SGLD. The prior keeps the base's scale."""
    network, base = inputs.network, data_free_base(inputs.network, settings.scale)
    tau, lmax = settings.tau or len(units) / 50, settings.lmax
    # The choice rests on the worst case, so that it does not depend on the data.
    log_tries = tau * lmax
    affordable = log_tries <= math.log(min(_MOST_REJECTION_COST / pass_cost(network, len(units)), 1e5))
    exact = affordable and not settings.wasserstein if settings.exact is None else settings.exact
    mixing = None
    if exact:
        if log_tries > MOST_EXACT_ENERGY:
            raise InputError(
                f"An exact draw at tau = {tau:g} could take exp({log_tries:.0f}) tries. Lower the prior's "
                "tau to a few, or let it use SGLD, which makes the certificate conditional."
            )
        tries = min(math.ceil(30 * math.exp(log_tries)), _MOST_TRIES)
        stream = inputs.stream.child("exact prior")
        mean = draw_exactly(
            network, units, base, tau=tau, lmax=lmax, most_tries=tries, stream=stream, track=inputs.track
        )
    else:
        epochs, schedule = langevin_schedule(settings, len(units))
        energy, stream = Energy(network, units, lmax), inputs.stream.child("prior chain")
        chain = run_langevin(energy, base, [tau] * epochs, 1, schedule, stream, inputs.track)
        mean, mixing = chain.weights[0], Mixing.of(chain.losses.numpy(), chain.spreads.numpy())
    return Gaussian(mean, base.scale), GibbsOrigin(
        tau=tau, lmax=lmax, mixing=mixing, wasserstein=settings.wasserstein, choices_outside=True
    )
