"""The option panels and the result panel."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QComboBox, QLabel, QScrollArea

from lsqstudio import formula
from lsqstudio.api import Fit
from lsqstudio.solver import LOSSES, PENALTIES


def test_degree_slider_refits_and_emits_fit_shown(qtbot, open_window, parabola):
    user = open_window(*parabola)
    with qtbot.waitSignal(user.window.fitShown):
        user.find_widget("degree").setValue(3)
    expected = np.polyfit(*parabola, 3)[::-1]
    assert list(user.window.fit.params.values()) == pytest.approx(expected)
    table = user.find_widget("coefficients")
    displayed = [
        float(table.get_cell_text(row, 1).replace("−", "-"))
        for row in range(table.model().rowCount())
    ]
    assert displayed == pytest.approx(expected, rel=0.05)
    assert "x**3" in user.find_widget("equation").get_text()


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_rounded_equation_matches_the_fitted_curve(open_window, parabola, loss):
    x, y = parabola
    user = open_window(x, y, model="poly(11)", loss=loss)
    displayed = formula.evaluate(formula.parse(user.find_widget("equation").get_text()), {"x": x})
    assert displayed == pytest.approx(user.window.fit.fitted, abs=0.01 * np.ptp(y))


def test_slider_drag_is_one_undo_step(qtbot, open_window, parabola):
    user = open_window(*parabola)
    slider = user.find_widget("degree")
    slider.setSliderDown(True)
    for degree in (2, 3, 4):
        slider.setSliderPosition(degree)
        qtbot.waitUntil(lambda count=degree + 1: len(user.window.fit.params) == count)
    slider.setSliderDown(False)
    assert len(user.run_command("undo").params) == 2
    assert slider.value() == 1


def test_click_on_slider_groove_jumps_to_that_value(qtbot, open_window, parabola):
    slider = open_window(*parabola).find_widget("degree")
    position = QPoint(slider.width() - 3, slider.height() // 2)
    qtbot.mouseClick(slider, Qt.MouseButton.LeftButton, pos=position)
    assert slider.value() == 15


def test_degree_field_accepts_valid_input_and_rejects_the_rest(open_window, parabola):
    user = open_window(*parabola)
    control = user.find_widget("degree").parent()
    assert len(user.type_into(control.field, "20").params) == 21
    for text in ("31", "2.5", "many"):
        assert len(user.type_into(control.field, text).params) == 21
        assert control.parent().error_label.isVisible()
        assert control.field.text() == "20"


def test_threshold_accepts_decimal_comma_and_resets_to_auto(open_window, parabola):
    user = open_window(*parabola)
    automatic_delta = user.choose_item("loss", "Huber").solution.problem.loss.delta
    control = user.find_widget("delta").parent()
    assert float(control.field.text()) == pytest.approx(automatic_delta, rel=0.01)
    user.type_into(control.field, "0,25")
    assert user.session.document.options.loss == "huber(delta=0.25)"
    assert not control.auto_button.isChecked()
    control.auto_button.click()
    assert user.session.document.options.loss == "huber"


def test_strength_slider_spans_unpenalized_to_constant_fit(open_window, parabola):
    user = open_window(parabola[0], 1e9 * parabola[1], model="poly(2)")
    unpenalized_r2 = user.window.fit.r2
    user.choose_item("penalty", "Lasso")
    slider, r2_values = user.find_widget("strength"), []
    for position in (slider.maximum(), slider.minimum()):
        slider.setValue(position)
        r2_values.append(user.wait_until_idle().r2)
    assert r2_values == pytest.approx([0, unpenalized_r2], abs=0.02)


@pytest.mark.parametrize(("option_name", "registry"), [("loss", LOSSES), ("penalty", PENALTIES)])
def test_every_loss_and_penalty_matches_a_direct_fit(open_window, parabola, option_name, registry):
    user = open_window(*parabola, model="poly(2)")
    combo_box = user.find_widget(option_name, QComboBox)
    for name, spec in registry.items():
        if name == "binomial":  # It needs proportions: see test_noise_models.py.
            continue
        combo_box.setCurrentIndex(combo_box.findText(spec.title))
        fit, document = user.wait_until_idle(), user.session.document
        assert getattr(document.options, option_name).startswith(name)
        assert fit.params == Fit.from_data(document.current.data, document.options).params
        user.window.grab()


def test_incompatible_penalty_is_disabled_with_the_reason(open_window, parabola):
    combo_box = open_window(*parabola, loss="absolute").find_widget("penalty")
    item = combo_box.model().item(combo_box.findText("Best subset"))
    assert not item.isEnabled()
    assert "squared loss" in item.toolTip()


def test_columns_can_be_selected(open_window):
    user = open_window([1, 2, 4], [3, 5, 9], sigma=[1, 1, 2])
    assert user.choose_item("sigma_column", "None").data.sigma is None
    assert user.choose_item("x_column", "Row number").data.x.tolist() == [1, 2, 3]
    assert user.choose_item("y_column", "sigma").data.y.tolist() == [1, 1, 2]
    assert user.plot.get_viewport().y.start < 3


@pytest.mark.parametrize(
    ("y", "sigma", "message"),
    [([1, 2, np.inf], None, "infinite on line 4"), ([1, 2, 3], [1, 0, 1], "line 3")],
)
def test_invalid_row_is_reported_and_can_be_excluded(open_window, y, sigma, message):
    user = open_window([1, 2, 3], y, sigma)
    assert user.window.fit is None
    assert message in user.find_widget("problem", QLabel).text()
    user.session.select_rows(np.array([1 if sigma else 2]))
    assert user.run_command("exclude").params["c1"] == pytest.approx(1)
    assert not user.find_widget("problem").isVisible()


@pytest.mark.parametrize(("x", "y"), [([1], [2]), ([2, 2, 2], [1, 2, 3]), ([1, 2, 3], [5, 5, 5])])
def test_degenerate_data_is_shown_without_nan(open_window, x, y):
    user = open_window(x, y, model="poly(3)")
    user.window.grab()
    assert user.find_widget("notes").isVisible()
    assert not any("nan" in label.text().split() for label in user.window.findChildren(QLabel))


def test_side_columns_are_not_clipped_on_a_small_screen(open_window, parabola):
    user = open_window(*parabola, model="poly(15)", loss="huber", penalty="elastic_net(0.1)")
    user.window.resize(1280, 680)
    user.wait_until_idle()
    assert user.window.size().toTuple() == (1280, 680)
    for area in user.window.findChildren(QScrollArea):
        assert area.widget().width() <= area.viewport().width()
