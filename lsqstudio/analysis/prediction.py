"""Confidence and prediction bands, and queries of the fitted curve.

Errors come from the delta method. Roots and extrema are bracketed on a grid and refined by Brent's
method. Integrals use adaptive quadrature.
"""

import math
import sys
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import compute_t_critical_value, has_y_dependent_loss
from lsqstudio.analysis.uncertainty import Estimate, Interval, Uncertainty
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.solver import Data
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats, Mask

_GRID_SIZE = 2001
"""The points at which roots and extrema are bracketed. Closer pairs can be missed."""
_MAX_QUANTILE_ROWS = 20_000
"""Enough residuals to estimate their tail quantiles."""
_SMOOTHER_HYPERPARAMETER_COUNT = 2
"""A smoother's length and amplitude are fitted too, which its effective dof leave out."""
_RELATIVE_STEP = 1e-6
"""The finite-difference step, as a fraction of the range of x."""
_MAX_TAIL_PANELS, _TAIL_CHUNK_SIZE = 900, 4
"""The tail of an area reaches about 1e97 times the range of x, enough for a decay like x^-1.15."""
_TAIL_TOLERANCE = 1e-12
_MAX_ROOT_ITERATIONS = 200
"""At a discontinuity Brent's method falls back on bisection, and SciPy's 100 may not suffice."""


class Band(NamedTuple):
    """The fitted curve at m points, with pointwise intervals at the fit's `level`.

    Attributes
    ----------
    y : ndarray of shape (m,)
        The value of the curve.
    error : ndarray of shape (m,)
        Its standard error, NaN where undefined.
    confidence : ndarray of shape (2, m)
        The lower and upper limits for the true curve, NaN where undefined.
    prediction : ndarray of shape (2, m)
        The lower and upper limits for a new observation, NaN where undefined.
    extrapolated : ndarray of bool, shape (m,)
        Whether the point is outside the range of the data.
    reason : str or None
        Why some interval is undefined.
    name : {"confidence", "variability"}
        What `confidence` is called. A variability band leaves out the bias of a penalty, and so
        need not contain the true curve.
    """

    y: Floats
    error: Floats
    confidence: Floats
    prediction: Floats
    extrapolated: Mask
    reason: str | None
    name: str = "confidence"


class CurveEstimate(NamedTuple):
    """An inverse prediction, derivative or integral of the fitted curve.

    Attributes
    ----------
    value : float or None
        The estimate, or None if it is undefined.
    error : float or None
        The standard error.
    interval : tuple of (float or None, float or None), or None
        The interval at the fit's `level`. A limit is None where it is unbounded.
    reason : str or None
        Why `value` or `error` is None.
    extrapolated : bool
        Whether it involves an x outside the range of the data.
    """

    value: float | None
    error: float | None
    interval: Interval | None
    reason: str | None
    extrapolated: bool


class Extremum(NamedTuple):
    """A local maximum or minimum of the fitted curve.

    Attributes
    ----------
    kind : {"maximum", "minimum"}
        The type of extremum.
    x : Estimate
        Its location.
    y : Estimate
        The value of the curve there.
    """

    kind: Literal["maximum", "minimum"]
    x: Estimate
    y: Estimate


