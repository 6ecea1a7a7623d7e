"""Symbolic analysis of a formula: parameter roles, the `ModelFunction`, and reparameterization.

Roles come from the expression tree alone, never from the parameters' names.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

import numpy as np

from lsqstudio.caching import cached_property
from lsqstudio.formula import (
    JUMP_FUNCTIONS,
    Call,
    Evaluator,
    Name,
    Node,
    Number,
    differentiate,
    get_evaluator,
    get_name_set,
    list_names,
    reduce_tree,
    replace_subtrees,
    simplify,
    stabilize,
    substitute,
    walk,
)
from lsqstudio.solver.model_function import (
    Component,
    ComponentPair,
    ModelFunction,
    ModelStructure,
    Predictors,
)
from lsqstudio.typing import Floats

PERIODIC_FUNCTIONS = ("sin", "cos", "tan")
NONSMOOTH_FUNCTIONS = ("abs", "min", "max", *JUMP_FUNCTIONS)
_MAX_FACTORED_DERIVATIVES = 9
"""With more, holding the common subexpressions would displace the basis from the CPU cache."""
_MAX_RECIPROCAL = 1e150
"""Stands in for 1/0. Its square is still finite."""


@dataclass(frozen=True)
class FormulaStructure(ModelStructure):
    tree: Node

    @cached_property
    def predictors(self) -> frozenset[str]:
        return get_name_set(self.tree).difference(self.parameters)

    @cached_property
    def linear(self) -> tuple[str, ...]:
        # In 0/k, as left by a fixed value, k has no effect but cannot be set to 0.
        effective = (n for n in self.parameters if differentiate(self.tree, n) != Number(0.0))
        return find_linear_parameters(self.tree, tuple(effective))

    @cached_property
    def amplitudes(self) -> tuple[str, ...]:
        return tuple(
            name
            for name in self.linear
            if not get_name_set(differentiate(self.tree, name)).isdisjoint(self.nonlinear)
        )

    @cached_property
    def offset(self) -> Node:
        """The part of the formula that no linear parameter multiplies."""
        return self.remove_linear_terms(self.tree)

    @cached_property
    def stable_tree(self) -> Node:
        """The form that is evaluated, with limits at 0/0 and no needless overflow."""
        return stabilize(self.tree, self.predictors)

    @cached_property
    def basis_trees(self) -> list[Node]:
        """The stable form of `offset`, and then the basis function of each linear parameter."""
        tree = self.stable_tree
        return [self.remove_linear_terms(tree), *(differentiate(tree, n) for n in self.linear)]

    @cached_property
    def factored_derivatives(self) -> tuple[list[Node], list[Node]]:
        """Subtrees of `basis_trees`, and the nonlinear derivatives with #0, #1... for those."""
        derivatives = [differentiate(self.stable_tree, name) for name in self.nonlinear]
        if len(derivatives) > _MAX_FACTORED_DERIVATIVES:
            return [], derivatives
        nodes = filter(self.has_predictor, walk(*self.basis_trees))
        names = {
            node: Name(f"##{index}")
            for index, node in enumerate(nodes)
            if not get_name_set(node).isdisjoint(self.nonlinear)
        }
        used = set(walk(*(replace_subtrees(tree, names) for tree in derivatives)))
        intermediates = [node for node, name in names.items() if name in used]
        names = {node: Name(f"#{index}") for index, node in enumerate(intermediates)}
        return intermediates, [replace_subtrees(tree, names) for tree in derivatives]

    @cached_property
    def location_parameters(self) -> tuple[str, ...]:
        sums = filter(self.is_within_basis_function, self.find_calls("-", "+"))
        names = {name for node in sums for name in self.find_shift_parameters(node)}
        return tuple(name for name in self.nonlinear if name in names)

    @cached_property
    def nonsmooth_parameters(self) -> tuple[str, ...]:
        names = {name for node in self.find_calls(*NONSMOOTH_FUNCTIONS) for name in node.names}
        return tuple(name for name in self.nonlinear if name in names)

    @cached_property
    def has_wraps(self) -> bool:
        below_atan = set(walk(*(node.args[0] for node in self.find_calls("atan"))))
        poles = [node.args[-1] for node in self.find_calls("tan", "/") if node in below_atan]
        jumps = [*self.find_calls("atan2", "floor"), *filter(self.has_predictor, poles)]
        return any(get_name_set(node) - self.predictors for node in jumps)

    @cached_property
    def unsigned_parameters(self) -> frozenset[str]:
        """Widths that enter by absolute value. A bound at 0 is easier to reach than a kink."""
        widths = (node.args[2] for node in self.find_calls("voigt_profile"))
        return frozenset(width.name for width in widths if isinstance(width, Name))

    @cached_property
    def periodic_arguments(self) -> list[Node]:
        return list(dict.fromkeys(node.args[0] for node in self.find_calls(*PERIODIC_FUNCTIONS)))

    @cached_property
    def phases(self) -> dict[str, Node]:
        periodic_calls = dict.fromkeys(self.find_calls(*PERIODIC_FUNCTIONS), Number(0.0))
        aperiodic_names = get_name_set(replace_subtrees(self.tree, periodic_calls))
        phases: dict[str, Node] = {}
        for argument in self.periodic_arguments:
            for name in self.find_shift_parameters(argument):
                if name not in aperiodic_names:
                    phases.setdefault(name, differentiate(argument, name))
        return phases

    @cached_property
    def components(self) -> list[Component]:
        groups = reduce_tree(self.tree, self._group_parameters)
        groups += [frozenset(self.nonlinear).difference(*groups)]
        return [self._sort_by_appearance(group) for group in groups if group]

    @cached_property
    def component_pairs(self) -> list[ComponentPair]:
        forms = {component: self._extract_form(component) for component in self.components}
        return [
            ComponentPair(
                first, second, len(first) == len(second) and forms[first] == forms[second]
            )
            for first, second in combinations(forms, 2)
        ]

    def remove_linear_terms(self, node: Node) -> Node:
        return simplify(substitute(node, dict.fromkeys(self.linear, 0.0)))

    def has_predictor(self, node: Node) -> bool:
        return not self.predictors.isdisjoint(get_name_set(node))

    def find_calls(self, *functions: str) -> list[Call]:
        """Return the calls of `functions` that depend on a predictor."""
        return [node for node in self._calls_with_predictor if node.function in functions]

    def find_shift_parameters(self, node: Node) -> list[str]:
        """Return the nonlinear parameters that add the same amount to `node` on every row."""
        names = (name for name in self.nonlinear if name in get_name_set(node))
        derivatives = {name: differentiate(node, name) for name in names}
        return [
            name
            for name, derivative in derivatives.items()
            if not self.has_predictor(derivative)
            and name not in get_name_set(derivative)
            and derivative != Number(0)
        ]

    def is_within_basis_function(self, node: Call) -> bool:
        """Return whether `node` is free of linear parameters."""
        return node.names.isdisjoint(self.linear)

    @cached_property
    def _calls_with_predictor(self) -> list[Call]:
        calls = (node for node in walk(self.tree) if isinstance(node, Call))
        return [node for node in calls if self.has_predictor(node)]

    def _sort_by_appearance(self, group: frozenset[str]) -> Component:
        enclosing = (node for node in self._calls_with_predictor if node.names >= group)
        return tuple(name for name in list_names(next(enclosing, self.tree)) if name in group)

    def _extract_form(self, component: Component) -> frozenset[Node]:
        """Return the subtrees that depend on this component alone, with anonymous names."""
        allowed_names = self.predictors.union(component)
        anonymous = {name: Name(f"#{index}") for index, name in enumerate(component)}
        return frozenset(
            substitute(node, anonymous)
            for node in self._calls_with_predictor
            if node.names <= allowed_names and not node.names <= self.predictors
        )

    def _group_parameters(
        self, node: Node, argument_groups: list[list[frozenset[str]]]
    ) -> list[frozenset[str]]:
        """Combine the components of the arguments: a sum keeps them apart, other calls merge."""
        names = get_name_set(node).intersection(self.nonlinear)
        if not (names and self.has_predictor(node)):
            return []
        groups = list(dict.fromkeys(group for groups in argument_groups for group in groups))
        groups = [group for group in groups if not any(group < other for other in groups)]
        is_sum = isinstance(node, Call) and node.function in ("+", "-")
        is_separable = len(groups) > 1 and (is_sum or max(map(len, argument_groups)) > 1)
        return groups if is_separable else [names]


