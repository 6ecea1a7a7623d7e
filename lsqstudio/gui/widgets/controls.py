"""Labels, buttons, input fields and sliders in the window's style."""

import math
import re
from collections.abc import Callable
from typing import Literal, TypeVar

from PySide6.QtCore import QEvent, QLocale, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QAction, QHideEvent, QMouseEvent, QWheelEvent
from PySide6.QtWidgets import (
    QAbstractButton,
    QBoxLayout,
    QComboBox,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QMenu,
    QPushButton,
    QSizePolicy,
    QSlider,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionComboBox,
    QToolButton,
    QVBoxLayout,
    QWidget,
)

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_compact, format_exact, round_significant, use_ascii_minus
from lsqstudio.gui import theme

LayoutT = TypeVar("LayoutT", bound=QBoxLayout)
SliderScale = Literal["linear", "log", "count"]

SPACING = 6
LONGEST_ROW_LABEL = "Strength λ"
COMBO_BOX_CHROME_WIDTH = 40
"""The pixels of a combo box that its padding and arrow occupy."""
MAX_POPUP_WIDTH = 520
_THOUSANDS_PATTERN = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?")
MAX_SLIDER_COUNT = 1_000_000
"""A typed count may be larger, even beyond the 32 bits of a slider's position."""
SLIDER_STEPS = 200
SLIDER_HANDLE_WIDTH = 16
"""In pixels at the normal scale. It must match the style sheet."""


def pack_layout(layout: LayoutT, *widgets: QWidget, spacing: int = SPACING) -> LayoutT:
    """Remove the margins of `layout`, add `widgets` to it and return it."""
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(spacing)
    for widget in widgets:
        layout.addWidget(widget)
    return layout


def set_widget_name(widget: QWidget, name: str) -> None:
    """Set the object name, and derive the accessible name from it."""
    widget.setObjectName(name)
    widget.setAccessibleName(name.replace("_", " "))


def set_checked_silently(button: QAbstractButton, checked: bool) -> None:
    with QSignalBlocker(button):
        button.setChecked(checked)


def set_disabled_reason(widget: QWidget, reason: str | None, tooltip: str = "") -> None:
    """Disable `widget` with `reason` as its tooltip or, without one, enable it with `tooltip`."""
    widget.setEnabled(not reason)
    widget.setToolTip(reason or tooltip)


def trigger_command(widget: QWidget, name: str) -> None:
    """Trigger the command called `name` in the window that contains `widget`."""
    if action := widget.window().findChild(QAction, name):
        action.trigger()


def escape_mnemonics(text: str) -> str:
    """Escape user text for a button or menu entry, where "&" would mark a mnemonic."""
    return text.replace("&", "&&")


def check_comma_is_unambiguous(text: str) -> None:
    """Raise `FitError` for a number such as 1,250, unless the locale has a decimal comma."""
    number = use_ascii_minus(text).strip()
    is_locale_decimal = QLocale().decimalPoint() == "," and re.fullmatch(r"[^,.]*,\d+", number)
    if _THOUSANDS_PATTERN.fullmatch(number) and not is_locale_decimal:
        raise FitError(
            f"The comma in {number!r} could mark thousands. Leave it out, or use a decimal point."
        )


def parse_number_input(text: str) -> float:
    """Parse a finite number with a decimal point or comma. Raises `FitError` for other text."""
    check_comma_is_unambiguous(text)
    try:
        number = float(use_ascii_minus(text.replace(",", ".")))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise FitError(f"{text.strip()!r} is not a number.")
    return number


def make_label(text: str = "", role: str = "", wrap: bool = False) -> QLabel:
    """Create a plain-text label. `role` selects its rule in the style sheet."""
    label = QLabel(text, textFormat=Qt.TextFormat.PlainText, wordWrap=wrap)
    label.setProperty("role", role)
    if wrap:
        label.setMinimumWidth(1)
    return label


class _RowLabel(QLabel):
    def sizeHint(self) -> QSize:
        width = self.fontMetrics().horizontalAdvance(LONGEST_ROW_LABEL) + SPACING
        return super().sizeHint().expandedTo(QSize(width, 0))

    def minimumSizeHint(self) -> QSize:
        return self.sizeHint()


def make_row_label(text: str, control: QWidget) -> QLabel:
    """Create the label of `control`. All row labels have one width, which aligns the controls."""
    label = _RowLabel(text, textFormat=Qt.TextFormat.PlainText)
    label.setProperty("role", "muted")
    label.setSizePolicy(QSizePolicy.Policy.Fixed, QSizePolicy.Policy.Preferred)
    label.setToolTip(text)
    control.setAccessibleName(text)
    return label


def make_labeled_row(title: str, *controls: QWidget) -> QWidget:
    row = QWidget()
    pack_layout(QHBoxLayout(row), make_row_label(title, controls[0]), *controls)
    return row


