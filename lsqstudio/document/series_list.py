"""Documents with many series: reading files, splitting a table, and editing the list of series."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from lsqstudio.document import replicates
from lsqstudio.document.data_files import read_series
from lsqstudio.document.document import Document, ErrorSource, Series, generate_id
from lsqstudio.document.edits import recompute_aggregates, select_rows, take_table_rows
from lsqstudio.document.exported_files import is_exported_result
from lsqstudio.document.storage import DOCUMENT_SUFFIX, is_document
from lsqstudio.errors import FitError, describe_os_error
from lsqstudio.formatting import format_list, use_ascii_minus
from lsqstudio.progress import checkpoint
from lsqstudio.solver import parse_model
from lsqstudio.solver.data import WEIGHTING_FIELDS
from lsqstudio.tables import Column, Table
from lsqstudio.tables.error_columns import is_extracted_error
from lsqstudio.tables.units import SI_PREFIX_EXPONENTS
from lsqstudio.tables.writer import format_cell

MAX_GROUPS = 100_000
NO_GROUP = "(no group)"

_NUMBER_AND_UNIT = re.compile(
    r"((?:(?<![^\s_=(])[-−])?\d+(?:[.,]\d+)?(?:[eE][-+]?\d{1,2}(?!\d))?)(?= ?([^\W\d_]*))"
)
_COMPOUND_CODE = re.compile(r"(?<![^\W_])[A-Z]{2,}-?[1-9]\d{2,}(?![^\W_]|[.,]\d)")
"""A name such as AZ-1042, whose number is no quantity."""


# Reading several files


def read_series_list(paths: Sequence[Path]) -> list[Series]:
    """Read a series from each file or block. An unreadable file gives an empty one with a note."""
    files, series = expand_directories(paths), []
    for index, name in enumerate(make_short_names(files, keep_suffix=False)):
        checkpoint(index / len(files))
        blocks = split_by_layout(_read_series_or_placeholder(files[index]))
        series += [
            replace(b, name=join_names(name, b.title if len(blocks) > 1 else b.name))
            for b in blocks
        ]
    if not any(map(len, series)):
        raise FitError(f"None of the files can be read. {series[0].table.notes[-1]}")
    return assign_series_values(series)


def expand_directories(paths: Iterable[str | Path]) -> list[Path]:
    """Replace each directory by its data files, in natural order."""
    files: list[Path] = []
    for path in map(Path, paths):
        files += _list_data_files(path) if path.is_dir() else [path]
    return files


def make_short_names(paths: Sequence[Path], keep_suffix: bool) -> list[str]:
    """Return the file names. Those that collide get their path below a common directory."""
    names = [path.name if keep_suffix else path.stem for path in paths]
    paths_by_name: dict[str, list[Path]] = {}
    for name, path in zip(names, paths, strict=True):
        paths_by_name.setdefault(name, []).append(path)
    long_names = {}
    for colliding in (each for each in paths_by_name.values() if len(each) > 1):
        parts = [path.parent.resolve().parts for path in colliding]
        common_count = len(
            [*takewhile(lambda level: len(set(level)) == 1, zip(*parts, strict=False))]
        )
        for path, each in zip(colliding, parts, strict=True):
            long_names[path] = Path(*each[common_count:], path.name).as_posix()
    return [long_names.get(path, name) for name, path in zip(names, paths, strict=True)]


def make_natural_sort_key(text: str) -> list[str | int]:
    """Compare runs of digits numerically, so that run2 sorts before run10."""
    tokens = re.split(r"(\d{1,18})", text.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)]


def _list_data_files(directory: Path) -> list[Path]:
    try:
        files = [path for path in directory.iterdir() if path.is_file()]
    except OSError as error:
        raise FitError(
            f"Can't read the directory {directory}: {describe_os_error(error)}."
        ) from None
    files = [path for path in files if not path.name.startswith((".", "~$"))]  # hidden, lock files
    files = [path for path in files if path.suffix.lower() != DOCUMENT_SUFFIX]
    files = [path for path in files if not (_is_standard_stream(path) or is_exported_result(path))]
    if not files:
        raise FitError(f"The directory {directory} has no data files.")
    return sorted(files, key=lambda path: make_natural_sort_key(path.name))


def _is_standard_stream(path: Path) -> bool:
    """Whether the shell has redirected this process's output or errors to `path`."""
    with suppress(OSError):
        status = path.stat()
        return any(os.path.samestat(status, os.fstat(descriptor)) for descriptor in (1, 2))
    return False


