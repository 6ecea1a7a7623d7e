"""Edits to the cells, rows and columns of a series.

Each returns a new series that shares the arrays it did not change.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.document.aggregates import (
    has_aggregates,
)
from lsqstudio.document.column_formulas import (
    evaluate_column_formula,
    list_formula_inputs,
    normalize_formula,
    rename_formula_input,
)
from lsqstudio.document.document import REPLICATE_COLUMN, FileOrigin, Series
from lsqstudio.errors import FitError
from lsqstudio.tables import Column, Labels, Table
from lsqstudio.tables.options import MAX_COLUMNS, MAX_ROWS
from lsqstudio.tables.writer import deduplicate_names, format_cell
from lsqstudio.typing import Indices, Mask

NO_ROW = -1
"""The row index that selects a row of empty cells."""
ERROR_ROLES = {
    "sigma": "error in y",
    "sigma_x": "error in x",
    "weight": "weight",
    "trials": "trials",
    "sd": "SD",
    "count": "n",
}
"""The fields of `Series` that hold an `ErrorSource`, with their labels."""


# Cells


def add_point(series: Series, x: float, y: float) -> Series:
    """Append a row with the median error and weight, so that it counts like the others."""
    error_columns = _get_error_columns(series).values()
    cells = {index: _compute_median(series.table.columns[index]) for index in error_columns}
    row = len(series)
    cells |= make_point_cells(series, x, y, slice(None))
    return set_cells(insert_rows(series, row, 1), np.array([row]), cells)


def move_point(series: Series, row: int, x: float, y: float) -> Series:
    return set_cells(series, np.array([row]), make_point_cells(series, x, y, slice(row, row + 1)))


def set_cells(series: Series, rows: Indices, cells: Mapping[int, ArrayLike]) -> Series:
    """Assign new values, or texts in a text column, to `rows`. `cells` is keyed by column index.

    A changed row is marked as moved, unless only an empty cell outside x and y was filled.
    """
    _protect_replicate_column(series, cells)
    columns, moved = list(series.table.columns), [series.moved]
    for index, values in cells.items():
        old_values = columns[index].values[rows]
        columns[index] = replace_cells(columns[index], rows, values)
        is_tracked = ~np.isnan(old_values) | (index in (*series.x, series.y))
        moved.append(rows[is_tracked & find_differences(old_values, columns[index].values[rows])])
    has_new_rows = len(rows) != 1 or rows[0] not in series.moved  # False within a drag.
    edited = replace(
        series,
        table=replace(series.table, columns=tuple(columns)),
        moved=np.setdiff1d(np.concatenate(moved), series.added) if has_new_rows else series.moved,
    )
    return _recompute_columns(edited, rows, {columns[index].name for index in cells})


def get_cells(column: Column, rows: Indices | slice = slice(None)) -> np.ndarray:
    """Return the values of `rows`, or their texts as objects."""
    if (labels := column.labels) is None:
        return column.values[rows]
    codes = labels.codes[rows]
    if len(codes) < len(labels.texts):
        return labels.texts[codes].astype(object)
    return labels.texts.astype(object)[codes]


def match_labels(column: Column, rows: Indices, labels: Collection[str]) -> Mask:
    """Test which of `rows` have a cell that is displayed as one of `labels`."""
    keys = column.labels.codes[rows] if column.labels else column.values[rows]
    _, first_indices, codes = np.unique(keys, return_index=True, return_inverse=True)
    return np.array([format_cell(column, rows[i]) in labels for i in first_indices], bool)[codes]


def select_cells(column: Column, rows: Indices) -> Column:
    """Index a column by `rows`, which may include `NO_ROW`."""
    labels = column.labels
    if labels is not None:
        empty_code, texts = _encode_texts(labels, [""])
        labels = Labels(np.append(labels.codes, empty_code)[rows], texts)
    return replace(column, values=np.append(column.values, np.nan)[rows], labels=labels)


def replace_cells(column: Column, rows: Indices, cells: ArrayLike) -> Column:
    if column.labels is None:
        values = column.values.copy()
        values[rows] = cells
        return replace(column, values=values)
    codes = column.labels.codes.copy()
    codes[rows], texts = _encode_texts(column.labels, np.asarray(cells, object).ravel().tolist())
    return replace(column, labels=Labels(codes, texts))


def find_differences(first: ArrayLike, second: ArrayLike) -> Mask:
    """Compare elementwise, treating two NaNs as equal. The arrays may hold strings."""
    first, second = np.asarray(first), np.asarray(second)
    return (first != second) & ((first == first) | (second == second))


def _encode_texts(labels: Labels, texts: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return the code of each of `texts`, and `labels.texts` extended by any new ones."""
    code_by_text = {text: code for code, text in enumerate(labels.texts.tolist())}
    codes = np.array([code_by_text.setdefault(text, len(code_by_text)) for text in texts], np.int32)
    has_new_texts = len(code_by_text) != len(labels.texts)
    return codes, np.array([*code_by_text], object) if has_new_texts else labels.texts


