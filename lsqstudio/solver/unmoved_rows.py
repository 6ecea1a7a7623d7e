"""Sums over all rows but one, which the fits of a dragged point compute only once.

The moved row is then added to them. Unlike downdating, this accumulates no rounding error.
"""

from collections.abc import Callable, Hashable

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.linalg import merge_r_factors
from lsqstudio.typing import Floats


class UnmovedRows:
    """The rows of a single predictor `x` and of `y`, except for the one at `index`."""

    def __init__(self, x: Floats, y: Floats, index: int) -> None:
        self._x, self._y, self.index = x, y, index
        self.moved_row = slice(index, index + 1)
        parts = slice(0, index), slice(index + 1, len(y))
        self._parts = [part for part in parts if part.stop > part.start]
        self._keyed_r_factor: tuple[Hashable, Floats] | None = None

    def compute_x_range(self, x: Floats) -> tuple[float, float]:
        """Return the minimum and maximum of `x`, which differs from these rows only at `index`."""
        low, high = self._x_range
        return min(low, x[self.index]), max(high, x[self.index])

    def compute_total_sum_of_squares(self, y: Floats) -> float:
        """Return the sum of squares of `y` about its mean, by Welford's update."""
        mean, sum_of_squares = self._y_moments
        return float(sum_of_squares + (y[self.index] - mean) ** 2 * (len(y) - 1) / len(y))

    def compute_r_factor(self, key: Hashable, factorize: Callable[[slice], Floats]) -> Floats:
        """Return the R factor of these rows. `key` identifies the columns that `factorize` uses."""
        cached = self._keyed_r_factor
        if cached is None or cached[0] != key:
            cached = key, merge_r_factors([factorize(part) for part in self._parts])
            self._keyed_r_factor = cached
        return cached[1]

    @cached_property
    def _x_range(self) -> tuple[float, float]:
        parts = [self._x[part] for part in self._parts]
        return min(part.min() for part in parts), max(part.max() for part in parts)

    @cached_property
    def _y_moments(self) -> tuple[float, float]:
        y = np.delete(self._y, self.index)
        mean = float(y.mean())
        y -= mean
        return mean, float(y @ y)