class BandCalculator:
    """Computes the bands that follow from an `Uncertainty`."""

    def __init__(self, uncertainty: Uncertainty) -> None:
        self.uncertainty, self.solution = uncertainty, uncertainty.solution
        self.data, self._noise = self.solution.problem.data, self.solution.problem.noise

    def compute_band(self, x: Floats, include_prediction: bool = True) -> Band:
        """Without `include_prediction`, the prediction limits are NaN and there is no reason."""
        y, (error, half_width) = self.solution.curve.predict(x), self._compute_curve_errors(x)
        with np.errstate(all="ignore"):
            confidence = self._noise.compute_confidence_limits(
                y, half_width, self.solution.curve.is_linear
            )
            if self._interval_reason:
                confidence[:] = np.nan
            extrapolated, name = is_extrapolated(self.data, x), self.uncertainty.band_name
            if not include_prediction:
                return Band(y, error, confidence, confidence * np.nan, extrapolated, None, name)
            offset, dispersion = self._residual_distribution
            center = y + offset * np.sqrt(self._noise.compute_variance(x, y)) if offset else y
            prediction = self._noise.compute_prediction_quantiles(
                x, center, half_width / self.critical_value, self.critical_value, dispersion
            )
        reason = self._describe_undefined(y, error)
        return Band(y, error, confidence, prediction, extrapolated, reason, name)

    @cached_property
    def critical_value(self) -> float:
        """That of the noise in a new point, and of a smoother's confidence band."""
        if (smoother_dof := self.solution.curve.effective_dof) is None:
            factor = self.uncertainty.covariance_factor
            return (
                compute_t_critical_value(self.uncertainty.level, factor.dof) if factor else np.nan
            )
        residual_dof = len(self.data) - smoother_dof - _SMOOTHER_HYPERPARAMETER_COUNT
        dof = np.inf if self._noise.has_known_scale else residual_dof
        return compute_t_critical_value(self.uncertainty.level, max(dof, 1))

    @property
    def _interval_reason(self) -> str | None:
        factor = self.uncertainty.covariance_factor
        return None if factor is None else factor.interval_reason

    def _compute_curve_errors(self, x: Floats) -> Floats:
        """Return the standard errors and the half-widths of the confidence band."""
        uncertainty = self.uncertainty
        if uncertainty.has_common_critical_value:
            source = uncertainty if uncertainty.covariance_factor else self
            return np.outer([1.0, source.critical_value], uncertainty.compute_curve_errors(x))
        return uncertainty.compute_errors_and_half_widths(self.solution.curve.compute_jacobian(x))

    def _describe_undefined(self, y: Floats, error: Floats) -> str | None:
        if not np.isfinite(y).all():
            return "The curve has no value there."
        if np.isnan(error).any():
            reason = self.uncertainty.reason if self.solution.curve.names else None
            return reason or "The data can't determine the curve there."
        if np.isnan(self._residual_distribution[1]) and not self._interval_reason:
            return "This loss depends on y, so it implies no single scatter for a new point."
        return self._interval_reason

    @cached_property
    def _residual_distribution(self) -> tuple[float, float]:
        """The offset and dispersion of a new point's scaled residual. NaN dispersion if unknown."""
        solution, svd = self.solution, self.uncertainty.jacobian_svd
        if solution.curve.noise_std is not None:
            return 0.0, solution.curve.noise_std**2
        if self.uncertainty.covariance_factor is None or svd is None:
            return 0.0, np.nan
        if posterior := self.uncertainty.ar1_posterior:
            return 0.0, posterior.dispersion
        if solution.problem.loss.has_likelihood:
            return 0.0, self._noise.estimate_dispersion(solution, svd.residual_dof)
        if has_y_dependent_loss(solution):
            return 0.0, np.nan
        return self._match_residual_quantiles(svd.residual_dof)

    def _match_residual_quantiles(self, residual_dof: float) -> tuple[float, float]:
        """Return the offset and dispersion whose interval spans the empirical quantiles."""
        data = self.data
        r = subsample(self.solution.residuals, _MAX_QUANTILE_ROWS)
        r = r * np.sqrt(len(data) / residual_dof)
        if data.sqrt_weight is not None:
            r *= subsample(data.sqrt_weight, _MAX_QUANTILE_ROWS)
        tail = (1 - self.uncertainty.level) / 2
        if (len(r) + 1) * tail < 1:  # Too few residuals to estimate such extreme quantiles.
            return float(r.mean()), float(r.var())
        lower, upper = np.quantile(r, [tail, 1 - tail], method="weibull")
        return (lower + upper) / 2, ((upper - lower) / 2 / self.critical_value) ** 2


def is_extrapolated(data: Data, x: Floats) -> Mask:
    """Return, for each point, whether any predictor is outside the range of the data."""
    x_min, x_max = data.x_range
    is_outside = ((x < x_min) | (x > x_max)).reshape(len(x), data.predictor_count)
    return np.asarray(is_outside.any(axis=1))


