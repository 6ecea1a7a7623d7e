"""Manual fitting ("Your own line"): a curve of the current model that the user drags by handles.

The curve is the session's trial fit. This module also draws its residuals, and the bars that
compare its loss with that of the best fit.
"""

import math
from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QGridLayout, QWidget

from lsqstudio.analysis.teaching.interactive_fit import (
    compute_handle_positions,
    fit_through_handles,
)
from lsqstudio.api import Fit
from lsqstudio.document import Series
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.curves import draw_function
from lsqstudio.gui.plots.painting import (
    MarkerStyle,
    draw_hairlines,
    draw_markers,
    draw_segments,
    is_inside_rect,
)
from lsqstudio.gui.plots.plot import DataPlot, LegendEntry, PointerEvent, PointerHandler
from lsqstudio.gui.session import Session, TrialFit
from lsqstudio.gui.teaching.overlays import (
    CurveFunction,
    TeachingLayer,
    sample_residuals,
)
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.gui.widgets.controls import make_label, make_push_button
from lsqstudio.typing import Floats

HandleSelection = int | slice | None
"""The index of one handle, `slice(None)` for all of them, or None."""

VERTICAL_NOTICE = (
    "A vertical line gives no y to compare, so it has no loss. Move a handle sideways."
)
# In pixels.
LINE_WIDTH = 2.3
HANDLE_RADIUS = 8
HANDLE_HIT_RADIUS = 16
CURVE_HIT_DISTANCE = 6
SNAP_DISTANCE = 4
RESIDUAL_MARKER_RADIUS = 3.8

RESIDUAL_MARKER = MarkerStyle("trial", "canvas")
MAX_SYNCHRONOUS_POINTS = 30_000
"""For more points, the worker computes the objective so that the drag stays smooth."""
NONLINEAR_START_FRACTION = 0.6
"""How far a nonlinear model starts from the mean of y toward the best fit."""
NEAR_OPTIMAL_RATIO = 1.01
BEST_BAR_FRACTION = 0.25
"""The length of the best fit's bar, until the manual fit's bar fills its track."""


