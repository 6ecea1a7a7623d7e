"""The interface between the main window and its features, which never import `Window`."""

from collections.abc import Mapping
from typing import Protocol, TypeVar

from PySide6.QtCore import QObject
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMainWindow, QMenu, QToolBar, QWidget

from lsqstudio.gui.arrangement import PlotArrangement
from lsqstudio.gui.panels.result_column import ResultColumn
from lsqstudio.gui.plots.canvas import PlotCanvas
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.banner import Banner
from lsqstudio.gui.widgets.drawer import DrawerBar
from lsqstudio.gui.widgets.side_column import SideColumn

FeatureT = TypeVar("FeatureT", bound=QObject)


class WindowContext(Protocol):
    """The parts of the window that commands and extensions may use.

    Panels and drawers receive only the `Session`. Through it they start tasks (`run_task`) and
    request another window (`newWindowRequested`).
    """

    session: Session
    canvas: PlotCanvas
    drawer_bar: DrawerBar
    banner: Banner
    left_column: SideColumn
    center_column: QWidget
    right_column: ResultColumn
    arrangement: PlotArrangement
    commands: Mapping[str, QAction]
    """The action of each command, by command name."""
    menus: Mapping[str, QMenu]
    """The menus by path, such as "File/Examples"."""
    toolbar: QToolBar

    @property
    def main_window(self) -> QMainWindow:
        """The Qt window: the parent of dialogs, and the target of `QMainWindow` calls."""

    def refresh_actions(self) -> None:
        """Update the enabled state, checked state and text of every action."""


def get_feature(context: WindowContext, feature_type: type[FeatureT]) -> FeatureT:
    """Return the window's only instance of `feature_type`, such as its `FileController`."""
    feature = context.main_window.findChild(feature_type)
    assert feature is not None, f"The window has no {feature_type.__name__}."
    return feature
