"""The layout of one block: its first row, width and header."""

from dataclasses import dataclass, replace
from itertools import groupby, pairwise

from lsqstudio.errors import FitError
from lsqstudio.tables.cell_shapes import compute_shape
from lsqstudio.tables.dialect import (
    BlockSample,
    LineSplitter,
    SampleRow,
    find_column_boundaries,
    find_typical_pattern,
    is_blank,
    split_fixed_width,
)
from lsqstudio.tables.header import (
    TableHeader,
    extract_inline_header,
    extract_listed_names,
    find_header,
)
from lsqstudio.tables.options import ReadOptions, check_column_count
from lsqstudio.tables.segmentation import Block, parse_leading_value

_MAX_PREAMBLE_LINES = 2000  # that are searched for names and for the start and step of x
_MAX_EXTRA_LINES = 100  # among the sampled rows, such as rows whose label has a space


@dataclass(frozen=True)
class TableLayout:
    """`pattern` describes a typical row, whose values are in `value_columns`."""

    splitter: LineSplitter
    header: TableHeader
    first_line: int
    pattern: str
    value_columns: list[int]
    data_rows: list[SampleRow]
    """A sample of the rows."""
    preamble: list[str]
    """The lines above `first_line`."""


def find_layout(block: Block, options: ReadOptions) -> TableLayout:
    sample = replace(block.sample, rows=block.rows, pattern=_choose_pattern(block))
    check_column_count(sample.width)
    data_rows, header = _find_data_and_header(sample, options)
    check_column_count(max(len(row.pattern.rstrip()) for row in data_rows))
    splitter = _build_splitter(sample, data_rows, header)
    if splitter.boundaries and splitter.typical_width > len(sample.pattern) and not header.line:
        # Most rows have an empty cell, which only the alignment shows.
        rows = [
            SampleRow.from_cells(r.line, r.text, splitter.split_row(r.text)[1]) for r in data_rows
        ]
        sample = replace(sample, rows=rows, pattern=find_typical_pattern(rows))
        data_rows, header = _find_data_and_header(sample, options)
    first_line = data_rows[0].line if options.first_line == "guess" else options.first_line
    preamble = [sample.text[n] for n in range(max(first_line - _MAX_PREAMBLE_LINES, 1), first_line)]
    listed_names = extract_listed_names(preamble, sample.width)
    if (
        options.header_line == "guess"
        and listed_names
        and sum(map(bool, header.names)) < sample.width
    ):
        header = TableHeader(listed_names)
    elif header.line:
        header = _insert_index_name(sample, data_rows, header)
        is_short = sample.separator == "space" and len(header.names) < sample.width
        if is_short and options.header_line == "guess" and max(header.rows) + 1 < first_line:
            header = TableHeader()  # It is a title, which has one word less than there are columns.
    else:
        header = extract_inline_header(data_rows[0])
    splitter = _build_splitter(sample, data_rows, header)
    return TableLayout(
        replace(splitter, skips_comments=block.skips_comments),
        header,
        first_line,
        pattern=sample.pattern.ljust(splitter.width)[: splitter.width],
        value_columns=[i for i in sample.value_columns if i < splitter.width] or [0],
        data_rows=data_rows,
        preamble=preamble,
    )


def _choose_pattern(block: Block) -> str:
    """Return the typical pattern, which neither filler nor a late last column can shorten."""
    rows = block.rows
    if block.sample.separator == "space" and _find_narrow_width(rows):
        width = max(len(row.cells) for row in rows)
        return find_typical_pattern([row for row in rows if len(row.cells) == width])
    return find_typical_pattern(list({row.text: row for row in rows}.values()))


