"""Nonlinear parameter vectors on which all series of a stack are scored by matrix products."""

from itertools import product

import numpy as np

from lsqstudio.solver.batch.series_stack import SeriesStack
from lsqstudio.solver.linalg import RANK_TOLERANCE
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.variable_projection import VariableProjection
from lsqstudio.typing import Floats, Indices

_NEIGHBOR_COUNTS = {1: 2, 2: 12}
"""How many neighbors a local minimum must not exceed, by the number of nonlinear parameters."""
_MAX_PRODUCT_SIZE = 500_000
"""Series times rows times points in one matrix product. OpenBLAS gives a larger one to several
threads, which makes it many times slower whenever another process uses one of the cores."""
_MIN_PRODUCT_SERIES = 8


class CandidateGrid:
    """Costs have shape (series, points), and are those with the linear parameters solved.

    `sample` is a series with about the same x range as those that will be scored.
    """

    def __init__(self, function: ModelFunction, points: Floats, sample: SearchSample) -> None:
        self._function, self.points, self._sample = function, points, sample
        self._common_design: tuple[bytes, list[Floats], Floats] | None = None

    def estimate_costs(self, stack: SeriesStack) -> Floats:
        """Return costs that ignore bounds, with each series interpolated to a common x."""
        if stack.has_common_design:
            return self._project_series(stack.get_sample(0), stack.y)
        if all(x.ndim == 1 for x in stack.x.values()):
            return self._project_series(SearchSample(stack.x, stack.y[0]), stack.y)
        if len(stack.x) > 1:
            return self.compute_costs(stack)
        pairs = zip(stack.abscissa, stack.y, strict=True)
        y = np.array([np.interp(self._sample.abscissa, *pair) for pair in pairs])
        return self._project_series(self._sample, y)

    def compute_costs(self, stack: SeriesStack) -> Floats:
        function = self._function
        is_unbounded = np.isinf([function.lower, function.upper])[:, function.linear_indices].all()
        if stack.has_common_design and is_unbounded:
            return self.estimate_costs(stack)
        if len(stack.y) < len(self.points):
            samples = map(stack.get_sample, range(len(stack.y)))
            projections = (VariableProjection(function, sample) for sample in samples)
            return np.array(
                [each.solve_linear_parameters(self.points).costs for each in projections]
            )
        solve_linear = VariableProjection(function, stack).solve_linear_parameters
        repeats = len(stack.y), 1
        return np.array([solve_linear(np.tile(point, repeats)).costs for point in self.points]).T

    def find_local_minima(self, costs: Floats, max_costs: Floats) -> tuple[Indices, Indices]:
        """Return the series and point of each local minimum below that series' `max_costs`."""
        series, points = np.nonzero(costs < max_costs[:, None])
        low_points, positions = np.unique(points, return_inverse=True)
        neighbor_costs = costs[series[:, None], self._find_neighbors(low_points)[positions]]
        is_minimum = costs[series, points] <= neighbor_costs.min(axis=1, initial=np.inf)
        return series[is_minimum], points[is_minimum]

    def _find_neighbors(self, indices: Indices) -> Indices:
        """Return each of these points and its nearest neighbors by rank, which has no units.

        Ranks wrap around, since a time constant of +inf and one of -inf give the same curve.
        """
        points = self.points[:, self._function.nonlinear_indices]
        distances, count = (
            np.zeros((len(indices), len(points)), np.int32),
            _NEIGHBOR_COUNTS[points.shape[1]],
        )
        for ranks in points.T.argsort().argsort().astype(np.int32):
            differences = np.abs(ranks[indices, None] - ranks)
            distances += np.square(np.minimum(differences, len(points) - differences))
        return distances.argpartition(count)[:, : count + 1]

    def _project_series(self, sample: SearchSample, y: Floats) -> Floats:
        """Project all series on each point's orthonormal basis."""
        y = sample.apply_weights(y)
        key = np.array([*sample.x.values(), sample.root_weight_or_ones]).tobytes()
        if self._common_design is None or self._common_design[0] != key:
            self._common_design = key, *self._orthonormalize(sample)
        _, bases, offsets = self._common_design
        costs = np.vecdot(y, y)[:, None] + np.vecdot(offsets, offsets)
        finite_offsets = np.where(np.isinf(offsets), 0, offsets)
        size = max(_MAX_PRODUCT_SIZE // offsets.size, _MIN_PRODUCT_SERIES)
        blocks = [slice(first, first + size) for first in range(0, len(y), size)]
        for block in blocks if finite_offsets.any() else ():
            costs[block] -= 2 * y[block] @ finite_offsets.T
        for block, basis in product(blocks, bases):
            projections = y[block] @ basis.T
            costs[block] -= np.square(projections, out=projections)
        return costs

    def _orthonormalize(self, sample: SearchSample) -> tuple[list[Floats], Floats]:
        """Return orthonormal bases and offsets, by iterated Gram-Schmidt.

        A basis vector has shape (points, rows), or (1, rows) if all points have the same one. An
        offset is orthogonal to its basis, and is infinite where the model is not finite.
        """
        offset, *columns = self._function.evaluate_linear_basis(self.points, sample.x)
        weights, bases = sample.root_weight_or_ones[None], list[Floats]()

        def orthogonalize(column: Floats) -> Floats:
            for basis in bases + bases:
                column = column - np.vecdot(column, basis)[:, None] * basis
            return column

        for column in sorted(columns, key=np.ndim):
            remainder = orthogonalize(column := column * weights)
            norms = np.sqrt(np.vecdot(remainder, remainder))
            is_dependent = norms <= RANK_TOLERANCE * np.sqrt(np.vecdot(column, column))
            bases.append(remainder / np.where(is_dependent, np.inf, norms)[:, None])
        offsets = orthogonalize(offset * weights) + np.zeros((len(self.points), 1))
        is_finite = np.isfinite(np.vecdot(offsets, offsets))[:, None]
        bases = [np.where(np.isfinite(basis), basis, 0) for basis in bases]
        return bases, np.where(is_finite, offsets, np.inf)
