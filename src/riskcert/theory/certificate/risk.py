"""What is asked and what is counted, for claims about risk.

There are two classes, one of them positive, and each counted unit gives one row, chosen at random.
"""

import bisect
import itertools
import re
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from riskcert.theory.bounds.risk import complement_below
from riskcert.theory.certificate.slices import Slice, SliceBound, noisy_test
from riskcert.theory.record import PositiveCount, Record

Rate = Literal["sensitivity", "specificity"]
RATES: tuple[Rate, ...] = ("sensitivity", "specificity")

# The ranges of predicted risk whose observed risk is bounded.
RISK_GROUPS = (0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9, 1.0)
# The thresholds that a private run or a PAC-Bayes route chooses among, with the ends of the scale.
EDGES = (
    *(0.0, 0.0025, 0.005, 0.01, 0.015, 0.02, 0.025, 0.03, 0.04, 0.05, 0.06, 0.08),
    *(step / 40 for step in range(4, 20)),
    *(step / 20 for step in range(10, 20)),
    *(0.98, 1.0),
)
# A threshold that no probability reaches.
NOBODY = 2.0

_PRESENT = {"yes", "y", "true", "positive", "pos", "ill", "sick", "malignant", "abnormal", "dead", "died"}
_ABSENT = {"no", "n", "not", "non", "false", "negative", "neg", "well", "healthy", "benign", "normal"}
_ABSENT |= {"alive", "survived", "control"}


def condition_of(labels: Sequence[str]) -> str | None:
    """Pick the one of two labels that plainly names a condition, by its words or else by 0 and 1.

    >>> condition_of(["0_no", "1_yes"]), condition_of(["0 dead", "1 alive"]), condition_of(["a", "b"])
    ('1_yes', '0 dead', None)
    """
    words = [set(re.findall(r"[^\W\d_]+", label.casefold())) for label in labels]
    leanings = [-1 if label & _ABSENT else int(bool(label & _PRESENT)) for label in words]
    if not any(leanings):
        codes = [re.fullmatch(r"([01])(\.0+)?([\W_]+[^\W\d_].*)?", label) for label in labels]
        leanings = [2 * int(code[1]) - 1 if code else 0 for code in codes]
    # A negation alone decides only if it negates the other label, as "no stroke" does "stroke".
    is_plain = sorted(leanings) == [-1, 1] or (
        sorted(leanings) == [-1, 0] and words[leanings.index(0)] < words[leanings.index(-1)]
    )
    return labels[leanings.index(max(leanings))] if is_plain else None


class Goal(Record):
    """The least sensitivity or specificity that the threshold was chosen to have."""

    rate: Rate
    at_least: float = Field(gt=0, lt=1)

    @property
    def most_wrong(self) -> float:
        return complement_below(self.at_least)

    @property
    def sure_threshold(self) -> float:
        """The threshold that meets the goal whatever the data, by giving everyone the same answer."""
        return {"sensitivity": 0.0, "specificity": NOBODY}[self.rate]


class Answers(Record):
    """The cases, whose event is to be missed, and the other units, whose event is a false alarm."""

    positives: Slice
    negatives: Slice

    def of(self, rate: Rate) -> Slice:
        return {"sensitivity": self.positives, "specificity": self.negatives}[rate]

    @property
    def prevalence(self) -> Slice:
        cases, others = (part.events + part.others for part in (self.positives, self.negatives))
        if self.positives.fewest is None:
            return Slice(events=cases, others=others, cells=(2, 2))
        fewest, most = (
            (sum(a), sum(b)) for a, b in zip(self.positives.span, self.negatives.span, strict=True)
        )
        return Slice(events=cases, others=others, fewest=fewest, most=most)

    @property
    def mistakes(self) -> Slice:
        cases, others = self.positives, self.negatives
        return Slice(events=cases.events + others.events, others=cases.others + others.others, cells=(2, 2))

    @property
    def cells(self) -> NDArray[np.int64]:
        """The cases that were missed and found, and the other units that were flagged and cleared."""
        cases, others = self.positives, self.negatives
        return np.array([cases.events, cases.others, others.events, others.others])

    @property
    def is_one_release(self) -> bool:
        """Whether each count was published as it is, and is not a sum of published counts."""
        return self.positives.cells == self.negatives.cells == (1, 1)

    def with_noise(self, draw: Callable[[], int]) -> "Answers":
        cases, others = (
            Slice(events=part.events + draw(), others=part.others + draw())
            for part in (self.positives, self.negatives)
        )
        return Answers(positives=cases, negatives=others)


class GroupAnswers(Record):
    column: str
    level: str
    answers: Answers
    aliases: tuple[str, ...] = Field(default=(), description="The level's other spellings.")
    rivals: PositiveCount | None = Field(
        default=None, description="How many possible groups share its budget, if not just those listed."
    )


class ScoreTable(Record):
    """Each class's units by predicted risk.

    Cell i + 1 is from `edges[i]` up to the next, and the last of those includes 1.
    The two outer cells hold the cases and the other units that the model could not score.
    """

    edges: tuple[float, ...]
    positives: tuple[int, ...]
    negatives: tuple[int, ...]
    fewest: "ScoreTable | None" = None  # as in `Slice`
    most: "ScoreTable | None" = None

    @model_validator(mode="after")
    def _require_sensible(self) -> Self:
        is_rising = all(low < high for low, high in itertools.pairwise(self.edges))
        if not (is_rising and set(RISK_GROUPS) <= set(self.edges)):
            raise ValueError("the edges must rise, and include those of the risk groups")
        if not len(self.positives) == len(self.negatives) == len(self.edges) + 1:
            raise ValueError("there must be a count for each cell")
        return self

    def between(self, low: float, high: float) -> Slice:
        """Give the slice between two edges, whose event is to be a case."""
        start, stop = self.edges.index(low) + 1, self.edges.index(high) + 1
        cases, others = sum(self.positives[start:stop]), sum(self.negatives[start:stop])
        fewest, most = (
            table.between(low, high).span[0] if table else None for table in (self.fewest, self.most)
        )
        return Slice(events=cases, others=others, cells=(stop - start,) * 2, fewest=fewest, most=most)

    def answers_at(self, edge: float) -> Answers:
        """Add the cells up into the answers at a threshold that is one of the edges below 1."""
        below, cases, others = self.edges.index(edge) + 1, self.positives, self.negatives
        cells = below, len(cases) - below
        return Answers(
            positives=Slice(events=sum(cases[:below]), others=sum(cases[below:]), cells=cells),
            negatives=Slice(events=sum(others[below:]), others=sum(others[:below]), cells=cells[::-1]),
        )

    def threshold_for(self, goal: Goal, bound: SliceBound, failure: float) -> float:
        """Test the edges from the safest on, and give the last before one fails to certify the goal."""
        threshold = goal.sure_threshold
        for edge in self.edges[1:-1][:: 1 if goal.rate == "sensitivity" else -1]:
            if bound(self.answers_at(edge).of(goal.rate), failure) > goal.most_wrong:
                break
            threshold = edge
        return threshold


@lru_cache(maxsize=16)
def noisy_cases_needed(goal: Goal, epsilon: float, failure: float) -> int:
    """Count the cases at which a table with noise at `epsilon` can be expected to pass its safest edge."""
    bound = noisy_test(epsilon, goal.most_wrong)

    def is_enough(cases: int) -> bool:
        return bound(Slice(events=0, others=cases, cells=(2, len(EDGES) - 1)), failure) <= goal.most_wrong

    return bisect.bisect_left(range(10**15), True, key=is_enough)
