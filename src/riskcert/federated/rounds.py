"""What a federation's server does, with a few sites that add their own noise or many clients that do not."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch

from riskcert.data.units import Indices, Units
from riskcert.engine.draws import normal
from riskcert.engine.network.network import Network
from riskcert.engine.noise.gaussian import ROUNDING_ROOM, on_grid
from riskcert.engine.training.optimiser import Descent
from riskcert.engine.training.posterior import natural_scale
from riskcert.engine.training.supervised import diverged
from riskcert.errors import InputError
from riskcert.federated.members import Members, Report, classifier_at, site_training_units
from riskcert.federated.settings import Federation, Terms, pooled_settings
from riskcert.methods.base import Outcome, units_before_cut
from riskcert.methods.counting import Answers, noisy_hold_out
from riskcert.methods.private.dp_sgd import AVERAGE, clip_for, optimiser_for
from riskcert.methods.private.steps import batch_in_turn, noises_of
from riskcert.progress import Track
from riskcert.randomness import Stream
from riskcert.theory.bounds.noisy_counts import hold_out_epsilons
from riskcert.theory.certificate.routes.base import PrivacyEvidence
from riskcert.theory.certificate.routes.noisy import PrivateHoldOutEvidence
from riskcert.theory.certificate.routes.sites import SiteCounts, SiteEvidence, SitesEvidence
from riskcert.theory.privacy.calibration import calibrated_steps, calibrated_turns, require_small_delta
from riskcert.theory.privacy.check_ins import local_epsilon_for
from riskcert.theory.privacy.guarantee import CheckIns, ClippedSteps, GaussianSteps, zero_out

_SAMPLE_RATE, _LOCAL_STEPS = 0.2, 3
_LEAST_CLIENTS = 10

# The next round's gradient at the given weights, or None if nobody gave one.
Gradient = Callable[[torch.Tensor], torch.Tensor | None]
_Counts = PrivateHoldOutEvidence | SitesEvidence


def terms_of(settings: Federation, network: Network, lead_needed: float) -> Terms:
    """Derive the terms on which members join, with every default filled in."""
    has_sites = settings.has_sites
    return Terms(
        algorithm=settings.algorithm,
        epsilon=float(settings.epsilon),
        delta=float(settings.delta),
        clip=clip_for(pooled_settings(settings), network),
        steps=sampled_steps(settings) if has_sites else None,
        hold_out=settings.hold_out,
        per_class=settings.per_class and has_sites,
        lead_needed=lead_needed,
        local_steps=settings.local_steps or _LOCAL_STEPS,
        local_rate=settings.local_rate or min(3 * float(natural_scale(network).median()), 0.5),
    )


def schedule_of(settings: Federation) -> tuple[float, int]:
    """Return the sample rate and the number of rounds."""
    usual = 200 if settings.has_sites else 100
    return float(settings.sample_rate or _SAMPLE_RATE), int(settings.rounds or usual)


def sampled_steps(settings: Federation) -> GaussianSteps:
    return calibrated_steps(float(settings.epsilon), float(settings.delta), *schedule_of(settings))


class Rounds(ABC):
    """A federation's training and counting. All that will run and be charged is fixed from sizes alone."""

    mechanism: ClippedSteps | CheckIns

    def __init__(self, settings: Federation, terms: Terms, network: Network, units: int) -> None:
        self.settings, self.terms, self.network, self.units = settings, terms, network, units

    def run(self, members: Members, unit: str, stream: Stream, track: Track) -> Outcome:
        network, evidence = self._train_and_count(members, stream, track)
        guarantee = zero_out(unit, self.mechanism)
        privacy = PrivacyEvidence(epsilon=self.terms.epsilon, delta=self.terms.delta, training=guarantee)
        classifier = classifier_at(self.terms, network, network.start)
        return Outcome(classifier, evidence, privacy=privacy)

    @abstractmethod
    def _train_and_count(self, members: Members, stream: Stream, track: Track) -> tuple[Network, _Counts]:
        """Train the model, then count its mistakes. It must be fixed before any held-out unit is asked."""

    def _descend(self, gradient_at: Gradient, steps: ClippedSteps, units: int, track: Track) -> Network:
        """Run the server's optimiser on each round's gradient.

        `steps` and `units` describe a run on pooled data that would be as noisy. They set only the number of
        rounds and the optimiser: the noise is already in the gradients.
        """
        network, settings = self.network, pooled_settings(self.settings)
        module = network.copy_module()
        descent = Descent(module, optimiser_for(settings, network, steps, units))
        for step in track("rounds", steps.steps):
            weights = network.flatten(dict(module.named_parameters()))
            if not weights.isfinite().all():
                raise diverged(" Or lower learning_rate.")
            if (gradient := gradient_at(weights)) is not None:
                for name, part in network.unflatten(gradient).items():
                    module.get_parameter(name).grad = part
                descent.step(average=step >= (1 - AVERAGE) * steps.steps)
        network.set_weights(module, network.flatten(descent.weights()))
        return network.with_state(module.state_dict())


