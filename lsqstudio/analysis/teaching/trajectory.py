"""Runs a descent method, records its iterates and explains how it terminated."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import islice

import numpy as np

from lsqstudio.analysis.teaching.optimizers import DescentMethod, SliceObjective
from lsqstudio.formatting import format_count
from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats

MAX_STEPS = 500
SMOOTH_TOLERANCE = 1e-6
"""The convergence tolerance on the objective, as a fraction of `objective_scale`."""
_NONSMOOTH_TOLERANCE = 1e-4
"""The tolerance where kinks or stochastic gradients keep the iterates from settling."""
_NEAR_MINIMUM_TOLERANCE = 5e-3
"""Within this, a trajectory that has not converged is described as beside the minimum."""
_MAX_DISTANCE = 1e30
"""The distance that counts as divergence, in widths of the view. It is well short of overflow."""
_MAX_OBJECTIVE_GROWTH = 300
"""The growth of the objective's excess over the minimum that counts as divergence."""
_STALL_STEPS = 10
"""A method has stalled if it barely moves in this many steps."""


class DescentStatus(Enum):
    CONVERGED = auto()
    DIVERGED = auto()
    STALLED = auto()
    STEP_LIMIT = auto()
    NOT_APPLICABLE = auto()


@dataclass(frozen=True, eq=False)
class Trajectory:
    method: DescentMethod
    coordinates: Floats
    """One row per iterate, the start first, on the surface's axes and in the data's units."""
    objectives: Floats
    status: DescentStatus
    message: str

    @property
    def step_count(self) -> int:
        return len(self.coordinates) - 1

    def interpolate_coordinates(self, step: float) -> Floats:
        """Interpolate linearly between iterates. Beyond the last, return the last."""
        return np.array([np.interp(step, range(len(axis)), axis) for axis in self.coordinates.T])


def compute_trajectories(
    objective: SliceObjective, methods: Sequence[DescentMethod], start: Floats, rate: float
) -> list[Trajectory]:
    """Run each method to the same tolerance, so that their step counts are comparable."""
    is_noisy = objective.is_nonsmooth or any(method.is_stochastic for method in methods)
    tolerance = objective.objective_scale * (_NONSMOOTH_TOLERANCE if is_noisy else SMOOTH_TOLERANCE)
    return [_compute_trajectory(objective, method, start, rate, tolerance) for method in methods]


def _compute_trajectory(
    objective: SliceObjective, method: DescentMethod, start: Floats, rate: float, tolerance: float
) -> Trajectory:
    points = [objective.from_coordinates(start)]
    with np.errstate(all="ignore"):
        values = [objective.evaluate(points[0])]
        status = DescentStatus.NOT_APPLICABLE
        if not (message := _find_incompatibility(objective, method, values[0])):
            iterates = method.iterate(objective, points[0], rate)
            status = _record_iterates(objective, iterates, tolerance, points, values)
    objectives = np.array(values)
    message = message or _describe_status(objective, method, rate, status, objectives)
    coordinates = objective.to_coordinates(np.array(points))
    return Trajectory(method, coordinates, objectives, status, message)


def _find_incompatibility(
    objective: SliceObjective, method: DescentMethod, initial_value: float
) -> str | None:
    if not np.isfinite(initial_value):
        return "The loss is undefined at this start. Click elsewhere."
    if method.is_stochastic and objective.solution.problem.loss.is_minimax:
        return "The loss is the largest error, which a few points at a time can't estimate."
    return None


def _record_iterates(
    objective: SliceObjective,
    iterates: Iterator[Floats],
    tolerance: float,
    points: list[Floats],
    values: list[float],
) -> DescentStatus:
    """Append to `points` and `values`, which hold the start, until a stopping rule applies."""
    minimum = objective.solution.objective
    ceiling = minimum + _MAX_OBJECTIVE_GROWTH * max(values[0] - minimum, objective.objective_scale)
    if abs(values[0] - minimum) <= tolerance:
        return DescentStatus.CONVERGED
    for u in islice(iterates, MAX_STEPS):
        checkpoint()
        if not (np.abs(u) < _MAX_DISTANCE * objective.extent).all():
            return DescentStatus.DIVERGED
        points.append(u)
        values.append(objective.evaluate(u))
        if abs(values[-1] - minimum) <= tolerance:
            return DescentStatus.CONVERGED
        if not values[-1] < ceiling:
            return DescentStatus.DIVERGED
        if len(points) > _STALL_STEPS:
            movement = np.ptp(points[-_STALL_STEPS:], axis=0)
            if not (movement > 1e-6 * objective.extent).any():
                break
    return DescentStatus.STEP_LIMIT if len(points) > MAX_STEPS else DescentStatus.STALLED


def _describe_status(
    objective: SliceObjective,
    method: DescentMethod,
    rate: float,
    status: DescentStatus,
    values: Floats,
) -> str:
    steps, max_rate = format_count(len(values) - 1, "step"), objective.max_stable_rate
    advice = f"Lower the rate to below {max_rate:.2g}." if rate >= max_rate else "Lower the rate."
    if status is DescentStatus.CONVERGED:
        return f"Reached the minimum in {steps}."
    if status is DescentStatus.DIVERGED and np.isinf(values[-1]):
        return f"Stepped to where the loss is undefined. {advice}"
    if status is DescentStatus.DIVERGED:
        return f"Diverged: each step overshoots the valley and lands higher up. {advice}"
    if status is DescentStatus.STEP_LIMIT and method.uses_rate and rate > 0.8 * max_rate:
        is_oscillating = (np.diff(values[-50:]) >= 0).mean() > 0.3
        if is_oscillating:
            return f"Still bouncing from side to side after {steps}. {advice}"
    summary = "Stopped" if status is DescentStatus.STALLED else "Not there yet"
    excess = values[-1] - objective.solution.objective
    is_noisy = objective.is_nonsmooth or method.is_stochastic
    if is_noisy and 0 < excess < _NEAR_MINIMUM_TOLERANCE * objective.objective_scale:
        summary = "Just beside the minimum"
    cause = _describe_nonconvergence(objective, method, rate, status, values[-1])
    return f"{summary} after {steps}: {cause}"


def _describe_nonconvergence(
    objective: SliceObjective,
    method: DescentMethod,
    rate: float,
    status: DescentStatus,
    final_value: float,
) -> str:
    solution, is_stalled = objective.solution, status is DescentStatus.STALLED
    if final_value < solution.objective:
        return "it is below the fit, which is not at this surface's lowest place."
    if method.uses_rate and rate < 0.02 * objective.max_stable_rate:
        return "the rate is too low."
    if is_stalled and not (solution.curve.is_linear and solution.problem.loss.is_convex):
        return "this is another valley, or flat ground. Try another start."
    if 5 < objective.aspect_ratio < np.inf:
        return (
            f"the valley is {objective.aspect_ratio:,.0f} times longer than wide, so steps that "
            "suit its width barely move along it."
        )
    if method.is_stochastic:
        return "a few points at a time give a noisy slope, so it wanders."
    if objective.is_nonsmooth and is_stalled and method.name == "coordinate":
        return "it is in a crease that runs aslant, so a move along either axis goes up."
    if objective.is_nonsmooth:
        return "it is on a crease, where the slope misleads."
    if objective.parameter_slice.half_spaces:
        return "it is up against a bound."
    return "the slope is gentle here."
