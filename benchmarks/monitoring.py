"""Measure how soon a monitor finds a rise in missed cases, beside MAPIE's RiskMonitoring.

    python benchmarks/monitoring.py [--runs 200]

Each month brings 18 cases. After some good months, with 14% missed, the rate rises. Both monitors see the
same cases, and test a certified sensitivity of 80% with a 2.5% chance of a false alarm: riskcert keeps the
other 2.5% for the specificity, and MAPIE for a reference set, which its given threshold makes needless here.
"""

import argparse
from collections.abc import Iterator

import numpy as np
from mapie.exchangeability_testing import RiskMonitoring
from numpy.typing import NDArray

from riskcert.theory.certificate.monitoring import Counts, Period, alarms_of

CASES, MONTHS_AFTER = 18, 60
BOUNDS = {"sensitivity": 0.8, "specificity": 0.5}
# The good months, and the rate of misses after them.
SETTINGS = ((12, 0.35), (12, 0.5), (0, 0.35), (36, 0.35), (12, 0.14), (0, 0.2))


def riskcert_alarm(is_missed: NDArray[np.bool_]) -> float:
    """Give the month of the first alarm, from 1, or infinity."""
    nobody = Counts(patients=0, mistakes=0)
    periods = [
        Period(
            name=str(month),
            counts={"sensitivity": Counts(patients=CASES, mistakes=misses), "specificity": nobody},
            flagged=None,
        )
        for month, misses in enumerate(is_missed.sum(1).tolist(), start=1)
    ]
    return float(alarms_of(BOUNDS, 0.95, periods).watches[0].alarm or "inf")


def mapie_alarm(is_missed: NDArray[np.bool_]) -> float:
    """Do the same with no tolerance. One update gives the bound after every case, which is read monthly."""
    monitor = RiskMonitoring("recall", test_level=0.05, threshold=1 - BOUNDS["sensitivity"], warn=False)
    monitor.update(np.ones(is_missed.size, int), 1 - is_missed.ravel())
    is_above = monitor.online_risk_lower_bound_sequence_history[CASES - 1 :: CASES] > monitor.threshold
    return float(is_above.argmax() + 1 if is_above.any() else "inf")


def rows(runs: int) -> Iterator[str]:
    yield "| Good months | Misses after them | Monitor | Median months to an alarm | Runs with an alarm |"
    yield "|---|---|---|---|---|"
    for good, rate in SETTINGS:
        rates = np.repeat([0.14, rate], [good, MONTHS_AFTER])[:, None]
        streams = np.random.default_rng(0).random((runs, len(rates), CASES)) < rates
        for name, alarm in (("riskcert", riskcert_alarm), ("MAPIE", mapie_alarm)):
            delays = np.array([alarm(stream) - good for stream in streams])
            median = f"{middle:g}" if np.isfinite(middle := np.median(delays)) else "-"
            yield f"| {good} | {rate:.0%} | {name} | {median} | {np.isfinite(delays).sum()} of {runs} |"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    for row in rows(parser.parse_args().runs):
        print(row, flush=True)
