"""Detects widgets that are clipped, half hidden or overlapping."""

from itertools import combinations

from PySide6.QtCore import QPoint, QRect
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractScrollArea,
    QLabel,
    QScrollArea,
    QToolBar,
    QWidget,
)

from lsqstudio.gui.widgets.equation import EquationView
from lsqstudio.gui.widgets.priority_stack import PriorityStack
from lsqstudio.gui.widgets.whole_row_table import WholeRowTableView

TOLERANCE_PIXELS = 2


def find_clipped_widgets(window):
    """Return a description of each fault in the layout of `window`."""
    return [
        f"{describe_widget(widget)}: {fault}"
        for widget in window.findChildren(QWidget)
        if widget.isVisible() and widget.height() and widget.window() is window
        for fault in iter_faults(widget)
    ]


def describe_widget(widget):
    text = widget.text()[:30] if isinstance(widget, QLabel | QAbstractButton) else ""
    return f"{type(widget).__name__} {widget.objectName()!r} {text!r}"


def iter_faults(widget):
    parent = widget.parentWidget()
    bounds = parent.rect().adjusted(*(-TOLERANCE_PIXELS,) * 2, *(TOLERANCE_PIXELS,) * 2)
    if isinstance(parent.parentWidget(), QScrollArea):
        bounds = QRect(QPoint(bounds.left(), widget.y()), QPoint(bounds.right(), 10**6))
    is_cell_editor = isinstance(parent.parentWidget(), QAbstractScrollArea) and not widget.layout()
    if not (bounds.contains(widget.geometry()) or is_cell_editor or not widget.width()):
        yield f"{widget.geometry()} extends beyond its parent, {parent.rect()}"
    if isinstance(widget, QLabel | QAbstractButton | EquationView):
        yield from iter_text_faults(widget)
    if isinstance(widget, WholeRowTableView) and widget.viewport().height() % widget.line_height:
        yield "shows part of a row"
    if isinstance(widget, QToolBar):
        for action in widget.actions():
            if action.isVisible() and not widget.widgetForAction(action).isVisible():
                yield f"has no space for {action.text()!r}"
    if isinstance(widget, PriorityStack):
        for first, second in combinations(filter(QWidget.isVisible, widget.widgets), 2):
            if first.geometry().intersects(second.geometry()):
                yield f"{describe_widget(first)} overlaps {describe_widget(second)}"


def iter_text_faults(widget):
    is_wrapped = isinstance(widget, EquationView) or getattr(widget, "wordWrap", bool)()
    if is_wrapped:
        if widget.height() + TOLERANCE_PIXELS < (height := widget.heightForWidth(widget.width())):
            yield f"is {widget.height()} pixels high, and needs {height}"
    elif widget.text() and widget.width() + TOLERANCE_PIXELS < widget.sizeHint().width():
        yield f"is {widget.width()} pixels wide, and needs {widget.sizeHint().width()}"
