"""Renders the worked example of a fit in the HTML subset that Qt's rich text supports.

That subset has no inline blocks, so fractions, matrices and equations are nested tables.
"""

from collections.abc import Iterable, Sequence
from html import escape

import numpy as np

from lsqstudio.analysis.teaching.worked_example import (
    NormalEquations,
    RegressionSums,
    SumsOfSquares,
    is_weighted,
)
from lsqstudio.formatting import format_html_number
from lsqstudio.gui import theme
from lsqstudio.solver import Solution
from lsqstudio.typing import Floats

MAX_MATRIX_ROWS = 5
MAX_BAR_PIXELS = 240
MAX_ROWS_ABOVE_TOTALS = 7
"""A longer table has its totals in the first row, since the last would be scrolled out of view."""
VERTICAL_ELLIPSIS = "⋮"
ROUNDOFF_TOLERANCE = 1e-13
"""A matrix entry below this fraction of the largest in its column is shown as 0."""


def render_sums_page(solution: Solution) -> str:
    """Render the sums of a straight-line fit, and the slope and intercept computed from them."""
    sums = RegressionSums.from_solution(solution)
    digits = _compute_required_digits(sums)
    n, x, y, xy, xx, slope = (
        _format_factor(value, digits)
        for value in (sums.n, sums.x, sums.y, sums.xy, sums.xx, sums.slope)
    )
    count_symbol, sigma = ("Σw", "Σw") if is_weighted(solution) else ("n", "Σ")
    slope_rows = _render_derivation(
        "slope",
        _render_fraction(
            f"{count_symbol} {sigma}xy − {sigma}x {sigma}y",
            f"{count_symbol} {sigma}x² − ({sigma}x)²",
        ),
        _render_fraction(f"{n} × {xy} − {x} × {y}", f"{n} × {xx} − {x}²"),
        sums.slope,
    )
    intercept_rows = _render_derivation(
        "intercept",
        _render_fraction(f"{sigma}y − slope {sigma}x", count_symbol),
        _render_fraction(f"{y} − {slope} × {x}", n),
        sums.intercept,
    )
    derivation = f"<table>{slope_rows}{intercept_rows}</table>"
    if sums.center:
        derivation += _render_note(f"Here x counts from {format_html_number(sums.center, 15)}.")
    return _join_horizontally([_render_sums_table(sums), "&nbsp;" * 4, derivation], "top")


def render_design_page(solution: Solution) -> str:
    """Render the overdetermined system Xβ ≈ y."""
    system = NormalEquations.from_solution(solution)
    note = (
        "Each point gives one equation, a row of X. No β meets them all, so least squares "
        "makes Xβ come as near to y as it can."
    )
    if is_weighted(solution):
        note += " Each row is multiplied by the root of its weight."
    design = _render_truncated_matrix("X", system.first_rows[:, :-1], system.point_count)
    response = _render_truncated_matrix("y", system.first_rows[:, -1:], system.point_count)
    return _render_note(note) + _join_horizontally(
        [design, _render_unknowns(system), "≈", response]
    )


def render_normal_equations_page(solution: Solution) -> str:
    """Render (XᵀX + penalty) β = Xᵀy and its solution."""
    system = NormalEquations.from_solution(solution)
    left_side = [_render_matrix("XᵀX", system.gram, 6)]
    note = "At the minimum the residuals are at right angles to every column: Xᵀ(y − Xβ) = 0."
    if system.ridge is not None:
        left_side = ["(", *left_side, "+", _render_matrix("penalty", system.ridge, 6), ")"]
        note = "The penalty adds to XᵀX, which draws β toward 0 and steadies the equations."
    right_side = _render_matrix("Xᵀy", system.moments[:, None], 6)
    return _render_note(note) + _join_horizontally(
        [*left_side, _render_unknowns(system), "=", right_side, *_render_solution(system)]
    )


