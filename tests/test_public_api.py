"""Every parameter of the public API has an entry in its docstring."""

import inspect
import typing

import docstring_parser
import pydantic
import pytest

import riskcert

# riskcert hands these to users, who do not call their constructors.
RETURNED = {"Audit", "Certification", "CheckResult", "Dataset", "Labels", "Monitoring", "Result"}


def is_own(function):
    return inspect.isroutine(function) and (getattr(function, "__module__", None) or "").startswith(
        "riskcert."
    )


def is_constructed(kind):
    """Say whether users call this class. Records are parsed from files, and errors are raised."""
    return kind.__name__ not in RETURNED and not issubclass(kind, pydantic.BaseModel | Exception)


def public_callables():
    for module in (riskcert, riskcert.losses, riskcert.theory):
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isclass(value):
                if is_constructed(value) and not typing.is_typeddict(value):
                    yield path, value
                for member, method in inspect.getmembers(value, is_own):
                    if not member.startswith("_"):
                        yield f"{path}.{member}", method
            elif callable(value):
                yield path, value


def undescribed(function):
    """List the parameters that have no entry under `Args:`, or an empty one."""
    parsed = docstring_parser.parse(inspect.getdoc(function) or "", docstring_parser.Style.GOOGLE)
    described = {
        entry.arg_name.lstrip("*")
        for entry in parsed.params
        if entry.args[0] == "param" and entry.description
    }
    return [name for name in inspect.signature(function).parameters if name not in {"self", *described}]


PUBLIC = dict(public_callables())


@pytest.mark.parametrize("name", PUBLIC)
def test_every_parameter_is_described(name):
    assert undescribed(PUBLIC[name]) == []


def test_the_walk_reaches_every_kind_of_callable():
    assert PUBLIC.keys() >= {
        "riskcert.fit",
        "riskcert.DPSGD",
        "riskcert.Ledger.create",
        "riskcert.Result.save",
        "riskcert.CertifiedClassifier.predict",
        "riskcert.theory.kl_inverse",
    }


def test_an_undescribed_parameter_is_caught():
    def train(data, epochs, *, seed=None, **layout):
        """Train for some `epochs`.

        Args:
            data: The rows.
            seed:
            **layout: How they are written.
        """

    assert undescribed(train) == ["epochs", "seed"]
