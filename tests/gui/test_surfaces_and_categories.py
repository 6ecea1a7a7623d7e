"""Surfaces, categories, the tolerance and prediction from a table, on simulated data."""

import numpy as np
import pytest
from PySide6.QtWidgets import QApplication, QCheckBox, QComboBox, QFileDialog, QLabel, QToolButton

import lsqstudio
from lsqstudio.document import Document, Series
from lsqstudio.export.predictor_views import LEVEL_COLORS
from lsqstudio.gui.diagnostics.predict import TABLE_PAGE
from lsqstudio.gui.predictors.layers import ToleranceLayer
from lsqstudio.solver import FitOptions
from lsqstudio.tables import read_text

ROWS = [
    f"s{i},{i % 7},{i * i % 11},{('north', 'far east', 'south')[i % 3]},"
    f"{(i % 7) * (2 + i % 3) + 10 * (i % 3) + np.sin(i) / 9:.4f}"
    for i in range(42)
]
TABLE = read_text("\n".join(["id,a,b,site,y", *ROWS]))


def open_fit(open_window, x, model):
    return open_window(document=Document((Series(TABLE, x, 4),), options=FitOptions(model=model)))


def test_all_other_columns_has_categories_and_names_an_identifier(open_window):
    user = open_fit(open_window, (1,), "poly(1)")
    assert not user.find_widget("degree").isHidden()
    fit = user.choose_item("x_column", "All other columns")
    assert [*fit.terms.values()] == ["a", "b", "site[far east]", "site[south]"]
    assert user.find_widget("omitted_columns", QLabel).text() == "Left out: id (an identifier)."


def test_levels_have_colors_slopes_and_a_reference(open_window):
    user = open_fit(open_window, (1, 3), "linear")
    user.find_widget("slopes", QCheckBox).click()
    user.find_widget("reference_level", QComboBox).activated.emit(2)
    user.wait_until_idle()
    fit = user.window.fit
    assert fit.terms["c4"] == "a × site[north]"
    assert fit.params["c1"] == pytest.approx(4, abs=0.05)
    for level, color in zip(("north", "far east", "south"), LEVEL_COLORS, strict=False):
        assert color in user.get_colors_near(3.5, fit.predict([3.5, level]), radius=2)


def test_surface_has_a_degree_interactions_and_three_views(open_window):
    user = open_fit(open_window, (1, 2), "poly(2)")
    user.find_widget("interactions", QCheckBox).click()
    user.wait_until_idle()
    assert [*user.window.fit.terms.values()] == ["a", "b", "a²", "b²"]
    user.choose_item("against_column", "Contour map")
    np.testing.assert_array_equal(user.plot.get_points(), [TABLE["a"], TABLE["b"]])
    user.choose_item("against_column", "A curve for each level")
    np.testing.assert_array_equal(user.plot.get_points(), [TABLE["a"], TABLE["y"]])
    user.choose_item("against_column", "3D surface")
    mesh = user.find_widget("fit_surface")
    before = mesh.grab().toImage()
    mesh.camera = mesh.camera.rotate(1, 0)
    assert mesh.isVisible() and mesh.grab().toImage() != before


def test_tolerance_is_drawn_on_the_residuals(open_window):
    x = np.linspace(0, 1, 30)
    user = open_window(x, np.exp(x), model="poly(tolerance=0.005)")
    assert user.window.fit.model == "poly(3)"
    assert user.residual_plot.findChild(ToleranceLayer).isVisible()
    assert user.residual_plot.view_box.viewRange()[1][1] > 0.005
    (finding,) = (each for each in user.window.fit.verdict if each.kind == "pattern")
    assert finding.headline == "Every point is within ±0.005." and not finding.serious
    assert any(text.startswith("Max error") for text in user.find_widget("summary").statistics)


def test_pasted_rows_are_predicted_and_saved(open_window, monkeypatch, tmp_path):
    user = open_fit(open_window, (1, 3), "linear")
    drawer, path = user.window.drawer_bar.open_drawer("Predict"), tmp_path / "predictions.csv"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    drawer.select_page(TABLE_PAGE)
    QApplication.clipboard().setText("Site\tnote\tA\nfar east\tp\t2\nsouth\tq\t50\n")
    for button in ("paste_predict_table", "save_predictions"):
        drawer.findChild(QToolButton, button).click()
        user.wait_until_idle()
    saved = lsqstudio.read_table(path)
    expected = user.window.fit.predict({"a": [2, 50], "site": ["far east", "south"]})
    np.testing.assert_allclose(saved["fitted"], expected)
    assert saved.columns[saved.get_column_index("note")].labels.tolist() == ["", "extrapolated"]
    QApplication.clipboard().setText("order\tsite\ta\nA7\tsouth\t1\nB9\twest\t2\n")
    for button in ("paste_predict_table", "save_predictions"):
        drawer.findChild(QToolButton, button).click()
        user.wait_until_idle()
    _, _, unknown_row = user.find_widget("readings").rows
    assert unknown_row[:4] == ["B9", "2", "west", "undefined"]
    assert "no rows in which site is 'west'" in unknown_row[-1]
    saved = lsqstudio.read_table(path)
    assert saved.columns[0].labels.tolist() == ["A7", "B9"]
    expected = [user.window.fit.predict({"a": 1, "site": "south"}), np.nan]
    np.testing.assert_allclose(saved["fitted"], expected)
    QApplication.clipboard().setText("site\tb\nsouth\t1\nwest\t2\n")
    drawer.findChild(QToolButton, "paste_predict_table").click()
    user.wait_until_idle()
    assert "no column 'a'" in drawer.findChild(QLabel, "drawer_message").text()
    assert user.find_widget("readings").rows == []
