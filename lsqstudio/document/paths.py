"""Relative paths for documents and scripts, which may be moved or shared."""

import os
from pathlib import Path


def format_relative_path(path: Path, directory: Path) -> str:
    """Return the way from `directory` to `path`, with forward slashes.

    On Windows there is none between two drives, and the result is then absolute.
    """
    resolved = path.parent.resolve() / path.name
    try:
        return Path(os.path.relpath(resolved, directory.resolve())).as_posix()
    except ValueError:
        return resolved.as_posix()


def resolve_relative_path(text: str, directory: Path) -> Path:
    """Invert `format_relative_path`. An absolute `text` is kept."""
    return Path(os.path.normpath(directory.resolve() / text))
