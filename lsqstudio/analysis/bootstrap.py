"""Bootstrap errors for any fit: Rubin's Bayesian bootstrap, or the residual bootstrap.

Plain percentile intervals are too narrow for small samples. These are Hesterberg's expanded
percentile intervals, whose tails allow for Student's t and for the leverage of the rows.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import (
    STANDARD_NORMAL,
    CovarianceFactor,
    JacobianSVD,
    UndefinedStatisticError,
    compute_effective_row_count,
    is_dominated_by_extremes,
    limit_to_tail_points,
    require_jacobian_svd,
    require_residual_variance,
)
from lsqstudio.analysis.identifiability import Identifiability
from lsqstudio.analysis.uncertainty import (
    FIXED_REASON,
    UNDETERMINED_REASON,
    Estimate,
    Uncertainty,
)
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Data, Solution, solve_problem
from lsqstudio.solver.linalg import compute_r_factor, multiply_with_exact_zeros
from lsqstudio.solver.noise import AR1Noise
from lsqstudio.typing import Floats

_MAX_CHUNK_POINTS = 100_000
"""Resamples times rows that are held at once."""
DEFAULT_SAMPLE_COUNT = 1000
MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 20, 100_000
_MIN_ROWS, _MIN_ROWS_PER_PARAMETER = 30, 5
"""What the Bayesian bootstrap needs. With fewer rows, the residuals are resampled."""
_MIN_TAIL_REPLICATES = 5
"""A quantile with fewer replicates beyond it is extrapolated from a less extreme one."""
_MAX_LEVERAGE = 0.9
_NO_BOUNDS = np.array([-np.inf, np.inf])
_EXTREMES_REASON = (
    "This loss depends on a few extreme points, so no bootstrap interval is reliable."
)


class ResamplingScheme(NamedTuple):
    name: str
    resample: Callable[["np.random.Generator"], Data]
    dof: float
    """The degrees of freedom of the bootstrap's variance."""
    inflation: float = 1.0
    """The factor by which the refits vary less than fits to new data would."""


