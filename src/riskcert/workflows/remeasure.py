"""Count a run's mistakes again, on the data that it was fitted on."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from riskcert.data.dataset import Dataset
from riskcert.data.files import PathLike
from riskcert.data.readers.sources import read_like
from riskcert.data.tables.layout import Layout
from riskcert.engine.clipping.rows import Rows
from riskcert.engine.features.features import Features
from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss
from riskcert.engine.network.scoring import Classifier
from riskcert.engine.outputs import ModuleOutputs
from riskcert.engine.samplers.energy import Energy
from riskcert.errors import InputError
from riskcert.methods.measuring import measure
from riskcert.methods.risk.counting import keyed_rows
from riskcert.methods.risk.exact import scored_sample
from riskcert.methods.risk.recounting import recount_problems, stated_task
from riskcert.methods.tallying import majority_baseline
from riskcert.models.module import restore_module_predictor
from riskcert.randomness import Stream
from riskcert.theory.bounds.tails import mean_bound
from riskcert.theory.certificate.evidence import TalliedEvidence
from riskcert.theory.certificate.routes.posterior import AnnealedEvidence
from riskcert.theory.certificate.routes.risk import RiskEvidence
from riskcert.theory.certificate.tally import Errors
from riskcert.workflows.loops.own_data import OwnData
from riskcert.workflows.pipeline.prepare import prepare
from riskcert.workflows.runs.files import RunFiles
from riskcert.workflows.runs.predictor import parts_of, restore_predictor

# A fit never spends more on a randomised classifier, so a larger count is an edit, and could take days.
_MOST_VISITS = 10**7
_FALSE_ALARM = 1e-6


def problems_with_data(
    files: RunFiles,
    data: Any,
    layout: Layout,
    module: nn.Module | None,
    backbone: PathLike | None,
    loss: NamedLoss,
) -> Iterator[str]:
    """Yield the ways in which a run's data contradicts it."""
    named, is_private = BoundedLoss.of(loss), files.certificate.evidence.privacy is not None
    if files.model.takes_tensors and is_private:
        raise InputError("A private loop keeps no exact count to make again. Leave out the data.")
    if files.model.takes_tensors:
        return _remeasure_module(files, Rows.of(data), restore_module_predictor(files, module).outputs, named)
    dataset = read_like(data, files.model.data_schema, need_units=True, layout=layout)
    features, classifier = parts_of(restore_predictor(files, module, backbone))
    return (_contradictions if is_private else _remeasure)(
        files, dataset, features, replace(classifier, loss=named)
    )


def _remeasure_module(
    files: RunFiles, rows: Rows, outputs: ModuleOutputs, loss: BoundedLoss | None
) -> Iterator[str]:
    facts, route = files.certificate.evidence.data, files.certificate.evidence.saved
    assert isinstance(route, TalliedEvidence)
    own = OwnData(rows, files.workings["unit_of_row"], None)
    if len(rows) != facts.rows or own.fingerprint() != facts.fingerprint:
        yield "This data is not the run's. Give the same rows in the same order, with no random transform."
        return
    counted = own.arranged(files.workings["unit_rank"]).cut(facts.units - route.counted_units(facts))[1]
    passes = min(route.errors.overall.visits, _MOST_VISITS) // len(counted) or 1
    stream = Stream(files.workings.get("sampling_key", np.zeros(0)).tobytes())
    if not _agree(own.measure(outputs, counted, loss, passes, stream).errors, route.errors):
        yield "The saved predictor's losses on these units are not those that the certificate counts."


def _agree(measured: Errors, stated: Errors) -> bool:
    """Say whether two counts agree: exactly or, for a named loss, to the digits that machines share."""
    if stated.overall.resolution == 1:
        return measured == stated
    pairs = zip((measured.overall, *measured.by_class), (stated.overall, *stated.by_class), strict=False)
    return all(a.visits == b.visits and math.isclose(a.error, b.error, abs_tol=1e-5) for a, b in pairs)


def _remeasure(files: RunFiles, data: Dataset, features: Features, classifier: Classifier) -> Iterator[str]:
    """Yield the ways in which the data contradicts the saved route's evidence."""
    facts = files.certificate.evidence.data
    rank = files.workings["unit_rank"].astype("int64").ravel() if data.units == facts.units else None
    units, fingerprint = prepare(data, files.model.data_schema, features, rank)
    if (fingerprint, len(data), data.units) != (facts.fingerprint, facts.rows, facts.units):
        yield (
            f"This data ({len(data):,} rows) is not the data that the run was fitted on "
            f"({facts.rows:,} rows): their fingerprints differ. Give the same rows, in the same order."
        )
        return
    majority, baseline = majority_baseline(units)
    if (facts.classes[majority], baseline) != (facts.majority_class, facts.majority_errors):
        yield "The majority class, or its error, is not what the certificate states."
    saved = files.certificate.evidence.saved
    route = saved.route if isinstance(saved, RiskEvidence) else saved
    assert isinstance(route, TalliedEvidence)
    stated = route.errors
    counted = units.cut(facts.units - route.counted_units(facts))[1]
    if classifier.scale is not None:
        stream = Stream(files.workings.get("sampling_key", counted.labels[:0]).tobytes())
        measured = measure(classifier, counted, stream, min(max(stated.overall.visits, 1), _MOST_VISITS))
    else:
        measured = measure(classifier, counted)
    if isinstance(route, AnnealedEvidence):
        loss = float(Energy(classifier.network, counted, route.lmax).value(classifier.weights[None]))
        if not math.isclose(loss, files.workings["losses"][-1], rel_tol=1e-4, abs_tol=1e-6):
            yield "The saved network's bounded loss is not the one that its complexity was computed from."
    if classifier.loss is None and measured.overall.mistakes != stated.overall.mistakes:
        yield (
            f"The certificate counts {stated.overall.mistakes:,} mistakes, but the saved predictor makes "
            f"{measured.overall.mistakes:,} on the same units."
        )
    elif not _agree(measured, stated):
        yield "The mistakes do not fall on the classes or units that the certificate states."
    elif isinstance(saved, RiskEvidence):
        assert rank is not None
        task = stated_task(saved.counts, data).take(rank[data.unit_of_row].argsort(kind="stable"))
        sample = scored_sample(classifier, task, counted, keyed_rows(counted, saved.row_key))
        yield from recount_problems(sample, saved, files.certificate.evidence.budget)


def _contradictions(
    files: RunFiles, data: Dataset, features: Features, classifier: Classifier
) -> Iterator[str]:
    """Yield the ways in which the data contradicts a private run. They state no exact figure."""
    certificate, schema = files.certificate, files.model.data_schema
    if data.units != (units := certificate.evidence.data.units):
        yield f"This data has {data.units:,} units, but the run was fitted on {units:,}."
        return
    error = measure(classifier, prepare(data, schema, features).units).overall.error
    if 1 - mean_bound(1 - error, units, _FALSE_ALARM) > certificate.error_bound:
        yield "The saved model's error on this data is well above its bound."
