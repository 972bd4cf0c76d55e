"""Try models on the development units alone, so that no hold-out is spent."""

from __future__ import annotations

import statistics
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from riskcert.data.checks.ids import with_unit
from riskcert.data.dataset import Dataset, take_rows
from riskcert.data.order import Order, fixed_order, ordering, rows_to_develop
from riskcert.data.units import Indices, Units
from riskcert.devices import cpu_by_default
from riskcert.errors import InputError, failures_explained, require_seeding
from riskcert.methods.base import Checkpoint
from riskcert.methods.counting import Answers, count_held_out, one_row_each
from riskcert.methods.hold_out import fitted_classifier, planned_training
from riskcert.methods.risk.counting import TooFewCasesError
from riskcert.methods.settings.non_private import HoldOut
from riskcert.methods.settings.risk import ClaimOptions, RiskRequest
from riskcert.models.classifier import Classifier, Scores, require_decided
from riskcert.models.kinds import name_of, named_loss
from riskcert.randomness import Stream
from riskcert.report.development import Trial, summarise_trials
from riskcert.theory.certificate.budget import FailureBudget, Shares, split_budget
from riskcert.theory.certificate.risk import condition_of
from riskcert.theory.certificate.risk_claims.auc import ranking_of
from riskcert.theory.certificate.routes.base import RouteRecord
from riskcert.theory.certificate.routes.risk import RiskEvidence
from riskcert.theory.estimates import CalibrationEstimates
from riskcert.workflows.pipeline.request import FitRequest, require_arguments
from riskcert.workflows.pipeline.setup import Admission, Setup
from riskcert.workflows.runs.facts import public_facts

if TYPE_CHECKING:
    from riskcert.engine.network.bounded_loss import NamedLoss

_FOLDS = 5
_RESAMPLES = 15


@dataclass(frozen=True)
class Development:
    """What `develop` found. It holds estimates, and no certificate. Print it for a table.

    Args:
        models: For each model in turn, a dict of its cross-validated `auc`, `error`, `calibration_slope`,
            `observed_over_expected` and `brier`, of the units that `fit` would hold out (`held_out`), and of
            the bounds to expect there (`expected`), which are None if a goal would have too few cases.
        units: The number of units in the data.
        development_units: The number of those that were read.
        ordered_by: What placed the units in their order. It must be the same in `fit`.
        seed: The seed that `fit` must be given, if any.
    """

    models: list[Trial]
    units: int
    development_units: int
    ordered_by: str
    seed: int | None

    def __str__(self) -> str:
        return summarise_trials(**vars(self))


@cpu_by_default()
def develop(
    data: Dataset,
    method: HoldOut = HoldOut(),
    *,
    model: Any = "linear",
    pretrained: bool = False,
    features: str = "auto",
    image_size: int | None = None,
    confidence: float = 0.95,
    loss: NamedLoss = None,
    seed: int | None = None,
    device: str = "cpu",
    progress: bool = False,
    **claims: Unpack[ClaimOptions],
) -> Development:
    """Cross-validate models on the development units, and forecast what a hold-out will certify.

    It reads the values of no other unit, so you may run it as often as you like before `fit`.

    Args:
        data: As in `fit`: all the rows.
        method: The `HoldOut` that `fit` will get.
        model: As in `fit`, or a list of models to compare.
        pretrained: As in `fit`.
        features: As in `fit`.
        image_size: As in `fit`.
        confidence: As in `fit`.
        loss: As in `fit`.
        seed: The seed that `fit` will get, if any. Another seed has other development units.
        device: As in `fit`.
        progress: As in `fit`.
        claims: As in `fit`.

    Returns:
        Each model's estimates.

    Raises:
        InputError: As in `fit`, and if the method is not a hold-out or the development units are too few.
    """
    models: list[Any] = list(model) if isinstance(model, list | tuple) else [model]
    if not models:
        raise InputError("There are no models to try. Give at least one, such as 'linear'.")
    require_arguments(data, method, models[0], device)
    require_seeding(seed, False)
    if not isinstance(method, HoldOut):
        raise InputError(
            f"develop forecasts a hold-out, which counts no development unit, and not {method.name}. Leave "
            "out the method, or give riskcert.HoldOut(...)."
        )
    if (named := named_loss(loss)) is not None and (named.parts[0].low, named.parts[0].high) != (0, 1):
        raise InputError("develop forecasts a loss from 0 to 1. Scale this one, or go to fit with it.")
    data = with_unit(data, is_private=False)
    rank, rows = fixed_order(data, seed).rank, rows_to_develop(data, seed)
    seen = take_rows(data, rows[rank[data.unit_of_row[rows]].argsort(kind="stable")])
    _require_enough(seen, data.units)
    requests = [
        FitRequest(
            data=seen,
            method=method,
            model=one,
            pretrained=pretrained,
            features=features,
            image_size=image_size,
            confidence=confidence,
            risk=RiskRequest.of(claims),
            loss=named,
            seed=seed,
            device=str(device),
            progress=progress,
        )
        for one in models
    ]
    admission = Admission(requests)
    trials = [_trial(request, method, admission, data.units) for request in admission.requests]
    return Development(trials, data.units, seen.units, ordering(data), seed)


def _require_enough(seen: Dataset, units: int) -> None:
    count = len(np.unique(seen.unit_of_row))
    if count < 4 * _FOLDS or (np.bincount(seen.labels) >= _FOLDS).sum() < 2:
        raise InputError(
            f"The development units are {count:,} of the {units:,}, and cross-validation needs "
            f"{4 * _FOLDS}, with {_FOLDS} rows in each of two classes. Give more data, or choose a model "
            "without a trial."
        )


