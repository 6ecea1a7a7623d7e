"""The base of the panels that select a model, loss or penalty, and the loss and penalty panels."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from PySide6.QtCore import QSignalBlocker, Qt, QTimer
from PySide6.QtGui import QStandardItem, QStandardItemModel
from PySide6.QtWidgets import QHBoxLayout, QWidget

from lsqstudio.api import Fit
from lsqstudio.document import Document
from lsqstudio.errors import FitError
from lsqstudio.formula.program import ColumnNames
from lsqstudio.gui.compatibility import find_option_conflict
from lsqstudio.gui.panels.cross_validation import PenaltyValidationView
from lsqstudio.gui.panels.hyperparameters import HyperparameterControls
from lsqstudio.gui.plots.panel_plots import LossPlot
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import ComboBox, PanelSection, make_label, pack_layout
from lsqstudio.gui.widgets.formula_editor import FormulaEditor
from lsqstudio.gui.widgets.side_column import scroll_into_view
from lsqstudio.solver import LOSSES, PENALTIES, ComponentSpec, parse_loss, parse_penalty
from lsqstudio.solver.losses import FormulaLoss

TYPING_DEBOUNCE_MS = 600
GROUP_HEADING_FONT_SCALE = 0.8


class ComponentEntry(NamedTuple):
    """One selectable model, loss or penalty. Selecting it sets the fit option to `text`."""

    key: str
    title: str
    description: str
    group: str
    text: str


FORMULA_LOSS_ENTRY = ComponentEntry(
    FormulaLoss.name, FormulaLoss.title, FormulaLoss.description, FormulaLoss.group, "max(3*r, -r)"
)


def build_entries(registry: Mapping[str, type[ComponentSpec]]) -> list[ComponentEntry]:
    """Return an entry with default settings for each class in `registry`, ordered by group."""
    groups = list(dict.fromkeys(spec.group for spec in registry.values()))
    return [
        ComponentEntry(spec.name, spec.title, spec.description, spec.group, str(spec()))
        for spec in sorted(registry.values(), key=lambda spec: groups.index(spec.group))
    ]


class ComponentPanel(PanelSection):
    """A combo box that selects a component, above the controls of its hyperparameters.

    The object name of `combo_box` is the fit option that it sets: "model", "loss" or "penalty".
    """

    def __init__(
        self, session: Session, title: str, combo_box: ComboBox, is_compact: bool = False
    ) -> None:
        super().__init__(title)
        self.session, self.combo_box, self.option_name = session, combo_box, combo_box.objectName()
        self.component: ComponentSpec | None = None
        """The parsed `option_text`, or None if parsing raised `error`."""
        self.error: FitError | None = None
        self.entries: dict[str, ComponentEntry] = {}
        self.description_label = make_label(role="muted", wrap=True)
        self._controls = HyperparameterControls(session, self.option_name, is_compact)
        self.combo_row = pack_layout(QHBoxLayout(), combo_box)
        self.combo_row.setStretch(0, 1)
        self.body.addLayout(self.combo_row)
        self.body.addWidget(self.description_label)
        self.body.addWidget(self._controls)
        self._parsed_inputs: tuple[str, ColumnNames] | None = None
        self._last_text_by_key: dict[str, str] = {}
        self._item_model = QStandardItemModel(self)
        combo_box.setModel(self._item_model)
        combo_box.currentIndexChanged.connect(self._on_index_changed)
        session.documentChanged.connect(self._show_document)
        session.draggingChanged.connect(self._show_document)

    @property
    def option_text(self) -> str:
        return getattr(self.session.document.options, self.option_name)

    def parse(self, text: str) -> ComponentSpec:
        raise NotImplementedError

    def get_current_key(self) -> str:
        """Return the key of the entry that represents `component`."""
        return self.component.name if self.component else ""

    def get_entry_text(self, entry: ComponentEntry) -> str:
        """Return the option text for `entry`, with the hyperparameters that it last had."""
        return self._last_text_by_key.get(entry.key, entry.text)

    def set_entries(self, entries: Iterable[ComponentEntry], has_headings: bool = True) -> None:
        """Fill the combo box. With `has_headings`, each group but the first gets a heading."""
        self.entries, group = {entry.key: entry for entry in entries}, None
        with QSignalBlocker(self.combo_box):
            self._item_model.removeRows(0, self._item_model.rowCount())
            for entry in self.entries.values():
                if has_headings and group not in (None, entry.group):
                    self._item_model.appendRow(_create_heading_item(entry.group))
                item, group = QStandardItem(entry.title), entry.group
                item.setData(entry.key, Qt.ItemDataRole.UserRole)
                item.setToolTip(entry.description)
                self._item_model.appendRow(item)
        self._parsed_inputs = None
        self._show_document()

    def insert_above_controls(self, widget: QWidget) -> None:
        self.body.insertWidget(self.body.indexOf(self._controls), widget)

    def show_component(self) -> None:
        """Update the widgets from `component`, without editing the document."""
        key = self.get_current_key()
        with QSignalBlocker(self.combo_box):
            self.combo_box.setPlaceholderText(self.option_text)
            self.combo_box.setCurrentIndex(self.combo_box.findData(key))
        self.description_label.setText(self.entries[key].description if key in self.entries else "")
        self._controls.show_component(self.component)

    def find_conflict(self, entry: ComponentEntry) -> str | None:
        """Return why `entry` cannot be combined with the other options, or None if it can."""
        changes = {self.option_name: self.get_entry_text(entry)}
        return find_option_conflict(self.session, None, **changes)

    def disable_conflicting_entries(self) -> None:
        if self.session.is_dragging:
            return
        for entry in self.entries.values():
            conflict = self.find_conflict(entry)
            item = self._item_model.item(self.combo_box.findData(entry.key))
            item.setEnabled(not conflict)
            item.setToolTip(conflict or entry.description)

    def select_entry(self, entry: ComponentEntry) -> None:
        undo_label = f"change {self.heading.text().lower()}"
        self.session.edit_options(undo_label, **{self.option_name: self.get_entry_text(entry)})

    def _show_document(self) -> None:
        if self.session.point_drag and self._parsed_inputs:
            return  # Moving a point changes neither the option nor the column names.
        inputs = self.option_text, self.session.series.column_names
        if inputs == self._parsed_inputs:
            return
        self._parsed_inputs = inputs
        try:
            self.component, self.error = self.parse(self.option_text), None
            self._last_text_by_key[self.get_current_key()] = self.option_text
        except FitError as error:
            self.component, self.error = None, error
        self.show_component()

    def _on_index_changed(self) -> None:
        if key := self.combo_box.currentData():
            self.select_entry(self.entries[key])


class FormulaComponentPanel(ComponentPanel):
    """A panel whose `formula_entry` opens a formula editor. Consecutive typing is one undo step.

    Valid text is fitted immediately. Invalid text is committed only when the typing pauses, since
    nearly every formula is invalid while it is incomplete.
    """

    def __init__(
        self, session: Session, title: str, combo_box: ComboBox, formula_entry: ComponentEntry
    ) -> None:
        super().__init__(session, title, combo_box)
        self.formula_entry = formula_entry
        self.editor = FormulaEditor(f"{self.option_name}_formula", formula_entry.text)
        self.insert_above_controls(self.editor)
        self._document_before_typing = session.document
        self._fit_before_typing: Fit | None = None
        self._last_typed_document: Document | None = None
        self._debounce_timer = QTimer(self, singleShot=True, interval=TYPING_DEBOUNCE_MS)
        self._debounce_timer.timeout.connect(self._commit_text)
        self.editor.textEdited.connect(self._on_text_edited)
        self.editor.fixAccepted.connect(self._apply_correction)
        self.editor.field.editingFinished.connect(self._finish_typing)

    def get_current_key(self) -> str:
        return super().get_current_key() or self.formula_entry.key

    def is_formula(self) -> bool:
        return self.get_current_key() == self.formula_entry.key

    def show_component(self) -> None:
        super().show_component()
        self._debounce_timer.stop()
        # An incomplete formula may spell a name such as "line", which must not hide the editor.
        self.editor.setVisible(self.is_formula() or self.editor.field.hasFocus())
        if not self.editor.isHidden():
            self.editor.show_formula(self.option_text, self.error)

    def select_entry(self, entry: ComponentEntry) -> None:
        self.editor.field.clearFocus()
        super().select_entry(entry)

    def build_changes(self, text: str, previous_fit: Fit | None) -> dict[str, Any]:
        """Return the changes of the fit options that set the formula to `text`."""
        return {self.option_name: text}

    def focus_formula_editor(self) -> None:
        """Focus the editor and select its text, if the formula entry is selected."""
        if self.combo_box.currentData() == self.formula_entry.key:
            self.editor.field.setFocus()
            self.editor.field.selectAll()

    def _on_text_edited(self, text: str) -> None:
        try:
            self.parse(text)
        except FitError:
            if not self.error:
                self._debounce_timer.start()
                return
        self._commit_text()

    def _apply_correction(self, text: str) -> None:
        self.session.edit_options("correct formula", **{self.option_name: text})

    def _commit_text(self) -> None:
        self._debounce_timer.stop()
        session, last_typed = self.session, self._last_typed_document
        is_same_edit = last_typed is session.document and last_typed != self._document_before_typing
        if not is_same_edit:
            self._document_before_typing = session.document
            self._fit_before_typing = session.fit if session.is_current else None
        # Starting from the earlier document keeps the constraints of a parameter that is retyped.
        changes = self.build_changes(self.editor.field.toPlainText(), self._fit_before_typing)
        apply_edit = session.replace_last_edit if is_same_edit else session.edit
        apply_edit(f"type {self.option_name}", self._document_before_typing.with_options(**changes))
        self._last_typed_document = session.document

    def _finish_typing(self) -> None:
        if self._debounce_timer.isActive():
            self._commit_text()
        self._last_typed_document = None


class LossPanel(FormulaComponentPanel):
    """Selects a registered loss, or takes a formula in the residual r."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "Loss", ComboBox("loss"), FORMULA_LOSS_ENTRY)
        self.insert_above_controls(LossPlot(session))
        self.set_entries([*build_entries(LOSSES), FORMULA_LOSS_ENTRY])
        self.combo_box.activated.connect(self.focus_formula_editor)
        session.fitSettled.connect(self.disable_conflicting_entries)
        session.fitFailed.connect(self.disable_conflicting_entries)

    def parse(self, text: str) -> ComponentSpec:
        return parse_loss(text)

    def find_conflict(self, entry: ComponentEntry) -> str | None:
        if entry is FORMULA_LOSS_ENTRY:
            # Any non-squared loss has the same conflicts, and this one does not import the parser.
            entry = self.entries["absolute"]
        return super().find_conflict(entry)


