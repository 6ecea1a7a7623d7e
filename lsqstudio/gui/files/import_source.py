"""A file or pasted text that is being opened."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

from lsqstudio.document import Series
from lsqstudio.document.data_files import read_series
from lsqstudio.errors import FitError
from lsqstudio.tables import ReadOptions, read_preview, read_text

READ_JOB = "reading"
"""The key of every job that opens something, so that the latest request wins."""
MAX_RAW_LINES = 500
MAX_RAW_CHARACTERS = 1 << 18


@dataclass(frozen=True)
class ImportSource:
    """A file or pasted text, which can be read repeatedly with different options."""

    name: str
    read: Callable[[ReadOptions], Series]
    read_raw_text: Callable[[ReadOptions], str]
    """Returns the first lines, unparsed, of the sheet and in the encoding that are given."""
    path: Path | None = None

    @classmethod
    def from_file(cls, path: Path) -> Self:
        read = partial(read_series, "-" if path == Path("-") else path)  # "-" is standard input.
        return cls(path.name, read, partial(_read_raw_text, path), path.absolute())

    @classmethod
    def from_text(cls, text: str) -> Self:
        def read(options: ReadOptions) -> Series:
            return Series.from_table(read_text(text, options))

        first_lines = "\n".join(text[:MAX_RAW_CHARACTERS].splitlines()[:MAX_RAW_LINES])
        return cls("the pasted text", read, lambda _options: first_lines)

    def try_read(self, options: ReadOptions) -> Series | FitError:
        """Return an error instead of raising it, since an `Ambiguous` carries readings to offer."""
        try:
            return self.read(options)
        except FitError as error:
            return error.with_traceback(None)


def _read_raw_text(path: Path, options: ReadOptions) -> str:
    try:
        return (
            read_preview(path, MAX_RAW_LINES, options.sheet, options.encoding)
            if path.is_file()
            else ""
        )
    except FitError:
        return ""
