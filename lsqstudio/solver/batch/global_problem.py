"""Minimization of one loss over several series with shared parameters.

Each series is reduced to the R factor of its weighted Jacobian and residuals, and a
`BlockFactorization` of those gives the Levenberg-Marquardt step.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from lsqstudio.solver.batch.block_factorization import BlockFactorization
from lsqstudio.solver.batch.block_stack import BlockStack, SeriesBlock
from lsqstudio.solver.batch.shared_map import SharedParameterMap
from lsqstudio.solver.batch.working_loss import compute_working_weights, list_stages, rescale_stage
from lsqstudio.solver.linalg import compute_column_norms
from lsqstudio.solver.losses import Loss
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    estimate_cost_noise,
    minimize_levenberg_marquardt,
)
from lsqstudio.typing import Floats, Indices, Mask

_FTOL = 1e-15
_STAGE_FTOL_RATIO = 0.1
"""Each continuation stage is solved this much more accurately than the one before."""
_FIRST_STAGE_FTOL = 1e-4
_MAX_ITERATIONS = 200
_JOINT_DAMPING = DampingSchedule(0.0, increase=10, minimum_after_rejection=1e-6)
"""The separate fits give a good start, so steps are undamped until one is rejected."""
_LOCAL_DAMPING = DampingSchedule(1e-3, decrease=0.1, increase=30)
"""It adapts quickly, since only a few steps are taken."""
_MIN_SHORTFALL_FRACTION = 0.1
"""After a rejected step, series with this fraction of the worst prediction error are damped."""
_GOOD_SHORTFALL, _POOR_SHORTFALL = 0.3, 0.6
"""The fractions of the predicted reduction by which a good and a poor step fall short of it."""
_STALL_ITERATIONS = 12
_STALL_REDUCTION = 1e-6
"""Iteration ends if that many steps gain less than this fraction of one row's mean cost.

A series with no finite minimum, such as an inactive compound, would otherwise use every iteration.
"""
_MIN_REWEIGHTING_FRACTION = 1e-3
_FULL_REWEIGHTING_DAMPING = 1e-4
"""At this damping, a series takes reweighted least-squares steps in place of Newton steps."""


class GlobalIterate(NamedTuple):
    """The parameters and linearization of every series. Each array has a row for each series."""

    values: Floats
    r_factors: Floats
    costs: Floats
    """Twice the sum of the loss, which for least squares is the sum of squares."""
    is_converged: bool = False

    @property
    def total_cost(self) -> float:
        return float(self.costs.sum())

    @property
    def jacobians(self) -> Floats:
        return self.r_factors[..., :-1]

    @property
    def residuals(self) -> Floats:
        return self.r_factors[..., -1]

    def compute_column_norms(self) -> Floats:
        return compute_column_norms(self.jacobians, axis=1, zero_value=0.0)

    def predict_reductions(self, step: Floats) -> Floats:
        """Return the reduction of each series' cost that the linearization predicts."""
        change = (self.jacobians @ step[..., None])[..., 0]
        return (change * (2 * self.residuals - change)).sum(axis=1)

    def replace_series(self, mask: Mask, other: "GlobalIterate") -> "GlobalIterate":
        """Return this iterate with the series in `mask` taken from `other`."""
        return GlobalIterate(
            np.where(mask[:, None], other.values, self.values),
            np.where(mask[:, None, None], other.r_factors, self.r_factors),
            np.where(mask, other.costs, self.costs),
        )


