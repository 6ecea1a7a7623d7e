"""What a drag shows on each frame, and the legend, error bars, focus and keys of the plots."""

import sys
from html import escape

import numpy as np
import pytest
from PySide6.QtCore import QEvent, QObject, QPoint, Qt
from PySide6.QtGui import QColor, QRegion
from PySide6.QtWidgets import QApplication, QComboBox, QLabel

import lsqstudio
from lsqstudio.analysis.peak_table import estimate_peaks
from lsqstudio.analysis.surface.extent import SurfaceSettings
from lsqstudio.document import Document, Series, edits
from lsqstudio.gui import theme
from lsqstudio.gui.plots.legend import LegendLayer
from lsqstudio.gui.plots.painting import is_inside_rect
from lsqstudio.gui.surface.color_scale import format_minimum_label
from lsqstudio.gui.surface.painting import get_colormap
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.surface.shading import compute_color_indices
from lsqstudio.gui.widgets.overflow_cover import OverflowCover
from lsqstudio.tables import Column, Table

PACKAGE_DIRECTORY = lsqstudio.__path__[0]
MAX_FRAME_FUNCTIONS = 530


class PaintRecorder(QObject):
    """Collects the region of `widget` that is repainted."""

    def __init__(self, widget):
        super().__init__(widget)
        self.region = QRegion()
        widget.installEventFilter(self)

    def eventFilter(self, watched, event):
        if event.type() == QEvent.Type.Paint:
            self.region += event.region()
        return False


@pytest.fixture
def open_large_window(open_window):
    def open_large_window(*columns, **options):
        user = open_window(*columns, **options)
        user.window.resize(1440, 900)
        QApplication.processEvents()
        user.wait_until_idle()
        return user

    return open_large_window


def simulate_cloud(count):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, count)
    return x, x + rng.normal(0, 0.5, count)


def test_every_view_follows_each_move_with_the_surface_held(open_large_window, parabola):
    (x, y), user = parabola, open_large_window(*parabola, model="line")
    user.run_command("points_tool")
    panel = user.window.findChild(SurfacePanel)
    plots = user.plot, user.residual_plot, panel.plot
    widgets = [*(plot.viewport() for plot in plots), user.find_widget("loss_plot")]
    recorders = [PaintRecorder(widget) for widget in widgets]
    view, scale = panel.plot.get_viewport(), panel.scene.image.surface.contour_scale
    user.press(x[28], y[28])
    for step in range(1, 6):
        for recorder in recorders:
            recorder.region = QRegion()
        user.move(x[28] - step, y[28] - step)
        user.qtbot.waitUntil(lambda: panel.scene.is_current)
        QApplication.processEvents()
        surface, fit = panel.scene.image.surface, user.window.fit
        assert not any(recorder.region.isEmpty() for recorder in recorders)
        assert surface.minimum == pytest.approx(list(fit.params.values()))
        assert float(format_minimum_label(panel.scene.image).split()[1]) == pytest.approx(
            fit.objective, rel=1e-3
        )
        assert panel.plot.get_viewport() == view and surface.contour_scale.span == scale.span
        assert len(panel.scene.trail) == step + 1
    user.release(x[28] - 5, y[28] - 5)
    assert len(panel.scene.trail) == 6
    user.run_command("undo")
    assert not panel.scene.trail


def test_centering_is_one_click_each_way(open_large_window, parabola):
    user = open_large_window(*parabola, model="line")
    panel = user.window.findChild(SurfacePanel)
    for expected in ("Height at x", "intercept"):
        user.qtbot.mouseClick(panel.center_button, Qt.MouseButton.LeftButton)
        user.wait_until_idle()
        assert panel.scene.image.surface.titles[0].startswith(expected)


