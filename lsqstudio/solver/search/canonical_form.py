"""Greedy search over a model's symmetries, to choose among parameter vectors with one curve.

The vector nearest to the user's start wins. Without a start: the lowest frequency, then positive
values, then components in order of location or frequency, then the smallest phases. Each symmetry
is verified numerically, so this holds for any model.
"""

from collections.abc import Iterator
from itertools import combinations, product

import numpy as np

from lsqstudio.formula import get_name_set
from lsqstudio.solver.model_function import Component, ModelFunction
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.variable_projection import VariableProjection
from lsqstudio.typing import Floats, Mask

_MAX_EXHAUSTIVE_FLIPS = 4
"""Beyond this many parameters in a component, only one, two or all signs are flipped."""
_MAX_EVALUATIONS = 50_000_000
_BATCH_SIZE = 12


def canonicalize_parameters(
    function: ModelFunction, sample: SearchSample, values: Floats, start: Floats
) -> Floats:
    """Return the preferred equivalent of `values`. `start` is NaN where the user gave none.

    `sample` is sorted by x.
    """
    projection = VariableProjection(function, sample)
    (solved,), (cost,) = projection.solve_linear_parameters(values[None])
    curve, tolerance = function.evaluate(solved, sample.x), 1e-10 * cost + sample.cost_tolerance

    def find_preferred_equivalent(values: Floats) -> Floats | None:
        for batch in _iter_preferred_batches(function, sample, values, start):
            if projection.evaluation_count > _MAX_EVALUATIONS:
                break
            candidates = projection.solve_linear_parameters(batch).values
            differences = sample.apply_weights(function.evaluate(candidates, sample.x) - curve)
            is_equivalent = np.square(differences).sum(axis=1) <= tolerance
            is_equivalent &= (candidates == function.clip_to_bounds(candidates)).all(axis=1)
            candidates = np.vstack([values, candidates[is_equivalent]])
            if best := np.lexsort(_compute_sort_keys(function, sample, candidates, start)[::-1])[0]:
                return candidates[best]
        return None

    for _ in range(4 * len(values) if np.isfinite(cost) else 0):
        if (preferred := find_preferred_equivalent(values)) is None:
            break
        values = preferred
    return wrap_phases(function, sample, values, start)


def wrap_phases(
    function: ModelFunction, sample: SearchSample, values: Floats, start: Floats
) -> Floats:
    """Bring each phase within half a period of its start, or of zero, if that keeps the curve."""
    for name in function.structure.phases:
        index, period = function.names.index(name), compute_period(function, sample, values, name)
        period_count = np.ceil((values[..., index] - np.nan_to_num(start[index])) / period - 0.5)
        if not period_count.any():
            continue
        wrapped, advanced = values.copy(), values.copy()
        wrapped[..., index] -= period_count * period
        advanced[..., index] += period
        # A phase that occurs in two sinusoids may need more than one period to repeat both.
        x = sample.select_rows(slice(8)).x
        angle_changes = [
            function.evaluate_node(angle, advanced, x) - function.evaluate_node(angle, values, x)
            for angle in function.structure.periodic_arguments
            if name in get_name_set(angle)
        ]
        is_periodic = (np.cos(angle_changes) > 1 - 1e-8).all(axis=(0, -1))
        is_feasible = (wrapped == function.clip_to_bounds(wrapped)).all(axis=-1)
        values = np.where((is_periodic & is_feasible)[..., None], wrapped, values)
    return values


def compute_period(
    function: ModelFunction, sample: SearchSample, values: Floats, phase_name: str
) -> Floats:
    derivative, x = function.structure.phases[phase_name], sample.select_rows(slice(1)).x
    return 2 * np.pi / np.abs(function.evaluate_node(derivative, values, x)[..., 0])


def _iter_preferred_batches(
    function: ModelFunction, sample: SearchSample, values: Floats, start: Floats
) -> Iterator[Floats]:
    """Yield the transformed vectors whose nonlinear parameters rank no worse, the best first."""
    candidates = np.array([*_iter_symmetries(function, sample, values), values])
    candidates = wrap_phases(function, sample, candidates, start)
    candidates[:, function.linear_indices] = values[function.linear_indices]
    # The last key is left out, as a larger phase may make an amplitude positive.
    order = np.lexsort(_compute_sort_keys(function, sample, candidates, start)[-2::-1])
    order = order[: np.argmax(order == len(candidates) - 1)]
    for first in range(0, len(order), _BATCH_SIZE):
        yield candidates[order[first : first + _BATCH_SIZE]]


