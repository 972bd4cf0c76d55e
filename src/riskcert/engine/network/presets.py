"""The preset networks. Stored runs name their preset: what a name builds must never change."""

import math

import torch
from torch import nn

from riskcert.data.arrays import image_shape
from riskcert.engine.network.images import Shape, standard_images
from riskcert.errors import InputError

_HIDDEN = 64
_IMAGE_GAIN = 3


def build_preset(name: str, shape: Shape, classes: int) -> nn.Module:
    """Build a preset network, with starting weights from torch's global generator."""
    # Two classes need one score. A second would add to the complexity and change no prediction.
    outputs = 1 if classes == 2 else classes
    inputs = math.prod(shape)
    if name == "linear":
        layer = nn.Linear(inputs, outputs)
        for weights in layer.parameters():
            nn.init.zeros_(weights)
        return nn.Sequential(nn.Flatten(), layer).float()
    if name == "mlp":
        layers = [nn.Flatten(), nn.Linear(inputs, _HIDDEN), nn.ReLU(), nn.Linear(_HIDDEN, outputs)]
        return nn.Sequential(*layers).float()
    if name == "cnn":
        return _small_cnn(shape, outputs).float()
    raise InputError(f"There is no preset named {name!r}.")


class StandardImages(nn.Module):
    """A layer that puts channels first, and centres and scales each image by its own pixels."""

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        images = standard_images(rows)
        return _IMAGE_GAIN * (images - images.mean((1, 2, 3), keepdim=True))


def _small_cnn(shape: Shape, outputs: int) -> nn.Module:
    """Build Papernot et al.'s (2021) network for private training.

    tanh is the tempered sigmoid at (2, 2, 1).
    """
    if (image := image_shape(shape)) is None:
        raise InputError(
            f"The cnn needs images of at least 8 x 8 pixels, but it would get rows of shape {shape}. "
            "Use the model linear or mlp, or give it images with the features 'none'."
        )
    channels, height, width = image
    is_small = min(height, width) < 20
    body = nn.Sequential(
        StandardImages(),
        nn.Conv2d(channels, 16, 4, padding=2)
        if is_small
        else nn.Conv2d(channels, 16, 8, stride=2, padding=3),
        nn.Tanh(),
        nn.MaxPool2d(2, stride=1),
        nn.Conv2d(16, 32, 4, stride=2),
        nn.Tanh(),
        nn.MaxPool2d(2, stride=1),
    )
    if body(torch.zeros(1, *shape)).shape[2:] != (4, 4):
        body.append(nn.AdaptiveAvgPool2d(4))
    return body.extend([nn.Flatten(), nn.Linear(32 * 4 * 4, 32), nn.Tanh(), nn.Linear(32, outputs)])
