"""The tables of a standard curve: its unknown samples, its standards, and its limits."""

from typing import Any

import numpy as np

from lsqstudio.analysis.standard_curve import StandardCurve, read_standard_curve
from lsqstudio.document.unknowns import list_sample_readings
from lsqstudio.errors import FitError
from lsqstudio.export.context import ExportContext
from lsqstudio.export.options import ExportOptions
from lsqstudio.formatting import (
    format_exact,
    format_interval,
    format_percent,
    format_value,
    round_significant,
)
from lsqstudio.tables.writer import Sheet

MAX_LISTED_SAMPLES = 400
"""More rows without x are gaps in a long record. Only the `unknowns` format lists them."""


def compute_standard_curve(
    context: ExportContext, max_samples: float = MAX_LISTED_SAMPLES
) -> StandardCurve | None:
    """Return None if the data has no unknowns, or more than `max_samples`."""
    readings = list_sample_readings(context.result.data, context.series, context.sample_columns)
    if not 0 < len(readings) <= max_samples or any(context.time_axes):
        return None
    return read_standard_curve(context.result, readings)


def build_sample_rows(curve: StandardCurve, context: ExportContext) -> list[list[str]]:
    """Return a header and a rounded row for each sample. The last column is a remark."""
    data, level = context.result.data, format_percent(context.result.level)
    header = ["Sample", "Dilution", "n", f"Mean {data.y_name}", "CV", data.x_names[0]]
    rows = [
        [
            name,
            format_exact(dilution),
            str(count),
            _format_rounded(mean),
            _format_fraction(cv),
            "" if x.value is None else format_value(x.value, x.error),
            format_interval(x.interval, x.error) if x.interval else "",
            flag or x.reason or "",
        ]
        for name, dilution, count, mean, cv, x, flag in curve.samples
    ]
    return [[*header, f"{level} interval", "Flag"], *rows]


def build_standard_rows(curve: StandardCurve, context: ExportContext) -> list[list[str]]:
    rows = [
        [
            format_exact(x),
            str(count),
            _format_rounded(mean),
            _format_fraction(cv),
            _format_rounded(calculated),
            _format_fraction(recovery),
        ]
        for x, count, mean, cv, calculated, recovery in curve.standards
    ]
    header = ["Standard", "n", f"Mean {context.result.data.y_name}", "CV", "Calculated", "Recovery"]
    return [header, *rows] if rows else []


def describe_limits(curve: StandardCurve) -> str:
    if curve.lod.value is None:
        return f"There is no LOD or LOQ. {curve.lod.reason}"
    loq = _format_rounded(curve.loq.value, 3) or "not reached"
    return f"LOD {_format_rounded(curve.lod.value, 3)}, LOQ {loq}. {curve.definition}"


def build_unknowns_sheet(context: ExportContext, options: ExportOptions) -> Sheet:
    if (curve := compute_standard_curve(context, max_samples=np.inf)) is None:
        raise FitError("There are no unknowns. An unknown is a row that has a y but no x.")
    return build_sample_sheet(curve, context.result.level)


def build_standard_curve_sheets(context: ExportContext) -> dict[str, Sheet]:
    """Return the worksheets by name, or none if the data has no unknowns."""
    if (curve := compute_standard_curve(context)) is None:
        return {}
    limits = np.array([curve.lod.value, curve.loq.value], float)
    notes = [each.reason or curve.definition for each in (curve.lod, curve.loq)]
    return {
        "Unknowns": build_sample_sheet(curve, context.result.level),
        "Standards": build_standards_sheet(curve),
        "Limits": Sheet([("limit", ["LOD", "LOQ"]), ("value", limits), ("definition", notes)]),
    }


def build_sample_sheet(curve: StandardCurve, level: float) -> Sheet:
    rows = [
        (dilution, count, mean, cv and 100 * cv, x.value, x.error, *(x.interval or (None, None)))
        for _, dilution, count, mean, cv, x, _ in curve.samples
    ]
    percent = format_percent(level)
    headers = "dilution", "n", "mean", "cv (%)", "concentration", "stderr"
    numbers = zip(
        (*headers, f"{percent} low", f"{percent} high"), np.array(rows, float).T, strict=True
    )
    names, flags = [each.name for each in curve.samples], [each.flag for each in curve.samples]
    return Sheet([("sample", names), *numbers, ("flag", flags)])


def build_standards_sheet(curve: StandardCurve) -> Sheet:
    columns = (np.array(curve.standards, float).reshape(-1, 6) * [1, 1, 1, 100, 1, 100]).T
    headers = "standard", "n", "mean", "cv (%)", "calculated", "recovery (%)"
    return Sheet(list(zip(headers, columns, strict=True)))


def build_standard_curve_record(context: ExportContext) -> dict[str, Any]:
    """Return the JSON keys of a standard curve, or none if the data has no unknowns."""
    if (curve := compute_standard_curve(context)) is None:
        return {}
    samples = [
        sample._asdict() | {"concentration": x.value, "stderr": x.error, "interval": x.interval}
        for sample in curve.samples
        for x in [sample.concentration]
    ]
    limits = {"lod": curve.lod.value, "loq": curve.loq.value}
    return {"unknowns": samples, "standards": curve.standards, **limits}


def _format_rounded(value: float | None, digits: int = 4) -> str:
    return "" if value is None else format_exact(round_significant(value, digits))


def _format_fraction(value: float | None) -> str:
    return "" if value is None else f"{100 * value:.1f}%"
