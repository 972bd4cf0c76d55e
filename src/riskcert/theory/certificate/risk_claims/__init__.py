"""The registry of the claims about risk, and the records that store them. Start with `base.Claim`.

A new claim is a file here, an entry in `CLAIMS`, and a field in each record, which is None by default.
"""

from fractions import Fraction
from typing import Self

from pydantic import Field

from riskcert.errors import InputError
from riskcert.theory.bounds.risk import unsquashed
from riskcert.theory.certificate.risk import NOBODY, Answers, Goal, GroupAnswers, ScoreTable
from riskcert.theory.certificate.risk_claims.auc import Auc, Ranking
from riskcert.theory.certificate.risk_claims.base import Asked, Claim, Limits, ShareOf
from riskcert.theory.certificate.risk_claims.calibration import Calibration, RiskGroupClaim
from riskcert.theory.certificate.risk_claims.follow_up import FollowUp, FollowUpCounts
from riskcert.theory.certificate.risk_claims.groups import GroupClaim, Groups
from riskcert.theory.certificate.risk_claims.rates import Rates
from riskcert.theory.certificate.risk_claims.versus import Versus, VersusCounts
from riskcert.theory.estimates import RiskEstimates
from riskcert.theory.record import Record
from riskcert.theory.rounding import float_above

# In the report's order.
CLAIMS: list[Claim] = [Rates(), Auc(), Versus(), Groups(), FollowUp(), Calibration()]


def claims_for(asked: Asked) -> list[Claim]:
    """List the claims that a new run makes."""
    return [claim for claim in CLAIMS if not claim.reads_column or claim.field in asked.given_columns]


class RiskCounts(Record):
    """All that was counted for the claims about risk, exactly or with noise."""

    positive: str
    goal: Goal | None
    threshold: float = Field(ge=0, le=NOBODY, description="On the positive class's probability.")
    is_inclusive: bool = Field(description="Whether a probability equal to the threshold is positive.")
    answers: Answers
    groups: tuple[GroupAnswers, ...]
    table: ScoreTable
    ranking: Ranking
    versus: VersusCounts | None = None
    follow_up: FollowUpCounts | None = None
    estimates: RiskEstimates | None = None  # no claim reads them
    is_score: bool = Field(
        default=False,
        description="Whether the risks here are 0.5 + 0.5 s / (1 + |s|), for a score s on any scale.",
    )
    merges_ranges: bool = Field(default=False, description="Whether calibration pays to merge its ranges.")

    @property
    def claims(self) -> list[Claim]:
        """The claims that were counted."""
        return [claim for claim in CLAIMS if getattr(self, claim.field) is not None]

    @property
    def stated_threshold(self) -> float:
        """The threshold on the model's own scale."""
        return unsquashed(self.threshold) if self.is_score else self.threshold

    @property
    def threshold_choices(self) -> int:
        """How many thresholds the class that did not choose one must pay for.

        With competing events both classes shape the thinning, so any unit's score could have been chosen.
        """
        return 1 + self.follow_up.everyone.units if self.follow_up and self.follow_up.competing else 1

    @property
    def group_columns(self) -> set[str]:
        return {group.column for group in self.groups}

    @property
    def is_one_answer(self) -> bool:
        """Whether the threshold gives everyone the same answer."""
        return self.is_inclusive and not 0 < self.threshold <= 1

    def is_consistent(self, *, is_exact: bool) -> bool:
        return all(claim.is_consistent(self, is_exact=is_exact) for claim in self.claims)

    def derive(self, limits: Limits, share: ShareOf) -> "RiskClaims":
        fields = {
            key: value for claim in self.claims for key, value in claim.derive(self, limits, share).items()
        }
        return RiskClaims(positive=self.positive, threshold=self.stated_threshold, **fields)


class RiskClaims(Record):
    """Lower bounds at the threshold and on the ranking, and the true risk in each range of predicted risk."""

    positive: str
    threshold: float
    sensitivity: float
    specificity: float
    ppv: float
    npv: float
    auc: float
    calibration: tuple[RiskGroupClaim, ...]
    groups: tuple[GroupClaim, ...]
    horizon: float | None = Field(default=None, description="The time by which a case has had the event.")
    auc_gain: float | None = Field(default=None, description="Over another score, on the same patients.")
    specificity_gain: float | None = None
    sensitivity_gain: float | None = None

    @property
    def miscalibrated(self) -> tuple[RiskGroupClaim, ...]:
        """The ranges of predicted risk whose true risk is certified to lie outside them."""
        return tuple(group for group in self.calibration if group.is_wrong)


class RiskEpsilons(Record):
    """The epsilon of each release. A unit is in one cell of each table."""

    table: float = Field(gt=0)
    answers: float = Field(gt=0)
    misranked: float = Field(gt=0)
    pairs: float = Field(gt=0)
    each_column: float = Field(gt=0, description="Of each table of groups.")

    @classmethod
    def of(cls, epsilon: float, asked: Asked) -> Self:
        """Split a hold-out's epsilon among the releases, by their weights."""
        releases = _releases(claims_for(asked), asked.group_columns)
        part = (1 - 1e-9) * epsilon / sum(weight for weight, times in releases.values() if times)
        return cls(**{name: weight * part / max(times, 1) for name, (weight, times) in releases.items()})

    def of_release(self, name: str) -> float:
        if (epsilon := getattr(self, name)) is None:
            raise InputError(f"The release {name!r} has counts, but no epsilon.")
        return float(epsilon)

    def spent_on(self, counts: RiskCounts) -> float:
        releases = _releases(counts.claims, len(counts.group_columns)).items()
        each = (times * Fraction(self.of_release(name)) for name, (_, times) in releases)
        return float_above(sum(each, Fraction()))


def _releases(claims: list[Claim], group_columns: int) -> dict[str, tuple[int, int]]:
    return {name: size for claim in claims for name, size in claim.releases(group_columns).items()}
