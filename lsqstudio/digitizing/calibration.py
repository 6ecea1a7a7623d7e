"""The mapping between pixels and data, from two known values on each axis.

It is affine in the data, or in their logarithms. x is constant along the line through the two y
marks, and y along the line through the x marks, so rotation and a slight shear are both undone.
"""

import math
from dataclasses import dataclass

import numpy as np

from lsqstudio.errors import FitError
from lsqstudio.typing import Floats

Position = tuple[float, float]
"""Pixels from the left and from the top."""

MIN_MARK_DISTANCE = 5
"""In pixels."""
MAX_SHEAR_DEGREES = 5
"""Axes that are further from perpendicular indicate a mark that is off its axis."""


@dataclass(frozen=True)
class AxisMarks:
    """Two positions along one axis, and the value at each. None is not yet entered."""

    positions: tuple[Position | None, Position | None] = (None, None)
    values: tuple[float | None, float | None] = (None, None)
    is_log: bool = False

    @property
    def is_complete(self) -> bool:
        return None not in (*self.positions, *self.values)

    @property
    def direction(self) -> Floats:
        """The vector from the first mark to the second."""
        first, second = np.array(self.positions, float)
        return second - first

    def to_linear(self, values: Floats) -> Floats:
        """Convert data to the coordinate that is linear in pixels. NaN if there is none."""
        return np.log10(np.where(values > 0, values, np.nan)) if self.is_log else values

    def from_linear(self, coordinates: Floats) -> Floats:
        with np.errstate(over="ignore"):
            return 10.0**coordinates if self.is_log else coordinates

    def check(self, name: str) -> None:
        """Raise `FitError` if what has been entered for the axis `name` cannot define a scale."""
        values = [value for value in self.values if value is not None]
        positions = [position for position in self.positions if position is not None]
        if not (np.isfinite(values).all() and np.isfinite(positions).all()):
            raise FitError(f"The {name} marks need finite positions and values.")
        if self.is_log and values and min(values) <= 0:
            raise FitError(
                f"A logarithmic {name} axis has no {min(values):g}. Mark two values above zero."
            )
        if len(values) == 2 and values[0] == values[1]:
            raise FitError(f"Both {name} marks have the value {values[0]:g}. They must differ.")
        if len(positions) == 2 and math.dist(*positions) < MIN_MARK_DISTANCE:
            raise FitError(f"The two {name} marks coincide. Put them far apart on the axis.")


@dataclass(frozen=True)
class Calibration:
    """The marks of both axes. The conversions require it to be complete and to pass `check`."""

    x: AxisMarks = AxisMarks()
    y: AxisMarks = AxisMarks()

    @property
    def is_complete(self) -> bool:
        return self.x.is_complete and self.y.is_complete

    def check(self) -> None:
        """Raise `FitError` if the marks entered so far contradict each other."""
        self.x.check("x")
        self.y.check("y")
        if None in (*self.x.positions, *self.y.positions):
            return
        x_unit, y_unit = (axis.direction / np.hypot(*axis.direction) for axis in (self.x, self.y))
        angle = math.degrees(math.acos(min(abs(x_unit @ y_unit), 1)))
        if angle < 90 - MAX_SHEAR_DEGREES:
            raise FitError(
                f"The marked axes meet at {angle:.0f}°, not at a right angle. Put both x marks "
                "on one horizontal line of the plot, and both y marks on one vertical line."
            )

    def to_data(self, pixel_x: Floats, pixel_y: Floats) -> tuple[Floats, Floats]:
        matrix, origins, offsets = self._compute_affine_map()
        x, y = matrix @ np.array([pixel_x, pixel_y], float) - offsets[:, None]
        return self.x.from_linear(x + origins[0]), self.y.from_linear(y + origins[1])

    def to_pixels(self, x: Floats, y: Floats) -> tuple[Floats, Floats]:
        matrix, origins, offsets = self._compute_affine_map()
        linear = np.array([self.x.to_linear(x), self.y.to_linear(y)]) - origins[:, None]
        row_scales = np.abs(matrix).max(axis=1, keepdims=True)
        inverse = np.linalg.inv(matrix / row_scales)
        pixel_x, pixel_y = inverse @ ((linear + offsets[:, None]) / row_scales)
        return pixel_x, pixel_y

    def to_aligned_pixels(self, pixel_x: Floats, pixel_y: Floats) -> tuple[Floats, Floats]:
        """Return distances in pixels along the x and y axes, which undoes the rotation."""
        units = [axis.direction / np.hypot(*axis.direction) for axis in (self.x, self.y)]
        along_x, along_y = np.linalg.inv(np.transpose(units)) @ np.array([pixel_x, pixel_y], float)
        return along_x, along_y

    def _compute_affine_map(self) -> tuple[Floats, Floats, Floats]:
        """Return the terms of `linear = origins + (matrix @ pixel - offsets)`."""
        axes = self.x, self.y
        values = np.array([axis.to_linear(np.array(axis.values, float)) for axis in axes])
        matrix = np.linalg.inv(np.transpose([axis.direction for axis in axes])) * np.diff(values)
        first_positions = np.array([axis.positions[0] for axis in axes], float)
        return matrix, values[:, 0], (matrix * first_positions).sum(axis=1)


PIXEL_CALIBRATION = Calibration(
    AxisMarks(((0.0, 0.0), (100.0, 0.0)), (0.0, 100.0)),
    AxisMarks(((0.0, 0.0), (0.0, 100.0)), (0.0, -100.0)),
)
"""Applies until the axes are marked. y is negated, so that the picture is upright in a plot."""
