"""Metered descent for people with their own training loop: a certificate with no hold-out."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import Any, Unpack

import torch
from torch import nn

from riskcert.data.hashing import fingerprint
from riskcert.data.readers.card_file import Card
from riskcert.data.vouching import Vouch, statements
from riskcert.devices import cpu_by_default
from riskcert.engine.clipping.objective import Loss
from riskcert.engine.clipping.padding import Pad
from riskcert.engine.clipping.rows import Augment, Rows
from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss
from riskcert.engine.network.dense import dense_layers
from riskcert.engine.network.network import Network
from riskcert.engine.outputs import ModuleOutputs, as_network
from riskcert.engine.products import no_autocast
from riskcert.errors import InputError, refuse, require_flag, require_number, require_optional_count
from riskcert.methods.counting import with_claims
from riskcert.methods.pac_bayes.defaults import planned_meter
from riskcert.methods.pac_bayes.metered_descent import (
    Steering,
    condition,
    planned_steps,
    schedule,
    step_length,
)
from riskcert.methods.pac_bayes.transcript import Metered, MeteredSteps
from riskcert.methods.settings.priors import PrivatePrior
from riskcert.methods.settings.private import MEMORY_LIMIT, require_steps
from riskcert.methods.settings.risk import ClaimOptions, RiskRequest
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import FailureBudget, require_confidence
from riskcert.theory.certificate.evidence import SearchEvidence
from riskcert.theory.certificate.origins import MeteredOrigin
from riskcert.theory.certificate.routes.posterior import TranscriptEvidence
from riskcert.workflows.held_out import claims_budget
from riskcert.workflows.loops.candidates import LoopCandidate
from riskcert.workflows.loops.descent import MeteredDescent, Whitening, sized_network
from riskcert.workflows.loops.display import shown
from riskcert.workflows.loops.history import CopiedLoop
from riskcert.workflows.loops.own_data import LoopPrior, OwnData, module_facts, module_result
from riskcert.workflows.loops.start import admit_model, require_inaccurate
from riskcert.workflows.loops.stepping import CHANGED_AFTER_THE_END, CHANGED_WEIGHTS, Stepper, sampling_of
from riskcert.workflows.runs.facts import card_of, evidence_of
from riskcert.workflows.runs.result import Result

# The tilt is fixed before the confidence is known. Any fixed tilt is sound.
_USUAL_FAILURE = 0.05
_EARLY_STOP = "early-stop"


class MeteredLoop:
    """A loop of noisy gradients whose model is then certified on the same units that trained it.

        loop = MeteredLoop(model, loss_fn, x, y)
        optimiser = loop.optimiser()  # or any of your own
        for step in loop:
            optimiser.step()
        result = loop.certify()

    Each turn sets the model's `.grad`s. The bound pays for what the units' gradients weighed beside the
    noise, which is the meter. It holds only if nothing else from these units moves the model or stops the
    loop: no loss, no accuracy, and no choice among checkpoints. The model is not private.

    Args:
        model: Any module, in the mode that it is in. Only its `.grad`s change, unless you use `optimiser`.
        loss_fn: As in `PrivateLoop`.
        inputs: As in `PrivateLoop`.
        targets: As in `PrivateLoop`.
        batch_size: The expected number of units in a step. By default, chosen from sizes.
        meter: The nats that the steps aim to spend. More means less noise, and a larger margin. By default,
            chosen from the numbers of units and weights.
        epochs: Expected passes over the units.
        steps: In place of epochs, the number of steps. With no `batch_size`, both may be left out.
        clip: The largest norm that a unit's gradient may have. The noise falls as gradients fall below it.
            By default it is 1 or, with the loop's own `optimiser`, follows the noisy gradients.
        candidates: How many loops you will run on these rows, to keep the best. Each one's certificate pays
            for that choice, and a further loop is refused. Fix all their settings before you judge any. By
            default, a certificate pays for the loops that this process has run on the rows so far.
        units: As in `PrivateLoop`.
        augment: As in `PrivateLoop`.
        pad: As in `PrivateLoop`.
        pretrained: As in `fit`.
        vouch: As in `PrivateLoop`.
        memory_limit: As in `PrivateLoop`.
        progress: Show the steps on standard error.
        seed: Makes the run repeatable. Each seed that you try is one of the `candidates`.

    Raises:
        InputError: If the model, the data or the settings cannot be used.
    """

    __slots__ = (
        "_candidate",
        "_clip",
        "_counting_key",
        "_data",
        "_descent",
        "_final",
        "_has_plain_rows",
        "_has_set_clip",
        "_length",
        "_mechanism",
        "_metered",
        "_progress",
        "_seeded",
        "_steering",
        "_stepper",
        "_steps",
        "_taken",
        "_whitening",
        "_whitens",
    )

    def __init__(
        self,
        model: nn.Module,
        loss_fn: Loss | None,
        inputs: Any,
        targets: Any = None,
        *,
        batch_size: int | None = None,
        meter: float | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        clip: float | None = None,
        candidates: int | None = None,
        units: Any = None,
        augment: Augment | None = None,
        pad: Pad = None,
        pretrained: bool = False,
        vouch: Vouch = (),
        memory_limit: float = MEMORY_LIMIT,
        progress: bool = False,
        seed: int | None = None,
    ) -> None:
        require_flag("progress", progress)
        require_steps(epochs, batch_size, 1.0 if clip is None else clip, memory_limit)
        self._data = data = OwnData.of(Rows(inputs, targets), units)
        require_optional_count("candidates", candidates)
        network = sized_network(model, data.rows.examples)  # this refuses a module that could not be saved
        count, rate = schedule(PrivatePrior(), network, data.units)
        if (batch_size, epochs, steps) != (None, None, None):
            rate, count = sampling_of(
                data.units, batch_size or max(round(rate * data.units), 1), epochs, steps
            )
        plan = planned_meter(network, data.units) if meter is None else meter
        plan = require_number("meter", plan, 1e-6, 1e9)
        self._stepper = Stepper(model, loss_fn, data, augment, vouch, pad=pad, memory_limit=memory_limit)
        data.require_no_copies(self._stepper.vouched)
        record = self._stepper.record

        @cpu_by_default()
        def judge() -> tuple[str, ...]:
            if not (vouched := admit_model(model, record, pretrained)):
                require_inaccurate(as_network(model), data)
            return vouched

        self._stepper.admit(judge)
        noise, self._mechanism = planned_steps(data.units, count, rate, plan)
        self._steering, self._clip, self._seeded = Steering(noise, count), float(clip or 1), seed is not None
        stream = Stream.from_seed(seed)
        self._counting_key = stream.child("counting").key
        self._candidate = LoopCandidate(record, candidates and int(candidates))
        failure = _USUAL_FAILURE / (candidates or 1)
        self._steps = MeteredSteps(data.units, plan, failure, stream, data.unit or "row")
        self._has_set_clip, self._has_plain_rows = clip is not None, augment is None and not data.rows.is_lazy
        self._whitens, self._length = False, 0.0
        self._descent: MeteredDescent | None = None
        self._whitening: Whitening | None = None
        self._taken, self._progress = 0, progress
        self._final: Network | None = None
        self._metered: Metered | None = None

    def __iter__(self) -> Iterator[int]:
        """Take the steps that are left, and yield the number of each, from 1."""
        with self._stepper.turns():
            yield from shown(self._turns(), len(self), self._state) if self._progress else self._turns()

    def __repr__(self) -> str:
        return f"<MeteredLoop: {self._state()}, {self._data.units:,} units, clip {self._clip:.3g}>"

    def _state(self) -> str:
        # The meter is left out, since no step may follow its reading.
        return f"step {self._taken:,} of {len(self):,}"

    def _turns(self) -> Iterator[int]:
        while self._taken < len(self):
            if self._metered is not None:
                raise InputError(
                    "This loop has been certified, so a further step could follow its bound. Start a new one."
                )
            if not self._taken:
                self._candidate.begin()
            self._taken += 1
            self._step()
            yield self._taken
            self._stepper.require_clean_turn()
        if self._final is None:
            with suppress(InputError):  # certify will say why
                self._final = self._as_it_stands()

    def optimiser(
        self, *, pace: float = 1.0, average: bool = True, whiten: bool = True
    ) -> torch.optim.Optimizer:
        """Build an optimiser that needs no tuning, since it trains as `PrivatePrior` does.

        Like that, it expects inputs of about -1 to 1.

        Args:
            pace: A factor on the learning rate, which follows each step's noise. It is the `lr` that a
                scheduler sees.
            average: Have the last step leave the mean of the later steps' weights.
            whiten: Spend a part of the meter on centring and whitening the inputs, where sizes show that it
                pays. That needs an `nn.Linear`, or a wholly trained `nn.Sequential` of them and activations,
                on one float32 tensor of flat rows, with no `augment`. The model still reads plain rows.
                Unless it is `pretrained`, the first turn rescales its first layer to suit.

        Returns:
            An optimiser whose `step` is to be called once in each turn.

        Raises:
            InputError: If the loop has begun, or has its optimiser already.
        """
        require_flag("average", average)
        require_flag("whiten", whiten)
        if self._taken or self._descent is not None:
            raise InputError(
                "A loop has one optimiser of its own. Call loop.optimiser() once, before the first turn."
            )
        pace, model = require_number("pace", pace, 0, 1e6, strict=True), self._stepper.clipper.model
        self._descent, self._whitens = (
            MeteredDescent(model, pace, self._mechanism.steps, averages=average),
            whiten,
        )
        return self._descent

    def public(self) -> AbstractContextManager[None]:
        """Allow a `backward()` that uses none of the units, as in `PrivateLoop`."""
        return self._stepper.public()

    def __reduce__(self) -> tuple[type[CopiedLoop], tuple[()]]:
        return CopiedLoop, ()

    def __len__(self) -> int:
        """Return the number of steps that were planned."""
        return self._mechanism.steps

    @property
    def steps_taken(self) -> int:
        """The steps that have been taken so far."""
        return self._taken

    @property
    def path(self) -> str:
        """As in `PrivateLoop`."""
        return self._stepper.path

    @cpu_by_default()
    def certify(
        self,
        *,
        confidence: float = 0.95,
        loss: NamedLoss = None,
        per_class: bool = True,
        vouch: Vouch = (),
        columns: Any = None,
        card: Card = None,
        **claims: Unpack[ClaimOptions],
    ) -> Result:
        """End the loop, and certify the model as it now stands, on all the units.

        Args:
            confidence: The probability with which all the certificate's bounds hold together.
            loss: As in `PrivateLoop.certify`.
            per_class: Also bound each class's error, with a fifth of the failure budget.
            vouch: `early-stop` states that no loss, accuracy or other figure from these units ended the loop
                before its last step. `changed-weights` is as in `PrivateLoop.certify`.
            columns: As in `PrivateLoop.certify`.
            card: As in `fit`.
            claims: As in `PrivateLoop.certify`.

        Returns:
            A copy of the model, with its certificate.

        Raises:
            InputError: If something else has moved the model, or it has changed since it was certified.
        """
        require_flag("per_class", per_class)
        named, data, network = BoundedLoss.of(loss), self._data, self._as_it_stands()
        asked, words, confidence = RiskRequest.of(claims), card_of(card), require_confidence(confidence)
        is_changed = self._final is not None and not torch.equal(network.start, self._final.start)
        if self._metered is not None and is_changed:
            raise InputError(
                "The weights have changed since this loop was certified, so they may have followed its "
                "bound. To certify weights that were trained further, use certify_posterior with "
                "prior=loop."
            )
        vouched = statements(vouch, [_EARLY_STOP, CHANGED_WEIGHTS])
        findings = {CHANGED_WEIGHTS: CHANGED_AFTER_THE_END} if is_changed else {}
        if self._taken < len(self):
            findings[_EARLY_STOP] = (
                f"The loop stopped after {self._taken:,} of its {len(self):,} steps. If a loss, an accuracy "
                "or anything else from these units chose that, no certificate holds: run it to its end. If "
                f'only its noisy gradients, other data or an interruption did, give vouch="{_EARLY_STOP}".'
            )
        refuse(text for name, text in findings.items() if name not in (*vouched, *self._stepper.vouched))
        outputs = ModuleOutputs(network, network.start)
        counted = data.held_out(outputs, named, asked, columns=columns)
        budget = claims_budget(confidence, "private", counted.answers, per_class)
        self._final = network
        self._stepper.add_statements(vouched)
        prior, stream = metered_prior(self), Stream(self._counting_key)
        budget, search = charged_for_candidates(self, budget)
        route = TranscriptEvidence(
            name="private", origin=prior.origin, scales=1, checkpoints=1, errors=counted.answers.tally()
        )
        evidence = evidence_of(
            method="metered-loop",
            seeded=self._seeded,
            warnings=(),
            vouched=prior.vouched,
            data=counted.facts(exact=True),
            model=module_facts(network, named, "metered-loop"),
            budget=budget,
            search=search,
            routes=(with_claims(route, counted.answers, budget, stream) if asked else route,),
            card=words,
            privacy=None,
        )
        workings = prior.workings | data.workings(counted.data, stream)
        return module_result(evidence, outputs, data.rows, counted, workings)

    def _step(self) -> None:
        self._stepper.before_step(self._taken)
        clipper, descent = self._stepper.clipper, self._descent
        if descent is not None and self._taken == 1:
            self._begin_descent()
        if descent is not None and not self._has_set_clip:
            self._clip = self._steering.clip
        noise = max(self._steering.noise_multiplier, self._mechanism.noise_multiplier)
        with self._whitening.applied() if self._whitening else nullcontext():
            noisy = self._steps.noisy_sum(clipper, self._clip, self._mechanism, noise, statistics=True)
        self._steering.update(noisy, noise)
        mean = noisy.total * noisy.to_mean(self._clip)
        mean = self._whitening.plain_step(mean) if self._whitening else mean
        if descent is not None:
            descent.turn, descent.rate = self._taken, self._length / noisy.to_mean(self._clip)
        trained = clipper.trained().values()
        clipper.model.zero_grad()
        gradients = mean.split([weights.numel() for weights in trained])
        for weights, gradient in zip(trained, gradients, strict=True):
            weights.grad = gradient.to(weights).view(weights.shape)
        self._stepper.after_step()

    @cpu_by_default()
    def _begin_descent(self) -> None:
        """Take the learning rate from the starting weights, and whiten any inputs that allow it."""
        clipper, examples, least = self._stepper.clipper, self._stepper.examples, self._mechanism
        network, inputs = sized_network(clipper.model, examples), examples.tensors[0]
        self._length = step_length(network, least.steps)
        is_float32 = all(tensor.dtype == torch.float32 for tensor in (inputs, *network.trained.values()))
        if not (
            self._whitens
            and self._has_plain_rows
            and examples.has_one_input
            and is_float32
            and dense_layers(network)
        ):
            return
        self._steps = rows = self._steps.with_rows(
            replace(self._data.arranged(), inputs=inputs.cpu().numpy())
        )
        with no_autocast(torch.device("cpu")):
            conditioned = condition(rows, network, rows.plan, has_features=False)
            if conditioned.spent:
                restarts = "pretrained" not in self._stepper.vouched
                self._whitening = Whitening(conditioned, clipper, inputs, restarts=restarts)
        noise, self._mechanism = planned_steps(
            rows.size, least.steps, least.sample_rate, rows.plan - conditioned.spent
        )
        self._steering = Steering(noise, least.steps)

    @cpu_by_default()
    def _as_it_stands(self) -> Network:
        self._stepper.require_only_steps()
        return self._stepper.as_trained()


def metered_prior(loop: MeteredLoop) -> LoopPrior:
    """End a loop, and give its weights as they were certified, or else as its last step left them."""
    if loop._final is None:
        loop._stepper.require_only_steps()
        raise InputError(
            "This loop has not ended. Run it to its end, or call its certify, before you train further."
        )
    loop._metered = metered = loop._metered or loop._steps.close()
    # The price covers two certificates, the network's and a posterior's. An early stop is free, because
    # `certify` takes one only on the owner's word that the units did not choose it.
    origin = MeteredOrigin(**metered.origin_fields(), rivals=2)
    vouched = tuple(loop._stepper.vouched)
    return LoopPrior(loop._final, loop._data, origin, metered.workings(), vouched, loop._seeded)


def charged_for_candidates(
    loop: MeteredLoop, budget: FailureBudget
) -> tuple[FailureBudget, SearchEvidence | None]:
    """Share a failure budget among the loops that an ended one may have been chosen from."""
    prior = metered_prior(loop)
    return loop._candidate.charge(budget, fingerprint(prior.network.start.numpy(), prior.workings["meter"]))
