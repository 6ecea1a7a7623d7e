"""Errors, intervals and bands, against statsmodels and scipy."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

from lsqstudio.api import fit
from lsqstudio.solver import LOSSES

X = np.linspace(1, 10, 60)
NOISE = np.random.default_rng(0).normal(size=60)
Y = 2 + 3 * X - 0.2 * X**2 + 0.5 * NOISE
DESIGN = np.vander(X, 3, increasing=True)
SIGMA = 0.2 + X / 10
DECAY = 5 * np.exp(-X / 4) + 1 + 0.2 * NOISE


def get_standard_errors(result):
    return np.array(list(result.stderr.values()), dtype=float)


@pytest.mark.parametrize(
    ("options", "reference"),
    [
        ({}, sm.OLS(Y, DESIGN)),
        ({"weight": SIGMA**-2}, sm.WLS(Y, DESIGN, SIGMA**-2)),
        ({"sigma": SIGMA, "relative_sigma": True}, sm.WLS(Y, DESIGN, SIGMA**-2)),
        ({"correlation": "ar1(0.5)"}, sm.GLS(Y, DESIGN, 0.5 ** abs(np.c_[:60] - np.r_[:60]))),
    ],
)
def test_least_squares_agrees_with_statsmodels(options, reference):
    result, expected = fit(X, Y, "poly(2)", level=0.9, **options), reference.fit()
    assert_allclose(result.covariance, expected.cov_params(), rtol=1e-8)
    assert_allclose(list(result.intervals.values()), expected.conf_int(0.1), rtol=1e-8)
    assert_allclose(result.band(X).confidence.T, expected.get_prediction().conf_int(alpha=0.1))


def test_prediction_band_agrees_with_statsmodels():
    x_new = np.array([0.0, 5.0, 12.0])
    band = fit(X, Y, "poly(2)").band(x_new)
    expected = sm.OLS(Y, DESIGN).fit().get_prediction(np.vander(x_new, 3, increasing=True))
    assert_allclose(band.prediction.T, expected.conf_int(obs=True))
    assert band.extrapolated.tolist() == [True, False, True]


def test_given_errors_are_absolute():
    result = fit(X, Y, "poly(2)", sigma=SIGMA)
    expected = sm.WLS(Y, DESIGN, SIGMA**-2).fit(cov_type="fixed scale")
    assert_allclose(list(result.intervals.values()), expected.conf_int())
    assert result.reduced_chi2 == pytest.approx(expected.ssr / 57)


def test_huber_agrees_with_statsmodels():
    y = Y + 8 * (np.arange(60) % 15 == 0)
    expected = sm.RLM(y, DESIGN, sm.robust.norms.HuberT()).fit()
    assert_allclose(get_standard_errors(fit(X, y, "poly(2)", "huber")), expected.bse, rtol=2e-3)


def test_sandwich_estimator_of_the_squared_loss_is_hc3():
    expected = sm.OLS(Y, DESIGN).fit(cov_type="HC3").bse
    assert_allclose(
        get_standard_errors(fit(X, Y, "poly(2)", "expectile(0.5)")), expected, rtol=1e-6
    )


def test_quantile_errors_match_the_asymptotic_value():
    rng = np.random.default_rng(1)
    x = rng.normal(size=20_000)
    result = fit(x, x + rng.normal(size=len(x)), loss="quantile(0.8)")
    expected = np.sqrt(0.8 * 0.2 / len(x)) / stats.norm.pdf(stats.norm.ppf(0.8))
    assert "nid" in result.method
    assert_allclose(
        [get_standard_errors(result), get_standard_errors(result.fast_uncertainty)],
        expected,
        rtol=0.1,
    )


def test_ridge_errors_are_the_standard_deviations_of_its_estimates():
    options = {"model": "poly(2)", "penalty": "ridge(0.1)", "sigma": 1.0}
    response = [list(fit(X, unit, **options).params.values()) for unit in np.eye(60)]
    result = fit(X, Y, **options)
    assert_allclose(get_standard_errors(result), np.linalg.norm(response, axis=0), rtol=1e-8)
    assert "bias" in result.method


@pytest.mark.parametrize(
    "loss", sorted(LOSSES.keys() - {"minimax", "typed", "poisson", "binomial"})
)  # The errors of counts come from their distribution: see test_counts.py.
def test_every_loss_has_errors_near_those_of_least_squares(loss):
    ratios = get_standard_errors(fit(X, Y, "poly(2)", loss)) / get_standard_errors(
        fit(X, Y, "poly(2)")
    )
    assert ((ratios > 0.4) & (ratios < 2.5)).all()


@pytest.mark.parametrize("loss", ["squared", "huber", "quantile(0.3)", "bisquare"])
@pytest.mark.parametrize("unit", [1e-12, 1e15])
def test_units_only_rescale_the_errors(loss, unit):
    baseline, scaled = fit(X, Y, "line", loss), fit(X / unit, Y * unit, "line", loss)
    assert_allclose(
        get_standard_errors(scaled), get_standard_errors(baseline) * [unit, unit**2], rtol=1e-5
    )


def test_band_is_invariant_to_timestamp_offsets():
    baseline, shifted = fit(X, Y, "poly(4)"), fit(1.7e9 + 60 * X, Y, "poly(4)")
    assert_allclose(shifted.band(1.7e9 + 60 * X).error, baseline.band(X).error, rtol=1e-6)


def test_fixed_parameter_has_no_error_and_adds_a_degree_of_freedom():
    result = fit(X, Y, "poly(2)", fix={"c1": 3})
    assert result.estimates["c1"].reason == "It is fixed."
    assert_allclose(
        get_standard_errors(result)[[0, 2]], sm.OLS(Y - 3 * X, DESIGN[:, [0, 2]]).fit().bse
    )


def test_only_collinear_columns_lose_their_errors():
    result = fit(np.c_[X, 2 * X, X**2], Y, "linear")
    expected = sm.OLS(Y, DESIGN).fit()
    assert_allclose(get_standard_errors(result), [expected.bse[0], np.nan, np.nan, expected.bse[2]])
    band = result.band([[2, 4, 4], [2, 5, 4]])
    assert np.isnan(band.error).tolist() == [False, True]


@pytest.mark.parametrize(
    ("x", "y", "options", "reason"),
    [
        ([1, 2, 3], [1, 4, 2], {"model": "poly(2)"}, "3 points for 3 parameters"),
        (X, 0.1 + 0.3 * X, {}, "no scatter"),
        (X, np.full(60, 7.0), {"loss": "huber"}, "no scatter"),
        (X, Y, {"penalty": "lasso(0.1)"}, "bootstrap"),
        (X, Y, {"loss": "minimax"}, "extreme points"),
    ],
)
def test_undefined_error_has_a_reason(x, y, options, reason):
    result = fit(x, y, **options)
    assert set(result.stderr.values()) == set(result.intervals.values()) == {None}
    assert reason in result.estimates["c0"].reason
    assert reason in result.band([2]).reason
    assert result.compute_region_objective() is None


def test_joint_region_ends_where_the_f_test_rejects():
    result = fit(X, Y, "line")
    relative_increase = result.compute_region_objective() / result.objective - 1
    assert stats.f.sf(relative_increase * 58 / 2, 2, 58) == pytest.approx(0.05)


def test_profile_interval_ends_where_the_refit_is_rejected():
    result = fit(X, DECAY, "exponential_decay")
    rss_threshold = result.rss * (1 + stats.f.ppf(0.95, 1, 57) / 57)
    for tau in result.intervals["tau"]:
        refit = sm.OLS(DECAY, sm.add_constant(np.exp(-X / tau))).fit()
        assert refit.ssr == pytest.approx(rss_threshold, rel=1e-5)
    assert_allclose(
        result.derived["half_life"].interval, np.log(2) * np.r_[result.intervals["tau"]]
    )


def test_nonlinear_errors_agree_with_scipy():
    _, expected = optimize.curve_fit(lambda x, a, t, c: a * np.exp(-x / t) + c, X, DECAY, [5, 4, 1])
    assert_allclose(fit(X, DECAY, "exponential_decay").covariance, expected, rtol=1e-3)


def test_profile_interval_can_be_unbounded():
    result = fit(X, X + 0.01 * X**2 + 0.3 * NOISE, "V*x/(K+x)", bounds={"K": (0, None)})
    lower, upper = result.intervals["K"]
    assert 10 < lower < 1e4
    assert upper is None
    assert result.stderr["K"] is None


def test_profile_does_not_end_early_at_a_higher_local_minimum():
    y = 6 * np.exp(-X / 0.5) + 3 * np.exp(-X / 8) + 0.3 * NOISE
    result = fit(X, y, "double_decay")
    rss_threshold = result.rss * (1 + stats.f.ppf(0.95, 1, 55) / 55)
    for tau in result.intervals["tau_1"]:
        refit = fit(X, y, "double_decay", fix={"tau_1": tau})
        assert refit.rss == pytest.approx(rss_threshold, rel=1e-3)


def test_profile_stops_at_a_bound():
    unbounded = fit(X, DECAY, "exponential_decay").intervals["offset"]
    bound = 0.9 * unbounded[0] + 0.1 * unbounded[1]
    result = fit(X, DECAY, "exponential_decay", bounds={"offset": (bound, None)})
    assert result.intervals["offset"] == pytest.approx((bound, unbounded[1]), rel=1e-3)


@pytest.mark.parametrize("model", ["spline", "loess", "gp"])
def test_smoother_band_covers_the_true_curve(model):
    rng, true_y = np.random.default_rng(2), np.sin(X)
    fits = (fit(X, true_y + rng.normal(0, 0.2, 60), model) for _ in range(12))
    lower, upper = np.stack([result.band(X).confidence for result in fits], axis=1)
    assert np.mean((lower < true_y) & (true_y < upper)) > 0.88
    assert np.median(upper - lower) < 0.5
