"""Table views of a series: read-only, and editable with a spreadsheet's keys."""

from functools import partial

import numpy as np
from PySide6.QtCore import (
    QEvent,
    QItemSelection,
    QItemSelectionModel,
    QItemSelectionRange,
    QLocale,
    QModelIndex,
    QObject,
    QSignalBlocker,
    QSize,
    Qt,
    Signal,
)
from PySide6.QtGui import QGuiApplication, QKeyEvent, QKeySequence
from PySide6.QtWidgets import (
    QAbstractItemDelegate,
    QAbstractItemView,
    QHeaderView,
    QStyledItemDelegate,
    QWidget,
)

from lsqstudio.document import edits, pasting
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count
from lsqstudio.gui import row_edits
from lsqstudio.gui.data_editor.model import DataEditorModel, SeriesTableModel
from lsqstudio.gui.widgets.controls import make_popup_menu, trigger_command
from lsqstudio.gui.widgets.table_view import ReadOnlyTableView, get_sort_indicator
from lsqstudio.tables import Ambiguous, writer
from lsqstudio.tables.options import DecimalMark
from lsqstudio.typing import Indices

StandardKey = QKeySequence.StandardKey
EndEditHint = QAbstractItemDelegate.EndEditHint
CursorAction = QAbstractItemView.CursorAction
EditTrigger = QAbstractItemView.EditTrigger

COPY_JOB = "copying"
MIN_COLUMN_WIDTH = 76
MAX_COLUMN_WIDTH = 260
MAX_AUTO_WIDENED_COLUMNS = 30
"""An edit measures only this many changed columns again, to stay fast in a wide table."""
ENTER_KEYS = Qt.Key.Key_Return, Qt.Key.Key_Enter
DELETE_KEYS = Qt.Key.Key_Delete, Qt.Key.Key_Backspace
COMMAND_MODIFIERS = Qt.KeyboardModifier.ControlModifier | Qt.KeyboardModifier.AltModifier