def _read_series_or_placeholder(path: Path) -> Series:
    try:
        if is_document(path):
            raise FitError(f"{path.name} is a document. Open it by itself.")
        return read_series(path)
    except FitError as error:
        empty = Series.create_empty()
        return replace(empty, table=replace(empty.table, notes=(str(error),), source=path.name))


# Splitting one table


def list_y_columns(series: Series) -> list[int]:
    """Return the indices of the numeric columns that are not predictors or extracted errors."""
    columns, names = enumerate(series.table.columns), series.table.names
    return [
        index
        for index, column in columns
        if column.labels is None
        and index not in series.x
        and not is_extracted_error(column.name, names)
    ]


def split_by_columns(series: Series, y_columns: Iterable[int]) -> list[Series]:
    """Return one series for each y column. A column of errors or weights stays with its own y."""
    without_error_columns = replace(
        series,
        sd=None,
        count=None,
        sigma=None if isinstance(series.sigma, int) else series.sigma,
        weight=None if isinstance(series.weight, int) else series.weight,
    )
    split = []
    for y in y_columns:
        template = series if y == series.y else without_error_columns
        split.append(replace(template, y=y, responses=(), name="", value=None, id=generate_id()))
    return assign_series_values(split)


def split_by_group(series: Series, group_column: int) -> list[Series]:
    """Return one series for each distinct cell of `group_column`, by first appearance."""
    column = series.table.columns[group_column]
    keys = column.values if column.labels is None else column.labels.codes
    _, first_rows, codes = np.unique(keys, return_index=True, return_inverse=True)
    if (group_count := len(first_rows)) > MAX_GROUPS:
        raise FitError(f"{column.name} has {group_count:,} labels. The limit is {MAX_GROUPS:,}.")
    if group_count == len(series) > 1:
        raise FitError(f"Every row has its own {column.name}, so it makes no groups.")
    ordered = select_rows(series, np.argsort(codes, kind="stable"))
    edges = np.append(0, np.bincount(codes).cumsum()).tolist()
    groups = [
        _slice_group(ordered, group_column, edges[code], edges[code + 1])
        for code in np.argsort(first_rows)
    ]
    return groups if column.labels is None else assign_series_values(groups)


def split_titled_blocks(series: Series) -> list[Series]:
    """Return one series for each titled block of the file, or else `series` itself."""
    title_column = series.table.title_column
    return [series] if title_column is None else split_by_group(series, title_column)


def split_by_layout(series: Series) -> list[Series]:
    """Return the series that a file opens as: one for each titled block and set of replicates."""
    split = []
    for block in split_titled_blocks(series):
        parts = split_by_headers(block)
        if block.name and parts[0] is not block:
            names = (join_names(block.name, each.title * (len(parts) > 1)) for each in parts)
            parts = [replace(each, name=next(names), value=block.value) for each in parts]
        split += parts
    return split


def split_by_headers(series: Series) -> list[Series]:
    """Return a series for each set of replicates or of mean, SD and n, or else just `series`."""
    is_weighted = series.sigma is not None or series.weight is not None
    if not is_weighted and (groups := replicates.find_summary_groups(series)):
        return assign_series_values(replicates.split_summaries(series, groups))
    if groups := replicates.find_replicate_groups(series):
        return assign_series_values(replicates.stack_replicates(series, groups, has_headers=True))
    return [series]


