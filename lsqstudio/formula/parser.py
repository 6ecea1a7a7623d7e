"""Parsing of formula text into an expression tree, with an LALR(1) grammar."""

import inspect
import math
import re
from collections.abc import Sequence
from functools import cache, lru_cache, partial, reduce
from typing import TYPE_CHECKING, Any, NamedTuple

from lsqstudio.formatting import format_count
from lsqstudio.formula.errors import FormulaError, make_formula_error
from lsqstudio.formula.functions import (
    FUNCTIONS,
    MACROS,
    PI,
    PUBLIC_FUNCTION_NAMES,
    SYNONYMS,
    build_comparison,
)
from lsqstudio.formula.tokenizer import EMPTY_SCOPE, MAX_DEPTH, Scope, Token, tokenize
from lsqstudio.formula.tree import Call, Name, Node, Number, call, list_names

if TYPE_CHECKING:
    import lark

MAX_CHARACTERS = 4000
MAX_PARAMETERS = 200

_GRAMMAR = """
?comparison: sum | comparison COMPARE sum -> compare
?sum: product | sum (PLUS | MINUS) product -> operation
?product: signed | product (TIMES | DIVIDE | MODULO) signed -> operation
    | product power -> implicit_product
?signed: power | (PLUS | MINUS) signed -> sign
?power: atom | atom POWER signed -> exponentiation
?atom: NUMBER -> number
    | NAME -> name
    | OPEN comparison CLOSE -> brackets
    | OPEN_BAR sum CLOSE_BAR -> absolute_value
    | ROOT atom -> root
    | FRAC OPEN sum CLOSE OPEN sum CLOSE -> fraction
    | FUNCTION OPEN comparison (COMMA comparison)* CLOSE -> function
%declare NUMBER NAME FUNCTION PLUS MINUS TIMES DIVIDE MODULO POWER ROOT FRAC COMPARE
%declare OPEN CLOSE OPEN_BAR CLOSE_BAR COMMA
"""
_LEFT_SIDE = re.compile(r"\s*(?:([^\W\d]\w*)\s*(\([\w\s,;]*\))?\s*)?(?::?=|~)(?!=)")
_PREDICTOR = re.compile(r"x[0-9]*")
_OPERATORS = {"PLUS": "+", "MINUS": "-", "TIMES": "*", "DIVIDE": "/"}
_PARAMETER_LIKE_FUNCTIONS = (
    *("min", "max", "minimum", "maximum", "gamma", "step", "power", "sign", "floor", "ceiling"),
    *("mod", "square", *(kind + order for kind in "jyik" for order in "01v")),
)
"""Function names that are also common parameter names, and so are valid without a bracket."""


@lru_cache(maxsize=256)
def parse(text: str) -> Node:
    """Parse a formula, which may begin with `y =` or `f(x) =`. Raise `FormulaError` if invalid."""
    left = _LEFT_SIDE.match(text[:MAX_CHARACTERS])
    is_label = left and not (left[2] and left[1].lower() in PUBLIC_FUNCTION_NAMES)
    return parse_span(text, left.end() if left and is_label else 0, len(text))


def parse_equation(text: str) -> tuple[Node, Node]:
    """Parse the two sides of an equation such as `c1 + c2 = 1`."""
    equals = re.search("==?", text)
    if not equals:
        raise FormulaError("An equation needs an = sign, as in c1 + c2 = 1.", (0, len(text)))
    return parse_span(text, 0, equals.start()), parse_span(text, equals.end(), len(text))


def require_length_limit(text: str) -> None:
    if len(text) > MAX_CHARACTERS:
        message = f"A formula can have at most {MAX_CHARACTERS:,} characters, not {len(text):,}."
        raise FormulaError(message, (MAX_CHARACTERS, len(text)))


def parse_span(text: str, start: int, end: int, scope: Scope = EMPTY_SCOPE) -> Node:
    """Parse the expression in `text[start:end]`. The span of an error refers to all of `text`."""
    require_length_limit(text)
    tokens = tokenize(text, start, end, scope)
    if not tokens:
        raise FormulaError("The formula is empty.", (start, end))
    node = _TreeBuilder(text).build(_parse_tokens(text, tokens)).node
    if sum(not _PREDICTOR.fullmatch(name) for name in list_names(node)) > MAX_PARAMETERS:
        message = f"A formula can have at most {MAX_PARAMETERS} parameters."
        raise FormulaError(message, (start, end))
    return node


