"""Loss functions: derivatives, scale equivariance, robustness and validation."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy.optimize import brentq, differential_evolution

from lsqstudio import FitError, fit
from lsqstudio.solver import LOSSES, Observations, parse_loss

ALL_LOSSES = [
    loss().with_primary_hyperparameter(0.7) if loss().primary_hyperparameter is None else loss()
    for loss in LOSSES.values()
    if not loss.is_count
]


def simulate_line(seed, row_count=50, outlier_count=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, row_count)
    y = 5 + 2 * x + 0.3 * rng.normal(size=row_count)
    y[:outlier_count] += rng.uniform(10, 30, outlier_count)
    return x, y


@pytest.mark.parametrize("loss", ALL_LOSSES, ids=str)
def test_derivatives_match_finite_differences_and_text_round_trips(loss):
    r, observations, step = np.linspace(-2.03, 2.1, 24), Observations(5.0, 1.5), 1e-6

    def differentiate(function):
        return (function(r + step, observations) - function(r - step, observations)) / (2 * step)

    assert loss.psi(r, observations) == pytest.approx(differentiate(loss.rho), abs=1e-6)
    assert loss.compute_curvature(r, observations) == pytest.approx(
        differentiate(loss.psi), abs=1e-6
    )
    assert loss.rho(np.zeros(1), observations) == pytest.approx(0)
    assert parse_loss(str(loss)) == loss


@pytest.mark.parametrize(
    "name",
    [name for name in LOSSES if name not in ("msle", "mlae", "epsilon", "poisson", "binomial")],
)
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-9, 1e15), (1e9, 1e-12)])
def test_fit_is_scale_equivariant(name, x_unit, y_unit):
    x, y = simulate_line(1, outlier_count=5)
    scaled = fit(x * x_unit, y * y_unit, "poly(2)", name)
    assert scaled.solution.is_converged
    assert scaled.fitted / y_unit == pytest.approx(fit(x, y, "poly(2)", name).fitted, 1e-6)


def test_automatic_huber_agrees_with_statsmodels():
    x, y = simulate_line(2, outlier_count=8)
    reference = sm.RLM(y, sm.add_constant(x), sm.robust.norms.HuberT()).fit(conv="coefs", tol=1e-12)
    assert list(fit(x, y, loss="huber").params.values()) == pytest.approx(reference.params, 1e-5)


@pytest.mark.parametrize("name", ["absolute", "huber", "logcosh", "cauchy", "bisquare"])
def test_extreme_outlier_does_not_reduce_robust_fit_accuracy(name):
    x, y = simulate_line(3)
    moderate_y, extreme_y = y.copy(), y.copy()
    moderate_y[7], extreme_y[7] = 1e7, 9.9e37
    assert fit(x, extreme_y, loss=name).fitted == pytest.approx(
        fit(x, moderate_y, loss=name).fitted, 1e-5
    )


def test_bisquare_resists_high_leverage_outliers():
    x, y = simulate_line(4)
    x[:15], y[:15] = 40 + x[:15] / 10, y[:15] / 10
    assert fit(x, y, loss="huber").params["c1"] < 0
    result = fit(x, y, loss="bisquare")
    assert result.params["c1"] == pytest.approx(2, abs=0.1)
    assert (result.solution.problem.loss.compute_robust_weights(result.residuals)[:15] == 0).all()


def test_bisquare_threshold_matches_minimum_m_scale():
    x, y = simulate_line(5, outlier_count=12)

    def compute_m_scale(c):
        def compute_scale_error(scale):
            z_squared = np.minimum(((y - c[0] - c[1] * x) / (1.54764 * scale)) ** 2, 1)
            return (1 - (1 - z_squared) ** 3).sum() / (len(x) - 2) - 0.5

        return brentq(compute_scale_error, 1e-3, 1e3)

    min_scale = differential_evolution(compute_m_scale, [(0, 10), (0, 4)], rng=0, tol=1e-6).fun
    assert fit(x, y, loss="bisquare").solution.problem.loss.c == pytest.approx(
        4.685061 * min_scale, 1e-4
    )


@pytest.mark.parametrize(
    "text", ["cauchy(0.3)", "bisquare(1)", "msle", "mlae", "1 - exp(-r^2)", "min(abs(r), 1)"]
)
def test_nonconvex_loss_reaches_global_minimum(text):
    x, y = simulate_line(6)
    y[:22] = 40 - 3 * x[:22]
    loss = parse_loss(text)

    def compute_objective(c):
        return loss.evaluate(y - c[0][:, None] - c[1][:, None] * x, Observations(y))

    reference = differential_evolution(
        compute_objective, [(0, 50), (-4, 4)], rng=0, popsize=60, tol=1e-9, polish=False,
        vectorized=True, updating="deferred",
    )  # fmt: skip
    assert fit(x, y, loss=text).objective <= reference.fun * (1 + 1e-6)


def test_exact_fit_to_most_points_is_found_and_noted():
    x = np.arange(12.0)
    result = fit(x, np.where(x == 8, 70, 3 + 2 * x), loss="huber")
    assert result.params == pytest.approx({"c0": 3, "c1": 2}, 1e-6)
    assert any("exactly on the curve" in note for note in result.notes)


def test_non_unique_minimum_is_flagged():
    assert not fit([1, 1, 2, 2], [1, 2, 3, 5], loss="absolute").solution.is_unique
    assert fit(*simulate_line(7), loss="absolute").solution.is_unique


@pytest.mark.parametrize(
    ("loss", "y", "message"),
    [
        ("mape", [1, 0, 2, 0], "zero on rows 2 and 4"),
        ("msle", [1, 2, -1, 3], "-1 or less on row 3"),
        ("r^2/y", [1, 2, 0, 3], "undefined on row 3"),
        ("r", [1, 2, 4, 3], "no minimum"),
        ("r^3", [1, 2, 4, 3], "no minimum"),
        ("exp(r)", [1, 2, 4, 3], "no minimum"),
        ("log(abs(r))", [1, 2, 4, 3], "no minimum"),
        ("k*r^2", [1, 2, 4, 3], "not 'k'"),
        ("hubber", [1, 2, 4, 3], "not a loss"),
        ("quantile(1)", [1, 2, 4, 3], "between 0 and 1"),
        ("huber(width=2)", [1, 2, 4, 3], "takes delta"),
    ],
)
def test_invalid_loss_error_names_the_cause(loss, y, message):
    with pytest.raises(FitError, match=message):
        fit([1, 2, 3, 4], y, loss=loss)


@pytest.mark.parametrize("seed", range(4))
def test_divergent_robust_formula_fit_returns_a_solution(seed):
    x, y = 1.7e9 + 60 * np.arange(40), np.random.default_rng(seed).normal(size=40)
    result = fit(x, y, "exponential_decay", "huber")
    assert result.objective <= fit(x, y, "poly(0)", result.loss).objective
