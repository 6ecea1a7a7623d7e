"""Export of a batch: one table row, or one JSON record, per series."""

import os
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lsqstudio.analysis.global_fit import GlobalFitResult
from lsqstudio.analysis.points import format_label
from lsqstudio.analysis.uncertainty import ValueWithError
from lsqstudio.document.series_list import join_names
from lsqstudio.document.unknowns import SampleColumns
from lsqstudio.errors import FitError
from lsqstudio.export.all_series import concatenate_sheets
from lsqstudio.export.context import ExportContext
from lsqstudio.export.experiment import (
    BatchEntry,
    Experiment,
    describe_test,
    infer_common_units,
    label_with_units,
)
from lsqstudio.export.experiment_report import (
    build_ratio_rows,
    build_test_sheet,
    describe_experiment_method,
    render_experiment_report,
)
from lsqstudio.export.figures import render_image
from lsqstudio.export.fit_range import format_fit_range
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.records import build_record, convert_to_json_types, encode_json
from lsqstudio.export.sheets import CENTER_LABEL
from lsqstudio.export.standard_curve import build_standard_curve_sheets
from lsqstudio.export.summary import list_standard_curve_blocks
from lsqstudio.export.text_table import align_columns, align_columns_with_remarks, join_blocks
from lsqstudio.export.warnings import append_warning_column, list_sharing_warnings
from lsqstudio.export.xlsx import write_workbook
from lsqstudio.formatting import (
    format_count,
    format_exact,
    format_list,
    format_percent,
    format_value,
    format_with_error,
    sanitize_line,
)
from lsqstudio.progress import checkpoint
from lsqstudio.solver.batch.parallel import map_tasks
from lsqstudio.tables.writer import Sheet, SheetCells
from lsqstudio.typing import Floats

BATCH_FORMATS = {
    "text": ".txt",
    "json": ".json",
    "csv": ".csv",
    "tsv": ".tsv",
    "xlsx": ".xlsx",
    "html": ".html",
    "png": ".png",
    "svg": ".svg",
    "pdf": ".pdf",
}
"""The file suffix of each format."""
VERDICT_OK = "OK"
RATIO_SUFFIX = " ratio"
_MAX_FIGURES = 20

T = TypeVar("T")
Interval = tuple[float | None, float | None]


class BatchRow(NamedTuple):
    """The table row of one series."""

    entry: BatchEntry
    estimates: dict[str, ValueWithError]
    """The parameters, then the derived quantities, then any ratios to the reference."""
    verdict: str
    """The headlines of the serious findings, `VERDICT_OK`, or the error message."""

    @classmethod
    def from_entry(cls, entry: BatchEntry, include_verdict: bool = True) -> "BatchRow":
        if (result := entry.result) is None:
            return cls(entry, {}, entry.error or "")
        estimates = result.tabulate_estimates()
        estimates |= {name + RATIO_SUFFIX: ratio[:2] for name, ratio in entry.ratios.items()}
        if not include_verdict:
            return cls(entry, estimates, "")
        headlines = " ".join(finding.headline for finding in result.serious_findings)
        return cls(entry, estimates, headlines or VERDICT_OK)


def find_batch_format(name: str | None, path: str | os.PathLike[str] | None = None) -> str:
    """Return the key of `BATCH_FORMATS` for `name`, or if it is None for the suffix of `path`."""
    names_by_suffix = {suffix: key for key, suffix in BATCH_FORMATS.items()}
    format = str(name or names_by_suffix.get(Path(path or "").suffix.lower(), "")).lower()
    if format not in BATCH_FORMATS:
        requested = repr(name) if name else f"the extension of {path}"
        available = format_list(list(BATCH_FORMATS))
        raise FitError(f"The formats of a batch are {available}, not {requested}.")
    return format


def render_batch(
    experiments: Sequence[Experiment], format: str, options: ExportOptions, jobs: int | None = 1
) -> str | bytes:
    """Return bytes for a workbook, PNG or PDF, else text. Intervals use up to `jobs` processes."""
    match format := find_batch_format(format):
        case "json":
            return encode_json(
                [r for each in experiments for r in _build_records(each, options, jobs)]
            )
        case "text":
            return "\n".join(_render_text(each, options) for each in experiments)
        case "html":
            return render_experiment_report(experiments, options)
        case "xlsx":
            return render_batch_workbook(experiments, options, jobs)
        case "png" | "svg" | "pdf":
            if len(experiments) > 1:
                raise FitError(f"A figure shows one experiment, not {len(experiments):,}.")
            if (context := experiments[0].build_figure_context()) is None:
                raise FitError("There is no figure, because no series has a fit.")
            return render_image(format, context, options)
    sheet = build_batch_sheet(build_batch_rows(list_entries(experiments)), options)
    return sheet.to_text(options.decimal, tabs=format == "tsv")


