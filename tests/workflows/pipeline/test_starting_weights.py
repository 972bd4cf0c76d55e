"""A module or a teacher that has been trained is refused in every verb, unless it is declared pretrained."""

import copy

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import init

import riskcert as rc
from riskcert.engine.network.provenance import signs_of_training
from riskcert.theory.certificate.errata import doubts_of

X = torch.randn(600, 30, generator=torch.Generator().manual_seed(1))
Y = torch.randint(2, (600,), generator=torch.Generator().manual_seed(2))
DATA = rc.Dataset.from_arrays(X, Y, classes=[0, 1])
LOSS = nn.CrossEntropyLoss(reduction="none")
BUDGET = {"epsilon": 8, "delta": 1e-3}
QUICK, PRIVATE = rc.HoldOut(steps=2), rc.DPSGD(**BUDGET, epochs=1)


def new():
    return nn.Sequential(nn.Linear(30, 64), nn.ReLU(), nn.Linear(64, 2))


def trained(module, x=X, y=Y, steps=150):
    optimiser = torch.optim.Adam(module.parameters(), 0.01)
    for _ in range(steps):
        LOSS(module(x), y).mean().backward()
        optimiser.step()
        optimiser.zero_grad()
    return module


def follow(loop, model):
    optimiser = torch.optim.SGD(model.parameters(), 0.1)
    for _ in loop:
        optimiser.step()
    return loop


def private_loop(model, rows=slice(300), **options):
    return rc.PrivateLoop(model, LOSS, X[rows], Y[rows], **BUDGET, steps=2, batch_size=50, **options)


def metered_loop(model, **options):
    return rc.MeteredLoop(model, LOSS, X, Y, steps=2, batch_size=50, **options)


def pate(**options):
    return rc.PATE(epsilon=20, delta=1e-3, teachers=8, **options)


VERBS = {
    "fit": lambda m, **o: rc.fit(DATA, QUICK, model=m, **o),
    "private fit": lambda m, **o: rc.fit(DATA, PRIVATE, model=m, **o),
    "select": lambda m, **o: rc.select(DATA, [QUICK, rc.Candidate(QUICK, m)], **o),
    "candidate": lambda m, **o: rc.select(DATA, [QUICK, rc.Candidate(QUICK, m, **o)]),
    "federate": lambda m, **o: rc.federate(DATA, rc.Federation(**BUDGET, rounds=2), clients=2, model=m, **o),
    "estimator": lambda m, **o: rc.CertifiedClassifier(QUICK, model=m, **o).fit(X.numpy(), Y.numpy()).result_,
    "teacher": lambda m, **o: rc.fit(
        DATA, pate(teacher=m, **o), public=X.numpy()[:80] + 1, seed=0, insecure_noise=True
    ),
    "private loop": lambda m, **o: follow(private_loop(m, **o), m).certify(X[300:], Y[300:]),
    "metered loop": lambda m, **o: follow(metered_loop(m, **o), m).certify(),
    "loop prior": lambda m, **o: rc.certify_posterior(
        m, scale=0.1, prior=follow(metered_loop(m, **o), m), prior_scale=0.1, draws=1
    ),
}


@pytest.mark.parametrize("verb", VERBS)
def test_a_trained_module_is_refused_and_its_declaration_is_recorded(verb):
    module = trained(new())
    for form in (module, copy.deepcopy(module)):
        with pytest.raises(rc.InputError, match=r"may be trained already.*pretrained=True"):
            VERBS[verb](form)
    assert "pretrained" in [a.name for a in VERBS[verb](module, pretrained=True).certificate.assumptions]


@pytest.mark.slow
def test_an_audit_and_a_sweep_need_the_declaration_too(tmp_path):
    module, gibbs = trained(new()), {"annealed": rc.Gibbs(prior="data-free", temperatures=2, chains=2)}
    for verb in (
        lambda **o: rc.audit(DATA, QUICK, model=module, shadows=4, **o).attacks,
        lambda **o: rc.sweep(DATA, gibbs, [1], labels=["true"], out=tmp_path, model=module, jobs=1, **o),
    ):
        with pytest.raises(rc.InputError, match="pretrained=True"):
            verb()
        assert len(verb(pretrained=True))


def test_a_frozen_teacher_needs_its_own_declaration_and_a_refusal_costs_nothing(tmp_path):
    teacher, ledger = new(), rc.Ledger.create(tmp_path / "ledger", epsilon=30, delta=1e-2)
    teacher[0].requires_grad_(False)
    before = (tmp_path / "ledger").read_bytes()
    with pytest.raises(rc.InputError, match=r"(?s)2 things.*The module.*'0.weight' is frozen"):
        rc.fit(DATA, pate(teacher=teacher), model=trained(new()), public=X.numpy() + 1, ledger=ledger)
    with pytest.raises(rc.InputError, match=r"PATE\(pretrained=True\)"):
        rc.fit(DATA, pate(teacher=teacher), pretrained=True, public=X.numpy() + 1, ledger=ledger)
    assert (tmp_path / "ledger").read_bytes() == before


