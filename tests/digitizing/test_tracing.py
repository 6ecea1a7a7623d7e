"""Data is recovered from rendered plots to 0.5% of the axis range."""

import struct
import zlib

import numpy as np
import pytest
from PIL import Image

import lsqstudio
from lsqstudio import FitError
from lsqstudio.digitizing import Picture
from tests.digitizing.rendered_plots import make_crossing_curves, render_plot

MAX_ERROR = 0.005
U = np.linspace(0.03, 0.97, 400)
CONDITIONS = {
    "clean": {},
    "log_grid": {"is_log": True, "grid": "0.7"},
    "jpeg": {"grid": "0.7", "jpeg_quality": 60},
    "rotated_scan": {"is_log": True, "grid": "black", "jpeg_quality": 75, "rotation": 1.0},
}
X_MARKS, Y_MARKS = [(10, 90, 0), (90, 90, 1)], [(10, 90, 0), (10, 10, 1)]
each_condition = pytest.mark.parametrize("seed, condition", list(enumerate(CONDITIONS)))


def assert_line_recovered(points, function):
    u, v = points
    assert u.min() < 0.06 and u.max() > 0.94
    assert np.diff(u).max() < 0.08
    assert np.abs(v - function(u)).max() < MAX_ERROR


@each_condition
@pytest.mark.parametrize("colors", [("C0", "C3"), ("black", "black")])
def test_crossing_curves_are_recovered(tmp_path, seed, condition, colors):
    functions = make_crossing_curves(seed)

    def draw(plot):
        for function, color in zip(functions, colors, strict=True):
            plot(U, function(U), color=color)

    rendered = render_plot(tmp_path / "plot", draw, **CONDITIONS[condition])
    for function in functions:
        pick = rendered.to_pixel(0.15, function(0.15))
        assert_line_recovered(rendered.digitize(pick=pick), function)


def test_compression_artifacts_at_dense_grid_lines_leave_no_gap(tmp_path):
    rising, _ = make_crossing_curves(2)

    def draw(plot):
        plot(U, rising(U), color="C0")[0].axes.grid(which="both")

    rendered = render_plot(tmp_path / "plot", draw, True, jpeg_quality=80, rotation=1, dpi=300)
    u, v = rendered.digitize(color="#1f77b4")
    assert_line_recovered((u, v), rising)
    assert np.diff(u).max() < 0.03


@pytest.mark.parametrize("line_style", ["--", ":", "-."])
def test_dashed_line_is_followed_past_its_legend_entry(tmp_path, line_style):
    rising, falling = make_crossing_curves(7)

    def draw(plot):
        plot(U, rising(U), line_style, color="C1", label="Rising")
        plot(U, falling(U), color="C3", label="Falling")

    assert_line_recovered(render_plot(tmp_path / "plot", draw).digitize(color="#ff7f0e"), rising)


@each_condition
@pytest.mark.parametrize(
    "style",
    [
        {"marker": "o", "color": "C0", "linestyle": ""},
        {"marker": "s", "color": "C3", "linestyle": "-", "linewidth": 1},
        {"marker": "o", "color": "black", "linestyle": "", "markerfacecolor": "none"},
        {"marker": "^", "color": "C2", "linestyle": ""},
    ],
    ids=["dots", "joined_squares", "open_circles", "triangles"],
)
def test_markers_are_recovered(tmp_path, seed, condition, style):
    rising, _ = make_crossing_curves(seed)
    u = np.linspace(0.05, 0.95, 19)
    v = rising(u) + np.random.default_rng(seed).normal(0, 0.015, len(u))

    def draw(plot):
        plot(u, v, **style)
        plot(U, rising(U), color="C1", linewidth=1)

    rendered = render_plot(tmp_path / "plot", draw, **CONDITIONS[condition])
    color = {"C0": "#1f77b4", "C2": "#2ca02c", "C3": "#d62728"}.get(style["color"], "black")
    np.testing.assert_allclose(rendered.digitize(color=color, markers=True), [u, v], atol=MAX_ERROR)


def test_mask_leaves_out_the_legend_and_overlapping_markers_are_separated(tmp_path):
    u, v = np.array([0.2, 0.4, 0.41, 0.6, 0.7, 0.9]), np.array([0.2, 0.4, 0.405, 0.5, 0.6, 0.3])
    rendered = render_plot(tmp_path / "plot", lambda plot: plot(u, v, "ro", label="Sample"))
    assert len(rendered.digitize(color="red", markers=True)[0]) == len(u) + 1
    legend = *rendered.to_pixel(0, 1), *rendered.to_pixel(0.3, 0.85)
    points = rendered.digitize(color="red", markers=True, masks=[legend])
    np.testing.assert_allclose(points, [u, v], atol=MAX_ERROR)


@pytest.mark.parametrize(
    "changes, message",
    [
        ({"x_marks": [(10, 90, 0), (11, 90, 1)]}, "two x marks coincide"),
        ({"y_marks": [(10, 90, 3), (10, 10, 3)]}, "Both y marks have the value 3"),
        ({"log_y": True}, "logarithmic y axis has no 0"),
        ({"y_marks": [(10, 90, 0), (90, 10, 1)]}, "meet at 45°"),
        ({"x_marks": [1, 2]}, "x_marks must be two marks"),
        ({"color": "blue"}, "No curve has the color #0000ff"),
        ({"color": "white"}, "No curve has the color #ffffff"),
        ({"color": "reddish"}, "'reddish' is not a color"),
        ({"color": None}, "Give the curve's color"),
        ({"color": None, "pick": (5, 5)}, "That is the background"),
        ({"color": None, "pick": (500, 5)}, "outside the picture"),
        ({"markers": True}, "Found no markers"),
        ({"tolerance": 0}, "tolerance must be above 0"),
    ],
)
def test_bad_input_is_explained(tmp_path, changes, message):
    pixels = np.full((100, 100, 3), 255, np.uint8)
    pixels[49:52, 10:90] = 255, 0, 0
    Image.fromarray(pixels).save(tmp_path / "line.png")
    arguments = {"x_marks": X_MARKS, "y_marks": Y_MARKS, "color": "red"} | changes
    with pytest.raises(FitError, match=message):
        lsqstudio.digitize(tmp_path / "line.png", **arguments)


@pytest.mark.parametrize("side", [10_001, 60_000])
def test_oversized_picture_is_refused_from_its_header(side):
    header = b"IHDR" + struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)
    chunk = struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    with pytest.raises(FitError, match="the limit is 100 megapixels"):
        Picture("scan.png", b"\x89PNG\r\n\x1a\n" + chunk + b"\0\0\0\0IDAT")


def test_transparent_and_16_bit_pictures_decode_and_a_truncated_one_is_refused(tmp_path):
    Image.new("RGBA", (40, 30)).save(tmp_path / "clear.png")
    assert (Picture.from_file(tmp_path / "clear.png").pixels == 255).all()
    Image.fromarray(np.full((30, 40), 0x8000, np.uint16)).save(tmp_path / "deep.png")
    assert (Picture.from_file(tmp_path / "deep.png").pixels == 128).all()
    with pytest.raises(FitError, match=r"cut\.png is damaged"):
        _ = Picture("cut.png", (tmp_path / "deep.png").read_bytes()[:50]).pixels
