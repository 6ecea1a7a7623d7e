"""The batch table: a sortable row of estimates and a verdict for each series."""

from collections.abc import Sequence
from html import escape
from typing import Any

from PySide6.QtCore import QModelIndex, QSignalBlocker, QSize, Qt
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QTableView

from lsqstudio.document.series_list import make_natural_sort_key, update_series
from lsqstudio.errors import FitError
from lsqstudio.export.batch import RATIO_SUFFIX, VERDICT_OK, BatchRow, list_estimate_names
from lsqstudio.export.experiment import label_with_units
from lsqstudio.export.sheets import CENTER_LABEL
from lsqstudio.formatting import format_exact, format_value, format_with_error, use_unicode_minus
from lsqstudio.gui import theme
from lsqstudio.gui.batch.series import create_swatch_icon, get_series_color, select_series
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import parse_number_input
from lsqstudio.gui.widgets.table_view import (
    ALIGN_LEFT,
    ALIGN_RIGHT,
    CELL_PADDING,
    ModelIndex,
    ReadOnlyTableModel,
    ReadOnlyTableView,
    Role,
    TableCell,
    get_sort_indicator,
)
from lsqstudio.solver.derived import strip_derived_units

NAME_COLUMN, VALUE_COLUMN, FIRST_ESTIMATE_COLUMN = range(3)
VALUE_TOOLTIP = (
    "The number that the series stands for, such as its temperature. Double-click to type."
)
R2_PRECISION = 1e-3
MAX_MEASURED_ROWS = 40
"""Column widths are measured on a sample of at most this many rows."""
MAX_COLUMN_WIDTH = 320


