"""A Python callable as a black-box `ModelFunction`, with central differences for its Jacobian."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formula import Node, get_evaluator, substitute
from lsqstudio.progress import checkpoint
from lsqstudio.solver.model_function import ModelStructure, Predictors
from lsqstudio.solver.search.multistart import NumericalFunction, StartSampler
from lsqstudio.solver.search.periodogram import find_spectral_peaks
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats, Indices

_MAX_WHOLE_COLUMN_ROWS = 20_000
_LINEARITY_PROBE_COUNT = 12


@dataclass(frozen=True)
class _ProbedStructure(ModelStructure):
    linear_names: tuple[str, ...]

    @cached_property
    def linear(self) -> tuple[str, ...]:
        return self.linear_names


@dataclass(frozen=True, eq=False)
class PythonFunction(NumericalFunction):
    function: Callable[..., Any]
    arguments: tuple[Node, ...]
    """The function's arguments after x, as expressions in `names`."""
    reference: SearchSample
    """The data, in their original order."""

    @property
    def relative_error(self) -> float:
        return 1e-11

    def evaluate(self, values: Floats, x: Predictors) -> Floats:
        columns = np.array([*x.values()])
        columns, rows = self._locate_rows(columns)
        batch = np.atleast_2d(values)
        variables = dict(zip(self.names, batch.T, strict=True))
        arguments = np.broadcast_arrays(
            np.empty(len(batch)), *get_evaluator(*self.arguments)(variables)
        )
        with np.errstate(all="ignore"):
            results = [self._call(columns, row)[rows] for row in np.transpose(arguments[1:])]
        return np.reshape(results, (*values.shape[:-1], -1))

    def fill_jacobian(self, out: Floats, values: Floats, x: Predictors) -> None:
        out[-1] = self.evaluate(values, x)
        for index in range(len(self.names)):
            out[index] = self.compute_central_difference(values, x, index)
        np.nan_to_num(out[:-1], copy=False, posinf=0, neginf=0)

    def evaluate_linear_basis(self, values: Floats, x: Predictors) -> list[Floats]:
        values, indices = values.copy(), self.linear_indices
        values[..., indices] = 0
        offset, scale = self.evaluate(values, x), np.abs(self.reference.y).max() or 1.0
        steps = scale * np.eye(len(self.names))[indices]
        return [offset, *((self.evaluate(values + step, x) - offset) / scale for step in steps)]

    def substitute(
        self,
        substitutions: Mapping[str, Node],
        names: tuple[str, ...],
        bounds: tuple[Floats, Floats],
    ) -> Self:
        arguments = tuple(substitute(tree, substitutions) for tree in self.arguments)
        return replace(self, names=names, lower=bounds[0], upper=bounds[1], arguments=arguments)

    def create_start_sampler(self, sample: SearchSample, rng: np.random.Generator) -> StartSampler:
        return _ScaleMixtureSampler(len(self.names), sample, rng)

    def describe_failure(self, values: Floats, x: Predictors) -> str:
        return "The function is not finite"

    @cached_property
    def structure(self) -> ModelStructure:
        """A parameter is linear if second differences vanish, jointly with the earlier ones."""
        rng, linear = np.random.default_rng(0), np.zeros(len(self.names), dtype=bool)
        sample = self.reference.subsample_sorted(100, rng)
        sampler = _ScaleMixtureSampler(len(linear), sample, rng)
        points = self.clip_to_bounds(sampler.sample_starts(_LINEARITY_PROBE_COUNT, 0.0))
        center = self.evaluate(points, sample.x)
        for index in range(len(linear)):
            linear[index] = True
            step = points * linear * rng.uniform(0.3, 0.9, points.shape)
            upper, lower = (self.evaluate(points + sign * step, sample.x) for sign in (1, -1))
            curvature, change = (
                np.abs(difference).max(axis=1)
                for difference in (upper + lower - 2 * center, upper - lower)
            )
            is_informative = np.isfinite(curvature) & (change > 1e-5 * np.abs(center).max(axis=1))
            is_straight = curvature[is_informative] < 1e-9 * change[is_informative]
            linear[index] = len(is_straight) >= 3 and is_straight.all()
        return _ProbedStructure(self.names, tuple(np.array(self.names)[linear].tolist()))

    @cached_property
    def _reference_order(self) -> Indices:
        return np.argsort(self.reference.abscissa, kind="stable")

    def _locate_rows(self, columns: Floats) -> tuple[Floats, Any]:
        """Return the columns to pass, and the rows to take from the result.

        Rows of the data are taken from a call on all of them, as `curve_fit` would make it, since
        the function may depend on the whole column: it may integrate, convolve or use x[0].
        """
        known = self.reference.abscissa
        if len(columns) == 1 and len(known) <= _MAX_WHOLE_COLUMN_ROWS:
            order = self._reference_order
            rows = order[np.searchsorted(known, columns[0], sorter=order).clip(max=len(known) - 1)]
            if np.array_equal(known[rows], columns[0]):
                return known[None], rows
        return columns, slice(None)

    def _call(self, columns: Floats, arguments: Floats) -> Floats:
        checkpoint()
        row_count = columns.shape[1]
        self.work.operation_count += 200 + row_count
        try:
            result = self.function(
                (columns[0] if len(columns) == 1 else columns).copy(), *arguments
            )
        except (ArithmeticError, ValueError):  # Outside the function's domain.
            return np.full(row_count, np.nan)
        result = np.asarray(result)
        if result.dtype.kind not in "biuf" or result.size not in (1, row_count):
            raise FitError(
                f"The function must return {row_count:,} real numbers, one for each x, not an "
                f"array of {result.dtype} with shape {result.shape}."
            )
        return np.broadcast_to(result.astype(float).ravel(), row_count)


class _ScaleMixtureSampler(StartSampler):
    """Draws each parameter as a pure number, level, position, width, rate or frequency."""

    start_count = 1000

    def __init__(self, count: int, sample: SearchSample, rng: np.random.Generator) -> None:
        self._sample, self._rng = sample, rng
        self.is_signed = np.zeros(count, dtype=bool)
        self.row_groups = np.zeros(len(sample), dtype=np.intp)

    def sample_starts(self, count: int, negative_probability: float) -> Floats:
        sample, rng, shape = self._sample, self._rng, (count, len(self.is_signed))
        x, y_scale = sample.abscissa, np.abs(sample.y).max() or 1.0
        span = np.ptp(x) or 1.0
        widths = span * 10 ** rng.uniform(-1.7, 0.3, shape)
        cycles = find_spectral_peaks(x, sample.y - sample.y.mean()).cycles[0] if len(x) > 7 else 1
        frequencies = cycles / span * rng.choice([1, 2 * np.pi], shape)
        kinds = [
            rng.lognormal(0, 0.8, shape),
            y_scale * rng.lognormal(-0.5, 1, shape),
            rng.choice(np.concatenate([*sample.x.values()]), shape) + 1e-3 * widths,
            widths,
            1 / widths,
            frequencies ** rng.choice([1.0, 1.0, -1.0], shape),
            10 ** rng.uniform(-6, 6, shape),
        ]
        probabilities = [0.2, 0.1, 0.2, 0.2, 0.15, 0.1, 0.05]
        values = np.choose(rng.choice(len(kinds), shape, p=probabilities), kinds)
        return np.where(rng.random(shape) < max(negative_probability, 0.05), -values, values)
