"""Every field of a document has a saved key, a matching default, and survives a round trip."""

import dataclasses
import io
import zipfile
from dataclasses import replace
from pathlib import Path
from types import NoneType, UnionType
from typing import Literal, Union, get_args, get_origin, get_type_hints

import msgspec
import numpy as np
import pytest
from PIL import Image

from lsqstudio.digitizing import AxisMarks, Calibration, Digitization, Picture, TraceSettings
from lsqstudio.document import Document, FileOrigin, Pin, Series, ViewSettings, edits, schema
from lsqstudio.document.data_files import read_series
from lsqstudio.document.document import FileFingerprint, Histogram, Normalization, PredictEntries
from lsqstudio.document.figure_style import FigureStyle
from lsqstudio.document.redaction import redact_document
from lsqstudio.document.replicates import stack_replicates
from lsqstudio.document.series_list import split_by_group
from lsqstudio.document.storage import load_document, save_document
from lsqstudio.solver import FitOptions
from lsqstudio.tables import Column, ReadOptions, Table, TimeAxis, read_text
from tests.document.test_storage import to_comparable

SAVED_TYPES = {
    Document: schema.SavedDocument,
    Series: schema.SavedSeries,
    FileFingerprint: schema.SavedFingerprint,
    Digitization: schema.SavedDigitization,
    FigureStyle: schema.SavedFigureStyle,
    TraceSettings: schema.SavedTraceSettings,
    FileOrigin: schema.SavedOrigin,
    Pin: schema.SavedPin,
    PredictEntries: schema.SavedPredictEntries,
    Table: schema.SavedTable,
    TimeAxis: schema.SavedTimeAxis,
    FitOptions: schema.SavedFitOptions,
    ReadOptions: schema.SavedReadOptions,
    ViewSettings: schema.SavedView,
}
RENAMED_KEYS = {
    (Document, "series"): "listed",
    (Document, "index"): "current",
    (Document, "options"): "recipe",
    (Pin, "options"): "recipe",
    (Series, "id"): "lineage",
}
UNSAVED_FIELDS = {(Document, "id")}
MANUAL = Path(__file__).parents[2] / "docs" / "documents.md"


def list_field_names(runtime_type):
    if dataclasses.is_dataclass(runtime_type):
        return [field.name for field in dataclasses.fields(runtime_type)]
    return runtime_type.__struct_fields__


