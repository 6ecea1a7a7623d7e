"""A non-modal message above the plots: an error, or a question with buttons."""

from collections.abc import Callable, Mapping

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QHBoxLayout, QPushButton, QStyle, QStyleOption, QWidget

from lsqstudio.formatting import truncate_text
from lsqstudio.gui import theme
from lsqstudio.gui.widgets.controls import (
    escape_mnemonics,
    make_label,
    make_tool_button,
    pack_layout,
)

BANNER_MARGIN = 16
BANNER_SPACING = 8
MAX_BUTTON_TEXT_LENGTH = 44

BannerChoices = Mapping[str, Callable[[], object]]
"""The callback of each button, by its text."""


class Banner(QFrame):
    """Overlays its parent, so that the plots do not move. Sibling banners stack from the top."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setObjectName("banner")
        self._container = parent
        self._callbacks: dict[QObject, Callable[[], object]] = {}
        self.message_label = make_label(wrap=True)
        self.message_label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        close_button = make_tool_button("×", on_click=self.hide)
        close_button.setAccessibleName("Dismiss")
        self._button_panel = QWidget()
        self._button_layout = pack_layout(QHBoxLayout(self._button_panel))
        self._button_layout.addStretch()
        self._body_layout = pack_layout(QHBoxLayout(), self.message_label, self._button_panel)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(12, 6, 6, 6)
        layout.addLayout(self._body_layout, 1)
        layout.addWidget(close_button, alignment=Qt.AlignmentFlag.AlignTop)
        parent.installEventFilter(self)
        self.hide()

    def show_error(self, message: str) -> None:
        self.show_choices(message, {}, is_error=True)

    def show_choices(self, message: str, choices: BannerChoices, is_error: bool = False) -> None:
        """Show a button for each choice. A click hides the banner and runs the callback."""
        self.message_label.setText(message)
        self._replace_buttons(choices)
        self.setProperty("role", "" if is_error else "question")
        self.style().polish(self)
        # Otherwise every frame of the plot below would paint the banner and its buttons again.
        self.setAttribute(Qt.WidgetAttribute.WA_OpaquePaintEvent)
        self.show()
        self.raise_()
        self._stack_banners()

    def setVisible(self, visible: bool) -> None:
        is_changed = visible == self.isHidden()
        super().setVisible(visible)
        if is_changed:
            self._stack_banners()

    def paintEvent(self, event: QPaintEvent) -> None:
        option = QStyleOption()
        option.initFrom(self)
        with QPainter(self) as painter:
            painter.fillRect(event.rect(), theme.get_colors().canvas)
            self.style().drawPrimitive(QStyle.PrimitiveElement.PE_Widget, option, painter, self)
        super().paintEvent(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Resize:
            self._stack_banners()
        return False

    def _replace_buttons(self, choices: BannerChoices) -> None:
        for button in self._button_panel.findChildren(QPushButton):
            button.hide()
            button.deleteLater()
        self._callbacks = {self._add_button(text): callback for text, callback in choices.items()}
        self._button_panel.setVisible(bool(choices))

    def _add_button(self, text: str) -> QPushButton:
        short_text = truncate_text(text, MAX_BUTTON_TEXT_LENGTH)
        button = QPushButton(escape_mnemonics(short_text), self._button_panel)
        button.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        button.clicked.connect(self._on_button_clicked)
        self._button_layout.insertWidget(self._button_layout.count() - 1, button)
        button.show()
        return button

    def _on_button_clicked(self) -> None:
        callback = self._callbacks[self.sender()]
        self.hide()
        self._replace_buttons({})
        callback()

    def _stack_banners(self) -> None:
        top, width = BANNER_SPACING, self._container.width() - 2 * BANNER_MARGIN
        for banner in self._container.children():
            if isinstance(banner, Banner) and not banner.isHidden():
                banner._move_to(top, width)
                top += banner.height() + BANNER_SPACING

    def _move_to(self, top: int, width: int) -> None:
        """Set the geometry, with the buttons beside a short message and below a long one."""
        text_width = self.fontMetrics().horizontalAdvance(self.message_label.text())
        fits_in_row = text_width + self._button_panel.sizeHint().width() + 4 * BANNER_MARGIN < width
        direction = QHBoxLayout.Direction
        self._body_layout.setDirection(
            direction.LeftToRight if fits_in_row else direction.TopToBottom
        )
        self._body_layout.setStretch(0, 1)
        self.setGeometry(BANNER_MARGIN, top, width, self.heightForWidth(width))