@dataclass(frozen=True, eq=False)
class GlobalProblem:
    """Several datasets under one loss. The masks and bounds have an entry for each parameter."""

    stack: BlockStack
    loss: Loss
    parameter_map: SharedParameterMap
    is_linear: Mask
    lower: Floats
    upper: Floats

    @property
    def blocks(self) -> Sequence[SeriesBlock]:
        return self.stack.blocks

    @property
    def has_local_nonlinear_parameters(self) -> bool:
        return bool((self.parameter_map.is_local & ~self.is_linear).any())

    def with_blocks(self, blocks: Sequence[SeriesBlock]) -> "GlobalProblem":
        return replace(self, stack=BlockStack(blocks))

    def with_loss(self, loss: Loss) -> "GlobalProblem":
        return replace(self, loss=loss)

    def compute_residuals(self, values: Floats) -> Floats:
        """Return the loss's argument for all rows."""
        return self.stack.linearize(values)[-1]

    def compute_costs(self, residuals: Floats) -> Floats:
        """Return each series' cost, which is infinite outside the domain."""
        stack, operation = self.stack, np.maximum if self.loss.is_minimax else np.add
        losses = 2 * stack.weight * self.loss.rho(residuals, stack.observations)
        costs = stack.reduce_by_series(losses, operation)
        return np.where(np.isfinite(costs), costs, np.inf)

    def factorize_rows(self, rows: Floats, values: Floats) -> Floats:
        """Return the R factors of weighted `rows`, with the Jacobian in the free parameters."""
        r_factors = self.stack.factorize(rows)
        if self.parameter_map.substitutions:
            r_factors[..., :-1] = r_factors[..., :-1] @ self.parameter_map.compute_jacobian(values)
        return r_factors

    def evaluate(
        self, values: Floats, reweighting_fractions: Floats | None = None
    ) -> GlobalIterate:
        """Linearize at `values`, of shape (series, parameters), clipped to the bounds.

        `reweighting_fractions` has an entry for each series, and is 1 by default.
        """
        stack, parameter_map = self.stack, self.parameter_map
        clipped = np.where(parameter_map.is_free, values.clip(self.lower, self.upper), values)
        values = parameter_map.compute_values(clipped)
        rows = stack.linearize(values)
        costs = self.compute_costs(rows[-1])
        if not self.loss.is_quadratic:
            fractions = reweighting_fractions
            row_fractions = 1.0 if fractions is None else fractions[stack.series_indices]
            weights, psi = compute_working_weights(
                self.loss, rows[-1], stack.observations, row_fractions
            )
            rows[-1] = psi / weights
            rows *= np.sqrt(weights)
        r_factors = self.factorize_rows(rows * np.sqrt(stack.weight), values)
        is_invalid = ~(np.isfinite(r_factors).all(axis=(1, 2)) & np.isfinite(costs))
        r_factors[is_invalid], costs[is_invalid] = 0, np.inf
        return GlobalIterate(values, r_factors, costs)

    def smooth_loss(self, values: Floats) -> "GlobalProblem":
        """Return this problem under its first continuation stage, which `minimize` can take."""
        if self.loss.is_quadratic:
            return self
        r = np.nan_to_num(self.compute_residuals(values), posinf=0, neginf=0)
        return self.with_loss(
            rescale_stage(list_stages(self.loss, r, self.stack.observations)[0], r)
        )

    def minimize_in_stages(self, values: Floats) -> GlobalIterate:
        """Minimize the total cost under any loss, in the basin of `values`."""
        if self.loss.is_quadratic:
            return self.minimize(self.evaluate(values))
        r = self.compute_residuals(values)
        *early_stages, last_stage = list_stages(self.loss, r, self.stack.observations)
        tolerances = _FIRST_STAGE_FTOL * _STAGE_FTOL_RATIO ** np.arange(len(early_stages))
        for stage, ftol in zip([*early_stages, last_stage], [*tolerances, _FTOL], strict=True):
            problem = self.with_loss(rescale_stage(stage, r))
            iterate = problem.minimize(problem.evaluate(values), ftol=ftol)
            values, r = iterate.values, self.compute_residuals(iterate.values)
        reweighted = problem.evaluate(values)
        return reweighted._replace(costs=self.compute_costs(r), is_converged=iterate.is_converged)

    def minimize(
        self, iterate: GlobalIterate, max_iterations: int = _MAX_ITERATIONS, ftol: float = _FTOL
    ) -> GlobalIterate:
        """Minimize the total cost over all free parameters. The loss must be smooth."""
        is_free = self.parameter_map.is_free
        iterate = self._minimize_jointly(iterate, is_free, max_iterations, ftol)
        # A parameter that diverges promises a reduction that no step delivers, and that can stall
        # all the others. They continue without it.
        if iterate.is_converged and (is_divergent := self._find_divergent(iterate)).any():
            iterate = self._minimize_jointly(iterate, is_free & ~is_divergent, max_iterations, ftol)
        return iterate

    def _minimize_jointly(
        self, iterate: GlobalIterate, is_variable: Mask, max_iterations: int, ftol: float
    ) -> GlobalIterate:
        strategy = _JointStep(self, iterate, is_variable)
        result = minimize_levenberg_marquardt(
            strategy, _JOINT_DAMPING, max_iterations, ftol=ftol, atol=strategy.roundoff_cost
        )
        is_converged = bool(result.is_converged[0]) or strategy.has_stalled
        return strategy.iterate._replace(is_converged=is_converged)

    def _find_divergent(self, iterate: GlobalIterate) -> Mask:
        """Return the local nonlinear parameters of each series whose undamped step is huge."""
        is_nonlinear = self.parameter_map.is_local & ~self.is_linear
        if not (is_nonlinear.any() and np.isfinite(iterate.total_cost)):
            return np.zeros(iterate.values.shape, dtype=bool)
        step = self.compute_step(iterate, self.parameter_map.is_free, np.zeros_like(iterate.values))
        is_huge = is_nonlinear & (np.abs(step) > np.abs(iterate.values))
        return is_nonlinear & is_huge.any(axis=1, keepdims=True)

    def minimize_local_parameters(
        self, iterate: GlobalIterate, max_iterations: int
    ) -> GlobalIterate:
        """Minimize each series' cost over its local parameters, with the shared ones fixed."""
        if not self.has_local_nonlinear_parameters:
            return iterate
        strategy = _LocalStep(self, iterate)
        minimize_levenberg_marquardt(strategy, _LOCAL_DAMPING, max_iterations)
        return strategy.iterate

    def solve_local_linear_parameters(self, iterate: GlobalIterate) -> GlobalIterate:
        """Solve for the local linear parameters, which corrects a step along a curved minimum."""
        is_variable = self.parameter_map.is_local & self.is_linear
        if not is_variable.any():
            return iterate
        step = self.compute_step(iterate, is_variable, np.zeros(iterate.values.shape))
        solved = self.evaluate(iterate.values + step)
        return iterate.replace_series(solved.costs < iterate.costs, solved)

    def find_active_bounds(self, iterate: GlobalIterate) -> Mask:
        is_at_bound = (iterate.values <= self.lower) | (iterate.values >= self.upper)
        return is_at_bound & self.parameter_map.is_free

    def factorize(self, jacobians: Floats, is_variable: Mask | None = None) -> BlockFactorization:
        roles = self.parameter_map
        return BlockFactorization(jacobians, roles.is_shared, roles.is_local, is_variable)

    def compute_step(
        self, iterate: GlobalIterate, is_variable: Mask, damping_diagonal: Floats
    ) -> Floats:
        """Return the damped Gauss-Newton step, fixing each parameter that its bound blocks."""
        is_shared, r_factors = self.parameter_map.is_shared, iterate.r_factors
        if damping_diagonal.any():
            damping_rows = damping_diagonal[..., None] * np.eye(len(is_shared), len(is_shared) + 1)
            r_factors = np.concatenate([r_factors, damping_rows], axis=1)
        negative_gradient = np.einsum("bij,bi->bj", iterate.jacobians, iterate.residuals)
        negative_gradient[:, is_shared] = negative_gradient[:, is_shared].sum(axis=0)
        is_variable = is_variable & ~self._find_blocked(iterate, negative_gradient)
        while True:
            factorization = self.factorize(r_factors[..., :-1], is_variable)
            step = factorization.solve(r_factors[..., -1]) * is_variable
            if not (is_blocked := is_variable & self._find_blocked(iterate, step)).any():
                return step
            is_variable &= ~is_blocked

    def _find_blocked(self, iterate: GlobalIterate, direction: Floats) -> Mask:
        return np.where(direction > 0, iterate.values >= self.upper, iterate.values <= self.lower)


