"""Type inference: converts raw columns to numbers, times or labels."""

import re
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import polars as pl

from lsqstudio.formatting import round_significant
from lsqstudio.progress import checkpoint
from lsqstudio.tables.cell_errors import extract_cell_errors
from lsqstudio.tables.cell_shapes import (
    BRACKETED_PAIR,
    FOOTNOTE,
    OPTIONAL_UNIT,
    CellKind,
    classify_shape,
    compute_shape,
    encode_shapes,
    encode_texts,
)
from lsqstudio.tables.datetimes import TimeColumnParser, combine_date_and_clock, parse_integer_dates
from lsqstudio.tables.error_columns import ERROR_PREFIX
from lsqstudio.tables.header import complete_column_names
from lsqstudio.tables.numbers import DecimalMarkResolver, RawColumn, parse_cells
from lsqstudio.tables.options import DecimalMark, ReadOptions, format_line_numbers, quote_cell
from lsqstudio.tables.table import Column, Labels
from lsqstudio.tables.units import compute_unit_ratio
from lsqstudio.typing import Floats, Indices, Mask

# Values that instruments conventionally write for a missing or overrange reading.
_NINES = (99.99, 999.0, 999.25, 999.9, 999.99, 999.999, 9999.0, 9999.9, 9999.99, 99999.0, 999999.0)
_SENTINELS = {*_NINES, *(-value for value in _NINES), -99.0, -99.9, -7999.0, -32767.0, -32768.0}
_MIN_OVERFLOW = 1e30
"""Overrange markers such as 9.9E37, and the fill values of binary formats, are at least this."""
_SENTINEL_RATIO = 3.0
"""A negative sentinel is at least this many times as large as any other value."""
_POSITIVE_SENTINEL_RATIO = 10.0
"""A positive one could be a real peak or the last of a series of doses, so it must be larger."""


