"""The methods on the command line. One list builds the commands of both `fit` and `audit`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

from riskcert.cli.flags import Data, GibbsPriorFlags, Public, flags_of
from riskcert.errors import InputError
from riskcert.methods.settings.base import Method
from riskcert.methods.settings.non_private import Gibbs, HoldOut, PACBayes
from riskcert.methods.settings.priors import GibbsPrior
from riskcert.methods.settings.private import DPFTRL, DPSGD, PATE


class MethodVerb(NamedTuple):
    """A method's settings, and its help under each verb."""

    settings: type[Method]
    fit_help: str
    audit_help: str


METHODS = (
    MethodVerb(
        PACBayes,
        "Certify with a PAC-Bayes bound, which can put every unit behind both training and the bound.",
        "Attack what `fit pac-bayes` trains.",
    ),
    MethodVerb(
        Gibbs,
        "Sample a Gibbs posterior, by annealing or by SGLD. SGLD is conditional unless it is metered.",
        "Attack what `fit gibbs` trains.",
    ),
    MethodVerb(
        HoldOut,
        "Train on some units, and certify by the mistakes on the others.",
        "Attack what `fit hold-out` trains.",
    ),
    MethodVerb(
        DPSGD,
        "Train a private model, and write a run folder that can be published whole.",
        "Attack what `fit dp-sgd` trains, and test its epsilon with canaries.",
    ),
    MethodVerb(
        DPFTRL,
        "Train a private model with no sampling, for data that comes in a fixed order.",
        "Attack what `fit dp-ftrl` trains, and test its epsilon with canaries.",
    ),
    MethodVerb(
        PATE,
        "Train secret teachers, and save a private student that their noisy votes taught on public data.",
        "Attack the student of `fit pate`, and test its aggregator's epsilon.",
    ),
)


def method_command(
    settings: type[Method], run: Callable[..., Any], options: Any, extras: Sequence[inspect.Parameter] = ()
) -> Callable[..., Any]:
    """Build a command that calls `run(data, method, options, ...)`, with the method's own flags."""
    parameters = [inspect.Parameter("data", inspect.Parameter.POSITIONAL_ONLY, annotation=Data)]
    parameters += [keyword("public", Public)] * settings.uses_public_data
    parameters += [_group("options", options), _group("method", flags_of(settings))]
    if any(field.name == "prior" for field in fields(settings)):
        parameters.append(keyword("gibbs_prior", GibbsPriorFlags, GibbsPrior()))
    parameters += extras
    defaults = {p.name: p.default for p in parameters if p.default is not p.empty}

    def command(data: Path, /, **given: Any) -> Any:
        others = defaults | given
        flags, prior = others.pop("method"), others.pop("gibbs_prior", GibbsPrior())
        method = settings(**{field.name: getattr(flags, field.name) for field in fields(flags)})
        return run(data, _with_prior(method, prior), **others)

    vars(command)["__signature__"] = inspect.Signature(parameters)
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command


def keyword(name: str, annotation: Any, default: Any = inspect.Parameter.empty) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=annotation, default=default)


def _group(name: str, flags: Any) -> inspect.Parameter:
    """Make a dataclass's fields flags. It has a default unless one of them is required."""
    is_required = any(field.default is MISSING for field in fields(flags))
    return keyword(name, flags, inspect.Parameter.empty if is_required else flags())


def _with_prior(method: Any, prior: GibbsPrior) -> Any:
    if prior == GibbsPrior():
        return method
    if method.prior != "gibbs":
        raise InputError("The --gibbs-prior options need --prior gibbs. Add that, or leave them out.")
    return replace(method, prior=prior)
