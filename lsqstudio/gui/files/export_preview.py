"""Renders an export for the preview or the clipboard, and displays the preview.

The `render_` functions run on the worker.
"""

import math
from dataclasses import dataclass, field

from PySide6.QtCore import QByteArray, QMimeData, QRect, QSize, Qt
from PySide6.QtGui import QFontDatabase, QImage, QPainter, QPaintEvent
from PySide6.QtWidgets import QPlainTextEdit, QStackedWidget, QTabWidget, QTextBrowser, QWidget

from lsqstudio.export import ExportContext, ExportOptions
from lsqstudio.export.figures import render_image
from lsqstudio.export.formats import FIGURES, ExportFormat, render_report
from lsqstudio.gui.widgets.controls import make_label
from lsqstudio.gui.widgets.table_view import (
    ALIGN_LEFT,
    ALIGN_RIGHT,
    ReadOnlyTableModel,
    ReadOnlyTableView,
    TableCell,
)
from lsqstudio.tables.writer import Sheet

MAX_PREVIEW_CHARACTERS = 30_000
MAX_PREVIEW_ROWS = 500
PREVIEW_DIGITS = 10
MIN_PREVIEW_DPI = 10
STALE_OPACITY = 0.45
MAX_NUMBER_LENGTH = 25
"""The characters of a float64 at full precision, with its delimiter."""
PLAIN_TEXT = "text/plain"
PNG = "image/png"
VECTOR_MIME_TYPES = {"svg": "image/svg+xml", "pdf": "application/pdf"}

ClipboardContent = dict[str, QByteArray | QImage]
"""By MIME type, and already converted to Qt types, which is too slow for the GUI thread."""


@dataclass(frozen=True)
class PreviewContent:
    """A caption, and exactly one of `text`, `html`, `image` and `sheets`."""

    text: str = ""
    html: str = ""
    image: QImage | None = None
    sheets: dict[str, Sheet] = field(default_factory=dict)
    caption: str = ""


def render_preview(
    context: ExportContext, export_format: ExportFormat, options: ExportOptions, pixel_size: QSize
) -> PreviewContent:
    """Render the preview. A figure gets the resolution at which it fills `pixel_size`."""
    if export_format.build_sheets:
        sheets = export_format.build_sheets(context, options)
        return PreviewContent(sheets=sheets, caption=_describe_sheets(sheets))
    if export_format.group == FIGURES:
        width, height = options.inches
        dpi = int(min(pixel_size.width() / width, pixel_size.height() / height))
        image = _render_png(context, options.replace_fields(dpi=max(dpi, MIN_PREVIEW_DPI)))
        return PreviewContent(image=image, caption=_describe_figure_size(export_format, options))
    if export_format.name == "html":
        return PreviewContent(html=render_report(context, options, image_format="png"))
    text = str(export_format.render(context, options))
    is_truncated = len(text) > MAX_PREVIEW_CHARACTERS
    caption = f"The start of {len(text):,} characters." if is_truncated else ""
    return PreviewContent(text=text[:MAX_PREVIEW_CHARACTERS], caption=caption)


def _describe_sheets(sheets: dict[str, Sheet]) -> str:
    row_count = max(map(len, sheets.values()))
    caption = f"Shown to {PREVIEW_DIGITS} digits, and exported with all."
    if row_count > MAX_PREVIEW_ROWS:
        return f"The first {MAX_PREVIEW_ROWS} of {row_count:,} rows. {caption}"
    return caption


def _describe_figure_size(export_format: ExportFormat, options: ExportOptions) -> str:
    size = "{:.3g} × {:.3g} ".format(*options.size) + options.unit
    if export_format.name == "png":
        return size + ", {:,} × {:,} pixels".format(*options.pixels)
    return size


def _render_png(context: ExportContext, options: ExportOptions) -> QImage:
    png_bytes = render_image("png", context, options)
    assert isinstance(png_bytes, bytes)
    return QImage.fromData(png_bytes)


def can_copy(export_format: ExportFormat) -> bool:
    return export_format.group == FIGURES or not export_format.is_binary


def render_clipboard_content(
    context: ExportContext, export_format: ExportFormat, options: ExportOptions
) -> ClipboardContent:
    """Render a table as tab-delimited text, and a vector figure together with a PNG fallback."""
    if export_format.build_sheets:
        (sheet,) = export_format.build_sheets(context, options).values()
        cells = QByteArray()
        # Reallocating a large buffer would hold the GIL and stall the window.
        cells.reserve(MAX_NUMBER_LENGTH * len(sheet) * len(sheet.columns))
        for chunk in sheet.iter_text_chunks(options.decimal, tabs=True):
            cells.append(chunk.encode())
        return {PLAIN_TEXT: cells}
    if export_format.name == "png":
        return {PNG: _render_png(context, options)}
    output = export_format.render(context, options)
    content = QByteArray(output.removesuffix("\n").encode() if isinstance(output, str) else output)
    if mime_type := VECTOR_MIME_TYPES.get(export_format.name):
        return {mime_type: content, PNG: _render_png(context, options)}
    if export_format.name == "html":
        return {PLAIN_TEXT: content, "text/html": content}
    return {PLAIN_TEXT: content}


