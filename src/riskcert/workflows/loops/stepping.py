"""What both loops do around a step: clip the user's rows, and watch what else moves the model."""

import copy
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from riskcert.data.hashing import fingerprint
from riskcert.engine.clipping.clipper import Clipper, ClippingPath
from riskcert.engine.clipping.gradients import widened
from riskcert.engine.clipping.objective import Loss
from riskcert.engine.clipping.rows import Augment, Rows
from riskcert.engine.network.calling import own_loss
from riskcert.engine.network.network import Network, Tensors, named_tensors
from riskcert.engine.outputs import as_network
from riskcert.engine.randomness import Stream
from riskcert.errors import InputError, SpeedWarning, require_count, warn_of
from riskcert.theory.privacy.calibration import sampling_schedule
from riskcert.workflows.loops.history import REPEATED_LOOP, LoopRecord
from riskcert.workflows.loops.own_data import OwnData


def sampling_of(units: int, batch_size: int, epochs: float | None, steps: int | None) -> tuple[float, int]:
    """Give the sample rate and the number of steps."""
    if (epochs is None) == (steps is None):
        raise InputError("Give either epochs or steps, and not both.")
    rate, planned = sampling_schedule(units, require_count("batch_size", batch_size), epochs or 1)
    return rate, planned if steps is None else require_count("steps", steps)


class Stepper:
    """A clipper for a user's model and rows, with a record of whatever else has touched that model."""

    def __init__(
        self,
        model: nn.Module,
        loss: Loss | None,
        data: OwnData,
        augment: Augment | None,
        checkpoint: Path | None = None,
        **options: Any,
    ) -> None:
        if not (augment is None or callable(augment)):
            raise InputError("augment must be a function from one row's inputs to a list of its views.")
        rows, arranged = data.rows, data.arranged()
        self.examples = rows.for_training(model)
        if rows.is_lazy or augment is not None:
            options["load"] = lambda row: rows.views(arranged.inputs[row], augment)
        elif data.ids is not None:
            self.examples = self.examples.reordered(arranged.inputs)
        self.clipper = Clipper(
            model, own_loss if loss is None else loss, self.examples, arranged.starts, **options
        )
        self._model, self._has_warned, self._moved = model, False, set[str]()
        self._start: dict[str, str] | None = None
        self._at_backward: dict[str, str] | None = None
        self._has_other_steps = False
        self._hooked: set[str] = set()
        self._watch_backward(self.clipper.trained())
        self.record = LoopRecord(model, rows, self._hashes(trained=True), checkpoint)

    @property
    def path(self) -> ClippingPath:
        if self.clipper.path is None:
            self.clipper.sum(np.zeros(1, np.int64), 1.0, Stream.from_seed(0))
            self.after_step()
        assert self.clipper.path is not None
        return self.clipper.path

    @property
    def has_begun(self) -> bool:
        return self._start is not None

    def before_step(self, number: int | None) -> None:
        """Note that the step of this number follows or, given None, that the loop starts with none left."""
        self._settle_backward()
        trained = self.clipper.trained()
        self._watch_backward(trained)
        if self._start is None:
            self.record.begin(self._hashes(trained=True))
            self._start = self._hashes(trained=False)
        if number is not None:
            self.record.note_step(number)
        self._moved.update(trained)

    def after_step(self) -> None:
        if self.clipper.path == "loop" and not self._has_warned:
            self._has_warned = True
            warn_of(
                [
                    "Each unit's gradient is taken by itself, which is many times slower, since torch.vmap "
                    f"cannot run this model or its loss: {self.clipper.slowness}"
                ],
                SpeedWarning,
            )

    def is_untouched(self) -> bool:
        """Say whether the loop has taken steps, and no other step has been seen."""
        self._settle_backward()
        return self._start is not None and not self._has_other_steps and not self.record.has_unpaid_steps()

    def trained(self) -> Tensors:
        """Give each weight that the loop has moved, under all its names."""
        moved = {id(self._model.get_parameter(name)) for name in self._moved}
        return {n: w for n, w in self._model.named_parameters(remove_duplicate=False) if id(w) in moved}

    def as_trained(self, module: nn.Module) -> Network:
        """Copy a module like the model, at its present state. Only what the loop moved counts as trained."""
        copied = copy.deepcopy(module)
        for name, weights in copied.named_parameters():
            weights.requires_grad_(name in self._moved)
        copied.load_state_dict(self._model.state_dict())
        return as_network(copied)

    def require_only_steps(self) -> None:
        """Refuse a model that something other than the loop's gradients is seen to have changed."""
        self.require_alone()
        self._settle_backward()
        if self._has_other_steps:
            raise InputError(
                "backward() ran on this model, and its weights then moved, so they may have learnt from "
                "the data with no noise. Build a new model, and leave backward() out: each turn sets the "
                "gradients. For a penalty, use the optimiser's weight_decay."
            )
        self.require_fixed_state()

    def require_alone(self, rows: Rows | None = None) -> None:
        """Refuse a model that another loop has trained on `rows`, which by default are this loop's."""
        if self.record.has_unpaid_steps(rows):
            raise InputError(REPEATED_LOOP)

    def require_fixed_state(self) -> None:
        """Refuse a model whose frozen weights or buffers have changed."""
        if self._start is None:
            raise InputError("The loop has taken no step. Iterate over it, and then certify.")
        now = self._hashes()
        if changed := [
            name
            for name in now | self._start
            if name not in self._moved and now.get(name) != self._start.get(name)
        ]:
            self.record.is_void = True
            raise InputError(
                f"{changed[0]!r} has changed, though the loop gave it no gradient, so it may have learnt "
                "from the data with no noise. Keep frozen weights and buffers as they are, and BatchNorm "
                "in evaluation mode."
            )

    def _watch_backward(self, trained: Tensors) -> None:
        for name in trained.keys() - self._hooked:
            self._hooked.add(name)
            noted = weakref.WeakMethod(self._note_backward)
            handle = trained[name].register_post_accumulate_grad_hook(
                lambda _, own=noted: (note := own()) and note()
            )
            weakref.finalize(self, handle.remove)

    def _note_backward(self) -> None:
        self._at_backward = self._at_backward or self._hashes()

    def _settle_backward(self) -> None:
        if self._at_backward is not None:
            now = self._hashes()
            self._has_other_steps |= any(now.get(name, own) != own for name, own in self._at_backward.items())
            self.record.is_void |= self._has_other_steps
            self._at_backward = None
            self._model.zero_grad()  # or a later step of the optimiser would apply that gradient unseen

    def _hashes(self, *, trained: bool | None = None) -> dict[str, str]:
        """Hash the model's trained weights, or its other tensors, or both."""
        return {
            name: fingerprint(widened(tensor.detach().to_dense()).cpu().flatten().numpy())
            for name, tensor in named_tensors(self._model)
            if trained in (None, tensor.requires_grad)
        }
