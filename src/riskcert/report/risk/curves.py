"""Lay out the ROC, calibration and decision curves. They are estimates from the certificate's counts."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from riskcert.report.risk.sentences import stated_in
from riskcert.theory.certificate.certificate import Certificate
from riskcert.theory.certificate.risk import RISK_GROUPS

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


def _flagged(cells: tuple[int, ...]) -> NDArray[np.float64]:
    """Count a class's units at or above each edge. Noisy counts are made monotone and nonnegative."""
    from scipy import optimize  # slow to import

    above = np.cumsum(cells[::-1])[::-1][1:].astype(float)
    return np.asarray(optimize.isotonic_regression(above, increasing=False).x.clip(0))


def roc(certificate: Certificate) -> Curve:
    counts, frame = stated_in(certificate).counts, _Frame(1, 1)
    alarms, hits = (
        [1, *flagged / max(flagged[0], 1), 0]
        for flagged in map(_flagged, (counts.table.negatives, counts.table.positives))
    )
    dot = frame.places([counts.answers.negatives.rate or 0], [counts.answers.positives.flipped().rate or 0])
    line, diagonal = frame.places(alarms, hits), frame.places([0, 1], [0, 1])
    titles = "False alarms (1 - specificity)", "Cases found (sensitivity)"
    return Curve(*titles, *frame.ticks(), line, [diagonal], dot)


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
        if (cases := table.between(low, high)).units >= max(10, certificate.units / 100)
    ]
    predicted, observed = [row[0] for row in shown], [row[1] for row in shown]
    frame = _Frame.around(*[1.2 * max([0.01, *predicted, *observed])] * 2)
    claims = [(x, ranges[ends]) for x, _, ends in shown if ranges]
    intervals = [frame.places([x, x], [claim.lower, claim.upper]) for x, claim in claims]
    points, diagonal = frame.places(predicted, observed), frame.places([0, 1], [0, 1])
    return Curve("Predicted risk", "Observed risk", *frame.ticks(), points, [diagonal], points, intervals)


def decision(certificate: Certificate) -> Curve:
    """Plot the net benefit of acting on the model at each threshold, beside that of acting on everyone."""
    table = stated_in(certificate).counts.table
    edges = np.array(table.edges[:-1])
    hits, alarms = (_flagged(cells)[:-1] / certificate.units for cells in (table.positives, table.negatives))
    odds, frame = edges / (1 - edges), _Frame.around(4 * hits[0], hits[0])
    # Nearer to 1, the odds let a handful of false alarms dwarf the rest of the curve.
    shown = edges <= min(frame.width, 0.9)
    net = (hits - alarms * odds)[shown]
    frame = frame.down_to(min(net.min(), -frame.height / 10))
    # The line for everyone ends where it leaves the plot, and does not run along the floor.
    leaves = (hits[0] - frame.floor) / (hits[0] - frame.floor + alarms[0])
    risks = np.linspace(0, min(leaves, edges[shown][-1]), 30)
    line, nobody = frame.places(edges[shown], net), frame.places([0, frame.width], [0, 0])
    everyone = frame.places(risks, hits[0] - alarms[0] * risks / (1 - risks))
    titles = "Risk at which one would act", "Net cases found per 100"
    return Curve(*titles, *frame.ticks("{:g}"), line, [everyone, nobody])
