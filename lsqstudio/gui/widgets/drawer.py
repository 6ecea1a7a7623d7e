"""The base class of the drawers below the plots, and the tab bar that opens one at a time."""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import NamedTuple

from PySide6.QtCore import SignalInstance
from PySide6.QtGui import QHideEvent, QShowEvent
from PySide6.QtWidgets import QHBoxLayout, QStackedWidget, QWidget

from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.controls import pack_layout
from lsqstudio.gui.widgets.tab_strip import TabStrip


class DrawerTab(NamedTuple):
    """What the window shows of a drawer before it is opened."""

    title: str
    tooltip: str
    class_path: str
    """The `Drawer` subclass, as "module:name"."""
    long_title: str = ""
    """The text of the tab and the menu entry, if `title` is an abbreviation of it."""
    is_applicable: Callable[[Session], bool] = lambda _: True
    """Returns whether the current document has this tab."""


class Drawer(QWidget):
    """A view that is created when first opened, and refreshed only while it is open.

    Submit slow jobs under `job_key`: closing the drawer cancels them.
    """

    def __init__(self, session: Session) -> None:
        super().__init__()
        self.session, self.job_key = session, type(self).__name__
        self.refresh_on(session.fitSettled)
        self.refresh_on(session.fitFailed)

    def refresh(self) -> None:
        """Display the current state of the session, whose `fit` may be None."""
        raise NotImplementedError

    def refresh_on(self, signal: SignalInstance) -> None:
        """Call `refresh` whenever `signal` is emitted while the drawer is open."""
        signal.connect(self._refresh_if_open)

    def showEvent(self, event: QShowEvent) -> None:
        self.refresh()

    def hideEvent(self, event: QHideEvent) -> None:
        self.session.worker.cancel(self.job_key)

    def _refresh_if_open(self) -> None:
        if self.isVisible():
            self.refresh()


class DrawerBar(QWidget):
    """One tab per drawer. The open drawer is in `stack`, which the window lays out separately."""

    def __init__(self, session: Session, tabs: Sequence[DrawerTab]) -> None:
        super().__init__()
        self.stack = QStackedWidget()
        self.stack.setObjectName("drawers")
        self.stack.hide()
        self._session = session
        self._tabs = {tab.title: tab for tab in tabs}
        self._drawers: dict[str, Drawer] = {}
        self.tab_strip = TabStrip()
        for title, tab in self._tabs.items():
            self.tab_strip.add_tab(title, tab.long_title or title, tab.tooltip)
        pack_layout(QHBoxLayout(self), self.tab_strip).setContentsMargins(12, 2, 8, 4)
        self.tab_strip.tabClicked.connect(self.toggle_drawer)
        session.editEnded.connect(self._update_tab_visibility)
        self._update_tab_visibility()

    @property
    def current_title(self) -> str | None:
        """The title of the open drawer, or None."""
        return self.tab_strip.current_key

    def toggle_drawer(self, title: str) -> None:
        self.open_drawer(None if self.current_title == title else title)

    def open_drawer(self, title: str | None) -> Drawer | None:
        """Open and return the drawer with `title`. None closes the open drawer."""
        self.tab_strip.set_current(title)
        if title is None:
            self.stack.hide()
            return None
        if title not in self._drawers:
            self._drawers[title] = resolve_name(self._tabs[title].class_path)(self._session)
            self.stack.addWidget(self._drawers[title])
        self.stack.setCurrentWidget(self._drawers[title])
        self.stack.show()
        return self._drawers[title]

    def _update_tab_visibility(self) -> None:
        hidden_titles = [
            title for title, tab in self._tabs.items() if not tab.is_applicable(self._session)
        ]
        self.tab_strip.set_hidden(hidden_titles)
        if self.current_title in hidden_titles:
            self.open_drawer(None)
