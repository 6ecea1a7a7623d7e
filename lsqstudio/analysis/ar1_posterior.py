"""Intervals that include the uncertainty of an estimated AR(1) coefficient.

For each rho, generalized least squares on the linearized model gives a t distribution. These are
averaged over a grid that is even in arcsin(rho), weighted by the restricted likelihood.
"""

from functools import lru_cache

import numpy as np

from lsqstudio.analysis.covariance import JacobianSVD, compute_t_critical_value
from lsqstudio.solver import Problem
from lsqstudio.solver.linalg import compute_column_norms
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.typing import Floats

_GRID_SIZE = 48
_GRID_HALF_WIDTH = 12.0
"""In asymptotic standard deviations of arcsin(rho), which are 1 / sqrt(n)."""
_MIN_WEIGHT = 1e-7
_MAX_EFFECTIVE_ROWS = 2000
"""With n (1 - |rho|) above this, rho is so precise that its uncertainty has no visible effect."""
_REFERENCE_LEVEL = 0.95
"""The mixture has no useful variance, so the interval at this level defines the error."""
_MAX_NEWTON_ITERATIONS = 50
_NEWTON_TOLERANCE = 1e-3
"""The last step in the logarithm of the half-width. The remaining error is about its square."""
_TABLE_SPACING, _TABLE_SIZE = 0.002, 10_001
"""The t distribution is tabulated at z = sinh(k * spacing), for k symmetric about 0."""


def is_correlation_uncertain(problem: Problem) -> bool:
    """Return whether rho is estimated, from so few rows that its uncertainty matters."""
    if problem.correlation is None or not problem.noise.has_estimated_correlation:
        return False
    return len(problem.data) * (1 - abs(problem.correlation.rho or 0.0)) < _MAX_EFFECTIVE_ROWS


class AR1Posterior:
    """The distribution of theta about its estimate, as a mixture over rho.

    `dof` are the residual degrees of freedom, infinite if the scale of the errors is known.
    """

    def __init__(self, svd: JacobianSVD, dof: float) -> None:
        solution, problem = svd.solution, svd.solution.problem
        assert problem.correlation is not None
        self._directions, self._dof = svd.directions, dof
        row_count, estimate = len(problem.data), problem.correlation.rho or 0.0
        rhos = np.append(_build_rho_grid(estimate, row_count), estimate)
        # Residuals in units of their RMS keep the Gram matrices in range.
        self._unit = float(np.sqrt(solution.rss / row_count)) or 1.0
        grams = _compute_augmented_grams(svd, rhos, self._unit)
        inverses = np.linalg.pinv(grams[:, :-1, :-1], hermitian=True)
        shifts = np.einsum("kij,kj->ki", inverses, grams[:, :-1, -1])
        rss = np.maximum(grams[:, -1, -1] - (shifts * grams[:, :-1, -1]).sum(axis=1), 1e-300)
        is_scale_known = np.isinf(dof)
        variances = np.full(len(rhos), self._unit**-2) if is_scale_known else rss / dof
        deviances = rss / variances if is_scale_known else dof * np.log(rss)
        deviances += (row_count - 1) * np.log1p(-(rhos**2))
        deviances += np.linalg.slogdet(grams[:, :-1, :-1])[1]
        weights = np.exp((deviances[:-1].min() - deviances[:-1]) / 2)
        kept = np.flatnonzero(weights > _MIN_WEIGHT)
        self._weights = weights[kept] / weights[kept].sum()
        self._rhos, self._variances = rhos[kept], variances[kept] * self._unit**2
        # The shift at the estimate is 0 unless a bound is active.
        self._shifts = shifts[kept] - shifts[-1]
        self._covariances = inverses[kept] * variances[kept, None, None]
        self.dispersion = float(np.exp(self._weights @ np.log(self._variances)))
        """The posterior geometric mean of the variance of an error."""

    @classmethod
    def from_svd(cls, svd: JacobianSVD, dof: float) -> "AR1Posterior | None":
        """Return None unless the fit has an estimated correlation whose uncertainty matters."""
        is_uncertain = svd.rank and is_correlation_uncertain(svd.solution.problem)
        return cls(svd, dof) if is_uncertain else None

    def sample(self, rng: "np.random.Generator") -> tuple[float, float]:
        """Draw rho, with the variance of an error that goes with it."""
        index = rng.choice(len(self._rhos), p=self._weights)
        return float(self._rhos[index]), float(self._variances[index])

    def compute_errors_and_half_widths(self, gradients: Floats, level: float) -> Floats:
        """Return an array of shape (2, m), for finite `gradients` of shape (m, p)."""
        slopes = gradients @ self._directions
        norms = compute_column_norms(slopes, axis=1, zero_value=0.0)
        results, nonzero = np.zeros((2, len(slopes))), np.flatnonzero(norms)
        for block in iter_row_blocks(len(nonzero)):
            rows = nonzero[block]
            units = slopes[rows] / norms[rows, None]
            centers = self._shifts @ units.T
            scales = np.sqrt(((units @ self._covariances) * units).sum(axis=-1))
            results[:, rows] = self._solve_half_widths(centers, scales, _REFERENCE_LEVEL)
            if level != _REFERENCE_LEVEL:
                results[1, rows] = self._solve_half_widths(centers, scales, level)
        results[0] /= compute_t_critical_value(_REFERENCE_LEVEL, self._dof)
        return results * (norms * self._unit)

    def _solve_half_widths(self, centers: Floats, scales: Floats, level: float) -> Floats:
        """Find h with probability `level` within ±h, by Newton's method on the logarithm of h."""
        weights = self._weights
        half_widths = compute_t_critical_value(level, self._dof) * np.exp(weights @ np.log(scales))
        for iteration in range(_MAX_NEWTON_ITERATIONS):
            z = (half_widths + np.array([centers, -centers])) / scales
            tails, densities = _interpolate_t_distribution(z, self._dof)
            tail = np.maximum(weights @ tails.sum(axis=0), 1e-300)
            rate = half_widths * (weights @ (densities.sum(axis=0) / scales)) / tail
            max_step = 0.9**iteration  # A shrinking limit prevents cycles.
            step = (np.log(tail / (1 - level)) / (rate + 1e-300)).clip(-max_step, max_step)
            half_widths = half_widths * np.exp(step)
            if np.abs(step).max() < _NEWTON_TOLERANCE:
                break
        return half_widths


