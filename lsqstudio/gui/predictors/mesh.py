"""A fit to two predictors as a 3D surface with its points, in the place of the fit plot."""

import numpy as np
from PySide6.QtCore import QEvent, QObject, QRectF
from PySide6.QtGui import QPainter, QPaintEvent

from lsqstudio.analysis.surface.contours import join_polylines, trace_contours
from lsqstudio.api import Fit
from lsqstudio.export.plot_spec import MAX_SCREEN_MARKERS, MAX_STICKS
from lsqstudio.export.predictor_views import SurfaceGrid
from lsqstudio.gui import theme
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.plots.axes import compute_linear_ticks
from lsqstudio.gui.plots.painting import draw_segments
from lsqstudio.gui.plots.plot import DataPlot
from lsqstudio.gui.predictors import layers
from lsqstudio.gui.surface import mesh_view
from lsqstudio.gui.surface.camera import BOX_HEIGHT, Camera, OrbitWidget
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats

COARSE_CELL_COUNT, FINE_CELL_COUNT = 20, 56
LOWER_POINT_OPACITY = 0.45


class FitMeshView(OrbitWidget):
    """Covers `plot` while the view is "3d"."""

    def __init__(self, plot: DataPlot) -> None:
        super().__init__()
        self.setParent(plot)
        self.setObjectName("fit_surface")
        self.setAccessibleName("The fitted surface in 3D")
        self.setToolTip("Drag, or press the arrow keys, to turn the surface")
        self.camera = Camera(elevation=0.5)
        self._plot, self._session = plot, plot.session
        self.hide()
        plot.installEventFilter(self)
        self._session.fitReplaced.connect(self._update_visibility)
        self._session.editEnded.connect(self._update_visibility)
        self._update_visibility()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self.resize(self._plot.size())
        return False

    def paintEvent(self, event: QPaintEvent) -> None:
        fit, view = layers.get_shown_view(self._session)
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), theme.get_colors().canvas)
            if fit and view == "3d":
                margin = 3 * self.fontMetrics().height()
                self._draw_fit(painter, self.camera.fit_to_rect(QRectF(self.rect()), margin), fit)

    def _draw_fit(self, painter: QPainter, camera: Camera, fit: Fit) -> None:
        is_moving = self.is_dragging or self._session.is_dragging
        count, data = COARSE_CELL_COUNT if is_moving else FINE_CELL_COUNT, fit.data
        grid = SurfaceGrid.from_result(fit, count + 1)

        def to_world(x: Floats, y: Floats) -> Floats:
            z = BOX_HEIGHT * grid.to_fractions(y)
            return np.concatenate([grid.box.to_fractions(x) - 0.5, z[..., None]], axis=-1)

        mesh_view.draw_axes(painter, camera, grid.box, (*data.x_names, data.y_name), grid.limits)
        heights = mesh_view.group_by_cell(grid.values).mean(axis=2)
        is_defined = np.isfinite(heights)
        corners = mesh_view.group_by_cell(to_world(grid.nodes, grid.values))[is_defined]
        levels = compute_linear_ticks(*grid.limits, layers.CONTOUR_COUNT)[1]
        lines = trace_contours(grid.values, grid.box, levels)
        line_heights = np.repeat(levels, [len(line) + 1 for line in lines])
        contours = to_world(join_polylines(lines), line_heights)
        colors = layers.compute_colors(grid, heights[is_defined])
        mesh_view.draw_mesh(painter, camera, corners, colors, contours, count)
        rows = sample_row_indices(len(data), MAX_SCREEN_MARKERS)
        x, y = data.x[rows], data.y[rows]
        fitted = fit.predict(x)
        points, feet = (camera.to_pixels(to_world(x, values)) for values in (y, fitted))
        color, diameter = theme.get_colors().point, 5.5 if len(rows) <= MAX_STICKS else 3
        if len(rows) <= MAX_STICKS:
            draw_segments(painter, theme.make_pen(color), *points.T, *feet.T)
        for mask, opacity in ((y < fitted, LOWER_POINT_OPACITY), (y >= fitted, 1)):
            painter.setOpacity(opacity)
            layers.draw_dots(painter, points[mask], color, diameter)

    def _update_visibility(self) -> None:
        is_shown = layers.get_shown_view(self._session)[1] == "3d"
        if is_shown or not self.isHidden():
            self.resize(self._plot.size())
            self.setVisible(is_shown)
            self.update()


def install_predictor_views(context: WindowContext) -> None:
    fit_plot, residual_plot = context.canvas.plots
    layers.ContourMapLayer(fit_plot)
    layers.LevelLayer(fit_plot, has_curves=True)
    layers.LevelLayer(residual_plot, has_curves=False)
    layers.ToleranceLayer(residual_plot)
    FitMeshView(fit_plot)
