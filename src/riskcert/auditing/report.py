"""An audit in words, and its figure."""

import io
import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from riskcert.auditing.statistics import EpsilonTest, Findings, Roc
from riskcert.theory import figures
from riskcert.theory.certificate.spending import Point, best_attack

NOTICE = (
    "An audit retrains on the data, and its findings are not private: they are for the data's owner only. "
    "It shows what these attacks achieved, and does not replace the guarantee. A better attack may do more."
)

_ATTACKS = {"loss": ("Loss threshold", "#888888"), "lira": ("LiRA", "#1f5f8b"), "rmia": ("RMIA", "#b45309")}


def describe_audit(findings: Findings) -> str:
    """Write the findings as text: the verdict on epsilon, a table of the attacks, and any notes."""
    level = figures.confidence_percent(findings.confidence)
    heading = (
        f"Attacks on {findings.members:,} members and {findings.non_members:,} non-members, with "
        f"{findings.shadows} shadow models and {level} intervals. An AUC of 0.5 is guessing."
    )
    verdict, table = _filled(*_verdict(findings, level)), "\n".join(_table(findings))
    blocks = [verdict, _filled(heading), table, _filled(*findings.notes), _filled(NOTICE)]
    return "\n\n".join(block for block in blocks if block)


def _filled(*paragraphs: str) -> str:
    return "\n".join(textwrap.fill(paragraph, 100) for paragraph in paragraphs)


def _verdict(findings: Findings, level: str) -> list[str]:
    if not findings.tests:
        return [
            "Epsilon was not tested, and there was no control: that takes the method, and not only its model."
        ]
    least, control = _floor(findings.epsilon_lower_bound or 0), _floor(findings.control_lower_bound or 0)
    if findings.epsilon is None:
        return [
            f"The method claims no privacy. With {level} confidence, its epsilon is at least {least}.",
            *map(_test, findings.tests),
            *["These attacks had no power to show more. That is no sign of privacy."]
            * (not findings.has_power),
        ]
    outcome = "Not refuted" if findings.has_power else "Inconclusive"
    outcome = outcome if findings.ok else "FAILED, so do not rely on the guarantee"
    power = f"With no noise, the control gave {control}."
    if not findings.has_power:
        power += " That is not above the claim, so this audit had NO POWER to refute it."
    claim = (
        f"epsilon is at least {least}, against a claim of {findings.epsilon:g} at delta {findings.delta:g}"
    )
    escaped = (
        [] if findings.clips else [f"One unit's gradient was {findings.longest_gradient:.3g} clips long."]
    )
    return [f"{outcome}. With {level} confidence, {claim}.", *escaped, power, *map(_test, findings.tests)]


def _floor(epsilon: float) -> str:
    return f"{math.floor(100 * epsilon) / 100:.2f}"


def _test(test: EpsilonTest) -> str:
    setting = {
        "one-run": f"One training with {test.size:,} canaries",
        "trials": f"{test.size:,} runs of the mechanism, half of them with one canary",
        "own-units": f"It adds no noise, so it is its own control. LiRA on its {test.size:,} units",
    }[test.kind]
    return f"{setting}: {test.result.correct:,} of {test.result.guesses:,} guesses were right."


def _table(findings: Findings) -> Iterator[str]:
    for name, attack in findings.attacks.items():
        low, high = attack.auc_interval
        yield f"  {_ATTACKS[name][0]}: AUC {attack.auc:.3f} ({low:.3f} to {high:.3f})"
        for rate in attack.rates:
            allowed = "" if rate.allowed is None else f"; allowed {figures.bound_percent(rate.allowed)}"
            yield (
                f"    at {100 * rate.false_positive_rate:g}% false positives: "
                f"{figures.percent(rate.true_positive_rate)} "
                f"({' to '.join(map(figures.percent, rate.interval))}), {rate.true_positives:,} true and "
                f"{rate.false_positives:,} false{allowed}"
            )


def draw_rocs(rocs: Mapping[str, Roc], zeroed: Sequence[Point], swapped: Sequence[Point]) -> bytes:
    """Draw the ROC curves as a PNG with logarithmic axes, under any limits that the privacy curves set."""
    from matplotlib.figure import Figure  # slow to import

    figure = Figure(figsize=(5.6, 5.4), layout="constrained")
    panel, first = figure.subplots(), next(iter(rocs.values()))
    least = 10 ** math.floor(-math.log10(max(first.non_members, 10)))
    rates = np.geomspace(least, 1, 100)
    panel.plot(rates, rates, ":", color="#bbbbbb", label="Guessing")
    limits = ((zeroed, "-", "The most allowed"), (swapped, "--", "The same, for a swapped unit"))
    for curve, style, label in limits:
        if curve:
            allowed = [best_attack(curve, rate) for rate in rates]
            panel.plot(rates, allowed, style, color="#b91c1c", label=label)
    for name, roc in rocs.items():
        title, colour = _ATTACKS[name]
        true_rates, false_rates = roc.true_positives / roc.members, roc.false_positives / roc.non_members
        panel.step(
            false_rates, true_rates, where="post", color=colour, label=f"{title}, AUC {roc.area()[0]:.3f}"
        )
    panel.axvspan(least, 10 / first.non_members, color="#f1f3f5", zorder=0, label="Too few cases to judge")
    panel.set(xscale="log", yscale="log", xlim=(least, 1), ylim=(least, 1))
    panel.set(xlabel="False-positive rate", ylabel="True-positive rate")
    panel.set_title("Membership attacks. Not private: for the data's owner only", fontsize=10)
    panel.legend(loc="lower right", fontsize=9)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=110, metadata={"Software": None})
    return picture.getvalue()