def render_batch_workbook(
    experiments: Sequence[Experiment],
    options: ExportOptions,
    jobs: int | None = 1,
    figure_context: ExportContext | None = None,
) -> bytes:
    """`figure_context` replaces the default figure of all the series."""
    plot = options.fit_to_page().replace_fields(plot="fit", dpi=150)
    contexts = [
        figure_context or each.build_figure_context() for each in experiments[:_MAX_FIGURES]
    ]
    images = [render_image("png", context, plot) for context in contexts if context]
    figures = [image for image in images if isinstance(image, bytes)]
    return write_workbook(build_batch_sheets(experiments, options, jobs), figures=figures)


def build_batch_sheets(
    experiments: Sequence[Experiment], options: ExportOptions, jobs: int | None = 1
) -> dict[str, Sheet]:
    """Build the tables of the workbook, by worksheet name."""
    entries = list_entries(experiments)
    intervals = _map_entries(_compute_intervals, entries, entries, jobs)
    parts: defaultdict[str, list[tuple[str, Sheet]]] = defaultdict(list)
    about = []
    for experiment in experiments:
        if len(tests := build_test_sheet(experiment)):
            parts["Tests"].append((experiment.name, tests))
        for entry in filter(_has_unknowns, experiment.entries):
            for name, sheet in build_standard_curve_sheets(experiment.get_context(entry)).items():
                parts[name].append((join_names(experiment.name, entry.name), sheet))
        about += [*_describe_batch(experiment), *describe_experiment_method(experiment)]
        if units := infer_common_units(experiment.entries):
            about.append("Units: " + "; ".join(f"{name} in {unit}" for name, unit in units.items()))
    return {
        "Series": build_batch_sheet(build_batch_rows(entries), options, intervals),
        **{
            name: concatenate_sheets(each, "file" if name == "Tests" else "series")
            for name, each in parts.items()
        },
        "About": Sheet([("About", about)]),
    }


def list_entries(experiments: Sequence[Experiment]) -> list[BatchEntry]:
    return [
        entry._replace(name=join_names(experiment.name, entry.name))
        for experiment in experiments
        for entry in experiment.entries
    ]


def _has_unknowns(entry: BatchEntry) -> bool:
    return entry.result is not None and entry.result.data.unknowns is not None


def _compute_intervals(entry: BatchEntry) -> dict[str, Interval | None]:
    estimates = entry.result.estimates | entry.result.derived if entry.result else {}
    return {name: estimate.interval for name, estimate in estimates.items()}


def build_batch_rows(entries: Sequence[BatchEntry], include_verdict: bool = True) -> list[BatchRow]:
    """Build one row per entry. Verdicts take most of the time, and so are optional."""
    rows = []
    for index, entry in enumerate(entries):
        checkpoint(index / len(entries))
        rows.append(BatchRow.from_entry(entry, include_verdict))
    return rows


def list_estimate_names(rows: Sequence[BatchRow]) -> list[str]:
    """Return the union of the rows' estimate names, in order of first appearance."""
    return list(dict.fromkeys(name for row in rows for name in row.estimates))


def build_batch_sheet(
    rows: Sequence[BatchRow],
    options: ExportOptions,
    intervals: Sequence[Mapping[str, Interval | None]] = (),
) -> Sheet:
    """A ratio always has its interval. `intervals` gives those of each row's other estimates."""
    entries = [row.entry for row in rows]
    first_result = next((entry.result for entry in entries if entry.result), None)
    level = format_percent(first_result.level) if first_result else ""
    all_intervals = [
        {**known, **{name + RATIO_SUFFIX: ratio.interval for name, ratio in entry.ratios.items()}}
        for entry, known in zip(entries, intervals or [{}] * len(rows), strict=True)
    ]
    columns: list[tuple[str, SheetCells]] = [("series", [entry.name for entry in entries])]
    if np.isfinite(series_values := np.array([entry.value for entry in entries], float)).any():
        columns.append(("series value", series_values))
    for name in list_estimate_names(rows):
        values, errors = np.array([row.estimates.get(name, (None, None)) for row in rows], float).T
        columns += [(name, values), (f"{name} stderr", errors)]
        if any(limits := [each.get(name) for each in all_intervals]):
            lower, upper = np.array([each or (None, None) for each in limits], float).T
            columns += [(f"{name} {level} low", lower), (f"{name} {level} high", upper)]
    if np.nan_to_num(centers := _collect_attribute(entries, "center")).any():
        columns.append((CENTER_LABEL, centers))
    columns += [
        *_build_prediction_columns(entries, options),
        ("points", np.nan_to_num(_collect_attribute(entries, "points")).astype(np.intp)),
        ("rss", _collect_attribute(entries, "rss")),
        ("r2", _collect_attribute(entries, "r2")),
        ("verdict", [row.verdict if row.entry.result else "" for row in rows]),
        ("error", [entry.error or "" for entry in entries]),
    ]
    return append_warning_column(Sheet(columns), list_sharing_warnings(first_result))


def _collect_attribute(entries: Sequence[BatchEntry], name: str) -> Floats:
    """Return an attribute of each result, with NaN where there is no result or no value."""
    return np.array([entry.result and getattr(entry.result, name) for entry in entries], float)


