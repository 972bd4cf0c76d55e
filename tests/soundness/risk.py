"""Coverage trials for the claims about risk, each against its own share of the failure budget."""

import itertools
import warnings
from collections import Counter
from unittest import mock

import numpy as np
import polars as pl
from scipy.stats import binom

import riskcert as rc
from riskcert.theory.bounds.risk import threshold_rank
from riskcert.theory.certificate.budget import risk_topics
from riskcert.theory.certificate.routes.hold_out import HoldOutEvidence
from soundness.trials import is_caught

# So low that each share is large enough to see.
CONFIDENCE = 0.3
# Twelve kinds of patient, so that scores tie. Site C has 2% of them, and the model suits site B badly.
KINDS = pl.DataFrame({"marker": [0, 1, 2, 3] * 3, "site": np.repeat(list("ABC"), 4)}).with_columns(
    score=0.1 + 0.2 * pl.col("marker")
)
WEIGHTS = np.repeat([0.6, 0.38, 0.02], 4) * np.tile([0.4, 0.3, 0.2, 0.1], 3)
RISKS = np.array([0.05, 0.2, 0.5, 0.8, 0.3, 0.2, 0.3, 0.4, 0.1, 0.3, 0.5, 0.9])
BY = {"site": list("ABC")}


def draw(rng, units, rows=1):
    """With several rows, a patient's are all alike, so counting each would overstate the evidence."""
    kinds = rng.choice(len(KINDS), units, p=WEIGHTS)
    table = KINDS[kinds].with_columns(ill=1 * (rng.random(units) < RISKS[kinds]), patient=np.arange(units))
    return table[np.repeat(np.arange(units), rows)]


def false_topics(certificate, scores, flagged):
    """Name the shares whose claims are false of the population, given each kind's score and answer."""
    risk, cases, others = certificate.risk, WEIGHTS * RISKS, WEIGHTS * (1 - RISKS)

    def rates(among=True):
        return np.average(flagged, weights=cases * among), np.average(~flagged, weights=others * among)

    def is_calibrated(group):
        inside = (group.low <= scores) & ((scores < group.high) | (group.high == 1))
        return not inside.any() or group.lower <= np.average(RISKS, weights=WEIGHTS * inside) <= group.upper

    def holds(claim, truth):
        return claim.sensitivity <= truth[0] + 1e-12 and claim.specificity <= truth[1] + 1e-12

    def members(level):
        """A level that is no site pools those that were too small to be named."""
        named = [group.level for group in risk.groups]
        return (KINDS["site"] == level if level in BY["site"] else ~KINDS["site"].is_in(named)).to_numpy()

    truth = rates()
    ranked = (np.sign(scores[:, None] - scores) + 1) / 2
    derived = (
        risk.ppv * WEIGHTS @ flagged <= cases @ flagged + 1e-12
        and risk.npv * WEIGHTS @ ~flagged <= others @ ~flagged + 1e-12
        and certificate.error_bound >= cases @ ~flagged + others @ flagged
    )
    found = {
        "sensitivity": risk.sensitivity <= truth[0] + 1e-12,
        "specificity": risk.specificity <= truth[1] + 1e-12,
        "auc": risk.auc <= cases @ ranked @ others / cases.sum() / others.sum(),
        # The predictive values and the error can only be false with a rate, or with the prevalence.
        "prevalence": derived or not holds(risk, truth),
        "calibration": all(map(is_calibrated, risk.calibration)),
        "groups": all(holds(group, rates(members(group.level))) for group in risk.groups),
    }
    return {topic for topic, is_true in found.items() if not is_true}


def outside(units=300, rows=1, **options):
    def route(rng, seed):
        certificate = rc.certify(
            draw(rng, units, rows),
            target="ill",
            probability="score",
            classes=[0, 1],
            by=BY,
            confidence=CONFIDENCE,
            seed=seed,
            insecure_noise=True,
            unit="patient" if rows > 1 else None,
            **options,
        ).certificate
        scores = KINDS["score"].to_numpy()
        return certificate, scores, scores >= certificate.risk.threshold + 1e-9 * ("threshold" in options)

    return route


def fitted(method, schema, units=1000):
    def route(rng, seed):
        data = rc.read(draw(rng, units), schema=schema)
        result = rc.fit(
            data, method, sensitivity=0.7, by="site", confidence=CONFIDENCE, seed=seed, insecure_noise=True
        )
        labels, probabilities = result.predictor(KINDS)
        return result.certificate, probabilities[:, 1], labels == 1

    return route


