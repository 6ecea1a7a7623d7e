"""Charts of error against complexity: bias and variance, and training and validation error."""

from collections.abc import Callable
from functools import partial
from typing import ClassVar, NamedTuple

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QPainter

from lsqstudio.analysis.teaching.simulation import (
    BIAS_VARIANCE_SAMPLE_COUNT,
    ComplexityParameter,
    Simulation,
    clear_complexity_parameter,
    compute_bias_variance,
)
from lsqstudio.analysis.teaching.validation import compute_error_curves
from lsqstudio.document import Series
from lsqstudio.formatting import round_significant
from lsqstudio.gui import theme
from lsqstudio.gui.diagnostics.widgets import HyperparameterDragLayer
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.painting import (
    MAX_PIXEL_COORDINATE,
    MarkerStyle,
    draw_curve,
    draw_markers,
    draw_segments,
)
from lsqstudio.gui.plots.plot import LayeredPlot, PointerEvent
from lsqstudio.gui.session import Session
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.gui.widgets.controls import PanelSection, make_label
from lsqstudio.solver import FitOptions
from lsqstudio.typing import Floats

BIAS_VARIANCE_AID, VALIDATION_AID = "trade-off", "validation"
"""Their names in `TeachingState.aids`, and the keys of their worker jobs."""
MAX_RELATIVE_ERROR = 5
"""The y axis ends at this multiple of the smallest error, so that the minimum is visible."""
MAX_LOG_RATIO = 40
"""The same limit for a logarithmic axis, both above and below the smallest error."""
LINE_WIDTH, MARKER_RADIUS = 3, 6
STALE_OPACITY = 0.35
MSE_TITLE = "Mean squared error"


class ChartCurve(NamedTuple):
    label: str
    color_name: str
    """A field of the theme's colors."""
    errors: Floats
    is_dashed: bool = False


class ChartContent(NamedTuple):
    parameter: ComplexityParameter
    values: Floats
    y_title: str
    curves: list[ChartCurve]
    """The last is the one to minimize."""
    selected: float | None = None
    """The value to mark on the last curve."""


ChartJob = tuple[Callable[..., ChartContent], object, FitOptions]
"""A function and its two arguments. An equal job is not run again."""


class ComplexityChart(PanelSection):
    """Plots errors against the penalty's strength or the degree, while `aid` is enabled."""

    aid: ClassVar[str]
    title: ClassVar[str]
    caption: ClassVar[str]
    has_log_errors: ClassVar[bool] = False

    def __init__(self, session: Session) -> None:
        self.plot = LayeredPlot(f"{self.aid.replace('-', '_')}_plot", is_on_panel=True)
        self._legend_label = make_label(wrap=True)
        self._legend_label.setTextFormat(Qt.TextFormat.RichText)
        self._caption_label = make_label(role="muted", wrap=True)
        super().__init__(self.title, self._legend_label, self.plot, self._caption_label)
        self.body.setStretchFactor(self.plot, 1)
        self.session, self.state = session, TeachingState.from_session(session)
        self._job: ChartJob | None = None
        self.layer = ComplexityLayer(self.plot, session)
        self.plot.view_box.setMouseEnabled(False, False)
        self.plot.setCursor(Qt.CursorShape.SplitHCursor)
        self.plot.plotItem.setContentsMargins(3, 5, 10, 0)
        self.state.changed.connect(self._recompute)
        session.documentChanged.connect(self._recompute)
        session.pointMoved.connect(self._recompute)
        self.hide()

    def build_job(self, options: FitOptions) -> ChartJob | None:
        """Return None if the chart does not apply. `options` has no value for the x axis."""
        raise NotImplementedError

    def _recompute(self) -> None:
        job, worker = None, self.session.worker
        if self.aid in self.state.aids:
            job = self.build_job(clear_complexity_parameter(self.session.document.options))
        if job == self._job:
            return
        self._job = job
        self.setVisible(job is not None)
        if job is None:
            worker.cancel(self.aid)
            return
        self.layer.setOpacity(STALE_OPACITY)
        worker.submit(
            self.aid,
            partial(job[0], *job[1:]),
            self._show_content,
            on_error=self._show_error,
            on_progress=self._show_progress,
            defer_during_drag=True,
        )

    def _show_progress(self, fraction: float) -> None:
        self.heading.setText(f"{self.title}  ·  {fraction:.0%}")

    def _show_content(self, content: ChartContent) -> None:
        parameter = content.parameter
        self._show_status(content, self.caption)
        labels = (
            f'<b style="color: {getattr(theme.get_colors(), curve.color_name)}">{curve.label}</b>'
            for curve in content.curves
        )
        self._legend_label.setText(" &nbsp; ".join(labels))
        self.plot.x_axis.set_title(parameter.label)
        self.plot.y_axis.set_title(content.y_title, "MSE" if content.y_title == MSE_TITLE else "")
        errors = content.curves[-1].errors
        errors, ends = errors[np.isfinite(errors)], content.values[[0, -1]]
        is_log = self.has_log_errors and bool(errors.min() > 0)
        if is_log:
            bottom = max(np.nanmin(content.curves[0].errors), errors.min() / MAX_LOG_RATIO)
            top = min(errors.max(), MAX_LOG_RATIO * errors.min())
            y_range = np.log10(min(bottom, errors.min()) / 1.2), np.log10(1.2 * top)
        else:
            y_range = 0, min(1.1 * errors.max(), MAX_RELATIVE_ERROR * errors.min()) or 1.0
        self.plot.set_log_scale(parameter.is_log, is_log)
        x_range = tuple(np.log10(ends) if parameter.is_log else ends)
        self.plot.view_box.setRange(xRange=x_range, yRange=y_range, padding=0.02)

    def _show_error(self, message: str) -> None:
        self._legend_label.clear()
        self._show_status(None, message)

    def _show_status(self, content: ChartContent | None, caption: str) -> None:
        self.heading.setText(self.title)
        self._caption_label.setText(caption)
        self.layer.content = content
        self.layer.setOpacity(1)
        self.layer.update()


