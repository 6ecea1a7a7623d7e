"""The state of one window: the single entry point for edits, and the signals that views observe."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from functools import partial
from typing import Any

import numpy as np
from PySide6.QtCore import QObject, QTimer, Signal

from lsqstudio.api import Fit
from lsqstudio.document import Document, History, Series
from lsqstudio.document.option_reconciliation import reconcile_options
from lsqstudio.document.point_drag import PointDrag
from lsqstudio.gui.snapshot import FitSnapshot, compute_snapshot
from lsqstudio.gui.worker import ErrorCallback, ResultCallback, Task, Worker
from lsqstudio.solver import LOSSES
from lsqstudio.typing import Floats, Indices

FIT_JOB = "fit"
STALE_AFTER_MS = 150
"""A fit that takes longer marks the displayed one as stale. Less would flicker on every edit."""
SETTLE_AFTER_MS = 150
"""Follow-up jobs start during a drag once it has paused for this long."""
NO_ROWS: Indices = np.empty(0, np.intp)


class Tool(Enum):
    """What the mouse does on the plots."""

    POINTS = "points"
    EXCLUDE = "exclude"
    PAN = "pan"


@dataclass(frozen=True)
class TrialFit:
    """A curve that the user has set manually, and its objective value."""

    predict: Callable[[Floats], Floats]
    objective: float


class Session(QObject):
    """Holds the document and its fit. Views communicate only through it, never with each other."""

    documentChanged = Signal()
    """`document` has changed, and its fit has been requested."""
    pointMoved = Signal()
    """Replaces `documentChanged` for each move of a dragged point after the first."""
    editEnded = Signal()
    """Like `documentChanged`, but emitted only once for a drag, at its end."""
    dataReplaced = Signal()
    """The current series has different data or columns, rather than edited values."""
    fitChanged = Signal()
    """`snapshot` and `fit` have changed. During a drag they may lag behind `document`."""
    fitReplaced = Signal()
    """Precedes `fitChanged`, except between two fits that differ only by a dragged point."""
    fitShown = Signal()
    """The views display the exact fit of the latest edit."""
    fitSettled = Signal()
    """Follow-up jobs may start: after `fitShown`, or when a drag pauses on a warm-started fit."""
    fitFailed = Signal()
    """Replaces `fitShown` if the latest edit has no fit: see `snapshot.error_message`."""
    staleChanged = Signal()
    draggingChanged = Signal()
    selectionChanged = Signal()
    trialChanged = Signal()
    toolChanged = Signal()
    workspaceChanged = Signal()
    """A temporary workspace (a lesson or a simulation) has been entered or left."""
    statusMessage = Signal(str)
    """A transient message for the status bar."""
    errorMessage = Signal(str)
    """A user action has failed. The message is displayed until the next edit."""
    taskStarted = Signal(object, str)
    """The job key and title of a call to `run_task`."""
    taskProgressed = Signal(float)
    """The completed fraction of that task."""
    newWindowRequested = Signal(object)
    """Emit it with a `Document` to open that in another window."""
    offscreenWindowRequested = Signal(object)
    """Emit it with a function, which receives a new invisible window and must close it later."""
    closed = Signal()

    def __init__(self, document: Document, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.history = History(document)
        self.worker = Worker(self)
        self.snapshot = FitSnapshot(Document())
        self.selection = NO_ROWS
        self.trial: TrialFit | None = None
        self.tool = _get_default_tool(document.current)
        self.is_dragging = False
        self.point_drag: PointDrag | None = None
        """Set while the drag moves a point, so that views can keep their work on the others."""
        self.is_stale = False
        self._suspended_history: History | None = None
        self._is_warm_start = self._is_drag_settled = False
        self._is_notification_pending = self._is_settling = False
        self._render_job_keys: set[object] = set()
        self._follow_up_keys: set[object] = set()
        self._stale_timer = QTimer(self, singleShot=True, interval=STALE_AFTER_MS)
        self._stale_timer.timeout.connect(self._mark_stale)
        self._settle_timer = QTimer(self, singleShot=True, interval=SETTLE_AFTER_MS)
        self._settle_timer.timeout.connect(self._settle_paused_drag)
        self.worker.unhandledError.connect(self.errorMessage)
        self.worker.jobFinished.connect(self._notify_if_complete)
        self._refit()

    @property
    def document(self) -> Document:
        return self.history.document

    @property
    def is_temporary(self) -> bool:
        """Whether a temporary workspace has replaced the user's document."""
        return self._suspended_history is not None

    @property
    def user_document(self) -> Document:
        """The user's own document, which differs from `document` in a temporary workspace."""
        return (self._suspended_history or self.history).document

    @property
    def series(self) -> Series:
        return self.document.current

    @property
    def fit(self) -> Fit | None:
        return self.snapshot.fit

    @property
    def is_current(self) -> bool:
        """Whether `snapshot` belongs to the latest edit."""
        return self.snapshot.document is self.document and not self.worker.is_busy(FIT_JOB)

    def edit(self, label: str, document: Document) -> None:
        """Make `document` current, as one undo step. `label` follows "Undo" in the menu."""
        document = reconcile_options(self.document, document)
        if document != self.document:
            self._apply_change(partial(self.history.record, label, document))

    def replace_last_edit(self, label: str, document: Document) -> None:
        """Like `edit`, but replace the last undo step, so that keystrokes merge into one."""

        def update_history() -> None:
            self.history.undo()
            self.history.record(label, reconcile_options(self.document, document))

        self._apply_change(update_history)

    def edit_series(self, label: str, series: Series) -> None:
        self.edit(label, self.document.with_current(series))

    def edit_options(self, label: str, **changes: Any) -> None:
        self.edit(label, self.document.with_options(**changes))

    def undo(self) -> None:
        if self.history.undo_label and not self.is_dragging:
            self._apply_change(self.history.undo)

    def redo(self) -> None:
        if self.history.redo_label and not self.is_dragging:
            self._apply_change(self.history.redo)

    def enter_temporary_workspace(self, document: Document) -> None:
        """Show `document` with a separate undo history, until `restore_workspace`."""
        self._switch_history(History(document), self._suspended_history or self.history)

    def restore_workspace(self) -> None:
        if self._suspended_history:
            self._switch_history(self._suspended_history, None)

    def start_point_drag(self, row: int) -> None:
        """Start a drag whose edits are calls to `move_dragged_point`."""
        self.point_drag = PointDrag(self.series, row)
        self.start_drag()

    def move_dragged_point(self, x: float, y: float) -> None:
        # A shortcut or a newly loaded file may have replaced the series since the last move.
        if self.point_drag and self.point_drag.series is self.series:
            self.edit_series("move point", self.point_drag.move_to(x, self.snap_y(y)))

    def snap_y(self, y: float) -> float:
        """Return the nearest y that the loss allows: for counts, a whole number in range."""
        loss = LOSSES.get(self.document.options.loss)
        if loss is None or not loss.is_count:
            return y
        y = min(max(y, 0.0), 1.0 if loss.is_proportion else math.inf)
        return float(round(y)) if self.series.trials is None else y

    def start_drag(self) -> None:
        """Until `end_drag`, group edits into one undo step and defer follow-up jobs."""
        self.is_dragging = True
        self.history.begin_group()
        self.worker.pause()
        self.draggingChanged.emit()

    def end_drag(self) -> None:
        if self.point_drag:
            self.series.clear_caches()  # The final fit must not depend on the path of the drag.
        self.is_dragging, self.point_drag, self._is_drag_settled = False, None, False
        self.history.end_group()
        self._settle_timer.stop()
        if self._is_warm_start:
            self._cancel_follow_ups()
            self._refit()  # A warm-started fit may be provisional.
        self.worker.resume()
        self.editEnded.emit()
        self.draggingChanged.emit()

    def refine_fit(self, fit: Fit) -> None:
        """Show `fit`, the same solution with other uncertainties, unless the solution is stale."""
        if self.fit and fit.solution is self.fit.solution:
            self._set_snapshot(replace(self.snapshot, fit=fit))

    def select_rows(self, rows: Indices = NO_ROWS) -> None:
        """Select `rows` of the current series' table. The default clears the selection."""
        if len(rows) or len(self.selection):
            self.selection = rows
            self.selectionChanged.emit()

    def set_trial(self, trial: TrialFit | None) -> None:
        """Show a trial curve until the next edit."""
        if trial is not self.trial:
            self.trial = trial
            self.trialChanged.emit()

    def set_tool(self, tool: Tool) -> None:
        self.tool = tool
        self.toolChanged.emit()

    def run_task(self, key: object, title: str, task: Task, on_result: ResultCallback) -> None:
        """Submit a job that the user waits for. If slow, it gets a progress bar and Cancel."""
        self.taskStarted.emit(key, title)
        self.worker.submit(key, task, on_result, on_progress=self.taskProgressed.emit)

    def run_render_job(self, key: object, task: Task, on_result: ResultCallback) -> None:
        """Submit a job whose result must be displayed before `fitShown` is emitted.

        If the job is fast, `on_result` is called before this returns.
        """
        self._render_job_keys.add(key)
        self.worker.submit_for_frame(key, task, on_result)
        self.worker.deliver_result(key)

    def run_follow_up(
        self,
        key: object,
        task: Task,
        on_result: ResultCallback,
        on_error: ErrorCallback | None = None,
    ) -> None:
        """Submit a slow job on the current fit. A drag defers it, and the next edit cancels it."""
        self._follow_up_keys.add(key)
        is_deferred = not self._is_drag_settled
        self.worker.submit(key, task, on_result, on_error=on_error, defer_during_drag=is_deferred)

    def close(self) -> None:
        """Cancel all jobs, because the window is closing."""
        self._settle_timer.stop()
        self.worker.close()
        self.closed.emit()

    def _switch_history(self, active: History, suspended: History | None) -> None:
        def update_history() -> None:
            self.history, self._suspended_history = active, suspended

        self._apply_change(update_history)
        self.workspaceChanged.emit()

    def _apply_change(self, update_history: Callable[[], None]) -> None:
        """Call `update_history`, refit the resulting document and notify the views."""
        previous_series, is_dragging = self.series, self.is_dragging
        update_history()
        self._cancel_follow_ups()
        # Refit before notifying, so that a fast fit is painted together with the edit.
        self._refit(is_awaited=True)
        self.set_trial(None)
        if self._is_point_move(previous_series, self.series):
            self.worker.deliver_result(FIT_JOB)
            self.pointMoved.emit()
            return
        if self.series.id != previous_series.id or len(self.series) != len(previous_series):
            self.select_rows()
        if self.series.id != previous_series.id:
            self.set_tool(_get_default_tool(self.series))
        self.documentChanged.emit()
        if not self.is_dragging:
            self.editEnded.emit()
        if not self.series.has_same_axes(previous_series):
            self.dataReplaced.emit()
        if is_dragging:
            self.worker.deliver_result(FIT_JOB)

    def _is_point_move(self, old: Series, new: Series) -> bool:
        """Return whether `old` and `new` are two positions of the dragged point."""
        drag = self.point_drag
        return drag is not None and old is not new and old in drag and new in drag

    def _cancel_follow_ups(self) -> None:
        self._is_drag_settled = False
        while self._follow_up_keys:
            self.worker.cancel(self._follow_up_keys.pop())

    def _refit(self, is_awaited: bool = False) -> None:
        self._is_warm_start = self.is_dragging
        task = partial(compute_snapshot, self.document, self.snapshot, self._is_warm_start)
        on_error = partial(self._on_fit_error, self.document)
        if is_awaited:
            self.worker.submit_for_frame(FIT_JOB, task, self._set_snapshot, on_error)
        else:
            self.worker.submit(FIT_JOB, task, self._set_snapshot, on_error=on_error)
        if not self._stale_timer.isActive():
            self._stale_timer.start()

    def _on_fit_error(self, document: Document, message: str) -> None:
        self._set_snapshot(FitSnapshot(document, error_message=message))

    def _set_snapshot(self, snapshot: FitSnapshot) -> None:
        previous, self.snapshot = self.snapshot, snapshot
        self._is_notification_pending, self._is_settling = True, False
        self._stale_timer.stop()
        if self.is_current or snapshot.is_preview:
            self._set_stale(snapshot.is_preview)
        else:
            self._stale_timer.start()
        is_continued = (
            self._is_point_move(previous.series, snapshot.series)
            and previous.fit
            and snapshot.fit
            and previous.document.options is snapshot.document.options
        )
        if not is_continued:
            self.fitReplaced.emit()
        self.fitChanged.emit()
        if self.is_dragging:
            self._settle_timer.start()
        if snapshot.is_preview and self.is_current and not self.is_dragging:
            self._refit()

    def _notify_if_complete(self) -> None:
        """Emit `fitShown` or `fitFailed` once the final fit and its render jobs have finished."""
        self._render_job_keys = set(filter(self.worker.is_busy, self._render_job_keys))
        is_provisional = self.fit and self.fit.solution.is_provisional
        is_complete = self.is_current and not (self._render_job_keys or is_provisional)
        if self._is_notification_pending and is_complete:
            self._is_notification_pending = False
            self._is_settling = bool(self.fit) and not (self.is_dragging and self._is_warm_start)
            (self.fitShown if self.fit else self.fitFailed).emit()
        # Follow-up jobs would compete with a loss surface that has missed its frame.
        if self._is_settling and self.is_current and not self.worker.is_frame_incomplete:
            self._is_settling = False
            self.fitSettled.emit()

    def _settle_paused_drag(self) -> None:
        if self.worker.is_running:
            self._settle_timer.start()  # A slow frame is no pause.
        elif self.fit and self.is_current and not self.snapshot.is_preview:
            self._is_drag_settled = True
            self.fitSettled.emit()

    def _mark_stale(self) -> None:
        self._set_stale(True)

    def _set_stale(self, is_stale: bool) -> None:
        if is_stale != self.is_stale:
            self.is_stale = is_stale
            self.staleChanged.emit()


def _get_default_tool(series: Series) -> Tool:
    """Measured data starts with a tool that cannot modify it."""
    return Tool.PAN if series.is_measured else Tool.POINTS
