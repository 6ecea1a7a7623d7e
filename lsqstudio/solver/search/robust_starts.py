"""Starts for robust losses, from least-squares fits without the rows that a median filter flags.

A few outliers can draw least squares on all rows into the wrong basin.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.sampling import subsample
from lsqstudio.solver.search.global_search import find_global_minimum
from lsqstudio.solver.search.population import compute_min_deletion_cost
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Mask

NARROW_MEDIAN_WIDTH = 7
_SUBSAMPLE_ROWS = 5000
_OUTLIER_THRESHOLD = 6.0
"""In median absolute deviations: four standard deviations of normal noise."""


class _RankedStart(NamedTuple):
    values: Floats
    absolute_residuals: Floats


def find_robust_starts(
    function: ModelFunction,
    sample: SearchSample,
    least_squares_fits: list[Floats],
    seed: int,
    reject_spikes: bool,
) -> list[Floats]:
    """Return `least_squares_fits` and fits without outliers, the best for the majority first.

    A peak can lower even a robust loss by collapsing onto one outlier. With `reject_spikes`,
    starts that beat the first on only a few rows are left out.
    """
    sorted_sample = sample.subsample_sorted(_SUBSAMPLE_ROWS, np.random.default_rng(seed))
    starts, tried_masks = list(least_squares_fits), set[bytes]()

    def fit_without_outliers(deviations: Floats) -> None:
        is_outlier = _find_outliers(deviations)
        if (~is_outlier).sum() <= len(function.names) or is_outlier.tobytes() in tried_masks:
            return
        if np.square(deviations[is_outlier]).sum() <= negligible_cost:
            return
        tried_masks.add(is_outlier.tobytes())
        inliers = sorted_sample.select_rows(np.flatnonzero(~is_outlier))
        result = find_global_minimum(function, inliers, seed=seed)
        values = result.minima[0].values
        if not result.center and np.isfinite(sample.compute_residuals(function, values)).all():
            starts.append(values)

    with np.errstate(all="ignore"):
        # Outliers that cost far less than any term of the fit cannot have decided its basin.
        deletion_cost = compute_min_deletion_cost(function, sorted_sample, starts[0])
        negligible_cost = deletion_cost / 20 if np.isfinite(deletion_cost) else 0.0
        for deviations in _iter_median_deviations(sorted_sample):
            fit_without_outliers(deviations)
        fit_without_outliers(_rank_starts(function, sorted_sample, starts)[0].absolute_residuals)
        best, *others = _rank_starts(function, sample, starts)
    others = [other for other in others if not (reject_spikes and _is_spike(other, best))]
    return [start.values for start in (best, *others)]


def _rank_starts(
    function: ModelFunction, sample: SearchSample, starts: list[Floats]
) -> list[_RankedStart]:
    """Sort by a truncated quadratic loss, in which all outliers cost the same."""
    residuals = np.abs([sample.compute_residuals(function, values) for values in starts])
    cutoff = _OUTLIER_THRESHOLD * min(np.quantile(subsample(r, 20_000), 0.6) for r in residuals)
    order = np.argsort(np.square(np.minimum(residuals, cutoff)).sum(axis=1), kind="stable")
    return [_RankedStart(starts[index], residuals[index]) for index in order]


def _is_spike(start: _RankedStart, best: _RankedStart) -> bool:
    """Return whether `start` is far better than `best` on a few rows, and worse on the rest."""
    reductions = np.sort(best.absolute_residuals - start.absolute_residuals)
    is_worse_elsewhere = reductions[: -max(3, len(reductions) // 100)].sum() < 0
    threshold = _OUTLIER_THRESHOLD * np.median(best.absolute_residuals)
    return bool(is_worse_elsewhere and reductions[-1] > threshold)


def _iter_median_deviations(sorted_sample: SearchSample) -> Iterator[Floats]:
    """Yield deviations from a narrow and a wide running median, for single outliers and runs."""
    from scipy.ndimage import median_filter

    y = sorted_sample.y
    if len(sorted_sample.x) > 1:
        yield y - np.median(y)
        return
    for width in (NARROW_MEDIAN_WIDTH, max(len(y) // 4, 9) | 1):
        yield sorted_sample.apply_weights(y - median_filter(y, width, mode="mirror"))


def _find_outliers(deviations: Floats) -> Mask:
    magnitudes = np.abs(deviations)
    # On a steep curve most rows equal their running median, so zeros say nothing about the noise.
    nonzero = magnitudes[magnitudes > 0]
    return magnitudes > (_OUTLIER_THRESHOLD * np.median(nonzero) if len(nonzero) else 0)
