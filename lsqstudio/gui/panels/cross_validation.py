"""The validation curve of a model or penalty, with a menu for the selection rule and the folds.

Throughout, `option_name` is "model" or "penalty", and the primary hyperparameter is its degree,
smoothness, strength or term count.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from PySide6.QtGui import QAction
from PySide6.QtWidgets import QHBoxLayout, QMenu, QToolButton, QVBoxLayout, QWidget

from lsqstudio.errors import FitError
from lsqstudio.gui.plots.panel_plots import ValidationCurvePlot
from lsqstudio.gui.session import Session
from lsqstudio.gui.snapshot import FitSnapshot
from lsqstudio.gui.widgets.controls import make_label, make_link_button, pack_layout
from lsqstudio.solver import ComponentSpec, FitOptions, ValidationCurve, parse_model, parse_penalty
from lsqstudio.solver.regularization_path import compute_penalty_validation_curve

SELECTION_RULE_LABELS = {
    "min": "Auto takes the lowest loss",
    "1se": "Auto takes the simplest within one standard error",
}
FOLD_COUNTS = (3, 5, 10, 20)
COMPONENT_PARSERS: dict[str, Callable[[str], ComponentSpec]] = {
    "model": parse_model,
    "penalty": parse_penalty,
}
PENALTY_CURVE_JOB = "penalty validation curve"


def build_validation_key(snapshot: FitSnapshot, option_name: str) -> object:
    """Return a cache key for the validation curve: all inputs but the primary hyperparameter."""
    options = snapshot.document.options
    component = _parse_component(options, option_name)
    changes = {each.name: None for each in component.hyperparameters[:1] if each.supports_auto}
    automatic_text = str(component.replace_fields(**changes))
    return snapshot.series, options.replace_fields(**{option_name: automatic_text})


def set_primary_hyperparameter(session: Session, option_name: str, value: float) -> None:
    """Set the primary hyperparameter, if the component has one and `value` is valid for it."""
    with suppress(FitError):
        component = _parse_component(session.document.options, option_name)
        if component.hyperparameters:
            undo_label = f"change {component.hyperparameters[0].label.lower()}"
            option_text = str(component.with_primary_hyperparameter(value))
            session.edit_options(undo_label, **{option_name: option_text})


class ValidationCurveView(QWidget):
    """Shows the validation curve that an automatic selection produced.

    The curve stays while only the primary hyperparameter changes, so that its marker can be
    dragged. It is hidden when other inputs change under a manual setting.
    """

    def __init__(self, session: Session, option_name: str) -> None:
        super().__init__()
        self.session, self._option_name = session, option_name
        self._validation_key: object = None
        self.caption = make_label(role="muted")
        self.options_button = make_link_button(f"{option_name}_folds", "", "How Auto chooses")
        self.plot = ValidationCurvePlot(f"{option_name}_tuning", session)
        self._menu = QMenu(self)
        self.options_button.setMenu(self._menu)
        self.options_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        header = pack_layout(QHBoxLayout(), self.caption, self.options_button)
        header.insertStretch(1)
        pack_layout(QVBoxLayout(self), self.plot, spacing=0).insertLayout(0, header)
        self.hide()
        self._menu.aboutToShow.connect(self._populate_menu)
        self._menu.triggered.connect(self._apply_menu_action)
        self.plot.markerMoved.connect(self._on_marker_moved)
        session.fitChanged.connect(self._on_fit_changed)

    def invalidate_curve(self, has_hyperparameter: bool) -> None:
        """Handle a snapshot that has no curve and does not match the displayed one."""
        self.hide()

    def show_curve(self, snapshot: FitSnapshot, curve: ValidationCurve) -> None:
        assert snapshot.fit
        self._validation_key = build_validation_key(snapshot, self._option_name)
        options, problem = snapshot.document.options, snapshot.fit.solution.problem
        uses_folds = self._option_name == "penalty" or not problem.model.is_nonparametric
        # A Gaussian process is selected by marginal likelihood, which has no standard errors.
        is_validated = uses_folds or bool(curve.standard_errors.any())
        self.caption.setText("Cross-validated loss" if is_validated else "Negative log likelihood")
        folds_text = f"{options.folds} folds" if uses_folds else "Each point"
        rule_text = ", 1 SE" if options.rule == "1se" else ""
        self.options_button.setText(f"{folds_text}{rule_text} ▾")
        self.options_button.setVisible(is_validated)
        self.plot.set_curve(curve, getattr(problem, self._option_name).hyperparameters[0].kind)
        self.show()

    def is_current(self, snapshot: FitSnapshot) -> bool:
        """Test whether the displayed curve is valid for `snapshot`."""
        return self._validation_key == build_validation_key(snapshot, self._option_name)

    def _on_fit_changed(self) -> None:
        snapshot, fit = self.session.snapshot, self.session.fit
        if self.session.point_drag and self.isHidden():
            return
        component = getattr(fit.solution.problem, self._option_name) if fit else None
        if not (fit and component and component.hyperparameters):
            self.invalidate_curve(has_hyperparameter=False)
            return
        is_model = self._option_name == "model"
        if curve := fit.solution.model_tuning if is_model else fit.solution.penalty_tuning:
            self.show_curve(snapshot, curve)
        elif self.is_current(snapshot):
            self.plot.set_stale(False)
            self.show()
        else:
            self.invalidate_curve(has_hyperparameter=True)
        self.plot.set_marker(component.primary_hyperparameter)

    def _on_marker_moved(self, value: float) -> None:
        set_primary_hyperparameter(self.session, self._option_name, value)

    def _populate_menu(self) -> None:
        options, fit = self.session.document.options, self.session.fit
        self._menu.clear()
        for rule, text in SELECTION_RULE_LABELS.items():
            self._add_menu_action(text, "rule", rule)
        if not (fit and fit.solution.problem.model.is_nonparametric):
            self._menu.addSeparator()
            for fold_count in sorted({*FOLD_COUNTS, options.folds}):
                self._add_menu_action(f"{fold_count} folds", "folds", fold_count)

    def _add_menu_action(self, text: str, field_name: str, value: Any) -> None:
        action = self._menu.addAction(text)
        action.setData({field_name: value})
        action.setCheckable(True)
        action.setChecked(getattr(self.session.document.options, field_name) == value)

    def _apply_menu_action(self, action: QAction) -> None:
        self.session.edit_options("change cross-validation", **action.data())


class PenaltyValidationView(ValidationCurveView):
    """Also computes the curve for a manually set strength, after the fit and outside drags."""

    def __init__(self, session: Session) -> None:
        super().__init__(session, "penalty")
        session.fitSettled.connect(self._request_curve)

    def invalidate_curve(self, has_hyperparameter: bool) -> None:
        self.session.worker.cancel(PENALTY_CURVE_JOB)
        self.plot.set_stale(True)
        if not has_hyperparameter:
            self.hide()

    def _request_curve(self) -> None:
        snapshot, fit = self.session.snapshot, self.session.fit
        if fit and fit.solution.problem.penalty.hyperparameters and not self.is_current(snapshot):
            job = partial(compute_penalty_validation_curve, fit.solution)
            on_result = partial(self._on_curve_computed, snapshot)
            self.session.run_follow_up(PENALTY_CURVE_JOB, job, on_result, self._on_curve_failed)

    def _on_curve_computed(self, snapshot: FitSnapshot, curve: ValidationCurve) -> None:
        if snapshot is self.session.snapshot:
            self.show_curve(snapshot, curve)

    def _on_curve_failed(self, message: str) -> None:
        self.hide()


def _parse_component(options: FitOptions, option_name: str) -> ComponentSpec:
    return COMPONENT_PARSERS[option_name](getattr(options, option_name))
