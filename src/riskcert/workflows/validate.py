"""Certify a saved run on new units, such as another site's or a later year's, at its own threshold."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Unpack

from riskcert.data.checks.new_rows import NewRows
from riskcert.data.checks.overlap import seen_before
from riskcert.data.dataset import Dataset, place_of, table_of, with_classes, written_labels
from riskcert.data.files import PathLike
from riskcert.data.follow_up import by_horizon, follow_up_of, written_classes
from riskcert.data.readers.card_file import Card
from riskcert.data.readers.predictions import read_predictions
from riskcert.data.readers.schema_file import Declaration
from riskcert.data.readers.sources import read_new_units
from riskcert.data.schema import FollowUp
from riskcert.data.tables.cells import plain_text
from riskcert.data.tables.layout import Layout
from riskcert.data.units import Units
from riskcert.data.vouching import EQUAL_ROWS, NOT_A_PERSON, OTHER_PEOPLE, Vouch, option, statements
from riskcert.devices import cpu_by_default
from riskcert.errors import InputError, warn_of
from riskcert.methods.measuring import answers_of
from riskcert.methods.risk.recounting import stated_columns, stated_follow_up
from riskcert.methods.settings.risk import RiskRequest, RiskTask
from riskcert.models.kinds import has_stated_ranges, loss_facts, named_loss
from riskcert.theory.certificate.certificate import Certificate, as_earlier_run, issue
from riskcert.theory.certificate.risk import condition_of
from riskcert.theory.certificate.routes.base import DataFacts
from riskcert.workflows.answer_columns import answer_findings, read_answers
from riskcert.workflows.check import examine
from riskcert.workflows.held_out import HeldOut, HeldOutOptions, Release, claims_and_layout
from riskcert.workflows.ledger import Ledger
from riskcert.workflows.pipeline.prepare import prepare
from riskcert.workflows.runs.certification import Certification
from riskcert.workflows.runs.facts import card_of
from riskcert.workflows.runs.files import RunFiles, read_traces
from riskcert.workflows.runs.predictor import Predictor, parts_of, restore_predictor
from riskcert.workflows.runs.verify import require_no_problems

if TYPE_CHECKING:
    from torch import nn

    from riskcert.engine.network.bounded_loss import BoundedLoss, NamedLoss


@cpu_by_default()
def validate(
    run: PathLike,
    data: Any,
    *,
    unit: str | None = None,
    card: Card = None,
    vouch: Vouch = (),
    confidence: float = 0.95,
    epsilon: float | None = None,
    ledger: PathLike | Ledger | None = None,
    model: "nn.Module | None" = None,
    backbone: PathLike | None = None,
    loss: "NamedLoss" = None,
    units: Any = None,
    columns: Any = None,
    seed: int | None = None,
    insecure_noise: bool = False,
    **options: Unpack[HeldOutOptions],
) -> Certification:
    """Certify a saved run on units that it never saw, and set its own claims beside the new ones.

    The model and its threshold stay as they are. Of two classes, the claims are about risk if the condition
    is known. They hold for the population that the new units come from.

    Args:
        run: The run folder.
        data: Labelled rows in the form of the run's own. For a run from `certify`, they have the model's
            answers in the same column. For a module that you trained yourself, a torch Dataset or (inputs,
            targets).
        unit: The column that says whose row each is, if one person has several. By default the run's own.
        card: As in `fit`. By default the run's own.
        vouch: As in `read`.
        confidence: The probability with which all the new bounds hold together.
        epsilon: Release the counts with noise, at this privacy budget for the new units.
        ledger: The new data's `Ledger`, to charge `epsilon` to.
        model: As in `load`.
        backbone: As in `load`.
        loss: The losses that the run's certificate names, if it names any.
        units: For a module that you trained yourself, an id for each row, in place of `unit`.
        columns: For such a module, as in `PrivateLoop.certify`.
        seed: Makes the choice of each unit's counted row repeatable, unless the release is private.
        insecure_noise: As in `fit`.
        options: Claims about risk, as in `fit` but with no goal, and how `data` is written, as in `read`.
            `positive` is by default the run's own.

    Returns:
        A new certificate, to print or save. The run is not changed.

    Raises:
        InputError: If the run fails its check, the data cannot be used or is the run's own, or the ledger
            refuses the charge.
    """
    release = Release(
        method="validate",
        confidence=confidence,
        per_class=True,
        epsilon=epsilon,
        ledger=ledger,
        seed=seed,
        insecure_noise=insecure_noise,
        vouched=statements(vouch, [EQUAL_ROWS, NOT_A_PERSON, OTHER_PEOPLE]),
    )
    (asked, layout), words = claims_and_layout(options), card_of(card)
    release.require_able(asked)
    if goal := asked.goal():
        raise InputError(f"validate keeps the run's threshold, so it takes no goal. Leave out {goal.rate}.")
    certificate, problems, files = examine(run)
    require_no_problems(problems)
    earlier, claims = certificate.evidence, certificate.claims
    if claims.predictor == "randomised":
        raise InputError(
            "validate is for one fixed network, and this run's is randomised. Give its answers to certify."
        )
    named, takes_tensors = named_loss(loss), files is not None and files.model.data_schema.takes_tensors
    if earlier.states_privacy_alone:  # it has no claim to test, so any loss will do
        earlier = earlier.model_copy(update={"model": earlier.model.model_copy(update=loss_facts(named))})
    names = [earlier.model.loss, *(one.name for one in earlier.model.losses[1:])]
    is_same = names == ([one.name for one in named.parts] if named else [None])
    if not (is_same and has_stated_ranges(named, earlier.model)) or (files is None and named is not None):
        raise InputError(
            f"This run's named loss is {' and '.join(map(repr, names))}. Give loss= exactly if it has one, "
            "with the same names, ranges and order, and the run holds its model. Otherwise use certify."
        )
    if takes_tensors and unit is not None:
        raise InputError("This run's module takes tensors, which have no columns. Give the ids as units=.")
    if not takes_tensors and (units is not None or columns is not None):
        raise InputError("units and columns are for a module that you trained. Name a column with unit=.")
    saved = SavedRun(run, certificate, files, model, backbone, named)
    held_out, findings = new_answers(
        saved, data, asked, release, unit=unit, layout=layout, units=units, columns=columns
    )
    update = {"trained_weights": None, "estimator": None, "preset": False}
    evidence = release.evidence(
        held_out,
        earlier.model.model_copy(update=update),
        findings,
        card=words or earlier.card,
        **({} if earlier.states_privacy_alone else {"validates": as_earlier_run(certificate)}),
    )
    return Certification(issue(evidence, {file.name: file.sha256 for file in certificate.files}))


class SavedRun(NamedTuple):
    """A run that has passed its check, with whatever of its model and its loss the owner must give again."""

    folder: PathLike
    certificate: Certificate
    files: RunFiles | None
    model: Any
    backbone: PathLike | None
    loss: "BoundedLoss | None" = None


def new_answers(
    saved: SavedRun,
    source: Any,
    asked: RiskRequest,
    release: Release,
    *,
    unit: str | None,
    layout: Layout,
    units: Any = None,
    columns: Any = None,
) -> tuple[HeldOut, list[str]]:
    """Get a run's answers on new data, with the findings if that may not be new."""
    folder, certificate, files, model, backbone, loss = saved
    earlier = certificate.evidence
    if isinstance(source, Dataset) and (declared := source.schema.follow_up) is not None:
        declared = follow_up_of(asked.time, asked.horizon, asked.competing, declared) or declared
        asked = replace(asked, time=declared.time, horizon=declared.horizon, competing=declared.competing)
    if files is None:
        held_out, findings = _outside_answers(certificate, source, unit, layout, asked, release)
        findings += seen_before(held_out.data, None, read_traces(folder), earlier.data.rows)
    else:
        predictor = restore_predictor(files, model, backbone)
        held_out, inputs = (
            _module_answers(files, predictor, loss, source, units, columns, asked, release)
            if files.model.data_schema.takes_tensors
            else _fitted_answers(files, predictor, loss, source, unit, layout, asked, release)
        )
        _require_new(earlier.data, held_out.fingerprint)
        findings = list(seen_before(held_out.data, inputs, files.workings, earlier.data.rows))
    if _may_be_the_runs_own(certificate, files, held_out.data) and OTHER_PEOPLE not in held_out.data.vouched:
        findings.append(
            "These may be the run's own people: it keeps nothing by which to know them"
            + (", and this data has as many as it had" if earlier.privacy else "")
            + f". If they are other people, pass {option(OTHER_PEOPLE)}."
        )
    return held_out, findings


