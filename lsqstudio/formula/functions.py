"""The operators and functions of the formula language. A new one is one entry in `FUNCTIONS`.

The Voigt profile and its derivatives come from the Faddeeva function, by a recurrence near the
center and an asymptotic series in the tails. Only the magnitudes of its widths matter.
"""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsqstudio.formula.tree import Call, Node, Number, call
from lsqstudio.typing import Floats

Complexes = NDArray[np.complex128]

_ASYMPTOTIC_DISTANCE = 40.0
"""In units of sigma. Beyond it the recurrence suffers cancellation, and the series converges."""
_ASYMPTOTIC_TERM_COUNT = 6
"""Enough for double precision at `_ASYMPTOTIC_DISTANCE`."""


def compute_voigt_profile(x: Floats, sigma: Floats, gamma: Floats) -> Floats:
    import scipy.special

    return scipy.special.voigt_profile(x, np.abs(sigma), np.abs(gamma))


def compute_complex_profile(x: Floats, sigma: Floats, gamma: Floats) -> Complexes:
    """Return the complex profile W, whose real part is the Voigt profile."""
    from scipy.special import wofz

    width = np.abs(sigma) * math.sqrt(2)
    return wofz(x / width + 1j * (np.abs(gamma) / width)) / (math.sqrt(math.pi) * width)


def compute_profile_derivative(
    x: Floats, sigma: Floats, gamma: Floats, order: float, i_power: float, profile: Complexes
) -> Floats:
    """Return the real part of i^i_power times the derivative of W of `order` with respect to x.

    Every derivative of the profile has this form, as dW/dgamma = i W' and dW/dsigma = sigma W''.
    """
    offset, precision = x + 1j * np.abs(gamma), 1 / sigma**2
    carry = np.asarray(1j / math.pi)
    for k in range(int(order)):
        profile, carry = (carry - offset * profile) * precision, -(k + 1) * profile
    derivative = np.array(profile)
    if (is_tail := (x**2 + gamma**2) * precision > _ASYMPTOTIC_DISTANCE**2).any():
        offsets, sigmas = (
            np.broadcast_to(offset, is_tail.shape),
            np.broadcast_to(sigma, is_tail.shape),
        )
        derivative[is_tail] = _compute_asymptotic_derivative(
            offsets[is_tail], sigmas[is_tail], int(order)
        )
    return (1j ** int(i_power) * derivative).real


def _compute_asymptotic_derivative(offset: Complexes, sigma: Floats, order: int) -> Complexes:
    inverse = 1 / offset
    ratio = (sigma * inverse) ** 2
    total = np.zeros_like(offset)
    for k in reversed(range(_ASYMPTOTIC_TERM_COUNT)):
        total = total * ratio + math.factorial(2 * k + order) / (2**k * math.factorial(k))
    return 1j / math.pi * total * inverse * (-inverse) ** order


PI = call("pi")
COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
JUMP_FUNCTIONS = ("sign", "floor")
"""Every discontinuity of a tree is in one of these."""
_ORDER_STEP = 1e-3
"""The difference step in the order of a special function. The error is about 1e-12."""


@dataclass(frozen=True)
class FormulaFunction:
    compute: Callable[..., Any]
    partials: Callable[..., tuple[Node | float, ...]]
    """Maps the arguments' trees to the partial derivative with respect to each argument."""
    is_public: bool = True
    """False for operators, and for functions that only derivatives or macros contain."""
    has_jump_argument: bool = False
    """Whether the last argument is a `sign` or `floor` of the others, which is not printed.

    It holds the function's discontinuity, so that the search needs to know only those two.
    """

    @property
    def arity(self) -> int:
        return len(inspect.signature(self.partials).parameters)


def _import_special_lazily(name: str) -> Callable[..., Any]:
    def compute(*args: Floats) -> Floats:
        import scipy.special

        return getattr(scipy.special, name)(*args)

    return compute


def _compute_lambert_w(u: Floats) -> Floats:
    """Return the principal branch where it is real, and NaN elsewhere."""
    w = _import_special_lazily("lambertw")(u)
    return np.where(w.imag == 0, w.real, np.nan)


def _define_bessel(name: str, lower_sign: int, upper_sign: int) -> FormulaFunction:
    """Define f(order, u), where 2 f' = lower_sign f(order - 1) + upper_sign f(order + 1)."""

    def compute(order: Floats, u: Floats) -> Floats:
        if np.ndim(order) == 0 and order in (0, 1):  # These kernels are ten times faster.
            return _import_special_lazily(f"{name[0]}{int(order)}")(u)
        return _import_special_lazily(name)(order, u)

    def build_partials(order: Node, u: Node) -> tuple[Node, Node]:
        lower, upper = call(name, order - 1, u), call(name, order + 1, u)
        order_derivative = _build_order_derivative(name, order, u, Number(_ORDER_STEP))
        return order_derivative, (lower_sign * lower + upper_sign * upper) / 2

    return FormulaFunction(compute, build_partials)


