"""The fit plot above the residual plot, with a shared x axis and shared tools."""

from functools import partial

import numpy as np
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QSplitter

from lsqstudio.document import Series
from lsqstudio.export.plot_spec import (
    MAX_SCREEN_MARKERS,
    MAX_STICKS,
    RESIDUAL_MARGIN,
    PlotProjection,
    choose_y_title,
    compute_x_range,
    compute_y_range,
    find_zero_break,
    format_residual_label,
    pad_range,
)
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.curves import (
    ComponentCurvesLayer,
    FitCurveLayer,
    PinnedCurvesLayer,
    ResidualStemLayer,
    TrialCurveLayer,
    ZeroLineLayer,
    choose_pixel_step,
)
from lsqstudio.gui.plots.grid import AxisBreakLayer, GridLayer
from lsqstudio.gui.plots.legend import LegendLayer
from lsqstudio.gui.plots.off_scale import OffScaleLayer
from lsqstudio.gui.plots.painting import scale_painter_font
from lsqstudio.gui.plots.plot import (
    DataPlot,
    PlotLayer,
    PointSource,
    ZOrder,
)
from lsqstudio.gui.plots.points import NO_POINTS, DataPointLayers, ErrorBarLayer
from lsqstudio.gui.plots.projection import SeriesProjector
from lsqstudio.gui.plots.tools import (
    HoverReadout,
    PanHandler,
    PointEditHandler,
    SelectionHandler,
    ThroughPointLayer,
    add_point_actions,
)
from lsqstudio.gui.predictors.layers import get_tolerance
from lsqstudio.gui.session import Session
from lsqstudio.gui.snapshot import FitSnapshot
from lsqstudio.typing import Floats, Indices

LEGEND_HEADROOM = 0.07
"""The fraction of the y range that is added at the top, for the legend."""
EMPTY_RANGE, EMPTY_LOG_RANGE = (0.0, 10.0), (-1.0, 2.0)
"""The range of an axis that has no points to show."""
MIN_RESIDUAL_FILL = 0.4
"""The residual axis keeps its range while the residuals span at least this fraction of it."""
MAX_HIDDEN_SHIFT_PIXELS = 0.25
"""During a drag, a dense plot's residuals are drawn again once they have moved this far."""
TYPICAL_TICK_LABEL = "−0.25"
"""The y axes are at least wide enough for this label, so that their width rarely changes."""


class FitPlot(DataPlot):
    """The data and the fit. Features add to its `layers`, `handlers` and `menu_builders`."""

    def __init__(self, session: Session) -> None:
        super().__init__("fit_plot", session)
        self.projector = projector = SeriesProjector(session, self)
        self.extra_point_sources: list[PointSource] = []
        """More points for `fit_to_view` to include, such as the extremes of other series."""
        self._point_layers = DataPointLayers(self)
        self._shown_projection: PlotProjection | None = None
        # The legend lists its entries in the order in which the layers are created.
        FitCurveLayer(self, projector)
        TrialCurveLayer(self, projector)
        ResidualStemLayer(self, projector)
        ComponentCurvesLayer(self)
        PinnedCurvesLayer(self)
        ErrorBarLayer(self, self._point_layers)
        LegendLayer(self)
        EmptyPlotHintLayer(self)
        self.menu_builders.append(ThroughPointLayer(self).add_actions)
        projector.changed.connect(self._show_projection)
        projector.axesChanged.connect(self.fit_to_view)
        self._show_projection()
        self.fit_to_view()

    @property
    def series(self) -> Series:
        return self.projector.series

    def get_points(self) -> tuple[Floats, Floats]:
        return self.projector.projection.x, self.projector.projection.y

    def show_all(self) -> None:
        """Frame all the points or, if the view already does, all but the excluded ones."""
        previous_range, (x, y) = self.view_box.viewRange(), self._collect_all_points()
        self._frame_points(x, y)
        excluded = self.series.excluded
        if 0 < len(excluded) < len(x) and self.view_box.viewRange() == previous_range:
            self._frame_points(np.delete(x, excluded), np.delete(y, excluded))

    def fit_to_view(self) -> None:
        self._frame_points(*self._collect_all_points())

    def _frame_points(self, x: Floats, y: Floats) -> None:
        """Apply the document's axis scales, and set ranges that contain these points."""
        view = self.session.document.view
        self.set_log_scale(view.log_x, view.log_y, find_zero_break(x) if view.log_x else None)
        self.x_axis.set_time_axis(self.projector.projection.time_axis)
        x_range = compute_x_range(x, view.log_x) or _get_empty_range(view.log_x)
        bottom, top = compute_y_range(y, view.log_y) or _get_empty_range(view.log_y)
        if len(y):
            top += LEGEND_HEADROOM * (top - bottom)
        self.view_box.setRange(xRange=x_range, yRange=(bottom, top), padding=0)

    def zoom(self, factor: float) -> None:
        self.view_box.scaleBy((1 / factor, 1 / factor))

    def _collect_all_points(self) -> tuple[Floats, Floats]:
        if not self.extra_point_sources:
            return self.get_points()
        point_sets = [self.get_points(), *(source() for source in self.extra_point_sources)]
        x, y = map(np.concatenate, zip(*point_sets, strict=True))
        return x, y

    def _show_projection(self) -> None:
        view, projection = self.session.document.view, self.projector.projection
        is_curve = len(self.series.x) < 2
        if not self.session.point_drag:
            title = choose_y_title(self.session.document) if is_curve else projection.y_label
            self.y_axis.set_title(title)
        if projection is not self._shown_projection:
            self._shown_projection = projection
            self._point_layers.refresh(is_rest_unchanged=is_curve)
        has_new_scale = (view.log_x, view.log_y) != (self.x_axis.logMode, self.y_axis.logMode)
        needs_break = view.log_x and not self.x_axis.zero_break and find_zero_break(projection.x)
        if has_new_scale or needs_break:
            self.fit_to_view()
        self.request_repaint()


