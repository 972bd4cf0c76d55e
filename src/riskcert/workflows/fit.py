"""The one `fit`: prepare the data, run a method's routes, and certify the best."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from riskcert.data.dataset import Dataset
from riskcert.data.doubts import mismatches, training_doubts
from riskcert.data.encoding import encoded_parts, encoded_shape
from riskcert.data.files import PathLike
from riskcert.data.image_sets import require_image_size, with_image_size
from riskcert.data.images import ImageFiles
from riskcert.data.learning import learn_schema
from riskcert.data.limits import LEAST_UNITS
from riskcert.data.publicity import (
    public_doubts,
    require_other_rows,
    require_public_schema,
    unconfirmed_notices,
)
from riskcert.data.schema import Schema
from riskcert.data.screening import screen
from riskcert.data.sources import read_like
from riskcert.data.units import Units
from riskcert.engine.classifier import Classifier, failures_explained
from riskcert.engine.features import Features, choose_features
from riskcert.engine.models import PRESETS
from riskcert.engine.network import Network
from riskcert.engine.private_inspection import require_no_batch_state
from riskcert.engine.progress import Track, untracked
from riskcert.engine.randomness import Stream
from riskcert.engine.team import ALONE, Team
from riskcert.errors import InputError, MixingWarning, warn_of
from riskcert.methods.checkpointing import Checkpoint
from riskcert.methods.decisions import class_weights_of, threshold_of
from riskcert.methods.measuring import measure
from riskcert.methods.plans import plan, units_for_preprocessing
from riskcert.methods.private_settings import DPSGD
from riskcert.methods.route import Task
from riskcert.methods.settings import Method, PACBayes
from riskcert.methods.tallying import majority_baseline
from riskcert.theory.budget import require_confidence
from riskcert.theory.claims import claim_of, mixing_doubts
from riskcert.theory.evidence import Evidence, ModelFacts
from riskcert.workflows.checkpoints import CheckpointFile, open_checkpoint
from riskcert.workflows.display import show_progress
from riskcert.workflows.facts import public_facts, with_exact_facts
from riskcert.workflows.identity import changed_settings, data_fingerprint, digest, module_form
from riskcert.workflows.networks import build_network
from riskcert.workflows.packing import pack
from riskcert.workflows.predictor import seeded_stream
from riskcert.workflows.preparing import prepare
from riskcert.workflows.result import Result, open_result


def fit(
    data: Dataset,
    method: Method = PACBayes(),
    *,
    model: str | nn.Module = "linear",
    features: str = "auto",
    image_size: int | None = None,
    confidence: float = 0.95,
    test: Any = None,
    seed: int | None = None,
    device: str = "cpu",
    progress: bool = False,
    checkpoint: PathLike | None = None,
    distributed: bool = False,
    _least_units: int = LEAST_UNITS,
) -> Result:
    """Train a classifier and certify its error.

    Args:
        data: From `riskcert.read` or `Dataset.from_arrays`.
        method: `PACBayes(...)`, `Gibbs(...)`, `HoldOut(...)` or `DPSGD(...)`.
        model: `linear`, `mlp`, `cnn`, or a module that maps a batch of rows to one score for each class.
            The module is copied, not changed. Its weights must not have been learnt from `data`.
        features: `hog` or `scattering` for fixed image features; a pretrained backbone's hub name or folder;
            `none`; or `auto`: hog for images under the linear and mlp presets, and otherwise none.
        image_size: The side, in pixels, of what the model or the backbone gets. By default a backbone's own,
            or the image files' commonest size up to 64.
        confidence: The probability with which all the certificate's bounds hold together.
        test: Labelled data to report an error on. It affects no choice and no bound.
        seed: Makes the run repeatable. A seeded run claims no privacy, and keeping the best of several
            seeds voids the certificate.
        device: Where to train: `cpu`, `cuda` or such as `cuda:1`. Mistakes are always counted on the CPU.
        progress: Show progress on standard error.
        checkpoint: For a private method, a file that records its progress and the privacy spent. The same
            call resumes from it. It is for the data's owner, and must not be published.
        distributed: For `DPSGD`, share each step among the processes that torchrun started. Every one makes
            the same call and gets the same result. Only rank 0 keeps the checkpoint.
    """
    require_arguments(data, method, model, device)
    require_confidence(confidence)
    require_image_size(image_size)
    stream = seeded_stream(seed)
    if isinstance(method, DPSGD):
        require_public_schema(data)
        if isinstance(model, nn.Module):
            require_no_batch_state(model)
    elif checkpoint is not None or distributed:
        raise InputError(
            "Only dp-sgd keeps a checkpoint, or runs on several processes. Run this one plainly."
        )
    screen(data, _least_units)
    warn_of(unconfirmed_notices(data))
    team = Team.joined() if distributed else ALONE
    job = _Job(
        data,
        method,
        model,
        features,
        image_size,
        confidence,
        test,
        seed is not None,
        str(device),
        progress and team.leads,
        team,
    )
    if team.size > 1:
        team.require_same(_identity(job) | {"seed": digest(seed)})
        stream = Stream(team.shared(stream.key))
    with open_checkpoint(checkpoint if team.leads else None) as opened:
        if isinstance(opened, CheckpointFile):
            opened.require_same_run(_identity(job) | {"seed": digest(seed)})
        opened.values, opened.tensors = team.shared((opened.values, opened.tensors))
        return _run(job, stream, opened)


@dataclass(frozen=True, eq=False)
class _Job:
    data: Dataset
    method: Method
    model: str | nn.Module
    features: str
    image_size: int | None
    confidence: float
    test: Any
    seeded: bool
    device: str
    progress: bool
    team: Team

    def track(self, heading: str) -> Track:
        return show_progress(heading) if self.progress else untracked


def _identity(job: _Job) -> dict[str, Any]:
    """A new module has new starting weights, which the checkpoint replaces, so only its form counts."""
    assert isinstance(job.method, DPSGD)
    model = job.model
    return {
        "data or schema": data_fingerprint(job.data),
        "settings": changed_settings(replace(job.method, memory_limit=DPSGD.memory_limit, precision="auto")),
        "model": model if isinstance(model, str) else module_form(model),
        "features": job.features,
        "image size": job.image_size,
        "confidence": float(job.confidence),
    }


def _run(job: _Job, stream: Stream, checkpoint: Checkpoint) -> Result:
    data, model, is_private = job.data, job.model, isinstance(job.method, DPSGD)
    # A resumed run needs its split again. Its noise is new, since no other key is kept.
    kept = checkpoint.values.get("split")
    split = stream.child("split") if kept is None else Stream(bytes.fromhex(kept))
    checkpoint.values["split"], rank = split.key.hex(), split.permutation(data.units)
    set_aside = units_for_preprocessing(job.method, data.units) if data.schema.needs_learning else 0
    schema = learn_schema(data, rank, set_aside)
    features, schema = _features(job, schema)
    network = build_network(model, schema, features, stream.child("starting weights"))
    network = replace(network.with_state(job.team.shared(network.template.state_dict())), device=job.device)
    planned = plan(job.method, job.confidence, schema, data.units, network)
    threshold = threshold_of(job.method.threshold, schema.classes)
    handicap = 0.0 if threshold is None else threshold.handicap(schema.classes, 1.0)
    class_weights = class_weights_of(getattr(job.method, "class_weights", None), schema.classes)

    test_units = _test_units(job, schema, features)
    units, fingerprint = prepare(data, schema, features, rank, job.track("data"), network.input_dtype)
    units = replace(units, class_weights=class_weights)
    facts = public_facts(schema, data.units, set_aside)
    facts = facts if is_private else with_exact_facts(facts, units, fingerprint)
    doubts = warn_of(public_doubts(data) if is_private else _doubts(data, model, network, units))

    outcomes = []
    with failures_explained():
        for name, route in planned.routes.items():
            track = job.track(name)
            own_stream, unit = stream.child(f"route {name}"), schema.unit or "row"
            task = Task(
                name,
                units,
                set_aside,
                unit,
                network,
                planned.budget,
                own_stream,
                track,
                checkpoint,
                job.team,
                handicap,
            )
            outcomes.append(route(task))
    warn_of(mixing_doubts(outcome.evidence for outcome in outcomes), MixingWarning)
    evidence = Evidence(
        software=f"riskcert {version('riskcert')}",
        method=planned.method,
        seeded=job.seeded,
        warnings=doubts,
        data=facts,
        model=ModelFacts(
            name=model if isinstance(model, str) else type(model).__name__,
            preset=isinstance(model, str),
            features=features.name,
            backbone=None if features.backbone is None else _backbone_name(job.features),
            trained_weights=network.size,
            threshold=threshold,
            class_weights=class_weights,
        ),
        budget=planned.budget,
        routes=tuple(outcome.evidence for outcome in outcomes),
        saved_route=outcomes[0].evidence.name,
        test_errors=None,
        privacy=outcomes[0].privacy,
    )
    best = min(outcomes, key=lambda outcome: claim_of(outcome.evidence, evidence).error_bound)
    tested = (
        None if test_units is None else measure(best.classifier, test_units, stream.child("test")).overall
    )
    evidence = evidence.model_copy(update={"saved_route": best.evidence.name, "test_errors": tested})
    # Opened from its own bytes, so that what predicts now is what will predict after `load`.
    return open_result(
        pack(evidence, best, schema, features, rank),
        None if isinstance(model, str) else network.template,
        features.backbone,
    )


def require_arguments(data: object, method: object, model: object, device: object) -> None:
    if not isinstance(data, Dataset):
        raise InputError(f"data is a {type(data).__name__}. Use riskcert.read or Dataset.from_arrays first.")
    if not isinstance(method, Method):
        raise InputError(
            f"method is {method!r}. Give settings, such as riskcert.PACBayes() or riskcert.HoldOut()."
        )
    if not isinstance(model, nn.Module) and model not in PRESETS:
        raise InputError(f"model is {model!r}. Give one of {', '.join(PRESETS)}, or an nn.Module instance.")
    if (kind := re.fullmatch(r"cpu|cuda(?::(\d+))?", str(device))) is None:
        raise InputError(f"The device {str(device)!r} is not supported. Use cpu, cuda, or such as cuda:1.")
    if kind[0] != "cpu" and int(kind[1] or 0) >= torch.cuda.device_count():
        raise InputError(
            f"There is no device {kind[0]}: torch sees {torch.cuda.device_count()} GPUs. Use cpu, or install "
            "torch's CUDA build."
        )
    if torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu"):
        raise InputError("fit cannot run under torch.inference_mode or autocast. Call it outside that block.")


def _features(job: _Job, schema: Schema) -> tuple[Features, Schema]:
    """The features, and the schema with the size of its images settled."""
    if encoded_shape(schema) == (0,):
        raise InputError(
            "No input column is usable: in the units set aside, none is numeric and none repeats a value. "
            "Declare the columns' ranges or levels in a schema."
        )
    suits_model = job.model in ("linear", "mlp")
    features = choose_features(job.features, encoded_shape(schema), job.image_size, suits_model=suits_model)
    side = None if features.backbone is None else features.backbone.facts.side
    return features, with_image_size(replace(job.data, schema=schema), job.image_size, backbone_side=side)


def _backbone_name(source: str) -> str:
    return Path(source).resolve().name if Path(source).is_dir() else source


def _test_units(job: _Job, schema: Schema, features: Features) -> Units | None:
    data, is_private = job.data, isinstance(job.method, DPSGD)
    if job.test is not None:
        test = read_like(job.test, schema, need_units=False, layout=data.layout)
    # Nobody has said that the images in a folder named test are public.
    elif data.default_test is None or (is_private and isinstance(data.inputs, ImageFiles)):
        return None
    else:
        test = data.default_test
    if is_private:
        require_other_rows(encoded_parts(test.inputs, schema), encoded_parts(data.inputs, schema))
    units = prepare(test, schema, features, track=job.track("test data")).units
    warn_of(mismatches(test.inputs, schema))
    return units


def _doubts(data: Dataset, model: str | nn.Module, network: Network, units: Units) -> Iterator[str]:
    yield from training_doubts(data)
    yield from mismatches(data.inputs, data.schema)
    if not isinstance(model, str):
        yield from _module_doubts(network, units)


def _module_doubts(network: Network, units: Units) -> Iterator[str]:
    """Nothing can show where starting weights came from, but good ones are worth a question."""
    some = units.cut(min(len(units), 1000))[0]
    with failures_explained():
        predicted = Classifier(network, network.start).rough_scores(some.inputs).argmax(1).numpy()
    error = float(np.mean(predicted != some.labels))
    if error < majority_baseline(some)[1].error / 3:
        yield (
            f"Before any training, the module is wrong on only {error:.1%} of the rows. If its weights were "
            "learnt from these units, the certificate is void: pass a newly initialised module."
        )
