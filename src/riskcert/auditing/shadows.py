"""Shadow models: each trains on half of the units, to show what being a member looks like."""

from typing import Any

import joblib
import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.auditing.membership import Flags, confidences
from riskcert.data.units import Indices, Units
from riskcert.engine.cloning import seeded_clone
from riskcert.engine.draws import normal, seeding_torch
from riskcert.engine.network.dense import is_linear
from riskcert.engine.network.network import Network
from riskcert.engine.network.stacks import stack_scores, train_stack
from riskcert.engine.training.posterior import natural_scale
from riskcert.errors import InputError
from riskcert.progress import Track, untracked
from riskcert.randomness import Stream
from riskcert.theory.rounding import Floats

_BATCH, _LEAST_STEPS = 128, 200
_WEIGHTS_AT_ONCE = 2**24


def halves(units: int, shadows: int, stream: Stream) -> Indices:
    """Draw each shadow's units. Shadows pair up to split the units, so each unit is in half of them."""
    orders = [stream.permutation(units) for _ in range(shadows // 2)]
    return np.stack([half for order in orders for half in (order[: -(-units // 2)], order[units // 2 :])])


def membership(members: Indices, units: int) -> Flags:
    """Turn each shadow's list of units into flags of shape (shadows, units)."""
    inside = np.zeros((len(members), units), bool)
    np.put_along_axis(inside, members, True, 1)
    return inside


def unit_confidences(scores: NDArray[Any], units: Units) -> Floats:
    """Average the confidences over each unit's rows, from scores whose last two axes are (row, class)."""
    return np.add.reduceat(confidences(scores, units.labels), units.starts[:-1], axis=-1) / units.sizes


def network_shadows(
    network: Network,
    units: Units,
    error: float,
    most_steps: int,
    members: Indices,
    stream: Stream,
    track: Track,
) -> Floats:
    """Train shadow networks as one stack, and return their confidences in every unit.

    They train for twice as long as a pilot needs to fit as well as the target did (`error`).
    """

    def trained(group: Indices, steps: int, stream: Stream, track: Track) -> Floats:
        starts = torch.stack([_new_start(network, stream) for _ in group])
        pace = 0.3 if is_linear(network) else 0.1
        rate = pace * float(natural_scale(network).median())
        weights = train_stack(
            network,
            units,
            group,
            starts,
            steps=steps,
            batch_size=_BATCH,
            learning_rate=rate,
            stream=stream,
            track=track,
        )
        return unit_confidences(stack_scores(network, weights, units.inputs).mT.numpy(), units)

    network = network.with_state(network.copy_module(_new_start(network, stream)).state_dict())
    steps, last = _LEAST_STEPS, 1.0
    while 2 * steps <= most_steps:
        pilot = trained(members[:1], steps, stream.child(f"pilot {steps}"), untracked)
        reached, steps = float((pilot[0, members[0]] < 0).mean()), 2 * steps
        if reached <= error + 0.005 or reached > 0.98 * last:
            break
        last = reached
    groups = np.array_split(members, min(len(members), -(-len(members) * network.size // _WEIGHTS_AT_ONCE)))
    return np.concatenate(
        [trained(g, steps, stream.child(f"group {i}"), track) for i, g in enumerate(groups)]
    )


def _new_start(network: Network, stream: Stream) -> torch.Tensor:
    """Draw new starting weights, since the target's own would tell a shadow who the members are."""
    module = network.copy_module(natural_scale(network) * normal(stream, network.size))
    with seeding_torch(stream):
        for layer in module.modules():
            getattr(layer, "reset_parameters", lambda: None)()
    return network.flatten(dict(module.named_parameters()))


def estimator_confidences(estimator: Any, units: Units, classes: NDArray[Any]) -> Floats:
    """Compute an estimator's confidence in each unit. `classes` holds its label for each class."""
    probabilities = np.asarray(estimator.predict_proba(units.inputs.reshape(len(units.labels), -1)))
    placed = probabilities @ (np.asarray(estimator.classes_)[:, None] == classes)
    return unit_confidences(np.log(placed + 1e-12), units)


def estimator_shadows(
    estimator: Any, units: Units, members: Indices, classes: NDArray[Any], stream: Stream
) -> Floats:
    """Fit a clone of the estimator on each shadow's units, and return their confidences in every unit."""
    seeds = stream.integers(2**31, len(members))
    calls = (
        joblib.delayed(_estimator_shadow)(estimator, units, trained_on, classes, int(seed))
        for trained_on, seed in zip(members, seeds, strict=True)
    )
    return np.stack(joblib.Parallel()(calls))


def _estimator_shadow(
    estimator: Any, units: Units, trained_on: Indices, classes: NDArray[Any], seed: int
) -> Floats:
    rows = units.rows_of(trained_on)[0]
    try:
        inputs = units.inputs[rows].reshape(len(rows), -1)
        return estimator_confidences(
            seeded_clone(estimator, seed).fit(inputs, classes[units.labels[rows]]), units, classes
        )
    except ValueError as error:
        raise InputError(
            f"A copy of the model fails on half of the rows ({error}). Give more rows."
        ) from error