def _may_be_the_runs_own(certificate: Certificate, files: RunFiles | None, data: Dataset) -> bool:
    """Judge new data for a run that has no traces of its units, as private runs and older loops have none."""
    whole, counted = certificate.evidence.data.units, certificate.units
    is_private = certificate.evidence.privacy is not None
    if files is None or not data.schema.takes_tensors:
        return is_private and data.units == whole
    # A loop's user holds its training and its held-out data apart.
    return (
        data.units in (whole, counted, whole - counted) if is_private else "trace_key" not in files.workings
    )


def _follow_up(certificate: Certificate, asked: RiskRequest, release: Release) -> FollowUp | None:
    """Give the run's follow-up, with any other column or competing events, or else the one asked for."""
    counts = certificate.evidence.risk_counts
    release.require_able(asked, own := stated_follow_up(counts))
    if own is not None and asked.horizon not in (None, own.horizon):
        raise InputError(f"This run is about a horizon of {own.horizon:g}. Leave out the horizon.")
    # With no follow-up, `_task` compares them, once the data can tell a class by its code.
    is_named = asked.positive is not None and (own is not None or asked.time is not None)
    if counts is not None and is_named and place_of(asked.positive, [counts.positive]) < 0:
        raise InputError(f"This run's condition is {counts.positive!r}. Leave out positive.")
    asked, stated = (
        asked if counts is None else replace(asked, positive=counts.positive),
        certificate.evidence.data,
    )
    follow_up = asked.follow_up(own, stated.classes)
    if follow_up is not None and plain_text(follow_up.time) in map(plain_text, stated.columns or ()):
        raise InputError(
            f"This model reads {follow_up.time!r}, which is the follow-up time. Fit again, with --time."
        )
    return follow_up


