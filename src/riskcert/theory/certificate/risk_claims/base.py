"""What a claim about risk must say of itself, and what it is given at each step."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from riskcert.theory.bounds.censoring import Kept, Outcomes
from riskcert.theory.certificate.risk import EDGES, Answers, Goal, GroupAnswers, Rate, ScoreTable
from riskcert.theory.certificate.slices import Slice, SliceBound
from riskcert.theory.figures import TextTable

if TYPE_CHECKING:
    from riskcert.theory.certificate.risk_claims import RiskClaims, RiskCounts

Flags = NDArray[np.bool_]
# Draws the noise for one count of the named release.
Noise = Callable[[str], int]
# Gives a topic's share of the failure budget.
ShareOf = Callable[[str], float]


_LEVELS = (Kept.SURE, Kept.ESTIMATED, Kept.POSSIBLE)
_QUANTILES = 40


class Followed(NamedTuple):
    """The rows' outcomes in time, from the `column` of times, with each row's `Kept`."""

    column: str
    competing: tuple[str, ...]
    outcomes: Outcomes
    kept: NDArray[np.int8]
    groups: dict[str, Flags]  # each one's rows, by its name


class Asked(NamedTuple):
    """What a run asks for. `goal` is the rate that chooses the threshold."""

    goal: str | None
    group_columns: int
    has_calibration: bool = True
    given_columns: Collection[str] = ()  # the `field` of each claim that was given a column to read


@dataclass(frozen=True, eq=False)
class Rows(ABC):
    """One row of each counted unit: whether it is a case, its predicted risk and whether it was flagged.

    A row with no score is wrong at every threshold, so a case has a risk of -inf and any other of inf.
    """

    is_case: Flags
    risks: NDArray[np.float64]
    flagged: Flags

    @property
    def is_censored(self) -> bool:
        return self.follow_up is not None

    @cached_property
    def kept(self) -> NDArray[np.int8]:
        """Each row's `Kept`. Without censoring, all are sure."""
        return np.full(len(self.risks), Kept.SURE, np.int8) if self.follow_up is None else self.follow_up.kept

    @property
    def in_sample(self) -> Flags:
        """Mark the rows that estimates are made from."""
        return self.kept >= Kept.ESTIMATED

    def answers(self, among: Flags | bool = True) -> Answers:
        def of(rows: Flags, wrong: Flags) -> Slice:
            fewest, (events, others), most = (
                (int((kept & wrong).sum()), int((kept & ~wrong).sum()))
                for kept in (rows & (self.kept >= least) for least in _LEVELS)
            )
            limits = {"fewest": fewest, "most": most} if self.is_censored else {}
            return Slice(events=events, others=others, **limits)

        return Answers(
            positives=of(self.is_case & among, ~self.flagged),
            negatives=of(~self.is_case & among, self.flagged),
        )

    def table(self, edges: tuple[float, ...] = EDGES) -> ScoreTable:
        cells = np.searchsorted([*edges[:-1], math.nextafter(1, 2)], self.risks, side="right")

        def of(least: Kept) -> ScoreTable:
            cases, others = (
                tuple(np.bincount(cells[rows & (self.kept >= least)], minlength=len(edges) + 1).tolist())
                for rows in (self.is_case, ~self.is_case)
            )
            return ScoreTable(edges=edges, positives=cases, negatives=others)

        limits = {"fewest": of(Kept.SURE), "most": of(Kept.POSSIBLE)} if self.is_censored else {}
        return of(Kept.ESTIMATED).model_copy(update=limits)

    def smooth_table(self, *edges: float) -> ScoreTable:
        """Count with the risks' quantiles, and any `edges`, as edges too, for smoother curves."""
        quantiles = np.unique(np.quantile(self.risks.clip(0, 1), np.linspace(0, 1, _QUANTILES + 1)))
        for digits in (3, 6, 12):  # a score such as age is squashed into a sliver of the scale
            if len(rounded := {float(f"{edge:.{digits}g}") for edge in quantiles}) >= 0.7 * len(quantiles):
                break
        return self.table(tuple(sorted({*EDGES, *edges, *rounded})))

    @property
    @abstractmethod
    def threshold(self) -> float:
        """The risk from which a row is flagged."""

    @property
    @abstractmethod
    def follow_up(self) -> "Followed | None":
        """How each row's follow-up ended, if the claims are about an event by a horizon."""

    @property
    @abstractmethod
    def matched_rate(self) -> Rate | None:
        """The rate that a goal chose the threshold for, on these rows or on earlier ones."""

    @property
    @abstractmethod
    def edges(self) -> tuple[float, ...]:
        """The edges of a noisy table, which were fixed before these rows were read."""

    @abstractmethod
    def groups(self) -> tuple[GroupAnswers, ...]:
        """Count the answers in each group."""

    @abstractmethod
    def column(self, field: str) -> tuple[str, NDArray[np.float64]]:
        """Give the name and the values, NaN where missing, of the column that a claim reads."""


