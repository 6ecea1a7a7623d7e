"""Bounded Levenberg-Marquardt on one candidate, to full precision, on any number of rows.

The rows are reduced block by block to a small factor, whose SVD gives the step. Discontinuities
are located by exhaustive search, or by continuation from a smoothed formula.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lsqstudio.formula import (
    Call,
    Node,
    Number,
    call,
    differentiate,
    get_name_set,
    replace_subtrees,
)
from lsqstudio.solver.linalg import (
    compute_column_norms,
    compute_gram,
    compute_r_factor,
    factorize_gram,
    merge_r_factors,
)
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    estimate_cost_noise,
    minimize_levenberg_marquardt,
)
from lsqstudio.solver.row_blocks import BLOCK_ROWS
from lsqstudio.solver.search.structure import ParametricFormula, as_formula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Indices, Mask

_DAMPING = DampingSchedule(0.0, minimum_after_rejection=1e-20)
"""Candidates are close to a minimum, so steps are undamped until one is rejected."""
_PROBE_DAMPING = 1e-6
"""Enough to keep a step that is only inspected away from the Jacobian's null space."""
_VANISHING_STEP_RATIO = 100
"""A step that exceeds its parameter by this factor suggests that the derivative vanishes."""
_LINE_PROBE_FRACTIONS = np.geomspace(1e-24, 1, 25)
_FULL_PRECISION_FTOL = 1e-19
_SINGULAR_VALUE_CUTOFF = 1e-14
"""Relative to the largest. Smaller singular values are roundoff."""
_MAX_GRAM_CONDITION = 1e10
_MAX_NONSMOOTH_SWEEPS = 10
_SMOOTHING_WIDTHS = (0.1, 0.03, 0.01, 0.003, 0.001)
"""The continuation schedule, as fractions of the range of a jump's argument."""


class LocalMinimum(NamedTuple):
    values: Floats
    cost: float
    """The weighted sum of squared residuals."""
    converged: bool = True


def refine_minimum(
    function: ModelFunction,
    sample: SearchSample,
    values: Floats,
    max_iterations: int = 300,
    ftol: float = _FULL_PRECISION_FTOL,
) -> LocalMinimum:
    """Minimize from `values` until the predicted reduction is below `ftol` times the cost."""
    # Standard errors shrink with the row count, so a step of the same size reduces the cost more.
    ftol = max(
        ftol, _FULL_PRECISION_FTOL * (len(sample) / 300) ** 2, 1e-4 * function.relative_error
    )
    minimum = _minimize(function, sample, function.clip_to_bounds(values), max_iterations, ftol)
    if not np.isfinite(minimum.cost):
        return minimum
    for smoothed in iter_smoothed_formulas(function, sample, minimum.values):
        values = _minimize(smoothed, sample, minimum.values, max_iterations=20, ftol=1e-6).values
        candidate = _minimize(function, sample, values, max_iterations=5, ftol=ftol)
        minimum = candidate if candidate.cost < minimum.cost else minimum
    nonsmooth = function.get_indices(function.structure.nonsmooth_parameters)
    for _ in range(_MAX_NONSMOOTH_SWEEPS if len(nonsmooth) else 0):
        # A kink in one parameter blocks the steps of all, so each is fixed in turn.
        previous_cost = minimum.cost
        values = optimize_jump_locations(function, sample, minimum.values)
        for index in nonsmooth:
            minimum = _minimize(
                function, sample, values, max_iterations, ftol, fixed_indices=[index]
            )
            values = minimum.values
        if minimum.cost >= previous_cost * (1 - 1e-10):
            break
    return minimum


def compute_descent_step(function: ModelFunction, sample: SearchSample, values: Floats) -> Floats:
    """Return the Gauss-Newton step from `values`, slightly damped."""
    return _DenseStrategy(function, sample, values).compute_probe_step().change


def predict_minimum_cost(function: ModelFunction, sample: SearchSample, values: Floats) -> float:
    """Return the cost that one Gauss-Newton step from `values` predicts, in one pass."""
    strategy = _DenseStrategy(function, sample, values)
    cost = strategy.current.cost
    return cost - strategy.compute_probe_step().predicted_reduction if cost < np.inf else cost


