"""The controls of a descent: optimizers, playback, learning rate, status and convergence plot."""

import numpy as np
from PySide6.QtCore import QSignalBlocker, QSize, Qt
from PySide6.QtGui import QPainter, QResizeEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QCheckBox,
    QHBoxLayout,
    QSizePolicy,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.analysis.teaching import DESCENT_METHODS, DescentStatus, Trajectory
from lsqstudio.analysis.teaching.trajectory import SMOOTH_TOLERANCE
from lsqstudio.formatting import format_count, format_list, use_unicode_minus
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.plot import LayeredPlot, PlotLayer, PointerEvent, PointerHandler
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.descent import OPTIMIZER_COLORS, DescentPlayer, DescentRun
from lsqstudio.gui.widgets.controls import ComboBox, LabeledSlider, make_label, pack_layout
from lsqstudio.typing import Floats

START_PROMPT = "Click a start on the map."
MAX_LISTED_PARAMETERS = 3
COMPACT_WINDOW_LINES = 44
"""A window with fewer lines of text than this gets the compact layout."""
SINGLE_ROW_MIN_DIGITS = 50
"""The width, in digits, above which the learning rate and Standardize share a row."""
MIN_STEP_AXIS_LENGTH = 16
CHECKBOX_STYLE = """
QCheckBox {{ min-height: 0; padding: 0; }}
QCheckBox::indicator {{ width: 13px; height: 13px; border-color: {color}; }}
QCheckBox::indicator:checked {{ background: {color}; }}
QCheckBox:focus {{ text-decoration: underline; }}
"""


class DescentControls(QWidget):
    def __init__(self, player: DescentPlayer) -> None:
        super().__init__()
        self._player = player
        self._method_box = ComboBox("descent_method")
        for method in DESCENT_METHODS.values():
            self._method_box.addItem(method.title, method.name)
        self._method_box.addItem("Race them")
        self.playback_buttons = _create_playback_buttons(player)
        self._checklist = OptimizerChecklist(player)
        self.rate_slider = LabeledSlider("learning_rate", "Learning rate", "log")
        self.rate_slider.setToolTip("Each step is the slope times this.")
        self.standardize_checkbox = QCheckBox()
        self.status_label = make_label("", wrap=True)
        self.status_label.setAlignment(Qt.AlignmentFlag.AlignTop)
        self._parameters_label = make_label("", "muted", wrap=True)
        self._convergence_plot = ConvergencePlot(player)
        self._build_layout()
        self._method_box.currentIndexChanged.connect(self._on_method_selected)
        self.rate_slider.valueChanged.connect(player.set_learning_rate)
        self.rate_slider.inputRejected.connect(player.scene.session.statusMessage)
        self.standardize_checkbox.toggled.connect(player.set_standardized)
        player.changed.connect(self.refresh)
        player.stepChanged.connect(self._show_progress)

    @property
    def is_compact(self) -> bool:
        """Whether the window is so short that optional controls are hidden to fit the surface."""
        return self.window().height() < COMPACT_WINDOW_LINES * self.fontMetrics().height()

    def refresh(self) -> None:
        """Show the player's settings, and only the controls that apply to them."""
        player = self._player
        if not player.methods:
            return
        is_comparison = len(player.methods) > 1
        for name, button in self.playback_buttons.items():
            icon_name = "pause" if name == "play" and player.is_playing else name
            button.setIcon(theme.load_icon(icon_name))
            button.setEnabled(bool(player.run))
        self._show_settings(is_comparison)
        self._checklist.setVisible(is_comparison)
        self._convergence_plot.setVisible(is_comparison or not self.is_compact)
        self._parameters_label.setVisible(not (is_comparison and self.is_compact))
        line_count = 1 if is_comparison else 2
        self.status_label.setMinimumHeight(line_count * self.fontMetrics().lineSpacing())
        self.rate_slider.setVisible(any(method.uses_rate for method in player.methods))

    def resizeEvent(self, event: QResizeEvent) -> None:
        is_wide = self.width() > SINGLE_ROW_MIN_DIGITS * self.fontMetrics().horizontalAdvance("0")
        self._settings_layout.setDirection(
            QBoxLayout.Direction.LeftToRight if is_wide else QBoxLayout.Direction.TopToBottom
        )

    def _build_layout(self) -> None:
        self.rate_slider.row.insertWidget(1, self.rate_slider.slider, 1)
        buttons = self.playback_buttons.values()
        playback_row = pack_layout(QHBoxLayout(), self._method_box, *buttons, spacing=2)
        playback_row.setStretch(0, 1)
        self._settings_layout = pack_layout(
            QVBoxLayout(), self.rate_slider, self.standardize_checkbox, spacing=4
        )
        plot_row = pack_layout(QHBoxLayout(), self._convergence_plot, self._checklist)
        plot_row.setStretch(0, 1)
        # The plot comes last, so that a short window clips it and never the status.
        layout = pack_layout(
            QVBoxLayout(self), self._parameters_label, self.status_label, spacing=4
        )
        layout.insertLayout(0, playback_row)
        layout.insertLayout(1, self._settings_layout)
        layout.addLayout(plot_row)

    def _on_method_selected(self) -> None:
        name = self._method_box.currentData()
        methods = (DESCENT_METHODS[name],) if name else tuple(DESCENT_METHODS.values())
        self._player.set_methods(methods)

    def _show_settings(self, is_comparison: bool) -> None:
        player, image = self._player, self._player.scene.image
        names = list(DESCENT_METHODS)
        with QSignalBlocker(self._method_box), QSignalBlocker(self.standardize_checkbox):
            index = len(names) if is_comparison else names.index(player.methods[0].name)
            self._method_box.setCurrentIndex(index)
            self.standardize_checkbox.setChecked(player.is_standardized)
        is_linear = not image or image.surface.parameter_slice.solution.curve.is_linear
        self.standardize_checkbox.setText("Standardize x" if is_linear else "Standardize")
        if run := player.run:
            max_stable_rate = run.objective.max_stable_rate
            slider_range = max_stable_rate / 300, 2 * max_stable_rate
            self.rate_slider.show_value(player.learning_rate or run.learning_rate, slider_range)

    def _show_progress(self) -> None:
        run, step = self._player.run, self._player.step
        self._parameters_label.setText(_format_parameters(run, int(step)) if run else "")
        self.status_label.setText(_format_status(run, step) if run else START_PROMPT)


