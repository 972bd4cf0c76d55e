"""The settings of a federation, and the terms on which a member joins. They never import torch."""

from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import Field

from riskcert.errors import (
    InputError,
    require_flag,
    require_number,
    require_optional_count,
    require_probability,
)
from riskcert.methods.settings.decisions import ThresholdSetting
from riskcert.methods.settings.private import DPSGD, require_noise
from riskcert.theory.certificate.evidence import Algorithm, has_sites
from riskcert.theory.privacy.correlation import NoiseName
from riskcert.theory.privacy.guarantee import GaussianSteps
from riskcert.theory.record import PositiveCount, Record


@dataclass(frozen=True, kw_only=True)
class Federation:
    """Train one private model on data that stays with its owners.

    Args:
        epsilon: The whole run's privacy budget for each unit: a person under dp-sgd, and otherwise a client.
        delta: The chance that epsilon does not hold. It must be at most 1 / units.
        algorithm: Under `dp-sgd`, a few sites add their own noise, and trust nobody. Under `dp-fedavg` and
            `dp-ftrl`, many clients trust the server to add it. `check-ins` is for simulation.
        rounds: By default 200 with sites, 100 with clients, and for check-ins one a client.
        sample_rate: The part of a site's units, or of the clients, in each round. By default 0.2. For
            check-ins it is the chance that a client checks in, by default 1.
        local_steps: A client's gradient steps in a round. By default 3.
        local_rate: Their learning rate. By default, chosen from the model.
        noise: Of dp-ftrl: `buffered`, `banded` or `tree`.
        clip: The largest norm of a unit's gradient, or of a client's mean gradient. By default 0.1, or 0.5
            for a linear model at sites.
        learning_rate: The server's. By default, chosen from the noise.
        hold_out: The part of each site's units, or of the clients, that is held out. By default 0.3, falling
            on large data.
        threshold: For two classes, the probability above which one is predicted, as in {"ill": 0.3}.
        per_class: Under dp-sgd, also bound each class's error at each site.
    """

    epsilon: float
    delta: float
    algorithm: Algorithm = "dp-sgd"
    rounds: int | None = None
    sample_rate: float | None = None
    local_steps: int | None = None
    local_rate: float | None = None
    noise: NoiseName = "buffered"
    clip: float | None = None
    learning_rate: float | None = None
    hold_out: float | None = None
    threshold: ThresholdSetting = None
    per_class: bool = True

    def __post_init__(self) -> None:
        if self.algorithm not in get_args(Algorithm):
            raise InputError(
                f"algorithm is {self.algorithm!r}. Use one of: {', '.join(get_args(Algorithm))}."
            )
        require_flag("per_class", self.per_class)
        require_noise(self.noise)
        require_optional_count("rounds", self.rounds)
        require_optional_count("local_steps", self.local_steps)
        for name, most in (("sample_rate", 1), ("local_rate", 1e6)):
            if getattr(self, name) is not None:
                require_number(name, getattr(self, name), 1e-9, most)
        if self.hold_out is not None:
            require_probability("hold_out", self.hold_out)
        if self.has_sites and (self.local_steps or self.local_rate):
            raise InputError("A site takes one step a round. Leave out local_steps and local_rate.")
        if self.noise != Federation.noise and self.algorithm != "dp-ftrl":
            raise InputError("noise is a setting of the algorithm dp-ftrl. Choose that, or leave it out.")
        pooled_settings(self)

    @property
    def has_sites(self) -> bool:
        """Whether the members are a few sites that add their own noise, and not many clients."""
        return has_sites(self.algorithm)


def pooled_settings(settings: Federation) -> DPSGD:
    """Return the DP-SGD settings that give a federation its optimiser, clip and rules for the data."""
    shared = ("epsilon", "delta", "learning_rate", "threshold")
    # A client's mean gradient is shorter than one row's.
    clip = 0.1 if settings.clip is None and not settings.has_sites else settings.clip
    return DPSGD(clip=clip, **{name: getattr(settings, name) for name in shared})


class Terms(Record):
    """All that a member needs for its part. It checks them against its own limits before it agrees."""

    algorithm: Algorithm
    epsilon: float = Field(gt=0)
    delta: float = Field(gt=0, lt=1)
    clip: float = Field(ge=1e-12, le=1e12)
    steps: GaussianSteps | None = Field(description="A site's. A client adds no noise.")
    hold_out: float | None = Field(gt=0, lt=1)
    per_class: bool
    lead_needed: float
    local_steps: PositiveCount
    local_rate: float = Field(gt=0)
    version: Literal[1] = 1

    @property
    def has_sites(self) -> bool:
        """Whether the members are a few sites that add their own noise, and not many clients."""
        return has_sites(self.algorithm)
