"""Autosaves unsaved work, and offers to recover the autosaves of closed or killed windows."""

import atexit
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial

from PySide6.QtCore import QDateTime, QObject, QTimer, Signal

from lsqstudio.document import Document
from lsqstudio.document.storage import load_document
from lsqstudio.errors import FitError
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.files.autosave_store import AutosaveMetadata, AutosaveSlot, find_orphaned_slots
from lsqstudio.gui.files.import_source import READ_JOB
from lsqstudio.gui.files.saver import DocumentSaver, SaveState
from lsqstudio.gui.widgets.banner import Banner, BannerChoices
from lsqstudio.gui.worker import describe_error

AUTOSAVE_DELAY_MS = 1000
IDLE_TO_WRITE_RATIO = 10
"""Large documents are written less often, so that writing takes at most a tenth of the time."""


class Autosaver(QObject):
    """Writes on its own thread: jobs of the worker can be canceled, and an autosave must not."""

    _writeFailed = Signal(str)

    def __init__(self, context: WindowContext, saver: DocumentSaver) -> None:
        super().__init__(context.main_window)
        self.banner = Banner(context.center_column)
        self._session, self._saver = context.session, saver
        self._slot = AutosaveSlot.create()
        self._executor = ThreadPoolExecutor(1)
        self._last_write: Future[None] | None = None
        self._delay_ms = AUTOSAVE_DELAY_MS
        self._has_warned = False
        self._is_closed = False
        self._timer = QTimer(self, singleShot=True)
        self._timer.timeout.connect(self._write_when_idle)
        self._writeFailed.connect(self._warn_once)
        saver.changed.connect(self._schedule_write)
        atexit.register(self._finalize)

    def prompt_recovery(self, index: int = 0) -> bool:
        """Offer the orphaned autosave at `index` (0 is the newest). Return whether one exists."""
        orphans = find_orphaned_slots()
        if not orphans:
            return False
        index %= len(orphans)
        slot, timestamp = orphans[index]
        date = QDateTime.fromSecsSinceEpoch(int(timestamp)).toString("d MMMM 'at' HH:mm")
        message = f"Unsaved work was kept from {date}: {slot.read_metadata().title}."
        choices: BannerChoices = {
            "Recover": partial(self._start_recovery, slot),
            "Discard": partial(self._discard_slots, slot),
        }
        if len(orphans) > 1:
            message += f" ({index + 1} of {len(orphans)})"
            choices = {
                **choices,
                "Next": partial(self.prompt_recovery, index + 1),
                "Discard all": partial(self._discard_slots, *(slot for slot, _ in orphans)),
            }
        self.banner.show_choices(message, choices)
        return True

    def close(self) -> None:
        self._timer.stop()
        atexit.unregister(self._finalize)
        self._finalize()

    def _finalize(self) -> None:
        """Write or clear the slot, and unlock it. Also runs at exit, so it must use no widget."""
        if self._is_closed:
            return
        self._is_closed = True
        self._executor.shutdown()
        if self._saver.has_unsaved_work:
            with suppress(FitError):
                self._slot.write(self._session.user_document, self._saver.get_autosave_metadata())
        else:
            self._slot.clear()
        self._slot.release()

    def _schedule_write(self) -> None:
        if self._is_closed:
            return
        if not self._saver.is_modified:
            self._timer.stop()
            if self._last_write:
                self._last_write = None
                self._executor.submit(self._slot.clear)
        elif not self._timer.isActive():
            self._timer.start(self._delay_ms)

    def _write_when_idle(self) -> None:
        if self._session.is_dragging or (self._last_write and not self._last_write.done()):
            self._timer.start(AUTOSAVE_DELAY_MS)
        else:
            self._submit_write()

    def _submit_write(self, superseded_slot: AutosaveSlot | None = None) -> None:
        document = self._saver.get_document_with_zoom()
        metadata = self._saver.get_autosave_metadata()
        self._last_write = self._executor.submit(self._write, document, metadata, superseded_slot)

    def _write(
        self, document: Document, metadata: AutosaveMetadata, superseded_slot: AutosaveSlot | None
    ) -> None:
        """Runs on the autosave thread. `superseded_slot` is discarded only after a success."""
        start_time = time.monotonic()
        try:
            self._slot.write(document, metadata)
            if superseded_slot:
                superseded_slot.discard()
        except Exception as error:
            self._writeFailed.emit(describe_error(error))
        elapsed_ms = 1000 * (time.monotonic() - start_time)
        self._delay_ms = max(AUTOSAVE_DELAY_MS, round(IDLE_TO_WRITE_RATIO * elapsed_ms))

    def _warn_once(self, reason: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self.banner.show_error(
                f"Your work is not being autosaved, so save it yourself. {reason}"
            )

    def _discard_slots(self, *slots: AutosaveSlot) -> None:
        for slot in slots:
            slot.discard()
        self.prompt_recovery()

    def _start_recovery(self, slot: AutosaveSlot) -> None:
        task = partial(load_document, slot.document_path)
        self._session.run_task(READ_JOB, "Recovering", task, partial(self._confirm_recovery, slot))

    def _confirm_recovery(self, slot: AutosaveSlot, document: Document) -> None:
        self._saver.confirm_discard(partial(self._finish_recovery, slot, document))

    def _finish_recovery(self, slot: AutosaveSlot, document: Document) -> None:
        if not slot.try_lock() or not slot.document_path.exists():
            slot.release()
            self._session.errorMessage.emit("Another window has recovered or discarded that work.")
            return
        save_state = SaveState.from_autosave(slot.read_metadata())
        self._saver.load_document("recover work", document, save_state)
        self._submit_write(superseded_slot=slot)
        self.prompt_recovery()