class ResidualPlot(DataPlot):
    """The residuals of the latest fit, against the x axis of the fit plot."""

    def __init__(self, session: Session, projector: SeriesProjector) -> None:
        super().__init__("residual_plot", session)
        self._projector = projector
        self.view_box.setMouseEnabled(y=False)
        self.view_box.setYRange(-1, 1, padding=0)
        self._point_layers = DataPointLayers(self, scale=0.8)
        self._shown_inputs: tuple[FitSnapshot, PlotProjection | None] | None = None
        self._drawn_curve: Floats | None = None
        """The result of `_sample_curve` when all the residuals were last drawn."""
        ZeroLineLayer(self)
        OffScaleLayer(self)
        ErrorBarLayer(self, self._point_layers)
        projector.changed.connect(self._show_projection)
        projector.axesChanged.connect(self._update_time_axis)
        session.draggingChanged.connect(self._update_y_range)
        self._show_projection()
        self._update_time_axis()

    @property
    def series(self) -> Series:
        return self.session.snapshot.series

    def get_points(self) -> tuple[Floats, Floats]:
        return self.get_point_source()()

    def get_point_source(self) -> PointSource:
        snapshot, x = self.session.snapshot, self._get_x()
        return lambda: (x, snapshot.plotted_residuals) if snapshot.fit else NO_POINTS

    def get_row_points(self, rows: Indices) -> tuple[Floats, Floats]:
        snapshot = self.session.snapshot
        if not snapshot.fit:
            return NO_POINTS
        rows = rows[rows < len(snapshot.series)]
        is_small = len(snapshot.series) <= MAX_SCREEN_MARKERS
        residuals = snapshot.residuals[rows] if is_small else snapshot.get_row_residuals(rows)
        return self._get_x()[rows], snapshot.convert_row_residuals(residuals, rows)

    def _get_x(self) -> Floats:
        projector = self._projector
        return projector.projection.x if projector.series is self.series else self.series.x_values

    def _show_projection(self) -> None:
        snapshot, projection = self.session.snapshot, self._projector.projection
        if not self.session.point_drag:
            label = format_residual_label(self.session.series.y_label, snapshot.fit)
            self.set_titles(projection.x_label, label)
        inputs = snapshot, projection if len(snapshot.series.x) > 1 else None
        if inputs == self._shown_inputs:
            return
        self._shown_inputs = inputs
        self._update_y_range()
        curve, drawn = self._sample_curve(), self._drawn_curve
        is_rest_unchanged = False
        if curve is not None and drawn is not None and len(curve) == len(drawn):
            is_rest_unchanged = bool(np.abs(curve - drawn).max() < MAX_HIDDEN_SHIFT_PIXELS)
        if self._point_layers.refresh(is_rest_unchanged):
            self._drawn_curve = curve
        self.request_repaint()

    def _sample_curve(self) -> Floats | None:
        """Evaluate the fit across the view, in pixels of this plot, while a point is dragged.

        One point among many barely moves the curve, and so barely moves the other residuals.
        """
        fit, viewport = self.session.snapshot.plotted_fit, self.get_viewport()
        if not (fit and self.session.point_drag and len(self.series) > MAX_STICKS):
            return None
        if fit.data.predictor_count > 1:
            return None
        with np.errstate(all="ignore"):
            y = fit.predict(
                viewport.x.sample_values(choose_pixel_step(self.session)).clip(*fit.data.x_range)
            )
            if fit.solution.problem.loss.is_count:  # About the unit of a deviance residual.
                y = 2 * np.sqrt(y.clip(0) * self.series.trial_counts[0])
        return y * (viewport.y.length / (viewport.y.end - viewport.y.start))

    def _update_time_axis(self) -> None:
        self.x_axis.set_time_axis(self._projector.projection.time_axis)

    def _update_y_range(self) -> None:
        """Rescale with hysteresis, and never during a drag on the canvas."""
        snapshot, canvas = self.session.snapshot, self.parentWidget()
        is_under_pointer = self.session.point_drag or (canvas and canvas.underMouse())
        if not snapshot.fit or (self.session.is_dragging and is_under_pointer):
            return
        low, high = snapshot.residual_extent
        if tolerance := get_tolerance(self.session):
            low, high = min(low, -tolerance), max(high, tolerance)
        bottom, top = self.view_box.viewRange()[1]
        if low < bottom or high > top or high - low < MIN_RESIDUAL_FILL * (top - bottom):
            self.view_box.setYRange(*pad_range(low, high, RESIDUAL_MARGIN), padding=0)


