"""Train on shuffled batches with no noise, for a hold-out, a split prior or PATE's student."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from riskcert.data.units import Units
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.dense import dense_layers, is_linear
from riskcert.engine.network.network import Network, Tensors
from riskcert.engine.network.scoring import Classifier
from riskcert.engine.training.optimiser import MakeOptimiser, eager
from riskcert.errors import InputError
from riskcert.progress import Track
from riskcert.randomness import Stream

_Change = Callable[[torch.Tensor], torch.Tensor]
_RIDGES = (30.0, 3.0, 0.3, 0.03)
_FEW_COLUMNS = 300
_CHECKPOINTS = 30
USUAL_OPTIMISER = partial(eager(torch.optim.AdamW), lr=3e-3, weight_decay=0.05)


class Batch(NamedTuple):
    """Rows of inputs and labels, with each row's weight in the loss."""

    inputs: torch.Tensor
    labels: torch.Tensor
    weights: torch.Tensor

    def mean(self, losses: torch.Tensor) -> torch.Tensor:
        """Compute the mean loss of a unit from the rows' losses."""
        return (losses * self.weights).mean()


def whole_batch(network: Network, units: Units) -> Batch:
    """Make one batch of all the rows.

    Its inputs are the units' own, which may be on disk, and must not be changed.
    """
    weights = torch.tensor(units.training_weights, dtype=torch.float32)
    return Batch(network.as_inputs(units.inputs, copy=False), torch.tensor(units.labels), weights)


def shuffled_batches(
    network: Network, units: Units, size: int, change: _Change = lambda rows: rows
) -> Iterator[Batch]:
    """Yield endless batches of equal size, reshuffled at each pass by torch's global generator.

    `change` maps each row of inputs to another. That is done once, unless they are on disk.
    """
    whole, is_on_disk = whole_batch(network, units), isinstance(units.inputs, np.memmap)
    whole = whole if is_on_disk else whole._replace(inputs=change(whole.inputs))
    rows = len(whole.labels)
    size = min(size, rows)
    while True:
        for chosen in torch.randperm(rows)[: rows - rows % size].split(size):
            batch = Batch(*(part.index_select(0, chosen) for part in whole))
            yield batch._replace(inputs=change(batch.inputs)) if is_on_disk else batch


def train(
    network: Network,
    units: Units,
    steps: int | None,
    stream: Stream,
    track: Track,
    optimiser: MakeOptimiser | None = None,
) -> Network:
    """Train the network, and return it with its trained weights, and buffers, as its start."""
    with seeding_torch(stream), torch.enable_grad():
        if optimiser is None and is_linear(network) and not isinstance(units.inputs, np.memmap):
            state = _logistic_regression(network, units, steps or 150, track)
        else:
            state = _descend(network, units, steps, optimiser or USUAL_OPTIMISER, track)
    if any(tensor.isnan().any() for tensor in state.values()):
        raise diverged()
    return network.with_state(state)


def diverged(other_fix: str = "") -> InputError:
    """Build the error for training that gave NaN weights."""
    return InputError(
        "Training gave NaN weights. Look for a division by zero, or a logarithm or root of a negative "
        "number, in the module, and divide very large inputs by a fixed number." + other_fix
    )


