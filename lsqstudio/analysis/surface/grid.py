"""The objective on a regular grid, with its color scale and contours.

A smooth convex loss is evaluated on a coarse grid and refined by piecewise cubic interpolation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lsqstudio.analysis.surface.contours import trace_contours
from lsqstudio.analysis.surface.extent import BoundingBox, Framing, build_slice, update_framing
from lsqstudio.analysis.surface.objective import BatchedLoss
from lsqstudio.analysis.surface.quadratic_model import (
    HEIGHT_KEY,
    SLOPE_KEY,
    AxisQuantity,
    compute_height_and_slope_rows,
    find_dropped_terms,
)
from lsqstudio.analysis.surface.slice import (
    ParameterSlice,
    evaluate_piecewise_linear_grid,
    is_affine_plane,
    is_piecewise_linear,
)
from lsqstudio.caching import cached_property
from lsqstudio.solver import Solution
from lsqstudio.typing import Floats

SURFACE_COLORS = ("#f6f6dc", "#bfe6bd", "#7fcbb9", "#45a7c2", "#2a7cb5", "#23569f", "#1d3580")
"""From shade 0 to shade 1. Lightness is monotonic, so the map also reads in grayscale."""
_CONTOUR_COUNT = 12
_FLAT_RANGE_FACTOR = 1e4
"""The color range of a constant surface, in multiples of its roundoff error."""
_MIN_VISIBLE_FRACTION = 0.01
"""A difference below this fraction of the color range is not visible."""
_MIN_SMOOTH_NODES = 15
"""The nodes per axis from which a smooth convex loss can be interpolated."""


class GridBudget(NamedTuple):
    """Limits on the work for one loss surface.

    Attributes
    ----------
    max_residuals : float
        The approximate number of residuals to compute.
    max_rows : int
        Larger data are subsampled.
    min_nodes, max_nodes : int
        The limits on the grid size along each axis. A single axis gets up to 3 * `max_nodes`.
    """

    max_residuals: float
    max_rows: int
    min_nodes: int
    max_nodes: int


COARSE_BUDGET = GridBudget(2.5e5, 1000, 25, 65)
"""Fast enough to follow a drag."""
FINE_BUDGET = GridBudget(4e7, 10_000, 65, 161)


@dataclass(frozen=True)
class ContourScale:
    """A power-law color scale: value = minimum + span * shade**exponent, for shade in [0, 1].

    The exponent is fitted so that contours are evenly spaced on a paraboloid and on a cone alike.
    """

    minimum: float
    span: float
    exponent: float

    @classmethod
    def from_values(cls, values: Floats, objective: float, roundoff: float) -> "ContourScale":
        """Fit the scale to `values` and `objective`. Differences below `roundoff` are ignored."""
        finite = np.sort(values[np.isfinite(values)])
        minimum = float(finite.min(initial=objective))
        if not len(finite):
            return cls(minimum, 1.0, 1.0)
        # The first two quantiles enclose regions whose radii are in the ratio 1 : 3.
        indices = (np.array([0.07, 0.63, 0.99]) * len(finite)).astype(int)
        inner, outer, top = finite[indices] - minimum
        if top <= roundoff:
            return cls(minimum, _FLAT_RANGE_FACTOR * roundoff, 1.0)
        exponent = 1.0
        if inner > roundoff:
            exponent = float(np.clip(np.log(outer / inner) / np.log(3), 1, 4))
        span = min(top, outer * 1.6**exponent) if outer > roundoff else top
        return cls(minimum, float(span), exponent)

    @property
    def levels(self) -> list[float]:
        shades = ((index + 1) / (_CONTOUR_COUNT + 0.5) for index in range(_CONTOUR_COUNT))
        return [self.minimum + self.span * shade**self.exponent for shade in shades]

    def normalize(self, values: Floats) -> Floats:
        """Map `values` linearly to [0, 1], with clipping."""
        return ((values - self.minimum) / self.span).clip(0, 1)

    def compute_shades(self, values: Floats) -> Floats:
        return self.normalize(values) ** (1 / self.exponent)


@dataclass(frozen=True, eq=False)
class LossSurface:
    """The result of `loss_surface`: the objective on a grid with m nodes along each of d axes.

    d is 2, or 1 if only one parameter is free.

    Attributes
    ----------
    parameter_slice : ParameterSlice
        The map from coordinates to parameters.
    framing : Framing
        Pass it to the next call of `loss_surface` to keep the view steady.
    available_axes : list of AxisQuantity
        The quantities that `Framing.axes` can name.
    box : BoundingBox
        The axis limits.
    loss : BatchedLoss
        The loss function that was evaluated, which may use a subsample of the rows.
    values : ndarray of shape (m, m) or (m,)
        As `z`, but without masking the points that violate a bound.
    budget : GridBudget
        The limits that applied.
    """

    parameter_slice: ParameterSlice
    framing: Framing
    available_axes: list[AxisQuantity]
    box: BoundingBox
    loss: BatchedLoss
    values: Floats
    budget: GridBudget

    @property
    def is_curve(self) -> bool:
        """bool: Whether there is only one axis."""
        return self.values.ndim == 1

    @property
    def titles(self) -> tuple[str, str]:
        """tuple of str: The labels of the x and y axes. With one axis, the second is "Loss"."""
        x_title, *other_titles = (axis.title for axis in self.parameter_slice.axes)
        return x_title, other_titles[0] if other_titles else "Loss"

    @property
    def x(self) -> Floats:
        """ndarray of shape (m,): The grid coordinates on the first axis."""
        return np.linspace(self.box.low[0], self.box.high[0], len(self.values))

    @property
    def y(self) -> Floats:
        """ndarray of shape (m,): The grid coordinates on the last axis."""
        return np.linspace(self.box.low[-1], self.box.high[-1], len(self.values))

    @property
    def minimum(self) -> Floats:
        """ndarray of shape (d,): The coordinates of the fit."""
        return self.parameter_slice.center

    @cached_property
    def z(self) -> Floats:
        """ndarray of shape (m, m) or (m,): The objective, with a row for each of `y`.

        NaN outside the bounds, and where the loss is undefined.
        """
        is_infeasible = self.parameter_slice.is_infeasible(build_grid(self.box, len(self.values)))
        return np.where(is_infeasible | ~np.isfinite(self.values), np.nan, self.values)

    @cached_property
    def contour_scale(self) -> ContourScale:
        """ContourScale: The contour levels, and the map from the objective to a shade."""
        model, problem = self.parameter_slice.quadratic_model, self.loss.problem
        objective = self.parameter_slice.solution.objective
        kink_size = sum(abs(kink.location) for kink in problem.loss.get_kinks(problem.observations))
        magnitude = abs(objective) + kink_size + 1e-3 * model.curvature * model.residual_scale**2
        return ContourScale.from_values(self.z, objective, roundoff=1e-14 * magnitude)

    @cached_property
    def contours(self) -> list[Floats]:
        """list of ndarray: `compute_contours` at the levels of `contour_scale`."""
        return self.compute_contours(self.contour_scale.levels)

    @cached_property
    def lower_minimum(self) -> Floats | None:
        """ndarray of shape (d,) or None: The grid's lowest node, if it is visibly below the fit."""
        depth = self.parameter_slice.solution.objective - self.contour_scale.minimum
        if not depth > _MIN_VISIBLE_FRACTION * self.contour_scale.span:
            return None
        return build_grid(self.box, len(self.z)).reshape(self.z.size, -1)[np.nanargmin(self.z)]

    @property
    def caption(self) -> str:
        """str: `remarks`, `hatching_note` and `sampling_note` together."""
        return " ".join(filter(None, [self.remarks, self.hatching_note, self.sampling_note]))

    @property
    def hatching_note(self) -> str:
        """str: Why `z` contains NaN, or "" if it does not."""
        if not np.isnan(self.z).any():
            return ""
        has_bounds = self.parameter_slice.quadratic_model.constraints.bounds
        return "Hatched: out of bounds." if has_bounds else "Hatched: the loss is undefined."

    @property
    def sampling_note(self) -> str:
        """str: The size of the subsample, or "" if all the rows were used."""
        return f"From a sample of {self.loss.row_count:,} points." if self.loss.is_sampled else ""

    @property
    def remarks(self) -> str:
        """str: Sentences on what the surface includes, and on any flat direction."""
        parameter_slice, solution = self.parameter_slice, self.parameter_slice.solution
        penalty = solution.problem.penalty
        includes_penalty = penalty.primary_hyperparameter and not penalty.is_count_limited
        is_flat = not (self.contour_scale.normalize(self.z) > _MIN_VISIBLE_FRACTION).any()
        has_flat_direction = parameter_slice.has_flat_direction and not is_flat
        has_dropped_terms = penalty.is_count_limited and find_dropped_terms(solution)
        gap = "stops short of the lowest place" if penalty.is_selecting else "is not lowest"
        sentences = {
            "Loss plus penalty.": includes_penalty,
            "The other series count too.": solution.shared,
            _describe_nuisance_parameters(parameter_slice): parameter_slice.nuisance_count,
            "It is level: the data can't decide.": is_flat,
            "The floor is level: the data can't choose a place along it.": has_flat_direction,
            "Terms that were left out stay at 0.": has_dropped_terms,
            f"The fit {gap}, which the cross marks.": self.lower_minimum is not None,
        }
        return " ".join(sentence for sentence, applies in sentences.items() if applies)

    def compute_contours(self, levels: Sequence[float]) -> list[Floats]:
        """Trace contour lines of a surface with two axes.

        Parameters
        ----------
        levels : sequence of float
            Values of the objective.

        Returns
        -------
        list of ndarray of shape (vertices, 2)
            For each level, the (x, y) of its lines, separated by rows of NaN.
        """
        return trace_contours(self.values, self.box, levels)


