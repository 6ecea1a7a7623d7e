"""The loss surface equals the objective and has its minimum at the fit, under any options."""

import numpy as np
import pytest
from scipy.optimize import minimize_scalar

from lsqstudio.analysis.surface import Framing, loss_surface
from lsqstudio.analysis.surface.grid import COARSE_BUDGET, FINE_BUDGET, build_grid, locate_solution
from lsqstudio.analysis.surface.penalty_ball import compute_penalty_ball
from lsqstudio.analysis.surface.tracking import SurfaceTracker
from lsqstudio.api import fit
from lsqstudio.errors import FitError
from lsqstudio.solver import LOSSES

RNG = np.random.default_rng(1)
X = np.sort(RNG.uniform(0, 10, 40))
Y = 2 + 2.1 * X - 0.165 * X**2 + RNG.normal(0, 0.4, 40) - 3 * (np.arange(40) % 17 == 16)
DECAY = 5 * np.exp(-X / 3) + 1 + RNG.normal(0, 0.1, 40)
WAVE = 2 * np.sin(3 * X + 1) + RNG.normal(0, 0.4, 40)
SIGMA = RNG.uniform(0.2, 0.6, 40)
OPTION_CASES = [
    *({"loss": name} | ({"trials": 20} if name == "binomial" else {}) for name in LOSSES),
    {"loss": "max(3*r, -r)"},
    {"loss": "absolute", "penalty": "lasso(0.1)", "sigma": SIGMA},
    {"loss": "quantile(0.8)", "weight": 1 / SIGMA},
    {"loss": "huber", "penalty": "elastic_net(0.05)"},
    {"penalty": "ridge(0.3)", "weight": SIGMA},
    {"penalty": "lasso(1)"},
    {"penalty": "subset(2)"},
    {"fix": {"c3": 0.01}},
    {"bounds": {"c0": (None, 1.0), "c2": (-0.3, 0.0)}},
    {"through": [(0, 1)], "loss": "absolute"},
    {"correlation": "ar1(0.4)"},
    {"sigma": SIGMA, "sigma_x": 0.2},
    {"model": "poly(15)"},
    {"model": "poly(0)", "loss": "absolute"},
    {"model": "a*x^b + c"},
    {"model": "a*x^b + c", "loss": "cauchy", "sigma": SIGMA},
    {"model": "a*x^b + c", "correlation": "ar1(0.4)"},
]


def fit_solution(x=X, y=Y, **options):
    return fit(x, y, **({"model": "poly(3)"} | options)).solution


def sample_nodes(surface, stride):
    """Return the coordinates and values of every `stride`-th grid node that is not NaN."""
    coordinates = build_grid(surface.box, len(surface.z)).reshape(surface.z.size, -1)[::stride]
    values = surface.z.ravel()[::stride]
    return coordinates[~np.isnan(values)], values[~np.isnan(values)]


