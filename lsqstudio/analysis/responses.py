"""Errors and bands of a fit of several responses, which may differ in their variance.

The loss is their plain sum. If Bartlett's test rejects a common variance, the covariance is a
sandwich with each response's own, and the degrees of freedom are Satterthwaite's.
"""

import numpy as np

from lsqstudio.analysis.covariance import CovarianceFactor, JacobianSVD
from lsqstudio.analysis.diagnostics import Finding
from lsqstudio.analysis.group_variances import (
    GroupVariances,
    compute_satterthwaite_dof,
    estimate_group_variances,
    report_unequal_variances,
)
from lsqstudio.analysis.prediction import Band, BandCalculator
from lsqstudio.analysis.uncertainty import Uncertainty
from lsqstudio.caching import cached_property
from lsqstudio.solver import Solution
from lsqstudio.solver.responses import ResponseCurve, get_response_indices, select_response
from lsqstudio.typing import Floats


def estimate_response_variances(svd: JacobianSVD) -> GroupVariances:
    """Return the variances of the scores, which under least squares are the residuals."""
    solution, problem = svd.solution, svd.solution.problem
    groups, count = get_response_indices(problem.data), len(problem.data.response_names)
    scores = problem.loss.psi(solution.scaled_residuals, problem.observations)
    weight = 1.0 if problem.data.weight is None else problem.data.weight
    sums = np.bincount(groups, weight * scores**2, count)
    dofs = np.bincount(groups, 1 - svd.leverage, count)
    return estimate_group_variances(sums.astype(float), dofs.astype(float))


def separate_response_variances(uncertainty: Uncertainty) -> Uncertainty:
    """Return `uncertainty` itself if the responses can share one variance."""
    svd, pooled, problem = (
        uncertainty.jacobian_svd,
        uncertainty.covariance_factor,
        uncertainty.solution.problem,
    )
    loss, data = problem.loss, problem.data
    is_estimated = (
        not problem.noise.has_known_scale if loss.is_quadratic else loss.has_huber_covariance
    )
    if not (data.response_names and svd and pooled and is_estimated and svd.rank):
        return uncertainty
    if uncertainty.is_biased or (variances := estimate_response_variances(svd)).is_pooled:
        return uncertainty
    groups, weight = get_response_indices(data), 1.0 if data.weight is None else data.weight
    masks = groups == np.arange(len(data.response_names))[:, None]
    grams = np.array(svd.compute_weighted_grams(*(weight * masks)))
    curvature = loss.compute_curvature(svd.solution.scaled_residuals, problem.observations)
    mean_curvatures = masks @ np.broadcast_to(curvature, len(data)) / masks.sum(axis=1).clip(1)
    inverse = svd.directions @ np.linalg.pinv(np.tensordot(mean_curvatures, grams, 1))
    meats = grams * variances.variances[:, None, None] / data.total_weight
    eigenvalues, vectors = np.linalg.eigh(meats.sum(axis=0))
    contributions = np.einsum("pi,gij,pj->pg", inverse, meats, inverse)
    factor = CovarianceFactor(
        root=inverse @ vectors * np.sqrt(eigenvalues.clip(0)),
        dof=float(compute_satterthwaite_dof(contributions, variances.dofs).min()),
        dispersion=pooled.dispersion,
        method=f"{pooled.method}, with each response's variance",
    )
    return _SeparateVarianceUncertainty(svd.solution, svd, factor)


class _SeparateVarianceUncertainty(Uncertainty):
    has_common_variance = False


def report_response_variances(uncertainty: Uncertainty, findings: list[Finding]) -> list[Finding]:
    """Replace a finding on the scatter's trend, which unequal variances explain."""
    svd = uncertainty.jacobian_svd
    if uncertainty.has_common_variance or not svd:
        return findings
    finding = report_unequal_variances(estimate_response_variances(svd).variances, "responses")
    return [*(each for each in findings if each.kind != "scatter"), finding]


def select_response_solution(solution: Solution, index: int) -> Solution:
    """Return the solution restricted to one response's rows, for plots and predictions."""
    data, _ = select_response(solution.problem.data, index)
    curve = ResponseCurve.from_stacked(solution.curve, index)
    return solution.replace_fields(problem=solution.problem.replace_fields(data=data), curve=curve)


class ResponseBandCalculator(BandCalculator):
    """The bands of one response, from the covariance of the whole fit."""

    def __init__(self, joint: Uncertainty, solution: Solution, index: int) -> None:
        svd, factor = joint.jacobian_svd, joint.covariance_factor
        super().__init__(Uncertainty(solution, svd, factor, joint.reason))
        self._joint, self._index = joint, index

    @cached_property
    def _residual_distribution(self) -> tuple[float, float]:
        joint, svd = self._joint, self._joint.jacobian_svd
        if joint.covariance_factor is None or svd is None:
            return 0.0, np.nan
        pooled = BandCalculator(joint)._residual_distribution
        if joint.solution.problem.loss.is_quadratic:
            if joint.has_common_variance:
                return pooled
            return 0.0, float(estimate_response_variances(svd).variances[self._index])
        dof = svd.residual_dof * len(self.data) / len(svd.design)
        return pooled if np.isnan(pooled[1]) else self._match_residual_quantiles(dof)


class StackedBandCalculator(BandCalculator):
    """Gives each point the prediction band of its own response."""

    def compute_band(self, x: Floats, include_prediction: bool = True) -> Band:
        band = super().compute_band(x, include_prediction)
        for index in range(len(self.data.response_names)) if include_prediction else ():
            if (rows := x[:, -1] == index).any():
                solution = select_response_solution(self.solution, index)
                points = x[rows, 0] if x.shape[1] == 2 else x[rows, :-1]
                own = ResponseBandCalculator(self.uncertainty, solution, index).compute_band(points)
                band.prediction[:, rows] = own.prediction
        return band
