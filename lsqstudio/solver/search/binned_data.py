"""A few hundred weighted means that stand in for many rows when models are screened."""

from typing import NamedTuple

import numpy as np

from lsqstudio.solver.data import Data
from lsqstudio.solver.sampling import compute_median_absolute
from lsqstudio.solver.search.periodogram import estimate_rows_to_detect_sinusoid
from lsqstudio.solver.search.population import find_narrow_feature
from lsqstudio.solver.search.subsampling import SearchSample

_MEDIAN_FILTER_WIDTH = 7


class BinnedData(NamedTuple):
    bins: Data
    """The mean of each bin, with the total weight of its rows."""
    rows: SearchSample
    """All the rows that were binned, sorted by x."""
    has_hidden_sinusoid: bool
    """Whether the means average away an oscillation."""


def bin_data(data: Data, bin_count: int, remove_outliers: bool) -> BinnedData:
    """Bin `data`, which has one predictor, with narrow bins wherever the curve has detail.

    With `remove_outliers`, y is first replaced by its running median.
    """
    rows = SearchSample({"x": data.x}, data.y, data.sqrt_weight)
    rows = rows.select_rows(np.argsort(data.x, kind="stable"))
    original_y = rows.y
    if remove_outliers:
        from scipy.ndimage import median_filter

        medians = median_filter(rows.y, _MEDIAN_FILTER_WIDTH, mode="mirror")
        rows = SearchSample(rows.x, medians, rows.root_weight)
    with np.errstate(all="ignore"):
        bins = rows.bin_adaptively(bin_count, rows.y, rng=None)
        detail = rows.apply_weights(rows.y - np.interp(rows.abscissa, bins.abscissa, bins.y))
        if (focus_row := find_narrow_feature(detail)) is not None:
            bins = rows.bin_adaptively(bin_count, rows.y, None, focus_row)
        # What the running median removed may be a fast oscillation too.
        removed = rows.apply_weights(original_y - rows.y)
        limit = 3 * compute_median_absolute(detail + removed)
        detail = (detail + removed).clip(-limit, limit) if remove_outliers else detail
        row_count = estimate_rows_to_detect_sinusoid(rows.abscissa, detail)
    weight = bins.root_weight_or_ones**2
    return BinnedData(Data(bins.abscissa, bins.y, weight=weight), rows, row_count is not None)