@pytest.mark.parametrize(
    "options", OPTION_CASES, ids=lambda options: " ".join(map(str, options.values()))[:30]
)
def test_values_are_the_objective_and_the_fit_is_the_minimum(options):
    solution = fit_solution(**options)
    surface = loss_surface(solution, effort=COARSE_BUDGET)
    coordinates, values = sample_nodes(surface, len(surface.z) // 10 * 19)
    thetas = surface.parameter_slice.evaluate_profile(coordinates, surface.loss)[0]
    span = surface.contour_scale.span
    assert thetas @ surface.parameter_slice.axis_rows.T == pytest.approx(coordinates)
    assert values == pytest.approx(
        [solution.compute_objective(theta) for theta in thetas], abs=2e-3 * span
    )
    assert -1e-3 * span < np.nanmin(surface.z) - solution.objective < 0.02 * span
    assert surface.box.contains(surface.minimum, 0.1)


@pytest.mark.parametrize("loss", ["absolute", "quantile(0.9)", "epsilon(0.3)", "mape"])
def test_piecewise_linear_losses_are_exact_at_every_node(loss):
    solution = fit_solution(np.round(X), loss=loss, weight=SIGMA, model="line")
    surface = loss_surface(solution, Framing(("intercept", "slope")), COARSE_BUDGET)
    coordinates, values = sample_nodes(surface, 7)
    r = Y - coordinates[:, :1] - coordinates[:, 1:] * np.round(X)
    assert values == pytest.approx(solution.problem.compute_loss(r), rel=1e-10)


def test_flat_direction_is_reported_only_when_rank_deficient():
    x, y = np.arange(4.0), np.array([1, 3, 2, 5.0])
    for degree, is_flat in ((3, False), (4, True)):
        surface = loss_surface(fit(x, y, model=f"poly({degree})").solution, effort=COARSE_BUDGET)
        assert ("floor is level" in surface.caption) == is_flat


def test_default_axes_are_the_value_and_slope_near_the_mean_x():
    result = fit(X, Y, "poly(3)")
    surface = loss_surface(result.solution)
    curve = np.polynomial.Polynomial(list(result.params.values()))
    assert surface.titles == ("Height at x = 5", "Slope at x = 5")
    assert surface.minimum == pytest.approx([curve(5), curve.deriv()(5)])


def test_nuisance_parameters_are_profiled_or_fixed():
    solution = fit_solution()
    profiled, fixed = (
        loss_surface(solution, Framing(("c1", "c2"), follow)) for follow in (True, False)
    )
    for (c1, c2), value in zip(*sample_nodes(profiled, 5000), strict=True):
        rss = np.linalg.lstsq(np.c_[X**0, X**3], Y - c1 * X - c2 * X**2)[1][0]
        assert value == pytest.approx(rss / 80)
    c0, _, _, c3 = solution.curve.values
    for (c1, c2), value in zip(*sample_nodes(fixed, 5000), strict=True):
        assert value == pytest.approx(np.mean((Y - np.polyval([c3, c2, c1, c0], X)) ** 2) / 2)
    assert profiled.caption == "Profile: the other 2 parameters are refitted."
    assert fixed.caption == "Slice: the other 2 parameters are held."


def test_nonlinear_profile_is_accurate_away_from_the_fit():
    surface = loss_surface(
        fit_solution(y=DECAY, model="a*exp(-x/tau) + c"), Framing(("a", "c")), COARSE_BUDGET
    )
    for (a, c), value in zip(*sample_nodes(surface, 97), strict=True):
        best = minimize_scalar(
            lambda tau, a=a, c=c: np.mean((DECAY - a * np.exp(-X / tau) - c) ** 2) / 2,
            bounds=(0.5, 30),
        )
        assert value == pytest.approx(best.fun, rel=0.01)


def test_view_of_a_sinusoid_includes_neighboring_minima():
    z = loss_surface(fit_solution(y=WAVE, model="2*sin(w*x + 1)")).z
    assert ((z[1:-1] < z[:-2]) & (z[1:-1] < z[2:])).sum() >= 3


def test_view_of_a_formula_excludes_its_poles():
    solution = fit_solution(y=1 / (0.2 + 0.3 * X) + DECAY / 100, model="exp(-a*x)/(b + c*x)")
    surface = loss_surface(solution, Framing(("b", "c")), COARSE_BUDGET)
    assert (surface.box.low > 0).all()


def test_view_includes_an_equally_good_minimum():
    x = np.linspace(-6, 6, 120)
    two_peaks = np.exp(-((x - 3) ** 2)) + 0.998 * np.exp(-((x + 3) ** 2))
    solution = fit_solution(x, two_peaks, model="a*exp(-(x - m)^2) + c")
    surface = loss_surface(solution)
    (other,) = [curve for curve in solution.alternatives if curve.params["m"] < -2]
    point = surface.parameter_slice.axis_rows @ other.theta
    assert surface.box.contains(point)
    value = surface.parameter_slice.evaluate_objective(point[None], surface.loss)[0]
    assert value == pytest.approx(solution.compute_objective(other.theta))


def test_infeasible_nodes_are_nan():
    solution = fit_solution(model="line", bounds={"intercept": (None, 4.9)})
    surface = loss_surface(solution, Framing(("mid-height", "mid-slope")), COARSE_BUDGET)
    height, slope = np.moveaxis(build_grid(surface.box, len(surface.z)), -1, 0)
    violation = height - 5 * slope - 4.9
    assert (
        np.isnan(surface.z[violation > 1e-9]).all()
        and np.isfinite(surface.z[violation < -1e-9]).all()
    )
    assert "out of bounds" in surface.caption


def test_profile_keeps_a_nuisance_parameter_in_bounds():
    solution = fit_solution(model="poly(2)", bounds={"c2": (-0.17, -0.13)})
    surface = loss_surface(solution, effort=COARSE_BUDGET)
    thetas = surface.parameter_slice.evaluate_profile(sample_nodes(surface, 11)[0], surface.loss)[0]
    c2 = thetas @ solution.curve.theta_to_values[2]
    assert (c2.min(), c2.max()) == pytest.approx((-0.17, -0.13))


def test_early_stopping_is_reported():
    surface = loss_surface(fit_solution(model="poly(5)", penalty="lar(2)"), effort=COARSE_BUDGET)
    assert surface.lower_minimum is not None and "stops short" in surface.caption


def test_view_is_stable_until_the_minimum_nears_its_edge():
    first = loss_surface(fit_solution(), effort=COARSE_BUDGET)
    shifted = loss_surface(
        fit_solution(y=Y + 0.2 * first.box.size[0]), first.framing, COARSE_BUDGET
    )
    moved = loss_surface(fit_solution(y=Y + 0.47 * first.box.size[0]), first.framing, COARSE_BUDGET)
    assert shifted.box is first.box
    assert moved.box.to_fractions(moved.minimum) == pytest.approx(0.5)
    assert moved.box.size == pytest.approx(first.box.size)


@pytest.mark.parametrize("loss", ["squared", "absolute", "huber"])
def test_surface_is_invariant_to_units(loss):
    baseline = loss_surface(fit_solution(loss=loss), Framing(standardise=True), COARSE_BUDGET)
    rescaled = loss_surface(
        fit_solution(1e3 * X + 1.7e9, 1e-12 * Y, loss=loss),
        Framing(standardise=True),
        COARSE_BUDGET,
    )
    assert rescaled.contour_scale.normalize(rescaled.z) == pytest.approx(
        baseline.contour_scale.normalize(baseline.z), abs=1e-4
    )


@pytest.mark.parametrize(
    "options",
    [{"loss": "absolute"}, {"loss": "huber", "penalty": "ridge(0.5)"}, {"loss": "minimax"}],
)
def test_subsampling_is_reported_and_preserves_the_minimum(options):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 30_000)
    solution = fit_solution(x, x + rng.normal(0, 1, len(x)), model="line", **options)
    surface = loss_surface(solution, Framing(zoom=5), COARSE_BUDGET)
    assert "sample" in surface.caption
    assert np.nanmin(surface.z) == pytest.approx(
        solution.objective, abs=0.01 * surface.contour_scale.span
    )


