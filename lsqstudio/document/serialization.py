"""Converts a `Document` to the members of its archive.

A field of a `schema` type is copied from the attribute of the same name, unless it is converted
here. Objects that are shared in memory are stored once.
"""

import math
import re
from functools import cache, partial
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec
import numpy as np

from lsqstudio.digitizing import Digitization, Picture
from lsqstudio.document import schema
from lsqstudio.document.document import (
    Document,
    FileFingerprint,
    FileOrigin,
    Histogram,
    Pin,
    Series,
)
from lsqstudio.document.paths import format_relative_path
from lsqstudio.document.redaction import redact_document
from lsqstudio.tables import Column, Table

_SURROGATE = re.compile("[\ud800-\udfff]")

T = TypeVar("T")
SavedT = TypeVar("SavedT", bound=schema.SavedObject)


def serialize_document(document: Document, directory: Path) -> dict[str, memoryview]:
    """Return the archive's members. The index is first, because it is the file's signature."""
    return _Serializer(directory).serialize(redact_document(document))


class _IdentityRegistry(Generic[T]):
    """Numbers objects by identity, in order of first registration."""

    def __init__(self) -> None:
        self.items: list[T] = []
        self._numbers: dict[int, int] = {}

    def register(self, item: T) -> int:
        if id(item) not in self._numbers:
            self._numbers[id(item)] = len(self.items)
            self.items.append(item)
        return self._numbers[id(item)]


