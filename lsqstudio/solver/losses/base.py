"""The loss interface. Optimizers are chosen by a loss's capabilities, never by its name."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from lsqstudio.solver.data import Data
from lsqstudio.solver.options import ComponentSpec, Hyperparameter, make_registry_decorator
from lsqstudio.solver.sampling import compute_median_absolute, subsample
from lsqstudio.typing import Floats, Indices

LOSSES: dict[str, type["Loss"]] = {}
register = make_registry_decorator(LOSSES)

NORMAL_MAD = 0.6745
"""The median absolute value of a standard normal variable."""


class Observations(NamedTuple):
    """What a loss may need besides the scaled residual r. The fields broadcast against r."""

    y: Any = 1.0
    sigma: Any = 1.0
    trials: Any = 1.0

    @classmethod
    def from_data(cls, data: Data) -> "Observations":
        return cls(data.y, *(1.0 if each is None else each for each in (data.sigma, data.trials)))

    def compute_fitted(self, r: Floats) -> Floats:
        return self.y - r * self.sigma

    def take_rows(self, rows: slice | Indices) -> "Observations":
        return Observations(*[each[rows] if getattr(each, "ndim", 0) else each for each in self])


class Kink(NamedTuple):
    """A convex function of r with two linear pieces, which meet with value 0 at `location`."""

    location: float
    left_slope: Any
    right_slope: Any

    def evaluate(self, r: Floats) -> Floats:
        offset = r - self.location
        return np.maximum(self.left_slope * offset, self.right_slope * offset)

    def differentiate(self, r: Floats) -> Floats:
        return self.left_slope * (r < self.location) + self.right_slope * (r > self.location)


class Loss(ComponentSpec, ABC):
    """A function rho of the scaled residual r = (y - f) / sigma."""

    is_quadratic: ClassVar[bool] = False
    is_minimax: ClassVar[bool] = False
    """Whether the objective is the maximum of rho and not its mean."""
    is_piecewise_quadratic: ClassVar[bool] = False
    """Whether rho is convex, smooth, and quadratic between a few breakpoints."""
    uses_sigma: ClassVar[bool] = True
    has_threshold: ClassVar[bool] = False
    """Whether rho is about r^2 / 2 up to a threshold, which is its primary hyperparameter."""
    has_huber_covariance: ClassVar[bool] = False
    """Whether Huber's small-sample formula gives its standard errors."""
    is_count: ClassVar[bool] = False
    """Whether it is the likelihood of counts, whose variance follows from the fitted value."""
    is_proportion: ClassVar[bool] = False
    """Whether the model is a probability."""

    @property
    def has_likelihood(self) -> bool:
        """Whether twice the sum of rho is a deviance, up to the dispersion."""
        return self.is_quadratic or self.is_count

    @property
    def is_convex(self) -> bool:
        return True

    @abstractmethod
    def rho(self, r: Floats, observations: Observations) -> Floats:
        """Return the loss of each residual."""

    @abstractmethod
    def psi(self, r: Floats, observations: Observations) -> Floats:
        """Return the influence function: the derivative of rho with respect to r."""

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        """Return the second derivative of rho with respect to r."""
        return np.zeros_like(r)

    def expand(self, r: Floats, observations: Observations, needs_value: bool) -> list[Floats]:
        """Return psi, the curvature and with `needs_value` rho. They may share costly terms."""
        terms = [self.psi(r, observations), self.compute_curvature(r, observations)]
        return [*terms, self.rho(r, observations)] if needs_value else terms

    def compute_information(self, r: Floats, observations: Observations) -> Floats:
        """Return the expected curvature, for a loss that `has_likelihood`."""
        return np.ones_like(r)

    def compute_breakpoint_distances(self, r: Floats) -> Floats:
        """Return how far each r is from a jump in curvature, if rho `is_piecewise_quadratic`."""
        return np.abs(r)

    def get_kinks(self, observations: Observations) -> tuple[Kink, ...]:
        """Return the kinks that sum to rho, if it is convex and piecewise linear."""
        return ()

    def iter_continuation_stages(self, r: Floats, observations: Observations) -> Iterator["Loss"]:
        """Yield smooth losses that converge to this one, for Newton's method to solve in turn."""
        yield self

    def prepare_for_data(self, data: Data) -> Self:
        """Return this loss specialized to `data`. Raise `FitError` for rows outside its domain."""
        return self

    def compute_robust_weights(self, r: Floats) -> Floats | None:
        """Return psi(r) / r for a robust loss, and otherwise None."""
        return None

    def evaluate(self, r: Floats, observations: Observations, weight: Floats | None = None) -> Any:
        """Return the objective's loss term, over the last axis. Infinite outside the domain."""
        with np.errstate(all="ignore"):
            losses = self.rho(r, observations)
            if self.is_minimax:
                total = losses.max(axis=-1)
            else:
                total = losses.mean(axis=-1) if weight is None else losses @ weight / weight.sum()
        return np.where(np.isnan(total), np.inf, total)[()]


class PiecewiseLinearLoss(Loss):
    """A loss that `get_kinks` defines."""

    def rho(self, r: Floats, observations: Observations) -> Floats:
        kinks = self.get_kinks(observations)
        return sum((kink.evaluate(r) for kink in kinks), start=np.zeros(()))

    def psi(self, r: Floats, observations: Observations) -> Floats:
        kinks = self.get_kinks(observations)
        return sum((kink.differentiate(r) for kink in kinks), start=np.zeros(()))


class ThresholdedLoss(Loss):
    """A robust loss that is quadratic near 0, up to a threshold in the units of r."""

    has_threshold = True
    tuning_constant: ClassVar[float]
    """The threshold, in standard deviations, that gives 95% efficiency on normal errors."""

    @property
    def threshold(self) -> float:
        return self.primary_hyperparameter

    def estimate_threshold(self, r: Floats, weight: Floats | None, parameter_count: int) -> float:
        return self.tuning_constant * compute_median_absolute(r, weight) / NORMAL_MAD

    def get_pilot_loss(self) -> "ThresholdedLoss":
        """Return the loss whose fit sets the automatic threshold: by default, this one."""
        return self

    def compute_robust_weights(self, r: Floats) -> Floats:
        return np.divide(self.psi(r, Observations()), r, out=np.ones_like(r), where=r != 0)

    def iter_continuation_stages(self, r: Floats, observations: Observations) -> Iterator[Loss]:
        # A threshold far below the residuals acts as a kink, on which Newton's method stalls.
        stage_threshold = compute_median_absolute(subsample(r)) / 3
        while self.is_convex and stage_threshold > 10 * self.threshold:
            yield self.with_primary_hyperparameter(stage_threshold)
            stage_threshold /= 30
        yield self


def make_threshold_hyperparameters(name: str) -> tuple[Hyperparameter]:
    threshold = Hyperparameter(
        name,
        "Threshold",
        "log",
        lambda value: value > 0,
        "above 0",
        supports_auto=True,
        is_keyword_only=True,
    )
    return (threshold,)
