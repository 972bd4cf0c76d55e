"""Train a classifier and certify how often it can be wrong on new data.

Only the names in `__all__`, and those in `riskcert.theory.__all__`, are public.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from riskcert import theory
    from riskcert.auditing.audit import Audit, audit
    from riskcert.data.dataset import Dataset
    from riskcert.data.readers.sources import read
    from riskcert.data.schema import Schema
    from riskcert.errors import DataWarning, InputError, MixingWarning, SpeedWarning
    from riskcert.estimator.classifier import CertifiedClassifier
    from riskcert.federated.settings import Federation
    from riskcert.federated.simulation import federate
    from riskcert.methods.pac_bayes.differentiable import differentiable_bound, differentiable_kl
    from riskcert.methods.settings.non_private import Gibbs, HoldOut, PACBayes
    from riskcert.methods.settings.priors import (
        DataFreePrior,
        GibbsPrior,
        PrivatePrior,
        PureDPPrior,
        SplitPrior,
    )
    from riskcert.methods.settings.private import DPFTRL, DPSGD, PATE
    from riskcert.theory.certificate.budget import FailureBudget
    from riskcert.theory.certificate.certificate import Certificate
    from riskcert.theory.privacy.guarantee import Guarantee
    from riskcert.workflows.certify import certify
    from riskcert.workflows.check import CheckResult, check
    from riskcert.workflows.fit import fit
    from riskcert.workflows.label import Labels, label
    from riskcert.workflows.ledger import Ledger
    from riskcert.workflows.loops.metered import MeteredLoop
    from riskcert.workflows.loops.posterior import certify_posterior
    from riskcert.workflows.loops.private import PrivateLoop, clipped_gradient_sum
    from riskcert.workflows.runs.certification import Certification
    from riskcert.workflows.runs.result import Result, load
    from riskcert.workflows.select import Candidate, select
    from riskcert.workflows.sweep import sweep
    from riskcert.workflows.validate import validate

__all__ = [
    "DPFTRL",
    "DPSGD",
    "PATE",
    "Audit",
    "Candidate",
    "Certificate",
    "Certification",
    "CertifiedClassifier",
    "CheckResult",
    "DataFreePrior",
    "DataWarning",
    "Dataset",
    "FailureBudget",
    "Federation",
    "Gibbs",
    "GibbsPrior",
    "Guarantee",
    "HoldOut",
    "InputError",
    "Labels",
    "Ledger",
    "MeteredLoop",
    "MixingWarning",
    "PACBayes",
    "PrivateLoop",
    "PrivatePrior",
    "PureDPPrior",
    "Result",
    "Schema",
    "SpeedWarning",
    "SplitPrior",
    "audit",
    "certify",
    "certify_posterior",
    "check",
    "clipped_gradient_sum",
    "differentiable_bound",
    "differentiable_kl",
    "federate",
    "fit",
    "label",
    "load",
    "read",
    "select",
    "sweep",
    "theory",
    "validate",
]

# A name is imported when it is first used, since that can take seconds.
_HOMES = {
    "auditing.audit": ["Audit", "audit"],
    "data.dataset": ["Dataset"],
    "data.readers.sources": ["read"],
    "data.schema": ["Schema"],
    "errors": ["DataWarning", "InputError", "MixingWarning", "SpeedWarning"],
    "estimator.classifier": ["CertifiedClassifier"],
    "federated.settings": ["Federation"],
    "federated.simulation": ["federate"],
    "methods.pac_bayes.differentiable": ["differentiable_bound", "differentiable_kl"],
    "methods.settings.non_private": ["Gibbs", "HoldOut", "PACBayes"],
    "methods.settings.priors": ["DataFreePrior", "GibbsPrior", "PrivatePrior", "PureDPPrior", "SplitPrior"],
    "methods.settings.private": ["DPFTRL", "DPSGD", "PATE"],
    "theory.certificate.budget": ["FailureBudget"],
    "theory.certificate.certificate": ["Certificate"],
    "theory.privacy.guarantee": ["Guarantee"],
    "workflows.certify": ["certify"],
    "workflows.check": ["CheckResult", "check"],
    "workflows.fit": ["fit"],
    "workflows.label": ["Labels", "label"],
    "workflows.ledger": ["Ledger"],
    "workflows.loops.metered": ["MeteredLoop"],
    "workflows.loops.posterior": ["certify_posterior"],
    "workflows.loops.private": ["PrivateLoop", "clipped_gradient_sum"],
    "workflows.runs.certification": ["Certification"],
    "workflows.runs.result": ["Result", "load"],
    "workflows.select": ["Candidate", "select"],
    "workflows.sweep": ["sweep"],
    "workflows.validate": ["validate"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "__version__":
            return import_module("importlib.metadata").version("riskcert")
        if name == "theory":
            return import_module("riskcert.theory")
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"riskcert.{home}"), name)
        raise AttributeError(f"module 'riskcert' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
