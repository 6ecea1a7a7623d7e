"""Spreadsheet exports: a formula for one cell, and a workbook whose fitted values are formulas."""

import textwrap
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from lsqstudio import formula
from lsqstudio.errors import FitError
from lsqstudio.export.codegen import CurveRoutine, build_lookup_table
from lsqstudio.export.context import ExportContext
from lsqstudio.export.descriptions import describe_derived_quantities, describe_fit, describe_method
from lsqstudio.export.languages import build_spreadsheet_dialect, list_unsupported_functions
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.peak_table import build_peak_sheet
from lsqstudio.export.sheets import (
    CENTER_LABEL,
    build_coefficient_sheet,
    build_covariance_sheet,
    build_curve_sheet,
    build_data_sheet,
)
from lsqstudio.export.standard_curve import build_standard_curve_sheets
from lsqstudio.export.summary import build_goodness_rows
from lsqstudio.export.warnings import append_warning_column, list_labeled_warnings, list_warnings
from lsqstudio.export.xlsx import (
    FIRST_DATA_ROW,
    ROW_PLACEHOLDER,
    ColumnFormulas,
    get_column_letters,
    write_workbook,
)
from lsqstudio.formatting import sanitize_line
from lsqstudio.formula import Name, Node
from lsqstudio.tables.writer import Sheet

MAX_FORMULA_LENGTH = 8000
"""Excel allows 8,192 characters, some of which are needed for longer row numbers."""
MAX_WORKSHEET_ROWS = 1_048_575
"""Excel's limit, less the header row."""

_MAX_STRING_LENGTH = 255
"""Excel's limit for a string in a formula."""


def render_spreadsheet_formula(context: ExportContext, options: ExportOptions) -> str:
    """Render the curve as a formula of A2, B2 and so on, or else as a lookup table."""
    unsupported, warnings = [], list_labeled_warnings(context.result)
    if routine := CurveRoutine.from_context(context):
        cells = {
            name: f"{get_column_letters(index)}{FIRST_DATA_ROW}"
            for index, name in enumerate(context.predictor_names)
        }
        if text := _build_cell_formula(routine.expression, cells, options.decimal):
            derived = describe_derived_quantities(context.result)
            notes = "".join(map(_format_formula_note, [*context.time_notes, *derived, *warnings]))
            if len(text + notes) <= MAX_FORMULA_LENGTH:
                return text + notes + "\n"
        functions = list_unsupported_functions(build_spreadsheet_dialect(), routine.value)
        unsupported = functions or ["room for this formula"]
    x, y, remarks = build_lookup_table(context, "A spreadsheet", unsupported)
    sheet = Sheet([*context.get_x_columns(x), (context.result.data.y_name, y)])
    return " ".join([*remarks, *warnings]) + "\n" + sheet.to_text(options.decimal, tabs=True)


def render_workbook(context: ExportContext, options: ExportOptions) -> bytes:
    sheets = build_workbook_sheets(context, options)
    return write_workbook(sheets, {"Data": _build_data_formulas(context)})


def build_workbook_sheets(context: ExportContext, options: ExportOptions) -> dict[str, Sheet]:
    """Build the tables that apply to this fit, by worksheet name."""
    result = context.result
    if (row_count := len(context.series or result.data)) > MAX_WORKSHEET_ROWS:
        raise FitError(
            f"A worksheet holds {MAX_WORKSHEET_ROWS:,} rows, not {row_count:,}. "
            "Export the tables as CSV."
        )
    sheets = {"Coefficients": build_coefficient_sheet(context, options)} if result.params else {}
    if result.peaks:
        sheets["Peaks"] = build_peak_sheet(context, options)
    sheets |= build_standard_curve_sheets(context)
    sheets["Data"] = build_data_sheet(context, options)
    sheets["Curve"] = build_curve_sheet(context, options)
    if result.params and result.method is not None:
        sheets["Covariance"] = build_covariance_sheet(context, options)
    first_name = next(iter(sheets))
    sheets[first_name] = append_warning_column(sheets[first_name], list_warnings(result))
    return sheets | {"About": _build_about_sheet(context)}


