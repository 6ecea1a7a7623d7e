"""Removable singularities: a formula that is 0/0 or the like at a point gets its limit there.

The points are the zeros of subtrees of denominators and logarithms. The limit comes from a Laurent
series, or from a one-sided approach where there is no series, as for x*log(x).
"""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache, reduce
from operator import add

import numpy as np

from lsqstudio.formula.evaluation import ZERO, differentiate, simplify
from lsqstudio.formula.functions import FUNCTIONS, build_comparison
from lsqstudio.formula.series import NoSeriesError, SeriesExpander
from lsqstudio.formula.tree import (
    Call,
    Name,
    Node,
    Number,
    call,
    get_name_set,
    list_names,
    replace_subtrees,
    substitute,
    walk,
)
from lsqstudio.typing import Floats

_SERIES_RADIUS = 1e-8
"""Within it the first-order series is exact, and the formula has lost half of its digits. It covers
a row that misses the point by roundoff, such as 0.1 + 0.2 - 0.3."""
_ONE_SIDED_OFFSET = 1e-30
"""Its tenth power is still a normal number."""
_PROBE_OFFSETS = np.array([0.37, 0.0, 1e-6, _ONE_SIDED_OFFSET, -_ONE_SIDED_OFFSET])
"""Values of the vanishing subtree: a typical one, the point itself, and the approach."""
_PROBE_SET_COUNT = 4
"""Sets of random parameters, as some may be outside the formula's domain."""
_OFFSET = Name("#offset")


@lru_cache(maxsize=256)
def insert_limits(root: Node, variables: frozenset[str]) -> Node:
    """Return `root` with a conditional at each removable singularity in `variables`."""
    names = list_names(root)
    draws = np.random.default_rng(0).uniform(0.6, 0.95, (len(names), _PROBE_SET_COUNT, 1))
    probes = dict(zip(names, draws, strict=True))
    for vanishing in _list_vanishing_candidates(root, variables):
        root = _insert_limits_at(root, vanishing, variables, probes)
    return root


def _list_vanishing_candidates(root: Node, variables: frozenset[str]) -> list[Node]:
    """Return subtrees at whose zero two parts of `root` may be singular, outermost first."""
    calls = [node for node in walk(root) if isinstance(node, Call) and node.names & variables]
    use_counts = Counter(argument for node in calls for argument in node.args)
    singular = [node.args[-1] for node in calls if node.function.startswith(("/", "log"))]
    singular += [n.args[0] for n in calls if n.function == "^" and n.args[1] != Number(2)]
    candidates = []
    for node in walk(*singular):
        names = get_name_set(node) & variables
        is_shift = isinstance(node, Call) and node.function in ("+", "-")
        is_shift = is_shift and any(use_counts[Name(name)] > 1 for name in names)
        if (names and use_counts[node] > 1) or (is_shift and _solve_for_variable(node, variables)):
            candidates.append(node)
    return candidates[::-1]


def _solve_for_variable(vanishing: Node, variables: frozenset[str]) -> dict[Node, Node]:
    """If `vanishing` is linear in one variable, map that to its value where this is `_OFFSET`."""
    name, *others = get_name_set(vanishing) & variables
    if others or name in get_name_set(slope := differentiate(vanishing, name)) or slope == ZERO:
        return {}
    return {Name(name): simplify((_OFFSET - substitute(vanishing, {name: 0.0})) / slope)}


def _insert_limits_at(
    root: Node, vanishing: Node, variables: frozenset[str], probes: Mapping[str, Floats]
) -> Node:
    """Guard the smallest subtrees that are undefined where `vanishing` is 0, but have a limit."""
    replacements = _solve_for_variable(vanishing, variables) | {vanishing: _OFFSET}
    inputs: dict[Node, Floats] = {Name(name): values for name, values in probes.items()}
    inputs[_OFFSET] = _PROBE_OFFSETS
    inputs |= {old: _evaluate_subtrees(new, inputs)[new] for old, new in replacements.items()}
    subtree_values, guards = _evaluate_subtrees(root, inputs), dict[Node, Node]()
    for node in list(subtree_values) if np.isnan(subtree_values[root]).any() else ():
        values = subtree_values[node] + np.zeros((_PROBE_SET_COUNT, len(_PROBE_OFFSETS)))
        if not (is_singular := np.isfinite(values[:, 0]) & np.isnan(values[:, 1])).any():
            continue
        index = is_singular.argmax()
        probe = {name: float(draws[index, 0]) for name, draws in probes.items()}
        try:
            guards[node] = _build_series_guard(node, vanishing, replacements, probe)
            values[:, 1] = _evaluate_subtrees(guards[node], inputs)[guards[node]][..., 1]
        except NoSeriesError:
            if not _has_one_sided_limit(values[index]):
                continue
            is_zero = build_comparison("==", vanishing, ZERO)
            moved = call("where", is_zero, _ONE_SIDED_OFFSET, vanishing)
            guards[node], values[:, 1] = replace_subtrees(node, {vanishing: moved}), values[:, 3]
        # An enclosing subtree that is still undefined gets a guard that replaces this one.
        inputs[node] = values
        subtree_values = _evaluate_subtrees(root, inputs)
    return replace_subtrees(root, guards) if guards else root


def _evaluate_subtrees(root: Node, inputs: Mapping[Node, Floats]) -> dict[Node, Floats]:
    """Return the value of every subtree, in post-order. `inputs` overrides any of them."""
    values: dict[Node, Floats] = {}
    with np.errstate(all="ignore"):
        for node in walk(root):
            if isinstance(node, Number):
                values[node] = np.asarray(node.value)
            elif isinstance(node, Call) and node not in inputs:
                values[node] = FUNCTIONS[node.function].compute(*map(values.get, node.args))
            else:
                values[node] = inputs[node]
    return values


def _build_series_guard(
    node: Node, vanishing: Node, replacements: Mapping[Node, Node], probe: Mapping[str, float]
) -> Node:
    expander = SeriesExpander(_OFFSET, probe)
    series = expander.expand(replace_subtrees(node, replacements))
    if series.order < 0:
        raise NoSeriesError
    # The slope gives the right derivative by a parameter that moves the point.
    limit = simplify(series.get_coefficient(0).tree + series.get_coefficient(1).tree * _OFFSET)
    condition = build_comparison("==", _OFFSET, ZERO)
    if small_terms := [call("abs", term) for term in dict.fromkeys(expander.small_terms)]:
        condition = build_comparison("<", reduce(add, small_terms), Number(_SERIES_RADIUS))
    return replace_subtrees(call("where", condition, limit, node), {_OFFSET: vanishing})


def _has_one_sided_limit(values: Floats) -> bool:
    """Return whether the values at `_PROBE_OFFSETS` converge, with no other limit on the left."""
    typical, _, near, right, left = values
    tolerance = 0.02 * max(abs(typical), abs(near))
    has_jump = tolerance < abs(left - right) < tolerance / _SERIES_RADIUS
    return bool(abs(near - right) < tolerance and not has_jump)
