"""Constraints, start values and trial curves, set from the coefficient table and the plot."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from scipy.optimize import lsq_linear

from lsqstudio.gui.panels.coefficients import LOCK_COLUMN, NAME_COLUMN, PENALIZED_COLUMN
from tests.gui.menus import click_context_menu_item

LEFT_BUTTON = Qt.MouseButton.LeftButton


def click_cell(user, name, column=NAME_COLUMN):
    table = user.find_widget("coefficients")
    rect = table.visualRect(table.model().index(list(user.window.fit.params).index(name), column))
    user.qtbot.mouseClick(
        table.viewport(), LEFT_BUTTON, pos=QPoint(rect.center().x(), rect.top() + 8)
    )
    return user.wait_until_idle()


def remove_constraint(user):
    user.qtbot.mouseClick(user.find_widget("remove_condition"), LEFT_BUTTON)
    return user.wait_until_idle()


def test_lock_fixes_parameter_at_an_editable_value(open_window, parabola):
    x, y = parabola
    user = open_window(x, y)
    click_cell(user, "c0", LOCK_COLUMN)
    fit = user.type_into(user.find_widget("parameter_slider").parent().field, "0")
    assert fit.params == pytest.approx({"c0": 0, "c1": x @ y / (x @ x)})
    assert click_cell(user, "c0", LOCK_COLUMN).params["c1"] == pytest.approx(np.polyfit(x, y, 1)[0])


@pytest.mark.parametrize(("model", "name"), [("poly(3)", "c1"), ("exponential", "amplitude")])
def test_lock_preserves_the_model_center(open_window, parabola, model, name):
    user = open_window(1.7e9 + parabola[0], parabola[1], model=model)
    unconstrained = user.window.fit
    assert unconstrained.center
    assert click_cell(user, name, LOCK_COLUMN).fitted == pytest.approx(
        unconstrained.fitted, rel=1e-5
    )
    assert user.session.document.options.fix == {name: unconstrained.params[name]}


def test_bounding_all_gives_non_negative_least_squares(qtbot, open_window, parabola):
    x, y = parabola
    user = open_window(x, y, model="poly(3)")
    click_cell(user, "c1")
    user.type_into(user.find_widget("lower_bound"), "0")
    qtbot.mouseClick(user.find_widget("bound_all"), LEFT_BUTTON)
    expected = lsq_linear(np.vander(x, 4, True), y, ([-np.inf, 0, 0, 0], np.inf), "bvls").x
    assert list(user.wait_until_idle().params.values()) == pytest.approx(expected, abs=1e-9)
    assert remove_constraint(user).params["c2"] < 0


def test_equality_is_applied_and_unknown_name_is_rejected(open_window, parabola):
    user = open_window(*parabola, model="poly(2)")
    click_cell(user, "c1")
    assert user.type_into(user.find_widget("equality"), "c1*c7 = 1")
    assert "no parameter 'c7'" in user.find_widget("coefficients").editor.error_label.text()
    params = user.type_into(user.find_widget("equality"), "c1 + c2 = 1").params
    assert params["c1"] + params["c2"] == pytest.approx(1)


def test_contradictory_constraints_can_be_removed_without_a_fit(open_window, parabola):
    user = open_window(*parabola, fix={"c0": 1}, equalities=("c0 = 2",))
    assert user.window.fit is None
    assert remove_constraint(user).params["c0"] == pytest.approx(2)


def test_through_point_constrains_curve_until_released(open_window, parabola):
    x, y = parabola
    user = open_window(x, y)
    fit = click_context_menu_item(user, x[0], y[0], "Pass through this point")
    assert fit.predict(x[0]) == pytest.approx(y[0])
    assert user.choose_item("model", "Exponential").predict(x[0]) == pytest.approx(y[0])
    assert user.run_command("undo").predict(x[0]) == pytest.approx(y[0])
    fit = click_context_menu_item(user, x[0], y[0], "Stop passing through this point")
    assert fit.predict(x[0]) > y[0] + 1


def test_start_value_can_be_set_and_cleared(qtbot, open_window, parabola):
    user = open_window(*parabola, model="gaussian")
    click_cell(user, "center")
    field = user.find_widget("start_value")
    user.type_into(field, "5")
    assert user.session.document.options.start == {"center": 5}
    field.selectAll()
    qtbot.keyClick(field, Qt.Key.Key_Delete)
    user.type_into(field, "")
    assert user.session.document.options.start == {}


def test_refining_a_trial_curve_finds_the_local_minimum(qtbot, open_window):
    x = np.linspace(0, 20, 100)
    y = 5 * np.exp(-((x - 5) ** 2) / 2) + 3 * np.exp(-((x - 15) ** 2) / 2)
    user = open_window(x, y, model="gaussian")
    best_fit = click_cell(user, "center")
    user.type_into(user.find_widget("parameter_slider").parent().field, "14.5")
    assert user.window.fit is best_fit
    assert user.session.trial.predict(np.array([14.5])) == pytest.approx(5, rel=0.01)
    qtbot.mouseClick(user.find_widget("refine"), LEFT_BUTTON)
    assert user.wait_until_idle().params["center"] == pytest.approx(15, abs=0.01)
    assert remove_constraint(user).params["center"] == pytest.approx(5, abs=0.01)


def test_alternative_minima_can_be_selected(qtbot, open_window):
    x = np.linspace(0, 20, 101)
    y = np.exp(-((x - 5) ** 2)) + np.exp(-((x - 15) ** 2))
    user = open_window(x, y + np.random.default_rng(0).normal(0, 0.02, 101), model="gaussian")
    centers = []
    for button in user.find_widget("minima").buttons[1::-1]:
        assert button.isVisible()
        qtbot.mouseClick(button, LEFT_BUTTON)
        centers.append(user.wait_until_idle().params["center"])
    assert sorted(centers) == pytest.approx([5, 15], abs=0.05)


def test_check_boxes_select_the_penalized_parameters_of_a_formula(open_window, parabola):
    user = open_window(*parabola, model="a*x^2 + b*x + c")
    user.choose_item("penalty", "Lasso")
    user.type_into(user.find_widget("strength").parent().field, "1000")
    params = click_cell(user, "b", PENALIZED_COLUMN).params
    assert params["a"] == 0
    assert params["b"] == pytest.approx(np.polyfit(*parabola, 1)[0])
