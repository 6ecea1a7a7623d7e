"""Table models of a series: read-only, and editable with the fitted values and residuals.

Sorting reorders only the view. A `view_row` counts rows as displayed, and a `table_row` as stored.
"""

import re
from dataclasses import replace
from html import escape
from typing import Any, NamedTuple

import numpy as np
from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QFont

from lsqstudio.document import Series, edits
from lsqstudio.document.pasting import CellBlock, write_block
from lsqstudio.errors import FitError
from lsqstudio.gui import theme
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import check_comma_is_unambiguous
from lsqstudio.gui.widgets.table_view import (
    ALIGN_LEFT,
    ALIGN_RIGHT,
    READ_ONLY_FLAGS,
    ModelIndex,
    ReadOnlyTableModel,
    Role,
    TableCell,
    get_sort_indicator,
)
from lsqstudio.tables import Ambiguous, Column
from lsqstudio.tables.options import DecimalMark
from lsqstudio.tables.writer import format_cell
from lsqstudio.typing import Floats, Indices

DISPLAY_DIGITS = 12
CALCULATED_DIGITS = 7
MAX_PADDED_DECIMALS = 6
MAX_RESULT_DECIMALS = 8
"""Fitted values and residuals that would need more decimals use significant digits instead."""
SAMPLE_ROW_COUNT = 20
"""Column widths and decimals are derived from this many rows, whatever the size of the table."""
SELECTION_OPACITY = 0.55
SIGMA_COLUMN_NAME = "Error in y"
RESULT_COLUMN_NAMES = ("Fitted ", "Residual ")
"""The trailing space keeps them distinct from the name of any data column."""

_FIXED_POINT_PATTERN = re.compile(r"-?\d+(?:\.(\d+))?")


class SortKey(NamedTuple):
    column_name: str
    is_descending: bool


