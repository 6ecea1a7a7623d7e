"""The content of the fit and residual plots: points, curves, bands, labels, colors and ranges.

The window renders it with Qt and `figure_renderer` with matplotlib, so this module imports
neither. The window calls these functions for every frame of a drag: none of them refits, and each
can be called without the others.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import lru_cache, partial
from itertools import cycle
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.covariance import is_exact_fit
from lsqstudio.analysis.prediction import Band
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.unit_text import split_unit
from lsqstudio.document import Document, Series, ViewSettings
from lsqstudio.document.document import SurfaceView
from lsqstudio.document.replicates import compute_replicate_means, has_replicates
from lsqstudio.formatting import format_percent
from lsqstudio.solver import Curve, Observations
from lsqstudio.tables import TimeAxis
from lsqstudio.typing import Floats, Indices

AxisRange = tuple[float, float]
"""The ends of an axis, in axis units: base-10 logarithms on a log axis."""
CurveFunction = Callable[[Floats], Floats]

PIN_COLORS = ("#8a94a6", "#d98e04", "#1a9e77", "#c2679b", "#56a8d8")
BASELINE_COLOR, *_TERM_COLORS = PIN_COLORS
# Both palettes are safe for the common color vision deficiencies, on light and dark backgrounds.
CATEGORICAL_COLORS = ("#56b4e9", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#a6a23a", "#8a94a6")
"""In the order of the hues of an exported figure, so that a series looks alike in both."""
SEQUENTIAL_COLOR_STOPS = ("#8856a7", "#2a8fa8", "#35b779", "#c9b52a", "#e8762d")
BAND_OPACITY = {"confidence": 0.16, "prediction": 0.08}

X_MARGIN, Y_MARGIN, RESIDUAL_MARGIN = 0.04, 0.08, 0.18
"""Padding at each end of an axis, as a fraction of the extent of its values."""
MAX_CAPPED_ERROR_BARS = 200
"""More error bars than this are drawn faint and without caps."""
MAX_STICKS = 300
"""More points than this are too dense for a line from each point to the curve."""
MAX_SCREEN_MARKERS = 2_000
"""The window draws more points than this as a density image."""
DOWNWEIGHTED_THRESHOLD = 0.4
"""A point is marked if its robust weight, which is 1 under least squares, is below this."""

_MAX_TITLED_SERIES = 12
"""The names of this many series show what all have in common."""
_ZERO_BREAK_GAP = 0.07
"""The distance from the smallest positive x to the axis break, as a fraction of the extent."""
_PEAK_TAIL_FRACTION = 2e-3
"""A peak is drawn only where it exceeds this fraction of its height."""


class ZeroBreak(NamedTuple):
    """The break beyond which a log axis shows x = 0, such as a control dose. In axis units."""

    position: float
    """Where x = 0 is drawn."""
    edge: float
    """Where the break is drawn."""


def find_zero_break(x: Floats) -> ZeroBreak | None:
    """Return the break of a log axis, or None unless `x` has both a zero and a positive value."""
    if not (x == 0).any() or not len(positive := x[(x > 0) & np.isfinite(x)]):
        return None
    low, high = np.log10([positive.min(), positive.max()]).tolist()
    gap = _ZERO_BREAK_GAP * (high - low or 1)
    return ZeroBreak(low - 2 * gap, low - gap)


def compute_extent(values: Floats, log: bool = False) -> AxisRange | None:
    """Return the minimum and maximum of the values that an axis can show, or None if none."""
    low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
    if not (np.isfinite(low) and np.isfinite(high) and (low > 0 or not log)):
        values = values[np.isfinite(values) & ((values > 0) | (not log))]
        if not len(values):
            return None
        low, high = values.min(), values.max()
    return (float(np.log10(low)), float(np.log10(high))) if log else (float(low), float(high))


def pad_range(low: float, high: float, fraction: float) -> AxisRange:
    """Widen a range at both ends by `fraction` of its width. The result is never empty."""
    margin = (high - low) * fraction or abs(high) / 2 or 1.0
    return low - margin, high + margin


def compute_x_range(x: Floats, is_log: bool) -> AxisRange | None:
    """Return the padded range that contains `x`, and on a log axis its zero break."""
    if (extent := compute_extent(x, is_log)) is None:
        return None
    zero_break = find_zero_break(x) if is_log else None
    return pad_range(zero_break.position if zero_break else extent[0], extent[1], X_MARGIN)


def compute_y_range(y: Floats, is_log: bool) -> AxisRange | None:
    """Return the padded range that contains `y`."""
    extent = compute_extent(y, is_log)
    return pad_range(*extent, Y_MARGIN) if extent else None


def break_at_poles(y: Floats, low: float, high: float) -> Floats:
    """Put a NaN wherever `y` jumps from beyond one of these limits to beyond the other."""
    side = (y > high).view(np.int8) - (y < low).view(np.int8)
    if not (follows_pole := side[1:] * side[:-1] < 0).any():
        return y
    return np.where(np.append(False, follows_pole), np.nan, y)


def convert_residuals(
    result: FitResult, residuals: Floats, y: Floats, trials: Floats | None
) -> Floats:
    """Return y - f as the residual plot shows it: for counts, as deviance residuals."""
    if not (loss := result.solution.problem.loss).is_count:
        return residuals
    with np.errstate(all="ignore"):
        losses = loss.rho(residuals, Observations(y, trials=1.0 if trials is None else trials))
    return np.sign(residuals) * np.sqrt(2 * losses.clip(0))


def compute_residual_extent(
    result: FitResult, residuals: Floats, downweighted_rows: Indices, excluded_rows: Indices
) -> AxisRange:
    """Return the unpadded range of the residual axis.

    It contains the residuals of the fitted points and, for up to `MAX_STICKS` points, their error
    bars. In a dense plot, down-weighted outliers must not flatten the other residuals, so the
    range is limited to twice the largest of those. `residuals` has one value per table row, and
    both index arrays refer to it.
    """
    data = result.data
    values, sigma = convert_residuals(result, result.residuals, data.y, data.trials), data.sigma
    if sigma is not None and len(values) <= MAX_STICKS:
        values = np.r_[values - sigma, values + sigma]
    low, high = compute_extent(values) or (0.0, 0.0)
    if len(values) > MAX_SCREEN_MARKERS and len(downweighted_rows):
        inliers = np.delete(residuals, np.r_[downweighted_rows, excluded_rows])
        limit = 2 * max(map(abs, compute_extent(inliers) or (np.inf,)))
        low, high = np.clip([low, high], -limit, limit).tolist()
    min_limit = compute_min_residual_limit(result)
    return min(low, -min_limit), max(high, min_limit)


def compute_min_residual_limit(result: FitResult) -> float:
    """Return the smallest half-range of a residual axis at which rounding error looks flat."""
    y = result.data.y
    return float(0.1 * (np.ptp(y) or abs(y[0]) or 1)) if is_exact_fit(result.solution) else 0.0


def extract_unit(column_name: str) -> str:
    """Return the bracketed suffix of a name such as "Height (m)", or ""."""
    match = re.search(r"(\([^()]*\)|\[[^\[\]]*\])\s*$", column_name)
    return match[1] if match else ""


@lru_cache(maxsize=8)
def merge_y_labels(labels: tuple[str, ...]) -> str:
    """Columns that name the series give the axis only what their names have in common."""
    if len(set(labels)) == 1:
        return labels[0]
    quantities, units = zip(*map(split_unit, labels), strict=True)
    first, *others = (quantity.split() for quantity in quantities)
    common = [word for word in first if all(word in words for words in others)]
    unit = f" ({units[0]})" if len(set(units)) == 1 and units[0] else ""
    # Without a unit, a common word such as "Sample" more likely names the series.
    return (" ".join(common) if unit and common else "Response") + unit


def choose_y_title(document: Document) -> str:
    """Return the title of a y axis that the visible series and their responses have in common."""
    drawn = (each for each in document.series[:_MAX_TITLED_SERIES] if each.visible)
    labels = (name for each in (document.current, *drawn) for name in each.column_names.y)
    return merge_y_labels(tuple(labels))


def format_residual_label(y_label: str, result: FitResult | None = None) -> str:
    if result and result.solution.problem.loss.is_count:
        return "Deviance residual"
    return f"Residual {extract_unit(y_label)}".strip()


@dataclass(frozen=True, eq=False)
class PlotProjection:
    """The plot coordinates of every table row, and the meaning of the two axes."""

    x: Floats
    y: Floats
    x_label: str
    y_label: str
    time_axis: TimeAxis | None = None
    to_predictors: CurveFunction | None = None
    """Maps x coordinates to the model's predictors. None if the x axis is not a predictor."""
    has_curve: bool = True
    """False if the fit is not a single curve on these axes."""

    def restrict(self, predict: CurveFunction) -> CurveFunction | None:
        """Return `predict` as a function of the x coordinate, or None if it is not one."""
        to_predictors = self.to_predictors
        return to_predictors and (lambda x: predict(to_predictors(x)))


