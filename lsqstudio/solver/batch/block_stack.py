"""The rows of all the series of a global fit, linearized and factorized together."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.progress import checkpoint
from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.solver.losses import Observations
from lsqstudio.solver.problem import Curve, Problem, linearize_curve
from lsqstudio.typing import Floats, Indices

_MAX_VECTORIZED_MEAN_ROWS = 2000
"""Longer series are faster one at a time, without a copy of the parameters for each row."""


@dataclass(frozen=True, eq=False)
class SeriesBlock:
    """One series of a global problem, with a curve that gives the model's form."""

    problem: Problem
    curve: Curve

    @cached_property
    def values_to_theta(self) -> Floats:
        theta_to_values = self.curve.theta_to_values
        if self.curve.is_linear:
            return np.asarray(np.linalg.inv(theta_to_values), float)
        return theta_to_values

    @property
    def has_plain_residuals(self) -> bool:
        """Whether the loss's argument is (y - f) / sigma."""
        return not self.problem.is_correlated and self.problem.data.sigma_x is None

    def replace_problem(self, **changes: Any) -> "SeriesBlock":
        return replace(self, problem=self.problem.replace_fields(**changes))

    def build_curve(self, values: Floats) -> Curve:
        return replace(self.curve, values=values, theta=self.values_to_theta @ values)

    def linearize(self, values: Floats) -> Floats:
        """Return the columns of the scaled Jacobian in `values`, and then the scaled residuals."""
        problem, curve, theta = self.problem, self.curve, self.values_to_theta @ values
        if self.has_plain_residuals:
            data, sigma = problem.data, problem.observations.sigma
            columns = curve.compute_jacobian(data.x, theta).T / sigma
            residuals = (data.y - curve.predict(data.x, theta)) / sigma
        else:
            design = linearize_curve(problem, curve, theta)
            columns, residuals = design.compute_scaled_columns(slice(None)), design.scaled_target
        return np.vstack([self.values_to_theta.T @ columns, residuals])


class _LengthGroup(NamedTuple):
    """Series of similar length, with their row indices padded to the longest."""

    series: Indices
    rows: Indices
    is_present: Floats | None


class BlockStack:
    """The concatenated rows of `blocks`. Arrays have those N rows on their last axis."""

    def __init__(self, blocks: Sequence[SeriesBlock]) -> None:
        self.blocks = blocks
        self.row_counts = np.array([len(block.problem.data) for block in blocks])
        self.starts = self.row_counts.cumsum() - self.row_counts
        self.series_indices = np.repeat(np.arange(len(blocks)), self.row_counts)
        fields = zip(*(block.problem.observations for block in blocks), strict=True)
        self.observations = Observations(*map(self._concatenate, fields))
        weights = [block.problem.data.weight for block in blocks]
        self.weight = self._concatenate([1.0 if each is None else each for each in weights])

    @cached_property
    def roundoff_cost(self) -> float:
        """The sum of squares that an error of ten ulps in each y would cause."""
        y = self.observations.y / self.observations.sigma
        return 100 * float((self.weight * y) @ y) * np.finfo(float).eps ** 2

    def linearize(self, values: Floats) -> Floats:
        """Return `SeriesBlock.linearize` of all rows, for `values` of shape (series, p)."""
        checkpoint()
        curve, observations = self.blocks[0].curve, self.observations
        if not self._is_vectorized:
            pairs = zip(self.blocks, values, strict=True)
            return np.hstack([block.linearize(row) for block, row in pairs])
        row_values = values[self.series_indices]
        if curve.is_linear:
            rows = self._linearization_at_zero.copy()
            rows[-1] -= np.einsum("pn,np->n", rows[:-1], row_values)
            return rows
        assert curve.function is not None
        rows = np.empty((values.shape[1] + 1, len(row_values)))
        curve.function.fill_jacobian(rows[..., None], row_values, self._predictors)
        np.subtract(observations.y, rows[-1], out=rows[-1])
        return rows / observations.sigma

    def factorize(self, rows: Floats) -> Floats:
        """Return each series' square R factor, for `rows` of shape (columns, N)."""
        size = len(rows)
        r_factors = np.zeros((len(self.blocks), size, size))
        for series, indices, is_present in self._length_groups:
            matrices = rows.T[indices] if is_present is None else rows.T[indices] * is_present
            r_factors[series, : indices.shape[1]] = np.linalg.qr(matrices, mode="r")
        return r_factors

    def get_rows(self, series_index: int) -> slice:
        start = self.starts[series_index]
        return slice(start, start + self.row_counts[series_index])

    def reduce_by_series(self, values: Floats, operation: np.ufunc = np.add) -> Floats:
        return operation.reduceat(values, self.starts)

    def _concatenate(self, arrays: Sequence[Any]) -> Any:
        """Join one array or constant for each series. A common constant stays as it is."""
        if not isinstance(arrays[0], np.ndarray) and all(each is arrays[0] for each in arrays):
            return arrays[0]
        pairs = zip(arrays, self.row_counts.tolist(), strict=True)
        return np.concatenate([a if np.ndim(a) else np.full(count, a) for a, count in pairs])

    @cached_property
    def _is_vectorized(self) -> bool:
        curve = self.blocks[0].curve
        if not all(block.has_plain_residuals for block in self.blocks):
            return False
        has_tree = curve.function is not None and curve.function.tree is not None
        is_short = self.row_counts.mean() <= _MAX_VECTORIZED_MEAN_ROWS
        return curve.is_linear or bool(has_tree and is_short)

    @cached_property
    def _linearization_at_zero(self) -> Floats:
        zeros = np.zeros(len(self.blocks[0].curve.names))
        return np.hstack([block.linearize(zeros) for block in self.blocks])

    @cached_property
    def _predictors(self) -> dict[str, Floats]:
        """Of shape (N, 1), so that each row is a problem with its own parameter vector."""
        x = np.concatenate([block.problem.data.x - block.curve.center for block in self.blocks])
        return {name: column[:, None] for name, column in get_predictor_columns(x).items()}

    @cached_property
    def _length_groups(self) -> list[_LengthGroup]:
        """Lengths in a group differ by a factor of 2 at most, which bounds the padding."""
        octaves, groups = np.ceil(np.log2(self.row_counts)), []
        for octave in np.unique(octaves):
            series = np.flatnonzero(octaves == octave)
            counts = self.row_counts[series, None]
            positions = np.arange(counts.max())
            rows = self.starts[series, None] + np.minimum(positions, counts - 1)
            is_present = (positions < counts)[..., None]
            groups.append(
                _LengthGroup(series, rows, None if is_present.all() else is_present.astype(float))
            )
        return groups
