"""Tests of the verdict, the bands, the bootstrap and the diagnostic drawers, in a window."""

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QToolButton

from lsqstudio.errors import FitError
from lsqstudio.gui import theme
from lsqstudio.gui.diagnostics.predict import parse_values
from lsqstudio.gui.diagnostics.suggestions import SuggestionCard

LEFT_BUTTON = Qt.MouseButton.LeftButton


def click_button(user, name):
    user.qtbot.mouseClick(user.find_widget(name, QToolButton), LEFT_BUTTON)
    return user.wait_until_idle()


def open_drawer(user, title):
    drawer = user.window.drawer_bar.open_drawer(title)
    user.wait_until_idle()
    return drawer


def click_verdict_link(user, text):
    verdict = user.find_widget("verdict")
    before = verdict.text().replace("&nbsp;", " ").partition(f'">{text}<')[0]
    verdict.linkActivated.emit(before.rpartition('href="')[2].partition('"')[0])
    return user.wait_until_idle()


def get_legend_texts(user):
    return [line.text for layer in user.plot.layers for line in layer.get_legend_entries()]


def test_remedy_link_is_one_undoable_edit(open_window, parabola):
    user = open_window(*parabola)
    assert "pattern" in user.find_widget("verdict").text()
    assert click_verdict_link(user, "Try degree 2").model == "poly(2)"
    assert not user.find_widget("verdict").isVisible()
    assert user.run_command("undo").model == "poly(1)"


def test_outliers_can_be_selected_and_excluded(open_window, parabola):
    x, y = parabola
    user = open_window(x, y + 6 * (np.arange(30) == 11), model="poly(2)")
    click_verdict_link(user, "Select it")
    assert user.session.selection.tolist() == [11]
    assert click_verdict_link(user, "Exclude it").points == 29


def test_bands_are_drawn_and_labeled_at_selected_level(open_window, parabola):
    user = open_window(*parabola)
    band = user.window.fit.band(5.35)
    inside = 5.35, (band.confidence[0, 0] + band.prediction[0, 0]) / 2
    colors_without_band = user.get_colors_near(*inside)
    user.run_command("prediction_band")
    assert user.get_colors_near(*inside) != colors_without_band
    next(a for a in user.find_widget("level").menu().actions() if a.text() == "99%").trigger()
    user.wait_until_idle()
    assert {"99% confidence band", "99% prediction band"} <= set(get_legend_texts(user))


def test_bootstrap_provides_standard_errors_for_lasso(open_window, parabola):
    user = open_window(*parabola, model="poly(2)", penalty="lasso(0.01)")
    assert user.find_widget("method").text() == "No standard errors"
    assert click_button(user, "bootstrap_button").stderr["c1"] > 0
    assert "Bootstrap" in user.find_widget("method").text()
    assert "95% variability band" in get_legend_texts(user)


def test_bootstrap_can_be_canceled(open_window, parabola):
    user = open_window(*parabola, loss="huber")
    button = user.find_widget("bootstrap_button")
    user.qtbot.mouseClick(button, LEFT_BUTTON)
    assert button.text() == "Cancel"
    assert click_button(user, "bootstrap_button").bootstrap_uncertainty is None
    assert button.text() == "Bootstrap"


def test_diagnostic_plots_share_the_selection(open_window, parabola):
    x, y = parabola
    user = open_window(x, y + 6 * (np.arange(30) == 11), model="poly(2)")
    open_drawer(user, "Diagnostics")
    for name in ("fitted_plot", "normal_plot", "leverage_plot", "histogram"):
        plot = user.find_widget(name)
        point_x, point_y = (values[11] for values in plot.get_points())
        user.session.select_rows()
        user.click(point_x - 0.2 * (name == "histogram"), point_y, plot=plot)
        assert user.session.selection.tolist() == [11]


