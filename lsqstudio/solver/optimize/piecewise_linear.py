"""Minimizes a piecewise linear loss as a sum of hinges, exactly, by solving for few of them.

For a mean, this is the preprocessing of Portnoy and Koenker (1997): a subsample's solution shows
which hinges are far from their kinks, those are aggregated into two, and the result is accepted
once each is verified to lie on its assumed side. For minimax, it is constraint generation.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from lsqstudio.solver.design import ColumnReader, Design, take_columns
from lsqstudio.solver.linalg import (
    compute_column_norms,
    compute_dot,
    compute_gram,
    transform_columns,
)
from lsqstudio.solver.losses import Loss
from lsqstudio.solver.optimize.interior_point import (
    HingeSet,
    HingeSolution,
    QuadraticTerm,
    concatenate_hinges,
    minimize_hinges,
)
from lsqstudio.solver.regularizer import Iterate, Regularizer
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.solver.sampling import compute_median_absolute, sample_row_indices, subsample
from lsqstudio.typing import Floats, Indices, Mask

_MAX_DIRECT_HINGES = 6000
"""With fewer hinges, preprocessing costs more than it saves."""
_SAMPLE_SIZE_FACTOR, _MAX_ENLARGED_FRACTION = 1.3, 0.12
"""A small sample is enlarged so that the solution usually stays within the band, which spares a
pass to verify it."""
_BAND_PROBE_COUNT = 200
"""The band's width is a quantile of a subsample that has this many hinges within it."""
_MAX_REFINEMENTS = 4
_MAX_SIGN_CORRECTIONS = 6
_INITIAL_BOUND_SLOPE = 30
"""The relative slope of the exact penalty for a bound. A steeper one would cost accuracy."""
_BOUND_SLOPE_GROWTH = 1000
_MAX_BOUND_ATTEMPTS = 4


class _Partition(NamedTuple):
    is_right: Mask
    is_left: Mask
    aggregates: HingeSet
    """A hinge max(0, slopes @ offsets) for each mask, unless all its slopes are 0."""


@dataclass(frozen=True, eq=False)
class LazyHingeSet:
    """Hinges whose matrix is computed on demand, one block at a time.

    There is one group of hinges per sign, with one hinge per data point. A hinge's column of the
    matrix is sign * transform @ read_columns(point) + shift. Only minimax has a shift or sign.
    """

    read_columns: ColumnReader
    transform: Floats
    signs: Floats
    shift: Floats
    locations: Floats
    left_slopes: Floats
    right_slopes: Floats

    @classmethod
    def from_hinges(cls, hinges: HingeSet) -> "LazyHingeSet":
        matrix, size = hinges.matrix, len(hinges.matrix)
        reader = partial(take_columns, matrix)
        return cls(reader, np.eye(size), np.ones(1), np.zeros(size), *hinges[1:])

    def __len__(self) -> int:
        return len(self.locations)

    @property
    def point_count(self) -> int:
        return len(self) // len(self.signs)

    def select(self, indices: Indices) -> HingeSet:
        if len(self.signs) == 1:
            matrix = transform_columns(self.transform, self.read_columns(indices))
        else:
            groups, points = np.divmod(indices, self.point_count)
            matrix = self.transform @ self.read_columns(points) * self.signs[groups]
            matrix += self.shift[:, None]
        return HingeSet(
            matrix,
            self.locations[indices],
            self.left_slopes[indices],
            self.right_slopes[indices],
        )

    def compute_offsets(self, x: Floats) -> Floats:
        offsets, coefficients = self.locations - x @ self.shift, x @ self.transform
        for block, columns in self._iter_blocks():
            self._split_groups(offsets)[:, block] -= self.signs[:, None] * (coefficients @ columns)
        return offsets

    def compute_leverage(self) -> Floats:
        """Return the norm of each hinge's column, without `shift`."""
        norms = np.empty(len(self))
        for block, columns in self._iter_blocks():
            matrix = transform_columns(self.transform, columns)
            squares = np.einsum("ij,ij->j", matrix, matrix)
            self._split_groups(norms)[:, block] = np.sqrt(squares + 1e-300)
        return norms

    def partition(self, x: Floats, band: float, leverage: Floats) -> _Partition:
        """Aggregate the hinges on each side whose offsets at x exceed band * leverage."""
        masks, coefficients = np.empty((2, len(self)), dtype=bool), x @ self.transform
        totals, locations = np.zeros((2, len(coefficients))), np.zeros(2)
        for block, columns in self._iter_blocks():
            fitted = coefficients @ columns
            for start in range(block.start, len(self), self.point_count):
                rows = slice(start, start + len(fitted))
                offsets, margins = self.locations[rows] - fitted, band * leverage[rows]
                masks[0, rows], masks[1, rows] = offsets > margins, offsets < -margins
                for side, all_slopes in enumerate((self.right_slopes, self.left_slopes)):
                    slopes = masks[side, rows].astype(float)
                    slopes *= all_slopes[rows]
                    totals[side] += columns @ slopes
                    locations[side] += compute_dot(self.locations[rows], slopes)
        hinges = HingeSet(self.transform @ totals.T, locations, np.zeros(2), np.ones(2))
        is_nonzero = hinges.matrix.any(axis=0) | (locations != 0)
        return _Partition(masks[0], masks[1], hinges.select(np.flatnonzero(is_nonzero)))

    def _split_groups(self, values: Floats) -> Floats:
        return values.reshape(len(self.signs), -1)

    def _iter_blocks(self) -> Iterator[tuple[slice, Floats]]:
        blocks = iter_row_blocks(self.point_count, self.transform.shape[1])
        return ((block, self.read_columns(block)) for block in blocks)


