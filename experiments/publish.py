"""The options that the experiments share, and the writing of their results."""

import argparse
from pathlib import Path

import polars as pl

from riskcert.report.sweeps import draw_sweep


def options_parser(description: str | None, schedules: list[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a folder; run again on it to resume")
    parser.add_argument("--schedule", choices=schedules, default="paper")
    parser.add_argument("--jobs", type=int, default=-1, help="cells to run at once")
    return parser


def publish(table: pl.DataFrame, drawn: pl.DataFrame, out: Path, name: str, title: str) -> None:
    table = table.with_columns(unmixed=pl.col("mixing_doubts") != "").drop("mixing_doubts", "warnings")
    table.write_csv(out / f"{name}.csv", float_precision=4)
    (out / f"{name}.png").write_bytes(draw_sweep(drawn.to_dicts(), title))
    shown = ("labels", "method", "tau", "test_error", "lever_estimate", "published_bound", "bound")
    with pl.Config(tbl_formatting="MARKDOWN", tbl_rows=-1, tbl_width_chars=120, float_precision=3):
        print(drawn.select(shown))
    print(f"Wrote {out / name}.csv and .png.")
