"""Global fits of a set of series, for any choice of shared parameters."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.progress import checkpoint
from lsqstudio.solver.batch.global_noise import (
    pool_noise_parameters,
    uses_variance_weights,
)
from lsqstudio.solver.batch.global_problem import GlobalIterate, GlobalProblem
from lsqstudio.solver.batch.global_search import (
    minimize_multistart,
    minimize_with_local_search,
)
from lsqstudio.solver.batch.global_setup import build_global_problem
from lsqstudio.solver.batch.global_solution import GlobalSolution
from lsqstudio.solver.batch.series_constants import find_pooled_start, solve_each_with_options
from lsqstudio.solver.batch.vectorized import Outcome
from lsqstudio.solver.count_fitting import require_valid_range
from lsqstudio.solver.data import WEIGHTING_FIELDS, Data
from lsqstudio.solver.options import FitOptions
from lsqstudio.solver.parameter_map import FEASIBILITY_TOLERANCE
from lsqstudio.solver.problem import Solution

_MAX_WARM_SHIFT = 4.0
"""If an edit moves the shared values by more standard errors, the full search is repeated."""
_MAX_EDITED_ROW_FRACTION = 0.25
"""A series with more changed rows is new data, not an edit."""


class TooFewSeriesError(FitError):
    """Fewer than two series can be fitted, so nothing can be shared."""


class GlobalFitter:
    """Fits `series`, each under its entry of `options`. Those differ only in a series constant.

    Solutions are cached. `previous`, a fitter of the same series before an edit, provides the
    separate fits of unchanged series and a warm start.
    """

    def __init__(
        self,
        series: Sequence[Data],
        options: Sequence[FitOptions],
        jobs: int | None = None,
        previous: "GlobalFitter | None" = None,
    ) -> None:
        self.series, self.options, self._jobs = series, options, jobs
        self._outcomes: dict[int, Outcome] = {}
        self._solutions: dict[tuple[str, ...], GlobalSolution] = {}
        self._warm_starts: dict[tuple[str, ...], GlobalSolution] = {}
        self._changed_indices: list[int] = []
        if previous is not None and list(previous.options) == list(options):
            pairs = enumerate(zip(previous.series, series, strict=True))
            self._changed_indices = [index for index, (old, new) in pairs if old is not new]
            self._outcomes = dict(previous._outcomes)
            for index in self._changed_indices:
                self._outcomes.pop(index, None)
            self._warm_starts = dict(previous._solutions)

    @cached_property
    def separate(self) -> list[Outcome]:
        """The fit of each series by itself, or its error."""
        pending = [index for index in range(len(self.series)) if index not in self._outcomes]
        series = [self.series[index] for index in pending]
        options = [self.options[index] for index in pending]
        outcomes = solve_each_with_options(series, options, self._jobs)
        for count, (position, outcome) in enumerate(outcomes, 1):
            self._outcomes[pending[position]] = outcome
            checkpoint(count / len(pending))
        return [self._outcomes[index] for index in range(len(self.series))]

    def set_separate(self, outcomes: Sequence[Outcome]) -> None:
        """Provide `separate`, if those fits have been made already."""
        self._outcomes = dict(enumerate(outcomes))

    def with_series(self, series: Sequence[Data]) -> "GlobalFitter":
        return GlobalFitter(series, self.options, self._jobs)

    def get_outcome(self, index: int) -> Outcome:
        """Return one entry of `separate`, without fitting the others if it is known."""
        return self._outcomes.get(index) or self.separate[index]

    def solve(self, shared: tuple[str, ...]) -> GlobalSolution:
        """Fit with `shared` in common, leaving out any series that has no separate fit."""
        if shared not in self._solutions:
            with np.errstate(all="ignore"):
                solution = self._solve_from_warm_start(shared) or self._solve_by_search(shared)
            _require_valid_minimum(solution)
            self._solutions[shared] = solution
        return self._solutions[shared]

    def _solve_by_search(self, shared: tuple[str, ...]) -> GlobalSolution:
        fitted = {i: each for i, each in enumerate(self.separate) if isinstance(each, Solution)}
        if len(fitted) < 2:
            raise TooFewSeriesError("This needs at least two series that can be fitted.")
        separate = list(fitted.values())
        problem = build_global_problem(separate, shared)
        values = np.array([block.curve.values for block in problem.blocks])
        for name in separate[0].problem.options.fix:
            fixed_values = [solution.problem.options.fix[name] for solution in separate]
            values[:, problem.parameter_map.names.index(name)] = fixed_values
        problem = pool_noise_parameters(problem, values)
        if shared:
            values = minimize_multistart(problem, values, find_pooled_start(separate))
        problem, iterate = minimize_with_local_search(problem, values, self._jobs)
        return GlobalSolution(problem, iterate, shared, list(fitted))

    def _solve_from_warm_start(self, shared: tuple[str, ...]) -> GlobalSolution | None:
        """Follow the previous minimum through a small edit. Return None if that is not safe."""
        previous = self._warm_starts.get(shared)
        if previous is None or not self._changed_indices:
            return previous
        problem = self._replace_changed_series(previous) if shared else None
        if problem is None:
            return None
        positions = np.searchsorted(previous.series_indices, self._changed_indices)
        values = previous.iterate.values
        problem, iterate = minimize_with_local_search(problem, values, self._jobs, positions)
        if not (iterate.is_converged and _is_small_shift(previous, problem, iterate)):
            return None
        return replace(previous, problem=problem, iterate=iterate)

    def _replace_changed_series(self, previous: GlobalSolution) -> GlobalProblem | None:
        blocks = list(previous.problem.blocks)
        first = blocks[0].problem
        is_included = set(self._changed_indices) <= set(previous.series_indices)
        if not is_included or uses_variance_weights(first) or first.noise.has_estimated_correlation:
            return None
        for index in self._changed_indices:
            position = previous.series_indices.index(index)
            try:
                data = self.series[index].restrict_x_range(first.options.x_range)
                first.loss.prepare_for_data(data)
            except FitError:
                return None
            if not _is_small_edit(blocks[position].problem.data, data):
                return None
            blocks[position] = blocks[position].replace_problem(data=data)
        return previous.problem.with_blocks(blocks)


def _is_small_edit(old: Data, new: Data) -> bool:
    """Return whether a few rows were added, moved or removed, under the same kinds of errors."""

    def describe_layout(data: Data) -> tuple[object, ...]:
        return data.x_names, *(getattr(data, name) is None for name in WEIGHTING_FIELDS)

    changed_count = max(np.isin(a.y, b.y, invert=True).sum() for a, b in ((old, new), (new, old)))
    moved_count = np.isin(new.x, old.x, invert=True).sum()
    is_few = max(changed_count, moved_count) <= _MAX_EDITED_ROW_FRACTION * len(old)
    return bool(is_few) and describe_layout(old) == describe_layout(new)


def _is_small_shift(
    previous: GlobalSolution, problem: GlobalProblem, iterate: GlobalIterate
) -> bool:
    is_shared, factorization = problem.parameter_map.is_shared, previous.factorization
    shift = (iterate.values - previous.iterate.values)[0, is_shared]
    whitened = np.linalg.lstsq(factorization.shared_root, shift)[0]
    variance = np.square(iterate.residuals).sum() / previous.point_count
    return bool(whitened @ whitened <= _MAX_WARM_SHIFT**2 * variance)


def _require_valid_minimum(solution: GlobalSolution) -> None:
    problem, values = solution.problem, solution.iterate.values
    if not np.isfinite(solution.iterate.total_cost):
        names = format_list(solution.shared) or "model"
        raise FitError(f"No common {names} gives every series a finite curve.")
    for each in solution.solutions if problem.loss.is_count else ():
        require_valid_range(each)
    margins = FEASIBILITY_TOLERANCE * np.abs(values)
    is_outside = (values + margins < problem.lower) | (values - margins > problem.upper)
    for name, is_violated in zip(problem.parameter_map.names, is_outside.T, strict=True):
        if is_violated.any() and name in problem.parameter_map.substitutions:
            raise FitError(
                f"An equality takes {name} beyond its bound. In a global fit, put that bound on "
                "the other parameters of the equality."
            )
