"""The test statistics of the residual checks, for one series or a stack of them.

Rows run along the last axis of a vector, and along the last but one of a matrix of columns.
"""

from typing import Any

import numpy as np

from lsqstudio.analysis.covariance import STANDARD_NORMAL, import_special_functions
from lsqstudio.analysis.goodness_of_fit import MIN_LEVERAGE_COMPLEMENT
from lsqstudio.solver.sampling import compute_median_absolute
from lsqstudio.typing import Floats, Indices, Mask

SIGNIFICANCE_LEVEL = 0.01
"""The false-positive rate of each check."""
MAX_TESTED_ROWS = 5000
"""Enough rows for the pattern and heteroscedasticity tests."""
MIN_PATTERN_ROWS = 6
_MIN_EXPLAINED_FRACTION = 0.01
"""A pattern that explains less of the residual variance is not worth reporting."""
ACCEPTED_REDUCED_CHI2 = (0.8, 1.25)
"""In this range the given errors are accurate enough, even if chi-square rejects them."""
_MIN_SPREAD_RATIO = 1.5
"""Heteroscedasticity is reported if residuals grow this much from the lowest third to the top."""
_MEDIAN_SAMPLE_ROWS = 2000


def compute_fractional_ranks(values: Floats) -> Floats:
    """Return midranks scaled to the interval (0, 1)."""
    order, count = np.argsort(values), values.shape[-1]
    is_first = np.ones(values.shape, dtype=bool)
    is_first[..., 1:] = np.diff(np.take_along_axis(values, order, axis=-1)) != 0
    starts = np.flatnonzero(is_first)
    tie_counts = np.diff(starts, append=values.size)
    midranks = np.repeat(starts % count + tie_counts / 2, tie_counts).reshape(values.shape)
    ranks = np.empty(values.shape)
    np.put_along_axis(ranks, order, midranks / count, axis=-1)
    return ranks


def compute_orthonormal_basis(
    columns: Floats, tolerance: float | None = None
) -> tuple[Floats, Any]:
    """Return a basis in which each dependent column is zero, and its rank."""
    u, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    is_kept = singular_values > (tolerance or 1e-10 * singular_values[..., :1])
    return u * is_kept[..., None, :], is_kept.sum(axis=-1)


def remove_projection(r: Floats, basis: Floats) -> Floats:
    return r - (r[..., None, :] @ basis @ basis.mT)[..., 0, :]


def winsorize_residuals(r: Floats) -> Floats:
    """Center `r` and limit its large values, as a robust loss does."""
    r = r - np.median(r, axis=-1, keepdims=True)
    limit = 4 * np.expand_dims(compute_median_absolute(r), -1)
    return r.clip(-limit, limit)


def compute_adjusted_magnitudes(projected: Floats, basis: Floats) -> Floats:
    """Return the absolute residuals, corrected for their leverage in `basis`."""
    complement = np.maximum(1 - np.vecdot(basis, basis), MIN_LEVERAGE_COMPLEMENT)
    return np.abs(projected) / np.sqrt(complement)


