"""Assemble what a certificate says about its run. Never imports torch."""

from importlib.metadata import version
from typing import Any

from riskcert.data.characteristics import describe
from riskcert.data.dataset import Dataset
from riskcert.data.readers.card_file import Card, read_card
from riskcert.data.schema import Column, Schema, TableInputs
from riskcert.data.units import Units
from riskcert.methods.settings.risk import RiskTask
from riskcert.methods.tallying import majority_baseline
from riskcert.theory.certificate.errata import REVISION
from riskcert.theory.certificate.evidence import CardSection, Evidence, RouteEvidence
from riskcert.theory.certificate.routes.base import DataFacts, PrivacyEvidence
from riskcert.theory.certificate.tally import Tally
from riskcert.theory.estimates import Characteristics
from riskcert.theory.figures import LEAST_PEOPLE


def public_facts(schema: Schema, units: int, set_aside: int = 0) -> DataFacts:
    """Collect all that a private run may say about its data."""
    is_table = isinstance(schema.inputs, TableInputs)
    return DataFacts(
        units=units,
        rows=None,
        unit=schema.unit,
        target=schema.target,
        columns=tuple(column.name for column in schema.inputs.columns) if is_table else None,
        classes=tuple(map(str, schema.classes)),
        classes_declared=schema.classes_declared,
        set_aside=set_aside,
        majority_class=None,
        majority_errors=None,
        fingerprint=None,
    )


def with_exact_facts(facts: DataFacts, units: Units, fingerprint: str) -> DataFacts:
    """Add what only a run that is not private may say: its rows, majority baseline and fingerprint."""
    exact: dict[str, object] = {"rows": len(units.labels), "fingerprint": fingerprint}
    if facts.classes:
        majority, baseline = majority_baseline(units)
        exact |= {"majority_class": facts.classes[majority], "majority_errors": baseline}
    return facts.model_copy(update=exact)


def characteristics_of(
    data: Dataset, schema: Schema, task: RiskTask | None, answers: str | None = None
) -> Characteristics | None:
    """Describe the inputs, the groups and any other score, for a run about risk that is not private."""
    if task is None:
        return None
    groups = (Column(name=one.column, levels=one.levels, aliases=one.aliases) for one in task.groupings)
    scores = (Column(name=name) for name, _ in task.claim_columns.values())
    fields = describe(data, task.positive, (*schema.inputs.columns, *groups, *scores), LEAST_PEOPLE, answers)
    return None if fields is None else Characteristics(**fields)


def evidence_of(
    *,
    routes: tuple[RouteEvidence, ...],
    privacy: PrivacyEvidence | None,
    test_errors: Tally | None = None,
    **fields: Any,
) -> Evidence:
    """Assemble a new run's evidence, with its first route as the saved one. `Evidence` checks `fields`."""
    return Evidence(
        software=f"riskcert {version('riskcert')}",
        revision=REVISION,
        routes=routes,
        saved_route=routes[0].name,
        privacy=privacy,
        test_errors=test_errors,
        **fields,
    )


def card_of(card: Card) -> tuple[CardSection, ...]:
    """Read the owner's words for a model card, if there are any."""
    return tuple(CardSection(heading=heading, text=text) for heading, text in read_card(card).items())
