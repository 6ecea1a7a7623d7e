"""The piecewise linear function with the fewest knots that is within a tolerance of a curve.

This is the minimum-link path of Imai and Iri (1986) through a corridor around dense samples. Each
segment is the line that reaches farthest from the previous one. The knots may lie off the curve,
which saves about 30% of the rows that interpolating it would need.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats

MAX_LOOKUP_ROWS = 2000
_INITIAL_SAMPLE_COUNT = 1025
_CHORD_ERROR = 5e-4
"""The error of straight lines between the samples, as a fraction of the tolerance."""
_MAX_SAMPLES, _MAX_BISECTIONS = 500_000, 30
_MAX_DOUBLED_SAMPLES = 20_000
"""A segment may end two samples early, so a short table is worth the time for twice as many."""
_INITIAL_WINDOW, _MAX_WINDOW = 128, 2048
"""The numbers of samples that a segment may span. Its cost is quadratic in them."""


class _Line(NamedTuple):
    x: float
    y: float
    slope: float

    def evaluate(self, x: float) -> float:
        return self.y + self.slope * (x - self.x)


def sample_curve(
    predict: Callable[[Floats], Floats], data_x: Floats, tolerance: float
) -> tuple[Floats, Floats]:
    """Sample over the range of `data_x`, until chords are accurate to a fraction of `tolerance`."""
    x = np.linspace(data_x.min(), data_x.max(), _INITIAL_SAMPLE_COUNT)
    data_y = predict(data_x)
    max_error = max(_CHORD_ERROR * tolerance, 1e-14 * np.abs(data_y).max())
    # A narrow peak could fall between the samples, but not between the data.
    x = np.union1d(x, data_x[np.abs(np.interp(data_x, x, predict(x)) - data_y) > tolerance / 4])
    y = predict(x)
    for _ in range(_MAX_BISECTIONS):
        checkpoint()
        midpoints = (x[:-1] + x[1:]) / 2
        values = predict(midpoints)
        if (is_undefined := ~np.isfinite(values + y[:-1] + y[1:])).any():
            raise FitError(
                f"The curve has no value near x = {midpoints[is_undefined][0]:.6g}, "
                "so it can't be tabulated."
            )
        is_coarse = np.abs(values - (y[:-1] + y[1:]) / 2) > max_error
        indices = np.flatnonzero(is_coarse & (x[:-1] < midpoints) & (midpoints < x[1:]))
        if not len(indices):
            break
        if len(x) + len(indices) > _MAX_SAMPLES:
            raise _make_size_error()
        x, y = (np.insert(a, indices + 1, b[indices]) for a, b in ((x, midpoints), (y, values)))
    if len(x) < _MAX_DOUBLED_SAMPLES:
        x = np.union1d(x, (x[:-1] + x[1:]) / 2)
        y = predict(x)
    return x, y


def find_fewest_knots(x: Floats, y: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """Return the knots for the samples of `sample_curve`."""
    half_width = tolerance * (1 - 2 * _CHORD_ERROR)
    limits = np.array([y - half_width, y + half_width])
    starts, previous, knots = [0, 0], None, []
    while True:
        checkpoint()
        line, support, end, exit_side = _find_farthest_line(x, limits, starts)
        if previous is None:
            knots.append((x[0], line.evaluate(x[0])))
        elif line.slope != previous.slope:
            gap = previous.evaluate(line.x) - line.y
            crossing = line.x + gap / (line.slope - previous.slope)
            crossing = min(max(crossing, x[min(starts)]), x[max(starts)])
            if knots[-1][0] < crossing < x[-1]:
                knots.append((crossing, line.evaluate(crossing)))
        if end == len(x):
            knots_x, knots_y = np.array([*knots, (x[-1], line.evaluate(x[-1]))]).T
            return knots_x, knots_y
        if len(knots) + 2 > MAX_LOOKUP_ROWS:
            raise _make_size_error()
        # The next line must cross this one between its last contact and its exit.
        for side, index in ((exit_side, end - 1), (1 - exit_side, support)):
            starts[side], limits[side, index] = index, line.evaluate(x[index])
        previous = line


def _find_farthest_line(
    x: Floats, limits: Floats, starts: list[int]
) -> tuple[_Line, int, int, int]:
    """Separate the lower and upper `limits`, each from its index in `starts`, as far as possible.

    Return the line, the last sample that it touches, the first that it misses, and the side there.
    """
    first, size = min(starts), _INITIAL_WINDOW
    while True:
        window = slice(first, first + size)
        u, (lower, upper) = x[window], limits[:, window].copy()
        lower[: starts[0] - first], upper[: starts[1] - first] = -np.inf, np.inf
        distances = u[:, None] - u
        with np.errstate(all="ignore"):
            # Entry (i, j) is the slope from lower limit j to upper limit i.
            slopes = (upper[:, None] - lower) / distances
        max_slopes = np.where(distances > 0, slopes, np.inf).min(axis=1)
        min_slopes = np.where(distances < 0, slopes, -np.inf).max(axis=0)
        is_blocked = np.maximum.accumulate(min_slopes) > np.minimum.accumulate(max_slopes)
        is_blocked[: max(starts) - first + 2] = False
        if is_blocked.any():
            end = int(is_blocked.argmax())
            if min_slopes[end] > max_slopes[:end].min():
                index = int(max_slopes[:end].argmin())
                return (
                    _Line(u[index], upper[index], max_slopes[index]),
                    first + index,
                    first + end,
                    0,
                )
            index = int(min_slopes[:end].argmax())
            return _Line(u[index], lower[index], min_slopes[index]), first + index, first + end, 1
        if first + size >= len(x) or size >= max(_MAX_WINDOW, 2 * (max(starts) - first)):
            extremes = np.array([min_slopes.max(), max_slopes.min()])
            slope = float(extremes[np.isfinite(extremes)].mean())
            offsets = slope * (u - u[0])
            height = ((lower - offsets).max() + (upper - offsets).min()) / 2
            return _Line(u[0], height, slope), first + len(u) - 1, first + len(u), 0
        size = size * 3 // 2


def _make_size_error() -> FitError:
    return FitError(
        f"A lookup table with this error needs more than {MAX_LOOKUP_ROWS:,} rows. "
        "Allow a larger error, or export the formula."
    )
