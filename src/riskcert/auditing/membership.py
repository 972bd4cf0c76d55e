"""The three membership attacks, from a target's confidence in each unit and that of shadow models.

Shadow arrays have shape (shadows, units). A higher score means a member.
"""

import itertools

import numpy as np
from numpy.typing import NDArray
from scipy import special, stats

from riskcert.auditing.statistics import Roc
from riskcert.data.units import Indices
from riskcert.theory.rounding import Floats

Flags = NDArray[np.bool_]

# With fewer shadows than this, one unit's own variance is mostly noise.
_POOLED_BELOW = 64
_LEAST_DEVIATION = 1e-6
_OFFSETS, _TEMPERATURES = (0.0, 0.3, 0.6, 0.9), (1.0, 2.0, 4.0, 8.0)


def confidences(scores: Floats, labels: Indices) -> Floats:
    """Compute the true class's logit less the logsumexp of the others'. Classes are on the last axis."""
    scores = np.nan_to_num(scores.astype(np.float64), nan=0, posinf=1e30, neginf=-1e30)
    is_true = labels[:, None] == np.arange(scores.shape[-1])
    others = special.logsumexp(np.where(is_true, -np.inf, scores), axis=-1)
    return np.asarray((scores * is_true).sum(-1) - others)


def on_scale_of(target: Floats, shadows: Floats) -> Floats:
    """Replace each shadow's values by the target's of the same rank. It needs no member to be known.

    A shadow that was trained otherwise than the target is more or less sure of everything.
    """
    # Ties share a rank. Breaking them by position would reveal membership, since members may come first.
    return np.asarray(np.sort(target)[stats.rankdata(shadows, axis=1).astype(np.int64) - 1])


def lira(target: Floats, shadows: Floats, inside: Flags) -> Floats:
    """Score by Carlini et al.'s (2022) likelihood ratio of normals, with and without the unit."""

    def standardised(side: Flags) -> tuple[Floats, Floats]:
        values = np.where(_or_all(side), shadows, np.nan)
        variances = np.nanvar(values, 0)
        deviation = np.sqrt(variances.mean() if len(shadows) < _POOLED_BELOW else variances).clip(
            min=_LEAST_DEVIATION
        )
        return (target - np.nanmedian(values, 0)) / deviation, deviation

    (from_out, out_deviation), (from_in, in_deviation) = standardised(~inside), standardised(inside)
    return np.asarray((from_out**2 - from_in**2) / 2 + np.log(out_deviation / in_deviation))


def _or_all(side: Flags) -> Flags:
    """Mark all the shadows for a unit that has none on this side.

    That can happen because, of an odd number of units, one is in both halves.
    """
    return np.asarray(side | ~np.atleast_2d(side).any(0))


def rmia_ratios(target: Floats, references: Floats, outside: Flags, a: float) -> Floats:
    """Compute RMIA's likelihood ratios from the true class's probabilities.

    `outside` marks the references that lack the unit.
    """
    return np.asarray(target / (((1 + a) * references.mean(0, where=_or_all(outside)) + 1 - a) / 2 + 1e-300))


def rmia(ratios: Floats, population: Floats) -> Floats:
    """Score by the part of the population whose ratio is beaten (Zarifzadeh, Liu and Shokri, 2024)."""
    return np.searchsorted(np.sort(population), ratios) / len(population)


def attack_scores(target: Floats, shadows: Floats, inside: Flags) -> dict[str, Floats]:
    """Score each unit by each attack. Nothing here knows who the target's members are."""
    shadows = on_scale_of(target, shadows)

    def relative(target: Floats, references: slice, a: float, temperature: float) -> Floats:
        sure, usual = special.expit(target / temperature), special.expit(shadows[references] / temperature)
        ratios = rmia_ratios(sure, usual, ~inside[references], a)
        return rmia(ratios, ratios)

    def on_a_shadow(setting: tuple[float, float]) -> float:
        roc = Roc.of(relative(shadows[0], slice(2, None), *setting), inside[0])
        return roc.area()[0] + roc.counts_at(0.01)[0] / roc.members

    best = max(itertools.product(_OFFSETS, _TEMPERATURES), key=on_a_shadow)
    return {
        # The loss falls as the confidence rises, and the confidence keeps its digits near a loss of 0.
        "loss": np.asarray(target),
        "lira": lira(target, shadows, inside),
        "rmia": relative(target, slice(None), *best),
    }
