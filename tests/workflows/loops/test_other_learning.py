"""Ways for the data to reach a model beside a loop's noisy gradients are stopped, and honest ones pass."""

import copy
import random

import numpy as np
import pytest
import torch
from examples import noisy_halfspace
from torch import nn
from torch.utils.data import Subset, TensorDataset

import riskcert as rc

LOSS = nn.CrossEntropyLoss(reduction="none")
ALL_X, ALL_Y = map(torch.as_tensor, noisy_halfspace(400))
X, Y, HELD_OUT = ALL_X[:300], ALL_Y[:300].long(), (ALL_X[300:], ALL_Y[300:].long())
SCALES = {"scale": 0.05, "prior_scale": 0.05, "draws": 1, "seed": 0}


def private(model, *data, **options):
    settings = {"noise_multiplier": 2, "delta": 1e-4, "steps": 3, "batch_size": 50} | options
    return rc.PrivateLoop(model, LOSS, *(data or (X, Y)), **settings)


def metered(model, *data, **options):
    return rc.MeteredLoop(model, LOSS, *(data or (X, Y)), meter=5, steps=3, batch_size=50, seed=0, **options)


both_loops = pytest.mark.parametrize("make", [private, metered])


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def certified(loop):
    return loop.certify(*[HELD_OUT] * isinstance(loop, rc.PrivateLoop))


def follow(loop, model, before_step=lambda step: None, rate=0.1):
    optimiser = torch.optim.SGD(model.parameters(), rate)
    for step in loop:
        before_step(step)
        optimiser.step()
    return loop


@both_loops
@pytest.mark.parametrize("turn", [1, 3])
@pytest.mark.parametrize("rate", [0.1, 0])
def test_a_step_on_a_backward_stops_the_loop_before_its_next_turn(make, turn, rate):
    loop = make(model := nn.Linear(5, 2))
    with pytest.raises(rc.InputError, match=r"backward\(\).*loop\.public"):
        follow(loop, model, lambda step: step == turn and LOSS(model(X), Y).mean().backward(), rate)
    assert loop.steps_taken == turn
    for use in (list, certified):
        with pytest.raises(rc.InputError, match="backward"):
            use(loop)


@pytest.mark.parametrize("claim", ["epsilon", "total_epsilon", "guarantee"])
@pytest.mark.parametrize("slip", ["backward", "statistics"])
def test_no_guarantee_is_reported_for_a_model_that_learnt_with_no_noise(claim, slip):
    model = nn.Sequential(nn.BatchNorm1d(5), nn.Linear(5, 2)).eval()
    next(iter(loop := private(model)))  # as under Lightning, no further turn need come
    assert getattr(loop, claim)
    LOSS(model.train(slip == "statistics")(X), Y).mean().backward()
    if slip == "backward":
        torch.optim.SGD(model.parameters(), 0.1).step()
    with pytest.raises(rc.InputError, match="with no noise"):
        getattr(loop, claim)


def test_a_gradient_from_before_the_loop_is_dropped():
    LOSS((model := nn.Linear(5, 2))(X), Y).mean().backward()
    loop = private(model)
    assert model.weight.grad is None
    assert certified(follow(loop, model)).certificate.evidence.vouched == ()


@both_loops
def test_a_public_gradient_adds_to_the_noisy_one_and_is_recorded(make):
    def penalise(_):
        noisy = model.weight.grad.clone()
        with loop.public():
            (3 * model.weight.sum()).backward()
        assert torch.allclose(model.weight.grad, noisy + 3)

    loop = make(model := nn.Linear(5, 2))
    certificate = certified(follow(loop, model, penalise)).certificate
    assert (certificate.status, certificate.assumptions[-1].name) == ("certified", "public-gradients")
    posterior = rc.certify_posterior(model, prior=loop, **SCALES)
    assert posterior.certificate.evidence.vouched == ("public-gradients",)