def split_by_count(series: Series, y_columns: Sequence[int], count: int) -> list[Series]:
    """Return a series for every `count` of `y_columns`, which are its replicates."""
    if count == 1:
        return split_by_columns(series, y_columns)
    groups = replicates.group_by_count(y_columns, count)
    stacked = replicates.stack_replicates(series, groups, has_headers=False)
    if len({each.name for each in stacked}) < len(stacked):  # The common prefix tells none apart.
        names = series.table.names
        titles = (f"{names[group[0]]}–{names[group[-1]]}" for group in groups)
        stacked = [replace(each, name=title) for each, title in zip(stacked, titles, strict=True)]
    stacked = [*map(replicates.name_stacked_column, stacked)]
    # The numbers in a range of wells are no values.
    return stacked if any("–" in each.name for each in stacked) else assign_series_values(stacked)


def join_names(*parts: str | None) -> str:
    return ": ".join(filter(None, parts))


def reassign_axes(series: Series, group_column: int, model: str) -> Series:
    """Choose x and y again without `group_column`, if it is one of them.

    If `model` is a formula in several predictors, they all stay, so that it keeps its meaning.
    """
    if group_column not in (*series.x, series.y):
        return series
    if len(series.x) > 1 and group_column != series.y:
        with suppress(FitError):
            if not parse_model(model, len(series.x)).is_formula:
                return replace(
                    series, x=tuple(index for index in series.x if index != group_column)
                )
        return series
    table = series.table
    others = [index for index in range(len(table.columns)) if index != group_column]
    x, y = replace(table, columns=tuple(table.columns[i] for i in others)).guess_columns()
    return replace(series, x=() if x is None else (others[x],), y=others[y])


def _slice_group(series: Series, group_column: int, start: int, stop: int) -> Series:
    table, origin = take_table_rows(series.table, slice(start, stop)), series.origin
    edit_state: dict[str, Any] = {
        field: indices[slice(*indices.searchsorted([start, stop]))] - start
        for field in ("excluded", "added", "moved")
        if len(indices := getattr(series, field))
    }
    column = table.columns[group_column]
    label = format_cell(column, 0)
    if origin and column.name in origin.names:
        origin = replace(origin, group=(*origin.group, (origin.names[column.name], label)))
    else:
        origin = None  # The file lacks the column, so its new rows cannot be assigned to groups.
    group = replace(
        series,
        table=table,
        name=label or NO_GROUP,
        value=float(column.values[0]) if np.isfinite(column.values[0]) else None,
        origin=origin,
        id=generate_id(),
        **edit_state,
    )
    return recompute_aggregates(group)


# Editing the list


def map_series(document: Document, transform: Callable[[Series], Series]) -> Document:
    return replace(document, series=tuple(map(transform, document.series)))


def update_series(document: Document, index: int, **changes: Any) -> Document:
    target = document.series[index]
    return map_series(document, lambda each: replace(each, **changes) if each is target else each)


def set_all_visible(document: Document, visible: bool) -> Document:
    return map_series(
        document, lambda each: each if each.visible == visible else replace(each, visible=visible)
    )


def replace_current_series(document: Document, parts: Sequence[Series]) -> Document:
    """Replace the current series by the `parts` that it was split into, or by none."""
    before, after = document.series[: document.index], document.series[document.index + 1 :]
    series = (*before, *parts, *after)
    return replace(document, series=series, index=min(document.index, len(series) - 1))


def append_series(document: Document, new_series: Sequence[Series]) -> Document:
    """Append and select `new_series`. Existing values stay; the rest come from all the names."""
    existing = [
        _assign_file_name(series) for series in document.series if len(series) or series.name
    ]
    combined = assign_series_values([*existing, *new_series])
    for index, series in enumerate(existing):
        if series.value is not None:
            combined[index] = series
    return replace(document, series=tuple(combined), index=len(existing))


