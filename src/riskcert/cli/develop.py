"""The verb `develop`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from riskcert.cli.flags import DataOptions, GoalFlags, read_data
from riskcert.cli.methods import method_command
from riskcert.cli.output import print_json, say
from riskcert.methods.settings.non_private import HoldOut
from riskcert.models.kinds import Preset


@dataclass(frozen=True, kw_only=True)
class _Options(DataOptions):
    """The options of `develop`.

    Args:
        model: A model to try. Repeat the option to compare several.
        seed: The seed that `fit` will get, if any. Another seed has other development units.
    """

    model: tuple[Preset, ...] = ("linear",)  # type: ignore[assignment]
    risk: GoalFlags = GoalFlags()


def develop_app() -> Callable[..., Any]:
    """Build the verb `develop`, which takes the flags of `fit hold-out`."""
    command = method_command(HoldOut, _develop, _Options)
    command.__name__ = "develop"
    command.__doc__ = "Try models on the 40% of DATA that no hold-out counts, as often as you like."
    return command


def _develop(path: Path, method: HoldOut, options: _Options) -> None:
    data = read_data(path, options)
    from riskcert.workflows.develop import develop  # slow to import, so bad input is refused first

    claims = {name: value for name, value in options.risk.keywords().items() if name != "card"}
    found = develop(data, method, **options.keywords(), **claims)
    if options.json:
        print_json(asdict(found))
    else:
        say(found)
