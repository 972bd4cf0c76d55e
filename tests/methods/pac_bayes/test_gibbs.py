import math

import numpy as np
import pytest
import torch
from examples import edit_certificate, forgive_one_mistake, noisy_halfspace, saved_route
from modules import Custom
from soundness.trials import is_caught, outcomes
from soundness.worlds import coin_world
from torch import nn

import riskcert as rc
from riskcert import theory
from riskcert.report.page import render_page
from riskcert.theory.certificate.mixing import Mixing

pytestmark = pytest.mark.filterwarnings("ignore::riskcert.MixingWarning")

X, Y = noisy_halfspace(100)
DATA = rc.Dataset.from_arrays(X, Y)
BY_SGLD = rc.GibbsPrior(exact=False, epochs=10)


def sgld(**settings):
    return rc.Gibbs(
        **{"sampler": "sgld", "epochs": 20, "normaliser": "plain", "normaliser_draws": 200} | settings
    )


def names(certificate, basis="unverifiable"):
    return [assumption.name for assumption in certificate.assumptions if assumption.basis == basis]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "conditions"),
    [
        (rc.Gibbs(temperatures=10), []),
        (rc.Gibbs(temperatures=10, prior="gibbs"), []),
        (rc.Gibbs(temperatures=10, prior="private"), []),
        (rc.Gibbs(temperatures=10, prior=BY_SGLD), ["prior-converged"]),
        (rc.PACBayes(steps=50, prior="gibbs"), []),
        (rc.PACBayes(steps=50, prior=BY_SGLD), ["prior-converged"]),
        (sgld(), ["posterior-converged"]),
        (sgld(prior="split"), ["posterior-converged"]),
        (sgld(prior=BY_SGLD), ["prior-converged", "posterior-converged"]),
    ],
)
def test_a_claim_is_conditional_exactly_when_it_rests_on_sgld(method, conditions, tmp_path):
    result = rc.fit(DATA, method, seed=0)
    certificate = result.certificate
    assert (names(certificate), certificate.status) == (
        conditions,
        "conditional" if conditions else "certified",
    )
    for text in (str(result), render_page(certificate)):
        assert ("nobody can check" in text) == bool(conditions)
    result.save(tmp_path)
    assert rc.check(tmp_path, DATA)
    assert rc.load(tmp_path).predict(X, seed=1).tolist() == result.predict(X, seed=1).tolist()
    edit_certificate(tmp_path, forgive_one_mistake, rederive=True)
    assert not rc.check(tmp_path, DATA)


def test_a_gibbs_prior_is_exact_only_where_the_worst_case_is_affordable():
    for tau, status in ((2, "certified"), (20, "conditional")):
        method = rc.PACBayes(prior=rc.GibbsPrior(tau=tau, epochs=5), steps=5, draws=1, per_class=False)
        certificate = rc.fit(DATA, method, seed=0).certificate
        scales = certificate.evidence.routes[0].scales
        price = theory.pure_dp_price(100, 2 * tau * 4 / 100, 0.05, scales)
        assert (certificate.status, certificate.claims.routes[0].price) == (status, pytest.approx(price))


def test_annealing_pays_for_its_chains_and_stops_and_counts_the_saved_networks_mistakes():
    for tau, stops in ((None, 16), (30, 1)):
        result = rc.fit(DATA, rc.Gibbs(tau=tau, chains=3, temperatures=50, per_class=False), seed=0)
        claims, route = result.certificate.claims, result.certificate.evidence.routes[0]
        error = (result.predict(X) != Y).mean()
        bound = theory.pac_bayes_bound(error, route.complexity, 100, math.log(3 * stops / 0.05))
        assert (claims.predictor, claims.error_bound) == ("one-network", pytest.approx(bound))
        assert claims.error_bound < 0.5


def test_sgld_charges_its_normaliser_and_levers_bound_counts_chains():
    """False-alarm rate: below 1e-5 (the served error is within five deviations of the chains' mean)."""
    result = rc.fit(DATA, sgld(prior="data-free", tau=5, chains=16, per_class=False), seed=0)
    evidence, (claim,) = result.certificate.evidence, result.certificate.claims.routes
    share, route = evidence.budget.share, evidence.routes[0]
    kl = theory.gibbs_kl_bound(route.log_normaliser, share("data-free/normaliser"), 5)
    price = theory.data_free_price(share("data-free/error"))
    assert claim.error_bound == pytest.approx(theory.pac_bayes_bound(claim.measured_error, kl, 100, price))
    error = theory.mean_bound(claim.measured_error, 16, share("data-free/lever-sampling"))
    assert claim.lever_bound == pytest.approx(theory.lever_bound(error, 5, 100, share("data-free/lever")))
    served = (result.predict(np.tile(X, (200, 1)), seed=0) != np.tile(Y, 200)).mean()
    assert served == pytest.approx(claim.measured_error, abs=5 * math.sqrt(0.25 / 20_000))


def test_two_stages_show_the_published_price_and_no_lever_bound():
    result = rc.fit(DATA, sgld(prior="gibbs"), seed=0)
    (claim,) = result.certificate.claims.routes
    assert (claim.lever_bound, claim.published_bound > claim.error_bound) == (None, True)
    assert "published price" in str(result)


def test_the_transition_raises_tau_from_the_priors(monkeypatch):
    from riskcert.methods.pac_bayes import gibbs

    seen, run = [], gibbs.run_langevin
    monkeypatch.setattr(
        gibbs, "run_langevin", lambda e, p, taus, *a: seen.extend(taus) or run(e, p, taus, *a)
    )
    rc.fit(DATA, sgld(prior=rc.GibbsPrior(tau=2), tau=10, epochs=6, transition_epochs=4, scale=1), seed=0)
    assert seen == [4, 6, 8, 10, 10, 10]


