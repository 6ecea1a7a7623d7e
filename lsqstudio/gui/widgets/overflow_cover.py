"""Ends a scrolling column at a whole row, with a link to the rows below."""

from PySide6.QtCore import QEvent, QObject, QPoint, Qt
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractScrollArea,
    QAbstractSpinBox,
    QComboBox,
    QScrollArea,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.gui.widgets.controls import make_link_button, pack_layout

MAX_COVERED_FRACTION = 0.3
"""Of the viewport's height. A taller widget is left to scroll."""
_CONTROL_TYPES = QAbstractButton, QAbstractScrollArea, QAbstractSpinBox, QComboBox
_GEOMETRY_EVENTS = QEvent.Type.Resize, QEvent.Type.Move, QEvent.Type.LayoutRequest


class OverflowCover(QWidget):
    """Covers the row that the bottom of `scroll_area` would cut. Hidden if nothing is below."""

    def __init__(self, scroll_area: QScrollArea, content: QWidget) -> None:
        super().__init__(scroll_area.viewport())
        self._scroll_area, self._content = scroll_area, content
        self._link = make_link_button("scroll_down", "More settings ▾", "", self._scroll_down)
        self._link.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # Tab scrolls to each control itself.
        layout = pack_layout(QVBoxLayout(self), spacing=0)
        layout.addStretch(1)
        layout.addWidget(self._link, alignment=Qt.AlignmentFlag.AlignHCenter)
        self.setAutoFillBackground(True)
        self.hide()
        content.installEventFilter(self)
        scroll_area.viewport().installEventFilter(self)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in _GEOMETRY_EVENTS:
            self._update_geometry()
        return False

    def _scroll_down(self) -> None:
        scroll_bar = self._scroll_area.verticalScrollBar()
        scroll_bar.setValue(scroll_bar.value() + self.y() // 2)

    def _update_geometry(self) -> None:
        viewport, content = self._scroll_area.viewport(), self._content
        height = viewport.height()
        has_overflow = content.y() + content.height() > height
        extents = self._list_extents(content) if has_overflow else []
        if all(bottom <= height for _, bottom in extents):
            self.hide()
            return
        edge = height - self._link.sizeHint().height()
        for top, bottom in sorted(extents, reverse=True):
            if top < edge < bottom and height - top <= MAX_COVERED_FRACTION * height:
                edge = top
        self.setGeometry(0, edge, viewport.width(), height - edge)
        self.show()
        self.raise_()

    def _list_extents(self, widget: QWidget) -> list[tuple[int, int]]:
        """Return the top and bottom of each indivisible widget in `widget`, in the viewport."""
        children = [
            child
            for child in widget.children()
            if isinstance(child, QWidget) and not (child.isHidden() or child.isWindow())
        ]
        if children and not isinstance(widget, _CONTROL_TYPES):
            return [extent for child in children for extent in self._list_extents(child)]
        top = widget.mapTo(self._scroll_area.viewport(), QPoint()).y()
        # A heading extends into the next row, so that it is never the last one shown.
        is_heading = widget.property("role") == "heading"
        return [(top, top + widget.height() * (2 if is_heading else 1))]
