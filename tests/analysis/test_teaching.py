"""The computations behind the teaching aids, against independent calculations."""

import numpy as np
import pytest
import scipy.stats
from sklearn.linear_model import Ridge

import lsqstudio
from lsqstudio import FitError
from lsqstudio.analysis.teaching.interactive_fit import (
    compute_handle_positions,
    compute_relative_influence,
    compute_relative_weights,
    compute_square_sides,
    fit_through_handles,
    sample_posterior,
)
from lsqstudio.analysis.teaching.simulation import (
    NOISE_SAMPLERS,
    Simulation,
    clear_complexity_parameter,
    compute_bias_variance,
)
from lsqstudio.analysis.teaching.worked_example import (
    ColumnSpaceProjection,
    NormalEquations,
    RegressionSums,
    SumsOfSquares,
)
from lsqstudio.solver import FitOptions

X = np.linspace(1, 10, 25)
Y = 2 + 0.8 * X + np.random.default_rng(0).normal(0, 0.7, 25)
SIGMA = np.linspace(0.5, 2, 25)
ROWS = np.arange(25)


def fit_solution(x=X, y=Y, **options):
    return lsqstudio.fit(x, y, **options).solution


@pytest.mark.parametrize("model", ["poly(0)", "line", "poly(4)", "a*exp(b*x)", "a*x^b + c"])
@pytest.mark.parametrize("unit", [1, 1e-9])
def test_curve_passes_through_its_handles(model, unit):
    solution = fit_solution(y=unit * Y, model=model)
    x = compute_handle_positions(solution)
    y = solution.curve.predict(x) * np.linspace(1.1, 0.95, len(x))
    assert len(x) == len(solution.curve.names)
    assert solution.curve.predict(x, fit_through_handles(solution, x, y)) == pytest.approx(
        y, rel=1e-6, abs=0
    )


@pytest.mark.parametrize(
    "options", [{"through": [(0, 0)]}, {"fix": {"c0": 5}}, {"bounds": {"c1": (None, 0.3)}}]
)
def test_handles_cannot_improve_on_a_constrained_fit(options):
    solution = fit_solution(**options)
    x = compute_handle_positions(solution)
    theta = fit_through_handles(solution, x, fit_solution().curve.predict(x))
    assert solution.compute_objective(theta) >= solution.objective * (1 - 1e-12)


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        ({"model": "loess"}, "smoother"),
        ({"x": [1], "y": [2]}, "two different x"),
        ({"x": np.column_stack([X, X**2])}, "single x"),
    ],
)
def test_inapplicable_handles_raise_with_a_reason(data, reason):
    with pytest.raises(FitError, match=reason):
        compute_handle_positions(fit_solution(**data))


@pytest.mark.parametrize("loss", ["squared", "huber", "cauchy", "bisquare"])
def test_square_areas_equal_the_loss(loss):
    solution = fit_solution(loss=loss)
    sides = compute_square_sides(solution.problem, ROWS, solution.residuals)
    assert np.mean(sides**2) / 2 == pytest.approx(solution.objective)


def test_absolute_loss_has_no_squares_and_weights_are_inverse_variances():
    assert compute_square_sides(fit_solution(loss="absolute").problem, ROWS, Y) is None
    assert compute_relative_weights(fit_solution(sigma=SIGMA).problem, ROWS) == pytest.approx(
        (0.5 / SIGMA) ** 2
    )


@pytest.mark.parametrize("loss", ["squared", "huber", "bisquare", "expectile(0.8)"])
def test_influences_satisfy_the_estimating_equations(loss):
    solution = fit_solution(loss=loss, sigma=SIGMA)
    psi = compute_relative_influence(solution.problem, ROWS, solution.residuals) * np.sign(
        solution.residuals
    )
    assert np.abs(psi).max() == 1
    assert [psi.sum(), psi @ X] == pytest.approx([0, 0], abs=1e-4)


def test_only_extreme_points_influence_a_minimax_line():
    solution = fit_solution(loss="minimax")
    assert compute_relative_influence(solution.problem, ROWS, solution.residuals).sum() == 3


