"""DP-SGD for people with their own training loop."""

import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, Unpack

import numpy as np
import torch
from torch import nn

from riskcert.data.files import PathLike
from riskcert.data.readers.card_file import Card
from riskcert.data.vouching import Vouch, statements
from riskcert.devices import cpu_by_default
from riskcert.engine.clipping.objective import Loss
from riskcert.engine.clipping.padding import Pad
from riskcert.engine.clipping.rows import Augment, Rows
from riskcert.engine.distributed import ONE_PROCESS, ProcessGroup
from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss
from riskcert.engine.network.network import Tensors
from riskcert.engine.outputs import ModuleOutputs
from riskcert.engine.products import Precision
from riskcert.errors import InputError, require_flag, require_number, require_seeding
from riskcert.methods.base import Checkpoint
from riskcert.methods.counting import count_held_out
from riskcert.methods.pac_bayes.transcript import Metered
from riskcert.methods.private.observing import LoopStats, ObservedSteps
from riskcert.methods.private.steps import PrivateSteps
from riskcert.methods.risk.counting import require_units
from riskcert.methods.settings.private import MEMORY_LIMIT, require_precision, require_steps
from riskcert.methods.settings.risk import ClaimOptions, RiskRequest
from riskcert.randomness import Stream
from riskcert.theory.bounds.metering import best_tilt, data_free_meter
from riskcert.theory.certificate.budget import require_confidence
from riskcert.theory.certificate.origins import MeteredOrigin
from riskcert.theory.certificate.routes.base import PrivacyEvidence
from riskcert.theory.certificate.spending import exact_sum
from riskcert.theory.figures import rounded_up
from riskcert.theory.privacy.accounting import LEAST_NOISE, MOST_NOISE, running_epsilon
from riskcert.theory.privacy.calibration import calibrated_steps, require_budget, require_small_delta
from riskcert.theory.privacy.guarantee import ClippedSteps, GaussianSteps, Guarantee, zero_out
from riskcert.theory.privacy.loop_cost import LoopCost
from riskcert.workflows.held_out import claims_budget
from riskcert.workflows.ledger import Cost, Ledger, PrivacyBudget, open_ledger
from riskcert.workflows.loops.display import shown
from riskcert.workflows.loops.history import CopiedLoop
from riskcert.workflows.loops.own_data import LoopPrior, OwnData, module_facts, module_result
from riskcert.workflows.loops.privacy_only import privacy_only_result
from riskcert.workflows.loops.start import admit_model
from riskcert.workflows.loops.stepping import (
    CHANGED_AFTER_THE_END,
    CHANGED_WEIGHTS,
    PUBLIC_GRADIENTS,
    Stepper,
    sampling_of,
)
from riskcert.workflows.pipeline.checkpoints import CheckpointFile, module_form, open_checkpoint, pay
from riskcert.workflows.runs.facts import card_of, evidence_of, public_facts
from riskcert.workflows.runs.result import Result


class _Watched(NamedTuple):
    """What a loop does with the statistics that it adds to its gradient."""

    has_stats: bool
    steers: bool


