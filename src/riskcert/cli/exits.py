"""Run the command to an exit status: 0 is fine, 1 a finding against a claim, 2 bad input or surroundings.

Nothing slow is imported here, so that Ctrl-C and a lack of memory are caught from the first moment.
"""

import gc
import io
import os
import sys
from collections.abc import Sequence
from contextlib import suppress

from riskcert.errors import InputError, escaped, is_out_of_memory

_INTERRUPTED, _BROKEN_PIPE = 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, on the process's own arguments by default, and return its exit status."""
    if arguments is not None:
        return _status(arguments)
    # Imports make a great many lasting objects, and sweeping them, then and at the exit, is slow.
    gc.set_threshold(200_000)
    status = _status(None)
    gc.freeze()
    return status


def _status(arguments: Sequence[str] | None) -> int:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # a label must not fail to print in a narrow locale
            stream.reconfigure(errors="backslashreplace")
    try:
        from riskcert.cli.app import run

        status = run(arguments)
        sys.stdout.flush()
    except (Exception, KeyboardInterrupt) as error:
        return _failure(error)
    return status


def _failure(error: BaseException) -> int:
    if _was_interrupted(error):
        return _INTERRUPTED
    if isinstance(error, BrokenPipeError):  # the reader has all that it wants
        _drop_output()
        return _BROKEN_PIPE
    if is_out_of_memory(error):
        message = (
            "There is not enough memory. Close other programs, or use fewer rows or levels, smaller "
            "images, a smaller model or a lower --memory-limit."
        )
    elif isinstance(error, InputError):
        message = str(error)
    elif isinstance(error, OSError) and error.errno is not None:
        _drop_output()
        message = (
            f"Cannot use {error.filename}: {error.strerror}. Name a place that is writable and has room."
            if error.filename
            else f"Cannot write the output: {error.strerror}. Make room, or send it elsewhere. What --out "
            "names is written first, so it may be whole."
        )
    else:
        raise error
    with suppress(OSError):
        print(f"Error: {escaped(message)}", file=sys.stderr)
    return 2


def _was_interrupted(error: BaseException | None) -> bool:
    """Tell whether Ctrl-C led to an error. A library may turn it into another while it is imported."""
    cause = None if error is None else error.__cause__ or error.__context__
    return isinstance(error, KeyboardInterrupt) or (cause is not None and _was_interrupted(cause))


def _drop_output() -> None:
    """Drop what cannot be written. Python would complain again when it flushes at the exit."""
    try:
        sys.stdout.flush()
    except OSError:
        with suppress(OSError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
