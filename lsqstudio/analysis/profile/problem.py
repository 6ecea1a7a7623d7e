"""What the profile routine needs from a fit, and minimization with one quantity fixed.

That minimization is a reduced-gradient method: each Levenberg-Marquardt step is tangent to the
constraint, and Newton's method then restores the constraint.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.uncertainty import Interval
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.solver.linalg import compute_column_norms, compute_r_factor
from lsqstudio.solver.optimize.active_set import minimize_quadratic
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    minimize_levenberg_marquardt,
)
from lsqstudio.solver.regularizer import Iterate, Regularizer
from lsqstudio.typing import Floats, Indices, Mask

_DAMPING = DampingSchedule(1e-12, decrease=0.1, minimum_after_rejection=1e-6, maximum=1e8)
_MAX_REFIT_ITERATIONS = 40
_REFIT_TOLERANCE = 1e-7
"""The predicted reduction at which a refit stops, as a fraction of the threshold."""
_MAX_RESTORATION_ITERATIONS = 25
_RESTORATION_TOLERANCE = 1e-11
"""The relative error in the fixed quantity that counts as satisfying the constraint."""
_RESTORATION_DAMPING = 1e-10
_STEP_FRACTIONS = 0.25 ** np.arange(12)
"""The step lengths that a restoration step tries."""
_BOUND_TOLERANCE = 1e-9
_MIN_SINGULAR_VALUE_RATIO = 1e-11


class Linearization(NamedTuple):
    """Near each of b points, the objective is |target - matrix @ step|^2 / 2 plus a constant."""

    increases: Floats
    """The objective minus its minimum, of shape (b,). Not finite outside the domain."""
    matrices: Floats
    """Shape (b, m, q), for any m: the weighted Jacobian, or its R factor."""
    targets: Floats
    """Shape (b, m)."""


class Quantity(NamedTuple):
    """A function of the coordinates of a `ProfileProblem`, whose interval is to be found."""

    evaluate: Callable[[Floats], tuple[Floats, Floats]]
    """Maps points of shape (b, q) to values of shape (b,) and gradients of shape (b, q)."""
    half_width: float | None
    """That of the Wald interval, or None if the first-order error is not valid."""
    threshold: float | None = None
    """The increase of the objective at a limit. With None, it is calibrated so that the quadratic
    model has `half_width`."""
    bounds: Interval = (None, None)
    coordinate: int | None = None
    """The index of the coordinate that the quantity equals, if any."""
    direction: Floats | None = None
    """d(point) / d(value) along the profile. By default it comes from the quadratic model."""

    @classmethod
    def from_coordinate(
        cls,
        index: int,
        half_width: float | None,
        threshold: float | None = None,
        bounds: Interval = (None, None),
    ) -> "Quantity":
        def evaluate(points: Floats) -> tuple[Floats, Floats]:
            gradients = np.zeros(points.shape)
            gradients[:, index] = 1.0
            return points[:, index], gradients

        return cls(evaluate, half_width, threshold, bounds, index)

    def evaluate_at(self, point: Floats) -> tuple[float, Floats]:
        values, gradients = self.evaluate(point[None])
        return float(values[0]), gradients[0]


class ProfileProblem(ABC):
    """An objective and its minimum, in q coordinates from which equalities are eliminated.

    Parameters
    ----------
    optimum : ndarray of shape (q,)
        The minimizer.
    row_count : int
        The number of observations.
    lower, upper : ndarray of shape (q,), optional
        Bounds on the coordinates.
    is_smooth : bool, default True
        Whether the objective is differentiable, and `optimum` a converged minimum.
    """

    def __init__(
        self,
        optimum: Floats,
        row_count: int,
        lower: Floats | None = None,
        upper: Floats | None = None,
        is_smooth: bool = True,
    ) -> None:
        self.optimum, self.row_count, self.is_smooth = optimum, row_count, is_smooth
        self.lower = np.full(len(optimum), -np.inf) if lower is None else lower
        self.upper = np.full(len(optimum), np.inf) if upper is None else upper

    @abstractmethod
    def linearize(self, points: Floats) -> Linearization:
        """Return the Gauss-Newton model at each row of `points`."""

    def compute_increase(self, point: Floats) -> float:
        """Return the objective at `point` minus its minimum."""
        return float(self.linearize(point[None]).increases[0])

    def linearize_bounds(self, point: Floats) -> tuple[Floats, Floats]:
        """Return rows and slacks such that a feasible step has rows @ step <= slacks."""
        return build_bound_constraints(point, np.eye(len(point)), self.lower, self.upper)

    def is_feasible(self, point: Floats) -> bool:
        rows, slacks = self.linearize_bounds(point)
        return bool((slacks >= -_BOUND_TOLERANCE * (np.abs(rows) @ np.abs(point))).all())

    @cached_property
    def optimum_matrix(self) -> Floats:
        """A square root of the Gauss-Newton Hessian at the optimum."""
        return compute_r_factor(self.linearize(self.optimum[None]).matrices[0])

    @cached_property
    def whitening_basis(self) -> Floats:
        """W of shape (q, rank), such that the quadratic model is |v|^2 / 2 at optimum + W @ v."""
        scales = compute_column_norms(self.optimum_matrix)
        _, singular_values, vt = np.linalg.svd(self.optimum_matrix / scales, full_matrices=False)
        in_rank = singular_values > _MIN_SINGULAR_VALUE_RATIO * singular_values.max(initial=0)
        return vt[in_rank].T / singular_values[in_rank] / scales[:, None]

    def restore_constraint(
        self, quantity: Quantity, value: float, point: Floats, metric: Floats | None = None
    ) -> Floats | None:
        """Return a feasible point near `point` where `quantity` is `value`, or None.

        Each Newton step minimizes |metric @ step|, by default with `optimum_matrix`.
        """
        if quantity.coordinate is not None:
            point = point.clip(self.lower, self.upper)
            point[quantity.coordinate] = value
            if self.is_feasible(point):
                return point
        metric = self.optimum_matrix if metric is None else metric
        metric = np.vstack([metric, np.diag(_RESTORATION_DAMPING**0.5 * _get_scales(metric))])
        for _ in range(_MAX_RESTORATION_ITERATIONS):
            current, gradient = quantity.evaluate_at(point)
            if not (np.isfinite([current, *gradient]).all() and gradient.any()):
                return None
            error, is_feasible = value - current, self.is_feasible(point)
            tolerance = _RESTORATION_TOLERANCE * (abs(value) + np.abs(gradient) @ np.abs(point))
            if abs(error) <= tolerance and is_feasible:
                return point
            step = self.solve_step(point, metric, np.zeros(len(metric)), gradient, error)
            trials = (point + _STEP_FRACTIONS[:, None] * step).clip(self.lower, self.upper)
            is_nearer = np.abs(value - quantity.evaluate(trials)[0]) < abs(error)
            if is_feasible and not is_nearer.any():
                return None
            point = trials[is_nearer.argmax() if is_feasible else 0]
        return None

    def solve_step(
        self, point: Floats, matrix: Floats, target: Floats, gradient: Floats, change: float
    ) -> Floats:
        """Minimize |target - matrix @ step| within the bounds, with gradient @ step = change.

        The step is NaN if the problem overflows.
        """
        rows, slacks = self.linearize_bounds(point)
        scaling = np.diag(1 / compute_column_norms(matrix))
        regularizer = Regularizer.from_basis(scaling).with_kinks(rows @ scaling, slacks, 0, np.inf)
        regularizer = regularizer.eliminate_equality(gradient, change)
        start = np.zeros(regularizer.basis.shape[1])
        origin = regularizer.compute_theta(start)
        if not len(start):
            return origin
        reduced, residuals = matrix @ regularizer.basis, target - matrix @ origin
        if not np.isfinite(reduced.sum() + residuals.sum() + regularizer.kink_matrix.sum()):
            return np.full(len(point), np.nan)
        minimum = minimize_quadratic(reduced, residuals, regularizer, Iterate(start))
        return regularizer.compute_theta(minimum.u)

    def refit(
        self, quantity: Quantity, value: float, start: Floats, is_thorough: bool = False
    ) -> Floats:
        """Minimize the objective with `quantity` fixed at `value`, which it has at `start`.

        `is_thorough` asks for the most reliable optimizer, to confirm a limit.
        """
        assert quantity.threshold is not None
        strategy = _ReducedGradientStrategy(self, quantity, value, start)
        tolerance = _REFIT_TOLERANCE * quantity.threshold
        minimize_levenberg_marquardt(strategy, _DAMPING, _MAX_REFIT_ITERATIONS, atol=tolerance)
        return strategy.current.point


def build_bound_constraints(
    values: Floats, jacobian: Floats, lower: Floats, upper: Floats
) -> tuple[Floats, Floats]:
    """Linearize lower <= values <= upper, as `ProfileProblem.linearize_bounds` returns it."""
    slacks = np.concatenate([upper - values, values - lower])
    is_bounded = np.isfinite(slacks)
    return np.vstack([jacobian, -jacobian])[is_bounded], slacks[is_bounded]


def _get_scales(matrix: Floats) -> Floats:
    return compute_column_norms(matrix, zero_value=0.0)


class _Trial(NamedTuple):
    point: Floats
    matrix: Floats
    target: Floats
    costs: Floats


class _ReducedGradientStrategy(StepStrategy[Floats, _Trial]):
    """One problem, whose iterates all have `quantity` equal to `value`."""

    def __init__(
        self, problem: ProfileProblem, quantity: Quantity, value: float, start: Floats
    ) -> None:
        self._problem, self._quantity, self._value = problem, quantity, value
        self.current = self._linearize(start)
        self.costs = self.current.costs

    def get_column_norms(self) -> Floats:
        return _get_scales(self.current.matrix)[None]

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[Floats, Floats]:
        point, matrix, target, _ = self.current
        self._damped = np.vstack([matrix, np.diag(np.sqrt(damping[0]) * column_scales[0])])
        gradient = self._quantity.evaluate_at(point)[1]
        if not np.isfinite(gradient).all():
            raise FitError("The gradient of the profiled quantity is not finite.")
        padded_target = np.append(target, np.zeros(len(point)))
        step = self._problem.solve_step(point, self._damped, padded_target, gradient, 0.0)
        change = matrix @ step
        return step, np.array([change @ (target - change / 2)])

    def evaluate_step(self, active: Indices, step: Floats) -> tuple[_Trial, Floats]:
        point = self._problem.restore_constraint(
            self._quantity, self._value, self.current.point + step, self._damped
        )
        if point is None:
            return self.current, np.array([np.inf])
        trial = self._linearize(point)
        return trial, trial.costs

    def accept_trial(self, active: Indices, trial: _Trial, is_accepted: Mask) -> None:
        self.current, self.costs = trial, trial.costs

    def _linearize(self, point: Floats) -> _Trial:
        increases, matrices, targets = self._problem.linearize(point[None])
        factor = compute_r_factor(np.column_stack([matrices[0], targets[0]]))
        costs = increases if np.isfinite([*increases, factor.sum()]).all() else np.array([np.inf])
        return _Trial(point, factor[:, :-1], factor[:, -1], costs)
