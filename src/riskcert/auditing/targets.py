"""What an audit attacks: a model's confidence in units whose membership is known, and a way to shadow it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from torch import nn

from riskcert.auditing import shadows
from riskcert.auditing.membership import Flags
from riskcert.data.dataset import Dataset, take_rows
from riskcert.data.encoding import encoded_shape
from riskcert.data.readers.sources import read_like
from riskcert.data.schema import Schema
from riskcert.data.units import Indices, Units
from riskcert.engine.features.features import Features
from riskcert.errors import InputError
from riskcert.methods.base import Checkpoint
from riskcert.methods.pac_bayes.defaults import pass_cost
from riskcert.models.classifier import Decision, require_decided
from riskcert.models.network import NetworkScorer, at_start, build_network
from riskcert.progress import Track
from riskcert.randomness import Stream
from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.rounding import Floats
from riskcert.workflows.fit import run_order, run_request
from riskcert.workflows.pipeline.prepare import prepare
from riskcert.workflows.pipeline.request import FitRequest
from riskcert.workflows.pipeline.setup import Admission
from riskcert.workflows.runs.predictor import parts_of
from riskcert.workflows.runs.result import Result, network_of

_LEAST_OF_EACH = 20


@dataclass(frozen=True, eq=False)
class Target:
    """The model under attack: its confidence in each unit, and which units are members.

    `shadows` gives the confidences of models that train on the listed units.
    """

    confidences: Floats
    is_member: Flags
    shadows: Callable[[Indices, Stream, Track], Floats]
    evidence: Evidence | None = None
    notes: tuple[str, ...] = ()


def fitted_target(request: FitRequest, admission: Admission, given: Flags, stream: Stream) -> Target:
    """Make a target by running the method on the `given` units, as `fit` would.

    A hold-out is a random part of them that never trains the model, so it counts among the non-members.
    """
    data, checkpoint = take_rows(request.data, np.flatnonzero(given[request.data.unit_of_row])), Checkpoint()
    halved = replace(request, data=data)
    ranks = run_order(halved, stream, checkpoint).rank
    result = run_request(halved, admission, stream, checkpoint)
    is_member, evidence = given.copy(), result.certificate.evidence
    is_member[given] = ranks < evidence.saved.trained_units(evidence.data)
    features, scorer = parts_of(result.predictor)[0], network_of(result)
    scorer = replace(scorer, network=replace(scorer.network, device=request.device))
    units = prepare(request.data, result.schema, features).units
    return _of_network(scorer, units, is_member, evidence)


def outside_target(model: Any, members: Any, non_members: Any, stream: Stream) -> Target:
    """Make a target of a trained result, module or scikit-learn classifier."""
    if isinstance(model, Result):
        if model.schema.takes_tensors:
            raise InputError(
                "This result is of a module that you trained yourself. Audit that module, with members and "
                "non_members as (x, y)."
            )
        features = parts_of(model.predictor)[0]
        groups = [read_like(_dataset(rows), model.schema, need_units=True) for rows in (members, non_members)]
        units, is_member = _joined(groups, model.schema, features)
        target = _of_network(network_of(model), units, is_member, model.certificate.evidence)
        facts = model.certificate.evidence.data
        if not (held_out := facts.units - model.certificate.evidence.saved.trained_units(facts)):
            return target
        note = (
            f"This run held {held_out:,} of its units out of training. Among the members, "
            "they make the attacks look weaker than they are. Audit the method to avoid that."
        )
        return replace(target, notes=(note,))
    groups = [_dataset(rows) for rows in (members, non_members)]
    if not all(isinstance(group, Dataset) and isinstance(group.inputs, np.ndarray) for group in groups):
        raise InputError(
            "Give members and non_members as the model reads them: (x, y), or Dataset.from_arrays."
        )
    schema = _shared_schema(groups, model)
    units, is_member = _joined(groups, schema, Features("none"))
    if isinstance(model, nn.Module):
        network = build_network(model, schema, encoded_shape(schema), stream)
        return _of_network(at_start(network), units, is_member, None)
    classes = np.array(schema.classes)
    model = model.estimator if type(model).__name__ == "FrozenEstimator" else model  # cloning cannot thaw it
    try:
        confidences = shadows.estimator_confidences(model, units, classes)
    except ValueError as error:
        raise InputError(
            f"The model cannot score these rows ({error}). It must read them as a plain array."
        ) from error
    return Target(
        confidences,
        is_member,
        lambda trained_on, s, _: shadows.estimator_shadows(model, units, trained_on, classes, s),
    )


def _dataset(rows: Any) -> Any:
    return Dataset.from_arrays(*rows) if isinstance(rows, tuple) and len(rows) == 2 else rows


def _shared_schema(groups: list[Dataset], model: Any) -> Schema:
    schema = groups[0].schema
    if not isinstance(model, nn.Module):
        is_classifier = all(hasattr(model, name) for name in ("predict_proba", "classes_", "get_params"))
        if not is_classifier or not isinstance(model.classes_, np.ndarray):
            raise InputError(
                f"The model is a {type(model).__name__}. Give an nn.Module, a riskcert result, or a fitted "
                "scikit-learn classifier that has predict_proba and one output."
            )
        return schema.model_copy(update={"classes": tuple(model.classes_.tolist())})
    labels = np.unique([label for group in groups for label in group.schema.classes]).tolist()
    return schema if schema.classes_declared else schema.model_copy(update={"classes": tuple(labels)})


def _joined(groups: list[Dataset], schema: Schema, features: Features) -> tuple[Units, Flags]:
    members, others = (prepare(group, schema, features).units for group in groups)
    if min(len(members), len(others)) < _LEAST_OF_EACH:
        raise InputError(
            f"An audit needs at least {_LEAST_OF_EACH} members and as many non-members. Give more."
        )
    member_rows, other_rows = (Counter(row.tobytes() for row in group.inputs) for group in (members, others))
    # Duplicates among the members estimate how often a non-member equals a member by chance.
    by_chance = sum(count for count in member_rows.values() if count > 1) / member_rows.total()
    shared = sum(count for row, count in other_rows.items() if row in member_rows) / other_rows.total()
    deviation = (by_chance / min(member_rows.total(), other_rows.total())) ** 0.5
    if member_rows == other_rows or shared > by_chance + 0.05 + 4 * deviation:
        raise InputError(
            f"{shared:.0%} of the non-members are also members, which hides leaks. Give unseen rows."
        )
    return members.followed_by(others), np.arange(len(members) + len(others)) < len(members)


def _of_network(scorer: NetworkScorer, units: Units, is_member: Flags, evidence: Evidence | None) -> Target:
    # Score without a randomised classifier's noise, as an attacker who has its weights can.
    scores = np.mean([replace(part, scale=None).scores(units.inputs) for part in scorer.parts()], axis=0)
    require_decided(Decision().classes(scores))
    confidences, network = shadows.unit_confidences(scores, units), scorer.network
    # Shadows train to the target's training error, which an attacker who knows the method can estimate.
    error = float((confidences[is_member] < 0).mean())
    most_steps = int(min(max(1e11 / pass_cost(network, 128), 400), 6400))
    shadowing = partial(shadows.network_shadows, network, units, error, most_steps)
    return Target(confidences, is_member, shadowing, evidence)
