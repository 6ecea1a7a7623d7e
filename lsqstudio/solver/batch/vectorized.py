"""Vectorized fits of one model to many series.

A linear model is solved directly, and a formula by `StackedSearch`. A minimum is accepted only if
it can be verified. Where that search stalls, it continues from full searches of a few series.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.solver.batch.series_stack import SeriesStack, SolutionStack, group_by_length
from lsqstudio.solver.batch.stacked_counts import find_likelihood_maxima, weight_by_pilot_variance
from lsqstudio.solver.batch.stacked_linear import BasisFunction, solve_linear_stack
from lsqstudio.solver.batch.stacked_minima import LocalMinima
from lsqstudio.solver.batch.stacked_robust import MinimumFinder, find_robust_minima
from lsqstudio.solver.batch.stacked_search import PILOT_COUNT, StackedSearch
from lsqstudio.solver.batch.stacked_symmetries import StackCanonicalizer
from lsqstudio.solver.data import Data
from lsqstudio.solver.derived import expand_derived
from lsqstudio.solver.losses import Loss, ThresholdedLoss
from lsqstudio.solver.losses.counts import CountLoss
from lsqstudio.solver.losses.standard import SquaredLoss
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.models import FormulaModel
from lsqstudio.solver.models.linear import LinearCurve
from lsqstudio.solver.problem import Problem, Solution
from lsqstudio.solver.search.translation import choose_origin, is_far_from_origin
from lsqstudio.solver.solve import solve_problem
from lsqstudio.typing import Floats, Indices

Outcome = Solution | FitError
SolvedGroup = tuple[list[int], SolutionStack | Outcome]
"""The indices of several series with their stack, or of one series with its outcome."""

MAX_STACKED_ROWS = 12_000
"""A longer series is faster in a single fit, which subsamples it."""
_FULL_SEARCHES_PER_ROUND = 2
_MAX_STALLED_ROUNDS = 3
_MIN_SOLVED_FRACTION = 0.05
"""A round costs each series a few percent of a full search, so one that solves fewer stalls."""
_MAX_UNCENTERED_OFFSET = 1e4
"""In widths of x. Nearer to zero, parameters that are verified have no need of a center."""
_MIN_LINEAR_SERIES = 16
"""Fewer linear fits take only milliseconds one at a time."""
_MAX_UNCENTERED_SIZE = 5
"""A polynomial with this many coefficients needs no center, if x is not far from zero."""


def try_solve(problem: Problem) -> Outcome:
    """Return the solution of a single fit, or its error."""
    try:
        return solve_problem(problem)
    except FitError as error:
        return FitError(str(error))  # Subclasses have attributes that cannot be pickled.


def can_vectorize(problem: Problem) -> bool:
    """Return whether `problem` is plain least squares on a formula, with a global search."""
    options = problem.options
    is_plain = problem.is_plain_least_squares and not (problem.has_equalities or options.refine)
    is_plain = is_plain and not problem.data.fitted_weighting
    has_common_formula = problem.model.tree is not None and not problem.model.has_spline_term
    return has_common_formula and is_plain and len(problem.data) <= MAX_STACKED_ROWS


def iter_solved_groups(problem: Problem, series: Sequence[Data]) -> Iterator[SolvedGroup]:
    """Yield groups in any order. A series that is omitted needs a single fit.

    `problem` holds the data of one of `series`, which all have the same kinds of columns.
    """
    loss, model = problem.loss, problem.model
    if problem.find_incompatibility() or problem.data.fitted_weighting or problem.data.categories:
        return
    is_robust = loss.has_threshold and loss.is_convex and problem.data.weight is None
    is_count = loss.is_count and problem.data.weight is None and isinstance(model, FormulaModel)
    least_squares = problem.replace_fields(loss=SquaredLoss()) if is_robust or is_count else problem
    if problem.data.trials is not None and not is_count:
        return
    if can_vectorize(least_squares):
        try:
            batch = _FormulaBatch(problem, series)
        except FitError:
            return  # The single fits report the error for each series.
        yield from batch.iter_groups()
    elif model.is_polynomial or model.has_coefficient_per_predictor:
        is_plain = least_squares.is_plain_least_squares and not problem.penalty.hyperparameters
        if is_plain and not problem.is_constrained and model.primary_hyperparameter is not None:
            yield from _iter_linear_groups(problem, series)


def track_stacked_minima(solution: Solution, series: Sequence[Data]) -> list[Floats | None]:
    """Return theta at the minimum nearest to `solution`, for series with its x.

    An entry is None where that series needs a single refit.
    """
    problem, curve = solution.problem, solution.curve
    thetas: list[Floats | None] = [None] * len(series)
    if not (isinstance(problem.model, FormulaModel) and can_vectorize(problem)) or curve.center:
        return thetas
    fitter = problem.model.create_fitter(problem)
    function, parameter_map = fitter.function, fitter.parameter_map
    if function.structure.nonsmooth_parameters or not function.structure.nonlinear:
        return thetas
    starts = np.tile(curve.theta[parameter_map.free_indices], (len(series), 1))
    with np.errstate(all="ignore"):
        minima = LocalMinima(function, SeriesStack.from_series(series), starts)
    for index in np.flatnonzero(minima.is_converged).tolist():
        thetas[index] = parameter_map.compute_values(minima.values[index])
    return thetas


def _iter_minima(
    problem: Problem,
    function: ModelFunction,
    stack: SeriesStack,
    find_minima: MinimumFinder,
    canonicalizer: StackCanonicalizer | None = None,
) -> Iterator[tuple[Indices, SeriesStack, Floats, Floats | None]]:
    """Yield rows of `stack` with verified minima, with their stack, values and thresholds."""
    loss = problem.loss
    with np.errstate(all="ignore"):
        values, is_verified = find_minima(_weight_for_search(loss, stack))
        if canonicalizer and not loss.is_count:
            values = canonicalizer.canonicalize(stack, values, is_verified | loss.has_threshold)
    if isinstance(loss, CountLoss):
        is_valid = ((stack.y >= 0) & (stack.y <= loss.max_mean)).all(axis=1)
        for rows, members in stack.iter_equal_lengths(np.flatnonzero(is_valid)):
            with np.errstate(all="ignore"):
                members, maxima, is_kept = find_likelihood_maxima(
                    function, loss, members, values[rows], find_minima
                )
                maxima = (
                    canonicalizer.canonicalize(members, maxima, is_kept)
                    if canonicalizer
                    else maxima
                )
            if len(kept := np.flatnonzero(is_kept)):
                yield rows[kept], members.select_problems(kept), maxima[kept], None
        return
    if not isinstance(loss, ThresholdedLoss):
        for rows, members in stack.iter_equal_lengths(np.flatnonzero(is_verified)):
            yield rows, members, values[rows], None
        return
    # Outliers can keep a nonlinear least-squares fit from being verified, so it is only a start.
    verifier = find_minima if function.tree is not None and function.structure.nonlinear else None
    for rows, members in stack.iter_equal_lengths(np.flatnonzero(is_verified | bool(verifier))):
        with np.errstate(all="ignore"):
            minima = find_robust_minima(function, loss, members, values[rows], verifier)
        if len(kept := np.flatnonzero(minima.is_verified)):
            members = members.select_problems(kept)
            yield rows[kept], members, minima.values[kept], minima.thresholds[kept]


def _weight_for_search(loss: Loss, stack: SeriesStack) -> SeriesStack:
    return weight_by_pilot_variance(loss, stack) if isinstance(loss, CountLoss) else stack


def _iter_linear_groups(problem: Problem, series: Sequence[Data]) -> Iterator[SolvedGroup]:
    size = len(problem.model.get_parameter_names(problem.data.predictor_count))
    may_be_uncentered = size <= _MAX_UNCENTERED_SIZE and not problem.model.explicit_center

    def is_uncentered(data: Data) -> bool:
        return may_be_uncentered and data.x.ndim == 1 and not choose_origin(data.x)

    def make_basis_key(data: Data) -> Hashable:
        if data.x.ndim > 1:
            return data.x.tobytes(), data.column_names.x
        return (_round_x_range(data), None) if is_uncentered(data) else data.x_range

    indices = [i for i, data in enumerate(series) if size + 2 < len(data.y) <= MAX_STACKED_ROWS]
    for group in _group_by_x(series, indices, make_basis_key):
        if len(group) < _MIN_LINEAR_SERIES:
            continue
        first, *others = group
        template = try_solve(problem.replace_fields(data=series[first]))
        yield [first], template
        if isinstance(template, FitError) or template.problem.model != problem.model:
            continue
        curve, has_known_center = template.curve, is_uncentered(series[first])
        assert isinstance(curve, LinearCurve)
        function = BasisFunction.from_basis(curve.basis)
        for members in group_by_length(series, others):
            stack = SeriesStack.from_series([series[index] for index in members])
            find_minima = partial(solve_linear_stack, function)
            for rows, part, thetas, limits in _iter_minima(problem, function, stack, find_minima):
                if not has_known_center:
                    centers = [curve.basis.build_curve(theta).center for theta in thetas]
                    kept = np.flatnonzero(np.equal(centers, curve.center))
                    rows, part, thetas = rows[kept], part.select_problems(kept), thetas[kept]
                    limits = None if limits is None else limits[kept]
                stacked = template, function, curve.parameter_map, part, thetas, limits
                yield np.take(members, rows).tolist(), SolutionStack(*stacked)


class _FormulaBatch:
    def __init__(self, problem: Problem, series: Sequence[Data]) -> None:
        assert isinstance(problem.model, FormulaModel)
        self._problem, self._series = problem, series
        self._fitter = problem.model.create_fitter(problem)
        self._function = function = self._fitter.function
        start = np.array([problem.options.start.get(name, np.nan) for name in function.names])
        if problem.options.derived:  # Raises for an invalid definition, as a single fit does.
            curve = self._fitter.build_solution_at(np.ones(len(function.names))).curve
            expand_derived(problem.options.derived, curve.names, curve.get_derived_quantities())
        self._canonicalizer = StackCanonicalizer(function, start)
        self._template: Solution | None = None

    def iter_groups(self) -> Iterator[SolvedGroup]:
        function, series, problem = self._function, self._series, self._problem
        if function.structure.nonsmooth_parameters or not function.names:
            return
        min_rows = len(function.names) + 3
        indices = [
            i for i, data in enumerate(series) if min_rows <= len(data.y) <= MAX_STACKED_ROWS
        ]
        is_univariate = problem.data.predictor_count == 1
        if function.structure.periodic_arguments and not is_univariate:
            return  # Only a full search compares the aliases of a plane wave.
        for group in _group_by_x(series, indices, _round_x_range if is_univariate else len):
            data = series[group[0]]
            if not (is_univariate and is_far_from_origin(function, *data.x_range)):
                yield from self._solve_group(group, is_univariate and self._may_need_center(data))

    def _may_need_center(self, data: Data) -> bool:
        low, high = data.x_range
        is_far = abs(low) > _MAX_UNCENTERED_OFFSET * (high - low)
        return bool(choose_origin(data.x)) and (is_far or not self._function.structure.nonlinear)

    def _solve_group(self, pending: list[int], may_need_center: bool) -> Iterator[SolvedGroup]:
        """Solve series with about the same x range, and remove them from `pending`."""
        function, known_minima = self._function, list[Floats]()
        rng, stalled_rounds = np.random.default_rng(self._problem.options.seed), 0
        needs_full_search = may_need_center
        while len(pending) > _FULL_SEARCHES_PER_ROUND and stalled_rounds < _MAX_STALLED_ROUNDS:
            if needs_full_search:
                known_minima = []
                yield from self._search_fully(pending, known_minima)
                if may_need_center and not known_minima:
                    return
            if not function.structure.nonlinear:
                yield from self._solve_stacked(pending, partial(solve_linear_stack, function))
                return
            pending_count = len(pending)
            pilots = [self._series[index] for index in _select_evenly(pending, PILOT_COUNT)]
            with np.errstate(all="ignore"):
                stack = _weight_for_search(self._problem.loss, SeriesStack.from_series(pilots))
            search = StackedSearch(function, self._canonicalizer, stack, known_minima, rng)
            yield from self._solve_stacked(pending, search.find_minima)
            needs_full_search = len(pending) >= (1 - _MIN_SOLVED_FRACTION) * pending_count
            stalled_rounds = stalled_rounds + 1 if needs_full_search else 0
            if search.is_exhaustive and not needs_full_search:
                return

    def _search_fully(self, pending: list[int], minima: list[Floats]) -> Iterator[SolvedGroup]:
        """Fit a few of `pending` alone, and append their values to `minima` unless centered."""
        for index in _select_evenly(pending, _FULL_SEARCHES_PER_ROUND):
            pending.remove(index)
            outcome = try_solve(self._problem.replace_fields(data=self._series[index]))
            if isinstance(outcome, Solution) and not outcome.curve.center:
                minima.append(outcome.curve.theta[self._fitter.parameter_map.free_indices])
            yield [index], outcome

    def _solve_stacked(
        self, pending: list[int], find_minima: MinimumFinder
    ) -> Iterator[SolvedGroup]:
        """Yield the series whose minimum `find_minima` verifies, and remove them from `pending`."""
        solved, fitter, function = set[int](), self._fitter, self._function
        for group in group_by_length(self._series, pending):
            stack = SeriesStack.from_series([self._series[index] for index in group])
            minima = _iter_minima(self._problem, function, stack, find_minima, self._canonicalizer)
            for rows, part, values, thresholds in minima:
                template = self._template or fitter.build_solution_at(values[0])
                if template.is_converged:
                    self._template, members = template, np.take(group, rows).tolist()
                    solved.update(members)
                    stacked = template, function, fitter.parameter_map, part, values, thresholds
                    yield members, SolutionStack(*stacked)
        pending[:] = [index for index in pending if index not in solved]


def _select_evenly(indices: list[int], max_count: int) -> list[int]:
    count = min(max_count, len(indices))
    return [indices[(2 * k + 1) * len(indices) // (2 * count)] for k in range(count)]


def _group_by_x(
    series: Sequence[Data], indices: Sequence[int], make_key: Callable[[Data], Hashable]
) -> list[list[int]]:
    """Group by a key that depends only on x. It is computed once for a shared array."""
    groups, groups_by_array_id = defaultdict[Hashable, list[int]](list), dict[int, list[int]]()
    for index in indices:
        if (array_id := id(series[index].x)) not in groups_by_array_id:
            groups_by_array_id[array_id] = groups[make_key(series[index])]
        groups_by_array_id[array_id].append(index)
    return list(groups.values())


def _round_x_range(data: Data) -> tuple[float, float]:
    """Return the same pair for series whose x has about the same minimum and width."""
    low, high = map(float, data.x_range)
    width = 2.0 ** round(math.log2(high - low or 1))
    return width, round(2 * low / width)
