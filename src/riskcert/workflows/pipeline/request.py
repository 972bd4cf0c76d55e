"""What a user asked to be trained, and all that can be refused before the data is looked at."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from riskcert.data.checks.private_runs import require_public_order
from riskcert.data.dataset import Dataset, without_inputs
from riskcert.data.limits import LEAST_UNITS
from riskcert.data.readers.image_sets import require_image_size
from riskcert.data.schema import FollowUp
from riskcert.engine.distributed import ONE_PROCESS, ProcessGroup
from riskcert.errors import InputError, require_flag, require_seeding
from riskcert.methods.plans import planner_of
from riskcert.methods.settings.base import Method
from riskcert.methods.settings.risk import RiskRequest
from riskcert.models.kinds import PRESETS, is_estimator, is_module, require_network
from riskcert.progress import Track, untracked
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import require_confidence
from riskcert.theory.certificate.evidence import CardSection
from riskcert.workflows.pipeline.progress import show_progress

if TYPE_CHECKING:
    from riskcert.engine.network.bounded_loss import BoundedLoss


@dataclass(frozen=True, eq=False, kw_only=True)
class FitRequest:
    """What the user asked for. See `fit`."""

    data: Dataset
    method: Method
    model: Any = "linear"
    features: str = "auto"
    image_size: int | None = None
    confidence: float = 0.95
    test: Any = None
    public: Any = None
    risk: RiskRequest = field(default_factory=RiskRequest)
    card: tuple[CardSection, ...] = ()
    loss: BoundedLoss | None = None
    pretrained: bool = False
    seed: int | None = None
    insecure_noise: bool = False
    device: str = "cpu"
    progress: bool = False
    least_units: int = LEAST_UNITS
    processes: ProcessGroup = ONE_PROCESS

    @property
    def is_private(self) -> bool:
        return self.method.is_private

    @property
    def unit(self) -> str:
        return self.data.schema.unit or "row"

    @property
    def seeded(self) -> bool:
        """Whether the seed fixes all the run's randomness. In a private run that must be asked for."""
        return self.seed is not None and (self.insecure_noise or not self.is_private)

    def stream(self) -> Stream:
        return Stream.of_run(self.seed, is_repeatable=self.seeded, is_private=self.is_private)

    @property
    def has_own_weights(self) -> bool:
        """Whether the user gave a module or a teacher, which may have learnt from something before."""
        return not all(isinstance(model, str) for model in (self.model, getattr(self.method, "teacher", "")))

    def track(self, heading: str) -> Track:
        return show_progress(heading) if self.progress and self.processes.leads else untracked

    def with_follow_up(self, follow_up: FollowUp | None) -> FitRequest:
        """Move any follow-up from the schema to the claims, and keep what they read out of the inputs."""
        data, risk = self.data, self.risk
        left_out = [] if data.lists_columns else list(filter(None, [risk.versus]))
        if follow_up is not None:
            data = replace(data, schema=data.schema.model_copy(update={"follow_up": None}))
            risk, left_out = replace(risk, time=follow_up.time), [*left_out, follow_up.time]
        return replace(self, data=without_inputs(data, left_out) if left_out else data, risk=risk)

    def require_sound(self) -> None:
        """Refuse all that can be refused without looking at the data's values."""
        require_arguments(self.data, self.method, self.model, self.device)
        require_confidence(self.confidence)
        require_image_size(self.image_size)
        require_seeding(self.seed, self.insecure_noise)
        require_flag("pretrained", self.pretrained)
        if self.loss is not None and self.risk:
            raise InputError(
                "Claims about risk are about right and wrong answers. Leave out them or the loss."
            )
        if (
            self.loss is not None
            and len(self.loss.parts) > 1
            and self.is_private
            and getattr(self.method, "hold_out", None) == 0
        ):
            raise InputError(
                "A private run needs a hold-out for several losses. Give one loss, or leave out hold_out."
            )
        if not self.method.counts_unseen_units():
            self.risk.require_exact_hold_out(self.method.name)
        if self.risk.time is not None and self.test is not None:
            raise InputError(
                "A test error would count censored rows wrongly. Give that data to validate instead."
            )
        if self.method.needs_network(claims_risk=bool(self.risk)):
            require_network(self.model, self.method.name)
        if self.method.keeps_order():
            require_public_order(self.data)
        if self.method.clips_gradients and is_module(self.model):
            from riskcert.engine.clipping.inspection import require_no_batch_state

            require_no_batch_state(self.model)


def require_arguments(data: object, method: object, model: object, device: object) -> None:
    """Refuse data, a method, a model or a device that `fit` cannot take, or a torch mode that hinders it."""
    if not isinstance(data, Dataset):
        raise InputError(f"data is a {type(data).__name__}. Use riskcert.read or Dataset.from_arrays first.")
    if not isinstance(method, Method):
        raise InputError(
            f"method is {method!r}. Give settings, such as riskcert.PACBayes() or riskcert.HoldOut()."
        )
    planner_of(method)
    if is_estimator(model):
        _require_classifier(model)
    elif not is_module(model) and model not in PRESETS:
        raise InputError(
            f"model is {model!r}. Give one of {', '.join(PRESETS)}, or an instance of nn.Module or of a "
            "scikit-learn classifier."
        )
    if (kind := re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))) is None:
        raise InputError(f"The device {str(device)!r} is not supported. Use cpu, cuda, or such as cuda:1.")
    if kind[0] == "cpu" and "torch" not in sys.modules:
        return
    import torch

    if kind[0] != "cpu" and int(kind[1] or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device {kind[0]}: torch sees {torch.cuda.device_count()} GPUs. Use cpu, or install "
            "torch's CUDA build."
        )
    if kind[0] != "cpu":
        torch.cuda.init()  # its generator cannot be seeded, and given back, before that
    if torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu"):
        raise InputError("fit cannot run under torch.inference_mode or autocast. Call it outside that block.")


def _require_classifier(estimator: Any) -> None:
    from sklearn.base import is_classifier  # slow to import

    if not (hasattr(estimator, "predict_proba") or is_classifier(estimator)):
        raise InputError(
            f"{type(estimator).__name__} is no classifier. Give one, or a pipeline that ends in one."
        )


def require_use_for(public: object, method: Method) -> None:
    """Refuse public data for a method that uses none."""
    if public is not None and not method.uses_public_data:
        raise InputError("Only pate uses public data. Leave it out.")