def minimize_piecewise_linear(
    design: Design, loss: Loss, regularizer: Regularizer, start: Iterate
) -> Iterate:
    """Return the minimum of a loss that has kinks, plus the regularizer."""
    iterate, sample = start, design.subsample(2000)
    roundoff = 1e-13 * compute_median_absolute(subsample(design.scaled_target))

    def measure_residuals(iterate: Iterate) -> float:
        theta = regularizer.compute_theta(iterate.u)
        return compute_median_absolute(sample.compute_residuals(theta))

    for _ in range(_MAX_REFINEMENTS):
        initial_scale = measure_residuals(iterate)
        iterate = _minimize_from(design, loss, regularizer, iterate, initial_scale)
        scale = measure_residuals(iterate)
        # Accuracy is relative to the start's residuals, which gross outliers can inflate.
        if scale > 1e-3 * initial_scale or initial_scale < 1e4 * roundoff or scale < roundoff:
            break
    return iterate


def _minimize_from(
    design: Design, loss: Loss, regularizer: Regularizer, start: Iterate, residual_scale: float
) -> Iterate:
    """Solve once, in the preconditioned variables x with u = start.u + preconditioner @ x."""
    is_stored = design.is_storable and not design.is_chebyshev
    to_q, read_columns = design.stored_q if is_stored else design.streamed_q
    coefficients = design.compute_q_coordinates(regularizer.compute_theta(start.u)) @ to_q
    r = np.empty(len(design))
    for block in design.iter_row_blocks():
        np.subtract(design.scaled_target[block], coefficients @ read_columns(block), out=r[block])
    u_to_q = design.working_qr.r @ regularizer.basis
    kinks = loss.get_kinks(design.observations)
    slope_jump = float(max(np.mean(kink.right_slope - kink.left_slope) for kink in kinks))
    preconditioner = _build_preconditioner(u_to_q, regularizer, slope_jump, residual_scale)
    if not preconditioner.size:
        return start
    transform = (u_to_q @ preconditioner).T @ to_q
    if loss.is_minimax:
        preconditioner = np.column_stack([preconditioner, np.zeros(len(preconditioner))])
        data_hinges = _build_minimax_hinges(read_columns, transform, r)
    else:
        data_hinges = _build_loss_hinges(read_columns, transform, r, design, loss)
    solution = _minimize_with_exact_penalty(
        data_hinges, loss.is_minimax, slope_jump, regularizer, start, preconditioner
    )
    active_set = tuple(np.flatnonzero(solution.active_mask).tolist())
    u = start.u + preconditioner @ solution.x
    return Iterate(u, active_set, solution.is_converged, solution.is_unique)


