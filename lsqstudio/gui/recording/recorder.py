"""Records the window, live or from a scripted scene, and saves the animation."""

import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QHBoxLayout, QWidget

from lsqstudio.document.storage import check_export_target
from lsqstudio.errors import FitError
from lsqstudio.export.animation import MAX_SECONDS, Animation, get_animation_suffix
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.files.window_state import get_last_directory, make_save_dialog
from lsqstudio.gui.files.write_jobs import RECORDING_JOB, wait_for_writes
from lsqstudio.gui.recording.capture import FrameGrabber, get_window_content
from lsqstudio.gui.recording.runner import Script, ScriptRunner
from lsqstudio.gui.recording.scenes import Scene
from lsqstudio.gui.widgets.controls import make_label, make_tool_button, pack_layout

LIVE_FRAME_MS = 66
FINAL_PAUSE_MS = 1200
"""The last frame stays this much longer, before the animation repeats."""
NAME_FILTERS = {"Animated GIF (*.gif)": ".gif", "Animated WebP (*.webp)": ".webp"}

SceneFactory = Callable[[WindowContext], Scene]


class Recorder(QObject):
    """A finished recording is kept, with Save in the status bar, until it is saved or discarded."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context, self._session = context, context.session
        self.animation: Animation | None = None
        self._grabber: FrameGrabber | None = None
        """Set during a live recording."""
        self._start_time, self._recorded_ms = 0.0, 0
        self._timer = QTimer(self, interval=LIVE_FRAME_MS)
        self._timer.timeout.connect(self._capture_live_frame)
        self._label = make_label(role="mistake")
        self._stop_button = make_tool_button("Stop", on_click=self.stop, name="stop_recording")
        self._save_button = make_tool_button("Save…", on_click=self._prompt_for_path)
        discard_button = make_tool_button("Discard", "", self.discard, "discard_recording")
        self._bar = QWidget()
        self._bar.setStyleSheet("QToolButton { padding: 0 7px }")
        buttons = self._stop_button, self._save_button, discard_button
        pack_layout(QHBoxLayout(self._bar), self._label, *buttons)
        context.main_window.statusBar().addPermanentWidget(self._bar)
        self._session.closed.connect(self.discard)
        self._update_bar()

    @classmethod
    def from_context(cls, context: WindowContext) -> "Recorder":
        """Return the window's instance, which is created on first use."""
        return context.main_window.findChild(cls) or cls(context)

    @property
    def is_live(self) -> bool:
        return self._grabber is not None

    def start(self) -> None:
        """Record the whole window and the pointer, until `stop` or for `MAX_SECONDS`."""
        if self._require_no_recording():
            self._grabber = FrameGrabber(get_window_content(self._context))
            self.animation = Animation((self._grabber.size.width(), self._grabber.size.height()))
            self._start_time, self._recorded_ms = time.monotonic() - LIVE_FRAME_MS / 1000, 0
            self._timer.start()
            self._capture_live_frame()

    def stop(self) -> None:
        self._timer.stop()
        self._grabber = None
        self._finish_recording()

    def discard(self) -> None:
        self._timer.stop()
        self.animation = self._grabber = None
        self._session.worker.cancel(RECORDING_JOB)
        self._update_bar()

    def record_scene(self, play_scene: SceneFactory) -> ScriptRunner | None:
        """Render the plots frame by frame, so that the speed of the machine does not show."""
        if not self._require_no_recording():
            return None
        runner = ScriptRunner(self._session, self._capture_scene(play_scene(self._context)))
        runner.show_progress(self._context.main_window, "Recording…")
        runner.succeeded.connect(self._finish_recording)
        runner.failed.connect(self._session.errorMessage)
        runner.ended.connect(runner.deleteLater)
        return runner

    def save_to(self, path: str) -> None:
        if not (animation := self.animation):
            return
        try:
            get_animation_suffix(path)
            check_export_target(path, self._session.user_document.series)
        except FitError as error:
            self._session.errorMessage.emit(str(error))
            return
        wait_for_writes(self._session.worker)
        task, on_saved = partial(animation.save, path), partial(self._on_saved, Path(path))
        self._session.run_task(RECORDING_JOB, "Saving the recording", task, on_saved)

    def _require_no_recording(self) -> bool:
        if self.animation:
            self._session.errorMessage.emit(
                "Save or discard the current recording first. Its buttons are in the status bar."
            )
        return not self.animation

    def _capture_live_frame(self) -> None:
        assert self._grabber and self.animation
        elapsed_ms = min(round(1000 * (time.monotonic() - self._start_time)), 1000 * MAX_SECONDS)
        self.animation.add_frame(self._grabber.grab_frame(), elapsed_ms - self._recorded_ms)
        self._recorded_ms = elapsed_ms
        self._update_bar()
        if elapsed_ms == 1000 * MAX_SECONDS:
            self._session.statusMessage.emit(f"The recording reached its limit of {MAX_SECONDS} s.")
            self.stop()

    def _capture_scene(self, scene: Scene) -> Script:
        grabber = animation = None
        with closing(scene):
            for shot in scene:
                yield shot.fraction
                if shot.caption:
                    grabber = grabber or FrameGrabber(self._context.arrangement.splitter, True)
                    animation = animation or Animation(grabber.size.toTuple())
                    animation.add_frame(grabber.grab_frame(shot.caption), shot.duration_ms)
        self.animation = animation

    def _finish_recording(self) -> None:
        self._update_bar()
        if self.animation:
            self.animation.frames[-1].duration_ms += FINAL_PAUSE_MS
            QTimer.singleShot(0, self, self._prompt_for_path)

    def _prompt_for_path(self) -> None:
        path, filters = get_last_directory() / "recording", ";;".join(NAME_FILTERS)
        dialog = make_save_dialog(
            self._context.main_window, "Save the recording", path, filters, ".gif"
        )
        dialog.filterSelected.connect(lambda name: dialog.setDefaultSuffix(NAME_FILTERS[name]))
        dialog.fileSelected.connect(self.save_to)
        dialog.open()

    def _on_saved(self, path: Path, _result: None) -> None:
        self._session.statusMessage.emit(f"Saved {path.name}.")
        self.discard()

    def _update_bar(self) -> None:
        progress = f"● Recording: {self._recorded_ms // 1000} of {MAX_SECONDS} s"
        self._label.setText(progress if self.is_live else "Unsaved recording")
        self._stop_button.setVisible(self.is_live)
        self._save_button.setVisible(not self.is_live)
        self._bar.setVisible(self.animation is not None)
        action = self._context.commands["record"]
        action.setText("Stop recording" if self.is_live else "Start recording")