class RowHeader(QHeaderView):
    """Has a fixed width. Qt's own size hint would query and measure 200 rows after each change."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(Qt.Orientation.Vertical, parent)
        self.setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.setSectionsClickable(True)
        self.setHighlightSections(True)

    def sizeHint(self) -> QSize:
        return QSize(self.minimumWidth(), 0)


class SeriesTableView(ReadOnlyTableView):
    """A grid with row headers that stays fast at millions of rows."""

    def __init__(self, model: SeriesTableModel) -> None:
        super().__init__("", model)
        self.setVerticalHeader(RowHeader(self))
        self.show_as_grid(role="sheet", row_padding=7)
        self.setTabKeyNavigation(True)
        self._model = model
        self._measured_layout: tuple[object, ...] = ()
        self._measured_columns, self._measured_titles = model.columns, model.titles
        for header in (self.horizontalHeader(), self.verticalHeader()):
            # With the view's selection model, painting a header would query every selected cell.
            header.setSelectionModel(QItemSelectionModel(model, header))
        self.verticalHeader().show()
        model.headerDataChanged.connect(self._on_content_changed)

    def _on_content_changed(self) -> None:
        model, table = self._model, self._model.series.table
        if self._measured_layout != (layout := (table.source, len(model.columns), table.names)):
            self._measured_layout = layout
            for column in range(len(model.columns)):
                self.setColumnWidth(column, self._measure_column(column))
        else:
            self._expand_changed_columns()
        self._measured_columns, self._measured_titles = model.columns, model.titles
        longest_header = str(table.lines.max(initial=999))
        header_width = self.measure_column_width([longest_header], MAX_COLUMN_WIDTH)
        self.verticalHeader().setFixedWidth(header_width)
        self.verticalHeader().viewport().update()
        self.viewport().update()

    def _expand_changed_columns(self) -> None:
        """An edit never narrows a column, so that the table does not shift during typing."""
        for index, column in enumerate(self._model.columns):
            has_new_values = column is not self._measured_columns[index]
            has_new_title = self._model.titles[index] != self._measured_titles[index]
            if has_new_title or (has_new_values and index < MAX_AUTO_WIDENED_COLUMNS):
                width = max(self._measure_column(index), self.columnWidth(index))
                self.setColumnWidth(index, width)

    def _measure_column(self, column: int) -> int:
        model = self._model
        cell_texts = (model.format_value(row, column) for row in model.sampled_rows)
        header_text = get_sort_indicator(is_descending=False) + model.titles[column]
        texts = max(cell_texts, key=len, default=""), header_text
        return max(self.measure_column_width(texts, MAX_COLUMN_WIDTH), MIN_COLUMN_WIDTH)


class ImmediateCommitDelegate(QStyledItemDelegate):
    """Commits on Enter at once. Qt queues the commit, which lets the next key into the old cell.

    The Save shortcut also commits, so that the file includes the cell being edited.
    """

    def eventFilter(self, editor: QObject, event: QEvent) -> bool:
        if isinstance(event, QKeyEvent) and event.matches(StandardKey.Save):
            self.commitData.emit(editor)
        is_enter = isinstance(event, QKeyEvent) and event.key() in ENTER_KEYS
        if not (is_enter and event.type() == QEvent.Type.KeyPress):
            return super().eventFilter(editor, event)
        self.commitData.emit(editor)
        self.closeEditor.emit(editor, EndEditHint.SubmitModelCache)
        return True


class DataEditorView(SeriesTableView):
    """Qt's selection has only the cells selected here. The model tints the session's rows."""

    inputRejected = Signal(str)
    """The reason, or "" when the user abandons the rejected input."""

    def __init__(self, model: DataEditorModel) -> None:
        super().__init__(model)
        self.setAccessibleName("table")
        self.setItemDelegate(ImmediateCommitDelegate(self))
        self.setEditTriggers(
            EditTrigger.DoubleClicked | EditTrigger.EditKeyPressed | EditTrigger.AnyKeyPressed
        )
        self._model: DataEditorModel = model
        self._session = model.session
        self._synced_selection: Indices | None = None
        self._tab_start_column: int | None = None
        """Where the current sequence of Tab presses began. Enter returns to this column."""
        self._is_input_rejected = False
        model.inputRejected.connect(self._on_input_rejected)
        model.extentChanged.connect(self._fit_plot_to_data)
        self.pressed.connect(self._end_tab_sequence)

    def show_selection(self) -> None:
        """Scroll to the session's selection, if another view has changed it."""
        table_rows = self._session.selection
        if table_rows is self._synced_selection or self.state() == self.State.EditingState:
            return
        self._synced_selection = table_rows
        self.clear_cell_selection()
        if len(table_rows):
            first_view_row = int(self._model.to_view_rows(table_rows).min())
            self.scrollTo(self._model.index(first_view_row, max(self.columnAt(1), 0)))

    def clear_cell_selection(self) -> None:
        """Clear Qt's selection, and leave the session's unchanged."""
        with QSignalBlocker(self.selectionModel()):
            self.clearSelection()

    def move_to_cell(self, view_row: int, column: int, select: bool = True) -> None:
        """Make it the current cell. Selecting it also selects its point in the plots."""
        self.setFocus()
        index = self._model.index(min(view_row, self._model.rowCount() - 1), column)
        flags = QItemSelectionModel.SelectionFlag
        self.selectionModel().setCurrentIndex(
            index, flags.ClearAndSelect if select else flags.Clear
        )

    def copy_cells(self) -> None:
        """Copy at full precision, with the locale's decimal mark, as a spreadsheet expects."""
        view_rows, column_indices = self._get_target_cells()
        table_rows = self._model.to_table_rows(view_rows)
        if not len(table_rows):
            return

        def on_result(text: str) -> None:
            QGuiApplication.clipboard().setText(text)
            self._session.statusMessage.emit(f"Copied {format_count(len(table_rows), 'row')}.")

        columns = [self._model.columns[index] for index in column_indices]
        task = partial(
            writer.format_clipboard_cells, columns, table_rows, QLocale().decimalPoint() == ","
        )
        self._session.worker.submit(COPY_JOB, task, on_result)

    def paste_cells(self) -> None:
        """Paste at the selection. A whole table pasted into an empty series is opened as data."""
        try:
            block = pasting.split_block(QGuiApplication.clipboard().text())
        except FitError as error:
            self.inputRejected.emit(str(error))
            return
        if not len(self._model.series) and not pasting.is_single_row_or_column(block):
            trigger_command(self, "paste")
        elif block:
            view_rows, columns = self._get_target_cells()
            if len(block) == len(block[0]) == 1 and (np.diff(view_rows) == 1).all():
                block = [block[0] * len(view_rows)]  # One value fills a contiguous selection.
            self._paste_block(int(view_rows[0]), columns[0], block)

    def clear_cells(self) -> None:
        """Clear the selected cells or, if whole rows are selected, remove those rows."""
        view_rows, columns = self._get_target_cells()
        table_rows = self._model.to_table_rows(view_rows)
        if not len(table_rows):
            return
        if len(columns) == len(self._model.columns):
            row_edits.remove_rows(self._session, table_rows)
            return
        column_count, editable = len(self._model.series.table.columns), self._model.editable_columns
        if clearable := [index for index in columns if index in editable and index < column_count]:
            self._clear_selected_ranges(clearable)

    def event(self, event: QEvent) -> bool:
        # The window has single-key shortcuts, such as 1 and E, which are text input here.
        is_override = event.type() == QEvent.Type.ShortcutOverride
        if is_override and isinstance(event, QKeyEvent) and _is_editor_key(event):
            event.accept()
            return True
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.matches(StandardKey.Copy):
            self.copy_cells()
        elif event.matches(StandardKey.Paste):
            self.paste_cells()
        elif event.key() in DELETE_KEYS:
            self.clear_cells()
        elif event.key() in ENTER_KEYS:
            self._move_to_next_row()
        elif event.key() == Qt.Key.Key_Escape:
            self._session.select_rows()
            QWidget.focusNextPrevChild(self, True)
        else:
            super().keyPressEvent(event)

    def moveCursor(self, action: CursorAction, modifiers: Qt.KeyboardModifier) -> QModelIndex:
        """Tab visits only the editable cells, and wraps to the next row."""
        current, editable_columns = self.currentIndex(), self._model.editable_columns
        if action != CursorAction.MoveNext or not current.isValid() or not editable_columns:
            self._end_tab_sequence()
            return super().moveCursor(action, modifiers)
        if self._tab_start_column is None:
            self._tab_start_column = current.column()
        if later_columns := [column for column in editable_columns if column > current.column()]:
            return current.siblingAtColumn(later_columns[0])
        self._end_tab_sequence()
        next_row = min(current.row() + 1, self._model.rowCount() - 1)
        return self._model.index(next_row, editable_columns[0])

    def commitData(self, editor: QWidget) -> None:
        self._is_input_rejected = False
        super().commitData(editor)

    def closeEditor(self, editor: QWidget, hint: EndEditHint) -> None:
        """Rejected input keeps its editor open, so that it can be corrected."""
        if self._is_input_rejected:
            if hint not in (EndEditHint.NoHint, EndEditHint.RevertModelCache):
                return
            if hint == EndEditHint.RevertModelCache:
                self.inputRejected.emit("")
        self._is_input_rejected = False
        super().closeEditor(editor, EndEditHint.NoHint)
        if hint == EndEditHint.SubmitModelCache:
            self._move_to_next_row()
        elif hint in (EndEditHint.EditNextItem, EndEditHint.EditPreviousItem):
            is_forward = hint == EndEditHint.EditNextItem
            action = CursorAction.MoveNext if is_forward else CursorAction.MovePrevious
            index = self.moveCursor(action, Qt.KeyboardModifier.NoModifier)
            self.move_to_cell(index.row(), index.column())

    def selectionChanged(self, selected: QItemSelection, deselected: QItemSelection) -> None:
        super().selectionChanged(selected, deselected)
        if self.hasFocus():
            table_rows = self._model.to_table_rows(self._get_selected_view_rows())
            self._synced_selection = np.sort(table_rows)
            self._session.select_rows(self._synced_selection)
            self._synced_selection = self._session.selection

    def _get_selected_ranges(self) -> list[QItemSelectionRange]:
        selection = self.selectionModel().selection()
        return [selection.at(index) for index in range(selection.count())]

    def _get_selected_view_rows(self) -> Indices:
        """Works on ranges: `selectedIndexes` would create an object for every selected cell."""
        is_selected = np.zeros(self._model.rowCount(), bool)
        for cell_range in self._get_selected_ranges():
            is_selected[cell_range.top() : cell_range.bottom() + 1] = True
        return np.flatnonzero(is_selected)

    def _get_target_cells(self) -> tuple[Indices, list[int]]:
        """Return view rows and columns of Qt's selection, else the session's, else the cursor."""
        if ranges := self._get_selected_ranges():
            columns = {
                index for cells in ranges for index in range(cells.left(), cells.right() + 1)
            }
            return self._get_selected_view_rows(), sorted(columns)
        if len(table_rows := self._session.selection):
            all_columns = list(range(len(self._model.columns)))
            return np.sort(self._model.to_view_rows(table_rows)), all_columns
        current = self.currentIndex()
        return np.array([max(current.row(), 0)]), [max(current.column(), 0)]

    def _clear_selected_ranges(self, clearable_columns: list[int]) -> None:
        series = self._model.series
        for cells in self._get_selected_ranges():
            table_rows = self._model.to_table_rows(np.arange(cells.top(), cells.bottom() + 1))
            blank_values = {
                index: "" if series.table.columns[index].labels else np.nan
                for index in clearable_columns
                if cells.left() <= index <= cells.right()
            }
            series = edits.set_cells(series, table_rows, blank_values)
        self._session.edit_series("clear cells", series)

    def _paste_block(
        self,
        view_row: int,
        column: int,
        block: pasting.CellBlock,
        decimal_mark: DecimalMark = "guess",
    ) -> None:
        try:
            self._model.write_cells(view_row, column, block, "paste cells", decimal_mark)
        except Ambiguous as ambiguity:
            menu = make_popup_menu(self)
            for text, options in ambiguity.readings:
                retry = partial(self._paste_block, view_row, column, block, options.decimal)
                menu.addAction(text, retry)
            self.inputRejected.emit(f"{ambiguity} Choose which.")
            corner = self.visualRect(self._model.index(view_row, column)).bottomLeft()
            menu.popup(self.viewport().mapToGlobal(corner))
        except FitError as error:
            self.inputRejected.emit(f"Nothing was pasted. {error}")

    def _move_to_next_row(self) -> None:
        current, start_column = self.currentIndex(), self._tab_start_column
        column = max(current.column(), 0) if start_column is None else start_column
        self._end_tab_sequence()
        self.move_to_cell(current.row() + 1, column)

    def _end_tab_sequence(self) -> None:
        self._tab_start_column = None

    def _fit_plot_to_data(self) -> None:
        trigger_command(self, "fit_to_view")

    def _on_input_rejected(self, message: str) -> None:
        self._is_input_rejected = True
        self.inputRejected.emit(message)


def _is_editor_key(event: QKeyEvent) -> bool:
    """Return whether the editor handles the key, in preference to a shortcut of the window."""
    text = event.text()
    is_text_input = bool(text) and text.isprintable() and not event.modifiers() & COMMAND_MODIFIERS
    standard_keys = StandardKey.Copy, StandardKey.Paste, StandardKey.SelectAll
    is_editing_key = event.key() in (*DELETE_KEYS, Qt.Key.Key_Escape)
    return is_text_input or is_editing_key or any(map(event.matches, standard_keys))
