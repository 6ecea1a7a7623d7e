"""Constraints and start values: the list of those in effect, and the editor of one parameter."""

from collections.abc import Iterator
from functools import partial
from itertools import zip_longest
from typing import Any

import numpy as np
from PySide6.QtWidgets import QFrame, QHBoxLayout, QVBoxLayout, QWidget

from lsqstudio.api import Fit
from lsqstudio.document.option_reconciliation import NO_START
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_display_number, format_list
from lsqstudio.formula import to_display_text
from lsqstudio.gui.compatibility import find_option_conflict
from lsqstudio.gui.session import Session, TrialFit
from lsqstudio.gui.widgets.controls import (
    LabeledSlider,
    NumberField,
    TextField,
    make_label,
    make_labeled_row,
    make_link_button,
    pack_layout,
    set_disabled_reason,
)
from lsqstudio.solver import FitOptions
from lsqstudio.solver.constraints import Constraints
from lsqstudio.solver.sampling import subsample

OptionChanges = dict[str, Any]
"""New values for fields of `FitOptions`."""

NO_BOUNDS = (None, None)
INTERCEPT_NAMES = ("c0", "intercept", "offset")
"""The parameters that the All button leaves unbounded."""
LOCATION_PARAMETER_RATIO = 50
"""A value this many times its characteristic step is a location far from zero, such as a date."""


class ConstraintList(QWidget):
    """Lists the constraints and start values. Each can be removed, even if there is no fit."""

    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self.setObjectName("conditions")
        self._session = session
        self.chips: list[ConstraintChip] = []
        self._layout = pack_layout(QVBoxLayout(self), spacing=3)
        session.editEnded.connect(self._show_document)
        self._show_document()

    def _show_document(self) -> None:
        constraints = list(_iter_constraints(self._session.document.options))
        while len(self.chips) < len(constraints):
            self.chips.append(ConstraintChip(self._session))
            self._layout.addWidget(self.chips[-1])
        for chip, constraint in zip_longest(self.chips, constraints):
            if constraint:
                chip.show_constraint(*constraint)
            chip.setVisible(constraint is not None)
        self.setVisible(bool(constraints))


class ConstraintChip(QFrame):
    """One constraint, with a button that removes it."""

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.setProperty("role", "chip")
        self._session = session
        self._removal: OptionChanges = {}
        self.label = make_label(wrap=True)
        self.remove_button = make_link_button(
            "remove_condition", "✕", "Remove this condition", self._remove_constraint
        )
        row = pack_layout(QHBoxLayout(self), self.label, self.remove_button)
        row.setContentsMargins(8, 2, 2, 2)
        row.setStretch(0, 1)

    def show_constraint(self, text: str, removal: OptionChanges) -> None:
        self.label.setText(text)
        self.remove_button.setAccessibleName(f"Remove: {text}")
        self._removal = removal

    def _remove_constraint(self) -> None:
        self._session.edit_options("remove condition", **self._removal)


