"""Covariance estimators for theta, built on the SVD of the weighted Jacobian, and their quantiles.

The loss selects the estimator: the expected information of a likelihood, Huber's formula, Hendricks
and Koenker's local density estimate for a quantile, or the sandwich for any other M-estimate.
Infinite degrees of freedom stand for a known variance.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from lsqstudio.analysis.free_parameters import build_free_parameter_map
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count
from lsqstudio.solver import Loss, Observations, Problem, Solution, solve_problem
from lsqstudio.solver.linalg import RANK_TOLERANCE, compute_column_norms, multiply_sparsely
from lsqstudio.solver.losses.standard import QuantileLoss
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.solver.sampling import compute_median_absolute, sample_row_indices, subsample
from lsqstudio.typing import Floats, Mask

STANDARD_NORMAL = NormalDist()
UNDERFLOW_THRESHOLD = 1e-250
"""A derivative below this is the tail of an exponential, whatever the units."""
MIN_RESIDUAL_DOF = 0.5
"""Effective degrees of freedom are fractional. Fewer than this count as none."""
_NULL_SPACE_TOLERANCE = 1e-7
"""The fraction of an estimable quantity's gradient that may lie in the Jacobian's null space."""
_MIN_EIGENVALUE_RATIO = 1e-10
"""Below this reciprocal condition number, the sandwich estimator's Hessian is singular."""
_MIN_TAIL_POINTS = (2.5, 1.5)
"""Per parameter, beyond an extreme quantile and the median. Fewer give no reliable density."""
_MIN_EXTREME_POINTS = 0.15
"""Per parameter, the expected number of residuals as large as those that dominate a steep loss."""
_MAX_LEVERAGE_ROWS = 20_000
"""With more rows, the sandwich estimator's leverage correction is not worth two more passes."""
_MAX_SANDWICH_LEVERAGE = 0.95
"""Limits the inflation of a residual that the fit has forced to be near 0."""

EXACT_FIT_REASON = (
    "The points lie exactly on the curve, so there is no scatter to estimate errors from."
)
_SINGULAR_HESSIAN_REASON = "Too few points lie near the curve to estimate this loss's curvature."

_MIN_CHOLESKY_COLUMNS, _MAX_CHOLESKY_CONDITION = 300, 1e9
"""With this many columns an SVD is slow, and a Cholesky factor that keeps 7 digits replaces it."""


class UndefinedStatisticError(FitError):
    """A statistic is undefined for this fit. The message gives the reason."""


class CovarianceFactor(NamedTuple):
    root: Floats
    """The covariance of theta is root @ root.T."""
    dof: float
    dispersion: float
    """Twice the increase of the objective at one standard error from the minimum."""
    method: str
    interval_reason: str | None = None
    """Why intervals would not reach their level, and are therefore withheld."""


