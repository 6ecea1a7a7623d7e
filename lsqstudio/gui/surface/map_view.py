"""The loss surface as a contour map or, for a single parameter, as a loss curve.

The 3D view shares this module's markers and zoom handling.
"""

from functools import partial

import numpy as np
from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QBrush, QColor, QKeyEvent, QPainter, QWheelEvent
from PySide6.QtWidgets import QWidget

from lsqstudio.analysis.surface import LossSurface
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.painting import MAX_PIXEL_COORDINATE, create_polygon, draw_polyline
from lsqstudio.gui.plots.plot import (
    ARROW_DIRECTIONS,
    LayeredPlot,
    PlotLayer,
    PointerEvent,
    PointerHandler,
)
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.color_scale import ColorBarLayer, MinimumLabelLayer
from lsqstudio.gui.surface.descent import DescentPlayer, draw_trajectories
from lsqstudio.gui.surface.scene import SurfaceImage, SurfaceScene
from lsqstudio.gui.surface.shading import EllipticMap, SurfaceShading, draw_map
from lsqstudio.typing import Floats

TRIAL_HINT = "Drag to try other curves  ·  click the blue dot to stop  ·  Ctrl-scroll to zoom"
DESCENT_HINT = "Click or drag to choose where the descent starts  ·  Ctrl-scroll to zoom"
MARKER_RADIUS = 6.0
KEY_STEP_FRACTION = 0.02
"""The fraction of the view by which an arrow key moves the picked point."""
WHEEL_NOTCH_DELTA = 120
"""Qt's `angleDelta` for one notch of a mouse wheel."""
ZOOM_FACTOR = 1.25
KEY_ZOOM_FACTORS = {
    Qt.Key.Key_Plus: ZOOM_FACTOR,
    Qt.Key.Key_Equal: ZOOM_FACTOR,
    Qt.Key.Key_Minus: 1 / ZOOM_FACTOR,
}


