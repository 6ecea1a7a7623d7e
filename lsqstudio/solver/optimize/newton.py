"""A proximal Newton method with a line search, for a smooth loss and any regularizer.

Each quadratic subproblem is solved by the active-set method. A loss that is not smooth enough is
approached by continuation.
"""

from collections.abc import Callable

import numpy as np

from lsqstudio.solver.design import Design
from lsqstudio.solver.losses import Loss
from lsqstudio.solver.optimize.active_set import minimize_quadratic
from lsqstudio.solver.optimize.loss_expansion import (
    AllRows,
    LocalModel,
    ScreenedRows,
    find_rows_near_breakpoints,
    find_rows_near_kinks,
)
from lsqstudio.solver.regularizer import Iterate, Regularizer
from lsqstudio.typing import Floats

_EPSILON = float(np.finfo(float).eps)
_CONTINUATION_SAMPLE_ROWS = 4000
_MAX_ITERATIONS = 300
_MAX_LINE_SEARCH_ITERATIONS = 80
_WOLFE_CURVATURE = 0.2
"""A step is accepted once the directional derivative has shrunk to this fraction."""
_MAX_INITIAL_MOVE = 30
"""In median residuals. Where the loss is nearly linear, the Newton step is far too long."""
_MAX_UNCONSTRAINED_STEP = 1e6
_STEP_EXPANSION = 4
_MIN_SCREENED_ROWS = 5000
_UNSCREENED_STAGE_COUNT = 2
"""The stages on all rows, after which the rows near a kink are known."""
_UNSCREENED_TOLERANCE_FACTOR = 1e6
_NEAR_ROW_FRACTION = 0.02
_MIN_NEAR_ROWS, _MIN_NEAR_ROWS_PER_PARAMETER = 1000, 40
_BREAKPOINT_ROW_FACTOR = 10
"""Times parameters / sqrt(rows): the fraction of rows that a subsample's error can reach."""
_MAX_BREAKPOINT_ROW_FRACTION = 0.25
_MAX_BREAKPOINT_ROUNDS = 2
_MAX_MARGIN_EXCESS = 5
"""After a step of more margins than this, the quadratic for the far rows is not to be trusted."""

_DirectionalDerivative = Callable[[float, LocalModel], float]


def minimize_smooth(
    design: Design, loss: Loss, regularizer: Regularizer, start: Iterate
) -> Iterate:
    """Return the local minimum from `start`, which must satisfy the bounds."""
    sample, rows = design.subsample(_CONTINUATION_SAMPLE_ROWS), AllRows(design)
    with np.errstate(all="ignore"):
        r = sample.compute_residuals(regularizer.compute_theta(start.u))
        stages = list(loss.iter_continuation_stages(r, sample.observations))
        if len(design) >= _MIN_SCREENED_ROWS and len(stages) > _UNSCREENED_STAGE_COUNT + 1:
            early, stages = stages[:_UNSCREENED_STAGE_COUNT], stages[_UNSCREENED_STAGE_COUNT:]
            start = _minimize_stages(rows, early, regularizer, start, _UNSCREENED_TOLERANCE_FACTOR)
            if minimum := _minimize_near_kinks(design, early[-1], stages, regularizer, start):
                return minimum
        if loss.is_piecewise_quadratic and len(stages) == 1 and design.sketch_qr:
            distances = loss.compute_breakpoint_distances(r) * sample.observations.sigma
            if minimum := _minimize_near_breakpoints(design, loss, regularizer, start, distances):
                return minimum
        return _minimize_stages(rows, stages, regularizer, start)


def _minimize_stages(
    rows: AllRows,
    stages: list[Loss],
    regularizer: Regularizer,
    start: Iterate,
    tolerance_factor: float = 1.0,
) -> Iterate:
    minima = [start]
    for stage in stages:
        solver = _ProximalNewton(rows, stage, regularizer)
        warm_start = minima[-1] if len(minima) < 3 else solver.extrapolate(*minima[-2:])
        minima.append(solver.minimize(warm_start, tolerance_factor))
    return minima[-1]


def _minimize_near_kinks(
    design: Design, smoothed: Loss, stages: list[Loss], regularizer: Regularizer, start: Iterate
) -> Iterate | None:
    """Continue from `start`, the minimum of `smoothed`. None if too many rows are near a kink."""
    theta, final = regularizer.compute_theta(start.u), stages[-1]
    near_count = max(
        int(_NEAR_ROW_FRACTION * len(design)),
        _MIN_NEAR_ROWS,
        _MIN_NEAR_ROWS_PER_PARAMETER * len(theta),
    )
    while near_count < len(design) / 3:
        if find_near := find_rows_near_kinks(design, smoothed, final, theta, near_count):
            rows = ScreenedRows(design, find_near, final, theta)
            minimum = _minimize_stages(rows, stages, regularizer, start)
            moved = ScreenedRows(design, find_near, final, regularizer.compute_theta(minimum.u))
            if rows.predicts_gradient(moved):
                return _minimize_stages(moved, [final], regularizer, minimum)
        near_count *= 4
    return None


