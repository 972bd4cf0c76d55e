"""A federation's members. Each holds its own units, and answers the server's two questions."""

from collections.abc import Iterable
from typing import Protocol

import torch
from torch.nn import functional

from riskcert.data.units import Units
from riskcert.engine.clipping.clipper import class_clipper
from riskcert.engine.clipping.inspection import train_without_batch_state
from riskcert.engine.network.network import Network
from riskcert.errors import InputError
from riskcert.federated.settings import Terms
from riskcert.methods.base import units_before_cut
from riskcert.methods.counting import Answers, noisy_hold_out
from riskcert.methods.measuring import answers_of
from riskcert.methods.private.steps import PrivateSteps
from riskcert.models.classifier import Classifier, Decision
from riskcert.models.network import NetworkScorer
from riskcert.randomness import Stream
from riskcert.theory.bounds.noisy_counts import private_hold_out
from riskcert.theory.certificate.routes.sites import SiteCounts
from riskcert.theory.privacy.calibration import require_small_delta
from riskcert.theory.privacy.guarantee import GaussianSteps, zero_out

# A site's noisy counts, or whether the model is wrong on one random row of a client.
Report = SiteCounts | bool

_LOCAL_ROWS = 256


class Member(Protocol):
    """A site or a client. Given the weights, it returns an update or reports on the model's mistakes."""

    def update(self, weights: torch.Tensor) -> torch.Tensor: ...

    def report(self, weights: torch.Tensor) -> Report: ...


class Members(Protocol):
    """How the server reaches the members at some places. One that fails answers None."""

    def updates(self, places: Iterable[int], weights: torch.Tensor) -> Iterable[torch.Tensor | None]: ...

    def reports(self, places: Iterable[int], weights: torch.Tensor) -> Iterable[Report | None]: ...


def site_training_units(terms: Terms, units: int) -> int:
    """Return how many of a site's units train. The others are held out."""
    return units_before_cut("hold_out", 1 - (terms.hold_out or private_hold_out(units)), units)


def site_steps(terms: Terms, units: int) -> GaussianSteps:
    """Return the terms' steps, if they keep to the terms' budget and suit a site of this size."""
    require_small_delta(terms.delta, units)
    site_training_units(terms, units)
    steps = zero_out("row", terms.steps)
    if terms.steps is None or steps.epsilon(terms.delta) > terms.epsilon:
        raise InputError("The server's steps would spend more than the epsilon that it states.")
    return terms.steps


class Site:
    """A member that adds its own noise.

    Whatever it is asked, and however often, all its answers together keep to the terms' budget. `units` are
    in a secret random order.
    """

    def __init__(self, terms: Terms, network: Network, units: Units, stream: Stream) -> None:
        steps = site_steps(terms, len(units))
        training, self._held_out = units.cut(site_training_units(terms, len(units)))
        self._terms, self._network, self._stream = terms, network, stream
        self._module = train_without_batch_state(network.working_module())
        clipper = class_clipper(network, self._module, training)
        self._steps = PrivateSteps(clipper, terms.clip, steps, stream.child("steps"))
        self._counts: SiteCounts | None = None

    def update(self, weights: torch.Tensor) -> torch.Tensor:
        self._network.set_weights(self._module, weights)
        self._steps.take()
        gradients = {name: p.grad for name, p in self._module.named_parameters() if p.grad is not None}
        return self._network.flatten(gradients)

    def report(self, weights: torch.Tensor) -> Report:
        if self._counts is not None:
            raise InputError("The held-out units were counted already, and the budget covers one count.")
        terms, answers = self._terms, _answers(self._terms, self._network, weights, self._held_out)
        counted = noisy_hold_out(answers, self._stream, 0, terms.epsilon, per_class=terms.per_class)
        self._counts = SiteCounts(overall=counted.overall, by_class=counted.by_class)
        return self._counts


class Client:
    """A member that adds no noise, so its answers are for a trusted server alone."""

    def __init__(self, terms: Terms, network: Network, units: Units, stream: Stream) -> None:
        self._terms, self._network, self._stream, self._units = terms, network, stream, units.as_one()

    def update(self, weights: torch.Tensor) -> torch.Tensor:
        """Return the mean gradient along some steps of plain descent."""
        network, terms, units = self._network, self._terms, self._units
        module = network.working_module(weights)
        trained = [module.get_parameter(name) for name in network.trained]
        for _ in range(terms.local_steps):
            rows = self._stream.permutation(len(units.labels))[:_LOCAL_ROWS]
            with torch.enable_grad():
                scores = network.run(module, {}, network.as_inputs(units.inputs[rows]))
                loss = functional.cross_entropy(scores, torch.from_numpy(units.labels[rows]))
            gradients = torch.autograd.grad(loss, trained, materialize_grads=True)
            for part, gradient in zip(trained, gradients, strict=True):
                part.detach().sub_(gradient, alpha=terms.local_rate)
        moved = weights - network.flatten(dict(zip(network.trained, trained, strict=True)))
        return moved / (terms.local_rate * terms.local_steps)

    def report(self, weights: torch.Tensor) -> Report:
        return bool(_answers(self._terms, self._network, weights, self._units).mistakes(self._stream)[0][0])


def classifier_at(terms: Terms, network: Network, weights: torch.Tensor) -> Classifier:
    return Classifier(NetworkScorer(network, weights), Decision(lead_needed=terms.lead_needed))


def _answers(terms: Terms, network: Network, weights: torch.Tensor, units: Units) -> Answers:
    return answers_of(classifier_at(terms, network, weights), units, is_private=True)


def new_member(terms: Terms, network: Network, units: Units, stream: Stream) -> Member:
    return (Site if terms.has_sites else Client)(terms, network, units, stream)
