"""Lesson files: TOML lists of captioned steps, each of which configures the window."""

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.surface.extent import SurfaceSettings
from lsqstudio.analysis.teaching import get_descent_method
from lsqstudio.analysis.teaching.simulation import Simulation
from lsqstudio.document.document import Document, Pin, Series
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.solver import FitOptions, build_problem
from lsqstudio.tables import Column, Table, read_table
from lsqstudio.typing import Floats, Indices

LESSON_DIRECTORY = Path(str(files("lsqstudio.resources"))) / "lessons"
MAX_BYTES = 1_000_000
MAX_EARLIER_FITS = 30

WindowPart = Literal[
    "data",
    "model",
    "loss",
    "penalty",
    "surface",
    "result",
    "equation",
    "band",
    "residuals",
    "drawers",
]
TeachingAid = Literal[
    "own line",
    "hidden fit",
    "squares",
    "pull",
    "leave out",
    "truth",
    "generator",
    "trade-off",
    "validation",
    "posterior",
]
WINDOW_PARTS: tuple[str, ...] = get_args(WindowPart)

_DATA_SOURCE_KEYS = ("file", "points", "simulate")
_SERIES_KEYS = (*_DATA_SOURCE_KEYS, "x", "y")
_INHERITED_KEYS = (
    *_SERIES_KEYS,
    "model",
    "loss",
    "penalty",
    "options",
    "show",
    "residual_share",
    "y_range",
)


class _LessonSchema(msgspec.Struct, rename={"steps": "step", "description": "blurb"}):
    """The top-level keys of a lesson file. Any other key there is a default for the first step."""

    title: str
    steps: Annotated[list[dict[str, Any]], msgspec.Meta(min_length=1)]
    description: str = ""


class _StepSchema(msgspec.Struct, forbid_unknown_fields=True, rename={"exercise": "try"}):
    """The keys of a step in a lesson file, including those that it inherits."""

    say: str
    exercise: str = ""
    file: str = ""
    points: list[tuple[float, float]] | None = None
    simulate: Simulation | None = None
    x: str | None = None
    y: str | None = None
    model: str = "poly(1)"
    loss: str = "squared"
    penalty: str = "none"
    options: FitOptions = msgspec.field(default_factory=FitOptions)
    show: list[WindowPart | TeachingAid] | None = None
    y_range: tuple[float, float] | None = None
    residual_share: Annotated[float, msgspec.Meta(ge=0.1, le=0.7)] = 0.3
    compare: dict[str, dict[str, Any]] = {}
    own_line: str = ""
    select: list[Annotated[int, msgspec.Meta(ge=1)]] = []
    earlier_fits: Annotated[int, msgspec.Meta(ge=0, le=MAX_EARLIER_FITS)] = 0
    surface: SurfaceSettings = msgspec.field(default_factory=SurfaceSettings)
    drawer: str = ""
    page: str = ""


@dataclass(frozen=True)
class LessonStep:
    """A validated step. `parts` and `aids` are the visible `WindowPart`s and `TeachingAid`s."""

    caption: str
    exercise: str
    document: Document
    simulation: Simulation | None
    parts: frozenset[str]
    aids: frozenset[str]
    y_range: tuple[float, float] | None
    residual_fraction: float
    own_line: str
    selected_rows: Indices
    earlier_fit_count: int
    surface: SurfaceSettings
    drawer: str
    page: str


@dataclass(frozen=True)
class Lesson:
    name: str
    title: str
    description: str
    steps: tuple[LessonStep, ...]


@dataclass(frozen=True)
class LessonSummary:
    name: str
    title: str
    description: str
    path: Path


def list_lessons() -> list[LessonSummary]:
    """Return the bundled lessons in order. Their files are named NUMBER-NAME.toml."""
    summaries = []
    for path in sorted(LESSON_DIRECTORY.glob("*.toml")):
        lesson = msgspec.convert(_load_toml(path), _LessonSchema)
        name = path.stem.partition("-")[2]
        summaries.append(LessonSummary(name, lesson.title, lesson.description, path))
    return summaries


def read_lesson(name: str | Path) -> Lesson:
    """Read and validate a lesson, given a bundled lesson's name or a path."""
    bundled = {summary.name: summary.path for summary in list_lessons()}
    path = bundled.get(str(name), Path(name))
    if not path.is_file():
        names = format_list(list(bundled), max_items=None)
        raise FitError(f"There is no lesson or file {str(name)!r}. The lessons are {names}.")
    with _add_error_context(path.name):
        content = _load_toml(path)
        lesson = msgspec.convert(content, _LessonSchema)
        lesson_keys = _LessonSchema.__struct_encode_fields__
        defaults = {key: value for key, value in content.items() if key not in lesson_keys}
        steps = tuple(_iter_steps(lesson, defaults, path.parent))
        return Lesson(str(name), lesson.title, lesson.description, steps)


