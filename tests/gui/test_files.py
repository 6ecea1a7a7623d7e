"""Opening, saving, closing, recovering and reloading, in the window."""

import threading

import numpy as np
import pytest
import xlsxwriter
from PySide6.QtCore import QTimer
from PySide6.QtGui import QCloseEvent, QGuiApplication
from PySide6.QtWidgets import (
    QApplication,
    QFileDialog,
    QLineEdit,
    QMenu,
    QMessageBox,
    QPushButton,
    QToolButton,
)

from lsqstudio.document import edits
from lsqstudio.document.series_list import split_by_group
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.gui import row_edits
from lsqstudio.gui.files import autosave, autosave_store, file_watcher, import_source, saver
from lsqstudio.gui.files.export_dialog import ExportDialog
from lsqstudio.gui.files.import_dialog import ImportDialog
from lsqstudio.progress import checkpoint

CSV_TEXT = "t,v\n1,3\n2,5\n3,70\n4,9\n"


@pytest.fixture(autouse=True)
def short_timer_intervals(monkeypatch):
    monkeypatch.setattr(autosave, "AUTOSAVE_DELAY_MS", 5)
    monkeypatch.setattr(file_watcher, "POLL_INTERVAL_MS", 5)


@pytest.fixture
def data_path(tmp_path):
    (tmp_path / "run.csv").write_text(CSV_TEXT)
    return tmp_path / "run.csv"


@pytest.fixture
def user(open_window, data_path):
    """A window in which `data_path` is open."""
    return open_path(open_window(), data_path)


def open_path(user, path):
    user.window.files.open_paths(path)
    user.wait_until_idle()
    return user


def click_button(user, text, parent=None):
    buttons = (parent or user.window).findChildren(QPushButton)
    next(
        button
        for button in buttons
        if button.isVisible() and button.text().replace("&", "").startswith(text)
    ).click()
    return user.wait_until_idle()


def find_visible(user, widget_type):
    return next(
        (widget for widget in user.window.findChildren(widget_type) if widget.isVisible()), None
    )


def accept_file_dialog(user, path):
    dialog = find_visible(user, QFileDialog)
    dialog.focusWidget().setText(str(path))
    dialog.accept()
    user.wait_until_idle()


def save_as(user, path):
    user.run_command("save_as")
    accept_file_dialog(user, path)


def exclude_outlier(user):
    row_edits.toggle_excluded(user.session, np.array([2]))
    return user.wait_until_idle()


def list_autosaves(home):
    return list(home.glob("autosave/*/work.lsq"))


def test_saved_document_reopens_with_same_state(user, open_window, data_path, tmp_path):
    exclude_outlier(user)
    for command in ("pin", "log_y", "zoom_in"):
        user.run_command(command)
    assert user.window.isWindowModified()
    save_as(user, tmp_path / "work")
    assert not user.window.isWindowModified()
    assert data_path.read_text() == CSV_TEXT
    other = open_path(open_window(), tmp_path / "work.lsq")
    assert other.window.fit.params == user.window.fit.params
    assert len(other.session.snapshot.pinned_fits) == 1
    np.testing.assert_allclose(other.plot.view_box.viewRange(), user.plot.view_box.viewRange())
    assert other.window.windowTitle().startswith("work.lsq")
    assert not other.window.isWindowModified()


def test_undoing_open_restores_previous_save_path(user, data_path, tmp_path):
    save_as(user, tmp_path / "first.lsq")
    open_path(user, data_path).find_widget("degree").setValue(2)
    save_as(user, tmp_path / "second.lsq")
    user.run_command("undo")
    user.run_command("undo")
    exclude_outlier(user)
    user.run_command("save")
    assert len(load_document(tmp_path / "first.lsq").current.excluded) == 1
    assert load_document(tmp_path / "second.lsq").options.model == "poly(2)"


