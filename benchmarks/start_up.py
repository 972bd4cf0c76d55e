"""Time whole commands on 3,000 rows, beside a pandas and scikit-learn script. Run it on an idle machine.

    python benchmarks/start_up.py TABLE.csv [--rounds 9]

The table's schema is TABLE.toml. It needs 6,000 rows, since half of them validate the run.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# What a user would write in riskcert's place. It reads, splits, fits and scores, and saves nothing.
SCRIPT = """
import sys, tomllib
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

schema, table = tomllib.load(open(sys.argv[1], "rb")), pd.read_csv("rows.csv")
x = pd.get_dummies(table[list(schema["columns"])]).astype(float)
x = ((x - x.mean()) / x.std()).fillna(0)
x, new_x, y, new_y = train_test_split(x, table[schema["target"]], test_size=0.3)
print(LogisticRegression().fit(x, y).score(new_x, new_y))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    schema = options.table.with_suffix(".toml").resolve()
    fit = f"rows.csv --force --schema {schema} --out"
    verbs = {
        "fit hold-out": f"{fit} run",
        "predict": "run rows.csv",
        "validate": "run later.csv --force --out later",
        "check --data": "rows.csv run",
        "fit dp-sgd": f"--epsilon 2 --delta 1e-5 {fit} private",
    }
    commands = {"The script": ["-c", SCRIPT, schema]} | {
        f"`{verb}`": f"-m riskcert {verb} {words}".split() for verb, words in verbs.items()
    }
    times: dict[str, list[float]] = {name: [] for name in commands}
    header, *rows = options.table.read_text().splitlines(keepends=True)
    with tempfile.TemporaryDirectory() as folder:
        for name, part in (("rows.csv", rows[:6000:2]), ("later.csv", rows[1:6000:2])):
            Path(folder, name).write_text("".join([header, *part]))
        for _ in range(options.rounds):
            for name, words in commands.items():
                started = time.perf_counter()
                subprocess.run([sys.executable, *words], cwd=folder, check=True, capture_output=True)
                times[name].append(time.perf_counter() - started)
    seconds = {name: statistics.median(taken) for name, taken in times.items()}
    print("| Command | Seconds | Against the script |\n|---|---|---|")
    for name, taken in seconds.items():
        print(f"| {name} | {taken:.2f} | {taken / seconds['The script']:.2f} |")


if __name__ == "__main__":
    main()
