"""A real server and its sites, on loopback."""

import json
import os
import threading
from concurrent import futures
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import torch
from examples import PATIENTS_SCHEMA, bars, documented

import riskcert as rc
from riskcert.cli import main
from riskcert.federated.agreement import agreed_schema
from riskcert.federated.transport import flower, lobby, server
from riskcert.federated.transport.credentials import Address
from riskcert.federated.transport.flower import answer_questions
from riskcert.federated.transport.messages import Message, as_parts
from riskcert.federated.transport.site import Participant
from riskcert.workflows.ledger import PrivacyBudget

BUDGET = "--epsilon 2 --delta 1e-5"


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as pool:
        yield pool


def run(line):
    return main(["federate", *line.split()])


def serve(port, more, form="--schema study.toml"):
    return run(f"server {form} {BUDGET} --rounds 20 --out run --wait 120 --address 127.0.0.1:{port} {more}")


def join(port, name, more="", schema="study.toml"):
    return run(f"site {name}.csv --schema {schema} {BUDGET} --server 127.0.0.1:{port} {more}")


def misbehave(port, name, fault):
    """An honest site, whose answers go through `fault(round, answer)`."""
    site = Participant(rc.read("north.csv", schema="study.toml"), name, PrivacyBudget(2, 1e-5), False, None)
    rounds = iter(range(10**6))

    def answer(message):
        found = site.answer(message)
        return fault(next(rounds), found) if message.topic == "update" else found

    with suppress(ZeroDivisionError):
        answer_questions(Address("127.0.0.1", port), name, None, 120, answer)


@pytest.mark.slow
def test_the_documented_commands_in_four_processes(start, ports):
    first, *others = documented("docs/guides/federation.md", "federate server", "federate site")
    processes = [start(f"{first} --address 127.0.0.1:{ports[0]} --json")]
    processes += [start(f"{line} --server 127.0.0.1:{ports[0]}") for line in others]
    outputs = [process.communicate(timeout=300) for process in processes]
    assert [process.returncode for process in processes] == [0] * 4, outputs
    claims = json.loads(outputs[0][0])
    assert [site["name"] for site in claims["sites"]] == ["east", "north", "west"]
    assert (claims["epsilon"], claims["trusted"]) == (1, "nobody")
    assert claims["error_bound"] < 0.25
    assert rc.check("north-run").certificate == rc.check("joint-run").certificate


