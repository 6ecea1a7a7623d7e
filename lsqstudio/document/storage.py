"""Saves and loads .lsq documents: ZIP archives of a JSON index and raw arrays."""

import io
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from lsqstudio.document.deserialization import deserialize_document
from lsqstudio.document.document import Document, Series
from lsqstudio.document.schema import INDEX_MEMBER
from lsqstudio.document.serialization import serialize_document
from lsqstudio.errors import FitError, describe_os_error
from lsqstudio.progress import checkpoint
from lsqstudio.tables.options import MAX_BYTES, check_byte_count
from lsqstudio.tables.writer import check_not_source, write_file

DOCUMENT_SUFFIX = ".lsq"
_FIRST_NAME_OFFSET = 30  # the size of a ZIP local file header
_COMPRESSION_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
_TRUNCATED_MESSAGE = "it is cut off, or is not an lsqstudio document"


def is_document(path: str | Path) -> bool:
    """Whether the file has a document's suffix or signature."""
    return Path(path).suffix.lower() == DOCUMENT_SUFFIX or _has_document_signature(Path(path))


def save_document(document: Document, path: str | Path) -> None:
    """Write atomically. An existing file is replaced only if it is a document."""
    _check_overwritable(Path(path))
    members = serialize_document(document, Path(path).resolve().parent)
    byte_count = sum(map(len, members.values()))
    if byte_count > MAX_BYTES:
        raise FitError(
            f"Can't save {path}: it would hold {byte_count / 1e9:.2f} GB, more than the limit of "
            f"{MAX_BYTES / 1e9:g} GB. Remove columns, series or pinned fits that you don't need."
        )
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in members.items():
            checkpoint(buffer.tell() / byte_count)
            archive.writestr(zipfile.ZipInfo(name), data)
    write_file(path, buffer.getvalue())


def load_document(path: str | Path) -> Document:
    """Raise `FitError` if the file is unreadable, corrupt, or of a newer format version."""
    name = Path(path).name
    try:
        with Path(path).open("rb") as file:
            read_member = partial(_read_member, _open_archive(file))
            return deserialize_document(read_member, Path(path).resolve().parent)
    except FitError as error:
        raise FitError(f"{name}: {error}") from None
    except OSError as error:
        raise FitError(f"{name} can't be read: {describe_os_error(error)}.") from None
    except (ValueError, RecursionError) as error:
        raise FitError(f"{name} is damaged: {str(error).rstrip('.')}.") from None


def check_target_is_not_source(
    target: str | None, series: Iterable[Series], *files: str | Path
) -> None:
    """Raise `FitError` if `target` is one of `files`, or the origin of any of `series`."""
    if target:
        for source in {*files, *(each.origin.path for each in series if each.origin)}:
            check_not_source(source, target)


def check_export_target(target: str, series: Iterable[Series]) -> None:
    """Raise `FitError` if an export to `target` would replace a document or the data."""
    check_target_is_not_source(target, series)
    if _has_document_signature(Path(target)):
        raise FitError(f"{Path(target).name} is a document. Choose another name to export to.")


def _has_document_signature(path: Path) -> bool:
    """Whether it is a ZIP archive whose first member is the index."""
    with suppress(OSError):
        if path.is_file():  # Reading from a pipe would consume its first bytes.
            with path.open("rb") as file:
                head = file.read(_FIRST_NAME_OFFSET + len(INDEX_MEMBER))
            return head.startswith(b"PK") and head.endswith(INDEX_MEMBER.encode())
    return False


def _check_overwritable(path: Path) -> None:
    """Prevent a mistyped path from replacing a data file with a document."""
    with suppress(OSError):
        is_lsq = _has_document_signature(path) or (is_document(path) and zipfile.is_zipfile(path))
        if path.is_file() and path.stat().st_size and not is_lsq:
            raise FitError(
                f"{path.name} is not an lsqstudio document, so it is not overwritten. "
                f"Choose a new name that ends in {DOCUMENT_SUFFIX}."
            )


def _open_archive(file: io.BufferedReader) -> zipfile.ZipFile:
    if not file.peek(1):
        raise FitError("the file is empty.")
    try:
        archive = zipfile.ZipFile(file)
    except (zipfile.BadZipFile, NotImplementedError):
        raise ValueError(_TRUNCATED_MESSAGE) from None
    check_byte_count(sum(member.file_size for member in archive.infolist()))
    return archive


def _read_member(archive: zipfile.ZipFile, name: str) -> bytes:
    checkpoint()
    try:
        member = archive.getinfo(name)
        if member.compress_type not in _COMPRESSION_METHODS or member.header_offset < 0:
            raise zipfile.BadZipFile
        # The read is bounded, so a member with a false declared size cannot exhaust the memory.
        return archive.open(member).read(member.file_size + 1)
    except KeyError:
        message = _TRUNCATED_MESSAGE if name == INDEX_MEMBER else f"its member {name} is missing"
        raise ValueError(message) from None
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, OverflowError):
        raise ValueError(f"its member {name} has changed since it was saved") from None