@lru_cache(maxsize=128)
def get_formula_structure(tree: Node, parameters: tuple[str, ...]) -> FormulaStructure:
    return FormulaStructure(parameters, tree)


@lru_cache(maxsize=1024)
def find_linear_parameters(tree: Node, parameters: tuple[str, ...]) -> tuple[str, ...]:
    """Return parameters in which `tree` is jointly linear. Of two in a product, the outer one."""
    jumps = (
        node for node in walk(tree) if isinstance(node, Call) and node.function in JUMP_FUNCTIONS
    )
    continuous_names = get_name_set(tree).difference(*(jump.names for jump in jumps))
    dependencies = {name: get_name_set(differentiate(tree, name)) for name in parameters}
    linear: set[str] = set()
    for name in sorted(parameters, key=lambda name: -len(dependencies[name])):
        if name in continuous_names and dependencies[name].isdisjoint({name, *linear}):
            linear.add(name)
    return tuple(name for name in parameters if name in linear)


@dataclass(frozen=True, eq=False)
class ParametricFormula(ModelFunction):
    """A model function with symbolic derivatives."""

    tree: Node
    """Every name that is not in `names` is a predictor."""
    is_thread_safe = True

    @classmethod
    def from_tree(
        cls, tree: Node, names: Iterable[str], bounds: tuple[Floats, Floats] | None = None
    ) -> "ParametricFormula":
        """Bind `tree` to its parameters, where `bounds` is (lower, upper)."""
        names = tuple(names)
        unbounded = np.full(len(names), np.inf)
        lower, upper = np.array(bounds or (-unbounded, unbounded))
        unsigned_names = list(get_formula_structure(tree, names).unsigned_parameters)
        is_unsigned = np.isin(names, unsigned_names) & (upper > 0)
        lower[is_unsigned] = np.maximum(lower[is_unsigned], 0)
        return cls(names, lower, upper, tree)

    def substitute(
        self,
        substitutions: Mapping[str, Node],
        names: tuple[str, ...],
        bounds: tuple[Floats, Floats],
    ) -> "ParametricFormula":
        return self.from_tree(substitute(self.tree, substitutions), names, bounds)

    @cached_property
    def structure(self) -> FormulaStructure:
        return get_formula_structure(self.tree, self.names)

    def evaluate(self, values: Floats, x: Predictors) -> Floats:
        return self.evaluate_node(self.structure.stable_tree, values, x)

    def compute_jacobian(self, values: Floats, x: Predictors) -> Floats:
        out = np.empty((len(self.names) + 1, *values.shape[:-1], next(iter(x.values())).shape[-1]))
        self.fill_jacobian(out, values, x)
        return np.moveaxis(out[:-1], 0, -1)

    def fill_jacobian(self, out: Floats, values: Floats, x: Predictors) -> None:
        results = self._jacobian_evaluator({**x, **self.bind_parameters(values)})
        for row, result in zip(out, results, strict=True):
            row[:] = result
        is_finite = np.isfinite(out[:-1])
        if not is_finite.all():
            # A derivative of the form 0 * inf means that the curve has saturated.
            out[:-1][~is_finite] = 0

    def evaluate_linear_basis(self, values: Floats, x: Predictors) -> list[Floats]:
        return self._basis_evaluator({**x, **self.bind_parameters(values)})

    def evaluate_basis_and_intermediates(self, values: Floats, x: Predictors) -> list[Floats]:
        return self._projection_evaluators[0]({**x, **self.bind_parameters(values)})

    def compute_nonlinear_derivatives(
        self, values: Floats, x: Predictors, intermediates: Sequence[Floats]
    ) -> list[Floats]:
        known = {f"#{index}": array for index, array in enumerate(intermediates)}
        return self._projection_evaluators[1]({**x, **self.bind_parameters(values), **known})

    @cached_property
    def _jacobian_evaluator(self) -> Evaluator:
        return get_evaluator(*self._differentiate(self.names), self.structure.stable_tree)

    @cached_property
    def _basis_evaluator(self) -> Evaluator:
        return get_evaluator(*self.structure.basis_trees)

    @cached_property
    def _projection_evaluators(self) -> tuple[Evaluator, Evaluator]:
        intermediates, derivatives = self.structure.factored_derivatives
        return get_evaluator(*self.structure.basis_trees, *intermediates), get_evaluator(
            *derivatives
        )

    def _differentiate(self, names: Iterable[str]) -> list[Node]:
        return [differentiate(self.structure.stable_tree, name) for name in names]


