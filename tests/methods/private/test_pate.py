import json

import numpy as np
import polars as pl
import pytest
import torch
from examples import noisy_halfspace, write_patients
from scipy import stats
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

import riskcert as rc
from riskcert.cli import main
from riskcert.data.units import Units
from riskcert.engine.network.network import Network
from riskcert.engine.pate import aggregators
from riskcert.engine.pate.teachers import teachers_predictions
from riskcert.methods.private.aggregator import Aggregator
from riskcert.progress import untracked
from riskcert.randomness import Stream
from riskcert.theory.privacy.votes import stable_rule

DATA = rc.Dataset.from_arrays(*noisy_halfspace(4000, width=2), classes=[0, 1])
PUBLIC = noisy_halfspace(400, seed=1, width=2)[0]


@pytest.mark.parametrize(
    "settings",
    [
        {"estimate": True},
        {"aggregator": "laplace", "teacher": DecisionTreeClassifier(max_depth=2)},
        {"aggregator": "confident", "teacher": torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.PReLU())},
    ],
)
def test_a_student_learns_within_the_budget_and_only_it_is_saved(settings, tmp_path):
    result = rc.fit(
        DATA, rc.PATE(epsilon=4, delta=1e-5, **settings), public=PUBLIC, seed=0, insecure_noise=True
    )
    privacy = result.certificate.evidence.privacy
    assert result.certificate.error_bound < 0.25
    assert 3.98 < privacy.training.epsilon(1e-5) <= 4
    assert ("no guarantee" in " ".join(str(result).split())) == ("estimate" in settings)
    result.save(tmp_path / "run")
    assert rc.check(tmp_path / "run", DATA)
    assert result.certificate.evidence.model.trained_weights == 3
    assumed = [assumption.name for assumption in result.certificate.assumptions]
    assert ("untrained-teacher" in assumed) == ("teacher" in settings)


def test_a_frozen_teacher_is_refused_and_a_frozen_step_must_be_declared():
    def label(teacher, **options):
        return rc.label(
            DATA,
            PUBLIC[:5],
            rc.PATE(epsilon=8, delta=1e-5, teachers=20, teacher=teacher),
            seed=0,
            insecure_noise=True,
            **options,
        )

    with pytest.raises(rc.InputError, match="teacher is frozen"):
        label(FrozenEstimator(LogisticRegression().fit(DATA.inputs, DATA.labels)))
    scaled = make_pipeline(FrozenEstimator(StandardScaler().fit(PUBLIC)), LogisticRegression())
    with pytest.raises(rc.InputError, match="'frozenestimator' is frozen"):
        label(scaled)
    assert label(scaled, pretrained=True).vouched == ("pretrained",)


class Fussy(torch.nn.Linear):
    def forward(self, rows):
        if (rows > 1e6).any():
            raise ValueError("too large")
        return super().forward(rows)


@pytest.mark.parametrize("value", [-50, 1e9, np.nan])
@pytest.mark.parametrize(
    "teacher", [torch.nn.Linear(2, 2), LogisticRegression()], ids=["module", "estimator"]
)
def test_changing_one_person_changes_one_teacher(teacher, value, capfd):
    x, y = noisy_halfspace(200, width=2)
    people = np.arange(200) // 2
    teacher = (
        Network(teacher.eval(), (2,), torch.float32, 2) if isinstance(teacher, torch.nn.Module) else teacher
    )
    before, after = (
        teachers_predictions(
            teacher, Units.arrange(rows, y, people), 5, PUBLIC, Stream.from_seed(0), untracked
        )
        for rows in (x, np.where(people[:, None] == 45, value, x).astype(np.float32))
    )
    assert (before != after).any(1).tolist() == [False, False, True, False, False]
    assert capfd.readouterr() == ("", "")


def test_a_teacher_that_raises_leaves_the_others_to_learn():
    x, y = noisy_halfspace(90, width=2, flip=0)
    x[0] = 1e9
    network = Network(Fussy(2, 2).eval(), (2,), torch.float32, 2)
    found = teachers_predictions(
        network, Units.arrange(x, y, np.arange(90)), 3, PUBLIC, Stream.from_seed(0), untracked
    )
    assert not found[0].any()
    assert (found[1:] == (PUBLIC[:, 0] > 0)).mean() > 0.85


def chance_of_upset(name, lead, aggregator):
    """From the mechanisms that the guarantee states, and not from the aggregator's own noise."""
    charged = aggregator.guarantee("row").mechanisms
    if name == "laplace":
        gap = lead * charged[0].epsilon / 2
        return (2 + gap) * np.exp(-gap) / 4
    upset = stats.norm.sf(lead / (2 * charged[0].noise_multiplier))
    return upset * stats.norm.sf((60 - 50 - lead / 2) / charged[1].noise_multiplier) if charged[1:] else upset


@pytest.mark.parametrize("name", ["gaussian", "laplace", "confident"])
def test_the_votes_noise_is_the_noise_that_is_charged(name):
    """False-alarm rate: 1e-4 each."""
    aggregator = Aggregator(rc.PATE(epsilon=1, delta=1e-5, aggregator=name), 2, 100, 100_000, noise=10)
    upsets = int((aggregator.answer(np.tile([58, 42], (100_000, 1)), Stream.from_seed(0)).labels == 1).sum())
    wrong = Aggregator(aggregator.settings, 2, 100, 100_000, noise=11)
    right, other = (
        stats.binomtest(upsets, 100_000, chance_of_upset(name, 16, b)).pvalue for b in (aggregator, wrong)
    )
    assert right > 1e-4 > other


