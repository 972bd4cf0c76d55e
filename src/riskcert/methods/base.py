"""The types that every route shares: its inputs, its checkpoint and its outcome."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field

from riskcert.data.order import DEVELOPMENT_PART
from riskcert.data.schema import Label, Schema
from riskcert.data.units import Indices, Units
from riskcert.engine.distributed import ONE_PROCESS, ProcessGroup
from riskcert.errors import InputError
from riskcert.methods.settings.decisions import weight_offsets
from riskcert.methods.settings.risk import RiskTask
from riskcert.models.classifier import Classifier, Decision, Loss, Scorer
from riskcert.models.kinds import Blueprint
from riskcert.progress import Track
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import FailureBudget, RiskShares, Shares
from riskcert.theory.certificate.evidence import RouteEvidence
from riskcert.theory.certificate.routes.base import PrivacyEvidence, Threshold, VoteEvidence, lead_needed
from riskcert.theory.certificate.routes.noisy import CountedEvidence
from riskcert.theory.certificate.routes.risk import NoisyRiskEvidence
from riskcert.theory.privacy.guarantee import Guarantee
from riskcert.theory.privacy.loop_cost import LoopCost

if TYPE_CHECKING:
    from riskcert.engine.network.network import Network, Tensors

TEMPERATURES = tuple(2 ** (step / 4) for step in range(-48, 65))


class LogitRanges(NamedTuple):
    """The noisy part of the training units in each of some equal ranges of the second class's logit."""

    low: float
    high: float
    parts: tuple[float, ...]


class Recalibration(NamedTuple):
    """The line that turns a private model's scores into probabilities.

    The logit is the second class's lead over `temperature`, plus `intercept`. `often_missing` are the
    places of the inputs' flags that stood out of the noise. An earlier release kept no `ranges`.
    """

    temperature: float
    intercept: float
    often_missing: tuple[int, ...]
    ranges: LogitRanges | None = None


class CheckpointState(BaseModel):
    """All that a checkpoint holds beside its tensors, under the keys of its file. None is not yet known."""

    model_config = ConfigDict(extra="forbid", serialize_by_alias=True)

    identity: dict[str, Any] | None = None
    split: str | None = None  # the key of the units' random order
    earlier_receipt: str | None = Field(default=None, alias="earlier receipt")
    receipt: str | None = None
    guarantee: Guarantee | None = None
    standardisation: tuple[tuple[float, ...], tuple[float, ...]] | None = None
    steps: int | None = None
    recalibration: Recalibration | None = None
    descent: Any = None
    release: CountedEvidence | NoisyRiskEvidence | None = None
    released: bool | None = None  # whether a loop has published its counts
    vouched: list[str] | None = None  # what a loop's owner has vouched for, in any script
    clip: float | None = None  # where a loop has steered it
    costs: tuple[LoopCost, ...] | None = None  # those of any loops that a loop goes on from, and its own
    predictions: str | None = None  # a hash of those that the release counted

    def as_json(self) -> dict[str, Any]:
        return {key: value for key, value in self.model_dump().items() if value is not None}


class Checkpoint:
    """A run's state and tensors. This one lasts as long as the process; a subclass is kept on disk."""

    is_kept = False
    undoes_class_weights = True  # in the probabilities
    is_gentle_for_risk = True  # as in `GradientTrainer.is_gentle`

    def __init__(self) -> None:
        self.state = CheckpointState()
        self.tensors: Tensors = {}

    def save(self) -> None:
        """Keep the state and the tensors as they now are."""