def test_squared_loss_is_not_subsampled():
    x = np.linspace(0, 1, 30_000)
    assert not loss_surface(fit_solution(x, np.sin(9 * x)), effort=COARSE_BUDGET).sampling_note


@pytest.mark.parametrize(
    ("x", "y", "model"),
    [
        ([1], [2], "line"),
        ([1, 2], [2, 5], "poly(4)"),
        (0 * X, Y, "line"),
        (X, 0 * Y, "line"),
        (X, Y, "a*b*x + c"),
    ],
)
def test_degenerate_fits_have_a_surface(x, y, model):
    surface = loss_surface(fit_solution(x, y, model=model), effort=COARSE_BUDGET)
    assert np.isfinite(surface.z).any() and (surface.box.size > 0).all()
    assert surface.lower_minimum is None


def test_fit_without_free_parameters_is_rejected():
    with pytest.raises(FitError, match="Every parameter is fixed"):
        loss_surface(fit_solution(model="line", fix={"intercept": 1, "slope": 2}))


def test_other_curves_are_located_only_where_the_axes_apply():
    surface, line = loss_surface(fit_solution(), effort=COARSE_BUDGET), fit_solution(model="line")
    intercept, slope = line.curve.values
    expected = pytest.approx([intercept + 5 * slope, slope])
    assert locate_solution(surface.parameter_slice, surface.framing.reference_x, line) == expected
    assert surface.parameter_slice.locate_curve(line.curve.predict) == expected
    assert surface.parameter_slice.locate_curve(np.sin) is None
    assert locate_solution(surface.parameter_slice, 5.0, fit_solution(model="a*x^b")) is None


@pytest.mark.parametrize("loss", ["squared", "huber(delta=1)"])
@pytest.mark.parametrize("penalty", ["ridge(0.5)", "lasso(0.2)", "lasso(0.55)", "elastic_net(0.3)"])
def test_fit_minimizes_the_loss_on_its_penalty_ball(penalty, loss):
    solution = fit_solution(penalty=penalty, loss=loss)
    ball = compute_penalty_ball(solution, Framing(), COARSE_BUDGET)
    parameter_slice = ball.surface.parameter_slice
    thetas, losses = parameter_slice.evaluate_profile(ball.outline, ball.surface.loss)
    assert solution.compute_penalty(thetas) == pytest.approx(
        solution.compute_penalty(parameter_slice.theta)
    )
    assert losses.min() + solution.compute_penalty(parameter_slice.theta) == pytest.approx(
        solution.objective, rel=1e-3
    )


