"""Aggregate functions in column formulas, such as `mean(Blank)` or `sd(y, Dose <= 0)`."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.typing import Floats

QUOTED_NAME = r'"(?:[^"]|"")*"'


def _compute_sd(values: Floats) -> float:
    return float(values.std(ddof=1)) if len(values) > 1 else np.nan


AGGREGATES: dict[str, Callable[[Floats], float]] = {
    "mean": np.mean,
    "median": np.median,
    "sd": _compute_sd,
    "sem": lambda values: _compute_sd(values) / np.sqrt(len(values)),
    "sum": np.sum,
    "count": len,
    "min": np.min,
    "max": np.max,
}
_ELEMENTWISE_WITH_SEVERAL_ARGUMENTS = ("min", "max")
_CALL = re.compile(rf"{QUOTED_NAME}|(?<![^\W\d])({'|'.join(AGGREGATES)})\s*\(", re.IGNORECASE)
_DELIMITER = re.compile(rf"{QUOTED_NAME}|[()\[\],]")


def has_aggregates(normalized: str) -> bool:
    return any(_iter_calls(normalized))


def substitute_aggregates(normalized: str, evaluate: Callable[[str], Floats]) -> str:
    """Replace each aggregate by its value. `evaluate` computes an argument for every row."""
    for name, arguments, start, end in reversed(list(_iter_calls(normalized))):
        if len(arguments) > 2 or not all(map(str.strip, arguments)):
            raise FitError(f"{name} takes a column and optionally a condition: {name}(y, x <= 0).")
        values, *conditions = map(evaluate, arguments)
        is_used = np.isfinite(values) & (np.nan_to_num(conditions[0]) != 0 if conditions else True)
        value = float(AGGREGATES[name](values[is_used])) if is_used.any() else np.nan
        value = 0.0 if name == "count" and not is_used.any() else value
        text = repr(value) if np.isfinite(value) else "0/0"
        normalized = f"{normalized[:start]}({text}){normalized[end:]}"
    return normalized


def replace_aggregates(normalized: str, replace_call: Callable[[str], str]) -> str:
    """Replace the text of each outermost aggregate by `replace_call` of that text."""
    for _, _, start, end in reversed(list(_iter_calls(normalized))):
        normalized = normalized[:start] + replace_call(normalized[start:end]) + normalized[end:]
    return normalized


def _iter_calls(normalized: str) -> Iterator[tuple[str, list[str], int, int]]:
    """Yield the name, arguments and span of each outermost aggregate."""
    position = 0
    while match := _CALL.search(normalized, position):
        position = match.end()
        if match[1] and (parsed := _split_arguments(normalized, position)):
            name, (arguments, end) = match[1].lower(), parsed
            if len(arguments) == 1 or name not in _ELEMENTWISE_WITH_SEVERAL_ARGUMENTS:
                yield name, arguments, match.start(), end
                position = end


def _split_arguments(text: str, start: int) -> tuple[list[str], int] | None:
    """Return the arguments from `start`, and the end of the call. None if it is not closed."""
    arguments, depth = [], 1
    for match in _DELIMITER.finditer(text, start):
        depth += (match[0] in "([") - (match[0] in ")]")
        if depth == 0 or (depth == 1 and match[0] == ","):
            arguments.append(text[start : match.start()])
            start = match.end()
        if depth == 0:
            return arguments, start
    return None
