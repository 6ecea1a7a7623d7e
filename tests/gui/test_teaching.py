"""Tests of the teaching aids, driven by pointer and keyboard events."""

import gc
import weakref

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QLabel

import lsqstudio
from lsqstudio.gui import theme
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.charts import BiasVarianceChart
from lsqstudio.gui.teaching.manual_fit import LossComparison, ManualFitLayer
from lsqstudio.gui.teaching.overlays import (
    EarlierFitsLayer,
    LeaveOneOutLayer,
    PosteriorDrawsLayer,
    ResidualSquaresLayer,
    get_influence_color,
)
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.gui.teaching.steps import PROJECTION_PAGE, TEXT_PAGES

X, Y = np.array([1, 2, 4, 5, 7, 9.0]), np.array([3, 2, 6, 4, 8, 7.0])
NO_BUTTON = Qt.MouseButton.NoButton


def find_layer(user, layer_type):
    return next(layer for layer in user.plot.layers if isinstance(layer, layer_type))


def get_notices(user):
    return " ".join(TeachingState.from_session(user.session).notices.values()).strip()


@pytest.fixture
def user(open_window):
    return open_window(X, Y)


def test_aids_are_created_on_first_use_and_freed_with_window(qtbot):
    window = lsqstudio.show(X, Y, block=False)
    assert window.findChild(LossComparison) is None
    with qtbot.waitSignal(window.fitShown):
        window.commands["own_line"].trigger()
    assert window.findChild(LossComparison).isVisible()
    qtbot.waitUntil(lambda: window.findChild(SurfacePanel).scene.image is not None)
    window.findChild(SurfacePanel).axes_menu.populate()
    window.close()
    window = weakref.ref(window)
    qtbot.waitUntil(lambda: gc.collect() >= 0 and window() is None)


def test_manual_fit_follows_handles_and_reports_loss(user):
    fit, document = user.run_command("own_line"), user.session.document
    line, comparison = find_layer(user, ManualFitLayer), user.window.findChild(LossComparison)
    assert theme.get_colors().accent not in user.get_colors_near(3, fit.predict(3), radius=2)
    best_residual = user.get_colors_near(X[0], fit.residuals[0], plot=user.residual_plot)
    assert theme.get_colors().point not in best_residual
    user.drag(line.handles[:, 0], (3, 7))
    trial = user.session.trial
    assert trial.predict(np.array([3.0])) == pytest.approx(7, abs=0.05)
    assert trial.objective == pytest.approx(np.mean((Y - trial.predict(X)) ** 2) / 2)
    assert comparison.manual_bar.fraction / comparison.best_bar.fraction == pytest.approx(
        trial.objective / fit.objective
    )
    user.drag(line.handles[:, 0], (1.5, fit.predict(1.5)))
    user.drag(line.handles[:, 1], (8, fit.predict(8)))
    assert "within 1%" in comparison.manual_bar.text
    assert user.session.document is document
    user.run_command("own_line")
    assert user.session.trial is None
    assert theme.get_colors().accent in user.get_colors_near(3, fit.predict(3), radius=2)


def test_manual_fit_and_surface_marker_stay_synchronized(user):
    user.run_command("own_line")
    line, scene = find_layer(user, ManualFitLayer), user.window.findChild(SurfacePanel).scene
    assert scene.trial_coordinates == pytest.approx([Y.mean(), 0], abs=1e-9)
    scene.select_trial(np.array([6.0, 0.5]), True)
    x, y = line.handles
    assert y == pytest.approx(6 + 0.5 * x)


def test_manual_fit_persists_across_edits(user):
    user.run_command("own_line")
    user.drag((6, Y.mean()), (6, Y.mean() + 1))
    user.choose_item("loss", "Absolute")
    assert user.session.trial.objective == pytest.approx(np.abs(Y - 6).mean(), abs=0.03)
    user.find_widget("degree").setValue(3)
    user.wait_until_idle()
    assert find_layer(user, ManualFitLayer).handles[1] == pytest.approx([6] * 4, abs=0.03)


def test_vertical_manual_fit_shows_notice_and_recovers(user):
    user.run_command("squares")
    user.run_command("own_line")
    line = find_layer(user, ManualFitLayer)
    x = line.handles[0, 1]
    user.drag(line.handles[:, 0], (x, 2.5))
    assert "vertical line" in get_notices(user)
    assert user.session.trial is None
    user.drag((x, 2.5), (2, 2.5))
    assert not get_notices(user)
    assert user.session.trial.predict(np.array([2.0])) == pytest.approx(2.5, abs=0.05)


def test_aids_handle_zero_one_and_several_points(open_window):
    user = open_window()
    for aid in ("own_line", "squares", "pull", "posterior"):
        user.run_command(aid)
    user.click(2, 2)
    user.window.grab()
    assert "two different x" in get_notices(user)
    user.click(8, 7)
    user.click(5, 8)
    user.window.grab()
    assert not get_notices(user)
    assert user.session.trial.objective > user.window.fit.objective


def test_squares_have_equal_sides_and_span_residuals(user):
    fit = user.run_command("squares")
    viewport = user.plot.get_viewport()
    squares, _ = find_layer(user, ResidualSquaresLayer).compute_squares(viewport)
    for (_, top, width, height), y, fitted in zip(squares, Y, fit.fitted, strict=True):
        assert width == pytest.approx(height)
        assert [top, top + height] == pytest.approx(sorted(viewport.y.to_pixels([y, fitted])))
    user.run_command("log_y")
    assert "logarithmic" in get_notices(user)


