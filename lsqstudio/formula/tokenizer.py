"""Tokenization of typed or pasted formulas. Each token keeps its span in the original text."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from lsqstudio.formatting import use_ascii_minus
from lsqstudio.formula.errors import FormulaError, make_formula_error
from lsqstudio.formula.functions import PUBLIC_FUNCTION_NAMES
from lsqstudio.formula.latex import GREEK_LETTER_NAMES

MAX_DEPTH = 50
"""The nesting limit, which keeps recursion over a tree far from Python's stack limit."""

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁽⁾ⁿˣᵃᵇᶜᵈᵏᵐᵖᵗ"
_WORD = rf"[^\W\dπ𝜋½¼¾{_SUPERSCRIPTS}][^\Wπ𝜋½¼¾{_SUPERSCRIPTS}]*"
_LATEX_TEXT = r"\\(?:mathrm|mathit|text|operatorname)\{\w+\}"
NAME_PATTERN = (
    rf"(?:{_LATEX_TEXT}|\\[A-Za-z]+|{_WORD})"
    rf"(?:_?(?<=_)(?:\{{(?:\w+|\\[A-Za-z]+|{_LATEX_TEXT})\}}|\\[A-Za-z]+)|_[^\W_])?"
)
"""A plain name, or a LaTeX one such as `\\tau_{1}`."""
PRIME_PATTERN = r"['′’″]+"
IGNORED_PATTERN = r"[\s\u200b\u2061\ufeff]+|#[^\n]*|\.\.\.(?=\s)|\\[,;:!\s]"
"""White space, a comment, a line continuation, or LaTeX spacing."""
_TOKEN_PATTERNS = {
    "SPACE": rf"{IGNORED_PATTERN}|\\(?:left|right|[bB]igg?[lr]?|q?quad|displaystyle)(?![A-Za-z])"
    r"|(?:np|numpy|jnp|math|Math|(?:(?:scipy|sp)\.)?special)\.(?=[A-Za-z])",
    "INDEXED": rf"{_WORD}(?:\[\s*(?::\s*,\s*)?[0-9]+\s*\]|\(\s*(?::\s*,\s*)?[0-9]+\s*\))",
    "CELL": r"\$[A-Z]{1,3}\$?[0-9]+|[A-Z]{1,3}\$[0-9]+",
    "DELIMITER": r"(?<!\S)\$+|\$+(?!\S)",
    "NUMBER": r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+−]?[0-9]+)?",
    "SUPERSCRIPT": rf"[{_SUPERSCRIPTS}]+",
    "FRAC": r"\\[dt]?frac(?![A-Za-z])",
    "ROOT": r"√|\\sqrt(?![A-Za-z\[])",
    "COMPARE": r"<>|[<>!~]=|[<>≤≥≠]|\\(?:leq?|geq?|neq?|lt|gt)(?![A-Za-z])",
    "TIMES": r"\.?\*(?!\*)|[×·⋅∙•∗\u2062&]|\\(?:cdot|times)(?![A-Za-z])",
    "NAME": rf"PI\(\)|pi\(\)|[π𝜋]|{NAME_PATTERN}",
    "PRIME": PRIME_PATTERN,
    "MODULO": r"%",
    "FRACTION": r"[½¼¾]",
    "POWER": r"\*\*|\.?[\^ˆ]",
    "DIVIDE": r"\.?/|[÷∕⁄]",
    "PLUS": r"\+",
    "MINUS": r"[-−–—‐‑]",
    "OPEN": r"[(\[{]",
    "CLOSE": r"[)\]}]",
    "COMMA": r"[,;]",
    "BAR": r"\|",
    "EQUALS": r"==?",
}
_TOKEN = re.compile("|".join(f"(?P<{kind}>{regex})" for kind, regex in _TOKEN_PATTERNS.items()))
_GREEK_TIMES_X = re.compile(r"([α-ω][0-9]*)(x[0-9]*)")
_LETTER_TIMES_X = re.compile(r"([^\W\d_][0-9]*)(x[0-9]*)")
_SHORT_SYMBOL = re.compile(r"[^\W\d][0-9]*(_\w+)?|pi")
_COEFFICIENT = re.compile(r"[a-dkmxA-C][0-9]*(_\w+)?|pi")
"""Short names that are not symbols of functions."""
_COEFFICIENT_PREFIX = re.compile(r"[A-Zabck]|[^\W\d][0-9]+")
_FUNCTION_SYMBOLS = ("H", "u", "U", "W", "theta", "Theta", "Phi", "Gamma", "delta")
"""After an explicit *, these stand for a step or a special function, as in a*H(x - x0)."""
_COMMON_FUNCTIONS = ("exp", "log", "sqrt", "sin", "cos", "tan", "abs", "tanh", "sinh", "cosh")
_BESSEL_OR_PARAMETER = re.compile(r"[yik][01v]")
_PARAMETER_VECTOR = re.compile(r"[^\W\d]|par(am(eter)?)?s?|coeff?(icient)?s?|popt|args", re.I)
_COMPARISON_SPELLINGS = {
    **dict.fromkeys(("≤", r"\le", r"\leq"), "<="),
    **dict.fromkeys(("≥", r"\ge", r"\geq"), ">="),
    **dict.fromkeys(("≠", "<>", "~=", r"\ne", r"\neq"), "!="),
    r"\lt": "<",
    r"\gt": ">",
}
_OPERAND_END_KINDS = ("NUMBER", "NAME", "CLOSE", "CLOSE_BAR", "PRIME")