def within(update: torch.Tensor | None, weights: torch.Tensor, limit: float) -> torch.Tensor | None:
    """Clip an update to a norm of at most `limit`. Return None if it is no finite vector of this model."""
    if update is None or update.shape != weights.shape:
        return None
    norm = update.double().norm().item()
    return update.double() * (limit / max(norm, limit)) if math.isfinite(norm) else None


class SiteRounds(Rounds):
    """The rounds with a few sites, each of which adds its own noise and holds out its own units."""

    mechanism: GaussianSteps

    def __init__(
        self, settings: Federation, terms: Terms, network: Network, sizes: Mapping[str, int]
    ) -> None:
        super().__init__(settings, terms, network, sum(sizes.values()))
        try:
            require_small_delta(terms.delta, self.units)
        except InputError as error:
            raise InputError(f"{error} The sites state these sizes: {dict(sizes)}.") from None
        self.sizes, self.mechanism = sizes, sampled_steps(settings)
        self.training = [site_training_units(terms, units) for units in sizes.values()]

    def _train_and_count(self, members: Members, stream: Stream, track: Track) -> tuple[Network, _Counts]:
        answered, noise = [0] * len(self.sizes), self.mechanism.noise_multiplier * math.sqrt(len(self.sizes))
        pooled = self.mechanism.model_copy(update={"noise_multiplier": noise})
        network = self._descend(
            lambda w: self._gradient(members, w, answered), pooled, sum(self.training), track
        )
        return network, self._count(members, network, answered)

    def _gradient(self, members: Members, weights: torch.Tensor, answered: list[int]) -> torch.Tensor | None:
        """Average the sites' updates by their units, each held to the norm that an honest one could have."""
        steps, total, units = self.mechanism, torch.zeros_like(weights), 0
        noise = steps.noise_multiplier * (math.sqrt(len(weights)) + 6) / steps.sample_rate
        for place, update in enumerate(members.updates(range(len(self.sizes)), weights)):
            member_units = self.training[place]
            if (usable := within(update, weights, self.terms.clip * (2 + noise / member_units))) is not None:
                total, units = total + member_units * usable, units + member_units
                answered[place] += 1
        return total / units if units else None

    def _count(self, members: Members, network: Network, answered: list[int]) -> SitesEvidence:
        reports = members.reports(range(len(self.sizes)), network.start)
        sites = (
            SiteEvidence(
                name=name,
                units=units,
                training_units=training,
                rounds=rounds,
                counts=self._as_agreed(report, units - training),
            )
            for (name, units), training, rounds, report in zip(
                self.sizes.items(), self.training, answered, reports, strict=True
            )
        )
        return SitesEvidence(name="sites", sites=tuple(sites), one_tail=True)

    def _as_agreed(self, report: Report | None, units: int) -> SiteCounts | None:
        """Drop counts of another form, or at another epsilon, which would corrupt the run's accounting."""
        if not isinstance(report, SiteCounts):
            return None
        terms, classes, by_class = self.terms, self.network.classes, report.by_class
        each = () if by_class is None else (by_class.mistakes, by_class.successes)
        stated = (report.overall.epsilon, 0.0 if by_class is None else by_class.epsilon)
        is_agreed = (
            stated == hold_out_epsilons(terms.epsilon, units, classes, per_class=terms.per_class)
            and all(len(counts) == classes for counts in each)
            and all(abs(count) < 10**12 for count in itertools.chain([report.overall.mistakes], *each))
        )
        return report if is_agreed else None


