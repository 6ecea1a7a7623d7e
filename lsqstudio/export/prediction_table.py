"""Predictions for the rows of a table, whose columns are matched to the predictors by name."""

from typing import Any

import numpy as np

from lsqstudio.analysis.points import encode_columns, format_label, match_predictor_names
from lsqstudio.errors import FitError
from lsqstudio.export.analysis_tables import build_prediction_table
from lsqstudio.export.context import ExportContext
from lsqstudio.export.sheets import build_band_columns
from lsqstudio.export.text_table import TextTable
from lsqstudio.tables import Column, Table
from lsqstudio.tables.writer import Sheet, SheetCells, format_cell
from lsqstudio.typing import Floats


def read_prediction_points(context: ExportContext, table: Table) -> Floats:
    """Return a row of x for each row of `table`, with NaN for an empty cell."""
    x, remarks = _encode_rows(context, table)
    if remarks:
        row = min(remarks)
        raise FitError(f"{table.source or 'The table'}, line {table.lines[row]}: {remarks[row]}")
    return x


def list_shown_columns(context: ExportContext, table: Table, first_index: int = 0) -> list[Column]:
    """Return the predictors, after the column at `first_index`, which usually identifies a row."""
    indices = match_predictor_names(context.result.data, table.names, table.source)
    return [table.columns[index] for index in dict.fromkeys([first_index, *indices])]


def build_row_predictions(context: ExportContext, table: Table, columns: list[Column]) -> TextTable:
    """Return rounded predictions after `columns`. A row with an unknown level gets a remark."""
    x, remarks = _encode_rows(context, table)
    count = context.result.data.predictor_count
    header, *body = (row[count:] for row in build_prediction_table(context.result, x))
    return [
        [*(column.name for column in columns), *header],
        *(
            [
                *(format_cell(each, row) for each in columns),
                *cells[:-1],
                remarks.get(row, cells[-1]),
            ]
            for row, cells in enumerate(body)
        ),
    ]


def build_row_prediction_sheet(
    context: ExportContext, table: Table, columns: list[Column]
) -> Sheet:
    """Like `build_row_predictions`, with every digit."""
    x, remarks = _encode_rows(context, table)
    inputs: list[tuple[str, SheetCells]] = [
        (each.name, [format_cell(each, row) for row in range(len(table))])
        if each.labels is not None or each.time
        else (each.name, each.values)
        for each in columns
    ]
    return Sheet([*inputs, *build_band_columns(context.result, x, remarks)])


def _encode_rows(context: ExportContext, table: Table) -> tuple[Floats, dict[int, str]]:
    """Return x, and the problem of each row whose level the fit lacks. That level becomes NaN."""
    remarks: dict[int, str] = {}
    data, source = context.result.data, table.source or "The table"
    columns: list[Any] = []
    for predictor, index in enumerate(match_predictor_names(data, table.names, source)):
        column, time_axis = table.columns[index], context.time_axes[predictor]
        if column.labels is None:
            values = column.values
            if time_axis and column.time:  # Each table counts its dates from its own origin.
                values = time_axis.from_unix(column.time.to_unix(values))
            elif column.time and column.time.kind == "date":
                raise FitError(
                    f"In {source}, {column.name!r} holds dates, but the fit has numbers."
                )
            columns.append(values)
        elif predictor in data.categories:
            columns.append(column.labels.tolist())
        else:
            raise FitError(f"In {source}, {column.name!r} holds text, not numbers.")
    for predictor, category in data.categories.items():
        labels = list(map(format_label, np.array(columns[predictor], object).tolist()))
        known_labels, name = {"", *category.levels}, data.x_names[predictor]
        for row, label in enumerate(labels):
            if label not in known_labels:
                remarks[row], labels[row] = category.describe_unseen([label], name), ""
        columns[predictor] = labels
    return encode_columns(data, columns), remarks