class Token(NamedTuple):
    kind: str
    text: str
    start: int
    end: int


class Scope(NamedTuple):
    """What the other statements of a model say about the names in an expression."""

    defined_names: frozenset[str] = frozenset()
    """States and intermediate variables, which take priority over functions of the same name."""
    variable_names: frozenset[str] = frozenset()
    """Names of the independent variable, so that `A(t)` is read as `A`."""


EMPTY_SCOPE = Scope()


def tokenize(text: str, start: int, end: int, scope: Scope = EMPTY_SCOPE) -> list[Token]:
    """Return the tokens of `text[start:end]`, with brackets matched and functions identified."""
    tokens = list(_match_brackets(text, _scan_tokens(text, start, end)))
    tokens = _resolve_defined_names(text, tokens, scope)
    for index, token in enumerate(tokens[:-1]):
        is_call = token.kind == "NAME" and tokens[index + 1].kind == "OPEN"
        if is_call and token.text not in scope.defined_names:
            neighbors = _Neighbors.from_tokens(tokens, index)
            tokens[index] = _classify_name_before_bracket(text, token, neighbors)
    return tokens


def scan_names(text: str, start: int, end: int) -> list[Token]:
    """Return the names in `text[start:end]`, without checking its grammar."""
    return [token for token in _scan_tokens(text, start, end) if token.kind == "NAME"]


def normalize_name(text: str) -> str:
    """Remove LaTeX markup and compatibility characters: `\\tau_{1}` becomes `tau_1`."""
    markup = r"\\(?:mathrm|mathit|text|operatorname|var(?=[a-z]))|[\\{}]|\(\)"
    name = re.sub(markup, "", unicodedata.normalize("NFKC", text))
    return "pi" if name == "π" or text == "PI()" else name


def count_primes(text: str) -> int:
    return len(unicodedata.normalize("NFKC", text))


def _resolve_defined_names(text: str, tokens: list[Token], scope: Scope) -> list[Token]:
    """Join each prime to its state, and drop the argument of `A(t)`."""
    resolved: list[Token] = []
    index = 0
    while index < len(tokens):
        token, previous = tokens[index], resolved[-1] if resolved else Token("", "", 0, 0)
        is_after_defined = previous.kind == "NAME" and previous.text in scope.defined_names
        following = tokens[index + 1 : index + 3]
        is_argument = token.kind == "OPEN" and following[0].text in scope.variable_names
        if token.kind == "PRIME":
            name = previous.text + "'" * count_primes(token.text)
            if name not in scope.defined_names:
                message = (
                    f"{token.text} is not a valid character here: a prime follows a state's name"
                )
                raise make_formula_error(text, token.start, token.end, message)
            resolved[-1] = previous._replace(text=name, end=token.end)
        elif is_after_defined and is_argument:
            if following[1].kind != "CLOSE":
                message = (
                    f"{previous.text} can be used only at the current {following[0].text}, with no "
                    "delay. For a product, write * before the bracket"
                )
                raise make_formula_error(text, previous.start, following[1].end, message)
            resolved[-1], index = previous._replace(end=following[1].end), index + 2
        else:
            resolved.append(token)
        index += 1
    return resolved


def _scan_tokens(text: str, position: int, end: int) -> Iterator[Token]:
    while position < end:
        match = _TOKEN.match(text, position, end)
        if not match:
            message = f"{text[position]!r} is not a valid character in a formula"
            raise make_formula_error(text, position, position + 1, message)
        normalized = use_ascii_minus(unicodedata.normalize("NFKC", match[0]))
        token = Token(str(match.lastgroup), normalized, *match.span())
        if token.kind == "INDEXED":
            token = _read_indexed_name(text, token)
        elif token.kind == "NAME":
            token = token._replace(text=_read_name(text, token))
        yield from _expand_token(token, is_latex=text.count("\\") > text.count("\\\n"))
        position = token.end


