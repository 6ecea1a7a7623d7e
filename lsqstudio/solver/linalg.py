"""Least-squares factorizations: blocked QR, Cholesky QR, rank detection and batched solvers.

A tall problem is reduced to the R factor of [columns, target], after which its rows are not needed.
Columns are equilibrated, so no result depends on their units.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lsqstudio.solver.row_blocks import BLOCK_ROWS, iter_row_blocks
from lsqstudio.typing import Floats, Indices, Mask

RANK_TOLERANCE = 1e-11
"""A unit column is dependent if its component orthogonal to the others is below this."""
_MAX_GRAM_CONDITION = 1e6
"""Cholesky QR loses digits with the Gram matrix's condition number. This leaves ten."""
_MAX_CHEBYSHEV_SPREAD = 8
"""Squared column norms within this ratio lose under a digit to `GramSum`'s Chebyshev identity."""
_MIN_GRAM_ROWS = 2000
"""With fewer rows, Householder QR is as fast as Cholesky QR."""
_MAX_NARROW_COLUMNS, _MIN_NARROW_ROWS = 7, 4000
"""For such a matrix, matrix-vector products beat a matrix product, which first copies it."""
_MAX_HYPOT_SIZE = 5000
"""For a larger matrix, sums of squares are worth trying: they are 20 times as fast as hypot."""
_MIN_SPARSE_PRODUCT_SIZE, _MAX_SPARSE_DENSITY = 500, 0.01
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_CANCELLATION_TOLERANCE = 1e-13
_INVERSE_RIDGE = 1e-14
"""Per column: just enough to keep an equilibrated, singular Gram matrix invertible."""
_COFACTOR_SIGNS = np.array([[1.0, -1.0], [-1.0, 1.0]])
_MIN_COLUMN_SCALE = 1e-145
"""The squared reciprocal of a smaller scale could overflow, so the column counts as zero."""

BlockReader = Callable[[slice], tuple[Floats, Floats]]
"""Returns the transposed columns and the target for a slice of rows."""


def compute_dot(left: Floats, right: Floats) -> float:
    """Return left @ right on this thread. OpenBLAS would wake its others for a long vector."""
    return float(left.dot(right) if len(left) <= BLOCK_ROWS else np.einsum("i,i", left, right))


def compute_column_norms(matrix: Floats, axis: int = 0, zero_value: float = 1.0) -> Floats:
    """Return the 2-norms along `axis`, without overflow. A norm of 0 becomes `zero_value`."""
    if matrix.size > _MAX_HYPOT_SIZE and matrix.ndim == 2:
        norms = np.sqrt(np.einsum("ij,ij->i" if axis else "ij,ij->j", matrix, matrix))
        if norms.min() > _MIN_COLUMN_SCALE and norms.max() < np.inf:
            return np.asarray(norms)
    norms = np.hypot.reduce(matrix, axis=axis, initial=0.0)
    return np.where(norms > 0, norms, zero_value)


def group_equal_rows(columns: Sequence[Floats]) -> tuple[Indices, Indices]:
    """Return an order in which equal rows are adjacent, and where each run of them starts.

    Sorting a hash is much faster than sorting by every column. A collision only splits a run.
    """
    keys = np.zeros(len(columns[0]), dtype=np.uint64)
    for column in columns:
        keys += np.asarray(column, dtype=float).view(np.uint64)
        keys ^= keys >> 32
        keys *= _HASH_MULTIPLIER
    order, is_start = np.argsort(keys), np.arange(len(keys)) == 0
    for column in columns:
        ordered = column[order]
        is_start[1:] |= ordered[1:] != ordered[:-1]
    return order, np.flatnonzero(is_start)


def multiply_sparsely(left: Floats, right: Floats) -> Floats:
    """Return left @ right for two matrices, skipping the zeros of a large, sparse `left`."""
    if min(*left.shape, *right.shape) >= _MIN_SPARSE_PRODUCT_SIZE:
        from scipy.sparse import csr_array

        if np.count_nonzero(is_nonzero := left != 0) < _MAX_SPARSE_DENSITY * left.size:
            indices = np.divmod(np.flatnonzero(is_nonzero), left.shape[1])
            return np.asarray(csr_array((left[indices], indices), left.shape) @ right)
    return left @ right


def multiply_with_exact_zeros(left: Floats, right: Floats) -> Floats:
    """Return left @ right, with 0 for each entry that cancels to rounding error."""
    product = left @ right
    rounding_error = _CANCELLATION_TOLERANCE * (np.abs(left) @ np.abs(right))
    return np.where(np.abs(product) > rounding_error, product, 0.0)