class SurfacePlot(LayeredPlot):
    picked = Signal(object, bool)
    """The coordinates chosen by pointer or arrow key, and whether a mouse button was released."""

    def __init__(self, player: DescentPlayer) -> None:
        super().__init__("surface_plot", is_on_panel=True)
        self._player, self._scene = player, player.scene
        self.view_box.setMouseEnabled(False, False)
        self.setCursor(Qt.CursorShape.CrossCursor)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.handlers.append(SurfacePickHandler(self))
        self._background_layer = SurfaceBackgroundLayer(self, player.scene)
        SurfaceMarkerLayer(self, player)
        ColorBarLayer(self, player.scene)
        MinimumLabelLayer(self, player.scene)
        self._shown_shading: SurfaceShading | None = None
        self._axes_key: object = None
        self._scene.changed.connect(self._update_view)

    def apply_theme(self) -> None:
        super().apply_theme()
        self.plotItem.setContentsMargins(3, self.fontMetrics().height() + 4, 10, 0)

    def pick_point(self, x: float, y: float, is_released: bool = False) -> None:
        """Emit `picked` for (x, y), clipped to the view. A loss curve ignores `y`."""
        if image := self._scene.image:
            box = image.surface.box
            coordinates = np.array([x, y][: len(box.low)]).clip(box.low, box.high)
            self.picked.emit(coordinates, is_released)

    def wheelEvent(self, event: QWheelEvent) -> None:
        zoom_by_wheel(self, self._scene, event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        scene, key = self._scene, Qt.Key(event.key())
        if key in KEY_ZOOM_FACTORS:
            scene.zoom(KEY_ZOOM_FACTORS[key])
        elif key in ARROW_DIRECTIONS and scene.image:
            self._move_picked_point(scene.image.surface, ARROW_DIRECTIONS[key])
        elif key == Qt.Key.Key_Escape and scene.session.trial:
            scene.discard_trial()
        else:
            event.ignore()

    def _move_picked_point(self, surface: LossSurface, direction: tuple[int, int]) -> None:
        candidates = self._player.start, self._scene.trial_coordinates, surface.minimum
        origin = next(point for point in candidates if point is not None)
        x, y = origin + KEY_STEP_FRACTION * surface.box.size * direction
        self.pick_point(x, y)

    def _update_view(self) -> None:
        if not self._scene.image:
            return
        surface = self._scene.image.surface
        axes_key = surface.box, surface.parameter_slice.axes
        if surface.is_curve or axes_key != self._axes_key or not self._scene.session.is_dragging:
            self._axes_key = axes_key
            self._update_axes(surface)
        has_new_shading = self._scene.image.shading is not self._shown_shading
        self._background_layer.is_cached = not (has_new_shading and self._scene.session.is_dragging)
        if has_new_shading:
            self._shown_shading = self._scene.image.shading
            self._background_layer.update()
        self.request_repaint()

    def _update_axes(self, surface: LossSurface) -> None:
        x_range, y_range = (surface.box.low[0], surface.box.high[0]), self._compute_y_range(surface)
        self.setStatusTip(DESCENT_HINT if self._player.methods else TRIAL_HINT)
        self.set_titles(*surface.titles)
        if [list(x_range), list(y_range)] != self.view_box.viewRange():
            self.view_box.setRange(xRange=x_range, yRange=y_range, padding=0)

    def _compute_y_range(self, surface: LossSurface) -> tuple[float, float]:
        """A loss curve keeps the current range while it still fits, so that the view is stable."""
        if not surface.is_curve:
            return surface.box.low[1], surface.box.high[1]
        minimum, span = surface.contour_scale.minimum, _compute_visible_span(surface)
        bottom, top = self.view_box.viewRange()[1]
        if self._scene.session.is_dragging and bottom < minimum < top:
            return bottom, top
        if bottom < minimum - 0.03 * span and minimum + 0.95 * span < top < bottom + 2.5 * span:
            return bottom, top
        bottom = minimum - 0.15 * span
        return (bottom if minimum < 0 else max(bottom, -0.05 * span)), minimum + 1.1 * span


class SurfacePickHandler(PointerHandler):
    """Forwards clicks and drags to `SurfacePlot.pick_point`."""

    def __init__(self, plot: SurfacePlot) -> None:
        self._plot = plot

    def on_click(self, pointer: PointerEvent) -> bool:
        self.on_drag_end(pointer)
        return True

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        return True

    def on_drag_move(self, pointer: PointerEvent) -> None:
        self._plot.pick_point(pointer.x, pointer.y)

    def on_drag_end(self, pointer: PointerEvent) -> None:
        self._plot.pick_point(pointer.x, pointer.y, is_released=True)


class SceneLayer(PlotLayer):
    """A layer that draws the scene's image, if there is one."""

    def __init__(self, plot: LayeredPlot, scene: SurfaceScene, z: float) -> None:
        super().__init__(plot, z)
        self._scene = scene

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if image := self._scene.image:
            self.draw_image(painter, viewport, image)

    def draw_image(self, painter: QPainter, viewport: Viewport, image: SurfaceImage) -> None:
        raise NotImplementedError


class SurfaceBackgroundLayer(SceneLayer):
    """The colors, contours and infeasible regions. They are cached while only markers move."""

    is_cached = True

    def __init__(self, plot: LayeredPlot, scene: SurfaceScene) -> None:
        super().__init__(plot, scene, z=0)
        self._elliptic_map = EllipticMap()

    def draw_image(self, painter: QPainter, viewport: Viewport, image: SurfaceImage) -> None:
        if image.surface.is_curve:
            _draw_loss_curve(painter, viewport, image)
        elif image.shading.ellipses:
            self._elliptic_map.draw(painter, viewport, image.shading)
        else:
            _draw_contour_map(painter, viewport, image.shading)
        width, height = viewport.x.length, viewport.y.length
        for corners in _compute_infeasible_polygons(image.surface):
            _draw_hatching(painter, corners * (width, -height) + (0, height))


class SurfaceMarkerLayer(SceneLayer):
    def __init__(self, plot: LayeredPlot, player: DescentPlayer) -> None:
        super().__init__(plot, player.scene, z=20)
        self._player = player
        player.scene.trialMoved.connect(self.refresh)
        player.stepChanged.connect(self.refresh)

    def draw_image(self, painter: QPainter, viewport: Viewport, image: SurfaceImage) -> None:
        to_pixels = partial(project_to_pixels, viewport, image.surface)
        if image.confidence_region is not None:
            color = theme.with_opacity(painting.FOREGROUND_COLOR, 0.8)
            # A hairline is several times as fast, but too faint on a dense display.
            is_hairline = self._scene.session.is_dragging and viewport.pixel_ratio == 1
            pen = theme.make_pen(color, 1.0 if is_hairline else 1.3, dashed=True)
            draw_polyline(painter, pen, to_pixels(image.confidence_region))
        if len(self._scene.trail) > 1:
            scale = painting.compute_marker_scale(viewport.rect)
            painting.draw_trail(painter, to_pixels(np.array(self._scene.trail)), scale)
        draw_surface_markers(painter, viewport.rect, self._player, to_pixels)


def draw_surface_markers(
    painter: QPainter, rect: QRectF, player: DescentPlayer, to_pixels: painting.PixelTransform
) -> None:
    """Draw the minima, pinned fits, trajectories and trial fit, in either view.

    A marker outside the view is drawn smaller, at the nearest edge.
    """
    scene, image = player.scene, player.scene.image
    assert image
    surface, box = image.surface, image.surface.box
    radius = MARKER_RADIUS * painting.compute_marker_scale(rect)

    def draw_marker(coordinates: Floats, color: str, size: float, is_hollow: bool = False) -> None:
        if not box.contains(coordinates):
            coordinates = box.from_fractions(box.to_fractions(coordinates).clip(0.025, 0.975))
            size *= 0.6
        painting.draw_dot(painter, to_pixels(coordinates), color, size * radius, is_hollow)

    for coordinates in image.alternative_minima:
        draw_marker(coordinates, painting.FIT_COLOR, 0.7, is_hollow=True)
    for coordinates in image.pinned_coordinates:
        draw_marker(coordinates, painting.PINNED_COLOR, 0.85)
    if surface.lower_minimum is not None:
        painting.draw_cross(painter, to_pixels(surface.lower_minimum), 0.7 * radius)
    draw_marker(surface.minimum, painting.FIT_COLOR, 1)
    draw_trajectories(painter, rect, player, to_pixels)
    if scene.session.trial and scene.trial_coordinates is not None:
        painting.draw_corner_label(painter, rect, f"Loss {scene.session.trial.objective:.4g}")
        if not player.run:
            draw_marker(scene.trial_coordinates, painting.TRIAL_COLOR, 1)
    if note := surface.sampling_note:
        painting.draw_corner_label(painter, rect, note.rstrip("."), at_bottom_left=True)


def zoom_by_wheel(view: QWidget, scene: SurfaceScene, event: QWheelEvent) -> None:
    """Zoom if `view` has focus or Ctrl is down. Otherwise let the side column scroll."""
    if view.hasFocus() or event.modifiers() & Qt.KeyboardModifier.ControlModifier:
        scene.zoom(ZOOM_FACTOR ** (event.angleDelta().y() / WHEEL_NOTCH_DELTA))
    else:
        event.ignore()


def project_to_pixels(
    viewport: Viewport, surface: LossSurface, coordinates: Floats, heights: Floats | None = None
) -> Floats:
    """Map `coordinates` of shape (..., axes) to pixels of shape (..., 2).

    On a loss curve the y value is `heights`, by default the curve's own values.
    """
    if surface.is_curve:
        x = coordinates[..., 0]
        y = np.interp(x, surface.x, surface.values) if heights is None else heights
        coordinates = np.stack([x, y], axis=-1)
    origin, factors = painting.get_pixel_transform(viewport)
    with np.errstate(over="ignore"):
        return (coordinates - origin) * factors


def _draw_contour_map(painter: QPainter, viewport: Viewport, shading: SurfaceShading) -> None:
    rect = viewport.rect
    if shading.color_indices.max() == painting.UNDEFINED_COLOR_INDEX:
        # Undefined nodes are transparent, so the hatching shows through them.
        unit_square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        _draw_hatching(painter, unit_square * (rect.width(), rect.height()))
    contours = project_to_pixels(viewport, shading.surface, shading.contours)
    draw_map(painter, rect, shading.color_indices, contours)


def _draw_loss_curve(painter: QPainter, viewport: Viewport, image: SurfaceImage) -> None:
    surface, palette, limit = image.surface, theme.get_colors(), MAX_PIXEL_COORDINATE
    painter.fillRect(viewport.rect, QColor(palette.canvas))
    if image.confidence_threshold is not None:
        y = float(viewport.y.to_pixels(image.confidence_threshold).clip(-limit, limit))
        pen = theme.make_pen(palette.muted, 1.3, dashed=True)
        draw_polyline(painter, pen, np.array([[0, y], [viewport.x.length, y]]))
    pixels = np.column_stack(viewport.to_pixels(surface.x, surface.values))
    pixels[:, 1] = np.where(np.isfinite(surface.values), pixels[:, 1].clip(-limit, limit), np.nan)
    draw_polyline(painter, theme.make_pen(palette.accent, 2.3), pixels)


def _compute_visible_span(loss_curve: LossSurface) -> float:
    """Return a height that shows all local minima and the barriers between them, but no pole."""
    excess = np.nan_to_num(loss_curve.z - loss_curve.contour_scale.minimum)
    interior = excess[1:-1]
    local_minima = interior[(interior < excess[:-2]) & (interior < excess[2:])]
    span = min(excess.max(), 3 * local_minima.max(initial=0))
    return float(max(loss_curve.contour_scale.span, span))


def _compute_infeasible_polygons(surface: LossSurface) -> list[Floats]:
    """Return a rectangle over the infeasible side of each constraint, in fractions of the view."""
    if not surface.parameter_slice.half_spaces:
        return []
    extent = 2  # More than the diagonal of the unit square.
    center = np.append(surface.box.to_fractions(surface.minimum), 0.5)[:2]
    polygons = []
    for normal, slack in surface.parameter_slice.half_spaces:
        scaled_normal = np.append(normal * surface.box.size, 0.0)[:2]
        norm = np.hypot(*scaled_normal)
        if slack < extent * norm:
            unit_normal = scaled_normal / norm
            outward = extent * unit_normal
            tangent = outward[::-1] * (1, -1)
            offsets = np.array([tangent, -tangent, outward - tangent, outward + tangent])
            polygons.append(center + unit_normal * slack / norm + offsets)
    return polygons


def _draw_hatching(painter: QPainter, corners: Floats) -> None:
    palette, polygon = theme.get_colors(), create_polygon(corners)
    painter.setPen(theme.make_pen(palette.muted))
    for brush in (
        QBrush(QColor(palette.rule)),
        QBrush(QColor(palette.faint), Qt.BrushStyle.BDiagPattern),
    ):
        painter.setBrush(brush)
        painter.drawPolygon(polygon)
