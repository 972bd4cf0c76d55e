"""Open a user's file, with errors that say what to do."""

import gzip
import hashlib
import io
import os
import re
import tomllib
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeGuard

from charset_normalizer import from_bytes

from riskcert.data import limits
from riskcert.errors import InputError, warn_of

PathLike = str | os.PathLike[str]
# What reading a damaged or encrypted zip archive may raise.
ZIP_ERRORS = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error)
_ENCODINGS = ["ascii", "utf_8", "utf_16", "utf_16_le", "utf_16_be", "cp1252"]
# Windows-1252 can read any UTF-8 letter, as nonsense, and the library does not always notice.
_UTF8_LETTER = re.compile(rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xf4][\x80-\xbf]{2}")
_MOST_MESS = 0.5  # a table has more symbols than the prose that the library expects


def is_path(source: object) -> TypeGuard[PathLike]:
    return isinstance(source, str | os.PathLike)


def visible(paths: Iterable[Path]) -> list[Path]:
    """Sort a folder's entries, without hidden ones, such as the ._ file that macOS puts beside each."""
    shown = (path for path in paths if not path.name.startswith((".", "__MACOSX")))
    return sorted(shown, key=lambda path: path.name)  # Windows compares paths themselves without case


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn a failure to read `path` into an `InputError` that says what to do."""
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy or download it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a file that you may read.") from None


def read_bytes(path: Path) -> bytes:
    """Read a file's contents, and unpack them if it is gzipped."""
    with reading(path):
        limits.require_at_most("bytes", path.stat().st_size, path, "Take a random sample of the units.")
        content = path.read_bytes()
        return _unpacked(path, content) if content.startswith(b"\x1f\x8b") else content


def _unpacked(path: Path, content: bytes) -> bytes:
    packed = io.BytesIO(content)
    with gzip.open(packed) as file:
        if len(start := file.read(limits.ALWAYS_UNPACKED)) < limits.ALWAYS_UNPACKED:
            return start
        del start
        while file.read(2**24):  # counted, and not kept
            limits.require_unpacked_size(path, file.tell(), packed.tell())
    return gzip.decompress(content)


def require_small_archive(path: Path, archive: zipfile.ZipFile) -> None:
    """Refuse a zip archive that would unpack beyond the size limits."""
    members = archive.infolist()
    limits.require_unpacked_size(
        path, sum(member.file_size for member in members), sum(member.compress_size for member in members)
    )


def read_text(path: Path) -> str:
    return decode(path, read_bytes(path), None, "save it as UTF-8")


def decode(path: Path, content: bytes, encoding: str | None, fix: str) -> str:
    """Decode text, in the given encoding or a detected one, and make every line ending a line feed."""
    if encoding is not None:
        try:
            text = content.decode(encoding)
        except UnicodeDecodeError as error:
            line = content.count(b"\n", 0, error.start) + 1
            raise InputError(
                f"{path}, line {line}, is not text in {encoding}. Correct that line, or {fix}."
            ) from None
    else:
        unfit = ["cp1252"] if not content.isascii() and _UTF8_LETTER.search(content) else None
        found = from_bytes(content, threshold=_MOST_MESS, cp_isolation=_ENCODINGS, cp_exclusion=unfit).best()
        if found is None:
            raise InputError(
                f"{path} is not text in one of UTF-8, UTF-16 and Windows-1252. If it is text, {fix}."
            )
        text = str(found)
        if found.encoding == "cp1252":
            warn_of([f"{path.name} is read as Windows-1252. If that garbles it, {fix}."])
    if "\0" in text:
        raise InputError(f"{path} holds null characters, which text does not. If it is text, {fix}.")
    text = text.removeprefix("\ufeff")
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def file_hash(path: Path) -> str:
    with reading(path), path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from None
