"""Metered descent for people with their own training loop: a certificate with no hold-out."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import torch
from torch import nn

from riskcert.engine.clipping.objective import Loss
from riskcert.engine.clipping.rows import Augment, Rows
from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss
from riskcert.engine.network.network import Network
from riskcert.engine.outputs import ModuleOutputs, as_network
from riskcert.engine.randomness import Stream
from riskcert.errors import InputError, require_flag, require_number, warn_of
from riskcert.methods.pac_bayes.metered_descent import Steering, planned_steps
from riskcert.methods.pac_bayes.transcript import Metered, MeteredSteps
from riskcert.methods.settings.priors import default_meter
from riskcert.methods.settings.private import MEMORY_LIMIT, require_steps
from riskcert.theory.certificate.budget import Shares, split_budget
from riskcert.theory.certificate.origins import MeteredOrigin
from riskcert.theory.certificate.routes.posterior import TranscriptEvidence
from riskcert.workflows.loops.history import CopiedLoop
from riskcert.workflows.loops.own_data import LoopPrior, OwnData, module_facts, module_result
from riskcert.workflows.loops.stepping import Stepper, sampling_of
from riskcert.workflows.runs.facts import evidence_of
from riskcert.workflows.runs.result import Result

# The tilt is fixed before the confidence is known. Any fixed tilt is sound.
_USUAL_FAILURE = 0.05
_CHANGED = (
    "The weights were changed after the loop's last step. An average of its own steps is fine. If they "
    "came from anywhere else, or were picked by a loss or an accuracy, this certificate is void."
)


class MeteredLoop:
    """A loop of noisy gradients whose model is then certified on the same units that trained it.

        loop = MeteredLoop(model, loss_fn, x, y, meter=50, steps=300, batch_size=256)
        for step in loop:
            optimiser.step()
        result = loop.certify()

    Each turn sets the model's `.grad`s. The bound pays for what the units' gradients weighed beside the
    noise, which is the meter. It holds only if nothing else from these units moves the model or stops the
    loop: no loss, no accuracy, and no choice among checkpoints. The model is not private.

    Args:
        model: Any module, in the mode that it is in. Only its `.grad`s are changed.
        loss_fn: As in `PrivateLoop`.
        inputs: As in `PrivateLoop`.
        targets: As in `PrivateLoop`.
        batch_size: The expected number of units in a step.
        meter: The nats that the steps aim to spend. More means less noise, and a larger margin. By default,
            chosen from the numbers of units and weights.
        epochs: Expected passes over the units.
        steps: In place of epochs, the number of steps.
        clip: The largest norm that a unit's gradient may have. The noise falls as gradients fall below it.
        units: As in `PrivateLoop`.
        augment: As in `PrivateLoop`.
        memory_limit: As in `PrivateLoop`.
        seed: Makes the run repeatable. Keeping the best of several seeds voids the certificate.

    Raises:
        InputError: If the model, the data or the settings cannot be used.
    """

    __slots__ = (
        "_clip",
        "_data",
        "_final",
        "_mechanism",
        "_metered",
        "_network",
        "_seeded",
        "_steering",
        "_stepper",
        "_steps",
        "_taken",
        "_was_changed",
    )

    def __init__(
        self,
        model: nn.Module,
        loss_fn: Loss | None,
        inputs: Any,
        targets: Any = None,
        *,
        batch_size: int,
        meter: float | None = None,
        epochs: float | None = None,
        steps: int | None = None,
        clip: float = 1.0,
        units: Any = None,
        augment: Augment | None = None,
        memory_limit: float = MEMORY_LIMIT,
        seed: int | None = None,
    ) -> None:
        require_steps(epochs, batch_size, clip, memory_limit)
        self._data = data = OwnData.of(Rows(inputs, targets), units)
        rate, count = sampling_of(data.units, batch_size, epochs, steps)
        # Copied now, so that nothing that the module stores in an attribute later is certified.
        self._network = as_network(model)
        plan = default_meter(self._network.size, data.units) if meter is None else meter
        plan = require_number("meter", plan, 1e-6, 1e9)
        self._stepper = Stepper(model, loss_fn, data, augment, memory_limit=memory_limit)
        self._stepper.require_alone()
        noise, self._mechanism = planned_steps(data.units, count, rate, plan)
        self._steering, self._clip, self._seeded = Steering(noise, count), float(clip), seed is not None
        self._steps = MeteredSteps(
            data.units, plan, _USUAL_FAILURE, Stream.from_seed(seed), data.unit or "row"
        )
        self._taken, self._was_changed = 0, False
        self._final: Network | None = None
        self._metered: Metered | None = None

    def __iter__(self) -> Iterator[int]:
        """Take the steps that are left, and yield the number of each, from 1."""
        while self._taken < len(self):
            if self._metered is not None:
                raise InputError(
                    "This loop has been certified, so a further step could follow its bound. Start a new one."
                )
            self._taken += 1
            self._step()
            yield self._taken
        if self._final is None:
            with suppress(InputError):  # certify will say why
                self._final = self._as_it_stands()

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

    def certify(self, *, confidence: float = 0.95, loss: NamedLoss = None, per_class: bool = True) -> Result:
        """End the loop, and certify the model as it now stands, on all the units.

        Args:
            confidence: The probability with which all the certificate's bounds hold together.
            loss: As in `PrivateLoop.certify`.
            per_class: Also bound each class's error, with a fifth of the failure budget.

        Returns:
            A copy of the model, with its certificate.

        Raises:
            InputError: If something else has moved the model, or it has changed since it was certified.
        """
        require_flag("per_class", per_class)
        named, data, network = BoundedLoss.of(loss), self._data, self._as_it_stands()
        budget = split_budget(confidence, {"private": Shares(per_class and named is None)})
        is_changed = self._final is not None and not torch.equal(network.start, self._final.start)
        if self._metered is not None and is_changed:
            raise InputError(
                "The weights have changed since this loop was certified, so they may have followed its "
                "bound. To certify weights that were trained further, use certify_posterior with "
                "prior=loop."
            )
        (outputs := ModuleOutputs(network, network.start)).require_fixed(
            data.rows, gives_classes=named is None
        )
        measured = data.measure(outputs, data.arranged(), named)
        self._final, self._was_changed = network, self._was_changed or is_changed
        prior = metered_prior(self)
        evidence = evidence_of(
            method="metered-loop",
            seeded=self._seeded,
            warnings=warn_of((*prior.warnings, *data.warnings())),
            data=data.exact_facts(measured),
            model=module_facts(network, named, "metered-loop"),
            budget=budget,
            routes=(
                TranscriptEvidence(
                    name="private", origin=prior.origin, scales=1, checkpoints=1, errors=measured.errors
                ),
            ),
            privacy=None,
        )
        return module_result(evidence, outputs, data.rows, prior.workings | data.workings())

    def _step(self) -> None:
        self._stepper.before_step(self._taken)
        clipper = self._stepper.clipper
        noise = max(self._steering.noise_multiplier, self._mechanism.noise_multiplier)
        found = self._steps.noisy_sum(clipper, self._clip, self._mechanism, noise, statistics=True)
        self._steering.update(found, noise)
        trained = [weights for weights in clipper.model.parameters() if weights.requires_grad]
        clipper.model.zero_grad()
        for weights, gradient in zip(
            trained, found.mean(self._clip).split([w.numel() for w in trained]), strict=True
        ):
            weights.grad = gradient.to(weights).view(weights.shape)
        self._stepper.after_step()

    def _as_it_stands(self) -> Network:
        self._stepper.require_only_steps()
        return self._stepper.as_trained(self._network.template)


def metered_prior(loop: MeteredLoop) -> LoopPrior:
    """End a loop, and give its weights as they were certified, or else as its last step left them."""
    if loop._final is None:
        loop._stepper.require_only_steps()
        raise InputError(
            "This loop has not ended. Run it to its end, or call its certify, before you train further."
        )
    loop._metered = metered = loop._metered or loop._steps.close()
    is_early = loop.steps_taken < len(loop)
    # The network and a posterior may both be certified. An early stop may have been any of the steps.
    rivals = 2 * (len(loop) if is_early else 1)
    origin = MeteredOrigin(guarantee=metered.guarantee, tilt=metered.tilt, meter=metered.meter, rivals=rivals)
    warning = (
        f"The loop stopped after {loop.steps_taken:,} of its {len(loop):,} steps. If a loss, an accuracy or "
        "anything else from these units chose that, this certificate is void."
    )
    return LoopPrior(
        loop._final,
        loop._data,
        origin,
        metered.workings(),
        (warning,) * is_early + (_CHANGED,) * loop._was_changed,
        loop._seeded,
    )
