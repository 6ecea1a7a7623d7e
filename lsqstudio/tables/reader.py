"""Entry points for reading a file, standard input or a string. The content decides the format.

The format readers are imported on first use, because an empty window needs none of them.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from lsqstudio.errors import FitError, describe_os_error
from lsqstudio.tables.options import MAX_BYTES, ReadOptions, check_byte_count
from lsqstudio.tables.table import Table

_PREVIEW_BYTES = 1 << 18


def read_table(path: str | Path, options: ReadOptions | None = None, **overrides: object) -> Table:
    """Read a table from delimited text, a workbook, or another format that the manual lists.

    The format, encoding, delimiter, decimal mark, header and extent of the data are detected from
    the content. `Table.notes` reports what was skipped or assumed.

    Parameters
    ----------
    path : str or Path
        The file, or ``"-"`` for standard input.
    options : ReadOptions, optional
        Overrides of the detection. By default everything is detected.
    **overrides
        Fields of `ReadOptions`, which take precedence over `options`: `separator`, `decimal`,
        `date_order`, `clock`, `header_line`, `first_line`, `last_line`, `series`, `sheet`,
        `block`, `encoding` and `missing`.

    Returns
    -------
    Table

    Raises
    ------
    Ambiguous
        If the file has several valid interpretations, as with ``1,234`` or ``03/04/2026``.
    FitError
        If the file is unreadable, holds no numbers, or exceeds 1 GB, 20 million rows or 2,000
        columns; or if an option is invalid.

    Examples
    --------
    >>> import tempfile
    >>> from pathlib import Path
    >>> import lsqstudio
    >>> text = "Cooling test\\n\\nTime;Water\\nmin;K\\n0;353,5\\n5;340,25\\n10;n/a\\n"
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = Path(directory, "run.csv")
    ...     _ = path.write_text(text)
    ...     table = lsqstudio.read_table(path)
    ...     head = lsqstudio.read_table(path, last_line=6)
    >>> table.names
    ('Time (min)', 'Water (K)')
    >>> table["Water"].tolist(), table.lines.tolist()
    ([353.5, 340.25, nan], [5, 6, 7])
    >>> table.notes[0]
    'Skipped line 1: above the table.'
    >>> len(head)
    2
    """
    from lsqstudio.tables.formats import parse_bytes

    options = (options or ReadOptions()).replace_fields(**overrides)
    source = "standard input" if path == "-" else Path(path).name or str(path)
    with _add_error_context(source):
        return replace(parse_bytes(_read_bytes(path), options), source=source)


def read_text(text: str, options: ReadOptions | None = None, source: str = "clipboard") -> Table:
    """Read a table from a string, such as cells copied from a spreadsheet.

    Parameters
    ----------
    text : str
        Delimited text, which is interpreted as by `read_table`.
    options : ReadOptions, optional
        Overrides of the detection. By default everything is detected.
    source : str, default "clipboard"
        The name for `Table.source` and for error messages.

    Returns
    -------
    Table

    Raises
    ------
    Ambiguous, FitError
        As for `read_table`.

    Examples
    --------
    >>> from lsqstudio.tables import read_text
    >>> read_text("x y\\n1 2.5\\n2 4\\n")["y"].tolist()
    [2.5, 4.0]
    """
    from lsqstudio.tables.formats import parse_bytes

    options = (options or ReadOptions()).replace_fields()  # validates them
    with _add_error_context(source):
        data = text.encode(errors="replace")
        check_byte_count(len(data))
        return replace(parse_bytes(data, options.replace_fields(encoding="utf_8")), source=source)


def read_preview(
    path: str | Path, line_count: int = 200, sheet: str = "guess", encoding: str = "guess"
) -> str:
    """Return the first lines unparsed: tab-delimited for a sheet, empty for other binary data."""
    from lsqstudio.tables.formats import find_format, read_excel_or_opendocument
    from lsqstudio.tables.text_file import TextFile
    from lsqstudio.tables.workbooks import read_sheet_text

    with _add_error_context(Path(path).name):
        with Path(path).open("rb") as file:
            head = file.read(_PREVIEW_BYTES)
        file_format = find_format(head)
        if file_format and file_format.read is read_excel_or_opendocument:
            text = read_sheet_text(_read_bytes(path), sheet)
        elif file_format and not file_format.is_text:
            return ""
        else:  # A truncated multibyte character would defeat the encoding detection.
            is_whole = len(head) < _PREVIEW_BYTES or b"\0" in head
            text = TextFile(head if is_whole else head[: head.rfind(b"\n")], encoding)
        return "\n".join(text.lines.head(line_count))


def _read_bytes(path: str | Path) -> bytes:
    if path == "-":
        data = sys.stdin.buffer.read(MAX_BYTES + 1)
    else:
        check_byte_count(Path(path).stat().st_size)
        with Path(path).open("rb") as file:
            data = file.read(None if Path(path).is_file() else MAX_BYTES + 1)  # a pipe has no size
    check_byte_count(len(data))
    return data


@contextmanager
def _add_error_context(source: str) -> Iterator[None]:
    """Prefix every error message with `source`."""
    try:
        yield
    except OSError as error:
        raise FitError(f"{source} can't be read: {describe_os_error(error)}.") from None
    except FitError as error:
        error.args = (f"{source}: {error}",)
        raise