def _minimize(
    function: ModelFunction,
    sample: SearchSample,
    values: Floats,
    max_iterations: int,
    ftol: float,
    fixed_indices: Sequence[int] = (),
) -> LocalMinimum:
    strategy = _DenseStrategy(function, sample, values, ftol, fixed_indices)
    result = minimize_levenberg_marquardt(strategy, _DAMPING, max_iterations, ftol=ftol)
    is_converged = bool(result.is_converged[0]) or strategy.is_extrapolated
    if is_converged and result.damping[0] > 0:
        is_converged = not strategy.is_blocked_by_domain()
    values, cost = strategy.current.values, strategy.current.cost
    # The damping that such a parameter needs stalls the others, so they continue without it.
    if not is_converged and cost < np.inf and (mask := strategy.find_vanishing_columns()).any():
        fixed_indices = [*fixed_indices, *np.flatnonzero(mask)]
        return _minimize(function, sample, values, max_iterations, ftol, fixed_indices)
    return LocalMinimum(values, cost, is_converged)


class _Linearization(NamedTuple):
    values: Floats
    cost: float
    factor: Floats
    """A few rows with the same Gram matrix as [Jacobian, residuals]."""

    @property
    def column_norms(self) -> Floats:
        return compute_column_norms(self.factor[:, :-1], zero_value=0.0)


class _DenseStep(NamedTuple):
    change: Floats
    predicted_reduction: float
    min_singular_value: float
    is_undamped: bool


