"""A vertical stack that divides its height by priority, so that no widget is ever clipped.

An ordinary widget gets the height that it asks for. A `Resizable` one lists the heights at which it
is complete, such as whole table rows, and gets the largest that its priority allows.
"""

from collections.abc import Sequence
from enum import IntEnum, auto
from typing import NamedTuple, Protocol, cast

from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import QWidget

from lsqstudio.gui.widgets.controls import SPACING

_LAYOUT_EVENTS = (QEvent.Type.Resize, QEvent.Type.Show, QEvent.Type.LayoutRequest)


class Priority(IntEnum):
    """The order in which height is granted."""

    REQUIRED = auto()
    ESSENTIAL = auto()
    """The first rows of each table, and the most severe finding."""
    EXPANDED = auto()
    """What the user has asked to see."""
    TABLE_ROWS = auto()
    EQUATION = auto()
    SURFACE = auto()
    OPTIONAL = auto()


class HeightStep(NamedTuple):
    priority: Priority
    height: int
    """The widget's total height at this step."""


class Resizable(Protocol):
    def list_height_steps(self, width: int) -> list[HeightStep]:
        """Return steps of increasing height and priority value. The first must be `REQUIRED`."""


class _Increment(NamedTuple):
    priority: Priority
    step_index: int
    widget_index: int
    pixels: int


class PriorityStack(QWidget):
    """Stacks `widgets` from the top. It is `Resizable` itself, so stacks can be nested."""

    def __init__(self, *widgets: QWidget, spacing: int = SPACING) -> None:
        super().__init__()
        self.widgets, self.spacing = widgets, spacing
        self._increments_by_width: dict[int, list[_Increment]] | None = None
        """The measurements of the running `update_arrangement`, and None outside it."""
        for widget in widgets:
            is_hidden = widget.isHidden() and _has_explicit_visibility(widget)
            widget.setParent(self)
            if is_hidden:
                widget.hide()

    def list_height_steps(self, width: int) -> list[HeightStep]:
        height, steps = -self.spacing, [HeightStep(Priority.REQUIRED, 0)]
        for increment in self._list_increments(width):
            height += increment.pixels
            if increment.priority is Priority.REQUIRED:
                steps.clear()
            steps.append(HeightStep(increment.priority, max(height, 0)))
        return steps

    def event(self, event: QEvent) -> bool:
        if event.type() in _LAYOUT_EVENTS:
            self.update_arrangement()
        return super().event(event)

    def update_arrangement(self) -> None:
        """Arrange the outermost stack and all those in it, measuring each widget once.

        Posting a `LayoutRequest` to each parent in turn would repaint between the levels.
        """
        root = self
        while isinstance(parent := root.parentWidget(), PriorityStack):
            root = parent
        if root._increments_by_width is not None:
            return  # This event comes from the pass that is running.
        stacks = root._list_stacks()
        try:
            for stack in stacks:
                stack._increments_by_width = {}
            for stack in stacks:
                stack.arrange_widgets()
        finally:
            for stack in stacks:
                stack._increments_by_width = None

    def _list_stacks(self) -> list["PriorityStack"]:
        """Return this stack and the nested ones, each before its children."""
        children = (each for each in self.widgets if isinstance(each, PriorityStack))
        return [self, *(stack for child in children for stack in child._list_stacks())]

    def arrange_widgets(self) -> None:
        rect = self.contentsRect()
        top = rect.top()
        for widget, height in self.allocate_heights(rect.width(), rect.height()).items():
            widget.setGeometry(rect.left(), top, rect.width(), height)
            top += height + self.spacing if height else 0

    def allocate_heights(self, width: int, available_height: int) -> dict[QWidget, int]:
        """Return the height of each widget that is not hidden, in stacking order."""
        extents: dict[int, int] = {}
        remaining, blocked_indices = available_height + self.spacing, set()
        for priority, _, index, pixels in self._list_increments(width):
            if priority is not Priority.REQUIRED and pixels > remaining:
                blocked_indices.add(index)
            if index not in blocked_indices:
                extents[index] = extents.get(index, 0) + pixels
                remaining -= pixels
        return {self.widgets[index]: max(extents[index] - self.spacing, 0) for index in extents}

    def _list_increments(self, width: int) -> list[_Increment]:
        """Return the growth at each step, with spacing. Widgets of equal priority alternate."""
        cache = {} if self._increments_by_width is None else self._increments_by_width
        if width in cache:
            return cache[width]
        increments = cache[width] = []
        for index, widget in enumerate(self.widgets):
            if widget.isHidden() and _has_explicit_visibility(widget):
                continue
            previous_extent = 0
            for step_index, (priority, height) in enumerate(_list_steps(widget, width)):
                extent = height + self.spacing if height else 0
                increments.append(_Increment(priority, step_index, index, extent - previous_extent))
                previous_extent = extent
        increments.sort()
        return increments


def measure_height(widget: QWidget, width: int) -> int:
    """Return the height that an ordinary `widget` needs at `width`."""
    height = widget.heightForWidth(width)
    if height < 0:
        height = widget.sizeHint().height()
    return min(max(height, widget.minimumHeight()), widget.maximumHeight())


def _list_steps(widget: QWidget, width: int) -> Sequence[HeightStep]:
    if hasattr(widget, "list_height_steps"):  # `isinstance` with a protocol is far slower.
        return cast(Resizable, widget).list_height_steps(width)
    return [HeightStep(Priority.REQUIRED, measure_height(widget, width))]


def _has_explicit_visibility(widget: QWidget) -> bool:
    """A new widget is hidden only until its parent is shown."""
    return widget.testAttribute(Qt.WidgetAttribute.WA_WState_ExplicitShowHide)
