"""Division of a model's text into statements, and recognition of their left sides.

Expressions stay unparsed spans, since their meaning depends on the other statements.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache

from lsqstudio.formula.errors import FormulaError
from lsqstudio.formula.functions import PUBLIC_FUNCTION_NAMES
from lsqstudio.formula.parser import require_length_limit
from lsqstudio.formula.tokenizer import (
    IGNORED_PATTERN,
    NAME_PATTERN,
    PRIME_PATTERN,
    count_primes,
    normalize_name,
)

Span = tuple[int, int]

_NAME = rf"(?P<name>{NAME_PATTERN})"
_ARGUMENT = r"(?:\s*(?:\\left)?\((?P<argument>[^()]*?)(?:\\right)?\))?"
_DIFFERENTIAL = r"(?:d|\\mathrm\{d\})\s*"
_POWER = r"(?:\^\{?[2-9]\}?|[2-9²³])?"
_NUMERATOR = rf"{_DIFFERENTIAL}(?P<order>{_POWER})\s*\[?{_NAME}\]?{_ARGUMENT}"
_DENOMINATOR = rf"{_DIFFERENTIAL}(?P<variable>{NAME_PATTERN}){_POWER}"
_LEIBNIZ_PATTERNS = (
    re.compile(rf"{_NUMERATOR}\s*/\s*{_DENOMINATOR}"),
    re.compile(rf"\\[dt]?frac\s*\{{\s*{_NUMERATOR}\s*\}}\s*\{{\s*{_DENOMINATOR}\s*\}}"),
)
_NEWTON_PATTERN = re.compile(rf"\\(?P<dots>d+)ot\s*\{{\s*{_NAME}\s*\}}")
_NAME_PATTERN = re.compile(rf"\[?{_NAME}\]?(?P<primes>{PRIME_PATTERN})?{_ARGUMENT}")
_PREAMBLE = re.compile(
    rf"(?:{IGNORED_PATTERN}|\$+(?![A-Z]+\$?\d)|%[^\n]*|return\s|def\s+\w+\s*\([^()]*\)\s*:"
    r"|lambda\s+\w[\w\s,*]*:|@\s*\([^()]*\))*"
)
"""What pasted code puts before an expression: a comment, or the header of a function."""
_SYMBOL = re.compile(
    r"#[^\n]*|^\s*%[^\n]*|\\[,;:!\n]|\.\.\.\s*?\n|[<>!~]=|\\\\|:=|==?|[~;\n()\[\]{}]", re.MULTILINE
)
_ENDS_WITH_OPERATOR = re.compile(r"[-+−–*/^×·÷=]\s*(?:#[^\n]*\s*)*\Z")
_STARTS_WITH_OPERATOR = re.compile(r"\s*[-+−–*/^×·÷=]")


class StatementKind(Enum):
    DEFINITION = auto()
    """`u = ...`, or a bare expression, whose name is empty."""
    DERIVATIVE = auto()
    INITIAL_VALUE = auto()
    EQUATION = auto()
    """Any other left side, as in `y + log(y) = a*x`."""


@dataclass(frozen=True)
class Statement:
    kind: StatementKind
    span: Span
    left: Span
    right: Span
    name: str = ""
    order: int = 0
    """The number of derivatives on the left side."""
    variable: str = ""
    """The t of `dA/dt`, of `A'(t)` or of `f(t)`."""
    argument: Span | None = None
    """The text in the brackets of `A(0)`."""

    @property
    def target(self) -> str:
        """The name with its primes."""
        return self.name + "'" * self.order


@lru_cache(maxsize=256)
def split_statements(text: str) -> tuple[Statement, ...]:
    """Return the statements in order. Raise `FormulaError` if there is none."""
    require_length_limit(text)
    sides = list(_iter_sides(text))
    if not sides:
        raise FormulaError("The formula is empty.", (0, len(text)))
    derivatives = [_match_derivative(text, *pair) for pair in sides]
    variables = {"x", "t", *(each.variable for each in derivatives if each)}
    states = {each.name for each in derivatives if each}
    return tuple(
        derivative or _classify_statement(text, left, right, states, variables)
        for derivative, (left, right) in zip(derivatives, sides, strict=True)
    )


def _iter_sides(text: str) -> Iterator[tuple[Span, Span]]:
    """Yield the spans of both sides of each statement. A bare expression has an empty left side."""
    for start, end in _iter_statement_spans(text):
        start, end = _trim_span(text, start, end)
        symbols = _iter_outer_symbols(text, start, end)
        equals = next((match for match in symbols if match[0] in ("=", "==", ":=", "~")), None)
        if equals:
            yield _trim_span(text, start, equals.start()), _trim_span(text, equals.end(), end)
        elif start < end:
            yield (start, start), (start, end)


def _iter_statement_spans(text: str) -> Iterator[Span]:
    symbols = _iter_outer_symbols(text, 0, len(text))
    separators = [match for match in symbols if match[0] in (";", "\n", "\\\\")]
    start = 0
    for index, separator in enumerate(separators):
        following = (each.start() for each in separators[index + 1 :])
        end = next((end for end in following if text[separator.end() : end].strip()), len(text))
        previous_text, next_text = text[start : separator.start()], text[separator.end() : end]
        if separator[0] != "\n" or not _is_continuation(previous_text, next_text):
            yield start, separator.start()
            start = separator.end()
    yield start, len(text)


def _is_continuation(previous_text: str, line: str) -> bool:
    """Return whether `line` continues the statement before it, as the terms of a long sum do."""
    previous_code = re.sub(r"#[^\n]*|^\s*%[^\n]*", "", previous_text).strip()
    if _ENDS_WITH_OPERATOR.search(previous_code):
        return True
    if not (previous_code and _STARTS_WITH_OPERATOR.match(line)):
        return False
    # After `u = x/w`, the line `-a*u^2` is the response.
    defined = re.match(r"(\w+)\s*=", previous_code)
    return not (defined and defined[1] != "y" and re.search(rf"\b{defined[1]}\b", line))


def _iter_outer_symbols(text: str, start: int, end: int) -> Iterator[re.Match[str]]:
    """Yield the matches of `_SYMBOL` that are outside all brackets."""
    depth = 0
    for match in _SYMBOL.finditer(text, start, end):
        if match[0] in "()[]{}":
            depth = max(depth + (1 if match[0] in "([{" else -1), 0)
        elif depth == 0:
            yield match


def _trim_span(text: str, start: int, end: int) -> Span:
    """Drop a leading comment or function header, and a trailing comment or white space."""
    preamble = _PREAMBLE.match(text, start, end)
    start = preamble.end() if preamble else start
    return start, start + len(re.sub(r"#[^\n]*\s*\Z", "", text[start:end]).rstrip())


def _match_derivative(text: str, left: Span, right: Span) -> Statement | None:
    for pattern in _LEIBNIZ_PATTERNS:
        if match := pattern.fullmatch(text, *left):
            order = int(re.sub(r"\D", "", normalize_name(match["order"])) or 1)
            variable = normalize_name(match["variable"]).removesuffix(str(order) * (order > 1))
            break
    else:
        if match := _NEWTON_PATTERN.fullmatch(text, *left):
            order, variable = len(match["dots"]), "t"
        elif (match := _NAME_PATTERN.fullmatch(text, *left)) and match["primes"]:
            order, variable = count_primes(match["primes"]), (match["argument"] or "").strip()
            if variable and not variable.isidentifier():
                return None
        else:
            return None
    name, span = normalize_name(match["name"]), (left[0], right[1])
    return Statement(StatementKind.DERIVATIVE, span, left, right, name, order, variable)


def _classify_statement(
    text: str, left: Span, right: Span, states: set[str], variables: set[str]
) -> Statement:
    span = left[0], right[1]
    if left[0] == left[1]:
        return Statement(StatementKind.DEFINITION, span, left, right)
    if match := _NAME_PATTERN.fullmatch(text, *left):
        name, argument = normalize_name(match["name"]), match["argument"]
        order = count_primes(match["primes"] or "")
        is_number = argument is not None and re.fullmatch(r"\s*[-+−]?[\d.]+\S*\s*", argument)
        is_function = argument is not None and name.lower() in PUBLIC_FUNCTION_NAMES
        is_state_value = name in states and argument and argument.strip() not in variables
        if is_state_value or (is_number and states):
            kind = StatementKind.INITIAL_VALUE
            return Statement(kind, span, left, right, name, order, argument=match.span("argument"))
        if not (is_function or order):
            variable = re.split("[,;]", argument or "")[0].strip()
            name += variable if is_number else ""  # b(1) is the name b1.
            variable = variable if variable.isidentifier() else ""
            return Statement(StatementKind.DEFINITION, span, left, right, name, variable=variable)
    return Statement(StatementKind.EQUATION, span, left, right)
