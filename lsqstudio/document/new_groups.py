"""Finds the groups that a reloaded file has gained, so that their rows are not left out."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from lsqstudio.document.data_files import ReloadResult, find_new_rows
from lsqstudio.document.document import Series, generate_id, make_empty_indices
from lsqstudio.document.edits import match_labels, select_rows
from lsqstudio.document.series_list import NO_GROUP, extract_series_values
from lsqstudio.tables.writer import format_cell


def find_new_groups(
    groups: Sequence[Series], fresh: Series, reload: Callable[[Series], ReloadResult]
) -> list[Series]:
    """Return a series for each new label in `fresh`, the file that `groups` were split from.

    A label is new if all its rows are, so a series that the user removed does not come back. The
    new series have the columns and roles of the first of `groups`.
    """
    template, origin, table = groups[0], groups[0].origin, fresh.table
    if not origin or len(origin.group) != 1 or (name := origin.group[0][0]) not in table.names:
        return []
    column, rows = table.columns[table.names.index(name)], find_new_rows(origin, table)
    keys = column.labels.codes if column.labels else np.nan_to_num(column.values, nan=np.inf)
    rows = rows[~np.isin(keys[rows], np.delete(keys, rows))]
    known_labels = {label for each in groups if each.origin for _, label in each.origin.group}
    rows = rows[~match_labels(column, rows, known_labels)]
    first_rows = np.sort(rows[np.unique(keys[rows], return_index=True)[1]])
    labels = [format_cell(column, row) for row in first_rows.tolist()]
    values = [float(value) if np.isfinite(value) else None for value in column.values[first_rows]]
    if column.labels and labels:
        values = extract_series_values([*(each.title for each in groups), *labels])[len(groups) :]
    # Reloading an empty series of a group inserts that group's rows.
    empty = select_rows(template, make_empty_indices())
    seeds = (
        replace(
            empty,
            origin=replace(origin, group=((name, label),)),
            name=label or NO_GROUP,
            value=value,
            visible=True,
            id=generate_id(),
        )
        for label, value in zip(labels, values, strict=True)
    )
    return [reload(seed).series for seed in seeds]
