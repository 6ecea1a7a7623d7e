"""The means and error bars of replicates on the fit plot."""

import numpy as np
from PySide6.QtGui import QPainter

from lsqstudio.export.plot_spec import MAX_SCREEN_MARKERS, find_replicate_means
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.canvas import FitPlot
from lsqstudio.gui.plots.painting import MarkerStyle, draw_hairlines, draw_markers
from lsqstudio.gui.plots.plot import PlotLayer, ZOrder
from lsqstudio.gui.plots.points import CAP_HALF_WIDTH, DataPointLayers
from lsqstudio.typing import Floats

MEAN_MARKER, MEAN_RADIUS = MarkerStyle("point", "canvas"), 4.5
SINGLE_POINT_OPACITY = 0.2
"""The single points stay visible, so that one can still be excluded."""

ReplicateMeans = tuple[Floats, Floats, Floats]


class ReplicateMeanLayer(PlotLayer):
    """Draws the means of the selected series. The overlay draws those of the others."""

    def __init__(self, plot: FitPlot) -> None:
        super().__init__(plot, ZOrder.ORDINARY_POINTS + 0.5)
        self._session, self._point_layers = plot.session, plot.findChild(DataPointLayers)
        self._means: ReplicateMeans | None = None
        self._session.documentChanged.connect(self._compute_means)
        self._session.pointMoved.connect(self._on_point_moved)
        self._compute_means()

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if self._means:
            draw_error_bars(painter, viewport, self._means, theme.get_colors().point)
            draw_markers(painter, *viewport.to_pixels(*self._means[:2]), MEAN_MARKER, MEAN_RADIUS)

    def _on_point_moved(self) -> None:
        if self._means:
            self._compute_means()

    def _compute_means(self) -> None:
        series, view = self._session.series, self._session.document.view
        means = find_replicate_means(series, view)
        self._means = means if means and len(means[0]) <= MAX_SCREEN_MARKERS else None
        if self._means or self.isVisible():
            assert self._point_layers
            self._point_layers.ordinary_layer.setOpacity(SINGLE_POINT_OPACITY if self._means else 1)
            self.setVisible(self._means is not None)
            self.update()


def draw_error_bars(
    painter: QPainter, viewport: Viewport, means: ReplicateMeans, color: str
) -> None:
    x, y, errors = means
    pixel_x = viewport.x.to_pixels(x)
    top, bottom = viewport.y.to_pixels(y + errors), viewport.y.to_pixels(y - errors)
    # On a log axis, a bar that reaches zero extends past the edge of the plot.
    bottom = np.where(np.isnan(bottom) & (y > 0), viewport.y.length + 1, bottom)
    draw_hairlines(painter, color, pixel_x, top, pixel_x, bottom)
    for end in (top, bottom):
        draw_hairlines(painter, color, pixel_x - CAP_HALF_WIDTH, end, pixel_x + CAP_HALF_WIDTH, end)