def _build_rho_grid(estimate: float, row_count: int) -> Floats:
    half_width = _GRID_HALF_WIDTH / np.sqrt(row_count)
    ends = (np.arcsin(estimate) + np.array([-half_width, half_width])).clip(-np.pi / 2, np.pi / 2)
    return np.sin(ends[0] + np.ptp(ends) * (np.arange(_GRID_SIZE) + 0.5) / _GRID_SIZE)


def _compute_augmented_grams(svd: JacobianSVD, rhos: Floats, unit: float) -> Floats:
    """Return the Gram matrix of the whitened [Jacobian, residuals / unit] for each rho."""
    solution, data = svd.solution, svd.solution.problem.data
    jacobian = solution.curve.compute_jacobian(data.x) @ svd.directions
    columns = np.column_stack([jacobian, solution.residuals / unit])
    if data.sqrt_weight is not None:
        columns *= data.sqrt_weight[:, None]
    # An innovation is difference + (1 - rho) * previous, which does not cancel as rho nears 1.
    differences, previous = np.diff(columns, axis=0), columns[:-1]
    cross, gaps = differences.T @ previous, (1 - rhos)[:, None, None]
    grams = differences.T @ differences + gaps * (cross + cross.T + gaps * (previous.T @ previous))
    penalty_target = -solution.quadratic_penalty_matrix @ solution.curve.theta / unit
    prior = np.column_stack([svd.penalty_block, penalty_target])
    constant = np.outer(columns[0], columns[0]) + svd.design.total_weight * prior.T @ prior
    return grams / (gaps * (2 - gaps)) + constant


def _interpolate_t_distribution(z: Floats, dof: float) -> tuple[Floats, Floats]:
    """Return the upper tail probability and the density. A table is fast enough for each frame."""
    tails = _tabulate_t_tails(dof)
    positions = (np.arcsinh(z) / _TABLE_SPACING + _TABLE_SIZE // 2).clip(0, _TABLE_SIZE - 2)
    indices = positions.astype(np.intp)
    decrements = tails[indices] - tails[indices + 1]
    densities = decrements / (_TABLE_SPACING * np.sqrt(1 + z * z))
    return tails[indices] - (positions - indices) * decrements, densities


@lru_cache(maxsize=8)
def _tabulate_t_tails(dof: float) -> Floats:
    from scipy import special

    z = np.sinh(_TABLE_SPACING * (np.arange(_TABLE_SIZE) - _TABLE_SIZE // 2))
    return np.asarray(special.ndtr(-z) if np.isinf(dof) else special.stdtr(dof, -z))
