"""Fixed values, bounds, equalities and interpolation points, as constraints on theta."""

from dataclasses import dataclass

import numpy as np

from lsqstudio import formula
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.formula import Node
from lsqstudio.solver.derived import expand_derived, expand_equality
from lsqstudio.solver.elimination import is_affine_in
from lsqstudio.solver.equalities import NonlinearEqualities
from lsqstudio.solver.parameter_map import (
    FEASIBILITY_TOLERANCE,
    INFEASIBLE_MESSAGE,
    AffineParameterMap,
)
from lsqstudio.solver.problem import Curve, Problem
from lsqstudio.solver.regularizer import Iterate, Regularizer
from lsqstudio.typing import Floats


@dataclass(frozen=True)
class ParameterBound:
    name: str
    value: float
    side: int
    """1 for an upper bound and -1 for a lower bound."""


@dataclass(frozen=True, eq=False)
class Constraints:
    names: tuple[str, ...]
    theta_to_values: Floats
    fixed: dict[str, float]
    bounds: list[ParameterBound]
    equalities: list[tuple[Floats, float]]
    """Pairs (row, value) with row @ theta = value. They include the fixed values."""
    nonlinear: NonlinearEqualities | None
    """The equalities and interpolation points that are not linear in theta."""

    @classmethod
    def from_problem(cls, problem: Problem, curve: Curve) -> "Constraints":
        """Validate the problem's constraints, for the parameters of `curve`."""
        options, names, theta_to_values = problem.options, curve.names, curve.theta_to_values
        require_parameters([*options.fix, *options.bounds, *options.start], names)
        equalities = [(theta_to_values[names.index(name)], v) for name, v in options.fix.items()]
        equations = []
        for left, right in expand_equalities(problem, curve):
            if is_affine_in(difference := left - right, formula.get_name_set(difference)):
                row, value = _extract_linear_equality(difference, names)
                equalities.append((row @ theta_to_values, value))
            else:
                equations.append((left, right))
        points = []
        for point in options.through:
            x = _extract_predictors(point, problem.data.predictor_count)
            if curve.is_linear:
                equalities.append((curve.compute_jacobian(x)[0], point[-1]))
            else:
                points.append(point)
        numbers = [*([*row, value] for row, value in equalities), *points]
        if not all(np.isfinite(entry).all() for entry in numbers):
            raise FitError("A fixed value, equality or point to pass through is not finite.")
        bounds = [
            bound
            for name, limits in options.bounds.items()
            for bound in _validate_bounds(name, limits, options.fix)
        ]
        nonlinear = NonlinearEqualities(curve, equations, points) if equations or points else None
        return cls(names, theta_to_values, options.fix, bounds, equalities, nonlinear)

    def compute_nonlinear_jacobian(self, theta: Floats) -> Floats:
        """Return the gradient of each nonlinear equality as a row."""
        if self.nonlinear is None:
            return np.zeros((0, len(theta)))
        return self.nonlinear.linearize(theta).jacobian

    def build_parameter_map(self) -> AffineParameterMap:
        """Return the map from free parameters to a theta that satisfies the linear equalities."""
        parameter_map = AffineParameterMap.from_basis(np.eye(len(self.names)), names=self.names)
        for row, value in self.equalities:
            parameter_map = parameter_map.eliminate_equality(row, value)
        return parameter_map

    def apply_to(self, regularizer: Regularizer) -> Regularizer:
        """Append the bounds as the last kinks, and eliminate the linear equalities."""
        for bound in self.bounds:
            theta_row = bound.side * self.theta_to_values[self.names.index(bound.name)]
            row = theta_row @ regularizer.basis
            regularizer = regularizer.with_kinks(row[None], bound.side * bound.value, 0.0, np.inf)
        for row, value in self.equalities:
            regularizer = regularizer.eliminate_equality(row, value)
        return regularizer

    def find_active_bounds(
        self, regularizer: Regularizer, iterate: Iterate
    ) -> list[ParameterBound]:
        first = len(regularizer.kink_matrix) - len(self.bounds)
        return [self.bounds[i - first] for i in sorted(iterate.active_set) if i >= first]

    def snap_values(self, curve: Curve, active_bounds: list[ParameterBound]) -> Floats:
        """Return the curve's values, exact where a parameter is fixed or on a bound."""
        values = curve.values.copy()
        tolerances = FEASIBILITY_TOLERANCE * np.abs(self.theta_to_values) @ np.abs(curve.theta)
        for bound in self.bounds:
            index = self.names.index(bound.name)
            violation = bound.side * (values[index] - bound.value)
            if violation > tolerances[index] and bound not in active_bounds:
                raise FitError(INFEASIBLE_MESSAGE)
            if violation > 0 or bound in active_bounds:
                values[index] = bound.value
        for name, value in self.fixed.items():
            values[self.names.index(name)] = value
        return values


def require_parameters(requested: list[str], names: tuple[str, ...]) -> None:
    """Raise `FitError` unless every name in `requested` is in `names`."""
    for name in requested:
        if name not in names:
            raise FitError(f"The model has no parameter {name!r}. It has {format_list(names, 12)}.")


def _validate_bounds(
    name: str, limits: tuple[float | None, float | None], fixed: dict[str, float]
) -> list[ParameterBound]:
    """Return the finite bounds of one parameter, or none if it is fixed."""
    low = -np.inf if limits[0] is None else limits[0]
    high = np.inf if limits[1] is None else limits[1]
    if not low <= high:
        raise FitError(f"The lower bound of {name}, {low:g}, is above its upper bound, {high:g}.")
    if not low <= fixed.get(name, low) <= high:
        raise FitError(f"{name} is fixed at {fixed[name]:g}, which is outside its bounds.")
    bounds = (ParameterBound(name, low, -1), ParameterBound(name, high, 1))
    return [bound for bound in bounds if np.isfinite(bound.value) and name not in fixed]


def expand_equalities(problem: Problem, curve: Curve) -> list[tuple[Node, Node]]:
    options = problem.options
    if not options.equalities:
        return []
    derived = expand_derived(options.derived, curve.names, curve.get_derived_quantities())
    return [
        sides
        for text in options.equalities
        for sides in expand_equality(text, curve.names, derived)
    ]


def _extract_linear_equality(difference: Node, names: tuple[str, ...]) -> tuple[Floats, float]:
    """Return (row, value) such that difference = 0 means row @ values = value."""
    row = [formula.evaluate(formula.differentiate(difference, name), {}) for name in names]
    return np.array(row), -float(formula.evaluate(difference, dict.fromkeys(names, 0.0)))


def _extract_predictors(point: tuple[float, ...], predictor_count: int) -> Floats:
    if len(point) != predictor_count + 1:
        raise FitError(
            f"A point to pass through needs {predictor_count + 1} numbers, ending with y."
        )
    return np.array([point[0] if predictor_count == 1 else point[:-1]])
