"""Profile intervals in a global fit: for parameters, derived quantities and ratios.

The coordinates are the shared parameters and the local ones of a few series. In a large fit, the
remaining series enter through the quadratic model of their loss.
"""

from dataclasses import replace

import numpy as np

from lsqstudio.analysis.global_covariance import GlobalCovariance
from lsqstudio.analysis.profile import (
    Linearization,
    ProfileProblem,
    Quantity,
    SolutionProfiler,
    find_profile_intervals,
)
from lsqstudio.analysis.uncertainty import Interval, Uncertainty
from lsqstudio.caching import cached_property
from lsqstudio.solver.batch.block_stack import SeriesBlock
from lsqstudio.solver.batch.global_problem import GlobalProblem
from lsqstudio.solver.losses.standard import SquaredLoss
from lsqstudio.typing import Floats, Indices

_MAX_EXACT_SERIES = 8
"""Beside the series concerned, those with the most leverage are exact, up to this many in all."""
_MAX_VECTORIZED_ROWS = 20_000
"""Up to this many rows in all, several points are evaluated as copies of the series."""


class GlobalProfileProblem(ProfileProblem):
    """The total loss of a global fit. Its first series are those of `indices`."""

    def __init__(self, covariance: GlobalCovariance, indices: Indices) -> None:
        solution, factorization = covariance.solution, covariance.factorization
        problem, roles = solution.problem, solution.problem.parameter_map
        ranked = np.argsort(-factorization.shared_leverages, kind="stable")[:_MAX_EXACT_SERIES]
        others = ranked[~np.isin(ranked, indices)][: _MAX_EXACT_SERIES - len(indices)]
        subset = np.append(indices, others if roles.is_shared.any() else others[:0])
        self._values, self._roles = solution.iterate.values[subset], roles
        self._problems = {1: _select_series(covariance, subset)}
        # The coordinate of each free parameter of each series.
        shared_count, local_count = int(roles.is_shared.sum()), int(roles.is_local.sum())
        self.coordinates = np.zeros(self._values.shape, np.intp)
        self.coordinates[:, roles.is_shared] = np.arange(shared_count)
        local_coordinates = np.arange(len(subset) * local_count).reshape(len(subset), local_count)
        self.coordinates[:, roles.is_local] = shared_count + local_coordinates
        size = shared_count + local_coordinates.size
        self._selections = np.eye(size)[self.coordinates] * roles.is_free[:, None]
        optimum, lower, upper = np.zeros((3, size))
        for packed, values in (
            (optimum, self._values),
            (lower, problem.lower),
            (upper, problem.upper),
        ):
            packed[self.coordinates[:, roles.is_free]] = values[..., roles.is_free]
        function = problem.blocks[0].curve.function
        has_kinks = function is not None and bool(function.structure.nonsmooth_parameters)
        row_count = int(problem.stack.row_counts[indices].min())
        super().__init__(
            optimum, row_count, lower, upper, solution.iterate.is_converged and not has_kinks
        )
        residuals = solution.iterate.residuals * problem.blocks[0].problem.loss.has_likelihood
        (factor,) = factorization.compute_complement_factors(residuals, subset[None])
        self._other_matrix = factor[:, :-1] @ np.eye(shared_count, size)
        self._other_target = factor[:, -1]
        self._min_cost = 0.0
        self._min_cost = 2 * float(self.linearize(optimum[None]).increases[0])

    def compute_parameters(self, points: Floats, position: int = 0) -> tuple[Floats, Floats]:
        """Return one series' parameters at each point, and their Jacobians."""
        values = self._unpack(points)[:, position]
        jacobians = self._roles.compute_jacobian(values) @ self._selections[position]
        return self._roles.compute_values(values), jacobians

    def linearize(self, points: Floats) -> Linearization:
        problem, values = self._problems[1], self._unpack(points)
        if len(points) * len(problem.stack.series_indices) <= _MAX_VECTORIZED_ROWS:
            if len(points) not in self._problems:
                self._problems[len(points)] = problem.with_blocks([*problem.blocks] * len(points))
            iterates = [self._problems[len(points)].evaluate(np.concatenate(values))]
        else:
            iterates = list(map(problem.evaluate, values))
        costs = np.reshape([iterate.costs for iterate in iterates], values.shape[:2])
        r_factors = np.concatenate([iterate.r_factors for iterate in iterates])
        r_factors = r_factors.reshape(*values.shape[:2], *r_factors.shape[1:])
        matrices = (r_factors[..., :-1] @ self._selections).reshape(
            len(points), -1, points.shape[1]
        )
        other_matrices = np.broadcast_to(
            self._other_matrix, (len(points), *self._other_matrix.shape)
        )
        other_targets = self._other_target - (points - self.optimum) @ self._other_matrix.T
        return Linearization(
            (costs.sum(axis=1) + np.square(other_targets).sum(axis=1) - self._min_cost) / 2,
            np.concatenate([matrices, other_matrices], axis=1),
            np.hstack([r_factors[..., -1].reshape(len(points), -1), other_targets]),
        )

    def _unpack(self, points: Floats) -> Floats:
        """Return shape (points, series, p). The dependent parameters are not updated."""
        return np.where(self._roles.is_free, points[:, self.coordinates], self._values)


