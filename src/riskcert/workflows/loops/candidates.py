"""Count the metered loops that this process runs on some rows, and charge for a choice among them."""

from dataclasses import dataclass

from riskcert.errors import InputError, warn_of
from riskcert.theory.certificate.budget import OTHER_CANDIDATES, FailureBudget
from riskcert.theory.certificate.evidence import SearchEvidence
from riskcert.workflows.loops.history import LoopRecord


@dataclass(eq=False)
class LoopCandidate:
    """One loop among those on its rows. Its owner may have `declared` how many there will be."""

    record: LoopRecord
    declared: int | None
    limit: int | None = None  # the most loops that its rows may have, if that was declared to any of them
    outcome: str | None = None  # once certified, a hash of its weights. A seeded repeat is no new candidate

    def begin(self) -> None:
        """Count the loop from its first step on, since its model can then be judged with no certificate."""
        earlier = self._on_same_rows()
        for other in earlier:
            if other.limit is not None and len(other._on_same_rows()) >= other.limit:
                raise InputError(
                    "The loops that were declared by candidates= have all run on these rows, and their "
                    f"certificates pay for a choice among {other.limit} only. Keep the best of those. Next "
                    "time, declare as many as you may run."
                )
        limits = [other.limit for other in earlier if other.limit is not None]
        self.limit = max(limits, default=self.declared and self.declared + len(earlier))
        _BEGUN.append(self)
        if any(other.outcome is not None and other.limit is None for other in earlier):
            warning = (
                "An earlier loop on these rows was certified before this one ran, so that certificate does "
                "not pay for a choice between them. To choose, call that loop's certify again once all have "
                "run, or build each with candidates= their number."
            )
            warn_of([warning])

    def charge(self, budget: FailureBudget, outcome: str) -> tuple[FailureBudget, SearchEvidence | None]:
        """Give each candidate an equal part of a failure budget, and record the search if there was one."""
        self.outcome = outcome
        distinct = list(dict.fromkeys(other.outcome or other for other in self._on_same_rows()))
        count = max(len(distinct), self.limit or 1, self.declared or 1)
        if count == 1:
            return budget, None
        weights = {share.name: share.failure for share in budget.shares}
        weights[OTHER_CANDIDATES] = (count - 1) * sum(weights.values())
        search = SearchEvidence(
            candidates=count, winner=distinct.index(outcome) + 1, paid_by="failure-budget"
        )
        return FailureBudget.split(budget.confidence, weights), search

    def _on_same_rows(self) -> list["LoopCandidate"]:
        """List the loops that have begun on any of these rows, this one among them."""
        return [other for other in _BEGUN if other is self or self.record.shares_rows(other.record)]


_BEGUN: list[LoopCandidate] = []