class JacobianSVD:
    """The SVD of the weighted Jacobian, stacked on the penalty, in the unconstrained directions.

    An active bound is no constraint here, since other data could move the parameter off it.

    It defines whitened coordinates v in which the least-squares objective, penalty included, is
    |v|^2 / 2. Only factors are stored, since a covariance matrix squares the condition number.
    """

    def __init__(self, solution: Solution) -> None:
        self.solution, self.design = solution, solution.design
        free = solution.free_directions
        if solution.names_at_bound and not solution.problem.penalty.is_selecting:
            parameter_map = build_free_parameter_map(solution)
            free = parameter_map.compute_jacobian(solution.curve.theta[parameter_map.free_indices])
        self.free_directions = free
        data_block = self.design.qr.r @ free
        penalty_block = multiply_sparsely(solution.quadratic_penalty_matrix, free)
        stacked = np.vstack([data_block, penalty_block])
        self._underflow_mask = compute_column_norms(stacked, zero_value=0.0) < UNDERFLOW_THRESHOLD
        stacked[:, self._underflow_mask] = 0.0
        self._column_scales = compute_column_norms(stacked)
        stacked /= self._column_scales
        inverse, self._null_space = _compute_whitening(stacked)
        self.rank = inverse.shape[1]
        inverse /= self._column_scales[:, None]
        self.directions: Floats = multiply_sparsely(free, inverse)
        """The change in theta for a unit change in each v."""
        self.data_block = data_block @ inverse
        self.penalty_block = multiply_sparsely(penalty_block, inverse)

    @classmethod
    def from_solution(cls, solution: Solution) -> "JacobianSVD | None":
        """Return None if the curve has no parameters, or its Jacobian is not finite."""
        with np.errstate(all="ignore"):
            is_usable = len(solution.curve.theta) and np.isfinite(solution.design.r_factor).all()
        return cls(solution) if is_usable else None

    @cached_property
    def effective_parameter_count(self) -> float:
        """The trace of the hat matrix, which is fractional for ridge or a smoothing spline."""
        solution, penalty = self.solution, self.solution.problem.penalty
        if penalty.is_count_limited:
            unpenalized_count = len(solution.curve.theta) - len(solution.theta_to_penalized)
            return min(self.rank, penalty.primary_hyperparameter + unpenalized_count)
        return float(np.square(self.data_block).sum()) if self.penalty_block.any() else self.rank

    @property
    def residual_dof(self) -> float:
        return len(self.design) - self.effective_parameter_count

    def is_constrained(self, gradients: Floats) -> Mask:
        """For each row, a gradient with respect to theta: do the constraints fix that quantity?"""
        free = self.free_directions
        rounding_errors = 1e-12 * multiply_sparsely(np.abs(gradients), np.abs(free))
        is_zero: Mask = np.abs(multiply_sparsely(gradients, free)) <= rounding_errors
        return np.asarray(is_zero.all(axis=1))

    def is_undetermined(self, gradients: Floats) -> Mask:
        """For each row: can that quantity change while the fitted values do not?"""
        if not self._null_space.size:  # A column that underflows is also in the null space.
            return np.zeros(len(gradients), dtype=bool)
        unit_gradients = gradients / compute_column_norms(gradients, axis=1)[:, None]
        scaled = unit_gradients @ self.free_directions / self._column_scales
        null_norms = compute_column_norms(scaled @ self._null_space, axis=1, zero_value=0)
        in_null_space = null_norms / compute_column_norms(scaled, axis=1) > _NULL_SPACE_TOLERANCE
        has_underflow = scaled[:, self._underflow_mask].any(axis=1)
        return (in_null_space | has_underflow) & ~self.is_constrained(gradients)

    def iter_whitened_jacobian(self) -> Iterator[tuple[slice, Floats]]:
        """Yield d(fitted / sigma) / dv in blocks of shape (rank, rows), each with its rows."""
        design = self.design
        for rows in iter_row_blocks(len(design)):
            jacobian = self.directions.T @ design.evaluate_columns(design.x[rows])
            yield rows, jacobian / design.observations.take_rows(rows).sigma

    def compute_weighted_grams(self, *row_weights: Floats) -> list[Floats]:
        """Return J.T @ diag(w) @ J / total_weight for each w, with J the whitened Jacobian."""
        grams = np.zeros((len(row_weights), self.rank, self.rank))
        for rows, jacobian in self.iter_whitened_jacobian():
            for gram, weights in zip(grams, row_weights, strict=True):
                gram += (jacobian * weights[rows]) @ jacobian.T
        return list(grams / self.design.total_weight)

    @cached_property
    def leverage(self) -> Floats:
        """The diagonal of the least-squares hat matrix, from 0 to 1."""
        design = self.design
        squared_norms = np.concatenate(
            [np.einsum("ij,ij->j", block, block) for _, block in self.iter_whitened_jacobian()]
        )
        weight = 1.0 if design.weight is None else design.weight
        if not self.penalty_block.any():  # PCR and PLS use only some of the directions.
            squared_norms *= self.effective_parameter_count / max(self.rank, 1)
        return np.minimum(squared_norms * (weight / design.total_weight), 1.0)


