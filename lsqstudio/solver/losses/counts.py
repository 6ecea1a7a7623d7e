"""The Poisson and binomial likelihoods. The loss is half the unit deviance of a count.

A binomial deviance is the sum of the Poisson deviances of the successes and of the failures, so
both losses are built from one term.

A model need not keep its expected count above 0. To keep the loss finite and convex, the term
continues as a steep parabola where that count is negative, or negligible beside the observed one.
Continuation stages start from a shallow parabola, which leads any start into the valid range.
"""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, ClassVar, Self

import numpy as np

from lsqstudio.solver.data import Data
from lsqstudio.solver.losses.base import Loss, Observations, register
from lsqstudio.solver.row_blocks import BLOCK_ROWS, iter_row_blocks
from lsqstudio.typing import Floats, Mask

COUNTS_GROUP = "Counts"
_STAGE_SOFTNESSES = (0.3, 3e-2, 1e-3, 3e-5)
_MAX_UNDERSHOOT = 1e-3
"""In counts. The parabola lets an expected count on the boundary end slightly below 0."""


@dataclass(frozen=True, eq=False, slots=True)
class _PoissonTerm:
    """count * log(count / mean) - excess, where mean = count - excess."""

    count: Floats
    excess: Floats
    softness: float

    @property
    def mean(self) -> Floats:
        return self.count - self.excess

    @property
    def min_mean(self) -> Floats:
        """Where the parabola begins."""
        return self.softness**2 * self.count

    def evaluate(self) -> Floats:
        excess, depth = self._split_excess()
        value = -self.count * np.log1p(-excess / (self.count + (self.count == 0))) - excess
        if depth is None:
            return value
        slope = np.where(self.count > 0, self.softness**-2 - 1, -1.0)
        return value + depth * (slope + self._outer_curvature * depth / 2)

    def differentiate(self) -> Floats:
        """Return the derivative with respect to `excess`."""
        excess, depth = self._split_excess()
        slope = self.count / (self.count - excess + (self.count == 0)) - 1
        return slope if depth is None else slope + self._outer_curvature * depth

    def compute_curvature(self) -> Floats:
        inner = self.count / (self.mean + (self.count == 0)) ** 2
        return np.where(self.mean < self.min_mean, self._outer_curvature, inner)

    def compute_information(self) -> Floats:
        """Return the expected curvature, which is limited where the count is 0."""
        mean = self.mean
        if mean.min() > max(self._zero_softness, self.softness**2 * np.max(self.count)):
            return 1 / mean
        inner = 1 / np.maximum(mean, self._zero_softness * (self.count == 0))
        return np.where(mean < self.min_mean, self._outer_curvature, inner)

    @property
    def _zero_softness(self) -> float:
        """The reciprocal curvature of the parabola where the count is 0."""
        return self.softness**1.5

    @property
    def _outer_curvature(self) -> Floats:
        return 1 / np.where(self.count > 0, self.softness**4 * self.count, self._zero_softness)

    def _split_excess(self) -> tuple[Floats, Floats | None]:
        """Return the part of `excess` up to the parabola, and the rest if there is any."""
        limit = (1 - self.softness**2) * self.count
        if not (self.excess > limit).any():
            return self.excess, None
        excess = np.minimum(self.excess, limit)
        return excess, self.excess - excess


