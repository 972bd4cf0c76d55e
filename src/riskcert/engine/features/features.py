"""Fixed features. Each is a function of one row, with nothing learnt, so no bound pays for it.

Stored runs name their features: what a name computes must never change.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from riskcert.data.arrays import image_shape
from riskcert.errors import InputError

if TYPE_CHECKING:
    from riskcert.engine.features.backbone import Backbone

Shape = tuple[int, ...]
FIXED = ("none", "upright", "hog", "scattering")


@dataclass(frozen=True, eq=False)
class Features:
    """A fixed feature map: one of `FIXED`, or `backbone` with the model itself."""

    name: str
    backbone: "Backbone | None" = None
    device: str = "cpu"

    def __call__(self, rows: NDArray[Any]) -> NDArray[Any]:
        if self.name == "none":
            return rows
        import torch

        from riskcert.engine.features.computing import apply_features

        if self.backbone is None:
            return apply_features(self.name, rows, self.device)
        return self.backbone(torch.tensor(rows), self.device).numpy()

    def shape(self, row_shape: Shape) -> Shape:
        if self.backbone is not None:
            return (self.backbone.facts.width,)
        return self(np.zeros((1, *row_shape), np.float32)).shape[1:]


def choose_features(asked: str, shape: Shape, side: int | None = None, *, suits_model: bool) -> Features:
    """Build the named features, resolving `auto` from the shape of a row and the kind of model alone."""
    image = image_shape(shape)
    if asked == "auto":
        # `upright` assumes one figure on a plain ground, which a colour photograph seldom has.
        return Features("none" if image is None or not suits_model else "upright" if image[0] == 1 else "hog")
    is_fixed = asked in FIXED
    if not (is_fixed or (isinstance(asked, str) and ("/" in asked or Path(asked).is_dir()))):
        raise InputError(
            f"There are no features named {asked!r}. Use auto, none, upright, hog, scattering, or a "
            "pretrained backbone's folder or hub name, such as facebook/dinov2-small."
        )
    if asked != "none" and image is None:
        raise InputError(
            f"The {asked} features need images of at least 8 x 8 pixels, but a row has shape {shape}. "
            "Use the features 'none'."
        )
    if is_fixed:
        return Features(asked)
    from riskcert.engine.features.backbone import Backbone  # it loads torch

    backbone = Backbone(asked, side)
    if (fault := backbone.fault()) is not None:
        raise InputError(
            f"{asked} {fault}, so the saved predictor would not be the one that was counted. Use another "
            "backbone, such as facebook/dinov2-small or, for a masked autoencoder, set its mask_ratio to 0."
        )
    return Features("backbone", backbone)