class ParameterEditor(QFrame):
    """Edits the value, bounds and start value of `parameter_name`, and adds equalities.

    Moving the slider of a fixed parameter refits the others. For a free parameter it shows a trial
    curve instead.
    """

    def __init__(self, session: Session, parent: QWidget) -> None:
        super().__init__(parent)
        self.setProperty("role", "card")
        self._session = session
        self.parameter_name = ""
        """Empty while the editor is closed."""
        self._trial_values: dict[str, float] = {}
        self._trial: TrialFit | None = None
        self.slider = LabeledSlider("parameter_slider", "Move", "linear", digits=5)
        self.lower_field = NumberField("lower_bound", "Lowest")
        self.upper_field = NumberField("upper_bound", "Highest")
        self.start_field = NumberField("start_value", "Not needed")
        self.equality_field = TextField("equality")
        self.error_label = make_label(role="mistake", wrap=True)
        self._create_layout()
        self.error_label.hide()
        self.hide()
        self._connect_signals()

    def get_value(self, name: str) -> float:
        """Return the parameter's trial value if the user has moved it, else its fitted value."""
        assert self._session.fit
        return self._trial_values.get(name, self._session.fit.params[name])

    def show_parameter(self, name: str) -> None:
        """Show parameter `name`, or close the editor if the fit has no such parameter."""
        session, fit = self._session, self._session.fit
        self.parameter_name = name if fit and name in fit.params else ""
        self.setVisible(bool(self.parameter_name))
        if not (fit and self.parameter_name):
            return
        options, is_linear = session.document.options, fit.solution.curve.is_linear
        slider_range = None if session.is_dragging else _compute_slider_range(fit, name)
        self.slider.show_value(options.fix.get(name, self.get_value(name)), slider_range)
        lower, upper = options.bounds.get(name, _get_fitted_bounds(fit, name))
        self.lower_field.show_value(lower)
        self.upper_field.show_value(upper)
        self._bound_all_button.setEnabled(name in options.bounds)
        self.start_field.show_value(options.start.get(name))
        self._start_row.setVisible(not is_linear)
        self._refine_button.setVisible(not is_linear)
        other_name = next((other for other in reversed(fit.params) if other != name), "")
        stem = name.rpartition("_")[0] + "_"
        sibling = next((n for n in fit.params if n != name and n.startswith(stem)), None)
        example = f"{name} = {sibling}" if sibling else f"{name} + {other_name} = 1"
        self.equality_field.setPlaceholderText(f"Such as {example}")
        self._equality_row.setVisible(bool(other_name))
        if not session.is_dragging:
            self._disable_conflicting_controls()
        self._reset_button.setEnabled(bool(self._trial_values))

    def _create_layout(self) -> None:
        tooltip = "Give these bounds to every parameter but the constant"
        self._bound_all_button = make_link_button(
            "bound_all", "All", tooltip, self._apply_bounds_to_all
        )
        self._bounds_row = make_labeled_row(
            "Bounds", self.lower_field, self.upper_field, self._bound_all_button
        )
        self._start_row = make_labeled_row("Start", self.start_field)
        self._equality_row = make_labeled_row("Equality", self.equality_field)
        rows = self._create_button_row(), self._bounds_row, self._start_row, self._equality_row
        layout = pack_layout(QVBoxLayout(self), self.slider, *rows, self.error_label, spacing=4)
        layout.setContentsMargins(8, 4, 8, 8)

    def _create_button_row(self) -> QWidget:
        self._fix_button = make_link_button("fix_here", "Fix here", "", self._fix_parameter)
        tooltip = "Fit again from the curve as it is now, and stay in that minimum"
        self._refine_button = make_link_button(
            "refine", "Refine from here", tooltip, self._refine_from_trial
        )
        self._reset_button = make_link_button(
            "drop_trial", "Reset", "Take the trial curve away", self._clear_trial
        )
        row, buttons = QWidget(), (self._fix_button, self._refine_button, self._reset_button)
        pack_layout(QHBoxLayout(row), *buttons).insertStretch(2)
        return row

    def _connect_signals(self) -> None:
        self.slider.valueChanged.connect(self._on_slider_moved)
        self.slider.slider.sliderPressed.connect(self._session.start_drag)
        self.slider.slider.sliderReleased.connect(self._session.end_drag)
        self.lower_field.valueChanged.connect(self._set_lower_bound)
        self.upper_field.valueChanged.connect(self._set_upper_bound)
        self.start_field.valueChanged.connect(self._set_start_value)
        self.equality_field.textEntered.connect(self._add_equality)
        for control in (self.slider, self.lower_field, self.upper_field, self.start_field):
            control.inputRejected.connect(self._show_error)
        self._session.trialChanged.connect(self._on_trial_changed)
        self._session.documentChanged.connect(self.error_label.hide)

    def _disable_conflicting_controls(self) -> None:
        conflict = find_constraint_conflict(self._session, self.parameter_name)
        set_disabled_reason(self._bounds_row, conflict)
        set_disabled_reason(
            self._equality_row, conflict, "An equation in the parameters and derived quantities"
        )
        is_fixed = self.parameter_name in self._session.document.options.fix
        reason = "It is fixed." if is_fixed else conflict
        set_disabled_reason(self._fix_button, reason, "Hold it and refit the others")

    def _on_slider_moved(self, value: float) -> None:
        session = self._session
        if self.parameter_name in session.document.options.fix:
            set_fixed_value(session, self.parameter_name, value)
        elif session.fit:
            self._trial_values[self.parameter_name] = value
            self._trial = _build_trial_fit(session.fit, self._trial_values)
            session.set_trial(self._trial)
            self._reset_button.setEnabled(True)
        self.slider.show_value(value)

    def _on_trial_changed(self) -> None:
        """Return to the fitted values when the trial is cleared, or replaced by another view's."""
        if self._trial_values and self._session.trial is not self._trial:
            self._trial_values = {}
            self.show_parameter(self.parameter_name)

    def _clear_trial(self) -> None:
        self._session.set_trial(None)

    def _fix_parameter(self) -> None:
        set_fixed_value(self._session, self.parameter_name, self.get_value(self.parameter_name))

    def _refine_from_trial(self) -> None:
        if fit := self._session.fit:
            start = fit.params | self._trial_values
            _edit_parameter_options(self._session, "refine from here", start=start, refine=True)

    def _set_lower_bound(self, lower: float | None) -> None:
        self._set_bounds(lower, self.upper_field.value)

    def _set_upper_bound(self, upper: float | None) -> None:
        self._set_bounds(self.lower_field.value, upper)

    def _set_bounds(self, lower: float | None, upper: float | None) -> None:
        name = self.parameter_name
        bounds = self._session.document.options.bounds | {name: (lower, upper)}
        if lower is None and upper is None:
            del bounds[name]
        self._apply_if_valid(f"bound {name}", bounds=bounds)

    def _apply_bounds_to_all(self) -> None:
        bounds, fit = self._session.document.options.bounds, self._session.fit
        if fit and self.parameter_name in bounds:
            names = (name for name in fit.params if name not in INTERCEPT_NAMES)
            new_bounds = bounds | dict.fromkeys(names, bounds[self.parameter_name])
            self._apply_if_valid("bound all", bounds=new_bounds)

    def _set_start_value(self, value: float | None) -> None:
        name, options = self.parameter_name, self._session.document.options
        start = _drop_key(options.start, name)
        if value is not None:
            start[name] = value
        self._apply_if_valid(f"start {name}", start=start, refine=options.refine and bool(start))

    def _add_equality(self, text: str) -> None:
        equalities = tuple(dict.fromkeys([*self._session.document.options.equalities, text]))
        if text and self._apply_if_valid("add equality", equalities=equalities):
            self.equality_field.clear()

    def _apply_if_valid(self, undo_label: str, **changes: object) -> bool:
        """Apply `changes` and return True, or keep the fit and show the error beside the input."""
        if not (fit := self._session.fit):
            return False
        options = self._session.document.options.replace_fields(**changes)
        try:
            problem = fit.solution.problem.replace_fields(options=options)
            Constraints.from_problem(problem, fit.solution.curve)
        except FitError as error:
            self._show_error(str(error))
            return False
        _edit_parameter_options(self._session, undo_label, **changes)
        return True

    def _show_error(self, message: str) -> None:
        self.error_label.setText(message)
        self.error_label.show()


