"""The curve layers: the fit and its components, pinned fits, a trial fit, and residual stems."""

import numpy as np
from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QColor, QPainter, QPen

from lsqstudio.document import Series
from lsqstudio.export.fit_range import split_at_fit_range
from lsqstudio.export.plot_spec import (
    MAX_SCREEN_MARKERS,
    MAX_STICKS,
    ComponentCurve,
    CurveFunction,
    CurveSpec,
    break_at_poles,
    build_pinned_curves,
    compute_component_curves,
)
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.painting import draw_curve, draw_hairlines
from lsqstudio.gui.plots.plot import DataPlot, LegendEntry, PlotLayer, ZOrder
from lsqstudio.gui.plots.projection import SeriesProjector
from lsqstudio.gui.session import Session
from lsqstudio.gui.snapshot import describe_snapshot
from lsqstudio.solver.responses import append_response_index
from lsqstudio.typing import Floats, Mask

STALE_OPACITY = 0.35
STEM_OPACITY = 0.6
CURVE_WIDTH = 2.3
THIN_CURVE_WIDTH = 1.6
"""Used over a density image, where a wide line could hide a narrow band of points entirely."""
MAX_MARKERS_ABOVE_CURVE = 80
"""More markers than this would hide the curve, so it is drawn in front of them."""
MAX_LEGEND_COMPONENTS = 6
PIXEL_STEP = 2.0
MAX_MERGED_SEGMENTS, MAX_SECOND_DIFFERENCE = 6, 0.044
"""A chord over n segments deviates by at most n² / 8 times their largest second difference."""
DRAG_PIXEL_STEPS = (16, 16, 12, 10, 8, 6, 6, 6, 6)
"""By the degree of a polynomial."""


class FitCurveLayer(PlotLayer):
    """The fitted curve. While the fit is stale or has failed, the last one stays, dimmed."""

    def __init__(self, plot: DataPlot, projector: SeriesProjector) -> None:
        super().__init__(plot, ZOrder.CURVE_IN_FRONT)
        self._session, self._projector = plot.session, projector
        plot.session.fitReplaced.connect(self._on_fit_replaced)
        plot.session.staleChanged.connect(self.refresh)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        session, snapshot = self._session, self._projector.last_valid_snapshot
        if curve := self._projector.get_fitted_curve():
            is_stale = session.is_stale or snapshot is not session.snapshot
            accent = theme.get_colors().accent
            color = _compute_faded_color(accent, STALE_OPACITY) if is_stale else accent
            width = THIN_CURVE_WIDTH if len(snapshot.series) > MAX_SCREEN_MARKERS else CURVE_WIDTH
            x_range = snapshot.document.options.x_range
            if x_range == (None, None):
                pen = theme.make_pen(color, width)
                draw_function(painter, viewport, pen, curve, choose_pixel_step(session))
                return
            inside, *outside = split_at_fit_range(viewport.x.sample_values(), x_range)
            for x in (*outside, inside):
                pen = theme.make_pen(color, width if x is inside else 1.2, dashed=x is not inside)
                with np.errstate(all="ignore"):
                    draw_curve(painter, pen, *viewport.to_pixels(x, curve(x)))

    def get_legend_entries(self) -> list[LegendEntry]:
        if not (self._projector.has_fit and self._projector.projection.has_curve):
            return []
        text = describe_snapshot(self._projector.last_valid_snapshot)
        return [LegendEntry(text, theme.get_colors().accent)]

    def sample_occupied_pixels(self, viewport: Viewport) -> tuple[Floats, Floats] | None:
        if not (curve := self._projector.get_fitted_curve()):
            return None
        x = viewport.x.sample_values(4)
        with np.errstate(all="ignore"):
            return viewport.to_pixels(x, curve(x))

    def _on_fit_replaced(self) -> None:
        self.setZValue(_choose_curve_z(self._session.snapshot.series))
        self.update()


