"""Reads a picture to digitize, from a file or from the clipboard. These run on the worker."""

from pathlib import Path

from PySide6.QtCore import QBuffer
from PySide6.QtGui import QImage

from lsqstudio.digitizing import Digitization, Picture
from lsqstudio.digitizing.picture import PICTURE_SUFFIXES, check_pixel_count
from lsqstudio.document import Series
from lsqstudio.document.digitized import create_digitized_series

PASTED_NAME = "a pasted picture"
PICTURE_FILTER = f"Pictures ({' '.join(f'*{suffix}' for suffix in PICTURE_SUFFIXES)})"


def read_picture_series(source: Path | QImage) -> Series:
    """Also decode the picture, so that a damaged one does not replace the open document."""
    picture = Picture.from_file(source) if isinstance(source, Path) else _encode_image(source)
    _ = picture.pixels
    return create_digitized_series(Digitization(picture))


def _encode_image(image: QImage) -> Picture:
    check_pixel_count("The pasted picture", image.width(), image.height())
    buffer = QBuffer()
    image.save(buffer, "PNG")  # type: ignore[call-overload]
    return Picture(PASTED_NAME, bytes(buffer.data().data()))
