"""The basis of a polynomial in several predictors: products of Chebyshev polynomials.

Each numeric predictor is scaled to [-1, 1], so the conditioning does not depend on its unit or
offset. Coefficients are converted to products of powers only to be reported. Without a constant,
the first factor of each product is the predictor itself, so that it vanishes at the origin.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count, format_exact, format_list
from lsqstudio.formula import Name, Node, Number
from lsqstudio.solver.data import Data, get_predictor_names
from lsqstudio.solver.design import Design
from lsqstudio.solver.linalg import compute_column_norms, solve_least_squares
from lsqstudio.solver.models.linear import Basis, LinearCurve, make_coefficient_names
from lsqstudio.solver.models.polynomial import (
    ROUNDING_NOTE_THRESHOLD,
    UNCENTERED_TOLERANCE,
    build_chebyshev_matrices,
    build_substitution_matrix,
)
from lsqstudio.solver.models.terms import (
    Factor,
    Term,
    TermSet,
    build_nested_sum,
    build_sum,
    format_term,
)
from lsqstudio.solver.problem import Curve, build_centered_x
from lsqstudio.typing import Floats

_MAX_DECIMAL_EXPONENT = 280
_MAX_COLLINEARITY_NOTES = 10
_CHUNK_SIZE = 12_000
"""Few enough values to stay in the processor's cache."""


@dataclass(frozen=True, eq=False, kw_only=True)
class MultivariateCurve(LinearCurve):
    basis: "MultivariateBasis"
    centers: Floats
    """What is subtracted from each predictor before `values` apply."""

    @cached_property
    def term_labels(self) -> dict[str, str]:
        return self.basis.format_term_labels(self.centers)

    def build_tree(self) -> Node:
        return build_sum(self._coefficients, self.basis.build_variables(self.centers))

    def build_nested_tree(self, is_normalized: bool = False) -> Node:
        if is_normalized and not self.basis.is_first_degree:
            return self.basis.build_normalized_tree(self.theta)
        build = build_sum if self.basis.is_first_degree else build_nested_sum
        return build(self._coefficients, self.basis.build_variables(self.centers))

    @property
    def _coefficients(self) -> dict[Term, Node]:
        return dict(zip(self.basis.terms, map(Name, self.names), strict=True))


