"""A toolbar that drops the text of some buttons when it is too narrow for all of it."""

from PySide6.QtCore import QEvent, QSize, Qt
from PySide6.QtWidgets import QToolBar, QToolButton

TEXT_BESIDE_ICON = Qt.ToolButtonStyle.ToolButtonTextBesideIcon
ICON_ONLY = Qt.ToolButtonStyle.ToolButtonIconOnly


class CollapsingToolBar(QToolBar):
    """Buttons lose their text from the middle outward, and the checkable ones last."""

    def __init__(self, title: str, icon_size: int) -> None:
        super().__init__(title, movable=False, iconSize=QSize(icon_size, icon_size))
        self.setToolButtonStyle(TEXT_BESIDE_ICON)
        self.toggleViewAction().setVisible(False)
        self._collapsed_buttons: list[QToolButton] = []

    def event(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Resize, QEvent.Type.Show):
            self._collapse_buttons()
        return super().event(event)

    def _collapse_buttons(self) -> None:
        while self._collapsed_buttons:
            self._collapsed_buttons.pop().setToolButtonStyle(TEXT_BESIDE_ICON)
        buttons = [
            widget
            for widget in map(self.widgetForAction, self.actions())
            if isinstance(widget, QToolButton)
            and widget.toolButtonStyle() == TEXT_BESIDE_ICON
            and not (widget.icon().isNull() or widget.menu())
        ]
        middle = len(buttons) / 2
        order = sorted(buttons, key=lambda b: (b.isCheckable(), abs(buttons.index(b) - middle)))
        for button in order:
            if self.sizeHint().width() <= self.width():
                break
            button.setToolButtonStyle(ICON_ONLY)
            self._collapsed_buttons.append(button)
