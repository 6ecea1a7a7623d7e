"""The layers that draw data points and their error bars.

A few points are drawn as markers, and many as a density image, which a worker thread renders when
that would take too much of a frame.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QObject
from PySide6.QtGui import QPainter

from lsqstudio.caching import cached_property
from lsqstudio.document.point_drag import PointDrag
from lsqstudio.errors import FitError
from lsqstudio.export.plot_spec import (
    MAX_CAPPED_ERROR_BARS,
    MAX_SCREEN_MARKERS,
    MAX_STICKS,
    PointKind,
    find_marked_rows,
)
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.painting import (
    MarkerStyle,
    ViewportImage,
    count_points_per_pixel,
    draw_hairlines,
    draw_markers,
    find_occupied_cells,
    is_inside_rect,
    render_density_image,
)
from lsqstudio.gui.plots.plot import DataPlot, LayeredPlot, PlotLayer, PointSource, ZOrder
from lsqstudio.gui.session import NO_ROWS, Session
from lsqstudio.typing import Floats, Indices

MAX_POINTS_ON_GUI_THREAD = 30_000
CULLING_MARGIN = 6
"""A marker whose center is this many pixels outside the view may still be partly visible."""
CAP_HALF_WIDTH = 3
NO_POINTS = np.empty(0), np.empty(0)
POINT_STYLES = {
    PointKind.EXCLUDED: (
        MarkerStyle("canvas", "faint", 1.4, extra_radius=-0.8),
        ZOrder.EXCLUDED_POINTS,
    ),
    PointKind.ORDINARY: (MarkerStyle("point", "canvas"), ZOrder.ORDINARY_POINTS),
    PointKind.DOWNWEIGHTED: (MarkerStyle("warm", "canvas"), ZOrder.DOWNWEIGHTED_POINTS),
    PointKind.HAND_EDITED: (MarkerStyle("accent", "point", 1.5), ZOrder.EDITED_POINTS),
}
MAX_OUTLINED_MARKERS = 400
"""The outlines of more markers would paint over their neighbors, and bleach a spectrum."""
SELECTED_MARKER = MarkerStyle(None, "accent", 2.0, extra_radius=2.0)


class ErrorBars(NamedTuple):
    x: Floats
    y: Floats
    sigma: Floats | None
    sigma_x: Floats | None


@dataclass(frozen=True)
class VisibleMarkers:
    """The data coordinates of at least the points in view, if they are few enough for markers."""

    x: Floats
    y: Floats
    viewport: Viewport
    pixels: tuple[Floats, Floats]

    def to_pixels(self, viewport: Viewport) -> tuple[Floats, Floats]:
        return self.pixels if viewport is self.viewport else viewport.to_pixels(self.x, self.y)


@dataclass(frozen=True)
class DensityImage(ViewportImage):
    """Points that are too many for markers."""

    counts: NDArray[np.int32]

    @cached_property
    def occupied_points(self) -> tuple[Floats, Floats]:
        """The data coordinates of each small cell of the image that contains a point."""
        x, y = find_occupied_cells(self.counts)
        return self.viewport.x.to_data(x), self.viewport.y.to_data(y)


class ScatterLayer(PlotLayer):
    """Points in one marker style. `scale` multiplies the marker radius."""

    def __init__(
        self, plot: LayeredPlot, session: Session, marker: MarkerStyle, z: float, scale: float = 1.0
    ) -> None:
        super().__init__(plot, z)
        self._session = session
        self._marker = marker
        self._radius_scale = scale
        self._point_source: PointSource | None = None
        self._point_count = 0
        self._rendered: VisibleMarkers | DensityImage | None = None
        self._needs_render = False

    def set_points(self, point_source: PointSource, count: int) -> None:
        """Show about `count` points. If they are many, `point_source` is called on the worker."""
        self.setVisible(count > 0)
        if count or self._point_count:
            self._point_source, self._point_count = point_source if count else None, count
            self.refresh()

    def refresh(self) -> None:
        self._needs_render = self._point_count <= MAX_POINTS_ON_GUI_THREAD
        if self._needs_render:
            self._session.worker.cancel(id(self))
            self.update()
        else:
            viewport, color = self.plot.get_viewport(), self._marker.density_color
            job = partial(_render_points, self._point_source, viewport, color)
            self._session.run_render_job(id(self), job, self._set_rendered)

    @property
    def is_dense(self) -> bool:
        """Whether the points in view are drawn as a density image."""
        return isinstance(self._get_rendered(), DensityImage)

    def sample_occupied_pixels(self, viewport: Viewport) -> tuple[Floats, Floats] | None:
        rendered = self._get_rendered()
        if isinstance(rendered, DensityImage):
            return viewport.to_pixels(*rendered.occupied_points)
        return rendered.to_pixels(viewport) if rendered else None

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        rendered = self._get_rendered()
        if isinstance(rendered, DensityImage):
            rendered.draw(painter, viewport)
        elif rendered:
            x, y = rendered.to_pixels(viewport)
            radius = self._radius_scale * _choose_marker_radius(len(self._session.series))
            marker = self._marker
            if len(x) > MAX_OUTLINED_MARKERS and marker.edge == "canvas":
                marker = MarkerStyle(marker.fill, None, extra_radius=-0.6)
            draw_markers(painter, x, y, marker, radius)

    def _get_rendered(self) -> VisibleMarkers | DensityImage | None:
        if self._needs_render:
            viewport, color = self.plot.get_viewport(), self._marker.density_color
            self._rendered = _render_points(self._point_source, viewport, color)
            self._needs_render = False
        return self._rendered

    def _set_rendered(self, rendered: VisibleMarkers | DensityImage | None) -> None:
        self._rendered = rendered
        self.update()


class DataPointLayers(QObject):
    """One scatter layer for each `PointKind`, one for the selection and one for a dragged point."""

    def __init__(self, plot: DataPlot, scale: float = 1.0) -> None:
        super().__init__(plot)
        self._plot, session = plot, plot.session
        self._layers = {
            kind: ScatterLayer(plot, session, marker, z, scale)
            for kind, (marker, z) in POINT_STYLES.items()
        }
        self.ordinary_layer = self._layers[PointKind.ORDINARY]
        self._dragged_layer = ScatterLayer(plot, session, *POINT_STYLES[PointKind.ORDINARY], scale)
        self._selection_layer = ScatterLayer(
            plot, session, SELECTED_MARKER, ZOrder.SELECTED_POINTS, scale
        )
        self._shown_drag: PointDrag | None = None
        self._moved_count = 0
        self._marked_rows: dict[ScatterLayer, Indices] = {}
        self._is_drag_marked = False
        self._shown_downweighted: Indices | None = None
        session.fitChanged.connect(self._show_downweighted_rows)
        session.selectionChanged.connect(self._show_selection)

    def refresh(self, is_rest_unchanged: bool = False) -> bool:
        """Show the plot's current points, and return whether all of them were drawn again.

        With `is_rest_unchanged`, only a dragged point can have moved visibly since the last time.
        """
        series, drag = self._plot.series, self._plot.session.point_drag
        drag = drag if drag and series in drag else None
        is_same_drag, self._shown_drag = drag is not None and drag is self._shown_drag, drag
        if not (is_same_drag and len(series.moved) == self._moved_count):
            self._moved_count = len(series.moved)
            marked = find_marked_rows(series.excluded, series.edited_rows, NO_ROWS)
            del marked[PointKind.DOWNWEIGHTED]
            self._marked_rows = {self._layers[kind]: rows for kind, rows in marked.items()}
            self._is_drag_marked = bool(drag and any(drag.row in rows for rows in marked.values()))
        # Among few points that all move, a dragged one is simply drawn again with the others.
        has_many = len(series) > MAX_STICKS
        dragged_rows = np.array([drag.row]) if drag and (has_many or is_rest_unchanged) else NO_ROWS
        is_complete = not (is_rest_unchanged and is_same_drag)
        self.ordinary_layer.is_cached = has_many and not is_complete
        if is_complete:
            source = self._plot.get_point_source()
            hidden_rows = np.concatenate([series.excluded, dragged_rows])
            self.ordinary_layer.set_points(lambda: drop_rows(*source(), hidden_rows), len(series))
        self._show_rows(self._dragged_layer, NO_ROWS if self._is_drag_marked else dragged_rows)
        for layer, rows in self._marked_rows.items():
            self._show_rows(layer, rows)
        self._shown_downweighted = None
        self._show_downweighted_rows()
        self._show_selection()
        return is_complete

    def _get_downweighted_rows(self) -> Indices:
        """Return no rows if the latest fit is of other rows than the plotted ones."""
        snapshot, series = self._plot.session.snapshot, self._plot.series
        if snapshot.series is series or not len(snapshot.downweighted_rows):
            return snapshot.downweighted_rows
        is_same_length = len(snapshot.series) == len(series)
        has_same_rows = is_same_length and snapshot.series.has_same_axes(series)
        return snapshot.downweighted_rows if has_same_rows else NO_ROWS

    def _show_downweighted_rows(self) -> None:
        if (rows := self._get_downweighted_rows()) is not self._shown_downweighted:
            self._shown_downweighted = rows
            self._show_rows(self._layers[PointKind.DOWNWEIGHTED], rows)

    def _show_selection(self) -> None:
        self._show_rows(self._selection_layer, self._plot.session.selection)

    def _show_rows(self, layer: ScatterLayer, rows: Indices) -> None:
        if len(rows) or layer.isVisible():
            points = self._plot.get_row_points(rows)
            layer.set_points(lambda: points, len(points[0]))


class ErrorBarLayer(PlotLayer):
    """Bars of one standard deviation in x and y, while few enough points are in view."""

    plot: DataPlot

    def __init__(self, plot: DataPlot, point_layers: DataPointLayers) -> None:
        super().__init__(plot, ZOrder.ERROR_BARS)
        self._point_layer = point_layers.ordinary_layer

    def is_empty(self) -> bool:
        series = self.plot.series
        return series.sigma is None and series.sigma_x is None

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if not (bars := self._collect_bars(viewport)):
            return
        x, y, sigma, sigma_x = bars
        pixel_x, pixel_y = viewport.to_pixels(x, y)
        has_caps, colors = len(y) <= MAX_CAPPED_ERROR_BARS, theme.get_colors()
        draw_lines = partial(draw_hairlines, painter, colors.muted if has_caps else colors.faint)
        if sigma is not None:
            top, bottom = viewport.y.to_pixels(y + sigma), viewport.y.to_pixels(y - sigma)
            # On a log axis, a bar that reaches zero extends past the edge of the plot.
            bottom = np.where(np.isnan(bottom) & (y > 0), viewport.y.length + 1, bottom)
            draw_lines(pixel_x, top, pixel_x, bottom)
            for end in (top, bottom) if has_caps else ():
                draw_lines(pixel_x - CAP_HALF_WIDTH, end, pixel_x + CAP_HALF_WIDTH, end)
        if sigma_x is not None:
            left, right = viewport.x.to_pixels(x - sigma_x), viewport.x.to_pixels(x + sigma_x)
            draw_lines(np.fmax(left, -1), pixel_y, right, pixel_y)
            for end in (left, right) if has_caps else ():
                draw_lines(end, pixel_y - CAP_HALF_WIDTH, end, pixel_y + CAP_HALF_WIDTH)

    def sample_occupied_pixels(self, viewport: Viewport) -> tuple[Floats, Floats] | None:
        if not (bars := self._collect_bars(viewport)) or bars.sigma is None:
            return None
        y = bars.y + np.outer([-1, -0.5, 0.5, 1], bars.sigma)
        return viewport.to_pixels(np.tile(bars.x, len(y)), y.ravel())

    def _collect_bars(self, viewport: Viewport) -> ErrorBars | None:
        """Return the bars of all fitted points or, if those are many, of the ones in view."""
        series = self.plot.series
        if self._point_layer.is_dense:
            return None
        x, y = self.plot.get_points()
        try:
            data = series.data if len(y) else None
        except FitError:
            return None  # The result panel shows the error.
        if data is not None and data.fitted_weighting:
            fit = self.plot.session.snapshot.plotted_fit
            data = (
                fit.data
                if fit and self.plot.session.snapshot.series.has_same_axes(series)
                else None
            )
        if data is None or data.row_indices.max() >= len(y):
            return None
        indices = np.arange(len(data))
        if len(data) > MAX_CAPPED_ERROR_BARS:
            is_in_view = viewport.x.is_between_pixels(x, 0, viewport.x.length)
            if np.count_nonzero(is_in_view) > MAX_SCREEN_MARKERS:
                is_in_view &= viewport.y.is_between_pixels(y, viewport.y.length, 0)
            indices = np.flatnonzero(is_in_view[data.row_indices])
        if len(indices) > MAX_SCREEN_MARKERS:
            return None
        rows = data.row_indices[indices]
        sigma, sigma_x = (None if s is None else s[indices] for s in (data.sigma, data.sigma_x))
        return ErrorBars(x[rows], y[rows], sigma, sigma_x)


def drop_rows(x: Floats, y: Floats, rows: Indices) -> tuple[Floats, Floats]:
    """Return `x` and `y` without `rows`. With no fit, the residual plot has no points at all."""
    return (np.delete(x, rows), np.delete(y, rows)) if len(rows) and len(x) else (x, y)


def _render_points(
    point_source: PointSource | None, viewport: Viewport, color: str
) -> VisibleMarkers | DensityImage | None:
    """Return the points in view, or a density image if they exceed `MAX_SCREEN_MARKERS`."""
    if point_source is None:
        return None
    x, y = point_source()
    if len(x) <= MAX_SCREEN_MARKERS:
        return VisibleMarkers(x, y, viewport, viewport.to_pixels(x, y))
    counts = count_points_per_pixel(x, y, viewport)
    if counts.sum(dtype=np.int32) > MAX_SCREEN_MARKERS:
        return DensityImage(render_density_image(counts, color), viewport, counts)
    rect = viewport.rect.adjusted(-CULLING_MARGIN, -CULLING_MARGIN, CULLING_MARGIN, CULLING_MARGIN)
    with np.errstate(over="ignore"):
        is_visible = is_inside_rect(rect, *viewport.to_pixels(x, y))
    x, y = x[is_visible], y[is_visible]
    return VisibleMarkers(x, y, viewport, viewport.to_pixels(x, y))


def _choose_marker_radius(point_count: int) -> float:
    if point_count <= 80:
        return 4.8
    return 3.8 if point_count <= 400 else 2.8
