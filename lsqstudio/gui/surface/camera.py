"""An orthographic orbit camera, and a widget that rotates it by mouse or keyboard.

World coordinates span [-0.5, 0.5] in x and y, and [0, BOX_HEIGHT] in z.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from PySide6.QtCore import QPointF, QRectF, Qt
from PySide6.QtGui import QKeyEvent, QMouseEvent
from PySide6.QtWidgets import QWidget

from lsqstudio.gui.plots.plot import ARROW_DIRECTIONS
from lsqstudio.typing import Floats

BOX_HEIGHT = 0.62
MIN_ELEVATION, MAX_ELEVATION = 0.1, 1.5
"""In radians. The camera stays above the floor and does not pass over the zenith."""
RADIANS_PER_PIXEL = 0.01
PIXELS_PER_KEY_PRESS = 12


@dataclass(frozen=True)
class Camera:
    azimuth: float = 0.55
    elevation: float = 0.8
    """Radians above the horizon."""
    scale: float = 1.0
    """Pixels per world unit."""
    origin: tuple[float, float] = (0.0, 0.0)
    """The pixel position of the world origin."""

    def rotate(self, azimuth_change: float, elevation_change: float) -> "Camera":
        elevation = float(np.clip(self.elevation + elevation_change, MIN_ELEVATION, MAX_ELEVATION))
        return replace(self, azimuth=self.azimuth + azimuth_change, elevation=elevation)

    def fit_to_rect(self, rect: QRectF, margin: float) -> "Camera":
        """Fit the world box into `rect` at every azimuth, with a margin below for axis labels."""
        floor_diagonal = math.sqrt(2)
        floor_height = floor_diagonal * math.sin(self.elevation)
        wall_height = BOX_HEIGHT * math.cos(self.elevation)
        scale = min(
            (rect.width() - margin) / floor_diagonal,
            (rect.height() - 0.7 * margin) / (floor_height + wall_height),
        )
        center = rect.center()
        origin = center.x(), center.y() + scale * wall_height / 2 - 0.35 * margin
        return replace(self, scale=scale, origin=origin)

    def to_view_coordinates(self, points: Floats) -> Floats:
        """Rotate `points` by the azimuth, so that the last axis is (right, depth, up)."""
        cos, sin = math.cos(self.azimuth), math.sin(self.azimuth)
        return points @ np.array([[cos, sin, 0], [-sin, cos, 0], [0, 0, 1]])

    def compute_depths(self, points: Floats) -> Floats:
        """Return the horizontal distance of `points` behind the world origin."""
        return self.to_view_coordinates(points)[..., 1]

    def to_pixels(self, points: Floats) -> Floats:
        cos, sin = math.cos(self.elevation), math.sin(self.elevation)
        projection = np.array([[1, 0], [0, -sin], [0, -cos]])
        return self.origin + self.scale * self.to_view_coordinates(points) @ projection


class OrbitWidget(QWidget):
    """A widget whose `camera` rotates with a drag or the arrow keys."""

    def __init__(self) -> None:
        super().__init__()
        self.camera = Camera()
        self._drag_position: QPointF | None = None
        self.setCursor(Qt.CursorShape.OpenHandCursor)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)

    @property
    def is_dragging(self) -> bool:
        return self._drag_position is not None

    def mousePressEvent(self, event: QMouseEvent) -> None:
        self._drag_position = event.position()

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self._drag_position is not None:
            offset = event.position() - self._drag_position
            self._drag_position = event.position()
            self._rotate_by_pixels(offset.x(), offset.y())

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self._drag_position = None
        self.update()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if direction := ARROW_DIRECTIONS.get(Qt.Key(event.key())):
            right, up = direction
            self._rotate_by_pixels(PIXELS_PER_KEY_PRESS * right, -PIXELS_PER_KEY_PRESS * up)
        else:
            event.ignore()

    def _rotate_by_pixels(self, dx: float, dy: float) -> None:
        self.camera = self.camera.rotate(dx * RADIANS_PER_PIXEL, dy * RADIANS_PER_PIXEL)
        self.update()
