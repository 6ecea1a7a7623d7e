"""The style of exported figures, which a document saves."""

import math
from typing import Literal

import msgspec

from lsqstudio.errors import FitError

_CM_PER_INCH = 2.54
_DEFAULT_WIDTHS = {"cm": 14.0, "in": 5.5}
_PRESETS = {"one_column": (8.5, 8.0), "two_columns": (17.5, 9.0), "slide": (25.4, 18.0)}
"""The width in centimeters and the font size in points."""
_SLIDE_ASPECT_RATIO = 9 / 16
_VALID_RANGES = {
    "width": ("The width", 1, 200),
    "height": ("The height", 1, 200),
    "dpi": ("The resolution", 10, 2400),
    "font_size": ("The font size", 4, 72),
}
"""By field: its name in an error message, its minimum and its maximum."""


class FigureStyle(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The docstring of `Fit.export` describes the fields."""

    preset: Literal["none", "one_column", "two_columns", "slide"] = "none"
    black_white: bool = False
    plot: Literal["fit_residuals", "fit", "surface", "contour", "3d", "levels"] = "fit_residuals"
    band: Literal["shown", "confidence", "prediction", "both", "none"] = "shown"
    replicate_style: Literal["shown", "points", "sd", "sem"] = "shown"
    hide_excluded: bool = False
    clip_curve: bool = False
    fill_peaks: bool = False
    label_peaks: bool = False
    legend: bool = True
    legend_position: Literal[
        "above", "right", "best", "upper_left", "upper_right", "lower_left", "lower_right"
    ] = "above"
    box_equation: bool = False
    box_parameters: str = ""
    """Names delimited by commas, or "all"."""
    box_r2: bool = False
    column_names: bool = False
    """Whether an equation has the columns' names in place of x and y."""
    title: str = ""
    x_label: str = ""
    y_label: str = ""
    x_min: float | None = None
    x_max: float | None = None
    y_min: float | None = None
    y_max: float | None = None
    font: str = ""
    font_size: float | None = None
    width: float | None = None
    height: float | None = None
    unit: Literal["cm", "in"] = "cm"
    dpi: int = 300

    def __post_init__(self) -> None:
        for name, (label, minimum, maximum) in _VALID_RANGES.items():
            check_range(label, getattr(self, name), minimum, maximum)
        for axis, limits in (("x", (self.x_min, self.x_max)), ("y", (self.y_min, self.y_max))):
            given = [limit for limit in limits if limit is not None]
            if not all(map(math.isfinite, given)):
                raise FitError(f"The limits of the {axis} axis must be finite.")
            if len(given) == 2 and given[0] == given[1]:
                raise FitError(
                    f"Both limits of the {axis} axis are {given[0]:g}. They must differ."
                )

    @property
    def size(self) -> tuple[float, float]:
        """The figure's width and height in `unit`. A missing one follows the aspect ratio."""
        aspect = 0.8 if self.plot == "fit_residuals" else 0.7
        default_width = _DEFAULT_WIDTHS[self.unit]
        if self.preset in _PRESETS:
            default_width = _PRESETS[self.preset][0] / (_CM_PER_INCH if self.unit == "in" else 1)
            aspect += {"one_column": 0.1, "two_columns": -0.15}.get(self.preset, 0)
            aspect = _SLIDE_ASPECT_RATIO if self.preset == "slide" else aspect
        elif self.height:
            default_width = self.height / aspect
        width = self.width or default_width
        return width, self.height or width * aspect

    @property
    def inches(self) -> tuple[float, float]:
        """The figure's width and height in inches."""
        width, height = self.size
        units_per_inch = 1.0 if self.unit == "in" else _CM_PER_INCH
        return width / units_per_inch, height / units_per_inch

    @property
    def pixels(self) -> tuple[int, int]:
        """The figure's width and height in pixels."""
        width, height = self.inches
        return int(width * self.dpi + 1e-6), int(height * self.dpi + 1e-6)

    @property
    def font_points(self) -> float:
        """`font_size`, or else the preset's, or else one that suits the width."""
        if self.font_size or self.preset in _PRESETS:
            return self.font_size or _PRESETS[self.preset][1]
        return min(max(6.5 + (self.inches[0] - 2.2) * 2 / 2.3, 6.5), 8.5)


def check_range(label: str, value: float | None, minimum: float, maximum: float) -> None:
    if value is not None and not minimum <= value <= maximum:
        raise FitError(f"{label} must be from {minimum} to {maximum:,}, not {value:g}.")
