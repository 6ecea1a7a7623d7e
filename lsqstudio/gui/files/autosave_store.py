"""The autosave directory, in which each window holds a locked slot while it is open."""

import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Self

import msgspec
from PySide6.QtCore import QLockFile

from lsqstudio.document import Document
from lsqstudio.document.storage import save_document
from lsqstudio.errors import FitError
from lsqstudio.gui.settings import get_autosave_directory
from lsqstudio.tables.writer import write_file

FileStamp = tuple[int, int] | None
"""Modification time in nanoseconds and size in bytes, or None for an inaccessible file."""


class AutosaveMetadata(msgspec.Struct, frozen=True):
    """The title of an autosaved document, and the path and stamp of its file, if it has one."""

    title: str = "Untitled"
    path: bytes | None = None
    stamp: FileStamp = None


def get_file_stamp(path: Path) -> FileStamp:
    """Return a value that changes whenever the file at `path` changes."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size


class AutosaveSlot:
    """A directory with one autosaved document and its metadata, guarded by a lock file."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self.document_path = directory / "work.lsq"
        self._metadata_path = directory / "tag.json"
        self._lock = QLockFile(f"{directory}.lock")
        self._lock.setStaleLockTime(0)  # A lock is stale only if its process has exited.
        self._is_locked = False

    @classmethod
    def create(cls) -> Self:
        return cls(get_autosave_directory() / secrets.token_hex(8))

    def try_lock(self) -> bool:
        self._is_locked = self._is_locked or self._lock.tryLock(0)
        return self._is_locked

    def release(self) -> None:
        self._lock.unlock()
        self._is_locked = False

    def write(self, document: Document, metadata: AutosaveMetadata) -> None:
        try:
            self.directory.parent.mkdir(0o700, parents=True, exist_ok=True)
            self.try_lock()
            self.directory.mkdir(exist_ok=True)
        except OSError as error:
            raise FitError(
                f"Can't create {self.directory}: {str(error.strerror).lower()}."
            ) from None
        # The metadata omits the path while the document is written, so that a kill in between
        # cannot pair one document with the path of another.
        if metadata != self.read_metadata():
            write_file(self._metadata_path, msgspec.json.encode(AutosaveMetadata(metadata.title)))
        save_document(document, self.document_path)
        if metadata != self.read_metadata():
            write_file(self._metadata_path, msgspec.json.encode(metadata))

    def read_metadata(self) -> AutosaveMetadata:
        with suppress(OSError, ValueError):
            return msgspec.json.decode(self._metadata_path.read_bytes(), type=AutosaveMetadata)
        return AutosaveMetadata()

    def clear(self) -> None:
        shutil.rmtree(self.directory, ignore_errors=True)

    def discard(self) -> None:
        """Delete the slot, unless another window has locked it."""
        if self.try_lock():
            self.clear()
            self.release()


def find_orphaned_slots() -> list[tuple[AutosaveSlot, float]]:
    """Return each unlocked slot with its POSIX modification time, newest first."""
    return sorted(_iter_orphaned_slots(), key=lambda orphan: -orphan[1])


def _iter_orphaned_slots() -> Iterator[tuple[AutosaveSlot, float]]:
    """Yield the unlocked slots that have a document, and delete those that have none."""
    directories = {path.with_suffix("") for path in get_autosave_directory().glob("*")}
    for slot in map(AutosaveSlot, directories):
        if slot.try_lock():
            if not (stamp := get_file_stamp(slot.document_path)):
                slot.clear()
            slot.release()
            if stamp:
                yield slot, stamp[0] / 1e9
