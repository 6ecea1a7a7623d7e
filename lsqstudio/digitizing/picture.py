"""A raster image, kept as the bytes of its file and decoded on first use."""

import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError, describe_os_error
from lsqstudio.typing import Floats

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PIXELS = 100_000_000
MAX_FILE_BYTES = 500_000_000
PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".tif", ".tiff", ".bmp", ".webp")
_FORMATS = ("PNG", "JPEG", "GIF", "TIFF", "BMP", "WEBP")
_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8\xff|GIF8[79]a|II\*\0|MM\0\*|BM.{4}\0{4}|RIFF.{4}WEBP", re.DOTALL
)
_SIGNATURE_LENGTH = 12
_BACKGROUND_SAMPLES_PER_SIDE = 100


def is_picture_file(path: str | Path) -> bool:
    """Whether the file starts with the signature of a supported image format."""
    with suppress(OSError):
        if Path(path).is_file():  # Reading from a pipe would consume its first bytes.
            with Path(path).open("rb") as file:
                return bool(_SIGNATURE.match(file.read(_SIGNATURE_LENGTH)))
    return False


def check_pixel_count(name: str, width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise _build_size_error(name, f"{width:,} × {height:,} pixels")


def _build_size_error(name: str, size_text: str) -> FitError:
    return FitError(
        f"{name} has {size_text}, and the limit is {MAX_PIXELS / 1e6:g} megapixels. "
        "Crop it to the plot, or scale it down."
    )


@dataclass(frozen=True, eq=False)
class Picture:
    """An image file. Construction checks only its header, against `MAX_PIXELS`."""

    name: str
    content: bytes

    def __post_init__(self) -> None:
        with self._open() as image:
            size = image.size
        check_pixel_count(self.name, *size)

    @classmethod
    def from_file(cls, path: str | Path) -> Self:
        path = Path(path)
        try:
            if path.stat().st_size > MAX_FILE_BYTES:
                raise FitError(f"{path.name} is over the limit of {MAX_FILE_BYTES / 1e6:g} MB.")
            with path.open("rb") as file:
                return cls(path.name, file.read(MAX_FILE_BYTES))
        except OSError as error:
            raise FitError(f"{path.name} can't be read: {describe_os_error(error)}.") from None

    @cached_property
    def pixels(self) -> NDArray[np.uint8]:
        """RGB values of shape (height, width, 3), upright, and on white where transparent."""
        from PIL import Image, ImageOps

        with self._open() as image:
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode.startswith("I;16"):  # Pillow's own conversion would clip to 8 bits.
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            if image.has_transparency_data:
                paper = Image.new("RGBA", image.size, "white")
                image = Image.alpha_composite(paper, image.convert("RGBA"))
            return np.asarray(image.convert("RGB"))

    @cached_property
    def background(self) -> Floats:
        """The median color."""
        step = max(min(self.pixels.shape[:2]) // _BACKGROUND_SAMPLES_PER_SIDE, 1)
        return np.median(self.pixels[::step, ::step].reshape(-1, 3), axis=0)

    @contextmanager
    def _open(self) -> Iterator["Image"]:
        """Parse the header, and convert the decoder's errors to `FitError`."""
        from PIL import Image

        try:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                yield Image.open(io.BytesIO(self.content), formats=_FORMATS)
        except Image.DecompressionBombError:
            raise _build_size_error(self.name, "too many pixels") from None
        except Image.UnidentifiedImageError:
            raise FitError(
                f"{self.name} is not a readable PNG, JPEG, GIF, TIFF, BMP or WebP image."
            ) from None
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise FitError(f"{self.name} is damaged: {str(error).rstrip('.')}.") from None
