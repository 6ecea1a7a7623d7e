"""The base classes of every plot: a widget with themed axes, its layers and pointer handlers."""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import attrgetter

import numpy as np
import pyqtgraph as pg
from PySide6.QtCore import QEvent, QObject, QPoint, QPointF, QRect, QRectF, Qt, Signal
from PySide6.QtGui import QFocusEvent, QKeyEvent, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QGraphicsItem, QMenu, QWidget
from shiboken6 import isValid

from lsqstudio.document import Series
from lsqstudio.export.plot_spec import ZeroBreak
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import AxisScale, PlotAxis, Viewport
from lsqstudio.gui.plots.compositor import LayerCompositor
from lsqstudio.gui.session import Session
from lsqstudio.typing import Floats, Indices

DRAG_THRESHOLD_PIXELS = 3
"""A press that moves farther than this is a drag, not a click."""
PICK_RADIUS_PIXELS = 9
FOCUS_FRAME_WIDTH = 2
ARROW_DIRECTIONS = {
    Qt.Key.Key_Left: (-1, 0),
    Qt.Key.Key_Right: (1, 0),
    Qt.Key.Key_Down: (0, -1),
    Qt.Key.Key_Up: (0, 1),
}

PointSource = Callable[[], tuple[Floats, Floats]]
"""Returns the x and y data coordinates of some points."""


class ZOrder:
    """The z values of the standard layers, from back to front."""

    GRID = -10
    PICTURE = -5
    OTHER_SERIES = 2
    BAND = 3
    RESIDUAL_STEMS = 5
    ERROR_BARS = 15
    CURVE_BEHIND_POINTS = 18
    EXCLUDED_POINTS = 19
    ORDINARY_POINTS = 20
    DOWNWEIGHTED_POINTS = 21
    EDITED_POINTS = 22
    SELECTED_POINTS = 24
    COMPONENT_CURVES = 28
    CURVE_IN_FRONT = 30
    TRIAL_CURVE = 31
    THROUGH_POINTS = 32
    AXIS_BREAK = 33
    EMPTY_HINT = 40
    LEGEND = 50
    SELECTION_BOX = 55
    READOUT = 60


@dataclass(frozen=True)
class PointerEvent:
    """A pointer position, as data coordinates `x` and `y` and as a `pixel` of the viewport."""

    x: float
    y: float
    pixel: QPointF
    modifiers: Qt.KeyboardModifier = Qt.KeyboardModifier.NoModifier

    @property
    def has_shift(self) -> bool:
        return bool(self.modifiers & Qt.KeyboardModifier.ShiftModifier)


@dataclass(frozen=True)
class LegendEntry:
    """A legend entry with a line as its swatch."""

    text: str
    color: str
    is_dashed: bool = False
    is_optional: bool = field(default=False, kw_only=True)
    """Whether the legend omits it when it would otherwise cover data."""


class PointerHandler:
    """Receives the left-button, hover and key events of a plot.

    The handler added last is called first. Returning True consumes the click or drag.
    """

    def on_click(self, pointer: PointerEvent) -> bool:
        return False

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        """Return True to receive every `on_drag_move` of this drag, then one `on_drag_end`."""
        return False

    def on_drag_move(self, pointer: PointerEvent) -> None:
        """Handle a move with the button pressed."""

    def on_drag_end(self, pointer: PointerEvent) -> None:
        """Handle the release of the button."""

    def on_hover(self, pointer: PointerEvent | None) -> None:
        """Handle a move with no button pressed. `pointer` is None when it leaves the plot."""

    def on_key_press(self, event: QKeyEvent) -> bool:
        return False


