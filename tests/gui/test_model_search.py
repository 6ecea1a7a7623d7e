"""The model picker's synonyms, and the notice about a formula that was typed for other data."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication, QPushButton

from lsqstudio.gui.panels.formula_notice import FormulaNotice
from lsqstudio.gui.panels.model_picker import KEY_ROLE, ModelPicker
from lsqstudio.gui.panels.model_search import POLYNOMIAL_PRESETS, SYNONYMS
from lsqstudio.solver import MODELS
from lsqstudio.solver.models import LIBRARY

EXPECTED_KEYS = {
    "linear regression": "poly(1)",
    "Trendline": "poly(1)",
    "lowess": "loess",
    "Freundlich": "freundlich",
    "4PL": "dose_response",
    "IC50": "dose_response",
    "michaelis menten": "michaelis_menten",
    "biexponential": "double_decay",
    "piecewise linear": "segmented",
    "normal distribution": "gaussian",
    "quadratic": "poly(2)",
}


def test_every_synonym_belongs_to_a_model():
    other_keys = "formula", "tolerance", "logistic_regression"
    assert set(SYNONYMS) <= {*MODELS, *LIBRARY, *POLYNOMIAL_PRESETS, *other_keys}


def test_picker_finds_models_by_common_names(open_window, parabola):
    user = open_window(*parabola, model="poly(5)")
    user.find_widget("model").showPopup()
    picker = user.window.findChild(ModelPicker)
    picker.search_field.setText("multiple")
    assert picker.list_widget.item(1).data(KEY_ROLE) == "linear"
    for query, expected in EXPECTED_KEYS.items():
        picker.search_field.setText(query)
        assert picker.list_widget.currentItem().data(KEY_ROLE) == expected, query
    user.qtbot.keyClick(picker.search_field, Qt.Key.Key_Return)
    assert user.wait_until_idle().model == "poly(2)"


def test_logistic_regression_sets_the_model_and_the_loss(open_window):
    user = open_window(range(8), [0, 0, 1, 0, 1, 0, 1, 1])
    user.find_widget("model").showPopup()
    picker = user.window.findChild(ModelPicker)
    picker.search_field.setText("logistic regression")
    picker.grab()
    user.qtbot.keyClick(picker.search_field, Qt.Key.Key_Return)
    fit = user.wait_until_idle()
    assert (fit.model, fit.loss) == ("expit(b0 + b1*x)", "binomial")


def paste_new_data(user):
    QApplication.clipboard().setText("t\tv\n1\t2\n2\t5\n3\t6\n4\t9\n")
    user.run_command("paste")
    return user.window.findChild(FormulaNotice).banner


def test_new_data_offers_to_reset_a_typed_formula(open_window, parabola):
    user = open_window(*parabola, model="a*x^2 + b", fix={"b": 2})
    banner = paste_new_data(user)
    assert banner.isVisible() and "a*x^2 + b" in banner.message_label.text()
    banner.findChildren(QPushButton)[0].click()
    assert user.wait_until_idle().params == pytest.approx({"c0": 0, "c1": 2.2}, abs=1e-9)
    for command in ("undo", "undo", "redo"):
        user.run_command(command)
        assert not banner.isVisible()


@pytest.mark.parametrize("model", ["poly(2)", "exponential"])
def test_new_data_keeps_a_named_model_silently(open_window, parabola, model):
    assert paste_new_data(open_window(*parabola, model=model)) is None
