"""Polynomial regression in one numeric predictor.

A polynomial is computed as a Chebyshev series over the range of x, and converted to powers only to
be reported.
"""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache, reduce
from typing import Any, ClassVar, Self

import numpy as np
from numpy.polynomial import chebyshev

from lsqstudio.caching import cached_property
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count, format_list
from lsqstudio.formula import Name, Node, to_source
from lsqstudio.solver.data import Data
from lsqstudio.solver.design import Design
from lsqstudio.solver.models.linear import Basis, LinearCurve, LinearModel, make_coefficient_names
from lsqstudio.solver.options import Hyperparameter
from lsqstudio.solver.problem import Curve, Problem, build_centered_x, register_model
from lsqstudio.solver.sampling import subsample
from lsqstudio.typing import Floats

MAX_DEGREE = 30
MAX_AUTOMATIC_DEGREE = 15
_MAX_DECIMAL_EXPONENT = 280
"""Coefficients scale as x^-degree, and must stay well within float64."""
UNCENTERED_TOLERANCE = 1e-9
"""Powers of x itself are reported if they reproduce the curve to this fraction of its range."""
ROUNDING_NOTE_THRESHOLD = 1e-6

INTERCEPT = Hyperparameter(
    "intercept", "Constant term", "switch", lambda _: True, "true or false", is_keyword_only=True
)
_CENTER = Hyperparameter(
    "center",
    "Center",
    "typed",
    lambda _: True,
    "a number",
    supports_auto=True,
    is_keyword_only=True,
)
DEGREE = Hyperparameter(
    "degree",
    "Degree",
    "count",
    lambda degree: 0 <= degree <= MAX_DEGREE,
    f"a whole number from 0 to {MAX_DEGREE}",
    (0, MAX_AUTOMATIC_DEGREE),
    supports_auto=True,
)
TOLERANCE = Hyperparameter(
    "tolerance",
    "Within ±",
    "typed",
    lambda tolerance: tolerance > 0,
    "above 0",
    supports_auto=True,
    is_keyword_only=True,
)
INTERACTIONS = replace(INTERCEPT, name="interactions", label="Interactions")
SLOPES = replace(INTERCEPT, name="slopes", label="A slope for each level")


