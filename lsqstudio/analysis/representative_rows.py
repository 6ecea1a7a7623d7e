"""A weighted sample of the rows that determines every parameter as well as all rows do."""

from dataclasses import replace

import numpy as np

from lsqstudio.solver import Data, Solution
from lsqstudio.solver.design import Design
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats, Indices

_MAX_INFORMATION_RATIO = 2.0
"""A uniform sample will do if its information per row is within this factor in each direction."""


def sample_representative_rows(solution: Solution, max_count: int) -> Data:
    """Return a uniform sample, or else half by leverage with inverse probability weights.

    A few rows can carry all that is known of a parameter, as those of a narrow peak do.
    """
    data = solution.problem.data
    rows = sample_row_indices(len(data), max_count)
    if len(rows) == len(data) or solution.problem.is_correlated:
        return data.take_rows(rows)
    if not np.isfinite((design := solution.design).r_factor).all():
        return data.take_rows(rows)
    qt = _compute_weighted_q(design, rows)
    ratios = np.linalg.eigvalsh(qt @ qt.T) * len(data) / len(rows) / design.total_weight
    if ((ratios > 1 / _MAX_INFORMATION_RATIO) & (ratios < _MAX_INFORMATION_RATIO)).all():
        return data.take_rows(rows)
    blocks = (_compute_weighted_q(design, block) for block in iter_row_blocks(len(data)))
    leverages = np.concatenate([np.square(block).sum(axis=0) for block in blocks])
    probabilities = np.minimum(max_count / 2 * (1 / len(data) + leverages / leverages.sum()), 1)
    # Systematic sampling, in which a row of probability 1 is certain.
    rows = np.flatnonzero(np.diff(np.floor(np.cumsum(probabilities) + 0.5), prepend=0))
    sample = data.take_rows(rows)
    weight = 1.0 if sample.weight is None else sample.weight
    return replace(sample, weight=weight / probabilities[rows])


def _compute_weighted_q(design: Design, rows: Indices | slice) -> Floats:
    qt = design.qr.orthonormalizer @ design.compute_scaled_columns(rows)
    return qt if design.weight is None else qt * np.sqrt(design.weight[rows])
