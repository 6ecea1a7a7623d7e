"""The points of a figure: markers, error bars, and a density where they are many."""

from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.colors import LinearSegmentedColormap, LogNorm, to_rgba
from matplotlib.lines import Line2D

from lsqstudio.export import plot_spec
from lsqstudio.export.figure_renderer.axes import get_size_in_inches
from lsqstudio.export.figure_renderer.style import scale_width
from lsqstudio.typing import Floats

MAX_MARKERS = 3000
"""More points than this are drawn as a density, which keeps vector files small."""
_DENSITY_CELLS_PER_INCH, _MAX_DENSITY_CELLS = 70, 600


def compute_marker_size(point_count: int) -> float:
    """Return a size in points, which shrinks from about 30 to 3,000 markers."""
    relative_size = np.interp(np.log10(max(point_count, 1)), [1.5, 3.5], [0.47, 0.16])
    return float(relative_size * rcParams["font.size"])


def draw_markers(axes: Axes, x: Floats, y: Floats, **style: Any) -> Line2D:
    """Draw markers, or their density if there are many. The axis limits must be set first."""
    if len(x) > MAX_MARKERS:
        _draw_density(axes, x, y, style["color"])
        x, y = x[:0], y[:0]  # An empty line still gives the legend its marker.
    return axes.plot(x, y, linestyle="none", **style)[0]


def draw_error_bars(
    axes: Axes, x: Floats, y: Floats, sigma: Floats | None, sigma_x: Floats | None, color: str
) -> None:
    if len(x) > MAX_MARKERS or (sigma is None and sigma_x is None):
        return
    has_caps, width = len(x) <= plot_spec.MAX_CAPPED_ERROR_BARS, scale_width(0.6)
    style: dict[str, Any] = {"elinewidth": width, "capthick": width, "zorder": 2.5}
    style |= {"capsize": scale_width(1.6)} if has_caps else {"alpha": 0.35}
    axes.errorbar(x, y, sigma, sigma_x, "none", ecolor=color, **style)


def _draw_density(axes: Axes, x: Floats, y: Floats, color: str) -> None:
    """Draw a two-dimensional histogram with a logarithmic color scale."""
    cell_counts = get_size_in_inches(axes) * _DENSITY_CELLS_PER_INCH
    column_count, row_count = np.minimum(cell_counts, _MAX_DENSITY_CELLS).astype(int)
    columns, x_edges = _bin_along_axis(axes.xaxis, x, column_count)
    rows, y_edges = _bin_along_axis(axes.yaxis, y, row_count)
    is_visible = (columns >= 0) & (columns < column_count) & (rows >= 0) & (rows < row_count)
    cells = (rows[is_visible] * column_count + columns[is_visible]).astype(np.intp)
    counts = np.bincount(cells, minlength=column_count * row_count).reshape(row_count, -1)
    lightest = 0.45 * np.array(to_rgba(color)) + 0.55  # An isolated point must stay visible.
    axes.pcolormesh(
        x_edges,
        y_edges,
        np.ma.masked_equal(counts, 0),
        cmap=LinearSegmentedColormap.from_list("density", [lightest, color], 8),
        norm=LogNorm(1, max(counts.max(), 4)),
        rasterized=True,
        zorder=1.5,
    )


def _bin_along_axis(axis: Axis, values: Floats, bin_count: int) -> tuple[Floats, Floats]:
    """Return each value's bin, which may be out of range or NaN, and the bin edges."""
    transform = axis.get_transform()
    low, high = transform.transform(np.array(axis.get_view_interval()))
    with np.errstate(all="ignore"):
        bins = np.floor((transform.transform(values) - low) * (bin_count / (high - low)))
    return bins, transform.inverted().transform(np.linspace(low, high, bin_count + 1))
