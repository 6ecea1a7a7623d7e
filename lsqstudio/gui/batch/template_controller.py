"""Apply to another file: repeats the open analysis on new data, and offers to save its report."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import msgspec
from PySide6.QtCore import QObject, QUrl
from PySide6.QtGui import QDesktopServices
from PySide6.QtWidgets import QFileDialog

from lsqstudio.batch import Batch
from lsqstudio.document import Document
from lsqstudio.document.templates import MissingNamesError, apply_template
from lsqstudio.export import ExportContext, ExportOptions
from lsqstudio.gui.batch.dialogs import NameMappingDialog
from lsqstudio.gui.batch.series import BatchFitter, has_multiple_series
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.files import window_state
from lsqstudio.gui.files.controller import READ_JOB, FileController
from lsqstudio.gui.files.export_source import prepare_export_context
from lsqstudio.gui.files.saver import SaveState
from lsqstudio.gui.files.write_jobs import BATCH_EXPORT_JOB


class TemplateController(QObject):
    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context, self._session = context, context.session

    def show_file_dialog(self) -> None:
        origin = self._session.series.origin
        directory = origin.path.parent if origin else window_state.get_last_directory()
        window, title = self._context.main_window, "Apply to another file"
        if names := QFileDialog.getOpenFileNames(window, title, str(directory))[0]:
            self.apply_to([*map(Path, names)], {})

    def apply_to(self, paths: Sequence[Path], mapping: dict[str, str]) -> None:
        task = partial(_try_template, self._session.document, paths, mapping)
        self._session.run_task(READ_JOB, "Reading", task, partial(self._on_read, paths, mapping))

    def save_results(self, data_path: Path, suffix: str) -> None:
        """Write the report or workbook beside `data_path`, under a name that no file has."""
        names = (f"{data_path.stem} report{f' {n}' * (n > 1)}{suffix}" for n in count(1))
        path = next(path for path in map(data_path.with_name, names) if not path.exists())
        session = self._session
        if has_multiple_series(session):
            previous = BatchFitter.get_for_session(session).batch
            task = partial(_write_batch, session.document, previous, path)
        else:
            task = partial(
                _write_fit, prepare_export_context(self._context), session.document, path
            )
        session.run_task(BATCH_EXPORT_JOB, "Saving", task, partial(self._on_saved, data_path, path))

    def _on_read(
        self, paths: Sequence[Path], mapping: dict[str, str], result: Document | MissingNamesError
    ) -> None:
        if isinstance(result, Document):
            saver = get_feature(self._context, FileController).saver
            saver.confirm_discard(partial(self._load_document, paths[0], result))
            return
        dialog = NameMappingDialog(self._context.main_window, result)
        dialog.mappingChosen.connect(partial(self._extend_mapping, paths, mapping))
        dialog.open()

    def _extend_mapping(
        self, paths: Sequence[Path], mapping: dict[str, str], chosen: dict[str, str]
    ) -> None:
        self.apply_to(paths, mapping | chosen)

    def _load_document(self, path: Path, document: Document) -> None:
        # New options are not reconciled with the data, so the fit range and start values stay.
        document = replace(document, options=document.options.replace_fields())
        saver = get_feature(self._context, FileController).saver
        saver.load_document(f"apply to {path.name}", document, SaveState(document))
        window_state.add_recent_file(path)
        message = f"The analysis is repeated on {path.name}."
        self._context.banner.show_choices(message, self._list_save_choices(path))

    def _list_save_choices(self, data_path: Path) -> dict[str, Callable[[], object]]:
        return {
            "Save report": partial(self.save_results, data_path, ".html"),
            "Save workbook": partial(self.save_results, data_path, ".xlsx"),
        }

    def _on_saved(self, data_path: Path, path: Path, _result: None) -> None:
        choices = self._list_save_choices(data_path)
        del choices["Save report" if path.suffix == ".html" else "Save workbook"]
        open_file = partial(QDesktopServices.openUrl, QUrl.fromLocalFile(str(path)))
        message = f"Saved {path.name} beside the data."
        self._context.banner.show_choices(message, {"Open it": open_file, **choices})


def _try_template(
    template: Document, paths: Sequence[Path], mapping: dict[str, str]
) -> Document | MissingNamesError:
    try:
        return apply_template(template, paths, mapping)
    except MissingNamesError as error:
        return error


def _write_batch(document: Document, previous: Batch | None, path: Path) -> None:
    batch = Batch.from_document(document, previous)
    batch.solve(jobs=1)
    batch.save(path, jobs=1, **msgspec.structs.asdict(document.figure))


def _write_fit(build_context: Callable[[], ExportContext], document: Document, path: Path) -> None:
    from lsqstudio.export.formats import write_export

    write_export(build_context(), path, None, ExportOptions.from_keywords(document.figure))
