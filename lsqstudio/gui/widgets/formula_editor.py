"""A formula input that wraps lines, underlines an error and offers the suggested fix."""

import re

from PySide6.QtCore import QEvent, QMimeData, QSignalBlocker, Qt, Signal
from PySide6.QtGui import (
    QColor,
    QFocusEvent,
    QKeyEvent,
    QKeySequence,
    QResizeEvent,
    QTextCharFormat,
    QTextCursor,
)
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit, QVBoxLayout, QWidget

from lsqstudio.errors import FitError
from lsqstudio.formula import FormulaError
from lsqstudio.gui import theme
from lsqstudio.gui.widgets.controls import (
    make_label,
    make_link_button,
    pack_layout,
    set_widget_name,
)

MAX_LINES = 14
UNDO_KEYS = QKeySequence.StandardKey.Undo, QKeySequence.StandardKey.Redo


class FormulaField(QPlainTextEdit):
    """Shift+Enter starts a line. Undo is left to the window, whose history includes the typing."""

    editingFinished = Signal()

    def __init__(self, name: str) -> None:
        super().__init__(undoRedoEnabled=False, tabChangesFocus=True)
        set_widget_name(self, name)
        self.setProperty("role", "formula")
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setToolTip("Shift+Enter starts another line")
        self.document().documentLayout().documentSizeChanged.connect(self._update_height)
        self._update_height()

    def event(self, event: QEvent) -> bool:
        is_override = event.type() == QEvent.Type.ShortcutOverride
        if is_override and isinstance(event, QKeyEvent) and any(map(event.matches, UNDO_KEYS)):
            event.ignore()
            return True
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() not in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            super().keyPressEvent(event)
        elif event.modifiers() & Qt.KeyboardModifier.ShiftModifier or self._expects_statement():
            self.insertPlainText("\n")
        else:
            self.editingFinished.emit()

    def _expects_statement(self) -> bool:
        """After a definition or a derivative, and among several lines, Enter starts a line too."""
        text = self.toPlainText()
        return "\n" in text or bool(re.match(r"\s*(?!y\s*=|f\()[^=]+=", text))

    def focusOutEvent(self, event: QFocusEvent) -> None:
        super().focusOutEvent(event)
        self.editingFinished.emit()

    def insertFromMimeData(self, source: QMimeData) -> None:
        lines = (" ".join(line.split()) for line in source.text().splitlines())
        self.insertPlainText("\n".join(filter(None, lines)))

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._update_height()

    def mark_error_span(self, span: tuple[int, int] | None) -> None:
        """Underline the characters in the half-open range `span`. None clears the mark."""
        selections, length = [], len(self.toPlainText())
        if span and length:
            # An error past the end of the text is marked on the last character.
            start = min(span[0], length - 1)
            cursor, char_format = QTextCursor(self.document()), QTextCharFormat()
            cursor.setPosition(start)
            cursor.setPosition(min(max(span[1], start + 1), length), cursor.MoveMode.KeepAnchor)
            char_format.setUnderlineStyle(QTextCharFormat.UnderlineStyle.WaveUnderline)
            char_format.setUnderlineColor(QColor(theme.get_colors().warm))
            char_format.setBackground(theme.with_opacity(theme.get_colors().warm, 0.18))
            selections.append(QTextEdit.ExtraSelection())
            selections[0].cursor, selections[0].format = cursor, char_format
        self.setExtraSelections(selections)

    def _update_height(self) -> None:
        line_count = min(max(round(self.document().size().height()), 1), MAX_LINES)
        self.setFixedHeight(line_count * (self.fontMetrics().lineSpacing() + 1) + 15)


class FormulaEditor(QWidget):
    textEdited = Signal(str)
    """The full text, after each change by the user."""
    fixAccepted = Signal(str)
    """The corrected formula, when the user accepts the suggestion."""

    def __init__(self, name: str, placeholder: str) -> None:
        super().__init__()
        self.field = FormulaField(name)
        self.field.setPlaceholderText(placeholder)
        self.error_label = make_label(role="mistake", wrap=True)
        self.error_label.setObjectName(f"{name}_mistake")
        self.fix_button = make_link_button(
            f"{name}_fix", "Use this fix", "Correct the formula", self._accept_fix
        )
        self._suggestion = ""
        self.body = pack_layout(
            QVBoxLayout(self), self.field, self.error_label, self.fix_button, spacing=4
        )
        self.field.textChanged.connect(self._on_text_changed)
        self.show_formula("", None)

    def show_formula(self, text: str, error: FitError | None) -> None:
        if text != self.field.toPlainText():
            with QSignalBlocker(self.field):
                self.field.setPlainText(text)
                self.field.moveCursor(QTextCursor.MoveOperation.End)
        formula_error = error if isinstance(error, FormulaError) else None
        self._suggestion = (formula_error and formula_error.suggestion) or ""
        self.field.mark_error_span(formula_error.span if formula_error else None)
        self.error_label.setText(str(error or ""))
        self.error_label.setVisible(bool(error))
        self.fix_button.setVisible(bool(self._suggestion))

    def _on_text_changed(self) -> None:
        self.textEdited.emit(self.field.toPlainText())

    def _accept_fix(self) -> None:
        self.field.setFocus()
        self.fixAccepted.emit(self._suggestion)
