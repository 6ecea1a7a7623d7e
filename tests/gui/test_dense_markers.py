"""Points that overlap along a line, as in a spectrum."""

import numpy as np

from lsqstudio.gui import theme


def test_overlapping_markers_keep_their_color(open_window):
    x = np.linspace(0, 10, 1800)
    user = open_window(x, np.where(x < 5, 0.0, 1.0))
    user.wait_until_idle()
    assert theme.get_colors().point in user.get_colors_near(4, 0)
