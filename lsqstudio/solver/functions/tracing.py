"""Tracing of a Python function into an expression tree, by calling it with symbolic arguments."""

import numbers
import warnings
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from lsqstudio.formula import FUNCTIONS, Name, Node, Number, call
from lsqstudio.formula.functions import MACROS, SYNONYMS, build_comparison

_OPERATORS = {
    "add": "+",
    "subtract": "-",
    "multiply": "*",
    "divide": "/",
    "negative": "neg",
    "float_power": "^",
}
_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_BUILDERS: dict[str, Callable[..., Node]] = {
    **{name: partial(call, name) for name, entry in FUNCTIONS.items() if entry.is_public},
    **{name: macro for name, macro in MACROS.items() if name != "heaviside"},
    **{name: partial(call, operator) for name, operator in _OPERATORS.items()},
    **{name: partial(build_comparison, operator) for name, operator in _COMPARISONS.items()},
    "positive": lambda u: u,
    "reciprocal": lambda u: 1 / u,
    "exp2": lambda u: 2**u,
    "remainder": MACROS["mod"],
    "bitwise_and": MACROS["and"],
    "bitwise_or": MACROS["or"],
    "deg2rad": lambda u: u * (np.pi / 180),
    "radians": lambda u: u * (np.pi / 180),
    "zeros_like": lambda _: Number(0.0),
    "ones_like": lambda _: Number(1.0),
    "clip": lambda u, low, high: call("min", call("max", u, low), high),
}


class _Symbol(NDArrayOperatorsMixin):
    """Stands for an array. An operation that has no tree raises `TypeError` or `KeyError`."""

    def __init__(self, node: Node) -> None:
        self.node = node

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        # `y += term` passes `out`, and rebinds y to the result.
        if method != "__call__" or set(options) - {"out"}:
            return NotImplemented
        return _apply_function(ufunc.__name__, inputs)

    def __array_function__(
        self, function: Callable[..., Any], _types: Any, arguments: Any, options: Any
    ) -> Any:
        if function is np.polyval:
            return reduce(lambda total, term: total * arguments[1] + term, arguments[0])
        return NotImplemented if options else _apply_function(function.__name__, arguments)

    def __array__(self, *_arguments: Any, **_options: Any) -> Any:
        raise TypeError("A symbol has no elements.")

    def __bool__(self) -> bool:
        raise TypeError("A symbol has no truth value.")


def _apply_function(name: str, arguments: Sequence[Any]) -> _Symbol:
    return _Symbol(_BUILDERS[SYNONYMS.get(name, name)](*map(_get_node, arguments)))


def _get_node(value: Any) -> Node:
    if isinstance(value, _Symbol):
        return value.node
    if isinstance(value, numbers.Real):
        return Number(float(value))
    raise TypeError(f"A tree can't hold a {type(value).__name__}.")


def trace_function(
    function: Callable[..., Any], predictors: Sequence[str], parameters: Sequence[str]
) -> Node | None:
    """Return the tree of `function(x, *parameters)`, or None if it does more than arithmetic."""
    x = tuple(_Symbol(Name(name)) for name in predictors)
    try:
        with warnings.catch_warnings(action="ignore"):
            symbols = (_Symbol(Name(name)) for name in parameters)
            return _get_node(function(x[0] if len(x) == 1 else x, *symbols))
    except Exception:  # The function is arbitrary code. It is called again with real arrays.
        return None
