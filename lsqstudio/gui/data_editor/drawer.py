"""The Table drawer: the data editor with its buttons, context menus and column form."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from PySide6.QtCore import QEvent, QPoint, Qt, Signal
from PySide6.QtGui import QKeyEvent, QShowEvent
from PySide6.QtWidgets import (
    QHBoxLayout,
    QLineEdit,
    QMenu,
    QPushButton,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.document import Series, edits
from lsqstudio.document.propagation import carry_errors, select_error
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count
from lsqstudio.gui import row_edits
from lsqstudio.gui.data_editor.model import DataEditorModel, SortKey
from lsqstudio.gui.data_editor.view import DataEditorView
from lsqstudio.gui.panels.histogram import make_histogram
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    make_label,
    make_popup_menu,
    make_tool_button,
    pack_layout,
)
from lsqstudio.gui.widgets.drawer import Drawer


class ColumnForm(QWidget):
    """An inline form that renames a column, or adds one with an optional formula."""

    inputRejected = Signal(str)
    finished = Signal(int)
    """The index of the added or renamed column, or -1 if the form was canceled."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._renamed_column: int | None = None
        self.name_field = QLineEdit(placeholderText="Name")
        self.formula_field = QLineEdit()
        self.formula_field.setPlaceholderText("Formula such as 1/x, or none to type values")
        self.formula_field.setToolTip(
            "Call a column x, y, or by its name, with or without its unit.\n"
            'Quotes make any name clear: log("Flow rate (l/s)")'
        )
        self._submit_button, cancel_button = QPushButton(), QPushButton("Cancel")
        self._submit_button.setProperty("role", "primary")
        fields = self.name_field, self.formula_field
        layout = pack_layout(QHBoxLayout(self), *fields, self._submit_button, cancel_button)
        layout.setStretch(0, 2)
        layout.setStretch(1, 5)
        for field in fields:
            field.returnPressed.connect(self._submit)
        self._submit_button.clicked.connect(self._submit)
        cancel_button.clicked.connect(self.cancel)
        self.hide()

    def start_editing(self, column: int | None = None) -> None:
        """Show the form to rename `column` or, with None, to add a column."""
        self._renamed_column = column
        self.name_field.setText("" if column is None else self._session.series.table.names[column])
        self.name_field.selectAll()
        self.formula_field.clear()
        self.formula_field.setVisible(column is None)
        self._submit_button.setText("Add" if column is None else "Rename")
        self.show()
        self.name_field.setFocus()

    def cancel(self) -> None:
        if not self.isHidden():
            self.hide()
            self.finished.emit(-1)

    def event(self, event: QEvent) -> bool:
        # Accepting the ShortcutOverride event keeps Escape from the window's shortcut.
        if isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape:
            if event.type() == QEvent.Type.KeyPress:
                self.cancel()
            event.accept()
            return True
        return super().event(event)

    def _submit(self) -> None:
        series, column, name = self._session.series, self._renamed_column, self.name_field.text()
        try:
            if column is None:
                label, column = "add column", len(series.table.columns)
                series = edits.add_column(series, name, self.formula_field.text())
            else:
                label, series = "rename column", edits.rename_column(series, column, name)
        except FitError as error:
            self.inputRejected.emit(str(error))
            return
        self.hide()
        self._session.edit_series(label, series)
        self.finished.emit(column)