def _minimize_near_breakpoints(
    design: Design, loss: Loss, regularizer: Regularizer, start: Iterate, distances: Floats
) -> Iterate | None:
    """Return the exact minimum after one pass, or None if the rows are few or `start` is far off.

    `distances` are from a breakpoint, in the units of y, for a subsample of the rows at `start`.
    No column may exceed 1, so that the 1-norm of a step bounds the change of every fitted value.
    """
    fraction = _BREAKPOINT_ROW_FACTOR * len(design.origin) / np.sqrt(len(design))
    if fraction > _MAX_BREAKPOINT_ROW_FRACTION:
        return None
    margin = float(np.sort(distances)[int(fraction * len(distances))])
    find_near = find_rows_near_breakpoints(design, loss, margin)
    for _ in range(_MAX_BREAKPOINT_ROUNDS):
        theta = regularizer.compute_theta(start.u)
        rows = ScreenedRows(design, find_near, loss, theta)
        start = _minimize_stages(rows, [loss], regularizer, start)
        change = np.abs(regularizer.compute_theta(start.u) - theta).sum()
        if not (start.is_converged and change <= _MAX_MARGIN_EXCESS * margin):
            break
        if change <= margin:
            return start
    return None


class _ProximalNewton:
    def __init__(self, rows: AllRows, loss: Loss, regularizer: Regularizer) -> None:
        self._rows, self._loss, self._regularizer = rows, loss, regularizer
        self._design = rows.design
        self._u_to_q = rows.design.working_qr.r @ regularizer.basis

    def extrapolate(self, older: Iterate, last: Iterate) -> Iterate:
        """Predict this stage's minimum: a tenth of the smoothing radius moves it a tenth as far."""
        predicted = Iterate(last.u + (last.u - older.u) / 10, last.active_set)
        sides = [np.sign(self._regularizer.compute_kink_offsets(i)) for i in (predicted, last)]
        if set(older.active_set) != set(last.active_set) or not np.array_equal(sides[0], sides[1]):
            return last
        return min(last, predicted, key=self._evaluate)

    def minimize(self, iterate: Iterate, tolerance_factor: float) -> Iterate:
        model = self._build_model(iterate.u)
        for _ in range(_MAX_ITERATIONS):
            if not (
                np.isfinite(model.negative_gradient).all() and np.isfinite(model.hessian).all()
            ):
                break
            if model.mean_absolute_psi == 0 and not self._regularizer.compute_penalty(iterate):
                return iterate._replace(is_converged=True)
            proposal = self._solve_subproblem(model, iterate)
            derivative = self._build_directional_derivative(iterate, proposal)
            decrement, tolerance = -derivative(0.0, model), self._compute_tolerance(model, iterate)
            if decrement <= tolerance_factor * tolerance:
                if self._measure_step(proposal.u - iterate.u) <= 1e-3 * model.residual_scale:
                    return proposal
                return iterate._replace(is_converged=proposal.is_converged)
            step_length, model = self._search_line(iterate, proposal, model, derivative)
            accepted = _interpolate_iterates(iterate, proposal, step_length)
            if self._measure_step(accepted.u - iterate.u) <= self._estimate_roundoff(iterate):
                is_converged = decrement <= 1e5 * tolerance or step_length > 0
                return iterate._replace(is_converged=is_converged)
            iterate = accepted
        return iterate._replace(is_converged=False)

    def _evaluate(self, iterate: Iterate) -> float:
        theta = self._regularizer.compute_theta(iterate.u)
        data_loss = self._rows.compute_loss(self._loss, theta)
        return data_loss + self._regularizer.compute_penalty(iterate)

    def _measure_step(self, step: Floats) -> float:
        """Return the root mean square change of the fitted values."""
        return float(np.linalg.norm(self._u_to_q @ step))

    def _build_model(self, u: Floats) -> LocalModel:
        return self._rows.expand_loss(self._loss, self._regularizer.compute_theta(u))

    def _solve_subproblem(self, model: LocalModel, iterate: Iterate) -> Iterate:
        """Minimize the model plus the regularizer, with the Hessian made positive definite."""
        eigenvalues, eigenvectors = np.linalg.eigh(model.hessian)
        # Where the loss is linear or concave the step is long, and the line search shortens it.
        gradient_scale = (
            1e-7 * np.abs(model.negative_gradient).max(initial=0) + 1e-14 * model.mean_absolute_psi
        )
        min_eigenvalue = max(
            gradient_scale / (model.residual_scale or 1.0),
            1e-15 * eigenvalues.max(initial=0),
            1e-300,
        )
        roots = np.sqrt(np.maximum(np.abs(eigenvalues), min_eigenvalue))
        matrix = (eigenvectors * roots).T @ self._u_to_q
        target = model.negative_gradient @ eigenvectors / roots
        return minimize_quadratic(matrix, target, self._regularizer, iterate)

    def _build_directional_derivative(
        self, iterate: Iterate, proposal: Iterate
    ) -> _DirectionalDerivative:
        """Differentiate the objective along the step, with the kinks replaced by their chord."""
        regularizer, step = self._regularizer, proposal.u - iterate.u
        q_step, ridge_step = self._u_to_q @ step, regularizer.ridge_matrix @ step
        slope = -float(ridge_step @ regularizer.compute_ridge_residuals(iterate.u))
        if regularizer.kink_matrix.size:
            slope += regularizer.compute_kink_cost(proposal) - regularizer.compute_kink_cost(
                iterate
            )
        curvature = float(ridge_step @ ridge_step)
        return lambda t, model: slope + t * curvature - float(model.negative_gradient @ q_step)

    def _estimate_roundoff(self, iterate: Iterate) -> float:
        """Return the rounding error of the fitted values."""
        magnitudes = np.abs(self._regularizer.compute_theta(iterate.u))
        return 2 * _EPSILON * float(np.linalg.norm(np.abs(self._design.working_qr.r) @ magnitudes))

    def _compute_tolerance(self, model: LocalModel, iterate: Iterate) -> float:
        """Return a reduction that is negligible, or indistinguishable from rounding error."""
        resolution = 1e-12 * model.residual_scale + 0.01 * self._estimate_roundoff(iterate)
        penalty = self._regularizer.compute_penalty(iterate)
        return model.mean_absolute_psi * resolution + 20 * _EPSILON * penalty

    def _search_line(
        self,
        iterate: Iterate,
        proposal: Iterate,
        model: LocalModel,
        derivative: _DirectionalDerivative,
    ) -> tuple[float, LocalModel]:
        """Return a step length that meets the strong Wolfe curvature condition, and its model."""
        step, initial_slope = proposal.u - iterate.u, derivative(0.0, model)
        max_length = 1.0 if self._regularizer.kink_matrix.size else _MAX_UNCONSTRAINED_STEP
        move, scale = self._measure_step(step), model.residual_scale
        length = min(1.0, _MAX_INITIAL_MOVE * scale / move) if move and scale else 1.0
        low, low_slope, low_model, high, high_slope = 0.0, initial_slope, model, np.inf, np.nan
        for attempt in range(_MAX_LINE_SEARCH_ITERATIONS):
            trial = self._build_model(iterate.u + length * step)
            slope = derivative(length, trial)
            if not self._loss.is_convex and not _is_decrease(model, trial, length, derivative):
                slope = np.nan
            is_stationary = abs(slope) <= -_WOLFE_CURVATURE * initial_slope
            if is_stationary or (slope < 0 and length >= max_length):
                return length, trial
            if slope < 0:
                low, low_slope, low_model = length, slope, trial
            else:
                high, high_slope = length, slope
            if np.isinf(high):
                length = min(_STEP_EXPANSION * length, max_length)
            elif high - low <= 1e-13 * high:
                break
            else:
                # False position. Every third step stays near the middle, to shrink the bracket.
                fraction = low_slope / (low_slope - high_slope) if np.isfinite(high_slope) else 0.25
                margin = 0.3 if attempt % 3 == 2 else 0.02
                length = low + (high - low) * min(max(fraction, margin), 1 - margin)
        return low, low_model


def _is_decrease(
    model: LocalModel, trial: LocalModel, step_length: float, derivative: _DirectionalDerivative
) -> bool:
    """Whether the objective at `trial` is no higher than at `model`, up to rounding error."""
    # The penalty's derivative is linear in the step length, so the midpoint rule is exact.
    penalty_only = model._replace(negative_gradient=0 * model.negative_gradient)
    change = trial.value - model.value + step_length * derivative(step_length / 2, penalty_only)
    return change <= 1e-13 * abs(model.value)


def _interpolate_iterates(start: Iterate, end: Iterate, fraction: float) -> Iterate:
    if fraction == 1:
        return Iterate(end.u, end.active_set)
    active_set = tuple(set(end.active_set) & set(start.active_set))
    return Iterate(start.u + fraction * (end.u - start.u), active_set)
