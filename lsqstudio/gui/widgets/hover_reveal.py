"""Shows a secondary control only while the pointer is near it, to keep the window uncluttered."""

from collections.abc import Callable

from PySide6.QtCore import QEvent, QObject
from PySide6.QtWidgets import QWidget


class HoverReveal(QObject):
    """Shows `control` while the pointer is over `area`, or while `is_pinned()` is true.

    The control keeps its space in a layout. Its command must also be in a menu, for the keyboard.
    """

    def __init__(
        self, control: QWidget, area: QWidget, is_pinned: Callable[[], bool] = bool
    ) -> None:
        super().__init__(control)
        self._control, self._is_pinned, self._is_hovered = control, is_pinned, False
        size_policy = control.sizePolicy()
        size_policy.setRetainSizeWhenHidden(True)
        control.setSizePolicy(size_policy)
        area.installEventFilter(self)
        self.refresh()

    def refresh(self) -> None:
        self._control.setVisible(self._is_hovered or self._is_pinned())

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Enter, QEvent.Type.Leave):
            self._is_hovered = event.type() == QEvent.Type.Enter
            self.refresh()
        return False
