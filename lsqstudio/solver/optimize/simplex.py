"""A primal simplex method for a loss with one kink, which starts from a nearby solution.

This is the descent of Barrodale and Roberts (1973). At a vertex, as many rows as there are unknowns
lie on their kinks. Each pivot releases the row whose multiplier is most infeasible, and moves along
that edge to the weighted median of its breakpoints. A moved point takes a few pivots at most.
"""

import numpy as np

from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats

_MIN_PIVOTS, _PIVOTS_PER_UNKNOWN = 10, 4
_MAX_INVERSE_ENTRY = 1e6
_DEGENERACY_TOLERANCE = 1e-8
"""A residual, or a multiplier's distance from a slope, counts as 0 below this relative size."""


def minimize_by_pivoting(
    qt: Floats, target: Floats, left_slopes: Floats, right_slopes: Floats, start: Floats
) -> Floats | None:
    """Minimize sum(max(left_slopes * r, right_slopes * r)) for r = target - x @ qt.

    The columns of `qt`, of shape (unknowns, rows), must be of order 1. Return the x that is the
    only minimum, or None if it is degenerate, not unique or too far from `start`.
    """
    size = len(start)
    if not 0 < size < len(target):
        return None
    basis = np.argpartition(np.abs(target - start @ qt), size)[:size]
    jumps = right_slopes - left_slopes
    for _ in range(_MIN_PIVOTS + _PIVOTS_PER_UNKNOWN * size):
        checkpoint()
        try:
            inverse = np.linalg.inv(qt[:, basis])
        except np.linalg.LinAlgError:
            return None
        if not np.abs(inverse).max() < _MAX_INVERSE_ENTRY:
            return None
        x = target[basis] @ inverse
        r = target - x @ qt
        r[basis] = 0.0
        slopes = np.where(r > 0, right_slopes, left_slopes)
        slopes[basis] = 0.0
        multipliers = -inverse @ (qt @ slopes)
        excess = np.maximum(multipliers - right_slopes[basis], left_slopes[basis] - multipliers)
        worst = int((excess / jumps[basis]).argmax())
        if excess[worst] <= _DEGENERACY_TOLERANCE * jumps[basis[worst]]:
            is_strict = excess[worst] < -_DEGENERACY_TOLERANCE * jumps[basis[worst]]
            return x if is_strict and _count_zeros(r, target) == size else None
        rates = inverse[worst] @ qt
        rates *= 1.0 if multipliers[worst] > right_slopes[basis[worst]] else -1.0
        approaching = np.flatnonzero(r * rates < 0)
        order = approaching[np.argsort(-r[approaching] / rates[approaching])]
        entering = np.cumsum(jumps[order] * np.abs(rates[order])).searchsorted(excess[worst])
        if entering == len(order):
            return None
        basis[worst] = order[entering]
    return None


def _count_zeros(r: Floats, target: Floats) -> int:
    magnitudes = np.abs(r)
    tolerance = _DEGENERACY_TOLERANCE * magnitudes.mean() + 1e-13 * np.abs(target).max()
    return int(np.count_nonzero(magnitudes <= tolerance))