def make_tool_button(
    text: str, tooltip: str = "", on_click: Callable[[], object] | None = None, name: str = ""
) -> QToolButton:
    """Create a flat button. Pass a `QObject` method as `on_click`: a closure leaks the window."""
    button = QToolButton()
    button.setObjectName(name)
    button.setText(text)
    button.setToolTip(tooltip)
    if on_click:
        button.clicked.connect(on_click)
    return button


def make_push_button(
    text: str, tooltip: str, name: str = "", is_checkable: bool = False
) -> QPushButton:
    button = QPushButton(text)
    button.setObjectName(name)
    button.setToolTip(tooltip)
    button.setCheckable(is_checkable)
    return button


def make_link_button(
    name: str, text: str, tooltip: str, on_click: Callable[[], object] | None = None
) -> QToolButton:
    """Create a tool button that looks like a hyperlink."""
    button = make_tool_button(text, tooltip, on_click, name)
    button.setProperty("role", "link")
    button.setCursor(Qt.CursorShape.PointingHandCursor)
    return button


def make_popup_menu(parent: QWidget) -> QMenu:
    """Create a menu that deletes itself when it closes."""
    menu = QMenu(parent)
    menu.aboutToHide.connect(menu.deleteLater)
    return menu


class PanelSection(QWidget):
    """A heading above a vertical stack of widgets: one panel of a side column."""

    def __init__(self, title: str, *widgets: QWidget) -> None:
        super().__init__()
        self.heading = make_label(title, "heading")
        self.body = pack_layout(QVBoxLayout(self), self.heading, *widgets)

    def add_to_heading(self, control: QWidget) -> None:
        """Add `control` at the right end of the heading row."""
        self.body.removeWidget(self.heading)
        heading_row = pack_layout(QHBoxLayout(), self.heading, control)
        heading_row.insertStretch(1)
        self.body.insertLayout(0, heading_row)


class ActionButton(QPushButton):
    """A button that triggers `action` and mirrors its enabled state."""

    def __init__(self, action: QAction, role: str = "") -> None:
        super().__init__(action.text())
        self.setProperty("role", role)
        self.setToolTip(action.toolTip())
        self.setEnabled(action.isEnabled())
        action.enabledChanged.connect(self.setEnabled)
        self.clicked.connect(action.trigger)


class ComboBox(QComboBox):
    """A combo box that accepts any width, and passes wheel events to the scrolling column."""

    def __init__(self, name: str) -> None:
        super().__init__()
        set_widget_name(self, name)
        self.setMaxVisibleItems(30)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.setItemDelegate(QStyledItemDelegate(self))

    def get_display_text(self) -> str:
        return self.currentText()

    def initStyleOption(self, option: QStyleOptionComboBox) -> None:
        """End a text that does not fit with an ellipsis."""
        super().initStyleOption(option)
        width = self.width() - COMBO_BOX_CHROME_WIDTH
        option.currentText = self.fontMetrics().elidedText(
            self.get_display_text(), Qt.TextElideMode.ElideRight, width
        )

    def showPopup(self) -> None:
        self.view().setMinimumWidth(min(self.view().sizeHintForColumn(0) + 24, MAX_POPUP_WIDTH))
        super().showPopup()

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()


class TextField(QLineEdit):
    textEntered = Signal(str)
    """The user has modified the text, and then pressed Enter or moved the focus."""

    def __init__(self, name: str, placeholder: str = "") -> None:
        super().__init__(placeholderText=placeholder)
        set_widget_name(self, name)
        self.setProperty("role", "small")
        self.editingFinished.connect(self._on_editing_finished)

    def show_text(self, text: str) -> None:
        """Display `text`, unless the user is editing the field."""
        if not self.isModified() and text != self.text():
            self.setText(text)
            self.setCursorPosition(0)

    def _on_editing_finished(self) -> None:
        if self.isModified():
            self.setModified(False)
            self.textEntered.emit(self.text().strip())


class NumberField(TextField):
    valueChanged = Signal(object)
    """The entered number, or None if the field was cleared."""
    inputRejected = Signal(str)

    def __init__(self, name: str, placeholder: str = "") -> None:
        super().__init__(name, placeholder)
        self.value: float | None = None
        self.textEntered.connect(self._on_text_entered)

    def show_value(self, value: float | None) -> None:
        self.value = value
        self.show_text("" if value is None else format_exact(value))

    def _on_text_entered(self, text: str) -> None:
        try:
            self.valueChanged.emit(parse_number_input(text) if text else None)
        except FitError as error:
            self.inputRejected.emit(str(error))
        self.show_value(self.value)


