"""A text file as UTF-8 bytes and as numbered lines."""

import codecs
import io
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import islice, pairwise
from typing import Self

import polars as pl

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.tables.options import MAX_ROWS, check_row_count

NOT_TEXT_MESSAGE = "this is not a table. It is a binary file, or text in an unknown encoding."
CONTINUATION_LINE = "\x1e"
"""Replaces a line that a quoted cell joined to the one above."""
MAX_LINE_BYTES = 5 * 10**6
_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
"""In order of preference. Latin-1 decodes any bytes, so a foreign header cannot refuse a file."""
_HEAD_BYTES = 1 << 16
_MIN_HEAD_LINES = 60
_PAGE_LINES = 256
"""Lines are converted to Python strings this many at a time."""
_MAX_LINES_PER_CELL = 50
_MAX_FOOTER_LINES = 1000
_TAIL_LINES = 30
_LINE_END = re.compile(rb"(?:\r\0?\n|[\r\n])\0?")
"""With the zero bytes of UTF-16."""
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x19\x1c-\x1f]")
_TIMES_POWER_OF_TEN = re.compile(r"(?<=\d) ?[×x*·] ?10\^(?=[-+−]?\d)")
_DELIMITER_REPLACEMENTS = str.maketrans('\t\n\r"', "   ”")


@dataclass(frozen=True, eq=False)
class TextFile:
    """The `raw` bytes of a file, decoded on first use. Indexing takes a 1-based line number."""

    raw: bytes
    requested_encoding: str = "utf_8"
    """A codec's name, or "guess"."""
    _pages: dict[int, list[str]] = field(default_factory=dict)

    @cached_property
    def encoding(self) -> str:
        if self.requested_encoding != "guess":
            return self.requested_encoding
        from charset_normalizer import from_bytes

        # Tables are not prose, so only decodability counts: language statistics are disabled.
        match = from_bytes(
            self.raw, cp_isolation=_ENCODINGS, steps=1, chunk_size=1, threshold=math.inf
        ).best()
        if match is None:
            raise FitError(NOT_TEXT_MESSAGE)
        return match.encoding

    @cached_property
    def data(self) -> bytes:
        """The text as UTF-8."""
        if self.encoding == "utf_8":
            return self.raw
        try:
            return self.raw.decode(self.encoding, "replace").encode(errors="replace")
        except (LookupError, ValueError):
            raise FitError(f"there is no text encoding {self.encoding!r}.") from None

    @classmethod
    def from_rows(cls, rows: Iterable[Sequence[str]]) -> Self:
        """Encode cells as tab-delimited text, with exactly one line for each row."""
        buffer = io.BytesIO()
        for index, row in enumerate(rows):
            if index % 4096 == 0:
                checkpoint()
            line = "\t".join([cell.translate(_DELIMITER_REPLACEMENTS) for cell in row])
            buffer.write(line.encode(errors="replace") + b"\n")
        return cls(buffer.getvalue())

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, number: int) -> str:
        page, index = divmod(number - 1, _PAGE_LINES)
        if page not in self._pages:
            if len(self._pages) > 64:
                self._pages.clear()
            self._pages[page] = self.lines.slice(page * _PAGE_LINES, _PAGE_LINES).to_list()
        return self._pages[page][index]

    @cached_property
    def lines(self) -> pl.Series:
        """The lines without invisible characters, and with multi-line quoted cells joined."""
        text = self.data.decode(errors="replace")
        if "\r" in text:
            text = text.replace("\r\n", "\n").replace("\r", "\n")
        text = text.replace("\ufeff", "").replace("\u200b", "").replace("\0", "\ufffd")
        text = _TIMES_POWER_OF_TEN.sub("e", text) if "10^" in text else text
        lines = pl.Series([text]).str.split("\n")[0]
        lines = lines.head(-1) if not text or text.endswith("\n") else lines
        if (is_too_long := lines.str.len_bytes() > MAX_LINE_BYTES).any():
            raise _make_line_length_error(is_too_long.arg_true()[0] + 1)
        return _join_quoted_lines(lines) if '"' in text else lines

    @cached_property
    def head(self) -> "TextFile":
        """The first lines, or this file itself if it has no more."""
        stop = 0
        for number in range(1, _HEAD_BYTES + _MIN_HEAD_LINES + 2):
            match = _LINE_END.search(self.raw, stop, stop + MAX_LINE_BYTES + 2)
            if match is None and len(self.raw) - stop > MAX_LINE_BYTES:
                raise _make_line_length_error(number)
            stop = match.end() if match else len(self.raw)
            if stop == len(self.raw) or (stop > _HEAD_BYTES and number >= _MIN_HEAD_LINES):
                break
        stop -= stop % 2 if self.raw.startswith(codecs.BOM_UTF16_BE) else 0
        return self if stop == len(self.raw) else TextFile(self.raw[:stop], self.requested_encoding)

    def read_unterminated_tail(self) -> list[str]:
        """Return the last few lines if the file does not end in a newline, else an empty list."""
        if self.raw.endswith((b"\n", b"\r", b"\n\0", b"\r\0")):
            return []
        return TextFile(self.data[-4096:]).lines.tail(_TAIL_LINES).to_list()

    def get_offset(self, number: int) -> int:
        """Return the index in `data` at which line `number` starts."""
        return (
            next(islice(_LINE_END.finditer(self.data), number - 2, None)).end() if number > 1 else 0
        )

    def validate(self) -> None:
        """Raise `FitError` for binary data or too many lines, before any work on them."""
        head = self.head.data[:4096].rstrip(b"\0")
        if len(_CONTROL_BYTE.findall(head)) > len(head) / 50:
            raise FitError(NOT_TEXT_MESSAGE)
        # The head's line length shows whether counting the lines, which is slow, is necessary.
        if len(self.raw) * len(self.head) > MAX_ROWS / 2 * len(self.head.raw):
            line_count = self.raw.count(b"\n") or self.raw.count(b"\r")
            check_row_count(line_count - _MAX_FOOTER_LINES)


def _make_line_length_error(number: int) -> FitError:
    limit = f"{MAX_LINE_BYTES / 1e6:g} MB"
    return FitError(f"line {number} is longer than the limit of {limit}. Save one row to a line.")


def _join_quoted_lines(lines: pl.Series) -> pl.Series:
    """Join the lines that a quoted cell spans, preserving the numbers of the other lines."""
    unbalanced = (lines.str.count_matches('"', literal=True) % 2 == 1).arg_true()
    replacements: dict[int, str] = {}
    for (start, first), (end, last) in pairwise(zip(unbalanced, lines[unbalanced], strict=True)):
        if (
            end - start <= _MAX_LINES_PER_CELL
            and start not in replacements
            and re.search(r'(^|[,;\t])"(?!$)([^"]|"")*$', first)
            and re.match(r'([^"]|"")*"($|[,;\t])', last)
        ):
            replacements[start] = " ".join(lines[start : end + 1])
            replacements |= dict.fromkeys(range(start + 1, end + 1), CONTINUATION_LINE)
    return lines.scatter(list(replacements), list(replacements.values())) if replacements else lines