def _select_series(covariance: GlobalCovariance, subset: Indices) -> GlobalProblem:
    """Return these series, unbounded. Without a likelihood, as distances from the fitted curves."""
    problem, values = covariance.solution.problem, covariance.solution.iterate.values
    unbounded = np.full(len(problem.lower), np.inf)
    problem = replace(problem, lower=-unbounded, upper=unbounded)
    if problem.blocks[0].problem.loss.has_likelihood:
        return problem.with_blocks([problem.blocks[index] for index in subset])

    def build_distance_block(index: int) -> SeriesBlock:
        block, data = problem.blocks[index], problem.blocks[index].problem.data
        weight = covariance.row_scales[problem.stack.get_rows(index)] ** 2
        weight = weight if data.weight is None else weight * data.weight
        fitted = block.build_curve(values[index]).predict(data.x)
        return block.replace_problem(
            data=replace(data, y=fitted, weight=weight), loss=SquaredLoss()
        )

    return problem.with_blocks(list(map(build_distance_block, subset))).with_loss(SquaredLoss())


class GlobalProfiler(SolutionProfiler):
    """The profile intervals of series `index`, each calibrated to its first-order interval."""

    def __init__(self, uncertainty: Uncertainty, covariance: GlobalCovariance, index: int) -> None:
        super().__init__(uncertainty)
        self._covariance, self._index = covariance, index

    @cached_property
    def _problem(self) -> GlobalProfileProblem:  # type: ignore[override]
        return GlobalProfileProblem(self._covariance, np.array([self._index]))

    @cached_property
    def _common_threshold(self) -> float:
        variance = self._covariance.group_variances.variances[self._index]
        return float(variance * self.uncertainty.critical_value**2 / 2)

    def _find_intervals(self, quantities: list[Quantity]) -> list[Interval]:
        return find_profile_intervals(self._problem, quantities)

    def _build_parameter_quantity(self, index: int) -> Quantity:
        problem, curve, roles = self._problem, self._curve, self._covariance.solution.problem
        bounds = self.solution.problem.options.bounds.get(curve.names[index], (None, None))
        half_width, threshold = self._choose_scale(curve.theta_to_values[index])
        if self.uncertainty.divergent_mask[index]:
            half_width, threshold = None, self._common_threshold
        if not roles.parameter_map.is_free[index]:

            def evaluate(points: Floats) -> tuple[Floats, Floats]:
                values, jacobians = problem.compute_parameters(points)
                return values[:, index], jacobians[:, index]

            return Quantity(evaluate, half_width, threshold, bounds)
        coordinate = int(problem.coordinates[0, index])
        quantity = Quantity.from_coordinate(coordinate, half_width, threshold, bounds)
        if half_width is not None:
            return quantity
        # The quadratic model has no valid direction for a divergent parameter.
        return quantity._replace(direction=np.eye(len(problem.optimum))[coordinate])
