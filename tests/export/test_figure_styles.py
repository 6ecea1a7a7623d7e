"""The style of figures: series, presets, limits, the box and peaks."""

import io
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.image import imread

import lsqstudio
from lsqstudio import FitError
from lsqstudio.cli import main
from lsqstudio.export import ExportOptions
from lsqstudio.export.figures import create_figure

X = np.repeat(np.linspace(1, 5, 6), 3)
NOISE = np.random.default_rng(0).normal(0, 0.2, len(X))


@pytest.fixture(scope="module")
def batch():
    return lsqstudio.fit_many(
        X, {name: n * X + NOISE for n, name in enumerate(["A", "_B", "C"], 1)}
    )


def draw_batch(batch, **options):
    context = batch.build_experiment().build_figure_context()
    return create_figure(context, ExportOptions(**options)).axes


def test_series_are_drawn_alike_with_one_legend_entry_each(batch):
    axes, residual_axes = draw_batch(batch)
    labels = [text.get_text() for text in axes.get_legend().get_texts()]
    assert labels == ["A", "_B", "C", "95% confidence band"]
    markers, curves = axes.lines[::2], axes.lines[1::2]
    assert len({line.get_marker() for line in markers}) == len(axes.collections) == 3
    assert len({line.get_color() for line in markers}) == 3
    assert [line.get_color() for line in curves] == [line.get_color() for line in markers]
    assert len({line.get_linewidth() for line in curves}) == 1
    assert [len(line.get_xdata()) for line in residual_axes.lines[:3]] == [len(X)] * 3


@pytest.mark.parametrize("style, divisor", [("sd", 1), ("sem", np.sqrt(3))])
def test_replicates_are_means_with_error_bars(style, divisor):
    (axes,) = lsqstudio.fit(X, X + NOISE).plot(plot="fit", replicate_style=style).axes
    replicates, bars = (X + NOISE).reshape(-1, 3), np.array(axes.collections[0].get_segments())
    assert bars[..., 1].mean(axis=1) == pytest.approx(replicates.mean(axis=1))
    assert np.ptp(bars[..., 1], axis=1) / 2 == pytest.approx(replicates.std(1, ddof=1) / divisor)
    assert axes.get_legend().get_texts()[0].get_text() == f"Mean ± {style.upper()}"


def test_black_and_white_column_has_its_width_and_no_color(batch):
    pixels = imread(io.BytesIO(batch.export("png", preset="one_column", black_white=True, dpi=127)))
    assert pixels.shape[1] == 425
    assert np.ptp(pixels[..., :3], axis=2).max() == 0


def test_svg_and_pdf_keep_their_text():
    fit = lsqstudio.fit(X, X + NOISE)
    root = ElementTree.fromstring(fit.export("svg", x_label="Dose <$µ$>", font="dejavu serif"))
    (label,) = (each for each in root.iter() if each.text == "Dose <$µ$>")
    assert label.tag.endswith("text") and "DejaVu Serif" in label.get("style")
    content = fit.export("pdf")
    assert b"/FontFile2" in content and b"/Type3" not in content


def test_limits_excluded_points_and_curve_range(make_context, edit_series, parabola_data):
    context = replace(make_context(parabola_data, edit_series), x_limits=(-5, 5), y_limits=(1, 2))
    options = ExportOptions(plot="fit", hide_excluded=True, clip_curve=True, x_max=40, y_min=0)
    (axes,) = create_figure(context, options).axes
    assert (axes.get_xlim(), axes.get_ylim()) == ((-5, 40), (0, 2))
    lines = {line.get_label(): line for line in axes.lines}
    assert "Excluded" not in lines
    assert lines["Fit"].get_xdata()[[0, -1]] == pytest.approx(context.result.data.x_range)


def test_box_gives_the_results_and_covers_no_point():
    x = np.linspace(0, 1, 60)
    fit = lsqstudio.fit(x, 2 + 3 * x + 5 * np.cos(50 * x), "line")
    options = {"box_equation": True, "box_parameters": ["slope"], "box_r2": True}
    figure = fit.plot(x_label="Time (s)", y_label="Height (m)", column_names=True, **options)
    figure.draw_without_rendering()
    axes = figure.axes[0]
    equation, slope, r2 = axes.texts[0].get_text().splitlines()
    assert equation.startswith("Height = ") and equation.endswith("·Time")
    assert slope.startswith(f"slope = {fit.params['slope']:.1f} ± ") and slope.endswith(" m/s")
    assert r2 == f"R² = {fit.r2:.3f}"
    pixels = axes.transData.transform(np.column_stack([x, fit.data.y]))
    assert axes.texts[0].get_window_extent().count_contains(pixels) == 0


def test_peaks_are_filled_and_labeled_inside_the_axes():
    x = np.linspace(0, 100, 200)
    y = (
        1
        + 5 * np.exp(-(((x - 30) / 4) ** 2))
        + 9 * np.exp(-(((x - 70) / 5) ** 2))
        + np.cos(x * x) / 50
    )
    fit = lsqstudio.fit(x, y, "gaussian + gaussian + line")
    figure = fit.plot(
        plot="fit", band="none", fill_peaks=True, label_peaks=True, x_min=100, x_max=0
    )
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert [text.get_text() for text in axes.texts] == ["30.0", "70.0"]
    assert len(axes.collections) == 2 and axes.xaxis_inverted()
    assert max(text.get_window_extent().y1 for text in axes.texts) <= axes.bbox.y1 + 1


@pytest.mark.parametrize(
    "options, message",
    [
        ({"font": "DejaVu Serf"}, "Try DejaVu Serif"),
        ({"font_size": 60}, "leaves no room"),
        ({"x_min": 9}, "would run from 9 to"),
        ({"y_min": 1, "y_max": 1}, "Both limits of the y axis are 1"),
        ({"box_parameters": "c1, ec50"}, "no parameter 'ec50'. It has c0 and c1"),
        ({"preset": "poster"}, "preset"),
    ],
)
def test_invalid_style_is_explained(options, message):
    with pytest.raises(FitError, match=message):
        lsqstudio.fit(X, X + NOISE).plot(**options)


def test_command_line_saves_the_style_and_overrides_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savetxt("run.csv", np.column_stack([X, X + NOISE]), delimiter=",")
    flags = ["--preset", "one_column", "--dpi", "127", "--box-r2", "--no-legend"]
    assert main(["fit", "run.csv", "--save", "run.lsq", *flags]) == 0
    assert main(["batch", "run.lsq", "--output", "saved.png"]) == 0
    assert imread("saved.png").shape[1] == 425
    assert main(["fit", "run.lsq", "--output", "changed.svg", "--legend"]) == 0
    content = (tmp_path / "changed.svg").read_text("utf-8")
    assert "R² = " in content and ">Fit<" in content
