"""The verb `check`."""

from pathlib import Path
from typing import Literal

from riskcert.cli.flags import Json, TableLayout
from riskcert.cli.output import claims_as_json, print_json, say
from riskcert.errors import InputError
from riskcert.report.monitoring import summarise_monitor
from riskcert.report.summary import summarise
from riskcert.theory.certificate.spending import UNNAMED_UNITS, Total, total_of
from riskcert.theory.figures import epsilon_text, rounded_up
from riskcert.workflows.check import CheckResult
from riskcert.workflows.check_folder import check as check_folder


def check(
    run: Path,
    /,
    *others: Path,
    data: Path | None = None,
    layout: TableLayout = TableLayout(),
    backbone: str | None = None,
    vouch: Literal["same-units"] | None = None,
    json: Json = False,
) -> int:
    """Derive a run's claims again from its evidence and weights. Exits 1 if anything disagrees.

    Args:
        run: The run folder, or a monitor's folder.
        others: Further runs on the same people, for the privacy that they all spend.
        data: The data that the run was fitted on, or that the monitor last read, to count its mistakes again.
        backbone: Where the run's pretrained backbone now is, if it has moved.
        vouch: For a total over clients or unit ids, state that they are the same in every run.
    """
    runs = [run, *others]
    results = [check_folder(each, data, backbone=backbone, **layout.options()) for each in runs]
    if others and any(result.monitor for result in results):
        raise InputError("A monitor's folder has no privacy to add up. Check it by itself.")
    if others:
        _show_total(runs, results, has_same_units=vouch is not None, json=json)
    else:
        _show_one(results[0], has_data=data is not None, json=json)
    return 0 if all(results) else 1


def _show_one(result: CheckResult, *, has_data: bool, json: bool) -> None:
    if json:
        claims = claims_as_json(result.certificate)
        if result.monitor is not None:
            claims = {"doubts": result.doubts, **result.monitor.claims.model_dump()}
        claims |= {"warnings": result.warnings}
        # A failed check vouches for nothing, so it repeats no claim.
        claims = claims if result else dict.fromkeys(claims)
        verdict = {"ok": result.ok, "problems": result.problems, "measured_again": result.measured_again}
        print_json({"doubts": claims["doubts"]} | verdict | claims)
        return
    if not result:
        kind = "certificate" if result.monitor is None else "monitor"
        say(f"FAILED. Do not rely on this {kind}.", *result.problems, sep="\n- ")
        return
    if result.monitor is not None:
        counted = (
            "counted again, and agree" if has_data else "taken as stated: add --data to count them again"
        )
        say(f"Passed. The verdict follows from the counts and the certificate.\nThe mistakes were {counted}.")
        say(f"\n{summarise_monitor(result.monitor, result.certificate)}")
        return
    evidence, summary = result.certificate.evidence, summarise(result.certificate)
    if evidence.states_privacy_alone:
        counted = "It has no count of mistakes to check."
    elif evidence.privacy is not None:
        counted = "A private run keeps no exact count, so its noisy ones were taken as stated."
        counted += "\nThe model's error on the data does not contradict the bound." if has_data else ""
    elif result.measured_again:
        counted = (
            "The saved model's mistakes were counted again on the data, and agree.\n"
            "Any test error, and the counts of routes that were not kept, were taken as stated."
        )
    else:
        counted = "The counts of mistakes were taken as stated: add --data to count them again."
    weights = "" if evidence.model.is_outside else ", and the weights are the certified ones"
    follows = f"claims follow from the evidence{weights}.\n{counted}"
    if result.doubts:
        say(f"{summary}\n\nThis check cannot lift the doubt. Apart from it, the {follows}")
    else:
        say(f"Passed. The {follows}\n\n{summary}")


def _show_total(runs: list[Path], results: list[CheckResult], *, has_same_units: bool, json: bool) -> None:
    problems, doubts, warnings = (
        [
            f"{run}: {text}"
            for run, result in zip(runs, results, strict=True)
            for text in getattr(result, kind)
        ]
        for kind in ("problems", "doubts", "warnings")
    )
    total = None if problems else total_of([result.certificate.evidence for result in results])
    no_total = "Together they claim no privacy: not all are private for one unit."
    if total is not None and total.unit in UNNAMED_UNITS and not has_same_units:
        no_total = (
            "There is no total, since certificates cannot show that every run grouped its rows into the "
            f"same units ({total.unit!r}). A ledger checks that. If you know it, add --vouch same-units."
        )
        total, warnings = None, [*warnings, no_total]
    if json:
        figures = dict.fromkeys(Total._fields) if total is None else total._asdict()
        verdict = {"doubts": doubts, "ok": not problems, "problems": problems, "runs": len(runs)}
        print_json(verdict | {"warnings": warnings, "vouched": ["same-units"] * has_same_units, **figures})
    elif problems:
        say("FAILED. Do not rely on these certificates.", *problems, sep="\n- ")
    else:
        if doubts:
            say("In doubt. These certificates may be void, and so may any total.", *doubts, sep="\n- ")
        passed = f"{'Apart from that, all' if doubts else 'All'} {len(runs)} runs passed."
        if total is None:
            say(passed, no_total)
        else:
            whom = "units, as you vouch," if has_same_units else "people"
            epsilon, delta = rounded_up(total.epsilon, 6), float(rounded_up(total.delta, 6))
            say(passed, f"On the same {whom} they spend epsilon {epsilon} and delta {delta:g}.")
            planned = epsilon_text(total.planned_epsilon)
            say(f"If all their settings were fixed beforehand, epsilon is {planned}.")
