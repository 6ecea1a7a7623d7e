"""What `compare` needs of global fits: statistics over all their series, and a test of nesting."""

from dataclasses import replace

import numpy as np

from lsqstudio.analysis.global_fit import GlobalFitResult
from lsqstudio.analysis.goodness_of_fit import HypothesisTest, try_statistic, try_test
from lsqstudio.analysis.sharing import compute_aicc, compute_bic, run_nested_test
from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.errors import FitError
from lsqstudio.solver import Problem

_NESTING_TOLERANCE = 1e-7
"""How closely the larger model must reproduce the other's curves, relative to their range."""


def compute_joint_statistics(
    fit: GlobalFitResult,
) -> tuple[float, float, Estimate, Estimate, Estimate]:
    """Return the fields of a `ComparisonEntry` that follow its name."""
    covariance = fit.analysis.covariance
    residuals = np.concatenate([each.residuals for each in fit.global_solution.solutions])
    return (
        covariance.factorization.rank,
        float(np.sqrt(np.mean(residuals**2))),
        try_statistic(lambda: compute_aicc(covariance)),
        try_statistic(lambda: compute_bic(covariance)),
        Estimate(None, reason="A global fit is not cross-validated."),
    )


def list_series_problems(fit: GlobalFitResult) -> list[Problem]:
    """Return each series' problem, without the variance weights that the fit estimated."""
    solution, series = fit.global_solution, fit.analysis.fitter.series
    return [
        each.problem.replace_fields(
            data=series[index].restrict_x_range(each.problem.options.x_range)
        )
        for index, each in zip(solution.series_indices, solution.solutions, strict=True)
    ]


def run_joint_nested_test(reduced: GlobalFitResult, full: GlobalFitResult) -> HypothesisTest | None:
    """Return the F test of two fits to the same series, or None unless they are nested."""
    problems = reduced.global_solution.problem, full.global_solution.problem
    first, second = (problem.blocks[0].problem for problem in problems)
    has_estimated_weights = first.options.variance_weights or second.options.variance_weights
    has_same_noise = (
        problems[0].loss == problems[1].loss and first.correlation == second.correlation
    )
    if has_estimated_weights or not (has_same_noise and _can_reproduce(full, reduced)):
        return None
    test = try_test(lambda: run_nested_test(reduced.analysis.covariance, full.analysis.covariance))
    return None if test.p is None else test


def _can_reproduce(full: GlobalFitResult, reduced: GlobalFitResult) -> bool:
    fitter, solutions = full.analysis.fitter, reduced.global_solution.solutions
    if list(fitter.options) == list(reduced.analysis.fitter.options):
        return set(full.analysis.shared) <= set(reduced.analysis.shared)
    series = list(fitter.series)
    for index, each in zip(full.global_solution.series_indices, solutions, strict=True):
        series[index] = replace(each.problem.data, y=each.fitted, sigma_x=None)
    try:
        refits = fitter.with_series(series).solve(full.analysis.shared).solutions
    except FitError:
        return False
    span = np.ptp(np.concatenate([each.fitted for each in solutions]))
    return all(np.abs(each.residuals).max() <= _NESTING_TOLERANCE * span for each in refits)
