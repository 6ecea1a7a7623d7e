"""The formulas of calculated columns, such as 1/T.

A series stores each in normalized form, with each input column's full name in double quotes.
"""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np

from lsqstudio import formula
from lsqstudio.document.aggregates import (
    AGGREGATES,
    QUOTED_NAME,
    substitute_aggregates,
)
from lsqstudio.document.document import Series
from lsqstudio.errors import FitError
from lsqstudio.formatting import format_list
from lsqstudio.formula.program import UNIT_AFTER_IN
from lsqstudio.tables import Table
from lsqstudio.typing import Floats, Indices

_FUNCTION_NAMES = {*formula.PUBLIC_FUNCTION_NAMES, *AGGREGATES}
# The formula parser sees each column as one placeholder letter, from a rarely used CJK block.
_FIRST_PLACEHOLDER = 0x3400
_PLACEHOLDER = "[\u3400-\u3bff]"


def list_formula_inputs(normalized: str) -> list[str]:
    """Return the column names that a normalized formula refers to."""
    return [_unquote_name(quoted) for quoted in re.findall(QUOTED_NAME, normalized)]


def evaluate_column_formula(
    normalized: str, table: Table, rows: Indices | slice = slice(None)
) -> Floats:
    """Evaluate a normalized formula. Non-finite results become NaN."""
    normalized = substitute_aggregates(
        normalized, lambda argument: evaluate_column_formula(argument, table)
    )
    names = dict.fromkeys(list_formula_inputs(normalized))
    placeholders = {name: chr(_FIRST_PLACEHOLDER + i) for i, name in enumerate(names)}
    variables = {placeholders[name]: _get_numeric_values(table, name)[rows] for name in names}
    tree = _parse_column_formula(normalized, placeholders)
    if unknown := [name for name in formula.list_names(tree) if name not in variables]:
        raise _build_unknown_column_error(unknown[0], table)
    # The unnamed variable gives a constant formula its shape.
    values = formula.evaluate(tree, variables | {"": table.lines[rows]})
    return np.where(np.isfinite(values), values, np.nan)


def normalize_formula(text: str, series: Series) -> str:
    """Replace each reference to a column by the column's quoted full name."""
    text = re.sub("[“”„]", '"', text).strip().removeprefix("=").strip()
    aliases = _build_column_aliases(series)

    def normalize_reference(match: re.Match[str]) -> str:
        name = _unquote_name(match[0]) if match[0].startswith('"') else match[0]
        return quote_name(aliases.get(name, name))

    return _compile_reference_pattern(aliases).sub(normalize_reference, text)


def _build_column_aliases(series: Series) -> dict[str, str]:
    """Map to each column's full name from itself, from its name without a unit, and from x or y."""
    names = series.table.names
    short_names = {
        name: re.split(r"[(\[]| / |, ", UNIT_AFTER_IN.sub("", name))[0].strip() for name in names
    }
    counts = Counter(short_names.values())
    axes = {"y": series.y_name} | ({"x": series.x_names[0]} if len(series.x) == 1 else {})
    unique = {short: name for name, short in short_names.items() if short and counts[short] == 1}
    return axes | unique | {name: name for name in names}


def _compile_reference_pattern(aliases: Collection[str]) -> re.Pattern[str]:
    """Match a quoted name, or a bare alias that is not also a number or an expression."""
    bare_aliases = [
        alias
        for alias in aliases
        if re.match(r"[^\W\d]", alias) and not _is_expression_of_aliases(alias, aliases)
    ]
    alternatives = [
        re.escape(alias) + (r"(?!\s*\()" if alias.lower() in _FUNCTION_NAMES else "")
        for alias in sorted(bare_aliases, key=len, reverse=True)
    ]
    not_exponent = r"(?!(?<=[\d.])[eE][-+]?\d)"
    bare = rf"(?<![^\W\d]){not_exponent}(?:{'|'.join(alternatives) or '(?!)'})(?![^\W²³⁻])"
    return re.compile(f"{QUOTED_NAME}|{bare}")


def _is_expression_of_aliases(name: str, aliases: Collection[str]) -> bool:
    operands = re.split(r"\s*[-+*/^]\s*", name)
    return len(operands) > 1 and all(each in aliases or each.isdecimal() for each in operands)


def _parse_column_formula(normalized: str, placeholders: dict[str, str]) -> formula.Node:
    """Parse with placeholders for the columns, and restore their names in any error message."""
    text = re.sub(QUOTED_NAME, lambda m: f" {placeholders[_unquote_name(m[0])]} ", normalized)
    try:
        return formula.parse(text)
    except FitError as error:
        names = {placeholder: name for name, placeholder in placeholders.items()}
        message = re.sub(r" \(character \d+\)", "", str(error))
        message = re.sub(f" ?({_PLACEHOLDER}) ?", lambda m: names.get(m[1], m[0]), message)
        raise FitError(message) from None


def rename_formula_input(normalized: str, old: str, new: str) -> str:
    replacements = {quote_name(old): quote_name(new)}
    return re.sub(QUOTED_NAME, lambda match: replacements.get(match[0], match[0]), normalized)


def quote_name(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def _unquote_name(quoted: str) -> str:
    return quoted[1:-1].replace('""', '"')


def _get_numeric_values(table: Table, name: str) -> Floats:
    if name not in table.names:
        raise _build_unknown_column_error(name, table)
    column = table.columns[table.names.index(name)]
    if column.labels is not None:
        raise FitError(f"Column {name!r} holds text, not numbers.")
    return column.values


def _build_unknown_column_error(name: str, table: Table) -> FitError:
    known = format_list([*map(quote_name, table.names)], conjunction="or")
    return FitError(f"There is no column {name!r}. Write one of these with its quotes: {known}.")