def render_qr_page(solution: Solution) -> str:
    """Render Rβ = Qᵀy and its solution."""
    system = NormalEquations.from_solution(solution)
    factorized = "X" if system.ridge is None else "X, with the root of the penalty under it,"
    condition = format_html_number(system.condition_number, 2)
    squared_condition = format_html_number(system.condition_number**2, 2)
    note = (
        f"{factorized} is Q times R, where the columns of Q are at right angles and of length 1. "
        "R is a triangle, so β follows from the last row up. Rounding errors grow up to "
        f"{condition} times this way, and {squared_condition} times by the normal equations."
    )
    return _render_note(note) + _join_horizontally(
        [
            _render_matrix("R", system.r),
            _render_unknowns(system),
            "=",
            _render_matrix("Qᵀy", system.qty[:, None]),
            *_render_solution(system),
            "&nbsp; with &nbsp;",
            _render_truncated_matrix("Q", system.first_rows_of_q, system.point_count),
        ]
    )


def render_sums_of_squares_page(solution: Solution) -> str:
    """Render the decomposition of the total sum of squares, and R²."""
    sums = SumsOfSquares.from_solution(solution)
    explanation = (
        "Only least squares with a constant term and no penalty is sure to leave no cross term."
        if sums.cross_term
        else "The residuals are at right angles to the fit, so this is Pythagoras' theorem."
    )
    mean = format_html_number(sums.mean, 6)
    note = _render_note(f"ŷ is the fit, and ȳ = {mean} is the mean of y. {explanation}")
    ratio = _render_fraction(
        format_html_number(sums.residual, 6), format_html_number(sums.total, 6)
    )
    r2 = _render_result(1 - sums.residual / sums.total)
    equation = _join_horizontally(["R²", "=", _join_horizontally(["1 −", ratio]), "=", r2])
    return note + _render_decomposition(sums, "Σw" if is_weighted(solution) else "Σ") + equation


def _render_sums_table(sums: RegressionSums) -> str:
    header = ["", *(_render_muted(f"<i>{name}</i>") for name in sums.headings)]
    rows = [["", *map(format_html_number, row)] for row in sums.first_rows]
    if (omitted_count := sums.point_count - len(rows)) > 0:
        rows.append([*[VERTICAL_ELLIPSIS] * len(sums.headings), f"{omitted_count:,} more"])
    totals = ["<b>Σ</b>", *(f"<b>{format_html_number(total, 6)}</b>" for total in sums.totals)]
    rows = [*rows, totals] if len(rows) <= MAX_ROWS_ABOVE_TOTALS else [totals, *rows]
    return _render_table([header, *rows])


def _render_decomposition(sums: SumsOfSquares, sigma: str) -> str:
    """Render a row with a proportional bar for each sum. `sigma` is the summation symbol."""
    palette = theme.get_colors()
    terms = [
        (" ", "Total", f"{sigma}(y − ȳ)²", sums.total, palette.faint),
        ("=", "Explained", f"{sigma}(ŷ − ȳ)²", sums.explained, palette.accent),
        ("+", "Residual", f"{sigma}(y − ŷ)²", sums.residual, palette.warm),
    ]
    if sums.cross_term:
        terms.append(("+", "Cross term", f"2{sigma}(ŷ − ȳ)(y − ŷ)", sums.cross_term, palette.trial))
    max_magnitude = max(abs(value) for *_, value, _ in terms)
    rows = "".join(
        f"<tr><td>{operator}</td><td>{name}</td><td>{_render_muted(expression)}</td>"
        f'<td align="right">{format_html_number(value, 6)}</td>'
        f"<td>{_render_bar(abs(value) / max_magnitude, color)}</td></tr>"
        for operator, name, expression, value, color in terms
    )
    return f'<table cellpadding="3" style="white-space: nowrap">{rows}</table>'


def _compute_required_digits(sums: RegressionSums) -> int:
    """Return enough digits for a calculator to reproduce the slope despite cancellation."""
    cancellation_factor = sums.n * sums.xx / abs(sums.n * sums.xx - sums.x**2)
    return int(min(6 + np.log10(cancellation_factor), 15))


def _format_factor(value: float, digits: int) -> str:
    """Format a factor of a product, in parentheses if it is negative or has an exponent."""
    text = format_html_number(value, digits)
    return f"({text})" if value < 0 or "×" in text else text


