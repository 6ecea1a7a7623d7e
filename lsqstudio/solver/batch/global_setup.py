"""Builds the `GlobalProblem` of some series from their separate fits."""

from collections.abc import Sequence

import numpy as np

from lsqstudio import formula
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_exact, format_list
from lsqstudio.solver.batch.block_stack import BlockStack, SeriesBlock
from lsqstudio.solver.batch.global_problem import GlobalProblem
from lsqstudio.solver.batch.shared_map import SharedParameterMap
from lsqstudio.solver.constraints import expand_equalities
from lsqstudio.solver.data import get_predictor_names
from lsqstudio.solver.models.linear import LinearModel
from lsqstudio.solver.problem import Solution
from lsqstudio.solver.search.translation import translate_parameters
from lsqstudio.typing import Mask


def build_global_problem(separate: Sequence[Solution], shared: Sequence[str]) -> GlobalProblem:
    """Return the problem, whose blocks hold the curves of the `separate` fits."""
    _require_compatible_series(separate)
    curve, options = separate[0].curve, separate[0].problem.options
    names, is_shared = curve.names, np.array([name in shared for name in curve.names])
    lower, upper = options.get_bounds(names)
    if curve.function is not None:
        _require_translation_invariance(separate, is_shared)
        blocks = [SeriesBlock(solution.problem, solution.curve) for solution in separate]
        is_linear = np.isin(names, curve.function.structure.linear)
        # A width that the separate fits keep positive stays so.
        smallest = np.min([block.curve.values for block in blocks], axis=0)
        lower = np.where(
            smallest >= curve.function.lower, np.fmax(lower, curve.function.lower), lower
        )
    else:
        # Sharing only the highest powers means the same about any center. Other powers are of x.
        is_centered = (
            is_shared[is_shared.argmax() :].all() and not separate[0].problem.is_constrained
        )
        blocks = [_build_linear_block(each, curve.center * is_centered) for each in separate]
        is_linear = np.ones(len(names), dtype=bool)
    parameter_map = SharedParameterMap.from_names(
        names, shared, options.fix, _list_differences(blocks[0]), options.bounds
    )
    loss = separate[0].problem.loss
    return GlobalProblem(BlockStack(blocks), loss, parameter_map, is_linear, lower, upper)


def _list_differences(block: SeriesBlock) -> list[formula.Node]:
    """Return an expression that must be 0 for each equality and each point to pass through."""
    problem, curve = block.problem, block.curve
    differences = [left - right for left, right in expand_equalities(problem, curve)]
    for *x, y in problem.options.through:
        if (tree := curve.build_tree()) is None:
            raise FitError("In a global fit, a point to pass through needs an explicit formula.")
        point = dict(zip(get_predictor_names(problem.data.x), x, strict=True))
        differences.append(formula.substitute(tree, point) - y)
    return differences


def _require_compatible_series(separate: Sequence[Solution]) -> None:
    series = [solution.problem.data for solution in separate]
    if len({solution.curve.names for solution in separate}) > 1:
        raise FitError("Nothing can be shared: the series have different numbers of predictors.")
    if len({data.sigma is None and data.covariance is None for data in series}) > 1:
        raise FitError("A global fit needs errors in y for every series, or for none.")


def _require_translation_invariance(separate: Sequence[Solution], is_shared: Mask) -> None:
    """Raise if a series has a center, and a shared parameter depends on the origin of x."""
    centered = next((solution for solution in separate if solution.curve.center), None)
    if centered is None or (curve := centered.curve).function is None:
        return
    x = np.linspace(*centered.problem.data.x_range, 50) - curve.center
    translated, _ = translate_parameters(curve.function, curve.values, x, np.ptp(x) / 10)
    is_changed = is_shared & ~np.isclose(translated, curve.values, rtol=1e-6, atol=0)
    if is_changed.any():
        raise FitError(
            f"x is so far from zero that {format_list(np.array(curve.names)[is_changed])} can't be "
            f"shared as written. In the model, write (x - {format_exact(curve.center)}) for x."
        )


def _build_linear_block(solution: Solution, default_center: float) -> SeriesBlock:
    problem, model = solution.problem, solution.problem.model
    if model.explicit_center is None:
        model = model.with_center(default_center)
    assert isinstance(model, LinearModel)
    basis = model.build_basis(problem.replace_fields(model=model))
    return SeriesBlock(problem, basis.build_curve(solution.curve.theta))