def build_xy_series(x: Floats, y: Floats, names: tuple[str, str], source: str) -> Series:
    columns = Column(names[0], x), Column(names[1], y)
    return Series(Table(columns, np.arange(1, len(x) + 1), source=source), (0,), 1)


def _load_toml(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise FitError("A lesson may have up to 1 MB. Keep its data in a separate file.")
    return tomllib.loads(path.read_text(encoding="utf-8-sig"))


def _iter_steps(
    lesson: _LessonSchema, settings: dict[str, Any], directory: Path
) -> Iterator[LessonStep]:
    series: Series | None = None
    for number, overrides in enumerate(lesson.steps, 1):
        with _add_error_context(f"step {number}"):
            settings = _merge_settings(settings, overrides)
            step = msgspec.convert(settings, _StepSchema)
            if series is None or overrides.keys() & _SERIES_KEYS:
                series = _build_series(step, directory, lesson.title)
            yield _build_step(step, series)
            settings = {key: value for key, value in settings.items() if key in _INHERITED_KEYS}


def _merge_settings(inherited: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """A new data source replaces the inherited one, but two `simulate` tables are merged."""
    dropped = _DATA_SOURCE_KEYS if overrides.keys() & _DATA_SOURCE_KEYS else ()
    merged = {key: value for key, value in inherited.items() if key not in dropped} | dict(
        overrides
    )
    old, new = inherited.get("simulate"), overrides.get("simulate")
    if isinstance(old, dict) and isinstance(new, dict):
        merged["simulate"] = old | new
    return merged


def _build_series(step: _StepSchema, directory: Path, title: str) -> Series:
    if sum(getattr(step, key) not in ("", None) for key in _DATA_SOURCE_KEYS) != 1:
        raise FitError("Give the data in exactly one way: `file`, `points` or `simulate`.")
    names = step.x or "x", step.y or "y"
    if step.simulate:
        return build_xy_series(*step.simulate.sample(), names, f"{title} (simulated)")
    if step.points is not None:
        x, y = np.array(step.points).reshape(-1, 2).T.copy()
        return build_xy_series(x, y, names, title)
    table = read_table(directory / step.file)
    series = Series.from_table(table)
    return replace(
        series,
        x=(table.get_column_index(step.x),) if step.x else series.x,
        y=table.get_column_index(step.y) if step.y else series.y,
    )


def _build_step(step: _StepSchema, series: Series) -> LessonStep:
    document = _build_document(step, series)
    _validate_step(step, series)
    visible = frozenset(WINDOW_PARTS if step.show is None else step.show)
    return LessonStep(
        caption=step.say,
        exercise=step.exercise,
        document=document,
        simulation=step.simulate,
        parts=visible.intersection(WINDOW_PARTS),
        aids=visible.difference(WINDOW_PARTS),
        y_range=step.y_range,
        residual_fraction=step.residual_share,
        own_line=step.own_line,
        selected_rows=np.unique(np.array(step.select, np.intp)) - 1,
        earlier_fit_count=step.earlier_fits,
        surface=step.surface,
        drawer=step.drawer,
        page=step.page,
    )


def _build_document(step: _StepSchema, series: Series) -> Document:
    """Each entry of `compare` becomes a pin. Raise `FitError` if any fit is ill-defined."""
    options = step.options.replace_fields(model=step.model, loss=step.loss, penalty=step.penalty)
    pins = tuple(
        Pin(name, series, msgspec.convert(msgspec.to_builtins(options) | overrides, FitOptions))
        for name, overrides in step.compare.items()
    )
    if len(series):
        for fit_options in (options, *(pin.options for pin in pins)):
            if reason := build_problem(series.data, fit_options).find_incompatibility():
                raise FitError(reason)
    return Document((series,), options=options, pins=pins)


def _validate_step(step: _StepSchema, series: Series) -> None:
    for name in step.surface.methods:
        get_descent_method(name)  # raises FitError for an unknown name
    if step.own_line:
        formula.require_known_names(step.own_line, formula.parse(step.own_line), ["x"])
    if step.y_range and not 0 < step.y_range[1] - step.y_range[0] < np.inf:
        raise FitError("In `y_range`, give the lower end and then the upper.")
    if max(step.select, default=0) > len(series):
        raise FitError(f"There is no point {max(step.select)} to select.")
    if {"truth", "generator", "trade-off"}.intersection(step.show or ()) and not step.simulate:
        raise FitError("The truth, the generator and the trade-off need data from `simulate`.")


@contextmanager
def _add_error_context(location: str) -> Iterator[None]:
    """Convert errors to `FitError`, with `location` as a prefix."""
    try:
        yield
    except UnicodeDecodeError:
        raise FitError(f"{location}: A lesson must be saved as UTF-8 text.") from None
    except (FitError, OSError, msgspec.ValidationError, tomllib.TOMLDecodeError) as error:
        reason = str(error).replace("`$.", "`").replace("Object ", "It ").rstrip(".")
        raise FitError(f"{location}: {reason}.") from None
