"""The commands for one series: `fit`, `diagnose`, `compare`, `suggest` and `predict`."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from lsqstudio.analysis import peak_finding
from lsqstudio.analysis.comparison import compare as compare_fits
from lsqstudio.analysis.points import decode_points
from lsqstudio.batch import fit_selected_series
from lsqstudio.cli import flags
from lsqstudio.cli.flags import parse_float, parse_floats
from lsqstudio.cli.loading import ColumnSelection, Template, load_input
from lsqstudio.cli.overwrite import check_replaceable, force_flag
from lsqstudio.cli.streams import print_warnings
from lsqstudio.document import Document
from lsqstudio.document.option_reconciliation import NO_CONSTRAINTS, NO_START
from lsqstudio.document.storage import check_target_is_not_source, save_document
from lsqstudio.errors import FitError
from lsqstudio.export import ExportContext, ExportOptions, analysis_tables, text_table
from lsqstudio.export.formats import FORMATS, find_format, render_export, write_export
from lsqstudio.export.prediction_table import read_prediction_points
from lsqstudio.export.records import convert_to_json_types, encode_json, list_point_records
from lsqstudio.export.warnings import list_warnings
from lsqstudio.formatting import sanitize_line
from lsqstudio.tables import ReadOptions, Table, read_table
from lsqstudio.tables.table import match_rows
from lsqstudio.tables.writer import check_distinct_targets
from lsqstudio.typing import Mask

Points = tuple[tuple[float | str, ...], ...]

# The JSON keys of `diagnose`, which are also attribute names.
_STATISTIC_KEYS = ("adjusted_r2", "reduced_chi2", "aicc", "bic")
_TEST_KEYS = ("anova", "regression", "lack_of_fit", "constraints", "goodness", "t_tests")
_INFLUENCE_KEYS = ("standardised", "leverage", "cooks_distance")
_FINDING_KEYS = ("kind", "headline", "detail", "serious")


@click.command()
@click.argument("file")
@flags.column_flags
@flags.fit_flags
@flags.template_flags
@flags.prediction_flag
@flags.prediction_file_flag
@click.option("--bootstrap", type=int, metavar="N", help="Estimate the errors from N refits.")
@click.option(
    "--find-peaks", is_flag=True, help="Choose the number of peaks, of --model's shape, by BIC."
)
@click.option("--format", metavar="F", help=f"{', '.join(FORMATS)}. [default: text]")
@flags.output_flag
@click.option("--save", metavar="DOC.lsq", help="Also save the data and settings as a document.")
@force_flag
@flags.export_flags
@flags.read_flags
def fit(
    file: str,
    columns: ColumnSelection,
    fit_keywords: dict[str, Any],
    template: Template | None,
    at: Points,
    at_file: str | None,
    bootstrap: int | None,
    find_peaks: bool,
    format: str | None,
    output: str | None,
    save: str | None,
    force: bool,
    export_keywords: dict[str, Any],
    read_options: ReadOptions,
) -> None:
    """Fit a curve to FILE (- for standard input) and print the result."""
    check_distinct_targets(output, save)
    format = find_format(format if format or output else "text", output).name
    if template:
        template.check_flags(read_options, columns)
        document = template.apply_to([Path(file)], fit_keywords)
    else:
        document = load_input(file, read_options, columns, fit_keywords)
    check_target_is_not_source(output, document.series, file)
    if output and at_file and Path(output).resolve() == Path(at_file).resolve():
        raise FitError(f"--output would replace {at_file}, which --at-file reads.")
    if not force:
        check_replaceable(output, save, document.series)
    if find_peaks:
        document = _find_peaks(document)
    result = fit_selected_series(document)
    if bootstrap is not None:
        result = result.bootstrap(bootstrap)
    context = ExportContext.from_document(result, document, document.current)
    export_options = ExportOptions.from_keywords(document.figure, **export_keywords)
    export_options = export_options.replace_fields(at=_collect_points(context, at, at_file))
    if save:
        save_document(replace(document, figure=export_options.figure_style), save)
    if output:
        write_export(context, output, format, export_options)
    else:
        click.echo(render_export(context, format, export_options), nl=False)
    print_warnings(list_warnings(result), is_displayed=format == "text" and not output)


def _collect_points(context: ExportContext, at: Points, at_file: str | None) -> Points:
    """Return the points of --at, followed by those of --at-file."""
    if at_file is None:
        return at
    x = read_prediction_points(context, read_table(at_file))
    return (*at, *map(tuple, decode_points(context.result.data, x)))


def _find_peaks(document: Document) -> Document:
    """Equalities and derived quantities may name peaks that only the selected model has."""
    options = document.options
    named = {"equalities": options.equalities, "derived": options.derived}
    document = document.with_options(equalities=(), derived={})
    found = peak_finding.find_peaks(fit_selected_series(document).solution, document.options)
    return replace(document, options=found.replace_fields(**named))


class AnalysisOutput(NamedTuple):
    """The output of an analysis command: `record` as JSON, or `tables` and `sentences` as text."""

    record: dict[str, Any]
    tables: list[text_table.TextTable]
    sentences: list[str]


def _make_analysis_command(analyze: Callable[..., AnalysisOutput]) -> click.Command:
    """Make a command that loads FILE as `fit` does, and prints `analyze(document, **flags)`."""

    @click.command()
    @click.argument("file")
    @flags.column_flags
    @flags.fit_flags
    @flags.text_or_json_flag
    @flags.read_flags
    @functools.wraps(analyze)
    def command(
        file: str,
        columns: ColumnSelection,
        fit_keywords: dict[str, Any],
        read_options: ReadOptions,
        format: str,
        **other_flags: Any,
    ) -> None:
        output = analyze(load_input(file, read_options, columns, fit_keywords), **other_flags)
        if format == "json":
            click.echo(encode_json(convert_to_json_types(output.record)), nl=False)
        else:
            tables = map(text_table.align_columns_with_remarks, output.tables)
            click.echo(text_table.join_blocks([*tables, [*map(sanitize_line, output.sentences)]]))

    return command


@_make_analysis_command
def diagnose(document: Document) -> AnalysisOutput:
    """Report the problems of a fit, with its statistics and tests."""
    result, lines = fit_selected_series(document), document.current.table.lines
    record = _get_attributes(result.statistics, (*_STATISTIC_KEYS, *_TEST_KEYS))
    record["correlations"] = result.uncertainty.correlations
    record["rows"] = _get_attributes(result.influence, _INFLUENCE_KEYS)
    record["rows"]["line"] = lines[result.data.row_indices]
    record["verdict"] = [
        _get_attributes(finding, _FINDING_KEYS) | {"lines": lines[finding.rows]}
        for finding in result.verdict
    ]
    sentences = result.notes or ["No fault was found."]
    return AnalysisOutput(record, analysis_tables.build_diagnostic_tables(result), sentences)


@_make_analysis_command
@click.option("--with", "other_models", multiple=True, metavar="M", help="Another model to fit.")
@click.option(
    "--hold-out", metavar="0.2|COL=VALUE", help="The test rows: a fraction, or a column's value."
)
def compare(
    document: Document, other_models: tuple[str, ...], hold_out: str | None
) -> AnalysisOutput:
    """Compare --model with others, by AICc, BIC, cross-validation and F tests."""
    # Options that name parameters apply only to --model.
    cleared_options = NO_CONSTRAINTS | NO_START | {"penalised": ()}
    results = {document.options.model: fit_selected_series(document)}
    for model in other_models:
        name = f"{model} (free)" if model in results else model
        results[name] = fit_selected_series(document.with_options(model=model, **cleared_options))
    comparison = compare_fits(results)
    hold_outs = {}
    if hold_out is not None:
        test_rows = _parse_hold_out(document.current.table, hold_out)
        hold_outs = {name: result.hold_out(test_rows) for name, result in results.items()}
    record = vars(comparison) | _get_attributes(comparison, ("conclusion", "weights"))
    record["hold_out"] = {
        name: _get_attributes(errors, ("training_rmse", "test_rmse"))
        for name, errors in hold_outs.items()
    }
    table = analysis_tables.build_comparison_table(comparison, hold_outs)
    sentences = [comparison.conclusion, *analysis_tables.describe_nested_tests(comparison)]
    return AnalysisOutput(record, [table], sentences if other_models else [])


@_make_analysis_command
@click.option("--count", type=click.IntRange(1), default=5, help="How many to list. [default: 5]")
def suggest(document: Document, count: int) -> AnalysisOutput:
    """Fit polynomials and the named models, and list the best."""
    suggestions = fit_selected_series(document.with_options(model="poly(0)")).suggest(count)
    records = [
        {"model": item.model, "score": item.score, "params": item.solution.curve.params}
        for item in suggestions
    ]
    table = analysis_tables.build_suggestion_table(suggestions)
    return AnalysisOutput({"suggestions": records}, [table], [])


@_make_analysis_command
@flags.prediction_flag
@flags.prediction_file_flag
@click.option("--x-for", multiple=True, type=parse_float, metavar="Y", help="Each x with this y.")
@click.option("--exact", is_flag=True, help="The y of --x-for is exact, rather than measured.")
@click.option("--slope", multiple=True, type=parse_float, metavar="X", help="The slope at this x.")
@click.option("--area", multiple=True, type=parse_floats, metavar="A,B", help="The integral.")
@click.option("--extrema", is_flag=True, help="The maxima and minima within the range of x.")
def predict(
    document: Document,
    at: Points,
    at_file: str | None,
    x_for: tuple[float, ...],
    exact: bool,
    slope: tuple[float, ...],
    area: tuple[tuple[float, ...], ...],
    extrema: bool,
) -> AnalysisOutput:
    """Compute values from the fitted curve, each with its interval."""
    if not (at or at_file or x_for or slope or area or extrema):
        raise FitError(
            "Give at least one of --at, --at-file, --x-for, --slope, --area and --extrema."
        )
    if any(len(limits) != 2 for limits in area):
        raise FitError("--area takes two numbers, as in --area 0,10.")
    result = fit_selected_series(document)
    context = ExportContext(result, document.current)
    points = context.get_prediction_points(ExportOptions(at=_collect_points(context, at, at_file)))
    band = result.band(points)
    record = {
        "at": [
            {
                "x": point,
                "y": band.y[index],
                "extrapolated": band.extrapolated[index],
                "confidence": band.confidence[:, index],
                "prediction": band.prediction[:, index],
            }
            for index, point in enumerate(list_point_records(result.data, points))
        ],
        "x_for": [{"y": y, "solutions": result.inverse(y, not exact)} for y in x_for],
        "slope": [{"x": x, **result.slope(x)._asdict()} for x in slope],
        "area": [{"x": limits, **result.area(*limits)._asdict()} for limits in area],
        "extrema": result.extrema() if extrema else [],
        "notes": result.notes,
    }
    tables = [
        analysis_tables.build_prediction_table(result, points),
        analysis_tables.build_inverse_table(result, x_for, not exact),
        analysis_tables.build_slope_table(result, slope),
        analysis_tables.build_area_table(result, area),
        analysis_tables.build_extrema_table(result) if extrema else [],
    ]
    return AnalysisOutput(record, [table for table in tables if len(table) > 1], result.notes)


def _get_attributes(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _parse_hold_out(table: Table, text: str) -> float | Mask:
    """Parse a fraction of the rows, or COL=VALUE as a mask of the rows that have that value."""
    column, separator, value = text.rpartition("=")
    if separator:
        return match_rows(table.columns[table.get_column_index(column.strip())], value.strip())
    try:
        return parse_float(text)
    except ValueError:
        raise FitError(
            f"--hold-out takes a fraction such as 0.2, or a label such as split=test, not {text!r}."
        ) from None