def test_buttons_enlarge_and_restore_each_plot(open_large_window, parabola):
    user = open_large_window(*parabola)
    for name in ("fit_plot", "residual_plot", "surface_plot"):
        plot, areas = user.find_widget(name), []
        for _ in range(2):
            areas.append(plot.width() * plot.height())
            button = user.find_widget(f"enlarge_{name}_button")
            QApplication.sendEvent(button.parentWidget(), QEvent(QEvent.Type.Enter))
            assert button.isVisible()
            user.qtbot.mouseClick(button, Qt.MouseButton.LeftButton)
            QApplication.sendEvent(button.parentWidget(), QEvent(QEvent.Type.Leave))
            assert button.isVisible() == (len(areas) == 1)
            QApplication.processEvents()
            user.wait_until_idle()
        assert areas[1] > 1.2 * areas[0]
        assert plot.width() * plot.height() == pytest.approx(areas[0], rel=0.02)


def test_point_dragged_among_many_leaves_no_copy_behind(open_large_window):
    x, y = simulate_cloud(40_000)
    x[0], y[0] = 8.3, 1.3
    user, canvas = open_large_window(x, y), theme.get_colors().canvas
    user.run_command("points_tool")
    residual, (plot, residual_plot) = user.window.fit.residuals[0], user.window.canvas.plots
    user.press(8.3, 1.3)
    for new_y in (2.3, 3.3):
        user.move(8.3, new_y)
        user.qtbot.waitUntil(lambda: user.session.is_current)
    user.qtbot.waitUntil(lambda: user.get_colors_near(8.3, 1.3, 0, plot) == {canvas})
    user.qtbot.waitUntil(lambda: user.get_colors_near(8.3, residual, 0, residual_plot) == {canvas})
    accent = theme.get_colors().accent
    assert accent in user.get_colors_near(8.3, 3.3)
    assert accent in user.get_colors_near(8.3, residual + 2, plot=residual_plot)
    assert user.release(8.3, 3.3).data.unmoved_rows is None


def test_failed_fit_with_excluded_rows_leaves_the_residual_plot_empty(open_window, parabola):
    user = open_window(*parabola)
    user.session.edit_series(
        "exclude", edits.set_excluded(user.session.series, np.arange(30), True)
    )
    assert user.wait_until_idle() is None
    assert theme.get_colors().point not in user.get_colors_near(5, 0, 20, user.residual_plot)


def test_new_range_repaints_the_tick_labels_too(open_window, parabola):
    user = open_window(*parabola)
    recorder = PaintRecorder(user.plot.viewport())
    user.plot.zoom(2)
    user.wait_until_idle()
    assert recorder.region.contains(QPoint(1, user.plot.height() - 2))


def test_error_bars_of_many_rows_appear_when_few_are_in_view(open_window):
    x = np.arange(5000.0)
    user = open_window(x, np.where(x == 2503, 10, 0), sigma=np.full(5000, 3))
    user.plot.view_box.setRange(xRange=(2490, 2510), yRange=(-5, 15), padding=0)
    user.wait_until_idle()
    assert theme.get_colors().muted in user.get_colors_near(2503, 8.3)


def test_dense_included_point_is_darker_than_excluded_ones(open_window):
    x, y = simulate_cloud(20_000)
    x[0], y[0] = 8.3, 1.3
    user = open_window(x, y)
    user.session.edit_series(
        "exclude", edits.set_excluded(user.session.series, np.flatnonzero(x < 4), True)
    )
    user.wait_until_idle()
    included, excluded = user.get_colors_near(8.3, 1.3), user.get_colors_near(2.3, 2.9, 3)
    assert min(QColor(each).lightness() for each in included) < min(
        QColor(each).lightness() for each in excluded
    )


