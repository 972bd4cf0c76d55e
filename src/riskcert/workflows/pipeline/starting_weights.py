"""Findings about a module or a teacher that may have learnt from the data before the run."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from scipy.stats import rankdata
from torch import nn

from riskcert.data.units import Indices, Units
from riskcert.engine.cloning import frozen_parts, is_frozen
from riskcert.engine.draws import normal
from riskcert.engine.network.network import Network
from riskcert.engine.network.provenance import has_hub_weights, hub_tensors, signs_of_training
from riskcert.engine.network.scoring import WeightedNetwork
from riskcert.errors import failures_explained
from riskcert.methods.settings.private import PATE
from riskcert.randomness import Stream
from riskcert.workflows.pipeline.request import FitRequest

JUDGED_ROWS = 1000
_LEAST_DEVIATIONS = 4
_RANDOM_DRAWS = 999
_SETTLE = (
    "If it learnt from these units, no claim would hold, so build a new one. If it learnt only from other "
    "data, say so with {}."
)


def weight_findings(request: FitRequest) -> Iterator[str]:
    """Find a module or a teacher that looks trained and is not declared so. It reads none of the data."""
    model, method = request.model, request.method
    findings: list[str] = []
    if isinstance(model, nn.Module) and not request.pretrained:
        findings = module_findings(model)
    elif not (isinstance(model, str) or request.pretrained) and (is_frozen(model) or frozen_parts(model)):
        findings = [
            f"The estimator has a frozen part, which is trained already. {_SETTLE.format('pretrained=True')}"
        ]
    # Every process starts from the leader's weights, and all must refuse together.
    yield from request.processes.shared(findings)
    if isinstance(method, PATE) and not method.pretrained and not isinstance(teacher := method.teacher, str):
        if isinstance(teacher, nn.Module):
            published = hub_tensors(teacher)
            frozen = [n for n, w in teacher.named_parameters() if not w.requires_grad and n not in published]
            sign = next(signs_of_training(teacher), None)
        else:
            frozen, sign = frozen_parts(teacher), None
        if sign := sign or next((f"{name!r} is frozen" for name in frozen), None):
            yield f"The teacher may be trained already: {sign}. {_SETTLE.format('PATE(pretrained=True)')}"


def module_findings(module: nn.Module, *, by_values_alone: bool = False) -> list[str]:
    """Give the finding for the first sign that a module has been trained, if there is one."""
    sign = next(signs_of_training(module, by_values_alone=by_values_alone), None)
    return [trained_module(sign)] if sign else []


def trained_module(sign: str) -> str:
    return f"The module may be trained already: {sign}. {_SETTLE.format('pretrained=True')}"


def vouched_weights(request: FitRequest) -> tuple[str, ...]:
    """Give the statement that the certificate needs, if the module or the teacher is pretrained."""
    method = request.method
    of_teacher = vouched_model(method.teacher, method.pretrained) if isinstance(method, PATE) else ()
    return request.processes.shared(vouched_model(request.model, request.pretrained) or of_teacher)


def vouched_model(model: object, pretrained: bool) -> tuple[str, ...]:
    """Give the statement for a model that is declared pretrained, or is the hub's. A preset is neither."""
    is_pretrained = pretrained or (isinstance(model, nn.Module) and has_hub_weights(model))
    return ("pretrained",) if is_pretrained and not isinstance(model, str) else ()


def accuracy_findings(request: FitRequest, network: Network, units: Units) -> Iterator[str]:
    """Find a module that is accurate before training. A private run has no such finding."""
    model = request.model
    if request.is_private or isinstance(model, str) or vouched_model(model, request.pretrained):
        return
    rows = units.starts[:-1]  # one of each unit, so that they are independent
    rows = rows[_of_every_class(units.labels[rows])]
    inputs = units.inputs[rows]
    yield from unlikely_accuracy(
        network, lambda weights: WeightedNetwork(network, weights).rough_scores(inputs), units.labels[rows]
    )


def unlikely_accuracy(
    network: Network, scores_at: Callable[[torch.Tensor], torch.Tensor], labels: Indices
) -> Iterator[str]:
    """Find starting weights that rank the classes better than chance, and than any of many random draws.

    On easy data a random draw often beats chance, but it beats all the others about once in a thousand.
    """
    stream = Stream.from_seed(0)
    with failures_explained():
        if (lead := _lead_over_chance(scores_at(network.start), labels)) < _LEAST_DEVIATIONS:
            return
        of_draws = (scores_at(_redrawn(network, stream)) for _ in range(_RANDOM_DRAWS))
        if any(_lead_over_chance(scores, labels) >= lead for scores in of_draws):
            return
    yield (
        f"Before any training, the module tells the classes apart better than chance, and than "
        f"{_RANDOM_DRAWS} random draws of its weights. {_SETTLE.format('pretrained=True')}"
    )


def _of_every_class(labels: Indices) -> Indices:
    """Pick a limited number of rows from each class in turn, so that a rare class keeps all of its own."""
    order = labels.argsort(kind="stable")
    place_in_class = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return order[place_in_class.argsort(kind="stable")[:JUDGED_ROWS]]


def _lead_over_chance(scores: torch.Tensor, labels: Indices) -> float:
    """Measure how highly each class's score ranks that class's rows, in deviations under shuffled labels."""
    rows = len(labels)
    ranks = rankdata(scores.double().log_softmax(1).nan_to_num(0).numpy(), axis=0) - (rows + 1) / 2
    is_label = labels[:, None] == np.arange(scores.shape[1])
    weights = (is_label - is_label.mean(0)) / np.sqrt(is_label.sum(0).clip(1))
    variance = ((ranks.T @ ranks) * (weights.T @ weights)).sum() / max(rows - 1, 1)
    return float((ranks * weights).sum() / np.sqrt(variance)) if variance > 0 else 0.0


def _redrawn(network: Network, stream: Stream) -> torch.Tensor:
    """Draw each trained tensor anew at its own scale, unless it is constant."""
    noise = network.unflatten(normal(stream, network.size))
    return network.flatten(
        {
            name: start
            if (start == start.flatten()[:1]).all()
            else noise[name] * start.square().mean().sqrt()
            for name, start in network.trained.items()
        }
    )
