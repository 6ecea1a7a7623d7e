"""Marks the residuals that a drag has moved beyond the y axis, which is held still."""

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPainter

from lsqstudio.export.plot_spec import MAX_STICKS
from lsqstudio.formatting import format_display_number
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.painting import create_polygon
from lsqstudio.gui.plots.plot import DataPlot, PlotLayer, ZOrder

ARROWHEAD_CORNERS = np.array([[0.0, 1.0], [-5.0, 9.0], [5.0, 9.0]])
"""In pixels from the top edge of the view."""
LABEL_GAP = 9


class OffScaleLayer(PlotLayer):
    """An arrowhead at the edge for each such point, and the value of the dragged one.

    Among many points, only the dragged one is tested.
    """

    plot: DataPlot

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.SELECTED_POINTS)
        plot.session.draggingChanged.connect(self.refresh)

    def is_empty(self) -> bool:
        return self.plot.session.point_drag is None

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if not (drag := self.plot.session.point_drag):
            return
        row_count = len(self.plot.series)
        rows = np.arange(row_count) if row_count <= MAX_STICKS else np.array([drag.row])
        x, y = self.plot.get_row_points(rows)
        for index in ((y > viewport.y.start) | (y < viewport.y.end)).nonzero()[0]:
            _draw_arrowhead(painter, viewport, x[index], y[index], rows[index] == drag.row)


def _draw_arrowhead(
    painter: QPainter, viewport: Viewport, x: float, y: float, is_dragged: bool
) -> None:
    pixel_x, colors = float(viewport.x.to_pixels(x)), theme.get_colors()
    if not 0 <= pixel_x <= viewport.x.length:
        return
    edge, direction = (0, 1) if y > viewport.y.start else (viewport.y.length, -1)
    corners = theme.get_scale().line * ARROWHEAD_CORNERS * (1, direction) + (pixel_x, edge)
    color = QColor(colors.accent if is_dragged else colors.point)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(color)
    painter.drawPolygon(create_polygon(corners))
    if is_dragged:
        text, metrics = format_display_number(y, 3), painter.fontMetrics()
        width, gap = metrics.horizontalAdvance(text), LABEL_GAP * theme.get_scale().line
        fits_right = pixel_x + gap + width < viewport.x.length
        left = pixel_x + gap if fits_right else pixel_x - gap - width
        baseline = metrics.capHeight() + 2 if direction > 0 else edge - 2
        painter.setPen(color)
        painter.drawText(QPointF(left, baseline), text)
