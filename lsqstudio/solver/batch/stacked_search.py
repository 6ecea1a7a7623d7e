"""The global search for a stack of series, with tests that each minimum is the global one.

1. A few pilot series descend from many random candidates. Their minima show the range of each
   parameter in the batch, and whether the model has twin minima: distinct parameters with nearly
   the same curve, such as an asymmetric sigmoid and its mirror image.
2. Every series descends from the best candidate in that range, and from any twins. That suffices
   for an isolated minimum that explains more than it leaves.
3. Any other series descends from many random candidates too.
"""

from typing import NamedTuple

import numpy as np

from lsqstudio.solver.batch.candidate_grid import CandidateGrid
from lsqstudio.solver.batch.series_stack import SeriesStack
from lsqstudio.solver.batch.stacked_minima import MAX_NOISE_CHI_SQUARE, LocalMinima, Race
from lsqstudio.solver.batch.stacked_symmetries import StackCanonicalizer
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.aliases import find_aliased
from lsqstudio.solver.search.global_search import EQUIVALENT_FIT_CHI_SQUARE
from lsqstudio.solver.search.initial_values import (
    FrequencySampler,
    ResidualHints,
    sample_initial_values,
)
from lsqstudio.solver.search.population import (
    compute_min_deletion_cost,
    generate_sign_flips,
    list_location_swaps,
)
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Indices, Mask

PILOT_COUNT = 12
_RANDOM_CANDIDATE_COUNT = 512
_UNIVARIATE_GRID_SIZE = 64
"""With one nonlinear parameter, this many order statistics of the random candidates suffice."""
_TOURNAMENT_COUNT = 8
"""The random candidates form this many groups, and a series descends from the best of each."""
_SATURATION_FACTOR = 1e3
"""A rate that is this much higher has no further effect, and may fit about as well."""
_MAX_GRID_MINIMA = 24
"""A series with more low local minima on the grid is mostly noise, and needs a full search."""
_RECOMBINED_COUNTS = (48, 192, 512)
"""Candidates in the pilots' range, for one, two, and more nonlinear or periodic parameters."""
_NULL_CANDIDATE_COUNT = 16
"""The worst of this many random candidates stands for a curve whose shape explains nothing."""
_SAME_PILOT_MINIMUM_CHI_SQUARE = 0.02
_MAX_TWIN_CHI_SQUARE = 100.0
"""Noise can't make a minimum the lowest if it is this much higher in a typical series."""
_GRID_ROUNDOFF = 1e18
"""The error of a grid cost, which is a difference of sums of y^2, in `roundoff_costs`."""


class _RaceResult(NamedTuple):
    """The arrays have a row for each start."""

    race: Race
    minima: LocalMinima
    winners: Indices
    """The lowest start of each series."""
    excesses: Floats
    """The chi-square above the winner's."""


