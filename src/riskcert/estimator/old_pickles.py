"""Open the estimators that were pickled with their private classes. Importing this module enables that.

Each such class loads as an inert stand-in, and the result is rebuilt from the run's files among them. The
module and field names here are therefore those of the old pickles, and never follow the code.
"""

import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any, Self

import riskcert
from riskcert.data.tables.layout import Layout
from riskcert.workflows.runs.result import from_portable

_SETTINGS_MODULES = ("methods.settings", "methods.prior_settings", "methods.private_settings")
_OTHER_MODULES = {
    "data": "layout",
    "engine": "backbone classifier features models network",
    "theory": "assumptions budget certificate claims correlation evidence guarantee leakage mixing origins "
    "prices private_evidence releases route_claims tally",
    "workflows": "predictor result run_files",
}


class _StandIn:
    """Holds an old object's fields, or an old named tuple's items, and has no behaviour."""

    items: tuple[Any, ...]

    def __new__(cls, *items: Any) -> Self:
        self = super().__new__(cls)
        self.items = items
        return self


class _OldResult:
    """Becomes a present-day result as soon as pickle has read its fields."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        predictor = state["_predictor"]
        is_preset = vars(state["_files"].model)["__dict__"]["preset"] is not None
        result = from_portable(
            {
                "files": dict(state["_files"].contents),
                "module": None if is_preset else predictor._classifier.network.template,
                "backbone": _backbone_parts(predictor._features.backbone),
            }
        )
        vars(self).update(vars(result))
        self.__class__ = type(result)  # type: ignore[assignment]


def _backbone_parts(backbone: Any) -> tuple[Any, ...] | None:
    if backbone is None:
        return None
    settings = {
        "image_mean": backbone._mean.flatten().tolist(),
        "image_std": backbone._std.flatten().tolist(),
    }
    return backbone.facts.items[0], backbone._side, (backbone._model, settings)


def _class_for(module: str, name: str) -> Any:
    """Give the class that loads an old pickle's `module.name`."""
    if not name[:1].isupper():
        raise AttributeError(f"module 'riskcert.{module}' has no attribute {name!r}")
    if module in _SETTINGS_MODULES:
        return getattr(riskcert, name)
    # A Layout is part of a Dataset that the user gave as `public`, and a refit needs it.
    return {"Result": _OldResult, "Layout": Layout}.get(name, _StandIn)


def _register(module: str) -> None:
    name = f"riskcert.{module}"
    sys.modules[name] = import_module(name) if name in sys.modules or find_spec(name) else ModuleType(name)
    vars(sys.modules[name])["__getattr__"] = partial(_class_for, module)


for _module in _SETTINGS_MODULES:
    _register(_module)
for _package, _names in _OTHER_MODULES.items():
    for _module in _names.split():
        _register(f"{_package}.{_module}")
