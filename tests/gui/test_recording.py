"""Copy view, recordings and handouts."""

import numpy as np
import pytest
from PIL import Image, ImageSequence
from PySide6.QtGui import QColor, QGuiApplication
from PySide6.QtWidgets import QProgressDialog

from lsqstudio.analysis.surface.extent import SurfaceSettings
from lsqstudio.document.lessons import read_lesson
from lsqstudio.export.animation import Animation
from lsqstudio.gui.actions.recording import RecordingMenus, export_handout
from lsqstudio.gui.recording import recorder, scenes
from lsqstudio.gui.recording.recorder import Recorder
from lsqstudio.gui.surface.descent import OPTIMIZER_COLORS
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.progress import Cancelled, watch_progress


@pytest.fixture
def user(open_window, parabola, monkeypatch):
    monkeypatch.setattr(Recorder, "_prompt_for_path", lambda self: None)
    return open_window(*parabola)


def read_frames(path):
    frames, durations = [], []
    with Image.open(path) as image:
        for frame in ImageSequence.Iterator(image):
            frames.append(np.asarray(frame.convert("RGB"), int))
            durations.append(frame.info["duration"])
    return frames, durations


def wait_for_animation(user):
    instance = Recorder.from_context(user.window)
    user.qtbot.waitUntil(lambda: instance.animation is not None, timeout=60_000)
    user.wait_until_idle()
    return instance.animation


def start_descent(user, method):
    panel = user.window.findChild(SurfacePanel)
    panel.apply_settings(SurfaceSettings(methods=(method,), play=False))
    user.qtbot.waitUntil(lambda: panel.player.run is not None, timeout=30_000)
    return panel.player


def make_animation():
    animation, pixels = Animation((64, 48)), np.full((48, 64, 4), 255, np.uint8)
    expected = []
    for column in (5, 20, 20, 40):
        pixels[10:30, column : column + 2, :3] = 37, 99, 235
        animation.add_frame(pixels.tobytes(), 40)
        expected.append(pixels[..., :3].copy())
    return animation, [expected[index] for index in (0, 1, 3)]


@pytest.mark.parametrize("suffix", [".gif", ".webp"])
def test_animation_keeps_its_pixels_and_timing(tmp_path, suffix):
    animation, expected = make_animation()
    animation.save(tmp_path / f"a{suffix}")
    frames, durations = read_frames(tmp_path / f"a{suffix}")
    assert np.array_equal(frames, expected) and durations == [40, 80, 40]


@pytest.mark.parametrize("suffix", [".gif", ".webp"])
def test_canceled_encoding_leaves_no_file(tmp_path, suffix):
    def cancel_halfway(fraction):
        if fraction and fraction > 0.5:
            raise Cancelled

    with pytest.raises(Cancelled), watch_progress(cancel_halfway):
        make_animation()[0].save(tmp_path / f"a{suffix}")
    assert not list(tmp_path.glob("*a.*")) + list(tmp_path.glob(".*.part"))


def test_sweep_has_a_frame_for_each_value_and_restores_the_document(user, monkeypatch, tmp_path):
    monkeypatch.setattr(scenes, "SWEEP_FRAME_COUNT", 3)
    document, menus = user.session.document, user.window.findChild(RecordingMenus)
    menus.populate_sweep_menu()
    next(action for action in menus.sweep_menu.actions() if action.text() == "Degree").trigger()
    wait_for_animation(user)
    assert user.session.document is document and user.session.history.undo_label is None
    Recorder.from_context(user.window).save_to(str(tmp_path / "sweep.gif"))
    user.wait_until_idle()
    assert read_frames(tmp_path / "sweep.gif")[1] == [40, 40, 40 + recorder.FINAL_PAUSE_MS]
    assert not user.find_widget("discard_recording").isVisible()


def test_descent_is_recorded_and_copied_with_its_path(user):
    player = start_descent(user, "newton")
    user.run_command("record_descent")
    animation = wait_for_animation(user)
    path_color = QColor(OPTIMIZER_COLORS["newton"]).getRgb()[:3]
    first, last = (
        (np.asarray(animation.decode_frame(index)) == path_color).all(axis=2).sum()
        for index in (0, -1)
    )
    assert len(animation.frames) > 8 and last > first and player.step == 0
    player.seek(player.run.step_count)
    user.run_command("copy_surface_view")
    image = Image.fromqimage(QGuiApplication.clipboard().image()).convert("RGB")
    assert (np.asarray(image) == path_color).all(axis=2).sum() > 50


def test_canceled_resampling_restores_the_window_and_keeps_no_recording(user):
    user.run_command("generator")
    document, state = user.session.document, TeachingState.from_session(user.session)
    user.run_command("record_resampling")
    user.qtbot.waitUntil(lambda: len(state.earlier_seeds) > 1, timeout=30_000)
    user.window.findChild(QProgressDialog).canceled.emit()
    assert user.session.document is document and state.earlier_seeds == ()
    assert Recorder.from_context(user.window).animation is None


def test_live_recording_stops_at_its_limit_and_survives_a_wrong_name(user, monkeypatch, tmp_path):
    monkeypatch.setattr(recorder, "MAX_SECONDS", 1)
    user.run_command("record")
    instance = Recorder.from_context(user.window)
    user.qtbot.waitUntil(lambda: not instance.is_live, timeout=30_000)
    duration_ms = sum(frame.duration_ms for frame in instance.animation.frames)
    assert duration_ms == 1000 + recorder.FINAL_PAUSE_MS
    instance.save_to(str(tmp_path / "clip.mp4"))
    assert ".gif or .webp" in user.window.banner.message_label.text() and instance.animation


def test_handout_has_a_picture_for_each_step_and_leaves_the_window_alone(user, tmp_path):
    steps = "".join(f'[[step]]\nsay = "Degree {n}"\nmodel = "poly({n})"\n' for n in (0, 1, 2))
    header = 'title = "Degrees"\npoints = [[0, 1], [1, 3], [2, 4], [3, 9]]\n'
    (tmp_path / "lesson.toml").write_text(header + steps)
    document, path = user.session.document, tmp_path / "handout.pdf"
    export_handout(user.window, read_lesson(tmp_path / "lesson.toml"), str(path))
    user.qtbot.waitUntil(path.exists, timeout=60_000)
    assert path.read_bytes().count(b"/Subtype /Image") == 3
    assert user.session.document is document
