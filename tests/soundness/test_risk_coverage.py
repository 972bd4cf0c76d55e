"""Seeded coverage trials of the claims about risk, which run until a sequential test decides.

For each of a case's six claims the false-alarm rate is 0.001, and the power is 0.99 against a claim that is
false three times in four. Without training the runs are cheap, and that power is against six times in ten.
"""

import itertools
from types import SimpleNamespace

import pytest

from riskcert.theory.certificate.budget import risk_topics
from soundness import risk


@pytest.mark.parametrize("place", range(9))
@pytest.mark.slow
def test_each_claim_keeps_to_its_share_with_ties_and_a_tiny_group(place, tmp_path):
    name, route = list(risk.routes(tmp_path).items())[place]
    assert not risk.caught_topics(risk.trials(route), 0.75 if name.startswith("fit") else 0.6), name


def overstated(certificate, topic):
    """Make one kind of claim false."""
    claims, perfect = certificate.risk, {"sensitivity": 1.01, "specificity": 1.01}
    changes = {
        "prevalence": {"ppv": 1.01},
        "calibration": {"calibration": [SimpleNamespace(low=0, high=1, lower=1, upper=1)]},
        "groups": {"groups": [group.model_copy(update=perfect) for group in claims.groups]},
    }
    claims = claims.model_copy(update=changes.get(topic, {topic: 1.01}))
    return SimpleNamespace(risk=claims, error_bound=certificate.error_bound, evidence=certificate.evidence)


@pytest.mark.parametrize("name", ["a sensitivity goal", "fit hold-out", "fit dp-sgd", "fit pac-bayes"])
@pytest.mark.slow
def test_any_claim_that_is_false_three_times_in_four_is_caught(name, tmp_path):
    copies = itertools.tee(risk.trials(risk.routes(tmp_path)[name]), len(risk_topics()))
    for topic, runs in zip(risk_topics(), copies, strict=True):
        broken = (
            (overstated(certificate, topic) if turn % 4 else certificate, *answers)
            for turn, (certificate, *answers) in enumerate(runs)
        )
        assert risk.caught_topics(broken) == {topic}


@pytest.mark.slow
def test_the_best_threshold_uncharged_is_caught():
    """False-alarm rate: 0.003. Power: above 0.999 against rates that are false three times in four."""
    assert risk.best_threshold_failures(40, cheat=True)[1] < 0.003
    assert risk.best_threshold_failures(40, cheat=False)[1] > 0.003


@pytest.mark.slow
def test_clopper_pearson_on_a_group_at_the_chosen_threshold_is_caught():
    assert risk.group_failure(cheat=True) > 1.5
    assert risk.group_failure(cheat=False) <= 1
