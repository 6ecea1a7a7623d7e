"""The drawing primitives, at positions that a log axis or a deep zoom produces."""

import numpy as np
import pytest
from PySide6.QtGui import QColor, QImage, QPainter

from lsqstudio.export.plot_spec import break_at_poles
from lsqstudio.gui import theme
from lsqstudio.gui.plots.curves import find_needed_vertices
from lsqstudio.gui.plots.painting import MarkerStyle, draw_curve, draw_markers


def render_markers(x, y):
    image = QImage(40, 40, QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(0)
    with QPainter(image) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        draw_markers(painter, np.array(x), np.array(y), MarkerStyle("point", "canvas"), 4.5)
    return image


@pytest.mark.parametrize("position", [np.nan, np.inf, -np.inf, 1e300])
def test_markers_at_undefined_positions_are_skipped(qapp, position):
    expected = render_markers([20.0], [20.0])
    assert render_markers([position, 20, 10], [10, 20, position]) == expected
    assert render_markers([position], [position]) == render_markers([], [])


def test_dashed_curve_keeps_its_slope_where_it_leaves_the_plot(qapp):
    image = QImage(100, 100, QImage.Format.Format_ARGB32_Premultiplied)
    image.fill(0)
    with QPainter(image) as painter:
        pen = theme.make_pen("black", 2, dashed=True)
        draw_curve(painter, pen, np.array([10.0, 50, 90]), np.array([100.0, -900, 100]))
    columns = {
        x for x in range(100) for y in range(100) if QColor.fromRgba(image.pixel(x, y)).alpha()
    }
    assert min(columns) < 15 and max(columns) > 85 and not columns & set(range(17, 84))


def test_curve_has_a_gap_at_a_pole_only():
    y = break_at_poles(np.array([5.0, 20, -30, -1, 5, 20]), 0, 10)
    assert np.isnan(y).tolist() == [False, False, True, False, False, False]


@pytest.mark.parametrize(
    "function",
    [np.exp, np.abs, np.sign, lambda x: np.sin(9 * x), lambda x: np.where(x < 1, x, np.nan)],
)
def test_thinned_curve_stays_within_a_fifth_of_a_pixel(function):
    x = np.linspace(-2, 3, 351)
    y = 25 * function(x)
    is_needed = find_needed_vertices(y)
    assert is_needed[np.isnan(y)].all() and not is_needed.all()
    assert np.interp(x, x[is_needed], y[is_needed]) == pytest.approx(y, abs=0.2, nan_ok=True)