@dataclass
class ColumnBuilder:
    """Converts raw columns, collecting notes and the fields of `ReadOptions` that it resolves."""

    lines: Indices
    options: ReadOptions
    separator: str
    columns: list[Column] = field(default_factory=list)
    error_columns: list[Column] = field(default_factory=list)
    """The errors in cells such as 12 ± 1. They go last, so that no column changes its number."""
    notes: list[str] = field(default_factory=list)
    resolved_options: dict[str, str] = field(default_factory=dict)

    def add_columns(self, raw_columns: list[RawColumn], header_names: list[str]) -> None:
        raw_columns, header_names = _split_pairs(raw_columns, header_names)
        for raw in raw_columns if self.options.missing != "guess" else ():
            if raw.texts is not None:
                is_marker = raw.texts.is_in(self.options.missing).fill_null(False).to_numpy()
                raw.kinds[is_marker & (raw.kinds == CellKind.TEXT)] = CellKind.MISSING
        types = [_infer_column_type(raw) for raw in raw_columns]
        for i in range(1, len(raw_columns)):
            if types[i - 1] == "text" and _is_metadata_column(raw_columns, i, header_names[i]):
                types[i] = "text"
        numeric = [raw for raw, kind in zip(raw_columns, types, strict=True) if kind == "number"]
        resolver = DecimalMarkResolver.from_columns(
            numeric, self.lines, self.options, self.separator
        )
        names = complete_column_names(header_names)
        for raw, name, column_type in zip(raw_columns, names, types, strict=True):
            checkpoint()
            if column_type == "number":
                self._add_number_column(raw, name, resolver)
            elif column_type == "time":
                self._add_time_column(raw, name)
            else:
                self._add_text_column(raw, name)
        self.notes += mark_missing_values(self.columns, self.lines, self.options)

    def list_error_columns(self, columns: list[Column]) -> list[Column]:
        """Return `error_columns`, without any whose name is already among `columns`."""
        names = {column.name for column in columns}
        return [column for column in self.error_columns if column.name not in names]

    def _add_text_column(self, raw: RawColumn, name: str) -> None:
        self.columns.append(encode_labels(name, raw.get_texts()))

    def _add_number_column(self, raw: RawColumn, name: str, resolver: DecimalMarkResolver) -> None:
        is_invalid = (raw.kinds == CellKind.TEXT) | (raw.kinds == CellKind.TIME)
        mark, notes = resolver.resolve_column(raw, name)
        if raw.has_unit.any() and not self._add_error_column(raw, name, mark):
            is_invalid |= self._convert_units(raw, name)
        if self.resolved_options.get("decimal") != "comma":
            self.resolved_options["decimal"] = mark
        self.notes += notes
        if (raw.kinds == CellKind.EMPTY).all() and not name.startswith("Column "):
            self.notes.append(f"{name!r} has no values.")
        self._report_missing(raw, name, is_invalid, "a number like the others")
        raw.values[is_invalid] = np.nan
        self.columns.append(parse_integer_dates(name, raw.values) or Column(name, raw.values))

    def _add_error_column(self, raw: RawColumn, name: str, mark: DecimalMark) -> bool:
        """Return whether the cells have errors, and no other suffix."""
        if classify_shape(compute_shape(raw.get_first_text(raw.has_unit))).unit != "±":
            return False
        errors = extract_cell_errors(raw, mark)
        if np.isnan(errors[raw.has_unit & np.isfinite(raw.values)]).any():
            return False
        self.error_columns.append(Column(ERROR_PREFIX + name, errors))
        example = quote_cell(raw.get_first_text(raw.has_unit))
        self.notes.append(f"{ERROR_PREFIX + name!r} has the errors of cells like {example}.")
        return True

    def _convert_units(self, raw: RawColumn, name: str) -> Mask:
        """Convert the values in place to one unit, and return the rows that have another kind."""
        unit, factors = _compare_units(raw)
        if (has_common_unit := raw.has_unit & (factors == 1)).any():
            example = quote_cell(raw.get_first_text(has_common_unit))
            self.notes.append(f"In {name!r} only the number is taken from cells like {example}.")
        if (is_converted := np.isfinite(factors) & (factors != 1)).any():
            converted = (raw.values * factors)[is_converted].tolist()
            raw.values[is_converted] = [round_significant(value, 15) for value in converted]
            location = format_line_numbers(self.lines[is_converted])
            self.notes.append(f"{name!r} was converted to {unit} in {location}.")
        return np.isnan(factors)

    def _add_time_column(self, raw: RawColumn, name: str) -> None:
        previous = self.columns[-1] if self.columns else None
        follows_date = bool(previous and previous.time and previous.time.unit == "days")
        parser = TimeColumnParser(raw, name, self.lines, self.options)
        column, notes, resolved_options = parser.parse_column(follows_date)
        is_invalid = np.isnan(column.values) & (raw.kinds > CellKind.MISSING)
        if column.time is None or (is_invalid.mean() > 0.5 and not resolved_options):
            self._add_text_column(raw, name)
            return
        self.notes += notes
        self.resolved_options |= resolved_options
        self._report_missing(raw, name, is_invalid, "a date or time like the others")
        if previous and (combined := combine_date_and_clock(previous, column)):
            self.columns[-1] = combined
            self.notes.append(f"{previous.name!r} includes the time of day from {name!r}.")
        self.columns.append(column)

    def _report_missing(self, raw: RawColumn, name: str, is_invalid: Mask, expected: str) -> None:
        if is_invalid.any():
            example = quote_cell(raw.get_first_text(is_invalid))
            location = format_line_numbers(self.lines[is_invalid])
            self.notes.append(
                f"{name!r} counts as missing in {location}: {example} is not {expected}."
            )
        if (is_missing := raw.kinds == CellKind.MISSING).any():
            location = format_line_numbers(self.lines[is_missing])
            self.notes.append(f"{name!r} is marked as missing in {location}.")


def encode_labels(name: str, texts: pl.Series) -> Column:
    """Return a text column, with its labels numbered by first appearance."""
    codes, distinct = encode_texts(texts)
    labels = Labels(codes, np.array(distinct.to_list(), np.dtypes.StringDType()))
    return Column(name, np.full(len(texts), np.nan), labels)


def mark_missing_values(columns: list[Column], lines: Indices, options: ReadOptions) -> list[str]:
    """Replace sentinel values in place by NaN. Return notes on those and on the time columns."""
    notes = [column.time.describe(repr(column.name)) for column in columns if column.time]
    given = None if options.missing == "guess" else parse_cells(options.missing).values
    for index, column in enumerate(columns):
        if column.time or column.labels is not None:
            continue
        for value in _find_sentinels(column.values) if given is None else given:
            if (is_match := column.values == value).any():
                columns[index] = replace(column, values=np.where(is_match, np.nan, column.values))
                column = columns[index]
                advice = " To keep it, set the missing values to none." * (given is None)
                notes.append(
                    f"{column.name!r} counts as missing in {format_line_numbers(lines[is_match])}: "
                    f"{value:g} stands for a missing value.{advice}"
                )
    return notes


