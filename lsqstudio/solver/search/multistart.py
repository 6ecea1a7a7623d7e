"""Multistart least squares for a function that is computed numerically and has no tree.

Each round screens random starts, and runs Levenberg's method from the best. Steps are relative
changes of the parameters, with one damping for all, which keeps a rate from running to zero or
infinity as it does under Marquardt's scaling (Transtrum, Machta and Sethna, 2011).
"""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.model_function import ModelFunction, Predictors
from lsqstudio.solver.optimize.levenberg_marquardt import (
    DampingSchedule,
    StepStrategy,
    minimize_levenberg_marquardt,
)
from lsqstudio.solver.search.local_refinement import LocalMinimum, refine_minimum
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.variable_projection import CandidateBatch, VariableProjection
from lsqstudio.typing import Floats, Indices, Mask

_DAMPING = DampingSchedule(0.1, decrease=0.15, increase=10, minimum=1e-9, maximum=1e5)
"""In units of the cost."""
_MAX_LOG_STEP = 2.0
_SEARCH_ROWS = 300
_HALVING_STAGES = ((8, 6), (3, 30))
"""The number of candidates that continue, and their iterations."""
_MAX_ROUNDS = 14
_MAX_OPERATIONS = 120_000_000
"""A few seconds of `WorkCounter.operation_count`."""
_SAME_COST_TOLERANCE = 5e-3
_MAX_FINALISTS = 3


class StartSampler(ABC):
    """The source of start values for one function and one sample."""

    is_signed: Mask
    """The parameters that may pass through zero. The others keep their sign during the search."""
    row_groups: Indices
    """The response that each row belongs to."""
    start_count = 48

    @abstractmethod
    def sample_starts(self, count: int, negative_probability: float) -> Floats:
        """Return `count` parameter vectors, with the most promising first."""

    def list_stages(self, round_index: int) -> list[SearchSample]:
        """Return easier problems to minimize in turn, before the sample itself."""
        return []


@dataclass
class WorkCounter:
    operation_count: int = 0
    """A machine-independent measure of time, in scalar operations of Python."""


@dataclass(frozen=True, eq=False)
class NumericalFunction(ModelFunction):
    """A function without a tree, which computes its values together with its Jacobian."""

    @abstractmethod
    def fill_jacobian(self, out: Floats, values: Floats, x: Predictors) -> None: ...

    @abstractmethod
    def create_start_sampler(self, sample: SearchSample, rng: np.random.Generator) -> StartSampler:
        """`sample` is sorted by its first predictor."""

    def reduce_accuracy(self) -> Self:
        """Return a faster version that is accurate enough to compare starts."""
        return self

    @cached_property
    def work(self) -> WorkCounter:
        return WorkCounter()

    def compute_jacobian(self, values: Floats, x: Predictors) -> Floats:
        out = np.empty((len(self.names) + 1, *values.shape[:-1], next(iter(x.values())).shape[-1]))
        self.fill_jacobian(out, values, x)
        return np.moveaxis(out[:-1], 0, -1)

    def compute_central_difference(self, values: Floats, x: Predictors, index: int) -> Floats:
        """Return one column of the Jacobian. The difference is one-sided at a bound."""
        step = np.zeros(values.shape)
        magnitude = np.where(values[..., index] == 0, 1e-3, np.abs(values[..., index]))
        step[..., index] = min(self.relative_error ** (1 / 2), 1e-2) * magnitude
        upper, lower = self.clip_to_bounds(values + step), self.clip_to_bounds(values - step)
        with np.errstate(all="ignore"):
            difference = self.evaluate(upper, x) - self.evaluate(lower, x)
            return difference / (upper - lower)[..., index, None]