def make_point_cells(series: Series, x: float, y: float, rows: slice) -> dict[int, float]:
    """A proportion becomes whole successes, out of the median trials of `rows`."""
    if series.trials is not None:
        trials = _compute_median(Column("", series.trial_counts[rows]))
        y = float(np.rint(y * trials)) + 0.0
    y = series.normalization.to_raw(y) if series.normalization else y
    return {**dict.fromkeys(series.x[:1], x), series.y: y}


def _compute_median(column: Column) -> float:
    finite = column.values[np.isfinite(column.values)]
    return float(np.median(finite)) if len(finite) else np.nan


# Rows


def insert_rows(series: Series, before: int, count: int) -> Series:
    """Insert `count` empty rows before the row index `before`."""
    if len(series) + count > MAX_ROWS:
        raise FitError(f"A table can have at most {MAX_ROWS / 1e6:g} million rows.")
    return select_rows(series, np.insert(np.arange(len(series)), before, np.full(count, NO_ROW)))


def remove_rows(series: Series, rows: Indices) -> Series:
    remaining = select_rows(series, np.flatnonzero(~make_row_mask(series, rows)))
    return recompute_aggregates(remaining)


def take_table_rows(table: Table, rows: Indices | slice) -> Table:
    """Index `table` in a time that does not depend on its size, nor on the number of its texts."""

    def take_cells(column: Column) -> Column:
        if labels := column.labels:
            codes = labels.codes[rows]
            if len(labels.texts) > len(codes):
                used, new_codes = np.unique(codes, return_inverse=True)
                labels = Labels(new_codes.astype(np.int32), labels.texts[used])
            else:
                labels = Labels(codes, labels.texts)
        return Column(column.name, column.values[rows], labels, column.time)

    return replace(table, columns=tuple(map(take_cells, table.columns)), lines=table.lines[rows])


def list_replicate_labels(names: Sequence[str], has_headers: bool) -> list[str]:
    """Return the cells of `REPLICATE_COLUMN` for the file columns `names`."""
    return [str(number + 1) for number in range(len(names))] if has_headers else list(names)


def find_file_rows(series: Series, origin: FileOrigin) -> Indices:
    """Return the row of `origin.table` for each row of `series`. It is arbitrary for added rows."""
    rows = origin.table.lines.searchsorted(series.table.lines)
    if not origin.replicates:
        return rows
    labels = list_replicate_labels(origin.replicates, origin.has_replicate_headers)
    cells = get_cells(series.table.columns[series.table.names.index(REPLICATE_COLUMN)])
    offsets = {label: offset for offset, label in enumerate(labels)}
    return rows + np.array([offsets.get(cell, 0) for cell in cells], np.intp)


