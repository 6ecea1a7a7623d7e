"""The penalty's ball over the contours of the loss, and an Lp ball for comparison."""

from functools import partial

import numpy as np
from PySide6.QtCore import QSignalBlocker, Signal
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QCheckBox, QVBoxLayout, QWidget

from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.painting import create_polygon, draw_hairlines, draw_polyline
from lsqstudio.gui.plots.plot import LayeredPlot
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.map_view import SceneLayer, project_to_pixels
from lsqstudio.gui.surface.scene import SurfaceImage, SurfaceScene
from lsqstudio.gui.widgets.controls import LabeledSlider, pack_layout

DEFAULT_POWER = 1.5
POWER_SLIDER_RANGE = (0.3, 4.0)
MIN_POWER, MAX_POWER = 0.1, 100
"""Limits of a typed power, which may lie outside the slider's range."""
BALL_OUTLINE_COLOR, BALL_FILL_COLOR, LP_BALL_COLOR = "#e8740c", "#ffc078", "#d6246e"


class LpBallControls(QWidget):
    """Selects the `power` p of the Lp ball, which is None while the ball is hidden."""

    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.power: float | None = None
        self.checkbox = QCheckBox("Compare with an Lp ball")
        self.checkbox.setToolTip("Up to p = 1 the ball has corners, and corners give zeros.")
        self.power_slider = LabeledSlider("ball_power", "Power p", "linear")
        pack_layout(QVBoxLayout(self), self.checkbox, self.power_slider)
        self.checkbox.toggled.connect(self._on_toggled)
        self.power_slider.valueChanged.connect(self.set_power)
        self.set_power(None)

    def set_power(self, power: float | None) -> None:
        if power is not None:
            power = float(np.clip(np.nan_to_num(power), MIN_POWER, MAX_POWER))
        self.power = power
        with QSignalBlocker(self.checkbox):
            self.checkbox.setChecked(power is not None)
        self.power_slider.show_value(power, POWER_SLIDER_RANGE)
        self.power_slider.setVisible(power is not None)
        self.changed.emit()

    def _on_toggled(self, is_checked: bool) -> None:
        self.set_power(DEFAULT_POWER if is_checked else None)


class PenaltyBallLayer(SceneLayer):
    """The coordinate axes, the ball, the loss contour tangent to it, and the Lp ball."""

    def __init__(self, plot: LayeredPlot, scene: SurfaceScene, controls: LpBallControls) -> None:
        super().__init__(plot, scene, z=10)
        self._controls = controls
        controls.changed.connect(self.refresh)

    def draw_image(self, painter: QPainter, viewport: Viewport, image: SurfaceImage) -> None:
        if not (ball := image.ball):
            return
        rect, to_pixels = viewport.rect, partial(project_to_pixels, viewport, image.surface)
        x, y = to_pixels(np.zeros(2))
        axis_lines = np.array([[x, 0, x, rect.height()], [0, y, rect.width(), y]])
        draw_hairlines(painter, theme.with_opacity(painting.HALO_COLOR, 0.8), *axis_lines.T)
        painter.setPen(theme.make_pen(BALL_OUTLINE_COLOR, 2))
        painter.setBrush(theme.with_opacity(BALL_FILL_COLOR, 0.62))
        painter.drawPolygon(create_polygon(to_pixels(ball.outline)))
        contour_pen = theme.make_pen(painting.FOREGROUND_COLOR, 1.6)
        draw_polyline(painter, contour_pen, to_pixels(ball.tangent_contour))
        if power := self._controls.power:
            outline, tangent_point = map(to_pixels, ball.compute_lp_ball(power))
            draw_polyline(painter, theme.make_pen(painting.HALO_COLOR, 3.6), outline)
            draw_polyline(painter, theme.make_pen(LP_BALL_COLOR, 2), outline)
            radius = 5 * painting.compute_marker_scale(rect)
            painting.draw_dot(painter, tangent_point, LP_BALL_COLOR, radius)
