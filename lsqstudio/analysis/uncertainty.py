"""Standard errors and Wald intervals by the delta method."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.ar1_posterior import AR1Posterior
from lsqstudio.analysis.copying import CopyingProperties
from lsqstudio.analysis.covariance import (
    CovarianceFactor,
    JacobianSVD,
    UndefinedStatisticError,
    compute_joint_critical_value,
    compute_t_critical_value,
    estimate_covariance,
    require_jacobian_svd,
)
from lsqstudio.analysis.effective_doses import EffectiveDose, find_effective_doses
from lsqstudio.analysis.identifiability import Identifiability
from lsqstudio.caching import cached_property
from lsqstudio.solver import Solution
from lsqstudio.solver.count_fitting import compute_boundary_distances
from lsqstudio.solver.linalg import compute_column_norms
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.typing import Floats, Mask

Interval = tuple[float | None, float | None]
"""Lower and upper limits. A limit is None where the interval is unbounded."""
ValueWithError = tuple[float | None, float | None]
"""A value and its standard error."""

UNDETERMINED_REASON = "The data can't determine it."
EDGE_REASON = "The curve is held at the edge of its range, so only an interval applies."
FIXED_REASON = "It is fixed."
_CONSTRAINED_REASON = "The constraints set it."
_PENALTY_REASON = "The penalty biases it by an unknown amount, so it has no confidence interval."
_PLAUSIBLE_DEGREE_COUNT = 5
"""Cross-validation chooses among about this many degrees that the data can't tell apart."""
_BIAS_TOLERANCE = 1e-9
"""The fraction of a quantity's gradient that may lie in the penalized directions."""


class Estimate(NamedTuple):
    """A value with its uncertainty.

    Attributes
    ----------
    value : float or None
        The estimate, or None if it is undefined.
    error : float or None
        The standard error.
    interval : tuple of (float or None, float or None), or None
        The confidence interval at the fit's `level`. A limit is None where it is unbounded.
    reason : str or None
        Why `value`, `error` or `interval` is None.
    """

    value: float | None
    error: float | None = None
    interval: Interval | None = None
    reason: str | None = None


