"""Finds many profile limits at once, by the iteration of Venzon and Moolgavkar (1988).

A limit is an extremum of its quantity on the contour where the objective has risen by the
threshold. Each step goes to that extremum of the local Gauss-Newton model, so no refit is needed.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.profile.problem import Linearization, ProfileProblem, Quantity
from lsqstudio.progress import checkpoint
from lsqstudio.solver.linalg import compute_column_norms
from lsqstudio.typing import Floats, Indices

_MIN_ROWS_FOR_QUADRATIC = 20_000
"""With this many rows the profile is nearly quadratic, so one evaluation can confirm a limit."""
_MAX_QUADRATIC_EXCESS = 0.02
"""How far that evaluation may be from the threshold, as a fraction of the half-width."""
_MAX_ITERATIONS = 30
_STEP_TOLERANCE = 1e-3
"""The step at which a limit has converged, in half-widths. Its error is about the square."""
_MAX_INCREASE_RATIO = 9.0
"""A step that ends above this multiple of the threshold is halved, to stay in the basin."""
_MAX_BATCH_ELEMENTS = 2_000_000
"""The size of the Jacobians that are held at once."""
_GRAM_RIDGE = 1e-14
_ACTIVE_SET_TOLERANCE = 1e-9


class LimitRequest(NamedTuple):
    quantity: Quantity
    """With its threshold and direction filled in."""
    side: int
    """-1 for the lower limit and 1 for the upper."""


def find_limits_directly(problem: ProfileProblem, requests: Sequence[LimitRequest]) -> Floats:
    """Return each limit, or NaN where the iteration fails."""
    limits = np.full(len(requests), np.nan)
    size, rank = problem.whitening_basis.shape
    if not problem.is_smooth:
        return limits
    pending = [index for index, request in enumerate(requests) if request.quantity.half_width]
    if problem.row_count >= _MIN_ROWS_FOR_QUADRATIC:
        limits[pending] = [_confirm_quadratic_limit(problem, requests[index]) for index in pending]
        pending = [index for index in pending if np.isnan(limits[index])]
    batch_size = max(_MAX_BATCH_ELEMENTS // (problem.row_count * (size + 1)), 1)
    for start in range(0, len(pending) if rank == size else 0, batch_size):
        checkpoint(start / len(pending))
        batch = pending[start : start + batch_size]
        limits[batch] = iterate_limits(_RequestedLimits(problem, [requests[i] for i in batch]))
    return limits


def _compute_quadratic_step(problem: ProfileProblem, request: LimitRequest) -> Floats:
    """Return the step from the optimum to the limit of the quadratic model."""
    quantity, side = request
    assert quantity.direction is not None and quantity.half_width is not None
    return side * quantity.half_width * quantity.direction


def _confirm_quadratic_limit(problem: ProfileProblem, request: LimitRequest) -> float:
    """Return the quadratic model's limit, corrected by one evaluation, if that confirms it."""
    checkpoint()
    quantity, step = request.quantity, _compute_quadratic_step(problem, request)
    assert quantity.threshold is not None and quantity.half_width is not None
    if not problem.is_feasible(problem.optimum + step):
        return np.nan
    ratio = np.sqrt(problem.compute_increase(problem.optimum + step) / quantity.threshold)
    values, _ = quantity.evaluate(np.array([problem.optimum, problem.optimum + step / ratio]))
    # A curved quantity has its extremum elsewhere on the contour.
    curvature = request.side * (values[1] - values[0]) * ratio / quantity.half_width - 1
    is_accurate = abs(ratio - 1) < _MAX_QUADRATIC_EXCESS and abs(curvature) < _MAX_QUADRATIC_EXCESS
    return float(values[1]) if is_accurate else np.nan


class _LocalModels(NamedTuple):
    """For each limit: maximize value + slope @ s, with ratio - 2 descent @ s + s @ gram @ s = 1.

    In the coordinates s, the contour of the quadratic model at the optimum is the unit sphere.
    """

    values: Floats
    slopes: Floats
    ratios: Floats
    """The increase of the objective, divided by the threshold."""
    descents: Floats
    grams: Floats


