"""The rows of many series as arrays with a row for each series, and their solutions likewise."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.count_fitting import finish_count_fit
from lsqstudio.solver.data import Data, get_predictor_names
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.parameter_map import ParameterMap
from lsqstudio.solver.problem import Solution
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.solve import solve_problem
from lsqstudio.typing import Floats, Indices

_MAX_STACK_ELEMENTS = 100_000
"""Rows times series in one stack: few enough to stay in the CPU cache."""


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesStack(SearchSample):
    """Arrays of shape (series, rows), sorted by x. Short series are padded with weight 0.

    An array other than y has shape (rows,) if it is the same for all series. The weights include
    any trials.
    """

    row_counts: Indices
    row_order: Indices
    """The index of each row in its series' `Data`."""

    @classmethod
    def from_series(cls, series: Sequence[Data]) -> "SeriesStack":
        row_counts = np.array([len(data.y) for data in series])
        is_present = np.arange(row_counts.max()) < row_counts[:, None]
        is_padded = not is_present.all()

        def stack_columns(columns: list[Floats]) -> Floats:
            """Return shape (series, rows), after an axis for the predictors if there is one."""
            if all(column is columns[0] for column in columns):
                return columns[0].T
            values = np.concatenate(columns).T
            if is_padded:  # Padding repeats the last row, on which the model is defined.
                return values[..., is_present.cumsum().reshape(is_present.shape) - 1]
            return values.reshape(*values.shape[:-1], *is_present.shape)

        def stack_field(name: str) -> Floats | float:
            columns = [getattr(data, name) for data in series]
            if all(column is None for column in columns):
                return 1.0
            pairs = zip(columns, series, strict=True)
            return stack_columns([np.ones(len(d)) if c is None else c for c, d in pairs])

        names = get_predictor_names(series[0].x)
        stacked_x = stack_columns([data.x for data in series])
        x = [_collapse_equal_rows(each) for each in (stacked_x if names[1:] else [stacked_x])]
        order = np.argsort(np.where(is_present, x[0], np.inf) if is_padded else x[0], kind="stable")
        root_weight = np.sqrt(stack_field("weight") * stack_field("trials")) / stack_field("sigma")
        root_weight = root_weight * is_present if is_padded else root_weight
        y = np.broadcast_to(stack_columns([data.y for data in series]), is_present.shape)
        return cls(
            {name: _reorder_rows(column, order) for name, column in zip(names, x, strict=True)},
            _reorder_rows(y, order),
            _reorder_rows(_collapse_equal_rows(root_weight), order) if root_weight.ndim else None,
            row_counts=row_counts,
            row_order=order,
        )

    def __len__(self) -> int:
        return self.y.shape[1]

    @cached_property
    def roundoff_costs(self) -> Floats:
        """The sum of squares that the roundoff of y alone causes in each series."""
        y = self.apply_weights(self.y)
        return np.vecdot(y, y) * np.finfo(float).eps ** 2

    @cached_property
    def roundoff_cost(self) -> float:
        return float(self.roundoff_costs.min())

    @cached_property
    def total_sums_of_squares(self) -> Floats:
        """Each series' weighted sum of squares about its mean."""
        weight, y = self.root_weight_or_ones**2, self.y - self.y[:, :1]
        y -= (np.vecdot(y, weight) / weight.sum(axis=-1))[:, None]
        return np.vecdot(y * weight, y)

    @property
    def has_common_design(self) -> bool:
        """Whether all series have the same x and the same weights."""
        return all(array.ndim == 1 for array in (*self.x.values(), self.root_weight_or_ones))

    def select_problems(self, indices: Indices | slice) -> "SeriesStack":
        return self._map_arrays(lambda a: a if a.ndim == 1 else a[indices], indices)

    def get_sample(self, index: int) -> SearchSample:
        """Return one series without its padding."""
        rows = slice(self.row_counts[index])
        stack = self._map_arrays(lambda a: a[rows] if a.ndim == 1 else a[index, rows], slice(0))
        return SearchSample(stack.x, stack.y, stack.root_weight)

    def iter_equal_lengths(self, indices: Indices) -> Iterator[tuple[Indices, "SeriesStack"]]:
        """Divide `indices` by the number of rows, and yield each part with its unpadded stack."""
        for row_count in sorted(set(self.row_counts[indices].tolist())):
            members = indices[self.row_counts[indices] == row_count]
            yield members, self.select_problems(members)._truncate_rows(row_count)

    def compute_jacobian_and_fitted(
        self, function: ModelFunction, values: Floats
    ) -> tuple[Floats, Floats]:
        """Return the weighted Jacobians, of shape (series, p, rows), and the unweighted curves."""
        out = np.empty((len(values), len(function.names) + 1, len(self)))
        columns = out.swapaxes(0, 1)
        function.fill_jacobian(columns, values, self.x)
        if self.root_weight is not None:
            columns[:-1] *= self.root_weight
        return out[:, :-1], out[:, -1]

    def _truncate_rows(self, row_count: int) -> "SeriesStack":
        return self._map_arrays(lambda array: array[..., :row_count], slice(None))

    def _map_arrays(
        self, transform: Callable[[np.ndarray], np.ndarray], indices: Indices | slice
    ) -> "SeriesStack":
        return SeriesStack(
            {name: transform(column) for name, column in self.x.items()},
            transform(self.y),
            None if self.root_weight is None else transform(self.root_weight),
            row_counts=self.row_counts[indices],
            row_order=transform(self.row_order),
        )