def _set_validation_aside(units: Units) -> tuple[Units, Units]:
    validation, fitting = units.cut(min(5000, len(units) // 7))
    return (validation, fitting) if len(validation) else (units, units)


def _loss(scores: torch.Tensor, batch: Batch) -> torch.Tensor:
    return batch.mean(functional.cross_entropy(scores, batch.labels, reduction="none"))


def _descend(
    network: Network, units: Units, steps: int | None, make_optimiser: MakeOptimiser, track: Track
) -> Tensors:
    """Train with a cosine schedule, and keep the checkpoint that does best on validation units."""
    validation, fitting = _set_validation_aside(units)
    rows = len(fitting.labels)
    size = 128 if rows > 5000 else 32
    steps = steps or min(max(20 * rows // size, 1000), 10_000)
    module = network.working_module().train()
    optimiser = make_optimiser([p for p in module.parameters() if p.requires_grad])
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    best, best_state = math.inf, module.state_dict()
    batches = shuffled_batches(network, fitting, size)
    for step, batch in zip(track("training", steps), batches, strict=False):
        optimiser.zero_grad()
        _loss(network.run(module, {}, batch.inputs), batch).backward()
        optimiser.step()
        schedule.step()
        if (steps - 1 - step) % max(1, steps // _CHECKPOINTS) == 0:
            state = copy.deepcopy(module.state_dict())
            if (found := _brier_score(network.with_state(state), validation)) < best:
                best, best_state = found, state
    return best_state


def _brier_score(network: Network, validation: Units) -> float:
    """Compute the Brier score on the validation units.

    It is steadier than the error on a few units, and not ruled by one confident mistake as cross-entropy is.
    """
    scores = Classifier(network, network.start).rough_scores(validation.inputs)
    batch = whole_batch(network, validation)
    missed = scores.softmax(1) - functional.one_hot(batch.labels, network.classes)
    return float(batch.mean(missed.square().sum(1)))


def _logistic_regression(network: Network, units: Units, steps: int, track: Track) -> Tensors:
    """Fit a logistic regression by L-BFGS, on columns scaled to one range.

    The ridge penalty is the one that does best on validation units. For one score on few columns it is the
    one with the most marginal likelihood, since a rare class leaves too few units to validate on.
    """
    (layer,) = dense_layers(network)
    whole = whole_batch(network, units)
    inputs = whole.inputs.flatten(1).to(network.device, copy=True)
    centre = inputs.mean(0) if layer.bias else inputs.new_zeros(inputs.shape[1])
    reach = torch.maximum(inputs.sub_(centre).amax(0), -inputs.amin(0))
    reach[reach <= 1e-6 * centre.abs() + 1e-30] = math.inf
    whole = whole._replace(inputs=inputs.div_(reach))
    split = len(_set_validation_aside(units)[0].labels)
    validation = Batch(*(part[:split] for part in whole))
    fitting = Batch(*(part[split % len(inputs) :] for part in whole))
    outputs = len(network.trained[layer.weight])
    linear = nn.Linear(inputs.shape[1], outputs, bias=layer.bias is not None, dtype=inputs.dtype).to(
        network.device
    )
    nn.init.zeros_(linear.weight)

    def solve(batch: Batch, ridge: float) -> None:
        optimiser = eager(torch.optim.LBFGS)(
            linear.parameters(), max_iter=steps, history_size=20, line_search_fn="strong_wolfe"
        )

        def objective() -> torch.Tensor:
            optimiser.zero_grad()
            penalty = ridge / 2 * linear.weight.square().sum().cpu() / len(batch.labels)
            value = _loss(network.as_scores(linear(batch.inputs)), batch) + penalty
            value.backward()
            return value

        optimiser.step(objective)

    def surprise(ridge: float) -> float:
        """Approximate minus the log marginal likelihood, by Laplace's method."""
        with torch.no_grad():
            scores = network.as_scores(linear(whole.inputs))
            rows = whole.inputs.cpu().double() * (scores.softmax(1).prod(1) * whole.weights).sqrt()[:, None]
            spread = torch.logdet(rows.T @ rows / ridge + torch.eye(rows.shape[1]))
            return float(
                len(rows) * _loss(scores, whole) + (ridge * linear.weight.square().sum().cpu() + spread) / 2
            )

    is_small = outputs == 1 and inputs.shape[1] <= _FEW_COLUMNS
    losses: dict[float, float] = {}
    for stage in track("training", len(_RIDGES) + 1):
        if stage == len(_RIDGES):
            solve(whole, min(losses, key=losses.__getitem__))
        elif is_small:
            solve(whole, _RIDGES[stage])
            losses[_RIDGES[stage]] = surprise(_RIDGES[stage])
        else:
            solve(fitting, _RIDGES[stage])
            losses[_RIDGES[stage]] = _loss(network.as_scores(linear(validation.inputs)), validation).item()

    weight = linear.weight.detach() / reach
    bias = {layer.bias: linear.bias.detach() - weight @ centre} if layer.bias else {}
    return {layer.weight: weight, **bias}
