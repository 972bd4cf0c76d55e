"""The assumptions that a body of evidence needs.

Their wording is part of the certificate format: `check` compares it, so that nobody can soften one.
"""

from typing import Literal

from riskcert.errors import InputError
from riskcert.theory.certificate.evidence import Evidence
from riskcert.theory.privacy.guarantee import keeps_order
from riskcert.theory.record import Record

Basis = Literal["standard", "declared", "unverifiable"]


class Assumption(Record):
    """`declared` is the user's word. One that is `unverifiable` makes the certificate conditional."""

    name: str
    basis: Basis
    text: str


_TEXTS: dict[str, tuple[Basis, str]] = {
    "independent-units": (
        "standard",
        "The units are independent draws from one population, and new units come from that same population.",
    ),
    "independent-at-each-site": (
        "standard",
        "At each site, the units are independent draws from that site's population, and its bounds are about "
        "new units from that same population.",
    ),
    "independent-censoring": (
        "declared",
        "Censoring is independent: when a unit's follow-up would end for any reason but an event has nothing "
        "to do with its time to the event, its inputs or its group. No censored unit was left out.",
    ),
    "fixed-comparator": (
        "declared",
        "The score that the model is compared with was made without these units, and each row's came from "
        "that row alone, with no sight of its outcome.",
    ),
    "one-row-per-unit": (
        "declared",
        "Each row is a separate unit: no person or case appears in two rows.",
    ),
    "rows-grouped": (
        "declared",
        "All the rows of one person or case share one unit id. Every unit weighs the same, "
        "however many rows it has.",
    ),
    "fixed-settings": (
        "declared",
        "The schema, model, settings and any seed were chosen without looking at these units, and this "
        "run was not picked as the best of several.",
    ),
    "fixed-search": (
        "declared",
        "The schema, the list of candidates and any seed were chosen without looking at these units, and "
        "this search was not picked as the best of several.",
    ),
    "development-units": (
        "declared",
        "No bound counts the development units, which are about 40% of all, so choices may have been made on "
        "them. Where an assumption says that something owes nothing to these units, it means the others. Any "
        "such choices were made with this run's seed, and with the units ordered by {}, as they are here.",
    ),
    "public-shape": (
        "standard",
        "The column names or the input's size and type, the way in which the file is written, and the "
        "number of units, count as known before the data was seen.",
    ),
    "public-classes": (
        "standard",
        "The list of classes was read from the data, and counts as known before the data was seen.",
    ),
    "inputs-as-given": (
        "declared",
        "Nothing learnt from these units, such as a scaling or a choice of features, was applied to the "
        "inputs beforehand.",
    ),
    "untrained-module": (
        "declared",
        "The module's starting weights and buffers were not learnt from these units.",
    ),
    "unfitted-estimator": (
        "declared",
        "The estimator learnt only from the units that it was handed. None of its settings or functions "
        "holds anything that was learnt from the units that are counted.",
    ),
    "kept-estimator": (
        "declared",
        "The run holds no copy of the fitted estimator. The claims are about the object that its owner "
        "keeps, which answers each row by itself.",
    ),
    "untrained-teacher": (
        "declared",
        "The teacher's starting weights, and any frozen part of it, were not learnt from these units.",
    ),
    "own-function": (
        "declared",
        "The user's training function learnt only from the units that it was handed, and from none that "
        "are counted.",
    ),
    "own-loop": (
        "declared",
        "Only the loop's noisy gradients moved the model: no loss, accuracy or other figure from these "
        "units set a weight, a rate or a choice among weights. Each row was loaded and augmented by itself.",
    ),
    "loop-prior": (
        "declared",
        "Only a loop's noisy gradients made the prior's mean, and where it stopped did not follow these "
        "units in any other way.",
    ),
    "separate-hold-out": (
        "declared",
        "The held-out units are other people than those who trained the model, in this loop or before it.",
    ),
    "planned-stop": (
        "declared",
        "Where the loop stopped did not follow these units, except through its noisy gradients.",
    ),
    "own-prior": (
        "declared",
        "The prior's mean, its list of scales, and the module's code and frozen weights owe nothing to the "
        "units that are counted, except through a loop whose price is paid.",
    ),
    "fixed-loss": (
        "declared",
        "The named loss is a fixed function of one row's outputs and target, and was chosen without "
        "looking at these units.",
    ),
    "unseen-hold-out": (
        "declared",
        "The model, its preprocessing and its threshold were made without these units or any other rows of "
        "the same people. Each prediction came from its own row alone, with no sight of the label.",
    ),
    "unseen-backbone": (
        "declared",
        "The pretrained backbone never saw these units, in its training or in its selection.",
    ),
    "pure-dp-prior": (
        "declared",
        "The user's prior is differentially private, with no delta and at the declared epsilon, when one "
        "unit is replaced by another.",
    ),
    "prior-converged": (
        "unverifiable",
        "The SGLD chain that made the prior has converged, so that its last weights are an exact draw from "
        "its Gibbs law.",
    ),
    "prior-nearly-converged": (
        "unverifiable",
        "The law of the SGLD chain that made the prior is within the declared 2-Wasserstein distance of its "
        "Gibbs law.",
    ),
    "posterior-converged": (
        "unverifiable",
        "The SGLD chains have converged, so that each one's last weights are an exact draw from the Gibbs "
        "posterior.",
    ),
    "ideal-noise": (
        "standard",
        "Floating-point noise from a cryptographic generator behaves as ideal Gaussian noise does.",
    ),
    "noise-bits": (
        "standard",
        "Floating-point noise can leak through its lowest bits. The guarantee is that of exact arithmetic, "
        "and does not cover how long the run took.",
    ),
    "only-this-run": (
        "standard",
        "The privacy guarantee covers this run's files. Each further run on the same people adds to the "
        "cost, and so does publishing a checkpoint or anything else from their data.",
    ),
    "public-pool": (
        "declared",
        "The unlabelled data that the student learnt from is public, and has no rows of these units.",
    ),
    "public-order": (
        "declared",
        "The order of the units is public, and does not depend on their values. The data was not sorted by "
        "its labels or inputs.",
    ),
    "separate-sites": (
        "declared",
        "No person or case is at two sites. Each site ran its part as stated: its own privacy and its own "
        "bounds rest on that, and on no other site or server. The sites' names, sizes and failures are "
        "public.",
    ),
    "trusted-server": (
        "declared",
        "The server saw the clients' updates without the noise that the guarantee needs, and must be "
        "trusted. Neither it nor the network reveals them, the noise, or who took part in which round.",
    ),
    "separate-clients": (
        "declared",
        "No person's rows are with two clients, each client is counted once, and each held-out client "
        "answered truthfully or not at all.",
    ),
    "simulated": (
        "declared",
        "The federation was simulated: one process held all the data, and must be trusted with it.",
    ),
    "public-test": (
        "declared",
        "The test data is public. Its error is stated exactly, with no privacy.",
    ),
}


