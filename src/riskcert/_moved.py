"""Open pickles that name a class by the module that it had in format 1.

An estimator now pickles as its settings and its run's files, so no later move needs an entry here.
"""

import sys
from collections.abc import Callable
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# From each old module to those that now hold its classes.
_HOMES = {
    "data.tables": ("data.tables.table",),
    "data.layout": ("data.tables.layout",),
    "data.numerals": ("data.tables.numerals",),
    "engine.backbone": ("engine.features.backbone",),
    "engine.classifier": ("engine.network.scoring",),
    "engine.features": ("engine.features.features",),
    "engine.models": ("engine.network.presets",),
    "engine.network": ("engine.network.network",),
    "methods.federation_settings": ("federated.settings",),
    "methods.prior_settings": ("methods.settings.priors",),
    "methods.private_settings": ("methods.settings.private",),
    "methods.settings": ("methods.settings.non_private",),
    "theory.assumptions": ("theory.certificate.assumptions",),
    "theory.budget": ("theory.certificate.budget",),
    "theory.certificate": ("theory.certificate.certificate",),
    "theory.claims": ("theory.certificate.claims",),
    "theory.correlation": ("theory.privacy.correlation",),
    "theory.evidence": (
        "theory.certificate.evidence",
        "theory.certificate.routes.base",
        "theory.certificate.routes.hold_out",
        "theory.certificate.routes.posterior",
    ),
    "theory.findings": ("auditing.statistics",),
    "theory.guarantee": ("theory.privacy.guarantee",),
    "theory.leakage": ("theory.certificate.spending",),
    "theory.mixing": ("theory.certificate.mixing",),
    "theory.origins": ("theory.certificate.origins",),
    "theory.private_evidence": (
        "theory.certificate.evidence",
        "theory.certificate.routes.base",
        "theory.certificate.routes.noisy",
        "theory.certificate.routes.sites",
    ),
    "theory.releases": ("theory.bounds.noisy_counts",),
    "theory.roc": ("auditing.statistics",),
    "theory.route_claims": ("theory.certificate.routes.base",),
    "theory.tally": ("theory.certificate.tally",),
    "theory.prices": ("theory.bounds.prices",),
    "workflows.audit_result": ("auditing.audit",),
    "workflows.certification": ("workflows.runs.certification",),
    "workflows.predictor": ("workflows.runs.predictor",),
    "workflows.result": ("workflows.runs.result",),
    "workflows.run_files": ("workflows.runs.files",),
}


def forwarding(old: str) -> Callable[[str], Any]:
    """Make the `__getattr__` of a module that finds its former classes in their new homes."""

    def find(name: str) -> Any:
        # Tools probe modules for other names, and must not import torch by that.
        for home in _HOMES[old.removeprefix("riskcert.")] if name[:1].isupper() else ():
            if isinstance(found := getattr(import_module(f"riskcert.{home}"), name, None), type):
                return found
        raise AttributeError(f"module {old!r} has no attribute {name!r}")

    return find


class _StandIns:
    """Imports a module that is gone as an empty one that forwards."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        is_gone = name.startswith("riskcert.") and name.removeprefix("riskcert.") in _HOMES
        return ModuleSpec(name, self) if is_gone else None  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        """Leave that to Python."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = forwarding(module.__name__)


def install_stand_ins() -> None:
    """Add the finder last, so that it is asked only for modules that do not exist."""
    sys.meta_path.append(_StandIns())
