"""ED50 and ED90 of any monotonic curve of probabilities: the x at which 50% and 90% respond.

They are roots of the curve, so their gradients follow by implicit differentiation.
"""

import numpy as np

from lsqstudio.solver import Solution
from lsqstudio.typing import Floats

_RESPONSES = {"ed50": 0.5, "ed90": 0.9}
_GRID_SIZE = 65
_MAX_ITERATIONS = 40
_TOLERANCE = 1e-11
_RELATIVE_STEP = 1e-7


class EffectiveDose:
    """The x at which the curve equals `probability`, as a function of theta."""

    def __init__(self, solution: Solution, probability: float, start: float) -> None:
        self._curve, self._probability, self._start = solution.curve, probability, start
        self._x_range = solution.problem.data.x_range

    def evaluate(self, theta: Floats) -> tuple[float, Floats]:
        """Return the dose and its gradient, by damped Newton iteration. NaN if there is none."""
        x, last_error, step, span = self._start, np.inf, 0.0, float(np.ptp(self._x_range))
        with np.errstate(all="ignore"):
            for _ in range(_MAX_ITERATIONS):
                offset = _RELATIVE_STEP * min(span, max(abs(x), 1e-3 * span))
                stencil = x + np.array([-offset, 0, offset])
                left, y, right = self._curve.predict(stencil, theta)
                slope, error = (right - left) / np.ptp(stencil), y - self._probability
                if abs(error) < _TOLERANCE * (1 + abs(slope * x) * 1e-4):
                    return float(x), -self._curve.compute_jacobian(stencil[1:2], theta)[0] / slope
                if abs(error) < last_error and slope:
                    last_error, step = abs(error), float(np.clip(-error / slope, -span, span))
                    x += step
                else:
                    step /= 2
                    x -= step
        return np.nan, np.full(len(theta), np.nan)


def find_effective_doses(solution: Solution) -> dict[str, EffectiveDose]:
    """Return those that the model does not name itself. A falling curve is a surviving fraction."""
    problem, curve = solution.problem, solution.curve
    if not problem.loss.is_proportion or problem.data.predictor_count > 1:
        return {}
    low, high = problem.data.x_range
    grid = np.linspace(low, high, _GRID_SIZE)
    if low >= 0:  # Doses often span decades.
        grid = np.union1d(grid, np.geomspace(low or 1e-6 * high or 1.0, high or 1.0, _GRID_SIZE))
    y = curve.predict(grid)
    sign = np.sign(y[-1] - y[0])
    if not ((sign * np.diff(y) >= 0).all() and sign):
        return {}
    taken = {name.lower() for name in (*curve.names, *solution.parameter_map.derived)}
    doses = {}
    for name, response in _RESPONSES.items():
        if name not in taken:
            probability = response if sign > 0 else 1 - response
            start = float(np.interp(sign * probability, sign * y, grid))
            doses[name] = EffectiveDose(solution, probability, start)
    return doses
