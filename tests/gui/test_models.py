"""Selecting, typing, extending and saving models, and typing a loss."""

import numpy as np
import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QComboBox

from lsqstudio.export.plot_spec import PIN_COLORS
from lsqstudio.gui.widgets.equation import layout_equation
from lsqstudio.solver.models import LIBRARY, FormulaModel
from tests.gui.menus import click_context_menu_item

LEFT_BUTTON = Qt.MouseButton.LeftButton


@pytest.fixture
def decay():
    x = np.linspace(0, 8, 40)
    return x, 5 * np.exp(-x / 2) + 1 + np.random.default_rng(1).normal(0, 0.02, 40)


def open_picker(user, name="model"):
    user.qtbot.mouseClick(user.find_widget(name), LEFT_BUTTON)
    return QApplication.activePopupWidget()


def replace_text(user, field_name, text):
    field = user.find_widget(field_name)
    field.selectAll()
    user.qtbot.keyClicks(field, text)
    return field


def test_picker_finds_model_by_derived_quantity(qtbot, open_window, decay):
    user = open_window(*decay)
    picker = open_picker(user)
    picker.grab()
    qtbot.keyClicks(picker.search_field, "half-life")
    qtbot.keyClick(picker.search_field, Qt.Key.Key_Return)
    assert user.wait_until_idle().params["tau"] == pytest.approx(2, rel=0.02)
    table = user.find_widget("coefficients")
    assert table.get_cell_text(3, 0) == "half_life"
    assert float(table.get_cell_text(3, 1)) == pytest.approx(2 * np.log(2), rel=0.02)
    assert "…" in table.get_cell_text(3, 3)


def test_picker_disables_model_that_conflicts_with_the_loss(qtbot, open_window, decay):
    user = open_window(*decay, loss="huber")
    picker = open_picker(user)
    qtbot.keyClicks(picker.search_field, "local regr")
    assert "squared loss" in picker.list_widget.item(1).toolTip()
    qtbot.keyClick(picker.search_field, Qt.Key.Key_Return)
    qtbot.keyClick(picker.search_field, Qt.Key.Key_Escape)
    assert user.wait_until_idle().model == "poly(1)"


def test_consecutive_typing_refits_and_is_one_undo_step(open_window, decay):
    user = open_window(*decay, model="a*x + c", fix={"c": 1})
    replace_text(user, "model_formula", "a*e^(-x/t) + c")
    assert user.wait_until_idle().params == pytest.approx({"a": 5, "t": 2, "c": 1}, rel=0.02)
    assert user.session.document.options.fix == {"c": 1}
    assert user.find_widget("model_maths").get_text() == "y = a*exp(-x/t) + c"
    assert user.run_command("undo").model == "a*x + c"
    assert user.find_widget("model_formula").toPlainText() == "a*x + c"
    assert user.session.history.undo_label is None


def test_formula_error_is_underlined_and_its_correction_applies(qtbot, open_window, decay):
    user = open_window(*decay, model="exponential_decay")
    field = replace_text(user, "model_formula", "mx + b")
    qtbot.waitUntil(user.find_widget("model_formula_mistake").isVisible)
    assert user.wait_until_idle() is None
    assert field.extraSelections()[0].cursor.selectedText() == "mx"
    assert user.plot.projector.get_fitted_curve()(np.array([0.0])) == pytest.approx(6, rel=0.02)
    qtbot.mouseClick(user.find_widget("model_formula_fix"), LEFT_BUTTON)
    assert list(user.wait_until_idle().params) == ["m", "b"]
    assert not field.extraSelections()


def test_formula_loss_matches_the_equivalent_builtin(open_window, decay):
    user = open_window(*decay, loss="quantile(0.8)")
    expected = user.window.fit.params
    user.choose_item("loss", "Typed")
    replace_text(user, "loss_formula", "max(4*r, -r)")
    assert user.wait_until_idle().params == pytest.approx(expected)


def test_saved_formula_is_listed_in_a_new_window(qtbot, open_window, decay):
    user = open_window(*decay, model="a/(1 + x) + b")
    qtbot.mouseClick(user.find_widget("save_formula"), LEFT_BUTTON)
    user.type_into(user.find_widget("formula_name"), "Mine/<b>")
    assert user.find_widget("model", QComboBox).currentText() == "Mine/<b>"
    other_user = open_window(*decay)
    assert other_user.choose_item("model", "Mine").model == "a/(1 + x) + b"
    qtbot.mouseClick(other_user.find_widget("forget_formula"), LEFT_BUTTON)
    assert other_user.find_widget("model", QComboBox).findText("Mine/<b>") == -1


def test_peak_is_added_at_the_context_menu_position(qtbot, open_window):
    x = np.linspace(0, 20, 120)
    y = 1 + 5 * np.exp(-((x - 5) ** 2)) + 3 * np.exp(-((x - 14) ** 2) / 2)
    user = open_window(x, y + np.random.default_rng(0).normal(0, 0.02, 120))
    for center in (5.2, 13.7):
        click_context_menu_item(user, center, 2, "Add a peak here")
    params = user.window.fit.params
    assert [params["center_1"], params["center_2"]] == pytest.approx([5, 14], abs=0.02)
    for center, color in zip((5, 14), PIN_COLORS[1:], strict=False):
        assert color in user.get_colors_near(center, user.window.fit.predict(center) / 2 + 0.5, 30)


def test_term_is_added_from_picker_and_expanded(qtbot, open_window, decay):
    user = open_window(*decay, model="exponential")
    picker = open_picker(user, "add_term")
    qtbot.keyClicks(picker.search_field, "constant")
    qtbot.keyClick(picker.search_field, Qt.Key.Key_Return)
    assert user.wait_until_idle().params["c0"] == pytest.approx(1, rel=0.05)
    qtbot.mouseClick(user.find_widget("write_out"), LEFT_BUTTON)
    assert user.wait_until_idle().model == "amplitude*exp(rate*x) + c0"


@pytest.mark.parametrize("title", ["Smoothing spline", "Local regression", "Gaussian process"])
def test_smoother_shows_a_slider_and_no_coefficient_table(open_window, decay, title):
    user = open_window(*decay)
    automatic_rmse = user.choose_item("model", title).rmse
    assert user.find_widget("model_tuning").isVisible()
    assert title in user.find_widget("about_smoother").text()
    assert not user.find_widget("coefficients").isVisible()
    slider = user.find_widget("smoothness")
    slider.setValue(slider.maximum())
    assert user.wait_until_idle().rmse >= automatic_rmse
    assert not slider.parent().auto_button.isChecked()
    assert "smoothness" in user.window.drawer_bar.open_drawer("Path").message_label.text()


@pytest.mark.parametrize("text", [*LIBRARY, "fourier(8)", "rational(9, 9)", "-(a - x)^-2*|b|"])
def test_typeset_lines_fit_the_available_width(qapp, text):
    assert max(line.width for line in layout_equation(FormulaModel(text).tree, "y", 14, 260)) <= 260


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - c*(b - x)", "a − c(b − x)"),
        ("a*(-x) - -b", "a(−x) + b"),
        ("(-x)^2 - (a*x)^b", "(−x)2 − (ax)b"),
        ("-(a + x)*tau_1", "−(a + x)τ1"),
    ],
)
def test_typesetting_keeps_significant_parentheses_and_signs(qapp, text, expected):
    (line,) = layout_equation(FormulaModel(text).tree, "y", 14, 900)
    assert "".join(run.text for run in line.glyph_runs) == f"y = {expected}"
