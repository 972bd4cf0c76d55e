"""Ways in which such software has issued false error certificates. Each test rules out one kind."""

import math
from collections import Counter

import numpy as np
import pytest
import safetensors.numpy
import torch
from examples import noisy_halfspace
from modules import Custom
from soundness.cheats import split_by_row
from soundness.trials import is_caught, outcomes
from soundness.worlds import coin_labels, coin_world
from torch import nn

import riskcert as rc
from riskcert import theory
from riskcert.models.logistic import LogisticRegression
from riskcert.models.network import NetworkLearner
from riskcert.randomness import Stream
from riskcert.theory.certificate.claims import claims_of

METHODS = {
    "hold-out": rc.HoldOut(steps=150),
    **{prior: rc.PACBayes(prior=prior, steps=150, draws=5) for prior in ("data-free", "split", "private")},
    "randomised": rc.PACBayes(prior="private", randomised=True, steps=150),
    "metered SGLD": rc.Gibbs(sampler="metered", tau=1e5),
}


def stored(result, folder, name="weights"):
    result.save(folder, force=True)
    return safetensors.numpy.load_file(folder / f"{name}.safetensors")


def test_the_kl_inverse_is_one_near_one_takes_the_upper_end_and_refuses_nan():
    assert theory.kl_inverse(1, 0.01) == theory.kl_inverse(1 - 1e-9, 0.01) == 1
    assert theory.kl_inverse(0, 0.05) > -math.expm1(-0.05)
    for arguments in ((math.nan, 0.1), (0.1, math.nan)):
        with pytest.raises(rc.InputError):
            theory.kl_inverse(*arguments)


@pytest.mark.parametrize(
    ("method", "units"),
    [
        (rc.PACBayes(prior=rc.SplitPrior(fraction=0.75), steps=5), 100),
        (rc.PACBayes(prior="data-free", steps=5), 360),
        (rc.PACBayes(prior="private", steps=5), 360),
        (rc.HoldOut(hold_out=0.2), 80),
    ],
)
def test_units_that_trained_the_prior_or_taught_the_preprocessing_are_not_counted(patients, method, units):
    certificate = rc.fit(rc.read(patients, target="outcome"), method, seed=0).certificate
    assert certificate.units == certificate.evidence.routes[0].errors.overall.visits == units


def test_evidence_that_counts_the_priors_units_supports_no_claim(auto_result):
    evidence = auto_result.certificate.evidence
    data_free, split, _ = evidence.routes
    greedy = split.model_copy(update={"errors": data_free.errors})
    with pytest.raises(rc.InputError, match="its origin leaves 200"):
        claims_of(evidence.model_copy(update={"routes": (greedy,), "saved_route": "split"}))


@pytest.mark.slow
@pytest.mark.parametrize("name", METHODS)
def test_an_embedding_that_memorises_random_labels_is_never_certified_below_a_half(name):
    """False-alarm rate: 0.001 a case. Power: 0.99 against a route that is false three times in four."""

    def route(data, confidence, seed):
        torch.manual_seed(seed)
        module = nn.Sequential(nn.Embedding(200, 2), nn.Flatten())
        result = rc.fit(data, METHODS[name], model=module, confidence=confidence, seed=seed)
        assert result.certificate.evidence.model.trained_weights == 400
        return result

    world = coin_world(lambda rng: rc.Dataset.from_arrays(np.arange(200), rng.integers(0, 2, 200)))
    assert not is_caught(outcomes(route, world, 0.999), 0.001)


