"""State that persists between runs: recent files, the last directory, the layout and the zoom."""

from pathlib import Path

import numpy as np
from PySide6.QtCore import QByteArray, Qt
from PySide6.QtWidgets import QFileDialog, QSplitter, QWidget

from lsqstudio.gui import theme
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.plots.plot import LayeredPlot
from lsqstudio.gui.settings import open_settings

MAX_RECENT_FILES = 10
MAX_VIEW_COORDINATE = 1e150
"""A saved zoom beyond this magnitude is ignored, because the view transform would overflow."""
ZoomRange = tuple[float, float, float, float]
"""Left, right, bottom and top, in data units."""

_RECENT_FILES_KEY = "recent"
_GEOMETRY_KEY = "layout/window"
_THEME_OVERRIDE_KEY = "layout/other_theme"


def get_recent_files() -> list[Path]:
    names = open_settings().value(_RECENT_FILES_KEY, [], list)
    return [Path(str(name)) for name in names]  # type: ignore[attr-defined]


def add_recent_file(path: Path) -> None:
    paths = dict.fromkeys([path.absolute(), *get_recent_files()])
    open_settings().setValue(_RECENT_FILES_KEY, [*map(str, paths)][:MAX_RECENT_FILES])


def clear_recent_files() -> None:
    open_settings().remove(_RECENT_FILES_KEY)


def get_last_directory() -> Path:
    """Return the directory of the most recent file, or the working directory."""
    return next((path.parent for path in get_recent_files()), Path.cwd())


def make_save_dialog(
    parent: QWidget, title: str, path: Path, name_filter: str, default_suffix: str
) -> QFileDialog:
    """Create a dialog that suggests `path`. Connect its `fileSelected`, and call `open`.

    It appends `default_suffix` before it asks whether to overwrite a file.
    """
    dialog = QFileDialog(parent, title, filter=name_filter)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(default_suffix)
    dialog.setDirectory(str(path.parent))
    dialog.selectFile(path.name)
    return dialog


def save_layout(context: WindowContext) -> None:
    settings = open_settings()
    settings.setValue(_GEOMETRY_KEY, context.main_window.saveGeometry())
    for key, splitter in _get_splitters(context).items():
        settings.setValue(key, splitter.saveState())
    settings.setValue(_THEME_OVERRIDE_KEY, theme.get_colors() is not theme.get_system_colors())


def restore_layout(context: WindowContext) -> None:
    settings = open_settings()
    if isinstance(geometry := settings.value(_GEOMETRY_KEY), QByteArray):
        context.main_window.restoreGeometry(geometry)
    for key, splitter in _get_splitters(context).items():
        if isinstance(state := settings.value(key), QByteArray):
            splitter.restoreState(state)
    if settings.value(_THEME_OVERRIDE_KEY, False, bool):
        context.commands["dark"].trigger()


def _get_splitters(context: WindowContext) -> dict[str, QSplitter]:
    """Return the window's splitters by settings key."""
    widgets = {
        "layout/sides": context.main_window.centralWidget(),
        "layout/drawer": context.drawer_bar.stack.parent(),
        "layout/plots": context.canvas,
    }
    return {key: widget for key, widget in widgets.items() if isinstance(widget, QSplitter)}


def get_zoom(plot: LayeredPlot) -> ZoomRange:
    viewport = plot.get_viewport()
    left, right = viewport.x.to_data([0, viewport.x.length])
    bottom, top = viewport.y.to_data([viewport.y.length, 0])
    return float(left), float(right), float(bottom), float(top)


def set_zoom(plot: LayeredPlot, zoom: ZoomRange | None) -> None:
    """Apply `zoom`, unless it is None or invalid for the current axis scales."""
    if zoom:
        viewport = plot.get_viewport()
        x, y = viewport.x.to_view(zoom[:2]), viewport.y.to_view(zoom[2:])
        if (np.abs([x, y]) < MAX_VIEW_COORDINATE).all() and x[0] < x[1] and y[0] < y[1]:
            plot.view_box.setRange(xRange=tuple(x), yRange=tuple(y), padding=0)