def test_overlays_subsample_large_data(open_window):
    x = np.linspace(0, 1, 40_000)
    user = open_window(x, np.sin(9 * x))
    user.run_command("squares")
    user.run_command("own_line")
    assert (
        len(find_layer(user, ResidualSquaresLayer).compute_squares(user.plot.get_viewport())[0])
        == 300
    )
    assert "300 of the 40,000" in get_notices(user)
    assert user.session.trial.objective == pytest.approx(np.sin(9 * x).var() / 2)


def test_influence_marks_largest_residual_and_hover_leaves_one_out(user):
    farthest = np.abs(user.run_command("pull").residuals).argmax()
    assert get_influence_color(1).name() in user.get_colors_near(X[farthest], Y[farthest])
    user.move(X[1], Y[1], buttons=NO_BUTTON)
    user.wait_until_idle()
    leave_one_out = find_layer(user, LeaveOneOutLayer)
    assert leave_one_out.fit.params == pytest.approx(
        lsqstudio.fit(np.delete(X, 1), np.delete(Y, 1)).params
    )
    user.move(3, 7, buttons=NO_BUTTON)
    assert not leave_one_out.isVisible()


def test_posterior_draws_require_normal_prior(user):
    user.run_command("posterior")
    assert len(find_layer(user, PosteriorDrawsLayer).curves) > 10
    user.choose_item("penalty", "Lasso")
    assert "normal prior" in get_notices(user)
    assert not find_layer(user, PosteriorDrawsLayer).isVisible()


def test_generator_resamples_and_restores_user_data(user):
    document = user.session.document
    user.run_command("generator")
    user.find_widget("sample_size").setValue(30)
    first, view = user.wait_until_idle(), user.plot.view_box.viewRange()
    user.find_widget("resample").click()
    assert user.wait_until_idle().points == 30
    assert user.window.fit.params != first.params
    assert user.plot.view_box.viewRange() == view
    (earlier,) = find_layer(user, EarlierFitsLayer).fits.values()
    assert earlier(X) == pytest.approx(first.predict(X))
    user.find_widget("keep_going").click()
    user.qtbot.waitUntil(lambda: len(find_layer(user, EarlierFitsLayer).fits) >= 2)
    user.find_widget("back_to_my_data").click()
    assert user.session.document is document
    assert not user.find_widget("keep_going").isChecked()


def test_generator_rejects_invalid_curve_and_follows_undo(open_window):
    user = open_window()
    before = user.run_command("generator")
    assert user.type_into(user.find_widget("true_curve"), "a*x") is before
    assert any("a is not known" in label.text() for label in user.window.findChildren(QLabel))
    user.find_widget("noise").setValue(0)
    assert user.type_into(user.find_widget("true_curve"), "2*x").params["c1"] == pytest.approx(2)
    user.run_command("undo")
    assert "sin" in user.find_widget("true_curve").text()


def test_click_on_bias_variance_chart_sets_degree(user):
    user.run_command("generator")
    TeachingState.from_session(user.session).set_shown("trade-off", True)
    user.wait_until_idle()
    chart = user.window.findChild(BiasVarianceChart)
    result = chart.layer.content
    assert user.click(4, result.curves[-1].errors.min(), plot=chart.plot).model == "poly(4)"
    assert chart.layer.content is result


def test_worked_example_shows_fitted_slope(user):
    drawer = user.window.drawer_bar.open_drawer("Steps")
    for page in ("Sums", "Normal equations", "QR"):
        drawer.select_page(page)
        assert f"{np.polyfit(X, Y, 1)[0]:.5g}" in drawer.text_label.text()
    drawer.select_page(PROJECTION_PAGE)
    assert "exactly 3 points" in user.find_widget("drawer_message").text()


@pytest.mark.parametrize(
    ("x", "y"), [([1, 2, 4], [1, 5, 2]), ([1, 1, 1], [0, 0, 0]), ([1, 2, 3], [2, 4, 6]), ([1], [1])]
)
def test_each_steps_page_shows_content_or_message(open_window, x, y):
    user = open_window(x, y)
    drawer = user.window.drawer_bar.open_drawer("Steps")
    for model in ("poly(1)", "poly(0)"):
        user.session.edit_options("change model", model=model)
        user.wait_until_idle()
        for page in (*TEXT_PAGES, PROJECTION_PAGE):
            drawer.select_page(page)
            drawer.grab()
            widgets = drawer.text_label, drawer.projection_view, user.find_widget("drawer_message")
            assert sum(widget.isVisible() for widget in widgets) == 1
            assert "nan" not in drawer.text_label.text()


def test_presentation_mode_enlarges_text_and_exits_on_escape(open_window):
    user = open_window(X, Y, loss="huber")
    normal_font_size, window = QApplication.font().pointSizeF(), user.window
    user.run_command("present")
    assert window.isFullScreen()
    assert user.find_widget("model").font().pointSizeF() > 1.2 * normal_font_size
    assert theme.make_pen("red", 2).widthF() > 3
    assert not window.left_column.isVisible()
    user.qtbot.keyClick(user.plot, Qt.Key.Key_Escape)
    assert not window.isFullScreen()
    assert QApplication.font().pointSizeF() == normal_font_size
    assert user.find_widget("penalty").isVisible()


def test_closing_in_presentation_mode_restores_normal_scale(user):
    user.run_command("present")
    user.window.close()
    assert theme.get_scale() is theme.NORMAL_SCALE
