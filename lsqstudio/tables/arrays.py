"""Named arrays as tables: vectors of one length side by side, and matrices by their columns."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import polars as pl

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.tables.columns import ColumnBuilder, encode_labels, mark_missing_values
from lsqstudio.tables.datetimes import build_date_column
from lsqstudio.tables.header import complete_column_names
from lsqstudio.tables.numbers import parse_cells
from lsqstudio.tables.options import (
    ReadOptions,
    check_byte_count,
    check_column_count,
    check_row_count,
    select_name,
)
from lsqstudio.tables.table import Column, Table, TimeAxis

Arrays = Mapping[tuple[str, ...], np.ndarray]
"""Arrays by their path: the names of the enclosing groups, and then their own.

An array of objects holds the text of cells, whose type is inferred as in a text file.
"""

_ONE_SECOND = np.timedelta64(1, "s")
_MAX_SERIES_ROWS = 10
"""A matrix with at most this many rows, and over twice as many columns, has a series in each."""


def read_arrays(arrays: Arrays, options: ReadOptions) -> Table:
    """Return the table that `options.sheet` names, or else the one with the most rows."""
    tables = _group_arrays(arrays, options)
    if not tables:
        shapes = {array.ndim for array in arrays.values() if array.ndim > 2 and array.size}
        if shapes:
            raise FitError(f"the array has {min(shapes)} dimensions, but a table has one or two.")
        raise FitError("it is empty, or holds no arrays of numbers.")

    def rank_table(name: str) -> tuple[bool, int]:
        columns = [array for _, array in tables[name]]
        return len(columns) > 1 or len(columns[0]) > 100, len(columns[0]) * min(len(columns), 2)

    is_chosen = options.sheet != "guess" and len(tables) > 1
    name = select_name(list(tables), options.sheet) if is_chosen else max(tables, key=rank_table)
    names, columns = zip(*tables[name], strict=True)
    rows = select_rows(len(columns[0]), len(columns), options)
    lines = np.arange(rows.start + 1, rows.stop + 1)
    builder, converted = ColumnBuilder(lines, options.replace_fields(missing=()), "comma"), []
    for column_name, array in zip(complete_column_names(list(names)), columns, strict=True):
        array = array[rows.start : rows.stop]
        if array.dtype == object:
            builder.add_columns([parse_cells(array.tolist())], [column_name])
            converted += builder.columns
            builder.columns.clear()
        else:
            converted.append(convert_array(column_name, array))
    table = build_table(converted + builder.list_error_columns(converted), rows, options)
    notes = dict.fromkeys([*builder.notes, *table.notes])
    if len(tables) == 1:
        return replace(table, notes=tuple(notes))
    others = format_list([repr(other) for other in tables if other != name])
    return replace(
        table,
        notes=(f"Read {name!r}. The file also has {others}.", *notes),
        options=options.replace_fields(sheet=name),
        sheets=tuple(tables),
    )


def _group_arrays(arrays: Arrays, options: ReadOptions) -> dict[str, list[tuple[str, np.ndarray]]]:
    """Return the named columns of each table, by the table's name."""
    vectors: dict[tuple[tuple[str, ...], int], list[tuple[str, np.ndarray]]] = {}
    matrices = {}
    for path, array in arrays.items():
        array = array.squeeze() if array.size > 1 else array.reshape(-1)[: len(arrays) == 1]
        if array.dtype.names and array.ndim == 1:
            fields = [(name, array[name]) for name in array.dtype.names]
            vectors[path, len(array)] = fields
        elif array.size and array.dtype.kind == "c" and array.ndim == 1:
            parts = [(f"{path[-1]} real", array.real), (f"{path[-1]} imaginary", array.imag)]
            vectors.setdefault((path[:-1], len(array)), []).extend(parts)
        elif array.size and array.ndim == 1:
            vectors.setdefault((path[:-1], len(array)), []).append((path[-1], array))
        elif array.size and array.ndim == 2 and array.dtype.kind in "biufO":
            matrices[path] = array
    tables, paired = {}, set()
    for path, matrix in matrices.items():
        axes = [axis for axis in (0, 1) if (path[:-1], matrix.shape[axis]) in vectors]
        is_wide = len(matrix) <= _MAX_SERIES_ROWS and matrix.shape[1] > 2 * len(matrix)
        by_rows = axes == [1] or (is_wide and axes != [0])
        matrix = (
            matrix.T
            if options.series == "rows" or (options.series == "guess" and by_rows)
            else matrix
        )
        paired.add(key := (path[:-1], len(matrix)))
        numbered = [
            (path[-1] and f"{path[-1]} {i}", column) for i, column in enumerate(matrix.T, 1)
        ]
        tables["/".join(path)] = [*vectors.get(key, ()), *numbered]
    for (group, length), columns in vectors.items():
        if (group, length) not in paired:
            is_whole_group = sum(other == group for other, _ in vectors) == 1
            names = (
                () if group and is_whole_group else (", ".join(name for name, _ in columns[:3]),)
            )
            tables["/".join((*group, *names))] = columns
    return tables


def select_rows(row_count: int, column_count: int, options: ReadOptions) -> range:
    """Check the size limits, and return the range of rows that `options` select."""
    check_row_count(row_count)
    check_column_count(column_count)
    check_byte_count(row_count * column_count * 8)
    if not row_count * column_count:
        raise FitError("it is empty.")
    start = 0 if options.first_line == "guess" else options.first_line - 1
    rows = range(row_count)[start : None if options.last_line == "guess" else options.last_line]
    if not rows:
        raise FitError(f"it has {row_count:,} rows, so there is no data in the lines chosen.")
    return rows


def convert_series(name: str, series: pl.Series) -> Column:
    dtype = series.dtype
    if dtype.is_numeric() or dtype == pl.Boolean:
        return Column(name, series.cast(pl.Float64).to_numpy())
    if dtype == pl.Time:
        return Column(name, series.cast(pl.Int64).to_numpy() / 1e9, time=TimeAxis("clock"))
    if dtype.is_temporal():
        return convert_array(name, series.to_numpy(), bool(getattr(dtype, "time_zone", None)))
    if dtype.is_nested() or dtype in (pl.Binary, pl.Null):
        return Column(name, np.full(len(series), np.nan))
    return encode_labels(name, series.cast(pl.String).fill_null(""))


def convert_array(name: str, array: np.ndarray, is_utc: bool = False) -> Column:
    kind = array.dtype.kind
    if array.ndim > 1 or kind not in "biufMmUS":
        raise FitError(f"{name!r} holds values of type {array.dtype}, which can't be fitted.")
    if kind == "M":
        dates = array.astype("datetime64[D]")
        epoch_days = (dates - np.datetime64(0, "D")) / np.timedelta64(1, "D")
        seconds = (array.astype(np.result_type(array, dates)) - dates) / _ONE_SECOND
        return build_date_column(name, epoch_days, seconds, is_utc)
    if kind == "m":
        return Column(name, array / _ONE_SECOND, time=TimeAxis("duration"))
    if kind in "US":
        strings = np.strings.decode(array, errors="replace") if kind == "S" else array
        return encode_labels(name, pl.Series(strings.tolist(), dtype=pl.String))
    return Column(name, np.ascontiguousarray(array, np.float64))


def build_table(columns: list[Column], rows: range, options: ReadOptions) -> Table:
    if not any(np.isfinite(column.values).any() for column in columns):
        raise FitError("no column holds numbers.")
    lines = np.arange(rows.start + 1, rows.stop + 1)
    notes = mark_missing_values(columns, lines, options)
    return Table(tuple(columns), lines, tuple(notes), options=options)