class BootstrapUncertainty(Uncertainty):
    """Percentile intervals for parameters and derived quantities, and symmetric ones otherwise.

    `thetas` has a row for each refit that converged, out of `sample_count`.
    """

    def __init__(
        self,
        first_order: Uncertainty,
        thetas: Floats,
        scheme: ResamplingScheme,
        sample_count: int,
        seed: int,
    ) -> None:
        svd = require_jacobian_svd(first_order.solution, first_order.jacobian_svd)
        deviations = (thetas - thetas.mean(axis=0)) * scheme.inflation / np.sqrt(len(thetas) - 1)
        method = f"Bootstrap of {len(thetas):,}, {scheme.name}"
        reason = _EXTREMES_REASON if is_dominated_by_extremes(svd) else None
        factor = CovarianceFactor(
            compute_r_factor(deviations).T, scheme.dof, np.nan, method, reason
        )
        super().__init__(first_order.solution, svd, limit_to_tail_points(svd, factor))
        self._inflation = scheme.inflation
        self.first_order, self.thetas = first_order, thetas
        thetas.flags.writeable = False
        self.sample_count, self.seed = sample_count, seed
        # One row per parameter. A dropped term stays exactly 0.
        self._replicates = multiply_with_exact_zeros(self.curve.theta_to_values, thetas.T)

    @cached_property
    def identifiability(self) -> Identifiability | None:
        return self.first_order.identifiability

    @cached_property
    def ar1_posterior(self) -> None:
        """The resampled errors already vary in rho."""
        return

    @cached_property
    def reasons(self) -> dict[str, str]:
        """A dropped term or a parameter on its bound has an error, as it can vary in a refit."""
        undetermined = np.array(self.curve.names)[self._find_undetermined()].tolist()
        fixed = self.solution.problem.options.fix
        return dict.fromkeys(undetermined, UNDETERMINED_REASON) | dict.fromkeys(fixed, FIXED_REASON)

    @cached_property
    def parameters(self) -> dict[str, Estimate]:
        curve, gradients = self.curve, self.curve.theta_to_values
        bounds = np.transpose(self.solution.problem.options.get_bounds(curve.names))
        return {
            name: Estimate(value, reason=self.reasons[name])
            if name in self.reasons
            else self._summarize_replicates(value, self._replicates[i], gradients[i], bounds[i])
            for i, (name, value) in enumerate(curve.params.items())
        }

    @cached_property
    def derived(self) -> dict[str, Estimate]:
        parameter_map, curve = self.solution.parameter_map, self.curve
        replicates = parameter_map.compute_derived(self._replicates)
        with np.errstate(all="ignore"):
            gradients = parameter_map.compute_derived_jacobian(curve.values) @ curve.theta_to_values
        for name, dose in self.effective_doses.items():
            replicates[name] = np.array([dose.evaluate(theta)[0] for theta in self.thetas])
            gradients = np.vstack([gradients, dose.evaluate(curve.theta)[1]])
        estimates = zip(self.first_order.derived.items(), gradients, strict=True)
        return {
            name: estimate
            if estimate.reason == UNDETERMINED_REASON
            else self._summarize_replicates(estimate.value, replicates[name], gradient)
            for (name, estimate), gradient in estimates
        }

    @cached_property
    def selection_frequencies(self) -> dict[str, float]:
        """The fraction of refits in which each penalized term is nonzero."""
        problem, names = self.solution.problem, self.curve.names
        if not problem.penalty.is_selecting:
            return {}
        terms = multiply_with_exact_zeros(self.solution.theta_to_penalized, self.thetas.T)
        penalized = [name for name in names if name in problem.options.penalised]
        frequencies = (terms != 0).mean(axis=1).tolist()
        return dict(zip(penalized or names[len(names) - len(terms) :], frequencies, strict=True))

    def compute_curve_errors(self, x: Floats) -> Floats:
        if self.curve.is_linear:
            return super().compute_curve_errors(x)
        with np.errstate(all="ignore"):
            fitted, thetas = self.curve.predict(x), self.thetas[:DEFAULT_SAMPLE_COUNT]
            squares = sum(np.square(self.curve.predict(x, theta) - fitted) for theta in thetas)
            return self._inflation * np.sqrt(squares / len(thetas))

    def compute_region_objective(self, parameter_count: int) -> float | None:
        return self.first_order.compute_region_objective(parameter_count)

    def _summarize_replicates(
        self, value: float | None, replicates: Floats, gradient: Floats, bounds: Floats = _NO_BOUNDS
    ) -> Estimate:
        """`gradient` is that of the quantity with respect to theta."""
        if value is None or not np.isfinite(replicates).all():
            return Estimate(value, reason="It has no finite value in some of the refits.")
        scale = np.abs(replicates).max() or 1.0  # Scaling prevents overflow in the variance.
        error = float(np.std(replicates / scale, ddof=1) * scale * self._inflation)
        if obstacle := self.find_interval_obstacle(gradient):
            return Estimate(value, error, reason=obstacle)
        limits = _compute_expanded_percentiles(replicates, self._inflation * self.critical_value)
        lower, upper = limits.clip(*bounds).tolist()
        return Estimate(value, error, (lower, upper))


def run_bootstrap(first_order: Uncertainty, sample_count: int, seed: int) -> BootstrapUncertainty:
    """Refit resampled data. Automatic hyperparameters keep the values that the fit selected."""
    if not MIN_SAMPLE_COUNT <= sample_count <= MAX_SAMPLE_COUNT or seed < 0:
        raise FitError(
            f"A bootstrap takes {MIN_SAMPLE_COUNT} to {MAX_SAMPLE_COUNT:,} samples and a seed of "
            f"0 or more, not samples={sample_count} and seed={seed}."
        )
    solution = first_order.solution
    svd = require_jacobian_svd(solution, first_order.jacobian_svd)
    require_residual_variance(solution, svd.residual_dof)
    scheme = _choose_scheme(first_order, svd)
    thetas = _refit_resamples(solution, scheme, sample_count, np.random.default_rng(seed))
    return BootstrapUncertainty(first_order, thetas, scheme, sample_count, seed)


