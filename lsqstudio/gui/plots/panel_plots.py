"""The small plots in the side panels: the loss function and the validation curve."""

from collections.abc import Sequence
from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QHideEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QSizePolicy, QWidget

from lsqstudio.export.plot_spec import compute_min_residual_limit
from lsqstudio.formatting import round_significant
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import (
    AxisScale,
    Viewport,
    compute_linear_ticks,
    format_log_tick_label,
    format_tick_labels,
)
from lsqstudio.gui.plots.compositor import PixmapCache
from lsqstudio.gui.plots.curves import STALE_OPACITY
from lsqstudio.gui.plots.painting import MarkerStyle, draw_curve, draw_hairlines, draw_markers
from lsqstudio.gui.session import Session
from lsqstudio.solver import Loss, ValidationCurve
from lsqstudio.solver.losses import CountLoss
from lsqstudio.solver.losses.base import Observations
from lsqstudio.solver.problem import Solution
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats

INSET = 4
HEIGHT_IN_LINES = 5.5
MAX_TICK_INTERVALS = 5
MAX_LOSS_MARKERS = 150
MAX_FULL_RESIDUAL_ROWS = 5000
FAILED_OPACITY = 0.3
MAX_HIDDEN_SHIFT_PIXELS = 0.5
LOSS_SAMPLE_COUNT = 81
"""Odd, so that one sample falls on the kink that many losses have at zero."""
MAX_SCORE_RATIO = 30
"""Scores above this multiple of the minimum are clipped, so that the minimum stays legible."""
RESIDUAL_MARKER = MarkerStyle("point", None)
SELECTED_VALUE_MARKER = MarkerStyle("accent", "panel")


