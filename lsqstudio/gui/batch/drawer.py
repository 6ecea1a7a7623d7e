"""The Batch drawer: the batch table, with buttons to plot a parameter, copy it and export it."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtGui import QAction, QGuiApplication
from PySide6.QtWidgets import QFileDialog, QHBoxLayout, QMenu, QToolButton, QVBoxLayout

from lsqstudio.batch import Batch
from lsqstudio.document import Document
from lsqstudio.document.series_list import build_trend_series
from lsqstudio.document.storage import check_export_target
from lsqstudio.errors import FitError
from lsqstudio.export import ExportOptions
from lsqstudio.export.batch import (
    BATCH_FORMATS,
    VERDICT_OK,
    BatchRow,
    build_batch_rows,
    build_batch_sheet,
    find_batch_format,
    list_estimate_names,
    render_batch,
)
from lsqstudio.export.experiment import Experiment, label_with_units
from lsqstudio.gui.batch.series import BatchFitter
from lsqstudio.gui.batch.sharing_menu import SharingTestMenu
from lsqstudio.gui.batch.table import BatchTable
from lsqstudio.gui.files.window_state import get_last_directory, make_save_dialog
from lsqstudio.gui.files.write_jobs import BATCH_EXPORT_JOB
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import make_label, make_link_button, pack_layout
from lsqstudio.gui.widgets.drawer import Drawer
from lsqstudio.tables.writer import add_byte_order_mark, write_file

ROWS_JOB = "batch rows"
MAX_SERIES_DIAGNOSED_AT_ONCE = 50
"""A longer table is shown first without its verdicts, which are slow to compute."""
EXPORT_FILTERS = {
    "CSV (*.csv)": ("csv", "."),
    "CSV with decimal commas (*.csv)": ("csv", ","),
    "Workbook (*.xlsx)": ("xlsx", "."),
    "Report (*.html)": ("html", "."),
    "JSON (*.json)": ("json", "."),
    "Text (*.txt)": ("text", "."),
}
"""The format name and decimal separator for each name filter of the file dialog."""

_TableContent = tuple[Experiment, list[BatchRow], list[str]]
"""The experiment, its rows, and the conclusions of its tests."""


class BatchDrawer(Drawer):
    def __init__(self, session: Session) -> None:
        super().__init__(session)
        self._fitter, self.table = BatchFitter.get_for_session(session), BatchTable(session)
        self._table_document: Document | None = None
        """The document from which the displayed rows were computed."""
        self._experiment = Experiment(())
        self._has_verdicts = False
        self._summary_label = make_label(role="muted", wrap=True)
        self._summary_label.setObjectName("batch_summary")
        self._parameter_menu = QMenu(self)
        self._parameter_menu.triggered.connect(self._plot_parameter)
        self._buttons = self._create_buttons()
        test_button = make_link_button(
            "test_sharing",
            "Does it differ?",
            "Test a parameter, and give its ratio to a reference series",
        )
        test_button.setMenu(SharingTestMenu(session, self))
        test_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        buttons = test_button, *self._buttons
        header = pack_layout(QHBoxLayout(), self._summary_label, *buttons, spacing=4)
        header.setStretch(0, 1)
        layout = pack_layout(QVBoxLayout(self), spacing=4)
        layout.setContentsMargins(16, 6, 12, 0)
        layout.addLayout(header)
        self._tests_label = make_label(wrap=True)
        self._tests_label.setObjectName("batch_tests")
        layout.addWidget(self._tests_label)
        layout.addWidget(self.table, 1)
        self.refresh_on(self._fitter.changed)
        session.editEnded.connect(self._update_stale_state)

    def refresh(self) -> None:
        batch = self._fitter.batch
        if batch and self._fitter.is_current and not self._fitter.is_busy:
            is_short = len(batch) <= MAX_SERIES_DIAGNOSED_AT_ONCE
            self._request_rows(batch, with_verdicts=is_short or self._is_table_current())
        self._update_stale_state()

    def copy_table(self) -> None:
        rows = self.table.sorted_rows
        text = build_batch_sheet(rows, ExportOptions()).to_text(tabs=True)
        QGuiApplication.clipboard().setText(text)
        self.session.statusMessage.emit(f"Copied {len(rows):,} series as cells.")

    def save_table(self, path: str, format_name: str = "csv", decimal: str = ".") -> None:
        """Write the table on the worker. A known extension of `path` overrides `format_name`."""
        if Path(path).suffix.lower() in BATCH_FORMATS.values():
            format_name = find_batch_format(None, path)
        entries = [row.entry for row in self.table.sorted_rows if not _is_control(row)]
        experiment = replace(self._experiment, entries=entries, document=self.session.document)
        options = ExportOptions.from_keywords(self.session.document.figure, decimal=decimal)
        task = partial(_write_batch, experiment, path, format_name, options)
        self.session.run_task(BATCH_EXPORT_JOB, "Saving", task, partial(self._report_saved, path))

    def _create_buttons(self) -> list[QToolButton]:
        plot_button = make_link_button(
            "plot_parameter", "Plot a parameter", "Against Value, in a window of its own"
        )
        plot_button.setMenu(self._parameter_menu)
        plot_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        copy_button = make_link_button(
            "copy_batch", "Copy", "Copy the table as cells, at full precision", self.copy_table
        )
        self.table.copyRequested.connect(copy_button.click)  # Does nothing while it is disabled.
        export_button = make_link_button(
            "export_batch", "Export…", "Save the table to a file", self._open_save_dialog
        )
        return [plot_button, copy_button, export_button]

    def _is_table_current(self) -> bool:
        """Test whether the document has the same fit inputs as when the rows were computed."""
        old, new = self._table_document, self.session.document
        return old is not None and _get_fit_inputs(old) == _get_fit_inputs(new)

    def _request_rows(self, batch: Batch, with_verdicts: bool) -> None:
        task = partial(_build_rows, batch, with_verdicts)
        on_result = partial(self._show_rows, self.session.document, batch, with_verdicts)
        self.session.worker.submit(ROWS_JOB, task, on_result, defer_during_drag=True)

    def _show_rows(
        self, document: Document, batch: Batch, has_verdicts: bool, table: _TableContent
    ) -> None:
        self._experiment, rows, tests = table
        self._table_document, self._has_verdicts = document, has_verdicts
        self.table.set_rows(rows)
        summary = _summarize_verdicts(rows) if has_verdicts else "Checking the fits…"
        self._summary_label.setText(tests.pop(0) if batch.sharing else summary)
        self._tests_label.setText("\n".join(tests))
        self._tests_label.setVisible(bool(tests))
        self._parameter_menu.clear()
        for name in list_estimate_names(rows):
            distinct_values = {row.estimates[name][0] for row in rows if name in row.estimates}
            self._parameter_menu.addAction(name).setEnabled(len(distinct_values) > 1)
        self._update_stale_state()
        if self._is_table_current() and not has_verdicts:
            self._request_rows(batch, with_verdicts=True)

    def _update_stale_state(self) -> None:
        """Stale or incomplete results cannot be plotted, copied or exported."""
        is_current = self._is_table_current()
        for button in self._buttons:
            button.setEnabled(is_current and self._has_verdicts)
        self.table.set_stale(not is_current)
        if self._table_document is None:
            self._summary_label.setText("Fitting…")

    def _plot_parameter(self, action: QAction) -> None:
        """Request a new window that plots a parameter against the values of the series."""
        name, rows = action.text(), self.table.table_model.batch_rows
        points = [(row.entry.value, *row.estimates.get(name, (None, None))) for row in rows]
        try:
            (label,) = label_with_units([name], (row.entry for row in rows))
            series = build_trend_series(label, points)
        except FitError as error:
            self.session.errorMessage.emit(str(error))
        else:
            self.session.newWindowRequested.emit(Document((series,)))

    def _open_save_dialog(self) -> None:
        path, name_filters = get_last_directory() / "batch", ";;".join(EXPORT_FILTERS)
        dialog = make_save_dialog(self, "Export the table", path, name_filters, "csv")
        dialog.filterSelected.connect(self._on_filter_selected)
        dialog.fileSelected.connect(self._on_file_selected)
        dialog.open()

    def _on_filter_selected(self, name_filter: str) -> None:
        if isinstance(dialog := self.sender(), QFileDialog):
            format_name, _ = EXPORT_FILTERS[name_filter]
            dialog.setDefaultSuffix(BATCH_FORMATS[format_name])

    def _on_file_selected(self, path: str) -> None:
        if isinstance(dialog := self.sender(), QFileDialog):
            self.save_table(path, *EXPORT_FILTERS.get(dialog.selectedNameFilter(), ()))

    def _report_saved(self, path: str, _result: None) -> None:
        self.session.statusMessage.emit(f"Saved {Path(path).name}.")


def _get_fit_inputs(document: Document) -> object:
    design = document.shared, document.constant, document.tests, document.reference
    return document.series, document.options, design


def _is_control(row: BatchRow) -> bool:
    return bool(row.entry.series and row.entry.series.is_control)


def _build_rows(batch: Batch, with_verdicts: bool) -> _TableContent:
    """Run on the worker. The table has a row for every series, controls included."""
    experiment = batch.build_experiment()
    fitted = iter(experiment.entries)
    entries = [item.entry if item.is_control else next(fitted) for item in batch.items]
    return experiment, build_batch_rows(entries, with_verdicts), experiment.describe_tests()


def _write_batch(
    experiment: Experiment, path: str, format_name: str, options: ExportOptions
) -> None:
    source_series = (entry.series for entry in experiment.entries if entry.series is not None)
    check_export_target(path, source_series)
    content = render_batch([experiment], format_name, options)
    write_file(path, add_byte_order_mark(content, BATCH_FORMATS[format_name]))


def _summarize_verdicts(rows: list[BatchRow]) -> str:
    rows = [row for row in rows if not _is_control(row)]
    failed_count = sum(row.entry.result is None for row in rows)
    warning_count = sum(row.verdict != VERDICT_OK for row in rows) - failed_count
    counts = {
        "fitted": len(rows) - failed_count,
        "to look at": warning_count,
        "without a fit": failed_count,
    }
    return "  ·  ".join(f"{count:,} {label}" for label, count in counts.items() if count)