def test_every_trained_number_is_in_the_complexity_and_buffers_are_frozen(halfspace, tmp_path):
    module = nn.Sequential(nn.Linear(5, 4), nn.BatchNorm1d(4), nn.Linear(4, 2))
    module[0].bias.requires_grad_(False)
    method = rc.PACBayes(prior=rc.PrivatePrior(meter=0.01), steps=100, draws=2)
    result = rc.fit(halfspace, method, model=module, seed=0)
    weights = stored(result, tmp_path)
    moved = {key for key, start in module.state_dict().items() if not np.array_equal(start, weights[key])}
    assert moved == {"0.weight", "1.weight", "1.bias", "2.weight", "2.bias"}
    workings = stored(result, tmp_path, "workings")
    flat = torch.cat(
        [torch.tensor(weights[key]).flatten() for key in sorted(moved, key=list(module.state_dict()).index)]
    )
    for key in sorted(key for key in workings if key.startswith("reflections/")):
        start, stop = map(int, key.partition("/")[2].split("-"))
        for vector in torch.tensor(workings[key]):
            rows = flat[start:stop].view(-1, len(vector))
            rows -= 2 * torch.outer(rows @ vector, vector) / (vector @ vector)
    posterior, prior = (
        torch.distributions.Normal(torch.tensor(workings[f"{p}mean"]), torch.tensor(workings[f"{p}scale"]))
        for p in ("", "prior_")
    )
    log_ratio = (posterior.log_prob(flat) - prior.log_prob(flat)).sum().item()
    assert result.certificate.evidence.routes[0].complexity == pytest.approx(log_ratio, abs=1e-3)


def test_mistakes_are_counted_in_integers_whatever_the_last_batch():
    x, y = noisy_halfspace(8193)
    result = rc.fit(rc.Dataset.from_arrays(x, y), rc.PACBayes(prior="data-free", steps=20, draws=1), seed=0)
    tally = result.certificate.evidence.routes[0].errors.overall
    assert (tally.mistakes, tally.visits) == ((result.predict(x) != y).sum(), 8193)


def test_a_small_kl_over_a_million_float32_weights_is_not_lost():
    ones = np.ones(1_000_000, np.float32)
    mean = ones * np.float32(math.sqrt(2e-8))
    assert theory.gaussian_kl(mean, ones, 0 * ones, ones) == pytest.approx(0.01, rel=1e-6)


def test_no_share_is_spent_twice_and_a_percentage_is_no_confidence(halfspace, private_result):
    evidence = private_result.certificate.evidence
    with pytest.raises(rc.InputError, match="twice"):
        claims_of(evidence.model_copy(update={"routes": evidence.routes * 2}))
    for shares, message in (
        ([("a", 0.01), ("a", 0.01)], "twice"),
        ([("a", 0.05), ("b", 0.001)], "more than"),
    ):
        budget = rc.FailureBudget(confidence=0.95, shares=[{"name": n, "failure": f} for n, f in shares])
        with pytest.raises(rc.InputError, match=message):
            budget.share("a")
    with pytest.raises(rc.InputError, match=r"Use 0\.95"):
        rc.fit(halfspace, confidence=95)


@pytest.mark.slow
@pytest.mark.parametrize(("name", "units"), [("hold-out", 18), ("split", 30), ("private", 60)])
def test_people_with_several_rows_are_split_and_counted_as_units(name, units):
    """False-alarm rate: 0.001 a case. Power: 0.99 against a route that is false three times in four."""

    def route(data, confidence, seed):
        result = rc.fit(data, METHODS[name], confidence=confidence, seed=seed)
        assert result.certificate.units == units
        return result

    world = coin_labels(60, 100, rows=10)
    assert not is_caught(outcomes(route, world, 0.999), 0.001)
    assert is_caught(outcomes(split_by_row, world, 0.999), 0.001)


def test_every_unit_weighs_the_same_and_clopper_pearson_is_not_used_on_people():
    x, y = noisy_halfspace(400, flip=0.3)
    person = np.minimum(np.arange(400), 99)
    result = rc.fit(rc.Dataset.from_arrays(x, y, units=person), METHODS["data-free"], seed=0)
    losses = np.bincount(person, result.predict(x) != y) / np.bincount(person)
    assert result.certificate.claims.measured_error == pytest.approx(losses.mean())
    singles = rc.Dataset.from_arrays(x, y, units=np.arange(400))
    claims = rc.fit(singles, rc.HoldOut(per_class=False), seed=0).certificate.claims
    assert claims.error_bound == pytest.approx(theory.mean_bound(claims.measured_error, 120, 0.05))


