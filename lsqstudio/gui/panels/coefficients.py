"""The table of parameters and derived quantities, with their errors, intervals and toggles."""

from collections.abc import Mapping
from functools import cache
from html import escape
from itertools import accumulate

from PySide6.QtCore import QEvent, QModelIndex, QRect, QSize, Qt
from PySide6.QtGui import (
    QColor,
    QIcon,
    QKeyEvent,
    QPainter,
    QPaintEvent,
    QPixmap,
    QResizeEvent,
)
from PySide6.QtWidgets import QHeaderView, QTableView

from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.analysis.units import infer_units
from lsqstudio.formatting import (
    format_percent,
)
from lsqstudio.gui import theme
from lsqstudio.gui.panels.coefficient_layout import (
    HEADERS,
    INTERVAL_COLUMN,
    LOCK_COLUMN,
    NAME_COLUMN,
    PENALIZED_COLUMN,
    TEXT_COLUMNS,
    CoefficientRow,
    Compaction,
    allocate_widths,
    compute_column_layout,
    format_row_texts,
)
from lsqstudio.gui.panels.constraints import (
    ParameterEditor,
    find_constraint_conflict,
    set_fixed_value,
)
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.table_view import (
    ALIGN_LEFT,
    ALIGN_RIGHT,
    ReadOnlyTableModel,
    TableCell,
)
from lsqstudio.gui.widgets.whole_row_table import WholeRowTableView

Estimates = Mapping[str, Estimate]

ROW_PADDING = 5
DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
"""Digits have one width, so texts that are equal after this translation need the same layout."""
ACTIVATION_KEYS = (Qt.Key.Key_Space, Qt.Key.Key_Return, Qt.Key.Key_Enter)
ESTIMATES_JOB = "estimates"
_LEFT_FLAGS, _RIGHT_FLAGS = (
    each.value | Qt.TextFlag.TextDontClip.value for each in (ALIGN_LEFT, ALIGN_RIGHT)
)


class CoefficientTableModel(ReadOnlyTableModel):
    """Serves the headers, tooltips and screen readers. The view paints `rows` itself."""

    def __init__(self) -> None:
        super().__init__()
        self.headers = list(HEADERS)
        self.rows: list[CoefficientRow] = []
        self.notify_changed()

    def set_header(self, column: int, text: str) -> None:
        if text != self.headers[column]:
            self.headers[column] = text
            self.notify_changed(include_cells=False)

    def set_rows(self, rows: list[CoefficientRow], include_cells: bool) -> None:
        """Replace the rows. Without `include_cells`, only a change of row count is signaled."""
        self.rows = rows
        if len(rows) != self._row_count:
            self.update_shape()
        if include_cells:
            self.notify_cells_changed()

    def get_shape(self) -> tuple[int, int]:
        return len(self.rows), len(self.headers)

    def get_header(self, column: int) -> TableCell:
        return TableCell(self.headers[column], ALIGN_RIGHT)

    def get_text(self, row: int, column: int) -> str:
        content = self.rows[row]
        return content.texts[column] if column in TEXT_COLUMNS else content.describe_toggle(column)

    def get_tooltip(self, row: int, column: int) -> str:
        content = self.rows[row]
        if column == NAME_COLUMN:
            hint = (
                "Click for its slider, bounds and more." if content.parameter_name else "Derived."
            )
            return f"<qt>{escape(content.texts[NAME_COLUMN])}<br>{hint}"
        if column in TEXT_COLUMNS:
            interval_text = f"{self.headers[INTERVAL_COLUMN]}: {content.texts[INTERVAL_COLUMN]}"
            return content.reason or interval_text
        return content.describe_toggle(column)


