"""The legend, which collects the entries of all visible layers."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QMarginsF, QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QFont, QFontMetrics, QPainter, QPixmap

from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.compositor import PixmapCache
from lsqstudio.gui.plots.painting import is_inside_rect, scale_painter_font
from lsqstudio.gui.plots.plot import DataPlot, LegendEntry, PlotLayer, ZOrder
from lsqstudio.typing import Floats

LEGEND_MARGIN = 6
LEGEND_PADDING = 8
SWATCH_WIDTH = 22
CLEARANCE = 5
"""The distance in pixels that the legend keeps from the center of a marker."""
INTERPOLATED_POINTS = 30
MAX_SAMPLED_POINTS, MAX_SAMPLED_SERIES = 1_000, 20
"""These bound the cost of avoiding the other series."""
POSITIONS = (
    *((0, 0), (1, 0), (1, 1), (0, 1), (0.5, 1), (0.5, 0), (0, 0.5), (1, 0.5)),
    *((x, y) for y in (0, 1, 0.25, 0.75) for x in (0.25, 0.75)),
    *((x, y) for y in (0.25, 0.75) for x in (0, 1, 0.5)),
)
"""Candidates in order of preference, as fractions of the free width and height from top left."""


class LegendPlacement(NamedTuple):
    is_row: bool
    """Whether the entries are side by side, which fits into the margin above the data."""
    x_fraction: float
    y_fraction: float


PLACEMENTS = (
    *(LegendPlacement(False, x, y) for x, y in POSITIONS),
    *(LegendPlacement(True, x, y) for x, y in POSITIONS[:6]),
)


class LegendLayout(NamedTuple):
    size: QSize
    entry_positions: list[QPointF]
    """The left end of the middle of each swatch."""


@dataclass(frozen=True)
class AreaLegendEntry(LegendEntry):
    """An entry for a shaded area. It is listed directly after the first curve."""

    opacity: float = 1.0


@dataclass(frozen=True)
class RingLegendEntry(LegendEntry):
    """An entry for rings drawn around points."""


class LegendLayer(PlotLayer):
    """Draws the legend at the placement that covers the least of the points and curves."""

    plot: DataPlot

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.LEGEND)
        self.rect = QRectF()
        """Where the legend was last drawn, in pixels."""
        self._placement = PLACEMENTS[0]
        self._is_abridged = False
        self._cache = PixmapCache()
        self._pixmap = QPixmap()
        self._layout_key: object = None
        self._drawn_key: object = None
        self._entries: list[LegendEntry] = []
        self._layers: list[PlotLayer] = []
        self._sources: list[tuple[PlotLayer, int]] = []
        """Each of `_layers` that contributed to `_entries`, with its revision at that time."""
        self._layouts: list[LegendLayout] = []

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if not (entries := self._collect_entries()):
            return
        key = entries, QFont(painter.font()), theme.get_colors(), viewport
        if key != self._drawn_key or not self.plot.session.is_dragging:
            self._drawn_key = key
            scale_painter_font(painter, 0.92)
            self._update_pixmap(entries, QFont(painter.font()), viewport)
        painter.drawPixmap(self.rect.topLeft(), self._pixmap)

    def _update_pixmap(self, entries: list[LegendEntry], font: QFont, viewport: Viewport) -> None:
        """Also set `rect`. The placement is held during a drag."""
        required = [entry for entry in entries if not entry.is_optional] or entries
        if not self.plot.session.is_dragging:
            pixels = self._collect_occupied_pixels(viewport)
            self._update_layouts(entries, font)
            placement, covered_count = self._choose_placement(viewport, pixels)
            self._is_abridged = covered_count > 0 and required != entries
            if self._is_abridged:
                self._update_layouts(required, font)
                placement, _ = self._choose_placement(viewport, pixels)
            self._placement = placement
        entries = required if self._is_abridged else entries
        self._update_layouts(entries, font)
        self.rect = self._compute_rect(self._placement, viewport)
        layout = self._layouts[self._placement.is_row]
        key, draw = (entries, theme.get_colors()), partial(_draw_legend, entries, layout)
        self._pixmap = self._cache.get_pixmap(key, layout.size, viewport.pixel_ratio, font, draw)

    def _update_layouts(self, entries: list[LegendEntry], font: QFont) -> None:
        if (entries, font) != self._layout_key:
            self._layout_key = entries, font
            self._layouts = [_compute_layout(entries, font, is_row) for is_row in (False, True)]

    def _collect_entries(self) -> list[LegendEntry]:
        """While a point is dragged, they are kept until a layer that has some is updated."""
        layers = self.plot.get_drawn_layers()
        is_unchanged = all(layer.revision == revision for layer, revision in self._sources)
        if self.plot.session.point_drag and layers is self._layers and is_unchanged:
            return self._entries
        entries_by_layer = {layer: layer.get_legend_entries() for layer in layers}
        entries = [entry for each in entries_by_layer.values() for entry in each]
        self._layers, self._entries = layers, entries
        self._sources = [(layer, layer.revision) for layer in layers if entries_by_layer[layer]]
        entries[1:] = sorted(entries[1:], key=lambda entry: not isinstance(entry, AreaLegendEntry))
        return entries

    def _compute_rect(self, placement: LegendPlacement, viewport: Viewport) -> QRectF:
        size = self._layouts[placement.is_row].size
        free_width = max(viewport.x.length - size.width() - 2 * LEGEND_MARGIN, 0)
        free_height = max(viewport.y.length - size.height() - 2 * LEGEND_MARGIN, 0)
        left = LEGEND_MARGIN + round(free_width * placement.x_fraction)
        top = LEGEND_MARGIN + round(free_height * placement.y_fraction)
        return QRectF(left, top, size.width(), size.height())

    def _choose_placement(self, viewport: Viewport, pixels: Floats) -> tuple[LegendPlacement, int]:
        """Return the first placement that covers the fewest `pixels`, and their count.

        The current placement is tried first if it is a corner, and wins a tie.
        """
        can_be_row = self._layouts[True].size.width() + 2 * LEGEND_MARGIN <= viewport.x.length
        candidates = [each for each in PLACEMENTS if can_be_row or not each.is_row]
        if self._placement in PLACEMENTS[:4]:
            candidates.insert(0, self._placement)
        counts = {}
        for placement in candidates:
            rect = self._compute_rect(placement, viewport) + QMarginsF(*[CLEARANCE] * 4)
            counts[placement] = int(np.count_nonzero(is_inside_rect(rect, *pixels)))
            if not counts[placement]:
                break
        return min(counts.items(), key=lambda entry: (entry[1], entry[0] != self._placement))

    def _collect_occupied_pixels(self, viewport: Viewport) -> Floats:
        """Return an array of shape (2, count), from the layers and a sample of other series."""
        layers = self.plot.get_drawn_layers()
        pixel_sets = [each for layer in layers if (each := layer.sample_occupied_pixels(viewport))]
        document = self.plot.session.document
        others = [each for each in document.series if each.visible and each is not document.current]
        sampled = others[:: len(others) // MAX_SAMPLED_SERIES + 1]
        for series in sampled if len(document.current.x) < 2 else ():
            step = len(series) * len(sampled) // MAX_SAMPLED_POINTS + 1
            x, y = viewport.to_pixels(series.x_values[::step], series.y_values[::step])
            pixel_sets += [(x, y), _interpolate_pixels(x, y)]
        return np.hstack([np.empty((2, 0)), *pixel_sets])


def _interpolate_pixels(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """Sample the polyline through the points, which approximates their curve without a fit."""
    order = np.argsort(x)
    if not len(order := order[np.isfinite(x + y)[order]]):
        return x[order], y[order]
    grid = np.linspace(x[order[0]], x[order[-1]], INTERPOLATED_POINTS)
    return grid, np.interp(grid, x[order], y[order])


def _compute_layout(entries: list[LegendEntry], font: QFont, is_row: bool) -> LegendLayout:
    metrics = QFontMetrics(font)
    line_height = metrics.height() + 4
    widths = [
        SWATCH_WIDTH + metrics.horizontalAdvance(entry.text) + 3 * LEGEND_PADDING
        for entry in entries
    ]
    positions = [
        QPointF(sum(widths[:index]), 0) if is_row else QPointF(0, line_height * index)
        for index in range(len(entries))
    ]
    width, line_count = (sum(widths), 1) if is_row else (max(widths), len(entries))
    offset = QPointF(LEGEND_PADDING, 2 + line_height / 2)
    size = QSize(width, line_height * line_count + 4)
    return LegendLayout(size, [position + offset for position in positions])


def _draw_legend(entries: list[LegendEntry], layout: LegendLayout, painter: QPainter) -> None:
    colors = theme.get_colors()
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(theme.with_opacity(colors.canvas, 0.8))
    painter.drawRoundedRect(QRectF(QPointF(), layout.size), 5, 5)
    text_offset = QPointF(SWATCH_WIDTH + LEGEND_PADDING, painter.fontMetrics().capHeight() / 2)
    for entry, start in zip(entries, layout.entry_positions, strict=True):
        _draw_swatch(painter, start, entry)
        painter.setPen(colors.text)
        painter.drawText(start + text_offset, entry.text)


def _draw_swatch(painter: QPainter, start: QPointF, entry: LegendEntry) -> None:
    if isinstance(entry, AreaLegendEntry):
        rect = QRectF(start.x(), start.y() - 5, SWATCH_WIDTH, 10)
        painter.fillRect(rect, theme.with_opacity(entry.color, entry.opacity))
    elif isinstance(entry, RingLegendEntry):
        painter.setPen(theme.make_pen(entry.color, 1.6))
        painter.setBrush(Qt.BrushStyle.NoBrush)
        painter.drawEllipse(start + QPointF(SWATCH_WIDTH / 2, 0), 5, 5)
    else:
        width = 1.7 if entry.is_dashed else 2.3
        painter.setPen(theme.make_pen(entry.color, width, entry.is_dashed))
        painter.drawLine(start, start + QPointF(SWATCH_WIDTH, 0))
