"""The Table drawer: typing, sorting, pasting and column operations."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QApplication, QLineEdit, QMenu, QToolButton

CONTROL_KEYS = {"\t": Qt.Key.Key_Tab, "\n": Qt.Key.Key_Return}
CTRL, SHIFT = Qt.KeyboardModifier.ControlModifier, Qt.KeyboardModifier.ShiftModifier
LEFT_BUTTON, NO_MODIFIER = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


class EditorDriver:
    """Drives the open Table drawer. Key events go to the focused widget."""

    def __init__(self, user):
        self.user, self.qtbot, self.session = user, user.qtbot, user.session
        self.activate_window()
        self.drawer = user.window.drawer_bar.open_drawer("Table")
        self.view, self.model = self.drawer.view, self.drawer.model
        user.wait_until_idle()

    def activate_window(self):
        QApplication.processEvents()
        self.user.window.activateWindow()
        self.qtbot.waitUntil(self.user.window.isActiveWindow)

    def press_key(self, key, modifiers=NO_MODIFIER):
        self.qtbot.keyClick(self.user.window.focusWidget(), key, modifiers)
        QApplication.processEvents()

    def type_text(self, text):
        for character in text:
            self.press_key(CONTROL_KEYS.get(character, character))
        return self.user.wait_until_idle()

    def click_cell(self, view_row, column, modifiers=NO_MODIFIER):
        position = self.view.visualRect(self.model.index(view_row, column)).center()
        self.view.setFocus()
        self.qtbot.mouseClick(self.view.viewport(), LEFT_BUTTON, modifiers, position)

    def click_header(self, column):
        header = self.view.horizontalHeader()
        position = QPoint(header.sectionViewportPosition(column) + 20, 8)
        self.qtbot.mouseClick(header.viewport(), LEFT_BUTTON, NO_MODIFIER, position)

    def click_button(self, text):
        next(
            button for button in self.drawer.findChildren(QToolButton) if button.text() == text
        ).click()
        return self.user.wait_until_idle()

    def choose_menu_item(self, text):
        menu = next(menu for menu in self.drawer.findChildren(QMenu) if menu.isVisible())
        next(action for action in menu.actions() if action.text().startswith(text)).trigger()
        menu.hide()
        self.activate_window()
        return self.user.wait_until_idle()

    def paste_text(self, text):
        QGuiApplication.clipboard().setText(text)
        self.press_key("v", CTRL)
        return self.user.wait_until_idle()

    def get_column_texts(self, column):
        return [self.model.index(i, column).data() for i in range(len(self.session.series))]


@pytest.fixture
def editor(open_window):
    return EditorDriver(open_window([3, 1, 4, 2], [7, 3, 90, 5]))


def test_typed_rows_with_errors_give_weighted_fit(open_window):
    editor = EditorDriver(open_window())
    fit = editor.type_text("1\t2,1\t0,1\n2\t3,9050\t2e-1\t3\t6.2\t0.3\n")
    assert fit.data.y.tolist() == [2.1, 3.905, 6.2]
    assert fit.data.sigma.tolist() == [0.1, 0.2, 0.3]
    assert fit.params["c1"] == pytest.approx(
        np.polyfit([1, 2, 3], fit.data.y, 1, w=1 / fit.data.sigma)[0]
    )
    assert not editor.session.series.data.notes
    assert 3 < editor.user.plot.view_box.viewRange()[0][1] < 4


def test_invalid_input_keeps_cell_editor_open(editor):
    editor.click_cell(0, 1)
    editor.type_text("8o\n")
    assert "'8o' is not a number" in editor.drawer.error_label.text()
    assert isinstance(QApplication.focusWidget(), QLineEdit)
    editor.press_key(Qt.Key.Key_Backspace)
    assert "1 point moved by hand." in editor.type_text("\n").data.notes
    assert editor.get_column_texts(1)[0] == "8"
    assert not editor.drawer.error_label.isVisible()


def test_unchanged_cell_adds_no_undo_step(open_window):
    editor = EditorDriver(open_window([1, 2, 3], [0.1 + 0.2, 1, 2]))
    editor.click_cell(0, 1)
    editor.press_key(Qt.Key.Key_F2)
    editor.type_text("\n")
    assert editor.session.history.undo_label is None


def test_sorting_affects_only_view_and_edits_map_to_table_rows(editor):
    editor.click_header(0)
    assert editor.get_column_texts(0) == ["1", "2", "3", "4"]
    assert editor.session.history.undo_label is None
    editor.click_cell(3, 1)
    assert editor.session.selection.tolist() == [2]
    assert editor.click_button("Exclude").params["c1"] == pytest.approx(2)
    assert editor.get_column_texts(2) == ["3.000000", "5.000000", "7.000000", "9.000000"]
    assert editor.get_column_texts(3)[3] == "81.00000"
    editor.click_cell(0, 1)
    assert editor.type_text("4\n").data.y.tolist() == [7, 4, 5]


def test_session_selection_is_tinted_and_removable(editor):
    editor.session.select_rows(np.array([1, 2]))
    tints = [editor.model.index(i, 0).data(Qt.ItemDataRole.BackgroundRole) for i in range(4)]
    assert [tint is not None for tint in tints] == [False, True, True, False]
    assert editor.click_button("Remove").data.x.tolist() == [3, 2]


def test_pasted_block_is_one_undo_step_and_round_trips(editor):
    editor.click_cell(3, 0)
    assert editor.paste_text("5\t11\n6\t13,5\n").data.y.tolist() == [7, 3, 90, 11, 13.5]
    editor.click_cell(4, 1, SHIFT)
    editor.press_key("c", CTRL)
    editor.user.wait_until_idle()
    assert QGuiApplication.clipboard().text() == "5\t11\n6\t13.5\n"
    assert editor.user.run_command("undo").data.y.tolist() == [7, 3, 90, 5]


def test_ambiguous_paste_offers_both_readings(editor):
    editor.click_cell(0, 1)
    assert editor.paste_text("1,250\n2,500").data.y[0] == 7
    assert editor.choose_menu_item("Thousands").data.y[:2].tolist() == [1250, 2500]


def test_table_pasted_into_empty_series_is_imported(open_window):
    editor = EditorDriver(open_window())
    assert editor.paste_text("t;v\n1;2,5\n2;3,5\n").data.y_name == "v"


def test_delete_clears_cells_but_keeps_rows(editor):
    editor.click_cell(2, 1)
    editor.press_key(Qt.Key.Key_Delete)
    assert len(editor.user.wait_until_idle().data) == 3
    assert editor.get_column_texts(0) == ["3", "1", "4", "2"]


def test_row_can_be_inserted(editor):
    editor.click_cell(1, 0)
    editor.view.customContextMenuRequested.emit(QPoint())
    editor.choose_menu_item("Insert")
    assert editor.type_text("9\t8\n").data.x.tolist() == [3, 9, 1, 4, 2]


def test_calculated_column_can_be_assigned_renamed_and_removed(editor):
    def choose_header_menu_item(column, text):
        header = editor.view.horizontalHeader()
        header.customContextMenuRequested.emit(
            QPoint(header.sectionViewportPosition(column) + 9, 9)
        )
        return editor.choose_menu_item(text)

    editor.click_button("Add column")
    editor.type_text("Inverse\t12/z\n")
    assert "no column 'z'" in editor.drawer.error_label.text()
    editor.press_key(Qt.Key.Key_Backspace)
    editor.type_text("x\n")
    assert not len(editor.drawer.session.selection)
    assert choose_header_menu_item(2, "Use as x").data.x.tolist() == [4, 12, 3, 6]
    choose_header_menu_item(2, "Rename")
    assert editor.type_text("Rate (1/s)\n").data.x_names == ("Rate (1/s)",)
    assert choose_header_menu_item(0, "Remove column").data.x.tolist() == [4, 12, 3, 6]
    assert editor.session.series.table.names == ("y", "Rate (1/s)")
