"""The Help menu."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QMessageBox

from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.context import WindowContext
from lsqstudio.gui.error_dialog import format_versions


def _show_manual(context: WindowContext) -> None:
    from lsqstudio.gui.manual import ManualDialog

    dialog = context.main_window.findChild(ManualDialog) or ManualDialog(context.main_window)
    dialog.show()
    dialog.raise_()


def _show_about(context: WindowContext) -> None:
    dialog = QMessageBox(context.main_window)
    dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
    dialog.setWindowTitle("About lsqstudio")
    dialog.setIconPixmap(context.main_window.windowIcon().pixmap(64))
    dialog.setText("Live curve fitting: any model, any loss, any penalty.")
    dialog.setInformativeText(f"{format_versions()}.")
    dialog.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    dialog.open()


HELP_COMMANDS = (
    Command(
        "manual",
        "Help",
        "Manual",
        "Read the manual, with no need of a network",
        _show_manual,
        shortcuts=QKeySequence.StandardKey.HelpContents,
    ),
    Command("about", "Help", "About lsqstudio", "Show the version", _show_about),
)
