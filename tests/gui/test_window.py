"""The main window: opening data, commands, drawers, themes and keyboard navigation."""

import threading
from itertools import pairwise

import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QAccessible, QAction, QDropEvent, QGuiApplication, QKeySequence
from PySide6.QtWidgets import QApplication, QMessageBox

from lsqstudio.api import Fit
from lsqstudio.document.examples import EXAMPLES
from lsqstudio.gui import features, theme
from lsqstudio.gui.panels.coefficient_layout import INTERVAL_COLUMN
from lsqstudio.gui.session import Tool
from lsqstudio.gui.widgets.drawer import Drawer, DrawerTab
from lsqstudio.gui.window import Window
from lsqstudio.progress import checkpoint


def drop_file(user, path):
    mime_data = QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(path)])
    button, keys = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
    user.window.dropEvent(QDropEvent(QPointF(), Qt.DropAction.CopyAction, mime_data, button, keys))
    return user.wait_until_idle()


@pytest.fixture
def block_fits(monkeypatch):
    """A function that makes all later fits run until cancelled, and returns a "started" event."""
    started = threading.Event()

    def fit_until_cancelled(*_, **__):
        started.set()
        while True:
            checkpoint()

    return lambda: monkeypatch.setattr(Fit, "from_data", fit_until_cancelled) or started


def test_dropped_file_opens_and_undo_restores_drawn_points(open_window, tmp_path):
    path = tmp_path / "run.csv"
    path.write_text("Time (s),T<Tc\n1,3\n2,\n3,7\n4,9\n")
    user = open_window()
    user.click(4, 4)
    assert len(drop_file(user, path).data) == 1
    user.window.findChild(QMessageBox).button(QMessageBox.StandardButton.Discard).click()
    assert user.wait_until_idle().params["c1"] == pytest.approx(2)
    assert "line 3" in user.find_widget("notes").text()
    assert user.plot.y_axis.label.toPlainText().strip() == "T<Tc"
    assert user.session.tool is Tool.PAN
    assert len(user.run_command("undo").data) == 1
    assert user.session.tool is Tool.POINTS


def test_unreadable_file_leaves_document_unchanged(open_window, parabola, tmp_path):
    user = open_window(*parabola)
    document = user.session.document
    drop_file(user, tmp_path / "missing.csv")
    assert user.window.banner.isVisible()
    assert "missing.csv" in user.window.banner.message_label.text()
    assert user.session.document is document


def test_pasted_cells_are_fitted(open_window):
    user = open_window()
    QGuiApplication.clipboard().setText("a\tb\n1\t5\n2\t8\n3\t11\n")
    assert list(user.run_command("paste").params.values()) == pytest.approx([2, 3])


def test_copy_uses_latest_edit_at_full_precision(open_window, parabola):
    user = open_window(*parabola)
    user.find_widget("degree").setValue(4)
    fit = user.run_command("copy_coefficients")
    rows = [line.split("\t") for line in QGuiApplication.clipboard().text().splitlines()]
    assert {name: float(value) for name, value, *_ in rows[1:6]} == fit.params
    user.run_command("copy_equation")
    assert QGuiApplication.clipboard().text() == fit.equation


def test_each_example_opens_with_its_options(open_window):
    user = open_window()
    for example in EXAMPLES:
        assert (
            user.run_command(f"example_{example.name}").solution.problem.options == example.options
        )
        user.window.grab()


def test_checking_tool_action_selects_tool(open_window, parabola):
    user = open_window(*parabola)
    user.find_widget("points_tool", QAction).setChecked(True)
    assert user.session.tool is Tool.POINTS
    assert not user.window.commands["pan_tool"].isChecked()


def test_fit_shown_is_emitted_only_for_latest_edit(open_window, parabola):
    user, parameter_counts = open_window(*parabola), []
    user.window.fitShown.connect(lambda: parameter_counts.append(len(user.window.fit.params)))
    for degree in (5, 2, 7, 3):
        user.find_widget("degree").setValue(degree)
    user.wait_until_idle()
    assert parameter_counts == [4]


def test_slow_fit_marks_result_stale_and_closing_cancels_it(open_window, parabola, block_fits):
    user = open_window(*parabola)
    started = block_fits()
    user.find_widget("degree").setValue(2)
    started.wait()
    user.qtbot.waitUntil(lambda: not user.find_widget("coefficients").isEnabled())
    assert not user.window.commands["copy_coefficients"].isEnabled()
    assert user.window.close()
    assert len(user.session.series) == 30


