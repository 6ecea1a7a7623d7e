"""The user's work as immutable state, with its edits, undo history and file format."""

from lsqstudio.document.document import Document, ErrorSource, FileOrigin, Pin, Series, ViewSettings
from lsqstudio.document.history import History

__all__ = ["Document", "ErrorSource", "FileOrigin", "History", "Pin", "Series", "ViewSettings"]
