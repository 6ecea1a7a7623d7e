"""Installs the teaching aids in a window, and arranges the window to match the `TeachingState`.

This module is imported when an aid, a lesson or presentation mode is first used.
"""

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QKeyEvent, QResizeEvent, QShowEvent
from PySide6.QtWidgets import QBoxLayout, QToolBar, QVBoxLayout, QWidget

from lsqstudio.gui import theme
from lsqstudio.gui.actions.command import (
    SEPARATOR,
    STRETCH,
    IconButton,
    MenuButton,
    ToolbarEntry,
    make_toolbar,
)
from lsqstudio.gui.arrangement import set_second_fraction
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.panels.components import LossPanel, PenaltyPanel
from lsqstudio.gui.panels.data import DataPanel
from lsqstudio.gui.panels.fitted_equation import FittedEquationView
from lsqstudio.gui.panels.model import ModelPanel
from lsqstudio.gui.plots.band import BandLayer
from lsqstudio.gui.plots.curves import FitCurveLayer, ResidualStemLayer, TrialCurveLayer
from lsqstudio.gui.plots.grid import GridLayer
from lsqstudio.gui.plots.plot import PlotLayer
from lsqstudio.gui.session import Session
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.charts import (
    BIAS_VARIANCE_AID,
    VALIDATION_AID,
    BiasVarianceChart,
    ValidationChart,
)
from lsqstudio.gui.teaching.control_strip import ControlStrip
from lsqstudio.gui.teaching.generator import (
    GeneratorPanel,
    SimulationRangeKeeper,
)
from lsqstudio.gui.teaching.lesson import LessonBar
from lsqstudio.gui.teaching.manual_fit import LossComparison, ManualFitLayer, ManualResidualsLayer
from lsqstudio.gui.teaching.overlays import (
    EarlierFitsLayer,
    InfluenceLayer,
    LeaveOneOutLayer,
    NoticeLayer,
    PosteriorDrawsLayer,
    ResidualSquaresLayer,
    TeachingLayer,
    TrueCurveLayer,
)
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.gui.widgets.controls import pack_layout
from lsqstudio.gui.widgets.side_column import SideColumn

PANEL_NAMES: dict[type[QWidget], str] = {
    DataPanel: "data",
    ModelPanel: "model",
    LossPanel: "loss",
    PenaltyPanel: "penalty",
    GeneratorPanel: "generator",
}
"""The window part or aid that controls the visibility of each panel."""
STRIP_PARTS = frozenset(["model", "loss", "penalty"])
PRESENTATION_TOOLBAR: tuple[ToolbarEntry, ...] = (
    *(IconButton("undo"), "points_tool", "pan_tool", IconButton("fit_to_view"), IconButton("pin")),
    *(SEPARATOR, "own_line", "squares", "pull", SEPARATOR),
    *(MenuButton("Teach", "Teach…"), MenuButton("Teach/Show", "Show…"), STRETCH, "present"),
)
PRESENTATION_ICON_SIZE = 22
PRESENTATION_COLUMN_SCALE = 1.2
PRESENTATION_RESIDUAL_FRACTION = 0.34


def install_teaching_aids(context: WindowContext) -> None:
    """Create every teaching layer and panel. Each is hidden until its aid is enabled."""
    plot = context.canvas.fit_plot
    # The manual fit connects before the layers that draw its residuals, so it updates first.
    plot.handlers += [LeaveOneOutLayer(plot), ManualFitLayer(plot)]
    for create_on_plot in (
        ResidualSquaresLayer,
        InfluenceLayer,
        TrueCurveLayer,
        EarlierFitsLayer,
        PosteriorDrawsLayer,
        NoticeLayer,
        SimulationRangeKeeper,
    ):
        create_on_plot(plot)
    ManualResidualsLayer(context.canvas.residual_plot)
    _insert_first_panel(context.left_column, GeneratorPanel(context.session))
    for chart_type in (BiasVarianceChart, ValidationChart):
        context.arrangement.add_chart(chart_type(context.session))
    DescentControlsHost(context)
    PresentationMode(context)
    TeachingLayout(context)
    LessonBar(context)


