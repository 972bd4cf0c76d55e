"""All that a certificate needs of a model: a scorer, the learner that fits it, and a decision."""

from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from riskcert.data.units import Indices, Units
from riskcert.errors import InputError
from riskcert.progress import Track
from riskcert.randomness import Stream
from riskcert.theory.record import Record

Arrays = dict[str, NDArray[Any]]
# A row of scores for each row of the data, with one for each class.
Scores = NDArray[Any]


class Loss(Protocol):
    """Named losses, which are counted in place of mistakes."""

    def of_arrays(self, logits: Scores, labels: Indices) -> NDArray[np.float64]:
        """Give each row's losses, a column each, scaled to lie from 0 to 1."""


class ModelSpec(Record):
    """What a scorer stores beside its weights."""

    trained: tuple[str, ...] = Field(min_length=1)
    randomised: bool
    members: int | None = Field(ge=1)
    centre: tuple[float, ...] | None = None
    spread: tuple[Annotated[float, Field(gt=0)], ...] | None = None
    # The SHA-256 of each frozen tensor that is left out, since a pretrained model's own files have it.
    pretrained: dict[str, str] = Field(default={})


class StoredModel(NamedTuple):
    """A scorer as a run holds it. `workings` may have its scores on made-up inputs."""

    spec: ModelSpec
    weights: Arrays
    workings: Arrays
    graph: bytes | None = None


class Scorer(Protocol):
    """A trained model. No row's scores depend on another row."""

    @property
    def randomised(self) -> bool:
        """Whether it draws new weights for each row."""

    @property
    def size(self) -> int | None:
        """The number of trained weights, unless it is an estimator."""

    def scores(self, rows: Any, stream: Stream | None = None) -> Scores:
        """Score rows. Only a randomised model uses `stream`, and without one it draws afresh."""

    def stored(self) -> StoredModel: ...


class Learner(Protocol):
    """A way to train a model, which sees only the units that it is handed."""

    def fit(self, units: Units, stream: Stream, track: Track) -> Scorer: ...


class Decision(Record):
    """How scores become probabilities, and answers.

    Logits are the scores over `temperature`, plus any `offsets`. The highest score wins, except that the
    second of two classes must lead by more than `lead_needed`. A goal's `cutoff` replaces that rule: its
    class wins from its probability on.
    """

    temperature: float = 1.0
    offsets: tuple[float, ...] | None = None
    lead_needed: float = 0.0
    cutoff: tuple[int, float] | None = None

    def logits(self, scores: Scores) -> Scores:
        return np.asarray(scores / self.temperature + np.array(self.offsets or 0, scores.dtype))

    def probabilities(self, scores: Scores) -> NDArray[np.float64]:
        """Convert scores to class probabilities, which are NaN where a score is."""
        logits = self.logits(scores.astype(np.float64).clip(-1e200, 1e200))
        odds = np.exp(logits - logits.max(1, keepdims=True))
        return np.asarray(odds / odds.sum(1, keepdims=True))

    def classes(self, scores: Scores) -> Indices:
        """Pick each row's class: the first of any that tie, or -1 where a score is NaN."""
        if self.cutoff is not None:
            place, threshold = self.cutoff
            if not 0 < threshold <= 1:  # such a cutoff's claim covers every row, even one with no score
                return np.full(len(scores), place if threshold <= 0 else 1 - place)
            chances = self.probabilities(scores)[:, place]
            return np.where(np.isnan(chances), -1, np.where(chances >= threshold, place, 1 - place))
        if self.lead_needed:
            scores = scores - np.array([0, self.lead_needed])
        return np.where(np.isnan(scores).any(1), -1, scores.argmax(1))


@dataclass(frozen=True, eq=False)
class Classifier:
    """A scorer with its decision, and any named loss that is counted in place of mistakes."""

    scorer: Scorer
    decision: Decision = Decision()
    loss: Loss | None = None

    def losses(self, scores: Scores, labels: Indices) -> NDArray[Any]:
        """Say whether each row is wrong or, under named losses, give those."""
        if self.loss is None:
            return np.asarray(self.decision.classes(scores) != labels)
        return self.loss.of_arrays(self.decision.logits(scores), labels)


def require_decided(classes: NDArray[Any]) -> NDArray[Any]:
    """Return the predicted classes, or refuse them if some row's scores were NaN."""
    if (broken := classes < 0).any():
        raise InputError(
            f"The model's scores are NaN for {int(broken.sum()):,} of {len(classes):,} rows. Look for a "
            "division by zero, a logarithm or root of a negative number, or inputs that are too large."
        )
    return classes


def other_model(name: str, cause: str) -> InputError:
    """Build the error for a model that a run's files do not fit."""
    return InputError(
        f"The model is not the certified {name!r}: {cause}. Build it as it was built for the fit."
    )
