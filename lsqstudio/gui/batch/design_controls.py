"""The controls of the Series panel that appear only when the data call for them."""

from dataclasses import replace

from PySide6.QtWidgets import QGridLayout, QToolButton, QVBoxLayout, QWidget

from lsqstudio.document.batch_design import list_parameter_names, set_series_constant
from lsqstudio.document.replicates import has_replicates
from lsqstudio.gui.batch.series import has_multiple_series
from lsqstudio.gui.pins import create_pin, is_pin_of
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    ComboBox,
    make_labeled_row,
    make_link_button,
    pack_layout,
    trigger_command,
)
from lsqstudio.solver.models import LIBRARY

REPLICATE_DISPLAYS = {"points": "Points", "sd": "Mean ± SD", "sem": "Mean ± SEM"}


class DesignControls(QWidget):
    """The series constant, the display of replicates, and rival models of inhibition."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self._constant_box, self._display_box = ComboBox("series_constant"), ComboBox("replicates")
        self._constant_box.setToolTip("A name that takes each series' value, and is not fitted")
        self._constant_box.activated.connect(self._apply_constant)
        for key, text in REPLICATE_DISPLAYS.items():
            self._display_box.addItem(text, key)
        self._display_box.setToolTip("Only the picture changes. The fit uses every replicate.")
        self._display_box.activated.connect(self._apply_display)
        self._constant_row = make_labeled_row("Constant", self._constant_box)
        self._display_row = make_labeled_row("Show", self._display_box)
        self._rivals = self._create_rival_buttons()
        template_button = make_link_button(
            "apply_template_link",
            "Apply to another file…",
            "Repeat this whole analysis on new data",
            self._apply_template,
        )
        rows = self._constant_row, self._rivals, self._display_row, template_button
        pack_layout(QVBoxLayout(self), *rows, spacing=4)
        session.editEnded.connect(self._show_document)
        self._show_document()

    def _create_rival_buttons(self) -> QWidget:
        container = QWidget()
        grid = QGridLayout(container)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(2)
        models = (model for model in LIBRARY.values() if model.series_constant)
        for index, model in enumerate(models):
            tooltip = "Pin this fit, and fit that model. The Compare drawer ranks them."
            button = make_link_button(model.name, model.title.split()[0], tooltip)
            button.clicked.connect(self._switch_model)
            grid.addWidget(button, *divmod(index, 2))
        return container

    def _show_document(self) -> None:
        if not has_multiple_series(self._session) or self._session.is_dragging:
            return
        document = self._session.document
        names, model = list_parameter_names(document), LIBRARY.get(document.options.model)
        self._constant_box.clear()
        self._constant_box.addItem("None", "")
        for name in names:
            self._constant_box.addItem(name, name)
        self._constant_box.setCurrentIndex(max(self._constant_box.findData(document.constant), 0))
        has_values = any(series.value is not None for series in document.series)
        self._constant_row.setVisible(bool(names) and (has_values or document.constant in names))
        self._display_box.setCurrentIndex(self._display_box.findData(document.view.replicates))
        self._display_row.setVisible(has_replicates(document.current))
        self._rivals.setVisible(bool(model and model.series_constant))
        for button in self._rivals.findChildren(QToolButton):
            button.setEnabled(button.objectName() != document.options.model)

    def _apply_constant(self) -> None:
        document, name = self._session.document, self._constant_box.currentData()
        self._session.edit("set the constant", set_series_constant(document, name))

    def _apply_display(self) -> None:
        document = self._session.document.with_view(replicates=self._display_box.currentData())
        self._session.edit("show replicates", document)

    def _switch_model(self) -> None:
        session = self._session
        document, snapshot = session.document, session.snapshot
        is_pinned = any(is_pin_of(pin, snapshot) for pin in document.pins)
        if snapshot.fit and snapshot.document is document and not is_pinned:
            document = replace(document, pins=(*document.pins, create_pin(snapshot)))
        session.edit("change model", document.with_options(model=self.sender().objectName()))

    def _apply_template(self) -> None:
        trigger_command(self, "apply_template")
