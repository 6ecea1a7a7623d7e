"""The named losses, in the order in which the panel lists them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.solver.data import Data
from lsqstudio.solver.losses.base import (
    NORMAL_MAD,
    Kink,
    Loss,
    Observations,
    PiecewiseLinearLoss,
    ThresholdedLoss,
    make_threshold_hyperparameters,
    register,
)
from lsqstudio.solver.options import Hyperparameter
from lsqstudio.solver.sampling import compute_median_absolute, subsample
from lsqstudio.typing import Floats

COMMON_GROUP = "Common"
ROBUST_GROUP = "Resist outliers"
OTHER_GROUP = "Other shapes"
RELATIVE_GROUP = "Relative error"

_DOMAIN_REMEDY = "Exclude them, or choose another loss."
_MAX_COSH_ARGUMENT = 20.0
"""cosh overflows for large arguments, and beyond this it equals exp / 2 to machine precision."""
_MAX_SCALE_ITERATIONS = 100
_MAX_LOG_SCALE_STEP = 0.7
"""Newton's method on the M-scale overshoots where most residuals are saturated."""


def _make_level_hyperparameters(label: str) -> tuple[Hyperparameter]:
    level = Hyperparameter(
        "t", label, "linear", lambda t: 0 < t < 1, "between 0 and 1", (0.01, 0.99)
    )
    return (level,)


@register
class SquaredLoss(Loss):
    name, title, group = "squared", "Squared", COMMON_GROUP
    description = "Least squares: best for ordinary noise."
    is_quadratic = True

    def rho(self, r: Floats, observations: Observations) -> Floats:
        return 0.5 * r * r

    def psi(self, r: Floats, observations: Observations) -> Floats:
        return r

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        return np.ones_like(r)


@register
class AbsoluteLoss(PiecewiseLinearLoss):
    name, title, group = "absolute", "Absolute", COMMON_GROUP
    description = "Follows the median, so outliers have little influence."

    def get_kinks(self, observations: Observations) -> tuple[Kink, ...]:
        return (Kink(0.0, -1.0, 1.0),)

    def compute_robust_weights(self, r: Floats) -> Floats | None:
        """Return Huber's weights, since psi(r) / r is unbounded near 0."""
        sample = subsample(r)
        threshold = HuberLoss.tuning_constant * compute_median_absolute(sample) / NORMAL_MAD
        has_scale = threshold > 1e-9 * np.abs(sample).max()
        return HuberLoss(threshold).compute_robust_weights(r) if has_scale else None


@register
@dataclass(frozen=True)
class HuberLoss(ThresholdedLoss):
    name, title, group = "huber", "Huber", COMMON_GROUP
    description = "Squares small errors, forgives large ones."
    hyperparameters = make_threshold_hyperparameters("delta")
    tuning_constant = 1.345
    has_huber_covariance = True
    is_piecewise_quadratic = True
    delta: float | None = None

    def rho(self, r: Floats, observations: Observations) -> Floats:
        psi = self.psi(r, observations)
        return psi * (r - 0.5 * psi)

    def psi(self, r: Floats, observations: Observations) -> Floats:
        return r.clip(-self.threshold, self.threshold)

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        return (np.abs(r) <= self.threshold).astype(float)

    def compute_breakpoint_distances(self, r: Floats) -> Floats:
        distances = np.abs(r)
        distances -= self.threshold
        return np.abs(distances, out=distances)


@register
@dataclass(frozen=True)
class QuantileLoss(PiecewiseLinearLoss):
    name, title, group = "quantile", "Quantile", COMMON_GROUP
    description = "Keeps a chosen share of the points below the curve."
    hyperparameters = _make_level_hyperparameters("Quantile")
    t: float = 0.5

    def get_kinks(self, observations: Observations) -> tuple[Kink, ...]:
        return (Kink(0.0, self.t - 1, self.t),)


@register
@dataclass(frozen=True)
class LogCoshLoss(ThresholdedLoss):
    name, title, group = "logcosh", "Log-cosh", ROBUST_GROUP
    description = "Like Huber, with a gradual change of slope."
    hyperparameters = make_threshold_hyperparameters("scale")
    tuning_constant = 1.205
    scale: float | None = None

    def rho(self, r: Floats, observations: Observations) -> Floats:
        z = np.abs(r / self.threshold)
        clipped = np.minimum(z, _MAX_COSH_ARGUMENT)
        return self.threshold**2 * (np.log1p(2 * np.sinh(clipped / 2) ** 2) + (z - clipped))

    def psi(self, r: Floats, observations: Observations) -> Floats:
        return self.threshold * np.tanh(r / self.threshold)

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        return 1 - np.tanh(r / self.threshold) ** 2


