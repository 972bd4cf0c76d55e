"""The flags and the JSON output that the verbs share."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from cyclopts import Parameter, Token

from riskcert.data.layout import Layout, LayoutOptions
from riskcert.errors import InputError

Json = Annotated[bool, Parameter(help="Print one JSON object in place of text.", show_default=False)]
Force = Annotated[bool, Parameter(help="Replace what --out names, if it exists.", show_default=False)]


@dataclass(frozen=True, kw_only=True)
class TableLayout(Layout):
    sheet: str | None = None
    names: str | None = None

    def options(self) -> LayoutOptions:
        return {"sheet": self.sheet, "names": self.names, "decimal": self.decimal, "dates": self.dates}


LayoutFlags = Annotated[TableLayout, Parameter(name="*", group="How a table is written")]


def _read_weights(_: object, tokens: Sequence[Token]) -> dict[str, float]:
    try:
        return {token.value.rpartition("=")[0]: float(token.value.rsplit("=", 1)[1]) for token in tokens}
    except (ValueError, IndexError):
        raise InputError("--class-weights takes LABEL=WEIGHT, as in --class-weights ill=3.") from None


ClassWeights = Annotated[
    dict[str, float] | None,
    Parameter(
        converter=_read_weights,
        accepts_keys=False,
        consume_multiple=True,
        n_tokens=-1,
        help="LABEL=WEIGHT, such as ill=3 for a rare outcome. Other labels have weight 1.",
    ),
]


def print_json(content: Mapping[str, object]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))