class BatchTableModel(ReadOnlyTableModel):
    """Columns: name, editable value, estimates, center (if any fit has one), R², verdict."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.batch_rows: Sequence[BatchRow] = ()
        """In the order of the document's series."""
        self.series_indices: list[int] = []
        """The index into `batch_rows` of each displayed row."""
        self.headers: list[str] = []
        self.is_stale = False
        self._estimate_names: list[str] = []
        self._has_center_column = False
        self._sort_header: str | None = None
        self._is_descending = False

    @property
    def verdict_column(self) -> int:
        return len(self.headers) - 1

    @property
    def r2_column(self) -> int:
        return len(self.headers) - 2

    def set_rows(self, batch_rows: Sequence[BatchRow]) -> None:
        self.batch_rows, names = batch_rows, list_estimate_names(batch_rows)
        # What the user asked for comes first, where it needs no scrolling.
        derived = strip_derived_units(self._session.document.options.derived)
        names.sort(key=lambda name: not (name in derived or name.endswith(RATIO_SUFFIX)))
        self._estimate_names = names
        labels = label_with_units(names, (row.entry for row in batch_rows))
        results = (row.entry.result for row in batch_rows)
        self._has_center_column = any(result and result.center for result in results)
        center_headers = [CENTER_LABEL] if self._has_center_column else []
        self.headers = ["Series", "Value", *labels, *center_headers, "R²", "Verdict"]
        self._apply_sort_order()

    def get_batch_row(self, row: int) -> BatchRow:
        return self.batch_rows[self.series_indices[row]]

    def format_cell(self, batch_row: BatchRow, column: int) -> str:
        value = self._get_cell_value(batch_row, column)
        if value is None or isinstance(value, str):
            return value or ""
        if 0 <= (estimate_index := column - FIRST_ESTIMATE_COLUMN) < len(self._estimate_names):
            text = format_with_error(*batch_row.estimates[self._estimate_names[estimate_index]])
        elif column == self.r2_column:
            text = format_value(value, R2_PRECISION)
        else:
            text = format_exact(value)
        return use_unicode_minus(text)

    def get_shape(self) -> tuple[int, int]:
        return len(self.batch_rows), len(self.headers)

    def get_header(self, column: int) -> TableCell:
        text = self.headers[column]
        if text == self._sort_header:
            text = get_sort_indicator(self._is_descending) + text
        if column == self.r2_column:
            return TableCell(text, Qt.AlignmentFlag.AlignCenter)  # Else it would touch the verdict.
        alignment = ALIGN_LEFT if column in (NAME_COLUMN, self.verdict_column) else ALIGN_RIGHT
        return TableCell(text, alignment, VALUE_TOOLTIP if column == VALUE_COLUMN else "")

    def get_text(self, row: int, column: int) -> str:
        batch_row = self.get_batch_row(row)
        if self._is_verdict_cell(row, column):
            return batch_row.verdict
        return self.format_cell(batch_row, column)

    def get_alignment(self, row: int, column: int) -> Qt.AlignmentFlag:
        return (
            ALIGN_LEFT if self._is_verdict_cell(row, column) else super().get_alignment(row, column)
        )

    def get_color(self, row: int, column: int) -> str:
        colors, is_verdict = theme.get_colors(), self._is_verdict_cell(row, column)
        if self.is_stale and column > VALUE_COLUMN:
            return colors.faint
        entry, _, verdict = self.get_batch_row(row)
        is_control = entry.series and entry.series.is_control
        has_warning = verdict not in (VERDICT_OK, "") and not is_control
        # The name is highlighted too, since the verdict may be scrolled out of view.
        if has_warning and (is_verdict or column == NAME_COLUMN):
            return colors.warm
        return colors.muted if is_verdict else ""

    def get_icon(self, row: int, column: int) -> QIcon | None:
        document, series_index = self._session.document, self.series_indices[row]
        if column != NAME_COLUMN or series_index >= len(document.series):
            return None
        return create_swatch_icon(get_series_color(document, series_index))

    def get_tooltip(self, row: int, column: int) -> str:
        if column > VALUE_COLUMN and not self._is_verdict_cell(row, column):
            return ""
        entry, verdict = self.get_batch_row(row).entry, self.get_batch_row(row).verdict
        text = VALUE_TOOLTIP if column == VALUE_COLUMN else f"{entry.name}: {verdict}"
        return f"<span>{escape(text)}</span>"

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        """The header is remembered instead of `column`, since a new model changes the columns."""
        self._sort_header = self.headers[column] if 0 <= column < len(self.headers) else None
        self._is_descending = order == Qt.SortOrder.DescendingOrder
        self._apply_sort_order()

    def flags(self, index: ModelIndex) -> Qt.ItemFlag:
        flags = super().flags(index)
        return flags | Qt.ItemFlag.ItemIsEditable if index.column() == VALUE_COLUMN else flags

    def setData(self, index: ModelIndex, text: Any, role: int = Role.EditRole) -> bool:
        session, series_index = self._session, self.series_indices[index.row()]
        try:
            value = parse_number_input(text) if text.strip() else None
        except FitError as error:
            session.errorMessage.emit(str(error))
            return False
        document = session.document
        if series_index < len(document.series) and value != document.series[series_index].value:
            session.edit("set a series' value", update_series(document, series_index, value=value))
        return True

    def _is_verdict_cell(self, row: int, column: int) -> bool:
        """For a series without a fit, the verdict replaces the estimates."""
        has_fit = self.get_batch_row(row).entry.result
        return column == (self.verdict_column if has_fit else FIRST_ESTIMATE_COLUMN)

    def _get_cell_value(self, batch_row: BatchRow, column: int) -> str | float | None:
        entry, result = batch_row.entry, batch_row.entry.result
        values: list[str | float | None] = [entry.name, entry.value]
        values += [batch_row.estimates.get(name, (None,))[0] for name in self._estimate_names]
        if self._has_center_column:
            values.append(result.center if result else None)
        return [*values, result.r2 if result else None, batch_row.verdict][column]

    def _apply_sort_order(self) -> None:
        """Sort text in natural order. Empty cells come last in both directions."""
        self.series_indices = indices = list(range(len(self.batch_rows)))
        if self._sort_header in self.headers:
            column = self.headers.index(self._sort_header)
            keys: dict[int, Any] = {
                index: make_natural_sort_key(value) if isinstance(value, str) else value
                for index, batch_row in enumerate(self.batch_rows)
                if (value := self._get_cell_value(batch_row, column)) is not None
            }
            self.series_indices = sorted(keys, key=keys.__getitem__, reverse=self._is_descending)
            self.series_indices += [index for index in indices if index not in keys]
        self.notify_changed()


