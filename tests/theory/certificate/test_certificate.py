import json
import math
from importlib import resources

import jsonschema
import pydantic
import pytest

from riskcert import theory
from riskcert.theory.certificate import assumptions
from riskcert.theory.certificate.certificate import json_schema
from riskcert.theory.certificate.claims import claims_of

JSON_SCHEMA = json.loads(resources.files("riskcert.theory").joinpath("certificate.schema.json").read_text())


def test_the_published_json_schema_is_current():
    assert json.loads(json_schema()) == JSON_SCHEMA, "Run `make schema`."


def test_certificates_follow_the_json_schema(private_result, auto_result):
    for result in (private_result, auto_result):
        content = json.loads(result.certificate.model_dump_json())
        jsonschema.validate(content, JSON_SCHEMA)
        del content["evidence"]
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(content, JSON_SCHEMA)


def test_a_certificate_cannot_be_changed(private_result):
    with pytest.raises(pydantic.ValidationError):
        private_result.certificate.claims.status = "conditional"


def test_a_private_priors_bounds_pay_for_the_noise_the_scales_the_draws_and_the_classes(private_result):
    claims, (route,) = private_result.certificate.claims, private_result.certificate.evidence.routes
    assert route.scales > 1
    for claim, part in ((claims, 0.8), (claims.classes[0], 0.1), (claims.classes[1], 0.1)):
        price = theory.metered_price(route.origin.meter, route.origin.tilt, 0.05, 4 * route.scales * 5 / part)
        nats = route.complexity + math.log(2 * math.sqrt(claim.units)) + price
        assert claim.error_bound == pytest.approx(theory.kl_inverse(claim.measured_error, nats / claim.units))


def test_auto_pays_for_its_choice_of_route(auto_result):
    certificate = auto_result.certificate
    routes = {route.name: route for route in certificate.claims.routes}
    assert list(routes) == ["data-free", "split", "hold-out"]
    assert certificate.error_bound == min(route.error_bound for route in routes.values())
    failure = 0.05 * 0.8 / 3
    mistakes = round(routes["hold-out"].measured_error * 120)
    assert routes["hold-out"].error_bound == pytest.approx(theory.clopper_pearson(mistakes, 120, failure))
    assert routes["data-free"].price == pytest.approx(math.log(5 / failure))


def test_an_unverifiable_assumption_makes_the_status_conditional(private_result, monkeypatch):
    evidence = private_result.certificate.evidence
    assert claims_of(evidence).status == "certified"
    monkeypatch.setitem(assumptions._TEXTS, "ideal-noise", ("unverifiable", "Nobody can check this."))
    assert claims_of(evidence).status == "conditional"
