"""Export of the equation and its coefficient table as LaTeX that needs no package."""

import re

from lsqstudio import formula
from lsqstudio.export.context import ExportContext
from lsqstudio.export.descriptions import describe_fit, format_comment
from lsqstudio.export.languages import make_identifiers
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.summary import build_coefficient_rows
from lsqstudio.export.text_table import TextTable
from lsqstudio.formatting import MISSING_VALUE
from lsqstudio.formula import Name, Node, call

_TABLE_COLUMN_COUNT = 4
"""This omits the units, whose characters may need a package."""
_MAX_LINE_LENGTH = 70
"""In characters of formula source, which approximates the typeset width."""


def render_latex(context: ExportContext, options: ExportOptions) -> str:
    parts = [format_comment("%", describe_fit(context))]
    if equations := context.result.solution.problem.model.list_display_equations():
        parts.append(_format_statements(equations))
    elif lines := build_equation_lines(context):
        parts.append(_format_display_equation(lines))
    else:
        parts.append("% This curve has no formula. Export it as a table.")
    if rows := build_coefficient_rows(context.result, has_terms=False):
        parts.append(_format_tabular(rows))
    return "\n".join(parts) + "\n"


def build_equation_lines(context: ExportContext) -> list[str]:
    """Typeset the right-hand side with symbolic parameters, breaking a long sum between terms."""
    if (tree := context.result.solution.curve.build_tree()) is None:
        return []
    names = {name: Name(text) for name, text in make_identifiers(context.result.params).items()}
    lines: list[list[str]] = []
    line_length = 0
    for sign, term in formula.split_terms(formula.substitute(tree, names)):
        term_length = len(formula.to_source(term)) + 2
        if not lines or line_length + term_length > _MAX_LINE_LENGTH:
            lines.append([])
            line_length = 0
        lines[-1].append(_format_signed_term(sign, term))
        line_length += term_length
    first_line, *other_lines = map(" ".join, lines)
    return [first_line.removeprefix("+ "), *other_lines]


def _format_signed_term(sign: int, term: Node) -> str:
    """Typeset `0 ± term` and drop the 0, to get the operator and parentheses of a later term."""
    return formula.to_latex(call("+" if sign > 0 else "-", 0, term), digits=15).removeprefix("0 ")


def _format_statements(equations: list[tuple[str, Node]]) -> str:
    """Typeset one statement on each row, with the equals signs aligned."""
    rows = []
    for left_side, tree in equations:
        left = re.sub(r"[^\W\d]\w*", lambda name: formula.format_latex_name(name[0]), left_side)
        rows.append(f"    {left} = & \\displaystyle {formula.to_latex(tree, digits=15)}")
    body = " \\\\[1ex]\n".join(rows)
    return f"\\[\n  \\begin{{array}}{{r@{{\\;}}l}}\n{body}\n  \\end{{array}}\n\\]"


def _format_display_equation(lines: list[str]) -> str:
    if len(lines) == 1:
        return f"\\[\n  y = {lines[0]}\n\\]"
    body = " \\\\[1ex]\n    & \\displaystyle {} ".join(lines)
    return (
        f"\\[\n  \\begin{{array}}{{r@{{\\;}}l}}\n    y = & \\displaystyle {body}\n"
        "  \\end{array}\n\\]"
    )


def _format_tabular(rows: TextTable) -> str:
    header, *body = (row[:_TABLE_COLUMN_COUNT] for row in rows)
    identifiers = make_identifiers(row[0] for row in body)
    header_line = " & ".join(header).replace("%", r"\%").replace(". ", r".\ ") + r" \\"
    lines = [r"\hline", header_line, r"\hline"]
    for name, *cells in body:
        symbol = f"${formula.format_latex_name(identifiers[name])}$"
        lines.append(" & ".join([symbol, *map(_format_numeric_cell, cells)]) + r" \\")
    content = "".join(f"  {line}\n" for line in [*lines, r"\hline"])
    return f"\\begin{{tabular}}{{lrrr}}\n{content}\\end{{tabular}}"


def _format_numeric_cell(cell: str) -> str:
    """Convert a formatted number or interval to math mode."""
    if cell == MISSING_VALUE:
        return "--"
    text = re.sub(r"e(-?\d+)", r" \\times 10^{\1}", cell).replace("∞", r"\infty")
    return "$" + text.replace(" to ", "$ to $") + "$"
