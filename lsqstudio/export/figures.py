"""The entry points for figures. They need no display, and import matplotlib on first use."""

from typing import TYPE_CHECKING

from lsqstudio.export.context import ExportContext
from lsqstudio.export.options import ExportOptions
from lsqstudio.export.responses import overlay_responses

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def create_figure(context: ExportContext, options: ExportOptions | None = None) -> "Figure":
    from lsqstudio.export.figure_renderer import draw_figure

    options = options or ExportOptions()
    return draw_figure(overlay_responses(context, options), options)


def render_image(image_format: str, context: ExportContext, options: ExportOptions) -> str | bytes:
    """Return text for "svg", and bytes for "png" or "pdf"."""
    from lsqstudio.export.figure_renderer import encode_figure

    content = encode_figure(overlay_responses(context, options), options, image_format)
    return content.decode() if image_format == "svg" else content
