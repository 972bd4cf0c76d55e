"""The callback by which a loop reports its progress, without knowing where that is shown."""

from collections.abc import Callable, Iterable

# track(label, steps) yields 0, ..., steps - 1.
Track = Callable[[str, int], Iterable[int]]


def untracked(label: str, steps: int) -> Iterable[int]:
    return range(steps)
