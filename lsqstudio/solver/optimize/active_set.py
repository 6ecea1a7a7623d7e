"""A primal active-set method for small least-squares problems with an L1 penalty and bounds.

Each step minimizes over the face on which the active kinks stay at 0, and stops at the first
blocking kink. At a face's minimum, it releases the kink whose multiplier is most infeasible.
Coordinate descent is no substitute: on powers of x it stalls well above the minimum.
"""

import numpy as np

from lsqstudio.progress import checkpoint
from lsqstudio.solver.linalg import (
    QRFactorization,
    compute_column_norms,
    find_independent_columns,
    solve_least_squares,
)
from lsqstudio.solver.regularizer import Iterate, Regularizer
from lsqstudio.typing import Floats

_MIN_ITERATIONS = 100
_ITERATIONS_PER_KINK = 30
_VIOLATED_BOUND_SLOPE = 1e12
"""Relative to all other gradients, so that feasibility is restored before anything else."""
_ZERO_TOLERANCE = 1e-13
"""For singular values and directional derivatives, with unit columns and unit kink normals."""


def solve_regularized_least_squares(
    qr: QRFactorization,
    regularizer: Regularizer,
    start: Iterate | None = None,
    curvature: float = 1.0,
) -> Iterate:
    """Minimize curvature / 2 times the mean square residual, plus the regularizer."""
    start = start or _build_zero_iterate(regularizer)
    scale = np.sqrt(curvature)
    target = scale * qr.compute_reduced_residuals(regularizer.compute_theta(start.u))
    return minimize_quadratic(scale * qr.r @ regularizer.basis, target, regularizer, start)


def minimize_quadratic(
    matrix: Floats, target: Floats, regularizer: Regularizer, start: Iterate
) -> Iterate:
    """Minimize |target - matrix @ (u - start.u)|^2 / 2, plus the regularizer."""
    if len(regularizer.ridge_matrix):
        matrix = np.vstack([matrix, regularizer.ridge_matrix])
        target = np.concatenate([target, regularizer.compute_ridge_residuals(start.u)])
    if not regularizer.kink_matrix.size:
        return Iterate(start.u + solve_least_squares(matrix, target))
    column_norms = compute_column_norms(matrix)
    solver = ActiveSetSolver(matrix / column_norms, target, regularizer, column_norms, start)
    is_converged = solver.run()
    u = start.u + solver.displacement / column_norms
    return Iterate(u, tuple(solver.active_set), is_converged)


def _build_zero_iterate(regularizer: Regularizer) -> Iterate:
    """Return u = 0, with a linearly independent subset of the kinks there active."""
    active = np.flatnonzero(regularizer.kink_locations == 0)
    if regularizer.kink_matrix[active].size:
        active = active[find_independent_columns(regularizer.kink_matrix[active].T)]
    return Iterate(np.zeros(regularizer.basis.shape[1]), tuple(active.tolist()))


class ActiveSetSolver:
    """The state of the iteration, in variables that give `matrix` unit columns."""

    def __init__(
        self,
        matrix: Floats,
        target: Floats,
        regularizer: Regularizer,
        column_norms: Floats,
        start: Iterate,
    ) -> None:
        kink_matrix = regularizer.kink_matrix / column_norms
        kink_norms, target_norm = compute_column_norms(kink_matrix, axis=1), np.linalg.norm(target)
        self.active_set = list(start.active_set)
        self.displacement = np.zeros(len(column_norms))
        self._matrix, self._residuals = matrix, target
        self._normals = kink_matrix / kink_norms[:, None]
        self._offsets = regularizer.compute_kink_offsets(start) / kink_norms
        self._sides = np.where(self._offsets > 0, 1.0, -1.0)
        self._left_slopes = regularizer.left_slopes * kink_norms
        self._right_slopes = regularizer.right_slopes * kink_norms
        self._multiplier_tolerance = 1e-14 * float(target_norm)
        gradient_scale = target_norm + np.abs(self._left_slopes).sum() + self._offsets.clip(0).max()
        self._finite_right_slopes = np.where(
            regularizer.is_bound, _VIOLATED_BOUND_SLOPE * gradient_scale, self._right_slopes
        )

    def run(self) -> bool:
        """Iterate to the minimum, and return whether it was reached."""
        released = None
        for _ in range(_MIN_ITERATIONS + _ITERATIONS_PER_KINK * len(self._normals)):
            checkpoint()
            slopes = np.where(self._sides > 0, self._finite_right_slopes, self._left_slopes)
            slopes[self.active_set] = 0.0
            kink_gradient = slopes @ self._normals
            q, r = np.linalg.qr(self._normals[self.active_set].T, mode="complete")
            active_count = len(self.active_set)
            direction, max_step = self._compute_direction(q[:, active_count:], kink_gradient)
            blocking, has_moved = self._advance(direction, max_step)
            if blocking is not None:
                self.active_set.append(blocking)
                if blocking == released and not has_moved:
                    return True  # Its multiplier was infeasible only by rounding error.
                continue
            gradient = kink_gradient - self._residuals @ self._matrix
            multipliers = np.linalg.solve(r[:active_count], -gradient @ q[:, :active_count])
            released = self._release_kink(multipliers)
            if released is None:
                return True
        return False

    def _compute_direction(self, face_basis: Floats, kink_gradient: Floats) -> tuple[Floats, float]:
        """Return the step to the face's minimum and 1, or an unbounded descent ray and infinity."""
        u, singular_values, vt = np.linalg.svd(self._matrix @ face_basis)
        rank = int((singular_values > _ZERO_TOLERANCE).sum())
        gradient = vt @ (kink_gradient @ face_basis)
        if np.linalg.norm(gradient[rank:]) > 1e-10 * np.linalg.norm(kink_gradient):
            return -face_basis @ (gradient[rank:] @ vt[rank:]), np.inf
        nonzero = singular_values[:rank]
        steps = (self._residuals @ u[:, :rank] - gradient[:rank] / nonzero) / nonzero
        return face_basis @ (steps @ vt[:rank]), 1.0

    def _advance(self, direction: Floats, max_step: float) -> tuple[int | None, bool]:
        """Step by the ratio test. Return the blocking kink, if any, and whether u has moved."""
        rates = self._normals @ direction
        rates[self.active_set] = 0.0
        min_rate = _ZERO_TOLERANCE * np.linalg.norm(direction)
        approaching = np.flatnonzero(self._sides * rates < -min_rate)
        steps = (-self._offsets[approaching] / rates[approaching]).clip(0)
        is_blocked = len(approaching) > 0 and steps.min() < max_step
        step = steps.min() if is_blocked else float(max_step == 1)
        self.displacement += step * direction
        self._residuals = self._residuals - self._matrix @ (step * direction)
        self._offsets += step * rates
        if not is_blocked:
            return None, True
        blocking = int(approaching[steps.argmin()])
        self._offsets[blocking] = 0.0
        return blocking, bool(step > 0)

    def _release_kink(self, multipliers: Floats) -> int | None:
        """Deactivate and return the kink whose multiplier is farthest outside its slopes."""
        left, right = self._left_slopes[self.active_set], self._right_slopes[self.active_set]
        violations = np.maximum(multipliers - right, left - multipliers) + 1e-10 * left
        if not self.active_set or violations.max() <= self._multiplier_tolerance:
            return None
        worst = int(violations.argmax())
        index = self.active_set.pop(worst)
        self._sides[index] = 1.0 if multipliers[worst] > right[worst] else -1.0
        return index
