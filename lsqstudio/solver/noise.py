"""Noise models: the distribution of y about the fitted curve.

These are Gaussian, with a scale that is known or estimated: independent errors, AR(1) errors
(whitened by the Prais-Winsten transform) and a full covariance matrix (by its Cholesky factor).
Those of counts are in `count_noise`.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.solver.data import Data
from lsqstudio.solver.options import ComponentSpec, Hyperparameter, parse_component
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.typing import Floats, Indices

_MAX_VARIANCE_ROWS = 5000
_MAX_VARIANCE_BINS = 25
"""A new point's variance is interpolated between this many bin means, to smooth noisy sigmas."""
_SYMMETRY_TOLERANCE = 1e-8


@dataclass(frozen=True)
class AR1Correlation(ComponentSpec):
    """The `correlation` option: first-order autoregressive errors with coefficient `rho`."""

    name, title = "ar1", "AR(1)"
    description = "Each row's error is correlated with the one before."
    hyperparameters = (
        Hyperparameter(
            "rho",
            "ρ",
            "linear",
            lambda rho: -1 < rho < 1,
            "between -1 and 1",
            (-0.99, 0.99),
            supports_auto=True,
        ),
    )
    rho: float | None = None

    @classmethod
    def estimate_from_residuals(cls, r: Floats) -> "AR1Correlation":
        """Estimate `rho` as the lag-1 autocorrelation of `r`."""
        return cls(float(r[1:] @ r[:-1] / (r @ r)) if r.any() else 0.0)


def parse_correlation(text: str) -> AR1Correlation | None:
    if text.strip().lower() == "none":
        return None
    if correlation := parse_component(text, {"ar1": AR1Correlation}):
        return correlation
    raise FitError(f"{text!r} is not a kind of correlation. Use none, ar1 or ar1(0.6).")


class FittedResponse(Protocol):
    """What a noise model may read from a `Solution`."""

    @property
    def fitted(self) -> Floats: ...

    @property
    def rss(self) -> float: ...

    @property
    def deviance(self) -> float: ...


@dataclass(frozen=True, eq=False)
class NoiseModel(ABC):
    """The distribution of `data.y` given the fitted values, up to a dispersion factor."""

    data: Data
    has_known_scale: bool
    """Whether the dispersion is 1. Otherwise it is estimated from the residuals."""
    is_correlated: ClassVar[bool] = False

    @property
    def has_estimated_correlation(self) -> bool:
        return False

    @property
    @abstractmethod
    def is_homoscedastic(self) -> bool:
        """Whether all rows have the same variance by construction."""

    @property
    @abstractmethod
    def log_determinant(self) -> float:
        """The log determinant of the covariance of y, at unit dispersion."""

    @abstractmethod
    def whiten(self, values: Floats) -> Floats:
        """Scale and decorrelate along the first axis, so that residuals give chi-square."""

    @abstractmethod
    def unwhiten(self, values: Floats) -> Floats:
        """Invert `whiten` for a vector."""

    @abstractmethod
    def compute_log_likelihood(self, response: FittedResponse) -> float:
        """Return the log-likelihood, maximized over the dispersion unless that is known."""

    @abstractmethod
    def estimate_dispersion(self, response: FittedResponse, residual_dof: float) -> float:
        """Return the factor that multiplies every variance."""

    @abstractmethod
    def compute_variance(self, x: Floats, fitted: Floats) -> Floats | float:
        """Return the variance of a new observation at each x, at unit dispersion."""

    def compute_confidence_limits(
        self, fitted: Floats, half_width: Floats, is_linear: bool
    ) -> Floats:
        """Return the limits for the mean, with shape (2, n), from the symmetric `half_width`."""
        return fitted + np.array([[-1.0], [1.0]]) * half_width

    @abstractmethod
    def compute_prediction_quantiles(
        self,
        x: Floats,
        fitted: Floats,
        curve_error: Floats,
        critical_value: float,
        dispersion: float,
    ) -> Floats:
        """Return the lower and upper limits for a new observation at each x, with shape (2, n).

        `curve_error` is the standard error of `fitted`, and `critical_value` the t or normal
        quantile of the confidence level.
        """

    @abstractmethod
    def sample(self, fitted: Floats, rng: "np.random.Generator", residual_pool: Floats) -> Floats:
        """Simulate y about `fitted`, resampling the whitened residuals in `residual_pool`."""


