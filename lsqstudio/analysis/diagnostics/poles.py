"""Detects a pole of the fitted curve inside the range of the data.

A pole next to a zero is too narrow for any grid on the curve itself. The zeros of each denominator
are therefore located by repeated grid refinement, and the curve is then probed beside them.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio import formula
from lsqstudio.analysis.diagnostics.finding import SUGGEST_MODEL_REMEDY, Finding
from lsqstudio.formatting import round_significant
from lsqstudio.formula import Call, Node
from lsqstudio.solver import Solution
from lsqstudio.solver.sampling import compute_median_absolute, subsample
from lsqstudio.typing import Floats, Mask

GRID_SIZE = 500
_MAX_CANDIDATES = 20
_REFINEMENT_GRID_SIZE, _REFINEMENT_ROUNDS = 65, 9
_PROBE_FRACTIONS = np.array([1e-3, 1e-6, 1e-9])
"""Distances from a suspected pole, as fractions of its grid cell."""
_MIN_GROWTH = 3.0
"""At a pole, the curve changes this many times more between the nearer probes than the farther."""
_MIN_SUPPORT_SIGMAS = 5.0
"""The data show a pole if the points beside it differ by this many standard deviations."""


def check_poles(solution: Solution) -> Iterator[Finding]:
    data = solution.problem.data
    if solution.curve.is_linear or not solution.curve.names or data.predictor_count > 1:
        return
    with np.errstate(all="ignore"):
        poles = sorted(_iter_poles(solution))
    if not poles:
        return
    unsupported = [pole for pole in poles if not _is_supported_by_data(solution, pole)]
    pole, (x_min, x_max) = (unsupported or poles)[0], data.x_range
    digits = 4 + max(int(np.log10(max(abs(pole) / (x_max - x_min), 1))), 0)
    location = f"{data.x_names[0]} = {round_significant(pole, digits):.{digits}g}"
    headline = f"The curve has a pole at {location}."
    if unsupported:
        detail = "It is infinite between the points, so predictions near there are wrong."
        yield Finding("pole", headline, detail, (SUGGEST_MODEL_REMEDY,))
    else:
        detail = "The points on both sides follow it, but the curve is infinite there."
        yield Finding("pole", headline, detail, serious=False)


def _iter_poles(solution: Solution) -> Iterator[float]:
    curve, data = solution.curve, solution.problem.data
    x_min, x_max = data.x_range
    denominators: list[Callable[[Floats], Floats]] = [lambda x: 1 / curve.predict(x)]
    if (tree := curve.build_tree()) is not None:
        nodes = dict.fromkeys(iter_denominators(tree, curve.params))
        denominators = [partial(_evaluate_node, node, curve.params) for node in nodes]
    if not denominators or x_min == x_max:
        return
    grid = np.union1d(np.linspace(x_min, x_max, GRID_SIZE), subsample(data.x, GRID_SIZE))
    # Cells beyond the ends let a pole in the first or last cell be a local minimum too.
    grid = np.concatenate([[2 * grid[0] - grid[1]], grid, [2 * grid[-1] - grid[-2]]])
    for denominator in denominators:
        for left, right in _find_brackets(grid, denominator(grid)):
            location = _locate_minimum(denominator, left, right)
            if x_min < location < x_max and _is_divergent(solution, location, right - left):
                yield location


def iter_denominators(tree: Node, params: Mapping[str, ArrayLike]) -> Iterator[Node]:
    """Yield the expressions in x at whose zeros `tree` can be infinite."""
    for node in formula.walk(tree):
        if not isinstance(node, Call) or "x" not in node.names:
            continue
        match node.function, node.args:
            case "/", (_, divisor) if "x" in formula.get_name_set(divisor):
                yield divisor
            case "^", (base, exponent) if "x" not in formula.get_name_set(exponent):
                if (formula.evaluate(exponent, params) < 0).any():
                    yield base
            case "tan" | "gamma", _:
                yield formula.Number(1.0) / node


def _evaluate_node(node: Node, params: dict[str, float], x: Floats) -> Floats:
    return formula.evaluate(node, {**params, "x": x})


def find_dips(values: Floats) -> Mask:
    """Mask the interior minima of |values| along the last axis that are low enough to hide a 0."""
    magnitudes = np.abs(values)
    before, middle, after = magnitudes[..., :-2], magnitudes[..., 1:-1], magnitudes[..., 2:]
    return (middle < before) & (middle <= after) & (middle < 0.9 * np.maximum(before, after))


def _find_brackets(grid: Floats, values: Floats) -> list[tuple[float, float]]:
    indices = np.flatnonzero(find_dips(values))[:_MAX_CANDIDATES]
    return list(zip(grid[indices].tolist(), grid[indices + 2].tolist(), strict=True))


def _locate_minimum(function: Callable[[Floats], Floats], left: float, right: float) -> float:
    for _ in range(_REFINEMENT_ROUNDS):
        grid = np.linspace(left, right, _REFINEMENT_GRID_SIZE)
        index = int(np.nan_to_num(np.abs(function(grid)), nan=np.inf).argmin())
        left, right = grid[max(index - 1, 0)], grid[min(index + 1, len(grid) - 1)]
    return float((left + right) / 2)


def _is_divergent(solution: Solution, location: float, cell_width: float) -> bool:
    """Return False at a removable singularity, a jump or a narrow peak."""
    nearest = max(cell_width * _PROBE_FRACTIONS[-1], 16 * np.spacing(abs(location)))
    distances = np.geomspace(cell_width * _PROBE_FRACTIONS[0], nearest, len(_PROBE_FRACTIONS))
    y_span = np.ptp(subsample(solution.problem.data.y))
    for side in (-1, 1):
        probes = solution.curve.predict(location + side * distances)
        far_change, near_change = np.abs(np.diff(probes))
        if np.isinf(probes).any() or near_change > max(_MIN_GROWTH * far_change, y_span):
            return True
    return False


def _is_supported_by_data(solution: Solution, pole: float) -> bool:
    """Return whether, on both sides, the curve through the three nearest x steepens toward it."""
    x = solution.problem.data.x
    threshold = _MIN_SUPPORT_SIGMAS * 1.5 * compute_median_absolute(subsample(solution.residuals))
    for side in (-1, 1):
        distances = np.unique(side * (x - pole))
        if len(distances := distances[distances > 0][:3]) < 3:
            return False
        changes = np.diff(solution.curve.predict(pole + side * distances))
        near_slope, far_slope = changes / np.diff(distances)
        if not (near_slope / (far_slope or np.nan) > 1.5 and np.abs(changes).min() > threshold):
            return False
    return True