class _DenseStrategy(StepStrategy[_DenseStep, _Linearization]):
    """One problem, with steps in all parameters but `fixed_indices`."""

    def __init__(
        self,
        function: ModelFunction,
        sample: SearchSample,
        values: Floats,
        ftol: float = 0.0,
        fixed_indices: Sequence[int] = (),
    ) -> None:
        self._function, self._sample, self._ftol = function, sample, ftol
        self._free_mask = np.ones(len(values), dtype=bool)
        self._free_mask[list(fixed_indices)] = False
        self.current = _linearize(function, sample, values)
        self.costs = np.array([self.current.cost])
        self.is_extrapolated = False
        """Whether the last step was taken without evaluating it, which ends the iteration."""
        self._last_accurate_reduction = 0.0

    def select_unfinished(self, active: Indices) -> Indices:
        return active[:0] if self.is_extrapolated else active

    def get_column_norms(self) -> Floats:
        return self.current.column_norms[None]

    def get_cost_noise(self) -> float:
        cost, roundoff_cost = self.current.cost, self._sample.roundoff_cost
        error_norm = self._function.relative_error / np.finfo(float).eps * roundoff_cost**0.5
        return estimate_cost_noise(cost, roundoff_cost) + error_norm * (cost**0.5 + error_norm)

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[_DenseStep, Floats]:
        step = self._solve_step(self.current, self._free_mask, column_scales[0], damping[0])
        return step, np.array([step.predicted_reduction])

    def evaluate_step(self, active: Indices, step: _DenseStep) -> tuple[_Linearization, Floats]:
        current, predicted_reduction = self.current, step.predicted_reduction
        values = self._function.clip_to_bounds(current.values + step.change)
        self.is_extrapolated = self._can_skip_evaluation(step)
        if self.is_extrapolated:
            trial = current._replace(values=values, cost=current.cost - predicted_reduction)
            return trial, np.array([trial.cost])
        trial = _linearize(self._function, self._sample, values)
        if current.cost <= trial.cost < np.inf and predicted_reduction > self.get_cost_noise():
            trial = self._refit_linear_parameters(trial)
        return trial, np.array([trial.cost])

    def adjust_damping(
        self,
        damping: Floats,
        scheduled: Floats,
        step: _DenseStep,
        trial: _Linearization,
        is_accepted: Mask,
    ) -> Floats:
        if not is_accepted[0]:
            # Less damping than the smallest squared singular value would not change the step.
            return np.maximum(scheduled, step.min_singular_value**2)
        error = abs(self.current.cost - trial.cost - step.predicted_reduction)
        is_accurate = error < 0.05 * step.predicted_reduction
        self._last_accurate_reduction = step.predicted_reduction if is_accurate else 0.0
        return scheduled

    def accept_trial(self, active: Indices, trial: _Linearization, is_accepted: Mask) -> None:
        self.current, self.costs[0] = trial, trial.cost

    def compute_probe_step(self) -> _DenseStep:
        current = self.current
        return self._solve_step(current, self._free_mask, current.column_norms, _PROBE_DAMPING)

    def is_blocked_by_domain(self) -> bool:
        """Return whether the cost still falls toward an overflow or the edge of the domain."""
        structure = self._function.structure
        if structure.nonsmooth_parameters or structure.has_wraps:
            return False
        return self.compute_probe_step().predicted_reduction > self._min_significant_change

    def find_vanishing_columns(self) -> Mask:
        """Return the parameters at a minimum where their derivative vanishes, as s^2's does at 0.

        Gauss-Newton misses their curvature and proposes a huge step, along which the cost rises.
        """
        values, change = self.current.values, self.compute_probe_step().change
        is_vanishing = np.abs(change) > _VANISHING_STEP_RATIO * np.abs(values)
        for index in np.flatnonzero(is_vanishing):
            step = np.where(np.arange(len(values)) == index, change, 0)
            is_vanishing[index] = self._is_rising(step) and self._is_rising(-step)
        return is_vanishing

    @property
    def _min_significant_change(self) -> float:
        return 1e-6 * self.current.cost + self._sample.cost_tolerance + self.get_cost_noise()

    def _is_rising(self, step: Floats) -> bool:
        """Return whether the first significant change of the cost along `step` is an increase."""
        for fraction in _LINE_PROBE_FRACTIONS:
            values = self._function.clip_to_bounds(self.current.values + fraction * step)
            residuals = self._sample.compute_residuals(self._function, values)
            change = residuals @ residuals - self.current.cost
            if not abs(change) <= self._min_significant_change:
                return bool(0 < change < np.inf)
        return False

    def _can_skip_evaluation(self, step: _DenseStep) -> bool:
        """Return whether convergence is so fast that a pass over many rows would be wasted."""
        reduction, previous = step.predicted_reduction, self._last_accurate_reduction
        if not (
            step.is_undamped and len(self._sample) > BLOCK_ROWS and reduction < 1e-3 * previous
        ):
            return False
        return reduction * (reduction / previous) < self._ftol * self.current.cost

    def _refit_linear_parameters(self, trial: _Linearization) -> _Linearization:
        """Solve the linear parameters again, as a straight step overshoots a curved minimum."""
        is_linear = np.zeros(len(trial.values), dtype=bool)
        is_linear[self._function.linear_indices] = True
        step = self._solve_step(trial, is_linear, trial.column_norms, 0.0)
        if trial.cost - step.predicted_reduction >= self.current.cost:
            return trial
        values = self._function.clip_to_bounds(trial.values + step.change)
        return _linearize(self._function, self._sample, values)

    def _solve_step(
        self, point: _Linearization, free_mask: Mask, column_scales: Floats, damping: float
    ) -> _DenseStep:
        """Solve the damped subproblem by SVD, fixing each parameter that an active bound blocks."""
        jacobian, residuals = point.factor[:, :-1], point.factor[:, -1]
        at_lower = point.values <= self._function.lower
        at_upper = point.values >= self._function.upper
        free = free_mask & (column_scales > 0)
        free &= ~np.where(residuals @ jacobian > 0, at_upper, at_lower)
        while free.any():
            scales = column_scales[free]
            u, singular_values, vt = np.linalg.svd(jacobian[:, free] / scales, full_matrices=False)
            in_rank = singular_values > _SINGULAR_VALUE_CUTOFF * singular_values[0]
            if not in_rank.any():
                break
            singular_values, projected = singular_values[in_rank], (residuals @ u)[in_rank]
            filter_factors = singular_values**2 / (singular_values**2 + damping)
            change = np.zeros(len(free))
            change[free] = (filter_factors * projected / singular_values) @ vt[in_rank] / scales
            is_blocked = free & np.where(change > 0, at_upper, at_lower)
            if not is_blocked.any():
                reduction = float(projected**2 @ (filter_factors * (2 - filter_factors)))
                return _DenseStep(change, reduction, float(singular_values[-1]), damping == 0)
            free &= ~is_blocked
        return _DenseStep(np.zeros(len(free)), 0.0, 0.0, damping == 0)


def _linearize(function: ModelFunction, sample: SearchSample, values: Floats) -> _Linearization:
    factor = _factorize_by_gram(function, sample, values) if len(sample) > BLOCK_ROWS else None
    if factor is None:
        factors = _reduce_blocks(
            lambda columns: compute_r_factor(columns.T), function, sample, values
        )
        factor = merge_r_factors(factors)
    cost = float(factor[:, -1] @ factor[:, -1])
    return _Linearization(values, cost if np.isfinite(factor).all() else np.inf, factor)


