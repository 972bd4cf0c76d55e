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
from riskcert.theory.certificate.losses import LossRange
from riskcert.theory.certificate.routes.base import ModelFacts

if TYPE_CHECKING:
    from torch import nn

    from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss
    from riskcert.engine.network.network import Network
    from riskcert.models.network import NetworkScorer

# Stored runs name their preset, so what a name builds must never change.
NetworkPreset = Literal["linear", "mlp", "cnn"]
Preset = Literal[NetworkPreset, "splines", "trees"]
NETWORK_PRESETS: tuple[str, ...] = get_args(NetworkPreset)
PRESETS: tuple[str, ...] = get_args(Preset)
_FREE_WEIGHTS_AN_INPUT = {"linear": 1, "splines": 2, "mlp": 4, "trees": 4, "an estimator": 4}


def is_module(model: object) -> "TypeGuard[nn.Module]":
    """Tell whether something is a torch module, which it cannot be before torch is loaded."""
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_estimator(model: object) -> bool:
    """Tell whether something is a scikit-learn estimator, or follows its conventions."""
    return not isinstance(model, type) and hasattr(model, "get_params") and hasattr(model, "fit")


def is_network(model: object) -> bool:
    return model in NETWORK_PRESETS if isinstance(model, str) else is_module(model)


def name_of(model: object) -> str:
    return model if isinstance(model, str) else type(model).__name__


def require_network(model: object, user: str) -> None:
    """Refuse a model that has no gradients, for a `user` that needs them."""
    if not is_network(model):
        raise InputError(
            f"{user} needs a network, and {name_of(model)} is none. Use the model linear, mlp or cnn, or a "
            "torch module. Or keep it, in `fit hold-out`, `develop` or a search of hold-outs."
        )


def named_loss(loss: "NamedLoss") -> "BoundedLoss | None":
    """Read the option `loss`, which is a function of tensors if it is given."""
    if loss is None:
        return None
    from riskcert.engine.network.bounded_loss import BoundedLoss

    return BoundedLoss.of(loss)


def loss_facts(loss: "BoundedLoss | None") -> dict[str, Any]:
    """Give the fields of `ModelFacts` that describe any named losses."""
    ranges = [LossRange(name=one.name, low=one.low, high=one.high) for one in (loss.parts if loss else ())]
    return {"loss": ranges[0].name if ranges else None, "losses": tuple(ranges)}


def has_stated_ranges(loss: "BoundedLoss | None", facts: ModelFacts) -> bool:
    """Say whether losses are as many as a run's, with the same ranges."""
    stated = [(one.low, one.high) for one in facts.losses] or [(0, 1)] * (facts.loss is not None)
    return [(one.low, one.high) for one in (loss.parts if loss else ())] == stated


@dataclass(frozen=True, eq=False)
class Blueprint:
    """A model as the user named it, for rows whose features have a known shape. It has seen no data."""

    model: Any  # a preset's name, a torch module or a scikit-learn classifier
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
        if is_module(self.model) or self.model == "cnn":
            return self.network.size
        return _FREE_WEIGHTS_AN_INPUT["an estimator" if is_estimator(self.model) else self.model] * math.prod(
            self.shape
        )

    def learner(self, units: Units, steps: int | None, **training: Any) -> Learner:
        """Choose how to train on some units with no noise. `training` has `NetworkLearner`'s options."""
        if any(training.values()) or (steps and is_estimator(self.model)):
            require_network(self.model, "A choice of steps, optimiser, learning rate or training function")
        # Each kind is imported when it is used, since all are slow to import.
        if is_estimator(self.model):
            from riskcert.models.estimators import EstimatorLearner

            return EstimatorLearner(self.model, self.schema)
        if self.model == "trees":
            from riskcert.models.trees import BoostedTrees

            return BoostedTrees(self.schema, steps)
        is_plain = not any(training.values()) and not isinstance(units.inputs, np.memmap)
        if self.model == "splines" or (self.model == "linear" and is_plain):
            from riskcert.models.logistic import LogisticRegression
            from riskcert.models.splines import SplineRegression

            linear = LogisticRegression(
                1 if len(self.schema.classes) == 2 else len(self.schema.classes), steps
            )
            return linear if self.model == "linear" else SplineRegression(linear)
        from riskcert.models.network import NetworkLearner

        return NetworkLearner(self.network, steps, **training)


def restore_scorer(
    stored: StoredModel,
    name: str,
    preset: Preset | None,
    module: Any,
    schema: Schema,
    shape: tuple[int, ...],
    *,
    of_estimator: bool = False,
) -> Scorer:
    """Rebuild the certified scorer. A run holds no code, so a user's module must be given again."""
    if module is not None and (preset is not None or stored.graph is not None):
        raise InputError(f"This run holds its model, {name!r}, and rebuilds it itself. Leave out model.")
    if of_estimator:
        from riskcert.models.estimators import EstimatorScorer, GraphScorer

        if stored.graph is not None:
            return GraphScorer(stored.graph)
        return EstimatorScorer.restored(stored, name, module, schema, math.prod(shape))
    if preset == "splines":
        from riskcert.models.splines import SplineModel

        return SplineModel.restored(stored, math.prod(shape), len(schema.classes))
    if preset in ("linear", "mlp") and not stored.spec.randomised:
        return DenseStack.restored(stored, preset, math.prod(shape), len(schema.classes))
    from riskcert.models.module import restore_module
    from riskcert.models.network import module_like, restore_network

    if schema.takes_tensors:
        return restore_module(stored, name, module_like(module, stored.spec, name), schema)
    return restore_network(stored, name, preset or module_like(module, stored.spec, name), schema, shape)


def owners_part(scorer: Scorer) -> Any:
    """Give what a run cannot hold of a user's model: a module's code, or a whole estimator with no graph."""
    return scorer.network.template if hasattr(scorer, "network") else getattr(scorer, "estimator", None)


def as_network_scorer(
    scorer: Scorer, preset: Preset | None, schema: Schema, shape: tuple[int, ...]
) -> "NetworkScorer":
    """Give the scorer of a `fit` as a torch network, even if it predicts without one."""
    from riskcert.models.network import NetworkScorer, restore_network

    if isinstance(scorer, NetworkScorer):
        return scorer
    require_network(preset or "an estimator", "An audit")
    assert preset is not None
    return restore_network(scorer.stored(), preset, preset, schema, shape)
