"""Normalization of y to percent, between the means of two controls.

A control is text: a number, the name of a series or of a column, or `column=value` for rows of the
series itself. Its mean skips blank and excluded cells, and is computed again after every edit.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from lsqstudio.document.document import REPLICATE_COLUMN, Document, Normalization, Series
from lsqstudio.document.edits import make_row_mask
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_exact, format_list, use_ascii_minus
from lsqstudio.tables import Column
from lsqstudio.tables.table import match_rows
from lsqstudio.typing import Floats, Mask

_EXTREMES = {"min": np.nanmin, "max": np.nanmax}
_MAX_CHOICES = 30
_MIN_RELATIVE_SPAN = 1e-12


def set_normalization(
    document: Document, controls: tuple[str, str] | None, indices: Collection[int] | None = None
) -> Document:
    """Set or remove the 0% and 100% controls of the series at `indices`, by default of all."""
    normalization = Normalization(controls[0].strip(), controls[1].strip()) if controls else None
    series = tuple(
        replace(each, normalization=normalization) if indices is None or index in indices else each
        for index, each in enumerate(document.series)
    )
    return update_normalizations(replace(document, series=series))


def update_normalizations(document: Document) -> Document:
    """Compute the controls again. A series whose limits are unchanged keeps its identity."""
    if not any(series.normalization for series in document.series):
        return document
    controls = _Controls(document.series)
    updated = tuple(map(controls.normalize, document.series))
    return document if updated == document.series else replace(document, series=updated)


def rename_series(document: Document, index: int, name: str) -> Document:
    """Rename a series, and the references to it as a control or as the reference of ratios."""
    target = document.series[index]
    old, new = target.title, name or target.y_name

    def rename_in(series: Series) -> Series:
        series = replace(series, name=name) if series is target else series
        if not (current := series.normalization) or old not in (current.zero, current.full):
            return series
        zero, full = (new if text == old else text for text in (current.zero, current.full))
        return replace(series, normalization=replace(current, zero=zero, full=full))

    reference = new if document.reference == old else document.reference
    return replace(document, series=tuple(map(rename_in, document.series)), reference=reference)


def list_control_choices(document: Document) -> list[str]:
    """Return the texts of likely controls: extreme doses, series, columns and labeled rows."""
    series = document.current
    choices = ["x=min", "x=max"]
    if len(document.series) > 1:
        choices += [each.title for each in document.series[:_MAX_CHOICES]]
    for index, column in enumerate(series.table.columns):
        if index in (*series.x, series.y) or column.name == REPLICATE_COLUMN:
            continue
        if column.labels is None:
            choices.append(column.name)
        elif 1 < len(codes := np.unique(column.labels.codes)) <= _MAX_CHOICES:
            choices += [f"{column.name}={text}" for text in column.labels.texts[codes] if text]
    return list(dict.fromkeys(choices))


def parse_control_value(text: str) -> float | None:
    with suppress(ValueError):
        if np.isfinite(value := float(use_ascii_minus(text))):
            return value
    return None


class _Controls:
    def __init__(self, all_series: Sequence[Series]) -> None:
        self._series_by_name: defaultdict[str, list[Series]] = defaultdict(list)
        for series in all_series:
            # With several files, a title is the file's name and then the series' own.
            for name in {series.title, series.title.rpartition(": ")[2]}:
                self._series_by_name[name].append(series)
        self._control_names = {
            text
            for series in all_series
            if (normalization := series.normalization)
            for text in (normalization.zero, normalization.full)
            if parse_control_value(text) is None
        }

    def normalize(self, series: Series) -> Series:
        if (current := series.normalization) is None:
            return series
        titles = {series.title, series.title.rpartition(": ")[2]}
        updated = Normalization(
            current.zero, current.full, is_control=bool(titles & self._control_names)
        )
        try:
            (zero, zero_rows), (full, full_rows) = (
                self._compute_control(series, text, label)
                for text, label in ((current.zero, "0%"), (current.full, "100%"))
            )
            if abs(full - zero) <= _MIN_RELATIVE_SPAN * max(abs(zero), abs(full)):
                raise FitError(
                    f"The 0% and 100% controls of {series.title} are both {format_exact(zero)}, "
                    "so there is no range to normalize to."
                )
        except FitError as error:
            updated = replace(updated, error=f"{error} Choose other controls with Normalize.")
        else:
            rows = np.flatnonzero((zero_rows | full_rows) & np.isnan(series.x_values))
            updated = replace(updated, limits=(zero, full), rows_without_x=tuple(rows.tolist()))
        return series if updated == current else replace(series, normalization=updated)

    def _compute_control(self, series: Series, text: str, label: str) -> tuple[float, Mask]:
        """Return the control's mean, and the rows of `series` that it consists of."""
        rows = np.zeros(len(series), bool)
        if (value := parse_control_value(text)) is not None:
            return value, rows
        subject = f"The {label} control of {series.title}, {text!r},"
        if sources := self._find_control_series(series, text):
            values = np.concatenate([_get_included_y(source) for source in sources])
        elif text in series.table.names or "=" not in text:
            values = _find_column(series, text, subject).values
        else:
            rows = _match_control_rows(series, text, subject)
            values = _get_included_y(series, rows)
        if not np.isfinite(values).any():
            raise FitError(f"{subject} has no rows with a value.")
        return float(values[np.isfinite(values)].mean()), rows

    def _find_control_series(self, series: Series, name: str) -> list[Series]:
        """Prefer the controls of the same file, since each plate has its own."""
        candidates = self._series_by_name.get(name, [])
        same_file = [each for each in candidates if each.table.source == series.table.source]
        return same_file or [each for each in candidates if each.title == name]


def _get_included_y(series: Series, rows: Mask | bool = True) -> Floats:
    return series.table.columns[series.y].values[rows & ~make_row_mask(series, series.excluded)]


def _find_column(series: Series, name: str, subject: str) -> Column:
    table = series.table
    if name == "x" and name not in table.names and len(series.x) == 1:
        return table.columns[series.x[0]]
    try:
        return table.columns[table.get_column_index(name)]
    except FitError:
        names = format_list([repr(each) for each in table.names])
        raise FitError(f"{subject} names no series or column. The columns are {names}.") from None


def _match_control_rows(series: Series, text: str, subject: str) -> Mask:
    name, _, value = (part.strip() for part in text.rpartition("="))
    column = _find_column(series, name, subject)
    if value in _EXTREMES and np.isfinite(column.values).any():
        return np.asarray(column.values == _EXTREMES[value](column.values))
    try:
        return match_rows(column, value)
    except FitError as error:
        raise FitError(f"{subject} has no rows. {error}") from None
