"""Controls generated from the hyperparameters that a model, loss or penalty declares.

Each control has the same interface. `show_setting(setting, fitted_value, slider_range)` displays
the user's setting, which is None for automatic, given the value that the latest fit used.
`settingChanged` carries the hyperparameter and its new setting.
"""

from typing import Any

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QPushButton, QVBoxLayout, QWidget

from lsqstudio.errors import FitError
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import (
    LabeledSlider,
    NumberField,
    make_label,
    make_row_label,
    pack_layout,
    set_checked_silently,
)
from lsqstudio.solver.options import ComponentSpec, Hyperparameter

SliderRange = tuple[float, float] | None
INVERTED_SWITCH_LABELS = {"intercept": "Through the origin"}
"""Boolean hyperparameters whose check box is checked for False, since that is the familiar term."""


class HyperparameterSlider(LabeledSlider):
    """A slider, with an Auto button if the hyperparameter can be chosen from the data."""

    settingChanged = Signal(object, object)

    def __init__(self, hyperparameter: Hyperparameter, session: Session) -> None:
        assert hyperparameter.kind in ("linear", "log", "count")
        super().__init__(hyperparameter.name, hyperparameter.label, hyperparameter.kind)
        self.hyperparameter, self._session = hyperparameter, session
        self.auto_button = QPushButton("Auto", self)
        self.auto_button.setCheckable(True)
        self.auto_button.setToolTip("Choose it from the data")
        self.auto_button.setVisible(hyperparameter.supports_auto)
        self.row.addWidget(self.auto_button)
        self.auto_button.toggled.connect(self._on_auto_toggled)
        self.valueChanged.connect(self._emit_setting)
        self.slider.sliderPressed.connect(session.start_drag)
        self.slider.sliderReleased.connect(session.end_drag)

    def show_setting(self, setting: Any, fitted_value: Any, slider_range: SliderRange) -> None:
        set_checked_silently(self.auto_button, setting is None)
        automatic_value = self._value if fitted_value is None else fitted_value
        value = automatic_value if setting is None else setting
        # Setting the same text again would repaint the field, and every panel behind it.
        if not (self._session.is_dragging and value == self._value):
            self.show_value(value, slider_range)

    def _emit_setting(self, value: float | None) -> None:
        self.settingChanged.emit(self.hyperparameter, value)

    def _on_auto_toggled(self, is_automatic: bool) -> None:
        self._emit_setting(None if is_automatic else self.value)


class HyperparameterCheckBox(QCheckBox):
    settingChanged = Signal(object, object)

    def __init__(self, hyperparameter: Hyperparameter) -> None:
        super().__init__(INVERTED_SWITCH_LABELS.get(hyperparameter.name, hyperparameter.label))
        self.hyperparameter = hyperparameter
        self._is_inverted = hyperparameter.name in INVERTED_SWITCH_LABELS
        self.setObjectName(hyperparameter.name)
        self.toggled.connect(self._emit_setting)

    def show_setting(self, setting: Any, fitted_value: Any, slider_range: SliderRange) -> None:
        set_checked_silently(self, setting != self._is_inverted)

    def _emit_setting(self, is_checked: bool) -> None:
        self.settingChanged.emit(self.hyperparameter, is_checked != self._is_inverted)


class HyperparameterField(QWidget):
    """A number with no slider, such as a polynomial's center. Clearing it restores the default."""

    settingChanged = Signal(object, object)

    def __init__(self, hyperparameter: Hyperparameter) -> None:
        super().__init__()
        self.hyperparameter = hyperparameter
        self.field = NumberField(hyperparameter.name, "Auto")
        self.inputRejected = self.field.inputRejected
        pack_layout(QHBoxLayout(self), make_row_label(hyperparameter.label, self.field), self.field)
        self.field.valueChanged.connect(self._emit_setting)

    def show_setting(self, setting: Any, fitted_value: Any, slider_range: SliderRange) -> None:
        self.field.show_value(setting)

    def _emit_setting(self, value: float | None) -> None:
        self.settingChanged.emit(self.hyperparameter, value)


HyperparameterControl = HyperparameterSlider | HyperparameterCheckBox | HyperparameterField


