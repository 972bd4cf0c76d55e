"""Put image arrays in one layout, and scale their features."""

import math

import torch
from torch.nn import functional

Shape = tuple[int, ...]

_MOST_CHANNELS = 4


def channels_first(rows: torch.Tensor) -> torch.Tensor:
    """Rearrange a batch of images to the axes (row, channel, height, width)."""
    if rows.ndim == 3:
        return rows[:, None]
    return rows.permute(0, 3, 1, 2) if rows.shape[1] > _MOST_CHANNELS else rows


def standard_images(rows: torch.Tensor) -> torch.Tensor:
    """Put channels first, and divide each image by its largest magnitude, so its range does not matter."""
    images = channels_first(rows).float()
    return images / images.abs().amax((1, 2, 3), keepdim=True).clamp(min=1e-30)


def at_column_scale(features: torch.Tensor) -> torch.Tensor:
    """Scale each row of features to a root mean square of a third.

    That is like an encoded column's, so one prior scale suits both.
    """
    return functional.normalize(features) * (math.sqrt(features.shape[1]) / 3)
