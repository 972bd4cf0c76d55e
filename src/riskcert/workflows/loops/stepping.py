"""What both loops do around a step: clip the user's rows, and watch what else moves the model."""

import copy
import sys
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from riskcert.data.vouching import EQUAL_ROWS, Vouch, statements
from riskcert.engine.clipping.clipper import Clipper, ClippingPath
from riskcert.engine.clipping.inspection import GradientWatcher
from riskcert.engine.clipping.objective import Examples, Loss
from riskcert.engine.clipping.rows import Augment, Rows
from riskcert.engine.network.calling import own_loss, tensors_in
from riskcert.engine.network.isolation import throwaway_copy
from riskcert.engine.network.network import Network, Tensors, named_tensors, train_only
from riskcert.engine.outputs import as_network
from riskcert.errors import InputError, SpeedWarning, require_count, warn_of
from riskcert.randomness import Stream
from riskcert.theory.privacy.calibration import sampling_schedule
from riskcert.workflows.loops.attributes import (
    answer_alike,
    brought_up_to,
    detached_copy,
    differing,
    hash_of,
    quoted,
    summaries_of,
)
from riskcert.workflows.loops.history import REPEATED_LOOP, LoopRecord
from riskcert.workflows.loops.own_data import OwnData
from riskcert.workflows.loops.scalers import refusing_scalers

