"""A torch network behind the seam: build it, train it, store it and restore it."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.schema import Schema
from riskcert.data.units import Units
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.dense import dense_layers, is_linear
from riskcert.engine.network.inspection import adopt, close, probe_scores
from riskcert.engine.network.network import Network, Standardisation, cheap_copy, train_only
from riskcert.engine.network.presets import build_preset
from riskcert.engine.network.pretrained import pretrained_tensors, state_hashes
from riskcert.engine.network.scoring import WeightedNetwork
from riskcert.engine.training.optimiser import optimiser_class, with_rate
from riskcert.engine.training.supervised import USUAL_OPTIMISER, diverged, train
from riskcert.errors import InputError
from riskcert.models.classifier import Arrays, ModelSpec, Scores, StoredModel, other_model
from riskcert.models.logistic import LogisticRegression
from riskcert.progress import Track
from riskcert.randomness import Stream
from riskcert.theory.certificate.workings import MEAN_PREFIX, SCALE_PREFIX

_MEMBER_PREFIX = "member{}/"


class NetworkScorer(WeightedNetwork):
    """A network at its weights, as a `Scorer`."""

    @property
    def size(self) -> int:
        return self.network.size

    def scores(self, rows: NDArray[Any], stream: Stream | None = None) -> Scores:
        return self.exact_scores(rows, stream).numpy()

    def stored(self) -> StoredModel:
        return self.stored_with({"probe_scores": probe_scores(self).numpy()})

    def stored_with(self, workings: Arrays) -> StoredModel:
        """Store the weights, but only a hash of the frozen ones that a pretrained model's files hold."""
        hashes = state_hashes(self.network.template, pretrained_tensors(self.network.template))
        return StoredModel(self._spec(hashes), self.arrays(hashes), workings)

    def _spec(self, pretrained: dict[str, str]) -> ModelSpec:
        centre, spread = self.network.standardisation or (None, None)
        members = None if self.members is None else len(self.members)
        return ModelSpec(
            trained=tuple(self.network.trained),
            randomised=self.randomised,
            members=members,
            centre=centre,
            spread=spread,
            pretrained=pretrained,
        )

    def arrays(self, left_out: Collection[str] = ()) -> Arrays:
        """Give the module's state dict, under its own keys unless the network is randomised."""
        if self.members is not None:
            states = enumerate(part.arrays(left_out) for part in self.parts())
            return {
                _MEMBER_PREFIX.format(i) + key: array for i, state in states for key, array in state.items()
            }
        whole = self.network.copy_module(self.weights).state_dict()
        state = {name: tensor for name, tensor in whole.items() if name not in left_out}
        if self.scale is not None:
            state = {MEAN_PREFIX + name: tensor for name, tensor in state.items()}
            scales = self.network.unflatten(self.scale)
            state |= {SCALE_PREFIX + name: tensor for name, tensor in scales.items()}
        return {name: tensor.numpy().copy() for name, tensor in state.items()}


def at_start(network: Network) -> NetworkScorer:
    """Score with the weights that a network holds."""
    return NetworkScorer(network, network.start)


@dataclass(frozen=True, eq=False)
class NetworkLearner:
    """A learner that trains a network with no noise, by the built-in trainer or by the user's `function`."""

    network: Network
    steps: int | None = None
    optimiser: str | Callable[..., Any] | None = None
    learning_rate: float | None = None
    function: Callable[..., Any] | None = None

    def fit(self, units: Units, stream: Stream, track: Track) -> NetworkScorer:
        network, named, rate = self.network, self.optimiser, self.learning_rate
        if self.function is not None:
            return at_start(self._by_function(self.function, units, stream))
        if (named, rate) == (None, None) and is_linear(network) and not isinstance(units.inputs, np.memmap):
            (layer,) = dense_layers(network)
            learner = LogisticRegression(
                len(network.trained[layer.weight]), self.steps, layer.bias is not None
            )
            fitted = zip(network.trained, learner.fit(units, stream, track).layers[0], strict=False)
            return at_start(network.with_state({name: torch.tensor(array) for name, array in fitted}))
        kind = optimiser_class(named) if isinstance(named, str) else named or USUAL_OPTIMISER
        return at_start(train(network, units, self.steps, stream, track, with_rate(kind, rate)))

    def _by_function(self, function: Callable[..., Any], units: Units, stream: Stream) -> Network:
        network = self.network
        module = network.copy_module().train()
        inputs = network.parted(network.as_inputs(units.inputs))
        with seeding_torch(stream), torch.enable_grad():
            returned = function(module, inputs, torch.tensor(units.labels))
        state = (returned if isinstance(returned, nn.Module) else module).state_dict()
        if isinstance(returned, Mapping) and returned.keys() == state.keys():
            state = dict(returned)
        shapes = {name: tensor.shape for name, tensor in network.template.state_dict().items()}
        if {name: tensor.shape for name, tensor in state.items()} != shapes:
            raise InputError(
                "train changed the module's layers. Give fit the module in its final form, adapters included."
            )
        if any(tensor.isnan().any() for tensor in state.values()):
            raise diverged()
        return network.with_state(state)


