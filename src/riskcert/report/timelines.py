"""Lay out a monitor's charts, in which a value runs along the periods."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

# The plot's corners, in the units of its view box.
_LEFT, _RIGHT, _TOP, _BOTTOM = 62, 370, 14, 150
_MOST_NAMES = 4


class Axis(NamedTuple):
    """The upright axis: its ticks from the lowest up, how they are written, and how they are spaced."""

    ticks: Sequence[float]
    text: Callable[[float], str]
    scale: Callable[[float], float] = float

    def height(self, value: float) -> float:
        low, high = self.ticks[0], self.ticks[-1]
        part = (self.scale(min(max(value, low), high)) - self.scale(low)) / (
            self.scale(high) - self.scale(low)
        )
        return round(_BOTTOM + part * (_TOP - _BOTTOM), 1)


class Timeline(NamedTuple):
    """A chart's title, each axis's ticks, its dots, the height of a dashed guide, and an alarm's place."""

    title: str
    across: list[tuple[float, str]]
    up: list[tuple[float, str]]
    dots: list[tuple[float, float]]
    guide: float | None
    alarm: float | None


def linear_axis(values: Sequence[float | None], *, is_share: bool) -> Axis:
    """Cover the values with a few round ticks."""
    known = [value for value in values if value is not None] or [0.0, 1.0]
    low, high = min(known), max(known)
    spread = max(high - low, 0.04 if is_share else abs(high) / 100) or 1
    power = 10.0 ** math.floor(math.log10(spread / 4))
    step = next(size * power for size in (1, 2, 5, 10) if size * power * 4 >= spread)
    last = math.ceil(round(high / step, 9))
    first = min(math.floor(round(low / step, 9)), last - 1)
    if first < 0 <= low:
        first, last = 0, 1
    ticks = [tick * step for tick in range(first, last + 1)]
    return Axis(ticks, "{:.1%}".format if is_share else "{:,.6g}".format)


def evidence_axis(level: float) -> Axis:
    """Run by powers of ten to beyond the alarm's level. Values outside are drawn at the edge."""
    ticks = [10.0**power for power in range(-1, math.ceil(math.log10(level)) + 2)]
    return Axis(ticks, "{:,g}".format, math.log10)


def timeline(
    title: str,
    names: Sequence[str],
    spans: Sequence[range],
    values: Sequence[float | None],
    axis: Axis,
    guide: float | None = None,
    alarm: str | None = None,
) -> Timeline:
    """Put each span's value at the last of its periods."""

    def across(place: int) -> float:
        return round(_LEFT + (place + 0.5) / len(names) * (_RIGHT - _LEFT), 1)

    named = range(0, len(names), math.ceil(len(names) / _MOST_NAMES))
    pairs = zip(spans, values, strict=False)
    return Timeline(
        title,
        across=[(across(place), names[place][:12]) for place in named],
        up=[(axis.height(tick), axis.text(tick)) for tick in axis.ticks],
        dots=[(across(span[-1]), axis.height(value)) for span, value in pairs if value is not None],
        guide=None if guide is None else axis.height(guide),
        alarm=None if alarm is None else across(names.index(alarm)),
    )
