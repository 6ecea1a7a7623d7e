"""Second-order expansions of a smooth loss, over all rows or over only those near its kinks.

The late stages of a continuation differ only on the few rows near a kink, and a piecewise quadratic
loss is quadratic for all rows but those near a breakpoint. The other rows are replaced by one
quadratic, so that an iteration makes no pass over them.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from lsqstudio.solver.design import Design
from lsqstudio.solver.linalg import GramSum
from lsqstudio.solver.losses import Loss, Observations
from lsqstudio.solver.row_blocks import iter_row_blocks
from lsqstudio.solver.sampling import compute_median_absolute, subsample
from lsqstudio.typing import Floats, Indices

_MAX_FAR_DISCREPANCY = 0.1
"""The relative difference of psi between two stages above which a row must count as near."""
_MAX_GRADIENT_ERROR = 0.1
"""In mean contributions of one row. A row that crosses a kink changes the gradient by about 2."""


class LocalModel(NamedTuple):
    """The second-order expansion of the loss, in the design's Q coordinates."""

    negative_gradient: Floats
    hessian: Floats
    value: float
    """Computed only for a nonconvex loss, unless it is requested."""
    mean_absolute_psi: float
    residual_scale: float

    def translate(self, step: Floats) -> "LocalModel":
        """Return the same quadratic, expanded at a point that is `step` away."""
        change = self.hessian @ step
        return self._replace(
            negative_gradient=self.negative_gradient - change,
            value=self.value + float(step @ (change / 2 - self.negative_gradient)),
        )


class _RowBlock(NamedTuple):
    rows: Any
    """A slice, or indices."""
    columns: Floats
    """As the reader of `Design.streamed_q` returns them."""
    target: Floats
    observations: Observations
    weight: Floats | None


NearRowFinder = Callable[[slice, Floats], Indices]
"""Maps a block of rows and its residuals to the indices in that block of the near rows."""


class AllRows:
    """Evaluates a loss by a pass over every row of `design`."""

    def __init__(self, design: Design) -> None:
        self.design = design

    def expand_loss(self, loss: Loss, theta: Floats) -> LocalModel:
        blocks = _iter_blocks(self.design)
        return _expand_loss(self.design, blocks, loss, theta, not loss.is_convex)

    def compute_loss(self, loss: Loss, theta: Floats) -> float:
        return self.design.compute_loss(loss, theta)


class ScreenedRows(AllRows):
    """Evaluates the rows of `find_near`. The others keep the expansion of `far_loss` at `theta`."""

    def __init__(
        self, design: Design, find_near: NearRowFinder, far_loss: Loss, theta: Floats
    ) -> None:
        super().__init__(design)
        self._origin, found = design.compute_q_coordinates(theta), []

        def exclude_near(rows: slice, r: Floats) -> Indices:
            indices = find_near(rows, r)
            found.append(indices + rows.start)
            return indices

        self._far_model = _expand_loss(
            design, _iter_blocks(design), far_loss, theta, not far_loss.is_convex, exclude_near
        )
        near = np.concatenate(found)
        self._near_blocks = [_read_block(design, near[rows]) for rows in iter_row_blocks(len(near))]

    def expand_loss(self, loss: Loss, theta: Floats, needs_value: bool = False) -> LocalModel:
        far = self._far_model.translate(self.design.compute_q_coordinates(theta) - self._origin)
        needs_value = needs_value or not loss.is_convex
        near = _expand_loss(self.design, self._near_blocks, loss, theta, needs_value)
        return LocalModel(
            near.negative_gradient + far.negative_gradient,
            near.hessian + far.hessian,
            near.value + far.value,
            near.mean_absolute_psi + far.mean_absolute_psi,
            far.residual_scale,
        )

    def compute_loss(self, loss: Loss, theta: Floats) -> float:
        """Return the loss, up to a constant."""
        return self.expand_loss(loss, theta, needs_value=True).value

    def predicts_gradient(self, other: "ScreenedRows") -> bool:
        """Return whether the far rows' expansion still holds at the point of `other`."""
        predicted = self._far_model.translate(other._origin - self._origin)
        error = np.linalg.norm(predicted.negative_gradient - other._far_model.negative_gradient)
        return bool(error * len(self.design) <= _MAX_GRADIENT_ERROR * predicted.mean_absolute_psi)