def find_constraint_conflict(session: Session, name: str) -> str | None:
    """Return why parameter `name` cannot be constrained, or None if it can."""
    model_text = session.fit.model if session.fit else session.document.options.model
    return find_option_conflict(session, model=model_text, fix={name: 0.0})


def set_fixed_value(session: Session, name: str, value: float | None) -> None:
    """Fix parameter `name` at `value`, or free it if `value` is None."""
    fixed_values = session.document.options.fix
    if value is None:
        session.edit_options(f"free {name}", fix=_drop_key(fixed_values, name))
    else:
        _edit_parameter_options(session, f"fix {name}", fix={**fixed_values, name: value})


def format_centered_model(fit: Fit, model_text: str) -> str:
    """Rewrite `model_text` with the center of `fit`, so that its parameters keep their meaning."""
    model, curve = fit.solution.problem.model, fit.solution.curve
    if model.is_polynomial:
        return str(model.with_center(curve.center) if curve.center else model)
    if model.is_formula and curve.center and (tree := curve.build_tree()):
        return to_display_text(tree)
    return model_text


def _edit_parameter_options(session: Session, undo_label: str, **changes: Any) -> None:
    """Apply `changes` that refer to the displayed parameters, making their center explicit."""
    model_text = session.document.options.model
    if session.fit and session.snapshot.document.options.model == model_text:
        changes["model"] = format_centered_model(session.fit, model_text)
    session.edit_options(undo_label, **changes)


