"""riskcert as a scikit-learn classifier. Start with `classifier.CertifiedClassifier`."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    """Load the migration of old pickles. Only they look for the class here, and they do so first."""
    if name != "CertifiedClassifier":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import_module("riskcert.estimator.old_pickles")
    return import_module("riskcert").CertifiedClassifier
