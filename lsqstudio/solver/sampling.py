"""Deterministic subsamples of rows, and robust estimates of scale."""

from typing import Any

import numpy as np

from lsqstudio.typing import Floats, Indices

_GOLDEN_RATIO_CONJUGATE = 0.6180339887498949


def sample_row_indices(row_count: int, max_count: int) -> Indices:
    """Return all indices, or a stratified sample with one from each of `max_count` equal strata.

    The offset in each stratum is a quadratic Weyl sequence, so periodic data cannot alias with it.
    """
    count = min(row_count, max_count)
    offsets = np.arange(count) ** 2 * _GOLDEN_RATIO_CONJUGATE
    offsets -= np.floor(offsets)
    edges = np.arange(count + 1) * row_count // count
    return edges[:-1] + (offsets * np.diff(edges)).astype(np.intp)


def subsample(values: Floats, count: int = 2000) -> Floats:
    """Return a view of about `count` values at an odd stride, enough to estimate their scale."""
    return values[:: max(1, len(values) // count) | 1]


def compute_median_absolute(r: Floats, weight: Floats | None = None) -> Any:
    """Return the weighted median of |r|. Without `weight`, `r` may be a stack of vectors."""
    magnitudes = np.abs(r)
    if weight is None:
        middle = magnitudes.shape[-1] // 2
        magnitudes.partition(middle)
        median = magnitudes[..., middle]
        if magnitudes.shape[-1] % 2 == 0:
            median = (magnitudes[..., :middle].max(axis=-1) + median) / 2
        return median if median.ndim else float(median)
    order = np.argsort(magnitudes)
    cumulative = np.cumsum(weight[order]) / weight.sum()
    return float(magnitudes[order[np.searchsorted(cumulative, [0.5 - 1e-12, 0.5 + 1e-12])]].mean())


def estimate_robust_scale(values: Floats) -> float:
    """Return the median absolute deviation, or a positive fallback where that is 0."""
    deviations = values - np.median(values)
    mad = compute_median_absolute(deviations)
    return mad or float(np.abs(deviations).max() or abs(values[0]) or 1.0)