def project_series(series: Series) -> PlotProjection:
    """Plot y against the first predictor, which needs no fit."""
    to_predictors = np.asarray if len(series.x) < 2 else None
    labels = series.x_names[0], series.y_label
    x, y = series.x_values, series.y_values
    return PlotProjection(x, y, *labels, series.x_time, to_predictors, not series.categories)


def project_surface(series: Series, view: SurfaceView) -> PlotProjection:
    """Plot one of two predictors against the other for "contour", and against y for "levels"."""
    index = int(0 in series.categories)
    x, column = series.get_predictor_values(index), series.table.columns[series.x[index]]
    y, y_label = series.y_values, series.y_name
    if view == "contour":
        y, y_label = series.get_predictor_values(1), series.x_names[1]
    return PlotProjection(x, y, column.name, y_label, column.time, has_curve=False)


def project_on_fitted(result: FitResult, y: Floats, residuals: Floats) -> PlotProjection:
    """Plot y against the fitted value."""
    y_name = result.data.y_name
    return PlotProjection(y - residuals, y, f"Fitted {y_name}", y_name)


def project_on_predictor(
    result: FitResult,
    predictor_index: int,
    x: Floats,
    residuals: Floats,
    time_axis: TimeAxis | None = None,
) -> PlotProjection:
    """Plot partial residuals against one predictor, with the others at their means."""
    to_predictors = partial(build_points_at_means, result, predictor_index)
    with np.errstate(all="ignore"):
        adjusted_y = result.solution.curve.predict(to_predictors(x)) + residuals
    labels = result.data.x_names[predictor_index], f"{result.data.y_name}, adjusted for the others"
    return PlotProjection(x, adjusted_y, *labels, time_axis, to_predictors)