class ManualFitLayer(TeachingLayer, PointerHandler):
    """The curve and its handles. The handles persist when the points or the loss change."""

    aid, title = "own line", "Your own line"

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=52)
        self.handles: Floats = np.empty((2, 0))
        """The x and y of the handles, of shape (2, n)."""
        self._plot = plot
        self._series: Series | None = None
        self._model_key = ""
        self._theta: Floats | None = None
        self._curve: CurveFunction | None = None
        self._initial_curve: CurveFunction | None = None
        self._own_trial: TrialFit | None = None
        self._cache_key: tuple[Fit, bytes] | None = None
        self._dragged: HandleSelection = None
        self._hovered: HandleSelection = None
        self._drag_offsets = np.empty((2, 0))
        self.session.trialChanged.connect(self.on_trial_changed)
        self.state.manualFitRequested.connect(self._reset)

    @property
    def is_vertical(self) -> bool:
        """Whether two handles have the same x, so that no function passes through them."""
        return len(np.unique(self.handles[0])) < self.handles.shape[1]

    def recompute(self) -> None:
        super().recompute()
        if not self.isVisible() and self._cache_key:
            self._cache_key = None
            self._set_trial(None)

    def prepare(self, fit: Fit) -> str:
        self._update_handles(fit)
        self.legend_entries = [LegendEntry("Your line", theme.get_colors().trial)]
        if self._cache_key != (fit, self.handles.tobytes()):
            self._cache_key = fit, self.handles.tobytes()
            if self.is_vertical:
                self._set_trial(None)
            else:
                self._fit_handles(fit)
        return VERTICAL_NOTICE if self.is_vertical else ""

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        color, x = theme.get_colors().trial, viewport.x.to_pixels(self.handles[0])
        if self.is_vertical:
            shared_x = x[(x == x[:, None]).sum(axis=0) > 1][:1]
            pen = theme.make_pen(color, LINE_WIDTH, dashed=True)
            draw_segments(painter, pen, shared_x, 0, shared_x, viewport.y.length)
        elif self._curve:
            draw_function(painter, viewport, theme.make_pen(color, LINE_WIDTH), self._curve)
        is_highlighted = np.zeros(len(x), bool)
        selection = self._hovered if self._dragged is None else self._dragged
        if selection is not None:
            is_highlighted[selection] = True
        for index, center in enumerate(self._get_handle_pixels(viewport).T):
            _draw_handle(painter, QPointF(*center), is_highlighted[index])

    def on_hover(self, pointer: PointerEvent | None) -> None:
        hovered = self._find_handles_at(pointer) if pointer else None
        if hovered is not None:
            self._plot.viewport().setCursor(Qt.CursorShape.SizeAllCursor)
        if hovered != self._hovered:
            self._hovered = hovered
            self.update()

    def on_click(self, pointer: PointerEvent) -> bool:
        """Consume a click on a handle, which would otherwise add a point."""
        return isinstance(self._find_handles_at(pointer), int)

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        self._dragged = self._find_handles_at(pointer)
        if self._dragged is None:
            return False
        origin = np.array([[pointer.pixel.x()], [pointer.pixel.y()]])
        self._drag_offsets = self._get_handle_pixels(self.plot.get_viewport()) - origin
        self.session.start_drag()
        return True

    def on_drag_move(self, pointer: PointerEvent) -> None:
        """Move one handle freely, or all of them vertically."""
        viewport, dragged = self.plot.get_viewport(), self._dragged
        if dragged is None or self._drag_offsets.shape != self.handles.shape:
            return
        x = self._drag_offsets[0, dragged] + pointer.pixel.x()
        y = self._drag_offsets[1, dragged] + pointer.pixel.y()
        self.handles = self.handles.copy()
        if isinstance(dragged, int):
            x_pixel = float(np.clip(x, 0, viewport.x.length))
            self.handles[0, dragged] = self._snap_x(x_pixel, dragged)
            y = np.clip(y, 0, viewport.y.length)
        self.handles[1, dragged] = viewport.y.to_data(y)
        self.recompute()

    def on_drag_end(self, pointer: PointerEvent) -> None:
        self._dragged = None
        if self._curve and not self.is_vertical:
            self._move_handles_onto(self._curve)
        self.session.end_drag()

    def on_trial_changed(self) -> None:
        """Adopt a trial fit that the loss surface set, or restore one that an edit cleared."""
        trial, fit = self.session.trial, self.session.fit
        if trial is self._own_trial or not (self.isVisible() and fit):
            return
        if trial is None:
            # The curve cannot be evaluated on other data, which may have other predictors.
            if self._series and self.session.series.has_same_axes(self._series):
                self.session.set_trial(self._own_trial)
            return
        if self.is_vertical:
            self.handles[0] = compute_handle_positions(fit.solution)
        self._own_trial, self._curve, self._theta = trial, trial.predict, None
        self._move_handles_onto(trial.predict)
        self._cache_key = fit, self.handles.tobytes()
        self.recompute()

    def _reset(self, initial_curve: CurveFunction | None) -> None:
        self._series, self._initial_curve, self._curve = None, initial_curve, None
        self.recompute()

    def _update_handles(self, fit: Fit) -> None:
        """Reset the handles for new data. For a new model, put them on the previous curve."""
        x, series = compute_handle_positions(fit.solution), self.session.snapshot.series
        is_new_data = not (self._series and series.has_same_axes(self._series))
        model_key = f"{fit.solution.curve.names} {fit.solution.problem.model.name}"
        if is_new_data or model_key != self._model_key or len(x) != self.handles.shape[1]:
            curve = self._initial_curve if is_new_data or not self._curve else self._curve
            self.handles, self._theta = np.array([x, _compute_initial_y(fit, x)]), None
            self._dragged = self._hovered = None
            if curve:
                self._move_handles_onto(curve)
        self._series, self._model_key = series, model_key
        if self.session.snapshot.document is self.session.document:
            self._initial_curve = None

    def _fit_handles(self, fit: Fit) -> None:
        """Fit the model through the handles, and make the result the trial fit."""
        solution = fit.solution
        start = None if solution.curve.is_linear and not self.session.is_dragging else self._theta
        self._theta = theta = fit_through_handles(solution, self.handles[0], self.handles[1], start)
        self._curve = curve = partial(solution.curve.predict, theta=theta)

        def build_trial() -> TrialFit:
            with np.errstate(all="ignore"):
                return TrialFit(curve, solution.compute_objective(theta))

        if fit.points <= MAX_SYNCHRONOUS_POINTS:
            self._set_trial(build_trial())
        else:
            self.session.worker.submit(self.aid, build_trial, self._set_trial)

    def _set_trial(self, trial: TrialFit | None) -> None:
        if trial is None:
            self.session.worker.cancel(self.aid)
        self._own_trial = trial
        self.session.set_trial(trial)

    def _move_handles_onto(self, curve: CurveFunction) -> None:
        """Move the handles vertically onto `curve`, where it is finite."""
        x, y = self.handles
        with np.errstate(all="ignore"):
            curve_y = curve(x)
        self.handles = np.array([x, np.where(np.isfinite(curve_y), curve_y, y)])
        self.update()

    def _get_handle_pixels(self, viewport: Viewport) -> Floats:
        """Return positions of shape (2, n), clipped to the view so that each can be dragged."""
        x, y = viewport.to_pixels(*self.handles)
        x, y = np.nan_to_num(x, nan=0), np.nan_to_num(y, nan=viewport.y.length)
        return np.array([x.clip(0, viewport.x.length), y.clip(0, viewport.y.length)])

    def _snap_x(self, x_pixel: float, handle_index: int) -> float:
        """Convert `x_pixel` to data units, snapping to another handle within `SNAP_DISTANCE`."""
        scale, other_x = self.plot.get_viewport().x, np.delete(self.handles[0], handle_index)
        nearby_x = other_x[np.abs(scale.to_pixels(other_x) - x_pixel) < SNAP_DISTANCE]
        return float(nearby_x[0] if len(nearby_x) else scale.to_data(x_pixel))

    def _find_handles_at(self, pointer: PointerEvent) -> HandleSelection:
        """Hit-test a handle, then the curve. A data point takes precedence over the curve."""
        if not self.isVisible():
            return None
        viewport, line_scale = self.plot.get_viewport(), theme.get_scale().line
        x, y = self._get_handle_pixels(viewport)
        distances = np.hypot(x - pointer.pixel.x(), y - pointer.pixel.y())
        if distances.min() < HANDLE_HIT_RADIUS * line_scale:
            return int(distances.argmin())
        if self.is_vertical or not self._curve:
            return None
        with np.errstate(all="ignore"):
            curve_y = viewport.y.to_pixels(self._curve(np.array([pointer.x])))[0]
        is_on_curve = abs(curve_y - pointer.pixel.y()) < CURVE_HIT_DISTANCE * line_scale
        if is_on_curve and self._plot.find_row_at(pointer.pixel) is None:
            return slice(None)
        return None


