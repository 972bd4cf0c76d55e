"""The verb `plan`, which works from sizes alone and reads no data."""

from riskcert.cli.output import Json, print_json
from riskcert.errors import InputError, require_count, require_number, require_probability
from riskcert.report.wording import epsilon_text, rounded_up
from riskcert.theory.accounting import Steps, gaussian_epsilon
from riskcert.theory.calibration import calibrated_steps, require_small_delta, sampling_schedule


def dp_sgd(
    *,
    delta: float,
    epsilon: float | None = None,
    noise_multiplier: float | None = None,
    sample_rate: float | None = None,
    steps: int | None = None,
    units: int | None = None,
    batch_size: int | None = None,
    epochs: float | None = None,
    json: Json = False,
) -> None:
    """The epsilon that a noise multiplier gives, or the noise multiplier that an epsilon needs.

    Args:
        delta: The chance that epsilon does not hold.
        epsilon: The budget to find the noise for.
        noise_multiplier: The noise's deviation, in clipping norms, to find the epsilon for.
        sample_rate: The chance that a unit is in a step. Or give --units and --batch-size.
        steps: The number of steps. Or give --epochs.
        units: The number of training units.
        batch_size: The expected number of units in a step.
        epochs: Expected passes over the units.
    """
    _require_one(epsilon=epsilon, noise_multiplier=noise_multiplier)
    _require_one(sample_rate=sample_rate, batch_size=batch_size)
    _require_one(steps=steps, epochs=epochs)
    require_probability("delta", delta)
    if units is not None:
        require_small_delta(delta, require_count("units", units))
    if batch_size is not None:
        if units is None:
            raise InputError("--batch-size needs --units. Give that too, or give --sample-rate.")
        sample_rate = min(require_count("batch_size", batch_size) / units, 1.0)
    rate = require_number("sample_rate", sample_rate, 1e-15, 1)
    if epochs is not None:
        steps = sampling_schedule(1, rate, require_number("epochs", epochs, 0, 1e9, strict=True))[1]
    steps = require_count("steps", steps, least=0 if epsilon is None else 1)
    if epsilon is not None:
        noise_multiplier = calibrated_steps(epsilon, delta, rate, steps).noise_multiplier
    noise = require_number("noise_multiplier", noise_multiplier, 0, strict=True)
    spent = gaussian_epsilon([Steps(noise, rate, steps)], delta)
    if json:
        print_json(
            {"epsilon": spent, "delta": delta, "noise_multiplier": noise, "sample_rate": rate, "steps": steps}
        )
        return
    shown = f"{noise:g}" if epsilon is None else rounded_up(noise, 5)
    print(
        f"{steps:,} steps at a sample rate of {rate:.4g} and a noise multiplier of {shown} spend an epsilon "
        f"of {epsilon_text(spent)}, at delta {delta:g}.\nThis is for Poisson sampling, when one unit is "
        "added, removed or zeroed."
    )


def _require_one(**options: object) -> None:
    if sum(value is not None for value in options.values()) != 1:
        first, second = (f"--{name.replace('_', '-')}" for name in options)
        raise InputError(f"Give either {first} or {second}, and not both.")
