"""Comparisons between the series of a global fit: does a parameter differ, and by what ratio?"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import (
    UndefinedStatisticError,
    compute_chi2_p_value,
    compute_t_critical_value,
)
from lsqstudio.analysis.global_covariance import GlobalCovariance
from lsqstudio.analysis.global_profile import GlobalProfileProblem
from lsqstudio.analysis.goodness_of_fit import (
    QUASI_LIKELIHOOD_REASON,
    HypothesisTest,
    compute_aicc_penalty,
    run_f_test,
    try_statistic,
    try_test,
)
from lsqstudio.analysis.profile import Quantity, find_profile_intervals
from lsqstudio.analysis.uncertainty import UNDETERMINED_REASON, Estimate
from lsqstudio.formatting import format_list
from lsqstudio.solver import Curve, Data
from lsqstudio.solver.batch.global_solution import GlobalSolution
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats

PARALLELISM = "parallelism"
"""The name of the test that shares every parameter but the potency."""
_POTENCY_TOLERANCE = 1e-6


class SharingTest(NamedTuple):
    """The comparison of a fit that shares some parameters with one in which they are separate.

    Attributes
    ----------
    names : tuple of str
        The parameters that are tested together. All other sharing is the same in both fits.
    test : HypothesisTest
        The F test, or for counts the likelihood-ratio test. A small p-value indicates that the
        values differ between the series.
    aicc_shared, aicc_separate : Estimate
        AICc of each alternative.
    level : float
        The confidence level of the fit.
    has_unequal_variances : bool
        Whether the series differ in their scatter, which makes the p-value approximate.
    """

    names: tuple[str, ...]
    test: HypothesisTest
    aicc_shared: Estimate
    aicc_separate: Estimate
    level: float
    has_unequal_variances: bool = False

    @classmethod
    def from_fits(
        cls, names: tuple[str, ...], reduced: GlobalSolution, full: GlobalCovariance
    ) -> "SharingTest":
        """Test the fit that shares `names`, `reduced`, against the one that does not."""
        reduced = _refit_with_noise_of(reduced, full.solution)
        restricted, level = (
            GlobalCovariance(reduced),
            reduced.problem.blocks[0].problem.options.level,
        )
        test = try_test(lambda: run_nested_test(restricted, full))
        is_unequal = test.p is not None and not (
            full.group_variances.is_pooled or full.has_variance_weights
        )
        aicc_shared = try_statistic(lambda: compute_aicc(restricted))
        aicc_separate = try_statistic(lambda: compute_aicc(full))
        return cls(names, test, aicc_shared, aicc_separate, level, is_unequal)

    @classmethod
    def from_reason(cls, names: tuple[str, ...], reason: str, level: float) -> "SharingTest":
        """Return a test that is undefined for `reason`."""
        undefined = Estimate(None, reason=reason)
        return cls(names, HypothesisTest(None, reason=reason), undefined, undefined, level)

    @property
    def supported(self) -> bool | None:
        """bool or None: Whether the test accepts sharing at `level`. None if it is undefined."""
        return None if self.test.p is None else self.test.p >= 1 - self.level

    @property
    def aicc_gain(self) -> float | None:
        """float or None: AICc with separate values minus AICc with shared values."""
        shared, separate = self.aicc_shared.value, self.aicc_separate.value
        return None if shared is None or separate is None else separate - shared

    @property
    def conclusion(self) -> str:
        """str: The outcome of both comparisons, as text."""
        names, (statistic, dof, p, reason) = format_list(self.names), self.test
        if p is None:
            return f"Sharing {names} can't be tested. {reason}".strip()
        outcome = "are consistent with" if self.supported else "speak against"
        p_text = "p < 0.0001" if p < 1e-4 else f"p = {p:.2g}"
        symbol = f"{'F' if len(dof) == 2 else 'χ²'}({', '.join(f'{each:.0f}' for each in dof)})"
        text = f"The data {outcome} sharing {names}: {symbol} = {statistic:.3g}, {p_text}."
        if (gain := self.aicc_gain) is not None:
            text += (
                f" AICc favors {'sharing' if gain > 0 else 'separate values'} by {abs(gain):.1f}."
            )
        if self.has_unequal_variances:
            text += " The series differ in their scatter, so weight by it for a reliable p."
        return text


def _refit_with_noise_of(reduced: GlobalSolution, full: GlobalSolution) -> GlobalSolution:
    """Use the threshold, weights and correlation of `full`, so that both costs are comparable."""
    if list(reduced.series_indices) != list(full.series_indices):
        raise UndefinedStatisticError("A series can be fitted only with shared parameters.")
    pairs = list(zip(reduced.problem.blocks, full.problem.blocks, strict=True))
    first = pairs[0][1].problem
    is_estimated = first.options.variance_weights or first.noise.has_estimated_correlation
    is_estimated |= bool(first.data.fitted_weighting)
    if reduced.problem.loss == full.problem.loss and not is_estimated:
        return reduced
    blocks = [replace(block, problem=other.problem) for block, other in pairs]
    problem = reduced.problem.with_blocks(blocks).with_loss(full.problem.loss)
    with np.errstate(all="ignore"):
        iterate = problem.minimize_in_stages(reduced.iterate.values)
    return replace(reduced, problem=problem, iterate=iterate)


def run_nested_test(reduced: GlobalCovariance, full: GlobalCovariance) -> HypothesisTest:
    """Test the increase of the loss. Under a robust loss this is the drop-in-dispersion test."""
    dispersion, is_gaussian = full.pooled_dispersion, full.solution.problem.loss.is_quadratic
    # A rejected fit can degenerate, as a sigmoid does to a line, which adds no constraint.
    nominal_dof = _count_free_parameters(full) - _count_free_parameters(reduced)
    extra_dof = full.factorization.rank - reduced.factorization.rank
    if (extra_dof := min(extra_dof, nominal_dof) if nominal_dof > 0 else extra_dof) < 1:
        raise UndefinedStatisticError("Separate values would have no more degrees of freedom.")
    increase = reduced.solution.iterate.total_cost - full.solution.iterate.total_cost
    if full.has_known_scale and not is_gaussian:
        deviance = max(increase, 0.0)
        return HypothesisTest(deviance, (extra_dof,), compute_chi2_p_value(deviance, extra_dof))
    return run_f_test(increase, extra_dof, dispersion * full.residual_dof, full.residual_dof)


def _count_free_parameters(fit: GlobalCovariance) -> int:
    problem = fit.solution.problem
    roles = problem.parameter_map
    return int(roles.is_shared.sum() + len(problem.blocks) * roles.is_local.sum())


def compute_deviance(fit: GlobalCovariance) -> tuple[float, int]:
    """Return -2 log likelihood of all the series, and the number of estimated parameters."""
    solution, cost = fit.solution, fit.solution.iterate.total_cost
    problems, point_count = (
        [block.problem for block in solution.problem.blocks],
        solution.point_count,
    )
    if not problems[0].loss.has_likelihood:
        raise UndefinedStatisticError("AICc and BIC of a global fit need a likelihood.")
    parameter_count = fit.factorization.rank + problems[0].noise.has_estimated_correlation
    if fit.has_known_scale:
        likelihoods = (
            each.problem.noise.compute_log_likelihood(each) for each in solution.solutions
        )
        return -2 * sum(likelihoods), parameter_count
    if solution.problem.loss.is_count:
        raise UndefinedStatisticError(QUASI_LIKELIHOOD_REASON)
    fit.require_residual_variance()
    deviance = point_count * (np.log(2 * np.pi * cost / point_count) + 1)
    deviance += sum(problem.noise.log_determinant for problem in problems)
    return float(deviance), parameter_count + (len(problems) if fit.has_variance_weights else 1)


def compute_aicc(fit: GlobalCovariance) -> float:
    deviance, parameter_count = compute_deviance(fit)
    return deviance + compute_aicc_penalty(parameter_count, fit.solution.point_count, "these fits")


def compute_bic(fit: GlobalCovariance) -> float:
    deviance, parameter_count = compute_deviance(fit)
    return deviance + parameter_count * float(np.log(fit.solution.point_count))


def estimate_ratio(
    fit: GlobalCovariance, name: str, index: int, reference: int, reason: str | None = None
) -> Estimate:
    """Return the parameter `name` of block `index` over that of block `reference`.

    `reason` is why either has no standard error, if so.
    """
    solution, indices = fit.solution, np.array([index, reference])
    column = solution.problem.parameter_map.names.index(name)
    numerator, denominator = solution.iterate.values[indices, column].tolist()
    if not denominator:
        return Estimate(None, reason=f"The reference's {name} is 0.")
    value = numerator / denominator
    if reason:
        return Estimate(value, reason=reason)
    gradient = np.zeros((2, solution.iterate.values.shape[1]))
    gradient[:, column] = 1 / denominator, -value / denominator
    try:
        error = float(np.linalg.norm(np.einsum("sp,spm->m", gradient, fit.compute_root(indices))))
    except UndefinedStatisticError as undefined:
        return Estimate(value, reason=str(undefined))
    if not 0 < error < np.inf:
        return Estimate(value, reason=UNDETERMINED_REASON)
    if reason := fit.interval_reason:
        return Estimate(value, error, reason=reason)
    problem, level = GlobalProfileProblem(fit, indices), solution.solutions[0].problem.options.level

    def evaluate(points: Floats) -> tuple[Floats, Floats]:
        (top, top_jacobians), (bottom, bottom_jacobians) = (
            problem.compute_parameters(points, position) for position in (0, 1)
        )
        ratios = top[:, column] / bottom[:, column]
        slopes = top_jacobians[:, column] - ratios[:, None] * bottom_jacobians[:, column]
        return ratios, slopes / bottom[:, column, None]

    (dof,) = fit.compute_dof(indices, gradient[None])
    quantity = Quantity(evaluate, compute_t_critical_value(level, float(dof)) * error)
    return Estimate(value, error, find_profile_intervals(problem, [quantity])[0])


def find_potency_parameter(curve: Curve, data: Data, candidates: Sequence[str]) -> str | None:
    """Return the parameter that only stretches the curve along x, or else only shifts it."""
    if data.predictor_count > 1 or curve.is_linear:
        return None
    x = subsample(data.x, 50)
    with np.errstate(all="ignore"):
        y = curve.predict(x)
        tolerance = _POTENCY_TOLERANCE * np.ptp(y)
        shift = 0.1 * np.ptp(x)
        # The last is for a dose as a parameter, where x is its logarithm.
        for new_x, factor, offset in ((1.1 * x, 1.1, 0), (x + shift, 1, shift), (x + 1, 10, 0)):
            for name in candidates:
                theta, index = curve.theta.copy(), curve.names.index(name)
                theta[index] = theta[index] * factor + offset
                if np.abs(curve.predict(new_x, theta) - y).max() < tolerance:
                    return name
    return None
