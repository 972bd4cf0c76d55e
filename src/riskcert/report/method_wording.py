"""Sentences on what was trained, and on what."""

from riskcert.report.nouns import noun
from riskcert.theory.certificate.certificate import Certificate

_TRAINED_BY = {
    "function": "Its owner's function trained it, on data that no bound counts.",
    "private-loop": "Its owner's loop trained it, on riskcert's noisy gradients.",
    "metered-loop": "Its owner's loop trained it, on riskcert's noisy gradients.",
    "posterior": "Its owner trained the posterior, and riskcert drew from it.",
}
_HELD = {
    None: "with {:,} trained weights",
    "onnx": "stored and counted as an ONNX graph",
    "kept-by-owner": "which this run cannot hold: its owner keeps `result.estimator`, as with joblib",
}
_NEW = "Its owner declares that they are new: if any helped to make the model, the bounds are void."


def training(certificate: Certificate) -> str:
    """Say what was trained, and on what."""
    data, model = certificate.evidence.data, certificate.evidence.model
    size, units = f"{data.units:,}", f"{noun(certificate)}s"
    if certificate.evidence.validates is not None:
        return f"The model ({model.name}) is a saved run's, and was tested on {size} {units}. {_NEW}"
    if model.is_outside:
        return f"The model ({model.name}) was trained elsewhere, and tested on {size} held-out {units}."
    features = "" if model.features == "none" else f" on fixed {model.features!r} features"
    features = features if model.backbone is None else f" on features from the pretrained {model.backbone!r}"
    rows = "" if data.unit is None or data.rows is None else f" ({data.rows:,} rows)"
    aside = f", of which {data.set_aside:,} taught the preprocessing and are not behind the bound"
    is_extra = data.set_aside and any(r.name not in ("hold-out", "split") for r in certificate.claims.routes)
    held = _HELD[model.estimator].format(model.trained_weights)
    return (
        f"The model is {model.name!r}{features}, {held}. "
        f"The data has {size} {units}{rows}{aside if is_extra else ''}."
    )


def decision_notes(certificate: Certificate) -> list[str]:
    """Describe any search, threshold and class weights behind the model."""
    model, classes = certificate.evidence.model, certificate.evidence.data.classes
    notes = [] if model.trained_by is None else [_TRAINED_BY[model.trained_by]]
    if (search := certificate.evidence.search) is not None:
        paid = {
            "failure-budget": "every bound",
            "composition": "the privacy budget",
            "random-trials": "the privacy budget",
        }
        notes.append(
            f"A search chose candidate {search.winner} of {search.candidates}, and {paid[search.paid_by]} "
            "pays for that."
        )
    if (threshold := model.threshold) is not None and certificate.risk is None:
        notes.append(
            f"It answers {threshold.label!r} when it gives that a probability above "
            f"{threshold.probability:g}."
        )
    if model.class_weights is not None:
        weighted = [
            f"{w:g} for {label!r}" for label, w in zip(classes, model.class_weights, strict=False) if w != 1
        ]
        listed = ", ".join(weighted) or "all 1"
        notes.append(f"Training used class weights ({listed}). The bounds count every mistake alike.")
    return notes


def inputs(certificate: Certificate, most: int | None = None) -> list[str]:
    """List the columns that the model reads, so that a reader can spot one that should not be there."""
    if (columns := certificate.evidence.data.columns) is None:
        return []
    shown = columns[:most]
    more = f" and {len(columns) - len(shown)} more" if len(shown) < len(columns) else ""
    return [f"It reads the columns {', '.join(map(repr, shown))}{more}."]
