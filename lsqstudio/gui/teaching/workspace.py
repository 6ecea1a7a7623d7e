"""Shows a lesson or a simulation in the window, and restores the user's state afterwards."""

from dataclasses import dataclass

from PySide6.QtCore import QByteArray, QEvent, QObject
from PySide6.QtWidgets import QSplitter

from lsqstudio.analysis.surface.extent import SurfaceSettings
from lsqstudio.document import Document
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.session import Tool
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.teaching.state import TeachingState
from lsqstudio.typing import Indices


@dataclass(frozen=True)
class SavedWindowState:
    """The state of the window besides the document and its history, which the session saves."""

    view_ranges: list[list[float]]
    selection: Indices
    tool: Tool
    drawer_title: str | None
    splitter_states: dict[QSplitter, QByteArray]
    surface_settings: SurfaceSettings
    aids: frozenset[str]
    parts: frozenset[str]
    is_presenting: bool


class TemporaryWorkspace(QObject):
    """Saves the window state for the first temporary document, and restores it after the last."""

    def __init__(self, context: WindowContext) -> None:
        super().__init__(context.session)
        self._context, self._state = context, TeachingState.from_session(context.session)
        self._saved: SavedWindowState | None = None
        context.session.workspaceChanged.connect(self._on_workspace_changed)

    def open_document(self, document: Document) -> None:
        self._saved = self._saved or self._save_window_state()
        self._context.main_window.installEventFilter(self)
        self._context.session.enter_temporary_workspace(document)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        """Restore before closing, so that the window persists the user's layout."""
        if event.type() == QEvent.Type.Close:
            self._context.session.restore_workspace()
        return False

    def _on_workspace_changed(self) -> None:
        if self._saved and not self._context.session.is_temporary:
            saved, self._saved = self._saved, None
            self._context.main_window.removeEventFilter(self)
            self._restore_window_state(saved)

    def _save_window_state(self) -> SavedWindowState:
        context, state = self._context, self._state
        splitters = context.center_column.findChildren(QSplitter)
        return SavedWindowState(
            view_ranges=context.canvas.fit_plot.view_box.viewRange(),
            selection=context.session.selection,
            tool=context.session.tool,
            drawer_title=context.drawer_bar.current_title,
            splitter_states={splitter: splitter.saveState() for splitter in splitters},
            surface_settings=get_feature(context, SurfacePanel).settings,
            aids=state.aids,
            parts=state.parts,
            is_presenting=state.is_presenting,
        )

    def _restore_window_state(self, saved: SavedWindowState) -> None:
        context, state = self._context, self._state
        is_same_mode = saved.is_presenting == state.is_presenting
        state.update(
            aids=saved.aids,
            parts=saved.parts if is_same_mode else state.get_default_parts(),
            lesson=None,
            simulation=None,
            earlier_seeds=(),
        )
        x_range, y_range = saved.view_ranges
        context.canvas.fit_plot.view_box.setRange(xRange=x_range, yRange=y_range, padding=0)
        context.drawer_bar.open_drawer(saved.drawer_title)
        for splitter, splitter_state in saved.splitter_states.items():
            splitter.restoreState(splitter_state)
        get_feature(context, SurfacePanel).apply_settings(saved.surface_settings)
        context.session.select_rows(saved.selection)
        context.session.set_tool(saved.tool)


def open_temporary_document(context: WindowContext, document: Document) -> None:
    """Show `document` until `Session.restore_workspace` is called."""
    workspace = context.session.findChild(TemporaryWorkspace) or TemporaryWorkspace(context)
    workspace.open_document(document)