def test_saving_over_externally_modified_file_asks_for_confirmation(user, open_window, tmp_path):
    save_as(user, tmp_path / "work.lsq")
    other = open_path(open_window(), tmp_path / "work.lsq")
    exclude_outlier(other)
    other.run_command("save")
    user.run_command("save")
    assert len(load_document(tmp_path / "work.lsq").current.excluded) == 1
    click_button(user, "Overwrite")
    assert len(load_document(tmp_path / "work.lsq").current.excluded) == 0


def test_trivial_changes_close_without_prompt_or_autosave(user, open_window, parabola, home):
    for driver in (user, open_window(*parabola)):
        driver.find_widget("degree").setValue(2)
        driver.qtbot.waitUntil(lambda: len(list_autosaves(home)) == 1)
        driver.run_command("close")
        assert not driver.window.isVisible()
        assert not list_autosaves(home)


def test_typed_formula_prompts_on_close_but_not_on_open(user, data_path):
    user.session.edit_options("change model", model="a*x + b")
    assert not find_visible(open_path(user, data_path), QMessageBox)
    user.session.edit_options("change model", model="a*x^2 + b")
    user.run_command("close")
    click_button(user, "Don’t save", find_visible(user, QMessageBox))
    assert not user.window.isVisible()


def test_closing_prompts_for_unsaved_edits(user, tmp_path, home):
    exclude_outlier(user)
    # Like the close button in the title bar, this is a spontaneous event.
    QGuiApplication.sendEvent(user.window.windowHandle(), QCloseEvent())
    click_button(user, "Cancel", find_visible(user, QMessageBox))
    assert user.window.isVisible()
    user.run_command("close")
    click_button(user, "Save", find_visible(user, QMessageBox))
    accept_file_dialog(user, tmp_path / "work.lsq")
    assert not user.window.isVisible()
    assert len(load_document(tmp_path / "work.lsq").current.excluded) == 1
    assert not list_autosaves(home)


def test_new_document_prompts_for_unsaved_edits(user, home):
    exclude_outlier(user)
    user.qtbot.waitUntil(lambda: bool(list_autosaves(home)))
    user.run_command("new")
    assert len(user.session.series) == 4
    click_button(user, "Don’t save")
    assert len(user.session.series) == 0
    user.qtbot.waitUntil(lambda: not list_autosaves(home))


def test_programmatic_close_keeps_autosave_for_one_recovery(user, open_window, home):
    expected = exclude_outlier(user).params
    user.qtbot.waitUntil(lambda: bool(list_autosaves(home)))
    assert not autosave_store.find_orphaned_slots()
    assert user.window.close()
    first, second = open_window(), open_window()
    assert "run.csv" in first.window.files.autosaver.banner.message_label.text()
    assert click_button(first, "Recover").params == expected
    assert first.window.isWindowModified()
    click_button(second, "Recover")
    assert len(second.session.series) == 0
    assert second.window.banner.isVisible()


def test_autosave_failure_is_reported(user, home):
    (home / "autosave").write_text("not a directory")
    exclude_outlier(user)
    banner = user.window.files.autosaver.banner
    user.qtbot.waitUntil(banner.isVisible)
    assert "not being autosaved" in banner.message_label.text()


def test_ambiguous_file_offers_each_reading(user, data_path):
    data_path.write_text("t\tv\n1\t1,234\n2\t2,468\n")
    assert len(open_path(user, data_path).session.series) == 4
    buttons = [
        button for button in user.window.banner.findChildren(QPushButton) if button.isVisible()
    ]
    assert len(buttons) == 3
    slopes = set()
    for button in [button.text() for button in buttons[:2]]:
        slopes.add(round(click_button(open_path(user, data_path), button).params["c1"], 3))
    assert slopes == {1.234, 1234}
    assert len(user.run_command("reload").data) == 2
    assert not user.window.banner.isVisible()


