"""The colors and contours of a loss surface, and their drawing as a map."""

import math

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QImage, QPainter, QPixmap

from lsqstudio.analysis.surface import BoundingBox, LossSurface
from lsqstudio.analysis.surface.contours import EllipticContours, join_polylines
from lsqstudio.analysis.surface.grid import build_grid
from lsqstudio.caching import cached_property
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.painting import UNDEFINED_COLOR_INDEX
from lsqstudio.typing import Floats

MAX_HIDDEN_DEFORMATION_PIXELS = 0.75
"""An elliptic map is rendered again once its outermost contour has deformed this much."""
MARGIN_FRACTION = 0.15
"""How far an elliptic map extends beyond each side of the view, relative to the view."""
MAX_MINIMUM_OFFSET = 1e-4
"""As a fraction of the color scale. Beyond it, a bound keeps the fit from the ellipses' center."""


class SurfaceShading:
    """The colors and contours of `surface`. Create it on a worker, as it computes them at once.

    With `ellipses`, `EllipticMap` needs neither, so they are computed only on request.
    """

    def __init__(self, surface: LossSurface, ellipses: EllipticContours | None = None) -> None:
        self.surface, scale = surface, surface.contour_scale
        if ellipses and abs(ellipses.minimum - scale.minimum) > MAX_MINIMUM_OFFSET * scale.span:
            ellipses = None
        self.ellipses = ellipses
        if not ellipses:
            _ = self.color_indices, self.contours

    @cached_property
    def color_indices(self) -> NDArray[np.uint8]:
        return compute_color_indices(self.surface, self.surface.values)

    @cached_property
    def contours(self) -> Floats:
        """The vertices of all contours, separated by rows of NaN."""
        return np.empty((0, 2)) if self.surface.is_curve else join_polylines(self.surface.contours)


class EllipticMap:
    """Draws the map of a quadratic loss from one pixmap, which is larger than the view.

    A dragged point mostly translates such a surface, and deforms it only slowly.
    """

    def __init__(self) -> None:
        self._pixmap = QPixmap()
        self._key: object = None
        self._margin = 0
        # The outermost ellipse in pixels: as rendered, and its axes in the previous frame.
        self._center, self._axes, self._previous_axes = np.zeros(2), np.eye(2), np.eye(2)

    def draw(self, painter: QPainter, viewport: Viewport, shading: SurfaceShading) -> None:
        ellipses, scale = shading.ellipses, shading.surface.contour_scale
        assert ellipses
        origin, factors = painting.get_pixel_transform(viewport)
        center = (ellipses.center - origin) * factors
        axes = ellipses.transform * (factors * math.sqrt(scale.span))
        key = viewport, scale.exponent, theme.get_colors(), theme.get_scale()
        is_deformed = np.abs(axes - self._axes).max() > MAX_HIDDEN_DEFORMATION_PIXELS
        if key != self._key or is_deformed or np.abs(center - self._center).max() > self._margin:
            # A margin is wasted on a shape that the next frame will have deformed too.
            step = np.abs(axes - self._previous_axes).max()
            fraction = MARGIN_FRACTION if 3 * step < MAX_HIDDEN_DEFORMATION_PIXELS else 0
            self._margin = round(fraction * max(viewport.x.length, viewport.y.length))
            self._key, self._center, self._axes = key, center, axes
            self._render(viewport, shading)
        self._previous_axes = axes
        left, top = np.rint((center - self._center) * viewport.pixel_ratio) / viewport.pixel_ratio
        painter.drawPixmap(QPointF(left - self._margin, top - self._margin), self._pixmap)

    def _render(self, viewport: Viewport, shading: SurfaceShading) -> None:
        surface, margin, ratio = shading.surface, self._margin, viewport.pixel_ratio
        assert shading.ellipses
        width, height = (math.ceil(each.length) + 2 * margin for each in (viewport.x, viewport.y))
        origin, factors = painting.get_pixel_transform(viewport)
        corners = np.array([[0, height], [width, 0]]) - margin
        node_count = round(len(surface.values) * width / viewport.x.length)
        grid = build_grid(BoundingBox(*(origin + corners / factors)), node_count)
        color_indices = compute_color_indices(surface, shading.ellipses.evaluate(grid))
        self._pixmap = QPixmap(QSize(width, height) * ratio)
        self._pixmap.setDevicePixelRatio(ratio)
        self._pixmap.fill(Qt.GlobalColor.black)
        with QPainter(self._pixmap) as painter:
            contours = (shading.contours - origin) * factors + margin
            draw_map(painter, QRectF(0, 0, width, height), color_indices, contours)


def compute_color_indices(surface: LossSurface, values: Floats) -> NDArray[np.uint8]:
    """Map objective `values` to colormap indices, on the contour scale of `surface`."""
    indices = surface.contour_scale.compute_shades(values) * (UNDEFINED_COLOR_INDEX - 1)
    return np.where(np.isfinite(values), indices, UNDEFINED_COLOR_INDEX).astype(np.uint8)


def draw_map(
    painter: QPainter, rect: QRectF, color_indices: NDArray[np.uint8], contour_pixels: Floats
) -> None:
    """Draw a square grid of colors over `rect`, and the contours. Undefined nodes are left out."""
    is_opaque = color_indices.max() < UNDEFINED_COLOR_INDEX  # Such an image needs no blending.
    formats = QImage.Format
    image_format = formats.Format_RGB32 if is_opaque else formats.Format_ARGB32_Premultiplied
    colors, size = painting.get_colormap().take(color_indices[::-1]), len(color_indices)
    bitmap = QImage(colors.data, size, size, image_format)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
    painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
    painter.drawImage(rect, bitmap, QRectF(0.5, 0.5, size - 1, size - 1))
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painting.draw_polyline_segments(painter, painting.create_contour_pen(), contour_pixels)
