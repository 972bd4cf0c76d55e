"""Certify a user's module on rows that it never saw."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.dataset import Dataset
from riskcert.data.encoding import encode
from riskcert.engine.clipping.rows import Rows
from riskcert.engine.features.features import Features
from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss
from riskcert.engine.network.scoring import Classifier, require_decided
from riskcert.engine.outputs import ModuleOutputs, as_network, require_logits
from riskcert.errors import InputError
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import Shares, split_budget
from riskcert.theory.certificate.evidence import Evidence, RouteEvidence
from riskcert.theory.certificate.routes.hold_out import HoldOutEvidence
from riskcert.theory.certificate.routes.noisy import PrivateHoldOutEvidence
from riskcert.workflows.held_out import Release
from riskcert.workflows.loops.own_data import OwnData, module_facts
from riskcert.workflows.runs.facts import evidence_of
from riskcert.workflows.runs.predictor import build_network


def module_answers(module: nn.Module, data: Dataset, positive: int | None) -> Callable[[Any], NDArray[Any]]:
    """Make the function that gives a module's class for each row, or its probability of one."""
    if not isinstance(data.inputs, np.ndarray):
        raise InputError("A module needs a Dataset of arrays. Use Dataset.from_arrays, or give a function.")
    network = build_network(_trainable(module), data.schema, Features("none", None), Stream.from_seed(0))
    require_logits(network, argmax_only=positive is None)
    classifier = Classifier(network, network.start)

    def answers(rows: Any) -> NDArray[Any]:
        scores = classifier.scores(encode(rows, data.schema))
        classes = np.array(data.schema.classes)[require_decided(classifier.decide(scores))]
        return classes if positive is None else classifier.probabilities(scores)[:, positive]

    return answers


def module_evidence(
    source: Any, module: nn.Module, loss: NamedLoss, release: Release, **others: Any
) -> Evidence:
    """Count a module's losses on a torch Dataset, on (inputs, targets), or on a Dataset of arrays."""
    network, named, units = as_network(_trainable(module)), BoundedLoss.of(loss), None
    vouched = (*release.vouched, *(source.vouched if isinstance(source, Dataset) else ()))
    if isinstance(source, Dataset) and isinstance(source.inputs, np.ndarray):
        adopted = build_network(
            _trainable(module), source.schema, Features("none", None), Stream.from_seed(0)
        )
        units = None if source.schema.unit is None else source.unit_of_row
        inputs = adopted.as_inputs(encode(source.inputs, source.schema))
        source = adopted.parted(inputs), torch.tensor(source.labels)
    data, outputs = OwnData.of(Rows.of(source), units), ModuleOutputs(network, network.start)
    outputs.require_fixed(data.rows, gives_classes=named is None)
    name, per_class = release.route_name, release.per_class and named is None
    budget = split_budget(release.confidence, {name: Shares(per_class)})
    privacy = release.charged(data.unit, data.grouping())
    route: RouteEvidence
    if privacy is None:
        data.require_no_copies(vouched)
        measured = data.measure(outputs, data.arranged(), named)
        facts = data.exact_facts(measured)
        route = HoldOutEvidence(name=name, training_units=0, errors=measured.errors)
    else:
        overall, by_class, classes = data.released(
            outputs,
            named,
            privacy.epsilon,
            Stream.of_run(release.seed, is_repeatable=release.seeded),
            per_class=per_class,
        )
        facts = data.public_facts(classes, data.units)
        route = PrivateHoldOutEvidence(name=name, training_units=0, overall=overall, by_class=by_class)
    model = module_facts(network, named, None).model_copy(update={"trained_weights": None})
    return evidence_of(
        method=release.method,
        seeded=release.seeded,
        vouched=vouched,
        warnings=(),
        data=facts,
        model=model,
        budget=budget,
        routes=(route,),
        privacy=privacy,
        **others,
    )


def _trainable(module: nn.Module) -> nn.Module:
    """Give a module with some weight unfrozen, as a `Network` needs."""
    is_trainable = any(weights.requires_grad for weights in module.parameters())
    return module if is_trainable else copy.deepcopy(module).requires_grad_()