def _task(
    certificate: Certificate,
    data: Dataset,
    asked: RiskRequest,
    release: Release,
    loss: "BoundedLoss | None" = None,
) -> RiskTask | None:
    """Resolve the claims about risk, at the run's own threshold."""
    model, counts = certificate.evidence.model, certificate.evidence.risk_counts
    labels = certificate.evidence.data.classes
    if model.loss is not None or loss is not None:
        if asked:
            raise InputError("This run certifies a named loss, and not risk. Leave out positive and by.")
        return None
    if counts is None and not (asked or (len(labels) == 2 and (model.threshold or condition_of(labels)))):
        return None
    named = asked.positive if counts is None or asked.positive is not None else counts.positive
    task = replace(asked, positive=named).task(
        data,
        model.threshold,
        release.visible_rows(data),
        model.class_weights,
        stated_columns(counts),
    )
    if counts is None:
        return task
    goal = as_earlier_run(certificate).goal
    if counts.is_score and release.epsilon is not None:
        raise InputError("A score that is no probability needs exact counts. Leave out epsilon.")
    if task.label != counts.positive:
        raise InputError(f"This run's condition is {counts.positive!r}. Leave out positive.")
    return replace(
        task,
        threshold=counts.threshold,
        is_inclusive=counts.is_inclusive,
        is_score=counts.is_score,
        earlier_rate=goal.rate if goal else None,
    )


