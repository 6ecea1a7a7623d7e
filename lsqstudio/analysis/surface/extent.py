"""The axes and limits of the loss surface, chosen with hysteresis so that the view is stable."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from lsqstudio.analysis.surface.objective import BatchedLoss
from lsqstudio.analysis.surface.quadratic_model import (
    HEIGHT_KEY,
    SLOPE_KEY,
    AxisQuantity,
    QuadraticModel,
    can_vary_independently,
    choose_default_axes,
    choose_line_axes,
    choose_reference_x,
    list_axis_quantities,
)
from lsqstudio.analysis.surface.slice import ParameterSlice
from lsqstudio.errors import FitError
from lsqstudio.solver import Solution
from lsqstudio.solver.linalg import compute_column_norms
from lsqstudio.typing import Floats, Indices

_RECENTER_MARGIN = 0.08
"""The view is recentered when the minimum is within this fraction of an edge."""
_RESIZE_FACTOR = 3.0
"""The view is resized when it is too large or too small by this factor."""
_MAX_OBJECTIVE_RATIO = 8
"""An increase this many times that of the quadratic model indicates a pole or a steep wall."""
_SHRINK_FACTORS = 0.55 ** np.arange(16)
_PROBE_DIRECTIONS = np.array([[np.cos(angle), np.sin(angle)] for angle in np.arange(8) * np.pi / 4])
_SCAN_DISTANCES = np.linspace(0, 24, 49)
"""Where to look for neighboring minima, in half-widths of the view."""

SurfaceViewName = Literal["map", "3d", "penalty"]
PositiveFloat = Annotated[float, msgspec.Meta(gt=0)]
UnitFraction = Annotated[float, msgspec.Meta(ge=0, le=1)]


class SurfaceSettings(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The state of the surface panel. The field names are keys of lesson files."""

    view: SurfaceViewName = "map"
    axes: tuple[str, ...] = ()
    follow: bool = True
    zoom: Annotated[float, msgspec.Meta(ge=1e-3, le=1e5)] = 1.0

    methods: tuple[str, ...] = ()
    """The descent methods to run. The main plot shows the curve of the first."""
    start: tuple[UnitFraction, UnitFraction] | None = (0.12, 0.85)
    """The starting point, in fractions of the view from its lower left. None waits for a click."""
    rate: PositiveFloat | None = None
    standardise: bool = True
    play: bool = False

    power: PositiveFloat | None = None
    """The exponent of an Lp ball to draw beside that of the penalty."""


@dataclass(frozen=True, eq=False)
class BoundingBox:
    """An axis-aligned box in d = 1 or 2 dimensions.

    Attributes
    ----------
    low, high : ndarray of shape (d,)
        The limits of each axis.
    """

    low: Floats
    high: Floats

    @classmethod
    def from_center(cls, center: Floats, half_widths: Floats) -> "BoundingBox":
        """Create a box that is symmetric about a point.

        Parameters
        ----------
        center, half_widths : ndarray of shape (d,)
            The limits are `center` ± `half_widths`.

        Returns
        -------
        BoundingBox
        """
        return cls(center - half_widths, center + half_widths)

    @property
    def size(self) -> Floats:
        """ndarray of shape (d,): The width of each axis."""
        return self.high - self.low

    def to_fractions(self, coordinates: Floats) -> Floats:
        """Normalize coordinates, so that `low` becomes 0 and `high` becomes 1.

        Parameters
        ----------
        coordinates : ndarray of shape (..., d)
            Points in the units of the axes.

        Returns
        -------
        ndarray of shape (..., d)
        """
        return (coordinates - self.low) / self.size

    def from_fractions(self, fractions: Floats) -> Floats:
        """Invert `to_fractions`.

        Parameters
        ----------
        fractions : ndarray of shape (..., d)
            Points in normalized coordinates.

        Returns
        -------
        ndarray of shape (..., d)
        """
        return self.low + fractions * self.size

    def contains(self, point: Floats, margin: float = 0.0) -> bool:
        """Test whether a point is inside the box.

        Parameters
        ----------
        point : ndarray of shape (d,)
            The coordinates.
        margin : float, default 0.0
            The required distance from each edge, as a fraction of `size`.

        Returns
        -------
        bool
        """
        return bool((np.abs(self.to_fractions(point) - 0.5) <= 0.5 - margin).all())

    def expand_to_include(self, points: Sequence[Floats]) -> "BoundingBox":
        """Enlarge the box to contain some points, with a margin of 15%.

        Parameters
        ----------
        points : sequence of ndarray of shape (d,)
            The coordinates. If there are none, the box itself is returned.

        Returns
        -------
        BoundingBox
        """
        if not len(points):
            return self
        low, high = np.min(points, axis=0), np.max(points, axis=0)
        margin = 0.15 * (np.maximum(high, self.high) - np.minimum(low, self.low))
        return BoundingBox(np.minimum(self.low, low - margin), np.maximum(self.high, high + margin))