def test_a_checkpoint_remembers_public_gradients(tmp_path):
    next(iter(loop := private(model := nn.Linear(5, 2), checkpoint=tmp_path / "steps")))
    with loop.public():
        model.weight.sum().backward()
    resumed = private(model := copy.deepcopy(model), checkpoint=tmp_path / "steps")
    assert certified(follow(resumed, model)).certificate.evidence.vouched == ("public-gradients",)


def test_a_generator_may_learn_through_the_discriminator():
    critic, generator = nn.Linear(5, 2), nn.Linear(2, 5)
    steps = [torch.optim.SGD(model.parameters(), 0.1) for model in (critic, generator)]
    loop, start, fake = private(critic), generator.weight.clone(), torch.zeros(9).long()
    for _ in loop:
        with loop.public():
            LOSS(critic(generator(torch.randn(9, 2)).detach()), fake).mean().backward()
        steps[0].step()
        steps[1].zero_grad()
        LOSS(critic(generator(torch.randn(9, 2))), 1 - fake).mean().backward()
        steps[1].step()
        assert loop.epsilon > 0
    assert not torch.equal(generator.weight, start)
    assert certified(loop).certificate.status == "certified"


@pytest.mark.parametrize("data", [(X, Y), (Subset(TensorDataset(ALL_X, ALL_Y.long()), range(300)),)])
def test_the_loops_own_rows_and_turns_are_not_public(data):
    loop = private(model := nn.Linear(5, 2), *data)
    with loop.public():
        model(ALL_X[300:]).sum().backward()
        with pytest.raises(rc.InputError, match="own rows"):
            model(ALL_X[20:40])
        with pytest.raises(rc.InputError, match="turn inside"):
            list(loop)


class Shifted(nn.Module):
    """It subtracts a value that it keeps outside its state dict, and keeps a cache and a counter."""

    def __init__(self, place):
        super().__init__()
        self.layer, self.place, self.calls, self.cache = nn.Linear(5, 2), place, 0, None
        self.keep(0.5)

    def keep(self, value):
        if self.place == "buffer":
            self.register_buffer("shift", torch.tensor(value), persistent=False)
            return
        forms = {"tensor": torch.tensor(value), "array": np.array(value), "number": value}
        self.shift = (forms | {"nested": {"all": [torch.tensor(value)]}})[self.place]

    def forward(self, rows):
        self.calls, self.cache = self.calls + 1, torch.ones(5) if self.cache is None else self.cache
        shift = self.shift["all"][0] if self.place == "nested" else self.shift
        return self.layer(rows * self.cache - torch.as_tensor(shift, dtype=rows.dtype))


every_place = pytest.mark.parametrize("place", ["tensor", "array", "number", "nested", "buffer"])


@every_place
@pytest.mark.parametrize("kind", ["module", "state dict", private, metered])
def test_a_posterior_may_not_learn_outside_its_state_dict(place, kind):
    prior, data = copy.deepcopy(model := Shifted(place)), (X, Y)
    if callable(kind):
        prior, data = follow(kind(model), model), ()
    model.layer.bias.data += 0.1
    model(X)
    if kind != "state dict":
        assert rc.certify_posterior(model, *data, prior=prior, **SCALES).certificate.status == "certified"
    model.keep(2.0)
    with pytest.raises(rc.InputError, match="'shift'"):
        rc.certify_posterior(
            model, *data, prior=prior.state_dict() if kind == "state dict" else prior, **SCALES
        )


class Unused(nn.Module):
    def __init__(self):
        super().__init__()
        self.width, self.last = 4, None
        self.conv, self.gru = nn.Conv1d(1, 4, 3, padding=1), nn.GRU(5, 2, batch_first=True)

    def forward(self, rows):
        self.last = self.conv(rows[:, None])
        return self.gru(self.last)[1][0]


def test_a_state_dict_will_do_where_the_module_needs_nothing_else():
    prior = copy.deepcopy((model := Unused()).state_dict())
    model.conv.bias.data += 0.1
    with torch.no_grad():
        model(X)
    assert rc.certify_posterior(model, X[:50], Y[:50], prior=prior, **SCALES).certificate.units == 50