def _format_formula_note(note: str) -> str:
    """Write a comment inside a formula, in which N() of a string adds 0."""
    parts = textwrap.wrap(note.replace('"', "'"), _MAX_STRING_LENGTH)
    return "".join(f'+N("{part}")' for part in parts)


def _build_cell_formula(tree: Node, cells: Mapping[str, str], decimal: str = ".") -> str | None:
    """Write `tree` with each name replaced by its cell. None if unsupported or too long."""
    dialect = replace(build_spreadsheet_dialect(decimal), format_name=cells.__getitem__)
    if list_unsupported_functions(dialect, tree):
        return None
    text = "=" + dialect.write(tree).replace(" ", "")
    return text if len(text) <= MAX_FORMULA_LENGTH else None


def _format_row_reference(column: int) -> str:
    """Return the template of a reference to a cell in the same row."""
    return get_column_letters(column) + ROW_PLACEHOLDER


def _build_about_sheet(context: ExportContext) -> Sheet:
    result = context.result
    if _build_fitted_template(context):
        remark = "In Data, fitted and residual are formulas of the cells in Coefficients."
    else:
        remark = "This curve has no spreadsheet formula, so the fitted values are plain numbers."
    statistics = [f"{name}: {value}" for name, value in build_goodness_rows(result)]
    warnings = list_warnings(result)
    notes = [note for note in result.notes if note not in warnings]
    lines = [*describe_fit(context), describe_method(context), remark, *statistics, *notes]
    return Sheet([("About this fit", [sanitize_line(line) for line in lines])])


def _build_fitted_template(context: ExportContext) -> str | None:
    """Build the formula of the fitted column, with `ROW_PLACEHOLDER` for the row number."""
    # The cells of a categorical predictor hold labels, whereas its formula takes codes.
    if context.result.data.categories or (routine := CurveRoutine.from_context(context)) is None:
        return None
    names = [*context.result.params, *[CENTER_LABEL] * bool(context.result.center)]
    cells = {name: f"Coefficients!$B${row}" for row, name in enumerate(names, FIRST_DATA_ROW)}
    for column, name in enumerate(context.predictor_names, 1):
        cells[name] = _format_row_reference(column)
    # The only locals that are not parameters are the centered predictors.
    centering = {
        name: Name("x") - Name(CENTER_LABEL) if context.result.center else routine.locals[name]
        for name in routine.locals.keys() - names
    }
    text = _build_cell_formula(formula.substitute(routine.value, centering), cells)
    # The file format requires this prefix on functions newer than Excel 2007.
    return text and text.replace("GAMMA(", "_xlfn.GAMMA(")


def _build_data_formulas(context: ExportContext) -> ColumnFormulas | None:
    """Return the formulas of the fitted and residual columns of the Data worksheet."""
    routine, fitted_template = CurveRoutine.from_context(context), _build_fitted_template(context)
    if routine is None or fitted_template is None:
        return None
    y_column = len(context.predictor_names) + 1
    fitted_column, residual_column = y_column + 1, y_column + 2
    residual_template = f"={_format_row_reference(y_column)}-{_format_row_reference(fitted_column)}"
    templates = {fitted_column: fitted_template, residual_column: residual_template}
    # A spreadsheet cannot represent an infinite intermediate value, which a zero dose may produce.
    # Such rows get plain numbers.
    x = context.series.get_predictors() if context.series else context.result.data.x
    is_computable = np.isfinite(routine.evaluate_with_rounding(x, _replace_infinity_with_nan))
    return ColumnFormulas(templates, is_computable)


def _replace_infinity_with_nan(values: Any) -> Any:
    return np.where(np.isfinite(values), values, np.nan)
