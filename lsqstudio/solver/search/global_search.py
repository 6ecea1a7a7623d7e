"""Coarse-to-fine global least squares.

A population search on a few hundred binned rows finds the basins. Their minima are refined and
compared on a larger subsample, and finished on all rows.
"""

from functools import partial
from typing import NamedTuple

import numpy as np

from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.aliases import find_lowest_alias
from lsqstudio.solver.search.auxiliary_problems import (
    solve_instantaneous_phase,
    solve_with_cleared_denominators,
)
from lsqstudio.solver.search.canonical_form import canonicalize_parameters, wrap_phases
from lsqstudio.solver.search.discontinuities import search_across_jumps
from lsqstudio.solver.search.domain import (
    ModelDomainError,
    diagnose_undefined_model,
    find_domain_boundary,
)
from lsqstudio.solver.search.hidden_features import has_hidden_peak, has_hidden_sinusoid
from lsqstudio.solver.search.local_refinement import (
    LocalMinimum,
    predict_minimum_cost,
    refine_minimum,
)
from lsqstudio.solver.search.multistart import MultistartSearch, NumericalFunction
from lsqstudio.solver.search.periodogram import estimate_rows_to_detect_sinusoid
from lsqstudio.solver.search.population import (
    PopulationSearch,
    compute_min_deletion_cost,
    find_narrow_feature,
    is_white_noise,
)
from lsqstudio.solver.search.relocation import MIN_PEAK_COUNT, relocate_peaks
from lsqstudio.solver.search.structure import LinearizingReparameterization
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.translation import (
    choose_origin,
    count_overflowing_exponentials,
    is_translation_invariant,
    shift_sample,
    translate_parameters,
)
from lsqstudio.solver.search.variable_projection import VariableProjection
from lsqstudio.typing import Floats

EQUIVALENT_FIT_CHI_SQUARE = 6.0
"""In residual variances: the 95% quantile of chi-square with two degrees of freedom."""
_RIVAL_TOLERANCE = 0.2
"""In residual variances: the predicted reduction at which rival minima are compared."""
_MAX_RIVAL_ITERATIONS = 8
_CONTENDER_MARGIN = 3.0
"""In residual variances: a rival that is this close to the best may still overtake it."""
_SMALL_SAMPLE_ROWS = 200
_LARGE_SAMPLE_ROWS = 12_000
_MAX_RIVALS = 3
"""Of a subsample's minima, only this many are refined on all rows. Heavy tails leave dozens."""
_MAX_RESTARTS = 3
_MAX_EVALUATIONS = 300_000_000
"""The budget of the population searches, in array elements: a few seconds."""
_MIN_RELATIVE_IMPROVEMENT = 1e-7
"""Another minimum replaces that of the user's start only if it is lower by this fraction."""
_SIGNIFICANT_COST_RATIO = 0.99
"""A stage is worth continuing if it brings the cost below this multiple of the previous one."""


class SearchResult(NamedTuple):
    minima: list[LocalMinimum]
    """The best minimum, and then any distinct ones that fit about as well."""
    center: float = 0.0
    """To be subtracted from x. Nonzero only if the values cannot be expressed for the user's x."""
    is_budget_exhausted: bool = False
    """Whether the evaluations ran out with misfit left, so that a lower minimum is likely."""
    domain_boundary: ModelDomainError | None = None
    """The domain error that keeps an unconverged result from descending further."""


def find_global_minimum(
    function: ModelFunction, sample: SearchSample, start: Floats | None = None, seed: int = 0
) -> SearchResult:
    """Return the least-squares fit. `start` is also tried, and is NaN where no value is given."""
    with np.errstate(all="ignore"):
        return _GlobalSearch(function, sample, start, seed).run(is_global=True)


def find_approximate_minima(
    function: ModelFunction, sample: SearchSample, start: Floats, seed: int
) -> SearchResult:
    """Like `find_global_minimum`, without the finish on all rows, for use as starts."""
    with np.errstate(all="ignore"):
        return _GlobalSearch(function, sample, start, seed).run(is_global=True, is_exact=False)


def find_rough_minimum(function: ModelFunction, sample: SearchSample, seed: int) -> SearchResult:
    """Run one short round on a few hundred rows, to judge whether a model deserves a search.

    The result has no minimum if no candidate was finite.
    """
    with np.errstate(all="ignore"):
        return _GlobalSearch(function, sample, None, seed).run_rough_round()