def _compute_whitening(matrix: Floats) -> tuple[Floats, Floats]:
    """Return W such that `matrix` @ W has orthonormal columns, and a basis of the null space."""
    if len(matrix) >= (size := matrix.shape[1]) >= _MIN_CHOLESKY_COLUMNS:
        from scipy.linalg import lapack

        r_factor, failed_column = lapack.dpotrf((matrix.T @ matrix).T, overwrite_a=True)
        # The columns have norm 1, so the norm of the inverse bounds the loss of digits.
        if not failed_column and lapack.dpocon(r_factor, 1.0)[0] * _MAX_CHOLESKY_CONDITION > 1:
            inverse = lapack.dtrtri(r_factor, overwrite_c=True)[0]
            return np.ascontiguousarray(inverse), np.zeros((size, 0))
    _, singular_values, vt = np.linalg.svd(matrix)
    rank = int((singular_values > RANK_TOLERANCE / 10).sum())
    return vt[:rank].T / singular_values[:rank], vt[rank:].T


def require_jacobian_svd(solution: Solution, svd: JacobianSVD | None) -> JacobianSVD:
    """Return `svd`, or raise with the reason why `solution` has none."""
    if svd is not None:
        return svd
    if len(solution.curve.theta):
        raise UndefinedStatisticError("The curve's derivatives are not finite at these parameters.")
    title = solution.problem.model.title
    raise UndefinedStatisticError(f"{title} has no parameters to give errors for.")


def is_exact_fit(solution: Solution) -> bool:
    """Return whether the residuals are within rounding error."""
    data = solution.problem.data
    y = subsample(data.y)
    if data.sqrt_weight is None and solution.rss * len(y) > 1e-26 * len(data) * (y @ y):
        return False  # This bounds the estimate below, and is much faster.
    sqrt_weight = None if data.sqrt_weight is None else subsample(data.sqrt_weight)
    return bool(solution.rss * len(y) <= len(data) * compute_roundoff_rss(y, sqrt_weight))


def compute_roundoff_rss(y: Floats, sqrt_weight: Floats | None) -> Floats:
    """Return the sum of squares that rounding error can leave, along the last axis."""
    roundoff = 1e-15 * np.abs(y) + 2e-14 * y.std(axis=-1, keepdims=True)
    roundoff = roundoff if sqrt_weight is None else roundoff * sqrt_weight
    return np.asarray(np.vecdot(roundoff, roundoff))


def has_y_dependent_loss(solution: Solution) -> bool:
    """Return whether the cost of a given residual varies between rows, as in a relative loss."""
    problem = solution.problem
    rows = sample_row_indices(len(problem.data), 50)
    probe = np.full(len(rows), 1e-3 * np.abs(solution.scaled_residuals[rows]).mean())
    observations = problem.observations.take_rows(rows)
    with np.errstate(all="ignore"):
        costs = problem.loss.rho(probe, observations) - problem.loss.rho(0 * probe, observations)
        # A cost that is undefined in some rows, as a logarithm at y = 0, depends on y too.
        return not np.ptp(costs) <= 1e-3 * np.abs(costs).max()


def get_loss_quantile(problem: Problem) -> float | None:
    """Return the quantile that the loss estimates, or None unless it is a pinball loss."""
    match problem.loss.get_kinks(problem.observations.take_rows(slice(2))):
        case ((0, float(left_slope), float(right_slope)),) if not problem.loss.is_minimax:
            if left_slope < 0 < right_slope:
                return right_slope / (right_slope - left_slope)
    return None


