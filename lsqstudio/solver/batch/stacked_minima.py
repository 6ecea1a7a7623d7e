"""Variable projection on a stack of series, with local tests of each minimum."""

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.batch.series_stack import SeriesStack
from lsqstudio.solver.linalg import get_diagonals, invert_batched_gram
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    minimize_levenberg_marquardt,
)
from lsqstudio.solver.search.variable_projection import ProjectedStrategy, VariableProjection
from lsqstudio.typing import Floats, Indices, Mask

MAX_NOISE_CHI_SQUARE = 20.0
"""The largest reduction in chi-square that a curve can achieve by fitting noise."""
ROUNDOFF_MARGIN = 1e6
"""Costs within this factor of the roundoff error are treated as exact fits."""
_CONVERGED_CHI_SQUARE = 5e-9
"""The last step is the first that would reduce chi-square by less than this."""
_ROUGH_CHI_SQUARE = 1e-4
"""The same for a minimum that is only compared with others."""
_MAX_RISE = 100.0
"""In tolerances. With large residuals, a last Gauss-Newton step can overshoot a little."""
_PATTERN_Z_SCORE = 3.7
_PROBE_RISE_FACTOR = 3.0
"""A probe is placed where the quadratic model rises by this multiple of `max_reductions`."""
_MAX_RISE_RATIO = 2.0
"""A rise above this multiple of the quadratic model's indicates a curved minimum."""
_MAX_QUADRATIC_STEP = 0.4
"""A probe that changes no parameter by more than this fraction need not be evaluated."""
_MAX_VARIANCE_INFLATION = 1e8
"""Above this variance inflation factor, a Gram matrix has too few digits to be inverted."""
_MAX_PARAMETER_MAGNITUDE = 1e100
"""A larger parameter has diverged."""
_MAX_RELATIVE_ERROR = 1e3
_MAX_ITERATIONS = 60
_DAMPING = DampingSchedule(
    1e-4, decrease=0.1, minimum=1e-12, minimum_after_rejection=1e-2, maximum=1e4
)
"""The starts are near their minima."""
_RACE_WINDOW, _RACE_HORIZON = 3, 4
"""The reduction over this many iterations must close a start's gap in this many windows."""


class Race:
    """Several starts for each series, of which only those within `relative_margin` matter.

    `series_indices` gives the series of each start. It is sorted, and omits no series.
    """

    def __init__(self, series_indices: Indices, relative_margin: float) -> None:
        self.series_indices, self.relative_margin = series_indices, relative_margin
        self._first_starts = np.flatnonzero(np.diff(series_indices, prepend=-1))

    def compute_lowest_costs(self, costs: Floats) -> Floats:
        """Return the lowest cost of each start's series."""
        return np.minimum.reduceat(costs, self._first_starts)[self.series_indices]

    def find_winners(self, costs: Floats) -> Indices:
        """Return the start with the lowest cost, for each series."""
        return np.lexsort((costs, self.series_indices))[self._first_starts]

    def count_starts(self, mask: Mask) -> Indices:
        """Return how many of each series' starts are in `mask`."""
        return np.add.reduceat(mask, self._first_starts, dtype=np.intp)


class _RacingStrategy(ProjectedStrategy):
    """Drops each start as it converges, or if it descends too slowly to matter in its race."""

    def __init__(
        self, projection: VariableProjection, starts: Floats, race: Race | None, is_rough: bool
    ) -> None:
        super().__init__(projection, starts, None)
        self._race = race
        self._tolerance = _ROUGH_CHI_SQUARE if is_rough else _CONVERGED_CHI_SQUARE

    def compute_tolerances(self) -> Floats:
        """Return the predicted reduction below which each start has converged."""
        tolerances: Floats | float = self._tolerance
        if self._race:
            is_leading = self.costs <= self._race.compute_lowest_costs(self.costs)
            tolerances = np.where(is_leading, tolerances, _ROUGH_CHI_SQUARE)
        return tolerances * self.costs / len(self._sample)

    def select_unfinished(self, active: Indices) -> Indices:
        self._cost_history.append(self.costs.copy())
        if self._race and len(self._cost_history) > _RACE_WINDOW:
            lowest_costs = self._race.compute_lowest_costs(self.costs)
            gaps = self.costs - lowest_costs * (1 + self._race.relative_margin)
            reductions = self._cost_history[-1 - _RACE_WINDOW] - self.costs
            active = active[(_RACE_HORIZON * reductions >= gaps)[active]]
        gradients = self.negative_gradient[active]
        inverses = invert_batched_gram(self.hessian[active], np.zeros(gradients.shape, dtype=bool))
        decrements = np.einsum("bi,bij,bj->b", gradients, inverses, gradients)
        return active[decrements > self.compute_tolerances()[active]]


