"""The entry point for file operations: opening, pasting and importing data, and closing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from PySide6.QtCore import QMimeData, QObject, Qt
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QFileDialog, QMenu

from lsqstudio.digitizing import is_picture_file
from lsqstudio.document import Document, Series
from lsqstudio.document.data_files import replace_data
from lsqstudio.document.series_list import (
    append_series,
    list_y_columns,
    read_series_list,
    split_by_layout,
)
from lsqstudio.document.storage import is_document, load_document
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.files import window_state
from lsqstudio.gui.files.autosave import Autosaver
from lsqstudio.gui.files.autosave_store import FileStamp, get_file_stamp
from lsqstudio.gui.files.file_watcher import FileWatcher, is_same_source
from lsqstudio.gui.files.import_source import READ_JOB, ImportSource
from lsqstudio.gui.files.pictures import PICTURE_FILTER, read_picture_series
from lsqstudio.gui.files.saver import DocumentSaver, SaveState
from lsqstudio.gui.widgets.controls import escape_mnemonics
from lsqstudio.tables import Ambiguous, ReadOptions

MAX_SHEET_BUTTONS = 3
SPLIT_HINT_MIN_COLUMNS = 4
RECENT_DIRECTORY_WIDTH = 280


class FileController(QObject):
    """Reads input on the worker, and replaces the document only after the read has succeeded."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context, self._session = context, context.session
        self.saver = DocumentSaver(context)
        self.autosaver = Autosaver(context, self.saver)
        self.watcher = FileWatcher(context)
        self._pasted_sources: dict[int, ImportSource] = {}
        """The last pasted text by series id, kept for the import dialog."""
        self._should_save_layout = False
        self._recent_menu = QMenu("Open recent", context.main_window)
        self._recent_menu.aboutToShow.connect(self._populate_recent_menu)
        context.menus["File"].insertMenu(context.commands["paste"], self._recent_menu)
        self.autosaver.prompt_recovery()

    def show_open_dialog(self) -> None:
        names, _ = QFileDialog.getOpenFileNames(
            self._context.main_window,
            "Open data or a document",
            str(window_state.get_last_directory()),
        )
        if names:
            self.open_paths(*map(Path, names))

    def show_picture_dialog(self) -> None:
        directory = str(window_state.get_last_directory())
        name, _ = QFileDialog.getOpenFileName(
            self._context.main_window, "Digitize an image", directory, PICTURE_FILTER
        )
        if name:
            self._read_picture(Path(name))

    def open_paths(self, path: Path, *other_paths: Path) -> None:
        """Open a document or a data file, or one series per file of a directory or file list."""
        if other_paths or path.is_dir():
            window_state.add_recent_file(path)
            self._read_series_list([path, *other_paths], self._open_series_list)
        elif is_document(path):
            on_result = partial(self._on_document_loaded, path, get_file_stamp(path))
            self._session.run_task(READ_JOB, "Opening", partial(load_document, path), on_result)
        elif is_picture_file(path):
            self._read_picture(path)
        else:
            self._read_source(ImportSource.from_file(path), ReadOptions())

    def add_series_from_files(self, *paths: Path) -> None:
        """Append one series per file to the current document."""
        self._read_series_list(paths, self._append_series_list)

    def open_mime_data(self, mime_data: QMimeData | None) -> None:
        """Open pasted or dropped content: file URLs, the text of a table, or a picture."""
        urls = mime_data.urls() if mime_data else []
        if paths := [Path(url.toLocalFile()) for url in urls if url.isLocalFile()]:
            self.open_paths(*paths)
        elif mime_data and mime_data.hasImage() and not _has_cells(mime_data):
            self._read_picture(QImage(mime_data.imageData()))
        elif mime_data and mime_data.text().strip():
            self._read_source(ImportSource.from_text(mime_data.text()), ReadOptions())
        else:
            self._session.errorMessage.emit(
                "There is no table to paste. Copy cells, a picture or a file first."
            )

    def replace_document(self, label: str, document: Document) -> None:
        """Load `document`, after confirmation if that would discard unsaved work."""
        self._session.worker.cancel(READ_JOB)
        self._confirm_and_load(label, document, SaveState(document))

    def show_import_options(self) -> None:
        """Open the import dialog on the source of the current series."""
        series = self._session.series
        if series.origin:
            source = ImportSource.from_file(series.origin.path)
            self._open_import_dialog(source, series.origin.options)
        elif series.id in self._pasted_sources:
            self._open_import_dialog(self._pasted_sources[series.id], ReadOptions())
        else:
            self._session.errorMessage.emit(
                "This data was not read from a file or pasted just now."
            )

    def restore_layout(self) -> None:
        """Restore the saved layout, and save it again on closing.

        A script's window never calls this, so it is reproducible and changes no settings.
        """
        self._should_save_layout = True
        window_state.restore_layout(self._context)

    def confirm_and_close(self) -> None:
        self.saver.confirm_discard(self._context.main_window.close, is_closing=True)

    def close(self) -> None:
        """Shut down with the window. Unsaved work remains in its autosave."""
        self.watcher.timer.stop()
        self.autosaver.close()
        if self._should_save_layout:
            window_state.save_layout(self._context)

    def _confirm_and_load(self, label: str, document: Document, save_state: SaveState) -> None:
        self.saver.confirm_discard(partial(self.saver.load_document, label, document, save_state))

    def _on_document_loaded(self, path: Path, stamp: FileStamp, document: Document) -> None:
        window_state.add_recent_file(path)
        save_state = SaveState(document, path.absolute(), stamp)
        self._confirm_and_load(f"open {path.name}", document, save_state)

    def _read_picture(self, source: Path | QImage) -> None:
        task = partial(read_picture_series, source)
        self._session.run_task(READ_JOB, "Reading", task, partial(self._open_picture, source))

    def _open_picture(self, source: Path | QImage, series: Series) -> None:
        if isinstance(source, Path):
            window_state.add_recent_file(source)
        document = replace_data(self._session.document, series)
        self.replace_document(f"open {series.table.source}", document)

    def _read_series_list(
        self, paths: Sequence[Path], on_result: Callable[[list[Series]], None]
    ) -> None:
        self._session.run_task(READ_JOB, "Reading", partial(read_series_list, paths), on_result)

    def _open_series_list(self, series_list: list[Series]) -> None:
        first_nonempty = next(index for index, series in enumerate(series_list) if len(series))
        document = replace(replace_data(self._session.document, *series_list), index=first_nonempty)
        self.replace_document(f"open {len(series_list):,} series", document)
        self._report_unreadable_files(series_list)

    def _append_series_list(self, series_list: list[Series]) -> None:
        self._session.edit("add series", append_series(self._session.document, series_list))
        self._context.canvas.fit_plot.fit_to_view()
        self._report_unreadable_files(series_list)

    def _report_unreadable_files(self, series_list: list[Series]) -> None:
        """An unreadable file yields an empty series, whose last note is the error message."""
        if failed := [series for series in series_list if not len(series)]:
            summary = f"{len(failed):,} of {len(series_list):,} files could not be read."
            self._session.errorMessage.emit(f"{summary} {failed[0].table.notes[-1]}")

    def _read_source(self, source: ImportSource, options: ReadOptions) -> None:
        on_result = partial(self._on_source_read, source, options)
        self._session.run_task(READ_JOB, "Reading", partial(source.try_read, options), on_result)

    def _on_source_read(
        self, source: ImportSource, options: ReadOptions, result: Series | FitError
    ) -> None:
        if isinstance(result, Series):
            self.saver.confirm_discard(partial(self._open_series, source, result))
            return
        readings = result.readings if isinstance(result, Ambiguous) else ()
        choices = {text: partial(self._read_source, source, reading) for text, reading in readings}
        if not source.path or source.path.is_file():
            choices["Import options…"] = partial(self._open_import_dialog, source, options)
        self._context.banner.show_choices(str(result), choices, is_error=not readings)

    def _open_series(self, source: ImportSource, series: Series) -> None:
        previous_document = self._session.document
        document = replace_data(previous_document, *split_by_layout(series))
        label = f"open {source.name}" if source.path else "paste data"
        self.saver.load_document(label, document, SaveState(document))
        self._pasted_sources = {} if source.path else {each.id: source for each in document.series}
        if series.origin:
            window_state.add_recent_file(series.origin.path)
        if document.options != previous_document.options:
            self._session.statusMessage.emit("Settings that belonged to the last data were reset.")
        elif (column_count := len(list_y_columns(document.current))) >= SPLIT_HINT_MIN_COLUMNS:
            self._session.statusMessage.emit(
                f"To fit all {column_count:,} columns: Series > Split by y columns."
            )
        if len(series.table.sheets) > 1:
            self._prompt_other_sheets(source, series)

    def _prompt_other_sheets(self, source: ImportSource, series: Series) -> None:
        current_sheet = series.table.options.sheet
        other_sheets = [sheet for sheet in series.table.sheets if sheet != current_sheet]
        choices = {
            sheet: partial(self._read_source, source, ReadOptions(sheet=sheet))
            for sheet in other_sheets[:MAX_SHEET_BUTTONS]
        }
        if len(other_sheets) > MAX_SHEET_BUTTONS:
            options = ReadOptions(sheet=current_sheet)
            choices["More…"] = partial(self._open_import_dialog, source, options)
        names = format_list([repr(sheet) for sheet in other_sheets], MAX_SHEET_BUTTONS)
        message = f"This is sheet {current_sheet!r}. There is also {names}."
        self._context.banner.show_choices(message, choices)

    def _open_import_dialog(self, source: ImportSource, options: ReadOptions) -> None:
        from lsqstudio.gui.files.import_dialog import ImportDialog

        dialog = ImportDialog(self._context.main_window, self._session.worker, source, options)
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.seriesAccepted.connect(partial(self._on_import_accepted, source))
        dialog.open()

    def _on_import_accepted(self, source: ImportSource, series: Series) -> None:
        block = series.origin and series.origin.options.block
        current = self._session.series
        if (
            is_same_source(current, series)
            and current.origin
            and current.origin.options.block == block
        ):
            self.watcher.apply_reimport(series)
        else:
            self.saver.confirm_discard(partial(self._open_series, source, series))

    def _populate_recent_menu(self) -> None:
        menu, paths = self._recent_menu, window_state.get_recent_files()
        menu.clear()
        for path in paths:
            directory = menu.fontMetrics().elidedText(
                str(path.parent), Qt.TextElideMode.ElideLeft, RECENT_DIRECTORY_WIDTH
            )
            action = menu.addAction(escape_mnemonics(f"{path.name}\t{directory}"))
            action.triggered.connect(lambda _=False, path=path: self.open_paths(path))
        menu.addSeparator()
        clear_action = menu.addAction("Clear this list" if paths else "No recent files")
        clear_action.setEnabled(bool(paths))
        clear_action.triggered.connect(window_state.clear_recent_files)


def _has_cells(mime_data: QMimeData) -> bool:
    """A spreadsheet also copies a picture of its cells, and a browser the URL of its picture."""
    text = mime_data.text().strip()
    return "\t" in text or "\n" in text
