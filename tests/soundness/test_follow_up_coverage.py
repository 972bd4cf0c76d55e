"""Coverage trials under heavy censoring, and of the gain over another score, with their cheats.

Scores and times take few values, so both tie. A trial's false-alarm rate is 0.001 for each claim, and each
cheat is false so often that it is caught with a power above 0.99.
"""

from collections import Counter
from unittest import mock

import numpy as np
import pytest
from scipy.stats import binom

import riskcert as rc
from riskcert.methods.risk import counting
from riskcert.theory.bounds.censoring import Kept, Outcomes
from riskcert.theory.certificate.risk_claims import versus

# Six kinds of patient. Those with a high score have their events early, when they are the likeliest seen.
SCORES, OTHERS = np.array([0.05, 0.15, 0.25, 0.4, 0.6, 0.8]), np.array([0, 2, 1, 3, 2, 4])
WEIGHTS, RISKS = np.array([0.25, 0.2, 0.2, 0.15, 0.1, 0.1]), np.array([0.15, 0.25, 0.3, 0.4, 0.6, 0.8])
EVENT_TIMES, HORIZON = np.array([5, 5, 4, 2, 1, 1]), 5


def draw(rng, units, *, competing=False, censoring=0.2):
    kinds = rng.choice(6, units, p=WEIGHTS)
    is_case, is_rival = rng.random(units) < RISKS[kinds], competing & (rng.random(units) < SCORES[kinds])
    time = np.where(is_case, EVENT_TIMES[kinds], np.where(is_rival, 2, 9))
    left = np.minimum(rng.geometric(censoring, units), 8)
    ending = np.where(left < time, 0, np.where(is_case, 1, 2))
    columns = {"score": SCORES[kinds], "other": OTHERS[kinds], "site": np.where(kinds % 2, "A", "B")}
    return columns | {"days": np.minimum(left, time), "ending": ending}


def false_topics(certificate):
    risk, cases, others = certificate.risk, WEIGHTS * RISKS, WEIGHTS * (1 - RISKS)
    flagged, matched = risk.threshold <= SCORES, certificate.evidence.risk_counts.versus.matched

    def auc(scores):
        return cases @ ((np.sign(scores[:, None] - scores) + 1) / 2) @ others / cases.sum() / others.sum()

    def rates(flags, among=True):
        return {
            "sensitivity": np.average(flags, weights=cases * among),
            "specificity": np.average(1 - 1.0 * flags, weights=others * among),
        }

    def holds(claim, truth):
        return all(getattr(claim, rate) <= truth[rate] + 1e-12 for rate in truth)

    def is_calibrated(one):
        inside = (one.low <= SCORES) & (one.high > SCORES)
        return one.lower <= np.average(RISKS, weights=WEIGHTS * inside) <= one.upper

    truth, gained = rates(flagged), "specificity" if matched.rate == "sensitivity" else "sensitivity"
    found = {rate: getattr(risk, rate) <= truth[rate] + 1e-12 for rate in truth} | {
        "auc": risk.auc <= auc(SCORES),
        "prevalence": risk.ppv * WEIGHTS @ flagged <= cases @ flagged or not holds(risk, truth),
        "calibration": all(map(is_calibrated, risk.calibration)),
        "groups": all(
            holds(one, rates(flagged, np.arange(6) % 2 == (one.level == "A"))) for one in risk.groups
        ),
        "auc-gain": risk.auc_gain <= auc(SCORES) - auc(OTHERS),
        "rate-gain": getattr(risk, f"{gained}_gain")
        <= truth[gained]
        - rates(np.where(matched.threshold == OTHERS, matched.tied_flagged, matched.threshold < OTHERS))[
            gained
        ]
        + 1e-12,
    }
    return [topic for topic, is_true in found.items() if not is_true]


def caught_topics(runs, units=1500, censoring=0.2, **options):
    counts = Counter()
    for seed in range(runs):
        rows = draw(np.random.default_rng(seed), units, competing="competing" in options, censoring=censoring)
        timing = {"time": "days", "horizon": HORIZON} if censoring > 1e-6 else {}
        asked = {"target": "ending", "probability": "score", "versus": "other", "by": "site", "positive": 1}
        certificate = rc.certify(rows, **asked, **timing, **options, confidence=0.3, seed=seed).certificate
        counts.update(false_topics(certificate))
    shares = {share.name.partition("/")[2]: share.failure for share in certificate.evidence.budget.shares}
    # Any claim may fail with the band.
    return {
        topic
        for topic, count in counts.items()
        if binom.sf(count - 1, runs, shares[topic] + shares.get("censoring", 0)) < 0.001
    }


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        {"sensitivity": 0.5},
        {"specificity": 0.6},
        {"sensitivity": 0.5, "competing": 2},
        {"sensitivity": 0.5, "censoring": 1e-9},
    ],
    ids=["sensitivity", "specificity", "competing", "no censoring"],
)
def test_each_claim_keeps_to_its_share(options):
    assert not caught_topics(25, **options)


@pytest.mark.slow
def test_dropping_the_censored_patients_is_caught():
    def dropping(rows, *_):
        return np.where(rows.is_known, Kept.SURE, Kept.UNKNOWN).astype(np.int8)

    with mock.patch.object(counting, "thinned", dropping):
        assert {"sensitivity", "auc", "calibration"} <= caught_topics(25, sensitivity=0.65)


@pytest.mark.slow
def test_taking_the_estimated_gain_for_a_bound_is_caught():
    def estimate(gains, failure):
        return 2 * np.mean(np.array(gains.sure) @ np.linspace(0, 1, 21)) / gains.size - 1

    with mock.patch.object(versus, "_least_gain", estimate):
        assert caught_topics(60, 500, 1e-9, sensitivity=0.5) == {"auc-gain", "rate-gain"}


def band_failures(claimed):
    times = np.arange(1.0, HORIZON + 1)
    for seed in range(300):
        rows = draw(np.random.default_rng(seed), 300)
        lower, upper = Outcomes(rows["days"] * 1.0, rows["ending"] == 1, rows["ending"] == 2, HORIZON).band(
            times, claimed
        )
        yield not ((lower <= 0.8 ** (times - 1)) & (0.8 ** (times - 1) <= upper)).all()


def test_the_band_keeps_to_its_share_and_one_that_does_not_pay_for_its_bets_is_caught():
    assert binom.sf(sum(band_failures(0.25)) - 1, 300, 0.25) > 0.001
    assert binom.sf(sum(band_failures(8)) - 1, 300, 0.25) < 0.001