@register
@dataclass(frozen=True)
class CauchyLoss(ThresholdedLoss):
    name, title, group = "cauchy", "Cauchy", ROBUST_GROUP
    description = "For heavy tails: distant points are down-weighted."
    hyperparameters = make_threshold_hyperparameters("scale")
    tuning_constant = 2.385
    is_convex = False
    scale: float | None = None

    def rho(self, r: Floats, observations: Observations) -> Floats:
        return self.threshold**2 / 2 * np.log1p((r / self.threshold) ** 2)

    def psi(self, r: Floats, observations: Observations) -> Floats:
        return r / (1 + (r / self.threshold) ** 2)

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        weight = 1 / (1 + (r / self.threshold) ** 2)
        return weight * (2 * weight - 1)


@register
@dataclass(frozen=True)
class BisquareLoss(ThresholdedLoss):
    """Tukey's biweight. With an automatic threshold it gives an MM-estimate."""

    name, title, group = "bisquare", "Bisquare", ROBUST_GROUP
    description = "Ignores gross outliers, even those far out in x."
    hyperparameters = make_threshold_hyperparameters("c")
    tuning_constant = 4.685061
    is_convex = False
    c: float | None = None

    def rho(self, r: Floats, observations: Observations) -> Floats:
        return self.threshold**2 / 6 * _compute_unit_biweight(_clip_square(r, self.threshold))

    def psi(self, r: Floats, observations: Observations) -> Floats:
        return r * (1 - _clip_square(r, self.threshold)) ** 2

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        z_squared = _clip_square(r, self.threshold)
        return (1 - z_squared) * (1 - 5 * z_squared)

    def get_pilot_loss(self) -> ThresholdedLoss:
        return _SEstimatorLoss()


class _SEstimatorLoss(BisquareLoss):
    """The first stage of an MM-estimate: an S-estimator with a breakdown point of 50%."""

    tuning_constant = 1.54764

    def estimate_threshold(self, r: Floats, weight: Floats | None, parameter_count: int) -> float:
        """Solve the M-scale equation by Newton's method on the logarithm of the threshold."""
        target = 0.5 * max(len(r) - parameter_count, 1) / len(r)
        threshold = super().estimate_threshold(r, weight, parameter_count)
        threshold = threshold or float(np.abs(r).mean())
        for _ in range(_MAX_SCALE_ITERATIONS):
            if threshold < 1e-150:  # Most residuals are exactly 0, so the equation has no root.
                return 0.0
            z_squared = _clip_square(r, threshold)
            error = np.average(_compute_unit_biweight(z_squared), weights=weight) - target
            rate = np.average(6 * z_squared * (1 - z_squared) ** 2, weights=weight)
            step = np.clip(error / max(rate, 1e-9), -_MAX_LOG_SCALE_STEP, _MAX_LOG_SCALE_STEP)
            threshold *= float(np.exp(step))
            if abs(step) < 1e-6:
                break
        return threshold


def _clip_square(r: Floats, threshold: float) -> Floats:
    """Return min((r / threshold)^2, 1)."""
    return np.minimum(np.abs(r) / threshold, 1.0) ** 2


def _compute_unit_biweight(z_squared: Floats) -> Floats:
    """Return 1 - (1 - z^2)^3, without cancellation."""
    return z_squared * (3 + z_squared * (z_squared - 3))


@register
@dataclass(frozen=True)
class ExpectileLoss(Loss):
    name, title, group = "expectile", "Expectile", OTHER_GROUP
    description = "Least squares where one side costs more."
    hyperparameters = _make_level_hyperparameters("Expectile")
    is_piecewise_quadratic = True
    t: float = 0.5

    def rho(self, r: Floats, observations: Observations) -> Floats:
        return 0.5 * r * self.psi(r, observations)

    def psi(self, r: Floats, observations: Observations) -> Floats:
        return r * self.compute_curvature(r, observations)

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        return 2 * np.abs(self.t - (r < 0))


@register
@dataclass(frozen=True)
class LpLoss(Loss):
    name, title, group = "lp", "Lp", OTHER_GROUP
    description = "Any power of the error: 1 is absolute, 2 is squared."
    hyperparameters = (
        Hyperparameter("p", "Power p", "log", lambda p: 1 <= p <= 100, "from 1 to 100", (1, 10)),
    )
    p: float = 1.5
    smoothing_radius: float = 0.0
    """Set by a continuation stage, since for p < 2 the curvature is infinite at r = 0."""

    def rho(self, r: Floats, observations: Observations) -> Floats:
        return self._compute_smoothed_square(r) ** (self.p / 2) / self.p

    def psi(self, r: Floats, observations: Observations) -> Floats:
        if self.smoothing_radius:
            return r * self._compute_smoothed_square(r) ** (self.p / 2 - 1)
        return np.sign(r) * np.abs(r) ** (self.p - 1)

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        square = np.maximum(self._compute_smoothed_square(r), 1e-300)
        return square ** (self.p / 2 - 1) * (1 + (self.p - 2) * r * r / square)

    def get_kinks(self, observations: Observations) -> tuple[Kink, ...]:
        return AbsoluteLoss().get_kinks(observations) if self.p == 1 else ()

    def iter_continuation_stages(self, r: Floats, observations: Observations) -> Iterator[Loss]:
        """Raise a large power in steps, or for p < 2 shrink the smoothing radius."""
        scale = compute_median_absolute(subsample(r)) or float(np.abs(r).mean())
        if scale and self.p * abs(np.log10(scale)) > 250:
            raise FitError(f"Residuals to the power {self.p:g} are beyond float64. Try minimax.")
        if self.p >= 2:
            yield from (self.replace_fields(p=p) for p in (6, 20, 50) if p < self.p / 1.5)
            yield self
            return
        for digits in np.linspace(1, 9 / self.p, 5 if self.p < 1.3 else 2):
            yield self.replace_fields(smoothing_radius=scale * 10**-digits)

    def _compute_smoothed_square(self, r: Floats) -> Floats:
        return r * r + self.smoothing_radius**2


