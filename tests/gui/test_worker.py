"""Job ordering, cancellation, progress and errors in the worker."""

import threading
import time

import pytest

from lsqstudio.errors import FitError
from lsqstudio.gui.worker import Worker
from lsqstudio.progress import checkpoint


class BlockingTask:
    """A task that runs until `released` is set, or until it is cancelled."""

    def __init__(self):
        self.started, self.released = threading.Event(), threading.Event()

    def __call__(self):
        self.started.set()
        while not self.released.is_set():
            checkpoint(0.5)
            time.sleep(0.001)
        return "blocking"


@pytest.fixture
def worker(qapp):
    worker = Worker()
    yield worker
    worker.close()


def test_newest_job_supersedes_earlier_jobs(qtbot, worker):
    results, task = [], BlockingTask()
    worker.submit("key", task, results.append)
    task.started.wait()
    worker.submit("key", lambda: "second", results.append)
    worker.submit("key", lambda: "third", results.append)
    qtbot.waitUntil(lambda: worker.is_idle)
    assert results == ["third"]


def test_running_job_is_delivered_during_drag(qtbot, worker):
    results, task = [], BlockingTask()
    worker.pause()
    worker.submit("key", task, results.append)
    worker.submit("key", lambda: "second", results.append)
    worker.submit("key", lambda: "third", results.append)
    task.released.set()
    qtbot.waitUntil(lambda: worker.is_idle)
    assert results == ["blocking", "third"]


def test_deferrable_job_restarts_after_drag(qtbot, worker):
    results, task = [], BlockingTask()
    worker.submit("slow", task, results.append, defer_during_drag=True)
    task.started.wait()
    with qtbot.waitSignal(worker.jobFinished):
        worker.pause()
    task.released.set()
    assert worker.is_busy("slow")
    assert not results
    worker.resume()
    qtbot.waitUntil(lambda: results == ["blocking"])


def test_progress_is_reported_until_cancellation(qtbot, worker):
    results, reports = [], []
    worker.submit("key", BlockingTask(), results.append, on_progress=reports.append)
    qtbot.waitUntil(lambda: 0.5 in reports)
    worker.cancel("key")
    qtbot.waitUntil(lambda: worker.is_idle)
    assert not results


@pytest.mark.parametrize(
    ("error", "expected_text"), [(FitError("Bad row."), "Bad row."), (KeyError("k"), "unexpected")]
)
def test_exceptions_are_reported_as_messages(qtbot, worker, error, expected_text):
    def raise_error():
        raise error

    with qtbot.waitSignal(worker.unhandledError) as emission:
        worker.submit("key", raise_error, print)
    assert expected_text in emission.args[0]


def start_fast_drag(qtbot, worker):
    worker.pause()
    worker.submit_for_frame("key", int, int)
    qtbot.waitUntil(lambda: worker.is_idle)


def test_fast_job_runs_in_place_only_during_a_drag(qtbot, worker):
    threads = []
    start_fast_drag(qtbot, worker)
    worker.submit_for_frame("key", threading.current_thread, threads.append)
    worker.deliver_result("key")
    assert threads == [threading.main_thread()] and not worker.is_busy("key")
    worker.resume()
    worker.submit_for_frame("key", threading.current_thread, threads.append)
    qtbot.waitUntil(lambda: worker.is_idle)
    assert len(threads) == 2 and threads[1] is not threading.main_thread()


def test_job_that_turns_out_slow_moves_to_its_thread(qtbot, worker):
    def spin_on_gui_thread():
        while threading.current_thread() is threading.main_thread():
            checkpoint()
        return "threaded"

    results = []
    start_fast_drag(qtbot, worker)
    worker.submit_for_frame("key", spin_on_gui_thread, results.append)
    qtbot.waitUntil(lambda: worker.is_idle)
    assert results == ["threaded"]


def test_other_jobs_pause_until_the_frame_is_painted(qtbot, worker, monkeypatch):
    monkeypatch.setattr("lsqstudio.gui.worker.MAX_FRAME_SECONDS", 60)
    monkeypatch.setattr("lsqstudio.gui.worker.FRAME_WAIT_SECONDS", 60)
    events = []
    worker.jobFinished.connect(lambda: events.append("frame ended"))
    worker.submit_for_frame("first", lambda: events.append("first"), lambda _: None)
    worker.submit("other", lambda: events.append("other"), lambda _: None)
    worker.submit_for_frame("second", lambda: events.append("second"), lambda _: None)
    qtbot.waitUntil(lambda: worker.is_idle)
    assert events[:4] == ["first", "second", "frame ended", "other"]
