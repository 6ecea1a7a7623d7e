"""The window's controls for counts, errors that follow the curve, and histograms."""

import numpy as np
import pytest
from PySide6.QtWidgets import QLabel

from lsqstudio.document import Document, Series, edits
from lsqstudio.tables import read_text

X = np.linspace(0, 10, 80)
COUNTS = np.random.default_rng(0).poisson(np.exp(3 - 0.2 * X)) + 1.0


def build_document(text):
    return Document((Series.from_table(read_text(text)),))


def test_binomial_data_are_drawn_as_proportions_with_deviance_residuals(open_window):
    document = build_document("dose,dead,total\n1,1,20\n2,4,20\n4,9,18\n8,17,20\n16,19,20\n")
    user = open_window(document=document.with_options(model="quantal_logit"))
    assert not user.find_widget("trials_column").isVisible()
    user.choose_item("loss", "Binomial")
    fit = user.choose_item("trials_column", "total")
    assert user.plot.get_points()[1] == pytest.approx([0.05, 0.2, 0.5, 0.85, 0.95])
    residuals = user.find_widget("residual_plot").get_points()[1]
    assert residuals @ residuals == pytest.approx(fit.deviance)
    assert not user.find_widget("sigma_column").isVisible()
    assert edits.move_point(user.session.series, 2, 4, 0.7).table["dead"][2] == 13


def test_errors_that_follow_the_curve_are_chosen_by_name(open_window):
    user = open_window(X, COUNTS, model="exp(a + b*x)")
    fit = user.choose_item("sigma_column", "1/f²")
    assert fit.data.weight == pytest.approx(fit.fitted**-2, rel=1e-5)
    fit = user.choose_item("sigma_column", "Square root")
    assert fit.data.weight is None
    assert fit.data.sigma == pytest.approx(fit.fitted**0.5, rel=1e-5)
    assert user.choose_item("sigma_column", "Constant CV").data.fitted_weighting
    user.window.grab()
    assert user.choose_item("sigma_column", "None").data.sqrt_weight is None


def test_one_click_replaces_biased_errors_by_the_poisson_loss(open_window, qtbot):
    user = open_window(X, COUNTS, np.sqrt(COUNTS), model="exp(a + b*x)")

    def find_labels():
        return [each for each in user.window.findChildren(QLabel) if "bias the fit" in each.text()]

    qtbot.waitUntil(lambda: bool(find_labels()))
    find_labels()[0].linkActivated.emit("0")
    fit = user.wait_until_idle()
    assert fit.loss == "poisson" and fit.data.sigma is None


def test_an_error_column_is_offered_and_then_follows_a_calculated_y(open_window):
    document = build_document("L,T,dT\n0.25,1.0,0.01\n0.55,1.5,0.02\n1.0,2.0,0.04\n")
    user = open_window(
        document=document.with_current(edits.add_column(document.current, "", "T^2"))
    )
    assert user.session.fit.data.sigma is None
    user.find_widget("error_offer").click()
    assert user.wait_until_idle().data.sigma == pytest.approx([0.01, 0.02, 0.04])
    assert not user.find_widget("error_offer").isVisible()
    assert user.choose_item("y_column", "T^2").data.sigma == pytest.approx([0.02, 0.06, 0.16])


def test_a_single_column_becomes_a_histogram_with_a_slider(open_window):
    values = np.random.default_rng(0).normal(5, 2, 500)
    user = open_window(document=build_document("mass\n" + "\n".join(map(str, values))))
    user.find_widget("offer_histogram").click()
    assert user.wait_until_idle().loss == "poisson"
    user.find_widget("bins").setValue(15)
    assert user.wait_until_idle().data.y.tolist() == np.histogram(values, 15)[0].tolist()