def to_mime_data(content: ClipboardContent) -> QMimeData:
    mime_data = QMimeData()
    for mime_type, data in content.items():
        if isinstance(data, QImage):
            mime_data.setImageData(data)
        else:
            mime_data.setData(mime_type, data)
    return mime_data


class PreviewTableModel(ReadOnlyTableModel):
    """The first `MAX_PREVIEW_ROWS` rows of a sheet."""

    def __init__(self, sheet: Sheet) -> None:
        super().__init__()
        self._columns = sheet.columns
        self._shape = min(len(sheet), MAX_PREVIEW_ROWS), len(sheet.columns)
        self._headers = [TableCell(name, Qt.AlignmentFlag.AlignCenter) for name in sheet.names]
        self.notify_changed()

    def get_shape(self) -> tuple[int, int]:
        return self._shape

    def get_header(self, column: int) -> TableCell:
        return self._headers[column]

    def get_text(self, row: int, column: int) -> str:
        value = self._columns[column][1][row]
        if isinstance(value, str):
            return value
        return "" if math.isnan(value) else f"{value:.{PREVIEW_DIGITS}g}"

    def get_alignment(self, row: int, column: int) -> Qt.AlignmentFlag:
        return ALIGN_LEFT if isinstance(self._columns[column][1][row], str) else ALIGN_RIGHT


def _make_sheet_view(sheet: Sheet) -> ReadOnlyTableView:
    view = ReadOnlyTableView("", PreviewTableModel(sheet))
    view.show_as_grid(role="", row_padding=8)
    view.horizontalHeader().setResizeContentsPrecision(20)
    view.resizeColumnsToContents()
    return view


class ImageView(QWidget):
    """Displays `image` centered, at its native resolution unless that is too large."""

    image = QImage()

    def paintEvent(self, event: QPaintEvent) -> None:
        size = self.image.size() / self.devicePixelRatioF()
        scaled_size = size.scaled(size.boundedTo(self.size()), Qt.AspectRatioMode.KeepAspectRatio)
        target = QRect(self.rect().topLeft(), scaled_size)
        target.moveCenter(self.rect().center())
        with QPainter(self) as painter:
            painter.setOpacity(1 if self.isEnabled() else STALE_OPACITY)
            painter.drawImage(target, self.image)


class ExportPreview(QStackedWidget):
    """Displays a `PreviewContent`, or the message that explains why there is none."""

    def __init__(self) -> None:
        super().__init__()
        self.text_view = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.text_view.setFont(QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont))
        self.html_view = QTextBrowser(openLinks=False)
        self.html_view.setStyleSheet("QTextBrowser { background: white; color: #1c2330 }")
        self.html_view.document().setDocumentMargin(14)
        self.html_view.document().setDefaultStyleSheet("td, th { padding: 1px 18px 1px 0 }")
        self.image_view = ImageView()
        self.sheet_tabs = QTabWidget(tabBarAutoHide=True, documentMode=True)
        self.message_label = make_label("", "muted", wrap=True)
        self.message_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.message_label.setMargin(40)
        pages = self.message_label, self.text_view, self.html_view, self.image_view, self.sheet_tabs
        for page in pages:
            page.setAccessibleName("Preview")
            self.addWidget(page)

    def show_message(self, message: str) -> None:
        self.message_label.setText(message)
        self.setCurrentWidget(self.message_label)

    def show_content(self, content: PreviewContent) -> None:
        if content.sheets:
            self._show_sheets(content.sheets)
        elif content.image:
            self.image_view.image = content.image
            self.image_view.update()
            self.setCurrentWidget(self.image_view)
        elif content.html:
            self.html_view.setHtml(content.html)
            self.setCurrentWidget(self.html_view)
        else:
            self.text_view.setPlainText(content.text)
            self.setCurrentWidget(self.text_view)

    def _show_sheets(self, sheets: dict[str, Sheet]) -> None:
        current_index = self.sheet_tabs.currentIndex()
        while view := self.sheet_tabs.widget(0):
            self.sheet_tabs.removeTab(0)
            view.deleteLater()
        for name, sheet in sheets.items():
            self.sheet_tabs.addTab(_make_sheet_view(sheet), name)
        self.sheet_tabs.setCurrentIndex(current_index)
        self.setCurrentWidget(self.sheet_tabs)
