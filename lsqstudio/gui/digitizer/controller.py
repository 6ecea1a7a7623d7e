"""The digitizer's mode and edits, which its panel and its pointer tool share."""

from dataclasses import replace
from enum import Enum
from functools import partial
from typing import Any

from PySide6.QtCore import QObject, Signal

from lsqstudio.digitizing import AxisMarks, Box, Calibration, Digitization, Position
from lsqstudio.digitizing.colors import pick_color
from lsqstudio.digitizing.tracing import trace_picture
from lsqstudio.document import Series, digitized
from lsqstudio.errors import FitError
from lsqstudio.gui.session import Session, Tool
from lsqstudio.typing import Floats

TRACE_JOB = "tracing"
MARK_NAMES = ("x₁", "x₂", "y₁", "y₂")
"""A mark's index is its position here."""
DEFAULT_BRUSH_SIZE = 36


class Mode(Enum):
    """What the Points tool does on the picture."""

    AXES = "axes"
    CLICK = "click"
    TRACE = "trace"
    BRUSH = "brush"


class Digitizer(QObject):
    changed = Signal()
    """`digitization`, `mode` or `problem` has changed."""
    markPlaced = Signal(int)

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self.session = session
        self.digitization: Digitization | None = None
        """That of the current series."""
        self.is_plotted = False
        """Whether the plot has the picture's columns and scales, and so can show it."""
        self.mode = Mode.AXES
        self.brush_size: float = DEFAULT_BRUSH_SIZE
        """In pixels of the screen."""
        self._error_message = ""
        session.editEnded.connect(self._sync_with_document)
        session.toolChanged.connect(self.changed)
        self._sync_with_document()

    @property
    def active_mode(self) -> Mode | None:
        return self.mode if self.is_plotted and self.session.tool is Tool.POINTS else None

    @property
    def problem(self) -> str:
        if not self.digitization:
            return ""
        return self._error_message or digitized.find_mark_problem(self.digitization.marks)

    def set_mode(self, mode: Mode) -> None:
        self.mode, self._error_message = mode, ""
        self.session.set_tool(Tool.POINTS)

    def show_error(self, message: str) -> None:
        self._error_message = message
        self.changed.emit()

    def get_mark_positions(self) -> list[Position | None]:
        marks = self._get_digitization().marks
        return [*marks.x.positions, *marks.y.positions]

    def get_mark_values(self) -> list[float | None]:
        marks = self._get_digitization().marks
        return [*marks.x.values, *marks.y.values]

    def set_mark_position(self, index: int, position: Position) -> None:
        positions = self.get_mark_positions()
        is_new, positions[index] = positions[index] is None, position
        self._edit_axis(index, f"mark {MARK_NAMES[index]}", "positions", positions)
        if is_new:
            self.markPlaced.emit(index)

    def set_mark_value(self, index: int, value: float | None) -> None:
        values = self.get_mark_values()
        values[index] = value
        self._edit_axis(index, f"set {MARK_NAMES[index]}", "values", values)

    def set_log_axis(self, axis: str, is_log: bool) -> None:
        marks = self._get_digitization().marks
        axis_marks: AxisMarks = replace(getattr(marks, axis), is_log=is_log)
        self._edit_marks(f"log {axis} axis", replace(marks, **{axis: axis_marks}))

    def pick_curve(self, position: Position, radius: float) -> None:
        try:
            color = pick_color(self._get_digitization().picture, position, radius)
        except FitError as error:
            self.show_error(str(error))
        else:
            self.set_trace_settings(color=color, seed=position)

    def set_trace_settings(self, **changes: Any) -> None:
        digitization = self._get_digitization()
        trace = replace(digitization.trace, **changes)
        if trace.color:
            self._start_trace(replace(digitization, trace=trace))
        else:
            series = digitized.set_digitization(
                self.session.series, replace(digitization, trace=trace)
            )
            self.session.edit_series("change tracing", series)

    def set_masks(self, masks: tuple[Box, ...]) -> None:
        """Replace the masks, and trace again if the points came from a trace."""
        picture = self._get_digitization().picture
        document = digitized.update_picture(self.session.document, picture, masks=masks)
        self.session.edit("brush", document)
        if (digitization := self._get_digitization()).trace.color:
            self._start_trace(digitization, extends_last_edit=True)

    def add_curve(self) -> None:
        self.session.edit("add curve", digitized.add_curve(self.session.document))

    def remove_picture(self) -> None:
        picture = self._get_digitization().picture
        document = digitized.remove_picture(self.session.document, picture)
        self.session.edit("remove picture", document)

    def _get_digitization(self) -> Digitization:
        assert self.digitization
        return self.digitization

    def _edit_axis(self, index: int, label: str, field: str, entries: list[Any]) -> None:
        """Set `field` of the axis of mark `index`, from `entries` for all four marks."""
        marks = self._get_digitization().marks
        axis, pair = ("x", entries[:2]) if index < 2 else ("y", entries[2:])
        axis_marks = replace(getattr(marks, axis), **{field: tuple(pair)})
        self._edit_marks(label, replace(marks, **{axis: axis_marks}))

    def _edit_marks(self, label: str, marks: Calibration) -> None:
        picture = self._get_digitization().picture
        self.session.edit(label, digitized.set_marks(self.session.document, picture, marks))

    def _start_trace(self, digitization: Digitization, extends_last_edit: bool = False) -> None:
        series = self.session.series
        self.session.taskStarted.emit(TRACE_JOB, "Tracing")
        self.session.worker.submit(
            TRACE_JOB,
            partial(trace_picture, digitization),
            partial(self._apply_trace, series, digitization, extends_last_edit),
            on_error=partial(self._on_trace_failed, series, digitization),
        )

    def _apply_trace(
        self,
        series: Series,
        digitization: Digitization,
        extends_last_edit: bool,
        pixels: tuple[Floats, Floats],
    ) -> None:
        session = self.session
        if session.series is series:  # Otherwise an edit has overtaken the trace.
            traced = digitized.set_traced_points(series, digitization, pixels)
            is_merged = extends_last_edit and session.history.undo_label == "brush"
            apply_edit = session.replace_last_edit if is_merged else session.edit
            apply_edit("brush" if is_merged else "trace", session.document.with_current(traced))

    def _on_trace_failed(self, series: Series, digitization: Digitization, message: str) -> None:
        """With no points to misdescribe, keep the settings, so that they can be adjusted."""
        if self.session.series is series and not len(series):
            self.session.edit_series("trace", digitized.set_digitization(series, digitization))
        self.show_error(message)

    def _sync_with_document(self) -> None:
        series, view, previous = self.session.series, self.session.document.view, self.digitization
        self.digitization = current = series.digitization
        if not (current or previous):
            return
        self._error_message = ""
        self.is_plotted = current is not None and (
            digitized.is_plotted_on_picture(series)
            and view.log_x == current.calibration.x.is_log
            and view.log_y == current.calibration.y.is_log
        )
        if current and not current.is_calibrated:
            self.mode = Mode.AXES
        elif current and not (previous and previous.is_calibrated):
            self.mode = Mode.CLICK
        self.changed.emit()