@register_model
@dataclass(frozen=True)
class Polynomial(LinearModel):
    name, title, group = "poly", "Polynomial", "Linear in the coefficients"
    description = "A sum of powers of x."
    hyperparameters: ClassVar[tuple[Hyperparameter, ...]] = (
        *(DEGREE, _CENTER, INTERCEPT, TOLERANCE, INTERACTIONS, SLOPES),
    )
    is_polynomial = True
    has_adjustable_degree = True
    degree: int | None = 1
    center: float | None = None
    intercept: bool = True
    tolerance: float | None = None
    interactions: bool = True
    slopes: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tolerance is not None:
            if self.degree not in (None, Polynomial.degree):
                raise FitError("In poly, a tolerance chooses the degree. Give only one of them.")
            object.__setattr__(self, "degree", None)

    def __str__(self) -> str:
        text = super().__str__()
        return text if self.tolerance is None else text.replace("auto, ", "", 1)

    def replace_fields(self, **changes: Any) -> Self:
        """Setting the degree clears the tolerance, and the reverse."""
        cleared = {"degree": "tolerance", "tolerance": "degree"}
        defaults = {cleared[name]: None for name in changes if name in cleared}
        return super().replace_fields(**defaults | changes)

    def is_hyperparameter_relevant(self, hyperparameter: Hyperparameter) -> bool:
        return hyperparameter not in (INTERACTIONS, SLOPES)

    @property
    def error_tolerance(self) -> float | None:
        return self.tolerance

    @property
    def polynomial_degree(self) -> int | None:
        return self.degree

    @property
    def explicit_center(self) -> float | None:
        return self.center

    @property
    def is_through_origin(self) -> bool:
        return not self.intercept

    def with_center(self, center: float | None) -> Self:
        return self.replace_fields(center=center)

    def get_parameter_names(self, predictor_count: int = 1) -> tuple[str, ...]:
        return () if self.degree is None else make_coefficient_names(self.degree, self.intercept)

    def find_incompatibility(self, problem: Problem) -> str | None:
        if (predictor_count := problem.data.predictor_count) > 1 and self.is_polynomial:
            return f"{self.title} takes one predictor. For {predictor_count}, use linear or poly."
        if self.degree == 0 and not self.intercept:
            return "Degree 0 with intercept=false has no parameters. Raise the degree."
        if self.degree is None and problem.has_parameter_constraints:
            return "An automatic degree does not support constraints on coefficients."
        return super().find_incompatibility(problem)

    def list_candidates(self, data: Data) -> Floats:
        highest = min(_count_distinct(data.x, MAX_AUTOMATIC_DEGREE + 1) - 1, len(data) // 2)
        if self.tolerance is not None:
            highest = _count_distinct(data.x, MAX_DEGREE + 1) - 1
        lowest = 0 if self.intercept else 1
        return np.arange(lowest, max(highest, lowest) + 1.0)

    def build_basis(self, problem: Problem) -> Basis:
        # Without an intercept, or with constraints, a shift would change the family of curves.
        # It would also change the meaning of a derived quantity.
        refers_to_coefficients = problem.has_parameter_constraints or problem.options.derived
        can_shift = self.intercept and not refers_to_coefficients
        center = 0.0 if self.center is None and not can_shift else self.center
        return _ChebyshevBasis(self, problem.data.x_range, center)


@register_model
class StraightLine(Polynomial):
    name, title = "line", "Straight line"
    description = "An intercept and a slope."
    hyperparameters = (_CENTER,)
    has_adjustable_degree = False
    primary_hyperparameter = 1

    def get_parameter_names(self, predictor_count: int = 1) -> tuple[str, ...]:
        return "intercept", "slope"


class _ChebyshevBasis(Basis):
    """Without a constant, the columns are (x - center) times a series of one degree less."""

    is_set_by_x_range = is_chebyshev = True

    def __init__(
        self, model: Polynomial, x_range: tuple[float, float], reported_center: float | None
    ) -> None:
        """`reported_center` is None to choose it for each curve."""
        low, high = map(float, x_range)
        self.names, self.has_constant = model.get_parameter_names(), model.intercept
        self.cache_key = ("chebyshev", self.size, None if model.intercept else reported_center)
        self._reported_center = reported_center
        self._midpoint, self._half_range = (low + high) / 2, (high - low) / 2 or abs(low) or 1.0
        is_free = model.center is None and model.intercept
        self._term_center = self._midpoint if is_free else reported_center or 0.0
        self._max_offset = max(abs(low - self._term_center), abs(high - self._term_center)) or 1.0
        self._conversion_cache: dict[float, Floats] = {}
        degree = self.size - self.has_constant
        if abs(math.log10(self._half_range)) * degree > _MAX_DECIMAL_EXPONENT:
            raise FitError(
                f"At degree {model.degree}, the coefficients for x of this size are beyond "
                "float64. Lower the degree, or give x in another unit."
            )

    def evaluate_columns(self, x: Floats) -> Floats:
        columns = np.empty((self.size, len(x)))
        rows = list(columns)
        rows[0][:] = 1.0 if self.has_constant else (x - self._term_center) / self._max_offset
        if len(rows) > 1:
            two_t = x - self._midpoint
            two_t *= 2 / self._half_range
            np.multiply(two_t, 0.5 if self.has_constant else 0.5 * rows[0], rows[1])
        for before_last, last, row in zip(rows, rows[1:], rows[2:], strict=False):
            np.subtract(np.multiply(two_t, last, row), before_last, row)
        return columns

    @cached_property
    def terms_to_theta(self) -> Floats:
        offset = self._midpoint - self._term_center
        substitution = build_substitution_matrix(self.size, offset, self._half_range)
        scale = 1.0 if self.has_constant else self._max_offset
        return _require_finite(build_chebyshev_matrices(self.size)[1] @ substitution * scale)

    @cached_property
    def theta_to_terms(self) -> Floats:
        return self._get_theta_to_powers(self._term_center)

    def build_curve(self, theta: Floats, dropped_terms: Sequence[int] = ()) -> LinearCurve:
        theta = np.where(np.abs(theta) < 5e-16 * np.abs(theta).max(), 0.0, theta)
        # A dropped term is 0 only about the terms' center, except that a slope is 0 about any.
        center, is_line = self._reported_center, self.size <= 2
        if center is None:
            center = self._midpoint if dropped_terms and not is_line else self._choose_center(theta)
        zero_indices = dropped_terms if center == self._term_center or is_line else ()
        theta_to_values = _require_finite(self._get_theta_to_powers(center))
        return self.build_reported_curve(theta, theta_to_values, zero_indices, center)

    def build_tree(self, center: float) -> Node:
        x = build_centered_x(center)
        terms = (
            Name(name) if power == 0 else Name(name) * (x if power == 1 else x**power)
            for power, name in enumerate(self.names, start=not self.has_constant)
        )
        return reduce(operator.add, terms)

    def compute_max_rank(self, data: Data) -> int:
        x = data.x if self.has_constant else data.x[data.x != self._term_center]
        return _count_distinct(x, self.size)

    def collect_notes(self, curve: Curve, design: Design, is_penalized: bool) -> list[str]:
        notes, is_center_automatic = [], self._reported_center is None
        if not is_penalized and (rank := len(design.independent_columns)) < self.size:
            notes.append(self._describe_rank_deficiency(rank, design.max_rank or 0))
        if curve.center and is_center_automatic:
            has_dropped = is_penalized and curve.center == self._midpoint
            purpose = "a dropped term is exactly 0" if has_dropped else "they keep their precision"
            centered_x = to_source(build_centered_x(curve.center))
            notes.append(f"The coefficients are for powers of ({centered_x}), so that {purpose}.")
        error = self._estimate_rounding_error(curve.theta, curve.center)
        if error > ROUNDING_NOTE_THRESHOLD:
            remedy = "Lower the degree" if is_center_automatic else "Set a center near the data"
            notes.append(
                f"Rounded to float64, the coefficients may miss the curve by {error:.0e} of its "
                f"range. {remedy}."
            )
        return notes

    def _describe_rank_deficiency(self, rank: int, distinct_count: int) -> str:
        if rank < distinct_count:
            cause = "The x values are too tightly clustered for this degree"
        elif distinct_count == 1 and self.has_constant:
            cause = "Every point has the same x"
        else:
            cause = f"The data have only {format_count(distinct_count, 'distinct x value')}"
        return (
            f"{cause}, so they can't determine {format_list(self.names)}. "
            "This is the best curve of the lowest degree."
        )

    def _get_theta_to_powers(self, center: float) -> Floats:
        """Return the matrix from theta to the coefficients of powers of (x - center)."""
        if center not in self._conversion_cache:
            offset = (center - self._midpoint) / self._half_range
            matrix = _build_power_conversion(self.size, offset, 1 / self._half_range).copy()
            self._conversion_cache[center] = (
                matrix if self.has_constant else matrix / self._max_offset
            )
        return self._conversion_cache[center]

    def _choose_center(self, theta: Floats) -> float:
        """Return 0 if powers of x reproduce the curve, else a round number near the midpoint."""
        uncentered_error = self._estimate_rounding_error(theta, 0.0)
        if uncentered_error <= UNCENTERED_TOLERANCE:
            return 0.0
        digits = -math.floor(math.log10(self._half_range / max(2, self.size / 2)))
        center = round(self._midpoint, digits)
        gains_a_digit = 10 * self._estimate_rounding_error(theta, center) < uncentered_error
        return center if gains_a_digit else 0.0

    def _estimate_rounding_error(self, theta: Floats, center: float) -> float:
        """Bound the float64 error of powers of (x - center), relative to the curve's range."""
        curve_range = 2 * np.abs(theta[int(self.has_constant) :]).sum()
        if curve_range == 0:
            return 0.0
        scale = 1.0 if self.has_constant else self._max_offset
        with np.errstate(all="ignore"):
            max_powers = (abs(center - self._midpoint) + self._half_range) ** np.arange(self.size)
            magnitudes = np.abs(self._get_theta_to_powers(center) @ theta) * max_powers
            error = 4e-16 * magnitudes[1:].sum() * scale / curve_range
        return math.inf if math.isnan(error) else float(error)


def _require_finite(matrix: Floats) -> Floats:
    if not np.isfinite(matrix).all():
        raise FitError("Powers of x overflow this far from the center. Set one near the data.")
    return matrix


def _count_distinct(x: Floats, max_count: int) -> int:
    """Count the distinct values up to `max_count`. A subsample usually avoids sorting all of x."""
    if len(set(subsample(x, 3 * max_count).tolist())) >= max_count:
        return max_count
    return min(max_count, len(np.unique(x)))


@cache
def build_chebyshev_matrices(size: int) -> tuple[Floats, Floats]:
    """Return the matrices from a Chebyshev series to a power series, and back."""
    to_powers, to_chebyshev = np.zeros((size, size)), np.zeros((size, size))
    for degree, unit_vector in enumerate(np.eye(size)):
        to_powers[: degree + 1, degree] = chebyshev.cheb2poly(unit_vector)
        to_chebyshev[: degree + 1, degree] = chebyshev.poly2cheb(unit_vector)
    return to_powers, to_chebyshev


@cache
def _build_pascal_matrix(size: int) -> Floats:
    return np.array([[math.comb(n, k) for n in range(size)] for k in range(size)], dtype=float)


@lru_cache(maxsize=16)
def _build_power_conversion(size: int, offset: float, slope: float) -> Floats:
    """Return the matrix from a Chebyshev series in t = offset + slope * z to powers of z."""
    with np.errstate(all="ignore"):
        return build_substitution_matrix(size, offset, slope) @ build_chebyshev_matrices(size)[0]


def build_substitution_matrix(size: int, offset: float | Floats, slope: float | Floats) -> Floats:
    """Return the matrix from powers of t to powers of z, where t = offset + slope * z.

    For arrays of offsets and slopes, return a stack of matrices.
    """
    powers = np.arange(size)
    offsets, slopes = (np.asarray(value, float)[..., None, None] for value in (offset, slope))
    with np.errstate(all="ignore"):
        offset_powers = offsets ** (powers - powers[:, None]).clip(0)
        return _build_pascal_matrix(size) * offset_powers * slopes ** powers[:, None]
