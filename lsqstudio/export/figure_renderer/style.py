"""Fonts, line widths and colors, from a `FigureStyle`."""

import difflib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib import rcParams
from matplotlib.colors import to_hex, to_rgb
from matplotlib.font_manager import fontManager

from lsqstudio.document.figure_style import FigureStyle
from lsqstudio.errors import FitError
from lsqstudio.export.plot_spec import list_series_colors
from lsqstudio.formatting import format_list

_REFERENCE_FONT_SIZE = 8.5
_DEFAULT_FONT = "DejaVu Sans"
_PRESET_FONTS = ("Arial", "Helvetica", "Liberation Sans")
"""A preset uses the first of these that is installed, as most journals ask for them."""
_FALLBACK_FONTS = ("Noto Sans CJK JP", "Hiragino Sans", "Microsoft YaHei", "Arial Unicode MS")
"""If installed, these supply the characters that matplotlib's own font lacks."""
# Okabe and Ito's colors, darkest first, which stay distinct with color vision deficiencies.
_SERIES_COLORS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_MARKERS = (("o", 1.0), ("s", 0.9), ("^", 1.15), ("D", 0.8), ("v", 1.15), ("p", 1.1), ("<", 1.15))
"""With the relative size at which each looks as large as the circle."""
_LINE_STYLES = ("-", "--", ":", "-.", (0, (6, 1.5, 1, 1.5, 1, 1.5)))
_RC_PARAMS: dict[str, Any] = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.limits": (-4, 6),
    "axes.formatter.use_mathtext": True,
    "font.sans-serif": [_DEFAULT_FONT],
    "legend.frameon": False,
    "legend.columnspacing": 1.2,
    "legend.handlelength": 1.8,
    "legend.handletextpad": 0.5,
    "legend.labelspacing": 0.35,
    "hatch.linewidth": 0.4,
    "hatch.color": "#aaaaaa",
    "mathtext.default": "regular",
    "pdf.fonttype": 42,  # TrueType, since many journals reject Type 3 fonts.
    "svg.fonttype": "none",  # Text, and not outlines, so that it can be edited.
    "svg.hashsalt": "lsqstudio",
}
_SCALED_RC_PARAMS: dict[Any, float] = {
    "axes.linewidth": 0.6,
    "axes.labelpad": 4,
    **{f"{axis}tick.major.width": 0.6 for axis in "xy"},
    **{f"{axis}tick.minor.width": 0.5 for axis in "xy"},
    **{f"{axis}tick.major.size": 3.2 for axis in "xy"},
    **{f"{axis}tick.minor.size": 1.8 for axis in "xy"},
    **{f"{axis}tick.major.pad": 3 for axis in "xy"},
}

_matplotlib_lock = threading.RLock()
"""Matplotlib's settings and fonts are shared by all threads."""


class Palette(NamedTuple):
    point: str
    curve: str
    highlight: str
    muted: str
    faint: str
    is_gray: bool

    def convert(self, color: str) -> str:
        """Return `color`, or in black and white a gray of its brightness."""
        level = sum(to_rgb(color)) / 4
        return to_hex((level, level, level)) if self.is_gray else color


class SeriesLook(NamedTuple):
    point_color: str
    curve_color: str
    marker: str = "o"
    marker_scale: float = 1.0
    is_open: bool = False
    line_style: Any = "-"


def get_palette(style: FigureStyle) -> Palette:
    if style.black_white:
        return Palette("#000000", "#000000", "#000000", "#555555", "#999999", is_gray=True)
    return Palette("#1f2937", "#2563eb", "#d95f0e", "#5f6b80", "#a3acba", is_gray=False)


def list_series_looks(count: int, palette: Palette) -> list[SeriesLook]:
    """Series differ in marker as well as in color, and in black and white in fill and dashes."""
    if count == 1:
        return [SeriesLook(palette.point, palette.curve)]
    colors = _SERIES_COLORS if count <= len(_SERIES_COLORS) else list_series_colors(count)
    looks = []
    for index in range(count):
        marker = _MARKERS[index % len(_MARKERS)]
        if palette.is_gray:
            line_style = _LINE_STYLES[index % len(_LINE_STYLES)]
            looks.append(SeriesLook("#000000", "#000000", *marker, index % 2 == 1, line_style))
        else:
            looks.append(SeriesLook(colors[index], colors[index], *marker))
    return looks


def scale_width(points: float) -> float:
    """Scale a length with the font, though never to a line too thin to print."""
    return points * max(rcParams["font.size"] / _REFERENCE_FONT_SIZE, 0.85)


@contextmanager
def use_style(style: FigureStyle) -> Iterator[None]:
    """Lock matplotlib and apply our settings."""
    size = style.font_points
    font_params = {
        "font.family": _select_fonts(style),
        "font.size": size,
        "legend.fontsize": max(0.88 * size, min(size, 6)),
    }
    with _matplotlib_lock, matplotlib.style.context(["default", _RC_PARAMS, font_params]):
        rcParams.update({name: scale_width(value) for name, value in _SCALED_RC_PARAMS.items()})
        yield


def _select_fonts(style: FigureStyle) -> list[str]:
    """Return the font and its fallbacks. The generic family serves a viewer of SVG."""
    installed = {font.name for font in fontManager.ttflist}
    # A PDF cannot embed PostScript outlines as TrueType.
    usable = {
        font.name.casefold(): font.name
        for font in fontManager.ttflist
        if font.fname.lower().endswith((".ttf", ".ttc"))
    }
    if style.font and style.font.casefold() not in usable:
        close = difflib.get_close_matches(style.font.casefold(), usable, cutoff=0.4)
        names = [usable[name] for name in close] or [_DEFAULT_FONT, "DejaVu Serif", "STIXGeneral"]
        choices = format_list(names, conjunction="or")
        raise FitError(f"No TrueType font named {style.font!r} is installed. Try {choices}.")
    preferred = [style.font] if style.font else _PRESET_FONTS * (style.preset != "none")
    fonts = [usable[name.casefold()] for name in preferred if name.casefold() in usable][:1]
    fallbacks = (name for name in _FALLBACK_FONTS if name in installed)
    return list(dict.fromkeys([*fonts, _DEFAULT_FONT, *fallbacks, "sans-serif"]))
