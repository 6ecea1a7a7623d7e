"""The schema of the .lsq index, which docs/documents.md describes. Field names are the saved keys.

Every saved file must stay loadable, so never rename, retype or remove a field, or change a default.
To save a new attribute, add a field of the same name whose default preserves the meaning of older
files. Plain values are then copied both ways; only arrays and references need code in
`serialization` and `deserialization`. Increment `VERSION` once in each release that adds a field.
This module imports none of the program's own types.
"""

from typing import Annotated, Literal

import msgspec

VERSION = 2
INDEX_MEMBER = "lsqstudio.json"
DTYPES = {"f64": "<f8", "i64": "<i8", "i32": "<i4", "u64": "<u8", "image": "u1"}
"""The element type of each kind of array member, by its suffix."""

Index = Annotated[int, msgspec.Meta(ge=0)]
"""An index into a list, or the number of an archive member."""
Number = float | Literal["inf", "-inf", "nan"]
LineNumber = Annotated[int, msgspec.Meta(ge=0, le=10**9)] | Literal["guess"]


def format_member_name(number: int, suffix: str) -> str:
    return f"data/{number}.{suffix}"


class SavedHeader(msgspec.Struct):
    """The fields that are decoded before the version is known."""

    format: Literal["lsqstudio"]
    version: Annotated[int, msgspec.Meta(ge=1)]


class SavedObject(msgspec.Struct, forbid_unknown_fields=True):
    """The base of every object in the index."""


class SavedTimeAxis(SavedObject):
    kind: Literal["date", "clock", "duration"]
    origin: str = ""
    unit: Literal["seconds", "days"] = "seconds"


class SavedReadOptions(SavedObject):
    separator: Literal[
        "guess", "comma", "semicolon", "tab", "space", "pipe", "comma_space", "none"
    ] = "guess"
    decimal: Literal["guess", "point", "comma"] = "guess"
    date_order: Literal["guess", "dmy", "mdy", "ymd"] = "guess"
    clock: Literal["guess", "h:m", "m:s"] = "guess"
    header_line: LineNumber = "guess"
    first_line: LineNumber = "guess"
    last_line: LineNumber = "guess"
    series: Literal["guess", "columns", "rows", "wrapped"] = "guess"
    sheet: str = "guess"
    block: str = "guess"
    encoding: str = "guess"
    missing: tuple[str, ...] | Literal["guess"] = "guess"


class SavedNumberColumn(SavedObject, tag="numbers"):
    name: str
    values: Index
    time: SavedTimeAxis | None = None


class SavedTextColumn(SavedObject, tag="text"):
    name: str
    codes: Index
    texts: Index


SavedColumn = SavedNumberColumn | SavedTextColumn


class SavedTable(SavedObject):
    columns: list[SavedColumn]
    lines: Index
    notes: tuple[str, ...] = ()
    source: str = ""
    options: SavedReadOptions = msgspec.field(default_factory=SavedReadOptions)
    sheets: tuple[str, ...] = ()


class SavedFingerprint(SavedObject):
    columns: tuple[str, ...]
    hashed_columns: tuple[str, ...]
    rows: Index


class SavedOrigin(SavedObject):
    path: str
    """Relative to the directory of the document. Absolute in version 1."""
    options: SavedReadOptions
    table: Index
    names: dict[str, str]
    group: tuple[tuple[str, str], ...] = ()
    fingerprint: SavedFingerprint | None = None
    replicates: tuple[str, ...] = ()
    has_replicate_headers: bool = False


class SavedNormalization(SavedObject):
    zero: str
    full: str
    limits: tuple[float, float] | None = None
    error: str = ""
    is_control: bool = False
    rows_without_x: tuple[Index, ...] = ()


SavedPosition = tuple[float, float]
ColorChannel = Annotated[int, msgspec.Meta(ge=0, le=255)]


class SavedAxisMarks(SavedObject):
    positions: tuple[SavedPosition | None, SavedPosition | None]
    values: tuple[float | None, float | None]
    is_log: bool


class SavedCalibration(SavedObject):
    x: SavedAxisMarks
    y: SavedAxisMarks


class SavedTraceSettings(SavedObject):
    color: tuple[ColorChannel, ColorChannel, ColorChannel] | None
    seed: SavedPosition | None
    finds_markers: bool
    tolerance: float
    point_count: int


