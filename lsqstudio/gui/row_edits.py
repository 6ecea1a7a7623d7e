"""Row edits with their undo labels, shared by the mouse tools, the menus and the data editor."""

from lsqstudio.document import edits
from lsqstudio.formatting import format_count
from lsqstudio.gui.session import Session
from lsqstudio.typing import Indices


def format_exclusion_label(session: Session, rows: Indices) -> str:
    verb = "include" if edits.is_every_row_excluded(session.series, rows) else "exclude"
    return f"{verb} {_format_point_count(rows)}"


def format_removal_label(rows: Indices) -> str:
    return f"remove {_format_point_count(rows)}"


def toggle_excluded(session: Session, rows: Indices) -> None:
    """Exclude `rows` or, if all of them are already excluded, include them."""
    should_exclude = not edits.is_every_row_excluded(session.series, rows)
    label = format_exclusion_label(session, rows)
    session.edit_series(label, edits.set_excluded(session.series, rows, should_exclude))


def remove_rows(session: Session, rows: Indices) -> None:
    session.edit_series(format_removal_label(rows), edits.remove_rows(session.series, rows))


def _format_point_count(rows: Indices) -> str:
    return "point" if len(rows) == 1 else format_count(len(rows), "point")