def solve_least_squares(matrix: Floats, target: Floats, rcond: float = 1e-13) -> Floats:
    """Return the least-squares solution of minimum norm in the equilibrated variables."""
    norms = compute_column_norms(matrix)
    return (np.linalg.lstsq(matrix / norms, target, rcond=rcond)[0].T / norms).T


def find_independent_columns(matrix: Floats, max_rank: int | None = None) -> Indices:
    """Return the columns that are independent of those before them, by iterated Gram-Schmidt."""
    unit_columns = matrix / compute_column_norms(matrix)
    row_count, column_count = unit_columns.shape
    max_rank = min(row_count, column_count if max_rank is None else max_rank)
    if max_rank >= column_count:
        singular_values = np.linalg.svd(unit_columns, compute_uv=False)
        if singular_values.min(initial=1) > RANK_TOLERANCE:
            return np.arange(column_count)
    independent: list[int] = []
    q_rows, r_inverse = np.zeros((max_rank, row_count)), np.zeros((max_rank, max_rank))
    for index, column in enumerate(unit_columns.T):
        projections = q_rows @ column
        remainder = column - projections @ q_rows
        remainder -= (q_rows @ remainder) @ q_rows
        # Rounding errors in the earlier columns are amplified by this column's coefficients.
        coefficients, norm = r_inverse @ projections, np.linalg.norm(remainder)
        rank = len(independent)
        if rank < max_rank and norm > max(RANK_TOLERANCE, 1e-12 * np.linalg.norm(coefficients)):
            independent.append(index)
            q_rows[rank], r_inverse[:, rank] = remainder / norm, -coefficients / norm
            r_inverse[rank, rank] = 1 / norm
        if len(independent) == max_rank:
            break
    return np.array(independent, dtype=np.intp)


def compute_gram(columns: Floats, weights: Floats | None = None) -> Floats:
    """Return (columns * weights) @ columns.T, for `columns` of shape (size, rows)."""
    size, row_count = columns.shape
    weighted = columns if weights is None else columns * weights
    # Only dot releases the GIL for a small result, but it would copy a strided array.
    multiply = np.dot if columns.flags.c_contiguous else np.matmul
    if size > _MAX_NARROW_COLUMNS or row_count < _MIN_NARROW_ROWS:
        return multiply(weighted, columns.T)
    gram = np.empty((size, size))
    for index, column in enumerate(weighted):
        stop = max(index + 1, 2)  # A single row would be a dot product: see `compute_dot`.
        gram[index, :stop] = gram[:stop, index] = multiply(columns[:stop], column)
    return gram


def transform_columns(matrix: Floats, columns: Floats) -> Floats:
    """Return matrix @ columns, for `columns` of shape (size, rows)."""
    size, row_count = columns.shape
    if size > _MAX_NARROW_COLUMNS or row_count < _MIN_NARROW_ROWS:
        return matrix @ columns
    return (matrix[:, None] @ columns)[:, 0]


class GramSum:
    """Sums `compute_gram` over blocks of rows.

    With `is_chebyshev`, the columns are T_0 to T_d times a common factor. Since 2 T_i T_j equals
    T_(i+j) + T_|i-j|, the first and last rows then determine the matrix. Its rounding errors are
    relative to its largest entry, and not to the norms of each pair of columns.
    """

    def __init__(self, size: int, is_chebyshev: bool = False) -> None:
        self._is_chebyshev = is_chebyshev
        self._gram = np.zeros((size, size))
        self._first_row, self._last_row = np.zeros((2, size))

    def add(self, columns: Floats, weights: Floats | None = None) -> None:
        if not self._is_chebyshev:
            self._gram += compute_gram(columns, weights)
            return
        first, last = columns[0], columns[-1]
        self._first_row += columns @ (first if weights is None else first * weights)
        self._last_row += columns @ (last if weights is None else last * weights)

    def compute_total(self) -> Floats:
        if not self._is_chebyshev:
            return self._gram
        first = self._first_row
        moments = np.concatenate([first, 2 * self._last_row[1:] - first[-2::-1]])
        degrees = np.arange(len(first))
        sums, differences = degrees[:, None] + degrees, np.abs(degrees[:, None] - degrees)
        return (moments[sums] + moments[differences]) / 2