def _read_name(text: str, token: Token) -> str:
    name = normalize_name(token.text)
    if not name.isidentifier():
        raise make_formula_error(text, token.start, token.end, f"{token.text} is not a valid name")
    command = re.match(r"\\(?:var)?([A-Za-z]+)", token.text)
    known_commands = (*GREEK_LETTER_NAMES.values(), *PUBLIC_FUNCTION_NAMES, "pi")
    is_known = not command or command[1] in known_commands or re.match(_LATEX_TEXT, token.text)
    if not is_known or token.text == r"\sqrt":
        message = f"The LaTeX command {token.text} is not supported in this form"
        raise make_formula_error(text, token.start, token.end, message)
    return name


def _read_indexed_name(text: str, token: Token) -> Token:
    """Read `b(1)` as the parameter b1 and `p[0]` as p0. In `exp(1)`, read only the name."""
    name, bracket, rest = re.split(r"([(\[])", token.text, maxsplit=1)
    is_function = name.lower() in (*PUBLIC_FUNCTION_NAMES, "pi")
    is_vector = _PARAMETER_VECTOR.fullmatch(name) or name in GREEK_LETTER_NAMES.values()
    if is_function or not (is_vector or bracket == "["):
        return Token("NAME", name, token.start, text.index(bracket, token.start))
    index = int(re.sub(r"\D", "", rest))
    if name == "x" or ":" in rest:  # A predictor, and these are numbered from 1.
        name, index = "x", index + (bracket == "[")
    return token._replace(kind="NAME", text=f"{name}{index}")


def _expand_token(token: Token, is_latex: bool) -> Iterator[Token]:
    """Expand superscripts, fractions and products such as `ωx`, and drop white space."""
    product_pattern = _LETTER_TIMES_X if is_latex else _GREEK_TIMES_X
    if token.kind in ("SUPERSCRIPT", "FRACTION"):
        inner = "*".join(re.findall(r"[^a-z]*[a-z]|[^a-z]+", token.text)).replace("*)", ")")
        expansion = f"^({inner})" if token.kind == "SUPERSCRIPT" else f"({inner})"
        for inner_token in _scan_tokens(expansion, 0, len(expansion)):
            yield inner_token._replace(start=token.start, end=token.end)
    elif token.kind == "NAME" and (product := product_pattern.fullmatch(token.text)):
        boundary = token.start + product.end(1)
        yield token._replace(text=product[1], end=boundary)
        yield token._replace(text=product[2], start=boundary)
    elif token.kind == "CELL":
        yield token._replace(kind="NAME", text=token.text.replace("$", ""))
    elif token.kind == "COMPARE":
        yield token._replace(text=_COMPARISON_SPELLINGS.get(token.text, token.text))
    elif token.kind not in ("SPACE", "DELIMITER"):
        yield token


def _match_brackets(text: str, tokens: Iterator[Token]) -> Iterator[Token]:
    """Check that brackets are balanced, and classify each `|` as opening or closing."""
    unclosed: list[Token] = []
    previous = Token("", "", 0, 0)
    for token in tokens:
        innermost_kind = unclosed[-1].kind if unclosed else None
        if token.kind == "EQUALS" and unclosed:
            token = token._replace(kind="COMPARE", text="==")
        if token.kind == "BAR":
            is_closing = innermost_kind == "OPEN_BAR" and previous.kind in _OPERAND_END_KINDS
            token = token._replace(kind="CLOSE_BAR" if is_closing else "OPEN_BAR")
        if token.kind.startswith("OPEN"):
            unclosed.append(token)
        elif token.kind.startswith("CLOSE"):
            if not unclosed:
                message = "This bracket was never opened"
                raise make_formula_error(text, token.start, token.end, message, "")
            opening = unclosed.pop()
            if opening.kind != token.kind.replace("CLOSE", "OPEN"):
                raise make_formula_error(text, opening.start, opening.end, "This | is never closed")
        if len(unclosed) > MAX_DEPTH:
            message = f"Brackets can be at most {MAX_DEPTH} levels deep"
            raise make_formula_error(text, token.start, token.end, message)
        yield (previous := token)
    if unclosed:
        raise _make_unclosed_error(text, unclosed, previous)


