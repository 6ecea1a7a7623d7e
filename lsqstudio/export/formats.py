"""The registry of export formats. To add a format, add an entry to `_ALL_FORMATS`."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lsqstudio.document.figure_style import FigureStyle
from lsqstudio.errors import FitError
from lsqstudio.export import languages, sheets, workbook
from lsqstudio.export.all_series import build_sheet_of_all_series, render_quote_of_all_series
from lsqstudio.export.batch import build_batch_sheets, render_batch_workbook
from lsqstudio.export.context import ExportContext
from lsqstudio.export.experiment import ExperimentContext
from lsqstudio.export.experiment_report import render_experiment_report
from lsqstudio.export.figures import render_image
from lsqstudio.export.latex import render_latex
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.peak_table import build_peak_sheet
from lsqstudio.export.programs import render_c, render_program
from lsqstudio.export.records import render_json
from lsqstudio.export.report import render_fit_report
from lsqstudio.export.script import render_script
from lsqstudio.export.standard_curve import build_unknowns_sheet
from lsqstudio.export.summary import render_text
from lsqstudio.export.warnings import append_warning_column, list_warnings
from lsqstudio.formatting import format_list
from lsqstudio.tables.writer import Sheet, add_byte_order_mark, write_file

RESULT, CODE, TABLES, FIGURES = "Result", "Code", "Tables", "Figures"
"""The groups in which the export dialog lists the formats."""

ALL_SERIES_FORMATS = frozenset(
    ("quote", "html", "png", "svg", "pdf", "csv", "tsv", "peaks", "unknowns", "xlsx")
)
"""These cover a whole experiment. The others describe its selected series."""

_CODE_OPTIONS = ("function_name", "inverse", "lookup_error")
_GRID_OPTIONS = ("at", "grid_from", "grid_to", "grid_points", "grid_log")
_FIGURE_OPTIONS = FigureStyle.__struct_fields__
_PAGE_LAYOUT_OPTIONS = ("preset", "plot", "font_size", "width", "height", "unit", "dpi")
_REPORT_OPTIONS = tuple(name for name in _FIGURE_OPTIONS if name not in _PAGE_LAYOUT_OPTIONS)


@dataclass(frozen=True)
class ExportFormat:
    name: str
    title: str
    group: str
    suffixes: tuple[str, ...]
    """A file suffix that several formats share selects the first of them."""
    render: Callable[[ExportContext, ExportOptions], str | bytes]
    description: str
    option_names: tuple[str, ...] = ()
    """The fields of `ExportOptions` that `render` reads."""
    is_binary: bool = False
    build_sheets: Callable[[ExportContext, ExportOptions], dict[str, Sheet]] | None = None
    """For a tabular format, builds its tables by name."""


def render_report(context: ExportContext, options: ExportOptions, image_format: str = "svg") -> str:
    """Report on the whole experiment, if `context` belongs to one."""
    if isinstance(context, ExperimentContext):
        return render_experiment_report([context.get_experiment()], options, image_format, context)
    return render_fit_report(context, options, image_format)


def _render_workbook(context: ExportContext, options: ExportOptions) -> bytes:
    if isinstance(context, ExperimentContext):
        return render_batch_workbook([context.get_experiment()], options, figure_context=context)
    return workbook.render_workbook(context, options)


def _build_workbook_sheets(context: ExportContext, options: ExportOptions) -> dict[str, Sheet]:
    if isinstance(context, ExperimentContext):
        return build_batch_sheets([context.get_experiment()], options)
    return workbook.build_workbook_sheets(context, options)


def _make_table_format(
    name: str,
    title: str,
    build_sheet: Callable[[ExportContext, ExportOptions], Sheet],
    description: str,
    option_names: tuple[str, ...] = (),
) -> ExportFormat:
    is_tsv = name == "tsv"

    def render(context: ExportContext, options: ExportOptions) -> str:
        return build_sheets(context, options)[title].to_text(options.decimal, is_tsv)

    def build_sheets(context: ExportContext, options: ExportOptions) -> dict[str, Sheet]:
        def build_with_warnings(each: ExportContext) -> Sheet:
            return append_warning_column(build_sheet(each, options), list_warnings(each.result))

        if name in ALL_SERIES_FORMATS:
            return {title: build_sheet_of_all_series(build_with_warnings, context)}
        return {title: build_with_warnings(context)}

    suffixes, option_names = (".tsv" if is_tsv else ".csv",), (*option_names, "decimal")
    return ExportFormat(
        name, title, TABLES, suffixes, render, description, option_names, build_sheets=build_sheets
    )


def _make_image_format(name: str, description: str) -> ExportFormat:
    render, is_binary = partial(render_image, name), name != "svg"
    return ExportFormat(
        name, name.upper(), FIGURES, (f".{name}",), render, description, _FIGURE_OPTIONS, is_binary
    )


def _make_code_format(language: languages.Language, suffix: str, description: str) -> ExportFormat:
    title, render = language.title, partial(render_program, language)
    return ExportFormat(title.lower(), title, CODE, (suffix,), render, description, _CODE_OPTIONS)


# fmt: off
_ALL_FORMATS = (
    ExportFormat(
        "text", "Summary", RESULT, (".txt",), render_text, "The result in words.", ("at",),
    ),
    ExportFormat(
        "quote", "Results to quote", RESULT, (".txt",), render_quote_of_all_series,
        "Each value with its standard error and unit, rounded for a text.", ("column_names",),
    ),
    ExportFormat(
        "html", "Report", RESULT, (".html", ".htm"), render_report,
        "One HTML file with its figures inside, ready to print.", _REPORT_OPTIONS,
    ),
    ExportFormat(
        "json", "JSON", RESULT, (".json",), render_json,
        "The result with every digit, for a program to read.", ("at",),
    ),
    _make_image_format("png", "A picture, for slides and documents."),
    _make_image_format("svg", "A drawing, for the web or an editor."),
    _make_image_format("pdf", "A drawing with its fonts inside, for a paper."),
    _make_table_format(
        "csv", "Coefficients", sheets.build_coefficient_sheet,
        "With their errors and intervals, as CSV.",
    ),
    _make_table_format(
        "tsv", "Coefficients with tabs", sheets.build_coefficient_sheet,
        "With tabs between the cells.",
    ),
    _make_table_format(
        "covariance", "Covariance", sheets.build_covariance_sheet, "The coefficients' covariance.",
    ),
    _make_table_format(
        "peaks", "Peaks", build_peak_sheet, "Each peak's position, height, FWHM and area.",
    ),
    _make_table_format(
        "unknowns", "Unknowns", build_unknowns_sheet, "The samples read from a standard curve.",
    ),
    _make_table_format(
        "data", "Data and residuals", sheets.build_data_sheet, "Every row, fitted or excluded.",
    ),
    _make_table_format(
        "curve", "Curve and bands", sheets.build_curve_sheet,
        "The curve on a grid of x.", _GRID_OPTIONS,
    ),
    ExportFormat(
        "xlsx", "Excel workbook", TABLES, (".xlsx",), _render_workbook,
        "Every table. The fitted values are live formulas of the coefficients.",
        _GRID_OPTIONS, is_binary=True, build_sheets=_build_workbook_sheets,
    ),
    _make_code_format(languages.PYTHON, ".py", "A function that takes numbers or numpy arrays."),
    ExportFormat(
        "c", "C", CODE, (".c", ".h"), render_c, "A function in C99. Link with -lm.",
        ("single", *_CODE_OPTIONS),
    ),
    _make_code_format(
        languages.MATLAB, ".m", "A function for MATLAB or Octave. Save it as model.m.",
    ),
    _make_code_format(languages.R, ".R", "A function that takes numbers or vectors."),
    _make_code_format(
        languages.JULIA, ".jl", "A function of numbers. For an array, call model.(x).",
    ),
    _make_code_format(languages.JAVASCRIPT, ".js", "A function of numbers."),
    ExportFormat(
        "spreadsheet", "Spreadsheet formula", CODE, (".txt",), workbook.render_spreadsheet_formula,
        "For one cell. It reads x from A2, and further predictors from B2 on.", ("decimal",),
    ),
    ExportFormat(
        "latex", "LaTeX", CODE, (".tex",), render_latex, "The equation and its coefficients.",
    ),
    ExportFormat(
        "script", "Script of the fit", CODE, (".py",), render_script, "Repeats the fit in Python.",
    ),
)
# fmt: on
FORMATS = {format.name: format for format in _ALL_FORMATS}


def find_format(name: str | None, path: str | os.PathLike[str] | None = None) -> ExportFormat:
    """Return the format called `name`, or if it is None the format for the suffix of `path`."""
    if name is not None:
        if str(name).lower() not in FORMATS:
            raise FitError(f"There is no format {name!r}. Choose {_format_choices([*FORMATS])}.")
        return FORMATS[name.lower()]
    suffix = Path(path or "").suffix.lower()
    for format in _ALL_FORMATS:
        if suffix in map(str.lower, format.suffixes):
            return format
    suffixes = _format_choices([*dict.fromkeys(format.suffixes[0] for format in _ALL_FORMATS)])
    raise FitError(
        f"Cannot infer a format from the extension of {path}. Name a format, or use {suffixes}."
    )


def render_export(
    context: ExportContext, format: str, options: ExportOptions | None = None
) -> str | bytes:
    """Return bytes if the format is binary, else text."""
    return find_format(format).render(context, options or ExportOptions())


def write_export(
    context: ExportContext,
    path: str | os.PathLike[str],
    format: str | None = None,
    options: ExportOptions | None = None,
) -> None:
    """Replace the file at `path` atomically. On failure it is left unchanged."""
    context = replace(context, output_path=Path(path))
    export_format = find_format(format, path)
    content = render_export(context, export_format.name, options)
    write_file(path, add_byte_order_mark(content, export_format.suffixes[0]))


def _format_choices(choices: list[str]) -> str:
    return format_list(choices, max_items=None, conjunction="or")