def compute_r_factor(matrix: Floats) -> Floats:
    """Return the R of a Householder QR factorization."""
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def merge_r_factors(r_factors: Sequence[Floats]) -> Floats:
    """Return the R factor of several blocks of rows, from the R factor of each."""
    return r_factors[0] if len(r_factors) == 1 else compute_r_factor(np.vstack(r_factors))


def factorize_gram(gram: Floats, max_condition: float) -> Floats | None:
    """Return the upper triangular R with R.T @ R = gram.

    Return None if `gram` is not finite, has a zero column, or has a condition number above
    `max_condition` after equilibration. The caller must then use QR, which is several times slower.
    """
    norms = np.sqrt(gram.diagonal())
    if not (len(norms) and norms.all() and np.isfinite(norms.sum())):
        return None
    eigenvalues = np.linalg.eigvalsh(gram / norms / norms[:, None])
    if eigenvalues[-1] > max_condition * max(eigenvalues[0], 0):
        return None
    return np.asarray(np.linalg.cholesky(gram).T, dtype=float)


def compute_augmented_r_factor(
    read_block: BlockReader, row_count: int, is_chebyshev: bool = False
) -> Floats:
    """Return the R factor of [columns, target], by Cholesky QR where that loses no accuracy."""
    is_tall = row_count > _MIN_GRAM_ROWS
    r_factor = _try_cholesky_qr(read_block, row_count, is_chebyshev) if is_tall else None
    if r_factor is not None:
        return r_factor
    blocks = (np.vstack(read_block(rows)).T for rows in iter_row_blocks(row_count))
    return merge_r_factors([compute_r_factor(block) for block in blocks])


def _try_cholesky_qr(read_block: BlockReader, row_count: int, is_chebyshev: bool) -> Floats | None:
    # Subtracting a pilot fit makes rounding errors proportional to the residuals, not the target.
    stride = row_count // int(np.sqrt(row_count) + 50) | 1
    sample = np.vstack(read_block(slice(None, None, stride)))
    if not np.isfinite(sample).all():
        return None
    if len(sample) > row_count:
        return None  # The Gram matrix is singular.
    pilot = solve_least_squares(sample[:-1].T, sample[-1])
    is_chebyshev = is_chebyshev and _are_similar(np.vecdot(sample[:-1], sample[:-1]))
    for is_retry in (False, True):
        gram, rhs, pilot_rss = _sum_normal_equations(read_block, row_count, pilot, is_chebyshev)
        cholesky_factor = factorize_gram(gram, _MAX_GRAM_CONDITION)
        if cholesky_factor is None or not np.isfinite(pilot_rss):
            return None
        r_factor = cholesky_factor
        qt_residuals = np.linalg.solve(r_factor.T, rhs)
        rss = pilot_rss - float(qt_residuals @ qt_residuals)
        if is_retry or rss >= pilot_rss / 10:  # Cancellation has cost at most one digit.
            break
        pilot = pilot + np.linalg.solve(r_factor, qt_residuals)
    last_column = [*(qt_residuals + r_factor @ pilot), np.sqrt(max(rss, 0))]
    return np.column_stack([np.vstack([r_factor, np.zeros(len(pilot))]), last_column])


def _sum_normal_equations(
    read_block: BlockReader, row_count: int, pilot: Floats, is_chebyshev: bool
) -> tuple[Floats, Floats, float]:
    """Return A.T @ A, A.T @ r and r @ r, for the residuals r at the coefficients `pilot`."""
    gram_sum, rhs, rss = GramSum(len(pilot), is_chebyshev), np.zeros(len(pilot)), 0.0
    for rows in iter_row_blocks(row_count, len(pilot)):
        columns, target = read_block(rows)
        residuals = pilot @ columns
        np.subtract(target, residuals, out=residuals)
        gram_sum.add(columns)
        rhs += columns @ residuals
        rss += compute_dot(residuals, residuals)
        del columns, residuals  # The next block then reuses their memory, which is in the cache.
    gram = gram_sum.compute_total()
    if is_chebyshev and not _are_similar(gram.diagonal()):
        return _sum_normal_equations(read_block, row_count, pilot, is_chebyshev=False)
    return gram, rhs, rss


def _are_similar(squared_norms: Floats) -> bool:
    return bool(squared_norms.max() < _MAX_CHEBYSHEV_SPREAD * squared_norms.min())


