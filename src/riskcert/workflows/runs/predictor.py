"""The predictor that a certificate is about: build its network, store it in a run's files, and restore it."""

import copy
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Unpack

import numpy as np
import safetensors.numpy
import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.checks.new_rows import NewRows
from riskcert.data.encoding import encoded_parts, encoded_shape
from riskcert.data.files import PathLike
from riskcert.data.hashing import fingerprint
from riskcert.data.readers.sources import read_inputs
from riskcert.data.schema import ArrayInputs, Schema
from riskcert.data.tables.layout import Layout, LayoutOptions
from riskcert.data.units import Indices
from riskcert.data.vouching import REAL_VALUES, Vouch, statements
from riskcert.engine.draws import seeding_torch
from riskcert.engine.features.backbone import Backbone
from riskcert.engine.features.features import Features
from riskcert.engine.network.inspection import adopt, close, probe_scores
from riskcert.engine.network.network import Network, Standardisation
from riskcert.engine.network.presets import build_preset
from riskcert.engine.network.scoring import Classifier, require_decided
from riskcert.errors import InputError, refuse, warn_of
from riskcert.methods.base import Outcome
from riskcert.randomness import Stream
from riskcert.theory.certificate.certificate import issue
from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.certificate.routes.base import handicap_of
from riskcert.theory.certificate.workings import MEAN_PREFIX, SCALE_PREFIX, WEIGHTS, WORKINGS
from riskcert.workflows.runs.cache import backbone_source, without_path
from riskcert.workflows.runs.files import (
    CERTIFICATE,
    MEMBER_PREFIX,
    MODEL,
    Arrays,
    ModelFile,
    RunFiles,
    as_json,
    hashes_of,
)


class Predictions(NamedTuple):
    """Each row's class, and its probability for each of the schema's classes."""

    labels: NDArray[Any]
    probabilities: NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A run's trained predictor. Call it on rows to get their `Predictions`."""

    _model: ModelFile
    _features: Features
    _classifier: Classifier

    def __call__(
        self, rows: Any, *, seed: int | None = None, vouch: Vouch = (), **layout: Unpack[LayoutOptions]
    ) -> Predictions:
        schema = self._model.data_schema
        given = read_inputs(rows, schema, Layout(**layout))
        new = NewRows(given, schema, self._model.seen_missing, self._model.profile)
        refuse(new.findings(statements(vouch, [REAL_VALUES])))
        stream, parts = Stream.from_seed(seed), []
        for index, encoded in enumerate(encoded_parts(given, schema)):
            # One seed must not give every call the same noise: that would be another classifier.
            purpose = f"predictions {index} {'' if seed is None else fingerprint(encoded)}"
            parts.append(self._classifier.scores(self._features(encoded), stream.child(purpose)))
        warn_of(new.notices())
        scores = torch.cat(parts)
        labels = np.array(schema.classes)[require_decided(self._classifier.decide(scores))]
        return Predictions(labels, self._classifier.probabilities(scores))


def parts_of(predictor: object) -> tuple[Features, Classifier]:
    """Return a predictor's features and classifier. They are not attributes, since users hold it."""
    assert isinstance(predictor, Predictor)
    return predictor._features, predictor._classifier


def build_network(model: str | nn.Module, schema: Schema, features: Features, stream: Stream) -> Network:
    """Build a preset with new starting weights, or a checked copy of the user's module. It sees no data."""
    shape = features.shape(encoded_shape(schema))
    classes = len(schema.classes)
    if isinstance(model, str):
        with seeding_torch(stream):
            return Network(build_preset(model, shape, classes).eval(), shape, torch.float32, classes)
    integers = (
        features.name == "none"
        and isinstance(schema.inputs, ArrayInputs)
        and schema.inputs.values == "integer"
    )
    return adopt(
        model, shape, classes, integer_inputs=integers, fields=getattr(schema.inputs, "fields", None)
    )


def stored_weights(classifier: Classifier) -> Arrays:
    """Return the module's whole state dict, under its own keys unless the classifier is randomised."""
    if classifier.members is not None:
        states = enumerate(map(stored_weights, classifier.parts()))
        return {MEMBER_PREFIX.format(i) + key: array for i, state in states for key, array in state.items()}
    network = classifier.network
    state = network.copy_module(classifier.weights).state_dict()
    if classifier.scale is not None:
        state = {MEAN_PREFIX + name: tensor for name, tensor in state.items()}
        state |= {SCALE_PREFIX + name: tensor for name, tensor in network.unflatten(classifier.scale).items()}
    return {name: tensor.numpy().copy() for name, tensor in state.items()}


def restore_predictor(
    files: RunFiles, module: nn.Module | None, backbone: PathLike | Backbone | None
) -> Predictor:
    """Rebuild a run's predictor from its files. Refuse a module or backbone that is not the certified one."""
    stored = files.model.backbone
    if stored is None and backbone is not None:
        raise InputError("This run uses no pretrained backbone. Leave it out.")
    if stored is not None and not isinstance(backbone, Backbone):
        revision = None if backbone else stored.revision
        backbone = Backbone(str(backbone or backbone_source(stored)), stored.side, revision=revision)
        if backbone.facts.sha256 != stored.sha256:
            backbone = backbone.with_imagenet_settings()
        if backbone.facts.sha256 != stored.sha256:
            raise InputError(
                f"{backbone.facts.source} does not have the weights of the certified backbone. Name a copy "
                "of that one, with --backbone (backbone= in Python)."
            )
        if (fault := backbone.fault()) is not None:
            raise InputError(
                f"This run's backbone {fault}, so its certificate is void. Fit again on another."
            )
    features = Features(files.model.features, backbone if isinstance(backbone, Backbone) else None)
    return Predictor(files.model, features, _restore_classifier(files, features, module))


