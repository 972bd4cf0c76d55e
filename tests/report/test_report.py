import html

import numpy as np
import pytest
from examples import noisy_halfspace

import riskcert as rc
from riskcert.report import wording
from riskcert.report.page import render_page


@pytest.mark.parametrize(
    ("bound", "text"), [(0.20001, "20.1%"), (0.05341, "5.35%"), (1e-9, "0.01%"), (1, "100.0%")]
)
def test_printed_bounds_are_rounded_up(bound, text):
    assert wording.bound_percent(bound) == text


def test_a_printed_confidence_is_never_rounded():
    assert [wording.confidence_percent(c) for c in (0.95, 0.9, 0.99999)] == ["95%", "90%", "99.999%"]


def test_the_page_and_the_summary_show_every_route_and_class(auto_result):
    certificate = auto_result.certificate
    page = html.unescape(render_page(certificate))
    for text in (page, str(auto_result)):
        for claim in (*certificate.claims.routes, *certificate.claims.classes):
            assert wording.bound_percent(claim.error_bound) in text
        assert "not private" in text
    assert all(assumption.text in page for assumption in certificate.assumptions)
    assert "http" not in page


def test_class_bounds_on_people_say_what_they_average():
    data = rc.Dataset.from_arrays(*noisy_halfspace(100), units=np.arange(100) // 2)
    result = rc.fit(data, rc.HoldOut(), seed=0)
    for text in (render_page(result.certificate), " ".join(str(result).split())):
        assert "does not bound the error over all rows of the class" in text


def test_names_stay_text_and_a_vacuous_bound_is_called_so():
    x, y = noisy_halfspace(30, flip=0.5)
    data = rc.read({"x": x[:, 0], "<i>y": np.where(y, "<script>", "b")}, target="<i>y")
    page = render_page(rc.fit(data, rc.HoldOut(), seed=0).certificate)
    assert "<script>" not in page
    assert "<i>" not in page
    assert "&lt;script&gt;" in page
    assert "The bound is vacuous" in page
