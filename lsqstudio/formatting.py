"""Text formatting of numbers, lists and counts, shared by every layer.

Numbers are formatted with an ASCII hyphen, so that `float` can parse them. Text for the screen
goes through `use_unicode_minus`, which `format_display_number` already applies.
"""

import math
import re
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

MINUS_SIGN = "−"
SUPERSCRIPT_CHARACTERS = "⁻⁰¹²³⁴⁵⁶⁷⁸⁹"
MISSING_VALUE = "–"
"""Shown for a value that is None or NaN."""

_DEFAULT_DIGITS = 6
"""Significant digits of a value that has no standard error."""
_ERROR_DIGITS = 2
"""Significant digits of a standard error."""
_FLOAT64_DIGITS = 15
"""Significant decimal digits that survive a round trip through float64."""
_SKEWED_INTERVAL_ERRORS = 20
"""A half-width of more standard errors than this comes from one far limit."""


def format_list(
    items: Sequence[object] | NDArray[Any], max_items: int | None = 8, conjunction: str = "and"
) -> str:
    """Join `items` as in a sentence: "4, 7 and 9", or "4, 7, 9 and 120 more"."""
    words = [str(item) for item in items[:max_items]]
    if len(words) < len(items):
        words.append(f"{len(items) - len(words):,} more")
    return f" {conjunction} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def format_count(count: int, noun: str) -> str:
    """Format `count` with its noun: "1 point", "1,200 points"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def sanitize_line(text: str) -> str:
    """Replace line breaks and control characters, which would end a comment or drive a terminal."""
    return " ".join("".join(char if char.isprintable() else " " for char in text).split())


def truncate_text(text: str, max_length: int) -> str:
    """Limit `text` to `max_length` characters, the last of which is an ellipsis if it was cut."""
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def use_unicode_minus(text: str) -> str:
    """Replace each hyphen with U+2212, for display."""
    return text.replace("-", MINUS_SIGN)


def use_ascii_minus(text: str) -> str:
    """Replace each U+2212 with a hyphen, for parsing."""
    return text.replace(MINUS_SIGN, "-")


def format_superscript(exponent: int) -> str:
    """Format an integer in Unicode superscripts, such as "⁻¹²"."""
    return str(exponent).translate(str.maketrans("-0123456789", SUPERSCRIPT_CHARACTERS))


def typeset_powers(text: str) -> str:
    """Write integer powers as superscripts: "m s^-2" becomes "m s⁻²"."""
    return re.sub(r"\^(-?\d+)(?![\d.^])", lambda match: format_superscript(int(match[1])), text)


def split_exponent(number_text: str) -> tuple[str, int | None]:
    """Split "1.5e-07" into ("1.5", -7). The exponent is None in positional notation."""
    mantissa, _, exponent = number_text.partition("e")
    return mantissa, int(exponent) if exponent else None


def normalize_exponent(number_text: str) -> str:
    """Drop the plus sign and leading zeros of the exponent: "1e+07" becomes "1e7"."""
    mantissa, exponent = split_exponent(number_text)
    return mantissa if exponent is None else f"{mantissa}e{exponent}"


def round_significant(value: float, digits: int) -> float:
    """Round `value` to `digits` significant digits."""
    return float(f"{value:.{digits}g}")


def round_to_error(value: float, error: float | None = None) -> float:
    """Return the number that `format_value` shows."""
    return float(format_value(value, error)) if math.isfinite(value) else value


def format_shortest(value: float) -> str:
    """Format with the fewest digits that parse back to the same float."""
    return repr(float(value)).removesuffix(".0")


def format_exact(value: float) -> str:
    """Format with up to 15 digits, which hides binary representation error: 0.1 + 0.2 is 0.3."""
    return f"{value:.{_FLOAT64_DIGITS}g}"


def format_display_number(value: float, digits: int) -> str:
    """Format for the screen, with up to `digits` significant digits: 1240, −0.5 or 1.2e7."""
    text = f"{value:.{digits}g}"
    is_short = 0 < (split_exponent(text)[1] or 0) < 6
    return use_unicode_minus(f"{float(text):.0f}" if is_short else normalize_exponent(text))


def format_compact(value: float, digits: int) -> str:
    """Format for a narrow input field, in scientific notation if positional would be too long."""
    text = f"{value:.{digits}g}"
    return normalize_exponent(text if len(text) <= digits + 4 else f"{value:.{digits - 1}e}")


def format_html_number(value: float, digits: int = 4) -> str:
    """Format as HTML, such as "1.5×10<sup>−7</sup>". Values below 1e7 are written in full."""
    mantissa, exponent = split_exponent(f"{value + 0.0:.{digits}g}")
    if exponent is None:
        return use_unicode_minus(mantissa)
    if 0 < exponent < 7:
        return use_unicode_minus(f"{round_significant(value, digits):.0f}")
    return use_unicode_minus(f"{mantissa}×10<sup>{exponent}</sup>")


def format_tick_label(value: float, spacing: float, max_magnitude: float) -> str:
    """Format a tick of a linear axis, with enough digits to resolve `spacing`.

    `max_magnitude` is the largest absolute tick, so that all ticks share one notation.
    """
    if value == 0:
        return "0"
    last_exponent = math.floor(math.log10(spacing) + 1e-9)
    digits = math.floor(math.log10(max_magnitude) + 1e-9) - last_exponent
    if 1e-3 <= max_magnitude < 1e6 or (max_magnitude >= 1 and digits > 4):
        return use_unicode_minus(f"{value:.{max(-last_exponent, 0)}f}")
    mantissa, exponent = split_exponent(f"{value:.{max(digits, 0)}e}")
    mantissa = mantissa.rstrip("0").rstrip(".") if "." in mantissa else mantissa
    return use_unicode_minus(f"{mantissa}e{exponent}")


def format_percent(fraction: float) -> str:
    """Format a fraction such as a confidence level: 0.95 is "95%"."""
    return f"{100 * fraction:g}%"


def format_r2(r2: float) -> str:
    """Format R² with enough decimals that a good fit is not rounded up to 1."""
    decimals = next((count for count in range(3, 13) if r2 < 1 - 2 * 10**-count), 3)
    return f"{r2:z.{decimals}f}" if r2 > -100 else f"{r2:.3g}"


def format_value(value: float | None, error: float | None = None) -> str:
    """Format `value` to the second significant digit of `error`, such as 12.30 for ±0.25."""
    if value is None or math.isnan(value):
        return MISSING_VALUE
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if not error or not math.isfinite(error) or not value:
        return normalize_exponent(f"{value + 0.0:.{_DEFAULT_DIGITS}g}")
    last_exponent = _compute_exponent(error, _ERROR_DIGITS) - (_ERROR_DIGITS - 1)
    first_exponent = _compute_exponent(round(value, -last_exponent) or value, _FLOAT64_DIGITS)
    digits = first_exponent - last_exponent + 1
    if digits > _FLOAT64_DIGITS:  # The error is rounding noise, as in an exact fit.
        return normalize_exponent(f"{value:.{_FLOAT64_DIGITS - 1}g}")
    return _format_significant(value, max(digits, 1))


def format_error(error: float | None) -> str:
    """Format a standard error with two significant digits."""
    if error and math.isfinite(error):
        return _format_significant(error, _ERROR_DIGITS)
    return format_value(error)


def format_with_error(value: float | None, error: float | None) -> str:
    """Format as "12.30 ± 0.25", or as the value only if `error` is None or 0."""
    return format_value(value, error) + (f" ± {format_error(error)}" if error else "")


def format_interval(
    interval: tuple[float | None, float | None] | None,
    error: float | None = None,
    separator: str = " … ",
) -> str:
    """Format both limits, rounded by the half-width, or by `error` if a limit is None (open)."""
    if interval is None:
        return MISSING_VALUE
    lower = -math.inf if interval[0] is None else interval[0]
    upper = math.inf if interval[1] is None else interval[1]
    precision = (upper - lower) / 2 if math.isfinite(upper - lower) else error
    if precision and error and precision > _SKEWED_INTERVAL_ERRORS * error:
        # One limit is far out, and its precision would round the near one past the estimate.
        limits = ((each, error if abs(each) < precision else precision) for each in (lower, upper))
        return separator.join(format_value(*each) for each in limits)
    return separator.join(format_value(limit, precision) for limit in (lower, upper))


def _compute_exponent(value: float, digits: int) -> int:
    """Return the decimal exponent after rounding to `digits`: -1 for 0.0996 and two digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


def _format_significant(value: float, digits: int) -> str:
    """Format with exactly `digits` significant digits, trailing zeros included."""
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.partition("e")[2])
    if -4 <= exponent < max(digits, 5):
        return f"{float(scientific):.{max(digits - 1 - exponent, 0)}f}"
    return normalize_exponent(scientific)
