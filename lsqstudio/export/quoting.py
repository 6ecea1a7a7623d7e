"""Results as they are written in a paper: rounded, with their errors and units."""

import re
from collections.abc import Iterable

from lsqstudio import formula
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.unit_text import split_unit
from lsqstudio.analysis.units import infer_units
from lsqstudio.document.figure_style import FigureStyle
from lsqstudio.errors import FitError
from lsqstudio.export.context import ExportContext
from lsqstudio.export.descriptions import describe_x_shift
from lsqstudio.export.summary import compute_rounding_precisions
from lsqstudio.export.warnings import list_labeled_warnings
from lsqstudio.formatting import (
    format_error,
    format_list,
    format_r2,
    format_superscript,
    format_value,
    round_to_error,
    sanitize_line,
    split_exponent,
    typeset_powers,
    use_unicode_minus,
)
from lsqstudio.formula import Name
from lsqstudio.solver.data import get_predictor_names

_MAX_ROUNDING_DEVIATION = 0.005
"""How far rounding may move the curve of an equation, as a fraction of the range of y."""


def render_quote(context: ExportContext, style: FigureStyle) -> str:
    """Render the equation, one line for each parameter and derived quantity, R² and χ²."""
    result = context.result
    if not result.params:
        raise FitError(f"{result.model} has no coefficients to quote.")
    lines = [
        format_equation(result, style, is_numeric=False),
        *format_estimates(result, [*result.params, *result.uncertainty.derived], style),
        format_r2_statement(result),
        "" if result.reduced_chi2 is None else f"Reduced χ² = {result.reduced_chi2:.3g}",
        *([] if result.equation else describe_x_shift(context)),
        *list_labeled_warnings(result),
    ]
    return "".join(f"{sanitize_line(line)}\n" for line in lines if line)


def format_estimates(result: FitResult, names: Iterable[str], style: FigureStyle) -> list[str]:
    """Return a line such as "slope = 4.008 ± 0.024 s²/m" for each of `names`."""
    estimates = result.uncertainty.parameters | result.uncertainty.derived
    units, lines = infer_units(result.solution, *get_axis_names(result, style)), []
    for name in names:
        if name not in estimates:
            known = format_list(list(estimates), max_items=20)
            raise FitError(f"The fit has no parameter {name!r}. It has {known}.")
        value, error = estimates[name][:2]
        lines.append(f"{name} = {format_quantity(value, error, units.get(name, ''))}")
    return lines


def format_quantity(value: float | None, error: float | None, unit: str = "") -> str:
    """Format "4.008 ± 0.024 m", or with a common power of ten "(1.25 ± 0.04) × 10⁻⁷ M"."""
    exponent = split_exponent(format_value(value, error))[1]
    if error and value and exponent is None and split_exponent(format_error(error))[1]:
        exponent = split_exponent(f"{value:e}")[1]
    if value and exponent and abs(exponent) < 300:
        scale = 10.0**exponent
        value, error = value / scale, error and error / scale
    text = format_value(value, error) + (f" ± {format_error(error)}" if error else "")
    if value and exponent and abs(exponent) < 300:
        text = f"{f'({text})' if error else text} × 10{format_superscript(exponent)}"
    return f"{use_unicode_minus(text)} {unit}".strip()


def format_r2_statement(result: FitResult) -> str:
    return "" if result.r2 is None else use_unicode_minus(f"R² = {format_r2(result.r2)}")


def get_axis_names(result: FitResult, style: FigureStyle) -> tuple[tuple[str, ...], str]:
    """Return the names of the predictors and of the response. The style's labels override them."""
    x_names, y_name = tuple(result.data.x_names), result.data.y_name
    if style.plot == "surface":  # Its labels are not those of the data.
        return x_names, y_name
    has_x_label = style.x_label and len(x_names) == 1
    return (style.x_label,) if has_x_label else x_names, style.y_label or y_name


def format_equation(result: FitResult, style: FigureStyle, is_numeric: bool = True) -> str:
    """Format the curve for reading, or return "" if it has no formula.

    With `is_numeric`, rounded values replace the parameters. A model that is not one explicit
    formula, such as a differential equation, is given as it was typed.
    """
    if (tree := result.solution.curve.build_tree()) is None or result.data.response_names:
        return result.model.replace("\n", "; ") if result.solution.problem.model.is_formula else ""
    if is_numeric:
        precisions = compute_rounding_precisions(result, result.stderr, _MAX_ROUNDING_DEVIATION)
        values = {name: round_to_error(v, precisions[name]) for name, v in result.params.items()}
        tree = formula.substitute(tree, values)
    variables = [*get_predictor_names(result.data.x), "y"]
    # Placeholders keep the names, which are users' text, apart from the typesetting below.
    placeholders = {name: chr(0x3400 + index) for index, name in enumerate(variables)}
    tree = formula.substitute(tree, {name: Name(text) for name, text in placeholders.items()})
    text = _typeset_formula(f"{placeholders['y']} = {formula.to_display_text(tree, 15)}")
    if style.column_names:
        x_names, y_name = get_axis_names(result, style)
        variables = [*(_format_operand(name) for name in x_names), split_unit(y_name)[0]]
    return text.translate(dict(zip(map(ord, placeholders.values()), variables, strict=True)))


def _format_operand(column_name: str) -> str:
    name = split_unit(column_name)[0]
    return name if re.fullmatch(r"[^\W\d][\w ]*", name) else f"({name})"


def _typeset_formula(text: str) -> str:
    def format_scientific(match: re.Match[str]) -> str:
        return f"({match[1]}×10{format_superscript(int(match[2]))})"

    text = re.sub(r"(?<![\w.])(\d[\d.]*)e([-+]?\d+)", format_scientific, text)
    return use_unicode_minus(typeset_powers(text)).replace("*", "·")
