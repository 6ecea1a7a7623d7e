"""Nothing is clipped at the supported window sizes, and the result has priority."""

from dataclasses import replace

import numpy as np
import pytest
from PySide6.QtCore import QEvent, Qt
from PySide6.QtWidgets import QApplication, QLabel

from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.document import Document, Series
from lsqstudio.gui.panels.coefficient_layout import format_row_texts
from lsqstudio.gui.panels.findings import FindingsList
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.charts import ValidationChart
from lsqstudio.gui.teaching.manual_fit import LossComparison
from lsqstudio.tables import Column, Table
from tests.gui.clipping import find_clipped_widgets

SMALL, MEDIUM, LARGE = WINDOW_SIZES = (1024, 640), (1366, 768), (1920, 1080)


def resize_window(user, size):
    user.window.setWindowState(Qt.WindowState.WindowNoState)
    user.window.resize(*size)
    for _ in range(3):  # Each pass lays out one more level of nested stacks.
        user.wait_until_idle()


def assert_nothing_clipped(user, sizes=WINDOW_SIZES):
    for size in sizes:
        resize_window(user, size)
        assert user.window.size().toTuple() == size
        assert find_clipped_widgets(user.window) == [], size


def simulate_dataset(name):
    rng, x = np.random.default_rng(0), np.linspace(1, 100, 200)
    if name == "line":
        return x, (x - 40) ** 2 + rng.normal(0, 30, 200), "poly(1)"
    if name == "dose-response":
        dose = np.repeat(np.logspace(-9, -4, 9), 3)
        return dose, 5 + 90 / (1 + 3e-7 / dose) + rng.normal(0, 3, 27), "dose_response"
    y = sum(4 * np.exp(-((x - center) ** 2) / 12) for center in range(10, 100, 16))
    return x, y + rng.normal(0, 0.1, 200), " + ".join(["gaussian"] * 6)


@pytest.mark.parametrize("name", ["line", "dose-response", "six peaks"])
def test_result_is_never_clipped(open_window, name):
    x, y, model = simulate_dataset(name)
    user = open_window(x, y, model=model)
    assert_nothing_clipped(user)
    table = user.find_widget("coefficients")
    table.clicked.emit(table.model().index(1, 0))
    assert_nothing_clipped(user, [SMALL])
    assert table.editor.isVisible() and user.find_widget("summary").isVisible()


def test_three_series_and_every_drawer_fit_the_smallest_window(open_window, parabola):
    x, y = parabola
    columns = Column("x", x), *(Column(name, k * y) for k, name in enumerate("ABC", 1))
    table = Table(columns, np.arange(len(x)) + 2, source="data.csv")
    user = open_window(document=Document(tuple(Series(table, (0,), k) for k in (1, 2, 3))))
    assert_nothing_clipped(user)
    for title in user.window.drawer_bar.tab_strip.tabs:
        user.window.drawer_bar.open_drawer(title)
        assert_nothing_clipped(user, [SMALL])
        is_applicable = title != "Unknowns"  # Every row has an x.
        assert user.window.drawer_bar.tab_strip.tabs[title].isVisible() == is_applicable


def test_empty_window_is_not_clipped(open_window):
    assert_nothing_clipped(open_window(), [SMALL])


def test_detector_reports_clipped_text(open_window):
    user = open_window()
    label = QLabel("A text that is wider than its label", user.window.center_column)
    label.setGeometry(0, 0, 20, 20)
    label.show()
    assert len(find_clipped_widgets(user.window)) == 1


def test_findings_that_do_not_fit_are_reached_through_the_link(open_window, parabola):
    user = open_window(*parabola)
    resize_window(user, SMALL)
    findings, first = user.window.findChild(FindingsList), user.window.fit.verdict[0]
    verdict = [replace(first, headline=f"Finding {number}.") for number in range(9)]
    findings._on_verdict((user.window.fit, verdict))
    seen_texts, link = set(), user.find_widget("more_findings")
    for _ in verdict:
        assert_nothing_clipped(user, [SMALL])
        seen_texts |= {each.text() for each in findings.findChildren(QLabel) if each.isVisible()}
        if link.text() == "Show less":
            break
        link.click()
    assert len(seen_texts) == len(verdict)


def test_point_drag_updates_the_result_without_moving_it(open_window, parabola):
    x, y = parabola
    user = open_window(x, y, model="poly(2)")
    user.run_command("points_tool")
    widgets = [user.find_widget(name) for name in ("coefficients", "summary", "surface_plot")]
    geometries, statistics = [each.geometry() for each in widgets], widgets[1].statistics
    user.press(x[10], y[10])
    user.move(x[10], y[10] - 4)
    user.qtbot.waitUntil(lambda: widgets[1].statistics != statistics)
    assert [each.geometry() for each in widgets[:2]] == geometries[:2]
    user.release(x[10], y[10] - 4)


