"""A slice of parameter space, which maps coordinates on one or two axes to a parameter vector.

Nuisance parameters are fixed, or profiled: first on the quadratic model, then by Gauss-Newton
steps. A piecewise linear loss is evaluated on a grid by cumulative sums over its breakpoints.
"""

from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.interpolation import interpolate_points
from lsqstudio.analysis.surface.objective import MAX_BLOCK_RESIDUALS, BatchedLoss
from lsqstudio.analysis.surface.quadratic_model import (
    AxisQuantity,
    QuadraticModel,
    find_dropped_terms,
)
from lsqstudio.caching import cached_property
from lsqstudio.progress import checkpoint
from lsqstudio.solver import Solution
from lsqstudio.solver.linalg import compute_column_norms, solve_batched_normal_equations
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    minimize_levenberg_marquardt,
)
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats, Indices, Mask

_MAX_PROFILED_PARAMETERS = 5
"""With more nuisance parameters, Gauss-Newton steps at every grid node are too slow."""
_MAX_MINIMA = 4
"""Each local minimum that the profile starts from costs one more evaluation of the grid."""
_NONLINEAR_PROFILE_STEPS = 3
_STEP_SHRINKING = DampingSchedule(initial=1, decrease=1, increase=4)
"""The damping divides the step, so each rejection shortens it by a factor of 4."""
_X_ERROR_COST = 40
"""The cost of an orthogonal residual, relative to an ordinary one."""
_HALF_SPACE_SWEEPS, _BOUND_SWEEPS = 8, 12
"""The rounds of alternating projection, where there are several constraints."""


class HalfSpace(NamedTuple):
    """A bound on the axes: normal @ (coordinates - center) <= offset."""

    normal: Floats
    offset: float


class _NuisanceBound(NamedTuple):
    """The bound row @ theta <= limit, which the nuisance parameters can satisfy."""

    row: Floats
    limit: float
    unit_step: Floats
    """Increases row @ theta by 1 without a move on the axes."""