def _trial(request: FitRequest, method: HoldOut, admission: Admission, all_units: int) -> Trial:
    """Cross-validate one model on the request's units, which are the first of `all_units`."""
    stream, seen = Stream.fixed(request.seed), request.data.units
    setup = Setup.begin(request, admission, stream, Order(np.arange(seen), seen), set_aside=seen)
    units, sizes = setup.prepared().units, replace(setup.sizes(), units=all_units)
    setup.warnings(units)
    held_out = all_units - (training := planned_training(method, sizes))
    if training < seen:
        raise InputError(
            f"A hold-out of {method.hold_out} would count development units, so no trial is free. Give at "
            "most 0.6, or go to fit without one."
        )
    shares = Shares(method.per_class) if setup.risk is None else setup.risk.shares()
    budget = split_budget(request.confidence, {"hold-out": shares})
    with failures_explained():
        scores, classifier = _cross_validated(setup, method, units, budget, stream.child("folds"))
    require_decided(classifier.decision.classes(scores))
    answers = Answers.of(classifier.decision, scores, units, setup.risk)
    answers = replace(answers, losses=classifier.losses(scores, units.labels))
    rows = one_row_each(units, stream.child("counted rows"))
    error = answers.tally().overall.error
    if setup.risk is not None and setup.risk.censoring is not None:
        with suppress(TooFewCasesError):  # its claim refuses censoring that depends on the patient
            count_held_out(answers, budget, stream.child("censoring")).claim(
                public_facts(setup.schema, seen), budget, None
            )
        rows = rows[answers.sample(rows).thinned(stream.key.hex(), budget).in_sample]
        error = float(answers.losses[rows].mean())
    probabilities, labels = classifier.decision.probabilities(scores[rows]), units.labels[rows]
    # Beyond two classes, each figure is a mean over the classes, of one against the rest.
    places = [_condition(setup)] if scores.shape[1] == 2 else np.unique(labels).tolist()
    fits = [CalibrationEstimates.of(probabilities[:, place], labels == place) for place in places]
    return Trial(
        model=name_of(request.model),
        auc=_mean([ranking_of(probabilities[:, place], labels == place).auc for place in places]),
        error=error,
        calibration_slope=_mean([fit.slope for fit in fits]),
        observed_over_expected=_mean([fit.observed_over_expected for fit in fits]),
        brier=_mean([fit.brier for fit in fits]),
        held_out=held_out,
        expected=_expected(setup, answers, held_out, budget, stream.child("resamples")),
    )


def _cross_validated(
    setup: Setup, method: HoldOut, units: Units, budget: FailureBudget, stream: Stream
) -> tuple[Scores, Classifier]:
    """Score each unit with a model that did not train on it. Every fold's classifier decides alike."""
    # Folds with equal parts of each class keep their models' intercepts, and so the pooled ranking, in step.
    folds = units.labels[units.starts[:-1]].argsort(kind="stable").argsort() % _FOLDS
    scores = np.zeros((len(units.labels), len(setup.schema.classes)))
    for fold in range(_FOLDS):
        inputs = setup.route_inputs(f"fold {fold + 1}", units, budget, stream.child(str(fold)), Checkpoint())
        rows, training = folds[units.unit_of_row] == fold, inputs.units.take(np.flatnonzero(folds != fold))
        classifier = fitted_classifier(method, training, np.flatnonzero(~rows), inputs)
        scores[rows] = classifier.scorer.scores(units.inputs[rows])
    return scores, classifier


def _expected(
    setup: Setup, answers: Answers, held_out: int, budget: FailureBudget, stream: Stream
) -> dict[str, float] | None:
    """Certify hold-outs that are resampled from the answers, and give the median of each bound."""
    facts, bounds = public_facts(setup.schema, held_out), []
    for turn in map(stream.child, map(str, range(_RESAMPLES))):
        drawn = _resampled(answers, turn.integers(len(answers.units), held_out))
        with suppress(TooFewCasesError):
            route = count_held_out(drawn, budget, turn, repeats=len(answers.losses) > len(answers.units))
            claim = _as_if_independent(route).claim(facts, budget, None)
            stated = {} if claim.risk is None else claim.risk.model_dump(exclude={"threshold", "horizon"})
            rates = {name: bound for name, bound in stated.items() if isinstance(bound, float)}
            bounds.append({"error_bound": claim.error_bound, **rates})
    if 2 * len(bounds) < _RESAMPLES:
        return None
    return {name: statistics.median(each[name] for each in bounds if name in each) for name in bounds[0]}


def _as_if_independent(route: RouteRecord) -> RouteRecord:
    """Pass over the test of a resample's censoring, which its copied units would mislead."""
    if not isinstance(route, RiskEvidence) or (stated := route.counts.follow_up) is None:
        return route
    counts = route.counts.model_copy(
        update={"follow_up": stated.model_copy(update={"gap": 0, "unlike_groups": ()})}
    )
    return route.model_copy(update={"counts": counts})


def _resampled(answers: Answers, units: Indices) -> Answers:
    rows, task = answers.units.rows_of(units)[0], answers.task
    if task is not None and (censoring := task.censoring) is not None:
        whole = np.append(np.arange(len(answers.units)), units)
        task = replace(task, censoring=replace(censoring, cohort=censoring.cohort.take(whole)))
    without_inputs = replace(answers.units, inputs=answers.units.labels)
    return Answers(
        without_inputs.take(units),
        answers.classes,
        answers.losses[rows],
        task and task.take(rows),
        None if answers.risks is None else answers.risks[rows],
    )


def _condition(setup: Setup) -> int:
    """Pick the one of two classes whose probability is the risk."""
    labels = list(map(str, setup.schema.classes))
    return labels.index(condition_of(labels) or labels[1]) if setup.risk is None else setup.risk.positive


def _mean(figures: Sequence[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return statistics.fmean(known) if known else None
