"""Reloads many series of the same files, in time that is proportional to their total size.

Each file is read once. The series of a group is merged with that group's rows only, and series
that are columns of one table share one merge.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lsqstudio.document.data_files import ReloadResult, has_only_new_rows, reload_series
from lsqstudio.document.document import FileOrigin, Series, generate_id
from lsqstudio.document.edits import take_table_rows
from lsqstudio.document.new_groups import find_new_groups
from lsqstudio.document.replicates import restack_origin
from lsqstudio.formatting import format_list
from lsqstudio.progress import checkpoint
from lsqstudio.tables import Table
from lsqstudio.tables.writer import format_cell
from lsqstudio.typing import Indices

_RowsByLabels = dict[tuple[str, ...], Indices]


class Reloader:
    """`read_file` returns a new result of `read_series` for an origin's file."""

    def __init__(self, read_file: Callable[[FileOrigin], Series]) -> None:
        self._read_file = read_file
        self._files: dict[object, Series] = {}
        self._stacked: dict[Table, Series | None] = {}
        self._partitions: dict[tuple[Table, tuple[str, ...]], _RowsByLabels] = {}
        self._shared_results: dict[tuple[Table, FileOrigin], Series] = {}
        self._is_append: dict[Table, bool] = {}

    def reload_all(self, originals: Sequence[Series]) -> list[ReloadResult]:
        """Reload each series, and append a series for each group that a file has gained."""
        results = [self.reload(series) for series in originals]
        groups_by_source: dict[object, list[Series]] = {}
        for series in originals:
            if (origin := series.origin) and origin.group:
                key = origin.path, origin.options, series.y_name
                groups_by_source.setdefault(key, []).append(series)
        for groups in groups_by_source.values():
            if fresh := groups[0].origin and self._get_fresh_series(groups[0].origin):
                new_groups = find_new_groups(groups, fresh, self.reload)
                results += [ReloadResult(series, is_append=True) for series in new_groups]
        return results

    def _get_fresh_series(self, origin: FileOrigin) -> Series | None:
        """Return the file in the shape of `origin.table`, or None if it lacks the replicates."""
        fresh = self._get_file(origin)
        if not origin.replicates or fresh.origin is None:
            return fresh
        if origin.table not in self._stacked:
            stacked = restack_origin(origin, fresh.origin)
            self._stacked[origin.table] = (
                replace(Series.from_table(stacked.table), origin=stacked) if stacked else None
            )
        return self._stacked[origin.table]

    def reload(self, series: Series) -> ReloadResult:
        checkpoint()
        if (origin := series.origin) is None:
            return ReloadResult(series, is_append=True)
        fresh = self._get_fresh_series(origin)
        if fresh is None or fresh.origin is None:
            names = format_list([repr(name) for name in origin.replicates])
            reset = replace(self._get_file(origin), name=series.name, id=generate_id())
            return ReloadResult(
                reset, (f"The file no longer has {names}, so all edits are reset.",)
            )
        if origin.table not in self._is_append:
            self._is_append[origin.table] = has_only_new_rows(origin, fresh.origin)
        result = self._merge_group(series, fresh) or self._merge_whole_table(series, fresh)
        return replace(result, is_append=self._is_append[origin.table])

    def _get_file(self, origin: FileOrigin) -> Series:
        if (key := (origin.path, origin.options)) not in self._files:
            self._files[key] = self._read_file(origin)
        return self._files[key]

    def _merge_whole_table(self, series: Series, fresh: Series) -> ReloadResult:
        assert series.origin
        key, has_edits = (series.table, series.origin), series.is_modified or len(series.excluded)
        if not has_edits and (known := self._shared_results.get(key)):
            is_same = known.table is series.table
            return ReloadResult(
                series if is_same else replace(series, table=known.table, origin=known.origin)
            )
        result = reload_series(series, fresh)
        has_same_columns = result.series.id == series.id and not result.lost_edits
        if not has_edits and has_same_columns and result.series.table.names == series.table.names:
            self._shared_results[key] = result.series
        return result

    def _merge_group(self, series: Series, fresh: Series) -> ReloadResult | None:
        """Return None unless `series` is a group, and both versions have its columns."""
        old, new = series.origin, fresh.origin
        assert old and new
        names = {name for name, _ in old.group}
        if not names or not names <= set(old.table.names) & set(new.table.names):
            return None
        old_part, new_part = (self._select_group(origin, old) for origin in (old, new))
        part = replace(series, origin=old_part)
        result = reload_series(part, replace(fresh, table=new_part.table, origin=new_part))
        merged = result.series
        if merged.id != series.id or merged.origin is None:
            return None
        if merged is part and self._is_append[old.table] and len(old.table) == len(new.table):
            return ReloadResult(series)
        origin = replace(new, names=merged.origin.names, group=old.group)
        return replace(result, series=replace(merged, origin=origin))

    def _select_group(self, origin: FileOrigin, grouped: FileOrigin) -> FileOrigin:
        """Return `origin` with only the rows that have the labels of `grouped`."""
        names, labels = zip(*grouped.group, strict=True)
        if (key := (origin.table, names)) not in self._partitions:
            self._partitions[key] = _partition_rows(origin.table, names)
        rows = self._partitions[key].get(labels, np.zeros(0, np.intp))
        fingerprint = origin.fingerprint and replace(
            origin.fingerprint, rows=origin.fingerprint.rows[rows]
        )
        return replace(origin, table=take_table_rows(origin.table, rows), fingerprint=fingerprint)


def _partition_rows(table: Table, names: tuple[str, ...]) -> _RowsByLabels:
    columns = [table.columns[table.names.index(name)] for name in names]
    keys = np.zeros(len(table), np.intp)
    for column in columns:
        codes = np.unique(
            column.labels.codes if column.labels else column.values, return_inverse=True
        )[1]
        keys = np.unique(keys * (len(table) + 1) + codes, return_inverse=True)[1]
    parts = np.split(np.argsort(keys, kind="stable"), np.bincount(keys).cumsum()[:-1])
    return {
        tuple(format_cell(column, rows[0]) for column in columns): rows
        for rows in parts
        if len(rows)
    }
