"""Minimization of an objective under any loss: optimizer dispatch, multistart and robust scale.

An automatic threshold is the fixed point of "fit, then re-estimate the scale of the residuals",
found by a safeguarded secant iteration. With a pilot loss this gives Yohai's MM-estimate.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.solver.constraints import Constraints
from lsqstudio.solver.design import Design
from lsqstudio.solver.linalg import solve_least_squares
from lsqstudio.solver.losses import Loss, ThresholdedLoss
from lsqstudio.solver.losses.standard import SquaredLoss
from lsqstudio.solver.optimize.active_set import solve_regularized_least_squares
from lsqstudio.solver.optimize.multistart import generate_elemental_starts
from lsqstudio.solver.optimize.newton import minimize_smooth
from lsqstudio.solver.optimize.piecewise_linear import minimize_piecewise_linear
from lsqstudio.solver.parameter_map import AffineParameterMap
from lsqstudio.solver.problem import Curve, Problem, Solution
from lsqstudio.solver.regularizer import Iterate, Regularizer
from lsqstudio.solver.sampling import compute_median_absolute, estimate_robust_scale, subsample
from lsqstudio.solver.threshold_iteration import ThresholdIteration
from lsqstudio.typing import Floats

SUBSAMPLING_THRESHOLD = 20_000
"""With more rows, the solution for a subsample is the starting point."""
SUBSAMPLING_RATIO = 25
_MIN_SUBSAMPLE_ROWS = 2000
_MIN_SUBSAMPLE_ROWS_PER_PARAMETER = 50
_MIN_RELATIVE_IMPROVEMENT = 1e-9
"""A smaller improvement from another start is the same minimum, found again."""
_CURVATURE_SAMPLE_ROWS = 200
MIN_PILOT_ROWS_PER_PARAMETER = 3
"""An unpenalized fit to fewer rows leaves residuals too small to estimate a scale from."""

_MAX_MULTISTART_ROUNDS = 5
_MAX_THRESHOLD_ITERATIONS = 200
_EXACT_FIT_NOTE = (
    "Half of the points or more lie exactly on the curve, so the automatic threshold is nearly 0."
)


@dataclass(frozen=True, eq=False)
class Objective(ABC):
    """Residuals and a regularizer. The loss is an argument, since a fit may use several in turn."""

    regularizer: Regularizer
    seed: int

    @abstractmethod
    def get_design(self, iterate: Iterate | None) -> Design:
        """Return the linearization at `iterate`, or at the starting point."""

    @abstractmethod
    def minimize_locally(self, loss: Loss, start: Iterate | None = None) -> Iterate:
        """Return the minimum of the basin that contains `start`."""

    @abstractmethod
    def subsample(self) -> Self | None:
        """Return this objective on a subsample of the rows, or None if they are few."""

    def find_initial_iterate(self, loss: Loss) -> Iterate:
        """Return a starting point, given a loss that is cheap to minimize."""
        return self.minimize_locally(loss)

    def confirm_start(self, loss: Loss, start: Iterate) -> Iterate:
        """Return `start`, which was fitted to a subsample, unless all rows favor least squares.

        A subsample can lack the few rows that determine a parameter, such as a narrow peak's.
        """
        initial = self.find_initial_iterate(SquaredLoss())
        return min(initial, start, key=partial(self.evaluate, loss))

    def generate_starts(self, loss: Loss, incumbent: Iterate) -> list[Iterate]:
        """Return feasible points that may lie in other basins than `incumbent`."""
        design, regularizer = self.get_design(incumbent), self.regularizer
        theta = regularizer.compute_theta(incumbent.u)
        curvature = estimate_loss_curvature(loss, design, theta)
        starts = generate_elemental_starts(
            design, loss, design.compute_q_coordinates(theta), self.seed
        )
        return [
            solve_regularized_least_squares(
                replace(design.working_qr, qt_target=start), regularizer, incumbent, curvature
            )
            for start in starts
        ]

    def compute_residuals(self, iterate: Iterate) -> Floats:
        return self.get_design(iterate).compute_residuals(self.regularizer.compute_theta(iterate.u))

    def evaluate(self, loss: Loss, iterate: Iterate) -> float:
        theta = self.regularizer.compute_theta(iterate.u)
        data_loss = self.get_design(iterate).compute_loss(loss, theta)
        return data_loss + self.regularizer.compute_penalty(iterate)

    def minimize_multistart(self, loss: Loss, incumbent: Iterate) -> Iterate:
        """Return the best minimum from several starts: `incumbent` itself unless one is lower."""
        coarse = self.subsample() or self
        best, best_value = incumbent, self.evaluate(loss, incumbent)
        for start in coarse.generate_starts(loss, incumbent):
            if not np.isfinite(coarse.evaluate(loss, start)):
                continue
            minimum = coarse.minimize_locally(loss, start)
            minimum = minimum if coarse is self else self.minimize_locally(loss, minimum)
            value = self.evaluate(loss, minimum)
            if value < best_value - _MIN_RELATIVE_IMPROVEMENT * abs(best_value):
                best, best_value = minimum, value
        return best

    def drop_penalty(self) -> Self:
        return replace(self, regularizer=self.regularizer.drop_penalty())


@dataclass(frozen=True, eq=False)
class LinearObjective(Objective):
    """An objective whose residuals are linear in theta. The loss determines the optimizer."""

    design: Design

    def get_design(self, iterate: Iterate | None) -> Design:
        return self.design

    def minimize_locally(self, loss: Loss, start: Iterate | None = None) -> Iterate:
        design, regularizer = self.design, self.regularizer
        if loss.is_quadratic:
            return solve_regularized_least_squares(design.qr, regularizer, start)
        if not loss.is_piecewise_quadratic:  # Such a loss takes less time than merging does.
            design = design.merged_copy or design
        has_kinks = loss.get_kinks(design.observations)
        optimizer = minimize_piecewise_linear if has_kinks else minimize_smooth
        return optimizer(design, loss, regularizer, start or self._find_finite_start(loss))

    def confirm_start(self, loss: Loss, start: Iterate) -> Iterate:
        return start if loss.is_convex else super().confirm_start(loss, start)

    def subsample(self) -> Self | None:
        row_count = len(self.design)
        sample_size = max(
            row_count // SUBSAMPLING_RATIO,
            _MIN_SUBSAMPLE_ROWS,
            _MIN_SUBSAMPLE_ROWS_PER_PARAMETER * len(self.design.origin),
        )
        if row_count <= max(SUBSAMPLING_THRESHOLD, 2 * sample_size):
            return None
        return replace(self, design=self.design.subsample(sample_size))

    def _find_finite_start(self, loss: Loss) -> Iterate:
        """Return least squares scaled to match `loss`, or a constant where the loss is finite."""
        design, regularizer, qr = self.design, self.regularizer, self.design.working_qr
        curvature = 1.0
        if len(regularizer.ridge_matrix) or regularizer.left_slopes.any():
            unpenalized = design.origin + solve_least_squares(qr.r, qr.qt_target)
            curvature = estimate_loss_curvature(loss, design, unpenalized)
        start = solve_regularized_least_squares(qr, regularizer, None, curvature)
        if loss.get_kinks(design.observations) or np.isfinite(self.evaluate(loss, start)):
            return start
        for constant in (np.median(design.target), design.target.max(), 0.0):
            constant_design = replace(design, target=np.full(len(design), constant))
            start = solve_regularized_least_squares(constant_design.qr, regularizer)
            if np.isfinite(self.evaluate(loss, start)):
                return start
        raise FitError(
            f"The loss {loss} overflows or is undefined at every starting point. "
            "If it contains exp or a high power, divide r by a typical residual."
        )


def estimate_loss_curvature(loss: Loss, design: Design, theta: Floats) -> float:
    """Return k such that k r^2 / 2 approximates `loss` for the typical residual at theta."""
    sample = design.subsample(_CURVATURE_SAMPLE_ROWS)
    if loss.is_count:  # A typical residual can leave the valid range, unlike the mean of y.
        y, sigma, _ = observations = sample.observations
        return float(loss.compute_information((y - y.mean()) / sigma, observations).mean())
    scale = compute_median_absolute(sample.compute_residuals(theta))
    scale += 1e-3 * estimate_robust_scale(sample.scaled_target)  # Positive for an exact fit too.
    r, observations = np.array([[-scale], [scale]]), sample.observations
    with np.errstate(all="ignore"):
        increases = loss.rho(r, observations) - loss.rho(0 * r, observations)
    increases = np.abs(increases[np.isfinite(increases)])
    return float(2 * increases.mean() / scale**2) if increases.any() else 1 / scale


class MinimizeResult(NamedTuple):
    loss: Loss
    """With any automatic threshold filled in."""
    iterate: Iterate
    notes: tuple[str, ...] = ()


def minimize_objective(
    objective: Objective, loss: Loss, use_multistart: bool = True
) -> MinimizeResult:
    """Minimize under `loss`, estimating its threshold if that is automatic.

    Without `use_multistart`, a nonconvex loss is minimized in the basin of the starting point.
    """
    if not isinstance(loss, ThresholdedLoss) or loss.primary_hyperparameter is not None:
        return MinimizeResult(loss, _minimize_fixed_loss(objective, loss, use_multistart))
    pilot = loss.get_pilot_loss()
    if pilot is loss:
        return _minimize_with_automatic_threshold(objective, loss, use_multistart)
    # A penalty would inflate the pilot's scale, so it is kept only if the rows are too few.
    min_rows = MIN_PILOT_ROWS_PER_PARAMETER * objective.regularizer.basis.shape[1]
    has_enough_rows = len(objective.get_design(None)) > min_rows
    pilot_objective = objective.drop_penalty() if has_enough_rows else objective
    result = _minimize_with_automatic_threshold(pilot_objective, pilot, use_multistart)
    threshold = result.loss.primary_hyperparameter * loss.tuning_constant / pilot.tuning_constant
    loss = loss.with_primary_hyperparameter(threshold)
    minimum = objective.minimize_locally(loss, Iterate(result.iterate.u))
    return MinimizeResult(loss, minimum, result.notes)


def _minimize_fixed_loss(objective: Objective, loss: Loss, use_multistart: bool) -> Iterate:
    # The optimizers for these losses gain nothing from a warm start.
    is_direct = loss.is_quadratic or loss.get_kinks(objective.get_design(None).observations)
    if not is_direct and (coarse := objective.subsample()):
        start = _minimize_fixed_loss(coarse, loss, use_multistart)
        start = objective.confirm_start(loss, start)
        if loss.is_convex or objective.evaluate(loss, start) < np.inf:
            return objective.minimize_locally(loss, start)
    minimum = objective.minimize_locally(loss)
    if use_multistart and not loss.is_convex:
        return objective.minimize_multistart(loss, minimum)
    return minimum


def _minimize_with_automatic_threshold(
    objective: Objective, loss: ThresholdedLoss, use_multistart: bool
) -> MinimizeResult:
    if coarse := objective.subsample():
        result = _minimize_with_automatic_threshold(coarse, loss, use_multistart)
        start = objective.confirm_start(result.loss, result.iterate)
        return find_threshold_fixed_point(objective, loss, start)
    start = objective.find_initial_iterate(SquaredLoss())
    result = find_threshold_fixed_point(objective, loss, start)
    if loss.is_convex or not use_multistart:
        return result
    for _ in range(_MAX_MULTISTART_ROUNDS):
        best = objective.minimize_multistart(result.loss, result.iterate)
        if best is result.iterate:
            break
        result = find_threshold_fixed_point(objective, loss, best)
    return result


def find_threshold_fixed_point(
    objective: Objective, loss: ThresholdedLoss, iterate: Iterate
) -> MinimizeResult:
    """Find the threshold whose fit has residuals that give the same threshold."""
    design = objective.get_design(iterate)
    scaled_y = subsample(design.observations.y / design.observations.sigma)
    floor = 1e-9 * estimate_robust_scale(scaled_y) + 1e-13 * compute_median_absolute(scaled_y)
    parameter_count = objective.regularizer.basis.shape[1]

    def estimate_threshold(iterate: Iterate) -> float:
        r = objective.compute_residuals(iterate)
        return max(loss.estimate_threshold(r, design.weight, parameter_count), floor)

    iteration = ThresholdIteration(estimate_threshold(iterate), floor)
    for _ in range(_MAX_THRESHOLD_ITERATIONS):
        threshold = float(iteration.thresholds)
        fixed_loss = loss.with_primary_hyperparameter(threshold)
        iterate = objective.minimize_locally(fixed_loss, iterate)
        if iteration.update(estimate_threshold(iterate)):
            notes = (_EXACT_FIT_NOTE,) if threshold <= 2 * floor else ()
            return MinimizeResult(fixed_loss, iterate, notes)
    return MinimizeResult(fixed_loss, iterate._replace(is_converged=False))


def build_solution(
    problem: Problem,
    curve: Curve,
    constraints: Constraints,
    regularizer: Regularizer,
    result: MinimizeResult,
) -> Solution:
    """Assemble the solution for `result`. The caller fills in `theta_to_penalized`."""
    iterate = result.iterate
    active_bounds = constraints.find_active_bounds(regularizer, iterate)
    normals = constraints.compute_nonlinear_jacobian(curve.theta) @ regularizer.basis
    active_rows = np.vstack([regularizer.kink_matrix[list(iterate.active_set)], normals])
    return Solution(
        problem=problem.replace_fields(loss=result.loss),
        curve=replace(curve, values=constraints.snap_values(curve, active_bounds)),
        free_directions=regularizer.basis @ _compute_null_space(active_rows),
        theta_to_penalized=np.zeros((0, len(curve.theta))),
        names_at_bound=tuple(bound.name for bound in active_bounds),
        is_converged=bool(iterate.is_converged),
        is_unique=iterate.is_unique,
        notes=result.notes,
    )


def _compute_null_space(rows: Floats) -> Floats:
    """Return a basis for the directions that are orthogonal to `rows`, with exact zeros."""
    face = AffineParameterMap.from_basis(np.eye(rows.shape[1]))
    for row in rows:
        face = face.eliminate_equality(row, 0.0)
    return face.basis
