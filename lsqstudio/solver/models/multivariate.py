"""Multiple linear regression and polynomial surfaces, in numeric and categorical predictors."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_count, format_list
from lsqstudio.formula.program import ColumnNames
from lsqstudio.solver.data import Data
from lsqstudio.solver.models.linear import Basis, LinearModel, make_coefficient_names
from lsqstudio.solver.models.multivariate_basis import MultivariateBasis
from lsqstudio.solver.models.polynomial import (
    DEGREE,
    INTERACTIONS,
    INTERCEPT,
    MAX_AUTOMATIC_DEGREE,
    SLOPES,
    TOLERANCE,
    Polynomial,
)
from lsqstudio.solver.models.terms import MAX_TERMS, TermSet
from lsqstudio.solver.options import Hyperparameter
from lsqstudio.solver.problem import Problem, Solution, register_model
from lsqstudio.typing import Floats

_MAX_AUTOMATIC_TERMS = 300
"""Every lower degree is fitted too, so a search for the degree stops well below `MAX_TERMS`."""


@dataclass(frozen=True)
class _MultivariateModel(LinearModel):
    supports_categories = True
    columns: ColumnNames = field(default=ColumnNames(), kw_only=True, compare=False)
    """The predictors that it was parsed for, which determine the names of its parameters."""

    @abstractmethod
    def build_term_set(
        self, predictor_count: int, contrasts: Mapping[int, Sequence[int]]
    ) -> TermSet:
        """Select the terms. `contrasts` is as in `TermSet`."""

    @property
    def supports_sharing(self) -> bool:
        """Each series has its own levels, so their coefficients need not correspond."""
        return not self.columns.level_counts

    def is_hyperparameter_relevant(self, hyperparameter: Hyperparameter) -> bool:
        category_count = len(self.columns.level_counts)
        numeric_count = len(self.columns.x) - category_count
        if hyperparameter is SLOPES:
            return category_count > 0 and numeric_count > 0
        return hyperparameter is not INTERACTIONS or numeric_count > 1

    def get_parameter_names(self, predictor_count: int = 1) -> tuple[str, ...]:
        if self.primary_hyperparameter is None:
            return ()
        contrasts = {index: range(1, count) for index, count in self.columns.level_counts}
        term_set = self.build_term_set(predictor_count, contrasts)
        count = min(term_set.count_terms(), MAX_TERMS)
        return make_coefficient_names(count - term_set.has_constant, term_set.has_constant)

    def count_terms(self, data: Data) -> int:
        contrasts = {index: category.codes[1:] for index, category in data.categories.items()}
        return self.build_term_set(data.predictor_count, contrasts).count_terms()

    def find_incompatibility(self, problem: Problem) -> str | None:
        data = problem.data
        if (
            self.primary_hyperparameter is not None
            and (count := self.count_terms(data)) > MAX_TERMS
        ):
            levels = [
                f" {data.x_names[index]} has {len(category.codes):,} levels."
                for index, category in data.categories.items()
            ]
            remedy = "Lower the degree, or use" if self.has_adjustable_degree else "Use"
            return (
                f"{self} has {count:,} terms here, and the limit is {MAX_TERMS:,}."
                f"{''.join(levels)} {remedy} fewer predictors."
            )
        term_set = self.build_term_set(data.predictor_count, {})
        has_slopes = term_set.has_level_slopes and len(data.categories) < data.predictor_count
        if data.categories and not (term_set.has_constant or has_slopes):
            return "Through the origin, the levels can differ only in slope. Set slopes=true."
        return super().find_incompatibility(problem)

    def build_basis(self, problem: Problem) -> Basis:
        term_set = self.build_term_set(problem.data.predictor_count, _find_contrasts(problem))
        refers_to_coefficients = problem.has_parameter_constraints or problem.options.derived
        return MultivariateBasis(problem.data, term_set, can_shift=not refers_to_coefficients)


def _find_contrasts(problem: Problem) -> dict[int, list[int]]:
    """Return the codes of each categorical predictor, other than that of its reference level."""
    data, contrasts = problem.data, {}
    requested = dict(problem.options.reference_levels)
    for index, category in data.categories.items():
        name = data.x_names[index]
        (reference,) = category.encode([requested.pop(name, "") or category.levels[0]], name)
        contrasts[index] = [code for code in category.codes if code != reference]
    if requested:
        names = [repr(data.x_names[index]) for index in data.categories]
        raise FitError(
            f"{next(iter(requested))!r} is not a categorical predictor, so it has no reference "
            f"level.{f' The fit has {format_list(names)}.' if names else ''}"
        )
    return contrasts


@register_model
@dataclass(frozen=True)
class MultipleLinear(_MultivariateModel):
    name, title, group = "linear", "Linear", Polynomial.group
    description = "One coefficient for each predictor."
    hyperparameters = (INTERCEPT, SLOPES)
    has_coefficient_per_predictor = True
    intercept: bool = True
    slopes: bool = False

    @property
    def is_through_origin(self) -> bool:
        return not self.intercept

    def build_term_set(
        self, predictor_count: int, contrasts: Mapping[int, Sequence[int]]
    ) -> TermSet:
        return TermSet(predictor_count, contrasts, 1, self.intercept, True, self.slopes)


@dataclass(frozen=True)
class PolynomialSurface(_MultivariateModel, Polynomial):
    """What `poly` means with several predictors, or with a categorical one."""

    hyperparameters: ClassVar[tuple[Hyperparameter, ...]] = (
        *(DEGREE, INTERCEPT, TOLERANCE, INTERACTIONS, SLOPES),
    )
    is_polynomial = False

    @classmethod
    def from_polynomial(cls, model: Polynomial, columns: ColumnNames) -> "PolynomialSurface":
        if model.center is not None and model.degree != 1:
            raise FitError(
                "In poly, center needs one numeric predictor. Surfaces choose their own."
            )
        settings = {each.name: getattr(model, each.name) for each in cls.hyperparameters}
        return cls(**settings, columns=columns)

    def build_term_set(
        self, predictor_count: int, contrasts: Mapping[int, Sequence[int]]
    ) -> TermSet:
        settings = self.intercept, self.interactions, self.slopes
        return TermSet(predictor_count, contrasts, self.degree or 0, *settings)

    def list_candidates(self, data: Data) -> Floats:
        max_count = min(len(data) if self.tolerance else len(data) // 2 + 1, _MAX_AUTOMATIC_TERMS)
        degrees = [0 if self.intercept else 1]
        highest = MAX_AUTOMATIC_DEGREE if len(data.categories) < data.predictor_count else 1
        for degree in range(degrees[0] + 1, highest + 1):
            count = self.with_primary_hyperparameter(degree).count_terms(data)
            if count <= (MAX_TERMS if degree == 1 else max_count):
                degrees.append(degree)
        return np.array(degrees, float)

    def solve(self, problem: Problem, previous: Solution | None) -> Solution:
        if self.degree == 1:
            model = MultipleLinear(self.intercept, self.slopes, columns=self.columns)
            return model.solve(problem.replace_fields(model=model), previous)
        row_count, is_penalized = len(problem.data), bool(problem.penalty.hyperparameters)
        count = self.count_terms(problem.data)
        if count - len(problem.options.fix) > row_count and self.degree and not is_penalized:
            raise FitError(
                f"{self} has {count:,} terms for {format_count(row_count, 'row')}, so it needs a "
                "penalty. Choose ridge or lasso, or lower the degree."
            )
        return super().solve(problem, previous)
