"""Independent fits of many series under the same options.

Each series gets the solution of a single fit: from the vectorized solver where that can verify
the minimum, and otherwise from `solve_problem`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from lsqstudio.errors import FitError
from lsqstudio.solver.batch.parallel import map_tasks
from lsqstudio.solver.batch.vectorized import Outcome, SolvedGroup, iter_solved_groups, try_solve
from lsqstudio.solver.data import Data
from lsqstudio.solver.options import FitOptions
from lsqstudio.solver.solve import build_problem


def solve_in_groups(
    series: Sequence[Data], options: FitOptions, jobs: int | None = None
) -> Iterator[SolvedGroup]:
    """Yield groups of series as they finish. Raise `FitError` for invalid options."""
    indices_by_kind, series = defaultdict(list), list(series)
    for index, data in enumerate(series):
        try:
            series[index] = data.restrict_x_range(options.x_range)
        except FitError as error:
            yield [index], error
        else:
            indices_by_kind[_classify_columns(data)].append(index)
    for indices in indices_by_kind.values():
        template, pending = build_problem(series[indices[0]], options), set(indices)
        # Sending a stack to another process takes as long as fitting it.
        for positions, result in iter_solved_groups(template, [series[i] for i in indices]):
            members = [indices[position] for position in positions]
            pending.difference_update(members)
            yield members, result
        remaining = sorted(pending)
        problems = [template.replace_fields(data=series[index]) for index in remaining]
        for index, outcome in zip(remaining, map_tasks(try_solve, problems, jobs), strict=True):
            yield [index], _restore_data(outcome, series[index])


def _classify_columns(data: Data) -> Hashable:
    """Return a key that is equal for series that pose the same kind of problem."""
    has_plain_errors = data.sigma_x is None and data.covariance is None and not data.is_summarized
    return (
        len(data.x_names),
        data.sigma is None,
        data.weight is None,
        has_plain_errors,
        data.weighting_formulas,
        data.trials is None,
        not data.categories,
    )


def _restore_data(outcome: Outcome, data: Data) -> Outcome:
    """Replace the copy of the data that a solution from another process holds."""
    if isinstance(outcome, FitError) or outcome.problem.data is data:
        return outcome
    return outcome.replace_fields(problem=outcome.problem.replace_fields(data=data))
