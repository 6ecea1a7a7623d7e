"""Truncated Laurent series of an expression tree, with trees as coefficients.

Each coefficient also has its value at random parameters, which shows where terms cancel.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np

from lsqstudio.formula.evaluation import differentiate, evaluate, simplify
from lsqstudio.formula.functions import FUNCTIONS
from lsqstudio.formula.tree import Call, Name, Node, Number, call, get_name_set, substitute, walk

_TERM_COUNT = 7
"""Enough for a limit and its slope after five orders have canceled."""
_CANCELLATION_RTOL = 1e-10
_MAX_MULTIPLIED_EXPONENT = 8
_NONSMOOTH_FUNCTIONS = ("abs", "sign", "floor", "min", "max")
_ARGUMENT = "#argument"


class NoSeriesError(ArithmeticError):
    """The tree has a branch point, a kink or an essential singularity."""


@dataclass(frozen=True)
class Coefficient:
    tree: Node
    value: float

    def __add__(self, other: "Coefficient") -> "Coefficient":
        total = self.value + other.value
        if abs(total) <= _CANCELLATION_RTOL * abs(self.value):
            return ZERO
        return Coefficient(self.tree + other.tree, total)

    def __neg__(self) -> "Coefficient":
        return Coefficient(-self.tree, -self.value)

    def __mul__(self, other: "Coefficient") -> "Coefficient":
        value = self.value * other.value
        return Coefficient(self.tree * other.tree, value) if value else ZERO

    def __truediv__(self, other: "Coefficient") -> "Coefficient":
        if not self.value:
            return ZERO
        is_one = simplify(self.tree) == simplify(other.tree)
        return ONE if is_one else Coefficient(self.tree / other.tree, self.value / other.value)


ZERO, ONE = Coefficient(Number(0.0), 0.0), Coefficient(Number(1.0), 1.0)


class Series(NamedTuple):
    """t^order * (c0 + c1 t + ...), where c0 is not zero. Later coefficients are unknown."""

    order: int
    coefficients: list[Coefficient]

    @property
    def error_order(self) -> int:
        return self.order + len(self.coefficients)

    def get_coefficient(self, power: int) -> Coefficient:
        if power >= self.error_order:
            raise NoSeriesError
        return self.coefficients[power - self.order] if power >= self.order else ZERO


class SeriesExpander:
    """Expands trees in powers of the subtree `variable`, about its zero."""

    def __init__(self, variable: Node, probe: Mapping[str, float]) -> None:
        """`probe` has a random value for every name."""
        self._variable, self._probe = variable, probe
        self.small_terms: list[Node] = []
        """The quantities that the truncation assumes to be much smaller than 1."""

    def expand(self, root: Node) -> Series:
        """Return the series of `root`, or raise `NoSeriesError`."""
        results = {self._variable: Series(1, _pad([ONE]))}
        for node in walk(root):
            if isinstance(node, Call) and not results.keys().isdisjoint(node.args):
                args = [results.get(arg) or self._expand_constant(arg) for arg in node.args]
                results.setdefault(node, self._expand_call(node, args))
        return results.get(root) or self._expand_constant(root)

    def _make_coefficient(self, tree: Node) -> Coefficient:
        value = float(evaluate(tree, self._probe))
        if not np.isfinite(value):
            raise NoSeriesError
        return Coefficient(tree if value and get_name_set(tree) else Number(value), value)

    def _expand_constant(self, node: Node) -> Series:
        return _normalize(0, _pad([self._make_coefficient(node)]))

    def _expand_call(self, node: Call, args: list[Series]) -> Series:
        match node.function, node.args:
            case "neg", _:
                return _negate(args[0])
            case "+" | "-" as operator, _:
                low, high = sorted(args, key=lambda series: series.order)
                if low.order < high.order and high.coefficients:
                    ratio = high.coefficients[0] / low.coefficients[0]
                    self._assume_small(Series(high.order - low.order, [ratio]))
                return _add(args[0], args[1] if operator == "+" else _negate(args[1]))
            case "*", _:
                return _multiply(*args)
            case "/", _:
                return _divide(*args)
            case "^", (_, Number(exponent)) if exponent in range(1, _MAX_MULTIPLIED_EXPONENT + 1):
                return reduce(_multiply, args[:1] * int(exponent))
        varying = [i for i, arg in enumerate(node.args) if self._variable in walk(arg)]
        is_smooth = not FUNCTIONS[node.function].has_jump_argument and node.function != "where"
        if len(varying) > 1 or not is_smooth or args[varying[0]].order < 0:
            raise NoSeriesError
        return self._compose(node, varying[0], args[varying[0]])

    def _compose(self, node: Call, position: int, argument: Series) -> Series:
        """Apply the Taylor series of `node`, in its argument at `position`."""
        center = argument.get_coefficient(0)
        if node.function in _NONSMOOTH_FUNCTIONS and not center.value:
            raise NoSeriesError
        powers = range(1, argument.error_order)
        deviation = _normalize(1, [argument.get_coefficient(power) for power in powers])
        self._assume_small(deviation)
        args = [Name(_ARGUMENT) if i == position else arg for i, arg in enumerate(node.args)]
        term, power = call(node.function, *args), Series(0, _pad([ONE]))
        total = Series(_TERM_COUNT, [])
        for degree in range(1, _TERM_COUNT + 1):
            total = _add(total, _multiply(self._expand_at(term, center), power))
            power = _multiply(power, deviation)
            if power.order >= _TERM_COUNT:
                break
            term = simplify(differentiate(term, _ARGUMENT) / degree)
        return total

    def _expand_at(self, term: Node, center: Coefficient) -> Series:
        return self._expand_constant(simplify(substitute(term, {_ARGUMENT: center.tree})))

    def _assume_small(self, series: Series) -> None:
        if series.coefficients:
            term = simplify(series.coefficients[0].tree * self._variable**series.order)
            self.small_terms.append(term)


def _pad(coefficients: list[Coefficient]) -> list[Coefficient]:
    return coefficients + [ZERO] * (_TERM_COUNT - len(coefficients))


def _normalize(order: int, coefficients: list[Coefficient]) -> Series:
    zero_count = next((i for i, c in enumerate(coefficients) if c.value), len(coefficients))
    return Series(order + zero_count, coefficients[zero_count:])


def _negate(series: Series) -> Series:
    return Series(series.order, [-coefficient for coefficient in series.coefficients])


def _add(a: Series, b: Series) -> Series:
    order = min(a.order, b.order)
    powers = range(order, min(a.error_order, b.error_order))
    return _normalize(order, [a.get_coefficient(k) + b.get_coefficient(k) for k in powers])


def _multiply(a: Series, b: Series) -> Series:
    left, right = a.coefficients, b.coefficients
    products = [
        sum((left[i] * right[k - i] for i in range(k + 1)), ZERO)
        for k in range(min(len(left), len(right)))
    ]
    return Series(a.order + b.order, products)


def _divide(a: Series, b: Series) -> Series:
    numerator, denominator, quotient = a.coefficients, b.coefficients, list[Coefficient]()
    if not denominator:
        raise NoSeriesError
    for k in range(min(len(numerator), len(denominator))):
        known = sum((quotient[i] * denominator[k - i] for i in range(k)), ZERO)
        quotient.append((numerator[k] + -known) / denominator[0])
    return Series(a.order - b.order, quotient)
