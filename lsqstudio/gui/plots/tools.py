"""Pointer interaction with a data plot: pan, select, edit, hover, and the context menu."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, QRectF, QSizeF, Qt
from PySide6.QtGui import QKeyEvent, QPainter
from PySide6.QtWidgets import QMenu

from lsqstudio.document import Document, Series, edits
from lsqstudio.formatting import format_display_number, round_significant
from lsqstudio.gui import row_edits, theme
from lsqstudio.gui.compatibility import find_option_conflict
from lsqstudio.gui.plots.axes import AxisScale, Viewport
from lsqstudio.gui.plots.painting import draw_segments
from lsqstudio.gui.plots.plot import (
    ARROW_DIRECTIONS,
    DataPlot,
    LayeredPlot,
    PlotLayer,
    PointerEvent,
    PointerHandler,
    ZOrder,
    get_pick_radius,
)
from lsqstudio.gui.session import Session, Tool
from lsqstudio.typing import Floats, Indices

ThroughPoint = tuple[float, ...]
"""One entry of `FitOptions.through`: the value of each predictor, then y."""

DIAMOND_CORNERS = np.array([[-1, 0, 1, 0, -1], [0, 1, 0, -1, 0]])
DIAMOND_RADIUS = 11
READOUT_OFFSET = 12
READOUT_PADDING = 7
MAX_READOUT_PREDICTORS = 8
KEY_STEP_PIXELS, SHIFT_KEY_STEP_PIXELS = 2, 20
SEVERAL_PREDICTORS_MESSAGE = "With several predictors, change points in the Table."


class PanHandler(PointerHandler):
    """Pans the view. Add it first, so that it receives only the drags that the others decline."""

    def __init__(self, plot: LayeredPlot) -> None:
        self._plot = plot
        self._last_pixel = QPointF()

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        self._last_pixel = pointer.pixel
        return True

    def on_drag_move(self, pointer: PointerEvent) -> None:
        viewport, view_box = self._plot.get_viewport(), self._plot.view_box
        offset, self._last_pixel = self._last_pixel - pointer.pixel, pointer.pixel
        can_pan_x, can_pan_y = view_box.mouseEnabled()
        view_box.translateBy(
            x=_to_view_distance(offset.x(), viewport.x) if can_pan_x else None,
            y=_to_view_distance(offset.y(), viewport.y) if can_pan_y else None,
        )


class SelectionHandler(PlotLayer, PointerHandler):
    """Selects points by click or box. The Exclude tool, without Shift, toggles their exclusion."""

    plot: DataPlot

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.SELECTION_BOX)
        self._session = plot.session
        self._box: QRectF | None = None

    def on_click(self, pointer: PointerEvent) -> bool:
        row = self.plot.find_row_at(pointer.pixel)
        rows = np.array([] if row is None else [row], np.intp)
        if pointer.has_shift:
            rows = np.setxor1d(self._session.selection, rows)
        self._apply_tool(rows, pointer)
        return True

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        if self._session.tool is Tool.EXCLUDE or pointer.has_shift:
            self._box = QRectF(pointer.pixel, pointer.pixel)
        return self._box is not None

    def on_drag_move(self, pointer: PointerEvent) -> None:
        if self._box is not None:
            self._box.setBottomRight(pointer.pixel)
            self.update()

    def on_drag_end(self, pointer: PointerEvent) -> None:
        if self._box is not None:
            rect = QRectF(self._box.topLeft(), pointer.pixel).normalized()
            self._apply_tool(self.plot.find_rows_in(rect), pointer)
        self._box = None
        self.update()

    def is_empty(self) -> bool:
        return self._box is None

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if self._box is not None:
            color = theme.get_colors().accent
            painter.setPen(theme.make_pen(color, dashed=True))
            painter.setBrush(theme.with_opacity(color, 0.1))
            painter.drawRect(self._box.normalized())

    def _apply_tool(self, rows: Indices, pointer: PointerEvent) -> None:
        if self._session.tool is Tool.EXCLUDE and not pointer.has_shift:
            row_edits.toggle_excluded(self._session, rows)
        else:
            self._session.select_rows(rows)


class PointEditHandler(PointerHandler):
    """The Points tool: a click adds a point, a drag moves one, and arrows move the selection."""

    def __init__(self, plot: DataPlot) -> None:
        self._plot, self._session = plot, plot.session
        self._grab_offset = QPointF()
        self._last_key_edit: tuple[Document, Indices] | None = None
        """The result and the rows of the last move by key, which the next one extends."""

    def on_click(self, pointer: PointerEvent) -> bool:
        session = self._session
        if session.tool is Tool.POINTS and session.series.is_multivariate:
            session.statusMessage.emit(SEVERAL_PREDICTORS_MESSAGE)
        if not self._is_active(pointer) or self._plot.find_row_at(pointer.pixel) is not None:
            return False
        x, y = self._to_visible_data(pointer.pixel)
        session.edit_series("add point", edits.add_point(session.series, x, session.snap_y(y)))
        return True

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        row = self._plot.find_row_at(pointer.pixel) if self._is_active(pointer) else None
        if row is None:
            return False
        x, y = self._plot.get_points()
        self._grab_offset = self._plot.get_viewport().to_point(x[row], y[row]) - pointer.pixel
        self._session.start_point_drag(row)
        return True

    def on_drag_move(self, pointer: PointerEvent) -> None:
        self._session.move_dragged_point(*self._to_visible_data(pointer.pixel + self._grab_offset))

    def on_drag_end(self, pointer: PointerEvent) -> None:
        self._session.end_drag()

    def on_key_press(self, event: QKeyEvent) -> bool:
        session, direction = self._session, ARROW_DIRECTIONS.get(Qt.Key(event.key()))
        if not direction or session.tool is not Tool.POINTS or session.is_dragging:
            return False
        if session.series.is_multivariate:
            session.statusMessage.emit(SEVERAL_PREDICTORS_MESSAGE)
        elif not len(session.selection):
            session.statusMessage.emit("Select points to move them with the arrow keys.")
        elif direction[0] and not session.series.x:
            session.statusMessage.emit("x is the row number, so points move only up and down.")
        else:
            has_shift = event.modifiers() & Qt.KeyboardModifier.ShiftModifier
            self._move_selection(direction, SHIFT_KEY_STEP_PIXELS if has_shift else KEY_STEP_PIXELS)
        return True

    def _move_selection(self, direction: tuple[int, int], distance: float) -> None:
        """Move by `distance` pixels. Consecutive moves of the same rows are one undo step."""
        session, viewport = self._session, self._plot.get_viewport()
        series, rows, (right, up) = session.series, session.selection, direction
        column, scale = (series.x[0], viewport.x) if right else (series.y, viewport.y)
        plotted = series.x_values if right else series.y_values
        values = _shift_values(plotted[rows], scale, distance * (right - up))
        if series.normalization and not right:
            values = series.normalization.to_raw(values)
        document = session.document.with_current(edits.set_cells(series, rows, {column: values}))
        last = self._last_key_edit
        is_continued = last and last[0] is session.document and last[1] is rows
        apply_edit = session.replace_last_edit if is_continued else session.edit
        apply_edit("move point" if len(rows) == 1 else "move points", document)
        self._last_key_edit = session.document, rows

    def _is_active(self, pointer: PointerEvent) -> bool:
        has_one_predictor = not self._session.series.is_multivariate
        return self._session.tool is Tool.POINTS and has_one_predictor and not pointer.has_shift

    def _to_visible_data(self, pixel: QPointF) -> tuple[float, float]:
        """Convert `pixel` to data, clamped so that a point cannot be dragged out of the view."""
        viewport = self._plot.get_viewport()
        x, y = (
            scale.round_to_pixel(float(scale.to_data(min(max(coordinate, 0), scale.length))))
            for coordinate, scale in ((pixel.x(), viewport.x), (pixel.y(), viewport.y))
        )
        return x, y


class HoverReadout(PlotLayer, PointerHandler):
    """Shows the values of the point under the pointer, and sets the cursor."""

    plot: DataPlot

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.READOUT)
        self._row: int | None = None
        plot.session.documentChanged.connect(self._clear_row)

    def on_hover(self, pointer: PointerEvent | None) -> None:
        plot = self.plot
        row = plot.find_row_at(pointer.pixel) if pointer else None
        if row != self._row:
            self._row = row
            self.update()
        plot.viewport().setCursor(_choose_cursor(plot.session.tool, is_on_point=row is not None))
        plot.pointerMoved.emit(_format_position(pointer, plot.get_viewport()) if pointer else "")

    def is_empty(self) -> bool:
        return self._row is None

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if self._row is None:
            return
        x, y = self.plot.get_points()
        if self._row >= len(y):
            return
        colors, text = theme.get_colors(), describe_row(self.plot.session, self._row)
        point = viewport.to_point(x[self._row], y[self._row])
        size = QSizeF(painter.fontMetrics().size(0, text)) + QSizeF(2, 2) * READOUT_PADDING
        rect = _compute_readout_rect(point, size, viewport.rect)
        painter.setPen(theme.make_pen(colors.accent, 1.5))
        painter.drawEllipse(point, 7.5, 7.5)
        painter.setPen(theme.make_pen(colors.border))
        painter.setBrush(theme.with_opacity(colors.field, 0.95))
        painter.drawRoundedRect(rect, 6, 6)
        painter.setPen(colors.text)
        painter.drawText(rect.adjusted(READOUT_PADDING, READOUT_PADDING, 0, 0), text)

    def _clear_row(self) -> None:
        self._row = None


class ThroughPointLayer(PlotLayer):
    """Marks the points that the curve must pass through, and builds their menu actions."""

    plot: DataPlot

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.THROUGH_POINTS)
        self._session = plot.session

    def is_empty(self) -> bool:
        return not self._session.document.options.through

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        pen = theme.make_pen(theme.get_colors().accent, 1.8)
        for center in self._compute_pixels(viewport).values():
            offsets = DIAMOND_RADIUS * theme.get_scale().line * DIAMOND_CORNERS
            x, y = center.x() + offsets[0], center.y() + offsets[1]
            draw_segments(painter, pen, x[:-1], y[:-1], x[1:], y[1:])

    def add_actions(self, menu: QMenu, pointer: PointerEvent) -> None:
        session, through = self._session, self._session.document.options.through
        if clicked := self._find_point_at(pointer.pixel):
            remaining = tuple(point for point in through if point != clicked)
            release = partial(session.edit_options, "release point", through=remaining)
            menu.addAction("Stop passing through this point", release)
        elif (row := self.plot.find_row_at(pointer.pixel)) is not None:
            series = session.series
            extended = (*through, (*_get_row_predictors(series, row), float(series.y_values[row])))
            _add_menu_action(
                menu,
                "Pass through this point",
                "Make the curve meet it exactly",
                partial(session.edit_options, "pass through point", through=extended),
                find_option_conflict(session, through=extended),
            )

    def _find_point_at(self, pixel: QPointF) -> ThroughPoint | None:
        for point, center in self._compute_pixels(self.plot.get_viewport()).items():
            if (center - pixel).manhattanLength() < 2 * get_pick_radius():
                return point
        return None

    def _compute_pixels(self, viewport: Viewport) -> dict[ThroughPoint, QPointF]:
        return {
            point: viewport.to_point(*coordinates)
            for point in self._session.document.options.through
            if (coordinates := self._project_point(point))
        }

    def _project_point(self, point: ThroughPoint) -> tuple[float, float] | None:
        """Return plot coordinates. With several predictors, only rows of the table have them."""
        series = self.plot.series
        if len(point) != len(series.x_names) + 1:
            return None
        if len(point) == 2:
            return point
        rows = np.flatnonzero(series.y_values == point[-1])
        rows = rows[(series.get_predictors(rows) == point[:-1]).all(axis=1)]
        x, y = self.plot.get_points()
        return (x[rows[0]], y[rows[0]]) if len(rows) else None


def add_point_actions(plot: DataPlot, menu: QMenu, pointer: PointerEvent) -> None:
    """Add Exclude and Remove, for the unselected point under `pointer` or else the selection."""
    session, row = plot.session, plot.find_row_at(pointer.pixel)
    rows = session.selection if row is None or row in session.selection else np.array([row])
    if not len(rows):
        return
    exclusion_label = row_edits.format_exclusion_label(session, rows).capitalize()
    menu.addAction(exclusion_label, partial(row_edits.toggle_excluded, session, rows))
    removal_label = row_edits.format_removal_label(rows).capitalize()
    menu.addAction(removal_label, partial(row_edits.remove_rows, session, rows))
    # The row indices are valid only for the current document.
    session.documentChanged.connect(menu.close)


def describe_row(session: Session, row: int) -> str:
    """Return the hover text of `row`: its source line and status, its values and its residual."""
    series, snapshot = session.series, session.snapshot
    is_current = snapshot.series is series
    rows_by_status = {"excluded": series.excluded, "moved by hand": series.moved}
    if is_current:
        rows_by_status["discounted by the loss"] = snapshot.downweighted_rows
    statuses = [status for status, rows in rows_by_status.items() if row in rows]
    added_source = "Digitized" if series.digitization else "Added by hand"
    source = added_source if row in series.added else f"Line {series.table.lines[row]:,}"
    predictors = list(zip(series.x_names, _get_row_predictors(series, row), strict=True))
    values = [*predictors[:MAX_READOUT_PREDICTORS], (series.y_label, series.y_values[row])]
    lines = [
        ", ".join([source, *statuses]),
        *(f"{name}: {format_display_number(value, 12)}" for name, value in values),
    ]
    if snapshot.fit and is_current and np.isfinite(snapshot.residuals[row]):
        lines.append(f"Residual: {format_display_number(snapshot.residuals[row], 4)}")
    return "\n".join(lines)


def _add_menu_action(
    menu: QMenu, text: str, tooltip: str, on_trigger: Callable[[], None], conflict: str | None
) -> None:
    """Add an action. A `conflict` disables it and replaces its tooltip."""
    action = menu.addAction(text, on_trigger)
    action.setEnabled(not conflict)
    action.setToolTip(conflict or tooltip)


def _get_row_predictors(series: Series, row: int) -> list[float]:
    return series.get_predictors(np.array([row])).ravel().tolist()


def _shift_values(values: Floats, scale: AxisScale, pixel_distance: float) -> Floats:
    """Add a round step of about `pixel_distance`, or on a log axis multiply by its ratio."""
    step = round_significant(_to_view_distance(pixel_distance, scale), 1)
    return values * 10**step if scale.is_log else values + step


def _to_view_distance(pixel_distance: float, scale: AxisScale) -> float:
    return pixel_distance * (scale.end - scale.start) / scale.length


def _format_position(pointer: PointerEvent, viewport: Viewport) -> str:
    coordinates = viewport.x.round_to_pixel(pointer.x), viewport.y.round_to_pixel(pointer.y)
    return ",  ".join(format_display_number(value, 15) for value in coordinates)


def _compute_readout_rect(point: QPointF, size: QSizeF, bounds: QRectF) -> QRectF:
    """Position the readout above and right of `point`, flipped as needed to stay in `bounds`."""
    left, top = point.x() + READOUT_OFFSET, point.y() - READOUT_OFFSET - size.height()
    if left + size.width() > bounds.right():
        left = point.x() - READOUT_OFFSET - size.width()
    if top <= 0:
        top = point.y() + READOUT_OFFSET
    top = min(top, bounds.bottom() - size.height() - 1)
    # Half-pixel coordinates keep the one-pixel border sharp.
    return QRectF(QPointF(math.floor(max(left, 0)) + 0.5, math.floor(top) + 0.5), size)


def _choose_cursor(tool: Tool, is_on_point: bool) -> Qt.CursorShape:
    shapes = Qt.CursorShape
    if is_on_point:
        return shapes.SizeAllCursor if tool is Tool.POINTS else shapes.PointingHandCursor
    return shapes.OpenHandCursor if tool is Tool.PAN else shapes.CrossCursor
