"""The rows that a search fits, with stratified subsampling and adaptive binning to reduce them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.solver.linalg import compute_dot
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.row_blocks import map_row_blocks
from lsqstudio.typing import Floats, Indices

T = TypeVar("T")

_DENSITY_GRID_SIZE = 4096
"""The resolution at which the local detail of a signal is measured."""


@dataclass(frozen=True, eq=False)
class SearchSample:
    x: dict[str, Floats]
    """The predictors, by their names in the formula."""
    y: Floats
    root_weight: Floats | None = None
    """The factor that multiplies each residual."""

    def __len__(self) -> int:
        return len(self.y)

    @property
    def abscissa(self) -> Floats:
        """The first predictor, by which rows are sorted."""
        return next(iter(self.x.values()))

    @cached_property
    def root_weight_or_ones(self) -> Floats:
        return np.ones(len(self)) if self.root_weight is None else self.root_weight

    @cached_property
    def roundoff_cost(self) -> float:
        """The sum of squares of one rounding error in each y."""
        y = self.apply_weights(self.y)
        return compute_dot(y, y) * np.finfo(float).eps ** 2

    @property
    def exact_fit_cost(self) -> float:
        """The cost of an exact fit, allowing the model 1,000 rounding errors on each row."""
        return 1e6 * self.roundoff_cost

    @property
    def cost_tolerance(self) -> float:
        """The least significant difference between costs: 10,000 rounding errors on each row."""
        return 1e8 * self.roundoff_cost

    def apply_weights(self, values: Floats) -> Floats:
        return values if self.root_weight is None else values * self.root_weight

    def compute_residuals(self, function: ModelFunction, values: Floats) -> Floats:
        """Return the weighted residuals of one parameter vector or a batch."""
        blocks = self.map_blocks(
            lambda block: block.apply_weights(block.y - function.evaluate(values, block.x)),
            values.size // max(values.shape[-1], 1),
            function.is_thread_safe,
        )
        return np.concatenate(blocks, axis=-1)

    def select_rows(self, rows: Indices | slice) -> "SearchSample":
        x = {name: column[rows] for name, column in self.x.items()}
        root_weight = None if self.root_weight is None else self.root_weight[rows]
        return SearchSample(x, self.y[rows], root_weight)

    def select_problems(self, problems: Indices | slice) -> "SearchSample":
        """Return the data of these members of a batch. Here they all have the same data."""
        return self

    def map_blocks(
        self, function: Callable[["SearchSample"], T], column_count: int, is_thread_safe: bool
    ) -> list[T]:
        """Apply `function` to blocks of rows that fit in the CPU cache."""
        return map_row_blocks(
            lambda rows: function(self.select_rows(rows)), len(self), column_count, is_thread_safe
        )

    def subsample_sorted(self, row_count: int, rng: np.random.Generator) -> "SearchSample":
        """Sort by x. Beyond twice `row_count`, keep that many and each predictor's extremes."""
        sample = self
        if len(self) > 2 * row_count:
            edges = np.linspace(0, len(self), row_count + 1).astype(np.intp)
            extremes = [row for x in self.x.values() for row in (x.argmin(), x.argmax())]
            sample = self.select_rows(np.union1d(_sample_stratified(edges, rng), extremes))
        return sample.select_rows(np.argsort(sample.abscissa, kind="stable"))

    def bin_adaptively(
        self,
        bin_count: int,
        signal: Floats,
        rng: np.random.Generator | None,
        focus_row: int | None = None,
    ) -> "SearchSample":
        """Reduce sorted rows to bins that are narrow near `focus_row` and where `signal` varies.

        A bin is the mean of its rows, with their total weight. Given `rng`, it is one random row
        instead, for when means would attenuate an oscillation or mix several predictors.
        """
        if len(self) <= bin_count:
            return self
        edges = _choose_bin_edges(signal, bin_count)
        if focus_row is not None:
            distances = np.geomspace(1, len(self) / 10, bin_count // 5).astype(np.intp)
            focus_edges = focus_row + np.append(distances, 1 - distances)
            edges = np.union1d(edges, focus_edges.clip(0, len(self)))
        weight = self.root_weight_or_ones**2
        if rng:
            selected = self.select_rows(rows := _sample_stratified(edges, rng))
            return SearchSample(selected.x, selected.y, np.sqrt(weight[rows] * np.diff(edges)))
        bin_weights = np.add.reduceat(weight, edges[:-1])

        def compute_means(values: Floats) -> Floats:
            first_values = values[edges[:-1]]
            deviations = values - np.repeat(first_values, np.diff(edges))
            return first_values + np.add.reduceat(deviations * weight, edges[:-1]) / bin_weights

        x = {name: compute_means(column) for name, column in self.x.items()}
        return SearchSample(x, compute_means(self.y), np.sqrt(bin_weights))


def _sample_stratified(edges: Indices, rng: np.random.Generator) -> Indices:
    """Draw one row from each bin at random, as a regular stride can alias an oscillation."""
    return rng.integers(edges[:-1], edges[1:])


def _choose_bin_edges(signal: Floats, bin_count: int) -> Indices:
    """Make bins denser where uniform ones would smooth away more than noise."""
    row_count = len(signal)
    grid = np.linspace(0, row_count, min(row_count, _DENSITY_GRID_SIZE) + 1).astype(np.intp)
    means = np.add.reduceat(signal, grid[:-1]) / np.diff(grid)
    width = 2 * (len(means) // bin_count) + 1
    detail = np.abs(compute_moving_average(means, 3) - compute_moving_average(means, width + 2))
    excess = np.maximum(detail - 5 * np.median(detail), 0)
    excess = np.sqrt(compute_moving_average(excess, width).clip(0))
    density = 1 + np.minimum(excess / (excess.mean() or 1), 2 * width)
    cumulative = np.concatenate([[0], np.cumsum(density)])
    edges = np.interp(np.linspace(0, cumulative[-1], bin_count - 1), cumulative, grid)
    # The first and last rows are bins of their own, so the model must be defined out to them.
    return np.union1d(edges.round().astype(np.intp), [1, row_count - 1])


def compute_moving_average(values: Floats, width: int) -> Floats:
    """Return the centered mean over `width` rows, which must be odd."""
    return np.convolve(np.pad(values, width // 2, mode="edge"), np.full(width, 1 / width), "valid")