def _restore_classifier(files: RunFiles, features: Features, module: nn.Module | None) -> Classifier:
    """Rebuild the certified classifier. A run holds no code, so a user's module must be given again."""
    stored, name = files.model, files.certificate.evidence.model.name
    if stored.preset is not None and module is not None:
        raise InputError(f"This run uses the preset {name!r}, which it rebuilds itself. Leave out model.")
    model = stored.preset or module_like(files, module)
    network = build_network(model, stored.data_schema, features, Stream.from_seed(0))

    if stored.centre is not None or stored.spread is not None:
        standardisation = Standardisation(stored.centre or (), stored.spread or ())
        if any((len(part),) != network.input_shape for part in standardisation):
            raise other_module(name, "its centres and spreads do not fit its inputs")
        network = replace(network, standardisation=standardisation)

    network, scale, stack = with_stored_weights(network, files)

    weights, classes = files.certificate.evidence.model.class_weights, stored.data_schema.classes
    handicap = handicap_of(stored.threshold, classes, stored.temperature, stored.offsets, weights)
    classifier = Classifier(
        network, network.start, scale, stack, handicap, stored.temperature, stored.offsets, stored.cutoff
    )
    if not close(torch.tensor(files.workings.get("probe_scores", 0)), probe_scores(classifier)):
        raise other_module(name, "with the same weights it gives other scores")
    return classifier


def module_like(files: RunFiles, module: nn.Module | None) -> nn.Module:
    """Copy the module that a user gives again, with the weights trained that were trained in the run."""
    trained, name = files.model.trained, files.certificate.evidence.model.name
    if not isinstance(module, nn.Module):
        raise InputError(
            f"This run was fitted on the module {name!r}, and a run holds no code. From Python, pass such a "
            "module: riskcert.load(run, model=module) or riskcert.check(run, data, model=module)."
        )
    model = copy.deepcopy(module)
    for key, parameter in model.named_parameters():
        parameter.requires_grad_(key in trained)
    if missing := set(trained) - set(dict(model.named_parameters())):
        raise other_module(name, f"it has no weights named {min(missing)!r}")
    return model


def with_stored_weights(
    network: Network, files: RunFiles
) -> tuple[Network, torch.Tensor | None, torch.Tensor | None]:
    """Give the network at the run's weights, with any scales of those weights, and any mixture's members."""
    stored, name = files.model, files.certificate.evidence.model.name

    def tensors(prefix: str) -> dict[str, torch.Tensor]:
        return {
            k.removeprefix(prefix): torch.tensor(v) for k, v in files.weights.items() if k.startswith(prefix)
        }

    members = [tensors(MEMBER_PREFIX.format(index)) for index in range(stored.members or 0)]
    state = members[0] if members else tensors(MEAN_PREFIX if stored.randomised else "")
    try:
        stack = torch.stack([network.with_state(member).start for member in members]) if members else None
        network = network.with_state(state)
    except RuntimeError as error:
        raise other_module(name, " ".join(str(error).split())) from None
    if any(network.trained[key].dtype != state[key].dtype for key in stored.trained):
        raise other_module(name, "its weights have another precision")
    return (
        network,
        network.flatten(tensors(SCALE_PREFIX)) if stored.randomised and not members else None,
        stack,
    )


def other_module(name: str, cause: str) -> InputError:
    return InputError(
        f"The model is not the certified {name!r}: {cause}. Build it as it was built for the fit."
    )


def pack(
    evidence: Evidence,
    best: Outcome,
    schema: Schema,
    features: Features,
    rank: Indices,
    **of_the_data: Any,
) -> RunFiles:
    """Serialise the best route's model into a run's files, and issue the certificate that hashes them.

    `of_the_data` are further fields of the `ModelFile`.
    """
    classifier = best.classifier
    standardisation = classifier.network.standardisation
    backbone = None if features.backbone is None else features.backbone.facts
    if backbone is not None and evidence.privacy is not None:
        backbone = without_path(backbone)
    model = ModelFile.model_validate(
        {
            "format_version": 1,
            "data_schema": schema,
            "features": evidence.model.features,
            "preset": evidence.model.name if evidence.model.preset else None,
            "trained": tuple(classifier.network.trained),
            "randomised": classifier.randomised,
            "members": None if classifier.members is None else len(classifier.members),
            "temperature": classifier.temperature,
            "offsets": classifier.offsets,
            "cutoff": classifier.cutoff,
            **of_the_data,
            "threshold": evidence.model.threshold,
            "backbone": None if backbone is None else backbone._asdict(),
        }
        | ({} if standardisation is None else standardisation._asdict())
    )
    workings = best.workings | {"probe_scores": probe_scores(classifier).numpy()}
    if evidence.privacy is None:
        workings["unit_rank"] = rank
    return issued_files(evidence, model, classifier, workings)


def issued_files(evidence: Evidence, model: ModelFile, classifier: Classifier, workings: Arrays) -> RunFiles:
    """Serialise a model, and issue the certificate that hashes its files."""
    contents = {
        MODEL: as_json(model),
        WEIGHTS: safetensors.numpy.save(stored_weights(classifier)),
        WORKINGS: safetensors.numpy.save(workings),
    }
    certificate = issue(evidence, hashes_of(contents))
    return RunFiles.parse(contents | {CERTIFICATE: as_json(certificate)})
