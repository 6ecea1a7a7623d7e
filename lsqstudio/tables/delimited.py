"""The reader for delimited text: segments it, and converts the chosen blocks to a `Table`."""

import math
from dataclasses import replace

import numpy as np
import polars as pl

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.tables import implicit_x
from lsqstudio.tables.cell_shapes import CellKind
from lsqstudio.tables.columns import ColumnBuilder, encode_labels
from lsqstudio.tables.data_block import DataBlock, read_clean_block, read_data_block
from lsqstudio.tables.default_columns import COMPUTED_X_NAME
from lsqstudio.tables.dialect import SampleRow, is_blank, resolve_comma_role, split_line
from lsqstudio.tables.layout import TableLayout, find_layout
from lsqstudio.tables.numbers import RawColumn, parse_cells
from lsqstudio.tables.options import (
    Ambiguous,
    ReadOptions,
    Separator,
    check_column_count,
    check_row_count,
    describe_skipped_lines,
    format_line_numbers,
    select_name,
)
from lsqstudio.tables.row_filter import filter_rows
from lsqstudio.tables.segmentation import (
    Block,
    Selection,
    get_line_range,
    make_no_data_error,
    parse_leading_value,
    select_blocks,
)
from lsqstudio.tables.table import BLOCK_TITLE_NAME, Column, Table
from lsqstudio.tables.text_file import TextFile
from lsqstudio.tables.transposed import find_series_rows, transpose_rows
from lsqstudio.typing import Indices, Mask

JOINED_BLOCKS = "all"
"""The value of `ReadOptions.block` that joins titled blocks into one series."""
_MIN_CLEAN_ROWS = 50
"""A block with this many rows at the end of a file's head probably runs to the end of the file."""
_MAX_LISTED_TABLES = 5


def read_delimited(text: TextFile, options: ReadOptions, separator: Separator) -> Table:
    text.validate()
    table = _read_clean_file(text, options, separator) if text.head is not text else None
    if table is not None:
        return _describe_encoding(
            table, text.head if text.head.encoding == "utf_8" else text, options
        )
    return _describe_encoding(_read_any_file(text, options, separator), text, options)


def _describe_encoding(table: Table, text: TextFile, options: ReadOptions) -> Table:
    if options.encoding != "guess" or text.encoding.startswith("utf"):
        return table
    note = f"The text was read as {text.encoding}. If names look wrong, set the encoding."
    return replace(table, notes=(*table.notes, note))


def _read_any_file(text: TextFile, options: ReadOptions, separator: Separator) -> Table:
    selection = _select_table(text, options, separator)
    if selection is None:
        raise make_no_data_error(text, options)
    if rows := find_series_rows(selection.blocks[0], options):
        return _read_transposed(selection.blocks[0], rows, options)
    return _read_selection(text, selection, options)


def _select_table(text: TextFile, options: ReadOptions, separator: Separator) -> Selection | None:
    selection = select_blocks(text, options, separator)
    if selection is None or separator != "guess":
        return selection
    block = selection.blocks[0]
    above = (text[number] for number in range(block.first_line - 1, 0, -1))
    header = [line for line in [next((line for line in above if not is_blank(line)), "")] if line]
    resolved = block.sample.separator
    if resolved in ("comma", "none"):
        resolved = (
            resolve_comma_role([*header, *(row.text for row in block.rows)], options) or resolved
        )
    elif resolved == "comma_space" and header:
        widths = {len(split_line(line, "comma")) for line in (header[0], block.rows[0].text)}
        resolved = "comma" if len(widths) == 1 else resolved
    return (
        selection if resolved == block.sample.separator else select_blocks(text, options, resolved)
    )


def _read_clean_file(text: TextFile, options: ReadOptions, separator: Separator) -> Table | None:
    """Read a large file whose head ends in its one table, without examining the other lines."""
    if options.last_line != "guess" or options.series not in ("guess", "columns"):
        return None
    try:
        selection = _select_table(text.head, options, separator)
    except Ambiguous:  # The head may not hold the table.
        return None
    if selection is None or len(selection.blocks) > 1:
        return None
    (block,) = selection.blocks
    is_long = block.row_count >= _MIN_CLEAN_ROWS and block.last_line == len(text.head)
    if not is_long or find_series_rows(block, options):
        return None
    layout = find_layout(block, options)
    data = None if _is_wrapped(layout, options) else read_clean_block(text, layout, options.decimal)
    return None if data is None else _build_table(text, data, layout, selection, options)


def _read_selection(text: TextFile, selection: Selection, options: ReadOptions) -> Table:
    first, last = selection.blocks[0], selection.blocks[-1]
    layout = find_layout(first, options)
    following = [
        _get_start(other) for other in selection.others if other.first_line > last.last_line
    ]
    stop = min([get_line_range(text, options).stop, *following])
    is_included = np.zeros(stop - layout.first_line, bool)
    for block in selection.blocks:
        start = 0 if block is first else block.first_line - layout.first_line
        is_included[start : None if block is last else block.last_line + 1 - layout.first_line] = (
            True
        )
    if wrapped := _read_wrapped(text, layout, last.last_line, options):
        return wrapped
    data = read_data_block(text, layout, is_included, options.decimal)
    if not len(data.lines):
        raise FitError("no rows of numbers were found. Check the separator.")
    return _build_table(text, data, layout, selection, options)