def test_workbook_offers_other_sheets(user, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "book.xlsx") as book:
        for slope, name in enumerate(("Cold", "R&D"), 1):
            sheet = book.add_worksheet(name)
            sheet.write_column(0, 0, ["x", 1, 2, 3])
            sheet.write_column(0, 1, ["y", slope, 2 * slope, 3 * slope])
    assert click_button(open_path(user, tmp_path / "book.xlsx"), "RD").params[
        "c1"
    ] == pytest.approx(2)


def test_slow_read_can_be_cancelled(user, data_path, monkeypatch):
    started = threading.Event()

    def read_until_cancelled(*_):
        while True:
            started.set()
            checkpoint(0.5)

    original_document = user.session.document
    monkeypatch.setattr(import_source, "read_series", read_until_cancelled)
    user.window.files.open_paths(data_path)
    cancel_button = user.window.status_bar.findChild(QToolButton)
    user.qtbot.waitUntil(lambda: started.is_set() and cancel_button.isVisible())
    cancel_button.click()
    user.wait_until_idle()
    assert user.session.document is original_document


def test_damaged_document_leaves_current_document_unchanged(user, tmp_path):
    original_document = user.session.document
    (tmp_path / "bad.lsq").write_bytes(b"PK\3\4 and no more")
    assert open_path(user, tmp_path / "bad.lsq").session.document is original_document
    assert "bad.lsq is damaged" in user.window.banner.message_label.text()


def test_import_options_override_detection_and_keep_exclusions(user):
    exclude_outlier(user)
    user.run_command("import_options")
    dialog = find_visible(user, ImportDialog)
    assert "4 │ 3,70" in dialog.raw_view.toPlainText()
    user.find_widget("first_line").setText("3")
    user.wait_until_idle()
    assert dialog.model.rowCount() == 3
    assert click_button(user, "Use this table").data.y.tolist() == [5, 9]
    assert user.run_command("reload").data.y.tolist() == [5, 9]


def test_pasted_text_has_import_options(open_window):
    user = open_window()
    QGuiApplication.clipboard().setText(CSV_TEXT)
    user.run_command("paste")
    user.run_command("import_options")
    user.find_widget("last_line").setText("3")
    user.wait_until_idle()
    assert len(click_button(user, "Use this table").data) == 2


def test_reload_prompts_before_losing_exclusion(user, data_path):
    exclude_outlier(user)
    data_path.write_text(CSV_TEXT.replace("70", "7"))
    assert len(user.run_command("reload").data) == 3
    assert "line 4" in user.window.banner.message_label.text()
    assert click_button(user, "Reload anyway").data.y.tolist() == [3, 5, 7, 9]


def test_followed_file_appends_as_one_undo_step_and_stays_in_view(user, data_path):
    exclude_outlier(user)
    user.run_command("follow")
    for t in (5, 6, 7):
        with data_path.open("a") as file:
            file.write(f"{t},{2 * t + 1}\n")
        user.qtbot.waitUntil(lambda t=t: len(user.session.series) == t)
    assert user.wait_until_idle().params["c1"] == pytest.approx(2)
    assert user.plot.view_box.viewRange()[0][1] > 7
    assert len(user.run_command("undo").data) == 3
    user.session.edit_series("include", edits.set_excluded(user.session.series, [2], False))
    user.run_command("new")
    assert not user.window.commands["follow"].isChecked()


def test_recent_files_and_layout_persist(user, open_window):
    user.window.files.restore_layout()
    user.window.canvas.setSizes([300, 300])
    user.window.close()
    other = open_window()
    other.window.files.restore_layout()
    assert np.ptp(other.window.canvas.sizes()) <= 1
    recent_menu = next(
        menu for menu in other.window.findChildren(QMenu) if menu.title() == "Open recent"
    )
    recent_menu.aboutToShow.emit()
    recent_menu.actions()[0].trigger()
    assert len(other.wait_until_idle().data) == 4


