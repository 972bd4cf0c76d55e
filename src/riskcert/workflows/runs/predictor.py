"""The predictor that a certificate is about: store it in a run's files, and restore it from them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from riskcert.data.checks.new_rows import NewRows
from riskcert.data.encoding import encoded_parts, encoded_shape
from riskcert.data.files import PathLike
from riskcert.data.hashing import fingerprint
from riskcert.data.readers.sources import read_inputs
from riskcert.data.schema import Schema
from riskcert.data.tables.layout import Layout, LayoutOptions
from riskcert.data.vouching import REAL_VALUES, Vouch, statements
from riskcert.devices import cpu_by_default
from riskcert.engine.features.features import Features
from riskcert.errors import InputError, refuse, warn_of
from riskcert.models.classifier import Arrays, Classifier, Decision, Scores, StoredModel, require_decided
from riskcert.models.kinds import restore_scorer
from riskcert.randomness import Stream
from riskcert.theory.certificate.certificate import issue
from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.certificate.routes.base import lead_needed
from riskcert.theory.certificate.workings import WEIGHTS, WORKINGS
from riskcert.workflows.runs.cache import backbone_source, without_path
from riskcert.workflows.runs.files import (
    CERTIFICATE,
    GRAPH,
    MODEL,
    BackboneFile,
    ModelFile,
    RunFiles,
    as_json,
    hashes_of,
)

if TYPE_CHECKING:
    from riskcert.engine.features.backbone import Backbone


class Predictions(NamedTuple):
    """Each row's class, and its probability for each of the schema's classes."""

    labels: NDArray[Any]
    probabilities: NDArray[np.float64]


@dataclass(frozen=True, eq=False, repr=False)
class Predictor:
    """A run's trained predictor. Call it on rows to get their `Predictions`.

    Where a run has no classes, the labels are its module's outputs.
    """

    _model: ModelFile
    _features: Features
    _classifier: Classifier

    @cpu_by_default()
    def __call__(
        self, rows: Any, *, seed: int | None = None, vouch: Vouch = (), **layout: Unpack[LayoutOptions]
    ) -> Predictions:
        schema, decision = self._model.data_schema, self._classifier.decision
        if schema.takes_tensors:
            scores = self._classifier.scorer.scores(rows, Stream.from_seed(seed))
        else:
            scores = self._encoded_scores(rows, seed, vouch, Layout(**layout))
        if not schema.classes:
            return Predictions(scores, np.empty((len(scores), 0)))
        labels = np.array(schema.classes)[require_decided(decision.classes(scores))]
        return Predictions(labels, decision.probabilities(scores))

    def _encoded_scores(self, rows: Any, seed: int | None, vouch: Vouch, layout: Layout) -> Scores:
        schema = self._model.data_schema
        given = read_inputs(rows, schema, layout)
        new = NewRows(given, schema, self._model.seen_missing, self._model.profile)
        refuse(new.findings(statements(vouch, [REAL_VALUES])))
        stream, parts = Stream.from_seed(seed), []
        for index, encoded in enumerate(encoded_parts(given, schema)):
            # One seed must not give every call the same noise: that would be another classifier.
            purpose = f"predictions {index} {'' if seed is None else fingerprint(encoded)}"
            parts.append(self._classifier.scorer.scores(self._features(encoded), stream.child(purpose)))
        warn_of(new.notices())
        return np.concatenate(parts)


def parts_of(predictor: Predictor) -> tuple[Features, Classifier]:
    """Return a predictor's features and classifier. They are not attributes, since users hold it."""
    return predictor._features, predictor._classifier


def pack(
    evidence: Evidence,
    classifier: Classifier,
    schema: Schema,
    features: Features,
    workings: Arrays,
    **of_the_data: Any,
) -> RunFiles:
    """Serialise a model into a run's files, and issue the certificate that hashes them.

    `of_the_data` are further fields of the `ModelFile`.
    """
    stored = classifier.scorer.stored()
    backbone = None if features.backbone is None else features.backbone.facts
    if backbone is not None and evidence.privacy is not None:
        backbone = without_path(backbone)
    model = ModelFile.model_validate(
        {
            "format_version": 1,
            "data_schema": schema,
            "features": features.name,
            "preset": evidence.model.name if evidence.model.preset else None,
            "threshold": evidence.model.threshold,
            "backbone": None if backbone is None else backbone._asdict(),
            **stored.spec.model_dump(),
            **classifier.decision.model_dump(exclude={"lead_needed"}),
            **of_the_data,
        }
    )
    contents = {
        MODEL: as_json(model),
        WEIGHTS: safetensors.numpy.save(stored.weights),
        WORKINGS: safetensors.numpy.save(workings | stored.workings),
    }
    contents |= {} if stored.graph is None else {GRAPH: stored.graph}
    return RunFiles.parse(contents | {CERTIFICATE: as_json(issue(evidence, hashes_of(contents)))})


@cpu_by_default()
def restore_predictor(files: RunFiles, module: Any, backbone: "PathLike | Backbone | None") -> Predictor:
    """Rebuild a run's predictor from its files. Refuse a module or backbone that is not the certified one."""
    model, schema, facts = files.model, files.model.data_schema, files.certificate.evidence.model
    if model.backbone is None and backbone is not None:
        raise InputError("This run uses no pretrained backbone. Leave it out.")
    features = Features(
        model.features, None if model.backbone is None else _restore_backbone(model.backbone, backbone)
    )
    stored, shape = (
        StoredModel(model, files.weights, files.workings, files.contents.get(GRAPH)),
        features.shape(encoded_shape(schema)),
    )
    scorer = restore_scorer(
        stored, facts.name, model.preset, module, schema, shape, of_estimator=facts.estimator is not None
    )
    lead = lead_needed(model.threshold, schema.classes, model.temperature, model.offsets, facts.class_weights)
    decision = Decision(
        temperature=model.temperature, offsets=model.offsets, lead_needed=lead, cutoff=model.cutoff
    )
    return Predictor(model, features, Classifier(scorer, decision))


def _restore_backbone(stored: BackboneFile, backbone: "PathLike | Backbone | None") -> "Backbone":
    from riskcert.engine.features.backbone import Backbone  # it loads torch

    if isinstance(backbone, Backbone):
        return backbone
    revision = None if backbone else stored.revision
    backbone = Backbone(str(backbone or backbone_source(stored)), stored.side, revision=revision)
    backbone = backbone.as_stored(stored.sha256)
    if backbone.facts.sha256 != stored.sha256:
        raise InputError(
            f"{backbone.facts.source} does not have the weights of the certified backbone. Name a copy "
            "of that one, with --backbone (backbone= in Python)."
        )
    if (fault := backbone.fault()) is not None:
        raise InputError(f"This run's backbone {fault}, so its certificate is void. Fit again on another.")
    return backbone
