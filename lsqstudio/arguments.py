"""Conversion of the Python interface's `x`, `y` and function arguments to the solver's types."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqstudio.analysis.points import format_label
from lsqstudio.errors import FitError
from lsqstudio.solver.categories import Category, encode_levels
from lsqstudio.solver.data import as_float_array
from lsqstudio.solver.models.python_model import FunctionReference
from lsqstudio.tables import Labels, Table
from lsqstudio.typing import Floats


def copy_numeric_argument(values: Any, name: str) -> Any:
    """Copy the argument `name` to a float array, or a mapping of them. None and formulas stay.

    Results are computed lazily, so they must not share an array that the caller may modify.
    """
    if isinstance(values, Mapping):
        return {key: copy_numeric_argument(column, name) for key, column in values.items()}
    is_formula = isinstance(values, str) and name not in ("x", "y")
    return values if values is None or is_formula else as_float_array(values, name).copy()


def convert_predictors(x: Any) -> tuple[Floats, tuple[str, ...] | None, dict[int, Category]]:
    """Return x as an array, the names of its columns if it is a mapping, and its categories."""
    if hasattr(x, "columns") and not isinstance(x, Table):
        frame = {name: x[name] for name in x.columns}
        x = frame if any(_get_texts(column) is not None for column in frame.values()) else x
    if not isinstance(x, Mapping):
        return copy_numeric_argument(x, "x"), None, {}
    columns, categories = [], {}
    for index, column in enumerate(x.values()):
        if (texts := _get_texts(column)) is None:
            columns.append(as_float_array(column, "x"))
        else:
            codes, categories[index] = encode_levels(*np.unique(texts, return_inverse=True))
            columns.append(codes)
    shapes = {column.shape for column in columns}
    if len(shapes) != 1 or len(min(shapes)) != 1:
        raise FitError(f"The columns of x must have one shape (n,), not {sorted(shapes)}.")
    return np.column_stack(columns), tuple(map(str, x)), categories


def _get_texts(column: Any) -> NDArray | None:
    """Return a column that contains text as an array of str, with "" for None and NaN."""
    cells = column.tolist() if isinstance(column, Labels) else column
    if not isinstance(cells, list | tuple):
        array = np.asarray(cells)
        cells = array.tolist() if array.dtype.kind in "OUT" and array.ndim == 1 else ()
    if not any(issubclass(kind, str) for kind in set(map(type, cells))):
        return None
    return np.array(list(map(format_label, cells)))


def convert_function_arguments(
    function: Callable[..., Any], start: Any, bounds: Any
) -> tuple[FunctionReference, dict[str, float], Any]:
    """Return the model, start and bounds. The last two may have the forms of `curve_fit`."""
    if start is None or isinstance(start, Mapping):
        reference = FunctionReference(function, list(start or ()))
        start = reference.defaults | dict(start or {})
    else:
        values = as_float_array(start, "start").ravel().tolist()
        names = _name_positional_values(function, len(values))
        reference = FunctionReference(function, names)
        if len(values) != len(reference.parameter_names):
            raise FitError(f"start has {len(values)} values, which {reference} does not take.")
        start = dict(zip(reference.parameter_names, values, strict=True))
    if bounds is None or isinstance(bounds, Mapping):
        return reference, start, bounds
    names = reference.parameter_names
    try:
        lower, upper = (np.broadcast_to(limits, len(names)).tolist() for limits in bounds)
    except (TypeError, ValueError):
        raise FitError(
            f"bounds must be a mapping, or a pair (lower, upper) of 1 or {len(names)} values each."
        ) from None
    return reference, start, dict(zip(names, zip(lower, upper, strict=True), strict=True))


def _name_positional_values(function: Callable[..., Any], count: int) -> tuple[str, ...]:
    """Name p0, p1, ... the values that are left for `*parameters`."""
    generated = tuple(f"p{index}" for index in range(count))
    surplus = len(FunctionReference(function, generated).parameter_names) - count
    return generated[: count - max(surplus, 0)]