def as_formula(function: ModelFunction) -> ParametricFormula | None:
    """Return `function` in symbolic form, or None if it has no expression tree."""
    if function.tree is None:
        return None
    return ParametricFormula(function.names, function.lower, function.upper, function.tree)


class LinearizingReparameterization:
    """Rewrites a formula so that more of its parameters are linear, and need no initial value.

    `f/v` becomes `f*v`, and `a*(f + m*g)` becomes `a*f + m*g`. The second also removes the
    spurious minimum at a -> 0, m -> inf. For a function without a tree it is the identity.
    """

    def __init__(self, function: ModelFunction) -> None:
        self.function = function
        """Has the same names, some of which now stand for a reciprocal or a product."""
        self._reciprocal_indices: list[int] = []
        self._product_indices: list[tuple[int, int]] = []
        if formula := as_formula(function):
            for name in formula.structure.nonlinear:
                formula = self._replace_by_reciprocal(formula, name)
            for name in formula.structure.nonlinear:
                formula = self._replace_by_product(formula, name)
            self.function = formula

    def transform(self, values: Floats) -> Floats:
        """Convert original parameter vectors to those of `function`."""
        values = values.copy()
        reciprocals = self._reciprocal_indices
        values[..., reciprocals] = _compute_reciprocal(values[..., reciprocals])
        for amplitude, ratio in self._product_indices:
            values[..., ratio] *= values[..., amplitude]
        return values

    def invert_transform(self, values: Floats) -> Floats:
        """Convert one parameter vector of `function` to the original parameters."""
        values = values.copy()
        for amplitude, ratio in reversed(self._product_indices):
            values[ratio] /= values[amplitude] or 1.0
        values[self._reciprocal_indices] = _compute_reciprocal(values[self._reciprocal_indices])
        return values

    def _replace_by_reciprocal(self, formula: ParametricFormula, name: str) -> ParametricFormula:
        tree, index = formula.tree, formula.names.index(name)
        quotients = {
            node: node.args[0] / simplify(substitute(node.args[1], {name: 1.0}))
            for node in walk(tree)
            if isinstance(node, Call) and node.function == "/" and _is_factor(name, node.args[1])
        }
        keeps_bounds = formula.lower[index] in (0, -np.inf) and formula.upper[index] == np.inf
        if not (keeps_bounds and quotients):
            return formula
        if name in get_name_set(replace_subtrees(tree, quotients)):
            return formula
        products = {node: Name(name) * cofactor for node, cofactor in quotients.items()}
        rewritten = replace(formula, tree=replace_subtrees(tree, products))
        is_linear = name not in get_name_set(differentiate(rewritten.tree, name))
        if not (is_linear and {name, *formula.structure.linear} <= set(rewritten.structure.linear)):
            return formula
        self._reciprocal_indices.append(index)
        return rewritten

    def _replace_by_product(self, formula: ParametricFormula, ratio: str) -> ParametricFormula:
        structure, derivative = formula.structure, differentiate(formula.tree, ratio)
        dependencies = get_name_set(derivative)
        amplitudes = [name for name in structure.linear if name in dependencies]
        if len(amplitudes) != 1 or ratio in dependencies or ratio in structure.nonsmooth_parameters:
            return formula
        (amplitude,) = amplitudes
        indices = formula.get_indices([amplitude, ratio])
        remainder = _substitute_zero(formula.tree, ratio)
        is_bounded = np.isfinite([formula.lower[indices], formula.upper[indices]]).any()
        if is_bounded or amplitude not in get_name_set(remainder):
            return formula
        if _substitute_zero(derivative, amplitude) != Number(0):
            return formula
        self._product_indices.append((int(indices[0]), int(indices[1])))
        return replace(formula, tree=remainder + Name(ratio) * differentiate(derivative, amplitude))


def _is_factor(name: str, node: Node) -> bool:
    """Return whether `node` is proportional to the parameter `name`."""
    if name not in get_name_set(node) or name in get_name_set(differentiate(node, name)):
        return False
    return _substitute_zero(node, name) == Number(0)


def _substitute_zero(tree: Node, name: str) -> Node:
    return simplify(substitute(tree, {name: 0.0}))


def _compute_reciprocal(values: Floats) -> Floats:
    return (1 / values).clip(-_MAX_RECIPROCAL, _MAX_RECIPROCAL)