def _compute_initial_y(fit: Fit, x: Floats) -> Floats:
    """Start at the mean, which does not reveal the fit. Few nonlinear models converge from it."""
    mean = fit.data.y.mean()
    fraction = 0 if fit.solution.curve.is_linear else NONLINEAR_START_FRACTION
    return mean + fraction * np.nan_to_num(fit.predict(x) - mean)


def _draw_handle(painter: QPainter, center: QPointF, is_highlighted: bool) -> None:
    palette, radius = theme.get_colors(), HANDLE_RADIUS * theme.get_scale().line
    halo_radius = radius * (2 if is_highlighted else 1.5)
    painter.setPen(Qt.PenStyle.NoPen)
    painter.setBrush(theme.with_opacity(palette.trial, 0.25 if is_highlighted else 0.12))
    painter.drawEllipse(center, halo_radius, halo_radius)
    painter.setPen(theme.make_pen(palette.trial, LINE_WIDTH))
    painter.setBrush(QColor(palette.trial if is_highlighted else palette.canvas))
    painter.drawEllipse(center, radius, radius)


class ManualResidualsLayer(TeachingLayer):
    """Draws the residuals of the trial fit while those of the best fit are hidden.

    The axis keeps the scale of the best fit, so large residuals extend beyond the plot.
    """

    aid, title = "own residuals", "Residuals of your own line"

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=20)
        self.session.trialChanged.connect(self.on_trial_changed)

    def is_requested(self) -> bool:
        has_curve = self.session.trial is not None and len(self.session.series.x) < 2
        return has_curve and self.state.is_fit_hidden

    def prepare(self, fit: Fit) -> str:
        self._sample = sample_residuals(fit, self.session.trial)
        return ""

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        color, zero = theme.get_colors().trial, float(viewport.y.to_pixels(0))
        x, y = viewport.to_pixels(self._sample.x, self._sample.residuals)
        draw_hairlines(painter, theme.with_opacity(color, 0.6), x, y, x, zero)
        draw_segments(painter, theme.make_pen(color, 1.5), 0, zero, viewport.x.length, zero)
        is_visible = is_inside_rect(viewport.rect, x, y)
        draw_markers(painter, x[is_visible], y[is_visible], RESIDUAL_MARKER, RESIDUAL_MARKER_RADIUS)