def require_residual_variance(solution: Solution, residual_dof: float) -> None:
    """Raise unless the noise variance can be estimated from the residuals."""
    if residual_dof < MIN_RESIDUAL_DOF:
        point_count = len(solution.problem.data)
        parameters = format_count(round(point_count - residual_dof), "parameter")
        raise UndefinedStatisticError(
            f"With {format_count(point_count, 'point')} for {parameters}, "
            "none is left over to estimate the scatter from."
        )
    if is_exact_fit(solution):
        raise UndefinedStatisticError(EXACT_FIT_REASON)


def estimate_covariance(svd: JacobianSVD, allow_refit: bool) -> CovarianceFactor:
    """Apply the estimator that suits the loss.

    Without `allow_refit`, a quantile loss gets the sandwich estimator, which is faster.
    """
    problem = svd.solution.problem
    loss = problem.loss
    if problem.penalty.is_selecting:
        title = problem.penalty.title
        raise UndefinedStatisticError(f"{title} selects terms, so only a bootstrap gives errors.")
    if loss.has_likelihood:
        return _estimate_likelihood_covariance(svd)
    require_residual_variance(svd.solution, svd.residual_dof)
    if is_dominated_by_extremes(svd):
        raise UndefinedStatisticError(
            f"{loss.title} depends on a few extreme points, so it has no standard errors."
        )
    r, observations = svd.solution.scaled_residuals, problem.observations
    if loss.has_huber_covariance and problem.data.weight is None and not svd.penalty_block.any():
        psi, curvature = loss.psi(r, observations), loss.compute_curvature(r, observations)
        return _estimate_huber_covariance(svd, psi, curvature)
    quantile = get_loss_quantile(problem)
    if allow_refit and quantile:
        factor = _estimate_quantile_covariance(svd, quantile)
    else:
        with np.errstate(all="ignore"):
            factor = _estimate_m_covariance(svd)
    return limit_to_tail_points(svd, factor)


def limit_to_tail_points(svd: JacobianSVD, factor: CovarianceFactor) -> CovarianceFactor:
    """For a quantile, count the degrees of freedom from the points in its thinner tail."""
    if (quantile := get_loss_quantile(svd.solution.problem)) is None:
        return factor
    tail_fraction, parameter_count = min(quantile, 1 - quantile), svd.effective_parameter_count
    tail_count = tail_fraction * len(svd.design)
    # Both sides inform the density at the median, but only one at an extreme quantile.
    dof = (1 + 2 * tail_fraction) * tail_count - parameter_count
    factor = factor._replace(dof=min(factor.dof, max(dof, 1)))
    min_tail_count = np.interp(tail_fraction, (0, 0.5), _MIN_TAIL_POINTS) * parameter_count
    min_rows = math.ceil(min_tail_count / tail_fraction - 1e-6)
    if len(svd.design) >= min_rows:
        return factor
    return factor._replace(
        interval_reason=f"Too few points lie beyond the {quantile:g} quantile for a confidence "
        f"interval. That needs {min_rows:,} points."
    )


def is_dominated_by_extremes(svd: JacobianSVD) -> bool:
    """Return whether the loss is so steep that the data are too few to show its variance.

    Under |r|^q and normal noise, residuals near sqrt(2q - 2) sigma dominate the score's variance.
    """
    solution, loss = svd.solution, svd.solution.problem.loss
    if loss.has_likelihood or loss.has_threshold or solution.problem.has_piecewise_linear_loss:
        return loss.is_minimax
    if has_y_dependent_loss(solution):
        return False
    r = np.abs(solution.scaled_residuals).max() * np.array([[0.5, 1.0], [-0.5, -1.0]])
    with np.errstate(all="ignore"):
        psi = loss.psi(r, solution.problem.observations.take_rows(slice(1)))
        powers = 1 + np.log2(psi[:, 1] / psi[:, 0])
    power = float(powers[np.isfinite(powers)].max(initial=0))
    if power < 2.5:
        return False
    extreme_count = len(svd.design) * 2 * STANDARD_NORMAL.cdf(-math.sqrt(2 * power - 2))
    return extreme_count < _MIN_EXTREME_POINTS * svd.effective_parameter_count


