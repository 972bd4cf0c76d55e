"""Private labels for given queries, with no student."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from riskcert.data.checks.screening import vouched_for
from riskcert.data.dataset import Dataset
from riskcert.data.files import PathLike
from riskcert.data.schema import Label
from riskcert.devices import cpu_by_default
from riskcert.engine.pate.aggregators import count_votes
from riskcert.errors import InputError
from riskcert.methods.private.aggregator import Aggregator
from riskcert.methods.private.pate import ask, build_teacher
from riskcert.methods.settings.private import PATE
from riskcert.theory.certificate.routes.base import VoteEvidence
from riskcert.theory.privacy.calibration import require_small_delta
from riskcert.theory.privacy.guarantee import Guarantee
from riskcert.workflows.ledger import Cost, Ledger
from riskcert.workflows.pipeline.request import FitRequest
from riskcert.workflows.pipeline.setup import Admission, Setup


@dataclass(frozen=True)
class Labels:
    """The answers of `label`. With `insecure_noise` they have no guarantee, epsilon or delta.

    Attributes:
        labels: Each query's label, or None if it was refused.
        votes: The aggregator, and the numbers of teachers, queries and answers.
        guarantee: The mechanisms that ran.
        epsilon: The privacy budget that the answers keep to, for each unit.
        delta: The chance that epsilon does not hold.
        vouched: What the owner vouches for, which the guarantee rests on, such as `pretrained`.
    """

    labels: list[Label | None]
    votes: VoteEvidence
    guarantee: Guarantee | None
    epsilon: float | None
    delta: float | None
    vouched: tuple[str, ...] = ()


@cpu_by_default()
def label(
    data: Dataset,
    queries: Any,
    method: PATE,
    *,
    pretrained: bool = False,
    features: str = "auto",
    image_size: int | None = None,
    seed: int | None = None,
    insecure_noise: bool = False,
    device: str = "cpu",
    progress: bool = False,
    ledger: PathLike | Ledger | None = None,
) -> Labels:
    """Answer queries by the noisy votes of teachers that all the units train. The answers may be published.

    The guarantee protects the units of `data`, and not the queries. Equal queries get one answer, paid for
    once.

    Args:
        data: The private, labelled data.
        queries: The rows to label, in the form of the data.
        method: `PATE(...)`, without the student's `queries`, `hold_out` or `threshold`.
        pretrained: Declare the teacher pretrained, as `PATE(pretrained=True)` does.
        features: As in `fit`.
        image_size: As in `fit`.
        seed: Fixes which units each teacher gets.
        insecure_noise: As in `fit`.
        device: As in `fit`.
        progress: As in `fit`.
        ledger: As in `fit`.

    Returns:
        Each query's label, and the guarantee.

    Raises:
        InputError: If the data, the queries or the settings cannot be used, or the ledger refuses the charge.
    """
    if not isinstance(method, PATE) or any(
        v is not None for v in (method.queries, method.hold_out, method.threshold)
    ):
        raise InputError(
            "label needs PATE settings, with no queries, hold_out or threshold: those are the student's."
        )
    request = FitRequest(
        data=data,
        method=replace(method, pretrained=pretrained or method.pretrained),
        features=features,
        image_size=image_size,
        public=queries,
        seed=seed,
        insecure_noise=insecure_noise,
        device=str(device),
        progress=progress,
    )
    admission, stream = Admission([request], ledger), request.stream()
    (request,) = admission.requests
    data = request.data
    require_small_delta(method.delta, data.units)
    setup = Setup.begin(request, admission, stream)
    # Do not refuse queries that match private rows: the refusal would reveal membership.
    if (rows := setup.public_rows(guarded=False)) is None:
        raise InputError("There are no queries. Give rows in the form of the data.")
    # In the order of their first appearance, since an aggregator may stop early.
    places: dict[bytes, int] = {}
    of_row = np.array([places.setdefault(row.tobytes(), len(places)) for row in rows])
    distinct, classes = rows[np.unique(of_row, return_index=True)[1]], setup.schema.classes
    aggregator = Aggregator.of(
        method, data.units, len(classes), queries=len(distinct), most_queries=len(distinct)
    )
    teacher = build_teacher(
        method.teacher, setup.blueprint.network, distinct, len(data) // aggregator.teachers
    )
    admission.charge(Cost.of(method.epsilon, method.delta, data, "label"))
    predicted = ask(teacher, aggregator, setup.prepared().units, distinct, stream, request.track("label"))
    answers = aggregator.answer(count_votes(predicted, len(classes)), stream.child("aggregator"))
    labels = [None if place < 0 else classes[place] for place in answers.labels[of_row]]
    vouched = (*vouched_for(data), *admission.vouched)
    if request.seeded:
        return Labels(labels, answers.evidence, None, None, None, vouched)
    guarantee = aggregator.guarantee(request.unit)
    return Labels(labels, answers.evidence, guarantee, method.epsilon, method.delta, vouched)
