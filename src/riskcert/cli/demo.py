"""The verb `demo`."""

from pathlib import Path
from typing import Any

from riskcert.cli.destinations import reserve_folder
from riskcert.cli.flags import Force, Json
from riskcert.cli.output import finish
from riskcert.data.demo import demo_data
from riskcert.methods.settings.non_private import HoldOut


def demo(
    *, out: Path | None = None, seed: int | None = None, force: Force = False, json: Json = False
) -> None:
    """Certify a classifier of breast tumours at a sensitivity of 90%, on data that comes installed.

    Args:
        out: The run folder to write. Without it, nothing is written.
        seed: Gives another split.
    """
    if out is not None:
        reserve_folder(out, force=force)
    from riskcert.workflows.fit import fit

    training, test = demo_data()
    goal: dict[str, Any] = {"positive": "malignant", "sensitivity": 0.9, "by": "texture"}
    result = fit(training, HoldOut(), **goal, test=test, seed=seed, progress=True)
    heading = "Is a breast tumour malignant? (Wisconsin diagnostic data: Wolberg, Mangasarian and Street)\n\n"
    finish(result, out, force=force, json=json, heading=heading)