def loss_surface(
    solution: Solution,
    framing: Framing | None = None,
    effort: GridBudget = FINE_BUDGET,
    pinned: Sequence[Solution] = (),
) -> LossSurface:
    """Evaluate the objective, loss plus penalty, on a grid around a fit.

    Parameters
    ----------
    solution : Solution
        The `solution` of a `Fit`.
    framing : Framing, optional
        The axes and zoom. By default they are chosen automatically.
    effort : GridBudget, default FINE_BUDGET
        Limits on the grid size and the number of rows. The default allows 161 nodes per axis.
    pinned : sequence of Solution, default ()
        Other solutions to include in the axis limits, if they are nearby.

    Returns
    -------
    LossSurface
        The grid is in `x`, `y` and `z`, and the coordinates of the fit in `minimum`.

    Raises
    ------
    FitError
        If the model is a smoother, has no free parameter, or has more than 500 parameters.

    Examples
    --------
    >>> import lsqstudio
    >>> from lsqstudio.analysis.surface import Framing, loss_surface
    >>> fit = lsqstudio.fit([0, 1, 2, 3, 4], [1.1, 2.9, 5.2, 6.8, 9.0], "line")
    >>> surface = loss_surface(fit.solution, Framing(axes=("intercept", "slope")))
    >>> surface.titles, surface.z.shape
    (('intercept', 'slope'), (161, 161))
    >>> surface.minimum.round(2).tolist()
    [1.06, 1.97]
    """
    parameter_slice, available_axes, framing = build_slice(solution, framing or Framing())
    markers = [locate_solution(parameter_slice, framing.reference_x, other) for other in pinned]
    framing = update_framing(parameter_slice, framing, [m for m in markers if m is not None])
    assert framing.box is not None
    loss, losses, thetas = evaluate_grid(parameter_slice, framing.box, effort)
    values = losses + np.nan_to_num(solution.compute_penalty(thetas))
    if loss.is_sampled:
        values = _remove_sampling_minima(solution, values, thetas)
    return LossSurface(parameter_slice, framing, available_axes, framing.box, loss, values, effort)