def _make_unclosed_error(text: str, unclosed: list[Token], last: Token) -> FormulaError:
    openings = "".join(token.text for token in reversed(unclosed))
    closings = openings.translate(str.maketrans("([{", ")]}"))
    innermost = unclosed[-1]
    is_complete = last.kind in _OPERAND_END_KINDS
    replacement = text[innermost.start : last.end] + closings if is_complete else None
    message = "This bracket is never closed"
    error = make_formula_error(text, innermost.start, last.end, message, replacement)
    error.span = innermost.start, innermost.end
    return error


def _classify_name_before_bracket(text: str, token: Token, neighbors: "_Neighbors") -> Token:
    """Return a function token, or the name itself if it is a factor, as in `a(1 - x)`."""
    name, lowercase = token.text, token.text.lower()
    # Asin(x) is more likely A*sin(x) than the arcsine.
    has_leading_factor = name.istitle() and name[1:] in PUBLIC_FUNCTION_NAMES
    is_qualified = text[token.start - 1 : token.start] == "."
    if _BESSEL_OR_PARAMETER.fullmatch(lowercase) and not (is_qualified or neighbors.encloses_comma):
        if neighbors.encloses_sum:
            return token
        if name != lowercase or neighbors.is_raised:
            message = (
                f"{name} could be a parameter or a Bessel function. Write {name}*(...) or "
                f"bessel{lowercase[0]}({name[1]}, ...)"
            )
            raise make_formula_error(text, token.start, token.end, message)
    if name == "LOG" and text.lstrip().startswith("="):  # A spreadsheet's LOG has base 10.
        return token._replace(kind="FUNCTION", text="log10")
    if lowercase in PUBLIC_FUNCTION_NAMES and not has_leading_factor:
        return token._replace(kind="FUNCTION", text=lowercase)
    if _is_factor(text, token, neighbors):
        return token
    message, replacement = f"There is no function {name}", _suggest_function(name, neighbors)
    if replacement is None and not neighbors.encloses_comma:
        message += ". For a product, write * before the bracket"
    raise make_formula_error(text, token.start, token.end, message, replacement)


def _is_factor(text: str, token: Token, neighbors: "_Neighbors") -> bool:
    """Return whether a short name is written as no unknown function, such as W(k*x), would be."""
    name = token.text
    is_greek_command = text[token.start] == "\\" and name in GREEK_LETTER_NAMES.values()
    if neighbors.encloses_comma or not (_SHORT_SYMBOL.fullmatch(name) or is_greek_command):
        return False
    if _COEFFICIENT.fullmatch(name) or text[token.end].isspace():
        return True
    if neighbors.follows_times and GREEK_LETTER_NAMES.get(name, name) in _FUNCTION_SYMBOLS:
        return False
    is_special = re.fullmatch(r"[JYjyP][0-9]+", name) and not neighbors.encloses_sum
    return not is_special and (neighbors.encloses_sum or neighbors.is_raised)


def _suggest_function(name: str, neighbors: "_Neighbors") -> str | None:
    """Correct only a slip of typing. A similar name, as erfc is to erfi, is another function."""
    for function in PUBLIC_FUNCTION_NAMES:
        factor = name.removesuffix(function)
        if factor != name and _COEFFICIENT_PREFIX.fullmatch(factor):
            if function not in ("min", "max"):
                return f"{factor}*{function}"
            return None if neighbors.encloses_comma else f"{name}*"
    lowercase = name.lower()
    undoubled = re.sub(r"(\w)\1", r"\1", lowercase, count=1)
    transposed = (
        lowercase[:i] + lowercase[i + 1] + lowercase[i] + lowercase[i + 2 :]
        for i in range(len(name) - 1)
    )
    candidates = (undoubled, *transposed) if len(name) > 2 else ()
    return next((each for each in candidates if each in _COMMON_FUNCTIONS), None)


class _Neighbors(NamedTuple):
    """What surrounds a name that a bracket follows."""

    follows_times: bool
    encloses_sum: bool
    encloses_comma: bool
    is_raised: bool
    """Whether a power follows the closing bracket."""

    @classmethod
    def from_tokens(cls, tokens: list[Token], index: int) -> "_Neighbors":
        depth, has_sum, has_comma = 0, False, False
        for position in range(index + 1, len(tokens)):
            kind = tokens[position].kind
            depth += kind.startswith("OPEN") - kind.startswith("CLOSE")
            if depth == 0:
                break
            is_binary = tokens[position - 1].kind in _OPERAND_END_KINDS
            has_sum |= depth == 1 and is_binary and kind in ("PLUS", "MINUS", "COMPARE")
            has_comma |= depth == 1 and kind == "COMMA"
        is_raised = any(token.kind == "POWER" for token in tokens[position + 1 : position + 2])
        return cls(index > 0 and tokens[index - 1].kind == "TIMES", has_sum, has_comma, is_raised)
