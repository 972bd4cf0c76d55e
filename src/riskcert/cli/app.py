"""Assemble the verbs into the command."""

import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from typing import get_args

from cyclopts import App, ArgumentCollection, CycloptsError, Parameter

from riskcert.cli.destinations import one_command
from riskcert.errors import DataWarning, InputError, escaped

# Each is the name of a module of this package, and of the command in it or, with `_app`, of what builds it.
_VERBS = (
    *("demo", "schema", "plan", "develop", "fit", "predict", "export", "label", "ledger"),
    *("certify", "validate", "monitor", "check", "audit", "report", "sweep", "federate"),
)


def build_app(verb: str | None = None) -> App:
    """Build the command. Given a known verb it has only that one, since the others take time to import."""
    app = App(
        name="riskcert",
        help="Train a classifier and certify how often it can be wrong on new data.",
        version=lambda: version("riskcert"),
        default_parameter=Parameter(negative=()),
        config=_require_whole_numbers,
    )
    for name in [verb] if verb in _VERBS else _VERBS:
        module = import_module(f"riskcert.cli.{name}")
        app.command(
            getattr(module, f"{name}_app")() if hasattr(module, f"{name}_app") else getattr(module, name)
        )
    return app


def run(arguments: Sequence[str] | None) -> int:
    """Run a verb, and return its exit status."""
    try:
        with warnings.catch_warnings(), one_command():
            warnings.simplefilter("default", DataWarning)
            warnings.showwarning = _show_warning
            status = build_app(next(iter(sys.argv[1:] if arguments is None else arguments), None))(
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
