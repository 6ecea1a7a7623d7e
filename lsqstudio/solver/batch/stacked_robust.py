"""M-estimates on a stack of series of equal length, for a convex loss with a threshold.

Such a loss satisfies rho_t(r) = t^2 rho_1(r / t), so one loss object serves every threshold t.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lsqstudio.solver.batch.series_stack import SeriesStack
from lsqstudio.solver.batch.stacked_minima import invert_hessians
from lsqstudio.solver.linalg import get_diagonals, solve_batched_gram
from lsqstudio.solver.losses import Observations, ThresholdedLoss
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    minimize_levenberg_marquardt,
)
from lsqstudio.solver.search.robust_starts import NARROW_MEDIAN_WIDTH
from lsqstudio.solver.threshold_iteration import ThresholdIteration
from lsqstudio.typing import Floats, Indices, Mask

MinimumFinder = Callable[[SeriesStack], tuple[Floats, Mask]]
"""Returns each series' least-squares parameters, and whether they are verified as global."""

_DAMPING = DampingSchedule(1e-6, increase=10, minimum=1e-12, minimum_after_rejection=1e-3)
_MAX_ITERATIONS = 60
_MAX_THRESHOLD_ITERATIONS = 40
_FTOL = 1e-14
_SAME_COST_RTOL = 1e-9
_MIN_RELATIVE_THRESHOLD = 1e-7
"""As a fraction of the largest |y|. Below it, most points lie exactly on the curve."""
_MIN_SPIKE_THRESHOLDS, _MAX_SPIKE_LEVERAGE = 3.0, 0.8
"""A row this far from its running median, with more than this leverage, decides the fit alone."""
_MIN_INLIERS_PER_PARAMETER = 2
"""With fewer rows in the quadratic part of the loss, the minimum may not be unique."""


class RobustMinima(NamedTuple):
    values: Floats
    thresholds: Floats
    costs: Floats
    """The sum of the loss, in units of the squared threshold."""
    is_verified: Mask


def find_robust_minima(
    function: ModelFunction,
    loss: ThresholdedLoss,
    stack: SeriesStack,
    starts: Floats,
    find_minima: MinimumFinder | None,
) -> RobustMinima:
    """Minimize `loss` from `starts`, the least-squares fits. A linear model has no `find_minima`.

    A nonlinear minimum is verified if a start without the outliers leads to it too, and if it is
    the global least-squares minimum of the Winsorized data.
    """
    if loss.primary_hyperparameter is None:
        minima = _find_fixed_points(function, loss, stack, starts)
    else:
        minima = _minimize_loss(function, loss, stack, starts, np.full(len(starts), loss.threshold))
    if find_minima is None:
        return minima
    filtered_y = _apply_median_filter(stack.y)
    filtered_starts, _ = find_minima(replace(stack, y=filtered_y))
    rivals = _minimize_loss(function, loss, stack, filtered_starts, minima.thresholds)
    jacobians, fitted = stack.compute_jacobian_and_fitted(function, minima.values)
    scale = minima.thresholds[:, None] / stack.root_weight_or_ones
    psi = loss.with_primary_hyperparameter(1.0).psi((stack.y - fitted) / scale, Observations())
    winsorized = replace(stack, y=np.where(np.isfinite(fitted), fitted + scale * psi, stack.y))
    global_values, is_global = find_minima(winsorized)
    difference = (stack.compute_jacobian_and_fitted(function, global_values)[1] - fitted) / scale
    is_global &= np.vecdot(difference, difference) < _SAME_COST_RTOL * minima.costs
    has_no_rival = np.abs(rivals.costs - minima.costs) < _SAME_COST_RTOL * minima.costs
    # A peak can lower the loss by collapsing onto an outlier, which a single fit rejects.
    leverage = (invert_hessians(jacobians @ jacobians.mT)[0] @ jacobians * jacobians).sum(axis=1)
    is_spike = np.abs(stack.y - filtered_y) > _MIN_SPIKE_THRESHOLDS * scale
    is_global &= ~(is_spike & (leverage > _MAX_SPIKE_LEVERAGE)).any(axis=1)
    return minima._replace(is_verified=minima.is_verified & is_global & has_no_rival)