class HyperparameterControls(QWidget):
    """The controls of one component. `option_name` is its field in `FitOptions` and `Problem`.

    With `is_compact` it shows only the primary hyperparameter, in a single row.
    """

    def __init__(self, session: Session, option_name: str, is_compact: bool = False) -> None:
        super().__init__()
        self._is_compact = is_compact
        self._session, self._option_name = session, option_name
        self._component: ComponentSpec | None = None
        self._has_automatic_setting = False
        self._controls: dict[Hyperparameter, HyperparameterControl] = {}
        self.error_label = make_label(role="problem", wrap=True)
        self._layout = pack_layout(QVBoxLayout(self), self.error_label)
        self.error_label.hide()
        self.hide()
        session.documentChanged.connect(self.error_label.hide)
        session.fitChanged.connect(self._show_settings)

    def show_component(self, component: ComponentSpec | None) -> None:
        """Show its controls. The others are only hidden, as one may hold a drag or the focus."""
        self._component = component
        self._has_automatic_setting = bool(component and _has_automatic_setting(component))
        visible = _list_visible_hyperparameters(component) if component else []
        visible = visible[:1] if self._is_compact else visible
        for hyperparameter in visible:
            if hyperparameter not in self._controls:
                self._add_control(hyperparameter)
        for hyperparameter, control in self._controls.items():
            control.setVisible(hyperparameter in visible)
        self.setVisible(bool(visible))
        self._show_settings()

    def _add_control(self, hyperparameter: Hyperparameter) -> None:
        """Insert a slider after the other sliders, and any other control above the error label."""
        control: HyperparameterControl
        index = self._layout.count() - 1
        if hyperparameter.kind == "switch":
            control = HyperparameterCheckBox(hyperparameter)
        elif hyperparameter.kind == "typed":
            control = HyperparameterField(hyperparameter)
            control.inputRejected.connect(self._show_error)
        else:
            control = HyperparameterSlider(hyperparameter, self._session)
            control.inputRejected.connect(self._show_error)
            if self._is_compact:
                control.slider.setObjectName(f"strip_{hyperparameter.name}")
                control.row.insertWidget(1, control.slider, 1)
            index = sum(isinstance(each, HyperparameterSlider) for each in self._controls.values())
        control.settingChanged.connect(self._apply_setting)
        self._controls[hyperparameter] = control
        self._layout.insertWidget(index, control)

    def _show_settings(self) -> None:
        snapshot, component = self._session.snapshot, self._component
        if self._session.point_drag and not self._has_automatic_setting:
            return
        fitted = getattr(snapshot.fit.solution.problem, self._option_name) if snapshot.fit else None
        for hyperparameter, control in self._controls.items():
            if component and hyperparameter in component.hyperparameters:
                is_fitted = fitted is not None and hyperparameter in fitted.hyperparameters
                control.show_setting(
                    getattr(component, hyperparameter.name),
                    getattr(fitted, hyperparameter.name) if is_fitted else None,
                    hyperparameter.slider_range or snapshot.slider_ranges.get(hyperparameter),
                )

    def _apply_setting(self, hyperparameter: Hyperparameter, setting: Any) -> None:
        assert self._component
        if setting is None and not hyperparameter.supports_auto:
            setting = _get_default(self._component, hyperparameter)
        try:
            option_text = str(self._component.replace_fields(**{hyperparameter.name: setting}))
        except FitError:
            self._show_error(f"{hyperparameter.label} must be {hyperparameter.requirement}.")
        else:
            undo_label = f"change {hyperparameter.label.lower()}"
            self._session.edit_options(undo_label, **{self._option_name: option_text})

    def _show_error(self, message: str) -> None:
        self.error_label.setText(message)
        self.error_label.show()


def _has_automatic_setting(component: ComponentSpec) -> bool:
    return any(
        each.kind != "typed" and getattr(component, each.name) is None
        for each in component.hyperparameters
    )


def _get_default(component: ComponentSpec, hyperparameter: Hyperparameter) -> Any:
    return getattr(type(component), hyperparameter.name)


def _list_visible_hyperparameters(component: ComponentSpec) -> list[Hyperparameter]:
    """Those without a slider are rarely needed, so they show only when they are not the default."""
    return [
        hyperparameter
        for hyperparameter in component.hyperparameters
        if (hyperparameter.kind != "typed" and component.is_hyperparameter_relevant(hyperparameter))
        or getattr(component, hyperparameter.name) != _get_default(component, hyperparameter)
    ]
