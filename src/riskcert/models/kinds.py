"""The kinds of model: which learner fits each, and which scorer opens it."""

import math
import sys
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, TypeGuard, get_args

import numpy as np

from riskcert.data.schema import Schema
from riskcert.data.units import Units
from riskcert.engine.distributed import ProcessGroup
from riskcert.errors import InputError
from riskcert.models.classifier import Learner, Scorer, StoredModel
from riskcert.models.dense import DenseStack
from riskcert.randomness import Stream

if TYPE_CHECKING:
    from torch import nn

    from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss
    from riskcert.engine.network.network import Network
    from riskcert.models.network import NetworkScorer

# Stored runs name their preset, so what a name builds must never change.
Preset = Literal["linear", "mlp", "cnn"]
PRESETS: tuple[str, ...] = get_args(Preset)
_FREE_WEIGHTS_AN_INPUT = {"linear": 1, "mlp": 4}


def is_module(model: object) -> "TypeGuard[nn.Module]":
    """Tell whether something is a torch module, which it cannot be before torch is loaded."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def named_loss(loss: "NamedLoss") -> "BoundedLoss | None":
    """Read the option `loss`, which is a function of tensors if it is given."""
    if loss is None:
        return None
    from riskcert.engine.network.bounded_loss import BoundedLoss

    return BoundedLoss.of(loss)


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A model as the user named it, for rows whose features have a known shape. It has seen no data."""

    model: "str | nn.Module"
    schema: Schema
    shape: tuple[int, ...]
    stream: Stream  # of the starting weights
    device: str
    processes: ProcessGroup
    built: "Network | None" = None  # a network to use in its place

    @cached_property
    def network(self) -> "Network":
        """The model as a torch network, at the leading process's starting weights."""
        from riskcert.models.network import build_network

        if self.built is not None:
            return self.built
        network = build_network(self.model, self.schema, self.shape, self.stream)
        state = self.processes.shared(network.template.state_dict())
        return replace(network.with_state(state), device=self.device)

    @property
    def size(self) -> int:
        """About how many free weights a model of two classes has, once its training has regularised it."""
        if isinstance(self.model, str) and self.model in _FREE_WEIGHTS_AN_INPUT:
            return _FREE_WEIGHTS_AN_INPUT[self.model] * math.prod(self.shape)
        return self.network.size

    def learner(self, units: Units, steps: int | None, **training: Any) -> Learner:
        """Choose how to train on some units with no noise. `training` has `NetworkLearner`'s options."""
        if self.model == "linear" and not any(training.values()) and not isinstance(units.inputs, np.memmap):
            from riskcert.models.logistic import LogisticRegression  # scipy's optimisers are slow to import

            return LogisticRegression(1 if len(self.schema.classes) == 2 else len(self.schema.classes), steps)
        from riskcert.models.network import NetworkLearner

        return NetworkLearner(self.network, steps, **training)


def restore_scorer(
    stored: StoredModel,
    name: str,
    preset: Preset | None,
    module: "nn.Module | None",
    schema: Schema,
    shape: tuple[int, ...],
) -> Scorer:
    """Rebuild the certified scorer. A run holds no code, so a user's module must be given again."""
    if preset is not None and module is not None:
        raise InputError(f"This run uses the preset {name!r}, which it rebuilds itself. Leave out model.")
    if preset in ("linear", "mlp") and not stored.spec.randomised:
        return DenseStack.restored(stored, preset, math.prod(shape), len(schema.classes))
    from riskcert.models.module import restore_module
    from riskcert.models.network import module_like, restore_network

    if schema.takes_tensors:
        return restore_module(stored, name, module_like(module, stored.spec, name), schema)
    return restore_network(stored, name, preset or module_like(module, stored.spec, name), schema, shape)


def as_network_scorer(
    scorer: Scorer, preset: Preset | None, schema: Schema, shape: tuple[int, ...]
) -> "NetworkScorer":
    """Give the scorer of a `fit` as a torch network, even if it predicts without one."""
    from riskcert.models.network import NetworkScorer, restore_network

    if isinstance(scorer, NetworkScorer):
        return scorer
    assert preset is not None
    return restore_network(scorer.stored(), preset, preset, schema, shape)