def _find_narrow_width(rows: list[SampleRow]) -> int | None:
    """Return the least width, if the last columns start late or end early.

    Between unaligned spaces, only the values at the transition can show which cells are absent.
    """
    runs = [list(run) for _, run in groupby(rows, lambda row: len(row.cells))]
    widths = [len(run[0].cells) for run in runs]
    if len(runs) < 2 or min(map(len, runs)) < 2 or sorted(widths) not in (widths, widths[::-1]):
        return None
    for upper, lower in pairwise(runs):
        narrow, wide = sorted((upper[-1].cells, lower[0].cells), key=len)
        for cell, same, shifted in zip(narrow[1:], wide[1:], wide[2:], strict=False):
            value, same_value, shifted_value = map(parse_leading_value, (cell, same, shifted))
            # Similar columns, such as a signal and its moving average, tell nothing.
            if abs(value - same_value) > 10 * abs(value - shifted_value) + abs(value) / 100:
                return None
    return min(widths) if min(widths) > 1 else None


def _find_data_and_header(
    sample: BlockSample, options: ReadOptions
) -> tuple[list[SampleRow], TableHeader]:
    header_line = options.header_line
    data_rows = [row for row in sample.rows if sample.is_data_row(row)]
    if header_line == 0:
        return data_rows, TableHeader()
    header = find_header(sample, data_rows, None if header_line == "guess" else header_line)
    if options.first_line == header_line == "guess" and (
        count := _count_settings_rows(data_rows, header)
    ):
        return data_rows[count:], find_header(sample, data_rows[count:])
    if header.line or header_line != "guess":
        return _prepend_missing_value_row(sample, data_rows, header), header
    if options.first_line == "guess" and _has_numeric_header(sample, data_rows):
        return data_rows[1:], find_header(sample, data_rows[1:], data_rows[0].line)
    # A row count above the data, or a truncated first line, is not a row.
    width, first = _find_narrow_width(data_rows) or sample.width, data_rows[0]
    first_complete = next(i for i, row in enumerate(data_rows) if len(row.cells) >= width)
    is_indented = sample.separator == "space" and first.text.startswith("  ")
    if first_complete and (not is_indented or len(first.cells) == 1):
        data_rows = data_rows[first_complete:]
        return data_rows, find_header(sample, data_rows)
    return data_rows, header


def _count_settings_rows(rows: list[SampleRow], header: TableHeader) -> int:
    """Count the first rows of integers above a table that has a fixed format with decimals."""
    count = next((i for i, row in enumerate(rows[:4]) if "." in row.text), 0)
    table = rows[count:]
    formats = {
        tuple(compute_shape(cell).partition(".")[2].replace("-", "+") for cell in row.cells)
        for row in table
    }
    if not count or len(table) < 5 or len(formats) > 1 or not all(*formats):
        return 0
    above, *x = (parse_leading_value(row.cells[0]) for row in rows[count - 1 :])
    if len(table[0].cells) < 2 or x not in (sorted(x), sorted(x, reverse=True)):
        return 0
    is_set_apart = table[0].line > rows[count - 1].line + 1
    is_in_order = (x[0] - above) * (x[-1] - x[0]) >= 0
    is_regular_step = abs(2 * x[0] - above - x[1]) <= abs(x[1] - x[0]) / 2
    is_settings = not is_regular_step if is_set_apart else not (is_in_order or header.line)
    return count if is_settings else 0


def _prepend_missing_value_row(
    sample: BlockSample, data_rows: list[SampleRow], header: TableHeader
) -> list[SampleRow]:
    """Start the data at a row such as "NaN, NaN" between the header and the first value."""
    between = [
        SampleRow.from_line(number, sample.text[number], sample.separator)
        for number in range(max(header.rows, default=0) + 1, data_rows[0].line)
        if not is_blank(sample.text[number]) and not sample.text[number].startswith("#")
    ]
    rows = [row for row in between if set(row.pattern) & set("mnd")]
    if sample.separator == "space" and "t" not in sample.pattern:
        # A wider line is a sentence that has a number in it.
        rows = [row for row in rows if len(row.cells) <= sample.width]
    return rows[:1] + data_rows


def _has_numeric_header(sample: BlockSample, data_rows: list[SampleRow]) -> bool:
    """Whether the first row names the columns by dose, wavelength, year or index."""
    first, rest = data_rows[0], data_rows[1:]
    if len(rest) < 2 or len(first.cells) < 2:
        return False
    if first.pattern[0] == " " and (first.line == sample.floor + 1 or sample.pattern[0] == "t"):
        return all(row.pattern[0] != " " for row in rest)
    if len(first.cells) > 2 and first.cells == [str(i) for i in range(len(first.cells))]:
        # These are the default column names of pandas.
        return all("." in cell for row in rest for cell in row.cells if cell)
    return first.is_year_header and not any(row.is_year_header for row in rest)


