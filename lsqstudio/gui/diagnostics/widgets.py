"""Base classes of the diagnostic views: a drawer with pages, a table and a draggable plot layer."""

from collections.abc import Callable, Mapping
from html import escape
from typing import ClassVar, TypeVar

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QHBoxLayout, QStackedWidget, QVBoxLayout, QWidget

from lsqstudio.export.analysis_tables import BEST_MARKER, UNDEFINED_CELL
from lsqstudio.export.text_table import TextTable
from lsqstudio.formatting import MISSING_VALUE, use_unicode_minus
from lsqstudio.gui import theme
from lsqstudio.gui.plots.plot import LayeredPlot, PlotLayer, PointerEvent, PointerHandler
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import make_label, pack_layout
from lsqstudio.gui.widgets.drawer import Drawer
from lsqstudio.gui.widgets.tab_strip import TabStrip
from lsqstudio.gui.widgets.table_view import (
    ALIGN_LEFT,
    ALIGN_RIGHT,
    CELL_PADDING,
    ROW_PADDING,
    ReadOnlyTableView,
    StaticTableModel,
    TableCell,
)
from lsqstudio.tables.writer import Sheet, SheetCells

ResultT = TypeVar("ResultT")

NO_FIT_MESSAGE = "This needs a fit. Add or open some points."
MAX_COLUMN_WIDTH = 230
MIN_WRAP_WIDTH = MAX_COLUMN_WIDTH / 2
"""A narrower remark column is not wrapped, and leaves the full text to the tooltips."""


class PagedDrawer(Drawer):
    """A drawer with a button for each page. It shows the selected page, or a message instead.

    `pages` maps page names to widgets, and several names may share a widget.
    """

    long_page_names: ClassVar[Mapping[str, str]] = {}
    """The text of each tab whose page name is an abbreviation of it."""

    def __init__(self, session: Session, pages: Mapping[str, QWidget]) -> None:
        super().__init__(session)
        self._pages = pages
        self.tab_strip = TabStrip()
        self._stack = QStackedWidget()
        self._message_label = make_label(role="muted", wrap=True)
        self._message_label.setObjectName("drawer_message")
        self._message_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._stack.addWidget(self._message_label)
        self.header_layout = pack_layout(QHBoxLayout(), self.tab_strip, spacing=2)
        for name, page in pages.items():
            self.tab_strip.add_tab(name, self.long_page_names.get(name, name))
            self._stack.addWidget(page)
        self.tab_strip.set_current(self.page_names[0])
        self.header_layout.addSpacing(10)
        self.body_layout = pack_layout(QVBoxLayout(self), spacing=4)
        self.body_layout.setContentsMargins(12, 6, 12, 0)
        self.body_layout.addLayout(self.header_layout)
        self.body_layout.addWidget(self._stack, 1)
        self.tab_strip.tabClicked.connect(self.select_page)
        session.staleChanged.connect(self._update_enabled)
        session.draggingChanged.connect(self._update_enabled)

    @property
    def page_names(self) -> list[str]:
        return list(self._pages)

    @property
    def current_page(self) -> str:
        return self.tab_strip.current_key or ""

    def select_page(self, name: str) -> None:
        self.tab_strip.set_current(name)
        self.on_page_selected()

    def on_page_selected(self) -> None:
        self.refresh()

    def show_message(self, message: str) -> None:
        """Cancel the drawer's job, and show `message` instead of the page."""
        self.session.worker.cancel(self.job_key)
        self._message_label.setText(message)
        self._show_widget(self._message_label)

    def show_no_fit_message(self) -> None:
        self.show_message(self.session.snapshot.error_message or NO_FIT_MESSAGE)

    def show_current_page(self) -> None:
        self._show_widget(self._pages[self.current_page])

    def load_page(
        self, task: Callable[[], ResultT], show_result: Callable[[ResultT], object]
    ) -> None:
        """Run `task` on the worker. The previous content is disabled until its result arrives."""

        def on_result(result: ResultT) -> None:
            show_result(result)
            self.show_current_page()

        self._stack.setEnabled(False)
        self.session.worker.submit(
            self.job_key, task, on_result, on_error=self.show_message, defer_during_drag=True
        )

    def _show_widget(self, widget: QWidget) -> None:
        self._stack.setCurrentWidget(widget)
        self._stack.setEnabled(True)

    def _update_enabled(self) -> None:
        """Disable the page while it describes an outdated fit."""
        session = self.session
        if session.is_stale or session.is_dragging:
            self._stack.setEnabled(False)
        elif session.is_current and not session.worker.is_busy(self.job_key):
            self._stack.setEnabled(True)