@pytest.mark.parametrize("shape", ["rising", "corners", "cloud"])
def test_legend_covers_no_point(open_large_window, shape):
    x, y = np.random.default_rng(0).random((2, 30_000 if shape == "cloud" else 60))
    if shape == "corners":
        x, y = np.r_[x, 0, 0, 1, 1], np.r_[y, 0, 1, 0, 1]
    elif shape == "rising":
        y = -x
    user = open_large_window(x, y)
    user.plot.grab()
    rect = user.plot.findChild(LegendLayer).rect
    assert not rect.isEmpty()
    assert not is_inside_rect(rect, *user.plot.get_viewport().to_pixels(x, y)).any()


def test_legend_avoids_the_line_between_the_points_of_another_series(open_window):
    # The second line passes through both top corners, and its points lie outside the view.
    x = np.array([0.0, 10.0])
    columns = [(x, 0 * x), (1000 * (x - 5), 0 * x + 10)]
    tables = (Table((Column("x", x), Column("y", y)), np.arange(2)) for x, y in columns)
    user = open_window(document=Document(tuple(Series(table, (0,), 1) for table in tables)))
    user.plot.getViewBox().setRange(xRange=(-2000, 2000), yRange=(0, 10.4), padding=0)
    user.wait_until_idle()
    user.plot.grab()
    rect, grid = user.plot.findChild(LegendLayer).rect, np.linspace(-2000, 2000, 100)
    assert not rect.isEmpty()
    assert not is_inside_rect(rect, *user.plot.get_viewport().to_pixels(grid, 0 * grid + 10)).any()


def test_arrow_keys_move_the_selection_as_one_undo_step(open_window, parabola):
    (x, y), user = parabola, open_window(*parabola)
    user.session.select_rows(np.array([3, 4]))
    user.qtbot.keyClick(user.plot, Qt.Key.Key_Up)
    assert not user.window.commands["undo"].isEnabled()  # The Pan tool does not edit.
    user.run_command("points_tool")
    for key in (Qt.Key.Key_Up, Qt.Key.Key_Up, Qt.Key.Key_Left):
        user.qtbot.keyClick(user.plot, key)
    data = user.wait_until_idle().data
    assert np.flatnonzero(data.y > y).tolist() == np.flatnonzero(data.x < x).tolist() == [3, 4]
    assert user.run_command("undo").data.y.tolist() == y.tolist()


