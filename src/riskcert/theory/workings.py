"""The arrays behind a Gaussian posterior's complexity, kept so that `check` can compute it again."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Self

from numpy.typing import NDArray

from riskcert.theory.gaussian import Vector, gaussian_kl, gaussian_log_ratio


@dataclass(frozen=True, eq=False)
class GaussianWorkings:
    """A posterior and its prior. With `noise`, also the one network mean + scale x noise."""

    mean: Vector
    scale: Vector
    prior_mean: Vector
    prior_scale: Vector
    noise: Vector | None = None

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls) if field.name in arrays})

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name, array in vars(self).items() if array is not None}

    def weights(self) -> Vector:
        """The drawn network's weights or, for the randomised classifier, their mean."""
        return self.mean if self.noise is None else self.mean + self.scale * self.noise

    def complexity(self) -> float:
        gaussians = (self.mean, self.scale, self.prior_mean, self.prior_scale)
        return gaussian_kl(*gaussians) if self.noise is None else gaussian_log_ratio(*gaussians, self.noise)
