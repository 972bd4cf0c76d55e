"""Run a federation in one process, from data that says whose each row is."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn

from riskcert.data import limits
from riskcert.data.checks.screening import vouched_for
from riskcert.data.dataset import Dataset, one_per_row, table_of, units_from_ids, units_in
from riskcert.data.files import PathLike
from riskcert.data.units import Indices, Units
from riskcert.data.vouching import NOT_A_PERSON
from riskcert.devices import cpu_by_default
from riskcert.engine.clipping.clipper import class_clipper
from riskcert.engine.network.inspection import PROBE_ROWS, probe_rows
from riskcert.engine.network.network import Network
from riskcert.errors import InputError, failures_explained, require_count
from riskcert.federated.members import Client, Member, Report, new_member, site_steps
from riskcert.federated.project import Project
from riskcert.federated.rounds import ClientRounds, Rounds, SiteRounds
from riskcert.federated.settings import Federation, Terms, pooled_settings
from riskcert.models.network import at_start
from riskcert.randomness import Stream
from riskcert.workflows.ledger import Cost, Ledger, grouping_of
from riskcert.workflows.pipeline.request import FitRequest, require_arguments
from riskcert.workflows.pipeline.setup import Admission, Setup, prepare_test_data
from riskcert.workflows.runs.result import Result

_Answer = TypeVar("_Answer")


class Owners(NamedTuple):
    names: tuple[str, ...]
    of_unit: Indices


def owners_of(data: Dataset, clients: Any, shuffle: Indices, *, are_sites: bool) -> Owners:
    """Assign each unit to a site or a client.

    `clients` is a column's name, an id for each row, or how many to deal the `shuffle` among.
    """
    if isinstance(clients, numbers.Number) or clients is None:
        if (count := require_count("clients", clients)) > data.units:
            raise InputError(f"There are {count:,} clients, but {data.units:,} units. Ask for fewer.")
        owners = Owners(tuple(str(place + 1) for place in range(count)), shuffle % count)
    else:
        owners = _as_listed(data, clients)
    sizes = np.bincount(owners.of_unit)
    if are_sites and sizes.min() < limits.LEAST_UNITS:
        raise InputError(
            f"Site {owners.names[sizes.argmin()]!r} has {sizes.min()} units, and a site needs at least "
            f"{limits.LEAST_UNITS}. Join small sites or, for many small clients, use the algorithm dp-fedavg."
        )
    return owners


def _as_listed(data: Dataset, clients: Any) -> Owners:
    if not isinstance(clients, str):
        ids, of_row = one_per_row(clients, "clients", len(data)), units_from_ids(clients, len(data))
    elif (table := table_of(data.inputs)) is not None:
        if table.column(clients).name == data.schema.target:
            raise InputError(
                f"{clients!r} is the target, and the clients' sizes are public. Name another column."
            )
        ids, of_row = table.column(clients).to_numpy(), units_in(table, table.column(clients).name)
    else:
        raise InputError(f"This data has no column {clients!r}. Give a number of clients.")
    of_unit = np.empty(data.units, np.int64)
    of_unit[data.unit_of_row] = of_row
    if (of_unit[data.unit_of_row] != of_row).any():
        raise InputError(
            f"Some {data.schema.unit!r} has rows with two clients, and would be exposed twice. Keep all of "
            "one person's rows with one client."
        )
    names = [str(ids[row]).strip() for row in np.unique(of_row, return_index=True)[1]]
    # Sort the members by name, since their order of appearance depends on private rows.
    order = np.argsort(names)
    return Owners(tuple(sorted(names)), order.argsort()[of_unit])


@dataclass(frozen=True)
class LocalMembers:
    """The members of a simulation, in this process.

    A client's failure is hidden. A site's would show in its count of rounds, so it ends the run.
    """

    members: Sequence[Member]
    hides_failures: bool = True

    def updates(self, places: Iterable[int], weights: torch.Tensor) -> Iterator[torch.Tensor | None]:
        return (self._answer(self.members[place].update, weights) for place in places)

    def reports(self, places: Iterable[int], weights: torch.Tensor) -> Iterator[Report | None]:
        return (self._answer(self.members[place].report, weights) for place in places)

    def _answer(self, question: Callable[[torch.Tensor], _Answer], weights: torch.Tensor) -> _Answer | None:
        with suppress(Exception) if self.hides_failures else failures_explained():
            return question(weights)
        return None


@cpu_by_default()
def federate(
    data: Dataset,
    method: Federation,
    *,
    clients: Any,
    model: str | nn.Module = "linear",
    pretrained: bool = False,
    features: str = "auto",
    image_size: int | None = None,
    confidence: float = 0.95,
    test: Any = None,
    seed: int | None = None,
    insecure_noise: bool = False,
    device: str = "cpu",
    progress: bool = False,
    ledger: PathLike | Ledger | None = None,
) -> Result:
    """Simulate a federation, with the rounds that `riskcert federate server` runs.

    Args:
        data: All the members' rows, from `riskcert.read` or `Dataset.from_arrays`.
        method: `Federation(...)`.
        clients: Whose each row is: a column's name, an id for each row, or a number of sites or clients to
            deal the units among at random.
        model: As in `fit`.
        pretrained: As in `fit`.
        features: As in `fit`.
        image_size: As in `fit`.
        confidence: As in `fit`.
        test: As in `fit`.
        seed: As in `fit`.
        insecure_noise: As in `fit`.
        device: As in `fit`.
        progress: As in `fit`.
        ledger: As in `fit`.

    Returns:
        The predictor and its certificate.

    Raises:
        InputError: As in `fit`, and if a site is too small, the clients are too few, or one unit has rows
            with two of them.
    """
    if not isinstance(method, Federation):
        raise InputError(
            f"method is {method!r}. Give settings, such as riskcert.Federation(epsilon=1, delta=1e-5)."
        )
    require_arguments(data, pooled_settings(method), model, device)
    vouched, table = vouched_for(data), table_of(data.inputs)
    if isinstance(clients, str) and table is not None:  # a column of clients is not taken for people's ids
        data = replace(data, vouched=(*data.vouched, NOT_A_PERSON + table.column(clients).name))
    request = FitRequest(
        data=data,
        method=pooled_settings(method),
        model=model,
        pretrained=pretrained,
        features=features,
        image_size=image_size,
        confidence=confidence,
        test=test,
        seed=seed,
        insecure_noise=insecure_noise,
        device=str(device),
        progress=progress,
    )
    admission, stream = Admission([request], ledger), request.stream()
    (request,) = admission.requests
    data, has_sites = request.data, method.has_sites
    shuffle = stream.public_child("dealing").permutation(data.units)
    owners = owners_of(data, clients, shuffle, are_sites=has_sites)
    setup = Setup.begin(request, admission, stream)
    network = setup.blueprint.network
    column = clients if isinstance(clients, str) and not has_sites else None
    project = Project(
        settings=method,
        schema=setup.schema,
        features=setup.features,
        network=network,
        model=setup.model_facts(at_start(network)),
        confidence=confidence,
        test=prepare_test_data(setup, column),
        simulated=True,
        seeded=request.seeded,
        vouched=(*vouched, *admission.vouched),
    )
    owner, terms = owners.of_unit[setup.rank.argsort()], project.terms
    sizes = np.bincount(owner)
    rounds: Rounds
    if has_sites:
        rounds = SiteRounds(method, terms, network, dict(zip(owners.names, sizes.tolist(), strict=True)))
    else:
        rounds = ClientRounds(method, terms, network, len(sizes))
    _rehearse(terms, network, sizes.tolist())
    cost = Cost.of(terms.epsilon, terms.delta, data, "federate")
    grouping = grouping_of(data, owners.of_unit[data.unit_of_row], column or "")
    admission.charge(cost if has_sites else cost._replace(unit="client", grouping=grouping))
    units = setup.prepared().units
    with failures_explained():
        members = [
            new_member(terms, network, units.take(member_rows), stream.child(f"member {place}"))
            for place, member_rows in enumerate(np.split(owner.argsort(kind="stable"), sizes.cumsum()[:-1]))
        ]
    local = LocalMembers(members, hides_failures=not has_sites)
    return project.run(rounds, local, stream.child("server"), request.track("federation"))


def _rehearse(terms: Terms, network: Network, sizes: list[int]) -> None:
    """Refuse what every member would fail at, before anything is charged. A client would fail in silence."""
    made_up = Units.arrange(probe_rows(network), np.arange(PROBE_ROWS) % 2, np.arange(PROBE_ROWS))
    with failures_explained():
        class_clipper(network, network.working_module(), made_up)  # it refuses a module that keeps state
        if terms.has_sites:
            for size in sizes:
                site_steps(terms, size)
        else:
            client = Client(terms, network, made_up, Stream.from_seed(0))
            client.update(network.start)
            client.report(network.start)
