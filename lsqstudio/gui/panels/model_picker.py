"""The searchable popup list of models, with a thumbnail of each."""

from collections.abc import Mapping

import numpy as np
from PySide6.QtCore import QEvent, QObject, QRectF, QSize, Qt, Signal
from PySide6.QtGui import QKeyEvent, QPainter
from PySide6.QtWidgets import (
    QApplication,
    QFrame,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QVBoxLayout,
    QWidget,
)

from lsqstudio import formula
from lsqstudio.errors import FitError
from lsqstudio.formula.program import ColumnNames
from lsqstudio.gui import theme
from lsqstudio.gui.panels.components import GROUP_HEADING_FONT_SCALE, ComponentEntry
from lsqstudio.gui.panels.model_search import (
    LOGISTIC_REGRESSION_ENTRY,
    POLYNOMIAL_PRESETS,
    get_library_formula,
    is_match,
    rank_match,
)
from lsqstudio.gui.plots.painting import draw_curve, scale_painter_font
from lsqstudio.gui.widgets.controls import ComboBox, make_label, pack_layout
from lsqstudio.gui.widgets.table_view import ModelIndex
from lsqstudio.solver.models import LIBRARY
from lsqstudio.solver.models.library_systems import SYSTEMS
from lsqstudio.solver.models.systems import parse_text_model
from lsqstudio.typing import Floats

EntryConflicts = Mapping[ComponentEntry, str | None]
"""For each entry, the reason why it cannot be selected, or None if it can."""

KEY_ROLE = Qt.ItemDataRole.UserRole
NAVIGATION_KEYS = (Qt.Key.Key_Up, Qt.Key.Key_Down, Qt.Key.Key_PageUp, Qt.Key.Key_PageDown)
WIDTH_IN_DIGITS, MAX_HEIGHT_IN_LINES = 64, 36
LINE_SUFFIX = " + line"
"""Ends the key of an entry that adds a linear baseline to a library model."""
THUMBNAIL_SAMPLE_COUNT = 60
THUMBNAIL_FORMULAS = {
    "poly": "(x - 1)*(x - 5)*(x - 8.5)",
    "tolerance": "(x - 1)*(x - 5)*(x - 8.5)",
    "logistic_regression": "expit(x - 5)",
    "poly(0)": "0*x",
    "poly(1)": "x",
    "poly(2)": "(x - 4)^2",
    "poly(3)": "(x - 1)*(x - 5)*(x - 8.5)",
    "poly(4)": "(x - 1)*(x - 3)*(x - 6.5)*(x - 8.5)",
    "poly(5)": "(x - 0.5)*(x - 2)*(x - 5)*(x - 7.5)*(x - 9)",
    "constant": "0*x",
    "line": "x",
    "linear": "x",
    "spline": "sin(x) + x/3",
    "loess": "sin(x^2/9) - x/6",
    "gp": "sin(1.3*x) + cos(0.6*x)",
}
"""An example curve for each model that has no characteristic shape."""


class PickerComboBox(ComboBox):
    """A combo box whose owner supplies the popup."""

    popupRequested = Signal()

    def showPopup(self) -> None:
        self.popupRequested.emit()


