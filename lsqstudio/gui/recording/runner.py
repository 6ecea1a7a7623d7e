"""Steps a script through the states of a window, waiting until each is completely displayed."""

from collections.abc import Generator

from PySide6.QtCore import QObject, Qt, QTimer, Signal
from PySide6.QtWidgets import QProgressDialog, QWidget

from lsqstudio.errors import FitError
from lsqstudio.gui.session import Session

POLL_INTERVAL_MS = 4
REQUIRED_IDLE_POLLS = 2
"""A result may start a further job from the event loop."""
PROGRESS_STEPS = 1000

Script = Generator[float, None, None]
"""Yields its completed fraction after each change. Closing it must restore the window."""


class ScriptRunner(QObject):
    """Resumes `script` whenever the worker of `session` is idle, however long that takes."""

    succeeded = Signal()
    failed = Signal(str)
    ended = Signal()
    """Follows success, failure and cancellation."""
    progressed = Signal(int)

    def __init__(self, session: Session, script: Script) -> None:
        super().__init__(session)
        self._session, self._script = session, script
        self._idle_polls = 0
        self._is_running = True
        self._timer = QTimer(self, singleShot=True, interval=POLL_INTERVAL_MS)
        self._timer.timeout.connect(self._poll)
        session.closed.connect(self.cancel)
        self._timer.start()

    def show_progress(self, parent: QWidget, text: str) -> None:
        """Show a dialog with Cancel, which also keeps the user's input from the window."""
        dialog = QProgressDialog(text, "Cancel", 0, PROGRESS_STEPS, parent)
        dialog.setWindowTitle("lsqstudio")
        dialog.setWindowModality(Qt.WindowModality.WindowModal)
        dialog.setAutoReset(False)
        dialog.canceled.connect(self.cancel)
        self.progressed.connect(dialog.setValue)
        self.ended.connect(dialog.hide)
        self.ended.connect(dialog.deleteLater)
        dialog.show()

    def cancel(self) -> None:
        if self._is_running:
            self._is_running = False
            self._timer.stop()
            self._script.close()
            self.ended.emit()

    def _poll(self) -> None:
        self._idle_polls = self._idle_polls + 1 if self._session.worker.is_idle else 0
        if self._idle_polls >= REQUIRED_IDLE_POLLS:
            self._idle_polls = 0
            self._resume()
        if self._is_running:
            self._timer.start()

    def _resume(self) -> None:
        fraction = None
        try:
            if (fraction := next(self._script, None)) is None:
                self.succeeded.emit()
        except FitError as error:
            self.failed.emit(str(error))
        finally:
            if fraction is None:
                self.cancel()
        if fraction is not None:
            self.progressed.emit(round(PROGRESS_STEPS * fraction))
