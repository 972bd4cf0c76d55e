"""A predictor together with its certificate, in memory and on disk."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from riskcert.data.checks.new_rows import NewRows
from riskcert.data.encoding import encoded_shape
from riskcert.data.files import PathLike
from riskcert.data.readers.sources import read_inputs
from riskcert.data.schema import Schema
from riskcert.data.tables.layout import Layout, LayoutOptions
from riskcert.data.vouching import Vouch
from riskcert.devices import cpu_by_default
from riskcert.errors import InputError
from riskcert.exports.formats import Format, exported, format_of
from riskcert.exports.formulas import CertifiedModel
from riskcert.models.kinds import as_network_scorer, owners_part
from riskcert.report.risk.model_card import Specification
from riskcert.workflows.runs.certification import Certification
from riskcert.workflows.runs.files import CERTIFICATE, RUN_FILES, RunFiles
from riskcert.workflows.runs.odds import specification_of
from riskcert.workflows.runs.predictor import Predictor, parts_of, restore_predictor
from riskcert.workflows.runs.store import write_file
from riskcert.workflows.runs.verify import find_problems, require_no_problems

if TYPE_CHECKING:
    from riskcert.engine.features.backbone import Backbone
    from riskcert.models.network import NetworkScorer


class Result(Certification):
    """A predictor and its certificate, as `fit` and `load` return them.

    `print` gives the summary in plain words, and a notebook shows a card.

    Attributes:
        certificate: The claims, and the evidence that they follow from.
        predictor: Called on rows, it gives their labels and probabilities together.
        schema: The inputs and classes.
    """

    def __init__(self, predictor: Predictor, files: RunFiles) -> None:
        super().__init__(files.certificate)
        self._predictor, self._files = predictor, files

    @property
    def predictor(self) -> Predictor:
        """The predictor. Called on rows, it gives their labels and probabilities together."""
        return self._predictor

    @property
    def schema(self) -> Schema:
        """The inputs and classes, with whatever was learnt from the units set aside."""
        return self._files.model.data_schema

    @property
    def estimator(self) -> Any:
        """The fitted estimator, if the run cannot hold it, and otherwise None. Keep it, to give to `load`."""
        is_kept = self.certificate.evidence.model.estimator == "kept-by-owner"
        return owners_part(parts_of(self.predictor)[1].scorer) if is_kept else None

    def predict(
        self, rows: Any, *, seed: int | None = None, vouch: Vouch = (), **layout: Unpack[LayoutOptions]
    ) -> NDArray[Any]:
        """Predict each row's class. This is the predictor that the certificate is about.

        Args:
            rows: In the form of the training data: a path, a table, an array or a Dataset. For a module that
                you trained yourself, its inputs or a torch Dataset.
            seed: Makes a randomised classifier's draws repeatable, for tests. One network needs none.
            vouch: `"real-values:COL"`, to answer rows that are refused for that column's values.
            layout: How a table is written, as in `read`.

        Returns:
            One of `schema.classes` for each row. If your own module was certified on a named loss, its
            outputs.

        Raises:
            InputError: If the rows are not in the form of the training data, or if clearly more of them
                have `doubts` than the certified data's had.
        """
        return self.predictor(rows, seed=seed, vouch=vouch, **layout).labels

    def predict_proba(
        self, rows: Any, *, seed: int | None = None, vouch: Vouch = (), **layout: Unpack[LayoutOptions]
    ) -> NDArray[np.float64]:
        """Predict each row's class probabilities. Only claims about risk say anything of these.

        Args:
            rows: As in `predict`.
            seed: As in `predict`.
            vouch: As in `predict`.
            layout: As in `predict`.

        Returns:
            An array of shape (rows, classes), in the order of `schema.classes`.

        Raises:
            InputError: As in `predict`.
        """
        if not self.schema.classes:
            raise InputError("This run has no classes. Use predict, which gives the module's outputs.")
        return self.predictor(rows, seed=seed, vouch=vouch, **layout).probabilities

    def doubts(self, rows: Any, **layout: Unpack[LayoutOptions]) -> list[dict[str, str]]:
        """Say, for each row, which inputs have a value that the model does not know, and why.

        The answer for such a row may be far off. The reasons are `missing`, where training did not see that;
        `unknown level`; `code for a missing value`; and `far out of range`, as in another unit.

        Args:
            rows: As in `predict`.
            layout: As in `predict`.

        Returns:
            For each row, a dict from a column's name to the reason, which is empty if nothing is amiss.

        Raises:
            InputError: If the rows are not in the form of the training data.
        """
        if self.schema.takes_tensors:
            from riskcert.models.module import rows_to_predict

            return [{} for _ in range(len(rows_to_predict(rows)))]
        given, model = read_inputs(rows, self.schema, Layout(**layout)), self._files.model
        return NewRows(given, self.schema, model.seen_missing, model.profile).by_row()

    def missing_inputs(self, rows: Any, **layout: Unpack[LayoutOptions]) -> list[tuple[str, ...]]:
        """Name, for each row, the inputs for which it has no value that the model knows. `doubts` says why.

        Args:
            rows: As in `predict`.
            layout: As in `predict`.

        Returns:
            A tuple of column names for each row, which is empty if nothing is amiss.

        Raises:
            InputError: As in `doubts`.
        """
        return list(map(tuple, self.doubts(rows, **layout)))

    @cpu_by_default()
    def export(
        self,
        path: PathLike,
        *,
        format: Format | None = None,
        table: str | None = None,
        ids: str | Sequence[str] = (),
        force: bool = False,
    ) -> None:
        """Write the predictor, with its encoding and its threshold, as a file that needs no Python.

        Unless the run is private, only the file's owner can read it.

        Args:
            path: The file to write.
            format: `"onnx"` is a graph, `"sql"` a query for SQLite and PostgreSQL, and `"html"` a calculator
                page. By default, it is what the name of the file ends with.
            table: The table or view that the query reads.
            ids: Columns for the query to copy, after the probabilities.
            force: Replace the file, if it exists.

        Raises:
            InputError: If the format cannot hold this model, or the file exists or cannot be written.
        """
        path, names = Path(path), [ids] if isinstance(ids, str) else ids
        if path.name in RUN_FILES and path.with_name(CERTIFICATE).exists():
            raise InputError(f"{path} belongs to a run. Name another file.")
        content = exported(certified_model(self), format_of(path, format), table, names)
        write_file(path, content, force=force, secret=self.certificate.epsilon is None)

    def _specification(self) -> Specification | None:
        return specification_of(self._files)

    def _contents(self) -> Mapping[str, bytes]:
        return self._files.contents


def contents_of(result: Result) -> Mapping[str, bytes]:
    """Return the bytes of a run's files, but for its report."""
    return result._contents()


