"""The manual, the About box and the error dialog."""

import logging

import pytest
from PySide6.QtWidgets import QApplication, QMessageBox

from lsqstudio.gui.error_dialog import report_unexpected_errors
from lsqstudio.gui.manual import MANUAL_DIRECTORY, ManualDialog


def test_manual_lists_every_page_and_is_searchable(open_window, qtbot):
    user = open_window()
    user.run_command("manual")
    manual = user.window.findChild(ManualDialog)
    assert manual.page_list.count() == len(list(MANUAL_DIRECTORY.glob("*.md"))) - 1
    qtbot.keyClicks(manual.search_field, "Portnoy")
    assert manual.browser.textCursor().selectedText() == "Portnoy"


def test_about_box_shows_version(open_window):
    user = open_window()
    user.run_command("about")
    assert "lsqstudio 0." in user.window.findChild(QMessageBox).informativeText()


@pytest.mark.parametrize("on_worker", [True, False])
def test_unexpected_error_is_reported_and_document_is_kept(
    open_window, parabola, qtbot, monkeypatch, on_worker
):
    user = open_window(*parabola)
    original_document = user.session.document
    monkeypatch.setattr(logging.getLogger("lsqstudio"), "propagate", False)
    monkeypatch.setattr("sys.excepthook", lambda *_: None)
    with report_unexpected_errors(user.window) as dialog:
        task_and_callback = [lambda: 1 / 0, print] if on_worker else [int, lambda zero: 1 / zero]
        user.session.worker.submit("failing job", *task_and_callback)
        qtbot.waitUntil(dialog.isVisible)
    dialog.copy_button.click()
    assert "ZeroDivisionError" in QApplication.clipboard().text()
    assert user.session.document is original_document
    assert user.choose_item("loss", "Huber").loss.startswith("huber")
