"""The worker jobs that write files, which closing a window must not cancel."""

from PySide6.QtCore import QEventLoop

from lsqstudio.gui.worker import Worker

SAVE_JOB = "saving"
EXPORT_JOB = "exporting"
BATCH_EXPORT_JOB = "save batch"
RECORDING_JOB = "saving a recording"


def wait_for_writes(worker: Worker) -> None:
    """Return once every write has delivered its result. The window paints, but takes no input."""
    event_loop = QEventLoop()
    worker.jobFinished.connect(event_loop.quit)
    while any(map(worker.is_busy, (SAVE_JOB, EXPORT_JOB, BATCH_EXPORT_JOB, RECORDING_JOB))):
        event_loop.exec(QEventLoop.ProcessEventsFlag.ExcludeUserInputEvents)
    worker.jobFinished.disconnect(event_loop.quit)
