"""Reports unexpected exceptions from any thread in a dialog, while the application continues."""

import logging
import platform
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QApplication, QMessageBox, QWidget

REPORTED_LIBRARIES = ("numpy", "scipy", "PySide6-Essentials", "pyqtgraph")


def format_versions() -> str:
    """Describe the versions of lsqstudio, Python and the main dependencies."""
    from importlib.metadata import version

    libraries = ", ".join(f"{name} {version(name)}" for name in REPORTED_LIBRARIES)
    python_version = platform.python_version()
    return f"lsqstudio {version('lsqstudio')} on Python {python_version}, with {libraries}"


class ErrorDialog(QMessageBox):
    """Shows each distinct traceback once, so that an error in every frame is not a flood."""

    errorOccurred = Signal(str)
    """Emit it with a traceback, from any thread."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("lsqstudio")
        self.setModal(False)
        self.setIcon(QMessageBox.Icon.Warning)
        self.setText("Something unexpected went wrong, which is a bug in lsqstudio.")
        self.setInformativeText("Your work is still here. Save it, or undo the last step.")
        self.addButton(QMessageBox.StandardButton.Close)
        self.copy_button = self.addButton("Copy details", QMessageBox.ButtonRole.ActionRole)
        self.copy_button.clicked.connect(self._copy_details)
        self._reported_tracebacks: set[str] = set()
        self.errorOccurred.connect(self._show_traceback, Qt.ConnectionType.QueuedConnection)

    def _show_traceback(self, text: str) -> None:
        if text not in self._reported_tracebacks:
            self._reported_tracebacks.add(text)
            self.setDetailedText(f"{format_versions()}\n\n{text}")
            self.show()

    def _copy_details(self) -> None:
        QApplication.clipboard().setText(self.detailedText())


class _DialogLogHandler(logging.Handler):
    def __init__(self, dialog: ErrorDialog) -> None:
        super().__init__(logging.ERROR)
        self._dialog = dialog

    def emit(self, record: logging.LogRecord) -> None:
        self._dialog.errorOccurred.emit(self.format(record))


@contextmanager
def report_unexpected_errors(parent: QWidget) -> Iterator[ErrorDialog]:
    """Route uncaught exceptions and logged errors to a dialog.

    Only the application uses this. A script that opens a window keeps Python's default handling.
    """
    dialog, original_hook = ErrorDialog(parent), sys.excepthook

    def handle_exception(
        error_type: type[BaseException], error: BaseException, trace: TracebackType | None
    ) -> None:
        dialog.errorOccurred.emit("".join(traceback.format_exception(error_type, error, trace)))
        original_hook(error_type, error, trace)

    logger, handler = logging.getLogger("lsqstudio"), _DialogLogHandler(dialog)
    logger.addHandler(handler)
    sys.excepthook = handle_exception
    try:
        yield dialog
    finally:
        logger.removeHandler(handler)
        sys.excepthook = original_hook
