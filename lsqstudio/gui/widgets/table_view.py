"""The read-only table view and its models, on which every table in the window is built."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from PySide6.QtCore import (
    QAbstractTableModel,
    QEvent,
    QModelIndex,
    QObject,
    QPersistentModelIndex,
    Qt,
    Signal,
)
from PySide6.QtGui import QColor, QIcon, QKeyEvent, QKeySequence, QPixmap
from PySide6.QtWidgets import QTableView

ModelIndex = QModelIndex | QPersistentModelIndex
Role = Qt.ItemDataRole
ROOT_INDEX = QModelIndex()
ALIGN_LEFT = Qt.AlignmentFlag.AlignLeft | Qt.AlignmentFlag.AlignVCenter
ALIGN_RIGHT = Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
READ_ONLY_FLAGS = Qt.ItemFlag.ItemIsEnabled | Qt.ItemFlag.ItemIsSelectable
CELL_PADDING = 18
ROW_PADDING = 6


class TableCell(NamedTuple):
    """The content of a cell or a column header."""

    text: str
    alignment: Qt.AlignmentFlag = ALIGN_LEFT
    tooltip: str = ""
    """Qt may render it as rich text, so escape user text."""
    color: str = ""
    """The text color, or "" for the default."""


def get_sort_indicator(is_descending: bool) -> str:
    """Return the header prefix of a sorted column. Qt's own would cover right-aligned text."""
    return "↓ " if is_descending else "↑ "


class ReadOnlyTableModel(QAbstractTableModel):
    """A model that computes each cell when Qt requests it, so its size costs nothing.

    Subclasses implement `get_shape`, `get_header` and `get_text`, override the other `get_` methods
    as needed, and call `notify_changed` after their content has changed.
    """

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._row_count = self._column_count = 0

    def get_shape(self) -> tuple[int, int]:
        """Return the row count and column count of the current content."""
        raise NotImplementedError

    def get_header(self, column: int) -> TableCell:
        raise NotImplementedError

    def get_text(self, row: int, column: int) -> str | None:
        raise NotImplementedError

    def get_alignment(self, row: int, column: int) -> Qt.AlignmentFlag:
        return self.get_header(column).alignment

    def get_tooltip(self, row: int, column: int) -> str:
        return ""

    def get_color(self, row: int, column: int) -> str:
        return ""

    def get_icon(self, row: int, column: int) -> QIcon | QPixmap | None:
        return None

    def notify_changed(self, include_cells: bool = True) -> None:
        """Notify the views of a new shape and new headers and, with `include_cells`, new cells.

        `include_cells` also makes Qt reload an open editor, which discards the text typed in it.
        """
        self.update_shape()
        if self._column_count:
            self.headerDataChanged.emit(Qt.Orientation.Horizontal, 0, self._column_count - 1)
        if include_cells:
            self.notify_cells_changed()

    def notify_cells_changed(self) -> None:
        if self._row_count and self._column_count:
            last_index = self.index(self._row_count - 1, self._column_count - 1)
            self.dataChanged.emit(self.index(0, 0), last_index)

    def rowCount(self, parent: ModelIndex = ROOT_INDEX) -> int:
        return 0 if parent.isValid() else self._row_count

    def columnCount(self, parent: ModelIndex = ROOT_INDEX) -> int:
        return 0 if parent.isValid() else self._column_count

    def flags(self, index: ModelIndex) -> Qt.ItemFlag:
        return READ_ONLY_FLAGS

    def data(self, index: ModelIndex, role: int = Role.DisplayRole) -> Any:
        row, column = index.row(), index.column()
        if not self._contains(row, column):
            return None
        match role:
            case Role.DisplayRole | Role.EditRole:
                return self.get_text(row, column)
            case Role.TextAlignmentRole:
                return self.get_alignment(row, column)
            case Role.ForegroundRole:
                return QColor(color) if (color := self.get_color(row, column)) else None
            case Role.DecorationRole:
                return self.get_icon(row, column)
            case Role.ToolTipRole:
                return self.get_tooltip(row, column) or None
        return None

    def headerData(
        self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole
    ) -> Any:
        if orientation != Qt.Orientation.Horizontal or not 0 <= section < self.get_shape()[1]:
            return None
        match role:
            case Role.DisplayRole:
                return self.get_header(section).text
            case Role.TextAlignmentRole:
                return self.get_header(section).alignment
            case Role.ToolTipRole:
                return self.get_header(section).tooltip or None
        return None

    def _contains(self, row: int, column: int) -> bool:
        """During `update_shape`, Qt may still request cells that the content no longer has."""
        row_count, column_count = self.get_shape()
        return 0 <= row < row_count and 0 <= column < column_count

    def update_shape(self) -> None:
        """Resize without a model reset, which would lose the scroll position and open editor."""
        row_count, column_count = self.get_shape()
        if row_count > self._row_count:
            self.beginInsertRows(ROOT_INDEX, self._row_count, row_count - 1)
            self._row_count = row_count
            self.endInsertRows()
        elif row_count < self._row_count:
            self.beginRemoveRows(ROOT_INDEX, row_count, self._row_count - 1)
            self._row_count = row_count
            self.endRemoveRows()
        if column_count > self._column_count:
            self.beginInsertColumns(ROOT_INDEX, self._column_count, column_count - 1)
            self._column_count = column_count
            self.endInsertColumns()
        elif column_count < self._column_count:
            self.beginRemoveColumns(ROOT_INDEX, column_count, self._column_count - 1)
            self._column_count = column_count
            self.endRemoveColumns()


