"""Replicate columns, and columns of mean, SD and n.

The replicates of a series are stacked into one y column, with a row for each measurement, so that
each can be excluded by itself. The rows of one file line stay together.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import takewhile
from weakref import WeakKeyDictionary

import numpy as np

from lsqstudio.document import edits
from lsqstudio.document.column_formulas import quote_name
from lsqstudio.document.document import REPLICATE_COLUMN, FileOrigin, Series, generate_id
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count
from lsqstudio.tables import Column, Labels, Table
from lsqstudio.tables.options import check_row_count
from lsqstudio.typing import Floats

DILUTION_NAME = re.compile(r"(dilution|dil|df)\b", re.IGNORECASE)
_BLANK_NAME = re.compile(r"Column \d+")
_NUMBERED_NAME = re.compile(r"(?P<stem>.*?)[ _.-]?(?P<number>\d{1,2})(?P<unit> ?[(\[].*)?")
_REPLICATE_WORD = re.compile(r"(?<![a-z])(rep|replicate|dup|duplicate)(?![a-z])", re.IGNORECASE)
_REPEAT_SUFFIX = re.compile(r" #\d+")
_MEAN_NAME, _SPREAD_NAME, _SEM_NAME, _COUNT_NAME = (
    re.compile(rf"(?<![a-z])(?:{words})(?![a-z])", re.IGNORECASE)
    for words in ("mean|average|avg", r"sd|std(?:\.? ?dev)?|standard deviation|sem", "sem", "n")
)

_INSPECTED_ROWS = 5_000
_has_repeated_x: WeakKeyDictionary[Series, bool] = WeakKeyDictionary()

ColumnGroups = list[list[int]]


def list_response_columns(series: Series) -> list[int]:
    """Return the numeric columns that are neither predictors, errors nor dilutions."""
    roles = edits.get_column_roles(series)
    return [
        index
        for index, column in enumerate(series.table.columns)
        if column.labels is None
        and column.time is None
        and roles.get(index, "y") == "y"
        and not DILUTION_NAME.match(column.name)
    ]


def group_by_headers(table: Table, columns: Sequence[int]) -> ColumnGroups:
    """Join each named column with the blank or repeated headers that follow it directly."""
    names, groups = table.names, ColumnGroups()
    for index in columns:
        first = names[groups[-1][0]] if groups and groups[-1][-1] == index - 1 else None
        if first and not _BLANK_NAME.fullmatch(first) and _continues_header(first, names[index]):
            groups[-1].append(index)
        else:
            groups.append([index])
    return groups


def find_replicate_groups(series: Series, needs_replicates: bool = True) -> ColumnGroups:
    """Return the columns of each series, or none if replicates are needed and not marked."""
    table = series.table
    groups = group_by_headers(table, list_response_columns(series))
    has_values = [
        [index for index in group if np.isfinite(table.columns[index].values).any()]
        for group in groups
    ]
    is_marked = series.x and any(len(group) > 1 for group in has_values)
    if REPLICATE_COLUMN in table.names or (needs_replicates and not is_marked):
        return []
    return [group for group, filled in zip(groups, has_values, strict=True) if filled]


def group_by_count(columns: Sequence[int], count: int) -> ColumnGroups:
    if count < 1 or len(columns) % count:
        raise FitError(
            f"{format_count(len(columns), 'y column')} can't be divided into sets of {count} "
            "replicates. Choose the columns, or another count."
        )
    return [list(columns[start : start + count]) for start in range(0, len(columns), count)]


def stack_replicates(series: Series, groups: ColumnGroups, has_headers: bool) -> list[Series]:
    """Return one series for each group of columns. `has_headers` if the headers define them."""
    return [stack_group(series, group, groups, has_headers) for group in groups]


def stack_group(
    series: Series, group: list[int], all_groups: ColumnGroups, has_headers: bool = False
) -> Series:
    """Stack the columns of `group`, and drop those of the other groups."""
    table, names = series.table, series.table.names
    if REPLICATE_COLUMN in names:
        raise FitError(f"This table already has a {REPLICATE_COLUMN} column.")
    check_row_count(len(series) * len(group))
    dropped = {index for each in all_groups for index in each}
    dropped.update(list_response_columns(series) if has_headers else ())
    single = edits.remove_columns(replace(series, y=group[0]), dropped - {group[0]})
    replicate_names = [names[index] for index in group]
    labels = edits.list_replicate_labels(replicate_names, has_headers)
    stacked = _stack_table(single.table, [table.columns[index] for index in group], labels)
    repeated = replace(
        edits.select_rows(single, np.repeat(np.arange(len(series)), len(group))),
        table=stacked,
        origin=_stack_origin(series, single, replicate_names, has_headers, stacked),
        name="" if has_headers else name_replicates(replicate_names),
        value=None,
        id=generate_id(),
    )
    return edits.recompute_all_columns(repeated)


def compute_replicate_means(series: Series, error: str) -> tuple[Floats, Floats, Floats]:
    """Return each distinct x, the mean of its included y, and their "sd" or "sem"."""
    try:
        x, y = series.data.x, series.data.y
    except FitError:  # A control is drawn, though it is not fitted.
        is_used = np.isfinite(series.x_values + series.y_values)
        is_used[series.excluded] = False
        x, y = series.x_values[is_used], series.y_values[is_used]
    levels, codes, counts = np.unique(x, return_inverse=True, return_counts=True)
    means = np.bincount(codes, y) / counts
    sd = np.sqrt(np.bincount(codes, (y - means[codes]) ** 2) / np.maximum(counts - 1, 1))
    return levels, means, sd / np.sqrt(counts) if error == "sem" else sd


def has_replicates(series: Series) -> bool:
    """Whether there is one predictor, and its values occur at least 1.5 times on average."""
    if len(series.x) != 1 or series.count is not None:
        return series.count is not None
    if series not in _has_repeated_x:
        x = series.x_values[:_INSPECTED_ROWS]
        x = x[np.isfinite(x)]
        _has_repeated_x[series] = len(x) > 1 and 1.5 * len(np.unique(x)) <= len(x)
    return _has_repeated_x[series]


def restack_origin(old: FileOrigin, fresh: FileOrigin) -> FileOrigin | None:
    """Stack the file of `fresh` as that of `old` was. None if it lacks those columns."""
    table, names = fresh.table, fresh.table.names
    numeric = [index for index, column in enumerate(table.columns) if column.labels is None]
    indices = [names.index(name) for name in old.replicates if name in names]
    if old.has_replicate_headers and old.replicates[0] in names:
        following = [index for index in numeric if index >= indices[0]]
        indices = next(iter(group_by_headers(table, following)), [])
    elif len(indices) < len(old.replicates):
        return None
    if not indices or names[indices[0]] != old.replicates[0] or not set(indices) <= set(numeric):
        return None
    replicates = tuple(names[index] for index in indices)
    stacked = _stack_file_table(table, old.names.values(), replicates, old.has_replicate_headers)
    return replace(
        fresh,
        table=stacked,
        names={name: name for name in stacked.names},
        replicates=replicates,
        has_replicate_headers=old.has_replicate_headers,
    )


def _stack_origin(
    series: Series, single: Series, names: list[str], has_headers: bool, stacked: Table
) -> FileOrigin | None:
    """Return the origin of `stacked`. `single` is `series` with only the first replicate."""
    origin = series.origin
    if origin is None or single.origin is None or not set(names) <= origin.names.keys():
        return None
    replicates = tuple(origin.names[name] for name in names)
    if series.is_modified:
        stacked = _stack_file_table(
            origin.table, single.origin.names.values(), replicates, has_headers
        )
    return replace(
        origin,
        table=stacked,
        names={**single.origin.names, REPLICATE_COLUMN: REPLICATE_COLUMN},
        fingerprint=None,
        replicates=replicates,
        has_replicate_headers=has_headers,
    )


def _stack_file_table(
    table: Table, carried: Collection[str], replicates: Sequence[str], has_headers: bool
) -> Table:
    columns, kept = dict(zip(table.names, table.columns, strict=True)), {*carried, replicates[0]}
    kept.discard(REPLICATE_COLUMN)
    single = replace(table, columns=tuple(c for c in table.columns if c.name in kept))
    labels = edits.list_replicate_labels(replicates, has_headers)
    return _stack_table(single, [columns[name] for name in replicates], labels)


def _stack_table(single: Table, replicates: Sequence[Column], labels: list[str]) -> Table:
    """Repeat each row of `single`, whose column `replicates[0]` takes each replicate in turn."""
    count, first = len(replicates), replicates[0]
    rows = np.repeat(np.arange(len(single)), count)
    y = replace(first, values=np.column_stack([column.values for column in replicates]).ravel())
    columns = [y if c.name == first.name else edits.select_cells(c, rows) for c in single.columns]
    codes = np.tile(np.arange(count, dtype=np.int32), len(single))
    numbers = Labels(codes, np.array(labels, object))
    columns.append(Column(REPLICATE_COLUMN, np.broadcast_to(np.nan, len(rows)), numbers))
    return replace(single, columns=tuple(columns), lines=single.lines[rows])


def name_replicates(names: Sequence[str]) -> str:
    """Return "Cpd A" for "Cpd A 1" to "Cpd A 3", and "B1–B3" for the wells B1 to B3."""
    first, *others = names
    has_name = not _BLANK_NAME.fullmatch(first)
    if not others or (has_name and all(_continues_header(first, name) for name in others)):
        return first
    common = takewhile(lambda letters: len(set(letters)) == 1, zip(*names, strict=False))
    prefix = first[: len([*common])]
    is_whole_word = has_name and prefix.endswith((" ", "_", "-", "."))
    return prefix[:-1] if is_whole_word else f"{first}–{others[-1]}"


def name_stacked_column(series: Series) -> Series:
    """Drop the number from the header of the first replicate, as it now holds all of them."""
    match = _NUMBERED_NAME.fullmatch(series.y_name)
    if not match or match["stem"] != series.name:
        return series
    name = match["stem"] + (match["unit"] or "")
    return series if name in series.table.names else edits.rename_column(series, series.y, name)


def guess_replicate_count(names: Sequence[str]) -> int:
    """Return k if the headers are numbered 1 to k in each set, and otherwise 1.

    A single set, such as "Sensor 1" to "Sensor 3", counts only if its name says so.
    """
    matches = [match for name in names if (match := _NUMBERED_NAME.fullmatch(name))]
    numbers = [int(match["number"]) for match in matches]
    count = max(numbers, default=1)
    is_cyclic = count > 1 and numbers == [*range(1, count + 1)] * (len(names) // count)
    if not is_cyclic or len(matches) < len(names):
        return 1
    return count if len(names) > count or _REPLICATE_WORD.search(names[0]) else 1


def _continues_header(first: str, name: str) -> bool:
    return bool(_BLANK_NAME.fullmatch(name)) or _REPEAT_SUFFIX.sub("", name) == first


def find_summary_groups(series: Series) -> ColumnGroups:
    """Return each run of columns that are named as a mean, an SD or SEM, and a count."""
    columns, names = list_response_columns(series), series.table.names
    return [
        [mean, spread, count]
        for mean, spread, count in zip(columns, columns[1:], columns[2:], strict=False)
        if series.x
        and _SPREAD_NAME.search(names[spread])
        and _is_count(series.table.columns[count])
    ]


def _is_count(column: Column) -> bool:
    """A force in newtons has the unit (N), which is no count."""
    values = column.values[np.isfinite(column.values)]
    is_named = _COUNT_NAME.search(column.name.partition("(")[0])
    return bool(is_named and len(values) and ((values >= 0) & (values % 1 == 0)).all())


def split_summaries(series: Series, groups: ColumnGroups) -> list[Series]:
    """Return a series for each group of mean, SD and n columns. An SEM is converted to an SD."""
    names, split = series.table.names, []
    for mean, spread, count in groups:
        title = _MEAN_NAME.sub("", names[mean]).strip(" _-.")
        title = title if title[:1].isalnum() else ""
        each = replace(
            series, y=mean, sd=spread, count=count, sigma=None, name=title, id=generate_id()
        )
        if _SEM_NAME.search(names[spread]):
            text = f"{quote_name(names[spread])}*sqrt({quote_name(names[count])})"
            name = edits.make_unique_column_name(each, "SD")
            each = replace(edits.add_column(each, name, text), sd=len(names))
        split.append(each)
    return split