class ComponentCurvesLayer(PlotLayer):
    """The terms of a sum. Peaks are numbered on the plot, since a long legend would cover them."""

    shows_fit = True

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.COMPONENT_CURVES)
        self._session = plot.session

    def is_empty(self) -> bool:
        fit = self._session.fit
        return not (fit and len(fit.solution.curve.terms) > 1)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        x = viewport.x.sample_values(3)
        for component in self._compute_components(x):
            pixel_x, pixel_y = viewport.to_pixels(x, component.y)
            pen = theme.make_pen(component.color, 1.4, dashed=component.is_dashed)
            draw_curve(painter, pen, pixel_x, pixel_y)
            if component.is_peak and np.isfinite(pixel_y).any():
                _draw_peak_label(painter, component.name.rpartition("_")[2], pixel_x, pixel_y)

    def get_legend_entries(self) -> list[LegendEntry]:
        if self.is_empty():
            return []
        components = self._compute_components(np.empty(0))
        if len(components) > MAX_LEGEND_COMPONENTS or any(each.is_peak for each in components):
            return []
        return [
            LegendEntry(each.name, each.color, each.is_dashed, is_optional=True)
            for each in components
        ]

    def _compute_components(self, x: Floats) -> list[ComponentCurve]:
        snapshot, series = self._session.snapshot, self._session.series
        if not snapshot.fit or len(series.x) > 1 or not snapshot.series.has_same_axes(series):
            return []
        return compute_component_curves(snapshot.fit.solution.curve, x)


class PinnedCurvesLayer(PlotLayer):
    """The pinned fits, dashed and directly behind the fitted curve."""

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.CURVE_BEHIND_POINTS - 1)
        self._session = plot.session
        plot.session.fitReplaced.connect(self._on_fit_replaced)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        for curve in self._build_curves():
            pen = theme.make_pen(curve.color, 1.7, dashed=True)
            draw_function(painter, viewport, pen, curve.predict)

    def get_legend_entries(self) -> list[LegendEntry]:
        return [
            LegendEntry(each.label, each.color, is_dashed=True) for each in self._build_curves()
        ]

    def _build_curves(self) -> list[CurveSpec]:
        if not self._session.snapshot.pinned_fits:
            return []
        named_fits = ((pin.name, fit) for pin, fit in self._session.snapshot.pinned_fits.items())
        return build_pinned_curves(named_fits, self._session.series.x_names)

    def _on_fit_replaced(self) -> None:
        self.setZValue(_choose_curve_z(self._session.series) - 1)
        self.setVisible(bool(self._session.snapshot.pinned_fits))
        self.update()


class TrialCurveLayer(PlotLayer):
    """The curve at parameter values that the user is trying."""

    def __init__(self, plot: DataPlot, projector: SeriesProjector) -> None:
        super().__init__(plot, ZOrder.TRIAL_CURVE)
        self._session, self._projector = plot.session, projector
        plot.session.trialChanged.connect(self.refresh)

    def is_empty(self) -> bool:
        return self._session.trial is None

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        trial = self._session.trial
        predict = trial and _bind_selected_response(trial.predict, self._session.series)
        if curve := predict and self._projector.projection.restrict(predict):
            pen = theme.make_pen(theme.get_colors().trial, CURVE_WIDTH)
            draw_function(painter, viewport, pen, curve)

    def get_legend_entries(self) -> list[LegendEntry]:
        trial, fit = self._session.trial, self._session.fit
        if not (trial and fit):
            return []
        text = f"Trial: loss {trial.objective:.4g}, against {fit.objective:.4g} at best"
        return [LegendEntry(text, theme.get_colors().trial)]


class ResidualStemLayer(PlotLayer):
    """A vertical line from each point to the trial curve, if any, or else to the fitted one."""

    def __init__(self, plot: DataPlot, projector: SeriesProjector) -> None:
        super().__init__(plot, ZOrder.RESIDUAL_STEMS)
        self._session, self._projector = plot.session, projector

    def is_empty(self) -> bool:
        return len(self._session.series) > MAX_STICKS

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        snapshot, trial, series = self._session.snapshot, self._session.trial, self._session.series
        if not snapshot.fit or snapshot.series is not series:
            return
        rows, colors = snapshot.fit.data.row_indices, theme.get_colors()
        if trial:
            with np.errstate(all="ignore"):
                predict = _bind_selected_response(trial.predict, series)
                residuals = series.y_values[rows] - predict(series.get_predictors(rows))
        elif series.sigma is None:
            residuals = snapshot.residuals[rows]
        else:
            return  # Stems would be mistaken for the error bars.
        x, y = self._projector.projection.x[rows], self._projector.projection.y[rows]
        _draw_stems(painter, viewport, colors.trial if trial else colors.faint, x, y, y - residuals)


