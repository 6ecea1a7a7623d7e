"""The series of a figure in one form, whether selected or overlaid, and in the document's order."""

from dataclasses import dataclass, replace

import numpy as np

from lsqstudio.analysis.result import FitResult
from lsqstudio.document import Series
from lsqstudio.document.document import make_empty_indices
from lsqstudio.document.lessons import build_xy_series
from lsqstudio.export import plot_spec
from lsqstudio.export.context import ExportContext, SourceRows
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.plot_spec import PlotProjection, PointKind
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats, Indices


@dataclass(frozen=True, eq=False)
class DrawnSeries:
    title: str
    result: FitResult | None
    projection: PlotProjection
    residuals: Floats | None
    rows_by_kind: dict[PointKind, Indices]
    """Indices into the projection and the residuals. The ordinary rows are all the fitted ones."""
    outside_rows: Indices
    """Those beyond the fit range, which are drawn faint."""
    means: tuple[Floats, Floats, Floats] | None
    """The x, mean and error bar of the replicates, if they replace the ordinary rows."""

    @property
    def shown_rows(self) -> Indices:
        return np.concatenate([*self.rows_by_kind.values(), self.outside_rows])

    def collect_y_values(self, max_error_bars: int) -> Floats:
        """Return every y that is drawn, with the ends of the error bars."""
        y, sigma = self.projection.y, self.result.data.sigma if self.result else None
        centers = y[self.rows_by_kind[PointKind.ORDINARY]]
        if self.means:
            _, centers, sigma = self.means
            shown = y[np.setdiff1d(self.shown_rows, self.rows_by_kind[PointKind.ORDINARY])]
        else:
            shown = y[self.shown_rows]
        if sigma is None or len(sigma) > max_error_bars:
            return shown
        return np.concatenate([shown, centers, centers - sigma, centers + sigma])


def list_drawn_series(context: ExportContext, options: ExportOptions) -> list[DrawnSeries]:
    if options.replicate_style != "shown":
        context = replace(context, view=replace(context.view, replicates=options.replicate_style))
    drawn = [_convert_fit(context, options)]
    for series, position, result in context.get_overlays():
        checkpoint()
        if result:
            other = _convert_fit(replace(context, series=series, result=result), options)
        else:
            other = _convert_unfitted(series, context, options)
        drawn.insert(position, other)
    return drawn


def _convert_fit(context: ExportContext, options: ExportOptions) -> DrawnSeries:
    result, series, rows = context.result, context.series, SourceRows.from_context(context)
    downweighted = rows.used[plot_spec.find_downweighted_points(result)]
    marked = plot_spec.find_marked_rows(
        rows.excluded, np.union1d(rows.added, rows.moved), downweighted
    )
    outside = rows.outside
    if options.hide_excluded:
        marked[PointKind.EXCLUDED] = outside = make_empty_indices()
    means = None
    if result.data.predictor_count == 1:
        points = series or build_xy_series(result.data.x, result.data.y, ("x", "y"), "")
        means = plot_spec.find_replicate_means(points, context.view)
    trials = series.trial_counts if series else result.data.trials
    return DrawnSeries(
        series.title if series else result.data.y_name,
        result,
        _project_rows(context, rows),
        plot_spec.convert_residuals(result, rows.residuals, rows.y, trials),
        {PointKind.ORDINARY: rows.used} | marked,
        make_empty_indices() if means else outside,
        means,
    )


def _convert_unfitted(
    series: Series, context: ExportContext, options: ExportOptions
) -> DrawnSeries:
    rows_by_kind = {PointKind.ORDINARY: np.delete(np.arange(len(series)), series.excluded)}
    if not options.hide_excluded:
        rows_by_kind[PointKind.EXCLUDED] = series.excluded
    means = plot_spec.find_replicate_means(series, context.view)
    projection = plot_spec.project_series(series)
    return DrawnSeries(
        series.title, None, projection, None, rows_by_kind, make_empty_indices(), means
    )


def _project_rows(context: ExportContext, rows: SourceRows) -> PlotProjection:
    result, index = context.result, context.x_axis_predictor
    if index is None:
        return plot_spec.project_on_fitted(result, rows.y, rows.residuals)
    x, time_axis = np.atleast_2d(rows.x.T)[index], context.time_axes[index]
    if result.data.predictor_count > 1:
        return plot_spec.project_on_predictor(result, index, x, rows.residuals, time_axis)
    labels = result.data.x_names[0], result.data.y_name
    return PlotProjection(x, rows.y, *labels, time_axis, np.asarray)
