"""Several series in one window: splitting, selection, global fits and the batch table."""

import csv
import threading

import numpy as np
import pytest
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QUrl
from PySide6.QtGui import QDropEvent, QGuiApplication
from PySide6.QtWidgets import QApplication, QDialog, QLineEdit

from lsqstudio import fit_many
from lsqstudio.document import Document, Series
from lsqstudio.document.series_list import split_by_columns
from lsqstudio.gui.batch.series import BatchFitter
from lsqstudio.gui.window import Window
from lsqstudio.progress import checkpoint
from lsqstudio.solver import FitOptions
from lsqstudio.solver.batch import vectorized
from lsqstudio.tables import Column, Table, read_text

LEFT_BUTTON, NO_MODIFIER = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier
DECAY_MODEL = "a*exp(-x/tau) + c"
X = np.linspace(0, 10, 21)
Y_BY_SERIES = np.c_[[2, 6, 4, 8]] * np.exp(-X / 2) + np.random.default_rng(0).normal(
    1, 0.05, (4, 21)
)
SERIES_NAMES = ("20C", "25C", "30C", "40C")
WIDE_TABLE = Table(
    (Column("t", X), *map(Column, SERIES_NAMES, Y_BY_SERIES)), np.arange(21) + 2, source="wide.csv"
)


@pytest.fixture
def user(open_window):
    series = tuple(split_by_columns(Series.from_table(WIDE_TABLE), range(1, 5)))
    return open_window(document=Document(series, options=FitOptions(model=DECAY_MODEL)))