def test_undefined_statistic_shows_reason(open_window):
    user = open_window([1, 2], [1, 3])
    open_drawer(user, "Diagnostics")
    assert "2 points for 2 parameters" in user.find_widget("drawer_message").text()
    click_button(user, "Goodness of fit")
    rows = {name: rest for name, *rest in user.find_widget("statistics").rows}
    assert rows["AICc"][0] == "undefined"
    assert "2 points" in rows["AICc"][1]


def test_compare_marks_hold_out_rows_and_ranks_only_equal_losses(open_window, parabola):
    user = open_window(*parabola)
    user.run_command("pin")
    user.session.edit_options("model", model="poly(2)")
    open_drawer(user, "Compare")
    assert "is best by AICc" in user.find_widget("conclusion").text()
    user.choose_item("hold_out", "20%")
    assert "Test RMSE" in user.find_widget("comparison").rows[0]
    hold_out_rows = user.window.fit.hold_out(0.2).rows
    has_marker = [
        theme.get_colors().truth in user.get_colors_near(*point, 8)
        for point in zip(*parabola, strict=True)
    ]
    assert all(has_marker[row] for row in hold_out_rows)
    assert sum(has_marker) < 2 * len(hold_out_rows)
    assert "Held out in Compare" in get_legend_texts(user)
    user.choose_item("loss", "Absolute")
    assert "different losses" in user.find_widget("conclusion").text()


def test_click_on_suggestion_selects_model(open_window, parabola):
    user = open_window(*parabola)
    user.run_command("suggest")
    user.qtbot.mouseClick(user.window.findChildren(SuggestionCard)[0], LEFT_BUTTON)
    assert user.wait_until_idle().model == "poly(2)"


def test_prediction_table_follows_input(open_window, parabola):
    user = open_window(*parabola, model="poly(2)")
    open_drawer(user, "Predict")
    field, table = user.find_widget("predict_values"), user.find_widget("readings")
    fit = user.type_into(field, "2 20")
    assert float(table.rows[1][1]) == pytest.approx(fit.predict(2), abs=0.01)
    assert [row[-1] for row in table.rows[1:]] == ["", "Extrapolated."]
    click_button(user, "copy_readings")
    assert len(QGuiApplication.clipboard().text().splitlines()) == 3
    click_button(user, "x from y")
    user.type_into(field, "9")
    assert len(table.rows) == 3
    user.type_into(field, "nine")
    assert "'nine' is not a number" in user.find_widget("drawer_message").text()


@pytest.mark.parametrize(
    "text", ["1 2.5 -3", "1, 2.5, −3", "1,2.5,-3", "1\r\n2.5\r\n-3\r\n", "1;2.5\t-3", "1 2,5 -3"]
)
def test_parse_values_accepts_delimiters_and_decimal_marks(text):
    assert parse_values(text).tolist() == [1, 2.5, -3]


@pytest.mark.parametrize("text", ["1,500", "1,000,000", "2,500.5"])
def test_parse_values_rejects_ambiguous_thousands_separator(text):
    with pytest.raises(FitError, match="thousands"):
        parse_values(text)


def test_confidence_level_accepts_decimal_comma(open_window, parabola):
    user = open_window(*parabola)
    assert user.type_into(user.find_widget("other_level"), "97,5").level == 0.975


def test_remedies_add_baseline_and_second_peak(open_window):
    x = np.linspace(0, 10, 120)
    y = 1 + 0.1 * x + 9 * np.exp(-((x - 3) ** 2)) + 3 * np.exp(-((x - 7) ** 2))
    user = open_window(x, y + np.random.default_rng(0).normal(0, 0.05, 120), model="gaussian")
    click_verdict_link(user, "Add a baseline")
    click_verdict_link(user, "Add a peak")
    user.run_command("copy_coefficients")
    rows = [line.split("\t") for line in QGuiApplication.clipboard().text().splitlines()]
    areas = [float(row[1]) for row in rows if row[0].startswith("area")]
    assert areas == pytest.approx([9 * np.pi**0.5, 3 * np.pi**0.5], rel=0.02)
