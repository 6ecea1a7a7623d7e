"""The main window, which lays out the components that `features` lists."""

from collections.abc import Mapping

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtGui import QAction, QCloseEvent, QDragEnterEvent, QDropEvent, QIcon
from PySide6.QtWidgets import QMainWindow, QMenu, QSplitter, QToolBar, QVBoxLayout, QWidget

from lsqstudio.api import Fit
from lsqstudio.document import Document
from lsqstudio.gui import features, theme
from lsqstudio.gui.actions.command import ActionManager, make_toolbar
from lsqstudio.gui.arrangement import PlotArrangement
from lsqstudio.gui.files.controller import FileController
from lsqstudio.gui.files.write_jobs import wait_for_writes
from lsqstudio.gui.panels.result import ResultPanel
from lsqstudio.gui.panels.result_column import ResultColumn
from lsqstudio.gui.plots.canvas import PlotCanvas
from lsqstudio.gui.session import Session
from lsqstudio.gui.surface.panel import SurfacePanel
from lsqstudio.gui.widgets.banner import Banner
from lsqstudio.gui.widgets.controls import ActionButton, pack_layout
from lsqstudio.gui.widgets.drawer import DrawerBar
from lsqstudio.gui.widgets.example_gallery import ExampleGallery
from lsqstudio.gui.widgets.side_column import SideColumn, move_focus
from lsqstudio.gui.widgets.status_bar import StatusBar

WINDOW_ICON = theme.ICON_DIRECTORY / "lsqstudio.svg"
TOOLBAR_ICON_SIZE = 17
# Minimum column widths, in digit widths so that they scale with the font.
LEFT_COLUMN_DIGITS = 37
RIGHT_COLUMN_DIGITS = 43
CENTER_TO_RIGHT_RATIO = 2.05
"""The two columns share any change in the window's width in this ratio."""


class Window(QMainWindow):
    """The application window, as returned by `lsqstudio.show`. It implements `WindowContext`."""

    fitShown = Signal()
    """The exact curve, residuals and coefficients of the latest edit are displayed."""
    closed = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.asks_on_quit = False
        """Whether quitting the application asks about unsaved work, as the close button does."""
        self._is_close_confirmed = False
        self.session = session = Session(document, self)
        self.canvas = PlotCanvas(session)
        self.drawer_bar = DrawerBar(session, features.DRAWERS)
        self.status_bar = StatusBar(session)
        self.action_manager: ActionManager = ActionManager(self, features.COMMANDS)
        self.commands: Mapping[str, QAction] = self.action_manager.actions
        self.menus: Mapping[str, QMenu] = self.action_manager.menus
        self.toolbar: QToolBar = make_toolbar(self, "Tools", features.TOOLBAR, TOOLBAR_ICON_SIZE)
        self.left_column = SideColumn(
            LEFT_COLUMN_DIGITS, *(make_panel(session) for make_panel in features.LEFT_PANELS)
        )
        self.right_column = ResultColumn(
            RIGHT_COLUMN_DIGITS, self._make_result_panel(), SurfacePanel(session)
        )
        self.arrangement = PlotArrangement(
            session, self.canvas, self.right_column.surface_slot, self.left_column, self
        )
        self.center_column = self._make_center_column()
        self.banner = Banner(self.center_column)
        self.setCentralWidget(self._make_column_splitter())
        self.setStatusBar(self.status_bar)
        self.setWindowIcon(QIcon(str(WINDOW_ICON)))
        self.setAcceptDrops(True)
        ExampleGallery(self.canvas.residual_plot, session, self.menus["File/Examples"].actions())
        self.files: FileController = FileController(self)
        for install_extension in features.EXTENSIONS:
            install_extension(self)
        self._connect_signals()
        self.canvas.fit_plot.setFocus()

    @property
    def fit(self) -> Fit | None:
        """The displayed fit, or None if there is none."""
        return self.session.fit

    @property
    def main_window(self) -> QMainWindow:
        return self

    def refresh_actions(self) -> None:
        self.action_manager.refresh()

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        mime_data = event.mimeData()
        if mime_data.hasUrls() or mime_data.hasText() or mime_data.hasImage():
            event.setDropAction(Qt.DropAction.CopyAction)
            event.accept()

    def dropEvent(self, event: QDropEvent) -> None:
        # Accepting a MoveAction would make the source delete the dragged data.
        event.setDropAction(Qt.DropAction.CopyAction)
        event.accept()
        self.files.open_mime_data(event.mimeData())

    def focusNextPrevChild(self, forward: bool) -> bool:
        return move_focus(self, forward) or super().focusNextPrevChild(forward)

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and "action_manager" in vars(self):
            self.action_manager.update_icons()

    def close(self) -> bool:
        """Close without asking. Unsaved work stays in its autosave."""
        self._is_close_confirmed = True
        return super().close()

    def closeEvent(self, event: QCloseEvent) -> None:
        wait_for_writes(self.session.worker)
        should_ask = (event.spontaneous() or self.asks_on_quit) and not self._is_close_confirmed
        if should_ask and self.files.saver.has_unsaved_work:
            event.ignore()
            self.files.confirm_and_close()
            return
        self.session.close()
        self.files.close()
        self.closed.emit()
        event.accept()

    def _make_result_panel(self) -> ResultPanel:
        button = ActionButton(self.commands[features.RESULT_COMMAND], "primary")
        extras = [make_view(self.session) for make_view in features.RESULT_EXTRAS]
        return ResultPanel(self.session, button, extras)

    def _make_center_column(self) -> QWidget:
        column = QWidget()
        column.setProperty("role", "canvas")
        splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False)
        splitter.addWidget(self.arrangement.splitter)
        splitter.addWidget(self.drawer_bar.stack)
        splitter.setSizes([6000, 4000])
        pack_layout(QVBoxLayout(column), splitter, self.drawer_bar, spacing=0).setStretch(0, 1)
        return column

    def _make_column_splitter(self) -> QSplitter:
        splitter = QSplitter(childrenCollapsible=False, handleWidth=1)
        for column in (self.left_column, self.center_column, self.right_column):
            splitter.addWidget(column)
        for index in (1, 2):
            splitter.setStretchFactor(index, 1)
        right_width = self.right_column.minimumWidth()
        center_width = round(CENTER_TO_RIGHT_RATIO * right_width)
        splitter.setSizes([self.left_column.minimumWidth(), center_width, right_width])
        return splitter

    def _connect_signals(self) -> None:
        self.session.fitShown.connect(self.fitShown)
        self.session.errorMessage.connect(self.banner.show_error)
        self.session.documentChanged.connect(self.banner.hide)
        for plot in self.canvas.plots:
            plot.pointerMoved.connect(self.status_bar.coordinates_label.setText)
