"""A local quadratic model of the objective, and the choice of axes that follows from it.

Equality constraints are eliminated by the null-space method, with Householder reflections.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.polynomial import chebyshev

from lsqstudio.analysis.surface.objective import BatchedLoss
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_display_number, round_significant
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Curve, Solution
from lsqstudio.solver.constraints import Constraints
from lsqstudio.solver.linalg import compute_column_norms, compute_r_factor, solve_least_squares
from lsqstudio.solver.sampling import compute_median_absolute, estimate_robust_scale, subsample
from lsqstudio.typing import Floats

HEIGHT_KEY, SLOPE_KEY = "mid-height", "mid-slope"
"""The axis keys of a polynomial's value and slope. No parameter name contains a hyphen."""
MAX_SURFACE_PARAMETERS = 500
_CURVATURE_SAMPLE_ROWS = 1000
"""Enough rows to estimate the curvature and the scales."""
_SUBSPACE_TOLERANCE = 1e-8
"""A quantity can vary if more than this fraction of its row lies in the feasible subspace."""
_MIN_RELATIVE_RESIDUAL_SCALE = 0.02
"""The floor on `residual_scale` / `response_scale`, so that an exact fit has a finite view."""
_MAX_AXIS_CANDIDATES = 12
_MAX_LEGIBLE_CORRELATION = 0.95
"""Above this correlation between two axes, the contours are too elongated to read."""
_MAX_KEPT_CORRELATION = 0.98
"""The intercept and slope stay the axes up to this, so that an edit rarely switches them."""


@dataclass(frozen=True, eq=False)
class FeasibleSubspace:
    """The feasible steps in theta: the linear combinations of the columns of `span`."""

    scale: Floats
    """Multiplies theta into equilibrated coordinates, in which `basis` is orthonormal."""
    basis: Floats

    @property
    def span(self) -> Floats:
        return self.basis / self.scale[:, None]

    @property
    def dimension(self) -> int:
        return self.basis.shape[1]

    def can_vary(self, row: Floats) -> bool:
        """Return whether a feasible step can change row @ theta."""
        scaled = row / self.scale
        projected_norm = np.hypot.reduce(scaled @ self.basis, initial=0)
        return bool(projected_norm > _SUBSPACE_TOLERANCE * compute_column_norms(scaled))

    def compute_unit_step(self, row: Floats) -> Floats:
        """Return the shortest feasible step that increases row @ theta by 1."""
        coefficients = row @ self.span
        norm = compute_column_norms(coefficients)
        return self.span @ (coefficients / norm) / norm

    def restrict(self, row: Floats) -> "FeasibleSubspace":
        """Return the subspace in which row @ theta is also constant."""
        if not self.can_vary(row):
            return self
        checkpoint()
        reflector = row @ self.span
        reflector /= compute_column_norms(reflector)
        reflector[0] += np.copysign(1.0, reflector[0])
        reflected = self.basis - np.outer(self.basis @ reflector, reflector / abs(reflector[0]))
        return FeasibleSubspace(self.scale, reflected[:, 1:])


@dataclass(frozen=True, eq=False)
class QuadraticModel:
    """A step d from the solution increases the objective by about curvature |metric @ d|^2 / 2."""

    metric: Floats
    """|metric @ d| approximates the root mean square change of the residuals."""
    curvature: float
    residual_scale: float
    """The size of a typical residual. Never 0."""
    response_scale: float
    """The variation of y or of the curve, in the units of the residuals."""
    constraints: Constraints
    subspace: FeasibleSubspace

    @classmethod
    def from_solution(cls, solution: Solution) -> "QuadraticModel":
        if len(solution.curve.theta) > MAX_SURFACE_PARAMETERS:
            raise FitError(
                f"The loss surface is drawn for up to {MAX_SURFACE_PARAMETERS} parameters."
            )
        loss, problem = BatchedLoss(solution, _CURVATURE_SAMPLE_ROWS), solution.problem
        r, response_scale = loss.design.scaled_target, _estimate_response_scale(loss)
        min_scale = _MIN_RELATIVE_RESIDUAL_SCALE * response_scale
        if problem.loss.is_quadratic:
            residual_scale = max(float(np.sqrt(r**2 @ loss.normalized_weights)), min_scale)
            curvature, r_factor = 1.0, solution.design.qr.r
        elif problem.loss.is_count:  # The expected information, in the units of y.
            variance = float(np.mean(solution.design.observations.sigma**2))
            residual_scale = max(variance**0.5, min_scale)
            curvature, r_factor = 1 / variance, solution.design.qr.r * variance**0.5
        else:
            residual_scale = max(1.5 * compute_median_absolute(r), min_scale)
            curvature, r_factor = _estimate_secant_curvature(loss, residual_scale)
        penalty_rows = solution.quadratic_penalty_matrix / np.sqrt(curvature)
        metric = np.vstack([np.nan_to_num(r_factor), penalty_rows])
        constraints = Constraints.from_problem(problem, solution.curve)
        subspace = FeasibleSubspace(compute_column_norms(metric), np.eye(metric.shape[1]))
        dropped = find_dropped_terms(solution) if problem.penalty.is_count_limited else []
        normals = constraints.compute_nonlinear_jacobian(solution.curve.theta)
        for row in (*(row for row, _ in constraints.equalities), *normals, *dropped):
            subspace = subspace.restrict(row)
        return cls(metric, curvature, residual_scale, response_scale, constraints, subspace)

    def minimize_over(self, steps: Floats, subspace: FeasibleSubspace) -> Floats:
        """Add to each column of `steps` the vector in `subspace` that minimizes the model."""
        if not subspace.dimension:
            return steps
        span = subspace.span
        return steps - span @ solve_least_squares(self.metric @ span, self.metric @ steps)

    def compute_covariance_factor(self, rows: Floats) -> Floats:
        """Return F such that the covariance of rows @ theta is proportional to F @ F.T."""
        span = self.subspace.span
        return rows @ span @ np.linalg.pinv(self.metric @ span, rcond=1e-9)


