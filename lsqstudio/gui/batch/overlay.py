"""The unselected series and their curves on the fit plot, rendered on the worker as one image."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QImage, QPainter, QPen

from lsqstudio.api import Fit
from lsqstudio.document import Series, ViewSettings
from lsqstudio.export.plot_spec import MAX_SCREEN_MARKERS, compute_extent, find_replicate_means
from lsqstudio.gui import theme
from lsqstudio.gui.batch.replicate_layer import draw_error_bars
from lsqstudio.gui.batch.series import BatchFitter, get_series_color, select_series
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.canvas import FitPlot
from lsqstudio.gui.plots.painting import (
    ViewportImage,
    count_points_per_pixel,
    create_polygon,
    draw_curve,
    is_inside_rect,
    render_density_image,
)
from lsqstudio.gui.plots.plot import (
    PlotLayer,
    PointerEvent,
    PointerHandler,
    ZOrder,
    get_pick_radius,
)
from lsqstudio.gui.plots.points import drop_rows
from lsqstudio.gui.session import Session, Tool
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats

OVERLAY_JOB = "series overlay"
MAX_ANTIALIASED_POINTS = 3000
"""More points than this, in all the series together, are drawn as small squares for speed."""
MAX_WIDE_CURVES = 30
OPACITY_BY_SERIES_COUNT = (5, MAX_WIDE_CURVES, 300), (0.8, 0.55, 0.35)
"""Counts and opacities to interpolate: more series are fainter, so the selected one stands out."""
GOLDEN_RATIO_CONJUGATE = 0.618034


class OverlaidSeries(NamedTuple):
    series: Series
    color: str
    fit: Fit | None


class SeriesOverlayLayer(PlotLayer):
    """Draws the other series, includes them in the automatic range, and lets them be picked."""

    is_cached = True

    def __init__(self, plot: FitPlot) -> None:
        super().__init__(plot, ZOrder.OTHER_SERIES)
        self._session, self._fitter = plot.session, BatchFitter.get_for_session(plot.session)
        self._image: ViewportImage | None = None
        self._render_inputs: object = None
        self._session.documentChanged.connect(self.refresh)
        self._session.pointMoved.connect(self._on_point_moved)
        self._fitter.changed.connect(self.refresh)
        self._fitter.fitsAdded.connect(self.refresh)
        plot.extra_point_sources.append(self._compute_extremes)
        plot.handlers.append(SeriesPickHandler(plot))

    def refresh(self) -> None:
        overlays, viewport = self._collect_overlays(), self.plot.get_viewport()
        view = ViewSettings(replicates=self._session.document.view.replicates)
        inputs, worker = (overlays, viewport, view, theme.get_colors()), self._session.worker
        if inputs == self._render_inputs:
            return
        self._render_inputs = inputs
        if overlays:
            worker.submit(
                OVERLAY_JOB, partial(_render_overlays, overlays, viewport, view), self._set_image
            )
        elif self._image or worker.is_busy(OVERLAY_JOB):
            worker.cancel(OVERLAY_JOB)
            self._set_image(None)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if self._image:
            self._image.draw(painter, viewport)

    def _on_point_moved(self) -> None:
        if self._session.series.normalization:  # It may take its levels from the moved point.
            self.refresh()

    def _collect_overlays(self) -> list[OverlaidSeries]:
        fits, document = self._fitter.fits, self._session.document
        return [
            OverlaidSeries(series, get_series_color(document, index), fits.get(series.id))
            for index, series in get_overlaid_series(self._session).items()
        ]

    def _set_image(self, image: ViewportImage | None) -> None:
        self._image = image
        self.update()

    def _compute_extremes(self) -> tuple[Floats, Floats]:
        view, others = self._session.document.view, get_overlaid_series(self._session).values()
        return (
            _concatenate_extents([series.x_values for series in others], view.log_x),
            _concatenate_extents([series.y_values for series in others], view.log_y),
        )


class SeriesPickHandler(PointerHandler):
    """With the Pan tool, a click on a point of another series selects that series."""

    def __init__(self, plot: FitPlot) -> None:
        self._plot = plot

    def on_click(self, pointer: PointerEvent) -> bool:
        session, viewport = self._plot.session, self._plot.get_viewport()
        if session.tool is not Tool.PAN or self._plot.find_row_at(pointer.pixel) is not None:
            return False
        distances = {}
        for index, series in get_overlaid_series(session).items():
            x, y = viewport.to_pixels(series.x_values, series.y_values)
            distance = np.fmin.reduce(np.hypot(x - pointer.pixel.x(), y - pointer.pixel.y()))
            if distance <= get_pick_radius():
                distances[index] = distance
        if distances:
            select_series(session, min(distances, key=distances.__getitem__))
        return bool(distances)


def get_overlaid_series(session: Session) -> dict[int, Series]:
    """Return the visible, unselected series by index. Only single predictors share an x axis."""
    document = session.document
    if len(document.current.x) > 1:
        return {}
    return {
        index: series
        for index, series in enumerate(document.series)
        if index != document.index and series.visible and len(series) and len(series.x) < 2
    }


def _concatenate_extents(columns: list[Floats], is_log: bool) -> Floats:
    """Return the minimum and maximum of each column that the axis can show, in data units."""
    extents = np.ravel([extent for column in columns if (extent := compute_extent(column, is_log))])
    return 10**extents if is_log else extents


def _render_overlays(
    overlays: list[OverlaidSeries], logical_viewport: Viewport, view: ViewSettings
) -> ViewportImage:
    """Render the points and curves at the resolution of the screen."""
    ratio, scales = logical_viewport.pixel_ratio, (logical_viewport.x, logical_viewport.y)
    x_scale, y_scale = (replace(scale, length=scale.length * ratio) for scale in scales)
    viewport = Viewport(x_scale, y_scale)
    image_format = QImage.Format.Format_ARGB32_Premultiplied
    image = QImage(int(x_scale.length), int(y_scale.length), image_format)
    image.fill(Qt.GlobalColor.transparent)
    is_sparse = sum(len(overlay.series) for overlay in overlays) <= MAX_ANTIALIASED_POINTS
    point_size = ratio * (4.5 if is_sparse else 2)
    curve_width = 1.4 * ratio if len(overlays) <= MAX_WIDE_CURVES else 1
    with QPainter(image) as painter, np.errstate(all="ignore"):
        # A low-discrepancy order keeps the last colors of the palette from covering the others.
        for index in np.argsort(np.arange(len(overlays)) * GOLDEN_RATIO_CONJUGATE % 1):
            series, color, fit = overlays[index]
            checkpoint()
            painter.setRenderHint(QPainter.RenderHint.Antialiasing, is_sparse)
            _draw_points(painter, viewport, series, view, color, point_size)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            if fit and fit.data.predictor_count == 1:
                _draw_fit(painter, viewport, fit, theme.make_pen(color, curve_width))
        # Fade the whole image, since a translucent curve is darker where its segments overlap.
        opacity = np.interp(len(overlays), *OPACITY_BY_SERIES_COUNT)
        painter.setCompositionMode(QPainter.CompositionMode.CompositionMode_DestinationIn)
        painter.fillRect(image.rect(), theme.with_opacity("black", opacity))
    return ViewportImage(image, viewport)


def _draw_points(
    painter: QPainter,
    viewport: Viewport,
    series: Series,
    view: ViewSettings,
    color: str,
    size: float,
) -> None:
    x, y = drop_rows(series.x_values, series.y_values, series.excluded)
    if means := find_replicate_means(series, view):
        draw_error_bars(painter, viewport, means, color)
        x, y, _ = means
    if len(x) > MAX_SCREEN_MARKERS:
        painter.drawImage(0, 0, render_density_image(count_points_per_pixel(x, y, viewport), color))
        return
    pixel_x, pixel_y = viewport.to_pixels(x, y)
    is_visible = is_inside_rect(viewport.rect, pixel_x, pixel_y)
    is_antialiased = painter.testRenderHint(QPainter.RenderHint.Antialiasing)
    cap_style = Qt.PenCapStyle.RoundCap if is_antialiased else Qt.PenCapStyle.SquareCap
    painter.setPen(QPen(QColor(color), size, Qt.PenStyle.SolidLine, cap_style))
    painter.drawPoints(create_polygon(np.column_stack([pixel_x, pixel_y])[is_visible]))


def _draw_fit(painter: QPainter, viewport: Viewport, fit: Fit, pen: QPen) -> None:
    """Draw the curve over the x range of its own data."""
    x = np.unique(viewport.x.sample_values(4).clip(*fit.data.x_range))
    draw_curve(painter, pen, *viewport.to_pixels(x, fit.predict(x)))