def _iter_symmetries(
    function: ModelFunction, sample: SearchSample, values: Floats
) -> Iterator[Floats]:
    """Yield vectors that may give the same curve, once the linear parameters are solved again."""
    structure = function.structure
    width_names = set(structure.nonlinear) - {*structure.location_parameters, *structure.phases}
    widths, positive_widths = function.get_indices(width_names), values.copy()
    positive_widths[widths] = np.abs(values[widths])
    yield positive_widths
    for component in structure.components:
        yield from _iter_reflections(function, sample, values, component)
    for first, second in structure.exchangeable_pairs:
        yield _swap_components(function, values, first, second)
    yield _sort_components(function, values)


def _iter_reflections(
    function: ModelFunction, sample: SearchSample, values: Floats, component: Component
) -> Iterator[Floats]:
    """Yield sign changes in `component`, with and without a shift by half a period."""
    shifts = [np.zeros(len(values))]
    for name in component:
        if name in function.structure.phases:
            shift = np.zeros(len(values))
            shift[function.names.index(name)] = compute_period(function, sample, values, name) / 2
            shifts.append(shift)
    indices, size = function.get_indices(component), len(component)
    flip_counts = range(size + 1) if size <= _MAX_EXHAUSTIVE_FLIPS else (0, 1, 2, size)
    for shift, flip_count in product(shifts, flip_counts):
        for flipped in map(list, combinations(indices, flip_count)):
            reflected = values + shift
            reflected[flipped] *= -1
            yield reflected


def find_preferred_swaps(
    function: ModelFunction, sample: SearchSample, values: Floats, start: Floats
) -> list[Mask]:
    """For each exchangeable pair, return which rows of `values` rank higher with it swapped."""
    structure, masks = function.structure, function.find_misordered_pairs(values)
    distances = _compute_start_distances(function, sample, values, start) if masks else ()
    for mask, pair in zip(masks, structure.exchangeable_pairs, strict=True):
        swapped = _swap_components(function, values, *pair)
        for old, new in zip(
            distances[::-1],
            _compute_start_distances(function, sample, swapped, start)[::-1],
            strict=True,
        ):
            np.copyto(mask, new < old, where=new != old)
    return masks


def _swap_components(
    function: ModelFunction, values: Floats, first: Component, second: Component
) -> Floats:
    swapped = values.copy()
    sources = function.get_indices(second + first)
    swapped[..., function.get_indices(first + second)] = values[..., sources]
    return swapped


def _sort_components(function: ModelFunction, values: Floats) -> Floats:
    """Order all exchangeable components at once, which would take many greedy swaps."""
    structure = function.structure
    for pair in structure.exchangeable_pairs:
        left, right = function.get_indices(map(structure.get_leading_parameter, pair))
        if values[left] > values[right]:
            values = _swap_components(function, values, *pair)
    return values


def _compute_sort_keys(
    function: ModelFunction, sample: SearchSample, candidates: Floats, start: Floats
) -> Floats:
    """Return a row for each convention, the most important first, and a column per candidate."""
    structure, zeros = function.structure, np.zeros(len(candidates))
    probe = sample.select_rows(np.linspace(0, len(sample) - 1, 9).astype(np.intp))
    angles = [function.evaluate_node(a, candidates, probe.x) for a in structure.periodic_arguments]
    angle_range = sum((np.ptp(angle, axis=1) for angle in angles), zeros)
    frequency = np.round(angle_range / angle_range[0], 4) if angles else zeros
    is_negative = candidates < 0
    is_negative[:, function.get_indices([*structure.phases, *structure.location_parameters])] = (
        False
    )
    negative_counts = [
        is_negative[:, indices].sum(axis=1)
        for indices in (function.nonlinear_indices, function.linear_indices)
    ]
    inversion_count = sum(function.find_misordered_pairs(candidates), zeros)
    phase_size = zeros.copy()
    for name in structure.phases:
        period = compute_period(function, probe, candidates, name)
        phase_size += np.abs(candidates[:, function.names.index(name)]) / period
    distances = _compute_start_distances(function, sample, candidates, start)
    return np.array([*distances, frequency, *negative_counts, inversion_count, phase_size.round(6)])


def _compute_start_distances(
    function: ModelFunction, sample: SearchSample, candidates: Floats, start: Floats
) -> tuple[Floats, Floats]:
    """Return each candidate's distance from `start` in its locations, and in all its values."""
    structure = function.structure
    differences = np.abs(candidates - start) / (np.abs(candidates) + np.abs(start))
    distance = np.square(np.nan_to_num(differences[:, ~np.isnan(start)])).sum(axis=1)
    # Exchangeable components are told apart by location, which may be far larger than its range.
    leading = {
        structure.get_leading_parameter(c) for pair in structure.exchangeable_pairs for c in pair
    }
    locations = function.get_indices(leading.intersection(structure.location_parameters))
    shifts = np.nan_to_num((candidates - start)[:, locations] / np.ptp(sample.abscissa))
    return np.square(shifts).sum(axis=1).round(10), distance.round(6)