def _format_entries(matrix: Floats, digits: int) -> list[list[str]]:
    is_roundoff = np.abs(matrix) < ROUNDOFF_TOLERANCE * np.abs(matrix).max(axis=0)
    rows = np.where(is_roundoff, 0.0, matrix)
    return [[format_html_number(value, digits) for value in row] for row in rows]


def _render_result(value: float) -> str:
    return f'<b style="color: {theme.get_colors().accent}">{format_html_number(value, 5)}</b>'


def _render_muted(html: str) -> str:
    return f'<span style="color: {theme.get_colors().muted}">{html}</span>'


def _render_note(html: str) -> str:
    return f'<p style="margin: 0 0 6px 0">{_render_muted(html)}</p>'


def _render_table(rows: Iterable[Sequence[str]], attributes: str = "") -> str:
    render_cell = '<td align="right" style="padding: 1px 6px; white-space: nowrap">{}</td>'.format
    body = "".join(f"<tr>{''.join(map(render_cell, row))}</tr>" for row in rows)
    return f'<table cellspacing="0" {attributes}>{body}</table>'


def _join_horizontally(parts: Iterable[str], vertical_alignment: str = "middle") -> str:
    tag = f'<td valign="{vertical_alignment}" style="padding: 0 3px; white-space: nowrap">'
    cells = "".join(f"{tag}{part}</td>" for part in parts)
    return f'<table cellspacing="0"><tr>{cells}</tr></table>'


def _render_derivation(name: str, formula: str, substituted: str, value: float) -> str:
    """Render "name = formula" and "= substituted = value" as table rows, aligned at "="."""
    render_row = '<tr><td align="right" valign="middle">{}</td><td>{}</td></tr>'.format
    first_line = _join_horizontally(["=", formula])
    second_line = _join_horizontally(["=", substituted, "=", _render_result(value)])
    return render_row(name, first_line) + render_row("", second_line)


def _render_fraction(numerator: str, denominator: str) -> str:
    render_row = '<tr><td align="center" style="white-space: nowrap; {}">{}</td></tr>'.format
    fraction_bar = f"border-bottom: 1px solid {theme.get_colors().text}"
    rows = render_row(fraction_bar, numerator) + render_row("", denominator)
    return f'<table cellspacing="0" cellpadding="2">{rows}</table>'


def _render_titled_table(title: str, rows: Iterable[Sequence[str]]) -> str:
    body = _render_table(rows, f'bgcolor="{theme.get_colors().grid}"')
    return f'<table><tr><td align="center"><b>{title}</b></td></tr><tr><td>{body}</td></tr></table>'


def _render_matrix(title: str, matrix: Floats, digits: int = 4) -> str:
    return _render_titled_table(title, _format_entries(matrix, digits))


def _render_truncated_matrix(title: str, first_rows: Floats, row_count: int) -> str:
    """Render the first rows of a matrix, with an ellipsis if `row_count` rows do not fit."""
    rows = _format_entries(first_rows[:MAX_MATRIX_ROWS], 4)
    if row_count > MAX_MATRIX_ROWS:
        rows[-1] = [VERTICAL_ELLIPSIS] * len(rows[0])
    return _render_titled_table(title, rows)


def _render_unknowns(system: NormalEquations) -> str:
    return _render_titled_table("β", ([f"<i>{escape(name)}</i>"] for name in system.names))


def _render_solution(system: NormalEquations) -> list[str]:
    rows = ([_render_result(value)] for value in system.coefficients)
    return ["&nbsp; so &nbsp;", _render_titled_table("β", rows)]


def _render_bar(fraction: float, color: str) -> str:
    """Set the length by padding, since Qt ignores the width of a nested table."""
    width = max(round(MAX_BAR_PIXELS * theme.get_scale().font * fraction), 1)
    cell = f'<td bgcolor="{color}" style="padding-left: {width}px"></td>'
    return f'<table cellspacing="0"><tr>{cell}</tr></table>'
