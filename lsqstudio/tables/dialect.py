"""Dialects: splits lines into cells, and infers the delimiter of a block from its lines.

A row's pattern has one letter for each cell: n number, d date or time, q number with a word as its
unit, t text, m missing, and a space for an empty cell.
"""

import csv
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache
from itertools import pairwise
from typing import Self

import numpy as np
import polars as pl

from lsqstudio.caching import cached_property
from lsqstudio.tables.cell_shapes import BRACKETED_PAIR, CellKind, classify_shape, compute_shape
from lsqstudio.tables.options import Ambiguous, ReadOptions, Separator
from lsqstudio.tables.text_file import CONTINUATION_LINE, TextFile
from lsqstudio.typing import Mask

DELIMITERS: dict[Separator, str] = {
    "tab": "\t",
    "semicolon": ";",
    "pipe": "|",
    "comma_space": ", ",
    "comma": ",",
    "space": " ",
    "none": "\0",
}
"""In order of preference."""
COMMENT_PREFIX = re.compile(r" *(#(?![A-Za-z/0]+[!?]|N/?[AV]\b|#+[,;\t])#*|%+|//+|!)")
_IRREGULAR_LINE = r"^ *[#%!|]|[ \t][#!]|//| -> |[(\[{].*[,; \t].*[)\]}]|[\x01\r]"
"""A superset of the lines with comments or brackets, in the syntax of polars."""
_MAX_MATCHED_CELLS = 100
_DECORATION_HINT = re.compile(r"\s[#!]|//| -> |[)\]}][,;]? *$")
_INLINE_COMMENT = re.compile(r"(?<=\d)[ \t]+(#|//) .*")
_INLINE_COMMENT_AFTER_SPACE = re.compile(r"(?<![ \t])[ \t]+(#(?![A-Z/0]+[!?]|N/A)|//|! ).*")
_RULE_OR_FENCE = re.compile(r"(?=.*([-=─═_~]{3}|\|:?-))[-=─═┼_~\s|+:#,;]*|\s*```\w*\s*")
_LIST_LITERAL = re.compile(r" *(?:(\w+) *(?:=|<-) *[\w.]*)?[(\[{]+([-+\d.eE,; \t]+)[)\]}]+[,;]? *")
_SERIAL_MONITOR_ARROW = re.compile(r"(?<=:\d\d\.\d{3}) -> ")
_SPACE_DELIMITED_CELL = re.compile(r'"([^"]*)"(?![^ \t])|([^ \t]+)')
# In Fortran's fixed-width output, a minus sign can take the only space between two numbers.
_ADJACENT_NUMBER_BOUNDARY = re.compile(r"(?:(?<=\d{3})|(?<=[eED][+-]\d\d))(?=-\d*\.\d)")

# Shapes that result from splitting on the wrong delimiter.
_UNSPLIT_NUMBERS = re.compile(r"(?=.*9)(?=.*[\s,;|])[9eEdD\s,;|.:/+-]*")
_SPLIT_DECIMAL_COMMAS = re.compile(r'9+([eE][+-]9+)? .* [-+9.]*9|(?=.*9).*(  | "|" ).*')
_QUOTE_THEN_NUMBER = re.compile(r'[^,\s]" +[-+]?9+[.,]9')
_WRONG_SEPARATOR_SCORE = 0.01
_MAX_SCORED_CHARACTERS = 1000  # of each line

_PATTERN_LETTERS = {
    CellKind.EMPTY: " ",
    CellKind.MISSING: "m",
    CellKind.TEXT: "t",
    CellKind.TIME: "d",
}


class LineKind(IntEnum):
    """The outcome of splitting a line. The kinds up to `SHORT_ROW` produce a row."""

    ROW = 0
    SHORT_ROW = 1  # trailing cells are missing
    BLANK = 2
    COMMENT = 3
    MISALIGNED = 4
    CONTINUATION = 5
    BETWEEN_BLOCKS = 6