class OptimizerChecklist(QWidget):
    """Selects the optimizers to compare, and shows the color and step count of each."""

    def __init__(self, player: DescentPlayer) -> None:
        super().__init__()
        self._player = player
        self._checkboxes = {name: QCheckBox() for name in DESCENT_METHODS}
        pack_layout(QVBoxLayout(self), *self._checkboxes.values(), spacing=1)
        for name, checkbox in self._checkboxes.items():
            checkbox.setStyleSheet(CHECKBOX_STYLE.format(color=OPTIMIZER_COLORS[name]))
            checkbox.clicked.connect(self._on_clicked)
        player.stepChanged.connect(self._refresh)

    def _on_clicked(self) -> None:
        names = [name for name, checkbox in self._checkboxes.items() if checkbox.isChecked()]
        self._player.set_methods(tuple(DESCENT_METHODS[name] for name in names))

    def _refresh(self) -> None:
        run = self._player.run
        finished = run.get_finished_trajectories(self._player.step) if run else []
        finished_by_name = {trajectory.method.name: trajectory for trajectory in finished}
        self.setFixedWidth(self.fontMetrics().horizontalAdvance("Coordinate 500+") + 26)
        for name, checkbox in self._checkboxes.items():
            method, trajectory = DESCENT_METHODS[name], finished_by_name.get(name)
            step_count = _format_step_count(trajectory) if trajectory else ""
            checkbox.setChecked(method in self._player.methods)
            checkbox.setText(f"{method.title.split()[0]} {step_count}")
            checkbox.setToolTip(f"{method.description} {trajectory.message if trajectory else ''}")


class ConvergencePlot(LayeredPlot):
    """The excess objective of each trajectory by step, on a logarithmic axis."""

    def __init__(self, player: DescentPlayer) -> None:
        super().__init__("race_plot", is_on_panel=True)
        self._player = player
        self.view_box.setMouseEnabled(False, False)
        self.plotItem.setContentsMargins(3, 0, 6, 0)
        self.set_log_scale(False, True)
        self.set_titles("", "Excess loss")
        self.setToolTip("How far the loss is above its minimum, against the step")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        layer = ConvergenceLayer(self, player)
        self.handlers.append(layer)
        player.stepChanged.connect(layer.refresh)
        player.stepChanged.connect(self._update_range)

    def sizeHint(self) -> QSize:
        return QSize(200, 7 * self.fontMetrics().height())

    def _update_range(self) -> None:
        if not (run := self._player.run):
            return
        excess = np.concatenate([_compute_excess(run, each) for each in run.trajectories])
        min_excess = _compute_min_excess(run)
        max_excess = excess[np.isfinite(excess)].max(initial=100 * min_excess)
        # The axis doubles as playback advances, so the first steps of a long run are legible.
        axis_length = 2 ** np.ceil(np.log2(max(self._player.step, MIN_STEP_AXIS_LENGTH)))
        x_range = [0, 1.03 * min(axis_length, max(run.step_count, 4))]
        y_range = [np.log10(min_excess) - 0.3, np.log10(max_excess) + 0.3]
        if [x_range, y_range] != self.view_box.viewRange():
            self.view_box.setRange(xRange=x_range, yRange=y_range, padding=0)


