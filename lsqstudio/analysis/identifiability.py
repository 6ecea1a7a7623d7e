"""Checks beyond first order of whether the data determine the parameters of a nonlinear model."""

from collections.abc import Callable
from functools import partial

import numpy as np

from lsqstudio.analysis.covariance import UNDERFLOW_THRESHOLD, CovarianceFactor, JacobianSVD
from lsqstudio.analysis.separation import find_separated_parameters
from lsqstudio.caching import cached_property
from lsqstudio.solver.linalg import compute_column_norms
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats, Mask

_MAX_PROBE_ROWS = 200
"""Enough rows to detect a departure from the linear approximation."""
MAX_RELATIVE_ERROR = 100
"""A converged parameter with a larger relative error may have diverged."""
MIN_VARIANCE_INFLATION = 100
"""Above this variance inflation factor, a parameter's error comes from its correlations."""


def is_nonlinear_along(
    predict: Callable[[Floats], Floats],
    jacobian: Floats,
    theta: Floats,
    step: Floats,
    tolerance: float,
) -> Mask:
    """Return whether the relative linearization error at theta ± `step` exceeds `tolerance`.

    `jacobian` has shape (rows, p). All arrays may have a leading axis for a stack of problems.
    """
    with np.errstate(all="ignore"):
        linear_change, fitted = (jacobian @ step[..., None])[..., 0], predict(theta)
        deviations = [predict(theta + s * step) - fitted - s * linear_change for s in (-1, 1)]
        limit = tolerance * np.abs(linear_change).max(axis=-1)
        return np.logical_not(np.abs(deviations).max(axis=(0, -1)) <= limit)


class Identifiability:
    """Which parameters of a nonlinear model the data fail to determine, and why.

    Each mask has one entry per parameter.
    """

    def __init__(
        self, svd: JacobianSVD, covariance_factor: CovarianceFactor | None, errors: Floats
    ) -> None:
        self.jacobian_svd, self.solution = svd, svd.solution
        self._covariance_factor, self._errors = covariance_factor, errors
        self._curve, data = self.solution.curve, self.solution.problem.data
        self._x = data.x[sample_row_indices(len(data), _MAX_PROBE_ROWS)]
        self._column_norms = compute_column_norms(svd.design.qr.r, zero_value=0.0)
        undetermined_mask = svd.is_undetermined(self._curve.theta_to_values)
        self._interior_mask = ~np.isin(self._curve.names, self.solution.names_at_bound)
        # A parameter such as a width can have a derivative of 0 exactly on its bound.
        undetermined_mask &= self._interior_mask
        self.insensitive_mask: Mask = undetermined_mask & (self._column_norms < UNDERFLOW_THRESHOLD)
        """Parameters whose Jacobian column is zero."""
        self.separated_mask = find_separated_parameters(self.solution, svd.free_directions)
        """Parameters that diverge because the counts are separated."""
        self.insensitive_mask &= ~self.separated_mask
        self._collinear_mask = (undetermined_mask & ~self.insensitive_mask) | self.separated_mask

    @cached_property
    def redundant_mask(self) -> Mask:
        """Structurally unidentifiable parameters: collinear whatever the range of x."""
        collinear = self._collinear_mask & ~self.separated_mask
        return collinear & (collinear.any() and not self._is_identifiable_on_wider_range())

    @cached_property
    def divergent_mask(self) -> Mask:
        """Parameters whose standard error is far beyond the range of the linear approximation."""
        mask = self._collinear_mask & ~self.redundant_mask
        max_relative_error, step_fraction = (
            (MAX_RELATIVE_ERROR, 0.1) if self.solution.is_converged else (0.5, 1.0)
        )
        is_suspect = self._errors > max_relative_error * np.abs(self._curve.values)
        is_suspect &= self._interior_mask
        for index in np.flatnonzero(is_suspect).tolist():
            mask[index] = self._is_nonlinear_along(self._compute_error_step(index) * step_fraction)
        return mask

    @cached_property
    def weak_mask(self) -> Mask:
        """Practically unidentifiable parameters: very different values fit about equally well."""
        mask = self.divergent_mask.copy()
        is_suspect = 4 * self._errors > np.abs(self._curve.values)
        is_suspect &= self._interior_mask
        for index in np.flatnonzero(is_suspect & ~mask).tolist():
            mask[index] = self._is_weakly_identified(index)
        return mask

    @cached_property
    def unobserved_plateau(self) -> str | None:
        """The side, "high" or "low", on which the curve has a plateau far beyond the data."""
        if self._x.ndim > 1:
            return None
        x_min, x_max = self.solution.problem.data.x_range
        offsets = (x_max - x_min) * np.array([0, 1e30, 1e31])
        with np.errstate(all="ignore"):
            y_span = np.ptp(self._curve.predict(self._x))
            for side, x in (("high", x_max + offsets), ("low", x_min - offsets)):
                y_edge, y_far, y_limit = self._curve.predict(x)
                if abs(y_far - y_edge) > max(1e6 * abs(y_far - y_limit), 0.25 * y_span):
                    return side
        return None

    def compute_profile_direction(self, index: int) -> Floats:
        """Return d(theta) / d(parameter `index`) along that parameter's profile."""
        theta, collinear = self._curve.theta, self._collinear_mask
        if collinear[index]:
            step = np.where(collinear, theta, 0.0)
        else:
            step = self._compute_error_step(index)
        return step / step[index] if step[index] else np.eye(len(theta))[index]

    def _is_weakly_identified(self, index: int) -> bool:
        assert self._covariance_factor is not None
        step, error = self._compute_error_step(index), self._errors[index]
        threshold = MIN_VARIANCE_INFLATION * self._covariance_factor.dispersion
        is_correlated = (error * self._column_norms[index]) ** 2 > threshold
        if 2 * error > abs(self._curve.values[index]) and self._is_nonlinear_along(step):
            axis_step = np.where(np.arange(len(step)) == index, step, 0)
            return is_correlated or self._is_nonlinear_along(axis_step)
        if is_correlated and self.unobserved_plateau:
            return self._is_nonlinear_along(2 * step, tolerance=0.25)
        return False

    def _compute_error_step(self, index: int) -> Floats:
        """Return the step in theta that moves a parameter by one standard error on its profile."""
        assert self._covariance_factor is not None
        root = self._covariance_factor.root
        row = self._curve.theta_to_values[index] @ root
        return root @ (row / compute_column_norms(row[:, None]))

    def _is_nonlinear_along(self, step: Floats, tolerance: float = 0.5) -> bool:
        curve, x = self._curve, self._x
        jacobian, predict = curve.compute_jacobian(x), partial(curve.predict, x)
        return bool(is_nonlinear_along(predict, jacobian, curve.theta, step, tolerance))

    def _is_identifiable_on_wider_range(self) -> bool:
        """Return whether data at much larger x would separate the collinear parameters."""
        curve, x, collinear = self._curve, self._x, self._collinear_mask
        if x.ndim > 1 or len(np.unique(x)) < len(curve.names):
            return False
        wide_x = x.min() + np.ptp(x) * np.geomspace(0.01, 1e24, 200)
        with np.errstate(all="ignore"):
            jacobian = curve.compute_jacobian(wide_x)[:, collinear] * np.abs(curve.theta[collinear])
            jacobian = jacobian / np.abs(jacobian).max(axis=1, keepdims=True)
        jacobian = jacobian[np.isfinite(jacobian).all(axis=1)]
        if not len(jacobian):
            return False
        return bool(np.linalg.matrix_rank(jacobian, rtol=1e-8) == collinear.sum())