class EmptyPlotHintLayer(PlotLayer):
    """Explains how to add data, while the document has none."""

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.EMPTY_HINT)
        self._session = plot.session

    def is_empty(self) -> bool:
        return bool(self._session.document.has_points or self._session.series.digitization)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        colors, alignment = theme.get_colors(), Qt.AlignmentFlag.AlignCenter
        painter.setPen(colors.muted)
        subtitle = "or drop a file here, paste cells, or type numbers into the Table"
        lower_half = viewport.rect.adjusted(8, viewport.y.length / 2 + 8, -8, 0)
        flags = Qt.AlignmentFlag.AlignHCenter | Qt.TextFlag.TextWordWrap
        painter.drawText(lower_half, flags, subtitle)
        scale_painter_font(painter, 1.8)
        painter.setPen(colors.text)
        painter.drawText(viewport.rect.translated(0, -16), alignment, "Click to add points")


class PlotCanvas(QSplitter):
    """Stacks the two plots, and keeps their x axes identical and aligned."""

    def __init__(self, session: Session) -> None:
        super().__init__(Qt.Orientation.Vertical)
        self.fit_plot: FitPlot = FitPlot(session)
        self.residual_plot: ResidualPlot = ResidualPlot(session, self.fit_plot.projector)
        self.plots = self.fit_plot, self.residual_plot
        self._add_plot(self.fit_plot, min_height=160, top_margin=12)
        self._add_plot(self.residual_plot, min_height=112, top_margin=8)
        self.fit_plot.handlers.append(PointEditHandler(self.fit_plot))
        session.documentChanged.connect(self._sync_with_fit_plot)
        session.fitReplaced.connect(self._sync_with_fit_plot)
        self.setCollapsible(0, False)
        self.setSizes([7200, 2800])
        self._sync_with_fit_plot()
        self._align_y_axes()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        is_initialized = "plots" in vars(self)
        if event.type() == QEvent.Type.FontChange and is_initialized:
            self._align_y_axes()

    def _add_plot(self, plot: DataPlot, min_height: int, top_margin: int) -> None:
        self.addWidget(plot)
        plot.setMinimumHeight(min_height)
        plot.plotItem.setContentsMargins(6, top_margin, 20, 6)
        GridLayer(plot)
        AxisBreakLayer(plot)
        plot.handlers += [PanHandler(plot), SelectionHandler(plot), HoverReadout(plot)]
        plot.menu_builders.insert(0, partial(add_point_actions, plot))
        plot.view_box.sigXRangeChanged.connect(self._sync_x_axes)
        plot.view_box.sigYRangeChanged.connect(self._align_y_axes)

    def _sync_with_fit_plot(self) -> None:
        view_box = self.fit_plot.view_box
        self._sync_x_axes(view_box, view_box.viewRange()[0])

    def _sync_x_axes(self, _view_box: object, x_range: list[float]) -> None:
        source, target = self.fit_plot.x_axis, self.residual_plot.x_axis
        if (source.logMode, source.zero_break) != (target.logMode, target.zero_break):
            self.residual_plot.set_log_scale(source.logMode, False, source.zero_break)
        for plot in self.plots:
            if plot.view_box.viewRange()[0] != list(x_range):
                plot.view_box.setXRange(*x_range, padding=0)

    def _align_y_axes(self) -> None:
        """Give both y axes the width of the longest tick label, so that the x axes line up."""
        metrics = self.fontMetrics()
        labels = [label for plot in self.plots for label in plot.y_axis.get_tick_labels()]
        label_width = max(map(metrics.horizontalAdvance, [TYPICAL_TICK_LABEL, *labels]))
        width = label_width + metrics.height() + 16
        for plot in self.plots:
            if width != plot.y_axis.fixedWidth:
                plot.y_axis.setWidth(width)


def _get_empty_range(is_log: bool) -> tuple[float, float]:
    return EMPTY_LOG_RANGE if is_log else EMPTY_RANGE
