"""Cross-validation of any mean loss on many rows, by one Newton step for each fold.

Each fold's training loss is replaced by its second-order expansion at a fit to all rows, which
makes every candidate a small least-squares problem. Held-out rows are scored with the loss itself.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lsqstudio.solver.design import Design
from lsqstudio.solver.linalg import QRFactorization, compute_r_factor
from lsqstudio.solver.losses import Loss
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats

_BANDWIDTH_QUANTILE = 0.05
"""The curvature is a central difference of psi, over a step that covers this fraction of the
residuals. At a kink of the loss, that is a kernel estimate of their density."""
_MIN_EIGENVALUE_RATIO = 1e-6
"""Keeps the Hessian positive definite where the loss is linear or concave in some direction."""


class _Expansion(NamedTuple):
    """Weighted sums over some rows, in the design's Q coordinates."""

    negative_gradient: Floats
    hessian: Floats


def build_training_factors(
    design: Design, folds: list[Design], loss: Loss, theta: Floats
) -> list[Floats] | None:
    """For each fold, return [A, b] with |b - A (t - origin)|^2 / 2 as the other folds' mean loss.

    The approximation holds for t near `theta`, up to a constant. Return None if the loss has no
    curvature there.
    """
    if loss.is_minimax:
        return None
    magnitudes = subsample(np.abs(design.compute_residuals(theta)), 20_000)
    bandwidth = max(np.quantile(magnitudes, _BANDWIDTH_QUANTILE), 1e-9 * magnitudes.mean())
    with np.errstate(all="ignore"):
        expansions = [_expand_loss(design.qr, fold, loss, theta, bandwidth) for fold in folds]
    total_gradient, total_hessian = map(sum, zip(*expansions, strict=True))
    factors = []
    for fold, expansion in zip(folds, expansions, strict=True):
        weight = design.total_weight - fold.total_weight
        gradient = (total_gradient - expansion.negative_gradient) / weight
        hessian = (total_hessian - expansion.hessian) / weight
        if not (np.isfinite([gradient, *hessian]).all() and np.trace(hessian) > 0):
            return None
        eigenvalues, eigenvectors = np.linalg.eigh(hessian)
        roots = np.sqrt(np.maximum(eigenvalues, _MIN_EIGENVALUE_RATIO * eigenvalues[-1]))
        matrix = (eigenvectors * roots).T @ design.qr.r
        target = matrix @ (theta - design.origin) + gradient @ eigenvectors / roots
        factors.append(np.column_stack([matrix, target]))
    return factors


def factorize_leading_columns(
    factor: Floats, total_weight: float, design: Design
) -> QRFactorization:
    """Restrict the [columns, target] in `factor` to the leading columns, which `design` has."""
    size = len(design.origin)
    stacked = factor[:, [*range(size), -1]] if len(factor) else np.zeros((1, size + 1))
    return QRFactorization.from_r_factor(
        compute_r_factor(stacked), total_weight, design.origin, design.max_rank
    )


def compute_mean_losses(design: Design, loss: Loss, thetas: Floats) -> Floats:
    """Return the weighted mean loss for each row of `thetas`, in one pass over the rows."""
    totals = np.zeros(len(thetas))
    for block, columns in _iter_blocks(design):
        r = block.scaled_target - (thetas - design.origin) @ columns
        totals += block.total_weight * loss.evaluate(r, block.observations, block.weight)
    return totals / design.total_weight


def _expand_loss(
    qr: QRFactorization, fold: Design, loss: Loss, theta: Floats, bandwidth: float
) -> _Expansion:
    orthonormalizer = qr.orthonormalizer
    negative_gradient, hessian = np.zeros(len(qr.r)), np.zeros((len(qr.r),) * 2)
    for block, columns in _iter_blocks(fold):
        r, qt = block.scaled_target - (theta - fold.origin) @ columns, orthonormalizer @ columns
        weight = 1.0 if block.weight is None else block.weight
        below, psi, above = (loss.psi(r + k * bandwidth, block.observations) for k in (-1, 0, 1))
        curvature = np.nan_to_num((above - below) / (2 * bandwidth), posinf=0, neginf=0)
        if loss.is_count:  # The difference can leave the valid range.
            curvature = loss.compute_information(r, block.observations)
        negative_gradient += qt @ (weight * psi)
        hessian += (qt * (weight * curvature)) @ qt.T
    return _Expansion(negative_gradient, hessian)


def _iter_blocks(design: Design) -> Iterator[tuple[Design, Floats]]:
    for rows in iter_row_blocks(len(design)):
        yield design.take_rows(rows), design.compute_scaled_columns(rows)