@dataclass(frozen=True)
class Framing:
    """The axes and zoom of a loss surface.

    `loss_surface` returns a copy, `LossSurface.framing`, in which the attributes below record the
    view that it chose. Pass that copy with the next solution to keep the view steady.

    Parameters
    ----------
    axes : tuple of str, default ()
        The parameters on the x and y axes, or one name if only one parameter is free. A polynomial
        also has "mid-height" and "mid-slope", its value and slope near the mean of x. If they are
        omitted or do not apply, two weakly correlated quantities are chosen: for a straight line,
        the intercept and slope unless their correlation exceeds 0.95.
    follow : bool, default True
        If true, the other parameters are profiled: optimized at each point of the surface. If
        false, they are fixed at their fitted values.
    zoom : float, default 1.0
        The magnification about the minimum. Below 1, the view is wider.
    standardise : bool, optional
        The default axes of a polynomial. True selects the value and slope at the mean of x, and
        False the first two coefficients. By default, the value and slope at a round x, or a
        line's intercept and slope.

    Attributes
    ----------
    parameter_names : tuple of str
        The parameters of the previous solution.
    shown_axes : tuple of str
        The axes that were used.
    reference_x : float or None
        The x of "mid-height" and "mid-slope".
    half_widths : tuple of float
        The automatic half-width of each axis, before the zoom.
    box : BoundingBox or None
        The axis limits.

    Examples
    --------
    >>> from lsqstudio.analysis.surface import Framing
    >>> Framing(axes=("intercept", "slope")).reset_view(zoom=0.5).zoom
    0.5
    """

    axes: tuple[str, ...] = ()
    follow: bool = True
    zoom: float = 1.0
    standardise: bool | None = None

    parameter_names: tuple[str, ...] = ()
    shown_axes: tuple[str, ...] = ()
    reference_x: float | None = None
    half_widths: tuple[float, ...] = ()
    box: BoundingBox | None = None

    def reset_view(self, **changes: Any) -> "Framing":
        """Discard the recorded view, so that the next surface chooses its limits again.

        Parameters
        ----------
        **changes
            New values for `axes`, `follow`, `zoom` or `standardise`.

        Returns
        -------
        Framing
        """
        return replace(Framing(self.axes, self.follow, self.zoom, self.standardise), **changes)


def build_slice(
    solution: Solution, framing: Framing, is_held: bool = False
) -> tuple[ParameterSlice, list[AxisQuantity], Framing]:
    """Return the slice to show, the available axes, and `framing` with the chosen axes recorded.

    With `is_held`, the previous axes are kept wherever they still apply.
    """
    if solution.curve.function is None and solution.curve.build_tree() is None:
        raise FitError("A smoother has no parameters to vary, so there is no loss surface.")
    model, names = QuadraticModel.from_solution(solution), solution.curve.names
    if not model.subspace.dimension:
        raise FitError("Every parameter is fixed, so there is nothing to vary.")
    reference_x = choose_reference_x(solution, framing.reference_x, not framing.standardise)
    if is_held and None not in (reference_x, framing.reference_x):
        reference_x = framing.reference_x
    quantities = list_axis_quantities(solution, reference_x)
    available = [axis for axis in quantities if model.subspace.can_vary(axis.row)]
    parameter_keys = [axis.key for axis in available if axis.key not in (HEIGHT_KEY, SLOPE_KEY)]
    uses_raw_coefficients = framing.standardise is False and reference_x is not None
    has_same_names = framing.parameter_names == names
    is_automatic = framing.standardise is None and not (is_held and has_same_names)
    axes = (
        _select_axes(model, available, framing.axes)
        or (is_automatic and choose_line_axes(solution, model, available, framing.shown_axes))
        or select_requested_axes(solution, model, available, framing)
        or _select_axes(model, available, parameter_keys[:2] if uses_raw_coefficients else ())
        or choose_default_axes(solution, model, available)
    )
    framing = replace(record_axes(framing, names, axes), reference_x=reference_x)
    return ParameterSlice(solution, model, axes, framing.follow), available, framing


