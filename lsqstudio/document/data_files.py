"""Reads a data file as a series, and reloads it while preserving the user's edits.

Reloading is a three-way merge. Rows are matched by a hash of their cells, never by index, so that
an edit or exclusion cannot move to another row.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lsqstudio.document import column_formulas, edits
from lsqstudio.document.document import Document, FileOrigin, Series, generate_id
from lsqstudio.document.edits import NO_ROW, find_differences, get_cells, select_cells
from lsqstudio.document.option_reconciliation import reconcile_options, reset_data_dependent_options
from lsqstudio.document.row_hashes import get_column_type, hash_column_header, hash_rows
from lsqstudio.formatting import format_count, format_list
from lsqstudio.tables import Column, ReadOptions, Table, read_table
from lsqstudio.tables.options import format_line_numbers
from lsqstudio.typing import Hashes, Indices, Mask


def read_series(path: str | Path, options: ReadOptions | None = None) -> Series:
    """Read a file with its default x and y columns. A regular file is recorded as `origin`."""
    table = read_table(path, options)
    series = Series.from_table(table)
    if path == "-" or not Path(path).is_file():
        return series
    # Record the sheet, since the default sheet may change when the workbook does.
    options = (options or ReadOptions()).replace_fields(sheet=table.options.sheet)
    names = {name: name for name in table.names}
    return replace(series, origin=FileOrigin(Path(path).absolute(), options, table, names))


def read_growing_file(origin: FileOrigin) -> Series:
    """Read the file again, without a new last line that is unterminated: `15` may become `1523`."""
    lines, options = origin.table.lines, origin.table.options
    last_complete_line = None
    with suppress(OSError):
        if options.separator != "guess" and options.series != "rows":
            last_complete_line = max(origin.path.read_bytes().count(b"\n"), lines.max(initial=0))
    series = read_series(origin.path, origin.options)
    if last_complete_line and series.origin and series.table.lines[-1] == last_complete_line + 1:
        table = edits.select_rows(series, np.arange(len(series) - 1)).table
        return replace(series, table=table, origin=replace(series.origin, table=table))
    return series


def replace_data(document: Document, *series: Series) -> Document:
    """Replace the series. The model, loss and penalty stay; values set for the old data do not."""
    replaced = reconcile_options(document, document.with_data(*series))
    if not document.has_points:
        return replaced
    options = reset_data_dependent_options(replaced.options)
    design: dict[str, Any] = {"shared": (), "constant": "", "tests": (), "reference": ""}
    return replace(replaced, options=options, sample_column=None, dilution_column=None, **design)


@dataclass(frozen=True)
class ReloadResult:
    series: Series
    lost_edits: tuple[str, ...] = ()
    """One sentence for each kind of edit or column choice that could not be preserved."""
    is_append: bool = False
    """Whether the file only grew, so that the new series contains the old one."""


def reload_series(series: Series, fresh: Series) -> ReloadResult:
    """Apply the edits of `series` to `fresh`, a new result of `read_series` for the same file."""
    assert series.origin and fresh.origin
    if _is_file_unchanged(series.origin, fresh.origin):
        return ReloadResult(series)
    has_edits = series.is_modified or len(series.excluded)
    if not has_edits and _has_same_schema(series.table, fresh.table):
        return ReloadResult(replace(series, table=fresh.table, origin=fresh.origin))
    missing = _find_missing_columns(series, series.origin, fresh.table)
    names = format_list([repr(series.table.names[index]) for index in missing])
    if set(missing) & {*series.x, *series.response_columns}:
        reset = replace(fresh, name=series.name, value=series.value, id=generate_id())
        note = f"The file no longer has {names}, so the choice of columns and all edits are reset."
        return ReloadResult(reset, (note,))
    remaining = edits.remove_columns(series, missing) if missing else series
    result = _ThreeWayMerge(remaining, fresh.origin, series.is_modified).merge()
    if set(missing) & set(edits.get_column_roles(series)) or (missing and series.is_modified):
        return replace(result, lost_edits=(f"The file no longer has {names}.", *result.lost_edits))
    return result


def has_only_new_rows(old: FileOrigin, new: FileOrigin) -> bool:
    """Whether the file has kept all its rows in order, and at most gained some at its end."""
    if not set(_list_column_hashes(old)) <= set(_list_column_hashes(new)):
        return False
    old_hashes, new_hashes = _hash_both_versions(old, new.table)
    return np.array_equal(old_hashes, new_hashes[: len(old_hashes)])


def find_new_rows(old: FileOrigin, table: Table) -> Indices:
    """Return the rows of `table`, a new version of the file, that the old one lacks.

    Empty if the file has lost a column that is in use, since rows are then not comparable.
    """
    if not set(old.names.values()) <= set(table.names):
        return np.empty(0, np.intp)
    return np.flatnonzero(~_make_mask(len(table), _match_rows(*_hash_both_versions(old, table))))


def _is_file_unchanged(old: FileOrigin, new: FileOrigin) -> bool:
    if old.options != new.options or not np.array_equal(old.table.lines, new.table.lines):
        return False
    if old.fingerprint:
        return _list_column_hashes(old) == _list_column_hashes(new) and has_only_new_rows(old, new)
    has_same_header = (old.table.notes, old.table.names) == (new.table.notes, new.table.names)
    return has_same_header and all(map(_is_same_column, old.table.columns, new.table.columns))


def _list_column_hashes(origin: FileOrigin) -> tuple[str, ...]:
    """Return the header hash of every column that the file had, including the removed ones."""
    if origin.fingerprint:
        return origin.fingerprint.columns
    return tuple(map(hash_column_header, origin.table.columns))


def _hash_both_versions(old: FileOrigin, new: Table) -> tuple[Hashes, Hashes]:
    """Hash the rows of both versions of a file, by the same columns.

    If the file has lost a column of the fingerprint, redacted rows match nothing, and are reported.
    """
    if fingerprint := old.fingerprint:
        columns = {hash_column_header(column): column for column in new.columns}
        if columns.keys() >= set(fingerprint.hashed_columns):
            return fingerprint.rows, hash_rows(
                new, map(columns.__getitem__, fingerprint.hashed_columns)
            )
    old_hashes, new_hashes = (
        hash_rows(table, [_get_column(table, name) for name in old.names.values()])
        for table in (old.table, new)
    )
    return old_hashes, new_hashes


def _is_same_column(old: Column, new: Column) -> bool:
    return old.time == new.time and not find_differences(get_cells(old), get_cells(new)).any()


def _has_same_schema(old: Table, new: Table) -> bool:
    return list(_get_column_types(old).items()) == list(_get_column_types(new).items())


def _find_missing_columns(series: Series, origin: FileOrigin, new_table: Table) -> list[int]:
    """Return the indices of the file's columns that `new_table` lacks, or has with another type."""
    new_types = _get_column_types(new_table)
    return [
        index
        for index, (name, column_type) in enumerate(_get_column_types(series.table).items())
        if name in origin.names and new_types.get(origin.names[name]) != column_type
    ]


