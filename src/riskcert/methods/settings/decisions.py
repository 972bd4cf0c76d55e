"""What a user declares about the costs of mistakes: a decision threshold and class weights."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

from riskcert.data.dataset import named_class
from riskcert.data.schema import Label
from riskcert.data.tables.cells import Aliases, answer
from riskcert.errors import InputError, require_number, require_probability
from riskcert.theory.certificate.risk import condition_of
from riskcert.theory.certificate.routes.base import Threshold

ThresholdSetting = Mapping[Any, float] | float | None


def require_class_weights(weights: Mapping[Any, float] | None) -> None:
    if not isinstance(weights, Mapping | None):
        raise InputError(f"class_weights is {weights!r}. Give a weight for each label, as in {{'ill': 3}}.")
    for label, weight in (weights or {}).items():
        require_number(f"The weight of class {label!r}", weight, 1e-6, 1e6)


def require_threshold(setting: ThresholdSetting) -> None:
    if isinstance(setting, Mapping) and len(setting) != 1:
        raise InputError(f"threshold is {setting!r}. Give it for one label, as in {{'ill': 0.3}}.")
    if setting is not None:
        require_probability(
            "threshold", next(iter(setting.values())) if isinstance(setting, Mapping) else setting
        )


def class_weights_of(
    weights: Mapping[Any, float] | None, classes: Sequence[Label], codes: Aliases = ()
) -> tuple[float, ...] | None:
    """Return a weight for each class, from those that the user gave for some labels."""
    if not weights:
        return None
    by_class = [1.0] * len(classes)
    for label, weight in weights.items():
        by_class[class_place("class_weights", label, classes, codes)] = float(weight)
    return tuple(by_class)


def weight_offsets(weights: Sequence[float] | None) -> tuple[float, ...] | None:
    """Give what to add to each logit to undo class weights."""
    return None if weights is None else tuple(-math.log(weight) for weight in weights)


def threshold_of(
    setting: ThresholdSetting, classes: Sequence[Label], codes: Aliases = ()
) -> Threshold | None:
    """Resolve a threshold to one of two classes. A bare number is for the class that reads as yes."""
    if setting is None:
        return None
    if len(classes) != 2:
        raise InputError(f"A threshold is for two classes, and there are {len(classes)}. Use class weights.")
    if isinstance(setting, Mapping):
        ((label, probability),) = setting.items()
        return Threshold(
            label=str(classes[class_place("threshold", label, classes, codes)]),
            probability=float(probability),
        )
    label = condition_of(list(map(str, classes)))
    if label is None or not any(answer(word) for word in re.split(r"[\W_]+", label)):
        raise InputError(
            f"Say which class the threshold is for, as in --threshold {classes[0]}={setting} "
            f"(threshold={{{classes[0]!r}: {setting}}} in Python)."
        )
    return Threshold(label=label, probability=float(setting))


def class_place(setting: str, label: object, classes: Sequence[Label], codes: Aliases = ()) -> int:
    if (place := named_class(label, classes, codes)) < 0:
        raise InputError(f"{setting} names {label!r}. Use labels from the classes {list(classes)}.")
    return place
