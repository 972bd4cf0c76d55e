"""Measure the claims about risk, and the models behind them, that docs/reference/results.md reports.

    python benchmarks/risk.py TABLES [--runs 20]

TABLES holds framingham, support and flchain, as NAME.csv and NAME.toml.
"""

import argparse
import statistics
import warnings
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import riskcert as rc
from riskcert.data.encoding import encode

TABLES = {"Framingham": "framingham", "SUPPORT2": "support", "flchain": "flchain"}
PRIVATE = rc.DPSGD(epsilon=2, delta=1e-5)
GOAL_METHODS = {
    "hold-out": rc.HoldOut(),
    "dp-sgd --epsilon 2": PRIVATE,
    "pac-bayes --prior private": rc.PACBayes(prior="private"),
}


def spread(values: Iterable[float]) -> str:
    found = sorted(values)
    return f"{statistics.median(found):.3f} ({found[0]:.3f} to {found[-1]:.3f})"


def goal_rows(title: str, path: Path, runs: int) -> None:
    data = rc.read(path, schema=path.with_suffix(".toml"))
    for command, method in GOAL_METHODS.items():
        seeds = range(max(runs // 4, 1) if isinstance(method, rc.PACBayes) else runs)
        found = [
            rc.fit(data, method, sensitivity=0.8, by="sex", seed=seed, insecure_noise=True).certificate
            for seed in seeds
        ]
        bounds = (spread(getattr(own.risk, name) for own in found) for name in ("specificity", "auc"))
        measured = statistics.median(own.evidence.risk_counts.ranking.auc for own in found)
        print(f"| {title} | `{command}` | {len(found)} | {' | '.join(bounds)} | {measured:.3f} |", flush=True)


def small_row(title: str, path: Path, runs: int) -> None:
    """Certify random parts of a table, each with the default split."""
    table = pl.read_csv(path, infer_schema=False)
    parts = (rc.read(table.sample(600, seed=seed), schema=path.with_suffix(".toml")) for seed in range(runs))
    found = []
    for part in parts:
        with suppress(rc.InputError):
            found.append(rc.fit(part, rc.HoldOut(), sensitivity=0.8, by="sex").certificate.risk)
    bounds = (spread(getattr(risk, name) for risk in found) for name in ("specificity", "auc"))
    print(f"| 600 of {title} | {len(found)} of {runs} | {' | '.join(bounds)} |", flush=True)


def horizon_rows(title: str, path: Path, runs: int) -> None:
    from sksurv.nonparametric import kaplan_meier_estimator

    data, table = rc.read(path, schema=path.with_suffix(".toml")), pl.read_csv(path, infer_schema=False)
    if "futime" not in table.columns:
        return
    times, survival = kaplan_meier_estimator(data.labels == 1, table["futime"].cast(float).to_numpy())
    for horizon in (1826, 3652):
        results = [
            rc.fit(data, time="futime", horizon=horizon, sensitivity=0.8, seed=seed)
            for seed in (None, *range(runs))
        ]
        bounds = [result.certificate.risk.specificity for result in results]
        gaps = [
            result.predict_proba(data)[:, 1].mean() - 1 + survival[times <= horizon][-1] for result in results
        ]
        print(
            f"| {title} | {horizon} | {bounds[0]:.3f} | {spread(bounds[1:])} | {spread(gaps)} |", flush=True
        )


def model_row(title: str, path: Path, runs: int) -> None:
    table, gaps, slopes = pl.read_csv(path, infer_schema=False), [], []
    for seed in range(runs):
        trains = np.random.default_rng(seed).random(len(table)) < 0.7
        training, test = (
            rc.read(table.filter(rows), schema=path.with_suffix(".toml")) for rows in (trains, ~trains)
        )
        inputs, unseen = (encode(part.inputs, training.schema) for part in (training, test))
        plain = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)).fit(
            inputs, training.labels
        )
        default, private = (
            rc.fit(training, m, seed=seed, insecure_noise=True).predict_proba(test)[:, 1]
            for m in (rc.PACBayes(), PRIVATE)
        )
        gaps.append(
            roc_auc_score(test.labels, default) - roc_auc_score(test.labels, plain.decision_function(unseen))
        )
        slopes.append(LogisticRegression(C=1e6).fit(logit(private)[:, None], test.labels).coef_[0, 0])
    print(f"| {title} | {spread(gaps)} | {spread(slopes)} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--runs", type=int, default=20, help="seeds 0, 1, ... are used")
    options = parser.parse_args()
    warnings.simplefilter("ignore", rc.DataWarning)
    for measure, headings in (
        (goal_rows, ("Data", "`riskcert fit`", "Seeds", "Specificity at least", "AUC at least", "AUC")),
        (small_row, ("Data", "Certified", "Specificity at least", "AUC at least")),
        (
            horizon_rows,
            ("Data", "Horizon", "Specificity at least", "With seeds", "Mean risk, less Kaplan-Meier's"),
        ),
        (
            model_row,
            ("Data", "The default's AUC, less logistic regression's", "Calibration slope at epsilon 2"),
        ),
    ):
        print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|")
        for title, name in TABLES.items():
            measure(title, options.tables / f"{name}.csv", options.runs)


if __name__ == "__main__":
    main()