class CurveQueries:
    """Inverse prediction, derivatives, integrals and extrema of a curve in one predictor."""

    def __init__(self, band_calculator: BandCalculator) -> None:
        self.band_calculator, self.data = band_calculator, band_calculator.data
        if self.data.predictor_count > 1 or self.data.categories:
            raise FitError(
                "Slopes, areas, extrema and x from y need a single predictor that is numeric."
            )
        self.uncertainty, self.curve = band_calculator.uncertainty, band_calculator.solution.curve
        self.x_min, self.x_max = map(float, self.data.x_range)
        self.x_span = self.x_max - self.x_min or abs(self.x_min) or 1.0

    def invert(
        self, y: float, is_measured: bool = True, replicate_count: int = 1
    ) -> list[CurveEstimate]:
        """Give each root an interval. A measured `y` is the mean of `replicate_count` values."""
        roots = self.find_roots(y).tolist()
        return [self._invert_band(x, y, is_measured, replicate_count) for x in roots]

    def find_roots(self, y: float) -> Floats:
        """Solve f(x) = y in the range of the data, or else find the nearest root outside it."""
        _require_finite(y=y)
        roots = self._find_grid_roots(y, self._data_grid)
        if not len(roots):
            roots = self._find_grid_roots(y, self._extended_grid)
            roots = roots[np.argsort(np.abs(roots - (self.x_min + self.x_max) / 2))[:1]]
        return roots

    def differentiate(self, x: float) -> CurveEstimate:
        _require_finite(x=x)
        point = np.array([x])
        stencil = x + self._compute_steps(point) * [-1, 1]
        with np.errstate(all="ignore"):
            gradient = np.diff(self.curve.compute_jacobian(stencil), axis=0)[0] / np.diff(stencil)
        slope = float(self._compute_slopes(point)[0])
        if np.isfinite([slope, self._predict(point)[0]]).all():
            estimate = self.uncertainty.estimate_quantity(slope, gradient)
        else:
            estimate = Estimate(None, reason="The curve has no slope there.")
        return self._mark_extrapolation(estimate, x)

    def integrate(self, start: float, end: float) -> CurveEstimate:
        from scipy.integrate import quad

        if (edges := self._build_integration_edges(*sorted((start, end)))) is None:
            reason = (
                "The area diverges: the curve does not fall to 0 fast enough. "
                "Fix any offset at 0, or give a finite limit."
            )
            return self._mark_extrapolation(Estimate(None, reason=reason), start, end)
        nodes, weights = _build_gauss_legendre_rule(edges, 16)
        coarse_nodes, coarse_weights = _build_gauss_legendre_rule(edges, 4)
        with np.errstate(all="ignore"):
            gradient = weights @ self.curve.compute_jacobian(nodes)
            # The two sides of a pole can cancel, but the integral of |f| does not converge.
            l1_norm = weights @ np.abs(self._predict(nodes))
            coarse_l1_norm = coarse_weights @ np.abs(self._predict(coarse_nodes))
            is_integrable = abs(coarse_l1_norm - l1_norm) <= 0.02 * l1_norm
            integral, absolute_error, *_ = quad(
                lambda x: self._predict(np.array([x]))[0],
                *edges[[0, -1]],
                points=edges[1:-1],
                epsabs=1e-11 * np.nan_to_num(l1_norm),
                epsrel=1e-10,
                limit=400 + 2 * len(edges),
                full_output=True,
            )
        if is_integrable and absolute_error <= 1e-6 * l1_norm < np.inf:
            sign = 1 if end >= start else -1
            estimate = self.uncertainty.estimate_quantity(sign * integral, sign * gradient)
        else:
            estimate = Estimate(None, reason="The curve is infinite or undefined in this interval.")
        return self._mark_extrapolation(estimate, start, end)

    def find_extrema(self) -> list[Extremum]:
        """Find the local extrema in the interior of the range of the data."""
        grid = self._data_grid
        y = self._predict(grid)
        changes = np.diff(y)
        cells = np.flatnonzero(np.abs(changes) > 1e-13 * np.abs(y[np.isfinite(y)]).max(initial=0))
        reversals = np.flatnonzero(np.diff(np.sign(changes[cells])))
        left, right = cells[reversals], cells[reversals + 1] + 1
        signs = np.sign(changes[left])
        x = _refine_roots(self._compute_slopes, grid[left], grid[right], signs)
        # The slope also changes sign at a pole, but there the curve far exceeds its grid values.
        max_deviation = 10 * np.abs(changes[left] - changes[right - 1])
        is_valid = np.abs(self._predict(x) - y[left + 1]) <= max_deviation
        is_valid &= self._compute_slopes(grid[left]) * signs >= 0
        is_valid &= self._compute_slopes(grid[right]) * signs <= 0
        return list(map(self._estimate_extremum, x[is_valid], signs[is_valid]))

    @cached_property
    def _data_grid(self) -> Floats:
        """A grid over the data that is also fine where they are dense, as on a log scale."""
        x = np.unique(subsample(self.data.x, 500))
        quantiles = np.interp(np.linspace(0, len(x) - 1, _GRID_SIZE), np.arange(len(x)), x)
        grid = np.union1d(np.linspace(self.x_min, self.x_max, _GRID_SIZE), quantiles)
        return grid[np.append(np.diff(grid) > 1e-6 * np.gradient(quantiles).min(), True)]

    @cached_property
    def _extended_grid(self) -> Floats:
        """`_data_grid`, extended geometrically on both sides and toward 0."""
        offsets = self.x_span * np.geomspace(1e-4, 1e3, 700)
        parts = [self.x_min - offsets, self._data_grid, self.x_max + offsets]
        if self.x_min > 0:
            parts.append(self.x_min * np.append(np.geomspace(1e-9, 1, 100), 0))
        return np.unique(np.concatenate(parts))

    def _build_integration_edges(self, low: float, high: float) -> Floats | None:
        """Return the edges of the panels, with infinite limits cut off. None if a tail diverges."""
        start = low if math.isfinite(low) else min(self.x_min, high)
        end = high if math.isfinite(high) else max(self.x_max, low)
        if not math.isfinite(end - start):
            return None
        interior = self._data_grid[(start < self._data_grid) & (self._data_grid < end)]
        edges = np.union1d(np.linspace(start, end, 41), interior[::100])
        for limit, origin in ((low, start), (high, end)):
            if math.isinf(limit):
                if (tail := self._find_tail_edges(origin, math.copysign(1, limit), edges)) is None:
                    return None
                edges = np.union1d(edges, tail)
        return edges

    def _find_tail_edges(self, origin: float, direction: float, edges: Floats) -> Floats | None:
        """Add panels of geometrically growing width, until the last is negligible."""
        nodes, weights = _build_gauss_legendre_rule(edges, 4)
        total = weights @ np.abs(self._predict(nodes))
        tail = origin + direction * self.x_span * np.expm1(np.arange(_MAX_TAIL_PANELS) / 4)
        for count in range(_TAIL_CHUNK_SIZE, len(tail), _TAIL_CHUNK_SIZE):
            nodes, weights = _build_gauss_legendre_rule(
                tail[count - _TAIL_CHUNK_SIZE : count + 1], 4
            )
            with np.errstate(all="ignore"):
                increment = np.abs(weights) @ np.abs(self._predict(nodes))
            total += increment
            if not np.isfinite(total):
                break
            if increment <= _TAIL_TOLERANCE * total:
                return tail[: count + 1]
        return None

    def _predict(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.curve.predict(x)

    def _compute_steps(self, x: Floats) -> Floats:
        return np.maximum(_RELATIVE_STEP * self.x_span, 4 * np.spacing(np.abs(x)))

    def _compute_slopes(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.curve.compute_slope(x, self._compute_steps(x))

    def _find_grid_roots(self, y: float, grid: Floats) -> Floats:
        differences = self._predict(grid) - y
        signs = np.sign(differences)
        cells = np.flatnonzero(signs[:-1] * signs[1:] < 0)
        roots = _refine_roots(
            lambda x: self._predict(x) - y, grid[cells], grid[cells + 1], signs[cells]
        )
        # A discontinuity or a pole also changes sign, without approaching y.
        left, right = np.abs(differences[cells]), np.abs(differences[cells + 1])
        tolerance = np.minimum(0.01 * (left + right), np.minimum(left, right))
        is_root = np.abs(self._predict(roots) - y) <= tolerance
        # Isolated grid points can be roots without a change of sign in either adjacent cell.
        is_grid_root = np.abs(differences) <= 4 * np.spacing(abs(y))
        is_grid_root &= ~np.append(False, is_grid_root[:-1]) & ~np.append(is_grid_root[1:], False)
        is_grid_root[cells] = is_grid_root[cells + 1] = False
        return np.union1d(roots[is_root], grid[is_grid_root])

    def _invert_band(
        self, x: float, y: float, is_measured: bool, replicate_count: int
    ) -> CurveEstimate:
        """Give the root `x` the interval over which the band contains `y`."""

        def compute_limits(points: Floats) -> Floats:
            band = self.band_calculator.compute_band(points)
            if not is_measured or replicate_count == 1:
                return band.prediction if is_measured else band.confidence
            with np.errstate(all="ignore"):
                curve, single = band.confidence - band.y, band.prediction - band.y
                variance = curve**2 + (single**2 - curve**2) / replicate_count
                return np.asarray(band.y + np.sign(single) * np.sqrt(variance))

        def compute_margins(points: Floats) -> Floats:
            lower, upper = compute_limits(points)
            return np.minimum(y - lower, upper - y)

        point, grid = np.array([x]), self._extended_grid
        limits = compute_limits(point)[:, 0]
        if np.isnan(limits).any():
            reason = self.band_calculator.compute_band(point).reason
            return self._mark_extrapolation(Estimate(x, reason=reason), x)
        if self.uncertainty.is_biased:
            gradient = self.curve.compute_jacobian(point)[0]
            if reason := self.uncertainty.find_interval_obstacle(gradient):
                return self._mark_extrapolation(Estimate(x, reason=reason), x)
        excluded = grid[~(compute_margins(grid) >= 0)]
        lower, upper = (
            _refine_root(compute_margins, x, nearest[0]) if len(nearest) else None
            for nearest in (excluded[excluded < x][-1:], excluded[excluded > x][:1])
        )
        scale = abs(float(self._compute_slopes(point)[0])) * self.band_calculator.critical_value
        error = float(np.ptp(limits)) / 2 / scale if scale > 0 else None
        reason = "The curve is flat there." if error is None else None
        return self._mark_extrapolation(Estimate(x, error, (lower, upper), reason), x)

    def _estimate_extremum(self, x: float, sign: float) -> Extremum:
        """The gradient of the location follows from implicit differentiation of f'(x) = 0."""
        point, estimate_quantity = np.array([x]), self.uncertainty.estimate_quantity
        stencil = x + 100 * self._compute_steps(point) * [-1, 1]
        with np.errstate(all="ignore"):
            slope_change = np.diff(self._compute_slopes(stencil))[0]
            gradient = -np.diff(self.curve.compute_jacobian(stencil), axis=0)[0] / slope_change
        return Extremum(
            "maximum" if sign > 0 else "minimum",
            estimate_quantity(float(x), gradient),
            estimate_quantity(
                float(self._predict(point)[0]), self.curve.compute_jacobian(point)[0]
            ),
        )

    def _mark_extrapolation(self, estimate: Estimate, *x: float) -> CurveEstimate:
        return CurveEstimate(*estimate, bool(is_extrapolated(self.data, np.array(x)).any()))


def _build_gauss_legendre_rule(edges: Floats, order: int) -> tuple[Floats, Floats]:
    """Return the nodes and weights of a composite rule over the intervals between `edges`."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    half_widths = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half_widths * (nodes + 1)).ravel(), (half_widths * weights).ravel()


def _refine_root(
    function: Callable[[Floats], Floats], start: float, end: float, sign: float = 1.0
) -> float:
    """Find where `sign * function` stops being positive, between `start` and `end`.

    NaN and 0 count as negative, so the result can be the edge of a domain or of a plateau.
    """
    from scipy.optimize import brentq

    def evaluate(x: float) -> float:
        value = sign * float(function(np.array([x]))[0])
        if value == 0 or math.isnan(value):
            return -sys.float_info.min
        return math.copysign(min(abs(value), sys.float_info.max), value)

    if evaluate(start) < 0:
        return float(start)
    if evaluate(end) > 0:
        return float(end)
    xtol = max(abs(end - start) * 2.0**-60, sys.float_info.min)
    root = float(brentq(evaluate, start, end, xtol=xtol, maxiter=_MAX_ROOT_ITERATIONS, disp=False))
    return 0.0 if abs(root) <= 2 * xtol else root


def _refine_roots(
    function: Callable[[Floats], Floats], starts: Floats, ends: Floats, signs: Floats
) -> Floats:
    brackets = zip(starts.tolist(), ends.tolist(), signs.tolist(), strict=True)
    return np.array([_refine_root(function, *bracket) for bracket in brackets])


def _require_finite(**arguments: float) -> None:
    for name, value in arguments.items():
        if not np.isfinite(value):
            raise FitError(f"{name} must be a finite number, not {value}.")