@cache
def _load_grammar() -> "lark.Lark":
    import lark

    return lark.Lark(_GRAMMAR, start="comparison", parser="lalr", lexer="basic")


def _parse_tokens(text: str, tokens: list[Token]) -> "lark.Tree[Any]":
    import lark

    parser = _load_grammar().parse_interactive("")
    for token in tokens:
        try:
            parser.feed_token(lark.Token(token.kind, token))
        except lark.UnexpectedToken:
            raise _make_unexpected_token_error(text, token) from None
    try:
        return parser.feed_eof()
    except lark.UnexpectedToken:
        last = tokens[-1]
        message = f"An operand is missing after {last.text}"
        raise make_formula_error(text, last.start, last.end, message) from None


def _make_unexpected_token_error(text: str, token: Token) -> FormulaError:
    replacement = None
    if token.kind == "EQUALS":
        message = "Only y can stand to the left of =, so solve for y"
    elif token.kind != "COMMA":
        message = f"A number or a name is missing before {token.text}"
    elif re.fullmatch(r"\d,\d", text[token.start - 1 : token.end + 1]):
        message, replacement = "The decimal separator in a formula is a point", "."
    else:
        message = f"{token.text} only separates the arguments of a function"
    return make_formula_error(text, token.start, token.end, message, replacement)


class _Subexpression(NamedTuple):
    """A tree with its span in the text, and the grammar rule and children that produced it."""

    node: Node
    start: int
    end: int
    rule: str = ""
    children: Sequence[Any] = ()
    depth: int = 0

    @property
    def last_factor(self) -> "_Subexpression":
        factor = self
        while factor.rule in ("operation", "implicit_product", "sign"):
            factor = factor.children[-1]
        return factor

    @property
    def bare_name(self) -> str:
        """The name, if the subexpression is just a name; otherwise empty."""
        return self.children[0].text if self.rule == "name" else ""


