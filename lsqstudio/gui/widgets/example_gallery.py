"""Buttons for the example datasets, shown over the residual plot while there are no points."""

from collections.abc import Iterable

from PySide6.QtCore import Qt
from PySide6.QtGui import QAction, QResizeEvent
from PySide6.QtWidgets import QVBoxLayout, QWidget

from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import ActionButton, make_label, pack_layout

MAX_BUTTONS_PER_ROW = 4
GALLERY_SPACING = 6


class ExampleGallery(QWidget):
    """Overlays `parent`, so that hiding it at the first point does not change the layout."""

    def __init__(
        self, parent: QWidget, session: Session, example_actions: Iterable[QAction]
    ) -> None:
        super().__init__(parent)
        self._session, self._plot = session, parent
        self.setProperty("role", "canvas")
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        pack_layout(QVBoxLayout(parent), self)
        heading = make_label("Or start from an example", "muted")
        self._widgets: list[QWidget] = [heading, *map(ActionButton, example_actions)]
        for widget in self._widgets:
            widget.setParent(self)
        session.documentChanged.connect(self._update_visibility)
        self._update_visibility()

    def resizeEvent(self, event: QResizeEvent) -> None:
        """Center the heading above rows of as many buttons as fit."""
        heading, *buttons = self._widgets
        rows: list[list[QWidget]] = [[heading], []]
        for button in buttons:
            is_full = len(rows[-1]) == MAX_BUTTONS_PER_ROW
            if is_full or _measure_width([*rows[-1], button]) > self.width():
                rows.append([])
            rows[-1].append(button)
        heights = [max((each.sizeHint().height() for each in row), default=0) for row in rows]
        top = (self.height() - sum(heights) - GALLERY_SPACING * (len(rows) - 1)) // 2
        for row, height in zip(rows, heights, strict=True):
            left = (self.width() - _measure_width(row) + GALLERY_SPACING) // 2
            for widget in row:
                widget.setGeometry(left, top, widget.sizeHint().width(), height)
                left += widget.width() + GALLERY_SPACING
            top += height + GALLERY_SPACING

    def _update_visibility(self) -> None:
        is_empty = not (self._session.document.has_points or self._session.series.digitization)
        if not is_empty and self.isAncestorOf(self.window().focusWidget()):
            # Qt would move the focus to a text field, which captures the single-key shortcuts.
            self._plot.setFocus()
        self.setVisible(is_empty)


def _measure_width(widgets: list[QWidget]) -> int:
    return sum(widget.sizeHint().width() + GALLERY_SPACING for widget in widgets)
