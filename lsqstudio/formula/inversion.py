"""Closed-form solutions of expression = y, by undoing the outermost operation repeatedly.

Where the unknown occurs several times, the expression must be a ratio of quadratics in a common
subexpression. Every branch is returned, so the caller must select one numerically.
"""

from collections.abc import Callable, Iterator
from itertools import zip_longest

from lsqstudio.formula.evaluation import ONE, ZERO, simplify
from lsqstudio.formula.tree import Call, Name, Node, Number, call, get_name_set, walk

_Polynomial = list[Node]
"""The coefficients, from the constant."""
_MAX_DEGREE = 2
_MAX_NODE_COUNT = 200
_UNARY_INVERSES: dict[str, Callable[[Node], list[Node]]] = {
    "neg": lambda y: [-y],
    "exp": lambda y: [call("log", y)],
    "expm1": lambda y: [call("log1p", y)],
    "log": lambda y: [call("exp", y)],
    "log1p": lambda y: [call("expm1", y)],
    "log10": lambda y: [10**y],
    "log2": lambda y: [2**y],
    "sqrt": lambda y: [y * y],
    "cbrt": lambda y: [y * y * y],
    "abs": lambda y: [y, -y],
    "sin": lambda y: [call("asin", y)],
    "cos": lambda y: [call("acos", y), -call("acos", y)],
    "tan": lambda y: [call("atan", y)],
    "asin": lambda y: [call("sin", y)],
    "acos": lambda y: [call("cos", y)],
    "atan": lambda y: [call("tan", y)],
    "sinh": lambda y: [call("asinh", y)],
    "cosh": lambda y: [call("acosh", y), -call("acosh", y)],
    "tanh": lambda y: [call("atanh", y)],
    "asinh": lambda y: [call("sinh", y)],
    "atanh": lambda y: [call("tanh", y)],
    "expit": lambda y: [call("log", y / (1 - y))],
}


def list_solutions(expression: Node, unknown: str, target: Node) -> list[Node]:
    """Return the candidates for `unknown` at which `expression` equals `target`, if any."""
    if sum(1 for _ in walk(expression)) > _MAX_NODE_COUNT:
        return []
    return list(dict.fromkeys(map(simplify, _solve(expression, unknown, target))))


def _solve(node: Node, unknown: str, target: Node) -> Iterator[Node]:
    if node == Name(unknown):
        yield target
    elif isinstance(node, Call):
        indices = [i for i, arg in enumerate(node.args) if unknown in get_name_set(arg)]
        if len(indices) == 1:
            for value in _undo_call(node, indices[0], target):
                yield from _solve(node.args[indices[0]], unknown, value)
            return
        for inner in reversed(list(walk(*node.args))):
            if unknown in get_name_set(inner) and (ratio := _to_ratio(node, inner, unknown)):
                for value in _solve_ratio(*ratio, target):
                    yield from _solve(inner, unknown, value)
                return


def _undo_call(node: Call, index: int, y: Node) -> list[Node]:
    """Return the values of argument `index` for which `node` equals y."""
    if len(node.args) != 2:
        return _UNARY_INVERSES.get(node.function, lambda _: [])(y)
    other = node.args[1 - index]
    match node.function, index:
        case "+", _:
            return [y - other]
        case "*", _:
            return [y / other]
        case "-", _:
            return [other - y if index else y + other]
        case "/", _:
            return [other / y if index else y * other]
        case "^", 1:
            return [call("log", y) / call("log", other)]
        case "^", 0:
            roots: dict[object, Node] = {Number(2): call("sqrt", y), Number(3): call("cbrt", y)}
            root = roots.get(other, y ** (1 / other))
            return [root, -root]
    return []


def _to_ratio(node: Node, variable: Node, unknown: str) -> tuple[_Polynomial, _Polynomial] | None:
    """Write `node` as a ratio of polynomials in `variable`, of at most `_MAX_DEGREE`."""
    if node == variable:
        return [ZERO, ONE], [ONE]
    if unknown not in get_name_set(node):
        return [node], [ONE]
    match node:
        case Call("^", (base, Number(2))):
            return _to_ratio(base * base, variable, unknown)
        case Call("neg", (operand,)):
            return _to_ratio(-1 * operand, variable, unknown)
        case Call("-", (left, right)):
            return _to_ratio(left + -1 * right, variable, unknown)
        case Call("+" | "*" | "/" as function, args):
            first, second = (_to_ratio(arg, variable, unknown) for arg in args)
        case _:
            return None
    if not (first and second):
        return None
    (p, q), (r, s) = first, second[::-1] if function == "/" else second
    numerator = _add(_multiply(p, s), _multiply(r, q)) if function == "+" else _multiply(p, r)
    denominator = _multiply(q, s)
    is_solvable = max(len(numerator), len(denominator)) <= _MAX_DEGREE + 1
    return (numerator, denominator) if is_solvable else None


def _add(first: _Polynomial, second: _Polynomial) -> _Polynomial:
    return [simplify(a + b) for a, b in zip_longest(first, second, fillvalue=ZERO)]


def _multiply(first: _Polynomial, second: _Polynomial) -> _Polynomial:
    total: _Polynomial = []
    for power, coefficient in enumerate(first):
        total = _add(total, [*[ZERO] * power, *(coefficient * each for each in second)])
    return total


def _solve_ratio(numerator: _Polynomial, denominator: _Polynomial, y: Node) -> list[Node]:
    """A root of a quadratic has two forms, of which one avoids cancellation."""
    c, b, *leading = _add(numerator, [-(y * each) for each in denominator])
    if not leading:
        return [-c / b]
    root = call("sqrt", b * b - 4 * leading[0] * c)
    sums = root - b, -b - root
    return [form for each in sums for form in (2 * c / each, each / (2 * leading[0]))]
