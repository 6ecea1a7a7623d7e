"""The error for an invalid formula, with its location and a suggested correction."""

import difflib
import re
from collections.abc import Collection

from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.formula.tree import Node, list_names

MIN_NAME_SIMILARITY = 0.7
"""The difflib ratio above which a known name is suggested for an unknown one."""
MAX_QUOTED_LENGTH = 60
"""A longer corrected formula is not quoted whole in a message."""


class FormulaError(FitError):
    """`text[span[0]:span[1]]` is invalid. `suggestion` is the whole text, corrected."""

    def __init__(
        self, message: str, span: tuple[int, int] = (0, 0), suggestion: str | None = None
    ) -> None:
        super().__init__(message)
        self.span = span
        self.suggestion = suggestion


def make_formula_error(
    text: str, start: int, end: int, message: str, replacement: str | None = None
) -> FormulaError:
    """Return the error for `text[start:end]`, suggesting `replacement` for that span if given."""
    lines = text[:start].split("\n")
    position = f"character {len(lines[-1]) + 1}"
    if "\n" in text.strip():
        position = f"line {len(lines)}, {position}"
    message = f"{message} ({position})."
    if replacement is None:
        return FormulaError(message, (start, end))
    suggestion = text[:start] + replacement + text[end:]
    quoted = (suggestion if len(suggestion) <= MAX_QUOTED_LENGTH else replacement).strip()
    advice = f"Did you mean {quoted}?" if quoted else "Remove it."
    return FormulaError(f"{message} {advice}", (start, end), suggestion)


def compile_name_pattern(name: str) -> re.Pattern[str]:
    """Return a pattern that matches `name` as a whole identifier."""
    return re.compile(rf"(?<![^\W\d]){re.escape(name)}(?![^\W²³⁻]|_)")


def require_known_names(text: str, node: Node, known_names: Collection[str]) -> None:
    """Raise `FormulaError` if `node`, parsed from `text`, has a name outside `known_names`."""
    for name in list_names(node):
        if name not in known_names:
            match = compile_name_pattern(name).search(text)
            start, end = match.span() if match else (0, len(text))
            message = f"{name} is not known here, only {format_list(list(known_names))}"
            replacement = _suggest_name(name, known_names) if match else None
            raise make_formula_error(text, start, end, message, replacement)


def _suggest_name(name: str, known_names: Collection[str]) -> str | None:
    if all(letter in known_names for letter in name):
        return "*".join(name)
    by_lowercase = {known.lower(): known for known in known_names}
    matches = difflib.get_close_matches(name.lower(), by_lowercase, 1, MIN_NAME_SIMILARITY)
    return by_lowercase[matches[0]] if matches else None
