"""Seeded coverage trials of the claims about risk. The false-alarm rate is below 0.003 for each case."""

import pytest

from soundness import risk


@pytest.mark.parametrize("place", range(9))
@pytest.mark.slow
def test_each_claim_keeps_to_its_share_with_ties_and_a_tiny_group(place, tmp_path):
    name, route = list(risk.routes(tmp_path).items())[place]
    found, chance = risk.violations(route, 2 if name.startswith("fit") else 25)
    assert chance > 0.0005, (name, found)


@pytest.mark.slow
def test_the_best_threshold_uncharged_is_caught():
    assert risk.best_threshold_failures(40, cheat=True)[1] < 0.003
    assert risk.best_threshold_failures(40, cheat=False)[1] > 0.003


@pytest.mark.slow
def test_clopper_pearson_on_a_group_at_the_chosen_threshold_is_caught():
    assert risk.group_failure(cheat=True) > 1.5
    assert risk.group_failure(cheat=False) <= 1
