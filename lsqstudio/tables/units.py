"""Conversion between units that differ by an SI prefix, and between units of time."""

import math
import re

SI_PREFIX_EXPONENTS = {
    "f": -15,
    "p": -12,
    "n": -9,
    "u": -6,
    "µ": -6,
    "μ": -6,
    "m": -3,
    "c": -2,
    "": 0,
    "k": 3,
    "M": 6,
    "G": 9,
}
_PREFIXED_UNIT = re.compile(
    rf"([{''.join(SI_PREFIX_EXPONENTS)}]??)"
    r"((?:mol|M|m|g|s|A|V|W|J|N|Hz|Pa|bar|F|H|T|S|C|K|[lL]|eV|Gy|Bq|Da|Ω|[Oo]hm)(?:/\w+)?)"
)
_SECONDS = {"sec": 1, "min": 60, "h": 3600, "hr": 3600, "d": 86_400, "day": 86_400, "days": 86_400}


def compute_unit_ratio(unit: str, target: str) -> float:
    """Return the number of `target` in one `unit`, or NaN if they measure different things."""
    (scale, base), (target_scale, target_base) = _split_unit(unit), _split_unit(target)
    return scale / target_scale if base == target_base else math.nan


def _split_unit(unit: str) -> tuple[float, str]:
    if unit in _SECONDS:
        return _SECONDS[unit], "s"
    match = _PREFIXED_UNIT.fullmatch(unit)
    return (10.0 ** SI_PREFIX_EXPONENTS[match[1]], match[2]) if match else (1.0, unit)
