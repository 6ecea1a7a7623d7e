"""Every descent method reaches the solver's minimum, or reports why it does not."""

import numpy as np
import pytest

from lsqstudio.analysis.surface import Framing, loss_surface
from lsqstudio.analysis.surface.grid import COARSE_BUDGET
from lsqstudio.analysis.teaching import (
    DESCENT_METHODS,
    DescentStatus,
    SliceObjective,
    compute_trajectories,
    get_descent_method,
)
from lsqstudio.api import fit
from lsqstudio.errors import FitError

RNG = np.random.default_rng(2)
X = np.sort(RNG.uniform(0, 10, 40))
Y = 2 + 0.8 * X + RNG.normal(0, 0.5, 40)
DECAY = 5 * np.exp(-X / 3) + 1 + RNG.normal(0, 0.1, 40)


def run_descent(name, x=X, y=Y, rate=None, standardize=True, start=(0.12, 0.85), **options):
    solution = fit(x, y, **options).solution
    surface = loss_surface(solution, Framing(standardise=standardize), COARSE_BUDGET)
    objective = SliceObjective(surface.parameter_slice, surface.box, standardize)
    coordinates = surface.box.from_fractions(np.array(start[: len(surface.minimum)]))
    rate = rate or objective.default_rate
    (trajectory,) = compute_trajectories(objective, [DESCENT_METHODS[name]], coordinates, rate)
    return trajectory, surface


@pytest.mark.parametrize("name", DESCENT_METHODS)
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": "poly(0)"},
        {"model": "poly(4)", "penalty": "ridge(0.1)"},
        {"loss": "huber"},
        {"loss": "cauchy", "sigma": 0.3 + X / 20},
        {"penalty": "lasso(0.3)"},
        {"bounds": {"c1": (None, 0.7)}},
        {"x": 1.7e9 + 1e3 * X, "y": 1e-12 * Y},
        {"y": DECAY, "model": "a*exp(-x/tau) + c"},
    ],
    ids=lambda options: " ".join(options) or "plain",
)
def test_every_method_reaches_the_solvers_minimum(name, options):
    trajectory, surface = run_descent(name, **options)
    assert trajectory.status is DescentStatus.CONVERGED
    assert (np.abs(trajectory.coordinates[-1] - surface.minimum) < 0.01 * surface.box.size).all()
    assert not surface.parameter_slice.is_infeasible(
        trajectory.coordinates - 1e-9 * surface.box.size
    ).any()


@pytest.mark.parametrize("name", ["gradient", "momentum", "conjugate", "newton"])
@pytest.mark.parametrize(
    "options",
    [{"loss": "absolute"}, {"loss": "quantile(0.9)"}, {"loss": "minimax"}, {"penalty": "lasso(3)"}],
)
def test_nonsmooth_minimum_is_reached(name, options):
    trajectory, surface = run_descent(name, **options)
    solution = surface.parameter_slice.solution
    final_objective = solution.compute_objective(
        surface.parameter_slice.map_to_tangent_plane(trajectory.coordinates[-1])
    )
    assert final_objective == pytest.approx(solution.objective, rel=1e-3)


def test_coordinate_descent_reports_stalling_at_a_kink():
    trajectory, _ = run_descent("coordinate", loss="quantile(0.9)")
    assert (
        trajectory.status is DescentStatus.STALLED and "either axis goes up" in trajectory.message
    )


def test_gradient_descent_matches_the_textbook_update():
    trajectory, _ = run_descent("gradient", rate=0.01, standardize=False)
    design, expected = np.c_[X**0, X], trajectory.coordinates[0]
    for iterate in trajectory.coordinates[1:20]:
        expected = expected + 0.01 * design.T @ (Y - design @ expected) / len(X)
        assert iterate == pytest.approx(expected)


def test_on_a_quadratic_newton_takes_one_step_and_conjugate_gradients_two():
    step_counts = [
        run_descent(name, standardize=False)[0].step_count for name in ("newton", "conjugate")
    ]
    assert step_counts == [1, 2]


def test_standardizing_makes_the_hessian_the_identity():
    assert run_descent("gradient", rate=1.0)[0].step_count == 1
    trajectory, _ = run_descent("gradient", x=X + 50, standardize=False)
    assert (
        trajectory.status is not DescentStatus.CONVERGED
        and "times longer than wide" in trajectory.message
    )


@pytest.mark.parametrize("rate", [2.1, 1e6, 1e300])
def test_divergence_is_explained(rate):
    trajectory, _ = run_descent("gradient", rate=rate)
    assert trajectory.status is DescentStatus.DIVERGED
    assert "Diverged" in trajectory.message and "below 2." in trajectory.message
    assert np.isfinite(trajectory.coordinates).all()


def test_descent_can_stall_at_another_local_minimum():
    trajectory, _ = run_descent("newton", y=np.sin(3 * X), model="sin(w*x)", start=(0.1,))
    assert trajectory.status is DescentStatus.STALLED and "another valley" in trajectory.message


def test_inapplicable_or_unknown_method_is_rejected():
    assert run_descent("stochastic", loss="minimax")[0].status is DescentStatus.NOT_APPLICABLE
    with pytest.raises(FitError, match="not a descent method"):
        get_descent_method("adam")
