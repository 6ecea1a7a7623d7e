"""Tests of the loss surface panel, driven by pointer and keyboard events."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from scipy.special import fdtrc

from lsqstudio.analysis.surface.extent import SurfaceSettings
from lsqstudio.analysis.teaching import DESCENT_METHODS, DescentStatus
from lsqstudio.gui.session import TrialFit
from lsqstudio.gui.surface import painting
from lsqstudio.gui.surface.descent import OPTIMIZER_COLORS
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.surface.penalty_ball import LP_BALL_COLOR

LEFT_BUTTON = Qt.MouseButton.LeftButton


@pytest.fixture
def open_panel(open_window, parabola):
    def open_panel(**options):
        user = open_window(*parabola, **({"model": "poly(2)"} | options))
        user.wait_until_idle()
        return user, user.window.findChild(SurfacePanel)

    return open_panel


def get_surface(panel):
    return panel.scene.image.surface


def click_button(user, button):
    user.qtbot.mouseClick(button, LEFT_BUTTON)
    user.wait_until_idle()


def find_action(menu, text):
    return next(action for action in menu.actions() if text in action.text())


def test_markers_are_drawn_at_fit_and_pinned_fit(open_panel):
    user, panel = open_panel()
    pinned = get_surface(panel).minimum
    user.run_command("pin")
    user.choose_item("loss", "Minimax")
    user.session.edit_options("loss", loss="quantile(0.85)")
    user.wait_until_idle()
    assert user.find_widget("surface_plot") is panel.plot
    assert painting.FIT_COLOR in user.get_colors_near(*get_surface(panel).minimum, plot=panel.plot)
    assert painting.PINNED_COLOR in user.get_colors_near(*pinned, plot=panel.plot)


def test_dashed_contour_is_joint_confidence_region(open_panel, parabola):
    user, panel = open_panel()
    panel.apply_settings(SurfaceSettings(axes=("c1", "c2")))
    user.wait_until_idle()
    x, y = parabola
    region, min_rss = panel.scene.image.confidence_region, user.window.fit.rss
    for c1, c2 in region[~np.isnan(region[:, 0])][::40]:
        rss = len(x) * np.var(y - c1 * x - c2 * x**2)
        assert fdtrc(2, 27, (rss - min_rss) / 2 / (min_rss / 27)) == pytest.approx(0.05, abs=0.005)
    assert "95% confidence region" in panel.caption.text()


def test_surface_updates_during_drag_with_fixed_range(open_panel, parabola):
    user, panel = open_panel(loss="huber")
    user.run_command("points_tool")
    before, view, (x, y) = get_surface(panel).minimum, panel.plot.get_viewport(), parabola
    user.press(x[14], y[14])
    user.move(x[14], y[14] - 1)
    user.qtbot.waitUntil(lambda: get_surface(panel).minimum[0] < before[0])
    assert user.session.is_dragging
    assert (
        panel.plot.get_viewport().x.start == view.x.start
        and panel.plot.get_viewport().y.end == view.y.end
    )
    user.release(x[14], y[14] - 1)


def test_click_on_map_sets_trial_fit(open_panel, parabola):
    user, panel = open_panel()
    user.click(*get_surface(panel).box.from_fractions(np.array([0.8, 0.3])), plot=panel.plot)
    trial, (x, y) = user.session.trial, parabola
    reference_x = np.array([panel.scene.framing.reference_x])
    assert trial.predict(reference_x)[0] == pytest.approx(panel.scene.trial_coordinates[0])
    assert trial.objective == pytest.approx(np.mean((y - trial.predict(x)) ** 2) / 2)
    user.click(*get_surface(panel).minimum, plot=panel.plot)
    assert user.session.trial is None


def test_keyboard_moves_trial_fit_and_zooms(open_panel):
    user, panel = open_panel()
    size = get_surface(panel).box.size
    user.qtbot.keyClick(panel.plot, Qt.Key.Key_Right)
    assert user.session.trial.objective > user.window.fit.objective
    user.qtbot.keyClick(panel.plot, Qt.Key.Key_Minus)
    user.wait_until_idle()
    assert (get_surface(panel).box.size > size).all()


def test_marker_follows_trial_fit_set_by_another_view(open_panel):
    user, panel = open_panel(model="line")
    panel.apply_settings(SurfaceSettings(axes=("intercept", "slope")))
    user.wait_until_idle()
    user.session.set_trial(TrialFit(lambda x: 7.5 + 0.3 * x, 1.0))
    assert painting.TRIAL_COLOR in user.get_colors_near(7.5, 0.3, plot=panel.plot)


def test_axes_menu_selects_axis_and_fixes_nuisance_parameters(open_panel):
    user, panel = open_panel()
    panel.axes_menu.populate()
    find_action(find_action(panel.axes_menu, "y axis").menu(), "c2").trigger()
    user.wait_until_idle()
    panel.axes_menu.populate()
    find_action(panel.axes_menu, "Slice").trigger()
    user.wait_until_idle()
    assert get_surface(panel).titles[1] == "c2"
    assert panel.caption.text() == "Slice: the other parameter is held."


def test_unavailable_views_show_reason(open_window, open_panel):
    empty = open_window().window.findChild(SurfacePanel)
    assert empty.reason_label.isVisible() and not empty.descend_button.isEnabled()
    user, panel = open_panel(model="poly(0)")
    mesh_button = panel.view_buttons["3d"]
    assert (
        get_surface(panel).is_curve
        and not mesh_button.isEnabled()
        and "One parameter" in mesh_button.toolTip()
    )
    panel.apply_settings(SurfaceSettings("penalty"))
    user.wait_until_idle()
    assert panel.reason_label.isVisible() and "lasso" in panel.reason_label.text()
    click_button(user, panel.view_buttons["map"])
    assert panel.plot.isVisible()


def test_playback_buttons_step_trial_fit_forward_and_back(open_panel):
    user, panel = open_panel()
    click_button(user, panel.descend_button)
    buttons, losses = panel.descent_controls.playback_buttons, []
    for name in ("step-forward", "step-forward", "step-back", "rewind"):
        click_button(user, buttons[name])
        losses.append(user.session.trial.objective)
    assert losses == pytest.approx(panel.player.run.trajectories[0].objectives[[1, 2, 1, 0]])
    assert OPTIMIZER_COLORS["gradient"] in user.get_colors_near(
        *panel.player.start, plot=panel.plot
    )
    click_button(user, panel.descend_button)
    assert user.session.trial is None and not panel.descent_controls.isVisible()


def test_click_starts_descent_that_converges_to_fit(open_panel, parabola):
    user, panel = open_panel()
    click_button(user, panel.descend_button)
    user.choose_item("descent_method", "Newton")
    user.click(*get_surface(panel).box.from_fractions(np.array([0.9, 0.2])), plot=panel.plot)
    assert panel.player.start_fractions == pytest.approx((0.9, 0.2), abs=0.01)
    user.qtbot.waitUntil(lambda: not panel.player.is_playing)
    assert panel.descent_controls.status_label.text() == "Reached the minimum in 1 step."
    assert user.session.trial.predict(parabola[0]) == pytest.approx(user.window.fit.fitted)


@pytest.mark.parametrize("view", ["map", "3d"])
def test_descent_diverges_only_at_large_learning_rates(open_panel, view):
    user, panel = open_panel(model="line")
    panel.apply_settings(SurfaceSettings(view, methods=("gradient",)))
    user.wait_until_idle()
    controls = panel.descent_controls
    for rate, expected in (("3", "Diverged"), ("1e200", "Diverged"), ("0.5", "Reached")):
        user.type_into(controls.rate_slider.field, rate)
        assert expected in controls.status_label.text() and not user.window.grab().isNull()


def test_disabling_standardization_preserves_start_curve(open_panel, parabola):
    user, panel = open_panel(model="line")
    panel.apply_settings(SurfaceSettings(methods=("gradient",)))
    user.wait_until_idle()
    before, step_count = user.session.trial.predict(parabola[0]), panel.player.run.step_count
    panel.descent_controls.standardize_checkbox.setChecked(False)
    user.wait_until_idle()
    panel.player.seek_start()
    assert get_surface(panel).titles == ("intercept", "slope")
    assert user.session.trial.predict(parabola[0]) == pytest.approx(before)
    assert panel.player.run.step_count > 5 * step_count


def test_edit_reruns_all_optimizers(open_panel):
    user, panel = open_panel()
    user.session.edit_options("loss", loss="huber")
    panel.apply_settings(SurfaceSettings(methods=tuple(DESCENT_METHODS)))
    user.wait_until_idle()
    fit = user.choose_item("loss", "Squared")
    for trajectory in panel.player.run.trajectories:
        assert trajectory.status is DescentStatus.CONVERGED
        assert trajectory.objectives[-1] == pytest.approx(fit.objective, rel=1e-3)


def test_drag_rotates_mesh_view(open_panel):
    user, panel = open_panel()
    click_button(user, panel.view_buttons["3d"])
    before = panel.mesh_view.grab().toImage()
    user.qtbot.mousePress(panel.mesh_view, LEFT_BUTTON, pos=QPoint(100, 100))
    user.qtbot.mouseMove(panel.mesh_view, QPoint(160, 110))
    user.qtbot.mouseRelease(panel.mesh_view, LEFT_BUTTON, pos=QPoint(160, 110))
    assert panel.mesh_view.isVisible() and panel.mesh_view.grab().toImage() != before


def test_lasso_ball_shrinks_with_strength_until_coefficient_is_zero(open_panel):
    user, panel = open_panel(penalty="lasso(0.1)")
    click_button(user, panel.view_buttons["penalty"])
    initial_width = np.ptp(panel.scene.image.ball.outline)
    assert "both terms stay" in panel.caption.text()
    user.session.edit_options("strength", penalty="lasso(0.9)")
    panel.lp_ball_controls.checkbox.setChecked(True)
    panel.lp_ball_controls.power_slider.slider.setValue(200)
    user.wait_until_idle()
    ball = panel.scene.image.ball
    assert np.ptp(ball.outline) < initial_width and "at a corner" in panel.caption.text()
    assert LP_BALL_COLOR in user.get_colors_near(*ball.compute_lp_ball(4)[1], plot=panel.plot)


def test_settings_round_trip(open_panel):
    user, panel = open_panel()
    settings = SurfaceSettings(
        "3d", ("c0", "c2"), False, 0.5, ("momentum", "newton"), None, 0.1, False
    )
    panel.apply_settings(settings)
    user.wait_until_idle()
    assert panel.settings == settings
