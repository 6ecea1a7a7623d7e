"""The strip above the map or the 3D view, with the loss at the minimum and the color scale.

The colors run from the minimum to a labeled excess over it.
"""

from PySide6.QtCore import QPointF, QRectF
from PySide6.QtGui import QFont, QImage, QPainter

from lsqstudio.formatting import format_display_number
from lsqstudio.gui import theme
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.painting import scale_painter_font
from lsqstudio.gui.plots.plot import LayeredPlot, PlotLayer
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.scene import SurfaceImage, SurfaceScene

FONT_SCALE = 0.92
GAP = 5
MIN_BAR_WIDTH, MAX_BAR_WIDTH = 24, 240
WIDEST_LABEL = "Minimum 0.0001234"
"""Space is kept for it, so that the bar stays still as the number changes."""


class MinimumLabelLayer(PlotLayer):
    """Draws the loss at the minimum in the top margin of the map."""

    is_clipped = False

    def __init__(self, plot: LayeredPlot, scene: SurfaceScene) -> None:
        super().__init__(plot, z=30)
        self._scene = scene
        self._font: QFont | None = None

    def refresh(self) -> None:
        self._font = None
        super().refresh()

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if image := self._scene.image:
            if self._font is None:
                scale_painter_font(painter, FONT_SCALE)
                self._font = theme.make_number_font(painter.font())
            painter.setFont(self._font)
            _draw_minimum_label(painter, image, QPointF(GAP - self.plot.view_box.x(), -GAP - 1))


class ColorBarLayer(PlotLayer):
    """Draws the colors beside that label. A drag leaves them unchanged."""

    is_cached, is_clipped = True, False

    def __init__(self, plot: LayeredPlot, scene: SurfaceScene) -> None:
        super().__init__(plot, z=-1)
        self._scene = scene
        self._key: object = None
        scene.changed.connect(self._on_scene_changed)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if (image := self._scene.image) and not image.surface.is_curve:
            scale_painter_font(painter, FONT_SCALE)
            start = QPointF(GAP - self.plot.view_box.x(), -GAP - 1)
            _draw_color_bar(painter, image, start, viewport.x.length)

    def _on_scene_changed(self) -> None:
        image = self._scene.image
        key = image and (image.surface.contour_scale.span, image.surface.is_curve)
        if key != self._key:
            self._key = key
            self.update()


def draw_color_scale(painter: QPainter, image: SurfaceImage, width: float) -> None:
    """Draw the whole strip at the top of a widget. This changes the font of `painter`."""
    start = QPointF(GAP, painter.fontMetrics().height() - 2)
    scale_painter_font(painter, FONT_SCALE)
    _draw_minimum_label(painter, image, start)
    _draw_color_bar(painter, image, start, width - 2 * GAP)


def format_minimum_label(image: SurfaceImage) -> str:
    surface, scale = image.surface, image.surface.contour_scale
    # The penalty view shows the loss alone, whose minimum is not at the fit.
    is_fit_lowest = image.ball is None and surface.lower_minimum is None
    minimum = surface.parameter_slice.solution.objective if is_fit_lowest else scale.minimum
    if abs(minimum) < 1e-12 * scale.span:
        minimum = 0.0  # It is the rounding error of an exact fit.
    return f"Minimum {format_display_number(minimum, 4)}"


def _draw_minimum_label(painter: QPainter, image: SurfaceImage, start: QPointF) -> None:
    painter.setPen(theme.get_colors().text)
    painter.drawText(start, format_minimum_label(image))


def _draw_color_bar(painter: QPainter, image: SurfaceImage, start: QPointF, right: float) -> None:
    """Draw the bar and its label between the minimum's label, which is at `start`, and `right`."""
    metrics, span = painter.fontMetrics(), image.surface.contour_scale.span
    span_label = f"+{format_display_number(span, 2)}"
    left = start.x() + metrics.horizontalAdvance(WIDEST_LABEL) + 2 * GAP
    width = min(right - left - metrics.horizontalAdvance(span_label) - GAP, MAX_BAR_WIDTH)
    if width >= MIN_BAR_WIDTH:
        bar = QRectF(left, start.y() - metrics.capHeight(), width, metrics.capHeight())
        colors, count = painting.get_colormap(), painting.UNDEFINED_COLOR_INDEX
        painter.drawImage(bar, QImage(colors.data, count, 1, QImage.Format.Format_RGB32))
        painter.setPen(theme.get_colors().muted)
        painter.drawText(bar.bottomRight() + QPointF(GAP, 0), span_label)