class PrivateLoop:
    """A DP-SGD loop that samples, clips, noises and accounts. Each turn sets the model's `.grad`s.

        for step in PrivateLoop(model, loss_fn, x, y, epsilon=2, delta=1e-6, epochs=5, batch_size=256):
            optimiser.step()

    It ends at the budget, and a second `for` goes on from where the first stopped. Whatever is computed from
    those gradients alone is private; a loss or an accuracy measured on the data is not. If a step
    follows a `backward()` of your own, outside `public`, the next turn is an error. A loop that goes on from
    where another left the model, on the same rows, adds that one's epsilon and delta to its own.

    Args:
        model: Any module, in the mode that it is in. Only its `.grad`s are changed.
        loss_fn: `loss_fn(outputs, targets)` gives one loss for each row. None takes the outputs' own `loss`.
        inputs: All the rows: a tensor with the rows on its first axis, or a dict or tuple of such tensors. Or
            a map-style Dataset, which is loaded lazily, and whose rows may differ in length. Its items are
            (inputs, target), or dicts with `labels`.
        targets: The same as tensors, or None.
        delta: The chance that epsilon does not hold. It must be at most 1 / units.
        epsilon: The budget for each unit, over all the steps.
        noise_multiplier: In place of epsilon, the noise's deviation in clipping norms.
        epochs: Expected passes over the units.
        steps: In place of epochs, the number of steps.
        batch_size: The expected number of units in a step.
        clip: The largest norm that a unit's gradient may have. `auto` follows a noisy quantile of the norms,
            within the same budget.
        stats: Publish a noisy mean loss and clipped part as `stats`, within the same budget.
        loss_bound: For `stats`, the most that one unit's loss counts for. The loss's noise grows with it.
        progress: Show the steps, the epsilon and any `stats` on standard error.
        units: An id for each row. Rows with one id belong to one person, who is then the unit.
        augment: A function from one row's inputs to a list of its views. Their gradients are averaged before
            they are clipped, so more views cost no more privacy.
        pad: The number that fills out a Dataset's rows, so that those of like length run together, or a dict
            with a number for each tensor to pad. Labels for each token get -100. By default rows are padded
            if they have an `attention_mask` and the model ignores the padding. False pads none.
        pretrained: As in `fit`. A loop that resumes from its checkpoint takes the model as it finds it.
        vouch: `scheduled:NAME` for each attribute of the model that you change as it trains, such as a
            temperature, to state that its values owe nothing to these units.
        ledger: The data's `Ledger`. All the steps are charged to it first, or the loop is refused.
        checkpoint: A file that counts each step before it is taken. A loop on the same file takes only the
            steps that are left, and needs the same rows, so seed any random split. It holds no weights: save
            those, and the optimiser, as you always do.
        memory_limit: About how many megabytes the gradients may take. A larger batch is split.
        precision: `auto`, `float32` or `bfloat16`, as in `DPSGD`.
        distributed: Share each step among the processes of torch.distributed, which must all have the same
            data. The model's weights are first set to those of rank 0, which alone keeps the checkpoint.
        seed: The seed for `insecure_noise`. By itself it fixes nothing, since a loop has no split to make.
        insecure_noise: Let the seed fix the samples and the noise, for tests. The loop then has no guarantee.

    Raises:
        InputError: If the model, the data or the settings cannot be used, or the checkpoint is another run's.
    """

    # Slots make setting `loop.clip`, say, an error and not a change that silently does nothing.
    __slots__ = (
        "_budget",
        "_checkpoint",
        "_data",
        "_final",
        "_identity",
        "_is_released",
        "_left",
        "_payment",
        "_processes",
        "_progress",
        "_seeded",
        "_stepper",
        "_steps",
        "_stream",
        "_watched",
    )

    def __init__(
        self,
        model: nn.Module,
        loss_fn: Loss | None,
        inputs: Any,
        targets: Any = None,
        *,
        delta: float,
        epsilon: float | None = None,
        noise_multiplier: float | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        batch_size: int,
        clip: float | Literal["auto"] = 1.0,
        stats: bool = False,
        loss_bound: float = 10.0,
        progress: bool = False,
        units: Any = None,
        augment: Augment | None = None,
        pad: Pad = None,
        pretrained: bool = False,
        vouch: Vouch = (),
        ledger: PathLike | Ledger | None = None,
        checkpoint: PathLike | None = None,
        memory_limit: float = MEMORY_LIMIT,
        precision: Precision = "auto",
        distributed: bool = False,
        seed: int | None = None,
        insecure_noise: bool = False,
    ) -> None:
        if (epsilon is None) == (noise_multiplier is None):
            raise InputError("Give either epsilon or noise_multiplier, and not both.")
        require_budget(1 if epsilon is None else epsilon, delta)
        require_flag("stats", stats)
        require_flag("progress", progress)
        if isinstance(clip, str) and clip != "auto":
            raise InputError(f"clip is {clip!r}. Give a number, or 'auto'.")
        self._watched = _Watched(bool(stats), steers := isinstance(clip, str))
        clip, loss_bound = (
            1.0 if isinstance(clip, str) else clip,
            require_number("loss_bound", loss_bound, 1e-12, 1e12),
        )
        require_steps(epochs, batch_size, clip, memory_limit)
        require_precision(precision)
        require_seeding(seed, insecure_noise)
        self._data = data = OwnData.of(Rows(inputs, targets), units)
        require_small_delta(delta, data.units)
        rate, count = sampling_of(data.units, batch_size, epochs, steps)
        self._processes = processes = ProcessGroup.joined() if distributed else ONE_PROCESS
        file = processes.shared(None if checkpoint is None else Path(checkpoint).resolve())
        self._stepper = Stepper(
            model,
            loss_fn,
            data,
            augment,
            vouch,
            file,
            pad=pad,
            memory_limit=memory_limit,
            precision=precision,
        )
        if epsilon is None:
            noise = require_number("noise_multiplier", noise_multiplier, LEAST_NOISE, MOST_NOISE)
            mechanism = GaussianSteps(noise_multiplier=noise, sample_rate=rate, steps=count)
            # The slack lets another machine, or a later accountant, confirm the stated epsilon.
            epsilon = max(1.0002 * self._guarantee(mechanism).epsilon(delta), 1e-6)
        else:
            mechanism = calibrated_steps(epsilon, delta, rate, count)
        stream = Stream(processes.shared(Stream.of_run(seed, is_repeatable=insecure_noise).key))
        mechanism, bound = processes.shared(mechanism), loss_bound if stats else None
        given = self._stepper.clipper, float(clip), mechanism, stream
        self._steps = (
            ObservedSteps(*given, processes, loss_bound=bound, steers=steers)
            if stats or steers
            else PrivateSteps(*given, processes=processes)
        )
        self._progress = progress and processes.leads
        self._budget, self._seeded = PrivacyBudget(float(epsilon), float(delta)), bool(insecure_noise)
        self._checkpoint, self._stream, self._is_released = checkpoint, stream.child("release"), False
        self._final: Tensors | None = None
        self._identity: dict[str, Any] = {
            "budget": [float(epsilon), float(delta)]
            if noise_multiplier is None
            else [mechanism.noise_multiplier, float(delta), "noise"],
            "units and steps": [data.units, mechanism.sample_rate, mechanism.steps],
            "seeding": self._seeded,
        }
        if processes.size > 1:
            facts = {"model": module_form(model), "data": data.order_fingerprint()}
            facts["padding"] = repr(self._stepper.clipper.padding)
            processes.require_same(self._identity | {"clip": [float(clip), steers], "stats": bound} | facts)
            self._take_leaders_weights()
        if checkpoint is not None:
            self._identity["training rows"] = data.set_fingerprint()
        is_resumed, record = self._read_checkpoint(mechanism), self._stepper.record
        self._stepper.admit(
            partial(admit_model, model, record, pretrained, is_resumed=is_resumed, processes=processes)
        )
        self._total_budget()
        book = open_ledger(ledger if processes.leads else None, is_private=not self._seeded)
        cost = Cost(self._budget, data.unit or "row", "PrivateLoop", data.grouping())
        self._payment = book, cost
        if checkpoint is None:
            pay(book, cost)
        self._charge(0)
        self._left = self.total_steps - self.steps_taken

    def __iter__(self) -> Iterator[int]:
        """Take the steps that are left, and yield the number of each, from 1."""
        with self._stepper.turns():
            self._total_budget()
            yield from (
                shown(self._turns(), self.total_steps, self._state) if self._progress else self._turns()
            )

    def __repr__(self) -> str:
        settings = f"{self._data.units:,} units, noise multiplier {self.noise_multiplier:.3g}"
        return (
            f"<PrivateLoop: {self._state()}, {settings}"
            + f", clip {self.clip:.3g}" * (not self._watched.steers)
            + ">"
        )

    def _state(self) -> str:
        """Describe how far the loop has come, by figures that may be published."""
        parts = [f"step {self.steps_taken:,} of {self.total_steps:,}"]
        try:
            epsilon, total = self.epsilon, self.total_epsilon
        except InputError:
            epsilon = total = None
        if epsilon is None or total is None:
            parts.append("no guarantee")
        else:
            parts.append(
                f"epsilon {rounded_up(epsilon, 3)} of {rounded_up(total, 3)} at delta {self.delta:g}"
            )
        if self._watched.has_stats and (stats := self.stats).steps:
            parts.append(f"loss {stats.loss:.3g}, {stats.clipped:.0%} clipped")
        return ", ".join(parts + [f"clip {self.clip:.3g}"] * self._watched.steers)

    def _turns(self) -> Iterator[int]:
        while self._charge(1):
            self._stepper.before_step(self.steps_taken + 1)
            self._steps.take()
            self._stepper.after_step()
            yield self.steps_taken
            self._stepper.require_clean_turn()
        if self._final is None and self._stepper.is_untouched():
            self._final = {
                name: tensor.detach().cpu().clone() for name, tensor in self._stepper.trained().items()
            }

    @contextmanager
    def public(self) -> Iterator[None]:
        """Allow a `backward()` that uses none of the units, such as a penalty's or a GAN's fake batch's.

            for step in loop:
                with loop.public():
                    penalty(model).backward()
                optimiser.step()

        Its gradient is added to the turn's noisy one, with no clipping and no noise. The certificate records
        your word that it owes nothing to the units.

        Raises:
            InputError: If the model is given the loop's own tensors inside the block.
        """
        is_new = PUBLIC_GRADIENTS not in self._stepper.vouched
        with self._stepper.public():
            if is_new and self._checkpoint is not None and self._processes.leads:
                with self._opened() as checkpoint:
                    checkpoint.save()
            yield

    def __reduce__(self) -> tuple[type[CopiedLoop], tuple[()]]:
        return CopiedLoop, ()

    def __len__(self) -> int:
        """Return the number of steps that were left when the loop was built: all, unless it resumes."""
        return self._left

    @property
    def total_steps(self) -> int:
        """The number of steps that the budget covers, with any that the checkpoint had counted."""
        return self._steps.mechanism.steps

    @property
    def clip(self) -> float:
        """The next step's clip."""
        return self._steps.clip

    @property
    def stats(self) -> LoopStats:
        """The noisy mean `loss`, and the part of the gradients that was `clipped`. It needs `stats=True`."""
        if not self._watched.has_stats:
            raise InputError("This loop publishes no statistics. Build it with stats=True.")
        assert isinstance(self._steps, ObservedSteps)
        return self._steps.stats

    @property
    def delta(self) -> float:
        """The delta at which the epsilons hold: the loop's own, plus that of any that it goes on from."""
        return self._total_budget().delta

    @property
    def path(self) -> str:
        """How gradients are clipped: `dense`, `one-pass`, `vmap` or, much the slowest, `loop`."""
        return self._stepper.path

    @property
    def steps_taken(self) -> int:
        """The steps charged so far, with those that the checkpoint had counted."""
        return self._steps.charged

    @property
    def noise_multiplier(self) -> float:
        """The noise's deviation in clipping norms, as calibrated to the budget."""
        return self._steps.mechanism.noise_multiplier

    @property
    def guarantee(self) -> Guarantee | None:
        """The mechanisms that have run so far, or None with `insecure_noise`.

        It holds when `epsilon` does.
        """
        self._stepper.require_guarantee()
        taken = self._steps.mechanism.model_copy(update={"steps": self.steps_taken})
        return None if self._seeded else self._guarantee(*self._earlier_steps(), *[taken] * bool(taken.steps))

    @property
    def epsilon(self) -> float | None:
        """The cost of the steps so far, or None with `insecure_noise`. It is cheap enough to log.

        Before the last step it may be about 2% too high, and is never too low. It holds only if the number of
        steps was fixed beforehand. If you stop because of the gradients, or of anything that was computed
        from them, state `total_epsilon`. Reading either is an error once the model is seen to have learnt
        in another way.
        """
        return self._epsilon_after(self.steps_taken)

    @property
    def total_epsilon(self) -> float | None:
        """The cost of all the steps, which holds wherever their gradients lead you to stop.

        None with `insecure_noise`.
        """
        return self._epsilon_after(self.total_steps)

    @cpu_by_default()
    def certify(
        self,
        held_out: Any = None,
        targets: Any = None,
        *,
        units: Any = None,
        loss: NamedLoss = None,
        confidence: float = 0.95,
        per_class: bool = True,
        vouch: Vouch = (),
        columns: Any = None,
        card: Card = None,
        **claims: Unpack[ClaimOptions],
    ) -> Result:
        """Certify the model as it now stands, by noisy counts of its mistakes on units that it never saw.

        Those units get the privacy that the training units have, which is that of all the planned steps. So
        the result may be published, and a loop gives only one. With no hold-out, the run states its privacy
        alone, and `certificate.error_bound` is None. That spends nothing, and `validate` can bound it later.

        Args:
            held_out: Rows in the form of the loop's own, or a pair of inputs and targets.
            targets: Their targets, if they are tensors.
            units: An id for each row, if the loop had ids.
            loss: As in `fit`, but of the module's outputs and any targets. By default the error of the class
                with the highest score.
            confidence: The probability with which all the certificate's bounds hold together.
            per_class: Also bound each class's error, with a fifth of the failure budget.
            vouch: `changed-weights` states that a change to the weights after the last step, such as an
                average of the steps, owes nothing more to the units.
            columns: With `by`, a table that has those columns, with one row for each row of the data.
            card: As in `fit`.
            claims: `positive`, `sensitivity`, `specificity` and `by`, as in `fit`. The classes are numbered
                from 0, and `by` must list each column's levels.

        Returns:
            A copy of the model, with its certificate.

        Raises:
            InputError: If the rows are not new, something else has moved the model, or the loop has certified
                one already.
        """
        require_flag("per_class", per_class)
        require_confidence(confidence)
        named, asked, words = BoundedLoss.of(loss), RiskRequest.of(claims), card_of(card)
        vouched = statements(vouch, [CHANGED_WEIGHTS])
        self._require_only_its_steps()
        if CHANGED_WEIGHTS not in vouched and self._has_changed_since_the_end():
            raise InputError(CHANGED_AFTER_THE_END)
        if held_out is None:
            if asked or any(given is not None for given in (targets, units, loss, columns)):
                raise InputError(
                    "Claims about errors or risk need held-out rows. Give them first, or leave those out."
                )
            if self._processes.size > 1:
                self._take_leaders_weights()
            network = self._stepper.as_trained()
            return privacy_only_result(network, self._data, confidence, card=words, **self._facts(vouched))
        data = OwnData.of(Rows.of(held_out, targets), units)
        if self._processes.size > 1:
            # The processes draw the same noise, so two different counts would reveal their exact difference.
            self._processes.require_same({"held-out data": data.order_fingerprint()})
            self._take_leaders_weights()
        if self._data.rows.has_targets and not data.rows.has_targets:
            raise InputError("The held-out rows have no targets. Give them in the form of the training rows.")
        data.require_apart_from(self._data)
        self._stepper.require_alone(data.rows)
        network = self._stepper.as_trained()
        outputs = ModuleOutputs(network, network.start)
        # The counts spend only this loop's epsilon, since an earlier one may have counted the same units.
        epsilon = self._budget.epsilon
        counted = data.held_out(outputs, named, asked, columns=columns)
        budget = claims_budget(confidence, "private-hold-out", counted.answers, per_class)
        if (task := counted.answers.task) is not None:
            require_units(task, data.units, epsilon, budget, "Lower the goal, or hold out more units.")
        route = count_held_out(
            counted.answers,
            budget,
            Stream(self._stream.key),
            training_units=self._data.units,
            epsilon=epsilon,
            per_class=per_class and named is None,
        )
        route = self._processes.shared(route)
        self._release_once()
        evidence = evidence_of(
            data=public_facts(counted.data.schema, self._data.units + data.units),
            model=module_facts(network, named, "private-loop"),
            budget=budget,
            routes=(route,),
            card=words,
            **self._facts(vouched),
        )
        return module_result(evidence, outputs, data.rows, counted, {})

    def _facts(self, vouched: Iterable[str]) -> dict[str, Any]:
        """Give the evidence about the training, which is the same with a hold-out or without."""
        training = self._guarantee(*self._earlier_steps(), self._steps.mechanism)
        return {
            "method": "private-loop",
            "seeded": self._seeded,
            "warnings": (),
            "vouched": (*self._processes.shared(self._stepper.vouched), *vouched),
            "privacy": PrivacyEvidence(**self._total_budget()._asdict(), training=training),
        }

    def _earlier_steps(self) -> list[GaussianSteps]:
        return [cost.mechanism for cost in self._stepper.record.earlier]

    def _total_budget(self) -> PrivacyBudget:
        """Add up the budgets, as a ledger does. That holds even if one loop's results chose the next."""
        budgets = [*((cost.epsilon, cost.delta) for cost in self._stepper.record.earlier), self._budget]
        total = PrivacyBudget(*(float(exact_sum(column)) for column in zip(*budgets, strict=True)))
        if total.delta > 1 / self._data.units:
            raise InputError(
                f"With the earlier loops on this model, delta adds up to {total.delta:g}, above one in "
                f"{self._data.units:,} units. Give the loops smaller deltas."
            )
        return total

    def _epsilon_after(self, steps: int) -> float | None:
        self._stepper.require_guarantee()
        if self._seeded:
            return None
        own = running_epsilon(self._steps.mechanism.as_steps(), steps, self._budget.delta)
        return float(exact_sum([*(cost.epsilon for cost in self._stepper.record.earlier), own]))

    def _read_checkpoint(self, mechanism: GaussianSteps) -> bool:
        """Take up any checkpoint's clip and earlier costs, and say whether it has counted steps."""
        with open_checkpoint(self._checkpoint if self._processes.leads else None) as checkpoint:
            if isinstance(checkpoint, CheckpointFile):
                checkpoint.require_same_run(self._identity)
            state = checkpoint.state
        cost = LoopCost(
            id=secrets.token_hex(8), **self._budget._asdict(), mechanism=mechanism, seeded=self._seeded
        )
        steps, clip, costs = self._processes.shared((state.steps, state.clip, state.costs or (cost,)))
        *earlier, self._stepper.record.cost = costs
        if steps:
            self._stepper.record.resume(earlier)
        if self._watched.steers and clip is not None:
            self._steps.clip = clip
        return bool(steps)

    def _guarantee(self, *mechanisms: ClippedSteps) -> Guarantee:
        return zero_out(self._data.unit or "row", *mechanisms)

    def _take_leaders_weights(self) -> None:
        model = self._stepper.clipper.model
        model.load_state_dict(
            self._processes.shared({name: t.cpu() for name, t in model.state_dict().items()})
        )

    def _require_only_its_steps(self) -> None:
        if self.steps_taken and not self._stepper.has_begun:  # an earlier script took them all
            self._stepper.require_clean_turn()
            self._stepper.before_step(None)
        self._stepper.require_only_steps()

    def _has_changed_since_the_end(self) -> bool:
        now, final = self._stepper.trained(), self._final or {}
        return not all(torch.equal(now[name].cpu().double(), final[name].double()) for name in final)

    def _release_once(self) -> None:
        with self._opened() as checkpoint:
            is_released = self._is_released or checkpoint.state.released
            checkpoint.state.released = self._is_released = True
            checkpoint.save()
        if self._processes.shared(is_released):
            raise InputError(
                "This loop has already published its counts, and more would spend the held-out units' "
                "privacy again. Use that result, or certify on other units with riskcert.certify."
            )

    @contextmanager
    def _opened(self) -> Iterator[Checkpoint]:
        with open_checkpoint(self._checkpoint if self._processes.leads else None) as checkpoint:
            if isinstance(checkpoint, CheckpointFile):
                checkpoint.require_same_run(self._identity)
                self._stepper.add_statements(checkpoint.state.vouched or ())
                checkpoint.state.vouched = self._stepper.vouched or None
                pay(*self._payment, checkpoint)
            yield checkpoint

    def _charge(self, steps: int) -> bool:
        """Count `steps` in any checkpoint, and say whether the budget has room for them.

        The file is read each time, so two loops on it share one budget.
        """
        charged = self.steps_taken
        if self._checkpoint is not None and self._processes.leads:
            with self._opened() as checkpoint:
                charged = max(charged, checkpoint.state.steps or 0)
                checkpoint.state.steps = min(charged + steps, self.total_steps)
                if self._watched.steers:
                    checkpoint.state.clip = self.clip
                stored = checkpoint.state.costs if charged else None
                checkpoint.state.costs = self._stepper.record.merged_with(stored or ())
                checkpoint.save()
        self._steps.charged = self._processes.shared(charged)
        return self.steps_taken + steps <= self.total_steps


