"""The search for the global minimum of a `GlobalProblem`.

Several values of the shared parameters are tried as starts. At the best minimum, each series is
searched again with those fixed, since its separate fit may have been in another basin.
"""

from dataclasses import replace

import numpy as np

from lsqstudio.solver.batch.global_noise import minimize_with_estimated_noise
from lsqstudio.solver.batch.global_problem import GlobalIterate, GlobalProblem
from lsqstudio.solver.batch.global_solution import fix_shared_values
from lsqstudio.solver.batch.series_constants import solve_each_with_options
from lsqstudio.solver.batch.series_stack import SeriesStack, group_by_length
from lsqstudio.solver.batch.stacked_minima import LocalMinima
from lsqstudio.solver.batch.vectorized import can_vectorize
from lsqstudio.solver.options import FitOptions
from lsqstudio.solver.problem import Solution
from lsqstudio.solver.search.global_search import find_rough_minimum
from lsqstudio.solver.search.structure import ParametricFormula
from lsqstudio.typing import Floats, Indices, Mask

_START_QUANTILES = np.linspace(0.1, 0.9, 4)
"""Beside the median, these quantiles of the separate fits' shared parameters are starts."""
_START_ITERATIONS = 2
"""Enough steps in the local parameters to rank the starts."""
_ALTERNATIVE_ITERATIONS = 8
"""Enough steps to tell whether a second start leads to a lower minimum."""
_MIN_RELATIVE_REDUCTION = 1e-7
"""A smaller reduction in cost is the same minimum, converged further."""
_MAX_SEARCH_ROUNDS = 4
_MIN_DIVERGENT_CHI_SQUARE, _MAX_DIVERGENT_CHI_SQUARE = 1e-3, 4.0
"""A rough search that gains less has found nothing, and one that gains more has found a signal."""


def minimize_multistart(
    problem: GlobalProblem, values: Floats, extra_start: Floats | None
) -> Floats:
    """Return the best minimum from the separate `values`, under a smooth version of the loss."""
    problem = problem.smooth_loss(values)
    starts = [
        _build_start(problem, values, shared_values)
        for shared_values in _choose_shared_starts(problem, values)
    ]
    if extra_start is not None:
        starts.append(problem.evaluate(extra_start))
    best_start, *other_starts = sorted(starts, key=lambda start: start.total_cost)
    best = problem.minimize(best_start)
    if other_starts:
        # The start farthest from that minimum is the most likely to lead to another.
        farthest = max(other_starts, key=lambda start: _compute_distance(problem, best, start))
        for start in [farthest, *(starts[-1:] if extra_start is not None else ())]:
            alternative = problem.minimize(start, _ALTERNATIVE_ITERATIONS)
            if _is_lower(alternative.total_cost, best.total_cost):
                best = problem.minimize(alternative)
    return best.values


def _is_lower(cost: Floats | float, reference: Floats | float) -> Mask:
    return np.less(cost, reference * (1 - _MIN_RELATIVE_REDUCTION * np.sign(reference)))


def _choose_shared_starts(problem: GlobalProblem, values: Floats) -> Floats:
    """Return the median of the separate fits' shared values, and those of a few series."""
    is_shared = problem.parameter_map.is_shared
    estimates = values[:, is_shared]
    median = np.median(estimates, axis=0, keepdims=True)
    if problem.is_linear.all() or not is_shared.any():
        return median
    first_nonlinear = (~problem.is_linear[is_shared]).argmax()
    ranks = np.unique((_START_QUANTILES * len(estimates)).astype(int))
    return np.vstack([median, estimates[np.argsort(estimates[:, first_nonlinear])[ranks]]])


def _build_start(problem: GlobalProblem, values: Floats, shared_values: Floats) -> GlobalIterate:
    is_solved = problem.parameter_map.is_local & problem.is_linear & problem.loss.is_quadratic
    values = np.where(is_solved, 0.0, values)
    values[:, problem.parameter_map.is_shared] = shared_values
    iterate = problem.solve_local_linear_parameters(problem.evaluate(values))
    return problem.minimize_local_parameters(iterate, _START_ITERATIONS)


def _compute_distance(problem: GlobalProblem, best: GlobalIterate, start: GlobalIterate) -> float:
    """Return the Canberra distance of the shared values, or -1 if `start` is not finite."""
    a, b = (iterate.values[0, problem.parameter_map.is_shared] for iterate in (best, start))
    distance = np.nan_to_num(np.abs(a - b) / (np.abs(a) + np.abs(b))).sum()
    return float(distance) if np.isfinite(start.total_cost) else -1.0