class ClientRounds(Rounds):
    """The rounds with many clients, in which the server clips, adds the noise and holds some clients out."""

    def __init__(self, settings: Federation, terms: Terms, network: Network, clients: int) -> None:
        super().__init__(settings, terms, network, clients)
        if clients < _LEAST_CLIENTS:
            raise InputError(
                f"{settings.algorithm} hides each client among the others, and {clients} are too few. Give "
                f"at least {_LEAST_CLIENTS}, and hundreds for a useful model, or use the algorithm dp-sgd."
            )
        require_small_delta(terms.delta, clients)
        held_out = terms.hold_out or min(0.3, max(0.1, 100 / clients))
        self.training = units_before_cut("hold_out", 1 - held_out, clients)
        if settings.algorithm == "check-ins":
            chance, slots = float(settings.sample_rate or 1), int(settings.rounds or self.training)
            local = local_epsilon_for(terms.epsilon, chance, slots, terms.delta)
            self.mechanism = CheckIns(local_epsilon=local, probability=chance, slots=slots)
        elif settings.algorithm == "dp-ftrl":
            rate, rounds = schedule_of(settings)
            batches = min(round(1 / rate), self.training)
            self.mechanism = calibrated_turns(terms.epsilon, terms.delta, batches, rounds, settings.noise)
        elif settings.algorithm == "dp-fedavg":
            self.mechanism = sampled_steps(settings)
        else:
            raise ValueError(f"{settings.algorithm} is no algorithm for clients.")

    def _train_and_count(self, members: Members, stream: Stream, track: Track) -> tuple[Network, _Counts]:
        training, held_out = np.split(stream.child("split").permutation(self.units), [self.training])
        if isinstance(steps := self.mechanism, CheckIns):
            noise = randomised_norm(self.network.size, steps.local_epsilon) / math.sqrt(self.network.size)
            steps = GaussianSteps(noise_multiplier=noise, steps=steps.slots, sample_rate=1 / self.training)
        network = self._descend(
            self._gradient(members, training, stream.child("rounds")), steps, self.training, track
        )
        return network, self._count(members, network, held_out, stream.child("count noise"))

    def _gradient(self, members: Members, clients: Indices, stream: Stream) -> Gradient:
        """Build the function that gives each round's noisy gradient.

        A client that fails adds nothing, and nothing shows that it did. An empty round gets its noise.
        """
        mechanism, clip = self.mechanism, self.terms.clip
        cohorts, noise = _cohorts(mechanism, len(clients), stream.child("cohorts")), stream.child("noise")

        def total(weights: torch.Tensor) -> torch.Tensor:
            updates = members.updates(clients[next(cohorts)].tolist(), weights)
            clipped = (within(update, weights, clip * (1 - ROUNDING_ROOM)) for update in updates)
            return sum((update for update in clipped if update is not None), torch.zeros_like(weights))

        if isinstance(mechanism, CheckIns):
            return lambda weights: clip * randomise(total(weights) / clip, mechanism.local_epsilon, noise)
        noises = noises_of(mechanism, self.network.size, noise)
        rate = mechanism.sample_rate if isinstance(mechanism, GaussianSteps) else 1 / mechanism.batches
        expected = rate * len(clients)
        deviation = mechanism.noise_multiplier * clip / expected
        return lambda weights: on_grid((total(weights) + clip * next(noises)) / expected, deviation)

    def _count(
        self, members: Members, network: Network, clients: Indices, stream: Stream
    ) -> PrivateHoldOutEvidence:
        """Release a noisy count of the held-out clients' mistakes. One that does not answer is a mistake."""
        wrong = np.array([report is not False for report in members.reports(clients.tolist(), network.start)])
        reported = Units.arrange(wrong, np.zeros_like(clients), np.arange(len(clients)))
        answers, epsilon = Answers(reported, network.classes, wrong), self.terms.epsilon
        return noisy_hold_out(answers, stream, self.training, epsilon, per_class=False)


def _cohorts(mechanism: ClippedSteps | CheckIns, clients: int, stream: Stream) -> Iterator[Indices]:
    if isinstance(mechanism, GaussianSteps):
        return (stream.poisson_sample(clients, mechanism.sample_rate) for _ in itertools.count())
    if not isinstance(mechanism, CheckIns):
        return (batch_in_turn(mechanism, clients, step) for step in itertools.count())
    # Clients ask in a random order, so the one who keeps a slot is a uniform pick of those who asked for it.
    asking = stream.poisson_sample(clients, mechanism.probability)
    wanted = stream.integers(mechanism.slots, len(asking))
    slots = dict(zip(wanted, asking[stream.permutation(len(asking))], strict=True))
    return (np.array([slots[slot]] if slot in slots else [], np.int64) for slot in itertools.count())


def randomised_norm(size: int, epsilon: float) -> float:
    """Return the norm of every output of `randomise`, at which its mean is the input."""
    mean_absolute_cosine = math.exp(math.lgamma(size / 2) - math.lgamma((size + 1) / 2)) / math.sqrt(math.pi)
    return 1 / (mean_absolute_cosine * math.tanh(epsilon / 2))


def randomise(vector: torch.Tensor, epsilon: float, stream: Stream) -> torch.Tensor:
    """Randomise a vector for local privacy: return a random direction, or its opposite.

    The input sways only that choice, by odds of at most exp(epsilon).
    """
    direction = normal(stream, len(vector))
    bias = min(float(vector.norm()), 1) * float((direction @ vector).sign()) * math.tanh(epsilon / 2)
    # The margin keeps either choice possible, however large epsilon is.
    sign = 1 if float(stream.uniform(1)[0]) <= (1 + bias * (1 - 1e-9)) / 2 else -1
    return sign * randomised_norm(len(vector), epsilon) * direction / float(direction.norm())