def _find_sentinels(values: Floats) -> list[float]:
    """Return the conventional markers of missing data that lie far outside the other values."""
    extremes = np.fmin.reduce(values), np.fmax.reduce(values)
    if not any(value in _SENTINELS or abs(value) >= _MIN_OVERFLOW for value in extremes):
        return []
    is_candidate = np.isin(values, list(_SENTINELS)) | (np.abs(values) >= _MIN_OVERFLOW)
    is_candidate &= np.isfinite(values)
    others = values[~is_candidate & np.isfinite(values)]
    candidates = np.unique(values[is_candidate]).tolist()
    if not len(others) or len(candidates) > 4 or _is_geometric(values):
        return []
    magnitude = np.abs(others).max()
    ratios = {True: _SENTINEL_RATIO, False: _POSITIVE_SENTINEL_RATIO}
    return [
        value
        for value in candidates
        if abs(value) >= ratios[value < 0] * magnitude
        or (value < 0 <= others.min() and -value > np.ptp(others) / 100)
    ]


def _is_geometric(values: Floats) -> bool:
    """Whether each value is at least twice the one before, as in 9, 99, 999."""
    return bool(values[0] >= 0 and (values[1:] >= 2 * values[:-1]).all())


def _split_pairs(
    raw_columns: list[RawColumn], names: list[str]
) -> tuple[list[RawColumn], list[str]]:
    """Replace each column of bracketed pairs by two, named by their units or positions."""
    split_columns, split_names = [], []
    for raw, name in zip(raw_columns, names, strict=True):
        is_pair = raw.kinds == CellKind.PAIR
        if np.count_nonzero(is_pair) * 2 <= np.count_nonzero(raw.kinds):
            raw.kinds[is_pair] = CellKind.TEXT
            split_columns.append(raw)
            split_names.append(name)
            continue
        for position in (1, 2):
            member = parse_cells(raw.get_texts().str.extract(BRACKETED_PAIR, position))
            unit = re.sub(r".*\d ?", "", member.get_first_text(is_pair))
            split_columns.append(member)
            split_names.append(name and (f"{name} ({unit})" if unit else f"{name} {position}"))
    return split_columns, split_names


def _infer_column_type(raw: RawColumn) -> Literal["number", "time", "text"]:
    is_text = raw.kinds == CellKind.TEXT
    text_count, time_count = np.count_nonzero(is_text), np.count_nonzero(raw.kinds == CellKind.TIME)
    number_count = np.count_nonzero(raw.kinds >= CellKind.INTEGER)
    if raw.has_unit.any() and np.isnan(_compare_units(raw)[1]).sum() >= number_count / 2:
        return "text"
    if time_count > number_count:
        return "time" if time_count >= text_count else "text"
    if number_count >= text_count:
        return "number"
    if number_count <= 1 or number_count < text_count / 10:
        return "text"
    # Many cells of a numeric column may say "<LOD" or "overload", whereas labels vary.
    return "number" if len(encode_shapes(raw.get_texts(is_text))[1]) <= 2 else "text"


def _is_metadata_column(raw_columns: list[RawColumn], index: int, header_name: str) -> bool:
    """Whether the column holds the values of a key-value list beside the data."""
    has_key, has_value = (raw_columns[i].kinds != CellKind.EMPTY for i in (index - 1, index))
    if not has_value.any() or (has_value & ~has_key).any():
        return False
    neighbors = [raw_columns[i] for i in (index - 2, index + 1) if 0 <= i < len(raw_columns)]
    is_separated = any((raw.kinds == CellKind.EMPTY).all() for raw in neighbors)
    is_mixed = not header_name and bool((raw_columns[index].kinds == CellKind.TEXT).any())
    return is_separated + is_mixed + (not has_key.all()) >= 2


def _compare_units(raw: RawColumn) -> tuple[str, Floats]:
    """Return the most common unit, and the factor that converts each number to it.

    The factor is NaN for a nonzero number whose unit, or lack of one, is not convertible.
    """
    is_number = raw.kinds >= CellKind.INTEGER
    shape_codes, shapes = encode_shapes(raw.get_texts(raw.has_unit))
    shape_units = [classify_shape(shape).unit for shape in shapes]
    shape_units = ["" if FOOTNOTE.fullmatch(unit) else unit for unit in shape_units]
    code_by_unit = {"": 0}
    unit_codes = [code_by_unit.setdefault(unit, len(code_by_unit)) for unit in shape_units]
    units, codes = list(code_by_unit), np.zeros(len(is_number), np.int32)
    codes[raw.has_unit] = np.array(unit_codes)[shape_codes]
    if len(units) == 2 and OPTIONAL_UNIT.fullmatch(units[1]):
        return units[1], np.ones(len(codes))
    is_scaled = is_number & (raw.values != 0)
    common_unit = units[np.bincount(codes[is_scaled], minlength=1).argmax()]
    factors = np.array([compute_unit_ratio(unit, common_unit) for unit in units])
    return common_unit, np.where(is_scaled, factors[codes], 1.0)
