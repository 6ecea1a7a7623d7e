"""A fit result as a record of JSON types, and as JSON text."""

import json
import math
from typing import Any

import msgspec
import numpy as np

from lsqstudio.analysis.points import decode_points
from lsqstudio.analysis.result import FitResult
from lsqstudio.analysis.units import infer_units
from lsqstudio.export.context import ExportContext
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.peak_table import build_peak_records
from lsqstudio.export.standard_curve import build_standard_curve_record
from lsqstudio.solver import Data
from lsqstudio.typing import Floats


def render_json(context: ExportContext, options: ExportOptions) -> str:
    return encode_json(build_record(context, options))


def encode_json(record: object) -> str:
    """Serialize the output of `convert_to_json_types`."""
    return json.dumps(record, indent=2, allow_nan=False) + "\n"


def build_record(context: ExportContext, options: ExportOptions) -> dict[str, Any]:
    """Build the record of the `json` format. Undefined values are None."""
    result, x = context.result, context.get_prediction_points(options)
    data = result.data
    record = {
        "model": result.model,
        "loss": result.loss,
        "penalty": result.penalty,
        "center": result.center,
        "equation": result.equation,
        "params": result.params,
        **({"terms": result.terms} if result.terms else {}),
        "stderr": result.stderr,
        "intervals": result.intervals,
        "level": result.level,
        "error_method": result.method,
        "covariance": result.covariance,
        "derived": {
            name: {"value": estimate.value, "stderr": estimate.error, "interval": estimate.interval}
            for name, estimate in result.derived.items()
        },
        **({"peaks": build_peak_records(result)} if result.peaks else {}),
        **({"units": units} if (units := infer_units(result.solution)) else {}),
        **({"kept": result.kept} if result.kept else {}),
        "points": result.points,
        "rss": result.rss,
        "rmse": result.rmse,
        "max_error": result.max_error,
        "r2": result.r2,
        "reduced_chi2": result.reduced_chi2,
        **({} if result.deviance is None else {"deviance": result.deviance}),
        "objective": result.objective,
        "x": [_build_predictor_record(context, index) for index in range(data.predictor_count)],
        "y": {"column": data.y_name},
        "predictions": _build_prediction_records(result, x) if len(x) else [],
        **build_standard_curve_record(context),
        "notes": result.notes,
    }
    return convert_to_json_types(record)


def convert_to_json_types(value: Any) -> Any:
    """Convert arrays and tuples to lists, named tuples to dicts, and inf and NaN to None."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [convert_to_json_types(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def list_point_records(data: Data, x: Floats) -> list[Any]:
    """Return each point as its number or level, or as a list of them for several predictors."""
    return [point if len(point) > 1 else point[0] for point in decode_points(data, x)]


def _build_prediction_records(result: FitResult, x: Floats) -> list[dict[str, Any]]:
    band = result.band(x)
    columns = {
        "x": list_point_records(result.data, x),
        "y": band.y,
        "stderr": band.error,
        "confidence": [None if np.isnan(limits).all() else limits for limits in band.confidence.T],
        "prediction": [None if np.isnan(limits).all() else limits for limits in band.prediction.T],
        "extrapolated": band.extrapolated,
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _build_predictor_record(context: ExportContext, index: int) -> dict[str, Any]:
    data, time_axis = context.result.data, context.time_axes[index]
    record: dict[str, Any] = {
        "name": context.predictor_names[index],
        "column": data.x_names[index],
        "range": [np.atleast_1d(limit)[index] for limit in data.x_range],
    }
    if category := data.categories.get(index):
        del record["range"]
        record["levels"] = dict(zip(category.levels, category.codes, strict=True))
    return record | ({"time": msgspec.structs.asdict(time_axis)} if time_axis else {})