def _get_column_types(table: Table) -> dict[str, str]:
    return {column.name: get_column_type(column) for column in table.columns}


class _ThreeWayMerge:
    """Merges `local`, the user's edit of the `base` file, with the `new` version of that file.

    Each `_a_to_b` array maps the rows of table a to rows of table b, or to `NO_ROW`.
    """

    def __init__(self, local: Series, new: FileOrigin, is_modified: bool) -> None:
        assert local.origin
        base = local.origin
        self._local, self._base, self._new, self._is_modified = local, base, new, is_modified
        self._base_to_new = _match_rows(*_hash_both_versions(base, new.table))
        is_added = edits.make_row_mask(local, local.added)
        base_rows = edits.find_file_rows(local, base)
        self._local_to_base = np.where(is_added, NO_ROW, base_rows)
        local_to_new = np.append(self._base_to_new, NO_ROW)[self._local_to_base]
        self._is_dropped = ~is_added & (local_to_new == NO_ROW)
        self._is_edited = edits.make_row_mask(local, local.excluded)  # extended while merging
        unmatched = np.flatnonzero(~_make_mask(len(new.table), self._base_to_new))
        self._inserted_rows = _filter_by_group(new.table, unmatched, base)
        self._merged_to_local, self._merged_to_new = self._order_rows(local_to_new, is_added)

    def merge(self) -> ReloadResult:
        local, new_table = self._local, self._new.table
        series = edits.select_rows(local, self._merged_to_local)
        inserted = self._collect_inserted_columns()
        columns = map(self._merge_column, local.table.columns, series.table.columns)
        lines = edits.select_line_numbers(new_table, self._merged_to_new)
        table = replace(new_table, columns=(*columns, *inserted.values()), lines=lines)
        table = self._recompute_columns(table)
        if not self._is_modified and table.names == new_table.names:
            table = new_table
        names = {**self._base.names, **{column.name: name for name, column in inserted.items()}}
        origin = replace(self._new, names=names, group=self._base.group)
        added = np.flatnonzero(self._merged_to_new == NO_ROW)
        series = replace(series, table=table, added=added, origin=origin)
        return ReloadResult(series, self._describe_lost_edits())

    def _order_rows(self, local_to_new: Indices, is_added: Mask) -> tuple[Indices, Indices]:
        """Follow the new file's order. A manually added row stays after its predecessor."""
        kept, inserted = np.flatnonzero(~self._is_dropped), self._inserted_rows
        anchors = np.maximum.accumulate(np.where(is_added[kept], 0, np.arange(1, len(kept) + 1)))
        sort_keys = np.append(np.append(-1, local_to_new[kept])[anchors], inserted)
        order = np.argsort(sort_keys, kind="stable")
        merged_to_local = np.append(kept, np.full(len(inserted), NO_ROW))[order]
        return merged_to_local, np.append(local_to_new[kept], inserted)[order]

    def _merge_column(self, local: Column, reordered: Column) -> Column:
        """Overlay the edited cells on the new file's. `reordered` is `local` in merged order."""
        file_name = self._base.names.get(local.name)
        if file_name is None:
            if local.name not in self._local.formulas:  # Every cell in it was typed.
                self._is_edited |= find_differences(
                    get_cells(local), "" if local.labels else np.nan
                )
            return reordered
        base = select_cells(_get_column(self._base.table, file_name), self._local_to_base)
        new = _get_column(self._new.table, file_name)
        rows = self._record_edits(find_differences(get_cells(local), get_cells(base)))
        cells = get_cells(reordered)[rows]
        if local.time and new.time and local.time != new.time:
            cells = new.time.from_unix(local.time.to_unix(cells))
        merged = replace(select_cells(new, self._merged_to_new), name=local.name)
        return edits.replace_cells(merged, rows, cells)

    def _recompute_columns(self, table: Table) -> Table:
        """Evaluate the calculated columns again, except for the cells that the user overwrote."""
        for name, formula in self._local.formulas.items():
            old_values = _get_column(self._local.table, name).values
            computed = column_formulas.evaluate_column_formula(formula, self._local.table)
            rows = self._record_edits(find_differences(old_values, computed))
            values = column_formulas.evaluate_column_formula(formula, table)
            values[rows] = old_values[self._merged_to_local[rows]]
            columns = (replace(c, values=values) if c.name == name else c for c in table.columns)
            table = replace(table, columns=tuple(columns))
        return table

    def _record_edits(self, is_edited: Mask) -> Indices:
        """Mark these local rows as edited, and return their indices in the merged table."""
        self._is_edited |= is_edited
        return np.flatnonzero(np.append(is_edited, False)[self._merged_to_local])

    def _collect_inserted_columns(self) -> dict[str, Column]:
        """Return the columns that are new in the file, by their names in the file."""
        known_columns = set(_list_column_hashes(self._base))
        return {
            column.name: replace(
                select_cells(column, self._merged_to_new),
                name=edits.make_unique_column_name(self._local, column.name),
            )
            for column in self._new.table.columns
            if hash_column_header(column) not in known_columns
        }

    def _describe_lost_edits(self) -> tuple[str, ...]:
        base_table, notes = self._base.table, []
        edited = base_table.lines[self._local_to_base[self._is_dropped & self._is_edited]]
        if len(edited):
            notes.append(
                f"{format_count(len(edited), 'row')} that you excluded or edited "
                f"({format_line_numbers(edited)}) changed or left the file, and would lose those "
                "edits."
            )
        is_removed = ~_make_mask(len(base_table), self._local_to_base)
        unmatched = np.flatnonzero(is_removed & (self._base_to_new == NO_ROW))
        removed = base_table.lines[_filter_by_group(base_table, unmatched, self._base)]
        if len(removed) and len(self._inserted_rows):
            notes.append(
                f"{format_count(len(removed), 'row')} that you removed "
                f"({format_line_numbers(removed)}) changed or left the file, and may come back."
            )
        return tuple(notes)


