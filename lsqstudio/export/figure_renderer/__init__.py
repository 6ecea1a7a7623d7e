"""Matplotlib rendering of `plot_spec` and of the loss surface, on white.

Importing this package loads matplotlib, so other modules go through `figures`.
"""

import io

from matplotlib.figure import Figure

from lsqstudio.errors import FitError
from lsqstudio.export.context import ExportContext
from lsqstudio.export.figure_renderer.annotations import add_legend
from lsqstudio.export.figure_renderer.axes import has_offset_text, wrap_label
from lsqstudio.export.figure_renderer.fit_plot import FitPlotRenderer
from lsqstudio.export.figure_renderer.predictors import choose_predictor_view, draw_predictor_view
from lsqstudio.export.figure_renderer.style import use_style
from lsqstudio.export.figure_renderer.surface import draw_surface
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.warnings import list_labeled_warnings
from lsqstudio.progress import checkpoint

_MAX_PIXELS = 100e6
_MAX_SIDE_PIXELS = 2**16
"""The Agg renderer's exclusive limit."""
_MIN_SIDE_INCHES = 1.5
_MIN_SIDE_LINES = 9
"""The least width and height, in units of the font size."""
_MAX_LABEL_EMS = 0.6
"""An x label of more characters, per font size of the width, would collide with the offset text."""
_REPRODUCIBLE_METADATA: dict[str, dict[str, str | None]] = {
    "png": {},
    "svg": {"Date": None},
    "pdf": {"CreationDate": None},
}


class NotebookFigure(Figure):
    """A figure that a notebook displays even if pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png", dpi=120)
        return buffer.getvalue()


def draw_figure(context: ExportContext, options: ExportOptions) -> Figure:
    width, font_inches = options.inches[0], options.font_points / 72
    if min(options.inches) < _MIN_SIDE_INCHES:
        raise FitError("A figure's width and height must be at least 1.5 in (3.9 cm).")
    if min(options.inches) < _MIN_SIDE_LINES * font_inches:
        raise FitError(
            f"A font of {options.font_points:g} pt leaves no room in a figure this small."
        )
    with use_style(options):
        figure = NotebookFigure(options.inches, layout="constrained")
        if options.title:
            figure.suptitle(wrap_label(options.title, 0.8 * width), parse_math=False)
        if options.plot == "surface":
            draw_surface(figure, context, options)
            handles, labels = figure.axes[0].get_legend_handles_labels()
            add_legend(figure.axes[0], list(zip(labels, handles, strict=True)), options)
        elif (view := choose_predictor_view(context, options)) != "none":
            draw_predictor_view(figure, context, options, view)
        else:
            FitPlotRenderer(context, options).draw(figure)
        for axis in (axes.xaxis for axes in figure.axes):
            is_long = len(axis.get_label_text()) * font_inches / width > _MAX_LABEL_EMS
            if is_long and has_offset_text(axis):
                axis.labelpad += 1.2 * options.font_points
    return figure


def encode_figure(context: ExportContext, options: ExportOptions, image_format: str) -> bytes:
    width, height = options.pixels
    if width * height > _MAX_PIXELS or max(width, height) >= _MAX_SIDE_PIXELS:
        raise FitError(
            f"{width:,} by {height:,} pixels exceeds {_MAX_PIXELS / 1e6:g} million in total or "
            f"{_MAX_SIDE_PIXELS - 1:,} on a side. Lower the size or the resolution."
        )
    buffer, metadata = io.BytesIO(), dict(_REPRODUCIBLE_METADATA[image_format])
    if warnings := list_labeled_warnings(context.result):
        metadata["Subject" if image_format == "pdf" else "Description"] = " ".join(warnings)
    with use_style(options):
        figure = draw_figure(context, options)
        checkpoint()
        figure.savefig(buffer, format=image_format, dpi=options.dpi, metadata=metadata)
    return buffer.getvalue()
