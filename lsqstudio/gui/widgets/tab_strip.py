"""A row of tabs, of which those that do not fit move into a menu."""

from collections.abc import Collection

from PySide6.QtCore import QEvent, QSize, Signal
from PySide6.QtGui import QAction
from PySide6.QtWidgets import QMenu, QSizePolicy, QToolButton, QWidget

from lsqstudio.gui.widgets.controls import make_tool_button

TAB_SPACING = 2
_LAYOUT_EVENTS = (QEvent.Type.Resize, QEvent.Type.Show, QEvent.Type.LayoutRequest)


class TabStrip(QWidget):
    """The current tab is always visible. Each tab's object name is its key."""

    tabClicked = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.tabs: dict[str, QToolButton] = {}
        self.current_key: str | None = None
        self._hidden_keys: Collection[str] = ()
        self._menu = QMenu(self)
        self._more_button = make_tool_button("More ▾", "The other tabs", name="more_tabs")
        self._more_button.setParent(self)
        self._more_button.setMenu(self._menu)
        self._more_button.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Fixed)
        self._menu.aboutToShow.connect(self._populate_menu)
        self._menu.triggered.connect(self._on_menu_triggered)

    def add_tab(self, key: str, text: str, tooltip: str = "") -> None:
        self.tabs[key] = tab = make_tool_button(text, tooltip, self._on_tab_clicked, key)
        tab.setCheckable(True)
        tab.setParent(self)

    def find_key(self, name: str) -> str | None:
        """Return the key of the tab whose key or text is `name`, in any case."""
        for key, tab in self.tabs.items():
            if name.casefold() in (key.casefold(), tab.text().casefold()):
                return key
        return None

    def set_current(self, key: str | None) -> None:
        self.current_key = key
        for tab_key, tab in self.tabs.items():
            tab.setChecked(tab_key == key)
        self._arrange_tabs()

    def set_hidden(self, keys: Collection[str]) -> None:
        """Remove the tabs with these `keys` from both the row and the menu."""
        if keys != self._hidden_keys:
            self._hidden_keys = keys
            self._arrange_tabs()

    def sizeHint(self) -> QSize:
        return QSize(sum(self._measure_tabs().values()), self._more_button.sizeHint().height())

    def minimumSizeHint(self) -> QSize:
        more_size, widths = self._more_button.sizeHint(), self._measure_tabs().values()
        width = min(max(widths, default=0) + more_size.width(), sum(widths))
        return QSize(width, more_size.height())

    def event(self, event: QEvent) -> bool:
        if event.type() in _LAYOUT_EVENTS:
            self._arrange_tabs()
        if event.type() == QEvent.Type.LayoutRequest:
            self.updateGeometry()
        return super().event(event)

    def _measure_tabs(self) -> dict[str, int]:
        return {
            key: tab.sizeHint().width() + TAB_SPACING
            for key, tab in self.tabs.items()
            if key not in self._hidden_keys
        }

    def _arrange_tabs(self) -> None:
        widths, more_width = self._measure_tabs(), self._more_button.sizeHint().width()
        if has_overflow := sum(widths.values()) > self.width():
            for key in reversed(list(widths)):
                if key != self.current_key and sum(widths.values()) + more_width > self.width():
                    del widths[key]
        left = 0
        for key, tab in self.tabs.items():
            tab.setVisible(key in widths)
            if key in widths:
                tab.setGeometry(left, 0, widths[key] - TAB_SPACING, self.height())
                left += widths[key]
        self._more_button.setGeometry(left, 0, more_width, self.height())
        self._more_button.setVisible(has_overflow)

    def _populate_menu(self) -> None:
        self._menu.clear()
        for key, tab in self.tabs.items():
            if tab.isHidden() and key not in self._hidden_keys:
                self._menu.addAction(tab.text()).setData(key)

    def _on_menu_triggered(self, action: QAction) -> None:
        self.tabClicked.emit(action.data())

    def _on_tab_clicked(self) -> None:
        self.tabClicked.emit(self.sender().objectName())
