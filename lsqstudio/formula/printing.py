"""Printing of expression trees as source text, in their own order. A language is a `Dialect`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import ClassVar, NamedTuple

from lsqstudio.formatting import format_shortest, split_exponent
from lsqstudio.formula.functions import COMPARISONS, FUNCTIONS
from lsqstudio.formula.tree import Call, Name, Node, Number, reduce_tree


class Precedence(IntEnum):
    COMPARISON = 0
    SUM = 1
    PRODUCT = 2
    SIGN = 3
    POWER = 4
    ATOM = 5


class Fragment(NamedTuple):
    text: str
    precedence: Precedence = Precedence.ATOM


_OPERATOR_PRECEDENCE = {
    "+": Precedence.SUM,
    "-": Precedence.SUM,
    "*": Precedence.PRODUCT,
    "/": Precedence.PRODUCT,
}


@dataclass(frozen=True)
class Dialect:
    functions: Mapping[str, str] = field(default_factory=dict)
    """Templates for calls not written `name(a, b)`: {"^": "pow({0}, {1})", "pi": "M_PI"}.

    Neither the arguments nor the result are bracketed, so a template must include its brackets.
    """
    operators: Mapping[str, str] = field(default_factory=dict)
    """Other spellings of + - * / ^ and the comparisons, such as {"^": "**"}."""
    format_number: Callable[[float], str] = format_shortest
    """Formats a non-negative number."""
    format_name: Callable[[str], str] = str
    is_negation_before_power: bool = False
    """Whether the language reads -x^2 as (-x)^2, as spreadsheets do."""
    has_boolean_comparisons: bool = True
    """Whether a comparison needs a conditional to become the number 1 or 0."""

    def write(self, node: Node) -> str:
        return self._convert_to_number(reduce_tree(node, self._write_node)).text

    def _convert_to_number(self, fragment: Fragment) -> Fragment:
        if fragment.precedence != Precedence.COMPARISON or not self.has_boolean_comparisons:
            return fragment
        return self._write_call("where", [fragment, self._write_number(1), self._write_number(0)])

    def _write_node(self, node: Node, args: list[Fragment]) -> Fragment:
        match node:
            case Number(value):
                magnitude = self._write_number(abs(value))
                return self._write_negation(magnitude) if value < 0 else magnitude
            case Name(name):
                return Fragment(self.format_name(name))
        assert isinstance(node, Call)
        if FUNCTIONS[node.function].has_jump_argument:
            args = args[:-1]
        first_number = int(node.function == "where")
        args = [*args[:first_number], *map(self._convert_to_number, args[first_number:])]
        if node.function in COMPARISONS:
            sides = (self._bracket_below(Precedence.SUM, side) for side in args)
            operator = self.operators.get(node.function, node.function)
            return Fragment(f" {operator} ".join(sides), Precedence.COMPARISON)
        return self._write_call(node.function, args)

    def _write_number(self, value: float) -> Fragment:
        return Fragment(self.format_number(value))

    def _write_call(self, function: str, args: list[Fragment]) -> Fragment:
        texts = [arg.text for arg in args]
        if function in self.functions:
            return Fragment(self.functions[function].format(*texts))
        if function == "neg":
            return self._write_negation(*args)
        if function == "^":
            return self._write_power(*args)
        if function in _OPERATOR_PRECEDENCE:
            return self._write_operation(function, *args)
        return Fragment(f"{function}({', '.join(texts)})" if args else function)

    def _write_negation(self, operand: Fragment) -> Fragment:
        min_precedence = Precedence.ATOM if self.is_negation_before_power else Precedence.POWER
        return Fragment("-" + self._bracket_below(min_precedence, operand), Precedence.SIGN)

    def _write_power(self, base: Fragment, exponent: Fragment) -> Fragment:
        sides = (self._bracket_below(Precedence.ATOM, side) for side in (base, exponent))
        return Fragment(self.operators.get("^", "^").join(sides), Precedence.POWER)

    def _write_operation(self, operator: str, left: Fragment, right: Fragment) -> Fragment:
        precedence = _OPERATOR_PRECEDENCE[operator]
        if (
            precedence == Precedence.SUM
            and right.precedence > precedence
            and right.text.startswith("-")
        ):
            operator = "-" if operator == "+" else "+"
            right = right._replace(text=right.text[1:])
        sign = self.operators.get(operator, operator)
        if precedence == Precedence.SUM:
            sign, min_precedence = f" {sign} ", Precedence.PRODUCT
        else:
            min_precedence = Precedence.POWER
        return Fragment(
            self._bracket_below(precedence, left)
            + sign
            + self._bracket_below(min_precedence, right),
            precedence,
        )

    def _bracket_below(self, precedence: Precedence, fragment: Fragment) -> str:
        """Return the text of `fragment`, bracketed if it binds less tightly than `precedence`."""
        return (
            fragment.text
            if fragment.precedence >= precedence
            else self._add_brackets(fragment.text)
        )

    def _add_brackets(self, text: str) -> str:
        return f"({text})"


class MathDialect(Dialect):
    """The rules of two-dimensional notation, shared by LaTeX and the window's equation view.

    This class decides on brackets and signs. A subclass supplies the markup, in which a negative
    expression must start with "-".
    """

    multiplication_sign: ClassVar[str]
    """Stands between the mantissa and the power of ten."""

    def _format_fraction(self, numerator: Fragment, denominator: Fragment) -> str:
        raise NotImplementedError

    def _format_product(self, left: str, right: str) -> str:
        raise NotImplementedError

    def _format_superscript(self, exponent: str) -> str:
        raise NotImplementedError

    def _format_power(self, base: str, exponent: str) -> str:
        return base + self._format_superscript(exponent)

    def _write_function(self, function: str, args: list[Fragment]) -> Fragment:
        raise NotImplementedError

    def _convert_to_number(self, fragment: Fragment) -> Fragment:
        return fragment

    def _write_number(self, value: float) -> Fragment:
        mantissa, exponent = split_exponent(self.format_number(value))
        if exponent is None:
            return Fragment(mantissa)
        factor = "" if mantissa == "1" else mantissa + self.multiplication_sign
        return Fragment(f"{factor}10{self._format_superscript(str(exponent))}", Precedence.POWER)

    def _write_call(self, function: str, args: list[Fragment]) -> Fragment:
        if function == "/":
            return self._write_fraction(*args)
        if function == "*":
            return self._write_product(*args)
        if function in ("+", "-", "^", "neg", *self.functions):
            return super()._write_call(function, args)
        return self._write_function(function, args)

    def _write_fraction(self, numerator: Fragment, denominator: Fragment) -> Fragment:
        """The sign of the numerator moves in front of the fraction."""
        is_negative = numerator.text.startswith("-") and numerator.precedence > Precedence.SUM
        magnitude = numerator._replace(text=numerator.text[is_negative:])
        fraction = Fragment(self._format_fraction(magnitude, denominator), Precedence.POWER)
        return self._write_negation(fraction) if is_negative else fraction

    def _write_product(self, left: Fragment, right: Fragment) -> Fragment:
        """A negative right factor is bracketed, or the juxtaposition would read as a difference."""
        right_precedence = Precedence.ATOM if right.text[0] == "-" else Precedence.PRODUCT
        left_text = self._bracket_below(Precedence.PRODUCT, left)
        right_text = self._bracket_below(right_precedence, right)
        return Fragment(self._format_product(left_text, right_text), Precedence.PRODUCT)

    def _write_power(self, base: Fragment, exponent: Fragment) -> Fragment:
        base_text = self._bracket_below(Precedence.ATOM, base)
        return Fragment(self._format_power(base_text, exponent.text), Precedence.POWER)


def to_source(node: Node, digits: int | None = None) -> str:
    """Return text that is both a formula and Python. With `digits` None, it is exact."""
    return Dialect(operators={"^": "**"}, format_number=_get_number_format(digits)).write(node)


def to_display_text(node: Node, digits: int | None = None) -> str:
    """Return text for a message or a label, with ^ for powers."""
    return Dialect(
        {"where": "if({0}, {1}, {2})"},
        format_number=_get_number_format(digits),
        has_boolean_comparisons=False,
    ).write(node)


def _get_number_format(digits: int | None) -> Callable[[float], str]:
    return format_shortest if digits is None else lambda value: f"{value:.{digits}g}"
