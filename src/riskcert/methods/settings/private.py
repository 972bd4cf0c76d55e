"""The methods whose model is private. These values never import torch, so `--help` is quick."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, get_args

from riskcert.errors import (
    InputError,
    require_count,
    require_flag,
    require_number,
    require_optional_count,
    require_probability,
)
from riskcert.methods.settings.base import PrivateMethod, inherit_args
from riskcert.methods.settings.decisions import ThresholdSetting
from riskcert.theory.privacy.calibration import require_budget
from riskcert.theory.privacy.correlation import NoiseName

MEMORY_LIMIT = 512.0
LEAST_CLIP, MOST_CLIP = 1e-12, 1e12


@dataclass(frozen=True, kw_only=True)
class GradientMethod(PrivateMethod):
    """The settings that DPSGD and DPFTRL share.

    Args:
        epsilon: The whole run's privacy budget for each unit.
        delta: The chance that epsilon does not hold. It must be at most 1 / units.
        hold_out: The part of the units that is held out. By default 0.3, falling to 0.05 on large data, and
            up to 0.6 with claims about risk. With 0, every unit trains, and a much looser bound follows from
            the privacy itself.
        epochs: Passes over the training units, on average. By default 40 for DP-SGD, and 20 for DP-FTRL.
        batch_size: The expected number of units in a step. By default, chosen from the model and the data's
            size.
        clip: The largest norm that a unit's gradient may have. By default 0.5 for a linear model, and
            otherwise 0.1.
        optimiser: The name of a torch optimiser. In Python, also a function from parameters to an optimiser.
        learning_rate: For sgd and adam, by default chosen from the noise. Otherwise the optimiser's own.
        momentum: Of sgd.
        average: The last part of the steps whose weights are averaged. 0 keeps the last weights. By default
            0.25, or 0.75 where DP-SGD fits a linear model to a table for claims about risk.
        class_weights: A fixed weight for some labels, such as 3 for a rare outcome. The others have 1.
        threshold: For two classes, the probability above which one is predicted, as in {"ill": 0.3}.
        standardise: Centre and scale a table's numeric columns by noisy statistics, within the same budget.
            By default, if there are enough units for that to pay.
        recalibrate: Fit a two-class model's probabilities to the population, within the same budget. By
            default for a table or for claims about risk, if there are enough units for that to pay.
        memory_limit: About how many megabytes the gradients may take. A larger batch is split.
        precision: `bfloat16` rounds the factors of large dense layers' products, which is quicker and never
            exceeds the clip. `auto` does so where the processor has it built in.
        per_class: Also bound each class's error, with a fifth of the failure budget. It needs a hold-out.
    """

    uses_public_data: ClassVar[bool] = False
    clips_gradients: ClassVar[bool] = True

    epsilon: float
    delta: float
    hold_out: float | None = None
    epochs: float | None = None
    batch_size: int | None = None
    clip: float | None = None
    optimiser: str | Callable[..., Any] = "sgd"
    learning_rate: float | None = None
    momentum: float = 0.9
    average: float | None = None
    class_weights: Mapping[Any, float] | None = None
    threshold: ThresholdSetting = None
    standardise: bool | None = None
    recalibrate: bool | None = None
    memory_limit: float = MEMORY_LIMIT
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    per_class: bool = True

    def __post_init__(self) -> None:
        require_budget(self.epsilon, self.delta)
        require_steps(self.epochs, self.batch_size, 1 if self.clip is None else self.clip, self.memory_limit)
        if self.hold_out is not None and require_number("hold_out", self.hold_out, 0, 1) == 1:
            raise InputError("hold_out is 1, which leaves nothing to train on. Give a number below 1.")
        if not (isinstance(self.optimiser, str) or callable(self.optimiser)):
            raise InputError(
                f"optimiser is a {type(self.optimiser).__name__}. Give a name such as 'adam', or a function "
                "such as lambda parameters: torch.optim.Adam(parameters, 1e-3)."
            )
        if self.learning_rate is not None:
            require_number("learning_rate", self.learning_rate, 0, 1e12, strict=True)
        require_number("momentum", self.momentum, 0, 0.999)
        if self.momentum != GradientMethod.momentum and str(self.optimiser).lower() != "sgd":
            raise InputError("momentum is a setting of the optimiser sgd. Choose that, or leave it out.")
        require_number("average", 0 if self.average is None else self.average, 0, 1)
        require_flag("standardise", self.standardise or False)
        require_flag("recalibrate", self.recalibrate or False)
        self._require_class_settings()
        require_precision(self.precision)

    def label_weights(self) -> Mapping[Any, float] | None:
        return self.class_weights


@dataclass(frozen=True, kw_only=True)
class DPSGD(GradientMethod):
    """Train on Poisson samples with clipped, noisy gradients, and publish the error bounds with noise too."""

    name: ClassVar[str] = "dp-sgd"
    is_resumable: ClassVar[bool] = True


@dataclass(frozen=True, kw_only=True)
class DPFTRL(GradientMethod):
    """Train on fixed batches in turn, with noise that is correlated between steps. It needs no sampling.

    Args:
        noise: `buffered` keeps three vectors of noise, `banded` one for each band, and `tree` one for each
            binary digit of the steps.
        bands: Of banded noise. By default, as many as there are batches.
        keep_order: Batch the units in the order in which they first appear, which must be public and owe
            nothing to their values. By default they are shuffled once.
    """

    name: ClassVar[str] = "dp-ftrl"
    is_resumable: ClassVar[bool] = False

    noise: NoiseName = "buffered"
    bands: int | None = None
    keep_order: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_noise(self.noise)
        require_optional_count("bands", self.bands)
        if self.bands is not None and self.noise != "banded":
            raise InputError("bands is a setting of banded noise. Choose that, or leave it out.")
        require_flag("keep_order", self.keep_order)
        if self.keep_order and self.hold_out == 0:
            raise InputError(
                "A bound with no hold-out needs a random order. Leave out keep_order or hold_out."
            )

    def keeps_order(self) -> bool:
        return bool(self.keep_order)


# So that help() lists the shared settings too.
inherit_args(DPSGD, GradientMethod)
inherit_args(DPFTRL, GradientMethod)


def require_noise(noise: str) -> None:
    if noise not in get_args(NoiseName):
        raise InputError(f"noise is {noise!r}. Use 'buffered', 'banded' or 'tree'.")


def require_clip(clip: float) -> float:
    return require_number("clip", clip, LEAST_CLIP, MOST_CLIP)


def require_precision(precision: str) -> None:
    if precision not in ("auto", "float32", "bfloat16"):
        raise InputError(f"precision is {precision!r}. Use 'auto', 'float32' or 'bfloat16'.")


def require_steps(epochs: float | None, batch_size: int | None, clip: float, memory_limit: float) -> None:
    if epochs is not None:
        require_number("epochs", epochs, 0, 1e9, strict=True)
    require_optional_count("batch_size", batch_size)
    require_clip(clip)
    require_number("memory_limit", memory_limit, 0, strict=True)


@dataclass(frozen=True, kw_only=True)
class PATE(PrivateMethod):
    """Train teachers on disjoint shards, and a student on public rows that their noisy votes label.

    Args:
        epsilon: The whole run's privacy budget for each unit. It does not depend on the votes.
        delta: The chance that epsilon does not hold. It must be at most 1 / units.
        teacher: `linear`, `mlp`, `cnn`, boosted `trees` or a `forest`. In Python, also any module or
            scikit-learn classifier. Every teacher starts from a module's weights, so those must not have been
            learnt from these units.
        pretrained: Declare that the teacher's weights or frozen steps were learnt from other data. Without
            it, a teacher that looks trained or has a frozen part is refused.
        teachers: How many. By default, as many as the budget can use and the units can train.
        aggregator: `gaussian`, `laplace`, or `confident`, which answers only where teachers agree. `stable`,
            which pays only for refusals, is for `label`.
        queries: How many the student asks. By default, as many as the teachers' votes can outweigh the noise
            of.
        refusals: The number at which the stable aggregator stops.
        estimate: Spend some of the budget on publishing a noisy, data-dependent estimate of the votes' cost.
            It is no guarantee.
        hold_out: The part of the units that is held out. By default 0.3, falling to 0.05 on large data.
        threshold: For two classes, the probability above which one is predicted, as in {"ill": 0.3}.
        per_class: Also bound each class's error, with a fifth of the failure budget.
    """

    name: ClassVar[str] = "pate"
    uses_public_data: ClassVar[bool] = True
    is_resumable: ClassVar[bool] = False
    clips_gradients: ClassVar[bool] = False

    epsilon: float
    delta: float
    teacher: Any = "linear"
    pretrained: bool = False
    teachers: int | None = None
    aggregator: Literal["gaussian", "laplace", "confident", "stable"] = "gaussian"
    queries: int | None = None
    refusals: int = 10
    estimate: bool = False
    hold_out: float | None = None
    threshold: ThresholdSetting = None
    per_class: bool = True

    def __post_init__(self) -> None:
        require_budget(self.epsilon, self.delta)
        names = ("linear", "mlp", "cnn", "trees", "forest")
        is_named = isinstance(self.teacher, str) and self.teacher in names
        is_model = hasattr(self.teacher, "state_dict") or all(
            hasattr(self.teacher, n) for n in ("get_params", "predict")
        )
        if not (is_named or is_model) or isinstance(self.teacher, type):
            raise InputError(
                f"teacher is {self.teacher!r}. Use linear, mlp, cnn, trees or forest, or give an instance "
                "of a module or of a scikit-learn classifier."
            )
        if self.aggregator not in ("gaussian", "laplace", "confident", "stable"):
            raise InputError(
                f"aggregator is {self.aggregator!r}. Use gaussian, laplace, confident or stable."
            )
        if self.teachers is not None:
            require_count("teachers", self.teachers, least=2)
        require_optional_count("queries", self.queries)
        require_count("refusals", self.refusals)
        require_flag("estimate", self.estimate)
        require_flag("pretrained", self.pretrained)
        if self.estimate and self.aggregator not in ("gaussian", "confident"):
            raise InputError(
                "estimate is for the gaussian and confident aggregators. Choose one, or leave it out."
            )
        if self.hold_out is not None:
            require_probability("hold_out", self.hold_out)
        self._require_class_settings()

    def needs_pixels(self) -> bool:
        return self.teacher == "cnn" or hasattr(self.teacher, "state_dict")