def apply_current_columns(document: Document) -> Document:
    """Give every series the current one's column roles, matching the columns by name.

    Series that are different columns of one table keep their own y, sigma and weight columns.
    """
    template = document.current

    def apply_columns(series: Series) -> Series:
        if series is template or not len(series):
            return series
        copies_y = bool(series.name) and series.table is not template.table
        roles: dict[str, Any] = {}
        for field in (*WEIGHTING_FIELDS, "y"):
            source: ErrorSource = getattr(template, field)
            if not isinstance(source, int):
                roles[field] = source
            elif copies_y or field in ("sigma_x", "trials"):
                roles[field] = _find_matching_column(template, series, source)
        x = tuple(_find_matching_column(template, series, index) for index in template.x)
        return replace(series, x=x, **roles)

    return map_series(document, apply_columns)


def _assign_file_name(series: Series) -> Series:
    is_whole_file = not series.name and series.origin is not None and series.value is None
    return replace(series, name=Path(series.table.source).stem) if is_whole_file else series


def _find_matching_column(template: Series, series: Series, template_index: int) -> int:
    name, names = template.table.names[template_index], series.table.names
    if name not in names:
        raise FitError(f"{series.title} has no column {name!r}. It has {format_list(names)}.")
    return names.index(name)


# Series values


def assign_series_values(series: Sequence[Series]) -> list[Series]:
    values = extract_series_values([each.title for each in series])
    return [replace(each, value=value) for each, value in zip(series, values, strict=True)]


def extract_series_values(names: Sequence[str]) -> list[float | None]:
    """Return the number that varies between names, preferring one that is not a run counter."""
    matches = [_NUMBER_AND_UNIT.findall(_COMPOUND_CODE.sub("", name)) for name in names]
    usual_counts = Counter(len(numbers) for numbers in matches if numbers).most_common(1)
    candidates = [
        _convert_to_common_unit([each[index] if len(each) == count else None for each in matches])
        for count, _ in usual_counts
        for index in range(count)
    ]

    def rank_candidate(values: list[float | None]) -> tuple[bool, bool]:
        distinct = sorted({value for value in values if value is not None})
        return len(distinct) > 1, not (np.diff(distinct) == 1).all()

    best = max(reversed(candidates), key=rank_candidate, default=[])
    return best if best and rank_candidate(best)[0] else [None] * len(names)


def build_trend_series(
    name: str, rows: Sequence[tuple[float | None, float | None, float | None]]
) -> Series:
    """Plot the parameter `name` against the series values, from (value, estimate, error) rows.

    The errors weight the points only if every point has one, so that no point is dropped.
    """
    x, y, error = np.array(rows, float).reshape(-1, 3).T
    is_usable = np.isfinite(x) & np.isfinite(y)
    if not is_usable.any():
        raise FitError("No series has both a fit and a value. Type the values into the table.")
    has_errors = bool((error[is_usable] > 0).all())
    notes = () if has_errors else (f"Some series have no error for {name}, so none is used.",)
    columns = Column("Series value", x), Column(name, y), Column(f"{name} stderr", error)
    table = Table(columns, np.arange(1, len(x) + 1), notes, source=f"{name} by series")
    return Series(table, (0,), 1, sigma=2 if has_errors else None)


def _convert_to_common_unit(quantities: list[tuple[str, str] | None]) -> list[float | None]:
    """Convert (number, unit) pairs such as 500 nM and 2 uM. All None if the units are unrelated."""
    exponents = _get_prefix_exponents({quantity[1] for quantity in quantities if quantity})

    def convert_quantity(number: str, unit: str) -> float:
        return float(use_ascii_minus(number).replace(",", ".")) * 10.0 ** exponents[unit]

    return [convert_quantity(*each) if each and exponents else None for each in quantities]


def _get_prefix_exponents(units: set[str]) -> dict[str, int]:
    """Return each unit's power of ten. Empty unless they differ only in their SI prefix."""
    if len(units) <= 1:
        return dict.fromkeys(units, 0)
    shortest = min(units, key=len)
    for base in filter(None, (shortest, shortest[1:])):
        prefixes = {unit: unit.removesuffix(base) for unit in units if unit.endswith(base)}
        if len(prefixes) == len(units) and set(prefixes.values()) <= SI_PREFIX_EXPONENTS.keys():
            return {unit: SI_PREFIX_EXPONENTS[prefix] for unit, prefix in prefixes.items()}
    return {}
