"""The card file, in which a model's owner describes it in their own words."""

import re
from collections.abc import Mapping
from pathlib import Path

from riskcert.data.files import PathLike, is_path, read_text, read_toml
from riskcert.errors import InputError

Card = PathLike | Mapping[str, str] | None


def read_card(card: Card) -> dict[str, str]:
    """Read a card's text under each heading: from TOML, from text with # headings, or as given."""
    if card is None:
        return {}
    if isinstance(card, Mapping):
        return _sections(card, "The card")
    if not is_path(card):
        raise InputError(f"card is a {type(card).__name__}. Give a file, or a dict of texts by heading.")
    if (path := Path(card)).suffix.lower() == ".toml":
        return _sections(read_toml(path), str(path))
    parts = ["Description", *re.split(r"(?m)^#+[ \t]+(\S.*)$", read_text(path))]
    lines_under: dict[str, list[str]] = {}
    for heading, text in zip(parts[::2], parts[1::2], strict=True):
        lines_under.setdefault(heading.strip(), []).append(text.strip())
    if lines_under["Description"] == [""] and len(lines_under) > 1:
        del lines_under["Description"]
    return _sections(lines_under, str(path))


def _sections(given: Mapping[str, object], source: str) -> dict[str, str]:
    sections = {}
    for heading, value in given.items():
        if isinstance(value, Mapping):
            raise InputError(f'{source} has a table under {heading!r}. Write texts, as in outcome = "Death".')
        lines = value if isinstance(value, list | tuple) else [value]
        sections[str(heading)] = "\n".join(map(str, lines)).strip()
    if not any(sections.values()):
        raise InputError(f"{source} has no text. Describe the intended use, population, outcome and limits.")
    return sections
