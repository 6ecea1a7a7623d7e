"""The loss surface as a shaded 3D mesh, rendered by the painter's algorithm without OpenGL."""

import math
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QFont, QImage, QKeyEvent, QPainter, QPaintEvent, QWheelEvent

from lsqstudio.analysis.surface import BoundingBox, LossSurface
from lsqstudio.analysis.surface.grid import FINE_BUDGET, build_grid
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import compute_linear_ticks, format_tick_labels
from lsqstudio.gui.plots.painting import create_polygon, draw_segments
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.camera import BOX_HEIGHT, Camera, OrbitWidget
from lsqstudio.gui.surface.color_scale import draw_color_scale
from lsqstudio.gui.surface.descent import DescentPlayer
from lsqstudio.gui.surface.map_view import KEY_ZOOM_FACTORS, draw_surface_markers, zoom_by_wheel
from lsqstudio.gui.surface.scene import SurfaceImage
from lsqstudio.gui.surface.shading import compute_color_indices
from lsqstudio.progress import checkpoint
from lsqstudio.solver.linalg import compute_column_norms
from lsqstudio.typing import Floats

MESH_JOB = "mesh"
COARSE_CELL_COUNT, FINE_CELL_COUNT = 20, 72
"""Cells along each axis: coarse during a drag, to keep the frame rate."""
DEPTH_BIN_EDGES = np.linspace(0.8, -0.8, 25)
"""From far to near. Contours are drawn after the cells of their bin, so nearer cells hide them."""
CONTOUR_DEPTH_BIAS = 1.2
"""Contours count as this many cells nearer, so that the cells under them do not hide them."""
MAX_RELATIVE_HEIGHT = 1.25
"""The mesh is clipped at this multiple of the contour scale's span."""
LIGHT_DIRECTION = np.array([-0.4, 0.45, 0.8])
"""In view coordinates: from the left, the far side and above."""
AMBIENT_LIGHT, DIFFUSE_LIGHT = 0.84, 0.2
FLOOR_CORNERS = np.array([[-0.5, -0.5, 0], [0.5, -0.5, 0], [0.5, 0.5, 0], [-0.5, 0.5, 0]])
PIXELS_PER_TICK = 55
MIN_AXIS_COSINE = 0.3
"""An axis that is steeper on screen points at the viewer, and is too short for labels."""


