"""The Regularization path drawer: each coefficient against the strength or term count."""

from functools import partial

import numpy as np
from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QPainter
from PySide6.QtWidgets import QVBoxLayout

from lsqstudio.export.plot_spec import pad_range
from lsqstudio.gui import theme
from lsqstudio.gui.diagnostics.widgets import HyperparameterDragLayer
from lsqstudio.gui.panels.coefficient_layout import format_parameter_title
from lsqstudio.gui.panels.cross_validation import build_validation_key, set_primary_hyperparameter
from lsqstudio.gui.plots.axes import Viewport
from lsqstudio.gui.plots.curves import STALE_OPACITY
from lsqstudio.gui.plots.grid import GridLayer
from lsqstudio.gui.plots.painting import draw_curve, draw_hairlines, draw_segments
from lsqstudio.gui.plots.panel_plots import round_hyperparameter
from lsqstudio.gui.plots.plot import LayeredPlot, PointerEvent
from lsqstudio.gui.session import Session
from lsqstudio.gui.snapshot import FitSnapshot
from lsqstudio.gui.widgets.controls import make_label, pack_layout
from lsqstudio.gui.widgets.drawer import Drawer
from lsqstudio.solver.regularization_path import RegularizationPath, compute_regularization_path
from lsqstudio.typing import Floats

COLORS = ("#3b7ddd", "#d98e04", "#1a9e77", "#c2679b", "#56a8d8", "#d95f0e", "#8e7cc3", "#8a94a6")
LABEL_WIDTH_FRACTION = 0.3
"""The width reserved for coefficient names, relative to the width of the path."""
LABEL_OFFSET_PIXELS = 6
FLAT_TOLERANCE = 3e-3
"""A change below this fraction of the largest coefficient is invisible on the plot."""


class RegularizationPathDrawer(Drawer):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._cache_key: object = None
        self.message_label = make_label(role="muted", wrap=True)
        self.message_label.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self.plot = LayeredPlot("path_plot")
        self.plot.plotItem.setContentsMargins(6, 8, 16, 2)
        self.plot.view_box.setMouseEnabled(x=False, y=False)
        GridLayer(self.plot)
        self.path_layer = RegularizationPathLayer(self.plot, session)
        self.plot.viewport().setCursor(Qt.CursorShape.SizeHorCursor)
        pack_layout(QVBoxLayout(self), self.message_label, self.plot)

    def refresh(self) -> None:
        snapshot, fit = self.session.snapshot, self.session.fit
        self.session.worker.cancel(self.job_key)
        if not fit:
            self._show_message("The path appears when there is a fit.")
            return
        problem = fit.solution.problem
        if problem.model.is_nonparametric or problem.model.has_local_coefficients:
            self._show_message(
                "A curve without a formula has a smoothness in place of a penalty's path."
            )
        elif not problem.penalty.hyperparameters:
            self._show_message("Choose a regularization to see how it shrinks each coefficient.")
        elif _build_cache_key(snapshot) != self._cache_key:
            self._cache_key = None
            self.path_layer.setOpacity(STALE_OPACITY)
            task = partial(compute_regularization_path, fit.solution)
            on_result = partial(self._show_path, snapshot)
            self.session.run_follow_up(self.job_key, task, on_result, self._show_message)

    def _show_message(self, message: str) -> None:
        self._cache_key = None
        self.message_label.setText(message)
        self.message_label.show()
        self.plot.hide()

    def _show_path(self, snapshot: FitSnapshot, path: RegularizationPath) -> None:
        fit = snapshot.fit
        assert fit
        if not path.names:
            self._show_message("This model has only its constant, which is never penalized.")
            return
        self._cache_key, problem = _build_cache_key(snapshot), fit.solution.problem
        hyperparameter = problem.penalty.hyperparameters[0]
        is_log = hyperparameter.kind == "log"
        path = _trim_flat_tail(path) if is_log else path
        titles = tuple(format_parameter_title(fit, name) for name in path.names)
        self.path_layer.path = path._replace(names=titles)
        self.path_layer.hyperparameter_kind = hyperparameter.kind
        self.path_layer.setOpacity(1)
        self.plot.set_log_scale(is_log, False)
        y_title = "Value, to first order" if problem.model.is_formula else "Coefficient × SD"
        self.plot.set_titles(hyperparameter.label, y_title)
        self._set_view_range(path, is_log)
        self.message_label.hide()
        self.plot.show()

    def _set_view_range(self, path: RegularizationPath, is_log: bool) -> None:
        ends = path.candidates[[0, -1]]
        strongest, weakest = np.log10(ends) if is_log else ends
        low, high = sorted([strongest, weakest + LABEL_WIDTH_FRACTION * (weakest - strongest)])
        y_range = pad_range(min(path.coefficients.min(), 0), max(path.coefficients.max(), 0), 0.1)
        self.plot.view_box.setRange(xRange=pad_range(low, high, 0.01), yRange=y_range, padding=0)
        self.path_layer.refresh()


