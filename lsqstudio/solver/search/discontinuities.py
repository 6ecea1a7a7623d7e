"""Minimization where the curve wraps around, as a phase does at pi.

A row on the wrong side of a jump has a large residual whose gradient points away from the jump, so
descent stalls. Concentration steps (Rousseeuw and Van Driessen) fit the other rows, and an adaptive
random search around that fit then assigns the rows to their sides.
"""

import numpy as np

from lsqstudio.solver.linalg import compute_column_norms, compute_r_factor
from lsqstudio.solver.losses.base import NORMAL_MAD
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.sampling import compute_median_absolute
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats

_CONCENTRATION_STEPS = 12
_INLIER_THRESHOLD = 4.0
"""In median absolute residuals."""
_ROUND_COUNT = 24
_ROUND_ELEMENTS = 100_000
_MIN_DRAWS, _MAX_DRAWS = 24, 300


def search_across_jumps(
    function: ModelFunction, sample: SearchSample, values: Floats, rng: np.random.Generator
) -> Floats:
    """Return values near `values` whose cost is no higher, with any rows across the jumps."""
    center, error_factor = _fit_inliers(function, sample, values)
    draw_count = int(np.clip(_ROUND_ELEMENTS // len(sample), _MIN_DRAWS, _MAX_DRAWS))
    best = values
    # From a change of the curve by one residual, down to a small fraction of a standard error.
    for radius in np.geomspace(np.sqrt(len(sample)), 0.1, _ROUND_COUNT):
        draws = rng.normal(size=(draw_count, len(error_factor))) @ error_factor
        draws *= radius * 10 ** rng.uniform(-2, 0, (draw_count, 1))
        draws[::2] += best
        draws[1::2] += center + (best - center) * rng.random((draw_count // 2, 1)) ** 0.5
        candidates = function.clip_to_bounds(np.vstack([best, center, draws]))
        costs = np.square(sample.compute_residuals(function, candidates)).sum(axis=1)
        best = candidates[np.nan_to_num(costs, nan=np.inf).argmin()]
    return best


def _fit_inliers(
    function: ModelFunction, sample: SearchSample, values: Floats
) -> tuple[Floats, Floats]:
    """Return a trimmed least-squares fit, and F such that F.T @ F is its covariance matrix."""
    error_factor = np.zeros((len(values),) * 2)
    for _ in range(_CONCENTRATION_STEPS):
        residuals = sample.compute_residuals(function, values)
        jacobian = sample.apply_weights(function.compute_jacobian(values, sample.x).T).T
        if not np.isfinite([residuals @ residuals, np.square(jacobian).sum()]).all():
            break
        scale = compute_median_absolute(residuals)
        is_inlier = np.abs(residuals) <= _INLIER_THRESHOLD * scale
        norms = compute_column_norms(jacobian)
        inverse = np.linalg.pinv(jacobian[is_inlier] / norms, rcond=1e-10) / norms[:, None]
        values = function.clip_to_bounds(values + inverse @ residuals[is_inlier])
        error_factor = scale / NORMAL_MAD * compute_r_factor(inverse.T)
    return values, error_factor
