"""Finds the pixel positions of a curve or of its markers, given its color."""

import numpy as np

from lsqstudio.digitizing.calibration import Calibration
from lsqstudio.digitizing.colors import find_ink, format_color, match_color
from lsqstudio.digitizing.lines import trace_line
from lsqstudio.digitizing.markers import find_markers
from lsqstudio.digitizing.picture import Picture
from lsqstudio.digitizing.state import Box, Color, Digitization
from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats, Indices, Mask

CHUNK_PIXELS = 1_000_000
MAX_MATCHED_FRACTION = 0.25
MIN_RULE_FRACTION = 0.9
"""An axis or a grid line covers this fraction of the longest line in its direction."""


def trace_picture(digitization: Digitization) -> tuple[Floats, Floats]:
    """Return the x and y pixels of the traced points. Raise `FitError` if there are none."""
    picture, settings = digitization.picture, digitization.trace
    assert settings.color
    height, width, _ = picture.pixels.shape
    ink = find_ink(picture)
    matches = _find_matches(picture, ink, settings.color, settings.tolerance)
    mask = np.zeros((height, width), bool)
    mask.flat[_remove_axes(matches, width, digitization.calibration)] = True
    for box in digitization.masks:
        mask[_to_slices(box)] = False
    color_name = format_color(settings.color)
    if not mask.any():
        raise FitError(
            f"No curve has the color {color_name}. Pick another, or raise the tolerance."
        )
    if settings.finds_markers:
        x, y = find_markers(mask, ink, settings.seed)
    else:
        x, y = trace_line(mask, settings.seed, settings.point_count)
    if not len(x):
        missing, other = ("markers", "a line") if settings.finds_markers else ("line", "markers")
        raise FitError(
            f"Found no {missing} of the color {color_name}. Trace {other}, or raise the tolerance."
        )
    return x, y


def _find_matches(picture: Picture, ink: Indices, color: Color, tolerance: float) -> Indices:
    """Return those of `ink` that have `color`. Chunks bound the memory that a photograph takes."""
    pixels, matches = picture.pixels.reshape(-1, 3), []
    for chunk in np.array_split(ink, len(ink) // CHUNK_PIXELS + 1):
        checkpoint()
        matches.append(chunk[match_color(pixels[chunk], picture.background, color, tolerance)])
        if sum(map(len, matches)) > MAX_MATCHED_FRACTION * len(pixels):
            raise FitError(
                f"The color {format_color(color)} covers too much of the picture to be a curve. "
                "Pick another, or lower the tolerance."
            )
    return np.concatenate(matches)


def _to_slices(box: Box) -> tuple[slice, slice]:
    left, top, right, bottom = np.clip(np.round(box), 0, 2**31).astype(int)
    return slice(top, bottom), slice(left, right)


def _remove_axes(indices: Indices, width: int, calibration: Calibration) -> Indices:
    """Drop the axes, the grid and whatever lies outside them, if they have the traced color.

    They count as such only if there are lines along both axes, so a flat curve is kept.
    """
    if not len(indices):
        return indices
    rows, columns = np.divmod(indices, width)
    along_x, along_y = (
        (values - values.min()).astype(np.intp) + 1
        for values in calibration.to_aligned_pixels(columns, rows)
    )
    is_horizontal, x_extent = _find_rules(along_x, along_y, np.hypot(*calibration.x.direction))
    is_vertical, y_extent = _find_rules(along_y, along_x, np.hypot(*calibration.y.direction))
    if not (is_horizontal.any() and is_vertical.any()):
        return indices
    is_inside = (along_x >= x_extent[0]) & (along_x <= x_extent[1])
    is_inside &= (along_y >= y_extent[0]) & (along_y <= y_extent[1])
    return indices[is_inside & ~is_horizontal & ~is_vertical]


def _find_rules(along: Indices, across: Indices, min_length: float) -> tuple[Mask, tuple[int, int]]:
    """Return the pixels on straight lines that span the plot, and the extent of those lines."""
    occupancy = np.zeros((across.max() + 2, along.max() + 2), bool)
    for offset in (-1, 0, 1):  # An imprecise mark leaves a line slightly tilted.
        occupancy[across + offset, along] = True
    lengths = occupancy.sum(axis=1)
    is_rule = lengths >= MIN_RULE_FRACTION * max(lengths.max(), min_length)
    if not is_rule.any():
        return np.zeros(len(along), bool), (0, 0)
    # The longest unbroken stretch leaves out the tick labels that are in line with a rule.
    is_covered = occupancy[is_rule].mean(axis=0) > 0.5
    is_covered[1:-1] |= is_covered[:-2] & is_covered[2:]
    gaps = np.flatnonzero(~is_covered)
    longest = np.diff(gaps).argmax()
    is_rule[1:-1] |= is_rule[:-2] | is_rule[2:]
    return is_rule[across], (gaps[longest], gaps[longest + 1])