class LimitBatch(ABC):
    """b limits in q coordinates, each of its own quantity and possibly of its own objective."""

    optima: Floats
    first_steps: Floats
    """From each optimum to the limit of the quadratic model, of shape (b, q)."""
    whitening_bases: Floats
    """Each objective's `ProfileProblem.whitening_basis`, of shape (b, q, q)."""
    thresholds: Floats
    sides: Indices

    @abstractmethod
    def linearize(self, indices: Indices, points: Floats) -> tuple[Linearization, Floats, Floats]:
        """Return the objectives' models, and the values and gradients of the quantities."""

    def clip_to_bounds(self, points: Floats) -> Floats:
        return points

    def restrict_steps(
        self, indices: Indices, points: Floats, models: _LocalModels, steps: Floats
    ) -> Floats:
        """Return the solutions of `models` within the bounds, given `steps` that ignore those."""
        return steps


class _RequestedLimits(LimitBatch):
    """Limits on one objective."""

    def __init__(self, problem: ProfileProblem, requests: Sequence[LimitRequest]) -> None:
        self._problem, self._quantities = problem, [request.quantity for request in requests]
        self.optima, basis = np.tile(problem.optimum, (len(requests), 1)), problem.whitening_basis
        self.whitening_bases = np.broadcast_to(basis, (len(requests), *basis.shape))
        self.thresholds = np.array([quantity.threshold for quantity in self._quantities], float)
        self.sides = np.array([request.side for request in requests])
        self.first_steps = steps = np.array([_compute_quadratic_step(problem, r) for r in requests])
        self._has_bounds = len(problem.linearize_bounds(problem.optimum)[1]) > 0
        if self._has_bounds:
            steps[[not problem.is_feasible(point) for point in self.optima + steps]] = 0.0

    def linearize(self, indices: Indices, points: Floats) -> tuple[Linearization, Floats, Floats]:
        pairs = [self._quantities[i].evaluate_at(p) for i, p in zip(indices, points, strict=True)]
        values, gradients = map(np.array, zip(*pairs, strict=True))
        return self._problem.linearize(points), values, gradients

    def clip_to_bounds(self, points: Floats) -> Floats:
        return points.clip(self._problem.lower, self._problem.upper)

    def restrict_steps(
        self, indices: Indices, points: Floats, models: _LocalModels, steps: Floats
    ) -> Floats:
        for row, index in enumerate(indices if self._has_bounds else ()):
            bound_rows, slacks = self._problem.linearize_bounds(points[row])
            radius = np.sqrt(2 * self.thresholds[index])
            bound_rows = bound_rows @ self._problem.whitening_basis * radius
            if (bound_rows @ steps[row] > slacks).any():
                model = _LocalModels(*(field[row] for field in models))
                steps[row] = _solve_bounded_step(model, steps[row], bound_rows, slacks)
        return steps


def iterate_limits(batch: LimitBatch) -> Floats:
    """Return each limit, or NaN where the iteration fails."""
    points, steps = batch.optima.copy(), batch.first_steps.copy()
    limits, is_active = np.full(len(points), np.nan), np.ones(len(points), dtype=bool)
    for _ in range(_MAX_ITERATIONS):
        checkpoint()
        if not len(active := np.flatnonzero(is_active)):
            break
        trials = batch.clip_to_bounds(points[active] + steps[active])
        models = _build_local_models(batch, active, trials)
        is_valid = (models.ratios < _MAX_INCREASE_RATIO) & np.isfinite(models.values)
        is_valid &= np.isfinite((models.grams.sum(axis=1) + models.descents + models.slopes).sum(1))
        steps[active[~is_valid]] /= 2
        valid, models = active[is_valid], _LocalModels(*(field[is_valid] for field in models))
        points[valid], radii = trials[is_valid], np.sqrt(2 * batch.thresholds[valid])
        unit_steps = batch.restrict_steps(valid, points[valid], models, _solve_steps(models))
        lengths = np.sqrt(np.einsum("bi,bij,bj->b", unit_steps, models.grams, unit_steps))
        scaled_steps = unit_steps * (radii / lengths.clip(1))[:, None]
        steps[valid] = np.einsum("bij,bj->bi", batch.whitening_bases[valid], scaled_steps)
        is_converged = (lengths < _STEP_TOLERANCE) & (np.abs(models.ratios - 1) < 0.01)
        estimates = models.values + np.vecdot(models.slopes, unit_steps)
        limits[valid[is_converged]] = estimates[is_converged]
        is_active[valid[is_converged | np.isnan(lengths)]] = False
    return limits * batch.sides


