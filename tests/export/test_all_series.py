"""What the exports of an experiment say about every series, on simulated data."""

import csv
from pathlib import Path

import numpy as np
import pytest

import lsqstudio
from lsqstudio.analysis.units import infer_units
from lsqstudio.batch import Batch
from lsqstudio.document import Document, Series
from lsqstudio.document.exported_files import is_exported_result
from lsqstudio.document.series_list import split_by_columns
from lsqstudio.export.experiment import ExperimentContext
from lsqstudio.export.figures import create_figure
from lsqstudio.export.formats import render_export, write_export
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.plot_spec import choose_y_title
from lsqstudio.formatting import format_interval
from lsqstudio.solver import FitOptions
from lsqstudio.tables import Column, Table

T = np.linspace(0, 20, 30)
NOISE = np.random.default_rng(0).normal(0, 0.02, (2, len(T)))


@pytest.fixture(scope="module")
def document():
    columns = (
        Column("Time (s)", T),
        Column("cold (V)", 3 * np.exp(-T / 5) + NOISE[0]),
        Column("hot (V)", 3 * np.exp(-T / 2) + NOISE[1] + (T[9] == T)),
    )
    series = split_by_columns(Series(Table(columns, np.arange(len(T))), (0,), 1), [1, 2])
    return Document(tuple(series), options=FitOptions("a*exp(-x/tau)", x_range=(None, 18)))


@pytest.fixture(scope="module")
def context(document):
    batch = Batch.from_document(document)
    batch.solve(jobs=1)
    return ExperimentContext.from_document(
        batch.items[0].fit, document, document.current, get_experiment=batch.build_experiment
    )


def test_coefficients_cover_every_series_with_its_own_warning(context):
    rows = list(csv.DictReader(render_export(context, "csv").splitlines()))
    taus = {row["series"]: float(row["value"]) for row in rows if row["name"] == "tau"}
    assert taus == pytest.approx({"cold (V)": 5, "hot (V)": 2}, rel=0.15)
    assert [row["series"] for row in rows if row["warning"]] == ["hot (V)"]


def test_quote_names_the_series_of_each_value(context):
    equation, *lines = render_export(context, "quote").splitlines()
    assert equation.startswith("y = ")
    assert {line.partition(": ")[0] for line in lines} == {"cold (V)", "hot (V)"}


@pytest.mark.parametrize("format", ["csv", "quote"])
def test_exports_of_all_series_are_not_taken_for_data(context, format, tmp_path):
    write_export(context, path := Path(tmp_path, "result"), format)
    assert is_exported_result(path)


def test_report_has_units_the_fit_range_and_a_common_title(context, document):
    report = render_export(context, "html")
    assert "tau (s)" in report and "over x ≤ 18" in report
    assert "<h1>Response (V) against Time (s)</h1>" in report
    assert choose_y_title(document) == "Response (V)"


@pytest.mark.parametrize(
    ("model", "expected"),
    [
        ("A' = -k*A^2; A(0) = a0", {"k": "mM⁻¹·min⁻¹", "a0": "mM"}),
        ("A' = -v*A/(km + A); A(0) = 3", {"v": "mM/min", "km": "mM"}),
        ("n' = -k*n; n(0) = 1; y = s*n", {"k": "min⁻¹"}),
    ],
)
def test_parameters_of_differential_equations_have_units(model, expected):
    fit = lsqstudio.fit(T, 3 * np.exp(-T / 5) + NOISE[0], model)
    assert infer_units(fit.solution, ["Time (min)"], "A (mM)") == expected


def test_responses_in_another_unit_do_not_hide_the_units_of_rates():
    a = np.exp(-T / 5)
    y = {"A (mM)": a + NOISE[0], "signal (V)": 2 * (1 - a) + NOISE[1]}
    model = "A' = -k*A; A(0) = a0; signal = gain*(a0 - A)"
    units = infer_units(lsqstudio.fit({"t (s)": T}, y, model).solution)
    assert units == {"k": "s⁻¹", "a0": "mM"}


def test_near_limit_of_a_skewed_interval_keeps_its_digits():
    assert format_interval((-5.6e5, 1452.0), 51) == "-5.6e5 … 1452"


def test_residual_plot_omits_the_points_beyond_the_fit_range(context):
    largest_x = [
        max(line.get_xdata().max() for line in axes.lines if line.get_linestyle() == "None")
        for axes in create_figure(context, ExportOptions()).axes
    ]
    assert largest_x[0] == 20 and largest_x[1] <= 18