def search_local_parameters(
    problem: GlobalProblem, iterate: GlobalIterate, indices: Indices, jobs: int | None
) -> Floats | None:
    """Search these series with the shared values fixed. Return better values, if there are any."""
    if problem.blocks[0].problem.options.refine or not problem.has_local_nonlinear_parameters:
        return None
    is_flipped, values = _count_sign_changes(problem, iterate.values) > 0, iterate.values.copy()
    indices = _screen_series(problem, iterate, indices, values)
    blocks = [problem.blocks[index] for index in indices]
    shared = np.array(problem.parameter_map.names)[problem.parameter_map.is_shared].tolist()
    fixed_options: dict[tuple[float, ...], FitOptions] = {}
    options = []
    for block, row in zip(blocks, values[indices], strict=True):
        if (key := tuple(block.problem.options.fix.values())) not in fixed_options:
            series_problem = block.problem.replace_fields(loss=problem.loss)
            fixed_options[key] = fix_shared_values(series_problem, block.build_curve(row), shared)
        options.append(fixed_options[key])
    series = [block.problem.data for block in blocks]
    for position, outcome in solve_each_with_options(series, options, jobs):
        if isinstance(outcome, Solution) and outcome.curve.center == blocks[position].curve.center:
            values[indices[position]] = outcome.curve.values
    costs = problem.compute_costs(problem.compute_residuals(values))
    is_restored = is_flipped & (_count_sign_changes(problem, values) == 0) & np.isfinite(costs)
    is_improved = _is_lower(costs, iterate.costs) | (is_restored & ~_is_lower(iterate.costs, costs))
    return np.where(is_improved[:, None], values, iterate.values) if is_improved.any() else None


def _count_sign_changes(problem: GlobalProblem, values: Floats) -> Indices:
    """Count each series' own nonlinear parameters that are negative, unlike in its separate fit."""
    is_counted = problem.parameter_map.is_local & ~problem.is_linear
    separate = np.array([block.curve.values for block in problem.blocks])
    return np.asarray(((values < 0) & (separate > 0) & is_counted).sum(axis=1))


def minimize_with_local_search(
    problem: GlobalProblem, values: Floats, jobs: int | None, indices: Indices | None = None
) -> tuple[GlobalProblem, GlobalIterate]:
    """Alternate between the joint minimization and a search of each series, or of `indices`."""
    if indices is None:
        indices = np.arange(len(values) if problem.parameter_map.is_shared.any() else 0)
    for _ in range(_MAX_SEARCH_ROUNDS):
        fitted_problem, iterate = minimize_with_estimated_noise(problem, values)
        if (improved := search_local_parameters(fitted_problem, iterate, indices, jobs)) is None:
            return fitted_problem, iterate
        values = improved
    return minimize_with_estimated_noise(problem, values)


def _screen_series(
    problem: GlobalProblem, iterate: GlobalIterate, indices: Indices, values: Floats
) -> Indices:
    """Return the series whose local parameters need a full search.

    A rough search suffices for parameters that diverge while they fit only noise, as those of an
    inactive compound do. Its result is written to `values`.
    """
    roles, function = problem.parameter_map, problem.blocks[0].curve.function
    if function is None or function.tree is None or function.structure.nonsmooth_parameters:
        return indices
    min_rows = roles.is_local.sum() + 3
    stackable = [
        index
        for index in indices.tolist()
        if can_vectorize(block_problem := problem.blocks[index].problem)
        and len(block_problem.data) >= min_rows
        and not problem.blocks[index].curve.center
    ]
    names, is_local = np.array(roles.names), roles.is_local
    bounds = problem.lower[is_local], problem.upper[is_local]
    local_function = ParametricFormula.from_tree(function.tree, names[is_local].tolist(), bounds)
    # A parameter that changed its sign may have reached a mirror image, as a Hill slope can.
    is_flipped = _count_sign_changes(problem, iterate.values) > 0
    verified, seed = list[int](), problem.blocks[0].problem.options.seed
    for group in group_by_length([block.problem.data for block in problem.blocks], stackable):
        stack = SeriesStack.from_series([problem.blocks[index].problem.data for index in group])
        starts = iterate.values[group]
        # The other parameters enter as predictors, so that the formula is differentiated once.
        constants = starts.T[~is_local, :, None] * np.ones(len(stack))
        stack = replace(
            stack, x=stack.x | dict(zip(names[~is_local].tolist(), constants, strict=True))
        )
        minima = LocalMinima(local_function, stack, starts[:, is_local])
        is_verified = minima.find_isolated(
            ~_is_lower(minima.costs, iterate.costs[group]) & ~is_flipped[group]
        )
        for row in np.flatnonzero(~minima.is_converged & ~minima.has_pattern).tolist():
            for rough in find_rough_minimum(local_function, stack.get_sample(row), seed).minima[:1]:
                cost = min(rough.cost, minima.costs[row])
                chi_square = (iterate.costs[group[row]] - cost) / minima.variances[row]
                is_verified[row] = chi_square < _MAX_DIVERGENT_CHI_SQUARE
                if chi_square > _MIN_DIVERGENT_CHI_SQUARE:
                    is_rough = cost == rough.cost
                    values[group[row], is_local] = rough.values if is_rough else minima.values[row]
        verified += np.array(group)[is_verified].tolist()
    return np.setdiff1d(indices, verified)