def run_trend_test(
    r: Floats, basis: Floats, rank: int, values: Floats, weighted_ones: Floats
) -> tuple[Floats, Floats]:
    """Regress on Legendre polynomials in the ranks of `values`, of two degrees.

    `r` is orthogonal to `basis`. Return the explained fraction of variance and the p-value of the
    more significant F test.
    """
    positions, dof = 2 * compute_fractional_ranks(values) - 1, r.shape[-1] - rank
    min_degree = min(rank, 8)
    columns = weighted_ones * np.polynomial.legendre.legvander(positions, min_degree + 5)
    columns = columns - basis @ (basis.mT @ columns)
    gram, products = columns.mT @ columns, r[..., None, :] @ columns
    best_explained, best_p_value = np.zeros(r.shape[:-1]), np.ones(r.shape[:-1])
    for size in (min_degree + 1, min_degree + 6):
        eigenvalues, eigenvectors = np.linalg.eigh(gram[..., :size, :size])
        is_kept = eigenvalues > 1e-12 * r.shape[-1]
        extra_dof = is_kept.sum(axis=-1)
        coordinates = (products[..., :size] @ eigenvectors)[..., 0, :]
        coordinates /= np.sqrt(np.where(is_kept, eigenvalues, np.inf))
        with np.errstate(all="ignore"):
            explained = np.minimum(np.vecdot(coordinates, coordinates) / np.vecdot(r, r), 1 - 1e-15)
            f = explained / extra_dof / ((1 - explained) / (dof - extra_dof))
            p_value = 2 * import_special_functions().fdtrc(extra_dof, dof - extra_dof, f)
        is_best = (extra_dof > 0) & (extra_dof < dof - 1) & (p_value < best_p_value)
        best_explained = np.where(is_best, explained, best_explained)
        best_p_value = np.where(is_best, p_value, best_p_value)
    return best_explained, best_p_value


def classify_pattern(
    r: Floats, values: Floats, explained: Floats, p_value: Floats, alpha: float, test_count: int = 1
) -> tuple[Mask, Mask]:
    """Return whether `r` has a pattern along `values`, and whether that is a smooth trend.

    `explained` and `p_value` are from `run_trend_test`. `test_count` is Bonferroni's factor.
    """
    is_serial = _is_autocorrelated(r, values, alpha / test_count)
    has_trend = (explained > _MIN_EXPLAINED_FRACTION) & (p_value < alpha / test_count)
    return is_serial | has_trend, ~is_serial | ((explained > 0.5) & (p_value < alpha))


def _is_autocorrelated(r: Floats, values: Floats, alpha: float) -> Mask:
    """Test the lag-1 rank autocorrelation of `r`, ordered by `values`."""
    # Replicates are often sorted by y, which is no pattern, so ties are shuffled.
    order = np.lexsort(np.broadcast_arrays(np.random.default_rng(0).random(r.shape[-1]), values))
    order = np.broadcast_to(order, r.shape)
    scores = np.take_along_axis(compute_fractional_ranks(r), order, axis=-1) - 0.5
    critical_value = STANDARD_NORMAL.inv_cdf(1 - alpha) / np.sqrt(r.shape[-1])
    limit = max(critical_value, _MIN_EXPLAINED_FRACTION**0.5) * np.vecdot(scores, scores)
    return np.vecdot(scores[..., 1:], scores[..., :-1]) > limit


def run_spread_test(fitted: Floats, magnitudes: Floats, dof: int) -> tuple[Mask, Floats, Floats]:
    """Test by Spearman's correlation whether the residuals' `magnitudes` grow with |fitted|.

    Also return the factors by which both grow from the lowest third of the rows to the highest.
    """
    fitted = np.abs(fitted)
    first, second = (compute_fractional_ranks(values) - 0.5 for values in (fitted, magnitudes))
    bottom, _, top = np.array_split(np.argsort(fitted), 3, axis=-1)
    with np.errstate(all="ignore"):
        norms = np.sqrt(np.vecdot(first, first) * np.vecdot(second, second))
        spearman = np.clip(np.vecdot(first, second) / norms, 0, 1 - 1e-12)
        t = spearman * np.sqrt(dof / (1 - spearman**2))
        spread_ratio, fitted_ratio = (
            np.take_along_axis(values, top, axis=-1).mean(axis=-1)
            / np.take_along_axis(values, bottom, axis=-1).mean(axis=-1)
            for values in (magnitudes, fitted)
        )
    is_significant = import_special_functions().stdtr(dof, -t) <= SIGNIFICANCE_LEVEL
    is_significant &= np.ptp(fitted, axis=-1) > 1e-9 * fitted.max(axis=-1)
    is_large = (spread_ratio > _MIN_SPREAD_RATIO) & (spread_ratio < np.inf)
    # With few degrees of freedom, the residuals are far from independent.
    return is_significant & is_large & (dof >= 10), spread_ratio, fitted_ratio


