"""Paints a plot from cached pixmaps and its changing layers, without the graphics scene.

Painting through `QGraphicsView` costs a Python call for each item and redraws every tick label, on
every frame. Here the scene is rendered only when the axes change.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Protocol

from PySide6.QtCore import QPointF, QSize, Qt
from PySide6.QtGui import QFont, QPainter, QPixmap

from lsqstudio.gui.plots.axes import Viewport


class Layer(Protocol):
    is_cached: bool
    is_clipped: bool
    opacity: float
    revision: int

    def draw(self, painter: QPainter, viewport: Viewport) -> None: ...


class PixmapCache:
    """One drawing, which is rendered again only when its key changes."""

    def __init__(self) -> None:
        self._key: object = None
        self._pixmap = QPixmap()

    def get_pixmap(
        self,
        key: object,
        size: QSize,
        pixel_ratio: float,
        font: QFont,
        draw: Callable[[QPainter], object],
        is_opaque: bool = False,
    ) -> QPixmap:
        """Return the result of `draw`. With `is_opaque`, it must cover all of `size`."""
        key = key, size, pixel_ratio, font
        if key != self._key:
            if self._pixmap.size() != size * pixel_ratio:
                self._pixmap = QPixmap(size * pixel_ratio)
            self._pixmap.setDevicePixelRatio(pixel_ratio)
            if not is_opaque:
                self._pixmap.fill(Qt.GlobalColor.transparent)
            with QPainter(self._pixmap) as painter:
                painter.setFont(font)
                draw(painter)
            self._key = key
        return self._pixmap


class LayerCompositor:
    """Draws the axes and the layers of one plot.

    The cached layers that lie behind all the others share one opaque pixmap with the axes. Each
    other cached layer has a transparent pixmap.
    """

    def __init__(self) -> None:
        self._axes_cache, self._background_cache = PixmapCache(), PixmapCache()
        self._layer_caches: dict[Layer, PixmapCache] = {}

    def paint(
        self,
        painter: QPainter,
        size: QSize,
        draw_axes: Callable[[QPainter], None],
        axes_key: object,
        layers: Sequence[Layer],
        viewport: Viewport,
        origin: QPointF,
    ) -> None:
        """Paint `layers` from back to front, with the top left of `viewport` at `origin`.

        `axes_key` must change whenever the drawing of the axes does.
        """
        device = size, viewport.pixel_ratio, QFont(painter.font())
        view_key = axes_key, viewport, origin
        merged_count = next((i for i, each in enumerate(layers) if not each.is_cached), len(layers))
        merged_layers = layers[:merged_count]

        def draw_background(painter: QPainter) -> None:
            axes = self._axes_cache.get_pixmap(view_key, *device, draw_axes, is_opaque=True)
            painter.drawPixmap(0, 0, axes)
            _draw_layers(painter, merged_layers, viewport, origin)

        key = view_key, _list_revisions(merged_layers)
        background = self._background_cache.get_pixmap(key, *device, draw_background, True)
        painter.drawPixmap(0, 0, background)
        previous_caches, self._layer_caches = self._layer_caches, {}
        for is_cached, run in groupby(layers[merged_count:], attrgetter("is_cached")):
            if not is_cached:
                _draw_layers(painter, run, viewport, origin)
                continue
            for layer in run:
                cache = self._layer_caches[layer] = previous_caches.get(layer) or PixmapCache()
                draw = partial(_draw_layers, layers=[layer], viewport=viewport, origin=origin)
                pixmap = cache.get_pixmap((view_key, layer.revision), *device, draw)
                painter.drawPixmap(0, 0, pixmap)


def _list_revisions(layers: Iterable[Layer]) -> list[tuple[int, int]]:
    return [(id(layer), layer.revision) for layer in layers]


def _draw_layers(
    painter: QPainter, layers: Iterable[Layer], viewport: Viewport, origin: QPointF
) -> None:
    painter.save()
    painter.translate(origin)
    painter.setRenderHint(QPainter.RenderHint.Antialiasing)
    painter.setClipRect(viewport.rect.toAlignedRect())
    for layer in layers:
        painter.save()
        if not layer.is_clipped:
            painter.setClipping(False)
        if layer.opacity != 1:
            painter.setOpacity(layer.opacity)
        layer.draw(painter, viewport)
        painter.restore()
    painter.restore()
