"""Finds other parameter values with the same curve, such as those of flip-flop kinetics.

The fitted curve, which has no noise, is fitted again from starts that exchange or rescale two
parameters. A second exact solution is kept unless it only relabels the first.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import combinations

import numpy as np

from lsqstudio.formula import Call, Node, get_name_set, split_terms, walk
from lsqstudio.formula.systems import OdeSystem
from lsqstudio.solver.model_function import ModelFunction, Predictors
from lsqstudio.solver.search.local_refinement import refine_minimum
from lsqstudio.solver.search.multistart import NumericalFunction, minimize_relative
from lsqstudio.solver.search.structure import PERIODIC_FUNCTIONS
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.typing import Floats

_MIN_RELATIVE_CHANGE = 0.01
"""Values that differ by less are the same answer."""
_MAX_PARAMETERS = 10
_SCALE_FACTORS = (4.0, 1 / 4, 25.0, 1 / 25)
_MAX_FORMULA_STARTS, _MAX_NUMERICAL_STARTS = 40, 10
_MAX_ITERATIONS = 30
_CANDIDATE_TOLERANCE, _SAME_CURVE_TOLERANCE = 1e-3, 1e-7
"""Root mean square differences, relative to the curve: before refinement, and after it."""
_DERIVATIVE_TOLERANCE = 1e-3


def can_have_equivalent_values(function: ModelFunction, system: OdeSystem | None) -> bool:
    """Test for a hidden state, or for coupled functions of x that could exchange their roles."""
    if not 2 <= len(function.names) <= _MAX_PARAMETERS:
        return False
    if system:
        trees = (*system.derivatives, *system.outputs)
        return not _is_periodic(*trees) and _count_observable_states(system) > len(system.outputs)
    if function.tree is None:
        return True
    if _is_periodic(function.tree):
        return False
    nonlinear = frozenset(function.structure.nonlinear)
    terms = [term for _, term in split_terms(function.tree)]
    use_counts = Counter(name for term in terms for name in get_name_set(term) & nonlinear)
    if max(use_counts.values(), default=0) > 1:
        return len(nonlinear) > 1
    return any(_has_distinct_shapes(node, function) for node in walk(*terms))


def find_equivalent_values(
    function: ModelFunction, system: OdeSystem | None, values: Floats, x: Predictors
) -> list[Floats]:
    """Return the other values, of the same signs and within the bounds, with the curve at `x`."""
    curve = function.evaluate(values, x)
    sample = SearchSample(dict(x), curve, 1 / (np.abs(curve) + 0.05 * np.abs(curve).max()))
    is_numerical = isinstance(function, NumericalFunction)
    coarse = function.reduce_accuracy() if isinstance(function, NumericalFunction) else function
    starts = function.clip_to_bounds(np.array(list(_iter_starts(values))))
    # The correlation ignores an amplitude that has yet to follow the other parameters.
    shapes = _normalize_rows(sample.apply_weights(coarse.evaluate(starts, x)))
    order = np.argsort(-shapes @ sample.apply_weights(curve), kind="stable")
    starts = starts[order[: _MAX_NUMERICAL_STARTS if is_numerical else _MAX_FORMULA_STARTS]]
    max_cost = len(curve) * _CANDIDATE_TOLERANCE**2
    candidates = minimize_relative(coarse, sample, starts, _MAX_ITERATIONS, max_cost / 100)
    tried, found = [values], list[Floats]()
    for candidate in candidates.values[candidates.costs < max_cost]:
        if any(np.allclose(candidate, other, 5 * _MIN_RELATIVE_CHANGE, 0) for other in tried):
            continue
        tried.append(candidate)
        other, cost, _ = refine_minimum(function, sample, candidate, max_iterations=15)
        is_new = all(_count_changes(other, each) > 1 for each in (values, *found))
        is_exact = cost < len(curve) * _SAME_CURVE_TOLERANCE**2
        if not (is_new and is_exact and (other * values >= 0).all()):
            continue
        if not any(_is_relabeling(function, system, each, other, x) for each in (values, *found)):
            found.append(other)
    return found


def _iter_starts(values: Floats) -> Iterator[Floats]:
    for first, second in combinations(range(len(values)), 2):
        ratio = abs(values[second] / values[first])
        for factor in (ratio, *_SCALE_FACTORS) if 0 < ratio < np.inf else _SCALE_FACTORS:
            start = values.copy()
            start[[first, second]] *= factor, 1 / factor
            yield start


def _is_relabeling(
    function: ModelFunction, system: OdeSystem | None, values: Floats, other: Floats, x: Predictors
) -> bool:
    """Test whether `other` only renumbers the states of a system, or the terms of a formula."""
    if system is None:
        return _is_exchange_of_terms(function, values, other, x)
    first, second = (_normalize_rows(function.evaluate_states(each, x)) for each in (values, other))
    distances = np.linalg.norm(np.abs(first)[:, None] - np.abs(second), axis=-1)
    is_needed = np.isin(system.states, list(_find_observable_states(system)))
    return bool((distances[is_needed].min(axis=1) < 1e-4).all())


def _is_exchange_of_terms(
    function: ModelFunction, values: Floats, other: Floats, x: Predictors
) -> bool:
    """Test whether some parameters are exchanged, and the rest change independently of them.

    That holds for `a*(f*exp(-k1*x) + (1 - f)*exp(-k2*x))`, in which f becomes 1 - f. It does not
    hold for flip-flop kinetics, whose amplitude is multiplied by the ratio of the rates.
    """
    is_equal = np.isclose(other[:, None], values, rtol=1e-4, atol=0)
    is_exchanged = is_equal.any(axis=0) & ~is_equal.diagonal()
    # The derivatives of log(other) by log(values), along the family of equal curves.
    sensitivities = np.linalg.lstsq(
        function.compute_jacobian(other, x) * other, function.compute_jacobian(values, x) * values
    )[0]
    couplings = sensitivities[np.ix_(~is_equal.any(axis=1), is_exchanged)]
    return bool(is_exchanged.any() and (np.abs(couplings) < _DERIVATIVE_TOLERANCE).all())


def _count_changes(first: Floats, second: Floats) -> int:
    return int((~np.isclose(first, second, _MIN_RELATIVE_CHANGE, 0)).sum())


def _normalize_rows(rows: Floats) -> Floats:
    return np.nan_to_num(rows / np.linalg.norm(rows, axis=-1, keepdims=True))


def _is_periodic(*trees: Node) -> bool:
    functions = (*PERIODIC_FUNCTIONS, "mod")
    return any(isinstance(node, Call) and node.function in functions for node in walk(*trees))


def _has_distinct_shapes(node: Node, function: ModelFunction) -> bool:
    """Test whether two arguments are functions of x that have different nonlinear parameters."""
    name_sets = map(get_name_set, node.args if isinstance(node, Call) else ())
    varying = (names for names in name_sets if not names.issubset(function.names))
    shapes = {names.intersection(function.structure.nonlinear) for names in varying}
    return len(shapes - {frozenset()}) > 1


def _find_observable_states(system: OdeSystem) -> set[str]:
    """Return the states on which an output depends, directly or through other states."""
    derivatives = dict(zip(system.states, system.derivatives, strict=True))
    states = set[str]()
    for _ in system.states:
        trees = (*system.outputs, *(derivatives[state] for state in states))
        states = {name for tree in trees for name in get_name_set(tree) if name in derivatives}
    return states


def _count_observable_states(system: OdeSystem) -> int:
    """The derivative A' of an equation of second order counts with A."""
    return len({state.rstrip("'") for state in _find_observable_states(system)})
