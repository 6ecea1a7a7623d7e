"""The transform between data and pixels, and axes with linear, logarithmic or date ticks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from html import escape
from typing import Any

import numpy as np
import pyqtgraph as pg
from numpy.typing import ArrayLike
from PySide6.QtCore import QDateTime, QPointF, QRectF, Qt, QTimeZone
from PySide6.QtGui import QFontMetrics
from PySide6.QtWidgets import QApplication

from lsqstudio.export.plot_spec import ZeroBreak, extract_unit
from lsqstudio.formatting import format_superscript, format_tick_label, typeset_powers
from lsqstudio.gui import theme
from lsqstudio.tables import TimeAxis
from lsqstudio.typing import Floats, Mask

TickLevels = list[tuple[float, list[float]]]
"""The spacing and positions of each level of ticks, coarsest first, as pyqtgraph expects."""

SECONDS_PER_DAY = 86_400
X_TICK_SPACING, Y_TICK_SPACING = 76, 52
"""The preferred minimum distance between ticks, in pixels."""
TICK_LABEL_GAP = 16
MAX_LOG_EXPONENT = 300
"""Keeps 10**exponent within the range of float64."""
_SCALAR_TYPES = float, int


@dataclass(frozen=True)
class AxisScale:
    """The mapping between data values and pixels along one axis that is `length` pixels long.

    `start` and `end` are the view coordinates of its first and last pixel. A view coordinate is
    the data value, or its base-10 logarithm if `is_log`. Layers leave log axes to this class.
    """

    start: float
    end: float
    length: float
    is_log: bool = False
    zero_break: ZeroBreak | None = None

    def to_view(self, values: ArrayLike) -> Any:
        """Convert data to view coordinates. Values that a log axis cannot show become NaN."""
        values = np.asarray(values, dtype=float)
        if not self.is_log:
            return values
        logs = np.log10(np.where(values > 0, values, np.nan))
        return np.where(values == 0, self.zero_break.position, logs) if self.zero_break else logs

    def to_pixels(self, values: ArrayLike) -> Any:
        """Values far outside the view may overflow, which painting and rendering ignore."""
        factor = self.length / (self.end - self.start)
        if isinstance(values, _SCALAR_TYPES) and not self.is_log:
            return np.float64((float(values) - self.start) * factor)
        pixels = np.subtract(
            self.to_view(values) if self.is_log else values, self.start, dtype=float
        )
        pixels *= factor
        return pixels

    def to_data(self, pixels: ArrayLike) -> Any:
        if isinstance(pixels, _SCALAR_TYPES) and not self.is_log:
            return np.float64(self.start + pixels * ((self.end - self.start) / self.length))
        coordinates = self.start + np.asarray(pixels) * ((self.end - self.start) / self.length)
        with np.errstate(over="ignore"):
            return 10.0**coordinates if self.is_log else coordinates

    def is_between_pixels(self, values: Floats, low_pixel: float, high_pixel: float) -> Mask:
        """Test which `values` are drawn between two pixels. `low_pixel` has the lower value."""
        low, high = self.to_data([low_pixel, high_pixel])
        is_inside = (values >= low) & (values <= high)
        if self.zero_break and low <= 10**self.zero_break.position <= high:
            is_inside |= values == 0
        return is_inside

    def round_to_pixel(self, value: float) -> float:
        """Round `value` to the fewest decimals that resolve half a pixel."""
        pixel_size = abs(float(self.to_data(self.to_pixels(value) + 1)) - value)
        if not 0 < pixel_size < math.inf:
            return value
        return round(value, -math.floor(math.log10(pixel_size / 2)))

    def sample_values(self, pixel_step: float = 2.0) -> Floats:
        """Return data values that span the axis, about `pixel_step` pixels apart. Read only."""
        return _sample_values(self, pixel_step)


@lru_cache(maxsize=16)
def _sample_values(scale: AxisScale, pixel_step: float) -> Floats:
    values = scale.to_data(np.linspace(0, scale.length, int(scale.length / pixel_step) + 2))
    if scale.zero_break:
        values = np.r_[0.0, values[values > 10**scale.zero_break.edge]]
    values.flags.writeable = False
    return values


@dataclass(frozen=True)
class Viewport:
    """The scales of a plot at one moment. It is immutable, so a worker thread may use it."""

    x: AxisScale
    y: AxisScale
    pixel_ratio: float = 1.0

    @property
    def rect(self) -> QRectF:
        return QRectF(0, 0, self.x.length, self.y.length)

    def to_pixels(self, x: ArrayLike, y: ArrayLike) -> tuple[Floats, Floats]:
        return self.x.to_pixels(x), self.y.to_pixels(y)

    def to_point(self, x: float, y: float) -> QPointF:
        """Convert one data point to its pixel position."""
        return QPointF(float(self.x.to_pixels(x)), float(self.y.to_pixels(y)))


class DateTicker:
    """Locates and labels ticks on whole days, hours and so on, for values on a `TimeAxis`."""

    def __init__(self, time_axis: TimeAxis, metrics: QFontMetrics) -> None:
        self._time_axis = time_axis
        self._date_axis = pg.DateAxisItem(utcOffset=0)
        self._date_axis.fontMetrics = metrics

    def compute_ticks(self, low: float, high: float, length: float) -> TickLevels:
        """Return the two coarsest levels, such as days and the hours between them."""
        low, high = self._time_axis.to_unix(np.array([low, high]))
        # Understating the length spreads pyqtgraph's ticks as widely as the numeric ones.
        levels = self._date_axis.tickValues(low, high, max(0.7 * length, 1))[:2]
        return [
            (spacing, self._time_axis.from_unix(np.array(timestamps)).tolist())
            for spacing, timestamps in levels
        ]

    def format_labels(self, values: Sequence[float], spacing: float) -> list[str]:
        timestamps = self._time_axis.to_unix(np.array(values)).round(3)
        if SECONDS_PER_DAY <= spacing < 28 * SECONDS_PER_DAY:
            # pyqtgraph would show the day without its month.
            return [
                QDateTime.fromSecsSinceEpoch(round(timestamp), QTimeZone.utc()).toString("MMM d")
                for timestamp in timestamps
            ]
        return self._date_axis.tickStrings(timestamps.tolist(), 1, spacing)


class PlotAxis(pg.AxisItem):
    """A themed axis whose tick labels stay distinct at any offset and magnitude."""

    def __init__(self, orientation: str) -> None:
        # The base constructor calls overrides that read these attributes.
        self._title = self._short_title = ""
        self._style_key: object = None
        self.zero_break: ZeroBreak | None = None
        self._date_ticker: DateTicker | None = None
        super().__init__(orientation, maxTickLength=4)
        self.enableAutoSIPrefix(False)
        self.setStyle(hideOverlappingLabels=12, textFillLimits=[(0, 1.0)])

    def set_title(self, title: str, short_title: str = "") -> None:
        """Show `title` as plain text. pyqtgraph's `setLabel` would interpret it as HTML.

        `short_title` replaces it on a short axis, and by default is `title` without its unit.
        """
        if title != self._title:
            self._title = title
            self._short_title = short_title or title.removesuffix(extract_unit(title)).strip()
            self.apply_theme()
            self.resizeEvent()  # Centers the title.

    def set_time_axis(self, time_axis: TimeAxis | None) -> None:
        """Label the ticks as dates, unless `time_axis` is None or holds durations."""
        self._date_ticker = None
        if time_axis and time_axis.kind != "duration":
            self._date_ticker = DateTicker(time_axis, QFontMetrics(self.font()))
        self.apply_theme()

    def apply_theme(self) -> None:
        colors, title = theme.get_colors(), self._truncate_title()
        key = colors, title, self._date_ticker, QApplication.font(), self.font()
        if key == self._style_key:
            return  # Setting the label lays out rich text, which is slow.
        self._style_key = key
        self.setPen(colors.border)
        self.setTextPen(colors.muted)
        self.label.setFont(QApplication.font())
        self.setLabel(escape(title), color=colors.muted)

    def get_ticks(self) -> TickLevels:
        """Return the ticks of the current range."""
        return self.tickValues(self.range[0], self.range[1], self._get_length())

    def get_tick_labels(self) -> list[str]:
        return [
            label
            for spacing, positions in self.get_ticks()
            for label in self.tickStrings(positions, 1, spacing)
        ]

    def resizeEvent(self, ev: object = None) -> None:
        if self._title and self.labelText != escape(self._truncate_title()):
            self.apply_theme()
        super().resizeEvent(ev)  # Centers the title, so it comes after any change of that.

    def tickValues(self, minVal: float, maxVal: float, size: float) -> TickLevels:
        low, high = sorted((minVal, maxVal))
        if not 0 < high - low < math.inf:
            return []
        spacing = Y_TICK_SPACING if self.orientation == "left" else X_TICK_SPACING
        # A short axis takes denser ticks, up to four intervals of at least 20 pixels.
        max_intervals = max(size / spacing, min(size / 20, 4), 2)
        if zero := self.zero_break:
            zero_ticks = [zero.position] if low < zero.position < high else []
            return [
                (1.0, zero_ticks + _compute_log_ticks(max(low, zero.edge), high, max_intervals))
            ]
        if self.logMode:
            return [(1.0, _compute_log_ticks(low, high, max_intervals))]
        if self._date_ticker:
            return self._date_ticker.compute_ticks(low, high, size)
        return [self._compute_legible_ticks(low, high, size, max_intervals)]

    def tickStrings(self, values: Sequence[float], scale: float, spacing: float) -> list[str]:
        if self.logMode:
            zero = self.zero_break.position if self.zero_break else None
            return ["0" if value == zero else format_log_tick_label(value) for value in values]
        if self._date_ticker:
            return self._date_ticker.format_labels(values, spacing)
        return format_tick_labels(values, spacing)

    def _compute_legible_ticks(
        self, low: float, high: float, length: float, max_intervals: float
    ) -> tuple[float, list[float]]:
        """Compute enough linear ticks to convey the scale, with labels that do not overlap."""
        spacing, positions = compute_linear_ticks(low, high, max_intervals)
        if len(positions) < 2:  # A single tick conveys no scale.
            max_intervals *= 1.5
            spacing, positions = compute_linear_ticks(low, high, max_intervals)
        if self.orientation != "bottom" or not positions:
            return spacing, positions
        labels = format_tick_labels(positions, spacing)
        label_width = max(map(QFontMetrics(self.font()).horizontalAdvance, labels))
        max_intervals = min(max_intervals, length / (label_width + TICK_LABEL_GAP))
        return compute_linear_ticks(low, high, max(max_intervals, 2))

    def _get_length(self) -> float:
        return self.height() if self.orientation == "left" else self.width()

    def _truncate_title(self) -> str:
        """Shorten the title to the length of the axis."""
        metrics, title = QFontMetrics(self.font()), self._title
        available_width = max(int(self._get_length()), 60)
        if metrics.horizontalAdvance(title) > available_width:
            title = self._short_title or title
        title = typeset_powers(title)
        return metrics.elidedText(title, Qt.TextElideMode.ElideRight, available_width)


def compute_linear_ticks(
    low: float, high: float, max_intervals: float
) -> tuple[float, list[float]]:
    """Return a spacing of 1, 2 or 5 times a power of ten, and its multiples in [low, high]."""
    min_spacing = (high - low) / max_intervals
    unit = 10.0 ** math.floor(math.log10(min_spacing))
    spacing = next(unit * factor for factor in (1, 2, 5, 10, 20) if unit * factor >= min_spacing)
    multiples = range(math.ceil(low / spacing), math.floor(high / spacing) + 1)
    return spacing, [multiple * spacing for multiple in multiples]


def format_tick_labels(values: Sequence[float], spacing: float) -> list[str]:
    """Format linear ticks with just enough digits to distinguish them."""
    max_magnitude = max(map(abs, values), default=0.0)
    return [format_tick_label(value, spacing, max_magnitude) for value in values]


def format_log_tick_label(exponent: float) -> str:
    """Format 10**exponent, as a power of ten if it is very large or very small."""
    if exponent == round(exponent) and not -3 < exponent < 5:
        return "10" + format_superscript(round(exponent))
    return f"{10**exponent:.10g}"


def _compute_log_ticks(low: float, high: float, max_intervals: float) -> list[float]:
    """Return tick positions between `low` and `high`, all as base-10 logarithms.

    The ticks are linear within one decade, at 1, 2 and 5 for a few decades, and at whole decades
    for many.
    """
    low, high = max(low, -MAX_LOG_EXPONENT), min(high, MAX_LOG_EXPONENT)
    if low >= high:
        return []
    if high - low < 1:
        _, values = compute_linear_ticks(10**low, 10**high, max_intervals)
        return [math.log10(value) for value in values if value > 0]
    if 3 * (high - low) > max_intervals:
        return compute_linear_ticks(low, high, min(max_intervals, high - low))[1]
    decades = range(math.floor(low), math.ceil(high))
    ticks = (decade + math.log10(factor) for decade in decades for factor in (1, 2, 5))
    return [tick for tick in ticks if low <= tick <= high]
