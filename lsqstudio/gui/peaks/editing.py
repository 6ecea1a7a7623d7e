"""The edits of a sum of peaks that the panels, the plot and the menus share."""

from dataclasses import replace
from functools import partial

from PySide6.QtWidgets import QMenu

from lsqstudio.analysis.peak_finding import find_peaks
from lsqstudio.document import Document
from lsqstudio.gui.session import Session
from lsqstudio.solver import FitOptions
from lsqstudio.solver.models.peak_edits import PeakSum

FIND_PEAKS_JOB = "find peaks"
FIND_PEAKS_TOOLTIP = "Choose the number of peaks by the Bayesian information criterion (BIC)"


def can_edit_peaks(session: Session) -> bool:
    """Return whether the latest edit has a fit, in one predictor."""
    return bool(session.fit and session.is_current and session.fit.data.predictor_count == 1)


def get_peak_sum(session: Session) -> PeakSum | None:
    """Return the document's options, starting from their fit. None unless `can_edit_peaks`."""
    if not (session.fit and can_edit_peaks(session)):
        return None
    return PeakSum.from_solution(session.fit.solution, session.document.options)


def apply_peak_sum(session: Session, undo_label: str, peaks: PeakSum) -> None:
    session.edit(undo_label, replace(session.document, options=peaks.options))


def add_removal_action(session: Session, menu: QMenu, index: int) -> None:
    if (peaks := get_peak_sum(session)) and index < len(peaks):
        remove_peak = partial(apply_peak_sum, session, "remove a peak", peaks.remove_peak(index))
        menu.addAction(f"Remove peak {index + 1}", remove_peak)
        session.documentChanged.connect(menu.close)


def start_finding_peaks(session: Session) -> None:
    if session.fit and can_edit_peaks(session):
        document = session.document
        task = partial(find_peaks, session.fit.solution, document.options)
        on_result = partial(_apply_found_peaks, session, document)
        session.run_task(FIND_PEAKS_JOB, "Finding peaks", task, on_result)


def _apply_found_peaks(session: Session, document: Document, options: FitOptions) -> None:
    if session.document is not document:
        session.statusMessage.emit("The peaks were found for earlier settings. Find them again.")
        return
    apply_peak_sum(session, "find peaks", PeakSum(options))
