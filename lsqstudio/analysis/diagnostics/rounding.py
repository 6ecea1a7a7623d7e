"""Recognizes residuals that are only the rounding error of y.

That error is a deterministic sawtooth, so tests that assume random noise would reject it.
"""

import numpy as np

from lsqstudio.solver import Solution
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats

_MAX_SAMPLE_ROWS = 2000
_MAX_SIGNIFICANT_DIGITS = 9
_MIN_LEVEL_COUNT = 4
"""With fewer distinct values, y is a category and not a rounded measurement."""
_MAX_RESIDUAL_STEPS, _MAX_RMS_STEPS = 0.9, 0.36
"""Rounding alone gives 0.5 and 0.29 steps. The rest allows for the error of the fitted curve."""
_GRID_TOLERANCE = 1e-3


def is_rounding_error(solution: Solution) -> bool:
    """Return whether y lies on a grid, and the curve is within about half a step of every y."""
    data = solution.problem.data
    rows = sample_row_indices(len(data), _MAX_SAMPLE_ROWS)
    levels = np.unique(data.y[rows])
    if len(levels) < _MIN_LEVEL_COUNT:
        return False
    rms = float(np.sqrt(np.mean(np.square(solution.residuals[rows]))))
    step = max(_find_uniform_step(levels, rms), _find_significant_digit_step(levels, rms))
    return step > 0 and bool(np.abs(solution.residuals).max() <= _MAX_RESIDUAL_STEPS * step)


def _find_uniform_step(levels: Floats, rms: float) -> float:
    """Return the greatest common divisor of the gaps, or 0 if it is too small to explain `rms`."""
    gaps = np.diff(levels)
    step = float(gaps.min())
    while _MAX_RMS_STEPS * step > rms:  # Euclid's algorithm, which at least halves the step.
        remainders = np.abs(gaps - step * np.round(gaps / step))
        if not len(remainders := remainders[remainders > _GRID_TOLERANCE * step]):
            # Equal gaps are no evidence of rounding unless the values repeat or skip a level.
            return step if _is_multiple(levels, step).all() or gaps.max() > 1.5 * step else 0.0
        step = float(remainders.min())
    return 0.0


def _find_significant_digit_step(levels: Floats, rms: float) -> float:
    """Return the largest step of values rounded to significant digits, or 0 as above."""
    values = levels[levels != 0]
    decades = 10.0 ** np.floor(np.log10(np.abs(values)))
    for digits in range(2, _MAX_SIGNIFICANT_DIGITS + 1):
        steps = decades * 10.0 ** (1 - digits)
        if _MAX_RMS_STEPS * np.sqrt(np.mean(steps * steps)) < rms / 2:
            break
        if _is_multiple(values, steps).all():
            return float(steps.max())
    return 0.0


def _is_multiple(values: Floats, steps: Floats | float) -> Floats:
    quotients = values / steps
    return np.asarray(np.abs(quotients - np.round(quotients)) < _GRID_TOLERANCE)
