"""The design matrix, target and weights of a linear or linearized fit, evaluated in blocks."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.linalg import (
    QRFactorization,
    compute_augmented_r_factor,
    compute_column_norms,
    group_equal_rows,
    merge_r_factors,
)
from lsqstudio.solver.losses import Loss, Observations
from lsqstudio.solver.row_blocks import BLOCK_ROWS, iter_row_blocks
from lsqstudio.solver.sampling import sample_row_indices
from lsqstudio.solver.unmoved_rows import UnmovedRows
from lsqstudio.typing import Floats, Indices

_MIN_STREAMED_ROWS = 4 * BLOCK_ROWS
"""A Q with fewer rows is cheaper to store than to recompute."""
_MAX_STREAMED_CONDITION = 100
"""Streaming orthonormalizes sums over the rows, which amplifies their rounding errors."""
_MAX_STORED_ELEMENTS = 16_000_000
_MIN_MERGED_ROWS, _DUPLICATE_PROBE_ROWS = 6000, 2000
_SKETCH_ROWS = 2000
_MIN_SKETCHED_ROWS = 8 * _SKETCH_ROWS
_MAX_SKETCHED_AMPLIFICATION = 100
"""The largest factor from a row's Chebyshev polynomials to its row of the sketch's Q."""

ColumnReader = Callable[[slice | Indices], Floats]
"""Returns transposed columns for some rows."""


@dataclass(frozen=True, eq=False)
class Design:
    """Residuals r = (target - (theta - origin) @ evaluate_columns(x)) / sigma.

    The columns are evaluated one block of rows at a time, so the whole matrix need not exist.
    """

    evaluate_columns: Callable[[Floats], Floats]
    """Maps rows of x to an array of shape (parameters, rows)."""
    x: Floats
    target: Floats
    origin: Floats
    observations: Observations
    weight: Floats | None = None
    has_constant: bool = False
    """Whether the first column is 1."""
    max_rank: int | None = None
    is_chebyshev: bool = False
    """Whether the columns are T_0 to T_d times a common factor, all between -1 and 1."""
    fold_cache: dict[tuple[int, int], list["Design"]] = field(default_factory=dict, init=False)
    """The folds by (fold count, seed), kept so that cross-validation factorizes each once."""

    def __len__(self) -> int:
        return len(self.target)

    @cached_property
    def total_weight(self) -> float:
        return float(len(self) if self.weight is None else self.weight.sum())

    @cached_property
    def r_factor(self) -> Floats:
        """The R factor of the weighted [columns, target]."""
        return compute_augmented_r_factor(self._read_weighted_block, len(self), self.is_chebyshev)

    @cached_property
    def qr(self) -> QRFactorization:
        return QRFactorization.from_r_factor(
            self.r_factor, self.total_weight, self.origin, self.max_rank
        )

    @cached_property
    def sketch_qr(self) -> QRFactorization | None:
        """The factorization of a subsample, if that has full rank and preconditions every row."""
        if not self.is_chebyshev or len(self) < _MIN_SKETCHED_ROWS:
            return None
        qr, weight = self.take_rows(sample_row_indices(len(self), _SKETCH_ROWS)).qr, self.weight
        max_weight = 1.0 if weight is None else weight.max() * len(self) / self.total_weight
        max_entry = np.sqrt(max_weight) / np.min(self.observations.sigma)
        if len(qr.r) < len(self.origin) or not np.isfinite(qr.r).all():
            return None
        return qr if max_entry < _MAX_SKETCHED_AMPLIFICATION * np.linalg.norm(qr.r, -2) else None

    @property
    def working_qr(self) -> QRFactorization:
        """The factorization that defines Q. Iterative optimizers need only an approximate one."""
        return self.sketch_qr or self.qr

    @property
    def independent_columns(self) -> Indices:
        """Those of `qr`, found without a pass over the rows where possible."""
        return (self.qr if "r_factor" in vars(self) else self.working_qr).independent_columns

    @property
    def is_storable(self) -> bool:
        """Whether all of the columns may be kept in memory."""
        return len(self) * len(self.origin) <= _MAX_STORED_ELEMENTS

    @cached_property
    def unweighted_r_factor(self) -> Floats:
        """A square root of the Gram matrix of the unweighted [1, columns], to standardize terms."""
        column_count = len(self.origin)
        if self.has_constant and self.weight is None and not self._has_sigma:
            return self.r_factor[:, [0, *range(column_count)]]
        ones = replace(self, target=np.ones(len(self)), observations=Observations(), weight=None)
        return ones.r_factor[:, [column_count, *range(column_count)]]

    @cached_property
    def stored_q(self) -> tuple[Floats, ColumnReader]:
        """A matrix and a reader such that Q.T[:, rows] = matrix @ reader(rows), with Q in memory.

        Q is about orthonormal under the weighted mean, and the residuals are
        scaled_target - Q @ compute_q_coordinates(theta).
        """
        orthonormalizer = self.working_qr.orthonormalizer
        qt = np.empty((len(orthonormalizer), len(self)))
        for block in iter_row_blocks(len(self)):
            qt[:, block] = orthonormalizer @ self.compute_scaled_columns(block)
        return np.eye(len(qt)), partial(take_columns, qt)

    @cached_property
    def streamed_q(self) -> tuple[Floats, ColumnReader]:
        """Like `stored_q`, but the reader recomputes a large, well-conditioned design."""
        r = self.working_qr.r
        if self.sketch_qr or (
            len(self) > _MIN_STREAMED_ROWS
            and np.linalg.cond(r / compute_column_norms(r)) < _MAX_STREAMED_CONDITION
        ):
            # The reader is bound to a copy, to avoid a reference cycle.
            return self.working_qr.orthonormalizer, replace(self).compute_scaled_columns
        return self.stored_q

    @cached_property
    def stored_copy(self) -> "Design":
        """A copy that evaluates its columns only once, if they fit in memory. Its x holds them."""
        if not self.is_storable:
            return replace(self)
        return replace(self, evaluate_columns=np.transpose, x=self.evaluate_columns(self.x).T)

    @cached_property
    def merged_copy(self) -> "Design | None":
        """The distinct rows with their total weights, if rounded data have few of them.

        Many equal rows on one kink would defeat every method that isolates the rows near it.
        """
        if len(self) < _MIN_MERGED_ROWS or not self.is_storable:
            return None
        probe = self.take_rows(sample_row_indices(len(self), _DUPLICATE_PROBE_ROWS))
        if len(np.unique(probe.target)) > 0.7 * len(probe):
            return None
        if len(group_equal_rows(probe._list_row_values())[1]) > 0.7 * len(probe):
            return None
        order, starts = group_equal_rows(self._list_row_values())
        weight = np.ones(len(self)) if self.weight is None else self.weight[order]
        return replace(self.take_rows(order[starts]), weight=np.add.reduceat(weight, starts))

    @cached_property
    def scaled_target(self) -> Floats:
        return self._divide_by_sigma(self.target, slice(None))

    def factorize_incrementally(self, unmoved_rows: UnmovedRows, key: Hashable) -> None:
        """Set `r_factor` by adding one row to that of the others. `key` identifies the columns."""
        r_factor = unmoved_rows.compute_r_factor(key, lambda rows: self.take_rows(rows).r_factor)
        columns, target = self._read_weighted_block(unmoved_rows.moved_row)
        moved_row = np.concatenate([columns.T, target[:, None]], axis=1)
        vars(self)["r_factor"] = merge_r_factors([r_factor, moved_row])

    def factorize_from_parts(self, parts: list["Design"]) -> None:
        """Set `r_factor` from those of `parts`, which partition the rows, if that spares a pass."""
        if len(self) > BLOCK_ROWS and "r_factor" not in vars(self):
            vars(self)["r_factor"] = merge_r_factors([part.r_factor for part in parts])

    def iter_row_blocks(self) -> Iterator[slice]:
        return iter_row_blocks(len(self), len(self.origin))

    def compute_scaled_columns(self, rows: slice | Indices) -> Floats:
        return self._divide_by_sigma(self.evaluate_columns(self.x[rows]), rows)

    def compute_q_coordinates(self, theta: Floats) -> Floats:
        """Return the coefficients of Q's columns that give the same fitted values as theta."""
        return self.working_qr.r @ (theta - self.origin)

    def compute_residuals(self, theta: Floats) -> Floats:
        step = theta - self.origin
        if not step.any():
            return self.scaled_target
        r = np.empty(len(self))
        for block in self.iter_row_blocks():
            unscaled = self.target[block] - step @ self.evaluate_columns(self.x[block])
            r[block] = self._divide_by_sigma(unscaled, block)
        return r

    def compute_loss(self, loss: Loss, theta: Floats) -> float:
        return float(loss.evaluate(self.compute_residuals(theta), self.observations, self.weight))

    def weight_by_information(self, loss: Loss, theta: Floats) -> "Design":
        """Return the design whose least-squares step from theta is one of Fisher scoring.

        Its residuals at theta are Pearson's, and its Gram matrix is the expected information.
        """
        r, observations = self.compute_residuals(theta), self.observations
        sigma, target = np.empty((2, len(self)))
        with np.errstate(all="ignore"):
            for rows in iter_row_blocks(len(self)):
                block = observations.take_rows(rows)
                variance = 1 / loss.compute_information(r[rows], block)
                sigma[rows] = block.sigma * np.sqrt(variance)
                target[rows] = block.sigma * variance * loss.psi(r[rows], block)
        observations = observations._replace(sigma=sigma)
        return replace(self, target=target, origin=theta, observations=observations)

    def take_rows(self, rows: Indices | slice) -> "Design":
        observations = self.observations.take_rows(rows)
        return replace(
            self,
            x=self.x[rows],
            target=observations.y if self.target is self.observations.y else self.target[rows],
            observations=observations,
            weight=None if self.weight is None else self.weight[rows],
        )

    def subsample(self, max_count: int) -> "Design":
        if max_count >= len(self):
            return self
        sample = self.take_rows(sample_row_indices(len(self), max_count))
        if max_count >= _SKETCH_ROWS and self.sketch_qr:
            vars(sample)["sketch_qr"] = self.sketch_qr
        return sample

    @cached_property
    def _has_sigma(self) -> bool:
        return np.ndim(self.observations.sigma) > 0

    def _list_row_values(self) -> list[Floats]:
        observed = (each for each in self.observations if np.ndim(each) and each is not self.target)
        return [*np.atleast_2d(self.x.T), self.target, *observed]

    def _divide_by_sigma(self, values: Floats, rows: slice | Indices) -> Floats:
        return values / self.observations.sigma[rows] if self._has_sigma else values

    def _read_weighted_block(self, rows: slice) -> tuple[Floats, Floats]:
        columns = self.compute_scaled_columns(rows)
        target = self._divide_by_sigma(self.target[rows], rows)
        if self.weight is None:
            return columns, target
        sqrt_weight = np.sqrt(self.weight[rows])
        return columns * sqrt_weight, target * sqrt_weight


def take_columns(matrix: Floats, columns: slice | Indices) -> Floats:
    """Indexing with an array would give column-major order, in which products are slower."""
    return matrix[:, columns] if isinstance(columns, slice) else matrix.take(columns, axis=1)
