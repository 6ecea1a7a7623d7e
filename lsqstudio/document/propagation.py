"""Keeps errors with their columns, and propagates them through calculated columns.

Propagation is first order, with independent inputs. Its result is one more calculated column, so
it follows edits like any other. An aggregate, such as mean(Blank), counts as exact.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import add
from typing import NamedTuple

from lsqstudio import formula
from lsqstudio.document import column_formulas, edits
from lsqstudio.document.aggregates import QUOTED_NAME, replace_aggregates
from lsqstudio.document.document import ErrorSource, Series
from lsqstudio.errors import FitError
from lsqstudio.solver.data import uses_variable
from lsqstudio.tables.error_columns import ERROR_PREFIX, find_error_columns

_AXIS_VARIABLE = re.compile(r"(?<![A-Za-z_])[xy](?!\w)")
_PLACEHOLDER = re.compile(r"column_(\d+)_")


class ErrorOffer(NamedTuple):
    """Errors that the table has for x or y, and that the fit does not use."""

    field_name: str
    column_name: str
    """The column of errors, or "" for errors that would be propagated."""


def carry_errors(old: Series, new: Series) -> Series:
    """Give `new`, which has other x or y columns than `old`, the errors of those columns.

    The error of a plain column that has none on record stays as it was.
    """
    if (old.x, old.y) == (new.x, new.y):
        return new
    new = replace(new, column_errors=_record_errors(old))
    for field_name in ("sigma", "sigma_x"):
        name = _get_column_name(new, field_name)
        if name is None or name == _get_column_name(old, field_name):
            continue
        source = getattr(old, field_name)
        if isinstance(source, str) and _format_source(old, source) is None:
            continue  # An error that follows the curve belongs to no column.
        if field_name == "sigma_x" and new.sigma is None:
            continue
        if resolved := _apply_known_error(new, field_name, new.column_errors):
            new = resolved
        elif _is_propagated(old, source) or _get_column_name(old, field_name) in _list_axes(new):
            new = replace(new, **{field_name: None})  # type: ignore[arg-type]
    # Errors in x are usable only together with errors in y.
    return replace(new, sigma_x=None) if new.sigma is None and old.sigma is not None else new


def select_error(series: Series, field_name: str, source: ErrorSource) -> Series:
    """Set an error or weight. The error of an input of a calculated column is propagated."""
    if field_name not in ("sigma", "sigma_x"):
        return replace(series, **{field_name: source})  # type: ignore[arg-type]
    name = _get_column_name(series, field_name)
    errors = {key: text for key, text in _get_recorded_errors(series).items() if key != name}
    series = replace(series, column_errors=errors, **{field_name: source})  # type: ignore[arg-type]
    if not isinstance(source, int) or name not in series.formulas:
        return series
    quoted = column_formulas.quote_name(series.table.names[source])
    owners = {
        key: text for key, text in (_find_named_errors(series) | errors).items() if text == quoted
    }
    if name in owners or not owners:
        return series
    errors |= owners
    return _apply_known_error(replace(series, column_errors=errors), field_name, errors) or series


def find_error_offer(series: Series) -> ErrorOffer | None:
    """Return the errors that one click would apply: those of y, and after them those of x."""
    if series.weight is not None or series.sd is not None or len(series.response_columns) > 1:
        return None
    field_name = "sigma" if series.sigma is None else "sigma_x"
    name = _get_column_name(series, field_name)
    if name is None or getattr(series, field_name) is not None:
        return None
    errors = _find_named_errors(series) | _get_recorded_errors(series)
    if name in errors:
        index = _find_column_index(series, errors[name])
        is_unused = index is not None and index not in edits.get_column_roles(series)
        return ErrorOffer(field_name, series.table.names[index or 0]) if is_unused else None
    return ErrorOffer(field_name, "") if build_propagation(series, name, errors) else None


def accept_error_offer(series: Series, offer: ErrorOffer) -> Series:
    errors = _find_named_errors(series) | _get_recorded_errors(series)
    name = _get_column_name(series, offer.field_name) or ""
    used = {key: errors[key] for key in _list_sources(series, name, errors)}
    series = replace(series, column_errors={**series.column_errors, **used})
    return _apply_known_error(series, offer.field_name, series.column_errors) or series


def build_propagation(series: Series, name: str, errors: Mapping[str, str]) -> str | None:
    """Return the normalized formula of the error of column `name`. None if no input has one."""
    texts: list[str] = []

    def encode(text: str) -> str:
        """Return a variable name that stands for `text`."""
        texts.extend([text] * (text not in texts))
        return f"column_{texts.index(text)}_"

    def expand(normalized: str) -> formula.Node:
        """Parse, with every calculated input that has no error of its own written out."""
        text = replace_aggregates(normalized, lambda call: f" {encode(call)} ")
        tree = formula.parse(re.sub(QUOTED_NAME, lambda match: f" {encode(match[0])} ", text))
        inputs = (
            key for key in column_formulas.list_formula_inputs(normalized) if key not in errors
        )
        definitions = {
            encode(column_formulas.quote_name(key)): expand(series.formulas[key])
            for key in inputs
            if key in series.formulas
        }
        return formula.substitute(tree, definitions)

    if name not in series.formulas:
        return None
    tree = expand(series.formulas[name])
    terms = [
        formula.differentiate(tree, variable) * formula.Name(encode(_enclose(error)))
        for key, error in errors.items()
        if (variable := encode(column_formulas.quote_name(key))) in formula.list_names(tree)
    ]
    if not terms:
        return None
    total = formula.call("sqrt", reduce(add, (term**2 for term in terms)))
    source = formula.to_source(formula.call("abs", terms[0]) if len(terms) == 1 else total)
    return _PLACEHOLDER.sub(lambda match: texts[int(match[1])], source)


def _enclose(normalized: str) -> str:
    return normalized if re.fullmatch(QUOTED_NAME, normalized) else f"({normalized})"


def _list_sources(series: Series, name: str, errors: Mapping[str, str]) -> list[str]:
    """Return the columns whose errors make up that of column `name`."""
    if name in errors:
        return [name]
    inputs = column_formulas.list_formula_inputs(series.formulas.get(name, ""))
    return [source for key in inputs for source in _list_sources(series, key, errors)]


def _apply_known_error(series: Series, field_name: str, errors: Mapping[str, str]) -> Series | None:
    """Return `series` with the recorded or propagated error of that axis, if it has one."""
    name = _get_column_name(series, field_name) or ""
    if (normalized := errors.get(name) or build_propagation(series, name, errors)) is None:
        return None
    source: ErrorSource = _find_column_index(series, normalized)
    if source is None and not column_formulas.list_formula_inputs(normalized):
        source = normalized
    elif source is None:
        series, source = _set_error_column(series, name, normalized)
    return replace(series, **{field_name: source})  # type: ignore[arg-type]


def _set_error_column(series: Series, name: str, normalized: str) -> tuple[Series, int]:
    """Add or update the calculated column of the errors of column `name`."""
    error_name = ERROR_PREFIX + name
    if error_name in series.formulas:
        series = replace(series, formulas={**series.formulas, error_name: normalized})
        return edits.recompute_all_columns(series), series.table.names.index(error_name)
    error_name = edits.make_unique_column_name(series, error_name)
    return edits.add_column(series, error_name, normalized), len(series.table.columns)


def _get_recorded_errors(series: Series) -> dict[str, str]:
    """Leave out any whose columns a new version of the file no longer has."""
    names, errors = set(series.table.names), series.column_errors.items()
    return {
        key: text
        for key, text in errors
        if names >= {key, *column_formulas.list_formula_inputs(text)}
    }


def _record_errors(series: Series) -> dict[str, str]:
    """Return `column_errors` with the errors that x and y have now."""
    errors = _get_recorded_errors(series)
    for field_name in ("sigma", "sigma_x"):
        name, source = _get_column_name(series, field_name), getattr(series, field_name)
        is_derived = _is_propagated(series, source) or source is None
        if name and not is_derived and (text := _format_source(series, source)):
            errors[name] = text
    return errors


def _format_source(series: Series, source: int | str) -> str | None:
    """Return an error as a normalized column formula, or None if it can't be one."""
    if isinstance(source, int):
        return column_formulas.quote_name(series.table.names[source])
    try:
        if uses_variable(source, "f") or len(series.x) != 1 or series.normalization:
            return None if formula.list_names(formula.parse(source)) else source
    except FitError:
        return None
    names = {"x": series.x_names[0], "y": series.y_name}
    return _AXIS_VARIABLE.sub(lambda match: column_formulas.quote_name(names[match[0]]), source)


def _find_named_errors(series: Series) -> dict[str, str]:
    """Return the quoted name of each column that is named like an error, by its column."""
    names = [
        "" if column.labels or _is_propagated(series, index) else column.name
        for index, column in enumerate(series.table.columns)
    ]
    pairs = find_error_columns(names).items()
    return {names[owner]: column_formulas.quote_name(names[error]) for owner, error in pairs}


def _find_column_index(series: Series, normalized: str) -> int | None:
    if not re.fullmatch(QUOTED_NAME, normalized):
        return None
    return series.table.names.index(column_formulas.list_formula_inputs(normalized)[0])


def _is_propagated(series: Series, source: ErrorSource) -> bool:
    name = series.table.names[source] if isinstance(source, int) else ""
    return name.startswith(ERROR_PREFIX) and name in series.formulas


def _get_column_name(series: Series, field_name: str) -> str | None:
    """Return the column that `field_name` is the error of."""
    if field_name == "sigma":
        return series.y_name
    return series.x_names[0] if len(series.x) == 1 else None


def _list_axes(series: Series) -> tuple[str, ...]:
    return *series.x_names, series.y_name
