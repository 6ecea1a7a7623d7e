"""The `Command` record, and the actions, menus and toolbars that are built from a table of them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from PySide6.QtCore import QEvent, QObject, Qt
from PySide6.QtGui import QAction, QKeySequence
from PySide6.QtWidgets import QMenu, QSizePolicy, QToolBar, QToolButton, QWidget

from lsqstudio.gui import theme
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.session import Session
from lsqstudio.gui.widgets.toolbar import CollapsingToolBar

SEPARATOR = "|"
STRETCH = "<->"


@dataclass(frozen=True)
class Command:
    """One user action: its menu entry, toolbar button, shortcuts and state."""

    name: str
    """The object name of the action, and its key in `WindowContext.commands`."""
    menu: str
    """A path such as "File/Examples"."""
    text: str
    tooltip: str
    run: Callable[[WindowContext], object]
    icon: str = ""
    shortcuts: str | QKeySequence.StandardKey = ""
    """A standard key, or key sequences delimited by spaces."""
    starts_group: bool = False
    """Whether a separator precedes the menu entry."""
    is_enabled: Callable[[Session], object] | None = None
    is_checked: Callable[[Session], bool] | None = None
    get_text: Callable[[Session], str] | None = None


@dataclass(frozen=True)
class IconButton:
    """A toolbar entry that shows the icon of a command without its text."""

    command_name: str


@dataclass(frozen=True)
class MenuButton:
    """A toolbar entry that opens the menu at `path`."""

    path: str
    text: str
    icon: str = ""
    tooltip: str = ""


ToolbarEntry = str | IconButton | MenuButton
"""A string is a command name, `SEPARATOR` or `STRETCH`."""


class CommandAction(QAction):
    """The action that runs `command`. `refresh` synchronizes its state with the session."""

    def __init__(self, command: Command, context: WindowContext) -> None:
        super().__init__(command.text, context.main_window)
        self.command = command
        self._context = context
        self._is_refreshing = False
        self.setObjectName(command.name)
        self.setIconText(command.text.removesuffix("…"))
        self.setIconVisibleInMenu(False)
        if isinstance(command.shortcuts, str):
            self.setShortcuts([QKeySequence(keys) for keys in command.shortcuts.split()])
        else:
            self.setShortcuts(command.shortcuts)
        shortcut = self.shortcut().toString(QKeySequence.SequenceFormat.NativeText)
        self.setToolTip(f"{command.tooltip} ({shortcut})" if shortcut else command.tooltip)
        self.setCheckable(command.is_checked is not None)
        # `toggled` is also emitted by a script's setChecked, which must act like a click.
        (self.toggled if command.is_checked else self.triggered).connect(self._run)
        self.update_icon()
        self.refresh()

    def update_icon(self) -> None:
        if self.command.icon:
            self.setIcon(theme.load_icon(self.command.icon))

    def refresh(self) -> None:
        command, session = self.command, self._context.session
        self._is_refreshing = True
        if command.is_enabled:
            self.setEnabled(bool(command.is_enabled(session)))
        if command.is_checked:
            self.setChecked(command.is_checked(session))
        if command.get_text:
            self.setText(command.get_text(session))
        self._is_refreshing = False

    def _run(self) -> None:
        if not self._is_refreshing:
            self.command.run(self._context)
            self.refresh()


class ActionManager(QObject):
    """Creates the action and menu entry of each command, in order, and keeps them up to date."""

    def __init__(self, context: WindowContext, commands: Iterable[Command]) -> None:
        super().__init__(context.main_window)
        self._session = session = context.session
        self._menu_bar = context.main_window.menuBar()
        self.actions = {command.name: CommandAction(command, context) for command in commands}
        self.menus: dict[str, QMenu] = {}
        for action in self.actions.values():
            menu = self._get_or_create_menu(action.command.menu)
            if action.command.starts_group:
                menu.addSeparator()
            menu.addAction(action)
        for signal in (
            session.documentChanged,
            session.fitShown,
            session.staleChanged,
            session.selectionChanged,
            session.toolChanged,
            session.draggingChanged,
        ):
            signal.connect(self.refresh)
        self._has_fit = session.fit is not None
        session.fitReplaced.connect(self._on_fit_replaced)

    def refresh(self) -> None:
        """Refresh every action. During a drag this is deferred to its end, to save frame time."""
        if not self._session.is_dragging:
            for action in self.actions.values():
                action.refresh()

    def update_icons(self) -> None:
        for action in self.actions.values():
            action.update_icon()

    def _on_fit_replaced(self) -> None:
        """One fit after another waits for `fitShown`, so as not to delay its frame."""
        had_fit, self._has_fit = self._has_fit, self._session.fit is not None
        if had_fit != self._has_fit:
            self.refresh()

    def _get_or_create_menu(self, path: str) -> QMenu:
        if path not in self.menus:
            parent_path, _, title = path.rpartition("/")
            parent = self._get_or_create_menu(parent_path) if parent_path else self._menu_bar
            menu = QMenu(title if parent_path else self._add_mnemonic(title), parent)
            menu.setToolTipsVisible(True)
            parent.addMenu(menu)
            self.menus[path] = menu
        return self.menus[path]

    def _add_mnemonic(self, title: str) -> str:
        """Mark the first letter of `title` that is not the mnemonic of another menu."""
        used = [menu.title().partition("&")[2][:1].lower() for menu in self.menus.values()]
        index = next(index for index, letter in enumerate(title) if letter.lower() not in used)
        return f"{title[:index]}&{title[index:]}"


def make_toolbar(
    context: WindowContext, title: str, entries: Iterable[ToolbarEntry], icon_size: int
) -> QToolBar:
    """Add a fixed toolbar with `entries` to the window, and return it."""
    toolbar = CollapsingToolBar(title, icon_size)
    context.main_window.addToolBar(toolbar)
    for entry in entries:
        _add_toolbar_entry(toolbar, context, entry)
    return toolbar


def _add_toolbar_entry(toolbar: QToolBar, context: WindowContext, entry: ToolbarEntry) -> None:
    if isinstance(entry, MenuButton):
        toolbar.addWidget(_MenuToolButton(entry, context.menus[entry.path]))
    elif isinstance(entry, IconButton):
        action = context.commands[entry.command_name]
        toolbar.addAction(action)
        if isinstance(button := toolbar.widgetForAction(action), QToolButton):
            button.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonIconOnly)
    elif entry == SEPARATOR:
        toolbar.addSeparator()
    elif entry == STRETCH:
        spacer = QWidget()
        spacer.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Preferred)
        toolbar.addWidget(spacer)
    else:
        toolbar.addAction(context.commands[entry])


class _MenuToolButton(QToolButton):
    _icon_name = ""  # Qt may restyle the button after its closed window has been collected.

    def __init__(self, entry: MenuButton, menu: QMenu) -> None:
        super().__init__()
        self._icon_name = entry.icon
        self.setText(entry.text)
        self.setToolTip(entry.tooltip)
        self.setMenu(menu)
        self.setPopupMode(QToolButton.ToolButtonPopupMode.InstantPopup)
        if entry.icon:
            self.setToolButtonStyle(Qt.ToolButtonStyle.ToolButtonTextBesideIcon)
            self.setIcon(theme.load_icon(entry.icon))

    def changeEvent(self, event: QEvent) -> None:
        super().changeEvent(event)
        if event.type() == QEvent.Type.StyleChange and self._icon_name:
            self.setIcon(theme.load_icon(self._icon_name))