class MeshView(OrbitWidget):
    """The 3D view. The mesh is cached in an image, and the markers are drawn over it."""

    def __init__(self, player: DescentPlayer) -> None:
        super().__init__()
        self.setAccessibleName("loss surface in 3D")
        self._player, self._scene = player, player.scene
        self._cache_key: object = None
        self._background = QImage()
        for signal in (self._scene.changed, self._scene.trialMoved, player.stepChanged):
            signal.connect(self.update)

    def paintEvent(self, event: QPaintEvent) -> None:
        image, rect = self._scene.image, QRectF(self.rect())
        if not image or image.surface.is_curve:
            return
        line_height = self.fontMetrics().height()
        rect.setTop(line_height + 4)  # The color scale is above it.
        camera = self.camera.fit_to_rect(rect, margin=2.6 * line_height)

        def to_pixels(coordinates: Floats, heights: Floats | None = None) -> Floats:
            return camera.to_pixels(_to_world_points(image.surface, coordinates, heights))

        with QPainter(self) as painter:
            painter.drawImage(0, 0, self._get_background(image, camera))
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            draw_surface_markers(painter, rect, self._player, to_pixels)
            draw_color_scale(painter, image, rect.width())

    def wheelEvent(self, event: QWheelEvent) -> None:
        zoom_by_wheel(self, self._scene, event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if factor := KEY_ZOOM_FACTORS.get(Qt.Key(event.key())):
            self._scene.zoom(factor)
        else:
            super().keyPressEvent(event)

    def _get_background(self, image: SurfaceImage, camera: Camera) -> QImage:
        """Return the coarse mesh until a worker has rendered the fine one."""
        is_fine = not self.is_dragging and image.surface.budget is FINE_BUDGET
        arguments = image, camera, self.size(), self.devicePixelRatioF(), QFont(self.font())
        if (key := (arguments, is_fine, theme.get_colors())) == self._cache_key:
            return self._background
        worker, render = self._scene.session.worker, partial(_render_background, *arguments)
        # A window that is not on screen paints only when grabbed, so it can't wait.
        can_wait = not self.window().testAttribute(Qt.WidgetAttribute.WA_DontShowOnScreen)
        self._cache_key, self._background = key, render(is_fine and not can_wait)
        worker.cancel(MESH_JOB)
        if is_fine and can_wait:
            task = partial(render, True)
            worker.submit(MESH_JOB, task, self._set_background, defer_during_drag=True)
        return self._background

    def _set_background(self, background: QImage) -> None:
        self._background = background
        self.update()


def _render_background(
    image: SurfaceImage, camera: Camera, size: QSize, pixel_ratio: float, font: QFont, is_fine: bool
) -> QImage:
    # Antialiasing would leave seams between cells, so the fine mesh is supersampled.
    render_ratio = max(pixel_ratio, 2.0 if is_fine else 1.0)
    result = QImage(size * render_ratio, QImage.Format.Format_ARGB32_Premultiplied)
    result.setDevicePixelRatio(render_ratio)
    result.fill(Qt.GlobalColor.transparent)
    with QPainter(result) as painter:
        painter.setFont(font)
        draw_axes(painter, camera, image.surface.box, (*image.surface.titles, "Loss"))
        _draw_loss_mesh(painter, camera, image, FINE_CELL_COUNT if is_fine else COARSE_CELL_COUNT)
    result = result.scaled(size * pixel_ratio, mode=Qt.TransformationMode.SmoothTransformation)
    result.setDevicePixelRatio(pixel_ratio)
    return result


def _interpolate_heights(surface: LossSurface, coordinates: Floats) -> Floats:
    """Interpolate the objective bilinearly. It is infinite next to an undefined node."""
    grid = surface.values
    positions = np.nan_to_num(surface.box.to_fractions(coordinates)).clip(0, 1) * (len(grid) - 1)
    nodes = positions.astype(int).clip(0, len(grid) - 2)
    (i, j), (s, t) = np.moveaxis(nodes, -1, 0), np.moveaxis(positions - nodes, -1, 0)
    with np.errstate(invalid="ignore"):
        lower, upper = (grid[row, i] * (1 - s) + grid[row, i + 1] * s for row in (j, j + 1))
        return np.nan_to_num(lower * (1 - t) + upper * t, nan=np.inf, posinf=np.inf)


def _to_world_points(
    surface: LossSurface, coordinates: Floats, heights: Floats | None = None
) -> Floats:
    """Map surface `coordinates` (..., 2) to the camera's world coordinates (..., 3)."""
    if heights is None:
        heights = _interpolate_heights(surface, coordinates)
    max_excess = MAX_RELATIVE_HEIGHT * surface.contour_scale.span
    z = BOX_HEIGHT * np.clip(heights - surface.contour_scale.minimum, 0, max_excess) / max_excess
    return np.concatenate([surface.box.to_fractions(coordinates) - 0.5, z[..., None]], axis=-1)


def _draw_loss_mesh(
    painter: QPainter, camera: Camera, image: SurfaceImage, cell_count: int
) -> None:
    is_infeasible = image.surface.parameter_slice.is_infeasible(image.shading.contours)
    contours = np.where(is_infeasible[:, None], np.nan, image.shading.contours)
    corners, colors = _build_cells(image.surface, cell_count)
    draw_mesh(
        painter, camera, corners, colors, _to_world_points(image.surface, contours), cell_count
    )


def draw_mesh(
    painter: QPainter,
    camera: Camera,
    corners: Floats,
    colors: NDArray[np.uint32],
    contours: Floats,
    cell_count: int,
) -> None:
    """Draw the depth bins from far to near: first the cells of each, then its contours.

    `corners` (cells, 4, 3) and the NaN-separated `contours` (n, 3) are in world coordinates.
    """
    colors = _apply_lighting(camera, corners, colors)
    depths = camera.compute_depths(corners.mean(axis=1))
    order = np.argsort(-depths)
    vertices = create_polygon(camera.to_pixels(corners)[order].reshape(-1, 2))
    sorted_colors = colors[order].tolist()
    bin_starts = np.searchsorted(-depths[order], -DEPTH_BIN_EDGES).tolist()
    pixels = camera.to_pixels(contours)
    segments = np.hstack([pixels[:-1], pixels[1:]])
    segment_depths = camera.compute_depths(contours[1:]) - CONTOUR_DEPTH_BIAS / cell_count
    contour_pen = painting.create_contour_pen()
    for index in range(len(DEPTH_BIN_EDGES) - 1):
        checkpoint()
        painter.setRenderHint(QPainter.RenderHint.Antialiasing, False)
        painter.setPen(Qt.PenStyle.NoPen)
        for cell in range(bin_starts[index], bin_starts[index + 1]):
            painter.setBrush(QColor.fromRgb(sorted_colors[cell]))
            painter.drawPolygon(vertices.mid(4 * cell, 4))
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        far, near = DEPTH_BIN_EDGES[index : index + 2]
        is_in_bin = (segment_depths <= far) & (segment_depths > near)
        draw_segments(painter, contour_pen, *segments[is_in_bin].T)


def _build_cells(surface: LossSurface, cell_count: int) -> tuple[Floats, NDArray[np.uint32]]:
    """Return the corners (cells, 4, 3) and color of each defined and feasible cell."""
    nodes = build_grid(surface.box, cell_count + 1)
    is_infeasible = group_by_cell(surface.parameter_slice.is_infeasible(nodes)).all(axis=2)
    # Projecting infeasible nodes onto the constraint gives the mesh a straight edge there.
    nodes = surface.parameter_slice.project_to_feasible(nodes, surface.box.size)
    heights = _interpolate_heights(surface, group_by_cell(nodes).mean(axis=2))
    is_drawn = np.isfinite(heights) & ~is_infeasible
    corners = group_by_cell(_to_world_points(surface, nodes))[is_drawn]
    colors = painting.get_colormap()[compute_color_indices(surface, heights[is_drawn])]
    return corners, colors


def _apply_lighting(
    camera: Camera, corners: Floats, colors: NDArray[np.uint32]
) -> NDArray[np.uint32]:
    """Apply flat Lambertian shading to the `colors` of the cells."""
    normals = np.cross(corners[:, 2] - corners[:, 0], corners[:, 3] - corners[:, 1])
    diffuse = DIFFUSE_LIGHT * (camera.to_view_coordinates(normals) @ LIGHT_DIRECTION)
    brightness = AMBIENT_LIGHT + diffuse / compute_column_norms(normals, axis=1)
    channels = colors.view(np.uint8).reshape(-1, 4) * brightness.clip(0, 1)[:, None]
    return channels.astype(np.uint8).view(np.uint32).ravel()


def group_by_cell(nodes: np.ndarray) -> np.ndarray:
    """Gather node values (n + 1, n + 1, ...) into cell corners (n, n, 4, ...)."""
    return np.stack([nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]], axis=2)


