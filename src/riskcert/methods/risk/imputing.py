"""Give censored training rows a class, so that any learner's probabilities are risks by the horizon.

Weighting the other rows by the chance of being followed would also do that. But where an input such as the
year of entry tells who is censored, a weighted model learns that late entrants are all cases.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from riskcert.data.units import Units
from riskcert.models.logistic import LogisticRegression
from riskcert.progress import untracked
from riskcert.randomness import Stream
from riskcert.theory.bounds.censoring import Outcomes

_ROUNDS = 4
_TINY = 1e-9


def with_imputed_labels(units: Units, outcomes: Outcomes, positive: int, stream: Stream) -> Units:
    """Draw each censored row's class from its risk of the event between its leaving and the horizon.

    Those risks come from a logistic model, with hazards that are proportional over time, and that model is
    fitted to the drawn classes in turn. No bound rests on it.
    """
    if not len(unknown := np.flatnonzero(~outcomes.is_known)):
        return units
    times = np.append(outcomes.time[unknown], outcomes.horizon)
    incidence = outcomes.incidence(times).clip(_TINY, 1 - _TINY)
    elapsed = np.log1p(-incidence[:-1]) / np.log1p(-incidence[-1])  # of the cumulative hazard
    competing = outcomes._replace(is_event=outcomes.is_competing, is_competing=outcomes.is_event)
    gone = competing.incidence(times[:-1]) / (1 - incidence[-1])  # of the non-cases, by a competing event
    # The cases that censoring hid, by Kaplan and Meier. Drawing so many keeps the mean risk at theirs.
    unseen = incidence[-1] * len(outcomes.time) - (units.labels == positive).sum()
    risks, offsets = np.full(len(unknown), incidence[-1]), stream.uniform(_ROUNDS)
    for turn, offset in enumerate(offsets):
        if turn:
            leads = LogisticRegression(1).fit(units, stream, untracked).scores(units.inputs[unknown])[:, 1]
            risks = special.expit(leads.astype(np.float64) * (2 * positive - 1))
        before = 1 - (1 - risks) ** elapsed
        chances = (risks - before) / np.maximum(1 - before - (1 - risks) * gone, _TINY)
        chances *= unseen / max(chances.sum(), _TINY)
        # Systematic sampling, in the order of risk, adds far less noise than separate draws.
        order, labels = risks.argsort(kind="stable"), units.labels.copy()
        is_case = np.diff(np.floor(chances[order].clip(0, 1).cumsum() + offset), prepend=0) > 0
        labels[unknown[order]] = np.where(is_case, positive, 1 - positive)
        units = replace(units, labels=labels)
    return units
