"""The verb `sweep`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Annotated, Any, Literal

import polars as pl
from cyclopts import Parameter

from riskcert.cli.flags import Data, FitOptions, GibbsPriorFlags, flags_of, read_data
from riskcert.cli.output import print_json, say
from riskcert.errors import InputError, require_extra
from riskcert.methods.settings.non_private import OF_ANY_CHAIN, SGLD_ONLY, Gibbs
from riskcert.methods.settings.priors import GibbsPrior
from riskcert.workflows.runs.store import require_other_files

_Route = Literal["one-stage", "two-stage", "annealed", "metered"]
_Several = Parameter(consume_multiple=True)
_SHOWN = ("labels", "method", "tau", "status", "train_error", "test_error", "bound", "lever_estimate")
_SweepFlags: Any = flags_of(Gibbs, sampler="sgld", prior="auto", tau=None)  # the routes and taus set these


def sweep(
    data: Data,
    /,
    *,
    options: FitOptions,
    taus: Annotated[tuple[float, ...], _Several] = (),
    routes: Annotated[tuple[_Route, ...], _Several] = ("one-stage", "two-stage"),
    labels: Annotated[tuple[Literal["true", "random"], ...], _Several] = ("true", "random"),
    jobs: int = -1,
    cluster: str | None = None,
    method: _SweepFlags = _SweepFlags(),
    gibbs_prior: GibbsPriorFlags = GibbsPrior(),
) -> None:
    """Tabulate and draw the errors and bounds of Gibbs posteriors against tau. Run it again to resume.

    Args:
        taus: By default, five from a hundredth of the number of units to ten times it.
        routes: `one-stage` is SGLD with a data-free prior, `two-stage` is SGLD with a Gibbs prior,
            `annealed` is annealing with a data-free prior, and `metered` is SGLD that is certified by its
            meter.
        labels: `random` draws every label uniformly from the classes.
        jobs: Cells to run at once. -1 is one for each core.
        cluster: The address of a Dask scheduler to run the cells on. Its workers get the data.
    """
    dataset = read_data(data, options)
    from riskcert.workflows.sweep import FIGURE, MANIFEST, TABLE, sweep  # torch is slow to import

    sgld = Gibbs(**{field.name: getattr(method, field.name) for field in fields(Gibbs)})
    unset = {name: getattr(Gibbs(), name) for name in SGLD_ONLY}
    methods = {
        "one-stage": replace(sgld, prior="data-free"),
        "two-stage": replace(sgld, prior=gibbs_prior),
        "annealed": replace(sgld, prior="data-free", sampler="anneal", **unset),
        "metered": replace(
            sgld,
            sampler="metered",
            temperatures=None,
            **{name: value for name, value in unset.items() if name not in OF_ANY_CHAIN},
        ),
    }
    require_other_files(options.out, [MANIFEST, TABLE, FIGURE], [data, options.test, options.schema])
    with on_cluster(cluster):
        table = sweep(
            dataset,
            {route: methods[route] for route in routes},
            taus or [float(f"{dataset.units * 10 ** (0.75 * step - 2):.1g}") for step in range(5)],
            out=options.out,
            labels=labels,
            test=options.test,
            jobs=jobs,
            force=options.force,
            **options.keywords(),
        )
    written = {"table": options.out / TABLE, "figure": options.out / FIGURE}
    if options.json:
        print_json({"rows": table.to_dicts(), **written})
        return
    with pl.Config(
        tbl_formatting="NOTHING",
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=110,
        float_precision=3,
        tbl_hide_column_data_types=True,
        tbl_hide_dataframe_shape=True,
    ):
        say(table.select(_SHOWN))
    say("Each row is a statement of its own, so the best of them is not a certificate.")
    say("lever_estimate leaves out the Monte Carlo term, and is no bound; the CSV also has lever_bound.")
    say(f"Wrote {written['table']} and {written['figure']}.")


@contextmanager
def on_cluster(address: str | None) -> Iterator[None]:
    """Send joblib's jobs, and their data, to the Dask scheduler at `address` within this block."""
    if address is None:
        yield
        return
    require_extra("cluster", "distributed")
    import joblib
    from distributed import Client

    try:
        client = Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {address} ({error}). Check the address."
        ) from None
    with client, joblib.parallel_config(backend="dask"):
        yield
