"""The immutable state of a session: a `Document` of series, fit options, pins and view settings."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import count
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.digitizing import Digitization
from lsqstudio.document.figure_style import FigureStyle
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count
from lsqstudio.formula.program import ColumnNames
from lsqstudio.solver import Data, FitOptions
from lsqstudio.solver.categories import Category, encode_levels
from lsqstudio.solver.data import compute_proportions, resolve_row_values
from lsqstudio.solver.responses import build_data
from lsqstudio.solver.summaries import expand_summaries
from lsqstudio.tables import Column, ReadOptions, Table, TimeAxis
from lsqstudio.typing import Floats, Hashes, Indices

ErrorSource = int | str | None
"""The source of errors or weights: a column index, or a constant or formula as text."""

SurfaceView = Literal["auto", "none", "contour", "3d", "levels"]

ROW_NUMBER_NAME = "Row number"
REPLICATE_COLUMN = "Replicate"
NORMALIZED_NAME = "Normalized response (%)"
_id_counter = count()


def make_empty_indices() -> Indices:
    return np.empty(0, np.intp)


def generate_id() -> int:
    return next(_id_counter)


@dataclass(frozen=True, eq=False)
class FileFingerprint:
    """Hashes that identify the columns and rows of a file. See `row_hashes`."""

    columns: tuple[str, ...]
    """The header hash of every column."""
    hashed_columns: tuple[str, ...]
    """Those of the columns that `rows` covers."""
    rows: Hashes


@dataclass(frozen=True, eq=False)
class FileOrigin:
    """The file that a series was read from, and its `table` before any edit."""

    path: Path
    options: ReadOptions
    table: Table
    names: Mapping[str, str]
    """Maps the current name of each column that came from the file to its name in the file."""
    group: tuple[tuple[str, str], ...] = ()
    """If the series is a subset of the rows: the (file column, label) pairs that select them."""
    fingerprint: FileFingerprint | None = None
    """Set if `table` was loaded from a document, without the data that the user had removed."""
    replicates: tuple[str, ...] = ()
    """The file columns that `table` stacks into one, under the name of the first."""
    has_replicate_headers: bool = False
    """Whether the headers define `replicates`, so that a new version may have more or fewer."""


@dataclass(frozen=True)
class Normalization:
    """Rescales y to percent. `normalization.update_normalizations` derives all but the controls."""

    zero: str
    full: str
    limits: tuple[float, float] | None = None
    """The raw values of 0% and 100%. None if there is an `error`."""
    error: str = ""
    is_control: bool = False
    """Whether the series is itself a control, and therefore not fitted."""
    rows_without_x: tuple[int, ...] = ()
    """The control rows that would otherwise count as unknowns."""

    @property
    def scale(self) -> float:
        """Percent per raw unit. It is negative if the 100% control is the lower one."""
        return 100 / (self.limits[1] - self.limits[0]) if self.limits else 1.0

    def to_percent(self, raw: Any) -> Any:
        return (raw - self.limits[0]) * self.scale if self.limits else raw

    def to_raw(self, percent: Any) -> Any:
        return percent / self.scale + self.limits[0] if self.limits else percent


@dataclass(frozen=True, eq=False)
class Histogram:
    """The raw values that the table of a series counts. See `histograms`."""

    name: str
    values: Floats
    bin_count: int


@dataclass(frozen=True, eq=False)
class Series:
    """A table, the roles of its columns, and the edit state of its rows.

    `x` and `y` are column indices; an empty `x` selects the row number. `excluded`, `added` and
    `moved` are sorted row indices. Edits preserve `id`.
    """

    table: Table
    x: tuple[int, ...]
    y: int
    sigma: ErrorSource = None
    sigma_x: ErrorSource = None
    weight: ErrorSource = None
    excluded: Indices = field(default_factory=make_empty_indices)
    added: Indices = field(default_factory=make_empty_indices)
    moved: Indices = field(default_factory=make_empty_indices)
    name: str = ""
    """Empty unless the series has been named explicitly: see `title`."""
    visible: bool = True
    value: float | None = None
    """A covariate of the whole series, such as the temperature of its run."""
    formulas: Mapping[str, str] = field(default_factory=dict)
    """The formula of each calculated column, by column name."""
    origin: FileOrigin | None = None
    sd: int | None = None
    count: int | None = None
    """With `sd`: the columns that make each y the mean of that many replicates."""
    normalization: Normalization | None = None
    responses: tuple[int, ...] = ()
    """The columns that are fitted together, if `y`, which the plot edits, is one of them."""
    digitization: Digitization | None = None
    """The picture from which the first two columns are read. See `digitized`."""
    trials: ErrorSource = None
    """If set, column `y` counts successes, and `y_values` are proportions."""
    column_errors: Mapping[str, str] = field(default_factory=dict)
    """By column name, the error that it last had as x or y, as a column formula."""
    histogram: Histogram | None = None
    id: int = field(default_factory=generate_id)

    @classmethod
    def from_table(cls, table: Table) -> Self:
        """Use the table's default x and y columns."""
        x, y = table.guess_columns()
        return cls(table, () if x is None else (x,), y)

    @classmethod
    def create_empty(cls) -> Self:
        columns = Column("x", np.empty(0)), Column("y", np.empty(0))
        return cls(Table(columns, make_empty_indices()), (0,), 1)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def title(self) -> str:
        return self.name or self.y_name

    @property
    def x_names(self) -> tuple[str, ...]:
        return tuple(self.table.columns[index].name for index in self.x) or (ROW_NUMBER_NAME,)

    @property
    def y_name(self) -> str:
        return self.table.columns[self.y].name

    @property
    def response_columns(self) -> tuple[int, ...]:
        """The columns that are fitted. Transformed values are fitted alone."""
        is_joint = self.y in self.responses and not self.normalization and self.count is None
        columns = tuple(index for index in self.responses if index not in self.x)
        return columns if is_joint and self.y in columns else (self.y,)

    @cached_property
    def column_names(self) -> ColumnNames:
        """The headers that a model's text may use."""
        columns, x = self.response_columns, self.x_values[:1]
        y_names = tuple(self.table.names[index] for index in columns)
        first_x = float(np.nan_to_num(x).sum())
        y_names = y_names if len(columns) > 1 else (self.y_label,)
        level_counts = tuple((index, len(each.labels)) for index, each in self.categories.items())
        return ColumnNames(self.x_names, y_names, first_x, level_counts)

    @cached_property
    def _encoded_predictors(self) -> dict[int, tuple[Floats, Category]]:
        """The codes and levels of each text predictor, by its index in `x`."""
        labels = (self.table.columns[column].labels for column in self.x)
        return {
            index: encode_levels(each.texts, each.codes)
            for index, each in enumerate(labels)
            if each is not None
        }

    @property
    def categories(self) -> dict[int, Category]:
        return {index: category for index, (_, category) in self._encoded_predictors.items()}

    @property
    def is_multivariate(self) -> bool:
        """Whether the fit is anything other than a curve over one numeric x."""
        return len(self.x) > 1 or bool(self._encoded_predictors)

    def get_predictor_values(self, index: int) -> Floats:
        """Return the numbers, or the codes of the levels, of the predictor `x[index]`."""
        encoded = self._encoded_predictors.get(index)
        return encoded[0] if encoded else self.table.columns[self.x[index]].values

    @property
    def y_label(self) -> str:
        """The name of `y_values`."""
        if self.trials is not None:
            trials = self.table.names[self.trials] if isinstance(self.trials, int) else self.trials
            return f"{self.y_name} / {trials}"
        return NORMALIZED_NAME if self.normalization and self.normalization.limits else self.y_name

    @property
    def is_control(self) -> bool:
        return bool(self.normalization and self.normalization.is_control)

    @property
    def x_time(self) -> TimeAxis | None:
        return self.table.columns[self.x[0]].time if self.x else None

    @cached_property
    def x_values(self) -> Floats:
        """The first predictor, for every row of the table."""
        return self.get_predictor_values(0) if self.x else np.arange(1.0, len(self) + 1)

    @cached_property
    def y_values(self) -> Floats:
        """The response as it is plotted and fitted, for every row of the table."""
        values = self.table.columns[self.y].values
        if self.trials is not None:
            return compute_proportions(values, self.trial_counts)
        return self.normalization.to_percent(values) if self.normalization else values

    @property
    def trial_counts(self) -> Floats:
        """The trials of every row. They are 1 if there are none, or `data` reports an error."""
        y, trials = self.table.columns[self.y].values, self._resolve_error_source(self.trials)
        with suppress(FitError):
            if trials is not None:
                return resolve_row_values(trials, "trials", self.get_predictors(), y)
        return np.ones(len(self))

    def get_predictors(self, rows: Indices | slice = slice(None)) -> Floats:
        """Return shape (n,) for one predictor, or (n, k) for several."""
        if len(self.x) < 2:
            return self.x_values[rows]
        return np.column_stack([self.get_predictor_values(i)[rows] for i in range(len(self.x))])

    @property
    def is_measured(self) -> bool:
        """Whether any row was loaded, as opposed to added manually."""
        return len(self.added) < len(self)

    @property
    def is_modified(self) -> bool:
        """Whether the table is anything other than the one that was read from its file."""
        return self.origin is None or self.table is not self.origin.table

    @property
    def edited_rows(self) -> Indices:
        """The rows that were added to measured data, or moved in it."""
        return np.union1d(self.added, self.moved) if self.is_measured else make_empty_indices()

    def has_same_axes(self, other: "Series") -> bool:
        """Whether `other` is this series with the same x and y, even if renamed or reindexed."""
        has_same_unit = (self.normalization is None) == (other.normalization is None)
        has_same_unit &= (self.trials is None) == (other.trials is None)
        if self.id != other.id or not has_same_unit:
            return False
        has_same_indices = (self.x, self.response_columns) == (other.x, other.response_columns)
        return has_same_indices or self.column_names == other.column_names

    def clear_caches(self) -> None:
        for name in ("data", "x_values", "y_values", "_encoded_predictors"):
            vars(self).pop(name, None)

    @cached_property
    def data(self) -> Data:
        """The rows to fit. It is cached because it holds the solver's factorizations."""
        is_excluded = np.zeros(len(self), bool)
        is_excluded[self.excluded] = True
        if normalization := self.normalization:
            if normalization.is_control:
                raise FitError(f"{self.title} is a control, so it is not fitted.")
            if self.trials is not None:
                raise FitError("Successes out of trials can't be normalized. Remove one of them.")
            if normalization.error:
                raise FitError(normalization.error)
            is_excluded[list(normalization.rows_without_x)] = True
        columns = [self.table.columns[index] for index in self.response_columns]
        y = self.y_values if self.trials is None else self.table.columns[self.y].values
        data = build_data(
            self.get_predictors(),
            {each.name: each.values for each in columns} if len(columns) > 1 else y,
            sigma=self._resolve_y_error(self.sigma),
            sigma_x=self._resolve_error_source(self.sigma_x),
            weight=self._resolve_error_source(self.weight),
            trials=self._resolve_error_source(self.trials),
            excluded=is_excluded if is_excluded.any() else None,
            lines=self.table.lines if self.is_measured else None,
            x_names=self.x_names,
            categories=self.categories,
            y_name=self.y_label,
            notes=(*self.table.notes, *self._describe_edits()),
        )
        if self.count is None or not isinstance(sd := self._resolve_y_error(self.sd), np.ndarray):
            return data
        return expand_summaries(data, sd, self.table.columns[self.count].values)

    def _resolve_y_error(self, source: ErrorSource) -> Floats | str | None:
        """A column is in the raw unit of y. A formula is in terms of `y_values`."""
        values = self._resolve_error_source(source)
        if self.normalization and isinstance(values, np.ndarray):
            return values * abs(self.normalization.scale)
        return values

    def _resolve_error_source(self, source: ErrorSource) -> Floats | str | None:
        return self.table.columns[source].values if isinstance(source, int) else source

    def _describe_edits(self) -> list[str]:
        rows_by_verb = {"added": self.added, "moved": self.moved} if self.is_measured else {}
        return [
            f"{format_count(len(rows), 'point')} {verb} by hand."
            for verb, rows in rows_by_verb.items()
            if len(rows)
        ]


