"""Resumes the fit of a linear model from the solution of nearly the same problem."""

import numpy as np

from lsqstudio.solver.linalg import solve_least_squares
from lsqstudio.solver.losses import Loss, ThresholdedLoss
from lsqstudio.solver.minimize import LinearObjective, MinimizeResult, find_threshold_fixed_point
from lsqstudio.solver.optimize.simplex import minimize_by_pivoting
from lsqstudio.solver.problem import Curve, Problem, Solution
from lsqstudio.solver.regularizer import Iterate, Regularizer
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats

_MIN_PROJECTION_ROWS = 50
_ACTIVE_KINK_TOLERANCE = 1e-10
_MAX_PIVOTING_ROWS = 50_000
"""Each pivot sorts the rows. With more of them, a cold start costs less than a few pivots."""


def can_resume(problem: Problem, previous: Solution) -> bool:
    """Return whether `previous` can shorten the iterations for `problem`."""
    loss, data, old = problem.loss, problem.data, previous.problem
    if loss.is_quadratic or loss.is_minimax or problem.is_constrained:
        return False
    if not previous.curve.is_linear or old.data.x.shape[1:] != data.x.shape[1:]:
        return False
    if loss.is_convex:
        return True
    # A nonconvex loss is followed within its basin, which only a very similar problem shares.
    is_same_kind = type(old.loss) is type(loss) and old.options.model == problem.options.model
    is_same_length = len(old.data) == len(data)
    return is_same_kind and is_same_length and int(np.count_nonzero(old.data.y != data.y)) <= 1


def resume_minimization(
    objective: LinearObjective, loss: Loss, curve: Curve, previous: Solution
) -> MinimizeResult | None:
    """Return the minimum nearest to `previous`, or None if it needs a cold start.

    `curve` is any curve of the new model. For a convex loss this is the global minimum.
    """
    theta = _convert_theta(previous.curve, curve, objective.design.x)
    if not np.isfinite(theta).all():
        return None
    if loss.get_kinks(objective.design.observations):
        is_small = len(objective.design) <= _MAX_PIVOTING_ROWS
        iterate = _solve_by_pivoting(objective, loss, theta) if is_small else None
        return iterate and MinimizeResult(loss, iterate)
    start = _build_iterate(objective.regularizer, theta)
    if not isinstance(loss, ThresholdedLoss):
        if not np.isfinite(objective.evaluate(loss, start)):
            return None
    elif loss.primary_hyperparameter is None:
        if loss.get_pilot_loss() is loss:
            result = find_threshold_fixed_point(objective, loss, start)
            return result if result.iterate.is_converged else None
        loss = previous.problem.loss  # The pilot fit that sets the threshold is not repeated.
    minimum = objective.minimize_locally(loss, start)
    return MinimizeResult(loss, minimum) if minimum.is_converged else None


def _convert_theta(old: Curve, new: Curve, x: Floats) -> Floats:
    """Return the theta with which the basis of `new` best reproduces `old`."""
    if old.names == new.names and np.array_equal(old.theta_to_values, new.theta_to_values):
        return old.theta
    x = subsample(x, _MIN_PROJECTION_ROWS + 2 * len(new.theta))
    y = old.predict(x)
    return solve_least_squares(new.compute_jacobian(x), y) if np.isfinite(y).all() else y


def _build_iterate(regularizer: Regularizer, theta: Floats) -> Iterate:
    """Convert `theta`, with the terms that are 0 up to rounding as the active set."""
    u = solve_least_squares(regularizer.basis, theta)
    is_active = np.abs(regularizer.kink_matrix @ u) <= _ACTIVE_KINK_TOLERANCE * np.abs(u).max()
    u[regularizer.kink_matrix[is_active].any(axis=0)] = 0.0
    return Iterate(u, tuple(np.flatnonzero(is_active).tolist()))


def _solve_by_pivoting(objective: LinearObjective, loss: Loss, theta: Floats) -> Iterate | None:
    design, regularizer = objective.design, objective.regularizer
    kink, *other_kinks = loss.get_kinks(design.observations)
    u_to_q = design.working_qr.r @ regularizer.basis
    is_penalized = len(regularizer.ridge_matrix) or len(regularizer.kink_matrix)
    if other_kinks or is_penalized or u_to_q.shape[0] != u_to_q.shape[1]:
        return None
    weight = np.ones(len(design)) if design.weight is None else design.weight
    x = minimize_by_pivoting(
        design.stored_q[1](slice(None)),
        design.scaled_target - kink.location,
        kink.left_slope * weight,
        kink.right_slope * weight,
        design.compute_q_coordinates(theta),
    )
    return None if x is None else Iterate(np.asarray(np.linalg.solve(u_to_q, x), dtype=float))
