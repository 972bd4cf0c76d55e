"""Resume the checkpoints and sweeps of earlier releases as the runs that they began as."""

from dataclasses import replace
from typing import Any

from riskcert.data.arrays import image_shape
from riskcert.data.dataset import Dataset
from riskcert.data.encoding import encoded_shape
from riskcert.data.images import ImageFiles
from riskcert.data.readers.image_sets import with_image_size
from riskcert.engine.features.features import FIXED
from riskcert.methods.base import Checkpoint
from riskcert.methods.settings.private import DPSGD
from riskcert.theory.bounds.noisy_counts import private_hold_out
from riskcert.workflows.pipeline.checkpoints import MARKS, CheckpointFile, changed_settings, data_fingerprint
from riskcert.workflows.pipeline.request import FitRequest


def migrate_identity(checkpoint: CheckpointFile, request: FitRequest) -> None:
    """Drop the parts of a stored identity that match this request as an earlier release described it."""
    data, side = request.data, request.image_size
    undeclared = replace(data, schema=data.schema.model_copy(update={"classes_declared": False}))
    former: list[tuple[str, Any]] = [("data or schema", data_fingerprint(undeclared))]
    if isinstance(data.inputs, ImageFiles):
        usual, given = (with_image_size(data, size, backbone_side=None) for size in (None, side or 0))
        if request.features not in ("auto", *FIXED) or usual == given:
            former.append(("image size", None))
    method = request.method
    if "holds out for risk" not in checkpoint.marks and isinstance(method, DPSGD) and method.average == 0.25:
        # That was the default, and so was not listed.
        unlisted = replace(method, average=None, memory_limit=DPSGD.memory_limit, precision="auto")
        former.append(("settings", changed_settings(unlisted)))
    stored = checkpoint.state.identity or {}
    checkpoint.state.identity = {key: value for key, value in stored.items() if (key, value) not in former}


def migrate_request(checkpoint: Checkpoint, request: FitRequest) -> FitRequest:
    """Give the request the defaults of the release that began the checkpoint. Every process must call it."""
    marks = request.processes.shared(checkpoint.marks if isinstance(checkpoint, CheckpointFile) else MARKS)
    if "auto" not in marks:
        request = replace(request, features=former_features(request.features, request.data, request.model))
    if "calibrates" not in marks and isinstance(request.method, DPSGD):
        request = replace(request, method=replace(request.method, recalibrate=False))
        checkpoint.undoes_class_weights = False
    if "holds out for risk" not in marks and isinstance(method := request.method, DPSGD):
        hold_out = private_hold_out(request.data.units) if method.hold_out is None else method.hold_out
        request = replace(request, method=replace(method, hold_out=hold_out))
        checkpoint.is_gentle_for_risk = False
    return request


def former_features(features: str, data: Dataset, model: object) -> str:
    """Resolve `auto` as earlier releases did: hog for any image, under the linear and mlp presets."""
    is_image = image_shape(encoded_shape(data.schema)) is not None
    return "hog" if features == "auto" and is_image and model in ("linear", "mlp") else features
