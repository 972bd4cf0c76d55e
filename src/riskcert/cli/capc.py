"""The verb `federate capc`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import polars as pl
from cyclopts import Parameter

from riskcert.cli.destinations import reserve_file
from riskcert.cli.flags import Force, Json, TableLayout, require_seconds
from riskcert.cli.output import print_json, safe_csv, say, write_csv
from riskcert.data.readers.sources import read_inputs
from riskcert.errors import InputError, require_extra, warn_of
from riskcert.theory.privacy.calibration import require_budget
from riskcert.workflows.ledger import PrivacyBudget, open_ledger
from riskcert.workflows.runs.store import already_spent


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
    layout: TableLayout = TableLayout(),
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
        reserve_file(out, [queries], force=force)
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
    role = voter or partial(read_inputs, queries, layout=layout)
    vote = collaborate(Parties(ports, index, timeout), role)
    epsilon, delta = vote.budget or (None, None)  # the querier learns them from the voters
    if out is not None:
        labels = pl.Series("label", list(map(str, vote.labels or ())))
        with already_spent(epsilon, delta):
            write_csv(out, safe_csv([labels], []), force=force)
    voters, noise = vote.aggregator.voters, vote.aggregator.total_deviation
    if noise > voters / 2:
        warn_of(
            [f"Noise of {noise:.3g} votes drowns {voters} voters. Ask fewer queries, or bring more parties."]
        )
    if json:
        figures: dict[str, object] = {"queries": vote.queries, "voters": voters, "noise": noise}
        figures |= {"epsilon": epsilon, "delta": delta, "seconds_per_query": vote.seconds_per_query}
        print_json({**figures, "out": out})
        return
    say(f"{voters} voters answered {vote.queries:,} queries, in {vote.seconds_per_query:.3g} seconds each.")
    if epsilon is None:
        say("They had no noise, and claim no privacy.")
    else:
        say(f"Each voter's whole data is private, with epsilon {epsilon:g} and delta {delta:g}.")
    if out is not None:
        say(f"The labels are in {out}.")
