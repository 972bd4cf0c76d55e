"""The arrays behind a route's evidence, kept so that `check` can derive it again."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from riskcert.errors import InputError
from riskcert.theory.bounds.pac_bayes import gaussian_kl, gaussian_log_ratio
from riskcert.theory.rounding import Floats

WEIGHTS, WORKINGS = "weights.safetensors", "workings.safetensors"
# A randomised classifier's keys are prefixed, so that nobody loads its mean as if that were certified.
MEAN_PREFIX, SCALE_PREFIX = "mean/", "scale/"
_VECTORS = ("mean", "scale", "prior_mean", "prior_scale", "noise")
_REFLECTIONS = re.compile(r"reflections/(0|[1-9][0-9]*)-([1-9][0-9]*)")


@dataclass(frozen=True, eq=False)
class GaussianWorkings:
    """A posterior and its prior. With `noise`, also the one network at mean + scale x noise.

    All are coordinates along orthogonal axes. Those are the weights' own, except in the spans that have
    `reflections`: vectors in which each row of the span is reflected, last first, to give its weights.
    """

    mean: Floats
    scale: Floats
    prior_mean: Floats
    prior_scale: Floats
    noise: Floats | None = None
    reflections: Mapping[tuple[int, int], NDArray[Any]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if any(array.shape != (self.mean.size,) for array in self._vectors().values()):
            raise InputError("The Gaussians' arrays must be flat, and of one length.")
        reached = 0
        for (start, stop), vectors in sorted(self.reflections.items()):
            if not reached <= start < stop <= self.mean.size:
                raise InputError("Reflections need separate spans within the weights.")
            largest = np.abs(vectors).max(1) if vectors.ndim == 2 else np.zeros(1)
            if not ((largest > 1e-30) & (largest < 1e30)).all():
                raise InputError("A reflection needs a vector that is finite and not zero.")
            # The axes depend on the data, so the prior must be isotropic in a span that they rotate.
            if np.ptp(self.prior_scale[start:stop]):
                raise InputError("A posterior has axes only where its prior has one scale.")
            reached = stop

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        reflections = {}
        for name in arrays:
            if span := _REFLECTIONS.fullmatch(name):
                reflections[int(span[1]), int(span[2])] = arrays[name]
            elif name.startswith("reflections"):
                raise InputError(f"{name!r} names no span of the weights.")
        return cls(**{name: arrays[name] for name in _VECTORS if name in arrays}, reflections=reflections)

    def arrays(self) -> dict[str, NDArray[Any]]:
        named = {f"reflections/{start}-{stop}": v for (start, stop), v in self.reflections.items()}
        return self._vectors() | named

    def _vectors(self) -> dict[str, NDArray[Any]]:
        return {name: array for name in _VECTORS if (array := getattr(self, name)) is not None}

    def coordinates(self) -> Floats:
        return self.mean if self.noise is None else self.mean + self.scale * self.noise

    def weights(self) -> Floats:
        """Compute the drawn network's weights or, for the randomised classifier, their mean."""
        flat = self.coordinates().astype(np.float64)
        for (start, stop), vectors in sorted(self.reflections.items()):
            rows = flat[start:stop].reshape(-1, vectors.shape[-1])
            for vector in vectors[::-1].astype(np.float64):
                rows -= np.outer(rows @ vector, vector * (2 / (vector @ vector)))
        return flat

    def rounding(self) -> Floats:
        """Bound how far each of `weights` may be from another machine's, which sums in another order."""
        room, sizes = np.zeros(self.mean.size), np.abs(self.coordinates())
        for (start, stop), vectors in self.reflections.items():
            width = vectors.shape[1]
            room[start:stop] = 1e-12 * sizes[start:stop].reshape(-1, width).max(1).repeat(width)
        return np.minimum(room, 1e-6 * self.prior_scale)

    def complexity(self) -> float:
        """Compute ln(dQ/dP) at the drawn network, or KL(Q || P) if there is none."""
        if self.noise is None and self.reflections:
            raise InputError("Only a drawn network has axes.")
        gaussians = (self.mean, self.scale, self.prior_mean, self.prior_scale)
        return gaussian_kl(*gaussians) if self.noise is None else gaussian_log_ratio(*gaussians, self.noise)


@dataclass(frozen=True, eq=False, kw_only=True)
class SavedModel:
    """A run's arrays, and what its other files say of the model. `members` counts a mixture's networks."""

    workings: Mapping[str, NDArray[Any]]
    weights: Mapping[str, NDArray[Any]]
    trained: tuple[str, ...]
    size: int | None
    randomised: bool
    members: int | None

    def members_problems(self, members: int | None) -> Iterator[str]:
        if members != self.members:
            yield "The certificate and the run's other files disagree on the number of networks."

    def plain_network_problems(self) -> Iterator[str]:
        """Check a model whose evidence has no posterior."""
        yield from self.members_problems(None)
        yield from misstated(
            "number of posterior arrays", 0, len(self.workings.keys() & {"prior_scale", "taus"})
        )

    def prior_variance_problems(self, stated: float | None) -> Iterator[str]:
        return misstated("prior's least variance", stated, float(self.workings["prior_scale"].min() ** 2))

    def is_posterior(self, gaussians: GaussianWorkings) -> bool:
        """Say whether the saved weights are the drawn network, or the mean and scale, of `gaussians`."""
        derived = {MEAN_PREFIX: gaussians.mean, SCALE_PREFIX: gaussians.scale}
        rounding = gaussians.rounding()
        return (
            (gaussians.noise is None) == self.randomised
            and gaussians.mean.size == self.size
            and all(
                _equal_once_saved(values, [self.weights[prefix + name] for name in self.trained], rounding)
                for prefix, values in (derived if self.randomised else {"": gaussians.weights()}).items()
            )
        )


def misstated(name: str, stated: float | None, derived: float) -> Iterator[str]:
    """Yield a problem if a stated figure differs from the one that the workings give."""
    if stated is not None and not math.isclose(stated, derived, rel_tol=1e-9, abs_tol=1e-12):
        yield f"The {name} is stated as {stated!r}, but {WORKINGS} gives {derived!r}."


def _equal_once_saved(flat: Any, saved: list[Any], rounding: Any) -> bool:
    stops = np.cumsum([tensor.size for tensor in saved])[:-1]
    return all(
        least.size == tensor.size
        and (least.astype(tensor.dtype) <= tensor.ravel()).all()
        and (tensor.ravel() <= most.astype(tensor.dtype)).all()
        for least, most, tensor in zip(
            np.split(flat - rounding, stops), np.split(flat + rounding, stops), saved, strict=True
        )
    )