def find_dropped_terms(solution: Solution) -> list[Floats]:
    """Return the rows of the terms that the penalty has set to 0, the last term first."""
    terms, theta = solution.theta_to_penalized, solution.curve.theta
    is_zero = np.abs(terms @ theta) <= 1e-11 * (np.abs(terms) @ np.abs(theta))
    return list(terms[is_zero][::-1]) if solution.problem.penalty.is_selecting else []


def _estimate_response_scale(loss: BatchedLoss) -> float:
    data = loss.problem.data
    curve_std = float(np.std(loss.curve.predict(data.x) - data.y[0]))
    mean_inverse_sigma = float(np.mean(1 / loss.problem.observations.sigma))
    return max(estimate_robust_scale(data.y), curve_std) * mean_inverse_sigma


def _estimate_secant_curvature(loss: BatchedLoss, step: float) -> tuple[float, Floats]:
    """Return the mean second difference of rho over `step`, and the R factor that it weights.

    Unlike the second derivative, it is nonzero for a piecewise linear loss.
    """
    r, rho, observed = loss.design.scaled_target, loss.problem.loss.rho, loss.problem.observations
    with np.errstate(all="ignore"):
        differences = rho(r + step, observed) + rho(r - step, observed) - 2 * rho(r, observed)
        curvatures = np.nan_to_num(differences / step / step, posinf=0, neginf=0).clip(0)
    curvature = float(curvatures @ loss.normalized_weights) or 1 / step
    columns = loss.jacobian * np.sqrt((curvatures / curvature + 0.02) * loss.normalized_weights)
    return curvature, compute_r_factor(columns.T)


@dataclass(frozen=True, eq=False)
class AxisQuantity:
    """A linear function of theta that can be an axis of the loss surface.

    Attributes
    ----------
    key : str
        The name to use in `Framing.axes`.
    title : str
        The axis label.
    row : ndarray of shape (p,)
        The quantity is row @ theta.
    """

    key: str
    title: str
    row: Floats


def choose_reference_x(
    solution: Solution, previous: float | None, is_rounded: bool
) -> float | None:
    """Choose the x at which a polynomial's value and slope are the axes. None for other models.

    It is the weighted mean of x. If `is_rounded`, it is a round number near the mean, or `previous`
    if that is still near.
    """
    problem, data, term_count = solution.problem, solution.problem.data, len(solution.curve.theta)
    if not problem.model.is_polynomial or term_count < 2:
        return None
    if problem.penalty.is_selecting and problem.model.explicit_center is None and term_count > 2:
        return float(sum(data.x_range) / 2)  # The slope here is a term that the penalty can drop.
    x, weights = subsample(data.x), None
    if data.sqrt_weight is not None:
        sqrt_weight = subsample(data.sqrt_weight)
        weights = (sqrt_weight / sqrt_weight.max()) ** 2
    mean = float(np.average(x, weights=weights))
    std = math.sqrt(np.average((x - mean) ** 2, weights=weights))
    if is_rounded and previous is not None and abs(previous - mean) <= std / 3:
        return previous
    if not std > 1e-14 * abs(mean):
        return float(x[0])
    if not is_rounded:
        return mean
    decimals = -math.floor(math.log10(std))
    candidates = (round(mean, decimals + extra) for extra in (-1, 0, 1))
    return next(value for value in candidates if abs(value - mean) <= std / 8) + 0.0


def list_axis_quantities(solution: Solution, reference_x: float | None) -> list[AxisQuantity]:
    """List the parameters, preceded by the value and slope at `reference_x` if it is given."""
    curve, data = solution.curve, solution.problem.data
    titles = list(curve.names)
    if data.predictor_count > 1 and (labels := curve.term_labels):
        titles = [f"{name} ({labels[name]})" if name in labels else name for name in titles]
    if is_straight_line(solution) and titles == ["c0", "c1"] and not curve.center:
        titles = ["c0 (intercept)", "c1 (slope)"]
    parameters = list(map(AxisQuantity, curve.names, titles, curve.theta_to_values))
    if reference_x is None:
        return parameters
    height_row, slope_row = compute_height_and_slope_rows(solution, reference_x)
    is_short = abs(round_significant(reference_x, 4) - reference_x) <= np.ptp(data.x_range) / 200
    location = f"x = {format_display_number(reference_x, 4)}" if is_short else "the middle"
    return [
        AxisQuantity(HEIGHT_KEY, f"Height at {location}", height_row),
        AxisQuantity(SLOPE_KEY, f"Slope at {location}", slope_row),
        *parameters,
    ]