def test_closed_drawer_is_not_refreshed(open_window, parabola, monkeypatch):
    refreshed = []

    class ProbeDrawer(Drawer):
        def refresh(self):
            refreshed.append(len(self.session.fit.params))

    monkeypatch.setitem(globals(), "ProbeDrawer", ProbeDrawer)
    monkeypatch.setattr(features, "DRAWERS", (DrawerTab("Probe", "", f"{__name__}:ProbeDrawer"),))
    user = open_window(*parabola)
    for title, degree in ((None, 2), ("Probe", 3), (None, 4)):
        user.window.drawer_bar.open_drawer(title)
        user.find_widget("degree").setValue(degree)
        user.wait_until_idle()
    assert refreshed == [3, 4]


def test_plots_follow_theme(open_window):
    user = open_window([1, 2, 3], [1, 3, 2], sigma=[0.01] * 3)
    for colors in (theme.DARK, theme.LIGHT):
        user.run_command("dark")
        assert colors.point in user.get_colors_near(2, 3)
        assert colors.canvas in user.get_colors_near(2.8, 1.1, 3)


def test_commands_have_tooltips_and_unique_shortcuts(open_window):
    actions = open_window().window.commands.values()
    keys = [key.toString() for action in actions for key in action.shortcuts()]
    assert [key for key in keys if keys.count(key) > 1] == []
    assert len(actions) == len(features.COMMANDS)
    assert all(action.command.tooltip for action in actions)


def iter_tab_stops(user):
    """Yield each widget of one Tab cycle, starting at the first control."""
    user.window.activateWindow()
    user.find_widget("more_data").setFocus()
    stops = []
    while (focused := user.window.focusWidget()) not in stops:
        stops.append(focused)
        yield focused
        user.qtbot.keyClick(focused, Qt.Key.Key_Tab)


def test_tab_order_follows_columns_and_stops_have_accessible_names(open_window, parabola):
    user = open_window(*parabola, model="a*x^2 + b*x + c", loss="huber")
    window = user.window
    window.resize(1400, 1500)
    user.find_widget("more_data").click()
    table = user.find_widget("coefficients")
    table.clicked.emit(table.model().index(0, 0))
    containers = (
        window.left_column,
        window.center_column,
        window.right_column,
        window.toolbar,
    )
    for drawer in ("Diagnostics", "Compare", "Predict"):
        window.drawer_bar.open_drawer(drawer)
        user.wait_until_idle()
        positions = []
        for stop in iter_tab_stops(user):
            name = QAccessible.queryAccessibleInterface(stop).text(QAccessible.Text.Name)
            assert name and "_" not in name, stop
            (container_index,) = (
                number
                for number, container in enumerate(containers)
                if container.isAncestorOf(stop)
            )
            positions.append((container_index, stop.mapTo(window, stop.rect().topLeft()).y(), name))
        assert {position[0] for position in positions} >= {0, 1, 2}
        for previous, current in pairwise(positions):
            assert current[:2] > (previous[0], previous[1] - 15), (previous, current)


def test_new_window_request_opens_document(open_window, parabola):
    user = open_window(*parabola)
    existing_widgets = set(QApplication.topLevelWidgets())
    user.session.newWindowRequested.emit(user.session.document)
    new_widgets = set(QApplication.topLevelWidgets()) - existing_widgets
    (window,) = (widget for widget in new_widgets if isinstance(widget, Window))
    assert window.isVisible()
    assert window.session.document is user.session.document
    window.close()
    window.deleteLater()


def test_menu_mnemonics_are_unique(open_window):
    menus = open_window().window.menuBar().actions()
    assert len({QKeySequence.mnemonic(menu.text()).toString() for menu in menus}) == len(menus)


def test_surface_can_be_collapsed(open_window, parabola):
    user = open_window(*parabola)
    for expected_visible in (False, True):
        user.run_command("expand_result")
        assert user.find_widget("surface_plot").isVisible() == expected_visible


def test_long_asymmetric_intervals_stack_in_narrow_column(open_window, parabola):
    x, y = parabola
    derived = {"steep_function": "-1e-120*exp(5*c1)"}
    user = open_window(x, y, model="poly(2)", derived=derived)
    table = user.find_widget("coefficients")
    assert table.columnWidth(INTERVAL_COLUMN) > 0
    assert table.line_height > 2 * table.fontMetrics().height()
