"""Compilation of expression trees to Python functions of floats, for an integrator's inner loop.

The source holds only generated identifiers and the operators below, never a user's text. Numbers
are passed in by name.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from lsqstudio.formula import FUNCTIONS, Call, Name, Node, Number, get_name_set, walk
from lsqstudio.typing import Floats

ScalarFunction = Callable[[Floats, float], tuple[float, ...]]
"""Maps the state vector and the time to values. It may raise where numpy would return NaN."""

_TEMPLATES = {
    **{operator: f"{{0}} {operator} {{1}}" for operator in "+-*/"},
    "neg": "-{0}",
    "max": "{0} if {0} > {1} else {1}",
    "min": "{0} if {0} < {1} else {1}",
    "sign": "1.0 if {0} > 0 else -1.0 if {0} < 0 else 0.0",
    "where": "{1} if {0} > 0.5 else {2}",
    **{operator: f"1.0 if {{2}} {operator} 0 else 0.0" for operator in ("<", "<=", ">", ">=")},
}
_SCALAR_KERNELS: dict[str, Callable[..., float]] = {
    "^": math.pow,
    "abs": abs,
    "xlogy": lambda a, b: a * math.log(b) if a else 0.0,
    **{name: getattr(math, name) for name in ("exp", "log", "sqrt", "sin", "cos", "tanh", "erf")},
}


class CompiledTrees(NamedTuple):
    bind: Callable[..., ScalarFunction]
    """Takes the time's offset and then the parameters, and evaluates what depends only on them."""
    operation_count: int


def compile_trees(
    trees: Sequence[Node], variable: str, states: Sequence[str], parameters: Sequence[str]
) -> CompiledTrees:
    nodes = list(walk(*map(Name, (variable, *states, *parameters)), *trees))
    identifiers = {node: f"v{index}" for index, node in enumerate(nodes)}
    namespace: dict[str, Any] = {"__builtins__": {}}
    varying_names = {variable, *states}
    setup, body = list[str](), list[str]()
    for index, node in enumerate(nodes):
        if isinstance(node, Number):
            namespace[identifiers[node]] = node.value
        elif isinstance(node, Call):
            arguments = [identifiers[argument] for argument in node.args]
            if node.function == "^" and node.args[1] == Number(2):
                value = f"{arguments[0]} * {arguments[0]}"
            elif node.function in _TEMPLATES:
                value = _TEMPLATES[node.function].format(*arguments)
            else:
                namespace[f"f{index}"] = _get_scalar_kernel(node.function)
                value = f"f{index}({', '.join(arguments)})"
            lines = setup if get_name_set(node).isdisjoint(varying_names) else body
            lines.append(f"{identifiers[node]} = {value}")

    def join_identifiers(selected: Sequence[Node]) -> str:
        return "".join(f"{identifiers[node]}, " for node in selected)

    source = [
        f"def bind(offset, {join_identifiers([*map(Name, parameters)])}):",
        *(f" {line}" for line in setup),
        " def evaluate(y, t):",
        f"  {identifiers[Name(variable)]} = t + offset",
        f"  {join_identifiers([*map(Name, states)])} = y.tolist()",
        *(f"  {line}" for line in body),
        f"  return {join_identifiers(trees)}",
        " return evaluate",
    ]
    exec("\n".join(source), namespace)
    return CompiledTrees(namespace["bind"], len(body) + len(states))


def _get_scalar_kernel(function: str) -> Callable[..., Any]:
    return _SCALAR_KERNELS.get(function) or FUNCTIONS[function].compute
