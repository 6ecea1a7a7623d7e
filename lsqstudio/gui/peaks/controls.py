"""The Model panel's controls for library terms: those of a sum of peaks, and the offset."""

from PySide6.QtCore import QSignalBlocker
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QVBoxLayout, QWidget

from lsqstudio.gui.peaks.editing import (
    FIND_PEAKS_TOOLTIP,
    apply_peak_sum,
    get_peak_sum,
    start_finding_peaks,
)
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    ComboBox,
    make_link_button,
    pack_layout,
    set_checked_silently,
)
from lsqstudio.solver import Model
from lsqstudio.solver.models import LIBRARY
from lsqstudio.solver.models.peak_edits import PEAK_PROPERTIES, PeakSum


class PeakControls(QWidget):
    """Shown while the model has a named peak."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._shape_box = ComboBox("peak_shape")
        self._shape_box.setToolTip("The line shape of every peak")
        self._shape_box.setPlaceholderText("Mixed shapes")
        for model in LIBRARY.values():
            if model.is_peak:
                self._shape_box.addItem(model.title, model.name)
        find_button = make_link_button(
            "find_peaks_button", "Find peaks", FIND_PEAKS_TOOLTIP, self._find_peaks
        )
        self._tie_boxes = {name: QCheckBox(f"Same {name} for all") for name in PEAK_PROPERTIES}
        row = pack_layout(QHBoxLayout(), self._shape_box, find_button)
        row.setStretch(0, 1)
        pack_layout(QVBoxLayout(self), *self._tie_boxes.values(), spacing=4).insertLayout(0, row)
        for name, box in self._tie_boxes.items():
            box.setObjectName(f"same_{name}")
            box.toggled.connect(self._set_ties)
        self._shape_box.currentIndexChanged.connect(self._set_shape)
        session.editEnded.connect(self._show_ties)

    def show_model(self, model: Model | None) -> None:
        shapes = set(model.peak_shapes) if model else set()
        self.setVisible(bool(shapes))
        with QSignalBlocker(self._shape_box):
            index = self._shape_box.findData(shapes.pop()) if len(shapes) == 1 else -1
            self._shape_box.setCurrentIndex(index)
        self._show_ties()

    def _show_ties(self) -> None:
        if self.isHidden():
            return
        peaks = PeakSum(self._session.document.options)
        for name, box in self._tie_boxes.items():
            box.setVisible(bool(tie := peaks.build_tie(name)))
            box.setToolTip(f"Add the equality {tie}")
            set_checked_silently(box, peaks.is_tied(name))

    def _get_peaks(self) -> PeakSum:
        """Without a current fit, the edit applies to the options as they are."""
        return get_peak_sum(self._session) or PeakSum(self._session.document.options)

    def _set_ties(self) -> None:
        peaks = self._get_peaks()
        for name, box in self._tie_boxes.items():
            peaks = peaks.with_tie(name, box.isChecked())
        apply_peak_sum(self._session, "tie peaks", peaks)

    def _set_shape(self) -> None:
        peaks = self._get_peaks().with_shape(self._shape_box.currentData())
        apply_peak_sum(self._session, "change peak shape", peaks)

    def _find_peaks(self) -> None:
        start_finding_peaks(self._session)


class OffsetCheckBox(QCheckBox):
    """Shown for a decay. Clearing it fixes the model's offset at 0."""

    def __init__(self, session: Session) -> None:
        super().__init__("Offset")
        self.setObjectName("offset")
        self.setToolTip("Fit a constant level. Without it, the offset is fixed at 0")
        self._session = session
        self._names: list[str] = []
        self.toggled.connect(self._set_offset)
        session.editEnded.connect(self._show_document)

    def show_model(self, model: Model | None) -> None:
        self._names = [
            term.get_parameter_name(term.model.optional_offset)
            for term in (model.terms if model else ())
            if term.model and term.model.optional_offset
        ]
        self.setVisible(bool(self._names))
        self._show_document()

    def _show_document(self) -> None:
        fixed_values = self._session.document.options.fix
        set_checked_silently(self, any(fixed_values.get(name) != 0 for name in self._names))

    def _set_offset(self, has_offset: bool) -> None:
        fixed_values = self._session.document.options.fix
        others = {name: value for name, value in fixed_values.items() if name not in self._names}
        zeros = {} if has_offset else dict.fromkeys(self._names, 0.0)
        self._session.edit_options("switch the offset", fix=others | zeros)