def _minimize_with_exact_penalty(
    data_hinges: LazyHingeSet,
    is_minimax: bool,
    slope_jump: float,
    regularizer: Regularizer,
    start: Iterate,
    preconditioner: Floats,
) -> HingeSolution:
    """Add the regularizer, with each bound as a hinge whose slope grows until it is satisfied."""
    minimize = minimize_by_constraint_generation if is_minimax else minimize_by_aggregation
    linear = np.zeros(preconditioner.shape[1])
    linear[-1] = is_minimax
    quadratic = QuadraticTerm(
        regularizer.ridge_matrix @ preconditioner,
        regularizer.compute_ridge_residuals(start.u),
        linear,
    )
    matrix = -(regularizer.kink_matrix @ preconditioner).T
    norms, offsets = compute_column_norms(matrix), regularizer.compute_kink_offsets(start)
    max_gradient = slope_jump + np.abs(regularizer.left_slopes) @ norms
    bound_slopes = _INITIAL_BOUND_SLOPE * max_gradient / norms
    for _ in range(_MAX_BOUND_ATTEMPTS):
        right_slopes = np.where(regularizer.is_bound, bound_slopes, regularizer.right_slopes)
        penalty_hinges = HingeSet(matrix, offsets, regularizer.left_slopes, right_slopes)
        solution = minimize(data_hinges, penalty_hinges, quadratic, np.zeros(len(linear)))
        is_violated = (penalty_hinges.compute_offsets(solution.x) > 0) & ~solution.active_mask
        if not (is_violated & regularizer.is_bound & matrix.any(axis=0)).any():
            break
        bound_slopes = _BOUND_SLOPE_GROWTH * bound_slopes
    return solution


def _build_preconditioner(
    u_to_q: Floats, regularizer: Regularizer, slope_jump: float, residual_scale: float
) -> Floats:
    """Return directions in u that are orthonormal for the data and the regularizer together."""
    column_norms = compute_column_norms(u_to_q)
    kinks = regularizer.kink_matrix / column_norms
    kink_weights = np.where(
        regularizer.is_bound,
        1 / compute_column_norms(kinks, axis=1),
        np.abs(regularizer.left_slopes) / slope_jump,
    )
    ridge = regularizer.ridge_matrix / column_norms * np.sqrt((residual_scale or 1.0) / slope_jump)
    stacked = np.vstack([u_to_q / column_norms, kinks * kink_weights[:, None], ridge])
    stacked_norms = compute_column_norms(stacked)
    _, singular_values, vt = np.linalg.svd(stacked / stacked_norms, full_matrices=False)
    is_nonzero = singular_values > 1e-13
    return (vt[is_nonzero] / singular_values[is_nonzero, None] / stacked_norms / column_norms).T


def _build_loss_hinges(
    read_columns: ColumnReader, transform: Floats, r: Floats, design: Design, loss: Loss
) -> LazyHingeSet:
    weight = (1.0 if design.weight is None else design.weight) / design.total_weight
    kinks = loss.get_kinks(design.observations)
    return LazyHingeSet(
        read_columns,
        transform,
        np.ones(len(kinks)),
        np.zeros(len(transform)),
        _concatenate_groups([r - kink.location if kink.location else r for kink in kinks], len(r)),
        _concatenate_groups([kink.left_slope * weight for kink in kinks], len(r)),
        _concatenate_groups([kink.right_slope * weight for kink in kinks], len(r)),
    )