def _outside_answers(
    certificate: Certificate,
    source: Any,
    unit: str | None,
    layout: Layout,
    asked: RiskRequest,
    release: Release,
) -> tuple[HeldOut, list[str]]:
    stated, model = certificate.evidence.data, certificate.evidence.model
    if model.predictions is None:
        raise InputError(
            "This certificate holds no model, and names no column of answers. Validate the run that holds "
            "the model, or use certify."
        )
    follow_up = _follow_up(certificate, asked, release)
    declared = Declaration(
        target=stated.target,
        classes=written_classes(stated.classes, follow_up),
        unit=unit or stated.unit,
        layout=layout,
    )
    data, table, column = read_predictions(source, declared, model.predictions)
    data = release.settled(_with_statements(by_horizon(data, follow_up), certificate))
    has_labels = model.threshold is None and certificate.risk is None
    if asked and has_labels:
        raise InputError(
            "This run's answers are classes, and claims about risk need probabilities. Use certify."
        )
    held_out = read_answers(
        data, table, column, model.threshold, None if has_labels else _task(certificate, data, asked, release)
    )
    if (
        held_out.answers.task is not None
        and model.threshold is not None
        and model.threshold.label != held_out.answers.task.label
    ):
        raise InputError(f"This run's probabilities are of {model.threshold.label!r}. Leave out positive.")
    # A run that made no claim about risk hashed its classes, and not its probabilities.
    as_classes = (
        held_out if model.threshold is None else read_answers(data, table, column, model.threshold, None)
    )
    _require_new(stated, held_out.fingerprint, as_classes.fingerprint)
    return held_out, answer_findings(held_out, written_labels(data), table, column, model.threshold, release)


def _fitted_answers(
    files: RunFiles,
    predictor: Predictor,
    loss: "BoundedLoss | None",
    source: Any,
    unit: str | None,
    layout: Layout,
    asked: RiskRequest,
    release: Release,
) -> tuple[HeldOut, Units]:
    """Run the model of a `fit` on new data, and give its answers with the rows as it read them."""
    schema, (features, classifier) = files.model.data_schema, parts_of(predictor)
    schema = schema.model_copy(update={"follow_up": _follow_up(files.certificate, asked, release)})
    data = with_classes(read_new_units(source, schema, unit, layout, files.model.unique_ids), schema.classes)
    data = release.settled(_with_statements(data, files.certificate))
    task, is_private = _task(files.certificate, data, asked, release), release.epsilon is not None
    units, fingerprint = prepare(data, schema, features)
    if not is_private:
        # The new bounds are about these rows as they are, so even those that `predict` would refuse count.
        warn_of(NewRows(data.inputs, schema, files.model.seen_missing, files.model.profile).notices())
    task = task and task.take(data.unit_of_row.argsort(kind="stable"))
    return HeldOut(
        data, answers_of(replace(classifier, loss=loss), units, task, is_private=is_private), fingerprint
    ), units


def _module_answers(
    files: RunFiles,
    predictor: Predictor,
    loss: "BoundedLoss | None",
    source: Any,
    units: Any,
    columns: Any,
    asked: RiskRequest,
    release: Release,
) -> tuple[HeldOut, Units]:
    """Do the same for a module that its user trained."""
    from riskcert.engine.clipping.rows import Rows  # these load torch
    from riskcert.models.module import ModuleScorer
    from riskcert.workflows.loops.own_data import OwnData

    if units is None and files.model.data_schema.unit is not None:
        raise InputError("This run counted people by their ids. Give one for each new row, as units=.")
    rows, classifier = OwnData.of(Rows.of(source), units), parts_of(predictor)[1]
    assert isinstance(classifier.scorer, ModuleScorer)
    if release.epsilon is None:
        rows.require_no_copies(release.vouched)
    scored = rows.scored(classifier.scorer.outputs, rows.arranged(), loss)
    data = rows.dataset(scored, columns, release.vouched)
    answers = scored.answers(_task(files.certificate, data, asked, release, loss), classifier.decision)
    return HeldOut(data, answers, rows.fingerprint(), rows.grouping()), rows.input_units()


def _with_statements(data: Dataset, certificate: Certificate) -> Dataset:
    """Carry over what the run's owner said of the columns that are not people's ids."""
    table, earlier = table_of(data.inputs), (one.partition(":") for one in certificate.evidence.vouched)
    names = [table.find(name) for kind, colon, name in earlier if table and kind + colon == NOT_A_PERSON]
    return replace(data, vouched=(*data.vouched, *(NOT_A_PERSON + name for name in names if name)))


def _require_new(earlier: DataFacts, *fingerprints: str | None) -> None:
    if earlier.fingerprint is not None and earlier.fingerprint in fingerprints:
        raise InputError("This is the data that the run was made from. Give units that it has never seen.")
