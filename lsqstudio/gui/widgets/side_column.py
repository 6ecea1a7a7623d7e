"""The scrolling column of settings, and keyboard focus traversal in layout order."""

from collections.abc import Iterator
from functools import cmp_to_key, partial

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QScrollArea, QVBoxLayout, QWidget

from lsqstudio.gui.widgets.controls import pack_layout
from lsqstudio.gui.widgets.overflow_cover import OverflowCover

COLUMN_MARGIN = 14
SCROLL_DELAY_MS = 40
"""Time for pending layout changes to be applied before scrolling."""


class SideColumn(QWidget):
    """A scrolling stack of `panels`, at least `digit_count` digits wide."""

    def __init__(self, digit_count: int, *panels: QWidget) -> None:
        super().__init__()
        self.panels = panels
        self.setMinimumWidth(self.fontMetrics().horizontalAdvance("0" * digit_count))
        content = QWidget()
        panel_layout = pack_layout(QVBoxLayout(content), *panels, spacing=16)
        panel_layout.setContentsMargins(COLUMN_MARGIN, 12, COLUMN_MARGIN, 8)
        panel_layout.addStretch(1)
        scroll_area = QScrollArea(widgetResizable=True)
        scroll_area.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        scroll_area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        scroll_area.setWidget(content)
        OverflowCover(scroll_area, content)
        pack_layout(QVBoxLayout(self), scroll_area, spacing=0)


def scroll_into_view(widget: QWidget, margin: int = 0) -> None:
    """Scroll the column that contains `widget` until it is visible, after `SCROLL_DELAY_MS`."""
    QTimer.singleShot(SCROLL_DELAY_MS, widget, partial(_ensure_visible, widget, margin))


def _ensure_visible(widget: QWidget, margin: int) -> None:
    for scroll_area in widget.window().findChildren(QScrollArea):
        if scroll_area.isAncestorOf(widget) and widget.isVisible():
            # The margin keeps `widget` clear of an `OverflowCover`.
            min_margin = 3 * scroll_area.fontMetrics().height()
            scroll_area.ensureWidgetVisible(widget, 0, max(margin, min_margin))


def move_focus(window: QWidget, forward: bool) -> bool:
    """Focus the next or previous tab stop in layout order, and return whether that succeeded.

    Qt's default is the order in which the widgets were created.
    """
    tab_stops, focused = list(_iter_tab_stops(window)), window.focusWidget()
    if focused not in tab_stops:
        return False
    target = tab_stops[(tab_stops.index(focused) + (1 if forward else -1)) % len(tab_stops)]
    target.setFocus(Qt.FocusReason.TabFocusReason if forward else Qt.FocusReason.BacktabFocusReason)
    scroll_into_view(target)
    return True


def _iter_tab_stops(parent: QWidget) -> Iterator[QWidget]:
    children = [
        child
        for child in parent.children()
        if isinstance(child, QWidget)
        and child.isVisible()
        and child.isEnabled()
        and not child.isWindow()
    ]
    for child in sorted(children, key=cmp_to_key(_compare_reading_order)):
        if child.focusPolicy() & Qt.FocusPolicy.TabFocus and not child.focusProxy():
            yield child
        yield from _iter_tab_stops(child)


def _compare_reading_order(first: QWidget, second: QWidget) -> int:
    a, b = first.geometry(), second.geometry()
    is_same_row = a.top() < b.bottom() and b.top() < a.bottom()
    return a.left() - b.left() if is_same_row else a.top() - b.top()