class BatchTable(ReadOnlyTableView):
    """The view of a `BatchTableModel`, whose current row is the document's current series."""

    def __init__(self, session: Session) -> None:
        table_model = BatchTableModel(session)
        super().__init__("batch_table", table_model, captures_copy=True)
        self._session, self.table_model = session, table_model
        self.setIconSize(QSize(1, 1) * self.fontMetrics().height())
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        header = self.horizontalHeader()
        header.setStretchLastSection(True)
        header.setSectionsClickable(True)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self.setSortingEnabled(True)
        header.setSortIndicatorShown(False)  # The model adds one to the header text.
        header.sortIndicatorChanged.connect(self._on_sorted)
        self.selectionModel().currentRowChanged.connect(self._on_current_row_changed)
        session.editEnded.connect(self._scroll_to_current_series)

    @property
    def sorted_rows(self) -> list[BatchRow]:
        """The rows in display order."""
        return [self.table_model.batch_rows[index] for index in self.table_model.series_indices]

    def set_rows(self, batch_rows: Sequence[BatchRow]) -> None:
        # Qt moves the current index off a removed row, which must not select another series.
        with QSignalBlocker(self.selectionModel()):
            self.table_model.set_rows(batch_rows)
        self._update_column_widths()
        self._update_spans()
        self._scroll_to_current_series()

    def set_stale(self, is_stale: bool) -> None:
        self.table_model.is_stale = is_stale
        self.viewport().update()

    def _update_column_widths(self) -> None:
        model = self.table_model
        sample = model.batch_rows[:: len(model.batch_rows) // MAX_MEASURED_ROWS + 1]
        for column, header in enumerate(model.headers):
            texts = [get_sort_indicator(False) + header]
            texts += [model.format_cell(batch_row, column) for batch_row in sample]
            icon_width = CELL_PADDING if column == NAME_COLUMN else 0
            text_width = self.measure_column_width(texts, MAX_COLUMN_WIDTH - icon_width)
            self.setColumnWidth(column, icon_width + text_width)

    def _update_spans(self) -> None:
        """Merge the result cells of each series without a fit, to show its error message."""
        self.clearSpans()
        column_count = len(self.table_model.headers) - FIRST_ESTIMATE_COLUMN
        for row, batch_row in enumerate(self.sorted_rows):
            if not batch_row.entry.result:
                self.setSpan(row, FIRST_ESTIMATE_COLUMN, 1, column_count)

    def _sync_current_row(self) -> bool:
        """Move the current row to the document's current series, and return whether it moved."""
        self.viewport().update()
        indices, series_index = self.table_model.series_indices, self._session.document.index
        current = self.currentIndex()
        if series_index not in indices or (row := indices.index(series_index)) == current.row():
            return False
        with QSignalBlocker(self.selectionModel()):
            self.setCurrentIndex(self.table_model.index(row, max(current.column(), 0)))
        return True

    def _scroll_to_current_series(self) -> None:
        if self._sync_current_row():
            self.scrollTo(self.currentIndex().siblingAtColumn(NAME_COLUMN))

    def _on_sorted(self) -> None:
        self._sync_current_row()
        self._update_spans()

    def _on_current_row_changed(self, index: QModelIndex) -> None:
        if index.isValid():
            select_series(self._session, self.table_model.series_indices[index.row()])
