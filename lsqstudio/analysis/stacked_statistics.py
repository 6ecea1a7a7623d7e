"""The estimates, standard errors and goodness of fit of a stack of solutions, as arrays."""

from functools import partial
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import (
    compute_huber_dof,
    compute_huber_scale,
    compute_roundoff_rss,
    compute_t_critical_value,
)
from lsqstudio.analysis.identifiability import MAX_RELATIVE_ERROR, is_nonlinear_along
from lsqstudio.caching import cached_property
from lsqstudio.solver import Observations
from lsqstudio.solver.batch.series_stack import SolutionStack
from lsqstudio.solver.batch.stacked_minima import invert_hessians
from lsqstudio.typing import Floats, Indices, Mask

_EXACT_FIT_MARGIN = 1e6
"""Within this factor of the roundoff error, the residuals depend on the order of operations."""


class _ErrorModel(NamedTuple):
    rss: Floats
    variance_scales: Floats
    inverse_grams: Floats
    dofs: Floats


class StackedStatistics:
    """Each array has a row for each series. Only those that are `is_regular` are valid.

    Gradients and covariances are with respect to the free parameters, of which there are q.
    """

    def __init__(self, solutions: SolutionStack) -> None:
        self.solutions, self.stack = solutions, solutions.stack
        self.problem, self.curve = solutions.template.problem, solutions.template.curve
        self.residual_dof = len(self.stack) - solutions.free_values.shape[1]
        self.values = solutions.parameter_map.compute_values(solutions.free_values)
        """The reported parameters."""
        self.parameter_gradients = solutions.parameter_map.compute_jacobian(
            solutions.free_values[0]
        )
        self.quantity_names = (*self.curve.names, *solutions.template.parameter_map.derived)
        """The parameters, and then the derived quantities."""

    def linearize(self) -> tuple[Floats, Floats, Floats]:
        """Return the weighted Jacobians, the curves and the weighted residuals.

        The Jacobians have shape (series, q, rows), or (1, q, rows) if they are all equal.
        """
        function, values, stack = self.solutions.function, self.solutions.free_values, self.stack
        if self.curve.is_linear and stack.has_common_design:
            jacobians, _ = stack.compute_jacobian_and_fitted(function, values[:1])
            fitted = values @ function.compute_jacobian(values[0], stack.x).T
        else:
            jacobians, fitted = stack.compute_jacobian_and_fitted(function, values)
        return jacobians, fitted, stack.apply_weights(stack.y - fitted)

    def evaluate_quantities(self, free_values: Floats) -> tuple[Floats, Floats]:
        """Return the values and gradients of `quantity_names` at each row of `free_values`."""
        values = self.solutions.parameter_map.compute_values(free_values)
        gradients = self.parameter_gradients
        gradients = np.broadcast_to(gradients, (len(values), *gradients.shape))
        if not (parameter_map := self.solutions.template.parameter_map).derived:
            return values, gradients
        jacobians = np.moveaxis(parameter_map.compute_derived_jacobian(values.T), -1, 0)
        values = np.column_stack([values, *parameter_map.compute_derived(values.T).values()])
        with np.errstate(all="ignore"):
            return values, np.concatenate([gradients, jacobians @ gradients], axis=1)

    @property
    def rss(self) -> Floats:
        return self._error_model.rss

    @property
    def variance_scales(self) -> Floats:
        """The factor from `inverse_grams` to the covariance."""
        return self._error_model.variance_scales

    @property
    def inverse_grams(self) -> Floats:
        return self._error_model.inverse_grams

    @cached_property
    def covariances(self) -> Floats:
        return self.variance_scales[:, None, None] * self.inverse_grams

    @cached_property
    def critical_values(self) -> Floats:
        """The half-width of a Wald interval, in standard errors."""
        dofs, inverse = np.unique(self._error_model.dofs, return_inverse=True)
        level = self.problem.options.level
        return np.array([compute_t_critical_value(level, dof) for dof in dofs.tolist()])[inverse]

    @cached_property
    def r2(self) -> Floats:
        total = self.stack.total_sums_of_squares
        return 1 - self.rss / np.where(total > 0, total, np.nan)

    @cached_property
    def errors(self) -> Floats:
        """The standard error of each parameter, with NaN for a fixed one."""
        return self.propagate_errors(self.parameter_gradients)

    @cached_property
    def quantity_values(self) -> Floats:
        """The values of `quantity_names`, with NaN where undefined."""
        values = self.evaluate_quantities(self.solutions.free_values)[0]
        return np.where(np.isfinite(values), values, np.nan)

    @cached_property
    def quantity_errors(self) -> Floats:
        """The standard errors of `quantity_names`, with NaN where undefined."""
        with np.errstate(all="ignore"):
            errors = self.propagate_errors(self.evaluate_quantities(self.solutions.free_values)[1])
        return np.where(np.isnan(self.quantity_values), np.nan, errors)

    @cached_property
    def is_regular(self) -> Mask:
        """Whether the errors are defined, and need none of the checks that a single fit makes."""
        stack, data = self.stack, self.problem.data
        is_regular = np.isfinite(self.variance_scales)
        is_regular &= self.rss > _EXACT_FIT_MARGIN * compute_roundoff_rss(
            stack.y, stack.root_weight
        )
        is_regular &= np.isfinite(self.errors[:, self.parameter_gradients.any(axis=1)]).all(axis=1)
        if not self.curve.is_linear:
            # A value that is merely near zero has a large relative error too.
            values = np.abs(self.solutions.free_values)
            series, indices = np.nonzero(self.free_errors > MAX_RELATIVE_ERROR * values)
            is_regular[series[self.find_nonlinear(series, indices, 0.1, 0.1)]] = False
        return is_regular & (not (data.is_summarized or data.response_names))

    @property
    def free_errors(self) -> Floats:
        return self.errors[:, self.solutions.parameter_map.free_indices]

    def find_nonlinear(
        self, series: Indices, indices: Indices, error_count: float, tolerance: float
    ) -> Mask:
        """Apply `is_nonlinear_along` to a step of `error_count` standard errors on each profile.

        `series` and `indices` are pairs of a series and one of its free parameters.
        """
        if not len(series):
            return np.zeros(0, dtype=bool)
        function, values = self.solutions.function, self.solutions.free_values[series]
        steps = self.covariances[series, indices] / self.free_errors[series, indices, None]
        x = self.stack.select_problems(series).x
        predict, jacobian = partial(function.evaluate, x=x), function.compute_jacobian(values, x)
        return is_nonlinear_along(predict, jacobian, values, error_count * steps, tolerance)

    def propagate_errors(self, gradients: Floats) -> Floats:
        """Return the standard error for each row of each series' `gradients`, or NaN."""
        variances = np.vecdot(gradients @ self.covariances, gradients)
        return np.sqrt(np.where((variances > 0) & (variances < np.inf), variances, np.nan))

    @cached_property
    def _error_model(self) -> _ErrorModel:
        loss, thresholds = self.problem.loss, self.solutions.thresholds
        with np.errstate(all="ignore"):
            jacobians, _, r = self.linearize()
            inverses, is_identifiable = invert_hessians(jacobians @ jacobians.mT)
            rss = np.vecdot(r, r)
            is_known = self.problem.noise.has_known_scale
            dofs = np.full(len(rss), np.inf if is_known else self.residual_dof)
            if thresholds is None:
                scales = np.ones(len(rss)) if is_known else rss / self.residual_dof
            elif loss.has_huber_covariance:
                unit_loss, r = loss.with_primary_hyperparameter(1.0), r / thresholds[:, None]
                psi = unit_loss.psi(r, Observations()) * thresholds[:, None]
                curvature = unit_loss.compute_curvature(r, Observations())
                dofs = compute_huber_dof(self.residual_dof, curvature)
                scales = (
                    len(self.stack) * compute_huber_scale(psi, curvature, jacobians.shape[1]) ** 2
                )
            else:
                scales = np.full(len(rss), np.nan)
        return _ErrorModel(rss, np.where(is_identifiable, scales, np.nan), inverses, dofs)