class SavedDigitization(SavedObject):
    picture: Index
    picture_name: str
    marks: SavedCalibration
    calibration: SavedCalibration
    masks: tuple[tuple[float, float, float, float], ...]
    trace: SavedTraceSettings


class SavedHistogram(SavedObject):
    name: str
    values: Index
    bin_count: Index


class SavedSeries(SavedObject):
    table: Index
    lineage: Index
    x: tuple[Index, ...]
    y: Index
    excluded: Index
    added: Index
    moved: Index
    sigma: Index | str | None = None
    sigma_x: Index | str | None = None
    weight: Index | str | None = None
    name: str = ""
    visible: bool = True
    value: Number | None = None
    formulas: list[tuple[str, str]] = []
    origin: Index | None = None
    trials: Index | str | None = None
    column_errors: dict[str, str] = {}
    histogram: SavedHistogram | None = None
    sd: Index | None = None
    count: Index | None = None
    normalization: SavedNormalization | None = None
    responses: tuple[Index, ...] = ()
    digitization: SavedDigitization | None = None


class SavedFitOptions(SavedObject):
    model: str = "poly(1)"
    loss: str = "squared"
    penalty: str = "none"
    penalised: tuple[str, ...] = ()
    start: dict[str, Number] = {}
    refine: bool = False
    fix: dict[str, Number] = {}
    bounds: dict[str, tuple[Number | None, Number | None]] = {}
    equalities: tuple[str, ...] = ()
    through: tuple[tuple[Number, ...], ...] = ()
    derived: dict[str, str] = {}
    x_range: tuple[Number | None, Number | None] = (None, None)
    reference_levels: dict[str, str] = {}
    correlation: str = "none"
    relative_sigma: bool = False
    variance_weights: bool = False
    level: Number = 0.95
    folds: int = 10
    rule: Literal["min", "1se"] = "min"
    seed: int = 0


class SavedPin(SavedObject):
    name: str
    series: Index
    recipe: SavedFitOptions
    all_series: tuple[Index, ...] = ()
    shared: tuple[str, ...] = ()
    constant: str = ""


class SavedView(SavedObject):
    log_x: bool = False
    log_y: bool = False
    confidence_band: bool = True
    prediction_band: bool = False
    against: Index | None = None
    surface: Literal["auto", "none", "contour", "3d", "levels"] = "auto"
    replicates: Literal["points", "sd", "sem"] = "points"
    zoom: tuple[Number, Number, Number, Number] | None = None


class SavedPredictEntries(SavedObject):
    y_from_x: str = ""
    x_from_y: str = ""
    slope: str = ""
    area: str = ""
    is_y_exact: bool = False
    table: str = ""


class SavedFigureStyle(SavedObject):
    preset: str = "none"
    black_white: bool = False
    plot: str = "fit_residuals"
    band: str = "shown"
    replicate_style: str = "shown"
    hide_excluded: bool = False
    clip_curve: bool = False
    fill_peaks: bool = False
    label_peaks: bool = False
    legend: bool = True
    legend_position: str = "above"
    box_equation: bool = False
    box_parameters: str = ""
    box_r2: bool = False
    column_names: bool = False
    title: str = ""
    x_label: str = ""
    y_label: str = ""
    x_min: float | None = None
    x_max: float | None = None
    y_min: float | None = None
    y_max: float | None = None
    font: str = ""
    font_size: float | None = None
    width: float | None = None
    height: float | None = None
    unit: str = "cm"
    dpi: int = 300


class SavedDocument(SavedObject):
    format: Literal["lsqstudio"]
    version: int
    tables: list[SavedTable]
    origins: list[SavedOrigin]
    series: list[SavedSeries]
    listed: list[Index]
    current: Index
    recipe: SavedFitOptions
    shared: tuple[str, ...] = ()
    constant: str = ""
    tests: tuple[str, ...] = ()
    reference: str = ""
    sample_column: str | None = None
    dilution_column: str | None = None
    pins: list[SavedPin] = []
    view: SavedView = msgspec.field(default_factory=SavedView)
    figure: SavedFigureStyle = msgspec.field(default_factory=SavedFigureStyle)
    predict: SavedPredictEntries = msgspec.field(default_factory=SavedPredictEntries)
