"""A checkpoint file, and what tells one run from another, so that only the same run is resumed.

It holds a hash of the data and the key of the split, so it is for the data's owner.
"""

from __future__ import annotations

import dataclasses
import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
from pydantic import ValidationError

from riskcert.data.dataset import Dataset
from riskcert.data.files import PathLike
from riskcert.data.hashing import digest, fingerprint
from riskcert.data.images import ImageFiles
from riskcert.data.tables.table import Table
from riskcert.errors import InputError
from riskcert.methods.base import Checkpoint, CheckpointState
from riskcert.workflows.ledger import Cost, Ledger, charge
from riskcert.workflows.runs.store import locked, require_free_file, write_file

if TYPE_CHECKING:
    from torch import nn

    from riskcert.engine.network.network import Tensors

_FORMAT_VERSION = 1
_KEY = "riskcert checkpoint"
# A file that lacks one of these began under other defaults, which `old_checkpoints` restores.
MARKS = {"auto": "upright", "calibrates": True, "holds out for risk": True}


class CheckpointFile(Checkpoint):
    """A checkpoint that is kept in a file. Every save is on the disk before it returns."""

    is_kept = True

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self._payment: tuple[Ledger, Cost] | None = None
        self.marks = MARKS
        if path.exists():
            self.state, self.tensors, self.marks = _read(path)

    def save(self) -> None:
        if self._payment is None:
            self._write()
        else:
            # Every save renews the receipt, so that a copy from before it cannot repeat its steps for free.
            receipts = list(filter(None, (self.state.earlier_receipt, self.state.receipt)))
            charge(*self._payment, receipts, self._write)

    def charge_to(self, ledger: Ledger, cost: Cost) -> None:
        """Pay for the run, unless this is its latest checkpoint and it has paid."""
        self._payment = ledger, cost
        self.save()

    def _write(self, receipts: Sequence[str] = ()) -> None:
        if receipts:
            self.state.earlier_receipt, self.state.receipt = receipts[0], receipts[-1]
        from safetensors.torch import save

        text = json.dumps(
            {"format_version": _FORMAT_VERSION, "values": {**self.marks, **self.state.as_json()}}
        )
        metadata = {_KEY: text, "sha256": _digest(text, self.tensors)}
        write_file(
            self._path,
            save(self.tensors, metadata),
            force=True,
            kind="a checkpoint",
        )

    def require_same_run(self, identity: Mapping[str, Any]) -> None:
        """Refuse the checkpoint of a run with other settings or data: its steps are not those charged."""
        given = json.loads(json.dumps(identity))
        for key, value in (self.state.identity or {}).items():
            if given.get(key) != value:
                raise InputError(
                    f"{self._path} is from a run that differs in its {key}. Repeat that run's to resume it, "
                    "or name another checkpoint. A new run on the same people spends a new budget."
                )
        self.state.identity = given


def pay(ledger: Ledger | None, cost: Cost, checkpoint: Checkpoint | None = None) -> None:
    """Charge a ledger, if there is one, before private work. Every verb pays here.

    A checkpoint that holds its receipt pays nothing again, and so may not resume without that ledger.
    """
    if ledger is not None and isinstance(checkpoint, CheckpointFile):
        checkpoint.charge_to(ledger, cost)
    elif ledger is not None:
        charge(ledger, cost)
    elif isinstance(checkpoint, CheckpointFile) and checkpoint.state.receipt is not None:
        raise InputError(
            "This checkpoint's run was charged to a ledger. Without it, a copy of the checkpoint could "
            "repeat these steps unpaid. Pass the ledger, with --ledger (ledger= in Python)."
        )


@contextmanager
def open_checkpoint(path: PathLike | None) -> Iterator[Checkpoint]:
    """Open and lock a checkpoint, or yield one in memory if there is no path.

    One run holds it at a time, since two would each spend what is left of the budget.
    """
    if path is None:
        yield Checkpoint()
        return
    file = Path(path).resolve()
    require_free_file(file, force=True, kind="a checkpoint")
    with locked(file, blocking=False):
        yield CheckpointFile(file)


def _read(path: Path) -> tuple[CheckpointState, Tensors, dict[str, Any]]:
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata, tensors = file.metadata(), {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        stored = json.loads(metadata[_KEY])
        version = stored["format_version"]
        is_whole = version != _FORMAT_VERSION or metadata["sha256"] == _digest(metadata[_KEY], tensors)
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError):
        is_whole = False
    if not is_whole:
        raise InputError(
            f"{path} is damaged, or is not a checkpoint, so the privacy that it spent is unknown. Restore "
            "it, or name a new file to start a new run."
        )
    if version != _FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, which this riskcert cannot read. Upgrade it.")
    values = stored["values"]
    marks = {key: values.pop(key) for key, mark in MARKS.items() if values.get(key) == mark}
    try:
        return CheckpointState.model_validate(values), tensors, marks
    except ValidationError:
        raise InputError(f"{path} is from a newer riskcert. Upgrade, to resume it.") from None


def _digest(text: str, tensors: Tensors) -> str:
    from safetensors.torch import save

    digest = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        digest.update(save({name: tensors[name]}))
    return digest.hexdigest()


def changed_settings(settings: Any) -> Any:
    """List the settings that differ from their defaults, so that a new setting does not stop a resume."""
    if isinstance(settings, Mapping):
        return {str(key): changed_settings(value) for key, value in settings.items()}
    if callable(settings):
        function = settings.func if isinstance(settings, partial) else settings
        return getattr(function, "__qualname__", type(function).__name__)
    if not dataclasses.is_dataclass(settings):
        return np.asarray(settings).item()
    values = {field: getattr(settings, field.name) for field in dataclasses.fields(settings)}
    changed = {f.name: changed_settings(value) for f, value in values.items() if value != f.default}
    return {type(settings).__name__: changed}


def data_fingerprint(data: Dataset) -> str:
    """Hash a Dataset's rows, labels, units and schema, and how its numbers and dates are written."""
    inputs = data.inputs
    if isinstance(inputs, Table):
        inputs = np.frombuffer(inputs.cells.write_csv().encode(), np.uint8)
    elif isinstance(inputs, ImageFiles):
        inputs = np.frombuffer(b"".join(inputs.digests), np.uint8)
    notation = [mark for mark in (data.layout.decimal, data.layout.dates) if mark]
    return digest(
        [
            fingerprint(inputs, data.labels, data.unit_of_row),
            data.schema.model_dump(exclude_defaults=True),
            *notation,
        ]
    )


def weights_fingerprint(module: nn.Module) -> str:
    return fingerprint(
        *(
            tensor.detach().cpu().double().numpy().ravel()
            for _, tensor in (*module.named_parameters(), *module.named_buffers())
        )
    )


def module_form(module: nn.Module) -> str:
    """Hash a module's class name, its tensors' names and shapes, and which of them train."""
    shapes = [
        (name, tuple(tensor.shape), tensor.requires_grad)
        for name, tensor in (*module.named_parameters(), *module.named_buffers())
    ]
    return digest([type(module).__name__, shapes])