class LocalMinima:
    """The local minimum from each start. Every array has a row for each problem in `stack`.

    A start that loses its `race` is converged only roughly, as all are if `is_rough`.
    """

    def __init__(
        self,
        function: ModelFunction,
        stack: SeriesStack,
        starts: Floats,
        race: Race | None = None,
        is_rough: bool = False,
    ) -> None:
        self._function, self._stack = function, stack
        projection = VariableProjection(function, stack, is_refined=False)
        nonlinear = function.nonlinear_indices
        strategy = _RacingStrategy(projection, starts, race, is_rough)
        minimize_levenberg_marquardt(strategy, _DAMPING, _MAX_ITERATIONS, atol=stack.roundoff_cost)
        hessian, gradient = strategy.hessian, strategy.negative_gradient
        self._inverse_hessian, is_identifiable = invert_hessians(hessian)
        steps = np.einsum("bij,bj->bi", self._inverse_hessian, gradient)
        self.exact_costs = ROUNDOFF_MARGIN * stack.roundoff_costs
        tolerances = strategy.compute_tolerances() + self.exact_costs
        is_converged = is_identifiable & (np.vecdot(steps, gradient) <= tolerances)
        # The last step needs no derivatives, so it is taken in the pass that gives the residuals.
        strategy.values[:, nonlinear] += np.where(is_converged[:, None], steps, 0)
        solution = VariableProjection(function, stack).solve(
            function.clip_to_bounds(strategy.values), stack
        )
        self.values, self.costs, self.residuals = values, costs, _ = solution[:3]
        is_interior = (values > function.lower) & (values < function.upper)
        is_interior &= np.abs(values) < _MAX_PARAMETER_MAGNITUDE
        is_interior &= (np.abs(values) > 1 / _MAX_PARAMETER_MAGNITUDE) | (values == 0)
        is_converged &= is_interior.all(axis=1) & (costs < strategy.costs + _MAX_RISE * tolerances)
        self.variances = costs / (stack.row_counts - len(function.names))
        # A shape is arbitrary if its amplitude is only roundoff, or if it has drifted to infinity.
        structure = function.structure
        is_scale = ~np.isin(
            structure.nonlinear, [*structure.location_parameters, *structure.phases]
        )
        min_effects = np.outer(self.variances, is_scale / _MAX_RELATIVE_ERROR**2)
        effects = get_diagonals(hessian) * values[:, nonlinear] ** 2
        has_effect = effects > min_effects + self.exact_costs[:, None]
        self.is_converged = is_converged & has_effect.all(axis=1)

    @cached_property
    def pattern_z_scores(self) -> Floats:
        """The evidence against white residuals, from their autocorrelation or an outlier."""
        residuals, row_counts = self.residuals, self._stack.row_counts
        products = np.vecdot(residuals[:, 1:], residuals[:, :-1])
        if self._function.structure.periodic_arguments:  # Any sinusoid shows at lag 1 or lag 2.
            products = np.maximum(abs(products), -np.vecdot(residuals[:, 2:], residuals[:, :-2]))
        # The largest of n normal deviates exceeds sqrt(z^2 + 2 log n) about as often as one does z.
        largest_squares = np.square(residuals).max(axis=1) * row_counts / self.costs
        outlier_scores = np.sqrt(np.maximum(largest_squares - 2 * np.log(row_counts), 0))
        z_scores = np.maximum(products / self.costs * np.sqrt(row_counts), outlier_scores)
        return np.where(self.costs > self.exact_costs, z_scores, 0.0)

    @property
    def has_pattern(self) -> Mask:
        return self.pattern_z_scores > _PATTERN_Z_SCORE

    @cached_property
    def max_reductions(self) -> Floats:
        """The largest reduction in cost that another local minimum could achieve."""
        reducible_costs = np.maximum(
            MAX_NOISE_CHI_SQUARE * self.variances, self.has_pattern * self.costs
        )
        return reducible_costs + ROUNDOFF_MARGIN * self.exact_costs

    def find_isolated(self, mask: Mask, allow_curved: bool = False) -> Mask:
        """Return the minima in `mask` that are converged, with barriers above `max_reductions`."""
        function, max_reductions, mask = (
            self._function,
            self.max_reductions,
            mask & self.is_converged,
        )
        has_components = len(function.structure.components) > 1
        if has_components or function.structure.periodic_arguments:
            mask &= ~self.has_pattern  # It may fit the wrong feature.
        nonlinear, predicted_rises = function.nonlinear_indices, _PROBE_RISE_FACTOR * max_reductions
        step_lengths = np.sqrt(predicted_rises[:, None] / get_diagonals(self._inverse_hessian))
        steps = step_lengths[..., None] * self._inverse_hessian
        is_short = np.abs(steps) < _MAX_QUADRATIC_STEP * np.abs(self.values[:, None, nonlinear])
        is_short[..., np.isin(nonlinear, function.get_indices(function.structure.phases))] = True
        rows, directions = np.nonzero(mask[:, None] & ~is_short.all(axis=2))
        projection = VariableProjection(
            function, self._stack.select_problems(rows), is_refined=False
        )
        for sign in (-1, 1) if len(rows) else ():
            probes = self.values[rows]
            probes[:, nonlinear] += sign * steps[rows, directions]
            costs = projection.solve_linear_parameters(function.clip_to_bounds(probes)).costs
            rises = costs - self.costs[rows]
            is_barrier = rises > max_reductions[rows]
            if has_components and not allow_curved:  # It may lead to another split among them.
                is_barrier &= rises < _MAX_RISE_RATIO * predicted_rises[rows]
            mask[rows[~is_barrier]] = False
        return mask


def invert_hessians(hessians: Floats) -> tuple[Floats, Mask]:
    """Return the inverses, and whether each problem's parameters are identifiable."""
    hessians = np.where(np.isfinite(hessians).all(axis=(1, 2), keepdims=True), hessians, 0)
    inverses = invert_batched_gram(hessians, np.zeros(hessians.shape[:2], dtype=bool))
    inflation = get_diagonals(inverses) * get_diagonals(hessians)
    is_regular = (inflation > 0.5) & (inflation < _MAX_VARIANCE_INFLATION)
    return inverses, np.asarray(is_regular.all(axis=1))
