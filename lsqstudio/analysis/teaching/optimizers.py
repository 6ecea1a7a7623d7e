"""Textbook optimizers on the loss surface, for animation. The solver does not use them.

They are gradient descent (plain, stochastic and with momentum), coordinate descent, Polak-Ribière
conjugate gradients and Gauss-Newton. Each is a generator of iterates.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from lsqstudio.analysis.surface import BoundingBox, ParameterSlice
from lsqstudio.analysis.surface.objective import BatchedLoss
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list, round_significant
from lsqstudio.solver.linalg import compute_column_norms
from lsqstudio.typing import Floats, Indices

_MOMENTUM = 0.8
_MINIBATCH_COUNT = 8
_MIN_ROWS, _MAX_ROWS = 200, 2000
"""The limits on the subsample, which keep a whole trajectory fast enough to follow a drag."""
_RELATIVE_DIFFERENCE_STEP = 1e-6
"""The finite-difference step, as a fraction of the view."""
_RATE_REVIEW_INTERVAL = 8
"""On a nonsmooth surface, the learning rate can decay after this many steps."""
_ARMIJO_FRACTION = 0.3
"""The fraction of the first-order decrease that a full Newton step must achieve."""
_TRIAL_STEP_LENGTHS = np.append(0.0, np.geomspace(1e-7, 4, 40))
"""The first grid of a line search, in widths of the view."""
_LINE_SEARCH_ROUNDS = 7
_TRIAL_ANGLES = np.arange(72) * np.pi / 36


class SliceObjective:
    """The objective on a slice as a function of u, where coordinates = center + scale * u.

    If `standardize`, a unit step along either axis changes the curve by one unit of y, in root mean
    square. For a straight line, that is equivalent to standardizing x.
    """

    def __init__(
        self, parameter_slice: ParameterSlice, box: BoundingBox, standardize: bool = True
    ) -> None:
        self.parameter_slice, self.solution = parameter_slice, parameter_slice.solution
        max_rows = max(_MAX_ROWS // parameter_slice.evaluation_cost, _MIN_ROWS)
        self.loss = BatchedLoss(self.solution, max_rows)
        self.scale = self._compute_standard_scale(box) if standardize else np.ones(len(box.size))
        self.extent = box.size / self.scale
        """The size of the view, in u."""
        min_steps = 1e-13 * abs(parameter_slice.center)
        steps = np.maximum(_RELATIVE_DIFFERENCE_STEP * box.size, min_steps)
        self._difference_steps = steps / self.scale

    def to_coordinates(self, u: Floats) -> Floats:
        return self.parameter_slice.center + self.scale * u

    def from_coordinates(self, coordinates: Floats) -> Floats:
        """Return the nearest feasible u."""
        return self.project_to_feasible((coordinates - self.parameter_slice.center) / self.scale)

    def project_to_feasible(self, u: Floats) -> Floats:
        if not self.parameter_slice.half_spaces:
            return u
        coordinates = self.parameter_slice.project_to_feasible(self.to_coordinates(u), self.scale)
        return (coordinates - self.parameter_slice.center) / self.scale

    def evaluate_batch(self, points: Floats) -> Floats:
        values = self.parameter_slice.evaluate_objective(self.to_coordinates(points), self.loss)
        return np.nan_to_num(values, nan=np.inf, posinf=np.inf)

    def evaluate(self, u: Floats) -> float:
        return float(self.evaluate_batch(u[None])[0])

    def compute_gradient(self, u: Floats, rows: Indices | None = None) -> Floats:
        """Return the gradient, or its unbiased estimate from the minibatch `rows`."""
        if rows is None:
            return self._differentiate(self.evaluate_batch(self._build_stencil(u)))
        thetas, loss = self._compute_stencil_thetas(u), self.loss
        r = loss.compute_residuals(thetas)
        costs = loss.problem.loss.rho(r[:, rows], loss.problem.observations.take_rows(rows))
        losses = costs @ loss.normalized_weights[rows] * loss.row_count / len(rows)
        losses = losses + loss.compute_correction(r)
        return self._differentiate(losses + self.solution.compute_penalty(thetas))

    def compute_hessian(self, u: Floats) -> Floats:
        """Return the Gauss-Newton Hessian. Kinks are replaced by their quadratic majorizers."""
        thetas, loss, solution = self._compute_stencil_thetas(u), self.loss, self.solution
        r = loss.compute_residuals(thetas)
        residual_jacobian, theta_jacobian = self._differentiate(r), self._differentiate(thetas)
        ridge_jacobian = theta_jacobian @ solution.quadratic_penalty_matrix.T
        curvatures = self._compute_loss_curvatures(r.mean(axis=0))
        hessian = (residual_jacobian * curvatures * loss.normalized_weights) @ residual_jacobian.T
        hessian += ridge_jacobian @ ridge_jacobian.T
        if l1 := solution.problem.penalty.l1:
            term_jacobian = theta_jacobian @ solution.theta_to_penalized.T
            magnitudes = np.abs(solution.theta_to_penalized @ thetas.mean(axis=0))
            floor = self._difference_steps @ abs(term_jacobian) + 1e-300
            hessian += l1 * (term_jacobian / np.maximum(magnitudes, floor)) @ term_jacobian.T
        return hessian

    @cached_property
    def principal_curvatures(self) -> Floats:
        """The eigenvalues of the quadratic model's Hessian, in decreasing order."""
        model = self.parameter_slice.quadratic_model
        root = model.metric @ self.parameter_slice.tangents * self.scale
        singular_values = np.linalg.svd(root, compute_uv=False)
        padding = np.zeros(len(self.scale) - len(singular_values))
        return model.curvature * np.append(singular_values, padding) ** 2

    @property
    def max_stable_rate(self) -> float:
        """The learning rate above which gradient descent diverges."""
        return 2 / float(self.principal_curvatures[0] or 1.0)

    @property
    def aspect_ratio(self) -> float:
        """The elongation of the contours: the square root of the Hessian's condition number."""
        largest, smallest = self.principal_curvatures[[0, -1]]
        return float(np.sqrt(largest / smallest)) if smallest > 1e-30 * largest else np.inf

    @property
    def default_rate(self) -> float:
        """Slow enough to watch if well conditioned, and as fast as is safe if ill conditioned."""
        fraction = float(np.clip(0.1 * self.aspect_ratio, 0.1, 0.45))
        return round_significant(self.max_stable_rate * fraction, 2)

    @cached_property
    def objective_scale(self) -> float:
        """The increase from the minimum to the edge of the view, in the flattest direction."""
        directions = np.array([[1, 0], [0, 1], [1, 1], [1, -1]])[:, : len(self.scale)]
        edges = directions * self.extent / 2
        increases = self.evaluate_batch(np.vstack([edges, -edges])) - self.solution.objective
        increases = increases[np.isfinite(increases) & (increases > 0)]
        model = self.parameter_slice.quadratic_model
        noise_level = model.curvature * model.residual_scale**2
        return float(max(increases.min(initial=noise_level), 0.01 * noise_level))

    @cached_property
    def is_nonsmooth(self) -> bool:
        """Whether the gradient is discontinuous, so that it does not vanish near the minimum."""
        problem, scale = self.loss.problem, self.parameter_slice.quadratic_model.residual_scale
        probe = np.full(self.loss.row_count, scale * 1e-9)
        psi_near_zero, typical_psi = (
            np.abs(problem.loss.psi(r, problem.observations)).mean() for r in (probe, 1e9 * probe)
        )
        has_kinked_loss = problem.has_piecewise_linear_loss or psi_near_zero > 0.01 * typical_psi
        return bool(problem.penalty.l1 or has_kinked_loss)

    def _compute_standard_scale(self, box: BoundingBox) -> Floats:
        jacobian = self.solution.curve.compute_jacobian(self.loss.problem.data.x)
        changes = np.nan_to_num(jacobian @ self.parameter_slice.tangents) * box.size
        rms = compute_column_norms(changes, zero_value=0.0) / np.sqrt(self.loss.row_count)
        return box.size / np.where(rms > 1e-9 * rms.max(), rms, rms.max() or 1.0)

    def _compute_loss_curvatures(self, r: Floats) -> Floats:
        """Return rho'' for a smooth convex loss, and otherwise the IRLS weights |psi / r|."""
        loss, observations = self.loss.problem.loss, self.loss.problem.observations
        if loss.is_quadratic:
            return np.ones_like(r)
        floor = 1e-6 * self.parameter_slice.quadratic_model.residual_scale
        irls_weights = np.abs(loss.psi(r, observations)) / np.maximum(np.abs(r), floor)
        curvatures = loss.compute_curvature(r, observations)
        if loss.is_convex and curvatures.any():
            return curvatures + 0.01 * irls_weights
        return irls_weights

    def _build_stencil(self, u: Floats) -> Floats:
        steps = np.diag(self._difference_steps)
        return np.vstack([u + steps, u - steps])

    def _compute_stencil_thetas(self, u: Floats) -> Floats:
        coordinates = self.to_coordinates(self._build_stencil(u))
        return self.parameter_slice.evaluate_profile(coordinates, self.loss)[0]

    def _differentiate(self, stencil_values: Floats) -> Floats:
        """Return the central differences of values on `_build_stencil`, one row per axis."""
        forward, backward = np.split(stencil_values, 2)
        return ((forward - backward).T / (2 * self._difference_steps)).T


