"""Starting points for a nonconvex loss: exact fits to random elemental subsets, refined by IRLS.

Some subsets contain no outlier, as in Salibian-Barrera and Yohai's fast S-estimator.
"""

import numpy as np

from lsqstudio.solver.design import Design
from lsqstudio.solver.linalg import solve_batched_normal_equations
from lsqstudio.solver.losses import Loss
from lsqstudio.solver.sampling import compute_median_absolute
from lsqstudio.typing import Floats

_MIN_SAMPLE_ROWS = 200
_SUBSET_FLOP_BUDGET = 2e7
"""Each subset costs about p^3 operations, so a large model gets fewer."""
_MIN_SUBSETS, _MAX_SUBSETS = 30, 300
_REFINED_COUNT = 16
_IRLS_ITERATIONS = 6
_MAX_STARTS = 3
_MIN_SEPARATION = 0.2
"""Starts whose curves differ by less than this fraction of a median residual are duplicates."""
_DAMPING = 1e-11
"""A subset may repeat a row, which makes its system singular."""


def generate_elemental_starts(
    design: Design, loss: Loss, incumbent: Floats, seed: int
) -> list[Floats]:
    """Return promising points outside the basin of `incumbent`, all as Q coordinates."""
    size = len(incumbent)
    sample = design.subsample(max(_MIN_SAMPLE_ROWS, 10 * size))
    qt = design.working_qr.orthonormalizer @ sample.compute_scaled_columns(slice(None))

    def compute_losses(points: Floats) -> Floats:
        return loss.evaluate(sample.scaled_target - points @ qt, sample.observations, sample.weight)

    def select_best(points: Floats, count: int) -> Floats:
        return points[np.argsort(compute_losses(points))[:count]]

    points = select_best(_fit_elemental_subsets(qt, sample.scaled_target, seed), _REFINED_COUNT)
    points = _refine_by_irls(qt, sample, loss, np.vstack([incumbent, points]))
    min_distance = _MIN_SEPARATION * compute_median_absolute(sample.scaled_target - incumbent @ qt)
    distinct = [incumbent, points[0]]
    for point in select_best(points[1:], _REFINED_COUNT // 2):
        losses = compute_losses(incumbent + np.linspace(0, 1, 7)[:, None] * (point - incumbent))
        is_same_basin = (losses[1:] >= losses[:-1]).all()
        if not is_same_basin and np.linalg.norm(point - distinct, axis=1).min() > min_distance:
            distinct.append(point)
    return distinct[2 : 2 + _MAX_STARTS]


def _fit_elemental_subsets(qt: Floats, target: Floats, seed: int) -> Floats:
    size = len(qt)
    count = int(np.clip(_SUBSET_FLOP_BUDGET / max(size, 1) ** 3, _MIN_SUBSETS, _MAX_SUBSETS))
    subsets = np.random.default_rng(seed).integers(len(target), size=(count, size))
    return _solve_weighted(qt.T[subsets].mT, target[subsets], 1.0)


def _refine_by_irls(qt: Floats, sample: Design, loss: Loss, points: Floats) -> Floats:
    with np.errstate(all="ignore"):
        for _ in range(_IRLS_ITERATIONS):
            r = sample.scaled_target - points @ qt
            weights = np.nan_to_num(loss.psi(r, sample.observations) / r, posinf=0).clip(0)
            weights = weights * (1.0 if sample.weight is None else sample.weight)
            points = points + _solve_weighted(qt[None], r, weights[:, None])
    return points


def _solve_weighted(columns: Floats, targets: Floats, weights: Floats | float) -> Floats:
    return np.nan_to_num(
        solve_batched_normal_equations(columns, targets, weights, _DAMPING, equilibrate=False)
    )