class BiasVarianceChart(ComplexityChart):
    aid, title = BIAS_VARIANCE_AID, "Bias and variance"
    caption = f"From the true curve, over {BIAS_VARIANCE_SAMPLE_COUNT} samples. Drag to choose."

    def build_job(self, options: FitOptions) -> ChartJob | None:
        if (simulation := self.state.simulation) is None:
            return None
        return _build_bias_variance_content, simulation.replace_fields(seed=0), options


class ValidationChart(ComplexityChart):
    aid, title = VALIDATION_AID, "Cross-validation"
    caption = "The dot is Auto's choice. Drag to choose."
    has_log_errors = True

    def build_job(self, options: FitOptions) -> ChartJob | None:
        return _build_validation_content, self.session.series, options


def _build_bias_variance_content(simulation: Simulation, options: FitOptions) -> ChartContent:
    result = compute_bias_variance(simulation, options)
    curves = [
        ChartCurve("Bias²", "warm", result.bias_squared),
        ChartCurve("Variance", "accent", result.variance),
        ChartCurve("Their sum", "text", result.error, is_dashed=True),
    ]
    return ChartContent(result.parameter, result.values, MSE_TITLE, curves)


def _build_validation_content(series: Series, options: FitOptions) -> ChartContent:
    result = compute_error_curves(series.data, options)
    curves = [
        ChartCurve("Training error", "accent", result.training),
        ChartCurve("Validation error", "warm", result.validation),
    ]
    y_title = MSE_TITLE if result.is_squared else "Mean loss"
    return ChartContent(result.parameter, result.values, y_title, curves, result.selected)


class ComplexityLayer(HyperparameterDragLayer):
    """The curves, and a draggable vertical line at the current value of the parameter."""

    def __init__(self, plot: LayeredPlot, session: Session) -> None:
        super().__init__(plot, session)
        self.content: ChartContent | None = None

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if (content := self.content) is None:
            return
        colors = theme.get_colors()
        if fit := self.session.fit:
            value = getattr(fit.solution.problem, content.parameter.field).primary_hyperparameter
            if value is not None:
                x, pen = viewport.x.to_pixels(value), theme.make_pen(colors.faint, 2)
                draw_segments(painter, pen, x, 0, x, viewport.y.length)
        for curve in content.curves:
            pen = theme.make_pen(getattr(colors, curve.color_name), LINE_WIDTH, curve.is_dashed)
            x, y = viewport.to_pixels(content.values, curve.errors)
            draw_curve(painter, pen, x, y.clip(-MAX_PIXEL_COORDINATE, MAX_PIXEL_COORDINATE))
        is_selected, style = content.values == content.selected, MarkerStyle("warm", "panel")
        draw_markers(painter, x[is_selected], y[is_selected], style, MARKER_RADIUS)

    def on_drag_move(self, pointer: PointerEvent) -> None:
        if content := self.content:
            parameter = content.parameter
            value = float(np.clip(pointer.x, content.values[0], content.values[-1]))
            value = round(value) if parameter.is_count else round_significant(value, 2)
            options = parameter.apply(self.session.document.options, value)
            changes = {parameter.field: getattr(options, parameter.field)}
            self.session.edit_options(f"change {parameter.label.lower()}", **changes)
