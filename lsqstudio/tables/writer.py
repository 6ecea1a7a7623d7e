"""Table output: cell formatting, delimited text, and atomic file writes."""

import csv
import io
import math
import os
import secrets
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

from lsqstudio.errors import FitError, describe_os_error
from lsqstudio.formatting import format_shortest
from lsqstudio.progress import checkpoint
from lsqstudio.tables.table import Column, TimeAxis
from lsqstudio.typing import Floats, Indices

SheetCells = Floats | Indices | Sequence[str]

_FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")
_CHUNK_ROWS = 10_000  # between checkpoints, so that the GUI thread stays responsive
_TEMPORARY_NAME = ".lsqstudio-{}.part"
_MAX_LOCK_DELAY_SECONDS = 60  # between the creation of a temporary file and its lock
_MAX_UNIX_SECONDS = 2.5e11  # shortly before the year 9999


def format_number_cell(value: float) -> str:
    """Format at full precision. NaN becomes an empty cell."""
    return "" if math.isnan(value) else format_shortest(value)


def format_cell(column: Column, row: int, digits: int | None = None) -> str:
    """Format text, a time or a number, at full precision unless `digits` is given."""
    if column.labels is not None:
        return column.labels[row]
    value = float(column.values[row])
    if column.time and (text := _format_time_cell(column.time, value)):
        return text
    return f"{value:.{digits}g}" if digits and not np.isnan(value) else format_number_cell(value)


def _format_time_cell(axis: TimeAxis, value: float) -> str:
    """Return "" for a duration, NaN, or a value outside the calendar's range."""
    seconds = float(axis.to_unix(np.array(value)))
    if axis.kind == "duration" or not abs(seconds) < _MAX_UNIX_SECONDS:
        return ""
    microseconds = round(seconds * 1e6)
    if axis.kind == "date":
        text = str(np.datetime64(microseconds, "us")).replace("T", " ").rstrip("0").rstrip(".")
        return text.removesuffix(" 00:00:00") if axis.unit == "days" else text
    hours, remainder = divmod(microseconds, 3_600_000_000)
    minutes, remainder = divmod(remainder, 60_000_000)
    return f"{hours:02}:{minutes:02}:{remainder / 1e6:09.6f}".rstrip("0").rstrip(".")


def escape_spreadsheet_formula(text: str) -> str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_PREFIXES) else text


