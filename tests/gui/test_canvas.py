"""Drawing and pointer interaction on the fit and residual plots."""

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QMenu

from lsqstudio.gui import theme
from lsqstudio.gui.plots.tools import describe_row
from lsqstudio.gui.session import Tool, TrialFit

SHIFT = Qt.KeyboardModifier.ShiftModifier


def test_clicks_on_empty_canvas_add_points_without_rescaling(open_window):
    user = open_window()
    before = user.plot.get_viewport()
    for x in (2, 5, 8):
        fit = user.click(x, 1 + 0.8 * x)
    assert list(fit.params.values()) == pytest.approx([1, 0.8], abs=0.05)
    after = user.plot.get_viewport()
    assert (after.x.start, after.y.end) == (before.x.start, before.y.end)
    assert theme.get_colors().accent in user.get_colors_near(6.5, fit.predict(6.5), 2)


def test_point_drag_refits_and_is_one_undo_step(open_window, parabola):
    x, y = parabola
    user = open_window(x, y)
    before = user.run_command("points_tool")
    user.press(x[5], y[5])
    fitted_y_values = []
    for new_y in (8, 9, 10):
        user.move(x[5], new_y)
        user.qtbot.waitUntil(lambda: user.session.is_current)
        fitted_y_values.append(user.window.fit.data.y[5])
    fit = user.release(x[5], 10)
    assert fitted_y_values == pytest.approx([8, 9, 10], abs=0.05)
    assert any("1 point moved by hand" in note for note in fit.notes)
    assert user.run_command("undo").params == before.params
    assert not user.window.commands["undo"].isEnabled()


def test_loaded_data_defaults_to_pan_tool_which_does_not_edit(open_window, parabola):
    x, y = parabola
    user = open_window(x, y)
    document, left = user.session.document, user.plot.get_viewport().x.start
    user.click(5, 6)
    user.drag((x[5], y[5]), (x[5] + 1, y[5]))
    assert user.session.tool is Tool.PAN
    assert user.session.document is document
    assert user.plot.get_viewport().x.start == pytest.approx(left - 1, abs=0.05)
    assert user.residual_plot.get_viewport().x == user.plot.get_viewport().x


def test_exclude_box_toggles_points_and_draws_them_hollow(open_window):
    x = np.arange(10.0)
    user = open_window(x, np.where(x > 7, 20, x))
    user.run_command("exclude_tool")
    fit = user.drag((7.5, 21), (9.2, 18))
    assert list(fit.params.values()) == pytest.approx([0, 1], abs=1e-12)
    assert user.get_colors_near(8, 20, 0) == {theme.get_colors().canvas}
    assert min(user.get_colors_near(8, 20, 6)) < theme.get_colors().border
    assert len(user.drag((7.5, 21), (9.2, 18)).data) == 10


@pytest.mark.parametrize(
    ("action_text", "row_count"), [("Remove point", 29), ("Exclude point", 30)]
)
def test_context_menu_removes_or_excludes_point(open_window, parabola, action_text, row_count):
    x, y = parabola
    user = open_window(x, y)
    user.click(x[3], y[3], Qt.MouseButton.RightButton)
    actions = user.plot.findChild(QMenu).actions()
    next(action for action in actions if action.text() == action_text).trigger()
    assert x[3] not in user.wait_until_idle().data.x
    assert len(user.session.series) == row_count


def test_selection_is_shared_between_plots_and_can_be_removed(open_window, parabola):
    x, y = parabola
    user = open_window(x, y)
    user.click(x[4], user.window.fit.residuals[4], plot=user.residual_plot)
    user.click(x[0], y[0], modifiers=SHIFT)
    assert user.session.selection.tolist() == [0, 4]
    assert theme.get_colors().accent in user.get_colors_near(x[0], y[0], 8)
    assert user.run_command("remove").data.x.tolist() == np.delete(x, [0, 4]).tolist()
    assert not len(user.session.selection)


def test_log_axes_map_drawn_and_added_points(open_window):
    user = open_window([0, 1, 10, 1000], [-1, 1, 100, 10_000])
    for command in ("log_x", "log_y", "points_tool"):
        user.run_command(command)
    midpoint = (user.plot.map_to_widget(1, 1) + user.plot.map_to_widget(100, 10_000)) / 2
    assert (user.plot.map_to_widget(10, 100) - midpoint).manhattanLength() <= 2
    assert theme.get_colors().point in user.get_colors_near(10, 100)
    fit = user.click(100, 5)
    assert (fit.data.x[-1], fit.data.y[-1]) == pytest.approx((100, 5), rel=0.03)


