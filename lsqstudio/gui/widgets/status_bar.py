"""The status bar: tool hints, transient messages, cursor coordinates and task progress."""

from PySide6.QtCore import QTimer, Signal
from PySide6.QtWidgets import QHBoxLayout, QProgressBar, QSizePolicy, QStatusBar, QWidget

from lsqstudio.gui.session import Session, Tool
from lsqstudio.gui.widgets.controls import make_label, make_tool_button, pack_layout

MESSAGE_DURATION_MS = 6_000
PROGRESS_DELAY_MS = 200
"""A job that finishes sooner shows no progress bar, which would only flicker."""
TOOL_HINTS = {
    Tool.POINTS: ("Click to add a point", "drag to move", "right-click to remove or exclude"),
    Tool.EXCLUDE: ("Click or drag over points to exclude them", "do it again to include them"),
    Tool.PAN: ("Drag to pan", "Shift-drag to select", "right-click a point to exclude it"),
}


class DelayedProgressBar(QProgressBar):
    """A progress bar that its owner shows only once `is_delay_elapsed` is true."""

    delayElapsed = Signal()

    def __init__(self, width: int) -> None:
        super().__init__(textVisible=False)
        self.setFixedWidth(width)
        self._delay_timer = QTimer(self, singleShot=True, interval=PROGRESS_DELAY_MS)
        self._delay_timer.timeout.connect(self.delayElapsed)

    @property
    def is_delay_elapsed(self) -> bool:
        return not self._delay_timer.isActive()

    def restart(self) -> None:
        """Restart the delay, and become indeterminate until the first `set_fraction`."""
        self.setRange(0, 0)
        self._delay_timer.start()

    def set_fraction(self, fraction: float) -> None:
        self.setRange(0, 100)
        self.setValue(round(100 * fraction))


class StatusBar(QStatusBar):
    def __init__(self, session: Session) -> None:
        super().__init__(sizeGripEnabled=False)
        self._session = session
        self._task_key: object = None
        self.coordinates_label = make_label()
        self._message_label = make_label()
        self._message_label.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Preferred)
        self._message_timer = QTimer(self, singleShot=True, interval=MESSAGE_DURATION_MS)
        self._task_label = make_label()
        self._progress_bar = DelayedProgressBar(width=120)
        self._task_panel = self._make_task_panel()
        self.addWidget(self._message_label, 1)
        self.addPermanentWidget(self._task_panel)
        self.addPermanentWidget(self.coordinates_label)
        self._task_panel.hide()
        self._message_timer.timeout.connect(self._show_tool_hint)
        self._progress_bar.delayElapsed.connect(self._update_task_panel)
        session.toolChanged.connect(self._show_tool_hint)
        session.statusMessage.connect(self._show_message)
        session.taskStarted.connect(self._on_task_started)
        session.taskProgressed.connect(self._progress_bar.set_fraction)
        session.worker.jobFinished.connect(self._update_task_panel)
        self._show_tool_hint()

    def _make_task_panel(self) -> QWidget:
        cancel_button = make_tool_button("Cancel", on_click=self._cancel_task)
        cancel_button.setStyleSheet("padding: 0 7px")
        panel = QWidget()
        pack_layout(QHBoxLayout(panel), self._task_label, self._progress_bar, cancel_button)
        return panel

    def _on_task_started(self, key: object, title: str) -> None:
        self._task_key = key
        self._task_label.setText(f"{title}…")
        self._progress_bar.restart()

    def _cancel_task(self) -> None:
        self._session.worker.cancel(self._task_key)
        self._update_task_panel()

    def _update_task_panel(self) -> None:
        is_busy = self._session.worker.is_busy(self._task_key)
        self._task_panel.setVisible(is_busy and self._progress_bar.is_delay_elapsed)

    def _show_message(self, text: str) -> None:
        self._message_label.setText(text)
        self._message_timer.start()

    def _show_tool_hint(self) -> None:
        hints = *TOOL_HINTS[self._session.tool], "scroll to zoom"
        self._message_label.setText("  ·  ".join(hints))