def select_requested_axes(
    solution: Solution, model: QuadraticModel, available: list[AxisQuantity], framing: Framing
) -> tuple[AxisQuantity, ...]:
    """Return the axes that `framing` requests, or else those that it last showed, if they apply."""
    previous_keys = framing.shown_axes if framing.parameter_names == solution.curve.names else ()
    requested = _select_axes(model, available, framing.axes)
    return requested or _select_axes(model, available, previous_keys)


def record_axes(
    framing: Framing, parameter_names: tuple[str, ...], axes: tuple[AxisQuantity, ...]
) -> Framing:
    """Record the axes in `framing`, and discard its box if they have changed."""
    keys = tuple(axis.key for axis in axes)
    box = framing.box if keys == framing.shown_axes else None
    return replace(framing, parameter_names=parameter_names, shown_axes=keys, box=box)


def update_framing(
    parameter_slice: ParameterSlice, framing: Framing, markers: Sequence[Floats] = ()
) -> Framing:
    """Keep the box if it still suits the minimum. A new box includes any nearby `markers`."""
    half_widths, center = _compute_half_widths(parameter_slice), parameter_slice.center
    box, zoom, minima = framing.box, framing.zoom, locate_alternative_minima(parameter_slice)
    nearby = [point for point in markers if (np.abs(point - center) < 4 * half_widths / zoom).all()]
    if box and np.abs(np.log(half_widths / framing.half_widths)).max() < np.log(_RESIZE_FACTOR):
        hides_minimum = zoom == 1 and not all(map(box.contains, minima))
        if not hides_minimum:
            if box.contains(center, _RECENTER_MARGIN):
                return framing
            limit = _RESIZE_FACTOR * half_widths / zoom if nearby else np.inf
            box = BoundingBox.from_center(center, np.minimum(box.size / 2, limit))
            return replace(framing, box=box.expand_to_include(nearby))
    points = [center, *nearby, *minima, *_scan_for_minima(parameter_slice, half_widths)]
    box = BoundingBox.from_center(center, half_widths).expand_to_include(points)
    min_width = 1e-13 * np.abs(center)  # Narrower limits would be lost to roundoff.
    below, above = (np.maximum(abs(end - center) / zoom, min_width) for end in (box.low, box.high))
    box = BoundingBox(center - below, center + above)
    return replace(framing, half_widths=tuple(half_widths), box=box)


def locate_alternative_minima(parameter_slice: ParameterSlice) -> list[Floats]:
    """Return the coordinates of the other local minima that lie on the slice."""
    thetas = parameter_slice.minima[1:]
    if not parameter_slice.nuisance_count:
        thetas = [curve.theta for curve in parameter_slice.solution.alternatives]
    return [parameter_slice.axis_rows @ theta for theta in thetas]


def _select_axes(
    model: QuadraticModel, available: list[AxisQuantity], keys: Sequence[str]
) -> tuple[AxisQuantity, ...]:
    """Return the quantities named by `keys`, or () unless they form a valid set of axes."""
    by_key = {quantity.key: quantity for quantity in available}
    axes = tuple(by_key[key] for key in keys if key in by_key)
    is_complete = len(axes) == len(keys) == min(model.subspace.dimension, 2)
    return axes if is_complete and (len(axes) == 1 or can_vary_independently(model, *axes)) else ()


