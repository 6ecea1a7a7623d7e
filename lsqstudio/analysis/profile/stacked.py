"""Profile limits for all the series of a stack at once.

As for one fit, a robust loss is replaced by the squared distance from the fitted curve.
"""

from dataclasses import replace

import numpy as np

from lsqstudio.analysis.profile.direct import LimitBatch, iterate_limits
from lsqstudio.analysis.profile.problem import Linearization
from lsqstudio.analysis.stacked_statistics import StackedStatistics
from lsqstudio.typing import Floats, Indices

_MAX_BATCH_POINTS = 40_000
"""Limits times rows in one batch, so that the Jacobians stay in the CPU cache."""


def find_stacked_intervals(statistics: StackedStatistics) -> Floats:
    """Return the limits of each of `statistics.quantity_names`, as (series, quantities, 2).

    A limit is NaN where it is undefined, or where only the series' single fit can find it.
    """
    errors, sides = statistics.quantity_errors, np.array([-1, 1])
    half_widths = statistics.critical_values[:, None] * errors
    limits = statistics.quantity_values[..., None] + half_widths[..., None] * sides
    needs_profile = np.isfinite(limits) & statistics.is_regular[:, None, None]
    if statistics.curve.is_linear:
        needs_profile[:, : len(statistics.curve.names)] = False
    requests = np.argwhere(needs_profile)
    size = max(_MAX_BATCH_POINTS // len(statistics.stack), 1)
    with np.errstate(all="ignore"):
        for first in range(0, len(requests), size):
            series, quantities, ends = requests[first : first + size].T
            batch = _StackedLimits(statistics, series, quantities, sides[ends])
            limits[series, quantities, ends] = iterate_limits(batch)
    return limits


class _StackedLimits(LimitBatch):
    """The objective of each series is half its residual sum of squares."""

    def __init__(
        self, statistics: StackedStatistics, series: Indices, quantities: Indices, sides: Indices
    ) -> None:
        solutions, stack = statistics.solutions, statistics.stack.select_problems(series)
        self._statistics, self._quantities, self.sides = statistics, quantities, sides
        self._function, self._min_costs = solutions.function, statistics.rss[series]
        self.optima = solutions.free_values[series]
        if solutions.thresholds is not None:
            stack = replace(stack, y=self._function.evaluate(self.optima, stack.x))
            self._min_costs = np.zeros(len(series))
        self._stack = stack
        self.thresholds = (statistics.variance_scales * statistics.critical_values**2)[series] / 2
        # The series of a linear model with a common x have one matrix between them.
        inverse_grams = np.broadcast_to(statistics.inverse_grams, statistics.covariances.shape)
        self.whitening_bases = bases = np.linalg.cholesky(inverse_grams[series]).astype(float)
        gradients = self._evaluate_quantities(np.arange(len(series)), self.optima)[1]
        slopes = np.einsum("bi,bij->bj", gradients, bases)
        lengths = sides * np.sqrt(2 * self.thresholds / np.vecdot(slopes, slopes))
        self.first_steps = np.einsum("bij,bj->bi", bases, slopes * lengths[:, None])

    def linearize(self, indices: Indices, points: Floats) -> tuple[Linearization, Floats, Floats]:
        function, stack = self._function, self._stack.select_problems(indices)
        jacobians, fitted = stack.compute_jacobian_and_fitted(function, points)
        residuals = stack.apply_weights(stack.y - fitted)
        increases = (np.vecdot(residuals, residuals) - self._min_costs[indices]) / 2
        increases[(points != function.clip_to_bounds(points)).any(axis=1)] = np.inf
        linearization = Linearization(increases, jacobians.mT, residuals)
        return linearization, *self._evaluate_quantities(indices, points)

    def _evaluate_quantities(self, indices: Indices, points: Floats) -> tuple[Floats, Floats]:
        values, gradients = self._statistics.evaluate_quantities(points)
        selection = np.arange(len(points)), self._quantities[indices]
        return values[selection], gradients[selection]
