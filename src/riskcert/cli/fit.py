"""The verb `fit`, and the file behind its `--search`."""

import itertools
import os
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

from cyclopts import App, Parameter

from riskcert.cli.destinations import reserve_folder
from riskcert.cli.flags import MODEL_OPTIONS, FitOptions, GoalFlags, picked, read_data
from riskcert.cli.methods import METHODS, keyword, method_command
from riskcert.cli.output import finish
from riskcert.data.files import read_toml
from riskcert.errors import InputError
from riskcert.methods.settings.base import Method
from riskcert.theory.certificate.budget import require_confidence
from riskcert.workflows.runs.files import RUN_FILES
from riskcert.workflows.runs.store import require_free_folder, require_other_files, require_outside

_MOST_CANDIDATES = 1000
_CHECKPOINT_HELP = (
    "A file that records progress and the privacy spent. The same command resumes from it. It is for the "
    "data's owner, and must not be published."
)


@dataclass(frozen=True, kw_only=True)
class _RunOptions(FitOptions):
    """The options of `fit` alone.

    Args:
        search: A TOML file of settings to choose among. The choice is paid for.
        ledger: The data's ledger. A private run is charged to it first, or refused.
    """

    search: Path | None = None
    ledger: Path | None = None
    risk: GoalFlags = GoalFlags()


def fit_app() -> App:
    """Build the verb `fit`, with a command for each method."""
    app = App(name="fit", help="Train a classifier on DATA, certify it, and write a run folder.")
    checkpoint = keyword("checkpoint", Annotated[Path | None, Parameter(help=_CHECKPOINT_HELP)], None)
    for verb in METHODS:
        command = method_command(verb.settings, _fit, _RunOptions, [checkpoint] * verb.settings.is_resumable)
        app.command(command, name=verb.settings.name, help=verb.fit_help)
    return app


def _fit(
    path: Path,
    method: Method,
    options: _RunOptions,
    *,
    checkpoint: Path | None = None,
    public: Path | None = None,
) -> None:
    require_confidence(options.confidence)
    # Under torchrun, every process would otherwise spend the whole budget.
    distributed = int(os.environ.get("WORLD_SIZE", 1)) > 1 and "RANK" in os.environ
    leads = not distributed or os.environ["RANK"] == "0"
    only = RUN_FILES if method.is_private and not options.insecure_noise else None
    (reserve_folder if leads else require_free_folder)(options.out, force=options.force, only=only)
    inputs = [path, public, options.test, options.schema, options.search, options.risk.card]
    require_other_files(options.out, RUN_FILES, inputs)
    require_outside(options.out, ledger=options.ledger, checkpoint=checkpoint)
    shared: dict[str, Any] = options.keywords() | options.risk.keywords() | {"public": public}
    shared |= picked(options, "test", "insecure_noise", "ledger")
    model = {name: shared.pop(name) for name in MODEL_OPTIONS}
    candidates = None if options.search is None else read_search(options.search, method, model)
    if candidates is not None and (checkpoint is not None or distributed):
        raise InputError("A search keeps no checkpoint, and runs in one process. Run it plainly.")
    data = read_data(path, options)
    from riskcert.workflows.fit import fit  # torch is slow to import, so bad input is refused first
    from riskcert.workflows.select import Candidate, select

    if distributed and options.device == "cuda":
        shared["device"] = f"cuda:{os.environ.get('LOCAL_RANK', 0)}"
    if candidates is None:
        result = fit(data, method, **model, **shared, checkpoint=checkpoint, distributed=distributed)
    else:
        result = select(data, [Candidate(**candidate) for candidate in candidates], **shared)
    if leads:
        finish(result, options.out, force=options.force, json=options.json)


def read_search(path: Path, method: Method, model: dict[str, Any]) -> list[dict[str, Any]]:
    """Read a search file's candidates.

    They are each [[candidates]] entry, with every combination of [grid], over the command's own settings.
    """
    content = read_toml(path)
    grid, listed = content.get("grid", {}), content.get("candidates", [{}])
    is_grid = isinstance(grid, dict) and all(isinstance(values, list) and values for values in grid.values())
    is_list = isinstance(listed, list) and listed and all(isinstance(entry, dict) for entry in listed)
    if not (content and content.keys() <= {"grid", "candidates"} and is_grid and is_list):
        raise InputError(
            f"{path} must have a [grid] of lists, such as epochs = [10, 40], or [[candidates]] entries."
        )
    combinations = list(itertools.islice(itertools.product(listed, *grid.values()), _MOST_CANDIDATES + 1))
    if len(combinations) > _MOST_CANDIDATES:
        raise InputError(
            f"{path} has more than the limit of {_MOST_CANDIDATES:,} candidates. List fewer values."
        )
    known, candidates = [*MODEL_OPTIONS, *(field.name for field in fields(method))], []
    for entry, *values in combinations:
        changes = {
            key.replace("-", "_"): value
            for key, value in (dict(zip(grid, values, strict=True)) | entry).items()
        }
        if unknown := changes.keys() - set(known):
            raise InputError(
                f"{path} has the unknown setting {min(unknown)!r}. Use one of: {', '.join(known)}."
            )
        model_changes = {key: changes.pop(key) for key in MODEL_OPTIONS if key in changes}
        candidates.append(model | model_changes | {"method": replace(method, **changes)})
    return candidates
