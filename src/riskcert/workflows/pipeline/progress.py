"""Show a run's progress on standard error."""

import sys
from collections.abc import Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from riskcert.progress import Track


def show_progress(heading: str) -> Track:
    """Make a tracker that writes to standard error: a bar in a terminal or notebook, and otherwise a line."""

    def track(label: str, steps: int) -> Iterator[int]:
        console = Console(stderr=True)
        if not (console.is_terminal or console.is_jupyter):
            print(f"{heading}: {label}", file=sys.stderr, flush=True)
            yield from range(steps)
            return
        columns = TextColumn(f"{heading}: {label}"), BarColumn(), TaskProgressColumn(), TimeRemainingColumn()
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            yield from bar.track(range(steps))

    return track
