"""Errors that follow the curve: `sigma` and `weight` formulas in the fitted value f.

They are iterated to a fixed point, with the weights held constant within each solve. That solves
the quasi-likelihood equations, which are unbiased, unlike weights from y or the minimum of a
chi-square whose weights vary.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lsqstudio.progress import checkpoint
from lsqstudio.solver.data import Data
from lsqstudio.solver.problem import Problem, Solution
from lsqstudio.typing import Floats, Mask

_MAX_ITERATIONS = 100
_TOLERANCE = 1e-6
"""The relative change of every weight at which the iteration has converged."""
_DRAG_TOLERANCE = 1e-3
_MAX_INVALID_ITERATIONS = 20
_INVALID_SHRINK_FACTOR = 0.5
"""Where f gives no valid weight, the last valid f shrinks, and the larger weight restores it."""

Solver = Callable[[Problem, Solution | None], Solution]


class Reweighting:
    """The damped fixed-point iteration of the weights of one dataset. `data` has the latest."""

    def __init__(self, data: Data) -> None:
        self.data, self._fitted = data, data.estimate_fitted_values()
        self._step_length, self._last_step, self._invalid_count = 1.0, np.zeros(len(data)), 0

    def update(self, fitted: Floats, tolerance: float = _TOLERANCE) -> bool:
        """Move the weights toward those of `fitted`. Return whether they were already there."""
        columns, is_valid = self._evaluate(fitted)
        if np.all(is_valid):
            changes = (np.abs(new / getattr(self.data, name) - 1) for name, new in columns.items())
            if all(change.max() <= tolerance for change in changes):
                return True
        else:
            self._invalid_count += 1
            if self._invalid_count > _MAX_INVALID_ITERATIONS:
                self._reject_rows(~is_valid)
            fitted = np.where(is_valid, fitted, _INVALID_SHRINK_FACTOR * self._fitted)
        step = (fitted - self._fitted) / (np.abs(fitted) + np.abs(self._fitted) + 1e-300)
        if step @ self._last_step < -0.5 * (self._last_step @ self._last_step):
            self._step_length /= 2  # The iteration oscillates.
        if self._step_length < 1 or not is_valid.all():
            fitted = self._fitted + self._step_length * (fitted - self._fitted)
            columns, is_valid = self._evaluate(fitted)
            self._reject_rows(~is_valid)
        self.data, self._fitted, self._last_step = replace(self.data, **columns), fitted, step
        return False

    def _evaluate(self, fitted: Floats) -> tuple[dict[str, Any], Mask]:
        data = self.data
        columns = data.evaluate_fitted_weighting(data.x, data.y, fitted)
        return columns, np.all([(v > 0) & (v < np.inf) for v in columns.values()], axis=0)

    def _reject_rows(self, mask: Mask) -> None:
        formulas = " or ".join(f"{name} = {text}" for name, text in self.data.fitted_weighting)
        remedy = (
            "For counts, use the Poisson loss. Otherwise give the error a floor, as in "
            "sigma = sqrt(0.1^2 + (0.05*f)^2)."
        )
        self.data.reject_rows(mask, f"At the fitted curve, {formulas} is not positive", remedy)


def solve_with_reweighting(solve: Solver, problem: Problem, previous: Solution | None) -> Solution:
    """Call `solve` until the weights are those of its result."""
    is_warm = previous is not None and previous.problem.data.x.shape[1:] == problem.data.x.shape[1:]
    reweighting = Reweighting(problem.data)
    if previous and is_warm:
        reweighting.update(previous.curve.predict(problem.data.x))
    solution, searched = previous if is_warm else None, None
    for _ in range(_MAX_ITERATIONS):
        checkpoint()
        solution = solve(problem.replace_fields(data=reweighting.data), solution)
        tolerance = _DRAG_TOLERANCE if is_warm and solution.is_provisional else _TOLERANCE
        if not reweighting.update(solution.fitted, tolerance):
            continue
        if is_warm or not solution.is_provisional:
            return solution
        if searched:
            return solution.replace_fields(
                is_provisional=False, alternatives=searched.alternatives, notes=searched.notes
            )
        # The search and any cross-validation ran under the first weights, so they are repeated.
        solution = searched = solve(problem.replace_fields(data=reweighting.data), None)
        if reweighting.update(solution.fitted):
            return solution
    assert solution is not None
    return solution.replace_fields(is_converged=False, is_provisional=is_warm)
