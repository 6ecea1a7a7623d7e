"""Poisson and binomial fits, against statsmodels and an independent profile likelihood."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from scipy.special import expit, xlogy

import lsqstudio
from lsqstudio import FitError
from lsqstudio.analysis.surface import loss_surface
from lsqstudio.solver import Observations, parse_loss

X = np.linspace(0, 10, 60)
LOG_LINEAR, LOGISTIC = "exp(a + b*x)", "1/(1 + exp(-(a + b*x)))"
CRITICAL_DEVIANCE = stats.chi2.ppf(0.95, 1)
Poisson, Binomial, links = sm.families.Poisson, sm.families.Binomial, sm.families.links


def simulate_counts(mean, seed=0):
    return np.random.default_rng(seed).poisson(mean).astype(float)


def simulate_successes(trials, seed=0):
    return np.random.default_rng(seed).binomial(trials, expit(0.8 * X - 4)).astype(float)


def fit_glm(y, family, x=X, scale=None, **keywords):
    return sm.GLM(y, sm.add_constant(x), family, **keywords).fit(tol=1e-13, scale=scale)


def list_kinds(fit):
    return [finding.kind for finding in fit.verdict]


def compute_poisson_deviance(y, mean):
    return 2 * np.sum(xlogy(y, y / np.maximum(mean, 1e-300)) - y + mean)


def assert_matches_glm(fit, expected):
    assert list(fit.params.values()) == pytest.approx(expected.params, rel=1e-6)
    assert list(fit.stderr.values()) == pytest.approx(expected.bse, rel=1e-5)
    assert fit.deviance == pytest.approx(expected.deviance, rel=1e-9)
    assert fit.rss == pytest.approx(expected.pearson_chi2, rel=1e-5)


@pytest.mark.parametrize("name", ["poisson", "binomial"])
def test_psi_and_curvature_are_the_derivatives_of_rho(name):
    loss = parse_loss(name).replace_fields(softness=0.3)
    observations = Observations(np.array([[0.0], [0.3], [1.0]]), 1.0, 10.0)
    r, step = np.linspace(-1.2037, 1.2, 50), 1e-7
    for function, derivative in ((loss.rho, loss.psi), (loss.psi, loss.compute_curvature)):
        difference = function(r + step, observations) - function(r - step, observations)
        assert derivative(r, observations) == pytest.approx(difference / 2 / step, 1e-5, 1e-4)


@pytest.mark.filterwarnings("ignore:The Identity link")
@pytest.mark.parametrize(("model", "link"), [(LOG_LINEAR, links.Log), ("line", links.Identity)])
def test_poisson_matches_statsmodels(model, link):
    y = simulate_counts(np.exp(2.5 - 0.15 * X))
    fit, expected = lsqstudio.fit(X, y, model, "poisson"), fit_glm(y, Poisson(link()))
    assert_matches_glm(fit, expected)
    assert fit.statistics.bic.value == pytest.approx(expected.bic_llf)
    assert fit.statistics.aicc.value == pytest.approx(expected.aic + 12 / 57)
    assert fit.influence.residuals == pytest.approx(expected.resid_deviance, abs=1e-5)
    assert fit.r2 == pytest.approx(1 - expected.deviance / expected.null_deviance)


@pytest.mark.parametrize("trials", [1, np.arange(60) % 7 + 5])
@pytest.mark.parametrize(
    ("model", "link"), [(LOGISTIC, links.Logit), ("ndtr(a + b*x)", links.Probit)]
)
def test_binomial_matches_statsmodels(model, link, trials):
    y = simulate_successes(trials)
    fit = lsqstudio.fit(X, y, model, "binomial", trials=trials)
    expected = fit_glm(np.column_stack([y, trials - y]), Binomial(link()))
    assert_matches_glm(fit, expected)
    assert fit.statistics.bic.value == pytest.approx(expected.bic_llf)


def test_exposure_and_many_rows_match_statsmodels():
    rng = np.random.default_rng(0)
    x, exposure = rng.uniform(0, 10, 30_000), rng.uniform(1, 3, 30_000)
    y = simulate_counts(exposure * np.exp(1 - 0.3 * x))
    fit = lsqstudio.fit(x, y, LOG_LINEAR, "poisson", trials=exposure)
    assert_matches_glm(fit, fit_glm(y, Poisson(), x, exposure=exposure))


def test_overdispersion_is_reported_and_its_remedy_matches_statsmodels():
    y = simulate_counts(np.exp(4 - 0.2 * X) * np.random.default_rng(1).gamma(12, 1 / 12, 60))
    (finding,) = (
        f for f in lsqstudio.fit(X, y, LOG_LINEAR, "poisson").verdict if f.kind == "dispersion"
    )
    scaled = lsqstudio.fit(X, y, LOG_LINEAR, "poisson", **finding.remedies[0].settings)
    assert list(scaled.stderr.values()) == pytest.approx(fit_glm(y, Poisson(), scale="X2").bse)
    assert "dispersion" not in list_kinds(scaled)
    assert scaled.statistics.aicc.value is None


@pytest.mark.parametrize("background", [0.0, 0.6])
def test_intervals_match_an_independent_constrained_profile(background):
    y = simulate_counts(25 * np.exp(-X / 1.1) + background)
    fit = lsqstudio.fit(X, y, "exponential_decay", "poisson")

    def predict(values):
        return values[0] * np.exp(-X / values[1]) + values[2]

    def minimize_deviance(*equalities):
        return optimize.minimize(
            lambda values: compute_poisson_deviance(y, predict(values)),
            [25, 1.1, background + 0.1],
            method="SLSQP",
            constraints=[{"type": "ineq", "fun": predict}, *equalities],
            options={"ftol": 1e-11, "maxiter": 500},
        ).fun

    assert fit.deviance == pytest.approx(minimize_deviance(), abs=1e-4)
    for index, interval in enumerate(fit.intervals.values()):
        for limit in interval:
            equality = {"type": "eq", "fun": lambda values, i=index, v=limit: values[i] - v}
            increase = minimize_deviance(equality) - fit.deviance
            assert increase == pytest.approx(CRITICAL_DEVIANCE, abs=0.01)


def test_effective_doses_have_profile_intervals():
    y = simulate_successes(10)
    derived = lsqstudio.fit(X, y, LOGISTIC, "binomial", trials=10).derived
    survival = lsqstudio.fit(X, 10 - y, LOGISTIC, "binomial", trials=10).derived
    successes = np.column_stack([y, 10 - y])
    best = fit_glm(successes, Binomial())
    for name, logit in (("ed50", 0.0), ("ed90", np.log(9))):
        assert derived[name].value == pytest.approx((logit - best.params[0]) / best.params[1])
        assert survival[name].value == pytest.approx(derived[name].value)
        for limit in derived[name].interval:
            fixed = sm.GLM(successes, X - limit, Binomial(), offset=np.full(60, logit)).fit()
            assert fixed.deviance - best.deviance == pytest.approx(CRITICAL_DEVIANCE, abs=0.01)


def test_compare_runs_the_likelihood_ratio_test():
    y = simulate_counts(np.exp(2.5 - 0.15 * X))
    fits = [lsqstudio.fit(X, y, m, "poisson") for m in (LOG_LINEAR, "exp(a + b*x + c*x^2)")]
    (nested,) = lsqstudio.compare(fits).nested
    ratio = fit_glm(y, Poisson()).deviance - fit_glm(y, Poisson(), np.c_[X, X**2]).deviance
    assert nested.test.statistic == pytest.approx(ratio)
    assert nested.test.p == pytest.approx(stats.chi2.sf(ratio, 1))


@pytest.mark.parametrize("weighting", [{"loss": "poisson"}, {"sigma": "sqrt(f)"}])
def test_global_fit_matches_a_glm_with_an_intercept_for_each_series(weighting):
    y = simulate_counts(np.exp(np.array([[2.0], [3.0]]) - 0.3 * X))
    batch = lsqstudio.fit_many(X, y, LOG_LINEAR, share="b", **weighting)
    design = np.column_stack([np.repeat(np.eye(2), 60, axis=0), np.tile(X, 2)])
    expected = sm.GLM(y.ravel(), design, Poisson()).fit(tol=1e-13)
    assert list(batch[1].params.values()) == pytest.approx(expected.params[1:], rel=1e-5)
    assert list(batch[1].stderr.values()) == pytest.approx(expected.bse[1:], rel=1e-4)
    if "loss" in weighting:
        for limit in batch[1].intervals["b"]:
            fixed = sm.GLM(y.ravel(), design[:, :2], Poisson(), offset=limit * design[:, 2]).fit()
            assert fixed.deviance - expected.deviance == pytest.approx(CRITICAL_DEVIANCE, abs=0.01)
        separate = sum(fit_glm(row, Poisson()).deviance for row in y)
        assert batch[0].sharing.test.statistic == pytest.approx(expected.deviance - separate)


@pytest.mark.parametrize("weighting", [{"loss": "poisson"}, {"sigma": "sqrt(f)"}])
def test_each_series_of_a_batch_matches_its_glm(weighting):
    y = simulate_counts(np.tile(np.exp(3 - 0.3 * X), (12, 1)))
    batch = lsqstudio.fit_many(X, y, LOG_LINEAR, **weighting)
    assert batch.params["b"] == pytest.approx(
        [fit_glm(row, Poisson()).params[1] for row in y], 1e-5
    )


def test_differential_equation_matches_its_closed_form():
    y = simulate_counts(np.exp(3 - 0.4 * X))
    fit = lsqstudio.fit(X, y, "y' = b*y; y(0) = exp(a)", "poisson")
    expected = lsqstudio.fit(X, y, LOG_LINEAR, "poisson")
    assert fit.params == pytest.approx(expected.params, rel=1e-5)
    assert fit.intervals["b"] == pytest.approx(expected.intervals["b"], rel=1e-4)


def test_bounds_and_penalties_minimize_the_stated_objective():
    y = simulate_counts(np.exp(2 - 0.3 * X))
    options = {"penalty": "ridge(2)", "penalised": "b", "bounds": {"a": (None, 1.5)}}
    fit = lsqstudio.fit(X, y, LOG_LINEAR, "poisson", **options)
    expected = optimize.minimize(
        lambda v: compute_poisson_deviance(y, np.exp(v[0] + v[1] * X)) / 120 + v[1] ** 2,
        [1, 0],
        bounds=[(None, 1.5), (None, None)],
        tol=1e-14,
    )
    assert list(fit.params.values()) == pytest.approx(expected.x, rel=1e-5)


def test_cross_validation_chooses_the_degree_of_the_mean():
    y = simulate_counts(3 + 2 * (X - 5) ** 2)
    assert lsqstudio.fit(X, y, "poly(auto)", "poisson", rule="1se").model == "poly(2)"


def test_a_spline_of_small_counts_follows_their_mean():
    mean = 30 * np.exp(-X / 2) + 1
    y = simulate_counts(mean)
    assert lsqstudio.fit(X, y, "spline(0.4)", "poisson").deviance < compute_poisson_deviance(
        y, mean
    )


def test_loss_surface_has_its_minimum_at_the_fit():
    fit = lsqstudio.fit(X, simulate_counts(np.exp(2 - 0.3 * X)), LOG_LINEAR, "poisson")
    assert fit.objective <= loss_surface(fit.solution).values.min() < 1.01 * fit.objective


def test_loss_surface_of_a_peak_has_no_values_from_outside_the_valid_range():
    fit = lsqstudio.fit(X, simulate_counts(40 * np.exp(-((X - 5) ** 2) / 8)), "gaussian", "poisson")
    values = loss_surface(fit.solution).values
    assert np.isfinite(values).mean() > 0.9 and values[np.isfinite(values)].max() < 1e3


def test_bands_stay_in_range_and_predict_whole_counts():
    x = np.linspace(-5, 25, 31)
    counts = lsqstudio.fit(X, simulate_counts(np.exp(4 - 0.4 * X)), LOG_LINEAR, "poisson")
    band = counts.band(x)
    assert band.confidence.min() >= 0 and (band.prediction == band.prediction.round()).all()
    expected = stats.poisson.ppf([[0.025], [0.975]], band.y[10:])
    assert band.prediction[:, 10:] == pytest.approx(expected, abs=1)
    band = lsqstudio.fit(X, simulate_successes(10), LOGISTIC, "binomial", trials=10).band(x)
    assert band.confidence.min() >= 0 and band.confidence.max() <= 1
    expected = stats.binom.ppf([[0.025], [0.975]], 10, band.y) / 10
    assert band.prediction == pytest.approx(expected, abs=0.1001)


def test_bootstrap_of_few_rows_simulates_counts():
    fit = lsqstudio.fit(X[::6], simulate_successes(20)[::6], LOGISTIC, "binomial", trials=20)
    resampled = fit.bootstrap(60)
    assert "simulated counts" in resampled.method
    assert resampled.derived["ed50"].error == pytest.approx(fit.derived["ed50"].error, rel=0.3)


def test_correct_models_of_small_counts_rarely_get_a_finding():
    means = 8 * np.exp(-X / 1.5)
    fits = (lsqstudio.fit(X, simulate_counts(means, s), LOG_LINEAR, "poisson") for s in range(20))
    assert sum(bool(fit.verdict) for fit in fits) <= 2


@pytest.mark.parametrize(
    ("y", "keywords", "message"),
    [
        ([3, -1, 2, 5], {"loss": "poisson"}, "negative on row 2"),
        ([3, 1, 12, 5], {"loss": "binomial", "trials": 10}, "more successes than trials on row 3"),
        ([0, 1, 1, 5], {"loss": "binomial"}, "above 1 on row 4. Give the number of trials"),
        ([3, 1, 2, 5], {"loss": "binomial", "trials": [9, 0, 9, 9]}, "zero or negative on row 2"),
        ([3, 1, 2, 5], {"loss": "poisson", "model": "a*x"}, "above 0 on row 1"),
        ([3, 1, 2, 5], {"loss": "poisson", "sigma": 1}, "sets the errors itself"),
        ([3, 0, 2, 5], {"sigma": "sqrt(y)"}, r"row 2. Use the fitted value, as in sqrt\(f\)"),
        ([3, 0, 2, 5], {"weight": "1/y"}, "row 2. Use the fitted value, as in 1/f"),
        ([3, 1, 2, 5], {"sigma": "sqrt(f)", "model": "a*x"}, "not positive on row 1"),
    ],
)
def test_invalid_input_names_its_rows(y, keywords, message):
    with pytest.raises(FitError, match=message):
        lsqstudio.fit([0, 1, 2, 3], y, **keywords)


def test_fractional_counts_are_fitted_with_a_note():
    fit = lsqstudio.fit([0, 1, 2], [1, 2.5, 4], "poly(0)", "poisson")
    assert fit.params["c0"] == pytest.approx(2.5)
    assert "not a whole number on row 2" in fit.notes[0]


def test_separation_is_named_and_has_open_intervals():
    x, y = np.array([1, 2, 4, 8, 16]), np.array([0, 0, 0, 10, 10])
    fit = lsqstudio.fit(x, y, "quantal_logit", "binomial", trials=10)
    assert list_kinds(fit) == ["separation"]
    assert fit.intervals["ed50"] == pytest.approx((4, 8), rel=1e-3)
    lower, upper = fit.intervals["hill"]
    profile = optimize.minimize_scalar(
        lambda ed50: 20 * np.logaddexp(0, -np.sign(y - 5) * lower * np.log(x / ed50)).sum(),
        bounds=(4, 8),
    )
    assert upper is None and profile.fun == pytest.approx(CRITICAL_DEVIANCE, abs=0.01)


def test_curve_held_at_zero_has_intervals_but_no_standard_errors():
    counts = [0, 0, 0, 0, 1, 3, 2, 6, 5, 9, 8, 12]
    result = lsqstudio.fit(
        np.arange(12), counts, "a + b*x", "poisson", derived={"middle": "a + 5*b"}
    )
    assert result.stderr == {"a": None, "b": None}
    assert result.derived["middle"].error is None
    assert result.intervals["a"] == pytest.approx((0, 0.47), abs=0.01)
    assert result.derived["middle"].interval == pytest.approx((2.6, 4.6), abs=0.05)
