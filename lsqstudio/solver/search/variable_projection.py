"""Variable projection (Golub and Pereyra) with Kaufman's Jacobian, for a batch of candidates.

The linear parameters are solved exactly, so Levenberg-Marquardt runs on the nonlinear ones alone.
"""

from typing import NamedTuple

import numpy as np

from lsqstudio.progress import checkpoint
from lsqstudio.solver.linalg import get_diagonals, invert_batched_gram, solve_batched_gram
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    minimize_levenberg_marquardt,
)
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Indices, Mask

_DAMPING = DampingSchedule(1e-2, minimum=1e-12)
"""Random candidates are far from a minimum. The floor keeps the normal equations regular."""
_CHUNK_ELEMENTS = 150_000
"""The array size that still fits in the CPU cache."""
_MIN_PROJECTED_FRACTION = 1e-22
"""A column that keeps less of its squared norm after projection is only roundoff."""
_RACE_WINDOW, _RACE_HORIZON = 4, 8
"""The reduction over this many iterations must close a candidate's gap in this many windows."""
_MIN_RACE_REDUCTION = 2e-4
"""The relative reduction in a window below which even the best candidate stops."""


class CandidateBatch(NamedTuple):
    values: Floats
    costs: Floats
    """Infinite where the model is not finite on every row."""

    def select(self, indices: np.ndarray | slice) -> "CandidateBatch":
        return CandidateBatch(self.values[indices], self.costs[indices])

    def concatenate(self, other: "CandidateBatch") -> "CandidateBatch":
        return CandidateBatch(*map(np.concatenate, zip(self, other, strict=True)))


class _LinearSolution(NamedTuple):
    values: Floats
    costs: Floats
    residuals: Floats
    basis: Floats
    inverse_gram: Floats
    intermediates: list[Floats]

    def select(self, mask: Mask) -> "_LinearSolution":
        values, costs, residuals, basis, inverse_gram = (array[mask] for array in self[:-1])
        intermediates = [array[mask] for array in self.intermediates]
        return _LinearSolution(values, costs, residuals, basis, inverse_gram, intermediates)


