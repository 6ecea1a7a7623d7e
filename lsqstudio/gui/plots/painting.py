"""Vectorized drawing of markers, lines and density images.

The `draw_` functions take pixel coordinates, and pass whole arrays to Qt in one call. The density
image is a 2D histogram with one bin per pixel, and may be rendered on any thread.
"""

import threading
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyqtgraph.functions import create_qpolygonf, ndarray_from_qpolygonf
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen, QPixmap, QPolygonF
from shiboken6 import wrapInstance

from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import AxisScale, Viewport
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats, Mask

MAX_PIXEL_COORDINATE = 1e4
"""Qt's rasterizer slows down, then overflows, on coordinates far outside the paint device."""
DASH_LENGTH, DASH_GAP = 6, 4
DENSITY_CHUNK_SIZE = 32_768
"""The number of points binned between two cancellation checkpoints."""
DENSITY_BLOCK_ROWS = 32
MAX_POINTS_PER_PIXEL = 7_000
"""Caps each bin, so that the sum of a 3 x 3 neighborhood fits in 16 bits."""
SINGLE_POINT_OPACITY = 0.58
"""The minimum opacity of a density image: an isolated point is darker than any excluded one."""
OCCUPANCY_CELL_PIXELS = 8

_thread_buffers = threading.local()


@dataclass(frozen=True)
class MarkerStyle:
    """The style of a round marker. `fill` and `edge` name fields of `theme.ThemeColors`."""

    fill: str | None
    edge: str | None
    edge_width: float = 1.0
    extra_radius: float = 0.0

    @property
    def density_color(self) -> str:
        """The color that represents this style in a density image."""
        name = self.edge if self.fill in (None, "canvas") else self.fill
        return getattr(theme.get_colors(), name or "point")


@dataclass(frozen=True)
class ViewportImage:
    """An image that covers `viewport`."""

    image: QImage
    viewport: Viewport

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        """Draw the image at its data coordinates, since the view may have moved after rendering."""
        if viewport == self.viewport and viewport.pixel_ratio == 1:
            painter.drawImage(0, 0, self.image)
            return
        x = self.viewport.x.to_data([0, self.image.width()])
        y = self.viewport.y.to_data([0, self.image.height()])
        corners = np.nan_to_num(np.round(viewport.to_pixels(x, y), 3)).clip(-1e6, 1e6)
        (left, right), (top, bottom) = corners
        painter.drawImage(QRectF(QPointF(left, top), QPointF(right, bottom)), self.image)


def is_inside_rect(rect: QRectF, x: Floats, y: Floats) -> Mask:
    """Test which pixel positions lie strictly inside `rect`."""
    return (x > rect.left()) & (x < rect.right()) & (y > rect.top()) & (y < rect.bottom())


def scale_painter_font(painter: QPainter, factor: float) -> None:
    font = painter.font()
    font.setPointSizeF(factor * font.pointSizeF())
    painter.setFont(font)


def draw_markers(
    painter: QPainter, x: Floats, y: Floats, marker: MarkerStyle, radius: float
) -> None:
    """Draw one cached sprite at each position, snapped to device pixels."""
    if not len(x):
        return
    ratio = painter.device().devicePixelRatioF()
    radius = (radius + marker.extra_radius) * theme.get_scale().line
    draw_sprites(painter, x, y, _render_sprite(marker, radius, ratio, theme.get_colors()))


def draw_sprites(
    painter: QPainter, x: Floats, y: Floats, atlas: QPixmap, indices: Floats | None = None
) -> None:
    """Draw the sprites at `indices` in `atlas`, a row of squares in device pixels, or its first.

    Positions that are NaN or far outside are skipped: Qt reads past the atlas at such a position.
    """
    is_drawn = np.maximum(np.abs(x), np.abs(y)) <= MAX_PIXEL_COORDINATE
    if not is_drawn.all():
        x, y, indices = x[is_drawn], y[is_drawn], None if indices is None else indices[is_drawn]
    ratio, size = painter.device().devicePixelRatioF(), atlas.height()
    fields, fragments = _get_primitive_array(QPainter.PixmapFragment, 10, len(x))
    # The fields are: center x and y, source rectangle, x and y scale, rotation, opacity.
    fields[:, 0], fields[:, 1] = _snap_to_device_pixels(x, ratio), _snap_to_device_pixels(y, ratio)
    fields[:, 2:] = 0, 0, size, size, 1 / ratio, 1 / ratio, 0, 1
    if indices is not None:
        fields[:, 2] = indices * size
    painter.drawPixmapFragments(fragments, len(x), atlas)