def _concatenate_groups(groups: list[Floats | float], point_count: int) -> Floats:
    """Broadcast each group to `point_count` and concatenate. A single group is not copied."""
    arrays = [np.broadcast_to(group, point_count) for group in groups]
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


def _build_minimax_hinges(read_columns: ColumnReader, transform: Floats, r: Floats) -> LazyHingeSet:
    """Epigraph form: one more variable bounds |r|, and costs less to raise than to violate."""
    transform, shift = np.vstack([transform, 0 * transform[0]]), np.eye(len(transform) + 1)[-1]
    locations = np.concatenate([r, -r]) - np.abs(r).max()
    slopes = (np.broadcast_to(slope, len(locations)) for slope in (0.0, 2.0))
    return LazyHingeSet(read_columns, transform, np.array([1.0, -1.0]), shift, locations, *slopes)


def minimize_by_aggregation(
    data_hinges: LazyHingeSet,
    penalty_hinges: HingeSet,
    quadratic: QuadraticTerm,
    start: Floats,
    is_exact: bool = True,
) -> HingeSolution:
    """Minimize the sum of all three terms. The `active_mask` covers only `penalty_hinges`."""
    hinge_count = len(data_hinges)
    sample_size = int((len(start) * hinge_count) ** (2 / 3))
    if sample_size < _MAX_ENLARGED_FRACTION * hinge_count:
        sample_size = int(_SAMPLE_SIZE_FACTOR * sample_size)
    if hinge_count > max(_MAX_DIRECT_HINGES, 3 * sample_size):
        leverage = data_hinges.compute_leverage()
        sample = LazyHingeSet.from_hinges(_sample_hinges(data_hinges, leverage, sample_size))
        start = minimize_by_aggregation(sample, penalty_hinges, quadratic, start, is_exact=False).x
        attempt = _AggregationAttempt(
            data_hinges, penalty_hinges, quadratic, start, is_exact, leverage
        )
        while sample_size < hinge_count / 2:
            if solution := attempt.solve(sample_size):
                return solution
            sample_size *= 2
    all_hinges = data_hinges.select(np.arange(hinge_count))
    return _minimize_directly(all_hinges, penalty_hinges, quadratic, start, is_exact)


def minimize_by_constraint_generation(
    data_hinges: LazyHingeSet, penalty_hinges: HingeSet, quadratic: QuadraticTerm, start: Floats
) -> HingeSolution:
    """Minimize a minimax problem, adding the most violated points until none is violated."""
    point_count = data_hinges.point_count
    batch_size = min(point_count, 20 * len(start) + 100)
    working_set = sample_row_indices(point_count, batch_size)
    violations = data_hinges.locations.reshape(2, point_count).max(axis=0)
    while True:
        worst = np.argpartition(violations, -batch_size)[-batch_size:]
        working_set = np.union1d(working_set, worst)
        hinges = data_hinges.select(np.concatenate([working_set, working_set + point_count]))
        solution = _minimize_directly(hinges, penalty_hinges, quadratic, start)
        violations = data_hinges.compute_offsets(solution.x).reshape(2, point_count).max(axis=0)
        if violations.max() <= max(violations[working_set].max(), 0):
            return solution


def _sample_hinges(hinges: LazyHingeSet, leverage: Floats, count: int) -> HingeSet:
    """Importance sampling by slope times leverage, since a few hinges can outweigh the rest."""
    importance = hinges.right_slopes - hinges.left_slopes
    importance *= leverage
    importance *= count / importance.sum()
    if importance.max() > count / 10:  # The share of those that are certain goes to the others.
        is_uncertain = importance < 1
        importance *= count / max(importance.sum(where=is_uncertain), 1e-100)
    indices = np.flatnonzero(importance > np.random.default_rng(0).random(len(hinges), np.float32))
    sample, weights = hinges.select(indices), np.maximum(1 / importance[indices], 1.0)
    return sample._replace(
        left_slopes=weights * sample.left_slopes, right_slopes=weights * sample.right_slopes
    )