# What an owner may vouch for. The first is followed by an attribute's name.
SCHEDULED, PUBLIC_GRADIENTS, CHANGED_WEIGHTS = "scheduled:", "public-gradients", "changed-weights"
CHANGED_AFTER_THE_END = (
    "The weights were changed after the loop's last step. If they came from another training on these "
    "units, or were picked by a loss or an accuracy, no certificate holds: put the last step's weights "
    "back. If they owe these units nothing more, as an average of the loop's own steps does, give "
    f'vouch="{CHANGED_WEIGHTS}".'
)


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
        vouch: Vouch,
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
        with _missing_labels_explained(self.examples):
            self.clipper = Clipper(
                model, _required_own_loss if loss is None else loss, self.examples, arranged.starts, **options
            )
        if _has_half_weights(model) and any(map(_is_half, self.examples.tensors)):
            raise InputError(
                "The model and its rows are in half precision, but a run holds a float32 model, which could "
                "not read such rows. Call .float() on both. For speed, run the loop inside torch.autocast."
            )
        self._model, self._has_warned, self._moved = model, False, set[str]()
        self._start: dict[str, str] | None = None
        self._at_backward: dict[str, tuple[str, int]] | None = None
        self._has_other_steps = self._is_public = False
        self._hooked: set[str] = set()
        self._watch_backward(self.clipper.trained())
        # This copy is what gets certified, so that nothing that the module stores later is.
        self._original, self._attributes = throwaway_copy(model), summaries_of(model)
        self._rows, self.vouched = rows, list(statements(vouch, [SCHEDULED, EQUAL_ROWS]))
        self._scheduled = {name.removeprefix(SCHEDULED) for name in self.vouched if SCHEDULED in name}
        if unknown := self._scheduled - self._attributes.keys():
            raise InputError(f"vouch names {min(unknown)!r}, which is no plain attribute of the model.")
        self.record = LoopRecord(model, data, self._hashes(trained=True), checkpoint)
        model.zero_grad()  # a gradient from before the loop has no noise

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

    @contextmanager
    def public(self) -> Iterator[None]:
        """Let `backward()` add to the gradients, on the owner's word that it uses none of the units."""
        self.add_statements([PUBLIC_GRADIENTS])
        was_public, self._is_public = self._is_public, True
        # The hook is a lambda, since copying the model would copy a bound method's loop with it.
        hook = self._model.register_forward_pre_hook(
            lambda _, *given: self._require_other_rows(given), with_kwargs=True
        )
        try:
            yield
        finally:
            self._is_public = was_public
            hook.remove()

    @contextmanager
    def turns(self) -> Iterator[None]:
        """Watch over one `for`, and note the weights that it leaves, from which another loop may go on."""
        self.require_clean_turn()
        try:
            with refusing_scalers(self._model):
                yield
        finally:
            if not sys.is_finalizing():
                self._note_end()

    def _note_end(self) -> None:
        if self.record.cost is not None:
            self.record.cost = self.record.cost.model_copy(update={"vouched": tuple(self.vouched)})
        with suppress(InputError):  # no loop may then go on from here
            self.require_guarantee()
            moved = {name: hash_of(self._model.get_parameter(name)) for name in self._moved}
            has_moved = any(self._admitted.get(name) != value for name, value in moved.items())
            self.record.leave(sorted(((self._start or self._hashes()) | moved).values()), has_moved=has_moved)

    def admit(self, judge: Callable[[], Iterable[str]]) -> None:
        """Have the starting weights judged now, and again if they change before the first step."""
        self._judge, self._admitted = judge, self._hashes()
        self.record.follow(sorted(self._admitted.values()))
        self.require_alone()
        self.add_statements([*(name for cost in self.record.earlier for name in cost.vouched), *judge()])

    def add_statements(self, vouched: Iterable[str]) -> None:
        self.vouched = list(dict.fromkeys([*self.vouched, *vouched]))

    def require_clean_turn(self) -> None:
        """Stop the loop, before a step is paid for or at its end, if the data has reached the model."""
        if self._is_public:
            raise InputError("The loop took a turn inside `with loop.public():`. Put that block in a turn.")
        self._settle_backward()
        self._require_nothing_else_learnt(as_certified=False)
        if not self.has_begun:
            self.record.start = self._hashes(trained=True)
            if self._hashes() != self._admitted:  # weights were loaded since the loop was built
                self.admit(self._judge)
        self.require_alone()

    def before_step(self, number: int | None) -> None:
        """Note that the step of this number follows or, given None, that the loop starts with none left."""
        trained = self.clipper.trained()
        self._watch_backward(trained)
        if self._start is None:
            self.record.begin()
            self._start = self._hashes(trained=False)
        if number is not None:
            self.record.note_step(number)
        self._moved.update(trained)

    def after_step(self) -> None:
        if self.clipper.path == "loop" and not self._has_warned:
            self._has_warned = True
            warning = (
                "Each unit's gradient is taken by itself, which is many times slower, since torch.vmap "
                f"cannot run this model or its loss: {self.clipper.slowness}"
            )
            warn_of([warning], SpeedWarning)

    def is_untouched(self) -> bool:
        """Say whether the loop has taken steps, and no other step has been seen."""
        self._settle_backward()
        return self._start is not None and not self._has_other_steps and not self.record.has_unpaid_steps()

    def trained(self) -> Tensors:
        """Give each weight that the loop has moved, under all its names."""
        moved = {id(self._model.get_parameter(name)) for name in self._moved}
        return {n: w for n, w in self._model.named_parameters(remove_duplicate=False) if id(w) in moved}

    def as_trained(self) -> Network:
        """Copy the model as the loop was given it, at its present state. What the loop moved is trained."""
        copied = brought_up_to(self._original, self._model, self._scheduled)
        return as_network(train_only(_in_full_precision(copied), self._moved))

    def require_only_steps(self) -> None:
        """Refuse a model that something other than the loop's gradients is seen to have changed."""
        self._settle_backward()
        self.require_guarantee()
        self.require_fixed_state()
        if not self._computes_as_given(as_certified=True):
            raise InputError(
                "The model's layers or hooks changed after the loop was built, and so did what it computes. "
                "Put them back, or make that change before you build the loop."
            )

    def require_guarantee(self) -> None:
        """Make those checks of `require_only_steps` that are quick, and leave the gradients as they are."""
        self.require_alone()
        self._require_nothing_else_learnt(as_certified=True)

    def require_alone(self, rows: Rows | None = None) -> None:
        """Refuse a model that another loop has trained on `rows`, which by default are this loop's."""
        if self.record.has_unpaid_steps(rows):
            raise InputError(REPEATED_LOOP)

    def require_fixed_state(self) -> None:
        """Refuse a model whose frozen weights or buffers have changed."""
        if self._start is None:
            raise InputError("The loop has taken no step. Iterate over it, and then certify.")
        self._require_as_at_start(dict.fromkeys(self._start) | self._hashes())

    def _require_as_at_start(self, now: dict[str, Any]) -> None:
        assert self._start is not None
        free = self._moved | self._scheduled
        if changed := [name for name in now if name not in free and now[name] != self._start.get(name)]:
            self.record.is_void = True
            raise InputError(
                f"{changed[0]!r} has changed, though the loop gave it no gradient, so it may have learnt "
                "from the data with no noise. Keep frozen weights and buffers as they are, and BatchNorm "
                "in evaluation mode."
            )

    def _require_nothing_else_learnt(self, *, as_certified: bool) -> None:
        self._require_no_other_steps()
        if self.has_begun:
            self._require_as_at_start({name: hash_of(t) for name, t in self._model.named_buffers()})
        self._require_same_attributes(as_certified=as_certified)

    def _require_no_other_steps(self) -> None:
        if self._has_other_steps or self._has_moved_since_backward():
            raise InputError(
                "backward() ran on this model, and its weights then moved, so they may have learnt from "
                "the data with no noise, and the loop's guarantee does not hold. Build a new model, discard "
                "any weights that you saved, and leave out zero_grad() and backward(): each turn sets the "
                "gradients. Put a backward() that uses none of these units, such as that of a penalty or of "
                "a GAN's fake batch, inside `with loop.public():`."
            )

    def _require_same_attributes(self, *, as_certified: bool) -> None:
        """Refuse attributes that have changed what the model computes. A cache or a counter does not."""
        changed = [
            n for n in differing(self._attributes, summaries_of(self._model)) if n not in self._scheduled
        ]
        if changed and not self._computes_as_given(as_certified=as_certified):
            raise InputError(
                f"The model's {quoted(changed)} changed after the loop was built, and so did what the model "
                "computes. No noise covers an attribute, so it may have learnt from the data. Make it an "
                "nn.Parameter that the loop trains or, if it follows a schedule that owes nothing to these "
                f"units, build the loop with vouch={[SCHEDULED + name for name in changed[:5]]}."
            )

    def _computes_as_given(self, *, as_certified: bool) -> bool:
        pair = brought_up_to(self._original, self._model, self._scheduled), detached_copy(self._model)
        return answer_alike(self.clipper.probe_losses, *(m.eval() if as_certified else m for m in pair))

    def _require_other_rows(self, inputs: Any) -> None:
        if self._is_public and any(map(self._rows.has_in_memory, tensors_in(inputs))):
            raise InputError(
                "The model was given the loop's own rows inside `with loop.public():`, where gradients get "
                "no noise. Leave that out: each turn already sets the gradient of those rows."
            )

    def _watch_backward(self, trained: Tensors) -> None:
        for name in trained.keys() - self._hooked:
            self._hooked.add(name)
            # This hook also sees torch.autograd.grad, which accumulates nothing.
            handle = trained[name].register_hook(GradientWatcher(self._note_backward))
            weakref.finalize(self, handle.remove)

    def _note_backward(self) -> None:
        if not (self._is_public or self.clipper.is_summing):
            self._at_backward = self._at_backward or self._marks()

    def _has_moved_since_backward(self) -> bool:
        """Tell whether weights moved after a user's backward(). A gradient that is never applied is fine."""
        if self._at_backward is None:
            return False
        now = self._marks()
        return any(now.get(name, mark) != mark for name, mark in self._at_backward.items())

    def _settle_backward(self) -> None:
        if self._at_backward is not None:
            self._has_other_steps |= self._has_moved_since_backward()
            self.record.is_void |= self._has_other_steps
            self._at_backward = None
            self._model.zero_grad()  # or a later step of the optimiser would apply that gradient unseen

    def _marks(self) -> dict[str, tuple[str, int]]:
        # `_version` reveals a step at a learning rate of 0, whose gradient still enters the optimiser.
        named = self._model.named_parameters()
        return {name: (hash_of(weights), weights._version) for name, weights in named if name in self._hooked}

    def _hashes(self, *, trained: bool | None = None) -> dict[str, str]:
        """Hash the model's trained weights, or its other tensors, or both."""
        tensors = named_tensors(self._model)
        return {name: hash_of(tensor) for name, tensor in tensors if trained in (None, tensor.requires_grad)}


def _is_half(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() and tensor.element_size() < 4


def _has_half_weights(model: nn.Module) -> bool:
    return any(_is_half(tensor) for _, tensor in named_tensors(model))


def _in_full_precision(model: nn.Module) -> nn.Module:
    """Give a float32 copy of a half-precision model, which has the very same weights."""
    return copy.deepcopy(model).float() if _has_half_weights(model) else model


def _required_own_loss(outputs: Any, targets: Any) -> Any:
    if (loss := own_loss(outputs)) is None:
        raise InputError(
            "With loss_fn=None the loop trains on the loss that the model returns, and it returns none. Give "
            "each row `labels`, in the dict of its inputs, or give a loss_fn. A causal language model's "
            "labels are its input_ids."
        )
    return loss


@contextmanager
def _missing_labels_explained(examples: Examples) -> Iterator[None]:
    """Say that the rows have no targets, if the loss then fails on None."""
    try:
        yield
    except (TypeError, AttributeError) as error:
        if examples.form[1] is not None or "NoneType" not in str(error):
            raise
        raise InputError(
            f"The rows have no targets, so the loss was given None, and failed ({error}). Give targets after "
            "the inputs, or a Dataset whose items are (inputs, target) or dicts with `labels`."
        ) from error
