"""Conversion of a block's lines to raw columns, by polars.

Irregular lines are first rewritten as regular ones by `LineSplitter.split_row`, which defines the
correct result for all.
"""

from dataclasses import dataclass

import numpy as np
import polars as pl

from lsqstudio.progress import checkpoint
from lsqstudio.tables.cell_shapes import CellKind, encode_texts
from lsqstudio.tables.dialect import DELIMITERS, LineKind, LineSplitter
from lsqstudio.tables.layout import TableLayout
from lsqstudio.tables.numbers import KindCodes, RawColumn, parse_cells
from lsqstudio.tables.options import DecimalMark, check_padded_size
from lsqstudio.tables.text_file import TextFile
from lsqstudio.typing import Indices, Mask

_CHUNK_CELLS = 1 << 20
"""Cells per call of polars. Only a chunk with an unusual cell is parsed as text."""
_MIN_CHUNK_LINES = 4096
_MAX_PADDED_WIDTH = 16  # columns, up to which padding costs less than counting the lines
_MAX_DISTINCT_FRACTION = 0.2
"""A text column with fewer distinct cells than this fraction is parsed once for each."""
_COMMENT_CELL = r"^ *(#|%|//|!)"


@dataclass
class DataBlock:
    """`line_kinds` covers every line from `first_line` on; `lines` numbers those that are rows."""

    columns: list[RawColumn]
    line_kinds: KindCodes
    first_line: int

    def __post_init__(self) -> None:
        is_row = self.line_kinds <= int(LineKind.SHORT_ROW)
        lines = np.arange(self.first_line, self.first_line + len(is_row))
        self.lines: Indices = lines if is_row.all() else lines[is_row]

    def find_lines(self, kind: LineKind) -> Indices:
        return np.flatnonzero(self.line_kinds == int(kind)) + self.first_line

    def find_short_rows(self) -> Mask:
        is_short = self.line_kinds == int(LineKind.SHORT_ROW)
        if len(self.lines) == len(is_short):
            return is_short
        return is_short[self.line_kinds <= int(LineKind.SHORT_ROW)]


class _ColumnTypes:
    """The type as which polars can read each column, judging by a sample of the rows.

    A column is read as text if a number in it could have two meanings, or is not plain.
    """

    def __init__(self, layout: TableLayout, decimal: DecimalMark) -> None:
        width, separator = layout.splitter.width, layout.splitter.separator
        cells = [(row.cells + [""] * width)[:width] for row in layout.data_rows]
        parsed = parse_cells([cell for row in cells for cell in row])
        kinds = np.where(parsed.has_unit, CellKind.TEXT, parsed.kinds).reshape(-1, width)
        has_point = (kinds == CellKind.POINT).any() or separator == "comma"
        self.is_decimal_comma = bool((kinds == CellKind.COMMA).any())
        mark: DecimalMark = "comma" if self.is_decimal_comma else "point"
        is_resolved = has_point != self.is_decimal_comma and decimal in ("guess", mark)
        self.mark_kind = CellKind.COMMA if self.is_decimal_comma else CellKind.POINT
        allowed = [CellKind.EMPTY, CellKind.INTEGER]
        if is_resolved:
            allowed += [
                self.mark_kind,
                self.mark_kind + CellKind.POINT_OR_THOUSANDS - CellKind.POINT,
            ]
        is_numeric = np.asarray(np.isin(kinds, allowed).all(axis=0) & kinds.any(axis=0))
        self.has_mark = np.asarray((kinds > CellKind.INTEGER).any(axis=0))
        number_type = pl.Float64 if is_resolved else pl.Int64
        self.schema = {str(i): number_type if is_numeric[i] else pl.String for i in range(width)}

    def read_frame(self, data: bytes, delimiter: str, **arguments: int) -> pl.DataFrame | None:
        """Return None unless every cell has its column's type."""
        if self.is_decimal_comma and b"." in data:  # Polars would read 1.234 as a decimal.
            return None
        try:
            return pl.read_csv(
                data,
                has_header=bool(arguments.get("has_header")),
                skip_lines=arguments.get("skip_lines", 0),
                separator=delimiter,
                schema=self.schema,
                decimal_comma=self.is_decimal_comma,
            )
        except pl.exceptions.PolarsError:
            return None

    def convert_frame(self, frame: pl.DataFrame) -> list[RawColumn]:
        return list(map(self._convert_series, frame.get_columns(), self.has_mark))

    def _convert_series(self, series: pl.Series, has_mark: bool) -> RawColumn:
        if series.dtype == pl.String:
            return _parse_texts(series)
        # Polars would join the chunks and then copy them, into pages that are slower to fault in.
        values = np.concatenate([chunk.to_numpy() for chunk in series.get_chunks()], dtype=float)
        column = RawColumn.from_values(values, self.mark_kind if has_mark else CellKind.INTEGER)
        if np.isnan(values.min(initial=0)):
            column.kinds[np.isnan(values)] = CellKind.MISSING
        if series.null_count():
            column.kinds[series.is_null().to_numpy()] = CellKind.EMPTY
        return column


