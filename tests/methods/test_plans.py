"""Every method and every kind of evidence is in every table, and one that is unknown is an error."""

from dataclasses import dataclass
from typing import get_args

import pytest

import riskcert as rc
from riskcert.cli.methods import METHODS
from riskcert.methods.plans import PLANNERS
from riskcert.methods.settings.base import Method
from riskcert.randomness import Stream
from riskcert.report.route_wording import ROUTE_TITLES
from riskcert.theory.certificate.origins import Origin
from riskcert.theory.certificate.routes.base import RouteRecord
from riskcert.workflows.ledger import Cost
from riskcert.workflows.pipeline.request import FitRequest
from riskcert.workflows.pipeline.setup import Admission, Setup


def test_every_public_method_has_a_planner_and_a_command():
    public = [getattr(rc, name) for name in rc.__all__]
    methods = {kind for kind in public if isinstance(kind, type) and issubclass(kind, Method)}
    assert methods == {verb.settings for verb in METHODS}
    assert {kind.name: kind.is_private for kind in methods} == {
        name: planner.trainer is not None for name, planner in PLANNERS.items()
    }
    assert all(
        type(getattr(kind, fact)) is bool
        for kind in methods
        for fact in ("uses_public_data", "is_resumable", "clips_gradients")
    )


def test_an_unknown_method_is_refused(halfspace):
    @dataclass(frozen=True)
    class Boosting(Method):
        name = "boosting"

    with pytest.raises(rc.InputError, match="no method Boosting"):
        rc.fit(halfspace, Boosting())


def test_every_origin_has_its_title():
    origins = get_args(get_args(Origin)[0])
    assert {origin.route_name for origin in origins} <= set(ROUTE_TITLES)


def test_a_kind_of_evidence_that_leaves_a_question_open_cannot_be_made():
    class Guess(RouteRecord):
        def counted_units(self, data):
            return data.units

    with pytest.raises(TypeError, match="workings_problems"):
        Guess()


def test_private_data_is_not_prepared_before_it_is_paid_for(halfspace):
    request = FitRequest(data=halfspace, method=rc.DPSGD(epsilon=1, delta=1e-5))
    setup = Setup.begin(request, admission := Admission([request]), Stream.from_seed(0))
    with pytest.raises(RuntimeError, match="before its cost was charged"):
        setup.prepared()
    admission.charge(Cost.of(1, 1e-5, halfspace, "test"))
    assert len(setup.prepared().units) == 600
