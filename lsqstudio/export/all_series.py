"""Extends the exports of one fit to every series of an experiment."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.export.context import ExportContext
from lsqstudio.export.experiment import ExperimentContext
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.quoting import render_quote
from lsqstudio.formatting import sanitize_line
from lsqstudio.progress import checkpoint
from lsqstudio.tables.writer import Sheet, SheetCells


def build_sheet_of_all_series(
    build_sheet: Callable[[ExportContext], Sheet], context: ExportContext
) -> Sheet:
    """Stack the tables of the series that have one. If none has, raise the reason."""
    if not isinstance(context, ExperimentContext):
        return build_sheet(context)
    experiment, parts = context.get_experiment(), []
    for index, entry in enumerate(experiment.entries):
        checkpoint(index / len(experiment.entries))
        if entry.result:
            with suppress(FitError):
                parts.append((entry.name, build_sheet(experiment.get_context(entry))))
    return concatenate_sheets(parts, "series") if parts else build_sheet(context)


def render_quote_of_all_series(context: ExportContext, options: ExportOptions) -> str:
    """Give the equation once, and start every other line with the name of its series."""
    text = render_quote(context, options)
    if not isinstance(context, ExperimentContext):
        return text
    experiment = context.get_experiment()
    equation = text.splitlines()[0]
    lines = [
        f"{sanitize_line(entry.name)}: {line}"
        for entry in experiment.entries
        if entry.result
        for line in render_quote(experiment.get_context(entry), options).splitlines()
        if line != equation
    ]
    return "\n".join([equation, *lines, ""])


def concatenate_sheets(parts: Sequence[tuple[str, Sheet]], header: str) -> Sheet:
    """Join sheets by column name, after a column `header` of their labels, if any."""
    labels = [label for label, sheet in parts for _ in range(len(sheet))]
    columns: list[tuple[str, SheetCells]] = [(header, labels)] if any(labels) else []
    tables = [(dict(sheet.columns), len(sheet)) for _, sheet in parts]
    examples = {name: cells for table, _ in tables for name, cells in table.items()}
    for name, example in examples.items():
        is_numeric = isinstance(example, np.ndarray)
        blank: Any = np.nan if is_numeric else ""
        cells = [cell for table, length in tables for cell in table.get(name, [blank] * length)]
        columns.append((name, np.array(cells) if is_numeric else cells))
    return Sheet(columns)
