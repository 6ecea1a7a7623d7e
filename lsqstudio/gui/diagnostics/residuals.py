"""The Diagnostics drawer: tables of statistics, and four residual plots.

The plots (residuals by fitted value, histogram, normal Q-Q, Cook's distance by leverage) share
their row selection with the main plots.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QGridLayout, QWidget

from lsqstudio.analysis.covariance import require_residual_variance
from lsqstudio.api import Fit
from lsqstudio.document import Series
from lsqstudio.export import analysis_tables
from lsqstudio.export.plot_spec import compute_extent, pad_range
from lsqstudio.gui import theme
from lsqstudio.gui.diagnostics.widgets import PagedDrawer, StatisticsTable
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.painting import draw_curve
from lsqstudio.gui.plots.plot import DataPlot, PlotLayer, PointerEvent, PointerHandler
from lsqstudio.gui.plots.points import DataPointLayers
from lsqstudio.gui.plots.tools import SelectionHandler
from lsqstudio.gui.session import NO_ROWS, Session
from lsqstudio.gui.widgets.controls import make_label
from lsqstudio.solver.losses.base import NORMAL_MAD
from lsqstudio.typing import Floats, Indices

PLOTS_PAGE = "Residuals"
TABLE_BUILDERS = {
    "Intervals": analysis_tables.build_estimate_table,
    "Goodness of fit": analysis_tables.build_goodness_table,
    "ANOVA": analysis_tables.build_anova_table,
    "Tests": analysis_tables.build_significance_table,
    "Correlations": analysis_tables.build_correlation_table,
}
PLOT_NAMES = "fitted_plot", "histogram", "normal_plot", "leverage_plot"
RANGE_PADDING = 0.08
CONSTANT_TOLERANCE = 1e-12
"""Values whose relative spread is smaller differ by rounding error, and are plotted as constant."""
MIN_BIN_COUNT, MAX_BIN_COUNT = 6, 30
MIN_BAR_PIXELS = 2
"""Keeps a bin with a single outlier visible."""


class DiagnosticsDrawer(PagedDrawer):
    def __init__(self, session: Session) -> None:
        plots, table = DiagnosticPlotGrid(session), StatisticsTable("statistics")
        super().__init__(session, {PLOTS_PAGE: plots, **dict.fromkeys(TABLE_BUILDERS, table)})
        self._plots, self._table = plots, table
        self.header_layout.addStretch(1)

    def refresh(self) -> None:
        if not (fit := self.session.fit):
            self.show_no_fit_message()
        elif self.current_page == PLOTS_PAGE and not self._plots.is_complete:
            # Creating all four plots at once would stall the window. An empty job's result arrives
            # in a later iteration of the event loop, unless closing the drawer cancels it.
            self.session.worker.submit(self.job_key, lambda: None, self._create_next_plot)
        elif self.current_page == PLOTS_PAGE:
            task = partial(compute_residual_statistics, fit, self.session.snapshot.series)
            self.load_page(task, self._plots.show_statistics)
        else:
            self.load_page(partial(TABLE_BUILDERS[self.current_page], fit), self._table.set_rows)

    def _create_next_plot(self, _result: None) -> None:
        self._plots.create_next_plot()
        self.refresh()


class ResidualStatistics(NamedTuple):
    """Each array has a value per table row of `series`, NaN where the row is not fitted."""

    series: Series
    fitted: Floats
    standardized_residuals: Floats
    normal_quantiles: Floats
    leverage: Floats
    cooks_distance: Floats
    qq_line: tuple[Floats, Floats]
    """The x and y of two points on the line through the quartiles of the Q-Q plot."""


def compute_residual_statistics(fit: Fit, series: Series) -> ResidualStatistics:
    influence, rows = fit.influence, fit.data.row_indices
    require_residual_variance(fit.solution, influence.residual_dof)
    order, sorted_quantiles = influence.compute_qq_points()
    fitted, residuals, quantiles, leverage, cooks_distance = np.full((5, len(series)), np.nan)
    fitted[rows], residuals[rows] = fit.fitted, influence.standardised
    quantiles[rows[order]] = sorted_quantiles
    if fit.jacobian_svd:
        leverage[rows], cooks_distance[rows] = influence.leverage, influence.cooks_distance
    qq_line = _compute_qq_line(influence.standardised[order])
    return ResidualStatistics(
        series, fitted, residuals, quantiles, leverage, cooks_distance, qq_line
    )


def _compute_qq_line(residuals: Floats) -> tuple[Floats, Floats]:
    lower, upper = np.quantile(residuals, [0.25, 0.75])
    x = np.array([-6.0, 6.0])  # Beyond the normal quantiles of any practical sample size.
    return x, (lower + upper) / 2 + x * (upper - lower) / (2 * NORMAL_MAD)


class DiagnosticPlotGrid(QWidget):
    """The four residual plots in a row, each under its title. They are created one at a time."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._plots: list[DiagnosticPlot] = []
        tooltips = {
            "Residual by fitted": "Sound residuals make a level band of even width.",
            "Histogram": "The curve is the normal distribution.",
            "Normal Q-Q": "Normal residuals follow the line.",
            "Cook's D by leverage": "Above 1, a point moves the fit on its own.",
        }
        self._grid = grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(0)
        for column, (title, tooltip) in enumerate(tooltips.items()):
            label = make_label(title, "muted", wrap=True)
            label.setToolTip(f"{tooltip} Residuals are in standard deviations.")
            label.setAlignment(Qt.AlignmentFlag.AlignCenter)
            grid.addWidget(label, 0, column)
            grid.setColumnStretch(column, 1)

    @property
    def is_complete(self) -> bool:
        return len(self._plots) == len(PLOT_NAMES)

    def create_next_plot(self) -> None:
        name = PLOT_NAMES[column := len(self._plots)]
        plot_type = ResidualHistogram if name == "histogram" else DiagnosticScatterPlot
        self._plots.append(plot_type(name, self._session))
        self._grid.addWidget(self._plots[-1], 1, column)

    def show_statistics(self, statistics: ResidualStatistics) -> None:
        fitted_plot, histogram, qq_plot, leverage_plot = self._plots
        assert isinstance(histogram, ResidualHistogram)
        series, residuals = statistics.series, statistics.standardized_residuals
        fitted_range = np.array(_compute_axis_range(statistics.fitted))
        fitted_plot.reference_line.set_points(fitted_range, np.zeros(2))
        fitted_plot.set_points(series, statistics.fitted, residuals)
        histogram.set_residuals(series, residuals)
        qq_plot.reference_line.set_points(*statistics.qq_line)
        qq_plot.set_points(series, statistics.normal_quantiles, residuals)
        leverage_plot.reference_line.set_points(np.array([-1.0, 2.0]), np.ones(2))
        leverage_plot.set_points(series, statistics.leverage, statistics.cooks_distance)


