"""Creates the Qt application and its windows, and runs the event loop."""

import atexit
import gc
import os
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from pathlib import Path

import numpy as np
from PySide6.QtCore import QEvent, QEventLoop, QObject, QSize, Qt, Signal, SignalInstance
from PySide6.QtGui import QFileOpenEvent
from PySide6.QtWidgets import QApplication

from lsqstudio.document import Document
from lsqstudio.document.lessons import Lesson
from lsqstudio.errors import FitError
from lsqstudio.gui import theme
from lsqstudio.gui.actions.teaching import start_lesson
from lsqstudio.gui.error_dialog import report_unexpected_errors
from lsqstudio.gui.files.write_jobs import wait_for_writes
from lsqstudio.gui.garbage_collector import GarbageCollector
from lsqstudio.gui.interrupts import defer_keyboard_interrupt
from lsqstudio.gui.settings import APPLICATION_NAME
from lsqstudio.gui.window import Window

DEFAULT_WINDOW_SIZE = QSize(1440, 900)
MIN_WINDOW_SIZE = QSize(1200, 640)
WINDOW_DECORATION_SIZE = QSize(4, 32)
SWITCH_INTERVAL_SECONDS = 2e-5
"""At Python's default thread switch interval, a busy worker starves the GUI thread of the GIL."""
MALLOC_WARMUP_BYTES = 33_000_000
"""Freeing a block of this size raises glibc's mmap threshold, so that smaller blocks are reused.

Otherwise the arrays of each frame are fresh pages, whose faults cost more than the arithmetic.
"""
STYLE_PROPAGATION = Qt.ApplicationAttribute.AA_UseStyleSheetPropagationInWidgetStyles
"""Lets a styled window pass its palette and font on to its children."""


class WindowManager(QObject):
    """Owns the open windows and, while there are any, configures the interpreter for them.

    It shortens the thread switch interval, and runs garbage collection from a GUI timer.
    """

    lastWindowClosed = Signal()

    def __init__(self, application: QApplication) -> None:
        super().__init__(application)
        self._application = application
        self._windows: set[Window] = set()
        self._restorers = ExitStack()
        self.asks_on_quit = False
        np.empty(MALLOC_WARMUP_BYTES, np.uint8)
        if not theme.is_hosted():
            application.setStyle(theme.WIDGET_STYLE)
            # Waking Qt's threads for each fill takes longer than the fills of a plot.
            os.environ.setdefault("QT_NO_GUI_THREADPOOL", "1")
        theme.apply_theme(theme.get_system_colors())
        application.aboutToQuit.connect(self._close_workers)

    def open_window(self, document: Document) -> Window:
        window = self._create_window(document)
        available_size = window.screen().availableSize() - WINDOW_DECORATION_SIZE
        window.resize(DEFAULT_WINDOW_SIZE.boundedTo(available_size.expandedTo(MIN_WINDOW_SIZE)))
        window.show()
        return window

    def open_file(self, path: Path) -> None:
        """Open `path` in a window that has no points, or else in a new one."""
        empty_windows = (each for each in self._windows if not each.session.document.has_points)
        (next(empty_windows, None) or self.open_window(Document())).files.open_paths(path)

    def open_offscreen_window(self, use_window: Callable[[Window], object]) -> None:
        window = self._create_window(Document())
        window.setAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
        window.show()
        use_window(window)

    def _create_window(self, document: Document) -> Window:
        # A window starts its first fit during construction, so configure the interpreter first.
        if not self._windows:
            self._configure_process()
        is_styled_later = not (self._windows or theme.is_hosted())
        with theme.disable_style_sheet(self._application) if is_styled_later else nullcontext():
            window = Window(document)
        if theme.is_hosted():
            theme.add_hosted_window(window)
        window.asks_on_quit = self.asks_on_quit
        self._windows.add(window)
        window.closed.connect(self._on_window_closed)
        window.session.newWindowRequested.connect(self.open_window)
        window.session.offscreenWindowRequested.connect(self.open_offscreen_window)
        return window

    def _configure_process(self) -> None:
        """Change the settings of the process, and register how to restore each."""
        restorers = self._restorers
        restorers.callback(sys.setswitchinterval, sys.getswitchinterval())
        sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
        restorers.callback(gc.enable if gc.isenabled() else gc.disable)
        atexit.register(self._hide_windows)
        restorers.callback(atexit.unregister, self._hide_windows)
        gc.disable()
        restorers.callback(GarbageCollector().stop)
        if theme.is_hosted():
            was_set = QApplication.testAttribute(STYLE_PROPAGATION)
            restorers.callback(QApplication.setAttribute, STYLE_PROPAGATION, was_set)
            QApplication.setAttribute(STYLE_PROPAGATION)

    def _on_window_closed(self) -> None:
        window = self.sender()
        if isinstance(window, Window) and window in self._windows:
            self._windows.remove(window)
            theme.remove_hosted_window(window)
            if not self._windows:
                self._restorers.close()
                self.lastWindowClosed.emit()

    def _hide_windows(self) -> None:
        """At exit, PySide would send their hide events after it has invalidated their widgets."""
        for window in self._windows:
            window.hide()

    def _close_workers(self) -> None:
        for window in self._windows:
            wait_for_writes(window.session.worker)
            window.session.worker.close()
        self._restorers.close()


