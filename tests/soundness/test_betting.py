"""Coverage trials of the bounds by betting and of merged calibration, with the cheats that they catch.

A trial's false-alarm rate is 0.001. Each cheat fails often enough to be caught with a power above 0.99.
"""

from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from scipy import special
from scipy.stats import binom

import riskcert as rc
from riskcert.methods.risk.counting import Sample
from riskcert.theory.bounds import betting
from riskcert.theory.bounds.censoring import Kept
from riskcert.theory.certificate.risk_claims import auc, calibration
from riskcert.theory.certificate.risk_claims.deals import Deals
from riskcert.theory.certificate.slices import exact_bound


def is_caught(are_false, allowed):
    return binom.sf(sum(are_false) - 1, len(are_false), allowed) < 0.001


def limit_failures(draw, mean, limit, runs=200):
    return [limit(draw(np.random.default_rng(seed))) > mean for seed in range(runs)]


def honest_limit(values):
    return betting.betting_limit([betting.histogram(values)], 0.25)


WORLDS = {
    "coins": (lambda rng: 1.0 * (rng.random(200) < 0.8), 0.8),
    "narrow": (lambda rng: rng.beta(40, 10, 100), 0.8),
    "rare disasters": (lambda rng: 0.93 * (rng.random(100) > 0.02), 0.93 * 0.98),
}


@pytest.mark.parametrize("name", WORLDS)
def test_betting_keeps_to_its_share(name):
    assert not is_caught(limit_failures(*WORLDS[name], honest_limit), 0.25)


def test_a_bet_chosen_after_seeing_the_values_is_caught():
    def hindsight(values):
        """Stake nothing on the worst tenth."""
        return honest_limit(np.sort(values)[len(values) // 10 :])

    assert is_caught(limit_failures(*WORLDS["coins"], hindsight), 0.25)


def auc_failures(runs):
    """Cases lead by one deviation. The file is sorted by score, which no deal may follow."""
    for seed in range(runs):
        ill = np.arange(240) < 30
        scores = special.expit(np.random.default_rng(seed).normal(size=240) + ill)
        rows = {"ill": 1 * ill[scores.argsort()], "score": np.sort(scores)}
        certificate = rc.certify(
            rows, target="ill", probability="score", positive=1, confidence=0.05
        ).certificate
        assert certificate.evidence.risk_counts.ranking.deals
        yield certificate.risk.auc > special.ndtr(0.5**0.5), certificate.evidence.budget.share("hold-out/auc")


@pytest.mark.slow
def test_the_auc_keeps_to_its_share_and_counting_every_pair_as_a_unit_is_caught():
    def all_pairs(rows, value):
        values = value(*np.reshape(np.meshgrid(*map(np.flatnonzero, (rows.is_case, ~rows.is_case))), (2, -1)))
        return Deals.of([(values, np.full(len(values), Kept.SURE))], len(values))

    are_false, shares = zip(*auc_failures(60), strict=True)
    assert not is_caught(are_false, shares[0])
    with mock.patch.object(auc, "dealt", all_pairs):
        assert is_caught([is_false for is_false, _ in auc_failures(80)], shares[0])


def calibration_failures(runs):
    """A calibrated model with as many patients in each range, so that a range's true risk is known."""
    middles = np.array([0.005, 0.015, 0.03, 0.07, 0.15, 0.25, 0.4, 0.6, 0.8, 0.95])
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        scores = rng.choice(middles, 300)
        table = Sample(
            rng.random(300) < scores, scores, scores > 0.5, SimpleNamespace(censoring=None)
        ).table()
        limits = SimpleNamespace(rate=lambda release: exact_bound, is_held_out=True)
        counts = SimpleNamespace(table=table, merges_ranges=True, is_score=False)
        ranges = calibration.Calibration().derive(counts, limits, lambda topic: 0.25)["calibration"]
        truths = [middles[(one.low <= middles) & (middles < one.high)].mean() for one in ranges]
        yield any(not one.lower <= truth <= one.upper for one, truth in zip(ranges, truths, strict=True))


@pytest.mark.slow
def test_merged_ranges_keep_to_their_share_and_merging_unpaid_is_caught():
    assert not is_caught(list(calibration_failures(80)), 0.25)
    with mock.patch.object(calibration, "part_of", lambda failure, parts: failure):
        assert is_caught(list(calibration_failures(80)), 0.25)


def per_person_failures(runs):
    """Each person has an error rate of their own, with a mean of 0.2."""
    for seed in range(runs):
        rng = np.random.default_rng(seed)
        wrong = rng.random((80, 6)) < rng.beta(1, 4, (80, 1))
        labels = np.arange(480) % 2
        rows = {"ill": labels, "said": labels ^ wrong.ravel(), "person": np.arange(480) // 6}
        options = {"unit": "person", "per_class": False, "confidence": 0.75}
        yield rc.certify(rows, target="ill", prediction="said", **options).certificate.error_bound < 0.2


@pytest.mark.slow
def test_errors_of_people_with_several_rows_keep_to_their_budget():
    assert not is_caught(list(per_person_failures(100)), 0.25)