class _LocalStep(StepStrategy[Floats, GlobalIterate]):
    """One problem for each series, in its local parameters."""

    def __init__(self, problem: GlobalProblem, iterate: GlobalIterate) -> None:
        self._problem, self.iterate, self.costs = problem, iterate, iterate.costs

    def get_column_norms(self) -> Floats:
        return self.iterate.compute_column_norms()

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[Floats, Floats]:
        damping_diagonal = np.zeros(self.iterate.values.shape)
        damping_diagonal[active] = np.sqrt(damping)[:, None] * column_scales
        is_local = self._problem.parameter_map.is_local
        step = self._problem.compute_step(self.iterate, is_local, damping_diagonal)
        return step, np.full(len(active), np.inf)

    def evaluate_step(self, active: Indices, step: Floats) -> tuple[GlobalIterate, Floats]:
        trial = self._problem.evaluate(self.iterate.values + step)
        return trial, trial.costs[active]

    def accept_trial(self, active: Indices, trial: GlobalIterate, is_accepted: Mask) -> None:
        mask = np.isin(np.arange(len(self.costs)), active[is_accepted])
        self.iterate = self.iterate.replace_series(mask, trial)
        self.costs = self.iterate.costs


class _JointStep(StepStrategy[Floats, GlobalIterate]):
    """One problem in all free parameters. A series is damped only if its linearization fails."""

    def __init__(self, problem: GlobalProblem, iterate: GlobalIterate, is_variable: Mask) -> None:
        self._problem, self.iterate, self._is_variable = problem, iterate, is_variable
        self.costs, self.damping_shape = np.array([iterate.total_cost]), (len(problem.blocks),)
        self.roundoff_cost = problem.stack.roundoff_cost if problem.loss.is_quadratic else 0.0
        self._reweighting_fractions = np.ones(len(problem.blocks))
        self._accepted_costs = [iterate.total_cost]

    @property
    def has_stalled(self) -> bool:
        costs = self._accepted_costs
        if len(costs) <= _STALL_ITERATIONS or not self._problem.loss.is_quadratic:
            return False
        mean_cost = costs[-1] / len(self._problem.stack.series_indices)
        return costs[-1 - _STALL_ITERATIONS] - costs[-1] < _STALL_REDUCTION * mean_cost

    def select_unfinished(self, active: Indices) -> Indices:
        return active[:0] if self.has_stalled else active

    def get_column_norms(self) -> Floats:
        return self.iterate.compute_column_norms()[None]

    def get_cost_noise(self) -> float:
        return estimate_cost_noise(abs(self.iterate.total_cost), self.roundoff_cost)

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[Floats, Floats]:
        series_damping = damping[0]
        if not self._problem.loss.is_quadratic:
            series_damping = self._reweight_series(series_damping)
        damping_diagonal = np.sqrt(series_damping)[:, None] * column_scales[0]
        step = self._problem.compute_step(self.iterate, self._is_variable, damping_diagonal)
        return step, self.iterate.predict_reductions(step).sum(keepdims=True)

    def evaluate_step(self, active: Indices, step: Floats) -> tuple[GlobalIterate, Floats]:
        trial = self._problem.evaluate(self.iterate.values + step, self._reweighting_fractions)
        is_worse = trial.total_cost > self.iterate.total_cost + self.get_cost_noise()
        if is_worse and self._problem.loss.is_quadratic:
            trial = self._problem.solve_local_linear_parameters(trial)
        return trial, np.array([trial.total_cost])

    def accept_trial(self, active: Indices, trial: GlobalIterate, is_accepted: Mask) -> None:
        self.iterate, self.costs = trial, np.array([trial.total_cost])
        self._accepted_costs.append(trial.total_cost)

    def adjust_damping(
        self,
        damping: Floats,
        scheduled: Floats,
        step: Floats,
        trial: GlobalIterate,
        is_accepted: Mask,
    ) -> Floats:
        predicted_reductions = self.iterate.predict_reductions(step)
        shortfalls = trial.costs - (self.iterate.costs - predicted_reductions)
        is_blamed = shortfalls >= _MIN_SHORTFALL_FRACTION * shortfalls.max()
        if not is_accepted[0]:
            return np.where(is_blamed, scheduled, damping)
        predicted = predicted_reductions.sum()
        if predicted > self.get_cost_noise() and shortfalls.sum() > _POOR_SHORTFALL * predicted:
            # Such a step overshoots, and more of them would zigzag.
            increased = np.maximum(2 * damping, _JOINT_DAMPING.minimum_after_rejection)
            return np.where(is_blamed, increased, damping)
        return np.where(shortfalls < _GOOD_SHORTFALL * predicted, scheduled, damping)

    def _reweight_series(self, damping: Floats) -> Floats:
        """Apply small dampings through the weights of the rows, and return what remains."""
        relative_damping = damping / _FULL_REWEIGHTING_DAMPING
        fractions = relative_damping.clip(_MIN_REWEIGHTING_FRACTION, 1)
        if (fractions != self._reweighting_fractions).any():
            self._reweighting_fractions = fractions
            self.iterate = self._problem.evaluate(self.iterate.values, fractions)
        return np.where(relative_damping > 1, damping, 0.0)
