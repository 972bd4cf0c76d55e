"""The long trials, which docs/theory/soundness.md describes. Exits 1 if a route fails or a cheat passes.

make soundness [RUNS=60]
"""

import sys
import tempfile
from pathlib import Path

import joblib

from riskcert.theory.certificate.budget import risk_topics
from soundness import risk
from soundness.cheats import CHEATS
from soundness.routes import ROUTES
from soundness.trials import CONFIDENCE, chance_if_sound, violations
from soundness.worlds import WORLDS

FALSE_ALARM = 1e-4  # for each cell


def main(runs):
    rows = {name: [(route, world) for world in WORLDS.values()] for name, route in ROUTES.items()}
    rows |= {name: [(cheat, world), (honest, world)] for name, (cheat, honest, world) in CHEATS.items()}
    calls = (joblib.delayed(violations)(*cell, runs) for cells in rows.values() for cell in cells)
    counts, faults = joblib.Parallel(-1, return_as="generator")(calls), 0
    print(f"False certificates in {runs} runs, where {runs * (1 - CONFIDENCE):g} are allowed on average.")
    headings = {
        next(iter(ROUTES)): ["Route", *WORLDS],
        next(iter(CHEATS)): ["Cheat", "With it", "Without it"],
    }
    for name, cells in rows.items():
        if name in headings:
            print(f"\n| {' | '.join(headings[name])} |\n{'|---' * len(headings[name])}|")
        found = [next(counts) for _ in cells]
        is_caught = [chance_if_sound(count, runs) < FALSE_ALARM for count in found]
        is_wrong = is_caught != [name in CHEATS, *[False] * (len(cells) - 1)]
        faults += is_wrong
        print(f"| {name}{' (FAILED)' * is_wrong} | {' | '.join(map(str, found))} |", flush=True)
    return int(faults + risk_faults(runs) > 0)


def risk_faults(runs):
    print(f"\n| Route | Runs | {' | '.join(risk_topics())} |\n{'|---' * (len(risk_topics()) + 2)}|")
    faults = 0
    with tempfile.TemporaryDirectory() as folder:
        routes = risk.routes(Path(folder))
        lengths = [runs if name.startswith("fit") else 10 * runs for name in routes]
        results = joblib.Parallel(-1)(map(joblib.delayed(risk.violations), routes.values(), lengths))
    for name, length, (found, chance) in zip(routes, lengths, results, strict=True):
        faults += chance < FALSE_ALARM
        print(f"| {name}{' (FAILED)' * (chance < FALSE_ALARM)} | {length} | {' | '.join(map(str, found))} |")
    for cheat in (True, False):
        (found, chance), times = (
            risk.best_threshold_failures(10 * runs, cheat=cheat),
            risk.group_failure(cheat=cheat),
        )
        faults += (chance < FALSE_ALARM, times > 1) != (cheat, cheat)
        print(
            f"Cheating: {cheat}. Rates: {found} of {10 * runs} false. A group: {times:.2f} times its share."
        )
    return faults


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1])))
