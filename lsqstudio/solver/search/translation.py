"""Translation of x, for formulas whose parameters can absorb it.

The translated parameters come from linear least squares on each sum in the tree, innermost first,
and are verified numerically.
"""

import numpy as np

from lsqstudio.formula import Call, Name, Node, Number, differentiate, get_name_set, walk
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.structure import ParametricFormula, as_formula, find_linear_parameters
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats

_PROBE_POINT_COUNT = 40
_PROBE_SHIFT = 0.3
_MAX_MAGNITUDE = 1e140
"""Its square is still finite."""
_FAR_ORIGIN_RATIO = 1e4
"""The ratio of |x| to the range of x from which the search may fail without a translation."""


def choose_origin(x: Floats) -> float:
    """Return a round number near the minimum of `x` if `x` is far from zero, and else zero."""
    low, high = float(x.min()), float(x.max())
    width = high - low
    if not 0 < 2 * width < min(abs(low), abs(high)):
        return 0.0
    return round(low, 1 - int(np.floor(np.log10(width))))


def shift_sample(sample: SearchSample, origin: float) -> SearchSample:
    x = {name: column - origin for name, column in sample.x.items()}
    return SearchSample(x, sample.y, sample.root_weight)


def is_far_from_origin(function: ModelFunction, x_min: float, x_max: float) -> bool:
    """Return whether x is very far from zero for a nonlinear formula that cannot be translated."""
    if not 0 < _FAR_ORIGIN_RATIO * (x_max - x_min) < abs(x_min):
        return False
    if (formula := as_formula(function)) is None or not formula.structure.nonlinear:
        return False
    structure = formula.structure
    referenced = {argument for node in structure.find_calls("+", "-") for argument in node.args}
    for numerator, denominator in (node.args for node in structure.find_calls("/")):
        if isinstance(denominator, Number) and abs(denominator.value - x_min) < abs(x_min) / 100:
            referenced.add(numerator)
    with np.errstate(all="ignore"):
        return Name("x") not in referenced and not is_translation_invariant(formula)


def is_translation_invariant(function: ModelFunction) -> bool:
    """Return whether every translated curve is known to be another curve within the bounds."""
    formula = as_formula(function)
    if formula is None or not (formula.names and formula.structure.predictors):
        return False
    values = np.random.default_rng(0).uniform(0.4, 0.9, len(formula.names))
    x = np.linspace(1, 2, _PROBE_POINT_COUNT + len(values))
    translated, is_exact = translate_parameters(formula, values, x, _PROBE_SHIFT)
    if not is_exact or _is_probe_inconclusive(formula, values, translated, x):
        return False
    for index, bounds in enumerate(zip(formula.lower, formula.upper, strict=True)):
        for bound in filter(np.isfinite, bounds):
            # A bound is preserved if its parameter is unchanged, or only rescaled about 0.
            probe = values.copy()
            probe[index] *= bound != 0
            translated, is_exact = translate_parameters(formula, probe, x, _PROBE_SHIFT)
            if is_exact and abs(translated[index] - probe[index]) > 1e-9:
                return False
    return True


def translate_parameters(
    function: ModelFunction, values: Floats, x: Floats, shift: float, atol: float = 0.0
) -> tuple[Floats, bool]:
    """Return values whose curve at `x + shift` is that of `values` at `x`, and whether it is."""
    if (formula := as_formula(function)) is None:
        return values, False
    old_x, new_x = _bind_predictors(formula, x), _bind_predictors(formula, x + shift)
    translated, solved_names = values.copy(), set[str]()
    for node in [*_find_maximal_sums(formula), formula.tree]:
        target = formula.evaluate_node(node, values, old_x)
        if not _is_close(formula.evaluate_node(node, translated, new_x), target):
            open_names = get_name_set(node) - solved_names
            names = find_linear_parameters(node, tuple(n for n in formula.names if n in open_names))
            trial = _solve_for_curve(formula, node, names, translated, SearchSample(new_x, target))
            is_matched = _is_close(formula.evaluate_node(node, trial, new_x), target)
            if not is_matched and node != formula.tree:
                continue
            translated = trial
        solved_names |= get_name_set(node)
    target = formula.evaluate(values, old_x)
    return translated, _is_close(formula.evaluate(translated, new_x), target, atol)


def count_overflowing_exponentials(function: ModelFunction, values: Floats, x: Floats) -> int:
    """Count the calls of exp that overflow or underflow at every `x`."""
    if (formula := as_formula(function)) is None:
        return 0
    exponents = (
        formula.evaluate_node(node.args[0], values, _bind_predictors(formula, x))
        for node in formula.structure.find_calls("exp")
    )
    return sum(np.abs(exponent).min() > np.log(_MAX_MAGNITUDE) for exponent in exponents)


def _bind_predictors(formula: ParametricFormula, x: Floats) -> dict[str, Floats]:
    return dict.fromkeys(formula.structure.predictors, x)


def _is_probe_inconclusive(
    formula: ParametricFormula, values: Floats, translated: Floats, x: Floats
) -> bool:
    """Return whether a changed subtree is too flat to show it, like exp(-(x - 500)^2) near 0."""
    old_x, new_x = _bind_predictors(formula, x), _bind_predictors(formula, x + _PROBE_SHIFT)
    changed: set[Node] = {Name(name) for name in formula.structure.predictors}
    for node in walk(formula.tree):
        if not isinstance(node, Call) or changed.isdisjoint(node.args):
            continue
        curve = formula.evaluate_node(node, values, old_x)
        terms = changed.intersection(node.args) if node.function in ("+", "-") else {node}
        min_range = max(1e-8 * np.abs(curve).max(), 1e-5 * np.ptp(curve))
        if not all(
            np.ptp(formula.evaluate_node(term, values, old_x)) > min_range for term in terms
        ):
            return True
        if not _is_close(formula.evaluate_node(node, translated, new_x), curve):
            changed.add(node)
    return False


def _find_maximal_sums(formula: ParametricFormula) -> list[Node]:
    """Return the sums that contain x and are an argument of another call, innermost first."""
    sums = formula.structure.find_calls("+", "-")
    calls = (node for node in walk(formula.tree) if isinstance(node, Call) and node not in sums)
    arguments = {argument for node in calls for argument in node.args}
    return [node for node in sums if node in arguments]


def _solve_for_curve(
    formula: ParametricFormula,
    node: Node,
    linear_names: tuple[str, ...],
    values: Floats,
    target: SearchSample,
) -> Floats:
    """Return `values` with `linear_names` set so that `node` fits `target`."""
    indices, values = formula.get_indices(linear_names), values.copy()
    columns = [
        formula.evaluate_node(differentiate(node, n), values, target.x) for n in linear_names
    ]
    design = np.reshape(columns, (len(indices), len(target))).T
    scales = np.abs(design).max(axis=0)
    if not (linear_names and ((scales > 1 / _MAX_MAGNITUDE) & (scales < _MAX_MAGNITUDE)).all()):
        return values
    values[indices] = 0
    for _refinement in range(3):
        residuals = target.y - formula.evaluate_node(node, values, target.x)
        if np.isfinite(residuals).all():
            values[indices] += np.linalg.lstsq(design / scales, residuals, rcond=1e-15)[0] / scales
    return values


def _is_close(actual: Floats, expected: Floats, atol: float = 0.0) -> bool:
    is_finite = np.isfinite(expected)
    if not is_finite.any():
        return False
    actual, expected = actual[is_finite], expected[is_finite]
    tolerance = atol + 1e-7 * np.ptp(expected) + 1e-13 * np.abs(expected).max()
    return bool(np.abs(actual - expected).max() <= tolerance)