@pytest.mark.parametrize("module", [nn.Linear(5, 2), Custom(lambda m, x: m.head(x), head=nn.Linear(5, 2))])
def test_the_claim_names_the_predictor_and_a_randomised_one_is_never_deployed_as_its_mean(module, tmp_path):
    """False-alarm rate: below 1e-5 (the two estimates agree within five deviations)."""
    x, y = noisy_halfspace(300)
    method = rc.PACBayes(prior="data-free", randomised=True, steps=100)
    result = rc.fit(rc.Dataset.from_arrays(x, y), method, model=module, seed=0)
    claims = result.certificate.claims
    assert claims.predictor == "randomised"
    assert "randomised classifier" in str(result)
    predicted = result.predict(np.tile(x, (100, 1)), seed=1).reshape(100, -1)
    assert (predicted != predicted[0]).any()
    assert (predicted != y).mean() == pytest.approx(claims.measured_error, abs=5 * math.sqrt(0.5 / 30_000))
    assert not set(stored(result, tmp_path)) & set(module.state_dict())
    route, budget = result.certificate.evidence.routes[0], result.certificate.evidence.budget
    error = theory.mean_bound(
        claims.measured_error, route.errors.overall.visits, budget.share("data-free/error-sampling")
    )
    price = theory.data_free_price(budget.share("data-free/error"), route.scales)
    assert claims.error_bound == pytest.approx(theory.pac_bayes_bound(error, route.complexity, 300, price))


@pytest.mark.parametrize("name", ["hold-out", "data-free"])
def test_a_low_error_cannot_hide_a_missed_class(name):
    rng = np.random.default_rng(0)
    data = rc.Dataset.from_arrays(rng.normal(size=(2000, 2)), np.where(rng.random(2000) < 0.1, "ill", "well"))
    result = rc.fit(data, METHODS[name], seed=0)
    claims = result.certificate.claims
    assert claims.error_bound < 0.2
    assert {c.label: c.error_bound > 0.9 for c in claims.classes} == {"ill": True, "well": False}
    assert "does not beat always answering" in str(result)
    assert "Always answering 'well'" in str(result)


def test_no_two_uses_of_randomness_share_a_stream(patients, monkeypatch):
    keys, build = [], Stream.__init__
    monkeypatch.setattr(Stream, "__init__", lambda self, *both: keys.append(both[0]) or build(self, *both))
    uses = Counter()
    for name in ("uniform", "fill_normal"):
        draw = getattr(Stream, name)
        monkeypatch.setattr(Stream, name, lambda s, *a, draw=draw: uses.update([s.key]) or draw(s, *a))
    method = rc.PACBayes(prior=rc.PrivatePrior(steps=7), steps=5, draws=3)
    certificate = rc.fit(rc.read(patients, target="outcome"), method, seed=5).certificate
    probe_key = Stream.from_seed(0).key
    derived = [key for key in keys if not key.startswith(b"riskcert seed")]
    assert len(set(derived)) == len(derived)
    del uses[probe_key]
    assert sorted(uses.values()) == [1] * 8 + [3]  # the order, each noisy step, and the draws
    assert certificate.evidence.routes[0].origin.guarantee.mechanisms[0].steps == 7


@pytest.mark.parametrize("name", ["hold-out", "split"])
def test_training_never_sees_a_counted_unit_and_the_split_ignores_the_labels(name, monkeypatch, tmp_path):
    seen = []
    for learner in (LogisticRegression, NetworkLearner):

        def spy(self, units, *others, fit=learner.fit):
            seen.append(units.inputs[:, 0])
            return fit(self, units, *others)

        monkeypatch.setattr(learner, "fit", spy)
    rows = np.arange(100)
    for labels in (rows % 2, rows < 20):
        result = rc.fit(rc.Dataset.from_arrays(rows, labels), METHODS[name], seed=0)
    counted = stored(result, tmp_path, "workings")["unit_rank"] >= 100 - result.certificate.units
    assert sorted(seen[0]) == sorted(seen[1]) == rows[~counted].tolist()
