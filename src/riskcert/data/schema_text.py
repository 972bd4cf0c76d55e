"""Write the parts of a schema as TOML, for a drafted file and for messages that suggest a line."""

import re
from typing import Any

from riskcert.data.schema import Column


def reading_rules(column: Column) -> dict[str, Any]:
    """Give a column's missing codes, censoring and unit, under a schema's keys."""
    missing = [int(code) if re.fullmatch(r"-?[1-9]\d*", code) else code for code in column.missing]
    rules = {"missing": missing, "censored": column.censored, "unit": column.unit}
    return {key: value for key, value in rules.items() if value}


def toml_line(pairs: dict[str, Any]) -> str:
    """Write keys and values on one line, as inside an inline table. A dict becomes such a table."""
    import tomlkit  # only drafts and refusals need it

    def written(value: Any) -> str:
        if isinstance(value, dict):
            return f"{{ {toml_line(value)} }}" if value else "{}"
        return str(tomlkit.item(value).as_string())

    line = ", ".join(f"{tomlkit.key(key).as_string()} = {written(value)}" for key, value in pairs.items())
    # tomllib cannot read TOML 1.1's \e, and a terminal may act on bare control characters.
    return re.sub(r"\\.|[\x7f-\x9f]", _escaped, line)


def _escaped(match: re.Match[str]) -> str:
    text = "\x1b" if match[0] == r"\e" else match[0]
    return f"\\u{ord(text):04x}" if len(text) == 1 else text


def rounded_number(number: float, digits: int) -> float:
    """Round to significant digits. A whole number becomes an int, which TOML writes with no point."""
    number = float(f"{number:.{digits}g}")
    return int(number) if number.is_integer() and abs(number) < 10**digits else number
