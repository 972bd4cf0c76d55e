"""Interpret the text in a table's cells: as one of a list of values, a plain number, or missing."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from decimal import Decimal

import numpy as np
import polars as pl
from numpy.typing import NDArray

MISSING = -1
UNKNOWN = -2

# Pairs of another spelling and the value that it stands for.
Aliases = tuple[tuple[str, str], ...]

_MISSING = (
    "",
    "na",
    "n/a",
    "n.a.",
    "#n/a",
    "#null!",
    "<na>",
    "nan",
    "nat",
    "null",
    "missing",
    "?",
    ".",
    "--",
)
# These may be a level or a class, and are missing only where they cannot be one.
_OFTEN_MISSING = ("none", "unknown", "-", "\N{EN DASH}", "\N{EM DASH}")
GAP_WORDS = _MISSING + _OFTEN_MISSING
ANSWERS = dict.fromkeys(("no", "n", "false", "0"), 0) | dict.fromkeys(("yes", "y", "true", "1"), 1)
_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014\u2212", "''\"\"---")
# Three digits after a comma may be thousands.
_SHORT_NUMBER = re.compile(r"(?=.{1,27}$)[-+]?([0-9]+\.?|[0-9]*\.[0-9]+|[0-9]+,(?![0-9]{3}$)[0-9]+)")
_ID_DRESSING = re.compile(r"""^=|[\s'"\u200b-\u200f\ufeff]|(?<=\d),(?=\d{3}\b)""")
_PLAIN_WHOLE_NUMBER = r"^(0|[1-9][0-9]{0,20})$"
# Pairs of one letter, as in the genotypes AA, Aa and aaBb, whose letter case is their meaning.
_PLUS_GRADE = re.compile(r"\++|[1-4]\+")
_GENOTYPE = re.compile(r"(([a-z])\2\W?)+")


def plain_text(text: str) -> str:
    """Normalise letter case, spacing, the encoding of accents and typeset punctuation."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION).casefold().split())


def canonical(text: str) -> str:
    """Reduce a value to one spelling: `1`, `1.0` and ` 1` agree, and so do `Yes` and `yes.`."""
    text = plain_text(text)
    if _SHORT_NUMBER.fullmatch(text):
        return format(Decimal(text.replace(",", ".")).normalize() + 0, "f")
    return text.removesuffix(".")


_GAP_CODES = dict.fromkeys(map(canonical, GAP_WORDS), MISSING)


def canonical_id(text: str) -> str:
    """Reduce an id to one spelling, without the spaces, thousands commas and quoting that exports add."""
    return canonical(_ID_DRESSING.sub("", text))


def canonical_ids(ids: pl.Series) -> pl.Series:
    """Apply `canonical_id` to a column."""
    others = ids.filter(~ids.str.contains(_PLAIN_WHOLE_NUMBER)).unique()
    return ids.replace(others, pl.Series(map(canonical_id, others), dtype=pl.String))


def is_genotype(text: str) -> bool:
    return _GENOTYPE.fullmatch(plain_text(text)) is not None


def as_meant(text: str) -> str:
    """Reduce a value only as far as cannot change its meaning: `Ill.` is `ill`, but `Aa` is not `aa`.

    A number keeps its zeros, since `042` and `250.10` may be codes.
    """
    plain = plain_text(text).removesuffix(".")
    is_symbol = is_genotype(plain) or (len(plain) == 1 and plain not in "mfyn")
    return text.strip().removesuffix(".") if is_symbol else plain


def level_key(text: str) -> str:
    """Reduce an input's level as `as_meant` does, and drop the ending that a float gives a whole number."""
    return re.sub(r"^([-+]?\d+)[.,]0+$", r"\1", as_meant(text))


def is_missing(cells: pl.Series) -> NDArray[np.bool_]:
    return _is_among(cells, _MISSING)


def lacks_number(cells: pl.Series) -> NDArray[np.bool_]:
    """Mark the missing cells of a column of numbers or dates."""
    return _is_among(cells, GAP_WORDS)


def _is_among(cells: pl.Series, words: Collection[str]) -> NDArray[np.bool_]:
    known = set(words)
    return np.array([text.lower() in known for text in cells.to_list()], np.bool_)


def has_digits(cells: pl.Series) -> bool:
    return any(map(str.isnumeric, set("".join(cells.to_list()))))


def to_numbers(cells: pl.Series) -> NDArray[np.float64]:
    """Parse cells as plain numbers, with NaN where one is missing or is not a finite number."""
    numbers = cells.cast(pl.Float64, strict=False).to_numpy()
    return np.where(np.isfinite(numbers), numbers, np.nan)


def answer(text: str) -> int | None:
    """Read a spelling of yes as 1, one of no as 0, and anything else as None."""
    return ANSWERS.get(canonical(text))


def spelling_codes(values: Sequence[str], aliases: Aliases = ()) -> dict[str, int]:
    """Map each canonical spelling to the index in `values` that it stands for."""
    answers = [answer(value) for value in values]
    is_question = len(values) == 2 and set(answers) == {0, 1}
    codes = {word: answers.index(meaning) for word, meaning in ANSWERS.items()} if is_question else {}
    codes |= {canonical(value): code for code, value in enumerate(values)}
    return codes | {canonical(alias): values.index(value) for alias, value in aliases}


def alike_values(text: str, values: Sequence[str], aliases: Aliases = ()) -> list[str]:
    """List the values that a spelling could stand for. An exact one, or an alias, stands for one."""
    if text in values or text in dict(aliases):
        return [text if text in values else dict(aliases)[text]]
    return [value for value in values if canonical(value) == canonical(text)]


def to_codes(cells: pl.Series, values: Sequence[str], aliases: Aliases = ()) -> NDArray[np.int64]:
    """Encode each cell as its index in `values`, or as MISSING or UNKNOWN.

    An exact spelling wins over a similar one.
    """
    exact = {value: code for code, value in enumerate(values)}
    similar = _GAP_CODES | spelling_codes(values, aliases)
    texts = cells.to_list()
    codes = {text: exact.get(text, similar.get(canonical(text), UNKNOWN)) for text in set(texts)}
    return np.fromiter(map(codes.get, texts), np.int64)


def distinct_values(cells: pl.Series, key: Callable[[str], str] = canonical) -> list[str]:
    """List the filled-in values, each in its commonest spelling, with the commonest value first.

    Spellings that have the same `key` are one value. Among grades such as `+` and `++`, `--` is one too.
    """
    counted = Counter(cells.to_list())
    gaps = set(_MISSING) - ({"--"} if any(map(_PLUS_GRADE.fullmatch, counted)) else set())
    texts = sorted(text for text in counted if text.lower() not in gaps)
    is_question = all(answer(text) is not None for text in texts)
    spellings: dict[object, str] = {}
    counts: Counter[str] = Counter()
    for text in sorted(texts, key=counted.__getitem__, reverse=True):
        spelling = spellings.setdefault(answer(text) if is_question else key(text), text)
        counts[spelling] += counted[text]
    return sorted(counts, key=lambda value: (-counts[value], canonical(value), value))


def holds_answers(cells: pl.Series) -> bool:
    """Tell whether some cells are filled in, and all of those say yes or no."""
    answers = (answer(text) for text in set(cells.to_list()) if text.lower() not in _MISSING)
    return next(answers, None) is not None and None not in answers


def in_natural_order(values: Sequence[str]) -> tuple[str, ...]:
    """Sort values: no before yes, numbers by size, and then the others by alphabet."""
    if len(values) == 2 and {answer(value) for value in values} == {0, 1}:
        return tuple(sorted(values, key=lambda value: bool(answer(value))))
    numbers = to_numbers(pl.Series(map(canonical, values), dtype=pl.String))
    keys = zip(np.nan_to_num(numbers, nan=np.inf), map(canonical, values), values, strict=True)
    return tuple(value for *_, value in sorted(keys))