class GaussianNoise(NoiseModel):
    """Independent normal errors, with variances proportional to sigma^2 / weight."""

    @property
    def is_homoscedastic(self) -> bool:
        return self.data.sqrt_weight is None

    @property
    def log_determinant(self) -> float:
        sqrt_weight = self.data.sqrt_weight
        return 0.0 if sqrt_weight is None else float(-2 * np.log(sqrt_weight).sum())

    def whiten(self, values: Floats) -> Floats:
        sqrt_weight = self.data.sqrt_weight
        return values if sqrt_weight is None else (values.T * sqrt_weight).T

    def unwhiten(self, values: Floats) -> Floats:
        sqrt_weight = self.data.sqrt_weight
        return values if sqrt_weight is None else values * (1 / sqrt_weight)

    def compute_log_likelihood(self, response: FittedResponse) -> float:
        row_count = len(self.data)
        if self.has_known_scale:
            deviance = response.rss + row_count * np.log(2 * np.pi)
        else:
            deviance = row_count * (np.log(2 * np.pi * response.rss / row_count) + 1)
        return -float(deviance + self.log_determinant) / 2

    def estimate_dispersion(self, response: FittedResponse, residual_dof: float) -> float:
        return 1.0 if self.has_known_scale else response.rss / residual_dof

    def compute_variance(self, x: Floats, fitted: Floats) -> Floats | float:
        """Interpolate the rows' standard deviations in x, or pool them for several predictors."""
        if self.is_homoscedastic:
            return 1.0
        data = self.data
        given_count = (data.sigma is not None) + (data.weight is not None)
        if 0 < len(data.fitted_weighting) == given_count:
            columns = data.evaluate_fitted_weighting(x, fitted, fitted)
            sigma, weight = (columns.get(name, np.ones(1)) for name in ("sigma", "weight"))
            return np.where((sigma >= 0) & (weight > 0), sigma**2 / weight, np.nan)
        bin_x, bin_std = self._binned_std
        return np.interp(x, bin_x, bin_std) ** 2 if x.ndim == 1 else float(np.mean(bin_std**2))

    def compute_prediction_quantiles(
        self,
        x: Floats,
        fitted: Floats,
        curve_error: Floats,
        critical_value: float,
        dispersion: float,
    ) -> Floats:
        noise_std = np.sqrt(dispersion) * np.sqrt(self.compute_variance(x, fitted))
        half_width = critical_value * np.hypot(curve_error, noise_std)
        return np.array([fitted - half_width, fitted + half_width])

    def sample(self, fitted: Floats, rng: "np.random.Generator", residual_pool: Floats) -> Floats:
        return fitted + self.unwhiten(rng.choice(residual_pool, len(fitted)))

    def _get_row_variances(self, rows: Indices) -> Floats:
        assert self.data.sqrt_weight is not None
        return self.data.sqrt_weight[rows] ** -2.0

    @cached_property
    def _binned_std(self) -> tuple[Floats, Floats]:
        """The mean x and root mean variance of equal-count bins along the first predictor."""
        rows = sample_row_indices(len(self.data), _MAX_VARIANCE_ROWS)
        x, variances = self.data.x[rows].reshape(len(rows), -1)[:, 0], self._get_row_variances(rows)
        bins = np.array_split(np.argsort(x), min(len(rows), _MAX_VARIANCE_BINS))
        bin_x = np.array([x[members].mean() for members in bins])
        return bin_x, np.sqrt([variances[members].mean() for members in bins])


@dataclass(frozen=True, eq=False)
class AR1Noise(GaussianNoise):
    """Normal errors that are a stationary AR(1) process after division by their scale."""

    rho: float
    is_rho_estimated: bool = False
    is_correlated = True

    @property
    def has_estimated_correlation(self) -> bool:
        return self.is_rho_estimated

    @property
    def log_determinant(self) -> float:
        return super().log_determinant + float((len(self.data) - 1) * np.log1p(-(self.rho**2)))

    def whiten(self, values: Floats) -> Floats:
        """Apply the Prais-Winsten transform, scaled to preserve the marginal variance."""
        scaled = super().whiten(values)
        innovations = (scaled[1:] - self.rho * scaled[:-1]) / np.sqrt(1 - self.rho**2)
        return np.concatenate([scaled[:1], innovations])

    def unwhiten(self, values: Floats) -> Floats:
        from scipy.signal import lfilter

        innovation_std = np.append(1.0, np.full(len(values) - 1, np.sqrt(1 - self.rho**2)))
        return super().unwhiten(lfilter([1.0], [1.0, -self.rho], values * innovation_std))


@dataclass(frozen=True, eq=False)
class FullCovarianceNoise(GaussianNoise):
    """Normal errors with a given n by n covariance matrix."""

    covariance: Floats
    is_correlated = True

    @property
    def is_homoscedastic(self) -> bool:
        return False

    @property
    def log_determinant(self) -> float:
        return float(2 * np.log(self._get_cholesky_factor().diagonal()).sum())

    def whiten(self, values: Floats) -> Floats:
        from scipy.linalg import solve_triangular

        lower = self._get_cholesky_factor()
        return solve_triangular(lower, values, lower=True, check_finite=False)

    def unwhiten(self, values: Floats) -> Floats:
        return self._get_cholesky_factor() @ values

    def _get_row_variances(self, rows: Indices) -> Floats:
        return self.covariance.diagonal()[rows]

    def _get_cholesky_factor(self) -> Floats:
        return self.data.get_or_compute("cholesky", lambda: _factorize_covariance(self.covariance))


def _factorize_covariance(covariance: Floats) -> Floats:
    """Return the lower Cholesky factor, or raise `FitError` for an invalid matrix."""
    variances = covariance.diagonal()
    tolerance = _SYMMETRY_TOLERANCE * np.sqrt(np.abs(np.outer(variances, variances)))
    if not np.isfinite(covariance).all() or (abs(covariance - covariance.T) > tolerance).any():
        raise FitError("The covariance matrix must be finite and symmetric.")
    try:
        return np.asarray(np.linalg.cholesky(covariance), dtype=float)
    except np.linalg.LinAlgError:
        raise FitError("The covariance matrix is not positive definite.") from None