def render_disk(fill: str | None, edge: str | None, radius: float, edge_width: float) -> QPixmap:
    """Render a sprite for `draw_sprites`. The lengths are in device pixels."""
    half_size = int(np.ceil(radius + edge_width / 2))
    sprite = QPixmap(2 * half_size, 2 * half_size)
    sprite.fill(Qt.GlobalColor.transparent)
    with QPainter(sprite) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(QPen(QColor(edge), edge_width) if edge else Qt.PenStyle.NoPen)
        if fill:
            painter.setBrush(QColor(fill))
        painter.drawEllipse(QPointF(half_size, half_size), radius, radius)
    return sprite


def draw_rects(painter: QPainter, rects: Floats) -> None:
    """Draw `rects`, whose columns are left, top, width and height."""
    fields, pointer = _get_primitive_array(QRectF, 4, len(rects))
    fields[:] = rects
    painter.drawRects(pointer, len(rects))


def draw_segments(painter: QPainter, pen: QPen, *endpoints: Floats | float) -> None:
    """Draw line segments from `endpoints` = x1, y1, x2, y2, skipping those that contain a NaN."""
    segments, lines = _get_primitive_array(QLineF, 4, np.broadcast(*endpoints).size)
    for column, values in enumerate(endpoints):
        segments[:, column] = values
    if not np.abs(segments).max(initial=0) <= MAX_PIXEL_COORDINATE:
        defined = segments[~np.isnan(segments).any(axis=1)]
        segments = segments[: len(defined)]
        defined.clip(-MAX_PIXEL_COORDINATE, MAX_PIXEL_COORDINATE, out=segments)
    if len(segments):
        painter.setPen(pen)
        painter.drawLines(lines, len(segments))


def draw_hairlines(painter: QPainter, color: str | QColor, *endpoints: Floats | float) -> None:
    """Draw horizontal or vertical segments, which are sharper and faster without antialiasing."""
    painter.save()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
    pen = theme.make_pen(color)
    pen.setWidth(round(painter.device().devicePixelRatioF()))  # The width is in device pixels.
    draw_segments(painter, pen, *endpoints)
    painter.restore()


def draw_curve(painter: QPainter, pen: QPen, x: Floats, y: Floats) -> None:
    """Draw a polyline with a gap at each NaN. With a wide pen, segments are faster than a path."""
    pen = QPen(pen)
    if pen.style() == Qt.PenStyle.SolidLine:
        pen.setCapStyle(Qt.PenCapStyle.SquareCap)
        draw_segments(painter, pen, x[:-1], y[:-1], x[1:], y[1:])
    elif len(x) > 1:
        pen.setStyle(Qt.PenStyle.SolidLine)
        draw_segments(painter, pen, *_compute_dash_endpoints(x, y, painter.device().height()))


def create_polygon(pixels: Floats) -> QPolygonF:
    polygon = create_qpolygonf(len(pixels))
    if len(pixels):
        ndarray_from_qpolygonf(polygon)[:] = pixels
    return polygon


def draw_polyline(painter: QPainter, pen: QPen, pixels: Floats) -> None:
    """Draw a polyline through `pixels` (n, 2) with correct joins and dashes, broken at NaN."""
    painter.setPen(pen)
    gaps = np.flatnonzero(np.isnan(pixels).any(axis=1))
    for start, stop in zip([0, *gaps + 1], [*gaps, len(pixels)], strict=True):
        painter.drawPolyline(create_polygon(pixels[start:stop]))


@np.errstate(over="ignore")
def count_points_per_pixel(x: Floats, y: Floats, viewport: Viewport) -> NDArray[np.int32]:
    """Bin data points by pixel. The result has a border of zeros, one pixel wide."""
    width, height = int(viewport.x.length) + 2, int(viewport.y.length) + 2
    counts = np.zeros((height, width), np.int32)
    for start in range(0, len(x), DENSITY_CHUNK_SIZE):
        checkpoint()
        chunk = slice(start, start + DENSITY_CHUNK_SIZE)
        flat_indices = _compute_bin_indices(y[chunk], viewport.y, height)
        flat_indices *= width
        flat_indices += _compute_bin_indices(x[chunk], viewport.x, width)
        np.add.at(counts.ravel(), flat_indices, np.int32(1))
    # The border has collected the points outside the view.
    counts[[0, -1]] = counts[:, [0, -1]] = 0
    return counts


def find_occupied_cells(counts: NDArray[np.int32]) -> tuple[Floats, Floats]:
    """Return the x and y pixels of the centers of the square cells that have a nonzero count."""
    size = OCCUPANCY_CELL_PIXELS
    for axis in (0, 1):
        counts = np.add.reduceat(counts, np.arange(0, counts.shape[axis], size), axis, np.int32)
    y, x = np.nonzero(counts)
    return (x + 0.5) * size, (y + 0.5) * size


