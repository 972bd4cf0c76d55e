"""Find the labels that are written differently and read as one class.

Such a join is right for `Ill` and `ill`, and wrong for the diagnosis codes `042` and `0042`. A wrong one
counts a mistake as a success, so none may pass unseen.
"""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl
from numpy.typing import NDArray

from riskcert.data.tables import cells

_KEEP_APART = (
    "If they differ, list each among the classes (--classes, or classes= in Python). If not, spell them "
    "alike or, for a fit, make them aliases in a schema."
)


def as_written(text: pl.Series, classes: Sequence[str], aliases: cells.Aliases = ()) -> pl.Series:
    """Normalise labels only in ways that cannot be the difference between two classes."""
    distinct = text.unique().to_list()
    # A program that keeps numbers as floats ends every whole one in the same way.
    ends = {whole[1] for label in distinct if (whole := re.fullmatch(r"[-+]?\d+([.,]0+|)", label))}
    ending = ends.pop() if len(ends) == 1 else ""
    answers = {_answer(label): label for label in classes} if len(classes) == 2 else {}
    declared = dict(aliases) | {label: label for label in classes}

    def spelling(label: str) -> str:
        if label in declared:
            return declared[label]
        if answers.keys() == {0, 1} and _answer(label) in answers:
            return answers[_answer(label)]
        if re.fullmatch(r"[-+]?\d+([.,]0+|)", label):
            label = label.removesuffix(ending).removeprefix("+")
        return declared.get(label, declared.get(f"+{label}", label))

    return text.replace_strict({label: spelling(label) for label in distinct}, return_dtype=pl.String)


def _answer(label: str) -> int | None:
    """Read a label as yes (1) or no (0), unless a leading zero marks it as a code."""
    return None if re.match(r"[-+]?0\d", label) else cells.answer(label)


def joined_spellings(
    text: pl.Series, values: Sequence[str], aliases: cells.Aliases = ()
) -> Iterator[list[str]]:
    """List each set of spellings that are read as one of `values`, though they may mean different things."""
    written = as_written(text.unique(), values, aliases).unique()
    pairs = pl.DataFrame({"text": written, "code": cells.to_codes(written, values, aliases)})
    known = pairs.filter(pl.col("code") >= 0).sort("code", "text")
    for _, texts in known.group_by("code", maintain_order=True).agg("text").iter_rows():
        if len(set(map(cells.as_meant, texts))) > 1:
            yield texts[:10]


def joined_labels(labels: pl.Series, classes: Sequence[str], aliases: cells.Aliases = ()) -> Iterator[str]:
    """Give a finding for each class whose spellings may be different classes."""
    for texts in joined_spellings(labels, classes, aliases):
        yield f"The labels {texts} would be read as one class. {_KEEP_APART}"


def forgiven_predictions(
    truth: pl.Series, predicted: pl.Series, is_right: NDArray[np.bool_]
) -> Iterator[str]:
    """Give a finding if predictions would count as right although they may mean other than their labels."""
    label, answer = (
        text.replace_strict({one: cells.as_meant(one) for one in text.unique()})
        for text in (truth, predicted)
    )
    if (forgiven := is_right & (label != answer).to_numpy()).any():
        first = int(forgiven.argmax())
        yield (
            f"{forgiven.sum():,} predictions would count as right only because two spellings, such as "
            f"{predicted[first]!r} and the label {truth[first]!r}, are read as one class. {_KEEP_APART}"
        )
