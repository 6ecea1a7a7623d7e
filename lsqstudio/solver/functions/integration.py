"""Integration of an `OdeSystem` and its forward sensitivities, with LSODA through `odeint`.

LSODA switches between Adams and BDF methods as the system becomes stiff. The sensitivities to
each parameter form one block of the unknowns, and all blocks share the states' Jacobian, so that
Newton's iteration needs only a block-diagonal, banded matrix.
"""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import lru_cache, reduce
from itertools import pairwise
from operator import add
from threading import Lock
from typing import Any, NamedTuple

import numpy as np
import scipy
from scipy.integrate import ODEintWarning, odeint

from lsqstudio.caching import cached_property
from lsqstudio.formula import (
    JUMP_FUNCTIONS,
    Call,
    Name,
    Node,
    Number,
    call,
    differentiate,
    get_evaluator,
    get_name_set,
    reduce_tree,
    simplify,
    substitute,
    walk,
)
from lsqstudio.formula.systems import OdeSystem
from lsqstudio.progress import checkpoint
from lsqstudio.solver.functions.scalar_code import compile_trees
from lsqstudio.typing import Floats

# Failures are expected at trial parameters, and are reported as NaN.
warnings.filterwarnings("ignore", category=ODEintWarning, module=__name__)

# Before SciPy 1.17, LSODA keeps its state in global variables.
_IS_REENTRANT = tuple(map(int, scipy.__version__.split(".")[:2])) >= (1, 17)
_LSODA_LOCK = nullcontext() if _IS_REENTRANT else Lock()
_ABSOLUTE_TOLERANCE_RATIO = 1e-3
"""A state is controlled relatively down to this fraction of its largest magnitude."""
_SENSITIVITY_TOLERANCE_FACTOR = 30
_MIN_FORCED_STEPS = 100
"""The least step count of a system that depends on x, so that no step passes over an input."""
_PROGRESS_CHECK_CALLS, _MIN_PROGRESS = 2000, 2e-3
"""A solve whose time grows by a smaller fraction in these calls is stuck at a singularity."""
_CALL_OVERHEAD = 40
"""The cost of a call of the right-hand side, in arithmetic operations."""


class Accuracy(NamedTuple):
    rtol: float
    max_calls: int
    """The evaluations of the right-hand side after which a solve is abandoned."""


_STACKED_ACCURACY = Accuracy(rtol=1e-7, max_calls=20_000)
_MAX_STACKED_CALLS = 5000


class Trajectory(NamedTuple):
    values: Floats
    """Shape (times, blocks * states): the states and then each sensitivity. NaN after a failure."""
    operation_count: int


class _CallLimitReached(Exception):
    """Its argument is the time that the solve has reached."""


def clamp_fractional_powers(tree: Node, states: Sequence[str]) -> Node:
    """Take the base of a root to be at least 0, as a state that empties overshoots by roundoff."""

    def rebuild_node(node: Node, args: list[Node]) -> Node:
        if not isinstance(node, Call):
            return node
        is_integer = len(args) == 2 and isinstance(args[1], Number) and args[1].value % 1 == 0
        is_root = node.function == "sqrt" or (node.function == "^" and not is_integer)
        if is_root and not get_name_set(args[0]).isdisjoint(states):
            args[0] = call("max", args[0], 0)
        return Call(node.function, tuple(args))

    return reduce_tree(tree, rebuild_node)


