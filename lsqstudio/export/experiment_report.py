"""One report and one workbook for an experiment: a row for each series, tests and unknowns."""

from collections.abc import Sequence
from importlib.metadata import version

import numpy as np

from lsqstudio.analysis.global_fit import GlobalFitResult
from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.export import html
from lsqstudio.export.context import ExportContext
from lsqstudio.export.descriptions import describe_constraints
from lsqstudio.export.experiment import MAX_DRAWN_SERIES, BatchEntry, Experiment, label_with_units
from lsqstudio.export.fit_range import format_fit_range
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.plot_spec import merge_y_labels
from lsqstudio.export.report import render_figure, render_standard_curve
from lsqstudio.export.text_table import TextTable
from lsqstudio.export.warnings import list_batch_warnings
from lsqstudio.formatting import (
    format_exact,
    format_interval,
    format_list,
    format_percent,
    format_r2,
    format_value,
)
from lsqstudio.formula import to_source
from lsqstudio.progress import checkpoint
from lsqstudio.tables.writer import Sheet

_MAX_ESTIMATE_COLUMNS = 2
"""More estimates with their intervals than this do not fit across a page."""


def render_experiment_report(
    experiments: Sequence[Experiment],
    options: ExportOptions,
    image_format: str = "svg",
    figure_context: ExportContext | None = None,
) -> str:
    """Render one HTML page. `figure_context` replaces the default figure of all the series."""
    data = [result.data for each in experiments for result in each.results]
    default_title = "No fit"
    if data:
        y_label = merge_y_labels(tuple(each.y_name for each in data))
        default_title = f"{y_label} against {format_list(data[0].column_names.x)}"
    title, body = options.title or default_title, []
    for experiment in experiments:
        heading = f"{title}: {experiment.name}" if experiment.name else title
        context = figure_context or experiment.build_figure_context()
        body += [html.format_elements("h1", [heading]), _render_setup(experiment)]
        if context:
            plot = options.fit_to_page().replace_fields(plot="fit", title="")
            body.append(render_figure(context, plot, image_format, "The series and their curves"))
        body += html.format_sections(_render_sections(experiment))
    return html.format_page(title, body)


def describe_experiment_method(experiment: Experiment) -> list[str]:
    if not (results := experiment.results):
        return []
    first, shared = results[0], format_list(experiment.shared, max_items=None)
    options = experiment.document.options
    manner = f"together, sharing {shared}" if shared else "separately"
    constraints = describe_constraints(options)
    if x_range := format_fit_range(options.x_range):
        manner = f"over {x_range}, {manner}"
    lines = [
        f"The series were fitted {manner}{', ' * bool(constraints)}{constraints}, using lsqstudio "
        f"{version('lsqstudio')}.",
        experiment.describe_weighting(),
        *experiment.describe_preparation(),
    ]
    if first.method and first.params:
        level = format_percent(first.level)
        lines.append(f"Method for standard errors and {level} intervals: {first.method}.")
    return lines


def build_test_sheet(experiment: Experiment) -> Sheet:
    first = next(iter(experiment.results), None)
    tests = {"all shared": first.sharing} if isinstance(first, GlobalFitResult) else {}
    tests |= experiment.tests
    rows = [
        (each.test.statistic, *(*each.test.dof, None, None)[:2], each.test.p, each.aicc_gain)
        for each in tests.values()
    ]
    headers = "statistic", "df 1", "df 2", "p", "AICc separate - shared"
    numbers = zip(headers, np.array(rows, float).reshape(-1, 5).T, strict=True)
    return Sheet([("test", list(tests)), *numbers, ("conclusion", experiment.describe_tests())])


def build_ratio_rows(experiment: Experiment) -> TextTable:
    names = dict.fromkeys(name for entry in experiment.entries for name in entry.ratios)
    labels = {name: f"{name} / {experiment.design.reference}" for name in names}
    estimates = [{labels[n]: each for n, each in e.ratios.items()} for e in experiment.entries]
    return _build_estimate_rows(experiment, estimates, list(labels.values())) if names else []


