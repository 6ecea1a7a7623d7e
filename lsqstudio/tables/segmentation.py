"""Segmentation of a text file into blocks of consistent rows, and the choice among them.

One pass finds runs of lines with the same delimiter, width and kind of first cell. A run either
continues an earlier block, past a message or a change of width, or starts a block with its own
delimiter, header and title. Long runs are skipped with vectorized tests.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.tables.cell_shapes import classify_shape, compute_shape
from lsqstudio.tables.dialect import (
    COMMENT_PREFIX,
    BlockSample,
    LineSplitter,
    SampleRow,
    can_split,
    detect_separator,
    find_typical_pattern,
    is_blank,
    score_pattern,
)
from lsqstudio.tables.header import TableHeader, find_header
from lsqstudio.tables.options import ReadOptions, Separator
from lsqstudio.tables.text_file import TextFile
from lsqstudio.typing import Indices

SAMPLE_ROWS = 100
"""The rows of a run that are split one by one. Beyond them, only irregular lines are."""
_MAX_SAMPLE_ROWS = 400
_SAMPLE_CELLS = 20_000
_WINDOW_LINES = 30
"""The lines from which the delimiter of a new block is inferred."""
_MIN_TABLE_ROWS = 3
_MIN_TABLE_SCORE = 0.5
_MAX_FRAGMENTS = 3000
"""After this many blocks in a row that are no table, the rest of a file is taken to be prose."""
_MAX_HOSTS = 30
_MAX_HEADING_LINES = 60
_MAX_STEP_RATIO = 5.0
"""x is continuous across a gap if it advances by at most this many of its usual steps."""
_HAS_DIGIT = re.compile(r"\d")
_PAGE_TITLE = re.compile(r"\b(page|cont(inue)?d)\b|\d:\d\d", re.I)


@dataclass(eq=False)
class Block:
    """Consistent rows, from `first_line` to `last_line`, of which `rows` is a sample."""

    sample: BlockSample
    rows: list[SampleRow]
    last_rows: list[SampleRow]
    row_count: int
    skips_comments: bool
    header: TableHeader = field(default_factory=TableHeader)
    heading_start: int = 1
    """The line after the previous table."""
    original: "Block | None" = None
    """The first block with the same columns, if this is another."""

    @property
    def first_line(self) -> int:
        return self.rows[0].line

    @property
    def last_line(self) -> int:
        return self.last_rows[-1].line

    @property
    def is_table(self) -> bool:
        """False for a list of settings, and for a few numbers among text."""
        min_rows = 2 if self.header.line else _MIN_TABLE_ROWS
        return self.row_count >= min_rows and self._pattern_score >= _MIN_TABLE_SCORE

    @property
    def score(self) -> float:
        """How much data it holds. Rows count more than columns, and a single row hardly at all."""
        return (self.row_count - 0.9) * min(self._pattern_score, 3 + self._pattern_score / 100)

    @property
    def _pattern_score(self) -> float:
        keys = {classify_shape(compute_shape(row.cells[0])).prefix for row in self.rows[:3]}
        is_key_value_list = len(keys) > 1 and all(key.endswith(("=", ":")) for key in keys)
        is_filler = (
            self.sample.width == 1
            and self.row_count > 2
            and len({row.text for row in self.rows}) == 1
        )
        return score_pattern(self.sample.pattern) * (0.01 if is_key_value_list or is_filler else 1)

    def is_comment(self, line: str) -> bool:
        return self.skips_comments and bool(COMMENT_PREFIX.match(line))

    def get_x_values(self, rows: list[SampleRow]) -> list[float]:
        """Return the first value of each of `rows`."""
        index = self.sample.value_columns[0]
        return [parse_leading_value("".join(row.cells[index : index + 1])) for row in rows]

    def list_heading(self) -> list[str]:
        """Return the text before the first row, apart from the header, from the nearest line up."""
        start = max(self.heading_start, self.first_line - _MAX_HEADING_LINES)
        numbers = [
            n for n in range(self.first_line - 1, start - 1, -1) if n not in self.header.rows
        ]
        lines = (self.sample.text[number] for number in numbers)
        words = (
            re.findall(r'[^\s,;|"]+', line.lstrip("#%!/ ")) for line in lines if not is_blank(line)
        )
        return [" ".join(line_words) for line_words in words if line_words]

    def extend(self, run: "Block") -> None:
        if len(self.rows) < _MAX_SAMPLE_ROWS:
            self.rows += [row for row in self.last_rows if row.line > self.rows[-1].line] + run.rows
        self.last_rows = (self.last_rows + run.last_rows)[-2:]
        self.row_count += run.row_count


@dataclass(frozen=True)
class Selection:
    """The `blocks` that form the table, with their `titles` if they are series, and the rest."""

    blocks: list[Block]
    titles: list[str]
    others: list[Block]


def parse_leading_value(cell: str) -> float:
    """Return a number that orders the cell, or NaN. A time gives its digits as one integer."""
    if re.match(r"\d+[:/-]\d", cell):
        return float(re.sub(r"[^0-9]", "", cell)[:20] or "nan")
    match = re.match(r"[-+]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?", cell)
    return float(match[0].replace(",", ".")) if match else math.nan


def get_line_range(text: TextFile, options: ReadOptions) -> range:
    """Return the numbers of the lines that `options` allow to hold data."""
    start = 1 if options.header_line == "guess" else options.header_line + 1
    start = start if options.first_line == "guess" else options.first_line
    stop = len(text) if options.last_line == "guess" else min(options.last_line, len(text))
    return range(start, stop + 1)


def select_blocks(text: TextFile, options: ReadOptions, separator: Separator) -> Selection | None:
    """Segment `text` and choose the table. Return None if it has no rows of numbers."""
    blocks = _Segmenter(text, options, separator, skips_comments=True).find_blocks()
    if not blocks:  # The rows may all be labeled #1, #2, ...
        blocks = _Segmenter(text, options, separator, skips_comments=False).find_blocks()
        blocks = [b for b in blocks if b.row_count > 2 and b.sample.separator != "space"]
    groups: dict[Block, list[Block]] = {}
    for block in blocks:
        groups.setdefault(block.original or block, []).append(block)
    if not groups:
        return None
    best = max(groups.values(), key=lambda group: sum(block.score for block in group))
    if options.header_line not in ("guess", 0):
        best = next((group for group in groups.values() if group[0].is_table), best)
    first = best[0]
    if options.last_line != "guess":  # The range is explicit, so it joins tables of one width.
        shape = first.sample.separator, first.sample.width
        later = blocks[blocks.index(first) :]
        best = [b for b in later if (b.sample.separator, b.sample.width) == shape and b.score]
    if _is_prose(first, sum(block.row_count for block in best)):
        return None
    members = set(best)
    others = [block for block in blocks if block not in members and block.is_table]
    return Selection(best, _choose_titles(best), others)


def _is_prose(block: Block, row_count: int) -> bool:
    """Whether the file is sentences or code, in which some line happens to hold a number."""
    sample = block.sample
    if sample.pattern.count("t") < len(sample.value_columns):
        return False
    line_count = int((sample.text.lines.str.strip_chars() != "").sum())
    return row_count < line_count * (0.5 if sample.separator == "space" else 0.1)


def _choose_titles(blocks: list[Block]) -> list[str]:
    """Return the line of each block's heading that distinguishes it, or an empty list."""
    headings = [block.list_heading() for block in blocks] if len(blocks) > 1 else []
    candidates = [
        titles
        for titles in zip(*headings, strict=False)
        if len(set(titles)) > 1 and not all(map(_PAGE_TITLE.search, titles))
    ]
    return list(max(candidates[::-1], key=lambda titles: len(set(titles)), default=()))