class TeachingLayout(QObject):
    """Shows the parts of the window that the state selects, and hides the best fit on request."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context, self._state = context, TeachingState.from_session(context.session)
        self._surface_panel = get_feature(context, SurfacePanel)
        self._hidden_layers: set[PlotLayer] = set()
        self._strip: ControlStrip | None = None
        self._equation_header = EquationHeader(context.session)
        for index, widget in enumerate((self._equation_header, LossComparison(context.session))):
            _get_box_layout(context.center_column).insertWidget(index, widget)
            widget.lower()  # The window's banner must stay on top of it.
        self._state.changed.connect(self._apply_state)
        context.session.trialChanged.connect(self._update_layer_visibility)

    def _apply_state(self) -> None:
        context, state = self._context, self._state
        has_settings = self._update_panel_visibility()
        context.drawer_bar.setVisible(state.is_shown("drawers"))
        needs_header = self._is_visible("equation") and not state.is_shown("result")
        self._equation_header.setVisible(needs_header)
        self._surface_panel.scene.set_region_visible(state.is_shown("band"))
        context.arrangement.select_plots(
            has_settings=has_settings,
            has_residuals=state.is_shown("residuals"),
            has_surface=state.is_shown("surface"),
            is_surface_beside_data=state.is_surface_beside_data,
        )
        self._update_layer_visibility()

    def _is_visible(self, name: str) -> bool:
        """Return whether `name` is shown and no aid suppresses it."""
        reveals_fit = name in ("result", "equation") and self._state.is_fit_hidden
        is_replaced = name == "data" and "generator" in self._state.aids
        return self._state.is_shown(name) and not (reveals_fit or is_replaced)

    def _select_strip_parts(self) -> frozenset[str]:
        """Return the parts that move from the left column to the strip, to widen the plots."""
        state = self._state
        if state.lesson:
            has_chart = any(map(state.is_shown, ("surface", BIAS_VARIANCE_AID, VALIDATION_AID)))
            has_strip = has_chart and not state.is_shown("result")
        else:
            has_strip = state.is_presenting
        return state.parts & STRIP_PARTS if has_strip else frozenset()

    def _update_panel_visibility(self) -> bool:
        """Return whether the left column has any panel to show."""
        context, state = self._context, self._state
        panels = context.left_column.panels
        names = {panel: name for panel in panels if (name := PANEL_NAMES.get(type(panel)))}
        strip_parts = self._select_strip_parts()
        names = {panel: "" if name in strip_parts else name for panel, name in names.items()}
        if strip_parts and not self._strip:
            self._strip = ControlStrip(context.session)
            _get_box_layout(context.center_column).addWidget(self._strip)
        if self._strip:
            self._strip.show_parts(strip_parts)
        for panel, name in names.items():
            panel.setVisible(self._is_visible(name))
        context.right_column.setVisible(state.is_shown("result"))
        context.right_column.result_panel.setVisible(self._is_visible("result"))
        return any(map(state.is_shown, names.values()))

    def _update_layer_visibility(self) -> None:
        hidden_layers = self._find_hidden_layers()
        for layer in hidden_layers ^ self._hidden_layers:
            layer.setVisible(layer not in hidden_layers)
        self._hidden_layers = hidden_layers
        for layer in self._context.canvas.residual_plot.layers:
            # The point layers manage their own visibility, so they are made transparent instead.
            if not isinstance(layer, GridLayer | TeachingLayer):
                layer.setOpacity(0 if self._state.is_fit_hidden else 1)

    def _find_hidden_layers(self) -> set[PlotLayer]:
        """Return the layers of the fit plot that the enabled aids hide or replace."""
        state = self._state
        hidden_types: list[type[PlotLayer]] = []
        if ManualFitLayer.aid in state.aids:
            hidden_types.append(TrialCurveLayer)
        if not state.is_shown("band") or state.aids & {"squares", "posterior", "generator"}:
            # The band would be confused with the squares, or obscure an ensemble of curves.
            hidden_types.append(BandLayer)
        if state.is_fit_hidden:
            hidden_types.append(FitCurveLayer)
            if not self._context.session.trial:
                hidden_types.append(ResidualStemLayer)
        return {
            layer
            for layer in self._context.canvas.fit_plot.layers
            if isinstance(layer, tuple(hidden_types))
            or (state.is_fit_hidden and getattr(layer, "shows_fit", False))
        }


class DescentControlsHost(QWidget):
    """Holds the descent's controls under the data, while the surface has the other half."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self._state = TeachingState.from_session(context.session)
        self._panel = get_feature(context, SurfacePanel)
        self._layout = pack_layout(QVBoxLayout(self))
        self._layout.setContentsMargins(14, 4, 14, 6)
        self.setProperty("role", "panel")
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.hide()
        context.arrangement.data_layout.addWidget(self)
        context.arrangement.changed.connect(self._move_controls)
        self._panel.player.changed.connect(self._move_controls)

    def _move_controls(self) -> None:
        panel, state = self._panel, self._state
        is_host = bool(panel.player.methods) and state.is_surface_beside_data
        if is_host == self.isHidden():
            controls = panel.descent_controls
            is_controls_visible = not controls.isHidden()
            layout = self._layout if is_host else panel.body
            layout.insertWidget(max(layout.count() - 1, 0), controls)
            controls.setVisible(is_controls_visible)
            self.setVisible(is_host)


