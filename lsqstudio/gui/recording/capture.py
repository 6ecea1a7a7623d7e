"""Captures widgets as images and as the frames of an animation."""

from PySide6.QtCore import QPointF, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QCursor, QGuiApplication, QImage, QPainter, QPen
from PySide6.QtWidgets import QWidget

from lsqstudio.gui import theme
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.enlarge_button import EnlargeButton

MAX_FRAME_SIZE = QSize(1440, 1080)
CAPTION_FONT_SCALE = 1.25
POINTER_OUTLINE = [(0, 0), (0, 17), (4, 13), (7, 19), (10, 18), (7, 12), (12, 12)]
PRESS_RADIUS = 13


def get_window_content(context: WindowContext) -> QWidget:
    """Return the three columns, without the menus, the toolbar and the status bar."""
    content = context.main_window.centralWidget()
    assert content
    return content


def grab_view(widget: QWidget) -> QImage:
    """Return what `widget` shows, without the buttons on its plots."""
    buttons = [button for button in widget.findChildren(EnlargeButton) if button.isVisible()]
    for button in buttons:
        button.hide()
    image = widget.grab().toImage()
    for button in buttons:
        button.show()
    return image


class FrameGrabber:
    """Renders `widget` at the size that it had at first, since an animation has one size."""

    def __init__(self, widget: QWidget, has_caption: bool = False) -> None:
        self._widget = widget
        self._caption_height = 2 * widget.fontMetrics().height() if has_caption else 0
        self._logical_size = widget.size() + QSize(0, self._caption_height)
        size = self._logical_size * widget.devicePixelRatioF()
        self.size = size.scaled(size.boundedTo(MAX_FRAME_SIZE), Qt.AspectRatioMode.KeepAspectRatio)

    def grab_frame(self, caption: str = "") -> bytes:
        """Return pixels for `Animation.add_frame`. A frame without a caption has the pointer."""
        widget, colors = self._widget, theme.get_colors()
        frame = QImage(self.size, QImage.Format.Format_RGBX8888)
        frame.fill(QColor(colors.canvas))
        width, height = self._logical_size.width(), self._logical_size.height()
        view = grab_view(widget) if caption else widget.grab().toImage()
        with QPainter(frame) as painter:
            painter.setRenderHint(QPainter.RenderHint.SmoothPixmapTransform)
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.scale(self.size.width() / width, self.size.height() / height)
            if caption:
                font = widget.font()
                font.setPointSizeF(CAPTION_FONT_SCALE * font.pointSizeF())
                painter.setFont(font)
                painter.setPen(colors.text)
                rect = QRectF(0, height - self._caption_height, width, self._caption_height)
                painter.drawText(rect, Qt.AlignmentFlag.AlignCenter, caption)
            scale = min(width / widget.width(), (height - self._caption_height) / widget.height())
            painter.scale(scale, scale)
            painter.drawImage(QRectF(widget.rect()), view)
            if not caption:
                _draw_pointer(painter, QPointF(widget.mapFromGlobal(QCursor.pos())))
        return bytes(frame.constBits())


def _draw_pointer(painter: QPainter, tip: QPointF) -> None:
    if QGuiApplication.mouseButtons():
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(theme.with_opacity(theme.get_colors().warm, 0.35))
        painter.drawEllipse(tip, PRESS_RADIUS, PRESS_RADIUS)
    painter.setPen(QPen(Qt.GlobalColor.black, 1))
    painter.setBrush(Qt.GlobalColor.white)
    painter.drawPolygon([tip + QPointF(*corner) for corner in POINTER_OUTLINE])
