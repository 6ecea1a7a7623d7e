"""Whether a subsample may have hidden a better fit: a fast or weak sinusoid, or a narrow peak.

A hidden feature matters only if it could replace the weakest fitted one. Cheap bounds on its
strength usually rule that out with no evaluation of the model on all rows.
"""

import numpy as np

from lsqstudio.formula import Number, replace_subtrees
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.periodogram import estimate_rows_to_detect_sinusoid
from lsqstudio.solver.search.population import compute_min_deletion_cost
from lsqstudio.solver.search.structure import PERIODIC_FUNCTIONS, as_formula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats

_SIGNIFICANT_REDUCTION = 100
"""In residual variances. A sinusoid that was fitted to noise lowers the cost by about 20."""
_RIVAL_STRENGTH = 0.25
"""The fraction of the weakest term's cost reduction from which a hidden sinusoid is a rival."""
_MAX_HIDDEN_STRIDES = 5
"""A peak that spans more rows than this many strides of the subsample is not hidden."""


def has_hidden_sinusoid(
    function: ModelFunction, sample: SearchSample, subsample: SearchSample, values: Floats
) -> bool:
    """Return whether the residuals at `values` have a sinusoid that `subsample` does not show."""
    residuals = subsample.compute_residuals(function, values)
    cost, weakest = residuals @ residuals, _compute_weakest_reduction(function, subsample, values)
    is_significant = weakest > _SIGNIFICANT_REDUCTION * cost / len(subsample)
    min_reduction = _RIVAL_STRENGTH * weakest if is_significant else 0.0
    if cost < min_reduction or estimate_rows_to_detect_sinusoid(subsample.abscissa, residuals):
        return False
    residuals, stride = sample.compute_residuals(function, values), len(sample) / len(subsample)
    return bool(
        estimate_rows_to_detect_sinusoid(sample.abscissa, residuals, stride * min_reduction)
    )


def has_hidden_peak(
    function: ModelFunction,
    sample: SearchSample,
    subsample: SearchSample,
    values: Floats,
    deletion_cost: float,
) -> bool:
    """Return whether a few rows could outweigh a term whose removal costs `subsample` so much."""
    stride = len(sample) / len(subsample)
    row_count, min_reduction = int(_MAX_HIDDEN_STRIDES * stride), stride * deletion_cost
    fitted = function.evaluate(values, subsample.x)
    max_residual = max(sample.y.max() - fitted.min(), fitted.max() - sample.y.min())
    max_residual *= 1.0 if sample.root_weight is None else sample.root_weight.max()
    if row_count * max_residual**2 <= min_reduction:
        return False
    squares = np.square(sample.compute_residuals(function, values))
    squares.partition(-row_count)
    return bool(squares[-row_count:].sum() > min_reduction)


def _compute_weakest_reduction(
    function: ModelFunction, sample: SearchSample, values: Floats
) -> float:
    """Return the least cost of removing a term or zeroing a periodic call. NaN if unknown."""
    if (formula := as_formula(function)) is None:
        return np.nan
    costs, fitted = (
        [compute_min_deletion_cost(function, sample, values)],
        formula.evaluate(values, sample.x),
    )
    for node in formula.structure.find_calls(*PERIODIC_FUNCTIONS):
        tree = replace_subtrees(formula.tree, {node: Number(0.0)})
        change = sample.apply_weights(fitted - formula.evaluate_node(tree, values, sample.x))
        costs.append(np.nan_to_num(change @ change, posinf=0))
    return float(np.min(costs))
