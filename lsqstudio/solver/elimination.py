"""Symbolic elimination of nonlinear equalities, so that the global search can keep to them.

An equality that is affine in one parameter is solved for it, and the solution is substituted.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lsqstudio import formula
from lsqstudio.formula import Call, Name, Node, Number, get_name_set
from lsqstudio.solver.parameter_map import AffineParameterMap, ParameterMap
from lsqstudio.typing import Floats

_AFFINE_OPERATORS = ("+", "-", "*", "/", "neg")


@dataclass(frozen=True, eq=False, kw_only=True)
class SubstitutionParameterMap(ParameterMap):
    """Each parameter is free, or an expression in the free ones."""

    substitutions: Mapping[str, Node]

    def build_substitutions(self) -> dict[str, Node]:
        return dict(self.substitutions)

    def compute_values(self, free: Floats) -> Floats:
        variables = dict(zip(self.free_names, np.moveaxis(free, -1, 0), strict=True))
        return np.stack([formula.evaluate(tree, variables) for tree in self._list_trees()], axis=-1)

    def compute_jacobian(self, free: Floats) -> Floats:
        variables = dict(zip(self.free_names, free, strict=True))
        return np.array(
            [
                [
                    formula.evaluate(formula.differentiate(tree, name), variables)
                    for name in variables
                ]
                for tree in self._list_trees()
            ]
        )

    def _list_trees(self) -> list[Node]:
        return [self.substitutions.get(name, Name(name)) for name in self.names]


def is_affine_in(tree: Node, names: Collection[str]) -> bool:
    """Return whether `tree` is jointly affine in `names`. A step is not, despite its derivative."""
    calls = (node for node in formula.walk(tree) if isinstance(node, Call))
    return all(
        node.function in _AFFINE_OPERATORS or node.names.isdisjoint(names) for node in calls
    ) and all(get_name_set(formula.differentiate(tree, name)).isdisjoint(names) for name in names)


def eliminate_equalities(
    linear_map: AffineParameterMap,
    differences: Sequence[Node],
    preferred_names: Collection[str],
    bounded_names: Collection[str],
) -> SubstitutionParameterMap:
    """Extend `linear_map` by each equality `difference = 0` that can be solved for a parameter.

    It is solved for one of `preferred_names` if possible, and for one of `bounded_names` last.
    """
    substitutions = linear_map.build_substitutions()
    for difference in differences:
        difference = formula.simplify(formula.substitute(difference, substitutions))
        names = sorted(
            (name for name in reversed(linear_map.names) if name in get_name_set(difference)),
            key=lambda name: (name in bounded_names, name not in preferred_names),
        )
        if solved := next(iter_solutions(difference, names), None):
            substitutions = {
                name: formula.substitute(tree, solved) for name, tree in substitutions.items()
            } | solved
    is_free = [name not in substitutions for name in linear_map.names]
    return SubstitutionParameterMap(
        names=linear_map.names, free_indices=np.flatnonzero(is_free), substitutions=substitutions
    )


def iter_solutions(difference: Node, names: Sequence[str]) -> Iterator[dict[str, Node]]:
    """Yield {name: expression}: exact solutions, then those that take a width to be positive."""
    variants = [(name, difference) for name in names] + [
        (name, formula.replace_subtrees(difference, {formula.call("abs", Name(name)): Name(name)}))
        for name in names
    ]
    probe = dict(zip(names, np.random.default_rng(0).lognormal(size=(len(names), 8)), strict=True))
    for name, tree in variants:
        if not is_affine_in(tree, [name]):
            continue
        coefficient = formula.differentiate(tree, name)
        remainder = formula.simplify(formula.substitute(tree, {name: 0.0}))
        # In a*g = 0, the solution a = 0 would hide the branch g = 0.
        is_product = remainder == Number(0) and get_name_set(coefficient)
        if not is_product and np.nan_to_num(formula.evaluate(coefficient, probe)).any():
            yield {name: formula.simplify(-remainder / coefficient)}