def find_local_minimum(
    function: ModelFunction, sample: SearchSample, start: Floats, seed: int = 0
) -> SearchResult:
    """Return the minimum of the basin that contains `start`."""
    with np.errstate(all="ignore"):
        return _GlobalSearch(function, sample, start, seed).run(is_global=False)


def track_minimum(function: ModelFunction, sample: SearchSample, values: Floats) -> LocalMinimum:
    """Warm-start from the fit of nearly the same data, fast enough for each frame of a drag."""
    with np.errstate(all="ignore"):
        return refine_minimum(function, sample, values, max_iterations=25, ftol=1e-12)


class _GlobalSearch:
    """Except for `_user_sample` and `_user_start`, everything refers to x minus `_origin`."""

    def __init__(
        self, function: ModelFunction, sample: SearchSample, start: Floats | None, seed: int
    ) -> None:
        self._function, self._structure = function, function.structure
        self._rng, self._remaining_evaluations = np.random.default_rng(seed), _MAX_EVALUATIONS
        start = np.full(len(function.names), np.nan) if start is None else start
        self._user_sample, self._user_start = sample, function.clip_to_bounds(start)
        self._is_univariate = len(sample.x) == 1
        self._has_sinusoids = self._is_univariate and bool(self._structure.periodic_arguments)
        self._has_locations = self._is_univariate and bool(self._structure.location_parameters)
        large = sample.subsample_sorted(_LARGE_SAMPLE_ROWS, self._rng)
        origin = choose_origin(large.abscissa) if self._is_univariate else 0.0
        self._origin = origin if origin and is_translation_invariant(function) else 0.0
        if self._origin:
            sample, large = shift_sample(sample, origin), shift_sample(large, origin)
        self._full_sample, self._large_sample = sample, large
        self._small_sample = self._bin_rows(large.apply_weights(large.y))
        self._start = self._translate_start(self._user_start)
        self._multistart: MultistartSearch | None = None
        if isinstance(function, NumericalFunction):
            self._multistart = MultistartSearch(function, large, self._start, self._rng)

    def run(self, is_global: bool, is_exact: bool = True) -> SearchResult:
        function, sample = self._function, self._full_sample
        minima = self._minimize_from_start()
        if is_global or not minima:
            minima = self._select_reported_minima(minima, self._search_globally())
        if len(self._large_sample) < len(sample):
            starts = minima[:_MAX_RIVALS]
            is_usable = not is_exact and all(map(self._is_finite_on_all_rows, starts))
            minima = starts if is_usable else self._finish_on_all_rows(minima)
        if not minima:
            blanks = np.full((8 if self._multistart else 256, len(function.names)), np.nan)
            candidates = self._create_population(function).sample_candidates(blanks)
            raise diagnose_undefined_model(function, candidates, self._small_sample, sample)
        best = minima[0]
        boundary = None if best.converged else find_domain_boundary(function, sample, best.values)
        is_budget_exhausted = self._remaining_evaluations < 0 and not self._is_explained(best)
        minima, center = self._translate_to_user_x(minima)
        return SearchResult(minima, center, is_budget_exhausted, boundary)

    def _is_explained(self, minimum: LocalMinimum) -> bool:
        """Return whether relocated peaks leave only noise, so that no arrangement fits better."""
        if len(self._structure.location_parameters) < MIN_PEAK_COUNT or self._has_sinusoids:
            return False
        residuals = self._large_sample.compute_residuals(self._function, minimum.values)
        return minimum.converged and is_white_noise(residuals)

    def run_rough_round(self) -> SearchResult:
        reparameterization, sample = (
            LinearizingReparameterization(self._function),
            self._large_sample,
        )
        if reparameterization.function.structure.nonlinear:
            population = PopulationSearch(reparameterization.function, sample, sample, self._rng)
            population.run_rough_round()
            pairs = zip(*population.pool, strict=True)
            minima = [
                LocalMinimum(reparameterization.invert_transform(v), c, False) for v, c in pairs
            ]
        else:
            minima = self._find_minima([])
        minima, center = self._translate_to_user_x(minima) if minima else ([], 0.0)
        return SearchResult(minima, center)

    def _is_finite_on_all_rows(self, minimum: LocalMinimum) -> bool:
        residuals = self._full_sample.compute_residuals(self._function, minimum.values)
        return bool(np.isfinite(residuals).all())

    def _finish_on_all_rows(self, minima: list[LocalMinimum]) -> list[LocalMinimum]:
        """Refine the subsample's minima, and return those that fit about as well as the best."""
        function, sample = self._function, self._full_sample
        if len(minima) > _MAX_RIVALS:
            minima = sorted(minima, key=lambda m: predict_minimum_cost(function, sample, m.values))
            del minima[_MAX_RIVALS:]
        contender_count = len(minima)
        if len(minima) > 1:
            # Rivals that fit only noise converge slowly, so only those that may win are finished.
            variance_fraction = 1 / self._count_residual_dof(sample)
            refine = partial(
                refine_minimum, function, sample, ftol=_RIVAL_TOLERANCE * variance_fraction
            )
            minima = _sort_by_cost([refine(m.values, _MAX_RIVAL_ITERATIONS) for m in minima])
            margin = _CONTENDER_MARGIN * variance_fraction
            contender_count = sum(other.cost <= minima[0].cost * (1 + margin) for other in minima)
        finished = [refine_minimum(function, sample, m.values) for m in minima[:contender_count]]
        minima = _sort_by_cost(finished + minima[contender_count:])
        return [other for other in minima if self._has_equivalent_cost(other, minima[0], sample)]

    def _create_population(self, function: ModelFunction) -> PopulationSearch:
        return PopulationSearch(function, self._small_sample, self._large_sample, self._rng)

    def _refine(self, values: Floats, max_iterations: int = 300) -> LocalMinimum:
        return refine_minimum(self._function, self._large_sample, values, max_iterations)

    def _refine_rival(self, values: Floats) -> LocalMinimum:
        """On a subsample, a rival need only be accurate enough to be compared."""
        sample = self._large_sample
        is_subsample = len(sample) < len(self._full_sample)
        ftol = _RIVAL_TOLERANCE / self._count_residual_dof(sample) if is_subsample else 0.0
        return refine_minimum(self._function, sample, values, max_iterations=30, ftol=ftol)

    def _canonicalize(self, values: Floats) -> Floats:
        if not self._structure.nonlinear:
            return values
        return canonicalize_parameters(self._function, self._small_sample, values, self._start)

    def _bin_rows(
        self, signal: Floats, min_count: int = 0, focus_row: int | None = None
    ) -> SearchSample:
        bin_count = max(min_count, _SMALL_SAMPLE_ROWS, 12 * len(self._function.names))
        if len(self._large_sample) <= 1.3 * bin_count:
            return self._large_sample
        rng = None if self._is_univariate and not self._has_sinusoids else self._rng
        return self._large_sample.bin_adaptively(bin_count, signal, rng, focus_row)

    def _minimize_from_start(self) -> list[LocalMinimum]:
        start, is_missing = self._start, np.isnan(self._start)
        if is_missing.all():
            return []
        if self._multistart:
            start = self._multistart.complete_start() if is_missing.any() else start
            return _sort_by_cost([self._refine(start)])
        if is_missing.any():
            completed = self._create_population(self._function).fill_missing_values(start)
            start = np.where(is_missing, completed, start)
        minima = _sort_by_cost([self._refine(start)])
        if minima and ((values := self._canonicalize(minima[0].values)) != minima[0].values).any():
            return _sort_by_cost([self._refine(values)])
        return minima

    def _search_globally(self) -> list[LocalMinimum]:
        if self._multistart:
            return self._multistart.find_minima()
        minima, sample = self._restart_until_explained(self._find_minima([])), self._full_sample
        if minima and len(self._large_sample) < len(sample) and self._needs_all_rows(minima[0]):
            self._large_sample = sample.subsample_sorted(len(sample), self._rng)
            minima = self._restart_until_explained([self._refine(minima[0].values, 3)])
        return minima

    def _restart_until_explained(self, minima: list[LocalMinimum]) -> list[LocalMinimum]:
        """Search again while the residuals have structure and restarts reduce the cost."""
        sample = self._large_sample
        for attempt in range(_MAX_RESTARTS if minima and self._structure.nonlinear else 0):
            best = minima[0]
            if self._remaining_evaluations < 0 or best.cost <= sample.exact_fit_cost:
                break
            residuals = sample.compute_residuals(self._function, best.values)
            row_count = None
            if self._has_sinusoids:
                row_count = estimate_rows_to_detect_sinusoid(sample.abscissa, residuals)
            focus_row = self._find_missed_feature(residuals, best)
            if row_count is None and focus_row is None and is_white_noise(residuals):
                break
            # What the binning hid shows in the residuals of the large sample.
            previous_sample, min_count = self._small_sample, min(row_count or 0, _LARGE_SAMPLE_ROWS)
            self._small_sample = self._bin_rows(residuals, min_count, focus_row)
            # Mutating one component at a time cannot repair a poor assignment of components.
            is_cold_start = len(self._structure.components) > 1 and attempt % 2 == 0
            if not is_cold_start and self._small_sample is previous_sample:
                break
            minima = _sort_by_cost(self._find_minima([] if is_cold_start else minima) + minima)
            has_stalled = minima[0].cost > _SIGNIFICANT_COST_RATIO * best.cost
            if has_stalled and (not is_cold_start or _is_best_cost_repeated(minima)):
                break
        return minima

    def _needs_all_rows(self, best: LocalMinimum) -> bool:
        """Return whether subsampling may have hidden a fast or weak sinusoid, or a narrow peak."""
        function, sample, large = self._function, self._full_sample, self._large_sample
        if self._has_sinusoids:
            return has_hidden_sinusoid(function, sample, large, best.values)
        if not self._has_locations:
            return False
        deletion_cost = float(compute_min_deletion_cost(function, self._small_sample, best.values))
        return has_hidden_peak(function, sample, large, best.values, deletion_cost)

    def _find_missed_feature(self, residuals: Floats, best: LocalMinimum) -> int | None:
        """Return the row of a feature narrower than the bins, and stronger than a fitted one."""
        if not self._has_locations or self._small_sample is self._large_sample:
            return None
        deletion_cost = compute_min_deletion_cost(self._function, self._large_sample, best.values)
        return find_narrow_feature(residuals, float(deletion_cost))

    def _find_minima(self, known_minima: list[LocalMinimum]) -> list[LocalMinimum]:
        minima = list[LocalMinimum]()
        for values in self._find_basins(known_minima):
            if self._structure.has_wraps:
                values = search_across_jumps(self._function, self._large_sample, values, self._rng)
            if not minima and self._has_locations and self._remaining_evaluations < 0:
                values = relocate_peaks(self._function, self._large_sample, values)
            values = find_lowest_alias(self._function, self._large_sample, values)
            values = self._canonicalize(values)
            minimum = self._refine_rival(values) if minima else self._refine(values)
            minima = _sort_by_cost([*minima, minimum])
        if minima and not minima[0].converged:
            minima[0] = self._refine(minima[0].values)
        return minima

    def _find_basins(self, known_minima: list[LocalMinimum]) -> list[Floats]:
        """Return the best values on the small sample, and any that could be best on the large."""
        reparameterization = LinearizingReparameterization(self._function)
        function = reparameterization.function
        if not function.structure.nonlinear:
            minimum = refine_minimum(function, self._large_sample, np.zeros(len(function.names)))
            return [reparameterization.invert_transform(minimum.values)]
        population = self._create_population(function)
        if known_minima:
            known_values = np.array([minimum.values for minimum in known_minima])
            population.add_candidates(reparameterization.transform(known_values))
        population.run(
            self._remaining_evaluations, solve_instantaneous_phase(population, self._rng)
        )
        previous_cost = population.best_cost
        population.add_candidates(solve_with_cleared_denominators(population))
        if population.best_cost < _SIGNIFICANT_COST_RATIO * previous_cost:
            population.run(self._remaining_evaluations)
        self._remaining_evaluations -= population.evaluation_count
        values, costs = population.pool
        margin = 2 * EQUIVALENT_FIT_CHI_SQUARE / self._count_residual_dof(self._small_sample)
        max_count = None if self._remaining_evaluations > 0 else 1
        margin = np.inf if self._structure.has_wraps else margin  # These have not converged yet.
        competitive = values[costs <= costs[:1] * (1 + margin)][:max_count]
        return [reparameterization.invert_transform(row) for row in competitive]

    def _select_reported_minima(
        self, from_start: list[LocalMinimum], from_search: list[LocalMinimum]
    ) -> list[LocalMinimum]:
        """Put the start's minimum first unless another is lower, then distinct ones as good."""
        minima = _sort_by_cost(from_start + from_search)
        if from_start and from_start[0].converged and not self._is_lower(minima[0], from_start[0]):
            minima = from_start + from_search
        reported = minima[:1]
        for other in minima[1:]:
            is_rival = other.converged and self._has_equivalent_cost(
                other, minima[0], self._large_sample
            )
            if is_rival and all(self._is_distinct(other, minimum) for minimum in reported):
                reported.append(other)
        return reported

    def _has_equivalent_cost(
        self, other: LocalMinimum, best: LocalMinimum, sample: SearchSample
    ) -> bool:
        margin = EQUIVALENT_FIT_CHI_SQUARE / self._count_residual_dof(sample)
        return other.cost <= best.cost * (1 + margin)

    def _is_lower(self, minimum: LocalMinimum, other: LocalMinimum) -> bool:
        tolerance = self._large_sample.cost_tolerance
        return minimum.cost < other.cost * (1 - _MIN_RELATIVE_IMPROVEMENT) - tolerance

    def _is_distinct(self, first: LocalMinimum, second: LocalMinimum) -> bool:
        """Return whether the curves differ, with a barrier of the cost between them."""
        function, sample = self._function, self._large_sample
        difference = sample.compute_residuals(function, first.values)
        difference -= sample.compute_residuals(function, second.values)
        variance = second.cost / self._count_residual_dof(sample) + sample.exact_fit_cost
        if difference @ difference < variance:
            return False
        path = first.values + np.linspace(0, 1, 7)[:, None] * (second.values - first.values)
        costs = VariableProjection(function, self._small_sample).solve_linear_parameters(path).costs
        return bool(costs[1:-1].max() > max(costs[0], costs[-1]) + variance / 2)

    def _count_residual_dof(self, sample: SearchSample) -> int:
        return max(len(sample) - len(self._function.names), 1)

    def _translate_start(self, start: Floats) -> Floats:
        if not self._origin or np.isnan(start).all():
            return start
        function, x = self._function, self._small_sample.abscissa
        values, user_x = np.nan_to_num(start, nan=1.0), x + self._origin
        overflow_count = count_overflowing_exponentials(function, values, user_x)
        if count_overflowing_exponentials(function, values, x) < overflow_count:
            return start  # It comes from a fit that was reported with this center.
        translated, _ = translate_parameters(function, values, user_x, -self._origin)
        return np.where(np.isnan(start), np.nan, translated)

    def _translate_to_user_x(self, minima: list[LocalMinimum]) -> tuple[list[LocalMinimum], float]:
        """Return the minima, and the center that remains if the best cannot be translated."""
        function, center = self._function, self._origin
        if center:
            x, weights = self._small_sample.abscissa, self._full_sample.root_weight
            total_weight = len(self._full_sample) if weights is None else weights @ weights
            atol = float(np.sqrt(minima[0].cost / total_weight)) / 2000  # Far below noise.
            results = [translate_parameters(function, m.values, x, center, atol) for m in minima]
            if results[0][1]:
                center = 0.0
                minima = [
                    minimum._replace(values=function.clip_to_bounds(values))
                    for minimum, (values, is_exact) in zip(minima, results, strict=True)
                    if is_exact
                ]
        sample = self._full_sample if center else self._user_sample
        return [
            minimum._replace(values=wrap_phases(function, sample, minimum.values, self._user_start))
            for minimum in minima
        ], center


def _sort_by_cost(minima: list[LocalMinimum]) -> list[LocalMinimum]:
    """Sort the minima whose cost is finite, and drop the others."""
    return sorted((m for m in minima if np.isfinite(m.cost)), key=lambda minimum: minimum.cost)


def _is_best_cost_repeated(minima: list[LocalMinimum]) -> bool:
    """Two searches that end at the same cost suggest that it is the global minimum."""
    return len(minima) > 1 and minima[1].cost <= minima[0].cost * (1 + 1e-4)