class CoefficientTable(WholeRowTableView):
    """A click on a parameter opens `editor`, and a click on an icon toggles that.

    Each fit first shows its fast uncertainty estimates. Those that need refits replace them after
    the fit is shown, outside drags. The owner lays out `editor`, below the table.
    """

    def __init__(self, session: Session) -> None:
        table_model = CoefficientTableModel()
        super().__init__("coefficients", table_model)
        self._session, self._model = session, table_model
        self._layout_key: object = None
        self._level_text = ""
        self._units: dict[str, str] = {}
        self._derived_names = set(session.document.options.derived)
        self._column_extents: list[tuple[int, int, int]] = []
        """The index, left edge and width of each column."""
        self._cell_font, self._compaction = self.font(), Compaction.NONE
        self.editor = ParameterEditor(session, self)
        self._configure_view()
        self.clicked.connect(self._activate_cell)
        self.doubleClicked.connect(self._activate_cell)
        session.fitChanged.connect(self._on_fit_changed)
        session.fitSettled.connect(self._request_estimates)
        session.draggingChanged.connect(self._on_dragging_changed)

    def get_cell_text(self, row: int, column: int) -> str:
        return self._model.get_text(row, column) if row < len(self._model.rows) else ""

    def paintEvent(self, event: QPaintEvent) -> None:
        """Paint all rows in one pass, since a delegate call per cell takes too much of a frame."""
        dirty_rect = event.rect()
        columns = [
            (column, left, width)
            for column, left, width in self._column_extents
            if width and left <= dirty_rect.right() and left + width > dirty_rect.left()
        ]
        height, first_row = self.line_height, max(self.rowAt(0), 0)
        viewport, tint = self.viewport(), theme.get_colors().tint
        rows = self._model.rows[first_row : first_row + viewport.height() // height + 1]
        with QPainter(viewport) as painter:
            painter.fillRect(event.rect(), QColor(theme.get_colors().panel))
            if self.hasFocus():
                painter.fillRect(self.visualRect(self.currentIndex()), QColor(tint))
            painter.setFont(self._cell_font)
            for index, row in enumerate(rows):
                rect = QRect(0, index * height, viewport.width(), height)
                if row.parameter_name and row.parameter_name == self.editor.parameter_name:
                    painter.fillRect(rect, theme.with_opacity(tint, 0.6))
                painter.setPen(self._get_row_color(row))
                _paint_row(painter, row, rect, columns, self._compaction)

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._update_layout()
        if event.size().height() != event.oldSize().height():
            self._scroll_to_edited_row()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        is_initialized = "editor" in vars(self)
        if event.type() == QEvent.Type.FontChange and is_initialized:
            self._layout_key = None
            self._update_layout()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in ACTIVATION_KEYS:
            self._activate_cell(self.currentIndex())
        else:
            super().keyPressEvent(event)

    def _configure_view(self) -> None:
        self.setAccessibleName("Coefficients")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.setSelectionMode(QTableView.SelectionMode.NoSelection)
        self.viewport().setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.viewport().setCursor(Qt.CursorShape.PointingHandCursor)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)
        self.horizontalHeader().setMinimumSectionSize(0)

    def _get_row_color(self, row: CoefficientRow) -> str:
        colors = theme.get_colors()
        if not self.isEnabled():
            return colors.faint
        if not row.parameter_name:
            return colors.muted
        return colors.accent if row.parameter_name == self.editor.parameter_name else colors.text

    def _get_parameter_names(self) -> list[str]:
        """Return the names by row. Derived quantities come after all the parameters."""
        return [row.parameter_name for row in self._model.rows if row.parameter_name]

    def _on_fit_changed(self) -> None:
        self._session.worker.cancel(ESTIMATES_JOB)
        if fit := self._session.fit:
            self._level_text = format_percent(fit.level)
            if name := self.editor.parameter_name:
                self.editor.show_parameter(name)
            self._show_estimates((fit.fast_uncertainty.parameters, fit.fast_uncertainty.derived))

    def _on_dragging_changed(self) -> None:
        if not self._session.is_dragging:
            self._model.notify_cells_changed()
            self._update_layout()

    def _request_estimates(self) -> None:
        if fit := self._session.fit:
            self._session.run_follow_up(
                ESTIMATES_JOB, lambda: (fit.estimates, fit.derived), self._show_estimates
            )

    def _show_estimates(self, estimates: tuple[Estimates, Estimates]) -> None:
        (parameters, derived), fit = estimates, self._session.fit
        assert fit
        options = self._session.snapshot.document.options
        if not self._session.point_drag:
            self._units = infer_units(fit.solution)
        rows = [
            CoefficientRow(
                name if name in parameters else "",
                *format_row_texts(fit, name, estimate, self._units.get(name, "")),
                estimate.reason,
                is_fixed=name in options.fix,
                is_penalized=name in options.penalised,
            )
            for name, estimate in [*parameters.items(), *derived.items()]
        ]
        # Cell notifications serve only screen readers, which have no use for them in a drag.
        previous_rows, is_dragging = self._model.rows, self._session.is_dragging
        self._model.set_rows(rows, include_cells=not is_dragging)
        self._update_layout()
        if options.derived.keys() - self._derived_names:
            self.scrollToBottom()  # A new quantity is the last row, which may be out of view.
        self._derived_names = set(options.derived)
        if is_dragging and len(rows) == len(previous_rows):
            self._update_changed_cells(previous_rows)
        else:
            self.viewport().update()

    def _update_changed_cells(self, previous_rows: list[CoefficientRow]) -> None:
        """Repaint only the columns whose text has changed."""
        pairs = list(zip(self._model.rows, previous_rows, strict=True))
        for column, left, width in self._column_extents[: len(TEXT_COLUMNS)]:
            if any(
                row.get_cell(column, self._compaction)
                != previous.get_cell(column, self._compaction)
                for row, previous in pairs
            ):
                self.viewport().update(left, 0, width, self.height())
        if any(row.is_fixed != previous.is_fixed for row, previous in pairs):
            self.viewport().update()

    def _activate_cell(self, index: QModelIndex) -> None:
        names = self._get_parameter_names()
        if not (0 <= index.row() < len(names) and self._session.fit):
            return
        name = names[index.row()]
        if index.column() == LOCK_COLUMN:
            self._toggle_fixed(name)
        elif index.column() == PENALIZED_COLUMN:
            self._toggle_penalized(name)
        else:
            self._show_editor("" if name == self.editor.parameter_name else name)

    def _show_editor(self, name: str) -> None:
        """Open the editor of parameter `name`, or close it if `name` is empty."""
        self.editor.show_parameter(name)
        self.viewport().update()

    def _scroll_to_edited_row(self) -> None:
        if self.editor.parameter_name in (names := self._get_parameter_names()):
            self.scrollTo(self._model.index(names.index(self.editor.parameter_name), NAME_COLUMN))

    def _toggle_fixed(self, name: str) -> None:
        session = self._session
        if name in session.document.options.fix:
            set_fixed_value(session, name, None)
        elif conflict := find_constraint_conflict(session, name):
            session.errorMessage.emit(conflict)
        else:
            self._show_editor(name)
            set_fixed_value(session, name, self.editor.get_value(name))

    def _toggle_penalized(self, name: str) -> None:
        session = self._session
        checked_names = set(session.document.options.penalised) ^ {name}
        if names := tuple(each for each in self._get_parameter_names() if each in checked_names):
            session.edit_options("change what is penalised", penalised=names)
        else:
            session.errorMessage.emit("A penalty needs a parameter. Check another, or choose None.")

    def _update_layout(self) -> None:
        """Measure the texts only if their shape has changed. A drag never widens the texts."""
        session = self._session
        rows = self._model.rows
        text = "\t".join(text for row in rows for text in (*row.texts, row.short_interval))
        has_penalized = bool(session.snapshot.document.options.penalised)
        width = self.viewport().width()
        key = (
            text.translate(DIGITS_TO_ZERO),
            self._level_text,
            has_penalized,
            width,
            session.is_dragging,
        )
        if key != self._layout_key:
            self._layout_key = key
            self._update_column_widths(has_penalized)
            font_height = self.fontMetrics().height()
            is_stacked = self._compaction is Compaction.STACKED_LIMITS
            self.set_line_height(2 * font_height + 4 if is_stacked else font_height + ROW_PADDING)

    def _update_column_widths(self, has_penalized: bool) -> None:
        table_model, font_height = self._model, self.fontMetrics().height()
        icon_widths = [font_height + 8 if has_penalized else 0, font_height + 4]
        available_width = max(self.viewport().width() - sum(icon_widths), 1)
        least = self._compaction if self._session.is_dragging else Compaction.NONE
        font = theme.make_number_font(self.font())
        layout = compute_column_layout(
            table_model.rows, self._level_text, font, available_width, least
        )
        if layout.compaction != self._compaction:
            self.viewport().update()
        self._cell_font, self._compaction = layout.font, layout.compaction
        for column, header in enumerate(layout.headers):
            table_model.set_header(column, header)
        current_widths = [self.columnWidth(column) for column in TEXT_COLUMNS]
        text_widths = allocate_widths(current_widths, layout.min_widths, available_width)
        for column, width in enumerate([*text_widths, *icon_widths]):
            if width != self.columnWidth(column):
                self.setColumnHidden(column, not width)
                self.setColumnWidth(column, width)
                self.viewport().update()
        widths = [*text_widths, *icon_widths]
        lefts = accumulate(widths, initial=0)
        self._column_extents = list(zip(range(len(widths)), lefts, widths, strict=False))


