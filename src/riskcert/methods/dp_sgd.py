"""The DP-SGD route: train privately on the first units, and publish noisy counts of mistakes."""

from dataclasses import dataclass, replace
from typing import Self

from pydantic import TypeAdapter

from riskcert.data.encoding import numeric_places
from riskcert.data.schema import Schema
from riskcert.data.units import Units, fingerprint
from riskcert.engine.classifier import Classifier
from riskcert.engine.clipping import class_clipper
from riskcert.engine.descent import diverged
from riskcert.engine.network import Network, Standardisation
from riskcert.engine.optimising import Descent
from riskcert.engine.private_inspection import train_without_batch_state
from riskcert.errors import InputError
from riskcert.methods import private_effort, releasing
from riskcert.methods.private_settings import DPSGD
from riskcert.methods.private_steps import PrivateSteps
from riskcert.methods.route import Outcome, Task, units_before_cut
from riskcert.methods.standardising import standardise, standardising_steps
from riskcert.theory.calibration import calibrated_steps, require_small_delta
from riskcert.theory.guarantee import GaussianSteps, Guarantee, PureMechanism
from riskcert.theory.private_evidence import PrivacyEvidence, PrivateHoldOutEvidence, ReleasedEvidence
from riskcert.theory.releases import private_hold_out, training_count_epsilon

_CHECKPOINTS = 50


@dataclass(frozen=True)
class Recipe:
    """All that will run and be charged, fixed from sizes alone."""

    settings: DPSGD
    training_units: int
    numeric: tuple[int, ...]
    standardising: GaussianSteps | None
    descent: GaussianSteps
    count_epsilon: float

    @classmethod
    def of(cls, settings: DPSGD, schema: Schema, units: int, network: Network) -> Self:
        epsilon, delta, numeric = float(settings.epsilon), float(settings.delta), numeric_places(schema)
        require_small_delta(delta, units)
        held_out = private_hold_out(units) if settings.hold_out is None else settings.hold_out
        training = units_before_cut("hold_out", 1 - held_out, units) if held_out else units
        if settings.standardise and not numeric:
            raise InputError(
                "standardise needs a table with numeric columns of declared ranges. Leave it out."
            )
        standardising = None
        if numeric and settings.standardise is not False:
            standardising = standardising_steps(
                epsilon, delta, training, len(numeric), only_if_it_pays=not settings.standardise
            )
        # With no hold-out, the count is made on the training units, and so adds to what they spend.
        count_epsilon = 0.0 if held_out else training_count_epsilon(epsilon, units)
        others = [standardising, PureMechanism(epsilon=count_epsilon)]
        beside = Guarantee(relation="zero-out", unit="row", mechanisms=tuple(filter(None, others)))
        descent = calibrated_steps(
            epsilon, delta, *private_effort.schedule(settings, network, training), beside
        )
        return cls(settings, training, numeric, standardising, descent, count_epsilon)

    def guarantee(self, unit: str) -> Guarantee:
        mechanisms = tuple(filter(None, (self.standardising, self.descent)))
        return Guarantee(relation="zero-out", unit=unit, mechanisms=mechanisms)


def run_dp_sgd(recipe: Recipe, task: Task) -> Outcome:
    training, held_out = task.units.cut(recipe.training_units)
    guarantee = recipe.guarantee(task.unit)
    _require_same_mechanisms(guarantee, task)
    network = _standardised(recipe, training, task)
    network = _train(recipe, network, training, task)
    if not network.start.isfinite().all():
        raise diverged(" Or lower learning_rate.")
    classifier = task.deciding(Classifier(network, network.start))
    released = _release_once(recipe, classifier, held_out if len(held_out) else training, task)
    privacy = PrivacyEvidence(
        epsilon=recipe.settings.epsilon, delta=recipe.settings.delta, training=guarantee
    )
    return Outcome(classifier, released, privacy=privacy)