def build_points_at_means(result: FitResult, predictor_index: int, values: Floats) -> Floats:
    """Return points at which one predictor takes `values` and the others their means."""
    points = np.tile(result.x_means, (len(values), 1))
    points[:, predictor_index] = values
    return points


class PointKind(Enum):
    """The marker style of a point. The value is its legend label."""

    ORDINARY = "Data"
    DOWNWEIGHTED = "Down-weighted"
    HAND_EDITED = "Edited by hand"
    EXCLUDED = "Excluded"


def find_downweighted_points(result: FitResult) -> Indices:
    """Return the indices, among the fitted points, of those that a robust loss down-weights."""
    solution = result.solution
    loss = solution.problem.loss
    weights = None if loss.is_quadratic else loss.compute_robust_weights(solution.scaled_residuals)
    return np.flatnonzero([] if weights is None else weights < DOWNWEIGHTED_THRESHOLD)


def find_marked_rows(
    excluded: Indices, hand_edited: Indices, downweighted: Indices
) -> dict[PointKind, Indices]:
    """Return the rows of each kind but `ORDINARY`, in legend order. Inputs have no duplicates."""
    return {
        PointKind.DOWNWEIGHTED: downweighted,
        PointKind.HAND_EDITED: np.setdiff1d(hand_edited, excluded, assume_unique=True),
        PointKind.EXCLUDED: excluded,
    }


class CurveSpec(NamedTuple):
    """A labeled curve that the renderer samples at its own resolution."""

    label: str
    color: str
    predict: CurveFunction