def _remove_sampling_minima(solution: Solution, values: Floats, thetas: Floats) -> Floats:
    """Raise `values` to the fit's objective, unless all rows confirm that the lowest is lower."""
    lowest = np.nan_to_num(values, nan=np.inf).argmin()
    depth = solution.objective - values.flat[lowest]
    if not depth > 0:
        return values
    theta = thetas.reshape(values.size, -1)[lowest]
    full_loss = BatchedLoss(solution, len(solution.problem.data))(theta[None])[0]
    is_confirmed = full_loss + solution.compute_penalty(theta) < solution.objective
    return values if is_confirmed else np.maximum(values, solution.objective)


def evaluate_grid(
    parameter_slice: ParameterSlice, box: BoundingBox, budget: GridBudget
) -> tuple[BatchedLoss, Floats, Floats]:
    """Return the loss function that was used, and the loss and theta at each node of `box`."""
    dimension, problem = len(parameter_slice.axes), parameter_slice.solution.problem
    max_nodes = budget.max_nodes * (3 if dimension == 1 else 1)
    if is_piecewise_linear(parameter_slice):
        loss = BatchedLoss(parameter_slice.solution, 2 * budget.max_rows)
        x, y = np.linspace(box.low, box.high, max_nodes).T
        losses = evaluate_piecewise_linear_grid(parameter_slice, loss, x, y)
        return loss, losses, parameter_slice.map_to_tangent_plane(build_grid(box, max_nodes))
    has_smooth_loss = problem.loss.is_convex and not problem.has_piecewise_linear_loss
    can_interpolate = has_smooth_loss and is_affine_plane(parameter_slice)
    min_nodes = _MIN_SMOOTH_NODES if can_interpolate else budget.min_nodes
    loss, node_count = _allocate_budget(parameter_slice, budget, min_nodes, max_nodes)
    grid = build_grid(box, node_count)
    thetas, losses = parameter_slice.evaluate_profile(grid.reshape(-1, dimension), loss)
    losses = losses.reshape(grid.shape[:-1])
    if can_interpolate and node_count < max_nodes and np.isfinite(losses).all():
        thetas = parameter_slice.map_to_tangent_plane(build_grid(box, max_nodes))
        return loss, interpolate_grid(losses, max_nodes), thetas
    return loss, losses, thetas.reshape(*losses.shape, -1)