class PlotLayer(QObject):
    """One element of a plot. Override `draw`, and call `update()` when its content changes.

    Layers paint in pixels, because Qt's transforms lose precision for data near 1e-12 or with a
    large offset. A layer adds itself to `plot`, which keeps it alive. The methods in camel case
    behave like those of a `QGraphicsItem`.
    """

    shows_fit = False
    """Whether the layer reveals the fitted curve, so that hiding the fit must hide it too."""
    is_cached = False
    """Whether its drawing is kept until `update()`. Otherwise every repaint calls `draw`."""
    is_clipped = True
    """Whether it is confined to the area between the axes."""

    def __init__(self, plot: "LayeredPlot", z: float = 0) -> None:
        super().__init__(plot)
        self.plot, self.z = plot, z
        self.opacity = 1.0
        self.revision = 0
        self.is_skipped = False
        """Whether the plot has found it visible but empty."""
        self._is_visible = True
        plot.layers.append(self)
        plot.invalidate_layer_order()

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        raise NotImplementedError

    def is_empty(self) -> bool:
        """Return whether it has nothing to draw, so that frames can skip it.

        It is called again after `update()`, and in a `DataPlot` after each edit or fit, except
        for those of a dragged point.
        """
        return False

    def get_legend_entries(self) -> list[LegendEntry]:
        return []

    def sample_occupied_pixels(self, viewport: Viewport) -> tuple[Floats, Floats] | None:
        """Return the x and y pixels of content that the legend should not cover."""
        return None

    def refresh(self) -> None:
        """Repaint after a change of range, size or theme. Override it to drop cached geometry."""
        self.update()

    def update(self) -> None:
        self.revision += 1
        if self.is_skipped:
            self.plot.invalidate_layer_order()
        elif self._is_visible:
            self.plot.request_repaint()

    def isVisible(self) -> bool:
        return self._is_visible

    def setVisible(self, is_visible: bool) -> None:
        if is_visible != self._is_visible:
            self._is_visible = is_visible
            self.revision += 1
            self.plot.invalidate_layer_order()

    def show(self) -> None:
        self.setVisible(True)

    def hide(self) -> None:
        self.setVisible(False)

    def setZValue(self, z: float) -> None:
        if z != self.z:
            self.z = z
            self.plot.invalidate_layer_order()
            self.update()

    def setOpacity(self, opacity: float) -> None:
        if opacity != self.opacity:
            self.opacity = opacity
            self.plot.invalidate_layer_order()
            self.update()