@dataclass(frozen=True, eq=False)
class Pin:
    """A fit kept for comparison. It stores the inputs of the fit, not its results."""

    name: str
    series: Series
    options: FitOptions
    all_series: tuple[Series, ...] = ()
    """For a global fit: every series in it, among them `series`."""
    shared: tuple[str, ...] = ()
    constant: str = ""


@dataclass(frozen=True)
class ViewSettings:
    log_x: bool = False
    log_y: bool = False
    confidence_band: bool = True
    prediction_band: bool = False
    against: int | None = None
    """With several predictors, the index of the column on the x axis; None for fitted values."""
    surface: SurfaceView = "auto"
    """With two predictors, a view that replaces `against`. "auto" is "levels" for a category."""
    replicates: Literal["points", "sd", "sem"] = "points"
    """Whether points with the same x are drawn singly, or as their mean with that error bar."""
    zoom: tuple[float, float, float, float] | None = field(default=None, compare=False)
    """Left, right, bottom and top when saved, in data units. Zooming is not an edit."""


@dataclass(frozen=True)
class PredictEntries:
    """The text typed on each page of the Predict drawer."""

    y_from_x: str = ""
    x_from_y: str = ""
    slope: str = ""
    area: str = ""
    is_y_exact: bool = False
    table: str = ""
    """The rows that were opened or pasted, as tab-delimited text with a header."""


