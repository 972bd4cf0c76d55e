"""`check` reads a page's figures, and leaves its wording free."""

import re

import pytest
from examples import ROOT

import riskcert as rc
from riskcert.report.marks import misstated_texts
from riskcert.report.page import render_page
from riskcert.theory import figures
from riskcert.workflows.runs.files import read_certificate

STORED = ROOT / "tests/runs/format-1"
RUNS = ["hold-out", "dp-sgd", "federated-sites", "risk", "risk-private", "risk-pac-bayes", "validation"]


@pytest.mark.parametrize("run", RUNS)
def test_a_new_page_may_be_reworded_but_no_marked_figure_may_change(run):
    certificate = read_certificate(STORED / run)
    page = render_page(certificate)
    reworded = re.sub("at most|at least|confidence|epsilon", "...", page)
    assert not list(misstated_texts(reworded, certificate))
    marks = list(re.finditer(r'data-claim="[^"]*">[^<]*?(?<!#)(?<!#3)(?=\d)', page))
    assert len(marks) >= 3
    for mark in marks:
        assert len(list(misstated_texts(f"{page[: mark.end()]}1{page[mark.end() :]}", certificate))) == 1
    assert list(misstated_texts(page.replace('data-claim="headline"', ""), certificate))


@pytest.mark.parametrize("run", RUNS)
@pytest.mark.parametrize("before", ["at most ", "at least ", "<td>|claimed.>"])
def test_a_stored_page_without_marks_passes_until_a_figure_is_edited(run, before):
    certificate, page = read_certificate(STORED / run), (STORED / run / "report.html").read_text()
    assert "data-claim" not in page
    assert not list(misstated_texts(page, certificate))
    assert list(misstated_texts(re.sub(rf"({before})(?=\d)", r"\g<1>1", page), certificate))


def test_a_marked_page_with_the_earlier_rounding_passes_until_its_last_digit_is_edited():
    certificate = rc.certify(
        {"y": [0, 1] * 200, "p": [0.2, 0.9] * 200}, target="y", probability="p"
    ).certificate
    with figures.earlier_rounding():
        page = render_page(certificate)
    last_digit = re.search(r'data-claim="[^"]*">[^<]*\.\d(\d)%', page)
    assert not misstated_texts(page, certificate)
    edited = f"{page[: last_digit.start(1)]}{(int(last_digit[1]) + 1) % 10}{page[last_digit.end(1) :]}"
    assert misstated_texts(edited, certificate)
    assert not re.search(r"\d\.\d\d%", render_page(certificate))
