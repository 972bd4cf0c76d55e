"""Lay out the ROC, calibration, decision and risk curves. They are estimates from the stored counts."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from riskcert.report.risk import estimates
from riskcert.report.risk.sentences import stated_in
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.risk import RISK_GROUPS, ScoreTable
from riskcert.theory.figures import LEAST_PEOPLE, decimal

# The plot's corners, in the units of its view box.
_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 322, 10, 240
Place = tuple[float, float]


class Curve(NamedTuple):
    """Each axis's title and ticks, the model's line, dashed lines to compare it with, dots and intervals."""

    across_title: str
    up_title: str
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    line: list[Place]
    guides: list[list[Place]]
    dots: Sequence[Place] = ()
    intervals: Sequence[list[Place]] = ()
    second: Sequence[Place] = ()
    legend: Sequence[str] = ()  # the names of `line` and `second`


class _Frame(NamedTuple):
    """Axes that start at 0, or for the upright one at a `floor` below that."""

    width: float
    height: float
    floor: float = 0

    @classmethod
    def around(cls, width: float, height: float) -> Self:
        ends = [size * 10.0**power for power in range(-3, 1) for size in (1, 2, 3, 5)]
        return cls(*(next(end for end in ends if end >= min(length, 1)) for length in (width, height)))

    def places(self, across: ArrayLike, up: ArrayLike) -> list[Place]:
        x = _LEFT + np.divide(across, self.width).clip(0, 1) * (_RIGHT - _LEFT)
        y = _BOTTOM + (np.subtract(up, self.floor) / (self.height - self.floor)).clip(0, 1) * (_TOP - _BOTTOM)
        return list(zip(x.round(1).tolist(), y.round(1).tolist(), strict=True))

    def down_to(self, lowest: float) -> Self:
        """Extend the upright axis to `lowest`, by whole steps."""
        step = self._step(lowest)
        return self._replace(
            height=math.ceil(round(self.height / step, 9)) * step, floor=math.floor(lowest / step) * step
        )

    def _step(self, floor: float) -> float:
        sizes = (size * 10.0**power for power in range(-4, 2) for size in (1, 2, 5))
        return next(size for size in sizes if size >= (self.height - floor) / 8)

    def ticks(self, up_format: str = "{:.3g}%") -> tuple[list[tuple[float, str]], list[tuple[float, str]]]:
        step = self._step(self.floor) if self.floor else self.height / 5
        across = np.linspace(0, self.width, 6)
        up = step * np.arange(math.ceil(self.floor / step - 1e-9), math.floor(self.height / step + 1e-9) + 1)
        return (
            [(self.places([x], [0])[0][0], f"{100 * x:.3g}%") for x in across],
            [(self.places([0], [y])[0][1], up_format.format(100 * y)) for y in up],
        )


def roc(certificate: Certificate) -> Curve:
    counts, frame = stated_in(certificate).counts, _Frame(1, 1)

    def line(table: ScoreTable) -> list[Place]:
        hits, alarms = ([1, *above / max(above[0], 1), 0] for above in estimates.flagged(table))
        return frame.places(alarms, hits)

    dot = frame.places([counts.answers.negatives.rate or 0], [counts.answers.positives.flipped().rate or 0])
    titles = "False alarms (1 - specificity)", "Cases found (sensitivity)"
    curve = Curve(*titles, *frame.ticks(), line(counts.table), [frame.places([0, 1], [0, 1])], dot)
    if (versus := counts.versus) is None:
        return curve
    rankings = (("This model", counts.ranking), (versus.column, versus.ranking))
    names = [f"{name} (AUC {decimal(ranking.auc)})" for name, ranking in rankings]
    return curve._replace(second=line(versus.table), legend=names)


def follow_up(certificate: Certificate) -> Curve | None:
    """Plot the risk over time of the flagged and the cleared, unless either are only a few people."""
    counts = stated_in(certificate).counts.follow_up
    if counts is None or min(counts.flagged.units, counts.cleared.units) < LEAST_PEOPLE:
        return None
    highest = min(max(*counts.flagged.risks, *counts.cleared.risks), 1)
    frame = _Frame(1, next(top for top in (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1) if top >= highest))
    flagged, cleared = (
        frame.places(np.linspace(0, 1, len(risks)).repeat(2)[1:], np.repeat(risks, 2)[:-1])
        for risks in (counts.flagged.risks, counts.cleared.risks)
    )
    across, up = frame.ticks()
    times = np.linspace(0, counts.horizon, len(across))
    across = [
        (x, f"{time:,.0f}" if counts.horizon >= 100 else f"{time:.3g}")
        for (x, _), time in zip(across, times, strict=True)
    ]
    names = [f"Flagged ({counts.flagged.units:,})", f"Cleared ({counts.cleared.units:,})"]
    return Curve(
        f"Time ({counts.column})", "Risk by then", across, up, flagged, [], second=cleared, legend=names
    )


def calibration(certificate: Certificate) -> Curve:
    """Plot each risk group's observed risk, and any certified interval, against about its mean prediction."""
    risk, counts, *_ = stated_in(certificate)
    table, edges = counts.table, np.array(counts.table.edges)
    sizes, middles = np.add(table.positives, table.negatives)[1:-1].clip(1e-9), (edges[1:] + edges[:-1]) / 2
    ranges = {(claim.low, claim.high): claim for claim in risk.calibration}
    # Leave out a group with few units: its dot would be mostly chance or noise.
    shown = [
        (
            np.average(middles, weights=sizes * (low < middles) * (middles < high)),
            cases.rate or 0,
            (low, high),
        )
        for low, high in ranges or itertools.pairwise(RISK_GROUPS)
        if (cases := table.between(low, high)).units >= max(LEAST_PEOPLE, certificate.units / 100)
    ]
    predicted, observed = [row[0] for row in shown], [row[1] for row in shown]
    frame = _Frame.around(*[1.2 * max([0.01, *predicted, *observed])] * 2)
    claims = [(x, ranges[ends]) for x, _, ends in shown if ranges]
    intervals = [frame.places([x, x], [claim.lower, claim.upper]) for x, claim in claims]
    points, diagonal = frame.places(predicted, observed), frame.places([0, 1], [0, 1])
    return Curve("Predicted risk", "Observed risk", *frame.ticks(), points, [diagonal], points, intervals)