class ModelPicker(QFrame):
    """A popup that opens below `anchor` when constructed, and deletes itself when closed."""

    picked = Signal(str)
    """The key of the selected entry."""

    def __init__(self, anchor: QWidget, conflicts: EntryConflicts, current_key: str) -> None:
        super().__init__(anchor.window(), Qt.WindowType.Popup)
        self.setObjectName("picker")
        self.setProperty("role", "card")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self.setAttribute(Qt.WidgetAttribute.WA_NoMouseReplay)
        self._conflicts, self._current_key = conflicts, current_key
        self.search_field = QLineEdit(placeholderText="Search, such as decay, peak or EC50")
        self.search_field.setAccessibleName("Search the models")
        self.list_widget = self._create_list_widget()
        self._empty_label = make_label(
            "No model matches. Choose Formula to type your own.", "muted"
        )
        widgets = self.search_field, self._empty_label, self.list_widget
        pack_layout(QVBoxLayout(self), *widgets).setContentsMargins(8, 8, 8, 8)
        self.search_field.installEventFilter(self)
        self.search_field.textChanged.connect(self._show_matches)
        self.search_field.returnPressed.connect(self._pick_current_item)
        self.list_widget.itemClicked.connect(self._pick_item)
        self._move_below(anchor)
        self.show()
        self._show_matches("")
        self.search_field.setFocus()

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Forward navigation keys from the search field to the list."""
        if isinstance(event, QKeyEvent) and event.key() in NAVIGATION_KEYS:
            QApplication.sendEvent(self.list_widget, event)
            return True
        return False

    def _create_list_widget(self) -> QListWidget:
        list_widget = QListWidget()
        list_widget.setAccessibleName("Models")
        list_widget.setProperty("role", "plain")
        list_widget.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        list_widget.setMouseTracking(True)
        list_widget.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        list_widget.setVerticalScrollMode(QListWidget.ScrollMode.ScrollPerPixel)
        list_widget.setItemDelegate(_ModelEntryDelegate(self, self._conflicts))
        return list_widget

    def _move_below(self, anchor: QWidget) -> None:
        metrics, screen_rect = self.fontMetrics(), anchor.screen().availableGeometry()
        max_height = min(MAX_HEIGHT_IN_LINES * metrics.height(), screen_rect.height())
        self.setFixedWidth(metrics.horizontalAdvance("0" * WIDTH_IN_DIGITS))
        self.setMaximumHeight(max_height)
        corner = anchor.mapToGlobal(anchor.rect().bottomLeft())
        self.move(corner.x(), min(corner.y() + 3, screen_rect.bottom() - max_height))

    def _show_matches(self, query: str) -> None:
        """List the entries that contain every word of `query`, and highlight the best one."""
        query = query.strip().lower()
        matches = [entry for entry in self._conflicts if self._is_listed(entry, query)]
        enabled_items = self._populate_list(matches)
        self._resize_to_contents()
        if enabled_items:
            best_item = enabled_items[max(enabled_items, key=lambda each: self._rank(each, query))]
            self.list_widget.setCurrentItem(best_item)
            self.list_widget.scrollToItem(best_item, QListWidget.ScrollHint.PositionAtCenter)

    def _populate_list(
        self, entries: list[ComponentEntry]
    ) -> dict[ComponentEntry, QListWidgetItem]:
        """List `entries` under their group headings, and return the items that are enabled."""
        self.list_widget.clear()
        group, enabled_items = None, {}
        for entry in entries:
            if entry.group != group:
                group = entry.group
                QListWidgetItem(group.upper(), self.list_widget).setFlags(Qt.ItemFlag.NoItemFlags)
            item, conflict = QListWidgetItem(entry.title, self.list_widget), self._conflicts[entry]
            item.setData(KEY_ROLE, entry.key)
            item.setToolTip(conflict or get_library_formula(entry))
            if conflict:
                item.setFlags(Qt.ItemFlag.NoItemFlags)
            else:
                enabled_items[entry] = item
        return enabled_items

    def _resize_to_contents(self) -> None:
        row_count = self.list_widget.count()
        self._empty_label.setVisible(row_count == 0)
        self.list_widget.setVisible(row_count > 0)
        list_height = sum(map(self.list_widget.sizeHintForRow, range(row_count)))
        content_height = list_height or self._empty_label.sizeHint().height()
        self.resize(self.width(), content_height + self.search_field.height() + 28)

    def _rank(self, entry: ComponentEntry, query: str) -> tuple[bool, ...]:
        return rank_match(entry, query) if query else (entry.key == self._current_key,)

    def _is_listed(self, entry: ComponentEntry, query: str) -> bool:
        is_preset = entry.key in POLYNOMIAL_PRESETS or entry is LOGISTIC_REGRESSION_ENTRY
        return is_match(entry, query) if query else not is_preset

    def _pick_current_item(self) -> None:
        if item := self.list_widget.currentItem():
            self._pick_item(item)

    def _pick_item(self, item: QListWidgetItem) -> None:
        if item.flags() & Qt.ItemFlag.ItemIsEnabled:
            self.close()
            self.picked.emit(item.data(KEY_ROLE))


class _ModelEntryDelegate(QStyledItemDelegate):
    """Paints an entry as a thumbnail, title and description. Items without a key are headings."""

    def __init__(self, picker: ModelPicker, conflicts: EntryConflicts) -> None:
        super().__init__(picker)
        self._conflicts = conflicts
        self._entries = {entry.key: entry for entry in conflicts}
        self._line_height = picker.fontMetrics().height()

    def sizeHint(self, option: QStyleOptionViewItem, index: ModelIndex) -> QSize:
        line_count = 2 if index.data(KEY_ROLE) else 1
        return QSize(1, line_count * self._line_height + 12)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        painter.save()
        if key := index.data(KEY_ROLE):
            self._paint_entry(painter, option, self._entries[key])
        else:
            scale_painter_font(painter, GROUP_HEADING_FONT_SCALE)
            painter.setPen(theme.get_colors().muted)
            rect = option.rect.adjusted(6, 0, 0, -3)
            painter.drawText(rect, Qt.AlignmentFlag.AlignBottom, index.data())
        painter.restore()

    def _paint_entry(
        self, painter: QPainter, option: QStyleOptionViewItem, entry: ComponentEntry
    ) -> None:
        colors, rect, conflict = theme.get_colors(), QRectF(option.rect), self._conflicts[entry]
        is_selected = option.state & QStyle.StateFlag.State_Selected
        if not conflict and (is_selected or option.state & QStyle.StateFlag.State_MouseOver):
            painter.fillRect(rect, colors.tint if is_selected else colors.grid)
        thumbnail_rect = rect.adjusted(6.5, 4.5, 0, -4.5)
        thumbnail_rect.setWidth(3.4 * self._line_height)
        curve_color = colors.faint if conflict else colors.accent
        _draw_thumbnail(painter, thumbnail_rect, _compute_thumbnail_curve(entry), curve_color)
        text_rect = QRectF(thumbnail_rect.right() + 10, rect.top() + 5, 0, self._line_height + 1)
        text_rect.setRight(rect.right() - 4)
        lines = (entry.title, colors.text), (conflict or entry.description, colors.muted)
        for text, color in lines:
            painter.setPen(colors.faint if conflict else color)
            elided = option.fontMetrics.elidedText(
                text, Qt.TextElideMode.ElideRight, int(text_rect.width())
            )
            painter.drawText(text_rect, Qt.AlignmentFlag.AlignVCenter, elided)
            text_rect.translate(0, text_rect.height())


def _compute_thumbnail_curve(entry: ComponentEntry) -> Floats:
    """Return y at evenly spaced x. A user's formula is evaluated with all its parameters at 1."""
    if (name := entry.key.removesuffix(LINE_SUFFIX)) in LIBRARY:
        y = LIBRARY[name].evaluate_example(THUMBNAIL_SAMPLE_COUNT)[1]
        return y if name == entry.key else y + np.linspace(0, 0.6 * np.ptp(y), len(y))
    x = np.linspace(0.1, 9.5, THUMBNAIL_SAMPLE_COUNT)
    if entry.key in SYSTEMS:
        return formula.evaluate(formula.parse(SYSTEMS[entry.key].thumbnail), {"x": x})
    try:
        tree = parse_text_model(THUMBNAIL_FORMULAS.get(entry.key, entry.text), ColumnNames()).tree
    except FitError:
        tree = None
    if tree is None:
        return np.full_like(x, np.nan)
    parameters = dict.fromkeys(formula.list_names(tree), 1.0)
    return np.broadcast_to(formula.evaluate(tree, {**parameters, "x": x}), x.shape)


def _draw_thumbnail(painter: QPainter, rect: QRectF, y: Floats, color: str) -> None:
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setPen(theme.make_pen(theme.get_colors().rule))
    painter.setBrush(theme.with_opacity(theme.get_colors().canvas, 1))
    painter.drawRoundedRect(rect, 4, 4)
    inner_rect, finite = rect.adjusted(5, 5, -5, -5), y[np.isfinite(y)]
    if len(finite):
        fractions = (y - finite.min()) / (np.ptp(finite) or 1)
        pixel_x = np.linspace(inner_rect.left(), inner_rect.right(), len(y))
        pixel_y = inner_rect.bottom() - fractions * inner_rect.height()
        draw_curve(painter, theme.make_pen(color, 1.6), pixel_x, pixel_y)
