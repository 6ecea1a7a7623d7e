"""The data generator, which replaces the series with samples from a true curve."""

from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
from PySide6.QtCore import QObject, QSignalBlocker, QTimer
from PySide6.QtGui import QHideEvent
from PySide6.QtWidgets import QCheckBox, QHBoxLayout, QLineEdit

from lsqstudio.analysis.teaching.simulation import (
    NOISE_SAMPLERS,
    Simulation,
)
from lsqstudio.document import Document, Series
from lsqstudio.document.lessons import MAX_EARLIER_FITS, build_xy_series
from lsqstudio.errors import FitError
from lsqstudio.formatting import round_significant
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.plots.plot import DataPlot
from lsqstudio.gui.session import Session
from lsqstudio.gui.teaching.charts import BIAS_VARIANCE_AID
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.gui.teaching.workspace import open_temporary_document
from lsqstudio.gui.widgets.controls import (
    ComboBox,
    LabeledSlider,
    PanelSection,
    make_label,
    make_push_button,
    make_row_label,
    pack_layout,
)

SOURCE_NAME = "Simulated data"
RESAMPLE_INTERVAL_MS = 250
SLIDER_RANGES = {"points": (3, 200), "outliers": (0, 40)}


def toggle_generator(context: WindowContext) -> None:
    """Start simulating data like the current series, or return to the user's data."""
    session, state = context.session, TeachingState.from_session(context.session)
    if "generator" in state.aids and state.lesson is None:
        session.restore_workspace()
    elif state.simulation:
        state.toggle_shown("generator")
    else:
        simulation = Simulation.from_fit(session.fit)
        template = session.series if simulation != Simulation() else Series.create_empty()
        options = session.document.options
        if not len(session.series):
            options = options.replace_fields(model="poly(3)")
        document = Document((_simulate_series(simulation, template),), options=options)
        open_temporary_document(context, document)
        state.update(simulation=simulation, aids=state.aids | {"generator", "truth"})