# What an owner may vouch for, to settle a finding. {} stands for a column's name.
_VOUCHED = {
    "equal-rows": "Rows that are equal belong to different people or cases. None is a copy of another.",
    "not-a-person": "Rows that have the same value in column {} need not be one person's or case's.",
    "one-row-each": "Column {} names each person or case once.",
    "known-beforehand": "Column {} is known, in the same way, when the model is used on a new case.",
    "real-values": "The numbers in column {} are measurements. None is a code for a missing value.",
    "other-people": "These units are other people or cases than those of the run that is validated.",
    "pretrained": "The weights that training started from were learnt from other data, and from none of "
    "these units.",
    "public-gradients": "Beside the loop's noisy gradients, others with no noise moved the model. They were "
    "computed without these units.",
    "scheduled": "The module's attribute {} changed during the loop, by a rule that owes nothing to these "
    "units.",
    "changed-weights": "The weights were changed after the loop's last step, in a way that follows these "
    "units only through the loop's noisy gradients, as an average of its steps does.",
    "early-stop": "The loop was stopped before its last step, and no loss, accuracy or other exact figure "
    "from these units chose where.",
    "unmoved-mean": "The posterior's mean is the prior's, and learnt from none of the counted units.",
}


def assumptions_of(evidence: Evidence) -> tuple[Assumption, ...]:
    """List the assumptions that the evidence needs.

    Those of every route are included, since the choice among the routes rests on all their bounds.
    """
    data = evidence.data
    of_routes = frozenset().union(*(route.assumption_names() for route in evidence.routes))
    is_trained_privately = evidence.privacy is not None and bool(evidence.privacy.training.mechanisms)
    federation, trained_by = evidence.federation, evidence.model.trained_by
    is_loop_prior = trained_by == "posterior" and evidence.saved_route == "private"
    votes = None if evidence.privacy is None else evidence.privacy.votes
    needed = {
        "public-order": evidence.privacy is not None and keeps_order(evidence.privacy.training.mechanisms),
        "trusted-server": evidence.protects_clients,
        "separate-clients": evidence.protects_clients,
        "simulated": federation is not None and federation.simulated,
        "one-row-per-unit": data.unit is None,
        "rows-grouped": data.unit is not None,
        "fixed-settings": evidence.search is None,
        "fixed-search": evidence.search is not None,
        "development-units": evidence.spares_development,
        "public-shape": True,
        "public-classes": not data.classes_declared,
        "inputs-as-given": not evidence.model.is_outside,
        "untrained-module": not (
            evidence.model.preset or evidence.model.trained_weights is None or trained_by == "posterior"
        ),
        "unfitted-estimator": evidence.model.estimator is not None and not evidence.model.preset,
        "kept-estimator": evidence.model.estimator == "kept-by-owner",
        "untrained-teacher": votes is not None and votes.own_teacher,
        "own-function": trained_by == "function",
        "own-loop": trained_by in ("private-loop", "metered-loop"),
        "loop-prior": is_loop_prior,
        "separate-hold-out": trained_by == "private-loop" and not evidence.states_privacy_alone,
        "planned-stop": trained_by == "metered-loop",
        "own-prior": trained_by == "posterior",
        "fixed-loss": evidence.model.loss is not None,
        "unseen-hold-out": evidence.model.is_outside,
        "unseen-backbone": evidence.model.features == "backbone",
        "ideal-noise": is_trained_privately,
        "noise-bits": is_trained_privately,
        "only-this-run": evidence.privacy is not None,
        "public-pool": votes is not None,
        "public-test": evidence.privacy is not None and evidence.test_errors is not None,
    }
    names = of_routes | {name for name, is_needed in needed.items() if is_needed}
    listed = (
        Assumption(name=name, basis=_TEXTS[name][0], text=_TEXTS[name][1].format(data.ordered_by))
        for name in sorted(names, key=list(_TEXTS).index)
    )
    return (*listed, *map(_vouched, evidence.vouched))


def _vouched(statement: str) -> Assumption:
    kind, _, column = statement.partition(":")
    if kind not in _VOUCHED:
        raise InputError(f"The owner's statement {statement!r} is of no known kind.")
    return Assumption(name=statement, basis="declared", text=_VOUCHED[kind].format(repr(column)))