class EquationHeader(QWidget):
    """Shows the fitted equation above the plot while the result panel is hidden.

    Its height never decreases while it is visible, so that a slider does not resize the plot
    back and forth.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        self.setProperty("role", "panel")
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self.hide()

    def showEvent(self, event: QShowEvent) -> None:
        self.setMinimumHeight(0)
        if not self.layout():
            equation = FittedEquationView(self._session)
            equation.setObjectName("headline")
            layout = pack_layout(QVBoxLayout(self), equation)
            layout.setContentsMargins(16, 6, 16, 4)
            layout.addStretch(1)

    def resizeEvent(self, event: QResizeEvent) -> None:
        has_new_width = event.size().width() != event.oldSize().width()
        self.setMinimumHeight(0 if has_new_width else self.height())


class PresentationMode(QObject):
    """Full screen with larger fonts and lines, and a short toolbar instead of the menus."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context, self._state = context, TeachingState.from_session(context.session)
        self._toolbar: QToolBar | None = None
        self._previous_window_state = context.main_window.windowState()
        self._previous_canvas_state = context.canvas.saveState()
        self._is_active = False
        self._state.changed.connect(self._apply_state)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Leave the mode on an unhandled Escape.

        Also leave it on closing, since the theme and the saved layout outlive the window.
        """
        if event.type() == QEvent.Type.Close:
            self._state.toggle_presentation()
        is_key_press = event.type() == QEvent.Type.KeyPress
        if is_key_press and isinstance(event, QKeyEvent) and event.key() == Qt.Key.Key_Escape:
            self._state.toggle_presentation()
            return True
        return False

    def _apply_state(self) -> None:
        context, is_active = self._context, self._state.is_presenting
        if is_active == self._is_active:
            return
        self._is_active, window = is_active, context.main_window
        self._toolbar = self._toolbar or self._create_toolbar()
        self._toolbar.setVisible(is_active)
        for bar in (window.menuBar(), context.toolbar, window.statusBar()):
            bar.setVisible(not is_active)
        scale = theme.LARGE_SCALE if is_active else theme.NORMAL_SCALE
        theme.apply_theme(theme.get_colors(), scale)
        factor = PRESENTATION_COLUMN_SCALE if is_active else 1 / PRESENTATION_COLUMN_SCALE
        for column in (context.left_column, context.right_column):
            column.setMinimumWidth(round(column.minimumWidth() * factor))
        if is_active:
            self._previous_canvas_state = context.canvas.saveState()
            if not self._state.lesson:
                context.drawer_bar.open_drawer(None)  # Its tab, which would close it, is hidden.
                set_second_fraction(context.canvas, PRESENTATION_RESIDUAL_FRACTION)
            context.canvas.fit_plot.setFocus(Qt.FocusReason.MouseFocusReason)
            self._previous_window_state = window.windowState()
            window.installEventFilter(self)
            window.setWindowState(Qt.WindowState.WindowFullScreen)
        else:
            context.canvas.restoreState(self._previous_canvas_state)
            window.removeEventFilter(self)
            window.setWindowState(self._previous_window_state)

    def _create_toolbar(self) -> QToolBar:
        context = self._context
        # The shortcuts of a hidden menu bar are inactive, so the window takes the actions too.
        context.main_window.addActions(list(context.commands.values()))
        return make_toolbar(context, "Present", PRESENTATION_TOOLBAR, PRESENTATION_ICON_SIZE)


def _insert_first_panel(column: SideColumn, panel: QWidget) -> None:
    _get_box_layout(column.panels[0].parentWidget()).insertWidget(0, panel)
    column.panels = (panel, *column.panels)


def _get_box_layout(widget: QWidget | None) -> QBoxLayout:
    layout = widget and widget.layout()
    assert isinstance(layout, QBoxLayout)
    return layout
