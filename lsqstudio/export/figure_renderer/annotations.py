"""The text on a figure of a fit: its legend, the box of results, and the labels of peaks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import rcParams
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.transforms import Bbox

from lsqstudio.analysis.result import FitResult
from lsqstudio.document.figure_style import FigureStyle
from lsqstudio.errors import FitError
from lsqstudio.export.figure_renderer.axes import get_size_in_inches, has_offset_text, wrap_label
from lsqstudio.export.quoting import format_equation, format_estimates, format_r2_statement
from lsqstudio.formatting import sanitize_line, truncate_text
from lsqstudio.solver.derived import strip_derived_units
from lsqstudio.typing import Floats

LegendEntries = Sequence[tuple[str, Artist]]

MAX_BOX_LINES = 24
_Y_AXIS_EMS = 6.4
_MAX_LABEL_LENGTH = 48
_BOX_INSET = 0.025
_CORNERS = [("upper", "left"), ("upper", "right"), ("lower", "right"), ("lower", "left")]
_MIN_DATA_FRACTION = 0.4
"""Extending the axis for text leaves the data at least this fraction of the height."""


def add_legend(axes: Axes, entries: LegendEntries, style: FigureStyle) -> None:
    """Above the axes, where it hides no point, it has as many columns as fit."""
    if not style.legend or len(entries) < 2:
        return
    labels = [truncate_text(sanitize_line(label), _MAX_LABEL_LENGTH) for label, _ in entries]
    font_pixels = rcParams["font.size"] / 72 * axes.figure.dpi
    available_width = axes.figure.bbox.width - _Y_AXIS_EMS * font_pixels
    placement: dict[str, Any] = {"loc": style.legend_position.replace("_", " ")}
    if is_above := style.legend_position == "above":
        padding = 1.8 if has_offset_text(axes.yaxis) else 0.2
        placement = {"loc": "lower left", "bbox_to_anchor": (0, 1), "borderaxespad": padding}
    elif style.legend_position == "right":
        placement = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
    if style.black_white:
        placement["handlelength"] = 3  # Long enough to show the dashes beside the marker.
    for column_count in range(len(entries) if is_above else 1, 0, -1):
        handles = [handle for _, handle in entries]
        legend = axes.legend(handles, labels, ncols=column_count, **placement)
        for text in legend.get_texts():
            text.set_parse_math(False)
        if column_count == 1 or legend.get_window_extent().width <= available_width:
            break


def list_box_lines(results: Sequence[tuple[str, FitResult]], style: FigureStyle) -> list[str]:
    """With several series, each line starts with the name of its series."""
    lines = []
    for title, result in results:
        names = style.box_parameters.replace(",", " ").split()
        if names == ["all"]:
            names = [*result.params, *strip_derived_units(result.solution.problem.options.derived)]
        statements = [
            format_equation(result, style) if style.box_equation else "",
            *format_estimates(result, names, style),
            format_r2_statement(result) if style.box_r2 else "",
        ]
        prefix = f"{title}: " if len(results) > 1 else ""
        lines += [prefix + statement for statement in statements if statement]
        if len(lines) > MAX_BOX_LINES:
            raise FitError(
                f"The box holds up to {MAX_BOX_LINES} lines. Choose fewer parameters or series."
            )
    return lines


def add_box(axes: Axes, lines: Sequence[str], style: FigureStyle) -> None:
    """Put `lines` in the corner that covers the least data, and extend the y axis if needed."""
    if not lines:
        return
    _apply_layout(axes)
    width = get_size_in_inches(axes)[0]
    content = "\n".join(wrap_label(line, 0.95 * width, max_lines=8) for line in lines)
    settings: dict[str, Any] = {"fontsize": rcParams["legend.fontsize"], "linespacing": 1.35}
    box = axes.text(0, 0, content, transform=axes.transAxes, parse_math=False, **settings)
    box.set(in_layout=False, multialignment="left", zorder=7)
    points, legend = _sample_drawn_pixels(axes), axes.get_legend()
    has_fixed_legend = legend and style.legend_position != "best"

    def compute_cost(corner: tuple[str, str]) -> float:
        extent = _move_to_corner(box, corner)
        is_on_legend = legend and has_fixed_legend and extent.overlaps(legend.get_window_extent())
        return np.inf if is_on_legend else _measure_intrusion(extent, points, corner[0] == "upper")

    corner = min(_CORNERS, key=compute_cost)
    extent, is_upper = _move_to_corner(box, corner), corner[0] == "upper"
    if (style.y_max if is_upper else style.y_min) is None:
        _extend_axis_for_box(axes, extent, points, is_upper)


def label_peaks(axes: Axes, x: Floats, y: Floats, labels: Sequence[str], can_expand: bool) -> None:
    """Write each label above its apex, vertically if neighbors would otherwise overlap."""
    _apply_layout(axes)
    settings: dict[str, Any] = {"fontsize": rcParams["legend.fontsize"], "ha": "center"}
    texts = [
        axes.annotate(
            label, (u, v), (0, 0.4), textcoords="offset fontsize", va="bottom", **settings
        )
        for label, u, v in sorted(zip(labels, x, y, strict=True), key=lambda entry: entry[1])
    ]
    extents = [text.get_window_extent().padded(1) for text in texts]
    if any(map(Bbox.overlaps, extents, extents[1:])):
        for text in texts:
            text.set_rotation(90)
    for text in texts:
        text.set_in_layout(False)
        apex, top = axes.transData.transform(text.xy)[1], text.get_window_extent().y1
        if can_expand and top > axes.bbox.y1 > apex:
            _compress_y_axis(axes, apex - axes.bbox.y0, axes.bbox.height - (top - apex), True)


def _apply_layout(axes: Axes) -> None:
    figure = axes.figure
    if isinstance(figure, Figure) and (engine := figure.get_layout_engine()):
        engine.execute(figure)


def _move_to_corner(box: Text, corner: tuple[str, str]) -> Bbox:
    vertical, horizontal = corner
    x = _BOX_INSET if horizontal == "left" else 1 - _BOX_INSET
    y, alignment = (1 - _BOX_INSET, "top") if vertical == "upper" else (_BOX_INSET, "bottom")
    box.set(position=(x, y), horizontalalignment=horizontal, verticalalignment=alignment)
    return box.get_window_extent().padded(0.6 * rcParams["font.size"] / 72 * box.figure.dpi)


def _sample_drawn_pixels(axes: Axes) -> Floats:
    """Return the visible vertices of the lines, markers and caps, and the corners of labels."""
    with np.errstate(all="ignore"):
        parts = [line.get_transform().transform(line.get_xydata()) for line in axes.lines]
    parts += [text.get_window_extent().corners() for text in axes.texts[:-1]]
    points = np.vstack([np.empty((0, 2)), *parts])
    return points[((points >= axes.bbox.min) & (points <= axes.bbox.max)).all(axis=1)]


def _measure_intrusion(extent: Bbox, points: Floats, is_upper: bool) -> float:
    """Return how far, in pixels, the data under the box reaches past its inner edge."""
    y = points[(points[:, 0] > extent.x0) & (points[:, 0] < extent.x1), 1]
    return float((y - extent.y0 if is_upper else extent.y1 - y).max(initial=0))


def _extend_axis_for_box(axes: Axes, extent: Bbox, points: Floats, is_upper: bool) -> None:
    if intrusion := _measure_intrusion(extent, points, is_upper):
        available = extent.y0 - axes.bbox.y0 if is_upper else axes.bbox.y1 - extent.y1
        _compress_y_axis(axes, available + intrusion, available, is_upper)


def _compress_y_axis(axes: Axes, length: float, new_length: float, is_upper: bool) -> None:
    """Extend one end of the axis, so that what spans `length` pixels spans `new_length`."""
    factor = 1 / max(new_length / length, _MIN_DATA_FRACTION)
    fractions = [(0, 0), (0, factor)] if is_upper else [(0, 1 - factor), (0, 1)]
    bottom, top = (axes.transAxes + axes.transData.inverted()).transform(fractions)[:, 1]
    axes.set_ylim(bottom, top)
