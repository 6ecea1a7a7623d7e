"""Number parsing: typed text, pasted cells, and the columns of a file.

Polars converts the text. Notations that it rejects, such as thousands separators, currencies and
Fortran exponents, are first rewritten according to the cell's shape.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from lsqstudio.errors import FitError
from lsqstudio.formatting import use_ascii_minus
from lsqstudio.tables.cell_shapes import (
    CellKind,
    classify_shape,
    encode_shapes,
    normalize_characters,
)
from lsqstudio.tables.options import (
    Ambiguous,
    DecimalMark,
    ReadOptions,
    format_line_numbers,
    quote_cell,
)
from lsqstudio.tables.writer import format_number_cell
from lsqstudio.typing import Floats, Indices, Mask

if TYPE_CHECKING:
    import polars as pl

KindCodes = NDArray[np.uint8]

_PROBE_CELLS = 100
"""A column with no plain number among this many cells is classified by shape alone."""
_UNAMBIGUOUS_KIND = {"point": CellKind.POINT, "comma": CellKind.COMMA}
_AMBIGUOUS_KIND = {"point": CellKind.POINT_OR_THOUSANDS, "comma": CellKind.COMMA_OR_THOUSANDS}
_OTHER_MARK: dict[str, DecimalMark] = {"point": "comma", "comma": "point"}


@dataclass
class RawColumn:
    """Parsed cells, before type inference.

    In `values`, the mark in 1.234 or 1,234 counts as decimal until it is resolved. `texts` is
    None, or null in some rows, where polars read numbers directly.
    """

    kinds: KindCodes
    values: Floats
    has_unit: Mask
    texts: "pl.Series | None" = None
    shape: str | None = None
    """The shape of every cell, if they are known to have the same one."""

    @classmethod
    def from_values(cls, values: Floats, kind: int = CellKind.POINT) -> Self:
        return cls(np.full(len(values), kind, np.uint8), values, np.zeros(len(values), bool))

    @classmethod
    def from_chunks(cls, chunks: "Sequence[RawColumn]") -> "RawColumn":
        import polars as pl

        if len(chunks) == 1:
            return chunks[0]
        texts = None
        if any(chunk.texts is not None for chunk in chunks):
            nulls = pl.Series(dtype=pl.String)
            texts = pl.concat(
                [nulls.clear(len(c.kinds)) if c.texts is None else c.texts for c in chunks]
            )
        kinds = np.concatenate([chunk.kinds for chunk in chunks])
        values = np.concatenate([chunk.values for chunk in chunks])
        return cls(kinds, values, np.concatenate([chunk.has_unit for chunk in chunks]), texts)

    def select_rows(self, mask: Mask) -> "RawColumn":
        texts = None if self.texts is None else self.texts.filter(mask)
        return RawColumn(
            self.kinds[mask], self.values[mask], self.has_unit[mask], texts, self.shape
        )

    def get_texts(self, mask: Mask | None = None) -> "pl.Series":
        """Return the text of the rows in `mask`, by default all."""
        import polars as pl

        column = self if mask is None or mask.all() else self.select_rows(mask)
        if column.texts is not None and not column.texts.null_count():
            return column.texts
        formatted = pl.Series(map(format_number_cell, column.values.tolist()), dtype=pl.String)
        return formatted if column.texts is None else column.texts.fill_null(formatted)

    def get_text(self, row: int) -> str:
        text = None if self.texts is None else self.texts[int(row)]
        return format_number_cell(float(self.values[row])) if text is None else text

    def get_first_text(self, mask: Mask) -> str:
        return self.get_text(int(mask.argmax()))


def parse_number(text: str) -> float:
    """Parse one typed, finite number, with either decimal mark and either minus sign."""
    try:
        value = float(use_ascii_minus(text).replace(",", "."))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise FitError(f"{text.strip()!r} is not a number.")
    return value


def parse_number_cells(texts: Sequence[str], column_name: str, decimal: DecimalMark) -> Floats:
    """Parse pasted cells in any notation that a file may use, but without units.

    Missing values become NaN. Raises `Ambiguous` if `decimal` is "guess" and no cell resolves it.
    """
    cells = parse_cells(texts)
    is_invalid = cells.has_unit | np.isin(
        cells.kinds, (CellKind.TEXT, CellKind.TIME, CellKind.PAIR)
    )
    if is_invalid.any():
        example = quote_cell(texts[int(is_invalid.argmax())])
        raise FitError(f"{example} is not a number. Column {column_name!r} is numeric.")
    if decimal == "guess":
        decimal = _infer_pasted_decimal_mark(cells, texts)
    _scale_thousands(cells.kinds, cells.values, decimal)
    return cells.values


def parse_cells(cells: "Sequence[str] | pl.Series") -> RawColumn:
    """Classify each cell, and convert those that are numbers."""
    import polars as pl

    texts = pl.Series("", cells, dtype=pl.String).fill_null("").str.strip_chars()
    if not np.isfinite(_convert_plain(texts.head(_PROBE_CELLS))).any():
        return _parse_by_shape(texts)
    column = RawColumn.from_values(_convert_plain(texts), CellKind.INTEGER)
    column.texts = texts
    has_comma = texts.str.contains(",", literal=True).to_numpy()
    has_mark = has_comma | texts.str.contains(".", literal=True).to_numpy()
    is_ambiguous = texts.str.contains(r"^[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}$").to_numpy()
    column.kinds += has_mark.view(np.uint8) + has_comma + 2 * is_ambiguous.view(np.uint8)
    if (is_pending := ~np.isfinite(column.values)).any():
        parsed = _parse_by_shape(column.get_texts(is_pending))
        column.kinds[is_pending], column.values[is_pending] = parsed.kinds, parsed.values
        column.has_unit[is_pending] = parsed.has_unit
    return column


def _convert_plain(texts: "pl.Series") -> Floats:
    """Return NaN for all but plain numbers with either decimal mark."""
    with_point = texts.str.replace(",", ".", literal=True)
    return with_point.cast(float, strict=False).to_numpy(writable=True)


def _parse_by_shape(texts: "pl.Series") -> RawColumn:
    import polars as pl

    codes, shapes = encode_shapes(texts)
    formats = [classify_shape(shape) for shape in shapes]
    kinds = np.array([cell_format.kind for cell_format in formats], np.uint8)[codes]
    has_unit = np.array([bool(cell_format.unit) for cell_format in formats])[codes]
    values = np.full(len(texts), np.nan)
    column = RawColumn(kinds, values, has_unit, texts, shapes[0] if len(shapes) == 1 else None)
    if not (is_number := kinds >= CellKind.INTEGER).any():
        return column
    signs, starts, stops = np.array([(f.sign, *f.digit_span) for f in formats])[codes[is_number]].T
    digits = normalize_characters(texts.filter(is_number))
    digits = digits.str.slice(pl.Series(starts), pl.Series(stops - starts))
    has_comma = np.isin(kinds[is_number], (CellKind.COMMA, CellKind.COMMA_OR_THOUSANDS))
    with_comma = digits.str.replace_many({".": "", " ": "", "'": "", ",": "."})
    digits = with_comma.zip_with(pl.Series(has_comma), digits.str.replace_all("[, ']", ""))
    digits = digits.str.replace("[dD]", "e").str.replace("([0-9])([+-])", "${1}e${2}")
    magnitudes = digits.cast(float, strict=False).to_numpy()
    values[is_number] = signs * np.where(stops > 0, magnitudes, np.inf)
    # After a leading zero, the mark cannot be a thousands separator.
    is_ambiguous = kinds[is_number] >= CellKind.POINT_OR_THOUSANDS
    is_resolved = is_ambiguous & digits.str.starts_with("0").to_numpy()
    kinds[np.flatnonzero(is_number)[is_resolved]] -= CellKind.POINT_OR_THOUSANDS - CellKind.POINT
    return column


@dataclass(frozen=True)
class DecimalMarkResolver:
    """Decides from the whole file whether the mark in 1,234 or 1.234 is a decimal mark.

    `file_marks` lists the decimal marks that some number in the file uses unambiguously.
    """

    options: ReadOptions
    separator: str
    lines: Indices
    file_marks: list[DecimalMark]

    @classmethod
    def from_columns(
        cls, columns: list[RawColumn], lines: Indices, options: ReadOptions, separator: str
    ) -> Self:
        marks = {mark for column in columns for mark in _find_unambiguous_marks(column.kinds)}
        return cls(options, separator, lines, sorted(marks))

    def resolve_column(self, column: RawColumn, name: str) -> tuple[DecimalMark, list[str]]:
        """Correct the column's values in place, and return its decimal mark and notes."""
        mark, notes = self._infer_mark(column, name)
        other = _OTHER_MARK[mark]
        has_thousands = _scale_thousands(column.kinds, column.values, mark)
        if has_thousands.any():
            location = format_line_numbers(self.lines[has_thousands])
            notes.append(f"In {name!r} the {other} marks thousands, not decimals ({location}).")
        has_other_mark = column.kinds == _UNAMBIGUOUS_KIND[other]
        if has_other_mark.any():
            location = format_line_numbers(self.lines[has_other_mark])
            if self.options.decimal == "guess":
                notes.append(f"{name!r} has decimal {mark}s, but a decimal {other} in {location}.")
            else:
                column.values[has_other_mark] = np.nan
                notes.append(f"{name!r} counts as missing in {location}: it has a decimal {other}.")
        return mark, notes

    def _infer_mark(self, column: RawColumn, name: str) -> tuple[DecimalMark, list[str]]:
        if self.options.decimal != "guess":
            return self.options.decimal, []
        column_marks = _find_unambiguous_marks(column.kinds)
        known = column_marks or self.file_marks
        ambiguous = [m for m in _OTHER_MARK.values() if (column.kinds == _AMBIGUOUS_KIND[m]).any()]
        if len(known) == 1 and not (column_marks and _has_implausible_thousands(column, known[0])):
            return known[0], []
        if not ambiguous:
            comma_count = (column.kinds == CellKind.COMMA).sum()
            return (
                "comma" if comma_count > (column.kinds == CellKind.POINT).sum() else "point"
            ), []
        # Semicolon delimiters come from locales in which the point is the thousands separator.
        is_conventional = ambiguous == ["point"] and self.separator != "semicolon"
        if is_conventional and not self._has_thousands_evidence(column, "point"):
            return "point", []
        if ambiguous == ["comma"] and not known:
            if self.separator == "comma" and self._has_thousands_evidence(column, "comma"):
                return "point", []
            if self.separator == "semicolon" and not self._has_thousands_evidence(column, "comma"):
                reason = "as the separator is a semicolon"
                return "comma", [f"In {name!r} commas are decimal, not thousands marks, {reason}."]
        raise self._build_ambiguity_error(column, name, ambiguous[0])

    def _has_thousands_evidence(self, column: RawColumn, mark: str) -> bool:
        """Whether there are integers in the hundreds, which 1,050 continues only as 1050."""
        if mark == "point" and self.separator in ("comma", "space"):
            return False
        integers = np.abs(column.values[column.kinds == CellKind.INTEGER])
        ambiguous = np.abs(column.values[column.kinds == _AMBIGUOUS_KIND[mark]])
        if not len(integers):
            return False
        return bool(10 * ambiguous.min() < integers.max() < 1000 and integers.max() >= 100)

    def _build_ambiguity_error(self, column: RawColumn, name: str, mark: DecimalMark) -> Ambiguous:
        row, other = int((column.kinds == _AMBIGUOUS_KIND[mark]).argmax()), _OTHER_MARK[mark]
        as_decimal = f"{column.values[row]:.3f}"
        as_thousands = as_decimal.replace(".", "")
        cell = as_decimal.replace(".", "," if mark == "comma" else ".")
        return Ambiguous(
            f"{cell!r} in {name!r}, line {self.lines[row]}, can be {as_decimal} (a decimal {mark}) "
            f"or {as_thousands} (a thousands {mark}). Choose the decimal mark: {mark} or {other}.",
            (
                (f"Decimal {mark}: {as_decimal}", self.options.replace_fields(decimal=mark)),
                (f"Thousands {mark}: {as_thousands}", self.options.replace_fields(decimal=other)),
            ),
        )


