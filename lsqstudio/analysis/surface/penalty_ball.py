"""The constrained form of a penalized fit: the penalty's ball, and the tangent loss contour."""

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from lsqstudio.analysis.surface.extent import (
    BoundingBox,
    Framing,
    record_axes,
    select_requested_axes,
)
from lsqstudio.analysis.surface.grid import GridBudget, LossSurface, evaluate_grid
from lsqstudio.analysis.surface.quadratic_model import (
    AxisQuantity,
    FeasibleSubspace,
    QuadraticModel,
    can_vary_independently,
)
from lsqstudio.analysis.surface.slice import ParameterSlice
from lsqstudio.errors import FitError
from lsqstudio.solver import Solution
from lsqstudio.solver.linalg import solve_least_squares
from lsqstudio.typing import Floats

_ANGLES = np.linspace(0, 2 * np.pi, 361)
_UNIT_CIRCLE = np.column_stack([np.cos(_ANGLES), np.sin(_ANGLES)]).round(15)
"""Rounded, so that the points on the axes have a coordinate of exactly 0."""
_SUPERSCRIPT_DIGITS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


@dataclass(frozen=True, eq=False)
class PenaltyBall:
    surface: LossSurface
    """The loss without the penalty, over two penalized terms. The other such terms are fixed."""
    outline: Floats
    """The points at which the penalty equals that of the fit."""
    tangent_contour: Floats
    """The contour of the loss through the fit."""
    caption: str

    def compute_lp_ball(self, p: float) -> tuple[Floats, Floats]:
        """Return the outline of the smallest Lp ball that meets the contour, and that point."""
        contour = self.tangent_contour
        vertices = contour[~np.isnan(contour[:, 0])]
        points = np.vstack([self.surface.minimum, _find_axis_crossings(contour), vertices])
        norms = _compute_lp_norms(points, p)
        outline = norms.min() * _UNIT_CIRCLE / _compute_lp_norms(_UNIT_CIRCLE, p)[:, None]
        return outline, points[norms.argmin()]


def compute_penalty_ball(
    solution: Solution, framing: Framing, budget: GridBudget, aspect_ratio: float = 1.0
) -> PenaltyBall:
    """Raise `FitError` if there is no ball. `aspect_ratio` is the plot's width / height."""
    penalty = solution.problem.penalty
    if not penalty.is_shrinkage:
        raise FitError("Choose ridge, lasso or elastic net to see how the penalty meets the loss.")
    model = QuadraticModel.from_solution(solution)
    terms = [term for term in _list_penalized_terms(solution) if model.subspace.can_vary(term.row)]
    axes = select_requested_axes(solution, model, terms, framing)
    if len(axes) != 2:
        axes = _choose_strongest_terms(solution, model, terms)
    parameter_slice = ParameterSlice(solution, model, axes, fixed_rows=[term.row for term in terms])
    framing = record_axes(framing, solution.curve.names, axes)
    box = _choose_box(parameter_slice, framing, aspect_ratio)
    framing = replace(framing, box=box)
    loss, losses, _ = evaluate_grid(parameter_slice, box, budget)
    surface = LossSurface(parameter_slice, framing, terms, box, loss, losses, budget)
    fitted_loss = solution.objective - solution.compute_penalty(parameter_slice.theta)
    (contour,) = surface.compute_contours([fitted_loss])
    outline = _compute_outline(penalty.l1_ratio, parameter_slice.center)
    return PenaltyBall(surface, outline, contour, _describe_contact(surface, penalty.l1_ratio))


def _list_penalized_terms(solution: Solution) -> list[AxisQuantity]:
    curve, terms = solution.curve, []
    for number, row in enumerate(solution.theta_to_penalized, start=1):
        title = curve.names[np.abs(row).argmax()]
        if solution.problem.model.is_polynomial:
            exponent = str(number).translate(_SUPERSCRIPT_DIGITS) if number > 1 else ""
            title = f"x{exponent} term"
        if curve.is_linear:
            title += ", standardized"
        terms.append(AxisQuantity(f"term-{number}", title, row))
    return terms


