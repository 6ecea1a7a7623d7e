"""The figure of the data and the fitted curves, with the residuals below them."""

from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from lsqstudio.analysis.result import FitResult
from lsqstudio.export import plot_spec
from lsqstudio.export.context import AxisLimits, ExportContext
from lsqstudio.export.figure_renderer import annotations, marks
from lsqstudio.export.figure_renderer.axes import (
    FigureXAxis,
    clip_curve,
    get_clip_limits,
    resolve_limits,
    set_axis_labels,
)
from lsqstudio.export.figure_renderer.drawn_series import DrawnSeries, list_drawn_series
from lsqstudio.export.figure_renderer.style import (
    SeriesLook,
    get_palette,
    list_series_looks,
    scale_width,
)
from lsqstudio.export.fit_range import split_at_fit_range
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.plot_spec import PointKind
from lsqstudio.formatting import format_value, use_unicode_minus
from lsqstudio.progress import checkpoint
from lsqstudio.solver.models import find_error_tolerance
from lsqstudio.typing import Floats

MAX_DETAILED_SERIES = 12
"""More series than this get no legend entries, bands or components."""
_MAX_VECTOR_SERIES = 30
"""The points of more series than this are rasterized."""
_CURVE_SAMPLES, _BAND_SAMPLES = 3000, 400
_PEAK_FILL_OPACITY = 0.3
_PEAK_LABEL_RESOLUTION = 0.01
"""Positions are rounded as if their error were at least this fraction of the fitted range."""


