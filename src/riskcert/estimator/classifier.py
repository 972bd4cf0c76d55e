"""riskcert as a scikit-learn classifier."""

import dataclasses
import re
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import check_array, check_consistent_length, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from riskcert.data.dataset import Dataset, one_per_row, place_of
from riskcert.data.files import PathLike
from riskcert.data.readers.card_file import Card
from riskcert.data.readers.frames import columns_of, index_columns
from riskcert.data.readers.schema_file import read_declaration
from riskcert.data.readers.sources import read
from riskcert.data.schema import Label, Schema
from riskcert.data.vouching import OF_LABELLED_ROWS, REAL_VALUES, Vouch, statements
from riskcert.errors import InputError
from riskcert.methods.settings.base import Method, PrivateMethod
from riskcert.methods.settings.non_private import HoldOut, PACBayes
from riskcert.methods.settings.risk import Groups, RiskRequest
from riskcert.models.kinds import is_network
from riskcert.workflows.fit import fit_request
from riskcert.workflows.pipeline.request import FitRequest
from riskcert.workflows.runs.facts import card_of
from riskcert.workflows.runs.result import Result, from_portable, portable

# scikit-learn's tools expect a fit on tiny data to work. Its bound is then vacuous, and says so.
_LEAST_UNITS = 5
_SETTINGS = "riskcert settings"


class CertifiedClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A classifier whose `fit` also issues a certificate.

    A step that is fitted before it in a Pipeline, or a search around it, voids that certificate. Give it the
    raw data frame instead: it learns scaling and levels from units that no bound counts.

    Args:
        method: The settings of `riskcert.fit`'s method. By default `PACBayes()`, or `HoldOut()` for a model
            that is no network.
        model: A preset's name, a module or a scikit-learn classifier, as in `riskcert.fit`.
        pretrained: As in `riskcert.fit`.
        features: As in `riskcert.fit`.
        schema: A TOML file that declares a data frame's columns. A private method needs one.
        classes: All the labels. By default those in y. A private fit needs them.
        public: For `PATE`, public unlabelled rows in the form of X.
        confidence: The probability with which all the certificate's bounds hold together.
        positive: As in `riskcert.fit`.
        sensitivity: As in `riskcert.fit`.
        specificity: As in `riskcert.fit`.
        by: As in `riskcert.fit`. They are columns of X, which a schema can leave out of the inputs.
        card: As in `riskcert.fit`.
        vouch: As in `riskcert.read`.
        random_state: As `seed` in `riskcert.fit`.
        insecure_noise: As in `riskcert.fit`.

    Attributes:
        certificate_: The certificate.
        result_: What `riskcert.fit` returned, to print or save.

    Examples:
        >>> import numpy as np
        >>> from riskcert import CertifiedClassifier, HoldOut
        >>> x = np.random.default_rng(0).normal(size=(500, 3))
        >>> CertifiedClassifier(HoldOut(), random_state=0).fit(x, x[:, 0] > 0).certificate_.error_bound < 0.1
        True
    """

    __module__ = "riskcert"  # the public name, which pickles store

    def __init_subclass__(cls, **options: Any) -> None:
        """Load the migration, since an old pickle of a subclass does not name `riskcert.estimator`."""
        super().__init_subclass__(**options)
        import_module("riskcert.estimator.old_pickles")

    def __init__(
        self,
        method: Method | None = None,
        *,
        model: Any = "linear",
        pretrained: bool = False,
        features: str = "auto",
        schema: PathLike | None = None,
        classes: Sequence[Label] | None = None,
        public: Any = None,
        confidence: float = 0.95,
        positive: Label | None = None,
        sensitivity: float | None = None,
        specificity: float | None = None,
        by: Groups = (),
        card: Card = None,
        vouch: Vouch = (),
        random_state: int | np.random.RandomState | None = None,
        insecure_noise: bool = False,
    ) -> None:
        self.method = method
        self.model = model
        self.pretrained = pretrained
        self.features = features
        self.schema = schema
        self.classes = classes
        self.public = public
        self.confidence = confidence
        self.positive = positive
        self.sensitivity = sensitivity
        self.specificity = specificity
        self.by = by
        self.card = card
        self.vouch = vouch
        self.random_state = random_state
        self.insecure_noise = insecure_noise

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:  # noqa: N803
        """Train the classifier, and issue its certificate.

        Args:
            X: A data frame, whose columns may be categorical or have gaps, or an array, used as given.
            y: Each row's label.
            groups: An id for each row, where one person has several.

        Returns:
            This classifier, fitted.

        Raises:
            ValueError: If the data or the settings cannot be used. riskcert's own are `InputError`s.
        """
        for name in ("result_", "certificate_", "classes_"):  # a fit that fails must leave no stale claim
            self.__dict__.pop(name, None)
        target = getattr(y, "name", None)
        if hasattr(X, "columns"):
            validate_data(self, X, y, skip_check_array=True)
            rows, y = X, column_or_1d(y, warn=True)
            one_per_row(y, "y", len(y))
            check_consistent_length(X, y, groups)
        else:
            rows, y = validate_data(self, X, y, allow_nd=True, ensure_min_samples=2)
        check_classification_targets(y)
        data = self._dataset(rows, y, groups, target)
        self._labels = self._labels_as_given(y, data.schema)
        request = FitRequest(
            data=data,
            method=self.method
            if self.method is not None
            else PACBayes()
            if is_network(self.model)
            else HoldOut(),
            model=self.model,
            pretrained=self.pretrained,
            features=self.features,
            confidence=self.confidence,
            public=self.public,
            risk=RiskRequest(
                positive=self.positive, sensitivity=self.sensitivity, specificity=self.specificity, by=self.by
            ),
            card=card_of(self.card),
            seed=self._seed(),
            insecure_noise=self.insecure_noise,
            least_units=_LEAST_UNITS,
        )
        try:
            self.result_ = fit_request(request)
        except InputError as error:
            error.args = (_with_own_options(str(error)),)
            raise
        self.certificate_ = self.result_.certificate
        self.classes_ = np.sort(self._labels)
        return self

    def predict(self, X: Any) -> NDArray[Any]:  # noqa: N803
        """Predict each row's class, with the predictor that the certificate is about.

        Args:
            X: Rows in the form of those given to `fit`.

        Returns:
            One of `classes_` for each row.
        """
        rows = self._rows(X)
        labels, places = np.unique(self.result_.predict(rows, vouch=self._real_values()), return_inverse=True)
        return np.asarray(
            self._labels[[place_of(label, self.result_.schema.classes) for label in labels]][places]
        )

    def predict_proba(self, X: Any) -> NDArray[np.float64]:  # noqa: N803
        """Predict each row's class probabilities. Only claims about risk say anything of these.

        Args:
            X: Rows in the form of those given to `fit`.

        Returns:
            An array of shape (rows, classes), in the order of `classes_`.
        """
        rows = self._rows(X)
        return self.result_.predict_proba(rows, vouch=self._real_values())[:, np.argsort(self._labels)]

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the settings by their public names, and the run as its files. Neither can move."""
        state = dict(super().__getstate__()) | {"method": _by_name(self.method)}
        if "result_" in state:
            del state["certificate_"]
            state["result_"] = portable(self.result_)
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        defaults = vars(CertifiedClassifier())  # for the parameters that were added since the pickle
        super().__setstate__(defaults | state | {"method": _from_name(state["method"])})
        if (run := state.get("result_")) is not None:
            self.result_ = run if isinstance(run, Result) else from_portable(run)
            self.certificate_ = self.result_.certificate

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """Show the claims in a notebook, below scikit-learn's own diagram."""
        bundle: dict[str, str] = super()._repr_mimebundle_(**options)
        if hasattr(self, "result_") and "text/html" in bundle:
            bundle["text/html"] += self.result_._repr_html_()
        return bundle

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = True
        tags.non_deterministic = isinstance(self.method, Method) and (
            self.method.is_randomised() or (self.method.is_private and not self.insecure_noise)
        )
        return tags

    def _real_values(self) -> list[str]:
        return [one for one in statements(self.vouch, OF_LABELLED_ROWS) if one.startswith(REAL_VALUES)]

    def _seed(self) -> int | None:
        if isinstance(self.random_state, np.random.RandomState):
            return int(self.random_state.randint(2**31))
        return self.random_state

    def _dataset(self, rows: Any, y: NDArray[Any], groups: Any, target: object) -> Dataset:
        if isinstance(rows, np.ndarray):
            if self.schema is not None:
                raise InputError("A schema needs named columns. Give a data frame, or leave out the schema.")
            self._columns = None
            return Dataset.from_arrays(rows, y, units=groups, classes=self.classes, vouch=self.vouch)
        columns = columns_of(rows)
        self._columns = [str(name) for name, _ in columns]
        declared = None if self.schema is None else read_declaration(Path(self.schema))
        name = (declared and declared.target) or (target if isinstance(target, str) and target else "target")
        unit = None if groups is None else (declared and declared.unit) or "unit id"
        if name in self._columns or len(set(self._columns)) < len(self._columns):
            raise InputError(
                f"X has two columns of one name, or one named {name!r} as y is. Drop or rename it."
            )
        table = {str(key): values for key, values in columns} | {name: y} | ({unit: groups} if unit else {})
        index = index_columns(rows)
        return read(
            index | table,
            target=name,
            schema=self.schema,
            unit=unit,
            ignore=list(index),
            classes=self.classes,
            vouch=self.vouch,
        )

    def _labels_as_given(self, y: NDArray[Any], schema: Schema) -> NDArray[Any]:
        """Return y's own value for each of the certificate's classes."""
        given = np.unique(y)
        places = {
            place_of(label, schema.classes, schema.class_aliases): index for index, label in enumerate(given)
        }
        if len(places) < len(given):
            raise InputError(
                "Some labels in y differ only in spelling, and are read as one. Spell them alike."
            )
        labels = np.array(schema.classes, dtype=object)
        is_respelt = any(str(given[index]) != str(labels[place]) for place, index in places.items())
        if isinstance(self.method, PrivateMethod) and is_respelt and schema.classes_declared:
            raise InputError(
                f"A private fit must not show how y is spelt. Write its labels as {list(labels)}."
            )
        labels[list(places)] = given[list(places.values())]
        return labels.astype(str if y.dtype.kind == "U" else y.dtype)

    def _rows(self, rows: Any) -> Any:
        check_is_fitted(self, "result_")
        if self._columns is None:
            return validate_data(self, rows, reset=False, allow_nd=True)
        if not hasattr(rows, "columns"):
            rows = check_array(rows, dtype=None, ensure_all_finite=False, input_name="X")
        validate_data(self, rows, reset=False, skip_check_array=True)
        values = rows.T if isinstance(rows, np.ndarray) else [column for _, column in columns_of(rows)]
        return dict(zip(self._columns, values, strict=True))


__test__ = {"example": CertifiedClassifier.__doc__}  # doctest skips a class of another `__module__`


def _with_own_options(message: str) -> str:
    """Name this classifier's ways to settle a finding, where they differ from those of `riskcert.read`."""
    message = re.sub(r"pass --unit (.+?) \(unit= in Python\)", r"give \1 to fit as groups=", message)
    return re.sub(r"pass --ignore .+? \(ignore= in Python\)", "drop it from X", message)


def _by_name(value: Any) -> Any:
    """Turn riskcert's own settings, and any within them, into dicts."""
    if not (dataclasses.is_dataclass(value) and _public(type(value).__name__) is type(value)):
        return value
    fields = {field.name: _by_name(getattr(value, field.name)) for field in dataclasses.fields(value)}
    return {_SETTINGS: type(value).__name__, **fields}


def _from_name(value: Any) -> Any:
    if not (isinstance(value, dict) and _SETTINGS in value):
        return value
    fields = {name: _from_name(field) for name, field in value.items() if name != _SETTINGS}
    return _public(value[_SETTINGS])(**fields)


def _public(name: str) -> Any:
    return getattr(import_module("riskcert"), name, None)
