"""What the batch views share: the fits of all the series, their colors, and the selection."""

from dataclasses import replace
from functools import partial
from operator import attrgetter

from PySide6.QtCore import QObject, QRectF, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QIcon, QPainter, QPixmap

from lsqstudio.api import Fit
from lsqstudio.batch import Batch, BatchItem, GlobalSeriesFit
from lsqstudio.document import Document
from lsqstudio.errors import FitError
from lsqstudio.export.plot_spec import list_series_colors
from lsqstudio.gui import theme
from lsqstudio.gui.session import Session

BATCH_JOB = "batch"
PARTIAL_RESULTS_INTERVAL_MS = 700
SELECT_SERIES_LABEL = "select series"

# The views read these, which need further fits.
_evaluate_lazy_attributes = attrgetter("sharing")


class BatchFitter(QObject):
    """Keeps the fits of all the series synchronized with the document.

    The session fits the selected series first. The others are fitted after that fit is shown.
    """

    changed = Signal()
    """`batch` has been replaced, or the computation of the next one has started."""
    progressChanged = Signal(float)
    fitsAdded = Signal()
    """`fits` has more entries. It is emitted periodically during a long computation."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._session = session
        self.batch: Batch | None = None
        self.fits: dict[int, Fit | None] = {}
        """The latest fit of each series, by series id."""
        self.is_stopped = False
        self._working_batch: Batch | None = None
        """The batch that the worker solved last. It keeps its finished fits when canceled."""
        self._batch_document: Document | None = None
        self._partial_results_timer = QTimer(self, interval=PARTIAL_RESULTS_INTERVAL_MS)
        self._partial_results_timer.timeout.connect(self._emit_partial_results)
        session.fitSettled.connect(self._on_fit_finished)
        session.fitFailed.connect(self._on_fit_finished)

    @classmethod
    def get_for_session(cls, session: Session) -> "BatchFitter":
        """Return the session's only instance, creating it on first use."""
        return session.findChild(cls) or cls(session)

    @property
    def is_busy(self) -> bool:
        return self._session.worker.is_busy(BATCH_JOB)

    @property
    def is_current(self) -> bool:
        """Whether `batch` was computed from the session's current document."""
        return self._batch_document is self._session.document

    def stop(self) -> None:
        """Cancel the remaining fits, and show those that have finished."""
        self._session.worker.cancel(BATCH_JOB)
        document = self._session.document
        batch = Batch.from_document(document, self._working_batch)
        self._set_batch(document, batch, is_stopped=True)

    def resume(self) -> None:
        """Fit the series that have no current fit, on the worker."""
        document, fit = self._session.document, self._session.fit
        global_batch = fit.batch if isinstance(fit, GlobalSeriesFit) else None
        if global_batch:  # Its curves need not wait for the test of sharing.
            self.fits = _map_fits_by_series_id(global_batch)
        self._session.worker.submit(
            BATCH_JOB,
            partial(self._solve_batch, document, global_batch),
            partial(self._set_batch, document),
            on_progress=self.progressChanged.emit,
            defer_during_drag=True,
        )
        self._partial_results_timer.start()
        self.changed.emit()

    def _on_fit_finished(self) -> None:
        if has_multiple_series(self._session):
            self.resume()
        else:
            self._session.worker.cancel(BATCH_JOB)
            self._working_batch = None
            self._set_batch(self._session.document, None)

    def _solve_batch(self, document: Document, global_batch: Batch | None) -> Batch:
        """Run on the worker, reusing the valid fits of `global_batch` or of the previous run."""
        try:
            batch = Batch.from_document(document, global_batch or self._working_batch)
            self._working_batch = batch
            batch.solve(jobs=1)
            _evaluate_lazy_attributes(batch)
        except FitError as error:
            return _build_failed_batch(document, str(error))
        return batch

    def _emit_partial_results(self) -> None:
        if self.is_busy:
            self.fits = _map_fits_by_series_id(self._working_batch)
            self.fitsAdded.emit()
        else:
            self._partial_results_timer.stop()

    def _set_batch(self, document: Document, batch: Batch | None, is_stopped: bool = False) -> None:
        if batch is not None or self.batch is not None:
            self._batch_document, self.batch, self.is_stopped = document, batch, is_stopped
            self.fits = _map_fits_by_series_id(batch)
            self.changed.emit()


def has_multiple_series(session: Session) -> bool:
    return len(session.document.series) > 1


def select_series(session: Session, index: int) -> None:
    """Make series `index` the current one. Consecutive selections are one undo step."""
    document = session.document
    if 0 <= index < len(document.series) and index != document.index:
        is_consecutive = session.history.undo_label == SELECT_SERIES_LABEL
        apply_edit = session.replace_last_edit if is_consecutive else session.edit
        apply_edit(SELECT_SERIES_LABEL, replace(document, index=index))


def get_series_color(document: Document, index: int) -> str:
    """Return the accent color for the selected series, and a palette color for the others."""
    if index == document.index:
        return theme.get_colors().accent
    return list_series_colors(len(document.series))[index]


def create_swatch_icon(color: str) -> QIcon:
    pixmap = QPixmap(32, 32)
    pixmap.fill(Qt.GlobalColor.transparent)
    with QPainter(pixmap) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(color))
        painter.drawEllipse(QRectF(6, 6, 20, 20))
    icon = QIcon(pixmap)
    icon.addPixmap(pixmap, QIcon.Mode.Selected)  # Otherwise Qt tints it in a selected row.
    return icon


def _map_fits_by_series_id(batch: Batch | None) -> dict[int, Fit | None]:
    items = batch.items if batch else ()
    return {item.series.id: item.fit for item in items if item.series is not None}


def _build_failed_batch(document: Document, message: str) -> Batch:
    items = [BatchItem(series.title, error=message, series=series) for series in document.series]
    return Batch(items, document.options)