def find_rows_near_kinks(
    design: Design, smoothed: Loss, final: Loss, theta: Floats, count: int
) -> NearRowFinder | None:
    """Find the `count` rows on which the two losses differ most, or None if others do too."""
    discrepancies = design.compute_residuals(theta).copy()
    for rows in iter_row_blocks(len(design)):
        r, observations = discrepancies[rows], design.observations.take_rows(rows)
        first, second = smoothed.psi(r, observations), final.psi(r, observations)
        ratios = np.abs(first - second) / (np.abs(first) + np.abs(second))
        discrepancies[rows] = np.where(np.isnan(ratios), 1.0, ratios)
    indices = np.argpartition(discrepancies, -count)[-count:]
    if not discrepancies[indices[0]] < _MAX_FAR_DISCREPANCY:
        return None
    is_near = np.zeros(len(design), dtype=bool)
    is_near[indices] = True
    return lambda rows, _: np.flatnonzero(is_near[rows])


def find_rows_near_breakpoints(design: Design, loss: Loss, margin: float) -> NearRowFinder:
    """Find the rows that reach a breakpoint if their fitted values change by up to `margin`."""
    sigma = design.observations.sigma
    has_sigma = np.ndim(sigma) > 0

    def find_near(rows: slice, r: Floats) -> Indices:
        distances = loss.compute_breakpoint_distances(r)
        return (distances <= margin / (sigma[rows] if has_sigma else sigma)).nonzero()[0]

    return find_near


def _read_block(design: Design, rows: slice | Indices) -> _RowBlock:
    return _RowBlock(
        rows,
        design.streamed_q[1](rows),
        design.scaled_target[rows],
        design.observations.take_rows(rows),
        None if design.weight is None else design.weight[rows],
    )


def _iter_blocks(design: Design) -> Iterator[_RowBlock]:
    return (_read_block(design, rows) for rows in design.iter_row_blocks())


def _expand_loss(
    design: Design,
    blocks: Iterable[_RowBlock],
    loss: Loss,
    theta: Floats,
    needs_value: bool,
    find_excluded: NearRowFinder | None = None,
) -> LocalModel:
    to_q = design.streamed_q[0]
    coefficients = design.compute_q_coordinates(theta) @ to_q
    size = len(coefficients)
    negative_gradient, hessian = np.zeros(size), GramSum(size, design.sketch_qr is not None)
    value = absolute_psi = 0.0
    samples = [r := np.zeros(1)]
    for rows, columns, target, observations, weight in blocks:
        r = coefficients @ columns
        samples.append(subsample(np.subtract(target, r, out=r), 50).copy())
        terms = loss.expand(r, observations, needs_value)
        if weight is not None:
            terms = [term * weight for term in terms]
        if find_excluded:
            excluded = find_excluded(rows, r)
            for term in terms:
                term[excluded] = 0.0
        negative_gradient += columns @ terms[0]
        hessian.add(columns, terms[1])
        absolute_psi += np.abs(terms[0]).sum()
        value += terms[2].sum() if needs_value else 0.0
        del columns, terms  # The next block then reuses their memory, which is in the cache.
    total_weight = design.total_weight
    return LocalModel(
        to_q @ negative_gradient / total_weight,
        to_q @ hessian.compute_total() @ to_q.T / total_weight,
        value / total_weight,
        absolute_psi / total_weight,
        compute_median_absolute(np.concatenate(samples[1:] or samples)) or float(np.abs(r).mean()),
    )