def format_clipboard_cells(columns: Sequence[Column], rows: Indices, decimal_comma: bool) -> str:
    """Format cells as tab-delimited text with no header, and with formulas escaped."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, delimiter="\t", lineterminator="\n")
    for start in range(0, len(rows), _CHUNK_ROWS):
        checkpoint()
        chunk = rows[start : start + _CHUNK_ROWS].tolist()
        cells = (_format_clipboard_column(column, chunk, decimal_comma) for column in columns)
        writer.writerows(zip(*cells, strict=True))
    return buffer.getvalue()


def _format_clipboard_column(column: Column, rows: list[int], decimal_comma: bool) -> list[str]:
    texts = [format_cell(column, row) for row in rows]
    if column.labels is not None:
        return [escape_spreadsheet_formula(text) for text in texts]
    if decimal_comma and not column.time:
        return [text.replace(".", ",") for text in texts]
    return texts


@dataclass(frozen=True)
class Sheet:
    """Named columns to export: text, or numbers in which NaN is an empty cell."""

    columns: Sequence[tuple[str, SheetCells]]

    def __len__(self) -> int:
        return len(self.columns[0][1])

    @property
    def names(self) -> list[str]:
        return deduplicate_names(name for name, _ in self.columns)

    def to_text(self, decimal: str = ".", tabs: bool = False) -> str:
        return "".join(self.iter_text_chunks(decimal, tabs))

    def iter_text_chunks(self, decimal: str = ".", tabs: bool = False) -> Iterator[str]:
        """Yield CSV or tab-delimited text, with exact numbers and escaped formulas."""
        import polars as pl

        separator = "\t" if tabs else "," if decimal == "." else ";"
        names = [escape_spreadsheet_formula(name) for name in self.names]
        for start in range(0, len(self) or 1, _CHUNK_ROWS):
            checkpoint(start / (len(self) or 1))
            chunk = (cells[start : start + _CHUNK_ROWS] for _, cells in self.columns)
            columns = [
                pl.Series(name, _escape_text_cells(cells), pl.String)
                if isinstance(cells, Sequence)
                else pl.Series(name, cells, nan_to_null=True)
                for name, cells in zip(names, chunk, strict=True)
            ]
            yield pl.DataFrame(columns).write_csv(
                include_header=not start, separator=separator, decimal_comma=decimal == ","
            )


def _escape_text_cells(cells: Sequence[str]) -> list[str | None]:
    escaped = {text: escape_spreadsheet_formula(text) or None for text in set(cells)}
    return [escaped[text] for text in cells]


def deduplicate_names(names: Iterable[str], separator: str = "_") -> list[str]:
    """Append `separator` and a number, from 2, to each name that repeats an earlier one."""
    unique: dict[str, None] = {}
    for name in names:
        candidate, number = name, 1
        while candidate in unique:
            number += 1
            candidate = f"{name}{separator}{number}"
        unique[candidate] = None
    return list(unique)


def add_byte_order_mark(content: str | bytes, suffix: str) -> str | bytes:
    """Mark a delimited table as UTF-8 if it is not ASCII. Excel otherwise misreads µ and °."""
    if isinstance(content, str) and suffix in (".csv", ".tsv") and not content.isascii():
        return "\ufeff" + content
    return content


def write_file(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write atomically, with text as UTF-8. On failure, an existing file is unchanged."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    target = Path(path)
    try:
        if target.is_dir():
            raise FitError(f"Can't write {path}: it is a directory.")
        if target.exists() and not target.is_file():
            target.write_bytes(data)  # A pipe or a device cannot be replaced by renaming.
        else:
            _replace_atomically(target.resolve(), data)
    except FileNotFoundError:
        raise FitError(f"Can't write {path}: there is no directory {target.parent}.") from None
    except OSError as error:
        raise FitError(f"Can't write {path}: {describe_os_error(error)}.") from None


def _replace_atomically(target: Path, data: bytes) -> None:
    if target.exists() and not os.access(target, os.W_OK):
        raise PermissionError("it is read-only")
    _remove_abandoned_files(target.parent)
    temporary = target.with_name(_TEMPORARY_NAME.format(secrets.token_hex(6)))
    try:
        with temporary.open("xb") as file:
            with suppress(OSError):  # Some file systems have no locks.
                _lock_file(file)
            if target.exists():  # before writing, so that private data is never readable
                shutil.copymode(target, temporary)
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":
                file.close()  # An open file cannot be renamed there.
            temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _remove_abandoned_files(directory: Path) -> None:
    """Delete the temporary files of killed processes, which no longer hold their locks."""
    for path in directory.glob(_TEMPORARY_NAME.format("*")):
        with suppress(OSError):
            status = path.stat()
            is_old = time.time() - status.st_mtime > _MAX_LOCK_DELAY_SECONDS
            if path.is_file() and (status.st_size or is_old):
                with path.open("r+b") as file:
                    _lock_file(file)
                path.unlink()


def _lock_file(file: BinaryIO) -> None:
    """Raise `OSError` if it is locked already. Windows needs no lock to protect an open file."""
    if sys.platform != "win32":
        import fcntl

        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)


def check_not_source(source: str | os.PathLike[str], target: str | os.PathLike[str]) -> None:
    """Raise `FitError` if `target` is the same file as `source`, which may be "-" for stdin."""
    with suppress(OSError):  # One of them does not exist.
        source_stat = os.fstat(0) if source == "-" else Path(source).stat()
        if Path(target).is_file() and os.path.samestat(source_stat, Path(target).stat()):
            raise FitError(f"{target} is the file that was read. Choose another name to write to.")


def check_distinct_targets(first: str | None, second: str | None) -> None:
    if first and second and Path(first).resolve() == Path(second).resolve():
        raise FitError(f"{first} would be written twice. Give each file a name of its own.")
