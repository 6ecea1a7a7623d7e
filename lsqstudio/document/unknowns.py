"""Groups the rows that have a y but no x into samples, with their names and dilutions."""

import re

import numpy as np

from lsqstudio.analysis.standard_curve import SampleReadings
from lsqstudio.document.document import REPLICATE_COLUMN, Series
from lsqstudio.document.edits import get_column_roles
from lsqstudio.document.replicates import DILUTION_NAME
from lsqstudio.solver import Data
from lsqstudio.tables import Column
from lsqstudio.tables.writer import format_cell
from lsqstudio.typing import Indices

SampleColumns = tuple[str | None, str | None]
"""`Document.sample_column` and `Document.dilution_column`."""

_SAMPLE_NAME = re.compile(r"\b(sample|name|id|label|patient|subject)", re.IGNORECASE)
_DILUTION_RATIO = re.compile(r"\s*(?:1\s*[:/]\s*)?(\d+(?:\.\d+)?)\s*[x×]?\s*")


def list_sample_readings(
    data: Data, series: Series | None = None, columns: SampleColumns = (None, None)
) -> list[SampleReadings]:
    """Join the rows with the same name and dilution. A line without a name is its own sample."""
    if data.unknowns is None:
        return []
    rows, y = data.unknowns
    name_column, dilution_column = find_sample_columns(series, columns) if series else (None, None)
    noun = "Row" if data.source_lines is None else "Line"
    numbers = rows + 1 if data.source_lines is None else data.source_lines[rows]
    names = [
        (name_column and format_cell(name_column, row)) or f"{noun} {number}"
        for row, number in zip(rows.tolist(), numbers.tolist(), strict=True)
    ]
    positions: dict[tuple[str, float], list[int]] = {}
    for position, key in enumerate(
        zip(names, _parse_dilutions(dilution_column, rows), strict=True)
    ):
        positions.setdefault(key, []).append(position)
    return [SampleReadings(name, y[each], dilution) for (name, dilution), each in positions.items()]


def find_sample_columns(
    series: Series, columns: SampleColumns = (None, None)
) -> tuple[Column | None, Column | None]:
    """Return the columns of names and of dilutions. One that is not chosen is found by its name."""
    roles = get_column_roles(series)
    unused = [
        column
        for index, column in enumerate(series.table.columns)
        if index not in roles and column.name != REPLICATE_COLUMN
    ]
    dilutions = [column for column in unused if DILUTION_NAME.match(column.name)]
    named = [column for column in unused if _SAMPLE_NAME.search(column.name)]
    varying = [c for c in unused if c.labels and len(series) and np.ptp(c.labels.codes)]
    names = [column for column in (*named, *varying) if column not in dilutions]
    by_name = {column.name: column for column in unused}
    name_column, dilution_column = (
        next(iter(candidates), None) if choice is None else by_name.get(choice)
        for choice, candidates in zip(columns, (names, dilutions), strict=True)
    )
    return name_column, dilution_column


def _parse_dilutions(column: Column | None, rows: Indices) -> list[float]:
    """A blank cell is undiluted, "1:10" and "10x" are 10, and other text is 0, which is flagged."""
    if column is None:
        return [1.0] * len(rows)
    if column.labels is None:
        return list(np.where(np.isnan(values := column.values[rows]), 1.0, values).tolist())
    matches = (_DILUTION_RATIO.fullmatch(format_cell(column, row) or "1") for row in rows.tolist())
    return [float(match[1]) if match else 0.0 for match in matches]
