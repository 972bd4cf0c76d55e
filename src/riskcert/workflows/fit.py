"""The one `fit`: prepare the data, run a method's routes, and certify the best."""

from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import nn

from riskcert.data.dataset import Dataset
from riskcert.data.doubts import mismatches, training_doubts
from riskcert.data.encoding import encoded_shape
from riskcert.data.learning import learn_schema
from riskcert.data.schema import Schema, TableInputs
from riskcert.data.screening import screen
from riskcert.data.sources import read_like
from riskcert.data.units import Indices, Units
from riskcert.engine.classifier import Classifier, failures_explained
from riskcert.engine.features import choose_features
from riskcert.engine.inspection import probe_scores
from riskcert.engine.models import PRESETS
from riskcert.engine.network import Network
from riskcert.engine.progress import untracked
from riskcert.errors import InputError, MixingWarning, warn_of
from riskcert.methods.measuring import majority_baseline, measure
from riskcert.methods.plans import plan, units_for_preprocessing
from riskcert.methods.route import Outcome, Task
from riskcert.methods.settings import Method, PACBayes
from riskcert.theory.budget import require_confidence
from riskcert.theory.certificate import issue
from riskcert.theory.claims import mixing_doubts
from riskcert.theory.evidence import DataFacts, Evidence, ModelFacts
from riskcert.theory.routes import claim_route
from riskcert.workflows import run_files
from riskcert.workflows.display import show_progress
from riskcert.workflows.networks import build_network, stored_weights
from riskcert.workflows.predictor import seeded_stream
from riskcert.workflows.preparing import EncodedData
from riskcert.workflows.result import Result, open_result


def fit(
    data: Dataset,
    method: Method = PACBayes(),
    *,
    model: str | nn.Module = "linear",
    features: str = "auto",
    confidence: float = 0.95,
    test: Any = None,
    seed: int | None = None,
    device: str = "cpu",
    progress: bool = False,
) -> Result:
    """Train a classifier and certify its error.

    Args:
        data: From `riskcert.read` or `Dataset.from_arrays`.
        method: `PACBayes(...)`, `Gibbs(...)` or `HoldOut(...)`.
        model: `linear`, `mlp`, `cnn`, or a module that maps a batch of rows to one score for each class.
            The module is copied, not changed. Its weights must not have been learnt from `data`.
        features: `hog` for fixed image features, `none`, or `auto`: hog for images under the
            linear and mlp presets, and otherwise none.
        confidence: The probability with which all the certificate's bounds hold together.
        test: Labelled data to report an error on. It affects no choice and no bound.
        seed: Makes the run repeatable. Keeping the best of several seeds voids the certificate.
        device: Where to train. Only `cpu` is supported.
        progress: Show progress on standard error.
    """
    require_arguments(data, method, model, device)
    require_confidence(confidence)
    stream = seeded_stream(seed)
    screen(data)

    rank = stream.child("split").permutation(data.units)
    set_aside = units_for_preprocessing(method, data.units) if data.schema.needs_learning else 0
    schema = learn_schema(data, rank, set_aside)
    features = choose_features(features, _input_shape(schema), suits_model=model in ("linear", "mlp"))
    network = build_network(model, schema, features, stream.child("starting weights"))
    planned = plan(method, confidence, data.units, network)

    encoded = EncodedData.of(data, schema)
    units = encoded.units(features, rank)
    facts = _describe(units, schema, set_aside, encoded.fingerprint())
    del encoded
    test = data.default_test if test is None else read_like(test, schema, need_units=False)
    test_units = None if test is None else EncodedData.of(test, schema).units(features)
    doubts = warn_of([*training_doubts(data), *mismatches(data.inputs, data.schema)])
    doubts += warn_of(() if isinstance(model, str) else _module_doubts(network, units))
    warn_of(() if test is None else mismatches(test.inputs, schema))

    outcomes = []
    with failures_explained():
        for name, route in planned.routes.items():
            track = show_progress(name) if progress else untracked
            own_stream = stream.child(f"route {name}")
            task = Task(
                name, units, set_aside, schema.unit or "row", network, planned.budget, own_stream, track
            )
            outcomes.append(route(task))
    warn_of(mixing_doubts(outcome.evidence for outcome in outcomes), MixingWarning)
    best = min(outcomes, key=lambda outcome: claim_route(outcome.evidence, facts, planned.budget).error_bound)

    tested = None if test_units is None else measure(best.classifier, test_units, stream.child("test"))
    evidence = Evidence(
        software=f"riskcert {version('riskcert')}",
        method=planned.method,
        seeded=seed is not None,
        warnings=doubts,
        data=facts,
        model=ModelFacts(
            name=model if isinstance(model, str) else type(model).__name__,
            preset=isinstance(model, str),
            features=features,
            trained_weights=network.size,
        ),
        budget=planned.budget,
        routes=tuple(outcome.evidence for outcome in outcomes),
        saved_route=best.evidence.name,
        test_errors=None if tested is None else tested.overall,
    )
    # Opened from its own bytes, so that what predicts now is what will predict after `load`.
    return open_result(
        _pack(evidence, best, schema, rank), None if isinstance(model, str) else network.template
    )


