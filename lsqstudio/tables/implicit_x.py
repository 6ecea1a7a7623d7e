"""Files that give x as a start and a step, and values that are wrapped over many lines."""

import math
import re

import numpy as np

from lsqstudio.tables.default_columns import COMPUTED_X_NAME
from lsqstudio.tables.dialect import SampleRow
from lsqstudio.tables.layout import TableLayout
from lsqstudio.tables.segmentation import parse_leading_value
from lsqstudio.tables.table import Column
from lsqstudio.typing import Floats

_AXIS = r"(x|t|time|theta|2theta|angle|wavelength|energy|horizontal)"
_START_KEY = re.compile(
    rf"{_AXIS}?(start|first|begin|initial){_AXIS}?|[xt](0|zero|or(i?g|igin))|x?offset"
)
_STEP_KEY = re.compile(
    rf"{_AXIS}?(step(size|width)?|inc(r|rement)?|delta){_AXIS}?|d[xt]|xperchan|sampl(e|ing)(interval|period)"
)
_KEY_AND_VALUE = re.compile(
    r"([^\W\d][\w ]*?|2\w+) *(?:[(\[][^)\]]*[)\]])?[\s\"]*[:=,;\t ][\s\"]*([-+]?\.?\d[\d.eE+-]*"
    r"(?:,\d[\deE+-]*)?)(?![\d:/.])"
)
_MIN_WRAPPED_WIDTH = 4
_MIN_WRAPPED_LINES = 4


def find_start_and_step(layout: TableLayout) -> tuple[float, float] | None:
    """Return the start and step of x that the lines above the data give by name."""
    separator = layout.splitter.separator
    settings: list[tuple[str, str]] = []
    for upper, line in zip(["", *layout.preamble], layout.preamble, strict=False):
        cells = SampleRow.from_line(0, line, separator).cells
        settings += zip(SampleRow.from_line(0, upper, separator).cells, cells, strict=False)
        if separator == "comma":  # Here a comma is never a decimal mark.
            line = "\t".join(cells)
        settings += _KEY_AND_VALUE.findall(line[:1000])
    found = {}
    for key, value in settings:
        key = re.sub(r"[(\[].*|[\W_]", "", key).lower()
        for pattern in (_START_KEY, _STEP_KEY):
            is_number = re.fullmatch(r"[-+\d.,eE]+", value) and not re.search(r"\d[-+]", value)
            if is_number and pattern.fullmatch(key):
                found[pattern] = parse_leading_value(value)
    start, step = found.get(_START_KEY, math.nan), found.get(_STEP_KEY, math.nan)
    return (start, step) if math.isfinite(start + step) and step else None


def build_x_column(columns: list[Column], start: float, step: float) -> Column | None:
    """Return x from `start` and `step`, or None if the first column already measures x."""
    first = next(column for column in columns if np.isfinite(column.values).any())
    positions, differences = np.arange(len(first.values), dtype=float), np.diff(first.values)
    is_monotonic = (differences > 0).all() or (differences < 0).all()
    has_other_values = sum(np.isfinite(column.values).any() for column in columns) > 1
    if has_other_values and is_monotonic and not _is_leading_column_empty(columns):
        is_index = first.values[0] in (0, 1) and np.median(differences) == 1 and not first.time
        if not is_index or (start, step) == (first.values[0], 1):
            return None
        positions = first.values - first.values[0]
    elif (
        any(column.time for column in columns)
        or np.isclose(first.values[:2] - start, [0, step][: len(positions)]).all()
    ):
        return None
    return Column(COMPUTED_X_NAME, start + step * positions)


def _is_leading_column_empty(columns: list[Column]) -> bool:
    """Whether the file reserves a column for x and leaves it empty."""
    return columns[0].labels is None and not np.isfinite(columns[0].values).any()


def find_wrapped_range(preamble: list[str], value_count: int) -> tuple[float, float] | None:
    """Return the start and step from a line of start, step and end that predicts `value_count`."""
    for line in reversed(preamble[-5:]):
        numbers = [parse_leading_value(word) for word in line.split()[:3]]
        if len(numbers) == 3:
            start, second, third = numbers
            for step, end in ((second, third), (third, second)):
                if step and abs((end - start) / step + 1 - value_count) < 0.5:
                    return start, step
    return None


def is_wrapped(values: Floats) -> bool:
    """Whether rows of `values` continue each other, more smoothly than the columns do."""
    values = values[np.isfinite(values).all(axis=1)] if values.ndim == 2 else np.zeros((0, 0))
    if values.shape[0] < _MIN_WRAPPED_LINES or values.shape[1] < _MIN_WRAPPED_WIDTH:
        return False
    within_line = np.mean(np.abs(np.diff(values, axis=1)))
    at_line_end = np.mean(np.abs(values[1:, 0] - values[:-1, -1]))
    down_column = np.mean(np.abs(np.diff(values, axis=0)))
    return bool(at_line_end < 2 * within_line < down_column)
