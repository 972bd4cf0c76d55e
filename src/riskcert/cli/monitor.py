"""The verb `monitor`."""

from pathlib import Path

from riskcert.cli.destinations import reserve_folder
from riskcert.cli.flags import Json, TableLayout, VouchFlag
from riskcert.cli.output import print_json, say
from riskcert.workflows.monitoring.monitor import monitor as monitor_run
from riskcert.workflows.runs.files import MONITOR, REPORT


def monitor(
    run: Path,
    data: Path,
    /,
    *,
    period: str,
    out: Path | None = None,
    unit: str | None = None,
    layout: TableLayout = TableLayout(),
    vouch: VouchFlag = None,
    backbone: str | None = None,
    force: bool = False,
    json: Json = False,
) -> int:
    """Watch a run's certified bounds on the patients since deployment. Exits 1 on an alarm.

    Run it again into the same folder whenever the data grows. The chance that it ever raises a false alarm
    is at most one minus the certificate's confidence.

    Args:
        run: The run folder. It is not changed.
        data: A table of all the labelled rows since deployment.
        period: The column that says when each row came. Dates are cut into months.
        out: The folder to write, or to bring up to date. Without it, nothing is written.
        unit: The column that says whose row each is, if one person has several. By default the run's own.
        backbone: Where the run's pretrained backbone now is, if it has moved.
        force: Start again in a folder whose monitor this data does not continue.
    """
    if out is not None:
        reserve_folder(out, force=True, marker=MONITOR)
    result = monitor_run(
        run, data, period=period, unit=unit, vouch=vouch or (), backbone=backbone, **layout.options()
    )
    if out is not None:
        result = result.save(out, force=force)
    if json:
        record = result.record
        periods = [one.name for one in record.evidence.periods]
        claims = record.claims.model_dump()
        print_json({"doubts": result.certificate.doubts, **claims, "periods": periods, "out": out})
    elif out is None:
        say(f"{result}\n\nNothing was saved. Add --out FOLDER to keep the record and its charts.")
    else:
        say(f"{result}\n\nSaved in {out}. The charts are in {out / REPORT}.")
    return 1 if result.alarm else 0
