"""Profile intervals, against refits by SciPy and statsmodels on simulated data."""

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

from lsqstudio.analysis.profile import (
    Linearization,
    ProfileProblem,
    Quantity,
    find_profile_intervals,
)
from lsqstudio.api import fit

DOSE = np.geomspace(1, 1000, 9)
X = np.linspace(5, 10, 20)


def simulate_response(seed, dose=DOSE):
    return 5 + 95 / (1 + (dose / 30) ** 1.2) + np.random.default_rng(seed).normal(0, 4, len(dose))


def compute_rss_threshold(result):
    dof = result.points - len(result.params)
    return result.rss * (1 + stats.f.ppf(0.95, 1, dof) / dof)


def refit_with_fixed_ec90(dose, y, ec90):
    def compute_rss(hill):
        shape = 1 / (1 + 9 * (dose / ec90) ** hill)
        return sm.OLS(y, sm.add_constant(shape)).fit().ssr

    return optimize.minimize_scalar(compute_rss, bounds=(0.2, 5), options={"xatol": 1e-9}).fun


@pytest.mark.parametrize("seed", [0, 1, 2, 3])
def test_derived_interval_ends_where_the_refit_is_rejected(seed):
    y = simulate_response(seed)
    result = fit(DOSE, y, "dose_response")
    for ec90 in result.derived["ec90"].interval:
        assert refit_with_fixed_ec90(DOSE, y, ec90) == pytest.approx(
            compute_rss_threshold(result), rel=1e-3
        )


def test_quadratic_model_is_accurate_for_many_rows():
    dose = np.geomspace(1, 1000, 20_000)
    y = simulate_response(0, dose)
    result = fit(dose, y, "dose_response")
    for ec90 in result.derived["ec90"].interval:
        increase = refit_with_fixed_ec90(dose, y, ec90) - result.rss
        assert increase == pytest.approx(compute_rss_threshold(result) - result.rss, rel=5e-3)


@pytest.mark.parametrize("loss", ["huber", "expectile(0.5)"])
def test_derived_interval_follows_the_curvature_under_any_loss(loss):
    dose = np.repeat(DOSE, 2)
    value, _, (lower, upper), _ = fit(
        dose, simulate_response(0, dose), "dose_response", loss
    ).derived["ec90"]
    assert 0 < lower < value
    assert upper - value > 1.3 * (value - lower)


@pytest.mark.parametrize("model", ["line", "intercept + slope*x"])
@pytest.mark.parametrize("true_intercept", [-1.5, 0.8])
def test_bound_narrows_intervals_only_by_profiling(model, true_intercept):
    y = true_intercept + 2 * X + np.random.default_rng(0).normal(size=len(X))
    result = fit(X, y, model, bounds={"intercept": (0, None)})
    threshold = compute_rss_threshold(result)
    for slope in result.intervals["slope"]:
        r = y - slope * X
        assert np.square(r - max(r.mean(), 0)).sum() == pytest.approx(threshold, rel=1e-4)
    lower, upper = result.intervals["intercept"]
    assert lower == 0
    assert sm.OLS(y - upper, X).fit().ssr == pytest.approx(threshold, rel=1e-4)


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_errors_are_not_conditioned_on_an_active_bound(loss):
    y = -1 + 2 * X + np.random.default_rng(0).normal(size=len(X))
    result = fit(X, y, "line", loss, bounds={"intercept": (0, None)})
    assert result.params["intercept"] == result.intervals["intercept"][0] == 0
    assert result.stderr["intercept"] is None
    assert result.stderr["slope"] == pytest.approx(fit(X, y, "line", loss).stderr["slope"], rel=0.3)


def test_coinciding_bounds_fix_a_parameter():
    y = 2 * X + np.random.default_rng(0).normal(size=len(X))
    result = fit(X, y, "line", bounds={"intercept": (0, 0)})
    assert_allclose(result.intervals["slope"], sm.OLS(y, X).fit().conf_int()[0])


def test_equal_parameters_have_equal_intervals():
    y = 3 * np.exp(-X / 6) + 3 + np.random.default_rng(0).normal(0, 0.05, len(X))
    tied = fit(X, y, "a*exp(-x/tau) + c", equalities="a = c").intervals
    expected = fit(X, y, "a*exp(-x/tau) + a").intervals
    assert_allclose([tied["a"], tied["c"]], [expected["a"]] * 2, rtol=1e-5)
    assert_allclose(tied["tau"], expected["tau"], rtol=1e-5)


class IndependentMeans(ProfileProblem):
    """Two normal means of unit variance."""

    def linearize(self, points):
        targets = self.optimum - points
        matrices = np.tile(np.eye(2), (len(points), 1, 1))
        return Linearization(np.square(targets).sum(axis=1) / 2, matrices, targets)


@pytest.mark.parametrize("is_smooth", [True, False])
@pytest.mark.parametrize("unit", [1.0, 1e-9])
def test_interval_of_a_ratio_is_fiellers(is_smooth, unit):
    def evaluate_ratio(points):
        a, b = points.T
        return unit * a / b, unit * np.column_stack([1 / b, -a / b**2])

    problem = IndependentMeans(np.array([5.0, 3.0]), 2, is_smooth=is_smooth)
    half_width = 2 * unit * np.hypot(1 / 3, 5 / 9)
    (interval,) = find_profile_intervals(problem, [Quantity(evaluate_ratio, half_width)])
    assert_allclose(interval, unit * np.sort(np.roots([9 - 4, -30, 25 - 4])), rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "equality", "substituted"),
    [
        ("a*exp(-x/tau) + c", "a*c = 9", "a*exp(-x/tau) + 9/a"),
        ("a*exp(-x/tau) + c", "c^2 = a^3/3", "a*exp(-x/tau) + sqrt(a^3/3)"),
        ("line", "slope*intercept = -0.8", "intercept - 0.8/intercept*x"),
    ],
)
def test_profile_keeps_nonlinear_equalities(model, equality, substituted):
    y = 3 * np.exp(-X / 6) + 3 + np.random.default_rng(0).normal(0, 0.05, len(X))
    expected = fit(X, y, substituted)
    intervals = fit(X, y, model, equalities=equality, start=expected.params).intervals
    for name, interval in expected.intervals.items():
        assert_allclose(intervals[name], interval, rtol=1e-4)