def _parse_texts(texts: pl.Series) -> RawColumn:
    head = texts.head(1000)
    if head.n_unique() > _MAX_DISTINCT_FRACTION * len(head):
        return parse_cells(texts)
    codes, distinct = encode_texts(texts.fill_null(""))
    parsed = parse_cells(distinct)
    texts = parsed.get_texts().gather(codes)
    return RawColumn(parsed.kinds[codes], parsed.values[codes], parsed.has_unit[codes], texts)


def read_clean_block(text: TextFile, layout: TableLayout, decimal: DecimalMark) -> DataBlock | None:
    """Read to the end of the file in one call, or return None if any line is irregular."""
    splitter = layout.splitter
    # Polars rejects invalid UTF-8, so the head is enough to tell that a file needs no decoding.
    data = text.raw if text.head.encoding == "utf_8" else text.data
    delimiter, first_text = DELIMITERS[splitter.separator], layout.data_rows[0].text
    types = _ColumnTypes(layout, decimal)
    is_numeric = [dtype != pl.String for dtype in types.schema.values()]
    is_single_character = splitter.separator != "comma_space" and "  " not in first_text
    if not (is_single_character and any(is_numeric) and splitter.typical_width == splitter.width):
        return None
    offset = text.head.get_offset(layout.first_line)
    if layout.first_line - 1 != data.count(b"\n", 0, offset):
        return None
    if splitter.width > _MAX_PADDED_WIDTH and data.count(b"\n") * splitter.width > len(data):
        return None  # Most lines are short, and polars would pad them.
    frame = types.read_frame(data, delimiter, skip_lines=layout.first_line - 1)
    if frame is None:
        return None
    blank_count = data[-1000:].count(b"\n", len(data[-1000:].rstrip())) - 1
    frame = frame.head(-blank_count) if blank_count > 0 else frame
    first, last = frame.to_series(0), frame.to_series(-1)
    if first.null_count() == last.null_count() > 0:  # blank lines
        return None
    delimiter_count = len(frame) * (frame.width - 1)
    if last.null_count() and data.count(delimiter.encode(), offset) != delimiter_count:
        return None  # short rows
    if not all(is_numeric):
        has_newline = pl.any_horizontal(pl.col(pl.String).str.contains("\n", literal=True).any())
        if b'"' in data and frame.select(has_newline).item():
            return None
        if not is_numeric[0] and first.str.contains(_COMMENT_CELL).any():
            return None
    return DataBlock(types.convert_frame(frame), np.zeros(len(frame), np.uint8), layout.first_line)


def read_data_block(
    text: TextFile, layout: TableLayout, is_included: Mask, decimal: DecimalMark
) -> DataBlock:
    """Read the lines from `layout.first_line` on, for which `is_included` has an entry each."""
    splitter, types = layout.splitter, _ColumnTypes(layout, decimal)
    check_padded_size(len(is_included), splitter.width, len(text.raw))
    lines = text.lines.slice(layout.first_line - 1, len(is_included))
    delimiter = "\t" if splitter.separator == "space" else DELIMITERS[splitter.separator]
    delimiter = ";" if splitter.separator == "comma_space" else delimiter
    header = delimiter.join(types.schema)
    chunk_size, chunks, line_kinds = max(_CHUNK_CELLS // splitter.width, _MIN_CHUNK_LINES), [], []
    for start in range(0, len(lines), chunk_size):
        checkpoint(0.95 * start / len(lines))
        chunk_lines, chunk_mask = lines.slice(start, chunk_size), is_included[start:][:chunk_size]
        kinds, rows = _regularize_lines(chunk_lines, chunk_mask, splitter, delimiter)
        line_kinds.append(kinds)
        data = f"{header}\n{rows.str.join(chr(10)).item()}{chr(10) * bool(len(rows))}".encode()
        frame = types.read_frame(data, delimiter, has_header=True)
        if frame is None:
            frame = pl.read_csv(data, separator=delimiter, infer_schema=False)
        chunks.append(types.convert_frame(frame))
    columns = []
    while chunks and chunks[0]:  # Releasing each column's chunks halves the peak memory.
        columns.append(RawColumn.from_chunks([chunk.pop(0) for chunk in chunks]))
    return DataBlock(
        columns, np.concatenate([np.zeros(0, np.uint8), *line_kinds]), layout.first_line
    )


def _regularize_lines(
    lines: pl.Series, is_included: Mask, splitter: LineSplitter, delimiter: str
) -> tuple[KindCodes, pl.Series]:
    """Return the kind of each line, and the rows as CSV with `delimiter`."""
    irregular = np.flatnonzero(~(splitter.find_regular_lines(lines) & is_included))
    kinds = np.zeros(len(lines), np.uint8)
    rows = []
    for index, line in zip(irregular.tolist(), lines.gather(irregular), strict=True):
        kind, cells = splitter.split_row(line)
        is_between = not is_included[index] and kind != LineKind.BLANK
        kinds[index] = LineKind.BETWEEN_BLOCKS if is_between else kind
        rows.append(delimiter.join(['"' + cell.replace('"', '""') + '"' for cell in cells]))
    if splitter.separator == "space":
        lines = lines.str.strip_chars(" \t").str.replace_all("[ \t]+", delimiter)
    elif splitter.separator == "comma_space":
        lines = lines.str.replace_all(", ", delimiter, literal=True)
    if rows:
        lines = lines.clone().scatter(irregular, rows)
    return kinds, lines.filter(kinds <= int(LineKind.SHORT_ROW))