@dataclass(frozen=True, eq=False)
class QRFactorization:
    """The weighted mean square residual as |qt_target - r (theta - origin)|^2 + min_mean_square."""

    r: Floats
    """One row per independent column. `r[:, independent_columns]` is upper triangular."""
    qt_target: Floats
    min_mean_square: float
    independent_columns: Indices
    origin: Floats

    @classmethod
    def from_r_factor(
        cls, r_factor: Floats, total_weight: float, origin: Floats, max_rank: int | None
    ) -> "QRFactorization":
        """Reveal the rank of `r_factor`, which is that of [columns, target]."""
        r_factor = r_factor / np.sqrt(total_weight)
        independent = find_independent_columns(r_factor[:, :-1], max_rank)
        rank = len(independent)
        if rank < len(origin):
            r_factor = np.linalg.qr(r_factor[:, independent], mode="complete")[0].T @ r_factor
        head, tail = r_factor[:rank], r_factor[rank:, -1]
        return cls(head[:, :-1], head[:, -1], float(tail @ tail), independent, origin)

    @property
    def orthonormalizer(self) -> Floats:
        """The matrix that maps the transposed columns to the transposed Q."""
        matrix, independent = np.zeros_like(self.r), self.independent_columns
        matrix[:, independent] = np.linalg.inv(self.r[:, independent]).T
        return matrix

    def compute_reduced_residuals(self, theta: Floats) -> Floats:
        """Return Q.T @ residuals, for theta along the last axis."""
        return self.qt_target - (theta - self.origin) @ self.r.T

    def compute_mean_square(self, theta: Floats) -> Floats:
        """Return the weighted mean square residual, for theta along the last axis."""
        return np.square(self.compute_reduced_residuals(theta)).sum(axis=-1) + self.min_mean_square


def get_diagonals(matrices: Floats) -> Floats:
    """Return a view of the diagonal of each matrix in a stack."""
    return matrices.diagonal(axis1=-2, axis2=-1)


def solve_batched_gram(
    gram: Floats, rhs: Floats, damping: Floats | float, column_scales: Floats | None = None
) -> Floats:
    """Solve (gram + damping * diag(column_scales**2)) @ x = rhs for each problem in a stack.

    `damping` is positive: a scalar, or one value per problem. `column_scales` default to the
    column norms. An unknown whose scale is 0 is left at 0.
    """
    scales = np.sqrt(get_diagonals(gram)) if column_scales is None else column_scales
    reciprocals = 1 / np.where(scales > _MIN_COLUMN_SCALE, scales, np.inf)
    system = gram * reciprocals[:, :, None] * reciprocals[:, None]
    system += np.asarray(damping)[..., None, None] * np.eye(rhs.shape[1])
    return np.linalg.solve(system, (rhs * reciprocals)[..., None])[..., 0] * reciprocals


def solve_batched_normal_equations(
    columns: Floats,
    targets: Floats,
    weights: Floats | float = 1.0,
    damping: float = 1e-10,
    *,
    equilibrate: bool = True,
) -> Floats:
    """Solve a stack of weighted least-squares problems, damped against rank deficiency.

    `columns` has shape (problems, unknowns, rows), `targets` (problems, rows), and `weights`
    broadcasts against `columns`. Without `equilibrate`, all unknowns of a problem are damped
    alike, relative to the trace of its Gram matrix, which suits columns in a common unit.
    """
    weighted = columns * weights
    gram = np.nan_to_num(weighted @ columns.mT, posinf=0, neginf=0)
    rhs = (weighted @ targets[..., None])[..., 0]
    scales = None if equilibrate else np.sqrt(get_diagonals(gram).sum(axis=1, keepdims=True))
    return solve_batched_gram(gram, rhs, damping, scales)


def invert_batched_gram(gram: Floats, fixed_mask: Mask) -> Floats:
    """Invert a stack of Gram matrices, with zeros for the columns that are fixed or zero."""
    squared_norms = get_diagonals(gram)
    is_excluded = fixed_mask | (squared_norms < _MIN_COLUMN_SCALE**2)
    reciprocals = np.where(is_excluded, np.inf, squared_norms) ** -0.5
    scaling = reciprocals[:, :, None] * reciprocals[:, None]
    size = gram.shape[1]
    matrices = gram * scaling + size * _INVERSE_RIDGE * np.eye(size)
    if size == 1:
        return scaling / matrices
    if size == 2:  # The adjugate is several times faster than a LAPACK call for each matrix.
        determinants = matrices[:, 0, 0] * matrices[:, 1, 1] - matrices[:, 0, 1] * matrices[:, 1, 0]
        return matrices[:, ::-1, ::-1] * (scaling * _COFACTOR_SIGNS / determinants[:, None, None])
    return np.linalg.inv(matrices) * scaling
