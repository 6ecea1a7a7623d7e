"""Copy view, the Record menu and lesson handouts. Their modules are imported on first use."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QMenu, QWidget

from lsqstudio.document.lessons import Lesson
from lsqstudio.document.storage import check_export_target
from lsqstudio.errors import FitError
from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.files.window_state import get_last_directory, make_save_dialog
from lsqstudio.gui.plots.plot import PointerEvent
from lsqstudio.gui.session import Session
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.gui.widgets.controls import LabeledSlider, escape_mnemonics

if TYPE_CHECKING:
    from lsqstudio.gui.recording.recorder import Recorder

RECORD_MENU = "File/Record"


class RecordingMenus(QObject):
    """Lists the sliders that can be swept, and adds Copy view to the plots' context menus."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context = context
        self._sliders: list[LabeledSlider] = []
        self.sweep_menu = context.menus[RECORD_MENU].addMenu("A slider's sweep")
        self.sweep_menu.aboutToShow.connect(self.populate_sweep_menu)
        for plot in context.canvas.plots:
            plot.menu_builders.append(self._add_copy_action)

    def populate_sweep_menu(self) -> None:
        sliders = self._context.main_window.findChildren(LabeledSlider)
        self._sliders = [each for each in sliders if each.isVisible() and each.isEnabled()]
        self.sweep_menu.clear()
        for index, slider in enumerate(self._sliders):
            action = self.sweep_menu.addAction(escape_mnemonics(slider.slider.accessibleName()))
            action.setProperty("index", index)
            action.triggered.connect(self._record_sweep)
        if not self._sliders:
            self.sweep_menu.addAction("No slider is shown").setEnabled(False)

    def _record_sweep(self) -> None:
        from lsqstudio.gui.recording.scenes import sweep_slider

        slider = self._sliders[self.sender().property("index")]
        _get_recorder(self._context).record_scene(partial(sweep_slider, slider))

    def _add_copy_action(self, menu: QMenu, _pointer: PointerEvent) -> None:
        menu.addAction(self._context.commands["copy_view"])


def export_handout(context: WindowContext, lesson: Lesson, path: str) -> None:
    """Render `lesson` in another window, which leaves this one as it is."""
    from lsqstudio.gui.recording.handout import start_handout

    session = context.session

    def render_in(offscreen_context: WindowContext) -> None:
        runner = start_handout(offscreen_context, lesson, path)
        runner.show_progress(context.main_window, "Rendering the handout…")
        runner.succeeded.connect(partial(session.statusMessage.emit, f"Saved {Path(path).name}."))
        runner.failed.connect(session.errorMessage)
        session.closed.connect(runner.cancel)

    try:
        check_export_target(path, session.user_document.series)
    except FitError as error:
        session.errorMessage.emit(str(error))
    else:
        session.offscreenWindowRequested.emit(render_in)


def _prompt_for_handout(context: WindowContext) -> None:
    if lesson := TeachingState.from_session(context.session).lesson:
        path = get_last_directory() / f"{Path(lesson.name).stem}-handout.pdf"
        window = context.main_window
        dialog = make_save_dialog(window, "Export a handout", path, "PDF (*.pdf)", ".pdf")
        dialog.fileSelected.connect(partial(export_handout, context, lesson))
        dialog.open()


def _get_recorder(context: WindowContext) -> "Recorder":
    from lsqstudio.gui.recording.recorder import Recorder

    return Recorder.from_context(context)


def _toggle_recording(context: WindowContext) -> None:
    recorder = _get_recorder(context)
    (recorder.stop if recorder.is_live else recorder.start)()


def _record_descent(context: WindowContext) -> None:
    from lsqstudio.gui.recording.scenes import play_descent

    _get_recorder(context).record_scene(play_descent)


def _record_resampling(context: WindowContext) -> None:
    from lsqstudio.gui.recording.scenes import resample_data

    _get_recorder(context).record_scene(resample_data)


def _has_simulation(session: Session) -> bool:
    return TeachingState.from_session(session).simulation is not None


def _copy_view(context: WindowContext, widget: QWidget | None, name: str) -> None:
    from lsqstudio.gui.recording.capture import grab_view

    if widget and widget.isVisible():
        QGuiApplication.clipboard().setImage(grab_view(widget))
        context.session.statusMessage.emit(f"Copied the {name} as a picture.")
    else:
        context.session.statusMessage.emit(f"Show the {name} first, to copy it.")


def _copy_plots(context: WindowContext) -> None:
    """Include the open drawer, which shares a splitter with the plots."""
    _copy_view(context, context.arrangement.splitter.parentWidget(), "view")


def _copy_surface(context: WindowContext) -> None:
    _copy_view(context, get_feature(context, SurfacePanel).plot.parentWidget(), "loss surface")


COPY_COMMANDS = (
    Command(
        "copy_view",
        "View",
        "Copy view",
        "Copy the middle of the window as a picture, with everything that it shows",
        _copy_plots,
        shortcuts="Ctrl+Alt+C",
        starts_group=True,
    ),
    Command(
        "copy_surface_view",
        "View",
        "Copy view of the loss surface",
        "Copy it as a picture, with any descent paths",
        _copy_surface,
    ),
)
RECORD_COMMANDS = (
    Command(
        "record",
        RECORD_MENU,
        "Start recording",
        "Record what you do as an animated GIF or WebP, for up to a minute",
        _toggle_recording,
        shortcuts="F9",
    ),
    Command(
        "record_descent",
        RECORD_MENU,
        "The descent",
        "Render the descent on the loss surface, frame by frame",
        _record_descent,
        starts_group=True,
        is_enabled=lambda session: session.fit,
    ),
    Command(
        "record_resampling",
        RECORD_MENU,
        "Resampling",
        "Render 30 new samples from Teach > Data generator, and their fits",
        _record_resampling,
        is_enabled=_has_simulation,
    ),
)
HANDOUT_COMMAND = Command(
    "export_handout",
    "Teach",
    "Export a handout…",
    "Save the open lesson as a PDF, with a picture of each step",
    _prompt_for_handout,
    is_enabled=lambda session: TeachingState.from_session(session).lesson,
)