def _choose_scheme(first_order: Uncertainty, svd: JacobianSVD) -> ResamplingScheme:
    """Both schemes keep every x, so that no refit loses rank or changes its center."""
    problem = svd.solution.problem
    data = problem.data.freeze_weighting()
    min_rows = max(_MIN_ROWS, _MIN_ROWS_PER_PARAMETER * svd.effective_parameter_count)
    is_too_small = len(data) < min_rows and data.sigma_x is None
    if problem.loss.is_count and not problem.noise.has_known_scale:
        is_too_small = False  # Simulated counts would lack the extra scatter.
    if is_too_small or problem.is_correlated or problem.loss.is_minimax:
        return _build_residual_scheme(first_order, svd)
    weight, leverage = 1.0 if data.weight is None else data.weight, svd.leverage
    # A row's residual shrinks by 1 - leverage, as the HC3 sandwich estimator assumes.
    variance_ratios = (1 - leverage.clip(max=_MAX_LEVERAGE)) ** -2
    return ResamplingScheme(
        "random weights",
        lambda rng: replace(data, weight=weight * rng.exponential(size=len(data))),
        min(svd.residual_dof, compute_effective_row_count(leverage)),
        float(np.sqrt(np.average(variance_ratios, weights=leverage + 1e-300))),
    )


def _build_residual_scheme(first_order: Uncertainty, svd: JacobianSVD) -> ResamplingScheme:
    solution, problem = svd.solution, svd.solution.problem
    noise, posterior = problem.noise, first_order.ar1_posterior
    if problem.loss.is_count:
        fitted, no_pool = solution.fitted, np.zeros(0)
        return ResamplingScheme(
            "simulated counts",
            lambda rng: replace(problem.data, y=noise.sample(fitted, rng, no_pool)),
            np.inf,
        )
    whitened = noise.whiten(solution.residuals)
    mean = whitened.mean()
    pool = (whitened - mean) * np.sqrt(len(whitened) / svd.residual_dof)
    pool += 0.0 if problem.loss.is_quadratic else mean

    def resample(rng: "np.random.Generator") -> Data:
        if posterior is None or not isinstance(noise, AR1Noise):
            return replace(problem.data, y=noise.sample(solution.fitted, rng, pool))
        rho, variance = posterior.sample(rng)
        scaled_pool = pool * np.sqrt(variance) / (pool.std() or 1.0)
        y = replace(noise, rho=rho).sample(solution.fitted, rng, scaled_pool)
        return replace(problem.data, y=y)

    return ResamplingScheme("resampled residuals", resample, svd.residual_dof)


def _refit_resamples(
    solution: Solution, scheme: ResamplingScheme, sample_count: int, rng: "np.random.Generator"
) -> Floats:
    # Imported lazily: it loads the search package.
    from lsqstudio.solver.batch.vectorized import track_stacked_minima

    thetas: list[Floats] = []
    chunk_size = max(_MAX_CHUNK_POINTS // len(solution.problem.data), 1)
    for first in range(0, sample_count, chunk_size):
        resamples = [scheme.resample(rng) for _ in range(min(chunk_size, sample_count - first))]
        stacked_thetas = track_stacked_minima(solution, resamples)
        for index, (data, theta) in enumerate(zip(resamples, stacked_thetas, strict=True), first):
            checkpoint(index / sample_count)
            if (theta := _refit_resample(solution, data) if theta is None else theta) is not None:
                thetas.append(theta)
    if len(thetas) < sample_count / 2:
        raise UndefinedStatisticError(f"Only {len(thetas):,} of {sample_count:,} refits converged.")
    return np.array(thetas)


def _refit_resample(solution: Solution, data: Data) -> Floats | None:
    try:
        refit = solve_problem(solution.problem.replace_fields(data=data), solution)
    except FitError:
        return None
    is_comparable = refit.curve.is_linear or refit.curve.center == solution.curve.center
    return refit.curve.theta if refit.is_converged and is_comparable else None


def _compute_expanded_percentiles(replicates: Floats, z: float) -> Floats:
    """Return the quantiles of `replicates` at the probabilities of the normal deviates -z and z."""
    tail = STANDARD_NORMAL.cdf(-z)
    tail = max(tail, min(_MIN_TAIL_REPLICATES / (len(replicates) + 1), 0.1))
    lower, median, upper = np.quantile(replicates, [tail, 0.5, 1 - tail], method="weibull")
    return median + (np.array([lower, upper]) - median) * (z / -STANDARD_NORMAL.inv_cdf(tail))