def _insert_index_name(
    sample: BlockSample, data_rows: list[SampleRow], header: TableHeader
) -> TableHeader:
    """Pad a header that is one cell short: R's row names, or a timestamp split on its space."""
    width = len(sample.pattern.rstrip())
    if len(header.names) != width - 1:
        return header
    if sample.pattern.startswith("dd") and sample.separator == "space":
        return replace(header, names=[header.names[0], "", *header.names[1:]])
    first_cells = [row.cells[0] for row in data_rows]
    is_numbered = all(map(str.isdecimal, first_cells)) and len(set(first_cells)) == len(first_cells)
    is_quoted = data_rows[0].text.lstrip().startswith('"')
    is_counter = first_cells[0] in ("0", "1") and sample.separator != "comma"
    is_labeled = sample.pattern[0] == "t" and sample.pattern[width - 1] != "t"
    if is_labeled or (is_numbered and (is_quoted or is_counter)):
        return replace(header, names=["", *header.names])
    return header


def _build_splitter(
    sample: BlockSample, data_rows: list[SampleRow], header: TableHeader
) -> LineSplitter:
    if sample.separator == "space":
        return _build_space_splitter(sample, data_rows)
    if sample.separator == "comma":  # A comma inside a number would shift the cells after it.
        width = _infer_comma_width(sample, data_rows, header)
    else:
        width = max(len(header.names), *(len(row.pattern.rstrip()) for row in data_rows))
    typical_width = min(len(sample.pattern), width)
    return LineSplitter(sample.separator, width, typical_width)


def _infer_comma_width(sample: BlockSample, data_rows: list[SampleRow], header: TableHeader) -> int:
    name_count = len(header.names)
    is_header_short = 1 < name_count < len(sample.pattern.rstrip())
    if is_header_short and _can_have_split_numbers(data_rows, name_count):
        if any(len(row.pattern.rstrip()) == name_count for row in data_rows):
            return name_count
        if not any("." in row.text for row in data_rows):
            raise FitError(
                f"line {header.line} names {name_count} columns but line {data_rows[0].line} has "
                f"{len(data_rows[0].cells)} cells. If commas are also inside the numbers, save the "
                "file with another separator; otherwise set the header line to 0."
            )
    width = max(name_count, len(sample.pattern))
    # Cells beyond an empty column are a separate block, not overflow.
    extended = [len(r.pattern.rstrip()) for r in data_rows if r.pattern[width : width + 1] == " "]
    return max([width, *extended])


def _can_have_split_numbers(data_rows: list[SampleRow], name_count: int) -> bool:
    overlong = [row for row in data_rows if len(row.pattern.rstrip()) > name_count]
    return all(any(cell.isdecimal() for cell in row.cells[:-1]) for row in overlong)


def _build_space_splitter(sample: BlockSample, data_rows: list[SampleRow]) -> LineSplitter:
    width = len(sample.pattern)
    last_line = min(data_rows[-1].line, data_rows[0].line + len(data_rows) + _MAX_EXTRA_LINES)
    block_lines = [sample.text[number] for number in range(data_rows[0].line, last_line + 1)]
    typical_line = next(row.text for row in sample.rows if row.pattern == sample.pattern)
    filled_count = width - sample.pattern.count(" ")
    for lines in (block_lines, []):
        boundaries = find_column_boundaries([*lines, *(row.text for row in data_rows)])
        if sum(map(bool, split_fixed_width(typical_line, boundaries))) == filled_count:
            break
    else:
        boundaries = ()
    if width < len(boundaries) + 1 <= max(len(row.cells) for row in data_rows):
        width = len(boundaries) + 1
    boundaries = boundaries if len(boundaries) + 1 == width else ()
    narrow_width = None if boundaries else _find_narrow_width(data_rows)
    return LineSplitter("space", width, narrow_width or width, boundaries)
