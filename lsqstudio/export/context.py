"""The input of every export: a fit result, its source rows and the state of the plot."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from lsqstudio.analysis.points import encode_columns
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.surface import Framing
from lsqstudio.document import Document, Series, ViewSettings
from lsqstudio.document.document import make_empty_indices
from lsqstudio.document.unknowns import SampleColumns
from lsqstudio.errors import FitError
from lsqstudio.export.options import ExportOptions
from lsqstudio.formatting import format_count
from lsqstudio.solver.data import get_predictor_names
from lsqstudio.solver.responses import get_response_indices, repeat_for_responses
from lsqstudio.tables import TimeAxis
from lsqstudio.tables.writer import SheetCells
from lsqstudio.typing import Floats, Indices

AxisLimits = tuple[float, float]
"""The ends of an axis in the units of the data, even on a log axis."""


class OverlaySeries(NamedTuple):
    """Another series that is drawn on the same plot."""

    series: Series
    position: int
    """Its index among all the drawn series. Overlays are listed in this order."""
    result: FitResult | None


@dataclass(frozen=True, eq=False)
class ExportContext:
    """A final result, with whatever is known about its source and its display."""

    result: FitResult
    series: Series | None = None
    """The series whose `data` was fitted. It provides exclusions, hand edits and dates."""
    view: ViewSettings = field(default_factory=ViewSettings)
    pinned_fits: tuple[tuple[str, FitResult], ...] = ()
    """Other fits to draw, each with its name."""
    x_limits: AxisLimits | None = None
    y_limits: AxisLimits | None = None
    """The limits on the screen. By default a figure contains all the data."""
    framing: Framing | None = None
    """The axes and extent of the loss surface on the screen."""
    get_overlays: Callable[[], Sequence[OverlaySeries]] = tuple
    """A callable, because it may run slow fits that only a figure needs."""
    output_path: Path | None = None
    """The file being written, relative to which a script finds its data."""
    sample_columns: SampleColumns = (None, None)

    @classmethod
    def from_document(
        cls, result: FitResult, document: Document, series: Series | None, **fields: Any
    ) -> Self:
        """Take the display settings from `document`."""
        columns = document.sample_column, document.dilution_column
        return cls(result, series, document.view, sample_columns=columns, **fields)

    def __post_init__(self) -> None:
        if self.result.solution.is_provisional:
            raise FitError("This result is provisional. Export it once the fit has finished.")

    @property
    def predictor_names(self) -> tuple[str, ...]:
        """The predictors' names in formulas: x, or x1, x2 and so on."""
        return get_predictor_names(self.result.data.x)

    @property
    def time_axes(self) -> tuple[TimeAxis | None, ...]:
        """For each predictor, its conversion from dates to numbers, if any."""
        if self.series is None or not self.series.x:
            return (None,) * self.result.data.predictor_count
        axes = tuple(self.series.table.columns[column].time for column in self.series.x)
        return axes + (None,) * bool(self.result.data.response_names)

    @property
    def x_axis_predictor(self) -> int | None:
        """The index of the predictor on a figure's x axis, or None for the fitted value."""
        if self.result.data.predictor_count == 1:
            return 0
        x_columns, column = self.series.x if self.series else (), self.view.against
        return x_columns.index(column) if column is not None and column in x_columns else None

    @property
    def time_notes(self) -> list[str]:
        """For each date predictor, a sentence that gives its unit and origin."""
        pairs = zip(self.time_axes, self.predictor_names, strict=True)
        return [time_axis.describe(name) for time_axis, name in pairs if time_axis]

    @property
    def source(self) -> str:
        """The name of the file that the data came from, or ""."""
        return self.series.table.source if self.series else ""

    def get_x_columns(self, x: Floats) -> list[tuple[str, SheetCells]]:
        """Pair each column of `x` with its header, which for dates gives the unit and origin."""
        headers = [
            axis.describe(name).replace(" is in ", ", in ").removesuffix(".") if axis else name
            for axis, name in zip(self.time_axes, self.result.data.x_names, strict=True)
        ]
        columns: list[SheetCells] = list(np.atleast_2d(x.T))
        for index, category in self.result.data.categories.items():
            columns[index] = category.decode(np.asarray(columns[index]))
        return list(zip(headers, columns, strict=True))

    def get_prediction_points(self, options: ExportOptions) -> Floats:
        """Return `options.at` with shape (n,), or (n, k) for k predictors, for each response."""
        count = len(self.result.data.column_names.x)
        if any(len(point) != count for point in options.at):
            raise FitError(
                f"This fit has {format_count(count, 'predictor')}, "
                f"so each point to predict at needs {format_count(count, 'value')}."
            )
        points = encode_columns(self.result.data, [*zip(*options.at, strict=True)] or [()] * count)
        return repeat_for_responses(points, self.result.data)