IterateGenerator = Callable[[SliceObjective, Floats, float], Iterator[Floats]]
"""Takes the objective, the start and the learning rate, and yields iterates until it stalls."""


@dataclass(frozen=True)
class DescentMethod:
    name: str
    title: str
    description: str
    iterate: IterateGenerator
    uses_rate: bool = False
    is_stochastic: bool = False


def _iterate_gradient(objective: SliceObjective, u: Floats, rate: float) -> Iterator[Floats]:
    return _iterate_heavy_ball(objective, u, rate, momentum=0.0, min_progress=0.2, decay=0.8)


def _iterate_momentum(objective: SliceObjective, u: Floats, rate: float) -> Iterator[Floats]:
    return _iterate_heavy_ball(objective, u, rate, momentum=_MOMENTUM, min_progress=0.3, decay=0.7)


def _iterate_heavy_ball(
    objective: SliceObjective,
    u: Floats,
    rate: float,
    momentum: float,
    min_progress: float,
    decay: float,
) -> Iterator[Floats]:
    """Run Polyak's heavy-ball method.

    A constant rate would oscillate across a kink forever. On a nonsmooth surface it is multiplied
    by `decay` if the objective has risen, or displacement / path length is at most `min_progress`.
    """
    velocity = 0 * u
    while True:
        start, path_length = u, 0.0
        for _ in range(_RATE_REVIEW_INTERVAL):
            trial = u + momentum * velocity - rate * objective.compute_gradient(u)
            previous, u = u, objective.project_to_feasible(trial)
            velocity = u - previous
            path_length += math.hypot(*velocity)
            yield u
        is_oscillating = math.dist(start, u) <= min_progress * path_length
        if objective.is_nonsmooth and (
            is_oscillating or objective.evaluate(u) > objective.evaluate(start)
        ):
            rate *= decay