def draw_axes(
    painter: QPainter,
    camera: Camera,
    box: BoundingBox,
    titles: tuple[str, ...],
    z_limits: tuple[float, float] | None = None,
) -> None:
    """Draw the floor, two axes on its near edges, and the vertical axis at its left corner."""
    palette, corners = theme.get_colors(), camera.to_pixels(FLOOR_CORNERS)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(theme.make_pen(palette.border))
    painter.setBrush(QColor(palette.rule))
    painter.drawPolygon(create_polygon(corners))
    leftmost = FLOOR_CORNERS[corners[:, 0].argmin()]
    bottom, top = camera.to_pixels(np.array([leftmost, leftmost + np.array([0, 0, BOX_HEIGHT])]))
    painter.drawLine(QPointF(*bottom), QPointF(*top))
    painter.setPen(QColor(palette.muted))
    offset = np.array([0.6 * painter.fontMetrics().height(), 0])
    if z_limits:
        spacing, ticks = compute_linear_ticks(*z_limits, 3.5)
        for tick, label in zip(ticks, format_tick_labels(ticks, spacing), strict=True):
            fraction = (tick - z_limits[0]) / (z_limits[1] - z_limits[0])
            _draw_rotated_text(painter, label, bottom + fraction * (top - bottom) - offset, -90)
    _draw_rotated_text(
        painter, titles[2], (bottom + top) / 2 - offset * (3 if z_limits else 1), -90
    )
    for axis, title in enumerate(titles[:2]):
        _draw_axis_labels(painter, camera, box, axis, title)


def _draw_axis_labels(
    painter: QPainter, camera: Camera, box: BoundingBox, axis: int, title: str
) -> None:
    """Draw the title and, if they fit, the tick labels along the nearer edge for `axis`."""
    half_edge, half_offset = np.eye(3)[axis] / 2, np.eye(3)[1 - axis] / 2
    midpoint = min((half_offset, -half_offset), key=lambda p: float(camera.compute_depths(p)))
    start, end = camera.to_pixels(np.array([midpoint - half_edge, midpoint + half_edge]))
    length, metrics = float(np.hypot(*(end - start))), painter.fontMetrics()
    cos, sin = (end - start) / length * (1 if end[0] >= start[0] else -1)
    if cos < MIN_AXIS_COSINE:
        return
    line_offset = np.array([-sin, cos]) * metrics.height()
    angle = math.degrees(math.atan2(sin, cos))
    spacing, ticks = compute_linear_ticks(
        box.low[axis], box.high[axis], max(3.5, length / PIXELS_PER_TICK)
    )
    labels = format_tick_labels(ticks, spacing)
    if sum(map(metrics.horizontalAdvance, labels)) < 0.8 * length:
        for tick, label in zip(ticks, labels, strict=True):
            position = start + (tick - box.low[axis]) / box.size[axis] * (end - start)
            _draw_rotated_text(painter, label, position + 0.6 * line_offset, angle)
    _draw_rotated_text(painter, title, (start + end) / 2 + 1.75 * line_offset, angle)


def _draw_rotated_text(painter: QPainter, text: str, center: Floats, degrees: float) -> None:
    painter.save()
    painter.translate(*center)
    painter.rotate(degrees)
    painter.drawText(QRectF(-500, -50, 1000, 100), Qt.AlignmentFlag.AlignCenter, text)
    painter.restore()