@dataclass(frozen=True)
class CountLoss(Loss):
    """A negative log-likelihood of y * trials events, with the model as the mean of y.

    It depends on r only through the fitted value, so a design may scale its rows by any sigma.
    """

    group = COUNTS_GROUP
    is_count = True
    max_mean: ClassVar[float] = np.inf
    softness: float = 1e-6
    """Toward 0, the parabola becomes a hard boundary."""

    @abstractmethod
    def _list_terms(self, count: Any, excess: Floats, trials: Any) -> list[_PoissonTerm]:
        """Return the term of the events, and that of the failures if those are counted."""

    @abstractmethod
    def compute_cdf(self, counts: Floats, trials: Any, mean: Floats) -> Floats:
        """Return the probability of at most `counts` events, with `mean` expected in each trial."""

    @abstractmethod
    def invert_cdf(self, probability: Floats, trials: Floats, mean: Floats) -> Floats:
        """Invert the continuous extension of `compute_cdf`."""

    @abstractmethod
    def compute_saturated_log_likelihoods(self, counts: Floats, trials: Any) -> Floats:
        """Return the log probability of each count, were it also the expected count."""

    @abstractmethod
    def sample_means(self, trials: Any, mean: Floats, rng: "np.random.Generator") -> Floats:
        """Draw counts, and divide them by `trials`."""

    def compute_unit_variance(self, mean: Floats) -> Floats:
        """Return the variance of one trial."""
        return mean * (1 - mean / self.max_mean)

    def rho(self, r: Floats, observations: Observations) -> Floats:
        first, *others = (term.evaluate() for term in self._build_terms(r, observations))
        return sum(others, first)

    def psi(self, r: Floats, observations: Observations) -> Floats:
        events, *failures = (term.differentiate() for term in self._build_terms(r, observations))
        return _scale_to_counts(events - failures[0] if failures else events, observations)

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        with np.errstate(all="ignore"):
            curvature = sum(term.compute_curvature() for term in self._build_terms(r, observations))
        return curvature * (observations.sigma * observations.trials) ** 2

    def compute_information(self, r: Floats, observations: Observations) -> Floats:
        with np.errstate(all="ignore"):
            first, *others = (t.compute_information() for t in self._build_terms(r, observations))
        return _scale_to_counts(_scale_to_counts(sum(others, first), observations), observations)

    def evaluate(self, r: Floats, observations: Observations, weight: Floats | None = None) -> Any:
        """Sum many rows in blocks, whose temporary arrays fit in the cache."""
        if r.ndim > 1 or len(r) <= BLOCK_ROWS or weight is not None:
            return super().evaluate(r, observations, weight)
        blocks = ((r[rows], observations.take_rows(rows)) for rows in iter_row_blocks(len(r)))
        return sum(len(block[0]) * Loss.evaluate(self, *block) for block in blocks) / len(r)

    def iter_continuation_stages(self, r: Floats, observations: Observations) -> Iterator[Loss]:
        if any((term.mean < term.min_mean).any() for term in self._build_terms(r, observations)):
            yield from self.list_softened_losses()
        yield self

    def list_softened_losses(self) -> list[Self]:
        return [self.replace_fields(softness=s) for s in _STAGE_SOFTNESSES if s > self.softness]

    def soften_for_validation(self) -> Self:
        """A soft boundary is faster to fit, and gives a prediction beyond it a moderate score."""
        return self.replace_fields(softness=_STAGE_SOFTNESSES[0])

    def find_rows_out_of_range(self, r: Floats, observations: Observations) -> Mask:
        """Return the rows whose count is impossible, or too improbable to evaluate."""
        mask = np.zeros(len(r), dtype=bool)
        for term in self._build_terms(r, observations):
            if (mean := term.mean).min() < 2 * self.softness**2 * term.count.max() + 1e-300:
                mask |= mean < np.where(term.count > 0, 2 * term.min_mean, -_MAX_UNDERSHOOT)
        return mask

    def find_impossible_rows(self, r: Floats, observations: Observations) -> Mask:
        """Return the rows whose fitted value is below 0, or is a probability above 1."""
        masks = (
            term.excess > term.count + _MAX_UNDERSHOOT * (term.count == 0)
            for term in self._build_terms(r, observations)
        )
        return reduce(np.logical_or, masks)

    def compute_boundary_distances(self, r: Floats, observations: Observations) -> Floats:
        """Return the expected number of events, or of failures if that is less."""
        return np.min([term.mean for term in self._build_terms(r, observations)], axis=0)

    def prepare_for_data(self, data: Data) -> Self:
        reason = f"The {self.title} loss needs counts of 0 or more, but {data.y_name} is negative"
        remedy = "Correct or exclude them. Fit raw counts, with any background in the model."
        data.reject_rows(data.y < 0, reason, remedy)
        return self

    def _build_terms(self, r: Floats, observations: Observations) -> list[_PoissonTerm]:
        y, _, trials = observations
        count = np.asarray(y * trials if np.ndim(trials) or trials != 1 else y)
        return self._list_terms(count, _scale_to_counts(r, observations), trials)


def _scale_to_counts(values: Floats, observations: Observations) -> Floats:
    scale = observations.sigma * observations.trials
    return values * scale if np.ndim(scale) or scale != 1 else values


def _import_special() -> Any:
    from scipy import special

    return special


def _compute_poisson_log_mode(count: Any) -> Floats:
    """Return the log probability of `count` under a Poisson distribution with that mean."""
    special = _import_special()
    return special.xlogy(count, count) - count - special.gammaln(count + 1)


@register
class PoissonLoss(CountLoss):
    name, title = "poisson", "Poisson"
    description = "For counts of events, zeros included. The model is the expected count."

    def _list_terms(self, count: Any, excess: Floats, trials: Any) -> list[_PoissonTerm]:
        return [_PoissonTerm(count, excess, self.softness)]

    def compute_cdf(self, counts: Floats, trials: Any, mean: Floats) -> Floats:
        return _import_special().gammaincc(counts + 1, trials * mean)

    def invert_cdf(self, probability: Floats, trials: Floats, mean: Floats) -> Floats:
        return _import_special().pdtrik(probability, trials * mean)

    def compute_saturated_log_likelihoods(self, counts: Floats, trials: Any) -> Floats:
        return _compute_poisson_log_mode(counts)

    def sample_means(self, trials: Any, mean: Floats, rng: "np.random.Generator") -> Floats:
        return rng.poisson(trials * mean) / trials


@register
class BinomialLoss(CountLoss):
    name, title = "binomial", "Binomial"
    description = "For successes out of trials. The model is the probability."
    is_proportion = True
    max_mean = 1.0

    def prepare_for_data(self, data: Data) -> Self:
        if data.trials is None:
            remedy = "Give the number of trials, or use 0 and 1 for single trials."
            data.reject_rows(data.y > 1, f"{data.y_name} is above 1", remedy)
        data.reject_rows(data.y > 1, "There are more successes than trials")
        return super().prepare_for_data(data)

    def _list_terms(self, count: Any, excess: Floats, trials: Any) -> list[_PoissonTerm]:
        return [
            _PoissonTerm(count, excess, self.softness),
            _PoissonTerm(trials - count, -excess, self.softness),
        ]

    def compute_cdf(self, counts: Floats, trials: Any, mean: Floats) -> Floats:
        probabilities = _import_special().betainc(trials - counts, counts + 1, 1 - mean)
        return np.where(counts >= trials, 1.0, probabilities)

    def invert_cdf(self, probability: Floats, trials: Floats, mean: Floats) -> Floats:
        return _import_special().bdtrik(probability, trials, mean)

    def compute_saturated_log_likelihoods(self, counts: Floats, trials: Any) -> Floats:
        successes, failures, total = map(
            _compute_poisson_log_mode, (counts, trials - counts, trials)
        )
        return successes + failures - total

    def sample_means(self, trials: Any, mean: Floats, rng: "np.random.Generator") -> Floats:
        whole_trials = np.maximum(np.round(trials), 1).astype(np.int64)
        return rng.binomial(whole_trials, mean) / whole_trials
