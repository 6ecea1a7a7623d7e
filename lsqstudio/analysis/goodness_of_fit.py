"""Goodness-of-fit statistics, ANOVA, hypothesis tests and influence measures.

An undefined statistic is returned with its reason, and does not raise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.ar1_posterior import is_correlation_uncertain
from lsqstudio.analysis.copying import CopyingProperties
from lsqstudio.analysis.covariance import (
    MIN_RESIDUAL_DOF,
    JacobianSVD,
    UndefinedStatisticError,
    compute_chi2_p_value,
    compute_f_p_value,
    compute_normal_quantiles,
    compute_t_p_value,
    get_loss_quantile,
    require_jacobian_svd,
    require_residual_variance,
)
from lsqstudio.analysis.uncertainty import Estimate, Uncertainty
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.solver import Problem, Solution, solve_problem
from lsqstudio.solver.count_noise import CountNoise
from lsqstudio.typing import Floats, Indices

MIN_LEVERAGE_COMPLEMENT = 1e-10
"""The floor on 1 - leverage, which is used as a divisor."""
QUASI_LIKELIHOOD_REASON = "Counts with scaled errors have no likelihood, so no AICc or BIC."
_MIN_CHI2_VARIANCE = 0.3
"""In counts. A row with less variance has a Pearson residual too skewed for a chi-square test."""


class HypothesisTest(NamedTuple):
    """The result of a t, F or chi-square test.

    Attributes
    ----------
    statistic : float or None
        The test statistic, or None if the test does not apply.
    dof : tuple of float
        The degrees of freedom: two for an F test, otherwise one.
    p : float or None
        The p-value.
    reason : str or None
        Why the test does not apply.
    """

    statistic: float | None
    dof: tuple[float, ...] = ()
    p: float | None = None
    reason: str | None = None


class AnovaRow(NamedTuple):
    """One row of the analysis of variance.

    Attributes
    ----------
    name : {"Model", "Residual", "Lack of fit", "Pure error", "Total"}
        The source of variation.
    dof : float
        Its degrees of freedom.
    sum_of_squares : float
        Its weighted sum of squares.
    """

    name: str
    dof: float
    sum_of_squares: float

    @property
    def mean_square(self) -> float | None:
        """float or None: `sum_of_squares` / `dof`, or None if `dof` is 0."""
        return self.sum_of_squares / self.dof if self.dof > 0 else None


def try_statistic(compute: Callable[[], float]) -> Estimate:
    """Call `compute`, and turn a `FitError` into an undefined estimate with its reason."""
    try:
        return Estimate(float(compute()))
    except FitError as error:
        return Estimate(None, reason=str(error))


def try_test(run_test: Callable[[], HypothesisTest]) -> HypothesisTest:
    """Call `run_test`, and turn a `FitError` into an undefined test with its reason."""
    try:
        return run_test()
    except FitError as error:
        return HypothesisTest(None, reason=str(error))


def run_f_test(
    rss_reduction: float, extra_dof: float, rss: float, residual_dof: float
) -> HypothesisTest:
    """Run the extra-sum-of-squares F test. `rss` and `residual_dof` are the larger model's."""
    statistic = max(rss_reduction, 0.0) / extra_dof / (rss / residual_dof)
    p_value = compute_f_p_value(statistic, extra_dof, residual_dof)
    return HypothesisTest(statistic, (extra_dof, residual_dof), p_value)


def run_nested_test(
    reduced_deviance: float, extra_dof: float, full: Solution, residual_dof: float
) -> HypothesisTest:
    """Run the likelihood-ratio test for counts, and with an estimated dispersion the F test."""
    if not full.problem.loss.is_count:
        return run_f_test(reduced_deviance - full.rss, extra_dof, full.rss, residual_dof)
    increase = max(reduced_deviance - full.deviance, 0.0)
    if full.problem.noise.has_known_scale:
        return HypothesisTest(increase, (extra_dof,), compute_chi2_p_value(increase, extra_dof))
    return run_f_test(increase, extra_dof, full.rss, residual_dof)


