"""The Teach menu. The modules behind its commands are imported on first use."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QFileDialog

from lsqstudio.document.lessons import WINDOW_PARTS, Lesson, list_lessons, read_lesson
from lsqstudio.errors import FitError
from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.session import Session
from lsqstudio.gui.teaching.state import TeachingState

PART_TITLES = {"penalty": "Regularization", "surface": "Loss surface", "band": "Bands"}
"""The window parts whose menu text is not their capitalized name."""


class _LazyAidInstaller(QObject):
    """Unlike a closure, the slot of a child object does not keep a closed window alive."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context = context

    def install_aids(self) -> None:
        from lsqstudio.gui.teaching.layout import install_teaching_aids

        install_teaching_aids(self._context)


def extend_window(context: WindowContext) -> None:
    """Connect the teaching state to the window, and list the lessons among the examples."""
    state, menus = TeachingState.from_session(context.session), context.menus
    state.aboutToActivate.connect(_LazyAidInstaller(context).install_aids)
    state.changed.connect(context.refresh_actions)
    menus["File/Examples"].addSeparator()
    menus["File/Examples"].addMenu(menus["Teach/Lessons"])


def open_lesson(context: WindowContext, name: str | Path) -> None:
    """Start a built-in lesson or a lesson file. An invalid one only shows an error."""
    try:
        start_lesson(context, read_lesson(name))
    except FitError as error:
        context.session.errorMessage.emit(str(error))


def start_lesson(context: WindowContext, lesson: Lesson, step_index: int = 0) -> None:
    from lsqstudio.gui.teaching.lesson import show_lesson_step

    show_lesson_step(context, lesson, step_index)


def _prompt_for_lesson(context: WindowContext) -> None:
    path, _ = QFileDialog.getOpenFileName(
        context.main_window, "Open a lesson", filter="Lessons (*.toml)"
    )
    if path:
        open_lesson(context, path)


def _can_advance_step(offset: int, session: Session) -> bool:
    state = TeachingState.from_session(session)
    return state.lesson is not None and 0 <= state.step_index + offset < len(state.lesson.steps)


def _advance_step(offset: int, context: WindowContext) -> None:
    session, state = context.session, TeachingState.from_session(context.session)
    if state.lesson and _can_advance_step(offset, session) and not session.is_dragging:
        start_lesson(context, state.lesson, state.step_index + offset)


def _is_shown(name: str, session: Session) -> bool:
    return TeachingState.from_session(session).is_shown(name)


def _toggle_shown(name: str, context: WindowContext) -> None:
    TeachingState.from_session(context.session).toggle_shown(name)


def _toggle_generator(context: WindowContext) -> None:
    from lsqstudio.gui.teaching.generator import toggle_generator

    toggle_generator(context)


def _toggle_manual_fit(context: WindowContext) -> None:
    """Hide the best fit when the manual fit starts, and show it again when it ends."""
    state, aids = TeachingState.from_session(context.session), {"own line", "hidden fit"}
    state.update(aids=state.aids - aids if "own line" in state.aids else state.aids | aids)


def _make_aid_command(
    aid: str,
    text: str,
    tooltip: str,
    icon: str = "",
    shortcuts: str = "",
    run: Callable[[WindowContext], object] | None = None,
    starts_group: bool = False,
) -> Command:
    """Create the checkable command of `aid`. By default it only toggles the aid."""
    return Command(
        aid.replace(" ", "_"),
        "Teach",
        text,
        tooltip,
        run or partial(_toggle_shown, aid),
        icon,
        shortcuts,
        starts_group=starts_group,
        is_checked=partial(_is_shown, aid),
    )


def _make_part_command(part: str) -> Command:
    return Command(
        f"show_{part}",
        "Teach/Show",
        PART_TITLES.get(part, part.capitalize()),
        "Show this part of the window, or put it away",
        partial(_toggle_shown, part),
        is_checked=partial(_is_shown, part),
    )


COMMANDS = (
    _make_aid_command(
        "own line",
        "Your own line",
        "Drag a curve by its handles and try to beat the best fit",
        icon="own-line",
        shortcuts="L",
        run=_toggle_manual_fit,
    ),
    _make_aid_command(
        "hidden fit", "Hide the best fit", "Conceal the answer until it is time", shortcuts="H"
    ),
    _make_aid_command("squares", "Squares", "Draw what each residual costs", "squares", "S"),
    _make_aid_command(
        "pull", "Influence", "Color the points by their influence on the curve", "pull", "U"
    ),
    _make_aid_command(
        "generator",
        "Data generator",
        "Simulate data from a true curve. Your own come back when you switch it off",
        shortcuts="G",
        run=_toggle_generator,
        starts_group=True,
    ),
    _make_aid_command(
        "validation",
        "Cross-validation",
        "Chart the training and validation error of each degree or strength",
    ),
    _make_aid_command(
        "posterior", "Posterior draws", "Show curves that the data and ridge's prior allow"
    ),
    Command(
        "present",
        "Teach",
        "Present",
        "Full screen and large type, with the data beside the loss surface",
        lambda context: TeachingState.from_session(context.session).toggle_presentation(),
        icon="present",
        shortcuts="F5",
        starts_group=True,
        is_checked=lambda session: TeachingState.from_session(session).is_presenting,
    ),
    *map(_make_part_command, WINDOW_PARTS),
    *(
        Command(
            f"lesson_{lesson.name}",
            "Teach/Lessons",
            lesson.title,
            lesson.description,
            partial(open_lesson, name=lesson.name),
        )
        for lesson in list_lessons()
    ),
    Command(
        "open_lesson",
        "Teach/Lessons",
        "Open a lesson…",
        "Play a lesson from a file",
        _prompt_for_lesson,
        starts_group=True,
    ),
    Command(
        "next_step",
        "Teach",
        "Next step",
        "Go on to the lesson's next step",
        partial(_advance_step, 1),
        shortcuts="PgDown",
        starts_group=True,
        is_enabled=partial(_can_advance_step, 1),
    ),
    Command(
        "previous_step",
        "Teach",
        "Previous step",
        "Go back a step in the lesson",
        partial(_advance_step, -1),
        shortcuts="PgUp",
        is_enabled=partial(_can_advance_step, -1),
    ),
    Command(
        "leave_lesson",
        "Teach",
        "Leave lesson",
        "Return to your own work, just as you left it",
        lambda context: context.session.restore_workspace(),
        is_enabled=lambda session: TeachingState.from_session(session).lesson,
    ),
)
