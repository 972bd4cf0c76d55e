"""Bound a private model on its own training units, by a noisy count of its mistakes there."""

import numpy as np

from riskcert.methods.counting import noisy_count
from riskcert.randomness import Stream
from riskcert.theory.bounds.noisy_counts import privacy_bound
from riskcert.theory.bounds.transcript import transcript_bound
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.routes.noisy import (
    DataFreeMeterEvidence,
    GeneralisationEvidence,
    meter_failure,
    private_model_price,
    replace_one_epsilon,
)
from riskcert.theory.privacy.guarantee import Guarantee

_TYPICAL_ERROR = 0.1
_TILTS = tuple(2 ** (-step / 8) for step in range(100))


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
    overall = noisy_count(wrong, epsilon, stream)
    if transcript_bound(_TYPICAL_ERROR, units, price, price) < by_privacy:
        return DataFreeMeterEvidence(name=name, tilt=tilt, is_planned=True, overall=overall)
    return GeneralisationEvidence(
        name=name, replace_one_epsilon=point[0], replace_one_delta=point[1], overall=overall
    )
