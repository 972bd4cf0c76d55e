"""The verb `federate`."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from riskcert.cli.capc import capc
from riskcert.cli.destinations import reserve_folder
from riskcert.cli.flags import (
    Data,
    FitOptions,
    Force,
    Json,
    SourceOptions,
    flags_of,
    read_data,
    require_seconds,
)
from riskcert.cli.output import finish, print_json, say
from riskcert.data.checks.ids import with_unit
from riskcert.data.checks.private_runs import undeclared_parts
from riskcert.data.checks.screening import unit_findings
from riskcert.errors import InputError, refuse, require_count, require_extra
from riskcert.federated.agreement import declared_schema
from riskcert.federated.settings import Federation
from riskcert.federated.transport import credentials as keys
from riskcert.models.kinds import NetworkPreset
from riskcert.theory.certificate.budget import require_confidence
from riskcert.theory.privacy.calibration import require_budget
from riskcert.workflows.ledger import PrivacyBudget, open_ledger
from riskcert.workflows.runs.files import RUN_FILES, as_json
from riskcert.workflows.runs.store import require_free_file, require_other_files, require_outside, write_file

_ADDRESS = "127.0.0.1:9092"
_Method: Any = flags_of(Federation)


def simulate(
    data: Data,
    /,
    *,
    options: FitOptions,
    method: _Method,
    client: Annotated[str | None, Parameter(alias="--site")] = None,
    clients: Annotated[int | None, Parameter(alias="--sites")] = None,
    ledger: Path | None = None,
) -> None:
    """Run a federation's rounds in one process.

    Args:
        client: The column that says which site or client holds each row.
        clients: Or deal the units among this many, at random.
        ledger: The data's ledger. The run is charged to it first, or refused.
    """
    if (client is None) == (clients is None):
        raise InputError("Give either --client COL or --clients N, and not both.")
    reserve_folder(options.out, force=options.force, only=None if options.insecure_noise else RUN_FILES)
    require_outside(options.out, ledger=ledger)
    require_other_files(options.out, RUN_FILES, [data, options.test, options.schema])
    dataset = read_data(data, options)
    from riskcert.federated.simulation import federate  # torch is slow to import

    result = federate(
        dataset,
        method,
        clients=clients if client is None else client,
        test=options.test,
        insecure_noise=options.insecure_noise,
        ledger=ledger,
        **options.keywords(),
    )
    finish(result, options.out, force=options.force, json=options.json)


def server(
    *,
    out: Path,
    sites: Annotated[int, Parameter(alias="--clients")],
    method: _Method,
    schema: Path | None = None,
    test: Path | None = None,
    unit: str | None = None,
    model: NetworkPreset = "linear",
    features: str = "auto",
    image_size: int | None = None,
    confidence: float = 0.95,
    address: str = _ADDRESS,
    credentials: Path | None = None,
    wait: float = 3600,
    timeout: float = 600,
    force: Force = False,
    json: Json = False,
) -> None:
    """Wait for the sites or clients, train with them, and write the run. It needs none of their data.

    Args:
        out: The folder to write.
        sites: How many must join.
        schema: The TOML file that declares a table's columns. Every site needs the same.
        test: Public labelled data to report an error on. It gives images and arrays their form and classes.
        unit: What joins rows into units at the sites, unless the schema says.
        model: The network.
        features: As in `fit`, but not a pretrained backbone.
        image_size: As in `fit`.
        confidence: The probability with which all the certificate's bounds hold together.
        address: Where to listen. Any but a loopback address needs --credentials.
        credentials: The server.json that `federate credentials` wrote.
        wait: Seconds to wait for everyone to join.
        timeout: Seconds to wait for an answer. Whoever takes longer is left out from then on.
    """
    require_extra("federated", "flwr")
    where = keys.Address.of(address, has_credentials=credentials is not None)
    server_keys = None if credentials is None else keys.read_credentials(credentials, keys.ServerCredentials)
    if server_keys is not None and len(server_keys.token_hashes) < sites:
        raise InputError(
            f"{credentials} knows {len(server_keys.token_hashes)} sites, not {sites}. Ask for fewer."
        )
    require_count("sites", sites)
    require_seconds(wait=wait, timeout=timeout)
    require_confidence(confidence)
    reserve_folder(out, force=force, only=RUN_FILES)
    require_outside(out, credential=credentials)
    require_other_files(out, RUN_FILES, [test, schema])
    declared = None if schema is None else declared_schema(schema)
    from riskcert.federated.project import Project
    from riskcert.federated.transport.server import serve

    project = Project.of(method, declared, test, unit, model, features, image_size, confidence)
    keep = partial(finish, out=out, force=force, json=json)
    serve(project, sites, where, server_keys, wait=wait, timeout=timeout, keep=keep)


@dataclass(frozen=True, kw_only=True)
class _SiteOptions(SourceOptions):
    """A member's own limits.

    Args:
        epsilon: The most that this site agrees to spend.
        delta: The same, for delta.
        name: This site's, which the certificate shows. Credentials have their own.
        server: The server's address. Any but a loopback address needs --credentials.
        credentials: This site's file from `federate credentials`.
        trust_server: Also agree to dp-fedavg and dp-ftrl, whose server sees updates that have no noise.
        ledger: The data's ledger. The run is charged to it before the first round, or refused.
        wait: Seconds to wait for the server to start.
        out: A folder for this site's copy of the run.
    """

    epsilon: float
    delta: float
    name: str | None = None
    server: str = _ADDRESS
    credentials: Path | None = None
    trust_server: bool = False
    ledger: Path | None = None
    wait: float = 120
    out: Path | None = None
    force: Force = False
    json: Json = False


def site(data: Data, /, *, options: _SiteOptions) -> None:
    """Take part in one federation, as a site or a client. No row leaves this process."""
    require_extra("federated", "flwr")
    require_budget(options.epsilon, options.delta)
    require_seconds(wait=options.wait)
    where = keys.Address.of(options.server, has_credentials=options.credentials is not None)
    file = options.credentials
    site_keys = None if file is None else keys.read_credentials(file, keys.SiteCredentials)
    name = options.name if site_keys is None else site_keys.name
    if name is None or options.name not in (None, name):
        raise InputError("Name this site, with either --name or its own --credentials.")
    keys.require_site_name(name)
    if options.out is not None:
        reserve_folder(options.out, force=options.force, only=RUN_FILES)
        require_other_files(options.out, RUN_FILES, [data, options.schema])
    require_outside(options.out, ledger=options.ledger, credential=file)
    ledger, dataset = open_ledger(options.ledger, is_private=True), read_data(data, options)
    dataset = with_unit(dataset, is_private=True)
    # The classes of arrays and images are the server's, so only a table's are published.
    undeclared = undeclared_parts(dataset) if dataset.schema.inputs.kind == "table" else ()
    refuse([*undeclared, *unit_findings(dataset, is_private=True)])
    from riskcert.federated.transport.flower import answer_questions
    from riskcert.federated.transport.site import Participant

    limit = PrivacyBudget(options.epsilon, options.delta)
    member = Participant(dataset, name, limit, options.trust_server, ledger)
    answer_questions(where, name, site_keys, options.wait, member.answer)
    if member.result is None:
        spent = "Its budget counts as spent" if member.has_spent else "Nothing was spent"
        raise member.failure or InputError(
            f"The connection ended before the run did. {spent}. Ask the server's owner what happened."
        )
    finish(member.result, options.out, force=options.force, json=options.json)


def credentials(
    folder: Path,
    /,
    *,
    hosts: Annotated[list[str], Parameter(name="--host", consume_multiple=True)],
    sites: Annotated[list[str], Parameter(name="--sites", consume_multiple=True)],
    force: Force = False,
    json: Json = False,
) -> None:
    """Write a secret file for the server and one for each site. They last a year.

    Args:
        folder: Where to write them. Send each site its own, by a safe route.
        hosts: The names or IP addresses by which the sites will reach the server.
        sites: The sites' names.
    """
    files = {folder / name: record for name, record in keys.make_credentials(hosts, sites).items()}
    for path in files:
        require_free_file(path, force=force, kind="credentials")
    for path, record in files.items():
        write_file(path, as_json(record), force=force, kind="credentials")
    if json:
        print_json({"files": list(files)})
    else:
        say("Wrote these. Each is a secret, for its owner alone:", *files, sep="\n  ")


def federate_app() -> App:
    app = App(name="federate", help="Train or label privately with data that cannot be pooled.")
    for command in (simulate, server, site, credentials, capc):
        app.command(command)
    return app
