"""The run of a private loop that has no hold-out: its model and its privacy, and no bound on its error."""

from typing import Any

import torch

from riskcert.data.schema import ArrayInputs, Schema, TensorForm
from riskcert.engine.clipping.rows import Rows
from riskcert.engine.features.features import Features
from riskcert.engine.network.network import Network
from riskcert.engine.outputs import ModuleOutputs, class_scores
from riskcert.models.classifier import Classifier
from riskcert.models.module import ModuleScorer, made_up_outputs, probe_forms
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.routes.noisy import PrivacyOnlyEvidence
from riskcert.workflows.loops.own_data import OwnData, module_facts
from riskcert.workflows.runs.facts import evidence_of, public_facts
from riskcert.workflows.runs.predictor import pack
from riskcert.workflows.runs.result import Result, open_result


def privacy_only_result(network: Network, data: OwnData, confidence: float, **facts: Any) -> Result:
    """Issue the run. It takes from the rows only their number and their form."""
    outputs = ModuleOutputs(network, network.start)
    forms = probe_forms(outputs, data.rows, is_private=True)
    classes = tuple(range(_count_classes(outputs, data.rows, forms)))
    inputs = ArrayInputs(shape=(), values="tensors", fields=forms)
    schema = Schema(inputs=inputs, target=None, classes=classes, classes_declared=True, unit=data.unit)
    evidence = evidence_of(
        data=public_facts(schema, data.units),
        model=module_facts(network, None, "private-loop"),
        budget=FailureBudget(confidence=confidence, shares=()),
        routes=(PrivacyOnlyEvidence(),),
        **facts,
    )
    classifier = Classifier(ModuleScorer(outputs, bool(classes), forms))
    return open_result(pack(evidence, classifier, schema, Features("none"), {}), network.template, None)


def _count_classes(outputs: ModuleOutputs, rows: Rows, forms: tuple[TensorForm, ...] | None) -> int:
    """Count the module's class scores, if a row's target is one whole number. Otherwise there are none."""
    target = rows.blind(rows.leaves(0))[1]
    if forms is None or not torch.is_tensor(target) or target.ndim or target.is_floating_point():
        return 0
    scores = made_up_outputs(outputs, forms)
    return 0 if scores is None or scores.ndim > 2 else class_scores(scores).shape[1]
