"""The solution of differential equations as a `ModelFunction`."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Self

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.formatting import round_significant
from lsqstudio.formula import Evaluator, Node, get_evaluator
from lsqstudio.formula.systems import OdeSystem
from lsqstudio.progress import checkpoint
from lsqstudio.solver.functions.integration import (
    Accuracy,
    Integrator,
    Trajectory,
    find_jumps,
    get_integrator,
)
from lsqstudio.solver.functions.ode_starts import OdeStartSampler
from lsqstudio.solver.model_function import Predictors
from lsqstudio.solver.search.multistart import NumericalFunction, StartSampler
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Indices

FULL_ACCURACY = Accuracy(rtol=1e-9, max_calls=200_000)
SEARCH_ACCURACY = Accuracy(rtol=1e-4, max_calls=4000)
_MIN_STACKED_COUNT = 64
"""From this size, a batch is a grid for display, and is faster as one system."""
_STACK_SIZE = 1024
_MAX_CACHED_TIMES = 2000


@dataclass(frozen=True, eq=False)
class OdeFunction(NumericalFunction):
    """The first predictor is the variable. With several outputs, the last one selects one."""

    system: OdeSystem
    accuracy: Accuracy = FULL_ACCURACY

    @property
    def relative_error(self) -> float:
        return 10 * self.accuracy.rtol

    def evaluate(self, values: Floats, x: Predictors) -> Floats:
        return self._solve_batch(self._state_solver, values, x)[0]

    def evaluate_states(self, values: Floats, x: Predictors) -> Floats:
        times, indices = np.unique(self._get_times(x), return_inverse=True)
        return self._state_solver[0].solve(values, times, self.accuracy).values[indices].T

    def fill_jacobian(self, out: Floats, values: Floats, x: Predictors) -> None:
        out[[-1, *self._smooth_indices]] = self._solve_batch(self._sensitivity_solver, values, x)
        for index in set(range(len(self.names))).difference(self._smooth_indices):
            out[index] = self.compute_central_difference(values, x, index)
        np.nan_to_num(out[:-1], copy=False, posinf=0, neginf=0)

    def substitute(
        self,
        substitutions: Mapping[str, Node],
        names: tuple[str, ...],
        bounds: tuple[Floats, Floats],
    ) -> Self:
        system = self.system.substitute(substitutions) if substitutions else self.system
        return replace(self, names=names, lower=bounds[0], upper=bounds[1], system=system)

    def reduce_accuracy(self) -> Self:
        return replace(self, accuracy=SEARCH_ACCURACY)

    def create_start_sampler(self, sample: SearchSample, rng: np.random.Generator) -> StartSampler:
        return OdeStartSampler(self, self.system, sample, rng)

    def describe_failure(self, values: Floats, x: Predictors) -> str:
        """Name the equation of the state that grows most before the integration stops."""
        integrator, times = self._state_solver[0], self._get_times(x)
        undefined_times = times[~np.isfinite(self.evaluate(values, x))]
        reached = 0.0
        states = initial = integrator.solve(values, np.zeros(1), SEARCH_ACCURACY).values[0]
        for failed in (undefined_times.max(), undefined_times.min()):
            solution = integrator.solve(values, np.array([failed]), self.accuracy)
            if not np.isfinite(solution.values).all():
                break
        else:
            return "The response is not finite"
        for _ in range(30):
            time = (reached + failed) / 2
            trial = integrator.solve(values, np.array([time]), SEARCH_ACCURACY).values[0]
            if np.isfinite(trial).all():
                reached, states = time, trial
            else:
                failed = time
        statement = self.system.statements[int(np.argmax(np.abs(states) - np.abs(initial)))]
        further = integrator.solve(values, np.array([1.5 * failed]), self.accuracy)
        if np.isfinite(further.values).all():  # Only the lower call limit stopped the bisection.
            return (
                f"The solution of {statement} changes too fast to be integrated in "
                f"{self.accuracy.max_calls:,} evaluations, so it has no value"
            )
        has_grown = np.abs(states).max() > 100 * np.abs(initial).max()
        event = "diverges" if has_grown else "can't be continued"
        position = self.system.start + round_significant(reached, 3)
        return f"The solution of {statement} {event} at x = {position:.12g}, so it has no value"

    @cached_property
    def _smooth_indices(self) -> list[int]:
        """The parameters that move no jump. The sensitivity equations would miss that effect."""
        jump_names = set().union(*(jump.names for jump in find_jumps(self.system)))
        if not jump_names.isdisjoint(self.system.states):
            return []
        return [index for index, name in enumerate(self.names) if name not in jump_names]

    @cached_property
    def _state_solver(self) -> tuple[Integrator, Evaluator]:
        return self._create_solver(())

    @cached_property
    def _sensitivity_solver(self) -> tuple[Integrator, Evaluator]:
        return self._create_solver(tuple(self.names[index] for index in self._smooth_indices))

    def _create_solver(self, varied: tuple[str, ...]) -> tuple[Integrator, Evaluator]:
        integrator = get_integrator(self.system, self.names, varied)
        return integrator, get_evaluator(*integrator.output_trees)

    def _get_times(self, x: Predictors) -> Floats:
        return next(iter(x.values())) - self.system.start

    def _get_output_indices(self, x: Predictors) -> Indices | int:
        if len(self.system.outputs) == 1:
            return 0
        return np.rint([*x.values()][-1]).astype(np.intp).clip(0, len(self.system.outputs) - 1)

    def _solve_batch(
        self, solver: tuple[Integrator, Evaluator], values: Floats, x: Predictors
    ) -> Floats:
        """Return f and then each sensitivity, with shape (blocks, ..., rows)."""
        (integrator, evaluate_outputs), system = solver, self.system
        row_times = self._get_times(x)
        if row_times.ndim > 1:  # Each parameter vector has its own rows.
            results = [
                self._solve_batch(solver, vector, {name: rows[index] for name, rows in x.items()})
                for index, vector in enumerate(values)
            ]
            return np.stack(results, axis=1)
        is_valid = np.isfinite(row_times)
        times, time_indices = np.unique(np.where(is_valid, row_times, 0), return_inverse=True)
        batch = np.atleast_2d(values)
        solutions = np.empty((len(integrator.unknowns), len(batch), len(times)))
        with np.errstate(all="ignore"):
            is_stacked = (
                len(batch) >= _MIN_STACKED_COUNT
                and solver is self._state_solver
                and self.accuracy == FULL_ACCURACY
            )
            size = _STACK_SIZE if is_stacked else 1
            for first in range(0, len(batch) if len(times) else 0, size):
                checkpoint()
                if is_stacked:
                    members = slice(first, first + size)
                    solutions[:, members] = integrator.solve_stacked(batch[members], times)
                    continue
                if len(batch) == 1 and len(times) <= _MAX_CACHED_TIMES:
                    key = batch.astype(float).tobytes(), times.astype(float).tobytes()
                    trajectory = _solve_cached(integrator, *key, self.accuracy)
                else:
                    trajectory = integrator.solve(batch[first], times, self.accuracy)
                solutions[:, first] = trajectory.values.T
                self.work.operation_count += trajectory.operation_count
        variables = dict(zip(integrator.unknowns, solutions, strict=True))
        variables |= self.bind_parameters(batch) | {system.variable: times + system.start}
        outputs = evaluate_outputs(variables)
        table: Floats = np.empty((len(outputs), len(batch), len(times)))
        for row, output in zip(table, outputs, strict=True):
            row[:] = output
        table = table.reshape(
            len(outputs) // len(system.outputs), len(system.outputs), *table.shape[1:]
        )
        result = table.swapaxes(1, 2)[:, :, self._get_output_indices(x), time_indices]
        result[..., ~is_valid] = np.nan
        return result.reshape(len(result), *values.shape[:-1], len(row_times))


@lru_cache(maxsize=8)
def _solve_cached(
    integrator: Integrator, value_bytes: bytes, time_bytes: bytes, accuracy: Accuracy
) -> Trajectory:
    """The curves and bands of all responses, and the statistics of a fit, repeat a few solves."""
    return integrator.solve(np.frombuffer(value_bytes), np.frombuffer(time_bytes), accuracy)