def render_density_image(counts: NDArray[np.int32], color: str) -> QImage:
    """Render the result of `count_points_per_pixel`, with each point covering 3 x 3 pixels."""
    capped = np.minimum(counts, MAX_POINTS_PER_PIXEL).astype(np.uint16)
    vertical_sums = capped[:-2] + capped[1:-1] + capped[2:]
    box_sums = vertical_sums[:, :-2] + vertical_sums[:, 1:-1] + vertical_sums[:, 2:]
    height, width = box_sums.shape
    image = QImage(width, height, QImage.Format.Format_ARGB32_Premultiplied)
    pixels = np.frombuffer(image.bits(), np.uint32).reshape(height, width)
    color_table = _build_color_table(color, int(box_sums.max()))
    # In blocks, the indices that `take` converts to intp stay in the processor's cache.
    for start in range(0, height, DENSITY_BLOCK_ROWS):
        rows = slice(start, start + DENSITY_BLOCK_ROWS)
        color_table.take(box_sums[rows], out=pixels[rows], mode="wrap")
    return image


def _get_primitive_array(primitive_type: type, field_count: int, length: int) -> tuple[Floats, Any]:
    """Return `length` rows of this thread's buffer, and a `primitive_type` pointer to the first.

    Both are valid until the next call. The pointer is kept, as wrapping one is slow.
    """
    buffers, name = vars(_thread_buffers), primitive_type.__name__
    if name not in buffers or len(buffers[name][0]) < length:
        array = np.empty((2 * length + 1, field_count))
        buffers[name] = array, wrapInstance(array.ctypes.data, primitive_type)
    array, pointer = buffers[name]
    return array[:length], pointer


def _snap_to_device_pixels(pixels: Floats, pixel_ratio: float) -> Floats:
    return np.rint(pixels) if pixel_ratio == 1 else np.rint(pixels * pixel_ratio) / pixel_ratio


def _clip_vertically(x: Floats, y: Floats, low: float, high: float) -> tuple[Floats, Floats]:
    """Limit a polyline to y in [low, high], keeping the slope of each segment that crosses it."""
    clipped_y = y.clip(low, high)
    if np.array_equal(clipped_y, y):
        return x, y
    ends_y = np.column_stack([clipped_y[:-1], clipped_y[1:]])
    with np.errstate(all="ignore"):
        fractions = (ends_y - y[:-1, None]) / np.diff(y)[:, None]
    fractions = np.where(np.isfinite(fractions), fractions.clip(0, 1), [0, 1])
    return (x[:-1, None] + fractions * np.diff(x)[:, None]).ravel(), ends_y.ravel()


def _compute_dash_endpoints(x: Floats, y: Floats, device_height: float) -> list[Floats]:
    """Return x1, y1, x2, y2 of dashes that are evenly spaced in arc length."""
    dash, gap = DASH_LENGTH * theme.get_scale().line, DASH_GAP * theme.get_scale().line
    x, y = _clip_vertically(x, y, -dash, device_height + dash)
    arc_lengths = np.r_[0, np.cumsum(np.nan_to_num(np.hypot(np.diff(x), np.diff(y))))]
    starts = np.arange(0, arc_lengths[-1], dash + gap)
    return [
        np.interp(distances, arc_lengths, coordinates)
        for distances in (starts, starts + dash)
        for coordinates in (x, y)
    ]


@lru_cache(maxsize=64)
def _render_sprite(
    marker: MarkerStyle, radius: float, pixel_ratio: float, colors: theme.ThemeColors
) -> QPixmap:
    fill, edge = (name and getattr(colors, name) for name in (marker.fill, marker.edge))
    return render_disk(fill, edge, radius * pixel_ratio, marker.edge_width * pixel_ratio)


def _compute_bin_indices(values: Floats, scale: AxisScale, bin_count: int) -> NDArray[np.intp]:
    """Return each value's pixel plus one. NaN and out-of-range values go to the end bins."""
    pixels = scale.to_pixels(values)
    pixels += 1
    np.fmax(pixels, 0, out=pixels)
    return np.minimum(pixels, bin_count - 1, out=pixels).astype(np.intp)


@lru_cache(maxsize=16)
def _build_color_table(color: str, max_count: int) -> NDArray[np.uint32]:
    """Return a premultiplied ARGB value for each count up to `max_count`, on a log scale."""
    levels = np.log(np.arange(1, max_count + 1)) / np.log(max(max_count, 4))
    opacities = np.r_[0, SINGLE_POINT_OPACITY + (1 - SINGLE_POINT_OPACITY) * levels**1.5]
    rgb = QColor(color)
    channels = np.outer(opacities, [rgb.blue(), rgb.green(), rgb.red(), 255])
    return channels.astype(np.uint8).view(np.uint32).ravel()
