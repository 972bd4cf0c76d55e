"""Count a run's mistakes again, on the data that it was fitted on."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from riskcert.data.dataset import Dataset
from riskcert.data.files import PathLike
from riskcert.data.readers.image_sets import in_caseless_order
from riskcert.data.readers.sources import read_like
from riskcert.data.tables.layout import Layout
from riskcert.data.units import Units
from riskcert.engine.features.features import Features
from riskcert.errors import InputError, warn_of
from riskcert.methods.counting import Answers
from riskcert.methods.measuring import answers_of, measure
from riskcert.methods.risk.counting import keyed_rows
from riskcert.methods.risk.recounting import recount_problems, stated_task
from riskcert.methods.tallying import majority_baseline
from riskcert.models.classifier import Classifier
from riskcert.models.kinds import as_network_scorer, has_stated_ranges, named_loss
from riskcert.randomness import Stream
from riskcert.theory.bounds.betting import distance
from riskcert.theory.bounds.tails import mean_bound
from riskcert.theory.certificate.evidence import Evidence, TalliedEvidence
from riskcert.theory.certificate.routes.posterior import AnnealedEvidence
from riskcert.theory.certificate.routes.risk import RiskEvidence
from riskcert.theory.certificate.tally import Errors, Tally
from riskcert.workflows.pipeline.prepare import prepare
from riskcert.workflows.runs.files import RunFiles
from riskcert.workflows.runs.predictor import parts_of, restore_predictor

if TYPE_CHECKING:
    from torch import nn

    from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss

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
    schema, is_private = files.model.data_schema, files.certificate.evidence.privacy is not None
    if schema.takes_tensors and is_private:
        raise InputError("A private loop keeps no exact count to make again. Leave out the data.")
    if not has_stated_ranges(named := named_loss(loss), files.certificate.evidence.model):
        raise InputError(
            "Give loss= the losses that the certificate names, in its order and with its ranges."
        )
    dataset = None if schema.takes_tensors else read_like(data, schema, need_units=True, layout=layout)
    features, classifier = parts_of(restore_predictor(files, module, backbone))
    if dataset is None:
        return _remeasure_module(files, data, classifier, named)
    classifier = replace(classifier, loss=named)
    return (_contradictions if is_private else _remeasure)(files, dataset, features, classifier)


def recounted(measured: Errors, answers: Answers | None, evidence: Evidence) -> Iterator[str]:
    """Yield the ways in which a new tally, and the answers behind any claims about risk, contradict a run."""
    saved, stated = evidence.saved, _tallied(evidence).errors
    if evidence.model.loss is None and measured.overall.mistakes != stated.overall.mistakes:
        yield (
            f"The certificate counts {stated.overall.mistakes:,} mistakes, but the predictor makes "
            f"{measured.overall.mistakes:,} on the same units."
        )
    elif not _agree(measured, stated):
        yield "The predictor's losses do not fall on the classes or units that the certificate states."
    elif isinstance(saved, RiskEvidence):
        assert answers is not None
        sample = answers.sample(keyed_rows(answers.units, saved.row_key)).thinned(
            saved.row_key, evidence.budget
        )
        yield from recount_problems(sample, saved, evidence.budget)


def _tallied(evidence: Evidence) -> TalliedEvidence:
    route = saved.route if isinstance(saved := evidence.saved, RiskEvidence) else saved
    assert isinstance(route, TalliedEvidence)
    return route


def _agree(measured: Errors, stated: Errors) -> bool:
    """Say whether two counts agree: exactly or, for a named loss, to the digits that machines share."""

    def agree(new: Tally, old: Tally) -> bool:
        if old.histogram is not None and distance(new.histogram or (), old.histogram) > 1e-5 * old.units:
            return False
        if old.resolution == 1:
            return (new.units, new.groups) == (old.units, old.groups)
        return new.visits == old.visits and math.isclose(new.error, old.error, abs_tol=1e-5)

    return all(map(agree, (*measured.by_loss, *measured.by_class), (*stated.by_loss, *stated.by_class)))


def _remeasure_module(
    files: RunFiles, source: Any, classifier: Classifier, loss: BoundedLoss | None
) -> Iterator[str]:
    from riskcert.engine.clipping.rows import Rows  # these load torch
    from riskcert.models.module import ModuleScorer
    from riskcert.workflows.loops.own_data import OwnData

    evidence, data = files.certificate.evidence, OwnData(Rows.of(source), files.workings["unit_of_row"], None)
    facts, route = evidence.data, _tallied(evidence)
    if len(data.rows) != facts.rows or data.fingerprint() != facts.fingerprint:
        yield "This data is not the run's. Give the same rows in the same order, with no random transform."
        return
    scorer = classifier.scorer
    assert isinstance(scorer, ModuleScorer)
    counted = data.arranged(files.workings["unit_rank"]).cut(facts.units - route.counted_units(facts))[1]
    if not isinstance(saved := evidence.saved, RiskEvidence):
        passes = min(route.errors.overall.visits, _MOST_VISITS) // len(counted) or 1
        measured = data.tally(scorer.outputs, counted, loss, passes, _sampling(files))
        yield from recounted(measured, None, evidence)
        return
    if saved.counts.groups:
        warn_of(["The groups' counts were not made again, since a module's rows have no such columns."])
    saved = saved.model_copy(update={"counts": saved.counts.model_copy(update={"groups": ()})})
    scored = data.scored(scorer.outputs, counted, None)
    answers = scored.answers(stated_task(saved.counts, data.dataset(scored)), classifier.decision)
    yield from recounted(answers.tally(), answers, evidence.model_copy(update={"routes": (saved,)}))


def _remeasure(files: RunFiles, data: Dataset, features: Features, classifier: Classifier) -> Iterator[str]:
    """Yield the ways in which the data contradicts the saved route's evidence."""
    evidence = files.certificate.evidence
    facts, route, counts = evidence.data, _tallied(evidence), evidence.risk_counts
    rank = files.workings["unit_rank"].astype("int64").ravel() if data.units == facts.units else None
    units, fingerprint = prepare(data, files.model.data_schema, features, rank)
    if fingerprint != facts.fingerprint and (reordered := in_caseless_order(data)) is not None:
        data = reordered
        units, fingerprint = prepare(data, files.model.data_schema, features, rank)
    if rank is None or (fingerprint, len(data)) != (facts.fingerprint, facts.rows):
        yield (
            f"This data ({len(data):,} rows) is not the data that the run was fitted on "
            f"({facts.rows:,} rows): their fingerprints differ. Give the same rows, in the same order."
        )
        return
    majority, baseline = majority_baseline(units)
    if (facts.classes[majority], baseline) != (facts.majority_class, facts.majority_errors):
        yield "The majority class, or its error, is not what the certificate states."
    counted = units.cut(facts.units - route.counted_units(facts))[1]
    if isinstance(route, AnnealedEvidence) and not _has_stated_energy(files, counted, route.lmax, classifier):
        yield "The saved network's bounded loss is not the one that its complexity was computed from."
    if not classifier.scorer.randomised:
        order = rank[data.unit_of_row].argsort(kind="stable")
        task = None if counts is None else stated_task(counts, data).take(order)
        answers = answers_of(classifier, counted, task)
        yield from recounted(answers.tally(bins=True), answers, evidence)
        return
    visits = None if files.model.members else min(max(route.errors.overall.visits, 1), _MOST_VISITS)
    yield from recounted(measure(classifier, counted, _sampling(files), visits), None, evidence)


