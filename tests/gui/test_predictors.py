"""Multiple predictors, error and weight settings, and the validation curve."""

import numpy as np
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtWidgets import QComboBox

import lsqstudio
from lsqstudio.document import Document, Series
from lsqstudio.tables import Column, Table

LEFT_BUTTON = Qt.MouseButton.LeftButton


@pytest.fixture
def multiple_regression(open_window):
    """A window that fits y to the columns a and b, and the values of those three columns."""
    rng = np.random.default_rng(0)
    a, b, c = rng.normal(5, 1, (3, 40))
    y = 1 + 2 * a - 3 * b + rng.normal(0, 0.1, 40)
    columns = tuple(map(Column, "abcy", (a, b, c, y)))
    user = open_window(document=Document((Series(Table(columns, np.arange(40)), (0,), 3),)))
    box = user.find_widget("x_column", QComboBox)
    box.showPopup()
    position = QPoint(12, box.view().visualRect(box.model().index(1, 0)).center().y())
    user.qtbot.mouseClick(box.view().viewport(), LEFT_BUTTON, pos=position)
    box.hidePopup()
    user.wait_until_idle()
    return user, a, b, y


def test_second_predictor_plots_observed_against_fitted(multiple_regression):
    user, a, b, y = multiple_regression
    fit = user.window.fit
    assert fit.params == pytest.approx(lsqstudio.fit(np.c_[a, b], y, "linear").params)
    assert user.plot.get_points()[0] == pytest.approx(fit.fitted)
    assert user.residual_plot.get_points()[0] == pytest.approx(fit.fitted)
    user.run_command("exclude_tool")
    row = int(np.argmax(y))
    assert row not in user.click(fit.fitted[row], y[row]).data.row_indices
    assert list(user.choose_item("x_column", "c").params) == ["c0", "c1"]


def test_plot_against_one_predictor_shows_partial_residuals(multiple_regression):
    user, _, b, _ = multiple_regression
    fit = user.choose_item("against_column", "b")
    x, adjusted = user.plot.get_points()
    assert x.tolist() == b.tolist()
    assert np.polyfit(x, adjusted, 1)[0] == pytest.approx(fit.params["c2"])
    scale = user.plot.get_viewport().x
    assert scale.start < b.min() < b.max() < scale.end < 12


def test_sigma_formulas_and_advanced_error_settings_apply(qtbot, open_window, parabola):
    x, y = parabola
    user = open_window(x, y)
    assert not user.find_widget("sigma_x_column").isVisible()
    qtbot.mouseClick(user.find_widget("more_data"), LEFT_BUTTON)
    assert "errors in y" in user.find_widget("sigma_x_column").parent().parent().toolTip()
    user.choose_item("sigma_column", "Constant or formula")
    fit = user.type_into(user.find_widget("sigma_formula"), "0.05*y")
    assert fit.data.sigma == pytest.approx(y / 20)
    user.choose_item("sigma_x_column", "Constant or formula")
    expected = lsqstudio.fit(x, y, sigma=y / 20, sigma_x=0.2).params
    fit = user.type_into(user.find_widget("sigma_x_formula"), "0,2")
    assert fit.params == pytest.approx(expected)
    assert not user.find_widget("correlated").isEnabled()
    user.choose_item("sigma_x_column", "None")
    for box in ("correlated", "relative_sigma"):
        qtbot.keyClick(user.find_widget(box), Qt.Key.Key_Space)
    expected = lsqstudio.fit(x, y, sigma=y / 20, correlation="ar1", relative_sigma=True)
    assert user.wait_until_idle().stderr == pytest.approx(expected.stderr)
    assert user.find_widget("rho").isVisible()


@pytest.mark.parametrize(
    ("option_name", "options"),
    [
        ("penalty", {"model": "poly(6)", "penalty": "ridge(0.01)"}),
        ("model", {"model": "poly(auto)"}),
    ],
)
def test_dragging_the_validation_marker_sets_the_hyperparameter(
    qtbot, open_window, parabola, option_name, options
):
    user = open_window(*parabola, **options)
    plot, before = user.find_widget(f"{option_name}_tuning"), user.window.fit
    candidates = np.sort(plot.validation_curve.candidates)
    qtbot.mousePress(plot, LEFT_BUTTON, pos=QPoint(0, 20))
    qtbot.mouseMove(plot, QPoint(plot.width(), 20))
    qtbot.mouseRelease(plot, LEFT_BUTTON, pos=QPoint(plot.width(), 20))
    component = getattr(user.wait_until_idle().solution.problem, option_name)
    assert component.primary_hyperparameter == pytest.approx(candidates[-1], rel=0.01)
    assert plot.isVisible()
    assert user.run_command("undo").params == before.params


def test_validation_menu_sets_the_rule_and_the_folds(open_window, parabola):
    user = open_window(*parabola, model="poly(6)", penalty="lasso")
    menu = user.find_widget("penalty_folds").menu()
    for text in ("one standard error", "5 folds"):
        menu.aboutToShow.emit()
        next(action for action in menu.actions() if text in action.text()).trigger()
    expected = lsqstudio.fit(*parabola, "poly(6)", penalty="lasso", rule="1se", folds=5)
    assert user.wait_until_idle().penalty == expected.penalty


def test_regularization_path_shows_coefficients_and_sets_the_penalty(multiple_regression):
    user, a, b, _ = multiple_regression
    unpenalized, drawer = user.window.fit.params, user.window.drawer_bar.open_drawer("Path")
    assert drawer.message_label.isVisible()
    user.choose_item("penalty", "Best subset")
    assert drawer.path_layer.path.coefficients[-1] == pytest.approx(
        [unpenalized["c1"] * a.std(), unpenalized["c2"] * b.std()]
    )
    user.window.grab()
    assert user.click(1, 0, plot=drawer.plot).penalty == "subset(1)"


def test_all_other_columns_choice_never_uses_y_as_predictor(multiple_regression):
    user = multiple_regression[0]
    assert user.choose_item("x_column", "All other columns").data.x_names == ("a", "b", "c")
    assert user.choose_item("y_column", "b").data.x_names == ("a", "c")
    fit = user.choose_item("x_column", "b")
    assert (fit.data.x_names, fit.data.y_name) == (("b",), "a")