def _require_same_mechanisms(guarantee: Guarantee, task: Task) -> None:
    stored = Guarantee.model_validate(task.checkpoint.values.get("guarantee", guarantee))
    if not guarantee.resembles(stored):
        raise InputError("The checkpoint's steps had other noise. Resume it with the release that wrote it.")
    task.checkpoint.save({"guarantee": stored.model_dump()})


def _standardised(recipe: Recipe, training: Units, task: Task) -> Network:
    if recipe.standardising is None:
        return task.network
    if "standardisation" not in task.checkpoint.values:
        found = standardise(
            training, recipe.numeric, recipe.standardising, task.stream.child("standardising")
        )
        task.checkpoint.save({"standardisation": task.team.shared(found)})
    stored = map(tuple, task.checkpoint.values["standardisation"])
    return replace(task.network, standardisation=Standardisation(*stored))


def _train(recipe: Recipe, network: Network, units: Units, task: Task) -> Network:
    settings, mechanism, checkpoint = recipe.settings, recipe.descent, task.checkpoint
    module = train_without_batch_state(network.working_module())
    descent = Descent(module, private_effort.optimiser_for(settings, network, mechanism, len(units)))
    if "descent" in checkpoint.values:
        descent.restore(checkpoint.values["descent"], checkpoint.tensors)
    charged = checkpoint.values.get("steps", 0)
    clipper = class_clipper(
        network, module, units, memory_limit=settings.memory_limit, precision=settings.precision
    )
    steps = PrivateSteps(
        clipper,
        private_effort.clip_for(settings, network),
        mechanism,
        task.stream.child("steps"),
        charged,
        task.team,
    )

    def save(charged: int) -> None:
        if checkpoint.is_kept:
            values, tensors = descent.state()
            checkpoint.save({"steps": charged, "descent": values}, tensors)

    block = max(1, mechanism.steps // _CHECKPOINTS)
    try:
        for step in task.track("training", mechanism.steps - charged):
            # Steps are charged before they are taken, so a kill forfeits them and never repeats them.
            if step % block == 0:
                save(min(steps.charged + block, mechanism.steps))
            steps.take()
            descent.step(average=steps.charged > (1 - settings.average) * mechanism.steps)
    finally:
        save(steps.charged)
    network.set_weights(module, network.flatten(task.team.shared_tensors(descent.weights())))
    return network.with_state(module.state_dict())


def _release_once(recipe: Recipe, classifier: Classifier, units: Units, task: Task) -> ReleasedEvidence:
    """Fresh noise on the same count would be a second release. A kept one is only for the same predictor."""
    checkpoint = task.checkpoint
    predicted = (
        fingerprint(classifier.decide(classifier.scores(units.inputs))) if checkpoint.is_kept else None
    )
    if "release" not in checkpoint.values:
        evidence = _release(recipe, classifier, units, task)
        checkpoint.save({"release": evidence.model_dump(), "predictions": predicted})
    if checkpoint.is_kept and checkpoint.values["predictions"] != predicted:
        raise InputError(
            "With the checkpoint's weights, this model predicts otherwise than the one that was certified. "
            "Use that model's code, or name another checkpoint. A new run on the same people spends a new "
            "budget."
        )
    release = task.team.shared(checkpoint.values["release"])
    released: ReleasedEvidence = TypeAdapter(ReleasedEvidence).validate_python(release)
    return released


def _release(recipe: Recipe, classifier: Classifier, units: Units, task: Task) -> ReleasedEvidence:
    wrong, labels = releasing.sampled_mistakes(classifier, units, task.stream.child("counted rows"))
    stream, settings = task.stream.child("count noise"), recipe.settings
    if recipe.count_epsilon:
        guarantee = recipe.guarantee(task.unit)
        return releasing.release_training_error(
            task.name, wrong, recipe.count_epsilon, guarantee, task.budget, stream
        )
    overall, by_class = releasing.release_hold_out(
        wrong, labels, classifier.network.classes, settings.epsilon, stream, per_class=settings.per_class
    )
    return PrivateHoldOutEvidence(
        name=task.name, training_units=recipe.training_units, overall=overall, by_class=by_class
    )
