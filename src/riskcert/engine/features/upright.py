"""Local statistics of an image that has been centred, unslanted and evened in shape, by its own moments."""

import math

import torch
from torch.nn import functional

from riskcert.engine.features.hog import orientation_maps, pooled
from riskcert.engine.network.images import at_column_scale

_ORIENTATIONS, _LEVELS = 8, 4
_EDGE_GRID, _GRID = 9, 7
_POWER, _CONTRAST, _EVENING = 0.45, 0.75, 0.175
_TEXTURE_WEIGHT, _LEVEL_WEIGHT, _COLOUR_WEIGHT = 0.8, 0.6, 6
# Keeps a root's argument away from 0, where it would magnify the rounding that differs between processors.
_FLOOR = 1e-5


def upright_features(images: torch.Tensor) -> torch.Tensor:
    """Compute edges, texture, levels of brightness and any colour, each pooled on a grid."""
    images = images - images.amin((1, 2, 3), keepdim=True).clamp(max=0)
    images = _upright((images / images.amax((1, 2, 3), keepdim=True).clamp(min=1e-30)).sqrt())
    grey = images.mean(1, keepdim=True)
    levels = 1 - (grey * (_LEVELS - 1) - torch.arange(_LEVELS, device=grey.device).view(1, -1, 1, 1)).abs()
    blocks = [
        _block(pooled(orientation_maps(images, _ORIENTATIONS), _EDGE_GRID), _POWER, _CONTRAST),
        _TEXTURE_WEIGHT * _block(pooled(_bends(grey), _GRID), _POWER, _CONTRAST),
        _LEVEL_WEIGHT * _block(pooled(levels.relu(), _GRID), 0.5, 1),
    ]
    if images.shape[1] > 1:
        colour = pooled(images - grey, _GRID).flatten(1)
        blocks.append(_COLOUR_WEIGHT * colour / math.sqrt(colour.shape[1]))
    return at_column_scale(torch.cat(blocks, dim=1))


def _block(cells: torch.Tensor, power: float, contrast: float) -> torch.Tensor:
    """Normalise pooled maps, less most of what a cell's maps share, which tells classes apart least."""
    cells = (cells + _FLOOR) ** power
    return functional.normalize((cells - contrast * cells.mean(1, keepdim=True)).flatten(1))


def _bends(grey: torch.Tensor) -> torch.Tensor:
    """Measure ridges and valleys, across and down."""
    padded = functional.pad(grey, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 1:-1, 2:] + padded[..., 1:-1, :-2]
    down = padded[..., 2:, 1:-1] + padded[..., :-2, 1:-1]
    bends = torch.cat([across, down], 1) - 2 * grey
    return torch.cat([bends, -bends], 1).relu()


def _upright(images: torch.Tensor) -> torch.Tensor:
    """Centre, unslant and even out the figure, which is whatever differs from the border's median."""
    grey = images.mean(1)
    border = torch.cat([grey[:, 0], grey[:, -1], grey[:, :, 0], grey[:, :, -1]], 1).median(1).values
    mass = (grey - border[:, None, None]).abs() + 1e-6
    mass /= mass.sum((1, 2), keepdim=True)
    y, x = ((torch.arange(side, device=grey.device) + 0.5) * 2 / side - 1 for side in grey.shape[1:])

    def mean(values: torch.Tensor) -> torch.Tensor:
        return (mass * values).sum((1, 2))

    left, top = mean(x), mean(y[:, None])
    height, lean = mean(y[:, None] ** 2) - top**2 + 1e-3, mean(x * y[:, None]) - left * top
    slant = (lean / height).clamp(-1, 1)
    stretch = ((mean(x**2) - left**2 - slant * lean + 1e-3) / height) ** _EVENING
    warp = torch.stack([stretch, slant / stretch, left, 0 * top, 1 / stretch, top], 1).view(-1, 2, 3)
    places = functional.affine_grid(warp, list(images.shape), align_corners=False)
    return functional.grid_sample(images, places, padding_mode="border", align_corners=False)
