"""Evolutionary multistart: tournament selection and successive halving, on a few hundred rows.

Each round draws candidates, minimizes from the tournament winners, and keeps a pool of distinct
minima. After the first round, most candidates are the best one with one component drawn again.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lsqstudio.solver.linalg import compute_dot
from lsqstudio.solver.model_function import Component, ModelFunction
from lsqstudio.solver.search.frequency_sampler import FrequencySampler
from lsqstudio.solver.search.initial_values import (
    ResidualHints,
    sample_initial_values,
)
from lsqstudio.solver.search.subsampling import SearchSample, compute_moving_average
from lsqstudio.solver.search.variable_projection import CandidateBatch, VariableProjection
from lsqstudio.typing import Floats, Mask

_TOURNAMENT_SIZE = 12
"""Many small tournaments keep the winners diverse."""
_HALVING_STAGES = ((5, 14), (10, 5), (40, 5))
"""For each stage, the iteration limit and the number of survivors."""
_ROUGH_HALVING_STAGES = ((4, 6), (12, 1))
"""These leave only a minimum that is poorly determined far from converged."""
_FTOL, _RUGGED_FTOL = 1e-6, 1e-9
"""Enough to rank candidates and match duplicates. The best are refined later."""
_CONSENSUS_FRACTION, _CONSENSUS_RTOL = 0.25, 0.05
"""Few further rounds are needed if this fraction of the first one ends this close to the best."""
_OUTLIER_CHI_SQUARE = 14.0
_MAX_FOUNDERS = 48
_POOL_SIZE = 6
_MAX_ROUNDS = 40
_MERGED_ROUND_ROWS = 100
"""Rounds are merged into one batch while their number times that of the rows stays below this."""
_MIN_ROUND_IMPROVEMENT = 1e-3
"""A round that reduces the best cost by a smaller fraction has stalled."""
_TOURNAMENT_BUDGET = 1_500_000
"""The limit on tournaments * rows * parameters in one round."""
_MIN_ROWS_FOR_WHITENESS = 20


class PopulationSearch:
    def __init__(
        self,
        function: ModelFunction,
        small_sample: SearchSample,
        large_sample: SearchSample,
        rng: np.random.Generator,
    ) -> None:
        """Costs are computed on `small_sample`, and periodograms on `large_sample`."""
        self.function, self._rng = function, rng
        self.small_sample, self.large_sample = small_sample, large_sample
        self._projection = VariableProjection(function, small_sample)
        self._frequency_sampler = FrequencySampler(large_sample)
        self.pool = CandidateBatch(np.empty((0, len(function.names))), np.empty(0))
        """The distinct minima found, by increasing cost."""
        self._has_consensus = False

    @property
    def evaluation_count(self) -> int:
        return self._projection.evaluation_count

    @property
    def best_cost(self) -> float:
        return float(self.pool.costs.min(initial=np.inf))

    @property
    def has_white_residuals(self) -> bool:
        """Whether the best candidate leaves no structure in its residuals."""
        if not len(self.pool.costs):
            return False
        is_exact = self.best_cost <= self.small_sample.exact_fit_cost
        return is_exact or is_white_noise(self._compute_best_residuals(self.small_sample))

    def run(self, max_evaluations: float, extra_starts: Floats | None = None) -> None:
        """Run rounds until they stall. `extra_starts` join the first round."""
        stalled_rounds = 0
        for _ in range(_MAX_ROUNDS):
            previous_cost = self.best_cost
            # With few rows, a round of several times the size takes hardly longer.
            remaining_rounds = self._get_max_stalled_rounds() - stalled_rounds
            size = max(min(_MERGED_ROUND_ROWS // len(self.small_sample), remaining_rounds), 1)
            has_pool = len(self.pool.costs) > 0
            starts = self._select_offspring(size) if has_pool else self._select_founders()
            self.add_candidates(
                starts if extra_starts is None else np.vstack([starts, extra_starts])
            )
            extra_starts = None
            has_improved = self.best_cost < previous_cost * (1 - _MIN_ROUND_IMPROVEMENT)
            stalled_rounds = 0 if has_improved else stalled_rounds + (size if has_pool else 1)
            self._has_consensus &= not (has_improved and previous_cost < np.inf)
            is_stalled = stalled_rounds >= self._get_max_stalled_rounds()
            if is_stalled or self.evaluation_count > max_evaluations:
                break

    def run_rough_round(self) -> None:
        """Run only the first round, with fewer starts and iterations."""
        is_periodic = bool(self.function.structure.periodic_arguments)
        starts = self._select_founders(_MAX_FOUNDERS if is_periodic else _MAX_FOUNDERS // 2)
        self.add_candidates(starts, _ROUGH_HALVING_STAGES)

    def add_candidates(
        self, values: Floats, stages: Sequence[tuple[int, int]] = _HALVING_STAGES
    ) -> None:
        """Minimize from each row of `values`, and add the best distinct results to the pool."""
        if not len(values):
            return
        # In a periodic or nonsmooth cost, a slow start says little about where a descent ends.
        structure = self.function.structure
        is_rugged = structure.periodic_arguments or structure.nonsmooth_parameters
        ftol, cost_to_beat = (_RUGGED_FTOL, None) if is_rugged else (_FTOL, self.best_cost)
        for stage, (max_iterations, survivor_count) in enumerate(stages, 1):
            candidates = self._projection.minimize(values, max_iterations, ftol, cost_to_beat)
            if stage == 1:
                first_stage_values = candidates.values
            if len(self.pool.costs) and stage < len(stages):
                is_known = self._match_duplicates(candidates, self.pool).any(axis=1)
                candidates = candidates.select(np.flatnonzero(~is_known))
            candidates = self._select_distinct(candidates, survivor_count)
            values = candidates.values
        is_first_round = not len(self.pool.costs)
        self.pool = self._select_distinct(self.pool.concatenate(candidates), _POOL_SIZE)
        if is_first_round and len(self.pool.costs):
            self._has_consensus = self._is_consensus(first_stage_values)

    def _is_consensus(self, values: Floats) -> bool:
        """Return whether many of `values` are near the best candidate, up to signs and order.

        Its basin is then large, and it is a point: on a plateau the parameters would scatter.
        """
        structure = self.function.structure
        indices = self.function.get_indices(set(structure.nonlinear) - structure.phases.keys())
        ratios = np.sort(np.abs(values[:, indices])) / np.sort(np.abs(self.pool.values[0, indices]))
        is_near = (np.abs(ratios - 1) < _CONSENSUS_RTOL).all(axis=1)
        return bool(is_near.mean() >= _CONSENSUS_FRACTION)

    def fill_missing_values(self, partial_values: Floats) -> Floats:
        """Return the best of many random completions of the NaNs in `partial_values`."""
        values = self.sample_candidates(np.tile(partial_values, (32 * _TOURNAMENT_SIZE, 1)))
        candidates = self._projection.solve_linear_parameters(values)
        return candidates.values[candidates.costs.argmin()]

    def sample_candidates(self, values: Floats, fixed_mask: Mask | None = None) -> Floats:
        """Draw the entries of `values` outside `fixed_mask`, which by default are the NaNs."""
        fixed_mask = ~np.isnan(values) if fixed_mask is None else fixed_mask
        seed, hints = int(self._rng.integers(2**32)), self._compute_hints()
        return sample_initial_values(
            self.function, self.small_sample, hints, values, fixed_mask, seed
        )

    def _select_founders(self, max_count: int = _MAX_FOUNDERS) -> Floats:
        """Return the starts of the first round: random, or with components at the data's peaks."""
        function = self.function
        located = locate_components_at_extrema(function, self.small_sample)
        count = self._limit_tournament_count(
            min(16 + 12 * len(function.nonlinear_indices), max_count)
        )
        templates = [*np.full((count, len(function.names)), np.nan), *located]
        values = self.sample_candidates(np.repeat(templates, _TOURNAMENT_SIZE, axis=0))
        located_rows = slice(count * _TOURNAMENT_SIZE, None)
        values[located_rows] = copy_component_shapes(function, values[located_rows])
        return _select_tournament_winners(self._projection, values)

    def _select_offspring(self, round_count: int) -> Floats:
        """Return the starts of `round_count` later rounds: mutations of the pool."""
        function, sample, best = self.function, self.small_sample, self.pool.values[0]
        count = self._limit_tournament_count(min(8 + 6 * len(function.nonlinear_indices), 36))
        values = self._mutate_pool(count * round_count)
        projections = [self._projection]
        if len(function.structure.components) > 1:
            # Scored on y, a new component wins by imitating the one that it replaces.
            offset = function.evaluate_linear_basis(best, sample.x)[0]
            unexplained = sample.y - (function.evaluate(best, sample.x) - offset)
            residual_sample = SearchSample(sample.x, unexplained, sample.root_weight)
            projections.append(VariableProjection(function, residual_sample))
        winners = map(_select_tournament_winners, projections, np.split(values, len(projections)))
        return np.concatenate([*winners, generate_sign_flips(function, best, self._rng)])

    def _limit_tournament_count(self, count: int) -> int:
        """Return an even count, which is smaller where each candidate is costly."""
        max_count = _TOURNAMENT_BUDGET // (len(self.small_sample) * len(self.function.names))
        return max(min(count, max_count), 4) // 2 * 2

    def _mutate_pool(self, tournament_count: int) -> Floats:
        function, rng = self.function, self._rng
        parents = np.minimum(rng.geometric(0.8, tournament_count), len(self.pool.costs)) - 1
        mutations = [choose_mutation(function, values, rng) for values in self.pool.values[parents]]
        values, fixed_mask = (
            np.repeat(arrays, _TOURNAMENT_SIZE, axis=0) for arrays in zip(*mutations, strict=True)
        )
        mutated = self.sample_candidates(values, fixed_mask)
        # A nonsmooth cost has many nearby minima, so some mutations move only part of the way.
        partial_probability = 0.4 if function.structure.nonsmooth_parameters else 0.05
        is_partial = rng.random(tournament_count) < partial_probability
        fractions = np.where(is_partial, 10 ** rng.uniform(-1.5, -0.3, tournament_count), 1)
        fractions = np.repeat(fractions, _TOURNAMENT_SIZE)[:, None]
        return np.where(fractions == 1, mutated, values + fractions * (mutated - values))

    def _compute_best_residuals(self, sample: SearchSample) -> Floats:
        return sample.compute_residuals(self.function, self.pool.values[0])

    def _compute_hints(self) -> ResidualHints:
        sample, has_pool = self.small_sample, len(self.pool.costs) > 0
        if has_pool:
            residuals = self._compute_best_residuals(sample)
        else:
            residuals = sample.apply_weights(sample.y - np.median(sample.y))
        needs_spectrum = has_pool and self.function.structure.periodic_arguments
        self._frequency_sampler.set_residuals(
            self._compute_best_residuals(self.large_sample) if needs_spectrum else None
        )
        residuals = np.nan_to_num(residuals / np.abs(residuals).max())
        energy = compute_moving_average(residuals, 3) ** 2 + residuals**2 / 4
        weights = 1 + energy / (energy.mean() or 1)
        return ResidualHints(weights / weights.sum(), self._frequency_sampler)

    def _get_max_stalled_rounds(self) -> int:
        if not len(self.pool.costs):
            return 4
        if self.pool.costs[0] <= self.small_sample.exact_fit_cost:
            return 0
        structure = self.function.structure
        component_count = len(structure.components)
        # Peaks of different forms fit nearly as well at each other's locations.
        dissimilar_pairs = len(structure.component_pairs) - len(structure.exchangeable_pairs)
        swap_rounds = min(dissimilar_pairs // 2, len(structure.location_parameters), 4)
        if self._has_consensus and not structure.nonsmooth_parameters and not structure.has_wraps:
            residuals = self._compute_best_residuals(self.small_sample)
            has_outlier = np.square(residuals).max() > _OUTLIER_CHI_SQUARE * np.mean(residuals**2)
            return int(has_outlier or not is_white_noise(residuals)) + swap_rounds
        if self.has_white_residuals:
            return 1 + min(component_count // 3, 2) + swap_rounds
        return min(len(structure.nonlinear), 3) + min((component_count + 1) // 2, 5) + swap_rounds

    def _match_duplicates(self, first: CandidateBatch, second: CandidateBatch) -> Mask:
        """For each pair, return whether both have the same cost and nearly the same curve."""
        sample, costs = self.small_sample, first.costs[:, None]
        rtol = 1e-6 if self.function.structure.nonsmooth_parameters else 1e-4
        atol = sample.exact_fit_cost
        first_residuals = sample.compute_residuals(self.function, first.values)
        second_residuals = (
            first_residuals
            if second is first
            else sample.compute_residuals(self.function, second.values)
        )
        squared_distances = costs + second.costs - 2 * first_residuals @ second_residuals.T
        has_same_cost = np.abs(costs - second.costs) <= rtol * costs + atol
        return has_same_cost & ~(squared_distances > costs / 20 + atol)

    def _select_distinct(self, candidates: CandidateBatch, max_count: int) -> CandidateBatch:
        order = np.argsort(candidates.costs, kind="stable")
        candidates = candidates.select(order[np.isfinite(candidates.costs[order])])
        is_duplicate = np.tril(self._match_duplicates(candidates, candidates), -1).any(axis=1)
        return candidates.select(np.flatnonzero(~is_duplicate)[:max_count])


def _select_tournament_winners(projection: VariableProjection, values: Floats) -> Floats:
    costs = projection.solve_linear_parameters(values).costs.reshape(-1, _TOURNAMENT_SIZE)
    return values[costs.argmin(axis=1) + np.arange(0, len(values), _TOURNAMENT_SIZE)]


def choose_mutation(
    function: ModelFunction, values: Floats, rng: np.random.Generator
) -> tuple[Floats, Mask]:
    """Return values, and a mask of those to keep while the others are drawn again.

    A mutation swaps two dissimilar components, or redraws all nonlinear parameters, one of them,
    or one or two components.
    """
    structure = function.structure
    dissimilar = [pair for pair in structure.component_pairs if not pair.is_exchangeable]
    if dissimilar and rng.random() < min(0.3, 0.08 * len(dissimilar)):
        pair = dissimilar[rng.integers(len(dissimilar))]
        return _swap_locations(function, values, pair.first, pair.second)
    draw, components = rng.random(), structure.components
    if draw < 0.08:
        redrawn = list(structure.nonlinear)
    elif draw < (0.16 if len(components) > 1 else 0.5):
        redrawn = [structure.nonlinear[rng.integers(len(structure.nonlinear))]]
    else:
        indices = rng.integers(len(components), size=1 + (draw > 0.8))
        redrawn = [name for index in indices for name in components[index]]
    return values, _mask_all_except(function, redrawn)


def _swap_locations(
    function: ModelFunction, values: Floats, first: Component, second: Component
) -> tuple[Floats, Mask]:
    first_location, *first_shape = function.structure.order_location_first(first)
    second_location, *second_shape = function.structure.order_location_first(second)
    indices, swapped = function.get_indices([first_location, second_location]), values.copy()
    swapped[..., indices] = values[..., indices[::-1]]
    return function.clip_to_bounds(swapped), _mask_all_except(function, first_shape + second_shape)


def list_location_swaps(function: ModelFunction, values: Floats) -> list[Floats]:
    """Return copies of one vector or a batch, each with two dissimilar components swapped."""
    pairs = (pair for pair in function.structure.component_pairs if not pair.is_exchangeable)
    return [_swap_locations(function, values, pair.first, pair.second)[0] for pair in pairs]


def _mask_all_except(function: ModelFunction, names: list[str]) -> Mask:
    return np.array([name not in names for name in function.names])


def locate_components_at_extrema(function: ModelFunction, sample: SearchSample) -> list[Floats]:
    """For three or more peaks, return vectors that are NaN except for locations at extrema of y."""
    structure = function.structure
    leading = (structure.order_location_first(component)[0] for component in structure.components)
    indices = function.get_indices(
        name for name in leading if name in structure.location_parameters
    )
    templates = []
    for sign, width in product((1, -1), (1, 3, 7)) if len(indices) > 2 else ():
        y = sign * compute_moving_average(sample.y - sample.y.mean(), width)
        windows = sliding_window_view(np.pad(y, 2 + width, mode="edge"), 5 + 2 * width)
        prominences = np.where(y == windows.max(axis=1), y - windows.min(axis=1), 0)
        rows = np.sort(np.resize(np.argsort(-prominences), len(indices)))
        template = np.full(len(function.names), np.nan)
        template[indices] = sample.abscissa[rows]
        templates.append(function.clip_to_bounds(template))
    return templates


def copy_component_shapes(function: ModelFunction, values: Floats) -> Floats:
    """Give exchangeable components one shape: one draw fits all far more often than several do."""
    values = values.copy()
    for pair in function.structure.exchangeable_pairs:
        source, target = (function.structure.order_location_first(names)[1:] for names in pair)
        values[:, function.get_indices(target)] = values[:, function.get_indices(source)]
    return function.clip_to_bounds(values)


def generate_sign_flips(
    function: ModelFunction, values: Floats, rng: np.random.Generator
) -> Floats:
    """Return copies with one parameter negated, as a basin may continue through infinity."""
    indices = rng.permutation(function.nonlinear_indices)[:3]
    copies = np.tile(values, (len(indices), 1))
    copies[np.arange(len(indices)), indices] *= -1
    return function.clip_to_bounds(copies)


def is_white_noise(residuals: Floats) -> bool:
    """Test the lag-1 autocorrelation of residuals sorted by x, at 2.5 standard errors."""
    residuals = residuals / (np.abs(residuals).max() or 1)
    correlation = compute_dot(residuals[1:], residuals[:-1]) / (
        compute_dot(residuals, residuals) or 1
    )
    row_count = len(residuals)
    return row_count >= _MIN_ROWS_FOR_WHITENESS and abs(correlation) < 2.5 / np.sqrt(row_count)


def compute_min_deletion_cost(
    function: ModelFunction, sample: SearchSample, values: Floats
) -> Floats:
    """Return the least cost increase from removing a nonlinear term, such as a peak.

    `values` is one parameter vector, or a batch.
    """
    structure = function.structure
    is_amplitude = np.array([name in structure.amplitudes for name in structure.linear], dtype=bool)
    costs = VariableProjection(function, sample).compute_deletion_costs(np.atleast_2d(values))
    return costs[:, is_amplitude].min(axis=1, initial=np.inf).reshape(values.shape[:-1])


def find_narrow_feature(residuals: Floats, min_reduction: float = 0.0) -> int | None:
    """Return the center row of the boxcar that reduces the cost most.

    Return None unless the reduction exceeds both `min_reduction` and what noise would give.
    """
    row_count, sums = len(residuals), np.concatenate([[0], np.cumsum(residuals)])
    noise_reduction = (2 * np.log(row_count) + 8) * compute_dot(residuals, residuals) / row_count
    best_reduction, center_row = max(min_reduction, noise_reduction), None
    for width in 2 ** np.arange((row_count // 50).bit_length()):
        reductions = np.square(sums[width:] - sums[:-width]) / width
        if reductions.max() > best_reduction:
            best_reduction, center_row = reductions.max(), int(reductions.argmax() + width // 2)
    return center_row