class StackedSearch:
    """A search for series with about the same x range as `pilots`.

    `known_minima` are the solutions of similar series from full searches.
    """

    def __init__(
        self,
        function: ModelFunction,
        canonicalizer: StackCanonicalizer,
        pilots: SeriesStack,
        known_minima: list[Floats],
        rng: np.random.Generator,
    ) -> None:
        self._function, self._rng, structure = function, rng, function.structure
        self._has_components = len(structure.components) > 1
        self.is_exhaustive = len(structure.nonlinear) <= 2 and not (
            self._has_components or structure.periodic_arguments or len(pilots.x) > 1
        )
        """Whether the random candidates are dense enough to show every basin."""
        sample = pilots.get_sample(int(pilots.row_counts.argmax()))
        with np.errstate(all="ignore"):
            candidates = self._sample_candidates(sample, pilots, known_minima)
            self._random_grid = CandidateGrid(function, candidates, sample)
            values, twins = self._solve_pilots(canonicalizer, pilots)
            points = [candidates[:_NULL_CANDIDATE_COUNT], *known_minima, values]
            points += [self._recombine(values) if len(values) > 1 else candidates]
        self._near_grid = CandidateGrid(function, np.vstack(points), sample)
        self._twins = twins
        self._twin_grid = CandidateGrid(function, twins[:, 0], sample) if len(twins) else None

    def find_minima(self, stack: SeriesStack) -> tuple[Floats, Mask]:
        """Return each series' lowest minimum, and whether no other minimum fits about as well."""
        costs = self._near_grid.estimate_costs(stack)
        null_costs = _compute_null_costs(costs[:, :_NULL_CANDIDATE_COUNT])
        values = self._near_grid.points[costs.argmin(axis=1)]
        twins = np.zeros((len(costs), 0, values.shape[1]))
        if self._twin_grid:
            twins = self._twins[self._twin_grid.estimate_costs(stack).argmin(axis=1)]
            values = LocalMinima(self._function, stack, values, is_rough=True).values
        starts = self._add_rival_starts(values, twins)
        result = self._run_race(stack, *_flatten_starts(starts))
        minima, winners = result.minima, result.winners
        is_verified = np.zeros(len(minima.costs), dtype=bool)
        is_verified[winners] = self._is_unrivaled(result) & self._is_strong(
            result, stack, null_costs
        )
        is_verified = minima.find_isolated(is_verified)[winners]
        values = minima.values[winners]
        if len(rows := np.flatnonzero(~is_verified)):
            max_costs = (minima.costs + 2 * minima.max_reductions)[winners[rows]]
            values[rows], is_verified[rows] = self._search_widely(
                stack.select_problems(rows),
                self._add_rival_starts(values[rows], twins[rows]),
                max_costs,
            )
        return values, is_verified

    def _add_rival_starts(self, values: Floats, twins: Floats) -> Floats:
        """Return `values` and other starts near its possible twins, as (series, starts, p).

        Peaks of different forms fit nearly as well at each other's locations. Twins that differ in
        a sign probably do so in every series.
        """
        function = self._function
        starts = [values, *list_location_swaps(function, values), *twins.swapaxes(0, 1)]
        signs = np.sign(self._twins).prod(axis=1)
        signs[:, function.linear_indices] = 1
        for each in np.unique(signs[(signs < 0).any(axis=1)], axis=0):
            starts.append(function.clip_to_bounds(values * each))
        return np.stack(starts, axis=1)

    def _search_widely(
        self, stack: SeriesStack, known_starts: Floats, max_costs: Floats
    ) -> tuple[Floats, Mask]:
        """Descend from `known_starts`, of shape (series, starts, p), and the random candidates."""
        grid = self._random_grid
        if self.is_exhaustive:
            costs = grid.compute_costs(stack)
            series, points = grid.find_local_minima(costs, max_costs)
            is_verified = np.bincount(series, minlength=len(costs)) <= _MAX_GRID_MINIMA
            series, starts = series[is_verified[series]], grid.points[points[is_verified[series]]]
        else:
            costs = grid.estimate_costs(stack)
            function = self._function
            factors = _SATURATION_FACTOR ** np.eye(len(function.names))[function.nonlinear_indices]
            saturated = function.clip_to_bounds(known_starts[:, :1] * factors)
            winning = grid.points[_find_tournament_winners(costs)]
            series, starts = _flatten_starts(np.concatenate([winning, saturated], axis=1))
        known_series, known_starts = _flatten_starts(known_starts)
        order = np.argsort(series := np.append(known_series, series), kind="stable")
        result = self._run_race(stack, series[order], np.vstack([known_starts, starts])[order])
        minima, winners, null_costs = result.minima, result.winners, _compute_null_costs(costs)
        if self.is_exhaustive:
            # In two dimensions, the grid is too coarse for the minima that fit only noise.
            noise_costs = minima.max_reductions * (len(self._function.nonlinear_indices) > 1)
            noise_costs += minima.costs
            is_verified &= null_costs > noise_costs[winners] + _GRID_ROUNDOFF * stack.roundoff_costs
        else:
            is_strong = np.zeros(len(minima.costs), dtype=bool)
            is_strong[winners] = self._is_strong(result, stack, null_costs)
            # In two dimensions, the starts would have found what a curved minimum leads to.
            allow_curved = len(self._function.nonlinear_indices) <= 2
            is_verified = minima.find_isolated(is_strong, allow_curved)[winners]
        return minima.values[winners], is_verified & self._is_unrivaled(result)

    def _run_race(
        self,
        stack: SeriesStack,
        series_indices: Indices,
        starts: Floats,
        max_excess: float = EQUIVALENT_FIT_CHI_SQUARE,
        is_rough: bool = False,
    ) -> _RaceResult:
        function = self._function
        race = Race(series_indices, max_excess / (stack.row_counts.min() - len(function.names)))
        has_rivals = len(starts) > len(stack.y)
        members = stack.select_problems(series_indices) if has_rivals else stack
        minima = LocalMinima(function, members, starts, race if has_rivals else None, is_rough)
        costs = np.where(find_aliased(function, members, minima.values), np.inf, minima.costs)
        # Of several starts that end at one minimum, a converged one must win.
        winners = race.find_winners(costs * (1 - 1e-9 * minima.is_converged))
        best = winners[series_indices]
        excesses = (costs - costs[best]) / (minima.variances + minima.exact_costs)[best]
        return _RaceResult(race, minima, winners, excesses)

    def _is_unrivaled(self, result: _RaceResult) -> Mask:
        """Return whether each winner is converged, and no other curve fits about as well."""
        race, minima, winners, excesses = result
        is_rival = excesses < EQUIVALENT_FIT_CHI_SQUARE
        is_rival[winners] = False
        rivals, best = np.flatnonzero(is_rival), winners[race.series_indices[is_rival]]
        differences = minima.residuals[rivals] - minima.residuals[best]
        variances = (minima.variances + minima.exact_costs)[best]
        is_rival[rivals] = np.vecdot(differences, differences) > variances
        is_valid = minima.is_converged[winners] & np.isfinite(excesses[winners])
        return is_valid & (race.count_starts(is_rival) == 0)

    def _is_strong(self, result: _RaceResult, stack: SeriesStack, null_costs: Floats) -> Mask:
        """Return whether each component explains more than any feature in the residuals could."""
        function, (_, minima, winners, _) = self._function, result
        costs = minima.costs[winners]
        explained_costs = (
            np.minimum(null_costs, stack.total_sums_of_squares)
            - costs
            - _GRID_ROUNDOFF * stack.roundoff_costs
        )
        if self._has_components:
            deletion_costs = compute_min_deletion_cost(function, stack, minima.values[winners])
            explained_costs = np.minimum(explained_costs, deletion_costs)
        return explained_costs > np.maximum(costs, MAX_NOISE_CHI_SQUARE * minima.variances[winners])

    def _sample_candidates(
        self, sample: SearchSample, pilots: SeriesStack, known_minima: list[Floats]
    ) -> Floats:
        """Draw candidates that favor no location in x, and the frequencies of the pilots."""
        function, rng = self._function, self._rng
        has_sinusoids = bool(function.structure.periodic_arguments)
        others = [pilots.get_sample(row) for row in range(len(pilots.y) * has_sinusoids)]
        signals = [np.interp(sample.abscissa, each.abscissa, each.y) for each in others]
        frequency_sampler = FrequencySampler(sample, signals)
        hints = ResidualHints(np.full(len(sample), 1 / len(sample)), frequency_sampler)
        blanks = np.ones((_RANDOM_CANDIDATE_COUNT, len(function.names)))
        seed = int(rng.integers(2**32))
        candidates = sample_initial_values(function, sample, hints, blanks, blanks < 0, seed)
        if self.is_exhaustive and len(nonlinear := function.nonlinear_indices) == 1:
            ranks = np.linspace(0, len(candidates) - 1, _UNIVARIATE_GRID_SIZE).astype(np.intp)
            return candidates[np.argsort(candidates[:, nonlinear[0]])[rng.permutation(ranks)]]
        variants = [
            each for known in known_minima for each in generate_sign_flips(function, known, rng)
        ]
        for index, values in enumerate([*known_minima, *variants][: len(candidates) // 2], 1):
            candidates[-index] = values
        return candidates

    def _solve_pilots(
        self, canonicalizer: StackCanonicalizer, pilots: SeriesStack
    ) -> tuple[Floats, Floats]:
        """Return the canonical minima, and each pair of twins, with shape (pairs, 2, p)."""
        grid = self._random_grid
        costs = grid.estimate_costs(pilots)
        starts = _flatten_starts(grid.points[_find_tournament_winners(costs)])
        result = self._run_race(pilots, *starts, _MAX_TWIN_CHI_SQUARE, is_rough=True)
        (race, minima, winners, excesses), null_costs = result, _compute_null_costs(costs)
        is_usable = minima.is_converged[winners] & np.isfinite(excesses[winners])
        values = canonicalizer.canonicalize(pilots, minima.values[winners], is_usable)
        signals = (null_costs - minima.costs[winners]) / minima.variances[winners]
        max_excesses = np.minimum(signals / 4, _MAX_TWIN_CHI_SQUARE)
        max_excesses *= is_usable & self._is_strong(result, pilots, null_costs)
        is_twin = minima.is_converged & (excesses > _SAME_PILOT_MINIMUM_CHI_SQUARE)
        is_twin &= excesses < max_excesses[race.series_indices]
        twins = minima.values[race.find_winners(np.where(is_twin, excesses, np.inf))]
        pairs = np.stack([values, twins], axis=1)[race.count_starts(is_twin) > 0]
        return values[is_usable], pairs

    def _recombine(self, values: Floats) -> Floats:
        """Return a Latin hypercube in the quantiles of each column of `values`, widened."""
        structure = self._function.structure
        complexity = len(structure.nonlinear) + len(structure.periodic_arguments)
        count = _RECOMBINED_COUNTS[min(complexity, len(_RECOMBINED_COUNTS)) - 1]
        ordered = np.sort(values, axis=0)
        margins = 1.5 * (ordered[-1] - ordered[0]) / len(values)
        ordered = np.vstack([ordered[0] - margins, ordered, ordered[-1] + margins])
        positions = np.linspace(0, len(ordered) - 1, count)
        columns = [np.interp(positions, np.arange(len(ordered)), column) for column in ordered.T]
        return self._function.clip_to_bounds(self._rng.permuted(columns, axis=1).T)


def _flatten_starts(starts: Floats) -> tuple[Indices, Floats]:
    """Return the series and the values of each of `starts`, of shape (series, starts, p)."""
    series_count, start_count, size = starts.shape
    return np.arange(series_count).repeat(start_count), starts.reshape(-1, size)


def _find_tournament_winners(costs: Floats) -> Indices:
    """Return the lowest point of each group, with shape (series, groups)."""
    ranks = costs.reshape(len(costs), -1, _TOURNAMENT_COUNT).argmin(axis=1)
    return ranks * _TOURNAMENT_COUNT + np.arange(_TOURNAMENT_COUNT)


def _compute_null_costs(costs: Floats) -> Floats:
    return costs.max(axis=1, where=np.isfinite(costs), initial=0)
