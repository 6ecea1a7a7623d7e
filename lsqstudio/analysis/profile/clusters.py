"""Profiles a sum of many terms, such as peaks, one cluster of overlapping terms at a time.

A peak touches few rows, so moving it barely moves the terms outside its cluster. Those enter by
their linearization at the optimum, which a projection eliminates once for the whole cluster.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.profile.intervals import find_profile_intervals
from lsqstudio.analysis.profile.problem import Linearization, ProfileProblem, Quantity
from lsqstudio.analysis.uncertainty import Interval
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Solution
from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.solver.linalg import RANK_TOLERANCE, compute_column_norms
from lsqstudio.typing import Floats, Indices, Mask

_MIN_NONLINEAR_TERMS = 4
"""With fewer terms, refitting all of them is as fast."""
_MAX_JACOBIAN_ELEMENTS = 10_000_000
_MAX_NEGLECTED_CORRELATION = 0.1
"""Terms whose Jacobians have a larger canonical correlation are in one cluster. Linearizing the
others changes a limit by a small fraction of the square of this, in half-widths."""


def find_intervals_by_cluster(
    solution: Solution,
    problem: ProfileProblem,
    free_indices: Indices,
    quantities: Sequence[Quantity],
) -> list[Interval]:
    """Return what `find_profile_intervals` does, refitting only the terms that matter to each.

    The coordinates of `problem` are the entries `free_indices` of the curve's theta.
    """
    if not _is_separable(solution):
        return find_profile_intervals(problem, quantities)
    with np.errstate(all="ignore"):
        terms = _LinearizedSum(solution, problem, free_indices)
        members_by_cluster = defaultdict(list)
        for index, quantity in enumerate(quantities):
            members_by_cluster[terms.find_cluster(quantity)].append(index)
    intervals: dict[int, Interval] = {}
    for cluster, members in members_by_cluster.items():
        checkpoint(len(intervals) / len(quantities))
        selected = [quantities[index] for index in members]
        if 0 < 2 * len(cluster) <= len(free_indices):
            reduced = _ClusterProblem(terms, list(cluster))
            found = find_profile_intervals(reduced, list(map(reduced.restrict_quantity, selected)))
        else:
            found = find_profile_intervals(problem, selected)
        intervals.update(zip(members, found, strict=True))
    return [intervals[index] for index in range(len(quantities))]


def _is_separable(solution: Solution) -> bool:
    problem, function = solution.problem, solution.curve.function
    if function is None or function.tree is None or function.structure.nonsmooth_parameters:
        return False
    nonlinear_term_count = sum(
        not formula.get_name_set(term).isdisjoint(function.structure.nonlinear)
        for _, term in formula.split_terms(function.tree)
    )
    return (
        nonlinear_term_count >= _MIN_NONLINEAR_TERMS
        and problem.is_plain_least_squares
        and not problem.has_equalities
        and len(problem.data) * len(function.names) <= _MAX_JACOBIAN_ELEMENTS
    )


def _compute_range_basis(matrix: Floats) -> Floats:
    """Return orthonormal columns that span `matrix`, whose columns have norms of at most 1."""
    u, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return u[:, singular_values > RANK_TOLERANCE]


def _compute_transitive_closure(is_linked: Mask) -> Mask:
    while ((closure := is_linked | (is_linked @ is_linked)) != is_linked).any():
        is_linked = closure
    return is_linked


class _LinearizedSum:
    """The terms of a solution's formula, and the QR factorization of its Jacobian."""

    def __init__(self, solution: Solution, problem: ProfileProblem, free_indices: Indices) -> None:
        curve, data = solution.curve, solution.problem.data
        assert curve.function is not None and curve.function.tree is not None
        self.function, self.problem = curve.function, problem
        self.names = [curve.names[index] for index in free_indices]
        self.fixed_values = {k: v for k, v in curve.params.items() if k not in self.names}
        self.terms = formula.split_terms(curve.function.tree)
        self.predictors = get_predictor_columns(data.x, curve.center)
        self.row_scales = np.sqrt(data.effective_weight / data.total_weight)
        self.residuals = solution.residuals * self.row_scales
        jacobian = (curve.compute_jacobian(data.x).T[free_indices] * self.row_scales).T
        self.q, self.r = np.linalg.qr(jacobian / compute_column_norms(jacobian))
        name_sets = [formula.get_name_set(term) for _, term in self.terms]
        is_in_term = np.array([[name in names for names in name_sets] for name in self.names])
        self._is_linked = _compute_transitive_closure(is_in_term @ is_in_term.T)
        if solution.is_converged:
            self._is_linked = _compute_transitive_closure(self._is_linked | self._find_overlaps())
        else:
            # Refits would continue the descent and not converge either. So all other terms are
            # linearized, and the gradient is removed to make the reported values stationary.
            self.residuals = self.residuals - self.q @ (self.residuals @ self.q)

    def find_cluster(self, quantity: Quantity) -> tuple[int, ...]:
        """Return the coordinates of the terms that `quantity` depends on, and of their overlaps."""
        optimum = self.problem.optimum
        # A second point reveals a dependence whose derivative happens to vanish at the optimum.
        offsets = np.linspace(1e-3, 2e-3, len(optimum)) * np.where(optimum, optimum, 1.0)
        is_input = quantity.evaluate(np.array([optimum, optimum + offsets]))[1].any(axis=0)
        return tuple(np.flatnonzero(is_input @ self._is_linked).tolist())

    def _find_overlaps(self) -> Mask:
        """Return whether moving coordinate i moves the term of j too far to be linearized."""
        is_exact = np.isin(self.names, self.function.structure.linear)
        is_exact &= np.isinf(self.problem.lower) & np.isinf(self.problem.upper)
        groups, overlaps = np.unique(self._is_linked, axis=0), np.zeros_like(self._is_linked)
        for group in groups:
            exact_basis = _compute_range_basis(self.r[:, is_exact & ~group])
            remainder = self.r - exact_basis @ (exact_basis.T @ self.r)
            basis = _compute_range_basis(remainder[:, group])
            for other in groups:
                cosines = basis.T @ _compute_range_basis(remainder[:, other & ~is_exact])
                overlaps[np.ix_(group, other)] = (
                    np.linalg.norm(cosines) > _MAX_NEGLECTED_CORRELATION
                )
        return overlaps


