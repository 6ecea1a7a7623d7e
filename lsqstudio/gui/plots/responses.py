"""The other responses of a fit of several y columns, each in its own color.

The plot's own layers and tools work on `Series.y`. A press on another response's point selects it.
"""

from dataclasses import replace

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPainter

from lsqstudio.export.plot_spec import MAX_SCREEN_MARKERS, list_series_colors
from lsqstudio.gui import theme
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.band import draw_bands
from lsqstudio.gui.plots.canvas import FitPlot
from lsqstudio.gui.plots.curves import STALE_OPACITY, choose_pixel_step, draw_function
from lsqstudio.gui.plots.plot import (
    LegendEntry,
    PlotLayer,
    PointerEvent,
    PointerHandler,
    ZOrder,
    get_pick_radius,
)
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats

MARKER_RADIUS = 3.2
CURVE_WIDTH = 2.0


class ResponsesLayer(PlotLayer, PointerHandler):
    def __init__(self, plot: FitPlot) -> None:
        super().__init__(plot, ZOrder.OTHER_SERIES)
        self._session, self._fit_plot = plot.session, plot
        self._session.documentChanged.connect(self._show_document)
        self._session.fitReplaced.connect(self._show_document)
        plot.extra_point_sources.append(self._collect_points)
        plot.handlers.append(self)
        self._show_document()

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        session, series = self._session, self._session.series
        fit = session.fit if session.snapshot.series.has_same_axes(series) else None
        for column, color in self._list_colors().items():
            if response := fit and fit.responses.get(series.table.names[column]):
                painter.setOpacity(STALE_OPACITY if session.is_stale else 1)
                draw_bands(painter, viewport, session, response, color)
                pen = theme.make_pen(color, CURVE_WIDTH)
                draw_function(painter, viewport, pen, response.predict, choose_pixel_step(session))
                painter.setOpacity(1)
            self._draw_markers(painter, viewport, column, color)

    def get_legend_entries(self) -> list[LegendEntry]:
        names = self._session.series.table.names
        return [LegendEntry(names[column], color) for column, color in self._list_colors().items()]

    def on_click(self, pointer: PointerEvent) -> bool:
        return self.on_drag_start(pointer)

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        """Select the response under the pointer, and leave the event to the current tool."""
        series, viewport = self._session.series, self.plot.get_viewport()
        if not self._list_colors() or self._fit_plot.find_row_at(pointer.pixel) is not None:
            return False
        distances = {}
        for column in self._list_colors():
            x, y = viewport.to_pixels(series.x_values, series.table.columns[column].values)
            distance = np.fmin.reduce(np.hypot(x - pointer.pixel.x(), y - pointer.pixel.y()))
            if distance <= get_pick_radius():
                distances[column] = distance
        if distances:
            nearest = min(distances, key=distances.__getitem__)
            self._session.edit_series("choose y", replace(series, y=nearest))
        return False

    def _draw_markers(self, painter: QPainter, viewport: Viewport, column: int, color: str) -> None:
        """Excluded rows are hollow. Many rows are represented by an even sample."""
        series = self._session.series
        rows = sample_row_indices(len(series), MAX_SCREEN_MARKERS)
        x, y = viewport.to_pixels(series.x_values[rows], series.table.columns[column].values[rows])
        radius = MARKER_RADIUS if len(rows) < MAX_SCREEN_MARKERS / 4 else 1.2
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(theme.make_pen(color, 1))
        for is_excluded, brush in ((False, QColor(color)), (True, Qt.BrushStyle.NoBrush)):
            painter.setBrush(brush)
            is_drawn = np.isfinite(x + y) & (np.isin(rows, series.excluded) == is_excluded)
            for center in zip(x[is_drawn].tolist(), y[is_drawn].tolist(), strict=True):
                painter.drawEllipse(QPointF(*center), radius, radius)

    def _list_colors(self) -> dict[int, str]:
        """Map each response's column but the selected one to its color."""
        series = self._session.series
        columns = enumerate(series.response_columns if len(series.x) < 2 else ())
        return {
            column: list_series_colors(len(series.response_columns))[index]
            for index, column in columns
            if column != series.y
        }

    def _collect_points(self) -> tuple[Floats, Floats]:
        series, columns = self._session.series, self._list_colors()
        values = [series.table.columns[column].values for column in columns]
        return np.tile(series.x_values, len(columns)), np.concatenate([np.empty(0), *values])

    def _show_document(self) -> None:
        if (has_others := bool(self._list_colors())) or self.isVisible():
            self.setVisible(has_others)
            self.update()


def install_response_layer(context: WindowContext) -> None:
    plot = context.canvas.fit_plot
    if ResponsesLayer(plot).isVisible() and context.session.document.view.zoom is None:
        plot.fit_to_view()