@pytest.mark.slow
@pytest.mark.parametrize("build", [sgld, lambda **s: rc.PACBayes(randomised=True, steps=50, **s)])
def test_a_declared_wasserstein_distance_is_charged(build):
    def certify(distance):
        prior = rc.GibbsPrior(exact=False, epochs=10, wasserstein=distance)
        return rc.fit(DATA, build(prior=prior), seed=0).certificate

    none, near, far = map(certify, (0, 0.01, 1))
    assert none.error_bound < near.error_bound < far.error_bound
    assert "prior-nearly-converged" in names(far)


@pytest.mark.slow
def test_chains_that_have_not_mixed_are_reported():
    with pytest.warns(rc.MixingWarning, match="R-hat is"):
        claims = rc.fit(DATA, sgld(prior="data-free", step_size=1e-4), seed=0).certificate.claims
    assert "has not mixed" in claims.warnings[0]
    assert not rc.fit(
        DATA, sgld(prior="data-free", epochs=400, step_size=2, tau=5, scale=0.2), seed=0
    ).certificate.claims.warnings


def test_check_refuses_a_tau_that_the_workings_cannot_have_come_from(tmp_path):
    rc.fit(DATA, sgld(), seed=0).save(tmp_path)
    edit_certificate(tmp_path, lambda c: saved_route(c).update(tau=1e5), rederive=True)
    assert "cannot give" in rc.check(tmp_path).problems[0]


def test_a_module_that_changes_on_large_batches_cannot_be_annealed():
    module = Custom(lambda m, x: m.head(x) + (m.seen.add_(1) if len(x) > 50 else 0), head=nn.Linear(5, 2))
    module.register_buffer("seen", torch.zeros(1))
    with pytest.raises(rc.InputError, match="changes 'seen'"):
        rc.fit(DATA, rc.Gibbs(temperatures=3), model=module, seed=0)


def test_diagnostics_tell_independent_samples_from_separated_chains():
    samples = np.random.default_rng(0).normal(size=(4, 200))
    assert Mixing.of(samples, samples).warning() is Mixing.of(samples[:1], samples[:1]).warning() is None
    assert "R-hat" in Mixing.of(samples + np.arange(4)[:, None], samples).warning()
    assert "too short" in Mixing.of(samples[:1, :1], samples[:1, :1]).warning()


@pytest.mark.slow
@pytest.mark.parametrize(
    "method", [rc.Gibbs(temperatures=10, prior="gibbs", chains=2), sgld(normaliser="guided")]
)
def test_any_module_can_be_sampled(method, tmp_path):
    torch.manual_seed(0)
    module = Custom(lambda m, x: m.head(m.norm(x)), norm=nn.BatchNorm1d(5), head=nn.Linear(5, 2))
    rc.fit(DATA, method, model=module, seed=0).save(tmp_path)
    assert rc.check(tmp_path, DATA, model=module)


@pytest.mark.parametrize(
    ("method", "key"), [(rc.Gibbs(temperatures=5), "complexity"), (sgld(), "log_normaliser")]
)
def test_check_derives_the_complexity_again(method, key, tmp_path):
    rc.fit(DATA, method, seed=0).save(tmp_path)
    edit_certificate(tmp_path, lambda c: saved_route(c).update({key: saved_route(c)[key] / 2}), rederive=True)
    assert "is stated as" in rc.check(tmp_path).problems[0]


@pytest.mark.slow
@pytest.mark.parametrize("method", [rc.Gibbs(temperatures=15, chains=4, tau=300), sgld(tau=300, epochs=60)])
def test_memorised_random_labels_are_never_certified_below_a_half(method):
    """False-alarm rate: 0.001 a case. Power: 0.99 against a route that is false three times in four."""

    def route(data, confidence, seed):
        result = rc.fit(data, method, confidence=confidence, seed=seed)
        assert result.certificate.claims.measured_error < 0.3
        return result

    world = coin_world(lambda rng: rc.Dataset.from_arrays(rng.normal(size=(40, 60)), rng.integers(0, 2, 40)))
    assert not is_caught(outcomes(route, world, 0.999), 0.001)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: rc.Gibbs(tau=0), "tau is 0"),
        (lambda: rc.GibbsPrior(tau=-1), "prior's tau is -1"),
        (lambda: rc.Gibbs(lmax=math.log(2)), "lmax is"),
        (lambda: rc.GibbsPrior(lmax=0.5), "above ln 2"),
        (lambda: rc.Gibbs(epochs=5), "setting of SGLD"),
        (lambda: sgld(chains=1), "chains is 1"),
        (lambda: rc.Gibbs(prior=rc.GibbsPrior(wasserstein=0.1)), "cannot be charged"),
        (lambda: rc.PACBayes(prior=rc.GibbsPrior(wasserstein=0.1)), "cannot be charged"),
        (
            lambda: rc.fit(DATA, rc.PACBayes(prior=rc.GibbsPrior(tau=500, exact=True))),
            "Lower the prior's tau",
        ),
        (lambda: rc.fit(DATA, sgld(step_size=500, tau=1), seed=0), "diverged.*Lower step_size"),
    ],
)
def test_bad_settings_and_diverging_chains_name_the_setting(build, message):
    with pytest.raises(rc.InputError, match=message):
        build()