@dataclass(frozen=True)
class Document:
    """Everything that is saved. `index` selects the current series."""

    series: tuple[Series, ...] = field(default_factory=lambda: (Series.create_empty(),))
    index: int = 0
    options: FitOptions = field(default_factory=FitOptions)
    pins: tuple[Pin, ...] = ()
    view: ViewSettings = ViewSettings()
    shared: tuple[str, ...] = ()
    """The parameters that all series have in common in a global fit."""
    constant: str = ""
    """The name in the model that takes each series' `value`."""
    tests: tuple[str, ...] = ()
    """The parameters to test for a difference between the series, and possibly "parallelism"."""
    reference: str = ""
    """The title of the series to which the tested parameters are compared as ratios."""
    sample_column: str | None = None
    dilution_column: str | None = None
    """The columns that describe unknown samples. None selects one by its name, and "" none."""
    predict: PredictEntries = PredictEntries()
    figure: FigureStyle = field(default_factory=FigureStyle)
    id: int = field(default_factory=generate_id)
    """Preserved by edits. It identifies the file to save to, even after undoing an Open."""

    @property
    def current(self) -> Series:
        return self.series[self.index]

    @property
    def has_points(self) -> bool:
        return any(map(len, self.series))

    def with_current(self, series: Series) -> Self:
        before, after = self.series[: self.index], self.series[self.index + 1 :]
        return replace(self, series=(*before, series, *after))

    def with_data(self, *series: Series) -> Self:
        """Replace the series. The pins, view and figure belong to the old data, and are reset."""
        figure = FigureStyle()
        return replace(self, series=series, index=0, pins=(), view=ViewSettings(), figure=figure)

    def with_options(self, **changes: Any) -> Self:
        return replace(self, options=self.options.replace_fields(**changes))

    def with_view(self, **changes: Any) -> Self:
        return replace(self, view=replace(self.view, **changes))

    def remove_pins(self, *pins: Pin) -> Self:
        return replace(self, pins=tuple(pin for pin in self.pins if pin not in pins))
