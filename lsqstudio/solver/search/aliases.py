"""Aliasing: on evenly spaced rows, many frequencies of a periodic formula give the same values."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from lsqstudio.formula import Name, Node, evaluate, get_name_set, replace_subtrees
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.structure import ParametricFormula
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.variable_projection import VariableProjection
from lsqstudio.typing import Floats, Mask

_PERIODS = (np.pi / 2, np.pi, 2 * np.pi)
"""In the angle, as for sin(u)^4 + cos(u)^4, for tan(u) or cos(u)^2, and for sin(u)."""
_MAX_ALIAS_CHI_SQUARE = 12.0
"""Where x is rounded, an alias differs slightly, and can gain this much by fitting the noise."""
_MIN_FREQUENCY_REDUCTION = 0.01
_MAX_GRID_ERROR = 0.3
"""In grid steps. Rows that are further from a regular grid resolve the aliases."""
_ANGLE_OFFSET = "#angle_offset"
"""A name that no formula can contain."""


def find_lowest_alias(function: ModelFunction, sample: SearchSample, values: Floats) -> Floats:
    """Return the lowest frequencies whose curve the rows cannot tell from that of `values`.

    `sample` is sorted by x. Every candidate is verified numerically, so no symmetry is assumed.
    """
    angles, projection = function.structure.periodic_arguments, VariableProjection(function, sample)
    if not angles:
        return values
    residuals = sample.compute_residuals(function, values)
    variance = (residuals @ residuals) / max(len(sample) - len(values), 1)
    tolerance = _MAX_ALIAS_CHI_SQUARE * variance + sample.cost_tolerance
    for angle in angles:
        if not (starts := list(_iter_aliases(function, sample, values, angle))):
            continue
        candidates = projection.minimize(np.array(starts), max_iterations=6).values
        distances = np.square(sample.compute_residuals(function, candidates) - residuals).sum(
            axis=1
        )
        candidates = np.vstack([values, candidates[distances <= tolerance]])
        spans = sum(np.ptp(function.evaluate_node(a, candidates, sample.x), axis=1) for a in angles)
        if np.min(spans) < (1 - _MIN_FREQUENCY_REDUCTION) * np.take(spans, 0):
            values = candidates[np.argmin(spans)]
    return values


def find_aliased(function: ModelFunction, sample: SearchSample, values: Floats) -> Mask:
    """Return which of a batch of `values` may have an alias of lower frequency.

    That needs an angle that changes by nearly half its period between any two rows.
    """
    is_aliased = np.zeros(len(values), dtype=bool)
    for angle in function.structure.periodic_arguments:
        steps = np.abs(np.diff(function.evaluate_node(angle, values, sample.x)))
        min_steps = (1 + _MAX_GRID_ERROR) * steps.min(axis=1, where=steps > 0, initial=np.inf)
        if (min_steps > _PERIODS[0] / 2).any():
            is_aliased |= min_steps > _find_period(function, angle) / 2
    return is_aliased


def _find_period(function: ModelFunction, angle: Node) -> float:
    """Return the first of `_PERIODS` that can be added to `angle` without changing the curve."""
    assert function.tree is not None
    names = get_name_set(function.tree)
    draws = np.random.default_rng(0).uniform(0.4, 0.9, (len(names), 8))
    variables = dict(zip(sorted(names), draws, strict=True))
    trees = (replace_subtrees(function.tree, {angle: angle + shift}) for shift in _PERIODS)
    curve, *shifted = (evaluate(tree, variables) for tree in (function.tree, *trees))
    matches = (np.allclose(curve, each, rtol=1e-9, atol=0, equal_nan=True) for each in shifted)
    return next(compress(_PERIODS, matches), _PERIODS[0])


def _iter_aliases(
    function: ModelFunction, sample: SearchSample, values: Floats, angle: Node
) -> Iterator[Floats]:
    """Yield values for which `angle` changes by whole periods, and less from row to row."""
    angles, indices = (
        function.evaluate_node(angle, values, sample.x),
        function.get_indices_in(angle),
    )
    if not (len(indices) and np.isfinite(angles).all()):
        return
    names = [function.names[index] for index in indices]
    start = list(values[indices])
    if not function.structure.phases.keys() & names:
        # The linear parameters may absorb a constant, such as a change of sign.
        angle, names, start = angle + Name(_ANGLE_OFFSET), [*names, _ANGLE_OFFSET], [*start, 0]
    formula = ParametricFormula.from_tree(angle, names)
    for target in _iter_reduced_angles(sample, angles):
        if np.ptp(target) < (1 - _MIN_FREQUENCY_REDUCTION) * np.ptp(angles):
            projection = VariableProjection(formula, SearchSample(sample.x, target))
            # A period cannot descend through infinity to the other sign.
            fitted, costs = projection.minimize(np.outer([1, -1], start), max_iterations=60)
            alias = values.copy()
            alias[indices] = fitted[costs.argmin(), : len(indices)]
            yield function.clip_to_bounds(alias)


def _iter_reduced_angles(sample: SearchSample, angles: Floats) -> Iterator[Floats]:
    """Subtract whole periods: at each step of a regular grid, or between consecutive rows."""
    steps = np.transpose([_count_grid_steps(column) for column in sample.x.values()])
    slopes = np.linalg.lstsq(steps - steps.mean(axis=0), angles)[0]
    for period in _PERIODS:
        reduced = angles - steps @ (period * np.round(slopes / period))
        yield reduced
        if len(sample.x) == 1 and np.abs(np.diff(reduced)).max(initial=0) > period / 2:
            yield np.unwrap(angles, period=period)


def _count_grid_steps(x: Floats) -> Floats:
    """Return each row's index on a regular grid that may have gaps, or zeros if there is none."""
    levels, inverse = np.unique(x, return_inverse=True)
    gaps = np.diff(levels)
    if len(gaps):
        steps = gaps / gaps[gaps < 1.5 * gaps.min()].mean()
        if np.abs(steps - steps.round()).max() < _MAX_GRID_ERROR:
            return np.append(0, steps.round().cumsum())[inverse]
    return np.zeros(len(x))
