"""Tracks the document's file and modified state, saves it, and confirms before discarding work."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

from PySide6.QtCore import QObject, Qt, Signal
from PySide6.QtWidgets import QMessageBox

from lsqstudio.document import Document, Series
from lsqstudio.document.document import generate_id
from lsqstudio.document.storage import DOCUMENT_SUFFIX, save_document
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.files import window_state
from lsqstudio.gui.files.autosave_store import AutosaveMetadata, FileStamp, get_file_stamp
from lsqstudio.gui.files.write_jobs import SAVE_JOB, wait_for_writes

MAX_SAVE_STATES = 4
"""Undo can return to an earlier document. Each state retains a document, so few are kept."""
_PICKED_OPTIONS = frozenset(
    [
        "model",
        "loss",
        "penalty",
        "penalised",
        "correlation",
        "relative_sigma",
        "level",
        "folds",
        "rule",
    ]
)
"""The fit options that a list or a slider sets. Any other counts as work to be saved."""
Button = QMessageBox.StandardButton
Continuation = Callable[[], object]


@dataclass(frozen=True)
class SaveState:
    """A document as it was last opened or saved, with the path and stamp of its file."""

    saved_document: Document | None
    """None for a recovered autosave, which always counts as modified."""
    path: Path | None = None
    stamp: FileStamp = None

    @classmethod
    def from_autosave(cls, metadata: AutosaveMetadata) -> Self:
        path = Path(os.fsdecode(metadata.path)) if metadata.path else None
        return cls(None, path, metadata.stamp)


class DocumentSaver(QObject):
    changed = Signal()
    """The document has been edited, replaced or saved."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.main_window)
        self._context, self._session = context, context.session
        self._save_states: dict[int, SaveState] = {}
        """By document id, from the least to the most recently used."""
        self._discarded_document: Document | None = None
        self._session.editEnded.connect(self._update_state)
        self._update_state()
        self._restore_zoom()

    @property
    def save_state(self) -> SaveState:
        document = self._session.user_document
        return self._save_states.get(document.id) or SaveState(document)

    @property
    def title(self) -> str:
        path = self.save_state.path
        return path.name if path else _get_source_name(self._session.user_document) or "Untitled"

    @property
    def is_modified(self) -> bool:
        """Whether the document differs from the saved one, apart from the selected series."""
        saved = self.save_state.saved_document
        return saved is None or replace(self._session.user_document, index=saved.index) != saved

    @property
    def has_unsaved_work(self) -> bool:
        """Whether closing would lose more than settings chosen with lists and sliders."""
        return self._needs_confirmation(is_closing=True)

    def get_autosave_metadata(self) -> AutosaveMetadata:
        state, title = self.save_state, self.title.encode(errors="replace").decode()
        return AutosaveMetadata(title, os.fsencode(state.path) if state.path else None, state.stamp)

    def get_document_with_zoom(self) -> Document:
        """Return the user's document with the current zoom, which only the plot stores."""
        if self._session.is_temporary:
            return self._session.user_document
        zoom = window_state.get_zoom(self._context.canvas.fit_plot)
        return self._session.user_document.with_view(zoom=zoom)

    def load_document(self, label: str, document: Document, save_state: SaveState) -> None:
        """Replace the document. Undo restores the previous one, together with its save state."""
        self._session.restore_workspace()
        document = replace(document, id=generate_id())
        saved_document = save_state.saved_document and document
        self._store_save_state(document.id, replace(save_state, saved_document=saved_document))
        self._session.edit(label, document)
        self._restore_zoom()
        if len(document.current.x) > 1:
            # With several predictors, the plot's axes are known only once the fit arrives.
            single_shot = Qt.ConnectionType.SingleShotConnection
            self._session.fitChanged.connect(self._restore_zoom, single_shot)

    def confirm_discard(self, on_confirmed: Continuation, is_closing: bool = False) -> None:
        """Call `on_confirmed` now or, with unsaved work, once that is saved or discarded."""
        wait_for_writes(self._session.worker)
        self._session.restore_workspace()
        if not self._needs_confirmation(is_closing):
            on_confirmed()
            return
        has_path = self.save_state.path is not None
        template = "Save the changes to {}?" if has_path else "Save your work on {}?"
        question = template.format(self.title).replace(" on Untitled", "")
        dialog = self._make_message_box(question, Button.Save | Button.Discard | Button.Cancel)
        if not has_path and any(series.origin for series in self._session.user_document.series):
            dialog.setInformativeText(
                "It goes into a document of its own. Your data stays as it is."
            )
        discard_button, save_button = dialog.button(Button.Discard), dialog.button(Button.Save)
        discard_button.setText("Don’t save")
        discard_button.clicked.connect(partial(self._discard_and_continue, on_confirmed))
        save_button.clicked.connect(partial(self._save_and_continue, on_confirmed, is_closing))
        dialog.open()

    def save(self, on_saved: Continuation | None = None) -> None:
        wait_for_writes(self._session.worker)
        path, stamp = self.save_state.path, self.save_state.stamp
        if path is None or self._session.is_temporary:
            self.save_as(on_saved)
        elif get_file_stamp(path) in (stamp, None):
            self.save_to(path, on_saved)
        else:
            self._confirm_overwrite(path, on_saved)

    def save_as(self, on_saved: Continuation | None = None) -> None:
        name_filter = f"lsqstudio documents (*{DOCUMENT_SUFFIX})"
        dialog = window_state.make_save_dialog(
            self._context.main_window, "Save as", self._suggest_path(), name_filter, DOCUMENT_SUFFIX
        )
        dialog.fileSelected.connect(lambda name: self.save_to(Path(name), on_saved))
        dialog.open()

    def save_to(self, path: Path, on_saved: Continuation | None = None) -> None:
        """Save to `path`. A temporary workspace is saved as a copy, with no save state."""
        session = self._session
        wait_for_writes(session.worker)  # A second job would cancel the first.
        document = session.document if session.is_temporary else self.get_document_with_zoom()
        on_result = partial(self._on_saved, document, path.absolute(), on_saved)
        session.run_task(SAVE_JOB, "Saving", partial(save_document, document, path), on_result)

    def _needs_confirmation(self, is_closing: bool) -> bool:
        """Options matter only on closing: new data keeps the model, and Undo restores the rest."""
        document, state = self._session.user_document, self.save_state
        if not self.is_modified or document is self._discarded_document:
            return False
        saved = state.saved_document
        if not saved or state.path:
            return True
        if any(_has_data_edits(series, saved) for series in document.series):
            return True
        has_manual_changes = _get_manual_settings(document) != _get_manual_settings(saved)
        return is_closing and document.has_points and has_manual_changes

    def _restore_zoom(self) -> None:
        window_state.set_zoom(self._context.canvas.fit_plot, self._session.document.view.zoom)

    def _on_saved(
        self, document: Document, path: Path, on_saved: Continuation | None, _result: None
    ) -> None:
        if not self._session.is_temporary:
            self._store_save_state(document.id, SaveState(document, path, get_file_stamp(path)))
        window_state.add_recent_file(path)
        self._session.statusMessage.emit(f"Saved {path.name}.")
        self._update_state()
        if on_saved:
            on_saved()

    def _save_and_continue(self, on_confirmed: Continuation, is_closing: bool) -> None:
        # Confirm again afterwards, because the user may edit while a slow save runs.
        self.save(partial(self.confirm_discard, on_confirmed, is_closing))

    def _discard_and_continue(self, on_confirmed: Continuation) -> None:
        self._discarded_document = self._session.user_document
        on_confirmed()

    def _confirm_overwrite(self, path: Path, on_saved: Continuation | None) -> None:
        dialog = self._make_message_box(
            f"{path.name} was changed by another window or program since you opened or saved it.",
            Button.Save | Button.Yes | Button.Cancel,
        )
        dialog.button(Button.Save).setText("Save as…")
        dialog.button(Button.Save).clicked.connect(lambda: self.save_as(on_saved))
        dialog.button(Button.Yes).setText("Overwrite")
        dialog.button(Button.Yes).clicked.connect(lambda: self.save_to(path, on_saved))
        dialog.open()

    def _make_message_box(self, text: str, buttons: Button) -> QMessageBox:
        """Show the result with `open`, not `exec`, which would block a script."""
        parent = self._context.main_window
        dialog = QMessageBox(QMessageBox.Icon.NoIcon, "lsqstudio", text, buttons, parent)
        dialog.setTextFormat(Qt.TextFormat.PlainText)
        dialog.setDefaultButton(Button.Save)
        dialog.defaultButton().setProperty("role", "primary")
        dialog.style().polish(dialog.defaultButton())
        dialog.finished.connect(dialog.deleteLater)
        return dialog

    def _suggest_path(self) -> Path:
        if self.save_state.path and not self._session.is_temporary:
            return self.save_state.path
        origin = self._session.series.origin
        directory = origin.path.parent if origin else window_state.get_last_directory()
        stem = Path(_get_source_name(self._session.document)).stem or "Untitled"
        return directory / f"{stem}{DOCUMENT_SUFFIX}"

    def _store_save_state(self, document_id: int, save_state: SaveState) -> None:
        self._save_states.pop(document_id, None)
        self._save_states[document_id] = save_state
        for evicted_id in list(self._save_states)[:-MAX_SAVE_STATES]:
            del self._save_states[evicted_id]

    def _update_state(self) -> None:
        """Update the window title and modified flag, and emit `changed`."""
        session, main_window = self._session, self._context.main_window
        self._store_save_state(session.user_document.id, self.save_state)
        self._discarded_document = None
        name = session.series.table.source if session.is_temporary else self.title
        main_window.setWindowTitle(f"{name}[*] – lsqstudio")
        main_window.setWindowModified(self.is_modified and not session.is_temporary)
        self.changed.emit()