def split_line(line: str, separator: Separator) -> list[str]:
    if separator in ("comma", "space") and "(" in line and '"' not in line:
        line = re.sub(BRACKETED_PAIR, r'"\g<0>"', line)
    if separator == "space":
        matches = _SPACE_DELIMITED_CELL.findall(_ADJACENT_NUMBER_BOUNDARY.sub(" ", line))
        return [quoted.strip() or unquoted for quoted, unquoted in matches]
    if separator == "pipe" and line.lstrip().startswith("|"):
        line = line.strip()[1:].removesuffix("|")
    cells = line.split(DELIMITERS[separator])
    if '"' in line and line.count('"') % 2 == 0 and separator != "comma_space":
        with suppress(csv.Error):  # raised for a cell of over 100 kB, which cannot be a number
            cells = next(csv.reader([line], delimiter=DELIMITERS[separator], skipinitialspace=True))
    return [cell.strip() for cell in cells]


def _strip_decorations(line: str, separator: Separator) -> str:
    """Remove an inline comment, enclosing brackets, or a serial monitor's arrow."""
    if not _DECORATION_HINT.search(line):
        return line
    delimiter = DELIMITERS[separator]
    if (literal := _LIST_LITERAL.fullmatch(line)) and delimiter in literal[2]:
        return delimiter.join(filter(None, literal.groups()))
    line = _SERIAL_MONITOR_ARROW.sub(delimiter.replace("\0", " "), line)
    head, quote, tail = line.rpartition('"')
    comment = _INLINE_COMMENT_AFTER_SPACE if separator == "space" else _INLINE_COMMENT
    return head + quote + comment.sub("", tail)


def is_blank(line: str) -> bool:
    """Whether the line is empty, a horizontal rule, or a Markdown code fence."""
    is_empty = not line.strip(' \t,;|"\x1a\u00a0' + CONTINUATION_LINE)
    return is_empty or bool(_RULE_OR_FENCE.fullmatch(line))


def split_fixed_width(line: str, boundaries: tuple[int, ...]) -> list[str]:
    return [line[start:stop].strip() for start, stop in pairwise((0, *boundaries, len(line)))]


