"""The plot layers of a contour map, of the levels of a predictor, and of a tolerance."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QColor, QImage, QPainter

from lsqstudio.analysis.surface.contours import trace_contours
from lsqstudio.api import Fit
from lsqstudio.document.document import SurfaceView
from lsqstudio.document.predictors import get_surface_view
from lsqstudio.export.plot_spec import MAX_SCREEN_MARKERS
from lsqstudio.export.predictor_views import Levels, SurfaceGrid
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport, compute_linear_ticks, format_tick_labels
from lsqstudio.gui.plots.curves import CURVE_WIDTH, draw_function
from lsqstudio.gui.plots.painting import create_polygon, draw_curve
from lsqstudio.gui.plots.plot import DataPlot, LegendEntry, PlotLayer, ZOrder
from lsqstudio.gui.session import Session
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.painting import UNDEFINED_COLOR_INDEX
from lsqstudio.solver.models import find_error_tolerance
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats

COARSE_NODE_COUNT, FINE_NODE_COUNT = 33, 97
CONTOUR_COUNT = 10
MAX_LEGEND_LEVELS = 12
LEVEL_HALF_WIDTH = 0.3
"""Of the line at each level's fitted value, where a category is the only predictor."""


def get_shown_view(session: Session) -> tuple[Fit | None, SurfaceView]:
    """Return the fit, if it is of the current columns, and the view that shows it."""
    snapshot, series = session.snapshot, session.series
    if not (snapshot.fit and series.is_multivariate and snapshot.series.has_same_axes(series)):
        return None, "none"
    return snapshot.fit, get_surface_view(series, session.document.view)


def compute_colors(grid: SurfaceGrid, values: Floats) -> np.ndarray:
    """Return the ARGB color of each value of y. An undefined one is transparent."""
    indices = grid.to_fractions(values) * (UNDEFINED_COLOR_INDEX - 1)
    return painting.get_colormap()[np.nan_to_num(indices, nan=UNDEFINED_COLOR_INDEX).astype(int)]


def draw_dots(painter: QPainter, pixels: Floats, color: str, diameter: float) -> None:
    pen = theme.make_pen(color, diameter)
    pen.setCapStyle(Qt.PenCapStyle.RoundCap)
    painter.setPen(pen)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.drawPoints(create_polygon(pixels[(np.abs(pixels) < 1e5).all(axis=1)]))


class FitDependentLayer(PlotLayer):
    """A layer that is hidden, and costs nothing, unless `is_applicable`."""

    is_cached = shows_fit = True

    def __init__(self, plot: DataPlot, z: float) -> None:
        super().__init__(plot, z)
        self.session = plot.session
        self.session.fitReplaced.connect(self._update_visibility)
        self.session.editEnded.connect(self._update_visibility)
        self._update_visibility()

    def is_applicable(self) -> bool:
        raise NotImplementedError

    def _update_visibility(self) -> None:
        self.is_cached = self.session.point_drag is None
        self.setVisible(self.is_applicable())
        if self.isVisible():
            self.update()


class ContourMapLayer(FitDependentLayer):
    """The fit as colors and labeled contours. It covers the stems and error bars of y."""

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.EXCLUDED_POINTS - 0.5)

    def is_applicable(self) -> bool:
        return get_shown_view(self.session)[1] == "contour"

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        fit, view = get_shown_view(self.session)
        if not fit or view != "contour":
            return
        count = COARSE_NODE_COUNT if self.session.is_dragging else FINE_NODE_COUNT
        grid = SurfaceGrid.from_result(fit, count)
        painter.fillRect(viewport.rect, theme.get_colors().canvas)
        self._draw_image(painter, viewport, fit, grid)
        spacing, levels = compute_linear_ticks(*grid.limits, CONTOUR_COUNT)
        lines = [
            np.array(viewport.to_pixels(*line.T))
            for line in trace_contours(grid.values, grid.box, levels)
        ]
        for line in lines:
            if line.size:
                draw_curve(painter, theme.make_pen(painting.HALO_COLOR, 1.2), *line)
        for line, label in zip(lines, format_tick_labels(levels, spacing), strict=True):
            _draw_contour_label(painter, viewport, line.T, label)

    def _draw_image(
        self, painter: QPainter, viewport: Viewport, fit: Fit, grid: SurfaceGrid
    ) -> None:
        """Sample evenly in pixels, so that the image is right on a log axis and when zoomed."""
        corners = np.nan_to_num(
            viewport.to_pixels(*np.array([grid.box.low, grid.box.high]).T), nan=-1
        )
        if viewport.y.is_log and grid.box.low[1] <= 0:
            corners[1, 0] = viewport.y.length
        (left, right), (bottom, top) = corners
        rect = QRectF(left, top, right - left, bottom - top).intersected(viewport.rect)
        count = len(grid.values)
        fractions = (np.arange(count) + 0.5) / count
        x = viewport.x.to_data(rect.left() + fractions * rect.width())
        y = viewport.y.to_data(rect.top() + fractions * rect.height())
        with np.errstate(all="ignore"):
            colors = compute_colors(grid, fit.predict(np.stack(np.meshgrid(x, y), axis=-1)))
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.drawImage(rect, QImage(colors.data, count, count, QImage.Format.Format_ARGB32))


