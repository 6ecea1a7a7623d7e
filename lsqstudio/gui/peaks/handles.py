"""A handle on the top of each peak, which drags it, and the plot's menu entries for peaks."""

from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QColor, QPainter
from PySide6.QtWidgets import QMenu

from lsqstudio.gui import theme
from lsqstudio.gui.compatibility import find_option_conflict
from lsqstudio.gui.peaks.editing import add_removal_action, apply_peak_sum, get_peak_sum
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.plot import (
    DataPlot,
    PlotLayer,
    PointerEvent,
    PointerHandler,
    ZOrder,
    get_pick_radius,
)
from lsqstudio.gui.session import Tool, TrialFit
from lsqstudio.solver.models.peak_edits import PeakSum, guess_peak_at
from lsqstudio.typing import Floats

HANDLE_SIZE = 7
MAX_OBJECTIVE_ROWS = 5000
"""With more rows, the trial's objective is estimated from this many, to keep the drag smooth."""


class PeakHandleLayer(PlotLayer, PointerHandler):
    """A drag shows a trial curve, and its end refits from there. Other drags hide the handles."""

    shows_fit = True
    plot: DataPlot

    def __init__(self, plot: DataPlot) -> None:
        super().__init__(plot, ZOrder.THROUGH_POINTS)
        self._session = plot.session
        self._tops: Floats = np.empty((0, 3))
        """The x, y and height above the baseline of each peak's apex."""
        self._drag: tuple[PeakSum, int, PointerEvent] | None = None
        self._dragged_top = np.zeros(2)
        plot.handlers.append(self)
        plot.menu_builders.append(self._add_actions)
        self._session.documentChanged.connect(self._clear_tops)
        self._session.fitShown.connect(self._locate_tops)

    def is_empty(self) -> bool:
        return not len(self._tops)

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if not len(self._tops):
            return
        tops = self._tops[:, :2].copy()
        if self._drag:
            tops[self._drag[1]] = self._dragged_top
        colors, size = theme.get_colors(), HANDLE_SIZE * theme.get_scale().line
        painter.setPen(theme.make_pen(colors.accent, 1.4))
        painter.setBrush(QColor(colors.canvas))
        for x, y in zip(*viewport.to_pixels(*tops.T), strict=True):
            if np.isfinite(x + y) and viewport.rect.contains(QPointF(x, y)):
                painter.drawRect(round(x - size / 2), round(y - size / 2), round(size), round(size))

    def on_hover(self, pointer: PointerEvent | None) -> None:
        if pointer and self._find_peak(pointer) is not None:
            self.plot.viewport().setCursor(Qt.CursorShape.SizeAllCursor)

    def on_drag_start(self, pointer: PointerEvent) -> bool:
        index = self._find_peak(pointer)
        if index is None or self._session.tool is Tool.EXCLUDE:
            return False
        peaks = get_peak_sum(self._session)
        self._drag = (peaks, index, pointer) if peaks else None
        return self._drag is not None

    def on_drag_move(self, pointer: PointerEvent) -> None:
        fit = self._session.fit
        if not (fit and self._drag and len(self._tops)):
            return
        solution, start = fit.solution, self._drag[0].options.start
        moved, curve = self._move_peak(pointer).options.start, solution.curve
        theta = curve.theta + [moved.get(name, 0.0) - start.get(name, 0.0) for name in curve.names]
        sample = solution.problem.data.subsample(MAX_OBJECTIVE_ROWS)
        problem = solution.problem.replace_fields(data=sample)
        with np.errstate(all="ignore"):
            objective = solution.replace_fields(problem=problem).compute_objective(theta)
        self._session.set_trial(TrialFit(partial(curve.predict, theta=theta), objective))
        self.update()

    def on_drag_end(self, pointer: PointerEvent) -> None:
        peaks = self._move_peak(pointer) if len(self._tops) else None
        self._drag = None
        self._session.set_trial(None)
        if peaks:
            apply_peak_sum(self._session, "move a peak", peaks)
        self.update()

    def _move_peak(self, pointer: PointerEvent) -> PeakSum:
        assert self._drag
        peaks, index, press = self._drag
        shift = np.nan_to_num([pointer.x - press.x, pointer.y - press.y], posinf=0, neginf=0)
        self._dragged_top, height = self._tops[index, :2] + shift, self._tops[index, 2]
        return peaks.move_peak(
            index, float(shift[0]), float(1 + shift[1] / height) if height else 1
        )

    def _clear_tops(self) -> None:
        if len(self._tops):
            self._tops = np.empty((0, 3))
            self.update()

    def _locate_tops(self) -> None:
        fit = self._session.fit
        if not (fit and fit.solution.curve.peak_labels and (peaks := get_peak_sum(self._session))):
            return
        curve = fit.solution.curve
        with np.errstate(all="ignore"):
            x, heights = np.transpose([peaks.measure_peak(i)[:2] for i in range(len(peaks))])
            components = curve.evaluate_components(x)
        baseline = sum(y for label, y in components.items() if label not in curve.peak_labels)
        self._tops = np.column_stack([x, baseline + heights, heights])
        self.update()

    def _find_peak(self, pointer: PointerEvent) -> int | None:
        if not (len(self._tops) and self.isVisible()):
            return None
        x, y = self.plot.get_viewport().to_pixels(self._tops[:, 0], self._tops[:, 1])
        distances = np.hypot(x - pointer.pixel.x(), y - pointer.pixel.y())
        index = int(np.nan_to_num(distances, nan=np.inf).argmin())
        return index if distances[index] < get_pick_radius() else None

    def _add_actions(self, menu: QMenu, pointer: PointerEvent) -> None:
        session = self._session
        if (peaks := get_peak_sum(session)) is None or session.fit is None:
            return
        extended = peaks.add_peak(guess_peak_at(session.fit.solution, pointer.x))
        action = menu.addAction(
            "Add a peak here", partial(apply_peak_sum, session, "add a peak", extended)
        )
        conflict = find_option_conflict(
            session, model=extended.options.model, penalty=extended.options.penalty
        )
        action.setEnabled(not conflict)
        action.setToolTip(conflict or "Add one more peak to the model")
        if len(self._tops):
            nearest = int(np.nan_to_num(np.abs(self._tops[:, 0] - pointer.x), nan=np.inf).argmin())
            index = self._find_peak(pointer)
            add_removal_action(session, menu, nearest if index is None else index)
        session.documentChanged.connect(menu.close)
