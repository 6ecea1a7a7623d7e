"""The table of peaks: rounded for reading, at full precision, and as JSON records."""

from typing import Any

import numpy as np

from lsqstudio.analysis.peak_table import PEAK_QUANTITIES
from lsqstudio.analysis.result import FitResult
from lsqstudio.errors import FitError
from lsqstudio.export.context import ExportContext
from lsqstudio.export.options import ExportOptions
from lsqstudio.formatting import format_with_error
from lsqstudio.tables.writer import Sheet, SheetCells

MIN_TABULATED_PEAKS = 2
"""A summary omits the table for a single peak, which its parameters describe."""


def build_peak_rows(result: FitResult) -> list[list[str]]:
    """Return a header and one row per peak, or no rows if there are too few peaks."""
    if len(result.peaks) < MIN_TABULATED_PEAKS:
        return []
    rows = [
        [str(peak.number), *(format_with_error(*each[:2]) for each in peak.estimates.values())]
        for peak in result.peaks
    ]
    return [["Peak", *PEAK_QUANTITIES.values()], *rows]


def build_peak_sheet(context: ExportContext, options: ExportOptions) -> Sheet:
    if not (peaks := context.result.peaks):
        raise FitError(
            f"{context.result.model} has no named peak. Fit a model such as gaussian + line."
        )
    columns: list[tuple[str, SheetCells]] = [
        ("peak", np.array([peak.number for peak in peaks])),
        ("shape", [peak.shape for peak in peaks]),
    ]
    for name in PEAK_QUANTITIES:
        values, errors = np.array([peak.estimates[name][:2] for peak in peaks], float).T
        columns += [(name, values), (f"{name} stderr", errors)]
    return Sheet(columns)


def build_peak_records(result: FitResult) -> list[dict[str, Any]]:
    return [
        {"peak": peak.number, "shape": peak.shape}
        | {name: {"value": e.value, "stderr": e.error} for name, e in peak.estimates.items()}
        for peak in result.peaks
    ]