def test_keyboard_focus_is_framed(open_window, parabola):
    user = open_window(*parabola)
    plot = user.residual_plot
    user.window.activateWindow()
    user.qtbot.waitUntil(user.window.isActiveWindow)
    for reason, is_framed in (
        (Qt.FocusReason.TabFocusReason, True),
        (Qt.FocusReason.MouseFocusReason, False),
    ):
        user.plot.setFocus()
        plot.setFocus(reason)
        color = plot.grab().toImage().pixelColor(0, plot.height() // 2).name()
        assert (color == theme.get_colors().accent) == is_framed


@pytest.mark.parametrize("model", ["line", "poly(3)"])
def test_drag_contours_are_at_the_levels_of_the_exact_loss(open_large_window, parabola, model):
    user = open_large_window(*parabola, model=model)
    session, scene = user.window.session, user.window.findChild(SurfacePanel).scene
    session.start_point_drag(28)
    session.move_dragged_point(parabola[0][20], parabola[1][28] - 3)
    user.qtbot.waitUntil(lambda: scene.is_current)
    surface = scene.image.surface
    assert surface.ellipses
    for level, vertices in zip(surface.contour_scale.levels, surface.contours, strict=True):
        _, losses = surface.parameter_slice.evaluate_profile(vertices, surface.loss)
        assert losses == pytest.approx(level, rel=1e-8)
    session.end_drag()


@pytest.mark.parametrize("model", ["line", "poly(3)", "a*x^2 + b"])
def test_equation_in_a_drag_equals_a_newly_typeset_one(open_large_window, parabola, model):
    user = open_large_window(*parabola, model=model)
    session, view = user.window.session, user.find_widget("equation")
    session.start_point_drag(28)
    texts = set()
    for step in range(20):
        session.move_dragged_point(parabola[0][28], parabola[1][28] - 0.02 * step**2)
        user.qtbot.waitUntil(lambda: session.is_current)
        lines = view._get_lines(view.width())
        view._update_layout()
        assert lines == view._get_lines(view.width())
        texts.add(view.get_text())
    session.end_drag()
    assert len(texts) > 5


def test_peak_table_follows_each_move(open_large_window):
    x = np.linspace(0, 20, 120)
    y = np.exp(-((x - 6) ** 2)) + 2 * np.exp(-((x - 13) ** 2) / 2) + 0.01 * np.sin(37 * x)
    user = open_large_window(x, y, model="gaussian + gaussian")
    session, model = user.window.session, user.find_widget("peaks").model()
    session.start_point_drag(36)
    for step in range(1, 6):
        session.move_dragged_point(x[36], y[36] + 0.05 * step)
        user.qtbot.waitUntil(lambda: session.is_current)
        assert model.peaks == estimate_peaks(session.fit.fast_uncertainty)
    session.end_drag()


def test_left_column_ends_at_a_whole_row_and_links_to_the_rest(open_window, parabola):
    user = open_window(*parabola, model="poly(3)", loss="huber", penalty="ridge(0.1)")
    user.window.resize(1024, 640)
    QApplication.processEvents()
    user.wait_until_idle()
    column = user.window.left_column
    cover = column.findChild(OverflowCover)
    assert cover.isVisible()
    for _ in range(10):
        for widget in [*column.findChildren(QLabel), *column.findChildren(QComboBox)]:
            if widget.isVisible() and cover.isVisible():
                top = widget.mapTo(cover.parentWidget(), QPoint()).y()
                assert not top < cover.y() < top + widget.height()
        user.find_widget("scroll_down").click()
    assert not cover.isVisible()


def test_pause_in_a_drag_updates_the_verdict(open_large_window):
    x, y = simulate_cloud(40)
    user = open_large_window(x, y, model="line")
    user.run_command("points_tool")
    findings, row = user.find_widget("findings_list"), int(np.argmax(x))
    assert not user.find_widget("verdict").isVisible()
    user.press(x[row], y[row])
    user.move(x[row], 5)
    user.move(x[row], 1)
    assert not findings.isEnabled()
    user.qtbot.waitUntil(user.find_widget("verdict").isVisible)
    assert user.window.session.is_dragging and findings.isEnabled()
    assert escape(user.window.fit.verdict[0].headline) in user.find_widget("verdict").text()
    user.release(x[row], 1)


def test_method_label_names_the_intervals_that_a_drag_shows(open_large_window):
    x = np.linspace(0, 5, 30)
    y = 3 * np.exp(-x) + np.random.default_rng(0).normal(0, 0.1, len(x))
    user = open_large_window(x, y, model="a*exp(-k*x)")
    user.run_command("points_tool")
    label = user.find_widget("method")
    assert "profile intervals" in label.text()
    user.press(x[9], y[9])
    user.move(x[9], 2)
    assert label.text() == user.window.fit.fast_uncertainty.method
    user.release(x[9], 2)
    user.wait_until_idle()
    assert "profile intervals" in label.text()


def test_banner_is_not_repainted_with_the_plot_below_it(open_large_window, parabola):
    user = open_large_window(*parabola)
    user.window.banner.show_error("A message")
    QApplication.processEvents()
    recorder = PaintRecorder(user.window.banner)
    user.plot.request_repaint()
    QApplication.processEvents()
    assert recorder.region.isEmpty()


@pytest.mark.parametrize("x_step", [0, 0.02, 1])
def test_translated_map_has_the_colors_of_the_exact_loss(open_large_window, parabola, x_step):
    (x, y), user = parabola, open_large_window(*parabola, model="line")
    user.run_command("points_tool")
    panel = user.window.findChild(SurfacePanel)
    user.press(x[28], y[28])
    for step in range(1, 7):
        user.move(x[28] - x_step * step, y[28] - np.ptp(y) * step / 7)
        user.qtbot.waitUntil(lambda: panel.scene.is_current)
        surface, image = panel.scene.image.surface, panel.plot.grab().toImage()
        assert panel.scene.image.shading.ellipses
        nodes = np.s_[4:-4:4]
        expected = get_colormap()[compute_color_indices(surface, surface.values[nodes, nodes])]
        points = (
            panel.plot.map_to_widget(u, v) for v in surface.y[nodes] for u in surface.x[nodes]
        )
        greens = np.array([image.pixelColor(point).green() for point in points])
        # The other nodes lie on a contour or a marker.
        assert np.quantile(np.abs(greens - (expected.ravel() >> 8 & 255)), 0.6) <= 3


@pytest.mark.parametrize(("count", "sign"), [(40, 1), (40, -1), (2000, -1)])
def test_residual_dragged_off_scale_is_marked_at_the_edge(open_large_window, count, sign):
    x, y = simulate_cloud(count)
    x[0], y[0] = 5 - 3 * sign, 5 - 0.5 * sign
    user = open_large_window(x, y, model="line")
    user.run_command("points_tool")
    plot, target_y = user.residual_plot, 5 + 5 * sign
    viewport = plot.get_viewport()
    edge = plot.map_to_widget(x[0], viewport.y.start if sign > 0 else viewport.y.end)
    user.press(x[0], y[0])
    user.move(x[0], target_y)
    user.qtbot.waitUntil(lambda: user.window.session.is_current)
    color = plot.grab().toImage().pixelColor(edge + QPoint(0, 6 * sign))
    assert plot.get_viewport() == viewport and color == QColor(theme.get_colors().accent)


def test_mesh_view_has_a_color_scale(open_large_window, parabola):
    user = open_large_window(*parabola, model="line")
    panel = user.window.findChild(SurfacePanel)
    panel.apply_settings(SurfaceSettings("3d"))
    user.wait_until_idle()
    image, y = panel.mesh_view.grab().toImage(), panel.fontMetrics().height() - 5
    colors = {image.pixel(x, y) for x in range(image.width())}
    assert len(colors & set(get_colormap().tolist())) > 20


def test_fine_mesh_replaces_the_coarse_one(open_large_window, parabola):
    user = open_large_window(*parabola, model="line")
    panel = user.window.findChild(SurfacePanel)
    panel.apply_settings(SurfaceSettings("3d"))
    user.wait_until_idle()
    panel.mesh_view.camera = panel.mesh_view.camera.rotate(0.3, 0)
    coarse = panel.mesh_view.grab().toImage()
    assert panel.mesh_view.grab().toImage() == coarse
    user.wait_until_idle()
    assert panel.mesh_view.grab().toImage() != coarse


@pytest.mark.parametrize("count", [30, 2000])
def test_frame_of_a_drag_runs_few_distinct_functions(open_large_window, count):
    """Code that runs once a frame misses the processor's caches, at about 5 µs a function.

    A listener that a moved point can't affect belongs on `fitReplaced` or `documentChanged`.
    """
    x, y = simulate_cloud(count)
    session = open_large_window(x, y, model="poly(1)").window.session
    session.start_point_drag(0)
    function_counts = []
    for step in range(8):
        codes = set()
        sys.setprofile(lambda frame, *_, codes=codes: codes.add(frame.f_code))
        try:
            session.move_dragged_point(x[0], y[0] + 0.01 * step)
            QApplication.processEvents()
        finally:
            sys.setprofile(None)
        named_codes = (code for code in codes if not code.co_name.startswith("<"))
        function_counts.append(sum(PACKAGE_DIRECTORY in code.co_filename for code in named_codes))
    session.end_drag()
    assert 300 < np.median(function_counts) < MAX_FRAME_FUNCTIONS