class LossComparison(QWidget):
    """Two bars above the plot, for the loss of the manual fit and of the best fit."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session, self._state = session, TeachingState.from_session(session)
        self.manual_bar = LossBar("Your loss", "trial")
        self.best_bar = LossBar("Best loss", "accent")
        reset_button = make_push_button(
            "Start over", "Put your line back where it began", "start_over"
        )
        self._reveal_button = make_push_button("Reveal", "Show or hide the best fit", "reveal")
        grid = QGridLayout(self)
        grid.setContentsMargins(14, 8, 16, 0)
        grid.setVerticalSpacing(4)
        grid.setColumnStretch(1, 1)
        self._labels = make_label(), make_label()
        rows = (self.manual_bar, reset_button), (self.best_bar, self._reveal_button)
        for row, (bar, button) in enumerate(rows):
            button.setStyleSheet("padding-top: 3px; padding-bottom: 3px")
            for column, widget in enumerate((self._labels[row], bar, button)):
                grid.addWidget(widget, row, column)
        reset_button.clicked.connect(self._reset_manual_fit)
        self._reveal_button.clicked.connect(self._toggle_best_fit)
        for signal in (self._state.changed, session.trialChanged, session.fitChanged):
            signal.connect(self._refresh)
        self.hide()

    def _refresh(self) -> None:
        self.setVisible(is_enabled := ManualFitLayer.aid in self._state.aids)
        if not is_enabled:
            return
        trial, fit = self._session.trial, self._session.fit
        self._reveal_button.setText("Reveal" if self._state.is_fit_hidden else "Hide")
        score_name, scale = _choose_score(fit)
        for label, owner in zip(self._labels, ("Your", "Best"), strict=True):
            label.setText(f"{owner} {score_name}")
        best_loss = scale * fit.objective if fit else 0.0
        manual_loss, manual_text = 0.0, "none"
        if trial and math.isfinite(trial.objective):
            manual_loss = scale * trial.objective
            manual_text = format_loss_comparison(manual_loss, best_loss)
        full_scale = max(best_loss / BEST_BAR_FRACTION, manual_loss) or 1.0
        self.best_bar.set_value(best_loss / full_scale, f"{best_loss:.4g}" if fit else "no fit")
        self.manual_bar.set_value(manual_loss / full_scale, manual_text)

    def _reset_manual_fit(self) -> None:
        self._state.manualFitRequested.emit(None)

    def _toggle_best_fit(self) -> None:
        self._state.toggle_shown("hidden fit")


def _choose_score(fit: Fit | None) -> tuple[str, float]:
    """Return the name of the score, and its ratio to the objective, which is half a mean."""
    if fit and fit.solution.problem.loss.is_quadratic and fit.penalty == "none":
        return "sum of squares", 2 * fit.data.total_weight
    return "loss", 1.0


class LossBar(QWidget):
    """A horizontal bar with a label. `color_name` is a field of the theme's colors."""

    def __init__(self, name: str, color_name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self._color_name = color_name
        self.fraction, self.text = 0.0, ""

    def set_value(self, fraction: float, text: str) -> None:
        self.fraction, self.text = fraction, text
        self.setAccessibleDescription(text)
        self.update()

    def sizeHint(self) -> QSize:
        return QSize(120, self.fontMetrics().height() + 6)

    def paintEvent(self, event: QPaintEvent) -> None:
        palette, height = theme.get_colors(), self.sizeHint().height()
        track = QRectF(0, (self.height() - height) / 2, self.width(), height)
        bar = QRectF(0, track.top(), track.width() * self.fraction, height)
        # The text moves into the bar if it would otherwise overlap the bar's end.
        text_width = self.fontMetrics().horizontalAdvance(self.text) + 16
        text_rect = bar if track.width() - bar.width() < text_width <= bar.width() else track
        alignment = Qt.AlignmentFlag.AlignVCenter | Qt.AlignmentFlag.AlignRight
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            for clip_rect, fill_color, text_color in (
                (track, palette.grid, palette.text),
                (bar, getattr(palette, self._color_name), palette.on_accent),
            ):
                painter.setClipRect(clip_rect)
                painter.setPen(Qt.PenStyle.NoPen)
                painter.setBrush(QColor(fill_color))
                painter.drawRoundedRect(track, 5, 5)
                painter.setPen(text_color)
                painter.drawText(text_rect.adjusted(0, 0, -8, 0), alignment, self.text)


def format_loss_comparison(loss: float, best_loss: float) -> str:
    """Format `loss`, preceded by its ratio to `best_loss` where that is meaningful."""
    ratio = loss / best_loss if best_loss > 0 else math.inf
    if ratio < 1 - 1e-6:
        comparison = "better than the fit!"
    elif ratio <= NEAR_OPTIMAL_RATIO:
        comparison = "within 1% of the best!"
    elif ratio < 2:
        comparison = f"{ratio - 1:.0%} above the best"
    elif ratio < 1e4:
        comparison = f"{ratio:,.1f} times the best"
    else:
        return f"{loss:.4g}"
    return f"{comparison}  ·  {loss:.4g}"
