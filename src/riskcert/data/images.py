"""Image files, which are only decoded once the size that the model needs is known."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from riskcert.data import limits
from riskcert.data.files import read_bytes, reading
from riskcert.data.tables.table import Table
from riskcert.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".pgm", ".ppm")

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_GREY_MODES = ("1", "L", "LA", "I", "F")
_ORIENTATION, _TURNED = 0x0112, (5, 6, 7, 8)
_BITS, _PHOTOMETRIC, _WHITE_IS_ZERO = 258, 262, 0


@dataclass(frozen=True, eq=False)
class ImageFiles:
    """Image files, one for each row. `listing` is the table that named them, if one did."""

    paths: Sequence[Path]
    listing: Table | None = None

    def __len__(self) -> int:
        return len(self.paths)

    def take(self, rows: NDArray[np.int64]) -> "ImageFiles":
        return ImageFiles([self.paths[row] for row in rows])

    @cached_property
    def digests(self) -> list[bytes]:
        return [hashlib.sha256(read_bytes(path)).digest() for path in self.paths]

    def usual_shape(self) -> tuple[int, int, int]:
        """Find the commonest height and width, with one channel if all are grey. Only headers are read."""
        sizes: Counter[tuple[int, int]] = Counter()
        is_grey = True
        for path in self.paths:
            with _opened(path) as image:
                # A PNG would be decoded whole, in search of EXIF data after its pixels.
                # A TIFF's size is given upright already.
                has_exif = image.format != "TIFF" and (image.format != "PNG" or "exif" in image.info)
                is_turned = has_exif and image.getexif().get(_ORIENTATION) in _TURNED
                sizes[image.size if is_turned else image.size[::-1]] += 1
                is_grey &= image.mode.partition(";")[0] in _GREY_MODES or _raw_mode(image) == "LA;16B"
        # If no size is common, the middle one.
        usual = sorted((size for size, count in sizes.items() if count == max(sizes.values())), key=sum)
        return 1 if is_grey else 3, *usual[len(usual) // 2]

    def pixels(self, shape: Sequence[int]) -> NDArray[np.float32]:
        """Decode the images to levels from 0 to 1.

        Each is turned upright, laid on white, and stretched to the shape (channels, height, width).
        """
        from PIL import ImageOps

        levels = np.empty((len(self), *shape), np.float32)
        for row, path in enumerate(self.paths):
            with _opened(path) as image:
                ImageOps.exif_transpose(image, in_place=True)
                levels[row] = _levels(image, *shape)
        return levels


@contextmanager
def _opened(path: Path) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError  # slow to import

    with reading(path), path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            image = Image.open(file, formats=_FORMATS)
            limits.require_at_most("pixels", image.width * image.height, path, "Shrink it.")
            if image.format != "MPO" and getattr(image, "is_animated", False):
                raise InputError(f"{path} has several frames. Save the one to classify as its own image.")
            yield image
        except InputError:
            raise
        except Image.DecompressionBombError:
            raise InputError(
                f"{path} is above the limit of {limits.MOST['pixels']:,} pixels. Shrink it."
            ) from None
        except (OSError, ValueError, SyntaxError, EOFError, TypeError) as error:
            cause = "" if isinstance(error, UnidentifiedImageError) else f" ({error})"
            raise InputError(f"{path} is not a readable image{cause}. Save it again, or remove it.") from None


def _raw_mode(image: "Image") -> object:
    """Give how the file holds its pixels. Pillow opens 16-bit grey with transparency as colour."""
    return next((tile[3] for tile in getattr(image, "tile", ())), None)


def _levels(image: "Image", channels: int, height: int, width: int) -> NDArray[np.float32]:
    from PIL import Image

    if image.mode.startswith(("I", "F")):  # converting these to bytes would clip them to white
        tags = getattr(image, "tag_v2", {})
        white = 1 if image.mode == "F" else 4095 if tags.get(_BITS) == (12,) else 65535
        values = np.asarray(image, dtype=np.float32)
        if not ((values >= 0) & (values <= white)).all():
            raise ValueError(
                f"its levels are not from 0 to {white}: map all images to that by one fixed window"
            )
        # Pillow does these two only for images of up to 8 bits.
        values = white - values if tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO else values
        values = np.where(values == image.info.get("transparency", -1), np.float32(white), values)
        image = Image.fromarray(values)
    else:
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        image, white = image.convert("L" if channels == 1 else "RGB"), 255
    resized = np.asarray(image.resize((width, height), Image.Resampling.BILINEAR), dtype=np.float32)
    return np.atleast_3d(resized / np.float32(white)).transpose(2, 0, 1)
