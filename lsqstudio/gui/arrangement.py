"""Decides which plots are in the middle of the window, and how large each of them is."""

from PySide6.QtCore import QEvent, QObject, Qt, Signal
from PySide6.QtWidgets import QSplitter, QVBoxLayout, QWidget

from lsqstudio.gui.panels.result_column import SurfaceSlot
from lsqstudio.gui.plots.canvas import PlotCanvas
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import pack_layout

FIT_PLOT, RESIDUAL_PLOT, SURFACE_PLOT = "fit_plot", "residual_plot", "surface_plot"
ENLARGED_FRACTION, SIDE_BY_SIDE_FRACTION = 0.66, 0.52
MIN_SIDE_BY_SIDE_ASPECT_RATIO = 1.15
"""In a narrower area, the data are above the enlarged view instead of beside it."""
MIN_DATA_DIGITS = 45
"""The width that an enlarged view leaves to the data beside it, so that the legend fits."""
MIN_STACKED_LINES = 56
"""In a shorter window, an enlarged surface with controls takes the width of the settings."""
SPLITTER_UNITS = 10_000
"""The sum of the sizes given to a splitter. It exceeds any pixel size, so they act as ratios."""


class PlotArrangement(QObject):
    """Owns `splitter`, which holds the data plots and a pane for the surface or other charts."""

    changed = Signal()

    def __init__(
        self,
        session: Session,
        canvas: PlotCanvas,
        surface_slot: SurfaceSlot,
        settings_column: QWidget,
        parent: QWidget,
    ) -> None:
        super().__init__(parent)
        self._session, self._canvas, self._slot = session, canvas, surface_slot
        self._window, self._settings_column = parent, settings_column
        self.enlarged_name = ""
        """The object name of the plot that the user has enlarged, or ""."""
        self._has_settings = self._has_residuals = self._has_surface = True
        self._is_surface_beside_data = False
        self._charts: list[QWidget] = []
        self._saved_canvas_sizes: list[int] = []
        self._pane_key: object = None
        self._pane = QWidget()
        self._pane.setProperty("role", "panel")
        self._pane_layout = pack_layout(QVBoxLayout(self._pane))
        self._pane_layout.setContentsMargins(12, 8, 12, 6)
        self.splitter = QSplitter(childrenCollapsible=False, handleWidth=1)
        data_pane = QWidget()
        self.data_layout = pack_layout(QVBoxLayout(data_pane), canvas, spacing=0)
        """The data plots, below which a feature may add controls."""
        self.data_layout.setStretch(0, 1)
        self.splitter.addWidget(data_pane)
        self.splitter.addWidget(self._pane)
        self._pane.hide()
        self.splitter.installEventFilter(self)
        surface_slot.enlargeRequested.connect(
            self._enlarge_surface, Qt.ConnectionType.QueuedConnection
        )
        surface_slot.controlsChanged.connect(self._apply)
        session.documentChanged.connect(self._update_x_title)

    def toggle_enlarged(self, name: str) -> None:
        """Enlarge the plot `name`. Restore the layout if it is already enlarged, or for ""."""
        name = "" if name == self.enlarged_name else name
        if self.enlarged_name == RESIDUAL_PLOT:
            self._canvas.setSizes(self._saved_canvas_sizes)
        self.enlarged_name = name
        self._apply()
        if name == RESIDUAL_PLOT:
            self._saved_canvas_sizes = self._canvas.sizes()
            set_second_fraction(self._canvas, ENLARGED_FRACTION)

    def toggle_surface(self) -> None:
        """Hide or show the loss surface."""
        if self.enlarged_name == SURFACE_PLOT:
            self.toggle_enlarged(SURFACE_PLOT)
        elif self._slot.isVisible():
            self._slot.toggle_panel()

    def add_chart(self, chart: QWidget) -> None:
        """Add a hidden chart to the pane. After changing its visibility, call `select_plots`."""
        self._charts.append(chart)
        self._pane_layout.addWidget(chart, 1)

    def select_plots(
        self,
        has_settings: bool,
        has_residuals: bool,
        has_surface: bool,
        is_surface_beside_data: bool,
    ) -> None:
        self._has_settings = has_settings
        self._has_residuals, self._has_surface = has_residuals, has_surface
        self._is_surface_beside_data = is_surface_beside_data
        self._apply()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._update_pane_size()
        return False

    def _enlarge_surface(self) -> None:
        if self._slot.isVisible():
            self.toggle_enlarged(SURFACE_PLOT)

    def _apply(self) -> None:
        name, slot, panel = self.enlarged_name, self._slot, self._slot.panel
        is_in_pane = name == SURFACE_PLOT or self._is_surface_beside_data
        if is_in_pane and panel.parent() is slot:
            self._pane_layout.insertWidget(0, panel, 1)
            panel.show()
        elif not is_in_pane and panel.parent() is not slot:
            panel.setParent(slot)
            slot.arrange_widgets()
        slot.setVisible(self._has_surface and not is_in_pane)
        has_charts = is_in_pane or not all(chart.isHidden() for chart in self._charts)
        self._pane.setVisible(has_charts and name in ("", SURFACE_PLOT))
        has_residuals = name == RESIDUAL_PLOT or (self._has_residuals and not name)
        self._canvas.residual_plot.setVisible(has_residuals)
        self._update_pane_size()
        self._update_x_title()
        self.changed.emit()

    def _update_pane_size(self) -> None:
        """Reset the splitter only when the arrangement changes, to keep the user's adjustment."""
        splitter = self.splitter
        is_short = self._window.height() < MIN_STACKED_LINES * self._window.fontMetrics().height()
        needs_width = is_short and self.enlarged_name == SURFACE_PLOT and self._slot.has_controls
        self._settings_column.setVisible(self._has_settings and not needs_width)
        aspect_ratio = splitter.width() / max(splitter.height(), 1)
        is_wide = needs_width or aspect_ratio > MIN_SIDE_BY_SIDE_ASPECT_RATIO
        key = is_wide, self.enlarged_name, self._pane.isHidden()
        if key != self._pane_key:
            self._pane_key = key
            splitter.setOrientation(
                Qt.Orientation.Horizontal if is_wide else Qt.Orientation.Vertical
            )
            fraction = ENLARGED_FRACTION
            if is_wide:
                min_data_width = splitter.fontMetrics().horizontalAdvance("0" * MIN_DATA_DIGITS)
                max_fraction = 1 - min_data_width / max(splitter.width(), 1)
                fraction = min(fraction, max_fraction) if self.enlarged_name else 0
            set_second_fraction(splitter, max(fraction, SIDE_BY_SIDE_FRACTION))

    def _update_x_title(self) -> None:
        """Move the x axis title to the fit plot while the residual plot is hidden."""
        fit_plot = self._canvas.fit_plot
        is_last_plot = self._canvas.residual_plot.isHidden()
        fit_plot.x_axis.set_title(fit_plot.projector.projection.x_label if is_last_plot else "")


def set_second_fraction(splitter: QSplitter, fraction: float) -> None:
    """Give the second of the two panes of `splitter` this `fraction` of its length."""
    splitter.setSizes([round(SPLITTER_UNITS * (1 - fraction)), round(SPLITTER_UNITS * fraction)])
