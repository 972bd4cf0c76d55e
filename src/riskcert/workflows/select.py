"""Choose among settings and architectures, with the choice paid for."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, Unpack

from riskcert.data.dataset import Dataset
from riskcert.data.files import PathLike
from riskcert.data.readers.card_file import Card
from riskcert.devices import cpu_by_default
from riskcert.errors import InputError, require_flag, warn_of
from riskcert.methods.base import Checkpoint, Trainer
from riskcert.methods.choosing import shortfall
from riskcert.methods.plans import trainer_for
from riskcert.methods.private.route import PrivateRoute, hold_out_shares
from riskcert.methods.private.search import Search, scoring_units
from riskcert.methods.settings.base import Method, PrivateMethod
from riskcert.methods.settings.risk import ClaimOptions, RiskRequest
from riskcert.randomness import Stream
from riskcert.theory.certificate.budget import split_budget
from riskcert.theory.certificate.evidence import SearchEvidence
from riskcert.workflows.fit import run_order, run_request
from riskcert.workflows.ledger import Cost, Ledger
from riskcert.workflows.pipeline.prepare import Prepared
from riskcert.workflows.pipeline.request import FitRequest
from riskcert.workflows.pipeline.setup import Admission, Setup, prepare_test_data
from riskcert.workflows.runs.facts import card_of
from riskcert.workflows.runs.result import Result


@dataclass(frozen=True, eq=False)
class Candidate:
    """One way to fit, for `select` to choose among.

    Args:
        method: As in `fit`.
        model: As in `fit`.
        features: As in `fit`.
        image_size: As in `fit`.
        pretrained: As in `fit`.
    """

    method: Method
    model: Any = "linear"
    features: str = "auto"
    image_size: int | None = None
    pretrained: bool = False


@cpu_by_default()
def select(
    data: Dataset,
    candidates: Sequence[Candidate | Method],
    *,
    pretrained: bool = False,
    confidence: float = 0.95,
    card: Card = None,
    test: Any = None,
    public: Any = None,
    seed: int | None = None,
    insecure_noise: bool = False,
    device: str = "cpu",
    progress: bool = False,
    ledger: PathLike | Ledger | None = None,
    **claims: Unpack[ClaimOptions],
) -> Result:
    """Fit the candidates, and return the best, with a certificate that pays for the choice.

    Candidates that are not private share the failure budget, and the lowest bound wins. Private ones must
    state one epsilon, delta, `hold_out` and `per_class`, which are the whole search's; the lowest noisy error
    wins. With a goal for sensitivity, the best specificity wins instead, and the other way round.

    Args:
        data: As in `fit`.
        candidates: Methods, or `Candidate`s that also name a model and its features.
        pretrained: As in `fit`, for every candidate's module.
        confidence: As in `fit`.
        card: As in `fit`.
        test: As in `fit`.
        public: As in `fit`.
        seed: As in `fit`.
        insecure_noise: As in `fit`.
        device: As in `fit`.
        progress: As in `fit`.
        ledger: As in `fit`. The whole search is one charge.
        claims: As in `fit`.

    Returns:
        The winner's predictor and certificate.

    Raises:
        InputError: As in `fit`, and if there are no candidates, only some are private, or the private ones
            differ in the settings that they must share.
    """
    if not isinstance(candidates, Sequence) or not candidates:
        raise InputError("There are no candidates. Give a list of methods, or of riskcert.Candidate.")
    require_flag("pretrained", pretrained)
    common = partial(
        FitRequest,
        data=data,
        confidence=confidence,
        test=test,
        public=public,
        risk=RiskRequest.of(claims),
        card=card_of(card),
        seed=seed,
        insecure_noise=insecure_noise,
        device=str(device),
        progress=progress,
    )
    requests = [common(**vars(c if isinstance(c, Candidate) else Candidate(c))) for c in candidates]
    requests = [replace(request, pretrained=True) if pretrained else request for request in requests]
    if public is not None and not any(request.method.uses_public_data for request in requests):
        warn_of(["No candidate uses the public data, which is only for PATE. Leave it out."])
    admission, stream = Admission(requests, ledger), requests[0].stream()
    requests = admission.requests
    if len(requests) == 1:
        return run_request(requests[0], admission, stream, Checkpoint())
    if requests[0].is_private:
        return _select_privately(requests, admission, stream)

    def fitted(place: int) -> Result:
        search = SearchEvidence(candidates=len(requests), winner=place + 1, paid_by="failure-budget")
        return run_request(
            requests[place], admission, stream.child(f"candidate {place}"), Checkpoint(), search
        )

    goal = requests[0].risk.goal()
    return min(
        map(fitted, range(len(requests))), key=lambda result: shortfall(result.certificate.claims, goal)
    )


def _select_privately(requests: list[FitRequest], admission: Admission, stream: Stream) -> Result:
    first = requests[0]
    methods = [request.method for request in requests if isinstance(request.method, PrivateMethod)]
    if len({(m.epsilon, m.delta, m.hold_out, m.per_class) for m in methods}) > 1 or methods[0].hold_out == 0:
        raise InputError(
            "Private candidates share one budget and one hold-out. Give them all the same epsilon, delta, "
            "per_class and hold_out, which must be above 0."
        )
    epsilon, delta = float(methods[0].epsilon), float(methods[0].delta)
    order = run_order(first, stream, Checkpoint())
    setups = [
        Setup.begin(request, admission, stream.child(f"candidate {place}"), order)
        for place, request in enumerate(requests)
    ]
    sizes, name = [setup.sizes() for setup in setups], "private-hold-out"
    whole = max(map(PrivateRoute.of, methods, sizes), key=lambda route: route.training_units)
    training = whole.training_units - (scoring := scoring_units(whole.training_units))

    @cache
    def trainers_at(trial: float) -> list[Trainer]:
        routes = (PrivateRoute(replace(method, epsilon=trial), training, 0) for method in methods)
        return list(map(trainer_for, routes, sizes))

    search = Search.of(trainers_at, epsilon, delta)
    budget = split_budget(first.confidence, {name: hold_out_shares(methods[0], sizes[0])})
    whole.require_goal(sizes[0], budget)
    alike = [
        (s.request.features if s.features.backbone else s.features.name, s.request.image_size) for s in setups
    ]
    distinct = dict(zip(alike, setups, strict=True))
    tests = {key: prepare_test_data(setup) for key, setup in distinct.items()}
    admission.charge(Cost.of(epsilon, delta, first.data, f"search of {len(requests)} candidates"))
    prepared: dict[object, Prepared] = {key: setup.prepared() for key, setup in distinct.items()}
    loosest = next((setup for setup in setups if setup.request.image_size is None), setups[0])
    warnings, release = loosest.warnings(prepared[alike[0]].units), stream.child("release")
    route_inputs = [
        s.route_inputs(name, prepared[key].units, budget, release, Checkpoint())
        for s, key in zip(setups, alike, strict=True)
    ]
    for _ in first.track("search")("running the trials", 1):
        winner, trained = search.run(route_inputs, training, scoring, stream.child("trials"))
    outcome = whole.outcome(
        trained, search.training(first.unit), route_inputs[winner], search.scoring(first.unit)
    )
    searched = SearchEvidence(candidates=len(requests), winner=winner + 1, paid_by=search.payment)
    evidence = setups[winner].evidence(budget, [outcome], prepared[alike[winner]], warnings, searched)
    return setups[winner].result(
        evidence, [outcome], route_inputs[winner].units, tests[alike[winner]], stream.child("test")
    )
