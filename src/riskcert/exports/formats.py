"""Choose an export's format, and refuse a model that no format can hold."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, get_args

from riskcert.errors import InputError
from riskcert.exports.calculator import calculator_of
from riskcert.exports.formulas import CertifiedModel
from riskcert.exports.query import query_of

Format = Literal["onnx", "sql", "html"]


def format_of(path: Path, named: str | None) -> str:
    """Take the format that was named, or else the one that the file's name ends with."""
    if (name := named or path.suffix.lower().removeprefix(".")) not in get_args(Format):
        cause = f"There is no format {named!r}" if named else f"The name {path.name} shows no format"
        raise InputError(f"{cause}. Give --format onnx, sql or html (format= in Python).")
    return name


def exported(model: CertifiedModel, name: str, table: str | None, ids: Sequence[str]) -> bytes:
    """Write a model in the named format."""
    if name == "sql" and table is None:
        raise InputError("A query reads a table. Name it, with --table (table= in Python).")
    if name != "sql" and (table is not None or ids):
        raise InputError("--table and --id are for the format sql. Leave them out.")
    _require_exportable(model)
    if table is not None:
        return query_of(model, table, ids).encode()
    if name == "html":
        return calculator_of(model).encode()
    from riskcert.exports.graph import graph_of  # it loads ONNX Runtime

    return graph_of(model)


def _require_exportable(model: CertifiedModel) -> None:
    facts = model.certificate.evidence.model
    if model.classifier.scorer.randomised:
        cause = "is randomised, so no fixed file is that classifier. Fit one network, as is the default"
    elif facts.estimator == "kept-by-owner":
        cause = (
            "has no ONNX form. Fit the model trees, splines or linear, or an estimator that skl2onnx converts"
        )
    elif model.schema.takes_tensors:
        cause = "was trained in your own loop, on inputs that riskcert does not encode. Use torch.onnx.export"
    elif facts.features not in ("none", "hog", "upright"):
        cause = (
            f"reads the features {facts.features!r}, which an export cannot hold. Fit with --features hog, "
            "upright or none"
        )
    else:
        return
    raise InputError(f"This run's model {cause}.")
