"""The manual viewer, which displays the Markdown pages installed with the package."""

import re
from importlib.resources import files
from pathlib import Path

from PySide6.QtCore import Qt, QUrl
from PySide6.QtGui import QColor, QImage, QTextCursor, QTextDocument, QTextTable
from PySide6.QtWidgets import (
    QDialog,
    QHBoxLayout,
    QLineEdit,
    QListWidget,
    QTextBrowser,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.gui import theme
from lsqstudio.gui.widgets.controls import pack_layout

MANUAL_DIRECTORY = Path(str(files("lsqstudio.manual")))
IMAGE_WIDTH = 700


class _ManualBrowser(QTextBrowser):
    def loadResource(self, resource_type: int, name: QUrl | str) -> object:
        """Scale images smoothly. Qt's nearest-neighbor scaling garbles the text in them."""
        resource = super().loadResource(resource_type, name)
        if resource_type != QTextDocument.ResourceType.ImageResource:
            return resource
        width = round(IMAGE_WIDTH * self.devicePixelRatioF())
        return QImage.fromData(resource).scaledToWidth(
            width, Qt.TransformationMode.SmoothTransformation
        )


class ManualDialog(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("lsqstudio manual")
        self._pages = _read_pages()
        self.search_field = QLineEdit(placeholderText="Search", clearButtonEnabled=True)
        self.page_list, self.browser = QListWidget(), _ManualBrowser(openExternalLinks=True)
        for name, widget in {
            "Search": self.search_field,
            "Pages": self.page_list,
            "Page": self.browser,
        }.items():
            widget.setAccessibleName(name)
        self.page_list.addItems(
            [text.partition("\n")[0].lstrip("# ") for text in self._pages.values()]
        )
        self.browser.document().setDocumentMargin(20)
        sidebar = QWidget()
        sidebar.setFixedWidth(self.page_list.sizeHintForColumn(0) + 24)
        pack_layout(QVBoxLayout(sidebar), self.search_field, self.page_list)
        layout = pack_layout(QHBoxLayout(self), sidebar, self.browser, spacing=10)
        layout.setContentsMargins(10, 10, 10, 10)
        self.page_list.currentRowChanged.connect(self._open_page)
        self.browser.sourceChanged.connect(self._on_page_opened)
        self.search_field.textChanged.connect(self._filter_pages)
        self.search_field.returnPressed.connect(self._find_next)
        self.page_list.setCurrentRow(0)
        self.resize(sidebar.width() + IMAGE_WIDTH + 100, 660)

    def _open_page(self, row: int) -> None:
        name = list(self._pages)[row]
        if self.browser.source().fileName() != name:
            self.browser.setSource(QUrl.fromLocalFile(MANUAL_DIRECTORY / name))

    def _on_page_opened(self, source: QUrl) -> None:
        if source.fileName() in self._pages:
            self.page_list.setCurrentRow(list(self._pages).index(source.fileName()))
        self._format_tables()
        self._format_blocks()
        self.browser.find(self.search_field.text())

    def _filter_pages(self, query: str) -> None:
        matches = [query.casefold() in text.casefold() for text in self._pages.values()]
        for row, is_match in enumerate(matches):
            self.page_list.setRowHidden(row, not is_match)
        if any(matches) and not matches[self.page_list.currentRow()]:
            self.page_list.setCurrentRow(matches.index(True))
        self.browser.moveCursor(QTextCursor.MoveOperation.Start)
        self.browser.find(query)

    def _find_next(self) -> None:
        if not self.browser.find(self.search_field.text()):
            self._filter_pages(self.search_field.text())

    def _format_tables(self) -> None:
        for table in self.browser.document().rootFrame().childFrames():
            if isinstance(table, QTextTable):
                table_format = table.format()
                table_format.setCellPadding(5)
                table_format.setBorderBrush(QColor(theme.get_colors().border))
                table.setFormat(table_format)

    def _format_blocks(self) -> None:
        """Add margins to headings and limit the width of images, which Qt's Markdown does not."""
        cursor = QTextCursor(self.browser.document())
        while True:
            block_format = cursor.blockFormat()
            if block_format.headingLevel():
                block_format.setTopMargin(18)
                block_format.setBottomMargin(8)
                cursor.setBlockFormat(block_format)
            cursor.movePosition(cursor.MoveOperation.EndOfBlock, cursor.MoveMode.KeepAnchor)
            if cursor.charFormat().isImageFormat():
                image_format = cursor.charFormat().toImageFormat()
                image_format.setWidth(IMAGE_WIDTH)
                cursor.setCharFormat(image_format)
            if not cursor.movePosition(cursor.MoveOperation.NextBlock):
                return


def _read_pages() -> dict[str, str]:
    """Return the text of each page by file name, in the order of the table of contents."""
    names = re.findall(r"\]\(([\w-]+\.md)\)", (MANUAL_DIRECTORY / "README.md").read_text("utf-8"))
    return {name: (MANUAL_DIRECTORY / name).read_text("utf-8") for name in names}