def build_network(model: str | nn.Module, schema: Schema, shape: tuple[int, ...], stream: Stream) -> Network:
    """Build a preset with new starting weights, or a checked copy of the user's module. It sees no data.

    `shape` is that of a row's features.
    """
    classes, form = len(schema.classes), schema.inputs
    if isinstance(model, str):
        with seeding_torch(stream):
            return Network(build_preset(model, shape, classes).eval(), shape, torch.float32, classes)
    # Features have another shape than the inputs, and are never integers.
    integers = form.kind == "array" and form.values == "integer" and form.shape == shape
    return adopt(model, shape, classes, integer_inputs=integers, fields=getattr(form, "fields", None))


def restore_network(
    stored: StoredModel, name: str, model: str | nn.Module, schema: Schema, shape: tuple[int, ...]
) -> NetworkScorer:
    """Put a run's weights into a preset, or into a module that gives the certified one's scores with them."""
    network, spec = build_network(model, schema, shape, Stream.from_seed(0)), stored.spec
    if spec.centre is not None or spec.spread is not None:
        standardisation = Standardisation(spec.centre or (), spec.spread or ())
        if any((len(part),) != network.input_shape for part in standardisation):
            raise other_model(name, "its centres and spreads do not fit its inputs")
        network = replace(network, standardisation=standardisation)
    scorer = with_stored_weights(network, stored, name)
    probed = torch.tensor(stored.workings.get("probe_scores", 0))
    if not isinstance(model, str) and not close(probed, probe_scores(scorer)):
        raise other_model(name, "with the same weights it gives other scores")
    return scorer


def module_like(module: nn.Module | None, spec: ModelSpec, name: str) -> nn.Module:
    """Copy the module that a user gives again, with the weights trained that were trained in the run."""
    if not isinstance(module, nn.Module):
        raise InputError(
            f"This run was fitted on the module {name!r}, and a run holds no code. From Python, pass such a "
            "module: riskcert.load(run, model=module) or riskcert.check(run, data, model=module)."
        )
    model = train_only(cheap_copy(module), spec.trained)
    if missing := set(spec.trained) - set(dict(model.named_parameters())):
        raise other_model(name, f"it has no weights named {min(missing)!r}")
    return model


def with_stored_weights(network: Network, stored: StoredModel, name: str) -> NetworkScorer:
    """Give a network a run's weights, with any scales of those weights, and any mixture's members."""

    def tensors(prefix: str) -> dict[str, torch.Tensor]:
        return {
            k.removeprefix(prefix): torch.tensor(v) for k, v in stored.weights.items() if k.startswith(prefix)
        }

    spec = stored.spec
    members = [tensors(_MEMBER_PREFIX.format(index)) for index in range(spec.members or 0)]
    state = members[0] if members else tensors(MEAN_PREFIX if spec.randomised else "")
    hashes = state_hashes(network.template, spec.pretrained)
    if changed := [key for key, stated in spec.pretrained.items() if hashes.get(key) != stated]:
        raise other_model(
            name, f"its {changed[0]!r} is not the pretrained tensor, of which the run holds only a hash"
        )
    try:
        starts = [network.with_state(member, kept=hashes).start for member in members]
        stack, network = torch.stack(starts) if members else None, network.with_state(state, kept=hashes)
    except RuntimeError as error:
        raise other_model(name, " ".join(str(error).split())) from None
    if any(network.trained[key].dtype != state[key].dtype for key in spec.trained):
        raise other_model(name, "its weights have another precision")
    scale = network.flatten(tensors(SCALE_PREFIX)) if spec.randomised and not members else None
    return NetworkScorer(network, network.start, scale, stack)
