"""The texts of the coefficient table, and how its columns fit into a width."""

import math
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from PySide6.QtGui import QFont, QFontMetrics

from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.api import Fit
from lsqstudio.formatting import (
    MISSING_VALUE,
    format_error,
    format_interval,
    format_value,
    use_unicode_minus,
)

TEXT_COLUMNS = range(5)
NAME_COLUMN, VALUE_COLUMN, STDERR_COLUMN, INTERVAL_COLUMN, KEPT_COLUMN = TEXT_COLUMNS
PENALIZED_COLUMN, LOCK_COLUMN = 5, 6
HEADERS = ("", "Value", "Std. error", "Interval", "Kept", "λ", "")
SHORT_STDERR_HEADER = "SE"
COMPACT_CELL_PADDING = 8
SMALL_FONT_SCALE = 0.88
MAX_ASYMMETRY = 0.05
"""An interval may be shown as ± its longer side if the other is within this fraction of it."""


class Compaction(IntEnum):
    """The measures that make the table narrower. Each includes those before it."""

    NONE = 0
    SMALL_FONT = 1
    HALF_WIDTHS = 2
    SHORT_NAMES = 3
    STACKED_LIMITS = 4


class CoefficientRow(NamedTuple):
    parameter_name: str
    """Empty for a derived quantity."""
    texts: list[str]
    """One for each of `TEXT_COLUMNS`."""
    short_name: str
    """The name without its unit."""
    short_interval: str
    """The interval as ± its half-width, if it is symmetric."""
    reason: str | None
    """Why the standard error or interval is missing."""
    is_fixed: bool
    is_penalized: bool

    def get_cell(self, column: int, compaction: Compaction) -> str:
        """Return the text that is painted. A name is shortened later, if it does not fit."""
        if column != INTERVAL_COLUMN or compaction < Compaction.HALF_WIDTHS:
            return self.texts[column]
        is_stacked = compaction is Compaction.STACKED_LIMITS
        return self.short_interval.replace(" … ", "\n… " if is_stacked else " … ")

    def describe_toggle(self, column: int) -> str:
        if not (name := self.parameter_name):
            return ""
        if column == PENALIZED_COLUMN:
            return f"Whether the penalty applies to {name}"
        return f"{'Free' if self.is_fixed else 'Fix'} {name}"


class CoefficientColumnLayout(NamedTuple):
    """How the text columns fit into the available width."""

    min_widths: list[int]
    """Zero for a column that is hidden because it is empty."""
    font: QFont
    headers: list[str]
    compaction: Compaction


def format_parameter_title(fit: Fit, name: str) -> str:
    """Append the predictor of a regression coefficient, or the role of a line's coefficient."""
    model = fit.solution.problem.model
    if term := fit.solution.curve.term_labels.get(name):
        return f"{name}  {term}"
    is_line = model.has_adjustable_degree and model.polynomial_degree == 1
    if is_line and name == "c1":
        return f"{name}  slope"
    # In a centered line, c0 is the value at the center and not the intercept.
    return f"{name}  intercept" if is_line and name == "c0" and not fit.center else name


def format_row_texts(
    fit: Fit, name: str, estimate: Estimate, unit: str
) -> tuple[list[str], str, str]:
    """Return the `texts`, `short_name` and `short_interval` of a `CoefficientRow`."""
    value, stderr, interval, _ = estimate
    numbers = format_value(value, stderr), format_error(stderr), format_interval(interval, stderr)
    kept_fraction = fit.kept.get(name)
    kept_text = "" if kept_fraction is None else f"{kept_fraction:.0%}"
    title = format_parameter_title(fit, name)
    texts = [f"{title} ({unit})" if unit else title, *map(use_unicode_minus, numbers), kept_text]
    return texts, title, _format_half_width(estimate) or texts[INTERVAL_COLUMN]


def _format_half_width(estimate: Estimate) -> str:
    """Return "" unless the interval is closed, and symmetric about the value."""
    value, (lower, upper) = estimate.value, estimate.interval or (None, None)
    if value is None or lower is None or upper is None:
        return ""
    shorter, longer = sorted((value - lower, upper - value))
    is_symmetric = 0 < (1 - MAX_ASYMMETRY) * longer <= shorter < math.inf
    return use_unicode_minus(f"± {format_error(longer)}") if is_symmetric else ""


def compute_column_layout(
    rows: Sequence[CoefficientRow],
    level_text: str,
    font: QFont,
    available_width: int,
    least: Compaction,
) -> CoefficientColumnLayout:
    """Use the first compaction from `least` on with which the columns fit."""
    small_font, header_metrics = QFont(font), QFontMetrics(font)
    small_font.setPointSizeF(SMALL_FONT_SCALE * font.pointSizeF())
    headers = [HEADERS[column] for column in TEXT_COLUMNS]
    headers[STDERR_COLUMN] = SHORT_STDERR_HEADER
    for compaction in list(Compaction)[least:]:
        cell_font = small_font if compaction else font
        metrics = QFontMetrics(cell_font)
        has_half_widths = compaction >= Compaction.HALF_WIDTHS
        headers[INTERVAL_COLUMN] = f"{level_text} {'CI' if has_half_widths else 'interval'}"
        header_widths = [_measure_texts(header_metrics, header) for header in headers]
        widths = _measure_columns(rows, header_widths, metrics, compaction)
        if compaction >= Compaction.SHORT_NAMES:
            short_width = _measure_texts(metrics, "", *(row.short_name for row in rows))
            min_name_width = min(short_width, available_width // 3)
            max_name_width = max(min_name_width, available_width - sum(widths[1:]))
            widths[NAME_COLUMN] = min(widths[NAME_COLUMN], max_name_width)
        is_stackable = any(" … " in row.short_interval for row in rows)
        if sum(widths) <= available_width or (
            compaction is Compaction.SHORT_NAMES and not is_stackable
        ):
            break
    long_width = _measure_texts(header_metrics, HEADERS[STDERR_COLUMN])
    if sum(widths) - widths[STDERR_COLUMN] + long_width <= available_width:
        headers[STDERR_COLUMN] = HEADERS[STDERR_COLUMN]
        widths[STDERR_COLUMN] = max(widths[STDERR_COLUMN], long_width)
    return CoefficientColumnLayout(widths, cell_font, headers, compaction)


def _measure_columns(
    rows: Sequence[CoefficientRow],
    header_widths: Sequence[int],
    metrics: QFontMetrics,
    compaction: Compaction,
) -> list[int]:
    """Return the width of each column. An empty one gets 0, except that of the standard error."""
    widths = []
    for column, header_width in enumerate(header_widths):
        texts = {line for row in rows for line in row.get_cell(column, compaction).splitlines()}
        if content := texts - {"", MISSING_VALUE}:
            widths.append(max(_measure_texts(metrics, *content), header_width))
        else:
            widths.append(header_width if column == STDERR_COLUMN else 0)
    return widths


def _measure_texts(metrics: QFontMetrics, *texts: str) -> int:
    return max(map(metrics.horizontalAdvance, texts)) + COMPACT_CELL_PADDING


def allocate_widths(
    current_widths: list[int], min_widths: list[int], available_width: int
) -> list[int]:
    """Keep `current_widths` while they suffice, so that numbers do not jitter. Else rescale."""
    if sum(current_widths) == available_width and all(
        min_width <= width and bool(min_width) == bool(width)
        for min_width, width in zip(min_widths, current_widths, strict=True)
    ):
        return current_widths
    widths = [min_width * available_width // sum(min_widths) for min_width in min_widths]
    widths[NAME_COLUMN] += available_width - sum(widths)
    return widths
