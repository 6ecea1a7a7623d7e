"""The rounded summary of one fit, for the terminal, the report, LaTeX and the window."""

import math

import numpy as np

from lsqstudio import formula
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.analysis.units import infer_units
from lsqstudio.export.analysis_tables import build_prediction_table
from lsqstudio.export.context import ExportContext
from lsqstudio.export.descriptions import describe_edits, describe_levels
from lsqstudio.export.fit_range import format_fit_range
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.peak_table import build_peak_rows
from lsqstudio.export.standard_curve import (
    build_sample_rows,
    build_standard_rows,
    compute_standard_curve,
    describe_limits,
)
from lsqstudio.export.text_table import (
    TextTable,
    align_columns,
    align_columns_with_remarks,
    join_blocks,
)
from lsqstudio.formatting import (
    format_error,
    format_interval,
    format_list,
    format_percent,
    format_value,
    round_to_error,
    sanitize_line,
)
from lsqstudio.solver.data import get_predictor_columns
from lsqstudio.solver.sampling import subsample

_MAX_ROUNDING_DEVIATION = 1e-3
"""How far rounding the coefficients may move the curve, as a fraction of the range of y."""
_ROUNDING_CHECK_POINTS = 60
_MAX_ROUNDING_REFINEMENTS = 4


def render_text(context: ExportContext, options: ExportOptions) -> str:
    """Render the summary of a fit as plain text."""
    result = context.result
    notes = [*result.notes, *describe_missing_errors(result)]
    blocks = [
        align_columns(build_setup_rows(context), right_align=False),
        [f"y = {result.equation}", *map(sanitize_line, describe_levels(context))]
        if result.equation
        else [],
        align_columns(build_coefficient_rows(result)),
        align_columns(build_derived_rows(result)),
        align_columns(build_peak_rows(result)),
        align_columns(build_selection_frequency_rows(result)),
        align_columns(build_goodness_rows(result), right_align=False),
        align_columns(build_prediction_rows(context, options)),
        *list_standard_curve_blocks(context),
        [f"Note: {sanitize_line(note)}" for note in notes],
    ]
    return join_blocks(blocks) + "\n"


def list_standard_curve_blocks(context: ExportContext) -> list[list[str]]:
    if (curve := compute_standard_curve(context)) is None:
        return []
    samples = align_columns_with_remarks(build_sample_rows(curve, context))
    return [samples, align_columns(build_standard_rows(curve, context)), [describe_limits(curve)]]


def build_setup_rows(context: ExportContext) -> TextTable:
    result, data = context.result, context.result.data
    columns = f"{data.y_name} against {format_list(data.column_names.x)}"
    source = f" in {context.source}" if context.source else ""
    options = result.solution.problem.options
    x_range = format_fit_range(options.x_range)
    return [
        ["Data", columns + source],
        ["Model", result.model],
        ["Loss", result.loss],
        ["Penalty", result.penalty],
        *([["Range", x_range]] if x_range else []),
        *([["Edits", "; ".join(edits)]] if (edits := describe_edits(context)) else []),
        *(["Derived", f"{label} = {text}"] for label, text in options.derived.items()),
    ]


def build_coefficient_rows(result: FitResult, has_terms: bool = True) -> TextTable:
    """Return a header and one row per parameter, or no rows for a nonparametric curve."""
    precisions = compute_rounding_precisions(result, result.stderr, _MAX_ROUNDING_DEVIATION)
    terms = result.terms if has_terms else {}
    rows = _build_estimate_rows("Parameter", result.estimates, precisions, result)
    for row, name in zip(rows[1:], result.params, strict=True):
        row[0] += f"  {terms[name]}" if name in terms else ""
    return rows


def build_derived_rows(result: FitResult) -> TextTable:
    errors = {name: estimate.error for name, estimate in result.derived.items()}
    return _build_estimate_rows("Derived", result.derived, errors, result)


def build_goodness_rows(result: FitResult) -> TextTable:
    # Resolve 1 - R², so that a good fit is not rounded up to a perfect one.
    r2_precision = result.r2 and min(1e-4, abs(1 - result.r2) + 1e-11)
    rows = [
        ["Points", f"{result.points:,}"],
        ["RMSE", format_value(result.rmse)],
        ["Max error", format_value(result.max_error)],
        ["R²", format_value(result.r2, r2_precision)],
    ]
    if result.deviance is not None:
        rows.append(["Deviance", format_value(result.deviance)])
    if result.reduced_chi2 is not None:
        rows.append(["Reduced χ²", f"{result.reduced_chi2:.3g}"])
    if result.params and result.method:
        rows.append(["Errors", result.method])
    return rows


def build_selection_frequency_rows(result: FitResult) -> TextTable:
    """Return the fraction of bootstrap refits in which a sparse penalty selected each term."""
    rows = [[name, f"{fraction:.0%}"] for name, fraction in result.kept.items()]
    return [["Term", "Refits that kept it"], *rows] if rows else []


def build_prediction_rows(context: ExportContext, options: ExportOptions) -> TextTable:
    """Return the predictions at `options.at`, or no rows if there are no such points."""
    if not options.at:
        return []
    return build_prediction_table(context.result, context.get_prediction_points(options))


def describe_missing_errors(result: FitResult) -> list[str]:
    """Explain why parameters have no standard error, with one sentence per reason."""
    names_by_reason: dict[str, list[str]] = {}
    for name, estimate in result.estimates.items():
        if estimate.error is None and estimate.reason:
            names_by_reason.setdefault(estimate.reason, []).append(name)
    return [
        f"No error for {format_list(names)}. {reason}" for reason, names in names_by_reason.items()
    ]


def compute_rounding_precisions(
    result: FitResult, errors: dict[str, float | None], max_deviation: float
) -> dict[str, float | None]:
    """Return the precision to which each parameter may be rounded.

    This is its entry in `errors`, tightened if terms cancel so that rounding would move the curve
    by more than `max_deviation` times the range of y.
    """
    tree, params = result.solution.curve.build_tree(), result.params
    if tree is None:
        return errors
    x, y = (subsample(values, _ROUNDING_CHECK_POINTS) for values in (result.data.x, result.data.y))
    exact_curve, tolerance = result.predict(x), max_deviation * (np.ptp(y) or math.inf)
    precisions = errors
    for _ in range(_MAX_ROUNDING_REFINEMENTS):
        rounded = {name: round_to_error(value, precisions[name]) for name, value in params.items()}
        rounded_curve = formula.evaluate(tree, get_predictor_columns(x) | rounded)
        deviation = np.abs(rounded_curve - exact_curve).max()
        if not tolerance < deviation < math.inf:
            break
        factor = tolerance / (3 * deviation)
        precisions = {
            name: factor * min(precisions[name] or 1e-4 * abs(value), 10 * abs(value))
            for name, value in params.items()
        }
    return precisions


def _build_estimate_rows(
    title: str,
    estimates: dict[str, Estimate],
    precisions: dict[str, float | None],
    result: FitResult,
) -> TextTable:
    header = [title, "Value", "Std. error", f"{format_percent(result.level)} interval"]
    rows = [
        [
            name,
            format_value(estimate.value, precisions[name]),
            format_error(estimate.error),
            format_interval(estimate.interval, estimate.error, " to "),
        ]
        for name, estimate in estimates.items()
    ]
    if (units := infer_units(result.solution)).keys() & estimates.keys():
        header, rows = [*header, "Unit"], [[*row, units.get(row[0], "")] for row in rows]
    return [header, *rows] if rows else []
