"""The axes of a figure: their labels, limits, scales and ticks."""

import textwrap

import numpy as np
from matplotlib import dates, rcParams, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from lsqstudio.errors import FitError
from lsqstudio.export import plot_spec
from lsqstudio.export.context import AxisLimits
from lsqstudio.export.plot_spec import AxisRange, ZeroBreak
from lsqstudio.formatting import sanitize_line, typeset_powers
from lsqstudio.tables import TimeAxis
from lsqstudio.typing import Floats

_SECONDS_PER_DAY = 86_400
_CHARACTER_WIDTH = 0.52
"""The mean width of a character, as a fraction of the font size."""


def get_size_in_inches(axes: Axes) -> Floats:
    return np.array(axes.bbox.size) / axes.figure.dpi


def set_axis_labels(axes: Axes, x_label: str, y_label: str) -> None:
    """Set both labels as plain text, in which a dollar sign does not start math mode."""
    width, height = get_size_in_inches(axes)
    axes.set_xlabel(wrap_label(x_label, width), parse_math=False)
    axes.set_ylabel(wrap_label(y_label, height), parse_math=False)


def wrap_label(text: str, inches: float, max_lines: int = 3) -> str:
    """Wrap `text` into lines of about this length. Powers are typeset, unless it holds TeX."""
    text = text if "$" in text else typeset_powers(text)
    line_length = int(inches * 72 / (_CHARACTER_WIDTH * rcParams["font.size"]))
    return textwrap.fill(
        sanitize_line(text), max(line_length, 14), max_lines=max_lines, placeholder="…"
    )


def has_offset_text(axis: Axis) -> bool:
    """Return whether a scale factor or an offset is shown at the end of `axis`."""
    axis.get_ticklabels()  # The offset is computed when the ticks are formatted.
    return bool(axis.get_major_formatter().get_offset())


def resolve_limits(
    name: str,
    given: tuple[float | None, float | None],
    shown: AxisLimits | None,
    data_range: AxisRange | None,
    is_log: bool,
) -> AxisLimits:
    """Prefer the `given` limits of the axis `name`, then those `shown` in the window.

    Only two given limits may be in descending order, which reverses the axis.
    """
    low, high = data_range or (0.0, 1.0)
    defaults = shown or ((10**low, 10**high) if is_log else (low, high))
    low, high = (
        default if limit is None else limit for limit, default in zip(given, defaults, strict=True)
    )
    if is_log and min(low, high) <= 0:
        raise FitError(f"The limits of a log {name} axis must be above 0, not {min(low, high):g}.")
    if low >= high and None in given:
        raise FitError(f"The {name} axis would run from {low:g} to {high:g}. Give both its limits.")
    return low, high


class FigureXAxis:
    """The x axis, which converts dates to matplotlib's days and moves 0 onto a log scale."""

    def __init__(
        self, x: Floats, limits: AxisLimits, is_log: bool, time_axis: TimeAxis | None
    ) -> None:
        self._is_log = is_log
        self._zero_break = plot_spec.find_zero_break(x) if is_log else None
        has_dates = time_axis and time_axis.kind != "duration" and not is_log
        self._time_axis = time_axis if has_dates else None
        self._limits = limits

    def sample(self, count: int, x_range: AxisLimits | None = None) -> Floats:
        """Return about `count` increasing x values, evenly spaced along the axis in `x_range`."""
        space = np.geomspace if self._is_log else np.linspace
        x = space(min(self._limits), max(self._limits), count)
        if self._zero_break:
            x = np.r_[0.0, x[x > 10**self._zero_break.edge]]
        return np.unique(x.clip(*x_range)) if x_range else x

    def to_coordinates(self, x: Floats) -> Floats:
        if self._zero_break:
            return np.where(x == 0, 10**self._zero_break.position, x)
        if self._time_axis is None:
            return x
        return self._time_axis.to_unix(x) / _SECONDS_PER_DAY + dates.date2num(np.datetime64("1970"))

    def scale_errors(self, sigma_x: Floats | None) -> Floats | None:
        """Convert lengths along x, as `to_coordinates` converts positions."""
        if sigma_x is None or self._time_axis is None:
            return sigma_x
        return self.to_coordinates(sigma_x) - self.to_coordinates(0 * sigma_x)

    def configure(self, axes: Axes) -> None:
        """Set the scale, limits and ticks."""
        if self._is_log:
            axes.set_xscale("log")
        low, high = self.to_coordinates(np.array(self._limits))
        axes.set_xlim(low, high)
        if self._zero_break and min(low, high) < 10**self._zero_break.position:
            _draw_zero_break(axes, self._zero_break)
        if self._time_axis:
            _set_date_ticks(axes, is_clock=self._time_axis.kind == "clock")


def _set_date_ticks(axes: Axes, is_clock: bool) -> None:
    max_ticks = max(round(1.5 * axes.figure.bbox.width / axes.figure.dpi), 5)
    locator = dates.AutoDateLocator(minticks=max(max_ticks // 3, 2), maxticks=max_ticks)
    axes.xaxis.set_major_locator(locator)
    if is_clock:
        low, high = sorted(axes.get_xlim())
        pattern = "%H:%M" if (high - low) * _SECONDS_PER_DAY > 600 else "%H:%M:%S"
        axes.xaxis.set_major_formatter(dates.DateFormatter(pattern))
    else:
        axes.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def _draw_zero_break(axes: Axes, zero_break: ZeroBreak) -> None:
    """Draw a break mark on a log axis, with a tick for 0 to its left."""
    edge, high = 10**zero_break.edge, max(axes.get_xlim())
    major = [x for x in ticker.LogLocator(numticks=8).tick_values(edge, high) if edge < x < high]
    minor = ticker.LogLocator(subs="auto", numticks=8).tick_values(edge, high)
    labels = ["0", *map(ticker.LogFormatterSciNotation(), major)]
    axes.set_xticks([10**zero_break.position, *major], labels)
    axes.set_xticks([x for x in minor if 1.3 * edge < x < high], minor=True)
    axes.axvline(edge, color="white", linewidth=3, zorder=5)
    transform = axes.get_xaxis_transform()
    axes.text(edge, 0, "//", transform=transform, ha="center", va="center", zorder=6)


def get_clip_limits(axes: Axes) -> AxisLimits:
    """Return y limits far outside the view, but small enough for the renderer's arithmetic."""
    low, high = sorted(axes.get_ylim())
    if axes.get_yscale() == "log":
        return low / 1e3, high * 1e3
    return low - 20 * (high - low), high + 20 * (high - low)


def clip_curve(axes: Axes, y: Floats) -> Floats:
    """Clip `y`, and break the line at poles, where it jumps from above the view to below it."""
    low, high = sorted(axes.get_ylim())
    return plot_spec.break_at_poles(y, low, high).clip(*get_clip_limits(axes))
