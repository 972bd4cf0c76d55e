"""The hold-out route: train on the first units, and count mistakes on the rest."""

from collections.abc import Mapping
from functools import partial

import torch
from torch import nn

from riskcert.data.units import Units
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.network import Network
from riskcert.engine.network.scoring import Classifier
from riskcert.engine.training.optimiser import optimiser_class, with_rate
from riskcert.engine.training.supervised import USUAL_OPTIMISER, diverged, train
from riskcert.errors import InputError
from riskcert.methods.base import Outcome, PlanInputs, PlannedRoute, RouteInputs, units_before_cut
from riskcert.methods.measuring import measure
from riskcert.methods.settings.non_private import HoldOut, default_hold_out
from riskcert.methods.settings.training import Training
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import Shares
from riskcert.theory.certificate.routes.hold_out import HoldOutEvidence


def hold_out_routes(settings: HoldOut, sizes: PlanInputs) -> dict[str, PlannedRoute]:
    """Plan the hold-out method's one route."""
    run, training = partial(run_hold_out, settings), training_units(settings, sizes.units)
    return {"hold-out": PlannedRoute(run, Shares(settings.per_class), training)}


def training_units(settings: HoldOut, units: int) -> int:
    """Count the units that train the model, and so are not held out."""
    held_out = settings.hold_out or default_hold_out(units)
    return units_before_cut("hold_out", 1 - held_out, units)


def run_hold_out(settings: HoldOut, inputs: RouteInputs) -> Outcome:
    """Train on the first units, which include any set aside, and count mistakes on the rest."""
    training, held_out = inputs.units.cut(max(training_units(settings, len(inputs.units)), inputs.set_aside))
    network = train_as_set(settings, training, settings.steps, inputs.stream.child("training"), inputs)
    classifier = inputs.deciding(Classifier(network, network.start))
    errors = measure(classifier, held_out, track=inputs.track)
    return Outcome(classifier, HoldOutEvidence(name=inputs.name, training_units=len(training), errors=errors))


def train_as_set(
    settings: Training, units: Units, steps: int | None, stream: Stream, inputs: RouteInputs
) -> Network:
    """Train the route's network on some units, by the user's function or by the built-in trainer."""
    network, named, rate = inputs.network, settings.optimiser, settings.learning_rate
    if settings.train is None:
        kind = optimiser_class(named) if isinstance(named, str) else named or USUAL_OPTIMISER
        optimiser = None if (named, rate) == (None, None) else with_rate(kind, rate)
        return train(network, units, steps, stream, inputs.track, optimiser)
    module = network.copy_module().train()
    with seeding_torch(stream), torch.enable_grad():
        returned = settings.train(
            module, network.parted(network.as_inputs(units.inputs)), torch.tensor(units.labels)
        )
    state = (returned if isinstance(returned, nn.Module) else module).state_dict()
    if isinstance(returned, Mapping) and returned.keys() == state.keys():
        state = dict(returned)
    if {n: t.shape for n, t in state.items()} != {
        n: t.shape for n, t in network.template.state_dict().items()
    }:
        raise InputError(
            "train changed the module's layers. Give fit the module in its final form, adapters included."
        )
    if any(tensor.isnan().any() for tensor in state.values()):
        raise diverged()
    return network.with_state(state)
