"""Opening a user's file, with errors that say what to do."""

import gzip
import os
import zlib
from pathlib import Path

from riskcert.errors import InputError

PathLike = str | os.PathLike[str]


def read_bytes(path: Path) -> bytes:
    """A file's contents, unpacked if it is gzipped."""
    try:
        content = path.read_bytes()
        return gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    except FileNotFoundError:
        raise InputError(f"{path} does not exist. Check the path.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is a damaged gzip file ({error}). Copy or download it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Give a file that you may read.") from None


def read_text(path: Path) -> str:
    """A text file in UTF-8, or in UTF-16 with a byte-order mark, with every line ending in a line feed."""
    content = read_bytes(path)
    encoding = "utf-16" if content.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8').")
    return text.replace("\r\n", "\n").replace("\r", "\n")