def _minimize_directly(
    data_hinges: HingeSet,
    penalty_hinges: HingeSet,
    quadratic: QuadraticTerm,
    start: Floats,
    is_exact: bool = True,
) -> HingeSolution:
    hinges = concatenate_hinges(penalty_hinges, data_hinges)
    solution = minimize_hinges(hinges, quadratic, start, is_exact)
    return solution._replace(active_mask=solution.active_mask[: len(penalty_hinges.locations)])


@dataclass
class _AggregationAttempt:
    """Solves with all hinges aggregated but those in a band about `start`."""

    data_hinges: LazyHingeSet
    penalty_hinges: HingeSet
    quadratic: QuadraticTerm
    start: Floats
    is_exact: bool
    scales: Floats
    """The band's relative width at each hinge. It is infinite once the hinge has changed sign."""
    has_leverage_scales: bool = True
    """Whether a step moves no offset by more than its norm times `scales`."""

    def solve(self, near_count: int) -> HingeSolution | None:
        """Keep about `near_count` hinges. Return None if too many of the others change sign."""
        hinges, band = self.data_hinges, self._choose_band(near_count)
        for _ in range(_MAX_SIGN_CORRECTIONS):
            is_right, is_left, aggregates = hinges.partition(self.start, band, self.scales)
            near = hinges.select(np.flatnonzero(~(is_right | is_left)))
            solution = self._solve_reduced(near, aggregates, near_count)
            if self.has_leverage_scales and np.linalg.norm(solution.x - self.start) <= band:
                return solution
            offsets = hinges.compute_offsets(solution.x)
            has_wrong_sign = (is_right & (offsets < 0)) | (is_left & (offsets > 0))
            if not has_wrong_sign.any():
                return solution
            if np.count_nonzero(has_wrong_sign) > len(near.locations):
                break
            self.scales[has_wrong_sign] = np.inf
        self.scales, self.has_leverage_scales = self._compute_error_scales(near), False
        return None

    def _choose_band(self, near_count: int) -> float:
        """Return a positive width that holds about `near_count` hinges, and all of their ties."""
        hinge_count = len(self.data_hinges)
        indices = sample_row_indices(hinge_count, _BAND_PROBE_COUNT * hinge_count // near_count)
        offsets = self.data_hinges.select(indices).compute_offsets(self.start)
        ratios = np.sort(np.abs(offsets) / self.scales[indices])
        return float(ratios[_BAND_PROBE_COUNT] + 1e-9 * ratios[len(ratios) * 9 // 10] + 1e-300)

    def _solve_reduced(
        self, near: HingeSet, aggregates: HingeSet, near_count: int
    ) -> HingeSolution:
        """Aggregate the `near` hinges in turn, unless most are ties, which no band separates."""
        exact = concatenate_hinges(self.penalty_hinges, aggregates)
        near_size = len(near.locations)
        if near_size < min(1.5 * near_count, len(self.data_hinges) / 2):
            lazy = LazyHingeSet.from_hinges(near)
            solution = minimize_by_aggregation(
                lazy, exact, self.quadratic, self.start, self.is_exact
            )
        else:
            solution = _minimize_directly(near, exact, self.quadratic, self.start, self.is_exact)
        penalty_count = len(self.penalty_hinges.locations)
        return solution._replace(active_mask=solution.active_mask[:penalty_count])

    def _compute_error_scales(self, near: HingeSet) -> Floats:
        """Return how far an error in the gradient moves each offset, up to a common factor.

        Unlike the leverage, this allows for a density of kinks that varies along the curve.
        """
        hinges = self.data_hinges
        hessian = compute_gram(near.matrix, near.right_slopes - near.left_slopes)
        inverse = np.linalg.pinv(hessian / (hessian.trace() or 1.0), hermitian=True)
        return replace(hinges, transform=inverse @ hinges.transform).compute_leverage()