class Limits(NamedTuple):
    """A route's inequalities. Each count is named by its release, which tells how much noise it has."""

    rate: Callable[[str], SliceBound]
    # The mean of values in [0, 1], from the releases of their sum and number, those two, and a failure.
    mean: Callable[[tuple[str, str], float, int, float], float]
    prevalence: SliceBound
    is_held_out: bool  # if not, the model was trained on these units, and no slice may depend on it
    # The rate of mistakes in the class that chose the threshold.
    goal: Callable[[Goal, float], float]
    # A group's units of that class helped to choose the threshold, so its bound pays for so many choices.
    goal_choices: Callable[[Goal, Slice], int]


class Stated(NamedTuple):
    """What a certificate states about risk, for its report."""

    claims: "RiskClaims"
    counts: "RiskCounts"
    route: str
    is_exact: bool

    @property
    def estimate(self) -> str:
        return "Estimate" if self.is_exact else "Noisy estimate"


class Section(NamedTuple):
    title: str
    text: str
    table: TextTable
    figure: Literal["follow-up", "calibration"] | None = None  # that the page draws beneath it


class Claim(ABC):
    """A claim about risk, from what it spends and counts to what the report says of it."""

    field: ClassVar[str]  # of `RiskCounts`, where its counts are stored
    # Whether it is made only when given a column of numbers. Its counts then name that as their `column`.
    reads_column: ClassVar[bool] = False
    assumptions: ClassVar[tuple[str, ...]] = ()  # the names of those that it needs beyond its route's

    @abstractmethod
    def shares(self, asked: Asked) -> dict[str, int]:
        """Weight its topics in the failure budget. A topic that is not asked for has a weight of 0."""

    @abstractmethod
    def releases(self, group_columns: int) -> dict[str, tuple[int, int]]:
        """Give each of its fields of `RiskEpsilons` a weight, and the number of times that it is spent."""

    @abstractmethod
    def count(self, rows: Rows) -> Any:
        """Count exactly."""

    @abstractmethod
    def release(self, rows: Rows, noise: Noise) -> Any:
        """Count with noise. One unit may move the counts of a release by at most 1 in all."""

    @abstractmethod
    def is_consistent(self, counts: "RiskCounts", *, is_exact: bool) -> bool:
        """Say whether `count`, or else `release`, could have given these counts."""

    @abstractmethod
    def recount(self, rows: Rows, counts: "RiskCounts") -> Iterator[str]:
        """Yield the ways in which the rows contradict the stored exact counts."""

    @abstractmethod
    def derive(self, counts: "RiskCounts", limits: Limits, share: ShareOf) -> dict[str, Any]:
        """Derive its fields of `RiskClaims`."""

    @abstractmethod
    def bounds(self, claims: "RiskClaims") -> dict[str, str]:
        """Name the bounds that can be set beside another run's, or none if the run does not make it."""

    def sentences(self, stated: Stated) -> list[str]:
        """Say what a reader must know just after the headline."""
        return []

    def measures(self, stated: Stated) -> list[tuple[str, ...]]:
        """Give its rows of the main table: a name, a bound, an estimate and the usual 95% interval."""
        return []

    def sections(self, stated: Stated) -> list[Section]:
        """Give the tables that it has to itself."""
        return []

    def cautions(self, stated: Stated) -> list[str]:
        """Say what a reader must know before the headline."""
        return []


class ColumnClaim(Claim):
    """A claim that reads a column, and that only an exact hold-out makes. Others refuse before they count."""

    reads_column = True

    def releases(self, group_columns: int) -> dict[str, tuple[int, int]]:
        return {}

    def release(self, rows: Rows, noise: Noise) -> Any:
        raise RuntimeError(f"The claim {self.field!r} has no noisy form.")