class MultistartSearch:
    """`start` is NaN where the user gave no value. `sample` is sorted by its first predictor."""

    def __init__(
        self,
        function: NumericalFunction,
        sample: SearchSample,
        start: Floats,
        rng: np.random.Generator,
    ) -> None:
        self._function, self._coarse, self._start, self._rng = (
            function,
            function.reduce_accuracy(),
            start,
            rng,
        )
        self._sample, self._small_sample = sample, sample.subsample_sorted(_SEARCH_ROWS, rng)
        self._sampler = function.create_start_sampler(self._small_sample, rng)
        self._pool = CandidateBatch(np.empty((0, len(start))), np.empty(0))
        self._max_operations = self._coarse.work.operation_count + _MAX_OPERATIONS

    def find_minima(self) -> list[LocalMinimum]:
        """Return the lowest minima, refined on all of `sample`, by increasing cost."""
        function = self._function
        if not function.names:
            candidates = [self._start]
        else:
            for round_index in range(_MAX_ROUNDS):
                self._run_round(round_index)
                is_exhausted = self._coarse.work.operation_count > self._max_operations
                if is_exhausted or self._is_finished(round_index + 1):
                    break
            candidates = self._select_finalists()
        minima = [
            refine_minimum(function, self._sample, values, 40 if index else 100)
            for index, values in enumerate(candidates)
        ]
        minima = [minimum for minimum in minima if np.isfinite(minimum.cost)]
        if not minima:
            return []
        # Among equivalent fits, the one with the fewest negative parameters is reported.
        limit = (1 + 1e-6) * min(minimum.cost for minimum in minima)
        minima.sort(key=lambda each: (max(each.cost, limit), (each.values < 0).sum()))
        return [self._simplify_values(minima[0]), *minima[1:]]

    def complete_start(self) -> Floats:
        """Return the best of many completions of the user's start."""
        starts = self._sampler.sample_starts(4 * self._sampler.start_count, 0.1)
        starts = np.where(np.isnan(self._start), starts, self._start)
        candidates = self._score_starts(starts, self._small_sample)
        return np.where(
            np.isnan(self._start), candidates.values[candidates.costs.argmin()], self._start
        )

    def _run_round(self, round_index: int) -> None:
        stages = [*self._sampler.list_stages(round_index), self._small_sample]
        candidates = self._score_starts(self._draw_starts(round_index), stages[0])
        scales = np.median(np.abs(candidates.values), axis=0)
        is_signed = self._sampler.is_signed.copy()
        is_signed[self._function.linear_indices] = True
        (first_count, first_iterations), (last_count, last_iterations) = _HALVING_STAGES
        # The first starts are informed ones, which the cost of a start often underrates.
        candidates.costs[:2] *= 0
        schedule = [(stages[0], first_count, first_iterations + 4 * (len(stages) > 2))]
        schedule += [(stage, last_count + 1, first_iterations) for stage in stages[1:-1]]
        for stage, count, iterations in [*schedule, (stages[-1], last_count, last_iterations)]:
            if not len((candidates := _select_best(candidates, count)).costs):
                return
            strategy = _RelativeStrategy(self._coarse, stage, candidates.values, scales * is_signed)
            minimize_levenberg_marquardt(strategy, _DAMPING, iterations, ftol=1e-4)
            candidates = CandidateBatch(strategy.values, strategy.costs)
        self._pool = _select_best(self._pool.concatenate(candidates), 3 * _MAX_ROUNDS)

    def _draw_starts(self, round_index: int) -> Floats:
        rng = self._rng
        starts = self._sampler.sample_starts(
            self._sampler.start_count, 0.3 * (round_index % 3 == 2)
        )
        is_given = ~np.isnan(self._start) & (rng.random((len(starts), 1)) < 0.5)
        starts = np.where(is_given, self._start, starts)
        if len(self._pool.costs) and round_index % 4 == 3:
            # Redraw a few parameters of the best fit, such as a rate that has lost its effect.
            is_kept = rng.random(starts.shape) < 0.6
            is_kept[np.arange(len(starts)), rng.integers(starts.shape[1], size=len(starts))] = False
            starts = np.where(is_kept, self._pool.values[0], starts)
        return starts

    def _score_starts(self, starts: Floats, sample: SearchSample) -> CandidateBatch:
        projection = VariableProjection(self._coarse, sample)
        return projection.solve_linear_parameters(self._function.clip_to_bounds(starts))

    def _is_finished(self, round_count: int) -> bool:
        """Stop once the best cost recurs: soon if it leaves only noise, and otherwise late."""
        sample, (values, costs) = self._small_sample, self._pool
        if not len(costs):
            return False
        y = sample.apply_weights(sample.y)
        floor = (10 * self._coarse.relative_error) ** 2 * 0.01 * (y @ y)
        repeat_count = (costs <= costs[0] * (1 + _SAME_COST_TOLERANCE) + floor).sum()
        residuals = sample.compute_residuals(self._coarse, values[0])
        roughness = variation = 0.0
        for group in np.unique(self._sampler.row_groups):
            rows = self._sampler.row_groups == group
            roughness += np.square(np.diff(residuals[rows])).sum() / 2
            variation += np.square(
                sample.apply_weights(sample.y - sample.y[rows].mean())[rows]
            ).sum()
        # Von Neumann's ratio is 1 for white noise, with a standard error of 1/sqrt(n).
        is_white = roughness > (1 - 1.5 / np.sqrt(len(sample))) * costs[0] or costs[0] < floor
        if is_white and costs[0] < 0.2 * variation:
            return bool(round_count >= 2 and repeat_count >= 3) or round_count >= 6
        return bool(round_count >= 6 and repeat_count >= 6 and costs[0] < 0.5 * variation)

    def _select_finalists(self) -> list[Floats]:
        """Return distinct candidates whose cost is near enough to the best to overtake it."""
        values, costs = self._pool
        finalists: list[Floats] = []
        margin = 1.02 + 6 / max(len(self._small_sample) - values.shape[1], 1)
        for row in values[costs <= margin * costs[:1]]:
            if not any(np.allclose(row, other, rtol=0.2, atol=0) for other in finalists):
                finalists.append(row)
        return finalists[:_MAX_FINALISTS]

    def _simplify_values(self, minimum: LocalMinimum) -> LocalMinimum:
        """Where it keeps the cost, wrap a phase, and drop a sign such as that of w in w^2."""
        function, sample = self._function, self._sample
        for index, value in enumerate(minimum.values.tolist()):
            for simpler in dict.fromkeys((math.remainder(value, 2 * math.pi), abs(value))):
                values = minimum.values.copy()
                values[index] = simpler
                if (
                    simpler == value
                    or not function.lower[index] <= simpler <= function.upper[index]
                ):
                    continue
                residuals = sample.compute_residuals(function, values)
                if np.isclose(residuals @ residuals, minimum.cost, rtol=1e-6, atol=0):
                    minimum = refine_minimum(function, sample, values, 10)
                    break
        return minimum


