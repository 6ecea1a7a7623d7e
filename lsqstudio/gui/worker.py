"""Runs jobs off the GUI thread. Each key has one thread, on which the newest job wins.

A fast job whose result belongs to the next frame is awaited, or during a drag run inline. The other
jobs pause while the GUI thread prepares a frame, as sharing the GIL would take twice as long.
"""

import logging
import math
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from lsqstudio.errors import FitError
from lsqstudio.progress import Cancelled, watch_progress

PROGRESS_INTERVAL_SECONDS = 0.05
"""Minimum time between progress reports, which would otherwise flood the event queue."""
FRAME_WAIT_SECONDS = 0.022
"""The time from the start of a frame until which `submit_for_frame` blocks, outside a drag."""
DRAG_FRAME_WAIT_SECONDS = 0.03
"""The time for which it may block for each job of a drag."""
MAX_FRAME_SECONDS = 0.05
"""Paused jobs continue this long after a frame began, since it may be waiting for their lock."""

Task = Callable[[], Any]
ResultCallback = Callable[[Any], object]
ErrorCallback = Callable[[str], object]
ProgressCallback = Callable[[float], object]


@dataclass(eq=False)
class Job:
    """The arguments of `Worker.submit`, followed by the state of their execution."""

    key: object
    task: Task
    on_result: ResultCallback
    on_error: ErrorCallback
    on_progress: ProgressCallback | None
    defer_during_drag: bool
    is_for_frame: bool = field(default=False, init=False)
    is_urgent: bool = field(default=False, init=False)
    """Whether it keeps running while the GUI thread prepares a frame."""
    is_cancelled: bool = field(default=False, init=False)
    is_executed: bool = field(default=False, init=False)
    deadline: float = field(default=math.inf, init=False)
    """The thread's CPU time at which a job on the GUI thread is abandoned."""
    last_progress_time: float = field(default=0.0, init=False)
    future: Future[None] | None = field(default=None, init=False)
    result: Any = field(default=None, init=False)
    error_message: str | None = field(default=None, init=False)


@dataclass
class JobQueue:
    """The thread of one key, with at most one running job and one pending job."""

    executor: ThreadPoolExecutor = field(default_factory=lambda: ThreadPoolExecutor(1))
    running: Job | None = None
    pending: Job | None = None
    last_cpu_seconds: float = 0.0
    has_run_in_drag: bool = False
    """The first job of a drag may import a library, which no deadline could interrupt."""


