"""Edits of a sum of peaks: add, remove, move, change shape, and tie widths or shapes.

Each edit starts the next fit from the current one, so that every other peak keeps its number.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from lsqstudio import formula
from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.solver.models.formula_curve import (
    ModelTerm,
    insert_peak_term,
    locate_peak_terms,
    name_term_quantities,
    parse_terms,
    sum_terms,
)
from lsqstudio.solver.models.library import LIBRARY, NamedModel
from lsqstudio.solver.models.peak_geometry import (
    PeakGeometry,
    estimate_peak_parameters,
    measure_peak,
)
from lsqstudio.solver.models.renaming import map_term_names, rename_in_text, rename_options
from lsqstudio.solver.options import FitOptions
from lsqstudio.solver.problem import Curve, Solution

PeakProperty = Literal["width", "shape"]
PEAK_PROPERTIES: tuple[PeakProperty, ...] = ("width", "shape")

_CONSTANT_MODEL = "poly(0)"
"""Stands for a sum that has no x left, and so is no formula."""
_MAX_BASELINE_DEGREE = 2
"""A higher degree was approximating the peaks, and is replaced by a line."""


@dataclass(frozen=True, eq=False)
class PeakSum:
    """Fit options whose model is a sum of peaks and baseline terms. Peaks are indexed from 0."""

    options: FitOptions

    @classmethod
    def from_solution(cls, solution: Solution, options: FitOptions) -> "PeakSum":
        """Start from `solution`, the fit of `options`. Any other model becomes the baseline."""
        model, curve = solution.problem.model, solution.curve
        if curve.terms and model.tree is not None:
            if not _accepts_peak(options.model):
                options = options.replace_fields(model=formula.to_display_text(model.tree))
            return cls(options.replace_fields(start=_get_start_values(curve), refine=True))
        degree = model.polynomial_degree
        if degree is None and not model.is_polynomial:
            baseline = "spline"
        else:
            baseline = f"poly({degree})" if degree in (0, _MAX_BASELINE_DEGREE) else "line"
        changes = rename_options(options, {}, ())
        return cls(options.replace_fields(model=baseline, penalty="none", refine=True, **changes))

    @cached_property
    def terms(self) -> tuple[ModelTerm, ...]:
        return _parse_sum(self.options.model)

    @cached_property
    def term_indices(self) -> list[int]:
        """The index in `terms` of each peak."""
        return [index for index, term in enumerate(self.terms) if term.is_peak]

    @cached_property
    def shapes(self) -> list[NamedModel]:
        return [term.model for term in self.terms if term.model and term.is_peak]

    def __len__(self) -> int:
        return len(self.term_indices)

    def measure_peak(self, index: int) -> PeakGeometry:
        """Return the geometry at the start values, which must include all of this peak's."""
        term, shape = self.terms[self.term_indices[index]], self.shapes[index]
        start = self.options.start
        values = {name: start[term.get_parameter_name(name)] for name in shape.example_values}
        geometry = measure_peak(shape, values)
        return geometry._replace(height=term.sign * geometry.height)

    def add_peak(self, geometry: PeakGeometry) -> "PeakSum":
        """Append a peak of the last one's shape. A width of NaN is left to the search."""
        shape = self.shapes[-1] if self.shapes else LIBRARY["gaussian"]
        new_index = self.term_indices[-1] + 1 if self.shapes else len(self.terms)
        pairs = [(index, index + (index >= new_index)) for index in range(len(self.terms))]
        extended = self._replace_model(insert_peak_term(self.options.model, shape.name), pairs)
        return extended.set_peak_start(len(self), geometry)

    def remove_peak(self, index: int) -> "PeakSum":
        """Later peaks move up by one number, and the options that name them follow."""
        text, removed = self.options.model, self.term_indices[index]
        start, end = locate_peak_terms(text)[index]
        before, operator_count = re.subn(r"\s*[-+−–]\s*$", "", text[:start])
        after = text[end:] if operator_count else re.sub(r"^\s*\+?\s*", "", text[end:])
        pairs = [(old, old - (old > removed)) for old in range(len(self.terms)) if old != removed]
        if any("x" in formula.get_name_set(self.terms[old].tree) for old, _ in pairs):
            return self._replace_model(before + after, pairs)
        return self._replace_model(_CONSTANT_MODEL, [])

    def set_peak_start(self, index: int, geometry: PeakGeometry) -> "PeakSum":
        """Set the start values of a peak, with its shape parameters at their defaults."""
        term, shape = self.terms[self.term_indices[index]], self.shapes[index]
        geometry = geometry._replace(height=term.sign * geometry.height)
        values = estimate_peak_parameters(shape, geometry)
        start = {term.get_parameter_name(name): value for name, value in values.items()}
        return PeakSum(self.options.replace_fields(start=self.options.start | start))

    def move_peak(self, index: int, shift: float, height_factor: float) -> "PeakSum":
        """Shift and scale the start values of a peak. A fixed position moves too."""
        term, shape = self.terms[self.term_indices[index]], self.shapes[index]
        position = term.get_parameter_name(shape.position_parameter or "")
        amplitude = term.get_parameter_name(next(iter(shape.example_values)))
        start, fix = dict(self.options.start), self.options.fix
        start[position] += shift
        start[amplitude] *= height_factor
        fix = fix | {position: start[position]} if position in fix else fix
        return PeakSum(self.options.replace_fields(start=start, fix=fix))

    def with_shape(self, name: str) -> "PeakSum":
        """Give every peak the library shape `name`, with its position, height and width."""
        text = self.options.model
        for start, end in reversed(locate_peak_terms(text)):
            text = text[:start] + name + text[end:]
        result = self._replace_model(text, [(index, index) for index in range(len(self.terms))])
        for index in range(len(self)):
            with suppress(KeyError):  # Without start values, the search places it.
                result = result.set_peak_start(index, self.measure_peak(index))
        return result

    def reorder_start(self, order: Sequence[int]) -> dict[str, float]:
        """Return the start values with peak `order[i]` as peak i. All peaks have one shape."""
        indices = self.term_indices
        pairs = [(indices[old], indices[new]) for new, old in enumerate(order)]
        renames = map_term_names(self.terms, self.terms, pairs)
        return {renames.get(name, name): value for name, value in self.options.start.items()}

    def build_tie(self, peak_property: PeakProperty) -> str | None:
        """Return the equality that gives all peaks one width or shape, or None if there is none."""
        if len(self) < 2:
            return None
        first, is_uniform = self.shapes[0], len(set(self.shapes)) == 1
        if peak_property == "shape":
            expression = first.shape if is_uniform else None
        elif is_uniform and (len(first.width_parameters) == 1 or "fwhm" not in first.derived):
            expression = first.width_parameters[0]
        else:
            expression = "fwhm" if all("fwhm" in each.derived for each in self.shapes) else None
        if expression is None:
            return None
        names = name_term_quantities(self.terms)
        return " = ".join(rename_in_text(expression, names[index]) for index in self.term_indices)

    def is_tied(self, peak_property: PeakProperty) -> bool:
        return self.build_tie(peak_property) in self.options.equalities

    def with_tie(self, peak_property: PeakProperty, is_tied: bool) -> "PeakSum":
        tie = self.build_tie(peak_property)
        equalities = [text for text in self.options.equalities if text != tie]
        equalities += [tie] if tie and is_tied else []
        return PeakSum(self.options.replace_fields(equalities=tuple(equalities)))

    def _replace_model(self, text: str, index_pairs: Sequence[tuple[int, int]]) -> "PeakSum":
        """Rename the options for the model `text`, and extend any common width or shape to it."""
        tied, untied = list(filter(self.is_tied, PEAK_PROPERTIES)), self
        for peak_property in tied:
            untied = untied.with_tie(peak_property, False)
        terms = _parse_sum(text)
        parameters = formula.list_names(sum_terms(terms)) if terms else ()
        renames = map_term_names(self.terms, terms, index_pairs)
        changes = rename_options(untied.options, renames, parameters)
        result = replace(self, options=self.options.replace_fields(model=text, **changes))
        for peak_property in tied:
            result = result.with_tie(peak_property, True)
        return result


