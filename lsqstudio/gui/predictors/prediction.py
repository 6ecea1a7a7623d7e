"""The buttons of the Predict drawer that open or paste rows, and save their predictions."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from PySide6.QtCore import Signal
from PySide6.QtWidgets import QApplication, QFileDialog, QHBoxLayout, QWidget

from lsqstudio.document.storage import check_target_is_not_source
from lsqstudio.errors import FitError
from lsqstudio.export import ExportContext, text_table
from lsqstudio.export.prediction_table import (
    build_row_prediction_sheet,
    build_row_predictions,
    list_shown_columns,
)
from lsqstudio.export.warnings import append_warning_column, list_warnings
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import make_tool_button, pack_layout
from lsqstudio.tables import Column, ReadOptions, Table, read_table, read_text
from lsqstudio.tables.writer import add_byte_order_mark, format_cell, write_file

MAX_TABLE_ROWS = 50_000
_STORED_FORMAT = ReadOptions(separator="tab", decimal="point", header_line=1, series="columns")


class PredictionTableButtons(QWidget):
    tableLoaded = Signal(str)
    """The text for `PredictEntries.table`."""
    failed = Signal(str)

    def __init__(self, session: Session) -> None:
        super().__init__()
        self._session = session
        buttons = (
            make_tool_button("Open…", "Read rows from a file", self._open, "open_predict_table"),
            make_tool_button(
                "Paste", "Paste rows with their header", self._paste, "paste_predict_table"
            ),
            make_tool_button(
                "Save…", "Save the predictions as CSV", self._save, "save_predictions"
            ),
        )
        pack_layout(QHBoxLayout(self), *buttons).addStretch(1)

    def _open(self) -> None:
        if path := QFileDialog.getOpenFileName(self, "Open rows to predict for")[0]:
            self._load(partial(read_table, path))

    def _paste(self) -> None:
        self._load(partial(read_text, QApplication.clipboard().text()))

    def _load(self, read: Callable[[], Table]) -> None:
        if context := get_context(self._session):
            self._session.worker.submit(
                id(self),
                lambda: _format_stored_table(context, read()),
                self.tableLoaded.emit,
                on_error=self.failed.emit,
            )

    def _save(self) -> None:
        session = self._session
        context, text, series = (
            get_context(session),
            session.document.predict.table,
            session.document.series,
        )
        if not (context and text):
            return
        if not (
            path := QFileDialog.getSaveFileName(self, "Save predictions", "predictions.csv")[0]
        ):
            return

        def write_predictions() -> str:
            check_target_is_not_source(path, series)
            sheet = build_row_prediction_sheet(context, *_read_stored_table(context, text))
            sheet = append_warning_column(sheet, list_warnings(context.result))
            write_file(path, add_byte_order_mark(sheet.to_text(), ".csv"))
            return f"Saved {Path(path).name}."

        session.worker.submit(
            (id(self), path),
            write_predictions,
            session.statusMessage.emit,
            on_error=self.failed.emit,
        )


def get_context(session: Session) -> ExportContext | None:
    """Return None unless the fit is final."""
    fit = session.snapshot.plotted_fit
    if not fit or fit.solution.is_provisional:
        return None
    return ExportContext(fit, session.snapshot.series)


def build_table_predictions(context: ExportContext, text: str) -> text_table.TextTable:
    return build_row_predictions(context, *_read_stored_table(context, text))


def _format_stored_table(context: ExportContext, table: Table) -> str:
    """Keep only the first column of `table` and those that the fit uses, after line numbers."""
    if len(table) > MAX_TABLE_ROWS:
        raise FitError(
            f"The window predicts for up to {MAX_TABLE_ROWS:,} rows, not {len(table):,}. "
            "For more, use `lsqstudio fit --at-file`."
        )
    columns = list_shown_columns(context, table)
    rows = [["Line of the rows", *(column.name for column in columns)]]
    for row, line in enumerate(table.lines.tolist()):
        rows.append([str(line), *(format_cell(column, row) for column in columns)])
    quoted = np.vectorize(lambda cell: '"' + cell.replace('"', '""') + '"', [object])(
        np.array(rows, object)
    )
    return "\n".join(map("\t".join, quoted))


def _read_stored_table(context: ExportContext, text: str) -> tuple[Table, list[Column]]:
    """Return the table, and its columns to show beside the predictions."""
    table = read_text(text, _STORED_FORMAT, "The table")
    return table, list_shown_columns(context, table, first_index=1)
