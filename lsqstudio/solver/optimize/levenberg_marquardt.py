"""The Levenberg-Marquardt iteration, vectorized over a batch of independent problems.

The damping is scaled by the Jacobian's column norms (Moré, 1978). This module decides the damping,
which steps are accepted and when a problem has converged. A `StepStrategy` holds the iterates and
solves the damped subproblem: dense, projected, block-structured or constrained.
"""

from abc import ABC, abstractmethod
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from lsqstudio.progress import checkpoint
from lsqstudio.typing import Floats, Indices, Mask

StepT = TypeVar("StepT")
TrialT = TypeVar("TrialT")

_COLUMN_SCALE_DECAY = 0.5
"""Column scales decay slowly, so that a vanishing Jacobian column cannot cause a huge step."""
_POOR_GAIN_RATIO, _GOOD_GAIN_RATIO = 0.25, 0.7
"""The trust-region thresholds for actual_reduction / predicted_reduction."""
_RELATIVE_COST_NOISE = 1e-11
"""A reduction below this fraction of a sum of squares is lost in the roundoff of the sum."""


class DampingSchedule(NamedTuple):
    """How the damping changes after each trial step."""

    initial: float
    """With 0, steps are Gauss-Newton steps until one is rejected."""
    decrease: float = 0.2
    """The factor after an accepted step."""
    increase: float = 8.0
    """The factor after a rejected step."""
    poor_step_increase: float | None = None
    """The factor after an accepted step with a poor gain ratio. If set, only a good gain ratio
    decreases the damping."""
    minimum: float = 0.0
    minimum_after_rejection: float = 0.0
    maximum: float = np.inf
    """Above this, no step reduces the cost, and the problem counts as converged."""

    def update(
        self,
        damping: Floats,
        is_accepted: Mask,
        actual_reduction: Floats,
        predicted_reduction: Floats,
    ) -> Floats:
        """Return the next damping. The first axis of every array runs over the problems."""
        accepted_factor: float | Floats = self.decrease
        if self.poor_step_increase is not None:
            is_good = actual_reduction > _GOOD_GAIN_RATIO * predicted_reduction
            is_fair = actual_reduction > _POOR_GAIN_RATIO * predicted_reduction
            other_factor = np.where(is_fair, 1.0, self.poor_step_increase)
            accepted_factor = np.where(is_good, self.decrease, other_factor)
        increased = np.maximum(damping.T * self.increase, self.minimum_after_rejection)
        updated = np.where(is_accepted, damping.T * accepted_factor, increased)
        return np.maximum(updated, self.minimum).T


class StepStrategy(ABC, Generic[StepT, TrialT]):
    """The iterates of a batch of problems, and how to compute a damped step from them.

    `active` lists the problems that are still iterating. Every array that is passed or returned
    beside it has one row for each of those.
    """

    costs: Floats
    """The cost at each iterate, of shape (problems,). A non-finite one is never iterated."""
    damping_shape: tuple[int, ...] = ()
    """The shape of one problem's damping, such as (blocks,) if each block has its own."""

    def get_column_norms(self) -> Floats:
        """Return the Jacobian's column norms, with a row for every problem, active or not.

        A strategy that does not use `column_scales` need not override this.
        """
        return np.zeros(len(self.costs))

    @abstractmethod
    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[StepT, Floats]:
        """Return the damped step and its predicted reduction, which is infinite if unknown."""

    @abstractmethod
    def evaluate_step(self, active: Indices, step: StepT) -> tuple[TrialT, Floats]:
        """Return the trial iterates and their costs. A non-finite cost rejects the step."""

    @abstractmethod
    def accept_trial(self, active: Indices, trial: TrialT, is_accepted: Mask) -> None:
        """Replace the iterates and `costs` where `is_accepted`, which is true somewhere."""

    def select_unfinished(self, active: Indices) -> Indices:
        """Drop the problems that cannot or need not take another step."""
        return active

    def get_cost_noise(self) -> float | None:
        """Return the roundoff error of the cost, to continue with steps that are smaller."""
        return None

    def adjust_damping(
        self, damping: Floats, scheduled: Floats, step: StepT, trial: TrialT, is_accepted: Mask
    ) -> Floats:
        """Return the next damping, given the schedule's value. Called before `accept_trial`."""
        return scheduled


class LevenbergMarquardtResult(NamedTuple):
    """One row for each problem. The iterates and their costs stay in the strategy."""

    is_converged: Mask
    """False at the iteration limit, and for a problem that `select_unfinished` dropped."""
    damping: Floats


def minimize_levenberg_marquardt(
    strategy: StepStrategy[StepT, TrialT],
    schedule: DampingSchedule,
    max_iterations: int,
    *,
    ftol: float = 0.0,
    atol: float = 0.0,
    take_final_step: bool = False,
) -> LevenbergMarquardtResult:
    """Advance the iterates of `strategy` by at most `max_iterations` trial steps each.

    A problem has converged when predicted_reduction <= ftol * |cost| + atol. That last step is
    evaluated only with `take_final_step`, or while another problem is still iterating.
    """
    problem_count = len(strategy.costs)
    is_converged = np.zeros(problem_count, dtype=bool)
    damping = np.full((problem_count, *strategy.damping_shape), float(schedule.initial))
    column_scales = np.zeros(())
    last_unverified_reduction = np.full(problem_count, np.inf)
    active = np.isfinite(strategy.costs).nonzero()[0]
    for _ in range(max_iterations):
        if not (len(active) and len(active := strategy.select_unfinished(active))):
            break
        checkpoint()
        costs, step_damping = strategy.costs[active], damping[active]
        column_scales = np.maximum(_COLUMN_SCALE_DECAY * column_scales, strategy.get_column_norms())
        step, predicted_reduction = strategy.compute_step(
            active, column_scales[active], step_damping
        )

        is_final = predicted_reduction <= ftol * np.abs(costs) + atol
        if schedule.maximum < np.inf:
            is_final |= step_damping.reshape(len(active), -1).max(axis=1) > schedule.maximum
        noise = strategy.get_cost_noise()
        # Within the noise the cost cannot verify a step, and only shrinking steps show progress.
        is_unverified = None if noise is None else predicted_reduction <= noise
        if is_unverified is not None:
            is_final |= is_unverified & (predicted_reduction >= last_unverified_reduction[active])
        is_converged[active] = is_final
        unconverged = active[~is_final]
        if not (len(unconverged) or take_final_step):
            break

        trial, trial_costs = strategy.evaluate_step(active, step)
        actual_reduction = costs - trial_costs
        is_accepted = actual_reduction > 0
        if noise is not None and is_unverified is not None:
            is_accepted |= is_unverified & (actual_reduction >= -noise)
            unverified_reduction = np.where(is_unverified, predicted_reduction, np.inf)
            last_unverified_reduction[active[is_accepted]] = unverified_reduction[is_accepted]
        scheduled = schedule.update(
            step_damping, is_accepted, actual_reduction, predicted_reduction
        )
        damping[active] = strategy.adjust_damping(step_damping, scheduled, step, trial, is_accepted)
        if np.count_nonzero(is_accepted):
            strategy.accept_trial(active, trial, is_accepted)
        active = unconverged
    return LevenbergMarquardtResult(is_converged, damping)


def estimate_cost_noise(cost: float, roundoff_cost: float) -> float:
    """Estimate the roundoff error of a sum of squares, where y alone has `roundoff_cost`."""
    return _RELATIVE_COST_NOISE * cost + 100 * cost**0.5 * roundoff_cost**0.5
