"""Histogram series: the counts of one column's raw values, which keep those values to rebin."""

from dataclasses import replace

import numpy as np

from lsqstudio.document.document import Document, Histogram, Series
from lsqstudio.errors import FitError
from lsqstudio.solver import FitOptions
from lsqstudio.solver.binning import choose_bin_count, count_in_bins
from lsqstudio.tables import Column, Table
from lsqstudio.typing import Floats

DEFAULT_MODEL, DEFAULT_LOSS = "gaussian", "poisson"


def build_histogram_series(
    name: str, values: Floats, bin_count: int | None = None, source: str = ""
) -> Series:
    """Count `values`, which the file `source` has in the column `name`."""
    histogram = Histogram(
        name, values, choose_bin_count(values) if bin_count is None else bin_count
    )
    return Series(_build_table(histogram, source), (0,), 1, histogram=histogram)


def count_column(series: Series, column_index: int, bin_count: int | None = None) -> Series:
    """Return the histogram of a column, without the excluded rows."""
    column = series.table.columns[column_index]
    if column.labels is not None:
        raise FitError(f"Column {column.name!r} holds text, so it has no histogram.")
    values = np.delete(column.values, series.excluded)
    return build_histogram_series(column.name, values, bin_count, series.table.source)


def add_histogram(document: Document, column_index: int) -> Document:
    """Show a column of the current series as a histogram, under the Poisson loss.

    The series is kept, hidden, unless the histogram holds all of its data.
    """
    source = document.current
    series = count_column(source, column_index)
    if len(source.table.columns) == 1 and not len(source.excluded):
        document = document.with_current(series)
    else:
        series = replace(series, name=f"Histogram of {source.table.names[column_index]}")
        others = document.with_current(replace(source, visible=False)).series
        document = replace(document, series=(*others, series), index=len(others), shared=())
    options = document.options
    if options.model == FitOptions().model:
        options = FitOptions(model=DEFAULT_MODEL, level=options.level)
    changes = {"loss": DEFAULT_LOSS, "correlation": "none", "x_range": (None, None)}
    return replace(document, options=options.replace_fields(**changes))


def set_bin_count(series: Series, bin_count: int | None) -> Series:
    """Count the raw values again. Edits of the old bins are dropped."""
    assert series.histogram is not None
    histogram = series.histogram
    counted = build_histogram_series(
        histogram.name, histogram.values, bin_count, series.table.source
    )
    return replace(
        counted, name=series.name, visible=series.visible, value=series.value, id=series.id
    )


def _build_table(histogram: Histogram, source: str) -> Table:
    centers, counts, width = count_in_bins(histogram.values, histogram.bin_count)
    note = f"Counted {counts.sum():,.0f} values in {len(counts):,} bins of width {width:.6g}."
    if skipped_count := len(histogram.values) - int(counts.sum()):
        note += f" Missing or infinite values were left out: {skipped_count:,}."
    count_name = "Frequency" if histogram.name == "Count" else "Count"
    columns = Column(histogram.name, centers), Column(count_name, counts)
    return Table(columns, np.arange(1, len(counts) + 1), (note,), source)
