"""A safeguarded secant iteration for the fixed point of an automatic threshold.

SciPy's root finders do not apply: no bracket is known, and each evaluation is a warm start that
must stay in the basin of the previous one.
"""

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.typing import Mask

_THRESHOLD_RTOL = 1e-7
_MAX_THRESHOLD_RATIO = 8
"""Limits each secant step, so that the previous fit remains a good warm start."""


class ThresholdIteration:
    """Solves estimate(threshold) = threshold >= floor, for one problem or an array of them."""

    def __init__(self, thresholds: ArrayLike, floors: ArrayLike) -> None:
        self.thresholds, self._floors = np.array(thresholds, float), np.asarray(floors, float)
        self._low, self._high = np.zeros(()), np.full((), np.inf)
        self._last_thresholds = self._last_errors = np.full((), np.nan)

    def update(self, estimates: ArrayLike) -> Mask:
        """Take the estimates from fits at `thresholds`. Advance the unconverged, mask the rest."""
        thresholds, floors = self.thresholds, self._floors
        errors, tolerances = np.subtract(estimates, thresholds), _THRESHOLD_RTOL * thresholds
        is_converged = np.abs(errors) <= tolerances + 1e-3 * floors
        is_converged |= self._high - self._low <= tolerances
        low = self._low = np.where(errors > 0, thresholds, self._low)
        high = self._high = np.where(errors > 0, self._high, thresholds)
        with np.errstate(all="ignore"):
            rates = (self._last_errors - errors) / (thresholds - self._last_thresholds)
            # A secant step: plain fixed-point iteration can be very slow.
            proposals = thresholds + np.where(rates > 0, errors / rates, errors)
        self._last_thresholds, self._last_errors = thresholds, errors
        lowest = np.maximum(np.minimum(thresholds / _MAX_THRESHOLD_RATIO, estimates), floors)
        proposals = np.minimum(np.maximum(proposals, lowest), _MAX_THRESHOLD_RATIO * thresholds)
        proposals = np.where((low < proposals) & (proposals < high), proposals, (low + high) / 2)
        self.thresholds = np.where(is_converged, thresholds, proposals)
        return is_converged
