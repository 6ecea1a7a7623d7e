"""Polynomial and linear models: accuracy, constraints, error models and validation."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.polynomial import Polynomial
from scipy.optimize import least_squares, nnls

from lsqstudio import FitError, fit, formula


def simulate_sine(seed, row_count=40):
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(1, 9, row_count))
    return rng, x, 2 + np.sin(x) + 0.1 * rng.normal(size=row_count)


def evaluate_equation(result, x):
    return formula.evaluate(formula.parse(result.equation), {"x": x})


@pytest.mark.parametrize("degree", [0, 1, 2, 5, 12, 25])
@pytest.mark.parametrize(("offset", "unit"), [(0, 1), (1.7e9, 100), (0, 1e-9), (-2000, 1)])
def test_equation_reproduces_numpy_chebyshev_fit(degree, offset, unit):
    _, x, y = simulate_sine(degree, 200)
    x = offset + unit * x
    result = fit(x, y, f"poly({degree})")
    assert result.fitted == pytest.approx(np.polynomial.Chebyshev.fit(x, y, degree)(x), abs=1e-8)
    assert evaluate_equation(result, x) == pytest.approx(
        result.fitted, abs=1e-6 if degree > 12 else 1e-8
    )


def test_well_scaled_x_is_not_centered():
    _, x, y = simulate_sine(0)
    result = fit(x, y, "poly(4)")
    assert result.center == 0
    assert list(result.params.values()) == pytest.approx(Polynomial.fit(x, y, 4).convert().coef)


def test_timestamps_get_round_center_unless_center_is_explicit():
    _, x, y = simulate_sine(1)
    x = 1_767_225_600 + 300 * x
    assert fit(x, y, "poly(3)").center % 100 == 0 != fit(x, y, "poly(3)").center
    uncentered = fit(x, y, "poly(3, center=0)")
    assert uncentered.center == 0
    assert any("may miss the curve" in note for note in uncentered.notes)


def test_polynomial_without_intercept_matches_lstsq():
    _, x, y = simulate_sine(2)
    result = fit(x, y, "poly(2, intercept=false)")
    expected = np.linalg.lstsq(np.column_stack([x, x * x]), y)[0]
    assert result.params == pytest.approx({"c1": expected[0], "c2": expected[1]})


def test_line_has_named_parameters():
    assert fit([0, 1, 2], [1, 3, 5], "line").params == pytest.approx({"intercept": 1, "slope": 2})


@pytest.mark.parametrize(
    ("x", "y", "note", "expected_at_2"),
    [
        ([3], [4], "same x", 4),
        ([2, 2, 2], [1, 2, 6], "same x", 3),
        ([1, 1, 3], [1, 3, 4], "2 dis", 3),
    ],
)
def test_rank_deficient_polynomial_has_lowest_degree(x, y, note, expected_at_2):
    result = fit(x, y, "poly(3)")
    assert result.predict(2) == pytest.approx(expected_at_2)
    assert result.stderr["c3"] is None
    assert note in " ".join(result.notes)


def test_collinear_and_constant_columns_are_named():
    rng, x, y = simulate_sine(3)
    result = fit(np.column_stack([x, rng.normal(size=40), 32 + 1.8 * x, np.ones(40)]), y, "linear")
    assert "x1 (c1) and x3 (c3) are collinear" in " ".join(result.notes)
    assert "x4 (c4) is constant" in " ".join(result.notes)


def test_bounds_give_non_negative_least_squares():
    rng = np.random.default_rng(4)
    x, y = rng.normal(size=(30, 8)), rng.normal(size=30)
    bounds = {f"c{index}": (0, None) for index in range(1, 9)}
    result = fit(x, y, "linear(intercept=false)", bounds=bounds)
    assert list(result.params.values()) == pytest.approx(nnls(x, y)[0])
    assert {name for name, value in result.params.items() if value == 0} == {
        *result.solution.names_at_bound
    }


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_curve_interpolates_through_points(loss):
    _, x, y = simulate_sine(5)
    result = fit(x, y, "poly(3)", loss, through=[(2, 5), (8, -1)])
    assert result.predict([2, 8]) == pytest.approx([5, -1])


@pytest.mark.parametrize("degree", [1, 2])
def test_errors_in_x_match_full_orthogonal_distance_regression(degree):
    rng, x, _ = simulate_sine(6, 15)
    sigma_x, sigma = rng.uniform(0.1, 0.4, (2, 15))
    y = 1 + x - 0.2 * x**degree + sigma * rng.normal(size=15)
    x = x + sigma_x * rng.normal(size=15)

    def compute_scaled_errors(v):
        return np.concatenate([(v[:15] - x) / sigma_x, (Polynomial(v[15:])(v[:15]) - y) / sigma])

    reference = least_squares(
        compute_scaled_errors, [*x, *np.polyfit(x, y, degree)[::-1]], ftol=1e-14, xtol=1e-14
    )
    result = fit(x, y, f"poly({degree})", sigma=sigma, sigma_x=sigma_x)
    assert list(result.params.values()) == pytest.approx(reference.x[15:], 1e-5)
    assert result.rss == pytest.approx(2 * reference.cost)


def test_correlated_errors_agree_with_statsmodels():
    _, x, y = simulate_sine(7)
    covariance = 0.6 ** np.abs(np.subtract.outer(range(40), range(40)))
    reference = sm.GLS(y, sm.add_constant(x), covariance).fit()
    for result in (fit(x, y, covariance=covariance), fit(x, y, correlation="ar1(0.6)")):
        assert list(result.params.values()) == pytest.approx(reference.params)
        assert result.rss == pytest.approx(reference.ssr)


def test_ar1_coefficient_is_estimated():
    rng, x, _ = simulate_sine(8, 2000)
    noise = np.convolve(rng.normal(size=2000), 0.7 ** np.arange(60))[:2000]
    solution = fit(x, x + noise, correlation="ar1").solution
    assert solution.is_converged
    assert solution.problem.correlation.rho == pytest.approx(0.7, abs=0.04)


def test_weights_equal_repeated_rows_and_sigma_accepts_formula():
    rng, x, y = simulate_sine(9)
    repeat_counts = rng.integers(1, 4, 40)
    for loss in ("squared", "huber", "quantile(0.31)"):
        repeated = fit(x.repeat(repeat_counts), y.repeat(repeat_counts), loss=loss)
        assert fit(x, y, loss=loss, weight=repeat_counts).params == pytest.approx(
            repeated.params, 1e-6
        )
    assert fit(x, y, sigma="0.05*y").rss == fit(x, y, sigma=0.05 * y).rss


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": [], "y": []}, "no points"),
        ({"y": [1, 2]}, "3 rows but y has 2"),
        ({"y": [1, np.inf, 2]}, "y is infinite on row 2"),
        ({"y": ["a", "b", "c"]}, "real numbers"),
        ({"sigma": [1, 0, -1]}, "zero or negative on rows 2 and 3"),
        ({"y": [1, -4, 2], "sigma": "sqrt(y)"}, "on row 2"),
        ({"model": "poly(31)"}, "0 to 30"),
        ({"fix": {"c7": 1}}, "no parameter 'c7'"),
        ({"bounds": {"c1": (2, 1)}}, "above its upper bound"),
        ({"equalities": ["c0 = 1", "c0 = 2"]}, "contradict"),
        ({"equalities": "c0 + c1 = -1", "bounds": {"c0": (0, 1), "c1": (0, 1)}}, "contradict"),
        ({"equalities": "c0^2 = -1"}, "No parameter values were found"),
        ({"covariance": np.ones((3, 3))}, "positive definite"),
        ({"sigma_x": 0.1}, "errors in y as well"),
        ({"colour": "red"}, "colour"),
    ],
)
def test_invalid_input_error_names_the_cause(options, message):
    with pytest.raises(FitError, match=message):
        fit(**{"x": [1, 2, 3], "y": [2, 4, 7], **options})
