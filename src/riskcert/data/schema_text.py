"""Write the parts of a schema as TOML, for a drafted file and for messages that suggest a line."""

import json
import re
from collections.abc import Iterable

from riskcert.data.schema import Column


def toml_rules(column: Column) -> list[str]:
    """Write a column's missing codes, censoring and unit as a schema's keys."""
    missing = [code if re.fullmatch(r"-?[1-9]\d*", code) else toml_text(code) for code in column.missing]
    return [
        *[f"missing = [{', '.join(missing)}]"] * bool(missing),
        *["censored = true"] * column.censored,
        *([] if column.unit is None else [f"unit = {toml_text(column.unit)}"]),
    ]


def toml_key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else toml_text(name)


def toml_text(text: str) -> str:
    # JSON's escapes are TOML's, but leave some control characters bare.
    return re.sub(r"[\x7f-\x9f]", lambda bare: f"\\u{ord(bare[0]):04x}", json.dumps(text, ensure_ascii=False))


def toml_list(values: Iterable[str]) -> str:
    return f"[{', '.join(map(toml_text, values))}]"
