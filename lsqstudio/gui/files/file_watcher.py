"""Reloads the source files of the series: on request, or by polling them for changes."""

from dataclasses import replace
from functools import partial

import numpy as np
from PySide6.QtCore import QObject, QTimer

from lsqstudio.document import Series
from lsqstudio.document.data_files import ReloadResult, read_growing_file, read_series
from lsqstudio.document.reloading import Reloader
from lsqstudio.formatting import format_count
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.files.autosave_store import FileStamp, get_file_stamp
from lsqstudio.gui.files.window_state import get_zoom
from lsqstudio.gui.session import FIT_JOB, Session

RELOAD_JOB = "reloading"
FOLLOW_JOB = "follow file"
"""Also the undo label of the edits that following makes."""
POLL_INTERVAL_MS = 400
"""Polling works where change notifications fail: on network drives, and for replaced files."""
MAX_LISTED_LOST_EDITS = 4

SeriesTuple = tuple[Series, ...]


def can_reload(session: Session) -> bool:
    return not session.is_temporary and any(series.origin for series in session.document.series)


def is_following(session: Session) -> bool:
    watcher = session.findChild(FileWatcher)
    return bool(watcher and watcher.timer.isActive())


def is_same_source(series: Series, other: Series) -> bool:
    """Return whether both were read from the same sheet of the same file."""
    old, new = series.origin, other.origin
    return bool(old and new and (old.path, old.options.sheet) == (new.path, new.options.sheet))


class FileWatcher(QObject):
    """In the callbacks, `originals` are the document's series from when the read started."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.session)
        self._context, self._session = context, context.session
        self._loaded_stamps: list[FileStamp] = []
        self._last_polled_stamps: list[FileStamp] = []
        self._followed_document_id = self._session.user_document.id
        self.timer = QTimer(self, interval=POLL_INTERVAL_MS)
        self.timer.timeout.connect(self._poll)
        self._session.documentChanged.connect(self._stop_if_document_replaced)

    def reload(self) -> None:
        originals = self._session.user_document.series
        task, on_result = partial(_reload_all, originals), partial(self._on_reloaded, originals)
        self._session.run_task(RELOAD_JOB, "Reloading", task, on_result)

    def apply_reimport(self, reimported: Series) -> None:
        """Reload every series of the same source from `reimported`, read with other options."""
        originals = self._session.document.series
        task = partial(_apply_reimport_to_all, originals, reimported)
        self._session.run_task(RELOAD_JOB, "Reading", task, partial(self._on_reloaded, originals))

    def set_following(self, enabled: bool) -> None:
        self._loaded_stamps = []
        self._followed_document_id = self._session.user_document.id
        if enabled:
            self.timer.start()
            self._poll()
        else:
            self.timer.stop()
            self._session.worker.cancel(FOLLOW_JOB)
        self._context.refresh_actions()

    def _stop_if_document_replaced(self) -> None:
        if self.timer.isActive() and self._session.user_document.id != self._followed_document_id:
            self.set_following(False)

    def _poll(self) -> None:
        session, originals = self._session, self._session.user_document.series
        # Wait for a running fit, or a slow one would be canceled forever.
        is_busy = any(map(session.worker.is_busy, (FOLLOW_JOB, FIT_JOB)))
        if is_busy or session.is_dragging or session.is_temporary:
            return
        stamps = [get_file_stamp(series.origin.path) for series in originals if series.origin]
        is_stable, self._last_polled_stamps = stamps == self._last_polled_stamps, stamps
        # A file that has shrunk and is still changing is being rewritten.
        has_shrunk = _sum_file_sizes(stamps) < _sum_file_sizes(self._loaded_stamps)
        if stamps != self._loaded_stamps and (is_stable or not has_shrunk):
            self._loaded_stamps = stamps
            task = partial(_reload_all, originals, is_growing=True)
            on_result = partial(self._on_file_changed, originals)
            session.worker.submit(FOLLOW_JOB, task, on_result, on_error=self._on_follow_error)

    def _on_follow_error(self, message: str) -> None:
        self._session.statusMessage.emit(f"Waiting for the file to change. {message}")

    def _is_outdated(self, originals: SeriesTuple) -> bool:
        session = self._session
        return session.is_temporary or session.is_dragging or session.document.series != originals

    def _on_file_changed(self, originals: SeriesTuple, results: list[ReloadResult]) -> None:
        if self._is_outdated(originals):
            self._loaded_stamps = []  # The next poll reads the files again.
        elif any(result.lost_edits for result in results):
            self.set_following(False)
            self._confirm_reload(originals, results, "Following has stopped. ")
        else:
            self._apply_results(FOLLOW_JOB, results)
            row_count = format_count(len(self._session.series), "row")
            self._session.statusMessage.emit(f"Following: {row_count}.")

    def _on_reloaded(self, originals: SeriesTuple, results: list[ReloadResult]) -> None:
        if any(result.lost_edits for result in results):
            self._confirm_reload(originals, results)
        else:
            self._accept_reload(originals, results)

    def _confirm_reload(
        self, originals: SeriesTuple, results: list[ReloadResult], prefix: str = ""
    ) -> None:
        lost_edits = list(dict.fromkeys(edit for result in results for edit in result.lost_edits))
        message = prefix + " ".join(lost_edits[:MAX_LISTED_LOST_EDITS])
        banner, accept = self._context.banner, partial(self._accept_reload, originals, results)
        banner.show_choices(message, {"Reload anyway": accept, "Keep my version": banner.hide})

    def _accept_reload(self, originals: SeriesTuple, results: list[ReloadResult]) -> None:
        session = self._session
        if self._is_outdated(originals):
            session.errorMessage.emit("The data was edited while it was read. Reload it again.")
            return
        session.select_rows()
        self._apply_results("reload", results)
        session.statusMessage.emit(f"Read {format_count(len(session.series), 'row')}.")

    def _apply_results(self, label: str, results: list[ReloadResult]) -> None:
        session = self._session
        document = replace(session.document, series=tuple(result.series for result in results))
        if document == session.document:
            return
        had_all_points_in_view = self._has_all_points_in_view()
        # Consecutive appends merge into one undo step. Any other change is its own step.
        is_append = all(result.is_append for result in results)
        if is_append and label == session.history.undo_label == FOLLOW_JOB:
            session.replace_last_edit(label, document)
        else:
            session.edit(label, document)
        if had_all_points_in_view and not self._has_all_points_in_view():
            self._context.canvas.fit_plot.fit_to_view()

    def _has_all_points_in_view(self) -> bool:
        plot = self._context.canvas.fit_plot
        (left, right, bottom, top), (x, y) = get_zoom(plot), plot.get_points()
        return not np.any((x < left) | (x > right) | (y < bottom) | (y > top))


def _sum_file_sizes(stamps: list[FileStamp]) -> int:
    return sum(size for _, size in filter(None, stamps))


def _reload_all(originals: SeriesTuple, is_growing: bool = False) -> list[ReloadResult]:
    if is_growing:
        return Reloader(read_growing_file).reload_all(originals)
    return Reloader(lambda origin: read_series(origin.path, origin.options)).reload_all(originals)


def _apply_reimport_to_all(originals: SeriesTuple, reimported: Series) -> list[ReloadResult]:
    reloader = Reloader(lambda _: reimported)

    def apply_reimport(series: Series) -> ReloadResult:
        """The user asked for any renamed columns, so only a series with edits can report losses."""
        if not is_same_source(series, reimported):
            return ReloadResult(series)
        result = reloader.reload(series)
        return result if series.is_modified or len(series.excluded) else ReloadResult(result.series)

    return [*map(apply_reimport, originals)]
