"""Renders seeded plots with matplotlib, and measures how well their data is recovered."""

import io
from dataclasses import dataclass

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

import lsqstudio


@dataclass
class RenderedPlot:
    """Coordinates `u` and `v` are fractions of the axis ranges, on linear and log axes alike."""

    path: object
    axes: object
    rotation: float

    def to_pixel(self, u, v):
        width, height = self.axes.figure.canvas.get_width_height()
        x, y = self.axes.transAxes.transform((u, v))
        angle = np.radians(self.rotation)
        offset = complex(x - width / 2, y - height / 2) * np.exp(1j * angle)
        return width / 2 + offset.real, height / 2 - offset.imag

    def get_marks(self):
        """Return the ends of both axes, rounded to whole pixels as a click would be."""
        (left, right), (bottom, top) = self.axes.get_xlim(), self.axes.get_ylim()
        origin, x_end, y_end = (np.round(self.to_pixel(*uv)) for uv in [(0, 0), (1, 0), (0, 1)])
        return [(*origin, left), (*x_end, right)], [(*origin, bottom), (*y_end, top)]

    def digitize(self, **options):
        """Return the u and v of the digitized points."""
        log_x, log_y = self.axes.get_xscale() == "log", self.axes.get_yscale() == "log"
        table = lsqstudio.digitize(
            self.path, *self.get_marks(), log_x=log_x, log_y=log_y, **options
        )
        to_fractions = self.axes.transData + self.axes.transAxes.inverted()
        return to_fractions.transform(np.column_stack([table["x"], table["y"]])).T


def render_plot(path, draw, is_log=False, grid=None, jpeg_quality=None, rotation=0.0, dpi=150):
    """`draw(plot)` calls `plot(u, v, ...)` like `Axes.plot`. `grid` is the color of grid lines."""
    figure = Figure((20 / 3, 5), dpi=dpi)
    FigureCanvasAgg(figure)
    axes = figure.add_subplot(xlabel="Dose (mg)", ylabel="Response", title="Simulated data")
    if is_log:
        axes.set(xscale="log", yscale="log", xlim=(1e-3, 10), ylim=(1, 1e3))
    else:
        axes.set(xlim=(-2, 8), ylim=(100, 600))
    if grid:
        axes.grid(color=grid)
    to_data = axes.transAxes + axes.transData.inverted()
    draw(lambda u, v, *args, **style: axes.plot(*to_data.transform(np.c_[u, v]).T, *args, **style))
    if axes.get_legend_handles_labels()[0]:
        axes.legend(loc="upper left")
    figure.canvas.draw()
    image = Image.fromarray(np.asarray(figure.canvas.buffer_rgba())).convert("RGB")
    if rotation:
        image = image.rotate(rotation, Image.Resampling.BICUBIC, fillcolor="white")
    buffer = io.BytesIO()
    if jpeg_quality:
        image.save(buffer, "JPEG", quality=jpeg_quality)
    else:
        image.save(buffer, "PNG", compress_level=1)
    path.write_bytes(buffer.getvalue())
    return RenderedPlot(path, axes, rotation)


def make_crossing_curves(seed):
    """Return a rising and a falling function of u, which cross once."""
    center, width, phase = np.random.default_rng(seed).uniform([0.4, 0.08, 0], [0.6, 0.15, 6])
    return (
        lambda u: 0.1 + 0.7 / (1 + np.exp((center - u) / width)),
        lambda u: 0.7 - 0.5 * u + 0.03 * np.sin(9 * u + phase),
    )
