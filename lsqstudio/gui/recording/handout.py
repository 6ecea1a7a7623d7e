"""Exports a lesson as a PDF, with the caption and a picture of each step."""

from pathlib import Path

from PySide6.QtCore import QBuffer, QMarginsF, QRectF, QSize, Qt
from PySide6.QtGui import QColor, QFont, QImage, QPageLayout, QPageSize, QPainter, QPdfWriter

from lsqstudio.document.lessons import Lesson
from lsqstudio.gui import theme
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.recording.capture import get_window_content, grab_view
from lsqstudio.gui.recording.runner import Script, ScriptRunner
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.lesson import format_exercise, show_lesson_step
from lsqstudio.gui.widgets.banner import Banner
from lsqstudio.tables.writer import write_file

WINDOW_SIZE = QSize(1100, 760)
"""Small enough for the window's text to be legible across a page."""
MARGIN_MM = 17
DOTS_PER_INCH = 300
GAP = DOTS_PER_INCH // 12
MIN_PICTURE_SCALE = 0.8
"""A picture shrinks to this fraction of the page's width, to keep its step on the page."""
TITLE_POINTS, TEXT_POINTS = 17, 10


def start_handout(context: WindowContext, lesson: Lesson, path: str | Path) -> ScriptRunner:
    """Play `lesson` in the offscreen window `context`, write `path`, and close the window."""
    context.main_window.resize(WINDOW_SIZE)
    runner = ScriptRunner(context.session, _write_handout(context, lesson, path))
    runner.ended.connect(context.main_window.close)
    runner.ended.connect(context.main_window.deleteLater)
    return runner


def _write_handout(context: WindowContext, lesson: Lesson, path: str | Path) -> Script:
    pictures, colors = [], theme.get_colors()
    player = get_feature(context, SurfacePanel).player
    try:
        if colors is not theme.LIGHT:
            theme.apply_theme(theme.LIGHT)
        for banner in context.center_column.findChildren(Banner):
            banner.hide()
        for index in range(len(lesson.steps)):
            show_lesson_step(context, lesson, index)
            yield index / len(lesson.steps)
            if player.run:
                player.seek(player.run.step_count)
            yield (index + 0.5) / len(lesson.steps)
            pictures.append(grab_view(get_window_content(context)))
    finally:
        if colors is not theme.LIGHT:
            theme.apply_theme(colors)
    write_file(path, _render_pdf(lesson, pictures, context.main_window.font()))


def _render_pdf(lesson: Lesson, pictures: list[QImage], font: QFont) -> bytes:
    buffer = QBuffer()
    buffer.open(QBuffer.OpenModeFlag.WriteOnly)
    writer = QPdfWriter(buffer)
    writer.setTitle(lesson.title)
    writer.setCreator("lsqstudio")
    writer.setResolution(DOTS_PER_INCH)
    writer.setPageSize(QPageSize(QPageSize.PageSizeId.A4))
    writer.setPageMargins(QMarginsF(*[MARGIN_MM] * 4), QPageLayout.Unit.Millimeter)
    with QPainter(writer) as painter:
        painter.setRenderHint(QPainter.RenderHint.LosslessImageRendering)
        flow = _PageFlow(writer, painter, font)
        flow.add_block(
            [(lesson.title, TITLE_POINTS, True), (lesson.description, TEXT_POINTS, False)]
        )
        for number, (step, picture) in enumerate(zip(lesson.steps, pictures, strict=True), 1):
            caption, exercise = f"{number}.  {step.caption}", format_exercise(step)
            flow.add_block([(caption, TEXT_POINTS, False), (exercise, TEXT_POINTS, True)], picture)
    return bytes(buffer.data().data())


class _PageFlow:
    """Lays out blocks from top to bottom, and never divides one between pages."""

    def __init__(self, writer: QPdfWriter, painter: QPainter, font: QFont) -> None:
        self._writer, self._painter, self._font = writer, painter, QFont(font)
        self._top = 0.0

    def add_block(
        self, paragraphs: list[tuple[str, int, bool]], picture: QImage | None = None
    ) -> None:
        """Each paragraph is plain text, its size in points, and whether it is bold."""
        width, height = self._writer.width(), self._writer.height()
        paragraphs = [paragraph for paragraph in paragraphs if paragraph[0]]
        heights = [self._measure_paragraph(*paragraph) + GAP for paragraph in paragraphs]
        full_height = width * picture.height() / picture.width() if picture else 0
        if self._top and self._top + sum(heights) + MIN_PICTURE_SCALE * full_height > height:
            self._writer.newPage()
            self._top = 0
        for (text, points, is_bold), text_height in zip(paragraphs, heights, strict=True):
            self._select_font(points, is_bold)
            rect = QRectF(0, self._top, width, text_height)
            self._painter.drawText(rect, Qt.TextFlag.TextWordWrap, text)
            self._top += text_height
        if picture:
            # Two steps share a page, so the first takes no more than half of it.
            bottom = height / 2 - 2 * GAP if self._top < height / 3 else height
            scale = min(max((bottom - self._top) / full_height, MIN_PICTURE_SCALE), 1)
            rect = QRectF(0, self._top, scale * width, scale * full_height)
            self._painter.drawImage(rect, picture)
            self._painter.setPen(QColor(theme.LIGHT.faint))
            self._painter.drawRect(rect)
            self._top += rect.height() + 2 * GAP
        self._top += GAP

    def _measure_paragraph(self, text: str, points: int, is_bold: bool) -> float:
        self._select_font(points, is_bold)
        rect = QRectF(0, 0, self._writer.width(), 0)
        return self._painter.boundingRect(rect, Qt.TextFlag.TextWordWrap, text).height()

    def _select_font(self, points: int, is_bold: bool) -> None:
        self._font.setPointSize(points)
        self._font.setBold(is_bold)
        self._painter.setFont(self._font)
        self._painter.setPen(QColor(theme.LIGHT.text))