@pytest.mark.parametrize("cases", [10, 300])
def test_a_small_copy_is_known_by_its_accuracy_but_a_private_run_does_not_look(cases):
    y = (torch.arange(600) < cases).long()
    x = X + 0.4 * y[:, None]
    data, module = rc.Dataset.from_arrays(x, y, classes=[0, 1]), nn.Linear(30, 1)
    init.normal_(module.weight, 0.3, 0.1)
    assert not any(signs_of_training(module))
    with pytest.raises(rc.InputError, match="Before any training"):
        rc.fit(data, QUICK, model=module)
    with pytest.raises(rc.InputError, match="Before any training"):
        rc.MeteredLoop(module, lambda scores, _: scores[:, 0], x, y, steps=1, batch_size=50)
    assert rc.fit(data, PRIVATE, model=module).certificate.evidence.vouched == ()


def test_a_lucky_draw_on_easy_data_passes():
    """Half of such draws beat chance. False-alarm rate: about 0.001 for each of the ten."""
    data = rc.Dataset.from_arrays(X[:, :2] + 3 * Y[:, None], Y)
    assert all(
        rc.fit(data, QUICK, model=nn.Linear(2, 2)).certificate.status == "certified" for _ in range(10)
    )


@pytest.mark.parametrize(
    "initialise",
    [
        init.xavier_uniform_,
        init.kaiming_normal_,
        init.orthogonal_,
        init.zeros_,
        init.uniform_,
        init.trunc_normal_,
        lambda weights: weights,
    ],
)
def test_new_weights_show_no_sign(initialise):
    module = nn.ModuleList([new(), nn.Conv2d(8, 32, 3), nn.GRU(20, 300), nn.Embedding(9, 40, padding_idx=0)])
    for weights in module.parameters():
        if weights.dim() > 1:
            initialise(weights)
    assert not [*signs_of_training(module), *signs_of_training(module.bfloat16())]


def test_a_gradient_or_batch_statistics_are_signs():
    module = nn.Sequential(nn.Linear(30, 2), nn.BatchNorm1d(2))
    module(X)
    assert not any(signs_of_training(module))
    module(X).sum().backward()
    assert {"'0.weight' has a gradient", "'1.num_batches_tracked' has counted 2 batches"} < set(
        signs_of_training(module)
    )


def test_a_loop_takes_its_own_or_undone_steps_but_not_those_on_other_rows(tmp_path):
    module = new()
    start = copy.deepcopy(module.state_dict())
    follow(private_loop(module, checkpoint=tmp_path / "steps"), module)
    assert private_loop(module, checkpoint=tmp_path / "steps").steps_taken == 2
    with pytest.raises(rc.InputError, match="pretrained=True"):
        private_loop(module, slice(300, 600))
    module.load_state_dict(start)
    assert follow(private_loop(module), module).certify(X[300:], Y[300:]).certificate.evidence.vouched == ()


def test_the_hubs_weights_pass_as_pretrained_until_they_are_trained_further(tmp_path, monkeypatch):
    transformers = pytest.importorskip("transformers")
    config = transformers.BertConfig(
        vocab_size=30, hidden_size=32, num_hidden_layers=1, num_attention_heads=2, intermediate_size=32
    )
    published = transformers.BertForSequenceClassification(config)
    assert not any(signs_of_training(published))
    with torch.no_grad():
        published.bert.pooler.dense.weight.add_(torch.randn(32, 1) * torch.randn(32))
    cached = tmp_path / "models--some--encoder"
    published.save_pretrained(folder := cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text("a" * 40)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    load = transformers.BertForSequenceClassification.from_pretrained
    data = rc.Dataset.from_arrays(np.random.default_rng(0).integers(30, size=(100, 6)), Y[:100])
    module = load("some/encoder", cache_dir=tmp_path, local_files_only=True)
    assert rc.fit(data, QUICK, model=module).certificate.evidence.vouched == ("pretrained",)
    module.bert.pooler.dense.weight.data.add_(1e-5)  # as a fused optimiser does, with no count of writes
    for other in (module, load(folder)):
        with pytest.raises(rc.InputError, match="pretrained=True"):
            rc.fit(data, QUICK, model=other)


def test_an_older_run_that_was_warned_of_its_module_is_in_doubt():
    evidence = rc.fit(DATA, QUICK, model=new()).certificate.evidence.model_copy(update={"revision": 2})
    warning = "Before any training, the module is wrong on only 1.0% of the rows. If its weights were "
    warning += "learnt from these units, the certificate is void: pass a newly initialised module."
    assert not doubts_of(evidence)
    assert doubts_of(evidence.model_copy(update={"warnings": (warning,)})) == (warning,)
