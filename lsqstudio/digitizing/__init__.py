"""Recovers data from a picture of a plot: its decoding, its calibration, and tracing by color.

Positions are continuous pixel coordinates from the top left corner, so the first pixel's center is
(0.5, 0.5).
"""

from lsqstudio.digitizing.calibration import AxisMarks, Calibration, Position
from lsqstudio.digitizing.picture import Picture, is_picture_file
from lsqstudio.digitizing.state import Box, Color, Digitization, TraceSettings

__all__ = [
    "AxisMarks",
    "Box",
    "Calibration",
    "Color",
    "Digitization",
    "Picture",
    "Position",
    "TraceSettings",
    "is_picture_file",
]