class VariableProjection:
    """Without `is_refined`, the linear parameters lose digits with their condition number."""

    def __init__(
        self, function: ModelFunction, sample: SearchSample, is_refined: bool = True
    ) -> None:
        self.function, self.sample, self._is_refined = function, sample, is_refined
        linear = function.linear_indices
        self._lower, self._upper = function.lower[linear], function.upper[linear]
        self._has_linear_bounds = bool(np.isfinite([self._lower, self._upper]).any())
        self.evaluation_count = 0
        """The number of array elements computed: a machine-independent measure of time."""

    def solve_linear_parameters(self, values: Floats) -> CandidateBatch:
        """Replace the linear parameters in each row of `values` by their least-squares values."""
        size = max(1, _CHUNK_ELEMENTS // (len(self.sample) * (len(self._lower) + 2)))
        chunks = (slice(first, first + size) for first in range(0, len(values), size))
        results = [
            self.solve(values[chunk], self.sample.select_problems(chunk))[:2] for chunk in chunks
        ]
        return CandidateBatch(*map(np.concatenate, zip(*results, strict=True)))

    def minimize(
        self,
        values: Floats,
        max_iterations: int,
        ftol: float = 1e-9,
        cost_to_beat: float | None = None,
    ) -> CandidateBatch:
        """Run Levenberg-Marquardt from each row of `values`.

        With `cost_to_beat` they race: a candidate stops once it descends too slowly to reach that
        cost, or the lowest of the others.
        """
        strategy, atol = ProjectedStrategy(self, values, cost_to_beat), self.sample.roundoff_cost
        minimize_levenberg_marquardt(
            strategy, _DAMPING, max_iterations, ftol=ftol, atol=atol, take_final_step=True
        )
        return CandidateBatch(strategy.values, strategy.costs)

    def compute_deletion_costs(self, values: Floats) -> Floats:
        """For each candidate and linear parameter, return the cost increase without it."""
        solution = self.solve(values, self.sample)
        variances = get_diagonals(solution.inverse_gram)
        coefficients = solution.values[:, self.function.linear_indices]
        return np.where(variances > 0, coefficients**2 / variances, 0)

    def solve(self, values: Floats, sample: SearchSample) -> _LinearSolution:
        """Solve the linear subproblem of each candidate, on its rows in `sample`."""
        checkpoint()
        function = self.function
        offset, *arrays = function.evaluate_basis_and_intermediates(values, sample.x)
        columns, intermediates = arrays[: len(self._lower)], arrays[len(self._lower) :]
        basis = self._stack_columns(columns, len(values), sample)
        target = np.broadcast_to(
            sample.apply_weights(sample.y - offset), (len(values), len(sample))
        )
        gram = basis @ basis.mT
        is_invalid = ~np.isfinite(gram).all(axis=(1, 2))
        gram[is_invalid] = 0
        coefficients, residuals, inverse_gram = self._solve_within_bounds(basis, gram, target)
        costs = np.einsum("bn,bn->b", residuals, residuals)
        is_invalid |= ~np.isfinite(costs)
        is_invalid |= ~np.isfinite(values[:, function.nonlinear_indices]).all(axis=1)
        costs[is_invalid] = np.inf
        values = values.copy()
        values[:, function.linear_indices] = coefficients
        return _LinearSolution(values, costs, residuals, basis, inverse_gram, intermediates)

    def build_normal_equations(
        self, solution: _LinearSolution, sample: SearchSample
    ) -> tuple[Floats, Floats]:
        """Return the Gauss-Newton Hessian and negative gradient by the nonlinear parameters.

        Both are zero for a parameter that has no effect, or that an active bound blocks.
        """
        function, nonlinear = self.function, self.function.nonlinear_indices
        derivatives = function.compute_nonlinear_derivatives(
            solution.values, sample.x, solution.intermediates
        )
        columns = self._stack_columns(derivatives, len(solution.values), sample)
        squared_norms = np.einsum("bkn,bkn->bk", columns, columns)
        if not np.isfinite(squared_norms).all():
            columns[~np.isfinite(columns)] = 0
            squared_norms = np.einsum("bkn,bkn->bk", columns, columns)
        columns -= columns @ solution.basis.mT @ solution.inverse_gram @ solution.basis
        hessian = columns @ columns.mT
        negative_gradient = (columns @ solution.residuals[..., None])[..., 0]
        values = solution.values[:, nonlinear]
        is_free = get_diagonals(hessian) > _MIN_PROJECTED_FRACTION * squared_norms
        is_free &= np.where(
            negative_gradient > 0,
            values < function.upper[nonlinear],
            values > function.lower[nonlinear],
        )
        is_free[~np.isfinite(hessian).all(axis=(1, 2))] = False
        hessian = np.where(is_free[:, :, None] & is_free[:, None], hessian, 0)
        return hessian, np.where(is_free, negative_gradient, 0)

    def _solve_within_bounds(
        self, basis: Floats, gram: Floats, target: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """Return coefficients, residuals and inverse Gram matrices, fixing violated bounds."""
        fixed_mask = np.zeros(gram.shape[:2], dtype=bool)
        coefficients, residuals = np.zeros(fixed_mask.shape), target
        for _ in range(gram.shape[1] + 1):
            inverse_gram = invert_batched_gram(gram, fixed_mask)
            if fixed_mask.any():
                residuals = target - _combine_basis(coefficients, basis)
            # Iterative refinement restores the Gram's lost digits.
            for _refinement in range(1 + self._is_refined):
                correction = (inverse_gram @ (basis @ residuals[..., None]))[..., 0]
                coefficients += correction
                residuals = residuals - _combine_basis(correction, basis)
            if not self._has_linear_bounds:
                break
            is_violated = (coefficients < self._lower) | (coefficients > self._upper)
            if not is_violated.any():
                break
            fixed_mask |= is_violated
            coefficients = coefficients.clip(self._lower, self._upper)
        return coefficients, residuals, inverse_gram

    def _stack_columns(self, columns: list[Floats], count: int, sample: SearchSample) -> Floats:
        """Return the weighted columns with shape (count, columns, rows)."""
        stack = np.empty((count, len(columns), len(self.sample)))
        for index, column in enumerate(columns):
            stack[:, index] = sample.apply_weights(column)
        self.evaluation_count += stack.size + count * len(self.sample)
        return stack


def _combine_basis(coefficients: Floats, basis: Floats) -> Floats:
    return (coefficients[:, None] @ basis)[:, 0]


class ProjectedStrategy(StepStrategy[Floats, _LinearSolution]):
    """Steps in the nonlinear parameters, after each of which the linear ones are solved again."""

    def __init__(
        self, projection: VariableProjection, values: Floats, cost_to_beat: float | None
    ) -> None:
        self._cost_to_beat, self._cost_history = cost_to_beat, list[Floats]()
        self._projection, self._sample = projection, projection.sample
        solution = projection.solve(values, self._sample)
        self.values, self.costs = solution.values, solution.costs
        self.hessian, self.negative_gradient = projection.build_normal_equations(
            solution, self._sample
        )

    def select_unfinished(self, active: Indices) -> Indices:
        active = active[self.negative_gradient[active].any(axis=1)]
        if self._cost_to_beat is None:
            return active
        self._cost_history.append(self.costs.copy())
        if len(self._cost_history) <= _RACE_WINDOW:
            return active
        costs = self.costs[active]
        reductions = self._cost_history[-1 - _RACE_WINDOW][active] - costs
        gaps = costs - min(self._cost_to_beat, self.costs.min())
        return active[reductions > np.maximum(gaps / _RACE_HORIZON, _MIN_RACE_REDUCTION * costs)]

    def get_column_norms(self) -> Floats:
        return np.sqrt(get_diagonals(self.hessian))

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[Floats, Floats]:
        negative_gradient = self.negative_gradient[active]
        step = solve_batched_gram(self.hessian[active], negative_gradient, damping, column_scales)
        return step, (step * negative_gradient).sum(axis=1)

    def evaluate_step(self, active: Indices, step: Floats) -> tuple[_LinearSolution, Floats]:
        function, values = self._projection.function, self.values[active]
        values[:, function.nonlinear_indices] += step
        sample = self._sample.select_problems(active)
        trial = self._projection.solve(function.clip_to_bounds(values), sample)
        return trial, trial.costs

    def accept_trial(self, active: Indices, trial: _LinearSolution, is_accepted: Mask) -> None:
        moved = active[is_accepted]
        if len(moved) < len(active):
            trial = trial.select(is_accepted)
        self.values[moved], self.costs[moved] = trial.values, trial.costs
        self.hessian[moved], self.negative_gradient[moved] = (
            self._projection.build_normal_equations(trial, self._sample.select_problems(moved))
        )