class Uncertainty(CopyingProperties):
    """The first-order standard errors and symmetric intervals of a solution.

    Obtain one from `Fit.uncertainty`. Below, p is the number of parameters.

    Parameters
    ----------
    solution : Solution
        The fitted solution.
    svd : JacobianSVD or None
        The decomposition of its Jacobian, if it has one.
    covariance_factor : CovarianceFactor, optional
        The covariance of theta. Without it, every error is undefined.
    reason : str, optional
        Why there is no `covariance_factor`.

    Attributes
    ----------
    level : float
        The confidence level of the intervals.
    reason : str or None
        Why the fit has no standard errors, or None if it has them.
    """

    has_common_variance = True
    """False if the rows fall into groups with their own variances, which the loss ignores."""

    def __init__(
        self,
        solution: Solution,
        svd: JacobianSVD | None,
        covariance_factor: CovarianceFactor | None = None,
        reason: str | None = None,
    ) -> None:
        self.solution, self.jacobian_svd, self.curve = solution, svd, solution.curve
        self.covariance_factor, self.reason = covariance_factor, reason
        self.level = solution.problem.options.level

    @staticmethod
    def from_solution(
        solution: Solution, svd: JacobianSVD | None, allow_refit: bool = False
    ) -> "Uncertainty":
        """Estimate the covariance by the method that suits the loss.

        Parameters
        ----------
        solution : Solution
            The fitted solution.
        svd : JacobianSVD or None
            The decomposition of its Jacobian, if it has one.
        allow_refit : bool, default False
            Whether a quantile loss may use the estimator that needs two more fits.

        Returns
        -------
        Uncertainty
            Its `reason` is set if the covariance is undefined.
        """
        try:
            factor = estimate_covariance(require_jacobian_svd(solution, svd), allow_refit)
        except UndefinedStatisticError as error:
            return Uncertainty(solution, svd, reason=str(error))
        return Uncertainty(solution, svd, factor)

    @property
    def effective_parameter_count(self) -> float | None:
        """float or None: The model's degrees of freedom, fractional for ridge or a smoother."""
        if self.curve.effective_dof is not None:
            return self.curve.effective_dof
        return self.jacobian_svd.effective_parameter_count if self.jacobian_svd else None

    @property
    def method(self) -> str | None:
        """str or None: The name of the covariance estimator."""
        if self.covariance_factor is None:
            return None
        method = self.covariance_factor.method
        if self.selection_multiplicity > 1:
            method += ", allowing for the choice of degree"
        if self.ar1_posterior:
            return f"{method}, averaged over ρ"
        return f"{method}, without ridge's bias" if self.solution.problem.penalty.l2 else method

    @cached_property
    def critical_value(self) -> float:
        """float: The half-width of an interval in standard errors, or NaN if there is none."""
        factor = self.covariance_factor
        return (
            np.nan if factor is None else compute_t_critical_value(self._single_level, factor.dof)
        )

    @property
    def selection_multiplicity(self) -> int:
        """int: Bonferroni's factor for a polynomial degree that the data chose, and otherwise 1."""
        solution = self.solution
        is_selected = solution.model_tuning is not None and solution.problem.model.is_polynomial
        return _PLAUSIBLE_DEGREE_COUNT if is_selected else 1

    @property
    def _single_level(self) -> float:
        """The level that an interval must have for a given model, to have `level` overall."""
        multiplicity = self.selection_multiplicity
        return self.level if multiplicity == 1 else 1 - (1 - self.level) / multiplicity

    @cached_property
    def ar1_posterior(self) -> AR1Posterior | None:
        """AR1Posterior or None: The average over an estimated correlation, if there is one."""
        factor, svd = self.covariance_factor, self.jacobian_svd
        if factor is None or svd is None or self.is_biased:
            return None
        return AR1Posterior.from_svd(svd, factor.dof)

    @property
    def has_common_critical_value(self) -> bool:
        """bool: Whether every half-width is `critical_value` times the standard error."""
        return self.ar1_posterior is None

    def propagate_errors(self, gradients: Floats) -> Floats:
        """Compute the standard errors of functions of theta by the delta method.

        Parameters
        ----------
        gradients : ndarray of shape (m, p)
            The gradient of each function with respect to theta.

        Returns
        -------
        ndarray of shape (m,)
            The standard errors, NaN where undefined.
        """
        if self.ar1_posterior:
            return self.compute_errors_and_half_widths(gradients)[0]
        return self._propagate_covariance(gradients)

    def _propagate_covariance(self, gradients: Floats) -> Floats:
        factor, svd = self.covariance_factor, self.jacobian_svd
        if factor is None or svd is None:
            return np.full(len(gradients), np.nan)
        with np.errstate(all="ignore"):
            errors = compute_column_norms(gradients @ factor.root, axis=1, zero_value=0.0)
            is_undefined = svd.is_undetermined(gradients) | ~np.isfinite(gradients).all(axis=1)
        return np.where(is_undefined | np.isinf(errors), np.nan, errors)

    def compute_errors_and_half_widths(self, gradients: Floats) -> Floats:
        """Compute the standard errors of functions of theta, and their symmetric intervals.

        Parameters
        ----------
        gradients : ndarray of shape (m, p)
            The gradient of each function with respect to theta.

        Returns
        -------
        ndarray of shape (2, m)
            The standard errors and the half-widths at `level`, NaN where undefined.
        """
        errors = self._propagate_covariance(gradients)
        results = np.array([errors, self.critical_value * errors])
        if posterior := self.ar1_posterior:
            rows = errors > 0
            results[:, rows] = posterior.compute_errors_and_half_widths(
                gradients[rows], self._single_level
            )
        return results

    @property
    def band_name(self) -> str:
        """str: "confidence", or "variability" if the band leaves out the bias of a penalty."""
        return "variability" if self.is_biased else "confidence"

    @property
    def is_biased(self) -> bool:
        """bool: Whether a penalty shrinks or selects the terms."""
        penalty = self.solution.problem.penalty
        return bool(penalty.l2 or penalty.l1 or penalty.is_count_limited)

    def find_interval_obstacle(self, gradient: Floats) -> str | None:
        """Explain why a function of theta has no interval, even if it has a standard error.

        Parameters
        ----------
        gradient : ndarray of shape (p,)
            Its gradient with respect to theta.

        Returns
        -------
        str or None
            The reason, or None if the interval can be given.
        """
        factor, svd = self.covariance_factor, self.jacobian_svd
        if factor is None or svd is None:
            return self.reason
        if self.is_biased:
            # Ridge does not bias what is orthogonal to its terms, such as the mean response.
            if self.solution.problem.penalty.is_selecting:
                return _PENALTY_REASON
            used = np.flatnonzero(gradient)
            slope = gradient[used] @ svd.directions[used]
            # Testing a coefficient's own term first spares a product with all the others.
            own_rows = np.flatnonzero(self.solution.theta_to_penalized[:, used[-1:]])[:1]
            for block in (
                svd.penalty_block[own_rows[own_rows < len(svd.penalty_block)]],
                svd.penalty_block,
            ):
                scale = np.abs(block) @ np.abs(slope) + np.abs(slope).max(initial=0)
                if (np.abs(block @ slope) > _BIAS_TOLERANCE * scale).any():
                    return _PENALTY_REASON
        return factor.interval_reason

    def compute_curve_errors(self, x: Floats) -> Floats:
        """Compute the standard error of the fitted curve.

        Parameters
        ----------
        x : ndarray of shape (m,) or (m, k)
            The points, with k predictors.

        Returns
        -------
        ndarray of shape (m,)
            The standard errors, NaN where undefined.
        """
        if (smoother_errors := self.curve.compute_standard_error(x)) is not None:
            return smoother_errors
        errors = np.full(len(x), np.nan)
        for rows in iter_row_blocks(len(x)) if self.covariance_factor else ():
            errors[rows] = self.propagate_errors(self.curve.compute_jacobian(x[rows]))
        return errors

    @cached_property
    def identifiability(self) -> Identifiability | None:
        """Identifiability or None: Checks beyond first order. None for a linear model."""
        if self.jacobian_svd is None or self.curve.is_linear:
            return None
        return Identifiability(self.jacobian_svd, self.covariance_factor, self._parameter_errors)

    @property
    def divergent_mask(self) -> Mask:
        """ndarray of bool, shape (p,): The parameters whose error is too large to be valid."""
        if self.identifiability is None:
            return np.zeros(len(self.curve.names), dtype=bool)
        return self.identifiability.divergent_mask

    @cached_property
    def reasons(self) -> dict[str, str]:
        """dict of str to str: For each parameter without a standard error, the reason."""
        solution, names = self.solution, self.curve.names
        reasons = dict.fromkeys(names, self.reason) if self.reason else {}
        if self.jacobian_svd is not None and self.reason is None:
            is_constrained = self.jacobian_svd.is_constrained(self.curve.theta_to_values)
            for index in np.flatnonzero(self._find_undetermined() | is_constrained):
                reason = _CONSTRAINED_REASON if is_constrained[index] else UNDETERMINED_REASON
                reasons[names[index]] = reason
        if self._is_at_edge:
            reasons = dict.fromkeys(names, EDGE_REASON) | reasons
        reasons |= dict.fromkeys(solution.names_at_bound, "It is on its bound.")
        return reasons | dict.fromkeys(solution.problem.options.fix, FIXED_REASON)

    @cached_property
    def stderr(self) -> dict[str, float | None]:
        """dict of str to float or None: The standard error of each parameter."""
        errors = self._parameter_errors.tolist()  # A critical value would import SciPy.
        if not self.has_common_critical_value:
            errors = self._parameter_errors_and_half_widths[0].tolist()
        return {
            name: None if name in self.reasons else error
            for name, error in zip(self.curve.names, errors, strict=True)
        }

    @cached_property
    def parameters(self) -> dict[str, Estimate]:
        """dict of str to Estimate: Each parameter, with a symmetric interval cut at its bounds."""
        solution, gradients = self.solution, self.curve.theta_to_values
        lower, upper = solution.problem.options.get_bounds(self.curve.names)
        half_widths = self._parameter_errors_and_half_widths[1]
        limits = (self.curve.values + np.outer([-1, 1], half_widths)).clip(lower, upper).T.tolist()
        estimates = {}
        for index, (name, value) in enumerate(self.curve.params.items()):
            error, reason, interval = self.stderr[name], self.reasons.get(name), None
            if error is not None or (name in solution.names_at_bound and half_widths[index] > 0):
                obstacle = self.find_interval_obstacle(gradients[index])
                reason, interval = reason or obstacle, None if obstacle else tuple(limits[index])
            estimates[name] = Estimate(value, error, interval, reason)
        return estimates

    @cached_property
    def derived(self) -> dict[str, Estimate]:
        """dict of str to Estimate: Each derived quantity, with a symmetric interval."""
        parameter_map, values = self.solution.parameter_map, self.curve.values
        if not (parameter_map.derived or self.effective_doses):
            return {}
        quantities = parameter_map.compute_derived(values).items()
        gradients = parameter_map.compute_derived_jacobian(values)
        estimates = {
            name: self._estimate_derived(float(value), gradient)
            for (name, value), gradient in zip(quantities, gradients, strict=True)
        }
        for name, dose in self.effective_doses.items():
            value, gradient = dose.evaluate(self.curve.theta)
            if np.isnan(value):
                estimates[name] = Estimate(None, reason="The curve does not reach that response.")
            elif self.divergent_mask.any():
                estimates[name] = Estimate(value, reason=UNDETERMINED_REASON)
            else:
                estimates[name] = self.estimate_quantity(value, gradient)
        for name, estimate in estimates.items() if self._is_at_edge else ():
            if estimate.error:
                estimates[name] = Estimate(estimate.value, reason=EDGE_REASON)
        return estimates

    @cached_property
    def effective_doses(self) -> dict[str, EffectiveDose]:
        """dict of str to EffectiveDose: The derived quantities that a binomial fit adds."""
        return find_effective_doses(self.solution)

    @cached_property
    def correlations(self) -> Floats:
        """ndarray of shape (p, p): The correlation matrix, NaN for a parameter without an error."""
        return self._compute_correlations(self.curve.theta_to_values, self.stderr.values())

    @property
    def covariance(self) -> Floats:
        """ndarray of shape (p, p): The covariance matrix, NaN for a parameter without an error."""
        return self.compute_joint_covariance(())

    def compute_joint_covariance(self, derived_names: Collection[str]) -> Floats:
        """Compute the first-order covariance of the parameters and some derived quantities.

        Parameters
        ----------
        derived_names : collection of str
            The m derived quantities, whose rows and columns follow those of the parameters.

        Returns
        -------
        ndarray of shape (p + m, p + m)
            The covariance matrix, NaN for a quantity without an error.
        """
        gradients, errors = self.curve.theta_to_values, list(self.stderr.values())
        if derived_names:
            jacobian = self.solution.parameter_map.compute_derived_jacobian(self.curve.values)
            rows = jacobian[[[*self.derived].index(name) for name in derived_names]]
            gradients = np.vstack([gradients, np.nan_to_num(rows) @ gradients])
            errors += [self.derived[name].error for name in derived_names]
        scales = np.array(errors, dtype=float)
        with np.errstate(over="ignore"):
            return self._compute_correlations(gradients, errors) * np.outer(scales, scales)

    def _compute_correlations(self, gradients: Floats, errors: Iterable[float | None]) -> Floats:
        if self.covariance_factor is None:
            return np.full((len(gradients),) * 2, np.nan)
        root = gradients @ self.covariance_factor.root
        has_error = [bool(error) for error in errors]
        unit_rows = root / np.where(has_error, compute_column_norms(root, axis=1), np.nan)[:, None]
        return (unit_rows @ unit_rows.T).clip(-1, 1)

    def compute_region_objective(self, parameter_count: int) -> float | None:
        """Compute the objective on the boundary of a joint confidence region.

        Parameters
        ----------
        parameter_count : int
            The dimension of the region.

        Returns
        -------
        float or None
            None if the fit has no confidence intervals.
        """
        if (factor := self.covariance_factor) is None or factor.interval_reason or self.is_biased:
            return None
        squared_radius = compute_joint_critical_value(
            self._single_level, parameter_count, factor.dof
        )
        if self.ar1_posterior:  # Enlarge the region to hold the widest of the intervals.
            gradients = self.curve.theta_to_values
            ratios = self.propagate_errors(gradients) / compute_column_norms(
                gradients @ factor.root, axis=1
            )
            squared_radius *= float(np.fmax.reduce(ratios, initial=1.0)) ** 2
        return self.solution.objective + factor.dispersion * squared_radius / 2

    def estimate_quantity(self, value: float, gradient: Floats) -> Estimate:
        """Attach a delta-method error and interval to a function of theta.

        Parameters
        ----------
        value : float
            The function's value at the solution.
        gradient : ndarray of shape (p,)
            Its gradient with respect to theta.

        Returns
        -------
        Estimate
        """
        if not np.isfinite(value):
            return Estimate(None, reason="It has no finite value for these parameters.")
        error, half_width = self.compute_errors_and_half_widths(gradient[None])[:, 0].tolist()
        if np.isnan(error):
            return Estimate(value, reason=self.reason or UNDETERMINED_REASON)
        if obstacle := self.find_interval_obstacle(gradient):
            return Estimate(value, error, reason=obstacle)
        return Estimate(value, error, (value - half_width, value + half_width))

    @cached_property
    def _is_at_edge(self) -> bool:
        """Whether an expected count is held at a limit, where its information is infinite."""
        solution = self.solution
        return solution.problem.loss.is_count and compute_boundary_distances(solution).min() < 0

    @cached_property
    def _parameter_errors(self) -> Floats:
        return self._propagate_covariance(self.curve.theta_to_values)

    @cached_property
    def _parameter_errors_and_half_widths(self) -> Floats:
        if self.has_common_critical_value:
            return np.array([self._parameter_errors, self.critical_value * self._parameter_errors])
        return self.compute_errors_and_half_widths(self.curve.theta_to_values)

    def _find_undetermined(self) -> Mask:
        return np.isnan(self._parameter_errors) | self.divergent_mask

    def _estimate_derived(self, value: float, parameter_gradient: Floats) -> Estimate:
        with np.errstate(all="ignore"):
            theta_gradient = parameter_gradient @ self.curve.theta_to_values
        estimate = self.estimate_quantity(value, theta_gradient)
        svd = self.jacobian_svd
        # Under a nonlinear equality, the error cancels only to within rounding.
        if estimate.error == 0 or (
            estimate.error and svd and svd.is_constrained(theta_gradient[None])[0]
        ):
            return Estimate(estimate.value, reason=_CONSTRAINED_REASON)
        uses_divergent = (self.divergent_mask & (parameter_gradient != 0)).any()
        if uses_divergent and estimate.error and estimate.error > abs(value):
            return Estimate(estimate.value, reason=UNDETERMINED_REASON)
        return estimate
