"""Validation of the columns of many series at once."""

from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.solver.data import MAX_MAGNITUDE, Data, as_float_array, uses_variable
from lsqstudio.typing import Floats, Mask

_STACKABLE_COLUMNS = {"x", "y", "sigma", "weight"}


def validate_stacked_arguments(series: Sequence[Mapping[str, Any]]) -> list[Data | None]:
    """Return `Data.from_arrays(**arguments)` for each series, on copies of the arrays.

    An entry is None unless all series have one length and this one needs no note or error.
    """
    results: list[Data | None] = [None] * len(series)
    if len(series) < 2 or not series[0].keys() <= _STACKABLE_COLUMNS:
        return results
    try:
        common, stacks = _stack_arguments(series)
        indices = np.flatnonzero(_find_plain_series(stacks)).tolist()
        if not indices:
            return results
        template = Data.from_arrays(**common, **{k: v[indices[0]] for k, v in stacks.items()})
    except FitError:
        return results
    formulas = [text for text in common.values() if isinstance(text, str)]
    if template.source_indices is not None or any(
        "x" in stacks or uses_variable(text, "y") or uses_variable(text, "f") for text in formulas
    ):
        return results
    template.make_read_only()
    attributes = {field.name: getattr(template, field.name) for field in fields(Data)}
    columns: dict[str, Any] = dict(stacks)
    if "x" in stacks:  # Fills that cached property.
        columns["x_range"] = list(
            zip(stacks["x"].min(axis=1), stacks["x"].max(axis=1), strict=True)
        )
    for index in indices:
        # A frozen dataclass's constructor would take longer than the fit.
        data = results[index] = object.__new__(Data)
        (state := vars(data)).update(attributes, _cache={})
        for name, column in columns.items():
            state[name] = column[index]
    return results


def _stack_arguments(
    series: Sequence[Mapping[str, Any]],
) -> tuple[dict[str, Any], dict[str, Floats]]:
    """Return the arguments that all series share, and the others with shape (series, rows)."""
    common, stacks = {}, {}
    for name, first in series[0].items():
        column = [arguments[name] for arguments in series]
        if name != "y" and all(values is first for values in column):
            is_formula = isinstance(first, str) and name != "x"
            common[name] = first if is_formula else as_float_array(first, name).copy()
            continue
        if any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, column))):
            column = [as_float_array(values, name) for values in column]
        stack = stacks[name] = as_float_array(column, name)
        if stack.ndim != 2 or not stack.size:
            raise FitError(f"{name} must have shape (series, rows), not {stack.shape}.")
        stack.flags.writeable = False
    return common, stacks


def _find_plain_series(stacks: Mapping[str, Floats]) -> Mask:
    """Return the series with no missing or extreme value, and only positive sigma and weight."""
    is_plain = np.ones(len(stacks["y"]), dtype=bool)
    for name, stack in stacks.items():
        lowest = stack.min(axis=1)
        magnitudes = np.maximum(stack.max(axis=1), -lowest)
        is_plain &= (magnitudes <= MAX_MAGNITUDE) & (magnitudes >= 1 / MAX_MAGNITUDE)
        is_plain &= name in ("x", "y") or lowest > 0
    return is_plain
