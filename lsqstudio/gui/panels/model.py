"""The Model panel: select a model, type a formula, add terms to it, or save it for later."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

from PySide6.QtWidgets import QHBoxLayout

from lsqstudio.api import Fit
from lsqstudio.document.option_reconciliation import supports_predictor_count
from lsqstudio.document.series_list import list_y_columns
from lsqstudio.errors import FitError
from lsqstudio.formula import to_display_text
from lsqstudio.formula.program import to_variable_name
from lsqstudio.gui.compatibility import find_option_conflict
from lsqstudio.gui.diagnostics.suggestions import SuggestButton
from lsqstudio.gui.panels.components import ComponentEntry, FormulaComponentPanel, build_entries
from lsqstudio.gui.panels.constraints import ConstraintList
from lsqstudio.gui.panels.cross_validation import ValidationCurveView
from lsqstudio.gui.panels.model_picker import LINE_SUFFIX, ModelPicker, PickerComboBox
from lsqstudio.gui.panels.model_search import (
    LOGISTIC_REGRESSION_ENTRY,
    POLYNOMIAL_PRESETS,
    build_preset_entries,
)
from lsqstudio.gui.peaks.controls import OffsetCheckBox, PeakControls
from lsqstudio.gui.session import Session
from lsqstudio.gui.settings import open_settings
from lsqstudio.gui.widgets.controls import TextField, make_link_button, pack_layout
from lsqstudio.gui.widgets.equation import EquationView
from lsqstudio.gui.widgets.statements_view import StatementsView
from lsqstudio.solver import MODELS, parse_model
from lsqstudio.solver.models import LIBRARY, FormulaModel
from lsqstudio.solver.models.formula import build_logistic_settings, write_linear_formula
from lsqstudio.solver.models.library_systems import SYSTEMS, SYSTEMS_GROUP
from lsqstudio.solver.models.peak_edits import extend_model
from lsqstudio.solver.models.smoothers import SMOOTHER_GROUP
from lsqstudio.solver.problem import Model

SAVED_FORMULAS_SETTING = "formulas"
SAVED_KEY_PREFIX = "saved:"
USER_GROUP = "Your own"
FORMULA_MODEL_ENTRY = ComponentEntry(
    FormulaModel.name, FormulaModel.title, FormulaModel.description, USER_GROUP, "a*exp(-x/tau) + c"
)
TOLERANCE_ENTRY = ComponentEntry(
    "tolerance",
    "Degree within ±…",
    "The lowest degree whose largest error meets a tolerance.",
    MODELS["poly"].group,
    "poly(tolerance=1)",
)
LIBRARY_ENTRIES = [
    ComponentEntry(model.name, model.title, model.description, model.group, str(model))
    for model in LIBRARY.values()
]
PEAK_ON_LINE_ENTRIES = {
    model.name: ComponentEntry(
        key=f"{model}{LINE_SUFFIX}",
        title=f"{model.title} on a line",
        description="The peak on a sloping baseline.",
        group=model.group,
        text=f"{model}{LINE_SUFFIX}",
    )
    for model in LIBRARY.values()
    if model.is_peak
}
TERM_ENTRIES = [
    ComponentEntry("line", "Straight line", "A sloping baseline.", "Baselines", "line"),
    ComponentEntry("poly", "Parabola", "A curved baseline.", "Baselines", "poly(2)"),
    ComponentEntry(
        "spline_baseline",
        "Spline",
        "Any smooth baseline: spline(8) is more flexible.",
        "Baselines",
        "spline(4)",
    ),
    ComponentEntry("constant", "Constant", "A level baseline.", "Baselines", "poly(0)"),
    *sorted(LIBRARY_ENTRIES, key=lambda entry: not LIBRARY[entry.key].is_peak),
]
"""The terms that can be added to a formula: baselines, then peaks, then the other models."""


class ModelPanel(FormulaComponentPanel):
    component: Model | None

    def __init__(self, session: Session) -> None:
        combo_box = PickerComboBox("model")
        super().__init__(session, "Model", combo_box, FORMULA_MODEL_ENTRY)
        self.equation_view = EquationView("model_maths", "y")
        self.statements_view = StatementsView("model_statements")
        self.editor.body.addWidget(self.equation_view)
        self.editor.body.addWidget(self.statements_view)
        self.editor.body.addLayout(self._create_buttons())
        self._name_field = TextField("formula_name", "Type a name, then Enter")
        self.editor.body.addWidget(self._name_field)
        self._term_controls = OffsetCheckBox(session), PeakControls(session)
        for controls in self._term_controls:
            self.body.addWidget(controls)
        self.body.addWidget(ValidationCurveView(session, "model"))
        self.body.addWidget(ConstraintList(session, self))
        self.combo_row.addWidget(SuggestButton(session))
        self.description_label.hide()
        combo_box.popupRequested.connect(self._open_model_picker)
        self._name_field.textEntered.connect(self._save_formula)
        self._name_field.editingFinished.connect(self._name_field.hide)
        self._reload_entries()

    def parse(self, text: str) -> Model:
        return parse_model(text, self.session.series.column_names)

    def get_current_key(self) -> str:
        if self.component and self.component.error_tolerance:
            return TOLERANCE_ENTRY.key
        if not (model := self._get_formula_model()):
            return super().get_current_key()
        if len(model.terms) == 1 and (named := model.terms[0].model) and named.name in LIBRARY:
            return named.name
        for entry in self.entries.values():
            is_preset = entry.key not in MODELS and entry is not FORMULA_MODEL_ENTRY
            if is_preset and entry.text == self.option_text.strip():
                return entry.key
        return FORMULA_MODEL_ENTRY.key

    def build_changes(self, text: str, previous_fit: Fit | None) -> dict[str, Any]:
        return extend_model(previous_fit.solution, text) if previous_fit else {"model": text}

    def is_formula(self) -> bool:
        return self.component is None or self.component.is_formula

    def show_component(self) -> None:
        super().show_component()
        model, key = self._get_formula_model(), self.get_current_key()
        named_term_count = sum(term.model is not None for term in model.terms) if model else 0
        for controls in self._term_controls:
            controls.show_model(model)
        # A spline's formula depends on the data, so it can't be shown or edited.
        has_spline = model is not None and model.has_spline_term
        if not self.error:
            # A sum of named models is clearer as text, and the result panel typesets it anyway.
            equations = model.list_display_equations() if model else []
            self.statements_view.show_equations(equations)
            is_typeset = named_term_count < 2 and not (has_spline or equations)
            self.equation_view.show_tree(model.tree if model and is_typeset else None)
        self.equation_view.setEnabled(not self.error)
        self.statements_view.setEnabled(not self.error)
        is_sum = model is not None and model.is_editable_sum
        self._add_term_button.setEnabled(is_sum and len(self.session.series.x) < 2)
        self._expand_button.setVisible(named_term_count > 0 and not has_spline)
        self._save_button.setVisible(key == FORMULA_MODEL_ENTRY.key)
        self._save_button.setEnabled(model is not None)
        self._delete_button.setVisible(key.startswith(SAVED_KEY_PREFIX))
        self._name_field.hide()

    def get_entry_text(self, entry: ComponentEntry) -> str:
        if entry.key.startswith(SAVED_KEY_PREFIX) or entry in PEAK_ON_LINE_ENTRIES.values():
            return entry.text
        if entry is TOLERANCE_ENTRY and (fit := self.session.fit) and fit.max_error:
            # The present error, rounded up to one digit, so that the first fit succeeds.
            unit = 10.0 ** math.floor(math.log10(fit.max_error))
            return f"poly(tolerance={math.ceil(fit.max_error / unit) * unit:g})"
        if system := SYSTEMS.get(entry.key):
            columns = self.session.series.column_names
            return (
                system.write_text(columns, "\n")
                if len(columns.y) <= len(system.states)
                else entry.text
            )
        last_text = super().get_entry_text(entry)
        if entry is not FORMULA_MODEL_ENTRY:
            return last_text
        count = len(self.session.series.x_names)
        with suppress(FitError):
            if last_text != entry.text and supports_predictor_count(self.parse(last_text), count):
                return last_text
        if count > 1:
            return write_linear_formula(count)
        return entry.text

    def select_entry(self, entry: ComponentEntry) -> None:
        """A library system also takes every column that is named after one of its states."""
        super().select_entry(entry)
        series, system = self.session.series, SYSTEMS.get(entry.key)
        if (
            not system
            or series.responses
            or any(isinstance(each, int) for each in (series.sigma, series.weight))
        ):
            return
        names = {
            index: to_variable_name(series.table.names[index]) for index in list_y_columns(series)
        }
        columns = tuple(index for index, name in names.items() if name in system.states)
        if series.y in columns and len(columns) > 1 and len(self.session.document.series) == 1:
            document = self.session.document.with_current(replace(series, responses=columns))
            self.session.replace_last_edit("change model", document)

    def _create_buttons(self) -> QHBoxLayout:
        self._add_term_button = make_link_button(
            "add_term", "Add a term", "Add a peak or baseline", self._open_term_picker
        )
        self._expand_button = make_link_button(
            "write_out", "Write out", "Edit its formula", self._expand_named_terms
        )
        self._save_button = make_link_button(
            "save_formula", "Save", "Keep it in the list", self._prompt_for_name
        )
        self._delete_button = make_link_button(
            "forget_formula", "Forget", "Take it off the list", self._delete_saved_formula
        )
        row = pack_layout(
            QHBoxLayout(),
            self._add_term_button,
            self._expand_button,
            self._save_button,
            self._delete_button,
        )
        row.insertStretch(1)
        return row

    def _get_formula_model(self) -> Model | None:
        """Return the current model if it is a formula, otherwise None."""
        return self.component if self.component and self.component.is_formula else None

    def _reload_entries(self) -> None:
        self.set_entries(_build_model_entries(), has_headings=False)

    def _open_model_picker(self) -> None:
        polynomial, *others = self.entries.values()
        entries = polynomial, *build_preset_entries(polynomial), *others
        conflicts = {entry: self.find_conflict(entry) for entry in entries}
        settings = build_logistic_settings(len(self.session.series.x_names))
        conflicts[LOGISTIC_REGRESSION_ENTRY] = find_option_conflict(self.session, None, **settings)
        picker = ModelPicker(self.combo_box, conflicts, self.get_current_key())
        picker.picked.connect(self._select_model)

    def _select_model(self, key: str) -> None:
        if key in POLYNOMIAL_PRESETS:
            self.session.edit_options("change model", model=key)
        elif key == LOGISTIC_REGRESSION_ENTRY.key:
            settings = build_logistic_settings(len(self.session.series.x_names))
            self.session.edit_options("change model", **settings)
        else:
            self.combo_box.setCurrentIndex(self.combo_box.findData(key))
            self.focus_formula_editor()

    def _open_term_picker(self) -> None:
        picker = ModelPicker(self._add_term_button, dict.fromkeys(TERM_ENTRIES), "line")
        picker.picked.connect(self._add_term)

    def _add_term(self, key: str) -> None:
        term = next(entry for entry in TERM_ENTRIES if entry.key == key)
        fit = self.session.fit if self.session.is_current else None
        changes = self.build_changes(f"{self.option_text.strip()} + {term.text}", fit)
        self.session.edit_options("add a term", **changes)

    def _expand_named_terms(self) -> None:
        if self.component and (tree := self.component.tree) is not None:
            self.session.edit_options("write out the model", model=to_display_text(tree))

    def _prompt_for_name(self) -> None:
        self._name_field.clear()
        self._name_field.show()
        self._name_field.setFocus()

    def _save_formula(self, name: str) -> None:
        if not name or not self.component:
            return
        formulas, unique_name, suffix = load_saved_formulas(), name, 1
        while unique_name in formulas:
            suffix += 1
            unique_name = f"{name} {suffix}"
        store_saved_formulas(formulas | {unique_name: self.option_text.strip()})
        self._reload_entries()
        self.session.statusMessage.emit(f"Saved as “{unique_name}” in the list of models.")

    def _delete_saved_formula(self) -> None:
        formulas = load_saved_formulas()
        formulas.pop(self.get_current_key().removeprefix(SAVED_KEY_PREFIX), None)
        store_saved_formulas(formulas)
        self._reload_entries()


def load_saved_formulas() -> dict[str, str]:
    """Return the text of each formula in the user's persistent settings, by name."""
    stored = open_settings().value(SAVED_FORMULAS_SETTING)
    return {name: str(text) for name, text in stored.items()} if isinstance(stored, dict) else {}


def store_saved_formulas(formulas: dict[str, str]) -> None:
    open_settings().setValue(SAVED_FORMULAS_SETTING, formulas)


def _build_model_entries() -> list[ComponentEntry]:
    """Return the entries in display order: linear models, formulas, the library, smoothers."""
    registered = build_entries(MODELS)
    entries = [entry for entry in registered if entry.group != SMOOTHER_GROUP]
    entries += [TOLERANCE_ENTRY, FORMULA_MODEL_ENTRY]
    for name, text in load_saved_formulas().items():
        entries.append(ComponentEntry(SAVED_KEY_PREFIX + name, name, text, USER_GROUP, text))
    for entry in LIBRARY_ENTRIES:
        entries.append(entry)
        if entry.key in PEAK_ON_LINE_ENTRIES:
            entries.append(PEAK_ON_LINE_ENTRIES[entry.key])
    entries += [
        ComponentEntry(system.name, system.title, system.description, SYSTEMS_GROUP, system.name)
        for system in SYSTEMS.values()
    ]
    return entries + [entry for entry in registered if entry.group == SMOOTHER_GROUP]
