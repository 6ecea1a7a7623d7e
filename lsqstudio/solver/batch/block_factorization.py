"""The factorization of a block-angular Jacobian, by the Schur complement of its local columns.

Eliminating each series' local parameters leaves one small problem in the shared ones, so all
results take time in proportion to the number of series.
"""

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.linalg import RANK_TOLERANCE, compute_column_norms
from lsqstudio.typing import Floats, Indices, Mask

_MIN_COLUMN_NORM = 1e-250
"""A smaller derivative is the tail of an exponential, and its reciprocal could overflow."""
_MIN_INFORMATION_FRACTION = 1e-13


class BlockFactorization:
    """Factorizes `jacobians`, of shape (series, m, p), with k shared and l local columns.

    `is_variable`, of shape (series, p), may exclude further columns. The factorization defines
    whitened coordinates, in which the Jacobian is orthonormal: some for the shared parameters, and
    some for each series alone.
    """

    def __init__(
        self, jacobians: Floats, is_shared: Mask, is_local: Mask, is_variable: Mask | None = None
    ) -> None:
        self._is_shared, self._is_local = is_shared, is_local
        jacobians = jacobians if is_variable is None else jacobians * is_variable[:, None]
        local_columns, shared_columns = jacobians[..., is_local], jacobians[..., is_shared]
        local_norms = compute_column_norms(local_columns, axis=1, zero_value=0.0)
        self._local_basis, self._local_root, self._local_scales = _whiten(
            local_columns, local_norms
        )
        projections = self._local_basis.mT @ shared_columns
        self._regressions = self._local_root @ projections
        reduced = shared_columns - self._local_basis @ projections
        series_count, row_count, shared_count = reduced.shape
        flat_shape = series_count * row_count, shared_count
        norms = compute_column_norms(shared_columns.reshape(flat_shape), zero_value=0.0)
        self._reduced = reduced.reshape(flat_shape)
        basis, self.shared_root, self._shared_scales = _whiten(self._reduced, norms)
        self.shared_basis: Floats = basis.reshape(series_count, row_count, basis.shape[1])
        """Each series' rows of the whitened shared columns."""

    def solve(self, residuals: Floats) -> Floats:
        """Return the least-squares step, of shape (series, p), for `residuals` (series, m)."""
        shared_step = self.shared_root @ np.einsum("smk,sm->k", self.shared_basis, residuals)
        local_steps = (self._local_root @ (self._local_basis.mT @ residuals[..., None]))[..., 0]
        steps = np.zeros((len(residuals), len(self._is_shared)))
        steps[:, self._is_local] = local_steps - self._regressions @ shared_step
        steps[:, self._is_shared] = shared_step
        return steps

    @cached_property
    def information_fractions(self) -> Floats:
        """Each series' part of the information on the shared coordinates. They sum to I."""
        return self.shared_basis.mT @ self.shared_basis

    @cached_property
    def shared_leverages(self) -> Floats:
        return np.square(self.shared_basis).sum(axis=(1, 2))

    @cached_property
    def leverages(self) -> Floats:
        """Each series' part of the trace of the hat matrix."""
        return np.count_nonzero(self._local_scales, axis=1) + self.shared_leverages

    @property
    def rank(self) -> int:
        return round(float(self.leverages.sum()))

    @property
    def log_determinant(self) -> float:
        """The log pseudo-determinant of the Gram matrix."""
        scales = np.append(self._local_scales, self._shared_scales)
        return 2 * float(np.log(scales[scales > 0]).sum())

    @cached_property
    def shared_directions(self) -> Floats:
        """The change of each series' parameters for each shared coordinate: (series, p, k)."""
        shape = len(self._regressions), len(self._is_shared), self.shared_root.shape[1]
        directions = np.zeros(shape)
        directions[:, self._is_local] = -self._regressions @ self.shared_root
        directions[:, self._is_shared] = self.shared_root
        return directions

    @cached_property
    def local_directions(self) -> Floats:
        """The change of each series' parameters for each of its own coordinates: (series, p, l)."""
        directions = np.zeros(
            (len(self._local_root), len(self._is_local), self._local_root.shape[2])
        )
        directions[:, self._is_local] = self._local_root
        return directions

    def compute_complement_factors(self, residuals: Floats, subsets: Indices) -> Floats:
        """For each row of series indices, return [L, z] of the series that are not in it.

        Their sum of squares, minimized over their local parameters, is |z - L @ shared step|^2
        plus a constant. The result has shape (subsets, k, k + 1).
        """
        gradients = np.einsum("smk,sm->sk", self.shared_basis, residuals)
        fractions = self.information_fractions
        eigenvalues, eigenvectors = np.linalg.eigh(fractions.sum(0) - fractions[subsets].sum(1))
        roots = np.sqrt(np.where(eigenvalues > _MIN_INFORMATION_FRACTION, eigenvalues, np.inf))
        to_whitened = self.shared_basis.reshape(len(self._reduced), -1).T @ self._reduced
        matrices = np.where(np.isinf(roots), 0, roots)[..., None] * eigenvectors.mT @ to_whitened
        descents = gradients.sum(axis=0) - gradients[subsets].sum(axis=1)
        targets = (descents[:, None] @ eigenvectors)[:, 0] / roots
        return np.concatenate([matrices, targets[..., None]], axis=2)


def _whiten(columns: Floats, norms: Floats) -> tuple[Floats, Floats, Floats]:
    """Return basis = columns @ root, root, and scales whose product is the pseudo-determinant.

    The basis is orthonormal, except for a zero column and a zero scale for each lost rank.
    """
    scaling = 1 / np.where(norms > _MIN_COLUMN_NORM, norms, np.inf)
    u, singular_values, vt = np.linalg.svd(columns * scaling[..., None, :], full_matrices=False)
    in_rank = singular_values > RANK_TOLERANCE
    reciprocals = 1 / np.where(in_rank, singular_values, np.inf)
    root = scaling[..., None] * vt.mT * reciprocals[..., None, :]
    descending_norms = -np.sort(-norms, axis=-1)
    return u * in_rank[..., None, :], root, singular_values * in_rank * descending_norms
