"""Figures of several responses: one is the plotted fit, and the others are overlaid on it."""

from dataclasses import replace

from lsqstudio.analysis.result import FitResult
from lsqstudio.document import Series
from lsqstudio.export.context import ExportContext, OverlaySeries
from lsqstudio.export.options import ExportOptions
from lsqstudio.tables import Column, Table


def overlay_responses(context: ExportContext, options: ExportOptions) -> ExportContext:
    """Return the context to draw. The loss surface is that of the whole fit."""
    responses, series = context.result.responses, context.series
    if not responses or options.plot == "surface" or context.result.data.predictor_count > 2:
        return context
    selected = series.y_name if series else next(iter(responses))
    overlays = [
        OverlaySeries(_build_series(response), index, response)
        for index, (name, response) in enumerate(responses.items())
        if name != selected
    ]
    return replace(
        context,
        result=responses[selected],
        series=series and replace(series, responses=()),
        get_overlays=lambda: overlays,
    )


def _build_series(response: FitResult) -> Series:
    data = response.data
    columns = Column(data.x_names[0], data.x), Column(data.y_name, data.y)
    return Series(Table(columns, data.row_indices + 1), (0,), 1)