def _choose_strongest_terms(
    solution: Solution, model: QuadraticModel, terms: list[AxisQuantity]
) -> tuple[AxisQuantity, ...]:
    """Choose the two terms with the largest loss gradient at 0, whatever the penalty's strength."""
    qr, rows = solution.design.qr, np.array([term.row for term in terms])
    if len(terms) >= 2:
        r_factor = np.nan_to_num(qr.r)
        unpenalized_theta = qr.origin + solve_least_squares(r_factor, qr.qt_target)
        subspace = reduce(FeasibleSubspace.restrict, (term.row for term in terms), model.subspace)
        columns = r_factor @ model.minimize_over(np.linalg.pinv(rows), subspace)
        gradient = (columns @ rows @ unpenalized_theta) @ columns
        first, *others = np.argsort(-np.abs(gradient), kind="stable")
        for second in others:
            if can_vary_independently(model, terms[first], terms[second]):
                return terms[min(first, second)], terms[max(first, second)]
    hint = " Raise the degree to 2." if solution.problem.model.is_polynomial else ""
    raise FitError(f"This picture needs two penalized terms that are free to move.{hint}")


def _choose_box(
    parameter_slice: ParameterSlice, framing: Framing, aspect_ratio: float
) -> BoundingBox:
    """Include the origin and the unpenalized fit, at equal scales so that a circle is round."""
    qr, center, zoom = parameter_slice.solution.design.qr, parameter_slice.center, framing.zoom
    unpenalized = center + solve_least_squares(
        qr.r @ parameter_slice.tangents, qr.compute_reduced_residuals(parameter_slice.theta)
    )
    radius = max(0.9 * np.abs(unpenalized).sum(), *np.abs(center))
    radius = radius or parameter_slice.quadratic_model.residual_scale
    half_widths = np.array([max(aspect_ratio, 1), max(1 / aspect_ratio, 1)]) * radius / zoom
    box = BoundingBox.from_center(0.3 * unpenalized if zoom <= 1 else center, half_widths)
    if (previous := framing.box) is None:
        return box
    is_covered = previous.contains(center, 0.04) and (zoom > 1 or previous.contains(unpenalized))
    width_ratio, height_ratio = previous.size / box.size
    is_similar = 0.6 < width_ratio < 1.6 and abs(width_ratio / height_ratio - 1) < 0.03
    return previous if is_covered and is_similar else box


def _compute_outline(l1_ratio: float, point: Floats) -> Floats:
    """Return the level set of the elastic net penalty through `point`, solved along each ray."""
    l2_ratio = 1 - l1_ratio
    level = l1_ratio * np.abs(point).sum() + l2_ratio * (point @ point) / 2
    if not level:
        return 0 * _UNIT_CIRCLE
    l1_slopes = l1_ratio * np.abs(_UNIT_CIRCLE).sum(axis=1, keepdims=True)
    return _UNIT_CIRCLE * 2 * level / (l1_slopes + np.sqrt(l1_slopes**2 + 2 * l2_ratio * level))


def _compute_lp_norms(points: Floats, p: float) -> Floats:
    """Return the Lp norm of each row, scaled by its largest entry to prevent overflow."""
    largest = np.abs(points).max(axis=1, keepdims=True)
    scaled = np.abs(points) / np.where(largest > 0, largest, 1.0)
    return largest[:, 0] * (scaled**p).sum(axis=1) ** (1 / max(p, 0.01))


def _find_axis_crossings(polyline: Floats) -> Floats:
    """Return the points at which `polyline` crosses an axis, where a ball has its corners."""
    crossings = []
    for axis in range(2):
        segments = np.flatnonzero(np.sign(polyline[:-1, axis]) * np.sign(polyline[1:, axis]) < 0)
        starts, ends = polyline[segments], polyline[segments + 1]
        fractions = starts[:, axis] / (starts[:, axis] - ends[:, axis])
        crossings.append((starts + fractions[:, None] * (ends - starts)) * (np.arange(2) != axis))
    return np.vstack(crossings)


def _describe_contact(surface: LossSurface, l1_ratio: float) -> str:
    zero_count = int((np.abs(surface.minimum) <= 1e-10 * surface.box.size).sum())
    shape = {0.0: "circle", 1.0: "diamond"}.get(l1_ratio, "rounded diamond")
    text = f"The fit is where a contour of the loss alone touches the penalty's {shape}"
    if l1_ratio == 0:
        text += ". With no corner to land on, both terms stay."
    elif zero_count == 2:
        text = f"The {shape} has shrunk to a point, so both terms are exactly 0."
    elif zero_count == 1:
        text += ": at a corner, so one term is exactly\u00a00."
    else:
        text += ": on a side, so both terms stay."
    return f"{text} Other penalized terms are held." if len(surface.available_axes) > 2 else text
