"""The rounds, with members in this process."""

import numpy as np
import polars as pl
import pytest
import torch
from examples import edit_certificate, noisy_halfspace
from torch import nn

import riskcert as rc
from riskcert.data.units import Units
from riskcert.engine.network.network import Network
from riskcert.federated import members
from riskcert.federated.rounds import ClientRounds, terms_of
from riskcert.federated.simulation import LocalMembers
from riskcert.randomness import Stream
from riskcert.theory.bounds.noisy_counts import noisy_count_bound
from riskcert.theory.certificate.routes.noisy import NoisyCount

X, Y = noisy_halfspace(1500)
DATA = rc.Dataset.from_arrays(X, Y, classes=[0, 1])
BUDGET = {"epsilon": 4, "delta": 1e-4, "rounds": 20}
SITES = np.repeat(["north", "east", "west"], 500)


def network_of(inputs, outputs):
    return Network(nn.Linear(inputs, outputs).eval(), (inputs,), torch.float32, max(outputs, 2))


@pytest.mark.slow
def test_each_site_gets_its_own_bound_from_a_third_of_the_budget(tmp_path):
    flipped = rc.Dataset.from_arrays(X, np.where(SITES == "west", 1 - Y, Y), classes=[0, 1])
    result = rc.federate(flipped, rc.Federation(**BUDGET), clients=SITES)
    claims, (_, _, west) = result.certificate.claims, result.certificate.evidence.routes[0].sites
    assert [(s.name, s.error_bound > 0.5) for s in claims.sites] == [
        ("east", False),
        ("north", False),
        ("west", True),
    ]
    count = west.counts.overall
    assert claims.error_bound == pytest.approx(
        noisy_count_bound(count.mistakes, 150, count.epsilon, 0.04 / 3)
    )
    assert (claims.trusted, claims.epsilon, claims.status) == ("nobody", 4, "certified")
    result.save(run := tmp_path / "run")
    assert rc.check(run)
    edit_certificate(run, lambda content: content["evidence"]["federation"].update(algorithm="dp-fedavg"))
    assert not rc.check(run)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["dp-fedavg", "dp-ftrl", "check-ins"])
def test_clients_learn_and_the_certificate_names_them_and_the_server(algorithm):
    is_lone = algorithm == "check-ins"
    method = rc.Federation(**BUDGET | {"rounds": None if is_lone else 10}, algorithm=algorithm, local_steps=1)
    result = rc.federate(DATA, method, clients=1500 if is_lone else 300, seed=0, insecure_noise=True)
    privacy = result.certificate.evidence.privacy
    assert np.mean(result.predict(X) != Y) < 0.25
    assert (privacy.training.unit, result.certificate.claims.trusted) == ("client", "server")
    assert 3.95 < privacy.training.epsilon(1e-4) <= 4
    assert "trusted-server" in [assumption.name for assumption in result.certificate.assumptions]


def test_a_module_of_ones_own():
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(5, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2))
    for clients, algorithm in ((2, "dp-sgd"), (100, "dp-fedavg")):
        result = rc.federate(
            DATA,
            rc.Federation(**BUDGET, algorithm=algorithm),
            clients=clients,
            model=module,
            seed=0,
            insecure_noise=True,
        )
        assert np.mean(result.predict(X) != Y) < 0.3


def test_a_site_keeps_to_its_budget_whatever_the_server_asks():
    network, units = network_of(5, 1), Units.arrange(X, Y, np.arange(1500))
    terms = terms_of(rc.Federation(**BUDGET | {"rounds": 2}), network, 0.0)
    site = members.Site(terms, network, units, Stream.from_seed(0))
    assert not torch.equal(site.update(network.start), site.update(network.start))
    with pytest.raises(rc.InputError, match="budget is spent"):
        site.update(network.start)
    site.report(network.start)
    with pytest.raises(rc.InputError, match="counted already"):
        site.report(network.start)
    quiet = terms.model_copy(update={"steps": terms.steps.model_copy(update={"noise_multiplier": 0.1})})
    with pytest.raises(rc.InputError, match="would spend more"):
        members.Site(quiet, network, units, Stream.from_seed(0))


class Constant:
    def __init__(self, value):
        self.value, self.asked = value, []

    def update(self, weights):
        self.asked.append("update")
        return torch.full_like(weights, self.value)

    def report(self, weights):
        self.asked.append("report")
        raise RuntimeError("gone")


def rounds_of(algorithm, clients, network, **settings):
    method = rc.Federation(**BUDGET | settings, algorithm=algorithm, clip=0.5)
    return ClientRounds(method, terms_of(method, network, 0.0), network, clients)


