"""A metered loop's own optimiser, and the charge for a choice among loops."""

import copy
import math

import pytest
import torch
from torch import nn
from torch.utils.data import TensorDataset

import riskcert as rc

LOSS = nn.CrossEntropyLoss(reduction="none")
_GENERATOR = torch.Generator().manual_seed(0)
_CAUSES = torch.randn(4000, 6, generator=_GENERATOR)
# An offset and one loud direction hide the quiet column that has the label.
X, Y = 0.4 + 0.05 * _CAUSES + 0.3 * _CAUSES[:, :1], (_CAUSES[:, 1] > _CAUSES[:, 2]).long()


def stack():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 2))


def ran(model=None, data=(X, Y), optimising=None, **options):
    loop = rc.MeteredLoop(model or stack(), LOSS, *data, **{"steps": 3, "seed": 0} | options)
    optimiser = loop.optimiser(**optimising or {})
    for _ in loop:
        optimiser.step()
    return loop


def test_whitening_is_metered_and_gives_a_better_model_that_reads_plain_rows(tmp_path):
    result = ran(model := stack(), steps=60, meter=30, candidates=2).certify()
    plain = ran(steps=60, meter=30, optimising={"whiten": False}).certify()
    assert result.certificate.error_bound < min(0.15, plain.certificate.error_bound - 0.1)
    route = result.certificate.evidence.saved
    assert sum(mechanism.steps for mechanism in route.origin.guarantee.mechanisms) == 60 + 3
    assert route.errors.overall.error == pytest.approx(
        float((model(X).argmax(1) != Y).float().mean()), abs=1e-3
    )
    result.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", (X, Y), model=stack())


@pytest.mark.slow
def test_it_matches_the_built_in_prior():
    built_in = rc.fit(
        rc.Dataset.from_arrays(X, Y),
        rc.PACBayes(prior=rc.PrivatePrior(meter=30), steps=5, draws=1),
        model=stack(),
        seed=0,
    )
    assert (
        ran(steps=None, meter=30).certify().certificate.error_bound < built_in.certificate.error_bound + 0.01
    )


def test_the_last_step_leaves_the_mean_of_the_later_weights():
    averaged, last, iterates = stack(), stack(), []
    ran(averaged, steps=10)
    loop = rc.MeteredLoop(last, LOSS, X, Y, steps=10, seed=0)
    optimiser = loop.optimiser(average=False)
    for _ in loop:
        optimiser.step()
        iterates.append(last[0].weight.detach().clone())
    assert torch.allclose(averaged[0].weight, torch.stack(iterates[6:]).mean(0), atol=1e-5)


def test_whitening_keeps_a_pretrained_models_weights_and_refuses_other_trained_ones():
    model = stack()
    start, loop = copy.deepcopy(model), rc.MeteredLoop(model, LOSS, X, Y, pretrained=True)
    loop.optimiser()
    next(turns := iter(loop))
    assert all(map(torch.equal, model.parameters(), start.parameters()))
    with pytest.raises(rc.InputError, match="before the first turn"):
        loop.optimiser()
    model[0].requires_grad_(False)
    with pytest.raises(rc.InputError, match="whiten=False"):
        next(turns)


@pytest.mark.parametrize(
    "options",
    [
        lambda: {"model": nn.Sequential(nn.LayerNorm(6), nn.Linear(6, 2))},
        lambda: {"model": stack().double(), "data": (X.double(), Y)},
        lambda: {"data": (TensorDataset(X, Y),), "augment": lambda row: [row], "batch_size": 20},
        lambda: {"units": torch.arange(4000) % 2000},
    ],
    ids=["no stack", "float64", "augmented", "units"],
)
def test_it_trains_other_models_and_rows(options):
    assert ran(**options()).certify().certificate.status == "certified"


def failure(result):
    return result.certificate.evidence.budget.share("private/error")


def test_every_declared_candidate_pays_for_all_and_no_more_may_run(tmp_path):
    loops = [ran(candidates=2)]
    first = loops[0].certify()
    loops.append(ran(model := stack(), seed=1))
    posterior = rc.certify_posterior(model, scale=0.01, prior=loops[1], prior_scale=0.01, draws=1)
    for result in (first, loops[1].certify(), posterior):
        assert result.certificate.evidence.search.candidates == 2
        assert failure(result) == pytest.approx(0.04 / 2)
    origin = first.certificate.evidence.saved.origin
    extra = first.certificate.claims.routes[0].price - origin.price_at(origin.meter, 0.05, 1.25)
    assert extra == pytest.approx((1 + 1 / origin.tilt) * math.log(2))
    assert f"complexity is {posterior.certificate.evidence.saved.complexity:,.1f} nats" in " ".join(
        str(posterior).split()
    )
    posterior.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", (X, Y), model=stack())
    for declared in (None, 2, 9):
        with pytest.raises(rc.InputError, match="choice among 2 only"):
            ran(seed=2, candidates=declared)
    assert failure(ran(data=(-X, Y)).certify()) == pytest.approx(0.04)


def test_a_loop_pays_for_the_others_that_ran_on_its_rows_in_any_order():
    loops = [ran(), ran(seed=1), ran(data=(X.flip(0), Y.flip(0)))]
    rc.MeteredLoop(stack(), LOSS, X, Y)  # it takes no step
    assert failure(loops[1].certify()) == pytest.approx(0.04 / 3)
    with pytest.warns(rc.DataWarning, match="certify again"):
        later = ran(seed=2, candidates=2)
    assert failure(later.certify()) == pytest.approx(0.04 / 5)
    assert failure(loops[1].certify()) == pytest.approx(0.04 / 4)


@pytest.mark.parametrize("candidates", [0, 1.5, True, "3"])
def test_candidates_is_a_count(candidates):
    with pytest.raises(rc.InputError, match="candidates"):
        rc.MeteredLoop(stack(), LOSS, X, Y, candidates=candidates)