def test_posterior_draws_have_the_covariance_of_bayes_rule():
    fit = lsqstudio.fit(X, Y, penalty="ridge(0.5)", sigma=0.7)
    posterior = sample_posterior(fit, 20_000)
    design = np.vander(X, 2, increasing=True)
    precision = design.T @ design / 0.7**2 + np.diag([0, X.var() / posterior.prior_std**2])
    values = posterior.thetas @ fit.solution.curve.theta_to_values.T
    mean = np.linalg.solve(precision, design.T @ Y / 0.7**2)
    assert list(fit.params.values()) == pytest.approx(mean)
    assert values.mean(axis=0) == pytest.approx(mean, rel=0.01)
    assert np.cov(values.T) == pytest.approx(np.linalg.inv(precision), rel=0.05)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"penalty": "lasso(0.1)"}, "normal prior"),
        ({"loss": "huber"}, "squared loss"),
        ({"model": "a*exp(b*x)"}, "linear"),
        ({"x": [1, 2], "y": [1, 3]}, "too few"),
    ],
)
def test_inapplicable_posterior_raises_with_a_reason(options, reason):
    with pytest.raises(FitError, match=reason):
        sample_posterior(lsqstudio.fit(**{"x": X, "y": Y} | options), 3)


@pytest.mark.parametrize("kind", NOISE_SAMPLERS)
def test_every_noise_kind_has_the_requested_standard_deviation(kind):
    _, y = Simulation("0*x", points=100_000, noise=2, kind=kind).sample()
    assert (y.mean(), y.std()) == pytest.approx((0, 2), abs=0.12)


def test_outliers_leave_the_other_points_unchanged():
    clean = Simulation(points=50)
    assert (clean.sample()[1] != clean.replace_fields(outliers=10).sample()[1]).sum() == 5


@pytest.mark.parametrize(
    "changes",
    [{"curve": "a*x"}, {"curve": "log(x)"}, {"points": 0}, {"noise": -1}, {"kind": "pink"}],
)
def test_invalid_simulation_is_rejected(changes):
    with pytest.raises(FitError):
        Simulation().replace_fields(**changes)


def test_simulation_reproduces_a_fit_far_from_the_origin():
    fit = lsqstudio.fit(X + 2000, Y, "poly(2)")
    assert Simulation.from_fit(fit).evaluate_true_curve(X + 2000) == pytest.approx(
        fit.fitted, abs=fit.rmse / 10
    )


def test_bias_and_variance_follow_the_theory_of_least_squares():
    simulation = Simulation("x^2", -1, 1, points=5, noise=0.1)
    result = compute_bias_variance(simulation, FitOptions(), sample_count=200)
    x = np.linspace(-1, 1, 101)
    for degree in range(5):
        smoother = np.vander(x, degree + 1) @ np.linalg.pinv(np.vander(simulation.x, degree + 1))
        bias = smoother @ simulation.x**2 - x**2
        variance = 0.01 * np.square(smoother).sum(axis=1).mean()
        assert result.variance[degree] == pytest.approx(variance, rel=0.2)
        assert result.bias_squared[degree] == pytest.approx(np.mean(bias**2), abs=0.005)
    assert result.values[result.error.argmin()] == 2


def test_stronger_ridge_trades_variance_for_bias():
    options = FitOptions(model="poly(5)", penalty="ridge(0.1)")
    result = compute_bias_variance(Simulation(), options, sample_count=6)
    assert result.variance[0] > result.variance[-1]
    assert result.bias_squared[0] < result.bias_squared[-1]
    assert clear_complexity_parameter(options) == clear_complexity_parameter(
        options.replace_fields(penalty="ridge(3)")
    )


@pytest.mark.parametrize("model", ["poly(1)", "line", "m*x + b"])
def test_regression_sums_give_the_line(model):
    sums, line = (
        RegressionSums.from_solution(fit_solution(model=model)),
        scipy.stats.linregress(X, Y),
    )
    assert (sums.slope, sums.intercept) == pytest.approx((line.slope, line.intercept))


