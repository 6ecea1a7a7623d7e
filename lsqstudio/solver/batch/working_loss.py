"""Any loss as a sequence of weighted least-squares problems.

A loss with kinks is approached through smooth ones, and minimax through rising powers. The weights
of a step are the loss's curvature (Newton's method), but at least a fraction of psi(r) / r
(iteratively reweighted least squares), which is slower and safe.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lsqstudio.solver.losses import CountLoss, Loss, Observations
from lsqstudio.solver.sampling import compute_median_absolute
from lsqstudio.typing import Floats

_SMOOTHING_RADII = 10.0 ** -np.arange(1, 9)
"""In median residuals."""
_MINIMAX_POWERS = 4.0 ** np.arange(1, 12)
_MIN_RELATIVE_WEIGHT = 1e-14


@dataclass(frozen=True)
class _SmoothedKinks(Loss):
    """A piecewise linear loss with sqrt(v^2 + radius^2) in place of each |v|."""

    loss: Loss
    radius: float

    def rho(self, r: Floats, observations: Observations) -> Floats:
        terms = self._iter_terms(r, observations)
        return sum((tilt * v + jump * size for tilt, jump, v, size in terms), np.zeros(()))

    def psi(self, r: Floats, observations: Observations) -> Floats:
        terms = self._iter_terms(r, observations)
        return sum((tilt + jump * v / size for tilt, jump, v, size in terms), np.zeros(()))

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        terms = self._iter_terms(r, observations)
        return sum((j * (self.radius / size) ** 2 / size for _, j, _, size in terms), np.zeros(()))

    def compute_majorizing_weights(self, r: Floats, observations: Observations) -> Floats:
        return sum((j / size for _, j, _, size in self._iter_terms(r, observations)), np.zeros(()))

    def _iter_terms(self, r: Floats, observations: Observations) -> Iterator[tuple[Floats, ...]]:
        for location, left, right in self.loss.get_kinks(observations):
            offset = r - location
            yield (right + left) / 2, (right - left) / 2, offset, np.hypot(offset, self.radius)


@dataclass(frozen=True)
class _ScaledPower(Loss):
    """scale * |r / scale|^power / power, which cannot overflow while |r| is within `scale`."""

    power: float
    scale: float

    def rho(self, r: Floats, observations: Observations) -> Floats:
        return self.scale * np.abs(r / self.scale) ** self.power / self.power

    def psi(self, r: Floats, observations: Observations) -> Floats:
        return np.sign(r) * np.abs(r / self.scale) ** (self.power - 1)

    def compute_curvature(self, r: Floats, observations: Observations) -> Floats:
        return (self.power - 1) * np.abs(r / self.scale) ** (self.power - 2) / self.scale


def list_stages(loss: Loss, r: Floats, observations: Observations) -> list[Loss]:
    """Return smooth losses that converge to `loss`. Pass each through `rescale_stage`."""
    scale = compute_median_absolute(r) or float(np.abs(r).mean()) or 1.0
    if loss.is_minimax:
        return [_ScaledPower(power, scale) for power in _MINIMAX_POWERS.tolist()]
    if loss.get_kinks(observations):
        scale = max(scale, float(np.abs(r).mean()) / 10)
        return [_SmoothedKinks(loss, scale * radius) for radius in _SMOOTHING_RADII.tolist()]
    if isinstance(loss, CountLoss) and loss.compute_boundary_distances(r, observations).min() < 0.1:
        return [*loss.list_softened_losses(), loss]
    return list(loss.iter_continuation_stages(r, observations))


def rescale_stage(stage: Loss, r: Floats) -> Loss:
    """Adapt a stage to the residuals from which it starts."""
    if isinstance(stage, _ScaledPower):
        return stage.replace_fields(scale=float(np.abs(r).max()) or 1.0)
    return stage


def compute_working_weights(
    loss: Loss, r: Floats, observations: Observations, reweighting_fraction: Floats | float
) -> tuple[Floats, Floats]:
    """Return positive weights for a step, and psi."""
    if loss.is_count:  # Fisher scoring.
        return loss.compute_information(r, observations), loss.psi(r, observations)
    psi, curvature = loss.psi(r, observations), loss.compute_curvature(r, observations)
    if isinstance(loss, _SmoothedKinks):
        secants = loss.compute_majorizing_weights(r, observations)
    else:
        secants = np.where(r == 0, np.nan, psi / r)
    weights = np.nan_to_num(np.fmax(curvature, reweighting_fraction * secants), posinf=0, neginf=0)
    return np.maximum(weights, _MIN_RELATIVE_WEIGHT * np.abs(weights).mean() or 1.0), psi