class ConvergenceLayer(PlotLayer, PointerHandler):
    """Draws the convergence curves up to the playback position. A click seeks to its step."""

    def __init__(self, plot: LayeredPlot, player: DescentPlayer) -> None:
        super().__init__(plot)
        self._player = player

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        painter.setPen(theme.get_colors().muted)
        painter.drawText(viewport.rect, Qt.AlignmentFlag.AlignRight, "by step")
        if not (run := self._player.run):
            return
        for trajectory in reversed(run.trajectories):
            excess = _compute_excess(run, trajectory)[: int(self._player.step) + 1]
            pixels = np.column_stack(viewport.to_pixels(range(len(excess)), excess))
            color = OPTIMIZER_COLORS[trajectory.method.name]
            painting.draw_polyline_segments(painter, theme.make_pen(color, 2.6), pixels)
            painting.draw_dot(painter, pixels[-1], color, 3.5)

    def on_click(self, pointer: PointerEvent) -> bool:
        self._player.seek(round(pointer.x))
        return True


def _create_playback_buttons(player: DescentPlayer) -> dict[str, QToolButton]:
    """Return the buttons by icon name."""
    buttons = {}
    for icon_name, description, slot in (
        ("rewind", "Back to the start", player.seek_start),
        ("step-back", "Step back", player.step_back),
        ("play", "Play or pause", player.toggle_playback),
        ("step-forward", "Step forward", player.step_forward),
    ):
        buttons[icon_name] = button = QToolButton()
        button.setToolTip(description)
        button.setAccessibleName(description)
        button.setAutoRepeat(icon_name.startswith("step"))
        button.clicked.connect(slot)
    return buttons


def _compute_min_excess(run: DescentRun) -> float:
    return SMOOTH_TOLERANCE * run.objective.objective_scale


def _compute_excess(run: DescentRun, trajectory: Trajectory) -> Floats:
    """Return the objective above the fit's at each step, clipped at the convergence tolerance."""
    excess = trajectory.objectives - run.objective.solution.objective
    return np.maximum(excess, _compute_min_excess(run))


def _format_step_count(trajectory: Trajectory) -> str:
    if trajectory.status is DescentStatus.CONVERGED:
        return f"{trajectory.step_count}"
    return f"{trajectory.step_count}+" if trajectory.status is DescentStatus.STEP_LIMIT else "✕"


def _format_parameters(run: DescentRun, step: int) -> str:
    """Format the first trajectory's parameter values at `step`, in the data's units."""
    objective, curve = run.objective, run.objective.solution.curve
    coordinates = run.trajectories[0].interpolate_coordinates(step)
    (theta,), _ = objective.parameter_slice.evaluate_profile(coordinates[None], objective.loss)
    parameters = list(zip(curve.names, curve.theta_to_values @ theta, strict=True))
    parts = [
        use_unicode_minus(f"{name}\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{value:.4g}")
        for name, value in parameters[:MAX_LISTED_PARAMETERS]
    ]
    if len(parameters) > MAX_LISTED_PARAMETERS:
        parts.append("…")
    return f"Step {step}:  " + ",  ".join(parts)


def _format_status(run: DescentRun, step: float) -> str:
    """Describe the run at `step`. A comparison reports its first failure, else its fastest."""
    first = run.trajectories[0]
    finished = sorted(run.get_finished_trajectories(step), key=lambda each: each.step_count)
    if len(run.trajectories) == 1:
        return first.message if finished else first.method.description
    if not finished:
        return f"The curve follows: {first.method.title}."
    for trajectory in finished:
        if trajectory.status is not DescentStatus.CONVERGED:
            return _format_failure(trajectory)
    min_step_count = finished[0].step_count
    fastest = [each.method.title for each in finished if each.step_count == min_step_count]
    return f"First, in {format_count(min_step_count, 'step')}: {format_list(fastest)}."


def _format_failure(trajectory: Trajectory) -> str:
    message = trajectory.message
    if trajectory.status is not DescentStatus.DIVERGED:
        # A second line would resize the map during playback. The checklist's tooltip has the cause.
        message = message.partition(":")[0].rstrip(".") + "."
    return f"{trajectory.method.title}. {message}"
