"""Coordinates in which a solution can move freely while it keeps all its equalities.

Linear equalities are eliminated exactly. Each nonlinear one makes one more coordinate an implicit
function of the others, which Newton's method evaluates.
"""

from dataclasses import dataclass

import numpy as np

from lsqstudio.solver import Solution
from lsqstudio.solver.constraints import Constraints
from lsqstudio.solver.equalities import NonlinearEqualities
from lsqstudio.solver.linalg import compute_column_norms, solve_least_squares
from lsqstudio.solver.parameter_map import FEASIBILITY_TOLERANCE, AffineParameterMap, ParameterMap
from lsqstudio.typing import Floats, Indices

_MAX_NEWTON_ITERATIONS = 100
_NEWTON_TOLERANCE = 1e-14
_MIN_STEP_LENGTH = 1e-9


@dataclass(frozen=True, eq=False, kw_only=True)
class ImplicitParameterMap(ParameterMap):
    """theta = linear_map(u), where the `dependent` entries of u satisfy `equalities`."""

    linear_map: AffineParameterMap
    equalities: NonlinearEqualities
    reference: Floats
    """A feasible u, from which Newton's method starts."""
    independent: Indices
    dependent: Indices

    def compute_values(self, free: Floats) -> Floats:
        """Return theta, which is NaN where the equalities have no solution."""
        if free.ndim == 1:
            return self._solve_equalities(free)
        return np.array([self.compute_values(point) for point in free])

    def compute_jacobian(self, free: Floats) -> Floats:
        basis = self.linear_map.basis
        rows = self.equalities.linearize(self._solve_equalities(free)).jacobian @ basis
        slopes = self._solve_dependent(rows, rows[:, self.independent])
        return basis[:, self.independent] - basis[:, self.dependent] @ slopes

    def _solve_dependent(self, rows: Floats, target: Floats) -> Floats:
        if not (np.isfinite(rows).all() and np.isfinite(target).all()):
            return np.full((len(self.dependent), *target.shape[1:]), np.nan)
        norms = compute_column_norms(rows[:, self.dependent], axis=1)
        return solve_least_squares(rows[:, self.dependent] / norms[:, None], (target.T / norms).T)

    def _solve_equalities(self, free: Floats) -> Floats:
        u, linear_map = self.reference.copy(), self.linear_map
        u[self.independent] = free
        theta, step_length = linear_map.compute_values(u), 1.0
        current = self.equalities.linearize(theta)
        for _ in range(_MAX_NEWTON_ITERATIONS):
            if current.is_within(_NEWTON_TOLERANCE) or step_length < _MIN_STEP_LENGTH:
                break
            step = self._solve_dependent(current.jacobian @ linear_map.basis, current.violations)
            trial_theta = theta - step_length * linear_map.basis[:, self.dependent] @ step
            trial, scales = self.equalities.linearize(trial_theta), current.scales + 1e-300
            if np.abs(trial.violations / scales).max() < np.abs(current.violations / scales).max():
                theta, current, step_length = trial_theta, trial, min(4 * step_length, 1.0)
            else:
                step_length /= 4
        return theta if current.is_within(FEASIBILITY_TOLERANCE) else np.full(len(theta), np.nan)


def build_free_parameter_map(solution: Solution) -> ParameterMap:
    """Return the map to theta that keeps the equalities, and any bounds that coincide."""
    problem, curve = solution.problem, solution.curve
    options = problem.options
    pinned = {
        name: lower
        for name, (lower, upper) in options.bounds.items()
        if lower is not None and lower == upper
    }
    if pinned:
        problem = problem.replace_fields(options=options.replace_fields(fix=pinned | options.fix))
    constraints = Constraints.from_problem(problem, curve)
    linear_map = constraints.build_parameter_map()
    if constraints.nonlinear is None:
        return linear_map
    # Pivoting in units of each coordinate's effect on the fit keeps the map valid over an interval.
    scales = compute_column_norms(solution.design.qr.r @ linear_map.basis)
    tangent = AffineParameterMap.from_basis(np.diag(1 / scales))
    for row in constraints.compute_nonlinear_jacobian(curve.theta) @ linear_map.basis:
        tangent = tangent.eliminate_equality(row, 0.0)
    return ImplicitParameterMap(
        free_indices=linear_map.free_indices[tangent.free_indices],
        linear_map=linear_map,
        equalities=constraints.nonlinear,
        reference=curve.theta[linear_map.free_indices],
        independent=tangent.free_indices,
        dependent=np.delete(np.arange(len(scales)), tangent.free_indices),
    )
