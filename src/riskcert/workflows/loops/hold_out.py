"""Certify a user's module on rows that it never saw."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.dataset import Dataset
from riskcert.data.encoding import encode, encoded_shape
from riskcert.engine.clipping.rows import Rows
from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss
from riskcert.engine.network.network import Network
from riskcert.engine.outputs import ModuleOutputs, as_network, require_logits
from riskcert.errors import InputError
from riskcert.methods.settings.risk import RiskRequest
from riskcert.models.classifier import Decision, require_decided
from riskcert.models.network import at_start, build_network
from riskcert.randomness import Stream
from riskcert.theory.certificate.routes.base import ModelFacts
from riskcert.workflows.held_out import HeldOut, Release
from riskcert.workflows.loops.own_data import OwnData, module_facts


def module_answers(module: nn.Module, data: Dataset, positive: int | None) -> Callable[[Any], NDArray[Any]]:
    """Make the function that gives a module's class for each row, or its probability of one."""
    if not isinstance(data.inputs, np.ndarray):
        raise InputError("A module needs a Dataset of arrays. Use Dataset.from_arrays, or give a function.")
    network = _adopted(module, data)
    require_logits(network, argmax_only=positive is None)
    scorer, decision = at_start(network), Decision()

    def answers(rows: Any) -> NDArray[Any]:
        scores = scorer.scores(encode(rows, data.schema))
        classes = np.array(data.schema.classes)[require_decided(decision.classes(scores))]
        return classes if positive is None else decision.probabilities(scores)[:, positive]

    return answers


def module_held_out(
    source: Any, module: nn.Module, loss: NamedLoss, asked: RiskRequest, release: Release
) -> tuple[HeldOut, ModelFacts]:
    """Run a module on a torch Dataset, on (inputs, targets), or on a Dataset of arrays."""
    network, named = as_network(_trainable(module)), BoundedLoss.of(loss)
    units, vouched = None, release.vouched
    if isinstance(source, Dataset) and isinstance(source.inputs, np.ndarray):
        adopted, vouched = _adopted(module, source), (*vouched, *source.vouched)
        units = None if source.schema.unit is None else source.unit_of_row
        inputs = adopted.parted(adopted.as_inputs(encode(source.inputs, source.schema)))
        source = inputs, torch.tensor(source.labels)
    data = OwnData.of(Rows.of(source), units)
    if release.epsilon is None:
        data.require_no_copies(vouched)
    held_out = data.held_out(ModuleOutputs(network, network.start), named, asked, vouched=vouched)
    return held_out, module_facts(network, named, None).model_copy(update={"trained_weights": None})


def _adopted(module: nn.Module, data: Dataset) -> Network:
    return build_network(_trainable(module), data.schema, encoded_shape(data.schema), Stream.from_seed(0))


def _trainable(module: nn.Module) -> nn.Module:
    """Give a module with some weight unfrozen, as a `Network` needs."""
    is_trainable = any(weights.requires_grad for weights in module.parameters())
    return module if is_trainable else copy.deepcopy(module).requires_grad_()
