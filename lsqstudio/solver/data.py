"""The validated rows of a fit."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio import formula
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count, format_exact, format_list
from lsqstudio.formula.program import ColumnNames
from lsqstudio.solver.categories import Category
from lsqstudio.solver.sampling import sample_row_indices, subsample
from lsqstudio.solver.unmoved_rows import UnmovedRows
from lsqstudio.typing import Floats, Indices, Mask

MAX_MAGNITUDE = 1e100
"""Squares of the data, and sums of them, must stay within float64."""
WEIGHTING_FIELDS = ("sigma", "sigma_x", "weight", "trials")
_FITTED_WEIGHTING_FIELDS = ("sigma", "weight")
"""Those whose formula may use the fitted value f."""
_COUNT_TOLERANCE = 1e-14
"""The relative rounding error of a count that was divided by its trials."""
_CACHE_SIZE = 3
"""A cached design can be as large as the data, so few are kept."""
_RANGE_BLOCK_SIZE = 8192

T = TypeVar("T")
WeightingSpec = ArrayLike | str | None
"""A column, a constant, or a formula in x, y and the fitted value f."""


class Unknowns(NamedTuple):
    """The rows that have a y but no x, such as the samples beside a standard curve."""

    source_indices: Indices
    y: Floats


@dataclass(frozen=True, eq=False)
class Data:
    """The rows that take part in a fit. Each keeps its index in the source, for messages."""

    x: Floats
    """Shape (n,), or (n, k) with several predictors."""
    y: Floats
    """With `trials`, the count divided by them."""
    sigma: Floats | None = None
    sigma_x: Floats | None = None
    weight: Floats | None = None
    covariance: Floats | None = None
    x_names: tuple[str, ...] = ("x",)
    y_name: str = "y"
    notes: tuple[str, ...] = ()
    source_lines: Indices | None = None
    """The file's line number for every source row, including those that were dropped."""
    source_indices: Indices | None = None
    """None while no row has been dropped or reordered."""
    unknowns: Unknowns | None = None
    is_summarized: bool = False
    """Whether the rows stand in for replicates that are known only by their mean, SD and n."""
    unmoved_rows: UnmovedRows | None = field(default=None, init=False, repr=False)
    """Set by `move_row`."""
    response_names: tuple[str, ...] = ()
    """Empty unless the rows of several responses are stacked: see `solver.responses`."""
    trials: Floats | None = None
    """The number of trials of a binomial count, or the exposure of a Poisson count."""
    weighting_formulas: tuple[tuple[str, str], ...] = ()
    """The (field, formula) of `sigma` and `weight`, where they were given as formulas."""
    categories: Mapping[int, Category] = field(default_factory=dict)
    """The levels of each categorical predictor, by its index."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def from_arrays(
        cls,
        x: ArrayLike,
        y: ArrayLike,
        *,
        sigma: WeightingSpec = None,
        sigma_x: WeightingSpec = None,
        weight: WeightingSpec = None,
        trials: WeightingSpec = None,
        covariance: ArrayLike | None = None,
        excluded: Mask | None = None,
        lines: Indices | None = None,
        x_names: Sequence[str] | None = None,
        y_name: str = "y",
        notes: Sequence[str] = (),
        categories: Mapping[int, Category] | None = None,
    ) -> "Data":
        """Validate the columns, and drop rows that are excluded, incomplete or of weight 0."""
        xs, ys = validate_xy(x, y)
        if covariance is not None and (sigma is not None or weight is not None):
            raise FitError("A covariance matrix already weights the points: drop sigma and weight.")
        trial_counts = None if trials is None else resolve_row_values(trials, "trials", xs, ys)
        if trial_counts is not None:
            ys = compute_proportions(ys, trial_counts)
        specs = zip(_FITTED_WEIGHTING_FIELDS, (sigma, weight), strict=True)
        all_rows = cls(
            xs,
            ys,
            None if sigma is None else resolve_row_values(sigma, "sigma", xs, ys),
            None if sigma_x is None else resolve_row_values(sigma_x, "sigma_x", xs, ys),
            None if weight is None else resolve_row_values(weight, "weight", xs, ys),
            None if covariance is None else _as_covariance_matrix(covariance, len(ys)),
            tuple(x_names or get_predictor_names(xs)),
            y_name,
            tuple(notes),
            lines,
            categories=categories or {},
            trials=trial_counts,
            weighting_formulas=tuple(pair for pair in specs if isinstance(pair[1], str)),  # type: ignore[misc]
        )
        included = all_rows if excluded is None else all_rows.drop_rows(excluded)
        data = included._separate_unknowns()._drop_unusable_rows()
        data._validate()
        if not categories:
            return data
        columns = np.atleast_2d(data.x.T)
        fitted = {index: each.restrict_to(columns[index]) for index, each in categories.items()}
        return replace(data, categories=fitted)

    def __len__(self) -> int:
        return len(self.y)

    @property
    def predictor_count(self) -> int:
        return len(self.x_names)

    @property
    def column_names(self) -> ColumnNames:
        """The headers that a model's text may use."""
        first_x = float(self.x.flat[0]) if len(self) else 0.0
        if self.response_names:
            return ColumnNames(self.x_names[:-1], self.response_names, first_x)
        level_counts = tuple((index, len(each.codes)) for index, each in self.categories.items())
        return ColumnNames(self.x_names, (self.y_name,), first_x, level_counts)

    @cached_property
    def row_indices(self) -> Indices:
        """Each row's index in the source columns."""
        indices = np.arange(len(self)) if self.source_indices is None else self.source_indices
        indices.flags.writeable = False
        return indices

    @cached_property
    def x_range(self) -> tuple[Any, Any]:
        """The minimum and maximum of x: two numbers, or two arrays with several predictors."""
        if self.unmoved_rows:
            return self.unmoved_rows.compute_x_range(self.x)
        if self.x.ndim > 1 and self.x.flags.c_contiguous:
            return _compute_column_ranges(self.x)
        return self.x.min(axis=0), self.x.max(axis=0)

    @cached_property
    def sqrt_weight(self) -> Floats | None:
        """sqrt(weight) / sigma, which multiplies y - f in least squares. None if unweighted."""
        root = None if self.weight is None else np.sqrt(self.weight)
        root = root if self.sigma is None else (1.0 if root is None else root) / self.sigma
        if root is not None:
            root.flags.writeable = False
        return root

    @property
    def effective_weight(self) -> Floats:
        """weight / sigma^2, which multiplies (y - f)^2 in least squares."""
        return np.ones(len(self)) if self.sqrt_weight is None else self.sqrt_weight**2

    @property
    def total_weight(self) -> float:
        """The denominator of the objective's weighted mean. It does not depend on sigma."""
        return float(len(self) if self.weight is None else self.weight.sum())

    @property
    def counts(self) -> Floats:
        """y times `trials`, as it was given."""
        if self.trials is None:
            return self.y
        counts = self.y * self.trials
        whole = np.rint(counts)
        return np.where(np.abs(counts - whole) <= _COUNT_TOLERANCE * whole, whole, counts)

    @property
    def fitted_weighting(self) -> tuple[tuple[str, str], ...]:
        """The `weighting_formulas` that use f. A fit replaces their columns by its own."""
        return tuple(pair for pair in self.weighting_formulas if uses_variable(pair[1], "f"))

    def evaluate_fitted_weighting(self, x: Floats, y: Floats, fitted: Floats) -> dict[str, Floats]:
        """Evaluate each formula of `fitted_weighting`. It is negative where it is undefined."""
        return {
            name: _evaluate_row_formula(text, name, x, y, fitted)
            for name, text in self.fitted_weighting
        }

    def estimate_fitted_values(self) -> Floats:
        """Return the f of the first weights, before there is a fit."""
        return _estimate_fitted_values(self.y)

    def freeze_weighting(self) -> "Data":
        """Return the data with its current sigma and weight, which a refit then keeps."""
        return replace(self, weighting_formulas=()) if self.weighting_formulas else self

    def make_read_only(self) -> None:
        """Protect the columns, which results read lazily and hand to their callers."""
        for values in (*self._get_columns().values(), self.covariance, self.source_indices):
            if values is not None:
                values.flags.writeable = False

    def format_rows(self, rows: Mask | Indices) -> str:
        """Return "lines 4 and 9" for data from a file, else "rows 3 and 8", counting from 1."""
        indices = self.row_indices[rows]
        noun = "row" if self.source_lines is None else "line"
        numbers = indices + 1 if self.source_lines is None else self.source_lines[indices]
        numbers = numbers[np.append(True, numbers[1:] != numbers[:-1])[: len(numbers)]]
        return f"{noun}{'' if len(numbers) == 1 else 's'} {format_list(numbers)}"

    def reject_rows(
        self, invalid_mask: Mask, reason: str, remedy: str = "Correct or exclude them."
    ) -> None:
        """Raise a `FitError` that names the rows of `invalid_mask`, if there are any."""
        if invalid_mask.any():
            remedy = remedy.replace("them", "it") if invalid_mask.sum() == 1 else remedy
            raise FitError(f"{reason} on {self.format_rows(invalid_mask)}. {remedy}")

    def take_rows(self, rows: Indices) -> "Data":
        """Return `rows`, in that order, with their source indices."""
        columns: dict[str, Any] = {name: v[rows] for name, v in self._get_columns().items()}
        if self.covariance is not None:
            columns["covariance"] = self.covariance[np.ix_(rows, rows)]
        return replace(self, source_indices=self.row_indices[rows], **columns)

    def move_row(self, index: int, x: Floats, y: Floats) -> "Data":
        """Return the data with columns `x` and `y`, which differ only by valid values at `index`.

        The results of successive calls share their sums over the other rows.
        """
        moved, unmoved_rows = replace(self, x=x, y=y), self.unmoved_rows
        if unmoved_rows is None or unmoved_rows.index != index:
            unmoved_rows = UnmovedRows(self.x, self.y, index)
        vars(moved).update(unmoved_rows=unmoved_rows, row_indices=self.row_indices)
        return moved

    def subsample(self, max_count: int) -> "Data":
        return self.take_rows(sample_row_indices(len(self), max_count))

    def drop_rows(self, mask: Mask) -> "Data":
        return self.take_rows(np.flatnonzero(~mask)) if mask.any() else self

    def restrict_x_range(self, limits: tuple[float | None, float | None]) -> "Data":
        """Return the rows with x between `limits`, ends included. A limit of None is open."""
        if limits == (None, None):
            return self
        low = -np.inf if limits[0] is None else limits[0]
        high = np.inf if limits[1] is None else limits[1]
        description = f"The fit range from {format_exact(low)} to {format_exact(high)}"
        if not low <= high:
            raise FitError(f"{description} is invalid. Give two numbers, with the lower one first.")
        if (predictor_count := len(self.column_names.x)) > 1:
            raise FitError(f"A fit range needs one predictor, not {predictor_count}.")
        if self.categories:
            raise FitError(f"A fit range needs a numeric predictor, but {self.x_names[0]} is text.")
        x, (x_min, x_max) = np.atleast_2d(self.x.T)[0], (np.ravel(end)[0] for end in self.x_range)
        if low <= x_min and x_max <= high:
            return self
        data = self.get_or_compute(
            ("x_range", low, high), lambda: self.drop_rows((x < low) | (x > high))
        )
        if len(data) == 0:
            raise FitError(
                f"{description} contains no points: {self.x_names[0]} runs from "
                f"{format_exact(x_min)} to {format_exact(x_max)}. Widen the range or remove it."
            )
        return data

    def get_or_compute(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Cache a pass over the rows (LRU), so that a change of options does not repeat it."""
        value = self._cache.pop(key, None)
        self._cache[key] = value = compute() if value is None else value
        for stale_key in list(self._cache)[:-_CACHE_SIZE]:
            self._cache.pop(stale_key, None)
        return value

    def _get_columns(self) -> dict[str, Floats]:
        names = ("x", "y", *WEIGHTING_FIELDS)
        return {name: getattr(self, name) for name in names if getattr(self, name) is not None}

    @cached_property
    def _magnitudes(self) -> dict[str, float]:
        """The largest absolute value in each column, or NaN if a value is missing."""
        columns = self._get_columns() | {"x": np.array(self.x_range)}
        return {name: np.maximum(values.max(), -values.min()) for name, values in columns.items()}

    def _has_missing_values(self, name: str) -> bool:
        return len(self) > 0 and bool(np.isnan(self._magnitudes[name]))

    def _separate_unknowns(self) -> "Data":
        if self.x.ndim > 1 or self.categories or not self._has_missing_values("x"):
            return self
        mask = np.isnan(self.x) & np.isfinite(self.y)
        if not mask.any():
            return self
        note = (
            f"{format_count(int(mask.sum()), 'row')} without {self.x_names[0]} can be read from "
            f"the curve as {'unknowns' if mask.sum() > 1 else 'an unknown'}: "
            f"{self.format_rows(mask)}."
        )
        unknowns = Unknowns(self.row_indices[mask], self.y[mask])
        return replace(self.drop_rows(mask), unknowns=unknowns, notes=(*self.notes, note))

    def _drop_unusable_rows(self) -> "Data":
        data, columns = self, self._get_columns()
        if incomplete := [columns[name] for name in columns if self._has_missing_values(name)]:
            masks = [_reduce_to_rows(np.isnan(values)) for values in incomplete]
            data = self._skip_rows(np.any(masks, axis=0), "with a missing value")
        if data.trials is not None:
            data = data._skip_rows((data.trials == 0) & (data.y == 0), "with no trials")
        return data if data.weight is None else data._skip_rows(data.weight == 0, "of weight 0")

    def _skip_rows(self, mask: Mask, reason: str) -> "Data":
        if not mask.any():
            return self
        note = f"Skipped {format_count(int(mask.sum()), 'row')} {reason}: {self.format_rows(mask)}."
        return replace(self.drop_rows(mask), notes=(*self.notes, note))

    def _validate(self) -> None:
        if len(self) == 0:
            raise FitError(" ".join(["There are no points to fit.", *self.notes[-1:]]))
        labels = {"x": format_list(self.x_names, conjunction="or"), "y": self.y_name}
        if self.trials is not None:
            self.reject_rows(self.trials <= 0, "The number of trials is zero or negative")
        self._validate_formulas_in_y()
        for name, values in self._get_columns().items():
            self._validate_magnitude(values, self._magnitudes[name], labels.get(name, name))
        if self.sigma is not None:
            is_empty_bin = (self.sigma == 0) & (self.y == 0)
            reason = "The error in y (sigma) is zero or negative"
            if (is_empty_bin == (self.sigma <= 0)).all():
                remedy = "For counts, use the Poisson loss, which needs no errors and keeps zeros."
                self.reject_rows(is_empty_bin, reason, remedy)
            self.reject_rows(self.sigma <= 0, reason)
        if self.sigma_x is not None:
            self.reject_rows(self.sigma_x < 0, "The error in x is negative")
        if self.weight is not None:
            self.reject_rows(self.weight < 0, "The weight is negative")

    def _validate_formulas_in_y(self) -> None:
        """Excluding the rows at which such a formula fails would bias the fit."""
        for name, text in self.weighting_formulas:
            values = getattr(self, name)
            is_invalid = ~((values > 0) & (values < np.inf))
            if uses_variable(text, "y") and (self.y[is_invalid] <= 0).all():
                reason = f"{name} = {text} is zero, negative or infinite"
                example = replace_y_by_f(text)
                remedy = f"Use the fitted value, as in {example}, or for counts the Poisson loss."
                self.reject_rows(is_invalid, reason, remedy)

    def _validate_magnitude(self, values: Floats, magnitude: float, label: str) -> None:
        if magnitude > MAX_MAGNITUDE:
            self.reject_rows(_reduce_to_rows(np.isinf(values)), f"{label} is infinite")
            too_large_mask = _reduce_to_rows(abs(values) > MAX_MAGNITUDE)
            self.reject_rows(too_large_mask, f"{label} is beyond {MAX_MAGNITUDE:g}")
        if 0 < magnitude < 1 / MAX_MAGNITUDE:
            raise FitError(f"All of {label} is below {1 / MAX_MAGNITUDE:g}. Use a smaller unit.")


def get_predictor_names(x: Floats) -> tuple[str, ...]:
    """Return the variable names of the columns of x in a formula."""
    return ("x",) if x.ndim == 1 else tuple(f"x{i + 1}" for i in range(x.shape[1]))


def get_predictor_columns(x: Floats, center: float = 0.0) -> dict[str, Floats]:
    """Return the contiguous columns of x - center, by their variable names in a formula."""
    columns = np.ascontiguousarray(np.atleast_2d(x.T), dtype=float)
    return dict(zip(get_predictor_names(x), columns - center if center else columns, strict=True))


def as_float_array(values: ArrayLike, name: str) -> Floats:
    """Convert to float64, with NaN for masked values. Reject complex numbers and datetimes."""
    try:
        array = np.asanyarray(values)
        if array.dtype.kind in "cmM":
            raise TypeError(f"it holds {array.dtype} values")
        return np.asarray(np.ma.filled(array.astype(float, copy=False), np.nan))
    except (TypeError, ValueError) as error:
        raise FitError(f"{name} must hold real numbers: {error}.") from None


def validate_xy(x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
    """Return x with shape (n,) or (n, k), and y with shape (n,)."""
    xs, ys = as_float_array(x, "x"), as_float_array(y, "y")
    xs, ys = (v[:, 0] if v.ndim == 2 and v.shape[1] == 1 else v for v in (xs, ys))
    if ys.ndim != 1 or xs.ndim not in (1, 2) or 0 in xs.shape[1:]:
        raise FitError(f"x must have shape (n,) or (n, k) and y (n,), not {xs.shape}, {ys.shape}.")
    if len(xs) != len(ys):
        raise FitError(f"x has {format_count(len(xs), 'row')} but y has {len(ys):,}.")
    return xs, ys


def resolve_row_values(spec: ArrayLike | str, name: str, x: Floats, y: Floats) -> Floats:
    """Return one value per row from `spec`: a column, a constant or a formula."""
    if isinstance(spec, str):
        is_fitted = name in _FITTED_WEIGHTING_FIELDS and uses_variable(spec, "f")
        fitted = _estimate_fitted_values(y) if is_fitted else None
        values = _evaluate_row_formula(spec, name, x, y, fitted)
        if is_fitted and not ((values > 0) & (values < np.inf)).all():
            values = np.where(np.isnan(y), np.nan, 1.0)  # The first fit is then unweighted.
    else:
        values = as_float_array(spec, name)
    if values.shape not in ((), y.shape):
        raise FitError(f"{name} needs one value, or one for each of the {len(y):,} rows.")
    return np.full(len(y), values) if values.ndim == 0 else values


def compute_proportions(counts: Floats, trials: Floats) -> Floats:
    """Divide, leaving the count itself where there are no trials."""
    return counts / np.where(trials == 0, 1.0, trials)


def uses_variable(text: str, name: str) -> bool:
    return name in formula.list_names(formula.parse(text))


def replace_y_by_f(text: str) -> str:
    return re.sub(r"(?<![A-Za-z_])y(?!\w)", "f", text)


def _estimate_fitted_values(y: Floats) -> Floats:
    """Return y, moved away from 0 so that no row gets an extreme weight."""
    magnitudes = np.abs(y[np.isfinite(y) & (y != 0)])
    floor = float(np.quantile(subsample(magnitudes), 0.25)) if len(magnitudes) else 1.0
    return np.maximum(np.abs(y), floor) * (-1 if np.nansum(y) < 0 else 1)


def _evaluate_row_formula(
    text: str, name: str, x: Floats, y: Floats, fitted: Floats | None
) -> Floats:
    variables = get_predictor_columns(x) | {"y": y} | ({} if fitted is None else {"f": fitted})
    tree = formula.parse(text)
    if unknown := [used for used in formula.list_names(tree) if used not in variables]:
        allowed = format_list(
            list(variables | ({"f": y} if name in _FITTED_WEIGHTING_FIELDS else {}))
        )
        raise FitError(f"A formula for {name} can use {allowed}, not {unknown[0]!r}.")
    values = np.asarray(formula.evaluate(tree, variables), dtype=float)
    # NaN would be skipped as missing. A negative value has sqrt(y) at y < 0 reported as an error.
    return np.where(np.isnan(values), -1.0, values)


def _as_covariance_matrix(covariance: ArrayLike, row_count: int) -> Floats:
    matrix = as_float_array(covariance, "covariance")
    if matrix.shape != (row_count, row_count):
        raise FitError(
            f"The covariance matrix must be {row_count} by {row_count}, not {matrix.shape}."
        )
    return matrix


def _compute_column_ranges(x: Floats) -> tuple[Floats, Floats]:
    """Reduce blocks of rows elementwise, in the cache. Reducing row by row is much slower."""
    block_rows = max(1, _RANGE_BLOCK_SIZE // x.shape[1])
    low, high = x[:block_rows].copy(), x[:block_rows].copy()
    for start in range(block_rows, len(x), block_rows):
        block = x[start : start + block_rows]
        np.minimum(low[: len(block)], block, out=low[: len(block)])
        np.maximum(high[: len(block)], block, out=high[: len(block)])
    return low.min(axis=0), high.max(axis=0)


def _reduce_to_rows(mask: Mask) -> Mask:
    return mask if mask.ndim == 1 else np.asarray(mask.any(axis=1))
