"""Teachers on disjoint shards of units. Each one's predictions depend on its own shard alone."""

from typing import Any

import joblib
import numpy as np
import torch
from numpy.typing import NDArray

from riskcert.data.units import Indices, Units
from riskcert.engine.cloning import is_frozen, seeded_clone
from riskcert.engine.network.dense import is_linear
from riskcert.engine.network.network import Network
from riskcert.engine.network.stacks import stack_scores, train_stack
from riskcert.engine.suppress_output import silenced
from riskcert.engine.training.posterior import natural_scale
from riskcert.errors import InputError
from riskcert.progress import Track
from riskcert.randomness import Stream

_NUMBERS_AT_ONCE = 2**22
_BATCH, _REHEARSED_STEPS = 64, 3


def shards(units: int, teachers: int) -> Indices:
    """Assign each teacher its places in the random order of units. They follow from the two numbers alone."""
    return np.arange(units - units % teachers).reshape(teachers, -1)


def teachers_predictions(
    teacher: Network | Any, units: Units, teachers: int, queries: NDArray[Any], stream: Stream, track: Track
) -> Indices:
    """Train each teacher on its shard, and return predictions of shape (teachers, queries).

    `teacher` is a network or a scikit-learn classifier. One that fails predicts the first class, silently:
    any sign of it would reveal something of its shard.
    """
    members = shards(len(units), teachers)
    if isinstance(teacher, Network):
        step = max(1, _NUMBERS_AT_ONCE // max(teacher.size, _BATCH * queries[0].size))
        predictions = []
        for index in track("training the teachers", -(-teachers // step)):
            group = members[step * index : step * (index + 1)]
            predictions.append(_of_networks(teacher, units, group, queries, stream.child(f"group {index}")))
        return np.concatenate(predictions)
    seeds, flat = stream.integers(2**31, teachers), queries.reshape(len(queries), -1)
    rows = (units.rows_of(members[index])[0] for index in track("training the teachers", teachers))
    calls = (
        joblib.delayed(_of_estimator)(
            teacher, units.inputs[shard].reshape(len(shard), -1), units.labels[shard], flat, seed
        )
        for shard, seed in zip(rows, seeds, strict=True)
    )
    return np.stack(joblib.Parallel()(calls))


def rehearse(teacher: Network | Any, queries: NDArray[Any], rows: int, classes: int) -> None:
    """Refuse a teacher that fails on a shard of public rows with made-up labels, as all would fail alike."""
    stream, labels = Stream.from_seed(0), np.arange(rows) % classes
    inputs = queries[np.resize(stream.permutation(len(queries)), rows)]
    if len(queries) < rows:  # jitter the repeats, since some valid learners fail on duplicate rows
        jitter = stream.uniform(*inputs.shape)
        jitter = jitter / 10 if inputs.dtype.kind == "f" else np.where(inputs > 0, -1, 1) * (jitter > 0.5)
        inputs = inputs + jitter.astype(inputs.dtype)
    try:
        with silenced():
            if isinstance(teacher, Network):
                shard = Units.arrange(inputs, labels, np.arange(rows))
                members = np.tile(np.arange(rows), (2, 1))
                if _stack_scores(teacher, shard, members, queries, stream, _REHEARSED_STEPS).isnan().all():
                    raise ValueError("all its scores are NaN")
            else:
                flat = inputs.reshape(rows, -1), queries.reshape(len(queries), -1)
                if not np.isin(_estimator_predictions(teacher, flat[0], labels, flat[1], 0), labels).all():
                    raise ValueError("it predicts values that are not classes")
    except Exception as error:  # the user's code may raise anything
        raise InputError(
            f"The teacher cannot learn from {rows:,} made-up rows, as many as a shard has, and answer the "
            f"queries ({error}). Correct its settings, or use fewer teachers. Nothing was spent."
        ) from error


def require_refitted(estimator: Any) -> None:
    """Refuse a frozen estimator, which no shard would train."""
    if is_frozen(estimator):
        raise InputError(
            "The teacher is frozen, so every teacher would be that one fitted model, and the noise would "
            "hide nothing that it has learnt. Give the estimator itself."
        )


def _of_networks(
    network: Network, units: Units, members: Indices, queries: NDArray[Any], stream: Stream
) -> Indices:
    try:
        with silenced():
            scores = _stack_scores(network, units, members, queries, stream.child("together"))
        return scores.nan_to_num(0).argmax(1).numpy()
    except Exception:  # retry each alone, so that one shard's failure changes no other teacher's vote
        if len(members) == 1:
            return np.zeros((1, len(queries)), np.int64)
    alone = (
        _of_networks(network, units, shard[None], queries, stream.child(f"teacher {i}"))
        for i, shard in enumerate(members)
    )
    return np.concatenate(list(alone))


def _stack_scores(
    network: Network,
    units: Units,
    members: Indices,
    queries: NDArray[Any],
    stream: Stream,
    steps: int | None = None,
) -> torch.Tensor:
    usual, pace = (100, 1.0) if is_linear(network) else (300, 0.2)
    rate = pace * float(natural_scale(network).median())
    starts, steps = network.start.repeat(len(members), 1), steps or usual
    weights = train_stack(
        network, units, members, starts, steps=steps, batch_size=_BATCH, learning_rate=rate, stream=stream
    )
    return stack_scores(network, weights, queries)


def _of_estimator(
    estimator: Any, inputs: NDArray[Any], labels: Indices, queries: NDArray[Any], seed: int
) -> Indices:
    if len(np.unique(labels)) == 1:
        return np.full(len(queries), labels[0])
    try:
        with silenced():
            predicted = _estimator_predictions(estimator, inputs, labels, queries, seed)
        return np.where(np.isin(predicted, labels), predicted, 0).astype(np.int64)
    except Exception:  # the user's classifier may raise anything
        return np.zeros(len(queries), np.int64)


def _estimator_predictions(
    estimator: Any, inputs: NDArray[Any], labels: Indices, queries: NDArray[Any], seed: int
) -> NDArray[Any]:
    from sklearn.base import is_regressor  # slow to import

    if is_regressor(estimator):
        raise TypeError("it is a regressor, and not a classifier")
    teacher = seeded_clone(estimator, int(seed))
    return np.asarray(teacher.fit(inputs, labels).predict(queries.copy())).reshape(len(queries))