def compute_effective_row_count(leverage: Floats) -> float:
    """Return Kish's effective sample size: how many rows of equal leverage would be as precise."""
    return float(leverage.sum() ** 2 / (leverage @ leverage)) if leverage.any() else np.inf


def _estimate_likelihood_covariance(svd: JacobianSVD) -> CovarianceFactor:
    solution, noise = svd.solution, svd.solution.problem.noise
    dof, method = np.inf, "Weighted least squares"
    if not noise.has_known_scale:
        require_residual_variance(solution, svd.residual_dof)
        dof, method = svd.residual_dof, "Least squares"
    if solution.problem.loss.is_count:
        method = describe_count_likelihood(solution.problem)
    dispersion = noise.estimate_dispersion(solution, svd.residual_dof) / svd.design.total_weight
    root = svd.directions * np.sqrt(dispersion)
    if solution.problem.penalty.l2:
        root = root @ svd.data_block.T
    elif solution.roughness_matrix is not None:
        # A spline's roughness counts as a prior, so that its band includes the smoothing bias.
        method = "Bayesian"
    return CovarianceFactor(root, dof, dispersion, method)


def describe_count_likelihood(problem: Problem) -> str:
    kind = "likelihood" if problem.noise.has_known_scale else "quasi-likelihood"
    return f"{problem.loss.title} {kind}"


def compute_huber_scale(psi: Floats, curvature: Floats, rank: int) -> Floats:
    """Apply Huber's formula with its small-sample correction, as R's rlm does, on the last axis.

    Return the standard error of a whitened coordinate, or NaN if there are too few inliers.
    """
    count, inlier_counts = psi.shape[-1], curvature.sum(axis=-1)
    inlier_fraction = np.where(inlier_counts > max(rank, 1), inlier_counts / count, np.nan)
    correction = 1 + rank * curvature.var(axis=-1, ddof=1) / (count * inlier_fraction**2)
    return np.sqrt(np.vecdot(psi, psi) / (count - rank) / count) * correction / inlier_fraction


def compute_huber_dof(residual_dof: float, curvature: Floats) -> Floats:
    """Count only the inliers along the last axis, as outliers say little of the scale."""
    return np.maximum(residual_dof * curvature.mean(axis=-1), 1.0)


def _estimate_huber_covariance(
    svd: JacobianSVD, psi: Floats, curvature: Floats
) -> CovarianceFactor:
    scale, inlier_fraction = float(compute_huber_scale(psi, curvature, svd.rank)), curvature.mean()
    if np.isnan(scale):
        raise UndefinedStatisticError(_SINGULAR_HESSIAN_REASON)
    dispersion = scale**2 * inlier_fraction
    dof = float(compute_huber_dof(svd.residual_dof, curvature))
    return CovarianceFactor(svd.directions * scale, dof, dispersion, "Huber's formula")


def _estimate_quantile_covariance(svd: JacobianSVD, quantile: float) -> CovarianceFactor:
    """Apply Hendricks and Koenker's estimator: two refits give the noise density at each x."""
    solution, problem = svd.solution, svd.solution.problem
    point_count, penalty = len(problem.data), problem.penalty
    bandwidth = _compute_hall_sheather_bandwidth(quantile, point_count)
    (kink,) = problem.loss.get_kinks(problem.observations)
    slope_jump = kink.right_slope - kink.left_slope
    if penalty.l2:
        penalty = penalty.with_primary_hyperparameter(penalty.primary_hyperparameter / slope_jump)
    losses = QuantileLoss(quantile - bandwidth), QuantileLoss(quantile + bandwidth)
    lower, upper = (
        solve_problem(problem.replace_fields(loss=loss, penalty=penalty), solution).curve
        for loss in losses
    )
    min_spacing = 1e-8 * np.abs(solution.scaled_residuals).mean()
    spacing = upper.predict(problem.data.x)
    spacing -= lower.predict(problem.data.x)
    spacing /= problem.observations.sigma
    spacing[~(spacing > min_spacing)] = np.inf
    curvature = np.divide(2 * bandwidth * slope_jump, spacing, out=spacing)
    psi_variance = quantile * (1 - quantile) * slope_jump**2 * svd.residual_dof / point_count
    psi_squared = np.broadcast_to(psi_variance, point_count)
    return _estimate_sandwich_covariance(svd, curvature, psi_squared, "Local density (nid)")