class _Segmenter:
    def __init__(
        self, text: TextFile, options: ReadOptions, separator: Separator, skips_comments: bool
    ) -> None:
        self._text, self._options, self._separator = text, options, separator
        self._skips_comments, self._lines = skips_comments, get_line_range(text, options)
        self._blocks: list[Block] = []
        self._table_indices: list[int] = []
        self._irregular_lines: dict[tuple[Separator, int, int], Indices] = {}

    def find_blocks(self) -> list[Block]:
        number = self._lines.start
        while number in self._lines and len(self._blocks) - self._table_count < _MAX_FRAGMENTS:
            if number % 1024 == 0:
                checkpoint()
            row_and_sample = self._is_candidate(self._text[number]) and self._find_dialect(number)
            if row_and_sample:
                run = self._read_run(*row_and_sample)
                self._add_run(run)
                number = run.last_line
            number += 1
        return self._blocks

    @property
    def _table_count(self) -> int:
        """The number of blocks up to and including the last table."""
        return self._table_indices[-1] + 1 if self._table_indices else 0

    def _is_candidate(self, line: str) -> bool:
        is_comment = self._skips_comments and COMMENT_PREFIX.match(line)
        return bool(_HAS_DIGIT.search(line)) and not is_comment

    def _list_hosts(self) -> Iterator[int]:
        """Yield the indices of the blocks that a run may continue, from the nearest.

        Continuing a block discards those after it, so they must hold less data than it does.
        """
        last_table, skipped_score = self._table_count - 1, 0.0
        for index in range(len(self._blocks) - 1, max(len(self._blocks) - _MAX_HOSTS, 0) - 1, -1):
            block = self._blocks[index]
            if block.score >= skipped_score and (
                index == last_table or index > len(self._blocks) - 4
            ):
                yield index
            if block.header.line and block.is_table:
                return
            skipped_score += block.score

    def _find_dialect(self, number: int) -> tuple[SampleRow, BlockSample] | None:
        """Return the line as the first row of a run, or None if it holds no values."""
        line = self._text[number]
        if self._table_indices:  # Most runs resume the last table.
            table = self._blocks[self._table_indices[-1]]
            sample = table.sample
            row = SampleRow.from_line(number, line, sample.separator)
            is_split = len(row.cells) > 1 or number == table.last_line + 1
            if row.pattern == sample.pattern or (
                is_split and sample.is_data_row(row) and can_split(line, sample.separator)
            ):
                same_width = len(row.pattern) == len(sample.pattern)
                return row, sample if same_width else replace(sample, pattern=row.pattern)
        window = self._list_window(number)
        while True:
            lines = [self._text[n] for n in window]
            separator = detect_separator(lines) if self._separator == "guess" else self._separator
            rows = [SampleRow.from_line(n, self._text[n], separator) for n in window]
            sample = BlockSample(self._text, rows, separator, find_typical_pattern(rows))
            if not sample.pattern:
                return None
            index = next(
                i
                for i, row in enumerate(rows)
                if row.pattern == sample.pattern
                or (sample.is_data_row(row) and can_split(row.text, separator))
            )
            if index == 0:
                first = rows[0]
                peers = [row for row in rows if _get_structure(row) == _get_structure(first)]
                return first, replace(sample, pattern=find_typical_pattern(peers))
            window = window[:index]  # The lines before the typical rows have their own dialect.

    def _list_window(self, start: int) -> list[int]:
        window: list[int] = []
        character_count = 0
        for number in range(start, min(start + 2 * _WINDOW_LINES, self._lines.stop)):
            line = self._text[number]
            if self._is_candidate(line):
                window.append(number)
                character_count += len(line)
            elif not (is_blank(line) or COMMENT_PREFIX.match(line)):
                break
            if len(window) == _WINDOW_LINES or (
                len(window) > 3 and character_count > _SAMPLE_CELLS
            ):
                break
        return window

    def _read_run(self, first: SampleRow, sample: BlockSample) -> Block:
        """Return the consecutive rows that have the structure of `first`."""
        rows, structure = [first], _get_structure(first)
        max_rows = max(min(SAMPLE_ROWS, _SAMPLE_CELLS // len(first.cells)), 10)
        if self._table_indices and self._blocks[self._table_indices[-1]].row_count > max_rows:
            max_rows = _MIN_TABLE_ROWS
        number, row_count = first.line + 1, 1
        last_line = previous_line = first.line
        while number in self._lines:
            if len(rows) >= max_rows and (stop := self._skip_regular(number, sample)) > number:
                previous_line = stop - 2 if stop - number > 1 else last_line
                row_count, last_line, number = row_count + stop - number, stop - 1, stop
                continue
            line = self._text[number]
            if self._is_candidate(line):
                row = SampleRow.from_line(number, line, sample.separator)
                is_consistent = _get_structure(row) == structure and sample.is_data_row(row)
                if not (is_consistent and can_split(line, sample.separator)):
                    break
                rows += [row] * (len(rows) < max_rows)
                previous_line, last_line, row_count = last_line, number, row_count + 1
            elif not is_blank(line):
                break
            number += 1
        last_lines = sorted({previous_line, last_line})
        last_rows = [SampleRow.from_line(n, self._text[n], sample.separator) for n in last_lines]
        return Block(sample, rows, last_rows, row_count, self._skips_comments)

    def _skip_regular(self, number: int, sample: BlockSample) -> int:
        """Return the first line from `number` on that is not evidently a row of `sample`."""
        width, index = len(sample.pattern), sample.value_columns[0]
        if (key := (sample.separator, width, index)) not in self._irregular_lines:
            splitter = LineSplitter(sample.separator, width, width)
            is_regular = splitter.find_regular_lines(self._text.lines, index)
            self._irregular_lines[key] = np.flatnonzero(~np.append(is_regular, False)) + 1
        irregular = self._irregular_lines[key]
        return min(int(irregular[irregular.searchsorted(number)]), self._lines.stop)

    def _add_run(self, run: Block) -> None:
        for index in self._list_hosts():
            host = self._blocks[index]
            relation = self._relate(host, run)
            if relation == "continues":
                del self._blocks[index + 1 :]
                host.extend(run)
            elif relation == "repeats":
                run.original, run.heading_start = host.original or host, host.last_line + 1
                self._blocks[index + 1 :] = [run]
            else:
                continue
            break
        else:
            floor = self._blocks[self._table_count - 1].last_line if self._table_indices else 0
            run.sample, run.heading_start = replace(run.sample, floor=floor), floor + 1
            header_line = self._options.header_line
            is_forced = not floor and header_line != "guess" and header_line > 0
            run.header = find_header(run.sample, run.rows, int(header_line) if is_forced else None)
            self._blocks.append(run)
        last_index = len(self._blocks) - 1
        while self._table_indices and self._table_indices[-1] >= last_index:
            self._table_indices.pop()
        if self._blocks[-1].is_table or self._blocks[-1].original:
            self._table_indices.append(last_index)

    def _relate(self, host: Block, run: Block) -> str:
        """Return whether `run` "continues" `host`, "repeats" its columns, or is "unrelated"."""
        if run.sample.separator != host.sample.separator:
            return "unrelated"
        start = max(host.last_line + 1, run.first_line - _MAX_HEADING_LINES)
        gap = [self._text[number] for number in range(start, run.first_line)]
        if all(map(is_blank, gap)):
            return "continues" if _continues_directly(host, run, bool(gap)) else "unrelated"
        own_header = (host.original or host).header
        run.header = find_header(replace(run.sample, floor=host.last_line), run.rows)
        if own_header.is_repeated_by(run.header):
            return "repeats"
        is_same_width = run.sample.width == host.sample.width
        is_continuous, is_restart = _compare_x(host, run)
        is_established = bool(own_header.line) or host.is_table
        if run.header.line:
            has_same_first_name = run.header.main_cells[:1] == own_header.main_cells[:1]
            is_set_apart = any(map(is_blank, gap)) or not own_header.line or len(gap) > 1
            is_comment = run.is_comment(self._text[run.header.line])
            follows_blank = is_blank(gap[0]) and not is_comment
            # Any message fits over one column, and one with a number is rarely a header.
            has_number = any(cell[:1].isdigit() for cell in run.header.main_cells)
            is_set_apart &= run.sample.width > 1 and not has_number
            is_new = is_restart or follows_blank or (is_set_apart and not is_continuous)
            if has_same_first_name or is_new or not (is_same_width and is_established):
                return "unrelated"
            return "continues"  # The supposed header is a message.
        if not host.sample.is_data_row(run.rows[0]) or _has_first_cell_conflict(host, run):
            return "unrelated"
        if is_same_width and is_restart and host.list_heading():
            return "repeats"
        if is_same_width:
            return "continues" if is_established or is_continuous else "unrelated"
        is_fragment = run.row_count < _MIN_TABLE_ROWS and host.is_table
        return "continues" if is_continuous or is_fragment else "unrelated"


def _get_structure(row: SampleRow) -> tuple[int, bool]:
    return len(row.pattern), row.pattern.startswith("t")


def _has_first_cell_conflict(host: Block, run: Block) -> bool:
    """Whether values follow a list of settings, or the reverse, with no header to unite them."""
    letters = {block.sample.pattern[0] for block in (host, run)}
    return "t" in letters and bool(letters & set("ndq")) and not host.header.line


def _continues_directly(host: Block, run: Block, follows_blank: bool) -> bool:
    """Whether `run`, which has another width or kind of first cell, continues `host`."""
    last, first = host.last_rows[-1], run.rows[0]
    is_spaced = host.sample.separator == "space"
    if _has_first_cell_conflict(host, run):
        return False
    if is_spaced and host.header.line and len(last.text) == len(first.text):
        return True  # aligned columns, with an empty cell or a space in a label
    is_same_width = len(first.pattern) == len(host.sample.pattern)
    if host.is_table and not host.sample.is_data_row(first):
        # A list of settings beside the data puts text in a column that seemed to hold values.
        return is_same_width and host.sample.classify_value_cells(first).count("v") > 1
    has_names = host.is_table or len(host.header.names) == run.sample.width
    if is_same_width or (host.header.line and has_names and not follows_blank):
        return True
    if run.row_count < _MIN_TABLE_ROWS and host.is_table:
        return True
    if len(last.cells) == 1 or (last.pattern.startswith("t") and not host.is_table):
        return False
    return _compare_x(host, run)[0] or (host.is_table and not is_spaced and not follows_blank)


def _compare_x(host: Block, run: Block) -> tuple[bool, bool]:
    """Return whether x, the first value column, continues into `run`, and whether it restarts."""
    before, after = host.get_x_values(host.last_rows), host.get_x_values(run.rows[:2])
    steps = [values[1] - values[0] for values in (before, after) if len(values) == 2]
    step, jump = next(iter(steps), math.nan), after[0] - before[-1]
    max_ratio = _MAX_STEP_RATIO if len(before) == 2 else 1.5
    is_time = host.sample.pattern[host.sample.value_columns[0]] == "d"
    is_continuous = jump * step > 0 and (is_time or abs(jump) <= max_ratio * abs(step))
    x = host.get_x_values(host.rows)
    is_monotonic = len(x) >= _MIN_TABLE_ROWS and x in (sorted(x), sorted(x, reverse=True))
    is_near_start = (after[0] - (3 * x[0] + before[-1]) / 4) * (x[-1] - x[0]) < 0
    return is_continuous, is_monotonic and is_near_start and host.sample.width > 1


def make_no_data_error(text: TextFile, options: ReadOptions) -> FitError:
    lines = get_line_range(text, options)
    if not text.data.strip(b" \t\r\n\xef\xbb\xbf"):
        return FitError("it is empty.")
    if lines.start > len(text):
        return FitError(f"it ends at line {len(text)}, so there is no data in the lines chosen.")
    has_overrides = options.separator != "guess" or len(lines) < len(text)
    qualifier = " with these options" if has_overrides else ""
    return FitError(
        f"no rows of numbers were found{qualifier}. It may hold only names, or not be a table."
    )
