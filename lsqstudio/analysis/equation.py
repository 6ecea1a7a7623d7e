"""The fitted formula in a form that other programs can evaluate."""

import numpy as np

from lsqstudio.formula import Node, stabilize_minimally
from lsqstudio.solver import Solution
from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.solver.sampling import subsample

_GRID_POINT_COUNT = 61


def build_evaluable_tree(solution: Solution) -> Node | None:
    """Return the curve's tree, with its limits at 0/0 and no overflow in or near the data."""
    curve, data = solution.curve, solution.problem.data
    if (tree := curve.build_tree()) is None or curve.is_linear:
        return tree
    low, high = data.x_range
    grid = np.linspace(2 * low - high, 2 * high - low, _GRID_POINT_COUNT)
    x = np.concatenate([subsample(data.x), grid])
    return stabilize_minimally(tree, curve.params, get_predictor_columns(x))
