"""Writes typed or pasted text into the cells of a series."""

import csv
import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.document import edits
from lsqstudio.document.document import Series
from lsqstudio.errors import FitError
from lsqstudio.tables import Column, Labels
from lsqstudio.tables.cell_shapes import CellKind
from lsqstudio.tables.datetimes import parse_datetime
from lsqstudio.tables.numbers import parse_cells, parse_number_cells
from lsqstudio.tables.options import DecimalMark
from lsqstudio.typing import Indices

CellBlock = Sequence[Sequence[str]]
"""A rectangle of cells in column-major order."""


def split_block(text: str) -> list[list[str]]:
    """Split tab-delimited clipboard text into columns of equal length."""
    lines = io.StringIO(text.replace("\0", "").rstrip("\r\n"), newline=None)
    try:
        rows = list(csv.reader(lines, delimiter="\t"))
    except csv.Error as error:
        raise FitError(f"These cells can't be pasted: {error}.") from None
    width = max(map(len, rows), default=0)
    return [[row[i].strip() if i < len(row) else "" for row in rows] for i in range(width)]


def is_single_row_or_column(block: CellBlock) -> bool:
    """Whether it is one row, or one numeric column, as opposed to a whole table."""
    if len(block) == 1 and len(block[0]) > 1:
        return not np.isin(parse_cells(block[0][1:]).kinds, (CellKind.TEXT, CellKind.TIME)).any()
    return bool(block) and len(block[0]) == 1


def write_block(
    series: Series,
    rows: Indices,
    first_column: int,
    block: CellBlock,
    decimal: DecimalMark = "guess",
) -> Series:
    """Write `block` into `rows` and the columns from `first_column`, appending more as needed.

    If the target columns are empty, a first row of text becomes their names.
    """
    while len(series.table.columns) < first_column + len(block):
        series = edits.add_column(series)
    if _has_header(series, first_column, block):
        series = _apply_header(series, first_column, block)
        block = [texts[1:] for texts in block]
    row_count, old_length = len(block[0]), len(series)
    if row_count > len(rows):
        series = edits.insert_rows(series, old_length, row_count - len(rows))
    rows = np.append(rows[:row_count], np.arange(old_length, len(series)))
    cells: dict[int, ArrayLike] = {}
    for index, texts in enumerate(block, first_column):
        if row_count > 1 and _can_become_text_column(series, index) and _is_text(texts):
            series = _convert_to_text_column(series, index)
        cells[index] = _parse_for_column(series.table.columns[index], texts, decimal)
    return edits.set_cells(series, rows, cells)


def _has_header(series: Series, first_column: int, block: CellBlock) -> bool:
    targets = series.table.columns[first_column : first_column + len(block)]
    return (
        len(block[0]) > 1
        and all(map(_is_empty, targets))
        and _is_text([texts[0] for texts in block])
        and not all(_is_text(texts[1:]) for texts in block)
    )


def _apply_header(series: Series, first_column: int, block: CellBlock) -> Series:
    for index, (name, *_) in enumerate(block, first_column):
        if name and name != series.table.names[index]:
            series = edits.rename_column(series, index, edits.make_unique_column_name(series, name))
    return series


def _is_empty(column: Column) -> bool:
    return column.labels is None and not column.time and bool(np.isnan(column.values).all())


def _is_text(texts: Sequence[str]) -> bool:
    """Whether some cell is text, and none is a number or a time."""
    return parse_cells(texts).kinds.max() == CellKind.TEXT


def _can_become_text_column(series: Series, index: int) -> bool:
    is_unused = index not in edits.get_column_roles(series) and not series.formulas
    return is_unused and _is_empty(series.table.columns[index])


def _convert_to_text_column(series: Series, index: int) -> Series:
    labels = Labels(np.zeros(len(series), np.int32), np.array([""], object))
    return edits.replace_column(series, index, replace(series.table.columns[index], labels=labels))


def _parse_for_column(column: Column, texts: Sequence[str], decimal: DecimalMark) -> ArrayLike:
    if column.labels is not None:
        return np.array(texts, object)
    if column.time and column.time.kind != "duration":
        return np.array([parse_datetime(text, column.time) if text else np.nan for text in texts])
    return parse_number_cells(texts, column.name, decimal)
