"""Overlays of the fit plot: a draggable curve, per-point cost and influence, posterior draws."""

from dataclasses import dataclass

import numpy as np

from lsqstudio.analysis.covariance import MIN_RESIDUAL_DOF
from lsqstudio.analysis.interpolation import interpolate_points
from lsqstudio.analysis.result import FitResult
from lsqstudio.errors import FitError
from lsqstudio.solver import Penalty, Problem, Solution
from lsqstudio.typing import Floats, Indices

MAX_HANDLES = 12
_MINIMAX_TIE_TOLERANCE = 1e-6
"""Residuals within this fraction of the largest count as active in a minimax fit."""


def require_independent_fit(solution: Solution, subject: str) -> None:
    """Raise for a series of a global fit. `subject` names the feature in the message."""
    if solution.shared:
        raise FitError(f"{subject} are for one series by itself. Untick what is shared.")


def is_ridge_or_none(penalty: Penalty) -> bool:
    """Return whether the penalty is quadratic, which gives the fit a closed form."""
    return not penalty.is_selecting and bool(penalty.l2 or not penalty.primary_hyperparameter)


def compute_handle_positions(solution: Solution) -> Floats:
    """Return the x of the drag handles: one for each degree of freedom of the curve."""
    data, dof = solution.problem.data, _get_handle_directions(solution).shape[1]
    if data.predictor_count > 1:
        raise FitError("Your own line needs a single x: with several there is no curve to hold.")
    if not len(solution.curve.theta):
        raise FitError("A smoother has no parameters to steer. Your own line needs another model.")
    if not dof:
        raise FitError("The constraints leave your own line no freedom to move.")
    x_min, x_max = data.x_range
    if x_min == x_max:
        raise FitError("Your own line needs points at two different x. Add another.")
    count = min(dof, MAX_HANDLES)
    fractions = (np.arange(count) + 0.5) / count
    if solution.curve.is_linear:  # Chebyshev nodes minimize a polynomial's oscillation.
        fractions = (1 - np.cos(np.pi * fractions)) / 2
    return x_min + (x_max - x_min) * fractions


def fit_through_handles(
    solution: Solution, x: Floats, y: Floats, start: Floats | None = None
) -> Floats:
    """Return the theta, found from `start`, whose curve passes closest to the points (x, y).

    It satisfies the fit's constraints, so its objective cannot be lower than the fit's.
    """
    curve = solution.curve
    lower, upper = solution.problem.options.get_bounds(curve.names)

    def is_within_bounds(theta: Floats) -> bool:
        values = curve.values + curve.theta_to_values @ (theta - curve.theta)
        return bool(((lower <= values) & (values <= upper)).all())

    start, directions = curve.theta if start is None else start, _get_handle_directions(solution)
    return interpolate_points(curve, x, y, start, directions, is_feasible=is_within_bounds)[0]


def _get_handle_directions(solution: Solution) -> Floats:
    """Constraints stay in force, but a term that a penalty dropped can become nonzero."""
    if solution.problem.is_constrained:
        return solution.free_directions
    return np.eye(len(solution.curve.theta))


def compute_relative_influence(problem: Problem, rows: Indices, residuals: Floats) -> Floats:
    """Return the weighted |psi| of these rows, as fractions of the largest."""
    _require_separable_loss(problem)
    observations = problem.observations.take_rows(rows)
    r = residuals / observations.sigma
    with np.errstate(all="ignore"):
        if problem.loss.is_minimax:
            return 1.0 * (np.abs(r) >= (1 - _MINIMAX_TIE_TOLERANCE) * np.abs(r).max())
        psi = np.abs(problem.loss.psi(r, observations)) / observations.sigma
        return _normalize_to_max(psi * _get_row_weights(problem, rows))


def compute_square_sides(problem: Problem, rows: Indices, residuals: Floats) -> Floats | None:
    """Return the sides, in units of y, of squares whose areas show each row's unweighted cost.

    Return None if the loss is not quadratic near 0.
    """
    _require_separable_loss(problem)
    loss, observations = problem.loss, problem.observations.take_rows(rows)
    if loss.is_quadratic:
        return np.abs(residuals)
    if loss.has_threshold:
        costs = loss.rho(residuals / observations.sigma, observations)
        return np.sqrt(2 * costs) * observations.sigma
    return None


def compute_relative_weights(problem: Problem, rows: Indices) -> Floats:
    """Return weight / sigma^2 of these rows, as fractions of the largest."""
    sigma = problem.observations.take_rows(rows).sigma
    return _normalize_to_max(_get_row_weights(problem, rows) / np.square(sigma))


def _require_separable_loss(problem: Problem) -> None:
    if problem.is_correlated:
        raise FitError(
            "With correlated errors a point has no cost or influence of its own to show."
        )
    if problem.data.sigma_x is not None:
        raise FitError(
            "With errors in x, a point's cost and influence are not in its vertical residual."
        )


def _get_row_weights(problem: Problem, rows: Indices) -> Floats:
    return np.ones(len(rows)) if problem.data.weight is None else problem.data.weight[rows]


def _normalize_to_max(values: Floats) -> Floats:
    values = np.nan_to_num(values, posinf=0.0)
    return values / (values.max(initial=0.0) or 1.0)


@dataclass(frozen=True)
class PosteriorSample:
    thetas: Floats
    """One draw per row."""
    prior_std: float | None
    """The prior standard deviation of each standardized coefficient. None for a flat prior."""


def sample_posterior(fit: FitResult, count: int) -> PosteriorSample:
    """Sample the Gaussian posterior whose mean is the ridge fit, with the noise variance as known.

    The seed is constant, so that the draws vary smoothly as the data change.
    """
    solution, problem, svd = fit.solution, fit.solution.problem, fit.jacobian_svd
    require_independent_fit(solution, "Posterior draws")
    if not problem.loss.is_quadratic:
        raise FitError("Posterior draws assume normal noise, which means the squared loss.")
    if not is_ridge_or_none(problem.penalty):
        raise FitError("Posterior draws need a normal prior, which means ridge or no penalty.")
    if svd is None or not solution.curve.is_linear or problem.options.bounds:
        raise FitError("Posterior draws need a model that is linear in its unbounded coefficients.")
    has_variance = problem.noise.has_known_scale or svd.residual_dof >= MIN_RESIDUAL_DOF
    if svd.rank < solution.free_directions.shape[1] or not has_variance:
        raise FitError("These points are too few for posterior draws. Add some, or add ridge.")
    dispersion = problem.noise.estimate_dispersion(solution, svd.residual_dof)
    variance, strength = dispersion / svd.design.total_weight, problem.penalty.l2
    z = np.random.default_rng(0).standard_normal((svd.rank, count)).T
    thetas = solution.curve.theta + np.sqrt(variance) * z @ svd.directions.T
    return PosteriorSample(thetas, float(np.sqrt(variance / strength)) if strength else None)