def decision(certificate: Certificate) -> Curve:
    """Plot the net benefit of acting on the model at each threshold, beside that of acting on everyone."""
    counts = stated_in(certificate).counts
    edges = np.array(counts.table.edges[:-1])
    hits, alarms = (shares[:-1] for shares in estimates.shares_flagged(counts.table))
    odds, frame = edges / (1 - edges), _Frame.around(4 * hits[0], hits[0])
    # Nearer to 1, the odds let a handful of false alarms dwarf the rest of the curve.
    shown = edges <= min(frame.width, 0.9)
    net = (hits - alarms * odds)[shown]
    other = net if counts.versus is None else estimates.benefit_of_other(counts.versus, edges[shown])
    frame = frame.down_to(min(net.min(), other.min(), -frame.height / 10))
    # The line for everyone ends where it leaves the plot, and does not run along the floor.
    leaves = (hits[0] - frame.floor) / (hits[0] - frame.floor + alarms[0])
    risks = np.linspace(0, min(leaves, edges[shown][-1]), 30)
    line, nobody = frame.places(edges[shown], net), frame.places([0, frame.width], [0, 0])
    everyone = frame.places(risks, hits[0] - alarms[0] * risks / (1 - risks))
    titles = "Risk at which one would act", "Net cases found per 100"
    curve = Curve(*titles, *frame.ticks("{:g}"), line, [everyone, nobody])
    if counts.versus is None:
        return curve
    return curve._replace(
        second=frame.places(edges[shown], other), legend=("This model", counts.versus.column)
    )
