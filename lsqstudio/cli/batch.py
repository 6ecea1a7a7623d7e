"""The `batch` command: one model fitted to many series."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import click

from lsqstudio.api import build_fit_options
from lsqstudio.batch import Batch, BatchItem
from lsqstudio.cli import EXIT_FAILURE, EXIT_INTERRUPTED, flags, print_error
from lsqstudio.cli.loading import ColumnSelection, Template, load_input
from lsqstudio.cli.overwrite import check_replaceable, force_flag
from lsqstudio.cli.progress import label_progress
from lsqstudio.cli.streams import print_warnings
from lsqstudio.document import Document, Series, series_list
from lsqstudio.document.batch_design import BatchDesign, apply_default_design
from lsqstudio.document.data_files import read_series
from lsqstudio.document.document import generate_id
from lsqstudio.document.replicates import list_response_columns
from lsqstudio.document.series_list import join_names
from lsqstudio.document.storage import check_target_is_not_source, is_document, save_document
from lsqstudio.document.templates import spans_several_files
from lsqstudio.errors import FitError
from lsqstudio.export import ExportOptions
from lsqstudio.export.batch import BATCH_FORMATS, find_batch_format, list_entries, render_batch
from lsqstudio.export.experiment import BatchEntry
from lsqstudio.export.warnings import list_batch_warnings
from lsqstudio.formatting import format_list, sanitize_line
from lsqstudio.progress import checkpoint
from lsqstudio.solver import FitOptions, parse_loss, parse_model, parse_penalty
from lsqstudio.tables import ReadOptions
from lsqstudio.tables.writer import add_byte_order_mark, check_distinct_targets, write_file


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE...")
@flags.column_flags
@click.option("--group", metavar="COL", help="Make one series for each label in this column.")
@click.option("--share", multiple=True, metavar="NAME", help="Fit one value for all the series.")
@click.option(
    "--replicates",
    type=click.IntRange(1),
    metavar="N",
    help="Make one series of every N y columns.",
)
@click.option("--constant", default="", metavar="NAME", help="This name takes each series' value.")
@click.option(
    "--test", multiple=True, metavar="NAME", help="Test whether it differs; or parallelism."
)
@click.option(
    "--reference", default="", metavar="SERIES", help="Give each --test as a ratio to this series."
)
@flags.fit_flags
@flags.template_flags
@flags.prediction_flag
@click.option("--format", metavar="F", help=f"{', '.join(BATCH_FORMATS)}. [default: text]")
@flags.output_flag
@click.option("--save", metavar="DOC.lsq", help="Save the series and settings for the window.")
@force_flag
@click.option(
    "--jobs", type=int, metavar="N", help="Processes to use. [default: all, for a slow batch]"
)
@flags.export_flags
@flags.read_flags
def batch(
    files: tuple[str, ...],
    columns: ColumnSelection,
    group: str | None,
    share: tuple[str, ...],
    replicates: int | None,
    constant: str,
    test: tuple[str, ...],
    reference: str,
    fit_keywords: dict[str, Any],
    template: Template | None,
    at: tuple[tuple[float, ...], ...],
    format: str | None,
    output: str | None,
    save: str | None,
    force: bool,
    jobs: int | None,
    export_keywords: dict[str, Any],
    read_options: ReadOptions,
) -> int:
    """Fit the same model to many series: each FILE, each --y and each label of --group.

    A directory expands to its files, and a .lsq document to its series.
    """
    check_distinct_targets(output, save)
    format = find_batch_format(format if format or output else "text", output)
    paths = series_list.expand_directories(files)
    if template:
        template.check_flags(read_options, columns, group, replicates)
        loaded = _load_with_template(template, paths, fit_keywords)
    else:
        selection = _SeriesSelection(columns, group, replicates)
        document, items = _load_items(paths, read_options, selection, fit_keywords)
        loaded = {"": _prepare_items(document, items, columns)}
    if save and len(loaded) > 1:
        raise FitError(
            f"--save holds one experiment, and these are {len(loaded):,}. Give one file."
        )
    series = tuple(each for document, _ in loaded.values() for each in document.series)
    check_target_is_not_source(output, series, *map(str, paths))
    if not force:
        check_replaceable(output, save, series)
    batches, is_complete = {}, True
    for name, (document, items) in loaded.items():
        document, design = _apply_design(document, BatchDesign(share, constant, test, reference))
        export_options = ExportOptions.from_keywords(document.figure, **export_keywords)
        document = replace(document, figure=export_options.figure_style)
        batches[name] = Batch(items, document.options, design, document)
        is_complete = is_complete and _try_solve(batches[name], jobs)
        if save and any(item.series is not None for item in items):
            save_document(document, save)
    with label_progress("Writing"):
        experiments = [each.build_experiment(name) for name, each in batches.items()]
        content = render_batch(experiments, format, export_options.replace_fields(at=at), jobs)
    if output:
        write_file(output, add_byte_order_mark(content, BATCH_FORMATS[format]))
    else:
        click.echo(content, nl=False)
    entries = list_entries(experiments)
    warnings = list_batch_warnings((entry.name, entry.result) for entry in entries if entry.result)
    print_warnings(warnings, is_displayed=format == "text" and not output)
    if not (failures := [entry for entry in entries if entry.result is None]):
        return 0
    print_error(_describe_failures(failures, len(entries)))
    return EXIT_FAILURE if is_complete else EXIT_INTERRUPTED


class _SeriesSelection(NamedTuple):
    columns: ColumnSelection
    group: str | None
    replicates: int | None


def _apply_design(document: Document, given: BatchDesign) -> tuple[Document, BatchDesign]:
    """Override the document's design by the flags, which unlike it must name real parameters."""
    if not (given.shared or given.constant or document.shared or document.constant):
        document = apply_default_design(document)
    changes: dict[str, Any] = {name: value for name, value in given._asdict().items() if value}
    design = BatchDesign.from_document(document)._replace(**changes)
    if document.has_points:
        design.require_reference([series.title for series in document.series])
    return replace(document, **design._asdict()), design