def _build_bessel(name: str, order: int, u: Node) -> Node:
    return call(name, order, u)


def _define_incomplete_gamma(name: str, sign: int) -> FormulaFunction:
    def build_partials(a: Node, u: Node) -> tuple[Node, Node]:
        density = call("exp", call("xlogy", a - 1, u) - u - call("gammaln", a))
        step = _ORDER_STEP * call("min", 100 * a, call("sqrt", a))
        return _build_order_derivative(name, a, u, step), sign * density

    return FormulaFunction(_import_special_lazily(name), build_partials)


def _build_order_derivative(name: str, order: Node, u: Node, step: Node) -> Node:
    """Return a fourth-order central difference, as these derivatives have no closed form."""
    near, far = (call(name, order + k * step, u) - call(name, order - k * step, u) for k in (1, 2))
    return (8 * near - far) / (12 * step)


def _define_comparison(compute_from_sign: Callable[[Floats], Floats]) -> FormulaFunction:
    """Define an operator on (a, b, sign(a - b)) that is worth 1 or 0."""
    return FormulaFunction(
        lambda _a, _b, sign: compute_from_sign(sign),
        lambda a, b, sign: (0, 0, 0),
        is_public=False,
        has_jump_argument=True,
    )


def _compute_where(condition: Floats, if_true: Floats, if_false: Floats) -> Floats:
    return np.where(condition > 0.5, if_true, if_false) + 0 * condition  # NaN propagates.


def build_comparison(operator: str, left: Node, right: Node) -> Node:
    return call(operator, left, right, call("sign", left if right == Number(0) else left - right))


def is_comparison(node: Node) -> bool:
    return isinstance(node, Call) and node.function in COMPARISONS


def _build_condition(node: Node) -> Node:
    """Return a comparison that holds where `node` is not zero."""
    return node if is_comparison(node) else build_comparison("!=", node, Number(0))


def _build_conditional(condition: Node, if_true: Node, if_false: Node) -> Node:
    if (if_true, if_false) == (Number(1), Number(0)):
        return _build_condition(condition)
    return call("where", _build_condition(condition), if_true, if_false)


def _compute_xlogy(x: Floats, y: Floats) -> Floats:
    return np.where(x == 0, 0.0, x * np.log(y))


def _build_heaviside(u: Node) -> Node:
    return (1 + call("sign", u)) / 2


def _build_erf_derivative(u: Node) -> Node:
    return 2 / call("sqrt", PI) * call("exp", -(u**2))


def _build_voigt_partials(
    x: Node, sigma: Node, gamma: Node, order: Node, i_power: Node
) -> tuple[Node, ...]:
    def build_derivative(extra_order: int, extra_i_power: int) -> Node:
        profile = call("complex_profile", x, sigma, gamma)
        return call(
            "profile_derivative",
            x,
            sigma,
            gamma,
            order + extra_order,
            i_power + extra_i_power,
            profile,
        )

    gamma_sign = call("sign", call("sign", gamma) + 0.5)  # 1 at 0, so a fit can leave a bound
    return (
        build_derivative(1, 0),
        sigma * build_derivative(2, 0),
        gamma_sign * build_derivative(1, 1),
    )


def _compute_sinc_derivative(u: Floats) -> Floats:
    return -np.pi * _import_special_lazily("spherical_jn")(1, np.pi * np.abs(u)) * np.sign(u)


