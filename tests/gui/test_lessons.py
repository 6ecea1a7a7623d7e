"""Tests of lesson playback in a window."""

import numpy as np
import pytest

from lsqstudio.document.lessons import list_lessons
from lsqstudio.gui.actions.teaching import open_lesson
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.lesson import LessonBar
from lsqstudio.gui.teaching.state import TeachingState
from tests.gui.clipping import find_clipped_widgets


@pytest.mark.parametrize("name", [lesson.name for lesson in list_lessons()])
def test_every_lesson_step_renders_without_errors(open_window, name):
    user = open_window()
    window, state = user.window, TeachingState.from_session(user.session)
    window.resize(1024, 640)
    user.run_command(f"lesson_{name}")
    for step in state.lesson.steps:
        user.wait_until_idle()
        window.grab()
        assert window.size().toTuple() == (1024, 640)
        assert find_clipped_widgets(window) == []
        assert window.findChild(LessonBar).caption.text() == step.caption
        assert user.session.snapshot.document is step.document
        assert window.fit is not None
        assert len(user.session.snapshot.pinned_fits) == len(step.document.pins)
        assert not window.banner.isVisible()
        assert not any(state.notices.values())
        assert user.find_widget("loss").isVisible() == ("loss" in step.parts)
        assert "surface" not in step.parts or window.findChild(SurfacePanel).scene.image
        assert not step.drawer or not user.find_widget("drawer_message").isVisible()
        user.run_command("next_step")
    assert not window.commands["next_step"].isEnabled()


def test_leaving_lesson_restores_user_state(open_window, parabola):
    user = open_window(*parabola)
    session, window = user.session, user.window
    user.choose_item("loss", "Huber")
    user.plot.zoom(2)
    session.select_rows(np.array([3]))
    window.drawer_bar.open_drawer("Steps")

    def get_user_state():
        view, settings = user.plot.view_box.viewRange(), window.findChild(SurfacePanel).settings
        shown = (
            window.fit.params,
            window.windowTitle(),
            window.drawer_bar.current_title,
            view,
            settings,
        )
        return session.document, session.history.undo_label, session.tool, *session.selection, shown

    before = get_user_state()
    user.run_command("lesson_least-squares")
    assert not window.commands["undo"].isEnabled()
    assert user.click(3, 7).points == 7
    user.run_command("lesson_gradient-descent")
    assert session.user_document is before[0]
    user.find_widget("leave_lesson_button").click()
    user.wait_until_idle()
    assert get_user_state() == before
    assert session.trial is None
    assert user.find_widget("penalty").isVisible()
    assert not window.findChild(LessonBar).isVisible()
    assert user.run_command("undo").loss == "squared"


def test_revisited_step_discards_user_edits(open_window):
    user = open_window()
    first = user.run_command("lesson_outliers")
    user.click(2, 11)
    user.run_command("next_step")
    assert user.run_command("previous_step").params == first.params


def test_invalid_lesson_file_changes_nothing(open_window, parabola, tmp_path):
    user = open_window(*parabola)
    (tmp_path / "mine.toml").write_text('title = "Mine"\n[[step]]\nsya = "Hello"')
    open_lesson(user.window, tmp_path / "mine.toml")
    assert "step 1" in user.window.banner.message_label.text()
    assert not user.session.is_temporary


def test_closing_during_lesson_restores_user_layout(open_window):
    user = open_window()
    user.run_command("lesson_outliers")
    user.window.close()
    assert not (user.session.is_temporary or user.window.left_column.isHidden())