def _collapse_equal_rows(array: Floats) -> Floats:
    return array[0] if array.ndim == 2 and (array == array[0]).all() else array


def _reorder_rows(array: Floats, order: Indices) -> Floats:
    if order.ndim == 1:
        return array.take(order, axis=-1)
    return np.take_along_axis(np.broadcast_to(array, order.shape), order, axis=1)


def group_by_length(series: Sequence[Data], indices: Sequence[int]) -> Iterator[list[int]]:
    """Yield groups of series of similar length, each of about `_MAX_STACK_ELEMENTS` points."""
    lengths = np.array([len(series[index].y) for index in indices], np.intp)
    order = np.argsort(lengths, kind="stable")
    lengths, members = lengths[order], np.array(indices, np.intp)[order]
    while len(members):
        sizes = lengths * np.arange(len(lengths))
        count = int(np.searchsorted(sizes, _MAX_STACK_ELEMENTS, side="right"))
        yield members[:count].tolist()
        lengths, members = lengths[count:], members[count:]


@dataclass(frozen=True, eq=False)
class SolutionStack:
    """Converged, interior and unique solutions of series of equal length."""

    template: Solution
    """A solution of the same problem for other data. Its curve has the same center."""
    function: ModelFunction
    parameter_map: ParameterMap
    """From the parameters of `function` to those that are reported."""
    stack: SeriesStack
    free_values: Floats
    """The parameters of `function`, with a row for each series."""
    thresholds: Floats | None
    """The threshold of a robust loss for each series."""

    def build_solution(self, row: int, data: Data) -> Solution:
        """Return the solution of the series in `row`, whose rows are `data`."""
        template, problem = self.template, self.template.problem
        problem = problem.replace_fields(data=data.restrict_x_range(problem.options.x_range))
        if self.thresholds is not None:
            loss = problem.loss.with_primary_hyperparameter(float(self.thresholds[row]))
            problem = problem.replace_fields(loss=loss)
        if template.curve.is_linear:  # Its basis is scaled to its own data, and needs no search.
            return solve_problem(problem)
        theta = self.parameter_map.compute_values(self.free_values[row])
        curve = replace(template.curve, values=theta, theta=theta)
        solution = template.replace_fields(problem=problem, curve=curve)
        return finish_count_fit(solution) if problem.loss.is_count else solution