def _filter_by_group(table: Table, rows: Indices, origin: FileOrigin) -> Indices:
    """Return those of `rows` that have the labels in `origin.group`."""
    for name, label in origin.group:
        if name not in table.names:
            return rows[:0]
        rows = rows[edits.match_labels(_get_column(table, name), rows, [label])]
    return rows


def _get_column(table: Table, name: str) -> Column:
    return table.columns[table.names.index(name)]


def _make_mask(row_count: int, rows: Indices) -> Mask:
    """Return a mask of `rows`, ignoring `NO_ROW`."""
    mask = np.zeros(row_count + 1, bool)
    mask[rows] = True
    return mask[:-1]


def _match_rows(old: Hashes, new: Hashes) -> Indices:
    """Return the new row that equals each old row, or `NO_ROW`. Duplicates pair up in order."""
    if np.array_equal(old, new[: len(old)]):
        return np.arange(len(old))
    old_order, new_order = np.argsort(old, kind="stable"), np.argsort(new, kind="stable")
    old, new = old[old_order], new[new_order]
    indices = new.searchsorted(old) + np.arange(len(old)) - old.searchsorted(old)
    has_match = indices < new.searchsorted(old, "right")
    matches = np.full(len(old), NO_ROW)
    matches[old_order[has_match]] = new_order[indices[has_match]]
    return matches