class MultivariateBasis(Basis):
    def __init__(self, data: Data, term_set: TermSet, can_shift: bool) -> None:
        """With `can_shift`, coefficients may be reported for centered predictors."""
        self.terms, self.has_constant = term_set.list_terms(), term_set.has_constant
        self.names = make_coefficient_names(len(self.terms) - self.has_constant, self.has_constant)
        self.cache_key = ("multivariate", tuple(self.terms))
        self.is_first_degree = len(self.terms[-1]) < 2
        self.has_diagonal_terms = self.is_first_degree
        self._degree, self._can_shift = term_set.degree, can_shift and self.has_constant
        self._x_names, self._categories = data.x_names, data.categories
        self._has_column_per_predictor = self._degree == 1 and not data.categories
        self._variables = get_predictor_names(data.x)
        low, high = map(np.atleast_1d, data.x_range)
        self._is_numeric = ~np.isin(np.arange(len(low)), list(data.categories))
        self._midpoints = (low + high) / 2 * self._is_numeric
        self._half_ranges = np.where(high > low, (high - low) / 2, 1.0)
        self._magnitudes = np.where((low != 0) | (high != 0), np.maximum(high, -low), 1.0)
        is_centered = self.has_constant and not self.is_first_degree
        self._term_centers = self._midpoints * is_centered
        if np.abs(np.log10(self._half_ranges)).max() * self._degree > _MAX_DECIMAL_EXPONENT:
            raise FitError(
                f"At degree {self._degree}, the coefficients for predictors of this size are "
                "beyond float64. Lower the degree, or give the predictors in other units."
            )

    def evaluate_columns(self, x: Floats) -> Floats:
        x = x.reshape(len(x), len(self._x_names))
        if self._has_column_per_predictor:
            return self._evaluate_predictors(x)
        series = np.ones((self._degree + 1, *x.T.shape))
        if self._degree:
            series[1] = ((x - self._midpoints) / self._half_ranges).T
        for degree in range(2, self._degree + 1):
            series[degree] = 2 * series[1] * series[degree - 1] - series[degree - 2]
        columns = np.ones((self.size, len(x)))
        for column, powers in zip(columns, self._powers, strict=True):
            for position, ((index, code), power) in enumerate(powers):
                if code is not None:
                    column *= x[:, index] == code
                elif position or self.has_constant:
                    column *= series[power, index]
                else:
                    column *= x[:, index] / self._magnitudes[index] * series[power - 1, index]
        for index, category in self._categories.items():
            columns[:, ~np.isin(x[:, index], category.codes)] = np.nan
        return columns

    def _evaluate_predictors(self, x: Floats) -> Floats:
        """Keep the rows contiguous, since transposing them would cost more than the fit."""
        if not self.has_constant:
            return (x / self._magnitudes).T
        rows = np.empty((len(x), self.size))
        offsets, factors = self._tiled_scaling
        for start in range(0, len(x), len(offsets)):
            chunk = rows[start : start + len(offsets)]
            chunk[:, 0], chunk[:, 1:] = 1.0, x[start : start + len(offsets)]
            chunk -= offsets[: len(chunk)]
            chunk *= factors[: len(chunk)]
        return rows.T

    @cached_property
    def _tiled_scaling(self) -> tuple[Floats, Floats]:
        """Offsets and factors for a chunk of rows, since broadcasting short rows is slow."""
        repeats = max(1, _CHUNK_SIZE // self.size), 1
        offsets, factors = np.append(0.0, self._midpoints), np.append(1.0, 1 / self._half_ranges)
        return np.tile(offsets, repeats), np.tile(factors, repeats)

    @cached_property
    def _powers(self) -> list[list[tuple[Factor, int]]]:
        return [list(Counter(term).items()) for term in self.terms]

    @property
    def terms_to_theta(self) -> Floats:
        return self._build_conversion(self._term_centers, is_inverse=True)

    @property
    def theta_to_terms(self) -> Floats:
        return self._build_conversion(self._term_centers)

    def _build_conversion(
        self, centers: Floats, scales: Floats | None = None, is_inverse: bool = False
    ) -> Floats:
        """Return the matrix from theta to the coefficients of powers of (x - centers) / scales."""
        factor_tables = self._build_factor_tables(centers, scales, is_inverse)
        if self._has_column_per_predictor and self.has_constant:
            matrix = np.diag(np.append(1.0, factor_tables[:, 1, 1]))
            matrix[0, 1:] = factor_tables[:, 0, 1]
            return matrix
        tables = factor_tables.tolist()
        indices = {term: index for index, term in enumerate(self.terms)}
        matrix = np.zeros((self.size, self.size))
        for column, powers in enumerate(self._powers):
            expansions: list[list[tuple[tuple[Factor, ...], float]]] = []
            for position, (factor, power) in enumerate(powers):
                index, magnitude = factor.predictor, float(self._magnitudes[factor.predictor])
                if factor.code is not None:
                    expansions.append([((factor,), 1.0)])
                    continue
                is_leading = not (position or self.has_constant)
                unit = magnitude / (1.0 if scales is None else float(scales[index]))
                multiplier = (unit if is_inverse else 1 / unit) if is_leading else 1.0
                rows = tables[index][: power + 1 - is_leading]
                expansions.append(
                    [
                        ((factor,) * (lower + is_leading), multiplier * row[power - is_leading])
                        for lower, row in enumerate(rows)
                    ]
                )
            for choice in product(*expansions):
                term = sum((factors for factors, _ in choice), ())
                matrix[indices[term], column] = math.prod(value for _, value in choice)
        return matrix

    def _build_factor_tables(
        self, centers: Floats, scales: Floats | None, is_inverse: bool
    ) -> Floats:
        """Return, for each predictor, the matrix between its Chebyshev series and its powers."""
        size = self._degree + 1
        to_powers, to_chebyshev = build_chebyshev_matrices(size)
        offsets, half_ranges = self._midpoints - centers, self._half_ranges
        with np.errstate(all="ignore"):
            if is_inverse:
                return to_chebyshev @ build_substitution_matrix(size, offsets, half_ranges)
            slopes = (1.0 if scales is None else scales) / half_ranges
            return build_substitution_matrix(size, -offsets / half_ranges, slopes) @ to_powers

    def build_curve(self, theta: Floats, dropped_terms: Sequence[int] = ()) -> MultivariateCurve:
        centers = np.zeros(len(self._midpoints))
        if self._can_shift and not self.is_first_degree and theta.any():
            # A dropped term is 0 only about the terms' centers.
            centers = self._term_centers if len(dropped_terms) else self._choose_centers(theta)
        zero_indices = dropped_terms if (centers == self._term_centers).all() else ()
        curve = self.build_reported_curve(theta, self._build_conversion(centers), zero_indices)
        if not np.isfinite(curve.values).all():
            raise FitError("Powers of the predictors overflow. Subtract their typical values.")
        return MultivariateCurve(**vars(curve), centers=centers)

    @property
    def _round_centers(self) -> Floats:
        digits = -np.floor(np.log10(self._half_ranges / max(2, self._degree / 2))).astype(int)
        return np.array(list(map(round, self._midpoints.tolist(), digits.tolist())))

    def _choose_centers(self, theta: Floats) -> Floats:
        """Return zeros if powers of the predictors reproduce the curve, else round midpoints."""
        zeros = np.zeros(len(self._midpoints))
        error = self._estimate_rounding_error(theta, zeros)
        if error <= UNCENTERED_TOLERANCE:
            return zeros
        gains_a_digit = 10 * self._estimate_rounding_error(theta, self._round_centers) < error
        return self._round_centers if gains_a_digit else zeros

    def _estimate_rounding_error(self, theta: Floats, centers: Floats) -> float:
        """Bound the float64 error of the coefficients, relative to the range of the curve."""
        first = int(self.has_constant)
        if not (curve_range := 2 * np.abs(theta[first:]).sum()):
            return 0.0
        max_offsets = np.abs(centers - self._midpoints) + self._half_ranges
        with np.errstate(all="ignore"):
            magnitudes = np.abs(self._build_conversion(centers, max_offsets) @ theta)
        return float(np.nan_to_num(4e-16 * magnitudes[first:].sum() / curve_range, nan=np.inf))

    def build_variables(self, centers: Floats) -> list[Node]:
        return list(map(build_centered_x, centers.tolist(), self._variables))

    def build_normalized_tree(self, theta: Floats) -> Node:
        """Return the nested form in predictors of about [-1, 1], with numbers as coefficients."""
        centers = self._round_centers * self.has_constant
        extents = self._half_ranges if self.has_constant else self._magnitudes
        scales = 2.0 ** np.ceil(np.log2(extents) * self._is_numeric)
        variables = [
            variable if scale == 1 else variable / scale
            for variable, scale in zip(self.build_variables(centers), scales.tolist(), strict=True)
        ]
        values = self.build_reported_curve(
            theta, self._build_conversion(centers, scales), ()
        ).values
        numbers = map(Number, values.tolist())
        return build_nested_sum(dict(zip(self.terms, numbers, strict=True)), variables)

    def format_term_labels(self, centers: Floats) -> dict[str, str]:
        labels = {}
        for index, (name, center) in enumerate(zip(self._x_names, centers.tolist(), strict=True)):
            shifted = f"({name} {'-' if center > 0 else '+'} {format_exact(abs(center))})"
            labels[Factor(index)] = shifted if center else name
            if category := self._categories.get(index):
                for code in category.codes:
                    labels[Factor(index, code)] = f"{name}[{category.labels[code]}]"
        pairs = zip(self.names, self.terms, strict=True)
        return {name: format_term(term, labels) for name, term in pairs if term}

    def collect_notes(self, curve: Curve, design: Design, is_penalized: bool) -> list[str]:
        assert isinstance(curve, MultivariateCurve)
        notes = self._describe_rank_deficiency(curve, design, is_penalized)
        if curve.centers.any():
            has_dropped = is_penalized and (curve.centers == self._term_centers).all()
            purpose = "a dropped term is exactly 0" if has_dropped else "they keep their precision"
            notes.append(f"The coefficients are for centered predictors, so that {purpose}.")
        error = not self.is_first_degree and self._estimate_rounding_error(
            curve.theta, curve.centers
        )
        if error > ROUNDING_NOTE_THRESHOLD:
            notes.append(
                f"Rounded to float64, the coefficients may miss the fit by {error:.0e} of its "
                "range. Lower the degree, or subtract typical values from the predictors."
            )
        return notes

    def _describe_rank_deficiency(
        self, curve: Curve, design: Design, is_penalized: bool
    ) -> list[str]:
        r, independent = design.qr.r, design.qr.independent_columns
        if len(independent) == self.size:
            return []
        labels = {"c0": "the constant"} | curve.term_labels

        def format_columns(indices: list[int]) -> str:
            return format_list([f"{labels[self.names[i]]} ({self.names[i]})" for i in indices])

        constant = np.intersect1d(self.penalized_indices, np.flatnonzero(~r.any(axis=0))).tolist()
        notes = [
            f"{format_columns([i])} is constant, so it has no effect to find." for i in constant
        ]
        if len(design) < self.size - len(constant):
            cause = f"There are {format_count(len(design), 'row')} for {self.size} coefficients"
            if is_penalized:
                return [*notes, f"{cause}, so the penalty decides."]
            return [*notes, f"{cause}, so they can't be determined. Choose a penalty."]
        dependent = np.setdiff1d(np.arange(self.size), [*independent, *constant]).tolist()
        unit_columns = r / compute_column_norms(r)
        for index in dependent[:_MAX_COLLINEARITY_NOTES]:
            coefficients = solve_least_squares(unit_columns[:, independent], unit_columns[:, index])
            involved = independent[np.abs(coefficients) > 1e-7]
            group = format_columns([*involved[involved >= self.has_constant], index])
            if (involved >= self.has_constant).any():
                notes.append(f"{group} are collinear, so the data can't separate them.")
            else:
                notes.append(f"{group} is constant, so it has no effect to find.")
        if others := dependent[_MAX_COLLINEARITY_NOTES:]:
            notes.append(f"The data can't determine {format_columns(others)} either.")
        return notes
