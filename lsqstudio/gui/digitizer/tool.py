"""Pointer input on the picture: placing and moving marks, picking a curve, and the mask brush."""

import math

import numpy as np
from PySide6.QtCore import QLineF, QPointF, QRectF, Qt
from PySide6.QtGui import QKeyEvent, QPainter, QPainterPath

from lsqstudio.digitizing import Box, Position
from lsqstudio.gui import theme
from lsqstudio.gui.digitizer.controller import MARK_NAMES, Digitizer, Mode
from lsqstudio.gui.digitizer.layers import MagnifierLayer, PictureLayer
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.plot import (
    ARROW_DIRECTIONS,
    PlotLayer,
    PointerEvent,
    PointerHandler,
    ZOrder,
    get_pick_radius,
)

MARK_RADIUS = 7
COLOR_PICK_RADIUS = 5
MASK_OPACITY = 0.22
KEY_STEP = 0.5
"""In pixels of the picture."""


class DigitizerTool(PlotLayer, PointerHandler):
    """Also draws the marks and the masks. In `Mode.CLICK`, input goes on to the Points tool."""

    is_cached = True

    def __init__(self, picture_layer: PictureLayer, digitizer: Digitizer) -> None:
        super().__init__(picture_layer.plot, ZOrder.PICTURE + 1)
        self._picture_layer, self._digitizer = picture_layer, digitizer
        self._magnifier = MagnifierLayer(picture_layer)
        self._mark_index: int | None = None
        """The mark that was last placed or grabbed, which the arrow keys move."""
        self._dragged_position: Position | None = None
        self._grab_offset = QPointF()
        self._stroke: list[Box] = []
        self._last_pixel = QPointF()
        self.plot.handlers.append(self)
        digitizer.changed.connect(self.update)

    @property
    def _mode(self) -> Mode | None:
        return self._digitizer.active_mode if self._picture_layer.isVisible() else None

    def on_hover(self, pointer: PointerEvent | None) -> None:
        is_shown = pointer and self._mode not in (None, Mode.BRUSH)
        self._magnifier.show_at(pointer.pixel if pointer and is_shown else None)

    def on_click(self, pointer: PointerEvent) -> bool:
        if self._mode in (None, Mode.CLICK) or pointer.has_shift:
            return False
        digitizer, position = self._digitizer, self._picture_layer.to_position(pointer.pixel)
        if self._mode is Mode.TRACE:
            edge = self._picture_layer.to_position(pointer.pixel + QPointF(COLOR_PICK_RADIUS, 0))
            digitizer.pick_curve(position, max(math.dist(position, edge), 2))
        elif self._mode is Mode.BRUSH:
            self.on_drag_start(pointer)
            self.on_drag_end(pointer)
        elif None in (positions := digitizer.get_mark_positions()):
            self._mark_index = positions.index(None)
            digitizer.set_mark_position(self._mark_index, position)
        else:
            self._mark_index = self._find_mark_at(pointer.pixel)
        self.update()
        return True

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        if self._mode is Mode.BRUSH and not pointer.has_shift:
            self._last_pixel, self._stroke = pointer.pixel, [self._make_dab(pointer.pixel)]
            return True
        if self._mode is not Mode.AXES or (index := self._find_mark_at(pointer.pixel)) is None:
            return False
        self._mark_index = index
        self._grab_offset = self._get_mark_pixels()[index] - pointer.pixel
        return True

    def on_drag_move(self, pointer: PointerEvent) -> None:
        if not self._picture_layer.isVisible():
            return
        if self._stroke:
            line = QLineF(self._last_pixel, pointer.pixel)
            if count := int(4 * line.length() / self._digitizer.brush_size):
                fractions = np.arange(1, count + 1) / count
                self._stroke += [self._make_dab(line.pointAt(each)) for each in fractions]
                self._last_pixel = pointer.pixel
        else:
            pixel = pointer.pixel + self._grab_offset
            self._dragged_position = self._picture_layer.to_position(pixel)
            self._magnifier.show_at(pixel)
        self.update()

    def on_drag_end(self, pointer: PointerEvent) -> None:
        """Apply the drag only now: a new calibration would move the axes under the pointer."""
        stroke, position = self._stroke, self._dragged_position
        self._stroke, self._dragged_position = [], None
        if not (digitization := self._digitizer.digitization):
            return
        if stroke:
            self._digitizer.set_masks((*digitization.masks, *stroke))
        elif position and self._mark_index is not None:
            self._digitizer.set_mark_position(self._mark_index, position)

    def on_key_press(self, event: QKeyEvent) -> bool:
        direction, index = ARROW_DIRECTIONS.get(Qt.Key(event.key())), self._mark_index
        if self._mode is not Mode.AXES or not direction or index is None:
            return False
        if position := self._digitizer.get_mark_positions()[index]:
            moved = position[0] + KEY_STEP * direction[0], position[1] - KEY_STEP * direction[1]
            self._digitizer.set_mark_position(index, moved)
            self._magnifier.show_at(self._get_mark_pixels().get(index))
        return True

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        digitization, colors = self._digitizer.digitization, theme.get_colors()
        if not (digitization and self._picture_layer.isVisible()):
            return
        if self._mode in (Mode.TRACE, Mode.BRUSH):
            path = QPainterPath()
            path.setFillRule(Qt.FillRule.WindingFill)
            for left, top, right, bottom in (*digitization.masks, *self._stroke):
                path.addRect(QRectF(left, top, right - left, bottom - top))
            path = self._picture_layer.get_transform(viewport).map(path)
            painter.fillPath(path, theme.with_opacity(colors.warm, MASK_OPACITY))
        for index, center in self._get_mark_pixels().items():
            is_selected = self._mode is Mode.AXES and index == self._mark_index
            color = colors.trial if index < 2 else colors.truth
            painter.setPen(theme.make_pen(color, 2.6 if is_selected else 1.5))
            painter.drawEllipse(center, MARK_RADIUS, MARK_RADIUS)
            painter.drawPoint(center)
            label_offset = QPointF(9, 20) if index < 2 else QPointF(9, -9)
            painter.drawText(center + label_offset, MARK_NAMES[index])

    def _get_mark_pixels(self) -> dict[int, QPointF]:
        if not self._picture_layer.isVisible():
            return {}
        positions = self._digitizer.get_mark_positions()
        transform = self._picture_layer.get_transform()
        if self._dragged_position and self._mark_index is not None:
            positions[self._mark_index] = self._dragged_position
        return {i: transform.map(QPointF(*each)) for i, each in enumerate(positions) if each}

    def _find_mark_at(self, pixel: QPointF) -> int | None:
        distances = {i: QLineF(p, pixel).length() for i, p in self._get_mark_pixels().items()}
        nearest = min(distances, key=distances.__getitem__, default=None)
        return nearest if nearest is not None and distances[nearest] <= get_pick_radius() else None

    def _make_dab(self, pixel: QPointF) -> Box:
        half_size = QPointF(1, 1) * (self._digitizer.brush_size / 2)
        corners = [self._picture_layer.to_position(pixel + half_size * sign) for sign in (-1, 1)]
        (left, top), (right, bottom) = np.sort(corners, axis=0).round().tolist()
        return left, top, right, bottom
