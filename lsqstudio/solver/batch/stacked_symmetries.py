"""The canonical form of the parameters of a stack of series.

The symmetry that `canonicalize_parameters` applies depends only on a signature: the parameters'
signs, the order of exchangeable components and the size of each phase. It is found for one series
of each signature, and applied to the others as an affine map. Where the distance from the user's
start depends on more than that, each series that is not yet canonical is converted by itself.
"""

from typing import NamedTuple

import numpy as np

from lsqstudio.solver.batch.series_stack import SeriesStack
from lsqstudio.solver.model_function import ModelFunction
from lsqstudio.solver.search.canonical_form import (
    canonicalize_parameters,
    compute_period,
    find_preferred_swaps,
    wrap_phases,
)
from lsqstudio.solver.search.subsampling import SearchSample
from lsqstudio.solver.search.variable_projection import VariableProjection
from lsqstudio.typing import Floats, Indices, Mask

_PHASE_RTOL = 1e-10
_SAME_CURVE_RTOL = 1e-10
"""Equivalent parameters change the curve by less than this fraction of its norm."""


class _Symmetry(NamedTuple):
    """Maps the nonlinear parameters to values @ matrix + half_turns * half_periods."""

    matrix: Floats
    """A signed permutation."""
    half_turns: Floats


class StackCanonicalizer:
    """`start` is NaN where the user gave no value."""

    def __init__(self, function: ModelFunction, start: Floats) -> None:
        self._function, self._start = function, start
        self._symmetries: dict[bytes, _Symmetry] = {}

    def canonicalize(self, stack: SeriesStack, values: Floats, mask: Mask) -> Floats:
        """Return the equivalent values that single fits report, for the series in `mask`."""
        if not self._function.structure.nonlinear:
            return values
        values, rows = values.copy(), np.flatnonzero(mask & np.isfinite(values).all(axis=1))
        structure, has_start = self._function.structure, ~np.isnan(self._start)
        phase_starts = self._start[self._function.get_indices(structure.phases)]
        has_rivals = has_start.any() and bool(structure.exchangeable_pairs or not structure.phases)
        # The distance from a start of 0 is the same for all values.
        if not (has_rivals or np.nan_to_num(phase_starts).any()):
            # The second pass checks the first, after which linear parameters may have other signs.
            for _ in range(2):
                rows = self._apply_symmetries(stack, values, rows) if len(rows) else rows
        elif not structure.periodic_arguments:
            sample, nonlinear = stack.get_sample(0), self._function.nonlinear_indices
            swaps = find_preferred_swaps(self._function, sample, values[rows], self._start)
            is_flipped = self._find_flipped(values[rows])[:, nonlinear]
            rows = rows[np.column_stack([is_flipped, *swaps]).any(axis=1)]
        for row in rows.tolist():
            values[row] = self._canonicalize_series(stack, values, row)
        return values

    def _canonicalize_series(self, stack: SeriesStack, values: Floats, row: int) -> Floats:
        sample = stack.get_sample(row)
        return canonicalize_parameters(self._function, sample, values[row], self._start)

    def _find_flipped(self, values: Floats) -> Mask:
        """Return the values whose sign is not that of their start, or positive without one."""
        return (values < 0) != (self._start < 0)

    def _compute_half_periods(self, sample: SearchSample, values: Floats) -> Floats:
        """Return an array like `values`, which is 0 for a parameter that is not a phase."""
        function, half_periods = self._function, np.zeros(values.shape)
        for name in function.structure.phases:
            period = compute_period(function, sample, values, name)
            half_periods[..., function.names.index(name)] = period / 2
        return half_periods

    def _apply_symmetries(self, stack: SeriesStack, values: Floats, rows: Indices) -> Indices:
        """Transform `rows` of `values` in place, and return those that were not canonical."""
        function, nonlinear = self._function, self._function.nonlinear_indices
        structure, sample = function.structure, stack.get_sample(0)
        values[rows] = wrap_phases(function, sample, values[rows], self._start)
        half_periods = self._compute_half_periods(sample, values)
        flags = np.where(
            half_periods > 0, np.abs(values) > half_periods / 2, self._find_flipped(values)
        )
        # No symmetry changes the coefficient of a fixed basis function, such as an offset.
        flags[:, function.get_indices(set(structure.linear) - set(structure.amplitudes))] = False
        if not (structure.exchangeable_pairs or structure.periodic_arguments):
            rows = rows[flags[np.ix_(rows, nonlinear)].any(axis=1)]  # Positive is canonical.
        signatures = np.column_stack([flags, *function.find_misordered_pairs(values)])
        proposals, half_turns = values.copy(), np.zeros(values.shape)
        while len(rows):
            has_signature = (signatures[rows] == signatures[rows[0]]).all(axis=1)
            block, first = np.ix_(rows[has_signature], nonlinear), int(rows[0])
            if (key := signatures[first].tobytes()) not in self._symmetries:
                self._symmetries[key] = self._find_symmetry(stack, values, first)
            matrix, half_turns[block] = self._symmetries[key]
            proposals[block], rows = values[block] @ matrix, rows[~has_signature]
        is_moved = ((proposals != values) & np.isfinite(values)).any(axis=1) | half_turns.any(
            axis=1
        )
        if len(moved := np.flatnonzero(is_moved)):
            part, proposals = stack.select_problems(moved), proposals[moved]
            proposals += half_turns[moved] * self._compute_half_periods(sample, proposals)
            solved = VariableProjection(function, part).solve_linear_parameters(proposals)
            is_equivalent = self._has_same_curve(part, values[moved], solved.values)
            values[moved[is_equivalent]] = solved.values[is_equivalent]
        return moved

    def _find_symmetry(self, stack: SeriesStack, values: Floats, row: int) -> _Symmetry:
        """A map that is identified wrongly changes the curve, and is therefore not applied."""
        nonlinear = self._function.nonlinear_indices
        canonical = self._canonicalize_series(stack, values, row)
        half_periods = self._compute_half_periods(stack.get_sample(row), canonical)[nonlinear]
        old, new = values[row, nonlinear], canonical[nonlinear]
        differences = new - np.multiply.outer([1, -1], old)[..., None]
        turns = np.round(differences / np.where(half_periods > 0, half_periods, np.inf))
        is_match = np.abs(differences - turns * half_periods) <= _PHASE_RTOL * half_periods
        return _Symmetry(is_match[0] * 1.0 - is_match[1], (turns * is_match).sum(axis=(0, 1)) % 2)

    def _has_same_curve(self, stack: SeriesStack, first: Floats, second: Floats) -> Mask:
        curve, other = (self._function.evaluate(values, stack.x) for values in (first, second))
        difference = curve - other
        return np.vecdot(difference, difference) <= _SAME_CURVE_RTOL**2 * np.vecdot(curve, curve)
