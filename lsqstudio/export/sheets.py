"""Full-precision tables of a fit: coefficients, covariance, data and curve."""

import numpy as np

from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.uncertainty import Estimate
from lsqstudio.analysis.units import infer_units
from lsqstudio.errors import FitError
from lsqstudio.export.context import ExportContext, SourceRows
from lsqstudio.export.descriptions import describe_x_shift
from lsqstudio.export.options import ExportOptions
from lsqstudio.formatting import format_percent
from lsqstudio.solver.derived import strip_derived_units
from lsqstudio.solver.responses import repeat_for_responses
from lsqstudio.tables.writer import Sheet, SheetCells
from lsqstudio.typing import Floats

CENTER_LABEL = "center of x"
"""Contains spaces so that it cannot collide with a parameter, many of which are named "center"."""


def build_coefficient_sheet(context: ExportContext, options: ExportOptions) -> Sheet:
    """Build one row per parameter, one for any center of x, and one per derived quantity."""
    result = context.result
    if not result.params:
        raise FitError(f"{result.model} has no coefficients. Export its curve as a table instead.")
    level = format_percent(result.level)
    center = {CENTER_LABEL: Estimate(result.center)} if result.center else {}
    entries = [*result.estimates.items(), *center.items(), *result.derived.items()]
    names = [name for name, _ in entries]
    rows = [(item.value, item.error, *(item.interval or (None, None))) for _, item in entries]
    values, errors, lower_limits, upper_limits = np.array(rows, float).T
    columns: list[tuple[str, SheetCells]] = [
        ("name", names),
        ("value", values),
        ("stderr", errors),
        (f"{level} low", lower_limits),
        (f"{level} high", upper_limits),
    ]
    # Without a formula, only the model's own notes identify the basis functions.
    basis_notes = result.solution.notes if result.equation is None else describe_x_shift(context)
    notes = [""] * (len(result.params) + len(center)) + ["derived"] * len(result.derived)
    notes[len(result.params) if center else 0] = " ".join([*basis_notes, *context.time_notes])
    terms = result.terms
    notes = [
        f"{terms.get(name, '')} {note}".strip() for name, note in zip(names, notes, strict=True)
    ]
    if units := infer_units(result.solution):
        columns.append(("unit", [units.get(name, "") for name in names]))
    return Sheet([*columns, ("note", notes)] if any(notes) else columns)


def build_covariance_sheet(context: ExportContext, options: ExportOptions) -> Sheet:
    result = context.result
    if not result.params or result.method is None:
        raise FitError(f"There is no covariance. {result.uncertainty.reason or ''}".strip())
    derived_names = strip_derived_units(result.solution.problem.options.derived).keys()
    covariance = result.uncertainty.compute_joint_covariance(derived_names)
    names = [*result.params, *derived_names]
    return Sheet([("name", names), *zip(names, covariance.T, strict=True)])


def build_data_sheet(context: ExportContext, options: ExportOptions) -> Sheet:
    """Build one row per source row. The workbook's formulas depend on the column order."""
    rows, solution = SourceRows.from_context(context), context.result.solution
    data = solution.problem.data
    weighting = {
        "sigma": data.sigma,
        "sigma_x": data.sigma_x,
        "weight": data.weight,
        "trials": data.trials,
        "deviance residual": solution.deviance_residuals
        if solution.problem.loss.is_count
        else None,
        "robust weight": solution.problem.loss.compute_robust_weights(solution.scaled_residuals),
    }
    columns: list[tuple[str, SheetCells]] = [
        (rows.number_label, rows.numbers),
        *context.get_x_columns(rows.x),
        (data.y_name, rows.y),
        ("fitted", rows.fitted),
        ("residual", rows.residuals),
        *(
            (name, rows.expand_to_all_rows(values))
            for name, values in weighting.items()
            if values is not None
        ),
        ("status", rows.get_statuses()),
    ]
    return Sheet(columns)


def build_curve_sheet(context: ExportContext, options: ExportOptions) -> Sheet:
    """Tabulate the curve with its confidence and prediction bands."""
    x = _build_curve_grid(context, options)
    return Sheet([*context.get_x_columns(x), *build_band_columns(context.result, x, {})])


def build_band_columns(
    result: FitResult, x: Floats, remarks: dict[int, str]
) -> list[tuple[str, SheetCells]]:
    """Evaluate the curve and its bands at `x`. `remarks` replace the notes of their rows."""
    band, level = result.band(x), format_percent(result.level)
    columns: list[tuple[str, SheetCells]] = [("fitted", band.y), ("stderr", band.error)]
    for kind, (low, high) in {band.name: band.confidence, "prediction": band.prediction}.items():
        columns += [(f"{level} {kind} low", low), (f"{level} {kind} high", high)]
    if remarks or band.extrapolated.any():
        notes = np.where(band.extrapolated, "extrapolated", "").tolist()
        columns.append(("note", [remarks.get(row, note) for row, note in enumerate(notes)]))
    return columns


def _build_curve_grid(context: ExportContext, options: ExportOptions) -> Floats:
    """Return the `at` points, else a regular grid, or the fitted rows for several predictors."""
    data = context.result.data
    if options.at:
        return context.get_prediction_points(options)
    if len(data.column_names.x) > 1:
        return data.x
    low, high = (np.ravel(end)[0] for end in data.x_range)
    start = low if options.grid_from is None else options.grid_from
    stop = high if options.grid_to is None else options.grid_to
    if not np.isfinite(stop - start):
        raise FitError(
            f"The grid must start and end at finite numbers, not {start:g} and {stop:g}."
        )
    if options.grid_log and min(start, stop) <= 0:
        raise FitError(f"A logarithmic grid needs ends above 0, not {start:g} and {stop:g}.")
    grid = (np.geomspace if options.grid_log else np.linspace)(start, stop, options.grid_points)
    return repeat_for_responses(grid, data)
