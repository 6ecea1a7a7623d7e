"""Builds a `Document` from the members of an archive, which are untrusted input.

A field is copied from the `schema` field of the same name, unless it is converted here. Corruption
raises a plain `ValueError`, which `load_document` reports as damage.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar, get_type_hints

import msgspec
import numpy as np

from lsqstudio.digitizing import Digitization, Picture
from lsqstudio.document import schema
from lsqstudio.document.column_formulas import list_formula_inputs
from lsqstudio.document.document import (
    REPLICATE_COLUMN,
    Document,
    FileFingerprint,
    FileOrigin,
    Histogram,
    Pin,
    Series,
    ViewSettings,
    generate_id,
)
from lsqstudio.document.edits import find_file_rows
from lsqstudio.document.paths import resolve_relative_path
from lsqstudio.errors import FitError
from lsqstudio.solver import FitOptions
from lsqstudio.tables import Column, Labels, ReadOptions, Table, TimeAxis
from lsqstudio.tables.options import check_column_count, check_row_count
from lsqstudio.typing import Indices

MemberReader = Callable[[str], bytes]
"""Returns the content of the archive member with a given name."""

T = TypeVar("T")
_get_annotations: Callable[[type], dict[str, Any]] = cache(get_type_hints)


def deserialize_document(read_member: MemberReader, directory: Path) -> Document:
    """Read an index of any version up to `schema.VERSION`, and the arrays that it names."""
    return _Deserializer(read_member, directory).deserialize()


class _Deserializer:
    def __init__(self, read_member: MemberReader, directory: Path) -> None:
        self._resolve_path = cache(partial(resolve_relative_path, directory=directory))
        self._read_member = read_member
        self._load_picture = cache(self._read_picture)
        self._arrays: dict[str, np.ndarray] = {}
        self._ids_by_lineage: defaultdict[int, int] = defaultdict(generate_id)

    def deserialize(self) -> Document:
        saved = _decode_index(self._read_member(schema.INDEX_MEMBER))
        tables = [self._deserialize_table(table) for table in saved.tables]
        origins = [self._deserialize_origin(origin, tables) for origin in saved.origins]
        series = [self._deserialize_series(each, tables, origins) for each in saved.series]
        listed = tuple(_resolve_reference(series, index, "series") for index in saved.listed)
        _resolve_reference(listed, saved.current, "series")
        return _restore_fields(
            saved,
            Document,
            series=listed,
            index=saved.current,
            options=_restore_fields(saved.recipe, FitOptions),
            pins=tuple(_deserialize_pin(pin, series) for pin in saved.pins),
            view=_restore_fields(saved.view, ViewSettings),
        )

    def _deserialize_table(self, saved: schema.SavedTable) -> Table:
        check_column_count(len(saved.columns))
        lines = self._load_array(saved.lines, "i64")
        check_row_count(len(lines))
        columns = tuple(self._deserialize_column(column, len(lines)) for column in saved.columns)
        names = {column.name for column in columns}
        _require(len(names) == len(columns), "two columns have the same name")
        return _restore_fields(
            saved,
            Table,
            columns=columns,
            lines=lines,
            options=_deserialize_read_options(saved.options),
        )

    def _deserialize_column(self, saved: schema.SavedColumn, row_count: int) -> Column:
        if isinstance(saved, schema.SavedNumberColumn):
            cells = self._load_array(saved.values, "f64")
            axis = _deserialize_time_axis(saved.time) if saved.time else None
            column = Column(saved.name, cells, time=axis)
        else:
            cells = self._load_array(saved.codes, "i32")
            texts = self._load_array(saved.texts, "json")
            _require(_is_in_range(cells, len(texts)), f"column {saved.name!r} has an invalid code")
            column = Column(saved.name, np.broadcast_to(np.nan, row_count), Labels(cells, texts))
        _require(len(cells) == row_count, f"column {saved.name!r} has the wrong length")
        return column

    def _deserialize_origin(self, saved: schema.SavedOrigin, tables: list[Table]) -> FileOrigin:
        table, message = (
            _resolve_reference(tables, saved.table, "table"),
            "the record of a data file is invalid",
        )
        count = len(saved.replicates) or 1
        lines = table.lines[::count]
        is_valid = {*saved.names.values()} <= {*table.names} and _is_increasing(lines)
        is_valid = is_valid and np.array_equal(lines.repeat(count), table.lines)
        _require(is_valid and "\0" not in saved.path, message)
        fingerprint = None
        if saved.fingerprint:
            hashes = self._load_array(saved.fingerprint.rows, "u64")
            _require(len(hashes) == len(table), message)
            fingerprint = _restore_fields(saved.fingerprint, FileFingerprint, rows=hashes)
        return _restore_fields(
            saved,
            FileOrigin,
            path=self._resolve_path(saved.path),
            options=_deserialize_read_options(saved.options),
            table=table,
            fingerprint=fingerprint,
        )

    def _deserialize_series(
        self, saved: schema.SavedSeries, tables: list[Table], origins: list[FileOrigin]
    ) -> Series:
        table = _resolve_reference(tables, saved.table, "table")
        _check_column_references(saved, table)
        origin = None if saved.origin is None else _resolve_reference(origins, saved.origin, "file")
        series = _restore_fields(
            saved,
            Series,
            table=table,
            excluded=self._load_row_indices(saved.excluded, table),
            added=self._load_row_indices(saved.added, table),
            moved=self._load_row_indices(saved.moved, table),
            formulas=dict(saved.formulas),
            column_errors=saved.column_errors,
            histogram=saved.histogram and self._deserialize_histogram(saved.histogram),
            digitization=saved.digitization and self._deserialize_digitization(saved.digitization),
            origin=origin,
            id=self._ids_by_lineage[saved.lineage],
        )
        if normalization := series.normalization:
            zero, full = normalization.limits or (0, 1)
            is_valid = zero != full and max(normalization.rows_without_x, default=-1) < len(table)
            _require(is_valid, "a normalization is invalid")
        _require(not series.digitization or len(table.columns) > 1, "a picture has no points")
        if origin:
            _check_consistent_with_origin(series, origin)
        return series

    def _deserialize_histogram(self, saved: schema.SavedHistogram) -> Histogram:
        return _restore_fields(saved, Histogram, values=self._load_array(saved.values, "f64"))

    def _deserialize_digitization(self, saved: schema.SavedDigitization) -> Digitization:
        picture = self._load_picture(saved.picture, saved.picture_name)
        digitization = _restore_fields(saved, Digitization, picture=picture)
        _require(digitization.calibration.is_complete, "a picture's calibration is incomplete")
        digitization.calibration.check()
        return digitization

    def _read_picture(self, number: int, name: str) -> Picture:
        return Picture(name, self._read_member(schema.format_member_name(number, "image")))

    def _load_row_indices(self, number: int, table: Table) -> Indices:
        rows = self._load_array(number, "i64")
        _require(_is_in_range(rows, len(table)) and _is_increasing(rows), "a row list is invalid")
        return rows

    def _load_array(self, number: int, suffix: str) -> np.ndarray:
        if (name := schema.format_member_name(number, suffix)) not in self._arrays:
            self._arrays[name] = _decode_array(self._read_member(name), suffix)
        return self._arrays[name]


def _decode_index(data: bytes) -> schema.SavedDocument:
    version = msgspec.json.decode(data, type=schema.SavedHeader).version
    if version > schema.VERSION:
        raise FitError(
            f"it was saved by a newer lsqstudio (format {version}; this one reads up to "
            f"{schema.VERSION}). Update lsqstudio to open it."
        )
    # Later versions only add fields, so their defaults migrate an older index.
    return msgspec.json.decode(data, type=schema.SavedDocument)


def _decode_array(data: bytes, suffix: str) -> np.ndarray:
    if suffix == "json":
        return np.array(msgspec.json.decode(data, type=list[str]), object)
    return np.frombuffer(data, schema.DTYPES[suffix])


def _deserialize_pin(saved: schema.SavedPin, series: list[Series]) -> Pin:
    _require(saved.series in (saved.all_series or [saved.series]), "a pinned fit lacks its series")
    return _restore_fields(
        saved,
        Pin,
        all_series=tuple(_resolve_reference(series, i, "series") for i in saved.all_series),
        series=_resolve_reference(series, saved.series, "series"),
        options=_restore_fields(saved.recipe, FitOptions),
    )


def _deserialize_time_axis(saved: schema.SavedTimeAxis) -> TimeAxis:
    axis = _restore_fields(saved, TimeAxis)
    axis.to_unix(np.zeros(1))  # raises ValueError if the origin is not a date
    return axis


def _deserialize_read_options(saved: schema.SavedReadOptions) -> ReadOptions:
    _require(0 not in (saved.first_line, saved.last_line), "a line number is 0")
    return _restore_fields(saved, ReadOptions)


def _restore_fields(saved: schema.SavedObject, runtime_type: type[T], **converted: Any) -> T:
    """Build `runtime_type` from `converted`, and its other fields from `saved`'s of the same name.

    Lax conversion to each field's annotation turns "inf" and "nan" back into floats.
    """
    copied = {
        name: msgspec.convert(getattr(saved, name), annotation, strict=False, from_attributes=True)
        for name, annotation in _get_annotations(runtime_type).items()
        if name not in converted and name in saved.__struct_fields__
    }
    return runtime_type(**copied, **converted)


def _check_column_references(saved: schema.SavedSeries, table: Table) -> None:
    for source in (
        *saved.x,
        saved.y,
        *saved.responses,
        saved.sigma,
        saved.sigma_x,
        saved.weight,
        saved.trials,
        saved.sd,
        saved.count,
    ):
        if isinstance(source, int):
            _resolve_reference(table.columns, source, "column")
    _require(len(saved.x) <= len(table.columns), "there are more predictors than columns")
    formulas = *saved.formulas, *saved.column_errors.items()
    names = {name for key, text in formulas for name in (key, *list_formula_inputs(text))}
    _require(names <= set(table.names), "a formula refers to a missing column")


def _check_consistent_with_origin(series: Series, origin: FileOrigin) -> None:
    table, message = series.table, "a series does not match the record of its data file"
    _require(origin.names.keys() <= set(table.names), message)
    _require(not origin.replicates or REPLICATE_COLUMN in table.names, message)
    if series.is_modified:
        rows = np.delete(find_file_rows(series, origin), series.added)
        _require(_is_in_range(rows, len(origin.table)), message)
        _require((origin.table.lines[rows] == np.delete(table.lines, series.added)).all(), message)


def _resolve_reference(items: Sequence[T], index: int, noun: str) -> T:
    _require(index < len(items), f"it refers to a missing {noun}")
    return items[index]


def _is_in_range(indices: np.ndarray, stop: int) -> bool:
    return not len(indices) or bool(indices.min() >= 0 and indices.max() < stop)


def _is_increasing(indices: Indices) -> bool:
    return bool((indices[1:] > indices[:-1]).all())


def _require(condition: Any, message: str) -> None:
    if not condition:
        raise ValueError(message)