def click(user, widget, position=None):
    user.qtbot.mouseClick(
        widget, LEFT_BUTTON, NO_MODIFIER, position or QPoint(7, widget.height() // 2)
    )
    return user.wait_until_idle()


def click_cell(user, view, row, column=0):
    return click(user, view.viewport(), view.visualRect(view.model().index(row, column)).center())


def open_batch_table(user):
    user.run_command("batch_drawer")
    user.wait_until_idle()
    return user.find_widget("batch_table")


def get_column_texts(table, header):
    model = table.model()
    column = model.headers.index(header)
    return [model.index(row, column).data() for row in range(model.rowCount())]


def test_series_list_is_hidden_until_the_table_is_split(open_window):
    user = open_window(document=Document((Series.from_table(WIDE_TABLE),)))
    assert not user.find_widget("series_list").isVisible()
    assert not user.window.commands["batch_drawer"].isEnabled()
    user.run_command("split_columns")
    user.qtbot.keyClick(user.window.findChild(QDialog), Qt.Key.Key_Return)
    user.wait_until_idle()
    assert user.find_widget("series_list").isVisible()
    assert [series.value for series in user.session.document.series] == [20, 25, 30, 40]
    assert user.plot.get_viewport().y.start > Y_BY_SERIES.max()


def test_grouping_column_splits_into_series(open_window):
    table = read_text("t,v,well\n1,2,A\n2,4,A\n3,6,A\n1,3,B\n2,6,B\n3,9,B")
    user = open_window(document=Document((Series.from_table(table),)))
    user.run_command("split_groups")
    user.qtbot.keyClick(user.window.findChild(QDialog), Qt.Key.Key_Return)
    user.wait_until_idle()
    assert user.run_command("next_series").params["c1"] == pytest.approx(3)


def test_dropped_directory_is_fitted_globally_and_exported(open_window, tmp_path):
    directory = tmp_path / "runs"
    directory.mkdir()
    for name, y in zip(SERIES_NAMES, Y_BY_SERIES, strict=True):
        np.savetxt(directory / f"{name}.csv", np.c_[X, y], delimiter=",", header="t,v", comments="")
    (directory / "notes.txt").write_text("Nothing but words.")
    user, mime_data = open_window(model=DECAY_MODEL), QMimeData()
    mime_data.setUrls([QUrl.fromLocalFile(str(directory))])
    user.window.dropEvent(
        QDropEvent(QPointF(), Qt.DropAction.CopyAction, mime_data, LEFT_BUTTON, NO_MODIFIER)
    )
    user.wait_until_idle()
    fit, expected = (
        click(user, user.find_widget("share_tau")),
        fit_many(X, Y_BY_SERIES, DECAY_MODEL, share="tau"),
    )
    assert fit.stderr == pytest.approx(expected[0].stderr)
    open_batch_table(user).parent().save_table(str(tmp_path / "table.csv"))
    user.wait_until_idle()
    *rows, failed_row = csv.DictReader((tmp_path / "table.csv").read_text().splitlines())
    assert [float(row["a"]) for row in rows] == pytest.approx(expected.params["a"])
    assert failed_row["series"] == "notes" and "notes.txt" in failed_row["error"]
    assert user.find_widget("batch_summary").text() == expected.sharing.conclusion
    assert "notes.txt" in get_column_texts(user.find_widget("batch_table"), "a")[-1]
    user.run_command("previous_series")
    assert "notes.txt" in user.session.snapshot.error_message


def test_global_fit_can_be_pinned_and_refits_when_a_series_is_removed(user):
    before = click(user, user.find_widget("share_tau"))
    user.run_command("pin")
    (pinned,) = user.session.snapshot.pinned_fits.values()
    assert pinned.params == pytest.approx(before.params)
    user.run_command("previous_series")
    user.run_command("remove_series")
    expected = fit_many(X, Y_BY_SERIES[:3], DECAY_MODEL, share="tau").params["tau"][0]
    assert user.window.fit.params["tau"] == pytest.approx(expected)


def test_share_boxes_are_disabled_with_the_reason(user):
    user.choose_item("penalty", "Ridge")
    assert not user.find_widget("share_tau").isEnabled()
    assert "takes no penalty" in user.find_widget("share_tau").toolTip()


def test_selection_keeps_the_view_and_hiding_removes_the_overlay(user):
    viewport, colors = user.plot.get_viewport(), user.get_colors_near(X[1], Y_BY_SERIES[3, 1])
    fit = click_cell(user, user.find_widget("series_list"), 1)
    assert fit.params["a"] == pytest.approx(6, abs=0.2)
    assert user.click(X[1], Y_BY_SERIES[2, 1]).params["a"] == pytest.approx(4, abs=0.2)
    assert user.plot.get_viewport() == viewport
    user.run_command("hide_other_series")
    assert not colors & user.get_colors_near(X[1], Y_BY_SERIES[3, 1])


def test_batch_table_sorts_selects_and_copies(user):
    table = open_batch_table(user)
    header = table.horizontalHeader()
    click(user, header.viewport(), QPoint(header.sectionPosition(2) + 15, 5))
    assert get_column_texts(table, "Series") == ["20C", "30C", "25C", "40C"]
    assert click_cell(user, table, 1).params["a"] == pytest.approx(4, abs=0.2)
    user.qtbot.keyClick(table, Qt.Key.Key_C, Qt.KeyboardModifier.ControlModifier)
    rows = list(csv.DictReader(QGuiApplication.clipboard().text().splitlines(), delimiter="\t"))
    assert float(rows[1]["a"]) == pytest.approx(user.window.fit.params["a"])


def test_removing_the_current_row_of_the_batch_table_is_one_undo_step(user):
    table = open_batch_table(user)
    click_cell(user, table, 3)
    user.run_command("remove_series")
    user.wait_until_idle()
    assert get_column_texts(table, "Series") == ["20C", "25C", "30C"]
    assert table.currentIndex().row() == user.session.document.index
    assert user.session.history.undo_label == "remove this series"


def test_plotting_a_parameter_opens_it_against_the_series_values(user):
    table = open_batch_table(user)
    table.edit(table.model().index(3, 1))
    user.type_into(table.findChild(QLineEdit), "35,5")
    user.wait_until_idle()
    user.find_widget("plot_parameter").menu().actions()[0].trigger()
    windows = (widget for widget in QApplication.topLevelWidgets() if isinstance(widget, Window))
    new_window = next(
        window for window in windows if window.isVisible() and window is not user.window
    )
    data, expected = new_window.session.series.data, fit_many(X, Y_BY_SERIES, DECAY_MODEL)
    new_window.close()
    new_window.deleteLater()
    assert data.x.tolist() == [20, 25, 30, 35.5]
    assert data.y == pytest.approx(expected.params["a"])
    assert data.sigma == pytest.approx(expected.stderr["a"])


def test_cancel_keeps_the_finished_fits(user, monkeypatch):
    solve, is_blocked, may_continue = vectorized.solve_problem, threading.Event(), threading.Event()

    def solve_after_blocking(problem):
        while problem.data.y_name == "30C" and not may_continue.wait(0.01):
            is_blocked.set()
            checkpoint()
        return solve(problem)

    monkeypatch.setattr(vectorized, "solve_problem", solve_after_blocking)
    user.session.edit_options("change model", model="line")
    button, fitter = user.find_widget("stop_batch"), BatchFitter.get_for_session(user.session)
    user.qtbot.waitUntil(lambda: is_blocked.is_set() and button.isVisible())
    click(user, button)
    assert [fit is not None for fit in fitter.batch] == [True, True, False, False]
    may_continue.set()
    click(user, button)
    assert not fitter.batch.errors


def test_table_of_a_long_batch_is_read_from_arrays(open_window):
    rng, x = np.random.default_rng(0), np.linspace(0, 10, 40)
    ys = 3 * np.exp(-x / rng.uniform(1, 4, (60, 1))) + 1 + rng.normal(0, 0.05, (60, 40))
    ys[9, 20] += 1
    columns = (Column(f"well {index}", y) for index, y in enumerate(ys))
    table = Table((Column("t", x), *columns), np.arange(40) + 2)
    series = tuple(split_by_columns(Series.from_table(table), range(1, 61)))
    user = open_window(document=Document(series, options=FitOptions(model=DECAY_MODEL)))
    rows = open_batch_table(user).sorted_rows
    expected = fit_many(x, ys, DECAY_MODEL).stderr["tau"]
    assert [row.estimates["tau"][1] for row in rows] == pytest.approx(expected)
    assert rows[9].verdict.startswith("1 point is an outlier.")
    assert sum("solution" in vars(row.entry.result) for row in rows) < 15