class ZeroLineLayer(PlotLayer):
    """The zero line of the residual plot, with a stem from it to each residual."""

    plot: DataPlot

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.RESIDUAL_STEMS)
        plot.session.fitReplaced.connect(self._on_fit_replaced)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        fit, series, colors = self.plot.session.fit, self.plot.series, theme.get_colors()
        if not fit:
            return
        if len(series) <= MAX_STICKS and series.sigma is None:
            (x, residuals), rows = self.plot.get_points(), fit.data.row_indices
            _draw_stems(painter, viewport, colors.faint, x[rows], residuals[rows], 0.0)
        zero, width = float(viewport.y.to_pixels(0)), 1.5 * theme.get_scale().line
        painter.fillRect(QRectF(0, zero - width / 2, viewport.x.length, width), colors.accent)

    def _on_fit_replaced(self) -> None:
        """Stems belong behind their markers, but the line must stay visible among many points."""
        has_stems = len(self.plot.series) <= MAX_STICKS
        self.setZValue(ZOrder.RESIDUAL_STEMS if has_stems else ZOrder.CURVE_IN_FRONT)


def choose_pixel_step(session: Session) -> float:
    """Return the spacing at which to sample the fit: wider in a drag, if it cannot be jagged."""
    fit = session.fit
    degree = fit.solution.problem.model.polynomial_degree if fit and session.is_dragging else None
    is_smooth = degree is not None and degree < len(DRAG_PIXEL_STEPS)
    is_linear_scale = not (session.document.view.log_x or session.document.view.log_y)
    return DRAG_PIXEL_STEPS[degree or 0] if is_smooth and is_linear_scale else PIXEL_STEP


def draw_function(
    painter: QPainter,
    viewport: Viewport,
    pen: QPen,
    function: CurveFunction,
    pixel_step: float = PIXEL_STEP,
) -> None:
    """Sample `function` across the view, and draw it, with a gap where it jumps over the view."""
    x = viewport.x.sample_values(pixel_step)
    with np.errstate(all="ignore"):
        pixel_x, pixel_y = viewport.to_pixels(x, function(x))
    if pixel_step == PIXEL_STEP:  # A polynomial, which is sampled more widely, has no pole.
        pixel_y = break_at_poles(pixel_y, 0, viewport.y.length)
        is_needed = find_needed_vertices(pixel_y)
        pixel_x, pixel_y = pixel_x[is_needed], pixel_y[is_needed]
    draw_curve(painter, pen, pixel_x, pixel_y)


@np.errstate(all="ignore")
def find_needed_vertices(pixel_y: Floats) -> Mask:
    """Mark the evenly spaced samples that keep a polyline within a fifth of a pixel of all."""
    is_straight = np.zeros(len(pixel_y), bool)
    # The first segment is always kept, as it is longer where it spans the break of a log axis.
    second_differences = pixel_y[3:] + pixel_y[1:-2] - 2 * pixel_y[2:-1]
    is_straight[2:-1] = np.abs(second_differences) < MAX_SECOND_DIFFERENCE
    is_straight[::MAX_MERGED_SEGMENTS] = False
    return ~is_straight


def _draw_stems(
    painter: QPainter, viewport: Viewport, color: str, x: Floats, y: Floats, end_y: Floats | float
) -> None:
    """Draw a vertical line from each `y` to `end_y`, all in data coordinates."""
    pixel_x, pixel_y = viewport.to_pixels(x, y)
    stem_color = theme.with_opacity(color, STEM_OPACITY)
    draw_hairlines(painter, stem_color, pixel_x, pixel_y, pixel_x, viewport.y.to_pixels(end_y))


def _draw_peak_label(painter: QPainter, label: str, pixel_x: Floats, pixel_y: Floats) -> None:
    """Draw `label` inside a peak, at half its height."""
    base_y = pixel_y[np.isfinite(pixel_y)][[0, -1]].mean()
    apex = np.nanargmax(np.abs(pixel_y - base_y))
    metrics = painter.fontMetrics()
    left = pixel_x[apex] - metrics.horizontalAdvance(label) / 2
    painter.drawText(QPointF(left, (pixel_y[apex] + base_y + metrics.ascent()) / 2), label)


def _compute_faded_color(color: str, opacity: float) -> QColor:
    """Imitate translucency with an opaque color, since the segments of a curve overlap."""
    foreground = np.array(QColor(color).getRgbF())
    background = np.array(QColor(theme.get_colors().canvas).getRgbF())
    return QColor.fromRgbF(*(background + opacity * (foreground - background)))


def _bind_selected_response(predict: CurveFunction, series: Series) -> CurveFunction:
    """Restrict a curve over stacked responses to the one that the plot edits."""
    if len(columns := series.response_columns) == 1:
        return predict
    return lambda x: predict(append_response_index(x, columns.index(series.y)))


def _choose_curve_z(series: Series) -> float:
    is_sparse = len(series) <= MAX_MARKERS_ABOVE_CURVE
    return ZOrder.CURVE_BEHIND_POINTS if is_sparse else ZOrder.CURVE_IN_FRONT