def find_column_boundaries(lines: Sequence[str]) -> tuple[int, ...]:
    """Return the midpoint of each run of character positions that are spaces in every line."""
    width = max(map(len, lines), default=0)
    if not 0 < width * len(lines) < 10**7 or any("\t" in line for line in lines):
        return ()
    code_points = np.array([line.ljust(width) for line in lines]).view(np.uint32)
    is_occupied = (code_points.reshape(-1, width) != ord(" ")).any(axis=0)
    edges = np.flatnonzero(np.diff(is_occupied, prepend=False, append=False))[1:-1]
    return tuple(int(start + stop + 1) // 2 for start, stop in edges.reshape(-1, 2))


def _is_value(cell: str) -> bool:
    """Whether the cell is a number or a time."""
    return classify_shape(compute_shape(cell)).kind >= CellKind.TIME


@dataclass(frozen=True)
class LineSplitter:
    """Splits lines into rows of `width` cells.

    A complete line has `typical_width` cells before padding. `boundaries` are the character
    positions between columns, if spaces align them.
    """

    separator: Separator
    width: int
    typical_width: int
    boundaries: tuple[int, ...] = ()
    skips_comments: bool = True

    def split_row(self, line: str) -> tuple[LineKind, list[str]]:
        if line == CONTINUATION_LINE:
            return LineKind.CONTINUATION, []
        if self.skips_comments and COMMENT_PREFIX.match(line):
            return LineKind.COMMENT, []
        line = _strip_decorations(line, self.separator)
        cells = split_line(line, self.separator)
        if not (cells and cells[0][:1].isalnum()) and is_blank(line):
            return LineKind.BLANK, []
        if len(cells) != self.typical_width and any(map(str.isdigit, line)):
            cells = self._retry_split(line, cells)
        if self._is_misaligned(cells) and any(map(_is_value, cells)):
            return LineKind.MISALIGNED, []
        kind = LineKind.SHORT_ROW if len(cells) < self.typical_width else LineKind.ROW
        return kind, cells[: self.width] + [""] * (self.width - len(cells))

    def find_regular_lines(self, lines: pl.Series, value_index: int | None = None) -> Mask:
        """Return the lines that are rows when simply split on the delimiter, as CSV.

        With `value_index`, that cell must also look like a number or a time.
        """
        is_spaced, delimiter = self.separator == "space", DELIMITERS[self.separator]
        escaped = "[ \t]+" if is_spaced else "".join(f"\\x{ord(c):02x}" for c in delimiter)
        other = "[^ \t]" if is_spaced else f"[^{escaped[:4]}]"
        line = pl.first().str.strip_chars(" \t") if is_spaced else pl.first()
        is_regular = line.str.contains("[0-9]") & ~line.str.contains(_IRREGULAR_LINE)
        if (
            not is_spaced
            and self.separator != "comma_space"
            and lines.str.contains('"', literal=True).any()
        ):
            line = line.str.replace_all('"[^"]*"', "\x01")
            is_regular &= ~line.str.contains(f"{other}\x01|\x01{other}")
        is_regular &= ~line.str.contains('["\t;]' if self.separator == "comma_space" else '"')
        if is_spaced:
            count = line.str.count_matches("[^ \t]+")
        else:
            count = line.str.count_matches(delimiter, literal=True) + 1
        is_regular &= count.is_between(self.typical_width, self.width)
        if value_index is not None and self.separator == "none":
            is_regular &= line.str.contains(r"^ *[-+]?[0-9]*[.,]?[0-9]*([eE][-+]?[0-9]+)? *$")
        elif value_index is not None and value_index < _MAX_MATCHED_CELLS:
            cell = f"(?:{other}*{escaped}){{{value_index}}}"
            is_regular &= line.str.contains(f"^{cell}[^\\pL,;|\t]*[0-9\x01]")
        return lines.to_frame().lazy().select(is_regular).collect().to_series().to_numpy()

    def _is_misaligned(self, cells: list[str]) -> bool:
        """Whether a value could be assigned to the wrong column."""
        if self.separator == "space" and len(cells) < self.typical_width:
            return True
        extra = cells[self.width :]
        return bool(extra and extra[0]) and any(map(_is_value, extra))

    def _retry_split(self, line: str, cells: list[str]) -> list[str]:
        """Split a line with the wrong cell count in another way, or return `cells`."""
        if self.separator == "space":
            return self._split_by_alignment(line, cells)
        if len(cells) > self.typical_width or all(map(_is_value, cells)):
            return cells
        if re.search(r"\d,\d", line):
            return cells
        words = line.replace(DELIMITERS[self.separator], " ").split()  # a space typed as delimiter
        is_complete = len(words) == self.typical_width and all(
            classify_shape(compute_shape(word)).is_plain_number for word in words
        )
        return words if is_complete else cells

    def _split_by_alignment(self, line: str, cells: list[str]) -> list[str]:
        is_aligned = all(" " in line[i - 1 : i + 1].ljust(2) for i in self.boundaries)
        if self.boundaries and is_aligned and "\t" not in line:
            aligned = split_fixed_width(line, self.boundaries)
            breaks_value = not all(map(_is_value, filter(None, aligned)))
            return cells if breaks_value and all(map(_is_value, cells)) else aligned
        by_wide_gaps = re.split(r"\t| {2,}", line.strip())
        return by_wide_gaps if len(by_wide_gaps) == self.typical_width else cells


def detect_separator(lines: Sequence[str]) -> Separator:
    """Return the separator under which `lines` most resemble rows of data."""
    shape_counts = Counter(compute_shape(line[:_MAX_SCORED_CHARACTERS]) for line in lines)

    def sum_scores(separator: Separator) -> float:
        score_by_width: dict[int, float] = defaultdict(float)
        for shape, count in shape_counts.items():
            width, score = _score_shape(shape, separator)
            score_by_width[width] += count * score
        # Any sentence splits on spaces, so for those only the lines of one width count.
        return (max if separator == "space" else sum)([0.0, *score_by_width.values()])

    return max(DELIMITERS, key=sum_scores)


def can_split(line: str, separator: Separator) -> bool:
    """Whether `separator` leaves no numbers joined in one cell of `line`, and splits none."""
    score = _score_shape(compute_shape(line[:_MAX_SCORED_CHARACTERS]), separator)[1]
    return not 0 < score <= _WRONG_SEPARATOR_SCORE


@lru_cache(maxsize=4096)
def _score_shape(shape: str, separator: Separator) -> tuple[int, float]:
    """Return the width of a line's shape, which is 0 if it was truncated, and its score."""
    if separator == "comma" and _QUOTE_THEN_NUMBER.search(shape):
        return 0, 0.0
    if separator == "comma_space" and ("9,9" not in shape or "." in shape or '"' in shape):
        return 0, 0.0
    cells = split_line(_strip_decorations(shape, separator), separator)
    if len(shape) == _MAX_SCORED_CHARACTERS:
        return 0, _score_row(cells[:-1], separator)
    return len(cells), _score_row(cells, separator)


def _score_row(shapes: list[str], separator: str) -> float:
    """Rate from 0 to 1 how much these cell shapes resemble a row of data."""
    value_count = sum(classify_shape(shape).kind >= CellKind.TIME for shape in shapes)
    texts = [shape for shape in shapes if classify_shape(shape).kind == CellKind.TEXT]
    if not value_count or (len(shapes) == 1 and separator != "none"):
        return 0.0
    if any(map(_UNSPLIT_NUMBERS.fullmatch, texts)):
        return _WRONG_SEPARATOR_SCORE
    if separator == "comma" and any(map(_SPLIT_DECIMAL_COMMAS.fullmatch, texts)):
        return _WRONG_SEPARATOR_SCORE
    score = 1.0 if not texts else 0.6 if value_count > 1 else 0.3
    if separator == "space":
        return score * (0.3 if texts else 0.9)
    return score * (0.5 if separator == "none" else 1.0)


def resolve_comma_role(lines: Sequence[str], options: ReadOptions) -> Separator | None:
    """Return "comma" if 3,14 is two cells, or "none" if it has a decimal comma.

    Return None unless every line of digits and commas is also one valid number.
    """
    numeric = [line.strip() for line in lines if re.fullmatch(r"[\d\s,.eE+−-]*\d[\s,]*", line)]
    if not any("," in line for line in numeric) or not all(map(_is_value, numeric)):
        return None
    start = next(i for i, line in enumerate(lines) if "," in line and _is_value(line.strip()))
    while start and _is_value(lines[start - 1].strip()):
        start -= 1
    header_width = len(split_line(lines[start - 1], "comma")) if start else 0
    rows = [split_line(line, "comma") for line in lines[start:] if _is_value(line.strip())]
    pairs = [row for row in rows if len(row) > 1]
    if header_width > 1 or options.decimal == "point":
        return "comma"
    if options.decimal == "comma" or any(re.match(r"0\d", row[1]) for row in pairs):
        return "none"
    if _has_two_column_evidence(pairs):
        if not header_width and len(pairs) == len(rows):
            return "comma"
    elif header_width or len(pairs) < len(rows) or "e" in pairs[0][1].lower():
        return "none"
    single_column = options.replace_fields(separator="none", decimal="comma")
    raise Ambiguous(
        f"{','.join(pairs[0])!r} can be two columns, or one number with a decimal comma. "
        "Choose the separator: comma or none.",
        (
            ("Two columns", options.replace_fields(separator="comma")),
            ("One column with decimal commas", single_column),
        ),
    )


def _has_two_column_evidence(pairs: list[list[str]]) -> bool:
    """Whether x is evenly spaced or increasing, or the second cells fit no decimal format."""
    if not all(len(row) == 2 and re.fullmatch(r"[+-]?\d+", row[0]) for row in pairs):
        return True
    steps = {int(row[0]) - int(previous[0]) for previous, row in pairwise(pairs)}
    lengths = {len(row[1]) for row in pairs}
    if len(lengths) > 1 and any(row[1].endswith("0") for row in pairs):
        return True
    is_evenly_spaced = len(steps) <= 1 and 0 not in steps
    return is_evenly_spaced or (min(steps) > 0 and (lengths == {1} or len(lengths) > 1))


@dataclass(frozen=True)
class SampleRow:
    """A split line. `line` is its 1-based number."""

    line: int
    text: str
    cells: list[str]
    pattern: str

    @classmethod
    def from_cells(cls, line: int, text: str, cells: list[str]) -> Self:
        shapes = compute_shape("\0".join(cells)).split("\0")
        letters = [
            _PATTERN_LETTERS.get(cell_format.kind, "q" if cell_format.has_word_unit else "n")
            for cell_format in map(classify_shape, shapes)
        ]
        return cls(line, text, cells, "".join(letters))

    @classmethod
    def from_line(cls, line: int, text: str, separator: Separator) -> Self:
        text = _strip_decorations(text, separator)
        return cls.from_cells(line, text, split_line(text, separator))

    @property
    def is_year_header(self) -> bool:
        """Whether it holds labels and then consecutive years, as in official statistics."""
        if not (match := re.fullmatch("t+(n{2,}) *", self.pattern)):
            return False
        years = self.cells[match.start(1) : match.end(1)]
        first = int(years[0]) if re.fullmatch(r"[12]\d{3}", years[0]) else 0
        return first > 0 and years == [str(first + i) for i in range(len(years))]


@dataclass(frozen=True, eq=False)
class BlockSample:
    """Some `rows` of a block of `text`, and the `pattern` of a typical one.

    The block's heading lies after line `floor`, where the table before it ends.
    """

    text: TextFile
    rows: Sequence[SampleRow]
    separator: Separator
    pattern: str
    floor: int = 0

    @cached_property
    def width(self) -> int:
        """The number of cells in a typical row, without empty ones at the end."""
        return len(self.pattern.rstrip())

    @cached_property
    def value_columns(self) -> list[int]:
        """The indices of the columns that hold values in a typical row."""
        unitless = [i for i, letter in enumerate(self.pattern) if letter in "nd"]
        return unitless or [i for i, letter in enumerate(self.pattern) if letter == "q"]

    def classify_value_cells(self, row: SampleRow) -> str:
        """Return a letter for each value column: v for its type, space if missing, else t."""
        pairs = ((row.pattern[i : i + 1], self.pattern[i]) for i in self.value_columns)
        return "".join(
            "v" if actual == expected else " " if actual in " m" else "t"
            for actual, expected in pairs
        )

    def is_data_row(self, row: SampleRow) -> bool:
        letters = self.classify_value_cells(row)
        return letters[0] != "t" and letters.count("v") >= max(1, letters.count("t"))


def find_typical_pattern(rows: Sequence[SampleRow]) -> str:
    """Return the row pattern that accounts for the most values, or "" if there are none."""
    counts = Counter(row.pattern for row in rows)
    width_counts = Counter(len(row.pattern) for row in rows)

    def compute_weight(pattern: str) -> float:
        # The cap keeps one long line of metadata from outweighing the table.
        score = min(score_pattern(pattern), 30 * width_counts[len(pattern)])
        return (counts[pattern] - 0.5) * score

    best = max(counts, key=compute_weight, default="")
    return best if score_pattern(best) else ""


def score_pattern(pattern: str) -> float:
    """Count the values, discounted by the text among them: "name, value" is usually metadata."""
    value_count = pattern.count("n") + pattern.count("d") + pattern.count("q") / 2
    value_fraction = value_count / (value_count + pattern.count("t") or 1)
    return value_count * value_fraction**2 * (0.2 if value_count <= 1 and "t" in pattern else 1.0)