def _compute_hall_sheather_bandwidth(quantile: float, point_count: int) -> float:
    z = STANDARD_NORMAL.inv_cdf(quantile)
    numerator = STANDARD_NORMAL.inv_cdf(0.975) ** 2 * 1.5 * STANDARD_NORMAL.pdf(z) ** 2
    bandwidth = (numerator / (2 * z * z + 1) / point_count) ** (1 / 3)
    while not bandwidth < quantile < 1 - bandwidth:
        bandwidth /= 2
    return float(bandwidth)


def _estimate_m_covariance(svd: JacobianSVD) -> CovarianceFactor:
    """Apply the sandwich estimator, corrected for leverage: HC3, or HC2 for a loss with kinks."""
    solution, problem = svd.solution, svd.solution.problem
    loss, r, observations = problem.loss, solution.scaled_residuals, problem.observations
    secants = _compute_kink_secants(loss, r, observations)
    curvature = loss.compute_curvature(r, observations) if secants is None else secants
    psi_squared = loss.psi(r, observations) ** 2
    if len(r) > _MAX_LEVERAGE_ROWS:
        return _estimate_sandwich_covariance(svd, curvature, psi_squared, "Sandwich")
    leverage = _compute_curvature_leverage(svd, curvature) if secants is None else svd.leverage
    complement = 1 - leverage.clip(0, _MAX_SANDWICH_LEVERAGE)
    psi_squared = psi_squared / (complement**2 if secants is None else complement)
    factor = _estimate_sandwich_covariance(svd, curvature, psi_squared, "Sandwich", inflation=1.0)
    dof = factor.dof * (curvature.mean() if loss.has_threshold else 1.0)
    return factor._replace(dof=max(min(dof, compute_effective_row_count(leverage)), 1.0))


def _compute_kink_secants(loss: Loss, r: Floats, observations: Observations) -> Floats | None:
    """Return secants of psi to use as the curvature, or None if the loss is smooth at r = 0."""
    probe = np.array([1e-6 * np.abs(r).mean()])
    jump = loss.psi(probe, observations) - loss.psi(-probe, observations)
    smooth_jump = probe * (
        loss.compute_curvature(probe, observations) + loss.compute_curvature(-probe, observations)
    )
    # A row can have no curvature at 0, as with y = 0 in a Poisson loss, or a high power of r.
    has_kink = ((jump > 0) & (smooth_jump < 0.9 * jump)).any()
    if not has_kink and loss.compute_curvature(r, observations).any():
        return None
    row_scale = 1 / jump if (jump > 0).all() else 1.0  # A relative loss scales with y.
    scaled = subsample(r / row_scale)
    window = row_scale * 3 * compute_median_absolute(scaled - np.median(scaled)) * len(r) ** -0.25
    secants, windows = np.empty(len(r)), np.broadcast_to(window, len(r))
    for rows in iter_row_blocks(len(r)):
        block, step = observations.take_rows(rows), windows[rows]
        secants[rows] = (loss.psi(r[rows] + step, block) - loss.psi(r[rows] - step, block)) / (
            2 * step
        )
    return secants