@pytest.mark.parametrize("origin", [0, 1.7e9])
def test_weighted_sums_give_the_weighted_line(origin):
    sums = RegressionSums.from_solution(fit_solution(x=X + origin, sigma=SIGMA))
    expected = np.polyfit(X + origin - sums.center, Y, 1, w=1 / SIGMA)
    assert (sums.slope, sums.intercept) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    "options",
    [
        {"model": "poly(3)"},
        {"model": "poly(2)", "sigma": SIGMA},
        {"model": "poly(2)", "penalty": "ridge(0.1)"},
        {"model": "a*sin(x) + b*x + 2"},
        {"x": np.column_stack([X, np.sin(X)]), "model": "linear"},
    ],
)
def test_normal_equations_and_qr_match_the_solver(options):
    solution = fit_solution(**options)
    equations = NormalEquations.from_solution(solution)
    matrix = equations.gram if equations.ridge is None else equations.gram + equations.ridge
    assert np.linalg.solve(matrix, equations.moments) == pytest.approx(solution.curve.values)
    assert equations.coefficients == pytest.approx(solution.curve.values)
    assert equations.first_rows_of_q @ equations.r == pytest.approx(equations.first_rows[:, :-1])


def test_worked_ridge_agrees_with_scikit_learn():
    reference = Ridge(alpha=0.3 * len(X) * X.var()).fit(X[:, None], Y)
    equations = NormalEquations.from_solution(fit_solution(penalty="ridge(0.3)"))
    assert equations.coefficients == pytest.approx([reference.intercept_, *reference.coef_])


def test_only_least_squares_has_no_cross_term():
    least_squares, robust = (
        SumsOfSquares.from_solution(fit_solution()),
        fit_solution(loss="absolute"),
    )
    assert least_squares.cross_term == 0
    assert least_squares.explained / least_squares.total == pytest.approx(
        np.corrcoef(X, Y)[0, 1] ** 2
    )
    expected = 2 * (robust.fitted - Y.mean()) @ robust.residuals
    assert SumsOfSquares.from_solution(robust).cross_term == pytest.approx(expected)


def test_only_least_squares_is_an_orthogonal_projection():
    three_points = {"x": [1, 2, 4], "y": [1, 5, 2]}
    assert ColumnSpaceProjection.from_solution(
        fit_solution(**three_points, sigma=[1, 2, 3])
    ).is_orthogonal
    assert not ColumnSpaceProjection.from_solution(
        fit_solution(**three_points, loss="absolute")
    ).is_orthogonal


@pytest.mark.parametrize(
    ("example_class", "options", "reason"),
    [
        (RegressionSums, {"model": "poly(2)"}, "straight line"),
        (RegressionSums, {"model": "a + b*log(x)"}, "straight line"),
        (RegressionSums, {"loss": "huber"}, "squared loss"),
        (RegressionSums, {"x": [1], "y": [2]}, "same x"),
        (NormalEquations, {"x": [1], "y": [2]}, "dependent"),
        (NormalEquations, {"model": "a*exp(b*x)"}, "not linear"),
        (NormalEquations, {"penalty": "lasso(0.1)"}, "no closed form"),
        (NormalEquations, {"fix": {"c0": 1}}, "constraints"),
        (SumsOfSquares, {"y": 0 * X}, "same y"),
        (ColumnSpaceProjection, {}, "exactly 3 points"),
    ],
)
def test_inapplicable_worked_example_raises_with_a_reason(example_class, options, reason):
    with pytest.raises(FitError, match=reason):
        example_class.from_solution(fit_solution(**options))


def test_series_of_a_global_fit_is_rejected():
    x = np.arange(6.0)
    shared = lsqstudio.fit_many(x, {"a": x + x % 2, "b": 3 * x - x % 3}, share=["c1"])[0]
    with pytest.raises(FitError, match="Untick"):
        RegressionSums.from_solution(shared.solution)
    with pytest.raises(FitError, match="Untick"):
        sample_posterior(shared, 3)