class JumpSlider(QSlider):
    """A slider that jumps to a click on its groove, and passes wheel events to the column."""

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if event.button() == Qt.MouseButton.LeftButton:
            self.setSliderDown(True)
            handle_offset = QStyle.sliderPositionFromValue(
                self.minimum(), self.maximum(), self.value(), self._groove_length
            )
            # A press anywhere on the handle leaves the value unchanged.
            if abs(self._to_groove_offset(event) - handle_offset) > _get_handle_width() / 2:
                self.mouseMoveEvent(event)

    def mouseMoveEvent(self, event: QMouseEvent) -> None:
        if self.isSliderDown():
            offset = round(self._to_groove_offset(event))
            self.setValue(
                QStyle.sliderValueFromPosition(
                    self.minimum(), self.maximum(), offset, self._groove_length
                )
            )

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        self.setSliderDown(False)

    def hideEvent(self, event: QHideEvent) -> None:
        self.setSliderDown(False)

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()

    @property
    def _groove_length(self) -> int:
        return self.width() - _get_handle_width()

    def _to_groove_offset(self, event: QMouseEvent) -> float:
        return event.position().x() - _get_handle_width() / 2


def _get_handle_width() -> int:
    return round(SLIDER_HANDLE_WIDTH * theme.get_scale().line)


class LabeledSlider(QWidget):
    """A slider with a label and an editable value, which may lie outside the slider's range.

    `valueChanged` is emitted for user input and for `slider.setValue`, but not for `show_value`.
    """

    valueChanged = Signal(float)
    inputRejected = Signal(str)

    def __init__(self, name: str, title: str, scale: SliderScale, digits: int = 3) -> None:
        super().__init__()
        self._scale, self._digits = scale, digits
        self._value_range = (1.0, 10.0)
        self._value: float | None = None
        self.slider = JumpSlider(Qt.Orientation.Horizontal)
        self.slider.setObjectName(name)
        self.slider.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.slider.setPageStep(1 if scale == "count" else SLIDER_STEPS // 10)
        self.field = QLineEdit(alignment=Qt.AlignmentFlag.AlignRight)
        self.field.setProperty("role", "value")
        self.field.setAccessibleName(title)
        self._resize_field()
        self.row = pack_layout(QHBoxLayout(), make_row_label(title, self.slider), self.field)
        layout = pack_layout(QVBoxLayout(self), spacing=1)
        layout.addLayout(self.row)
        if scale == "log":
            # A range of many decades needs the full width.
            self.row.insertStretch(1)
            layout.addWidget(self.slider)
        else:
            self.row.insertWidget(1, self.slider)
        self.slider.valueChanged.connect(self._on_slider_moved)
        self.field.editingFinished.connect(self._on_editing_finished)

    @property
    def value(self) -> float:
        return self._value_range[0] if self._value is None else self._value

    def show_value(
        self, value: float | None, value_range: tuple[float, float] | None = None
    ) -> None:
        """Display `value`. A handle that is being dragged or a field being edited is unchanged."""
        self._value = value
        if not self.slider.isSliderDown():
            self._value_range = value_range or self._value_range
            with QSignalBlocker(self.slider):
                self._move_handle(value)
        if not self.field.isModified():
            self.field.setText("" if value is None else format_compact(value, self._digits))
            self.field.setCursorPosition(0)

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.FontChange and "field" in vars(self):
            self._resize_field()

    def _resize_field(self) -> None:
        widest_text = "000" if self._scale == "count" else "0.00088" + "88" * (self._digits > 3)
        self.field.setFixedWidth(self.fontMetrics().horizontalAdvance(widest_text) + 11)

    def _move_handle(self, value: float | None) -> None:
        lower, upper = self._value_range
        if self._scale == "count":
            position = int(min(max(value or 0, 0), MAX_SLIDER_COUNT))
            self.slider.setRange(int(lower), max(int(upper), position))
            self.slider.setValue(position)
            return
        value = min(max(lower if value is None else value, lower), upper)
        if self._scale == "log":
            lower, upper, value = map(math.log, (lower, upper, value))
        self.slider.setRange(0, SLIDER_STEPS)
        self.slider.setValue(round(SLIDER_STEPS * (value - lower) / ((upper - lower) or 1)))

    def _on_slider_moved(self, position: int) -> None:
        self.valueChanged.emit(self.get_value_at(position))

    def get_value_at(self, position: int) -> float:
        """Return the value at `position`, rounded to about the resolution of the slider."""
        (lower, upper), fraction = self._value_range, position / SLIDER_STEPS
        if self._scale == "count":
            return position
        if self._scale == "log":
            return round_significant(lower * (upper / lower) ** fraction, 3)
        decimals = 2 - math.floor(math.log10(2 * (upper - lower)))
        return round(lower + fraction * (upper - lower), decimals)

    def _on_editing_finished(self) -> None:
        if not self.field.isModified():
            return
        self.field.setModified(False)
        try:
            self.valueChanged.emit(parse_number_input(self.field.text()))
        except FitError as error:
            self.inputRejected.emit(str(error))
        self.show_value(self._value)