def routes(folder):
    (schema := folder / "kinds.toml").write_text(
        'target = "ill"\nclasses = [0, 1]\n[columns]\n'
        'marker = { range = [0, 3] }\nsite = { levels = ["A", "B", "C"] }'
    )
    return {
        "a fixed threshold": outside(threshold=0.4),
        "a sensitivity goal": outside(sensitivity=0.7),
        "a specificity goal": outside(specificity=0.8),
        "five rows a unit": outside(rows=5, sensitivity=0.7),
        "a sensitivity goal, with noise": outside(1000, sensitivity=0.7, epsilon=2),
        "a specificity goal, with noise": outside(1000, specificity=0.8, epsilon=2),
        "fit hold-out": fitted(rc.HoldOut(), schema),
        "fit dp-sgd": fitted(rc.DPSGD(epsilon=3, delta=1e-4, epochs=3), schema, 3000),
        "fit pac-bayes": fitted(rc.PACBayes(prior="data-free", steps=50, draws=5), schema),
    }


def trials(route):
    """Yield endless seeded runs: each one's certificate, and each kind of patient's score and answer."""
    for seed in itertools.count():
        with warnings.catch_warnings(action="ignore"):
            run = route(np.random.default_rng(seed), seed)
        yield run


def shares_of(certificate):
    return {share.name.partition("/")[2]: share.failure for share in certificate.evidence.budget.shares}


def caught_topics(runs, broken=0.75):
    """Name the claims that fail more often than their shares allow. Each has its own sequential test."""
    first = next(runs)
    shares = shares_of(first[0])
    copies = itertools.tee((false_topics(*run) for run in itertools.chain([first], runs)), len(risk_topics()))
    # A claim with no share is never made, so one false run shows it.
    return {
        topic
        for topic, falsehoods in zip(risk_topics(), copies, strict=True)
        if is_caught((topic in false for false in falsehoods), shares.get(topic, 1e-12), broken)
    }


def violations(route, runs):
    """Count the false claims under each share, and give the least chance of so many if they are sound."""
    taken = list(itertools.islice(trials(route), runs))
    counts, shares = Counter(topic for run in taken for topic in false_topics(*run)), shares_of(taken[0][0])
    chance = min(binom.sf(counts[topic] - 1, runs, shares.get(topic, 0)) for topic in risk_topics())
    return [counts[topic] for topic in risk_topics()], float(chance)


def best_threshold_failures(runs, *, cheat):
    """Count false rates, and give the chance of so many, for scores that are noise.

    The cheat picks the threshold that looks best on the counted rows, and passes it off as declared.
    """
    found = 0
    for seed in range(runs):
        scores, ill = np.random.default_rng(seed).random(400), np.arange(400) % 2
        order = scores.argsort()
        threshold = float(scores[order][(1 - 2 * ill[order]).cumsum()[:-1].argmax()]) if cheat else 0.5
        rows = {"ill": ill, "score": scores}
        certificate = rc.certify(
            rows, target="ill", probability="score", threshold=threshold, confidence=0.75
        ).certificate
        found += certificate.risk.sensitivity > 1 - threshold or certificate.risk.specificity > threshold
    allowed = 2 * certificate.evidence.budget.share("hold-out/sensitivity")
    return found, float(binom.sf(found - 1, runs, allowed))


def group_failure(*, cheat, cases=60):
    """Compute exactly how often one group's sensitivity is false, as a multiple of its share.

    The cheat takes Clopper-Pearson's limit at the chosen threshold. The cases' scores take three values,
    whose chances are the worst for that.
    """
    honest = HoldOutEvidence.risk_limits

    def limits(*arguments):
        return (
            honest(*arguments)._replace(goal_choices=lambda goal, group: 1) if cheat else honest(*arguments)
        )

    def certified(low, middle):
        scores = [*np.repeat([0.1, 0.2, 0.3], [low, middle, cases - low - middle]), 0]
        rows = {"ill": [1] * cases + [0], "score": scores, "site": ["A"] * (cases + 1)}
        with mock.patch.object(HoldOutEvidence, "risk_limits", limits):
            return rc.certify(rows, target="ill", probability="score", sensitivity=0.5, by="site").certificate

    budget = certified(0, 0).evidence.budget
    share, rank = (
        budget.share("hold-out/groups") / 2,
        threshold_rank(cases, 0.5, budget.share("hold-out/sensitivity")),
    )
    below = [1.0001 * rc.theory.clopper_pearson(missed, cases, share) for missed in (1, rank - 1)]
    failure = 0
    for missed in range(rank):
        # The threshold is the middle value, or the highest, with so many cases below it.
        reached = binom.sf(rank - missed - 1, cases - missed, (below[1] - below[0]) / (1 - below[0]))
        for miss, chance, counts in ((below[0], reached, (missed, rank)), (below[1], 1, (0, missed))):
            is_false = certified(*counts).risk.groups[0].sensitivity > 1 - miss
            failure += is_false * chance * binom.pmf(missed, cases, miss)
    return failure / share
