"""Finds one profile limit by refitting, which also handles bounds, kinks and open intervals.

The quantity steps outward until the minimized objective exceeds the threshold, and the crossing is
located by regula falsi with the Illinois modification.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.profile.problem import ProfileProblem, Quantity
from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats

_STEP_MULTIPLES = np.array([1, 1.3, 2, 4, 10, 30, 1e2, 1e3, 1e4, 1e6])
"""Outward steps, in half-widths of the Wald interval. Beyond the last, the interval is open."""
_MIN_ASYMPTOTE_HALF_WIDTHS = 25
_MAX_ROOT_ITERATIONS = 25
_ROOT_TOLERANCE = 1e-5
"""The |excess| at which a point counts as the crossing."""
_INSIDE_TOLERANCE = 1e-4
"""A refit must be this far below the threshold to show that a bracket was spurious."""


class _ProfilePoint(NamedTuple):
    value: float
    coordinates: Floats
    excess: float
    """sqrt(increase of the objective / threshold) - 1, which is negative inside the interval."""


class OneSidedProfile:
    """The profile of `quantity`, below (`side` = -1) or above (+1) its estimate."""

    def __init__(self, problem: ProfileProblem, quantity: Quantity, side: int) -> None:
        assert quantity.threshold is not None and quantity.direction is not None
        self.problem, self.quantity, self.side = problem, quantity, side
        self.threshold, self.direction = quantity.threshold, quantity.direction
        self.bound = quantity.bounds[side > 0]
        value, self._gradient = quantity.evaluate_at(problem.optimum)
        self.optimum = _ProfilePoint(value, problem.optimum, -1.0)

    def find_limit(self) -> float | None:
        """Return the interval's limit, which is the bound (or None) if there is no crossing."""
        inside = self.optimum
        for value in self._iter_outward_values():
            if self.bound is not None and self.side * (value - self.bound) >= 0:
                value = self.bound
                if self.side * (inside.value - self.bound) >= -1e-12 * abs(self.bound):
                    break
            point = self._refit(value, inside)
            if point.excess >= 0:
                point = self._find_crossing(inside, point)
                if point.excess > -_INSIDE_TOLERANCE:
                    # Fast refits can drift to a higher local minimum and end the interval early.
                    point = self._refit(point.value, self.optimum, is_thorough=True)
                    if point.excess > -10 * _INSIDE_TOLERANCE:
                        return point.value
            if self._has_leveled_off(inside, point):
                break
            inside = point
        return self.bound

    def _has_leveled_off(self, previous: _ProfilePoint, point: _ProfilePoint) -> bool:
        """Return whether the profile of a derived quantity nears an asymptote below the threshold.

        Farther out, its refits follow a narrow curved valley and are very slow.
        """
        quantity, distance = self.quantity, abs(point.value - self.optimum.value)
        if quantity.coordinate is not None or not quantity.half_width:
            return False
        is_far = distance > _MIN_ASYMPTOTE_HALF_WIDTHS * quantity.half_width
        is_long_step = distance > 2 * abs(previous.value - self.optimum.value)
        return is_far and is_long_step and point.excess - previous.excess < -point.excess / 2

    def _iter_outward_values(self) -> Iterator[float]:
        start, side = self.optimum.value, self.side
        if self.quantity.half_width:
            yield from start + side * self.quantity.half_width * _STEP_MULTIPLES
            return
        is_toward_zero = side * start < 0
        if is_toward_zero:  # A divergent value must return through many orders of magnitude.
            yield from start * 0.5 ** np.cumsum(np.arange(1, 30).clip(max=4))
        scale = abs(start) or self._estimate_scale()
        yield from start + side * scale * 16.0 ** np.arange(0.5 if is_toward_zero else -0.5, 5)

    def _estimate_scale(self) -> float:
        """Return a step size for a quantity that is 0, from the Jacobian along its gradient."""
        column = self.problem.optimum_matrix @ self._gradient / (self._gradient @ self._gradient)
        return float(np.sqrt(self.threshold) / (np.linalg.norm(column) or 1.0))

    def _find_crossing(self, inside: _ProfilePoint, outside: _ProfilePoint) -> _ProfilePoint:
        """Return the crossing, or an inside point if `outside` proves to be spurious.

        SciPy's root finders do not apply: each refit starts from the nearest inside point, so the
        function depends on the order of evaluation and the bracket has to be checked again.
        """
        weights, was_outside = [1.0, 1.0], None
        for _ in range(_MAX_ROOT_ITERATIONS):
            below, above = inside.excess * weights[0], outside.excess * weights[1]
            fraction = below / (below - above) if above < 10 else 0.3
            point = self._refit(inside.value + fraction * (outside.value - inside.value), inside)
            if abs(point.excess) < _ROOT_TOLERANCE:
                return point
            is_outside = point.excess > 0
            inside, outside = (inside, point) if is_outside else (point, outside)
            weights[is_outside] = 1.0
            weights[not is_outside] *= 0.5 if is_outside == was_outside else 1.0
            if was_outside is False and not is_outside and inside.excess < -0.02:
                # The profile is flat so far, so the outside refit may have had a poor start.
                outside, weights = self._refit(outside.value, inside), [1.0, 1.0]
                if outside.excess < 0:
                    return outside
            was_outside = is_outside
            scale = min(abs(outside.value - self.optimum.value), abs(outside.value) or np.inf)
            if abs(outside.value - inside.value) < 1e-4 * scale:
                break
        # Either the model's domain ends here, or the outside refit had a poor start.
        point = self._refit(outside.value, inside)
        if 0 < point.excess < np.inf and inside.excess < -0.5:
            return point  # The profile jumps, as that of a threshold does at a data point.
        return point if point.excess < -_INSIDE_TOLERANCE else inside._replace(excess=0.0)

    def _refit(
        self, value: float, neighbor: _ProfilePoint, is_thorough: bool = False
    ) -> _ProfilePoint:
        checkpoint()
        value, problem = float(value), self.problem
        with suppress(FitError, np.linalg.LinAlgError):
            if (start := self._choose_start(value, neighbor)) is not None:
                coordinates = problem.refit(self.quantity, value, start, is_thorough)
                if np.isfinite(increase := problem.compute_increase(coordinates)):
                    excess = float(np.sqrt(max(increase, 0) / self.threshold)) - 1
                    return _ProfilePoint(value, coordinates, excess)
        return _ProfilePoint(value, neighbor.coordinates, np.inf)

    def _choose_start(self, value: float, neighbor: _ProfilePoint) -> Floats | None:
        """Return the best of linear, constant and power-law extrapolation from `neighbor`."""
        direction, point = self.direction, neighbor.coordinates
        if neighbor.value != self.optimum.value:
            direction = (point - self.optimum.coordinates) / (neighbor.value - self.optimum.value)
        guesses = np.array([point + (value - neighbor.value) * direction, point, point])
        if neighbor.value:
            exponents = np.nan_to_num(direction * neighbor.value / point).clip(-2, 2).round()
            guesses[2] *= (value / neighbor.value) ** exponents
        best, best_increase = None, np.inf
        for guess in guesses:
            start = self.problem.restore_constraint(self.quantity, value, guess)
            increase = np.inf if start is None else self.problem.compute_increase(start)
            if increase < best_increase:
                best, best_increase = start, increase
        return best