def _sampling(files: RunFiles) -> Stream:
    return Stream(files.workings.get("sampling_key", np.zeros(0)).tobytes())


def _has_stated_energy(files: RunFiles, units: Units, lmax: float, classifier: Classifier) -> bool:
    from riskcert.engine.samplers.energy import Energy  # it loads torch

    model = files.model
    scorer = as_network_scorer(classifier.scorer, model.preset, model.data_schema, units.inputs.shape[1:])
    loss = float(Energy(scorer.network, units, lmax).value(scorer.weights[None]))
    return math.isclose(loss, files.workings["losses"][-1], rel_tol=1e-4, abs_tol=1e-6)


def _contradictions(
    files: RunFiles, data: Dataset, features: Features, classifier: Classifier
) -> Iterator[str]:
    """Yield the ways in which the data contradicts a private run. They state no exact figure."""
    certificate, schema = files.certificate, files.model.data_schema
    if data.units != (units := certificate.evidence.data.units):
        yield f"This data has {data.units:,} units, but the run was fitted on {units:,}."
        return
    tallies = measure(classifier, prepare(data, schema, features).units).by_loss
    least = [1 - mean_bound(1 - tally.error, units, _FALSE_ALARM) for tally in tallies]
    above = [
        loss.below(part) > loss.bound for loss, part in zip(certificate.claims.losses, least, strict=False)
    ]
    if any(above or [least[0] > certificate.claims.required_bound]):
        yield "The saved model's error on this data is well above its bound."
