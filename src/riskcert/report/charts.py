"""The figures behind the page's charts. The templates draw them, so every name is escaped as text."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from riskcert.theory.certificate.certificate import Certificate, bound_parts
from riskcert.theory.certificate.routes.base import BoundPart
from riskcert.theory.certificate.spending import Point

_MEANINGS: dict[BoundPart, tuple[str, str]] = {
    "measured": ("Measured error", "the mistakes on the data behind the bound"),
    "sampling": ("Chance", "another sample of this size could have given more mistakes"),
    "choices": ("Choices", "the price of the starting point, and of everything that was picked from a list"),
    "learning": ("Learning", "the model was trained on this same data, and may have fitted its quirks"),
    "noise": ("Privacy noise", "the count was published with noise"),
    "overfitting": (
        "Learning",
        "the model was trained on this same data, and privacy limits that advantage",
    ),
}
# The plot's corners, in the units of its view box.
_LEFT, _RIGHT, _TOP, _BOTTOM = 44, 385, 12, 170
_LEAST_DELTA, _MOST_DELTA = 1e-8, 0.1


class Segment(NamedTuple):
    part: BoundPart
    title: str
    meaning: str
    size: float


class Plot(NamedTuple):
    """A line, a marked point, and each axis's ticks as (place, value)."""

    line: list[tuple[float, float]]
    stated: tuple[float, float] | None
    across: list[tuple[float, int]]
    up: list[tuple[float, float]]


def segments(certificate: Certificate) -> list[Segment]:
    """Split the bound into the chart's labelled segments, leaving out margins too small to show."""
    losses = certificate.claims.losses
    least = 5e-5 * (losses[0].high - losses[0].low if losses else 1)
    return [
        Segment(part, *_MEANINGS[part], size)
        for part, size in bound_parts(certificate).items()
        if size > least or part == "measured"
    ]


def privacy_plot(curve: Sequence[Point], stated_delta: float) -> Plot:
    """Lay out a privacy curve as epsilon against log delta, with the stated delta marked."""
    shown = [p for p in curve if _LEAST_DELTA <= p.delta <= _MOST_DELTA and math.isfinite(p.epsilon)]
    highest = max([1e-6, *(point.epsilon for point in shown)])
    power = 10 ** math.floor(math.log10(highest / 4))
    step = next(size * power for size in (1, 2, 5, 10) if size * power * 4 >= highest)
    ticks = math.floor(highest / step) + 1

    def place(delta: float, epsilon: float) -> tuple[float, float]:
        part = math.log(delta / _LEAST_DELTA) / math.log(_MOST_DELTA / _LEAST_DELTA)
        height = epsilon / (step * ticks)
        return round(_LEFT + part * (_RIGHT - _LEFT), 1), round(_BOTTOM + height * (_TOP - _BOTTOM), 1)

    return Plot(
        line=[place(*point) for point in shown],
        stated=next((place(*point) for point in shown if point.delta == stated_delta), None),
        across=[(place(10.0**exponent, 0)[0], exponent) for exponent in range(-8, 0)],
        up=[(place(1, step * tick)[1], step * tick) for tick in range(ticks + 1)],
    )
