"""The estimates from trial runs, as text."""

from typing import TypedDict

from riskcert.report.summary import aligned, wrapped
from riskcert.theory.figures import TextTable, percent


class Trial(TypedDict):
    """One model's cross-validated figures, and the bounds that a hold-out can be expected to give it."""

    model: str
    auc: float | None
    error: float
    calibration_slope: float | None
    observed_over_expected: float | None
    brier: float | None
    held_out: int
    expected: dict[str, float] | None


_ESTIMATES = {
    "auc": "AUC",
    "calibration_slope": "Calibration slope",
    "observed_over_expected": "Observed over expected",
    "brier": "Brier score",
}
_BOUNDS = {
    "sensitivity": "Sensitivity at least",
    "specificity": "Specificity at least",
    "ppv": "PPV at least",
    "npv": "NPV at least",
    "auc": "AUC at least",
    "auc_gain": "Gain in AUC at least",
    "specificity_gain": "Gain in specificity at least",
    "sensitivity_gain": "Gain in sensitivity at least",
    "error_bound": "Error at most",
}


def summarise_trials(
    models: list[Trial], units: int, development_units: int, ordered_by: str, seed: int | None
) -> str:
    """Set the models side by side, and say how to certify one without voiding its certificate."""
    names, expected = [trial["model"] for trial in models], [trial["expected"] or {} for trial in models]
    estimates = [(name, *(_decimal(trial.get(key)) for trial in models)) for key, name in _ESTIMATES.items()]
    bounds = [
        (name, *((_decimal if key.startswith("auc") else percent)(each.get(key)) for each in expected))
        for key, name in _BOUNDS.items()
        if any(key in each for each in expected)
    ]
    sizes = ("Held out", *(f"{trial['held_out']:,}" for trial in models))
    too_few = "Where no bound is shown, the hold-out will likely have too few cases. Lower the goal."
    seeding = "no --seed" if seed is None else f"--seed {seed}"
    units_are = "patients" if ordered_by.startswith("their ids") else "rows"
    blocks = [
        wrapped(
            f"This is a trial, and no certificate. It read only the {development_units:,} development "
            f"{units_are} of {units:,}, so you may repeat it freely."
        ),
        aligned(TextTable(("Cross-validated", *names), estimates)),
        aligned(TextTable(("Bounds to expect", *names), [*bounds, sizes])),
        wrapped(
            *[too_few] * (not all(expected)),
            f"When you have chosen, run `riskcert fit hold-out` once, with {seeding} and the same --unit. "
            f"They are ordered by {ordered_by}, so keep those. That run counts none of these {units_are}, "
            "and nor does `fit pac-bayes --prior split`. Choices made here void any other route, which would "
            "count them, and a private run's guarantee.",
        ),
    ]
    return "\n\n".join(blocks)


def _decimal(figure: object) -> str:
    return "-" if figure is None else f"{figure:.3f}"
