"""What a document keeps of a digitized series: the picture, its marks and the trace's settings."""

from dataclasses import dataclass, field

from lsqstudio.digitizing.calibration import PIXEL_CALIBRATION, Calibration, Position
from lsqstudio.digitizing.picture import Picture
from lsqstudio.errors import FitError

Color = tuple[int, int, int]
Box = tuple[float, float, float, float]
"""Left, top, right and bottom, in pixels."""

DEFAULT_TOLERANCE = 0.15
DEFAULT_POINT_COUNT = 200


@dataclass(frozen=True)
class TraceSettings:
    color: Color | None = None
    """None until a curve has been picked."""
    seed: Position | None = None
    """A position on the curve, which selects among several of one color."""
    finds_markers: bool = False
    tolerance: float = DEFAULT_TOLERANCE
    """The largest accepted difference in hue and saturation, from 0 to 1."""
    point_count: int = DEFAULT_POINT_COUNT
    """The number of points on a line, at most one for each column of pixels."""

    def __post_init__(self) -> None:
        if not 0 < self.tolerance <= 1:
            raise FitError(f"tolerance must be above 0 and at most 1, not {self.tolerance:g}.")
        if self.point_count < 2:
            raise FitError(f"A line needs at least 2 points, not {self.point_count}.")


@dataclass(frozen=True)
class Digitization:
    picture: Picture
    marks: Calibration = field(default_factory=Calibration)
    """As entered, so possibly incomplete or contradictory."""
    calibration: Calibration = PIXEL_CALIBRATION
    """The last usable `marks`, in whose units the points are."""
    masks: tuple[Box, ...] = ()
    """The areas that tracing ignores."""
    trace: TraceSettings = TraceSettings()

    @property
    def is_calibrated(self) -> bool:
        return self.calibration != PIXEL_CALIBRATION