def test_closing_finishes_a_running_save(user, tmp_path, monkeypatch):
    is_closing = threading.Event()

    def save_when_closing(*arguments):
        while not is_closing.wait(0.001):
            checkpoint()
        save_document(*arguments)

    monkeypatch.setattr(saver, "save_document", save_when_closing)
    user.window.files.saver.save_to(tmp_path / "work.lsq")
    QTimer.singleShot(0, is_closing.set)
    assert user.window.close()
    assert len(load_document(tmp_path / "work.lsq").current) == 4


def test_quitting_asks_about_unsaved_work(user):
    user.window.asks_on_quit = True
    user.session.edit_series("add point", edits.add_point(user.session.series, 5, 11))
    QApplication.closeAllWindows()
    assert user.window.isVisible()
    assert find_visible(user, QMessageBox).text() == "Save your work on run.csv?"


def test_export_never_replaces_a_document(user, tmp_path):
    user.window.files.saver.save_to(tmp_path / "work.lsq")
    user.wait_until_idle()
    user.run_command("export")
    button_bar = find_visible(user, ExportDialog).button_bar
    button_bar.save_to(str(tmp_path / "work.lsq"))
    user.wait_until_idle()
    assert "is a document" in button_bar.message_label.text()
    assert len(load_document(tmp_path / "work.lsq").current) == 4


def test_export_does_not_preview_the_previous_data(user):
    user.run_command("export")
    dialog = find_visible(user, ExportDialog)
    user.qtbot.waitUntil(lambda: dialog.is_preview_current, timeout=30_000)
    assert dialog.preview.currentWidget() is not dialog.preview.message_label
    user.session.edit_series("add point", edits.add_point(user.session.series, 5, 11))
    assert dialog.preview.currentWidget() is dialog.preview.message_label


def test_following_keeps_a_replaced_run_in_undo(user, data_path):
    user.run_command("follow")
    longer_run = "t,v\n" + "".join(f"{t},{-t}\n" for t in range(8))
    for text, row_count in ((CSV_TEXT + "5,11\n", 5), (longer_run, 8)):
        data_path.write_text(text)
        user.qtbot.waitUntil(lambda count=row_count: len(user.session.series) == count)
    user.run_command("follow")
    assert user.run_command("undo").data.y.tolist() == [3, 5, 70, 9, 11]


def test_predict_entries_are_saved_and_undone(user, open_window, tmp_path):
    user.window.drawer_bar.open_drawer("Predict")
    user.type_into(user.find_widget("predict_values", QLineEdit), "1.5 2.5")
    user.window.files.saver.save_to(tmp_path / "work.lsq")
    user.wait_until_idle()
    user.run_command("undo")
    assert user.find_widget("predict_values", QLineEdit).text() == ""
    other = open_path(open_window(), tmp_path / "work.lsq")
    other.window.drawer_bar.open_drawer("Predict")
    assert other.find_widget("predict_values", QLineEdit).text() == "1.5 2.5"


def test_reload_adds_a_series_for_a_new_label(user, data_path):
    rows = "t,v,run\n1,1,warm5\n2,2,warm5\n1,3,warm7\n2,4,warm7\n1,5,warm9\n2,6,warm9\n"
    data_path.write_text(rows)
    open_path(user, data_path)
    first, second, _ = split_by_group(user.session.series, 2)
    user.session.edit("split", user.session.document.with_data(first, second))
    data_path.write_text(rows + "3,7,warm9\n1,8,warm12\n2,9,warm12\n")
    for _ in range(2):
        user.run_command("reload")
        all_series = user.session.document.series
        assert [(each.name, each.value) for each in all_series] == [
            ("warm5", 5),
            ("warm7", 7),
            ("warm12", 12),
        ]
    assert all_series[-1].y_values.tolist() == [8, 9]


@pytest.mark.parametrize("options", [{"loss": "abs(r)^1.5"}, {"derived": {"g": "2*c1"}}])
def test_any_typed_option_counts_as_unsaved_work(user, options):
    user.session.edit_options("type", **options)
    assert user.window.files.saver.has_unsaved_work