def _apply_median_filter(y: Floats) -> Floats:
    half_width = NARROW_MEDIAN_WIDTH // 2
    padded = np.pad(y, ((0, 0), (half_width, half_width)), mode="reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, NARROW_MEDIAN_WIDTH, axis=1)
    return np.sort(windows)[..., half_width]


def _find_fixed_points(
    function: ModelFunction, loss: ThresholdedLoss, stack: SeriesStack, starts: Floats
) -> RobustMinima:
    """Find each threshold whose fit has residuals that give the same threshold."""
    floors = _MIN_RELATIVE_THRESHOLD * np.abs(stack.apply_weights(stack.y)).max(axis=1)

    def estimate_thresholds(members: SeriesStack, values: Floats) -> Floats:
        fitted = members.compute_jacobian_and_fitted(function, values)[1]
        r = members.apply_weights(members.y - fitted)
        return np.asarray(loss.estimate_threshold(r, None, len(function.names)))

    estimates = estimate_thresholds(stack, starts)
    iteration = ThresholdIteration(estimates, np.zeros(len(starts)))
    minima = RobustMinima(starts.copy(), estimates.copy(), 0 * floors, floors < 0)
    active = np.flatnonzero(estimates > floors)
    for _ in range(_MAX_THRESHOLD_ITERATIONS):
        members, thresholds = stack.select_problems(active), iteration.thresholds[active]
        result = _minimize_loss(function, loss, members, minima.values[active], thresholds)
        for target, source in zip(minima, result, strict=True):
            target[active] = source
        estimates[active] = estimate_thresholds(members, result.values)
        is_converged = iteration.update(estimates)[active]
        minima.is_verified[active] &= is_converged & (thresholds > floors[active])
        if not len(active := active[~is_converged & (estimates[active] > floors[active])]):
            break
    return minima


def _minimize_loss(
    function: ModelFunction,
    loss: ThresholdedLoss,
    stack: SeriesStack,
    starts: Floats,
    thresholds: Floats,
) -> RobustMinima:
    scaled = replace(stack, root_weight=stack.root_weight_or_ones / thresholds[:, None])
    strategy = _NewtonStrategy(function, loss.with_primary_hyperparameter(1.0), scaled, starts)
    is_converged, damping = minimize_levenberg_marquardt(
        strategy, _DAMPING, _MAX_ITERATIONS, ftol=_FTOL, take_final_step=True
    )
    values, costs, *_, inlier_counts = strategy.state
    is_converged &= (damping < 1) & (inlier_counts > _MIN_INLIERS_PER_PARAMETER * values.shape[1])
    is_converged &= ((values > function.lower) & (values < function.upper)).all(axis=1)
    return RobustMinima(values, thresholds, costs, is_converged)


class _Linearization(NamedTuple):
    values: Floats
    costs: Floats
    hessians: Floats
    negative_gradients: Floats
    column_norms: Floats
    inlier_counts: Floats


class _NewtonStrategy(StepStrategy[Floats, _Linearization]):
    """Generalized Gauss-Newton steps, with the curvature of the loss as the weights."""

    def __init__(
        self, function: ModelFunction, loss: ThresholdedLoss, stack: SeriesStack, starts: Floats
    ) -> None:
        self._function, self._loss, self._stack = function, loss, stack
        self.state = self._linearize(starts.copy(), stack)
        self.costs = self.state.costs

    def get_column_norms(self) -> Floats:
        return self.state.column_norms

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[Floats, Floats]:
        negative_gradients = self.state.negative_gradients[active]
        hessians = self.state.hessians[active]
        step = solve_batched_gram(hessians, negative_gradients, damping, column_scales)
        return step, np.vecdot(step, negative_gradients) / 2

    def evaluate_step(self, active: Indices, step: Floats) -> tuple[_Linearization, Floats]:
        values = self._function.clip_to_bounds(self.state.values[active] + step)
        trial = self._linearize(values, self._stack.select_problems(active))
        return trial, trial.costs

    def accept_trial(self, active: Indices, trial: _Linearization, is_accepted: Mask) -> None:
        for target, source in zip(self.state, trial, strict=True):
            target[active[is_accepted]] = source[is_accepted]

    def _linearize(self, values: Floats, stack: SeriesStack) -> _Linearization:
        loss, observations = self._loss, Observations()
        jacobians, fitted = stack.compute_jacobian_and_fitted(self._function, values)
        r = stack.apply_weights(stack.y - fitted)
        curvature, costs = loss.compute_curvature(r, observations), loss.rho(r, observations).sum(1)
        hessians = (jacobians * curvature[:, None]) @ jacobians.mT
        is_finite = np.isfinite(costs + get_diagonals(hessians).sum(axis=1))
        return _Linearization(
            values,
            np.where(is_finite, costs, np.inf),
            hessians,
            np.vecdot(jacobians, loss.psi(r, observations)[:, None]),
            np.sqrt(np.vecdot(jacobians, jacobians)),
            curvature.sum(axis=1),
        )