# The names are numpy's or scipy.special's, so that a printed formula is also Python.
FUNCTIONS: dict[str, FormulaFunction] = {
    "+": FormulaFunction(np.add, lambda a, b: (1, 1), is_public=False),
    "-": FormulaFunction(np.subtract, lambda a, b: (1, -1), is_public=False),
    "*": FormulaFunction(np.multiply, lambda a, b: (b, a), is_public=False),
    "/": FormulaFunction(np.divide, lambda a, b: (1 / b, -(a / b / b)), is_public=False),
    "^": FormulaFunction(
        np.power, lambda a, b: (b * a ** (b - 1), call("xlogy", a**b, a)), is_public=False
    ),
    "neg": FormulaFunction(np.negative, lambda u: (-1,), is_public=False),
    "pi": FormulaFunction(lambda: np.float64(np.pi), lambda: (), is_public=False),
    "exp": FormulaFunction(np.exp, lambda u: (call("exp", u),)),
    "expm1": FormulaFunction(np.expm1, lambda u: (call("exp", u),)),
    "log": FormulaFunction(np.log, lambda u: (1 / u,)),
    "log1p": FormulaFunction(np.log1p, lambda u: (1 / (1 + u),)),
    "log10": FormulaFunction(np.log10, lambda u: (1 / (u * call("log", 10)),)),
    "log2": FormulaFunction(np.log2, lambda u: (1 / (u * call("log", 2)),)),
    "sqrt": FormulaFunction(np.sqrt, lambda u: (0.5 / call("sqrt", u),)),
    "cbrt": FormulaFunction(np.cbrt, lambda u: (1 / (3 * call("cbrt", u) ** 2),)),
    "abs": FormulaFunction(np.abs, lambda u: (call("sign", u),)),
    "sign": FormulaFunction(np.sign, lambda u: (0,)),
    "min": FormulaFunction(
        np.minimum, lambda a, b: (_build_heaviside(b - a), _build_heaviside(a - b))
    ),
    "max": FormulaFunction(
        np.maximum, lambda a, b: (_build_heaviside(a - b), _build_heaviside(b - a))
    ),
    "sin": FormulaFunction(np.sin, lambda u: (call("cos", u),)),
    "cos": FormulaFunction(np.cos, lambda u: (-call("sin", u),)),
    "tan": FormulaFunction(np.tan, lambda u: (1 + call("tan", u) ** 2,)),
    "asin": FormulaFunction(np.arcsin, lambda u: (1 / call("sqrt", 1 - u**2),)),
    "acos": FormulaFunction(np.arccos, lambda u: (-1 / call("sqrt", 1 - u**2),)),
    "atan": FormulaFunction(np.arctan, lambda u: (1 / (1 + u**2),)),
    "atan2": FormulaFunction(np.arctan2, lambda v, u: (u / (u**2 + v**2), -v / (u**2 + v**2))),
    "sinh": FormulaFunction(np.sinh, lambda u: (call("cosh", u),)),
    "cosh": FormulaFunction(np.cosh, lambda u: (call("sinh", u),)),
    "tanh": FormulaFunction(np.tanh, lambda u: (1 / call("cosh", u) ** 2,)),
    "asinh": FormulaFunction(np.arcsinh, lambda u: (1 / call("sqrt", u**2 + 1),)),
    "acosh": FormulaFunction(np.arccosh, lambda u: (1 / call("sqrt", u**2 - 1),)),
    "atanh": FormulaFunction(np.arctanh, lambda u: (1 / (1 - u**2),)),
    "sinc": FormulaFunction(np.sinc, lambda u: (call("sinc_derivative", u),)),
    "erf": FormulaFunction(_import_special_lazily("erf"), lambda u: (_build_erf_derivative(u),)),
    "erfc": FormulaFunction(_import_special_lazily("erfc"), lambda u: (-_build_erf_derivative(u),)),
    "gamma": FormulaFunction(
        _import_special_lazily("gamma"), lambda u: (call("gamma", u) * call("polygamma", 0, u),)
    ),
    "gammaln": FormulaFunction(
        _import_special_lazily("gammaln"), lambda u: (call("polygamma", 0, u),)
    ),
    "gammainc": _define_incomplete_gamma("gammainc", 1),
    "gammaincc": _define_incomplete_gamma("gammaincc", -1),
    "erfcx": FormulaFunction(
        _import_special_lazily("erfcx"),
        lambda u: (2 * u * call("erfcx", u) - 2 / call("sqrt", PI),),
    ),
    "erfinv": FormulaFunction(
        _import_special_lazily("erfinv"), lambda u: (1 / _build_erf_derivative(call("erfinv", u)),)
    ),
    "dawsn": FormulaFunction(
        _import_special_lazily("dawsn"), lambda u: (1 - 2 * u * call("dawsn", u),)
    ),
    "expit": FormulaFunction(
        _import_special_lazily("expit"), lambda u: (call("expit", u) * call("expit", -u),)
    ),
    "ndtr": FormulaFunction(
        _import_special_lazily("ndtr"),
        lambda u: (call("exp", -(u**2) / 2) / call("sqrt", 2 * PI),),
    ),
    "lambertw": FormulaFunction(
        _compute_lambert_w,
        lambda u: (call("exp", -call("lambertw", u)) / (1 + call("lambertw", u)),),
    ),
    "jv": _define_bessel("jv", 1, -1),
    "yv": _define_bessel("yv", 1, -1),
    "iv": _define_bessel("iv", 1, 1),
    "kv": _define_bessel("kv", -1, -1),
    "floor": FormulaFunction(np.floor, lambda u: (0,)),
    "mod": FormulaFunction(
        lambda a, b, quotient: a - b * quotient,
        lambda a, b, quotient: (1, -quotient, -b),
        is_public=False,
        has_jump_argument=True,
    ),
    "<": _define_comparison(lambda sign: np.maximum(-sign, 0)),
    "<=": _define_comparison(lambda sign: np.minimum(1 - sign, 1)),
    ">": _define_comparison(lambda sign: np.maximum(sign, 0)),
    ">=": _define_comparison(lambda sign: np.minimum(1 + sign, 1)),
    "==": _define_comparison(lambda sign: 1 - np.abs(sign)),
    "!=": _define_comparison(np.abs),
    "where": FormulaFunction(_compute_where, lambda c, a, b: (0, c, 1 - c), is_public=False),
    "voigt_profile": FormulaFunction(
        compute_voigt_profile, lambda x, s, g: _build_voigt_partials(x, s, g, Number(0), Number(0))
    ),
    "profile_derivative": FormulaFunction(
        compute_profile_derivative,
        lambda x, s, g, n, k, _: (*_build_voigt_partials(x, s, g, n, k), 0, 0, 0),
        False,
    ),
    # An argument of profile_derivative only, so that all derivatives share one evaluation.
    "complex_profile": FormulaFunction(
        compute_complex_profile, lambda x, s, g: (0, 0, 0), is_public=False
    ),
    "xlogy": FormulaFunction(_compute_xlogy, lambda a, b: (call("log", b), a / b), is_public=False),
    "sinc_derivative": FormulaFunction(
        _compute_sinc_derivative,
        lambda u: (-(PI**2) * call("sinc", u) - 2 * call("sinc_derivative", u) / u,),
        False,
    ),
    "polygamma": FormulaFunction(
        _import_special_lazily("polygamma"),
        lambda n, u: (0, call("polygamma", n + 1, u)),
        is_public=False,
    ),
}