class StatisticsTable(ReadOnlyTableView):
    """Shows a `TextTable`: a header row, then rows of a label, numbers and a remark."""

    def __init__(self, name: str) -> None:
        model = StaticTableModel()
        super().__init__(name, model, captures_copy=True)
        self._model = model
        self.rows: TextTable = []
        self.setWordWrap(True)
        self.horizontalHeader().setMinimumSectionSize(1)
        self.horizontalHeader().setStretchLastSection(True)
        self.horizontalHeader().sectionResized.connect(self._update_row_heights)
        self.copyRequested.connect(self.copy_rows)

    def set_rows(self, rows: TextTable) -> None:
        self.rows = rows
        header, *body = rows or [[]]
        self._model.set_cells(_format_row(header), [_format_body_row(row) for row in body])
        for column, texts in enumerate(zip(*rows, strict=True)):
            width = self.measure_column_width(map(use_unicode_minus, texts), MAX_COLUMN_WIDTH)
            is_remark = column == len(header) - 1  # It stretches over the remaining width.
            self.setColumnWidth(column, 1 if is_remark else width)
        self._update_row_heights()

    def copy_rows(self) -> None:
        """Copy the header and the selected rows, or the whole table if none is selected."""
        rows = self.rows
        if selected := self.get_selected_rows():
            rows = [rows[0], *(rows[index + 1] for index in selected)]
        if rows:
            QGuiApplication.clipboard().setText(_to_sheet(rows).to_text(tabs=True))

    def _update_row_heights(self) -> None:
        """Fit each row to its wrapped remark."""
        metrics = self.fontMetrics()
        width = self.columnWidth(self._model.columnCount() - 1) - CELL_PADDING
        for index, row in enumerate(self.rows[1 : self._model.rowCount() + 1]):
            rect = metrics.boundingRect(0, 0, width, 0, Qt.TextFlag.TextWordWrap, row[-1] or " ")
            height = rect.height() if width > MIN_WRAP_WIDTH else metrics.height()
            self.setRowHeight(index, height + ROW_PADDING)


def _format_row(texts: list[str]) -> list[TableCell]:
    """Align the label and the remark left, and the numeric columns between them right."""
    return [
        _format_numeric_cell(text) if 0 < column < len(texts) - 1 else TableCell(text, ALIGN_LEFT)
        for column, text in enumerate(texts)
    ]


def _format_numeric_cell(text: str) -> TableCell:
    text = use_unicode_minus(text) if text[-1:].isdigit() else text
    return TableCell(text + "\N{EN SPACE}", ALIGN_RIGHT)  # The space separates it from the remark.


def _format_body_row(texts: list[str]) -> list[TableCell]:
    """Mute the remark and undefined values. The remark, or else the label, is the tooltip."""
    cells = []
    for column, (text, cell) in enumerate(zip(texts, _format_row(texts), strict=True)):
        tooltip = texts[-1] or (text if column == 0 else "")
        is_muted = text == UNDEFINED_CELL or column == len(texts) - 1
        cells.append(
            cell._replace(
                tooltip=tooltip and f"<span>{escape(tooltip)}</span>",
                color=theme.get_colors().muted if is_muted else "",
            )
        )
    return cells


def _to_sheet(rows: TextTable) -> Sheet:
    columns = zip(*rows, strict=True)
    return Sheet([(name or "Remark", _parse_column(texts)) for name, *texts in columns])


def _parse_column(texts: list[str]) -> SheetCells:
    """Convert an all-numeric column to floats, so that a spreadsheet pastes it as numbers."""
    missing = ("", MISSING_VALUE, UNDEFINED_CELL)
    try:
        return np.array(
            [np.nan if text in missing else float(text.removeprefix(BEST_MARKER)) for text in texts]
        )
    except ValueError:
        return texts


class HyperparameterDragLayer(PlotLayer, PointerHandler):
    """A layer whose x axis is a hyperparameter, which a click or a drag sets.

    Subclasses edit the session in `on_drag_move`. A whole drag is one undo step.
    """

    def __init__(self, plot: LayeredPlot, session: Session) -> None:
        super().__init__(plot)
        self.session = session
        plot.handlers.append(self)
        session.fitChanged.connect(self.refresh)

    def on_click(self, pointer: PointerEvent) -> bool:
        self.on_drag_move(pointer)
        return True

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        self.session.start_drag()
        return True

    def on_drag_end(self, pointer: PointerEvent) -> None:
        self.session.end_drag()
