"""Start values for differential equations.

Random starts give every term of an equation a rate on the data's time scales. Where the states of
an equation are measured, gradient matching regresses their slopes on its right-hand side. An
oscillation is fitted over a span that grows in stages, since its cost has a minimum for each
number of cycles.
"""

from itertools import cycle

import numpy as np

from lsqstudio.formula import Name, Node, get_name_set
from lsqstudio.formula.systems import OdeSystem
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.candidate_builder import iter_summands
from lsqstudio.solver.search.magnitudes import MagnitudeModel, sample_by_magnitude
from lsqstudio.solver.search.multistart import StartSampler
from lsqstudio.solver.search.structure import ParametricFormula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.variable_projection import VariableProjection
from lsqstudio.typing import Floats

Signal = tuple[Floats, Floats]
"""Increasing times and the values at them."""

_BIN_COUNTS = (48, 120, 16)
"""The resolutions of the slopes, in successive rounds: fewer bins average more noise."""
_MATCHED_START_COUNT = 12
_REVERSAL_THRESHOLD = 0.2
"""As a fraction of a response's range: a smaller change of direction is noise."""
_STAGE_GROWTH = 1.8


class OdeStartSampler(StartSampler):
    def __init__(
        self,
        function: ModelFunction,
        system: OdeSystem,
        sample: SearchSample,
        rng: np.random.Generator,
    ) -> None:
        self._function, self._system, self._sample, self._rng = function, system, sample, rng
        times = sample.abscissa
        groups = [*sample.x.values()][-1] if len(system.outputs) > 1 else np.zeros(len(times))
        self.row_groups = np.rint(groups).astype(np.intp)
        self._signals = {
            output: (times[rows], sample.y[rows])
            for index, output in enumerate(system.outputs)
            if (rows := self.row_groups == index).any()
        }
        distances = np.abs(times - system.start)
        self._distances = distances[distances > 0] if distances.any() else np.ones(1)
        self._reversal_distances = max(map(self._find_reversals, self._signals.values()), key=len)
        self._bin_counts = cycle(_BIN_COUNTS)
        has_both_signs = any(y.min() < -0.2 * y.max() for _, y in self._signals.values())
        rate_names = set().union(*map(get_name_set, system.derivatives))
        offsets = {term for output in system.outputs for term in iter_summands(output)}
        self.is_signed = np.array(
            [
                name not in rate_names and (has_both_signs or Name(name) in offsets)
                for name in function.names
            ]
        )

    def sample_starts(self, count: int, negative_probability: float) -> Floats:
        function, rng = self._function, self._rng
        values = sample_by_magnitude(function.names, self._add_magnitude_equations, count, rng)
        probabilities = np.where(self.is_signed, 0.4, negative_probability)
        values[rng.random(values.shape) < probabilities] *= -1
        states = self._estimate_states(next(self._bin_counts))
        is_informed = np.arange(count) < 0.8 * count
        for state, initial in zip(self._system.states, self._system.initial_values, strict=True):
            if state in states and isinstance(initial, Name):
                estimate = np.interp(self._system.start, *states[state])
                if estimate > 0 or self.is_signed[function.names.index(initial.name)]:
                    values[is_informed, function.names.index(initial.name)] = estimate
        self._match_gradients(function.clip_to_bounds(values), states, values)
        return values

    def list_stages(self, round_index: int) -> list[SearchSample]:
        sample, reversals = self._sample, self._reversal_distances
        scales = np.ones(len(sample))
        for group in np.unique(self.row_groups):
            y = sample.apply_weights(sample.y)[self.row_groups == group]
            scales[self.row_groups == group] = np.ptp(y) or np.abs(y).max() or 1.0
        # With equal weight for each response, a small one helps to find the basin too.
        balanced = SearchSample(sample.x, sample.y, sample.root_weight_or_ones / scales)
        distances = np.abs(sample.abscissa - self._system.start)
        stages = []
        if len(reversals) >= 3:
            min_count = min(2 * len(self._function.names), len(sample) - 1)
            span = max(reversals[1 + round_index % 2], np.sort(distances)[min_count])
            while 0 < span < distances.max() / 1.2:
                stages.append(balanced.select_rows(np.flatnonzero(distances <= span)))
                span *= _STAGE_GROWTH
        return [*stages, balanced] if len(self._signals) > 1 and round_index % 3 < 2 else stages

    def _find_reversals(self, signal: Signal) -> Floats:
        """Return the distances from the start at which a response has its peaks and troughs."""
        times, y = _average_in_bins(signal, max(_BIN_COUNTS))
        noise = np.median(np.abs(np.diff(y, 2))) if len(y) > 40 else 0.0
        threshold = min(max(_REVERSAL_THRESHOLD * np.ptp(y), 3 * noise), 0.5 * np.ptp(y))
        reversals, direction, low, high = [], 0, 0, 0
        for index, value in enumerate(y):
            low, high = index if value < y[low] else low, index if value > y[high] else high
            if direction <= 0 and value > y[low] + threshold:
                reversals += [times[low]] * abs(direction)
                direction, high = 1, index
            elif direction >= 0 and value < y[high] - threshold:
                reversals += [times[high]] * abs(direction)
                direction, low = -1, index
        return np.sort(np.abs(np.array(reversals) - self._system.start))

    def _sample_log_rates(self, count: int) -> Floats:
        """Draw the reciprocal of a time over which the data change."""
        if len(reversals := self._reversal_distances) >= 3:
            return np.full(
                count, np.log(np.pi / (np.median(np.diff(reversals)) or reversals[-1] or 1))
            )
        return 0.7 - np.log(self._rng.choice(self._distances, count))

    def _add_magnitude_equations(self, model: MagnitudeModel) -> None:
        system = self._system
        model.require(Name(system.variable), np.log(np.abs(self._sample.abscissa).mean() or 1), 0.1)
        log_sizes = []
        for output, (_, y) in self._signals.items():
            log_sizes.append(np.log(0.7 * np.abs(y).max() or 1))
            model.require(output, log_sizes[-1], 0.1)
        for state, derivative, initial in zip(
            system.states, system.derivatives, system.initial_values, strict=True
        ):
            model.require(Name(state), np.mean(log_sizes), 0.5, weight=0.03)
            if get_name_set(initial):
                model.require(initial / Name(state), -0.5, 1.0)
            else:  # An epidemic grows from one case, so a given value is only a weak guide.
                model.require(initial / Name(state), 0.0, 0.5, weight=0.5)
            for term in iter_summands(derivative):
                model.require(term / Name(state), self._sample_log_rates(model.count), 0.8)

    def _estimate_states(self, bin_count: int) -> dict[str, Signal]:
        """Return the states that are measured, and those that are the slope of such a state."""
        states = {
            output.name: _average_in_bins(signal, bin_count)
            for output, signal in self._signals.items()
            if isinstance(output, Name)
        }
        for state, derivative in zip(self._system.states, self._system.derivatives, strict=True):
            is_slope = isinstance(derivative, Name) and derivative.name in self._system.states
            if is_slope and state in states and len(states[state][0]) > 2:
                states.setdefault(min(get_name_set(derivative)), _compute_slopes(states[state]))
        return states

    def _match_gradients(self, starts: Floats, states: dict[str, Signal], out: Floats) -> None:
        """In the first rows of `out`, set the parameters that a regression of slopes determines."""
        system, function = self._system, self._function
        unknown = set(system.states) - set(states)
        equations = [
            (derivative, *_compute_slopes(states[state]))
            for state, derivative in zip(system.states, system.derivatives, strict=True)
            if state in states
            and len(states[state][0]) > 2
            and get_name_set(derivative).isdisjoint(unknown)
        ]
        if not equations:
            return
        times = np.concatenate([times for _, times, _ in equations])
        predictors = {name: np.interp(times, *signal) for name, signal in states.items()}
        predictors[system.variable] = times
        owners = np.repeat(np.arange(len(equations)), [len(times) for _, times, _ in equations])
        terms: list[Node] = []
        for index, (derivative, _, _) in enumerate(equations):
            predictors[f"#{index}"] = (owners == index).astype(float)
            terms.append(Name(f"#{index}") * derivative)
        tree = sum(terms[1:], terms[0])
        if not len(indices := function.get_indices_in(tree)):
            return
        # The noise of a slope is inversely proportional to its time step.
        steps = [np.gradient(times) for _, times, _ in equations]
        weights = [
            step / (np.abs(step * slopes).max() or 1)
            for step, (_, _, slopes) in zip(steps, equations, strict=True)
        ]
        slopes = np.concatenate([slopes for _, _, slopes in equations])
        regression = ParametricFormula.from_tree(
            tree,
            [function.names[index] for index in indices],
            (function.lower[indices], function.upper[indices]),
        )
        sample = SearchSample(predictors, slopes, np.concatenate(weights))
        fits = VariableProjection(regression, sample).minimize(starts[:16, indices], 12, 1e-4)
        best = fits.values[fits.costs.argmin()]
        if np.isfinite(fits.costs.min()):
            rows = np.arange(len(out[:_MATCHED_START_COUNT]))[:, None]
            # Noise can give a small rate the wrong sign, so the starts keep either.
            matched = np.where(rows % 2, np.copysign(best, out[rows, indices]), best)
            matched = matched * self._rng.lognormal(0, 0.3 * (rows > 1), matched.shape)
            out[rows, indices] = np.where(matched != 0, matched, out[rows, indices])


def _average_in_bins(signal: Signal, max_count: int) -> Signal:
    """Average replicates, and then consecutive times in at most `max_count` bins."""
    times, y = signal
    distinct, ranks = np.unique(times, return_inverse=True)
    bins = ranks * min(max_count, len(distinct)) // len(distinct)
    counts = np.bincount(bins)
    return np.bincount(bins, times) / counts, np.bincount(bins, y) / counts


def _compute_slopes(signal: Signal) -> Signal:
    times, y = signal
    return (times[1:] + times[:-1]) / 2, np.diff(y) / np.diff(times)
