"""Continuation on the rows near a kink, against continuation on all rows, on simulated data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, sparse

from lsqstudio.api import fit
from lsqstudio.solver.optimize import newton, piecewise_linear

ROW_COUNT = 8000


def simulate_data(noise_kind, row_count=ROW_COUNT):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    y = np.abs(5 + np.sin(x) + 0.2 * getattr(rng, noise_kind)(size=row_count))
    return x, y


@pytest.mark.parametrize(
    ("loss", "options"),
    [
        ("mlae", {}),
        ("mlae", {"weight": np.linspace(0.5, 2, ROW_COUNT)}),
        ("lp(1.1)", {"bounds": {"c1": (None, -0.5)}}),
        ("abs(r)^1.2", {"penalty": "lasso(0.01)"}),
    ],
)
def test_screening_keeps_the_minimum(loss, options, monkeypatch):
    x, y = simulate_data("standard_cauchy")
    minima, minimize = [], newton._minimize_near_kinks

    def record_minimum(*arguments):
        minima.append(minimize(*arguments))
        return minima[-1]

    monkeypatch.setattr(newton, "_minimize_near_kinks", record_minimum)
    actual = fit(x, y, "poly(3)", loss, **options).solution
    assert any(minima) and actual.is_converged
    monkeypatch.setattr(newton, "_MIN_SCREENED_ROWS", np.inf)
    expected = fit(x, y, "poly(3)", loss, **options).solution
    assert actual.objective == pytest.approx(expected.objective, rel=1e-11)
    assert_allclose(actual.fitted, expected.fitted, atol=1e-6)


def test_rows_that_cross_a_kink_are_detected(monkeypatch):
    x, y = simulate_data("normal")
    expected = fit(x, y, "poly(3)", "mlae")
    minimize = newton._minimize_near_kinks

    def minimize_from_poor_start(design, smoothed, stages, regularizer, start):
        return minimize(design, smoothed, stages, regularizer, start._replace(u=1.05 * start.u))

    monkeypatch.setattr(newton, "_minimize_near_kinks", minimize_from_poor_start)
    assert_allclose(fit(x, y, "poly(3)", "mlae").fitted, expected.fitted, atol=1e-6)


def test_aggregation_recovers_from_a_failed_band(monkeypatch):
    x, y = simulate_data("standard_cauchy")
    attempt_class = piecewise_linear._AggregationAttempt
    attempts, solve = [], attempt_class.solve

    def solve_with_narrow_first_band(attempt, near_count):
        attempts.append(solve(attempt, near_count if attempts else 3))
        return attempts[-1]

    monkeypatch.setattr(attempt_class, "solve", solve_with_narrow_first_band)
    actual = fit(x, y, "poly(2)", "mape").solution.objective
    dual = optimize.linprog(
        -y, A_eq=sparse.csr_array(np.vander(x, 3).T), b_eq=np.zeros(3), bounds=np.c_[-1 / y, 1 / y]
    )
    assert attempts[0] is None and attempts[-1] is not None
    assert actual == pytest.approx(-dual.fun / ROW_COUNT, rel=1e-9)