def select_rows(series: Series, rows: Indices) -> Series:
    """Index a series by `rows`, with their edit state. `NO_ROW` gives an empty, added row."""
    table, is_new = series.table, rows == NO_ROW
    columns = tuple(select_cells(column, rows) for column in table.columns)

    def select_flags(flagged_rows: Indices) -> Mask:
        return np.append(make_row_mask(series, flagged_rows), False)[rows]

    return replace(
        series,
        table=replace(table, columns=columns, lines=select_line_numbers(table, rows)),
        excluded=np.flatnonzero(select_flags(series.excluded)),
        added=np.flatnonzero(select_flags(series.added) | is_new),
        moved=np.flatnonzero(select_flags(series.moved)),
    )


def select_line_numbers(table: Table, rows: Indices) -> Indices:
    """Index `table.lines` by `rows`. Each `NO_ROW` gets a new number beyond the last line."""
    lines, is_new = np.append(table.lines, 0)[rows], rows == NO_ROW
    lines[is_new] = table.lines.max(initial=0) + 1 + np.arange(is_new.sum())
    return lines


def set_excluded(series: Series, rows: Indices, excluded: bool) -> Series:
    is_excluded = make_row_mask(series, series.excluded)
    if (is_excluded[rows] == excluded).all():
        return series
    is_excluded[rows] = excluded
    return replace(series, excluded=np.flatnonzero(is_excluded))


def is_every_row_excluded(series: Series, rows: Indices) -> bool:
    """False if `rows` is empty."""
    return bool(len(rows) and make_row_mask(series, series.excluded)[rows].all())


def make_row_mask(series: Series, rows: Indices) -> Mask:
    mask = np.zeros(len(series), bool)
    mask[rows] = True
    return mask


# Columns


def get_column_roles(series: Series) -> dict[int, str]:
    """Return the role of each column that the fit uses, by column index."""
    roles = {index: ERROR_ROLES[field] for field, index in _get_error_columns(series).items()}
    return roles | dict.fromkeys(series.x, "x") | dict.fromkeys(series.response_columns, "y")


def add_column(series: Series, name: str = "", formula_text: str = "") -> Series:
    """Append a column that is calculated by `formula_text`, or empty if that is blank."""
    table, formulas = series.table, series.formulas
    if len(table.columns) >= MAX_COLUMNS:
        raise FitError(f"A table can have at most {MAX_COLUMNS:,} columns.")
    if name.strip():
        name = _validate_column_name(name, series)
    else:
        default = formula_text.strip().removeprefix("=").replace('"', "")
        default = default or f"Column {len(table.columns) + 1}"
        name = make_unique_column_name(series, default.strip())
    if formula_text.strip():
        formulas = {**formulas, name: normalize_formula(formula_text, series)}
        values = evaluate_column_formula(formulas[name], table)
    else:
        values = np.full(len(series), np.nan)
    table = replace(table, columns=(*table.columns, Column(name, values)))
    return replace(series, table=table, formulas=formulas)


def make_unique_column_name(series: Series, name: str) -> str:
    return deduplicate_names([*series.table.names, name], separator=" ")[-1]


def replace_column(series: Series, index: int, column: Column) -> Series:
    columns = list(series.table.columns)
    columns[index] = column
    return replace(series, table=replace(series.table, columns=tuple(columns)))


def rename_column(series: Series, index: int, name: str) -> Series:
    """Rename a column, along with the references to it in formulas and in `origin`."""
    old = series.table.names[index]
    if name.strip() == old:
        return series
    _protect_replicate_column(series, [index])
    new = _validate_column_name(name, series)
    series = replace_column(series, index, replace(series.table.columns[index], name=new))
    formulas, errors = (
        {
            new if key == old else key: rename_formula_input(text, old, new)
            for key, text in each.items()
        }
        for each in (series.formulas, series.column_errors)
    )
    if origin := series.origin:
        names = {new if key == old else key: file_name for key, file_name in origin.names.items()}
        origin = replace(origin, names=names)
    return replace(series, formulas=formulas, column_errors=errors, origin=origin)


