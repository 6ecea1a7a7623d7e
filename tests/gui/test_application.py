"""Files that the operating system asks the application to open."""

from PySide6.QtCore import QUrl
from PySide6.QtGui import QFileOpenEvent

from lsqstudio.gui.application import FileOpenFilter, WindowManager


def test_file_open_event_fills_the_empty_window(open_window, qapp, qtbot, tmp_path):
    path = tmp_path / "run.csv"
    path.write_text("t,v\n1,2.5\n2,4\n3,7\n")
    window = open_window().window
    event_filter = FileOpenFilter(qapp.findChild(WindowManager))
    qapp.sendEvent(qapp, QFileOpenEvent(QUrl.fromLocalFile(path)))
    qapp.removeEventFilter(event_filter)
    qtbot.waitUntil(lambda: window.fit is not None)
    assert window.fit.points == 3