def _compute_curvature_leverage(svd: JacobianSVD, curvature: Floats) -> Floats:
    """Return the diagonal of the hat matrix of one Newton step."""
    design = svd.design
    weights = curvature.clip(0) * (1.0 if design.weight is None else design.weight)
    (hessian,) = svd.compute_weighted_grams(weights)
    inverse = np.linalg.inv(_require_regular_hessian(svd, hessian))
    norms = [((inverse @ block) * block).sum(axis=0) for _, block in svd.iter_whitened_jacobian()]
    return np.concatenate(norms) * weights / design.total_weight


def _require_regular_hessian(svd: JacobianSVD, loss_hessian: Floats) -> Floats:
    """Return the Hessian with the penalty's part, or raise unless it is positive definite."""
    hessian = loss_hessian + svd.penalty_block.T @ svd.penalty_block
    if np.isfinite(hessian).all():
        spectrum = np.linalg.eigvalsh(hessian)
        if (spectrum > _MIN_EIGENVALUE_RATIO * spectrum.max(initial=0)).all():
            return hessian
    raise UndefinedStatisticError(_SINGULAR_HESSIAN_REASON)


def _estimate_sandwich_covariance(
    svd: JacobianSVD,
    curvature: Floats,
    psi_squared: Floats,
    method: str,
    inflation: float | None = None,
) -> CovarianceFactor:
    """Factor inflation * inv(hessian) @ score_covariance @ inv(hessian), by default as HC1."""
    design = svd.design
    if (weight := design.weight) is not None:
        curvature, psi_squared = weight * curvature, weight * weight * psi_squared
    hessian, score_covariance = svd.compute_weighted_grams(curvature, psi_squared)
    hessian = _require_regular_hessian(svd, hessian)
    if not np.isfinite(score_covariance).all() or (svd.rank and not score_covariance.any()):
        raise UndefinedStatisticError(_SINGULAR_HESSIAN_REASON)
    inflation = inflation or len(design) / svd.residual_dof
    eigenvalues, eigenvectors = np.linalg.eigh(score_covariance * inflation / design.total_weight)
    root = np.linalg.solve(hessian, eigenvectors * np.sqrt(eigenvalues.clip(0)))
    dispersion = float(np.trace(root.T @ hessian @ root)) / max(svd.rank, 1)
    return CovarianceFactor(svd.directions @ root, svd.residual_dof, dispersion, method)


def import_special_functions() -> Any:
    from scipy import special

    return special


@lru_cache(maxsize=16)
def compute_t_critical_value(level: float, dof: float) -> float:
    """Return the half-width of a two-sided interval at `level`, in standard errors."""
    probability = (1 + level) / 2
    if math.isinf(dof):
        return STANDARD_NORMAL.inv_cdf(probability)
    return float(import_special_functions().stdtrit(dof, probability))


@lru_cache(maxsize=16)
def compute_joint_critical_value(level: float, parameter_count: int, dof: float) -> float:
    """Return the squared Mahalanobis radius of a joint confidence region at `level`."""
    if math.isinf(dof):
        return float(import_special_functions().chdtri(parameter_count, 1 - level))
    return parameter_count * float(import_special_functions().fdtri(parameter_count, dof, level))


def compute_f_p_value(statistic: float, numerator_dof: float, denominator_dof: float) -> float:
    if math.isinf(denominator_dof):
        return compute_chi2_p_value(statistic * numerator_dof, numerator_dof)
    return float(import_special_functions().fdtrc(numerator_dof, denominator_dof, statistic))


def compute_t_p_value(statistic: float, dof: float) -> float:
    """Return the two-sided p-value."""
    return compute_f_p_value(statistic * statistic, 1, dof)


def compute_chi2_p_value(statistic: float, dof: float) -> float:
    return float(import_special_functions().chdtrc(dof, statistic))


def compute_normal_quantiles(probabilities: Floats) -> Floats:
    return import_special_functions().ndtri(probabilities)