def compute_height_and_slope_rows(solution: Solution, x: float) -> tuple[Floats, Floats]:
    """Return the rows that map theta to a polynomial's value and derivative at `x`.

    The derivative comes from exact Chebyshev interpolation of the design matrix around `x`.
    """
    curve, degree = solution.curve, len(solution.curve.theta)
    half_width = float(np.ptp(solution.problem.data.x_range)) / 2 or abs(x) or 1.0
    nodes = x + half_width * chebyshev.chebpts1(degree + 1)
    vandermonde = chebyshev.chebvander((nodes - x) / half_width, degree)
    coefficients = np.linalg.solve(vandermonde, curve.compute_jacobian(nodes))
    slopes_at_zero = np.arange(degree + 1) * np.resize([0, 1, 0, -1], degree + 1)
    return curve.compute_jacobian(np.array([x]))[0], slopes_at_zero @ coefficients / half_width


def is_straight_line(solution: Solution) -> bool:
    """Return whether the model is a polynomial with an intercept and a slope."""
    model = solution.problem.model
    return model.is_polynomial and len(solution.curve.theta) == 2 and not model.is_through_origin


def choose_line_axes(
    solution: Solution, model: QuadraticModel, available: list[AxisQuantity], shown: tuple[str, ...]
) -> tuple[AxisQuantity, ...]:
    """Return a line's intercept and slope if their contours are legible, else the centered axes.

    `shown` are the keys of the previous axes. The result is () unless both parameters are free.
    """
    if not is_straight_line(solution) or model.subspace.dimension < 2 or len(available) < 4:
        return ()
    centered, parameters = tuple(available[:2]), tuple(available[2:])
    is_shown = shown == solution.curve.names
    limit = _MAX_KEPT_CORRELATION if is_shown else _MAX_LEGIBLE_CORRELATION
    return parameters if _compute_correlations(model, parameters)[0, 1] <= limit else centered


def choose_default_axes(
    solution: Solution, model: QuadraticModel, available: list[AxisQuantity]
) -> tuple[AxisQuantity, ...]:
    """Prefer the value and slope, and otherwise informative parameters with a low correlation."""
    candidates = _sort_by_effect_size(solution, model, available)[:_MAX_AXIS_CANDIDATES]
    keys = [quantity.key for quantity in candidates]
    if model.subspace.dimension == 1:
        parameters = (axis for axis in candidates if axis.key not in (HEIGHT_KEY, SLOPE_KEY))
        return (next(parameters, candidates[0]),)
    if keys[:2] == [HEIGHT_KEY, SLOPE_KEY] and can_vary_independently(model, *candidates[:2]):
        return tuple(candidates[:2])
    correlation = _compute_correlations(model, candidates)
    informative = _find_informative_parameters(solution.curve)

    def rank_pair(pair: tuple[int, int]) -> tuple[float, int]:
        informative_count = sum(keys[index] in informative for index in pair)
        return max(correlation[pair], _MAX_LEGIBLE_CORRELATION), -informative_count

    for first, second in sorted(combinations(range(len(candidates)), 2), key=rank_pair):
        if can_vary_independently(model, candidates[first], candidates[second]):
            return candidates[first], candidates[second]
    return (candidates[0],)


def can_vary_independently(
    model: QuadraticModel, first: AxisQuantity, second: AxisQuantity
) -> bool:
    subspace = model.subspace
    return subspace.can_vary(first.row) and subspace.restrict(first.row).can_vary(second.row)


def _compute_correlations(model: QuadraticModel, quantities: Sequence[AxisQuantity]) -> Floats:
    """Return the matrix of absolute correlations."""
    factor = model.compute_covariance_factor(np.array([quantity.row for quantity in quantities]))
    factor /= compute_column_norms(factor, axis=1)[:, None]
    return np.abs(factor @ factor.T)


def _sort_by_effect_size(
    solution: Solution, model: QuadraticModel, quantities: list[AxisQuantity]
) -> list[AxisQuantity]:
    """Put the largest effects of a multiple regression first. Keep the order for other models."""
    curve = solution.curve
    if not curve.is_linear or solution.problem.data.predictor_count == 1:
        return quantities
    effects = dict(zip(curve.names, np.abs(curve.theta) * model.subspace.scale, strict=True))
    return sorted(quantities, key=lambda quantity: -effects[quantity.key])


def _find_informative_parameters(curve: Curve) -> set[str]:
    """Return the nonlinear parameters or, for a linear model, all but the intercept."""
    if curve.is_linear:
        return set(curve.names) - {"c0"}
    return {name for name in curve.names[:_MAX_AXIS_CANDIDATES] if not curve.is_linear_in([name])}
