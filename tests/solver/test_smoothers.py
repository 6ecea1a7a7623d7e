"""The spline, LOESS and the Gaussian process, against SciPy, statsmodels and scikit-learn."""

import numpy as np
import pytest
from scipy.interpolate import BSpline
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF, WhiteKernel
from statsmodels.nonparametric.smoothers_lowess import lowess

from lsqstudio import FitError, fit


def simulate_sine(row_count=200):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, row_count)
    return x, np.sin(x) + 0.1 * rng.normal(size=row_count)


@pytest.mark.parametrize("model", ["spline", "loess", "gp"])
@pytest.mark.parametrize("row_count", [200, 10_000])
def test_automatic_smoothness_recovers_sine_in_any_units(model, row_count):
    x, y = simulate_sine(row_count)
    result, scaled = fit(x, y, model), fit(1.7e9 + 1e3 * x, 1e-12 * y, model)
    assert np.std(result.fitted - np.sin(x)) < 0.1 * np.sqrt(25 / row_count)
    assert scaled.fitted * 1e12 == pytest.approx(result.fitted, abs=1e-3)
    assert result.equation is None


def test_spline_coefficients_reproduce_curve_in_scipy():
    x, y = simulate_sine()
    result = fit(x, y, "spline(0.4, segments=12)", "huber")
    knots = x.min() + np.ptp(x) / 12 * np.arange(-3, 16)
    assert BSpline(knots, list(result.params.values()), 3)(x) == pytest.approx(result.fitted)


def test_quantile_spline_has_expected_fraction_below():
    result = fit(*simulate_sine(1000), "spline(0.3)", "quantile(0.9)")
    assert np.mean(result.residuals < 0) == pytest.approx(0.9, abs=0.02)


def test_linear_loess_agrees_with_statsmodels():
    x, y = simulate_sine(40)
    expected = lowess(y, x, frac=0.02**0.3, it=0, return_sorted=False)
    assert fit(x, y, "loess(0.7, degree=1)").fitted == pytest.approx(expected)


def test_gaussian_process_agrees_with_scikit_learn():
    x, y = simulate_sine(80)
    kernel = 1.0 * RBF(0.1 * np.ptp(x), "fixed") + WhiteKernel(0.01)
    reference = GaussianProcessRegressor(kernel).fit(x[:, None], y - y.mean())
    grid, curve = np.linspace(-1, 11, 30), fit(x, y, "gp(0.5)").solution.curve
    mean, std = reference.predict(grid[:, None], return_std=True)
    assert curve.predict(grid) == pytest.approx(mean + y.mean(), abs=2e-3)
    assert np.hypot(curve.compute_standard_error(grid), curve.noise_std) == pytest.approx(std, 0.01)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model": "gp", "loss": "huber"}, "needs the squared loss"),
        ({"model": "spline", "penalty": "lasso"}, "its own penalty"),
        ({"model": "loess", "x": [1, 1, 2, 2, 3]}, "4 distinct"),
    ],
)
def test_incompatible_options_are_rejected(options, message):
    with pytest.raises(FitError, match=message):
        fit(**{"x": [1, 2, 3, 4, 5], "y": [1, 3, 2, 5, 4], **options})
