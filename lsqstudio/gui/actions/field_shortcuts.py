"""Lets the window's shortcuts work while a text field has the focus.

Qt offers each key to the focused field first, which claims most of them whether or not it has a
use for them.
"""

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QGuiApplication, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QAbstractItemView, QApplication, QLineEdit, QPlainTextEdit, QWidget

from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.widgets.controls import LabeledSlider, NumberField

TextInput = QLineEdit | QPlainTextEdit
StandardKey = QKeySequence.StandardKey
NUMBER_CHARACTERS = frozenset("0123456789eE+-.,")
EDITING_KEYS = (Qt.Key.Key_Delete, Qt.Key.Key_Backspace)


class FieldShortcutFilter(QObject):
    """Watches only the focused field, as a filter on the application would slow every event."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context = context
        application = QApplication.instance()
        assert isinstance(application, QApplication)
        application.focusChanged.connect(self._on_focus_changed)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not (isinstance(event, QKeyEvent) and isinstance(watched, TextInput)):
            return False
        if event.key() == Qt.Key.Key_Escape:
            return self._handle_escape(watched, event)
        if event.type() != QEvent.Type.ShortcutOverride or _is_needed_by_field(watched, event):
            return False
        sequence, actions = QKeySequence(event.keyCombination()), self._context.commands.values()
        if not any(action.isEnabled() and sequence in action.shortcuts() for action in actions):
            return False
        if isinstance(watched, QLineEdit) and watched.isModified():
            watched.editingFinished.emit()  # The command must see what has been typed.
        event.ignore()
        return True

    def _handle_escape(self, field: TextInput, event: QKeyEvent) -> bool:
        """Discard uncommitted typing and focus the plot, where every shortcut works."""
        if event.type() == QEvent.Type.KeyPress:
            while isinstance(field, QLineEdit) and field.isModified() and field.isUndoAvailable():
                field.undo()
            self._context.canvas.fit_plot.setFocus()
        event.accept()
        return True

    def _on_focus_changed(self, _previous: QWidget | None, current: QWidget | None) -> None:
        if isinstance(current, TextInput) and current.window() is self._context.main_window:
            viewport = current.parentWidget()
            is_cell_editor = viewport and isinstance(viewport.parentWidget(), QAbstractItemView)
            if not is_cell_editor:
                current.installEventFilter(self)


def _is_needed_by_field(field: TextInput, event: QKeyEvent) -> bool:
    is_line = isinstance(field, QLineEdit)
    is_numeric = isinstance(field, NumberField) or isinstance(field.parent(), LabeledSlider)
    if event.matches(StandardKey.Undo) or event.matches(StandardKey.Redo):
        return isinstance(field, QLineEdit) and field.isModified()
    if event.matches(StandardKey.Copy):
        if isinstance(field, QLineEdit):
            return field.hasSelectedText()
        return field.textCursor().hasSelection()
    if event.matches(StandardKey.Paste):
        is_table = "\n" in QGuiApplication.clipboard().text().strip()
        return not (is_line and is_numeric and is_table)
    if event.matches(StandardKey.SelectAll) or event.key() in EDITING_KEYS:
        return True
    is_character = event.text().isprintable() and event.text() != ""
    if is_character and not event.modifiers() & Qt.KeyboardModifier.ControlModifier:
        return not is_numeric or event.text() in NUMBER_CHARACTERS
    return False