SYNONYMS = {
    "ln": "log",
    "lg": "log10",
    "sgn": "sign",
    "fabs": "abs",
    "minimum": "min",
    "maximum": "max",
    "voigt": "voigt_profile",
    "log_10": "log10",
    "log_2": "log2",
    "absolute": "abs",
    "lgamma": "gammaln",
    "loggamma": "gammaln",
    "dawson": "dawsn",
    "sigmoid": "expit",
    "normcdf": "ndtr",
    "normsdist": "ndtr",
    "pnorm": "ndtr",
    "where": "if",
    "ifelse": "if",
    "ceiling": "ceil",
    **{f"bessel{kind}": f"{kind}v" for kind in "jyik"},
    **{f"arc{name[1:]}": name for name in "asin acos atan atan2 asinh acosh atanh".split()},  # noqa: SIM905
}

MACROS: dict[str, Callable[..., Node]] = {
    "pow": lambda a, b: a**b,
    "power": lambda a, b: a**b,
    "sec": lambda u: 1 / call("cos", u),
    "csc": lambda u: 1 / call("sin", u),
    "cot": lambda u: 1 / call("tan", u),
    "sech": lambda u: 1 / call("cosh", u),
    "csch": lambda u: 1 / call("sinh", u),
    "coth": lambda u: 1 / call("tanh", u),
    "heaviside": _build_heaviside,
    "step": _build_heaviside,
    "acot": lambda u: call("atan", 1 / u),
    "asec": lambda u: call("acos", 1 / u),
    "acsc": lambda u: call("asin", 1 / u),
    "acoth": lambda u: call("atanh", 1 / u),
    "square": lambda u: u**2,
    "hypot": lambda a, b: call("sqrt", a**2 + b**2),
    "logit": lambda u: call("log", u / (1 - u)),
    "ceil": lambda u: -call("floor", -u),
    "mod": lambda a, b: call("mod", a, b, call("floor", a / b)),
    "if": _build_conditional,
    "and": lambda a, b: _build_condition(a) * _build_condition(b),
    "or": lambda a, b: call("max", _build_condition(a), _build_condition(b)),
    "not": lambda u: 1 - _build_condition(u),
    **{
        f"{kind}{order}": partial(_build_bessel, f"{kind}v", order)
        for kind in "jyik"
        for order in (0, 1)
    },
}
"""Functions that the parser expands, so that evaluation and printing need no entry for them."""

PUBLIC_FUNCTION_NAMES = (
    *(name for name, function in FUNCTIONS.items() if function.is_public),
    *SYNONYMS,
    *MACROS,
)
"""Every function name that the parser accepts."""
