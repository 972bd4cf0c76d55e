"""Doubts about stored runs: faults that were found later, and their own warnings that they may be void.

A stored certificate never changes, and still follows from its evidence. Its `revision` says which of these
faults its issuer was free of.
"""

from collections.abc import Callable
from typing import NamedTuple

from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.privacy.guarantee import keeps_order

# The revision that new runs record. Raise it with each fault that is added below.
REVISION = 3


class _Erratum(NamedTuple):
    fixed_in: int
    applies: Callable[[Evidence], bool]
    warning: str
    is_of_the_model: bool = False  # so that a validation on new data has the fault too


def _has_goal(run: Evidence) -> bool:
    return run.risk_counts is not None and run.risk_counts.goal is not None


def _may_have_run_a_module(run: Evidence) -> bool:
    uses_probabilities = run.model.threshold is not None or run.risk_counts is not None
    return run.model.loss is not None or (run.model.predictions is None and uses_probabilities)


_ERRATA = (
    _Erratum(
        1,
        lambda run: run.search is not None and run.privacy is not None,
        "This private search is from a release in which a trial that raised an error lost in silence. If one "
        "person's row made a candidate fail, the winner can reveal that person beyond the stated epsilon. "
        "The guarantee holds if every candidate runs on every row, as the presets do.",
    ),
    _Erratum(
        1,
        lambda run: run.protects_clients,
        "The report that was first written for this run limits attacks on one person's record, but its "
        "figures are for zeroing a whole client. An attack on one person within a client can do better: "
        "rely on the figure for replacing a client, in a report that is drawn again.",
    ),
    _Erratum(
        1,
        lambda run: (
            run.privacy is not None
            and keeps_order(run.privacy.training.mechanisms)
            and run.data.target is None
        ),
        "This run kept its data's order, in a release that allowed that for class folders, whose order is "
        "the label. If its data was such folders, its privacy guarantee is void.",
    ),
    _Erratum(
        1,
        lambda run: run.model.features == "backbone",
        "This run is from a release that accepted a backbone which is random in evaluation mode, as a masked "
        "autoencoder is. With such a backbone its bounds are void. `predict` tests the backbone, and refuses "
        "such a one.",
        is_of_the_model=True,
    ),
    _Erratum(
        2,
        lambda run: run.method == "certify" and run.privacy is None and _has_goal(run),
        "This run's threshold for its goal is one of the scores, or differs from one only in the last digit. "
        "If scores tie there, rounding it or comparing in float32 can void its claims. Certify them again.",
        is_of_the_model=True,
    ),
    _Erratum(
        2,
        lambda run: run.method == "private-loop",
        "This run is from a release in which a loop could resume from a checkpoint, or run in several "
        "processes, on different splits of the data. If it did either with an unseeded split, or another "
        "loop also trained its model, its claims are void.",
    ),
    _Erratum(
        2,
        lambda run: (
            run.method == "certify-posterior" and run.data.units - run.saved.counted_units(run.data) == 2
        ),
        "This run's prior is said to have learnt from two units, in a release that misread a mask of zeros "
        "and ones in prior_units. If it was given such a mask, its bounds are void.",
    ),
    _Erratum(
        2,
        lambda run: run.privacy is not None and run.privacy.votes is not None,
        "This run is from a release that did not say that PATE's teacher must be untrained. If it was given, "
        "in Python, a module or a frozen estimator that had learnt from these units, its claims are void.",
    ),
    _Erratum(
        2,
        lambda run: run.method == "certify" and _may_have_run_a_module(run),
        "This run is from a release that read a module's probabilities as logits and, under a named loss, "
        "did not scale pixels. If it was given a module that ends in a sigmoid or a softmax, or images from "
        "IDX or CIFAR files with a loss, its claims are void.",
    ),
    _Erratum(
        2,
        lambda run: run.federation is not None and run.federation.has_sites and not run.federation.simulated,
        "This run is from a release that did not compare the sites' missing codes or units of measurement. "
        "The bounds of a site whose schema differed from the server's in those are void.",
    ),
    _Erratum(
        3,
        # torch's own Linear computes with nothing but its state dict.
        lambda run: (
            run.method in ("certify-posterior", "private-loop", "metered-loop") and run.model.name != "Linear"
        ),
        "This run is from a release that did not look at what a module keeps outside its state dict. If a "
        "plain attribute or a non-persistent buffer of its module was set from these units, its claims are "
        "void.",
    ),
    _Erratum(
        3,
        lambda run: run.method == "private-loop",
        "This run is from a release in which a Dataset's random transforms hid an overlap with the hold-out. "
        "If its Dataset had such transforms, and held-out rows also trained the model, its claims are void.",
    ),
)


# Words by which a stored warning says that its run may be void. Where the fault lies in the model or its
# task, they map to what a validation says of it, which quotes nothing of the run's data.
_VOIDING = {
    " is void": None,
    " are void": None,
    "published with no noise": None,
    "gives the target away": "One of the run's columns all but gives the target away. If it is only known "
    "after the outcome, this certificate too is for the wrong problem.",
    "gives their labels away": "One of the run's inputs counts upwards, like a row number. If the new rows "
    "are sorted too, it gives their labels away.",
    "read as one class": "Some of the run's labels are written differently and read as one class. If they "
    "differ, these bounds may be too low as well.",
}


def errata_of(evidence: Evidence) -> tuple[str, ...]:
    """List the warnings that apply to a stored run, given its revision."""
    return tuple(erratum.warning for erratum in _errata(evidence))


def may_void(warning: str) -> bool:
    """Tell whether a stored warning says that its run's claims may be void."""
    return any(words in warning for words in _VOIDING)


def doubts_of(evidence: Evidence) -> tuple[str, ...]:
    """List every known reason why a run's claims may be void."""
    return (*errata_of(evidence), *filter(may_void, evidence.warnings), *_inherited(evidence))


def lasting_doubts(evidence: Evidence) -> tuple[str, ...]:
    """List the doubts that a validation inherits. A fault of training or counting does not reach new data."""
    errata = (erratum.warning for erratum in _errata(evidence) if erratum.is_of_the_model)
    warned = (doubt for words, doubt in _VOIDING.items() if any(words in text for text in evidence.warnings))
    return tuple(dict.fromkeys((*errata, *filter(None, warned), *_inherited(evidence))))


def _errata(evidence: Evidence) -> list[_Erratum]:
    return [
        erratum for erratum in _ERRATA if evidence.revision < erratum.fixed_in and erratum.applies(evidence)
    ]


def _inherited(evidence: Evidence) -> tuple[str, ...]:
    return () if evidence.validates is None else evidence.validates.doubts