def _factorize_by_gram(
    function: ModelFunction, sample: SearchSample, values: Floats
) -> Floats | None:
    """Several times faster than QR. Return None if the Gram matrix is ill-conditioned."""
    gram = np.sum(_reduce_blocks(compute_gram, function, sample, values), axis=0)
    if not np.isfinite(gram[-1, -1]):
        return np.full_like(gram, np.inf)
    return factorize_gram(gram, _MAX_GRAM_CONDITION)


def _reduce_blocks(
    reduce: Callable[[Floats], Floats],
    function: ModelFunction,
    sample: SearchSample,
    values: Floats,
) -> list[Floats]:
    """Apply `reduce` to the weighted [Jacobian, residuals], transposed, of each block of rows."""

    def reduce_block(block: SearchSample) -> Floats:
        columns = np.empty((len(values) + 1, len(block)))
        function.fill_jacobian(columns, values, block.x)
        np.subtract(block.y, columns[-1], out=columns[-1])
        return reduce(block.apply_weights(columns))

    return sample.map_blocks(reduce_block, len(values) + 1, function.is_thread_safe)


def iter_smoothed_formulas(
    function: ModelFunction, sample: SearchSample, values: Floats
) -> Iterator[ParametricFormula]:
    """Yield ever steeper tanh for each sign that no parameter shifts, as in a square wave."""
    if (formula := as_formula(function)) is None:
        return
    structure = formula.structure
    ranges = {
        jump: float(np.ptp(formula.evaluate_node(jump.args[0], values, sample.x)))
        for jump in structure.find_calls("sign")
        if not structure.find_shift_parameters(jump.args[0])
    }
    for width in _SMOOTHING_WIDTHS if ranges else ():
        ramps = {jump: call("tanh", jump.args[0] / (width * ranges[jump])) for jump in ranges}
        yield replace(formula, tree=replace_subtrees(formula.tree, ramps))


def optimize_jump_locations(
    function: ModelFunction, sample: SearchSample, values: Floats
) -> Floats:
    """Move each jump to the middle of its best gap between rows, with other parameters fixed."""
    if (formula := as_formula(function)) is None:
        return values
    for jump in formula.structure.find_calls("sign"):
        for name in formula.structure.find_shift_parameters(jump.args[0])[-1:]:
            moved = values.copy()
            moved[formula.names.index(name)] += _find_best_shift(
                formula, sample, values, jump, name
            )
            moved = formula.clip_to_bounds(moved)
            cost, previous_cost = (
                _compute_row_costs(formula.tree, formula, sample, candidate).sum()
                for candidate in (moved, values)
            )
            other_names = get_name_set(replace_subtrees(formula.tree, {jump: Number(1.0)}))
            if cost < previous_cost or (name not in other_names and cost == previous_cost):
                values = moved
    return values


def _find_best_shift(
    formula: ParametricFormula, sample: SearchSample, values: Floats, jump: Call, name: str
) -> float:
    """Return the best change of `name`. The cost is flat between rows, so every gap is tried."""
    index, (argument,) = formula.names.index(name), jump.args
    slope = formula.evaluate_node(differentiate(argument, name), values, sample.x)[0]
    crossings = -formula.evaluate_node(argument, values, sample.x) / slope
    order = np.argsort(crossings, kind="stable")
    one_sided_trees = (
        replace_subtrees(formula.tree, {jump: Number(float(side * np.sign(slope)))})
        for side in (1, -1)
    )
    crossed, uncrossed = (
        _compute_row_costs(tree, formula, sample, values) for tree in one_sided_trees
    )
    crossings = crossings[order]
    shifts = (crossings[1:] + crossings[:-1]) / 2
    costs = np.cumsum((crossed - uncrossed)[order])[:-1]
    is_allowed = (np.diff(crossings) > 0) & np.isfinite(costs)
    is_allowed &= values[index] + crossings[1:] > formula.lower[index]
    is_allowed &= values[index] + crossings[:-1] < formula.upper[index]
    return float(shifts[is_allowed][costs[is_allowed].argmin()]) if is_allowed.any() else 0.0


def _compute_row_costs(
    tree: Node, formula: ParametricFormula, sample: SearchSample, values: Floats
) -> Floats:
    return sample.apply_weights(sample.y - formula.evaluate_node(tree, values, sample.x)) ** 2
