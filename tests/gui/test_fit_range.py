"""Typing the limits of the fit range."""

import numpy as np


def test_new_range_can_be_typed_downward(open_window):
    x = np.arange(10.0)
    user = open_window(x, x + np.sin(x))
    user.type_into(user.find_widget("x_range_from"), "7")
    user.type_into(user.find_widget("x_range_to"), "2")
    assert user.session.document.options.x_range == (2, 7)
    assert user.find_widget("x_range_to").text() == "7"
