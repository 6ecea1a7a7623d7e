"""Lesson playback: applies a step to the window, and shows its caption."""

from functools import partial

from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QResizeEvent
from PySide6.QtWidgets import (
    QDockWidget,
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QMainWindow,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

from lsqstudio import formula
from lsqstudio.document.lessons import Lesson, LessonStep
from lsqstudio.errors import FitError
from lsqstudio.gui.arrangement import set_second_fraction
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.diagnostics.widgets import PagedDrawer
from lsqstudio.gui.session import Tool
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.gui.teaching.workspace import open_temporary_document
from lsqstudio.gui.widgets.controls import ActionButton, make_label, pack_layout
from lsqstudio.typing import Floats

HORIZONTAL_MARGIN, VERTICAL_MARGIN = 16, 8
DRAWER_HEIGHT_FRACTION = 0.52
Y_RANGE_SCALE = 1.15
"""Expands the default y range, so that points and handles can be dragged beyond the data."""


def show_lesson_step(context: WindowContext, lesson: Lesson, step_index: int) -> None:
    """Apply a step. The result depends neither on the previous step nor on the user's edits."""
    session, step = context.session, lesson.steps[step_index]
    state = TeachingState.from_session(session)
    open_temporary_document(context, step.document)
    context.arrangement.toggle_enlarged("")
    first_seed = step.simulation.seed + 1 if step.simulation else 0
    state.update(
        lesson=lesson,
        step_index=step_index,
        aids=step.aids,
        parts=step.parts,
        simulation=step.simulation,
        earlier_seeds=tuple(range(first_seed, first_seed + step.earlier_fit_count)),
    )
    initial_curve = partial(_evaluate_formula, step.own_line) if step.own_line else None
    state.manualFitRequested.emit(initial_curve)
    if step_index == 0:
        context.canvas.fit_plot.clearFocus()  # Removes any frame, which setFocus would keep.
        context.canvas.fit_plot.setFocus(Qt.FocusReason.MouseFocusReason)
    session.select_rows(step.selected_rows)
    session.set_tool(Tool.POINTS)
    _apply_view(context, step)
    try:
        get_feature(context, SurfacePanel).apply_settings(step.surface)
        _open_drawer(context, step)
    except FitError as error:
        session.errorMessage.emit(f"Step {step_index + 1}: {error}")


def _evaluate_formula(text: str, x: Floats) -> Floats:
    return formula.evaluate(formula.parse(text), {"x": x})


def _apply_view(context: WindowContext, step: LessonStep) -> None:
    plot = context.canvas.fit_plot
    set_second_fraction(context.canvas, step.residual_fraction)
    plot.fit_to_view()
    if step.y_range:
        plot.view_box.setYRange(*step.y_range, padding=0)
    else:
        plot.view_box.scaleBy(y=Y_RANGE_SCALE)


def _open_drawer(context: WindowContext, step: LessonStep) -> None:
    title = context.drawer_bar.tab_strip.find_key(step.drawer)
    if step.drawer and title is None:
        raise FitError(f"There is no drawer {step.drawer!r}.")
    drawer = context.drawer_bar.open_drawer(title)
    if drawer and isinstance(splitter := context.drawer_bar.stack.parentWidget(), QSplitter):
        set_second_fraction(splitter, DRAWER_HEIGHT_FRACTION)
    if isinstance(drawer, PagedDrawer) and step.page:
        if (page := drawer.tab_strip.find_key(step.page)) is None:
            raise FitError(f"The {step.drawer} drawer has no page {step.page!r}.")
        drawer.select_page(page)


class LessonBar(QFrame):
    """The caption and navigation buttons, docked at the bottom of the window.

    Its height fits the lesson's longest caption, so that the plots keep their size between steps.
    """

    def __init__(self, context: WindowContext) -> None:
        super().__init__()
        self.setObjectName("lesson_bar")
        self._state = TeachingState.from_session(context.session)
        self._title_label = make_label(role="heading")
        self._position_label = make_label(role="muted")
        self.caption = make_label(wrap=True)
        self._exercise_label = make_label(role="invitation", wrap=True)
        self._button_grid = _create_button_grid(context)
        self._build_layout()
        self._shown_lesson: Lesson | None = None
        self._shown_step_index = 0
        self._state.changed.connect(self._refresh)
        self._dock = _add_bottom_dock(context.main_window, self)

    def resizeEvent(self, event: QResizeEvent) -> None:
        self._update_height()

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        # Qt also sends this event during construction.
        if event.type() == QEvent.Type.StyleChange and "_shown_lesson" in vars(self):
            self._update_height()

    def _build_layout(self) -> None:
        heading = pack_layout(QHBoxLayout(), self._title_label, self._position_label, spacing=10)
        heading.addStretch(1)
        text_column = pack_layout(QVBoxLayout(), self.caption, self._exercise_label, spacing=3)
        text_column.insertLayout(0, heading)
        text_column.addStretch(1)
        layout = QHBoxLayout(self)
        layout.setContentsMargins(*(HORIZONTAL_MARGIN, VERTICAL_MARGIN) * 2)
        layout.setSpacing(2 * HORIZONTAL_MARGIN)
        layout.addLayout(text_column, 1)
        layout.addLayout(self._button_grid)

    def _refresh(self) -> None:
        lesson, index = self._state.lesson, self._state.step_index
        if lesson is self._shown_lesson and index == self._shown_step_index:
            return
        self._shown_lesson, self._shown_step_index = lesson, index
        self._dock.setVisible(lesson is not None)
        if lesson:
            self._title_label.setText(lesson.title)
            self._position_label.setText(f"{index + 1} of {len(lesson.steps)}")
            self.caption.setText(lesson.steps[index].caption)
            self._exercise_label.setText(format_exercise(lesson.steps[index]))
            self._update_height()

    def _update_height(self) -> None:
        if not (lesson := self._state.lesson):
            return
        buttons_size, metrics = self._button_grid.sizeHint(), self.fontMetrics()
        width = self.width() - buttons_size.width() - 4 * HORIZONTAL_MARGIN - 4

        def measure_height(text: str) -> int:
            return metrics.boundingRect(0, 0, width, 0, Qt.TextFlag.TextWordWrap, text).height()

        text_height = max(
            measure_height(step.caption) + measure_height(format_exercise(step))
            for step in lesson.steps
        )
        content_height = max(text_height + metrics.height() + 8, buttons_size.height())
        height = content_height + 2 * VERTICAL_MARGIN + 1
        self.setFixedHeight(min(height, self.window().height() // 2))


def _create_button_grid(context: WindowContext) -> QGridLayout:
    back = ActionButton(context.commands["previous_step"])
    forward = ActionButton(context.commands["next_step"], role="primary")
    leave = ActionButton(context.commands["leave_lesson"])
    for button, text, name in (
        (back, "Back", "back_button"),
        (forward, "Next", "next_button"),
        (leave, "Leave lesson", "leave_lesson_button"),
    ):
        button.setText(text)
        button.setObjectName(name)
    grid = QGridLayout()
    grid.addWidget(back, 0, 0)
    grid.addWidget(forward, 0, 1)
    grid.addWidget(leave, 1, 0, 1, 2)
    grid.setSpacing(6)
    grid.setRowStretch(2, 1)
    return grid


def _add_bottom_dock(window: QMainWindow, widget: QWidget) -> QDockWidget:
    """Dock `widget`, initially hidden, with no title bar and no way to move or close it."""
    dock = QDockWidget(window)
    dock.setFeatures(QDockWidget.DockWidgetFeature.NoDockWidgetFeatures)
    dock.setTitleBarWidget(QWidget())
    dock.toggleViewAction().setVisible(False)
    dock.setWidget(widget)
    dock.hide()
    window.addDockWidget(Qt.DockWidgetArea.BottomDockWidgetArea, dock)
    return dock


def format_exercise(step: LessonStep) -> str:
    return f"Try it: {step.exercise}" if step.exercise else ""
