"""Detects separation: counts whose likelihood has its maximum at infinite parameter values.

The curve then fits some rows perfectly, at a probability of 0 or 1, and those rows carry no
information. If the other rows leave a direction undetermined, the fit diverges along it.
"""

import numpy as np

from lsqstudio.solver import Solution
from lsqstudio.solver.count_fitting import compute_boundary_distances
from lsqstudio.solver.linalg import compute_column_norms, compute_r_factor
from lsqstudio.typing import Floats, Mask

_MAX_SATURATED_COUNT = 1e-4
"""A row is saturated if it has no events (or no failures), and fewer than this are expected."""
_MAX_SATURATED_SENSITIVITY = 1e-2
"""In counts, for a relative change of every parameter. A row at a boundary responds more."""
_MAX_ROWS = 20_000
_NULL_TOLERANCE = 1e-7


def find_separated_parameters(solution: Solution, free_directions: Floats) -> Mask:
    """Return the parameters that separation leaves without a finite, unique estimate."""
    problem, curve = solution.problem, solution.curve
    data, none = problem.data, np.zeros(len(curve.theta), dtype=bool)
    if not problem.loss.is_count or not free_directions.size:
        return none
    is_saturated = compute_boundary_distances(solution) < _MAX_SATURATED_COUNT
    is_saturated &= (data.y == 0) | ((data.y == 1) & problem.loss.is_proportion)
    if not is_saturated.any() or len(data) - is_saturated.sum() > _MAX_ROWS:
        return none
    with np.errstate(all="ignore"):
        jacobian = np.nan_to_num(curve.compute_jacobian(data.x))
    sensitivities = np.abs(jacobian) @ np.abs(curve.theta) * problem.observations.trials
    is_saturated &= sensitivities < _MAX_SATURATED_SENSITIVITY
    if not is_saturated.any():
        return none
    rows = jacobian @ free_directions
    null_space = _compute_null_space(rows[~is_saturated])
    # Parameters that are redundant at every x are not separated.
    has_few_x = len(np.unique(data.x[~is_saturated], axis=0)) < free_directions.shape[1]
    unit_rows = rows / compute_column_norms(rows, axis=1)[:, None]
    if not (has_few_x or _compute_null_space(unit_rows).shape[1] < null_space.shape[1]):
        return none
    is_moved = np.abs(null_space).max(axis=1, initial=0) > _NULL_TOLERANCE
    return np.asarray(free_directions[:, is_moved].any(axis=1))


def _compute_null_space(rows: Floats) -> Floats:
    """Return an orthonormal basis, in coordinates in which every column has norm 1."""
    size = rows.shape[1]
    factor = compute_r_factor(np.vstack([rows, np.zeros((size, size))]))
    _, singular_values, vt = np.linalg.svd(factor / compute_column_norms(factor))
    return vt[singular_values < _NULL_TOLERANCE].T
