"""Conversion of points that are given by column name, or with levels as text, to rows of x."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count, format_exact, format_list
from lsqstudio.formula.program import to_variable_name
from lsqstudio.solver.data import Data, as_float_array
from lsqstudio.typing import Floats


def match_predictor_names(data: Data, names: Sequence[str], source: str) -> list[int]:
    """Return the index in `names` of each predictor, ignoring case and a unit that one omits."""
    indices = []
    for predictor in data.column_names.x:
        matches = [index for index, name in enumerate(names) if name == predictor] or [
            index for index, name in enumerate(names) if _is_same_column(name, predictor)
        ]
        if len(matches) != 1:
            raise FitError(
                f"{source} has {'several columns like' if matches else 'no column'} {predictor!r}, "
                f"which the fit needs. It has {format_list(list(map(repr, names)), 12)}."
            )
        indices.append(matches[0])
    return indices


def _is_same_column(first: str, second: str) -> bool:
    """Units must agree exactly if both names have one, since mPa is not MPa."""
    stems = {to_variable_name(name).casefold() for name in (first, second)}
    units = {name.replace("[", "(").partition("(")[2].strip(")] ") for name in (first, second)}
    return len(stems) == 1 and len(units - {""}) < 2


def convert_points(data: Data, points: Any) -> Floats:
    """Convert columns by name, or rows that contain text. Numeric arrays already hold codes."""
    if isinstance(points, Mapping):
        values = list(points.values())
        indices = match_predictor_names(data, list(map(str, points)), "x")
        return encode_columns(data, [values[index] for index in indices])
    if not data.categories or np.asarray(points).dtype.kind not in "OUT":
        return as_float_array(points, "x")
    cells, count = np.array(points, object), data.predictor_count
    if count == 1:
        return encode_columns(data, [cells])
    if cells.shape[-1:] != (count,):
        raise FitError(f"This fit has {count} predictors, so each point needs {count} values.")
    return encode_columns(data, list(np.moveaxis(cells, -1, 0)))


def encode_columns(data: Data, columns: Sequence[Any]) -> Floats:
    """Broadcast one column for each predictor, in which any value of a category is a label."""
    arrays = []
    for index, (name, column) in enumerate(zip(data.column_names.x, columns, strict=True)):
        if category := data.categories.get(index):
            cells = np.array(column, object)
            texts = list(map(format_label, cells.ravel().tolist()))
            arrays.append(category.encode(texts, name).reshape(cells.shape))
        else:
            arrays.append(as_float_array(column, name))
    try:
        return np.stack(np.broadcast_arrays(*arrays), axis=-1) if len(arrays) > 1 else arrays[0]
    except ValueError:
        lengths = format_list([format_count(array.size, "value") for array in arrays])
        raise FitError(f"The columns of x must have the same length, not {lengths}.") from None


def format_label(value: object) -> str:
    """Return a cell as the label of a level. None and NaN are missing, and become ""."""
    if isinstance(value, float):
        return "" if np.isnan(value) else format_exact(value)
    return "" if value is None else str(value)


def decode_points(data: Data, x: Floats) -> list[list[float | str]]:
    """Return each point as a list of its numbers and the labels of its levels."""
    columns = [
        data.categories[index].decode(column) if index in data.categories else column.tolist()
        for index, column in enumerate(np.atleast_2d(x.T))
    ]
    return [list(point) for point in zip(*columns, strict=True)]