def extend_model(solution: Solution, text: str) -> dict[str, Any]:
    """Return the options that set the model to `text`, and keep the numbers of the fitted peaks.

    If `text` has those peaks and more, they become the start of a global search.
    """
    old = PeakSum(FitOptions(str(solution.problem.model), start=_get_start_values(solution.curve)))
    new = PeakSum(FitOptions(text))
    try:
        is_extension = solution.curve.peak_labels and new.shapes[:-1][: len(old)] == old.shapes
    except FitError:
        is_extension = False
    if not is_extension:
        return {"model": text}
    pairs = zip(old.term_indices, new.term_indices, strict=False)
    renames = map_term_names(old.terms, new.terms, pairs)
    start = {renames[name]: value for name, value in old.options.start.items() if name in renames}
    return {"model": text, "start": start, "refine": False}


def _accepts_peak(text: str) -> bool:
    """Return False for a formula that must first be written out, as one with several statements."""
    try:
        extended_terms = parse_terms(insert_peak_term(text, "gaussian"))
        return len(extended_terms) == len(parse_terms(text)) + 1 and any(
            term.is_peak for term in extended_terms
        )
    except FitError:
        return False


def _parse_sum(text: str) -> tuple[ModelTerm, ...]:
    return () if text == _CONSTANT_MODEL else parse_terms(text)


def _get_start_values(curve: Curve) -> dict[str, float]:
    """Return the parameters for uncentered x. With a center, only those of peaks convert."""
    if not curve.center:
        return curve.params
    params, start = curve.params, dict[str, float]()
    for term in curve.terms:
        if term.model and term.model.is_peak:
            names = map(term.get_parameter_name, formula.list_names(term.original_tree))
            start |= {name: params[name] for name in names if name in params}
            start[term.get_parameter_name(term.model.position_parameter or "")] += curve.center
    return start


def guess_peak_at(solution: Solution, x: float) -> PeakGeometry:
    """Return a start for a new peak at `x`, from the run of residuals that have one sign there."""
    order = np.argsort(solution.problem.data.x, kind="stable")
    sorted_x, residuals = solution.problem.data.x[order], solution.residuals[order]
    row = int(np.abs(sorted_x - x).argmin())
    low_rows = np.flatnonzero(residuals * residuals[row] < residuals[row] ** 2 / 2)
    left, right = low_rows[low_rows < row][-1:], low_rows[low_rows > row][:1]
    has_run = len(left) and len(right) and right[0] - left[0] > 3
    fwhm = float(sorted_x[right[0]] - sorted_x[left[0]]) if has_run else np.nan
    return PeakGeometry.from_width(x, float(residuals[row]), fwhm)