def run_dispersion_test(solution: Solution, leverage: Floats) -> HypothesisTest:
    """Test Pearson's chi-square of counts, with the variance that their kurtosis gives it."""
    problem, noise = solution.problem, solution.problem.noise
    assert isinstance(noise, CountNoise)
    trials = problem.observations.trials
    variances = (solution.design.observations.sigma * trials) ** 2
    is_used = variances > _MIN_CHI2_VARIANCE  # This excludes single trials, which can't show it.
    if (dof := float((1 - leverage[is_used]).sum())) < 1:
        raise UndefinedStatisticError("The counts are too small for a test of their scatter.")
    chi2 = float((problem.data.effective_weight * solution.design.scaled_target**2)[is_used].sum())
    with np.errstate(all="ignore"):
        scale = max(
            1 + float(noise.compute_excess_kurtosis(solution.fitted)[is_used].mean()) / 2, 0.5
        )
    return HypothesisTest(chi2, (dof,), compute_chi2_p_value(chi2 / scale, dof / scale))


def compute_aicc_penalty(parameter_count: float, point_count: int, subject: str) -> float:
    """Return what AICc adds to the deviance. `subject` names the model in the error message."""
    if point_count - parameter_count <= 1:
        min_points = int(parameter_count) + 2
        raise UndefinedStatisticError(f"AICc needs at least {min_points} points for {subject}.")
    return 2 * parameter_count * point_count / (point_count - parameter_count - 1)


def require_f_test_applicable(uncertainty: Uncertainty) -> JacobianSVD:
    """Return the fit's SVD, or raise if F tests do not apply to the fit."""
    problem = uncertainty.solution.problem
    if not problem.loss.has_likelihood:
        raise UndefinedStatisticError("F tests need the squared loss.")
    if problem.penalty.primary_hyperparameter or problem.penalty.is_selecting:
        raise UndefinedStatisticError("F tests don't hold under a penalty.")
    svd = require_jacobian_svd(uncertainty.solution, uncertainty.jacobian_svd)
    if not (problem.loss.is_count and problem.noise.has_known_scale):
        require_residual_variance(svd.solution, svd.residual_dof)
    if is_correlation_uncertain(problem):
        raise UndefinedStatisticError(
            "F tests take the correlation as exact. Use the intervals, or give it as a number."
        )
    return svd


def get_residual_deviance(solution: Solution) -> float:
    """Return what R² compares with the total: the deviance of counts, and otherwise `rss`."""
    return solution.deviance if solution.problem.loss.is_count else solution.rss


def compute_total_sum_of_squares(problem: Problem) -> float:
    """Return the weighted sum of squares of y about its weighted mean, or the null deviance."""
    if problem.loss.is_count:
        data = problem.data
        mean = np.average(data.y, weights=data.effective_weight * problem.observations.trials)
        return 2 * data.total_weight * float(problem.compute_loss(data.y - mean))
    y, noise, unmoved_rows = problem.data.y, problem.noise, problem.data.unmoved_rows
    if unmoved_rows and problem.data.sqrt_weight is None and not noise.is_correlated:
        return unmoved_rows.compute_total_sum_of_squares(y)
    whitened = noise.whiten(y - y[0])
    if noise.is_homoscedastic and not noise.is_correlated:
        whitened -= whitened.mean()
    else:
        ones = noise.whiten(np.ones(len(y)))
        whitened -= ones * ((ones @ whitened) / (ones @ ones))
    return float(whitened @ whitened)


