"""The dialogs that choose the controls of a normalization, and map the names of a template."""

from dataclasses import replace

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QFormLayout,
    QHBoxLayout,
    QPushButton,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.document import Document
from lsqstudio.document.normalization import list_control_choices, set_normalization
from lsqstudio.document.templates import MissingNamesError
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    make_label,
    make_link_button,
    pack_layout,
    set_widget_name,
)


class _FormDialog(QDialog):
    """A prompt, a form and a status line above Cancel and the button `action_text`."""

    def __init__(self, parent: QWidget, title: str, prompt: str, action_text: str) -> None:
        super().__init__(parent)
        self.setWindowTitle(title)
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.form, self.status_label = QFormLayout(), make_label(role="muted", wrap=True)
        self.accept_button = QPushButton(action_text, default=True)
        self.accept_button.setProperty("role", "primary")
        self.accept_button.clicked.connect(self.accept)
        cancel_button = QPushButton("Cancel", autoDefault=False)
        cancel_button.clicked.connect(self.reject)
        self.button_row = pack_layout(QHBoxLayout(), cancel_button, self.accept_button)
        self.button_row.insertStretch(0)
        layout = pack_layout(QVBoxLayout(self), make_label(prompt, wrap=True), spacing=10)
        layout.setContentsMargins(16, 14, 16, 14)
        layout.addLayout(self.form)
        layout.addWidget(self.status_label, 1)
        layout.addLayout(self.button_row)
        self.setMinimumWidth(self.fontMetrics().horizontalAdvance("0" * 56))

    def add_choice(self, name: str, label: str, choices: list[str]) -> QComboBox:
        box = QComboBox()
        set_widget_name(box, name)
        box.addItems(choices)
        self.form.addRow(make_label(label), box)
        return box


class NormalizeDialog(_FormDialog):
    def __init__(self, parent: QWidget, session: Session) -> None:
        prompt = (
            "Each control is a series, a column, rows such as x=0, or a number. Its mean follows "
            "your edits."
        )
        super().__init__(parent, "Normalize", prompt, "Normalize")
        self._session, current = session, session.series.normalization
        choices = list_control_choices(session.document)
        self._boxes = [
            self.add_choice(name, label, choices)
            for name, label in (("zero_control", "0%"), ("full_control", "100%"))
        ]
        self._all_box = QCheckBox("For every series")
        self._all_box.setChecked(True)
        self.form.addRow("", self._all_box)
        self.form.setRowVisible(self._all_box, len(session.document.series) > 1)
        self._all_box.toggled.connect(self._show_status)
        texts = (current.zero, current.full) if current else ("x=min", "x=max")
        for box, text in zip(self._boxes, texts, strict=True):
            box.setEditable(True)
            box.setCurrentText(text)
            box.currentTextChanged.connect(self._show_status)
        if current:
            button = make_link_button("remove_normalization", "Use raw values", "", self._remove)
            self.button_row.insertWidget(0, button)
        self._show_status()

    def accept(self) -> None:
        super().accept()
        self._session.edit("normalize", self._build_document())

    def _build_document(self, is_normalized: bool = True) -> Document:
        """Select a series that is fitted, if the current one has become a control."""
        document = self._session.document
        controls = self._boxes[0].currentText(), self._boxes[1].currentText()
        indices = None if self._all_box.isChecked() else [document.index]
        document = set_normalization(document, controls if is_normalized else None, indices)
        fitted = (index for index, series in enumerate(document.series) if not series.is_control)
        index = next(fitted, document.index) if document.current.is_control else document.index
        return replace(document, index=index)

    def _show_status(self) -> None:
        series = self._build_document().current
        normalization = series.normalization
        if limits := normalization and normalization.limits:
            text = f"For {series.title}, 0% is {limits[0]:.5g} and 100% is {limits[1]:.5g}."
        else:
            text = normalization.error.partition(" Choose other")[0] if normalization else ""
        self.status_label.setText(text)
        self.accept_button.setEnabled(bool(limits))

    def _remove(self) -> None:
        self.reject()
        self._session.edit("use raw values", self._build_document(is_normalized=False))


class NameMappingDialog(_FormDialog):
    """Asks for the new name of each column or series that a template misses."""

    mappingChosen = Signal(object)

    def __init__(self, parent: QWidget, error: MissingNamesError) -> None:
        prompt = f"The new file lacks these names. Choose the {error.noun} that replaces each."
        super().__init__(parent, "Apply to another file", prompt, "Apply")
        self._boxes = {name: self.add_choice(name, name, error.available) for name in error.missing}
        for index, box in enumerate(self._boxes.values()):
            box.setCurrentIndex(min(index, box.count() - 1))

    def accept(self) -> None:
        super().accept()
        self.mappingChosen.emit({name: box.currentText() for name, box in self._boxes.items()})