class _ClusterProblem(ProfileProblem):
    """The objective in `coordinates`, minimized over the linearization of all other terms."""

    def __init__(self, whole: _LinearizedSum, coordinates: list[int]) -> None:
        from lsqstudio.solver.search.structure import ParametricFormula

        problem = whole.problem
        lower, upper = problem.lower[coordinates], problem.upper[coordinates]
        super().__init__(problem.optimum[coordinates], problem.row_count, lower, upper)
        self._whole, self._coordinates = whole, coordinates
        names = tuple(whole.names[index] for index in coordinates)
        terms = [each for each in whole.terms if formula.get_name_set(each[1]).intersection(names)]
        tree = formula.sum_terms([(1, formula.Number(0.0)), *terms])
        tree = formula.substitute(tree, whole.fixed_values)
        self._function = ParametricFormula.from_tree(tree, names, (lower, upper))
        self._basis = whole.q @ _compute_range_basis(np.delete(whole.r, coordinates, axis=1))
        fitted = self._function.evaluate(self.optimum, whole.predictors)
        self._target = whole.residuals + fitted * whole.row_scales
        residuals = self._project(whole.residuals)
        self._minimum = residuals @ residuals / 2

    def linearize(self, points: Floats) -> Linearization:
        columns = np.empty((points.shape[1] + 1, len(points), self.row_count))
        self._function.fill_jacobian(columns, points, self._whole.predictors)
        columns *= self._whole.row_scales
        np.subtract(self._target, columns[-1], out=columns[-1])
        columns = self._project(columns.reshape(-1, self.row_count)).reshape(columns.shape)
        increases = np.square(columns[-1]).sum(axis=1) / 2 - self._minimum
        return Linearization(increases, np.moveaxis(columns[:-1], 0, -1), columns[-1])

    def compute_increase(self, point: Floats) -> float:
        fitted = self._function.evaluate(point, self._whole.predictors)
        residuals = self._project(self._target - fitted * self._whole.row_scales)
        return float(residuals @ residuals / 2 - self._minimum)

    def restrict_quantity(self, quantity: Quantity) -> Quantity:
        """Express a quantity of the whole problem in the cluster's coordinates."""
        coordinates = self._coordinates
        direction = None if quantity.direction is None else quantity.direction[coordinates]
        if quantity.coordinate is not None:
            index = coordinates.index(quantity.coordinate)
            restricted = Quantity.from_coordinate(
                index, quantity.half_width, quantity.threshold, quantity.bounds
            )
            return restricted._replace(direction=direction)

        def evaluate(points: Floats) -> tuple[Floats, Floats]:
            whole_points = np.tile(self._whole.problem.optimum, (len(points), 1))
            whole_points[:, coordinates] = points
            values, gradients = quantity.evaluate(whole_points)
            return values, gradients[:, coordinates]

        return quantity._replace(evaluate=evaluate, direction=direction)

    def _project(self, rows: Floats) -> Floats:
        """Remove from each row what the other terms can fit."""
        return rows - rows @ self._basis @ self._basis.T
