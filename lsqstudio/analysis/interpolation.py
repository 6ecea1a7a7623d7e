"""Pass a curve through given points, by the Gauss-Newton method with step halving."""

from collections.abc import Callable

import numpy as np

from lsqstudio.solver import Curve
from lsqstudio.solver.linalg import compute_column_norms, solve_least_squares
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    minimize_levenberg_marquardt,
)
from lsqstudio.typing import Floats, Indices, Mask

_MAX_STEPS = 20
_MAX_TRIALS_PER_STEP = 10
_MIN_RELATIVE_REDUCTION = 5e-7
"""A step that reduces the residual norm by less counts as no progress."""
_STEP_HALVING = DampingSchedule(
    initial=1, decrease=0, increase=2, minimum=1, maximum=2 ** (_MAX_TRIALS_PER_STEP - 1)
)
"""The damping divides the step: it doubles after a rejection, and otherwise returns to 1."""


def interpolate_points(
    curve: Curve,
    x: Floats,
    y: Floats,
    start: Floats,
    directions: Floats,
    *,
    is_feasible: Callable[[Floats], bool] = lambda theta: True,
    tolerance: float = 0.0,
) -> tuple[Floats, float]:
    """Minimize |y - curve(x, theta)| from `start`, within the span of the columns of `directions`.

    Return theta and that norm. The iteration stops when the norm is within `tolerance`.
    """
    with np.errstate(all="ignore"):
        strategy = _InterpolationStep(curve, x, y, start, directions, is_feasible, tolerance)
        minimize_levenberg_marquardt(strategy, _STEP_HALVING, _MAX_STEPS * _MAX_TRIALS_PER_STEP)
    return strategy.theta, float(strategy.costs[0])


class _InterpolationStep(StepStrategy[Floats, tuple[Floats, Floats]]):
    """A single problem. Its cost is the residual norm, which does not overflow as a square can."""

    def __init__(
        self,
        curve: Curve,
        x: Floats,
        y: Floats,
        start: Floats,
        directions: Floats,
        is_feasible: Callable[[Floats], bool],
        tolerance: float,
    ) -> None:
        self._curve, self._x, self._y, self._directions = curve, x, y, directions
        self._is_feasible, self._tolerance = is_feasible, tolerance
        self._remaining_steps = 1 if curve.is_linear else _MAX_STEPS
        self._full_step: Floats | None = None
        self._set_iterate(start, y - curve.predict(x, start))

    def select_unfinished(self, active: Indices) -> Indices:
        if not self._remaining_steps or self.costs[0] <= self._tolerance:
            return active[:0]
        if self._full_step is None:
            jacobian = self._curve.compute_jacobian(self._x, self.theta) @ self._directions
            if not np.isfinite(jacobian).all():
                return active[:0]
            self._full_step = self._directions @ solve_least_squares(jacobian, self._residuals)
        return active

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[Floats, Floats]:
        assert self._full_step is not None
        return self._full_step / damping[0], np.full(1, np.inf)

    def evaluate_step(self, active: Indices, step: Floats) -> tuple[tuple[Floats, Floats], Floats]:
        theta = self.theta + step
        residuals = self._y - self._curve.predict(self._x, theta)
        cost = _compute_norm(residuals)
        is_progress = cost < (1 - _MIN_RELATIVE_REDUCTION) * self.costs[0]
        is_valid = is_progress and self._is_feasible(theta)
        return (theta, residuals), np.full(1, cost if is_valid else np.inf)

    def accept_trial(
        self, active: Indices, trial: tuple[Floats, Floats], is_accepted: Mask
    ) -> None:
        self._remaining_steps -= 1
        self._set_iterate(*trial)

    def _set_iterate(self, theta: Floats, residuals: Floats) -> None:
        self.theta, self._residuals = theta, residuals
        self.costs = np.full(1, _compute_norm(residuals))
        self._full_step = None


def _compute_norm(residuals: Floats) -> float:
    if not np.isfinite(residuals).all():
        return np.inf
    return float(compute_column_norms(residuals, zero_value=0.0))
