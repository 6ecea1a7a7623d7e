"""Nonlinear equality constraints, for any curve, by the generalized reduced gradient method.

Each step is taken in the tangent space of the constraints. A damped Newton iteration then projects
it back onto them, so that every iterate is feasible and costs can be compared directly.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lsqstudio import formula
from lsqstudio.caching import cached_property
from lsqstudio.formula import Evaluator, Node
from lsqstudio.solver.linalg import compute_column_norms, compute_r_factor
from lsqstudio.solver.parameter_map import FEASIBILITY_TOLERANCE, AffineParameterMap
from lsqstudio.solver.problem import Curve
from lsqstudio.solver.regularizer import Iterate, Regularizer
from lsqstudio.typing import Floats

_MAX_NEWTON_ITERATIONS = 80
_MAX_STEP_HALVINGS = 30
_ROUNDOFF = 4e-16
_METRIC_RIDGE = 1e-5
"""Relative to unit Jacobian columns. It keeps the metric of a rank-deficient fit invertible."""
_MAX_REFLECTIONS = 6


class Linearization(NamedTuple):
    """The constraints at one theta, with a row for each."""

    violations: Floats
    jacobian: Floats
    scales: Floats
    """The magnitudes that cancel in `violations`, which determine their rounding error."""

    def is_within(self, relative_tolerance: float) -> bool:
        return bool((np.abs(self.violations) <= relative_tolerance * self.scales).all())


@dataclass(frozen=True, eq=False)
class NonlinearEqualities:
    """Equalities between expressions in a curve's parameters, and points on that curve."""

    curve: Curve
    equations: list[tuple[Node, Node]]
    points: list[tuple[float, ...]]
    """Each as its predictors followed by y."""

    def list_differences(self) -> list[Node]:
        """Return an expression that must be 0 for each constraint that has one."""
        differences = [left - right for left, right in self.equations]
        if (tree := self.curve.build_tree()) is None:
            return differences
        for *x, y in self.points:
            names = ["x"] if len(x) == 1 else [f"x{index + 1}" for index in range(len(x))]
            differences.append(formula.substitute(tree, dict(zip(names, x, strict=True))) - y)
        return differences

    def linearize(self, theta: Floats) -> Linearization:
        curve, theta_to_values = self.curve, self.curve.theta_to_values
        variables = dict(zip(curve.names, theta_to_values @ theta, strict=True))
        table = np.array(self._evaluator(variables), float).reshape(-1, len(theta) + 2)
        sides, jacobian = table[:, :2], table[:, 2:] @ theta_to_values
        if self.points:
            points = np.array(self.points)
            x = points[:, 0] if points.shape[1] == 2 else points[:, :-1]
            sides = np.vstack([sides, np.column_stack([curve.predict(x, theta), points[:, -1]])])
            jacobian = np.vstack([jacobian, curve.compute_jacobian(x, theta)])
        scales = np.abs(sides).sum(axis=1) + np.abs(jacobian) @ np.abs(theta)
        return Linearization(sides[:, 0] - sides[:, 1], jacobian, scales)

    def build_tangent_space(
        self, regularizer: Regularizer, u: Floats
    ) -> tuple[Regularizer, AffineParameterMap]:
        """Return `regularizer` in coordinates of the tangent space at `u`, and their map to u."""
        tangent = replace(regularizer, parameter_map=AffineParameterMap.from_basis(np.eye(len(u))))
        for row in self.linearize(regularizer.compute_theta(u)).jacobian @ regularizer.basis:
            tangent = tangent.eliminate_equality(row, row @ u)
        to_u = tangent.parameter_map
        return replace(tangent, parameter_map=regularizer.parameter_map.compose(to_u)), to_u

    def project(
        self, regularizer: Regularizer, iterate: Iterate, r_factor: Floats
    ) -> Iterate | None:
        """Return a nearby iterate that satisfies the equalities and bounds, or None if none does.

        Distance is the change of the fitted values, |r_factor @ change of theta|. The kinks that
        are active stay so if they can.
        """
        with np.errstate(all="ignore"):
            inverse_metric = _invert_metric(r_factor @ regularizer.basis)
            projected = self._run_newton(regularizer, iterate, inverse_metric)
            if projected is None and iterate.active_set:
                return self._run_newton(regularizer, Iterate(iterate.u), inverse_metric)
        return projected

    def list_reflections(self, theta: Floats) -> list[Floats]:
        """Return theta with one parameter negated, to reach other branches, as of a*b = 1.

        A feasible theta needs none, as it comes from a search that kept to the equalities.
        """
        if self.linearize(theta).is_within(FEASIBILITY_TOLERANCE):
            return []
        theta_to_values = self.curve.theta_to_values
        used_names = set().union(*(formula.get_name_set(a - b) for a, b in self.equations))
        is_used = np.array([name in used_names for name in self.curve.names])
        changes = np.diag(-2 * theta_to_values @ theta)[is_used][:_MAX_REFLECTIONS]
        return list(theta + np.linalg.solve(theta_to_values, changes.T).T)

    @cached_property
    def _evaluator(self) -> Evaluator:
        """Evaluates both sides of each equation, and then the gradient of their difference."""
        trees = []
        for left, right in self.equations:
            gradient = (formula.differentiate(left - right, name) for name in self.curve.names)
            trees += [left, right, *gradient]
        return formula.get_evaluator(*trees)

    def _run_newton(
        self, regularizer: Regularizer, iterate: Iterate, inverse_metric: Floats
    ) -> Iterate | None:
        """Take minimum-norm Newton steps, damped by Deuflhard's natural monotonicity test."""
        u, active = iterate.u, list(iterate.active_set)
        kinks, locations = regularizer.kink_matrix, regularizer.kink_locations
        current = self.linearize(regularizer.compute_theta(u))
        for _ in range(_MAX_NEWTON_ITERATIONS):
            offsets = kinks @ u - locations
            kink_scales = np.abs(kinks) @ np.abs(u) + np.abs(locations)
            is_violated = regularizer.is_bound & (offsets > 4 * _ROUNDOFF * kink_scales)
            active += [
                index for index in np.flatnonzero(is_violated).tolist() if index not in active
            ]
            if current.is_within(_ROUNDOFF) and not is_violated.any():
                break
            rows = np.vstack([current.jacobian @ regularizer.basis, kinks[active]]) @ inverse_metric
            if not (np.isfinite(rows).all() and np.isfinite(current.violations).all()):
                return None
            row_norms = compute_column_norms(rows, axis=1)
            pseudoinverse = np.linalg.pinv(rows / row_norms[:, None], rcond=1e-12) / row_norms
            correction = pseudoinverse @ np.append(current.violations, offsets[active])
            halving_count = 1 if current.is_within(1e3 * _ROUNDOFF) else _MAX_STEP_HALVINGS
            for step_length in 0.5 ** np.arange(halving_count):
                trial_u = u - step_length * inverse_metric @ correction
                trial = self.linearize(regularizer.compute_theta(trial_u))
                remaining = np.append(trial.violations, (kinks @ trial_u - locations)[active])
                if np.linalg.norm(pseudoinverse @ remaining) < np.linalg.norm(correction):
                    u, current = trial_u, trial
                    break
            else:
                break
        offsets = kinks @ u - locations
        offsets[active] = np.abs(offsets[active])
        limits = FEASIBILITY_TOLERANCE * (np.abs(kinks) @ np.maximum(abs(u), abs(iterate.u)))
        is_binding = regularizer.is_bound | np.isin(np.arange(len(kinks)), active)
        is_feasible = current.is_within(FEASIBILITY_TOLERANCE) and np.isfinite(current.scales).all()
        if is_feasible and (offsets <= limits)[is_binding].all():
            return iterate._replace(u=u, active_set=tuple(active))
        return None


def _invert_metric(matrix: Floats) -> Floats:
    """Return M such that |matrix @ M @ v| is about |v|."""
    matrix = np.nan_to_num(matrix)
    norms = compute_column_norms(matrix)
    ridge = _METRIC_RIDGE * np.eye(len(norms))
    return np.linalg.inv(compute_r_factor(np.vstack([matrix / norms, ridge]))) / norms[:, None]
