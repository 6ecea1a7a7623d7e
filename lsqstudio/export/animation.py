"""Collects the frames of a recording, and encodes them as an animated GIF or WebP.

Frames stay compressed in memory, and are decoded one at a time. Pillow's own GIF writer would keep
them all, and would give each its own palette, which flickers.
"""

import io
import zlib
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import GifImagePlugin, Image, ImageChops

from lsqstudio.errors import FitError
from lsqstudio.progress import checkpoint
from lsqstudio.tables.writer import write_file

MAX_SECONDS = 60
ANIMATION_SUFFIXES = (".gif", ".webp")
_GIF_TICK_MS = 10
_MIN_GIF_TICKS = 2
"""Browsers slow down a GIF whose frames are any shorter."""
_PALETTE_FRAME_COUNT = 6
_LEVEL_BITS = 6
"""The resolution of each channel in the table from colors to palette indices."""


@dataclass
class _Frame:
    compressed: Future[bytes]
    duration_ms: int


class Animation:
    """A sequence of RGB frames of one `size`. Equal consecutive frames are merged."""

    def __init__(self, size: tuple[int, int]) -> None:
        self.size = size
        self.frames: list[_Frame] = []
        self._last_pixels = b""
        self._compressor = ThreadPoolExecutor(1)  # Its thread ends with this object.

    def add_frame(self, pixels: bytes, duration_ms: int) -> None:
        """Append a frame of 4 bytes per pixel, in the order red, green, blue and one unused."""
        if pixels == self._last_pixels:
            self.frames[-1].duration_ms += duration_ms
        else:
            if self.frames:
                self.frames[-1].compressed.result()  # This bounds the queue of raw frames.
            compressed = self._compressor.submit(zlib.compress, pixels, 1)
            self.frames.append(_Frame(compressed, duration_ms))
            self._last_pixels = pixels

    def decode_frame(self, index: int) -> Image.Image:
        pixels = zlib.decompress(self.frames[index].compressed.result())
        return Image.frombytes("RGB", self.size, pixels, "raw", "RGBX")

    def save(self, path: str | Path) -> None:
        """Write atomically, in the format of the suffix. Cancellation leaves no file."""
        encode = _encode_gif if get_animation_suffix(path) == ".gif" else _encode_webp
        content = encode(self)
        checkpoint()
        write_file(path, content)


def get_animation_suffix(path: str | Path) -> str:
    if (suffix := Path(path).suffix.lower()) not in ANIMATION_SUFFIXES:
        raise FitError(f"A recording's name must end in .gif or .webp, unlike {Path(path).name}.")
    return suffix


class _FrameSequence(Image.Image):
    """A multi-frame image for Pillow's WebP writer, which decodes each frame in `seek`."""

    def __init__(self, animation: Animation) -> None:
        super().__init__()
        self._animation, self._index = animation, 0
        self.n_frames = len(animation.frames)
        self.seek(0)

    def seek(self, frame: int) -> None:
        checkpoint(frame / self.n_frames)
        vars(self).update(vars(self._animation.decode_frame(frame)))
        self._index = frame

    def tell(self) -> int:
        return self._index


def _encode_webp(animation: Animation) -> bytes:
    buffer, durations = io.BytesIO(), [frame.duration_ms for frame in animation.frames]
    settings = {"lossless": True, "quality": 25, "method": 1, "kmax": 0}
    _FrameSequence(animation).save(buffer, "WEBP", save_all=True, duration=durations, **settings)
    return buffer.getvalue()


def _encode_gif(animation: Animation) -> bytes:
    """Write each frame as the rectangle in which it differs from the previous one."""
    palette = _build_palette(animation)
    lookup_table = _build_lookup_table(palette)
    canvas = Image.new("P", animation.size)
    canvas.putpalette(palette.tobytes())
    chunks, _ = GifImagePlugin.getheader(canvas, info={"loop": 0})
    previous, elapsed_ms, tick_count = None, 0, 0
    for index, frame in enumerate(animation.frames):
        checkpoint(index / len(animation.frames))
        image = animation.decode_frame(index)
        box = (0, 0, *animation.size)
        if previous:
            box = ImageChops.difference(image, previous).getbbox() or (0, 0, 1, 1)
        levels = np.asarray(image.crop(box)) >> (8 - _LEVEL_BITS)
        patch = Image.fromarray(lookup_table[levels[..., 0], levels[..., 1], levels[..., 2]])
        elapsed_ms += frame.duration_ms
        ticks = max(round(elapsed_ms / _GIF_TICK_MS) - tick_count, _MIN_GIF_TICKS)
        chunks += GifImagePlugin.getdata(patch, box[:2], duration=ticks * _GIF_TICK_MS, disposal=1)
        previous, tick_count = image, tick_count + ticks
    return b"".join([*chunks, b";"])


def _build_palette(animation: Animation) -> NDArray[np.uint8]:
    """Choose 256 colors for sample frames. Rare ones, such as those of thin lines, are kept."""
    indices = np.unique(np.linspace(0, len(animation.frames) - 1, _PALETTE_FRAME_COUNT).astype(int))
    samples = np.vstack([np.asarray(animation.decode_frame(i))[::2, ::2] for i in indices])
    counts, colors = zip(*Image.fromarray(samples).getcolors(samples.size) or [], strict=True)
    repeats = np.ceil(np.sqrt(counts)).astype(int)
    weighted = np.repeat(np.array(colors, np.uint8), repeats, axis=0)
    quantized = Image.fromarray(weighted[None]).quantize(240, Image.Quantize.MEDIANCUT)
    dominant_colors = np.array(colors, np.uint8)[np.argsort(counts)[::-1][:16]]
    others = np.array(quantized.getpalette(), np.uint8).reshape(-1, 3)
    return np.resize(np.vstack([dominant_colors, others]), (256, 3))


def _build_lookup_table(palette: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the index of the nearest color for each cell of the RGB cube."""
    levels = np.linspace(0, 255, 2**_LEVEL_BITS, dtype=np.float32)
    plane = np.stack(np.meshgrid(levels, levels, indexing="ij"), axis=-1)
    colors = palette.astype(np.float32)
    plane_distances = (colors**2).sum(axis=1) - 2 * plane @ colors[:, 1:].T
    table = np.array([(plane_distances - 2 * red * colors[:, 0]).argmin(axis=2) for red in levels])
    cells = palette[15::-1] >> (8 - _LEVEL_BITS)  # The backgrounds stay exact.
    table[cells[:, 0], cells[:, 1], cells[:, 2]] = np.arange(15, -1, -1)
    return table.astype(np.uint8)
