"""HTML exports: a self-contained report, and the table that a notebook displays."""

import numpy as np

from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.uncertainty import UNDETERMINED_REASON
from lsqstudio.errors import FitError
from lsqstudio.export import analysis_tables, html, summary
from lsqstudio.export.context import ExportContext, SourceRows
from lsqstudio.export.descriptions import (
    describe_levels,
    describe_method,
    describe_x_shift,
    find_consecutive_runs,
)
from lsqstudio.export.figures import render_image
from lsqstudio.export.latex import build_equation_lines
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.peak_table import build_peak_rows
from lsqstudio.export.standard_curve import (
    build_sample_rows,
    build_standard_rows,
    compute_standard_curve,
    describe_limits,
)
from lsqstudio.formatting import format_count, format_list

MAX_LISTED_ROWS = 40
"""More omitted or edited rows than this are reported as ranges, without their values."""
_MAX_LISTED_RANGES = 200
_IMAGE_DPI = {"svg": 200, "png": 88}
"""An SVG rasterizes only its dense layers. A PNG is previewed at its size in pixels."""
_NO_FINDINGS = "<p>The checks of the residuals and the parameters found no fault.</p>"


def render_fit_report(
    context: ExportContext, options: ExportOptions, image_format: str = "svg"
) -> str:
    """Render the report. `image_format` may be "png", for a viewer with poor SVG support."""
    data = context.result.data
    title = options.title or f"{data.y_name} against {format_list(data.column_names.x)}"
    sections = {
        "Equation": _render_equation(context),
        "Coefficients": _render_estimates(context),
        "Unknowns": render_standard_curve(context),
        "Verdict": _render_verdict(context.result),
        "Tests": _render_tests(context.result),
        "Predictions": html.format_table(summary.build_prediction_rows(context, options)),
        "Rows left out or edited": _render_flagged_rows(context),
        "Method": f"<p>{html.escape_text(describe_method(context))}</p>",
        "Loss surface": _render_surface(context, image_format),
    }
    plot_options = options.fit_to_page().replace_fields(plot="fit_residuals", title="")
    body = [
        html.format_elements("h1", [title]),
        html.format_key_value_table(summary.build_setup_rows(context)),
        render_figure(context, plot_options, image_format, "The data, the curve and the residuals"),
        *html.format_sections(sections),
    ]
    return html.format_page(title, body)


def render_standard_curve(context: ExportContext) -> str:
    """Render the unknowns and the standards, or return "" if there are no unknowns."""
    if (curve := compute_standard_curve(context)) is None:
        return ""
    tables = build_sample_rows(curve, context), build_standard_rows(curve, context)
    return "".join(map(html.format_table, tables)) + html.format_elements(
        "p", [describe_limits(curve)]
    )


def render_notebook_html(context: ExportContext) -> str:
    result = context.result
    statistics = (f"{name}: {value}" for name, value in summary.build_goodness_rows(result))
    setup = f"{result.model}, loss {result.loss}, penalty {result.penalty}"
    content = (
        f"<p><b>{html.escape_text(setup)}</b><br>{html.escape_text(' · '.join(statistics))}</p>"
        f"{_render_estimates(context)}{html.format_bullet_list(result.notes)}"
    )
    # These classes stop MathJax from treating dollar signs as math delimiters.
    return f'<div class="tex2jax_ignore mathjax_ignore">{content}</div>'


def _render_equation(context: ExportContext) -> str:
    import ziamath

    if not (lines := build_equation_lines(context)):
        return ""
    ziamath.config.svg2 = False  # Plain paths, which every viewer supports.
    lines = [f"y = {lines[0]}", *(rf"\qquad {line}" for line in lines[1:])]
    images = "".join(
        html.format_inline_image(ziamath.Latex(line, size=17).svg(), line) for line in lines
    )
    result, data = context.result, context.result.data
    names = zip(("y", *context.predictor_names), (data.y_name, *data.x_names), strict=True)
    definitions = [f"{symbol} is {name}." for symbol, name in names if symbol != name]
    definitions += describe_levels(context)
    source = html.escape_text(str(result.equation))
    return (
        f"{images}<p>{html.escape_text(' '.join([*definitions, *context.time_notes]))}</p>"
        f"<p><small>With every digit:</small> <code>{source}</code></p>"
    )


def _render_estimates(context: ExportContext) -> str:
    result = context.result
    tables = [
        summary.build_coefficient_rows(result),
        summary.build_derived_rows(result),
        build_peak_rows(result),
        summary.build_selection_frequency_rows(result),
    ]
    remarks = " ".join([*describe_x_shift(context), *summary.describe_missing_errors(result)])
    footnote = f"<p><small>{html.escape_text(remarks)}</small></p>" if remarks else ""
    return "".join(map(html.format_table, tables)) + footnote


def _render_verdict(result: FitResult) -> str:
    has_problem = (
        UNDETERMINED_REASON in result.fast_uncertainty.reasons.values()
        or not result.solution.is_converged
        or any(finding.serious for finding in result.verdict)
    )
    statistics = html.format_key_value_table(summary.build_goodness_rows(result))
    return (
        ("" if has_problem else _NO_FINDINGS) + html.format_bullet_list(result.notes) + statistics
    )


def _render_tests(result: FitResult) -> str:
    """Tabulate the hypothesis tests of a regression, without the undefined ones."""
    if not (result.solution.curve.is_linear and result.equation):
        return ""
    table = analysis_tables.build_significance_table(result)
    rows = [row[:-1] for row in table if analysis_tables.UNDEFINED_CELL not in row]
    return html.format_table(rows) if len(rows) > 1 else ""


def render_figure(
    context: ExportContext, options: ExportOptions, image_format: str, alt_text: str
) -> str:
    options = options.replace_fields(dpi=_IMAGE_DPI[image_format])
    return html.format_inline_image(render_image(image_format, context, options), alt_text)


def _render_surface(context: ExportContext, image_format: str) -> str:
    options = ExportOptions(plot="surface", width=11, height=7.5)
    try:
        return render_figure(context, options, image_format, "The loss surface")
    except FitError:
        return ""  # The curve has no free parameters.


def _render_flagged_rows(context: ExportContext) -> str:
    """List the omitted and edited rows with their values or, if there are many, as ranges."""
    rows = SourceRows.from_context(context)
    if not (flagged := rows.flagged):
        return ""
    indices = np.unique(np.concatenate(list(flagged.values())))
    if len(indices) > MAX_LISTED_ROWS:
        return html.format_bullet_list(_describe_row_ranges(rows, status) for status in flagged)
    columns = [*context.get_x_columns(rows.x), (context.result.data.y_name, rows.y)]
    statuses = rows.get_statuses()
    header = [rows.number_label.capitalize(), *(name for name, _ in columns), "Status"]
    body = [
        [
            str(rows.numbers[index]),
            *(_format_cell(values[index]) for _, values in columns),
            statuses[index],
        ]
        for index in indices
    ]
    return html.format_table([header, *body])


def _format_cell(value: object) -> str:
    return (
        value or "missing" if isinstance(value, str) else f"{value:.12g}".replace("nan", "missing")
    )


def _describe_row_ranges(rows: SourceRows, status: str) -> str:
    numbers = rows.numbers[rows.flagged[status]]
    ranges = [
        f"{first}–{last}" if last > first else str(first)
        for first, last in find_consecutive_runs(numbers)
    ]
    location = f"{rows.number_label}s {format_list(ranges, max_items=_MAX_LISTED_RANGES)}"
    return f"{format_count(len(numbers), 'row')} {status}, on {location}."
