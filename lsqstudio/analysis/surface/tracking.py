"""Follows a loss surface through the fits of a drag, with its limits and contour levels held.

Choosing the axes, limits and levels is most of the cost of a surface, and none of it is repeated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from lsqstudio.analysis.surface.contours import EllipticContours, evaluate_quadratic_grid
from lsqstudio.analysis.surface.extent import BoundingBox, build_slice
from lsqstudio.analysis.surface.grid import (
    ContourScale,
    GridBudget,
    LossSurface,
    build_grid,
    interpolate_grid,
)
from lsqstudio.analysis.surface.objective import BatchedLoss
from lsqstudio.analysis.surface.slice import ParameterSlice, is_affine_plane
from lsqstudio.caching import cached_property
from lsqstudio.solver import Solution
from lsqstudio.typing import Floats

DRAG_BUDGET = GridBudget(6e4, 1000, 9, 49)
"""Fast enough for each frame of a drag."""
_QUADRATIC_NODES = 4
"""Cubic interpolation from this many nodes is exact for linear least squares."""
_COARSE_NODE_COUNTS = (9, 13, 17, 25)
_MAX_SHADE_ERROR = 0.02
"""The error of interpolation, on the color scale from 0 to 1, that nearly all nodes must meet."""
_MIN_SAMPLE_ROWS = 100
_MIN_REUSE_ROWS = 500
"""Among this many rows, one row changes the radius of a contour by less than about 1%."""
_MAX_REUSE_SHIFT = 0.002
"""A shift of the minimum by this fraction of the view is about half a pixel."""
_MAX_REUSE_THRESHOLD_CHANGE = 0.01


@dataclass(frozen=True, eq=False)
class TrackedSurface(LossSurface):
    """A surface whose contours are at the same heights above the minimum as in `held_scale`."""

    held_scale: ContourScale
    source: LossSurface | None = None
    """The surface from which `values` differ only by a constant, if they were not evaluated."""
    ellipses: EllipticContours | None = None

    def compute_contours(self, levels: Sequence[float]) -> list[Floats]:
        return self.ellipses.trace(levels) if self.ellipses else super().compute_contours(levels)

    @cached_property
    def contour_scale(self) -> ContourScale:
        return replace(self.held_scale, minimum=self.parameter_slice.solution.objective)

    @cached_property
    def lower_minimum(self) -> Floats | None:
        """The grid of a drag is too coarse to tell."""
        return None


class SurfaceTracker:
    """Computes the surface of each solution of one drag, which starts from `surface`.

    `moves_one_row` states that the solutions differ only by one row of their data.
    """

    def __init__(
        self, surface: LossSurface, moves_one_row: bool, max_nodes: int = DRAG_BUDGET.max_nodes
    ) -> None:
        self._start = self._evaluated = surface
        self._moves_one_row = moves_one_row
        self._profile_offsets: Floats | None = None
        """How far the last profile was from its tangent plane, at each node."""
        self._max_nodes = max_nodes * (3 if surface.is_curve else 1)

    def update(self, solution: Solution) -> TrackedSurface | None:
        """Return the surface of `solution`, or None if the held axes do not apply to it."""
        last = self._evaluated
        available_axes, framing = last.available_axes, last.framing
        if not last.parameter_slice.has_same_structure(solution):
            parameter_slice, available_axes, framing = build_slice(solution, framing, is_held=True)
            if framing.box is None:
                return None
            self._profile_offsets = None
        elif self._is_visibly_unchanged(solution):
            return self._shift_last_surface(solution)
        else:
            parameter_slice = last.parameter_slice.move_to(solution)
        loss, values, ellipses = self._evaluate(parameter_slice, last.box)
        scale = self._start.contour_scale
        self._evaluated = surface = TrackedSurface(
            parameter_slice,
            framing,
            available_axes,
            last.box,
            loss,
            values,
            DRAG_BUDGET,
            scale,
            ellipses=ellipses,
        )
        return surface

    def _is_visibly_unchanged(self, solution: Solution) -> bool:
        """Return whether one row among many has moved, and the minimum has stayed in place."""
        last = self._evaluated
        old, new = last.parameter_slice.solution.problem, solution.problem
        if last.is_curve or len(new.data) < _MIN_REUSE_ROWS or not self._moves_one_row:
            return False
        old_threshold, new_threshold = (
            each.loss.primary_hyperparameter or 0 for each in (old, new)
        )
        if abs(new_threshold - old_threshold) > _MAX_REUSE_THRESHOLD_CHANGE * old_threshold:
            return False
        shift = last.parameter_slice.axis_rows @ solution.curve.theta - last.minimum
        return bool((np.abs(shift) < _MAX_REUSE_SHIFT * last.box.size).all())

    def _shift_last_surface(self, solution: Solution) -> TrackedSurface:
        last = self._evaluated
        return TrackedSurface(
            last.parameter_slice.move_to(solution, keep_tangents=True),
            last.framing,
            last.available_axes,
            last.box,
            last.loss,
            last.values + (solution.objective - last.parameter_slice.solution.objective),
            last.budget,
            self._start.contour_scale,
            source=last,
        )

    def _evaluate(
        self, parameter_slice: ParameterSlice, box: BoundingBox
    ) -> tuple[BatchedLoss, Floats, EllipticContours | None]:
        """Evaluate the loss on a coarse grid and interpolate it, then add the exact penalty."""
        solution, dimension = parameter_slice.solution, len(box.low)
        loss, node_count = self._allocate_budget(parameter_slice)
        has_penalty = len(solution.theta_to_penalized) or solution.roughness_matrix is not None
        if not (has_penalty or loss.needs_rows) and is_affine_plane(parameter_slice):
            terms = _compute_quadratic_terms(parameter_slice, box)
            max_level = solution.objective + self._start.contour_scale.span
            ellipses = EllipticContours.from_terms(terms, box, max_level, self._max_nodes)
            return loss, evaluate_quadratic_grid(terms, self._max_nodes), ellipses
        grid = _build_box_grid(box, node_count)
        thetas, values = self._evaluate_profile(parameter_slice, grid.reshape(-1, dimension), loss)
        values = values.reshape(grid.shape[:-1])
        thetas = thetas.reshape(*values.shape, -1)
        can_interpolate = dimension == 2 and node_count < self._max_nodes
        if can_interpolate and np.isfinite(values).all():
            values = interpolate_grid(values, self._max_nodes)
            if has_penalty:
                thetas = np.moveaxis(interpolate_grid(np.moveaxis(thetas, 2, 0), len(values)), 0, 2)
        if has_penalty:
            values = values + np.nan_to_num(solution.compute_penalty(thetas))
        return loss, values, None

    def _evaluate_profile(
        self, parameter_slice: ParameterSlice, nodes: Floats, loss: BatchedLoss
    ) -> tuple[Floats, Floats]:
        """Continue an iterative profile from that of the previous solution, where there is one."""
        if not parameter_slice.can_resume_profile:
            return parameter_slice.evaluate_profile(nodes, loss)
        plane, offsets = parameter_slice.map_to_tangent_plane(nodes), self._profile_offsets
        if offsets is None or offsets.shape != plane.shape:
            thetas, losses = parameter_slice.evaluate_profile(nodes, loss)
        else:
            thetas, losses = parameter_slice.resume_profile(plane + offsets, loss)
        self._profile_offsets = np.where(np.isfinite(losses)[:, None], thetas - plane, 0.0)
        return thetas, losses

    def _allocate_budget(self, parameter_slice: ParameterSlice) -> tuple[BatchedLoss, int]:
        solution, dimension = parameter_slice.solution, len(parameter_slice.axes)
        loss = BatchedLoss(solution, len(solution.problem.data))
        if not loss.needs_rows:
            return loss, _QUADRATIC_NODES if is_affine_plane(parameter_slice) else self._max_nodes
        residual_count = DRAG_BUDGET.max_residuals / parameter_slice.evaluation_cost
        min_rows = max(_MIN_SAMPLE_ROWS, 4 * len(parameter_slice.theta))
        row_count = max(residual_count / self._min_nodes**dimension, min_rows)
        if loss.row_count > 2 * row_count:  # Sampling has a fixed cost.
            loss = BatchedLoss(solution, int(row_count))
        node_count = int((residual_count / loss.row_count) ** (1 / dimension))
        return loss, min(max(node_count, self._min_nodes), self._max_nodes)

    @cached_property
    def _min_nodes(self) -> int:
        """The fewest nodes from which interpolation reproduces the first surface."""
        surface = self._start
        if surface.is_curve:
            return self._max_nodes
        if np.isfinite(surface.values).all():
            shades = surface.contour_scale.compute_shades(surface.values)
            for count in _COARSE_NODE_COUNTS:
                values = interpolate_grid(interpolate_grid(surface.values, count), len(shades))
                errors = np.abs(surface.contour_scale.compute_shades(values) - shades)
                if np.mean(errors > _MAX_SHADE_ERROR) < 0.02:
                    return count
        return _COARSE_NODE_COUNTS[-1]


def _compute_quadratic_terms(parameter_slice: ParameterSlice, box: BoundingBox) -> list[float]:
    """Return the loss of linear least squares on a plane, for `EllipticContours.from_terms`."""
    qr = parameter_slice.solution.design.qr
    r = qr.compute_reduced_residuals(parameter_slice.map_to_tangent_plane(box.low))
    columns = np.concatenate([r[:, None], qr.r @ parameter_slice.tangents * box.size], axis=1)
    (rr, ru, rv), (_, uu, uv), (_, _, vv) = (columns.T @ columns).tolist()
    return [(rr + qr.min_mean_square) / 2, -ru, -rv, uu / 2, uv, vv / 2]


_build_box_grid = lru_cache(maxsize=4)(build_grid)
