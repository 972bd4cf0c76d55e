"""What every method's settings declare, so that no other code needs to ask for their type."""

import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

from riskcert.errors import require_flag
from riskcert.methods.settings.decisions import ThresholdSetting, require_class_weights, require_threshold


class Method:
    """The settings that `fit` takes. A subclass is a frozen dataclass, and sets every class variable.

    `name` is the method's verb on the command line, and its key in `plans.PLANNERS`.
    """

    __dataclass_fields__: ClassVar[dict[str, Any]]

    name: ClassVar[str]
    is_private: ClassVar[bool]
    uses_public_data: ClassVar[bool]
    is_resumable: ClassVar[bool]  # it keeps a checkpoint, and can run on several processes
    clips_gradients: ClassVar[bool]  # the whole model is trained on clipped gradients

    threshold: ThresholdSetting
    per_class: bool

    def _require_class_settings(self) -> None:
        require_flag("per_class", self.per_class)
        require_class_weights(self.label_weights())
        require_threshold(self.threshold)

    def label_weights(self) -> Mapping[Any, float] | None:
        """Give the weights of some labels in training, if the method takes any."""
        return None

    def is_randomised(self) -> bool:
        """Say whether the predictor is known to take other weights for each row."""
        return False

    def counts_unseen_units(self) -> bool:
        """Say whether claims about risk would rest on a hold-out's exact counts.

        Any row may then give a group's levels. Those are published, so a private method must say no.
        """
        return False

    def needs_network(self, *, claims_risk: bool) -> bool:
        """Say whether the model must have gradients.

        Args:
            claims_risk: Whether the run makes claims about risk.
        """
        return True

    def has_own_training(self) -> bool:
        """Say whether a function of the user's trains on some of the units."""
        return False

    def needs_pixels(self) -> bool:
        """Say whether some model of the method's own reads images, and not their features."""
        return False

    def keeps_order(self) -> bool:
        """Say whether training follows the order of the data, which must then be public."""
        return False


class PrivateMethod(Method):
    """A method whose model is private, with the settings that all such share."""

    is_private: ClassVar[bool] = True

    epsilon: float
    delta: float
    hold_out: float | None


def inherit_args(settings: type[Any], parent: type[Any]) -> None:
    """Add a parent's settings to a subclass's docstring, so that help() lists them."""
    # Python dedents docstrings from 3.13 on, so both are dedented here on every version.
    own, shared = (inspect.cleandoc(kind.__doc__ or "") for kind in (settings, parent))
    heading = "" if "Args:" in own else "\n\nArgs:"
    settings.__doc__ = f"{own}{heading}{shared.partition('Args:')[2]}"
