"""The terms of a polynomial in several numeric and categorical predictors."""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from functools import reduce
from itertools import combinations_with_replacement
from typing import NamedTuple

from lsqstudio.formula import Node, Number
from lsqstudio.formula.functions import build_comparison

MAX_TERMS = 2000
_MAX_CHAIN_LENGTH, _GROUP_SIZE = 200, 40
_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")


class Factor(NamedTuple):
    """A numeric predictor or, with `code`, the indicator of one level of a categorical one."""

    predictor: int
    code: int | None = None

    def build_tree(self, variables: Sequence[Node]) -> Node:
        variable = variables[self.predictor]
        return (
            variable
            if self.code is None
            else build_comparison("==", variable, Number(float(self.code)))
        )


Term = tuple[Factor, ...]
"""A product, with the numeric factors first and in order. It is empty for the constant."""


class TermSet(NamedTuple):
    """Which terms a model has."""

    predictor_count: int
    contrasts: Mapping[int, Sequence[int]]
    """By categorical predictor, the codes of all its levels but the reference."""
    degree: int = 1
    has_constant: bool = True
    """Without it the levels have no offsets either, so that each passes through the origin."""
    has_interactions: bool = True
    has_level_slopes: bool = False

    def count_terms(self) -> int:
        """Return the length of `list_terms`, in constant time for any degree."""
        numeric_count, degree = self.predictor_count - len(self.contrasts), self.degree
        count = numeric_count * degree
        if self.has_interactions:
            count = math.comb(numeric_count + degree, degree) - 1
        terms_per_level = self.has_constant + self.has_level_slopes * numeric_count
        level_count = sum(map(len, self.contrasts.values())) if degree else 0
        return self.has_constant + count + level_count * terms_per_level

    def list_terms(self) -> list[Term]:
        """List the terms by degree, so that those of a lower degree are a prefix."""
        terms: list[Term] = [()] * self.has_constant
        if not self.degree:
            return terms
        factors = [
            Factor(index, code)
            for index in range(self.predictor_count)
            for code in self.contrasts.get(index, [None])
        ]
        numeric = [factor for factor in factors if factor.code is None]
        terms += [(factor,) for factor in (factors if self.has_constant else numeric)]
        if self.has_level_slopes:
            terms += [(x, level) for x in numeric for level in factors if level.code is not None]
        for degree in range(2, self.degree + 1):
            if self.has_interactions:
                terms += combinations_with_replacement(numeric, degree)
            else:
                terms += [(factor,) * degree for factor in numeric]
        return terms


def format_term(term: Term, labels: Mapping[Factor, str]) -> str:
    """Return a label such as "P² × T"."""
    return " × ".join(
        labels[factor] + (str(power).translate(_SUPERSCRIPTS) if power > 1 else "")
        for factor, power in Counter(term).items()
    )


def build_sum(coefficients: Mapping[Term, Node], variables: Sequence[Node]) -> Node:
    """Return the sum of each coefficient times its term."""
    products = []
    for term, product in coefficients.items():
        for factor, power in Counter(term).items():
            base = factor.build_tree(variables)
            product = product * (base if power == 1 else base**power)
        products.append(product)
    # Each partial sum stores its names, so one long chain would take quadratic memory.
    head, tail = products[:_MAX_CHAIN_LENGTH], products[_MAX_CHAIN_LENGTH:]
    groups = (tail[start : start + _GROUP_SIZE] for start in range(0, len(tail), _GROUP_SIZE))
    return reduce(operator.add, [*head, *(reduce(operator.add, group) for group in groups)])


def build_nested_sum(coefficients: Mapping[Term, Node], variables: Sequence[Node]) -> Node:
    """Return the same sum in multivariate Horner form, with one multiplication for each term."""
    quotients: dict[Factor, dict[Term, Node]] = defaultdict(dict)
    for term, coefficient in coefficients.items():
        if term:
            quotients[term[0]][term[1:]] = coefficient
    parts = [coefficients[()]] if () in coefficients else []
    for factor, quotient in quotients.items():
        parts.append(factor.build_tree(variables) * build_nested_sum(quotient, variables))
    return reduce(operator.add, parts) if parts else Number(0.0)