class FitStatistics(CopyingProperties):
    """Information criteria, the analysis of variance and hypothesis tests of a fit.

    Obtain one from `Fit.statistics`. Each member is computed on first use. One that is undefined
    has a `value` or `statistic` of None, and a `reason`.

    Parameters
    ----------
    uncertainty : Uncertainty
        The standard errors of the fit.
    """

    def __init__(self, uncertainty: Uncertainty) -> None:
        self.uncertainty, self.solution = uncertainty, uncertainty.solution
        self.problem, self.point_count = self.solution.problem, len(self.solution.problem.data)

    @cached_property
    def adjusted_r2(self) -> Estimate:
        """Estimate: R², adjusted for the number of parameters."""
        total_dof = self.point_count - 1
        return try_statistic(
            lambda: 1 - self._compute_unexplained_fraction() * total_dof / self._get_residual_dof()
        )

    @cached_property
    def reduced_chi2(self) -> Estimate:
        """Estimate: Chi-square per residual degree of freedom. Needs `sigma` or `covariance`."""
        return try_statistic(lambda: self._get_chi2() / self._get_residual_dof())

    @cached_property
    def aicc(self) -> Estimate:
        """Estimate: Akaike's information criterion, with the small-sample correction."""
        return try_statistic(self._compute_aicc)

    @cached_property
    def bic(self) -> Estimate:
        """Estimate: The Bayesian information criterion."""
        return try_statistic(
            lambda: self._deviance + self._count_estimated_parameters() * np.log(self.point_count)
        )

    @cached_property
    def t_tests(self) -> dict[str, HypothesisTest]:
        """dict of str to HypothesisTest: The two-sided test of each parameter against 0."""
        factor, tests = self.uncertainty.covariance_factor, {}
        for name, (value, error, interval, reason) in self.uncertainty.parameters.items():
            if factor and error and interval and value is not None:
                p_value = compute_t_p_value(value / error, factor.dof)
                p_value = min(p_value * self.uncertainty.selection_multiplicity, 1.0)
                tests[name] = HypothesisTest(value / error, (factor.dof,), p_value)
            else:
                tests[name] = HypothesisTest(None, reason=reason)
        return tests

    @cached_property
    def anova(self) -> list[AnovaRow]:
        """list of AnovaRow: Sums of squares about the mean. Empty for counts, or with no F test."""
        if self.problem.loss.is_count or self.regression.reason:
            return []
        rss, residual_dof = self.solution.rss, self._get_residual_dof()
        total = AnovaRow("Total", self.point_count - 1, rss / self._compute_unexplained_fraction())
        rows = [
            AnovaRow("Model", total.dof - residual_dof, total.sum_of_squares - rss),
            AnovaRow("Residual", residual_dof, rss),
        ]
        if self.lack_of_fit.reason is None:
            _, pure_dof, pure_rss = self._pure_error
            rows += [AnovaRow("Lack of fit", residual_dof - pure_dof, rss - pure_rss)]
            rows += [self._pure_error]
        return [*rows, total]

    @cached_property
    def regression(self) -> HypothesisTest:
        """HypothesisTest: The F test of the model against a constant."""
        return try_test(self._run_regression_test)

    @cached_property
    def lack_of_fit(self) -> HypothesisTest:
        """HypothesisTest: The F test of the model against the means of replicates at each x."""
        return try_test(self._run_lack_of_fit_test)

    @cached_property
    def constraints(self) -> HypothesisTest:
        """HypothesisTest: The F test of `fix`, `equalities` and `through`, against a free fit."""
        return try_test(self._run_constraint_test)

    @cached_property
    def goodness(self) -> HypothesisTest:
        """HypothesisTest: The chi-square test of the residuals against the given errors."""
        return try_test(self._run_chi2_test)

    @property
    def _has_known_variance(self) -> bool:
        return self.problem.noise.has_known_scale and self.problem.loss.has_likelihood

    def _get_parameter_count(self) -> float:
        if self.uncertainty.effective_parameter_count is None:
            raise UndefinedStatisticError(self.uncertainty.reason)
        return self.uncertainty.effective_parameter_count

    def _get_residual_dof(self) -> float:
        if (dof := self.point_count - self._get_parameter_count()) < MIN_RESIDUAL_DOF:
            require_residual_variance(self.solution, dof)
        return dof

    def _compute_unexplained_fraction(self) -> float:
        if not np.ptp(self.problem.data.y):
            raise UndefinedStatisticError("Every y is the same.")
        return get_residual_deviance(self.solution) / compute_total_sum_of_squares(self.problem)

    def _get_chi2(self) -> float:
        data = self.problem.data
        if data.sigma is None and data.covariance is None and not self.problem.loss.is_count:
            raise UndefinedStatisticError("Chi-square needs errors in y (sigma).")
        return self.solution.rss

    def _run_chi2_test(self) -> HypothesisTest:
        chi2, dof = self._get_chi2(), self._get_residual_dof()
        if not self._has_known_variance:
            raise UndefinedStatisticError(
                "The chi-square test needs absolute errors and the squared loss."
            )
        if self.problem.loss.is_count:
            return run_dispersion_test(self.solution, InfluenceMeasures(self.uncertainty).leverage)
        return HypothesisTest(chi2, (dof,), compute_chi2_p_value(chi2, dof))

    def _count_estimated_parameters(self) -> float:
        """Count the model's parameters, and the noise scale and correlation if estimated."""
        scale_count = int(not self._has_known_variance)
        correlation_count = int(self.problem.noise.has_estimated_correlation)
        return self._get_parameter_count() + scale_count + correlation_count

    def _compute_aicc(self) -> float:
        deviance, parameter_count = self._deviance, self._count_estimated_parameters()
        return deviance + compute_aicc_penalty(parameter_count, self.point_count, "this model")

    @cached_property
    def _deviance(self) -> float:
        """-2 log likelihood: of the noise model, or asymmetric Laplace for a quantile loss."""
        problem, solution = self.problem, self.solution
        quantile = get_loss_quantile(problem)
        if problem.loss.is_count and not self._has_known_variance:
            raise UndefinedStatisticError(QUASI_LIKELIHOOD_REASON)
        if not (problem.loss.has_likelihood or (quantile and problem.data.weight is None)):
            raise UndefinedStatisticError(
                "AICc and BIC need a likelihood: the squared loss, counts or a quantile."
            )
        if not self._has_known_variance:
            require_residual_variance(solution, self._get_residual_dof())
        if quantile is None:
            return -2 * problem.noise.compute_log_likelihood(solution)
        r = solution.scaled_residuals
        scale = np.mean(r * (quantile - (r < 0))) / (quantile * (1 - quantile))
        return float(2 * self.point_count * (np.log(scale) + 1) + problem.noise.log_determinant)

    def _run_regression_test(self) -> HypothesisTest:
        svd = require_f_test_applicable(self.uncertainty)
        if svd.effective_parameter_count <= 1:
            raise UndefinedStatisticError("The model has no more parameters than a flat line.")
        if self._compute_unexplained_fraction() > 1:
            raise UndefinedStatisticError("The fit is worse than a flat line.")
        model_dof = svd.effective_parameter_count - 1
        total = compute_total_sum_of_squares(self.problem)
        return run_nested_test(total, model_dof, self.solution, svd.residual_dof)

    @cached_property
    def _pure_error(self) -> AnovaRow:
        data = self.problem.data
        axis = 0 if data.predictor_count > 1 else None
        groups = np.unique(data.x, axis=axis, return_inverse=True)[1].ravel()
        r, weight = self.solution.residuals, data.effective_weight
        means = np.bincount(groups, weight * r) / np.bincount(groups, weight)
        return AnovaRow("Pure error", len(r) - len(means), float(weight @ (r - means[groups]) ** 2))

    def _run_lack_of_fit_test(self) -> HypothesisTest:
        svd, rss = require_f_test_applicable(self.uncertainty), self.solution.rss
        if not self.problem.is_plain_least_squares:
            raise UndefinedStatisticError(
                "The lack-of-fit test needs least squares, exact x and independent errors."
            )
        _, pure_dof, pure_rss = self._pure_error
        if pure_dof == 0:
            raise UndefinedStatisticError("No x is repeated.")
        if (extra_dof := svd.residual_dof - pure_dof) < MIN_RESIDUAL_DOF:
            raise UndefinedStatisticError("The curve can pass through the mean at every x.")
        if pure_rss <= 1e-20 * rss:
            raise UndefinedStatisticError("The replicates at each x are identical.")
        return run_f_test(rss - pure_rss, extra_dof, pure_rss, pure_dof)

    def _run_constraint_test(self) -> HypothesisTest:
        options, curve = self.problem.options, self.solution.curve
        if not (options.fix or options.equalities or options.through):
            raise UndefinedStatisticError("Nothing is fixed or tied.")
        constrained_dof = require_f_test_applicable(self.uncertainty).residual_dof
        start = {} if curve.is_linear else curve.params
        free_options = options.replace_fields(fix={}, equalities=(), through=(), start=start)
        data = self.problem.data.freeze_weighting()
        free = solve_problem(self.problem.replace_fields(data=data, options=free_options))
        free_dof = require_jacobian_svd(free, JacobianSVD.from_solution(free)).residual_dof
        require_residual_variance(free, free_dof)
        if (extra_dof := constrained_dof - free_dof) < MIN_RESIDUAL_DOF:
            raise UndefinedStatisticError("The constraints remove no degree of freedom.")
        return run_nested_test(get_residual_deviance(self.solution), extra_dof, free, free_dof)


