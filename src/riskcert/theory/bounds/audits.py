"""Lower confidence limits on epsilon, from how well an attacker guessed. They are rounded down."""

import math

import numpy as np
from scipy import special

from riskcert.errors import InputError, require_count, require_number, require_probability
from riskcert.theory.bounds.tails import clopper_pearson
from riskcert.theory.rounding import upper_end
from riskcert.theory.tensors import takes_tensors

_MOST_EPSILON = 40.0


def one_run_p_value(canaries: int, guesses: int, correct: int, epsilon: float, delta: float) -> float:
    """Bound the chance of so many correct guesses, by Steinke, Nasr and Jagielski (2023).

        min(1, W(correct) + 2 canaries delta max over i of (W(correct - i) - W(correct)) / i)

    W is the upper tail of Binomial(guesses, exp(epsilon) / (1 + exp(epsilon))).
    """
    if not correct:
        return 1.0
    # Count wrong guesses: at a large epsilon, the probability of a right one would round to 1.
    tails = special.bdtr(np.arange(guesses - correct, guesses + 1), guesses, special.expit(-epsilon))
    slope = ((tails[1:] - tails[0]) / np.arange(1, correct + 1)).max()
    return min(1.0, float(tails[0] + 2 * canaries * delta * slope))


@takes_tensors
def one_run_lower_bound(canaries: int, guesses: int, correct: int, delta: float, failure: float) -> float:
    """Bound epsilon from below, from one training in which a fair coin included each canary.

    Args:
        canaries: The number of canaries, whether or not they were included.
        guesses: The number of canaries that the attack guessed about. It must be fixed beforehand.
        correct: The number of guesses that were right.
        delta: The delta at which epsilon is audited, in [0, 1].
        failure: The probability that the bound is false, in (0, 1).

    Returns:
        A lower confidence limit on epsilon, from 0 to 40, rounded down.

    Raises:
        InputError: If an argument is outside its range, or correct <= guesses <= canaries does not hold.

    Examples:
        >>> round(one_run_lower_bound(1000, 100, 75, delta=1e-4, failure=0.05), 3)
        0.673
    """
    counts = [require_count(*pair, least=0) for pair in (("correct", correct), ("guesses", guesses))]
    if not counts[0] <= counts[1] <= require_count("canaries", canaries):
        raise InputError("There are more correct guesses than guesses, or more guesses than canaries.")
    delta, failure = require_number("delta", delta, 0, 1), require_probability("failure", failure)

    def is_refuted(epsilon: float) -> bool:
        return one_run_p_value(canaries, guesses, correct, epsilon, delta) <= failure

    return max(0.0, upper_end(is_refuted, 0.0, _MOST_EPSILON) - 1e-9) if is_refuted(0) else 0.0


@takes_tensors
def trials_lower_bound(
    false_positives: int, absent: int, false_negatives: int, present: int, delta: float, failure: float
) -> float:
    """Bound epsilon from below, from independent trainings with one canary absent or present.

        max(0, ln((1 - delta - FN) / FP), ln((1 - delta - FP) / FN))

    FP and FN are the Clopper-Pearson limits of the two error rates. The attack's threshold must come from
    other trainings.

    Args:
        false_positives: The number of trainings without the canary in which the attack found it.
        absent: The number of trainings without the canary.
        false_negatives: The number of trainings with the canary in which the attack missed it.
        present: The number of trainings with the canary.
        delta: The delta at which epsilon is audited, in [0, 1].
        failure: The probability that the bound is false, in (0, 1). Each rate takes half.

    Returns:
        A lower confidence limit on epsilon, rounded down.

    Raises:
        InputError: If an argument is outside its range, or there are more mistakes than trainings.

    Examples:
        >>> round(trials_lower_bound(10, 1000, 400, 1000, delta=1e-5, failure=0.05), 3)
        3.436
    """
    half, delta = require_probability("failure", failure) / 2, require_number("delta", delta, 0, 1)
    rates = clopper_pearson(false_positives, absent, half), clopper_pearson(false_negatives, present, half)
    ratio = max((1 - delta - other) / rate for rate, other in (rates, rates[::-1]))
    return max(0.0, math.log(max(ratio, 1.0)) - 1e-12)
