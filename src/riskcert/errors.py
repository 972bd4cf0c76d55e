"""The errors and warnings that riskcert raises on purpose, and the argument checks behind them."""

import math
import numbers
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_NO_MEMORY = re.compile(
    "allocate memory|out of memory|not enough memory|bad_alloc|failed to map segment", re.IGNORECASE
)


class InputError(ValueError):
    """Bad input. The message names the cause and the fix."""


class NoModelError(InputError):
    """Private training gave no model, for a cause that follows from its noisy releases alone."""


class DataWarning(UserWarning):
    """A warning that the certificate may not be about what the user means. The run can go on."""


class MixingWarning(UserWarning):
    """A warning that SGLD's diagnostics speak against the convergence that a conditional claim needs."""


class SpeedWarning(UserWarning):
    """A warning that a model takes the slow way to its clipped gradients. The results are the same."""


def warn_of(messages: Iterable[str], kind: type[Warning] = DataWarning) -> tuple[str, ...]:
    """Warn the caller's caller of each message, and return them for the record."""
    texts = tuple(map(escaped, messages))
    for warning in texts:
        warnings.warn(warning, kind, stacklevel=3)
    return texts


def refuse(findings: Iterable[str]) -> None:
    """Raise one error that lists every finding, if there is any. Each says how to settle it."""
    if len(listed := list(dict.fromkeys(findings))) == 1:
        raise InputError(listed[0])
    if listed:
        raise InputError("\n- ".join([f"There are {len(listed)} things to settle first.", *listed]))


def require_seeding(seed: int | None, insecure_noise: bool) -> None:
    """Refuse a seed that is no whole number, or repeatable noise with no seed to repeat it from."""
    require_flag("insecure_noise", insecure_noise)
    if seed is not None:
        require_count("seed", seed, least=0)
    elif insecure_noise:
        raise InputError("insecure_noise repeats the noise from a seed. Give a seed, or leave it out.")


def require_flag(name: str, value: object) -> None:
    if value not in (True, False):
        raise InputError(f"{name} is {value!r}. Give True or False.")


def _plain(value: object) -> object:
    """Unwrap the Python number inside a tensor or an array that has no axes."""
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def require_count(name: str, value: object, least: int = 1) -> int:
    """Return `value` if it is a whole number of at least `least`."""
    value = _plain(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise InputError(f"{name} is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def require_optional_count(name: str, value: int | None) -> None:
    if value is not None:
        require_count(name, value)


def require_number(
    name: str, value: object, low: float = -math.inf, high: float = math.inf, *, strict: bool = False
) -> float:
    """Return `value` if it is a number in [low, high], or in (low, high) when `strict`. NaN never is."""
    value = _plain(value)
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        number = float(value)
        if low < number < high or (not strict and number in (low, high)):
            return number
    span = f"above {low:g} and below {high:g}" if strict else f"from {low:g} to {high:g}"
    raise InputError(f"{name} is {value!r}. Give a number {span}.")


def require_probability(name: str, value: object) -> float:
    """Return `value` if it lies strictly between 0 and 1."""
    return require_number(name, value, 0, 1, strict=True)


def require_extra(extra: str, package: str) -> None:
    """Raise an error that names the extra to install, if its package is missing."""
    if find_spec(package) is None:
        raise InputError(
            f'This needs the package {package}. In riskcert\'s clone, run pip install ".[{extra}]".'
        )


def printable(text: str) -> str:
    """Blank out unprintable characters and cut the text short, so that a peer cannot steer the terminal."""
    return "".join(letter if letter.isprintable() else " " for letter in text[:2000])


def escaped(text: str) -> str:
    """Write out the control characters by which a name or a cell could steer a terminal. Lines are kept."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def first_line(error: BaseException) -> str:
    """Shorten a library's error, to quote it as a cause."""
    return str(error).strip().partition("\n")[0][:200]


def is_out_of_memory(error: BaseException | None) -> bool:
    """Tell whether an error, or one that led to it, comes from a lack of memory, however it is worded."""
    return error is not None and (
        isinstance(error, MemoryError)
        or (not isinstance(error, InputError) and _NO_MEMORY.search(str(error)) is not None)
        or is_out_of_memory(error.__cause__ or error.__context__)
    )


@contextmanager
def failures_explained() -> Iterator[None]:
    """Turn what a module raises on the data into an error that says so. Its traceback stays attached."""
    try:
        yield
    except InputError:
        raise
    except (RuntimeError, IndexError, ValueError) as error:
        if is_out_of_memory(error):
            raise
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"The model fails on this data ({type(error).__name__}: {cause}). Make its layers fit the "
            "inputs, also for a batch of one row."
        ) from error
