"""Greedy relocation of peaks, for sums with too many for the population search to finish.

Each step moves the peak that is least needed to where it reduces the residuals most, as in
matching pursuit with replacement, and then minimizes again.
"""

from typing import NamedTuple

import numpy as np

from lsqstudio.formula import Node, differentiate, get_name_set
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.subsampling import SearchSample, compute_moving_average
from lsqstudio.solver.search.variable_projection import VariableProjection
from lsqstudio.typing import Floats, Indices

MIN_PEAK_COUNT = 5
_MAX_EVALUATIONS = 300_000_000
"""In array elements: a few seconds."""
_MAX_FAILURES = 4
"""After this many peaks in a row have not found a better location, none will."""
_ITERATIONS, _FTOL = 15, 1e-5
_MIN_CHI_SQUARE_REDUCTION = 20.0
"""A peak can gain less than this by fitting noise."""
_SMOOTHING_WIDTHS = (3, 11, 41)
_LOCATIONS_PER_WIDTH = 6
_MAX_SHAPES = 7


class _Peak(NamedTuple):
    amplitude_position: int
    """Among the linear parameters."""
    basis_function: Node
    indices: Indices
    """The location, and then the shape."""
    peers: Indices
    """The `indices` of this peak and of each with the same form, as rows."""


def relocate_peaks(function: ModelFunction, sample: SearchSample, values: Floats) -> Floats:
    """Return `values`, or any with a significantly lower cost. `sample` is sorted by x."""
    if len(peaks := _list_peaks(function)) < MIN_PEAK_COUNT:
        return values
    projection, failure_count, improved = VariableProjection(function, sample), 0, values
    (values,), (cost,) = projection.minimize(values[None], _ITERATIONS, _FTOL)
    while failure_count < _MAX_FAILURES and projection.evaluation_count < _MAX_EVALUATIONS:
        deletion_costs = projection.compute_deletion_costs(values[None])[0]
        peaks.sort(key=lambda peak: deletion_costs[peak.amplitude_position])
        start = _move_peak(projection, values, peaks[failure_count])
        (trial,), (trial_cost,) = projection.minimize(start[None], _ITERATIONS, _FTOL)
        if trial_cost < cost * (1 - min(_MIN_CHI_SQUARE_REDUCTION / len(sample), 0.05)):
            values, cost, improved, failure_count = trial, trial_cost, trial, 0
        else:
            failure_count += 1
    return improved


def _list_peaks(function: ModelFunction) -> list[_Peak]:
    """Return the components that have a location and an amplitude of their own."""
    structure, peaks = function.structure, []
    if function.tree is None or len(structure.components) < MIN_PEAK_COUNT:
        return []
    for position, amplitude in enumerate(structure.linear):
        basis_function = differentiate(function.tree, amplitude)
        names = get_name_set(basis_function).intersection(structure.nonlinear)
        component = next((each for each in structure.components if set(each) == names), ())
        if not set(component).isdisjoint(structure.location_parameters):
            pairs = (pair for pair in structure.exchangeable_pairs if component in pair)
            peers = dict.fromkeys([component, *(each for pair in pairs for each in pair)])
            rows = np.array(
                [function.get_indices(structure.order_location_first(p)) for p in peers]
            )
            peaks.append(_Peak(position, basis_function, rows[0], rows))
    return peaks


def _move_peak(projection: VariableProjection, values: Floats, peak: _Peak) -> Floats:
    """Try `peak` at the extrema of the residuals, with the shapes of its peers."""
    function, sample = projection.function, projection.sample
    _, _, (residuals,), (basis,), (inverse_gram,), _ = projection.solve(values[None], sample)
    shapes = values[peak.peers[:, 1:]]
    ranks = np.linspace(0, len(shapes) - 1, _MAX_SHAPES + 2)[1:-1].round().astype(np.intp)
    shapes = shapes[np.argsort(np.abs(shapes).prod(axis=1))[np.unique(ranks)]]
    locations = sample.abscissa[_find_extrema(residuals)]
    candidates = np.tile(values, (len(locations) * len(shapes), 1))
    candidates[:, peak.indices[0]] = locations.repeat(len(shapes))
    candidates[:, peak.indices[1:]] = np.tile(shapes, (len(locations), 1))
    candidates = function.clip_to_bounds(candidates)
    columns = sample.apply_weights(
        function.evaluate_node(peak.basis_function, candidates, sample.x)
    )
    remainders = columns - columns @ basis.T @ inverse_gram @ basis
    norms = np.vecdot(remainders, remainders) + 1e-6 * np.vecdot(columns, columns)
    return candidates[np.nan_to_num((remainders @ residuals) ** 2 / norms).argmax()]


def _find_extrema(residuals: Floats) -> Indices:
    """Return the rows of the largest residuals, at each of several smoothing widths."""
    rows = []
    for width in _SMOOTHING_WIDTHS:
        magnitudes = np.abs(compute_moving_average(residuals, width))
        for _ in range(_LOCATIONS_PER_WIDTH):
            rows.append(row := int(magnitudes.argmax()))
            magnitudes[max(row - width, 0) : row + width + 1] = 0
    return np.unique(rows)