def test_equation_is_rounded_anew_when_a_drag_changes_the_errors(open_window):
    user = open_window([1, 2, 3, 4], [0.3, 0.6, 0.9, 1.2])
    user.run_command("points_tool")
    equation = user.find_widget("equation")
    user.press(2, 0.6)
    user.move(2, 1.0)
    user.qtbot.waitUntil(lambda: user.window.fit.rmse > 0.1)
    dragged_text = equation.get_text()
    user.release(2, 1.0)
    assert dragged_text == equation.get_text()


@pytest.mark.parametrize("name", ["fit_plot", "residual_plot", "surface_plot"])
def test_plot_is_enlarged_and_restored(open_window, parabola, name):
    user = open_window(*parabola)
    resize_window(user, MEDIUM)
    plot = user.find_widget(name)
    width, height = plot.size().toTuple()
    user.run_command(f"enlarge_{name}")
    assert_nothing_clipped(user, [MEDIUM])
    assert user.window.center_column.isAncestorOf(plot)
    assert plot.width() * plot.height() > 1.3 * width * height
    user.run_command(f"enlarge_{name}")
    resize_window(user, MEDIUM)
    assert plot.size().toTuple() == pytest.approx((width, height), abs=2)


def test_descent_moves_to_the_middle_of_a_short_window(open_window, parabola):
    user = open_window(*parabola)
    resize_window(user, SMALL)
    user.window.findChild(SurfacePanel).descend_button.click()
    assert_nothing_clipped(user, [SMALL])
    user.choose_item("descent_method", "Race")
    assert_nothing_clipped(user, [SMALL])
    assert all(user.find_widget(name).isVisible() for name in ("surface_plot", "coefficients"))


def test_presentation_shows_the_surface_beside_the_data_above_one_strip(open_window, parabola):
    user = open_window(*parabola, loss="huber", penalty="ridge(0.01)")
    user.run_command("table_drawer")
    user.run_command("present")
    assert user.window.drawer_bar.current_title is None
    assert_nothing_clipped(user, [(800, 600), *WINDOW_SIZES])
    assert user.find_widget("surface_plot").width() > 0.45 * LARGE[0]
    user.find_widget("strip_degree").setValue(3)
    assert user.choose_item("strip_loss", "Absolute").model == "poly(3)"
    assert user.choose_item("strip_penalty", "None").loss == "absolute"


def test_first_lesson_scores_the_sum_of_squares(open_window):
    user = open_window()
    user.run_command("lesson_least-squares")
    comparison = user.window.findChild(LossComparison)
    # The line starts at the mean of y = 3, 2, 6, 4, 8, 7, which is 5.
    assert comparison.manual_bar.text.endswith(" 28")
    assert comparison.best_bar.text == f"{user.window.fit.rss:.4g}"


def test_validation_chart_matches_the_fits(open_window, parabola):
    user = open_window(*parabola, model="poly(auto)")
    fit = user.run_command("validation")
    content = user.window.findChild(ValidationChart).layer.content
    training, validation = (curve.errors for curve in content.curves)
    expected = [np.polyfit(*parabola, int(k), full=True)[1][0] / 30 for k in content.values[:4]]
    assert training[:4] == pytest.approx(expected)
    assert fit.model == f"poly({content.values[validation.argmin()]:.0f})"


def test_secondary_controls_appear_only_under_the_pointer(open_window, parabola):
    user = open_window(*parabola)
    names = "add_derived", "enlarge_residual_plot_button", "enlarge_surface_plot_button"
    assert not any(user.find_widget(name).isVisible() for name in names)
    summary_geometry = user.find_widget("summary").geometry()
    QApplication.sendEvent(user.window.right_column, QEvent(QEvent.Type.Enter))
    assert_nothing_clipped(user, [user.window.size().toTuple()])
    assert user.find_widget("add_derived").isVisible()
    assert user.find_widget("summary").geometry() == summary_geometry


def test_peaks_have_one_line_for_each_parameter_and_for_the_statistics(open_window):
    x, y, model = simulate_dataset("six peaks")
    user = open_window(x + 1000, 1000 * y, model=model)
    resize_window(user, SMALL)
    table, summary = user.find_widget("coefficients"), user.find_widget("summary")
    assert max(table.line_height, summary.height()) < 2 * table.fontMetrics().height()


@pytest.mark.parametrize(
    "interval, expected",
    [((9.5, 10.51), "± 0.51"), ((9.5, 10.9), "9.50 … 10.90"), ((9.5, None), "9.50 … ∞")],
)
def test_only_a_symmetric_interval_is_shortened(open_window, parabola, interval, expected):
    fit = open_window(*parabola).window.fit
    assert format_row_texts(fit, "c1", Estimate(10, 0.25, interval), "")[2] == expected