def _draw_contour_label(painter: QPainter, viewport: Viewport, pixels: Floats, text: str) -> None:
    metrics, colors = painter.fontMetrics(), theme.get_colors()
    size = np.array([metrics.horizontalAdvance(text) + 8, metrics.height()])
    extent = np.array([viewport.x.length, viewport.y.length])
    if len(pixels := pixels[((pixels > size) & (pixels < extent - size)).all(axis=1)]):
        rect = QRectF(*(pixels[len(pixels) // 2] - size / 2), *size)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(theme.with_opacity(colors.canvas, 0.85))
        painter.drawRoundedRect(rect, 4, 4)
        painter.setPen(colors.text)
        painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, text)


class LevelLayer(FitDependentLayer):
    """Colors the points by level. With `has_curves`, it draws the fit at each level too."""

    plot: DataPlot

    def __init__(self, plot: DataPlot, has_curves: bool) -> None:
        super().__init__(plot, ZOrder.ORDINARY_POINTS + 0.5)
        self._has_curves = has_curves

    def is_applicable(self) -> bool:
        fit, view = get_shown_view(self.session)
        return fit is not None and (view == "levels" or bool(fit.data.categories))

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        fit, view = get_shown_view(self.session)
        if not (fit and self.is_applicable()):
            return
        levels, data = Levels.from_result(fit), fit.data
        sample = sample_row_indices(len(data), MAX_SCREEN_MARKERS)
        x, y = self.plot.get_row_points(data.row_indices[sample])
        indices = levels.assign_rows(np.atleast_2d(data.x.T)[levels.predictor][sample])
        pixels = np.transpose(viewport.to_pixels(x, y))
        diameter = (8.6 if len(data) <= 80 else 6.6 if len(data) <= 400 else 4.6) * (
            1 if self._has_curves else 0.8
        )
        for index, level in enumerate(levels.items if len(x) == len(sample) else ()):
            draw_dots(painter, pixels[indices == index], level.color, diameter)
        for level in levels.items if self._has_curves else ():
            pen = theme.make_pen(level.color, CURVE_WIDTH)
            if view == "levels":
                draw_function(painter, viewport, pen, levels.get_curve(fit, level))
            elif data.predictor_count == 1:
                ends = level.value + np.array([-LEVEL_HALF_WIDTH, LEVEL_HALF_WIDTH])
                draw_curve(painter, pen, *viewport.to_pixels(ends, fit.predict([level.value] * 2)))

    def get_legend_entries(self) -> list[LegendEntry]:
        fit = get_shown_view(self.session)[0]
        if not (fit and self._has_curves and self.is_applicable()):
            return []
        levels = Levels.from_result(fit).items[:MAX_LEGEND_LEVELS]
        return [LegendEntry(level.label, level.color) for level in levels]


def get_tolerance(session: Session) -> float | None:
    """Return the tolerance that chose the degree of the displayed fit, if one did."""
    return find_error_tolerance(session.snapshot.document.options) if session.fit else None


class ToleranceLayer(FitDependentLayer):
    """The band of acceptable residuals."""

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.BAND)

    def is_applicable(self) -> bool:
        return get_tolerance(self.session) is not None

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if (tolerance := get_tolerance(self.session)) is None:
            return
        color, width = theme.get_colors().accent, viewport.x.length
        edges = viewport.y.to_pixels(np.array([tolerance, -tolerance]))
        top, bottom = edges.clip(-5, viewport.y.length + 5)
        painter.fillRect(QRectF(0, top, width, bottom - top), theme.with_opacity(color, 0.08))
        for edge in (top, bottom):
            pen = theme.make_pen(color, 1.2, dashed=True)
            draw_curve(painter, pen, np.array([0.0, width]), np.array([edge, edge]))
        painter.setPen(QColor(theme.get_colors().muted))
        label, metrics = f"±{tolerance:g}", painter.fontMetrics()
        position = QPointF(
            width - metrics.horizontalAdvance(label) - 4, max(top - 3, metrics.ascent())
        )
        painter.drawText(position, label)
