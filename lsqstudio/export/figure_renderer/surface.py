"""The figure of the loss surface."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure

from lsqstudio.analysis.surface import LossSurface, loss_surface
from lsqstudio.analysis.surface.grid import SURFACE_COLORS, locate_solution
from lsqstudio.export import plot_spec
from lsqstudio.export.context import ExportContext
from lsqstudio.export.figure_renderer.axes import set_axis_labels
from lsqstudio.export.figure_renderer.style import Palette, get_palette, scale_width
from lsqstudio.export.options import ExportOptions
from lsqstudio.formatting import format_percent, format_value


def draw_surface(figure: Figure, context: ExportContext, options: ExportOptions) -> None:
    """Draw the loss surface with its minimum and its confidence region."""
    result, pinned = context.result, [pin.solution for _, pin in context.pinned_fits]
    surface = loss_surface(result.solution, context.framing, pinned=pinned)
    axes, palette = figure.subplots(), get_palette(options)
    x_title, y_title = surface.titles
    set_axis_labels(axes, options.x_label or x_title, options.y_label or y_title)
    region_objective = result.compute_region_objective(len(surface.minimum))
    region_label = f"{format_percent(result.level)} region"
    region_style: dict[str, Any] = {"color": palette.highlight, "ls": "--", "label": region_label}
    if surface.is_curve:
        axes.plot(surface.x, surface.z, color=palette.curve, linewidth=scale_width(1.4))
        objective = surface.parameter_slice.solution.objective
        axes.plot(*surface.minimum, objective, "o", color=palette.highlight, label="Fit")
        if region_objective is not None:
            axes.axhline(region_objective, linewidth=0.9, **region_style)
    else:
        _draw_contour_map(figure, axes, surface, options.black_white)
        if region_objective is not None and not surface.loss.is_sampled:
            boundary = surface.compute_contours([region_objective])[0]
            if len(boundary):
                axes.plot(*boundary.T, linewidth=1.0, **region_style)
        _draw_minima(axes, surface, context, palette)
    axes.set_xlim(surface.x[0], surface.x[-1])
    axes.locator_params(nbins=6)
    if surface.caption:
        figure.supxlabel(surface.caption, fontsize="small", color=palette.muted, wrap=True)


def _draw_contour_map(figure: Figure, axes: Axes, surface: LossSurface, is_gray: bool) -> None:
    scale, x, y = surface.contour_scale, surface.x, surface.y
    colormap = LinearSegmentedColormap.from_list(
        "surface", ("0.45", "0.92") if is_gray else SURFACE_COLORS
    )
    if np.isnan(surface.z).any():
        axes.patch.set_hatch("////")
    shades = scale.compute_shades(surface.z)
    mesh = axes.pcolormesh(x, y, shades, cmap=colormap, vmin=0, vmax=1, rasterized=True)
    for contour in surface.contours:
        axes.plot(*contour.T, color="white", linewidth=0.5, alpha=0.75)
    axes.set_ylim(y[0], y[-1])
    ticks = np.linspace(0, 1, 5)
    objectives = scale.minimum + scale.span * ticks**scale.exponent
    precision = float(objectives[1] - objectives[0])
    labels = [format_value(objective, precision) for objective in objectives]
    figure.colorbar(mesh, label="Objective", aspect=28).set_ticks(ticks.tolist(), labels=labels)


def _draw_minima(
    axes: Axes, surface: LossSurface, context: ExportContext, palette: Palette
) -> None:
    """Mark the fit, a lower minimum if the grid found one, and the pinned fits."""
    axes.plot(*surface.minimum, "o", color=palette.highlight, markeredgecolor="white", label="Fit")
    if surface.lower_minimum is not None:
        axes.plot(*surface.lower_minimum, "x", color=palette.point)
    for index, (name, pin) in enumerate(context.pinned_fits):
        point = locate_solution(surface.parameter_slice, surface.framing.reference_x, pin.solution)
        if point is not None and surface.box.contains(point):
            color, label = (
                palette.convert(plot_spec.get_pin_color(index)),
                plot_spec.format_pin_label(name),
            )
            axes.plot(*point, "D", color=color, markeredgecolor="white", label=label)