class _TreeVector:
    """Trees in the unknowns, evaluated by compiled code, or by numpy where that raises."""

    def __init__(
        self, trees: list[Node], variable: str, unknowns: list[str], parameters: Sequence[str]
    ) -> None:
        self._trees, self._names = trees, (variable, *unknowns, *parameters)
        self.compiled = compile_trees(trees, variable, unknowns, parameters)

    def bind(
        self, start: float, values: list[float], strict_count: int, calls: list[int]
    ) -> Callable[[Floats, float], Any]:
        """Each call decrements `calls[0]`. Past `strict_count` trees, a non-finite value is 0."""

        def evaluate_with_numpy(y: Floats, t: float) -> Floats:
            calls[0] -= 10
            variables = dict(zip(self._names, (t + start, *y, *values), strict=True))
            results = np.array(get_evaluator(*self._trees)(variables))
            results[strict_count:][~np.isfinite(results[strict_count:])] = 0
            return results

        try:
            evaluate_quickly: Callable[[Floats, float], Any] = self.compiled.bind(start, *values)
        except (ArithmeticError, ValueError):
            evaluate_quickly = evaluate_with_numpy

        checked_calls, checked_time = calls[0], 0.0

        def evaluate(y: Floats, t: float) -> Any:
            nonlocal checked_calls, checked_time
            calls[0] -= 1
            if calls[0] < 0:
                raise _CallLimitReached(t)
            if abs(checked_calls - calls[0]) > _PROGRESS_CHECK_CALLS:
                if abs(t - checked_time) < _MIN_PROGRESS * abs(t):
                    raise _CallLimitReached(t)
                checked_calls, checked_time = calls[0], t
            try:
                return evaluate_quickly(y, t)
            except (ArithmeticError, ValueError):
                return evaluate_with_numpy(y, t)

        return evaluate


