"""Assemble what a certificate says about its run. Never imports torch."""

from importlib.metadata import version

from riskcert.data.readers.card_file import Card, read_card
from riskcert.data.schema import Schema, TableInputs
from riskcert.data.units import Units
from riskcert.methods.tallying import majority_baseline
from riskcert.theory.certificate.budget import FailureBudget
from riskcert.theory.certificate.errata import REVISION
from riskcert.theory.certificate.evidence import (
    CardSection,
    EarlierRun,
    Evidence,
    FederationEvidence,
    RouteEvidence,
    SearchEvidence,
)
from riskcert.theory.certificate.routes.base import DataFacts, ModelFacts, PrivacyEvidence
from riskcert.theory.certificate.tally import Tally


def public_facts(schema: Schema, units: int, set_aside: int = 0) -> DataFacts:
    """Collect all that a private run may say about its data."""
    is_table = isinstance(schema.inputs, TableInputs)
    return DataFacts(
        units=units,
        rows=None,
        unit=schema.unit,
        target=schema.target,
        columns=tuple(column.name for column in getattr(schema.inputs, "columns", ())) if is_table else None,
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


def evidence_of(
    *,
    method: str,
    seeded: bool,
    warnings: tuple[str, ...],
    data: DataFacts,
    model: ModelFacts,
    budget: FailureBudget,
    routes: tuple[RouteEvidence, ...],
    privacy: PrivacyEvidence | None,
    vouched: tuple[str, ...] = (),
    test_errors: Tally | None = None,
    search: SearchEvidence | None = None,
    federation: FederationEvidence | None = None,
    card: tuple[CardSection, ...] = (),
    validates: EarlierRun | None = None,
) -> Evidence:
    """Assemble a new run's evidence, with its first route as the saved one."""
    return Evidence(
        software=f"riskcert {version('riskcert')}",
        revision=REVISION,
        method=method,
        seeded=seeded,
        vouched=vouched,
        warnings=warnings,
        data=data,
        model=model,
        budget=budget,
        routes=routes,
        saved_route=routes[0].name,
        test_errors=test_errors,
        privacy=privacy,
        search=search,
        federation=federation,
        card=card,
        validates=validates,
    )


def card_of(card: Card) -> tuple[CardSection, ...]:
    """Read the owner's words for a model card, if there are any."""
    return tuple(CardSection(heading=heading, text=text) for heading, text in read_card(card).items())