def run_rosner_test(
    magnitudes: Floats,
    squares: Floats,
    residual_dof: float,
    *,
    has_likelihood: bool,
    has_known_scale: bool,
    threshold_factor: float = 1.0,
) -> Mask:
    """Return the outliers in a stack, of shape (series, rows).

    The test avoids masking by scaling each of `magnitudes` by the `squares` of the smaller ones.
    """
    max_count = max(1, int(residual_dof * (0.2 if has_likelihood else 0.4)))
    rows, is_candidate = _rank_outlier_candidates(magnitudes, max_count)
    is_outlier, series = np.zeros(magnitudes.shape, dtype=bool), np.indices(rows.shape)[0]
    is_outlier[series[is_candidate], rows[is_candidate]] = True
    candidates = magnitudes[series, rows] * is_candidate
    # For each candidate, the sum of squares and dof without it and the larger candidates.
    rss = np.zeros(rows.shape)
    rss[:, :-1] = (squares[series, rows] * is_candidate)[:, :0:-1].cumsum(axis=1)[:, ::-1]
    rss += squares.sum(axis=1, where=~is_outlier, keepdims=True)
    if has_likelihood:
        rss[:, 0] = np.maximum(squares.sum(axis=1) - candidates[:, 0] ** 2, 0.0)
    dof = residual_dof - 1 - np.arange(rows.shape[1])
    probability = 1 - SIGNIFICANCE_LEVEL / magnitudes.shape[1] / 2
    stdtrit = import_special_functions().stdtrit
    counts, inverse = np.unique(is_candidate.sum(axis=1), return_inverse=True)
    critical_values = stdtrit(residual_dof - counts, probability)[inverse][series]
    critical_values[:, 0] = stdtrit(residual_dof - 1, probability)
    is_rejected = candidates > threshold_factor * critical_values * np.sqrt(rss / dof)
    if has_known_scale:
        is_rejected &= candidates > 3
    is_cleared = is_candidate & ~np.logical_or.accumulate(is_rejected[:, ::-1], axis=1)[:, ::-1]
    is_outlier[series[is_cleared], rows[is_cleared]] = False
    return is_outlier


def _rank_outlier_candidates(magnitudes: Floats, max_count: int) -> tuple[Indices, Mask]:
    """Return each series' rows by decreasing `magnitudes`, and a mask that is false for padding."""
    # Only a residual well above the median can be rejected, which avoids sorting all the rows.
    sample = magnitudes[:, :: max(1, magnitudes.shape[1] // _MEDIAN_SAMPLE_ROWS) | 1]
    thresholds = (4 if max_count > 50 else 2) * compute_median_absolute(sample)
    series, rows = np.nonzero(magnitudes > thresholds[:, None])
    rows = rows[np.lexsort((-magnitudes[series, rows], series))]
    counts = np.bincount(series, minlength=len(magnitudes))
    is_candidate = np.arange(counts.max(initial=1)) < counts[:, None]
    ranked = np.zeros(is_candidate.shape, np.intp)
    ranked[is_candidate] = rows
    return ranked[:, :max_count], is_candidate[:, :max_count]


def has_dominant_leverage(leverage: Floats) -> Mask:
    """Return whether the curve follows one row wherever that lies."""
    return leverage.max(axis=-1) > np.maximum(0.98, 3 * leverage.mean(axis=-1))


def has_wrong_error_bars(chi2: Floats | float, dof: float) -> Mask:
    """Run a two-sided chi-square test of the given errors."""
    p_value, (lower, upper) = import_special_functions().chdtrc(dof, chi2), ACCEPTED_REDUCED_CHI2
    is_significant = np.minimum(p_value, 1 - p_value) <= SIGNIFICANCE_LEVEL / 2
    return is_significant & ((chi2 <= lower * dof) | (chi2 >= upper * dof))