class Integrator:
    """Solves `system`, with the sensitivities to `varied`, which are among `parameters`."""

    def __init__(
        self, system: OdeSystem, parameters: tuple[str, ...], varied: tuple[str, ...]
    ) -> None:
        self._system, self._parameters, self._varied = system, parameters, varied
        self._varied_indices = [parameters.index(name) for name in varied]
        states, variable = system.states, system.variable
        self.unknowns = [*states, *(f"{state}/{name}" for name in varied for state in states)]
        derivatives = [clamp_fractional_powers(tree, states) for tree in system.derivatives]
        self._derivatives = derivatives
        self.output_trees = self._append_sensitivities(system.outputs)
        trees = self._append_sensitivities(derivatives)
        self._right_side = _TreeVector(trees, variable, self.unknowns, parameters)
        self._initial_evaluator = get_evaluator(
            *system.initial_values,
            *(differentiate(tree, name) for name in varied for tree in system.initial_values),
        )
        self._is_forced = any(variable in get_name_set(tree) for tree in derivatives)

    def __reduce__(self) -> tuple[Any, ...]:
        return get_integrator, (self._system, self._parameters, self._varied)

    def _append_sensitivities(self, trees: Sequence[Node]) -> list[Node]:
        """Return `trees`, and then their total derivatives by each varied parameter."""
        return [*trees, *(self._build_total(tree, name) for name in self._varied for tree in trees)]

    def solve(self, values: Floats, times: Floats, accuracy: Accuracy) -> Trajectory:
        """Solve at increasing `times`, which are measured from the system's start."""
        state_count = len(self._system.states)
        variables = dict(zip(self._parameters, values, strict=True))
        initial = np.array(self._initial_evaluator(variables))
        initial[state_count:][~np.isfinite(initial[state_count:])] = 0
        span = float(max(-times[0], times[-1]))
        if not (np.isfinite(initial).all() and np.isfinite(values).all() and span > 0):
            fill = initial if span == 0 else np.full_like(initial, np.nan)
            return Trajectory(np.tile(fill, (len(times), 1)), 0)
        calls, operation_count = [accuracy.max_calls], 0
        right_side = self._right_side.bind(self._system.start, values.tolist(), state_count, calls)
        scales = self._estimate_scales(right_side, initial, span)
        breakpoints = self._find_breakpoints(variables)
        for _ in range(2):
            calls[0] = accuracy.max_calls
            options = self._build_options(values, scales, accuracy, span)
            result = _integrate_both_ways(right_side, initial, times, breakpoints, options)
            call_cost = self._right_side.compiled.operation_count + _CALL_OVERHEAD
            operation_count += (accuracy.max_calls - calls[0]) * call_cost
            # A state that stayed far below its estimate had too loose an absolute tolerance.
            peaks = np.maximum(
                np.abs(result[:, :state_count]).max(0), np.abs(initial[:state_count])
            )
            if not ((peaks < _ABSOLUTE_TOLERANCE_RATIO * scales) & (peaks > 0)).any():
                break
            scales = np.where(peaks > 0, peaks, scales).clip(1e-12 * scales, scales)
        return Trajectory(result, operation_count)

    def solve_stacked(self, batch: Floats, times: Floats) -> Floats:
        """Solve for many parameter vectors as one banded system, with shape (states, batch, times).

        The members share their steps. If one fails, each is solved alone.
        """
        system, count, accuracy = self._system, len(self._system.states), _STACKED_ACCURACY
        variables = dict(zip(self._parameters, batch.T, strict=True))
        initial = np.stack(
            np.broadcast_arrays(batch[:, 0], *self._initial_evaluator(variables))[1:], 1
        )
        evaluate, calls = get_evaluator(*self._derivatives), iter(range(_MAX_STACKED_CALLS))

        def compute_slopes(y: Floats, t: float) -> Floats:
            if next(calls, None) is None:
                raise _CallLimitReached(t)
            variables.update(zip(system.states, y.reshape(-1, count).T, strict=True))
            slopes = np.empty(initial.shape)
            for index, column in enumerate(
                evaluate(variables | {system.variable: t + system.start})
            ):
                slopes[:, index] = column
            return slopes.ravel()

        peaks = np.abs(self.solve(batch[len(batch) // 2], times, accuracy).values).max(axis=0)
        if not find_jumps(system) and np.isfinite(peaks).all() and times.any():
            span = float(np.abs(times).max())
            options = self._build_options(batch[0], np.where(peaks > 0, peaks, 1), accuracy, span)
            options |= {
                "atol": np.tile(options["atol"], len(batch)),
                "ml": count - 1,
                "mu": count - 1,
            }
            result = _integrate_both_ways(compute_slopes, initial.ravel(), times, [], options)
            if np.isfinite(result).all():
                return result.reshape(len(times), -1, count).T
        solutions = []
        for values in batch:
            checkpoint()
            solutions.append(self.solve(values, times, accuracy).values)
        return np.transpose(solutions, (2, 0, 1))

    def _build_total(self, tree: Node, parameter: str) -> Node:
        terms = [
            partial * Name(f"{state}/{parameter}")
            for state in self._system.states
            if (partial := differentiate(tree, state)) != Number(0)
        ]
        return simplify(reduce(add, terms, differentiate(tree, parameter)))

    def _estimate_scales(
        self, right_side: Callable[[Floats, float], Any], initial: Floats, span: float
    ) -> Floats:
        """Estimate each state's magnitude from its initial value, or else from its growth."""
        count = len(self._system.states)
        scales = np.abs(initial[:count])
        largest, probe = scales.max() or np.inf, initial.copy()
        for _ in range(0 if scales.all() else min(count, 4)):
            probe[:count] = scales
            growth = np.nan_to_num(np.abs(right_side(probe, span / 3)[:count])) * span
            scales = np.where(scales > 0, scales, np.minimum(growth, largest))
            if scales.all():
                break
        return np.where(scales > 0, scales, scales.max() or 1.0)

    def _build_options(
        self, values: Floats, scales: Floats, accuracy: Accuracy, span: float
    ) -> dict[str, Any]:
        atol = accuracy.rtol * _ABSOLUTE_TOLERANCE_RATIO * scales
        options = {"rtol": accuracy.rtol, "atol": atol, "mxstep": accuracy.max_calls}
        options["hmax"] = span / _MIN_FORCED_STEPS if self._is_forced else 0.0
        if not self._varied:
            return options
        rtol = _SENSITIVITY_TOLERANCE_FACTOR * accuracy.rtol
        magnitudes = np.abs(values[self._varied_indices]).clip(1e-100)
        sensitivity_atol = np.outer(0.1 * rtol / magnitudes, scales).ravel()
        options["atol"] = np.concatenate([atol, sensitivity_atol])
        options["rtol"] = np.repeat([accuracy.rtol, rtol], [len(atol), len(sensitivity_atol)])
        bandwidth = len(scales) - 1
        return options | {"Dfun": self._bind_jacobian(values), "ml": bandwidth, "mu": bandwidth}

    def _bind_jacobian(self, values: Floats) -> Callable[[Floats, float], Floats]:
        count, block_count = len(self._system.states), len(self._varied) + 1

        def compute_band(y: Floats, t: float) -> Floats:
            evaluate = self._jacobian.bind(self._system.start, values.tolist(), 0, [100])
            band = np.array(evaluate(y[:count], t)).reshape(-1, count)
            return np.concatenate([band] * block_count, axis=1)

        return compute_band

    @cached_property
    def _jacobian(self) -> _TreeVector:
        """The states' Jacobian in LAPACK's band storage, flattened by rows."""
        states = list(self._system.states)
        count = len(states)
        trees = [
            differentiate(self._derivatives[column + offset], states[column])
            if 0 <= column + offset < count
            else Number(0.0)
            for offset in range(1 - count, count)
            for column in range(count)
        ]
        return _TreeVector(trees, self._system.variable, states, self._parameters)

    @cached_property
    def _breakpoint_trees(self) -> list[Node]:
        """The root of each jump's argument that is linear in the variable and has no state."""
        system, roots = self._system, []
        for jump in find_jumps(system):
            (argument,) = jump.args
            slope = differentiate(argument, system.variable)
            is_linear = system.variable not in get_name_set(slope) and slope != Number(0)
            if jump.function == "sign" and is_linear and jump.names.isdisjoint(system.states):
                roots.append(-substitute(argument, {system.variable: system.start}) / slope)
        return roots

    def _find_breakpoints(self, variables: dict[str, Floats]) -> list[float]:
        trees = self._breakpoint_trees
        return [float(root) for root in get_evaluator(*trees)(variables)] if trees else []


@lru_cache(maxsize=64)
def get_integrator(
    system: OdeSystem, parameters: tuple[str, ...], varied: tuple[str, ...]
) -> Integrator:
    return Integrator(system, parameters, varied)


def find_jumps(system: OdeSystem) -> list[Call]:
    """Return the discontinuous calls in the derivatives."""
    nodes = walk(*system.derivatives)
    return [node for node in nodes if isinstance(node, Call) and node.function in JUMP_FUNCTIONS]


def _integrate_both_ways(
    right_side: Callable[[Floats, float], Any],
    initial: Floats,
    times: Floats,
    breakpoints: list[float],
    options: dict[str, Any],
) -> Floats:
    """Integrate from time 0 in both directions, restarting at each breakpoint."""
    result = np.empty((len(times), len(initial)))
    result[times == 0] = initial
    for sign, last_time in ((1, times[-1]), (-1, times[0])):
        if sign * last_time <= 0:
            continue
        inner = sorted({sign * time for time in breakpoints if 0 < sign * time < sign * last_time})
        state, distances = initial, sign * times[::sign]
        for begin, end in pairwise([0.0, *inner, sign * last_time]):
            rows = slice(*distances.searchsorted([begin, end], "right"))
            grid = sign * np.concatenate([[begin], distances[rows], [end]])
            segment = _run_lsoda(right_side, state, grid, options)
            result[::sign][rows], state = segment[1:-1], segment[-1]
    return result


def _run_lsoda(
    right_side: Callable[[Floats, float], Any],
    initial: Floats,
    grid: Floats,
    options: dict[str, Any],
) -> Floats:
    """Return the solution on `grid`, with NaN from the first point that LSODA did not reach."""
    failure = np.full((len(grid), len(initial)), np.nan)
    if not np.isfinite(initial).all():
        return failure
    # LSODA refuses a first output that is within roundoff of its start.
    is_at_start = np.abs(grid - grid[0]) <= 1e-14 * abs(grid[0])
    grid = np.where(is_at_start, grid[0], grid)
    try:
        with _LSODA_LOCK:
            result, report = odeint(right_side, initial, grid, full_output=True, **options)
    except ODEintWarning:
        return failure
    except _CallLimitReached as limit:
        # The exception discards the points before a singularity. A spent budget stops this at once.
        count = int((np.abs(grid) < 0.999 * abs(limit.args[0])).sum())
        if 1 < count < len(grid):
            failure[:count] = _run_lsoda(right_side, initial, grid[:count], options)
        return failure
    if report["message"] != "Integration successful.":
        is_reached = np.abs(report["tcur"]) >= np.abs(grid[1:])
        result[1 + is_reached.argmin() :] = np.nan
    return result