class FileOpenFilter(QObject):
    """Opens the files that macOS sends to the application as events, and not as arguments."""

    def __init__(self, manager: WindowManager) -> None:
        super().__init__(manager)
        self._manager = manager
        if application := QApplication.instance():
            application.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QFileOpenEvent):
            return False
        self._manager.open_file(Path(event.file()))
        return True


def show_window(document: Document, block: bool = True) -> Window:
    """Open a window on `document`. With `block`, return only after it has been closed."""
    window = _get_window_manager().open_window(document)
    if block:
        window.asks_on_quit = True
        with defer_keyboard_interrupt(window.close):
            _run_event_loop_until(window.closed)
    return window


def run_application(path: str | Path | None = None, lesson: Lesson | None = None) -> Window:
    """Open `path`, `lesson` or an empty document, and run until every window is closed."""
    # Python's own SIGINT handler would not run until Qt's event loop had returned.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    gc.freeze()  # Otherwise each full collection stalls the window to traverse the libraries.
    manager = _get_window_manager()
    manager.asks_on_quit = True
    if sys.platform == "darwin":  # Elsewhere the filter would only slow every event.
        FileOpenFilter(manager)
    window = show_window(Document(), block=False)
    window.files.restore_layout()
    if path is not None:
        window.files.open_paths(Path(path))
    if lesson is not None:
        start_lesson(window, lesson)
    with report_unexpected_errors(window):
        _run_event_loop_until(manager.lastWindowClosed)
    return window


def write_handout(lesson: Lesson, path: str | Path) -> None:
    """Render the handout of `lesson` to `path`, with no visible window."""
    from lsqstudio.gui.recording.handout import start_handout

    def render_in(window: Window) -> None:
        runner = start_handout(window, lesson, path)
        runner.failed.connect(messages.append)
        with defer_keyboard_interrupt(runner.cancel):
            _run_event_loop_until(runner.ended)

    messages: list[str] = []
    _get_window_manager().open_offscreen_window(render_in)
    if messages:
        raise FitError(messages[0])


def _get_window_manager() -> WindowManager:
    application = QApplication.instance() or QApplication([APPLICATION_NAME])
    assert isinstance(application, QApplication)
    return application.findChild(WindowManager) or WindowManager(application)


def _run_event_loop_until(stop_signal: SignalInstance) -> None:
    event_loop = QEventLoop()
    stop_signal.connect(event_loop.quit)
    event_loop.exec()