def _load_with_template(
    template: Template, paths: list[Path], fit_keywords: dict[str, Any]
) -> dict[str, tuple[Document, list[BatchItem]]]:
    """Return each experiment by name. Each file is one, unless the template's takes several."""
    paths = [path for path in paths if path.resolve() != Path(template.path).resolve()] or paths
    if len(paths) == 1 or spans_several_files(template.document):
        document = template.apply_to(paths, fit_keywords)
        return {"": (document, [*map(BatchItem.from_series, document.series)])}
    loaded = {}
    for name, path in zip(
        series_list.make_short_names(paths, keep_suffix=True), paths, strict=True
    ):
        try:
            document = template.apply_to([path], fit_keywords)
            loaded[name] = document, [*map(BatchItem.from_series, document.series)]
        except FitError as error:
            loaded[name] = (
                Document(options=template.document.options),
                [BatchItem("", error=str(error))],
            )
    return loaded


def _load_items(
    paths: list[Path],
    read_options: ReadOptions,
    selection: _SeriesSelection,
    fit_keywords: dict[str, Any],
) -> tuple[Document, list[BatchItem]]:
    """Return a document with the fit options, and one item per series or unreadable file."""
    items: list[BatchItem] = []
    columns, group, _ = selection
    if len(paths) == 1 and is_document(paths[0]):
        document = load_input(str(paths[0]), read_options, ColumnSelection(), fit_keywords)
        for series in document.series:
            items += _split_series(series, "", selection, document.options.model)
        return document, items
    options = build_fit_options(**fit_keywords)
    _validate_components(options)  # Fail before reading the files, which can be slow.
    needs_file_name = len(paths) > 1 or not (group or len(columns.y) > 1)
    with label_progress("Reading"):
        for index, name in enumerate(series_list.make_short_names(paths, keep_suffix=True)):
            checkpoint(index / len(paths))
            try:
                blocks = series_list.split_titled_blocks(
                    read_series(str(paths[index]), read_options)
                )
                is_split = len(blocks) > 1 or _split_replicates(blocks[0], selection)[1:]
                prefix = name if needs_file_name and (len(paths) > 1 or not is_split) else ""
                for series in blocks:
                    block_prefix = join_names(prefix, series.name if group else "")
                    items += _split_series(series, block_prefix, selection, options.model)
            except FitError as error:
                items.append(BatchItem(name, error=str(error)))
    return Document(options=options), items


def _validate_components(options: FitOptions) -> None:
    parse_model(options.model)
    parse_loss(options.loss)
    parse_penalty(options.penalty)


def _split_series(
    series: Series, prefix: str, selection: _SeriesSelection, model: str
) -> list[BatchItem]:
    """Make one item per group label and y column, named by whichever of those distinguish it."""
    (columns, group, _), groups = selection, [series]
    if group is not None:
        column = series.table.get_column_index(group)
        groups = series_list.split_by_group(
            series_list.reassign_axes(series, column, model), column
        )
    items = []
    for group_series in groups:
        if parts := _split_replicates(group_series, selection):
            for part in parts:
                name = join_names(prefix, group_series.name, part.title * (len(parts) > 1))
                value = part.value if group_series.value is None else group_series.value
                part = replace(part, name=name or part.name, value=value)
                items.append(BatchItem(part.title, series=part))
            continue
        for y in columns.y or (None,):
            try:
                selected = replace(columns, y=(y,) if y else ()).apply_to(group_series)
            except FitError as error:
                items.append(BatchItem(join_names(prefix, group_series.name, y), error=str(error)))
                continue
            y_name = selected.y_name if len(columns.y) > 1 else None
            name = join_names(prefix, group_series.name, y_name)
            items.append(BatchItem(name, series=replace(selected, name=name, id=generate_id())))
    return items


def _split_replicates(series: Series, selection: _SeriesSelection) -> list[Series]:
    """Return no series if there are no replicates. The caller reports an invalid column."""
    columns, _, count = selection
    if count is None:
        with suppress(FitError):
            return columns.split_by_headers(series)
        return []
    base = replace(columns, y=()).apply_to(series)
    chosen = [replace(columns, y=(y,)).apply_to(series).y for y in columns.y]
    group_column = selection.group and series.table.get_column_index(selection.group)
    others = [index for index in list_response_columns(base) if index != group_column]
    return series_list.split_by_count(base, chosen or others, count)


def _prepare_items(
    document: Document, items: list[BatchItem], columns: ColumnSelection
) -> tuple[Document, list[BatchItem]]:
    """Give the series their values, as the window does, their normalization, and their data."""
    series = [item.series for item in items if item.series is not None]
    if all(each.value is None for each in series):
        series = series_list.assign_series_values(series)
    if series:
        document = columns.normalize(replace(document, series=tuple(series), index=0))
    prepared = map(BatchItem.from_series, document.series)
    return document, [item if item.series is None else next(prepared) for item in items]


def _try_solve(results: Batch, jobs: int | None) -> bool:
    """Return False if interrupted, in which case the finished fits are kept."""
    try:
        with label_progress("Fitting"):
            results.solve(jobs)
    except KeyboardInterrupt:
        return False
    return True


def _describe_failures(failures: list[BatchEntry], total_count: int) -> str:
    names = format_list([sanitize_line(item.name) for item in failures], max_items=3)
    first_error = f"{'The first: ' if len(failures) > 1 else ''}{failures[0].error}"
    return f"No fit for {len(failures):,} of {total_count:,} series: {names}. {first_error}"
