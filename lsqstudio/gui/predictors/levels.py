"""The controls of categorical predictors: their reference levels, and the columns left out."""

from functools import partial

from PySide6.QtWidgets import QVBoxLayout, QWidget

from lsqstudio.document.predictors import find_other_columns
from lsqstudio.formatting import format_list
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import ComboBox, make_label, make_labeled_row, pack_layout
from lsqstudio.solver.models.terms import MAX_TERMS


class CategoryControls(QWidget):
    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._omitted_label = make_label(role="muted", wrap=True)
        self._omitted_label.setObjectName("omitted_columns")
        self._layout = pack_layout(QVBoxLayout(self), self._omitted_label)
        self._rows: list[QWidget] = []
        self._boxes: dict[str, ComboBox] = {}
        self._levels: dict[str, tuple[str, ...]] = {}
        self.hide()
        session.editEnded.connect(self.show_document)

    def show_document(self) -> None:
        series, note = self._session.series, ""
        levels = {
            series.x_names[i]: each.labels[:MAX_TERMS] for i, each in series.categories.items()
        }
        if len(series.x) > 1 and (others := find_other_columns(series)).predictors == series.x:
            omitted = [f"{name} ({reason})" for name, reason in others.omitted.items()]
            note = f"Left out: {format_list(omitted, 12)}." if omitted else ""
        self._omitted_label.setText(note)
        self._omitted_label.setVisible(bool(note))
        if levels != self._levels:
            self._rebuild_rows(levels)
        references = self._session.document.options.reference_levels
        for name, box in self._boxes.items():
            box.setCurrentIndex(box.findData(references[name]) if name in references else 0)
        self.setVisible(bool(note or levels))

    def _rebuild_rows(self, levels: dict[str, tuple[str, ...]]) -> None:
        for row in self._rows:
            row.hide()
            row.deleteLater()
        self._levels, self._rows, self._boxes = levels, [], {}
        for name, labels in levels.items():
            self._boxes[name] = box = ComboBox("reference_level")
            box.setToolTip("The level that the others are compared with")
            for label in labels:
                box.addItem(f"{name}: {label}", label)
            box.activated.connect(partial(self._set_reference, name))
            self._rows.append(make_labeled_row("Reference", box))
            self._layout.addWidget(self._rows[-1])

    def _set_reference(self, name: str, index: int) -> None:
        session = self._session
        references = session.document.options.reference_levels | {name: self._levels[name][index]}
        session.edit_options("change the reference level", reference_levels=references)