class DiagnosticPlot(DataPlot):
    """A plot with one point per table row. It scales to its points, and does not pan or zoom."""

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._series, self._points = session.series, (np.empty(0), np.empty(0))
        self.reference_line = ReferenceLine(self)
        self.view_box.setMouseEnabled(False, False)
        self.plotItem.setContentsMargins(0, 2, 8, 0)
        self.setMinimumSize(90, 90)
        self.handlers.append(DragSelection(self))

    @property
    def series(self) -> Series:
        return self._series

    def get_points(self) -> tuple[Floats, Floats]:
        return self._points

    def set_points(self, series: Series, x: Floats, y: Floats) -> None:
        self._series, self._points = series, (x, y)
        x_range, y_range = _compute_axis_range(x), _compute_axis_range(y)
        self.view_box.setRange(xRange=x_range, yRange=y_range, padding=0)
        self.request_repaint()


class DiagnosticScatterPlot(DiagnosticPlot):
    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self._point_layers = DataPointLayers(self, scale=0.65)

    def set_points(self, series: Series, x: Floats, y: Floats) -> None:
        super().set_points(series, x, y)
        self._point_layers.refresh()


class ResidualHistogram(DiagnosticPlot):
    """A click on a bar, or a drag over several, selects the rows in those bins."""

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name, session)
        self.edges, self.counts = np.arange(2.0), np.zeros(1)
        HistogramBars(self)

    def set_residuals(self, series: Series, residuals: Floats) -> None:
        """Bin standardized `residuals`, and overlay the counts of a standard normal sample."""
        finite = residuals[np.isfinite(residuals)]
        bin_count = int(np.clip(1.5 * len(finite) ** 0.5, MIN_BIN_COUNT, MAX_BIN_COUNT))
        self.counts, self.edges = np.histogram(finite, bin_count)
        x = np.linspace(*pad_range(self.edges[0], self.edges[-1], RANGE_PADDING), 80)
        bin_width = self.edges[1] - self.edges[0]
        expected_counts = len(finite) * bin_width * np.exp(-x * x / 2) / np.sqrt(2 * np.pi)
        self.reference_line.set_points(x, expected_counts)
        self.set_points(series, residuals, residuals)
        max_count = max(self.counts.max(), expected_counts.max())
        self.view_box.setYRange(0, (1 + RANGE_PADDING) * max_count, padding=0)

    def find_rows_in(self, area: QRectF) -> Indices:
        if self.series is not self.session.series:
            return NO_ROWS
        left, right = self.get_viewport().x.to_data([area.left(), area.right()])
        bins = np.flatnonzero((self.edges[1:] >= left) & (self.edges[:-1] <= right))
        if not len(bins):
            return NO_ROWS
        residuals, low, high = self.get_points()[0], self.edges[bins[0]], self.edges[bins[-1] + 1]
        return np.flatnonzero((residuals >= low) & (residuals <= high))