def private_prior(loop: PrivateLoop) -> LoopPrior:
    """Give a loop's weights as its last step left them, priced by the meter's data-free form."""
    if loop._final is None:
        loop._stepper.require_alone()
        raise InputError("This loop has not run to its end on its own gradients alone, so it gives no prior.")
    if loop._stepper.record.earlier:
        raise InputError(
            "This loop went on from another, so it gives no prior. Plan all the steps in one loop."
        )
    loop._stepper.require_fixed_state()
    mechanism, units = loop._steps.mechanism, loop._data.units
    assert isinstance(mechanism, GaussianSteps)
    noise, rate, steps = mechanism.as_steps()
    tilt = best_tilt(data_free_meter(units, steps, noise, rate, 0.5), 0.05)
    each = min(data_free_meter(units, 1, noise, rate, tilt), data_free_meter(units, 1, noise, 1, tilt))
    metered = Metered(np.full(steps, each), loop._guarantee(mechanism), tilt)
    origin = MeteredOrigin(guarantee=metered.guarantee, tilt=tilt, meter=metered.meter, rivals=1)
    network = loop._stepper.as_trained()
    network = network.with_state(network.template.state_dict() | loop._final)
    return LoopPrior(
        network, loop._data, origin, metered.workings(), tuple(loop._stepper.vouched), loop._seeded
    )
