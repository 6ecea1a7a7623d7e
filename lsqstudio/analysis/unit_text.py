"""Units as text: reading them from column names, and formatting their products and quotients."""

import re
from collections import defaultdict
from collections.abc import Iterable
from fractions import Fraction

from lsqstudio.formatting import (
    SUPERSCRIPT_CHARACTERS,
    format_superscript,
    typeset_powers,
    use_ascii_minus,
)
from lsqstudio.formula.program import UNIT_AFTER_IN

_FROM_SUPERSCRIPTS = str.maketrans(SUPERSCRIPT_CHARACTERS, "-0123456789")
_UNIT_SUFFIX = re.compile(r"\(((?:[^()]|\([^()]*\))*)\)\s*$|\[([^\[\]]*)\]\s*$| / (\S+)\s*$")
_FACTOR = re.compile(r"([^\W\d]+|°[CF]?|[%‰$€£])(?:\^?(-?\d))?")
_LOGARITHM_NAME = re.compile(r"\s*-?(log|ln|lg)(?![a-z])", re.IGNORECASE)
_NON_UNIT = re.compile(r"[\d\s]*|[xy]|n ?=.*|mean|sd|sem|raw|.*\b(run|trial|sample)\b.*", re.I)


def is_logarithm_name(column_name: str) -> bool:
    return bool(_LOGARITHM_NAME.match(column_name))


def split_unit(column_name: str) -> tuple[str, str]:
    """Split "Time (s)", "Time [s]", "Time / s" or "Time in s" into ("Time", "s"), or give ""."""
    match = _UNIT_SUFFIX.search(column_name) or UNIT_AFTER_IN.search(column_name)
    if not match or not (quantity := column_name[: match.start()].strip()):
        return column_name.strip(), ""
    unit = match[match.lastindex or 0].strip()
    if is_logarithm_name(quantity) or _NON_UNIT.fullmatch(unit):
        return column_name.strip(), ""
    return quantity, unit


def format_unit_product(powers: Iterable[tuple[str, Fraction]]) -> str:
    """Format the product of units raised to powers, with equal symbols combined."""
    powers = [(unit, power) for unit, power in powers if power]
    if len(powers) == 1 and powers[0][1] == 1:
        return typeset_powers(powers[0][0])
    exponents: defaultdict[str, Fraction] = defaultdict(Fraction)
    for unit, power in powers:
        for symbol, exponent in _parse_unit(unit):
            exponents[symbol] += power * exponent
    numerator = [_format_power(symbol, e) for symbol, e in exponents.items() if e > 0]
    sign = -1 if numerator else 1
    denominator = [_format_power(symbol, sign * e) for symbol, e in exponents.items() if e < 0]
    if not (numerator and denominator):
        return "·".join(numerator or denominator)
    divisor = denominator[0] if len(denominator) == 1 else f"({'·'.join(denominator)})"
    return f"{'·'.join(numerator)}/{divisor}"


def _parse_unit(unit: str) -> list[tuple[str, int]]:
    """Return symbols and exponents. A unit that is ambiguous, such as W/m K, is one symbol."""
    opaque = [(f"({unit})" if re.search(r"[\s/·*^\d]", unit) else unit, 1)]
    text = use_ascii_minus(unit).translate(_FROM_SUPERSCRIPTS)
    factors = []
    for index, part in enumerate(map(str.strip, text.split("/"))):
        is_grouped = part.startswith("(") and part.endswith(")")
        words = [] if part == "1" else re.split(r"[\s·⋅*]+", part[1:-1] if is_grouped else part)
        is_phrase = " " in part and not is_grouped and not re.search(r"\d", part)
        if is_phrase or (index and len(words) > 1 and not is_grouped):
            return opaque
        for word in words:
            if not (match := _FACTOR.fullmatch(word)):
                return opaque
            factors.append((match[1], int(match[2] or 1) * (-1 if index else 1)))
    return factors


def _format_power(symbol: str, exponent: Fraction) -> str:
    if exponent.denominator != 1:
        return f"{symbol}^({exponent})"
    return symbol if exponent == 1 else symbol + format_superscript(int(exponent))
