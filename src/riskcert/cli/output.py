"""The flags and the JSON output that the verbs share."""

import json
from collections.abc import Mapping
from typing import Annotated

from cyclopts import Parameter

Json = Annotated[bool, Parameter(help="Print one JSON object in place of text.", show_default=False)]
Force = Annotated[bool, Parameter(help="Replace what --out names, if it exists.", show_default=False)]


def print_json(content: Mapping[str, object]) -> None:
    print(json.dumps(content, indent=2, allow_nan=False))
