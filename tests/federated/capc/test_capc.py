"""Secret votes among three processes on loopback, and their arithmetic."""

import json
import math

import numpy as np
import polars as pl
import pytest
from examples import bars, documented, noisy_halfspace, write_patients

import riskcert as rc
from riskcert.cli import main
from riskcert.federated.capc.fixed_point import bits_needed, whole_inputs, whole_layers
from riskcert.federated.capc.protocol import SecretAggregator, Voter
from riskcert.randomness import Stream
from riskcert.theory.privacy.accounting import Steps, gaussian_epsilon
from riskcert.workflows.ledger import PrivacyBudget
from riskcert.workflows.runs.predictor import parts_of


@pytest.fixture
def models(tmp_path):
    write_patients(tmp_path / "new.csv", 60, seed=9)
    found = [
        rc.fit(
            rc.read("north.csv", schema="study.toml"),
            rc.DPSGD(epsilon=3, delta=1e-5, epochs=3, standardise=True),
            seed=0,
        ),
        rc.fit(
            rc.read("east.csv", schema="study.toml"),
            rc.HoldOut(steps=100, threshold={"ill": 0.8}),
            model="mlp",
            seed=0,
        ),
    ]
    for index, result in enumerate(found, 1):
        result.save(f"model-{index}")
    return found


def test_a_private_vote_needs_declared_classes_and_a_run_of_ones_own():
    rows, budget = noisy_halfspace(300), PrivacyBudget(1, 1e-5)
    declared, method = rc.Dataset.from_arrays(*rows, classes=[0, 1]), rc.HoldOut(steps=3)
    runs = {
        "--classes": rc.fit(rc.Dataset.from_arrays(*rows), method, seed=0),
        "a federation's": rc.federate(declared, rc.Federation(epsilon=8, delta=1e-4, rounds=1), clients=2),
    }
    for words, run in runs.items():
        with pytest.raises(rc.InputError, match=words):
            Voter.of(run, budget, None)
    assert Voter.of(rc.fit(declared, method, seed=0), budget, None).offer.budget == budget


def vote(start, ports, lines):
    processes = [start(f"{line} --json --force --ports {' '.join(map(str, ports))}") for line in lines]
    return [(*process.communicate(timeout=300), process.returncode) for process in processes]


@pytest.mark.slow
def test_with_no_noise_the_label_is_the_plaintext_one(models, start, ports):
    lines = [
        line.partition(" --epsilon")[0] for line in documented("docs/guides/federation.md", "federate capc")
    ]
    ended = vote(start, ports, [lines[0], *(f"{line} --no-noise" for line in lines[1:])])
    assert [status for *_, status in ended] == [0, 0, 0], ended
    first, second = (result.predict("new.csv") for result in models)
    assert 0.1 < np.mean(first != second) < 0.9
    assert pl.read_csv("labels.csv")["label"].to_list() == np.where(first == second, first, "well").tolist()
    assert json.loads(ended[0][0])["epsilon"] is None


@pytest.mark.slow
def test_the_documented_vote_is_noisy_and_a_second_one_exceeds_the_shared_budget(models, start, ports):
    ledgers = [
        rc.Ledger.create(f"party-{i}.ledger", epsilon=cap, delta=1e-4) for i, cap in ((1, 20), (2, 10))
    ]
    lines = documented("docs/guides/federation.md", "federate capc")
    (out, err, status), *_ = vote(start, ports, lines)
    assert (status, json.loads(out)["epsilon"], "drowns" in err) == (0, 8, True)
    # Each label is then nearly a coin, so this fails once in a million runs.
    assert np.mean(pl.read_csv("labels.csv")["label"].to_numpy() != models[0].predict("new.csv")) > 0.12
    ended = vote(start, ports, lines)
    assert [status for *_, status in ended] == [2, 2, 2]
    assert "Party 2 cannot take part" in ended[0][1]
    assert [ledger.spent.epsilon for ledger in ledgers] == [8, 8]


@pytest.mark.parametrize("model", ["linear", "mlp"])
def test_whole_numbers_predict_as_the_model_does_and_fit_their_bits(model):
    images, labels = bars(200)
    result = rc.fit(
        rc.Dataset.from_arrays(images, labels), rc.HoldOut(steps=20), model=model, features="none", seed=0
    )
    layers, values = whole_layers(parts_of(result.predictor)[1]), whole_inputs(images[:50])
    for at, layer in enumerate(layers):
        values = (np.maximum(values, 0) if at else values) @ layer.weights + layer.bias
    assert values.argmax(1).tolist() == result.predict(images[:50]).tolist()
    assert 2 * abs(values).max() < 2 ** (bits_needed([len(layer.weights) for layer in layers]) - 1)


@pytest.mark.parametrize("positive", [0, 1])
def test_a_voter_with_a_goal_votes_at_its_certified_threshold(positive):
    data, (new, _) = rc.Dataset.from_arrays(*noisy_halfspace(1000, flip=0.2)), noisy_halfspace(300, seed=1)
    result = rc.fit(data, rc.HoldOut(), model="linear", positive=positive, sensitivity=0.85, seed=0)
    (layer,), answers = whole_layers(parts_of(result.predictor)[1]), result.predict(new)
    assert (whole_inputs(new) @ layer.weights + layer.bias).argmax(1).tolist() == answers.tolist()
    assert (answers == positive).mean() > 0.65


@pytest.mark.parametrize("voters", [2, 3, 4, 9])
def test_the_voters_outside_any_minority_add_enough_noise(voters):
    """The deviation of 100,000 draws is within 1.2%, with a false-alarm rate below 1e-6."""
    aggregator, colluding = SecretAggregator.of(voters, 30, (2, 1e-5)), math.ceil((voters + 1) / 2) - 1
    stream = Stream.from_seed(0)
    noise = (
        sum(aggregator.noise(50_000, 2, stream) for _ in range(voters - colluding)).astype(float)
        / aggregator.vote
    )
    assert gaussian_epsilon([Steps(noise.std() / math.sqrt(2), 1, 30)], 1e-5) == pytest.approx(2, rel=0.015)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("--index 0 --ports 1 2 --queries new.csv --out a.csv", "three or more parties"),
        ("--index 1 --run learnt --epsilon 1 --delta 1e-5", "--ledger"),
        ("--index 1 --run learnt --no-noise", "schema was learnt from its data"),
    ],
)
def test_refusals(line, cause, capsys):
    rc.fit(rc.read("north.csv", target="outcome"), rc.HoldOut(steps=2)).save("learnt")
    assert main(["federate", "capc", *line.split()]) == 2
    assert cause in capsys.readouterr().err