@pytest.mark.parametrize(("offset", "scale"), [(0, 1e-12), (0, 1e15), (1.7e9, 1)])
def test_tick_labels_are_distinct_at_any_offset_and_scale(open_window, parabola, offset, scale):
    x, y = offset + scale * parabola[0], scale * parabola[1]
    user = open_window(x, y)
    assert theme.get_colors().point in user.get_colors_near(x[0], y[0])
    for axis in (user.plot.x_axis, user.plot.y_axis):
        values = [float(text.replace("−", "-")) for text in axis.get_tick_labels()]
        assert len(values) > 2
        assert values == pytest.approx(axis.get_ticks()[0][1], rel=1e-12, abs=0)


def test_isolated_outlier_is_visible_in_density_image(open_window):
    x, y = np.random.default_rng(0).random((2, 50_000))
    x[0], y[0] = 0.51, 9.3
    user = open_window(x, y)
    assert theme.get_colors().canvas not in user.get_colors_near(0.51, 9.3, 0)
    assert user.get_colors_near(0.55, 9.3, 0) == {theme.get_colors().canvas}
    residual = user.window.fit.residuals[0]
    assert len(user.get_colors_near(0.51, residual, 3, user.residual_plot)) > 1


def test_downweighted_point_is_marked(open_window, parabola):
    x, y = parabola
    y[9] = 2
    user = open_window(x, y, model="poly(2)")
    assert theme.get_colors().point in user.get_colors_near(x[9], 2)
    user.choose_item("loss", "Huber")
    assert theme.get_colors().warm in user.get_colors_near(x[9], 2)


def test_error_bars_are_drawn(open_window):
    user = open_window([1, 2.2, 3], [1, 5, 9], sigma=[0.1, 2, 0.1])
    assert theme.get_colors().muted in user.get_colors_near(2.2, 3.5)


def test_pinned_fit_is_unchanged_by_later_edits(open_window, parabola):
    user = open_window(*parabola)
    line_fit = user.run_command("pin")
    user.find_widget("degree").setValue(2)
    user.wait_until_idle()
    (pinned,) = user.session.snapshot.pinned_fits.values()
    assert pinned.params == line_fit.params
    user.run_command("unpin")
    assert not user.session.snapshot.pinned_fits


def test_trial_curve_is_cleared_by_next_edit(open_window, parabola):
    user = open_window(*parabola)
    user.session.set_trial(TrialFit(lambda x: 0 * x + 6, 1.25))
    assert theme.get_colors().trial in user.get_colors_near(8, 6, 2)
    user.choose_item("loss", "Huber")
    assert theme.get_colors().trial not in user.get_colors_near(8, 6, 2)


def test_hover_shows_coordinates_and_source_line(open_window):
    user = open_window([1, 2, 3], [1, 5, 6])
    user.move(2, 5, Qt.MouseButton.NoButton)
    coordinates = [
        float(text) for text in user.window.status_bar.coordinates_label.text().split(",")
    ]
    assert coordinates == pytest.approx([2, 5], abs=0.02)
    assert describe_row(user.session, 1).splitlines() == ["Line 3", "x: 2", "y: 5", "Residual: 1"]


def test_log_axis_shows_zero_beyond_a_break(open_window):
    user = open_window([0, 0.1, 1, 10, 100], [1, 2, 3, 5, 6])
    user.run_command("log_x")
    for plot in (user.plot, user.residual_plot):
        assert plot.x_axis.get_tick_labels()[0] == "0"
    user.click(0, 1)
    assert user.session.selection.tolist() == [0]
    assert user.plot.map_to_widget(0, 1).x() < user.plot.map_to_widget(0.1, 1).x() - 20


def test_second_show_all_leaves_out_an_excluded_point(open_window):
    user = open_window([1, 2, 3, 4, 5], [1, 2, 300, 4, 5])
    user.session.select_rows(np.array([2]))
    user.run_command("exclude")
    for is_shown in (False, True):
        user.run_command("fit_to_view")
        assert (user.plot.view_box.viewRange()[1][1] > 300) == is_shown