def test_aggregators_stop_at_their_caps():
    sure, tied, stream = [1000, 0], [500, 500], Stream.from_seed(0)
    assert aggregators.confident_winners(np.array([sure] * 5), 600, 1, 1, 3, stream).tolist() == [
        0,
        0,
        0,
        -1,
        -1,
    ]
    aggregator = Aggregator(
        rc.PATE(epsilon=5, delta=1e-5, aggregator="stable", refusals=2), 2, 1000, 6, noise=0
    )
    answers = aggregator.answer(np.array([sure, tied, sure[::-1], sure, tied, sure]), stream)
    assert answers.labels.tolist() == [0, -1, 1, 0, -1, -1]


def test_the_stable_aggregators_noise_has_its_scale():
    """False-alarm rate: 1e-4."""
    _, scale, margin = stable_rule(1, 1e-5, 1)
    one = np.array([[1, 0]]), np.array([margin - 2 * scale]), scale, margin, 1
    passes = sum(aggregators.stable_winners(*one, Stream.from_seed(seed))[0] == 0 for seed in range(3000))
    right, other = (
        stats.binomtest(passes, 3000, (4 * np.exp(-t / 2) - np.exp(-t)) / 6).pvalue for t in (2, 3)
    )
    assert right > 1e-4 > other


@pytest.mark.parametrize(
    ("settings", "public", "message"),
    [
        ({"teachers": 1000}, PUBLIC, "each get 2 of the 2,800"),
        ({"epsilon": 0.05}, PUBLIC, r"answer almost nothing: 10 queries .* about [\d,]+ teachers"),
        ({}, None, "--public"),
        ({}, DATA.inputs[:300], "public data is the private data"),
        ({"aggregator": "stable"}, PUBLIC, "`label`"),
        ({"teacher": LogisticRegression(C=-1)}, PUBLIC, "teacher cannot learn"),
    ],
)
def test_what_cannot_work_is_explained_before_training(settings, public, message):
    with pytest.raises(rc.InputError, match=message):
        rc.fit(DATA, rc.PATE(**{"epsilon": 4, "delta": 1e-5} | settings), public=public)


@pytest.mark.parametrize("aggregator", ["gaussian", "stable"])
def test_labels_without_a_student(aggregator, study, tmp_path, capsys):
    data, queries, out = (
        write_patients(tmp_path / "p.csv", rows=6000),
        tmp_path / "q.csv",
        tmp_path / "labels.csv",
    )
    queries.write_text("age,ward,marker\n" + "89,east,1\n31,west,1\n" * 30)
    line = f"label {data} {queries} --schema {study} --epsilon 8 --delta 1e-5"
    line += f" --refusals 2 --id age --out {out} --json"
    assert main([*line.split(), "--aggregator", aggregator, "--teachers", "100"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["epsilon"], found["queries"]) == (8, 2)
    assert pl.read_csv(out).rows() == [("ill", 89), ("well", 31)] * 30


def test_a_talkative_teacher_is_silenced_and_a_private_row_may_be_asked_about(capfd):
    found = rc.label(DATA, DATA.inputs[:3], rc.PATE(epsilon=8, delta=1e-5, teacher=SVC(verbose=True)))
    assert (len(found.labels), found.epsilon, capfd.readouterr()) == (3, 8, ("", ""))


class FailsInTraining(nn.Linear):
    def forward(self, rows):
        scores = super().forward(rows).exp()
        return scores.mul_(2)  # autograd needs the value that this overwrites


@pytest.mark.parametrize("teacher", [KNeighborsClassifier(35), MultinomialNB(), FailsInTraining(5, 2)])
def test_a_teacher_that_would_fail_on_every_shard_costs_nothing(teacher, tmp_path):
    data = rc.Dataset.from_arrays(*noisy_halfspace(1000), units=np.arange(1000), classes=[0, 1])
    pool, ledger = noisy_halfspace(100, seed=1)[0], rc.Ledger.create(tmp_path / "l", epsilon=99, delta=1e-3)
    method = rc.PATE(epsilon=20, delta=1e-5, teacher=teacher, teachers=40)
    with pytest.raises(rc.InputError, match="made-up rows"):
        rc.fit(data, method, public=pool, ledger=ledger)
    with pytest.raises(rc.InputError, match="made-up rows"):
        rc.label(data, pool[:3], method, ledger=ledger)
    assert not ledger.charges


def test_a_model_that_would_fail_at_every_client_costs_nothing(tmp_path):
    data, ledger = rc.Dataset.from_arrays(*noisy_halfspace(100), classes=[0, 1]), tmp_path / "l"
    method = rc.Federation(epsilon=1, delta=1e-5, algorithm="dp-fedavg")
    with pytest.raises(rc.InputError, match="model fails"):
        rc.federate(
            data,
            method,
            clients=20,
            model=FailsInTraining(5, 2),
            ledger=rc.Ledger.create(ledger, epsilon=9, delta=1e-3),
        )
    assert not rc.Ledger(ledger).charges
