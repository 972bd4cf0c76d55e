"""Publish a classifier's mistakes with noise.

No value of a row is refused here, since a refusal would reveal it. Only the user's own code can fail: a
module that raises, or a named loss that leaves its range.
"""

import numpy as np

from riskcert.data.units import Units
from riskcert.engine.network.scoring import Classifier
from riskcert.methods.measuring import one_row_each, scores_of_rows
from riskcert.randomness import Stream, geometric_noise
from riskcert.theory.bounds.noisy_counts import hold_out_epsilons, privacy_bound
from riskcert.theory.bounds.pac_bayes import pac_bayes_bound
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.routes.noisy import (
    DataFreeMeterEvidence,
    GeneralisationEvidence,
    NoisyClassCounts,
    NoisyCount,
    meter_failure,
    private_model_price,
    replace_one_epsilon,
)
from riskcert.theory.privacy.guarantee import Guarantee

_TYPICAL_ERROR = 0.1
_TILTS = tuple(2 ** (-step / 8) for step in range(100))


def sampled_mistakes(classifier: Classifier, units: Units, stream: Stream) -> tuple[np.ndarray, np.ndarray]:
    """Test one random row of each unit, and return whether it is wrong, and its label.

    NaN scores are a mistake.
    """
    rows = one_row_each(units, stream)
    scores, labels = scores_of_rows(classifier, units, rows), units.labels[rows]
    return as_mistakes(classifier.losses(scores, labels), stream), labels


def as_mistakes(losses: np.ndarray, stream: Stream) -> np.ndarray:
    """Turn losses in [0, 1] into mistakes with those chances, whose count is then binomial."""
    return losses if losses.dtype == bool else stream.uniform(len(losses)) - 2.0**-53 < losses


def release_hold_out(
    wrong: np.ndarray, labels: np.ndarray, classes: int, epsilon: float, stream: Stream, *, per_class: bool
) -> tuple[NoisyCount, NoisyClassCounts | None]:
    """Release a hold-out's noisy counts, overall and by class.

    The arrays have one entry for each unit. Together, the two releases spend at most `epsilon`.
    """
    for_overall, for_classes = hold_out_epsilons(epsilon, len(wrong), classes, per_class=per_class)

    def noisy(counted: np.ndarray) -> tuple[int, ...]:
        exact = np.bincount(labels[counted], minlength=classes)
        return tuple(int(count) + geometric_noise(for_classes, stream) for count in exact)

    overall = _noisy_count(wrong, for_overall, stream)
    if not per_class:
        return overall, None
    return overall, NoisyClassCounts(epsilon=for_classes, mistakes=noisy(wrong), successes=noisy(~wrong))


def release_training_error(
    name: str, wrong: np.ndarray, epsilon: float, training: Guarantee, budget: FailureBudget, stream: Stream
) -> GeneralisationEvidence | DataFreeMeterEvidence:
    """Release a noisy count of mistakes on the training units, for the tighter of two bounds.

    The bound and its free parameter are chosen for a typical error, and not for the count.
    """
    units, shares = len(wrong), (budget.share(f"{name}/delta"), budget.share(f"{name}/error"))
    # The margin lets another machine, or a later accountant, confirm the point.
    points = [(1.001 * replace_one_epsilon(training, d), d) for d in (shares[0] / 2**k for k in range(2, 14))]
    by_privacy, point = min(
        (privacy_bound(_TYPICAL_ERROR, units, *point, *shares), point) for point in points
    )
    failure = meter_failure(name, budget)
    price, tilt = min((private_model_price(training, units, tilt, failure), tilt) for tilt in _TILTS)
    overall = _noisy_count(wrong, epsilon, stream)
    if pac_bayes_bound(_TYPICAL_ERROR, 0, units, price) < by_privacy:
        return DataFreeMeterEvidence(name=name, tilt=tilt, overall=overall)
    return GeneralisationEvidence(
        name=name, replace_one_epsilon=point[0], replace_one_delta=point[1], overall=overall
    )


def _noisy_count(wrong: np.ndarray, epsilon: float, stream: Stream) -> NoisyCount:
    return NoisyCount(epsilon=epsilon, mistakes=int(wrong.sum()) + geometric_noise(epsilon, stream))
