"""Rewriting of a formula so that floating point can evaluate it wherever its value is finite.

Products, quotients and logarithms of exponentials are computed as mantissa * exp(exponent), as in
log-sum-exp. A factor that overflows then cancels one that underflows, as in exp(u)*erfc(v).
"""

from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from lsqstudio.formula.evaluation import ONE, ZERO, evaluate, simplify
from lsqstudio.formula.limits import insert_limits
from lsqstudio.formula.tree import Call, Node, Number, call, reduce_tree
from lsqstudio.typing import Floats

_RTOL = 1e-9
_LOGARITHM_BASES = {"log": None, "log10": 10, "log2": 2}


class _ScaledForm(NamedTuple):
    """Two ways to compute a subtree: as `tree`, and as mantissa * exp(exponent)."""

    tree: Node
    mantissa: Node
    exponent: Node = ZERO

    @property
    def is_scaled(self) -> bool:
        return self.exponent != ZERO


@lru_cache(maxsize=256)
def stabilize(root: Node, variables: frozenset[str]) -> Node:
    """Return an equal tree with no removable singularity or needless overflow in `variables`.

    It is linear in the same names as `root`, and equals `root` if that needs no change.
    """

    def rewrite_node(node: Node, args: list[_ScaledForm]) -> _ScaledForm:
        if not isinstance(node, Call):
            return _ScaledForm(node, node)
        is_unchanged = all(new.tree is old for new, old in zip(args, node.args, strict=True))
        tree = node if is_unchanged else call(node.function, *(arg.tree for arg in args))
        mantissa, exponent = (node.names and _split_exponent(node, args)) or (tree, ZERO)
        if node.names.isdisjoint(variables) or not all(arg.is_scaled for arg in args):
            return _ScaledForm(tree, mantissa, exponent)
        if node.function in _LOGARITHM_BASES:
            base = _LOGARITHM_BASES[node.function]
            shift = args[0].exponent / call("log", base) if base else args[0].exponent
            tree = mantissa = call(node.function, simplify(args[0].mantissa)) + simplify(shift)
        elif node.function in ("*", "/"):
            tree = simplify(mantissa * call("exp", exponent))
        return _ScaledForm(tree, mantissa, exponent)

    return reduce_tree(insert_limits(root, variables), rewrite_node).tree


def stabilize_minimally(
    root: Node, parameters: Mapping[str, float], variables: Mapping[str, Floats]
) -> Node:
    """Like `stabilize`, but keep the exponentials as written if they are right at these values."""
    limited = insert_limits(root, frozenset(variables))
    stable = stabilize(root, frozenset(variables))
    if limited == stable:
        return stable
    values: dict[str, float | Floats] = {**parameters, **variables}
    actual, expected = evaluate(limited, values), evaluate(stable, values)
    atol = _RTOL * np.median(np.abs(np.nan_to_num(expected)))
    with np.errstate(all="ignore"):
        return limited if np.allclose(actual, expected, _RTOL, atol, equal_nan=True) else stable


def _split_exponent(node: Call, args: list[_ScaledForm]) -> tuple[Node, Node] | None:
    """Return the mantissa and the exponent of `node`, or None if it has no exponential factor."""
    match node.function, node.args:
        case "exp", _:
            return ONE, args[0].tree
        case "cosh" | "sinh", _:
            magnitude = call("abs", args[0].tree)
            mantissa = (1 + call("exp", -2 * magnitude)) / 2
            factor = call("tanh", args[0].tree) if node.function == "sinh" else ONE
            return factor * mantissa, magnitude
        case "erfc", _:
            return _split_erfc(args[0].tree)
        case "ndtr", _:
            mantissa, exponent = _split_erfc(-args[0].tree / call("sqrt", 2))
            return mantissa / 2, exponent
        case "-", (Number(1), Call("erf", (u,))):
            return _split_erfc(u)
        case "+", (Number(1), Call("erf", (u,))) | (Call("erf", (u,)), Number(1)):
            return _split_erfc(-u)
    return _combine_exponents(node.function, args) if any(a.is_scaled for a in args) else None


def _split_erfc(u: Node) -> tuple[Node, Node]:
    positive, negative = call("max", u, 0), call("min", u, 0)
    return call("erfcx", positive) * call("erfc", negative), -(positive**2)


def _combine_exponents(function: str, args: list[_ScaledForm]) -> tuple[Node, Node] | None:
    match function, args:
        case "neg", [a]:
            return -a.mantissa, a.exponent
        case "*", [a, b]:
            return a.mantissa * b.mantissa, a.exponent + b.exponent
        case "/", [a, b]:
            return a.mantissa / b.mantissa, a.exponent - b.exponent
        case "^", [a, b] if a.is_scaled:
            return a.mantissa**b.tree, a.exponent * b.tree
        case "+" | "-", [a, b]:
            difference = a.exponent - b.exponent
            left = a.mantissa * call("exp", call("min", difference, 0))
            right = b.mantissa * call("exp", -call("max", difference, 0))
            return call(function, left, right), call("max", a.exponent, b.exponent)
    return None
