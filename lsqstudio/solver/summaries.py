"""Rows that summarize replicates by their mean, standard deviation and count."""

from dataclasses import replace
from statistics import NormalDist

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.solver.data import Data
from lsqstudio.typing import Floats

MAX_SUMMARIZED_POINTS = 2_000_000
_NOTE = "Each row stands for n replicates with its mean and SD, and is fitted as those would be."


def expand_summaries(data: Data, sd: Floats, count: Floats) -> Data:
    """Replace each row by `count` values with its mean and `sd`, which are given by source row.

    Least squares depends on replicates only through these statistics, so the estimates, errors and
    tests equal those of the single values. The values are normal scores, to suit the diagnostics.
    """
    sd, count = sd[data.row_indices], count[data.row_indices]
    data.reject_rows(~(count >= 1) | (count % 1 != 0), "n is not a whole number of 1 or more")
    data.reject_rows((count > 1) & ~((sd >= 0) & (sd < np.inf)), "The SD is missing or negative")
    if count.sum() > MAX_SUMMARIZED_POINTS:
        raise FitError(
            f"The n column adds up to {count.sum():,.0f}, and the limit is "
            f"{MAX_SUMMARIZED_POINTS:,}. Give the standard error of each mean as its error in y."
        )
    counts = count.astype(np.intp)
    scores = {size: _compute_standardized_scores(size) for size in np.unique(counts).tolist()}
    offsets = np.concatenate([scores[size] for size in counts.tolist()])
    expanded = data.take_rows(np.repeat(np.arange(len(data)), counts))
    y = expanded.y + offsets * np.repeat(np.nan_to_num(sd, posinf=0), counts)
    return replace(expanded, y=y, is_summarized=True, notes=(*data.notes, _NOTE))


def _compute_standardized_scores(count: int) -> Floats:
    """Return `count` normal scores with mean 0 and sample standard deviation 1."""
    if count == 1:
        return np.zeros(1)
    scores = np.array([NormalDist().inv_cdf((rank + 0.5) / count) for rank in range(count)])
    return (scores - scores.mean()) / scores.std(ddof=1)
