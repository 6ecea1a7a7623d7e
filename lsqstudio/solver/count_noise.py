"""The noise model of counts, for any distribution that a `CountLoss` defines.

With an estimated dispersion it is a quasi-likelihood, whose variance is a multiple of that one's.
"""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Any

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.losses import CountLoss
from lsqstudio.solver.noise import FittedResponse, NoiseModel
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats

_MAX_SKEW = 3.0
"""A band from the link scale extends at most this many symmetric half-widths from the curve."""
_MIN_NORMAL_VARIANCE = 1e6
"""In counts. Beyond this, normal quantiles are accurate, and SciPy's inverses are not."""
_MIN_VARIANCE = 1e-12


@dataclass(frozen=True, eq=False)
class CountNoise(NoiseModel):
    """y is a count divided by `data.trials`, which is 1 by default."""

    loss: CountLoss
    """Provides the distribution."""

    @property
    def is_homoscedastic(self) -> bool:
        return False

    @property
    def log_determinant(self) -> float:
        return 0.0

    def whiten(self, values: Floats) -> Floats:
        """Apply the rows' weights. The variance function needs the fit: see `Solution.design`."""
        return (values.T * np.sqrt(self._weight)).T

    def unwhiten(self, values: Floats) -> Floats:
        return values / np.sqrt(self._weight)

    def compute_log_likelihood(self, response: FittedResponse) -> float:
        saturated = self.loss.compute_saturated_log_likelihoods(self.data.counts, self._trials)
        return float(np.sum(self._weight * saturated) - response.deviance / 2)

    def estimate_dispersion(self, response: FittedResponse, residual_dof: float) -> float:
        return 1.0 if self.has_known_scale else response.rss / residual_dof

    def compute_variance(self, x: Floats, fitted: Floats) -> Floats:
        """A new observation has the median number of trials."""
        return self.loss.compute_unit_variance(self._clip_mean(fitted)) / self._typical_trials

    def compute_confidence_limits(
        self, fitted: Floats, half_width: Floats, is_linear: bool
    ) -> Floats:
        """A nonlinear curve gets an interval that is symmetric in the log or the logit."""
        limits = super().compute_confidence_limits(fitted, half_width, is_linear)
        if not is_linear:
            variance = self.loss.compute_unit_variance(fitted)
            odds_ratios = np.exp(np.outer([-1, 1], (half_width / variance).clip(max=300)))
            skewed = fitted * odds_ratios / (1 + fitted * (odds_ratios - 1) / self.loss.max_mean)
            max_width = _MAX_SKEW * half_width
            limits = np.where(
                variance > 0, skewed.clip(fitted - max_width, fitted + max_width), limits
            )
        return self._clip_mean(limits)

    def compute_prediction_quantiles(
        self,
        x: Floats,
        fitted: Floats,
        curve_error: Floats,
        critical_value: float,
        dispersion: float,
    ) -> Floats:
        """Return whole counts, from this distribution rescaled to include the curve's variance."""
        trials, mean = self._typical_trials, self._clip_mean(fitted)
        variance = np.maximum(trials * self.loss.compute_unit_variance(mean), _MIN_VARIANCE)
        total_variance = dispersion * variance + (trials * curve_error) ** 2
        scale, tail = total_variance / variance, NormalDist().cdf(-critical_value)
        reduced = self.loss.invert_cdf(np.array([[tail], [1 - tail]]), trials / scale, mean)
        counts = np.where(reduced > 1e-9, np.ceil((reduced + 0.5) * scale - 0.5), 0.0)
        normal = trials * mean + np.outer([-1, 1], critical_value * np.sqrt(total_variance))
        is_skewed = (variance < _MIN_NORMAL_VARIANCE * scale) & (variance > total_variance**0.5 / 9)
        counts = np.where(is_skewed & np.isfinite(reduced), counts, normal.round())
        return self._clip_mean(counts / trials) + 0.0

    def sample(self, fitted: Floats, rng: "np.random.Generator", residual_pool: Floats) -> Floats:
        """Draw from the distribution itself, so `residual_pool` is not used."""
        return self.loss.sample_means(self._trials, self._clip_mean(fitted), rng)

    def compute_excess_kurtosis(self, fitted: Floats) -> Floats:
        variance = self.loss.compute_unit_variance(fitted)
        return (1 / variance - 6 / self.loss.max_mean) / self._trials

    def compute_cdf(self, counts: Floats, fitted: Floats) -> Floats:
        """Return the probability of at most `counts` in each row."""
        probabilities = self.loss.compute_cdf(counts, self._trials, self._clip_mean(fitted))
        return np.where(counts < 0, 0.0, probabilities)

    def _clip_mean(self, mean: Floats) -> Floats:
        return mean.clip(0, self.loss.max_mean)

    @property
    def _weight(self) -> Any:
        return 1.0 if self.data.weight is None else self.data.weight

    @property
    def _trials(self) -> Any:
        return 1.0 if self.data.trials is None else self.data.trials

    @cached_property
    def _typical_trials(self) -> float:
        trials = subsample(np.atleast_1d(self._trials))
        return float(np.sort(trials)[(len(trials) - 1) // 2])
