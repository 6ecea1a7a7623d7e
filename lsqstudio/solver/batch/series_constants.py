"""Series constants: a name in the model that takes each series' own value, and is not fitted."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lsqstudio import formula
from lsqstudio.errors import FitError
from lsqstudio.solver.batch.independent import solve_in_groups
from lsqstudio.solver.batch.series_stack import SolutionStack
from lsqstudio.solver.batch.vectorized import Outcome, SolvedGroup
from lsqstudio.solver.data import Data, get_predictor_names
from lsqstudio.solver.options import FitOptions
from lsqstudio.solver.problem import Solution
from lsqstudio.solver.solve import solve
from lsqstudio.typing import Floats

_MAX_POOLED_ROWS = 5000
"""Enough rows for a start."""


def solve_groups_with_options(
    series: Sequence[Data], options: Sequence[FitOptions], jobs: int | None
) -> Iterator[SolvedGroup]:
    """Like `solve_in_groups`. Series that have the same options object are solved together."""
    groups = defaultdict(list)
    for index, each in enumerate(options):
        groups[id(each)].append(index)
    for indices in groups.values():
        members = [series[index] for index in indices]
        for positions, result in solve_in_groups(members, options[indices[0]], jobs):
            yield [indices[position] for position in positions], result


def solve_each_with_options(
    series: Sequence[Data], options: Sequence[FitOptions], jobs: int | None
) -> Iterator[tuple[int, Outcome]]:
    """Yield the index and the outcome of each series as it finishes."""
    for indices, result in solve_groups_with_options(series, options, jobs):
        for row, index in enumerate(indices):
            if isinstance(result, SolutionStack):
                yield index, result.build_solution(row, series[index])
            else:
                yield index, result


def find_pooled_start(separate: Sequence[Solution]) -> Floats | None:
    """Search all rows at once, with the constant as a predictor and all else shared.

    A series alone seldom determines the parameters that multiply its constant, so the separate
    fits are poor starts. Return None unless a fixed value differs between the series of a formula.
    """
    curve, problem = separate[0].curve, separate[0].problem
    fixed = [solution.problem.options.fix for solution in separate]
    constants = [name for name in fixed[0] if any(each[name] != fixed[0][name] for each in fixed)]
    tree = curve.function.tree if curve.function else None
    if not constants or tree is None or any(solution.curve.center for solution in separate):
        return None
    series = [solution.problem.data for solution in separate]
    x = np.vstack(
        [
            np.column_stack([data.x, np.tile([values[name] for name in constants], (len(data), 1))])
            for data, values in zip(series, fixed, strict=True)
        ]
    )
    old_names = *get_predictor_names(problem.data.x), *constants
    renames = dict(zip(old_names, map(formula.Name, get_predictor_names(x)), strict=True))
    others = {name: value for name, value in fixed[0].items() if name not in constants}
    options = FitOptions(
        model=formula.to_source(formula.substitute(tree, renames)),
        fix=others,
        bounds={k: bounds for k, bounds in problem.options.bounds.items() if k not in constants},
        seed=problem.options.seed,
    )
    y, weight = np.hstack([(data.y, data.effective_weight) for data in series])
    pooled = replace(Data.from_arrays(x, y), weight=weight).subsample(_MAX_POOLED_ROWS)
    with suppress(FitError):
        params = solve(pooled, options).curve.params
        return np.array([[(values | params)[name] for name in curve.names] for values in fixed])
    return None
