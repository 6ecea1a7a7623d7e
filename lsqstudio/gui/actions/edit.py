"""The Edit menu: undo and redo, the mouse tools, and operations on the selected points."""

import numpy as np
from PySide6.QtGui import QKeySequence

from lsqstudio.gui import row_edits
from lsqstudio.gui.actions.command import Command
from lsqstudio.gui.session import Session, Tool
from lsqstudio.gui.widgets.controls import escape_mnemonics


def _make_tool_command(tool: Tool, tooltip: str, icon: str, shortcut: str) -> Command:
    return Command(
        f"{tool.value}_tool",
        "Edit",
        tool.value.capitalize(),
        tooltip,
        lambda context: context.session.set_tool(tool),
        icon,
        shortcut,
        starts_group=tool is Tool.POINTS,
        is_checked=lambda session: session.tool is tool,
    )


def _has_selection(session: Session) -> bool:
    return len(session.selection) > 0


def _format_history_text(verb: str, edit_label: str | None) -> str:
    """`edit_label` may contain a file name, so it is escaped."""
    return escape_mnemonics(f"{verb} {edit_label or ''}".strip())


EDIT_COMMANDS = (
    Command(
        "undo",
        "Edit",
        "Undo",
        "Undo the last edit",
        lambda context: context.session.undo(),
        "undo",
        QKeySequence.StandardKey.Undo,
        is_enabled=lambda session: session.history.undo_label,
        get_text=lambda session: _format_history_text("Undo", session.history.undo_label),
    ),
    Command(
        "redo",
        "Edit",
        "Redo",
        "Redo what was undone",
        lambda context: context.session.redo(),
        "redo",
        "Ctrl+Shift+Z Ctrl+Y",
        is_enabled=lambda session: session.history.redo_label,
        get_text=lambda session: _format_history_text("Redo", session.history.redo_label),
    ),
    _make_tool_command(Tool.POINTS, "Click to add a point, drag to move one", "points", "1"),
    _make_tool_command(
        Tool.EXCLUDE, "Drag over points to leave them out of the fit", "exclude", "2"
    ),
    _make_tool_command(Tool.PAN, "Move the view and leave the data alone", "pan", "3"),
    Command(
        "select_all",
        "Edit",
        "Select all",
        "Select every point",
        lambda context: context.session.select_rows(np.arange(len(context.session.series))),
        shortcuts=QKeySequence.StandardKey.SelectAll,
        starts_group=True,
        is_enabled=lambda session: len(session.series),
    ),
    Command(
        "select_none",
        "Edit",
        "Select none",
        "Clear the selection",
        lambda context: context.session.select_rows(),
        shortcuts="Esc",
        is_enabled=_has_selection,
    ),
    Command(
        "exclude",
        "Edit",
        "Exclude or include selected",
        "Leave the selected points out of the fit, or bring them back",
        lambda context: row_edits.toggle_excluded(context.session, context.session.selection),
        shortcuts="E",
        is_enabled=_has_selection,
    ),
    Command(
        "remove",
        "Edit",
        "Remove selected",
        "Take the selected points away. Their file is not changed",
        lambda context: row_edits.remove_rows(context.session, context.session.selection),
        shortcuts="Del Backspace",
        is_enabled=_has_selection,
    ),
    Command(
        "include_all",
        "Edit",
        "Include all points",
        "Bring every excluded point back into the fit",
        lambda context: row_edits.toggle_excluded(context.session, context.session.series.excluded),
        is_enabled=lambda session: len(session.series.excluded),
    ),
)