def _paint_row(
    painter: QPainter,
    row: CoefficientRow,
    row_rect: QRect,
    columns: list[tuple[int, int, int]],
    compaction: Compaction,
) -> None:
    """Paint the cells of one row in `columns`, each an index, a left edge and a width."""
    metrics, top, height = painter.fontMetrics(), row_rect.top(), row_rect.height()
    for column, left, width in columns:
        rect = QRect(left + 3, top, width - 6, height)
        if column in TEXT_COLUMNS:
            text = row.get_cell(column, compaction)
            is_name = column == NAME_COLUMN and compaction >= Compaction.SHORT_NAMES
            if is_name and metrics.horizontalAdvance(text) > rect.width():
                text = metrics.elidedText(
                    row.short_name, Qt.TextElideMode.ElideMiddle, rect.width()
                )
            painter.drawText(rect, _LEFT_FLAGS if column == NAME_COLUMN else _RIGHT_FLAGS, text)
        elif row.parameter_name:
            size, pixel_ratio = metrics.height(), painter.device().devicePixelRatioF()
            pixmap = _render_icon(*_choose_toggle_icon(row, column), size, pixel_ratio)
            painter.drawPixmap(left + width - size, top + (height - size) // 2, pixmap)


def _choose_toggle_icon(row: CoefficientRow, column: int) -> tuple[str, str]:
    """Return the name and color of the icon."""
    if column == LOCK_COLUMN:
        name, is_on = "locked", row.is_fixed
    else:
        name, is_on = "ticked", row.is_penalized
    colors = theme.get_colors()
    return (name, colors.accent) if is_on else (f"un{name}", colors.faint)


@cache
def _render_icon(name: str, color: str, size: int, pixel_ratio: float) -> QPixmap:
    return QIcon(theme.render_icon(name, color)).pixmap(QSize(size, size), pixel_ratio)
