"""Compute the fixed features of images, in batches."""

from typing import Any

import torch
from numpy.typing import NDArray

from riskcert.engine.features.hog import gradient_features
from riskcert.engine.features.scattering import scattering_features
from riskcert.engine.features.upright import upright_features
from riskcert.engine.network.images import standard_images
from riskcert.engine.products import float32_layers, no_autocast

# Each function, and its pixels at once. Scattering holds 64 maps for each, which should fit in the cache.
_COMPUTED = {
    "upright": (upright_features, 200_000),
    "hog": (gradient_features, 400_000),
    "scattering": (scattering_features, 8000),
}


def apply_features(name: str, rows: NDArray[Any], device: str = "cpu") -> NDArray[Any]:
    """Compute the fixed features `name` for each row."""
    compute, pixels = _COMPUTED[name]
    step = max(1, pixels * (1 if device == "cpu" else 32) // rows[0].size)
    features = None
    with no_autocast(torch.device(device)), float32_layers():
        for at in range(0, len(rows), step):
            part = compute(standard_images(torch.tensor(rows[at : at + step], device=device))).cpu()
            features = part.new_empty(len(rows), part.shape[1]) if features is None else features
            features[at : at + step] = part
    assert features is not None
    return features.numpy()
