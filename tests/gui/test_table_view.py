"""The shared read-only table view and its models."""

import pytest
from PySide6.QtCore import Qt

from lsqstudio.gui.widgets.table_view import (
    ALIGN_RIGHT,
    ReadOnlyTableView,
    Role,
    StaticTableModel,
    TableCell,
)

HEADERS = [TableCell("Name"), TableCell("Value", ALIGN_RIGHT)]


def make_rows(row_count):
    value_cell = TableCell("1.5", ALIGN_RIGHT, "Estimate", "#ff0000")
    return [[TableCell(f"c{index}"), value_cell] for index in range(row_count)]


def test_model_provides_each_role_of_cell(qapp):
    model = StaticTableModel()
    model.set_cells(HEADERS, make_rows(2))
    index = model.index(1, 1)
    assert (index.data(), index.data(Role.ToolTipRole)) == ("1.5", "Estimate")
    assert index.data(Role.ForegroundRole).name() == "#ff0000"
    assert model.headerData(1, Qt.Orientation.Horizontal) == "Value"
    assert not index.flags() & Qt.ItemFlag.ItemIsEditable


def test_resizing_keeps_selection_and_column_widths(qtbot):
    model = StaticTableModel()
    qtbot.addWidget(view := ReadOnlyTableView("estimates", model))
    model.set_cells(HEADERS, make_rows(3))
    view.selectRow(1)
    view.setColumnWidth(0, 123)
    for row_count in (5, 2):
        model.set_cells(HEADERS, make_rows(row_count))
        assert model.rowCount() == row_count
        assert (view.get_selected_rows(), view.columnWidth(0)) == ([1], 123)
    model.set_cells([], [])
    assert (model.rowCount(), model.columnCount()) == (0, 0)


@pytest.mark.parametrize("captures_copy", [True, False])
def test_copy_key_is_captured_only_on_request(qtbot, captures_copy):
    qtbot.addWidget(view := ReadOnlyTableView("estimates", StaticTableModel(), captures_copy))
    requests = []
    view.copyRequested.connect(lambda: requests.append(True))
    qtbot.keyClick(view, Qt.Key.Key_C, Qt.KeyboardModifier.ControlModifier)
    assert len(requests) == captures_copy
