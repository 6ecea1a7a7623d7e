"""The colormap and drawing primitives of the loss surface views. `pixels` has shape (n, 2)."""

import math
from functools import lru_cache
from typing import Protocol

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter, QPen, QPixmap

from lsqstudio.analysis.surface.grid import SURFACE_COLORS
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.painting import (
    MAX_PIXEL_COORDINATE,
    create_polygon,
    draw_segments,
    draw_sprites,
    render_disk,
)
from lsqstudio.typing import Floats

UNDEFINED_COLOR_INDEX = 255
"""The colormap index of a grid node where the objective is not finite."""
DARK_SURFACE_COLORS = ("#d3ebcc", "#96cfb4", "#5eafb0", "#418cab", "#366b9f", "#30508c", "#2c3c75")
# The surface is light at its minimum in both themes, so its markers do not depend on the theme.
FOREGROUND_COLOR, HALO_COLOR, PINNED_COLOR = theme.LIGHT.text, "#ffffff", "#8a94a6"
FIT_COLOR, TRIAL_COLOR = theme.LIGHT.accent, theme.LIGHT.trial
REFERENCE_VIEW_SIZE = 300
"""The side of a view, in pixels, at which markers have their nominal size."""
MAX_MARKER_SCALE = 2
TRAIL_OPACITIES = (0.12, 0.25, 0.42, 0.62, 0.85)
"""From the oldest part of the minimum's trail to the newest."""
TRAIL_CELL_PIXELS = 3


class PixelTransform(Protocol):
    def __call__(self, coordinates: Floats, heights: Floats | None = None) -> Floats:
        """Map surface coordinates to pixels. `heights` defaults to the surface's own values."""


@lru_cache(maxsize=4)
def get_pixel_transform(viewport: Viewport) -> tuple[Floats, Floats]:
    """Return the origin and the factors in pixels = (coordinates - origin) * factors."""
    scales = viewport.x, viewport.y
    factors = [scale.length / (scale.end - scale.start) for scale in scales]
    return np.array([scale.start for scale in scales]), np.array(factors)


def get_colormap() -> NDArray[np.uint32]:
    """Return the current theme's ARGB lookup table. `UNDEFINED_COLOR_INDEX` is transparent."""
    is_dark = theme.get_colors().canvas == theme.DARK.canvas
    return _build_colormap(DARK_SURFACE_COLORS if is_dark else SURFACE_COLORS)


@lru_cache(maxsize=2)
def _build_colormap(colors: tuple[str, ...]) -> NDArray[np.uint32]:
    stops = np.array([list(bytes.fromhex(color[1:])) for color in colors])
    positions = np.linspace(0, len(colors) - 1, UNDEFINED_COLOR_INDEX)
    red, green, blue = (
        np.interp(positions, range(len(colors)), channel).astype(np.uint32) for channel in stops.T
    )
    return np.append(0xFF000000 | red << 16 | green << 8 | blue, np.uint32(0))


def compute_marker_scale(rect: QRectF) -> float:
    """Return the factor by which markers grow in a view of this size."""
    scale = math.sqrt(min(rect.width(), rect.height()) / REFERENCE_VIEW_SIZE)
    return min(max(scale, theme.get_scale().font), MAX_MARKER_SCALE)


def create_contour_pen() -> QPen:
    width = 1.0 if theme.get_scale().line == 1 else 1.05
    return theme.make_pen(theme.with_opacity(HALO_COLOR, 0.5), width)


def draw_polyline_segments(painter: QPainter, pen: QPen, pixels: Floats) -> None:
    """Draw a polyline as separate segments, which is faster than `draw_polyline`."""
    draw_segments(painter, pen, *pixels[:-1].T, *pixels[1:].T)


def draw_dot(
    painter: QPainter, pixel: Floats, color: str, radius: float, is_hollow: bool = False
) -> None:
    ratio = painter.device().devicePixelRatioF()
    sprite = _render_dot(color, radius, is_hollow, ratio)
    draw_sprites(painter, pixel[:1], pixel[1:], sprite)


@lru_cache(maxsize=32)
def _render_dot(color: str, radius: float, is_hollow: bool, pixel_ratio: float) -> QPixmap:
    outline_color, fill_color = (color, HALO_COLOR) if is_hollow else (HALO_COLOR, color)
    return render_disk(fill_color, outline_color, radius * pixel_ratio, radius * pixel_ratio / 3)


def draw_trail(painter: QPainter, pixels: Floats, scale: float) -> None:
    """Draw a path whose oldest part, at the start of `pixels`, is the faintest."""
    if np.abs(pixels - pixels[-1]).max() < 3:
        return  # The marker covers it.
    # Stroking costs the same for each vertex, so those within one cell of a grid are merged.
    cells = pixels // TRAIL_CELL_PIXELS
    pixels = pixels[np.append((cells[1:] != cells[:-1]).any(axis=1), True)]
    polygon = create_polygon(pixels.clip(-MAX_PIXEL_COORDINATE, MAX_PIXEL_COORDINATE))
    segment_count, part_count = len(pixels) - 1, len(TRAIL_OPACITIES)
    for index, opacity in enumerate(TRAIL_OPACITIES):
        start, stop = (segment_count * each // part_count for each in (index, index + 1))
        painter.setPen(theme.make_pen(theme.with_opacity(FIT_COLOR, opacity), 2.5 * scale))
        painter.drawPolyline(polygon.mid(start, stop - start + 1))


def draw_cross(painter: QPainter, pixel: Floats, half_width: float) -> None:
    (x, y), y_offsets = pixel, np.array([half_width, -half_width])
    pen = theme.make_pen(FOREGROUND_COLOR, 1.7)
    draw_segments(painter, pen, x - half_width, y - y_offsets, x + half_width, y + y_offsets)


def draw_corner_label(
    painter: QPainter, rect: QRectF, text: str, at_bottom_left: bool = False
) -> None:
    """Draw `text` on a translucent background, by default in the top right corner of `rect`."""
    metrics, palette = painter.fontMetrics(), theme.get_colors()
    label_rect = QRectF(0, 0, metrics.horizontalAdvance(text) + 12, metrics.height() + 4)
    inner_rect = rect.adjusted(5, 5, -5, -5)
    if at_bottom_left:
        label_rect.moveBottomLeft(inner_rect.bottomLeft())
    else:
        label_rect.moveTopRight(inner_rect.topRight())
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(theme.with_opacity(palette.canvas, 0.88))
    painter.drawRoundedRect(label_rect, 5, 5)
    painter.setPen(palette.text)
    painter.drawText(label_rect, Qt.AlignmentFlag.AlignCenter, text)
