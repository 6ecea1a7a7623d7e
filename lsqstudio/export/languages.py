"""Target languages of code generation. To add one, define a `Language` and list it in `formats`."""

import keyword
import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from lsqstudio import formula
from lsqstudio.formatting import format_shortest
from lsqstudio.formula import FUNCTIONS, Call, Dialect, Node
from lsqstudio.formula.functions import COMPARISONS
from lsqstudio.tables.writer import deduplicate_names

_MAX_IDENTIFIER_LENGTH = 56
"""MATLAB allows 63 characters, and a suffix may be appended."""

_ERFCX_TAIL_START, _ERFCX_FRACTION_DEPTH = 9, 6
"""The relative error of the continued fraction is then below 1e-11."""

_OPERATORS = ("+", "-", "*", "/", "^", "neg")
_ELEMENTARY = (
    *("exp", "expm1", "log", "log1p", "log10", "log2", "sqrt", "cbrt", "abs", "sign", "min", "max"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "atan2"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh", "floor"),
)
_SPECIAL = ("erf", "erfc", "gamma")
_BESSEL = ("jv", "yv", "iv", "kv")
_SCIPY_SPECIAL = ("gammaln", "gammainc", "gammaincc", "erfcx", "erfinv", "dawsn", "expit", "ndtr")


@dataclass(frozen=True, kw_only=True)
class Language:
    """The syntax of a language. Templates use `$name` fields, since code contains braces."""

    title: str
    dialect: Dialect
    """Has a template for each function that the language can express."""
    keywords: str
    """A regular expression that matches the reserved names."""
    comment_prefix: str
    function: str
    """The template of `$function`, with `$arguments`, `$locals` and `$value`."""
    assignment: str
    """The template that assigns `$value` to the local `$name`."""
    array: str
    """The template of a constant array `$name` that contains `$values`."""
    lookup: str
    """A template of `$function` that interpolates in `$arrays`, which defines `$xs` and `$ys`."""
    argument: str = "$name"
    conversion: str = ""
    """The template of a statement that converts the argument `$name` to floating point."""
    preamble: str = ""
    dependencies: Mapping[str, str] = field(default_factory=dict)
    """By function name, the import or definition that must precede a call."""
    has_trailing_dependencies: bool = False
    """Whether they follow `$function`, which must be the first function of its file."""
    indent: str = "    "
    continuation: str = ""
    """The suffix of a line that ends inside an expression."""
    array_continuation: str = ""
    """The suffix of a line that ends inside an array."""


def make_identifiers(
    names: Iterable[str], is_reserved: Callable[[str], object] = lambda _: False
) -> dict[str, str]:
    """Map `names` to distinct ASCII identifiers. Names that are already valid take priority."""
    candidates = {name: _to_identifier(name) for name in names}
    candidates = {name: text + "_" * bool(is_reserved(text)) for name, text in candidates.items()}
    order = sorted(candidates, key=lambda name: candidates[name] != name)
    return dict(zip(order, deduplicate_names(candidates[name] for name in order), strict=True))


def _to_identifier(name: str) -> str:
    text = "".join(map(_to_ascii, unicodedata.normalize("NFKD", name)))
    text = re.sub(r"\W", "_", text)[:_MAX_IDENTIFIER_LENGTH]
    return text if text[:1].isalpha() else f"p{text}"


def _to_ascii(character: str) -> str:
    """Drop an accent, spell out a letter such as τ, and write anything else as its code point."""
    if character.isascii():
        return character
    if unicodedata.combining(character):
        return ""
    words = unicodedata.name(character, "").replace("LAMDA", "LAMBDA").split()
    if "LETTER" not in words:
        return f"u{ord(character):04x}"
    return words[-1].capitalize() if character.isupper() else words[-1].lower()


def list_called_functions(tree: Node) -> list[str]:
    """Return the distinct functions that `tree` calls, other than arithmetic operators."""
    calls = (node.function for node in formula.walk(tree) if isinstance(node, Call))
    names = ("where" if name in COMPARISONS else name for name in calls)
    return [name for name in dict.fromkeys(names) if name not in _OPERATORS]


def list_unsupported_functions(dialect: Dialect, tree: Node) -> list[str]:
    return [name for name in list_called_functions(tree) if name not in dialect.functions]


def _build_call_templates(
    translate_name: Callable[[str], str], *names: str, separator: str = ", "
) -> dict[str, str]:
    """Build the templates of functions whose argument order is the same as in a formula."""

    def format_arguments(name: str) -> str:
        return separator.join(f"{{{index}}}" for index in range(FUNCTIONS[name].arity))

    return {name: f"{translate_name(name)}({format_arguments(name)})" for name in names}


def _add_composites(
    functions: dict[str, str], format_number: Callable[[float], str], divide: str = "/"
) -> dict[str, str]:
    """Add the functions that the language lacks and that can be composed of those that it has."""
    # In sin(pi u)/(pi u), |u| is clamped away from 0 so that it needs no branch.
    magnitude = functions["max"].format(functions["abs"], format_number(1e-20))
    angle = f"{functions['pi']}*{magnitude}"
    one, half, times = format_number(1), format_number(0.5), divide.replace("/", "*")
    composites = {
        "sinc": f"({functions['sin'].format(angle)}{divide}({angle}))",
        "expit": f"({one}{divide}({one} + {functions['exp'].format('-({0})')}))",
        "mod": f"(({{0}}) - ({{1}}){times}{functions['floor'].format(f'({{0}}){divide}({{1}})')})",
    }
    if "erfc" in functions:
        argument = f"-({{0}})*{functions['sqrt'].format(half)}"
        composites["ndtr"] = f"({half}*{functions['erfc'].format(argument)})"
        if "erfcx" not in functions:
            composites["erfcx"] = _build_erfcx_template(functions, format_number)
    return composites | functions


def _build_erfcx_template(functions: dict[str, str], format_number: Callable[[float], str]) -> str:
    """Use exp(u^2) erfc(u) until a float would overflow, and then Laplace's continued fraction."""
    fraction = "({0})"
    for level in range(_ERFCX_FRACTION_DEPTH, 0, -1):
        fraction = f"(({{0}}) + {format_number(level / 2)}/{fraction})"
    product = f"{functions['exp'].format('({0})*({0})')}*{functions['erfc']}"
    tail = f"{format_number(1 / math.sqrt(math.pi))}/{fraction}"
    return functions["where"].format(f"({{0}}) < {format_number(_ERFCX_TAIL_START)}", product, tail)


def _join_alternatives(patterns: str) -> str:
    """Turn whitespace-separated patterns into one regular expression."""
    return "|".join(patterns.split())


def _format_float_literal(value: float) -> str:
    """Never write an integer literal, which could truncate a division or overflow."""
    return repr(float(value))


def _to_numpy_name(name: str) -> str:
    if name.startswith(("asin", "acos", "atan")):
        return f"np.arc{name[1:]}"
    return f"np.{name}imum" if name in ("min", "max") else f"np.{name}"


def build_spreadsheet_dialect(decimal: str = ".") -> Dialect:
    """Return the syntax of cell formulas. With a decimal comma, semicolons delimit arguments."""
    separator = "," if decimal == "." else ";"

    def format_number(value: float) -> str:
        return format_shortest(value).upper().replace(".", decimal)

    functions = _build_call_templates(str.upper, *_ELEMENTARY, *_SPECIAL, separator=separator)
    functions |= {
        "pi": "PI()",
        "log": "LN({0})",
        "log2": "(LN({0})/LN(2))",
        "expm1": "(2*EXP(({0})/2)*SINH(({0})/2))",
        "log1p": "(2*ATANH(({0})/({0} + 2)))",
        "cbrt": "(SIGN({0})*ABS({0})^(1/3))",
        "atan2": f"ATAN2({{1}}{separator}{{0}})",
        "floor": "INT({0})",
        "gammaln": "GAMMALN({0})",
        "where": f"IF({{0}}{separator}{{1}}{separator}{{2}})",
    }
    functions, operators = _add_composites(functions, format_number), {"==": "=", "!=": "<>"}
    return Dialect(functions, operators, format_number, is_negation_before_power=True)


PYTHON = Language(
    title="Python",
    dialect=Dialect(
        _build_call_templates(_to_numpy_name, *_ELEMENTARY, "sinc", "where")
        | _build_call_templates("special.{}".format, *_SCIPY_SPECIAL, *_BESSEL)
        | {"mod": "np.mod({0}, {1})", "lambertw": "special.lambertw({0}).real"}
        | _build_call_templates("np.vectorize(math.{}, [float])".format, *_SPECIAL)
        | {"pi": "np.pi", "voigt_profile": "voigt_profile({0}, abs({1}), abs({2}))"},
        {"^": "**"},
    ),
    keywords="|".join([*keyword.kwlist, "np", "float", "special"]),
    comment_prefix="#",
    preamble="import numpy as np",
    dependencies=dict.fromkeys(_SPECIAL, "import math")
    | dict.fromkeys((*_SCIPY_SPECIAL, *_BESSEL, "lambertw"), "from scipy import special")
    | {"voigt_profile": "from scipy.special import voigt_profile"},
    function="def $function($arguments):\n$locals\n    return $value",
    conversion="$name = np.asarray($name, dtype=float)",
    assignment="$name = $value",
    continuation=" \\",
    array="$name = np.array([\n$values\n])",
    lookup="""\
$arrays


def $function(x):
    return np.interp(x, $xs, $ys, left=np.nan, right=np.nan)""",
)


def _build_c_language(
    float_type: str, suffix: str, format_number: Callable[[float], str]
) -> Language:
    """Define C for `float_type`, whose functions in math.h end in `suffix`."""
    c_names = {"abs": "fabs", "min": "fmin", "max": "fmax", "gamma": "tgamma", "^": "pow"}
    c_names["gammaln"] = "lgamma"
    functions = _build_call_templates(
        lambda name: c_names.get(name, name) + suffix, *_ELEMENTARY, *_SPECIAL, "gammaln", "^"
    )
    functions |= {
        "pi": format_number(math.pi),
        "where": "({0} ? {1} : {2})",
        "sign": f"({float_type})(({{0}} > 0) - ({{0}} < 0))",
    }
    return Language(
        title="C",
        dialect=Dialect(_add_composites(functions, format_number), format_number=format_number),
        keywords=_join_alternatives(
            r"""alignas alignof asm auto bool break case char const constexpr continue default do
            double else enum extern false float for goto if inline int long nullptr register
            restrict return short signed sizeof static static_assert struct switch thread_local true
            typedef typeof typeof_unqual union unsigned void volatile while linux unix i386
            math_errhandling (M|FP|MATH)_\w+ HUGE\w* INFINITY MAXFLOAT S?NAN\w* NULL
            and catch class delete friend new not operator or private public template this try"""
        ),
        comment_prefix="//",
        preamble="#include <math.h>",
        function=f"{float_type} $function($arguments)\n{{\n$locals\n    return $value;\n}}",
        argument=f"{float_type} $name",
        assignment=f"const {float_type} $name = $value;",
        array=f"const {float_type} $name[] = {{\n$values\n}};",
        lookup=f"""\
$arrays

{float_type} $function({float_type} x)
{{
    int low = 0, high = sizeof $xs / sizeof $xs[0] - 1;
    if (!(x >= $xs[low] && x <= $xs[high])) return NAN;
    while (high - low > 1) {{
        const int middle = (low + high) / 2;
        if ($xs[middle] > x) high = middle; else low = middle;
    }}
    return $ys[low] + ($ys[high] - $ys[low])*(x - $xs[low])/($xs[high] - $xs[low]);
}}""",
    )


C = _build_c_language("double", "", _format_float_literal)
C_SINGLE = _build_c_language("float", "f", lambda value: f"{np.float32(value)!s}f")

MATLAB = Language(
    title="MATLAB",
    dialect=Dialect(
        _add_composites(
            _build_call_templates(
                str, *_ELEMENTARY, *_SPECIAL, "erfcx", "erfinv", "gammaln", "where"
            )
            | _build_call_templates(lambda name: f"bessel{name[0]}", *_BESSEL)
            | {
                "pi": "pi",
                "cbrt": "nthroot({0}, 3)",
                "gammainc": "gammainc({1}, {0})",
                "gammaincc": "gammainc({1}, {0}, 'upper')",
            },
            format_shortest,
            "./",
        ),
        {"*": ".*", "/": "./", "^": ".^", "!=": "~="},
    ),
    keywords=_join_alternatives(
        """y double arguments break case catch classdef continue do else elseif end end[a-z_]+
        for function global if otherwise parfor persistent return spmd switch try until
        unwind_protect unwind_protect_cleanup while"""
    ),
    comment_prefix="%",
    dependencies={
        "where": """\
function y = where(condition, if_true, if_false)
    blank = zeros(size(condition + if_true + if_false));
    condition = logical(condition + blank);
    if_true = if_true + blank;
    y = if_false + blank;
    y(condition) = if_true(condition);
end"""
    },
    has_trailing_dependencies=True,
    function="function y = $function($arguments)\n$locals\n    y = $value;\nend",
    conversion="$name = double($name);",
    assignment="$name = $value;",
    continuation=" ...",
    array_continuation=" ...",
    array="$name = [ ...\n$values\n];",
    lookup="function y = $function(x)\n$arrays\ny = interp1($xs, $ys, x);\nend",
)

R = Language(
    title="R",
    dialect=Dialect(
        _add_composites(
            _build_call_templates(
                lambda name: "p" * (name in ("min", "max")) + name, *_ELEMENTARY, "gamma"
            )
            | {
                "pi": "pi",
                "cbrt": "(sign({0})*abs({0})^(1/3))",
                "erf": "(sign({0})*pchisq(2*({0})^2, 1))",
                "erfc": "(2*pnorm(-sqrt(2)*({0})))",
                "erfcx": "(2*exp(({0})^2 + pnorm(-sqrt(2)*({0}), log.p = TRUE)))",
                "erfinv": "(qnorm((1 + ({0}))/2)/sqrt(2))",
                "ndtr": "pnorm({0})",
                "gammaln": "lgamma({0})",
                "gammainc": "pgamma({1}, {0})",
                "gammaincc": "pgamma({1}, {0}, lower.tail = FALSE)",
                "where": "where({0}, {1}, {2})",
            },
            format_shortest,
        )
    ),
    keywords=_join_alternatives(
        r"break else for function if in next repeat while FALSE TRUE NULL Inf NaN NA NA_\w+"
    ),
    comment_prefix="#",
    dependencies={
        "where": "where <- function(test, yes, no) "
        "ifelse(rep_len(test, max(lengths(list(test, yes, no)))), yes, no)"
    },
    function="$function <- function($arguments) {\n$locals\n  $value\n}",
    assignment="$name <- $value",
    indent="  ",
    array="$name <- c(\n$values\n)",
    lookup="$arrays\n\n$function <- approxfun($xs, $ys)",
)

_LIBM_NAMES = {name: "t" * (name == "gamma") + name for name in _SPECIAL}

JULIA = Language(
    title="Julia",
    dialect=Dialect(
        _add_composites(
            _build_call_templates(
                lambda name: name.replace("atan2", "atan"), *_ELEMENTARY, "sinc", *_SPECIAL
            )
            | {"pi": "pi", "where": "({0} ? {1} : {2})"},
            _format_float_literal,
        ),
        format_number=_format_float_literal,
    ),
    keywords=_join_alternatives(
        """baremodule begin break catch ccall const continue do else elseif end export false finally
        for function global if import in isa let local macro module outer public quote return struct
        true try using where while"""
    ),
    comment_prefix="#",
    dependencies={
        name: f"{name}(u) = ccall((:{symbol}, Base.Math.libm), Float64, (Float64,), u)"
        for name, symbol in _LIBM_NAMES.items()
    },
    function="function $function($arguments)\n$locals\n    return $value\nend",
    assignment="$name = $value",
    array="const $name = [\n$values\n]",
    lookup="""\
$arrays

function $function(x)
    $xs[1] <= x <= $xs[end] || return NaN
    i = min(searchsortedlast($xs, x), length($xs) - 1)
    return $ys[i] + ($ys[i + 1] - $ys[i])*(x - $xs[i])/($xs[i + 1] - $xs[i])
end""",
)

JAVASCRIPT = Language(
    title="JavaScript",
    dialect=Dialect(
        _add_composites(
            _build_call_templates("Math.{}".format, *_ELEMENTARY)
            | {"where": "({0} ? {1} : {2})"}
            | {"pi": "Math.PI", "^": "Math.pow({0}, {1})", "erf": "erf({0})"},
            format_shortest,
        )
    ),
    keywords=_join_alternatives(
        """arguments await break case catch class const continue debugger default delete do else
        enum eval export extends false finally for function if implements import in instanceof
        interface let new null package private protected public return static super switch this
        throw true try typeof var void while with yield"""
    ),
    comment_prefix="//",
    dependencies={
        "erf": """\
function erf(u) {
  if (Math.abs(u) > 6) return Math.sign(u);
  let sum = 0;
  for (let k = 1, term = u; k < 300; k += 2, term *= 2*u*u/k) sum += term;
  return 2/Math.sqrt(Math.PI)*Math.exp(-u*u)*sum;
}"""
    },
    function="function $function($arguments) {\n$locals\n  return $value;\n}",
    assignment="const $name = $value;",
    indent="  ",
    array="const $name = [\n$values\n];",
    lookup="""\
$arrays

function $function(x) {
  if (!(x >= $xs[0] && x <= $xs[$xs.length - 1])) return NaN;
  const i = Math.max($xs.findIndex((each) => each >= x), 1) - 1;
  return $ys[i] + ($ys[i + 1] - $ys[i])*(x - $xs[i])/($xs[i + 1] - $xs[i]);
}""",
)
