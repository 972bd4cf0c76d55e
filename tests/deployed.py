"""Run exports as their users would: in ONNX Runtime, SQLite, PostgreSQL and Chromium.

Each runner takes a table of texts, and gives the predictions and the probabilities.
"""

import json
import os
import shutil
import sqlite3
import subprocess
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from riskcert.data.encoding import level_codes
from riskcert.data.readers.sources import read_inputs
from riskcert.data.tables.dates import read_dates
from riskcert.data.tables.layout import Layout
from riskcert.models.graphs import Session, onnx, onnxruntime


def require(program, name):
    if not program:
        (pytest.fail if os.environ.get("RISKCERT_TEST_PROGRAMS") else pytest.skip)(f"{name} is not installed")
    return program


@contextmanager
def postgresql():
    """Start a throw-away server that listens only on a socket in its own folder, and connect to it."""
    import psycopg

    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    programs = Path(require(found, "PostgreSQL")).parent
    user = "postgres" if os.geteuid() == 0 else None  # the server refuses to run as root
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # a socket's path must be short

        def run(program, *arguments):
            command = [programs / program, "-D", f"{folder}/data", *arguments]
            subprocess.run(command, user=user, cwd=folder, check=True, stdout=subprocess.DEVNULL)

        if user:
            shutil.chown(folder, user)
        run("initdb", "--no-sync", "--auth=trust", "--username=test", "--encoding=UTF8", "--locale=C")
        run("pg_ctl", "start", "-l", f"{folder}/log", "-o", f"-k {folder} -c listen_addresses= -c fsync=off")
        try:
            with psycopg.connect(host=folder, user="test", dbname="postgres", autocommit=True) as connection:
                yield connection
        finally:
            run("pg_ctl", "stop", "-m", "immediate")


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    program = require(shutil.which("chromium"), "Chromium")
    with sync_playwright() as playwright:
        arguments = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        with closing(playwright.chromium.launch(executable_path=program, args=arguments)) as browser:
            yield browser


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


def create(table, cells):
    kinds = {pl.String: "TEXT", pl.Int64: "INTEGER", pl.Float64: "DOUBLE PRECISION", pl.Boolean: "BOOLEAN"}
    kinds |= {pl.Date: "DATE"}
    columns = ", ".join(f"{quoted(name)} {kinds[kind]}" for name, kind in cells.schema.items())
    return f"CREATE TABLE {quoted(table)} ({columns})"


def _answers(cursor):
    rows = cursor.fetchall()
    places = [at for at, column in enumerate(cursor.description) if column[0].startswith("probability_")]
    return [row[0] for row in rows], np.array([[row[at] for at in places] for row in rows], float)


def in_sqlite(path, cells, table="patients"):
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(create(table, cells))
        rows = cells.with_columns(pl.col(pl.Date).cast(pl.String)).rows()
        database.executemany(f"INSERT INTO {quoted(table)} VALUES ({', '.join('?' * cells.width)})", rows)
        return _answers(database.execute(path.read_bytes().decode()))


def in_postgresql(connection, path, cells, table="patients"):
    with connection.transaction(force_rollback=True), connection.cursor() as cursor:
        cursor.execute(create(table, cells))
        with cursor.copy(f"COPY {quoted(table)} FROM STDIN") as copy:
            for row in cells.rows():
                copy.write_row(row)
        return _answers(cursor.execute(path.read_bytes().decode()))


def _numbers(cells, column):
    text = cells[column.name].cast(pl.String).fill_null("").str.strip_chars()
    return read_dates(text, None) if column.date else text.cast(pl.Float64, strict=False).to_numpy()


def in_onnx(path, rows, schema):
    """Run a graph on several threads, as ONNX Runtime does by default."""
    onnx.checker.check_model(onnx.load(path), full_check=True)
    Session(path.read_bytes())
    feeds = {"inputs": rows} if isinstance(rows, np.ndarray) else {}
    for column in schema.inputs.columns:
        text = rows[column.name].cast(pl.String).fill_null("").to_numpy()
        feeds[column.name] = (text if column.range is None else _numbers(rows, column))[:, None]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    labels, probabilities = onnxruntime.InferenceSession(path, options).run(
        ["prediction", "probabilities"], feeds
    )
    return labels.tolist(), probabilities


_ENTER_EACH_ROW = """(columns) => {
  columns = JSON.parse(columns);
  const inputs = [...document.forms[0].elements];
  return JSON.stringify(columns[0].map((_, row) => {
    inputs.forEach((input, at) => { input[input.options ? "selectedIndex" : "value"] = columns[at][row]; });
    const [place, ...chances] = predict(model.fields.map((field, at) => read(field, inputs[at]).value));
    return [model.labels[place], ...chances];
  }));
}"""


def in_browser(browser, path, cells, schema):
    """Enter each row in the page's form. A person would pick the level that a cell stands for."""
    table, columns = read_inputs(cells, schema, Layout()), []
    for column in schema.inputs.columns:
        if column.range is None:
            codes = level_codes(table, column)
            columns.append(np.where(codes == -2, len(column.levels) + 1, codes + 1).tolist())
        else:
            texts = zip(table.column(column.name), np.isnan(_numbers(cells, column)), strict=True)
            columns.append(["" if is_gap else text for text, is_gap in texts])
    with closing(browser.new_page()) as page:
        page.goto(path.as_uri())
        rows = json.loads(page.evaluate(_ENTER_EACH_ROW, json.dumps(columns)))
    return [row[0] for row in rows], np.array([row[1:] for row in rows], float)
