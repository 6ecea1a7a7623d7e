"""The button on each of the three plots that enlarges it, or restores the layout."""

from PySide6.QtCore import QEvent, QObject, QSize, Qt
from PySide6.QtGui import QIcon, QPainter, QPaintEvent
from PySide6.QtWidgets import QAbstractButton, QWidget

from lsqstudio.gui import theme
from lsqstudio.gui.arrangement import SURFACE_PLOT
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.widgets.hover_reveal import HoverReveal

BUTTON_SIZE = QSize(16, 20)
"""It fits into the right margin of a plot, where it covers no data."""
ICON_SIZE = 14


class EnlargeButton(QAbstractButton):
    """Appears under the pointer. It is opaque, so that a repaint of the plot leaves it alone."""

    def __init__(self, context: WindowContext, plot_name: str, parent: QWidget) -> None:
        super().__init__(parent)
        self._arrangement, self._plot_name = context.arrangement, plot_name
        action = context.commands[f"enlarge_{plot_name}"]
        self.setObjectName(f"enlarge_{plot_name}_button")
        self.setAccessibleName(action.text())
        self.setToolTip(action.toolTip())
        self.setFixedSize(BUTTON_SIZE)
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # The command has a shortcut.
        self.setCursor(Qt.CursorShape.PointingHandCursor)
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.setAttribute(Qt.WidgetAttribute.WA_Hover)
        self.clicked.connect(action.trigger)
        reveal = HoverReveal(self, parent, self._is_enlarged)
        self._arrangement.changed.connect(reveal.refresh)
        self._arrangement.changed.connect(self.update)

    def _is_enlarged(self) -> bool:
        return self._arrangement.enlarged_name == self._plot_name

    def paintEvent(self, event: QPaintEvent) -> None:
        colors, is_enlarged = theme.get_colors(), self._is_enlarged()
        color = colors.accent if is_enlarged or self.underMouse() else colors.muted
        icon = QIcon(theme.render_icon("restore" if is_enlarged else "enlarge", color))
        margin = (BUTTON_SIZE.width() - ICON_SIZE) // 2
        background = colors.panel if self._plot_name == SURFACE_PLOT else colors.canvas
        with QPainter(self) as painter:
            painter.fillRect(self.rect(), background)
            icon.paint(painter, self.rect().adjusted(margin, 0, -margin, 0))


class CornerEnlargeButton(EnlargeButton):
    """Stays in the top right corner of its parent."""

    def __init__(self, context: WindowContext, plot: QWidget) -> None:
        super().__init__(context, plot.objectName(), plot)
        plot.installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize and isinstance(watched, QWidget):
            self.move(watched.width() - BUTTON_SIZE.width() - 3, 4)
        return False


def install_enlarge_buttons(context: WindowContext) -> None:
    for plot in context.canvas.plots:
        CornerEnlargeButton(context, plot)
    panel = get_feature(context, SurfacePanel)
    panel.add_to_heading(EnlargeButton(context, SURFACE_PLOT, panel))
