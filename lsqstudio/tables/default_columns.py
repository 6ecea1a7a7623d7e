"""The default choice of x and y among a table's columns, by their names and values."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.typing import Floats

COMPUTED_X_NAME = "x from start and step"
_INDEX_NAME = re.compile(
    r"(column 1|unnamed.*|index|idx|id|row(names?)?|(\w+ )?(no\.?|nr\.?|#|id)|obs|pt|point|record"
    r"|trial|run|subject)( \(.*\))?",
    re.I,
)
_IDENTIFIER_NAME = re.compile(r"(.*[ _.])?(?i:id)|.*[a-z]I[dD]")
_COUNTER_NAME = re.compile(r"(sample|scan|cycle|frame|step|reading|i)\b", re.I)
_TIME_NAME = re.compile(r"(t(?!°)|time|zeit|temps|tiempo)\b", re.I)
_DATE_FIELD_NAME = re.compile(
    r"(y{2,4}|year|yr|mm?|mo|mon|month|dd?|day|doy|hh?|hr|hour|min\w*)\b", re.I
)
_ERROR_NAME = re.compile(
    r"(?<![a-z])(sigma|σ|err(or)?s?|sd|sem?|std(ev|err)?|uncertainty|weights?$|d[xy]$)(?![a-z])|±",
    re.I,
)
_TEMPERATURE_NAME = re.compile(r"t ?°|temp(erature)?\b|temp\.", re.I)
_REPLICATE_NAME = re.compile(r"rep(licate|eat)?\b|trial\b", re.I)
_WELL_NAME = re.compile(r"[A-P]\d\d?")
_PREDICTOR_NAME = re.compile(r"x_?\d+")
_MAX_CHECKED_ROWS = 2000
_MIN_TIME_CORRELATION = 0.9999
"""A column that is this closely linear in a time column is the same time in another unit."""


class ColumnView(NamedTuple):
    name: str
    values: Floats
    is_time: bool


def guess_xy_columns(columns: Sequence[ColumnView]) -> tuple[int | None, int]:
    """Return the indices of x, or None for the row number, and of y."""
    numeric = [i for i, column in enumerate(columns) if np.isfinite(column.values).any()]
    if not numeric:
        raise FitError("No column holds numbers.")
    index_by_name = {columns[i].name.casefold(): i for i in reversed(numeric)}
    varying = [i for i in numeric if _is_varying(columns[i].values)]
    x = index_by_name.get(COMPUTED_X_NAME)
    if x is not None and len(numeric) > 1:
        return x, _guess_y_column(columns, varying if set(varying) - {x} else numeric, x, None)
    if _has_named_xy_pair(index_by_name, varying):
        return index_by_name["x"], index_by_name["y"]
    if len(varying) < 2 and len(numeric) == 2 and varying != numeric[1:]:
        return numeric[0], numeric[1]  # constant y, or a single row
    candidates = _drop_sparse_columns(columns, varying or numeric)
    if len(candidates) > 2 and _is_row_index(columns, candidates[0]):
        candidates = candidates[1:]
    candidates = _drop_design_column(columns, candidates)
    if len(candidates) == 1:
        return None, candidates[0]
    named_y = None if "x" in index_by_name else index_by_name.get("y")
    predictors = [i for i in candidates if _PREDICTOR_NAME.fullmatch(columns[i].name.casefold())]
    measured = [i for i in candidates if not _ERROR_NAME.search(columns[i].name)]
    if named_y in candidates and predictors:
        return predictors[0], named_y
    x = _guess_x_column(columns, measured if len(measured) > 1 else candidates)
    return x, _guess_y_column(columns, candidates, x, named_y)


def _drop_design_column(columns: Sequence[ColumnView], candidates: list[int]) -> list[int]:
    """In a long table, drop the leading column of groups, or the replicate number after x."""
    if len(candidates) < 3 or any(columns[i].is_time for i in candidates[:2]):
        return candidates
    first, second = (columns[index] for index in candidates[:2])
    outer, inner = first.values[:_MAX_CHECKED_ROWS], second.values[:_MAX_CHECKED_ROWS]
    starts = np.flatnonzero(np.diff(outer)) + 1
    if not 0 < len(starts) < len(outer) / 2 or len(np.unique(outer)) <= len(starts):
        return candidates
    if _REPLICATE_NAME.match(second.name):
        return [candidates[0], *candidates[2:]]
    levels = np.unique(inner[: starts[0]])
    is_crossed = len(levels) > 3 and np.isin(inner[starts[0] :], levels).mean() > 0.9
    is_temporal = (
        _is_year(first) or _TIME_NAME.match(first.name) or _DATE_FIELD_NAME.match(first.name)
    )
    is_grid = is_crossed and _is_sorted(inner[: starts[0]]) and not is_temporal
    is_subject = _INDEX_NAME.fullmatch(first.name) and _TIME_NAME.match(second.name)
    return candidates[1:] if is_grid or is_subject else candidates


def _is_sorted(values: Floats) -> bool:
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def _guess_x_column(columns: Sequence[ColumnView], candidates: list[int]) -> int:
    """Choose a time column, else the first candidate.

    A column named as a time that follows only counters and flags takes precedence over the first,
    and so does a decimal year that follows an integer year.
    """
    first = columns[candidates[0]]
    measured = [i for i in candidates if not _is_bookkeeping(columns[i])]
    for index in candidates:
        # A time after two measured columns only records when they were measured.
        earlier = [
            i for i in measured if i < index and not _is_same_time(columns[i], columns[index])
        ]
        is_trailing = len(earlier) > 1 and (
            _is_monotonic(columns[earlier[0]].values) or not _is_monotonic(columns[index].values)
        )
        if columns[index].is_time and not is_trailing:
            return index
    first_measured = next((i for i in measured if i != candidates[-1]), candidates[0])
    if _TIME_NAME.match(columns[first_measured].name) and not _TIME_NAME.match(first.name):
        return first_measured
    if _is_year(first) and len(candidates) > 2:
        for i in candidates[1:4]:
            if np.array_equal(np.floor(columns[i].values), first.values):
                return i
    return candidates[0]


def _guess_y_column(
    columns: Sequence[ColumnView], candidates: list[int], x: int, named_y: int | None
) -> int:
    first = columns[candidates[0]]
    has_dates = columns[x].is_time or _DATE_FIELD_NAME.match(first.name) or _is_year(first)
    has_wells = sum(bool(_WELL_NAME.fullmatch(columns[i].name)) for i in candidates) > 1

    def rank_candidate(index: int) -> tuple[bool, ...]:
        column = columns[index]
        is_date_field = (
            has_dates
            and index < x + 6
            and _is_date_field(column, index <= x + 2 and _is_year(first))
        )
        is_ramp_time = _TIME_NAME.match(column.name) and _is_linear(column, columns[x])
        is_condition = is_ramp_time or (has_wells and _TEMPERATURE_NAME.match(column.name))
        is_metadata = (
            is_date_field or is_condition or _is_counter(column.values) or _is_flag(column.values)
        )
        is_time = column.is_time or _is_same_time(column, columns[x])
        return is_time, index != named_y, bool(_ERROR_NAME.search(column.name)), bool(is_metadata)

    return min((i for i in candidates if i != x), key=rank_candidate)


def _is_bookkeeping(column: ColumnView) -> bool:
    return _is_flag(column.values) or bool(_COUNTER_NAME.match(column.name))


def _is_date_field(column: ColumnView, follows_year: bool) -> bool:
    """Whether it is a year, month or day: by its name, or by its range if it has none."""
    values = column.values
    if not _is_integral(values):
        return False
    is_in_range = follows_year and (_is_year(column) or 1 <= values.min() <= values.max() <= 31)
    return bool(
        _DATE_FIELD_NAME.match(column.name) or (column.name.startswith("Column ") and is_in_range)
    )


def _is_year(column: ColumnView) -> bool:
    is_in_range = 1000 < column.values.min() <= column.values.max() < 2200
    is_named = _DATE_FIELD_NAME.match(column.name) or column.name.startswith("Column ")
    return bool(is_named and is_in_range and _is_integral(column.values))


def _is_same_time(column: ColumnView, time: ColumnView) -> bool:
    """Whether `column` repeats the time column `time`, as Unix time or in another unit."""
    is_named = re.search(r"time|epoch|elapsed|millis|\b(sec|min|hour|day)|^t\b", column.name, re.I)
    is_unix_time = 1e9 < np.nanmin(column.values) < 1e13
    is_time = time.is_time or _TIME_NAME.match(time.name)
    return bool(is_time and (is_named or is_unix_time)) and _is_linear(column, time)


def _is_linear(column: ColumnView, other: ColumnView) -> bool:
    pair = np.array([column.values[:_MAX_CHECKED_ROWS], other.values[:_MAX_CHECKED_ROWS]])
    pair = pair[:, np.isfinite(pair).all(axis=0)]
    with np.errstate(all="ignore"):
        return pair.shape[1] > 2 and bool(np.corrcoef(pair)[0, 1] > _MIN_TIME_CORRELATION)


def _is_monotonic(values: Floats) -> bool:
    """Whether the values are ordered, with few repeats."""
    values = values[np.isfinite(values)]
    return bool(_is_sorted(values) and np.count_nonzero(np.diff(values)) * 3 > len(values[1:]))


def _has_named_xy_pair(index_by_name: dict[str, int], varying: list[int]) -> bool:
    """Whether columns x and y exist, and are not a trajectory that follows a time column."""
    if not index_by_name.keys() >= {"x", "y"}:
        return False
    x, y = index_by_name["x"], index_by_name["y"]
    follows_time = any(_TIME_NAME.match(name) and i < x for name, i in index_by_name.items())
    return not follows_time and (len(varying) < 2 or {x, y} <= set(varying))


def _drop_sparse_columns(columns: Sequence[ColumnView], indices: list[int]) -> list[int]:
    """Drop the columns that are mostly empty, unless fewer than two would remain."""
    counts = [np.isfinite(columns[i].values).sum() for i in indices]
    dense = [i for i, count in zip(indices, counts, strict=True) if count > max(counts) / 4]
    return dense if len(dense) > 1 else indices


def is_identifier(name: str, values: Floats) -> bool:
    """Whether a column is named as an ID, and holds a different integer in each row."""
    if not (_IDENTIFIER_NAME.fullmatch(name) and _is_integral(values)):
        return False
    checked_values = values[:_MAX_CHECKED_ROWS]
    return len(np.unique(checked_values)) == len(checked_values)


def _is_row_index(columns: Sequence[ColumnView], index: int) -> bool:
    """Whether it is an index as R and pandas write it: the only unnamed column, or named as one."""
    name, values = columns[index].name, columns[index].values
    if is_identifier(name, values):
        return True
    if not _INDEX_NAME.fullmatch(name) or any(column.name == "Column 2" for column in columns):
        return False
    if name == "Column 1" and 1800 < values[0] < 2100:  # years
        return False
    return bool((np.diff(values) > 0).all()) and _is_integral(values)


def _is_counter(values: Floats) -> bool:
    return len(values) >= 5 and values[0] in (0, 1) and bool((np.diff(values) == 1).all())


def _is_flag(values: Floats) -> bool:
    return len(values) >= 5 and bool(((values == 0) | (values == 1)).all())


def _is_integral(values: Floats) -> bool:
    return bool((values == np.round(values)).all())


def _is_varying(values: Floats) -> bool:
    return bool(np.nanmin(values) < np.nanmax(values))
