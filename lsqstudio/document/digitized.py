"""Edits to series that are digitized from a picture.

The first two columns of such a series hold its points. Several series may share one picture, and
then also share its marks and masks.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from lsqstudio.digitizing import Calibration, Digitization, Picture
from lsqstudio.document import edits
from lsqstudio.document.document import Document, Series
from lsqstudio.errors import FitError
from lsqstudio.typing import Floats

X_COLUMN, Y_COLUMN = 0, 1
_NOTE_PREFIX = "The points were digitized from "


def create_digitized_series(digitization: Digitization) -> Series:
    """Return a series with no points yet."""
    series = Series.create_empty()
    series = replace(series, table=replace(series.table, source=digitization.picture.name))
    return set_digitization(series, digitization)


def set_digitization(series: Series, digitization: Digitization) -> Series:
    """Attach `digitization`, and state the source in a note, which outlives the picture."""
    note = _NOTE_PREFIX + digitization.picture.name
    if not digitization.is_calibrated:
        note += ", and are in pixels because its axes are not marked."
    elif digitization.trace.color and not digitization.trace.finds_markers:
        note += " by tracing a line, so the errors reflect the tracing and not the measurement."
    else:
        note += "."
    other_notes = [each for each in series.table.notes if not each.startswith(_NOTE_PREFIX)]
    table = replace(series.table, notes=(note, *other_notes))
    return replace(series, table=table, digitization=digitization)


def is_plotted_on_picture(series: Series) -> bool:
    """Whether the series has a picture, and the digitized columns as its x and y."""
    return series.digitization is not None and (series.x, series.y) == ((X_COLUMN,), Y_COLUMN)


def update_picture(document: Document, picture: Picture, **changes: Any) -> Document:
    """Change fields of the `Digitization` of every series on `picture`, and move their points."""

    def update_series(series: Series) -> Series:
        if not (old := series.digitization) or old.picture is not picture:
            return series
        new = replace(old, **changes)
        if new.calibration != old.calibration:
            series = _convert_points(series, old.calibration, new.calibration)
        return series if new == old else set_digitization(series, new)

    return replace(document, series=tuple(map(update_series, document.series)))


def set_marks(document: Document, picture: Picture, marks: Calibration) -> Document:
    """Store `marks`. If they are complete and consistent, they also become the calibration."""
    if not marks.is_complete or find_mark_problem(marks):
        return update_picture(document, picture, marks=marks)
    document = update_picture(document, picture, marks=marks, calibration=marks)
    return document.with_view(log_x=marks.x.is_log, log_y=marks.y.is_log)


def find_mark_problem(marks: Calibration) -> str:
    """Return the message for contradictory `marks`, or ""."""
    try:
        marks.check()
    except FitError as error:
        return str(error)
    return ""


def set_traced_points(
    series: Series, digitization: Digitization, pixels: tuple[Floats, Floats]
) -> Series:
    """Replace the rows of `series` by the points at `pixels`."""
    x, y = digitization.calibration.to_data(*pixels)
    series = edits.insert_rows(edits.remove_rows(series, np.arange(len(series))), 0, len(x))
    series = edits.set_cells(series, np.arange(len(x)), {X_COLUMN: x, Y_COLUMN: y})
    return set_digitization(series, digitization)


def add_curve(document: Document) -> Document:
    """Append and select an empty series on the current one's picture."""
    current = document.current
    assert current.digitization
    trace = replace(current.digitization.trace, color=None, seed=None)
    series = create_digitized_series(replace(current.digitization, trace=trace))
    columns = tuple(
        replace(column, name=name)
        for column, name in zip(series.table.columns, current.table.names, strict=False)
    )
    series_list = [*document.series, replace(series, table=replace(series.table, columns=columns))]
    named = tuple(
        replace(each, name=f"Curve {number}") if each.digitization and not each.name else each
        for number, each in enumerate(series_list, 1)
    )
    return replace(document, series=named, index=len(named) - 1)


def remove_picture(document: Document, picture: Picture) -> Document:
    """Drop `picture` from every series and pin. Their points stay."""

    def detach(series: Series) -> Series:
        is_attached = series.digitization and series.digitization.picture is picture
        return replace(series, digitization=None) if is_attached else series

    pins = tuple(replace(pin, series=detach(pin.series)) for pin in document.pins)
    return replace(document, series=tuple(map(detach, document.series)), pins=pins)


def _convert_points(series: Series, old: Calibration, new: Calibration) -> Series:
    """Keep each point at its pixel. A row with no position on the picture keeps its values."""
    old_x, old_y = (series.table.columns[index].values for index in (X_COLUMN, Y_COLUMN))
    x, y = new.to_data(*old.to_pixels(old_x, old_y))
    rows = np.flatnonzero(np.isfinite(x) & np.isfinite(y))
    return edits.set_cells(series, rows, {X_COLUMN: x[rows], Y_COLUMN: y[rows]})