class RegularizationPathLayer(HyperparameterDragLayer):
    """The path of each coefficient, and a draggable vertical line at the current penalty."""

    def __init__(self, plot: LayeredPlot, session: Session) -> None:
        super().__init__(plot, session)
        self.path: RegularizationPath | None = None
        self.hyperparameter_kind = "log"

    def draw(self, painter: QPainter, viewport: Viewport) -> None:
        if not (path := self.path):
            return
        palette, fit = theme.get_colors(), self.session.fit
        x, y = viewport.to_pixels(path.candidates, path.coefficients)
        zero = float(viewport.y.to_pixels(0))
        draw_hairlines(painter, palette.faint, x[0], zero, x[-1], zero)
        for index, coefficient_y in enumerate(y.T):
            draw_curve(painter, theme.make_pen(_get_color(index), 1.8), x, coefficient_y)
        self._draw_labels(painter, viewport, path, x[-1], y[-1])
        if fit and (penalty := fit.solution.problem.penalty).hyperparameters:
            line_x = np.nan_to_num(viewport.x.to_pixels(penalty.primary_hyperparameter))
            line_x = np.clip(line_x, x.min(), x.max())
            pen = theme.make_pen(palette.text, 1.6)
            draw_segments(painter, pen, line_x, 0, line_x, viewport.y.length)

    def on_drag_move(self, pointer: PointerEvent) -> None:
        if self.path:
            candidates = self.path.candidates
            value = float(np.clip(pointer.x, candidates.min(), candidates.max()))
            value = round_hyperparameter(value, self.hyperparameter_kind)
            set_primary_hyperparameter(self.session, "penalty", value)

    def _draw_labels(
        self, painter: QPainter, viewport: Viewport, path: RegularizationPath, x: float, y: Floats
    ) -> None:
        """Label the least penalized end. Where labels would overlap, the larger value wins."""
        metrics, label_positions = painter.fontMetrics(), list[float]()
        reserved_width = viewport.x.length * LABEL_WIDTH_FRACTION / (1 + LABEL_WIDTH_FRACTION)
        max_width = int(reserved_width) - LABEL_OFFSET_PIXELS
        for index in np.argsort(-np.abs(path.coefficients[-1])):
            if not all(abs(y[index] - other) >= metrics.ascent() for other in label_positions):
                continue
            label_positions.append(y[index])
            text = metrics.elidedText(path.names[index], Qt.TextElideMode.ElideRight, max_width)
            if self.hyperparameter_kind == "log":
                left = x - metrics.horizontalAdvance(text) - LABEL_OFFSET_PIXELS
            else:
                left = x + LABEL_OFFSET_PIXELS
            painter.setPen(_get_color(index))
            painter.drawText(QPointF(left, y[index] + metrics.capHeight() / 2), text)


def _get_color(coefficient_index: int) -> str:
    return COLORS[coefficient_index % len(COLORS)]


def _trim_flat_tail(path: RegularizationPath) -> RegularizationPath:
    """Drop most of the weak strengths at which the coefficients no longer change."""
    changes = np.abs(path.coefficients - path.coefficients[-1]).max(axis=1)
    changing_count = int((changes > FLAT_TOLERANCE * np.abs(path.coefficients).max()).sum())
    stop = max(changing_count + len(changes) // 8, len(changes) // 3)
    return path._replace(candidates=path.candidates[:stop], coefficients=path.coefficients[:stop])


def _build_cache_key(snapshot: FitSnapshot) -> object:
    """Include the fitted model, since an automatic degree may change with the strength."""
    return build_validation_key(snapshot, "penalty"), snapshot.fit and snapshot.fit.model