class InfluenceMeasures(CopyingProperties):
    """Leverage, standardized residuals and Cook's distance, as defined for least squares.

    Obtain one from `Fit.influence`. Each array has one entry for each of the n rows that were
    fitted, and NaN where it is undefined.

    Parameters
    ----------
    uncertainty : Uncertainty
        The standard errors of the fit.

    Attributes
    ----------
    point_count : int
        The number of rows, n.
    residual_dof : float
        n minus the effective number of parameters.
    """

    def __init__(self, uncertainty: Uncertainty) -> None:
        self.solution, self.jacobian_svd = uncertainty.solution, uncertainty.jacobian_svd
        self.point_count = len(self.solution.problem.data)
        self.residual_dof = self.point_count - (uncertainty.effective_parameter_count or 0)

    @cached_property
    def residuals(self) -> Floats:
        """ndarray of shape (n,): The weighted residuals, whose squares sum to `rss`.

        For counts they are deviance residuals, whose squares sum to `deviance`.
        """
        if self.solution.problem.loss.is_count:
            return self.solution.deviance_residuals
        r, weight = self.solution.scaled_residuals, self.solution.problem.data.weight
        return r if weight is None else r * np.sqrt(weight)

    @property
    def leverage(self) -> Floats:
        """ndarray of shape (n,): The diagonal of the hat matrix. 0 without parameters."""
        return self.jacobian_svd.leverage if self.jacobian_svd else np.zeros(self.point_count)

    @property
    def leverage_complement(self) -> Floats:
        """ndarray of shape (n,): 1 - `leverage`, kept above 0."""
        return np.maximum(1 - self.leverage, MIN_LEVERAGE_COMPLEMENT)

    @cached_property
    def adjusted_residuals(self) -> Floats:
        """ndarray of shape (n,): `residuals`, over sqrt(1 - leverage) under a likelihood."""
        if not self.solution.problem.loss.has_likelihood:
            return self.residuals
        return self.residuals / np.sqrt(self.leverage_complement)

    @cached_property
    def standardised(self) -> Floats:
        """ndarray of shape (n,): The internally studentized residuals."""
        has_dof = self.residual_dof >= MIN_RESIDUAL_DOF
        variance = self.solution.rss / self.residual_dof if has_dof else 0.0
        if self.solution.problem.loss.is_count and self.solution.problem.noise.has_known_scale:
            variance = 1.0
        if not variance:
            return np.full(self.point_count, np.nan)
        is_defined = self.leverage < 1 - MIN_LEVERAGE_COMPLEMENT
        return np.where(is_defined, self.adjusted_residuals / np.sqrt(variance), np.nan)

    @cached_property
    def cooks_distance(self) -> Floats:
        """ndarray of shape (n,): Cook's distance of each row."""
        odds = self.leverage / self.leverage_complement
        return self.standardised**2 * odds / max(self.point_count - self.residual_dof, 1)

    def compute_studentized_residual(self, row: int) -> float:
        """Compute an externally studentized residual.

        Parameters
        ----------
        row : int
            An index into the fitted rows.

        Returns
        -------
        float
            The residual, in standard deviations estimated without that row. 0 if undefined.
        """
        t, dof = float(np.nan_to_num(self.standardised[row])), self.residual_dof
        return t * ((dof - 1) / max(dof - t * t, 1e-12)) ** 0.5

    def compute_qq_points(self) -> tuple[Indices, Floats]:
        """Compute the points of a normal Q-Q plot, at Blom's plotting positions.

        Returns
        -------
        rows : ndarray of int, shape (m,)
            The rows that have a standardized residual, in increasing order of it.
        quantiles : ndarray of shape (m,)
            The corresponding standard normal quantiles.
        """
        count = int(np.isfinite(self.standardised).sum())
        quantiles = compute_normal_quantiles((np.arange(count) + 0.625) / (count + 0.25))
        return np.argsort(self.standardised)[:count], quantiles