def _get_source_name(document: Document) -> str:
    """Return the name of the data file, or of the directory if there are several files."""
    paths = [series.origin.path for series in document.series if series.origin]
    return paths[0].parent.name if len(set(paths)) > 1 else document.series[0].table.source


def _get_manual_settings(document: Document) -> object:
    """Return the settings that take more than a list or a slider to recreate, for comparison."""
    options = document.options
    texts = options.model, options.loss
    formulas = [text for text in texts if any(operator in text for operator in "+*/^")]
    typed_options = [
        getattr(options, name) for name in options.__struct_fields__ if name not in _PICKED_OPTIONS
    ]
    series_names = [series.name for series in document.series]
    error_formulas = {
        source
        for series in document.series
        for source in (series.sigma, series.sigma_x, series.weight)
        if isinstance(source, str)
    }
    saved_state = document.pins, document.shared, document.predict, document.figure
    return formulas, typed_options, series_names, error_formulas, saved_state


def _has_data_edits(series: Series, saved_document: Document) -> bool:
    """Return whether `series` contains anything that reading its source again would not give."""
    saved = saved_document.series
    has_saved_table = any(series.table is other.table for other in saved)
    has_edited_cells = series.is_modified and len(series) > 0 and not has_saved_table
    has_new_value = any(series.id == other.id and series.value != other.value for other in saved)
    has_new_exclusions = len(series.excluded) > 0 and all(
        series.excluded is not other.excluded for other in saved
    )
    return has_edited_cells or has_new_value or has_new_exclusions
