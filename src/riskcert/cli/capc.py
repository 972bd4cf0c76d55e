"""The verb `federate capc`."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import polars as pl
from cyclopts import Parameter

from riskcert.cli.destinations import reserve_file
from riskcert.cli.flags import Force, Json, LayoutFlags, TableLayout, require_seconds
from riskcert.cli.output import print_json, safe_csv, say, write_csv
from riskcert.data.readers.sources import read_inputs
from riskcert.errors import InputError, require_extra, warn_of
from riskcert.theory.privacy.calibration import require_budget
from riskcert.workflows.ledger import PrivacyBudget, open_ledger
from riskcert.workflows.runs.store import already_spent, require_other_file

if TYPE_CHECKING:
    from riskcert.federated.capc.protocol import Collaboration


def capc(
    *,
    index: int,
    ports: Annotated[tuple[int, ...], Parameter(consume_multiple=True)] = (11365, 11366, 11367),
    queries: Path | None = None,
    out: Path | None = None,
    run: Path | None = None,
    epsilon: float | None = None,
    delta: float | None = None,
    ledger: Path | None = None,
    no_noise: bool = False,
    timeout: float = 600,
    layout: LayoutFlags = TableLayout(),
    force: Force = False,
    json: Json = False,
) -> None:
    """Be one party of a secret vote. One has queries, which the others' models label with noise.

    Args:
        index: This party's place in --ports, from 0.
        ports: A loopback port for each of three or more parties. All give the same list.
        queries: The querier's rows, which stay secret.
        out: The querier's CSV file of labels.
        run: A voter's run folder, with a linear or mlp model, which stays secret. No person may be behind
            another voter's model too.
        epsilon: What all these answers together may reveal about a voter's whole data. Voters give the same.
        delta: The chance that epsilon does not hold.
        ledger: A voter's ledger, which holds the one budget for all queriers. It is charged first.
        no_noise: Vote with no noise and no privacy, for tests. Every voter must say so.
        timeout: Seconds to wait for the others at any stage.
    """
    require_extra("capc", "mpyc")
    require_seconds(timeout=timeout)
    if len(set(ports)) < max(3, len(ports)) or not all(0 < port < 65536 for port in ports):
        raise InputError("Secrecy needs three or more parties. Give --ports a port of its own for each.")
    if not 0 <= index < len(ports):
        raise InputError(f"index is {index}. Give this party's place in --ports, from 0 to {len(ports) - 1}.")
    spending = (epsilon, delta, ledger)
    if queries is not None and out is not None and run is None and not (any(spending) or no_noise):
        require_other_file(out, [queries])
        reserve_file(out, force=force)
    elif queries or out or run is None or (any(spending) if no_noise else None in spending):
        raise InputError(
            "Give the querier --queries and --out. Give a voter --run, with --epsilon, --delta and --ledger, "
            "or with --no-noise."
        )
    budget = None if epsilon is None or delta is None else PrivacyBudget(epsilon, delta)
    if budget is not None:
        require_budget(*budget)
    from riskcert.federated.capc.protocol import Voter, collaborate  # torch is slow to import
    from riskcert.federated.capc.secret_sharing import Parties
    from riskcert.workflows.runs.result import load

    voter = None if run is None else Voter.of(load(run), budget, open_ledger(ledger, is_private=True))
    found = collaborate(Parties(ports, index, timeout), voter or partial(read_inputs, queries, layout=layout))
    if out is not None:
        with already_spent(*found.budget or (None, None)):
            write_csv(
                out, safe_csv([pl.Series("label", list(map(str, found.labels or ())))], []), force=force
            )
    _show(found, out, json=json)


def _show(found: "Collaboration", out: Path | None, *, json: bool) -> None:
    epsilon, delta = found.budget or (None, None)
    voters, noise = found.aggregator.voters, found.aggregator.total_deviation
    if noise > voters / 2:
        warn_of(
            [f"Noise of {noise:.3g} votes drowns {voters} voters. Ask fewer queries, or bring more parties."]
        )
    if json:
        figures = {
            "queries": found.queries,
            "voters": voters,
            "noise": noise,
            "epsilon": epsilon,
            "delta": delta,
        }
        print_json(figures | {"seconds_per_query": found.seconds_per_query, "out": out and str(out)})
        return
    say(
        f"{voters} voters answered {found.queries:,} queries, in {found.seconds_per_query:.3g} seconds each.",
        "They had no noise, and claim no privacy."
        if epsilon is None
        else f"Each voter's whole data is private, with epsilon {epsilon:g} and delta {delta:g}.",
        *([] if out is None else [f"The labels are in {out}."]),
        sep="\n",
    )
