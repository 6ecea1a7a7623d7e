"""Evaluation, symbolic differentiation and simplification of expression trees.

Evaluation interprets a list of numpy calls, with common subexpressions eliminated. No source text
is compiled. Differentiation applies the chain rule to the partial derivatives in `FUNCTIONS`.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lsqstudio.formula.functions import FUNCTIONS
from lsqstudio.formula.tree import (
    Call,
    Name,
    Node,
    Number,
    as_node,
    get_name_set,
    reduce_tree,
    walk,
)
from lsqstudio.typing import Floats

ZERO, ONE = Number(0.0), Number(1.0)
MAX_MULTIPLIED_EXPONENT = 8
"""Up to this integer exponent, repeated multiplication is many times faster than `np.power`."""


class Evaluator:
    """Evaluates several trees together, computing each common subexpression once."""

    def __init__(self, trees: Sequence[Node]) -> None:
        self._trees = trees
        slots = {node: slot for slot, node in enumerate(walk(*trees))}
        self._constants = [np.float64(n.value) if isinstance(n, Number) else None for n in slots]
        self._inputs = [(slot, n.name) for n, slot in slots.items() if isinstance(n, Name)]
        self._outputs = [slots[tree] for tree in trees]
        calls = [(n, [slots[arg] for arg in n.args]) for n in slots if isinstance(n, Call)]
        last_use = {arg: node for node, args in calls for arg in args}
        for output in self._outputs:
            last_use.pop(output, None)
        # Releasing each array after its last use keeps the working set in the CPU cache.
        self._instructions = [
            (_select_kernel(node), args, slots[node], [a for a in args if last_use.get(a) is node])
            for node, args in calls
        ]

    def __reduce__(self) -> tuple[type, tuple[Sequence[Node]]]:
        return Evaluator, (self._trees,)  # Some kernels are closures.

    def __call__(self, values: Mapping[str, ArrayLike]) -> list[Floats]:
        """Return one array for each tree, broadcast over the names that it uses.

        The arrays may alias `values` or each other, so callers must not modify them.
        """
        slots: list[Any] = self._constants.copy()
        for slot, name in self._inputs:
            slots[slot] = np.asarray(values[name], dtype=float)
        with np.errstate(all="ignore"):
            for kernel, args, slot, released_slots in self._instructions:
                slots[slot] = kernel(*[slots[arg] for arg in args])
                for released_slot in released_slots:
                    slots[released_slot] = None
        return [slots[slot] for slot in self._outputs]


def _select_kernel(node: Call) -> Callable[..., Any]:
    match node:
        case Call("^", (_, Number(exponent))) if (
            exponent % 1 == 0 and 1 <= abs(exponent) <= MAX_MULTIPLIED_EXPONENT
        ):
            return partial(_compute_integer_power, int(exponent))
    return FUNCTIONS[node.function].compute


def _compute_integer_power(exponent: int, base: Floats, _: Floats) -> Floats:
    product = base
    for _count in range(abs(exponent) - 1):
        product = product * base
    return product if exponent > 0 else 1 / product


@lru_cache(maxsize=1024)
def get_evaluator(*trees: Node) -> Evaluator:
    """Return the cached `Evaluator` of `trees`."""
    return Evaluator(trees)


def evaluate(node: Node, values: Mapping[str, ArrayLike]) -> Floats:
    """Return a new array with the broadcast shape of `values`. NaN outside a function's domain."""
    result = np.empty(np.broadcast_shapes(*(np.shape(value) for value in values.values())))
    result[...] = get_evaluator(node)(values)[0]
    return result


@lru_cache(maxsize=4096)
def differentiate(root: Node, name: str) -> Node:
    """Return the derivative with respect to `name`.

    It is zero at a discontinuity, and the mean of the one-sided derivatives at a kink.
    """

    def apply_chain_rule(node: Node, argument_derivatives: list[Node]) -> Node:
        if name not in get_name_set(node):
            return ZERO
        if not isinstance(node, Call):
            return ONE
        if node.function == "where":  # A product would spread NaN from the unselected branch.
            return _simplify_call("where", node.args[0], *argument_derivatives[1:])
        total: Node = ZERO
        for outer, inner in zip(_build_partials(node), argument_derivatives, strict=True):
            total = _simplify_call("+", total, _simplify_call("*", outer, inner))
        return total

    return reduce_tree(root, apply_chain_rule)


@lru_cache(maxsize=4096)
def _build_partials(node: Call) -> tuple[Node, ...]:
    """Return the partial derivative of `node` with respect to each of its arguments.

    Each rule is simplified with placeholders, so that the arguments themselves stay unchanged and
    remain common subexpressions of the formula and its derivative.
    """
    placeholders = {Name(f"#{index}"): arg for index, arg in enumerate(node.args)}

    def fill_placeholders(subtree: Node, args: list[Node]) -> Node:
        if isinstance(subtree, Call):
            return _simplify_call(subtree.function, *args)
        return placeholders[subtree] if isinstance(subtree, Name) else subtree

    rules = FUNCTIONS[node.function].partials(*placeholders)
    return tuple(reduce_tree(as_node(rule), fill_placeholders) for rule in rules)


def simplify(root: Node) -> Node:
    """Fold constants, and remove zeros from sums and ones from products."""

    def simplify_node(node: Node, args: list[Node]) -> Node:
        return _simplify_call(node.function, *args) if isinstance(node, Call) else node

    return reduce_tree(root, simplify_node)


def _simplify_call(function: str, *args: Node) -> Node:
    numbers = [arg.value for arg in args if isinstance(arg, Number)]
    if len(numbers) == len(args) and function in ("+", "-", "*", "/", "^", "neg"):
        with np.errstate(all="ignore"):
            return Number(float(FUNCTIONS[function].compute(*map(float, numbers))))
    expression: tuple[Any, ...] = (function, *args)
    match expression:
        case ("+", Number(0), u) | ("+" | "-", u, Number(0)) | ("neg", Call("neg", (u,))):
            return u
        case ("*", Number(1), u) | ("*" | "/" | "^", u, Number(1)):
            return u
        case ("*" | "/", Number(0), _) | ("*", _, Number(0)):
            return ZERO
        case ("where", _, u, v) if u == v:
            return u
        case ("^", _, Number(0)):
            return ONE
        case ("-", Number(0), u) | ("*", Number(-1), u) | ("*", u, Number(-1)):
            return _simplify_call("neg", u)
        case ("+", u, Call("neg", (v,))):
            return _simplify_call("-", u, v)
        case ("*", Call("neg", (u,)), v) | ("*", u, Call("neg", (v,))):
            return _simplify_call("neg", _simplify_call("*", u, v))
        case ("*", Call("/", (Number(1), v)), u) | ("*", u, Call("/", (Number(1), v))):
            return _simplify_call("/", u, v)
    return Call(function, args)
