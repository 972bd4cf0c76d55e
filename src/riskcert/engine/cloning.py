"""Fresh copies of a user's scikit-learn estimator. Never imports torch."""

from collections.abc import Mapping
from typing import Any


def seeded_clone(estimator: Any, seed: int, *, keep_seeds: bool = False) -> Any:
    """Clone an estimator, and set each `random_state` in it to `seed`, or only those that are None."""
    from sklearn.base import clone  # slow to import

    seeded = clone(estimator)
    states = {name: state for name, state in seeded.get_params().items() if name.endswith("random_state")}
    seeded.set_params(**{name: seed for name, state in states.items() if state is None or not keep_seeds})
    return seeded


def frozen_parts(estimator: Any) -> list[str]:
    """Name the parts that a clone shares with an estimator, and so never trains, and then what holds them."""
    parts = {name: part for name, part in estimator.get_params().items() if _holds_frozen(part)}
    return sorted(parts, key=lambda name: not is_frozen(parts[name]))


def _holds_frozen(value: Any) -> bool:
    """Look inside containers too, such as a search's grid of estimators."""
    if isinstance(value, Mapping):
        return any(map(_holds_frozen, value.values()))
    if isinstance(value, list | tuple | set) or getattr(value, "dtype", None) == "O":
        return any(map(_holds_frozen, value))
    is_estimator = hasattr(value, "get_params") and not isinstance(value, type)
    return is_frozen(value) or (is_estimator and _holds_frozen(value.get_params(deep=False)))


def is_frozen(part: Any) -> bool:
    from sklearn.base import clone  # slow to import

    return hasattr(part, "__sklearn_clone__") and not isinstance(part, type) and clone(part) is part