class GeneratorPanel(PanelSection):
    """Edits the `Simulation`. Each change replaces the series, as an undoable edit."""

    def __init__(self, session: Session) -> None:
        super().__init__("Simulated data")
        self._session, self._state = session, TeachingState.from_session(session)
        self._simulation_by_series: WeakKeyDictionary[Series, Simulation] = WeakKeyDictionary()
        self._timer = QTimer(self, interval=RESAMPLE_INTERVAL_MS)
        self._curve_field = QLineEdit(placeholderText="A formula in x")
        self._curve_field.setObjectName("true_curve")
        self._noise_box = ComboBox("noise_kind")
        self._noise_box.addItems([name.capitalize() for name in NOISE_SAMPLERS])
        self._error_label = make_label(role="problem", wrap=True)
        self._resample_button = make_push_button(
            "Resample", "Draw new noise, and keep this fit faintly", "resample"
        )
        self._restore_button = make_push_button(
            "Back to my data", "Discard the simulated data", "back_to_my_data"
        )
        self._repeat_button = make_push_button(
            "Auto-resample", "Resample again and again", "keep_going", is_checkable=True
        )
        self._sliders = {
            "points": LabeledSlider("sample_size", "Points", "count"),
            "noise": LabeledSlider("noise", "Noise", "linear"),
            "outliers": LabeledSlider("outliers", "Outliers %", "count"),
        }
        self._aid_checkboxes = {
            "truth": QCheckBox("True curve"),
            BIAS_VARIANCE_AID: QCheckBox("Bias, variance"),
        }
        self._build_layout()
        self._connect_signals()
        self.hide()

    def hideEvent(self, event: QHideEvent) -> None:
        self._repeat_button.setChecked(False)

    def _build_layout(self) -> None:
        for widgets in (
            [make_row_label("True y =", self._curve_field), self._curve_field],
            [self._error_label],
            [self._sliders["points"]],
            [self._sliders["noise"]],
            [make_row_label("Kind", self._noise_box), self._noise_box],
            [self._sliders["outliers"]],
            [self._resample_button, self._repeat_button],
            list(self._aid_checkboxes.values()),
            [self._restore_button],
        ):
            self.body.addLayout(pack_layout(QHBoxLayout(), *widgets))
        self._error_label.hide()

    def _connect_signals(self) -> None:
        for field, slider in self._sliders.items():
            slider.setProperty("field", field)
            slider.valueChanged.connect(self._on_slider_changed)
            slider.inputRejected.connect(self._show_error)
            slider.slider.sliderPressed.connect(self._session.start_drag)
            slider.slider.sliderReleased.connect(self._session.end_drag)
        for aid, checkbox in self._aid_checkboxes.items():
            checkbox.setProperty("aid", aid)
            checkbox.toggled.connect(self._on_aid_toggled)
        self._timer.timeout.connect(self._resample_if_idle)
        self._curve_field.editingFinished.connect(self._on_curve_entered)
        self._noise_box.currentTextChanged.connect(self._on_noise_selected)
        self._restore_button.clicked.connect(self._session.restore_workspace)
        self._resample_button.clicked.connect(self.resample)
        self._repeat_button.toggled.connect(self._set_repeating)
        self._state.changed.connect(self._refresh)
        self._session.documentChanged.connect(self._sync_simulation)

    def _refresh(self) -> None:
        simulation = self._state.simulation
        self.setVisible(simulation is not None and "generator" in self._state.aids)
        if simulation is None:
            return
        self._simulation_by_series.setdefault(self._session.series, simulation)
        self._restore_button.setVisible(self._state.lesson is None)
        ranges = SLIDER_RANGES | {"noise": (0, _compute_max_noise(simulation))}
        for field, slider in self._sliders.items():
            slider.show_value(getattr(simulation, field), ranges[field])
        for aid, checkbox in self._aid_checkboxes.items():
            checkbox.setChecked(aid in self._state.aids)
        with QSignalBlocker(self._noise_box):
            self._noise_box.setCurrentText(simulation.kind.capitalize())
        if not self._curve_field.isModified():
            self._curve_field.setText(simulation.curve)
            self._curve_field.setCursorPosition(0)

    def _sync_simulation(self) -> None:
        """Select the simulation that generated the current series, as after an edit or undo."""
        simulation = self._simulation_by_series.get(self._session.series)
        if self._state.simulation and simulation and simulation != self._state.simulation:
            self._state.update(simulation=simulation)

    def _edit_simulation(self, undo_label: str, **changes: object) -> None:
        session, previous = self._session, self._state.simulation
        assert previous
        try:
            simulation = previous.replace_fields(**changes)
        except FitError as error:
            self._show_error(str(error))
            return
        self._error_label.hide()
        if simulation != previous:
            series = _simulate_series(simulation, session.series)
            if "curve" not in changes:
                series = replace(series, id=session.series.id)  # The same id keeps the axes fixed.
            self._simulation_by_series[series] = simulation
            session.edit_series(undo_label, series)

    def resample(self) -> None:
        state = self._state
        if simulation := state.simulation:
            state.earlier_seeds = (*state.earlier_seeds, simulation.seed)[-MAX_EARLIER_FITS:]
            self._edit_simulation("resample", seed=max(state.earlier_seeds) + 1)

    def _resample_if_idle(self) -> None:
        """Skip this tick while a slow fit is running or the user is dragging a point."""
        if self._session.is_current and not self._session.is_dragging:
            self.resample()

    def _set_repeating(self, is_repeating: bool) -> None:
        if is_repeating:
            self._timer.start()
        else:
            self._timer.stop()

    def _on_slider_changed(self, value: float) -> None:
        field = self.sender().property("field")
        is_count = field == "points" and np.isfinite(value)
        self._edit_simulation(f"change {field}", **{field: round(value) if is_count else value})

    def _on_aid_toggled(self, is_checked: bool) -> None:
        self._state.set_shown(self.sender().property("aid"), is_checked)

    def _on_curve_entered(self) -> None:
        if self._curve_field.isModified():
            self._curve_field.setModified(False)
            self._edit_simulation("change true curve", curve=self._curve_field.text())

    def _on_noise_selected(self, text: str) -> None:
        self._edit_simulation("change noise", kind=text.lower())

    def _show_error(self, message: str) -> None:
        self._error_label.setText(message)
        self._error_label.show()


class SimulationRangeKeeper(QObject):
    """Expands the y range to cover any sample of the simulation, so that resampling keeps it."""

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot)
        self._plot, self._state = plot, TeachingState.from_session(plot.session)
        self._y_range: tuple[float, float] | None = None
        self._state.changed.connect(self._expand_view)

    def _expand_view(self) -> None:
        simulation, view_box = self._state.simulation, self._plot.view_box
        y_range = simulation.y_range if simulation and "generator" in self._state.aids else None
        if y_range and y_range != self._y_range and not self._plot.y_axis.logMode:
            bottom, top = view_box.viewRange()[1]
            view_box.setYRange(min(bottom, y_range[0]), max(top, y_range[1]), padding=0)
        self._y_range = y_range


def _simulate_series(simulation: Simulation, template: Series) -> Series:
    """Draw a sample, with the column names of `template`."""
    names = template.x_names[0], template.y_name
    return build_xy_series(*simulation.sample(), names, SOURCE_NAME)


def _compute_max_noise(simulation: Simulation) -> float:
    """Return the end of the noise slider: a standard deviation that obscures the true curve."""
    curve_range = float(np.ptp(simulation.evaluate_true_curve(simulation.x)))
    return max(round_significant(curve_range / 2, 1), simulation.noise) or 1.0