class PanelPlot(QWidget):
    """A plain widget that draws a curve above an x axis. Subclasses implement `draw`."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setObjectName(name)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)

    @property
    def plot_size(self) -> tuple[int, int]:
        """The width and height in pixels of the area above the axis."""
        return self.width() - 2 * INSET, self.height() - self.fontMetrics().height() - 3 * INSET - 2

    def draw(self, painter: QPainter) -> None:
        raise NotImplementedError

    def draw_axis(
        self, painter: QPainter, viewport: Viewport, ticks: Sequence[float], labels: Sequence[str]
    ) -> None:
        colors, axis_y = theme.get_colors(), viewport.y.length + INSET
        tick_pixels = viewport.x.to_pixels(ticks)
        draw_hairlines(painter, colors.border, 0, axis_y, viewport.x.length, axis_y)
        draw_hairlines(painter, colors.border, tick_pixels, axis_y, tick_pixels, axis_y + 3)
        painter.setPen(colors.muted)
        for x, label in zip(tick_pixels, labels, strict=True):
            width = self.fontMetrics().horizontalAdvance(label) + 2
            left = min(max(x - width / 2, -INSET), viewport.x.length + INSET - width)
            rect = QRectF(left, axis_y + 4, width, 40)
            painter.drawText(rect, Qt.AlignmentFlag.AlignHCenter, label)

    def sizeHint(self) -> QSize:
        return QSize(1, round(HEIGHT_IN_LINES * self.fontMetrics().height()))

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter, np.errstate(all="ignore"):
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.translate(INSET, INSET)
            self.draw(painter)


class LossPlot(PanelPlot):
    """The loss function rho(r), with a marker on it for each residual of the fit."""

    def __init__(self, session: Session) -> None:
        super().__init__("loss_plot")
        self._session = session
        self._half_width, self._min_half_width = 1.0, 0.0
        self._solution: Solution | None = None
        """That of the last successful fit, which stays visible, dimmed, while there is no fit."""
        self._residuals = np.empty(0)
        self._observation = Observations()
        self._background = PixmapCache()
        self._drawn_loss: Loss | None = None
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setAccessibleName("The loss against the residual")
        self.setToolTip("What a residual of each size costs. The dots are your points.")
        self.hide()
        session.fitChanged.connect(self._on_fit_changed)

    def draw(self, painter: QPainter) -> None:
        if not (solution := self._solution):
            return
        loss, colors = solution.problem.loss, theme.get_colors()
        if not self._is_visibly_unchanged(loss):
            self._drawn_loss = loss
        key = (
            str(self._drawn_loss),
            self._observation,
            self._half_width,
            colors,
            self._session.fit is None,
        )
        device = self.size(), self.devicePixelRatioF(), self.font()
        draw_background = partial(self._draw_background, loss)
        background = self._background.get_pixmap(key, *device, draw_background, is_opaque=True)
        painter.drawPixmap(-INSET, -INSET, background)
        painter.setOpacity(1 if self._session.fit else FAILED_OPACITY)
        x, y = self._viewport.to_pixels(
            self._residuals, loss.rho(self._residuals, self._observation)
        )
        draw_markers(painter, x, y, RESIDUAL_MARKER, 2)

    def _is_visibly_unchanged(self, loss: Loss) -> bool:
        """An automatic threshold changes with every move of a point, mostly by under a pixel."""
        drawn = self._drawn_loss
        if not (self._session.point_drag and drawn and loss.has_threshold):
            return False
        old, new = drawn.primary_hyperparameter or 0, loss.primary_hyperparameter or 0
        is_near = abs(new - old) * self.height() < MAX_HIDDEN_SHIFT_PIXELS * old
        return loss.name == drawn.name and is_near

    def _draw_background(self, loss: Loss, painter: QPainter) -> None:
        """Draw the axis and the curve of `loss`, and set `_viewport`."""
        colors = theme.get_colors()
        painter.fillRect(self.rect(), colors.panel)
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.translate(INSET, INSET)
        painter.setOpacity(1 if self._session.fit else FAILED_OPACITY)
        r = np.linspace(-self._half_width, self._half_width, LOSS_SAMPLE_COUNT)
        rho = loss.rho(r, self._observation)
        if isinstance(loss, CountLoss):
            rho[loss.compute_boundary_distances(r, self._observation) <= 0] = np.nan
        self._viewport = viewport = self._build_viewport(rho)
        tick_limit = 0.85 * self._half_width  # Keeps the outer labels clear of the edges.
        spacing, ticks = compute_linear_ticks(-tick_limit, tick_limit, MAX_TICK_INTERVALS)
        label_width = self.fontMetrics().horizontalAdvance(
            f"{format_tick_labels(ticks, spacing)[0]}  "
        )
        max_intervals = min(max(0.85 * viewport.x.length / label_width, 2), MAX_TICK_INTERVALS)
        spacing, ticks = compute_linear_ticks(-tick_limit, tick_limit, max_intervals)
        self.draw_axis(painter, viewport, ticks, format_tick_labels(ticks, spacing))
        if loss.has_threshold:  # Show where it departs from the squared loss.
            pen = theme.make_pen(colors.faint, dashed=True)
            draw_curve(painter, pen, *viewport.to_pixels(r, r * r / 2))
        draw_curve(painter, theme.make_pen(colors.accent, 1.6), *viewport.to_pixels(r, rho))

    def _build_viewport(self, rho: Floats) -> Viewport:
        (width, height), finite = self.plot_size, rho[np.isfinite(rho)]
        return Viewport(
            AxisScale(-self._half_width, self._half_width, width),
            AxisScale(finite.max(initial=0) or 1.0, finite.min(initial=0), height),
        )

    def _on_fit_changed(self) -> None:
        if fit := self._session.fit:
            is_continued = self._solution and self._session.point_drag
            self._solution, self._residuals = fit.solution, _sample_residuals(fit.solution)
            if not is_continued:
                self._observation = _compute_median_observation(fit.solution)
                self._min_half_width = compute_min_residual_limit(fit)
            max_residual = float(np.abs(self._residuals).max())
            required_half_width = max(max_residual, self._min_half_width) or 1.0
            # Hysteresis keeps the axis still while the residuals change a little.
            if not required_half_width < self._half_width < 2.5 * required_half_width:
                self._half_width = 1.25 * required_half_width
        if not self._session.point_drag and (fit or not len(self._session.series)):
            self.setVisible(bool(fit))
        self.update()


class ValidationCurvePlot(PanelPlot):
    """A validation curve with its standard-error band, and a draggable hyperparameter marker."""

    markerMoved = Signal(float)

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name)
        self._session = session
        self.validation_curve: ValidationCurve | None = None
        self._kind = "log"
        self._marker_value: float | None = None
        self._is_stale = self._is_dragging = False
        self.setAccessibleName("The loss on unseen points against the setting")
        self.setToolTip("Lower is better, and the dot is Auto's choice. Drag the marker to set it.")
        self.setCursor(Qt.CursorShape.SizeHorCursor)

    def set_curve(self, curve: ValidationCurve, kind: str) -> None:
        """Show `curve`. `kind` is that of its hyperparameter: "linear", "log" or "count"."""
        if curve is not self.validation_curve:
            self.validation_curve, self._kind = curve, kind
            self.update()
        self.set_stale(False)

    def set_stale(self, is_stale: bool) -> None:
        if is_stale != self._is_stale:
            self._is_stale = is_stale
            self.update()

    def set_marker(self, value: float) -> None:
        if value != self._marker_value:
            self._marker_value = value
            self.update()

    def get_x_scale(self) -> AxisScale:
        assert self.validation_curve
        is_log, limits = self._kind == "log", np.sort(self.validation_curve.candidates)[[0, -1]]
        low, high = np.log10(limits) if is_log else limits
        return AxisScale(low, high if high > low else low + 1, self.plot_size[0], is_log)

    def draw(self, painter: QPainter) -> None:
        if not self.validation_curve:
            return
        candidates, scores, errors, selected_value = self.validation_curve
        viewport = Viewport(
            self.get_x_scale(), _build_score_scale(scores, errors, self.plot_size[1])
        )
        self.draw_axis(painter, viewport, *self._compute_ticks(viewport.x))
        painter.setOpacity(STALE_OPACITY if self._is_stale else 1)
        painter.setClipRect(viewport.rect.adjusted(-INSET, -INSET, INSET, INSET))
        x, y = viewport.to_pixels(candidates, scores)
        lower, upper = (_to_clipped_pixels(viewport.y, scores + sign * errors) for sign in (-1, 1))
        _draw_band(painter, x, lower, upper)
        draw_curve(painter, theme.make_pen(theme.get_colors().accent, 1.6), x, y)
        if self._marker_value is not None:
            _draw_value_marker(painter, viewport.x, self._marker_value)
        is_selected = candidates == selected_value
        draw_markers(painter, x[is_selected], y[is_selected], SELECTED_VALUE_MARKER, 3.5)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        is_draggable = self.validation_curve and not self._is_stale
        if is_draggable and event.button() == Qt.MouseButton.LeftButton:
            self._is_dragging = True
            self._session.start_drag()
            self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._is_dragging:
            scale = self.get_x_scale()
            value = float(scale.to_data(np.clip(event.position().x() - INSET, 0, scale.length)))
            self.markerMoved.emit(round_hyperparameter(value, self._kind))

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._end_drag()

    def hideEvent(self, event: QHideEvent) -> None:
        self._end_drag()

    def _end_drag(self) -> None:
        if self._is_dragging:
            self._is_dragging = False
            self._session.end_drag()

    def _compute_ticks(self, scale: AxisScale) -> tuple[list[float], list[str]]:
        """Return tick values and labels. Counts and decades are never subdivided."""
        max_intervals: float = MAX_TICK_INTERVALS
        if self._kind != "linear":
            max_intervals = min(max_intervals, scale.end - scale.start)
        spacing, ticks = compute_linear_ticks(scale.start, scale.end, max_intervals)
        if scale.is_log:
            return [10**tick for tick in ticks], [format_log_tick_label(tick) for tick in ticks]
        return ticks, format_tick_labels(ticks, spacing)


def round_hyperparameter(value: float, kind: str) -> float:
    """Round a dragged value to the precision that a user would type for this `kind`."""
    if kind == "log":
        return round_significant(value, 3)
    return round(value, 0 if kind == "count" else 2)


def _sample_residuals(solution: Solution) -> Floats:
    """Return some scaled residuals. Those of many rows are not all computed for this."""
    problem, data = solution.problem, solution.problem.data
    if len(data) <= MAX_FULL_RESIDUAL_ROWS or problem.is_correlated or data.sigma_x is not None:
        return subsample(solution.scaled_residuals, MAX_LOSS_MARKERS)
    x, y = (subsample(values, MAX_LOSS_MARKERS) for values in (data.x, data.y))
    sigma = 1.0 if data.sigma is None else subsample(data.sigma, MAX_LOSS_MARKERS)
    return (y - solution.curve.predict(x)) / sigma


def _compute_median_observation(solution: Solution) -> Observations:
    """Return a typical observation, at which to plot a loss that differs from point to point."""
    samples = (subsample(np.ravel(values), 50) for values in solution.problem.observations)
    return Observations(*(np.sort(sample)[(len(sample) - 1) // 2] for sample in samples))


def _build_score_scale(scores: Floats, errors: Floats, length: int) -> AxisScale:
    """Return the y scale of a validation curve, which is logarithmic if all scores are positive."""
    finite = scores[np.isfinite(scores)]
    low, high = finite.min(), finite.max()
    if is_log := bool(low > 0):
        margin = min(np.nan_to_num(errors[scores.argmin()]), low / 2)
        low, high = np.log10([low - margin, min(max(high, low + margin), MAX_SCORE_RATIO * low)])
    return AxisScale(high if high > low else low + 1, low, length, is_log)


def _to_clipped_pixels(scale: AxisScale, values: Floats) -> Floats:
    """Map non-finite values to the top edge, and those below a log axis to the bottom edge."""
    pixels = np.where(np.isfinite(values), scale.to_pixels(values), -INSET)
    return np.nan_to_num(pixels, nan=scale.length + INSET).clip(-INSET, scale.length + INSET)


def _draw_band(painter: QPainter, x: Floats, lower: Floats, upper: Floats) -> None:
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(theme.with_opacity(theme.get_colors().accent, 0.14))
    painter.drawPolygon(list(map(QPointF, np.r_[x, x[::-1]], np.r_[lower, upper[::-1]])))


def _draw_value_marker(painter: QPainter, scale: AxisScale, value: float) -> None:
    """Draw a vertical line, two pixels wide, with a triangular handle at the top."""
    color = theme.get_colors().text
    x = np.clip(np.nan_to_num(scale.to_pixels(value)), 0, scale.length)
    line_x = np.array([x - 1, x])
    draw_hairlines(painter, color, line_x, -2, line_x, 1e3)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(theme.with_opacity(color, 1))
    painter.drawPolygon([QPointF(x - 5, -4), QPointF(x + 5, -4), QPointF(x, 3)])