def minimize_relative(
    function: ModelFunction, sample: SearchSample, starts: Floats, max_iterations: int, atol: float
) -> CandidateBatch:
    """Descend from each start without a change of sign, until the cost falls by under `atol`."""
    strategy = _RelativeStrategy(function, sample, starts, np.zeros(starts.shape[1]))
    minimize_levenberg_marquardt(strategy, _DAMPING, max_iterations, ftol=1e-3, atol=atol)
    return CandidateBatch(strategy.values, strategy.costs)


def _select_best(candidates: CandidateBatch, max_count: int) -> CandidateBatch:
    order = np.argsort(candidates.costs, kind="stable")
    return candidates.select(order[np.isfinite(candidates.costs[order])][:max_count])


class _Linearization(NamedTuple):
    values: Floats
    costs: Floats
    grams: Floats
    """Of the Jacobian by relative changes, and then of the residuals."""


class _RelativeStrategy(StepStrategy[Floats, _Linearization]):
    """Steps in log|value|. Where `additive_scales` is positive, steps are added instead."""

    def __init__(
        self, function: ModelFunction, sample: SearchSample, values: Floats, additive_scales: Floats
    ) -> None:
        self._function, self._sample, self._additive_scales = function, sample, additive_scales
        self.values, self.costs, self._grams = self._linearize(values.copy())

    def compute_step(
        self, active: Indices, column_scales: Floats, damping: Floats
    ) -> tuple[Floats, Floats]:
        hessian, negative_gradient = self._grams[active, :-1, :-1], self._grams[active, :-1, -1]
        values, function = self.values[active], self._function
        is_rising = negative_gradient * self._get_units(values) > 0
        is_free = np.where(is_rising, values < function.upper, values > function.lower)
        eigenvalues, vectors = np.linalg.eigh(hessian * (is_free[:, None] & is_free[..., None]))
        eigenvalues = eigenvalues.clip(0)
        projected = np.einsum("bij,bi->bj", vectors, negative_gradient * is_free)
        shift = damping * self.costs[active] + 1e-14 * eigenvalues[:, -1] + 1e-300
        for _ in range(12):  # Raise the damping until the step is within the trust region.
            coordinates = projected / (eigenvalues + shift[:, None])
            step = np.einsum("bij,bj->bi", vectors, coordinates)
            if not (is_long := np.abs(step).max(axis=1) > _MAX_LOG_STEP).any():
                break
            shift = np.where(is_long, 4 * shift, shift)
        return step, ((2 * projected - eigenvalues * coordinates) * coordinates).sum(axis=1)

    def evaluate_step(self, active: Indices, step: Floats) -> tuple[_Linearization, Floats]:
        values, step = self.values[active], step.clip(-_MAX_LOG_STEP, _MAX_LOG_STEP)
        change = np.where(self._additive_scales > 0, step, np.expm1(step)) * self._get_units(values)
        trial = self._linearize(self._function.clip_to_bounds(values + change))
        return trial, trial.costs

    def accept_trial(self, active: Indices, trial: _Linearization, is_accepted: Mask) -> None:
        for target, source in zip((self.values, self.costs, self._grams), trial, strict=True):
            target[active[is_accepted]] = source[is_accepted]

    def _get_units(self, values: Floats) -> Floats:
        scales = self._additive_scales
        return np.where(scales > 0, np.maximum(np.abs(values), scales), values)

    def _linearize(self, values: Floats) -> _Linearization:
        sample = self._sample
        columns = np.empty((values.shape[1] + 1, len(values), len(sample)))
        self._function.fill_jacobian(columns, values, sample.x)
        columns[:-1] *= self._get_units(values).T[..., None]
        columns[-1] = sample.y - columns[-1]
        columns = sample.apply_weights(columns).swapaxes(0, 1)
        grams = columns @ columns.mT
        costs = np.where(np.isfinite(grams).all(axis=(1, 2)), grams[:, -1, -1], np.inf)
        return _Linearization(values, costs, grams)