def _compute_half_widths(parameter_slice: ParameterSlice) -> Floats:
    """Size each axis to move the curve visibly, and to contain the confidence region.

    `radius` is a root mean square change of the residuals.
    """
    solution, model = parameter_slice.solution, parameter_slice.quadratic_model
    point_count = len(solution.problem.data)
    relative_uncertainty = min(5.5 / np.sqrt(max(point_count - model.subspace.dimension, 1)), 4)
    radius = model.residual_scale * max(relative_uncertainty, 1)
    if solution.problem.noise.has_known_scale:
        radius = max(radius, 3.2 / np.sqrt(point_count))
    axis_scales = 1 / parameter_slice.tangent_norms
    equilibrated = model.metric @ parameter_slice.tangents * axis_scales
    _, singular_values, vt = np.linalg.svd(equilibrated, full_matrices=False)
    is_curved = singular_values > 1e-9
    semi_axes = axis_scales * vt[is_curved] / singular_values[is_curved, None]  # For radius 1.
    unit_widths = np.maximum(compute_column_norms(semi_axes, zero_value=0.0), axis_scales / 2)
    if solution.curve.is_linear:
        return radius * unit_widths
    min_radius = relative_uncertainty * np.sqrt(2 * abs(solution.objective) / model.curvature) / 2
    max_radius = max(radius, 0.4 * model.response_scale)
    radius = _find_trust_radius(parameter_slice, semi_axes, min_radius, max_radius)
    max_widths = np.maximum(1.5 * np.abs(parameter_slice.center), 5 * radius * axis_scales)
    return np.minimum(radius * unit_widths, max_widths)


def _find_trust_radius(
    parameter_slice: ParameterSlice, semi_axes: Floats, min_radius: float, max_radius: float
) -> float:
    """Shrink the ellipse until the loss on it is roughly quadratic, without a pole."""
    radii, loss = max_radius * _SHRINK_FACTORS, BatchedLoss(parameter_slice.solution, 100)
    offsets = radii[:, None, None] * (_PROBE_DIRECTIONS[:, : len(semi_axes)] @ semi_axes)
    coordinates = parameter_slice.center + offsets.reshape(-1, len(parameter_slice.axes))
    if parameter_slice.is_exact:
        losses = parameter_slice.evaluate_profile(coordinates, loss)[1]
    else:
        losses = loss(parameter_slice.map_to_tangent_plane(coordinates))
    increases = np.nan_to_num(losses - loss(parameter_slice.theta[None]), nan=0, posinf=0)
    max_increases = increases.reshape(len(radii), -1).max(axis=1, initial=0)
    predicted = parameter_slice.quadratic_model.curvature * radii**2 / 2
    is_trusted = (max_increases < _MAX_OBJECTIVE_RATIO * predicted) | (radii <= min_radius)
    return float(radii[is_trusted.argmax() if is_trusted.any() else -1])


def _scan_for_minima(parameter_slice: ParameterSlice, half_widths: Floats) -> list[Floats]:
    """Find the next local minimum in each direction on each axis, as a frequency has."""
    solution, model = parameter_slice.solution, parameter_slice.quadratic_model
    has_profile = parameter_slice.is_profiled and parameter_slice.nuisance_count
    if solution.curve.is_linear or (has_profile and not parameter_slice.is_exact):
        return []
    loss, center, minima = BatchedLoss(solution, 200), parameter_slice.center, []
    ceiling = solution.objective + _MAX_OBJECTIVE_RATIO * model.curvature * model.response_scale**2
    for direction in (*np.diag(half_widths), *np.diag(-half_widths)):
        coordinates = center + np.outer(_SCAN_DISTANCES, direction)
        values = parameter_slice.evaluate_objective(coordinates, loss)
        # Stop at a pole, and at 0, beyond which lie symmetric solutions such as a negative width.
        is_valid = (values < ceiling) & (coordinates * center >= 0).all(axis=1)
        is_valid &= ~parameter_slice.is_infeasible(coordinates)
        values = values[np.logical_and.accumulate(is_valid)]
        minima += list(coordinates[_find_prominent_minima(values - values[:1])[:1]])
    return minima


def _find_prominent_minima(values: Floats) -> Indices:
    """Accept shallow local minima if there are several, and a single one only if it is deep."""
    barrier = np.minimum(np.maximum.accumulate(values), np.maximum.accumulate(values[::-1])[::-1])
    is_minimum = (values <= np.roll(values, 1)) & (values <= np.roll(values, -1))
    is_minimum &= values > 0.1 * barrier
    shallow = np.flatnonzero(is_minimum & (values < 0.97 * barrier))
    return shallow if len(shallow) > 1 else np.flatnonzero(is_minimum & (values < 0.75 * barrier))
