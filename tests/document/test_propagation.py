"""Error columns: read from cells, recognized by name, and propagated through formulas."""

from dataclasses import replace

import numpy as np
import pytest

from lsqstudio.document import Document, Series, edits
from lsqstudio.document.propagation import (
    accept_error_offer,
    carry_errors,
    find_error_offer,
    select_error,
)
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.tables import read_text
from lsqstudio.tables.error_columns import find_error_columns

PERIODS, ERRORS = np.array([1.0, 1.5, 2.0]), np.array([0.01, 0.02, 0.04])


def build_pendulum(formula="T^2"):
    table = read_text("L (m),T (s),dT\n0.25,1.0,0.01\n0.55,1.5,0.02\n1.0,2.0,0.04\n")
    return edits.add_column(Series(table, (0,), 1), "Result", formula)


def select_axes(series, **changes):
    return carry_errors(series, replace(series, **changes))


@pytest.mark.parametrize(
    ("cells", "values", "errors"),
    [
        (["12 ± 1", "13.5±0.25", "15 +/- 2"], [12, 13.5, 15], [1, 0.25, 2]),
        (["1.234(5)", "0.12(13)", "120(3)"], [1.234, 0.12, 120], [0.005, 0.13, 3]),
        (["1,5 ± 0,2", "2,25(5)", "3,5"], [1.5, 2.25, 3.5], [0.2, 0.05, np.nan]),
        (["1.2e3 ± 1e2", "1.25e-3(4)", "-50 ± 10%"], [1200, 1.25e-3, -50], [100, 4e-5, 5]),
    ],
)
def test_cells_with_errors_give_a_last_column(cells, values, errors):
    table = read_text("a;b;c\n" + "".join(f"{i};{cell};{2 * i}\n" for i, cell in enumerate(cells)))
    assert table.names == ("a", "b", "c", "± b")
    assert table["b"] == pytest.approx(values)
    assert table[4] == pytest.approx(errors, nan_ok=True)
    series = Series.from_table(table)
    assert (series.x, series.y, series.sigma) == ((0,), 1, None)
    assert find_error_offer(series) == ("sigma", "± b")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["x", "y", "sigma"], {1: 2}),
        (["t (s)", "T (K)", "dt", "ΔT (K)"], {0: 2, 1: 3}),
        (["Dose", "A", "SD", "B", "Error in B"], {1: 2, 3: 4}),
        (["x", "y", "xerr", "y_err"], {0: 2, 1: 3}),
        (["V", "I", "u(V)", "Std. dev. (mA)"], {0: 2, 1: 3}),
        (["t in s", "U in V", "Delta U in V"], {1: 2}),
        (["Dose", "Speed", "Density", "Season", "Error rate"], {}),
    ],
)
def test_error_columns_are_recognized_by_name(names, expected):
    assert find_error_columns(names) == expected


@pytest.mark.parametrize(
    ("formula", "expected"),
    [
        ("T^2", 2 * PERIODS * ERRORS),
        ("1/T", ERRORS / PERIODS**2),
        ("T*T/T", ERRORS),
        ("log(T/mean(T))", ERRORS / PERIODS),
    ],
)
def test_a_calculated_y_has_propagated_errors(formula, expected):
    series = select_axes(select_error(build_pendulum(formula), "sigma", 2), y=3)
    assert series.data.sigma == pytest.approx(expected)
    assert select_axes(series, y=1).sigma == 2


def test_errors_of_several_inputs_add_in_quadrature_through_a_chain():
    series = edits.add_column(build_pendulum(), "g", "L/Result")
    series = select_axes(replace(series, sigma="0.02*y", sigma_x="0.01"), y=4)
    expected = series.data.y * np.hypot(0.04, 0.01 / series.data.x)
    assert series.data.sigma == pytest.approx(expected)


def test_a_calculated_x_has_propagated_errors():
    series = select_axes(replace(build_pendulum(), sigma=2, sigma_x="0.01"), x=(3,), y=0)
    assert series.data.sigma == pytest.approx([0.01] * 3)
    assert series.data.sigma_x == pytest.approx(2 * PERIODS * ERRORS)


def test_the_error_of_an_input_is_propagated_when_offered_or_chosen():
    series = select_axes(build_pendulum(), y=3)
    assert series.sigma is None
    for result in (
        accept_error_offer(series, find_error_offer(series)),
        select_error(series, "sigma", 2),
    ):
        assert result.data.sigma == pytest.approx(2 * PERIODS * ERRORS)


def test_propagation_follows_edits_and_survives_saving(tmp_path):
    series = edits.rename_column(select_axes(replace(build_pendulum(), sigma=2), y=3), 1, "Period")
    save_document(Document((series,)), tmp_path / "pendulum.lsq")
    series = load_document(tmp_path / "pendulum.lsq").current
    series = edits.set_cells(series, np.array([0]), {2: 0.5})
    assert series.data.sigma[0] == pytest.approx(1.0)
    assert select_axes(series, y=1).sigma == 2