@pytest.mark.slow
def test_sites_that_die_stall_or_send_rubbish(pool, ports, monkeypatch):
    ended, stalled = threading.Event(), threading.Event()

    def wait_for_all_but_the_stalled(asked, timeout):
        """Let the time limit pass when only that site is left, however slow this machine is."""
        while not all(f.done() or (link.name == "stalls" and stalled.is_set()) for f, link in asked.items()):
            futures.wait(asked, 0.01)

    monkeypatch.setattr(lobby, "wait", wait_for_all_but_the_stalled)
    faults = {
        "dies": lambda at, found: found if at < 5 else 1 / 0,
        "stalls": lambda at, found: found if at < 7 else stalled.set() or (ended.wait(600) and found),
        "short": lambda at, found: found._replace(parts=(found.parts[0][:-5],)),
        "nan": lambda at, found: found._replace(
            parts=as_parts(torch.full([len(found.parts[0]) // 4], np.nan))
        ),
        "vast": lambda at, found: (
            found if at else found._replace(parts=as_parts(torch.full([len(found.parts[0]) // 4], 1e38)))
        ),
    }
    for name, fault in faults.items():
        pool.submit(misbehave, ports[0], name, fault)
    honest = pool.submit(join, ports[0], "east", "--name east")
    assert serve(ports[0], "--sites 6") == 0
    ended.set()
    certificate = rc.load("run").certificate
    used = {
        site.name: (site.rounds, site.counts is not None) for site in certificate.evidence.routes[0].sites
    }
    assert used == {
        "dies": (5, False),
        "stalls": (7, False),
        "short": (0, True),
        "nan": (0, True),
        "vast": (20, True),
        "east": (20, True),
    }
    assert (honest.result(), certificate.epsilon, len(certificate.claims.warnings)) == (0, 2, 2)
    assert certificate.error_bound < 0.3


@pytest.mark.slow
def test_who_is_refused_and_that_their_seat_stays_open(pool, ports, capsys, monkeypatch):
    for folder in ("keys", "other"):
        assert run(f"credentials {folder} --host localhost --sites north east") == 0
    assert Path("keys/server.json").stat().st_mode & 0o077 == 0
    own = json.loads(Path("keys/site-north.json").read_text())
    Path("forged.json").write_text(json.dumps(own | {"name": "east"}))
    Path("wider.toml").write_text(PATIENTS_SCHEMA.replace("[18, 110]", "[0, 110]"))
    Path("aliased.toml").write_text(PATIENTS_SCHEMA.replace('"west"]', '"west"], aliases = { west = ["w"] }'))
    ledger = rc.Ledger.create("spent.ledger", epsilon=1, delta=1e-3)
    served, north = (
        pool.submit(serve, ports[0], "--sites 1 --credentials keys/server.json"),
        "--credentials keys/site-north.json",
    )
    for more, schema, cause in [
        ("--name north", "study.toml", "pass this site's with --credentials"),
        ("--credentials other/site-north.json", "study.toml", "refused the connection"),
        ("--credentials forged.json", "study.toml", "does not know these credentials"),
        (north, "wider.toml", "differ in column 'age'"),
        (north, "aliased.toml", "differ in column 'ward'"),
        (f"{north} --ledger spent.ledger", "study.toml", "left. Ask for no more"),
    ]:
        with monkeypatch.context() as patch:
            if "credentials keys" not in more and "forged" not in more:  # these handshakes never end
                patch.setattr(flower, "_HANDSHAKE_SECONDS", 1)
            assert join(ports[0], "north", more, schema) == 2
        assert cause in capsys.readouterr().err
    assert (join(ports[0], "north", north), served.result(), ledger.charges) == (0, 0, ())


@pytest.mark.slow
def test_clients_with_images_must_say_that_they_trust_the_server(pool, ports, capsys):
    for seed in range(11):
        np.savez(f"{seed}.npz", **dict(zip("xy", bars(30, seed), strict=True)))
    served = pool.submit(
        serve, ports[0], "--clients 10 --algorithm dp-fedavg --sample-rate 0.02", "--test 10.npz"
    )
    line = f"site {{0}}.npz --name c{{0}} {BUDGET} --server 127.0.0.1:{ports[0]}"
    assert run(line.format(0)) == 2
    assert "--trust-server" in capsys.readouterr().err
    ledgers = [rc.Ledger.create(f"{seed}.ledger", epsilon=2, delta=1e-5) for seed in range(10)]
    clients = [pool.submit(run, f"{line} --trust-server --ledger {{0}}.ledger".format(i)) for i in range(10)]
    assert {job.result() for job in (served, *clients)} == {0}
    assert rc.load("run").certificate.claims.trusted == "server"
    assert {ledger.spent.epsilon for ledger in ledgers} == {2}  # most were never picked


def test_a_site_must_join_rows_by_the_servers_unit():
    data = rc.Dataset.from_arrays(*bars(30), units=np.arange(30))
    with pytest.raises(rc.InputError, match="differ in the unit"):
        agreed_schema(data, data.schema.model_copy(update={"unit": "patient"}))


@pytest.mark.slow
def test_a_site_refuses_a_larger_budget_and_a_run_with_other_weights(pool, ports, monkeypatch, capsys):
    reports = server.RemoteMembers.reports
    monkeypatch.setattr(
        server.RemoteMembers, "reports", lambda members, at, weights: reports(members, at, 2 * weights)
    )
    served = pool.submit(serve, ports[0], "--sites 1")
    assert (
        run(
            "site east.csv --schema study.toml --name east --epsilon 1 --delta 1e-5 --server "
            f"localhost:{ports[0]}"
        )
        == 2
    )
    assert "above this site's 1" in capsys.readouterr().err
    ledger = rc.Ledger.create("east.ledger", epsilon=3, delta=1e-3)
    assert (join(ports[0], "east", "--name east --ledger east.ledger --out copy"), served.result()) == (2, 0)
    assert "not the one that this site took part in" in capsys.readouterr().err
    assert (ledger.spent.epsilon, Path("copy").exists()) == (2, False)


def test_a_site_answers_nothing_before_it_has_agreed():
    site = Participant(
        rc.read("north.csv", schema="study.toml"), "north", PrivacyBudget(2, 1e-5), False, None
    )
    with pytest.raises(rc.InputError, match="out of turn"):
        site.answer(Message("update", parts=as_parts(torch.zeros(9))))


@pytest.mark.parametrize("address", ["0.0.0.0:9092", "[::]:9092", "fed.example.org:9092"])
def test_any_other_address_needs_credentials(address):
    with pytest.raises(rc.InputError, match="needs TLS"):
        Address.of(address, has_credentials=False)
    assert str(Address.of(address, has_credentials=True)) == address


def test_flower_sends_no_telemetry():
    from flwr.supercore import telemetry

    assert (telemetry.FLWR_TELEMETRY_ENABLED, os.environ["FLWR_DISABLE_UPDATE_CHECK"]) == ("0", "1")


@pytest.mark.parametrize(
    ("line", "extra"),
    [
        (f"server --sites 1 --out run {BUDGET}", "federated"),
        (f"site a.csv {BUDGET}", "federated"),
        ("capc --index 0", "capc"),
    ],
)
def test_a_missing_extra_is_named(line, extra, monkeypatch, capsys):
    monkeypatch.setattr("riskcert.errors.find_spec", lambda _: None)
    assert run(line) == 2
    assert f'pip install ".[{extra}]"' in capsys.readouterr().err
