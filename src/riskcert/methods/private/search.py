"""A search among private candidates whose whole cost keeps to one budget.

Units are cut three ways: for training, for the trials' noisy scores, and for the winner's bounds.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Literal, get_args

from riskcert.data.units import Units
from riskcert.engine.suppress_output import silenced
from riskcert.errors import InputError, NoModelError
from riskcert.methods.base import Checkpoint, RouteInputs, Trained, Trainer
from riskcert.methods.counting import one_row_each
from riskcert.methods.measuring import answers_of
from riskcert.methods.risk.noisy import noisy_shortfall
from riskcert.methods.settings.risk import RiskTask
from riskcert.models.classifier import Classifier
from riskcert.progress import untracked
from riskcert.randomness import Stream, geometric_noise
from riskcert.theory.privacy.guarantee import BestOf, Guarantee, PureMechanism, zero_out

Payment = Literal["composition", "random-trials"]


def scoring_units(units: int) -> int:
    """Choose how many units score a search's trials."""
    return max(1, min(units // 6, 3000))


def geometric_trials(mean: int, stream: Stream) -> int:
    """Draw an exactly geometric number of trials from 1, stopping after each with probability 1 / mean."""
    trials = 1
    while stream.exactly_below(mean):
        trials += 1
    return trials


@dataclass(frozen=True, eq=False)
class Search:
    """The trainers of a private search's candidates, how it is paid for, and each noisy score's epsilon."""

    trainers: Sequence[Trainer]
    payment: Payment
    score_epsilon: float

    @classmethod
    def of(cls, trainers_at: Callable[[float], Sequence[Trainer]], epsilon: float, delta: float) -> "Search":
        """Calibrate a search to the budget, with one trial's epsilon as large as fits.

        `trainers_at` calibrates every candidate to that epsilon.
        """

        def search(trial: float, payment: Payment) -> "Search":
            trainers = trainers_at(trial)
            # Under random trials, a pure quarter has about the training's own Renyi curve.
            score = trial / 4 if payment == "random-trials" else 0.999 * epsilon / len(trainers)
            return cls(trainers, payment, score)

        def spent(planned: "Search") -> float:
            return planned.training("row").epsilon(delta)

        trial = epsilon / 2
        best = min((search(trial, payment) for payment in get_args(Payment)), key=spent)
        for attempt in range(30):
            if (ratio := epsilon / spent(best)) >= 1.0002 and (attempt > 3 or ratio < 1.03):
                return best
            best = search(trial := trial * min(max(ratio, 0.1), 10) * 0.99, best.payment)
        raise InputError("No share of this budget lets the candidates be searched. Raise epsilon.")

    def training(self, unit: str) -> Guarantee:
        each = [trainer.guarantee(unit).mechanisms for trainer in self.trainers]
        if self.payment == "composition":
            return zero_out(unit, *sum(each, ()))
        best = BestOf(mean=len(each), trials=(*each, (PureMechanism(epsilon=self.score_epsilon),)))
        return zero_out(unit, best)

    def scoring(self, unit: str) -> Guarantee | None:
        """Give the scores' guarantee, or None under random trials, whose one mechanism includes them."""
        scores = PureMechanism(epsilon=self.score_epsilon, repeats=len(self.trainers))
        return zero_out(unit, scores) if self.payment == "composition" else None

    def run(
        self, route_inputs: Sequence[RouteInputs], training: int, scoring: int, stream: Stream
    ) -> tuple[int, Trained]:
        """Run the trials, and return the winner's place and its network.

        Nothing may show how many trials ran, or how they did.
        """
        # Try every candidate on every row first. If a row ended the search only under some secret picks,
        # a second try could succeed, and its winner would reveal that row.
        for place, given in enumerate(route_inputs):
            with _ending_the_search(place):
                Trained(given.network).classifier(given).scorer.scores(given.units.inputs)
        picks: Sequence[int] = range(len(route_inputs))
        if self.payment == "random-trials":
            count, picking = geometric_trials(len(route_inputs), stream.child("count")), stream.child("picks")
            picks = [picking.exactly_below(len(route_inputs)) for _ in range(count)]
        trials = (
            self._trial(pick, route_inputs[pick], training, scoring, stream.child(f"trial {index}"))
            for index, pick in enumerate(picks)
        )
        _, winner, trained = min(trials, key=lambda trial: trial[0])
        if trained is None:
            raise InputError("No trial gave a model. Try the candidates on made-up data to find the cause.")
        return winner, trained

    def _trial(
        self, pick: int, inputs: RouteInputs, training: int, scoring: int, stream: Stream
    ) -> tuple[float, int, Trained | None]:
        fitting, rest = inputs.units.cut(training)
        secret = replace(inputs, stream=stream.child("training"), track=untracked, checkpoint=Checkpoint())
        try:
            with _ending_the_search(pick):
                trained = self.trainers[pick].train(fitting, secret)
                score = self._score(trained.classifier(inputs), rest.cut(scoring)[0], inputs.risk, stream)
        except NoModelError:
            return math.inf, pick, None
        return score + float(stream.child("ties").uniform(1)[0]), pick, trained

    def _score(self, classifier: Classifier, units: Units, task: RiskTask | None, stream: Stream) -> int:
        """Publish a trial's noisy mistakes or, with a goal, the other class's per million at that goal."""
        picking, noise = stream.child("rows"), stream.child("score")
        if task is None or task.goal is None:
            wrong, _ = answers_of(classifier, units, is_private=True).mistakes(picking)
            return int(wrong.sum()) + geometric_noise(self.score_epsilon, noise)
        answers = answers_of(classifier, units, replace(task, groupings=()), is_private=True)
        sample = answers.sample(one_row_each(units, picking))
        return round(1e6 * noisy_shortfall(sample, task.goal, self.score_epsilon, noise))


@contextmanager
def _ending_the_search(place: int) -> Iterator[None]:
    """End the whole search if a candidate fails.

    A trial that a row makes fail must not just lose: the winner would then reveal that row.
    """
    try:
        with silenced():
            yield
    except NoModelError:
        raise
    except Exception as error:  # the user's module may raise anything
        raise InputError(
            f"Candidate {place + 1} fails on this data, so the search has ended with no winner. "
            f"{type(error).__name__}: {error} This message depends on the data, and is for its owner only. "
            "Make every candidate take any row that the schema allows."
        ) from error
