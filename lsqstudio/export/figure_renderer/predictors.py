"""Figures of a fit to two predictors: a contour map, a 3D surface, or a curve for each level."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap, LinearSegmentedColormap
from matplotlib.figure import Figure

from lsqstudio.analysis.surface.grid import SURFACE_COLORS
from lsqstudio.document.predictors import get_surface_view
from lsqstudio.errors import FitError
from lsqstudio.export import plot_spec
from lsqstudio.export.context import ExportContext
from lsqstudio.export.figure_renderer import marks
from lsqstudio.export.figure_renderer.annotations import add_legend
from lsqstudio.export.figure_renderer.axes import set_axis_labels
from lsqstudio.export.figure_renderer.style import get_palette, scale_width
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.predictor_views import Levels, SurfaceGrid
from lsqstudio.solver.sampling import sample_row_indices

_MAX_MARKERS, _MAX_LEGEND_LEVELS = 5000, 12
_MAP_NODE_COUNT, _MESH_NODE_COUNT, _CURVE_SAMPLES = 161, 41, 400
_GRAY_MARKERS, _GRAY_LINE_STYLES = "os^Dv<>p", ("-", "--", ":", "-.")


def choose_predictor_view(context: ExportContext, options: ExportOptions) -> str:
    """Return the view that `options.plot` names, or else that of the window. It may be "none"."""
    data = context.result.data
    is_pair = data.predictor_count == 2 and len(data.categories) < 2 and not data.response_names
    if options.plot in ("contour", "3d", "levels"):
        if not is_pair or (data.categories and options.plot != "levels"):
            kind = "predictors, at least one" if options.plot == "levels" else "predictors, both"
            raise FitError(f"The plot {options.plot!r} needs two {kind} of them numeric.")
        return options.plot
    if options.plot == "surface":
        return "none"
    if data.categories and (data.predictor_count == 1 or (is_pair and not context.series)):
        return "levels"
    return get_surface_view(context.series, context.view) if is_pair and context.series else "none"


def draw_predictor_view(
    figure: Figure, context: ExportContext, options: ExportOptions, view: str
) -> None:
    draw = {"contour": _draw_contour_map, "3d": _draw_mesh, "levels": _draw_levels}[view]
    draw(figure, context, options)


def _get_colormap(options: ExportOptions) -> Colormap:
    colors = ("#f4f4f4", "#707070") if get_palette(options).is_gray else SURFACE_COLORS
    return LinearSegmentedColormap.from_list("fit", colors)


def _draw_contour_map(figure: Figure, context: ExportContext, options: ExportOptions) -> None:
    data, axes = context.result.data, figure.subplots()
    grid = SurfaceGrid.from_result(context.result, _MAP_NODE_COUNT)
    values = grid.values.clip(*grid.limits)
    filled = axes.contourf(*np.moveaxis(grid.nodes, -1, 0), values, 10, cmap=_get_colormap(options))
    axes.contour(filled, colors="white", linewidths=scale_width(0.5), linestyles="solid")
    figure.colorbar(filled).set_label(data.y_name, parse_math=False)
    x = data.x[sample_row_indices(len(data), _MAX_MARKERS)]
    size = marks.compute_marker_size(len(x))
    axes.plot(
        *x.T, "o", color="black", markersize=size, markeredgecolor="white", markeredgewidth=0.3
    )
    set_axis_labels(axes, options.x_label or data.x_names[0], options.y_label or data.x_names[1])


def _draw_mesh(figure: Figure, context: ExportContext, options: ExportOptions) -> None:
    data, grid = context.result.data, SurfaceGrid.from_result(context.result, _MESH_NODE_COUNT)
    axes: Any = figure.add_subplot(projection="3d", computed_zorder=False)
    values = grid.values.clip(*grid.limits)
    axes.plot_surface(*np.moveaxis(grid.nodes, -1, 0), values, cmap=_get_colormap(options))
    rows = sample_row_indices(len(data), _MAX_MARKERS)
    axes.scatter(
        *data.x[rows].T, data.y[rows], s=marks.compute_marker_size(len(rows)) ** 2 / 2, c="k"
    )
    labels = options.x_label or data.x_names[0], options.y_label or data.x_names[1], data.y_name
    for axis, label in zip((axes.xaxis, axes.yaxis, axes.zaxis), labels, strict=True):
        axis.set_label_text(label, parse_math=False)
        axis.get_major_locator().set_params(nbins=4)
    axes.set_box_aspect(None, zoom=0.9)


def _draw_levels(figure: Figure, context: ExportContext, options: ExportOptions) -> None:
    result, data = context.result, context.result.data
    levels, is_gray = Levels.from_result(result), get_palette(options).is_gray
    x_index = (1 - levels.predictor) % data.predictor_count
    x_label, y_label = options.x_label or data.x_names[x_index], options.y_label or data.y_name
    plots: list[tuple[Axes, np.ndarray]]
    if options.plot == "fit_residuals":
        axes, residual_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
        set_axis_labels(axes, "", y_label)
        set_axis_labels(residual_axes, x_label, plot_spec.format_residual_label(y_label))
        residual_axes.axhline(0, color=get_palette(options).muted, linewidth=scale_width(0.7))
        plots = [(axes, data.y), (residual_axes, result.residuals)]
    else:
        axes = figure.subplots()
        set_axis_labels(axes, x_label, y_label)
        plots = [(axes, data.y)]
    rows = sample_row_indices(len(data), _MAX_MARKERS)
    columns = np.atleast_2d(data.x.T)
    indices, x = levels.assign_rows(columns[levels.predictor][rows]), columns[x_index]
    size, grid = marks.compute_marker_size(len(rows)), np.linspace(x.min(), x.max(), _CURVE_SAMPLES)
    entries = []
    for index, level in enumerate(levels.items):
        color, own_rows = "black" if is_gray else level.color, rows[indices == index]
        marker = _GRAY_MARKERS[index * is_gray % len(_GRAY_MARKERS)]
        line_style = _GRAY_LINE_STYLES[index * is_gray % len(_GRAY_LINE_STYLES)]
        for target, y in plots:
            target.plot(x[own_rows], y[own_rows], marker, color=color, markersize=size, mew=0)
        if data.predictor_count == 1:
            curve = level.value + np.array([-0.3, 0.3]), result.predict([level.value] * 2)
        else:
            curve = grid, levels.get_curve(result, level)(grid)
        (line,) = axes.plot(*curve, color=color, linestyle=line_style, linewidth=scale_width(1.3))
        entries.append((level.label, line))
    if data.predictor_count == 1:
        values, labels = zip(*((level.value, level.label) for level in levels.items), strict=True)
        plots[-1][0].set_xticks(values, labels, parse_math=False)
        return
    axes.set(
        xscale="log" if context.view.log_x else "linear",
        yscale="log" if context.view.log_y else "linear",
    )
    add_legend(axes, entries[:_MAX_LEGEND_LEVELS], options)
