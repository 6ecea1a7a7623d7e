"""Tables in which each row is a series: a few long rows, or rows under a line of years."""

import re
from itertools import zip_longest

from lsqstudio.errors import FitError
from lsqstudio.tables.dialect import BlockSample, SampleRow, find_typical_pattern, is_blank
from lsqstudio.tables.header import find_header
from lsqstudio.tables.options import MAX_COLUMNS, ReadOptions, check_column_count
from lsqstudio.tables.segmentation import Block, get_line_range
from lsqstudio.tables.text_file import TextFile

_MIN_YEAR_COLUMNS = 6  # with fewer, the years are column names and the table is not transposed
_MAX_WIDE_ROWS = 200  # more rows than this are series only under years, or on request


def find_series_rows(block: Block, options: ReadOptions) -> list[SampleRow]:
    """Return the rows to read as columns. Empty if the table is not transposed."""
    is_requested = options.series == "rows"
    if not is_requested:
        if options.series != "guess" or options.header_line != "guess":
            return []
        if block.row_count > _MAX_WIDE_ROWS and not _has_year_header(block):
            return []
        if block.row_count > MAX_COLUMNS or len(block.sample.text) > 10 * MAX_COLUMNS:
            return []
    elif len(get_line_range(block.sample.text, options)) > 10 * MAX_COLUMNS:
        raise FitError("it has too many rows for each to be a series.")
    sample = _sample_whole_file(block, options)
    if is_requested:
        rows = [row for row in sample.rows if len(row.cells) > 1]
        return _find_rows_under_years(sample) or rows or list(sample.rows)
    return _find_rows_under_years(sample) or _find_wide_rows(sample)


def _has_year_header(block: Block) -> bool:
    text, separator = block.sample.text, block.sample.separator
    numbers = range(max(block.first_line - 3, 1), block.first_line + 1)
    return any(SampleRow.from_line(n, text[n], separator).is_year_header for n in numbers)


def _sample_whole_file(block: Block, options: ReadOptions) -> BlockSample:
    """Series of different lengths and types are not consistent rows, so all lines count."""
    text, separator = block.sample.text, block.sample.separator
    rows = [
        SampleRow.from_line(number, text[number], separator)
        for number in get_line_range(text, options)
        if not is_blank(text[number]) and not block.is_comment(text[number])
    ]
    return BlockSample(text, rows, separator, find_typical_pattern(rows))


def transpose_rows(rows: list[SampleRow]) -> TextFile:
    """Return tab-delimited text. Of several label columns, the most distinctive one is kept."""
    check_column_count(len(rows))
    cells = [row.cells for row in rows]
    label_count = min(len(row.pattern) - len(row.pattern.lstrip("t")) for row in rows)
    if label_count > 1:
        label_index = max(range(label_count), key=lambda i: len({row[i] for row in cells}))
        cells = [[""] * (label_count - 1) + [row[label_index], *row[label_count:]] for row in cells]
    if rows[0].is_year_header:
        cells[0] = [*cells[0][: label_count - 1], "Year", *cells[0][label_count:]]
    return TextFile.from_rows(zip_longest(*cells, fillvalue=""))


def _find_rows_under_years(sample: BlockSample) -> list[SampleRow]:
    """Return a long row of years and the rows below it."""
    rows = [row for row in sample.rows if re.match("t+[nmq ]{3}", row.pattern)]
    start = next((i for i, row in enumerate(rows[:20]) if row.is_year_header), None)
    if start is None or rows[start].pattern.count("n") < _MIN_YEAR_COLUMNS:
        return []
    has_header = len(find_header(sample, rows[start:]).names) >= _MIN_YEAR_COLUMNS
    return [] if has_header else rows[start:]


def _find_wide_rows(sample: BlockSample) -> list[SampleRow]:
    """Return a few rows of many values, if no header names their columns."""
    length = len(sample.pattern.rstrip()) - 1
    rows = [row for row in sample.rows if _is_series_row(row, length)]
    if not rows or any(row.pattern[1:].count("t") > length / 4 for row in rows):
        return []
    if sum(map(bool, find_header(sample, rows).names)) > length / 2:
        return []
    if all(row.pattern[0] in "tq" for row in rows):
        labels = [row.cells[0].casefold() for row in rows]
        is_wide = length > len(rows) or bool(re.match(r"(x|t|time)\b", labels[0]))
        return rows if is_wide and length >= 3 and len(set(labels)) > (len(rows) > 1) else []
    is_wide = len(rows) <= 3 and length >= (3 * len(rows) if len(rows) > 1 else 2)
    return rows if is_wide and all(row.pattern[0] == row.pattern[1] for row in rows) else []


def _is_series_row(row: SampleRow, length: int) -> bool:
    """Exclude metadata rows, which have a single value after their key."""
    value_count = sum(map(row.pattern[1:].count, "ndq"))
    return value_count > (length > 2) and len(row.pattern.rstrip()) > min(2, length / 2)