def _render_setup(experiment: Experiment) -> str:
    entries, results = experiment.entries, experiment.results
    sources = dict.fromkeys(entry.series.table.source for entry in entries if entry.series)
    count = f"{len(results):,} of {len(entries):,} fitted"
    count += f"; the first {MAX_DRAWN_SERIES} are drawn" * (len(entries) > MAX_DRAWN_SERIES)
    rows = [["Data", format_list(list(filter(None, sources)))], ["Series", count]]
    if results:
        problem = results[0].solution.problem
        tree, text = problem.model.tree, problem.options.model
        source = f"y = {to_source(tree)}" if tree is not None else ""
        rows += [["Model", text], ["Equation", "" if source.endswith(text) else source]]
        rows += [["Loss", results[0].loss if experiment.shared else problem.options.loss]]
        rows += [["Range", format_fit_range(problem.options.x_range)]]
        rows += [["Derived", f"{name} = {text}"] for name, text in problem.options.derived.items()]
    return html.format_key_value_table([row for row in rows if row[1]])


def _render_sections(experiment: Experiment) -> dict[str, str]:
    entries = experiment.entries
    failures = [f"{entry.name}: {entry.error}" for entry in entries if entry.result is None]
    warnings = list_batch_warnings((entry.name, entry.result) for entry in entries if entry.result)
    tests = experiment.describe_tests()
    problems = html.format_bullet_list([*failures, *(w for w in warnings if w not in tests)])
    sections = {
        "Results": _render_estimates(experiment),
        "Comparisons": html.format_bullet_list(tests)
        + html.format_table(build_ratio_rows(experiment)),
        "Verdict": problems or "<p>The checks of each series found no fault.</p>",
    }
    for entry in entries:
        if entry.result:
            sections[f"Unknowns of {entry.name}"] = render_standard_curve(
                experiment.get_context(entry)
            )
    return sections | {
        "Method": html.format_elements("p", [" ".join(describe_experiment_method(experiment))])
    }


def _render_estimates(experiment: Experiment) -> str:
    """List the shared parameters once, and the others in tables that fit across a page."""
    entries, estimates = experiment.entries, []
    for index, entry in enumerate(entries):
        checkpoint(index / len(entries))
        estimates.append(entry.result.estimates | entry.result.derived if entry.result else {})
    if not (results := experiment.results):
        return ""
    first, hidden = results[0], (*experiment.shared, experiment.design.constant)
    names = [name for name in dict.fromkeys(n for e in estimates for n in e) if name not in hidden]
    tables = [
        _build_estimate_rows(experiment, estimates, names[start : start + _MAX_ESTIMATE_COLUMNS])
        for start in range(0, len(names), _MAX_ESTIMATE_COLUMNS)
    ]
    if experiment.shared:
        labels = zip(experiment.shared, label_with_units(experiment.shared, entries), strict=True)
        rows = [[label, *_format_estimate(first.estimates[name])] for name, label in labels]
        tables.insert(0, [["Shared", "Value", f"{format_percent(first.level)} interval"], *rows])
    has_values = any(entry.value is not None for entry in entries)
    header = [
        "Series",
        *[experiment.design.constant or "Value"] * has_values,
        "Points",
        "RMSE",
        "Max error",
        "R²",
    ]
    tables.append([header, *(_build_goodness_row(entry, has_values) for entry in entries)])
    return "".join(map(html.format_table, tables))


def _build_goodness_row(entry: BatchEntry, has_values: bool) -> list[str]:
    cells = [entry.name, *["" if entry.value is None else format_exact(entry.value)] * has_values]
    if (result := entry.result) is None:
        return [*cells, "no fit", "", "", ""]
    r2 = "" if result.r2 is None else format_r2(result.r2)
    return [*cells, f"{result.points:,}", f"{result.rmse:.3g}", f"{result.max_error:.3g}", r2]


def _build_estimate_rows(
    experiment: Experiment, estimates: Sequence[dict[str, Estimate]], names: list[str]
) -> TextTable:
    interval = f"{format_percent(experiment.document.options.level)} interval"
    rows = [
        [entry.name, *(cell for name in names for cell in _format_estimate(each.get(name)))]
        for entry, each in zip(experiment.entries, estimates, strict=True)
    ]
    labels = label_with_units(names, experiment.entries)
    return [["Series", *(cell for label in labels for cell in (label, interval))], *rows]


def _format_estimate(estimate: Estimate | None) -> tuple[str, str]:
    if estimate is None or estimate.value is None:
        return "", ""
    value, error, interval, _ = estimate
    return format_value(value, error), format_interval(interval, error) if interval else ""
