"""Train on shuffled batches with no noise, for a hold-out, a split prior or PATE's student."""

import copy
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from riskcert.data.units import Units
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.network import Network
from riskcert.engine.network.scoring import WeightedNetwork
from riskcert.engine.training.optimiser import MakeOptimiser, eager
from riskcert.errors import InputError
from riskcert.progress import Track
from riskcert.randomness import Stream

_Change = Callable[[torch.Tensor], torch.Tensor]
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
    make_optimiser: MakeOptimiser,
) -> Network:
    """Train with a cosine schedule, and return the network at its best checkpoint on validation units."""
    validation, fitting = units.for_validation()
    rows = len(fitting.labels)
    size = 128 if rows > 5000 else 32
    steps = steps or min(max(20 * rows // size, 1000), 10_000)
    with seeding_torch(stream), torch.enable_grad():
        module = network.working_module().train()
        optimiser = make_optimiser([p for p in module.parameters() if p.requires_grad])
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
        best, best_state = math.inf, module.state_dict()
        batches = shuffled_batches(network, fitting, size)
        for step, batch in zip(track("training", steps), batches, strict=False):
            optimiser.zero_grad()
            scores = network.run(module, {}, batch.inputs)
            batch.mean(functional.cross_entropy(scores, batch.labels, reduction="none")).backward()
            optimiser.step()
            schedule.step()
            if (steps - 1 - step) % max(1, steps // _CHECKPOINTS) == 0:
                state = copy.deepcopy(module.state_dict())
                if (score := _brier_score(network.with_state(state), validation)) < best:
                    best, best_state = score, state
    if any(tensor.isnan().any() for tensor in best_state.values()):
        raise diverged()
    return network.with_state(best_state)


def diverged(other_fix: str = "") -> InputError:
    """Build the error for training that gave NaN weights."""
    return InputError(
        "Training gave NaN weights. Look for a division by zero, or a logarithm or root of a negative "
        "number, in the module, and divide very large inputs by a fixed number." + other_fix
    )


def _brier_score(network: Network, validation: Units) -> float:
    """Compute the Brier score on the validation units.

    It is steadier than the error on a few units, and not ruled by one confident mistake as cross-entropy is.
    """
    scores = WeightedNetwork(network, network.start).rough_scores(validation.inputs)
    batch = whole_batch(network, validation)
    missed = scores.softmax(1) - functional.one_hot(batch.labels, network.classes)
    return float(batch.mean(missed.square().sum(1)))