def test_lp_balls_give_a_zero_only_with_corners():
    ball = compute_penalty_ball(
        fit_solution(model="poly(2)", penalty="ridge(5)"), Framing(), FINE_BUDGET
    )
    assert (ball.compute_lp_ball(0.5)[1] == 0).sum() == 1
    assert ball.compute_lp_ball(2)[1] == pytest.approx(ball.surface.minimum, abs=0.02)
    assert "no corner to land on" in ball.caption


def test_penalty_ball_reports_its_requirements():
    with pytest.raises(FitError, match="Raise the degree"):
        compute_penalty_ball(
            fit_solution(model="line", penalty="lasso(0.1)"), Framing(), COARSE_BUDGET
        )
    with pytest.raises(FitError, match="Choose ridge, lasso"):
        compute_penalty_ball(fit_solution(), Framing(), COARSE_BUDGET)


@pytest.mark.parametrize("model", ["line", "poly(1)"])
def test_line_uses_its_own_parameters_only_while_they_are_legible(model):
    near, far = (fit_solution(X + offset, model=model) for offset in (0, 2000))
    surface = loss_surface(near, effort=COARSE_BUDGET)
    assert surface.minimum == pytest.approx(near.curve.values)
    assert "intercept" in surface.titles[0] and "slope" in surface.titles[1]
    shifted = loss_surface(far, surface.framing, COARSE_BUDGET)
    assert shifted.framing.shown_axes == ("mid-height", "mid-slope")
    assert loss_surface(near, shifted.framing, COARSE_BUDGET).titles == surface.titles


@pytest.mark.parametrize("new_x", [5.0, 12.0])
@pytest.mark.parametrize("options", OPTION_CASES, ids=lambda options: " ".join(options))
def test_tracked_surface_holds_its_view_and_matches_a_new_one(options, new_x):
    start = loss_surface(fit_solution(**options), effort=COARSE_BUDGET)
    solution = fit_solution(np.r_[X[:20], new_x, X[21:]], np.r_[Y[:20], 7.0, Y[21:]], **options)
    tracked = SurfaceTracker(start, moves_one_row=True).update(solution)
    assert tracked.box is start.box and tracked.titles == start.titles
    assert tracked.contour_scale.span == start.contour_scale.span
    assert tracked.contour_scale.minimum == solution.objective
    nodes = build_grid(start.box, len(tracked.values))[::6].reshape(-1, len(start.box.low))
    thetas = tracked.parameter_slice.evaluate_profile(nodes, tracked.loss)[0]
    values = tracked.values[::6].ravel()
    for theta, value in list(zip(thetas, values, strict=True))[::23]:
        if np.isfinite(value):
            expected = solution.compute_objective(theta)
            assert value == pytest.approx(expected, rel=0.05, abs=0.02 * start.contour_scale.span)


@pytest.mark.parametrize(("new_y", "is_reused"), [(5.1, True), (500, False)])
def test_surface_of_many_rows_is_reused_only_while_the_minimum_stays(new_y, is_reused):
    x = np.linspace(0, 10, 2000)
    y = x + np.random.default_rng(0).normal(0, 1, 2000)
    start = loss_surface(fit_solution(x, y), effort=COARSE_BUDGET)
    solution = fit_solution(x, np.r_[y[:1000], new_y, y[1001:]])
    tracked = SurfaceTracker(start, moves_one_row=True).update(solution)
    expected = SurfaceTracker(start, False, len(tracked.values)).update(solution)
    assert (tracked.source is not None) == is_reused
    assert tracked.minimum == pytest.approx(expected.minimum)
    assert tracked.values == pytest.approx(expected.values, abs=0.01 * start.contour_scale.span)


def test_resumed_profile_stays_close_to_one_from_scratch():
    model, y = "a*exp(-x/t)*sin(w*x + p)", WAVE * np.exp(-X / 8)
    start = loss_surface(fit_solution(X, y, model=model), Framing(axes=("t", "w")), COARSE_BUDGET)
    assert start.parameter_slice.can_resume_profile
    tracker = SurfaceTracker(start, moves_one_row=True)
    for shift in np.linspace(0.2, 2, 6):
        solution = fit_solution(X, y + shift * (np.arange(len(y)) == 12), model=model)
        tracked = tracker.update(solution)
    expected = SurfaceTracker(start, moves_one_row=True).update(solution)
    assert tracked.values == pytest.approx(expected.values, abs=0.02 * start.contour_scale.span)