class TableDrawer(Drawer):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.model = DataEditorModel(session)
        self.view = DataEditorView(self.model)
        self.form = ColumnForm(session)
        self.error_label = make_label("", "problem", wrap=True)
        self.summary_label = make_label("", "muted")
        self.summary_label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self._sort_key_before_click: SortKey | None = None
        self._exclude_button = make_tool_button(
            "Exclude", "Leave the selected rows out of the fit", self._toggle_excluded
        )
        self._remove_button = make_tool_button(
            "Remove", "Take the selected rows away", self._remove_rows
        )
        self._button_bar = self._make_button_bar()
        widgets = self._button_bar, self.form, self.view, self.error_label
        layout = pack_layout(QVBoxLayout(self), *widgets, spacing=4)
        layout.setContentsMargins(12, 2, 12, 2)
        layout.setStretchFactor(self.view, 1)
        self.error_label.hide()
        self._connect_signals()

    def refresh(self) -> None:
        previous_names = self.model.series.table.names
        self.model.refresh()
        self.view.show_selection()
        series, selection = self.session.series, self.session.selection
        if previous_names != series.table.names:
            self.form.cancel()
        self.summary_label.setText(_format_summary(series, len(selection)))
        is_excluded = edits.is_every_row_excluded(series, selection)
        self._exclude_button.setText("Include" if is_excluded else "Exclude")
        for button in (self._exclude_button, self._remove_button):
            button.setEnabled(len(selection) > 0)

    def showEvent(self, event: QShowEvent) -> None:
        super().showEvent(event)
        if not len(self.session.series):
            self.view.move_to_cell(0, 0)

    def _make_button_bar(self) -> QWidget:
        buttons = (
            self._exclude_button,
            self._remove_button,
            make_tool_button("Add row", "Type a row under the last", self._move_to_blank_row),
            make_tool_button(
                "Add column", "An empty column, or one from a formula", self._add_column
            ),
        )
        bar = QWidget()
        pack_layout(QHBoxLayout(bar), self.summary_label, *buttons, spacing=2).setStretch(0, 1)
        return bar

    def _connect_signals(self) -> None:
        session, header = self.session, self.view.horizontalHeader()
        self.refresh_on(session.pointMoved)
        for signal in (session.documentChanged, session.selectionChanged, session.staleChanged):
            self.refresh_on(signal)
        session.documentChanged.connect(self.error_label.hide)
        self.view.inputRejected.connect(self._show_error)
        self.form.inputRejected.connect(self._show_error)
        self.form.finished.connect(self._on_form_finished)
        # A click on a header sorts, so it must not also select the column.
        header.sectionPressed.disconnect()
        header.sectionEntered.disconnect()
        header.sectionClicked.connect(self._advance_sort_order)
        header.sectionDoubleClicked.connect(self._on_header_double_clicked)
        for widget in (header, self.view):
            widget.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        header.customContextMenuRequested.connect(self._show_column_menu)
        self.view.customContextMenuRequested.connect(self._show_row_menu)

    def _show_error(self, message: str) -> None:
        self.error_label.setText(message)
        self.error_label.setVisible(bool(message))

    def _try_edit(self, label: str, transform: Callable[[Series], Series]) -> None:
        try:
            self.session.edit_series(label, transform(self.session.series))
        except FitError as error:
            self._show_error(str(error))

    def _toggle_excluded(self) -> None:
        row_edits.toggle_excluded(self.session, self.session.selection)

    def _remove_rows(self) -> None:
        row_edits.remove_rows(self.session, self.session.selection)

    def _insert_rows(self) -> None:
        rows = self.session.selection
        self._sort_by(None)
        self._try_edit("insert rows", partial(edits.insert_rows, before=rows[0], count=len(rows)))
        self._move_to_row(int(rows[0]))

    def _move_to_blank_row(self) -> None:
        self._move_to_row(len(self.session.series))

    def _move_to_row(self, view_row: int) -> None:
        self.view.move_to_cell(view_row, next(iter(self.model.editable_columns), 0))

    def _add_column(self) -> None:
        self._open_form(None)

    def _remove_column(self, column: int) -> None:
        try:
            series = edits.remove_columns(self.session.series, [column])
        except FitError as error:
            self._show_error(str(error))
            return
        # `against` is a column index, which the removal may shift.
        document = self.session.document.with_current(series).with_view(against=None)
        self.session.edit("remove column", document)

    def _open_form(self, column: int | None) -> None:
        self._button_bar.hide()
        self.form.start_editing(column)

    def _on_form_finished(self, column: int) -> None:
        self._button_bar.show()
        self.error_label.hide()
        self.view.setFocus()
        if column >= 0:
            self.view.move_to_cell(max(self.view.rowAt(1), 0), column, select=False)

    def _sort_by(self, sort_key: SortKey | None) -> None:
        self.model.sort_by(sort_key)
        self.view.clear_cell_selection()
        self.view.scrollToTop()

    def _advance_sort_order(self, column: int) -> None:
        """Cycle through ascending, descending and unsorted."""
        name = self.model.columns[column].name
        ascending, descending = SortKey(name, False), SortKey(name, True)
        self._sort_key_before_click = current = self.model.sort_key
        if current == descending:
            self._sort_by(None)
        else:
            self._sort_by(descending if current == ascending else ascending)

    def _on_header_double_clicked(self, column: int) -> None:
        """Rename the column, and revert the sort that the first of the two clicks caused."""
        if column < len(self.session.series.table.columns):
            self._sort_by(self._sort_key_before_click)
            self._open_form(column)

    def _show_column_menu(self, position: QPoint) -> None:
        header, menu = self.view.horizontalHeader(), make_popup_menu(self)
        column = header.logicalIndexAt(position)
        if column >= 0:
            name = self.model.columns[column].name
            menu.addAction("Sort ascending", partial(self._sort_by, SortKey(name, False)))
            menu.addAction("Sort descending", partial(self._sort_by, SortKey(name, True)))
            unsort_action = menu.addAction("Original order", partial(self._sort_by, None))
            unsort_action.setEnabled(self.model.sort_key is not None)
        if 0 <= column < len(self.session.series.table.columns):
            self._add_role_actions(menu, column)
            menu.addAction("Rename…", partial(self._open_form, column))
            menu.addAction("Remove column", partial(self._remove_column, column))
        menu.addAction("Add column…", self._add_column)
        menu.popup(header.mapToGlobal(position))

    def _add_role_actions(self, menu: QMenu, column: int) -> None:
        """Add the entries that use a numeric, unused `column` as x, y or sigma."""
        series = self.session.series
        edits_by_role: dict[str, Callable[[Series], Series]] = {
            "x": lambda old: carry_errors(old, replace(old, x=(column,))),
            "y": lambda old: carry_errors(old, replace(old, y=column)),
            "error in y": lambda old: select_error(old, "sigma", column),
        }
        is_unused = column not in edits.get_column_roles(series)
        menu.addSeparator()
        for role, edit in edits_by_role.items():
            assign_role = partial(self._try_edit, f"choose {role}", edit)
            action = menu.addAction(f"Use as {role}", assign_role)
            action.setEnabled(is_unused and series.table.columns[column].labels is None)
        action = menu.addAction("Make a histogram", partial(make_histogram, self.session, column))
        action.setEnabled(series.table.columns[column].labels is None)
        menu.addSeparator()

    def _show_row_menu(self, position: QPoint) -> None:
        row_count, menu = len(self.session.selection), make_popup_menu(self)
        menu.addAction("Copy", self.view.copy_cells).setEnabled(row_count > 0)
        menu.addAction("Paste", self.view.paste_cells)
        if row_count:
            rows = "row" if row_count == 1 else format_count(row_count, "row")
            menu.addSeparator()
            menu.addAction(f"{self._exclude_button.text()} {rows}", self._toggle_excluded)
            menu.addAction(f"Insert {rows} above", self._insert_rows)
            menu.addAction(f"Remove {rows}", self._remove_rows)
        menu.popup(self.view.viewport().mapToGlobal(position))


def _format_summary(series: Series, selected_count: int) -> str:
    if not len(series):
        return "Type or paste numbers. Tab and Enter move on."
    parts = [format_count(len(series), "row")]
    if len(series.excluded):
        parts.append(f"{len(series.excluded):,} excluded")
    if selected_count > 1:
        parts.append(f"{selected_count:,} selected")
    return "  ·  ".join(parts)
