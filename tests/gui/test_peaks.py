"""Derived quantities, the fit range and peaks in the window, on simulated data."""

import numpy as np
import pytest
from PySide6.QtWidgets import QApplication

from tests.analysis.test_peaks import TRIPLET, X, list_positions
from tests.gui.menus import click_context_menu_item


def test_derived_quantity_is_typed_corrected_and_removed(open_window, parabola):
    user = open_window(*parabola, model="line")
    user.find_widget("add_derived").click()
    field = user.find_widget("derived_quantity")
    assert not user.type_into(field, "g = 4*pi^2/slop").derived
    assert "no parameter 'slop'" in field.parent().error_label.text()
    result = user.type_into(field, "g = 4*pi^2/slope")
    assert result.derived["g"].value == pytest.approx(4 * np.pi**2 / result.params["slope"])
    user.find_widget("remove_condition").click()
    assert not user.wait_until_idle().derived


def test_fit_range_is_typed_dragged_and_undone(open_window, parabola):
    x, _ = parabola
    user = open_window(*parabola)
    user.find_widget("more_data").click()
    assert user.type_into(user.find_widget("x_range_to"), "6").points == (x <= 6).sum()
    field = user.find_widget("x_range_from")
    assert user.type_into(field, "7").points == (x <= 6).sum()
    assert "lower one first" in field.parent().parent().error_label.text()
    assert user.drag((6, 6), (8, 6)).points == (x <= 8).sum()
    assert float(user.find_widget("x_range_to").text()) == pytest.approx(8, abs=0.03)
    assert user.run_command("undo").points == (x <= 6).sum()
    click_context_menu_item(user, 3, 5, "Remove the fit range")
    assert user.wait_until_idle().points == len(x)


def test_peaks_are_found_tied_copied_and_removed(open_window):
    user = open_window(X, TRIPLET)
    table = user.find_widget("peaks")
    assert not table.isVisible()
    user.run_command("find_peaks")
    assert len(user.wait_until_idle().peaks) == table.model().rowCount() == 3
    user.find_widget("same_width").click()
    params = user.wait_until_idle().params
    assert params["sigma_1"] == pytest.approx(params["sigma_3"])
    table.copy_table()
    assert QApplication.clipboard().text().startswith("peak\tshape\tposition")
    click_context_menu_item(user, 4, 1, "Remove peak 1")
    assert list_positions(user.wait_until_idle()) == pytest.approx([10, 11.6], abs=0.2)
    assert user.session.document.options.equalities == ("sigma_1 = sigma_2",)
    assert user.choose_item("peak_shape", "Lorentzian").model.count("lorentzian") == 2


def test_peak_is_dragged_by_its_top(open_window):
    user = open_window(X, TRIPLET, model="gaussian + poly(0)")
    params = user.window.fit.params
    result = user.drag((params["center"], params["height"] + params["c0"]), (4.2, 2.5))
    assert list_positions(result) == pytest.approx([4], abs=0.05)


def test_offset_is_switched_off(open_window):
    user = open_window(X, 3 * np.exp(-X / 4) + 0.1, model="exponential_decay")
    user.find_widget("offset").click()
    assert user.wait_until_idle().params["offset"] == 0
    user.find_widget("offset").click()
    assert user.wait_until_idle().params["offset"] == pytest.approx(0.1)


def test_peak_below_zero_is_drawn_on_a_log_axis(open_window):
    user = open_window(X, -TRIPLET, model="gaussian + constant")
    assert user.run_command("log_y").peaks
    assert not user.plot.grab().isNull()


def test_derived_quantity_of_a_line_has_its_own_label_and_unit(open_window, parabola):
    user = open_window(*parabola)
    table = user.find_widget("coefficients")
    for text, label in (("g = 1/slope", "g"), ("g (m/s^2) = 2/slope", "g (m/s²)")):
        user.run_command("derive")
        user.type_into(user.find_widget("derived_quantity"), text)
        assert [table.get_cell_text(row, 0) for row in (2, 3)] == [label, ""]
    result = user.choose_item("penalty", "Ridge")
    assert result.derived["g"].value == pytest.approx(2 / result.params["c1"])