@dataclass(frozen=True, eq=False, kw_only=True)
class RouteInputs:
    """All that one route is given.

    `units` are in random order, and the first `set_aside` taught the preprocessing.
    """

    name: str
    units: Units
    set_aside: int
    development: int = 0
    unit: str
    blueprint: Blueprint
    budget: FailureBudget
    stream: Stream
    track: Track
    checkpoint: Checkpoint = field(default_factory=Checkpoint)
    processes: ProcessGroup = ONE_PROCESS
    classes: tuple[Label, ...]
    threshold: Threshold | None = None
    loss: Loss | None = None
    risk: RiskTask | None = None  # its groups are for the rows of `units`
    has_features: bool = False  # whether the inputs are fixed or pretrained features
    arrivals: Indices | None = None  # each unit's place in the data as it was given

    @property
    def network(self) -> "Network":
        return self.blueprint.network

    @property
    def calibrations(self) -> int:
        """The number of temperatures that a bound pays for.

        It changes predictions only under a threshold, and probabilities matter only to a named loss or to
        claims about risk.
        """
        threshold = self.threshold
        is_shifted = threshold is not None and (threshold.probability != 0.5 or self.units.class_weights)
        return len(TEMPERATURES) if is_shifted or self.risk is not None or self.loss is not None else 1

    def deciding(
        self, scorer: Scorer, temperature: float = 1.0, intercept: float | None = None
    ) -> Classifier:
        """Give a scorer the population's probabilities, and apply the declared threshold to them.

        Its scores over `temperature` are logits, but for any class weights or a fitted `intercept`.
        """
        weights = self.units.class_weights
        offsets = weight_offsets(weights) if self.checkpoint.undoes_class_weights else None
        offsets = offsets if intercept is None else (0.0, intercept)
        lead = lead_needed(self.threshold, self.classes, temperature, offsets, weights)
        return Classifier(
            scorer, Decision(temperature=temperature, offsets=offsets, lead_needed=lead), self.loss
        )


@dataclass(frozen=True, eq=False)
class Outcome:
    """A classifier, its evidence, and the arrays from which `check` derives that evidence again."""

    classifier: Classifier
    evidence: RouteEvidence
    workings: dict[str, NDArray[Any]] = field(default_factory=dict)
    privacy: PrivacyEvidence | None = None
    often_missing: tuple[int, ...] | None = None  # as in `Recalibration`


class Trained(NamedTuple):
    """A private network, with the votes behind it if it is a student."""

    network: "Network"
    votes: VoteEvidence | None = None
    recalibration: Recalibration | None = None

    def classifier(self, inputs: RouteInputs) -> Classifier:
        from riskcert.models.network import at_start  # it loads torch

        fitted = () if self.recalibration is None else self.recalibration[:2]
        return inputs.deciding(at_start(self.network), *fitted)


class Trainer(Protocol):
    """A way to train privately. What it runs is what its guarantee states."""

    def guarantee(self, unit: str) -> Guarantee: ...

    def train(self, units: Units, inputs: RouteInputs) -> Trained: ...


Route = Callable[[RouteInputs], Outcome]


def units_before_cut(name: str, fraction: float, units: int) -> int:
    """Count `fraction` of the units, and refuse a cut that leaves too few on either side."""
    before = round(fraction * units)
    if not 2 <= before < units:
        raise InputError(
            f"{name} leaves {before} of the {units} units to train on and {units - before} to certify on, "
            "which is too few. Move it towards 0.5."
        )
    return before


class Cuts(NamedTuple):
    """The sizes that decide where a run that is not private cuts its order."""

    units: int
    development: int = 0
    claims_risk: bool = False

    def before(self, name: str, fraction: float) -> int:
        """Count `fraction` of the units. From 40% on, that takes in every development unit."""
        before = units_before_cut(name, fraction, self.units)
        return max(before, self.development) if fraction >= DEVELOPMENT_PART else before


@dataclass(frozen=True, eq=False, kw_only=True)
class PlanInputs:
    """All that a plan may rest on: sizes, the network's form, any public rows, and the development units."""

    schema: Schema
    units: int
    blueprint: Blueprint
    development_labels: Indices = field(default_factory=lambda: np.zeros(0, np.int64))  # one for each
    pool: NDArray[Any] | None = None
    risk: RiskTask | None = None  # only its goal and levels are public
    rows_per_unit: float = 1  # not public, so it may decide a refusal and nothing that is published

    @property
    def network(self) -> "Network":
        return self.blueprint.network


class PlannedRoute(NamedTuple):
    """A route's function, and the shares of the failure budget that it needs."""

    run: Route
    shares: Shares | RiskShares
    uncounted: int = 0  # at least so many units stay out of its bounds