def _build_local_models(batch: LimitBatch, indices: Indices, points: Floats) -> _LocalModels:
    bases, thresholds = batch.whitening_bases[indices], batch.thresholds[indices]
    sides, radii = batch.sides[indices], np.sqrt(2 * thresholds)
    (increases, matrices, targets), values, gradients = batch.linearize(indices, points)
    whitened = bases.mT @ matrices.mT
    grams = whitened @ whitened.mT
    ridges = _GRAM_RIDGE * (1 + np.trace(grams, axis1=1, axis2=2))
    return _LocalModels(
        values=sides * values,
        slopes=np.einsum("bi,bij->bj", gradients, bases) * (sides * radii)[:, None],
        ratios=increases / thresholds,
        descents=np.vecdot(whitened, targets[:, None]) / radii[:, None],
        grams=grams + ridges[:, None, None] * np.eye(bases.shape[2]),
    )


def _solve_steps(models: _LocalModels) -> Floats:
    """Return each model's solution, or the step to its minimum if that is above the threshold."""
    slopes = models.slopes / np.abs(models.slopes).max(axis=1, keepdims=True)
    solutions = np.linalg.solve(models.grams, np.stack([models.descents, slopes], axis=-1))
    newton, ascent = np.moveaxis(solutions, -1, 0)
    slack = np.maximum(1 - models.ratios + (models.descents * newton).sum(axis=1), 0)
    return newton + ascent * np.sqrt(slack / (slopes * ascent).sum(axis=1))[:, None]


def _solve_bounded_step(model: _LocalModels, step: Floats, rows: Floats, slacks: Floats) -> Floats:
    """Solve one model subject to rows @ s <= slacks, by activating the most violated row in turn.

    Return NaN if that does not give the optimum, or if the bounds alone limit the quantity.
    """
    norms = compute_column_norms(rows, axis=1)
    rows, slacks, slope = rows / norms[:, None], slacks / norms, model.slopes
    slope = slope / np.abs(slope).max()
    inverse, active = np.linalg.inv(model.grams), []
    newton, ascent, multipliers = inverse @ model.descents, inverse @ slope, np.zeros(0)
    for _ in range(len(step)):
        violations = rows @ step - slacks
        if violations.max() < _ACTIVE_SET_TOLERANCE:
            return step if (multipliers > -_ACTIVE_SET_TOLERANCE).all() else step * np.nan
        active.append(int(violations.argmax()))
        normals = inverse @ rows[active].T
        coupling = np.linalg.pinv(rows[active] @ normals, hermitian=True)
        offsets, rates = (
            coupling @ (rows[active] @ newton - slacks[active]),
            coupling @ rows[active] @ ascent,
        )
        center, direction = newton - normals @ offsets, ascent - normals @ rates
        if not slope @ direction > _ACTIVE_SET_TOLERANCE * (slope @ ascent):
            break
        slack = 1 - model.ratios + center @ (2 * model.descents - model.grams @ center)
        length = np.sqrt(max(slack, 0) / (slope @ direction))
        step, multipliers = center + length * direction, offsets + length * rates
    return step * np.nan
