"""A module that its user trained, as a scorer of rows in whatever form it was given them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from riskcert.data.hashing import fingerprint
from riskcert.data.schema import Schema, TensorForm
from riskcert.engine.clipping.rows import Rows
from riskcert.engine.draws import uniform
from riskcert.engine.network.inspection import PROBE_ROWS, close
from riskcert.engine.outputs import ModuleOutputs, as_network, class_scores
from riskcert.models.classifier import Scores, StoredModel, other_model
from riskcert.models.network import NetworkScorer, with_stored_weights
from riskcert.randomness import Stream

_PROBE_LENGTH = 8


@dataclass(frozen=True, eq=False)
class ModuleScorer:
    """A module's outputs, which are class scores if it `has_classes`. `forms` are for made-up inputs."""

    outputs: ModuleOutputs
    has_classes: bool
    forms: tuple[TensorForm, ...] | None = None

    @property
    def randomised(self) -> bool:
        return self.outputs.scale is not None

    @property
    def size(self) -> int:
        return self.outputs.network.size

    def scores(self, rows: Any, stream: Stream | None = None) -> Scores:
        given = rows_to_predict(rows)
        if stream is not None and self.randomised:
            # Key the draws by the rows, since the certified classifier never reuses weights between calls.
            stream = stream.child(fingerprint(given.hashes()))
        by_row = np.empty(len(given), object)
        for places, outputs, _ in self.outputs.batches(given, np.arange(len(given)), stream):
            for place, row in zip(places, outputs.double().numpy(), strict=True):
                by_row[place] = row
        if self.has_classes:
            return class_scores(torch.from_numpy(np.stack(list(by_row)))).numpy()
        return np.stack(list(by_row)) if len({np.shape(row) for row in by_row}) == 1 else by_row

    def stored(self) -> StoredModel:
        weighted = NetworkScorer(self.outputs.network, self.outputs.weights, self.outputs.scale)
        probed = None if self.forms is None else _probe(self.outputs, self.forms)
        workings = {} if probed is None else {"probe_scores": probed.numpy()}
        return weighted.stored_with(workings)


def rows_to_predict(rows: Any) -> Rows:
    """Read rows that need no targets. A list is always one of rows."""
    return Rows(
        [row if isinstance(row, tuple) else (row,) for row in rows] if isinstance(rows, list) else rows
    )


def restore_module(stored: StoredModel, name: str, module: nn.Module, schema: Schema) -> ModuleScorer:
    """Put a run's weights into a user's module. Refuse one that is not the certified one."""
    weighted = with_stored_weights(as_network(module), stored, name)
    forms = getattr(schema.inputs, "fields", None)
    outputs = ModuleOutputs(weighted.network, weighted.weights, weighted.scale)
    if forms is not None:
        probed = _probe(outputs, forms)
        if probed is None or not close(torch.tensor(stored.workings["probe_scores"]), probed):
            raise other_model(name, "with the same weights it gives other scores")
    return ModuleScorer(outputs, bool(schema.classes), forms)


def probe_forms(outputs: ModuleOutputs, rows: Rows, *, is_private: bool) -> tuple[TensorForm, ...] | None:
    """Find a form of made-up inputs, like the rows', that the module accepts."""
    possible = _possible_forms(outputs, rows, is_private=is_private)
    return next((forms for forms in possible if _probe(outputs, forms) is not None), None)


def _possible_forms(
    outputs: ModuleOutputs, rows: Rows, *, is_private: bool
) -> Iterator[tuple[TensorForm, ...]]:
    """Yield forms for made-up inputs. A private run must not show one row's own length."""
    inputs = outputs.inputs(rows, [leaf[None] for leaf in rows.leaves(0)])
    named = dict(enumerate(inputs)) if isinstance(inputs, tuple | list) else inputs
    named = named if isinstance(named, dict) else {None: named}
    if not all(torch.is_tensor(tensor) and tensor.ndim for tensor in named.values()):
        return
    forms = tuple(
        TensorForm(name=name, shape=tensor.shape[1:], dtype=str(tensor.dtype).removeprefix("torch."))
        for name, tensor in named.items()
    )
    if not (is_private and rows.is_lazy):
        yield forms
        return
    yield tuple(form.model_copy(update={"shape": (_PROBE_LENGTH,) * len(form.shape)}) for form in forms)
    # Sizes that every row has are public.
    shapes = {tuple(leaf.shape for leaf in rows.leaves(row)) for row in range(len(rows))}
    if len({tuple(shape[1:] for shape in row) for row in shapes}) == 1:
        yield tuple(
            form.model_copy(update={"shape": (_PROBE_LENGTH, *form.shape[1:])[: len(form.shape)]})
            for form in forms
        )
    if len(shapes) == 1:
        yield forms


def _probe(outputs: ModuleOutputs, forms: Sequence[TensorForm]) -> torch.Tensor | None:
    """Score made-up inputs, to tell later whether a module's code has changed. None if it refuses them."""
    scores = made_up_outputs(outputs, forms)
    return None if scores is None else scores.double().reshape(PROBE_ROWS, -1)[:, :1000].clone()


def made_up_outputs(outputs: ModuleOutputs, forms: Sequence[TensorForm]) -> torch.Tensor | None:
    """Run a module on made-up inputs of these forms. None if it refuses them."""
    stream = Stream.from_seed(0)
    with suppress(Exception):  # the user's module may raise anything
        named = {}
        for form in forms:
            values, dtype = uniform(stream, PROBE_ROWS, *form.shape), getattr(torch, form.dtype)
            named[form.name] = (2 * values - 1 if dtype.is_floating_point else values > 0.25).to(dtype)
        inputs = named.get(None, tuple(named.values()) if 0 in named else named)
        batches = ModuleOutputs(outputs.network, outputs.weights).batches(Rows(inputs), np.arange(PROBE_ROWS))
        return torch.cat([batch for _, batch, _ in batches])
    return None