def require_arguments(data: object, method: object, model: object, device: object) -> None:
    if not isinstance(data, Dataset):
        raise InputError(f"data is a {type(data).__name__}. Use riskcert.read or Dataset.from_arrays first.")
    if not isinstance(method, Method):
        raise InputError(
            f"method is {method!r}. Give riskcert.PACBayes(), riskcert.Gibbs() or riskcert.HoldOut()."
        )
    if not isinstance(model, nn.Module) and model not in PRESETS:
        raise InputError(f"model is {model!r}. Give one of {', '.join(PRESETS)}, or an nn.Module instance.")
    if str(device) != "cpu":
        raise InputError(f"The device {str(device)!r} is not supported. Use cpu.")
    if torch.is_inference_mode_enabled() or torch.is_autocast_enabled("cpu"):
        raise InputError("fit cannot run under torch.inference_mode or autocast. Call it outside that block.")


def _input_shape(schema: Schema) -> tuple[int, ...]:
    if (shape := encoded_shape(schema)) == (0,):
        raise InputError(
            "No input column is usable: in the units set aside, none is numeric and none repeats a value. "
            "Declare the columns' ranges or levels in a schema."
        )
    return shape


def _describe(units: Units, schema: Schema, set_aside: int, fingerprint: str) -> DataFacts:
    classes = tuple(map(str, schema.classes))
    majority, baseline = majority_baseline(units)
    return DataFacts(
        units=len(units),
        rows=len(units.labels),
        unit=schema.unit,
        target=schema.target,
        columns=tuple(c.name for c in schema.inputs.columns)
        if isinstance(schema.inputs, TableInputs)
        else None,
        classes=classes,
        classes_declared=schema.classes_declared,
        set_aside=set_aside,
        majority_class=classes[majority],
        majority_errors=baseline,
        fingerprint=fingerprint,
    )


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


def _pack(evidence: Evidence, best: Outcome, schema: Schema, rank: Indices) -> run_files.RunFiles:
    classifier = best.classifier
    model = run_files.ModelFile.model_validate(
        {
            "format_version": 1,
            "data_schema": schema,
            "features": evidence.model.features,
            "preset": evidence.model.name if evidence.model.preset else None,
            "trained": tuple(classifier.network.trained),
            "randomised": classifier.randomised,
            "members": None if classifier.members is None else len(classifier.members),
            "temperature": best.temperature,
        }
    )
    workings = best.workings | {"unit_rank": rank, "probe_scores": probe_scores(classifier).numpy()}
    contents = {
        run_files.MODEL: run_files.as_json(model),
        run_files.WEIGHTS: safetensors.numpy.save(stored_weights(classifier)),
        run_files.WORKINGS: safetensors.numpy.save(workings),
    }
    certificate = issue(evidence, run_files.hashes_of(contents))
    return run_files.RunFiles.parse(contents | {run_files.CERTIFICATE: run_files.as_json(certificate)})