class ParameterSlice:
    """The parameter vectors that a loss surface shows.

    Quantities that are not on the axes are profiled out if `is_profiled`, and otherwise fixed at
    the solution. `fixed_rows` are further linear functions of theta to fix. In an array of
    coordinates, the last dimension runs over the axes.
    """

    def __init__(
        self,
        solution: Solution,
        quadratic_model: QuadraticModel,
        axes: tuple[AxisQuantity, ...],
        is_profiled: bool = True,
        fixed_rows: Iterable[Floats] = (),
    ) -> None:
        self.solution, self.quadratic_model = solution, quadratic_model
        self.axes, self.is_profiled, self.theta = axes, is_profiled, solution.curve.theta
        self.axis_rows = np.array([axis.row for axis in axes])
        self.center = self.axis_rows @ self.theta
        tangents, subspace = np.zeros(self.axis_rows.T.shape), quadratic_model.subspace
        for row, target in zip(self.axis_rows, np.eye(len(axes)), strict=True):
            tangents += np.outer(subspace.compute_unit_step(row), target - row @ tangents)
            subspace = subspace.restrict(row)
        self.nuisance_count = subspace.dimension
        all_parameter_rows = solution.curve.theta_to_values[::-1]
        implicit_rows = _list_active_rows(solution) if is_profiled else all_parameter_rows
        for row in (*fixed_rows, *implicit_rows):
            if subspace.can_vary(row):
                tangents -= np.outer(subspace.compute_unit_step(row), row @ tangents)
                subspace = subspace.restrict(row)
        self.subspace = subspace
        """The directions in which the nuisance parameters are profiled."""
        self.tangents = quadratic_model.minimize_over(tangents, subspace)
        """d(theta) / d(coordinates) at the solution."""
        self.half_spaces, self._nuisance_bounds = self._classify_bounds()

    @property
    def is_affine(self) -> bool:
        """Whether theta is an affine function of the coordinates."""
        return not (self._nuisance_bounds or self._profile_step_count or len(self.minima) > 1)

    @property
    def can_resume_profile(self) -> bool:
        """Whether the profile takes several steps from a single start."""
        return self._profile_step_count > 1 and len(self.minima) == 1

    @property
    def is_exact(self) -> bool:
        """Whether the profiled parameters are exactly optimal at all coordinates."""
        problem = self.solution.problem
        if problem.penalty.is_selecting or self.quadratic_model.constraints.bounds:
            return False
        if self.solution.curve.is_linear:
            return problem.loss.is_quadratic and problem.data.sigma_x is None
        return self._profile_step_count == 1

    @property
    def has_flat_direction(self) -> bool:
        """Whether some move on the axes changes neither the residuals nor the penalty."""
        if self.solution.problem.penalty.l1 or not self.solution.curve.is_linear:
            return False
        equilibrated = self.quadratic_model.metric @ self.tangents / self.tangent_norms
        return int((np.linalg.svd(equilibrated, compute_uv=False) > 1e-12).sum()) < len(self.axes)

    @property
    def tangent_norms(self) -> Floats:
        """The norm of each of `tangents`, in equilibrated coordinates."""
        return compute_column_norms(self.tangents * self.quadratic_model.subspace.scale[:, None])

    @property
    def evaluation_cost(self) -> int:
        """The approximate number of passes over the rows that one evaluation takes."""
        residual_cost = 1 if self.solution.problem.data.sigma_x is None else _X_ERROR_COST
        model_cost = 1 if self.solution.curve.is_linear else 2
        passes = 1 + self._profile_step_count * (self.subspace.dimension + 2)
        return residual_cost * model_cost * len(self.minima) * passes

    @cached_property
    def minima(self) -> list[Floats]:
        """Theta at each local minimum that the profile passes through, the solution first."""
        solution = self.solution
        curves = solution.alternatives if self.is_profiled and self.nuisance_count else ()
        thetas = [curve.theta for curve in curves if curve.center == solution.curve.center]
        return [self.theta, *thetas][:_MAX_MINIMA]

    def has_same_structure(self, solution: Solution) -> bool:
        """Return whether the axes and the profiled directions also apply to `solution`."""
        old, curve, options = self.solution, solution.curve, solution.problem.options
        old_options = old.problem.options
        return (
            (options.model, options.fix, options.bounds)
            == (old_options.model, old_options.fix, old_options.bounds)
            and not (options.equalities or options.through)
            and type(solution.problem.loss) is type(old.problem.loss)
            and type(solution.problem.penalty) is type(old.problem.penalty)
            and solution.names_at_bound == old.names_at_bound
            and curve.center == old.curve.center
            and np.array_equal(curve.theta_to_values, old.curve.theta_to_values)
            and np.array_equal(curve.values == 0, old.curve.values == 0)
        )

    def move_to(self, solution: Solution, keep_tangents: bool = False) -> "ParameterSlice":
        """Return the slice through `solution`, for which `has_same_structure` must hold.

        Under a loss other than the squared one, the tangents are approximate and are kept.
        """
        moved = copy(self)
        vars(moved).pop("minima", None)
        moved.solution, moved.theta = solution, solution.curve.theta
        moved.center = self.axis_rows @ moved.theta
        if self.subspace.dimension and solution.problem.loss.is_quadratic and not keep_tangents:
            metric = np.concatenate([solution.design.qr.r, solution.quadratic_penalty_matrix])
            if np.isfinite(metric).all():
                moved.quadratic_model = model = replace(self.quadratic_model, metric=metric)
                moved.tangents = model.minimize_over(self.tangents, self.subspace)
        moved.half_spaces, moved._nuisance_bounds = moved._classify_bounds()
        return moved

    def evaluate_profile(self, coordinates: Floats, loss: BatchedLoss) -> tuple[Floats, Floats]:
        """Return theta and the loss for each row of `coordinates`, ignoring `half_spaces`."""
        thetas, losses = self._profile_from_minimum(self.theta, coordinates, loss)
        compute_penalty = self.solution.compute_penalty
        for minimum in self.minima[1:]:
            new_thetas, new_losses = self._profile_from_minimum(minimum, coordinates, loss)
            is_lower = new_losses + compute_penalty(new_thetas) < losses + compute_penalty(thetas)
            thetas[is_lower], losses[is_lower] = new_thetas[is_lower], new_losses[is_lower]
        return thetas, losses

    def resume_profile(self, thetas: Floats, loss: BatchedLoss) -> tuple[Floats, Floats]:
        """Like `evaluate_profile`, but take one step from `thetas`, which are near the profile."""
        return self._refine_profile(self._apply_nuisance_bounds(thetas), loss, 1)

    def evaluate_objective(self, coordinates: Floats, loss: BatchedLoss) -> Floats:
        thetas, losses = self.evaluate_profile(coordinates, loss)
        return losses + self.solution.compute_penalty(thetas)

    def map_to_tangent_plane(self, coordinates: Floats) -> Floats:
        """Return theta on the profile's linear approximation at the solution."""
        return self.theta + (coordinates - self.center) @ self.tangents.T

    def is_infeasible(self, coordinates: Floats) -> Mask:
        mask = np.zeros(coordinates.shape[:-1], dtype=bool)
        for normal, offset in self.half_spaces:
            mask |= (coordinates - self.center) @ normal > offset
        return mask

    def project_to_feasible(self, coordinates: Floats, scale: Floats) -> Floats:
        """Project onto `half_spaces`, with distance along each axis in units of `scale`."""
        sweep_count = 1 if len(self.half_spaces) == 1 else _HALF_SPACE_SWEEPS
        for normal, offset in self.half_spaces * sweep_count:
            violation = ((coordinates - self.center) @ normal - offset).clip(0)
            norm = compute_column_norms(normal * scale)
            direction = scale * (normal * scale / norm)
            coordinates = coordinates - np.multiply.outer(violation / norm, direction)
        return coordinates

    def locate_curve(self, predict: Callable[[Floats], Floats]) -> Floats | None:
        """Return the coordinates of a function of x, or None if the model cannot reproduce it."""
        curve, theta = self.solution.curve, self.theta
        x = subsample(self.solution.problem.data.x, 100 + 2 * len(theta))
        with np.errstate(all="ignore"):
            y = predict(x)
            initial_norm = compute_column_norms(y - curve.predict(x, theta), zero_value=0.0)
            tolerance = float(1e-6 * initial_norm + 1e-12 * compute_column_norms(y))
        directions = np.eye(len(theta))
        theta, norm = interpolate_points(curve, x, y, theta, directions, tolerance=tolerance)
        return self.axis_rows @ theta if norm <= tolerance < np.inf else None

    def _classify_bounds(self) -> tuple[list[HalfSpace], list[_NuisanceBound]]:
        """Split the bounds into those on the axes and those that nuisance parameters can meet."""
        curve, model, subspace = self.solution.curve, self.quadratic_model, self.subspace
        half_spaces, nuisance_bounds = [], []
        for bound in model.constraints.bounds:
            row = bound.side * curve.theta_to_values[curve.names.index(bound.name)]
            limit = bound.side * bound.value
            if subspace.can_vary(row):
                step = model.minimize_over(subspace.compute_unit_step(row), subspace.restrict(row))
                nuisance_bounds.append(_NuisanceBound(row, limit, step))
                continue
            roundoff = 1e-9 * compute_column_norms(row / model.subspace.scale) * self.tangent_norms
            normal = np.where(np.abs(row @ self.tangents) > roundoff, row @ self.tangents, 0.0)
            if normal.any():
                half_spaces.append(HalfSpace(normal, max(float(limit - row @ self.theta), 0.0)))
        return half_spaces, nuisance_bounds

    def _apply_nuisance_bounds(self, thetas: Floats) -> Floats:
        """Move each theta inside the nuisance bounds, or set it to NaN if that fails."""
        bounds = self._nuisance_bounds
        for row, limit, unit_step in bounds * (1 if len(bounds) == 1 else _BOUND_SWEEPS):
            thetas = thetas - np.outer((thetas @ row - limit).clip(0), unit_step)
        for row, limit, _ in bounds:
            tolerance = 1e-3 * np.abs((thetas - self.theta) * row).sum(axis=1) + 1e-12 * abs(limit)
            thetas[thetas @ row - limit > tolerance] = np.nan
        return thetas

    def _profile_from_minimum(
        self, minimum: Floats, coordinates: Floats, loss: BatchedLoss
    ) -> tuple[Floats, Floats]:
        thetas = minimum + (coordinates - self.axis_rows @ minimum) @ self.tangents.T
        thetas = self._apply_nuisance_bounds(thetas)
        if not self._profile_step_count:
            return thetas, np.fmin(loss(thetas), np.inf)  # This replaces NaN.
        return self._refine_profile(thetas, loss, self._profile_step_count)

    @cached_property
    def _profile_step_count(self) -> int:
        """The number of Gauss-Newton steps. One is exact if the nuisance parameters are linear."""
        curve, problem, subspace = self.solution.curve, self.solution.problem, self.subspace
        is_likelihood = problem.loss.has_likelihood and not problem.penalty.primary_hyperparameter
        is_affordable = subspace.dimension <= _MAX_PROFILED_PARAMETERS
        if curve.is_linear or problem.data.sigma_x is not None:
            return 0
        if not (subspace.dimension and is_likelihood and is_affordable):
            return 0
        varying = np.flatnonzero(np.abs(subspace.basis).max(axis=1) > 1e-9)
        is_linear = curve.is_linear_in([curve.names[index] for index in varying])
        return 1 if is_linear and problem.loss.is_quadratic else _NONLINEAR_PROFILE_STEPS

    def _refine_profile(
        self, thetas: Floats, loss: BatchedLoss, step_count: int
    ) -> tuple[Floats, Floats]:
        # For linear parameters a finite difference is exact, so a large step minimizes roundoff.
        relative_step = 1.0 if self._profile_step_count == 1 else 1e-6
        perturbations = self.subspace.span.T * self.quadratic_model.response_scale * relative_step
        theta_blocks, loss_blocks = [], []
        with np.errstate(all="ignore"):
            for block in loss.split_into_blocks(thetas):
                strategy = _ProfileStep(loss, block, perturbations, self._apply_nuisance_bounds)
                minimize_levenberg_marquardt(strategy, _STEP_SHRINKING, step_count)
                theta_blocks.append(strategy.thetas)
                loss_blocks.append(strategy.costs)
        return np.vstack(theta_blocks), np.concatenate(loss_blocks)