def remove_columns(series: Series, indices: Collection[int]) -> Series:
    """Remove columns. Those calculated from them keep their values and lose their formulas."""
    _protect_replicate_column(series, indices)
    table = series.table
    if plotted := [index for index in indices if index in (*series.x, *series.response_columns)]:
        name, role = table.names[plotted[0]], get_column_roles(series)[plotted[0]]
        raise FitError(f"{name!r} is the {role} of the fit. Choose another {role} first.")
    remaining = [index for index in range(len(table.columns)) if index not in indices]
    new_indices = {old: new for new, old in enumerate(remaining)}
    table = replace(table, columns=tuple(table.columns[index] for index in remaining))
    names = set(table.names)
    error_sources: dict[str, Any] = {
        field: new_indices.get(index) for field, index in _get_error_columns(series).items()
    }
    formulas, errors = (
        {name: text for name, text in each.items() if names >= {name, *list_formula_inputs(text)}}
        for each in (series.formulas, series.column_errors)
    )
    series = replace(series, column_errors=errors)
    if origin := series.origin:
        file_names = {name: file_name for name, file_name in origin.names.items() if name in names}
        origin = replace(origin, names=file_names)
    if not {0, 1}.isdisjoint(indices):  # These are the columns that a picture positions.
        series = replace(series, digitization=None)
    x, y = tuple(new_indices[index] for index in series.x), new_indices[series.y]
    responses = tuple(new_indices[index] for index in series.responses if index in new_indices)
    return replace(
        series,
        table=table,
        x=x,
        y=y,
        responses=responses,
        formulas=formulas,
        origin=origin,
        **error_sources,
    )


def _protect_replicate_column(series: Series, indices: Collection[int]) -> None:
    is_stacked = series.origin and series.origin.replicates
    if is_stacked and any(series.table.names[index] == REPLICATE_COLUMN for index in indices):
        raise FitError(
            f"{REPLICATE_COLUMN} records the file column of each row, so it can't be changed."
        )


def _get_error_columns(series: Series) -> dict[str, int]:
    """Return the error and weight sources that are columns, by field name."""
    sources = {field: getattr(series, field) for field in ERROR_ROLES}
    return {field: source for field, source in sources.items() if isinstance(source, int)}


def _validate_column_name(name: str, series: Series) -> str:
    name = " ".join(name.split())
    if not name:
        raise FitError("A column needs a name.")
    if name in series.table.names:
        raise FitError(f"There is already a column named {name!r}.")
    return name


# Calculated columns


def recompute_aggregates(series: Series) -> Series:
    """Update the columns that depend on the set of rows, after that has changed."""
    for name, normalized in series.formulas.items():
        if has_aggregates(normalized):
            index = series.table.names.index(name)
            values = evaluate_column_formula(normalized, series.table)
            series = replace_column(series, index, Column(name, values))
            series = _recompute_columns(series, np.arange(len(series)), {name})
    return series


def recompute_all_columns(series: Series) -> Series:
    sources = set(series.table.names) - series.formulas.keys()
    return _recompute_columns(series, np.arange(len(series)), sources)


def _recompute_columns(series: Series, rows: Indices, edited_names: Collection[str]) -> Series:
    """Update `rows` of the calculated columns that depend on the edited columns."""
    changed_names = set(edited_names)
    for name, normalized in series.formulas.items():
        inputs = list_formula_inputs(normalized)
        if name not in edited_names and (not inputs or changed_names.intersection(inputs)):
            rows = np.arange(len(series)) if has_aggregates(normalized) else rows
            table, index = series.table, series.table.names.index(name)
            values = evaluate_column_formula(normalized, table, rows)
            column = replace_cells(table.columns[index], rows, values)
            series = replace_column(series, index, column)
            changed_names.add(name)
    return series
