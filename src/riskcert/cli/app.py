"""Assemble the verbs into the command."""

import re
import sys
import warnings
from collections.abc import Sequence
from importlib.metadata import version
from typing import get_args

from cyclopts import App, ArgumentCollection, CycloptsError, Parameter

from riskcert.cli.audit import audit_app
from riskcert.cli.capc import capc
from riskcert.cli.certify import certify
from riskcert.cli.check import check
from riskcert.cli.demo import demo
from riskcert.cli.destinations import one_command
from riskcert.cli.federate import credentials, server, simulate, site
from riskcert.cli.fit import fit_app
from riskcert.cli.label import label
from riskcert.cli.ledger import ledger
from riskcert.cli.plan import dp_sgd, one_method, routes
from riskcert.cli.predict import predict
from riskcert.cli.report import report
from riskcert.cli.schema import schema
from riskcert.cli.sweep import sweep
from riskcert.cli.validate import validate
from riskcert.errors import DataWarning, InputError, escaped


def build_app() -> App:
    app = App(
        name="riskcert",
        help="Train a classifier and certify how often it can be wrong on new data.",
        version=lambda: version("riskcert"),
        default_parameter=Parameter(negative=()),
        config=_require_whole_numbers,
    )
    fit, audit = fit_app(), audit_app()
    plan = App(name="plan", help=routes.__doc__)
    plan.default(routes)
    plan.command(dp_sgd)
    for method in ("hold-out", "pac-bayes", "gibbs", "pate"):
        plan.command(one_method(method), name=method)
    federate = App(name="federate", help="Train or label privately with data that cannot be pooled.")
    for part in (simulate, server, site, credentials, capc):
        federate.command(part)
    for command in (
        *(demo, schema, plan, fit, predict, label, ledger),
        *(certify, validate, check, audit, report, sweep, federate),
    ):
        app.command(command)
    return app


def run(arguments: Sequence[str] | None) -> int:
    """Run a verb, and return its exit status."""
    try:
        with warnings.catch_warnings(), one_command():
            warnings.simplefilter("default", DataWarning)
            warnings.showwarning = _show_warning
            status = build_app()(
                arguments, print_error=False, exit_on_error=False, result_action="return_value"
            )
    except CycloptsError as error:
        raise InputError(f"{' '.join(str(error).split())} See --help.") from None
    return status if isinstance(status, int) else 0


def _require_whole_numbers(_: object, __: object, arguments: ArgumentCollection) -> None:
    """Refuse a fraction for a count, which cyclopts would round."""
    for argument in arguments:
        kinds = {argument.hint, *get_args(argument.hint)}
        for token in argument.tokens if int in kinds and not kinds & {float, str} else ():
            if (
                re.fullmatch(r"[-+]?[\d_]*\.?[\d_]+([eE][-+]?\d{1,2})?", token.value)
                and float(token.value) % 1
            ):
                raise InputError(f"{token.keyword or argument.name} is {token.value}. Give a whole number.")


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    print(f"Warning: {escaped(str(message))}", file=sys.stderr)