def _get_start(block: Block) -> int:
    return min(
        [block.first_line, *(line for line in block.header.rows if line > block.sample.floor)]
    )


def _build_table(
    text: TextFile, data: DataBlock, layout: TableLayout, selection: Selection, options: ReadOptions
) -> Table:
    tail = text.read_unterminated_tail() if options.last_line == "guess" else []
    is_last_table = all(other.last_line < layout.first_line for other in selection.others)
    row_notes = filter_rows(data, layout, tail if is_last_table else [])
    names = _get_header_names(data.columns, layout)
    check_column_count(len(names))
    resolved = options.replace_fields(
        separator=layout.splitter.separator,
        header_line=layout.header.line,
        first_line=layout.first_line,
        series="columns",
    )
    table = _convert_columns(data.columns[: len(names)], names, data.lines, resolved)
    notes = (*_describe_layout(selection, layout), *row_notes, *table.notes)
    table = replace(table, notes=notes)
    if len(selection.blocks) == 1 and (start_and_step := implicit_x.find_start_and_step(layout)):
        table = _add_x_column(
            table, implicit_x.build_x_column(list(table.columns), *start_and_step)
        )
    return _add_titles(table, selection, options.block) if selection.titles else table


def _convert_columns(
    raw_columns: list[RawColumn], names: list[str], lines: Indices, options: ReadOptions
) -> Table:
    builder = ColumnBuilder(lines, options, options.separator)
    builder.add_columns(raw_columns, names)
    if not any(np.isfinite(column.values).any() for column in builder.columns):
        raise FitError(" ".join(["no column holds numbers.", *builder.notes[:1]]))
    resolved = options.replace_fields(**builder.resolved_options)
    columns = *builder.columns, *builder.list_error_columns(builder.columns)
    return Table(columns, lines, tuple(builder.notes), options=resolved)


def _add_x_column(table: Table, x: Column | None) -> Table:
    if x is None or COMPUTED_X_NAME in table.names:
        return table
    start, end = (f"{value:.12g}" for value in x.values[[0, -1]])
    note = f"{x.name!r} is computed from the lines above the table, and runs from {start} to {end}."
    return replace(table, columns=(*table.columns, x), notes=(*table.notes, note))


def _add_titles(table: Table, selection: Selection, requested: str) -> Table:
    """Add the column of titles, or keep the rows of the `requested` block."""
    distinct_titles = tuple(dict.fromkeys(selection.titles))
    if requested == JOINED_BLOCKS and requested not in distinct_titles:
        return table
    starts = [block.first_line for block in selection.blocks[1:]]
    titles = pl.Series(selection.titles).gather(np.searchsorted(starts, table.lines, "right"))
    if requested == "guess":
        columns = [column for column in table.columns if column.name != BLOCK_TITLE_NAME]
        columns.append(encode_labels(BLOCK_TITLE_NAME, titles))
        note = f"The blocks {format_list(list(map(repr, distinct_titles)))} are separate series."
        return replace(table, columns=tuple(columns), notes=(*table.notes, note))
    title = select_name(distinct_titles, requested, "block")
    is_kept = (titles == title).to_numpy()
    columns = [_select_rows(column, is_kept) for column in table.columns]
    notes = (f"Read the block {title!r}.", *table.notes)
    return replace(table, columns=tuple(columns), lines=table.lines[is_kept], notes=notes)


def _select_rows(column: Column, mask: Mask) -> Column:
    labels = (
        None if column.labels is None else replace(column.labels, codes=column.labels.codes[mask])
    )
    return replace(column, values=column.values[mask], labels=labels)


def _is_wrapped(layout: TableLayout, options: ReadOptions) -> bool:
    if options.series != "guess" or layout.header.names or set(layout.pattern.strip()) != {"n"}:
        return options.series == "wrapped"
    width = len(layout.pattern.rstrip())
    rows = [row.cells[:width] for row in layout.data_rows if len(row.pattern.rstrip()) == width]
    return implicit_x.is_wrapped(np.array([list(map(parse_leading_value, row)) for row in rows]))