class LayeredPlot(pg.PlotWidget):
    """A plot of layers. pyqtgraph provides only its axes, its range and its zooming.

    Without `handlers`, mouse events go to pyqtgraph.
    """

    def __init__(self, name: str, is_on_panel: bool = False, parent: QWidget | None = None) -> None:
        x_axis, y_axis = PlotAxis("bottom"), PlotAxis("left")
        super().__init__(parent, axisItems={"bottom": x_axis, "left": y_axis}, enableMenu=False)
        self.x_axis, self.y_axis = x_axis, y_axis
        self.view_box = self.plotItem.vb
        self.layers: list[PlotLayer] = []
        self.handlers: list[PointerHandler] = []
        self.menu_builders: list[Callable[[QMenu, PointerEvent], None]] = []
        """Each adds one section to the context menu."""
        self._is_on_panel = is_on_panel
        self._press: PointerEvent | None = None
        self._drag_handler: PointerHandler | None = None
        self._compositor = LayerCompositor()
        self._drawn_layers: list[PlotLayer] | None = None
        self._axes_revision = 0
        self._shows_focus = False
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self._viewport: Viewport | None = None
        self._layer_rect: QRect | None = None
        self._viewport_widget = self.viewport()
        self.view_box.geometryChanged.connect(self._discard_viewport)
        self.scene().changed.connect(self._repaint_with_axes)
        self.view_box.sigXRangeChanged.connect(self._discard_viewport)
        self.view_box.sigYRangeChanged.connect(self._discard_viewport)
        self.view_box.sigResized.connect(self._refresh_layers)
        self.view_box.sigRangeChanged.connect(self._refresh_layers)
        self.setObjectName(name)
        self.setAccessibleName(name.replace("_", " "))
        self.plotItem.hideButtons()
        self.view_box.disableAutoRange()
        self.view_box.setFlag(QGraphicsItem.GraphicsItemFlag.ItemIsFocusable, False)
        self.setAcceptDrops(False)
        self.apply_theme()

    def apply_theme(self) -> None:
        colors = theme.get_colors()
        self.setBackground(colors.panel if self._is_on_panel else colors.canvas)
        self.x_axis.apply_theme()
        self.y_axis.apply_theme()
        self._refresh_layers()

    def request_repaint(self) -> None:
        """Schedule a repaint, which draws every layer that is not cached."""
        if self._layer_rect is None:
            self._layer_rect = self.view_box.sceneBoundingRect().toAlignedRect()
            if not all(layer.is_clipped for layer in self.layers):
                self._layer_rect.setTopLeft(QPoint())  # None draws to the right or below.
        self._viewport_widget.update(self._layer_rect)

    def invalidate_layer_order(self) -> None:
        """Repaint after a change of which layers are drawn, or of their order."""
        self._drawn_layers = self._layer_rect = None
        self.request_repaint()

    def get_drawn_layers(self) -> list[PlotLayer]:
        """Return the layers that are visible and not empty, in the order of their creation."""
        if self._drawn_layers is None:
            self._drawn_layers = []
            for layer in self.layers:
                is_visible = layer.isVisible() and layer.opacity > 0
                layer.is_skipped = is_visible and layer.is_empty()
                if is_visible and not layer.is_skipped:
                    self._drawn_layers.append(layer)
        return self._drawn_layers

    def set_titles(self, x: str, y: str) -> None:
        self.x_axis.set_title(x)
        self.y_axis.set_title(y)

    def set_log_scale(self, x: bool, y: bool, zero_break: ZeroBreak | None = None) -> None:
        """Make each axis logarithmic or linear. The caller must then set a range in its units."""
        self.x_axis.zero_break = zero_break
        self.x_axis.setLogMode(x)
        self.y_axis.setLogMode(y)
        self._discard_viewport()
        self.invalidate_layer_order()

    def get_viewport(self) -> Viewport:
        """Return the current scales. This is unrelated to Qt's `viewport()`, which is a widget."""
        if self._viewport is None:
            (left, right), (bottom, top) = self.view_box.state["viewRange"]
            size = self.view_box.size()
            width, height = max(size.width(), 1), max(size.height(), 1)
            self._viewport = Viewport(
                AxisScale(left, right, width, self.x_axis.logMode, self.x_axis.zero_break),
                AxisScale(top, bottom, height, self.y_axis.logMode),
                self.devicePixelRatioF(),
            )
        return self._viewport

    def map_to_widget(self, x: float, y: float) -> QPoint:
        """Convert data coordinates to a position in the widget."""
        return self.mapFromScene(self.view_box.mapToScene(self.get_viewport().to_point(x, y)))

    def paintEvent(self, event: QPaintEvent) -> None:
        if self.get_viewport().pixel_ratio != self.devicePixelRatioF():
            self._refresh_layers()  # The window has moved to another screen.
        # An axis discards its picture whenever it changes. A script may have added items.
        if self.x_axis.picture is None or self.y_axis.picture is None or self.plotItem.items:
            self._axes_revision += 1
        is_shown = self.plotItem.isVisible()
        layers = sorted(self.get_drawn_layers(), key=attrgetter("z")) if is_shown else []
        widget = self._viewport_widget
        with QPainter(widget) as painter, np.errstate(all="ignore"):
            self._compositor.paint(
                painter,
                widget.size(),
                self._draw_axes,
                (self._axes_revision, is_shown),
                layers,
                self.get_viewport(),
                self.view_box.scenePos(),
            )
            if self._shows_focus and self.hasFocus():
                _draw_focus_frame(painter, QRectF(widget.rect()))

    def focusInEvent(self, event: QFocusEvent) -> None:
        """Show the focus unless a click gave it. Returning to the window changes nothing."""
        reasons = Qt.FocusReason
        if event.reason() not in (reasons.ActiveWindowFocusReason, reasons.PopupFocusReason):
            self._shows_focus = event.reason() != reasons.MouseFocusReason
        super().focusInEvent(event)
        self._repaint_with_axes()

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self._repaint_with_axes()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if any(handler.on_key_press(event) for handler in reversed(self.handlers)):
            self._shows_focus = True
            self._repaint_with_axes()
        else:
            event.ignore()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        is_initialized = "layers" in vars(self)
        if event.type() == QEvent.Type.StyleChange and is_initialized:
            self.apply_theme()

    def mousePressEvent(self, event: QMouseEvent) -> None:
        pointer = self._to_pointer_event(event)
        if not self.handlers or not self.get_viewport().rect.contains(pointer.pixel):
            super().mousePressEvent(event)
        elif event.button() == Qt.MouseButton.LeftButton:
            self._press = pointer
        elif event.button() == Qt.MouseButton.RightButton and not self._press:
            self._open_context_menu(pointer, event.globalPosition().toPoint())

    def mouseDoubleClickEvent(self, event: QMouseEvent) -> None:
        self.mousePressEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        pointer = self._to_pointer_event(event)
        if self._press:
            self._dispatch_drag(self._press, pointer)
        elif self.handlers and not event.buttons():
            is_inside = self.get_viewport().rect.contains(pointer.pixel)
            self._dispatch_hover(pointer if is_inside else None)
        else:
            super().mouseMoveEvent(event)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        if not self._press or event.button() != Qt.MouseButton.LeftButton:
            super().mouseReleaseEvent(event)
            return
        press, drag_handler, pointer = (
            self._press,
            self._drag_handler,
            self._to_pointer_event(event),
        )
        self._press = self._drag_handler = None
        if drag_handler:
            drag_handler.on_drag_end(pointer)
        elif not _is_drag(press, pointer):
            self._dispatch_click(press)

    def leaveEvent(self, event: QEvent) -> None:
        self._dispatch_hover(None)
        super().leaveEvent(event)

    def _repaint_with_axes(self) -> None:
        if isValid(self._viewport_widget):  # A plot loses the focus while it is being destroyed.
            self._viewport_widget.update()

    def _discard_viewport(self) -> None:
        self._viewport = self._layer_rect = None

    def _refresh_layers(self) -> None:
        self._discard_viewport()
        self._repaint_with_axes()
        for layer in self.layers:
            layer.refresh()

    def _draw_axes(self, painter: QPainter) -> None:
        rect = QRectF(self.viewport().rect())
        painter.fillRect(rect, self.backgroundBrush())
        self.scene().render(painter, rect, rect)

    def _dispatch_click(self, pointer: PointerEvent) -> None:
        for handler in reversed(self.handlers):
            if handler.on_click(pointer):
                return

    def _dispatch_drag(self, press: PointerEvent, pointer: PointerEvent) -> None:
        if not self._drag_handler and _is_drag(press, pointer):
            self._dispatch_hover(None)
            accepting = (each for each in reversed(self.handlers) if each.on_drag_start(press))
            self._drag_handler = next(accepting, None)
        if self._drag_handler:
            self._drag_handler.on_drag_move(pointer)

    def _dispatch_hover(self, pointer: PointerEvent | None) -> None:
        for handler in self.handlers:
            handler.on_hover(pointer)

    def _open_context_menu(self, pointer: PointerEvent, global_position: QPoint) -> None:
        menu = QMenu(self, toolTipsVisible=True)
        menu.aboutToHide.connect(menu.deleteLater)
        for add_actions in self.menu_builders:
            add_actions(menu, pointer)
            menu.addSeparator()
        if menu.isEmpty():
            menu.deleteLater()
        else:
            menu.popup(global_position)

    def _to_pointer_event(self, event: QMouseEvent) -> PointerEvent:
        pixel = self.view_box.mapFromScene(self.mapToScene(event.position().toPoint()))
        viewport = self.get_viewport()
        x, y = float(viewport.x.to_data(pixel.x())), float(viewport.y.to_data(pixel.y()))
        return PointerEvent(x, y, pixel, event.modifiers())


