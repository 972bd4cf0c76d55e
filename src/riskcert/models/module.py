"""The predictor of a run that the user trained: their module, on rows in whatever form it was given them."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import torch
from torch import nn

from riskcert.data.hashing import fingerprint
from riskcert.data.schema import ArrayInputs, Schema, TensorForm
from riskcert.data.tables.layout import LayoutOptions
from riskcert.data.vouching import Vouch
from riskcert.engine.clipping.rows import Rows
from riskcert.engine.draws import uniform
from riskcert.engine.network.inspection import PROBE_ROWS, close
from riskcert.engine.network.network import Network
from riskcert.engine.network.scoring import Classifier, require_decided
from riskcert.engine.outputs import ModuleOutputs, as_network, class_scores
from riskcert.randomness import Stream
from riskcert.theory.certificate.evidence import Evidence
from riskcert.workflows.runs.files import Arrays, ModelFile, RunFiles
from riskcert.workflows.runs.predictor import (
    Predictions,
    issued_files,
    module_like,
    other_module,
    with_stored_weights,
)

_PROBE_LENGTH = 8


@dataclass(frozen=True, eq=False, repr=False)
class ModulePredictor:
    """Call it on rows to get their `Predictions`. With no classes, the labels are the module's outputs."""

    outputs: ModuleOutputs
    has_classes: bool

    def __call__(
        self, rows: Any, *, seed: int | None = None, vouch: Vouch = (), **layout: Unpack[LayoutOptions]
    ) -> Predictions:
        given = rows_to_predict(rows)
        # One seed must not give every call the same noise: that would be another classifier.
        stream = Stream.from_seed(seed).child("" if seed is None else fingerprint(given.hashes()))
        found = np.empty(len(given), object)
        for places, outputs, _ in self.outputs.batches(given, np.arange(len(given)), stream):
            for place, own in zip(places, outputs.double().numpy(), strict=True):
                found[place] = own
        if not self.has_classes:
            is_regular = len({np.shape(own) for own in found}) == 1
            return Predictions(np.stack(list(found)) if is_regular else found, np.empty((len(given), 0)))
        scores = class_scores(torch.from_numpy(np.stack(list(found))))
        classes = require_decided(torch.where(scores.isnan().any(1), -1, scores.argmax(1)).numpy())
        return Predictions(classes, scores.nan_to_num(0, 1e200, -1e200).softmax(1).numpy())


def rows_to_predict(rows: Any) -> Rows:
    """Read rows that need no targets. A list is always one of rows."""
    return Rows(
        [row if isinstance(row, tuple) else (row,) for row in rows] if isinstance(rows, list) else rows
    )


def restore_module_predictor(files: RunFiles, module: nn.Module | None) -> ModulePredictor:
    """Put a run's weights into a copy of the user's module. Refuse one that is not the certified one."""
    network, scale, _ = with_stored_weights(as_network(module_like(files, module)), files)
    schema = files.model.data_schema
    if (forms := getattr(schema.inputs, "fields", None)) is not None:
        found = _probe(network, forms)
        if found is None or not close(torch.tensor(files.workings["probe_scores"]), found):
            raise other_module(
                files.certificate.evidence.model.name, "with the same weights it gives other scores"
            )
    return ModulePredictor(ModuleOutputs(network, network.start, scale), bool(schema.classes))


def pack_module(evidence: Evidence, outputs: ModuleOutputs, rows: Rows, workings: Arrays) -> RunFiles:
    """Serialise a user's module into a run's files. `rows` show the form of its inputs."""
    network, facts = outputs.network, evidence.data
    settled = network.with_state(network.copy_module(outputs.weights).state_dict())
    probes = (
        (forms, _probe(settled, forms))
        for forms in _probe_forms(rows, is_private=evidence.privacy is not None)
    )
    forms, scores = next(((forms, found) for forms, found in probes if found is not None), (None, None))
    schema = Schema(
        inputs=ArrayInputs(shape=(), values="tensors", fields=forms),
        target=None,
        classes=tuple(range(len(facts.classes))),
        classes_declared=True,
        unit=facts.unit,
    )
    model = ModelFile(
        format_version=1,
        data_schema=schema,
        features="none",
        preset=None,
        trained=tuple(network.trained),
        randomised=outputs.scale is not None,
        members=None,
        temperature=1.0,
    )
    arrays = workings | ({} if scores is None else {"probe_scores": scores.numpy()})
    return issued_files(evidence, model, Classifier(network, outputs.weights, outputs.scale), arrays)


def _probe_forms(rows: Rows, *, is_private: bool) -> Iterator[tuple[TensorForm, ...]]:
    """Yield forms for made-up inputs. A private run must not show one row's own length."""
    inputs = rows.blind([leaf[None] for leaf in rows.leaves(0)])[0]
    named = dict(enumerate(inputs)) if isinstance(inputs, tuple | list) else inputs
    named = named if isinstance(named, dict) else {None: named}
    if not all(torch.is_tensor(tensor) and tensor.ndim for tensor in named.values()):
        return
    own = tuple(
        TensorForm(name=name, shape=tensor.shape[1:], dtype=str(tensor.dtype).removeprefix("torch."))
        for name, tensor in named.items()
    )
    if not (is_private and rows.is_lazy):
        yield own
        return
    yield tuple(form.model_copy(update={"shape": (_PROBE_LENGTH,) * len(form.shape)}) for form in own)
    # Sizes that every row has are public.
    shapes = {tuple(leaf.shape for leaf in rows.leaves(row)) for row in range(len(rows))}
    if len({tuple(shape[1:] for shape in row) for row in shapes}) == 1:
        yield tuple(
            form.model_copy(update={"shape": (_PROBE_LENGTH, *form.shape[1:])[: len(form.shape)]})
            for form in own
        )
    if len(shapes) == 1:
        yield own


def _probe(network: Network, forms: Sequence[TensorForm]) -> torch.Tensor | None:
    """Score made-up inputs, to tell later whether a module's code has changed. None if it refuses them."""
    stream = Stream.from_seed(0)
    with suppress(Exception):  # the user's module may raise anything
        named = {}
        for form in forms:
            values, dtype = uniform(stream, PROBE_ROWS, *form.shape), getattr(torch, form.dtype)
            named[form.name] = (2 * values - 1 if dtype.is_floating_point else values > 0.25).to(dtype)
        inputs = named.get(None, tuple(named.values()) if 0 in named else named)
        batches = ModuleOutputs(network, network.start).batches(Rows(inputs), np.arange(PROBE_ROWS))
        return (
            torch.cat([outputs for _, outputs, _ in batches])
            .double()
            .reshape(PROBE_ROWS, -1)[:, :1000]
            .clone()
        )
    return None