class _ProfileStep(StepStrategy[Floats, tuple[Floats, Floats, Floats]]):
    """Projected Gauss-Newton steps for each theta, with a forward-difference Jacobian.

    The rows of `perturbations` are both the difference steps and the basis of the search space.
    """

    def __init__(
        self,
        loss: BatchedLoss,
        thetas: Floats,
        perturbations: Floats,
        project: Callable[[Floats], Floats],
    ) -> None:
        self._loss, self._perturbations, self._project = loss, perturbations, project
        self.thetas, self._residuals = thetas.copy(), loss.compute_residuals(thetas)
        self.costs = loss.compute_total(self._residuals)

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[Floats, Floats]:
        loss, thetas, r = self._loss, self.thetas[active], self._residuals
        r = r if len(active) == len(r) else r[active]  # Indexing would copy the largest array.
        # Differential equations take about as long for all these as for one perturbation.
        perturbed = (thetas + self._perturbations[:, None]).reshape(-1, thetas.shape[1])
        blocks = [loss.compute_residuals(block) for block in loss.split_into_blocks(perturbed)]
        columns = r - np.concatenate(blocks).reshape(-1, *r.shape)
        if (problem := loss.problem).loss.is_count:  # Fisher scoring.
            scales = np.sqrt(problem.loss.compute_information(r, problem.observations))
            r = problem.loss.psi(r, problem.observations) / scales
            columns *= scales
        coefficients = solve_batched_normal_equations(
            columns.swapaxes(0, 1), r, loss.normalized_weights
        )
        return coefficients / damping[:, None] @ self._perturbations, np.full(len(active), np.inf)

    def evaluate_step(
        self, active: Indices, step: Floats
    ) -> tuple[tuple[Floats, Floats, Floats], Floats]:
        thetas = self._project(self.thetas[active] + step)
        residuals = self._loss.compute_residuals(thetas)
        costs = self._loss.compute_total(residuals)
        return (thetas, residuals, costs), costs

    def accept_trial(
        self, active: Indices, trial: tuple[Floats, Floats, Floats], is_accepted: Mask
    ) -> None:
        if len(active) == len(self.costs) and is_accepted.all():
            self.thetas, self._residuals, self.costs = trial
            return
        for current, updated in zip((self.thetas, self._residuals, self.costs), trial, strict=True):
            current[active[is_accepted]] = updated[is_accepted]


