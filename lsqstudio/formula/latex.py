"""Printing of expression trees as LaTeX."""

import re

from lsqstudio.formula.printing import Fragment, MathDialect
from lsqstudio.formula.tree import Node

GREEK_LETTER_NAMES = dict(
    zip(
        "αβγδεζηθικλμνξρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
        "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi rho sigma tau "  # noqa: SIM905
        "upsilon phi chi psi omega Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split(),
        strict=True,
    )
)
_TEMPLATES = {
    "pi": r"\pi",
    "sqrt": r"\sqrt{{{0}}}",
    "cbrt": r"\sqrt[3]{{{0}}}",
    "abs": r"\left|{0}\right|",
    "floor": r"\left\lfloor {0}\right\rfloor ",
    **{f"{kind.lower()}v": kind + r"_{{{0}}}\left({1}\right)" for kind in "JYIK"},
}
_OPERATORS = {"<=": r"\leq", ">=": r"\geq", "==": "=", "!=": r"\neq"}
_FUNCTION_NAMES = {
    "log": r"\ln",
    "log10": r"\log_{10}",
    "log2": r"\log_{2}",
    "gamma": r"\Gamma",
    "ndtr": r"\Phi",
    "lambertw": "W",
    "where": r"\mathrm{if}",
    "voigt_profile": r"\mathrm{Voigt}",
    **{name: rf"\{name}" for name in ("exp", "sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{f"a{name}": rf"\arc{name}" for name in ("sin", "cos", "tan")},
}
_MAX_EXPONENT_LENGTH = 24
"""A longer argument is more legible as exp(...) than as a superscript of e."""


def to_latex(node: Node, digits: int = 6) -> str:
    """Return math-mode text for ziamath, matplotlib or LaTeX, without the dollar signs."""
    dialect = _LatexDialect(
        _TEMPLATES,
        _OPERATORS,
        format_number=lambda value: f"{value:.{digits}g}",
        format_name=format_latex_name,
    )
    return dialect.write(node)


def format_latex_name(name: str) -> str:
    """Typeset a name: `tau_1` as a Greek letter with a subscript, and a word upright."""
    if name.endswith("'"):
        return format_latex_name(name[:-1]) + "'"
    parts = re.fullmatch(r"([^\W\d_]+)(?:_(\w+)|(\d+))", name)
    if not parts:
        return _format_word(name)
    return f"{_format_word(parts[1])}_{{{_format_word(parts[2] or parts[3])}}}"


def _format_word(word: str) -> str:
    word = GREEK_LETTER_NAMES.get(word, word)
    if word in GREEK_LETTER_NAMES.values():
        return rf"\{word}"
    if word.isdigit() or (len(word) == 1 and word != "_"):
        return word
    return r"\mathrm{" + word.replace("_", r"\_") + "}"


def _is_short_exponent(text: str) -> bool:
    return len(text) <= _MAX_EXPONENT_LENGTH and "frac" not in text


class _LatexDialect(MathDialect):
    multiplication_sign = r" \times "

    def _format_fraction(self, numerator: Fragment, denominator: Fragment) -> str:
        return rf"\frac{{{numerator.text}}}{{{denominator.text}}}"

    def _format_product(self, left: str, right: str) -> str:
        return left + (r" \cdot " if re.match(r"\d|\\frac\{\d", right) else r"\, ") + right

    def _format_superscript(self, exponent: str) -> str:
        return f"^{{{exponent}}}"

    def _format_power(self, base: str, exponent: str) -> str:
        return super()._format_power(f"{{{base}}}", exponent)

    def _write_function(self, function: str, args: list[Fragment]) -> Fragment:
        if function == "exp" and _is_short_exponent(args[0].text):
            return self._write_power(Fragment("e"), *args)
        arguments = self._add_brackets(", ".join(arg.text for arg in args))
        return Fragment((_FUNCTION_NAMES.get(function) or _format_word(function)) + arguments)

    def _add_brackets(self, text: str) -> str:
        return rf"\left({text}\right)"