def _build_trial_fit(fit: Fit, trial_values: dict[str, float]) -> TrialFit:
    """Return the curve with `trial_values` in place of the fitted values of those parameters."""
    curve = fit.solution.curve
    step = np.array(list((curve.params | trial_values).values())) - curve.values
    theta = curve.theta + np.linalg.solve(curve.theta_to_values, step)
    with np.errstate(all="ignore"):
        return TrialFit(partial(curve.predict, theta=theta), fit.solution.compute_objective(theta))


def _get_fitted_bounds(fit: Fit, name: str) -> tuple[float | None, float | None]:
    return fit.solution.problem.options.bounds.get(name, NO_BOUNDS)


def _compute_slider_range(fit: Fit, name: str) -> tuple[float, float]:
    """Return a range around the fitted value, clipped to the bounds unless that empties it."""
    value, half_width = fit.params[name], _compute_slider_half_width(fit, name)
    limits = value - half_width, value + half_width
    lower_bound, upper_bound = _get_fitted_bounds(fit, name)
    low, high = np.clip(limits, lower_bound, np.inf if upper_bound is None else upper_bound)
    return (float(low), float(high)) if low < high else limits


def _compute_slider_half_width(fit: Fit, name: str) -> float:
    """Estimate the change of a parameter that alters the curve completely.

    The characteristic step moves the curve by the range of y, to first order, and suits a linear
    parameter. A nonlinear one varies by its own magnitude, or by a few steps if it is a location.
    """
    curve, magnitude = fit.solution.curve, abs(fit.params[name])
    unit_vector = [float(other == name) for other in curve.names]
    direction = np.linalg.solve(curve.theta_to_values, unit_vector)
    x = subsample(fit.data.x, 300)
    with np.errstate(all="ignore"):
        derivatives = np.nan_to_num(curve.compute_jacobian(x)) @ direction
        step = float(np.ptp(subsample(fit.data.y)) / np.abs(derivatives).max())
        stepped_derivatives = curve.compute_jacobian(x, curve.theta + step * direction) @ direction
    if not 0 < step < np.inf:
        return magnitude or 1.0
    if np.allclose(stepped_derivatives, derivatives, atol=0):
        return step
    return 4 * step if magnitude > LOCATION_PARAMETER_RATIO * step else magnitude or step


def _iter_constraints(options: FitOptions) -> Iterator[tuple[str, OptionChanges]]:
    """Yield the description of each constraint, with the changes that remove it."""
    for name, value in options.fix.items():
        yield f"{name} fixed at {_format_number(value)}", {"fix": _drop_key(options.fix, name)}
    for limits in dict.fromkeys(options.bounds.values()):
        other_bounds = {name: each for name, each in options.bounds.items() if each != limits}
        names = ", ".join(name for name in options.bounds if name not in other_bounds)
        yield _format_bounds(names, *limits), {"bounds": other_bounds}
    for text in options.equalities:
        yield text, {"equalities": tuple(other for other in options.equalities if other != text)}
    for point in options.through:
        other_points = tuple(other for other in options.through if other != point)
        yield f"Through ({', '.join(map(_format_number, point))})", {"through": other_points}
    for name, expression in options.derived.items():
        yield f"Derived: {name} = {expression}", {"derived": _drop_key(options.derived, name)}
    if options.start:
        start_text = f"Start given for {format_list(list(options.start), 2)}"
        yield "Refining from your start" if options.refine else start_text, NO_START


def _format_bounds(names: str, lower: float | None, upper: float | None) -> str:
    if upper is None:
        return names if lower is None else f"{names} ≥ {_format_number(lower)}"
    prefix = "" if lower is None else f"{_format_number(lower)} ≤ "
    return f"{prefix}{names} ≤ {_format_number(upper)}"


def _format_number(value: float) -> str:
    return format_display_number(value, 10)


def _drop_key(mapping: dict[str, Any], key: str) -> dict[str, Any]:
    return {other: value for other, value in mapping.items() if other != key}
