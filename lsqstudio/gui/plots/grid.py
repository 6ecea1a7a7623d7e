"""The layers that extend the axes into the plot: grid lines, and the break of a log axis."""

from dataclasses import replace

import numpy as np
from PySide6.QtCore import QRectF
from PySide6.QtGui import QPainter

from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import AxisScale, PlotAxis, Viewport
from lsqstudio.gui.plots.painting import draw_hairlines
from lsqstudio.gui.plots.plot import LayeredPlot, PlotLayer, ZOrder
from lsqstudio.typing import Floats

AXIS_BREAK_WIDTH = 6


class GridLayer(PlotLayer):
    """Grid lines at the ticks of both axes."""

    is_cached = True

    def __init__(self, plot: LayeredPlot) -> None:
        super().__init__(plot, ZOrder.GRID)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        x = _compute_tick_pixels(self.plot.x_axis, viewport.x)
        y = _compute_tick_pixels(self.plot.y_axis, viewport.y)
        draw_hairlines(painter, theme.get_colors().grid, x, 0, x, viewport.y.length)
        draw_hairlines(painter, theme.get_colors().grid, 0, y, viewport.x.length, y)


class AxisBreakLayer(PlotLayer):
    """The gap that separates x = 0 from the rest of a log axis."""

    def __init__(self, plot: LayeredPlot) -> None:
        super().__init__(plot, ZOrder.AXIS_BREAK)

    def is_empty(self) -> bool:
        return self.plot.x_axis.zero_break is None

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if zero_break := viewport.x.zero_break:
            colors, height = theme.get_colors(), viewport.y.length
            center = np.round(viewport.x.to_pixels(10**zero_break.edge))
            edges = center + np.array([-0.5, 0.5]) * AXIS_BREAK_WIDTH
            painter.fillRect(QRectF(edges[0], 0, AXIS_BREAK_WIDTH, height), colors.canvas)
            draw_hairlines(painter, colors.border, edges, 0, edges, height)


def _compute_tick_pixels(axis: PlotAxis, scale: AxisScale) -> Floats:
    ticks = [position for _, positions in axis.get_ticks() for position in positions]
    # The ticks of a log axis are logarithms already.
    return replace(scale, is_log=False).to_pixels(ticks)
