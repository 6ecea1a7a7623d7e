"""The table of peaks under the coefficients: a row for each, with errors under the values."""

from PySide6.QtCore import QEvent, QPoint, QPointF, QRect, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QApplication, QHeaderView

from lsqstudio.analysis.peak_table import PEAK_QUANTITIES, Peak, estimate_peaks
from lsqstudio.export import ExportContext, ExportOptions
from lsqstudio.export.peak_table import MIN_TABULATED_PEAKS, build_peak_sheet
from lsqstudio.formatting import format_error, format_value, format_with_error, use_unicode_minus
from lsqstudio.gui import theme
from lsqstudio.gui.peaks.editing import add_removal_action
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import make_popup_menu
from lsqstudio.gui.widgets.table_view import ALIGN_RIGHT, ReadOnlyTableModel, TableCell
from lsqstudio.gui.widgets.whole_row_table import WholeRowTableView
from lsqstudio.solver.models import LIBRARY

PEAKS_JOB = "peaks"
HEADERS = ("#", *PEAK_QUANTITIES.values())
SHORT_HEADERS = (*HEADERS[:-1], "%")
CELL_MARGIN = 4
ROW_PADDING = 3


class PeakTableModel(ReadOnlyTableModel):
    def __init__(self) -> None:
        super().__init__()
        self.peaks: list[Peak] = []

    def get_shape(self) -> tuple[int, int]:
        return len(self.peaks), len(HEADERS)

    def get_header(self, column: int) -> TableCell:
        return TableCell(SHORT_HEADERS[column], ALIGN_RIGHT, HEADERS[column] if column else "Peak")

    def get_text(self, row: int, column: int) -> str:
        peak = self.peaks[row]
        if column == 0:
            return str(peak.number)
        return format_with_error(*list(peak.estimates.values())[column - 1][:2])

    def get_tooltip(self, row: int, column: int) -> str:
        peak = self.peaks[row]
        if column == 0:
            return LIBRARY[peak.shape].title
        return list(peak.estimates.values())[column - 1].reason or self.get_text(row, column)


class PeakTable(WholeRowTableView):
    """Paints its cells itself: Qt's delegate would query the model too often for a drag."""

    def __init__(self, session: Session) -> None:
        self._model = PeakTableModel()
        super().__init__("peaks", self._model)
        self._session = session
        self._lines: list[list[tuple[str, str]]] = []
        """The value and the error of each cell, as text."""
        self.setSelectionMode(PeakTable.SelectionMode.NoSelection)
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.horizontalHeader().setMinimumSectionSize(1)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.setContextMenuPolicy(Qt.ContextMenuPolicy.CustomContextMenu)
        self.customContextMenuRequested.connect(self._open_menu)
        session.fitChanged.connect(self._on_fit_changed)
        session.fitSettled.connect(self._request_final_errors)
        self.hide()

    def paintEvent(self, event: QPaintEvent) -> None:
        colors, metrics = theme.get_colors(), self.fontMetrics()
        first_row = max(self.rowAt(0), 0)
        rows = self._lines[first_row : first_row + self.viewport().height() // self.line_height + 1]
        height, region = self.line_height, event.region()
        dirty_rows = [
            (row, cells)
            for row, cells in enumerate(rows)
            if region.intersects(QRect(0, row * height, self.width(), height))
        ]
        columns = range(self._model.columnCount())
        edges = [
            self.columnViewportPosition(i) + self.columnWidth(i) - CELL_MARGIN for i in columns
        ]
        with QPainter(self.viewport()) as painter:
            painter.fillRect(event.rect(), QColor(colors.panel))
            for line, color in enumerate((colors.text, colors.muted)):
                painter.setPen(QColor(color))
                for row, cells in dirty_rows:
                    y = row * self.line_height + ROW_PADDING + (line + 1) * metrics.ascent() + line
                    for edge, cell in zip(edges, cells, strict=True):
                        x = edge - metrics.horizontalAdvance(cell[line])
                        painter.drawText(QPointF(x, y), cell[line])

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Resize, QEvent.Type.FontChange) and "_lines" in vars(self):
            self._update_sizes()
        return super().viewportEvent(event)

    def copy_table(self) -> None:
        if (fit := self._session.fit) and not fit.solution.is_provisional:
            sheet = build_peak_sheet(ExportContext(fit), ExportOptions())
            QApplication.clipboard().setText(sheet.to_text(".", tabs=True))
            self._session.statusMessage.emit("Copied the peak table.")

    def _on_fit_changed(self) -> None:
        fit = self._session.fit
        if fit and len(fit.solution.curve.peak_labels) >= MIN_TABULATED_PEAKS:
            self._show_peaks(estimate_peaks(fit.fast_uncertainty))
        elif self._model.peaks:
            self._show_peaks([])

    def _request_final_errors(self) -> None:
        if (fit := self._session.fit) and self._model.peaks and fit.needs_refit_for_errors:
            self._session.run_follow_up(PEAKS_JOB, lambda: fit.peaks, self._show_peaks)

    def _show_peaks(self, peaks: list[Peak]) -> None:
        has_same_shape = len(peaks) == len(self._model.peaks)
        previous_lines = self._lines
        self._model.peaks, self._lines = peaks, list(map(_format_cells, peaks))
        if not (self._session.is_dragging and has_same_shape):
            self._model.notify_changed()
            self._update_sizes()
            self.setVisible(bool(peaks))
            self.viewport().update()
        else:
            for row, (cells, previous) in enumerate(zip(self._lines, previous_lines, strict=True)):
                if cells != previous:
                    top = self.rowViewportPosition(row)
                    self.viewport().update(0, top, self.width(), self.line_height)

    def _update_sizes(self) -> None:
        """Share the width among the columns, in proportion to their widest text."""
        metrics = self.fontMetrics()
        self.set_line_height(2 * (metrics.ascent() + ROW_PADDING) + 2)
        widths = [
            max(
                map(
                    metrics.horizontalAdvance, [header, *(t for row in self._lines for t in row[i])]
                )
            )
            for i, header in enumerate(SHORT_HEADERS)
        ]
        padding = (self.viewport().width() - sum(widths)) // len(widths)
        for column, width in enumerate(widths):
            self.setColumnWidth(column, width + max(padding, CELL_MARGIN + 2))
        policies = Qt.ScrollBarPolicy
        is_too_narrow = padding < CELL_MARGIN + 2
        self.setHorizontalScrollBarPolicy(
            policies.ScrollBarAsNeeded if is_too_narrow else policies.ScrollBarAlwaysOff
        )

    def _open_menu(self, position: QPoint) -> None:
        menu = make_popup_menu(self)
        menu.addAction("Copy the peak table", self.copy_table)
        if (row := self.rowAt(position.y())) >= 0:
            add_removal_action(self._session, menu, row)
        menu.popup(self.viewport().mapToGlobal(position))


def _format_cells(peak: Peak) -> list[tuple[str, str]]:
    cells = [
        (use_unicode_minus(format_value(value, error)), f"±{format_error(error)}" if error else "")
        for value, error, *_ in peak.estimates.values()
    ]
    return [(str(peak.number), ""), *cells]
