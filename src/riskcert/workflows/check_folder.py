"""Check a folder, whether it holds a run or a monitor."""

from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

from riskcert.data.files import PathLike, is_path
from riskcert.data.tables.layout import LayoutOptions
from riskcert.workflows.check import CheckResult, check_run
from riskcert.workflows.monitoring.check import check_monitor
from riskcert.workflows.runs.files import CERTIFICATE, MONITOR

if TYPE_CHECKING:
    from torch import nn

    from riskcert.engine.network.bounded_loss import NamedLoss


def check(
    run: PathLike,
    data: Any = None,
    *,
    model: "nn.Module | None" = None,
    backbone: PathLike | None = None,
    loss: "NamedLoss" = None,
    **layout: Unpack[LayoutOptions],
) -> CheckResult:
    """Derive a run's claims again, and with its training data, count its mistakes again.

    It cannot show that training ran as stated. A private run keeps neither its split nor its exact counts, so
    its data can only show a bound that is plainly too low.

    Args:
        run: The run folder, or that of a monitor, whose alarms are then derived again.
        data: The data that the run was fitted on, as a path, a table or a Dataset. For a module that
            you trained yourself, a torch Dataset or (inputs, targets). For a monitor, the table it last read.
        model: With `data`, a module like the one that was fitted, unless that was a preset.
        backbone: With `data`, where the run's pretrained backbone now is, if it has moved.
        loss: With `data`, the function that the certificate names, if it names one.
        layout: How `data` is written, as in `read`.

    Returns:
        The certificate and any problems. It is true if the run passed.

    Raises:
        InputError: If the run or the data cannot be read, or the run cannot be measured again as asked.
    """
    if is_path(run) and Path(run, MONITOR).is_file() and not Path(run, CERTIFICATE).exists():
        return check_monitor(Path(run), data, model=model, backbone=backbone, **layout)
    return check_run(run, data, model=model, backbone=backbone, loss=loss, **layout)
