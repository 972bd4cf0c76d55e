"""Show how far a loop has come, on standard error."""

import sys
from collections.abc import Callable, Iterator
from time import monotonic

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

_LINES, _SECONDS_BETWEEN_UPDATES = 10, 0.5


def shown(steps: Iterator[int], total: int, describe: Callable[[], str]) -> Iterator[int]:
    """Pass a loop's steps on, with a bar in a terminal or notebook, and otherwise a line for each tenth."""
    console = Console(stderr=True)
    if not (console.is_terminal or console.is_jupyter):
        for step in steps:
            yield step
            if step * _LINES // total > (step - 1) * _LINES // total:
                print(describe(), file=sys.stderr, flush=True)
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    with Progress(*columns, console=console, redirect_stdout=sys.stdout.isatty()) as bar:
        task, updated = bar.add_task(describe(), total=total), monotonic()
        for step in steps:
            yield step
            if step == total or monotonic() > updated + _SECONDS_BETWEEN_UPDATES:
                bar.update(task, completed=step, description=describe())
                updated = monotonic()