@both_loops
@every_place
@pytest.mark.parametrize("when", ["in a turn", "afterwards"])
def test_a_loop_refuses_state_that_changed_outside_the_weights(make, place, when):
    loop = make(model := Shifted(place))
    if when == "afterwards":
        follow(loop, model)
    else:
        next(iter(loop))
    model.keep(2.0)
    with pytest.raises(rc.InputError, match="'shift'"):
        certified(loop) if when == "afterwards" else list(loop)
    assert loop.steps_taken == (3 if when == "afterwards" else 1)


@both_loops
def test_caches_pass_and_a_schedule_needs_its_owners_word(make):
    loop = make(model := Shifted("number"), vouch="scheduled:shift")
    result = certified(follow(loop, model, lambda step: (model.keep(float(step)), model(X))))
    assert result.certificate.evidence.vouched == ("scheduled:shift",)
    assert result.predict_proba(X) == pytest.approx(model(X).softmax(1).detach().numpy(), abs=1e-6)
    with pytest.raises(rc.InputError, match="no plain attribute"):
        make(Shifted("number"), vouch="scheduled:layer")


@both_loops
def test_a_hook_that_came_after_the_loop_was_built_is_refused(make):
    loop = follow(make(model := nn.Linear(5, 2)), model)
    model.register_forward_hook(lambda _, rows, scores: scores + X.mean(0)[:2] * 99)
    with pytest.raises(rc.InputError, match="layers or hooks"):
        certified(loop)


@pytest.mark.slow
def test_a_transformers_rotary_tables_pass():
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=20, pad_token_id=0, **sizes)
    prior = copy.deepcopy(model := transformers.LlamaForSequenceClassification(config))
    rows = {"input_ids": torch.randint(1, 20, (60, 6)), "labels": Y[:60]}
    loop = follow(rc.MeteredLoop(model, None, rows, meter=5, steps=2, batch_size=20, seed=0), model)
    results = [
        loop.certify(),
        rc.certify_posterior(model, prior=loop, **SCALES),
        rc.certify_posterior(model, rows, prior=prior, **SCALES),
    ]
    assert [result.certificate.status for result in results] == ["certified"] * 3
    with pytest.raises(rc.InputError, match="whole module"):
        rc.certify_posterior(model, rows, prior=prior.state_dict(), **SCALES)


class Flipped(TensorDataset):
    def __init__(self, draw, chance):
        super().__init__(X, Y)
        self.draw, self.chance = draw, chance

    def __getitem__(self, row):
        inputs, label = super().__getitem__(row)
        return -inputs if self.draw() < self.chance else inputs, label


@pytest.mark.parametrize(
    "verb",
    [
        private,
        metered,
        lambda model, data: rc.certify(data, model),
        lambda model, data: rc.certify(data, model, epsilon=1),
        lambda model, data: rc.certify_posterior(model, data, prior=nn.Linear(5, 2), **SCALES),
        lambda model, data: follow(private(model, *HELD_OUT), model).certify(data),
    ],
)
@pytest.mark.parametrize("draw", [lambda: torch.rand(()), np.random.rand, random.random])
def test_every_verb_refuses_a_random_transform_even_a_rare_one(verb, draw):
    np.random.seed(0)
    random.seed(0)
    with pytest.raises(rc.InputError, match="augment="):
        verb(nn.Linear(5, 2), Subset(Flipped(draw, 0.03), range(200)))


def test_a_rare_transform_with_its_own_generator_is_refused_before_any_certificate():
    data = Flipped(np.random.default_rng(1).random, 0.02)
    for make in (private, metered):
        with pytest.raises(rc.InputError, match="augment="):
            certified(follow(make(model := nn.Linear(5, 2), data), model))


def test_a_dataset_that_draws_but_never_changes_a_row_is_accepted():
    loop = metered(model := nn.Linear(5, 2), Flipped(random.random, 0))
    assert certified(follow(loop, model)).certificate.units == 300