def _list_active_rows(solution: Solution) -> list[Floats]:
    """Return the rows of the active bounds and dropped terms, which a profile keeps fixed."""
    curve = solution.curve
    bounds = [curve.theta_to_values[curve.names.index(name)] for name in solution.names_at_bound]
    return [*bounds, *find_dropped_terms(solution)]


def is_affine_plane(parameter_slice: ParameterSlice) -> bool:
    """Return whether there are two axes, and the fitted values are affine in the coordinates."""
    is_linear = parameter_slice.solution.curve.is_linear
    return is_linear and parameter_slice.is_affine and len(parameter_slice.axes) == 2


def is_piecewise_linear(parameter_slice: ParameterSlice) -> bool:
    """Return whether `evaluate_piecewise_linear_grid` applies."""
    problem = parameter_slice.solution.problem
    is_sum_of_hinges = problem.has_piecewise_linear_loss and not problem.loss.is_minimax
    return is_sum_of_hinges and is_affine_plane(parameter_slice)


def evaluate_piecewise_linear_grid(
    parameter_slice: ParameterSlice, loss: BatchedLoss, x: Floats, y: Floats
) -> Floats:
    """Return the exact loss on a grid with evenly spaced `x`, in one pass over the rows per y."""
    x_center, y_center = parameter_slice.center
    x_slopes, y_slopes = parameter_slice.tangents.T @ loss.jacobian
    r = loss.design.scaled_target - (x[0] - x_center) * x_slopes
    decrements = x_slopes * (x[-1] - x[0]) / (len(x) - 1)
    block_count = min(len(y) * loss.row_count // MAX_BLOCK_RESIDUALS + 1, len(y))
    return np.vstack(
        [
            _evaluate_along_lines(loss, r - np.outer(y_offsets, y_slopes), decrements, len(x))
            for y_offsets in np.array_split(y - y_center, block_count)
        ]
    )


def _evaluate_along_lines(
    loss: BatchedLoss, r: Floats, decrements: Floats, node_count: int
) -> Floats:
    """Return the loss of r - t * decrements for t in range(node_count), for each row of `r`."""
    checkpoint()
    t, weights = np.arange(node_count), loss.normalized_weights
    drift = loss.compute_correction(-decrements) - loss.compute_correction(0 * decrements)
    total = np.reshape(loss.compute_correction(r), (-1, 1)) + t * drift
    for kink in loss.problem.loss.get_kinks(loss.problem.observations):
        offsets = r - kink.location
        initial_slopes = np.where(decrements > 0, kink.right_slope, kink.left_slope) * weights
        total = total + (offsets @ initial_slopes)[:, None] - t * (decrements @ initial_slopes)
        slope_jumps = (kink.right_slope - kink.left_slope) * weights
        total = total + _sum_crossed_kinks(offsets, decrements, slope_jumps, node_count)
    return total


def _sum_crossed_kinks(
    offsets: Floats, decrements: Floats, slope_jumps: Floats, node_count: int
) -> Floats:
    """Sum what residuals add beyond their kink, by binning the crossings and accumulating."""
    line_count = len(offsets)
    with np.errstate(over="ignore"):
        crossings = offsets / np.where(decrements == 0, -1e-300, decrements)
    bins = np.ceil(crossings.clip(0, node_count)).astype(np.intp)
    bins += np.arange(line_count)[:, None] * (node_count + 1)

    def accumulate(values: Floats) -> Floats:
        weights = np.broadcast_to(values, offsets.shape).ravel()
        sums = np.bincount(bins.ravel(), weights, line_count * (node_count + 1))
        return sums.reshape(line_count, -1)[:, :-1].cumsum(axis=1)

    signed_jumps = np.where(decrements > 0, slope_jumps, -slope_jumps)
    slopes, intercepts = accumulate(signed_jumps * decrements), accumulate(signed_jumps * offsets)
    return np.arange(node_count) * slopes - intercepts