class DataPlot(LayeredPlot):
    """A plot with one point for each table row of a series, which supports hit testing."""

    pointerMoved = Signal(str)
    """The formatted coordinates of the pointer, or "" when it leaves the plot."""

    def __init__(self, name: str, session: Session) -> None:
        super().__init__(name)
        self.session = session
        session.documentChanged.connect(self.invalidate_layer_order)
        session.fitReplaced.connect(self.invalidate_layer_order)

    @property
    def series(self) -> Series:
        """The plotted series, which may lag behind the session's until the next fit."""
        raise NotImplementedError

    def get_points(self) -> tuple[Floats, Floats]:
        """Return the x and y data coordinates of each row of `series`."""
        raise NotImplementedError

    def get_row_points(self, rows: Indices) -> tuple[Floats, Floats]:
        """Return the coordinates of `rows`, omitting those that have none."""
        x, y = self.get_points()
        rows = rows[rows < len(y)]
        return x[rows], y[rows]

    def get_point_source(self) -> PointSource:
        """Return a function that gives the current `get_points()`, later and on any thread."""
        points = self.get_points()
        return lambda: points

    def find_rows_in(self, rect: QRectF) -> Indices:
        """Return the rows that are drawn inside `rect`, which is in pixels."""
        current = self.session.series
        # A plot that lags behind an edit must not return a row that no longer exists.
        if not self.series.has_same_axes(current) or len(self.series) != len(current):
            return np.empty(0, np.intp)
        viewport, (x, y) = self.get_viewport(), self.get_points()
        return np.flatnonzero(
            viewport.x.is_between_pixels(x, rect.left(), rect.right())
            & viewport.y.is_between_pixels(y, rect.bottom(), rect.top())
        )

    def find_row_at(self, pixel: QPointF) -> int | None:
        """Return the row nearest to `pixel`, or None if none is within the pick radius."""
        half_size = QPointF(1, 1) * get_pick_radius()
        rows = self.find_rows_in(QRectF(pixel - half_size, pixel + half_size))
        if not len(rows):
            return None
        x, y = self.get_points()
        pixel_x, pixel_y = self.get_viewport().to_pixels(x[rows], y[rows])
        return int(rows[np.argmin(np.hypot(pixel_x - pixel.x(), pixel_y - pixel.y()))])


def get_pick_radius() -> float:
    """Return the distance in pixels within which a click hits a point, at the theme's scale."""
    return PICK_RADIUS_PIXELS * theme.get_scale().line


def _draw_focus_frame(painter: QPainter, rect: QRectF) -> None:
    inset = FOCUS_FRAME_WIDTH * theme.get_scale().line / 2
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(theme.make_pen(theme.get_colors().accent, FOCUS_FRAME_WIDTH))
    painter.drawRoundedRect(rect.adjusted(inset, inset, -inset, -inset), 5, 5)


def _is_drag(press: PointerEvent, pointer: PointerEvent) -> bool:
    return (pointer.pixel - press.pixel).manhattanLength() > DRAG_THRESHOLD_PIXELS