class StaticTableModel(ReadOnlyTableModel):
    """A model of precomputed cells, for small tables."""

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.headers: Sequence[TableCell] = ()
        self.rows: Sequence[Sequence[TableCell]] = ()

    def set_cells(self, headers: Sequence[TableCell], rows: Sequence[Sequence[TableCell]]) -> None:
        """Replace the content. Each of `rows` has one cell for each of `headers`."""
        self.headers, self.rows = headers, rows
        self.notify_changed()

    def get_shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.headers)

    def get_header(self, column: int) -> TableCell:
        return self.headers[column]

    def get_text(self, row: int, column: int) -> str:
        return self.rows[row][column].text

    def get_alignment(self, row: int, column: int) -> Qt.AlignmentFlag:
        return self.rows[row][column].alignment

    def get_tooltip(self, row: int, column: int) -> str:
        return self.rows[row][column].tooltip

    def get_color(self, row: int, column: int) -> str:
        return self.rows[row][column].color


class ReadOnlyTableView(QTableView):
    """A table without grid or row headers that selects whole rows and lets Tab leave it.

    The view takes ownership of `model`. With `captures_copy`, the Copy key emits `copyRequested`
    instead of triggering the window's Copy command.
    """

    copyRequested = Signal()

    def __init__(self, name: str, model: ReadOnlyTableModel, captures_copy: bool = False) -> None:
        super().__init__(showGrid=False, wordWrap=False, cornerButtonEnabled=False)
        self._captures_copy = captures_copy
        self.setObjectName(name)
        self.setAccessibleName(name.replace("_", " "))
        self.setProperty("role", "plain")
        model.setParent(self)
        self.setModel(model)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + ROW_PADDING)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setSectionsClickable(False)

    def show_as_grid(self, role: str, row_padding: int) -> None:
        """Switch to a spreadsheet's look, with the style `role`, and select single cells."""
        self.setProperty("role", role)
        self.setShowGrid(True)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectItems)
        self.verticalHeader().setDefaultSectionSize(self.fontMetrics().height() + row_padding)
        self.horizontalHeader().setHighlightSections(True)
        self.horizontalHeader().setSectionsClickable(True)

    def measure_column_width(self, texts: Iterable[str], max_width: int) -> int:
        """Return the padded width in pixels of the widest of `texts`, at most `max_width`."""
        width = max(map(self.fontMetrics().horizontalAdvance, texts), default=0)
        return min(width + CELL_PADDING, max_width)

    def get_selected_rows(self) -> list[int]:
        return sorted({index.row() for index in self.selectedIndexes()})

    def event(self, event: QEvent) -> bool:
        is_copy = isinstance(event, QKeyEvent) and event.matches(QKeySequence.StandardKey.Copy)
        if not (is_copy and self._captures_copy):
            return super().event(event)
        # Accepting the ShortcutOverride event delivers the key here, as a KeyPress.
        if event.type() == QEvent.Type.KeyPress:
            self.copyRequested.emit()
        event.accept()
        return True