def _iterate_stochastic(objective: SliceObjective, u: Floats, rate: float) -> Iterator[Floats]:
    rng = np.random.default_rng(objective.solution.problem.options.seed)
    row_count = objective.loss.row_count
    for epoch in itertools.count():
        start = u
        for rows in np.array_split(rng.permutation(row_count), min(_MINIBATCH_COUNT, row_count)):
            step = rate / (1 + epoch / 3) * objective.compute_gradient(u, rows)
            yield (u := objective.project_to_feasible(u - step))
        if objective.is_nonsmooth and objective.evaluate(u) >= objective.evaluate(start):
            rate *= 0.9


def _iterate_coordinate(objective: SliceObjective, u: Floats, rate: float) -> Iterator[Floats]:
    has_moved = True
    while has_moved:
        has_moved = False
        for axis in np.eye(len(u)):
            for direction in (axis, -axis):
                if (point := _search_line(objective, u, direction)) is not None:
                    u, has_moved = point, True
                    yield u
                    break


def _iterate_conjugate(objective: SliceObjective, u: Floats, rate: float) -> Iterator[Floats]:
    gradient = objective.compute_gradient(u)
    direction = -gradient
    while (point := _search_with_fallback(objective, u, direction, -gradient)) is not None:
        yield (u := point)
        previous, gradient = gradient, objective.compute_gradient(u)
        beta = np.fmax(gradient @ (gradient - previous) / (previous @ previous), 0)
        direction = beta * direction - gradient