@pytest.mark.parametrize("algorithm", ["dp-fedavg", "dp-ftrl"])
@pytest.mark.usefixtures("no_grid")
def test_the_server_clips_each_client_and_noises_an_empty_round(algorithm):
    """The variance of 40,200 draws is within 4%, with a false-alarm rate below 1e-7."""
    network = network_of(200, 200)
    rounds = rounds_of(
        algorithm, 20, network, sample_rate=1, noise="banded" if algorithm == "dp-ftrl" else "buffered"
    )

    def total(first):
        members = LocalMembers([Constant(first), *[Constant(float("nan"))] * 13])
        return 14 * rounds._gradient(members, np.arange(14), Stream.from_seed(0))(network.start)

    assert float(total(float("inf")).var()) == pytest.approx(
        (0.5 * rounds.mechanism.noise_multiplier) ** 2, rel=0.04
    )
    assert 0.49 < float((total(1e30) - total(0)).norm()) <= 0.5


@pytest.mark.parametrize(("algorithm", "most"), [("dp-ftrl", 4), ("check-ins", 1)])
def test_clients_keep_their_turns_and_silence_is_a_mistake(algorithm, most):
    members = LocalMembers([Constant(1) for _ in range(100)])
    rounds = rounds_of(algorithm, 100, network_of(5, 1), epsilon=40)
    outcome = rounds.run(members, "client", Stream.from_seed(0), lambda _, steps: range(steps))
    assert sum(member.asked == ["report"] for member in members.members) == 30
    assert max(member.asked.count("update") for member in members.members) == most
    assert abs(outcome.evidence.overall.mistakes - 30) <= 2


def test_counts_at_another_epsilon_are_left_out(monkeypatch):
    report = members.Site.report
    exact = {"overall": NoisyCount(epsilon=100, mistakes=0)}
    monkeypatch.setattr(members.Site, "report", lambda *given: report(*given).model_copy(update=exact))
    result = rc.federate(DATA, rc.Federation(**BUDGET), clients=2)
    assert (result.certificate.error_bound, result.certificate.epsilon) == (1, 4)
    assert "no bound covers it" in result._repr_html_()


def test_a_ledger_is_charged(tmp_path):
    ledger = rc.Ledger.create(tmp_path / "ledger", epsilon=5, delta=1e-3)
    rc.federate(DATA, rc.Federation(**BUDGET), clients=2, ledger=ledger)
    with pytest.raises(rc.InputError, match="left"):
        rc.federate(DATA, rc.Federation(**BUDGET), clients=2, ledger=ledger)


@pytest.mark.parametrize(
    ("data", "algorithm", "clients", "message"),
    [
        (
            rc.Dataset.from_arrays(X, Y, units=np.arange(1500) % 700, classes=[0, 1]),
            "dp-sgd",
            SITES,
            "exposed twice",
        ),
        (DATA, "dp-sgd", 300, "needs at least 20"),
        (DATA, "dp-fedavg", 3, "too few"),
        (DATA, "dp-sgd", "hospital", "no column"),
        (DATA, "dp-sgd", SITES[:9], "one value for each row"),
    ],
)
def test_refusals(data, algorithm, clients, message):
    with pytest.raises(rc.InputError, match=message):
        rc.federate(data, rc.Federation(**BUDGET, algorithm=algorithm), clients=clients)


def test_one_persons_rows_are_dealt_together_and_the_target_is_no_client(patients, study):
    data = rc.read(pl.read_csv(patients).with_columns(patient_id=np.arange(400) // 4), schema=study)
    method = rc.Federation(**BUDGET | {"rounds": 1}, algorithm="dp-fedavg")
    with pytest.raises(rc.InputError, match="101 clients, but 100 units"):
        rc.federate(data, method, clients=101)
    assert not rc.federate(data, method, clients="patient_id").certificate.claims.warnings
    with pytest.raises(rc.InputError, match="is the target"):
        rc.federate(data, method, clients="outcome")


def test_a_module_that_fails_on_one_row_of_a_site_gives_no_run():
    class Fussy(nn.Linear):
        def forward(self, rows):
            if rows.max() > 1e5:
                raise ValueError("too large")
            return super().forward(rows)

    x = X[:100].copy()
    x[7, 0] = 1e6
    with pytest.raises(rc.InputError, match="too large"):
        rc.federate(
            rc.Dataset.from_arrays(x, Y[:100], classes=[0, 1]),
            rc.Federation(**BUDGET),
            clients=2,
            model=Fussy(5, 2),
            seed=0,
            insecure_noise=True,
        )
