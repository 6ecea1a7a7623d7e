"""The fit range on the plot: a veil over what lies outside it, with edges that can be dragged."""

from functools import partial

import numpy as np
from PySide6.QtCore import QRectF, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QMenu

from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.plot import (
    DataPlot,
    PlotLayer,
    PointerEvent,
    PointerHandler,
    ZOrder,
    get_pick_radius,
)

NO_RANGE = (None, None)
VEIL_OPACITY = 0.6
GRIP_WIDTH, GRIP_HEIGHT = 7, 26
MIN_WIDTH_PIXELS = 4
"""A dragged edge stops this far from the other one."""


class FitRangeLayer(PlotLayer, PointerHandler):
    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.SELECTED_POINTS + 1)
        self._session = plot.session
        self._dragged_side = 0
        plot.handlers.append(self)
        plot.menu_builders.append(self._add_actions)
        plot.session.documentChanged.connect(self._update_visibility)
        self._update_visibility()

    @property
    def _limits(self) -> tuple[float | None, float | None]:
        return self._session.document.options.x_range

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        colors, width, height = theme.get_colors(), viewport.x.length, viewport.y.length
        scale, veil = theme.get_scale().line, theme.with_opacity(colors.canvas, VEIL_OPACITY)
        for side, pixel in self._compute_edge_pixels(viewport).items():
            pixel = min(max(pixel, -GRIP_WIDTH * scale), width + GRIP_WIDTH * scale)
            left, right = (pixel, width) if side else (0, pixel)
            painter.fillRect(QRectF(left, 0, max(right - left, 0), height), veil)
            painter.fillRect(QRectF(pixel - scale / 2, 0, scale, height), colors.muted)
            grip = QRectF(-GRIP_WIDTH * scale / 2, 0, GRIP_WIDTH * scale, GRIP_HEIGHT * scale)
            painter.fillRect(grip.translated(pixel, (height - grip.height()) / 2), colors.muted)

    def on_hover(self, pointer: PointerEvent | None) -> None:
        if pointer and self._find_edge(pointer) is not None:
            self.plot.viewport().setCursor(Qt.CursorShape.SizeHorCursor)

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        if (side := self._find_edge(pointer)) is None:
            return False
        self._dragged_side = side
        self._session.start_drag()
        return True

    def on_drag_move(self, pointer: PointerEvent) -> None:
        viewport, side = self.plot.get_viewport(), self._dragged_side
        pixel = min(max(pointer.pixel.x(), 0), viewport.x.length)
        if (other := self._compute_edge_pixels(viewport).get(1 - side)) is not None:
            pixel = (
                max(pixel, other + MIN_WIDTH_PIXELS)
                if side
                else min(pixel, other - MIN_WIDTH_PIXELS)
            )
        self._set_limit(side, float(viewport.x.to_data(pixel)))

    def on_drag_end(self, pointer: PointerEvent) -> None:
        self._session.end_drag()

    def _update_visibility(self) -> None:
        self.setVisible(self._limits != NO_RANGE and len(self._session.series.x) < 2)
        if self.isVisible():
            self.update()

    def _compute_edge_pixels(self, viewport: Viewport) -> dict[int, float]:
        """Return the position of each limit that the axis can show, by side: 0 is the lower."""
        pixels = viewport.x.to_pixels(np.array(self._limits, float)).tolist()
        return {side: pixel for side, pixel in enumerate(pixels) if np.isfinite(pixel)}

    def _find_edge(self, pointer: PointerEvent) -> int | None:
        if not self.isVisible():
            return None
        pixels = self._compute_edge_pixels(self.plot.get_viewport())
        distances = {side: abs(pixel - pointer.pixel.x()) for side, pixel in pixels.items()}
        nearby = (side for side in distances if distances[side] < get_pick_radius())
        return min(nearby, key=distances.__getitem__, default=None)

    def _set_limit(self, side: int, x: float) -> None:
        """Move one limit. If it passes the other one, that end becomes open."""
        x, other = self.plot.get_viewport().x.round_to_pixel(x), self._limits[1 - side]
        if other is not None and (x <= other if side else x >= other):
            other = None
        self._session.edit_options("set fit range", x_range=(other, x) if side else (x, other))

    def _add_actions(self, menu: QMenu, pointer: PointerEvent) -> None:
        session = self._session
        if len(session.series) and len(session.series.x) < 2:
            menu.addAction("Start the fit range here", partial(self._set_limit, 0, pointer.x))
            menu.addAction("End the fit range here", partial(self._set_limit, 1, pointer.x))
        if self._limits != NO_RANGE:
            remove_range = partial(session.edit_options, "remove fit range", x_range=NO_RANGE)
            menu.addAction("Remove the fit range", remove_range)