class _TreeBuilder:
    """Converts a parse tree to an expression tree, with a `build_<rule>` method for each rule."""

    def __init__(self, text: str) -> None:
        self._text = text

    def build(self, parse_tree: "lark.Tree[Any]") -> _Subexpression:
        built: dict[int, _Subexpression] = {}
        for subtree in parse_tree.iter_subtrees():
            rule = str(subtree.data)
            raw_children: list[Any] = subtree.children
            children = [built.get(id(child)) or child.value for child in raw_children]
            depth = max(getattr(child, "depth", 0) for child in children)
            depth += rule in ("sign", "exponentiation", "root")
            start, end = children[0].start, children[-1].end
            if depth > MAX_DEPTH:
                message = f"A formula can be at most {MAX_DEPTH} levels deep"
                raise make_formula_error(self._text, start, end, message)
            node = getattr(self, f"build_{rule}")(*children)
            built[id(subtree)] = _Subexpression(node, start, end, rule, children, depth)
        return built[id(parse_tree)]

    def build_number(self, token: Token) -> Node:
        if math.isinf(value := float(token.text)):
            raise make_formula_error(self._text, token.start, token.end, "This number is too large")
        return Number(value)

    def build_name(self, token: Token) -> Node:
        return PI if token.text == "pi" else Name(token.text)

    def build_brackets(self, _open: Token, inner: _Subexpression, _close: Token) -> Node:
        return inner.node

    def build_absolute_value(self, _open: Token, inner: _Subexpression, _close: Token) -> Node:
        return call("abs", inner.node)

    def build_root(self, _root: Token, inner: _Subexpression) -> Node:
        return call("sqrt", inner.node)

    def build_sign(self, sign: Token, operand: _Subexpression) -> Node:
        node = operand.node
        if sign.kind == "PLUS":
            return node
        return Number(-node.value) if isinstance(node, Number) else -node

    def build_operation(self, left: _Subexpression, operator: Token, right: _Subexpression) -> Node:
        if operator.kind == "MODULO":
            return MACROS["mod"](left.node, right.node)
        return call(_OPERATORS[operator.kind], left.node, right.node)

    def build_compare(self, left: _Subexpression, operator: Token, right: _Subexpression) -> Node:
        if left.rule != "compare":
            return build_comparison(operator.text, left.node, right.node)
        # As in mathematics, a < x < b holds where both comparisons do.
        return left.node * build_comparison(operator.text, left.children[-1].node, right.node)

    def build_fraction(self, _frac: Token, *children: Any) -> Node:
        return children[1].node / children[4].node

    def build_exponentiation(
        self, base: _Subexpression, _operator: Token, exponent: _Subexpression
    ) -> Node:
        text, name = self._text, base.bare_name
        if name == "e":
            return call("exp", exponent.node)
        if name == "exp":
            replacement = f"exp{self._get_bracketed_text(exponent)}"
            raise make_formula_error(text, base.start, exponent.end, "exp takes no ^", replacement)
        if re.fullmatch(r"[^\W\d][0-9]*e", name) and not isinstance(exponent.node, Number):
            message = f"{name} would be one parameter"
            raise make_formula_error(text, base.start, base.end, message, f"{name[:-1]}*e")
        return base.node**exponent.node

    def build_implicit_product(self, left: _Subexpression, right: _Subexpression) -> Node:
        """Return a product written without an operator, or raise if it is ambiguous."""
        text, last = self._text, left.last_factor
        self._reject_bare_function(last, right)
        if text[right.start] in "0123456789." and last.rule not in ("brackets", "function"):
            message = "An operator is missing"
            replacement = f"{self._get_text(last)}*{self._get_text(right)}"
            raise make_formula_error(text, last.start, right.end, message, replacement)
        if left.rule == "operation" and left.children[1].kind == "DIVIDE":
            raise self._make_ambiguous_denominator_error(left, right)
        self._reject_ambiguous_exponent(last, right)
        return left.node * right.node

    def build_function(self, token: Token, *children: Any) -> Node:
        args = [child.node for child in children[1::2]]
        name = SYNONYMS.get(token.text, token.text)
        macro = MACROS.get(name)
        if name in ("min", "max", "and", "or") and len(args) > 2:
            return reduce(macro or partial(call, name), args)
        arity = len(inspect.signature(macro).parameters) if macro else FUNCTIONS[name].arity
        if len(args) != arity:
            start, end = token.start, children[-1].end
            message = f"{token.text} takes {format_count(arity, 'argument')}, not {len(args)}"
            with_points, comma_count = re.subn(r"(?<=\d),(?=\d)", ".", self._text[start:end])
            replacement = with_points if comma_count == len(args) - arity else None
            raise make_formula_error(self._text, start, end, message, replacement)
        return macro(*args) if macro else Call(name, tuple(args))

    def _reject_bare_function(self, last: _Subexpression, right: _Subexpression) -> None:
        """Raise for a function without brackets, as in `sin x` and `sin^2(x)`."""
        head = last.children[0] if last.rule == "exponentiation" else last
        name = head.bare_name
        if name in PUBLIC_FUNCTION_NAMES and name not in _PARAMETER_LIKE_FUNCTIONS:
            message = f"A bracket must follow {name}"
            replacement = name + self._get_bracketed_text(right) + self._text[head.end : last.end]
            raise make_formula_error(self._text, last.start, right.end, message, replacement)

    def _reject_ambiguous_exponent(self, last: _Subexpression, right: _Subexpression) -> None:
        """Raise for `e^-2x`, where x may or may not be part of the exponent."""
        if last.rule != "exponentiation" or right.rule != "name":
            return
        text, (base, _, exponent) = self._text, last.children
        if base.bare_name == "e" and exponent.rule != "brackets" and text[exponent.start].isascii():
            message = "The end of the exponent is ambiguous"
            replacement = f"({text[exponent.start : right.end]})"
            raise make_formula_error(text, exponent.start, right.end, message, replacement)

    def _make_ambiguous_denominator_error(
        self, quotient: _Subexpression, right: _Subexpression
    ) -> FormulaError:
        numerator, _, denominator = quotient.children
        if isinstance(numerator.last_factor.node, Number) and isinstance(denominator.node, Number):
            replacement = f"{self._get_text(denominator)}*{self._get_text(right)}"
        else:
            replacement = f"({self._text[denominator.start : right.end]})"
        message = "The end of the denominator is ambiguous"
        return make_formula_error(self._text, denominator.start, right.end, message, replacement)

    def _get_text(self, subexpression: _Subexpression) -> str:
        return self._text[subexpression.start : subexpression.end]

    def _get_bracketed_text(self, subexpression: _Subexpression) -> str:
        text = self._get_text(subexpression)
        return text if subexpression.rule == "brackets" else f"({text})"