@lru_cache(maxsize=4)
def list_series_colors(count: int) -> tuple[str, ...]:
    """Too many series for the categorical palette get a sequential one, which shows their order."""
    if count <= len(CATEGORICAL_COLORS):
        return CATEGORICAL_COLORS[:count]
    stops = np.array([list(bytes.fromhex(color[1:])) for color in SEQUENTIAL_COLOR_STOPS])
    positions = np.linspace(0, len(stops) - 1, count)
    channels = [np.interp(positions, range(len(stops)), channel).round() for channel in stops.T]
    return tuple("#" + bytes(map(int, rgb)).hex() for rgb in zip(*channels, strict=True))


def find_replicate_means(
    series: Series, view: ViewSettings
) -> tuple[Floats, Floats, Floats] | None:
    """Return x, the means and their error bars, or None if `series` is drawn as its rows."""
    if (view.replicates == "points" and series.count is None) or not has_replicates(series):
        return None
    return compute_replicate_means(series, view.replicates)


def get_pin_color(index: int) -> str:
    return PIN_COLORS[index % len(PIN_COLORS)]


def format_pin_label(name: str) -> str:
    return f"Pinned: {name}"


def build_pinned_curves(
    pinned_fits: Iterable[tuple[str, FitResult]], x_names: Sequence[str]
) -> list[CurveSpec]:
    """Return the pinned fits that are functions of the single predictor in `x_names`."""
    return [
        CurveSpec(format_pin_label(name), get_pin_color(index), result.predict)
        for index, (name, result) in enumerate(pinned_fits)
        if len(x_names) == 1 and tuple(result.data.x_names) == tuple(x_names)
    ]


class ComponentCurve(NamedTuple):
    """One term of a sum of models, or the baseline under its peaks."""

    name: str
    color: str
    y: Floats
    is_peak: bool = False

    @property
    def is_dashed(self) -> bool:
        return self.color == BASELINE_COLOR


def compute_component_curves(curve: Curve, x: Floats) -> list[ComponentCurve]:
    """Evaluate the terms of a sum. Peaks are offset by the other terms, to overlay the data."""
    if not curve.terms:
        return []
    with np.errstate(all="ignore"):
        if not (components := curve.evaluate_components(x)):
            return []
        if not (peak_labels := curve.peak_labels):
            return list(map(ComponentCurve, components, cycle(_TERM_COLORS), components.values()))
        baseline_terms = [y for label, y in components.items() if label not in peak_labels]
        baseline = sum(baseline_terms, np.zeros(len(x)))
        peaks = [
            ComponentCurve(label, color, baseline + _mask_tails(components[label]), is_peak=True)
            for label, color in zip(peak_labels, cycle(_TERM_COLORS))
        ]
    # A single peak on its baseline would duplicate the fitted curve.
    curves = peaks if len(peaks) > 1 else []
    if baseline_terms:
        curves.append(ComponentCurve("baseline", BASELINE_COLOR, baseline))
    return curves


def _mask_tails(peak: Floats) -> Floats:
    """Replace the flat tails with NaN, since they would hide the baseline."""
    magnitudes = np.abs(np.nan_to_num(peak))
    return np.where(magnitudes > _PEAK_TAIL_FRACTION * magnitudes.max(initial=0), peak, np.nan)


class BandSpec(NamedTuple):
    """A translucent band in the color of the fitted curve."""

    label: str
    opacity: float
    limits: Floats
    """Lower and upper limits, of shape (2, n)."""


def select_band_kinds(view: ViewSettings, choice: str = "shown") -> list[str]:
    """Return the keys of `BAND_OPACITY` to draw. `choice` is the `band` export option."""
    if choice == "shown":
        return [kind for kind in BAND_OPACITY if getattr(view, f"{kind}_band")]
    return [kind for kind in BAND_OPACITY if choice in (kind, "both")]


def build_band_specs(band: Band, kinds: Iterable[str], level: float) -> list[BandSpec]:
    """Describe the bands of these kinds, except those that are undefined everywhere."""
    names = {"confidence": band.name, "prediction": "prediction"}
    return [
        BandSpec(f"{format_percent(level)} {names[kind]} band", BAND_OPACITY[kind], limits)
        for kind in kinds
        if np.isfinite(limits := getattr(band, kind)).any()
    ]
