"""Intervals that must be widened or withheld to keep their level. All data are simulated."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats
from scipy.signal import lfilter

from lsqstudio.api import fit
from lsqstudio.export.analysis_tables import build_prediction_table
from lsqstudio.export.plot_spec import build_band_specs

X = np.linspace(0, 10, 20)
DESIGN = sm.add_constant(X)
Y = 1 + 2 * X + np.random.default_rng(0).normal(size=len(X))


def simulate_ar1_line(rng, rho=0.8):
    return 1 + 2 * X + lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=120))[100:]


@pytest.mark.parametrize("level", [0.8, 0.95])
@pytest.mark.parametrize("sigma", [None, 1.0])
def test_ar1_interval_holds_the_level_of_the_average_over_rho(level, sigma):
    y = simulate_ar1_line(np.random.default_rng(1))
    result = fit(X, y, "line", correlation="ar1", level=level, sigma=sigma)
    weights, probabilities = [], []
    for rho in np.sin(np.pi * (np.arange(100) - 49.5) / 100):
        correlation = rho ** np.abs(np.subtract.outer(np.arange(20), np.arange(20)))
        gls = sm.GLS(y, DESIGN, correlation).fit()
        determinant = np.linalg.det(correlation) / np.linalg.det(gls.normalized_cov_params)
        weights.append((np.exp(-gls.ssr / 2) if sigma else gls.ssr**-9) / np.sqrt(determinant))
        error = np.sqrt(gls.normalized_cov_params[1, 1]) if sigma else gls.bse[1]
        z = (np.array(result.intervals["slope"]) - gls.params[1]) / error
        probabilities.append(np.ptp(stats.norm.cdf(z) if sigma else stats.t.cdf(z, 18)))
    assert np.average(probabilities, weights=weights) == pytest.approx(level, abs=1e-3)
    assert "correlation" in result.statistics.regression.reason
    assert_allclose(result.band([0.0]).confidence[:, 0], result.intervals["intercept"], rtol=1e-4)


def test_ar1_intervals_cover_the_true_slope():
    rng = np.random.default_rng(2)
    fits = (fit(X, simulate_ar1_line(rng), "line", correlation="ar1") for _ in range(100))
    lower, upper = np.transpose([result.intervals["slope"] for result in fits])
    assert np.mean((lower < 2) & (upper > 2)) > 0.9


def test_ar1_intervals_only_rescale_with_the_units():
    y = simulate_ar1_line(np.random.default_rng(1))
    baseline, scaled = (fit(X, y * unit, "line", correlation="ar1") for unit in (1, 1e-40))
    assert_allclose(np.array(scaled.intervals["slope"]) * 1e40, baseline.intervals["slope"], 1e-5)


def test_bootstrap_includes_the_uncertainty_of_rho():
    result = fit(X, simulate_ar1_line(np.random.default_rng(1)), "line", correlation="ar1")
    widths = [np.ptp(each.intervals["slope"]) for each in (result, result.bootstrap(200))]
    assert widths[1] == pytest.approx(widths[0], rel=0.35)


def test_ridge_has_errors_but_no_intervals_for_what_it_biases():
    result = fit(X - 5, Y, "line", penalty="ridge(0.1)")
    for each in (result, result.bootstrap(20)):
        _, error, interval, reason = each.estimates["slope"]
        assert error > 0
        assert interval is None
        assert "biases" in reason
    assert result.intervals["intercept"] is not None  # This is the mean of y, which has no bias.
    assert fit(X, Y, "line", penalty="ridge(0.1)").intervals["intercept"] is None
    assert result.band([1.0]).name == "variability"
    assert result.slope(1.0).interval is result.inverse(5.0)[0].interval is None
    assert result.statistics.t_tests["slope"].p is None
    assert result.compute_region_objective() is None


def test_intervals_allow_for_the_choice_of_degree():
    result = fit(X, Y, "poly(auto)")
    expected = sm.OLS(Y, np.vander(X, len(result.params), increasing=True)).fit()
    assert_allclose(list(result.stderr.values()), expected.bse)
    assert_allclose(list(result.intervals.values()), expected.conf_int(0.01))
    assert_allclose(result.band(X).confidence.T, expected.get_prediction().conf_int(alpha=0.01))


def test_thin_tail_quantile_has_no_intervals():
    result = fit(X, Y, "line", "quantile(0.9)")
    for each in (result, result.bootstrap(20)):
        assert each.intervals["slope"] is None
        assert "needs 46 points" in each.estimates["slope"].reason
        assert np.isnan(each.band([5.0]).confidence).all()
    assert fit(X, Y, "line", "quantile(0.75)").intervals["slope"] is not None


def test_ridge_band_is_exported_as_a_variability_band():
    result = fit(X, Y, "line", penalty="ridge(0.1)")
    assert "95% variability" in build_prediction_table(result, X[:1])[0]
    (spec,) = build_band_specs(result.band(X), ["confidence"], result.level)
    assert spec.label == "95% variability band"


@pytest.mark.parametrize("loss", ["minimax", "lp(10)", "r^10"])
def test_steep_loss_has_no_intervals(loss):
    result = fit(X, Y, "line", loss)
    for each in (result, result.bootstrap(20)):
        assert each.intervals["slope"] is None
        assert "extreme points" in each.estimates["slope"].reason


def test_errors_of_a_high_power_match_the_asymptotic_value():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 5000))
    expected = np.sqrt(15 / 9 / len(x))  # E[r^6] / (3 E[r^2])^2
    assert fit(x, y, "line", "lp(4)").stderr["slope"] == pytest.approx(expected, rel=0.2)


def test_bootstrap_of_few_points_is_as_wide_as_students_interval():
    result = fit(X[:8], Y[:8], "line")
    widths = [np.ptp(each.intervals["slope"]) for each in (result, result.bootstrap(400))]
    assert widths[1] == pytest.approx(widths[0], rel=0.1)


def test_typed_poisson_loss_has_the_sandwich_errors_of_a_glm():
    x = np.linspace(0, 10, 400)
    y = np.random.default_rng(0).poisson(np.exp(2.5 - 0.4 * x)).astype(float)
    result = fit(x, y, "exp(a + b*x)", "f - y*log(f)")
    expected = sm.GLM(y, sm.add_constant(x), sm.families.Poisson()).fit(cov_type="HC0")
    assert_allclose(list(result.stderr.values()), expected.bse, rtol=0.05)
    assert np.isnan(result.band([9.0]).prediction).all()
