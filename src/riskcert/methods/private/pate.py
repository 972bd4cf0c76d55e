"""PATE: secret teachers label a public pool with noisy votes, and a student learns from it."""

from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import nn

from riskcert.data.units import Indices, Units
from riskcert.engine.draws import seeding_torch
from riskcert.engine.network.inspection import adopt
from riskcert.engine.network.network import Network
from riskcert.engine.network.presets import build_preset
from riskcert.engine.pate.students import Clusters
from riskcert.engine.pate.teachers import rehearse, require_refitted, teachers_predictions
from riskcert.errors import InputError, NoModelError
from riskcert.methods.base import PlanInputs, RouteInputs, Trained
from riskcert.methods.private.aggregator import Aggregator
from riskcert.methods.private.recalibration import Recalibrator
from riskcert.methods.private.route import PrivateRoute
from riskcert.methods.settings.private import PATE
from riskcert.models.kinds import NETWORK_PRESETS
from riskcert.models.network import NetworkLearner
from riskcert.progress import Track
from riskcert.randomness import Stream
from riskcert.theory.privacy.guarantee import Guarantee, zero_out


@dataclass(frozen=True, eq=False)
class PATETrainer:
    """The trainer of PATE: all that will run and be charged, fixed from sizes and the public pool."""

    aggregator: Aggregator
    teacher: Any
    pool: NDArray[Any]
    recalibrator: Recalibrator | None

    @classmethod
    def of(cls, route: PrivateRoute, sizes: PlanInputs) -> Self:
        settings, units, student, pool = route.settings, route.training_units, sizes.network, sizes.pool
        assert isinstance(settings, PATE)
        if pool is None:
            raise InputError(
                "PATE's student needs public, unlabelled rows. Give them with --public (public= in Python)."
            )
        if settings.aggregator == "stable":
            raise InputError(
                "The stable aggregator stops after a few refusals, too soon for a student. Use it with "
                "`label`."
            )
        if len(pool) < (wanted := max(settings.queries or 0, 5 * student.classes)):
            raise InputError(
                f"The public data has {len(pool):,} rows, too few for {wanted:,} queries. Give more rows."
            )
        most = max(len(pool) // 5, 5 * student.classes)
        recalibrator = None
        if sizes.risk is not None:
            epsilon, delta = settings.epsilon, settings.delta
            if recalibrator := Recalibrator.of(0.15 * epsilon, 0.1 * delta, units, sizes, asked=None):
                settings = replace(settings, epsilon=0.85 * epsilon, delta=0.9 * delta)
        aggregator = Aggregator.of(
            settings, units, student.classes, queries=settings.queries, most_queries=most
        )
        shard_rows = round(units // aggregator.teachers * sizes.rows_per_unit)
        return cls(aggregator, build_teacher(settings.teacher, student, pool, shard_rows), pool, recalibrator)

    def guarantee(self, unit: str) -> Guarantee:
        recalibrating = self.recalibrator.mechanism if self.recalibrator else None
        return self.aggregator.guarantee(unit) + zero_out(unit, recalibrating)

    def train(self, units: Units, inputs: RouteInputs) -> Trained:
        classes, stream = inputs.network.classes, inputs.stream
        clusters = Clusters.of(self.pool, self.aggregator.queries, stream.child("clusters"))
        predicted = ask(self.teacher, self.aggregator, units, self.pool[clusters.shown], stream, inputs.track)
        answers = self.aggregator.answer(clusters.votes(predicted, classes), stream.child("aggregator"))
        labels = clusters.spread(answers.labels, classes)
        if (known := labels >= 0).sum() < 2:
            raise NoModelError(
                "The teachers agreed on no query. Use the aggregator gaussian, or fewer teachers."
            )
        order = stream.child("student's order").permutation(int(known.sum()))
        taught = Units.arrange(self.pool[known], labels[known], order)
        student = NetworkLearner(inputs.network).fit(taught, stream.child("student"), inputs.track).network
        fitted = None if self.recalibrator is None else self.recalibrator.run(student, units, inputs)
        return Trained(student, answers.evidence, fitted)


def ask(
    teacher: Any, aggregator: Aggregator, units: Units, queries: NDArray[Any], stream: Stream, track: Track
) -> Indices:
    """Train the teachers on shards of the units, and return their predictions for the queries."""
    return teachers_predictions(teacher, units, aggregator.teachers, queries, stream.child("teachers"), track)


def build_teacher(teacher: Any, student: Network, queries: NDArray[Any], rows: int) -> Any:
    """Build a teacher and try it on a made-up shard. On a real one, its failure would be silent."""
    built = _teacher_for(teacher, student, queries)
    rehearse(built, queries, rows, student.classes)
    if not isinstance(built, Network):
        require_refitted(built)
    return built


def _teacher_for(teacher: Any, student: Network, rows: NDArray[Any]) -> Any:
    shape, classes = student.input_shape, student.classes
    if isinstance(teacher, nn.Module):
        network = adopt(teacher, shape, classes, integer_inputs=rows.dtype.kind != "f", fields=student.fields)
        return replace(network, device=student.device)
    if isinstance(teacher, str) and teacher in NETWORK_PRESETS:
        with seeding_torch(Stream.from_seed(0)):
            preset = build_preset(teacher, shape, classes).eval()
            return Network(preset, shape, torch.float32, classes, device=student.device)
    from sklearn import ensemble  # slow to import

    named = {
        "trees": ensemble.HistGradientBoostingClassifier(max_iter=40, max_depth=3, min_samples_leaf=3),
        "forest": ensemble.RandomForestClassifier(50),
    }
    return named[teacher] if isinstance(teacher, str) else teacher
