"""Matplotlib figures and the HTML report."""

import io
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.image import imread

import lsqstudio
from lsqstudio import FitError
from lsqstudio.document import ViewSettings
from lsqstudio.export import ExportContext, ExportOptions
from lsqstudio.export.descriptions import describe_method
from lsqstudio.export.figures import create_figure
from lsqstudio.export.formats import render_export
from lsqstudio.export.report import render_notebook_html


def get_lines_by_label(axes):
    return {line.get_label(): line for line in axes.lines}


class ParsedHtml(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += f"{data}|"


def test_figure_has_the_scales_limits_and_curves_of_the_window(
    make_context, edit_series, parabola_data
):
    context = make_context(parabola_data, edit_series, model="poly(2)")
    pins = (("line", make_context(parabola_data).result),)
    window_context = replace(
        context, view=ViewSettings(log_x=True), pinned_fits=pins, x_limits=(2, 20), y_limits=(3, 12)
    )
    fit_axes, residual_axes = create_figure(window_context).axes
    assert (fit_axes.get_xscale(), fit_axes.get_xlim(), fit_axes.get_ylim()) == (
        "log",
        (2, 20),
        (3, 12),
    )
    lines = get_lines_by_label(fit_axes)
    counts = [len(lines[name].get_xdata()) for name in ("Data", "Excluded", "Edited by hand")]
    assert counts == [28, 2, 1]
    for name, result in (("Fit", context.result), ("Pinned: line", pins[0][1])):
        assert lines[name].get_ydata() == pytest.approx(result.predict(lines[name].get_xdata()))
    assert get_lines_by_label(residual_axes)["Data"].get_ydata() == pytest.approx(
        context.result.residuals
    )
    assert (residual_axes.get_xlabel(), residual_axes.get_ylabel()) == ("Time (s)", "Residual (m)")


def test_several_predictors_are_plotted_against_fitted_values_or_one_predictor(
    make_context, plane_data
):
    context = make_context(plane_data, model="linear")
    (axes,) = create_figure(context, ExportOptions(plot="fit")).axes
    assert get_lines_by_label(axes)["Data"].get_xdata() == pytest.approx(context.result.fitted)
    (axes,) = create_figure(
        replace(context, view=ViewSettings(against=1)), ExportOptions(plot="fit")
    ).axes
    assert (axes.get_xlabel(), *get_lines_by_label(axes)["Data"].get_xdata()) == (
        "b",
        *plane_data["b"],
    )


def test_surface_marks_the_minimum(make_context, parabola_data):
    context = make_context(parabola_data, model="a*x + b*x^2")
    marker = get_lines_by_label(create_figure(context, ExportOptions(plot="surface")).axes[0])[
        "Fit"
    ]
    assert sorted(marker.get_xydata()[0]) == pytest.approx(sorted(context.result.params.values()))


def test_image_has_the_requested_size_and_labels_are_not_mathtext(make_context, parabola_data):
    x, y = parabola_data.values()
    context = make_context({"$a_$": x, r"$\nope$ µ": y})
    context = replace(context, pinned_fits=(("$^$", context.result),))
    options = ExportOptions(width=10.16, height=7.62, dpi=50, title="$x^$")
    assert imread(io.BytesIO(render_export(context, "png", options))).shape[:2] == (150, 200)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"width": 200, "dpi": 2400}, "Lower the size"),
        ({"width": 2}, "at least 1.5 in"),
        ({"dpi": 0}, "resolution must be from 10"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_invalid_options_are_rejected(options, message):
    with pytest.raises(FitError, match=message):
        lsqstudio.fit([1, 2, 3], [1, 2, 4]).export("png", **options)


def test_dense_plot_is_a_small_file_and_shows_an_isolated_outlier():
    x, y = np.linspace(0, 1, 200_000), np.random.default_rng(0).normal(size=200_000)
    y[100_000] = 30
    context = ExportContext(lsqstudio.fit(x, y))
    assert max(len(render_export(context, format)) for format in ("svg", "pdf")) < 200_000
    image = render_export(context, "png", ExportOptions(plot="fit", legend=False, dpi=100))
    top_pixels = imread(io.BytesIO(image))[:60, 150:450, 0]
    assert top_pixels.min() < 0.7


def test_report_is_self_contained_and_escapes_user_text(make_context, edit_series, parabola_data):
    x, y = parabola_data.values()
    context = make_context({"T<Tc": x, "<script>": y}, edit_series, model="poly(1)", loss="huber")
    page = ParsedHtml(render_export(context, "html", ExportOptions(title="</title><b>")))
    assert len(page.links) == 3 and all(link.startswith("data:") for link in page.links)
    assert not page.tags & {"script", "b"}
    assert "|6|2.24137931034|" in page.text and "fitted and moved by hand" in page.text
    for phrase in (context.result.equation, describe_method(context), *context.result.notes):
        assert phrase in page.text


def test_report_does_not_pass_an_undetermined_fit():
    assert "no fault" not in lsqstudio.fit([1, 1, 1], [1, 2, 3]).export("html")


def test_method_description_lists_the_settings(make_context, edit_series, parabola_data):
    options = {"model": "poly(2)", "loss": "huber(delta=0.5)", "penalty": "ridge", "folds": 5}
    sentence = describe_method(make_context(parabola_data, edit_series, sigma="0.3", **options))
    for phrase in (
        "Height (m) was fitted against Time (s) (28 points; 2 points excluded",
        "polynomial model (degree 2)",
        "Huber loss (threshold 0.5)",
        "chosen by 5-fold cross-validation",
        "divided by its standard deviation",
    ):
        assert phrase in sentence


def test_notebook_representations_are_a_table_and_a_png(make_context, parabola_data):
    context = make_context(parabola_data)
    page = ParsedHtml(render_notebook_html(context))
    assert "table" in page.tags and "|c1|" in page.text
    assert create_figure(context, ExportOptions(plot="fit"))._repr_png_().startswith(b"\x89PNG")


def test_log_axis_shows_zero_beyond_a_break():
    fit = lsqstudio.fit([0, 0.1, 1, 10, 100], [1, 2, 3, 5, 6])
    (axes,) = create_figure(
        ExportContext(fit, view=ViewSettings(log_x=True)), ExportOptions(plot="fit")
    ).axes
    assert axes.get_xticklabels()[0].get_text() == "0"
    assert (
        axes.get_xlim()[0]
        < axes.get_xticks()[0]
        == get_lines_by_label(axes)["Data"].get_xdata()[0]
        < 0.1
    )


def test_partial_residual_plot_adjusts_for_other_predictors(make_context, plane_data):
    context = replace(make_context(plane_data, model="linear"), view=ViewSettings(against=1))
    (axes,) = create_figure(context, ExportOptions(plot="fit")).axes
    x, y = get_lines_by_label(axes)["Data"].get_data()
    deviations = y - np.interp(x, *get_lines_by_label(axes)["Fit"].get_data())
    assert deviations == pytest.approx(context.result.residuals, abs=1e-9)


@pytest.mark.parametrize(("point_count", "is_outlier_visible"), [(100, True), (2500, False)])
def test_residual_axis_omits_downweighted_outliers_only_in_a_dense_plot(
    point_count, is_outlier_visible
):
    x = np.linspace(0, 1, point_count)
    y = np.random.default_rng(0).normal(size=point_count)
    y[point_count // 2] = 1000
    low, high = lsqstudio.fit(x, y, loss="huber").plot().axes[1].get_ylim()
    assert low < y.min()
    assert (high > 1000) == is_outlier_visible