def certified_model(result: Result) -> CertifiedModel:
    """Gather what an export of a run holds."""
    model, sha256 = result._files.model, hashlib.sha256(result._contents()[CERTIFICATE]).hexdigest()
    classifier = parts_of(result.predictor)[1]
    return CertifiedModel(
        result.schema, classifier, result.certificate, sha256, model.seen_missing, model.profile
    )


def load(run: PathLike, *, model: Any = None, backbone: PathLike | None = None) -> Result:
    """Open a run folder, once its claims and its model's files have passed their check.

    Args:
        run: The run folder.
        model: A module like the one that was fitted, unless that was a preset. It is copied, not changed.
            Or the `Result.estimator` that the run could not hold.
        backbone: Where the run's pretrained backbone now is, if it has moved.

    Returns:
        The predictor and its certificate.

    Raises:
        InputError: If the run cannot be read, fails that check or holds no model, or if `model` or `backbone`
            is not the certified one.
    """
    return open_result(RunFiles.read(run), model, backbone)


def open_result(files: RunFiles, module: Any, backbone: PathLike | Backbone | None) -> Result:
    """Check a run's files, and restore its predictor from them."""
    require_no_problems(find_problems(files))
    return Result(restore_predictor(files, module, backbone), files)


def network_of(result: Result) -> NetworkScorer:
    """Give the model of a `fit` as a torch network."""
    (features, classifier), schema = parts_of(result.predictor), result.schema
    shape = features.shape(encoded_shape(schema))
    return as_network_scorer(classifier.scorer, result._files.model.preset, schema, shape)


def portable(result: Result) -> dict[str, Any]:
    """Give a run's files, and the code that they lack, as values that name nothing private in riskcert."""
    features, classifier = parts_of(result.predictor)
    return {
        "files": dict(result._contents()),
        "module": None if result.certificate.evidence.model.preset else owners_part(classifier.scorer),
        "backbone": None if features.backbone is None else features.backbone.parts(),
    }


def from_portable(run: Mapping[str, Any]) -> Result:
    """Open a run from the values that `portable` gave."""
    backbone = None
    if run["backbone"] is not None:
        from riskcert.engine.features.backbone import Backbone  # it loads torch

        backbone = Backbone(*run["backbone"])
    return open_result(RunFiles.parse(run["files"]), run["module"], backbone)