def _build_prediction_columns(
    entries: Sequence[BatchEntry], options: ExportOptions
) -> list[tuple[str, Floats]]:
    predictions = np.full((len(entries), len(options.at)), np.nan)
    for index, entry in enumerate(entries):
        if entry.result and options.at:
            x = ExportContext(entry.result).get_prediction_points(options)
            predictions[index] = entry.result.predict(x)
    headers = (f"y at {', '.join(map(format_label, point))}" for point in options.at)
    return list(zip(headers, predictions.T, strict=True))


def _map_entries(
    function: Callable[[Any], T],
    tasks: Sequence[Any],
    entries: Sequence[BatchEntry],
    jobs: int | None,
) -> list[T]:
    """Return `function` of each entry's task. Only single fits are worth sending to processes."""
    is_single = [bool(entry.result and entry.result.is_standalone) for entry in entries]
    single_outputs = map_tasks(function, list(compress(tasks, is_single)), jobs)
    outputs = []
    for task, is_sent in zip(tasks, is_single, strict=True):
        outputs.append(next(single_outputs) if is_sent else function(task))
        checkpoint(len(outputs) / len(tasks))
    return outputs


def _build_records(
    experiment: Experiment, options: ExportOptions, jobs: int | None
) -> list[dict[str, Any]]:
    entries, document = list_entries([experiment]), experiment.document
    tasks = [(e, options, (document.sample_column, document.dilution_column)) for e in entries]
    tests = {
        name: {
            "f": each.test.statistic,
            "df": [int(dof) if dof % 1 == 0 else dof for dof in each.test.dof],
            "p": each.test.p,
            "aicc_gain": each.aicc_gain,
            "conclusion": describe_test(name, each),
        }
        for name, each in experiment.tests.items()
    }
    extra = convert_to_json_types({"tests": tests} if tests else {})
    records = _map_entries(_build_series_record, tasks, entries, jobs)
    return [record if "error" in record else record | extra for record in records]


def _build_series_record(task: tuple[BatchEntry, ExportOptions, SampleColumns]) -> dict[str, Any]:
    entry, options, sample_columns = task
    if (result := entry.result) is None:
        return {"series": entry.name, "error": entry.error}
    try:
        context = ExportContext(result, entry.series, sample_columns=sample_columns)
        record = {"series": entry.name, **build_record(context, options)}
    except FitError as error:
        return {"series": entry.name, "error": str(error)}
    if isinstance(result, GlobalFitResult):
        sharing = result.sharing
        record["shared"] = sharing.names
        record["sharing"] = {
            "f": sharing.test.statistic,
            "dof": sharing.test.dof,
            "p": sharing.test.p,
            "aicc_gain": sharing.aicc_gain,
            "supported": sharing.supported,
        }
    ratios = {
        name: {"value": ratio.value, "stderr": ratio.error, "interval": ratio.interval}
        for name, ratio in entry.ratios.items()
    }
    return record | convert_to_json_types({"ratios": ratios} if ratios else {})


def _describe_batch(experiment: Experiment) -> list[str]:
    results, source = experiment.results, experiment.name and f" of {experiment.name}"
    fitted_count = f"Fitted {len(results):,} of {len(experiment.entries):,} series{source}"
    if not results:
        return [f"{fitted_count}."]
    options = results[0].solution.problem.options
    lines = [
        f"Model: {options.model}",
        f"Loss: {options.loss}",
        f"Penalty: {options.penalty}",
        f"{fitted_count}, with {format_count(sum(result.points for result in results), 'point')}.",
        *([f"Range: {x_range}"] if (x_range := format_fit_range(options.x_range)) else []),
        *experiment.describe_tests(),
    ]
    return [sanitize_line(line) for line in lines]


def _render_text(experiment: Experiment, options: ExportOptions) -> str:
    entries, rows = experiment.entries, build_batch_rows(experiment.entries)
    names = [name for name in list_estimate_names(rows) if not name.endswith(RATIO_SUFFIX)]
    predictions = dict(_build_prediction_columns(entries, options))
    has_center = any(entry.result.center for entry in entries if entry.result)
    labels = label_with_units(names, entries)
    headers = [*labels, *([CENTER_LABEL] if has_center else []), *predictions, "Points", "R²"]
    table = [["Series", *headers, "Verdict"]]
    for index, (entry, estimates, verdict) in enumerate(rows):
        cells = [format_with_error(*estimates[name]) if name in estimates else "" for name in names]
        if result := entry.result:
            cells += [format_exact(result.center)] if has_center else []
            cells += [format_value(float(column[index])) for column in predictions.values()]
            cells += [str(result.points), format_value(result.r2, 1e-3)]
        padding = [""] * (len(headers) - len(cells))
        table.append([entry.name, *cells, *padding, verdict])
    blocks = [
        _describe_batch(experiment),
        align_columns_with_remarks(table),
        align_columns(build_ratio_rows(experiment)),
    ]
    for entry in filter(_has_unknowns, entries):
        if parts := list_standard_curve_blocks(experiment.get_context(entry)):
            blocks += [[f"Unknowns of {sanitize_line(entry.name)}"], *parts]
    return join_blocks([*blocks, [*map(sanitize_line, experiment.describe_preparation())]]) + "\n"