class HistogramBars(PlotLayer, PointerHandler):
    """Draws the counts of all rows and, over them, of the selected rows."""

    def __init__(self, histogram: ResidualHistogram) -> None:
        super().__init__(histogram, z=10)
        self._histogram = histogram
        histogram.handlers.append(self)
        histogram.session.selectionChanged.connect(self.refresh)

    def on_click(self, pointer: PointerEvent) -> bool:
        rows = self._histogram.find_rows_in(QRectF(pointer.pixel, pointer.pixel))
        self._histogram.session.select_rows(rows)
        return True

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        histogram, palette = self._histogram, theme.get_colors()
        residuals, rows = histogram.get_points()[0], histogram.session.selection
        selected_counts = np.histogram(residuals[rows[rows < len(residuals)]], histogram.edges)[0]
        edges, bottom = viewport.x.to_pixels(histogram.edges), float(viewport.y.to_pixels(0))
        bar_sets = (histogram.counts, palette.border), (selected_counts, palette.accent)
        for counts, color in bar_sets:
            for index in np.flatnonzero(counts):
                top = min(float(viewport.y.to_pixels(counts[index])), bottom - MIN_BAR_PIXELS)
                left, right = edges[index] + 0.5, edges[index + 1] - 0.5
                painter.fillRect(QRectF(QPointF(left, top), QPointF(right, bottom)), color)


class ReferenceLine(PlotLayer):
    """The values expected under the model's assumptions, or a threshold for them."""

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, z=12)
        self._points = np.empty(0), np.empty(0)

    def set_points(self, x: Floats, y: Floats) -> None:
        self._points = x, y

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        pen = theme.make_pen(theme.get_colors().accent, 1.3)
        draw_curve(painter, pen, *viewport.to_pixels(*self._points))


class DragSelection(SelectionHandler):
    """Selects with a drag that has no modifier key, since the diagnostic plots do not pan."""

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        return super().on_drag_start(replace(pointer, modifiers=Qt.KeyboardModifier.ShiftModifier))


def _compute_axis_range(values: Floats) -> tuple[float, float]:
    low, high = compute_extent(values) or (0, 1)
    is_constant = high - low < CONSTANT_TOLERANCE * abs(high)
    return pad_range(low, low if is_constant else high, RANGE_PADDING)
