"""Warm starts and incremental factorizations give the same fit as a cold start."""

import numpy as np
import pytest
from scipy.optimize import linprog

from lsqstudio.api import Fit
from lsqstudio.document import Series, edits
from lsqstudio.document.point_drag import PointDrag
from lsqstudio.solver import Data, FitOptions, solve
from lsqstudio.solver.optimize.simplex import minimize_by_pivoting
from lsqstudio.tables import Column, Table


def simulate_points(count, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, count)
    return x, np.sin(x / 2) + 0.2 * rng.standard_t(3, count), rng.uniform(0.5, 2, count)


@pytest.mark.parametrize("seed", range(8))
def test_pivoting_matches_linear_programming(seed):
    rng = np.random.default_rng(seed)
    qt, target = rng.normal(size=(3, 60)), rng.normal(size=60)
    left, right = -rng.uniform(0.1, 1, 60), rng.uniform(0.1, 1, 60)
    expected = linprog(
        np.r_[np.zeros(3), right, -left],
        A_eq=np.hstack([qt.T, np.eye(60), -np.eye(60)]),
        b_eq=target,
        bounds=[(None, None)] * 3 + [(0, None)] * 120,
    ).x[:3]
    assert minimize_by_pivoting(qt, target, left, right, np.zeros(3)) == pytest.approx(expected)


def test_pivoting_declines_a_flat_minimum():
    ones = np.ones(4)
    assert minimize_by_pivoting(ones[None], np.arange(4.0), -ones, ones, np.zeros(1)) is None


@pytest.mark.parametrize("weighting", [None, "sigma", "weight"])
@pytest.mark.parametrize(
    "options",
    [
        {"loss": "absolute"},
        {"loss": "quantile(0.8)"},
        {"loss": "huber"},
        {"loss": "huber", "penalty": "lasso(0.02)"},
        {"loss": "logcosh", "penalty": "ridge(0.1)"},
        {"loss": "absolute", "penalty": "lasso(0.02)"},
    ],
    ids=str,
)
def test_warm_start_of_convex_loss_is_exact(options, weighting):
    x, y, factors = simulate_points(50)
    previous = None
    for degree, new_x, new_y in [(4, 3, 1), (4, 3, 0.9), (4, 12, -4), (2, 12, -4), (5, 5, 0.6)]:
        x, y = np.r_[new_x, x[1:]], np.r_[new_y, y[1:]]
        data = Data.from_arrays(x, y, **({weighting: factors} if weighting else {}))
        fit_options = FitOptions(model=f"poly({degree})", **options)
        previous, expected = solve(data, fit_options, previous), solve(data, fit_options)
        assert previous.fitted == pytest.approx(expected.fitted, abs=1e-5)
        assert ((previous.curve.values == 0) == (expected.curve.values == 0)).all()
        assert previous.is_converged and not previous.is_provisional


def test_warm_start_of_nonconvex_loss_is_provisional():
    x, y, _ = simulate_points(50)
    options = FitOptions(model="poly(3)", loss="bisquare")
    previous = solve(Data.from_arrays(x, y), options)
    assert solve(Data.from_arrays(x, np.r_[9, y[1:]]), options, previous).is_provisional
    assert not solve(Data.from_arrays(x, -y), options, previous).is_provisional


@pytest.mark.parametrize("sigma", [None, 2, "0.1 + 0.1*x"])
@pytest.mark.parametrize(("row", "excluded"), [(0, []), (599, []), (300, [5, 400]), (5, [5])])
def test_dragged_point_gives_the_fit_of_its_series(row, excluded, sigma):
    columns = tuple(map(Column, "xys", simulate_points(600)))
    series = Series(Table(columns, np.arange(600) + 2), (0,), 1, sigma)
    drag = PointDrag(edits.set_excluded(series, np.array(excluded, int), True), row)
    options = FitOptions(model="poly(3)")
    for x, y in [(4, 1), (4, 1e6), (15, -2), (6, 0)]:
        moved = drag.move_to(x, y)
        fit = Fit.from_data(moved.data, options)
        moved.clear_caches()
        expected = Fit.from_data(moved.data, options)
        assert fit.params == pytest.approx(expected.params, rel=1e-9)
        assert fit.stderr == pytest.approx(expected.stderr, rel=1e-9)
        assert (fit.r2, fit.rmse) == pytest.approx((expected.r2, expected.rmse), rel=1e-9)
        assert fit.data.notes == expected.data.notes
    is_incremental = row not in excluded and not isinstance(sigma, str)
    assert (fit.data.unmoved_rows is not None) == is_incremental


@pytest.mark.parametrize("excluded", [[], [7]])
def test_drag_reuses_only_the_columns_that_nothing_refers_to(excluded):
    columns = tuple(map(Column, "xy", simulate_points(30)))
    series = Series(Table(columns, np.arange(30) + 2), (0,), 1)
    drag = PointDrag(edits.set_excluded(series, np.array(excluded, int), True), 3)
    drag.move_to(1, 1)
    kept_view, kept_data = drag.move_to(2, 2).y_values[1:], drag.move_to(3, 3).data
    addresses = set()
    for value in range(4, 20):
        drag.series.clear_caches()
        addresses.add(drag.move_to(value, value).data.y.ctypes.data)
        assert drag.series.data.y[3] == drag.series.x_values[3] == value
    assert len(addresses) == 2 and (kept_view[2], kept_data.x[3], kept_data.y[3]) == (2, 3, 3)
    assert np.array_equal(np.delete(drag.series.y_values, 3), np.delete(series.y_values, 3))