def _iterate_newton(objective: SliceObjective, u: Floats, rate: float) -> Iterator[Floats]:
    extent = objective.extent
    while True:
        gradient, hessian = objective.compute_gradient(u), objective.compute_hessian(u)
        if not np.isfinite([gradient, *hessian]).all():
            return
        scaled_hessian = hessian * np.outer(extent, extent)
        step = -extent * np.linalg.lstsq(scaled_hessian, gradient * extent, rcond=1e-14)[0]
        trial = objective.project_to_feasible(u + step)
        threshold = objective.evaluate(u) + _ARMIJO_FRACTION * gradient @ step
        if objective.evaluate(trial) < threshold and not objective.is_nonsmooth:
            u = trial
        elif (point := _search_with_fallback(objective, u, step, -gradient)) is not None:
            u = point
        else:
            return
        yield u


def _search_line(objective: SliceObjective, u: Floats, direction: Floats) -> Floats | None:
    """Find the first local minimum along `direction` by grid refinement. None if it is no lower."""
    norm = np.abs(direction / objective.extent).max()
    if not 0 < norm < np.inf:
        return None
    lengths, scale = _TRIAL_STEP_LENGTHS, objective.objective_scale
    for _ in range(_LINE_SEARCH_ROUNDS):
        points = objective.project_to_feasible(u + np.outer(lengths / norm, direction))
        values = objective.evaluate_batch(points)
        # The tolerance keeps roundoff from counting as the far side of a minimum.
        rising = np.flatnonzero(values > np.minimum.accumulate(values) + 1e-9 * scale)
        best = int(values[: rising[0] if len(rising) else None].argmin())
        lower, upper = lengths[max(best - 1, 0)], lengths[min(best + 1, len(points) - 1)]
        lengths = np.linspace(lower, upper, 13)
    return points[best] if values[best] < objective.evaluate(u) - 1e-11 * scale else None


def _search_with_fallback(
    objective: SliceObjective, u: Floats, direction: Floats, fallback: Floats
) -> Floats | None:
    """Search along `direction`, or else along `fallback`.

    At a kink the gradient is valid on one side only, so the steepest direction is tried too.
    """
    point = _search_line(objective, u, direction)
    if point is None:
        point = _search_line(objective, u, fallback)
    if not objective.is_nonsmooth or len(u) == 1:
        return point
    candidates = point, _search_line(objective, u, _find_steepest_direction(objective, u))
    return min((p for p in candidates if p is not None), key=objective.evaluate, default=None)


def _find_steepest_direction(objective: SliceObjective, u: Floats) -> Floats:
    """Minimize the objective on a small circle around `u`, which needs no gradient."""
    angles, spacing = _TRIAL_ANGLES, _TRIAL_ANGLES[1]
    for _ in range(3):
        directions = np.column_stack([np.cos(angles), np.sin(angles)]) * objective.extent
        points = objective.project_to_feasible(u + 1e-4 * directions)
        order = objective.evaluate_batch(points).argsort()
        angles = np.add.outer(angles[order[:4]], np.linspace(-spacing, spacing, 17)).ravel()
        spacing = spacing / 8
    return directions[order[0]]


DESCENT_METHODS = {
    method.name: method
    for method in (
        DescentMethod(
            "gradient",
            "Gradient descent",
            "Steps straight downhill, by the slope times the learning rate.",
            _iterate_gradient,
            uses_rate=True,
        ),
        DescentMethod(
            "stochastic",
            "Stochastic gradient",
            "Feels the slope of a few points at a time, at a falling rate.",
            _iterate_stochastic,
            uses_rate=True,
            is_stochastic=True,
        ),
        DescentMethod(
            "momentum",
            "Momentum",
            f"Keeps {_MOMENTUM:.0%} of its last step, like a rolling ball.",
            _iterate_momentum,
            uses_rate=True,
        ),
        DescentMethod(
            "coordinate",
            "Coordinate descent",
            "Moves along one axis at a time, as far as that helps.",
            _iterate_coordinate,
        ),
        DescentMethod(
            "conjugate",
            "Conjugate gradients",
            "Picks each direction so as not to undo the last.",
            _iterate_conjugate,
        ),
        DescentMethod(
            "newton",
            "Newton",
            "Jumps to the bottom of the bowl that it feels. For a formula, Gauss-Newton.",
            _iterate_newton,
        ),
    )
}


def get_descent_method(name: str) -> DescentMethod:
    if name not in DESCENT_METHODS:
        names = format_list(list(DESCENT_METHODS))
        raise FitError(f"{name!r} is not a descent method. They are {names}.")
    return DESCENT_METHODS[name]