class Worker(QObject):
    """Call its methods only from the GUI thread, which is also where the callbacks run."""

    unhandledError = Signal(str)
    """The message of a failed job that has no `on_error`."""
    jobFinished = Signal()
    """Jobs may have ended, and the repaints that their results caused are done."""
    _executionEnded = Signal(object)
    _progressReported = Signal(object, float)

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._queues: defaultdict[object, JobQueue] = defaultdict(JobQueue)
        self._is_paused = False
        self._is_closed = False
        # A zero timer fires after the posted events, which include repaints.
        self._finished_timer = QTimer(self, singleShot=True, interval=0)
        self._finished_timer.timeout.connect(self._end_frame)
        self._frame_ended = threading.Event()
        self._frame_ended.set()
        self._frame_start_time = 0.0
        self._executionEnded.connect(self._finish_job, Qt.ConnectionType.QueuedConnection)
        self._progressReported.connect(self._report_progress, Qt.ConnectionType.QueuedConnection)

    @property
    def is_idle(self) -> bool:
        has_jobs = any(queue.running or queue.pending for queue in self._queues.values())
        return not (has_jobs or self._finished_timer.isActive())

    @property
    def is_running(self) -> bool:
        return any(queue.running for queue in self._queues.values())

    @property
    def is_frame_incomplete(self) -> bool:
        """Whether a job from `submit_for_frame` has missed its frame, but should end soon."""
        return any(
            queue.running and queue.running.is_for_frame
            for queue in self._queues.values()
            if queue.last_cpu_seconds < MAX_FRAME_SECONDS
        )

    def submit(
        self,
        key: object,
        task: Task,
        on_result: ResultCallback,
        *,
        on_error: ErrorCallback | None = None,
        on_progress: ProgressCallback | None = None,
        defer_during_drag: bool = False,
    ) -> None:
        """Call `on_result(task())`, unless a newer job with the same `key` supersedes this one.

        During a drag (between `pause` and `resume`) a running job is not superseded, so that
        frames keep arriving. A job with `defer_during_drag` starts only after the drag.
        """
        if not self._is_closed:
            on_error = on_error or self.unhandledError.emit
            self._enqueue(Job(key, task, on_result, on_error, on_progress, defer_during_drag))

    def submit_for_frame(
        self,
        key: object,
        task: Task,
        on_result: ResultCallback,
        on_error: ErrorCallback | None = None,
    ) -> None:
        """Like `submit`, but block for the job if the previous one with `key` was fast.

        Its result is then in time for the next paint, which would otherwise compete with it for the
        GIL and have to be repeated. During a drag, the caller must then call `deliver_result`.
        """
        if self._is_closed:
            return
        self._begin_frame()
        queue = self._queues[key]
        timeout_seconds = self._frame_start_time + FRAME_WAIT_SECONDS - time.monotonic()
        if self._is_paused:
            timeout_seconds = DRAG_FRAME_WAIT_SECONDS
        is_fast = queue.last_cpu_seconds < timeout_seconds
        if is_fast and queue.running and queue.running.is_executed:
            queue.running = queue.pending = None
        can_run_inline = is_fast and self._is_paused and queue.has_run_in_drag
        queue.has_run_in_drag = self._is_paused
        job = Job(key, task, on_result, on_error or self.unhandledError.emit, None, False)
        if can_run_inline and not queue.running:
            job.is_urgent, job.deadline = True, time.thread_time() + timeout_seconds
            self._execute(queue, job)
            if not job.is_cancelled:
                queue.running = job
                return
            job, is_fast = replace(job), False
        job.is_for_frame, job.is_urgent = True, is_fast or self._is_paused
        self._enqueue(job)
        if is_fast and job.future:
            wait([job.future], timeout_seconds)
            job.is_urgent = self._is_paused

    def deliver_result(self, key: object) -> None:
        """Call the callback of the job with `key` now, if the job has ended."""
        if (job := self._queues[key].running) and job.is_executed:
            self._finish_job(job)

    def cancel(self, key: object) -> None:
        """Cancel the jobs with `key`. None of their callbacks is called afterwards."""
        if queue := self._queues.get(key):
            queue.pending = None
            if queue.running:
                queue.running.is_cancelled = True

    def is_busy(self, key: object) -> bool:
        """Return whether a job with `key` has yet to deliver its result."""
        queue = self._queues.get(key)
        if queue is None:
            return False
        return bool(queue.pending or (queue.running and not queue.running.is_cancelled))

    def pause(self) -> None:
        """Enter drag mode. Deferrable jobs restart later: suspended, they might hold a lock."""
        self._is_paused = True
        for queue in self._queues.values():
            queue.has_run_in_drag = False
            if (job := queue.running) and job.defer_during_drag and not job.is_cancelled:
                queue.pending = replace(job)
                job.is_cancelled = True

    def resume(self) -> None:
        """Leave drag mode: cancel superseded jobs and start the deferred ones."""
        self._is_paused = False
        for queue in self._queues.values():
            if queue.running and queue.pending:
                queue.running.is_cancelled = True
            self._start_pending_job(queue)

    def close(self) -> None:
        """Cancel all jobs and join the threads."""
        self._is_closed = True
        self._finished_timer.stop()
        self._frame_ended.set()
        for key in self._queues:
            self.cancel(key)
        for queue in self._queues.values():
            queue.executor.shutdown()

    def _enqueue(self, job: Job) -> None:
        queue = self._queues[job.key]
        if queue.running and not self._is_paused:
            queue.running.is_cancelled = True
        queue.pending = job
        self._start_pending_job(queue)

    def _start_pending_job(self, queue: JobQueue) -> None:
        job = queue.pending
        if job and not queue.running and not (job.defer_during_drag and self._is_paused):
            queue.running, queue.pending = job, None
            job.future = queue.executor.submit(self._execute, queue, job)

    def _execute(self, queue: JobQueue, job: Job) -> None:
        """Runs on the worker thread, or on the GUI thread if `job` has a deadline."""
        start_time = time.thread_time()
        try:
            self._wait_for_frame(job)
            with watch_progress(partial(self._on_checkpoint, job)):
                job.result = job.task()
        except Cancelled:
            job.is_cancelled = True
        except Exception as error:
            job.error_message = describe_error(error)
        queue.last_cpu_seconds = time.thread_time() - start_time
        job.is_executed = True
        if job.deadline == math.inf:
            self._executionEnded.emit(job)

    def _on_checkpoint(self, job: Job, fraction: float | None) -> None:
        """Runs on the thread of `job`."""
        self._wait_for_frame(job)
        if job.is_cancelled or (job.deadline < math.inf and time.thread_time() > job.deadline):
            raise Cancelled
        if job.on_progress and fraction is not None:
            now = time.monotonic()
            if now - job.last_progress_time > PROGRESS_INTERVAL_SECONDS:
                job.last_progress_time = now
                self._progressReported.emit(job, fraction)

    def _wait_for_frame(self, job: Job) -> None:
        """Runs on the thread of `job`."""
        if not (job.is_urgent or job.is_cancelled or self._frame_ended.is_set()):
            self._frame_ended.wait(self._frame_start_time + MAX_FRAME_SECONDS - time.monotonic())

    def _begin_frame(self) -> None:
        if self._frame_ended.is_set():
            self._frame_start_time = time.monotonic()
            self._frame_ended.clear()
        if not self._finished_timer.isActive():
            self._finished_timer.start()

    def _end_frame(self) -> None:
        self.jobFinished.emit()
        self._frame_ended.set()

    def _report_progress(self, job: Job, fraction: float) -> None:
        if job.on_progress and not job.is_cancelled:
            job.on_progress(fraction)

    def _finish_job(self, job: Job) -> None:
        queue = self._queues[job.key]
        if queue.running is not job:
            return  # It was superseded, or `deliver_result` has finished it.
        queue.running = None
        if not self._is_closed:
            self._begin_frame()
        self._start_pending_job(queue)
        self._deliver(job)
        if not self._is_closed:
            self._finished_timer.start()  # The callback may have run a nested event loop.

    def _deliver(self, job: Job) -> None:
        if job.is_cancelled:
            return
        if job.error_message is None:
            job.on_result(job.result)
        else:
            job.on_error(job.error_message)


def describe_error(error: Exception) -> str:
    """Return the message for the user. Anything but a `FitError` is a bug, and is also logged."""
    if isinstance(error, FitError):
        return str(error)
    logging.getLogger(__name__).error("Unexpected error", exc_info=error)
    return f"Something unexpected went wrong ({type(error).__name__}: {error}). Your work is safe."