def build_grid(box: BoundingBox, node_count: int) -> Floats:
    """Return evenly spaced coordinates, of shape (nodes, 1) or (y nodes, x nodes, 2)."""
    return np.stack(np.meshgrid(*np.linspace(box.low, box.high, node_count).T), axis=-1)


def locate_solution(
    parameter_slice: ParameterSlice, reference_x: float | None, other: Solution
) -> Floats | None:
    """Return the coordinates of another solution, or None if the axes do not apply to it."""
    solution, curve = parameter_slice.solution, other.curve
    if other.problem.data.x_names != solution.problem.data.x_names:
        return None
    values = curve.params if curve.build_tree() == solution.curve.build_tree() else {}
    if reference_x is not None and other.problem.model.is_polynomial:
        height, slope = np.array(compute_height_and_slope_rows(other, reference_x)) @ curve.theta
        coefficients = curve.params if curve.center == solution.curve.center else {}
        values = coefficients | {HEIGHT_KEY: height, SLOPE_KEY: slope}
    keys = [axis.key for axis in parameter_slice.axes]
    return np.array([values[key] for key in keys]) if set(keys) <= set(values) else None


def _describe_nuisance_parameters(parameter_slice: ParameterSlice) -> str:
    count = parameter_slice.nuisance_count
    subject = "the other parameter is" if count == 1 else f"the other {count} parameters are"
    if not parameter_slice.is_profiled:
        return f"Slice: {subject} held."
    return f"Profile: {subject} refitted{'' if parameter_slice.is_exact else ', approximately'}."


def _allocate_budget(
    parameter_slice: ParameterSlice, budget: GridBudget, min_nodes: int, max_nodes: int
) -> tuple[BatchedLoss, int]:
    """Choose the number of rows that `min_nodes` allows, then the nodes that those rows allow."""
    dimension = len(parameter_slice.axes)
    residual_count = budget.max_residuals / parameter_slice.evaluation_cost
    min_rows = max(budget.max_rows / 10, 4 * len(parameter_slice.theta))
    row_count = min(max(residual_count / min_nodes**dimension, min_rows), budget.max_rows)
    loss = BatchedLoss(parameter_slice.solution, int(row_count))
    if not loss.needs_rows:
        return loss, max_nodes
    node_count = (residual_count / loss.row_count) ** (1 / dimension)
    return loss, int(np.clip(node_count, min_nodes, max_nodes))


def interpolate_grid(values: Floats, node_count: int) -> Floats:
    """Resample the last two axes of `values`, which have equal lengths, to `node_count` each."""
    matrix = _build_cubic_interpolation_matrix(values.shape[-1], node_count)
    offset = values.min(axis=(-2, -1), keepdims=True)
    return offset + matrix @ (values - offset) @ matrix.T


@lru_cache(maxsize=16)
def _build_cubic_interpolation_matrix(input_count: int, output_count: int) -> Floats:
    """Resample evenly spaced values by Lagrange interpolation through the nearest four."""
    positions = np.linspace(0, input_count - 1, output_count)
    starts = (positions.astype(int) - 1).clip(0, input_count - 4)
    weights = np.vander(positions - starts, 4) @ np.linalg.inv(np.vander(np.arange(4.0)))
    matrix = np.zeros((output_count, input_count))
    np.put_along_axis(matrix, starts[:, None] + np.arange(4), weights, axis=1)
    return matrix
