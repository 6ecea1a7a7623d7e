"""The inverse of a monotonic curve in generated code: a closed form, or else an iteration.

The iteration is the Illinois variant of regula falsi, with a bisection at every fourth step. It
keeps the root bracketed, needs no derivative, and ends within `MAX_ITERATIONS` steps.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.result import FitResult
from lsqstudio.errors import FitError
from lsqstudio.typing import Floats

MAX_ITERATIONS = 220
"""Enough for its bisections alone to reach the precision of a double."""
_MAX_FLAT_FRACTION = 0.05
"""A curve may be flat to rounding error over this much of its range, as a power is near 0."""

TEMPLATES = {
    "C": """\
$type $inverse($type y)
{
    $type a = $a, b = $b, fa = $function(a) - y, fb = $function(b) - y;
    if (!(y >= $y_min && y <= $y_max)) return NAN;
    if (fa >= 0) return a;
    if (fb <= 0) return b;
    for (int i = 1; i <= $count && fb != 0 && $abs(b - a) > $tolerance; i++) {
        const $type x = b - (b - a)*(i % 4 ? fb/(fb - fa) : $half), fx = $function(x) - y;
        if ((fx < 0) != (fb < 0)) { a = b; fa = fb; } else fa *= $half;
        b = x;
        fb = fx;
    }
    return b;
}""",
    "Python": """

@np.vectorize(otypes=[float])
def $inverse(y):
    a, b = $a, $b
    fa, fb = $function(a) - y, $function(b) - y
    if not $y_min <= y <= $y_max:
        return np.nan
    if fa >= 0 or fb <= 0:
        return a if fa >= 0 else b
    for i in range(1, $count + 1):
        if fb == 0 or abs(b - a) <= $tolerance:
            break
        x = b - (b - a)*(fb/(fb - fa) if i % 4 else 0.5)
        fx = $function(x) - y
        a, fa = (b, fb) if (fx < 0) != (fb < 0) else (a, fa/2)
        b, fb = x, fx
    return b"""[1:],
    "JavaScript": """\
function $inverse(y) {
  let a = $a, b = $b, fa = $function(a) - y, fb = $function(b) - y;
  if (!(y >= $y_min && y <= $y_max)) return NaN;
  if (fa >= 0 || fb <= 0) return fa >= 0 ? a : b;
  for (let i = 1; i <= $count && fb !== 0 && Math.abs(b - a) > $tolerance; i++) {
    const x = b - (b - a)*(i % 4 ? fb/(fb - fa) : 0.5), fx = $function(x) - y;
    if ((fx < 0) !== (fb < 0)) [a, fa] = [b, fb]; else fa /= 2;
    [b, fb] = [x, fx];
  }
  return b;
}""",
    "Julia": """\
function $inverse(y)
    a, b = $a, $b
    fa, fb = $function(a) - y, $function(b) - y
    $y_min <= y <= $y_max || return NaN
    (fa >= 0 || fb <= 0) && return fa >= 0 ? a : b
    for i in 1:$count
        (fb == 0 || abs(b - a) <= $tolerance) && break
        x = b - (b - a)*(i % 4 != 0 ? fb/(fb - fa) : 0.5)
        fx = $function(x) - y
        a, fa = (fx < 0) != (fb < 0) ? (b, fb) : (a, fa/2)
        b, fb = x, fx
    end
    return b
end""",
    "R": """\
$inverse <- Vectorize(function(y) {
  a <- $a; b <- $b; fa <- $function(a) - y; fb <- $function(b) - y
  if (!isTRUE(y >= $y_min && y <= $y_max)) return(NaN)
  if (fa >= 0 || fb <= 0) return(if (fa >= 0) a else b)
  for (i in 1:$count) {
    if (fb == 0 || abs(b - a) <= $tolerance) break
    x <- b - (b - a)*(if (i %% 4 != 0) fb/(fb - fa) else 0.5)
    fx <- $function(x) - y
    if ((fx < 0) != (fb < 0)) { a <- b; fa <- fb } else fa <- fa/2
    b <- x; fb <- fx
  }
  b
})""",
    "MATLAB": """\
function x = $inverse(y)
    x = NaN(size(y));
    for k = reshape(find(y >= $y_min & y <= $y_max), 1, [])
        a = $a; b = $b; fa = $function(a) - y(k); fb = $function(b) - y(k);
        if fa >= 0, x(k) = a; continue; end
        if fb <= 0, x(k) = b; continue; end
        for i = 1:$count
            if fb == 0 || abs(b - a) <= $tolerance, break; end
            if mod(i, 4), step = fb/(fb - fa); else, step = 0.5; end
            u = b - (b - a)*step; fu = $function(u) - y(k);
            if (fu < 0) ~= (fb < 0), a = b; fa = fb; else, fa = fa/2; end
            b = u; fb = fu;
        end
        x(k) = b;
    end
end""",
}
"""By the title of a language, the function that `Bracket.solve` emulates."""


class Bracket(NamedTuple):
    """The constants of the iteration."""

    a: float
    b: float
    """The ends of the range of x, at which the curve is lowest and highest."""
    y_min: float
    y_max: float
    tolerance: float

    def solve(self, function: Callable[[Floats], Floats], y: Floats, dtype: type) -> Floats:
        """Run the generated iteration on every y at once, in the arithmetic of `dtype`."""
        y = y.astype(dtype)
        a, b = np.full_like(y, self.a), np.full_like(y, self.b)
        fa, fb = (function(end).astype(dtype) - y for end in (a, b))
        b[fa >= 0] = self.a
        rows = np.flatnonzero((fa < 0) & (fb > 0))
        for iteration in range(1, MAX_ITERATIONS + 1):
            rows = rows[(fb[rows] != 0) & (abs(b[rows] - a[rows]) > self.tolerance)]
            if not len(rows):
                break
            step = fb[rows] / (fb[rows] - fa[rows]) if iteration % 4 else 0.5
            x = b[rows] - (b[rows] - a[rows]) * step
            fx = function(x).astype(dtype) - y[rows]
            has_crossed = (fx < 0) != (fb[rows] < 0)
            a[rows] = np.where(has_crossed, b[rows], a[rows])
            fa[rows] = np.where(has_crossed, fb[rows], fa[rows] / 2)
            b[rows], fb[rows] = x, fx
        return b.astype(float)


def require_monotonic(result: FitResult, x: Floats, y: Floats) -> None:
    """Raise `FitError` unless the curve `y`, sampled at increasing `x`, has an inverse."""
    name, prefix = result.data.x_names[0], "The curve has no inverse over the data"
    if not np.isfinite(y).all():
        raise FitError(f"{prefix}: it has no value at {name} = {x[~np.isfinite(y)][0]:.6g}.")
    steps = np.diff(y)
    is_flat = np.abs(steps) <= 8 * np.finfo(float).eps * np.abs(y[1:])
    sloped = np.flatnonzero(~is_flat)
    if len(turns := sloped[1:][np.diff(np.sign(steps[sloped])) != 0]):
        locations = [extremum.x.value for extremum in result.extrema()] or x[turns].tolist()
        listed = ", ".join(f"{location:.6g}" for location in locations[:5])
        raise FitError(
            f"{prefix}: it is not monotonic, and turns at {name} = {listed}. "
            "Limit the fit range to one side, or fit x against y."
        )
    if not np.diff(x)[is_flat].sum() < _MAX_FLAT_FRACTION * (x[-1] - x[0]):
        location = np.median(x[1:][is_flat]) if is_flat.any() else x[0]
        raise FitError(f"{prefix}: it is flat near {name} = {location:.6g}. Limit the fit range.")
