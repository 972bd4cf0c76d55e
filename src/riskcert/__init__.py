"""Train a classifier and certify how often it can be wrong on new data.

Only the names in `__all__`, here and in `riskcert.losses` and `riskcert.theory`, are public.
"""

from importlib import import_module
from typing import Any

import lazy_loader

_export, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)  # from __init__.pyi


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return import_module("importlib.metadata").version("riskcert")
    return _export(name)