class _Serializer:
    def __init__(self, directory: Path) -> None:
        self._format_path = cache(partial(format_relative_path, directory=directory))
        self._members: dict[str, memoryview] = {}
        self._series = _IdentityRegistry[Series]()
        self._origins = _IdentityRegistry[FileOrigin]()
        self._tables = _IdentityRegistry[Table]()
        self._arrays = _IdentityRegistry[np.ndarray]()
        self._picture_numbers: dict[Picture, int] = {}
        self._lineages: dict[int, int] = {}

    def serialize(self, document: Document) -> dict[str, memoryview]:
        # Each step registers the objects that the next one serializes.
        listed = [self._series.register(series) for series in document.series]
        pins = [self._serialize_pin(pin) for pin in document.pins]
        series = [self._serialize_series(series) for series in self._series.items]
        origins = [self._serialize_origin(origin) for origin in self._origins.items]
        tables = [self._serialize_table(table) for table in self._tables.items]
        saved = _copy_fields(
            document,
            schema.SavedDocument,
            format="lsqstudio",
            version=schema.VERSION,
            tables=tables,
            origins=origins,
            series=series,
            listed=listed,
            current=document.index,
            recipe=_copy_fields(document.options, schema.SavedFitOptions),
            pins=pins,
            predict=_copy_fields(document.predict, schema.SavedPredictEntries),
            view=_copy_fields(document.view, schema.SavedView),
            figure=_copy_fields(document.figure, schema.SavedFigureStyle),
        )
        content = _make_json_safe(msgspec.to_builtins(saved, enc_hook=lambda scalar: scalar.item()))
        # Constructors do not validate, so convert to rule out a file that could not be loaded.
        index = msgspec.json.encode(msgspec.convert(content, schema.SavedDocument))
        return {
            schema.INDEX_MEMBER: memoryview(msgspec.json.format(index, indent=1)),
            **self._members,
        }

    def _serialize_pin(self, pin: Pin) -> schema.SavedPin:
        return _copy_fields(
            pin,
            schema.SavedPin,
            series=self._series.register(pin.series),
            recipe=_copy_fields(pin.options, schema.SavedFitOptions),
            all_series=tuple(map(self._series.register, pin.all_series)),
        )

    def _serialize_series(self, series: Series) -> schema.SavedSeries:
        return _copy_fields(
            series,
            schema.SavedSeries,
            table=self._tables.register(series.table),
            lineage=self._lineages.setdefault(series.id, len(self._lineages)),
            excluded=self._store_array(series.excluded, "i64"),
            added=self._store_array(series.added, "i64"),
            moved=self._store_array(series.moved, "i64"),
            formulas=list(series.formulas.items()),
            column_errors=dict(series.column_errors),
            histogram=series.histogram and self._serialize_histogram(series.histogram),
            digitization=series.digitization and self._serialize_digitization(series.digitization),
            normalization=series.normalization
            and _copy_fields(series.normalization, schema.SavedNormalization),
            origin=None if series.origin is None else self._origins.register(series.origin),
        )

    def _serialize_histogram(self, histogram: Histogram) -> schema.SavedHistogram:
        values = self._store_array(histogram.values, "f64")
        return _copy_fields(histogram, schema.SavedHistogram, values=values)

    def _serialize_digitization(self, digitization: Digitization) -> schema.SavedDigitization:
        if (picture := digitization.picture) not in self._picture_numbers:
            content = np.frombuffer(picture.content, np.uint8)
            self._picture_numbers[picture] = self._store_array(content, "image")
        return _copy_fields(
            digitization,
            schema.SavedDigitization,
            picture=self._picture_numbers[picture],
            picture_name=picture.name,
        )

    def _serialize_origin(self, origin: FileOrigin) -> schema.SavedOrigin:
        return _copy_fields(
            origin,
            schema.SavedOrigin,
            path=self._format_path(origin.path),
            fingerprint=origin.fingerprint and self._serialize_fingerprint(origin.fingerprint),
            options=_copy_fields(origin.options, schema.SavedReadOptions),
            table=self._tables.register(origin.table),
            names=dict(origin.names),
        )

    def _serialize_fingerprint(self, fingerprint: FileFingerprint) -> schema.SavedFingerprint:
        rows = self._store_array(fingerprint.rows, "u64")
        return _copy_fields(fingerprint, schema.SavedFingerprint, rows=rows)

    def _serialize_table(self, table: Table) -> schema.SavedTable:
        return _copy_fields(
            table,
            schema.SavedTable,
            columns=[self._serialize_column(column) for column in table.columns],
            lines=self._store_array(table.lines, "i64"),
            options=_copy_fields(table.options, schema.SavedReadOptions),
        )

    def _serialize_column(self, column: Column) -> schema.SavedColumn:
        if column.labels is not None:
            return schema.SavedTextColumn(
                name=column.name,
                codes=self._store_array(column.labels.codes, "i32"),
                texts=self._store_array(column.labels.texts, "json"),
            )
        return schema.SavedNumberColumn(
            name=column.name,
            values=self._store_array(column.values, "f64"),
            time=_copy_fields(column.time, schema.SavedTimeAxis) if column.time else None,
        )

    def _store_array(self, array: np.ndarray, suffix: str) -> int:
        number = self._arrays.register(array)
        if (name := schema.format_member_name(number, suffix)) not in self._members:
            self._members[name] = _encode_array(array, suffix)
        return number


def _encode_array(array: np.ndarray, suffix: str) -> memoryview:
    if suffix == "json":
        return memoryview(msgspec.json.encode(_make_json_safe(array.tolist())))
    return np.ascontiguousarray(array, schema.DTYPES[suffix]).view(np.uint8).data


def _copy_fields(source: Any, saved_type: type[SavedT], **converted: Any) -> SavedT:
    """Build `saved_type` from `converted`, and its other fields by name from `source`."""
    names = (name for name in saved_type.__struct_fields__ if name not in converted)
    return saved_type(**{name: getattr(source, name) for name in names}, **converted)


def _make_json_safe(value: Any) -> Any:
    """Replace what JSON lacks: non-finite floats, and the surrogates of undecodable file names."""
    match value:
        case str():
            return _SURROGATE.sub("\ufffd", value)
        case float():
            return value if math.isfinite(value) else repr(value)
        case dict():
            return {_make_json_safe(key): _make_json_safe(item) for key, item in value.items()}
        case list() | tuple():
            return [*map(_make_json_safe, value)]
    return value
