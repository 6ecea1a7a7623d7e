"""Counts raw values in bins of equal width, for a fit under the Poisson loss."""

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.solver.data import MAX_MAGNITUDE
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats

MIN_BIN_COUNT, MAX_BIN_COUNT = 2, 100_000
_AUTOMATIC_BIN_COUNTS = (8, 200)
_MAX_RESOLUTION_STEPS = 1e5
"""Values with more steps than this in their range count as continuous."""
_RESOLUTION_TOLERANCE = 1e-4


def choose_bin_count(values: Floats) -> int:
    """Return twice Freedman and Diaconis's count: a likelihood loses nothing in narrow bins."""
    values = _select_finite(values)
    lower, upper = np.quantile(subsample(values, 20_000), [0.25, 0.75])
    width = (upper - lower) / len(values) ** (1 / 3)
    count = np.ptp(values) / width if width > 0 else np.sqrt(len(values))
    return round(float(np.clip(count, *_AUTOMATIC_BIN_COUNTS)))


def count_in_bins(values: Floats, bin_count: int) -> tuple[Floats, Floats, float]:
    """Return the centers, counts and width of up to `bin_count` bins that cover `values`.

    Rounded values get a width that is a multiple of their resolution. Otherwise some bins would
    hold more of the possible values than others.
    """
    if not MIN_BIN_COUNT <= bin_count <= MAX_BIN_COUNT:
        raise FitError(
            f"A histogram takes {MIN_BIN_COUNT} to {MAX_BIN_COUNT:,} bins, not {bin_count:,}."
        )
    values = _select_finite(values)
    low, span = float(values.min()), float(np.ptp(values))
    width = span / bin_count
    if resolution := _find_resolution(values, low, span):
        step_count = round(span / resolution) + 1
        steps_per_bin = -(-step_count // bin_count)
        low, width = low - resolution / 2, resolution * steps_per_bin
        bin_count = -(-step_count // steps_per_bin)
    bins = np.minimum(((values - low) / width).astype(np.intp), bin_count - 1)
    counts = np.bincount(bins, minlength=bin_count).astype(float)
    return low + width * (np.arange(bin_count) + 0.5), counts, width


def _select_finite(values: Floats) -> Floats:
    values = values[np.abs(values) < MAX_MAGNITUDE]
    if not len(values) or values.min() == values.max():
        raise FitError("A histogram needs at least two different values.")
    return values


def _find_resolution(values: Floats, low: float, span: float) -> float | None:
    """Return the step of which every value is a multiple, counted from `low`, if there is one."""
    sample = np.unique(np.append(subsample(values, 5000), [low, low + span]))
    gaps = np.diff(sample)
    step = float(gaps[gaps > 1e-12 * span].min())
    if span / step > _MAX_RESOLUTION_STEPS:
        return None
    step = span / round(span / step)
    multiples = (sample - low) / step
    return step if np.abs(multiples - multiples.round()).max() < _RESOLUTION_TOLERANCE else None