def _infer_pasted_decimal_mark(cells: RawColumn, texts: Sequence[str]) -> DecimalMark:
    """Return the mark that the unambiguous cells use. Without any, 1.234 has a decimal point."""
    if len(marks := _find_unambiguous_marks(cells.kinds)) == 1:
        return marks[0]
    is_ambiguous = cells.kinds == CellKind.COMMA_OR_THOUSANDS
    if not is_ambiguous.any():
        return "point"
    row = int(is_ambiguous.argmax())
    as_decimal, as_thousands = f"{cells.values[row]:.3f}", f"{cells.values[row] * 1000:.0f}"
    raise Ambiguous(
        f"{quote_cell(texts[row])} can be {as_decimal} or {as_thousands}.",
        (
            (f"Decimal comma ({as_decimal})", ReadOptions(decimal="comma")),
            (f"Thousands mark ({as_thousands})", ReadOptions(decimal="point")),
        ),
    )


def _find_unambiguous_marks(kinds: KindCodes) -> list[DecimalMark]:
    return [mark for mark in _OTHER_MARK.values() if (kinds == _UNAMBIGUOUS_KIND[mark]).any()]


def _has_implausible_thousands(column: RawColumn, decimal: DecimalMark) -> bool:
    """A 1,234 among values such as 1.2 and 1.3 is more likely a typo than 1234."""
    ambiguous = np.abs(column.values[column.kinds == _AMBIGUOUS_KIND[_OTHER_MARK[decimal]]])
    if not len(ambiguous):
        return False
    unambiguous = np.abs(column.values[column.kinds == _UNAMBIGUOUS_KIND[decimal]])
    return bool(ambiguous.min() * 1000 > 100 * unambiguous.max())


def _scale_thousands(kinds: KindCodes, values: Floats, decimal: DecimalMark) -> Mask:
    """Correct, in place, the values whose one mark is a thousands separator. Return their mask."""
    mask = kinds == _AMBIGUOUS_KIND[_OTHER_MARK[decimal]]
    if mask.any():
        values[mask] = np.round(values[mask] * 1000)
    return mask
