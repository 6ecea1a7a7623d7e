"""Draws the picture behind the fit plot, and a magnified part of it beside the pointer."""

import math
from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QImage, QPainter, QTransform

from lsqstudio.digitizing import Calibration, Picture, Position
from lsqstudio.document.digitized import is_plotted_on_picture
from lsqstudio.gui import theme
from lsqstudio.gui.digitizer.controller import Digitizer
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.canvas import FitPlot
from lsqstudio.gui.plots.painting import draw_hairlines
from lsqstudio.gui.plots.plot import PlotLayer, ZOrder
from lsqstudio.gui.plots.points import NO_POINTS
from lsqstudio.typing import Floats

DECODE_JOB = "decoding"
PICTURE_OPACITY = 0.55
"""Lets the points and the fit stand out, in both themes."""
MIN_LEVEL_WIDTH = 400
MAGNIFICATION = 5
MAGNIFIER_SIZE, MAGNIFIER_OFFSET = 132, 22
CROSSHAIR_GAP = 4


def compute_transform(calibration: Calibration, viewport: Viewport, size: float) -> QTransform:
    """Return the map from the picture's pixels to the plot's. `size` is the picture's scale."""
    x, y = viewport.to_pixels(*calibration.to_data(np.array([0, size, 0]), np.array([0, 0, size])))
    (xx, yx), (xy, yy) = (x[1:] - x[0]) / size, (y[1:] - y[0]) / size
    return QTransform(xx, xy, yx, yy, x[0], y[0])


class PictureLayer(PlotLayer):
    """Cached below the data, so that a drag does not draw it again."""

    is_cached = True
    plot: FitPlot

    def __init__(self, plot: FitPlot, digitizer: Digitizer) -> None:
        super().__init__(plot, ZOrder.PICTURE)
        self._digitizer = digitizer
        self._picture: Picture | None = None
        self._calibration: Calibration | None = None
        self.levels: list[QImage] = []
        """The decoded picture, and then copies of half the size each."""
        self._drawn_transform: QTransform | None = None
        digitizer.changed.connect(self._sync_with_digitizer)
        self._sync_with_digitizer()

    def get_transform(self, viewport: Viewport | None = None) -> QTransform:
        assert self._calibration
        size = self.levels[0].width()
        return compute_transform(self._calibration, viewport or self.plot.get_viewport(), size)

    def to_position(self, pixel: QPointF) -> Position:
        """Convert a pixel of the plot to a position on the picture."""
        point = self.get_transform().inverted()[0].map(pixel)
        return point.x(), point.y()

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        self._drawn_transform = self.get_transform(viewport)
        painter.setOpacity(PICTURE_OPACITY)
        self.draw_picture(painter, self._drawn_transform)

    def draw_picture(self, painter: QPainter, transform: QTransform) -> None:
        """Draw the level nearest to the screen's resolution, as bilinear sampling would alias."""
        scale = math.sqrt(abs(transform.determinant())) * painter.device().devicePixelRatioF()
        if not 0 < scale < math.inf:
            return
        level = self.levels[int(np.clip(-math.log2(scale), 0, len(self.levels) - 1))]
        painter.save()
        painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
        painter.setTransform(transform, combine=True)
        painter.drawImage(QRectF(self.levels[0].rect()), level)
        painter.restore()

    def _sync_with_digitizer(self) -> None:
        digitization, previous_calibration = self._digitizer.digitization, self._calibration
        picture = digitization.picture if digitization else None
        self._calibration = digitization.calibration if digitization else None
        if picture is not self._picture:
            self._load_picture(picture)
        self._update_visibility()
        if self.isVisible() and self._calibration != previous_calibration:
            self._preserve_picture_position()
            self.update()

    def _load_picture(self, picture: Picture | None) -> None:
        self._picture, self.levels, self._drawn_transform = picture, [], None
        worker = self.plot.session.worker
        worker.cancel(DECODE_JOB)
        if picture:
            task, on_error = partial(_build_levels, picture), self._digitizer.show_error
            worker.submit(DECODE_JOB, task, self._show_levels, on_error=on_error)

    def _show_levels(self, levels: list[QImage]) -> None:
        self.levels = levels
        self._update_visibility()
        if self.plot.session.document.view.zoom is None:
            self.plot.fit_to_view()
            self._fill_view()
        self.update()

    def _fill_view(self) -> None:
        """Drop the margins that the plot adds around points."""
        viewport, (x, y) = self.plot.get_viewport(), self._get_corners()
        self._set_view_range(viewport.x.to_view(x), viewport.y.to_view(y))

    def _set_view_range(self, x: Floats, y: Floats) -> None:
        if self.isVisible() and len(x) and np.isfinite([x, y]).all():
            x_range, y_range = (min(x), max(x)), (min(y), max(y))
            self.plot.view_box.setRange(xRange=x_range, yRange=y_range, padding=0)

    def _update_visibility(self) -> None:
        self.setVisible(bool(self.levels) and self._digitizer.is_plotted)
        sources = self.plot.extra_point_sources
        if self.levels and self._get_corners not in sources:
            sources.append(self._get_corners)
        elif not self.levels and self._get_corners in sources:
            sources.remove(self._get_corners)

    def _get_corners(self) -> tuple[Floats, Floats]:
        """The plot may ask during an edit, before `_sync_with_digitizer` has seen it."""
        series, (width, height) = self.plot.session.series, self.levels[0].size().toTuple()
        if not (series.digitization and series.digitization.picture is self._picture):
            return NO_POINTS
        if not is_plotted_on_picture(series):
            return NO_POINTS
        corners = np.array([0, width, 0, width]), np.array([0, 0, height, height])
        return series.digitization.calibration.to_data(*corners)

    def _preserve_picture_position(self) -> None:
        """After a change of calibration, show the same part of the picture on the new axes."""
        if not (self._drawn_transform and self._calibration):
            self.plot.fit_to_view()
            return
        viewport, inverse = self.plot.get_viewport(), self._drawn_transform.inverted()[0]
        width, height = viewport.x.length, viewport.y.length
        edge_centers = (0, height / 2), (width, height / 2), (width / 2, height), (width / 2, 0)
        positions = np.array([inverse.map(QPointF(*pixel)).toTuple() for pixel in edge_centers])
        x, y = self._calibration.to_data(*positions.T)
        self._set_view_range(viewport.x.to_view(x[:2]), viewport.y.to_view(y[2:]))


