"""Selects the pixels of one color, allowing for antialiasing and for JPEG's blurred chroma.

An edge pixel is a blend of the ink and the background, so its difference from the background has
the ink's direction in RGB space and a shorter length. The direction identifies the color, and the
length is the fraction of the pixel that the ink covers.
"""

import math

import numpy as np
from numpy.typing import NDArray

from lsqstudio.digitizing.calibration import Position
from lsqstudio.digitizing.picture import Picture
from lsqstudio.digitizing.state import Color
from lsqstudio.errors import FitError
from lsqstudio.typing import Floats, Indices, Mask

MIN_CONTRAST = 24
"""The distance from the background, in RGB units, below which a pixel is background."""
COVERAGE_RANGE = (0.45, 1.6)
"""Above 1, a pixel is darker than the picked color, which may itself have been a blend."""
SATURATION_RANGE = (0.5, 1.4)
"""Relative to the ink's. Chroma subsampling desaturates thin lines."""
MAX_GRAY_CHROMA = 0.08


def format_color(color: Color) -> str:
    return "#{:02x}{:02x}{:02x}".format(*color)


def parse_color(text: str) -> Color:
    """Parse a CSS color, such as "red" or "#1f77b4"."""
    from PIL import ImageColor

    try:
        red, green, blue = ImageColor.getrgb(text)[:3]
    except ValueError:
        raise FitError(f"{text!r} is not a color. Give one such as red or #1f77b4.") from None
    return red, green, blue


def pick_color(picture: Picture, position: Position, radius: float) -> Color:
    """Return the color at the middle of the most prominent stroke within `radius` of `position`."""
    height, width, _ = picture.pixels.shape
    if not (0 <= position[0] < width and 0 <= position[1] < height):
        raise FitError(f"That position is outside the picture, of {width:,} × {height:,} pixels.")
    (column, row), half_size = map(int, position), math.ceil(radius)
    rows, columns = (slice(max(i - half_size, 0), i + half_size + 1) for i in (row, column))
    patch = picture.pixels[rows, columns]
    contrasts = np.linalg.norm(patch - picture.background, axis=2)
    if contrasts.max() < 2 * MIN_CONTRAST:
        raise FitError("That is the background. Pick a position on the curve or on a marker.")
    patch_rows, patch_columns = np.indices(contrasts.shape)
    distances = np.hypot(patch_rows + rows.start - row, patch_columns + columns.start - column)
    scores = contrasts / (1 + distances / half_size)
    best = np.unravel_index(scores.argmax(), scores.shape)
    is_similar = np.linalg.norm(patch - patch[best].astype(float), axis=2) < 2 * MIN_CONTRAST
    red, green, blue = np.median(patch[is_similar], axis=0).astype(int).tolist()
    return red, green, blue


def find_ink(picture: Picture) -> Indices:
    """Return the flat indices of the pixels that differ from the background."""
    is_ink = np.zeros(picture.pixels.shape[:2], bool)
    for channel, level in enumerate(picture.background.astype(int).tolist()):
        values = picture.pixels[..., channel]
        if level > 2 * MIN_CONTRAST:
            is_ink |= values < level - 2 * MIN_CONTRAST
        if level < 255 - 2 * MIN_CONTRAST:
            is_ink |= values > level + 2 * MIN_CONTRAST
    return np.flatnonzero(is_ink)


def match_color(
    pixels: NDArray[np.uint8], background: Floats, color: Color, tolerance: float
) -> Mask:
    """Test which of `pixels`, of shape (n, 3), are mostly covered by ink of `color`."""
    ink = (np.array(color) - background).astype(np.float32)
    if np.linalg.norm(ink) < MIN_CONTRAST:
        return np.zeros(len(pixels), bool)
    differences = pixels - background.astype(np.float32)
    coverages = differences @ ink / (ink @ ink)
    is_match = (coverages > COVERAGE_RANGE[0]) & (coverages < COVERAGE_RANGE[1])
    chromas, (ink_chroma,) = _compute_chromas(differences[is_match]), _compute_chromas(ink[None])
    pixel_saturations, ink_saturation = _compute_norms(chromas), np.linalg.norm(ink_chroma)
    if ink_saturation < MAX_GRAY_CHROMA:
        is_match[is_match] = pixel_saturations < tolerance
    else:
        ratios = np.clip(chromas @ ink_chroma / ink_saturation**2, *SATURATION_RANGE)
        distances = _compute_norms(chromas - np.outer(ratios, ink_chroma))
        is_match[is_match] = distances < np.minimum(tolerance, pixel_saturations)
    return is_match


def _compute_chromas(differences: Floats) -> Floats:
    """Return the part of each direction that is perpendicular to gray."""
    directions = differences / _compute_norms(differences)[:, None]
    return directions @ (np.eye(3, dtype=np.float32) - np.float32(1 / 3))


def _compute_norms(vectors: Floats) -> Floats:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