class SeriesTableModel(ReadOnlyTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.series = Series.create_empty()
        self.columns: tuple[Column, ...] = ()
        self.titles: tuple[str, ...] = ()
        self.sort_key: SortKey | None = None
        self._shape = 0, 0
        self._row_order: Indices | None = None
        """The table row of each view row, or None if the view is unsorted."""
        self._decimals_by_column: dict[int, int] = {}

    @property
    def sampled_rows(self) -> range:
        row_count = len(self.series)
        return range(row_count - 1, -1, -(row_count // SAMPLE_ROW_COUNT + 1))

    def set_series(
        self,
        series: Series | None,
        extra_columns: tuple[Column, ...] = (),
        blank_row_count: int = 0,
    ) -> None:
        """Show the table of `series`, followed by `extra_columns` and by blank rows."""
        previous_series = self.series
        self.series = Series.create_empty() if series is None else series
        self.columns = () if series is None else (*series.table.columns, *extra_columns)
        self._shape = len(self.series) + blank_row_count, len(self.columns)
        self._decimals_by_column.clear()
        roles = edits.get_column_roles(self.series)
        self.titles = tuple(
            _format_title(column.name, roles.get(index))
            for index, column in enumerate(self.columns)
        )
        self._update_row_order(previous_series)
        self.notify_changed(include_cells=False)

    def sort_by(self, sort_key: SortKey | None) -> None:
        self.sort_key = sort_key
        self._sort_rows()
        self.notify_changed(include_cells=False)

    def to_table_row(self, view_row: int) -> int | None:
        """Return None for a blank row."""
        if not 0 <= view_row < len(self.series):
            return None
        return view_row if self._row_order is None else int(self._row_order[view_row])

    def to_table_rows(self, view_rows: Indices) -> Indices:
        """Blank rows are dropped."""
        view_rows = view_rows[view_rows < len(self.series)]
        return view_rows if self._row_order is None else self._row_order[view_rows]

    def to_view_rows(self, table_rows: Indices) -> Indices:
        if self._row_order is None:
            return table_rows
        return np.flatnonzero(np.isin(self._row_order, table_rows))

    def format_value(self, table_row: int, column: int) -> str:
        """Format a cell, padded with zeros so that the decimal points of a column line up."""
        text = format_cell(self.columns[column], table_row, DISPLAY_DIGITS)
        is_fixed_point = self.columns[column].labels is None and _FIXED_POINT_PATTERN.fullmatch(
            text
        )
        decimals, column_decimals = _count_decimals(text), self._get_column_decimals(column)
        if is_fixed_point and decimals < column_decimals <= MAX_PADDED_DECIMALS:
            return (text if decimals else f"{text}.") + "0" * (column_decimals - decimals)
        return text

    def get_shape(self) -> tuple[int, int]:
        return self._shape

    def get_header(self, column: int) -> TableCell:
        key, prefix = self.sort_key, ""
        if key and key.column_name == self.columns[column].name:
            prefix = get_sort_indicator(key.is_descending)
        return TableCell(prefix + self.titles[column], self.get_alignment(0, column))

    def get_text(self, row: int, column: int) -> str | None:
        table_row = self.to_table_row(row)
        return None if table_row is None else self.format_value(table_row, column)

    def get_alignment(self, row: int, column: int) -> Qt.AlignmentFlag:
        return ALIGN_RIGHT if self.columns[column].labels is None else ALIGN_LEFT

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole
    ) -> Any:
        if orientation == Qt.Orientation.Horizontal:
            return super().headerData(section, orientation, role)
        if role == Role.TextAlignmentRole:
            return ALIGN_RIGHT
        return self._format_row_header(section) if role == Role.DisplayRole else None

    def _get_column_decimals(self, column: int) -> int:
        if column not in self._decimals_by_column:
            values = self.columns[column]
            texts = (format_cell(values, row, DISPLAY_DIGITS) for row in self.sampled_rows)
            self._decimals_by_column[column] = max(map(_count_decimals, texts), default=0)
        return self._decimals_by_column[column]

    def _format_row_header(self, view_row: int) -> str:
        """Measured rows show their line number in the file, which is what messages refer to."""
        table_row, series = self.to_table_row(view_row), self.series
        if table_row is None:
            return "new"
        if not series.is_measured:
            return str(table_row + 1)
        return "+" if _contains_row(series.added, table_row) else str(series.table.lines[table_row])

    def _update_row_order(self, previous_series: Series) -> None:
        """Edited rows keep their position, and appended rows go last, until the next sort."""
        old_lines, new_lines = previous_series.table.lines, self.series.table.lines
        if previous_series.id != self.series.id:
            self.sort_key = None
        if (
            self._row_order is None
            or not self.sort_key
            or not np.array_equal(old_lines, new_lines[: len(old_lines)])
        ):
            self._sort_rows()
        elif len(new_lines) > len(old_lines):
            self._row_order = np.append(self._row_order, np.arange(len(old_lines), len(new_lines)))

    def _sort_rows(self) -> None:
        name, is_descending = self.sort_key or ("", False)
        column = next((column for column in self.columns if column.name == name), None)
        self._row_order = None if column is None else _compute_sort_order(column, is_descending)


def _contains_row(sorted_rows: Indices, row: int) -> bool:
    index = sorted_rows.searchsorted(row)
    return bool(index < len(sorted_rows) and sorted_rows[index] == row)


def _count_decimals(text: str) -> int:
    return len(match[1] or "") if (match := _FIXED_POINT_PATTERN.fullmatch(text)) else 0


def _format_title(name: str, role: str | None) -> str:
    return name if role in (None, name.lower()) else f"{role}: {name}"


def _compute_sort_order(column: Column, is_descending: bool) -> Indices:
    """Text sorts without regard to case. Empty cells come last in both directions."""
    keys = column.values
    if (labels := column.labels) is not None:
        folded = np.array([text.casefold() for text in labels.texts.tolist()], object)
        keys = np.where(folded == "", np.nan, folded.argsort().argsort())[labels.codes]
    return np.argsort(-keys if is_descending else keys, kind="stable")


class DataEditorModel(SeriesTableModel):
    """The session's series with a blank last row, followed by the two result columns.

    Typed data also has a placeholder sigma column, which joins the table with its first value.
    """

    inputRejected = Signal(str)
    extentChanged = Signal()
    """An edit has changed the range of the data, which may now extend beyond the plot."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session = session
        self._selected_mask = np.zeros(0, bool)
        self._result_columns: tuple[Column, ...] = ()
        self._cached_residuals: Floats | None = None
        self._result_decimals: int | None = None
        self._strikeout_font = QFont()
        self._strikeout_font.setStrikeOut(True)

    @property
    def editable_columns(self) -> list[int]:
        return list(filter(self._is_editable, range(len(self.columns))))

    def refresh(self) -> None:
        series = self.session.series
        self._selected_mask = np.zeros(len(series), bool)
        self._selected_mask[self.session.selection] = True
        extra_columns = self._get_result_columns(series)
        if _has_sigma_placeholder(series):
            extra_columns = (_make_blank_column(SIGMA_COLUMN_NAME, series), *extra_columns)
        self.set_series(series, extra_columns, blank_row_count=1)

    def write_cells(
        self,
        first_view_row: int,
        first_column: int,
        block: CellBlock,
        label: str,
        decimal_mark: DecimalMark = "guess",
    ) -> None:
        """Write `block`, a list of columns, as one edit. After a `FitError` nothing has changed."""
        series, column_count = self.series, len(self.series.table.columns)
        end_column = first_column + len(block)
        target_names = series.table.names[first_column:end_column]
        if calculated := [name for name in target_names if name in series.formulas]:
            raise FitError(f"{calculated[0]!r} is calculated from other columns. Edit those.")
        reaches_placeholder = _has_sigma_placeholder(series) and end_column > column_count
        if self._is_result_column(first_column):
            series, first_column = edits.add_column(series), column_count
        elif reaches_placeholder and any(block[column_count - first_column]):
            series = replace(edits.add_column(series, SIGMA_COLUMN_NAME), sigma=column_count)
        table_rows = self.to_table_rows(np.arange(first_view_row, first_view_row + len(block[0])))
        edited_series = write_block(series, table_rows, first_column, block, decimal_mark)
        self.session.edit_series(label, edited_series)
        if _compute_extent(edited_series) != _compute_extent(series):
            self.extentChanged.emit()

    def format_value(self, table_row: int, column: int) -> str:
        if self._is_editable(column):
            return super().format_value(table_row, column)
        value = self.columns[column].values[table_row]
        if np.isnan(value):
            return ""
        if self._is_result_column(column) and self._result_decimals is not None:
            return f"{value:z.{self._result_decimals}f}" if abs(value) < 1e12 else f"{value:.4g}"
        return f"{value:#.{CALCULATED_DIGITS}g}".removesuffix(".")

    def get_header(self, column: int) -> TableCell:
        tooltip = f"<qt>{escape(self._describe_column(column))}</qt>"
        return super().get_header(column)._replace(tooltip=tooltip)

    def get_color(self, row: int, column: int) -> str:
        if (table_row := self.to_table_row(row)) is None:
            return ""
        colors, series = theme.get_colors(), self.series
        is_stale = self._is_result_column(column) and self.session.is_stale
        if is_stale or _contains_row(series.excluded, table_row):
            return colors.faint
        if not self._is_editable(column):
            return colors.muted
        is_edited = _contains_row(series.added, table_row) or _contains_row(series.moved, table_row)
        return colors.accent if series.is_measured and is_edited else colors.text

    def flags(self, index: ModelIndex) -> Qt.ItemFlag:
        if self._is_editable(index.column()):
            return READ_ONLY_FLAGS | Qt.ItemFlag.ItemIsEditable
        return READ_ONLY_FLAGS

    def data(self, index: ModelIndex, role: int = Role.DisplayRole) -> Any:
        if role not in (Role.EditRole, Role.BackgroundRole, Role.FontRole):
            return super().data(index, role)
        table_row = self.to_table_row(index.row())
        if table_row is None or index.column() >= len(self.columns):
            return None
        if role == Role.EditRole:
            return format_cell(self.columns[index.column()], table_row)
        if role == Role.FontRole:
            return self._strikeout_font if _contains_row(self.series.excluded, table_row) else None
        if self._selected_mask[table_row]:
            return theme.with_opacity(theme.get_colors().tint, SELECTION_OPACITY)
        return None

    def setData(self, index: ModelIndex, value: Any, role: int = Role.EditRole) -> bool:
        text = str(value).strip()
        try:
            if text != (index.data(Role.EditRole) or ""):
                self._write_typed_text(index, text)
        except FitError as error:
            self.inputRejected.emit(str(error))
            return False
        return True

    def _is_result_column(self, column: int) -> bool:
        return column >= len(self.columns) - len(RESULT_COLUMN_NAMES)

    def _is_editable(self, column: int) -> bool:
        if self._is_result_column(column):
            return False
        return self.columns[column].name not in self.series.formulas

    def _write_typed_text(self, index: ModelIndex, text: str) -> None:
        """An ambiguous comma is a decimal mark if the locale says so, and otherwise refused."""
        arguments = index.row(), index.column(), [[text]], "typing"
        try:
            self.write_cells(*arguments)
        except Ambiguous:
            check_comma_is_unambiguous(text)
            self.write_cells(*arguments, decimal_mark="comma")

    def _describe_column(self, column: int) -> str:
        if self._is_result_column(column):
            return "The curve at this row, and y minus that. Click to sort"
        if column == len(self.series.table.columns):
            return "Type each point’s standard deviation here to weight the fit"
        name, time_axis = self.columns[column].name, self.columns[column].time
        formula = self.series.formulas.get(name)
        definition = f"= {formula}." if formula else time_axis and time_axis.describe(name)
        return f"{definition or ''} Click to sort, double-click to rename, right-click for more"

    def _get_result_columns(self, series: Series) -> tuple[Column, ...]:
        """While the fit lags behind an edit that kept the rows, its last values remain."""
        snapshot = self.session.snapshot
        fitted_series, residuals = snapshot.series, snapshot.residuals
        has_same_rows = (
            fitted_series.id == series.id
            and fitted_series.table.lines is series.table.lines
            and len(residuals) == len(series)
        )
        if not (snapshot.fit and has_same_rows):
            return tuple(_make_blank_column(name, series) for name in RESULT_COLUMN_NAMES)
        if residuals is not self._cached_residuals:
            self._cached_residuals = residuals
            values = fitted_series.y_values - residuals, residuals
            self._result_columns = tuple(map(Column, RESULT_COLUMN_NAMES, values))
            self._result_decimals = _choose_result_decimals(residuals)
        return self._result_columns


def _choose_result_decimals(residuals: Floats) -> int | None:
    """Return the decimals that give the median residual three digits, or None if unsuitable."""
    magnitudes = np.abs(residuals[:: len(residuals) // 1000 + 1])
    magnitudes = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
    if not len(magnitudes):
        return None
    decimals = max(2 - int(np.floor(np.log10(np.median(magnitudes)))), 0)
    return decimals if decimals <= MAX_RESULT_DECIMALS else None


def _has_sigma_placeholder(series: Series) -> bool:
    has_sigma = series.sigma is not None or SIGMA_COLUMN_NAME in series.table.names
    return not (series.is_measured or has_sigma)


def _compute_extent(series: Series) -> list[float]:
    """Return the minimum and maximum of x and of y over the finite points."""
    is_finite = np.isfinite(series.x_values) & np.isfinite(series.y_values)
    axes = series.x_values[is_finite], series.y_values[is_finite]
    return [limit for values in axes if len(values) for limit in (values.min(), values.max())]


def _make_blank_column(name: str, series: Series) -> Column:
    return Column(name, np.broadcast_to(np.nan, len(series)))