class MagnifierLayer(PlotLayer):
    """An enlarged view of the picture around one pixel of the plot, with a crosshair."""

    plot: FitPlot

    def __init__(self, picture_layer: PictureLayer) -> None:
        super().__init__(picture_layer.plot, ZOrder.READOUT + 1)
        self._picture_layer = picture_layer
        self._center = QPointF()
        self.hide()

    def show_at(self, pixel: QPointF | None) -> None:
        self.setVisible(pixel is not None)
        if pixel is not None:
            self._center = pixel
            self.update()

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if not self._picture_layer.isVisible():
            return
        rect, colors = self._compute_rect(viewport.rect), theme.get_colors()
        center = rect.center()
        zoom = QTransform.fromTranslate(center.x(), center.y())
        zoom.scale(MAGNIFICATION, MAGNIFICATION).translate(-self._center.x(), -self._center.y())
        painter.save()
        painter.setClipRect(rect)
        painter.fillRect(rect, colors.canvas)
        self._picture_layer.draw_picture(painter, self._picture_layer.get_transform() * zoom)
        x, y = viewport.to_pixels(*self.plot.get_points())
        offsets = np.hypot(x - self._center.x(), y - self._center.y())
        painter.setPen(theme.make_pen(theme.LIGHT.trial, 1.5))
        for row in np.flatnonzero(offsets < MAGNIFIER_SIZE / MAGNIFICATION)[:100]:
            painter.drawEllipse(zoom.map(QPointF(x[row], y[row])), 3.5, 3.5)
        inner, outer = np.array([[-1, 1]]) * [[CROSSHAIR_GAP], [MAGNIFIER_SIZE / 2]]
        (x0, y0), color = center.toTuple(), theme.LIGHT.accent
        draw_hairlines(painter, color, x0 + inner, y0, x0 + outer, y0)
        draw_hairlines(painter, color, x0, y0 + inner, x0, y0 + outer)
        painter.restore()
        painter.setPen(theme.make_pen(colors.muted))
        painter.drawRect(rect)

    def _compute_rect(self, bounds: QRectF) -> QRectF:
        """Position it below and right of the pointer, which leaves the readout its corner."""
        extent = MAGNIFIER_OFFSET + MAGNIFIER_SIZE
        left, top = (
            round(center + MAGNIFIER_OFFSET if center + extent < limit else center - extent) + 0.5
            for center, limit in zip(self._center.toTuple(), bounds.size().toTuple(), strict=True)
        )
        return QRectF(QPointF(left, top), QSizeF(MAGNIFIER_SIZE, MAGNIFIER_SIZE))


def _build_levels(picture: Picture) -> list[QImage]:
    pixels = np.ascontiguousarray(picture.pixels)
    height, width, _ = pixels.shape
    image = QImage(pixels.data, width, height, 3 * width, QImage.Format.Format_RGB888)
    levels = [image.convertToFormat(QImage.Format.Format_RGB32)]
    while (width := levels[-1].width() // 2) >= MIN_LEVEL_WIDTH and levels[-1].height() > 1:
        levels.append(levels[-1].scaledToWidth(width, Qt.TransformationMode.SmoothTransformation))
    return levels