@dataclass(frozen=True, eq=False)
class SourceRows:
    """Every row of the source with its fitted value, whether or not the fit used it."""

    x: Floats
    y: Floats
    fitted: Floats
    number_label: str
    """Either "line" or "row"."""
    numbers: Indices
    """Line numbers in the file, or else row numbers from 1."""
    used: Indices
    excluded: Indices = field(default_factory=make_empty_indices)
    added: Indices = field(default_factory=make_empty_indices)
    moved: Indices = field(default_factory=make_empty_indices)
    outside: Indices = field(default_factory=make_empty_indices)
    """The rows beyond the fit range."""
    unknown: Indices = field(default_factory=make_empty_indices)

    @classmethod
    def from_context(cls, context: ExportContext) -> "SourceRows":
        result, data, series = context.result, context.result.data, context.series
        if series is None:
            numbers = data.row_indices + 1
            return cls(data.x, data.y, result.fitted, "row", numbers, np.arange(len(data)))
        if data.response_names:
            return cls._from_stacked_series(series, result)
        x, y, used = series.get_predictors(), series.y_values, data.row_indices
        with np.errstate(all="ignore"):
            is_complete = len(data) == len(y) and not data.is_summarized
            fitted = result.fitted if is_complete else result.solution.curve.predict(x)
        low, high = np.array(result.solution.problem.options.x_range, float)
        is_outside = (series.x_values < low) | (series.x_values > high)
        outside = np.setdiff1d(np.flatnonzero(is_outside), series.excluded)
        unknown = data.unknowns.source_indices if data.unknowns else make_empty_indices()
        if not series.is_measured:
            numbers, excluded = np.arange(len(y)) + 1, series.excluded
            return cls(
                x, y, fitted, "row", numbers, used, excluded, outside=outside, unknown=unknown
            )
        edits = series.excluded, series.added, series.moved
        return cls(x, y, fitted, "line", series.table.lines, used, *edits, outside, unknown)

    @classmethod
    def _from_stacked_series(cls, series: Series, result: FitResult) -> "SourceRows":
        """Repeat the table's rows for each response."""
        data, columns, row_count = result.data, series.response_columns, len(series)
        x = repeat_for_responses(series.get_predictors(), data)
        y = np.concatenate([series.table.columns[column].values for column in columns])
        used = data.row_indices + row_count * get_response_indices(data)
        offsets = row_count * np.arange(len(columns))[:, None]
        edits = ((offsets + rows).ravel() for rows in (series.excluded, series.added, series.moved))
        with np.errstate(all="ignore"):
            fitted = result.solution.curve.predict(x)
        return cls(x, y, fitted, "line", np.tile(series.table.lines, len(columns)), used, *edits)

    @property
    def residuals(self) -> Floats:
        with np.errstate(invalid="ignore"):
            return self.y - self.fitted

    @property
    def skipped(self) -> Indices:
        """The rows that were omitted for a missing value or a weight of 0."""
        is_skipped = np.ones(len(self.y), bool)
        is_skipped[self.used] = is_skipped[self.excluded] = is_skipped[self.outside] = False
        is_skipped[self.unknown] = False
        return np.flatnonzero(is_skipped)

    @property
    def flagged(self) -> dict[str, Indices]:
        """The rows that were omitted or edited, by status. No entry is empty."""
        rows_by_status = {
            "excluded": self.excluded,
            "skipped": self.skipped,
            "outside the fit range": self.outside,
            "added by hand": self.added,
            "moved by hand": self.moved,
        }
        return {status: rows for status, rows in rows_by_status.items() if len(rows)}

    def get_statuses(self) -> list[str]:
        """Return the status of each row, such as "excluded" or "fitted and moved by hand"."""
        statuses = ["fitted"] * len(self.y)
        for status, rows in ({"unknown": self.unknown} | self.flagged).items():
            is_edit = status.endswith("by hand")
            for row in rows.tolist():
                statuses[row] = f"{statuses[row]} and {status}" if is_edit else status
        return statuses

    def expand_to_all_rows(self, values: Floats) -> Floats:
        """Scatter one value per fitted point into one per row, with NaN for unused rows."""
        expanded = np.full(len(self.y), np.nan)
        expanded[self.used] = values
        return expanded