class PenaltyPanel(ComponentPanel):
    """Selects the penalty, and shows its validation curve."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "Regularization", ComboBox("penalty"))
        scope_text = "It applies to the parameters checked in the result."
        self._scope_label = make_label(scope_text, "muted", wrap=True)
        self.insert_above_controls(self._scope_label)
        self.body.addWidget(PenaltyValidationView(session))
        self._is_scroll_pending = False
        self.combo_box.activated.connect(self._request_scroll)
        session.fitSettled.connect(self._scroll_if_pending)
        self.set_entries(build_entries(PENALTIES))
        session.editEnded.connect(self._update_scope_label)
        session.fitSettled.connect(self.disable_conflicting_entries)
        session.fitFailed.connect(self.disable_conflicting_entries)
        self._update_scope_label()

    def parse(self, text: str) -> ComponentSpec:
        return parse_penalty(text)

    def _request_scroll(self) -> None:
        self._is_scroll_pending = True

    def _scroll_if_pending(self) -> None:
        """In a short window, the controls of a newly selected penalty would be out of view."""
        if self._is_scroll_pending:
            self._is_scroll_pending = False
            scroll_into_view(self)

    def _update_scope_label(self) -> None:
        self._scope_label.setVisible(bool(self.session.document.options.penalised))


def _create_heading_item(group: str) -> QStandardItem:
    item = QStandardItem(group.upper())
    item.setFlags(Qt.ItemFlag.NoItemFlags)
    font = item.font()
    font.setPointSizeF(font.pointSizeF() * GROUP_HEADING_FONT_SCALE)
    item.setFont(font)
    return item