def _read_wrapped(
    text: TextFile, layout: TableLayout, last_line: int, options: ReadOptions
) -> Table | None:
    """Read all values as one column, if requested or if the lines above predict their count."""
    is_suspected = _is_wrapped(layout, options)
    may_be_wrapped = options.series == "guess" and layout.splitter.separator == "space"
    if not is_suspected and not (may_be_wrapped and layout.preamble and len(layout.pattern) > 3):
        return None
    lines = text.lines.slice(layout.first_line - 1, last_line + 1 - layout.first_line)
    cells = lines.str.extract_all(
        r"[^\s,;|]+" if layout.splitter.separator == "comma" else r"[^\s;|]+"
    )
    counts = cells.list.len().to_numpy()
    start_and_step = implicit_x.find_wrapped_range(layout.preamble, int(counts.sum()))
    if is_suspected:
        start_and_step = start_and_step or implicit_x.find_start_and_step(layout)
    elif not start_and_step:
        return None
    if not start_and_step and options.series == "guess":
        raise Ambiguous(
            f"the values from line {layout.first_line} on seem to be one series, wrapped over many "
            "lines. Choose the series: wrapped or columns.",
            (
                ("One wrapped series", options.replace_fields(series="wrapped")),
                (f"{layout.splitter.width} columns", options.replace_fields(series="columns")),
            ),
        )
    check_row_count(int(counts.sum()))
    resolved = options.replace_fields(separator=layout.splitter.separator, series="wrapped")
    numbers = np.repeat(np.arange(len(lines)) + layout.first_line, counts)
    table = _convert_columns([parse_cells(cells.explode().drop_nulls())], [""], numbers, resolved)
    note = f"The values in {format_line_numbers(np.unique(numbers))} are one wrapped series."
    table = replace(table, notes=(note, *table.notes))
    start, step = start_and_step or (math.nan, math.nan)
    x = Column(COMPUTED_X_NAME, start + step * np.arange(len(table)))
    return _add_x_column(table, x if start_and_step else None)


def _read_transposed(block: Block, rows: list[SampleRow], options: ReadOptions) -> Table:
    original, text = block.sample.text, transpose_rows(rows)
    column_options = options.replace_fields(
        header_line="guess", first_line="guess", last_line="guess", series="columns"
    )
    selection = select_blocks(text, column_options, "tab")
    if selection is None:
        raise make_no_data_error(original, options)
    layout = find_layout(selection.blocks[0], column_options)
    is_included = np.ones(len(text) + 1 - layout.first_line, bool)
    data = read_data_block(text, layout, is_included, options.decimal)
    row_notes = filter_rows(data, layout, [])
    names = _get_header_names(data.columns, layout)
    resolved = options.replace_fields(separator=block.sample.separator, series="rows")
    table = _convert_columns(data.columns[: len(names)], names, data.lines, resolved)
    series_lines = [row.line for row in rows]
    skipped_lines = _list_nonblank_lines(original, len(original) + 1, set(series_lines))
    notes = (
        *describe_skipped_lines(skipped_lines, "not a series"),
        f"Each row is a series ({format_line_numbers(series_lines)}). "
        "From here on, a line number counts the file's columns.",
        *describe_skipped_lines(
            _list_nonblank_lines(text, layout.first_line, set(layout.header.rows)),
            "before the values",
        ),
        *row_notes,
        *table.notes,
    )
    return replace(table, notes=notes)


def _list_nonblank_lines(text: TextFile, stop: int, excluded: set[int]) -> list[int]:
    return [n for n in range(1, stop) if n not in excluded and not is_blank(text[n])]


def _get_header_names(columns: list[RawColumn], layout: TableLayout) -> list[str]:
    """Return a name or "" for each column, omitting the empty columns at the end."""
    names = (layout.header.names + [""] * len(columns))[: len(columns)]
    while len(names) > 1 and (columns[len(names) - 1].kinds == CellKind.EMPTY).all():
        if names[-1] and len(layout.header.names) == layout.splitter.typical_width:
            break
        names.pop()
    return names


def _describe_layout(selection: Selection, layout: TableLayout) -> list[str]:
    names, header_lines = layout.header.names, sorted(layout.header.rows)
    text = selection.blocks[0].sample.text
    skipped_lines = _list_nonblank_lines(text, layout.first_line, set(header_lines))
    notes = describe_skipped_lines(skipped_lines, "above the table")
    if not names:
        notes.append("No line names the columns, so they are numbered.")
    elif len(header_lines) > 1 or (header_lines and (skipped_lines or names[-1].isdecimal())):
        notes.append(f"Column names come from {format_line_numbers(header_lines)}.")
    repeats = [block.header.line for block in selection.blocks[1:] if block.header.line]
    if repeats and not selection.titles:
        location = format_line_numbers(repeats)
        notes.append(f"The names come again in {location}, and the runs were joined.")
    for other in selection.others[:_MAX_LISTED_TABLES]:
        remedy = (
            f"header line to {other.header.line}" if other.header.line else "first and last line"
        )
        notes.append(
            f"Skipped lines {_get_start(other)} to {other.last_line}: another table. "
            f"To read it, set the {remedy}."
        )
    if (unlisted_count := len(selection.others) - _MAX_LISTED_TABLES) > 0:
        notes.append(f"There are {unlisted_count:,} more tables.")
    return notes
