"""Poisson and binomial fits of a stack of series, by iteratively reweighted least squares."""

from dataclasses import replace

import numpy as np

from lsqstudio.solver.batch.series_stack import SeriesStack
from lsqstudio.solver.batch.stacked_robust import MinimumFinder
from lsqstudio.solver.linalg import solve_batched_gram
from lsqstudio.solver.losses.counts import CountLoss
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.typing import Floats, Mask

_MAX_ITERATIONS = 40
_CONVERGED_CHI_SQUARE = 1e-11
_SAME_MINIMUM_CHI_SQUARE = 1e-5
_MIN_EXPECTED_COUNT = 1e-3
"""Nearer to its limit, a curve may be held there, or the counts may be separated."""


def weight_by_pilot_variance(loss: CountLoss, stack: SeriesStack) -> SeriesStack:
    """Return `stack`, whose weights hold the trials, with weights from its smoothed counts."""
    padded = np.pad(stack.y, ((0, 0), (2, 2)), mode="edge")
    means = np.lib.stride_tricks.sliding_window_view(padded, 5, axis=1).mean(axis=2)
    trials = stack.root_weight_or_ones**2
    variances = loss.compute_unit_variance(means) + 0.2 / np.where(trials > 0, trials, 1)
    return replace(stack, root_weight=stack.root_weight_or_ones / np.sqrt(variances))


def find_likelihood_maxima(
    function: ModelFunction,
    loss: CountLoss,
    stack: SeriesStack,
    starts: Floats,
    find_minima: MinimumFinder,
) -> tuple[SeriesStack, Floats, Mask]:
    """Run Fisher scoring. Return the stack with its final weights, the values and `is_verified`.

    A maximum is verified if it is the global least-squares minimum under its own weights.
    """
    values, active = starts.copy(), np.flatnonzero(np.isfinite(starts).all(axis=1))
    is_verified = np.zeros(len(values), dtype=bool)
    for _ in range(_MAX_ITERATIONS):
        members = stack.select_problems(active)
        jacobians, fitted = members.compute_jacobian_and_fitted(function, values[active])
        variances = loss.compute_unit_variance(fitted)
        is_valid = (variances > 0).all(axis=1) & np.isfinite(fitted).all(axis=1)
        weighted = jacobians / variances[:, None]
        information = np.nan_to_num(weighted @ jacobians.mT, posinf=0, neginf=0)
        information[~is_valid] = 0
        scores = np.vecdot(weighted, members.apply_weights(members.y - fitted)[:, None])
        steps = solve_batched_gram(information, scores, 1e-12)
        values[active[is_valid]] += np.nan_to_num(steps[is_valid])
        is_converged = is_valid & (np.vecdot(steps, scores) < _CONVERGED_CHI_SQUARE)
        is_verified[active[is_converged]] = True
        if not len(active := active[is_valid & ~is_converged]):
            break
    fitted = stack.compute_jacobian_and_fitted(function, values)[1]
    variances = loss.compute_unit_variance(fitted)
    is_verified &= (variances * stack.root_weight_or_ones**2 > _MIN_EXPECTED_COUNT).all(axis=1)
    is_verified &= ((values > function.lower) & (values < function.upper)).all(axis=1)
    variances[~is_verified] = 1.0
    stack = replace(stack, root_weight=stack.root_weight_or_ones / np.sqrt(variances))
    if len(rows := np.flatnonzero(is_verified)):
        members = stack.select_problems(rows)
        global_values, is_global = find_minima(members)
        differences = members.compute_jacobian_and_fitted(function, global_values)[1] - fitted[rows]
        is_same = (
            np.square(members.apply_weights(differences)).sum(axis=1) < _SAME_MINIMUM_CHI_SQUARE
        )
        is_verified[rows] = is_global & is_same
    return stack, values, is_verified