def make_example(annotation, default=None):
    """Return a value of the type `annotation` that differs from `default`."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Union, UnionType):
        return make_example(next(each for each in arguments if each is not NoneType), default)
    if origin is Literal:
        return next(value for value in arguments if value != default)
    if origin is tuple:
        return tuple(make_example(each) for each in arguments if each is not Ellipsis)
    if origin is not None:
        return {make_example(arguments[0]): make_example(arguments[1])}
    if annotation in (bool, int, float, str):
        return {bool: not default, int: 3, float: float("-inf"), str: "nan"}[annotation]
    return make_non_default(annotation)


def make_non_default(runtime_type, **values):
    hints = get_type_hints(runtime_type)
    defaults = runtime_type() if runtime_type in SAVED_TYPES else None
    return runtime_type(
        **{
            name: make_example(hints[name], getattr(defaults, name, None))
            for name in list_field_names(runtime_type)
        }
        | values
    )


@pytest.mark.parametrize("runtime_type", SAVED_TYPES)
def test_every_field_has_a_saved_key(runtime_type):
    saved_type = SAVED_TYPES[runtime_type]
    missing = [
        name
        for name in list_field_names(runtime_type)
        if (runtime_type, name) not in UNSAVED_FIELDS
        and RENAMED_KEYS.get((runtime_type, name), name) not in saved_type.__struct_fields__
    ]
    assert not missing, f"Add {missing} to schema.{saved_type.__name__}."


@pytest.mark.parametrize("saved_type", [schema.SavedDocument, schema.SavedSeries, schema.SavedView])
def test_manual_lists_every_key(saved_type):
    text = MANUAL.read_text(encoding="utf-8")
    assert [name for name in saved_type.__struct_fields__ if f"`{name}`" not in text] == []


def build_digitization():
    Image.new("RGB", (40, 30)).save(content := io.BytesIO(), "PNG")
    x_marks = AxisMarks(((2.0, 28.0), (38.0, 28.0)), (1.0, 100.0), is_log=True)
    calibration = Calibration(x_marks, AxisMarks(((2.0, 28.0), (2.0, 2.0)), (0.0, 5.0)))
    return Digitization(
        Picture("scan.png", content.getvalue()),
        marks=replace(calibration, y=AxisMarks()),
        calibration=calibration,
        masks=((1.0, 2.0, 3.0, 4.0),),
        trace=TraceSettings((200, 30, 0), (5.0, 6.0), True, 0.3, 50),
    )


def build_series_with_origin(directory):
    """One group of a file, with stacked replicates and a deleted row."""
    rows = [f"{dose},{dose + 1},{dose + 2},{site}" for site in "NS" for dose in range(4)]
    (path := directory / "plate.csv").write_text("\n".join(["dose,A,A,site", *rows]))
    group = split_by_group(read_series(path), 3)[0]
    (series,) = stack_replicates(group, [[1, 2]], has_headers=True)
    return edits.remove_rows(series, np.array([0]))


def build_complete_document(directory):
    """Set every field to other than its default, whether or not the combination can be fitted."""
    read_options, names = make_non_default(ReadOptions), [*"abcdefghi"]
    columns = [Column(name, np.arange(4.0) + index) for index, name in enumerate(names)]
    columns[0] = replace(columns[0], time=TimeAxis("date", "2026-03-01T00:00:00", "days"))
    columns.append(read_text("x,site\n1,north\n2,south\n3,north\n4,east\n").columns[1])
    lines = np.arange(2, 6)
    table = Table(tuple(columns), lines, ("A note.",), "log.xlsx", read_options, ("Log",))
    rows = {name: np.array([row]) for row, name in enumerate(("excluded", "added", "moved"))}
    series = Series(
        table,
        x=(0,),
        y=1,
        sigma=2,
        sigma_x="0.5",
        weight=3,
        sd=4,
        count=5,
        trials=6,
        **rows,
        name="Run 1",
        visible=False,
        value=293.15,
        formulas={"i": "h + 1"},
        normalization=Normalization("0", "8", (0.0, 8.0), "No control.", True, (1,)),
        responses=(1, 7),
        digitization=build_digitization(),
        column_errors={"b": "0.1"},
        histogram=Histogram("b", np.array([1.0, 1.5, 4.0]), 2),
    )
    other, options = build_series_with_origin(directory), make_non_default(FitOptions)
    limits = {"x_min": 1.0, "x_max": 2.0, "y_min": 3.0, "y_max": 4.0}
    sizes = {"font_size": 9.0, "width": 4.0, "height": 3.0, "dpi": 150}
    return Document(
        (other, series),
        index=1,
        options=options,
        pins=(Pin("Before", series, options, (other, series), ("top",), "I"),),
        view=make_non_default(ViewSettings),
        shared=("top",),
        constant="I",
        tests=("ec50",),
        reference="Run 1",
        sample_column="site",
        dilution_column="h",
        predict=make_non_default(PredictEntries),
        figure=make_non_default(FigureStyle, **limits, **sizes),
    )


def iter_saved_objects(value):
    if isinstance(value, msgspec.Struct):
        yield value
        value = msgspec.structs.astuple(value)
    for item in value if isinstance(value, (list, tuple)) else ():
        yield from iter_saved_objects(item)


def test_every_field_round_trips(tmp_path):
    document = build_complete_document(tmp_path)
    save_document(document, tmp_path / "work.lsq")
    expected = to_comparable(redact_document(document))
    assert to_comparable(load_document(tmp_path / "work.lsq")) == expected
    with zipfile.ZipFile(tmp_path / "work.lsq") as archive:
        saved = msgspec.json.decode(archive.read(schema.INDEX_MEMBER), type=schema.SavedDocument)
    covered = {
        (type(each), field.name)
        for each in iter_saved_objects(saved)
        for field in msgspec.structs.fields(each)
        if getattr(each, field.name)
        != (field.default_factory() if callable(field.default_factory) else field.default)
    }
    saved_types = schema.SavedObject.__subclasses__()
    assert covered == {(each, name) for each in saved_types for name in each.__struct_fields__}
