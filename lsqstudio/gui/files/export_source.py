"""Captures the state of the window as an `ExportContext`."""

from collections.abc import Callable
from functools import cache, partial

from lsqstudio.batch import Batch
from lsqstudio.errors import FitError
from lsqstudio.export import ExportContext
from lsqstudio.export.context import AxisLimits, OverlaySeries
from lsqstudio.export.experiment import ExperimentContext
from lsqstudio.gui.batch.overlay import get_overlaid_series
from lsqstudio.gui.batch.series import BatchFitter
from lsqstudio.gui.context import WindowContext, get_feature
from lsqstudio.gui.plots.axes import AxisScale
from lsqstudio.gui.snapshot import compute_snapshot
from lsqstudio.gui.surface.panel import SurfacePanel


def prepare_export_context(
    context: WindowContext, selected_only: bool = False
) -> Callable[[], ExportContext]:
    """Capture the window's state now, and return a function to call on the worker.

    That function fits the latest edit itself, because the displayed fit may lag behind it.
    """
    session = context.session
    document, displayed_snapshot = session.document, session.snapshot
    viewport = context.canvas.fit_plot.get_viewport()
    framing = get_feature(context, SurfacePanel).scene.framing
    overlaid = list(get_overlaid_series(session))
    previous_batch = BatchFitter.get_for_session(session).batch

    @cache
    def solve_batch() -> Batch:
        batch = Batch.from_document(document, previous_batch)
        batch.solve(jobs=1)
        return batch

    def fit_overlays() -> list[OverlaySeries]:
        return [
            OverlaySeries(
                document.series[index],
                position + (index > document.index),
                solve_batch().items[index].fit,
            )
            for position, index in enumerate(overlaid)
        ]

    def build_export_context() -> ExportContext:
        snapshot = compute_snapshot(document, displayed_snapshot, warm_start=False)
        if snapshot.is_preview:
            snapshot = compute_snapshot(document, snapshot, warm_start=False)
        if snapshot.fit is None:
            raise FitError(f"There is no fit to export. {snapshot.error_message}".strip())
        pins = tuple((pin.name, fit) for pin, fit in snapshot.pinned_fits.items())
        build_context = ExportContext.from_document
        if overlaid and not selected_only:
            build_context = partial(
                ExperimentContext.from_document,
                get_experiment=lambda: solve_batch().build_experiment(),
            )
        return build_context(
            snapshot.fit,
            document,
            snapshot.series,
            pinned_fits=pins,
            x_limits=_get_axis_limits(viewport.x),
            y_limits=_get_axis_limits(viewport.y),
            framing=framing,
            get_overlays=fit_overlays,
        )

    return build_export_context


def _get_axis_limits(scale: AxisScale) -> AxisLimits:
    lower, upper = sorted(scale.to_data([0, scale.length]).tolist())
    return lower, upper
