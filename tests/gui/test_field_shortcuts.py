"""Shortcuts while a text field has the focus."""

import pytest
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QApplication

CONTROL = Qt.KeyboardModifier.ControlModifier


@pytest.fixture
def user(open_window, parabola):
    user = open_window(*parabola)
    user.window.activateWindow()
    user.qtbot.waitUntil(user.window.isActiveWindow)
    return user


@pytest.fixture
def degree_field(user):
    field = user.find_widget("degree").parent().field
    field.setFocus()
    return field


def test_undo_reverts_the_entered_value(user, degree_field):
    assert user.type_into(degree_field, "3").model == "poly(3)"
    user.qtbot.keyClick(degree_field, Qt.Key.Key_Z, CONTROL)
    assert user.wait_until_idle().model == "poly(1)"


def test_command_sees_uncommitted_typing(user, degree_field):
    degree_field.selectAll()
    user.qtbot.keyClicks(degree_field, "2")
    user.qtbot.keyClick(degree_field, Qt.Key.Key_X)
    assert user.wait_until_idle().model == "poly(2)"
    assert user.session.document.view.log_x


def test_copy_without_a_selection_copies_the_coefficients(user, degree_field):
    user.qtbot.keyClick(degree_field, Qt.Key.Key_C, CONTROL)
    user.qtbot.waitUntil(lambda: "c1" in QApplication.clipboard().text())


def test_escape_discards_typing_and_focuses_the_plot(user, degree_field):
    user.qtbot.keyClicks(degree_field, "2")
    user.qtbot.keyClick(degree_field, Qt.Key.Key_Escape)
    assert user.wait_until_idle().model == "poly(1)"
    assert user.plot.hasFocus() and degree_field.text() == "1"


def test_formula_field_keeps_letters(user):
    user.choose_item("model", "Formula")
    field = user.find_widget("model_formula")
    field.setFocus()
    assert user.type_into(field, "p*x").model == "p*x"
    assert not user.session.document.pins
