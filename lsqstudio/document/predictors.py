"""Which columns can serve as predictors, and which views of a fit to them apply."""

from typing import NamedTuple

import numpy as np

from lsqstudio.document.document import Series, SurfaceView, ViewSettings
from lsqstudio.tables import Column
from lsqstudio.tables.default_columns import is_identifier

MAX_AUTOMATIC_LEVELS = 50


class OtherColumns(NamedTuple):
    predictors: tuple[int, ...]
    omitted: dict[str, str]
    """The reason for leaving out each column, by its name."""


def find_other_columns(series: Series) -> OtherColumns:
    """Select as predictors the columns that have no other role, except for unsuitable ones."""
    roles = *series.response_columns, series.sigma, series.sigma_x, series.weight, series.trials
    columns = {index: each for index, each in enumerate(series.table.columns) if index not in roles}
    reasons = {index: _find_unsuitability(column) for index, column in columns.items()}
    return OtherColumns(
        tuple(index for index, reason in reasons.items() if not reason),
        {columns[index].name: reason for index, reason in reasons.items() if reason},
    )


def _find_unsuitability(column: Column) -> str | None:
    if (labels := column.labels) is None:
        return "an identifier" if is_identifier(column.name, column.values) else None
    counts = np.bincount(labels.codes, minlength=len(labels.texts))[labels.texts != ""]
    level_count, row_count = np.count_nonzero(counts), int(counts.sum())
    if 2 * row_count < len(labels):
        return "mostly empty"
    if level_count < 2:
        return "one value"
    if 2 * level_count > row_count:
        return "an identifier"
    return f"{level_count:,} levels" if level_count > MAX_AUTOMATIC_LEVELS else None


def list_surface_views(series: Series) -> tuple[SurfaceView, ...]:
    """Return the views that the predictors allow, besides a plot against one axis."""
    if len(series.x) != 2 or len(series.categories) == 2 or len(series.response_columns) > 1:
        return ()
    return ("levels",) if series.categories else ("contour", "3d", "levels")


def get_surface_view(series: Series, view: ViewSettings) -> SurfaceView:
    """Resolve `view.surface` to a view that applies, or to "none"."""
    is_automatic = view.surface == "auto" and series.categories and view.against is None
    requested: SurfaceView = "levels" if is_automatic else view.surface
    return requested if requested in list_surface_views(series) else "none"