@register
class MinimaxLoss(AbsoluteLoss):
    name, title, group = "minimax", "Minimax", OTHER_GROUP
    description = "Makes the worst error as small as it can be."
    is_minimax = True

    def compute_robust_weights(self, r: Floats) -> None:
        return None


@register
@dataclass(frozen=True)
class EpsilonInsensitiveLoss(PiecewiseLinearLoss):
    name, title, group = "epsilon", "Epsilon-insensitive", OTHER_GROUP
    description = "Errors within a tolerance cost nothing."
    hyperparameters = (Hyperparameter("e", "Tolerance", "log", lambda e: e >= 0, "0 or more"),)
    e: float = 0.1

    def get_kinks(self, observations: Observations) -> tuple[Kink, ...]:
        return Kink(-self.e, -1.0, 0.0), Kink(self.e, 0.0, 1.0)


@register
class MapeLoss(PiecewiseLinearLoss):
    """Mean absolute percentage error."""

    name, title, group = "mape", "MAPE", RELATIVE_GROUP
    description = "Percentage error, for y that is never 0."

    def get_kinks(self, observations: Observations) -> tuple[Kink, ...]:
        slope = 1 / np.abs(observations.y)
        return (Kink(0.0, -slope, slope),)

    def prepare_for_data(self, data: Data) -> Self:
        data.reject_rows(data.y == 0, "MAPE divides by y, which is zero", _DOMAIN_REMEDY)
        return self


@register
class MsleLoss(Loss):
    """Mean squared logarithmic error."""

    name, title, group = "msle", "MSLE", RELATIVE_GROUP
    description = "Squared error of log(1 + y), for y over many decades."
    uses_sigma: ClassVar[bool] = False
    is_convex = False

    def rho(self, r: Floats, observations: Observations) -> Floats:
        return self._evaluate_outer(_compute_log_error(r, observations))[0]

    def psi(self, r: Floats, observations: Observations) -> Floats:
        return self.expand(r, observations, needs_value=False)[0]

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        return self.expand(r, observations, needs_value=False)[1]

    def expand(self, r: Floats, observations: Observations, needs_value: bool) -> list[Floats]:
        value, first, second = self._evaluate_outer(_compute_log_error(r, observations))
        rate = observations.sigma / (1 + observations.compute_fitted(r))
        return [first * rate, (first + second) * rate**2, value][: 2 + needs_value]

    def prepare_for_data(self, data: Data) -> Self:
        reason = f"{self.title} takes log(1 + y), but y is -1 or less"
        data.reject_rows(data.y <= -1, reason, _DOMAIN_REMEDY)
        return self

    def _evaluate_outer(self, log_error: Floats) -> tuple[Floats, Floats, Floats | float]:
        """Return the loss as a function of the log error, with its first two derivatives."""
        return log_error * log_error, 2 * log_error, 2.0


@register
@dataclass(frozen=True)
class MlaeLoss(MsleLoss):
    """Mean absolute logarithmic error."""

    name, title = "mlae", "MLAE"
    description = "Absolute error of log(1 + y): relative, and robust."
    smoothing_radius: float = 0.0

    def iter_continuation_stages(self, r: Floats, observations: Observations) -> Iterator[Loss]:
        scale = float(np.abs(_compute_log_error(r, observations)).mean())
        for digits in range(1, 10):
            yield self.replace_fields(smoothing_radius=scale * 10**-digits)

    def _evaluate_outer(self, log_error: Floats) -> tuple[Floats, Floats, Floats | float]:
        magnitude = np.sqrt(log_error * log_error + (self.smoothing_radius**2 + 1e-300))
        curvature = (self.smoothing_radius / magnitude) ** 2 / magnitude
        return magnitude, log_error / magnitude, curvature


def _compute_log_error(r: Floats, observations: Observations) -> Floats:
    """Return log(1 + y) - log(1 + f)."""
    return -np.log1p(-r * observations.sigma / (1 + observations.y))