class FitPlotRenderer:
    """Draws every series alike, so the figure does not depend on which one is selected."""

    def __init__(self, context: ExportContext, options: ExportOptions) -> None:
        self._context, self._options, self._palette = context, options, get_palette(options)
        self._series = list_drawn_series(context, options)
        self._is_single = len(self._series) == 1
        self._is_detailed = len(self._series) <= MAX_DETAILED_SERIES
        self._looks = list_series_looks(len(self._series), self._palette)
        self._point_count = sum(len(each.projection.y) for each in self._series)
        self._series_entries: list[tuple[str, Artist]] = []
        self._shared_entries: dict[str, Artist] = {}
        x = np.concatenate([each.projection.x[each.shown_rows] for each in self._series])
        is_log, given = context.view.log_x, (options.x_min, options.x_max)
        x_range = plot_spec.compute_x_range(x, is_log)
        limits = resolve_limits("x", given, context.x_limits, x_range, is_log)
        self._x_axis = FigureXAxis(x, limits, is_log, self._series[0].projection.time_axis)

    def draw(self, figure: Figure) -> None:
        options = self._options
        x_label = options.x_label or self._series[0].projection.x_label
        y_labels = tuple(each.projection.y_label for each in self._series)
        y_label = options.y_label or plot_spec.merge_y_labels(y_labels)
        if options.plot == "fit":
            axes = figure.subplots()
            set_axis_labels(axes, x_label, y_label)
        else:
            axes, residual_axes = figure.subplots(2, sharex=True, height_ratios=(3, 1))
            set_axis_labels(axes, "", y_label)
            y_name = y_label if options.y_label else self._context.result.data.y_name
            set_axis_labels(
                residual_axes,
                x_label,
                plot_spec.format_residual_label(y_name, self._context.result),
            )
            self._draw_residuals(residual_axes)
            figure.align_ylabels()
        self._x_axis.configure(axes)
        self._configure_y_axis(axes)
        with np.errstate(all="ignore"):
            for series, look in zip(self._series, self._looks, strict=True):
                checkpoint()
                self._draw_series(axes, series, look)
            self._draw_pins(axes)
        self._add_annotations(axes)

    def _configure_y_axis(self, axes: Axes) -> None:
        if is_log := self._context.view.log_y:
            axes.set_yscale("log")
        y = np.concatenate([each.collect_y_values(marks.MAX_MARKERS) for each in self._series])
        given, y_range = (
            (self._options.y_min, self._options.y_max),
            plot_spec.compute_y_range(y, is_log),
        )
        axes.set_ylim(resolve_limits("y", given, self._context.y_limits, y_range, is_log))

    def _draw_residuals(self, axes: Axes) -> None:
        extents = [
            plot_spec.compute_residual_extent(
                each.result,
                each.residuals,
                each.rows_by_kind[PointKind.DOWNWEIGHTED],
                each.rows_by_kind[PointKind.EXCLUDED],
            )
            for each in self._series
            if each.result and each.residuals is not None
        ]
        low, high = float(np.min(extents)), float(np.max(extents))
        if tolerance := find_error_tolerance(self._context.result.solution.problem.options):
            low, high = min(low, -tolerance), max(high, tolerance)
            for limit in (-tolerance, tolerance):
                axes.axhline(
                    limit, color=self._palette.muted, linewidth=scale_width(0.7), linestyle="--"
                )
        axes.set_ylim(plot_spec.pad_range(low, high, plot_spec.RESIDUAL_MARGIN))
        self._x_axis.configure(axes)
        for series, look in zip(self._series, self._looks, strict=True):
            checkpoint()
            if series.residuals is not None:
                self._draw_points(axes, series, look, series.residuals, is_response=False)
        color = self._palette.curve if self._is_single else self._palette.muted
        axes.axhline(0, color=color, linewidth=scale_width(0.7), zorder=2)

    def _draw_series(self, axes: Axes, series: DrawnSeries, look: SeriesLook) -> None:
        markers = self._draw_points(axes, series, look, series.projection.y, is_response=True)
        line = self._draw_curve(axes, series, series.result, look) if series.result else None
        if self._is_single:
            self._series_entries += [
                (str(each.get_label()), each) for each in (markers, line) if each
            ]
        elif self._is_detailed:
            style = self._get_marker_style(look, markers.get_markersize() / look.marker_scale)
            line_style: Any = look.line_style if line else "none"
            handle = Line2D([], [], linestyle=line_style, linewidth=scale_width(1.1), **style)
            self._series_entries.append((series.title, handle))

    def _get_marker_style(self, look: SeriesLook, size: float) -> dict[str, Any]:
        return {
            "color": look.point_color,
            "marker": look.marker,
            "markersize": size * look.marker_scale,
            "markerfacecolor": "white" if look.is_open else look.point_color,
            "markeredgewidth": scale_width(0.7) if look.is_open else 0,
            "rasterized": len(self._series) > _MAX_VECTOR_SERIES,
            "zorder": 3,
        }

    def _get_kind_style(self, kind: PointKind) -> dict[str, Any]:
        """Return the changes to a series' marker style for the points of `kind`."""
        palette, edge = self._palette, {"markeredgewidth": scale_width(0.7), "zorder": 3.1}
        if kind is PointKind.EXCLUDED:
            cross = {"marker": "x"} if palette.is_gray else {}
            return (
                edge | {"color": palette.faint, "markerfacecolor": "white", "zorder": 2.9} | cross
            )
        if kind is PointKind.HAND_EDITED:
            return edge | {"markerfacecolor": "white" if palette.is_gray else palette.curve}
        color = palette.faint if palette.is_gray else palette.highlight
        if self._is_single:
            return {"color": color, "markerfacecolor": color, "zorder": 3.1}
        return edge | {"markerfacecolor": "#cccccc"}

    def _draw_points(
        self, axes: Axes, series: DrawnSeries, look: SeriesLook, y: Floats, is_response: bool
    ) -> Line2D:
        """Draw `y`, one value for each row, and return the markers of the ordinary points."""
        x, means = self._x_axis.to_coordinates(series.projection.x), is_response and series.means
        count = len(means[0]) * len(self._series) if means else self._point_count
        size = marks.compute_marker_size(count) * (1 if is_response else 0.8)
        style, used = self._get_marker_style(look, size), series.rows_by_kind[PointKind.ORDINARY]
        points, label = (x[used], y[used]), PointKind.ORDINARY.value
        errors: tuple[Floats | None, Floats | None] = None, None
        if means:
            points, errors = (self._x_axis.to_coordinates(means[0]), means[1]), (means[2], None)
            label = self._get_mean_label()
        elif series.result:
            data = series.result.data
            errors = data.sigma, self._x_axis.scale_errors(data.sigma_x)
        marks.draw_error_bars(axes, *points, *errors, look.point_color)
        markers = marks.draw_markers(axes, *points, label=label, **style)
        if is_response and len(rows := series.outside_rows):
            faint = {"color": self._palette.faint, "markerfacecolor": self._palette.faint}
            marks.draw_markers(axes, x[rows], y[rows], **style | faint)
        for kind, rows in series.rows_by_kind.items():
            if kind is not PointKind.ORDINARY and len(rows):
                kind_style = style | self._get_kind_style(kind) | {"label": kind.value}
                handle = marks.draw_markers(axes, x[rows], y[rows], **kind_style)
                if is_response:
                    self._shared_entries.setdefault(kind.value, handle)
        return markers

    def _get_mean_label(self) -> str:
        choice = self._options.replicate_style
        choice = self._context.view.replicates if choice == "shown" else choice
        return "Mean ± SEM" if choice == "sem" else "Mean ± SD"

    def _get_curve_range(self, series: DrawnSeries) -> AxisLimits | None:
        """Return the range of the fitted x, or None if the curve spans the axis."""
        if self._is_single and not self._options.clip_curve:
            return None
        return plot_spec.compute_extent(
            series.projection.x[series.rows_by_kind[PointKind.ORDINARY]]
        )

    def _draw_curve(
        self, axes: Axes, series: DrawnSeries, result: FitResult, look: SeriesLook
    ) -> Line2D:
        x_range, curve = self._get_curve_range(series), result.solution.curve
        x = self._x_axis.sample(_CURVE_SAMPLES if self._is_detailed else _BAND_SAMPLES, x_range)
        color, width = look.curve_color, 1.1 if self._is_detailed else 0.7
        if (predict := series.projection.restrict(curve.predict)) is None:
            return self._draw_line(axes, x, x, color, width, label="Equal to the fit")
        if result.data.predictor_count == 1 and self._is_detailed:
            self._draw_components(axes, result, x, look)
            self._draw_bands(axes, result, self._x_axis.sample(_BAND_SAMPLES, x_range), color)
        inside, *outside = split_at_fit_range(x, result.solution.problem.options.x_range)
        for part in outside:
            self._draw_line(axes, part, predict(part), color, 0.7, linestyle="--")
        style = {"linestyle": look.line_style, "label": "Fit"}
        return self._draw_line(axes, inside, predict(inside), color, width, **style)

    def _draw_line(
        self, axes: Axes, x: Floats, y: Floats, color: str, width: float, **style: Any
    ) -> Line2D:
        # Markers cover the curve, unless they are so dense that they would hide it.
        zorder = 4 if self._point_count > plot_spec.MAX_STICKS else 2
        x, y = self._x_axis.to_coordinates(x), clip_curve(axes, y)
        return axes.plot(x, y, color=color, linewidth=scale_width(width), zorder=zorder, **style)[0]

    def _draw_components(self, axes: Axes, result: FitResult, x: Floats, look: SeriesLook) -> None:
        """Several series show their terms only as filled peaks, each in its series' color."""
        curve = result.solution.curve
        terms = plot_spec.compute_component_curves(curve, x) if self._is_single else []
        colors = {term.name: self._palette.convert(term.color) for term in terms}
        for term in terms:
            linestyle = "--" if term.is_dashed else "-"
            self._draw_line(axes, x, term.y, colors[term.name], 0.6, linestyle=linestyle)
        if not (self._options.fill_peaks and curve.terms and curve.peak_labels):
            return
        components, limits = curve.evaluate_components(x), get_clip_limits(axes)
        baseline = curve.predict(x) - sum(components[label] for label in curve.peak_labels)
        for label in curve.peak_labels:
            axes.fill_between(
                self._x_axis.to_coordinates(x),
                baseline.clip(*limits),
                (baseline + components[label]).clip(*limits),
                facecolor=(colors.get(label, look.curve_color), _PEAK_FILL_OPACITY),
                zorder=1.2,
            )

    def _draw_bands(self, axes: Axes, result: FitResult, x: Floats, color: str) -> None:
        if not (kinds := plot_spec.select_band_kinds(self._context.view, self._options.band)):
            return
        legend_color = color if self._is_single else self._palette.muted
        for band in plot_spec.build_band_specs(result.band(x), kinds, result.level):
            axes.fill_between(
                self._x_axis.to_coordinates(x),
                *band.limits.clip(*get_clip_limits(axes)),
                facecolor=(color, band.opacity),
                zorder=1.8,
                label=band.label,
            )
            self._shared_entries[band.label] = Patch(facecolor=(legend_color, band.opacity))

    def _draw_pins(self, axes: Axes) -> None:
        context = self._context
        x_range = self._get_curve_range(self._series[0]) if self._is_single else None
        x = self._x_axis.sample(_CURVE_SAMPLES, x_range)
        pins = plot_spec.build_pinned_curves(context.pinned_fits, context.result.data.x_names)
        for index, pin in enumerate(pins):
            dashes = ("--", ":", "-.")[index % 3 if self._palette.is_gray else 0]
            color, style = (
                self._palette.convert(pin.color),
                {"linestyle": dashes, "label": pin.label},
            )
            self._shared_entries[pin.label] = self._draw_line(
                axes, x, pin.predict(x), color, 1, **style
            )

    def _add_annotations(self, axes: Axes) -> None:
        options = self._options
        if not self._is_single and any(each.means for each in self._series):
            bar = Line2D([], [], color=self._palette.muted, marker="|", linestyle="none")
            bar.set(markersize=scale_width(7), markeredgewidth=scale_width(0.6))
            self._shared_entries = {self._get_mean_label(): bar} | self._shared_entries
        entries = [*self._series_entries, *self._shared_entries.items()]
        annotations.add_legend(axes, entries if self._is_detailed else [], options)
        results = [(each.title, each.result) for each in self._series if each.result]
        if options.label_peaks and self._is_detailed:
            self._label_peaks(axes, [result for _, result in results])
        annotations.add_box(axes, annotations.list_box_lines(results, options), options)

    def _label_peaks(self, axes: Axes, results: list[FitResult]) -> None:
        """Write each position above the curve, or above the data there if that is higher."""
        x, y, labels = [], [], []
        for result in results:
            data = result.data
            for peak in result.peaks:
                position, error = peak.position[:2]
                if position is None or not np.isfinite(position):
                    continue
                resolution = _PEAK_LABEL_RESOLUTION * float(np.ptp(data.x))
                nearby = data.y[np.abs(data.x - position) < resolution]
                x.append(position)
                y.append(nearby.max(initial=result.predict(np.array([position]))[0]))
                labels.append(
                    use_unicode_minus(format_value(position, max(error or 0, resolution)))
                )
        coordinates = self._x_axis.to_coordinates(np.array(x))
        can_expand = self._options.y_max is None
        annotations.label_peaks(axes, coordinates, np.array(y), labels, can_expand)
